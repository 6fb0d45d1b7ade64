"""The content of TFLite tensors: stored, sparse, quantised or computed."""

from __future__ import annotations

import math

import numpy as np

from padtool._core.errors import PadtoolError
from padtool._formats.budget import Unsupported
from padtool._formats.runs import Encoding
from padtool._formats.tflite.file import File, TensorEntry
from padtool._formats.tflite.schema import DTYPES, QuantisationSlot, SparsitySlot, TensorSlot
from padtool._formats.tflite.table import Table
from padtool._graph.values import Array
from padtool.ops._fixed_point import round_half_away, saturated

_INDEX_LETTERS = {1: "i", 2: "H", 3: "B"}


def dtype_of(tensor: TensorEntry) -> np.dtype[np.generic]:
    if tensor.type not in DTYPES:
        raise Unsupported(f"the element type of '{tensor.name}'")
    return DTYPES[tensor.type]


def is_quantised(tensor: TensorEntry) -> bool:
    return bool(tensor.scales and tensor.scales[0]) and dtype_of(tensor).kind in "iu"


def encoding_of(tensor: TensorEntry) -> Encoding:
    if tensor.type not in DTYPES or not is_quantised(tensor):
        return Encoding()
    return Encoding(tensor.scales[0], (*tensor.zero_points, 0)[0])


def load(file: File, tensor: TensorEntry) -> Array:
    dtype, raw = dtype_of(tensor), file.data[tensor.content.start : tensor.content.stop]
    cells = np.frombuffer(raw, dtype, len(raw) // dtype.itemsize)
    if sparsity := tensor.table.table(TensorSlot.SPARSITY):
        return _densified(cells, sparsity, tensor.shape)
    if cells.size < math.prod(tensor.shape):
        raise PadtoolError(f"the file holds too few bytes for '{tensor.name}'")
    return cells[: math.prod(tensor.shape)].reshape(tensor.shape)


def plain_content(file: File, tensor: TensorEntry) -> Array | None:
    """None unless the file itself holds each of its cells, in a type that numpy has."""
    table, dtype = tensor.table, DTYPES.get(tensor.type)
    if (
        dtype is None
        or table.field(TensorSlot.SPARSITY)
        or table.number(TensorSlot.IS_VARIABLE, "B")
    ):
        return None
    is_whole = 0 < math.prod(tensor.shape) * dtype.itemsize <= len(tensor.content)
    return load(file, tensor) if is_whole and min(tensor.shape, default=1) > 0 else None


def _densified(cells: Array, sparsity: Table, shape: tuple[int, ...]) -> Array:
    """Each level repeats the coordinates found so far for the entries that it has under them."""
    order, blocked = sparsity.numbers(SparsitySlot.ORDER), sparsity.numbers(SparsitySlot.BLOCK_MAP)
    coordinates: dict[int, Array] = {}
    lengths, count = {}, 1
    for axis, level in zip(order, sparsity.tables(SparsitySlot.LEVELS), strict=True):
        lengths[axis] = level.number(SparsitySlot.DENSE_SIZE, "i")
        if level.number(SparsitySlot.IS_SPARSE, "b"):
            segments, found = (_indices(level, at) for at in SparsitySlot.SEGMENTS_AND_INDICES)
            repeats: Array | int = np.diff(segments)
            _check_entries(int(np.sum(repeats)), shape)
        else:
            _check_entries(lengths[axis] * max(count, 1), shape)
            repeats, found = lengths[axis], np.tile(np.arange(lengths[axis]), count)
        coordinates = {at: known.repeat(repeats) for at, known in coordinates.items()}
        coordinates[axis], count = found, len(found)
    for inner, axis in enumerate(blocked, start=len(shape)):
        coordinates[axis] = coordinates[axis] * lengths[inner] + coordinates[inner]
    dense = np.zeros(shape, cells.dtype)
    dense[tuple(coordinates[axis] for axis in range(len(shape)))] = cells[:count]
    return dense


def _check_entries(count: int, shape: tuple[int, ...]) -> None:
    if count > math.prod(shape):
        raise PadtoolError("a sparse tensor has more entries than cells")


def _indices(level: Table, slot: int) -> Array:
    """A union of three vector types, whose tag stands in the slot before it."""
    vector = level.table(slot)
    numbers = vector.numbers(0, _INDEX_LETTERS[level.number(slot - 1, "B")]) if vector else ()
    return np.array(numbers, np.int64)


def real(tensor: TensorEntry, x: Array) -> Array:
    if x.dtype == np.float16:
        return x.astype(np.float32)
    if not is_quantised(tensor):
        return x
    shape = [1] * x.ndim
    quantisation = tensor.table.table(TensorSlot.QUANTISATION)
    if quantisation and len(tensor.scales) > 1:
        shape[min(quantisation.number(QuantisationSlot.AXIS, "i"), x.ndim - 1)] = -1
    zero_points = np.reshape(tensor.zero_points or [0], shape)
    return np.asarray((x - zero_points) * np.reshape(tensor.scales, shape), np.float32)


def stored(tensor: TensorEntry, x: Array) -> Array:
    """Real numbers in a tensor's type and quantisation."""
    encoding = encoding_of(tensor)
    if encoding.scale is None:
        return np.asarray(x, dtype_of(tensor))
    steps = round_half_away(np.asarray(x, np.float32) / np.float32(encoding.scale))
    return saturated(np.nan_to_num(steps) + encoding.zero_point, dtype_of(tensor))


def activated(tensor: TensorEntry, y: Array, activation: int) -> Array:
    """The fused activation, on numbers already in the tensor's type."""
    if not activation:
        return y
    bounds = {1: (0, math.inf), 2: (-1, 1), 3: (0, 6)}.get(activation)
    if bounds is None or (y.dtype.kind != "f" and not is_quantised(tensor)):
        raise Unsupported(f"the fused activation {activation} on {y.dtype}")
    low, high = stored(tensor, np.array(bounds))
    return np.asarray(np.clip(y, low, high))
