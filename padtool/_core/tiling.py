"""What `field` reports, and the fewest tiles whose outputs, stitched, equal the whole run's."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from padtool._core.errors import PadtoolError
from padtool._core.geometry import Pair
from padtool._core.limits import LARGEST_TABLE
from padtool._core.sizes import Sizes, nearest_text

MOST_TILES = LARGEST_TABLE // 16
"""Each tile takes about 16 numbers."""


class Margins(NamedTuple):
    """What holds for all tiles whose lengths have one remainder."""

    halo: Pair
    spoilt: Pair
    """The output cells at each end of a tile that differ from those of the whole run."""
    surplus: int
    """The output's length, less the input's times the scale, rounded down."""
    least: int
    """A shorter tile would mirror cells that its other end has spoilt, or be treated otherwise."""


class AxisTile(NamedTuple):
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
    """Gives them for the remainder of a length by `period`."""
    fixed: int | None
    """The only length that the model takes, if the file fixes it."""
    longest: int | None = None
    """Beyond this length, the runtime's own whole run is not what tiles give."""

    def cuts(self, size: int, tile: int, axis: str) -> list[AxisTile]:
        """Cuts an axis of this size into tiles. `axis` names it in errors."""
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
            cuts.append(AxisTile(slice(start, start + length), keep, slice(done, stop)))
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
            padded = self.sizes.at_least(size)
            raise PadtoolError(
                f"tiles cannot cover {size} cells along {axis}; {nearest_text(self.sizes, size)}"
                + (f". Pad the image to {padded}, and crop the result" * (padded in self.sizes))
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


@dataclass(frozen=True)
class AxisOutput:
    """An output that keeps an axis of the input."""

    name: str
    axis: int
    scale: Pair
    """The cells that it gains for each that the input gains, as numerator and denominator."""


@dataclass(frozen=True)
class LayerField:
    """The longest span of input cells that one cell of a site's output depends on."""

    name: str
    field: int


@dataclass(frozen=True)
class Blocker:
    """An operator because of which tiles cannot be exact."""

    name: str
    reason: str


@dataclass(frozen=True)
class AxisField:
    """What a model sees along one axis of one input. All numbers count input cells."""

    input: str
    axis: int
    field: int | None
    context: Pair | None
    grid: int | None
    halo: Pair | None
    sizes: Sizes | None
    outputs: list[AxisOutput]
    layers: list[LayerField]
    blocked_by: list[Blocker]
    tile_sizes: Sizes | None = None
    """Those of `sizes` at which tiles are exact. None if either is not known."""


@dataclass(frozen=True)
class AxisDetails:
    """An axis's public figures, with what the text and the tiles need beside them."""

    figures: AxisField
    title: str
    """A word such as "height"."""
    ranks: Pair
    """Those of the input, and of the first output that keeps the axis."""
    length: int | None
    """The length that the file or --shape fixes."""
    is_fixed: bool
    sizes_depend_on: str | None
    """The node because of which the sizes are not known."""
    tiling: Tiling | None


@dataclass(frozen=True)
class Tile:
    """Indices into the whole tensors, for `y[tile.write] = run(x[tile.read])[tile.keep]`."""

    read: tuple[slice, ...]
    keep: tuple[slice, ...]
    write: tuple[slice, ...]
