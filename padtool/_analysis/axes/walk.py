"""Follows an axis from the inputs through every node, and notes what blocks its field."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

from padtool._analysis.axes import rules, site_rules, tracks
from padtool._analysis.axes.flat import FlatGraph, draws
from padtool._analysis.axes.moves import Move, Slide, Spread
from padtool._analysis.axes.places import Place, slope
from padtool._analysis.axes.rules import Passage, lost
from padtool._analysis.axes.samples import common_period
from padtool._analysis.axes.tracks import InputAxis, Reason, Track
from padtool._analysis.axes.uniform import LengthUses, TooFar, data_inputs
from padtool._analysis.sites import PadSite, UnreadSite, WindowSite
from padtool._analysis.unread import first_limit, limit_on_any
from padtool._core.lengths import Dim, Length
from padtool._core.limits import LARGEST_FIELD_TABLE, LONGEST_PERIOD, WIDEST_FIELD
from padtool._core.work import spend
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.operands import Operands, Values
from padtool._graph.values import RULE_FAILURES

_TOO_COARSE = Reason(
    "unknown", f"It scales the axis by more than {WIDEST_FIELD:,} in all, which is padtool's limit."
)
_FROM_UNKNOWN_SIZES = (
    *(tracks.NO_LENGTH, tracks.ONE_LENGTH, tracks.REARRANGES),
    *(tracks.FIXED_PLACES, tracks.SAMPLES_BY_LENGTH),
)
"""What the rules conclude where they lack the numbers in an operand."""


class Walk:
    """One axis, which several inputs may share, each at its own rate."""

    def __init__(self, graph: FlatGraph, rates: Mapping[InputAxis, Fraction]) -> None:
        """The first of `rates` is 1. Nothing is followed yet."""
        self.graph, self._values = graph, graph.analysis.values
        self.inputs = {
            each: Track(each.tensor, Place(each.axis), self._dim(*each), rate)
            for each, rate in rates.items()
        }
        self.length = next(iter(self.inputs.values())).length
        self.tracks: dict[Tensor | None, Track] = {t.tensor: t for t in self.inputs.values()}
        """In running order."""
        self.dependent: set[Tensor | None] = set(self.tracks)
        """The tensors whose values depend on the cells of the axis."""
        self.blocked_by: dict[Node, Reason] = {}
        self.first_window: tuple[WindowSite, int] | None = None
        """The first that slides along the axis, and which axis of its data that is."""
        self.joins: dict[tuple[Node, int], Fraction] = {}
        """Its rate at each node and axis where it meets data that does not come from it."""
        self.beside: dict[Node, Sequence[tuple[int, int]]] = {}
        """For those nodes, the other inputs that lie along it, each with its own axis."""
        self.outputs: dict[Tensor, Track] = {}
        """Those that keep the axis."""
        self.uses = LengthUses(graph, self.length, self.tracks)
        self._passages: dict[tuple[object, Place], Passage] = {}

    @property
    def least(self) -> int:
        """At a shorter length, a node may do otherwise than its track says."""
        return self.uses.least

    def to_the_end(self) -> Walk:
        for node in self.graph.behind(each.tensor for each in self.inputs):
            inputs = self.graph.inputs_of[node]
            if self.dependent.isdisjoint(inputs) or isinstance(node.op, ops.ShapeOf):
                self.uses.follow(node)
                continue
            self._follow(node, inputs)
            for tensor in filter(None, node.outputs):
                self.dependent.add(tensor)
                if tensor not in self.tracks:
                    self._pick_up(node, tensor)
        self._check_period()
        found = ((port, self.tracks[origin]) for port, origin in self.graph.outputs_in(self.tracks))
        self.outputs = {port: track for port, track in found if track.place.is_plain}
        return self

    def while_it_lasts(self, stops_at_window: bool) -> Walk:
        """A quick look at where the axis goes, which leaves out the nodes behind its end."""
        readers = self.graph.live_readers
        pending = sorted({place for tensor in self.tracks for place in readers.get(tensor, ())})
        seen = set(pending)
        while pending and not (stops_at_window and self.first_window):
            node = self.graph.live[heapq.heappop(pending)]
            if not isinstance(node.op, ops.ShapeOf):
                self._follow(node, self.graph.inputs_of[node])
            for tensor in filter(self.tracks.__contains__, node.outputs):
                for place in set(readers.get(tensor, ())) - seen:
                    seen.add(place)
                    heapq.heappush(pending, place)
        return self

    def _check_period(self) -> None:
        """Branches with unlike strides can each be within the limit, and pass it together."""
        period = 1
        for track in self.tracks.values():
            if track.node and isinstance(track.length, Length):
                period = math.lcm(period, track.length.formula.period)
                if period > LARGEST_FIELD_TABLE:
                    self.blocked_by[track.node] = tracks.LONG_PERIOD
                    return

    def _dim(self, tensor: Tensor, axis: int) -> Dim:
        return self._values[tensor].dims[axis]

    def _follow(self, node: Node, inputs: Sequence[Tensor | None]) -> None:
        spend(25 + 3 * len(inputs) + 2 * len(node.outputs))
        found = {at: track for at, t in enumerate(inputs) if (track := self.tracks.get(t))}
        if not isinstance(self.length, Length):
            self._drop_pooled(node, found)
        if found:
            passage = self._passage(node, found)
            if passage.place and passage.place.block > 1:
                passage = self._with_batch(node, passage, found)
            reason = self._make_tracks(node, passage, inputs, found)
            if reason := self._to_further_outputs(node, reason) or reason:
                self.blocked_by[node] = self._limit_behind(node, reason, found.values()) or reason
        elif isinstance(node.op, ops.Opaque | ops.ControlFlow) and self._have_length(inputs):
            self.blocked_by[node] = tracks.NOT_KNOWN

    def _with_batch(self, node: Node, passage: Passage, found: Mapping[int, Track]) -> Passage:
        """Behind SPACE_TO_BATCH_ND, the batch holds cells of the axis, and must stay as it is."""
        batch = {
            at: replace(track, place=Place(0), length=self._dim(track.tensor, 0))
            for at, track in found.items()
            if track.place.block > 1
        }
        if not batch or passage.reason:
            return passage
        along = self._passage(node, batch)
        if along.reason or along.move or along.place != Place(0):
            return passage._replace(reason=tracks.ACROSS_PHASES)
        return passage._replace(beside=[*passage.beside, *along.beside])

    def _to_further_outputs(self, node: Node, reason: Reason | None) -> Reason | None:
        """One that counts must have a track, or else the node must block."""
        lacking = [tensor for tensor in node.outputs[1:] if tensor and tensor not in self.tracks]
        if reason == tracks.RECURRENT and any(map(self.graph.is_read, lacking)):
            return tracks.LAST_STATE
        return tracks.FURTHER_OUTPUT if not reason and any(map(self._counts, lacking)) else None

    def _counts(self, tensor: Tensor) -> bool:
        return self.graph.is_read(tensor) or bool(self.graph.outputs_in([tensor]))

    def _limit_behind(self, node: Node, reason: Reason, found: Iterable[Track]) -> Reason | None:
        """The true reason, if a limit hides the numbers that give the output its size."""
        if reason not in _FROM_UNKNOWN_SIZES:
            return None
        data = data_inputs(node)
        operands = (tensor for at, tensor in enumerate(node.inputs) if at not in data)
        # Behind a Reshape to unknown lengths, the axis counts as merged with others.
        merged = (self._values[each.tensor].shape or () for each in found if each.place.inner)
        causes = (dim.cause for dims in merged for dim in dims if isinstance(dim, Length))
        if limit := limit_on_any(operands, self._values) or first_limit(causes):
            return Reason("unknown", f"padtool cannot tell the size of its output: {limit}.")
        return None

    def _drop_pooled(self, node: Node, found: dict[int, Track]) -> None:
        """A window that leaves one cell of a fixed axis is a global pool if that is spread."""
        for at in [at for at, track in found.items() if track.length == 1]:
            if _spreads_one_cell(self.graph.operands(node), at, found[at].place.axis, self._values):
                pooled = found.pop(at)
                while pooled.sources and pooled.sources[0].length == 1:
                    pooled = pooled.sources[0]
                if pooled.node:
                    self.blocked_by.setdefault(pooled.node, tracks.WHOLE_AXIS)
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

    def _passage(self, node: Node, found: Mapping[int, Track]) -> Passage:
        op, site = node.op, self.graph.analysis.site_of.get(node)
        try:
            if isinstance(site, WindowSite):
                return self._through_window(site, found)
            if isinstance(site, UnreadSite):
                return lost(Reason("unknown", site.obstacle.message))
            if isinstance(op, ops.Opaque) or node.subgraphs:
                return lost(tracks.NOT_KNOWN)
            # Only a recurrent layer may leave out its first output.
            x = self.graph.operands(node)
            shape = () if isinstance(op, ops.Recurrent) else self._values[node.output].dims
            if isinstance(site, PadSite) and isinstance(op, ops.Pad):
                return site_rules.through_pad(site, op, x, found[0])
            if isinstance(op, ops.Resize):
                return site_rules.through_resize(op, x, found[0], shape)
            return rules.passage(x, found, shape)
        except RULE_FAILURES:
            return lost(tracks.NO_LENGTH)

    def _through_window(self, site: WindowSite, found: Mapping[int, Track]) -> Passage:
        layer = site.layer
        if not (track := found.get(layer.op.data)):
            return lost(tracks.AS_PARAMETER)
        if not self.first_window and track.place.axis in layer.axes and not track.place.inner:
            self.first_window = site, track.place.axis
        passage = self._window_passage(site, track)
        if len(site.node.outputs) > 1 and site.uses_indices:
            return passage._replace(reason=tracks.INDICES)
        if track.place.axis and site_rules.is_hybrid(site, self.graph.operands(site.node)):
            return passage._replace(reason=passage.reason or tracks.ONE_RANGE)
        if (addend := layer.op.addend) and site.node.input(addend.at):
            return passage._replace(beside=[(addend.at, track.place.axis)])
        return passage

    def _window_passage(self, site: WindowSite, track: Track) -> Passage:
        layer = site.layer
        # Models repeat their layers. Only pads that change with the length differ among them.
        if passage := self._passages.get((layer, track.place)):
            return passage
        x, shape = self.graph.operands(site.node), self._values[site.output].dims
        passage = site_rules.through_window(site, x, track, shape)
        if None not in layer.pads:
            self._passages[layer, track.place] = passage
        return passage

    def _make_tracks(
        self,
        node: Node,
        passage: Passage,
        inputs: Sequence[Tensor | None],
        found: Mapping[int, Track],
    ) -> Reason | None:
        """Gives the node's outputs their tracks, and returns why it blocks the axis, if it does."""
        places, move = self._places(node, passage), passage.move
        if not places:
            return passage.reason
        output, place = next(iter(places.items()))
        takes_length_from_shape = passage.length is None and place.inner is None
        rank = len(self._values[output].shape or ())
        if takes_length_from_shape and not 0 <= place.axis < rank:
            return passage.reason or tracks.NO_LENGTH
        sources = tuple([found[at] for at in passage.data if at in found])
        source, length = sources[0], self._length(output, place, passage, sources[0])
        rate = _rate_behind(source.rate, passage)
        if passage.beside:
            self.beside[node] = passage.beside
            self.joins[node, place.axis] = rate
        if rate is not source.rate and max(rate.as_integer_ratio()) > WIDEST_FIELD:
            return _TOO_COARSE
        if length is not source.length and not self._grows_as(length, rate, source):
            return passage.reason or self._why_no_length(length, rate, sources)
        self.uses.assume(passage.spares)
        reason = passage.reason
        # `stream` goes on through a recurrent layer, so it must hear of anything worse.
        if not reason or reason == tracks.RECURRENT:
            reason = self._to_runs(node) or reason
        reason = reason or self._to_inputs(node, passage, found, sources, places)
        is_blocked = bool(reason) or any(
            found[at].is_blocked if at in found else tensor in self.dependent
            for at, tensor in enumerate(inputs)
        )
        for tensor, own in places.items():
            self.tracks[tensor] = Track(tensor, own, length, rate, node, sources, move, is_blocked)
        return reason

    def _places(self, node: Node, passage: Passage) -> dict[Tensor, Place]:
        """Where the outputs have the axis. A mask or a statistic that nothing uses is left out."""
        places = {node.output: passage.place} if node.output and passage.place else {}
        is_split = isinstance(node.op, ops.Split)
        for tensor in filter(None, node.outputs[1:]):
            if passage.further and (
                is_split or (self._values[tensor].shape and self._counts(tensor))
            ):
                places[tensor] = passage.further
        return places

    def _length(self, output: Tensor, place: Place, passage: Passage, source: Track) -> Dim:
        if passage.length is not None:
            return passage.length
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
            return tracks.ONE_LENGTH
        periods = common_period(each.length for each in sources)
        is_long = math.lcm(periods, (rate * slope(self.length)).denominator) > LONGEST_PERIOD
        return tracks.LONG_STRIDES if is_long else tracks.NO_LENGTH

    def _to_runs(self, node: Node) -> Reason | None:
        """Why two runs of it on the same cells differ, as those of two tiles then do."""
        if not (unsteady := self.graph.unsteady):
            return None
        if draws(self.graph.operands(node)):
            return tracks.RANDOM
        for tensor in self.graph.inputs_of[node]:
            if tensor not in self.dependent and (cause := unsteady.get(tensor)):
                text = f"It reads from {cause.op_name} '{cause.name}', which differs in each run."
                return Reason("run", text)
        return None

    def _to_inputs(
        self,
        node: Node,
        passage: Passage,
        found: Mapping[int, Track],
        sources: Sequence[Track],
        places: Mapping[Tensor, Place],
    ) -> Reason | None:
        inputs = self.graph.inputs_of[node]
        if len(sources) < len(found):
            return tracks.AS_PARAMETER
        if len(sources) > 1 and any(each.rate != sources[0].rate for each in sources):
            return None if any(each.is_blocked for each in sources) else tracks.UNEQUAL_RATES
        try:
            for at, axis in passage.beside:
                if inputs[at] not in self.dependent and not self.uses.is_uniform(inputs[at], axis):
                    return tracks.BY_POSITION
        except TooFar:
            return tracks.FAR_OPERAND
        if self.uses.reads_length(node):
            return tracks.BY_LENGTH
        move = passage.move
        begin = move.begin if isinstance(move, Slide | Spread) else 0
        if isinstance(begin, Length) and not self.uses.is_of_axis(begin):
            return tracks.SHIFTED_BY_OTHER
        if self.uses.reaches(node) and self._changes_other_axes(node, passage, sources, places):
            return tracks.OTHER_AXIS
        return None

    def _changes_other_axes(
        self, node: Node, passage: Passage, sources: Sequence[Track], places: Mapping[Tensor, Place]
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
        given = {dim for each in sources for dim in across(each.tensor, each.place.axis)}
        # A reshape keeps the number of cells, so a length that it leaves open cannot grow too.
        changes = self.uses.is_of_axis if isinstance(node.op, ops.Reshape) else self.uses.may_change
        return any(map(changes, {*dims, *passage.offsets} - given))

    def _pick_up(self, node: Node, tensor: Tensor) -> None:
        """A dynamic length shows where the axis is again, as when a mean is resized back."""
        if not isinstance(self.length, Length):
            return
        for axis, dim in enumerate(self._values[tensor].shape or ()):
            if isinstance(dim, Length) and dim.variable is self.length.variable and slope(dim) > 0:
                rate = slope(dim) / slope(self.length)
                self.tracks[tensor] = Track(tensor, Place(axis), dim, rate, node, is_blocked=True)
                return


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


def _rate_behind(rate: Fraction, passage: Passage) -> Fraction:
    """The same object if it stays, which is quick to tell."""
    move: Move | None = passage.move
    if passage.rate:
        return rate * passage.rate
    if move is None or (isinstance(move, Slide) and move.stride == 1):
        return rate
    return rate * move.rate
