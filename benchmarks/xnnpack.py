"""Times TFLite models under XNNPACK in several forms: `python -m benchmarks.xnnpack MODEL...`."""

from __future__ import annotations

import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import padtool

_ROUNDS = 200


def _forms(original: bytes) -> dict[str, bytes]:
    explicit = padtool.rewrite(original, "explicit").model
    return {
        "original": original,
        "concat": padtool.rewrite(original, "concat").model,
        "explicit": explicit,
        "explicit, then concat": padtool.rewrite(explicit, "concat").model,
        "explicit, then --target xnnpack": padtool.rewrite(explicit, target="xnnpack").model,
        "folded --grow-kernels": padtool.rewrite(original, "folded", grow_kernels=True).model,
    }


def ready(content: bytes) -> Any:
    runtime = Interpreter(model_content=content, num_threads=1)
    runtime.allocate_tensors()
    for port in runtime.get_input_details():
        x = np.random.default_rng(0).uniform(0, 9, port["shape"])
        runtime.set_tensor(port["index"], x.astype(port["dtype"]))
    return runtime


def main(path: Path) -> None:
    """The forms run in turn, so that a busy moment of the machine costs each the same."""
    runtimes = {name: ready(content) for name, content in _forms(path.read_bytes()).items()}
    seconds: dict[str, list[float]] = {name: [] for name in runtimes}
    for _ in range(_ROUNDS):
        for name, runtime in runtimes.items():
            start = time.perf_counter()
            runtime.invoke()
            seconds[name].append(time.perf_counter() - start)
    for name, runtime in runtimes.items():
        parts = sum(op["op_name"] == "DELEGATE" for op in runtime._get_ops_details())
        print(f"| {path.stem} | {name} | {parts} | {1000 * statistics.median(seconds[name]):.2f} |")


if __name__ == "__main__":
    print("| model | form | delegated parts | ms |\n" + "| --- " * 4 + "|")
    for argument in sys.argv[1:]:
        main(Path(argument))
