"""The operators that are not sites, on real numbers or moving cells as they are."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from padtool import ops
from padtool._analysis.constants import moved
from padtool._core.errors import Unsupported
from padtool._core.lengths import Shape, known
from padtool._formats.tflite.arrays import (
    activated,
    dtype_of,
    is_hybrid,
    is_quantised,
    real,
    run_time_steps,
    stored,
)
from padtool._formats.tflite.graph import TfliteNode, tflite_node
from padtool._formats.tflite.operators import WITH_ACTIVATION
from padtool._graph import operators
from padtool._graph.operands import Operands
from padtool._graph.values import Array, cells_of
from padtool._run.budget import Budget
from padtool._run.tflite import coverage, integer_kernels, resize_kernels

Kernel = Callable[..., Array]
_MOVED = (
    operators.Rearrange
    | operators.Stack
    | operators.Gather
    | operators.Tile
    | operators.Expand
    | operators.Full
)
_DIVISIONS = "DIV", "FLOOR_DIV", "FLOOR_MOD"
_PRODUCTS = {"BATCH_MATMUL": "BatchMatMulOptions", "FULLY_CONNECTED": "FullyConnectedOptions"}


def run(
    x: Operands, shapes: Sequence[Shape], given: Mapping[int, Array], budget: Budget
) -> list[Array]:
    """`shapes` are those of its outputs, if its operands fit each other."""
    node = tflite_node(x.node)
    function = node.op.function if isinstance(node.op, operators.Elementwise) else None
    kernel = _COMPUTING.get(node.op_name) or (_plain(function) if function else None)
    if not (kernel or node.op_name in _MOVING or isinstance(node.op, _MOVED)):
        raise Unsupported
    coverage.check(node)
    if not shapes:
        raise ValueError("its operands do not fit each other")
    if node.op_name == "FULLY_CONNECTED" and 2 in given and given[2].size != len(given[1]):
        raise ValueError("it needs a bias for each output")
    _admit(node, shapes, given, budget)
    if node.op_name in _MOVING:
        y = _MOVING[node.op_name](node, *given.values())
    elif kernel:
        y = _computed(node, kernel, given)
    else:
        if isinstance(node.op, operators.Gather) and np.any(given[1] < 0):
            raise IndexError("an index is below 0")
        if (outputs := moved(x, shapes, given.__getitem__)) is None:
            raise Unsupported(f"this form of {node.op_name}")
        return outputs
    return [np.reshape(y, [n or 0 for n in known(shapes[0])])]


def _computed(node: TfliteNode, kernel: Kernel, given: Mapping[int, Array]) -> Array:
    name, output, y = node.op_name, node.output_entry(), None
    if (
        name in _DIVISIONS
        and given[1].dtype.kind != "f"
        and not real(node.input_entry(1), given[1]).all()
    ):
        raise ZeroDivisionError("it divides an integer by zero")
    if (
        name in integer_kernels.KERNELS
        and is_quantised(node.input_entry(0))
        and is_quantised(output)
    ):
        y = integer_kernels.KERNELS[name](node, *given.values())
    elif name in _PRODUCTS and is_hybrid(node.input_entry(0), node.input_entry(1)):
        y = _hybrid_product(node, *given.values())
    elif dtype_of(output).kind == "b" and given[0].dtype == np.int16:
        # LiteRT compares 16-bit numbers as they are stored, whatever their scales.
        y = kernel(node, *given.values())
    if y is None:
        y = stored(
            output, kernel(node, *(real(node.input_entry(at), x) for at, x in given.items()))
        )
    options = node.operator.options if name in WITH_ACTIVATION else None
    return activated(output, y, options.number(0, "b") if options else 0)


def _hybrid_product(node: TfliteNode, x: Array, w: Array, bias: Array | None = None) -> Array:
    """Each row of the data gets a scale of its own."""
    scales, options = node.input_entry(1).scales, node.operator.accessor(_PRODUCTS[node.op_name])
    if node.op_name == "FULLY_CONNECTED":
        x, w = x.reshape(-1, w.shape[1]), w.T
    elif len(scales) > 1:
        raise Unsupported("BATCH_MATMUL of float data with a scale for each channel")
    else:
        x, w = _adjoints(node, x, w)
    steps, scale = run_time_steps(x, (-1,), options.AsymmetricQuantizeInputs())
    y = (steps @ w) * scale * scales
    return np.asarray(y if bias is None else y + bias, np.float32)


def _admit(
    node: TfliteNode, shapes: Sequence[Shape], given: Mapping[int, Array], budget: Budget
) -> None:
    size = known(shapes[0])
    if node.op_name in _PRODUCTS:
        budget.admit_product(cells_of(size), given.values())
    elif isinstance(node.op, operators.Resize):
        # It goes one axis at a time, and the first may grow before the second shrinks.
        budget.check_room(cells_of((*size[:2], *given[0].shape[2:])))


def _concatenation(node: TfliteNode, *parts: Array) -> Array:
    output, options = node.output_entry(), node.operator.accessor("ConcatenationOptions")
    alike = list(parts)
    for at, x in enumerate(parts):
        if (entry := node.input_entry(at)).encoding != output.encoding:
            # LiteRT refuses to rescale int8, and copies int16 as it is.
            if x.dtype != dtype_of(output) or (is_quantised(entry) and x.dtype != np.uint8):
                raise Unsupported(
                    "CONCATENATION of different types, or of signed integers at different scales"
                )
            alike[at] = stored(output, real(entry, x))
    y = np.concatenate(alike, options.Axis())
    return activated(output, y, options.FusedActivationFunction())


def _depth_to_space(node: TfliteNode, x: Array) -> Array:
    block = node.operator.accessor("DepthToSpaceOptions").BlockSize()
    return x.reshape(*x.shape[:3], block, -1).swapaxes(2, 3)


def _space_to_depth(node: TfliteNode, x: Array) -> Array:
    block = node.operator.accessor("SpaceToDepthOptions").BlockSize()
    batch, height, width, _ = x.shape
    return x.reshape(batch, height // block, block, width // block, -1).swapaxes(2, 3)


def _space_to_batch(node: TfliteNode, x: Array, blocks: Array, pads: Array) -> Array:
    fill = stored(node.output_entry(), np.zeros(()))
    x = ops.pad(x, [(0, 0), *pads, (0, 0)], constant_values=fill)
    split = [
        n for size, block in zip(x.shape[1:-1], blocks, strict=True) for n in (size // block, block)
    ]
    inner = range(2, 2 * len(blocks) + 1, 2)
    return np.moveaxis(x.reshape(len(x), *split, -1), inner, range(len(blocks)))


def _batch_to_space(node: TfliteNode, x: Array, blocks: Array, crops: Array) -> Array:
    if np.any(crops < 0):
        raise ValueError("a crop is below 0")
    inner = range(2, 2 * len(blocks) + 1, 2)
    y = np.moveaxis(x.reshape(*blocks, -1, *x.shape[1:]), range(len(blocks)), inner)
    y = y.reshape(-1, *(x.shape[1:-1] * blocks), x.shape[-1])
    return ops.pad(y, [(0, 0), *-crops, (0, 0)])


def _fully_connected(node: TfliteNode, x: Array, w: Array, bias: Array | None = None) -> Array:
    y = x.reshape(-1, w.shape[1]) @ w.T
    return y if bias is None else y + bias


def _adjoints(node: TfliteNode, a: Array, b: Array) -> tuple[Array, Array]:
    options = node.operator.accessor("BatchMatMulOptions")
    return a.swapaxes(-1, -2) if options.AdjX() else a, b.swapaxes(-1, -2) if options.AdjY() else b


def _cumsum(node: TfliteNode, x: Array, axis: Array) -> Array:
    options = node.operator.accessor("CumsumOptions")
    rows = np.moveaxis(x, axis.item(), 0)[:: -1 if options.Reverse() else 1]
    if options.Exclusive():
        rows = np.concatenate([np.zeros_like(rows[:1]), rows[:-1]])
    return np.moveaxis(rows.cumsum(0)[:: -1 if options.Reverse() else 1], 0, axis.item())


def _select(node: TfliteNode, condition: Array, a: Array, b: Array) -> Array:
    """Unlike in SELECT_V2, a vector of conditions lies along the first axis."""
    if a.shape != b.shape or condition.shape not in (a.shape, a.shape[:1], ()):
        raise ValueError("its operands do not fit each other")
    return np.where(condition.T, a.T, b.T).T


def _log_softmax(x: Array) -> Array:
    below = x - x.max(-1, keepdims=True)
    return np.asarray(below - np.log(np.exp(below).sum(-1, keepdims=True)))


def _gelu(node: TfliteNode, x: Array) -> Array:
    if node.operator.accessor("GeluOptions").Approximate():
        gate = np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))
    else:
        gate = np.vectorize(math.erf, [float])(x / math.sqrt(2))
    return np.asarray(x / 2 * (1 + gate))


def _reduction(function: Kernel) -> Kernel:
    def kernel(node: TfliteNode, x: Array, axes: Array) -> Array:
        return np.asarray(function(x, tuple({at % x.ndim for at in axes.flat})))

    return kernel


def _plain(function: Kernel) -> Kernel:
    return lambda _, *operands: function(*operands)


_MOVING: dict[str, Kernel] = {
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "CAST": lambda node, x: x.astype(dtype_of(node.output_entry())),
    "CONCATENATION": _concatenation,
    "DENSIFY": _plain(np.asarray),
    "DEPTH_TO_SPACE": _depth_to_space,
    "RESIZE_BILINEAR": resize_kernels.bilinear,
    "RESIZE_NEAREST_NEIGHBOR": resize_kernels.nearest,
    "REVERSE_V2": lambda _, x, axes: np.flip(x, tuple(axes.flat)),
    "SELECT": _select,
    "SELECT_V2": _plain(np.where),
    "SHAPE": lambda node, x: np.array(x.shape, dtype_of(node.output_entry())),
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "SPACE_TO_DEPTH": _space_to_depth,
}
_COMPUTING: dict[str, Kernel] = {
    "ARG_MAX": lambda _, x, axis: x.argmax(axis.item()),
    "ARG_MIN": lambda _, x, axis: x.argmin(axis.item()),
    "BATCH_MATMUL": lambda node, a, b: np.matmul(*_adjoints(node, a, b)),
    "CUMSUM": _cumsum,
    "DEQUANTIZE": _plain(np.asarray),
    "FULLY_CONNECTED": _fully_connected,
    "GELU": _gelu,
    "L2_NORMALIZATION": lambda _, x: (
        x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-6)
    ),
    "LOG_SOFTMAX": _plain(_log_softmax),
    "QUANTIZE": _plain(np.asarray),
    "LEAKY_RELU": lambda node, x: np.where(
        x < 0, x * node.operator.accessor("LeakyReluOptions").Alpha(), x
    ),
    "MEAN": _reduction(np.mean),
    "REDUCE_ALL": _reduction(np.all),
    "REDUCE_ANY": _reduction(np.any),
    "REDUCE_MAX": _reduction(np.max),
    "REDUCE_MIN": _reduction(np.min),
    "REDUCE_PROD": _reduction(np.prod),
    "SOFTMAX": lambda node, x: np.exp(
        _log_softmax(x * node.operator.accessor("SoftmaxOptions").Beta())
    ),
    "SUM": _reduction(np.sum),
}
