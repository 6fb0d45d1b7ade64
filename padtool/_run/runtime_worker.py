"""Opens a model in onnxruntime or LiteRT.

It is also a script, so that a crash or a hang during a proof ends that process alone. As a script
it reads pickles from stdin: a request, and then the inputs of each run, which it answers.
"""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Literal, TypedDict

from numpy.typing import NDArray

Call = Callable[[Mapping[str, NDArray[Any]]], list[Any]]
"""Gives the outputs and then the probed tensors. Not all of them need be arrays."""
Kernels = Literal["fastest", "plain", "reference"]
"""With all optimisations, or without them. LiteRT also has reference kernels, which round integers
as the executor and TFLite Micro do."""
_SUFFIX = "ExecutionProvider"
_ONLY_FATAL_ERRORS = 4


class RuntimeRequest(TypedDict):
    """What to open and what to return. Ports go by padtool's names, in the model's order."""

    format: str
    model: bytes | str
    """Its content, or its path."""
    data_folder: str | None
    inputs: list[str]
    outputs: list[str]
    probes: list[str]
    providers: list[str]
    is_frugal: bool
    kernels: Kernels


def load(request: RuntimeRequest) -> Call:
    return (_in_onnxruntime if request["format"] == "onnx" else _in_litert)(request)


def _in_onnxruntime(request: RuntimeRequest) -> Call:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    # Whatever it would log as an error, it also raises.
    options.log_severity_level = _ONLY_FATAL_ERRORS
    options.intra_op_num_threads = _threads() or 0
    if request["kernels"] != "fastest":
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if request["is_frugal"]:
        # From the second run on, a pattern would take a block of its own beside the arena's.
        options.enable_mem_pattern = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if folder := request["data_folder"]:
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", folder
        )
    available = onnxruntime.get_available_providers()
    providers = [_provider(name, available) for name in request["providers"] or ["CPU"]]
    session = onnxruntime.InferenceSession(request["model"], options, providers, enable_fallback=0)
    if absent := [name for name in providers if name not in session.get_providers()]:
        raise ValueError(f"it could not start {absent[0]}; check that provider's libraries")
    names = request["outputs"] + request["probes"]
    known = {port.name for port in session.get_outputs()}
    fetched = [name for name in dict.fromkeys(names) if name in known]
    if fetched == names:
        return partial(session.run, names)

    def run(feeds: Mapping[str, NDArray[Any]]) -> list[Any]:
        found = dict(zip(fetched, session.run(fetched, feeds), strict=True))
        return list(map(found.get, names))

    return run


def _threads() -> int | None:
    """Follows the variable that limits numpy's threads, which the runtimes themselves ignore."""
    count = os.environ.get("OMP_NUM_THREADS", "")
    return int(count) if count.isdecimal() and int(count) else None


def _provider(name: str, available: list[str]) -> str:
    """Finds a provider by its name in any case, with or without the common suffix."""
    for each in available:
        if name.lower() in (each.lower(), each.removesuffix(_SUFFIX).lower()):
            return each
    raise ValueError(f"this build has no provider {name!r}, only {', '.join(available)}")


def _in_litert(request: RuntimeRequest) -> Call:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resolvers = {
        "fastest": OpResolverType.AUTO,
        "plain": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        "reference": OpResolverType.BUILTIN_REF,
    }
    model = request["model"]
    interpreter = Interpreter(
        **{"model_path" if isinstance(model, str) else "model_content": model},
        experimental_op_resolver_type=resolvers[request["kernels"]],
        experimental_preserve_all_tensors=bool(request["probes"]),
        num_threads=_threads(),
    )
    ports = zip(request["inputs"], interpreter.get_input_details(), strict=False)
    inputs = {name: port["index"] for name, port in ports}
    outputs = [port["index"] for port in interpreter.get_output_details()]
    allocated: list[tuple[str, tuple[int, ...]]] | None = None

    def probed(name: str) -> object:
        with suppress(ValueError):
            return interpreter.get_tensor(int(name))
        return None

    def run(feeds: Mapping[str, NDArray[Any]]) -> list[Any]:
        nonlocal allocated
        shapes = [(name, x.shape) for name, x in feeds.items()]
        if shapes != allocated:
            allocated = None
            for name, shape in shapes:
                interpreter.resize_tensor_input(inputs[name], shape)
            interpreter.allocate_tensors()
            allocated = shapes
        for name, x in feeds.items():
            interpreter.set_tensor(inputs[name], x)
        # A recurrent layer would keep its state, where the executor starts each run afresh.
        interpreter.reset_all_variables()
        interpreter.invoke()
        return [*map(interpreter.get_tensor, outputs), *map(probed, request["probes"])]

    return run


def _serve() -> None:
    # A runtime may print, so the answers get stdout for themselves.
    with open(0, "rb") as questions, open(os.dup(1), "wb") as answers:
        os.dup2(2, 1)
        call = load(pickle.load(questions))
        while questions.peek(1):
            pickle.dump(call(pickle.load(questions)), answers)
            answers.flush()


if __name__ == "__main__":
    try:
        _serve()
    # Each runtime has exceptions of its own.
    except Exception as error:
        sys.exit(" ".join(str(error).split()))
