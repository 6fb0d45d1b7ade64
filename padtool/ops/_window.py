"""The one window primitive under every operator, and the arguments they share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from padtool._errors import PadtoolError
from padtool._geometry import PadDim, Pair, Window, per_axis

Array = NDArray[Any]
Padding = int | Sequence[int] | PadDim | str
PerAxis = int | Sequence[int]


def as_numbers(value: ArrayLike, what: str) -> Array:
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise PadtoolError(f"{what} is not an array: {error}") from None
    if array.dtype.kind not in "iuf":
        raise PadtoolError(f"{what} must hold integers or floats, not {array.dtype}")
    return array


def channels_first(x: ArrayLike, layout: str) -> Array:
    array = as_numbers(x, "the input")
    if layout not in ("channels_first", "channels_last"):
        raise PadtoolError(f"unknown layout {layout!r}: use 'channels_first' or 'channels_last'")
    if not 3 <= array.ndim <= 5 or 0 in array.shape[1:]:
        raise PadtoolError(
            f"the input has shape {array.shape}; it needs a batch, channels and 1 to 3 spatial axes"
        )
    return np.moveaxis(array, -1, 1) if layout == "channels_last" else array


def in_layout(y: Array, layout: str) -> Array:
    return np.moveaxis(y, 1, -1) if layout == "channels_last" else y


def as_pad_dim(padding: Padding, axes: int) -> PadDim:
    if isinstance(padding, PadDim):
        return padding
    if not isinstance(padding, str):
        return PadDim.from_pairs((n, n) for n in per_axis(padding, axes, "padding", least=0))
    if padding.lower() not in ("same", "valid"):
        raise PadtoolError(f"unknown padding type {padding!r}: use 'same', 'valid' or a PadDim")
    return PadDim.same() if padding.lower() == "same" else PadDim.valid()


def region(spatial: Iterable[slice]) -> tuple[slice, ...]:
    """An index for these spatial cells of every image and channel."""
    return slice(None), slice(None), *spatial


def bordered(x: Array, pads: Sequence[Pair], fill: float) -> Array:
    """`x` inside a constant border on its spatial axes. Several times quicker than `numpy.pad`."""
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
