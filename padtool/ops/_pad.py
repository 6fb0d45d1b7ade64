"""Pads any axes, and gives the shape and the gradient of that."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from types import EllipsisType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from padtool._core.errors import PadtoolError
from padtool._core.geometry import PadDim, Pair, any_pad, pads_text
from padtool.ops._arguments import Array, as_array, as_numbers, as_shape, check_growth, summing_type

PadWidth = ArrayLike | PadDim | Mapping[int, int | Pair]
_COPYING_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")
_MODES = (*_COPYING_MODES, "maximum", "minimum")


def pad(
    x: ArrayLike,
    pad_width: PadWidth,
    mode: str = "constant",
    *,
    constant_values: object = 0,
    reflect_type: str = "even",
) -> Array:
    """Pad as numpy does. A negative width crops first, and a `PadDim` pads the last axes."""
    x = as_array(x, "the input")
    _check_choice("mode", mode, _MODES)
    _check_choice("reflect_type", reflect_type, ("even", "odd"))
    kept, widths = _crop_and_widths(x.shape, pad_width)
    if not any_pad(widths):
        return np.array(x[kept])
    check_growth(_grown(kept, widths), x.size)
    options: dict[str, Any] = {"mode": mode}
    if mode == "constant":
        options["constant_values"] = constant_values
    elif mode in ("reflect", "symmetric"):
        options["reflect_type"] = reflect_type
    try:
        padded: Array = np.pad(x[kept], widths, **options)
    except (OverflowError, TypeError, ValueError) as error:
        raise PadtoolError(f"cannot pad {x.dtype} of shape {x.shape}: {error}") from None
    return padded


def pad_shape(shape: Sequence[int], pad_width: PadWidth) -> tuple[int, ...]:
    """Give the shape of `pad`'s result."""
    return _grown(*_crop_and_widths(as_shape(shape, "the shape"), pad_width))


def _grown(kept: Sequence[slice], widths: Sequence[Pair]) -> tuple[int, ...]:
    return tuple(cut.stop - cut.start + sum(pair) for cut, pair in zip(kept, widths, strict=True))


def pad_grad(
    dy: ArrayLike, x_shape: Sequence[int], pad_width: PadWidth, mode: str = "constant"
) -> Array:
    """Give the gradient of `pad`'s input: each cell gets the sum over its copies."""
    dy, shape = as_numbers(dy, "the gradient"), as_shape(x_shape, "x_shape")
    _check_choice("mode", mode, _COPYING_MODES)
    if dy.shape != (fitting := pad_shape(shape, pad_width)):
        raise PadtoolError(
            f"a gradient of shape {dy.shape} does not suit an input of {shape}, "
            f"which gives {fitting}"
        )
    kept, widths = _crop_and_widths(shape, pad_width)
    check_growth(shape, dy.size)
    dx = np.zeros(shape, summing_type(dy))
    for axis, (begin, end) in enumerate(widths):
        rows = np.moveaxis(dy, axis, 0)
        stop = len(rows) - end
        inner = rows[begin:stop].astype(dx.dtype, copy=mode != "constant")
        if mode != "constant":
            origins = pad(np.arange(len(inner)), (begin, end), mode)
            for border in (slice(0, begin), slice(stop, None)):
                np.add.at(inner, origins[border], rows[border])
        dy = np.moveaxis(inner, 0, axis)
    dx[kept] = dy
    return dx


def _check_choice(what: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise PadtoolError(f"unknown {what} {value!r}: use {', '.join(choices)}")


def _crop_and_widths(
    shape: tuple[int, ...], pad_width: PadWidth
) -> tuple[tuple[slice, ...], list[Pair]]:
    pairs = _pairs(pad_width, shape)
    kept = tuple(slice(max(-b, 0), n + min(e, 0)) for n, (b, e) in zip(shape, pairs, strict=True))
    if any(min(pair) < 0 and cut.stop <= cut.start for cut, pair in zip(kept, pairs, strict=True)):
        raise PadtoolError(
            f"the input of shape {shape} is too small for the crop in {pads_text(pairs)}: "
            "nothing is left"
        )
    return kept, [(max(begin, 0), max(end, 0)) for begin, end in pairs]


def _pairs(pad_width: PadWidth, shape: tuple[int, ...]) -> list[Pair]:
    table = np.zeros((len(shape), 2), np.int64)
    parts: Iterable[tuple[int | EllipsisType, ArrayLike]]
    try:
        if isinstance(pad_width, PadDim):
            parts = zip(range(-len(pad_width.pairs), 0), pad_width.pairs, strict=True)
        else:
            parts = pad_width.items() if isinstance(pad_width, Mapping) else [(..., pad_width)]
        for axes, widths in parts:
            if np.asarray(widths).dtype.kind not in "iu":
                raise TypeError
            # As Python's numbers, which overflow loudly.
            table[axes] = np.asarray(widths).tolist()
    except PadtoolError:
        raise
    except (IndexError, OverflowError, TypeError, ValueError):
        raise PadtoolError(
            f"pad_width {pad_width!r} does not suit an input of shape {shape}: give whole "
            "numbers, one pair for all axes or one pair for each"
        ) from None
    return [(begin, end) for begin, end in table.tolist()]
