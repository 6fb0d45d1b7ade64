# goes
"""Runs one model in a runtime. A script, so that a crash or a hang ends this process alone."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

Inputs = dict[int, NDArray[np.generic]]
"""By their place among the model's inputs."""
Results = tuple[dict[str, object], list[object]]
"""The probed tensors by name, and the outputs. A runtime may give other things than arrays."""


class Request(TypedDict):
    """What to run and what to return, as it stands in request.json."""

    format: str
    inputs: list[str]
    runs: list[list[tuple[int, str]]]
    """For each, the places of the inputs that it is fed, with their names in inputs.npz."""
    carried: list[tuple[int, int]]
    """An input that is not fed gets this output of the run before."""
    probes: list[str]
    outputs: int
    data_folder: str | None


def in_onnxruntime(model: bytes, request: Request) -> Callable[[Inputs], Results]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if folder := request["data_folder"]:
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", folder
        )
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    names = [port.name for port in session.get_outputs()]

    def run(inputs: Inputs) -> Results:
        outputs = session.run(None, {request["inputs"][at]: x for at, x in inputs.items()})
        found = dict(zip(names, outputs, strict=True))
        return {name: found.get(name) for name in request["probes"]}, outputs[: request["outputs"]]

    return run


def in_litert(model: bytes, request: Request) -> Callable[[Inputs], Results]:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    # A delegate would hide the tensors between its operators.
    interpreter = Interpreter(
        model_content=model,
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        experimental_preserve_all_tensors=True,
    )
    ports = [port["index"] for port in interpreter.get_input_details()]
    outputs = [port["index"] for port in interpreter.get_output_details()]

    def run(inputs: Inputs) -> Results:
        for at, x in inputs.items():
            interpreter.resize_tensor_input(ports[at], x.shape)
        interpreter.allocate_tensors()
        for at, x in inputs.items():
            interpreter.set_tensor(ports[at], x)
        interpreter.invoke()
        probes = {}
        for name in request["probes"]:
            with suppress(ValueError):
                probes[name] = interpreter.get_tensor(int(name))
        return probes, list(map(interpreter.get_tensor, outputs))

    return run


def all_runs(folder: Path, request: Request) -> Iterator[tuple[str, object]]:
    with np.load(folder / "inputs.npz") as file:
        arrays = dict(file)
    load = in_onnxruntime if request["format"] == "onnx" else in_litert
    run = load((folder / "model").read_bytes(), request)
    states: Inputs = {}
    carried = {source for _, source in request["carried"]}
    for number, fed in enumerate(request["runs"]):
        probes, outputs = run(states | {at: arrays[name] for at, name in fed})
        states = {at: np.asarray(outputs[source]) for at, source in request["carried"]}
        yield from ((f"probe {name}", x) for name, x in probes.items())
        yield from (
            (f"output {number} {at}", x) for at, x in enumerate(outputs) if at not in carried
        )


def main(folder: Path) -> None:
    try:
        results = dict(all_runs(folder, json.loads((folder / "request.json").read_text())))
    except Exception as error:
        sys.exit(" ".join(str(error).split()))
    numbers = {k: x for k, x in results.items() if isinstance(x, np.ndarray) and x.dtype != object}
    np.savez(folder / "results.npz", **numbers)  # type: ignore[arg-type]


if __name__ == "__main__":
    main(Path(sys.argv[1]))
