"""What `fit` reports. It needs no numpy."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from padtool._core.sizes import Sizes

FitMode = Literal["constant", "reflect", "edge"]
FIT_MODES: tuple[FitMode, ...] = get_args(FitMode)


class FitExample(NamedTuple):
    """What happens along an axis at one length."""

    length: int
    padded: int
    outputs: list[tuple[str, int, int]]
    """Each that is cropped there, with its length before and after."""


@dataclass(frozen=True)
class FittedAxis:
    """An input axis whose end the new model pads, or along which it crops an output."""

    input: str
    axis: int
    length: int | None
    """As --shape gives it. None if the new model leaves it open."""
    padded: int | None
    """The length that it is padded to, if that is always the same."""
    sizes: Sizes | None
    """The lengths that the original takes, unless it fixes one."""
    cropped: list[str]
    """The outputs that lose cells along it, at one length at least."""
    padded_to: Sizes | None = None
    """Those of `sizes` that it is padded to: the ones at which no output falls short."""
    fill: float | None = None
    """What the added cells hold, as stored. None if they are copies, or if there are none."""
    _example: FitExample | None = field(default=None, repr=False, compare=False)
