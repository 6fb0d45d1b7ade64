"""Times one way to run a signal: `python -m benchmarks.streaming WAY MODEL [FRAMES CHUNK]`.

It prints the error against one run, and then the least processor time of a few passes.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from numpy.typing import NDArray

import padtool

Array = NDArray[Any]
Way = Callable[[Array], Array]
_PASSES, _TOLERANCE = 5, 1e-4


def session_of(model: Path | bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def offline(model: Path, chunk: int = 0) -> Way:
    session = session_of(model)
    return lambda x: session.run(None, {session.get_inputs()[0].name: x})[0]


def streamed(model: Path, chunk: int) -> Way:
    result = padtool.stream(model, chunk)
    session, (port,), (output,) = session_of(result.model), result.inputs, result.outputs
    names = [output.name, *(state.output for state in result.states)]
    fed = [state.input for state in result.states]

    def run(x: Array) -> Array:
        total, runs = x.shape[2], result.runs(x.shape[2])
        states = [np.full(each.shape, each.initial, each.dtype) for each in result.states]
        padded, parts = np.pad(x, [(0, 0), (0, 0), (0, runs * chunk - total)]), []
        for start in range(0, runs * chunk, chunk):
            feeds = dict(zip(fed, states, strict=True))
            feeds[port.name] = padded[:, :, start : start + chunk]
            if result.valid:
                feeds[result.valid] = np.array([min(max(total - start, 0), chunk)])
            y, *states = session.run(names, feeds)
            parts.append(y)
        return np.concatenate(parts, 2)[:, :, output.delay :][
            :, :, : result.output_length(output, total)
        ]

    return run


def overlap(model: Path, chunk: int) -> Way:
    """Computes the halo of each chunk again."""
    run, report = offline(model), padtool.field(model)
    tile = chunk + sum(report.axes[0].halo or ())
    return lambda x: np.concatenate(
        [run(x[each.read])[each.keep] for each in report.tiles(x.shape[2], tile)], 2
    )


def tract(model: Path, chunk: int) -> Way:
    import tract

    typed = tract.onnx().load(str(model)).into_model()
    typed.transform(tract.Pulse(str(chunk), symbol="frames"))
    delay = int(typed.property("pulse.delay").to_numpy()[0])
    runnable = typed.into_runnable()

    def run(x: Array) -> Array:
        state, parts = runnable.spawn_state(), []
        for start in range(0, x.shape[2], chunk):
            parts.append(
                state.run([np.ascontiguousarray(x[:, :, start : start + chunk])])[0].to_numpy()
            )
        return np.concatenate(parts, 2)[:, :, delay:]

    return run


def main(name: str, model: Path, frames: int = 256, chunk: int = 8) -> None:
    ways: dict[str, Callable[[Path, int], Way]] = {
        "offline": offline,
        "padtool": streamed,
        "overlap": overlap,
        "tract": tract,
    }
    run = ways[name](model, chunk)
    channels = session_of(model).get_inputs()[0].shape[1]
    x = np.random.default_rng(0).standard_normal((1, channels, frames), np.float32)
    whole, found = offline(model)(x), run(x)
    error = np.abs(found - whole[:, :, : found.shape[2]]).max() / np.abs(whole).max()
    print(f"error {error:.2g}")
    # tract is timed even where it is wrong, and is not flushed.
    if name != "tract" and not (found.shape == whole.shape and error <= _TOLERANCE):
        sys.exit(f"{name} does not give the output of one run")
    times = []
    for _ in range(_PASSES):
        start = time.process_time()
        run(x)
        times.append(time.process_time() - start)
    print(min(times))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), *map(int, sys.argv[3:]))
