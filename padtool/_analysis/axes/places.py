"""Where an input's axis lies in a tensor, and where a reshape puts it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable
from fractions import Fraction
from typing import NamedTuple

from padtool._analysis.axes.moves import Move, gather_blocks, repeat
from padtool._core import lengths
from padtool._core.lengths import Dim, Shape


class Growth(NamedTuple):
    """How a product of lengths grows: a factor times some variables. Offsets are left out."""

    factor: Fraction
    variables: frozenset[tuple[Hashable, int]] = frozenset()
    """Each with its power."""

    @classmethod
    def of(cls, *dims: Dim) -> Growth:
        whole, found = lengths.factors_of(*dims)
        powers = Counter(each.variable if each.formula.step else each for each in found)
        factor = Fraction(whole * math.prod(slope(each) or 1 for each in found))
        return cls(factor, frozenset(powers.items()))

    def times(self, other: Growth, power: int = 1) -> Growth:
        powers = Counter(dict(self.variables))
        for variable, count in other.variables:
            powers[variable] += power * count
        kept = frozenset(item for item in powers.items() if item[1])
        return Growth(self.factor * other.factor**power, kept)

    def over(self, other: Growth) -> Growth:
        return self.times(other, -1)

    @property
    def whole(self) -> int | None:
        """None unless it is a fixed whole number."""
        return None if self.variables or self.factor.denominator > 1 else self.factor.numerator

    @property
    def is_count(self) -> bool:
        """Whether it can be a number of cells."""
        return bool(self.whole or (self.variables and all(n > 0 for _, n in self.variables)))


ONE = Growth(Fraction(1))


class Place(NamedTuple):
    """The axis of a tensor along which the cells of an input's axis lie."""

    axis: int
    inner: Growth | None = None
    """If a reshape has merged it with other axes, the cells from one of its own to the next."""
    block: int = 1
    """Behind SPACE_TO_BATCH_ND, the number of cells from one that is left here to the next."""
    blocks_in_front: int = 1
    """The product of the blocks of the earlier axes, which says where in the batch the rest is."""

    def on(self, axis: int) -> Place:
        return self if axis == self.axis else self._replace(axis=axis)

    @property
    def is_plain(self) -> bool:
        return self.inner is None and self.block == 1


def slope(dim: Dim) -> Fraction:
    """The cells that it gains for each that its variable does."""
    return Fraction(0) if isinstance(dim, int) else Fraction(dim.formula.step, dim.formula.period)


def reshaped(place: Place, length: Dim, old: Shape, new: Shape) -> tuple[Place, Move | None] | None:
    """None if the axis is torn apart.

    Merging it with a short axis behind repeats its cells, as a pixel shuffle does, and splitting
    such an axis off it gathers them in blocks.
    """
    if old[: place.axis + 1] == new[: place.axis + 1]:
        return place, None
    from_end = place.axis - len(old)
    if old[from_end:] == new[from_end:]:
        return place.on(len(new) + from_end), None
    if length == 1 or place.block > 1 or 0 in old or 0 in new:
        return None
    if (axis := _only_axis_of_length(old, new, place.axis)) is not None:
        return place.on(axis), None
    pitch = Growth.of(*old[place.axis + 1 :]).times(place.inner or ONE)
    span = pitch.times(Growth.of(length))
    for axis in reversed(range(len(new))):
        if (outer := Growth.of(*new[axis:]).over(span)).is_count:
            return _within(axis, outer, pitch.over(Growth.of(*new[axis + 1 :])))
    return None


def _only_axis_of_length(old: Shape, new: Shape, axis: int) -> int | None:
    """Where it goes if the reshape only adds and drops axes of length 1."""
    before, after = ([at for at, dim in enumerate(shape) if dim != 1] for shape in (old, new))
    is_alike = [old[at] for at in before] == [new[at] for at in after]
    return after[before.index(axis)] if is_alike and axis in before else None


def _within(axis: int, outer: Growth, inner: Growth) -> tuple[Place, Move | None] | None:
    if outer == ONE and inner.whole:
        return Place(axis), repeat(inner.whole) if inner.whole > 1 else None
    if inner.is_count:
        return Place(axis, inner), None
    if block := ONE.over(inner).whole:
        return Place(axis, None if outer == ONE else ONE), gather_blocks(block)
    return None
