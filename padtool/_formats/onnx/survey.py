"""One pass over every graph and function, for the facts that hold model-wide."""

from __future__ import annotations

from collections.abc import Iterable

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    SparseTensorProto,
    TensorProto,
)

from padtool._formats.onnx.tensors import external_span


class Survey:
    def __init__(self, model: ModelProto) -> None:
        self.read: set[str] = set()
        """Every tensor name that something reads."""
        self.names: set[str] = set()
        """Every other name of a tensor or node."""
        self.data_files: dict[str, int] = {}
        self._graph(model.graph)
        for function in model.functions:
            self.names.update(function.input)
            self.read.update(function.output)
            self._attributes(function.attribute_proto)
            self._nodes(function)

    def _graph(self, graph: GraphProto) -> None:
        self.read.update(output.name for output in graph.output)
        for named in (graph.input, graph.initializer, graph.value_info):
            self.names.update(item.name for item in named)
        self.names.update(sparse.values.name for sparse in graph.sparse_initializer)
        self._tensors(graph.initializer)
        self._sparse_tensors(graph.sparse_initializer)
        self._nodes(graph)

    def _nodes(self, body: GraphProto | FunctionProto) -> None:
        for node in body.node:
            self.read.update(node.input)
            self.names.update(node.output)
            self.names.add(node.name)
            self._attributes(node.attribute)

    def _attributes(self, attributes: Iterable[AttributeProto]) -> None:
        for attribute in attributes:
            match attribute.type:
                case AttributeProto.TENSOR | AttributeProto.TENSORS:
                    self._tensors([attribute.t, *attribute.tensors])
                case AttributeProto.SPARSE_TENSOR | AttributeProto.SPARSE_TENSORS:
                    self._sparse_tensors([attribute.sparse_tensor, *attribute.sparse_tensors])
                case AttributeProto.GRAPH | AttributeProto.GRAPHS:
                    for graph in (attribute.g, *attribute.graphs):
                        self._graph(graph)

    def _sparse_tensors(self, tensors: Iterable[SparseTensorProto]) -> None:
        for sparse in tensors:
            self._tensors([sparse.values, sparse.indices])

    def _tensors(self, tensors: Iterable[TensorProto]) -> None:
        for tensor in tensors:
            if tensor.data_location == TensorProto.EXTERNAL:
                name, start, length = external_span(tensor)
                self.data_files[name] = max(self.data_files.get(name, 0), start + length)
