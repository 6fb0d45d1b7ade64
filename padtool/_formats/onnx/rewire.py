"""Works out what it takes for window nodes to read past their Pads, and what is then unused."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from typing import Any

from onnx import GraphProto

from padtool._formats.onnx.route import passed_nodes
from padtool._formats.onnx.scope import Node, Scope
from padtool._formats.onnx.walk import FIRST_IR_WITH_DEFAULTS
from padtool._formats.onnx.wire import Patch
from padtool._formats.structure import left_unused

_Tensor = tuple[Scope, str]


class _Reads(Counter[_Tensor]):
    def __missing__(self, tensor: _Tensor) -> int:
        scope, name = tensor
        return len(scope.readers.get(name, ()))


class Rewiring:
    """A Transpose or Q/DQ between a Pad and a window gets a copy that reads unpadded data."""

    def __init__(self, sources: Mapping[Node, Any]) -> None:
        self.copies: dict[Node, dict[Hashable, Node | None]] = {}
        """For each source that passes a node, the node that it passed last."""
        self.last_passed: dict[Node, Node | None] = {}
        reads = _Reads()
        for window, source in sources.items():
            earlier = None
            for node in passed_nodes(window, source):
                self.copies.setdefault(node, {})[source] = earlier
                for tensor in _tensors(node, node.inputs[1:]):
                    reads[tensor] += 1
                earlier = node
            self.last_passed[window] = earlier
            reads[window.scope.owner(source), source] += 1
        dropped = [tensor for node in sources for tensor in _tensors(node, node.inputs[:1])]
        self.unused_nodes, tensors = left_unused(reads, dropped, _removable_maker)
        self.unused_tensors: dict[Scope, set[str]] = defaultdict(set)
        for scope, name in tensors:
            maker = scope.producers.get(name)
            if not maker or maker in self.unused_nodes:
                self.unused_tensors[scope].add(name)

    def forget(self, patch: Patch, scope: Scope, ir_version: int) -> None:
        """Removes what a graph says of tensors that are gone, or now have another shape."""

        def remove(number: int, names: Iterable[str], spared: Container[str]) -> None:
            for at, name in enumerate(names):
                if name in self.unused_tensors.get(scope.owner(name), ()) and name not in spared:
                    patch.fields[number, at] = []

        body = scope.body
        ports = {getattr(port, "name", port) for port in body.input}
        # In IR 3 a stored tensor must be listed as an input, and is none.
        if ir_version < FIRST_IR_WITH_DEFAULTS and not scope.outer and scope.function is None:
            ports -= {tensor.name for tensor in body.initializer}
        remove(body.VALUE_INFO_FIELD_NUMBER, (info.name for info in body.value_info), ports)
        if isinstance(body, GraphProto):
            remove(body.INITIALIZER_FIELD_NUMBER, (each.name for each in body.initializer), ports)
            remove(body.INPUT_FIELD_NUMBER, (info.name for info in body.input), ports)
            annotated = (each.tensor_name for each in body.quantization_annotation)
            copied = {node.outputs[0] for node in self.copies if body.quantization_annotation}
            remove(body.QUANTIZATION_ANNOTATION_FIELD_NUMBER, annotated, ports | copied)


def _tensors(node: Node, names: Sequence[str]) -> list[_Tensor]:
    return [(node.scope.owner(name), name) for name in names if name]


def _removable_maker(tensor: _Tensor) -> tuple[Node, list[_Tensor], list[_Tensor]] | None:
    node = tensor[0].producers.get(tensor[1])
    if not node or node.subgraphs or node.callee or (node.site and node.site.kind != "pad"):
        return None
    return node, _tensors(node, node.inputs), _tensors(node, node.outputs)
