"""Runs one model in a runtime. A script, so that a crash or a hang ends this process alone."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

Named = dict[str, NDArray[np.generic]]
Session = Callable[[Named], tuple[list[object], dict[str, object]]]
"""Gives the outputs, and the probed tensors by name. Not all of them need be arrays."""


class RuntimeRequest(TypedDict):
    """What to run and what to return. Ports go by padtool's names, in the model's order."""

    format: str
    model: bytes
    data_folder: str | None
    inputs: list[str]
    outputs: list[str]
    runs: list[Named]
    carried: dict[str, str]
    probes: list[str]


def in_onnxruntime(request: RuntimeRequest) -> Session:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if folder := request["data_folder"]:
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", folder
        )
    session = onnxruntime.InferenceSession(request["model"], options, ["CPUExecutionProvider"])
    names = [port.name for port in session.get_outputs()]

    def run(feeds: Named) -> tuple[list[object], dict[str, object]]:
        outputs = session.run(None, feeds)
        found = dict(zip(names, outputs, strict=True))
        return outputs, {name: found.get(name) for name in request["probes"]}

    return run


def in_litert(request: RuntimeRequest) -> Session:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    # A delegate would hide the tensors between its operators.
    interpreter = Interpreter(
        model_content=request["model"],
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        experimental_preserve_all_tensors=True,
    )
    ports = zip(request["inputs"], interpreter.get_input_details(), strict=False)
    inputs = {name: port["index"] for name, port in ports}
    outputs = [port["index"] for port in interpreter.get_output_details()]

    def run(feeds: Named) -> tuple[list[object], dict[str, object]]:
        for name, x in feeds.items():
            interpreter.resize_tensor_input(inputs[name], x.shape)
        interpreter.allocate_tensors()
        for name, x in feeds.items():
            interpreter.set_tensor(inputs[name], x)
        interpreter.invoke()
        probes = {}
        for name in request["probes"]:
            with suppress(ValueError):
                probes[name] = interpreter.get_tensor(int(name))
        return list(map(interpreter.get_tensor, outputs)), probes

    return run


def answer(request: RuntimeRequest) -> tuple[list[Named], Named]:
    """Gives the outputs of each run, and the probes of the last."""
    session = (in_onnxruntime if request["format"] == "onnx" else in_litert)(request)
    results, states, probes = [], Named(), dict[str, object]()
    for feeds in request["runs"]:
        values, probes = session(states | feeds)
        outputs = _numbers(dict(zip(request["outputs"], values, strict=False)))
        states = {name: outputs[origin] for name, origin in request["carried"].items()}
        for origin in request["carried"].values():
            outputs.pop(origin, None)
        results.append(outputs)
    return results, _numbers(probes)


def _numbers(values: dict[str, object]) -> Named:
    return {k: x for k, x in values.items() if isinstance(x, np.ndarray) and x.dtype != object}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    try:
        results = answer(pickle.loads((folder / "request").read_bytes()))
    # Each runtime has exceptions of its own.
    except Exception as error:
        sys.exit(" ".join(str(error).split()))
    (folder / "results").write_bytes(pickle.dumps(results))
