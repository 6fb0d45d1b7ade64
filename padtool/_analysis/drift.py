"""How far padding has moved the receptive fields off the middle of the input.

The drift of a tensor along an axis is the centre of the receptive field of its middle cell, less
the middle of the model's input, in input pixels. Cells that are cropped off later do not count.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from operator import or_
from typing import NamedTuple

from padtool._analysis.analysis import Analysis
from padtool._analysis.reach import Reach, joined
from padtool._analysis.rules.facts import ONE_RANGE, Move, Place, Resample, Route, Slide, in_place
from padtool._analysis.sites import Site, WindowSite
from padtool._core import lengths
from padtool._core.errors import Unknown
from padtool._core.geometry import Pair
from padtool._core.lengths import Dim, Shape
from padtool._core.limits import LONGEST_PERIOD
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor

Drift = tuple[float | None, ...]
"""The drift on each axis that the site's pads list, or None where it is not known."""
_Crops = dict[int, Pair]
"""The cells at each end that nothing uses, on some axes of a tensor."""


class _AxisFields(NamedTuple):
    """The receptive fields along one axis of a tensor, as if the input had no ends."""

    origin: int
    """One bit, which stands for the axis of an input on which they lie."""
    reach: Reach
    surplus: float = 0
    """The tensor's length times the pitch, less the input's length."""

    def drift(self, crop: Pair) -> float:
        """Averages the drift, since behind an upsampling the fields differ from cell to cell."""
        middle = (self.surplus + 1 + self.reach.pitch * (crop[0] - crop[1] - 1)) / 2
        return round(self.reach.centre + middle, 6) + 0.0


class _State(NamedTuple):
    fields: Mapping[int, _AxisFields] = {}
    origins: int = 0
    """The bits of all input axes that it depends on, with or without a field."""


def drifts(analysis: Analysis) -> dict[Site, Drift]:
    """Finds the drift of each site's output, for the sites where it is known on some axis."""
    states, crops = _states(analysis), _crops(analysis)
    # A Pad lists the batch and the channels too, where pixels mean nothing.
    spatial = 0
    for site in analysis.sites:
        if isinstance(site, WindowSite):
            fields = states.get(analysis.view.origin(site.data), _State()).fields
            spatial |= sum({fields[at].origin for at in site.layer.axes if at in fields})
    found: dict[Site, Drift] = {}
    for site in analysis.sites:
        output = site.node.output
        fields, unused = states.get(output, _State()).fields, crops.get(output, {})
        rank = len(analysis.values[output].shape or ())
        drift = tuple(
            field.drift(unused.get(at, (0, 0)))
            if (field := fields.get(at)) and field.origin & spatial
            else None
            for at in (site.layer.axes if isinstance(site, WindowSite) else range(rank))
        )
        if set(drift) - {None}:
            found[site] = drift
    return found


def _states(analysis: Analysis) -> dict[Tensor | None, _State]:
    """Follows all axes of all inputs at once, also into branches that may not run."""
    view, states, count, start = analysis.view, dict[Tensor | None, _State](), 0, Reach.of_cells()
    for tensor, _, has_default in analysis.graph.inputs:
        if not has_default or tensor in analysis.pinned:
            rank = len(analysis.values[tensor].shape or ())
            fields = {at: _AxisFields(1 << count + at, start) for at in range(rank)}
            states[tensor], count = _State(fields, (1 << rank) - 1 << count), count + rank
    closed = (node for node in analysis.graph.nodes if node.subgraphs and node not in view.opened)
    inner = {node: [g for g in node.subgraphs if not g.is_shared] for node in closed}
    # The state of a loop can come to depend on anything.
    for graph in (graph for graphs in inner.values() for graph in graphs):
        states |= dict.fromkeys(filter(None, graph.inputs), _State({}, -1))
    for node in map(view.meant, analysis.graph.running_order()):
        if node in view.opened or isinstance(node.op, ops.ShapeOf):
            continue
        read = [*node.inputs, *(t for graph in inner.get(node, ()) for t in graph.outputs)]
        given = {at: s for at, t in enumerate(read) if (s := states.get(view.origin(t)))}
        if not given:
            continue
        state = _behind(analysis, node, given)
        # The further output of an elementwise operator, such as a scale, is only a parameter.
        if node.outputs[1:] and not isinstance(node.op, ops.Elementwise):
            further = state if isinstance(node.op, ops.Split) else _State({}, state.origins)
            states |= dict.fromkeys(filter(None, node.outputs[1:]), further)
        if node.output:
            states[node.output] = state
    return states


def _behind(analysis: Analysis, node: Node, given: Mapping[int, _State]) -> _State:
    """Gives the output a field of each input axis that all operands put on one of its axes."""
    if len(given) == 1 and _keeps_all_cells(analysis, node, *given):
        return next(iter(given.values()))
    origins = reduce(or_, (state.origins for state in given.values()))
    columns: dict[int, list[_AxisFields | None]] = {}
    mixed = 0
    for at, state in given.items():
        kept = 0
        for axis, field in _routed(analysis, node, at, state.fields, is_alone=len(given) == 1):
            columns.setdefault(axis, []).append(field)
            kept |= field.origin if field else 0
        mixed |= state.origins & ~kept
    fields, seen = {}, 0
    for axis, column in columns.items():
        bits = 0
        for each in filter(None, column):
            bits |= each.origin
        # One input axis that lies along two axes, as in x + x.T, has no field on either.
        mixed, seen = mixed | (bits & seen), seen | bits
        if field := _joined(column):
            fields[axis] = field
        else:
            mixed |= bits
    return _State({at: field for at, field in fields.items() if not field.origin & mixed}, origins)


def _keeps_all_cells(analysis: Analysis, node: Node, at: int) -> bool:
    """Whether each cell of an input stays in its place, as in most nodes of a model."""
    shape = analysis.values[node.output].shape
    with suppress(Unknown):
        if (
            shape
            and node not in analysis.site_of
            and analysis.routes(node).get(at) is in_place(len(shape))
        ):
            return analysis.values[node.inputs[at]].shape == shape
    return False


def _routed(
    analysis: Analysis, node: Node, at: int, fields: Mapping[int, _AxisFields], is_alone: bool
) -> Iterator[tuple[int, _AxisFields | None]]:
    """Lists the axes of the output on which one input's fields land. A merged axis has none."""
    site = analysis.site_of.get(node)
    if not fields or (site and site.obstacle) or isinstance(node.op, ops.Prefix):
        return
    try:
        axis_map, after = analysis.routes(node), analysis.values[node.output].dims
        before = analysis.values[node.inputs[at]].dims
    except Unknown:
        return
    for axis, field in fields.items() if at in axis_map else ():
        route = axis_map[at][axis]
        if (
            route.axis == axis
            and before[axis] == after[axis]
            and not (route.move or route.reason or route.via)
        ):
            yield axis, field
            continue
        place, move, reason = route.follow(Place(axis), before[axis])
        if route.pads and route.axis is not None:
            place, reason = Place(route.axis), None
        # Most reasons against tiles leave each cell its field.
        if not place or (reason and not site and reason.kind != "length" and reason != ONE_RANGE):
            continue
        move = route.move if route.rate else move
        if not place.is_plain or (route.rate and not move):
            yield place.axis, None
        elif route.pads:
            # Parts that a Concat joins are padding only if no input leads to them.
            is_padded = is_alone or len(axis_map) == 1
            yield place.axis, _padded(field, *route.pads) if is_padded else None
        # One cell that is repeated along an axis has no place on it.
        elif (site and move) or before[axis] != 1 or after[place.axis] == 1:
            yield (
                place.axis,
                _moved(field, move, before[axis], after[place.axis]) if move else field,
            )


def _padded(field: _AxisFields, begin: Dim, end: Dim) -> _AxisFields | None:
    if not isinstance(begin, int) or not isinstance(end, int):
        return None
    return _through(field, Slide(begin), begin, begin + end) if begin or end else field


def _moved(field: _AxisFields, move: Move, before: Dim, after: Dim) -> _AxisFields | None:
    """Follows a field through a move that leaves the same cells over at every length."""
    gain = 0.0
    if before != after or not isinstance(move, Slide) or move.stride > 1:
        count, step = move.rate.as_integer_ratio()
        cells = lengths.at_least(after, 1) * step - lengths.at_least(before, 1) * count
        period = field.reach.period // math.gcd(field.reach.period, step) * count
        if not isinstance(cells, int) or period > LONGEST_PERIOD:
            return None
        gain = cells / count
    if isinstance(move, Resample):
        return _through(field, move, 0, gain) if move.misfit == 0 else None
    if not isinstance(move.begin, int):
        return None
    # Only the ends of a window count.
    hull = move._replace(kernel=move.extent, dilation=1) if move.dilation > 1 else move
    return _through(field, hull, move.begin, gain)


def _through(field: _AxisFields, move: Move, begin: int, gain: float) -> _AxisFields | None:
    try:
        reach = field.reach.moved(move, begin, has_gaps=False)
    except Unknown:
        return None
    return _AxisFields(field.origin, reach, field.surplus + field.reach.pitch * gain)


def _joined(column: Sequence[_AxisFields | None]) -> _AxisFields | None:
    """Joins paths, so that a cell sees all that either path sees."""
    if column.count(column[0]) == len(column):
        return column[0]
    if len(fields := list(filter(None, column))) < len(column):
        return None
    kinds = {(each.origin, each.reach.pitch, round(each.surplus, 6)) for each in fields}
    if len(kinds) > 1 or math.lcm(*(each.reach.period for each in fields)) > LONGEST_PERIOD:
        return None
    with suppress(Unknown):
        return fields[0]._replace(reach=joined([each.reach for each in fields]))
    return None


def _crops(analysis: Analysis) -> dict[Tensor | None, _Crops]:
    """Goes back from each crop, through the operators that leave every cell in its place."""
    view, crops = analysis.view, dict[Tensor | None, _Crops]()
    by_reader: dict[Tensor | None, list[_Crops]] = {}
    for node in reversed(list(analysis.graph.running_order())):
        output, behind = node.output, {}
        if output and output in by_reader and not view.is_output(output) and not node.outputs[1:]:
            readers = [n for n in view.readers(output) if not isinstance(n.op, ops.ShapeOf)]
            if len(by_reader[output]) == len(readers):
                behind = crops[output] = _shared(by_reader[output])
        if behind or isinstance(node.op, ops.Slice | ops.Pad):
            with suppress(Unknown):
                after = analysis.values[output].dims
                for at, routes in analysis.routes(node).items():
                    before = analysis.values[node.inputs[at]].dims
                    unused = dict(_unused(node, routes, before, after, behind))
                    by_reader.setdefault(view.origin(node.inputs[at]), []).append(unused)
    return crops


def _unused(
    node: Node, routes: Sequence[Route], before: Shape, after: Shape, behind: _Crops
) -> Iterator[tuple[int, Pair]]:
    """Lists what is cropped off each axis of one input, by this node and behind it."""
    for axis, route in enumerate(routes):
        if route.axis is None:
            continue
        if route.pads and not isinstance(node.op, ops.Concat):
            added = lengths.known(route.pads)
        elif route.move or route.rate or route.order != "kept" or route.is_parameter:
            continue
        else:
            added = (0, 0) if before[axis] != 1 or after[route.axis] == 1 else (None, None)
        if added[0] is not None and added[1] is not None:
            begin, end = behind.get(route.axis, (0, 0))
            if any(crop := (max(begin - added[0], 0), max(end - added[1], 0))):
                yield axis, crop


def _shared(crops: list[_Crops]) -> _Crops:
    """What every reader leaves unused."""
    axes = [axis for axis in crops[0] if all(axis in each for each in crops)]
    return {
        axis: (min(each[axis][0] for each in crops), min(each[axis][1] for each in crops))
        for axis in axes
    }
