"""Works out to which length `fit` pads each axis and which outputs it crops, or refuses.

An output is cropped only if its cells are in the input's order, so that added cells come out last.
A length that follows the input's does not show this: a flip and a roll keep the length too.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from padtool._analysis.reach import at
from padtool._analysis.rules.facts import (
    FINE_RATIO,
    FIXED_PLACES,
    LONG_PERIOD,
    REARRANGES,
    WRAPS,
    AxisMap,
    Reason,
    Slide,
    lost,
)
from padtool._analysis.survey import Survey, check_runs
from padtool._analysis.walk import InputAxis, Track, Walk
from padtool._core.errors import PadtoolError, Unknown
from padtool._core.geometry import Size, size_text
from padtool._core.lengths import Dim, Length, common_period, is_bounded
from padtool._core.limits import LARGEST_WINDOW
from padtool._core.sizes import ANY_SIZE, Sizes
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor

PADDED = "padded"
"""Behind an input's name, it names what a fitted model makes of that input."""
_MOST_SAMPLES = 1024


class KeptAxis(NamedTuple):
    """The axis in an output."""

    track: Track
    is_exact: bool
    """Whether it has exactly length * scale cells at multiples of the grid."""

    @classmethod
    def of(cls, track: Track, sizes: Sizes | int) -> KeptAxis:
        if isinstance(sizes, int) or not isinstance(track.length, Length):
            return cls(track, False)
        # All lengths repeat with the grid, so 0 stands for its multiples.
        return cls(track, 0 in sizes.residues and track.length.formula(0) == 0)


@dataclass(frozen=True, eq=False)
class Goal:
    """What `fit` is to do along one axis, which several inputs may share."""

    title: str
    walk: Walk
    sizes: Sizes | int
    """The lengths that work for the first of the walk's inputs, or its fixed length."""
    targets: Sizes | int
    """Those of them to which it is padded."""
    given: Mapping[InputAxis, int | None]
    """The length of each input in the new model."""
    outputs: Mapping[Tensor, KeptAxis]
    """Those at whose end the added cells come out."""
    is_guessed: bool = False
    """Whether only the user's word says that `sizes` work, so that a run must show it."""

    @property
    def first(self) -> InputAxis:
        return next(iter(self.given))

    def padded(self, length: int) -> int:
        return self.targets if isinstance(self.targets, int) else self.targets.at_least(length)

    def share(self, axis: InputAxis, length: int) -> int:
        """Gives the length of one input, where the first has this one."""
        track = self.walk.inputs[axis]
        is_own = isinstance(track.length, int) and length == self.sizes
        return length_at(track, length) if is_own else math.ceil(length * track.rate)

    def fixed_target(self, axis: InputAxis) -> int | None:
        """Gives the length to which an input is padded, if that is always the same."""
        longest = self.sizes if isinstance(self.sizes, int) else self.given[self.first]
        return self.share(axis, self.padded(longest)) if longest else None

    @cached_property
    def pads(self) -> bool:
        first = self.given[self.first]
        if all(self.given.values()):
            return any(length != self.fixed_target(axis) for axis, length in self.given.items())
        takes_any = isinstance(self.targets, Sizes) and self.targets.min == self.targets.period == 1
        return not takes_any and not (first and self.padded(first) == first)

    @cached_property
    def crops(self) -> dict[Tensor, KeptAxis]:
        """The outputs that lose cells at some length."""
        return {port: each for port, each in self.outputs.items() if self.would_crop(each)}

    def surplus(self, output: KeptAxis, length: int) -> int:
        """Counts the cells that the crop takes off, for an input of this length."""
        padded = self.padded(length)
        if padded == length and not output.is_exact:
            return 0
        return max(length_at(output.track, padded) - math.ceil(length * output.track.rate), 0)

    def would_crop(self, output: KeptAxis) -> bool:
        return any(self.surplus(output, length) for length in self._lengths(near=1))

    def _lengths(self, near: int) -> Iterator[int]:
        """Lists the length of --shape, or else one of each kind that the new model takes."""
        if length := self.given[self.first]:
            yield length
        elif isinstance(self.targets, int):
            yield from (max(self.targets * 3 // 4, 1), 1)
        else:
            least = max(near, self.targets.min)
            period = _period(self.walk, self.targets)
            if (most := self.targets.max) and least + period > most:
                yield from range(max(most - period, 0) + 1, most + 1)
            else:
                yield from range(least, least + period)
            yield 1

    def example(self, near: int) -> int:
        """Finds a length at which the new model pads and crops, or else does one of the two."""

        def changes(length: int) -> tuple[bool, bool]:
            is_cropped = any(self.surplus(each, length) for each in self.crops.values())
            return self.padded(length) > length, is_cropped

        lengths = list(islice(self._lengths(near), _MOST_SAMPLES))
        long_ones = [n for n in lengths if n > 1 and any(changes(n))]
        return max(long_ones or lengths, key=changes)


def length_at(track: Track, length: int) -> int:
    """Gives a track's length in the original, for an input of this length."""
    return track.length if isinstance(track.length, int) else track.length.formula(length)


def fit_goals(survey: Survey, shapes: Mapping[Tensor, Size], multiple: int = 1) -> list[Goal]:
    """Lists the axes that are to take any length, whether or not they need a Pad or a crop."""
    survey.check_ranks()
    titles = {next(iter(survey.family(each))): title for each, title in survey.titles.items()}
    takes_all = multiple > 1 and all(map(survey.is_fixed, titles))
    titles |= dict.fromkeys(_without_a_window(survey, titles, takes_all), "length")
    if multiple > 1 and all(map(survey.is_fixed, titles)):
        raise PadtoolError("--multiple needs an axis whose length the file leaves open")
    resized = [
        InputAxis(tensor, axis)
        for tensor, size in shapes.items()
        for axis, (length, fixed) in enumerate(zip(size, tensor.declared_size or (), strict=False))
        if fixed and length != fixed
    ]
    # Beside a dynamic axis, a fixed one is fixed on purpose: it holds features, or a state.
    if not all(map(survey.is_fixed, titles)):
        wanted = {next(iter(survey.family(each))) for each in resized}
        titles = {a: title for a, title in titles.items() if a in wanted or not survey.is_fixed(a)}
    goals = [_goal(survey, first, title, shapes, multiple) for first, title in titles.items()]
    for tensor, axis in resized:
        if not any((tensor, axis) in goal.given for goal in goals):
            raise PadtoolError(
                f"--shape {size_text(shapes[tensor])} changes axis {axis} of '{tensor.name}', "
                f"along which no window slides; leave it at {survey.inputs[tensor][axis]}"
            )
    return goals


def _without_a_window(
    survey: Survey, slid: Container[InputAxis], takes_all: bool
) -> Iterator[InputAxis]:
    """Lists the dynamic axes but the batch: all, or those that only some remainders suit."""
    for tensor, size in survey.inputs.items():
        for axis in range(1 if len(size) > 1 else 0, len(size)):
            first = next(iter(survey.family(InputAxis(tensor, axis))))
            if first in slid or survey.is_fixed(first):
                continue
            is_open = takes_all and survey.given_length(first) is None
            if is_open or survey.periodic_sizes(first):
                yield first


def _goal(
    survey: Survey, first: InputAxis, title: str, shapes: Mapping[Tensor, Size], multiple: int
) -> Goal:
    family = survey.family(first)
    is_slid = not family.keys().isdisjoint(survey.titles)
    walk = survey.walk(first) if is_slid else Walk(survey.graph, family).to_the_end()
    sizes = survey.given_length(first) if survey.is_fixed(first) else survey.sizes(first)
    is_guessed = sizes is None
    if sizes is None and multiple > 1:
        sizes = _multiples(survey.possible_sizes(first) or ANY_SIZE, multiple, title)
    if sizes is None:
        raise _why_no_sizes(survey, first, title, walk)
    needs_the_walk = isinstance(sizes, int) or LONG_PERIOD in walk.blocked_by.values()
    if needs_the_walk and (unknown := _first_unknown(walk)):
        raise PadtoolError(unknown)
    given = {a: shapes[a.tensor][a.axis] if a.tensor in shapes else None for a in walk.inputs}
    order = _OrderFollower(walk, _samples(walk, sizes))
    outputs = {
        port: KeptAxis.of(track, sizes)
        for port, track in walk.outputs.items()
        if port.producer and order.is_kept(track.tensor)
    }
    # A model that is fitted already, or that crops by the input's length, has chosen its lengths.
    exact = [t for t, is_so in outputs.values() if is_so and not _is_cut_to_length(walk, t)]
    targets = sizes
    if isinstance(sizes, Sizes):
        long_enough = sizes if _is_fitted(first.tensor) else _long_enough(sizes, exact)
        targets = _multiples(long_enough, multiple, title)
    goal = Goal(title, walk, sizes, targets, given, outputs, is_guessed)
    longest = targets.max if isinstance(targets, Sizes) else None
    for axis, length in given.items():
        most = goal.share(axis, longest) if longest else goal.fixed_target(axis)
        if length and most and length > min(most, goal.fixed_target(axis) or most):
            raise PadtoolError(
                f"--shape gives '{axis.tensor.name}' a {title} of {length}, and the model takes at "
                f"most {most}. fit only pads; `padtool field` tells how to cut it into tiles"
            )
    return goal


def _first_unknown(walk: Walk, reasons: Container[Reason] = ()) -> str | None:
    """Names the first node whose work padtool does not know, or that has one of these reasons."""
    for node, reason in walk.blocked_by.items():
        if reason.kind == "unknown" or reason in reasons:
            why = reason.text.rstrip(".")
            return f"cannot tell which sizes work, because of {node.op_name} '{node.name}'. {why}"
    return None


def _why_no_sizes(survey: Survey, first: InputAxis, title: str, walk: Walk) -> PadtoolError:
    check_runs(survey.given.plain.view)
    problem = _first_unknown(walk, [FINE_RATIO])
    if not problem and (doubt := survey.in_doubt(first)):
        problem = (
            f"cannot tell which {title}s work: those that {doubt.op_name} '{doubt.name}' takes "
            "follow no repeating pattern that padtool can find"
        )
    if not problem:
        return PadtoolError(f"the model runs at no {title} that padtool can find")
    return PadtoolError(
        f"{problem}. If all multiples of some N work, pad to those with --multiple N"
    )


def _multiples(sizes: Sizes, multiple: int, title: str) -> Sizes:
    """Keeps the lengths that --multiple allows."""
    if multiple == 1:
        return sizes
    if multiple > LARGEST_WINDOW:
        raise PadtoolError(f"padtool's limit for --multiple is {LARGEST_WINDOW:,}")
    if not (found := _with_true_max(sizes.multiples(multiple))):
        raise PadtoolError(f"no multiple of {multiple} is among the {title}s that work: {sizes}")
    return found


def _with_true_max(sizes: Sizes | None) -> Sizes | None:
    """Lowers `max` to a length that is among them, if any is."""
    if not sizes or not sizes.max:
        return sizes
    most = sizes.max - min((sizes.max - n) % sizes.period for n in sizes.residues)
    return replace(sizes, max=most) if sizes.min <= most else None


def _is_fitted(tensor: Tensor) -> bool:
    """Whether `fit` has padded an input. Other Pads, such as SAME's, leave outputs short."""
    padded = (node.output for node in tensor.readers if isinstance(node.op, ops.Pad))
    return any(each and each.name.startswith(f"{tensor.name}_{PADDED}") for each in padded)


def _is_cut_to_length(walk: Walk, track: Track) -> bool:
    if not track.node or not isinstance(track.node.op, ops.Slice):
        return False
    return any(map(walk.uses.is_of_axis, walk.graph.operands(track.node).cells(track.node.op.ends)))


def _period(walk: Walk, sizes: Sizes) -> int:
    """Counts the cells after which all lengths in the model and all crops repeat."""
    lengths = common_period(track.length for track in walk.tracks.values())
    return math.lcm(sizes.period, lengths, *(t.rate.denominator for t in walk.outputs.values()))


def _samples(walk: Walk, sizes: Sizes | int) -> list[int]:
    """Lists lengths that work, one for each remainder, from a multiple of the period on."""
    if isinstance(sizes, int):
        return [sizes]
    period = _period(walk, sizes)
    start = period * (sizes.min // period + 1)
    legal = (n + r for n in range(start, start + period, sizes.period) for r in sizes.residues)
    return list(islice(legal, _MOST_SAMPLES))


def _long_enough(sizes: Sizes, exact: Sequence[Track]) -> Sizes:
    """Drops the lengths at which an output falls short, as behind a pool and an upsampling."""
    period = math.lcm(sizes.period, common_period(track.length for track in exact))
    lengths = np.arange(period)
    lengths = legal = lengths[np.isin(lengths % sizes.period, sizes.residues)]
    for track in exact:
        above, below = track.rate.as_integer_ratio()
        # A model that only rounds down, as a pool at its end does, lacks no whole cell.
        if np.any(at(track.length, legal) < legal * above // below):
            lengths = lengths[at(track.length, lengths) * below >= lengths * above]
    if len(lengths) in (0, len(legal)):
        return sizes
    found = _with_true_max(sizes.with_remainders(period, set(lengths.tolist())))
    # The longest inputs that work must not be padded past the end of a table.
    return found if found and found.max == sizes.max else sizes


class _Order(NamedTuple):
    """How the cells of a tensor lie along the axis. Distances count parts of an input cell."""

    is_reversed: bool = False
    shift: tuple[int, ...] = ()
    """At each sampled length, how far a roll, or a pad that changes with the length, moved them."""
    offset: int = 0
    """How far fixed pads and crops have moved them. That is harmless, unless it makes a roll."""
    room: int | None = None
    """If blocks were joined to the axis, the length at which they are used up."""
    is_wrapped: bool = False
    """Whether those blocks may hold cells from elsewhere on the axis."""

    def shifted(self, by: Sequence[int]) -> _Order:
        total = tuple(map(operator.add, self.shift, by) if self.shift else by)
        return self._replace(shift=total if any(total) else ())


_Orders = set[_Order | None]
"""One for each part of a tensor, and None for an order that is not known. A tensor that is the
same all along the axis, such as a mean, has none."""


def _is_in_order(order: _Order | None) -> bool:
    return order is not None and not (order.is_reversed or order.shift) and order.room is None


class _OrderFollower:
    """Follows the order of the cells along an axis, at some lengths that work."""

    def __init__(self, walk: Walk, samples: Sequence[int]) -> None:
        self._walk, self._graph, self._samples = walk, walk.graph, np.array(samples)
        self._parts = math.lcm(*(track.rate.numerator for track in walk.tracks.values()))
        """Those of a cell of the input. Each tensor's cell is a whole number of them."""
        self._lengths = [n * self._parts for n in samples]
        self._orders: dict[Tensor | None, _Orders] = {e.tensor: {_Order()} for e in walk.inputs}
        for node in self._graph.behind(each.tensor for each in walk.inputs):
            if not walk.dependent.isdisjoint(node.outputs):
                self._orders |= dict.fromkeys(filter(None, node.outputs), self._behind(node))

    def is_kept(self, tensor: Tensor) -> bool:
        # A map of each cell against every other has the axis twice.
        axes = sum(map(self._walk.uses.is_of_axis, self._graph.analysis.values[tensor].dims))
        return axes < 2 and all(map(_is_in_order, self._orders[tensor]))

    def _behind(self, node: Node) -> _Orders:
        inputs, track = self._graph.inputs_of[node], self._walk.tracks.get(node.output)
        operands = [self._orders[tensor] for tensor in inputs if self._orders.get(tensor)]
        is_rearranged = self._walk.blocked_by.get(node) in (REARRANGES, FIXED_PLACES)
        routes = self._routes(node).get(0, ()) if node in self._walk.blocked_by else ()
        is_flipped = any(route.order == "reversed" for route in routes)
        if not track or not track.sources or is_rearranged or is_flipped:
            return self._behind_unfollowed(node, operands)
        if isinstance(node.op, ops.Concat) and track.move:
            operands = [self._orders.get(track.sources[0].tensor, {None})]
        return {order and self._moved(order, node, track) for order in _joined(node, operands)}

    def _behind_unfollowed(self, node: Node, operands: list[_Orders]) -> _Orders:
        """Follows a node at which the walk loses the axis, or finds it again by its length."""
        inputs, found = self._graph.inputs_of[node], _joined(node, operands)
        axes, keeps_length = self._routes(node), any(map(self._walk.tracks.get, node.outputs))
        # A product with a matrix, as in a Fourier transform, can put any cell anywhere.
        if isinstance(node.op, ops.Product) and len(operands) == 1 and keeps_length:
            return {None}
        for place, tensor in enumerate(inputs):
            is_lookup = isinstance(node.op, ops.Gather) and place == 1
            if is_lookup or not self._orders.get(tensor):
                continue
            # Once the axis is lost, it may be any of a tensor's.
            source, routes = self._walk.tracks.get(tensor), axes.get(place, [lost(REARRANGES)])
            if source and place in axes:
                routes = [route := routes[source.place.axis]]
                if route.order == "combined" and not keeps_length:
                    return set()
                if route.order == "reversed" and source.place.is_plain:
                    return {order and self._reversed(order, source) for order in found}
            for route in routes:
                if route.order in ("moved", "reversed") or route.shift or any(route.pads or ()):
                    return {None}
        return found

    def _routes(self, node: Node) -> AxisMap:
        try:
            return self._graph.analysis.routes(node)
        except Unknown:
            return {}

    def _reversed(self, order: _Order, source: Track) -> _Order | None:
        """Flips an order. What the tensor has beyond the input's length now lies in front."""
        if order.room is not None:
            return None
        lengths = self._in_parts(source.length, source)
        surplus = [length - n for length, n in zip(lengths, self._lengths, strict=True)]
        flipped = _Order(not order.is_reversed, tuple(-by for by in order.shift))
        return flipped.shifted([each - surplus[0] for each in surplus])

    def _moved(self, order: _Order, node: Node, track: Track) -> _Order:
        source, move = track.sources[0], track.move
        if move is None:
            return order
        is_window = isinstance(node.op, ops.WindowOp)
        if isinstance(move, Slide) and not is_window:
            begins = self._in_parts(move.begin, source)
            order = order.shifted([each - begins[0] for each in begins])
            order = order._replace(offset=order.offset + begins[0])
            if (wraps := self._joins_blocks(node, source)) is not None:
                room = order.room or max(self._length(source), self._lengths[0])
                order = order._replace(room=room, is_wrapped=order.is_wrapped or wraps)
        elif isinstance(move, Slide):
            # Exporters write SAME as a Pad, whose begin changes by less than the stride.
            widest = max(map(abs, order.shift), default=0) // self._cell(source)
            if widest < move.stride < move.extent:
                order = order._replace(shift=())
        length, room = self._length(track), order.room or self._lengths[0]
        if length >= room + self._cell(track):
            return order
        if order.is_wrapped and not is_window:
            order = order.shifted([order.offset] * len(self._samples))
        is_settled = is_window or order.room or length == room
        return _Order(order.is_reversed, order.shift) if is_settled else order

    def _joins_blocks(self, node: Node, source: Track) -> bool | None:
        """Tells whether its blocks may come from elsewhere on the axis. None if it adds none."""
        if not isinstance(node.op, ops.Concat):
            return True if self._walk.blocked_by.get(node) == WRAPS else None
        parts = self._graph.inputs_of[node]
        middle = parts.index(source.tensor)
        return any(
            self._is_from_start(part) != (place < middle)
            for place, part in enumerate(parts)
            if place != middle and self._orders.get(part)
        )

    def _is_from_start(self, block: Tensor | None) -> bool | None:
        """Tells whether a block is cut from the start of the axis or its end, if that is known."""
        seen = set[Node]()
        while block and (node := block.producer) and node not in seen:
            seen.add(node)
            block = self._graph.origin(node.input(0))
            if source := self._walk.tracks.get(block):
                routes = self._routes(node).get(0) if source.place.is_plain else None
                if not (cut := routes and routes[source.place.axis].cut):
                    return None
                if not is_bounded(cut.start) or not isinstance(source.length, int):
                    return isinstance(cut.start, int) and cut.start >= 0
                return isinstance(cut.start, int) and 0 <= 2 * cut.start < source.length
        return None

    def _cell(self, track: Track) -> int:
        return self._parts // track.rate.numerator * track.rate.denominator

    def _length(self, track: Track) -> int:
        """Gives its length at the first sample, in parts."""
        return length_at(track, int(self._samples[0])) * self._cell(track)

    def _in_parts(self, dim: Dim, track: Track) -> list[int]:
        cell = self._cell(track)
        return [cells * cell for cells in at(dim, self._samples).tolist()]


def _joined(node: Node, operands: Sequence[_Orders]) -> _Orders:
    """Joins orders. Cells in order stay so where a branch is mixed in, as on a skip path."""
    found = set[_Order | None]().union(*operands)
    if any(order and order.is_reversed for order in found):
        return found
    op = node.op
    if isinstance(op, ops.Product) or (isinstance(op, ops.WindowOp) and op.weights):
        return set(filter(_is_in_order, found)) or found
    if isinstance(op, ops.Elementwise):
        return next((each for each in operands if all(map(_is_in_order, each))), found)
    return found
