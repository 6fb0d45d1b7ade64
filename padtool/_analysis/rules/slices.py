"""Rules for the operators that pick cells: Slice, Split and Gather."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from padtool._analysis.rules.facts import (
    FIXED_PLACES,
    NOT_KNOWN,
    REARRANGES,
    AtLeast,
    AxisMap,
    Cut,
    Equal,
    Facts,
    Need,
    Route,
    Slide,
    as_length,
    as_shape,
    lost,
    not_empty,
    rule,
)
from padtool._core import lengths
from padtool._core.errors import Unknown
from padtool._core.lengths import Dim, Length, Shape, is_at_least, slope
from padtool._core.notes import Cause
from padtool._graph import operators as ops
from padtool._graph.values import RUN_TIME_VALUE, CellRange, Operands, from_front, is_fixed

_TO_THE_END = (1 << 31) - 1
"""A bound of this size or more lies past the end of any axis."""


class SingleCell(NamedTuple):
    """One cell of an axis, which is then dropped."""

    at: Dim


_Index = list[Cut | SingleCell | None]


@rule(ops.Slice)
def _slice(op: ops.Slice, x: Operands) -> Facts:
    index = index_of(op, x)
    shape = as_shape(e.length if e else 1 for e in index if not isinstance(e, SingleCell))
    return Facts([shape], partial(_slice_needs, x, index), partial(_slice_axes, op, x, index))


def _slice_axes(op: ops.Slice, x: Operands, index: _Index) -> AxisMap:
    kept = [at for at, entry in enumerate(index) if not isinstance(entry, SingleCell)]
    entries = [(at, entry) for at, entry in enumerate(index) if entry is not None]
    ends, routes = [end for end in x.cells(op.ends) if isinstance(end, Length)], []
    for dim, (at, entry) in zip(x[0].dims, entries, strict=True):
        if isinstance(entry, SingleCell):
            routes.append(lost(FIXED_PLACES)._replace(cut=Cut(entry.at, 1), shift=entry.at))
        else:
            # An end that lies past a long axis may cut a short one.
            spares = [end - dim for end in ends]
            routes.append(_slice_route(dim, entry, kept.index(at))._replace(spares=spares))
    return {0: routes}


def _slice_needs(x: Operands, index: _Index) -> Iterator[Need]:
    for dim, entry in zip(x[0].dims, filter(None, index), strict=True):
        if isinstance(entry, SingleCell):
            if isinstance(entry.at, int):
                yield AtLeast(dim, max(entry.at + 1, -entry.at))
        elif isinstance(entry.length, Length) or isinstance(dim, int):
            yield from not_empty([entry.length])
            if isinstance(dim, int) and entry.step > 0:
                yield from (AtLeast(entry.start, 0), AtLeast(entry.end, 0))
        elif entry.length:
            yield AtLeast(dim, entry.length + (entry.start if isinstance(entry.start, int) else 0))


def _slice_route(dim: Dim, cut: Cut, axis: int) -> Route:
    is_fixed_part = isinstance(dim, Length) and lengths.is_bounded(cut.length)
    if cut[:3] == (0, dim, 1):
        route = Route(axis)
    elif cut.step < 0:
        is_flip = cut[:3] == (dim - 1, dim, -1)
        route = lost(REARRANGES, axis)._replace(order="reversed" if is_flip else "moved")
    elif is_fixed_part or not lengths.is_bounded(cut.start) or (cut.length == 1 and dim != 1):
        route = lost(FIXED_PLACES, axis)
    else:
        route = Route(axis, Slide(-cut.start, cut.step, crops=True))
    pads = (-crop[0], -crop[1]) if (crop := cut.crop) else None
    return route._replace(pads=pads, cut=cut, shift=cut.start)


def index_of(op: ops.Slice, x: Operands) -> _Index:
    """Lists what a Slice takes of each axis of its input, and None for each axis that it adds."""
    starts, ends = x.cells(op.starts), x.cells(op.ends)
    steps = x.integers(op.steps) or [1] * len(starts)
    if not len(starts) == len(ends) == len(steps):
        raise Unknown("its bounds do not suit each other")
    bounds = list(zip(starts, ends, steps, strict=True))
    if op.masks is not None:
        return list(_masked(op.masks, list(x[0].dims), bounds))
    dims = x[0].with_rank(len(bounds)) if op.ends_are_lengths else x[0].dims
    index: _Index = [Cut(0, dim) for dim in dims]
    axes = x.axes(op.axes, len(dims)) or range(len(dims) if op.ends_are_lengths else len(bounds))
    if not 0 < len(bounds) == len(set(axes)) == len(axes) <= len(dims):
        raise Unknown("the bounds name no distinct axes")
    for at, (start, end, step) in zip(axes, bounds, strict=True):
        dim = dims[at]
        if op.ends_are_lengths:
            length = dim - start if end == -1 else as_length(end)
            index[at] = Cut(start, length, 1, 0 if end == -1 else dim - start - length)
        elif step < 0 and isinstance(end, int) and end >= _TO_THE_END:
            # That is the whole axis in onnxruntime, and nothing in onnx.
            cause = Cause(f"runtimes differ on the size that Slice '{x.node.name}' gives")
            index[at] = Cut(lengths.unknown(cause), lengths.unknown(cause), step)
        else:
            # Going backwards, a start in front of the axis means its first cell.
            if isinstance(start, int) and isinstance(dim, int):
                start = max(start, -dim)
            index[at] = _cut(dim, start, end, step)
    return index


def axes_of_entries(op: ops.Slice, x: Operands) -> dict[int, int]:
    """Tells which axis of its input each entry of a Slice's bounds applies to, if to any."""
    count, rank = len(x.cells(op.starts)), len(x[0].dims)
    if not (masks := op.masks):
        return dict(enumerate(x.axes(op.axes, rank) or range(count)))
    entries = [at for at in range(count) if not (masks.new_axis | masks.ellipsis) >> at & 1]
    skipped = rank - len(entries)
    is_behind = [bool(masks.ellipsis & ((1 << at) - 1)) for at in entries]
    return {at: n + skipped if is_behind[n] else n for n, at in enumerate(entries)}


def _masked(
    masks: ops.SliceMasks, dims: list[Dim], bounds: Sequence[tuple[Dim, Dim, int]]
) -> Iterator[Cut | SingleCell | None]:
    for at, (start, end, step) in enumerate(bounds):
        bit = 1 << at
        if masks.ellipsis & bit:
            later = sum(not masks.new_axis >> n & 1 for n in range(at + 1, len(bounds)))
            yield from (Cut(0, dims.pop(0)) for _ in range(len(dims) - later))
        elif masks.new_axis & bit:
            yield None
        elif not dims:
            raise Unknown("it has more bounds than axes")
        elif masks.single_cell & bit:
            del dims[0]
            yield SingleCell(0 if masks.open_start & bit else start)
        else:
            first = None if masks.open_start & bit else start
            yield _cut(dims.pop(0), first, None if masks.open_end & bit else end, step)
    yield from (Cut(0, dim) for dim in dims)


def _cut(dim: Dim, start: Dim | None, stop: Dim | None, step: int) -> Cut:
    """Cuts an axis as Python's [start:stop:step] does."""
    if not step:
        raise Unknown("its step is 0")
    if isinstance(dim, int) and not isinstance(start, Length) and not isinstance(stop, Length):
        kept = range(dim)[start:stop:step]
        return Cut(kept.start, len(kept), step, dim - kept.stop)
    cause = lengths.cause_of([start, stop, dim]) or RUN_TIME_VALUE
    if isinstance(stop, int) and abs(stop) >= _TO_THE_END and (stop > 0) == (step > 0):
        stop = None
    if stop is None and (step, start) in ((1, None), (1, 0), (-1, None), (-1, -1)):
        return Cut(0 if step == 1 else dim - 1, dim, step)
    if isinstance(dim, int) and (cut := _cut_of_table(dim, start or 0, stop, step)):
        return cut
    first, last = _position(dim, start or 0), dim if stop is None else _position(dim, stop)
    if step < 1 or first is None or last is None:
        return Cut(lengths.unknown(cause), lengths.unknown(cause), step)
    if not is_at_least(first, 0):
        first = lengths.maximum(first, 0)
    if stop is not None and is_at_least(stop, 0):
        last = lengths.minimum(last, dim)
    end = -stop if isinstance(stop, int) and stop < 0 else 0 if stop is None else dim - last
    return Cut(first, lengths.or_empty((last - first + step - 1) // step), step, end)


def _cut_of_table(dim: int, start: Dim, stop: Dim | None, step: int) -> Cut | None:
    """Cuts a fixed axis by the length of a long input, as a table of positions is cut.

    That holds only while the bounds lie within the table, which the Slice then needs.
    """
    bounds = [start, dim if stop is None else stop]
    moving = [bound for bound in bounds if not lengths.is_bounded(bound)]
    if dim < 2 or step < 1 or not moving or not all(map(lengths.is_long, moving)):
        return None

    def position(bound: Dim) -> Dim | None:
        if isinstance(bound, int):
            return min(bound, dim) if bound >= 0 else max(dim + bound, 0)
        if lengths.is_bounded(bound):
            return _position(dim, bound)
        return dim + bound if slope(bound) < 0 and bound.formula(1) <= 0 else bound

    first, last = map(position, bounds)
    if first is None or last is None or not is_at_least(last - first, 1):
        return None
    length = (last - first + step - 1) // step
    return Cut(first, length, step, dim - first - (length - 1) * step - 1)


def _position(dim: Dim, bound: Dim) -> Dim | None:
    """Counts a bound from the front, unless it may count from either end."""
    if is_at_least(bound, 0):
        return bound
    return dim + bound if is_at_least(-bound, 1) else None


@rule(ops.Split)
def _split(op: ops.Split, x: Operands) -> Facts:
    dims, count = x[op.data].dims, len(x.node.outputs)
    if len(named := x.axes(op.axis, len(dims))) != 1 or not count:
        raise Unknown("it has no axis or no outputs")
    (axis,), length = named, dims[named[0]]
    parts: list[Dim] = [1] * count if op.drops_axis else _parts(op, x, length, count)
    shapes = [
        as_shape([*dims[:axis], *([] if op.drops_axis else [part]), *dims[axis + 1 :]])
        for part in parts
    ]

    def needs() -> Iterator[Need]:
        yield Equal(sum(parts), length)
        yield from not_empty(parts)

    def route(own: int) -> Route:
        if own == axis:
            return lost(FIXED_PLACES, None if op.drops_axis else axis)
        place = own - 1 if op.drops_axis and own > axis else own
        return Route(place, further=place)

    return Facts(shapes, needs, lambda: {op.data: list(map(route, range(len(dims))))})


def _parts(op: ops.Split, x: Operands, length: Dim, count: int) -> list[Dim]:
    if parts := [as_length(cell) for cell in x.cells(op.lengths)]:
        rest = length - sum(part for part in parts if part != -1)
        return [rest if part == -1 else part for part in parts]
    if op.must_divide:
        return [length // count] * count
    parts = [(length + count - 1) // count] * (count - 1)
    return [*parts, length - sum(parts)]


@rule(ops.Gather)
def _gather(op: ops.Gather, x: Operands) -> Facts:
    dims, indices = x[0].dims, x[1].dims[op.batch_axes :]
    taken = from_front(op.axis, len(dims))

    def route(axis: int) -> Route:
        if op.batch_axes:
            return lost(NOT_KNOWN)
        if axis != taken:
            return Route(axis if axis < taken else axis + len(indices) - 1)
        is_single = x[1].constant is not None and set(indices) <= {1}
        cut = Cut(x.integers(ops.Input(1))[0], 1) if is_single else None
        return lost(FIXED_PLACES)._replace(cut=cut)

    shape = *dims[:taken], *indices, *dims[taken + 1 :]
    needs = partial(indices_fit, dims[taken : taken + 1], x, in_columns=False)
    return Facts([shape], needs, lambda: {0: list(map(route, range(len(dims))))})


def indices_fit(dims: Shape, x: Operands, in_columns: bool = True) -> Iterator[Need]:
    """Asks that the indices in input 1 lie within these axes, unless only a run gives them.

    With `in_columns`, the last axis of the indices has an entry for each of the first axes.
    """
    indices, tensor = x[1], x.node.input(1)
    span = indices.known_span() or (CellRange() if tensor and is_fixed(tensor) else None)
    if not span or 0 in indices.dims:
        return
    count = lengths.fixed(indices.dims[-1:] or [0])[0] if in_columns else 1
    if not span.bounds and not lengths.cause_of([*dims[:count], *indices.dims]):
        return
    if not span.bounds or not 0 < count <= len(dims):
        raise Unknown("its indices may lie anywhere")
    is_reached = span.is_reached and (len(span.bounds) == count or indices.data is not None)
    columns: Sequence[Sequence[Dim]] = span.bounds
    if indices.data is not None:
        # The greatest on a long input need not be that on a short one.
        columns = indices.data.reshape(-1, count).T.tolist()
    elif len(columns) != count:
        columns = [lengths.extremes([n for pair in columns for n in pair])] * count
    for dim, column in zip(dims, columns, strict=False):
        for cells in dict.fromkeys(n for index in column for n in (index + 1, -index)):
            # The first cell and the last lie within any axis.
            if is_at_least(lengths.at_any_length(1 - cells), 0):
                continue
            if not is_reached and not is_at_least(dim - cells, 0):
                raise Unknown("its indices may lie outside")
            yield AtLeast(dim - cells, 0)


def opaque_needs(op: ops.Opaque, x: Operands) -> Iterator[Need]:
    """Lists the needs of an operator whose cells padtool does not follow, or raises `Unknown`."""
    if op.sizes == "unknown":
        raise Unknown("the operator has no rule")
    if op.sizes == "scatter_nd":
        yield from indices_fit(x[0].dims, x)
        (count,) = lengths.fixed(x[1].dims[-1:] or [0])
        places = *x[1].dims[:-1], *x[0].dims[count:]
        if len(places) != len(x[2].dims):
            raise Unknown("its updates have another rank")
        yield from map(Equal, places, x[2].dims)
