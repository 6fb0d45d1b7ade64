"""Times a masked model against its original: `python -m benchmarks.masking MODEL REAL PADDED`.

The last axis is padded. It prints JSON, for a fixed and for a dynamic shape. Errors are shares of
the largest output. The two models take turns, so that both meet the same load.
"""

from __future__ import annotations

import json
import statistics
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import padtool
from benchmarks.streaming import Array, session_of

_PASSES = 7


def _seconds(session: Any, feeds: Mapping[str, Array]) -> float:
    start = time.process_time()
    session.run(None, feeds)
    return time.process_time() - start


def _error(found: Array, wanted: Array) -> float:
    real = found[tuple(map(slice, wanted.shape))]
    return float(np.abs(real - wanted).max() / np.abs(wanted).max())


def _measured(model: Path, real: int, padded: int, is_fixed: bool) -> dict[str, float]:
    original = session_of(model)
    name, shape = original.get_inputs()[0].name, (1, *original.get_inputs()[0].shape[1:-1], padded)
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    is_real = np.arange(padded) < real
    with tempfile.TemporaryDirectory() as folder:
        output, start = Path(folder, model.name), time.perf_counter()
        result = padtool.mask(model, shapes=shape if is_fixed else None, output=output)
        seconds = time.perf_counter() - start
        masked = session_of(output)
    plain, lengths = {name: x * is_real}, {str(result.inputs[0].lengths): np.array([[real]])}
    wanted = original.run(None, {name: x[..., :real]})[0]
    with_nan = {name: np.where(is_real, x, np.float32("nan"))}
    errors = {
        "error": _error(masked.run(None, with_nan | lengths)[0], wanted),
        "error of zero padding": _error(original.run(None, plain)[0], wanted),
    }
    ratios = [_seconds(masked, plain | lengths) / _seconds(original, plain) for _ in range(_PASSES)]
    return {"ratio": statistics.median(ratios), **errors, "seconds to mask and prove": seconds}


def main(model: Path, real: int, padded: int) -> None:
    ways = {"fixed": True, "dynamic": False}
    print(json.dumps({way: _measured(model, real, padded, flag) for way, flag in ways.items()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
