"""Rules for the operators that leave each cell in its place, or reduce whole axes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce

from padtool._analysis.rules import facts
from padtool._analysis.rules.facts import (
    AxisMap,
    Equal,
    Facts,
    Need,
    Route,
    all_equal,
    in_place,
    lost,
    no_needs,
    parameter,
    rule,
)
from padtool._core import lengths
from padtool._core.errors import Unknown
from padtool._core.lengths import Length, Misfit, Shape
from padtool._graph import operators as ops
from padtool._graph.values import Operands


def broadcast(a: Shape, b: Shape) -> Shape:
    if a == b:
        return a
    rank = max(len(a), len(b))
    return tuple(map(lengths.broadcast, (1,) * (rank - len(a)) + a, (1,) * (rank - len(b)) + b))


@rule(ops.Identity, ops.Clip, ops.Cast)
def _copy(op: ops.Identity | ops.Clip | ops.Cast, x: Operands) -> Facts:
    shape = x[0].dims
    return Facts([shape], no_needs, lambda: {0: in_place(len(shape))})


@rule(ops.Elementwise)
def _elementwise(op: ops.Elementwise, x: Operands) -> Facts:
    if not (operands := [value.dims for value in x.given(op.operands)]):
        raise Unknown("it has no operands")
    shape, data = reduce(broadcast, operands), range(len(x.inputs))[op.operands]

    def needs() -> Iterator[Need]:
        for at in range(-len(shape), 0) if operands[1:] else ():
            yield from all_equal(d[at] for d in operands if -at <= len(d) and d[at] != 1)
        yield from _parameters_fit(x, shape, data, op.parameter_axis)

    def axes() -> AxisMap:
        routes = in_place(len(shape))
        if op.quantizes:
            routes = tuple(Route(axis, reason=facts.ONE_RANGE) for axis in range(len(shape)))
        return _aligned(x, routes, data, op.parameter_axis)

    return Facts([shape], needs, axes)


@rule(ops.Normalize)
def _normalize(op: ops.Normalize, x: Operands) -> Facts:
    shape, has_parameters = x[0].dims, not isinstance(op.axes, ops.Input)

    def needs() -> Iterator[Need]:
        if has_parameters:
            yield from _parameters_fit(x, shape, range(1), op.parameter_axis)
        if op.kind in ("standard", "rms"):
            for given in x.given(slice(1, 3)):
                yield from _broadcasts_to(given.dims, shape, op)

    def axes() -> AxisMap:
        routes = list(in_place(len(shape)))
        for axis in x.axes(op.axes, len(shape)):
            order: facts.Order = "reversed" if op.reverses else "combined"
            routes[axis] = Route(axis, reason=facts.WHOLE_AXIS, order=order)
        return _aligned(x, routes, range(1), op.parameter_axis) if has_parameters else {0: routes}

    return Facts([shape], needs, axes)


def _broadcasts_to(given: Shape, shape: Shape, op: ops.Normalize) -> Iterator[Equal]:
    """Asks that a norm's scale or bias has a number for each cell of an axis, or one for all."""
    covered = shape if op.parameter_axis is None else shape[op.parameter_axis :][:1]
    if len(given) > len(covered):
        raise Misfit("its parameters have too many axes")
    pairs = zip(reversed(covered), reversed(given), strict=False)
    return (Equal(a, b) for a, b in pairs if b not in (1, op.groups or 1))


@rule(ops.Quantize)
def _quantize(op: ops.Quantize, x: Operands) -> Facts:
    shape, side = x[0].dims, op.source or op.target
    start = side.axis % len(shape) if side and side.axis is not None and shape else None

    def axes() -> AxisMap:
        # Scales and zero points that are written in the node may differ along one axis.
        uneven = {
            each.axis
            for each in filter(None, (op.source, op.target))
            for numbers in (each.scale, each.zero_point)
            if isinstance(numbers, tuple) and len(set(numbers)) > 1
        }
        routes = [
            Route(axis, reason=facts.BY_POSITION if axis in uneven else None)
            for axis in range(len(shape))
        ]
        return _aligned(x, routes, range(1), start)

    return Facts([shape], lambda: _parameters_fit(x, shape, range(1), start), axes)


def _first_axis(x: Operands, at: int, rank: int, start: int | None) -> int:
    """The axis of the output on which an input starts: `start`, or else as in broadcasting."""
    latest = rank - len(x[at].dims)
    return latest if start is None else min(start, latest)


def _aligned(x: Operands, routes: Sequence[Route], data: range, start: int | None) -> AxisMap:
    """Gives the data the last of these routes, and lays the parameters out from axis `start`."""
    found: dict[int, Sequence[Route]] = {}
    for at in (at for at, tensor in enumerate(x.node.inputs) if tensor):
        first = _first_axis(x, at, len(routes), None if at in data else start)
        if at in data:
            found[at] = routes[first:]
        else:
            own = range(first, first + len(x[at].dims))
            found[at] = [parameter(axis if axis >= 0 else None) for axis in own]
    return found


def _parameters_fit(x: Operands, shape: Shape, data: range, start: int | None) -> Iterator[Equal]:
    """A scale for each cell of an axis leaves that axis only one length."""
    for at, tensor in enumerate(x.node.inputs):
        if tensor and at not in data:
            pairs = zip(shape[_first_axis(x, at, len(shape), start) :], x[at].dims, strict=False)
            yield from (Equal(a, b) for a, b in pairs if isinstance(a, Length) and b != 1)


def reduced_axes(op: ops.Reduce, x: Operands) -> Sequence[int]:
    rank = len(x[0].dims)
    return x.axes(op.axes, rank) or (() if op.may_reduce_nothing else range(rank))


@rule(ops.Reduce)
def _reduce(op: ops.Reduce, x: Operands) -> Facts:
    dims, reduced = x[0].dims, reduced_axes(op, x)
    kept = [axis for axis in range(len(dims)) if op.keeps_axes or axis not in reduced]

    def route(axis: int) -> Route:
        return lost(facts.WHOLE_AXIS) if axis in reduced else Route(kept.index(axis))

    shape = tuple(1 if axis in reduced else dims[axis] for axis in kept)
    return Facts([shape], no_needs, lambda: {0: list(map(route, range(len(dims))))})
