"""Reads one constant of any size from an ONNX file, whose graph is parsed without its weights."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TypeVar, cast

from google.protobuf.message import DecodeError, Message
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto

from padtool._core.errors import PadtoolError, Unsupported
from padtool._core.limits import MOST_CONSTANT_CELLS
from padtool._formats.onnx import wire
from padtool._formats.onnx.graph import OnnxGraph, OnnxNode, OnnxTensor, onnx_node
from padtool._formats.onnx.tensors import array_from_bytes, array_of, load_external
from padtool._graph.graph import Graph, ModelGraph, Tensor
from padtool._graph.operators import Constant
from padtool._graph.values import Array, cells_of
from padtool._io.files import Buffer

TENSOR_ATTRIBUTES = (
    *(AttributeProto.TENSOR, AttributeProto.TENSORS),
    *(AttributeProto.SPARSE_TENSOR, AttributeProto.SPARSE_TENSORS),
)
_Step = tuple[int, int | None]
"""A field's number, and which of its occurrences. None for a field that is not repeated."""
_Way = tuple[_Step, ...]
_Message = TypeVar("_Message", bound=Message)


class Contents:
    def __init__(self, data: Buffer, path: Path | None, graph: ModelGraph) -> None:
        self._data, self._path, self._graph = data, path, graph
        self._fields: dict[_Way, dict[int, list[range]]] = {}
        self._initializers: dict[OnnxGraph, dict[Hashable, _Step]] = {}

    def of(self, tensor: Tensor) -> Array | None:
        """Reads a stored tensor or a Constant. It gives None for any other, or a damaged one."""
        assert isinstance(tensor, OnnxTensor)
        node, stored = tensor.producer, tensor.stored if tensor.is_stored else None
        if isinstance(node, OnnxNode) and isinstance(node.op, Constant):
            stored = node.attributes["value"].t if "value" in node.attributes else None
        try:
            return self.array(tensor, stored) if isinstance(stored, TensorProto) else None
        except (Unsupported, ValueError):
            return None

    def array(self, tensor: Tensor, stored: TensorProto) -> Array:
        """Reads a tensor of which the graph has `stored`. Plain numbers are not copied."""
        is_short = cells_of(stored.dims) <= MOST_CONSTANT_CELLS
        is_whole = stored.raw_data or (is_short and stored.data_type != TensorProto.STRING)
        if is_whole or stored.data_location == TensorProto.EXTERNAL:
            return array_of(stored, self._path)
        parts = self._parts(self._way_to(tensor))
        raw = wire.bodies_by_number(self._data, parts).get(TensorProto.RAW_DATA_FIELD_NUMBER)
        if raw:
            return array_from_bytes(stored, self._bytes(raw[-1:]))
        return array_of(_parsed(TensorProto, self._bytes(parts)), self._path)

    def written(self, tensor: Tensor) -> bytes:
        """Reads the message of a stored tensor, as the file has it."""
        return self._bytes(self._parts(self._way_to(tensor)))

    def attribute(self, node: OnnxNode, name: str) -> AttributeProto:
        """Reads an attribute with its large tensors."""
        parts = self._parts(self._way_to_attribute(node, name))
        whole = _parsed(AttributeProto, self._bytes(parts))
        for tensor in (whole.t, *whole.tensors):
            load_external(tensor, self._path)
        return whole

    def whole_model(self) -> ModelProto:
        return _parsed(ModelProto, self._data[:])

    def _bytes(self, parts: Sequence[range]) -> bytes:
        return b"".join(self._data[part.start : part.stop] for part in parts)

    def _way_to(self, tensor: Tensor) -> _Way:
        assert isinstance(tensor, OnnxTensor)
        graph, node = tensor.graph, tensor.producer
        if tensor.stored is None and isinstance(node, OnnxNode):
            return *self._way_to_attribute(node, "value"), (AttributeProto.T_FIELD_NUMBER, None)
        if graph not in self._initializers:
            dense = enumerate(each.name for each in graph.body.initializer)
            sparse = enumerate(each.values.name for each in graph.body.sparse_initializer)
            self._initializers[graph] = {
                **{name: (GraphProto.INITIALIZER_FIELD_NUMBER, at) for at, name in dense},
                **{name: (GraphProto.SPARSE_INITIALIZER_FIELD_NUMBER, at) for at, name in sparse},
            }
        return *way_to_graph(graph), self._initializers[graph][tensor.key]

    def _way_to_attribute(self, node: OnnxNode, name: str) -> _Way:
        """Finds an attribute, which a function may get from its caller or its defaults."""
        listed = {each.name: at for at, each in enumerate(node.proto.attribute)}
        if not (passed := node.proto.attribute[listed[name]].ref_attr_name):
            return (
                *way_to_graph(node.graph),
                (node.graph.body.NODE_FIELD_NUMBER, node.index),
                (NodeProto.ATTRIBUTE_FIELD_NUMBER, listed[name]),
            )
        function = node.graph
        while isinstance(function.outer, OnnxGraph):
            function = function.outer
        caller = self._callers.get(function)
        if caller and passed in caller.attributes:
            return self._way_to_attribute(caller, passed)
        at = [each.name for each in function.body.attribute_proto].index(passed)
        return *way_to_graph(function), (FunctionProto.ATTRIBUTE_PROTO_FIELD_NUMBER, at)

    @cached_property
    def _callers(self) -> dict[Graph, OnnxNode]:
        return {inner: onnx_node(node) for node in self._graph.nodes for inner in node.subgraphs}

    def _parts(self, way: _Way) -> Sequence[range]:
        if not way:
            return [range(len(self._data))]
        outer, (number, at) = way[:-1], way[-1]
        if outer not in self._fields:
            self._fields[outer] = wire.bodies_by_number(self._data, self._parts(outer))
        found = self._fields[outer][number]
        return found if at is None else [found[at]]


def _parsed(message: type[_Message], content: bytes) -> _Message:
    try:
        return cast(_Message, message.FromString(content))
    except DecodeError:
        raise PadtoolError("protobuf cannot parse a stored tensor") from None


def way_to_graph(graph: OnnxGraph) -> _Way:
    if isinstance(outer := graph.outer, OnnxGraph):
        node, attribute, place = map(int, graph.home[-3:])
        single, listed = AttributeProto.G_FIELD_NUMBER, AttributeProto.GRAPHS_FIELD_NUMBER
        return (
            *way_to_graph(outer),
            (outer.body.NODE_FIELD_NUMBER, node),
            (NodeProto.ATTRIBUTE_FIELD_NUMBER, attribute),
            (single, None) if place < 0 else (listed, place),
        )
    if graph.function is None:
        return ((ModelProto.GRAPH_FIELD_NUMBER, None),)
    return ((ModelProto.FUNCTIONS_FIELD_NUMBER, graph.function),)
