"""Says which cells of one tensor each cell of another is made from, and how.

Pads, slices, joins and windows treat each axis by itself, so a tensor is described by one line of
numbers for each axis. That is exact for any data, and costs the sum of the lengths, not their
product. Like `reference`, this uses none of the planner's arithmetic.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from typing import Any, Literal, NamedTuple, TypeVar, cast

import numpy as np

from padtool._analysis.fills import Fill, FixedFill
from padtool._analysis.sites import WindowSite
from padtool._core.errors import Unknown
from padtool._core.geometry import Axis, Pair
from padtool._core.limits import LARGEST_TABLE
from padtool._graph.graph import Node, Tensor
from padtool._graph.values import Array
from padtool._proof import reference

NOTHING, FIRST_FILL = -1, -2
"""The numbers that stand for padding which adds nothing to the result, and for a fill.

Each further fill has the next lower number.
"""
SHORT_LINE = 1 << 12
_LINES_REMEMBERED = 2048
_SIDES = [("front", "back"), ("top", "bottom"), ("left", "right")]

Taps = Literal["weighted", "sum", "max"]
"""How the taps of a cell give its value. Only weighted ones have an order."""
_Function = TypeVar("_Function", bound=Callable[..., object])


class TooSmall(Unknown):
    """The operators have no result at this size."""


def check_table(cells: int) -> None:
    if cells > LARGEST_TABLE:
        raise Unknown(f"tracing it takes more than {LARGEST_TABLE:,} cells, padtool's limit")


def _remembered(compute: _Function) -> _Function:
    """Remembers a pure function of short lines, since a model repeats its layers."""
    seen: dict[Hashable, object] = {}

    @wraps(compute)
    def remembering(*arguments: Any) -> object:
        if (found := seen.get(arguments)) is None:
            found = compute(*arguments)
            tables = (each.table for each in (found, *arguments) if isinstance(each, Line))
            if all(table is None or table.size <= 2 * SHORT_LINE for table in tables):
                if len(seen) > _LINES_REMEMBERED:
                    seen.clear()
                seen[arguments] = found
        return found

    return cast(_Function, remembering)


@dataclass(frozen=True, eq=False)
class Line:
    """One axis of a tensor. Tap t of place p reads the cell `table[:, starts[p] + taps[t]]`.

    A 3-tap SAME window on four cells has the table [[NOTHING, 0, 1, 2, 3, NOTHING]], the starts
    0 to 3 and the taps 0 to 2.
    """

    axis: int | None
    """The source's axis whose cells it numbers. None if that has only one."""
    starts: range
    taps: range = range(1)
    table: Array | None = None
    """A row for each phase of a SpaceToBatch, or else one. None stands for [[0, 1, 2, ...]]."""
    divisors: Array | None = None
    """The divisor of each place, if it is an average."""
    pads: Pair = (0, 0)
    """What has been added in front of its window and cut off behind it. Only messages use it."""
    window: Axis | None = None

    @staticmethod
    @_remembered
    def whole(axis: int | None, length: int) -> Line:
        return Line(axis if length != 1 else None, range(length))

    @property
    def length(self) -> int:
        return len(self.starts)

    @property
    def phases(self) -> int:
        return 1 if self.table is None else len(self.table)

    @cached_property
    def is_whole(self) -> bool:
        return self.is_like(Line.whole(self.axis, self.length))

    @cached_property
    def fills(self) -> frozenset[int]:
        """The numbers of those that lie between its first tap and its last."""
        cells = np.zeros(0) if self.table is None else self._span()
        return frozenset(cells[cells <= FIRST_FILL].tolist())

    @cached_property
    def always_reads_input(self) -> bool:
        """Whether no place has all its taps on padding."""
        return self.table is None or bool(self._taps_on(self.table.min(0) >= 0).all())

    @cached_property
    def has_one_tap(self) -> bool:
        """Whether no place reads more than one cell or fill."""
        if self.table is None:
            return True
        return bool(np.all(self._taps_on(np.asarray((self.table != NOTHING).any(0))) <= 1))

    def reads(self) -> Array:
        """Lists the cells by (phase, place, tap)."""
        check_table(self.phases * self.length * len(self.taps))
        places = _as_array(self.starts)[:, None] + _as_array(self.taps)
        return places[None] if self.table is None else self.table[:, places]

    def reading(self, reads: Array) -> Line:
        """Makes the line that reads these cells, which are listed by (phase, place, tap)."""
        phases, length, taps = reads.shape
        starts, table = range(0, length * taps, taps), reads.reshape(phases, length * taps)
        return replace(self, starts=starts, taps=range(taps), table=table)

    def _span(self) -> Array:
        """The cells from its first tap to its last."""
        ends = [
            start + tap
            for start in (*self.starts[:1], *self.starts[-1:])
            for tap in (self.taps[0], self.taps[-1])
        ]
        first, stop = min(ends, default=0), max(ends, default=-1) + 1
        if self.table is None:
            check_table(stop - first)
            return np.arange(first, stop)[None]
        return self.table[:, first:stop]

    def _taps_on(self, is_counted: Array) -> Array:
        """Counts for each place its taps on these columns, from running sums."""
        step, (low, high) = abs(self.taps.step), sorted((self.taps[0], self.taps[-1]))
        step = step if high > low else 1
        rows = np.zeros((len(is_counted) // step + 2, step), np.int32)
        rows.flat[step : step + len(is_counted)] = is_counted
        sums, starts = rows.cumsum(0).ravel(), _as_array(self.starts)
        return np.asarray(sums[starts + high + step] - sums[starts + low])

    def taken(self, places: Array, fill: int = NOTHING) -> Line:
        """Picks these places. A -1 gives the fill."""
        if not len(places):
            raise TooSmall("it leaves no cell")
        check_table(self.phases * len(places) * len(self.taps))
        spare = np.full((self.phases, 1, len(self.taps)), fill)
        divisors = None if self.divisors is None else self.divisors[places]
        reads = np.concatenate([self.reads(), spare], axis=1)[:, places]
        return replace(self.reading(reads), divisors=divisors)

    @_remembered
    def sliced(self, start: int, count: int, step: int) -> Line:
        if count < 1:
            raise TooSmall("it leaves no cell")
        if not (0 <= start < self.length and 0 <= start + (count - 1) * step < self.length):
            raise TooSmall("it takes cells past the end")
        index, sign = slice(start, None, step), 1 if self.window else -1
        cut = sign * start, sign * (self.length - start - count)
        return replace(
            self,
            starts=self.starts[index][:count],
            divisors=None if self.divisors is None else self.divisors[index][:count],
            pads=_sum(self.pads, cut) if step == 1 else self.pads,
        )

    def cropped(self, begin: int, end: int) -> Line:
        return self.sliced(begin, self.length - begin - end, 1) if begin or end else self

    @_remembered
    def padded(self, pads: Pair, mode: str, fill: int) -> Line:
        """Does what a Pad does. One that copies cells crops first, and a constant one last."""
        added, cut = (max(pads[0], 0), max(pads[1], 0)), (max(-pads[0], 0), max(-pads[1], 0))
        if not any(added):
            return self.cropped(*cut)
        check_table(self.length + sum(added))
        if mode == "constant":
            places = np.full(self.length + sum(added), -1)
            places[added[0] : added[0] + self.length] = np.arange(self.length)
            return replace(self.taken(places, fill), pads=_sum(self.pads, added)).cropped(*cut)
        line = self.sliced(cut[0], self.length - sum(cut), 1)
        places = np.pad(np.arange(line.length), added, mode)  # type: ignore[call-overload]
        return replace(line.taken(places), pads=_sum(line.pads, added))

    @_remembered
    def windowed(self, axis: Axis, counts_pads: bool | None) -> Line:
        """Slides a window along it. `counts_pads` is None for one without a divisor."""
        length, axis = self.length, reference.placed(axis, self.length)
        starts, taps, (begin, end) = reference.starts(axis, length), reference.taps(axis), axis.pads
        if not starts:
            raise TooSmall("no window fits")
        first, step = begin, 1
        if axis.transposed:
            # It is a convolution with a mirrored kernel, on cells that lie a stride apart.
            first, step, taps = taps[-1], axis.stride, taps[::-1]
        size = max(starts[-1] + max(taps[0], taps[-1]), first + (length - 1) * step) + 1
        check_table(self.phases * size)
        table = np.full((self.phases, size), NOTHING)
        table[:, first::step][:, :length] = self.reads()[..., 0]
        line = Line(self.axis, starts, taps, table, None, _sum(self.pads, axis.pads), axis)
        if counts_pads is None:
            return line
        is_counted = np.zeros(size, bool)
        is_counted[slice(begin + length + end) if counts_pads else slice(begin, begin + length)] = 1
        return replace(line, divisors=line._taps_on(is_counted))

    def split(self, block: int) -> Line:
        """Gives every block-th cell to one phase."""
        if self.phases > 1 or self.length % block:
            raise TooSmall("its blocks do not divide the length")
        return self.reading(self.reads().reshape(-1, block, len(self.taps)).swapaxes(0, 1))

    def interleaved(self, block: int) -> Line:
        if self.phases != block:
            raise Unknown("it joins other blocks than were split")
        line = self.reading(self.reads().swapaxes(0, 1).reshape(1, -1, len(self.taps)))
        return (
            line if self.divisors is None else replace(line, divisors=self.divisors.repeat(block))
        )

    @_remembered
    def ignoring(self, fill: int) -> Line:
        """Leaves out this fill and all later ones."""
        if self.table is None:
            return self
        return replace(self, table=np.where(self.table <= fill, NOTHING, self.table))

    def is_like(self, other: Line, how: Taps = "weighted") -> bool:
        return self.reads_like(other, how) and self.divides_like(other)

    @_remembered
    def reads_like(self, other: Line, how: Taps) -> bool:
        if (self.axis, self.length, self.phases) != (other.axis, other.length, other.phases):
            return False
        if self.table is None and other.table is None:
            return self.starts == other.starts
        # Equal windows on equal cells need no list of all their taps, which can be far longer.
        steps = {(len(line.taps), line.taps.step, line.starts.step) for line in (self, other)}
        if len(steps) == 1 and np.array_equal(self._span(), other._span()):
            return True
        mine, theirs = self.reads(), other.reads()
        if how != "weighted":
            mine, theirs = _unordered(mine, how), _unordered(theirs, how)
        return np.array_equal(mine, theirs)

    def divides_like(self, other: Line) -> bool:
        return self.divisors is other.divisors or bool(np.all(self.divisor() == other.divisor()))

    def divisor(self) -> Array:
        return np.ones(1, int) if self.divisors is None else self.divisors


class CellStep(NamedTuple):
    """An operator that changes each cell by itself."""

    what: Hashable
    parameters: Sequence[Tensor | None]
    is_behind_taps: bool


class Combination(NamedTuple):
    """How the taps of a cell give its value."""

    how: Taps
    what: Hashable = None
    """The operator, unless it is a plain maximum or sum."""
    parameters: Sequence[Tensor | None] = ()
    """Any weights come first."""
    site: WindowSite | None = None


class TracedFill(NamedTuple):
    value: Fill
    """The fill as the later steps have left it."""
    since: int = 0
    """How many steps had come before it, unless it is a number."""
    tensor: Tensor | None = None
    """The one that gives it at run time."""
    is_lowest: bool = False

    def is_like(self, other: TracedFill) -> bool:
        """Whether they are one value, if their tensors are."""
        a, b = self.value, other.value
        if isinstance(a, FixedFill) and isinstance(b, FixedFill):
            return a == b or (math.isnan(a.value) and math.isnan(b.value))
        return self.since == other.since and (a == b or bool(self.tensor and other.tensor))


class Cells(NamedTuple):
    """A tensor, in terms of the source."""

    lines: tuple[Line, ...]
    fills: tuple[TracedFill, ...] = ()
    """First to last. A cell that is a fill on several axes holds the last of those."""
    steps: tuple[CellStep, ...] = ()
    combination: Combination | None = None
    factors: Array | None = None
    """By which the cells are multiplied in the end."""
    passed: tuple[tuple[Node, Tensor], ...] = ()
    """The node of each step, with its data."""

    @staticmethod
    @_remembered
    def of_source(shape: tuple[int, ...]) -> Cells:
        return Cells(tuple(map(Line.whole, range(len(shape)), shape)))

    @property
    def shape(self) -> tuple[int, ...]:
        lengths = [line.length for line in self.lines]
        if lengths:
            lengths[0] *= math.prod(line.phases for line in self.lines)
        return tuple(lengths)

    def with_line(self, at: int, line: Line) -> Cells:
        return self._replace(lines=(*self.lines[:at], line, *self.lines[at + 1 :]))

    def with_fill(self, fill: TracedFill) -> tuple[Cells, int]:
        """Adds a fill, and gives the number by which lines refer to it."""
        if self.combination:
            raise Unknown("it pads behind a window")
        fills, fill = self.fills, fill._replace(since=len(self.steps))
        if not (fills and fills[-1].is_like(fill) and fills[-1].tensor is fill.tensor):
            fills = (*fills, fill)
        return self._replace(fills=fills), FIRST_FILL + 1 - len(fills)

    def ignoring_fills(self, first: int) -> Cells:
        lines = tuple([line.ignoring(FIRST_FILL - first) for line in self.lines])
        return self._replace(lines=lines, fills=self.fills[:first])

    def reshaped(self, shape: Sequence[int]) -> Cells:
        """Adds and drops axes of length 1, and refuses any other reshape."""
        waiting, lines = list(zip(self.lines, self.shape, strict=True)), list[Line]()

        def is_spare() -> bool:
            return bool(waiting) and waiting[0][1] == 1 and waiting[0][0].is_whole

        for at, length in enumerate(shape):
            while is_spare() and (length != 1 or len(waiting) > len(shape) - at):
                del waiting[0]
            fits = waiting and waiting[0][1] == length
            lines.append(waiting.pop(0)[0] if fits else Line.whole(None, 1))
        while is_spare():
            del waiting[0]
        found = self._replace(lines=tuple(lines))
        if waiting or found.shape != tuple(shape):
            raise Unknown("a reshape mixes its axes")
        return found

    def differs_on(self, other: Cells) -> list[int]:
        """Lists the axes on which two tensors of one kind read other cells."""
        if len(self.lines) != len(other.lines) or self.steps != other.steps:
            raise Unknown("it joins tensors of different kinds")
        pairs = enumerate(zip(self.lines, other.lines, strict=True))
        return [at for at, (one, two) in pairs if not one.is_like(two)]


def joined(lines: Sequence[Line]) -> Line:
    """Lays lines end to end, as a Concat does."""
    longest = max(lines, key=lambda line: (not line.fills, line.length))
    if any(line.axis != longest.axis or line.phases > 1 for line in lines):
        raise Unknown("it joins parts of different kinds")
    lengths, at = [line.length for line in lines], lines.index(longest)
    check_table(sum(lengths))
    whole = longest.reading(np.concatenate([line.reads() for line in lines], axis=1))
    return replace(whole, pads=_sum(longest.pads, (sum(lengths[:at]), sum(lengths[at + 1 :]))))


def written_difference(
    pads: Sequence[Pair], windows: Sequence[Axis | None], at: int, count: int
) -> tuple[str, object, object] | None:
    """Names an amount in which two spellings differ, on spatial axis `at` of `count`."""
    if pads[0] != pads[1]:
        first, last = _SIDES[at - count] if count in (2, 3) else ("begin", "end")
        one, other = (f"{first} {begin}, {last} {end}" for begin, end in pads)
        return "pads", one, other
    a, b = windows
    if a and b and a.ceil_mode != b.ceil_mode:
        return "ceil_mode", int(a.ceil_mode), int(b.ceil_mode)
    if a and b and a.output_padding != b.output_padding:
        return "output_padding", a.output_padding, b.output_padding
    return None


def _as_array(numbers: range) -> Array:
    return np.arange(numbers.start, numbers.stop, numbers.step)


def _sum(a: Pair, b: Pair) -> Pair:
    return a[0] + b[0], a[1] + b[1]


def _unordered(reads: Array, how: Taps) -> Array:
    """Sorts the taps, and drops those that add nothing anywhere."""
    reads, last = np.sort(reads), np.iinfo(reads.dtype).max
    if how == "max":
        reads[..., 1:][reads[..., 1:] == reads[..., :-1]] = NOTHING
    reads = np.sort(np.where(reads == NOTHING, last, reads))
    return reads[..., (reads != last).any((0, 1))]
