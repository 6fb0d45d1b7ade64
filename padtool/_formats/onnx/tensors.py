"""Decodes the stored tensors and declared types of an ONNX file, and finds its external files."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)

from padtool._core.errors import PadtoolError, Unsupported
from padtool._core.geometry import Size
from padtool._core.limits import MOST_CONSTANT_CELLS, check_rank
from padtool._core.notes import Cause
from padtool._graph.graph import as_text
from padtool._graph.values import PLAIN_TYPES, Array, Value, cells_of
from padtool._io.files import read_data

NUMPY_TYPES = {
    code: helper.tensor_dtype_to_np_dtype(code) for code in helper.get_all_tensor_dtypes()
}
_TYPE_NAMES = {code: dtype.name for code, dtype in NUMPY_TYPES.items()}
TYPE_CODES = {name: code for code, name in _TYPE_NAMES.items()}
_RAW_TYPES = {TYPE_CODES[name]: dtype.newbyteorder("<") for name, dtype in PLAIN_TYPES.items()}
_Body = GraphProto | FunctionProto
_GRAPHS = AttributeProto.GRAPH, AttributeProto.GRAPHS
_TENSORS = AttributeProto.TENSOR, AttributeProto.TENSORS
_SPARSE_TENSORS = AttributeProto.SPARSE_TENSOR, AttributeProto.SPARSE_TENSORS


def type_name(code: int) -> str:
    return _TYPE_NAMES.get(code, "")


def declared_size(declared: TypeProto) -> Size | None:
    """Reads a shape. Exporters write an open dimension as a name, as nothing, as -1 or as 0."""
    if not declared.tensor_type.HasField("shape"):
        return None
    check_rank(dims := declared.tensor_type.shape.dim)
    return tuple(d.dim_value if d.dim_value > 0 else None for d in dims)


@lru_cache(maxsize=4096)
def unread_value(code: int, dims: tuple[int, ...]) -> Value:
    check_rank(dims)
    if min(dims, default=0) < 0:
        return Value(type_name(code), cause=Cause("a stored tensor has a negative dimension"))
    return Value(type_name(code), dims)


def stored_value(tensor: TensorProto, model_path: Path | None) -> Value:
    """Reads the content only if it is as short as a shape, pad amounts, a scale or a fill."""
    shape = tuple(tensor.dims[:])
    unread = unread_value(tensor.data_type, shape)
    if unread.shape is None or cells_of(shape) > MOST_CONSTANT_CELLS:
        return unread
    if tensor.data_location == TensorProto.EXTERNAL:
        if model_path is None or unread.dtype not in PLAIN_TYPES:
            return unread
        name, start, _ = _external_span(tensor)
        size = math.prod(shape) * PLAIN_TYPES[unread.dtype].itemsize
        raw = read_data(model_path, name, start, size)
        tensor = TensorProto(data_type=tensor.data_type, dims=shape, raw_data=raw)
    try:
        content = decoded(tensor)
    except ValueError:
        return unread
    return unread if content.dtype.kind == "O" else Value(unread.dtype, shape, content)


def decoded(tensor: TensorProto) -> Array:
    """Gives the cells that the message itself holds. Raises ValueError if it is damaged."""
    try:
        # The usual case, in a third of the time that onnx takes.
        if (dtype := _RAW_TYPES.get(tensor.data_type)) is not None and (raw := tensor.raw_data):
            return np.frombuffer(raw, dtype).reshape(tensor.dims[:])
        return numpy_helper.to_array(tensor)
    except (ArithmeticError, LookupError, TypeError) as error:
        raise ValueError from error


def array_of(tensor: TensorProto, model_path: Path | None) -> Array:
    """Reads its content, of any size."""
    if tensor.data_location == TensorProto.EXTERNAL:
        return array_from_bytes(tensor, _external_bytes(tensor, model_path))
    return decoded(tensor)


def array_from_bytes(tensor: TensorProto, raw: bytes) -> Array:
    if (dtype := _RAW_TYPES.get(tensor.data_type)) is not None:
        return np.frombuffer(raw, dtype).reshape(tensor.dims)
    whole = TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=raw)
    return decoded(whole)


def load_external(tensor: TensorProto, model_path: Path | None) -> None:
    if tensor.data_location == TensorProto.EXTERNAL:
        tensor.raw_data = _external_bytes(tensor, model_path)
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")


def _external_bytes(tensor: TensorProto, model_path: Path | None) -> bytes:
    if model_path is None:
        raise Unsupported("the external data: pass the model's path")
    return read_data(model_path, *_external_span(tensor))


def _external_span(tensor: TensorProto) -> tuple[str, int, int]:
    """Gives the file that holds a tensor, its offset there, and its length."""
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


def data_files(model: ModelProto) -> dict[str, int]:
    """Finds the files that hold external data, and the size that each needs at least."""
    needed: dict[str, int] = {}
    for tensor in _tensors(model):
        if tensor.data_location == TensorProto.EXTERNAL:
            name, start, length = _external_span(tensor)
            needed[name] = max(needed.get(name, 0), start + length)
    return needed


def compiled_files(model: ModelProto) -> Iterator[str]:
    """Yields the files in which onnxruntime's EPContext nodes keep what a provider has compiled."""
    for body in _bodies([model.graph, *model.functions]):
        for node in body.node:
            if (node.domain, node.op_type) == ("com.microsoft", "EPContext"):
                given = {attribute.name: attribute for attribute in node.attribute}
                mode, context = given.get("embed_mode"), given.get("ep_cache_context")
                if mode is not None and mode.i == 0 and context is not None:
                    yield os.fsdecode(context.s)


def all_names(model: ModelProto) -> set[str]:
    """Collects the name of every tensor and node."""
    names: set[str] = set()
    for body in _bodies([model.graph, *model.functions]):
        lists: list[Iterable[str | ValueInfoProto | TensorProto]] = [
            body.input,
            body.output,
            body.value_info,
            _stored(body),
        ]
        names.update(getattr(item, "name", item) for items in lists for item in items)
        for node in body.node:
            names.update(node.input[:], node.output[:], (node.name,))
    return names


def _bodies(bodies: Iterable[_Body]) -> Iterator[_Body]:
    for body in bodies:
        yield body
        for attribute in _attributes(body):
            if attribute.type in _GRAPHS:
                yield from _bodies([attribute.g, *attribute.graphs])


def _attributes(body: _Body) -> Iterator[AttributeProto]:
    yield from body.attribute_proto if isinstance(body, FunctionProto) else ()
    for node in body.node:
        yield from node.attribute[:]


def _stored(body: _Body) -> Iterator[TensorProto]:
    if isinstance(body, GraphProto):
        yield from body.initializer
        yield from (t for each in body.sparse_initializer for t in (each.values, each.indices))


def _tensors(model: ModelProto) -> Iterator[TensorProto]:
    training = (g for info in model.training_info for g in (info.initialization, info.algorithm))
    bodies: list[_Body] = [model.graph, *model.functions, *training]
    for body in bodies:
        yield from _stored(body)
        for attribute in _attributes(body):
            if (kind := attribute.type) in _GRAPHS:
                bodies += attribute.g, *attribute.graphs
            elif kind in _TENSORS:
                yield attribute.t
                yield from attribute.tensors[:]
            elif kind in _SPARSE_TENSORS:
                for sparse in (attribute.sparse_tensor, *attribute.sparse_tensors):
                    yield from (sparse.values, sparse.indices)
