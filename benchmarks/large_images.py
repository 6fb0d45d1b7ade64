"""Measures one way to run a large image: `python -m benchmarks.large_images WAY MODEL [SIDE]`.

It prints a JSON object with the processor time, the private memory above that at start-up, and the
largest error as a share of the whole run's scale. The way `whole` must come first, since it leaves
its result beside the model.
"""

from __future__ import annotations

import itertools
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from numpy.typing import NDArray

import padtool

Array = NDArray[Any]
_BUDGET, _WINDOW, _OVERLAP, _TILE = "64M", 384, 0.25, 768
_MIB = 1 << 20


def _session(model: Path) -> Callable[[Array], Array]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", 0))
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda x: session.run(None, {"x": x})[0]


def whole(model: Path, x: Array) -> Array:
    return _session(model)(x)


def stages(model: Path, x: Array) -> Array:
    (y,) = padtool.run(model, {"x": x}, memory=_BUDGET, runtime=True).values()
    return y


def tiles(model: Path, x: Array) -> Array:
    """Runs the whole model on each of the exact tiles that `field` gives."""
    run, y = _session(model), np.empty_like(x)
    for tile in padtool.field(model).tiles(x.shape[2:], (_TILE, _TILE)):
        y[tile.write] = run(x[tile.read])[tile.keep]
    return y


def blend(model: Path, x: Array) -> Array:
    """Blends windows with the Gaussian weights of MONAI's `sliding_window_inference`."""
    run, step = _session(model), int(_WINDOW * (1 - _OVERLAP))
    bell = np.exp(-0.5 * ((np.arange(_WINDOW) - (_WINDOW - 1) / 2) / (_WINDOW / 8)) ** 2)
    weights = np.maximum(np.outer(bell, bell), 1e-3).astype(np.float32)
    y, total = np.zeros_like(x), np.zeros(x.shape[2:], np.float32)
    starts = ([*range(0, n - _WINDOW, step), n - _WINDOW] for n in x.shape[2:])
    for top, left in itertools.product(*starts):
        cells = ..., slice(top, top + _WINDOW), slice(left, left + _WINDOW)
        y[cells] += run(x[cells]) * weights
        total[cells] += weights
    y /= total
    return y


def _private_bytes() -> int:
    """Leaves out mapped files, whose pages the system may drop whenever it needs them."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) * 1024


@contextmanager
def measured() -> Iterator[dict[str, float]]:
    """Fills in the processor time and the private memory of what runs inside."""
    figures, done, before = {"mib": 0.0}, threading.Event(), _private_bytes()

    def watch() -> None:
        while not done.wait(0.003):
            figures["mib"] = max(figures["mib"], (_private_bytes() - before) / _MIB)
        figures["seconds"] = time.process_time() - start - time.thread_time()

    start, watcher = time.process_time(), threading.Thread(target=watch)
    watcher.start()
    try:
        yield figures
    finally:
        done.set()
        watcher.join()


def _image(side: int) -> Array:
    """Noise that grows brighter towards one corner, so that tiles differ as a photo's do."""
    ramp = np.linspace(0, 1, side, dtype=np.float32)
    return np.random.default_rng(0).random((1, 3, side, side), np.float32) * np.add.outer(
        ramp, ramp
    )


def main(way: str, model: Path, side: int = 1536) -> None:
    run = {each.__name__: each for each in (whole, stages, tiles, blend)}[way]
    x, expected = _image(side), model.with_suffix(f".{side}.npy")
    # Imports belong to the start-up.
    stages(model, x[..., :8, :8])
    with measured() as figures:
        y = run(model, x)
    if run is whole:
        np.save(expected, y)
    exact = np.load(expected)
    print(json.dumps(figures | {"error": float(np.abs(y - exact).max() / np.abs(exact).max())}))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), *map(int, sys.argv[3:]))
