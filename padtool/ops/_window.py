"""The one window primitive under every operator, and its adjoint."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from padtool._geometry import Pair, Window, any_pad
from padtool.ops._arguments import Array

CELLS_AT_ONCE = 1 << 21
"""The most that an operator copies out of overlapping windows at a time."""


def region(spatial: Iterable[slice]) -> tuple[slice, ...]:
    """An index for these spatial cells of every image and channel."""
    return slice(None), slice(None), *spatial


def bordered(x: Array, pads: Sequence[Pair], fill: float) -> Array:
    """`x` inside a constant border on its spatial axes. Several times quicker than `numpy.pad`."""
    if not any_pad(pads):
        return x
    size = x.shape[2:]
    grown = [n + sum(pair) for n, pair in zip(size, pads, strict=True)]
    result = np.full((*x.shape[:2], *grown), fill, x.dtype)
    result[region(slice(b, b + n) for n, (b, _) in zip(size, pads, strict=True))] = x
    return result


def windows(x: Array, window: Window, fill: float) -> Array:
    """A view of shape (batch, channels, *output size, *kernel) onto the padded input."""
    size = x.shape[2:]
    window.output_size(size)
    spans = window.spans(size)
    pads = [(s.begin, a.reach(n)) for a, s, n in zip(window.axes, spans, size, strict=True)]
    view = sliding_window_view(bordered(x, pads, fill), window.extents, tuple(range(2, x.ndim)))
    starts = (slice(0, s.length * t, t) for s, t in zip(spans, window.strides, strict=True))
    taps = (slice(None, None, dilation) for dilation in window.dilations)
    return view[region([*starts, *taps])]


def as_columns(view: Array) -> Array:
    """Windows as (batch, channels * taps, positions). A copy, unless they do not overlap."""
    axes = (view.ndim - 2) // 2
    moved = np.moveaxis(view, range(2, 2 + axes), range(-axes, 0))
    rows, positions = math.prod(moved.shape[1:-axes]), math.prod(moved.shape[-axes:])
    return moved.reshape(len(view), rows, positions)


def slices(view: Array) -> Iterator[tuple[slice, ...]]:
    """Cuts images and positions so that each part of `view` is small enough to copy."""
    lengths = [len(view), *view.shape[2 : view.ndim // 2 + 1]]
    each = view.size // max(math.prod(lengths), 1)
    steps = [
        max(CELLS_AT_ONCE // max(each * math.prod(lengths[at + 1 :]), 1), 1)
        for at in range(len(lengths))
    ]
    for place in np.ndindex(*(-(-n // step) for n, step in zip(lengths, steps, strict=True))):
        images, *cells = (slice(i * n, (i + 1) * n) for i, n in zip(place, steps, strict=True))
        yield images, slice(None), *cells


def overlap_add(
    part: Callable[[tuple[int, ...]], Array],
    window: Window,
    shape: Sequence[int],
    begins: Sequence[int],
    dtype: np.dtype[Any],
) -> Array:
    """The adjoint of `windows`: adds each tap's `part` where that tap reads an array of `shape`."""
    total = np.zeros(shape, dtype)
    for tap in np.ndindex(*window.kernel):
        values = part(tap)
        places = zip(window.axes, tap, begins, values.shape[2:], shape[2:], strict=True)
        inside = [axis.tap_cells(*numbers) for axis, *numbers in places]
        total[region(cells for _, cells in inside)] += values[region(taken for taken, _ in inside)]
    return total
