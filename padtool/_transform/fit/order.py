"""Tells which outputs have their cells in the input's order, so that added cells come out last.

A length that follows the input's does not show this: a flip and a roll keep the length too.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from padtool._analysis.axes import tracks
from padtool._analysis.axes.moves import Slide
from padtool._analysis.axes.samples import at
from padtool._analysis.axes.tracks import Track
from padtool._analysis.axes.walk import Walk
from padtool._analysis.slices import Cut, SingleCell, index_of
from padtool._core.lengths import Dim, is_bounded
from padtool._core.work import spend
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.values import RULE_FAILURES

_COMBINES_CELLS = ops.Reduce | ops.Product | ops.Window | ops.Recurrent
_MOVES_NO_CELLS = (
    (ops.Elementwise | ops.Identity | ops.Clip | ops.Cast | ops.Quantize | ops.Normalize)
    | (ops.Permute | ops.Squeeze | ops.Unsqueeze | ops.Expand | ops.Resize)
    | _COMBINES_CELLS
)


class _Order(NamedTuple):
    """How the cells of a tensor lie along the axis. Distances count cells of the input."""

    is_reversed: bool = False
    shift: tuple[Fraction, ...] = ()
    """At each sampled length, how far a roll, or a pad that changes with the length, moved them."""
    offset: Fraction = Fraction(0)
    """How far fixed pads and crops have moved them. That is harmless, unless it makes a roll."""
    room: Fraction | None = None
    """If blocks were joined to the axis, the length at which they are used up."""
    is_wrapped: bool = False
    """Whether those blocks may hold cells from elsewhere on the axis."""

    def shifted(self, by: Sequence[Fraction]) -> _Order:
        total = tuple(map(operator.add, self.shift, by) if self.shift else by)
        return self._replace(shift=total if any(total) else ())


_Orders = set[_Order | None]
"""One for each part of a tensor, and None for an order that is not known. A tensor that is the
same all along the axis, such as a mean, has none."""


def outputs_in_order(walk: Walk, samples: Sequence[int]) -> list[Tensor]:
    """`samples` are lengths that work, one for each remainder."""
    orders = _Follower(walk, samples).orders
    return [
        port
        for port, track in walk.outputs.items()
        if all(map(_is_in_order, orders[track.tensor]))
        # A map of each cell against every other has the axis twice.
        if sum(map(walk.uses.is_of_axis, walk.graph.analysis.values[track.tensor].dims)) < 2
    ]


def _is_in_order(order: _Order | None) -> bool:
    return order is not None and not (order.is_reversed or order.shift) and order.room is None


class _Follower:
    def __init__(self, walk: Walk, samples: Sequence[int]) -> None:
        self._walk, self._graph, self._samples = walk, walk.graph, list(samples)
        self.orders: dict[Tensor | None, _Orders] = {e.tensor: {_Order()} for e in walk.inputs}
        for node in self._graph.behind(each.tensor for each in walk.inputs):
            if not walk.dependent.isdisjoint(node.outputs):
                found = self._behind(node)
                spend(10 + 5 * len(found))
                self.orders |= dict.fromkeys(filter(None, node.outputs), found)

    def _behind(self, node: Node) -> _Orders:
        inputs, track = self._graph.inputs_of[node], self._walk.tracks.get(node.output)
        operands = [self.orders[tensor] for tensor in inputs if self.orders.get(tensor)]
        is_rearranged = self._walk.blocked_by.get(node) in (tracks.REARRANGES, tracks.FIXED_PLACES)
        if not track or not track.sources or is_rearranged:
            return self._behind_unfollowed(node, operands)
        if isinstance(node.op, ops.Concat) and track.move:
            operands = [self.orders[track.sources[0].tensor]]
        return {order and self._moved(order, node, track) for order in _joined(node, operands)}

    def _behind_unfollowed(self, node: Node, operands: list[_Orders]) -> _Orders:
        """For a node at which the walk loses the axis, or finds it again by its length alone."""
        op, inputs = node.op, self._graph.inputs_of[node]
        source, found = self._walk.tracks.get(inputs[0]), _joined(node, operands)
        keeps_length = not self._walk.tracks.keys().isdisjoint(node.outputs)
        has_axis = not self._walk.tracks.keys().isdisjoint(inputs)
        if not found or (isinstance(op, _COMBINES_CELLS) and has_axis and not keeps_length):
            return set()
        if source and self._cut(node, source) == Cut(source.length - 1, source.length, -1):
            return {order and self._reversed(order, source) for order in found}
        # A product with a matrix, as in a Fourier transform, can put any cell anywhere.
        if isinstance(op, ops.Product) and len(operands) == 1 and keeps_length:
            return {None}
        is_lookup = isinstance(op, ops.Gather) and not self.orders.get(inputs[0])
        return found if is_lookup or isinstance(op, _MOVES_NO_CELLS) else {None}

    def _cut(self, node: Node, source: Track) -> Cut | None:
        """What a Slice or a Gather takes of the axis, without what it leaves off at the end."""
        x, op = self._graph.operands(node), node.op
        with suppress(*RULE_FAILURES):
            if isinstance(op, ops.Gather) and x[1].content().size == 1:
                return Cut(int(x[1].content().item()), 1)
            if isinstance(op, ops.Slice) and source.place.is_plain:
                cut = [entry for entry in index_of(op, x) if entry is not None][source.place.axis]
                return Cut(cut.at, 1) if isinstance(cut, SingleCell) else cut._replace(end=0)
        return None

    def _reversed(self, order: _Order, source: Track) -> _Order | None:
        """What the tensor has beyond the input's length now lies in front."""
        if order.room is not None:
            return None
        lengths = self._in_input_cells(source.length, source)
        surplus = [length - n for length, n in zip(lengths, self._samples, strict=True)]
        flipped = _Order(not order.is_reversed, tuple(-by for by in order.shift))
        return flipped.shifted([each - surplus[0] for each in surplus])

    def _moved(self, order: _Order, node: Node, track: Track) -> _Order:
        source, move = track.sources[0], track.move
        if move is None:
            return order
        is_window = isinstance(node.op, ops.Window)
        if isinstance(move, Slide) and not is_window:
            begins = self._in_input_cells(move.begin, source)
            order = order.shifted([each - begins[0] for each in begins])
            order = order._replace(offset=order.offset + begins[0])
            if (wraps := self._joins_blocks(node, source)) is not None:
                room = order.room or max(self._length(source), Fraction(self._samples[0]))
                order = order._replace(room=room, is_wrapped=order.is_wrapped or wraps)
        elif isinstance(move, Slide):
            # Exporters write SAME as a Pad, whose begin changes by less than the stride.
            widest = max(map(abs, order.shift), default=0) * source.rate
            if widest < move.stride < move.extent:
                order = order._replace(shift=())
        cells, room = self._length(track) * track.rate, order.room or Fraction(self._samples[0])
        if cells > math.ceil(room * track.rate):
            return order
        if order.is_wrapped and not is_window:
            order = order.shifted([order.offset] * len(self._samples))
        is_settled = is_window or order.room or cells == room * track.rate
        return _Order(order.is_reversed, order.shift) if is_settled else order

    def _joins_blocks(self, node: Node, source: Track) -> bool | None:
        """Whether its blocks may come from elsewhere on the axis. None for a plain Pad or crop."""
        if not isinstance(node.op, ops.Concat):
            return True if self._walk.blocked_by.get(node) == tracks.WRAPS else None
        parts = self._graph.inputs_of[node]
        middle = parts.index(source.tensor)
        return any(
            self._is_from_start(part) != (place < middle)
            for place, part in enumerate(parts)
            if place != middle and self.orders.get(part)
        )

    def _is_from_start(self, block: Tensor | None) -> bool | None:
        """Whether a block is cut from the start of the axis or from its end, if that is known."""
        while block and (node := block.producer) and node in self._graph.inputs_of:
            spend(5)
            block = self._graph.inputs_of[node][0]
            if source := self._walk.tracks.get(block):
                if not (cut := self._cut(node, source)):
                    return None
                if not is_bounded(cut.start) or not isinstance(source.length, int):
                    return isinstance(cut.start, int) and cut.start >= 0
                return isinstance(cut.start, int) and 0 <= 2 * cut.start < source.length
        return None

    def _length(self, track: Track) -> Fraction:
        """At the first sample, in cells of the input."""
        dim = track.length
        return (dim if isinstance(dim, int) else dim.formula(self._samples[0])) / track.rate

    def _in_input_cells(self, dim: Dim, track: Track) -> list[Fraction]:
        spend(5 * len(self._samples))
        return [cells / track.rate for cells in at(dim, np.array(self._samples)).tolist()]


def _joined(node: Node, operands: Sequence[_Orders]) -> _Orders:
    """Where a branch is mixed into cells that are in order, as on a skip path, those stay so."""
    found = set[_Order | None]().union(*operands)
    if any(order and order.is_reversed for order in found):
        return found
    op = node.op
    if isinstance(op, ops.Product) or (isinstance(op, ops.Window) and op.weights):
        return set(filter(_is_in_order, found)) or found
    if isinstance(op, ops.Elementwise):
        return next((each for each in operands if all(map(_is_in_order, each))), found)
    return found
