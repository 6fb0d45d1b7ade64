"""Windows and Resizes along one axis, worked out from their definitions.

The proof and `verify` rest on this. It calls nothing of `Axis` and reads only its plain fields, so
that a fault in the planner's formulas cannot pass unseen.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from padtool._core.geometry import Axis
from padtool._graph import operators as ops
from padtool._graph.values import Array

_CELLS_AT_EACH_END = 2048


def taps(axis: Axis) -> range:
    """Tells where each tap lies, counted from the start of its window."""
    return range(0, axis.kernel * axis.dilation, axis.dilation)


def placed(axis: Axis, length: int) -> Axis:
    """Writes out every amount that the axis has at this length."""
    is_same = axis.mode.startswith("same")
    if not is_same and axis.wanted is None:
        return axis
    missing = 0
    if axis.transposed:
        surplus = _full_length(axis, length) - (axis.wanted or length * axis.stride)
        missing = max(-surplus, 0)
    else:
        # SAME starts a window on every stride-th cell, and adds what the last one lacks.
        last_start = range(0, max(length, 1), axis.stride)[-1]
        surplus = last_start + taps(axis)[-1] + 1 - length
    half, odd_cell = divmod(max(surplus, 0), 2)
    return replace(
        axis,
        mode="explicit",
        pads=(half, half + odd_cell) if axis.mode == "same_upper" else (half + odd_cell, half),
        ceil_mode=axis.ceil_mode and not is_same,
        output_padding=axis.output_padding + missing,
        wanted=None,
    )


def starts(axis: Axis, length: int) -> range:
    """Tells where each window begins, counted from the first cell of the padding.

    For a transposed convolution, these are the cells of its full output that its pads leave.
    """
    axis = placed(axis, length)
    if axis.transposed:
        return range(axis.pads[0], _full_length(axis, length) - axis.pads[1])
    end = axis.pads[0] + length + axis.pads[1] - taps(axis)[-1]
    if not axis.ceil_mode:
        return range(0, end, axis.stride)
    # One more window may hang over the end, unless it would start in the end pad.
    found = range(0, end + axis.stride - 1, axis.stride)
    return found[:-1] if found and found[-1] >= axis.pads[0] + length else found


def output_length(axis: Axis, length: int) -> int:
    # `len` fails on a range that does not fit in 64 bits.
    found = starts(axis, length)
    return found.index(found[-1]) + 1 if found else 0


def _full_length(axis: Axis, length: int) -> int:
    """The length of a transposed convolution's output before its pads crop it."""
    return length * axis.stride - axis.stride + taps(axis)[-1] + 1 + axis.output_padding


def sampled_places(op: ops.Resize, before: int, after: int) -> Array:
    """Tells where in the input each output cell is taken from."""
    first = np.arange(min(after, _CELLS_AT_EACH_END), dtype=np.float64)
    cells = np.concatenate([first, after - 1 - first])
    if op.alignment == "asymmetric":
        places = cells * before / after
    elif op.alignment == "align_corners":
        places = cells * (before - 1) / max(after - 1, 1)
    elif op.alignment == "pytorch_half_pixel" and after == 1:
        places = cells
    else:
        places = ((2 * cells + 1) * before - after) / (2 * after)
    if op.mode == "nearest":
        places = {
            "floor": np.floor(places),
            "ceil": np.ceil(places),
            "round_prefer_floor": np.ceil(places - 0.5),
            "round_prefer_ceil": np.floor(places + 0.5),
        }[op.rounding or ("floor" if after > before else "ceil")]
    return places if op.mode == "cubic" else np.clip(places, 0, before - 1)
