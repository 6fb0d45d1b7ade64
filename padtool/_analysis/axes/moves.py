"""Which cells of its input each cell of an operator's output reads, along one axis."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

from padtool._core.geometry import Pair
from padtool._core.lengths import Dim
from padtool._graph import operators as ops


class Slide(NamedTuple):
    """Output cell j reads the input cells j * stride - begin + tap * dilation."""

    begin: Dim
    stride: int = 1
    kernel: int = 1
    dilation: int = 1
    crops: bool = False
    """Whether it leaves out cells that it could compute without padding."""
    mirrors: Pair | None = None
    """For a Pad that copies cells, how far it looks into the axis from each end."""

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def rate(self) -> Fraction:
        return Fraction(1, self.stride)


class Spread(NamedTuple):
    """Input cell i adds to the output cells i * stride - begin + tap * dilation."""

    begin: Dim
    stride: int
    kernel: int
    dilation: int = 1

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def rate(self) -> Fraction:
        return Fraction(self.stride)


class Resample(NamedTuple):
    """A Resize that gives `rate` cells for each."""

    rate: Fraction
    spans: tuple[Pair, ...]
    """The first and the last cell that each reads, for as many as it takes to repeat."""
    misfit: Dim = 0
    """It samples so only at the lengths where this is 0."""
    most: int | None = None
    """If given, it samples so only in this many cells at the start of its output."""

    def span(self, cell: int) -> Pair:
        periods, at = divmod(cell, len(self.spans))
        first, last = self.spans[at]
        return first + periods * self.rate.denominator, last + periods * self.rate.denominator


Move = Slide | Spread | Resample

_ROUNDINGS: dict[ops.Rounding, Callable[[Fraction], int]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda place: math.ceil(place - Fraction(1, 2)),
    "round_prefer_ceil": lambda place: math.floor(place + Fraction(1, 2)),
}


def repeat(times: int) -> Spread:
    return Spread(0, times, times)


def gather_blocks(block: int) -> Slide:
    return Slide(0, block, block)


def sampled(op: ops.Resize, pitch: Fraction, cell: int) -> Pair:
    """The first and the last cell that one cell of a Resize reads. `pitch` is 1 / scale."""
    if op.alignment == "tf_half_pixel_for_nn":
        offset = pitch / 2
    else:
        offset = (pitch - 1) / 2 if "half_pixel" in op.alignment else Fraction(0)
    place = cell * pitch + offset
    if op.mode != "nearest":
        reach = 1 if op.mode == "cubic" and place.denominator > 1 else 0
        return math.floor(place) - reach, math.ceil(place) + reach
    nearest = _ROUNDINGS[op.rounding or ("floor" if pitch < 1 else "ceil")](place)
    return nearest, nearest


def resampled(op: ops.Resize, rate: Fraction) -> Resample:
    return Resample(rate, tuple(sampled(op, 1 / rate, cell) for cell in range(rate.numerator)))
