"""Times a call without its imports: `python -m benchmarks.in_process WORK MODEL`.

It prints the least processor time of three.
"""

from __future__ import annotations

import gc
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import padtool
from benchmarks import peers

_EXAMPLES = Path(__file__).parents[1] / "models"
_PASSES = 3


def _field(model: Path) -> bool:
    return any(axis.field for axis in padtool.field(model).axes)


def _rewrite(form: str, model: Path) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        result = padtool.rewrite(model, form, output=Path(folder, model.name))
    return bool(result.changed) and not result.kept


def _repack(model: Path) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        peers.repack(str(model), str(output := Path(folder, model.name)))
        return output.stat().st_size > 0


_WORKS: dict[str, Callable[[Path], bool]] = {
    "inspect": lambda model: bool(padtool.inspect(model).sites),
    "field": _field,
    "explicit": partial(_rewrite, "explicit"),
    "folded": partial(_rewrite, "folded"),
    "repack": _repack,
}


def main(work: str, model: Path) -> None:
    # The first call imports what it needs.
    _WORKS[work](next(_EXAMPLES.glob(f"stem_same*{model.suffix}")))
    times = []
    for _ in range(_PASSES):
        gc.collect()
        start = time.process_time()
        if not _WORKS[work](model):
            sys.exit(f"{work} did not do its work on {model}")
        times.append(time.process_time() - start)
    print(min(times))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
