"""Works out the field, the context and the halo of an axis that has been followed."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from padtool._analysis.axes.moves import Move, Resample, Slide, Spread
from padtool._analysis.axes.reach import Cells, Reach, TooLarge, joined
from padtool._analysis.axes.samples import Numbers, at, common_period
from padtool._analysis.axes.tracks import Reason, Track
from padtool._analysis.axes.walk import Walk
from padtool._core.geometry import Pair
from padtool._core.lengths import Dim, Length
from padtool._core.limits import LARGEST_FIELD_TABLE, WIDEST_FIELD
from padtool._core.tiling import Margins
from padtool._graph.graph import Node

TOO_LARGE = Reason(
    "unknown",
    f"Its field is wider than {WIDEST_FIELD:,} cells, or differs among more than "
    f"{LARGEST_FIELD_TABLE:,} cells. These are padtool's limits.",
)
_SAMPLES_ONLY_SOME = Reason(
    "length",
    "Its size is no fixed multiple of its input's, so which cells it samples depends on the "
    "length. With --shape, padtool gives the figures for a length at which the ratio is exact.",
)


def leading_to(ends: Iterable[Track]) -> set[Track]:
    found, pending = set[Track](), list(ends)
    while pending:
        if (track := pending.pop()) not in found:
            found.add(track)
            pending += track.sources
    return found


def grid_of(walk: Walk, source: Track) -> int:
    """The least shift of this input that shifts each tensor by whole cells."""
    rates = {id(track.rate): track.rate for track in leading_to(walk.outputs.values())}
    return math.lcm(*((rate / source.rate).denominator for rate in rates.values()))


def period_of(walk: Walk) -> int:
    """Lengths that differ by this much pad and crop alike."""
    tracks = walk.tracks.values()
    moves = [track.move for track in tracks if track.move]
    begins = (move.misfit if isinstance(move, Resample) else move.begin for move in moves)
    return common_period((*(track.length for track in tracks), *begins))


class Measure:
    """For one input, at some lengths. Each row of a result is for one of them."""

    def __init__(
        self, walk: Walk, source: Track, samples: Numbers, earlier: Measure | None = None
    ) -> None:
        """`samples` are values of the walk's length. `earlier` is of another axis."""
        self._source, self._samples, self._least = source, samples, walk.least
        self._tracks = list(walk.tracks.values())
        self._lengths = self._column(source.length)
        self.reads = {source: Reach.of_cells()}
        """The input cells on which the cells of each track depend."""
        self._needs = dict(self.reads)
        """The input cells that a tile must have, for each to be as in the whole run."""
        self.blocked_by: dict[Node, Reason] = {}
        self._lost = set[Track]()
        self._least_tile = np.full(len(samples), float(walk.least))
        # Height and width mostly go through the same steps.
        if earlier and not earlier.blocked_by and earlier._steps == self._steps:
            self._take_over(earlier)
        else:
            self._follow_all()

    @cached_property
    def _steps(self) -> list[object]:
        """All that the results depend on."""
        places = {track: at for at, track in enumerate(self._tracks)}
        steps: list[object] = [self._samples.tobytes(), places[self._source], self._least]
        for track in self._tracks:
            numbers = [
                n.formula if isinstance(n, Length) else n
                for n in (track.length, *(track.move or ()))
            ]
            is_followed = bool(track.node) and not track.is_blocked
            steps += (
                type(track.move),
                numbers,
                track.rate,
                is_followed,
                [*map(places.get, track.sources)],
            )
        return steps

    def _take_over(self, other: Measure) -> None:
        for own, twin in zip(self._tracks, other._tracks, strict=True):
            if twin in other.reads:
                self.reads[own], self._needs[own] = other.reads[twin], other._needs[twin]
        self._least_tile = other._least_tile

    def _follow_all(self) -> None:
        for track in self._tracks:
            if self._lost and not self._lost.isdisjoint(track.sources):
                self._lost.add(track)
            elif track.node and not track.is_blocked and (reason := self._follow(track)):
                self._lost.add(track)
                self.blocked_by[track.node] = reason

    def _column(self, dim: Dim) -> Numbers:
        return at(dim, self._samples)[:, None]

    def _follow(self, track: Track) -> Reason | None:
        move, sources = track.move, [each for each in track.sources if each in self.reads]
        if isinstance(move, Resample) and self._column(move.misfit).any():
            return _SAMPLES_ONLY_SOME
        if not sources:
            return None
        try:
            reads = _joined(self.reads, sources)
            is_uncropped = all(self._needs[each] is self.reads[each] for each in sources)
            needs = reads if is_uncropped else _joined(self._needs, sources)
            if move:
                if isinstance(move, Slide) and move.mirrors:
                    self._note_mirror(needs, move.mirrors, sources[0].length)
                reads = self._moved(reads, move)
                needs = reads if is_uncropped else self._moved(needs, move)
                if not isinstance(move, Slide) or move.crops:
                    needs = self._within_tensor(needs, track)
        except TooLarge:
            return TOO_LARGE
        self.reads[track], self._needs[track] = reads, needs
        return None

    def _moved(self, reach: Reach, move: Move) -> Reach:
        if isinstance(move, Resample):
            return reach.resampled(move)
        begin: int | Numbers = (
            move.begin if isinstance(move.begin, int) else self._begins(move.begin)
        )
        return reach.spread(move, begin) if isinstance(move, Spread) else reach.slid(move, begin)

    def _begins(self, begin: Dim) -> int | Numbers:
        column = self._column(begin)
        return int(column[0, 0]) if (column == column[0]).all() else column

    def _within_tensor(self, needs: Reach, track: Track) -> Reach:
        """Behind a crop, a tile can lack a cell of a tensor although it has all that cell reads."""
        lengths = self._column(track.length)
        if needs.table.is_ordered:
            starts_later = (needs.first(np.array([-1])) < 0).all()
            if starts_later and (needs.last(lengths) >= self._lengths).all():
                return needs
        rate = track.rate / self._source.rate
        surplus = lengths * rate.denominator - self._lengths * rate.numerator
        return joined([needs, Reach.of_cells(rate, surplus)])

    def _note_mirror(self, needs: Reach, depth: Pair, length: Dim) -> None:
        some = np.arange(min(max(depth), needs.period))
        from_start = needs.last(depth[0] - 1 - some).max(1) + 1
        cells = self._column(length) - depth[1] + some
        from_end = (self._lengths - needs.first(cells)).max(1)
        self._least_tile = np.maximum(self._least_tile, np.maximum(from_start, from_end))

    def context(self, output: Track, grid: int) -> Cells:
        """Before and after."""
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

    def margins(self, output: Track, grid: int, period: int) -> MarginTable:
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
        return MarginTable(self._needs[output], rows, np.concatenate(columns, 1).astype(int))


@dataclass(frozen=True, eq=False)
class MarginTable:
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


def _joined(reaches: dict[Track, Reach], sources: list[Track]) -> Reach:
    return joined([reaches[each] for each in sources]) if sources[1:] else reaches[sources[0]]
