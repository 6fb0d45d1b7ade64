"""One axis of a window operator, worked out from the definitions by placing each window.

The proof and `verify` rest on this. It calls nothing of `Axis` and reads only its plain fields, so
that a fault in the planner's formulas cannot pass unseen.
"""

from __future__ import annotations

from random import Random
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from padtool._core.geometry import Axis, Pair
from padtool._core.names import WindowKind
from padtool._core.work import spend
from padtool._graph import operators
from padtool._graph.values import Array

_CELLS_AT_EACH_END = 2048


class Placed(NamedTuple):
    """An axis at one length, with every amount written out."""

    kernel: int
    stride: int
    dilation: int
    pads: Pair
    ceil_mode: bool
    transposed: bool
    output_padding: int

    @property
    def last_tap(self) -> int:
        return range(0, self.kernel * self.dilation, self.dilation)[-1]

    def starts(self, length: int) -> range:
        """Where each window begins, counted from the first cell of the padding."""
        end = self.pads[0] + length + self.pads[1] - self.last_tap
        if not self.ceil_mode:
            return range(0, end, self.stride)
        # One more window may hang over the end, unless it would start in the end pad.
        starts = range(0, end + self.stride - 1, self.stride)
        return starts[:-1] if starts and starts[-1] >= self.pads[0] + length else starts

    def full_length(self, length: int) -> int:
        """Of a transposed convolution's output, before its pads crop it."""
        return length * self.stride - self.stride + self.last_tap + 1 + self.output_padding


def placed(axis: Axis, length: int) -> Placed:
    is_same = axis.mode.startswith("same")
    found = Placed(
        *(axis.kernel, axis.stride, axis.dilation, axis.pads),
        *(axis.ceil_mode and not is_same, axis.transposed, axis.output_padding),
    )
    if not is_same and axis.wanted is None:
        return found
    if axis.transposed:
        surplus = found.full_length(length) - (axis.wanted or length * axis.stride)
        found = found._replace(output_padding=axis.output_padding + max(-surplus, 0))
    else:
        # SAME starts a window on every stride-th cell, and adds what the last one lacks.
        last_start = range(0, max(length, 1), axis.stride)[-1]
        surplus = last_start + found.last_tap + 1 - length
    half, odd_cell = divmod(max(surplus, 0), 2)
    is_upper = axis.mode == "same_upper"
    return found._replace(pads=(half, half + odd_cell) if is_upper else (half + odd_cell, half))


def output_length(axis: Axis, length: int) -> int:
    found = placed(axis, length)
    if axis.transposed:
        return found.full_length(length) - sum(found.pads)
    starts = found.starts(length)
    return starts[-1] // axis.stride + 1 if starts else 0


def noise(count: int, most: int) -> Array:
    """Seeded numbers from 1 to `most`. Importing `numpy.random` takes longer than most proofs."""
    return np.frombuffer(Random(most).randbytes(count), np.uint8).astype(np.int64) % most + 1


def run(kind: WindowKind, axis: Placed, counts_pads: bool, x: Array) -> Array:
    """The operator on each row of `x`. It is empty if no window fits."""
    spend(_steps(axis, x.shape[1]))
    weights = noise(axis.kernel, 9).astype(np.float64)
    if kind == "conv_transpose":
        y = np.zeros((len(x), max(axis.full_length(x.shape[1]), 0)))
        for tap, weight in enumerate(weights):
            y[:, tap * axis.dilation :: axis.stride][:, : x.shape[1]] += weight * x
        return y[:, axis.pads[0] : max(y.shape[1] - axis.pads[1], 0)]
    if not axis.starts(x.shape[1]):
        return x[:, :0]
    if kind == "max_pool":
        return np.asarray(_windows(axis, x, -np.inf, -np.inf).max(-1))
    if kind == "conv":
        return np.asarray(np.einsum("rwt,t->rw", _windows(axis, x, 0, 0), weights))
    if kind == "lp_pool" and counts_pads:
        return np.asarray(_windows(axis, np.abs(x), 0, 0).sum(-1))
    # An L2 pool that leaves its pads out is a mean of squares: it reads cells as a mean does.
    divisors = _windows(axis, np.ones_like(x[:1]), float(counts_pads), 0).sum(-1)
    return np.asarray(_windows(axis, x, 0, 0).sum(-1) / divisors)


def _steps(axis: Placed, length: int) -> int:
    if axis.transposed:
        return 60 + axis.kernel * (4 + length // 100) + max(axis.full_length(length), 0) // 100
    return 80 + len(axis.starts(length)) * axis.kernel // 200 + length // 20


def _windows(axis: Placed, x: Array, fill: float, overhang: float) -> Array:
    """A view of (row, window, tap)."""
    starts, (begin, end), length = axis.starts(x.shape[1]), axis.pads, x.shape[1]
    line = np.full(
        (len(x), max(starts[-1] + axis.last_tap + 1, begin + length + end)), overhang, float
    )
    line[:, : begin + length + end] = fill
    line[:, begin : begin + length] = x
    view = sliding_window_view(line, axis.last_tap + 1, axis=1)
    return view[:, : starts[-1] + 1 : axis.stride, :: axis.dilation]


def sampled_places(op: operators.Resize, before: int, after: int) -> Array:
    """Where in the input each output cell is taken from."""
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
