"""Evaluates the shape arithmetic in which exporters hide sizes and pad amounts."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from onnx import AttributeProto, TensorProto

from padtool._formats.onnx.scope import Node
from padtool._formats.onnx.tensors import INDEX_TYPES, PLAIN_TYPES, stored_value
from padtool._formats.values import (
    MOST_CONSTANT_CELLS,
    RULE_FAILURES,
    Array,
    Unknown,
    Value,
    arithmetic,
    cause_of,
    is_short,
    known,
)


def evaluate(node: Node, shaped: Value | None) -> Value | None:
    """The node's one output with its content, if that is short and follows from what is known.

    `shaped` is that output without content, for the operators that must know its size first.
    """
    try:
        if node.op in _RULES:
            result = _RULES[node.op](node)
        elif shaped and node.op in _SIZED_RULES and is_short(shaped.dims):
            result = _SIZED_RULES[node.op](node, known(shaped.dims))
        else:
            return None
        return _typed(_result_type(node, shaped), result)
    except RULE_FAILURES:
        return None


def split_parts(node: Node, parts: list[Value]) -> list[Value]:
    """The outputs of a Split, given their shapes, with their content if that is known."""
    try:
        axis = node.integer("axis")
        ends = np.cumsum(np.array([part.dims[axis] for part in parts], np.int64))
        pieces = np.split(_data(node), ends[:-1], axis)
        return [_typed(node.input(0).dtype, piece) for piece in pieces]
    except RULE_FAILURES:
        return parts


def _typed(dtype: int, result: Any) -> Value:
    array = np.asarray(result)
    if array.dtype != object or not any(isinstance(cell, Unknown) for cell in array.flat):
        array = array.astype(PLAIN_TYPES[dtype])
    return Value.holding(dtype, array)


def _result_type(node: Node, shaped: Value | None) -> int:
    if node.op in ("Shape", "Size"):
        return TensorProto.INT64
    if node.op in _COMPARISONS:
        return TensorProto.BOOL
    if node.op == "Cast":
        return node.integer("to")
    if node.op == "ConstantOfShape" and shaped:
        return shaped.dtype
    return node.input(1 if node.op in ("Where", "CastLike") else 0).dtype


def _data(node: Node, at: int = 0) -> Array:
    """The content of an input, in which cells may be unknown."""
    data = node.input(at).data
    if data is None:
        raise LookupError("unknown content")
    return data


def _constant(node: Node, at: int = 0) -> Array:
    constant = node.input(at).constant
    if constant is None:
        raise LookupError("not constant")
    return constant


def _shape(node: Node) -> Array:
    end = node.get("end", AttributeProto.INT)
    return np.array(node.input(0).dims[node.integer("start") : end], object)


def _cast(node: Node) -> Array:
    data, target = _data(node), _result_type(node, None)
    if data.dtype != object:
        with np.errstate(all="raise"):
            return data.astype(PLAIN_TYPES[target])
    if target not in (*INDEX_TYPES, TensorProto.FLOAT, TensorProto.DOUBLE):
        raise ValueError("a length need not survive this cast")
    convert = int if target in INDEX_TYPES else float
    cells = [cell if isinstance(cell, Unknown) else convert(cell) for cell in data.flat]
    return np.array(cells, object).reshape(data.shape)


def _slice(node: Node) -> Array:
    data = _data(node)
    index = [slice(None)] * data.ndim
    for axis, start, end, step in node.slice_bounds():
        # Going backwards, ONNX clamps a start below the axis to its first cell; Python gives none.
        index[axis] = slice(max(start, -data.shape[axis]), end, step)
    return data[tuple(index)]


def _squeeze(node: Node) -> Array:
    axes = node.integers_from("axes", 1)
    return np.squeeze(_data(node), tuple(axes) if axes else None)


def _fold(node: Node) -> Array:
    operands = [_data(node, at) for at in range(len(node.inputs))]
    if node.integer("fmod") or "axis" in node.attributes:
        raise ValueError("not the plain form")
    if node.input(0).dtype in INDEX_TYPES:
        return reduce(partial(arithmetic, node.op), operands)
    return _on_floats(lambda *floats: reduce(partial(arithmetic, node.op), floats))(node)


def _on_floats(function: Callable[..., Array]) -> Callable[[Node], Array]:
    """A dynamic batch in a shape must not hide the fixed lengths, so NaN stands in for it."""

    def rule(node: Node) -> Array:
        dtype = PLAIN_TYPES[node.input(0).dtype]
        if dtype.kind != "f":
            raise TypeError("only lengths and floats are computed")
        operands = [_data(node, at) for at in range(len(node.inputs))]
        cause = cause_of(cell for x in operands for cell in x.flat)
        numbers = np.frompyfunc(lambda cell: math.nan if isinstance(cell, Unknown) else cell, 1, 1)
        result = function(*(np.asarray(numbers(x)).astype(dtype) for x in operands))
        gaps = np.frompyfunc(lambda cell: Unknown(cause) if math.isnan(cell) else cell, 1, 1)
        return np.asarray(gaps(result) if cause else result)

    return rule


def _negative(node: Node) -> Array:
    if node.input(0).dtype in INDEX_TYPES:
        return arithmetic("Sub", np.array(0), _data(node))
    return np.asarray(np.negative(_constant(node)))


def _clip(node: Node) -> Array:
    low, high = (
        _constant(node, at) if node.input_name(at) else node.get(name, AttributeProto.FLOAT)
        for at, name in ((1, "min"), (2, "max"))
    )
    return np.asarray(np.clip(_constant(node), low, high))


def _range(node: Node) -> Array:
    start, limit, delta = (node.input(at).integers()[0] for at in range(3))
    cells = range(start, limit, delta)
    if node.input(0).dtype not in INDEX_TYPES or len(cells) > MOST_CONSTANT_CELLS:
        raise ValueError("not a short range of integers")
    return np.array(cells)


def _reduction(function: Callable[[list[int]], int]) -> Callable[[Node], Array]:
    def rule(node: Node) -> Array:
        if _data(node).ndim != 1 or node.input(0).dtype not in INDEX_TYPES:
            raise ValueError("not a shape")
        if node.integer("noop_with_empty_axes"):
            raise ValueError("not the plain form")
        cell = np.array(function(node.input(0).integers()), object)
        return cell.reshape(1) if node.integer("keepdims", 1) else cell

    return rule


def constant_of_shape_fill(node: Node) -> float:
    tensor = node.get("value", AttributeProto.TENSOR)
    if tensor is None:
        return 0.0
    constant = stored_value(tensor, None).constant
    if constant is None:
        raise LookupError("unknown fill")
    fill: float = constant.item()
    return fill


def _on_constants(function: Callable[..., Any]) -> Callable[[Node], Any]:
    def rule(node: Node) -> Any:
        operands = [_constant(node, at) for at in range(len(node.inputs))]
        if len(operands) > 2 or np.broadcast(*operands, 0).size > MOST_CONSTANT_CELLS:
            raise ValueError("too long")
        return function(*operands)

    return rule


_COMPARISONS = {
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
}
_RULES: dict[str, Callable[[Node], Any]] = {
    "Shape": _shape,
    "Size": lambda node: math.prod(known(node.input(0).dims)),  # type: ignore[arg-type]
    "Identity": _data,
    "Cast": _cast,
    "CastLike": _cast,
    "Gather": lambda node: np.take(_data(node), _constant(node, 1), node.integer("axis")),
    "Slice": _slice,
    "Squeeze": _squeeze,
    "Unsqueeze": lambda node: np.expand_dims(_data(node), node.integers_from("axes", 1) or ()),
    "Transpose": lambda node: np.transpose(_data(node), node.integers("perm")),
    "Clip": _clip,
    "Range": _range,
    "ReduceProd": _reduction(math.prod),
    "ReduceSum": _reduction(sum),
    "ReduceMax": _reduction(max),
    "ReduceMin": _reduction(min),
    "Where": lambda node: np.where(_constant(node), _data(node, 1), _data(node, 2)),
    "Neg": _negative,
    "Abs": _on_constants(np.abs),
    "Floor": _on_floats(np.floor),
    "Ceil": _on_floats(np.ceil),
    "Round": _on_floats(np.rint),
    "Sign": _on_constants(np.sign),
    "Not": _on_constants(np.logical_not),
    "And": _on_constants(np.logical_and),
    "Or": _on_constants(np.logical_or),
    "Xor": _on_constants(np.logical_xor),
    **{op: _on_constants(function) for op, function in _COMPARISONS.items()},
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "Mod", "Max", "Min"), _fold),
}
_SIZED_RULES: dict[str, Callable[[Node, Any], Any]] = {
    "Concat": lambda node, _: np.concatenate(
        [_cells(value) for value in node.given_inputs()], node.integer("axis")
    ),
    "Reshape": lambda node, shape: _data(node).reshape(shape),
    "Expand": lambda node, shape: np.broadcast_to(_data(node), shape),
    "Tile": lambda node, _: np.tile(_data(node), node.input(1).integers()),
    "ConstantOfShape": lambda node, shape: np.full(shape, constant_of_shape_fill(node)),
}
EVALUATED = frozenset(_RULES) | frozenset(_SIZED_RULES)


def _cells(value: Value) -> Array:
    """One run-time length among fixed ones must not hide the fixed ones."""
    if value.data is None and value.dtype not in INDEX_TYPES:
        raise LookupError("unknown content")
    return np.array(value.cells(), object) if value.data is None else value.data
