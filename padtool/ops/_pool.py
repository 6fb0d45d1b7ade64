"""The three pools."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from padtool._errors import PadtoolError
from padtool._geometry import Window, per_axis
from padtool.ops._window import (
    Array,
    Padding,
    PerAxis,
    as_pad_dim,
    channels_first,
    in_layout,
    windows,
)


def max_pool(
    x: ArrayLike,
    kernel: PerAxis,
    *,
    padding: Padding = 0,
    strides: PerAxis = 1,
    dilations: PerAxis = 1,
    ceil_mode: bool = False,
    layout: str = "channels_first",
) -> Array:
    """The largest value in each window. Padding never wins."""
    x = channels_first(x, layout)
    window = _window(x, kernel, padding, strides, dilations, ceil_mode)
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    return in_layout(windows(x, window, lowest).max(_taps(x)), layout)


def average_pool(
    x: ArrayLike,
    kernel: PerAxis,
    *,
    padding: Padding = 0,
    strides: PerAxis = 1,
    dilations: PerAxis = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    layout: str = "channels_first",
) -> Array:
    """The mean of each window. Taps past the end pad, from `ceil_mode`, never count."""
    x = _floats(channels_first(x, layout))
    window = _window(x, kernel, padding, strides, dilations, ceil_mode)
    total = windows(x, window, 0).sum(_taps(x), np.float64)
    for at, (axis, size) in enumerate(zip(window.axes, x.shape[2:], strict=True), start=2):
        span = axis.span(size)
        inside = windows(np.ones((1, 1, size), np.int8), Window((axis,)), 0)[0, 0].sum(-1)
        if count_include_pad:
            inside = np.full(span.length, axis.kernel)
            overhang = max(axis.reach(size) - span.end, 0)
            inside[-1] -= -(-overhang // axis.dilation)
        total /= np.maximum(inside, 1).reshape(-1, *[1] * (x.ndim - 1 - at))
    return in_layout(total.astype(x.dtype), layout)


def lp_pool(
    x: ArrayLike,
    kernel: PerAxis,
    *,
    padding: Padding = 0,
    strides: PerAxis = 1,
    dilations: PerAxis = 1,
    ceil_mode: bool = False,
    p: float = 2,
    layout: str = "channels_first",
) -> Array:
    """The p-norm of each window."""
    if p <= 0:
        raise PadtoolError(f"p must be above 0, not {p}")
    x = _floats(channels_first(x, layout))
    window = _window(x, kernel, padding, strides, dilations, ceil_mode)
    total = windows(np.abs(x, dtype=np.float64) ** p, window, 0).sum(_taps(x))
    return in_layout((total ** (1 / p)).astype(x.dtype), layout)


def _window(
    x: Array,
    kernel: PerAxis,
    padding: Padding,
    strides: PerAxis,
    dilations: PerAxis,
    ceil_mode: bool,
) -> Window:
    axes = x.ndim - 2
    taps = per_axis(kernel, axes, "kernel")
    return Window.of(taps, as_pad_dim(padding, axes), strides, dilations, ceil_mode=ceil_mode)


def _taps(x: Array) -> tuple[int, ...]:
    return tuple(range(2 - x.ndim, 0))


def _floats(x: Array) -> Array:
    return x if x.dtype.kind == "f" else x.astype(np.float64)
