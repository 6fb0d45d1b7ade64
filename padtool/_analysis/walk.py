"""Follows an axis from the inputs through every node, and notes what blocks its field."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Literal, NamedTuple

from padtool._analysis.idioms import StandIn
from padtool._analysis.positions import Positions, positions_of
from padtool._analysis.rules import facts
from padtool._analysis.rules.facts import Move, Place, Reason, Route, Slide, Spread, Step
from padtool._analysis.sites import UnreadSite, WindowSite
from padtool._analysis.uniform import LengthUses, leads_in
from padtool._analysis.view import View
from padtool._core.errors import Unknown
from padtool._core.lengths import LONG, Dim, Length, common_period, slope
from padtool._core.limits import LARGEST_TABLE, LONGEST_PERIOD
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.values import Operands, Values

_TOO_COARSE = Reason(
    "unknown", f"It scales the axis by more than {LONG:,} in all, which is padtool's limit."
)
_TITLES = {2: ("height", "width"), 3: ("depth", "height", "width")}
_Holds = Literal["data", "positions", "constant"]


class InputAxis(NamedTuple):
    tensor: Tensor
    axis: int


@dataclass(eq=False, slots=True)
class Track:
    """The axis in one tensor."""

    tensor: Tensor
    place: Place
    length: Dim
    rate: Fraction
    """Its cells for each cell of the input."""
    node: Node | None = None
    sources: tuple[Track, ...] = ()
    move: Move | None = None
    """The way from its sources to it. Without one, each cell stays in its place."""
    is_blocked: bool = False
    """Whether its cells depend on the input in a way that no field describes."""
    holds: _Holds = "data"
    """What its cells are computed from. The other two kinds start from the length alone, in a
    track without sources: a count of the cells, or a tensor that is the same all along the axis."""
    positions: Positions | None = None
    """What its cells are, if such a count starts here."""


class _Passage(NamedTuple):
    """How the axis gets through one node."""

    place: Place | None
    move: Move | None = None
    reason: Reason | None = None
    data: Sequence[int] = ()
    """The inputs from which it comes."""
    route: Route = Route(None)
    """That of the first of them."""
    beside: Sequence[tuple[int, int]] = ()
    """Other inputs that lie along the axis, each with its own axis that does."""


def _lost(reason: Reason | None) -> _Passage:
    return _Passage(None, reason=reason)


def leading_to(ends: Iterable[Track]) -> set[Track]:
    found, pending = set[Track](), list(ends)
    while pending:
        if (track := pending.pop()) not in found:
            found.add(track)
            pending += track.sources
    return found


class Walk:
    """One axis, which several inputs may share, each at its own rate."""

    def __init__(self, graph: View, rates: Mapping[InputAxis, Fraction]) -> None:
        """Starts at the input axes in `rates`, the first of which has the rate 1."""
        self.graph, self._values = graph, graph.analysis.values
        self.inputs = {
            each: Track(each.tensor, Place(each.axis), self._dim(*each), rate)
            for each, rate in rates.items()
        }
        self.length = next(iter(self.inputs.values())).length
        self.tracks: dict[Tensor | None, Track] = {t.tensor: t for t in self.inputs.values()}
        """The axis in each tensor that has it, in running order."""
        self.dependent: set[Tensor | None] = set(self.tracks)
        """The tensors whose values depend on the cells of the axis."""
        self.blocked_by: dict[Node, Reason] = {}
        self.title: str | None = None
        """A word such as "height", once a window has slid along the axis."""
        self.joins: dict[tuple[Node, int], Fraction] = {}
        """Its rate at each node and axis where it meets data that does not come from it."""
        self.beside: dict[Node, Sequence[tuple[int, int]]] = {}
        """The other inputs of those nodes that lie along it, each with its own axis."""
        self.outputs: dict[Tensor, Track] = {}
        """Those that keep the axis."""
        self.uses = LengthUses(graph, self.length, self.tracks)

    @property
    def least(self) -> int:
        """The length below which a node may do otherwise than its track says."""
        return self.uses.least

    def to_the_end(self) -> Walk:
        for node in self._nodes:
            inputs = self.graph.inputs_of[node]
            if self.dependent.isdisjoint(inputs) or isinstance(node.op, ops.ShapeOf):
                self.uses.follow(node)
                self._follow_without_data(node, inputs)
                continue
            self._follow(node, inputs)
            for tensor in filter(None, node.outputs):
                self.dependent.add(tensor)
                if tensor not in self.tracks:
                    self._pick_up(node, tensor)
        # Nothing reads the condition of an If that a long axis has decided.
        if any(isinstance(node.op, ops.If) for node in self.graph.opened):
            self.uses.assume(leads_in(self.graph, self.graph.inputs_of.keys() - self._nodes))
        self._check_period()
        found = ((port, self.tracks[origin]) for port, origin in self.graph.outputs_in(self.tracks))
        self.outputs = {port: t for port, t in found if t.place.is_plain and t.holds == "data"}
        return self

    @cached_property
    def _nodes(self) -> list[Node]:
        return self.graph.behind(each.tensor for each in self.inputs)

    def _follow_without_data(self, node: Node, inputs: Sequence[Tensor | None]) -> None:
        """Gives a track to positions, and to constants on their way to a window.

        Where that fails nothing is blocked yet: `uses` tells if the result harms the data.
        """
        output = node.output
        if not output or self._values[output].data is not None or node.outputs[1:]:
            return
        if not self.uses.is_reached(output) or output not in self._joining:
            return
        if not (found := self._tracks_of(node, inputs)):
            with suppress(Unknown):
                self._start(node, output)
        elif self._make_tracks(node, self._passage(node, found), inputs, found):
            self.tracks.pop(output, None)

    def _start(self, node: Node, output: Tensor) -> None:
        axes = self.uses.changing_axes(output)
        if len(axes) != 1 or output in self.graph.unsteady:
            return
        length = self._dim(output, axes[0])
        if not (rate := self._rate_of(length)):
            return
        track = Track(output, Place(axes[0]), length, rate, node)
        if self.uses.is_uniform(output, axes[0]):
            if self._joining[output] and not self.uses.is_computed(output):
                self.tracks[output] = replace(track, holds="constant")
        elif positions := positions_of(self.graph, node, axes[0], self.uses):
            self.tracks[output] = replace(track, holds="positions", positions=positions)

    @cached_property
    def _joining(self) -> dict[Tensor | None, bool]:
        """The tensors without data that get into data, and whether through a window, Pad or sum."""
        nodes = [node for node in self._nodes if not isinstance(node.op, ops.ShapeOf)]
        data, found = set(self.dependent), dict[Tensor | None, bool]()
        for node in nodes:
            if not data.isdisjoint(self.graph.inputs_of[node]):
                data.update(filter(None, node.outputs))
        for node in reversed(nodes):
            if node.output in data or node.output in found:
                slides = isinstance(node.op, ops.WindowOp | ops.Pad | ops.Framing | ops.RunningSum)
                is_slid = node.output in found and (slides or found[node.output])
                for tensor in set(self.uses.data(node)) - data:
                    found[tensor] = is_slid or found.get(tensor, False)
        return found

    def while_it_lasts(self, stops_at_window: bool) -> Walk:
        """A quick look at where the axis goes, which leaves out the nodes behind its end."""
        readers = self.graph.live_readers
        pending = sorted({place for tensor in self.tracks for place in readers.get(tensor, ())})
        seen = set(pending)
        while pending and not (stops_at_window and self.title):
            node = self.graph.live[heapq.heappop(pending)]
            if not isinstance(node.op, ops.ShapeOf):
                self._follow(node, self.graph.inputs_of[node])
            for tensor in filter(self.tracks.__contains__, node.outputs):
                for place in set(readers.get(tensor, ())) - seen:
                    seen.add(place)
                    heapq.heappush(pending, place)
        return self

    def _check_period(self) -> None:
        """Blocks where branches, each within the limit on periods, pass it together."""
        period = 1
        for track in self.tracks.values():
            if track.node and isinstance(track.length, Length):
                period = math.lcm(period, track.length.formula.period)
                if period > LARGEST_TABLE:
                    self.blocked_by[track.node] = facts.LONG_PERIOD
                    return

    def _dim(self, tensor: Tensor, axis: int) -> Dim:
        return self._values[tensor].dims[axis]

    def _tracks_of(self, node: Node, inputs: Sequence[Tensor | None]) -> dict[int, Track]:
        read = inputs[: len(node.data_inputs)] if isinstance(node, StandIn) else inputs
        return {at: track for at, t in enumerate(read) if (track := self.tracks.get(t))}

    def _follow(self, node: Node, inputs: Sequence[Tensor | None]) -> None:
        found = self._tracks_of(node, inputs)
        if not isinstance(self.length, Length):
            self._drop_pooled(node, found)
        if found:
            passage = self._passage(node, found)
            data = {at: track for at, track in found.items() if track.holds == "data"}
            if passage.reason and 0 < len(data) < len(found):
                # A mask that lies across the data is no part of it, and must not lead it astray.
                found, passage = data, self._passage(node, data)
            if passage.place and passage.place.block > 1:
                passage = self._with_batch(node, passage, found)
            reason = self._make_tracks(node, passage, inputs, found)
            if reason := self._to_further_outputs(node, reason) or reason:
                self.blocked_by[node] = reason
        elif _is_opaque(node) and self._have_length(inputs):
            self.blocked_by[node] = facts.NOT_KNOWN

    def _with_batch(self, node: Node, passage: _Passage, found: Mapping[int, Track]) -> _Passage:
        """Checks that the batch stays as it is, since SPACE_TO_BATCH_ND has moved cells there."""
        batch = {
            at: replace(track, place=Place(0), length=self._dim(track.tensor, 0))
            for at, track in found.items()
            if track.place.block > 1
        }
        if not batch or passage.reason:
            return passage
        along = self._passage(node, batch)
        if along.reason or along.move or along.place != Place(0):
            return passage._replace(reason=facts.ACROSS_PHASES)
        return passage._replace(beside=[*passage.beside, *along.beside])

    def _to_further_outputs(self, node: Node, reason: Reason | None) -> Reason | None:
        """Blocks a node if a further output that counts has no track."""
        lacking = [tensor for tensor in node.outputs[1:] if tensor and tensor not in self.tracks]
        if reason == facts.RECURRENT and any(map(self.graph.is_read, lacking)):
            return facts.LAST_STATE
        return facts.FURTHER_OUTPUT if not reason and any(map(self._counts, lacking)) else None

    def _counts(self, tensor: Tensor) -> bool:
        return self.graph.is_read(tensor) or bool(self.graph.outputs_in([tensor]))

    def _drop_pooled(self, node: Node, found: dict[int, Track]) -> None:
        """Takes a window that leaves one cell for a global pool, if that is spread."""
        for at in [at for at, track in found.items() if track.length == 1]:
            if _spreads_one_cell(self.graph.operands(node), at, found[at].place.axis, self._values):
                pooled = found.pop(at)
                while pooled.sources and pooled.sources[0].length == 1:
                    pooled = pooled.sources[0]
                if pooled.node:
                    self.blocked_by.setdefault(pooled.node, facts.WHOLE_AXIS)
                    self._block_behind(pooled)

    def _block_behind(self, pooled: Track) -> None:
        pending = [pooled]
        while pending:
            if not (track := pending.pop()).is_blocked:
                track.is_blocked = True
                outputs = (tensor for node in track.tensor.readers for tensor in node.outputs)
                pending += filter(None, map(self.tracks.get, outputs))

    def _have_length(self, tensors: Sequence[Tensor | None]) -> bool:
        shapes = (self._values[tensor].shape or () for tensor in tensors)
        return any(self.uses.is_of_axis(dim) for shape in shapes for dim in shape)

    def _passage(self, node: Node, found: Mapping[int, Track]) -> _Passage:
        site = self.graph.analysis.site_of.get(node)
        if isinstance(site, UnreadSite):
            return _lost(Reason("unknown", site.obstacle.message))
        if _is_opaque(node):
            return _lost(facts.NOT_KNOWN)
        if isinstance(site, WindowSite) and not self.title:
            track, layer = found.get(site.layer.op.data), site.layer
            if track and (axis := track.place.axis) in layer.axes and not track.place.inner:
                # A signal often goes through 2-D operators, beside an axis of length 1.
                axes = [at for at in layer.axes if layer.input_shape[at] != 1 or at == axis]
                self.title = _title(axis, axes)
        try:
            passage = _along(self.graph.analysis.routes(node), found)
        except Unknown:
            return _lost(facts.NO_LENGTH)
        if passage.move and passage.place and isinstance(node.op, ops.Framing) and not self.title:
            size, axis = self._values[node.output].size or (), passage.place.axis
            self.title = _title(axis, [a for a in range(1, len(size)) if not size[a] or a == axis])
        if passage.move and isinstance(node.op, ops.Prefix):
            # Its move is that of the body. The other input gives the first cells alone.
            is_whole = [track.holds for track in found.values()] == ["data", "data"]
            return passage if is_whole else _lost(facts.FIXED_PLACES)
        return passage

    def _make_tracks(
        self,
        node: Node,
        passage: _Passage,
        inputs: Sequence[Tensor | None],
        found: Mapping[int, Track],
    ) -> Reason | None:
        """Gives the node's outputs their tracks, and returns why it blocks the axis, if it does."""
        places, move = self._places(node, passage), passage.move
        if not places:
            return passage.reason
        output, place = next(iter(places.items()))
        takes_length_from_shape = not passage.route.repeats and place.inner is None
        rank = len(self._values[output].shape or ())
        if takes_length_from_shape and not 0 <= place.axis < rank:
            return passage.reason or facts.NO_LENGTH
        sources = tuple([found[at] for at in passage.data])
        source, length = sources[0], self._length(output, place, passage, sources[0])
        rate = _rate_behind(source.rate, passage)
        if passage.beside:
            self.beside[node] = passage.beside
            self.joins[node, place.axis] = rate
        if rate is not source.rate and max(rate.as_integer_ratio()) > LONG:
            return _TOO_COARSE
        if length is not source.length and not self._grows_as(length, rate, source):
            return passage.reason or self._why_no_length(length, rate, sources)
        self.uses.assume(passage.route.spares)
        reason = passage.reason
        # `stream` goes on through a recurrent layer, so it must hear of anything worse.
        if not reason or reason.kind == "recurrent":
            reason = self._to_runs(node) or reason
        reason = reason or self._to_inputs(node, passage, found, sources, places)
        holds: _Holds = "data"
        has_positions = any(each.holds == "positions" for each in sources)
        if self.dependent.isdisjoint(inputs) and all(each.holds != "data" for each in sources):
            holds = "positions" if has_positions else "constant"
            # A running sum of ones counts the cells too.
            if reason is facts.RUNNING_SUM and not self.uses.reads_length(node, but=self.tracks):
                holds, reason = "positions", None
        elif has_positions:
            reason = reason or facts.POSITIONS
        is_blocked = bool(reason) or any(
            found[at].is_blocked if at in found else tensor in self.dependent
            for at, tensor in enumerate(inputs)
        )
        for tensor, own in places.items():
            self.tracks[tensor] = Track(
                tensor, own, length, rate, node, sources, move, is_blocked, holds
            )
        return reason

    def _places(self, node: Node, passage: _Passage) -> dict[Tensor, Place]:
        """Finds the axis in the outputs. A mask or a statistic that nothing uses is left out."""
        places = {node.output: passage.place} if node.output and passage.place else {}
        if passage.place and (axis := passage.route.further) is not None:
            for tensor in filter(None, node.outputs[1:]):
                is_used = self._values[tensor].shape and self._counts(tensor)
                if is_used or isinstance(node.op, ops.Split):
                    places[tensor] = passage.place.on(axis)
        return places

    def _length(self, output: Tensor, place: Place, passage: _Passage, source: Track) -> Dim:
        if passage.route.repeats:
            return source.length
        if place.inner is None:
            dim = self._dim(output, place.axis)
            return dim if place.block == 1 else dim * place.block
        move = passage.move
        return source.length // move.stride if isinstance(move, Slide) else source.length

    def _grows_as(self, length: Dim, rate: Fraction, source: Track) -> bool:
        """Whether a dynamic length gains `rate` cells for each that the input gains."""
        if not isinstance(self.length, Length):
            return isinstance(length, int)
        if not isinstance(length, Length) or length.variable is not self.length.variable:
            return False
        old, new = source.length, length.formula
        if rate is source.rate and isinstance(old, Length):
            return new.step * old.formula.period == old.formula.step * new.period
        return slope(length) == rate * slope(self.length)

    def _why_no_length(self, length: Dim, rate: Fraction, sources: Sequence[Track]) -> Reason:
        if isinstance(length, int) or self.uses.is_of_axis(length):
            return facts.ONE_LENGTH
        periods = common_period(each.length for each in sources)
        is_long = math.lcm(periods, (rate * slope(self.length)).denominator) > LONGEST_PERIOD
        return facts.LONG_STRIDES if is_long else facts.NO_LENGTH

    def _to_runs(self, node: Node) -> Reason | None:
        """Why two runs of it on the same cells differ, as those of two tiles then do."""
        if not (unsteady := self.graph.unsteady):
            return None
        if self.graph.draws(node):
            return facts.RANDOM
        for tensor in self.graph.inputs_of[node]:
            if tensor not in self.dependent and (cause := unsteady.get(tensor)):
                text = f"It reads from {cause.op_name} '{cause.name}', which differs in each run."
                return Reason("run", text)
        return None

    def _to_inputs(
        self,
        node: Node,
        passage: _Passage,
        found: Mapping[int, Track],
        sources: Sequence[Track],
        places: Mapping[Tensor, Place],
    ) -> Reason | None:
        inputs = self.graph.inputs_of[node]
        if len(sources) < len(found):
            return facts.AS_PARAMETER
        if len(sources) > 1 and any(each.rate != sources[0].rate for each in sources):
            return None if any(each.is_blocked for each in sources) else facts.UNEQUAL_RATES
        for at, axis in passage.beside:
            if inputs[at] not in self.dependent and not self.uses.is_uniform(inputs[at], axis):
                return facts.BY_POSITION
        if self.uses.reads_length(node, but={each.tensor for each in sources}):
            return facts.BY_LENGTH
        move = passage.move
        begin = move.begin if isinstance(move, Slide | Spread) else 0
        if isinstance(begin, Length) and not self.uses.is_of_axis(begin):
            return facts.SHIFTED_BY_OTHER
        if self.uses.reaches(node) and self._changes_other_axes(node, passage, sources, places):
            return facts.OTHER_AXIS
        return None

    def _changes_other_axes(
        self,
        node: Node,
        passage: _Passage,
        sources: Sequence[Track],
        places: Mapping[Tensor, Place],
    ) -> bool:
        """Whether the length of the axis gives another axis its length, or shifts it."""

        def across(tensor: Tensor | None, *along: int) -> list[Dim]:
            dims = enumerate(self._values[tensor].shape or ())
            return [dim for axis, dim in dims if axis not in along]

        dims = [dim for tensor, place in places.items() for dim in across(tensor, place.axis)]
        # The output of any other operator shows the lengths of all its inputs.
        if isinstance(node.op, ops.Product):
            for at, tensor in enumerate(self.graph.inputs_of[node]):
                if tensor not in self.dependent:
                    dims += across(tensor, *(axis for each, axis in passage.beside if each == at))
        routes = self.graph.analysis.routes(node)[passage.data[0]]
        dims += (r.shift for axis, r in enumerate(routes) if axis != sources[0].place.axis)
        given = {dim for each in sources for dim in across(each.tensor, each.place.axis)}
        # A reshape keeps the number of cells, so a length that it leaves open cannot grow too.
        changes = self.uses.is_of_axis if isinstance(node.op, ops.Reshape) else self.uses.may_change
        return any(map(changes, set(dims) - given))

    def _pick_up(self, node: Node, tensor: Tensor) -> None:
        """Finds the axis again by its dynamic length, as when a mean is resized back."""
        for axis, dim in enumerate(self._values[tensor].shape or ()):
            if rate := self._rate_of(dim):
                self.tracks[tensor] = Track(tensor, Place(axis), dim, rate, node, is_blocked=True)
                return

    def _rate_of(self, dim: Dim) -> Fraction | None:
        """The cells that a length gains for each that the axis does, if it grows with that."""
        if not isinstance(dim, Length) or not isinstance(self.length, Length):
            return None
        is_tied = dim.variable is self.length.variable and slope(dim) > 0
        return slope(dim) / slope(self.length) if is_tied else None


def _is_opaque(node: Node) -> bool:
    return type(node.op) is ops.Opaque or bool(node.subgraphs)


def _title(axis: int, axes: Sequence[int]) -> str:
    """Names one of the axes along which a window slides."""
    return _TITLES[len(axes)][axes.index(axis)] if len(axes) in _TITLES else "length"


def _spreads_one_cell(x: Operands, at: int, axis: int, values: Values) -> bool:
    """Whether the node broadcasts an axis of length 1, or gives it up."""
    before, after = x[at].shape or (), values[x.node.output].shape or ()
    if isinstance(x.node.op, ops.Reshaping):
        return len(after) < len(before)
    if not isinstance(x.node.op, ops.Elementwise | ops.Expand | ops.Resize):
        return False
    length = after[axis - len(before)] if len(after) >= len(before) > axis else 1
    # An upsampling by 2 belongs to the last level of a small U-Net.
    return length not in ((1, 2) if isinstance(x.node.op, ops.Resize) else (1,))


def _along(routes: facts.AxisMap, found: Mapping[int, Track]) -> _Passage:
    """Reads off a node's axis map what becomes of the axis that the `found` inputs have."""
    own: dict[int, Route] = {}
    steps: dict[int, Step] = {}
    for at, track in found.items():
        if track.place.axis < len(routes.get(at, ())):
            own[at] = route = routes[at][track.place.axis]
            if not route.is_parameter:
                steps[at] = route.follow(track.place, track.length)
    if not steps:
        return _lost(facts.AS_PARAMETER)
    if len(routes) == 1:
        ((at, step),) = steps.items()
        return _Passage(*step, [at], own[at])
    first = next((at for at, step in steps.items() if step.place), min(steps))
    (place, move, reason), route = steps[first], own[first]
    if not place:
        return _lost(reason)
    if route.pads and len(steps) > 1:
        return _lost(facts.REARRANGES)
    # A parameter with the axis, such as a slope for each cell, counts as data where no cell moves.
    for at, each in own.items() if not move and len(steps) < len(own) else ():
        if each.is_parameter and each.axis is not None:
            steps[at] = Step(found[at].place.on(each.axis))
    if any(step.place != place for step in steps.values()):
        return _Passage(place, move, facts.ATTENTION, [first], route)
    beside = [
        (at, axis)
        for at in routes.keys() - found.keys()
        for axis, other in enumerate(routes[at])
        if other.axis == place.axis and not other.move
    ]
    return _Passage(place, move, reason, list(steps), route, sorted(beside))


def _rate_behind(rate: Fraction, passage: _Passage) -> Fraction:
    """Scales a rate. One that stays is the same object, which is quick to tell."""
    if passage.route.rate:
        return rate * passage.route.rate
    move = passage.move
    if move is None or (isinstance(move, Slide) and move.stride == 1):
        return rate
    return rate * move.rate
