"""Times a call without its imports: `python -m benchmarks.in_process WORK MODEL`.

It prints the least processor time of three.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from pathlib import Path

import padtool

_EXAMPLES = Path(__file__).parents[1] / "models"
_PASSES = 3


def _field(model: Path) -> object:
    return [axis.field for axis in padtool.field(model).axes if axis.field]


_WORKS: dict[str, Callable[[Path], object]] = {
    "inspect": lambda model: padtool.inspect(model).sites,
    "field": _field,
}


def main(work: str, model: Path) -> None:
    # The first call imports what it needs.
    _WORKS[work](next(_EXAMPLES.glob(f"stem_same*{model.suffix}")))
    times = []
    for _ in range(_PASSES):
        start = time.process_time()
        if not _WORKS[work](model):
            sys.exit(f"{work} found nothing in {model}")
        times.append(time.process_time() - start)
    print(min(times))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
