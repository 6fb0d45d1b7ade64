"""Ways to write a site's padding, and when two of them put the windows on the same cells."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from padtool._core.geometry import Axis, AxisSizes, Pair, Pairs, Window, any_pad, summed_pads

NO_PADS = 0, 0


class Placement(NamedTuple):
    """Where the windows lie on one axis at one length, however the padding is spelled."""

    begin: int
    """How far the first window starts in front of the input."""
    windows: int
    uncounted: Pair = NO_PADS
    """Cells that the first and the last window of an average leave out of the divisor."""


class AxisSpelling(NamedTuple):
    """One axis of a spelling."""

    axis: Axis
    border: Pair = NO_PADS
    crop: Pair = NO_PADS

    def placement(self, size: int, counts_pads: bool | None) -> Placement:
        axis, bordered = self.axis, size + sum(self.border)
        span = axis.span(bordered)
        length = span.length - sum(self.crop)
        if axis.transposed:
            return Placement(span.begin + self.crop[0], length)
        start = self.crop[0] * axis.stride - span.begin
        if counts_pads is None:
            return Placement(self.border[0] - start, length)
        low, high = (-span.begin, bordered + span.end) if counts_pads else (0, bordered)
        uncounted = max(low - start, 0), max(start + axis.covered(length) - high, 0)
        return Placement(self.border[0] - start, length, uncounted)


@dataclass(frozen=True)
class Spelling:
    """A site's padding as a Pad in front (the border), the operator's own, and a crop behind."""

    window: Window
    counts_pads: bool | None = None
    """Whether the divisor counts the operator's own pads. None if it has no divisor."""
    border: Pairs = ()
    crop: Pairs = ()
    pads_at_run_time: bool = False
    """Whether a Pad in front computes the site's SAME pads from the size that arrives."""

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """One spelling serves many sites, and keys their caches."""
        return hash((self.window, self.counts_pads, self.border, self.crop, self.pads_at_run_time))

    @classmethod
    def of(cls, by_axis: Sequence[AxisSpelling], counts_pads: bool | None) -> Spelling:
        axes, border, crop = zip(*by_axis, strict=True)
        border, crop = (pairs if any_pad(pairs) else () for pairs in (border, crop))
        return cls(Window(axes), counts_pads, border, crop)

    @property
    def adds_pad(self) -> bool:
        return bool(self.border) or self.pads_at_run_time

    def bordered(self, size: AxisSizes) -> AxisSizes:
        """What reaches the operator."""
        pairs = zip(size, self.by_axis, strict=True)
        return tuple(None if n is None else n + sum(each.border) for n, each in pairs)

    def shows_pads(self, old: Spelling) -> bool:
        """Whether it gets a pads attribute: zeros too, where they are all that replaces SAME."""
        if self.window.mode != "explicit":
            return False
        replaces_same = old.window.axes[0].is_same and not (self.adds_pad or self.crop)
        return replaces_same or any_pad(axis.pads for axis in self.window.axes)

    @cached_property
    def by_axis(self) -> tuple[AxisSpelling, ...]:
        none = (NO_PADS,) * len(self.window.axes)
        return tuple(map(AxisSpelling, self.window.axes, self.border or none, self.crop or none))


@dataclass(frozen=True)
class AxisGeometry:
    """Where the windows must lie on one axis of a site, at each of its sample lengths."""

    axis: Axis
    """The axis as the file writes it."""
    placements: frozenset[tuple[int, Placement]]
    written_end: int
    """All the end padding that the file gives it."""

    @classmethod
    def of(
        cls, spellings: Iterable[tuple[int, AxisSpelling]], counts_pads: bool | None
    ) -> AxisGeometry:
        """Takes each length with the spelling that the axis has there."""
        found = set(spellings)
        placements = frozenset((size, each.placement(size, counts_pads)) for size, each in found)
        ends = (
            summed_pads([axis.span(size + sum(border)).pads, border, crop])[1]
            for size, (axis, border, crop) in found
        )
        return cls(next(iter(found))[1].axis, placements, max(ends))

    @cached_property
    def begin(self) -> int | None:
        """How far the first window starts in front of the input, if that is fixed."""
        begins = {placement.begin for _, placement in self.placements}
        return begins.pop() if len(begins) == 1 else None

    def reach(self, counted_only: bool = False) -> int:
        """How far the last window ends past the input, at the most."""
        beyond = (
            self.axis.covered(windows) - begin - size - (uncounted[1] if counted_only else 0)
            for size, (begin, windows, uncounted) in self.placements
        )
        return max(0, *beyond)

    @property
    def leaves_cells_uncounted(self) -> bool:
        return any(placement.uncounted != NO_PADS for _, placement in self.placements)

    def is_met_by(self, spelling: AxisSpelling, counts_pads: bool | None) -> bool:
        """Whether a spelling has these windows without dropping one, on which runtimes differ."""
        return all(
            spelling.placement(size, counts_pads) == placement
            and not spelling.axis.drops_a_window(size + sum(spelling.border))
            for size, placement in self.placements
        )

    def always_reads_input(self) -> bool:
        """Whether no window lies wholly in the padding."""
        axis = self.axis
        return all(
            begin < axis.extent
            and (windows - 1) * axis.stride - begin < size
            and (size >= axis.dilation or axis.kernel == 1)
            for size, (begin, windows, _) in self.placements
        )


@dataclass(frozen=True)
class Geometry:
    """What a site must compute, on every axis."""

    axes: tuple[AxisGeometry, ...]
    counts_pads: bool | None
    """Whether the divisor counts the pads, as the file writes it."""

    @classmethod
    def of(cls, spelling: Spelling, size: AxisSizes) -> Geometry:
        counts_pads = spelling.counts_pads
        axes = (
            AxisGeometry.of(((n, each) for n in each.axis.sample_lengths(length)), counts_pads)
            for each, length in zip(spelling.by_axis, size, strict=True)
        )
        return cls(tuple(axes), counts_pads)

    def always_reads_input(self) -> bool:
        return all(axis.always_reads_input() for axis in self.axes)
