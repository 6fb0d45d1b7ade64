"""Checks and converts the arguments that the operators share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from padtool._core.errors import PadtoolError
from padtool._core.geometry import PadDim, Window, integers, per_axis
from padtool._core.limits import LARGEST_TENSOR

Array = NDArray[Any]
Padding = int | Sequence[int] | PadDim | str
PerAxis = int | Sequence[int]
_MOST_GROWTH = 1024


class WindowKeywords(TypedDict, total=False):
    """The keywords that every convolution and pool takes."""

    padding: Padding
    strides: PerAxis
    dilations: PerAxis
    layout: str


class ConvKeywords(WindowKeywords, total=False):
    groups: int


class PoolKeywords(WindowKeywords, total=False):
    ceil_mode: bool


def as_array(value: ArrayLike, what: str) -> Array:
    try:
        return np.asarray(value)
    except ValueError as error:
        raise PadtoolError(f"{what} is not an array: {error}") from None


def as_numbers(value: ArrayLike, what: str) -> Array:
    array = as_array(value, what)
    if array.dtype.kind not in "iuf":
        raise PadtoolError(f"{what} must hold integers or floats, not {array.dtype}")
    return array


def summing_type(x: Array) -> np.dtype[np.generic]:
    """Gives the type of a sum. Floats keep theirs, and integers widen so as not to wrap."""
    return x.dtype if x.dtype.kind == "f" else np.dtype(np.int64)


def as_shape(shape: Sequence[int], what: str) -> tuple[int, ...]:
    lengths = integers(shape, what)
    return per_axis(lengths, len(lengths), what, least=0)


def check_growth(shape: Sequence[int], given_cells: int) -> None:
    """Refuses an array out of all proportion to the operands: a slip in a pad can ask for one."""
    cells = math.prod(length or 1 for length in shape)
    if cells > (most := max(LARGEST_TENSOR, _MOST_GROWTH * given_cells)):
        raise PadtoolError(
            f"these arguments need an array of shape {tuple(shape)}, which is too large: the "
            f"limit for these operands is {most:,} cells; check the pads, strides and sizes"
        )


def shape_channels_first(shape: tuple[int, ...], layout: str) -> tuple[int, ...]:
    if layout not in ("channels_first", "channels_last"):
        raise PadtoolError(f"unknown layout {layout!r}: use 'channels_first' or 'channels_last'")
    if not 3 <= len(shape) <= 5 or 0 in shape[1:]:
        raise PadtoolError(
            f"the input has shape {shape}; it needs a batch, channels and 1 to 3 spatial axes"
        )
    return (shape[0], shape[-1], *shape[1:-1]) if layout == "channels_last" else shape


def channels_first(x: ArrayLike, layout: str) -> Array:
    array = as_numbers(x, "the input")
    shape_channels_first(array.shape, layout)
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


def as_window(
    axes: int,
    kernel: PerAxis,
    padding: Padding,
    strides: PerAxis,
    dilations: PerAxis,
    ceil_mode: bool = False,
) -> Window:
    taps = per_axis(kernel, axes, "kernel")
    return Window.of(taps, as_pad_dim(padding, axes), strides, dilations, ceil_mode=ceil_mode)
