"""Applies a node's rule, and evaluates the shape arithmetic in which exporters hide sizes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, reduce

import numpy as np

from padtool._analysis.rules.elementwise import reduced_axes
from padtool._analysis.rules.facts import Cut, Facts, facts_of
from padtool._analysis.rules.layout import permutation
from padtool._analysis.rules.slices import SingleCell, index_of
from padtool._core import lengths
from padtool._core.errors import Unknown
from padtool._core.lengths import Dim, Length, Shape, fixed
from padtool._core.limits import LONGEST_AXIS, LONGEST_PERIOD
from padtool._graph import operators as ops
from padtool._graph.values import (
    INDEX_TYPES,
    PLAIN_TYPES,
    Array,
    Operands,
    RunTimeFloat,
    Value,
    is_short,
)

_Float = float | RunTimeFloat
_COMPUTED = ops.Copying | ops.Full | ops.ShapeOf | ops.Cast | ops.Clip | ops.Range | ops.Reduce
_MAX = ops.Elementwise("max", np.maximum, clamps=True, on_lengths=lengths.maximum)
_MIN = ops.Elementwise("min", np.minimum, clamps=True, on_lengths=lengths.minimum)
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
    node = x.node
    if isinstance(node.op, ops.Constant):
        return [node.op.value], None
    if isinstance(node.op, ops.Opaque):
        return node.infer(x.inputs), None
    dtype = node.output_type(x.inputs)
    try:
        facts = facts_of(x)
    except Unknown:
        return node.infer(x.inputs) or [Value(dtype, cause=x.cause())], None
    values = [Value(dtype, shape) for shape in facts.shapes]
    if dtype in PLAIN_TYPES and is_computed(node.op) and all(map(is_short, facts.shapes)):
        with suppress(Unknown):
            values = [_typed(dtype, content) for content in _contents(x, facts.shapes, dtype)]
    if len(node.outputs) > len(values):
        values += node.infer(x.inputs)[len(values) :]
    return values, facts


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
        case ops.Concat():
            return [np.concatenate([data(at) for at in everything if x.node.inputs[at]], op.axis)]
        case ops.Stack():
            return [np.stack([data(at) for at in everything], op.axis)]
        case ops.Gather() if data(1).dtype == object and data(0).ndim == 1:
            return [np.asarray(np.frompyfunc(partial(_entry, data(0)), 1, 1)(data(1)), object)]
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
    if isinstance(at, int | Length) and lengths.is_bounded(at) and table.dtype.kind == "i":
        entry = lengths.pointwise(lambda n: int(table[n]), at)
        if entry is not None:
            return entry
    raise Unknown("only a run tells which cell is taken")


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
    if dtype not in (*INDEX_TYPES, "float32", "float64"):
        raise Unknown("a length need not survive this cast")
    convert = _to_integer if dtype in INDEX_TYPES else partial(_to_float, dtype)
    return np.asarray(np.frompyfunc(convert, 1, 1)(content), object)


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
    if any(each.dtype == object for each in contents) or (dtype in INDEX_TYPES and op.on_lengths):
        if op.arity is None:
            return reduce(lambda a, b: _each_cell(op, dtype, [a, b]), contents)
        return _each_cell(op, dtype, contents)
    if not op.is_exact and contents[0].dtype.kind != "f":
        raise Unknown("only lengths and floats are computed")
    # numpy has no arithmetic on bools.
    return _exactly(op.function, *(c.astype(np.uint8) if c.dtype == bool else c for c in contents))


def _each_cell(op: ops.Elementwise, dtype: str, contents: Sequence[Array]) -> Array:
    def integer(*cells: Dim) -> Dim:
        if not op.on_lengths or not all(isinstance(cell, int | Length) for cell in cells):
            raise Unknown("it is not worked out on these operands")
        result = op.on_lengths(*cells)
        if isinstance(result, int) and abs(result) > LONGEST_AXIS:
            raise Unknown("it overflows")
        return result

    def real(*cells: _Float) -> _Float:
        if not op.function or any(isinstance(cell, Length) for cell in cells):
            raise Unknown("a length becomes a float only by a cast")
        if any(map(_is_dynamic, cells)):
            return _on_fractions(op, cells)
        return float(_exactly(op.function, *(_exactly(np.array, cell, dtype) for cell in cells)))

    if PLAIN_TYPES[dtype].kind != "f" and dtype not in INDEX_TYPES:
        raise Unknown("only lengths and floats are computed")
    each = np.frompyfunc(integer if dtype in INDEX_TYPES else real, len(contents), 1)
    return np.asarray(each(*(content.astype(object) for content in contents)), object)


def as_fraction(cell: Dim | _Float) -> tuple[Dim | None, int]:
    """Splits a cell into a numerator, if that is known, and a denominator."""
    if isinstance(cell, RunTimeFloat):
        return cell.numerator, cell.denominator
    if isinstance(cell, float):
        return cell.as_integer_ratio() if math.isfinite(cell) else (None, 1)
    return cell, 1


def _on_fractions(op: ops.Elementwise, cells: Sequence[_Float]) -> _Float:
    """Follows floats only on a length times a short binary fraction, where they are exact."""
    cause = next(cell.cause for cell in reversed(cells) if isinstance(cell, RunTimeFloat))
    name, parts = op.name, list(map(as_fraction, cells))
    if op.divides:
        top, bottom = parts[1]
        if not isinstance(top, int) or top.bit_count() != 1:
            return RunTimeFloat(cause)
        name, parts[1] = "multiply", (bottom if top > 0 else -bottom, abs(top))
    scale = max(denominator for _, denominator in parts)
    terms = [top * (scale // bottom) for top, bottom in parts if top is not None]
    if len(terms) < len(parts) or scale > LONGEST_PERIOD:
        return RunTimeFloat(cause)
    if name == "multiply":
        result, scale = terms[0] * terms[1], scale * scale
    elif name in ("floor", "ceil"):
        result, scale = (terms[0] + (scale - 1 if name == "ceil" else 0)) // scale, 1
    elif op.on_lengths and (op.clamps or name in ("add", "subtract", "negate")):
        result = op.on_lengths(*terms)
    else:
        return RunTimeFloat(cause)
    if isinstance(result, Length):
        return RunTimeFloat(cause, result, scale)
    return result / scale if abs(result) <= LONGEST_AXIS else RunTimeFloat(cause)
