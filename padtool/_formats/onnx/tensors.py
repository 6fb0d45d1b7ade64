"""Stored tensors and declared types, as `Value`s."""

from __future__ import annotations

import math
from functools import lru_cache
from pathlib import Path

import numpy as np
from onnx import TensorProto, TypeProto, helper, numpy_helper

from padtool._analysis.unread import LONG_CONSTANT, Unread
from padtool._core.errors import PadtoolError, Unsupported
from padtool._core.geometry import Size
from padtool._core.limits import MOST_CONSTANT_CELLS, check_rank
from padtool._core.notes import Cause, LimitCause
from padtool._graph.graph import as_text
from padtool._graph.values import INDEX_TYPES, PLAIN_TYPES, RULE_FAILURES, Array, Value
from padtool._io.files import read_data

_TYPE_NAMES = {
    code: helper.tensor_dtype_to_np_dtype(code).name for code in helper.get_all_tensor_dtypes()
}
TYPE_CODES = {name: code for code, name in _TYPE_NAMES.items()}
_MOST_EXTERNAL_FLOATS, _MOST_READ_AXES = 8, 2
_EXTERNAL_FLOATS = LimitCause(
    f"a size or an amount comes from external data of more than {_MOST_EXTERNAL_FLOATS} cells, "
    "the most that padtool reads unless they are int32 or int64"
)
_MANY_AXES = LimitCause(
    f"a size or an amount comes from a constant of more than {_MOST_READ_AXES} axes, the most "
    "that padtool reads"
)


def type_name(code: int) -> str:
    return _TYPE_NAMES.get(code, "")


@lru_cache(maxsize=4096)
def unread_value(code: int, dims: tuple[int, ...]) -> Value:
    check_rank(dims)
    if min(dims, default=0) < 0:
        return Value(type_name(code), cause=Cause("a stored tensor has a negative dimension"))
    cells = math.prod(dims)
    if cells > MOST_CONSTANT_CELLS:
        return Unread(type_name(code), dims, cause=LONG_CONSTANT)
    if len(dims) > _MOST_READ_AXES and cells > 1:
        return Unread(type_name(code), dims, cause=_MANY_AXES)
    return Value(type_name(code), dims)


def stored_value(tensor: TensorProto, model_path: Path | None) -> Value:
    """Reads the content only if it could be a shape, pad amounts, a scale or a fill."""
    shape = tuple(tensor.dims[:])
    unread, cells = unread_value(tensor.data_type, shape), math.prod(shape)
    if unread.shape is None or isinstance(unread, Unread):
        return unread
    if tensor.data_location == TensorProto.EXTERNAL:
        if unread.dtype not in INDEX_TYPES and cells > _MOST_EXTERNAL_FLOATS:
            return Unread(unread.dtype, shape, cause=_EXTERNAL_FLOATS)
        if model_path is None or unread.dtype not in PLAIN_TYPES:
            return unread
        name, start, _ = external_span(tensor)
        raw = read_data(model_path, name, start, cells * PLAIN_TYPES[unread.dtype].itemsize)
        tensor = TensorProto(data_type=tensor.data_type, dims=shape, raw_data=raw)
    try:
        content = numpy_helper.to_array(tensor)
        return unread if content.dtype == object else Value(unread.dtype, shape, content)
    except RULE_FAILURES:
        return unread


def array_of(tensor: TensorProto, model_path: Path | None) -> Array:
    """Its content, of any size."""
    if tensor.data_location == TensorProto.EXTERNAL:
        return array_from_bytes(tensor, _external_bytes(tensor, model_path))
    return numpy_helper.to_array(tensor)


def array_from_bytes(tensor: TensorProto, raw: bytes) -> Array:
    if (dtype := PLAIN_TYPES.get(type_name(tensor.data_type))) is not None:
        return np.frombuffer(raw, dtype.newbyteorder("<")).reshape(tensor.dims)
    whole = TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=raw)
    return numpy_helper.to_array(whole)


def load_external(tensor: TensorProto, model_path: Path | None) -> None:
    if tensor.data_location == TensorProto.EXTERNAL:
        tensor.raw_data = _external_bytes(tensor, model_path)
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")


def _external_bytes(tensor: TensorProto, model_path: Path | None) -> bytes:
    if model_path is None:
        raise Unsupported("the external data: pass the model's path")
    return read_data(model_path, *external_span(tensor))


def external_span(tensor: TensorProto) -> tuple[str, int, int]:
    """The file that holds a tensor, its offset there, and its length."""
    check_rank(tensor.dims)
    entries = {entry.key: as_text(entry.value) for entry in tensor.external_data}
    plain = PLAIN_TYPES.get(type_name(tensor.data_type))
    least = str(math.prod(tensor.dims) * plain.itemsize if plain is not None else 0)
    numbers = entries.get("offset") or "0", entries.get("length") or least
    if not entries.get("location") or not all(n.isdecimal() and len(n) < 20 for n in numbers):
        raise PadtoolError(
            f"tensor {as_text(tensor.name)!r} is external but gives no usable location, offset "
            "and length; export the model again"
        )
    return entries["location"], int(numbers[0]), int(numbers[1])


def declared_size(declared: TypeProto) -> Size | None:
    """Exporters write an open dimension as a name, as nothing, as -1 or as 0."""
    if not declared.tensor_type.HasField("shape"):
        return None
    check_rank(dims := declared.tensor_type.shape.dim)
    return tuple(d.dim_value if d.dim_value > 0 else None for d in dims)
