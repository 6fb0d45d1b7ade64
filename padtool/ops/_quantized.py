"""Convolves and averages quantised integers, and has LiteRT's fixed-point arithmetic.

That arithmetic works on int64 arrays. A "fraction" has 31 bits after the point.
"""

from __future__ import annotations

import math
from collections.abc import Sized
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from padtool._core.errors import PadtoolError
from padtool.ops._arguments import Array, ConvKeywords, PerAxis, PoolKeywords, as_numbers
from padtool.ops._windows import average_pool, conv

ONE = 1 << 31
_STORAGE = ("int8", "uint8", "int16")


class _AveragePoolKeywords(PoolKeywords, total=False):
    count_include_pad: bool


def conv_integer(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    x_zero_point: ArrayLike = 0,
    w_zero_point: ArrayLike = 0,
    **window: Unpack[ConvKeywords],
) -> Array:
    """Give the int64 sums of a convolution whose border is the input's zero point.

    `w_zero_point` may have one number for each output channel. Other keywords are those of `conv`.
    """
    x, w = _as_integers(x, "the input"), _as_integers(w, "the weights")
    x_zero = _each(_as_integers(x_zero_point, "x_zero_point"), 1, "x_zero_point")
    w_zero = _each(
        _as_integers(w_zero_point, "w_zero_point"), len(np.atleast_1d(w)), "w_zero_point"
    )
    centred = w - w_zero.astype(np.int64).reshape(-1, *[1] * (w.ndim - 1))
    bias = None if bias is None else _as_integers(bias, "the bias")
    return conv(x - x_zero.astype(np.int64), centred, bias, **window)


def quantized_conv(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    scales: tuple[ArrayLike, ArrayLike, ArrayLike],
    zero_points: tuple[ArrayLike, ArrayLike, ArrayLike] = (0, 0, 0),
    rounding: str = "onnx",
    dtype: DTypeLike | None = None,
    **window: Unpack[ConvKeywords],
) -> Array:
    """Requantise `conv_integer` as "onnx" (QLinearConv) or "litert" (reference kernels) does.

    `scales` and `zero_points` are those of input, weights and output; the weights may have one for
    each output channel. The output has type `dtype`, or else that of the input.
    """
    x = _as_integers(x, "the input")
    _check_lists(scales, zero_points, "input", "weights", "output")
    if dtype is not None and getattr(dtype, "__name__", str(dtype)) not in _STORAGE:
        raise PadtoolError(f"dtype must be one of {', '.join(_STORAGE)}, not {dtype!r}")
    sums = conv_integer(
        x, w, bias, x_zero_point=zero_points[0], w_zero_point=zero_points[1], **window
    )
    axis = -1 if window.get("layout") == "channels_last" else 1
    y = requantized(np.moveaxis(sums, axis, -1), scales, zero_points[2], rounding, dtype or x.dtype)
    return np.moveaxis(y, -1, axis)


def requantized(
    sums: Array,
    scales: tuple[ArrayLike, ArrayLike, ArrayLike],
    zero_point: ArrayLike,
    rounding: str,
    dtype: DTypeLike,
) -> Array:
    """Puts sums of products, with channels last, into the output's scale and type."""
    counts = 1, sums.shape[-1], 1
    of_x, of_w, of_y = (_scale(scale, n) for scale, n in zip(scales, counts, strict=True))
    if _is_litert(rounding):
        is_wide = np.dtype(dtype).itemsize > 1
        steps = (rescale_wide if is_wide else rescale)(sums, of_x.astype(np.float64) * of_w / of_y)
    else:
        steps = np.rint(sums.astype(np.float32) * (of_x * of_w / of_y))
    return saturated(steps + _as_integers(zero_point, "a zero point"), dtype)


def quantized_average_pool(
    x: ArrayLike,
    kernel: PerAxis,
    *,
    scales: tuple[ArrayLike, ArrayLike] = (1, 1),
    zero_points: tuple[ArrayLike, ArrayLike] = (0, 0),
    rounding: str = "onnx",
    **window: Unpack[_AveragePoolKeywords],
) -> Array:
    """Run `average_pool` from integers to integers, with the quantisation of both sides.

    Halves go to the even step in "onnx". In "litert" they go away from the stored zero.
    """
    x = _as_integers(x, "the input")
    _check_lists(scales, zero_points, "input", "output")
    before, after = (_each(_as_integers(z, "a zero point"), 1, "a zero point") for z in zero_points)
    mean = average_pool(x - before.astype(np.float64), kernel, **window)
    steps = mean * (_scale(scales[0], 1).astype(np.float64) / _scale(scales[1], 1))
    if _is_litert(rounding):
        return saturated(round_half_away(steps + after), x.dtype)
    return saturated(np.rint(steps) + after, x.dtype)


def _check_lists(scales: object, zero_points: object, *sides: str) -> None:
    if any(not isinstance(v, Sized) or len(v) != len(sides) for v in (scales, zero_points)):
        raise PadtoolError(f"scales and zero_points must each list those of {', '.join(sides)}")


def _is_litert(rounding: str) -> bool:
    if rounding not in ("onnx", "litert"):
        raise PadtoolError(f"unknown rounding {rounding!r}: use 'onnx' or 'litert'")
    return rounding == "litert"


def _as_integers(value: ArrayLike, what: str) -> Array:
    array = as_numbers(value, what)
    if array.dtype.kind == "f":
        raise PadtoolError(f"{what} must hold integers, not {array.dtype}")
    return array


def _each(array: Array, channels: int, what: str) -> Array:
    if array.size not in (1, channels):
        raise PadtoolError(f"{what} of shape {array.shape} does not suit {channels} channel(s)")
    return array.ravel()


def _scale(value: ArrayLike, channels: int) -> Array:
    scale = _each(as_numbers(value, "a scale"), channels, "a scale").astype(np.float32)
    if not np.all(np.isfinite(scale) & (scale >= 0)) or (channels == 1 and not scale.all()):
        raise PadtoolError(f"a scale must be a number above 0, not {value!r}")
    return scale


def round_half_away(x: Array) -> Array:
    rounded: Array = np.trunc(x + np.copysign(np.float64(0.5), x.astype(np.float64)))
    return rounded


def saturated(x: Array, dtype: DTypeLike) -> Array:
    limits: np.iinfo[Any] = np.iinfo(np.dtype(dtype))
    return np.asarray(np.clip(x, limits.min, limits.max)).astype(dtype)


def multiplier(real: ArrayLike) -> tuple[Array, Array]:
    """Splits a number into a fraction from a half to one, and a power of two."""
    mantissa, exponent = np.frexp(np.asarray(real, np.float64))
    fraction = np.array(np.floor(mantissa * ONE + 0.5), np.int64)
    carry = fraction == ONE
    is_zero = exponent + carry < -31
    return np.where(is_zero, 0, fraction >> carry), np.where(is_zero, 0, exponent + carry)


def times_fraction(x: Array, fraction: Array | int) -> Array:
    product: Array = np.right_shift(x * fraction + ONE // 2, 31)
    return product


def shift_right(x: Array, bits: Array | int) -> Array:
    """Divides by a power of two, with halves rounded away from zero."""
    shifted: Array = np.sign(x) * ((np.abs(x) + (np.int64(1) << bits >> 1)) >> bits)
    return shifted


def times_multiplier(x: Array, fraction: Array, exponent: Array) -> Array:
    """Rounds twice, as LiteRT does: once would miss about one output in 1,800."""
    raised = x.astype(np.int64) << np.maximum(exponent, 0)
    return shift_right(times_fraction(raised, fraction), np.maximum(-exponent, 0))


def rescale(x: Array, real: ArrayLike) -> Array:
    return times_multiplier(x, *multiplier(real))


def short_multiplier(real: ArrayLike) -> tuple[Array, Array]:
    """Gives a `multiplier` with 15 bits after the point."""
    fraction, exponent = multiplier(real)
    return np.minimum((fraction + (1 << 15)) >> 16, (1 << 15) - 1), exponent


def rescale_wide(x: Array, real: ArrayLike) -> Array:
    """Rescales the 64-bit sums of int16 operators."""
    short, exponent = short_multiplier(real)
    scaled: Array = (x * short + (np.int64(1) << (14 - exponent))) >> (15 - exponent)
    return scaled


def softmax(x: Array, scale: float) -> Array:
    """Works along the last axis, in 256ths. Differences have 26 fractional bits, and sums 19."""
    fraction, exponent = multiplier(min(scale * (1 << 26), ONE - 1))
    below = x.astype(np.int64) - x.max(-1, keepdims=True)
    in_range = below >= -((31 << 26) >> max(int(exponent), 0))
    powers = _exp(times_multiplier(below * in_range, fraction, exponent)) * in_range
    total = shift_right(powers, 12).sum(-1, keepdims=True)
    bits = np.frexp(total)[1].astype(np.int64)
    return shift_right(times_fraction(powers, _reciprocal(total << (32 - bits))), bits + 3)


def _fraction(real: float) -> int:
    return round(real * ONE)


def _exp(x: Array) -> Array:
    """Multiplies a Taylor series around -1/8, for the last quarter, by a factor for each bit."""
    rest = (x & ((1 << 24) - 1)) - (1 << 24)
    t = (rest << 5) + _fraction(1 / 8)
    square = times_fraction(t, t)
    higher = shift_right(times_fraction(square, square), 2) + times_fraction(square, t)
    series = t + shift_right(times_fraction(higher, _fraction(1 / 3)) + square, 1)
    centre = _fraction(math.exp(-1 / 8))
    power = centre + times_fraction(series, centre)
    for bit in range(24, 31):
        factor = _fraction(math.exp(-(2.0 ** (bit - 26))))
        power = np.where((rest - x) >> bit & 1, times_fraction(power, factor), power)
    return np.where(x == 0, ONE - 1, power)


def _reciprocal(x: Array) -> Array:
    """Inverts a number from one to two, by three Newton steps with 29 bits after the point."""
    half = x >> 1
    guess = _fraction(12 / 17) + times_fraction(half, _fraction(-8 / 17))
    for _ in range(3):
        guess = guess + (times_fraction(guess, ONE // 4 - times_fraction(half, guess)) << 2)
    return np.asarray(np.minimum(guess << 1, ONE - 1))
