"""TFLite's two resize operators. Both work on the stored numbers, one axis at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from padtool._formats.tflite.graph import TfliteNode
from padtool._graph.values import Array
from padtool.ops._fixed_point import shift_right

_BITS = 10


def nearest(node: TfliteNode, x: Array, size: Array) -> Array:
    options = node.operator.accessor("ResizeNearestNeighborOptions")
    for axis, length in enumerate(size.tolist(), start=1):
        places = _centres(x.shape[axis], length, options) + np.float32(options.AlignCorners() / 2)
        x = np.take(x, places.astype(int), axis, mode="clip")
    return x


def bilinear(node: TfliteNode, x: Array, size: Array) -> Array:
    """Signed integers interpolate in fixed point, and all else in float32."""
    options, is_signed = node.operator.accessor("ResizeBilinearOptions"), x.dtype.kind == "i"
    if options.AlignCorners() and options.HalfPixelCenters():
        raise ValueError("it sets both align_corners and half_pixel_centers")
    y, whole = (x.astype(np.int64), 1 << _BITS) if is_signed else (x.astype(np.float32), 1)
    for axis, length in enumerate(size.tolist(), start=1):
        places = (_fixed_centres if is_signed else _centres)(x.shape[axis], length, options)
        half = whole // 2 if is_signed else 0.5
        cells, share = np.divmod(np.maximum(places - half * options.HalfPixelCenters(), 0), whole)
        low, high = (np.take(y, cells.astype(int) + at, axis, mode="clip") for at in (0, 1))
        y = low * whole + (high - low) * share.reshape(-1, *[1] * (3 - axis))
    if is_signed:
        y = shift_right(y, 2 * _BITS)
    return (y + 0.5 if x.dtype.kind == "u" else y).astype(x.dtype)


def _steps(before: int, after: int, options: Any) -> tuple[int, int]:
    corners = int(options.AlignCorners() and after > 1)
    return before - corners, after - corners


def _centres(before: int, after: int, options: Any) -> Array:
    """Where each output cell lies along the input."""
    span, steps = map(np.float32, _steps(before, after, options))
    cells = np.arange(after, dtype=np.float32) + np.float32(options.HalfPixelCenters() / 2)
    return np.asarray(cells * (span / steps))


def _fixed_centres(before: int, after: int, options: Any) -> Array:
    span, steps = _steps(before, after, options)
    step = ((span << _BITS) + steps // 2) // steps
    return np.asarray(np.arange(after) * step + step // 2 * options.HalfPixelCenters())
