"""Gives each tensor symbolic lengths that hold for every item.

The analysis takes axes to be long, so it is compared with ones at short lengths.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain

from padtool._analysis.rules.resize import given_scales
from padtool._analysis.survey import failing_node
from padtool._analysis.uniform import leads_in, turn_of
from padtool._analysis.view import View
from padtool._core.errors import Unknown
from padtool._core.lengths import IDENTITY, Length, Shape, Variable
from padtool._core.sizes import nearest
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._transform.mask.axes import FreeAxis, MaskedAxes
from padtool._transform.mask.item_lengths import Scaled, Shortest, value_at
from padtool._transform.reemit import refusal

_MOST_TURNS = 8
"""The sample of clamps and comparisons below which the model is tried."""
_MOST_CORRECTIONS = 64
"""Each takes another analysis."""


def view_for_all_items(axes: MaskedAxes) -> View:
    """Allows for a Resize by any scale, and for a Slice that gets fewer cells from a short item.

    Any other node that does otherwise on a short item, as a Pad up to a least length, is refused.
    """
    view, shapes = axes.view_at({}, {}), dict[Tensor, Shape]()
    known: dict[tuple[object, ...], Length] = {}
    for node in view.analysis.resizes:
        with suppress(Unknown):
            new = _scaled(view, node, known) if len(shapes) < _MOST_CORRECTIONS else None
            if new and node.output:
                shapes[node.output] = new
                view = axes.view_at({}, shapes)
    for length, fixed in _short_lengths(axes, view):
        if failing_node(short := axes.view_at(fixed, {})):
            continue
        variables = {free.length.variable: free.variable_at(n) for free, n in fixed.items()}
        while found := _first_unlike(view, short, variables):
            is_new = found.output not in shapes and len(shapes) < _MOST_CORRECTIONS
            if not (isinstance(found.op, ops.Slice) and found.output and is_new):
                reason = f"It does otherwise on an item of length {length} than on a long one."
                raise refusal(found, reason)
            shapes[found.output] = _cut_short(view, found, known)
            view = axes.view_at({}, shapes)
    return view


def _scaled(view: View, node: Node, known: dict[tuple[object, ...], Length]) -> Shape | None:
    """Gives the shape of a Resize whose scale, such as 0.7, no formula follows."""
    op, x = node.op, view.operands(node)
    assert isinstance(op, ops.Resize)
    shape = list(old := view.analysis.values[node.output].dims)
    for axis, scale in given_scales(op, x).items():
        before, after = x[0].dims[axis], old[axis]
        if isinstance(before, Length) and isinstance(after, Length):
            is_lost = after.variable is not before.variable and not after.variable.summands
            if is_lost and op.alignment != "tf_crop_and_resize":
                new = Length(Scaled(before.cause, length=before, scale=scale), IDENTITY, 1)
                shape[axis] = known.setdefault((before, scale), new)
    return None if tuple(shape) == old else tuple(shape)


def _short_lengths(axes: MaskedAxes, view: View) -> Iterator[tuple[int, dict[FreeAxis, int]]]:
    """Lists the least length of each axis, and those just below a clamp or a comparison."""
    leads = set(leads_in(view, view.inputs_of))
    usual = {free: 1 if free.length == axes.batch else free.usual for free in axes.free}
    for free in (each for each in axes.free if each.is_masked):
        turns = {free.length.formula(turn_of(lead, free.length.variable)) for lead in leads}
        below = (nearest(free.sizes, turn)[:1] for turn in sorted(turns)[-_MOST_TURNS:])
        tried = {min(n, free.padded or n) for n in chain([free.sizes.min], *below)}
        yield from ((length, {**usual, free: length}) for length in sorted(tried))


def _first_unlike(view: View, short: View, variables: Mapping[Variable, int]) -> Node | None:
    """Finds a node whose symbolic sizes do not hold in an analysis at fixed lengths."""
    for node, branch in view.opened.items():
        if short.opened.get(node, branch) is not branch:
            return node
    for node in view.nodes_of(view.main):
        if not any(tensor and (tensor.readers or tensor.is_output) for tensor in node.outputs):
            continue
        with suppress(Unknown):
            for tensor in filter(None, node.outputs):
                dims, numbers = (each.analysis.values[tensor].dims for each in (view, short))
                is_fixed = all(isinstance(number, int) for number in numbers)
                if is_fixed and numbers != tuple(value_at(dim, variables) for dim in dims):
                    return node
            if _is_shifted(view, short, node, variables):
                return node
    return None


def _is_shifted(view: View, short: View, node: Node, variables: Mapping[Variable, int]) -> bool:
    """Whether a Slice or a Pad starts elsewhere on a short item than its formula says."""
    if not isinstance(node.op, ops.Slice | ops.Pad):
        return False
    for long, own in zip(*(each.analysis.routes(node)[0] for each in (view, short)), strict=True):
        expected = value_at(long.shift, variables)
        if own.cut and own.cut.length == 0:
            continue
        if isinstance(own.shift, int) and own.shift not in (expected, max(expected, 0)):
            return True
    return False


def _cut_short(view: View, node: Node, known: dict[tuple[object, ...], Length]) -> Shape:
    """Gives the shape of a Slice whose bounds may lie outside a short item."""
    shape = list(view.analysis.values[node.output].dims)
    for dim, route in zip(view.operands(node)[0].dims, view.analysis.routes(node)[0], strict=True):
        if route.axis is None or not route.cut or route.cut.step != 1 or isinstance(dim, int):
            continue
        start, length = route.cut[:2]
        choices = tuple(dict.fromkeys([length, dim - start, start + length, dim]))
        if choices != (dim,):
            new = Length(Shortest(dim.cause, choices=choices), IDENTITY, 1)
            shape[route.axis] = known.setdefault(choices, new)
    return tuple(shape)
