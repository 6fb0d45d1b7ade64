"""Turns a patch of the graph into changes to the bytes of an ONNX file."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from functools import cached_property

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    StringStringEntryProto,
    helper,
)

from padtool._analysis.analysis import Analysis
from padtool._formats.onnx.graph import OnnxGraph, OnnxNode, onnx_node
from padtool._formats.onnx.new_nodes import Fields, NodeEncoder, port_name, set_ports
from padtool._formats.onnx.stored_shapes import StoredShapes
from padtool._formats.onnx.tensors import TYPE_CODES, all_names
from padtool._formats.onnx.wire import MessagePatch, encode
from padtool._graph.graph import Node, Tensor, as_text
from padtool._graph.patch import Layout, NewNode, Part, Patch


class OnnxWriter:
    def __init__(self, model: ModelProto, analysis: Analysis, patch: Patch) -> None:
        self._model, self._analysis, self._patch = model, analysis, patch
        self._layout = Layout(patch, analysis.graph)
        self._shapes = StoredShapes(analysis, self._layout)
        self._prefixes: dict[Hashable, str] = {}
        self._numbers = defaultdict[str, Iterator[int]](lambda: itertools.count(2))
        self._function_names = {as_text(function.name) for function in model.functions}
        self._bodies: dict[int, dict[str, tuple[MessagePatch, str | None]]] = {}
        """For each function, the bodies that its calls need. All but the first get a new name."""

    def changes(self, roots: Sequence[OnnxGraph]) -> MessagePatch:
        main = self._graph(roots[0])
        self._add_ports(main)
        if self._patch.part:
            self._set_ports(main, roots[0], self._patch.part)
        for uncalled in roots[1:]:
            self._function(uncalled)
        patch = MessagePatch({(ModelProto.GRAPH_FIELD_NUMBER, 0): [main]} if main else {})
        for at, bodies in self._bodies.items():
            if any(body or name for body, name in bodies.values()):
                copies: Fields = [_renamed(*entry) for entry in bodies.values()]
                patch.fields[ModelProto.FUNCTIONS_FIELD_NUMBER, at] = copies
        self._import_domains(patch, roots[0])
        self._set_metadata(patch)
        return patch

    def _graph(self, graph: OnnxGraph) -> MessagePatch:
        patch, number, layout = MessagePatch(), graph.body.NODE_FIELD_NUMBER, self._layout
        encoder = NodeEncoder(graph, layout, self._analysis.values, self._label)
        for node in graph.onnx_nodes:
            place: Fields = [] if node in layout.removed else [self._staying(node)]
            if node in layout.added:
                place += encoder.fields(layout.added[node], node)
            if len(place) != 1 or place[0]:
                patch.fields[number, node.index] = place
        if graph is self._analysis.graph.roots[0] and (layout.front or layout.back):
            first = patch.fields.get((number, 0), [MessagePatch()])
            patch.fields[number, 0] = [*encoder.fields(layout.front), *first]
            patch.fields.setdefault((number, len(graph.nodes) - 1), [MessagePatch()])
            patch.fields[number, len(graph.nodes) - 1] += encoder.fields(layout.back)
        patch.appended += encoder.initializers
        if layout.removed_tensors or layout.resized:
            self._forget_tensors(patch, graph)
        self._shapes.restate(patch, graph)
        return patch

    def _staying(self, node: OnnxNode) -> MessagePatch:
        """Gives the changes to an old node's ports and inner graphs."""
        patch = MessagePatch()
        if self._layout.renamed:
            inputs, outputs = (list(map(port_name, ports)) for ports in self._layout.ports(node))
            set_ports(patch, node, inputs, outputs)
        for graph in node.subgraphs:
            if not graph.outer:
                if name := self._function(graph):
                    _set(patch, NodeProto.OP_TYPE_FIELD_NUMBER, name)
            elif inner := self._graph(graph):
                at, place = map(int, graph.home[-2:])
                single, listed = AttributeProto.G_FIELD_NUMBER, AttributeProto.GRAPHS_FIELD_NUMBER
                where = (single, 0) if place < 0 else (listed, place)
                patch.inside(NodeProto.ATTRIBUTE_FIELD_NUMBER, at).fields[where] = [inner]
        return patch

    def _function(self, graph: OnnxGraph) -> str | None:
        """Gives the new name of the body that a call needs, or None if it keeps its own."""
        assert graph.function is not None
        patch = self._graph(graph)
        bodies, key = self._bodies.setdefault(graph.function, {}), repr(patch)
        if key not in bodies:
            original = as_text(graph.body.name)
            bodies[key] = patch, self._unused(original, self._function_names) if bodies else None
        return bodies[key][1]

    def _forget_tensors(self, patch: MessagePatch, graph: OnnxGraph) -> None:
        """Removes what a graph says of tensors that are gone, or that now have another shape."""
        body, gone = graph.body, self._layout.removed_tensors
        # In IR 3 a stored tensor must be listed as an input, and is none. A caller counts them.
        listed = {getattr(port, "name", port) for port in body.input} if graph.outer else set()

        def remove(number: int, names: Iterable[str], tensors: Container[Tensor | None]) -> None:
            for at, name in enumerate(names):
                if graph.find(name) in tensors and name not in listed:
                    patch.fields[number, at] = []

        for tensors in (gone, self._layout.resized):
            remove(body.VALUE_INFO_FIELD_NUMBER, (info.name for info in body.value_info), tensors)
        if isinstance(body, GraphProto):
            remove(body.INITIALIZER_FIELD_NUMBER, (each.name for each in body.initializer), gone)
            remove(body.INPUT_FIELD_NUMBER, (info.name for info in body.input), gone)
            annotated = (each.tensor_name for each in body.quantization_annotation)
            remove(body.QUANTIZATION_ANNOTATION_FIELD_NUMBER, annotated, gone)

    def _add_ports(self, main: MessagePatch) -> None:
        for number, ports in (
            (GraphProto.INPUT_FIELD_NUMBER, self._patch.inputs),
            (GraphProto.OUTPUT_FIELD_NUMBER, self._patch.outputs),
        ):
            for port in ports:
                code = TYPE_CODES[self._analysis.values[port.like].dtype if port.like else "int64"]
                info = helper.make_tensor_value_info(port.name, code, port.size)
                main.appended += encode(number, info.SerializeToString())

    def _set_ports(self, main: MessagePatch, graph: OnnxGraph, part: Part) -> None:
        """Declares the ports that a part lacks, and drops the outputs that it does not give."""
        body, outputs = self._model.graph, set(part.outputs)
        for at, info in enumerate(body.output):
            if graph.find(info.name) not in outputs:
                main.fields[GraphProto.OUTPUT_FIELD_NUMBER, at] = []
        ports = {*part.inputs, *outputs}
        for at, info in enumerate(body.value_info):
            if graph.find(info.name) in ports:
                main.fields[GraphProto.VALUE_INFO_FIELD_NUMBER, at] = []
        for number, new, old in (
            (GraphProto.INPUT_FIELD_NUMBER, part.inputs, set(graph.inputs)),
            (GraphProto.OUTPUT_FIELD_NUMBER, part.outputs, set(graph.outputs)),
        ):
            for port in (each for each in new if each not in old):
                code, size = TYPE_CODES[self._analysis.values[port].dtype], self._patch.sizes[port]
                info = helper.make_tensor_value_info(port.name, code, size)
                main.appended += encode(number, info.SerializeToString())

    def _import_domains(self, patch: MessagePatch, main: OnnxGraph) -> None:
        """Imports the domains of the nodes that leave a function, if only that imports them."""
        outer = (*self._layout.front, *self._layout.back)
        moved = [onnx_node(new.original) for new in outer if new.original]
        versions = {node.type.domain: node.graph.opsets.get(node.type.domain) for node in moved}
        for domain, version in versions.items():
            if version and domain not in main.opsets:
                entry = helper.make_opsetid(domain, version).SerializeToString()
                patch.appended += encode(ModelProto.OPSET_IMPORT_FIELD_NUMBER, entry)

    def _set_metadata(self, patch: MessagePatch) -> None:
        number = ModelProto.METADATA_PROPS_FIELD_NUMBER
        for at, entry in enumerate(self._model.metadata_props):
            if entry.key in self._patch.metadata:
                patch.fields[number, at] = []
        for key, value in self._patch.metadata.items():
            entry = StringStringEntryProto(key=key, value=value)
            patch.appended += encode(number, entry.SerializeToString())

    def _label(self, new: NewNode) -> str:
        return self._labels[new]

    @cached_property
    def _labels(self) -> dict[NewNode, str]:
        """Names the new nodes. That takes a pass over all old names, so it waits until needed."""
        layout, labels = self._layout, {}
        for place, nodes in (*layout.added.items(), (None, layout.front + layout.back)):
            prefix = self._prefix(place)
            for at, new in enumerate(nodes):
                labels[new] = f"{prefix}/{new.word}_{at}"
        return labels

    def _prefix(self, place: Node | None) -> str:
        # Every call of a function gets the same names, so that equal bodies stay one body.
        key = place and (onnx_node(place).graph.home, place.index)
        if key not in self._prefixes:
            wish = f"{place.name}_new" if place else "padtool"
            self._prefixes[key] = self._unused(wish, self._taken_prefixes)
        return self._prefixes[key]

    @cached_property
    def _taken_prefixes(self) -> set[str]:
        return {as_text(name).rpartition("/")[0] for name in all_names(self._model)}

    def _unused(self, wish: str, taken: set[str]) -> str:
        name = wish
        while name in taken:
            name = f"{wish}_{next(self._numbers[wish])}"
        taken.add(name)
        return name


def _renamed(body: MessagePatch, name: str | None) -> MessagePatch:
    if name:
        _set(body, FunctionProto.NAME_FIELD_NUMBER, name)
    return body


def _set(patch: MessagePatch, number: int, value: str) -> None:
    patch.fields[number, 0] = [encode(number, value)]
