"""The quantised operators of onnxruntime that are not sites, computed on real numbers."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from padtool._formats.onnx.graph import OnnxNode
from padtool._graph import operators
from padtool._graph.graph import Node, Tensor
from padtool._graph.operands import Values
from padtool._graph.values import Array, Encoding, cells_of
from padtool._run.budget import Budget
from padtool._run.executor import Arrays, by_position
from padtool.ops._fixed_point import saturated

_Given = Mapping[int, Array]
_Kernel = Callable[[OnnxNode, _Given], Array]
_OUTPUT_SCALES = {
    "QuantizeLinear": 1,
    "QGemm": 7,
    "QLinearAdd": 6,
    "QLinearAveragePool": 3,
    "QLinearConcat": 0,
    "QLinearConv": 6,
    "QLinearGlobalAveragePool": 3,
    "QLinearLeakyRelu": 3,
    "QLinearMatMul": 6,
    "QLinearMul": 6,
    "QLinearReduceMean": 3,
    "QLinearSigmoid": 3,
    "QLinearSoftmax": 3,
    "QLinearWhere": 7,
}
"""Which input is the scale of the output. Its zero point comes next."""


def run(node: OnnxNode, operands: Arrays, budget: Budget) -> Array:
    given = by_position(operands)
    _admit(node, given, budget)
    halves = {at: x.astype(np.float32) for at, x in given.items() if x.dtype == np.float16}
    y = KERNELS[node.type.name](node, given | halves)
    at = _OUTPUT_SCALES.get(node.op_name)
    if at is None or at not in given:
        return np.asarray(y, next(x.dtype for x in given.values() if x.dtype.kind == "f"))
    zero_point = given.get(at + 1, np.zeros((), given[0].dtype))
    return saturated(np.rint(y / given[at]) + zero_point, zero_point.dtype)


def _admit(node: OnnxNode, given: _Given, budget: Budget) -> None:
    """For the operators whose output shape is not known before they run."""
    if node.op_name == "QLinearWhere":
        budget.check_room(cells_of(np.broadcast_shapes(*(x.shape for x in given.values()))))
    elif "MatMul" in node.op_name or node.op_name == "QGemm":
        a, b = given[0], given[3 if node.op_name == "QGemm" else 1]
        inner = max(a.shape[0 if node.attributes.integer("transA") else -1], 1)
        budget.check_room(cells := (a.size // inner) * (b.size // inner))
        budget.spend(cells * inner)


def _real(given: _Given, at: int) -> Array:
    """Each tensor is followed by its scale and its zero point."""
    return np.asarray((given[at].astype(np.float32) - given.get(at + 2, 0)) * given[at + 1])


def _leaky_relu(node: OnnxNode, given: _Given) -> Array:
    x = _real(given, 0)
    return np.where(x < 0, x * np.float32(node.attributes.number("alpha", 0.01)), x)


def _softmax(node: OnnxNode, given: _Given) -> Array:
    x = _real(given, 0)
    first = node.attributes.integer("axis", -1) % x.ndim
    axes = (first,) if node.attributes.integer("opset") >= 13 else tuple(range(first, x.ndim))
    powers = np.exp(x - x.max(axes, keepdims=True))
    return np.asarray(powers / powers.sum(axes, keepdims=True))


def _global_average(node: OnnxNode, given: _Given) -> Array:
    x, first = _real(given, 0), 1 if node.attributes.integer("channels_last") else 2
    return np.asarray(x.mean(tuple(range(first, first + x.ndim - 2)), keepdims=True))


def _concat(node: OnnxNode, given: _Given) -> Array:
    parts = [_real(given, at) for at in range(2, len(node.inputs), 3)]
    return np.concatenate(parts, node.attributes.integer("axis"))


def _gemm(node: OnnxNode, given: _Given) -> Array:
    a = given[0].T if node.attributes.integer("transA") else given[0]
    b = given[3].T if node.attributes.integer("transB") else given[3]
    sums = _integer_product(a, given.get(2, 0), b, given.get(5, 0)) + given.get(6, 0)
    return np.asarray(sums * (node.attributes.number("alpha", 1) * given[1] * given[4]))


def _matmul_to_float(node: OnnxNode, given: _Given) -> Array:
    sums = _integer_product(given[0], given.get(4, 0), given[1], given.get(5, 0))
    return np.asarray(sums * (given[2] * given[3]) + given.get(6, 0))


def _dynamic_matmul(node: OnnxNode, given: _Given) -> Array:
    low, high = min(given[0].min(), 0), max(given[0].max(), 0)
    scale = np.float32((high - low) / 255 or 1)
    zero_point = np.rint(-low / scale)
    a = np.clip(np.rint(given[0] / scale) + zero_point, 0, 255)
    sums = _integer_product(a, zero_point, given[1], given.get(3, 0))
    return np.asarray(sums * (scale * given[2]) + given.get(4, 0))


def _integer_product(a: Array, a_zero: Array | int, b: Array, b_zero: Array | int) -> Array:
    return np.asarray((a.astype(np.float64) - a_zero) @ (b.astype(np.float64) - b_zero))


_BY_NAME: dict[str, _Kernel] = {
    "DynamicQuantizeMatMul": _dynamic_matmul,
    "MatMulIntegerToFloat": _matmul_to_float,
    "QGemm": _gemm,
    "QLinearAdd": lambda _, given: _real(given, 0) + _real(given, 3),
    "QLinearConcat": _concat,
    "QLinearGlobalAveragePool": _global_average,
    "QLinearLeakyRelu": _leaky_relu,
    "QLinearMul": lambda _, given: _real(given, 0) * _real(given, 3),
    "QLinearSigmoid": lambda _, given: 1 / (1 + np.exp(-_real(given, 0))),
    "QLinearSoftmax": _softmax,
    "QLinearWhere": lambda _, given: np.where(given[0], _real(given, 1), _real(given, 4)),
}
KERNELS = {f"com.microsoft.{name}": kernel for name, kernel in _BY_NAME.items()}


def encoding_of(tensor: Tensor, values: Values) -> Encoding:
    """An ONNX tensor has no scale of its own, so this asks the operators that make or read it."""
    source = tensor
    while (maker := source.producer) and _copies_cells(maker) and maker.data:
        source = maker.data
    if maker and maker.op_name in _OUTPUT_SCALES:
        return _encoding_at(maker, _OUTPUT_SCALES[maker.op_name], values)
    while tensor.readers:
        reader = tensor.readers[0]
        if reader.op_name.startswith(("DequantizeLinear", "QLinear", "QGemm")):
            return _encoding_at(reader, reader.inputs.index(tensor) + 1, values)
        if not _copies_cells(reader) or not reader.output:
            break
        tensor = reader.output
    return Encoding()


def _copies_cells(node: Node) -> bool:
    if isinstance(node.op, operators.Window):
        return node.op.kind == "max_pool"
    return isinstance(node.op, operators.Rearrange | operators.Pad | operators.Resize)


def _encoding_at(node: Node, at: int, values: Values) -> Encoding:
    scale = values[node.input(at)].constant
    zero_point = values[node.input(at + 1)].constant if node.input(at + 1) else np.zeros(())
    if scale is None or zero_point is None or not scale.size == zero_point.size == 1:
        return Encoding()
    return Encoding(float(scale.item()), int(zero_point.item()))
