"""Tables of the first and the last input cell that each cell of a tensor depends on."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from padtool._analysis.rules.facts import Move, Resample, Slide, Spread
from padtool._core.errors import Unknown
from padtool._core.lengths import LONG, Dim
from padtool._core.limits import LARGEST_TABLE

Numbers = NDArray[np.int64]
Cells = NDArray[np.float64]
"""A row for each sample length, or one for all. A cell that reads nothing spans inf to -inf."""


class TooLarge(Unknown):
    """A table would pass its limit, or a field be so wide that floats lose cells."""


def at(dim: Dim, samples: Numbers) -> Numbers:
    """Works a length out at these values of its variable, even where the model would not run."""
    if isinstance(dim, int):
        return np.full(samples.shape, dim)
    periods, remainders = np.divmod(samples, dim.formula.period)
    return np.asarray(periods * dim.formula.step + np.array(dim.formula.offsets)[remainders])


@dataclass(eq=False)
class _Table:
    """The fields of the cells of one period. Those of the next lie `step` cells further on."""

    first: Cells
    last: Cells
    step: int
    is_ordered: bool = False
    """Whether no cell reaches further back or less far ahead than the one before it.

    It is worked out unless it is given as true.
    """
    widths: dict[int, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.is_ordered = self.is_ordered or (self._rises(self.first) and self._rises(self.last))

    @cached_property
    def centre(self) -> float:
        """How far the middle of a cell's field lies past the cell itself, on average."""
        period = int(self.first.shape[1])
        middle = float(self.first[0].sum() + self.last[0].sum()) / (2 * period)
        return middle - self.step * (period - 1) / (2 * period)

    def _rises(self, edge: Cells) -> bool:
        joins_next = np.isfinite(edge[:, 0]) & (edge[:, 0] + self.step >= edge[:, -1])
        return bool(joins_next.all() and (edge[:, 1:] >= edge[:, :-1]).all())

    def look_up(self, edge: Cells, cells: Numbers) -> Cells:
        periods, at = np.divmod(cells, edge.shape[1])
        if cells.ndim == 1 or len(edge) == 1:
            found = edge.take(at, 1) if cells.ndim == 1 else edge[0, at]
        else:
            found = np.take_along_axis(edge, at, 1)
        found += periods * float(self.step)
        return np.asarray(found)


class Reach(NamedTuple):
    """The fields along one axis of a tensor. Most layers only shift the edges of a table."""

    table: _Table
    back: int = 0
    ahead: int = 0

    @classmethod
    def of_cells(cls, rate: Fraction = Fraction(1), surplus: Numbers | None = None) -> Reach:
        """The least part of the input for which a tensor has each cell at all.

        `surplus` is its length less the input's times `rate`, times the denominator of `rate`.
        """
        cells, count, step = _period(rate.numerator), rate.numerator, rate.denominator
        first = cells * step // count
        last = ((cells + 1) * step - (0 if surplus is None else surplus) - 1) // count
        return cls(_Table(np.atleast_2d(first * 1.0), np.atleast_2d(last * 1.0), step))

    @property
    def period(self) -> int:
        return int(self.table.first.shape[1])

    def first(self, cells: Numbers) -> Cells:
        return self.table.look_up(self.table.first, cells + self.back)

    def last(self, cells: Numbers) -> Cells:
        return self.table.look_up(self.table.last, cells + self.ahead)

    def row(self, at: int) -> Reach:
        """Picks the fields at one of the sample lengths."""
        table = self.table
        first, last = (edge[[at % len(edge)]] for edge in (table.first, table.last))
        return self._replace(table=_Table(first, last, table.step))

    @property
    def width(self) -> int:
        """The longest span of any cell, at any sample length."""
        table, (periods, gap) = self.table, divmod(self.ahead - self.back, self.period)
        if gap not in table.widths:
            cells = _period(self.period)
            spans = table.look_up(table.last, cells + gap) - table.first
            table.widths[gap] = max(float(spans.max()), -1)
        width = int(table.widths[gap]) + periods * table.step + 1
        if width > LONG:
            raise TooLarge
        return width

    @property
    def pitch(self) -> float:
        """The input cells from one of its own to the next."""
        return self.table.step / self.period

    @property
    def centre(self) -> float:
        return self.table.centre + self.pitch * (self.back + self.ahead) / 2

    def moved(self, move: Move, begin: int | Numbers, has_gaps: bool = True) -> Reach:
        """Follows the fields through a move, whose begin pad is given as numbers.

        Without `has_gaps`, a cell that a transposed convolution skips lies between its neighbours.
        """
        if isinstance(move, Resample):
            return self._resampled(move)
        if max(move.extent, move.stride, abs(begin) if isinstance(begin, int) else 0) > LONG:
            raise TooLarge
        return (
            self._slid(move, begin)
            if isinstance(move, Slide)
            else self._spread(move, begin, has_gaps)
        )

    def _slid(self, move: Slide, begin: int | Numbers) -> Reach:
        is_kept = self.table.is_ordered or move.kernel == 1
        if move.stride == 1 and is_kept and isinstance(begin, int):
            if abs(self.back - begin) + abs(self.ahead) + move.extent > LONG:
                raise TooLarge
            return Reach(self.table, self.back - begin, self.ahead - begin + move.extent - 1)
        shared = math.gcd(self.period, move.stride)
        starts = _period(self.period // shared, begin) * move.stride - begin
        # A later tap lies further on than the one a period in front of it.
        taps = range(1 if self.table.is_ordered else min(move.kernel, self.period))
        _check_size(len(taps) * starts.size)
        first = _least(self.first(starts + tap * move.dilation) for tap in taps)
        last = _most(self.last(starts + move.extent - 1 - tap * move.dilation) for tap in taps)
        return _reach(first, last, self.table.step * move.stride // shared, self.table.is_ordered)

    def _spread(self, move: Spread, begin: int | Numbers, has_gaps: bool) -> Reach:
        cells = _period(self.period * move.stride, begin) + begin
        if move.dilation == 1 and self.table.is_ordered:
            low, high = -((move.kernel - 1 - cells) // move.stride), cells // move.stride
            if move.kernel >= move.stride or not has_gaps:
                return _reach(self.first(low), self.last(high), self.table.step, is_ordered=True)
            first = np.where(low <= high, self.first(low), np.inf)
            return _reach(first, np.where(low <= high, self.last(high), -np.inf), self.table.step)
        _check_size(move.kernel * cells.size)
        taps = [np.divmod(cells - tap * move.dilation, move.stride) for tap in range(move.kernel)]
        first = _least([np.where(off, np.inf, self.first(source)) for source, off in taps])
        last = _most([np.where(off, -np.inf, self.last(source)) for source, off in taps])
        return _reach(first, last, self.table.step)

    def _resampled(self, move: Resample) -> Reach:
        count, step = move.rate.as_integer_ratio()
        shared = math.gcd(self.period, step)
        periods, at = np.divmod(_period(self.period // shared * count), count)
        low, high = np.array(list(map(move.span, range(count))))[at].T + periods * step
        _check_size((widest := int((high - low).max()) + 1) * low.size)
        taps = [np.minimum(low + tap, high) for tap in range(widest)]
        first, last = _least(map(self.first, taps)), _most(map(self.last, taps))
        return _reach(first, last, self.table.step * step // shared)


def joined(reaches: Sequence[Reach]) -> Reach:
    """Joins paths, so that a cell depends on all that it does along either."""
    table = reaches[0].table
    if all(each == reaches[0] for each in reaches):
        return reaches[0]
    if table.is_ordered and all(each.table is table for each in reaches):
        return Reach(table, min(each.back for each in reaches), max(e.ahead for e in reaches))
    period = math.lcm(*(each.period for each in reaches))
    cells = _period(period)
    first, last = _least(e.first(cells) for e in reaches), _most(e.last(cells) for e in reaches)
    is_ordered = all(each.table.is_ordered for each in reaches)
    return _reach(first, last, table.step * period // reaches[0].period, is_ordered)


def _reach(first: Cells, last: Cells, step: int, is_ordered: bool = False) -> Reach:
    _check_size(max(first.size, last.size))
    if step > LONG:
        raise TooLarge
    return Reach(_Table(first, last, step, is_ordered))


def _period(cells: int, begin: int | Numbers = 0) -> Numbers:
    _check_size(cells * np.size(begin))
    return np.arange(cells)


def _check_size(cells: int) -> None:
    if cells > LARGEST_TABLE:
        raise TooLarge


def _least(parts: Iterable[Cells]) -> Cells:
    return reduce(np.minimum, parts)


def _most(parts: Iterable[Cells]) -> Cells:
    return reduce(np.maximum, parts)
