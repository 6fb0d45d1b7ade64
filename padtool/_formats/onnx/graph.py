"""The tensors, nodes and graphs of an ONNX file."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from onnx import FunctionProto, GraphProto, NodeProto, SparseTensorProto, TensorProto, TypeProto

from padtool._core.errors import PadtoolError
from padtool._core.geometry import AxisSizes, Size, Window
from padtool._formats.onnx import runtimes
from padtool._formats.onnx.inference import NodeType
from padtool._formats.onnx.operators import Attributes, pad_mode
from padtool._formats.onnx.tensors import declared_size, stored_value, type_name, unread_value
from padtool._graph import operators
from padtool._graph.graph import Graph, Node, Review, Tensor, as_text
from padtool._graph.values import Operands, Value

FIRST_OPSET_WITH_PAD_INPUTS = 11


@dataclass(eq=False, kw_only=True)
class OnnxGraph(Graph):
    """A function becomes one graph for each call, since calls may pass other attributes."""

    body: GraphProto | FunctionProto
    home: tuple[int | str, ...]
    """Where the text of this graph stands in the file."""
    opsets: Mapping[str, int]
    model_path: Path | None
    function: int | None = None
    """The function whose body this is, or lies in."""
    onnx_nodes: list[OnnxNode] = field(default_factory=list)
    takes_initializers: bool = False
    """Functions have none, and in IR 3 each would become one more graph input."""

    @cached_property
    def declared(self) -> dict[Hashable, TypeProto]:
        body = self.body
        lists = [body.output, body.input] if isinstance(body, GraphProto) else []
        return {info.name: info.type for infos in (body.value_info, *lists) for info in infos}


class OnnxTensor(Tensor):
    __slots__ = "is_input", "stored"
    graph: OnnxGraph
    key: str

    def __init__(
        self, graph: OnnxGraph, key: str, stored: TensorProto | SparseTensorProto | None = None
    ) -> None:
        super().__init__(graph, key)
        self.stored, self.is_input = stored, False

    @property
    def name(self) -> str:
        return as_text(self.key)

    @property
    def declared_type(self) -> str:
        declared = self.graph.declared.get(self.key)
        return "" if declared is None else type_name(declared.tensor_type.elem_type)

    @property
    def declared_size(self) -> Size | None:
        declared = self.graph.declared.get(self.key)
        return None if declared is None else declared_size(declared)

    @property
    def is_stored(self) -> bool:
        return self.stored is not None and not self.is_input

    def stored_value(self) -> Value | None:
        if isinstance(self.stored, SparseTensorProto):
            return unread_value(self.stored.values.data_type, tuple(self.stored.dims))
        return None if self.stored is None else stored_value(self.stored, self.graph.model_path)


class OnnxNode(Node):
    __slots__ = "proto", "type"
    graph: OnnxGraph
    subgraphs: Sequence[OnnxGraph]
    proto: NodeProto
    type: NodeType

    @property
    def name(self) -> str:
        first = self.output.name if self.output else f"node {self.index}"
        return as_text(self.proto.name) or first

    @property
    def op_name(self) -> str:
        return as_text(self.proto.op_type)

    @property
    def opset(self) -> int:
        return self.graph.opsets.get("", 0)

    @property
    def attributes(self) -> Attributes:
        return self.type.attributes

    def settings(self) -> Hashable:
        return self.type.settings

    def output_type(self, inputs: Sequence[Value]) -> str:
        for source in self.type.result_types:
            if isinstance(source, str):
                return source
            if self.input(source):
                return inputs[source].dtype
        return ""

    def infer(self, inputs: Sequence[Value]) -> list[Value]:
        return self.type.infer(Operands(self, inputs))

    def is_refused(self, inputs: Sequence[Value]) -> bool:
        return self.type.is_refused(Operands(self, inputs))

    def review(self, window: Window, size: AxisSizes) -> Review:
        if not isinstance(self.op, operators.Window):
            return Review()
        return runtimes.review(self.type, self.op, window, size)

    def check_pad(self, inputs: Sequence[Value]) -> str | None:
        x, given = Operands(self, inputs), self.attributes
        pad_mode(given)
        has_amounts = given.integers("pads") or given.integers("paddings") or self.input(1)
        if not has_amounts and not given.is_unbound:
            raise PadtoolError("the Pad has no amounts")
        if len(inputs) > 1 and self.opset < FIRST_OPSET_WITH_PAD_INPUTS:
            return f"Pad takes one input in opset {self.opset}"
        if x[1].dtype not in ("", "int64"):
            return "the amounts of a Pad must be int64"
        if len({x[0].dtype, x[2].dtype} - {""}) > 1:
            return "the fill of a Pad must have the type of its data"
        return None


def onnx_node(node: Node) -> OnnxNode:
    assert isinstance(node, OnnxNode)
    return node


def name_of(tensor: Tensor | None) -> str:
    """As the file has it, which may be bytes that are not UTF-8."""
    return tensor.key if isinstance(tensor, OnnxTensor) else ""
