"""Tiles TFLite models, and times the search and LiteRT: `python -m benchmarks.tiles MODEL...`."""

from __future__ import annotations

import statistics
import sys
import time
from pathlib import Path

import padtool
from benchmarks.xnnpack import ready

_ROUNDS = 100
_COLUMNS = "model", "before", "after", "multiply-adds", "stages", "file", "LiteRT", "tile takes"


def _slowdown(original: bytes, tiled: bytes) -> str:
    """The two run in turn, so that a busy moment of the machine costs each the same."""
    try:
        runtimes = ready(original), ready(tiled)
    except ValueError:
        return "does not load"
    seconds: tuple[list[float], list[float]] = [], []
    for _ in range(_ROUNDS):
        for runtime, own in zip(runtimes, seconds, strict=True):
            start = time.process_time()
            runtime.invoke()
            own.append(time.process_time() - start)
    before, after = map(statistics.median, seconds)
    return f"{1000 * before:.2f} ms, {after / before:.2f}x"


def main(path: Path) -> None:
    original, start = path.read_bytes(), time.process_time()
    result = padtool.tile(original)
    seconds, work = time.process_time() - start, result.multiply_adds
    row = [
        path.stem,
        f"{result.arena.before:,}",
        f"{result.arena.after:,}",
        f"{work.after / work.before - 1:+.1%}",
        ", ".join("{}x{}".format(*stage.tiles) for stage in result.stages),
        f"+{(len(result.model) - len(original)) / 1000:.0f} kB",
        _slowdown(original, result.model),
        f"{seconds:.1f} s",
    ]
    print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    print(f"| {' | '.join(_COLUMNS)} |\n" + "| --- " * len(_COLUMNS) + "|")
    for argument in sys.argv[1:]:
        main(Path(argument))
