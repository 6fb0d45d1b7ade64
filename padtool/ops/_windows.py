"""Computes convolutions and pools from one view of strided windows, and its adjoint."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, Unpack, overload

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import ArrayLike

from padtool._core.errors import PadtoolError
from padtool._core.geometry import Pair, Window, any_pad, per_axis, summed_pads
from padtool.ops._arguments import (
    Array,
    ConvKeywords,
    Padding,
    PerAxis,
    PoolKeywords,
    as_numbers,
    as_pad_dim,
    as_shape,
    as_window,
    channels_first,
    check_growth,
    in_layout,
    shape_channels_first,
    summing_type,
)

_EXACT_IN_FLOAT64 = 1 << 53
_CELLS_IN_CACHE = 1 << 17
_MOST_TAPS_IN_TURN = 64
CELLS_AT_ONCE = 1 << 19
"""The most that an operator copies out of overlapping windows at a time."""


def _region(spatial: Iterable[slice]) -> tuple[slice, ...]:
    """Indexes these spatial cells of every image and channel."""
    return slice(None), slice(None), *spatial


def _bordered(x: Array, pads: Sequence[Pair], fill: float) -> Array:
    """Puts a constant border on the spatial axes, several times quicker than `numpy.pad`."""
    if not any_pad(pads):
        return x
    size = x.shape[2:]
    grown = [n + sum(pair) for n, pair in zip(size, pads, strict=True)]
    shape = *x.shape[:2], *grown
    check_growth(shape, x.size)
    result = np.full(shape, fill, x.dtype) if fill else np.zeros(shape, x.dtype)
    result[_region(slice(b, b + n) for n, (b, _) in zip(size, pads, strict=True))] = x
    return result


def _windows(x: Array, window: Window, fill: float, whole_rows: bool = False) -> Array:
    """Gives a view of shape (batch, channels, *output size, *kernel) onto the padded input.

    With `whole_rows`, for two or more axes and stride 1, a window starts on every cell of a padded
    row. The surplus ones run on into the next row and mean nothing, but a tap is then one block of
    memory, which is far quicker to copy.
    """
    size = x.shape[2:]
    window.output_size(size)
    spans = window.spans(size)
    pads = [(s.begin, a.reach(n)) for a, s, n in zip(window.axes, spans, size, strict=True)]
    lengths = [span.length for span in spans]
    if whole_rows:
        pads[-2] = summed_pads([pads[-2], (0, 1)])
    padded = _bordered(x, pads, fill)
    if whole_rows:
        lengths[-1] = padded.shape[-1]
    counts = *lengths, *window.kernel
    moves = zip(counts, window.strides + window.dilations, padded.strides[2:] * 2, strict=True)
    # A step that is never taken may be too large for numpy.
    steps = [cells * width if count > 1 else 0 for count, cells, width in moves]
    return as_strided(padded, x.shape[:2] + counts, (*padded.strides[:2], *steps), writeable=False)


def _taps_first(view: Array) -> Array:
    """Orders windows as (batch, channels, *kernel, *output size), to reshape into columns."""
    first_tap = view.ndim // 2 + 1
    return view.transpose(0, 1, *range(first_tap, view.ndim), *range(2, first_tap))


def _slices(view: Array) -> Iterator[tuple[slice, ...]]:
    """Cuts images and positions so that each part of `view` is small enough to copy."""
    lengths = [len(view), *view.shape[2 : view.ndim // 2 + 1]]
    each = view.size // max(math.prod(lengths), 1)
    steps = [
        max(CELLS_AT_ONCE // max(each * math.prod(lengths[at + 1 :]), 1), 1)
        for at in range(len(lengths))
    ]
    cuts = (
        [slice(start, start + step) for start in range(0, length, step)]
        for length, step in zip(lengths, steps, strict=True)
    )
    for images, *cells in itertools.product(*cuts):
        yield images, slice(None), *cells


def _overlap_add(
    part: Callable[[tuple[int, ...]], Array],
    window: Window,
    shape: Sequence[int],
    begins: Sequence[int],
    dtype: np.dtype[np.generic],
) -> Array:
    """Adds each tap's `part` where that tap reads an array of `shape`: the adjoint of a view."""
    total: Array = np.zeros(shape, dtype)
    for tap in np.ndindex(*window.kernel):
        values = part(tap)
        places = zip(window.axes, tap, begins, values.shape[2:], shape[2:], strict=True)
        inside = [axis.tap_cells(*numbers) for axis, *numbers in places]
        total[_region(cells for _, cells in inside)] += values[
            _region(taken for taken, _ in inside)
        ]
    return total


def im2col(
    x: ArrayLike,
    kernel: PerAxis,
    *,
    padding: Padding = 0,
    strides: PerAxis = 1,
    dilations: PerAxis = 1,
    layout: str = "channels_first",
) -> Array:
    """Turn each window into a column: (batch, channels * prod(kernel), positions)."""
    x = channels_first(x, layout)
    view = _windows(x, as_window(x.ndim - 2, kernel, padding, strides, dilations), 0)
    check_growth(view.shape, x.size)
    rows = x.shape[1] * math.prod(view.shape[x.ndim :])
    columns = _taps_first(view).reshape(len(x), rows, math.prod(view.shape[2 : x.ndim]))
    return columns if columns.flags.writeable else columns.copy()


def col2im(
    columns: ArrayLike,
    x_shape: Sequence[int],
    kernel: PerAxis,
    *,
    padding: Padding = 0,
    strides: PerAxis = 1,
    dilations: PerAxis = 1,
    layout: str = "channels_first",
) -> Array:
    """Add columns up into an array of `x_shape`: the adjoint of `im2col`."""
    columns = as_numbers(columns, "the columns")
    batch, channels, *size = shape = shape_channels_first(as_shape(x_shape, "x_shape"), layout)
    window = as_window(len(size), kernel, padding, strides, dilations)
    window.output_size(tuple(size))
    spans = window.spans(size)
    positions = [span.length for span in spans]
    fitting = batch, channels * math.prod(window.kernel), math.prod(positions)
    if columns.shape != fitting:
        raise PadtoolError(
            f"columns of shape {columns.shape} do not suit an input of {tuple(x_shape)}, "
            f"which gives {fitting}"
        )
    check_growth(shape, columns.size)
    parts = columns.reshape(batch, channels, *window.kernel, *positions)
    parts = np.moveaxis(parts, (0, 1), (len(size), len(size) + 1))
    dtype = summing_type(columns)
    x = _overlap_add(lambda tap: parts[tap], window, shape, [s.begin for s in spans], dtype)
    return in_layout(x, layout)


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
    x, w, dtype = _operands(x, w, groups, layout, transposed=False)
    window = Window.of(w.shape[2:], as_pad_dim(padding, x.ndim - 2), strides, dilations)
    filters = w.reshape(groups, len(w) // groups, -1)
    if all((a.kernel, a.stride, a.pads) == (1, 1, (0, 0)) for a in window.axes):
        # Each cell is its own window.
        sums = filters @ x.reshape(len(x), groups, w.shape[1], math.prod(x.shape[2:]))
        y = sums.reshape(len(x), len(w), *x.shape[2:])
    else:
        y = _sliding(x, filters, window)
    return in_layout(_finished(y, bias, dtype), layout)


def _sliding(x: Array, filters: Array, window: Window) -> Array:
    inputs, outputs = x.shape[1] // len(filters), len(filters) * filters.shape[1]
    # A depthwise layer spends its time copying taps, and can afford some surplus windows.
    is_depthwise = inputs == 1 and x.ndim > 3
    whole_rows = is_depthwise and max(window.strides) == 1 and 2 * window.extents[-1] < x.shape[-1]
    view = _windows(x, window, 0, whole_rows)
    shape = len(x), outputs, *view.shape[2 : x.ndim]
    check_growth(shape, x.size * outputs)
    y = np.empty(shape, x.dtype)
    for part in _slices(view[:, :inputs]):
        _filter(view[part], filters, y[part])
    return y[..., : window.axes[-1].span(x.shape[-1]).length]


def _filter(view: Array, filters: Array, y: Array) -> None:
    """Takes a few groups at a time, so that a depthwise layer's columns stay in the cache."""
    groups, outputs, rows = filters.shape
    inputs, taps = view.shape[1] // groups, _taps_first(view)
    # A part holds whole rows or lies in one, so this reshape writes through to `y`.
    sums = y.reshape(len(y), groups, outputs, -1)
    step = max(_CELLS_IN_CACHE * groups // view.size, 1)
    for first in range(0, groups, step):
        some = slice(first, first + step)
        columns = taps[:, first * inputs : some.stop * inputs]
        np.matmul(filters[some], columns.reshape(len(y), -1, rows, sums.shape[3]), sums[:, some])


def conv2d(
    x: ArrayLike, w: ArrayLike, bias: ArrayLike | None = None, **window: Unpack[ConvKeywords]
) -> Array:
    """Run `conv` on two spatial axes. An input without a batch axis gives an output without one."""
    x = as_numbers(x, "the input")
    if x.ndim not in (3, 4):
        raise PadtoolError(f"the input has shape {x.shape}; conv2d takes 3 axes, or 4 with a batch")
    y = conv(x if x.ndim == 4 else x[np.newaxis], w, bias, **window)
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
    """Run a transposed convolution with weights (in, out / groups, *kernel). Pads crop."""
    x, w, dtype = _operands(x, w, groups, layout, transposed=True)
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
    columns = x.reshape(batch, groups, len(w) // groups, math.prod(size))
    taps = w.reshape(groups, -1, *w.shape[1:]).swapaxes(1, 2)
    taps = np.ascontiguousarray(np.moveaxis(taps, (0, 1, 2), (-3, -2, -1)))
    shape = batch, channels, *(span.length for span in spans)
    check_growth(shape, x.size * w.size)
    y = _overlap_add(
        lambda tap: (taps[tap] @ columns).reshape(batch, channels, *size),
        window,
        shape,
        [span.begin for span in spans],
        x.dtype,
    )
    return in_layout(_finished(y, bias, dtype), layout)


def _operands(
    x: ArrayLike, w: ArrayLike, groups: int, layout: str, transposed: bool
) -> tuple[Array, Array, np.dtype[np.generic]]:
    """Gives input and weights in the type to compute in, and the type of the result."""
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
    dtype = np.result_type(x, w)
    if x.dtype.kind == "f" or w.dtype.kind == "f":
        working = np.promote_types(dtype, np.float32)
    else:
        # Floats have the fast matrix product, and are exact on sums that are small enough.
        is_small = _largest(x) * _largest(w) * w.size < _EXACT_IN_FLOAT64
        dtype, working = np.dtype(np.int64), np.dtype(np.float64 if is_small else np.int64)
    return x.astype(working, copy=False), w.astype(working, copy=False), dtype


def _largest(integers: Array) -> int:
    return max(int(integers.max(initial=0)), -int(integers.min(initial=0)))


def _finished(y: Array, bias: ArrayLike | None, dtype: np.dtype[np.generic]) -> Array:
    """Adds the bias, in place unless `y` has gaps, which the sum then closes."""
    if bias is None:
        return y.astype(dtype, "C", copy=False)
    bias = as_numbers(bias, "the bias")
    if bias.shape != y.shape[1:2]:
        raise PadtoolError(f"a bias of shape {bias.shape} does not suit {y.shape[1]} channel(s)")
    bias = bias.reshape(-1, *[1] * (y.ndim - 2))
    if dtype.kind != "f":
        total: Array = y.astype(dtype, copy=False) + bias
        return total
    place = y if y.flags.c_contiguous else np.empty(y.shape, y.dtype)
    np.add(y, bias.astype(y.dtype, copy=False), out=place)
    return place.astype(dtype, copy=False)


@overload
def max_pool(
    x: ArrayLike,
    kernel: PerAxis,
    *,
    return_indices: Literal[False] = ...,
    **window: Unpack[PoolKeywords],
) -> Array: ...
@overload
def max_pool(
    x: ArrayLike, kernel: PerAxis, *, return_indices: Literal[True], **window: Unpack[PoolKeywords]
) -> tuple[Array, Array]: ...
@overload
def max_pool(
    x: ArrayLike, kernel: PerAxis, *, return_indices: bool, **window: Unpack[PoolKeywords]
) -> Array | tuple[Array, Array]: ...
def max_pool(
    x: ArrayLike,
    kernel: PerAxis,
    *,
    padding: Padding = 0,
    strides: PerAxis = 1,
    dilations: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    layout: str = "channels_first",
) -> Array | tuple[Array, Array]:
    """Take the largest value in each window. Padding never wins.

    With `return_indices`, also the position of each in the flattened input, as ONNX gives it: the
    first of equal values, and -1 for a window that holds only padding.
    """
    x = channels_first(x, layout)
    window = as_window(x.ndim - 2, kernel, padding, strides, dilations, ceil_mode)
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    view = _windows(x, window, lowest)
    y = _reduced(np.maximum, view, x.dtype)
    if not return_indices:
        return in_layout(y, layout)
    places = channels_first(np.arange(x.size).reshape(in_layout(x, layout).shape), layout)
    indices = _places_of(y, view, _windows(places, window, -1))
    return in_layout(y, layout), in_layout(indices, layout)


def _places_of(y: Array, view: Array, places: Array) -> Array:
    indices = np.empty(y.shape, np.int64)
    for part in _slices(view):
        values, where = (cells[part].reshape(*y[part].shape, -1) for cells in (view, places))
        wins = ((values == y[part][..., np.newaxis]) | (values != values)) & (where >= 0)
        indices[part] = np.take_along_axis(where, wins.argmax(-1, keepdims=True), -1)[..., 0]
    return indices


def max_pool_grad(dy: ArrayLike, indices: ArrayLike, x_shape: Sequence[int]) -> Array:
    """Give the gradient of `max_pool`'s input. A cell that wins several windows gets the sum."""
    dy, indices = as_numbers(dy, "the gradient"), as_numbers(indices, "the indices")
    shape = as_shape(x_shape, "x_shape")
    if dy.shape != indices.shape:
        raise PadtoolError(
            f"a gradient of shape {dy.shape} does not suit indices of {indices.shape}"
        )
    check_growth(shape, dy.size)
    cells = math.prod(shape)
    if indices.dtype.kind == "f" or np.any((indices < -1) | (indices >= cells)):
        raise PadtoolError(f"the indices must be positions in a flattened input of shape {shape}")
    # One more cell takes the windows that hold only padding.
    dx = np.zeros(cells + 1, summing_type(dy))
    np.add.at(dx, indices.ravel(), dy.ravel())
    return dx[:-1].reshape(shape)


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
    """Take the mean of each window. Taps past the end pad, from `ceil_mode`, never count."""
    x = _floats(channels_first(x, layout))
    window = as_window(x.ndim - 2, kernel, padding, strides, dilations, ceil_mode)
    total = _reduced(np.add, _windows(x, window, 0), np.dtype(np.float64))
    for at, (axis, size) in enumerate(zip(window.axes, x.shape[2:], strict=True), start=2):
        span = axis.span(size)
        inside = _windows(np.ones((1, 1, size), np.int8), Window((axis,)), 0)[0, 0].sum(-1)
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
    """Take the p-norm of each window."""
    if as_numbers(p, "p").ndim or not 0 < p < math.inf:
        raise PadtoolError(f"p must be a finite number above 0, not {p!r}")
    x = _floats(channels_first(x, layout))
    window = as_window(x.ndim - 2, kernel, padding, strides, dilations, ceil_mode)
    total = _reduced(
        np.add, _windows(np.abs(x, dtype=np.float64) ** p, window, 0), np.dtype(np.float64)
    )
    return in_layout((total ** (1 / p)).astype(x.dtype), layout)


def _reduced(function: np.ufunc, view: Array, dtype: np.dtype[np.generic]) -> Array:
    """Reduces each window. numpy is slow over short axes, so a small one goes tap by tap."""
    kernel = view.shape[view.ndim // 2 + 1 :]
    if math.prod(kernel) > _MOST_TAPS_IN_TURN:
        return np.asarray(function.reduce(view, tuple(range(-len(kernel), 0)), dtype))
    taps = np.moveaxis(view, range(-len(kernel), 0), range(len(kernel)))
    first, *others = np.ndindex(*kernel)
    result = np.array(taps[first], dtype)
    for tap in others:
        function(result, taps[tap], out=result)
    return result


def _floats(x: Array) -> Array:
    return x if x.dtype.kind == "f" else x.astype(np.float64)
