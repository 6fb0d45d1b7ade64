"""Resize, Upsample and GridSample.

Sizes and positions are worked out in float32, as in onnxruntime. In float64, a position that lies
on a tie would pick another cell.
"""

from __future__ import annotations

import itertools

import numpy as np

from padtool._core.errors import Unsupported
from padtool._formats.onnx.attributes import Attributes
from padtool._formats.onnx.graph import OnnxNode
from padtool._graph.values import Array, cells_of
from padtool._run.budget import MOST_CELLS, count_work
from padtool._run.executor import Arrays

_HALF = np.float32(0.5)
_TIE = 1e-6
"""onnxruntime takes a position this near to the middle of two cells for the middle."""


def resize(node: OnnxNode, operands: Arrays) -> list[Array]:
    given, x = node.attributes, np.asarray(operands[0])
    if is_old := node.op_name == "Upsample" or node.opset < 11:
        written = np.array(given.numbers("scales"), np.float32)
        operands = [x, None, written if written.size else operands[1]]
    roi, *target = (
        each if each is not None and each.size else None
        for each in [*operands, None, None, None][1:4]
    )
    axes = [range(x.ndim)[at] for at in given.integers("axes")] or list(range(x.ndim))
    scales, sizes = _scales_and_sizes(given, np.take(x.shape, axes), *target)
    alignment = given.string(
        "coordinate_transformation_mode", "asymmetric" if is_old else "half_pixel"
    )
    is_cropped, mode = alignment == "tf_crop_and_resize", given.string("mode", "nearest")
    if mode == "nearest" and given.integer("antialias"):
        raise ValueError("antialias needs the mode linear or cubic")
    regions = np.array([[0, 1]] * len(axes), np.float32)
    if is_cropped:
        regions = np.asarray(roi, np.float32).reshape(2, len(axes)).T
    elif sizes == [x.shape[axis] for axis in axes]:
        return [x]
    y, outside = x, []
    # Axes that shrink come first, so that no step is larger than the input or the output.
    for scale, axis, size, region in sorted(
        zip(scales, axes, sizes, map(tuple, regions), strict=True)
    ):
        length = x.shape[axis]
        is_kept = scale == 1 or (size == length and given.integer("antialias"))
        if is_kept and region == (0, 1):
            continue
        if cells_of((*y.shape[:axis], size, *y.shape[axis + 1 :])) > MOST_CELLS:
            raise Unsupported(f"room for a tensor of more than {MOST_CELLS:,} cells")
        places = _places(alignment, length, size, scale, region)
        if is_cropped:
            outside.append((*[slice(None)] * axis, (places < 0) | (places > length - 1)))
        if mode == "nearest":
            # Before opset 11 an axis that shrinks takes the next cell.
            old = "ceil" if scale < 1 else "floor"
            rounding = old if is_old else given.string("nearest_mode", "round_prefer_floor")
            y = y.take(_rounded(places, rounding), axis, mode="clip")
        else:
            y = _weighted(y, axis, *_taps(given, places, length, float(scale)))
    if y.dtype.kind == "f" and x.dtype.kind in "iu":
        limits = np.iinfo(x.dtype)
        y = np.clip(np.rint(y) if given.integer("antialias") else y, limits.min, limits.max)
    y = y.astype(x.dtype, copy=y is x)
    for cells in outside:
        y[cells] = given.number("extrapolation_value", 0)
    return [y]


def _scales_and_sizes(
    given: Attributes, lengths: Array, scales: Array | None, sizes: Array | None
) -> tuple[Array, list[int]]:
    lengths, either = lengths.astype(np.float32), sizes if scales is None else scales
    if (
        either is None
        or either.shape != lengths.shape
        or (scales is not None and sizes is not None)
    ):
        raise ValueError("it needs either a scale or a size for each axis")
    if not np.all(np.isfinite(either) & (either >= 0 if scales is None else either > 0)):
        raise ValueError("its scales and sizes must be above 0")
    if scales is not None:
        return scales, [int(size) for size in scales * lengths]
    scales = np.where(either == lengths, 1, either.astype(np.float32) / lengths)
    policy = given.string("keep_aspect_ratio_policy", "stretch")
    if policy == "stretch":
        return scales, either.tolist()
    scales[:] = scales.min() if policy == "not_larger" else scales.max()
    return scales, [int(size) for size in scales * lengths + _HALF]


def _places(
    alignment: str, length: int, size: int, scale: np.float32, region: tuple[np.float32, ...]
) -> Array:
    """Where each cell of the output lies along the input."""
    cells, span, steps = np.arange(size, dtype=np.float32), length - 1, max(size - 1, 1)
    match alignment:
        case "asymmetric":
            return cells / scale
        case "align_corners":
            return cells * span / steps
        case "pytorch_half_pixel" if size == 1:
            return cells
        case "half_pixel" | "pytorch_half_pixel":
            return (cells + _HALF) / scale - _HALF
        case "half_pixel_symmetric":
            offset = length * _HALF * (1 - size / (scale * length))
            return (offset + (cells.astype(np.float64) + 0.5) / scale - 0.5).astype(np.float32)
        case "tf_half_pixel_for_nn":
            return (cells + _HALF) / scale
        case "tf_crop_and_resize" if size == 1:
            return cells + _HALF * (region[0] + region[1]) * span
        case "tf_crop_and_resize":
            return region[0] * span + cells * (region[1] - region[0]) * span / steps
    raise Unsupported(f"Resize with coordinate_transformation_mode = {alignment}")


def _rounded(places: Array, rounding: str) -> Array:
    below = np.floor(places)
    rest = places - below
    goes_up = {"floor": rest >= 1, "ceil": rest > 0, "round_prefer_floor": rest > 0.5 + _TIE}
    return np.asarray(below + goes_up.get(rounding, rest >= 0.5 - _TIE), np.intp)


def _taps(given: Attributes, places: Array, length: int, scale: float = 1) -> tuple[Array, Array]:
    """The cells that each output reads and their weights, with a row for each tap."""
    is_cubic = given.string("mode").endswith("cubic")
    narrowing = min(scale, 1) if given.integer("antialias") else 1
    reach = int(np.ceil((2 if is_cubic else 1) / narrowing)) if places.size else 1
    cells = np.floor(places).astype(np.intp) + np.arange(1 - reach, 1 + reach)[:, np.newaxis]
    d = np.abs(cells - places) * narrowing
    if is_cubic:
        a = given.number("cubic_coeff_a", -0.75)
        far = a * (((d - 5) * d + 8) * d - 4) * (d < 2)
        weights = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, far)
    else:
        weights = np.maximum(1 - d, 0)
    if given.integer("exclude_outside"):
        weights *= (cells >= 0) & (cells < length)
    return cells, weights / weights.sum(0)


def _weighted(x: Array, axis: int, cells: Array, weights: Array) -> Array:
    count_work(5 * len(cells))
    dtype = x.dtype if x.dtype.kind == "f" else np.float64
    weights = weights.astype(dtype).reshape(*weights.shape, *[1] * (x.ndim - 1 - axis))
    y = x.take(cells[0], axis, mode="clip") * weights[0]
    for tap, weight in zip(cells[1:], weights[1:], strict=True):
        y += x.take(tap, axis, mode="clip") * weight
    return np.asarray(y)


def grid_sample(node: OnnxNode, operands: list[Array]) -> list[Array]:
    (x, grid), given = operands, node.attributes
    if grid.ndim != x.ndim or (len(grid), grid.shape[-1]) != (len(x), x.ndim - 2):
        raise ValueError("its grid does not fit its data")
    corners, border = given.integer("align_corners"), given.string("padding_mode", "zeros")
    images, axes = np.arange(len(x))[:, np.newaxis], []
    # The grid lists the last axis first.
    for length, at in zip(x.shape[2:], grid.reshape(-1, x.ndim - 2).T[::-1], strict=True):
        places = (at + 1) / 2 * (length - 1) if corners else ((at + 1) * length - 1) / 2
        if given.string("mode") == "nearest":
            cells, weights = np.rint([places]).astype(np.intp), np.ones((1, len(places)))
        else:
            cells, weights = _taps(given, places, length)
        if border == "zeros":
            weights *= (cells >= 0) & (cells < length)
        elif border == "reflection":
            period = max(2 * (length - corners), 1)
            cells = np.minimum(cells % period, period - (1 - corners) - cells % period)
        taps = (
            each.reshape(len(each), len(x), -1) for each in (cells.clip(0, length - 1), weights)
        )
        axes.append(list(zip(*taps, strict=True)))
    y = np.zeros((), x.dtype)
    for corner in itertools.product(*axes):
        count_work(20 + y.size // 64)
        index, factors = zip(*corner, strict=True)
        y = y + np.moveaxis(x, 1, -1)[images, *index] * np.prod(factors, 0)[..., np.newaxis]
    return [y.swapaxes(1, 2).reshape(*x.shape[:2], *grid.shape[1:-1])]
