"""Prints the median seconds of a pass over a model: `python -m benchmarks.executors NAME MODEL`.

Imports would outweigh a pass, so the clock runs inside the process. Afterwards the results are
checked against onnxruntime.
"""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import padtool

Pass = Callable[[], Sequence[Any]]
_PASSES = 9


def _noise(shape: Sequence[int]) -> Any:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _session(model: bytes | str) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _layers(path: str) -> Iterator[tuple[onnx.ModelProto, Any]]:
    """Each convolution as a model of its own, with an input."""
    model = onnx.shape_inference.infer_shapes(onnx.load(path))
    ports = {info.name: info for info in (*model.graph.input, *model.graph.value_info)}
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in (node for node in model.graph.node if node.op_type == "Conv"):
        x, y = ports[node.input[0]], ports[node.output[0]]
        graph = helper.make_graph([node], node.name, [x], [y], [stored[n] for n in node.input[1:]])
        layer = helper.make_model(graph, opset_imports=model.opset_import, ir_version=8)
        yield layer, _noise([dim.dim_value for dim in x.type.tensor_type.shape.dim])


def conv2d(path: str) -> Pass:
    calls = []
    for layer, x in _layers(path):
        w, bias = map(numpy_helper.to_array, layer.graph.initializer)
        given = {a.name: helper.get_attribute_value(a) for a in layer.graph.node[0].attribute}
        window = {"padding": "same", "strides": given["strides"], "groups": given["group"]}
        calls.append(partial(padtool.conv2d, x, w, bias, **window))
    return lambda: [call() for call in calls]


def onnxruntime_layers(path: str) -> Pass:
    calls = [
        partial(_session(layer.SerializeToString()).run, None, {layer.graph.input[0].name: x})
        for layer, x in _layers(path)
    ]
    return lambda: [call()[0] for call in calls]


def _feeds() -> dict[str, Any]:
    return {"x": _noise((1, 3, 224, 224))}


def run(path: str) -> Pass:
    feeds = _feeds()
    return lambda: list(padtool.run(path, feeds).values())


def reference(path: str) -> Pass:
    """From the file to the outputs, as `padtool.run` goes."""
    feeds = _feeds()
    return lambda: list(ReferenceEvaluator(onnx.load(path)).run(None, feeds))


def onnxruntime_model(path: str) -> Pass:
    return partial(_session(path).run, None, _feeds())


_JUDGES = {
    conv2d: onnxruntime_layers,
    onnxruntime_layers: conv2d,
    run: onnxruntime_model,
    reference: onnxruntime_model,
}


def main(name: str, path: str) -> None:
    contender = next(each for each in _JUDGES if each.__name__ == name)
    one_pass, seconds = contender(path), []
    for _ in range(_PASSES):
        start = time.perf_counter()
        one_pass()
        seconds.append(time.perf_counter() - start)
    for found, expected in zip(one_pass(), _JUDGES[contender](path)(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())
    print(statistics.median(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
