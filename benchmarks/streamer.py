"""Times `padtool.Streamer` against a plain loop: `python -m benchmarks.streamer MODEL [CHUNK]`.

The two take turns in one process. It prints the ratio of their least processor times.
"""

from __future__ import annotations

import os
import sys
import time
from pathlib import Path

import numpy as np
import onnx

import padtool
from benchmarks.streaming import Array, Way, offline, streamed

_FRAMES, _SECONDS, _LEAST_PASSES = 256, 4, 5


def with_streamer(model: Path, chunk: int) -> Way:
    """Pushes one chunk at a time, which is the most calls that give an output."""
    streamer = padtool.Streamer(padtool.stream(model, chunk).model, runtime=True)
    (port,), (output,) = streamer.stream.inputs, streamer.stream.outputs

    def run(x: Array) -> Array:
        starts = range(0, x.shape[2], chunk)
        parts = [streamer.push({port.name: x[:, :, at : at + chunk]})[output.name] for at in starts]
        return np.concatenate([*parts, streamer.finish()[output.name]], 2)

    return run


def main(model: Path, chunk: int = 8) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    ways = {"Streamer": with_streamer(model, chunk), "plain loop": streamed(model, chunk)}
    channels = onnx.load(model).graph.input[0].type.tensor_type.shape.dim[1].dim_value
    x = np.random.default_rng(0).standard_normal((1, channels, _FRAMES), np.float32)
    whole = offline(model)(x)
    for run in ways.values():
        np.testing.assert_allclose(run(x), whole, atol=1e-4 * np.abs(whole).max())
    times: dict[str, list[float]] = {name: [] for name in ways}
    while sum(map(sum, times.values())) < _SECONDS or len(times["Streamer"]) < _LEAST_PASSES:
        for name, run in ways.items():
            start = time.process_time()
            run(x)
            times[name].append(time.process_time() - start)
    for name, passes in times.items():
        print(f"{name}: {min(passes) * 1e6 * chunk / _FRAMES:.1f} us for each chunk")
    print(min(times["Streamer"]) / min(times["plain loop"]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
