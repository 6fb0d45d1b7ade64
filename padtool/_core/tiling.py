"""Cuts one axis into the fewest tiles whose outputs, stitched, equal those of the whole run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from padtool._core.errors import PadtoolError
from padtool._core.geometry import Pair
from padtool._core.limits import MOST_TILES
from padtool._core.sizes import Sizes, nearest_text


class Margins(NamedTuple):
    """What holds for all tiles whose lengths have one remainder."""

    halo: Pair
    spoilt: Pair
    """The output cells at each end of a tile that differ from those of the whole run."""
    surplus: int
    """The output's length, less the input's times the scale, rounded down."""
    least: int
    """A shorter tile would mirror cells that its other end has spoilt, or be treated otherwise."""


class Cut(NamedTuple):
    """One tile along one axis."""

    read: slice
    keep: slice
    write: slice


@dataclass(frozen=True)
class Tiling:
    """All that it takes to tile one axis."""

    grid: int
    scale: Fraction
    sizes: Sizes
    """The lengths of an image whose tiles are exact."""
    period: int
    margins: Callable[[int], Margins]
    """By the remainder of a length by `period`."""
    fixed: int | None
    """The only length that the model takes, if the file fixes it."""
    longest: int | None = None
    """Beyond this length, the runtime's own whole run is not what tiles give."""

    def cuts(self, size: int, tile: int, axis: str) -> list[Cut]:
        """`axis` names it in errors."""
        length = self._tile_length(size, tile, axis)
        before, after = self._margins(size).spoilt
        cells = self._output_length(length)
        stride = (cells - before - after) // self.scale // self.grid * self.grid
        if length < size and (size - length) // stride >= MOST_TILES:
            raise too_many_tiles()
        cuts, done = [], 0
        for start in (*range(0, size - length, max(stride, 1)), size - length):
            offset = int(start * self.scale)
            stop = offset + (cells if start + length == size else cells - after)
            keep = slice(done - offset, stop - offset)
            cuts.append(Cut(slice(start, start + length), keep, slice(done, stop)))
            done = stop
        return cuts

    def least_tile(self, size: int) -> int:
        """The shortest that can cover an image of this length in several parts."""
        margins = self._margins(size)
        by_output = (sum(margins.spoilt) - margins.surplus) / self.scale + self.grid
        least = max(-(-by_output // 1), margins.least, self.sizes.min)
        return max(least + (size - least) % self.period, sum(margins.halo) + self.grid)

    def _tile_length(self, size: int, tile: int, axis: str) -> int:
        if self.fixed and tile != self.fixed:
            raise PadtoolError(
                f"the model fixes {axis} at {self.fixed}, so the tile must be that, not {tile}"
            )
        if size not in self.sizes:
            raise PadtoolError(
                f"tiles cannot cover {size} cells along {axis}; {nearest_text(self.sizes, size)}. "
                f"Pad the image to {self.sizes.at_least(size)}, and crop the result"
            )
        if size <= tile:
            return size
        if self.longest is not None and size > self.longest:
            raise PadtoolError(
                f"tiles are exact only up to {self.longest} cells along {axis}, not {size}: "
                "further on, LiteRT's nearest Resize of uint8 picks other cells"
            )
        if tile < (least := self.least_tile(size)):
            before, after = self._margins(size).halo
            raise PadtoolError(
                f"a tile of {tile} is too small along {axis}: with a halo of {before} before and "
                f"{after} after, and a grid of {self.grid}, it needs at least {least}"
            )
        return tile - (tile - size) % self.period

    def _margins(self, length: int) -> Margins:
        return self.margins(length % self.period)

    def _output_length(self, length: int) -> int:
        return length * self.scale // 1 + self._margins(length).surplus


def too_many_tiles() -> PadtoolError:
    return PadtoolError(f"that makes more than {MOST_TILES:,} tiles; give a larger tile")
