"""Evaluates the shape arithmetic in which exporters hide sizes and pad amounts."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial, reduce

import numpy as np

from padtool._analysis import shapes
from padtool._analysis.slices import Cut, SingleCell, index_of
from padtool._analysis.unread import LONG_CONSTANT, Unread, limit_on_all
from padtool._core import lengths
from padtool._core.lengths import Dim, Length, Shape, Variable, fixed, is_at_least
from padtool._core.limits import LONGEST_AXIS, LONGEST_PERIOD
from padtool._core.notes import Cause, LimitCause
from padtool._core.work import spend
from padtool._graph import operators as ops
from padtool._graph.operands import Operands
from padtool._graph.values import (
    INDEX_TYPES,
    PLAIN_TYPES,
    RULE_FAILURES,
    RUN_TIME_VALUE,
    Array,
    RunTimeFloat,
    Value,
    is_short,
)

_MOST_DYNAMIC_CELLS = 32
_LONG_SHAPE = LimitCause(
    f"a tensor that holds dynamic lengths has more than {_MOST_DYNAMIC_CELLS} cells, the most "
    "that padtool follows"
)
_Float = float | RunTimeFloat
_MOVING = (
    *(ops.Permute, ops.Reshape, ops.Flatten, ops.Squeeze, ops.Unsqueeze, ops.Slice, ops.Split),
    *(ops.Concat, ops.Stack, ops.Gather, ops.Tile, ops.Expand, ops.Full, ops.Identity),
)


def output_values(x: Operands) -> list[Value]:
    """For a node that is neither a site nor control flow. It may give fewer than it has."""
    node = x.node
    if isinstance(node.op, ops.Constant):
        return [node.op.value]
    if isinstance(node.op, ops.Inferred):
        return node.infer(x.inputs)
    dtype = node.output_type(x.inputs)
    try:
        found = shapes.output_shapes(x)
    except RULE_FAILURES:
        return node.infer(x.inputs) or [Value(dtype, cause=_why_no_shape(x))]
    if is_computed(node.op):
        values = _computed(x, found, dtype)
    else:
        values = [Value(dtype, shape) for shape in found]
    return (
        values + node.infer(x.inputs)[len(values) :] if len(node.outputs) > len(values) else values
    )


def _why_no_shape(x: Operands) -> Cause:
    operands = (value for value in x.inputs[1:] if isinstance(value, Unread))
    return next((value.cause for value in operands if is_short(value.dims)), None) or x.cause()


def _computed(x: Operands, found: Sequence[Shape], dtype: str) -> list[Value]:
    """With their content if that can be worked out, or else with the limit that prevents it."""
    if all(map(is_short, found)):
        try:
            return [_typed(dtype, content) for content in _contents(x, found, dtype)]
        except RULE_FAILURES:
            limit = limit_on_all(x)
    else:
        limit = limit_on_all(x, otherwise=LONG_CONSTANT)
    if limit and not any(map(lengths.cause_of, found)):
        return [Unread(dtype, shape, cause=limit) for shape in found]
    return [Value(dtype, shape) for shape in found]


def is_computed(op: ops.Operator) -> bool:
    """Whether its results are worked out here. They must not depend on the runtime."""
    if isinstance(op, ops.Elementwise):
        is_exact = op.name in _ON_INTEGERS or op.name in _ON_CONSTANTS
        return is_exact and op.function is not None and op.activation == "none"
    if isinstance(op, ops.Concat):
        return op.activation == "none" and op.operands == ops.EVERY
    return isinstance(op, (*_MOVING, ops.ShapeOf, ops.Cast, ops.Clip, ops.Range, ops.Reduce))


def moved(x: Operands, found: Sequence[Shape], data: Callable[[int], Array]) -> list[Array] | None:
    """The outputs of an operator that only moves cells, or else None. `data` gives each input."""
    sizes = [fixed(shape) for shape in found]
    shape = sizes[0]
    everything = range(len(x.inputs))
    match op := x.node.op:
        case ops.Identity() | ops.Reshape() | ops.Flatten() | ops.Squeeze() | ops.Unsqueeze():
            return [data(0).reshape(shape)]
        case ops.Permute():
            return [data(0).transpose(shapes.permutation(op, x, len(shape)))]
        case ops.Slice():
            return [np.asarray(data(0)[tuple(map(as_index, index_of(op, x)))]).reshape(shape)]
        case ops.Split():
            (axis,) = x.axes(op.axis, data(op.data).ndim)
            ends = np.cumsum([1 if op.drops_axis else part[axis] for part in sizes]).tolist()
            pieces = zip(np.split(data(op.data), ends[:-1], axis), sizes, strict=True)
            return [piece.reshape(part) for piece, part in pieces]
        case ops.Concat():
            return [np.concatenate([data(at) for at in everything if x.node.inputs[at]], op.axis)]
        case ops.Stack():
            return [np.stack([data(at) for at in everything], op.axis)]
        case ops.Gather() if data(1).dtype == object and data(0).ndim == 1:
            return [np.asarray(np.frompyfunc(partial(_entry, data(0)), 1, 1)(data(1)), object)]
        case ops.Gather() if not op.batch_axes:
            return [np.asarray(np.take(data(0), data(1), op.axis))]
        case ops.Tile():
            return [np.tile(data(0), x.integers(ops.Input(1)))]
        case ops.Expand():
            return [np.broadcast_to(data(0), shape)]
        case ops.Full():
            cell = data(op.value.at) if isinstance(op.value, ops.Input) else np.array(op.value)
            return [np.full(shape, cell.reshape(()))]
    return None


def _entry(table: Array, at: Dim) -> Dim:
    """A table can be looked up by the remainder of a length."""
    is_repeating = lengths.is_bounded(at) and table.dtype.kind == "i"
    entry = lengths.pointwise(lambda n: int(table[n]), at) if is_repeating else None
    if entry is None:
        raise LookupError("only a run tells which cell is taken")
    return entry


def as_index(entry: Cut | SingleCell | None) -> slice | int | None:
    if not isinstance(entry, Cut):
        return None if entry is None else fixed([entry.at])[0]
    start, length = fixed([entry.start, entry.length])
    stop = start + length * entry.step
    return slice(start, stop if stop >= 0 else None, entry.step) if length else slice(0)


def _typed(dtype: str, content: Array) -> Value:
    if content.dtype != object or not any(map(_is_dynamic, content.flat)):
        with np.errstate(all="raise"):
            return Value.holding(dtype, content.astype(PLAIN_TYPES[dtype]))
    if content.size > _MOST_DYNAMIC_CELLS:
        return Unread(dtype, content.shape, cause=_LONG_SHAPE)
    return Value.holding(dtype, content)


def _is_dynamic(cell: object) -> bool:
    return isinstance(cell, Length | RunTimeFloat)


def _contents(x: Operands, found: Sequence[Shape], dtype: str) -> list[Array]:
    op = x.node.op
    if isinstance(op, ops.ShapeOf):
        dims = x[0].dims[op.axes]
        return [_as_cells(reduce(operator.mul, dims, 1) if op.is_multiplied else dims)]
    if any(tensor and tensor.zero_point is not None for tensor in x.node.inputs):
        raise TypeError("quantised numbers are not computed")
    if outputs := moved(x, found, lambda at: x[at].content()):
        return outputs
    match op:
        case ops.Cast():
            return [_cast(x[0], dtype)]
        case ops.Range() if dtype in INDEX_TYPES:
            return [np.array(range(*(x.integers(ops.Input(at))[0] for at in range(3))))]
        case ops.Reduce() if dtype in INDEX_TYPES and x[0].content().ndim == 1:
            name = {"sum": "add", "product": "multiply"}.get(op.combine, op.combine)
            if list(shapes.reduced_axes(op, x)) == [0]:
                total = reduce(_ON_INTEGERS[name], x[0].content().tolist())
                return [_as_cells(total).reshape([1] * len(found[0]))]
        case ops.Clip():
            content = x[0].content()
            for name, bound in (("max", op.low), ("min", op.high)):
                for number in x.numbers(bound)[:1]:
                    content = _each_cell(name, dtype, content, np.array(number))
            return [content]
        case ops.Elementwise() if op.function:
            return [_elementwise(op.name, op.function, x.given(op.operands))]
    raise LookupError("not computed")


def _as_cells(dims: Dim | Sequence[Dim]) -> Array:
    return np.array(dims, object)


def _cast(value: Value, dtype: str) -> Array:
    content = value.content()
    if content.dtype != object:
        return content
    if dtype not in (*INDEX_TYPES, "float32", "float64"):
        raise ValueError("a length need not survive this cast")
    convert = _to_integer if dtype in INDEX_TYPES else partial(_to_float, dtype)
    return np.asarray(np.frompyfunc(convert, 1, 1)(content), object)


def _to_integer(cell: Dim | _Float) -> Dim:
    if not isinstance(cell, RunTimeFloat):
        return cell if isinstance(cell, Length) else int(cell)
    if cell.numerator is None:
        return lengths.unknown(cell.cause, least=None)
    return _truncated(cell.numerator, cell.denominator)


def _to_float(dtype: str, cell: Dim | _Float) -> _Float:
    if isinstance(cell, Length):
        return RunTimeFloat(cell.cause, cell)
    return cell if isinstance(cell, RunTimeFloat) else float(PLAIN_TYPES[dtype].type(cell))


def _elementwise(name: str, function: Callable[..., Array], values: Sequence[Value]) -> Array:
    contents, dtype = [value.content() for value in values], values[0].dtype
    if name == "where" and contents[0].dtype == bool:
        return np.where(*contents)
    is_fixed = all(content.dtype != object for content in contents)
    if is_fixed and not (dtype in INDEX_TYPES and name in _ON_INTEGERS):
        if name not in _ON_CONSTANTS and contents[0].dtype.kind != "f":
            raise TypeError("only lengths and floats are computed")
        with np.errstate(all="raise"):
            return np.asarray(function(*contents))
    if name in ("add", "max", "min"):
        return reduce(partial(_each_cell, name, dtype), contents)
    return _each_cell(name, dtype, *contents, on_floats=function)


def _each_cell(
    name: str, dtype: str, *contents: Array, on_floats: Callable[..., Array] | None = None
) -> Array:
    spend(10 + 2 * max(content.size for content in contents))

    def integer(*cells: Dim) -> Dim:
        if not all(isinstance(cell, int | Length) for cell in cells):
            raise TypeError("the operands are not all integers")
        result = _ON_INTEGERS[name](*cells)
        if isinstance(result, int) and abs(result) > LONGEST_AXIS:
            raise OverflowError
        return _with_long_period_named(result, *cells) if name in _DIVISIONS else result

    def real(*cells: _Float) -> _Float:
        if any(isinstance(cell, Length) for cell in cells):
            raise TypeError("a length becomes a float only by a cast")
        if any(map(_is_dynamic, cells)):
            return _on_fractions(name, cells)
        numbers = (PLAIN_TYPES[dtype].type(cell) for cell in cells)
        with np.errstate(all="raise"):
            return float((on_floats or _ON_FLOATS[name])(*numbers))

    if PLAIN_TYPES[dtype].kind != "f" and dtype not in INDEX_TYPES:
        raise TypeError("only lengths and floats are computed")
    each = np.frompyfunc(integer if dtype in INDEX_TYPES else real, len(contents), 1)
    return np.asarray(each(*(content.astype(object) for content in contents)), object)


def _with_long_period_named(result: Dim, dividend: Dim, divisor: Dim) -> Dim:
    """A division that has too many remainders gives a new variable. Its cause then says so."""
    if isinstance(result, int) or isinstance(dividend, int) or not isinstance(divisor, int):
        return result
    period = dividend.formula.period * divisor // math.gcd(divisor, dividend.formula.step)
    if period <= LONGEST_PERIOD or result.variable is dividend.variable:
        return result
    cause = dividend.cause
    text = (
        f"{cause}, and a length is divided by more than {LONGEST_PERIOD:,} in all, the most that "
        "padtool follows"
    )
    named = cause if isinstance(cause, LimitCause) else LimitCause(text, cause.is_dynamic_input)
    return replace(result, variable=Variable(named))


def _on_fractions(name: str, cells: Sequence[_Float]) -> _Float:
    """Floats are exact on a length times a short binary fraction, and only that is followed."""
    cause = next(cell.cause for cell in reversed(cells) if isinstance(cell, RunTimeFloat))
    if name == "divide" and isinstance(cells[1], float) and cells[1]:
        is_exact = Fraction(1 / cells[1]) * Fraction(cells[1]) == 1
        return (
            _on_fractions("multiply", [cells[0], 1 / cells[1]]) if is_exact else RunTimeFloat(cause)
        )
    parts = [
        (cell.numerator, cell.denominator)
        if isinstance(cell, RunTimeFloat)
        else cell.as_integer_ratio()
        for cell in cells
    ]
    scale = max(denominator for _, denominator in parts)
    terms = [top * (scale // bottom) for top, bottom in parts if top is not None]
    if len(terms) < len(parts) or scale > LONGEST_PERIOD:
        return RunTimeFloat(cause)
    if name in ("add", "subtract", "max", "min", "negate", "abs"):
        result = _ON_INTEGERS[name](*terms)
    elif name == "multiply":
        result, scale = terms[0] * terms[1], scale * scale
    elif name in ("floor", "ceil"):
        result, scale = (terms[0] + (scale - 1 if name == "ceil" else 0)) // scale, 1
    else:
        return RunTimeFloat(cause)
    return result / scale if isinstance(result, int) else RunTimeFloat(cause, result, scale)


def _truncated(a: Dim, b: Dim) -> Dim:
    """Division towards zero."""
    if isinstance(a, int) and isinstance(b, int):
        return _truncated_number(a, b)
    if is_at_least(a, 0) and is_at_least(b, 0):
        return a // b
    exact = None
    if lengths.is_bounded(a) and isinstance(b, int):
        exact = lengths.pointwise(_truncated_number, a, b)
    cause = lengths.cause_of([a, b]) or RUN_TIME_VALUE
    return lengths.unknown(cause, least=None) if exact is None else exact


def _truncated_number(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _equal(a: Dim, b: Dim) -> bool:
    """PyTorch compares a shape with -1 before it expands to it."""
    difference = a - b
    if difference == 0 or is_at_least(difference, 1) or is_at_least(-difference, 1):
        return difference == 0
    raise LookupError("they may be equal")


_ON_INTEGERS: dict[str, Callable[..., Dim]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": _truncated,
    "floor_divide": operator.floordiv,
    "modulo": lambda a, b: a - a // b * b,
    "max": lengths.maximum,
    "min": lengths.minimum,
    "negate": operator.neg,
    "abs": lambda a: lengths.maximum(a, -a),
    "equal": _equal,
}
_DIVISIONS = "divide", "floor_divide", "modulo"
_ON_FLOATS = {"add": np.add, "max": np.maximum, "min": np.minimum}
_ON_CONSTANTS = (
    *("floor", "ceil", "round", "sign", "where", "not", "and", "or", "xor"),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
)
