"""Says which cells of one tensor each cell of another is made from, and how.

Pads, slices, joins and windows treat each axis by itself, so a tensor is described by one line of
numbers for each axis. That is exact for any data, and costs the sum of the lengths, not their
product. Like `reference`, this uses none of the planner's arithmetic.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from padtool._analysis.fill import Fill, FixedFill
from padtool._core.geometry import Axis, Pair
from padtool._core.work import spend
from padtool._graph.values import Array
from padtool._proof import old_reference as reference
from padtool._proof.records import NotComparable

LONGEST_LINE = 1 << 24
_SHORT_LINE = 1 << 20
FILL, NOTHING = -1, -2
"""In the place of a cell's number: padding, and padding that adds nothing to the result."""


class TooSmall(NotComparable):
    """The operators have no result at this size."""


class Line(NamedTuple):
    """One axis of a tensor."""

    axis: int | None
    """The source's axis whose cells it numbers. None if that has only one."""
    reads: Array
    """The cells, by (phase, place, tap). Only SpaceToBatch makes more than one phase."""
    divisors: Array
    """By (phase, place)."""

    @classmethod
    def whole(cls, axis: int | None, length: int) -> Line:
        spend(8 + length // 200)
        reads = np.arange(length, dtype=np.int32).reshape(1, length, 1)
        return cls(axis if length > 1 else None, reads, np.ones((1, length), np.int32))

    @property
    def length(self) -> int:
        return int(self.reads.shape[1])

    @property
    def phases(self) -> int:
        return len(self.reads)

    @property
    def is_whole(self) -> bool:
        return self.is_like(Line.whole(self.axis, self.length))

    def is_like(self, other: Line) -> bool:
        return self is other or (
            self.axis == other.axis
            and np.array_equal(self.reads, other.reads)
            and np.array_equal(self.divisors, other.divisors)
        )

    def taken(self, places: Array) -> Line:
        """`places` may hold FILL."""
        if not len(places) or not self.length:
            raise TooSmall("it leaves no cell")
        cells = len(places) * self.phases * self.reads.shape[2]
        # A long line also pays for its memory, which is kept until its site is proved.
        spend(cells // 40 + max(cells - _SHORT_LINE, 0) // 5)
        reads = np.where(places[:, None] == FILL, FILL, self.reads[:, places])
        return Line(self.axis, reads, self.divisors[:, places])

    def padded(self, pads: Pair, mode: str) -> Line:
        begin, end = pads
        places, added = np.arange(self.length), (max(begin, 0), max(end, 0))
        if mode == "constant":
            places, added = np.pad(places, added, constant_values=FILL), (0, 0)
        places = places[max(-begin, 0) : max(len(places) + min(end, 0), 0)]
        if any(added) and len(places):
            places = np.pad(places, added, mode)  # type: ignore[call-overload]
        return self.taken(places)

    def windowed(self, axis: Axis, counts_pads: bool | None) -> Line:
        """`counts_pads` is None for an operator without a divisor."""
        length, found = self.length, reference.placed(axis, self.length)
        spend(60 + max(reference.output_length(axis, length), 0) * (4 + found.kernel) // 30)
        (begin, end), taps = found.pads, np.arange(found.kernel) * found.dilation
        if found.transposed:
            outputs = np.arange(begin, found.full_length(length) - end)
            places, missed = np.divmod(outputs[:, None] - taps, found.stride)
            places[missed != 0] = -1
        else:
            places = np.array(found.starts(length), int)[:, None] - begin + taps
        if not len(places):
            raise TooSmall("no window fits")
        is_inside = (places >= 0) & (places < length)
        reads = np.where(is_inside, self.reads[:, np.clip(places, 0, length - 1), 0], NOTHING)
        is_counted = places < length + end if counts_pads else is_inside
        divisors = np.ones(len(places), int) if counts_pads is None else is_counted.sum(-1)
        return Line(self.axis, reads, np.tile(divisors, (self.phases, 1)))

    def split(self, block: int) -> Line:
        """Every block-th cell goes to one phase."""
        if self.phases > 1 or self.length % block:
            raise TooSmall("its blocks do not divide the length")
        reads = self.reads.reshape(-1, block, self.reads.shape[2]).swapaxes(0, 1)
        return Line(self.axis, reads, self.divisors.reshape(-1, block).T)

    def interleaved(self, block: int) -> Line:
        if self.phases != block:
            raise NotComparable("it joins other blocks than were split")
        reads = self.reads.swapaxes(0, 1).reshape(1, -1, self.reads.shape[2])
        return Line(self.axis, reads, self.divisors.T.reshape(1, -1))


class Combination(NamedTuple):
    """How the taps of a cell give its value."""

    how: Hashable
    is_ordered: bool = False
    """Whether each tap has a weight of its own."""


MAXIMUM, SUM = Combination("max"), Combination("add")


@dataclass(frozen=True)
class Cells:
    """A tensor, in terms of the source."""

    lines: tuple[Line, ...]
    fill: Fill | None = None
    """The value of each cell that is FILL on some axis."""
    is_fill_lowest: bool = False
    steps: tuple[Hashable, ...] = ()
    """The operators that have changed each cell by itself."""
    combination: Combination | None = None
    factors: Array = field(default_factory=lambda: np.ones(()))
    """By which the cells are multiplied in the end."""

    @classmethod
    def of_source(cls, shape: Sequence[int]) -> Cells:
        return cls(tuple(Line.whole(axis, length) for axis, length in enumerate(shape)))

    @property
    def shape(self) -> tuple[int, ...]:
        lengths = [line.length for line in self.lines]
        lengths[0] *= math.prod(line.phases for line in self.lines)
        return tuple(lengths)

    def with_line(self, at: int, line: Line) -> Cells:
        if self.factors.ndim:
            raise NotComparable("its cells move after they are multiplied")
        return replace(self, lines=(*self.lines[:at], line, *self.lines[at + 1 :]))

    def with_fill(self, fill: Fill) -> Cells:
        if self.combination or not (self.fill is None or _is_one_fill(self.fill, fill)):
            raise NotComparable("it has more than one fill")
        return replace(self, fill=fill, is_fill_lowest=False)

    def ignoring_fill(self) -> Cells:
        """For a fill that adds nothing to the combination."""
        lines = (
            line._replace(reads=np.where(line.reads == FILL, NOTHING, line.reads))
            for line in self.lines
        )
        return replace(self, lines=tuple(lines), fill=None) if self.fill else self

    def reshaped(self, shape: Sequence[int]) -> Cells:
        """For a shape that differs in axes of length 1 alone."""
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
        found = replace(self, lines=tuple(lines))
        if waiting or found.shape != tuple(shape):
            raise NotComparable("a reshape mixes its axes")
        return found

    def differs_on(self, other: Cells) -> list[int]:
        """The axes on which two tensors of one kind read other cells."""
        if len(self.lines) != len(other.lines) or self.steps != other.steps:
            raise NotComparable("it joins tensors of different kinds")
        pairs = enumerate(zip(self.lines, other.lines, strict=True))
        return [at for at, (one, two) in pairs if not one.is_like(two)]


def _is_one_fill(a: Fill | None, b: Fill | None) -> bool:
    if isinstance(a, FixedFill) and isinstance(b, FixedFill):
        return a.value == b.value or (math.isnan(a.value) and math.isnan(b.value))
    return a == b


def difference(a: Cells, b: Cells) -> str | None:
    if a.shape != b.shape:
        return f"the output's shape would be {b.shape}, not {a.shape}"
    if a.steps != b.steps or _combination(a) != _combination(b):
        return "something other than the padding changed"
    spend(350 + sum(line.reads.size for line in a.lines) // 15)
    is_ordered = bool(a.combination and a.combination.is_ordered)
    for at, (one, other) in enumerate(zip(a.lines, b.lines, strict=True)):
        mine, theirs = (line.reads if is_ordered else _as_sets(line.reads) for line in (one, other))
        if one.axis != other.axis or not np.array_equal(mine, theirs):
            return f"it would read other cells along axis {at}"
    has_fill = any((line.reads == FILL).any() for line in a.lines)
    if has_fill and not _is_one_fill(a.fill, b.fill):
        return "it would have another fill"
    pairs = zip(a.lines, b.lines, strict=True)
    ratios = [(two.divisors / np.maximum(one.divisors, 1))[0] for one, two in pairs]
    varying = (ratio[:1] if np.ptp(ratio) == 0 else ratio for ratio in ratios)
    needed = reduce(np.multiply.outer, varying) * a.factors
    # Nothing can be closer than the nearest float of the table's type.
    if not np.allclose(needed, b.factors, rtol=float(np.finfo(b.factors.dtype).eps), atol=0):
        return "it would divide by other numbers"
    return None


def _combination(cells: Cells) -> Combination | None:
    """The maximum or the sum of a single cell is that cell."""
    is_single = all(_as_sets(line.reads).shape[2] <= 1 for line in cells.lines)
    return None if is_single and cells.combination in (MAXIMUM, SUM) else cells.combination


def _as_sets(reads: Array) -> Array:
    """In a fixed order, and without the taps that add nothing anywhere."""
    ordered = np.sort(reads)
    return ordered[..., (ordered != NOTHING).any((0, 1))]
