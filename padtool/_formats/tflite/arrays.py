"""The content of TFLite tensors: stored, sparse, quantised or computed."""

from __future__ import annotations

import math

import numpy as np

from padtool._core.errors import PadtoolError, Unsupported
from padtool._formats.tflite.file import File, TensorEntry
from padtool._formats.tflite.schema import DTYPES, QuantisationSlot, SparsitySlot, TensorSlot
from padtool._formats.tflite.table import Table
from padtool._graph.values import Array, Encoding
from padtool.ops._fixed_point import round_half_away, saturated

_INDEX_LETTERS = {1: "i", 2: "H", 3: "B"}
_BOUNDS = {1: (0, None), 2: (-1, 1), 3: (0, 6)}
"""Of the fused activations RELU, RELU_N1_TO_1 and RELU6."""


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


def _quantisation(tensor: TensorEntry, rank: int) -> tuple[Array, Array]:
    """Its scales and zero points, shaped so that they broadcast against it."""
    shape, table = [1] * rank, tensor.table.table(TensorSlot.QUANTISATION)
    if table and len(tensor.scales) > 1:
        shape[min(table.number(QuantisationSlot.AXIS, "i"), rank - 1)] = -1
    return np.reshape(tensor.scales, shape), np.reshape(tensor.zero_points or [0], shape)


def real(tensor: TensorEntry, x: Array) -> Array:
    if x.dtype == np.float16:
        return x.astype(np.float32)
    if not is_quantised(tensor):
        return x
    scales, zero_points = _quantisation(tensor, x.ndim)
    return np.asarray((x - zero_points) * scales, np.float32)


def stored(tensor: TensorEntry, x: Array) -> Array:
    """Real numbers in a tensor's type and quantisation."""
    if not is_quantised(tensor):
        return np.asarray(x, dtype_of(tensor))
    scales, zero_points = _quantisation(tensor, np.ndim(x))
    steps = round_half_away(np.asarray(x, np.float32) / scales.astype(np.float32))
    return saturated(np.nan_to_num(steps) + zero_points, dtype_of(tensor))


def is_hybrid(data: TensorEntry, weights: TensorEntry) -> bool:
    """Whether an operator with these operands quantises its float data as it runs."""
    if is_quantised(data) or dtype_of(data).kind != "f" or dtype_of(weights).kind == "f":
        return False
    if dtype_of(weights) != np.int8 or not is_quantised(weights) or any(weights.zero_points):
        raise Unsupported("float data with integer weights other than symmetric int8")
    return True


def run_time_steps(x: Array, axes: tuple[int, ...], is_asymmetric: bool) -> tuple[Array, Array]:
    """Quantises to 8 bits by the range along these axes, as a hybrid operator does.

    Gives the steps from the zero point, and their scale.
    """
    low, high = x.min(axes, keepdims=True, initial=0), x.max(axes, keepdims=True, initial=0)
    if not is_asymmetric:
        largest = np.maximum(high, -low)
        return round_half_away(x * (127 / np.where(largest, largest, 1))), largest / 127
    scale = np.where(high > low, (high.astype(np.float64) - low) / 255, 1)
    zero_point = round_half_away(-128 - low / scale)
    scale = scale.astype(np.float32)
    steps = round_half_away(x * (1 / scale) + zero_point.astype(np.float32))
    return steps.clip(-128, 127) - zero_point, scale


def activated(tensor: TensorEntry, y: Array, activation: int) -> Array:
    """The fused activation, on numbers already in the tensor's type."""
    if not activation:
        return y
    if activation not in _BOUNDS:
        raise Unsupported(f"the fused activation {activation}")
    low, high = (n if n is None else stored(tensor, np.array(n)) for n in _BOUNDS[activation])
    return np.asarray(np.clip(y, low, high))
