"""Turns edits into a patch on the file's own bytes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorShapeProto,
    TypeProto,
    ValueInfoProto,
    helper,
)

from padtool._formats.onnx.padding_nodes import PaddingNodes
from padtool._formats.onnx.route import PADDING_ATTRIBUTES
from padtool._formats.onnx.scope import Address, Node, Scope
from padtool._formats.onnx.survey import Survey
from padtool._formats.onnx.tensors import declared_size
from padtool._formats.onnx.walk import FIRST_IR_WITH_DEFAULTS
from padtool._formats.onnx.wire import Patch, encode
from padtool._formats.values import known, text
from padtool._geometry import PadDim, Size, any_pad
from padtool._sites import Edit, Way


class Writer:
    def __init__(self, model: ModelProto, survey: Survey, edits: Sequence[Edit]) -> None:
        self._model = model
        self._edits = {edit.site.key: edit for edit in edits}
        self._taken = {text(name).rpartition("/")[0] for name in survey.names | survey.read}
        self._prefixes: dict[Address, str] = {}
        self._numbers: dict[str, Iterator[int]] = {}
        self._function_names = {text(function.name) for function in model.functions}
        self._bodies: dict[int, list[tuple[Patch, str | None]]] = {}
        """For each function, the bodies that its calls need. All but the first get a new name."""

    def patch(self, roots: Sequence[Scope], pinned: Mapping[int, tuple[int, ...]]) -> Patch:
        graph = self._scope(roots[0], GraphProto.NODE_FIELD_NUMBER)
        for at, shape in pinned.items():
            _declare(
                graph, GraphProto.INPUT_FIELD_NUMBER, at, self._model.graph.input[at].type, shape
            )
        if pinned or any(map(_misleads_inference, self._edits.values())):
            _correct_shapes(graph, roots[0])
        for uncalled in roots[1:]:
            self._function(uncalled)
        patch = Patch({(ModelProto.GRAPH_FIELD_NUMBER, 0): [graph]} if graph else {})
        for at, bodies in self._bodies.items():
            if len(bodies) > 1 or bodies[0][0]:
                copies: list[bytes | Patch] = [_renamed(body, name) for body, name in bodies]
                patch.fields[ModelProto.FUNCTIONS_FIELD_NUMBER, at] = copies
        return patch

    def _function(self, scope: Scope) -> str | None:
        """The new name of the body that this call needs, or None if it keeps its own."""
        assert scope.function is not None
        patch = self._scope(scope, FunctionProto.NODE_FIELD_NUMBER)
        bodies = self._bodies.setdefault(scope.function, [])
        for body, name in bodies:
            if body == patch:
                return name
        original = text(self._model.functions[scope.function].name)
        bodies.append((patch, self._unused(original, self._function_names) if bodies else None))
        return bodies[-1][1]

    def _scope(self, scope: Scope, node_field: int) -> Patch:
        patch = Patch()
        for node in scope.nodes:
            own = self._inner_scopes(node)
            added: list[bytes] = []
            if edit := self._edits.get(node.key):
                _respell(own, node, edit)
                if edit.way in (Way.PAD, Way.RUN_TIME_PAD):
                    padding = self._pad_input(own, node, edit)
                    added = [encode(node_field, new) for new in padding.nodes]
                    for tensor in padding.initializers:
                        patch.appended += encode(GraphProto.INITIALIZER_FIELD_NUMBER, tensor)
            if own:
                patch.fields[node_field, node.index] = [*added, own]
        return patch

    def _inner_scopes(self, node: Node) -> Patch:
        patch = Patch()
        for (at, place), scope in node.subgraphs.items():
            if inner := self._scope(scope, GraphProto.NODE_FIELD_NUMBER):
                single, listed = AttributeProto.G_FIELD_NUMBER, AttributeProto.GRAPHS_FIELD_NUMBER
                where = (single, 0) if place is None else (listed, place)
                patch.inside(NodeProto.ATTRIBUTE_FIELD_NUMBER, at).fields[where] = [inner]
        if node.callee and (name := self._function(node.callee)):
            _set(patch, NodeProto.OP_TYPE_FIELD_NUMBER, name)
        return patch

    def _pad_input(self, patch: Patch, node: Node, edit: Edit) -> PaddingNodes:
        scope = node.scope
        # Every call of a function gets the same names, so that equal bodies stay one body.
        home = (*scope.home, node.index)
        if home not in self._prefixes:
            self._prefixes[home] = self._unused(f"{node.name}_pad", self._taken)
        # Functions have no initializers, and in IR 3 each would become one more graph input.
        allowed = scope.function is None and self._model.ir_version >= FIRST_IR_WITH_DEFAULTS
        nodes = PaddingNodes(node, self._prefixes[home], allowed)
        padded = nodes.constant_pad(edit.pads) if edit.way is Way.PAD else nodes.run_time_pad()
        _set(patch, NodeProto.INPUT_FIELD_NUMBER, padded)
        return nodes

    def _unused(self, wish: str, taken: set[str]) -> str:
        numbers = self._numbers.setdefault(wish, itertools.count(2))
        name = wish
        while name in taken:
            name = f"{wish}_{next(numbers)}"
        taken.add(name)
        return name


def _respell(patch: Patch, node: Node, edit: Edit) -> None:
    """Replaces the padding attributes, putting `pads` where the first of them stood."""
    number = NodeProto.ATTRIBUTE_FIELD_NUMBER
    # SAME ignores ceil_mode, which beside explicit pads could add an output.
    keeps_ceil_mode = not (edit.site.spelling.startswith("same") and node.integer("ceil_mode"))
    places = [
        at
        for at, attribute in enumerate(node.proto.attribute)
        if attribute.name in PADDING_ATTRIBUTES
        and not (attribute.name == "ceil_mode" and keeps_ceil_mode)
    ]
    patch.fields.update({(number, at): [] for at in places})
    if edit.way is Way.ATTRIBUTE and (any_pad(edit.pads) or edit.site.spelling != "valid"):
        pads = helper.make_attribute("pads", PadDim.from_pairs(edit.pads).to_onnx())
        patch.fields[number, places[0]] = [encode(number, pads.SerializeToString())]


def _misleads_inference(edit: Edit) -> bool:
    """`onnx` infers a wrong size for these, which files store, and the right one after the edit."""
    assert edit.site.window
    axes = edit.site.window.axes
    return any(axis.is_same and (axis.ceil_mode or axis.output_padding) for axis in axes)


def _correct_shapes(graph: Patch, scope: Scope) -> None:
    """Stored lengths that the edits would put in plain contradiction, so that checkers refuse."""
    for number, infos in (
        (GraphProto.OUTPUT_FIELD_NUMBER, scope.body.output),
        (GraphProto.VALUE_INFO_FIELD_NUMBER, scope.body.value_info),
    ):
        for at, info in enumerate(infos):
            stored, true = declared_size(info.type), known(scope.value(info.name).shape or ())
            if stored and len(stored) == len(true):
                size = tuple(old and (new or old) for old, new in zip(stored, true, strict=True))
                _declare(graph, number, at, info.type, size)


def _declare(graph: Patch, number: int, at: int, declared: TypeProto, size: Size) -> None:
    """Sets the lengths of an input, output or value_info. None leaves one as it is."""
    if declared_size(declared) == size:
        return
    dims = declared.tensor_type.shape.dim
    fixed = TensorShapeProto(dim=dims or [TensorShapeProto.Dimension() for _ in size])
    for dim, length in zip(fixed.dim, size, strict=True):
        if length:
            dim.dim_value = length
    info = graph.inside(number, at)
    tensor = info.inside(ValueInfoProto.TYPE_FIELD_NUMBER).inside(
        TypeProto.TENSOR_TYPE_FIELD_NUMBER
    )
    tensor.fields[TypeProto.Tensor.SHAPE_FIELD_NUMBER, 0] = []
    tensor.appended += encode(TypeProto.Tensor.SHAPE_FIELD_NUMBER, fixed.SerializeToString())


def _renamed(body: Patch, name: str | None) -> Patch:
    if name:
        _set(body, FunctionProto.NAME_FIELD_NUMBER, name)
    return body


def _set(patch: Patch, number: int, value: str) -> None:
    patch.fields[number, 0] = [encode(number, value)]
