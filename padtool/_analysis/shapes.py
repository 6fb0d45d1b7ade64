"""The output shapes of the operators that are neither sites nor control flow."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from functools import reduce

import numpy as np

from padtool._analysis.slices import Cut, SingleCell, as_length, index_of
from padtool._analysis.unread import limit_on
from padtool._core import lengths
from padtool._core.lengths import Dim, Length, Misfit, Shape, cause_of
from padtool._core.limits import LONGEST_PERIOD
from padtool._core.notes import Cause
from padtool._graph import operators as ops
from padtool._graph.operands import Operands
from padtool._graph.values import RUN_TIME_VALUE, RunTimeFloat, Value


def output_shapes(x: Operands) -> list[Shape]:
    """Of its first few outputs. Raises one of `RULE_FAILURES` if they cannot be worked out."""
    if isinstance(op := x.node.op, ops.Split):
        return [_checked(shape) for shape in _split(op, x)]
    return [_checked(_output_shape(op, x))]


def _checked(shape: Sequence[object]) -> Shape:
    dims = [dim for dim in shape if isinstance(dim, Length) or (type(dim) is int and dim >= 0)]
    if len(dims) < len(shape):
        raise ValueError("these are no lengths")
    return tuple([dim if isinstance(dim, int) else lengths.at_least(dim, 0) for dim in dims])


def _output_shape(op: ops.Operator, x: Operands) -> Sequence[Dim]:
    match op:
        case ops.Elementwise():
            return reduce(broadcast, [value.dims for value in x.given(op.operands)])
        case ops.Identity() | ops.Clip() | ops.Cast() | ops.Quantize() | ops.Normalize():
            return x[0].dims
        case ops.ShapeOf():
            return () if op.is_multiplied else (len(x[0].dims[op.axes]),)
        case ops.Permute():
            dims = x[0].with_rank(len(x.integers(op.order)))
            return [dims[axis] for axis in permutation(op, x, len(x[0].shape or dims))]
        case ops.Reshape():
            return _reshape(op, x)
        case ops.Flatten():
            return product(x[0].dims[: op.axis]), product(x[0].dims[op.axis :])
        case ops.Squeeze():
            return _squeeze(op, x)
        case ops.Unsqueeze():
            rank = len(x[0].dims) + len(x.integers(op.axes))
            return _with_axes(x[0].dims, x.axes(op.axes, rank), 1)
        case ops.Slice():
            index = [entry for entry in index_of(op, x) if not isinstance(entry, SingleCell)]
            return [entry.length if isinstance(entry, Cut) else 1 for entry in index]
        case ops.Concat():
            return _concat(op.axis, x.given(op.operands))
        case ops.Stack():
            axis = range(len(x[0].dims) + 1)[op.axis]
            return _with_axes(x[0].dims, [axis], len(x.inputs))
        case ops.Gather():
            dims, axis = x[0].dims, range(len(x[0].dims))[op.axis]
            return *dims[:axis], *x[1].dims[op.batch_axes :], *dims[axis + 1 :]
        case ops.Reduce():
            rank = len(x[0].dims)
            axes = reduced_axes(op, x)
            return [
                1 if at in axes else x[0].dims[at]
                for at in range(rank)
                if op.keeps_axes or at not in axes
            ]
        case ops.Tile():
            return [a * b for a, b in zip(x[0].dims, _checked(x.cells(ops.Input(1))), strict=True)]
        case ops.Expand():
            return broadcast(x[0].dims, _checked(x.cells(ops.Input(1))))
        case ops.Full():
            return x.cells(ops.Input(0))
        case ops.Range():
            (start,), (stop,), (step,) = (x.cells(ops.Input(at)) for at in range(3))
            return (len(range(*lengths.fixed([start, stop, step]))),)
        case ops.Resize():
            return _resize(op, x)
        case ops.DepthToSpace():
            return _depth_to_space(op, x)
        case ops.SpaceToBatch():
            return _space_to_batch(op, x)
    raise LookupError("no rule for this operator")


def broadcast(a: Shape, b: Shape) -> Shape:
    if a == b:
        return a
    rank = max(len(a), len(b))
    return tuple(map(lengths.broadcast, (1,) * (rank - len(a)) + a, (1,) * (rank - len(b)) + b))


def first_axes(x: Operands, rank: int) -> dict[int, int]:
    """For an operator that leaves each cell in its place, the axis on which each input starts.

    Inputs that only set it up, such as the bounds of a Clip or a list of axes, are left out.
    """
    given = [at for at, tensor in enumerate(x.node.inputs) if tensor]
    data, start = range(1), None
    match op := x.node.op:
        case ops.Elementwise():
            data, start = range(len(x.inputs))[op.operands], op.parameter_axis
        case ops.Normalize() if not isinstance(op.axes, ops.Input):
            start = op.parameter_axis
        case ops.Quantize():
            side = op.source or op.target
            start = side.axis % rank if side and side.axis is not None and rank else None
        case _:
            given = [0]
    latest = {at: rank - len(x[at].dims) for at in given}
    return {at: n if start is None or at in data else min(start, n) for at, n in latest.items()}


def permutation(op: ops.Permute, x: Operands, rank: int) -> list[int]:
    """For each axis of the output, the input's axis that becomes it."""
    order = x.axes(op.order, rank) or list(reversed(range(rank)))
    if sorted(order) != list(range(rank)) or (not rank and x[0].shape is None):
        raise ValueError("not an order of all axes")
    return order


def reduced_axes(op: ops.Reduce, x: Operands) -> Sequence[int]:
    rank = len(x[0].dims)
    return x.axes(op.axes, rank) or (() if op.may_reduce_nothing else range(rank))


def places_in(shape: Shape, other: Shape) -> list[int | None] | None:
    """Where each axis lies in the other shape, if the two differ in axes of length 1 alone."""
    long, other_long = ([n for n in each if n != 1] for each in (shape, other))
    if len(long) != len(other_long):
        return None
    # A reshape keeps the number of cells, so a single length that is in doubt is equal too.
    unlike = [pair for pair in zip(long, other_long, strict=True) if pair[0] != pair[1]]
    if len(unlike) > 1 or any(isinstance(m, int) and isinstance(n, int) for m, n in unlike):
        return None
    places: list[int | None] = []
    at = 0
    for length in shape:
        if length == 1 and (at == len(other) or other[at] != 1):
            places.append(None)
            continue
        while length != 1 and other[at] == 1:
            at += 1
        places.append(at)
        at += 1
    return places


def product(dims: Sequence[Dim]) -> Dim:
    product: Dim = 1
    for dim in dims:
        product *= dim
    return product


def _with_axes(dims: Shape, axes: Sequence[int], length: int) -> list[Dim]:
    if not axes or len(set(axes)) < len(axes):
        raise ValueError("no distinct axes")
    old = iter(dims)
    return [length if at in axes else next(old) for at in range(len(dims) + len(axes))]


def _squeeze(op: ops.Squeeze, x: Operands) -> list[Dim]:
    dims = x[0].dims
    axes = x.axes(op.axes, len(dims))
    if not axes and cause_of(dims):
        raise LookupError("a dynamic length may be 1")
    return [dim for at, dim in enumerate(dims) if (at not in axes if axes else dim != 1)]


def _reshape(op: ops.Reshape, x: Operands) -> Sequence[Dim]:
    is_vector = x.tensor(op.shape) and len(x[1].dims) == 1
    cells = x.cells(op.shape) if is_vector or op.written is None else op.written
    target = [as_length(cell) for cell in cells]
    if op.copies_zeros:
        kept = x[0].with_rank(len(target))
        target = [kept[at] if cell == 0 else cell for at, cell in enumerate(target)]
    if -1 not in target:
        return target
    others = _checked([dim for dim in target if dim != -1])
    if len(others) + 1 < len(target):
        raise ValueError("two lengths are left open")
    rest = lengths.unknown(x[0].cause) if x[0].shape is None else quotient(x[0].dims, others)
    return [rest if dim == -1 else dim for dim in target]


def quotient(dims: Shape, divisors: Shape) -> Dim:
    """The product of the one by that of the other. Dynamic lengths on both sides cancel."""
    (cells, above), (taken, below) = lengths.factors_of(*dims), lengths.factors_of(*divisors)
    have, want = Counter(above), Counter(below)
    if want - have:
        return lengths.unknown(cause_of(dims) or cause_of(divisors) or RUN_TIME_VALUE)
    if have == want and cells % taken:
        raise Misfit("the sizes do not divide")
    return product([cells, *(have - want).elements()]) // taken


def _concat(axis: int, parts: Sequence[Value]) -> list[Dim]:
    rank = max(len(part.shape or ()) for part in parts)
    columns = list(zip(*(part.with_rank(rank) for part in parts), strict=True))
    shape = [lengths.common(column) for column in columns]
    shape[axis] = sum(columns.pop(axis))
    if any(len({dim for dim in column if isinstance(dim, int)}) > 1 for column in columns):
        raise Misfit("the parts do not fit each other")
    return shape


def _split(op: ops.Split, x: Operands) -> list[list[Dim]]:
    dims, count = x[op.data].dims, len(x.node.outputs)
    (axis,) = x.axes(op.axis, len(dims))
    if op.drops_axis:
        return [[*dims[:axis], *dims[axis + 1 :]]] * count
    if parts := [as_length(cell) for cell in x.cells(op.lengths)]:
        rest = dims[axis] - sum(part for part in parts if part != -1)
        parts = [rest if part == -1 else part for part in parts]
    elif op.must_divide:
        parts = [dims[axis] // count] * count
    else:
        parts = [(dims[axis] + count - 1) // count] * (count - 1)
        parts.append(dims[axis] - sum(parts))
    return [[*dims[:axis], part, *dims[axis + 1 :]] for part in parts]


def resized_axes(op: ops.Resize, x: Operands) -> list[int]:
    rank = op.rank or len(x[0].dims)
    return x.axes(op.axes, rank) or list(range(rank))


def _resize(op: ops.Resize, x: Operands) -> list[Dim]:
    shape, axes = list(x[0].with_rank(op.rank)), resized_axes(op, x)
    undecided = Cause(f"runtimes differ on the size that {x.node.op_name} '{x.node.name}' gives")
    sizes = x.cells(op.sizes)
    if op.keeps_aspect_ratio if sizes else op.alignment == "tf_crop_and_resize":
        sizes = [lengths.unknown(undecided) for _ in axes]
    elif not sizes and isinstance(op.scales, ops.Input) and x[op.scales.at].data is None:
        cause = limit_on(x.tensor(op.scales), x[op.scales.at]) or RUN_TIME_VALUE
        sizes = [lengths.unknown(cause) for _ in axes]
    elif not sizes:
        scales = zip(
            axes, op.scales if isinstance(op.scales, tuple) else x.cells(op.scales), strict=True
        )
        sizes = [_scaled(shape[axis], scale, undecided) for axis, scale in scales]
    for axis, length in zip(axes, sizes, strict=True):
        shape[axis] = length
    return shape


def _scaled(length: Dim, scale: float | Length | RunTimeFloat, undecided: Cause) -> Dim:
    if isinstance(scale, Length | RunTimeFloat):
        return lengths.unknown(cause_of([length]) or scale.cause)
    if isinstance(length, Length):
        ratio = Fraction(scale)
        # Floats hold the product exactly only for a short binary fraction.
        if ratio.denominator > LONGEST_PERIOD or not 0 < ratio.numerator <= LONGEST_PERIOD:
            return lengths.unknown(length.cause)
        return length * ratio.numerator // ratio.denominator
    # onnxruntime multiplies in float32 and onnx in float64: 10 x 0.7 is 7 in one, 6 in the other.
    exact = math.floor(length * scale)
    with np.errstate(all="raise"):
        is_agreed = scale == 1 or exact == int(np.float32(length) * np.float32(scale))
    return exact if is_agreed else lengths.unknown(undecided)


def _depth_to_space(op: ops.DepthToSpace, x: Operands) -> Shape:
    batch, *rest = x[0].with_rank(4)
    channels = rest.pop(-1 if op.channels_last else 0)
    if op.is_inverse:
        size, channels = [length // op.block for length in rest], channels * op.block**2
    else:
        size, channels = [length * op.block for length in rest], channels // op.block**2
    return (batch, *size, channels) if op.channels_last else (batch, channels, *size)


def _space_to_batch(op: ops.SpaceToBatch, x: Operands) -> Shape:
    blocks, amounts = x.integers(ops.Input(1)), x[2].data
    batch, *size, channels = x[0].with_rank(len(blocks) + 2)
    if amounts is None:
        totals: list[Dim] = [lengths.unknown(x.cause()) for _ in blocks]
    else:
        totals = [begin + end for begin, end in amounts.tolist()]
    axes = list(zip(size, blocks, totals, strict=True))
    if op.is_inverse:
        return batch // math.prod(blocks), *(n * block - crop for n, block, crop in axes), channels
    return batch * math.prod(blocks), *((n + pads) // block for n, block, pads in axes), channels
