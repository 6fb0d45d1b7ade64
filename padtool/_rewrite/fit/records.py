"""What `fit` reports. It needs no numpy."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, get_args

from padtool._core.sizes import Sizes

FitMode = Literal["constant", "reflect", "edge"]
FIT_MODES: tuple[FitMode, ...] = get_args(FitMode)


@dataclass(frozen=True)
class FittedAxis:
    """An input axis whose end the new model pads."""

    input: str
    axis: int
    length: int | None
    """As --shape gives it. None if the new model leaves it open."""
    padded: int | None
    """The length that it is padded to, if that is always the same."""
    sizes: Sizes | None
    """The lengths that the original takes, unless it fixes one."""
    cropped: list[str]
    """The outputs that are cropped along it."""
