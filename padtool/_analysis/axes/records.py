"""What `field` reports. It needs no numpy."""

from __future__ import annotations

from dataclasses import dataclass

from padtool._core.geometry import Pair
from padtool._core.sizes import Sizes
from padtool._core.tiling import Tiling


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


@dataclass(frozen=True)
class InputSizes:
    """An axis along which only some lengths work."""

    input: str
    axis: int
    name: str
    """Such as "height"."""
    sizes: Sizes


@dataclass(frozen=True)
class AxisDetails:
    """An axis's public figures, with what the text and the tiles need beside them."""

    figures: AxisField
    title: str
    """Such as "height"."""
    ranks: Pair
    """Of the input, and of the first output that keeps the axis."""
    length: int | None
    """As the file or --shape fixes it."""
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
