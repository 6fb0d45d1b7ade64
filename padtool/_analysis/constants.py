"""Applies a node's rule, and evaluates the shape arithmetic in which exporters hide sizes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from padtool._analysis.rules.elementwise import reduced_axes
from padtool._analysis.rules.facts import Cut, Facts, facts_of
from padtool._analysis.rules.layout import permutation
from padtool._analysis.rules.slices import SingleCell, index_of
from padtool._core import lengths
from padtool._core.errors import Unknown
from padtool._core.lengths import Dim, Length, Shape, fixed, is_compound
from padtool._core.limits import LONGEST_AXIS, LONGEST_PERIOD
from padtool._graph import operators as ops
from padtool._graph.values import (
    INDEX_TYPES,
    LONG_CONSTANT,
    PLAIN_TYPES,
    Array,
    CellRange,
    Operands,
    RunTimeFloat,
    Value,
    as_fraction,
    is_fixed,
    is_short,
)

_Float = float | RunTimeFloat
_POWERS = {"power": 2, "sqrt": 1}
"""Each with its number of operands."""
_LARGEST_POWER = 2048
"""Even a float16 holds every whole number up to this."""
_COMPUTED = ops.Copying | ops.Full | ops.ShapeOf | ops.Cast | ops.Clip | ops.Range | ops.Reduce
_PICKING = ops.Slice | ops.Split | ops.Gather
_MAX = ops.Elementwise("max", np.maximum, clamps=True, on_lengths=lengths.maximum)
_MIN = ops.Elementwise("min", np.minimum, clamps=True, on_lengths=lengths.minimum)
_STEEPEST = 16
"""The greatest factor of a length in a quotient that float32 is trusted with, up to 2^20 cells."""
_TOTALS: dict[str, Callable[[Sequence[Dim]], Dim]] = {
    "sum": sum,
    "product": lengths.product,
    "max": partial(reduce, lengths.maximum),
    "min": partial(reduce, lengths.minimum),
}


def output_values(x: Operands) -> list[Value]:
    return evaluate(x)[0]


def evaluate(x: Operands) -> tuple[list[Value], Facts | None]:
    """Works out the first outputs of a node that is neither a site nor control flow."""
    values, facts = _by_rule(x)
    if values and values[0].data is None and (span := _span(x, values[0])):
        values = [
            replace(values[0], span=span),
            *(replace(v, span=CellRange()) for v in values[1:]),
        ]
    return values, facts


def _by_rule(x: Operands) -> tuple[list[Value], Facts | None]:
    node = x.node
    if isinstance(node.op, ops.Constant):
        return [node.op.value], None
    if type(node.op) is ops.Opaque:
        return node.infer(x.inputs), None
    dtype = node.output_type(x.inputs)
    try:
        facts = facts_of(x)
    except Unknown:
        return node.infer(x.inputs) or [Value(dtype, cause=x.cause())], None
    values = [Value(dtype, shape) for shape in facts.shapes]
    is_tried = is_computed(node.op) or _is_fixed_power(x)
    if dtype in PLAIN_TYPES and is_tried and all(map(is_short, facts.shapes)):
        with suppress(Unknown):
            values = [_typed(dtype, content) for content in _contents(x, facts.shapes, dtype)]
        if values and values[0].data is None and _reads_long_constant(x):
            values = [replace(value, cause=LONG_CONSTANT) for value in values]
    if len(node.outputs) > len(values):
        values += node.infer(x.inputs)[len(values) :]
    return values, facts


def _reads_long_constant(x: Operands) -> bool:
    """Whether its operands are all fixed, and some too long to be read."""
    pairs = zip(x.node.inputs, x.inputs, strict=True)
    unread = [(tensor, value) for tensor, value in pairs if tensor and value.data is None]
    return bool(unread) and all(is_fixed(t) or v.cause is LONG_CONSTANT for t, v in unread)


def _is_fixed_power(x: Operands) -> bool:
    is_power = isinstance(op := x.node.op, ops.Elementwise) and op.name in _POWERS
    return is_power and all(value.constant is not None for value in x.inputs)


def is_computed(op: ops.Operator) -> bool:
    """Whether its results are worked out here. They must not depend on the runtime."""
    if isinstance(op, ops.Elementwise):
        return bool((op.is_exact or op.on_lengths) and op.function) and op.activation == "none"
    if isinstance(op, ops.Concat):
        return op.activation == "none" and op.operands == ops.EVERY
    return isinstance(op, _COMPUTED) and not isinstance(op, ops.DepthToSpace)


def moved(x: Operands, found: Sequence[Shape], data: Callable[[int], Array]) -> list[Array] | None:
    """Runs an operator that only moves cells, or gives None. `data` gives each input.

    numpy raises `ValueError` or `IndexError` for operands that do not suit the shapes.
    """
    sizes = [fixed(shape) for shape in found]
    shape = sizes[0]
    everything = range(len(x.inputs))
    match op := x.node.op:
        case ops.Identity() | ops.Reshape() | ops.Flatten() | ops.Squeeze() | ops.Unsqueeze():
            return [data(0).reshape(shape)]
        case ops.Permute():
            return [data(0).transpose(permutation(op, x, len(shape)))]
        case ops.Slice():
            return [np.asarray(data(0)[tuple(map(as_index, index_of(op, x)))]).reshape(shape)]
        case ops.Split():
            (axis,) = x.axes(op.axis, data(op.data).ndim)
            ends = np.cumsum([1 if op.drops_axis else part[axis] for part in sizes]).tolist()
            pieces = zip(np.split(data(op.data), ends[:-1], axis), sizes, strict=True)
            return [piece.reshape(part) for piece, part in pieces]
        case ops.DepthToSpace(channels_last=True):
            batch, rows, columns, _ = data(0).shape
            split = (shape[1], op.block, shape[2]) if op.is_inverse else (rows, columns, op.block)
            return [data(0).reshape(batch, *split, -1).swapaxes(2, 3).reshape(shape)]
        case ops.Concat():
            return [np.concatenate([data(at) for at in everything if x.node.inputs[at]], op.axis)]
        case ops.Stack():
            return [np.stack([data(at) for at in everything], op.axis)]
        case ops.Gather() if data(1).dtype == object and data(0).ndim == 1:
            return [_each(partial(_entry, data(0)), [data(1)])]
        case ops.Gather() if not op.batch_axes and data(1).dtype.kind in "iu":
            return [np.asarray(np.take(data(0), data(1), op.axis))]
        case ops.TileOp():
            return [np.tile(data(0), x.integers(ops.Input(1)))]
        case ops.Expand():
            return [np.broadcast_to(data(0), shape)]
        case ops.Full():
            cell = data(op.value.at) if isinstance(op.value, ops.Input) else np.array(op.value)
            return [np.full(shape, cell.reshape(()))]
    return None


def _entry(table: Array, at: Dim | _Float) -> Dim:
    """Looks a table up by the remainder of a length."""
    if table.dtype.kind != "i":
        raise Unknown("only a run tells which cell is taken")
    return _by_remainder(table.__getitem__, at)


def as_index(entry: Cut | SingleCell | None) -> slice | int | None:
    if not isinstance(entry, Cut):
        return None if entry is None else fixed([entry.at])[0]
    start, length = fixed([entry.start, entry.length])
    stop = start + length * entry.step
    return slice(start, stop if stop >= 0 else None, entry.step) if length else slice(0)


def _typed(dtype: str, content: Array) -> Value:
    if content.dtype == object and any(map(_is_dynamic, content.flat)):
        return Value.holding(dtype, content)
    return Value.holding(dtype, _exactly(content.astype, PLAIN_TYPES[dtype]))


def _exactly(function: Callable[..., Array], *arguments: object) -> Array:
    """Calls numpy, and gives up where a result overflows or is no number."""
    try:
        with np.errstate(all="raise"):
            return np.asarray(function(*arguments))
    except (ArithmeticError, ValueError) as error:
        raise Unknown(str(error)) from None


def _is_dynamic(cell: object) -> bool:
    return isinstance(cell, Length | RunTimeFloat)


def _contents(x: Operands, found: Sequence[Shape], dtype: str) -> list[Array]:
    op = x.node.op
    if isinstance(op, ops.ShapeOf):
        dims = x[0].dims[op.axes]
        return [np.array(lengths.product(dims) if op.is_multiplied else dims, object)]
    if any(tensor and tensor.zero_point is not None for tensor in x.node.inputs):
        raise Unknown("quantised numbers are not computed")
    if isinstance(op, ops.Cast):
        return [_cast(x[0].content(), dtype)]
    if not all(value.dtype in PLAIN_TYPES for value in x.given()):
        raise Unknown("numpy lacks the type")
    match op:
        case ops.Range() if dtype in INDEX_TYPES:
            start, _, step = (n for at in range(3) for n in x.integers(ops.Input(at)))
            return [np.array([start + n * step for n in range(fixed(found[0])[0])], object)]
        case ops.Reduce() if dtype in INDEX_TYPES and op.combine in _TOTALS:
            cells = x.cells(ops.Input(0))
            if cells and len(x[0].dims) == 1 and list(reduced_axes(op, x)) == [0]:
                return [np.array(_TOTALS[op.combine](cells), object).reshape(fixed(found[0]))]
        case ops.Clip():
            content = x[0].content()
            for clamp, bound in ((_MAX, op.low), (_MIN, op.high)):
                for number in x.numbers(bound)[:1]:
                    content = _each_cell(clamp, dtype, [content, np.array(number)])
            return [content]
        case ops.Elementwise():
            return [_elementwise(op, x.given(op.operands))]
    try:
        outputs = moved(x, found, lambda at: x[at].content())
    except (IndexError, ValueError):
        outputs = None
    if not outputs:
        raise Unknown("it is not computed")
    return outputs


def _cast(content: Array, dtype: str) -> Array:
    if content.dtype.kind in "cSU":
        raise Unknown("it holds no real numbers")
    if content.dtype != object:
        return content
    if dtype == "bool":
        return _each(partial(_by_remainder, bool), [content])
    if dtype not in (*INDEX_TYPES, "float32", "float64"):
        raise Unknown("a length need not survive this cast")
    convert = _to_integer if dtype in INDEX_TYPES else partial(_to_float, dtype)
    return _each(convert, [content])


def _each(function: Callable[..., object], contents: Sequence[Array]) -> Array:
    """Applies a function to each cell of some operands, which are broadcast."""
    operands = (content.astype(object) for content in contents)
    return np.asarray(np.frompyfunc(function, len(contents), 1)(*operands), object)


def _by_remainder(function: Callable[..., Any], *cells: Dim | _Float) -> Dim:
    """Applies any function to numbers that repeat with one length. A bool becomes 0 or 1."""
    dims = [cell for cell in cells if isinstance(cell, int | Length) and lengths.is_bounded(cell)]
    found = None
    if len(dims) == len(cells):
        found = lengths.pointwise(lambda *numbers: int(function(*numbers)), *dims)
    if found is None:
        raise Unknown("only a run tells")
    return found


def _compared(op: ops.Elementwise, a: Dim, b: Dim) -> Dim:
    """Compares lengths, if the result is the same at every length or repeats with it."""
    function, lead = op.function, lengths.at_any_length(a - b)
    assert function
    for sign in (1, -1):
        if lengths.is_at_least(lead * sign, 0 if function(sign, 0) == function(0, 0) else 1):
            return int(function(sign, 0))
    if lengths.is_bounded(lead):
        return _by_remainder(function, lead, 0)
    return int(_on_lengths(op, a, b) == 1)


def _chosen(condition: Dim, a: Dim, b: Dim) -> Dim:
    if isinstance(condition, int):
        return a if condition else b
    return b + _by_remainder(operator.mul, condition, a - b)


def _to_integer(cell: Dim | _Float) -> Dim:
    if isinstance(cell, RunTimeFloat):
        if cell.numerator is None:
            return lengths.unknown(cell.cause, least=None)
        return lengths.truncated(cell.numerator, cell.denominator)
    if isinstance(cell, float) and not math.isfinite(cell):
        raise Unknown("it is no whole number")
    return cell if isinstance(cell, Length) else int(cell)


def _to_float(dtype: str, cell: Dim | _Float) -> _Float:
    if isinstance(cell, Length):
        return RunTimeFloat(cell.cause, cell)
    return cell if isinstance(cell, RunTimeFloat) else float(_exactly(np.array, cell, dtype))


def _elementwise(op: ops.Elementwise, values: Sequence[Value]) -> Array:
    assert op.function
    contents, dtype = [value.content() for value in values], values[0].dtype
    if op.arity not in (None, len(contents)):
        raise Unknown("it has too many or too few operands")
    if op.name == "where" and contents[0].dtype == bool:
        return np.where(*contents)
    is_dynamic = any(each.dtype == object for each in contents)
    if op.name in _POWERS:
        return _whole_power(op, contents)
    is_whole = is_dynamic and all(value.dtype in (*INDEX_TYPES, "bool") for value in values)
    if is_whole and op.name == "where":
        return _each(_chosen, contents)
    if is_whole and op.compares:
        return _each(partial(_compared, op), contents)
    if is_whole and dtype == "bool":
        return _each(partial(_by_remainder, op.function), contents)
    if is_dynamic or (dtype in INDEX_TYPES and op.on_lengths):
        if op.arity is None:
            return reduce(lambda a, b: _each_cell(op, dtype, [a, b]), contents)
        return _each_cell(op, dtype, contents)
    if not op.is_exact and contents[0].dtype.kind != "f":
        raise Unknown("only lengths and floats are computed")
    # numpy has no arithmetic on bools.
    return _exactly(op.function, *(c.astype(np.uint8) if c.dtype == bool else c for c in contents))


def _whole_power(op: ops.Elementwise, contents: Sequence[Array]) -> Array:
    """Works out a power that needs no rounding, such as the side of a square position table."""
    if not op.function or len(contents) != _POWERS[op.name] or contents[0].dtype.kind != "f":
        raise Unknown("only powers of floats are computed")
    result = _exactly(op.function, *(each.astype(np.float64) for each in contents))
    if not np.all((result == np.rint(result)) & (np.abs(result) <= _LARGEST_POWER)):
        raise Unknown("runtimes may round it differently")
    return result.astype(contents[0].dtype)


def _on_lengths(op: ops.Elementwise, *cells: Dim) -> Dim:
    if not op.on_lengths or not all(isinstance(cell, int | Length) for cell in cells):
        raise Unknown("it is not worked out on these operands")
    result = op.on_lengths(*cells)
    if isinstance(result, int) and abs(result) > LONGEST_AXIS:
        raise Unknown("it overflows")
    return result


def _each_cell(op: ops.Elementwise, dtype: str, contents: Sequence[Array]) -> Array:
    def real(*cells: _Float) -> _Float:
        if not op.function or any(isinstance(cell, Length) for cell in cells):
            raise Unknown("a length becomes a float only by a cast")
        if any(map(_is_dynamic, cells)):
            return _on_fractions(op, cells, dtype)
        return float(_exactly(op.function, *(_exactly(np.array, cell, dtype) for cell in cells)))

    if PLAIN_TYPES[dtype].kind != "f" and dtype not in INDEX_TYPES:
        raise Unknown("only lengths and floats are computed")
    return _each(partial(_on_lengths, op) if dtype in INDEX_TYPES else real, contents)


def _on_fractions(op: ops.Elementwise, cells: Sequence[_Float], dtype: str) -> _Float:
    """Follows floats on a length times a short fraction.

    They hold a binary fraction exactly. Any other quotient is rounded, but not onto or past an
    integer. That stays so if it is divided again or an exact number is added, and not if it is
    multiplied.
    """
    cause = next(cell.cause for cell in reversed(cells) if isinstance(cell, RunTimeFloat))
    name, parts = op.name, list(map(as_fraction, cells))
    scale = math.lcm(*(bottom for _, bottom in parts))
    terms = [top * (scale // bottom) for top, bottom in parts if top is not None]
    rounded = sum(bottom.bit_count() > 1 for _, bottom in parts)
    if len(terms) < len(parts) or scale > LONGEST_PERIOD or rounded > 1:
        return RunTimeFloat(cause)
    if op.divides and isinstance(terms[1], int) and terms[1] and parts[1][1].bit_count() == 1:
        result, scale = terms[0] if terms[1] > 0 else -terms[0], abs(terms[1])
    elif op.divides and not rounded and terms[1] and terms[0] // terms[1] * terms[1] == terms[0]:
        result, scale = terms[0] // terms[1], 1
    elif name == "multiply" and not rounded:
        result, scale = terms[0] * terms[1], scale * scale
    elif name in ("floor", "ceil"):
        result, scale = (terms[0] + (scale - 1 if name == "ceil" else 0)) // scale, 1
    elif op.on_lengths and (op.clamps or name in ("add", "subtract", "negate")):
        result = op.on_lengths(*terms)
    else:
        return RunTimeFloat(cause)
    if isinstance(result, Length):
        # A quotient that is always whole was not rounded.
        common = math.gcd(lengths.factored(result)[0], scale)
        # float32 has 24 bits, so it rounds n * 441 / 160 wrongly within a second of sound.
        is_steep = abs(lengths.slope(result)) > _STEEPEST * common and not is_compound(result)
        if is_steep and scale > common and dtype != "float64":
            return RunTimeFloat(cause)
        return RunTimeFloat(cause, result // common, scale // common)
    is_exact = scale.bit_count() == 1 and abs(result) <= LONGEST_AXIS
    return result / scale if is_exact else RunTimeFloat(cause)


def _span(x: Operands, output: Value) -> CellRange | None:
    """Bounds the cells of a long tensor, if it is computed from lengths and constants alone."""
    node, op = x.node, x.node.op
    if not any(v.span for v in x.inputs) and any(v.data is None for v in x.given()):
        return None
    data = [(t, x[at].known_span()) for at in node.data_inputs if (t := node.input(at))]
    if isinstance(op, ops.ShapeOf) or not all(span or is_fixed(t) for t, span in data):
        return None
    if output.dtype in INDEX_TYPES:
        with suppress(Unknown):
            return _bounded(x, output.dims, [span or CellRange() for _, span in data])
    return CellRange()


def _bounded(x: Operands, shape: Shape, spans: Sequence[CellRange]) -> CellRange:
    op, bounds = x.node.op, tuple(pair for span in spans for pair in span.bounds)
    is_reached = all(span.is_reached for span in spans)
    if isinstance(op, ops.Full) and len(cells := x.cells(op.value)) == 1:
        return CellRange(((cells[0], cells[0]),), is_reached=True)
    if not spans or any(len(span.bounds) != 1 for span in spans):
        return CellRange()
    if isinstance(op, ops.Range) and len(bounds) == 3:
        (start, _), _, (step, _) = bounds
        return CellRange(
            (lengths.extremes([start, start + (shape[0] - 1) * step]),), is_reached=True
        )
    if isinstance(op, ops.Concat | ops.Stack):
        is_last = op.axis in (-1, len(shape) - 1) and shape[-1:] == (len(bounds),)
        if is_last and (isinstance(op, ops.Stack) or all(v.dims[-1:] == (1,) for v in x.given())):
            return CellRange(bounds, is_reached)
        return CellRange((lengths.extremes([n for pair in bounds for n in pair]),), is_reached)
    if isinstance(op, ops.Copying | ops.Cast):
        return CellRange(bounds[:1], is_reached and not isinstance(op, _PICKING))
    if isinstance(op, ops.Clip):
        ends = list(bounds[0])
        for clamp, bound in ((lengths.maximum, op.low), (lengths.minimum, op.high)):
            for limit in x.cells(bound)[:1]:
                ends = [clamp(end, limit) for end in ends]
        return CellRange(((ends[0], ends[1]),))
    if isinstance(op, ops.Elementwise) and is_computed(op) and len(bounds) == 2:
        (low, high), is_divided = bounds[1], op.name in ("divide", "floor_divide")
        if op.clamps or op.name in ("add", "subtract", "multiply") or (is_divided and low == high):
            corners = [_on_lengths(op, a, b) for a in bounds[0] for b in bounds[1]]
            # Operands that differ along the same axis need not have their extremes in one cell.
            pairs = zip(x[0].dims[::-1], x[1].dims[::-1], strict=False)
            is_outer = all(1 in pair for pair in pairs)
            return CellRange(
                (lengths.extremes(corners),), is_reached and is_outer and not op.clamps
            )
    return CellRange()
