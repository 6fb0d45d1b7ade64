"""Turns a patch of the graph into changes to the bytes of an ONNX file."""

from __future__ import annotations

import itertools
from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, helper

from padtool._analysis.analysis import Analysis
from padtool._analysis.sites import WindowSite
from padtool._core.geometry import PadDim
from padtool._core.spelling import Spelling
from padtool._formats.onnx.graph import OnnxGraph, OnnxNode, name_of, onnx_node
from padtool._formats.onnx.new_nodes import NewNodes
from padtool._formats.onnx.node_list import Constants, NodeList
from padtool._formats.onnx.padding_nodes import Filling, PaddingNodes
from padtool._formats.onnx.stored_shapes import restate_shapes
from padtool._formats.onnx.survey import all_names
from padtool._formats.onnx.wire import MessagePatch, encode
from padtool._graph.graph import Tensor, as_text
from padtool._graph.patch import Copy, NewNode, Patch, Respelling

_Fields = list[bytes | MessagePatch]


class Writer:
    def __init__(self, model: ModelProto, analysis: Analysis, patch: Patch) -> None:
        self._model, self._analysis, self._patch = model, analysis, patch
        self._prefixes: dict[Hashable, str] = {}
        self._shared: dict[Hashable, MessagePatch] = {}
        self._pad_constants: dict[OnnxGraph, Constants] = {}
        self._names_given: set[OnnxNode] = set()
        """The nodes that go, and whose name a new node has taken."""
        self._numbers: dict[str, Iterator[int]] = {}
        self._function_names = {as_text(function.name) for function in model.functions}
        self._bodies: dict[int, dict[str, tuple[MessagePatch, str | None]]] = {}
        """For each function, the bodies that its calls need. All but the first get a new name."""

    @cached_property
    def _taken(self) -> set[str]:
        return {as_text(name).rpartition("/")[0] for name in all_names(self._model)}

    def model(self, roots: Sequence[OnnxGraph]) -> MessagePatch:
        main = self._graph(roots[0])
        restate_shapes(main, self._model.graph, self._analysis, self._patch)
        for uncalled in roots[1:]:
            self._function(uncalled)
        patch = MessagePatch({(ModelProto.GRAPH_FIELD_NUMBER, 0): [main]} if main else {})
        for at, bodies in self._bodies.items():
            if any(body or name for body, name in bodies.values()):
                copies: _Fields = [_renamed(*entry) for entry in bodies.values()]
                patch.fields[ModelProto.FUNCTIONS_FIELD_NUMBER, at] = copies
        return patch

    def _function(self, graph: OnnxGraph) -> str | None:
        """The new name of the body that this call needs, or None if it keeps its own."""
        assert graph.function is not None
        patch = self._graph(graph)
        bodies, key = self._bodies.setdefault(graph.function, {}), repr(patch)
        if key not in bodies:
            original = as_text(graph.body.name)
            bodies[key] = patch, self._unused(original, self._function_names) if bodies else None
        return bodies[key][1]

    def _graph(self, graph: OnnxGraph) -> MessagePatch:
        patch, node_field = MessagePatch(), graph.body.NODE_FIELD_NUMBER
        for node in graph.onnx_nodes:
            change = self._patch.respelled.get(node)
            if change and change.is_local and graph.function is None:
                patch.fields[node_field, node.index] = [self._respelled(node, change)]
                continue
            is_removed = node in self._patch.removed_nodes
            own = MessagePatch() if is_removed else self._inner_graphs(node)
            if self._patch.merged:
                self._merge_ports(own, node)
            if change:
                place = self._edited(patch, own, node, change)
            elif result := self._patch.replaced.get(node):
                place = self._replaced(patch, node, result)
            else:
                place = [] if is_removed else [own]
                for copy in self._patch.copies.get(node, ()):
                    place += self._copy(patch, copy)
            if own or place != [own]:
                patch.fields[node_field, node.index] = place
        if self._patch.removed_tensors:
            self._forget_removed(patch, graph)
        return patch

    def _forget_removed(self, patch: MessagePatch, graph: OnnxGraph) -> None:
        """Removes what a graph says of tensors that are gone, or now have another shape."""

        def remove(number: int, names: Iterable[str], spared: Container[str]) -> None:
            for at, name in enumerate(names):
                if graph.find(name) in self._patch.removed_tensors and name not in spared:
                    patch.fields[number, at] = []

        body = graph.body
        # In IR 3 a stored tensor must be listed as an input, and is none. A caller counts them.
        listed = {getattr(port, "name", port) for port in body.input} if graph.outer else set()
        remove(body.VALUE_INFO_FIELD_NUMBER, (info.name for info in body.value_info), listed)
        if isinstance(body, GraphProto):
            remove(body.INITIALIZER_FIELD_NUMBER, (each.name for each in body.initializer), listed)
            remove(body.INPUT_FIELD_NUMBER, (info.name for info in body.input), listed)
            if annotations := body.quantization_annotation:
                spared = listed | {name_of(t) for node in self._patch.copies for t in node.outputs}
                names = (each.tensor_name for each in annotations)
                remove(body.QUANTIZATION_ANNOTATION_FIELD_NUMBER, names, spared)

    def _respelled(self, node: OnnxNode, change: Respelling) -> MessagePatch:
        """Nodes that are alike share one patch."""
        key = node.type, change.old, change.new
        if key not in self._shared:
            self._shared[key] = MessagePatch()
            _respell(self._shared[key], node, change)
        return self._shared[key]

    def _merge_ports(self, patch: MessagePatch, node: OnnxNode) -> None:
        inputs, outputs = NodeProto.INPUT_FIELD_NUMBER, NodeProto.OUTPUT_FIELD_NUMBER
        for number, ports in ((inputs, node.inputs), (outputs, node.outputs)):
            for at, tensor in enumerate(ports):
                if tensor and tensor in self._patch.merged:
                    _set(patch, number, self._name(tensor), at)

    def _replaced(self, graph: MessagePatch, node: OnnxNode, result: NewNode) -> _Fields:
        assert node.output
        prefix, values = self._prefix(node, "new"), self._analysis.values
        added = NewNodes(node.graph, prefix, values, self._patch, self._names_given)
        added.add([result], self._name(node.output))
        return _listed(graph, node, added)

    def _copy(self, graph: MessagePatch, copy: Copy) -> _Fields:
        patch, name, node = MessagePatch(), self._name(copy), onnx_node(copy.node)
        if copy.shape is not None:
            added = NodeList(node.graph, self._prefix(node, "unpadded", copy.source.key))
            added.reshape("reshape", self._name(copy.data), copy.shape, name)
            return _listed(graph, node, added)
        _set(patch, NodeProto.INPUT_FIELD_NUMBER, self._name(copy.data))
        if name != name_of(node.output):
            _set(patch, NodeProto.NAME_FIELD_NUMBER, name)
            for at in range(len(node.outputs)):
                _set(patch, NodeProto.OUTPUT_FIELD_NUMBER, f"{name}_{at}" if at else name, at)
        return [patch]

    def _name(self, data: Tensor | Copy) -> str:
        """The first copy of a node that goes takes its place."""
        if isinstance(data, Tensor):
            return name_of(self._patch.merged.get(data, data))
        if data.node in self._patch.removed_nodes and data is self._patch.copies[data.node][0]:
            return name_of(data.node.output)
        return f"{self._prefix(onnx_node(data.node), 'unpadded', data.source.key)}/output"

    def _inner_graphs(self, node: OnnxNode) -> MessagePatch:
        patch = MessagePatch()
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

    def _edited(
        self, graph: MessagePatch, own: MessagePatch, node: OnnxNode, change: Respelling
    ) -> _Fields:
        """Changes the node's own patch, and returns it between the nodes that it needs."""
        site, new = self._analysis.site_of[node], change.new
        assert isinstance(site, WindowSite)
        _respell(own, node, change)
        data = self._name(change.data or site.data)
        place: _Fields = [own]
        if new.adds_pad or new.crop:
            values, dequantize = self._analysis.values, change.dequantize
            filling = Filling.of(site, dequantize, values)
            source = name_of(dequantize.data) if dequantize else data
            added = PaddingNodes(site, values, source, self._prefix(node, "pad"), filling)
            if new.adds_pad:
                shared = self._pad_constants.setdefault(node.graph, {})
                data = added.constant_pad(new.border) if new.border else added.run_time_pad(shared)
            if dequantize:
                data = added.dequantized(dequantize, data)
            in_front = len(added.nodes)
            for at in [at for at, tensor in enumerate(node.outputs) if tensor and new.crop]:
                _set(own, NodeProto.OUTPUT_FIELD_NUMBER, added.crop(at, new.crop), at)
            place = _listed(graph, node, added)
            place.insert(in_front, own)
        if change.output:
            _set(own, NodeProto.OUTPUT_FIELD_NUMBER, name_of(change.output))
        if data != name_of(site.data):
            _set(own, NodeProto.INPUT_FIELD_NUMBER, data)
        return place

    def _prefix(self, node: OnnxNode, role: str, detail: Hashable = None) -> str:
        # Every call of a function gets the same names, so that equal bodies stay one body.
        key = node.graph.home, node.index, role, detail
        if key not in self._prefixes:
            self._prefixes[key] = self.new_prefix(f"{node.name}_{role}")
        return self._prefixes[key]

    def new_prefix(self, wish: str) -> str:
        """No name in the file starts with it and a slash."""
        return self._unused(wish, self._taken)

    def _unused(self, wish: str, taken: set[str]) -> str:
        numbers = self._numbers.setdefault(wish, itertools.count(2))
        name = wish
        while name in taken:
            name = f"{wish}_{next(numbers)}"
        taken.add(name)
        return name


def _listed(graph: MessagePatch, beside: OnnxNode, added: NodeList) -> _Fields:
    """Gives the graph their initializers, and returns the nodes."""
    for tensor in added.initializers:
        graph.appended += encode(GraphProto.INITIALIZER_FIELD_NUMBER, tensor)
    return [encode(beside.graph.body.NODE_FIELD_NUMBER, each) for each in added.nodes]


def _respell(patch: MessagePatch, node: OnnxNode, change: Respelling) -> None:
    """Replaces the padding attributes that change, putting new ones where the first stood."""
    number = NodeProto.ATTRIBUTE_FIELD_NUMBER
    if change.keeps_options:
        return
    dropped, written = _attribute_changes(change.old, change.new)
    places = [at for at, each in enumerate(node.proto.attribute[:]) if each.name in dropped]
    for at in places:
        patch.fields[number, at] = []
    if places:
        patch.fields[number, places[0]] = [written]
    else:
        patch.appended += written


@lru_cache(maxsize=4096)
def _attribute_changes(old: Spelling, new: Spelling) -> tuple[frozenset[str], bytes]:
    """The names of the attributes that go, and those that come, encoded."""
    before, after = _options(old), _options(new)
    changed = {name: value for name, value in after.items() if value != before[name]}
    written: dict[str, object] = {name: value for name, value in changed.items() if value}
    pads = [axis.pads for axis in new.window.axes]
    if new.window.mode != "explicit":
        written["auto_pad"] = new.window.mode.upper()
    elif new.shows_pads(old):
        written["pads"] = PadDim.from_pairs(pads).to_onnx()
    encoded = (
        encode(NodeProto.ATTRIBUTE_FIELD_NUMBER, helper.make_attribute(*item).SerializeToString())
        for item in written.items()
    )
    return frozenset(["auto_pad", "pads", "output_shape", *changed]), b"".join(encoded)


def _options(spelling: Spelling) -> dict[str, int | list[int]]:
    extra = [axis.output_padding for axis in spelling.window.axes]
    return {
        "ceil_mode": int(spelling.window.axes[0].ceil_mode),
        "count_include_pad": int(bool(spelling.counts_pads)),
        "output_padding": extra if any(extra) else [],
    }


def _renamed(body: MessagePatch, name: str | None) -> MessagePatch:
    if name:
        _set(body, FunctionProto.NAME_FIELD_NUMBER, name)
    return body


def _set(patch: MessagePatch, number: int, value: str, at: int = 0) -> None:
    patch.fields[number, at] = [encode(number, value)]
