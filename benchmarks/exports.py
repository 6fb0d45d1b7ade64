"""Runs every command on the real exports: `python -m benchmarks.exports PACKAGE_FOLDER`.

It takes padtool from that folder, so that two commits can be compared. It prints the processor time
of each command, and last their sum.
"""

from __future__ import annotations

import json
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

EXPORTS = Path(__file__).parents[2] / "shared" / "exports"
_FORMS = "explicit", "same", "folded", "split", "symmetric", "constant", "concat"


def _commands(entry: dict[str, Any]) -> Iterator[tuple[str, Callable[[], object]]]:
    import padtool

    model = EXPORTS / entry["model"]
    yield "inspect", partial(padtool.inspect, model)
    yield "check", partial(padtool.check, model, "tensorrt")
    for form in _FORMS:
        yield "rewrite", partial(padtool.rewrite, model, form)
    yield "rewrite", partial(padtool.rewrite, model, target="tensorrt")
    yield "verify", partial(padtool.verify, model, shapes=entry["inputs"])
    yield "field", partial(padtool.field, model)
    yield "fit", partial(padtool.fit, model)
    if entry.get("streams"):
        yield "stream", partial(padtool.stream, model, entry["chunk"])


def main(package_folder: str) -> None:
    sys.path.insert(0, package_folder)
    import padtool

    if not Path(padtool.__file__).is_relative_to(package_folder):
        sys.exit(f"padtool was not imported from {package_folder}")
    seconds = defaultdict[str, float](float)
    for entry in json.loads((EXPORTS / "index.json").read_text()):
        for name, command in _commands(entry):
            start = time.process_time()
            # A refusal is an answer too, and users wait for it.
            with suppress(padtool.PadtoolError):
                command()
            seconds[name] += time.process_time() - start
    print(*(f"{name} {spent:.2f}" for name, spent in seconds.items()), sep="\n")
    print(sum(seconds.values()))


if __name__ == "__main__":
    main(sys.argv[1])
