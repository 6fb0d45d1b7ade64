"""Says in words what `fit` has done."""

from __future__ import annotations

from collections.abc import Sequence

from padtool._core.words import listed
from padtool._rewrite.fit.records import FittedAxis


def headline(axes: Sequence[FittedAxis]) -> str:
    if not axes:
        return "The model needs no padding"
    return f"{len(axes)} {'axis' if len(axes) == 1 else 'axes'} fitted and proved"


def change(axis: FittedAxis) -> str:
    if axis.length and axis.padded:
        goal = f"from {axis.length} to {axis.padded}"
    elif axis.sizes:
        goal = f"to the next length that works ({axis.sizes})"
    else:
        goal = f"to {axis.padded or 'suit the other inputs'}"
    text = f"Axis {axis.axis} of {axis.input} is padded at its end {goal}"
    verb = "is" if len(axis.cropped) == 1 else "are"
    return (
        f"{text}, and {listed(axis.cropped)} {verb} cropped back." if axis.cropped else f"{text}."
    )
