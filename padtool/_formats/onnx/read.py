"""Reads an ONNX model into the graph, with its subgraphs and every call of its functions."""

from __future__ import annotations

import graphlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto

from padtool._core.errors import PadtoolError
from padtool._core.limits import NodeCounter, check_nesting
from padtool._formats.onnx import operators
from padtool._formats.onnx.graph import NodeType, OnnxGraph, OnnxNode, OnnxTensor
from padtool._formats.onnx.operators import Attributes
from padtool._graph.graph import Graph, ModelGraph, ModelInput, Node, Tensor, as_text
from padtool._graph.operators import Call

FIRST_IR_WITH_DEFAULTS = 4
"""An initializer that is also a graph input is only a default from this version on."""
_LETTERS_PER_PORT = 128
_NEVER_SHARED = frozenset({"Constant", "If", "Loop", "Scan"})
_GRAPHS = AttributeProto.GRAPH, AttributeProto.GRAPHS


class _Caller(NamedTuple):
    """What a function's body, and the graphs in it, get from the node that calls it."""

    attributes: Mapping[str, AttributeProto] | None = None
    omitted: frozenset[str] = frozenset()
    depth: int = 1


class Reader:
    def __init__(self, model: ModelProto, path: Path | None, size: int) -> None:
        """Reads all graphs. `size` is the bytes that the limit on nodes goes by."""
        self._model, self._path, self._size = model, path, size
        self._functions = {
            (_domain(f.domain), f.name, f.overload): at for at, f in enumerate(model.functions)
        }
        self._uncalled = set(range(len(model.functions)))
        self._counter = NodeCounter(size)
        self._types: dict[Hashable, NodeType] = {}
        self._nodes: list[Node] = []
        opsets = opsets_of(model.opset_import)
        main = OnnxGraph((), "main", body=model.graph, home=(), opsets=opsets, model_path=path)
        self.roots = [main]
        self._read(main, _Caller())
        for at, function in enumerate(model.functions):
            if at in self._uncalled:
                self.roots.append(self._function(at, at, as_text(function.name), _Caller()))

    def graph(self) -> ModelGraph:
        main = self.roots[0]
        inputs = [
            ModelInput(tensor, has_default=tensor.stored is not None)
            for info, tensor in zip(self._model.graph.input, main.inputs, strict=True)
            if isinstance(tensor, OnnxTensor) and info.type.HasField("tensor_type")
        ]
        return ModelGraph(self.roots, self._nodes, inputs, self._size)

    def _function(self, at: int, key: Hashable, label: str, caller: _Caller) -> OnnxGraph:
        function = self._model.functions[at]
        self._uncalled.discard(at)
        graph = OnnxGraph(
            key,
            label,
            body=function,
            home=("function", at),
            opsets=opsets_of(function.opset_import),
            model_path=self._path,
            function=at,
        )
        self._read(graph, caller)
        return graph

    def _read(self, graph: OnnxGraph, caller: _Caller) -> None:
        body, protos = graph.body, graph.body.node[:]
        check_nesting(caller.depth)
        has_defaults = self._model.ir_version >= FIRST_IR_WITH_DEFAULTS
        graph.takes_initializers = has_defaults and graph.function is None
        lists = body.input, body.output, body.value_info, getattr(body, "initializer", ())
        self._counter.add(len(protos) + 1, sum(map(len, lists)))
        if graph.key != ():
            self._counter.add(0, _inner_ports(graph, protos))
        tensors = self._given_tensors(graph)
        results = [proto.output[:] for proto in protos]
        for names in results:
            for name in names:
                if name and name not in tensors:
                    tensors[name] = OnnxTensor(graph, name)

        def find(name: str) -> Tensor | None:
            if not name or name in caller.omitted:
                return None
            return tensors.get(name) or graph.find(name) or _undefined(graph, name)

        is_in_order = True
        for at, proto in enumerate(protos):
            outputs = [tensors[name] if name else None for name in results[at]]
            node = OnnxNode(graph, at, list(map(find, proto.input[:])), outputs)
            graph.onnx_nodes.append(node)
            self._nodes.append(node)
            self._decode(node, proto, caller)
            for tensor in outputs:
                is_in_order = is_in_order and not (tensor and tensor.readers)
        graph.nodes = graph.order = list(graph.onnx_nodes)
        graph.outputs = [find(getattr(port, "name", port)) for port in body.output]
        for tensor in filter(None, graph.outputs):
            tensor.is_output = True
        if not is_in_order:
            _sort(graph)

    def _given_tensors(self, graph: OnnxGraph) -> dict[Hashable, Tensor]:
        body, tensors = graph.body, dict[str, OnnxTensor]()
        if isinstance(body, GraphProto):
            for stored in body.initializer:
                name = stored.name
                tensors[name] = OnnxTensor(graph, name, stored)
            for sparse in body.sparse_initializer:
                tensors[sparse.values.name] = OnnxTensor(graph, sparse.values.name, sparse)
        for port in body.input:
            name = getattr(port, "name", port)
            tensor = tensors.setdefault(name, OnnxTensor(graph, name))
            tensor.is_input = (
                tensor.stored is None or self._model.ir_version >= FIRST_IR_WITH_DEFAULTS
            )
            graph.inputs.append(tensor if tensor.is_input else None)
        graph.tensors.update(tensors.items())
        return graph.tensors

    def _decode(self, node: OnnxNode, proto: NodeProto, caller: _Caller) -> None:
        node.proto, op_type, domain = proto, proto.op_type, proto.domain
        domain = domain and _domain(domain)
        called = self._functions.get((domain, op_type, proto.overload)) if self._functions else None
        key, outputs = None, len(node.outputs)
        if called is None and op_type not in _NEVER_SHARED:
            opsets, options = node.graph.opsets, _options(proto, caller) if proto.attribute else b""
            key = op_type, domain, options, opsets.get(domain), opsets.get(""), outputs
            if known := self._types.get(key):
                node.type, node.op = known, known.op
                return
        given = Attributes(proto.attribute[:], caller.attributes)
        name = f"{as_text(domain)}.{node.op_name}" if domain else node.op_name
        subgraphs = list(self._subgraphs(node, caller))
        if called is not None:
            subgraphs.append(self._callee(node, called, given, caller))
            node.op = Call()
        elif subgraphs:
            node.op = operators.control_flow(name, given, node.opset)
        elif name == "Constant":
            node.op = operators.constant(given, self._path)
        else:
            node.op = operators.decode(name, given, node.opset, outputs)
        schema = operators.schema(proto.op_type, node.graph.opsets.get(domain, 0), domain)
        is_from_pytorch = self._model.producer_name == "pytorch"
        node.type = NodeType(name, proto.op_type, domain, schema, given, node.op, is_from_pytorch)
        node.subgraphs = subgraphs
        if key and not subgraphs:
            self._types[key] = node.type

    def _subgraphs(self, node: OnnxNode, caller: _Caller) -> Iterator[OnnxGraph]:
        outer = node.graph
        for at, attribute in enumerate(node.proto.attribute):
            if attribute.type not in _GRAPHS or attribute.ref_attr_name:
                continue
            is_single = attribute.type == AttributeProto.GRAPH
            for place, body in [(-1, attribute.g)] if is_single else enumerate(attribute.graphs):
                graph = OnnxGraph(
                    (node.key, at, place),
                    f"{outer.label}/{node.name}/{as_text(attribute.name)}",
                    outer,
                    body=body,
                    home=(*outer.home, node.index, at, place),
                    opsets=outer.opsets,
                    model_path=self._path,
                    function=outer.function,
                )
                self._read(graph, caller._replace(depth=caller.depth + 1))
                yield graph

    def _callee(self, node: OnnxNode, at: int, given: Attributes, caller: _Caller) -> OnnxGraph:
        function = self._model.functions[at]
        defaults = {attribute.name: attribute for attribute in function.attribute_proto}
        omitted = frozenset(
            name for place, name in enumerate(function.input) if not node.input(place)
        )
        label = f"{node.graph.label}/{node.name}/{node.op_name}"
        return self._function(
            at, node.key, label, _Caller(defaults | given, omitted, caller.depth + 1)
        )


def _options(proto: NodeProto, caller: _Caller) -> Hashable:
    """Its operator and attributes as one key, which is quicker than looking at any of them."""
    bare = NodeProto()
    bare.CopyFrom(proto)
    for name in ("input", "output", "name", "doc_string", "metadata_props"):
        bare.ClearField(name)
    if caller.attributes is None:
        return bytes(bare.SerializeToString())
    passed = (caller.attributes.get(each.ref_attr_name) for each in proto.attribute)
    return bare.SerializeToString(), *(each and each.SerializeToString() for each in passed)


def _undefined(graph: Graph, name: str) -> Tensor:
    while graph.outer:
        graph = graph.outer
    assert isinstance(graph, OnnxGraph)
    return graph.tensors.setdefault(name, OnnxTensor(graph, name))


def _inner_ports(graph: OnnxGraph, protos: Sequence[NodeProto]) -> int:
    """Counts the names of which each call keeps a copy. A long one counts as several."""
    names = [name for proto in protos for name in (proto.name, *proto.input, *proto.output)]
    return len(names) + (len(graph.label) + sum(map(len, names))) // _LETTERS_PER_PORT


def _sort(graph: Graph) -> None:
    """Puts nodes in running order, since onnxruntime takes files in which they are not."""

    def producers(node: Node) -> Iterator[Node]:
        inner = [each for each in node.subgraphs if each.outer]
        for tensor in (*node.inputs, *(tensor for each in inner for tensor in each.outputs)):
            if tensor and tensor.producer and tensor.graph is graph:
                yield tensor.producer
        for each in (each for subgraph in inner for each in subgraph.nodes):
            yield from producers(each)

    try:
        needs = {node: list(producers(node)) for node in graph.nodes}
        graph.order = list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        raise PadtoolError(f"node '{error.args[1][0].name}' depends on its own output") from None
    for position, node in enumerate(graph.order):
        node.position = position


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(imports: Sequence[OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}
