"""Runs every command on two models: `python -m benchmarks.scaling SMALL LARGE`.

It prints, as JSON, how many times the processor time and the memory each takes on the larger.
"""

from __future__ import annotations

import gc
import io
import json
import resource
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path

import padtool
from padtool._cli import main as command_line

_FORMS = "explicit", "same", "folded", "split", "symmetric", "constant", "concat"
_PASSES = 2


def _commands(model: Path, folder: Path) -> Iterator[tuple[str, list[str]]]:
    split, output = (str(folder / f"{name}{model.suffix}") for name in ("split", "output"))
    padtool.rewrite(model, "split", output=split)
    is_onnx = model.suffix == ".onnx"
    target, time_axis = ("opencv", "x=2") if is_onnx else ("vela", "x=1")
    commands = {
        "inspect": ["inspect", str(model)],
        "check": ["check", str(model), "--target", target],
        **{f"--to {to}": ["rewrite", str(model), "--to", to, "-o", output] for to in _FORMS},
        "--grow-kernels": ["rewrite", split, "--to", "folded", "--grow-kernels", "-o", output],
        "--target": ["rewrite", str(model), "--target", target, "-o", output],
        "--like": ["rewrite", split, "--like", str(model), "-o", output],
        "verify": ["verify", str(model), split],
        "field": ["field", str(model)],
        "fit": ["fit", str(model), "-o", output, *([] if is_onnx else ["--shape", "x=1,13,13,4"])],
        "stream": ["stream", str(model), "--axis", time_axis, "--chunk", "2", "-o", output],
    }
    for name, arguments in commands.items():
        yield name, arguments
        if name != "fit":
            yield f"{name} --html", [*arguments, "--html", str(folder / "page.html")]


def _run(arguments: list[str]) -> None:
    try:
        with redirect_stdout(io.StringIO()):
            command_line(arguments)
    except SystemExit as end:
        # 1 stands for findings.
        if end.code not in (0, 1):
            raise


def _processor_time() -> float:
    """Includes the processes in which a proof drives the real runtime."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _cost(arguments: list[str]) -> tuple[float, int]:
    """The least processor time of some passes, and the most bytes that Python holds at once."""
    times = []
    for _ in range(_PASSES):
        gc.collect()
        start = _processor_time()
        _run(arguments)
        times.append(_processor_time() - start)
    tracemalloc.start()
    _run(arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(times), peak


def _costs(model: Path) -> dict[str, tuple[float, int]]:
    with tempfile.TemporaryDirectory() as folder:
        return {name: _cost(arguments) for name, arguments in _commands(model, Path(folder))}


if __name__ == "__main__":
    small, large = (_costs(Path(path)) for path in sys.argv[1:])
    growth = {
        name: [more / less for more, less in zip(large[name], small[name], strict=True)]
        for name in small
    }
    print(json.dumps(growth))
