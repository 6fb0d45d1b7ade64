"""Works out what `field` reports for each axis: its field, context, grid, halo and tiles."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import takewhile

import numpy as np

from padtool._analysis.reach import Cells, Numbers, Reach, TooLarge, at, joined
from padtool._analysis.rules.facts import (
    BY_LENGTH,
    FIXED_PLACES,
    LONG_PERIOD,
    OTHER_AXIS,
    POSITIONS,
    Move,
    Reason,
    Resample,
    Slide,
)
from padtool._analysis.survey import SlidAxis, Survey
from padtool._analysis.walk import Track, Walk, leading_to
from padtool._core.geometry import Pair
from padtool._core.lengths import LONG, Dim, common_period
from padtool._core.limits import LARGEST_TABLE, LONGEST_PERIOD
from padtool._core.sizes import Sizes
from padtool._core.tiling import (
    AxisDetails,
    AxisField,
    AxisOutput,
    Blocker,
    LayerField,
    Margins,
    Tiling,
)
from padtool._graph import operators as ops
from padtool._graph.graph import Node

TOO_LARGE = Reason(
    "unknown",
    f"Its field is wider than {LONG:,} cells, or differs among more than "
    f"{LARGEST_TABLE:,} cells. These are padtool's limits.",
)
_SAMPLES_ONLY_SOME = Reason(
    "length",
    "Its size is no fixed multiple of its input's, so which cells it samples depends on the "
    "length. Tiles are exact only at lengths at which the ratio is.",
)


def details(survey: Survey) -> list[AxisDetails]:
    places = {site.node: place for place, site in enumerate(survey.graph.analysis.sites)}
    return [_Figures(survey, axis).details(places) for axis in survey.slid]


def grid_of(walk: Walk, source: Track) -> int:
    """The least shift of this input that shifts each tensor by whole cells."""
    rates = {track.rate.as_integer_ratio() for track in leading_to(walk.outputs.values())}
    return math.lcm(*((Fraction(*rate) / source.rate).denominator for rate in rates))


def period_of(walk: Walk) -> int:
    """The shift after which lengths pad and crop alike."""
    tracks = walk.tracks.values()
    moves = [track.move for track in tracks if track.move]
    begins = (move.misfit if isinstance(move, Resample) else move.begin for move in moves)
    return common_period((*(track.length for track in tracks), *begins))


class _Figures:
    def __init__(self, survey: Survey, axis: SlidAxis) -> None:
        self._survey, self._axis, self._walk = survey, axis, axis.walk
        self._source, self._outputs = axis.walk.inputs[axis.input], axis.walk.outputs
        self._blocked_by = dict(axis.walk.blocked_by)
        first = next(iter(axis.walk.inputs))
        self._length, self._sizes = survey.given_length(first), survey.sizes(first)
        self._is_fixed = survey.is_fixed(first)
        if self._is_fixed and not self._blocked_by:
            self._blocked_by |= self._use_of_fixed_length()
        # Without a longest size, the figures would also claim the lengths past the end of a table.
        table = None if self._sizes or self._blocked_by else survey.table(first)
        if table and table in axis.walk.graph.live:
            self._blocked_by[table] = FIXED_PLACES
        self._grid = grid_of(axis.walk, self._source)
        self._period = math.lcm(period_of(axis.walk), self._sizes.period if self._sizes else 1)
        if len(axis.walk.inputs) == 1 and self._grid <= LARGEST_TABLE:
            self._period = math.lcm(self._period, self._grid)

    def _use_of_fixed_length(self) -> dict[Node, Reason]:
        """Finds nodes that use the length from a shape, which differs for a tile and the whole."""
        graph, dependent = self._walk.graph, self._walk.dependent
        readers = (graph.live[at] for each in dependent for at in graph.live_readers.get(each, ()))
        if not any(isinstance(node.op, ops.ShapeOf) for node in readers):
            return {}
        # Behind a stored size, which suits one length only, that walk says nothing of the model.
        found = self._survey.freed_walk(self._axis.input).blocked_by.items()
        return dict(takewhile(lambda each: each[1] in (BY_LENGTH, OTHER_AXIS, POSITIONS), found))

    def details(self, places: Mapping[Node, int]) -> AxisDetails:
        """Puts the figures together. `places` says in which order the file has its sites."""
        survey, (tensor, axis), source = self._survey, self._axis.input, self._source
        samples = self._exact_remainders if self._length is None else np.array([self._length])
        measure = _Measure(self._walk, source, samples)
        self._blocked_by |= measure.blocked_by
        layers = list(self._layers(measure, places))
        numbers = self._numbers(measure)
        field, context, grid, halo = numbers or (None, None, None, None)
        live = self._walk.graph.behind(each.tensor for each in self._walk.inputs)
        order = {node: place for place, node in enumerate(live)}
        figures = AxisField(
            tensor.name,
            axis,
            field,
            context,
            grid,
            halo,
            survey.sizes(self._axis.input),
            [
                AxisOutput(
                    port.name, track.place.axis, (track.rate / source.rate).as_integer_ratio()
                )
                for port, track in self._outputs.items()
            ],
            layers,
            [
                Blocker(node.name, self._blocked_by[node].text)
                for node in sorted(self._blocked_by, key=order.__getitem__)
            ],
            self._tile_sizes() if numbers else None,
        )
        values, doubt = self._walk.graph.analysis.values, survey.in_doubt(self._axis.input)
        at_limit = (node for node, why in self._blocked_by.items() if why == LONG_PERIOD)
        doubt = doubt or next(at_limit, None)
        output = next(iter(self._outputs), tensor)
        return AxisDetails(
            figures,
            self._axis.title,
            (len(values[tensor].dims), len(values[output].dims)),
            survey.given_length(self._axis.input),
            self._is_fixed,
            doubt.name if doubt else None,
            self._tiling(measure) if numbers and len(self._outputs) == 1 else None,
        )

    @cached_property
    def _exact_remainders(self) -> Numbers:
        """The legal remainders at which each Resize has its exact ratio, or else all of them."""
        exact = legal = self._legal_remainders
        # Without sizes, nothing would tell the user for which lengths the figures hold.
        for track in self._walk.tracks.values() if self._sizes else ():
            if isinstance(track.move, Resample):
                exact = exact[at(track.move.misfit, exact) == 0]
        return exact if len(exact) else legal

    def _tile_sizes(self) -> Sizes | None:
        sizes, exact = self._survey.sizes(self._axis.input), self._exact_remainders
        if not sizes or len(exact) == len(self._legal_remainders):
            return sizes
        period = int(self._period * self._source.rate)
        residues = set((at(self._source.length, exact) % period).tolist())
        return sizes.with_remainders(period, residues)

    @cached_property
    def _legal_remainders(self) -> Numbers:
        # Past the limit the axis is blocked, and one period of any single branch serves its layers.
        is_too_long = LONG_PERIOD in self._blocked_by.values()
        remainders = np.arange(LONGEST_PERIOD if is_too_long else min(self._period, LARGEST_TABLE))
        if not self._sizes or self._sizes.period == 1:
            return remainders
        legal = remainders[np.isin(remainders % self._sizes.period, self._sizes.residues)]
        return legal if len(legal) else np.array(self._sizes.residues[:1])

    def _layers(self, measure: _Measure, places: Mapping[Node, int]) -> Iterator[LayerField]:
        nodes = (track.node for track in measure.reads if track.node)
        for node in sorted({n for n in nodes if n in places}, key=places.__getitem__):
            if (track := self._walk.tracks.get(node.output)) in measure.reads:
                try:
                    yield LayerField(node.name, measure.reads[track].width)
                except TooLarge:
                    self._blocked_by[node] = TOO_LARGE
                    return

    def _numbers(self, measure: _Measure) -> tuple[int, Pair, int, Pair] | None:
        """The field, the context, the grid and the halo."""
        outputs = [track for track in self._outputs.values() if track in measure.reads]
        if self._blocked_by or not outputs:
            return None
        try:
            field = max(measure.reads[track].width for track in outputs)
        except TooLarge:
            field = LONG + 1
        if max(field, self._grid) <= LONG:
            context, halo = (
                np.concatenate([figure(track, self._grid) for track in outputs]).max(0)
                for figure in (measure.context, measure.halo)
            )
            # A long pad moves a narrow field far away from its cell.
            if max(*context, *halo) <= LONG:
                return field, _as_pair(context), self._grid, _as_pair(halo)
        self._blocked_by |= {track.node: TOO_LARGE for track in outputs if track.node}
        return None

    def _tiling(self, measure: _Measure) -> Tiling | None:
        (output,) = self._outputs.values()
        period = math.lcm(self._period, self._grid)
        if self._is_fixed and self._length:
            sizes = Sizes(self._length, period, (self._length % period,))
        elif (
            (exact := self._tile_sizes()) and len(self._walk.inputs) == 1 and period == self._period
        ):
            sizes = exact
            if self._length is not None:
                # Tiles may be asked for at any size, not only at that of --shape.
                measure = _Measure(self._walk, self._source, self._exact_remainders)
        else:
            return None
        if output not in measure.reads:
            return None
        margins = measure.margins(output, self._grid, period)
        fixed = self._length if self._is_fixed else None
        return Tiling(self._grid, output.rate, sizes, period, margins, fixed, self._longest())

    def _longest(self) -> int | None:
        """The greatest length at which each Resize still samples as at the start of the axis."""
        found, zero = [], np.zeros(1, int)
        for track in self._walk.tracks.values():
            if isinstance(track.move, Resample) and track.move.most:
                length, cells = (int(at(each.length, zero)[0]) for each in (self._source, track))
                found.append(length + (track.move.most - cells) // track.rate)
        return min(found, default=None)


def _as_pair(cells: Cells) -> Pair:
    return int(cells[0]), int(cells[1])


class _Measure:
    """The fields of one input at some lengths. Each row of a result is for one of those."""

    def __init__(self, walk: Walk, source: Track, samples: Numbers) -> None:
        """Follows all tracks. `samples` are values of the walk's length."""
        self._source, self._samples, self._cells = source, samples, 0
        self._lengths = at(source.length, samples)[:, None]
        self.reads = {source: Reach.of_cells()}
        """The input cells on which the cells of each track depend."""
        self._needs = dict(self.reads)
        """The input cells that a tile must have, for each to be as in the whole run."""
        self.blocked_by: dict[Node, Reason] = {}
        self._least_tile = np.full(len(samples), float(walk.least))
        lost = set[Track]()
        for track in walk.tracks.values():
            if lost and not lost.isdisjoint(track.sources):
                lost.add(track)
            elif track.node and not track.is_blocked:
                try:
                    reason = self._follow(track)
                except TooLarge:
                    reason = TOO_LARGE
                if reason:
                    lost.add(track)
                    self.blocked_by[track.node] = reason

    def _column(self, dim: Dim) -> Numbers:
        return at(dim, self._samples)[:, None]

    def _follow(self, track: Track) -> Reason | None:
        move, sources = track.move, [each for each in track.sources if each in self._needs]
        if self._cells > LARGEST_TABLE:
            raise TooLarge
        if isinstance(move, Resample) and self._column(move.misfit).any():
            return _SAMPLES_ONLY_SOME
        if track.holds == "constant" and not track.sources:
            self._needs[track] = self._having_cells(track)
        if track.node and isinstance(op := track.node.op, ops.Prefix) and move:
            body, whole = track.sources
            if whole in self._needs:
                self._note_mirror(self._needs[whole], (op.cells, 0), whole.length)
            sources = [body] if body in self._needs else []
        if not sources:
            return None
        # A constant reads no cell of the input, but a window on it sees where a tile ends.
        of_data = [self.reads[each] for each in sources if each in self.reads]
        reads = joined(of_data) if of_data else None
        is_uncropped = all(self._needs[each] is self.reads.get(each) for each in sources)
        needs = reads if reads and is_uncropped else joined([self._needs[s] for s in sources])
        if move:
            if isinstance(move, Slide) and move.mirrors:
                self._note_mirror(needs, move.mirrors, sources[0].length)
            begin = self._begins(move)
            reads = reads and reads.moved(move, begin)
            needs = reads if reads and is_uncropped else needs.moved(move, begin)
            if not isinstance(move, Slide) or move.crops:
                needs = self._within_tensor(needs, track)
        # All tables are kept, so the limit holds for them together.
        earlier = self._needs[sources[0]], *of_data[:1]
        tables = {needs.table, (reads or needs).table} - {each.table for each in earlier}
        self._cells += sum(table.last.size for table in tables)
        self._needs[track] = needs
        if reads:
            self.reads[track] = reads
        return None

    def _begins(self, move: Move) -> int | Numbers:
        begin = 0 if isinstance(move, Resample) else move.begin
        if isinstance(begin, int):
            return begin
        column = self._column(begin)
        return int(column[0, 0]) if (column == column[0]).all() else column

    def _within_tensor(self, needs: Reach, track: Track) -> Reach:
        """Widens the needs behind a crop, where a tile can lack a cell but have all it reads."""
        lengths = self._column(track.length)
        if needs.table.is_ordered:
            starts_later = (needs.first(np.array([-1])) < 0).all()
            if starts_later and (needs.last(lengths) >= self._lengths).all():
                return needs
        return joined([needs, self._having_cells(track)])

    def _having_cells(self, track: Track) -> Reach:
        """The input cells without which a tile lacks each cell of this tensor altogether."""
        rate, lengths = track.rate / self._source.rate, self._column(track.length)
        return Reach.of_cells(rate, lengths * rate.denominator - self._lengths * rate.numerator)

    def _note_mirror(self, needs: Reach, depth: Pair, length: Dim) -> None:
        some = np.arange(min(max(depth), needs.period))
        from_start = needs.last(depth[0] - 1 - some).max(1) + 1
        cells = self._column(length) - depth[1] + some
        from_end = (self._lengths - needs.first(cells)).max(1)
        self._least_tile = np.maximum(self._least_tile, np.maximum(from_start, from_end))

    def context(self, output: Track, grid: int) -> Cells:
        """The cells that a block of outputs reads before and after its own."""
        return self._around_block(self.reads[output], output, grid)

    def halo(self, output: Track, grid: int) -> Cells:
        needed = self._around_block(self._needs[output], output, grid)
        # A tile has the remainder of the whole length, and so these cells beyond its halo.
        needed[:, 1:] -= self._lengths % grid
        return np.asarray(-(-np.maximum(needed, self.context(output, grid)) // grid) * grid)

    def _around_block(self, reach: Reach, output: Track, grid: int) -> Cells:
        cells = np.arange(1 if reach.table.is_ordered else reach.period)
        count = int(grid * output.rate / self._source.rate)
        found = np.zeros((len(self._samples), 2))
        found[:, 0] = -reach.first(cells).min(1)
        found[:, 1] = reach.last(count - 1 - cells).max(1) - (grid - 1)
        return np.maximum(found, 0)

    def margins(self, output: Track, grid: int, period: int) -> _MarginTable:
        scale, lengths = output.rate / self._source.rate, self._column(output.length)
        surplus = lengths - self._lengths * scale.numerator // scale.denominator
        columns = (
            self._lengths,
            lengths,
            surplus,
            self._least_tile[:, None],
            self.halo(output, grid),
        )
        rows = {n: at for at, n in enumerate((self._samples % period).tolist())}
        return _MarginTable(self._needs[output], rows, np.concatenate(columns, 1).astype(int))


@dataclass(frozen=True, eq=False)
class _MarginTable:
    """Gives the margins for a remainder. It holds no part of the model."""

    needs: Reach
    rows: dict[int, int]
    numbers: Numbers

    def __call__(self, remainder: int) -> Margins:
        size, length, surplus, least, *halo = self.numbers[self.rows[remainder]].tolist()
        needs = self.needs.row(self.rows[remainder])
        cells, step = np.arange(needs.period), needs.table.step
        last_spoilt = (cells + (-1 - needs.first(cells)) // step * needs.period).max()
        first_spoilt = (cells - (needs.last(cells) - size) // step * needs.period).min()
        spoilt = max(int(last_spoilt) + 1, 0), max(length - int(first_spoilt), 0)
        return Margins(tuple(halo), spoilt, surplus, least)
