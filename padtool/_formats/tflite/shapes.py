"""Output shapes of the operators that are not sites, as LiteRT works them out.

A rule for an operator that only moves cells gives the content too, where that is known, since
converters compute sizes with such operators.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from tflite import TensorType

from padtool._formats.tflite.graph import Node
from padtool._formats.tflite.schema import DTYPES, INDEX_TYPES
from padtool._formats.values import (
    RULE_FAILURES,
    Array,
    Dim,
    Shape,
    Unknown,
    Value,
    arithmetic,
    as_lengths,
    broadcast,
    cause_of,
    concatenated,
    first_cause,
    is_short,
    reshaped,
    times,
    with_unknowns,
)

Rule = Callable[[Node], Value | list[Value]]


def outputs(node: Node) -> list[Value]:
    """As many values as are known; the caller treats further outputs as unknown."""
    if node.op not in _RULES:
        return stored_outputs(node)
    try:
        result = _RULES[node.op](node)
        values = result if isinstance(result, list) else [result]
        for value in values:
            as_lengths(value.shape or ())
    except RULE_FAILURES:
        return []
    return values


def unknown_cause(node: Node) -> str:
    own = f"padtool cannot tell the size that {node.op} '{node.name}' gives"
    return first_cause(node.given_inputs(), own)


def stored_outputs(node: Node) -> list[Value]:
    """With no rule, the file is believed only where it is right about the operator's inputs."""
    if node.op in ("WHERE", "UNIQUE"):
        return []
    for at in filter(node.has_input, range(len(node.inputs))):
        tensor = node.input_tensor(at)
        may_hold_a_size = tensor.type in INDEX_TYPES and len(tensor.shape) < 2
        if may_hold_a_size and not tensor.is_stored:
            return []
        if tensor.size and not node.graph.is_stored_truly(node.inputs[at]):
            return []
    cause = unknown_cause(node)
    sizes = [node.graph.stored.tensors[tensor].declared for tensor in node.outputs]
    given = (node.input_tensor(at).size for at in filter(node.has_input, range(len(node.inputs))))
    if any(None in size[1:] for size in given):
        # An output with no open length then shows only that the file's signatures stop here.
        sizes = [size if size and None in size[1:] else None for size in sizes]
    return [Value(shape=None if s is None else with_unknowns(s, cause), cause=cause) for s in sizes]


def _holding(node: Node, shape: Sequence[Dim], content: Callable[[], Array]) -> Value:
    """A value of this shape, with its content if that is short and can be computed."""
    value = Value(shape=tuple(shape))
    try:
        tensor = node.output_tensor()
        is_plain = not tensor.scales and tensor.type in (*INDEX_TYPES, TensorType.FLOAT32)
        if not is_plain or not is_short(shape):
            return value
        array = np.asarray(content()).reshape(shape)  # type: ignore[arg-type]
        if not any(isinstance(cell, Unknown) for cell in array.flat):
            with np.errstate(all="raise"):
                array = array.astype(DTYPES[tensor.type])
    except RULE_FAILURES:
        return value
    return replace(value, data=array)


def _data(node: Node, at: int = 0) -> Array:
    """The content of an input. One run-time length among fixed ones must not hide those."""
    value = node.input(at)
    if value.data is not None:
        return value.data
    if node.input_tensor(at).type not in INDEX_TYPES:
        raise LookupError("unknown content")
    if value.shape == ():
        return np.array(Unknown("a shape is computed from run-time values"), object)
    return np.array(value.cells(), object)


def _all_data(node: Node) -> list[Array]:
    return [_data(node, at) for at in range(len(node.inputs))]


def _scalar(node: Node, at: int) -> int:
    (number,) = node.input(at).integers()
    return number


def _like_input(node: Node) -> Value:
    return replace(node.input(0), data=None)


def _elementwise(operation: str = "") -> Rule:
    def content(node: Node) -> Array:
        # Slot 0 of these options is the fused activation.
        if node.operator.options and node.operator.options.number(0, "b"):
            raise ValueError("not plain arithmetic")
        return arithmetic(operation, *_all_data(node))

    def rule(node: Node) -> Value:
        shape = broadcast(*(value.dims for value in node.given_inputs()))
        return _holding(node, shape, lambda: content(node)) if operation else Value(shape=shape)

    return rule


def _on_constant(function: Callable[[Array], Array]) -> Rule:
    def rule(node: Node) -> Value:
        constant = node.input(0).constant
        if constant is None:
            return _like_input(node)
        return _holding(node, constant.shape, lambda: function(constant))

    return rule


def _cast(node: Node) -> Value | list[Value]:
    if node.input_tensor(0).type in INDEX_TYPES and node.output_tensor().type in INDEX_TYPES:
        return node.input(0)
    return _on_constant(np.asarray)(node)


def _shape(node: Node) -> Value:
    dims = node.input(0).dims
    return _holding(node, [len(dims)], lambda: np.array(dims, object))


def _reshape(node: Node) -> Value:
    from_input = node.has_input(1) and len(node.input(1).dims) == 1
    target: Sequence[Dim]
    if from_input and node.input_tensor(1).type == TensorType.INT32:
        target = node.input(1).cells()
    else:
        written = node.option_numbers(0)
        target = () if written == (0,) else written
    return _holding(node, reshaped(node.input(0), target), lambda: _data(node))


def _squeeze(node: Node) -> Value:
    dims = node.input(0).dims
    axes = {range(len(dims))[axis] for axis in node.option_numbers(0)}
    if not axes and cause_of(dims):
        raise LookupError("an unknown length may be 1")
    shape = [dim for at, dim in enumerate(dims) if (at not in axes if axes else dim != 1)]
    return _holding(node, shape, lambda: _data(node))


def _inserted(dims: Shape, axis: int, length: int) -> list[Dim]:
    at = range(len(dims) + 1)[axis]
    return [*dims[:at], length, *dims[at:]]


def _expand_dims(node: Node) -> Value:
    return _holding(node, _inserted(node.input(0).dims, _scalar(node, 1), 1), lambda: _data(node))


def _transpose(node: Node) -> Value:
    order = node.input(1).integers()
    dims = node.input(0).with_rank(len(order))
    return _holding(node, [dims[axis] for axis in order], lambda: _data(node).transpose(order))


def _concatenation(node: Node) -> Value:
    axis, parts = node.options("ConcatenationOptions").Axis(), node.given_inputs()
    rank = max(len(part.shape or ()) for part in parts)
    shape = concatenated([part.with_rank(rank) for part in parts], axis)
    return _holding(node, shape, lambda: np.concatenate(_all_data(node), axis))


def _pack(node: Node) -> Value:
    axis = node.options("PackOptions").Axis()
    shape = _inserted(node.input(0).dims, axis, len(node.inputs))
    return _holding(node, shape, lambda: np.stack(_all_data(node), axis))


def _unpack(node: Node) -> list[Value]:
    axis, shape = node.options("UnpackOptions").Axis(), list(node.input(0).dims)
    del shape[axis]

    def part(at: int) -> Value:
        return _holding(node, shape, lambda: np.take(_data(node), at, axis))

    return [part(at) for at in range(len(node.outputs))]


def _with_length(dims: Shape, axis: int, length: Dim) -> Value:
    shape = list(dims)
    shape[axis] = length
    return Value(shape=tuple(shape))


def _divided(length: Dim, parts: int) -> Dim:
    return length // parts if isinstance(length, int) else Unknown(length.cause)


def _plus(length: Dim, more: Dim) -> Dim:
    total: Dim = arithmetic("Add", np.array(length, object), np.array(more, object)).item()
    return total


def _split(node: Node) -> list[Value]:
    dims, axis, count = node.input(1).dims, _scalar(node, 0), len(node.outputs)
    return [_with_length(dims, axis, _divided(dims[axis], count))] * count


def _split_v(node: Node) -> list[Value]:
    dims, lengths, axis = node.input(0).dims, node.input(1).integers(), _scalar(node, 2)
    rest = _plus(dims[axis], -sum(length for length in lengths if length >= 0))
    return [_with_length(dims, axis, rest if length < 0 else length) for length in lengths]


def _slice(node: Node) -> Value:
    begins, sizes = node.input(1).cells(), node.input(2).cells()
    shape = [
        _plus(dim, times(begin, -1)) if size == -1 else size
        for dim, begin, size in zip(node.input(0).with_rank(len(sizes)), begins, sizes, strict=True)
    ]
    index = (slice(b, _plus(b, n)) for b, n in zip(begins, shape, strict=True))
    return _holding(node, shape, lambda: _data(node)[tuple(index)])


def _strided_slice(node: Node) -> Value:
    shape, index = strided_slice(node)
    return _holding(node, shape, lambda: _data(node)[index])


def strided_slice(node: Node) -> tuple[list[Dim], Any]:
    """The output's shape, and the operator as an index for numpy."""
    options, dims = node.options("StridedSliceOptions"), list(node.input(0).dims)
    if options.Offset():
        raise ValueError("not the plain form")
    steps = node.input(3).integers()
    shape: list[Dim] = []
    index: list[Any] = []
    operands = zip(node.input(1).cells(), node.input(2).cells(), steps, strict=True)
    for at, (begin, end, step) in enumerate(operands):
        bit = 1 << at
        if options.EllipsisMask() & bit:
            later = sum(not options.NewAxisMask() >> n & 1 for n in range(at + 1, len(steps)))
            for _ in range(len(dims) - later):
                shape.append(dims.pop(0))
                index.append(slice(None))
        elif options.NewAxisMask() & bit:
            shape.append(1)
            index.append(None)
        elif options.ShrinkAxisMask() & bit:
            del dims[0]
            index.append(0 if options.BeginMask() & bit else begin)
        else:
            first = None if options.BeginMask() & bit else begin
            cut = slice(first, None if options.EndMask() & bit else end, step)
            shape.append(_sliced(dims.pop(0), cut))
            index.append(cut)
    return shape + dims, tuple(index)


def _sliced(length: Dim, cut: slice) -> Dim:
    if cut in (slice(None, None, 1), slice(0, None, 1)):
        return length
    cause = cause_of([cut.start, cut.stop, length])
    return len(range(length)[cut]) if isinstance(length, int) and not cause else Unknown(cause)


def _gather(node: Node) -> Value:
    options, dims = node.options("GatherOptions"), node.input(0).dims
    axis, picked = range(len(dims))[options.Axis()], node.input(1).dims[options.BatchDims() :]
    shape = (*dims[:axis], *picked, *dims[axis + 1 :])
    if options.BatchDims():
        return Value(shape=shape)
    return _holding(node, shape, lambda: np.take(_data(node), node.input(1).integers(), axis))


def _reduce(node: Node) -> Value:
    dims = node.input(0).dims
    axes = {range(len(dims))[axis] for axis in node.input(1).integers()}
    keep = node.options("ReducerOptions").KeepDims()
    shape = [1 if at in axes else dim for at, dim in enumerate(dims) if keep or at not in axes]
    if node.op != "REDUCE_PROD":
        return Value(shape=tuple(shape))
    return _holding(node, shape, lambda: np.prod(_data(node).astype(object), tuple(axes)))


def _arg_extreme(node: Node) -> Value:
    shape = list(node.input(0).dims)
    del shape[_scalar(node, 1)]
    return Value(shape=tuple(shape))


def _fill(node: Node) -> Value:
    sizes = node.input(0)
    return _holding(node, sizes.cells(), lambda: np.full(sizes.integers(), _data(node, 1).item()))


def _tile(node: Node) -> Value:
    pairs = zip(node.input(0).dims, node.input(1).cells(), strict=True)
    return Value(shape=tuple(times(a, b) for a, b in pairs))


def _resize(node: Node) -> Value:
    batch, _, _, channels = node.input(0).with_rank(4)
    height, width = node.input(1).cells()
    return Value(shape=(batch, height, width, channels))


def _depth_to_space(node: Node) -> Value:
    block = node.options("DepthToSpaceOptions").BlockSize()
    batch, *size, channels = node.input(0).with_rank(4)
    return Value(shape=(batch, *(times(n, block) for n in size), _divided(channels, block**2)))


def _space_to_depth(node: Node) -> Value:
    block = node.options("SpaceToDepthOptions").BlockSize()
    batch, *size, channels = node.input(0).with_rank(4)
    return Value(shape=(batch, *(_divided(n, block) for n in size), times(channels, block**2)))


def _blocks(node: Node) -> tuple[Dim, list[tuple[Dim, int, Dim]], Dim]:
    """The batch; each axis's length, block and total of pads or crops; and the channels."""
    blocks, data = node.input(1).integers(), node.input(2).data
    batch, *size, channels = node.input(0).with_rank(len(blocks) + 2)
    unknown = [[Unknown(unknown_cause(node)), 0] for _ in blocks]
    totals = [_plus(*pair) for pair in (unknown if data is None else data.tolist())]
    return batch, list(zip(size, blocks, totals, strict=True)), channels


def _space_to_batch(node: Node) -> Value:
    batch, axes, channels = _blocks(node)
    size = (_divided(_plus(length, pads), block) for length, block, pads in axes)
    return Value(shape=(times(batch, math.prod(block for _, block, _ in axes)), *size, channels))


def _batch_to_space(node: Node) -> Value:
    batch, axes, channels = _blocks(node)
    size = (_plus(times(length, block), times(crops, -1)) for length, block, crops in axes)
    return Value(shape=(_divided(batch, math.prod(block for _, block, _ in axes)), *size, channels))


def _fully_connected(node: Node) -> Value:
    units, depth = node.input(1).dims
    if node.options("FullyConnectedOptions").KeepNumDims():
        return Value(shape=(*node.input(0).dims[:-1], units))
    return Value(shape=(reshaped(node.input(0), [-1, depth])[0], units))


def _batch_matmul(node: Node) -> Value:
    options, a, b = node.options("BatchMatMulOptions"), node.input(0).dims, node.input(1).dims
    rows, columns = a[-1 if options.AdjX() else -2], b[-2 if options.AdjY() else -1]
    return Value(shape=(*broadcast(a[:-2], b[:-2]), rows, columns))


_SAME_SHAPE = """
    ABS ADD_N COMPLEX_ABS COS CUMSUM DENSIFY DEQUANTIZE DYNAMIC_UPDATE_SLICE ELU EXP FAKE_QUANT GELU
    HARD_SWISH IMAG L2_NORMALIZATION LEAKY_RELU LOCAL_RESPONSE_NORMALIZATION LOG LOG_SOFTMAX
    LOGICAL_NOT LOGISTIC QUANTIZE REAL RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 REVERSE_SEQUENCE
    REVERSE_V2 RSQRT SIGN SIN SOFTMAX SQRT SQUARE TANH ZEROS_LIKE
"""
_BROADCASTING = """
    ATAN2 BITWISE_XOR EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL LOGICAL_AND LOGICAL_OR NOT_EQUAL
    POW PRELU RIGHT_SHIFT SELECT_V2 SQUARED_DIFFERENCE
"""
_REDUCING = "MEAN SUM REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD"
_RULES: dict[str, Rule] = {
    **dict.fromkeys(_SAME_SHAPE.split(), _like_input),
    **dict.fromkeys(_BROADCASTING.split(), _elementwise()),
    **dict.fromkeys(_REDUCING.split(), _reduce),
    "ADD": _elementwise("Add"),
    "SUB": _elementwise("Sub"),
    "MUL": _elementwise("Mul"),
    "DIV": _elementwise("Div"),
    "FLOOR_DIV": _elementwise("FloorDiv"),
    "FLOOR_MOD": _elementwise("Mod"),
    "MAXIMUM": _elementwise("Max"),
    "MINIMUM": _elementwise("Min"),
    "NEG": _on_constant(np.negative),
    "FLOOR": _on_constant(np.floor),
    "CEIL": _on_constant(np.ceil),
    "ROUND": _on_constant(np.rint),
    "CAST": _cast,
    "SELECT": lambda node: replace(node.input(1), data=None),
    "SHAPE": _shape,
    "RESHAPE": _reshape,
    "SQUEEZE": _squeeze,
    "EXPAND_DIMS": _expand_dims,
    "TRANSPOSE": _transpose,
    "CONCATENATION": _concatenation,
    "PACK": _pack,
    "UNPACK": _unpack,
    "SPLIT": _split,
    "SPLIT_V": _split_v,
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    "GATHER": _gather,
    "ARG_MAX": _arg_extreme,
    "ARG_MIN": _arg_extreme,
    "FILL": _fill,
    "TILE": _tile,
    "BROADCAST_TO": lambda node: Value(shape=tuple(node.input(1).cells())),
    "RESIZE_BILINEAR": _resize,
    "RESIZE_NEAREST_NEIGHBOR": _resize,
    "DEPTH_TO_SPACE": _depth_to_space,
    "SPACE_TO_DEPTH": _space_to_depth,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _batch_matmul,
}
