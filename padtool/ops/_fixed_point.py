"""LiteRT's integer arithmetic, on int64 arrays. A "fraction" has 31 bits after the point."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from padtool.ops._arguments import Array

ONE = 1 << 31


def round_half_away(x: Array) -> Array:
    rounded: Array = np.trunc(x + np.copysign(np.float64(0.5), x.astype(np.float64)))
    return rounded


def saturated(x: Array, dtype: DTypeLike) -> Array:
    limits: np.iinfo[Any] = np.iinfo(np.dtype(dtype))
    return np.asarray(np.clip(x, limits.min, limits.max)).astype(dtype)


def multiplier(real: ArrayLike) -> tuple[Array, Array]:
    """A fraction from a half to one, and the power of two that goes with it."""
    mantissa, exponent = np.frexp(np.asarray(real, np.float64))
    fraction = np.array(np.floor(mantissa * ONE + 0.5), np.int64)
    carry = fraction == ONE
    is_zero = exponent + carry < -31
    return np.where(is_zero, 0, fraction >> carry), np.where(is_zero, 0, exponent + carry)


def times_fraction(x: Array, fraction: Array | int) -> Array:
    product: Array = np.right_shift(x * fraction + ONE // 2, 31)
    return product


def shift_right(x: Array, bits: Array | int) -> Array:
    """With halves rounded away from zero."""
    shifted: Array = np.sign(x) * ((np.abs(x) + (np.int64(1) << bits >> 1)) >> bits)
    return shifted


def times_multiplier(x: Array, fraction: Array, exponent: Array) -> Array:
    """Rounds twice, as LiteRT does: once would miss about one output in 1,800."""
    raised = x.astype(np.int64) << np.maximum(exponent, 0)
    return shift_right(times_fraction(raised, fraction), np.maximum(-exponent, 0))


def rescale(x: Array, real: ArrayLike) -> Array:
    return times_multiplier(x, *multiplier(real))


def short_multiplier(real: ArrayLike) -> tuple[Array, Array]:
    """`multiplier` with 15 bits after the point."""
    fraction, exponent = multiplier(real)
    return np.minimum((fraction + (1 << 15)) >> 16, (1 << 15) - 1), exponent


def rescale_wide(x: Array, real: ArrayLike) -> Array:
    """For the 64-bit sums of int16 operators."""
    short, exponent = short_multiplier(real)
    scaled: Array = (x * short + (np.int64(1) << (14 - exponent))) >> (15 - exponent)
    return scaled


def softmax(x: Array, scale: float) -> Array:
    """Along the last axis, in 256ths. Differences have 26 bits after the point, and sums 19."""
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
    """A Taylor series around -1/8 for the last quarter, times one factor for each higher bit."""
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
    """Of a number from one to two, by three Newton steps with 29 bits after the point."""
    half = x >> 1
    guess = _fraction(12 / 17) + times_fraction(half, _fraction(-8 / 17))
    for _ in range(3):
        guess = guess + (times_fraction(guess, ONE // 4 - times_fraction(half, guess)) << 2)
    return np.asarray(np.minimum(guess << 1, ONE - 1))
