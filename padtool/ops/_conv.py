"""Convolution and its transpose."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from padtool._errors import PadtoolError
from padtool._geometry import Window, per_axis
from padtool.ops._window import (
    Array,
    Padding,
    PerAxis,
    as_numbers,
    as_pad_dim,
    channels_first,
    in_layout,
    region,
    windows,
)

_CELLS_AT_ONCE = 1 << 22


def conv(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    padding: Padding = 0,
    strides: PerAxis = 1,
    dilations: PerAxis = 1,
    groups: int = 1,
    layout: str = "channels_first",
) -> Array:
    """Convolve a batch with weights of shape (out, in / groups, *kernel)."""
    x, w = _operands(x, w, groups, layout, transposed=False)
    window = Window.of(w.shape[2:], as_pad_dim(padding, x.ndim - 2), strides, dilations)
    view = windows(x, window, 0)
    batch, size = len(x), view.shape[2 : x.ndim]
    filters = w.reshape(groups, len(w) // groups, -1)
    y = np.empty((batch, len(w), *size), x.dtype)
    # Lining the windows up as columns copies them, so take a band of rows at a time.
    rows = max(_CELLS_AT_ONCE * size[0] // max(view.size, 1), 1)
    for top in range(0, size[0], rows):
        band = np.moveaxis(view[:, :, top : top + rows], range(2, x.ndim), range(2 - x.ndim, 0))
        positions = band.shape[x.ndim :]
        columns = band.reshape(batch, groups, filters.shape[2], math.prod(positions))
        y[:, :, top : top + rows] = (filters @ columns).reshape(batch, len(w), *positions)
    return in_layout(_add_bias(y, bias), layout)


def conv2d(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    padding: Padding = 0,
    strides: PerAxis = 1,
    dilations: PerAxis = 1,
    groups: int = 1,
    layout: str = "channels_first",
) -> Array:
    """`conv` for two spatial axes. An input without a batch axis gives an output without one."""
    x = as_numbers(x, "the input")
    if x.ndim not in (3, 4):
        raise PadtoolError(f"the input has shape {x.shape}; conv2d takes 3 axes, or 4 with a batch")
    y = conv(
        x if x.ndim == 4 else x[np.newaxis],
        w,
        bias,
        padding=padding,
        strides=strides,
        dilations=dilations,
        groups=groups,
        layout=layout,
    )
    return y if x.ndim == 4 else y.squeeze(0)


def conv_transpose(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    padding: Padding = 0,
    strides: PerAxis = 1,
    dilations: PerAxis = 1,
    groups: int = 1,
    output_padding: PerAxis = 0,
    layout: str = "channels_first",
) -> Array:
    """Transposed convolution with weights (in, out / groups, *kernel). Pads crop the output."""
    x, w = _operands(x, w, groups, layout, transposed=True)
    batch, size = len(x), x.shape[2:]
    window = Window.of(
        w.shape[2:],
        as_pad_dim(padding, len(size)),
        strides,
        dilations,
        transposed=True,
        output_padding=output_padding,
    )
    window.output_size(size)
    spans = window.spans(size)
    channels = w.shape[1] * groups
    y = np.zeros((batch, channels, *(sum(span) for span in spans)), x.dtype)
    columns = x.reshape(batch, groups, len(w) // groups, math.prod(size))
    filters = w.reshape(groups, -1, *w.shape[1:]).swapaxes(1, 2)
    for tap in np.ndindex(*window.kernel):
        cells = (
            slice(at * axis.dilation, at * axis.dilation + n * axis.stride, axis.stride)
            for at, axis, n in zip(tap, window.axes, size, strict=True)
        )
        y[region(cells)] += (filters[..., *tap] @ columns).reshape(batch, channels, *size)
    y = y[region(slice(span.begin, span.begin + span.length) for span in spans)]
    return in_layout(_add_bias(y, bias), layout)


def _operands(
    x: ArrayLike, w: ArrayLike, groups: int, layout: str, transposed: bool
) -> tuple[Array, Array]:
    """Input and weights in one type, with integers widened so that their sums do not wrap."""
    given = as_numbers(x, "the input")
    x, w = channels_first(given, layout), as_numbers(w, "the weights")
    per_axis(groups, 1, "groups")
    if w.ndim != x.ndim or not w.size:
        raise PadtoolError(f"weights of shape {w.shape} do not suit an input of {given.shape}")
    if x.shape[1] != (len(w) if transposed else w.shape[1] * groups) or len(w) % groups:
        raise PadtoolError(
            f"weights of shape {w.shape} in {groups} group(s) do not suit the "
            f"{x.shape[1]} channel(s) of an input of {given.shape}"
        )
    common = np.result_type(x, w)
    dtype = common if common.kind == "f" else np.int64
    return x.astype(dtype, copy=False), w.astype(dtype, copy=False)


def _add_bias(y: Array, bias: ArrayLike | None) -> Array:
    if bias is None:
        return y
    bias = as_numbers(bias, "the bias")
    if bias.shape != y.shape[1:2]:
        raise PadtoolError(f"a bias of shape {bias.shape} does not suit {y.shape[1]} channel(s)")
    if y.dtype.kind == "f":
        bias = bias.astype(y.dtype)
    total: Array = y + bias.reshape(-1, *[1] * (y.ndim - 2))
    return total
