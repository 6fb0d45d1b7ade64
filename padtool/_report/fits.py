"""Says in words what `fit` has done."""

from __future__ import annotations

from collections.abc import Sequence

from padtool._core.sizes import ANY_SIZE
from padtool._core.words import listed
from padtool._transform.fit.records import FittedAxis


def headline(axes: Sequence[FittedAxis]) -> str:
    if not axes:
        return "The model needs no padding"
    return f"{len(axes)} {'axis' if len(axes) == 1 else 'axes'} fitted and proved"


def change(axis: FittedAxis) -> str:
    padding = f"is padded at its end {goal}" if (goal := _goal(axis)) else "needs no padding"
    text = f"Axis {axis.axis} of {axis.input} {padding}"
    if not axis.cropped:
        return f"{text}."
    verb = "is" if len(axis.cropped) == 1 else "are"
    return f"{text}, and {listed(axis.cropped)} {verb} cropped {'back' if goal else 'to match it'}."


def _goal(axis: FittedAxis) -> str | None:
    if axis.length and axis.padded:
        return f"from {axis.length} to {axis.padded}" if axis.length < axis.padded else None
    if not axis.padded_to:
        return f"to {axis.padded or 'suit the other inputs'}"
    if axis.padded_to != axis.sizes:
        return f"to the next length at which no output falls short ({axis.padded_to})"
    return None if axis.sizes == ANY_SIZE else f"to the next length that works ({axis.sizes})"
