"""Reads one constant of any size from an ONNX file, whose graph is parsed without its weights."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

from padtool._formats.budget import Unsupported
from padtool._formats.onnx import wire
from padtool._formats.onnx.graph import OnnxGraph, OnnxNode, OnnxTensor
from padtool._formats.onnx.tensors import array_of
from padtool._graph.graph import Tensor
from padtool._graph.operators import Constant
from padtool._graph.values import RULE_FAILURES, Array
from padtool._io.files import Buffer

_Step = tuple[int, int | None]
"""A field's number, and which of its occurrences. None for a field that is not repeated."""
_Way = tuple[_Step, ...]


class Contents:
    def __init__(self, data: Buffer, path: Path | None) -> None:
        self._data, self._path = data, path
        self._fields: dict[_Way, dict[int, list[range]]] = {}
        self._initializers: dict[OnnxGraph, dict[Hashable, int]] = {}

    def of(self, tensor: Tensor) -> Array | None:
        try:
            whole = self.proto_of(tensor) if tensor.is_stored or tensor.producer else None
            return None if whole is None else array_of(whole, self._path)
        except (Unsupported, DecodeError, *RULE_FAILURES):
            return None

    def proto_of(self, tensor: Tensor) -> TensorProto | None:
        assert isinstance(tensor, OnnxTensor)
        if not (way := self._way_to(tensor)):
            return None
        content = b"".join(self._data[part.start : part.stop] for part in self._parts(way))
        whole: TensorProto = TensorProto.FromString(content)
        return whole

    def _way_to(self, tensor: OnnxTensor) -> _Way | None:
        graph, node = tensor.graph, tensor.producer
        if isinstance(tensor.stored, TensorProto):
            if graph not in self._initializers:
                listed = enumerate(graph.body.initializer)
                self._initializers[graph] = {each.name: at for at, each in listed}
            at = self._initializers[graph][tensor.key]
            return *way_to_graph(graph), (GraphProto.INITIALIZER_FIELD_NUMBER, at)
        if not isinstance(node, OnnxNode) or not isinstance(node.op, Constant):
            return None
        places = [at for at, each in enumerate(node.proto.attribute) if each.HasField("t")]
        if not places:
            return None
        return (
            *way_to_graph(graph),
            (graph.body.NODE_FIELD_NUMBER, node.index),
            (NodeProto.ATTRIBUTE_FIELD_NUMBER, places[0]),
            (AttributeProto.T_FIELD_NUMBER, None),
        )

    def _parts(self, way: _Way) -> Sequence[range]:
        if not way:
            return [range(len(self._data))]
        outer, (number, at) = way[:-1], way[-1]
        if outer not in self._fields:
            self._fields[outer] = wire.bodies_by_number(self._data, self._parts(outer))
        found = self._fields[outer][number]
        return found if at is None else [found[at]]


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
