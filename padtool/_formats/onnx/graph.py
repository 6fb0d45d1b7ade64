"""The tensors, nodes and graphs of an ONNX file, and what `onnx` itself infers of a node."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import onnx
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    TypeProto,
    helper,
    numpy_helper,
)

from padtool._core.errors import PadtoolError
from padtool._core.geometry import AxisSizes, Size, Window
from padtool._core.lengths import Dim, Length, unknown
from padtool._core.notes import Cause
from padtool._formats.onnx import runtimes
from padtool._formats.onnx.operators import Attributes, pad_mode
from padtool._formats.onnx.tensors import (
    TYPE_CODES,
    declared_size,
    stored_value,
    type_name,
    unread_value,
)
from padtool._graph import operators
from padtool._graph.graph import Graph, Node, Review, Tensor, as_text
from padtool._graph.values import Operands, Value

FIRST_OPSET_WITH_PAD_INPUTS = 11
ALIGNMENT_ATTRIBUTES = "coordinate_transformation_mode", "nearest_mode"
WINDOW_ATTRIBUTES = (
    *("auto_pad", "pads", "output_shape"),
    *("ceil_mode", "count_include_pad", "output_padding"),
    *("kernel_shape", "strides", "dilations"),
)
_Shapes = Sequence[tuple[int | str | None, ...] | None]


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
        if not isinstance(self.op, operators.WindowOp):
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


@dataclass(eq=False)
class NodeType:
    """An operator with its attributes. Most models repeat themselves, so nodes share these."""

    name: str
    """Its name, with its domain in front unless that is the default one."""
    op_type: str
    domain: str
    schema: onnx.defs.OpSchema | None
    attributes: Attributes
    op: operators.Operator
    is_from_pytorch: bool
    _answers: dict[Hashable, Sequence[TypeProto]] = field(default_factory=dict)

    @cached_property
    def settings(self) -> Hashable:
        """Its name and attributes, without geometry and subgraphs, which a rewrite may change."""
        skipped: tuple[str, ...] = ()
        if isinstance(self.op, operators.WindowOp):
            skipped = WINDOW_ATTRIBUTES
        elif isinstance(self.op, operators.Resize):
            skipped = ALIGNMENT_ATTRIBUTES
        return self.name, *(
            (key, attribute.SerializeToString())
            for key, attribute in self.attributes.items()
            if key not in skipped
            and attribute.type not in (AttributeProto.GRAPH, AttributeProto.GRAPHS)
        )

    @cached_property
    def result_types(self) -> Sequence[int | str]:
        """Lists types, or inputs whose type its first output has. The first at hand counts."""
        named = self.attributes.get("to") or self.attributes.get("output_dtype")
        written = [type_name(named.i)] if named and named.i else []
        match as_text(self.op_type):
            case "QuantizeLinear":
                return 2, *written, "uint8"
            case "DequantizeLinear" | "QLinearConcat":
                return *written, 1
            case "QLinearConv":
                return (7,)
            case "ConstantOfShape":
                value = self.attributes.get("value")
                return (type_name(value.t.data_type) if value else "float32",)
        if written or not self.schema:
            return written or (0,)
        result = self.schema.outputs[0]
        if len(result.types) == 1:
            code = next(iter(result.types)).removeprefix("tensor(").removesuffix(")").upper()
            return (type_name(dict(onnx.TensorProto.DataType.items()).get(code, 0)),)
        return [
            at for at, each in enumerate(self.schema.inputs) if each.type_str == result.type_str
        ]

    def standalone(self, node: Node) -> NodeProto:
        """A copy of a node that needs no caller, with numbered tensors."""
        inputs = [f"in{at}" if tensor else "" for at, tensor in enumerate(node.inputs)]
        outputs = [f"out{at}" if tensor else "" for at, tensor in enumerate(node.outputs)]
        proto = helper.make_node(
            as_text(self.op_type), inputs, outputs, domain=as_text(self.domain)
        )
        for key, attribute in self.attributes.items():
            proto.attribute.append(attribute)
            proto.attribute[-1].name = as_text(key)
        return proto

    def infer(self, x: Operands) -> list[Value]:
        if self.schema is None and isinstance(self.op, operators.Opaque):
            return [Value(cause=x.own_cause())] * len(x.node.outputs)
        # onnx gets the size of a Resize wrong where padtool's own rule gives up.
        if isinstance(self.op, operators.Resize):
            return []
        dims = (dim for value in x.given() for dim in value.shape or () if isinstance(dim, Length))
        names: dict[Dim, str] = {dim: f"n{at}" for at, dim in enumerate(dict.fromkeys(dims))}
        shapes = [
            None
            if value.shape is None
            else tuple(d if isinstance(d, int) else names[d] for d in value.shape)
            for value in x.given()
        ]
        dims_by_name = {name: dim for dim, name in names.items()}
        return [_as_value(answer, dims_by_name, x.cause()) for answer in self._answer(x, shapes)]

    def is_refused(self, x: Operands) -> bool:
        """Whether `onnx`, which onnxruntime asks, takes the node only with its lengths open."""
        if x.node.subgraphs or not x.given() or self._answer(x, [v.size for v in x.given()]):
            return False
        opened = [
            (None,) * len(value.shape) if value.shape and value.constant is None else value.size
            for value in x.given()
        ]
        return bool(self._answer(x, opened))

    def _answer(self, x: Operands, shapes: _Shapes) -> Sequence[TypeProto]:
        """The types of the outputs, or none if `onnx` cannot tell them or finds a fault."""
        inputs = x.given()
        if self.schema is None or self.attributes.is_unbound:
            return []
        if not all(value.dtype in TYPE_CODES for value in inputs):
            return []
        key = (
            tuple(tensor is None for tensor in (*x.node.inputs, *x.node.outputs)),
            tuple((value.dtype, shape) for value, shape in zip(inputs, shapes, strict=True)),
            tuple(None if value.constant is None else value.constant.tobytes() for value in inputs),
        )
        if key not in self._answers:
            self._answers[key] = self._ask_onnx(self.schema, x, shapes)
        return self._answers[key]

    def _ask_onnx(self, found: onnx.defs.OpSchema, x: Operands, shapes: _Shapes) -> list[TypeProto]:
        try:
            proto = self.standalone(x.node)
            given = list(zip(filter(None, proto.input), x.given(), shapes, strict=True))
            answers = onnx.shape_inference.infer_node_outputs(
                found,
                proto,
                {
                    n: helper.make_tensor_type_proto(TYPE_CODES[v.dtype], shape)
                    for n, v, shape in given
                },
                {
                    n: numpy_helper.from_array(v.constant)
                    for n, v, _ in given
                    if v.constant is not None
                },
            )
        except (
            onnx.checker.ValidationError,
            onnx.shape_inference.InferenceError,
            RuntimeError,
            # These are what C++ errors become.
            LookupError,
            OverflowError,
            ValueError,
        ):
            return []
        return [answers.get(name, TypeProto()) for name in proto.output]


def _as_value(answer: TypeProto, named: dict[str, Dim], cause: Cause) -> Value:
    tensor = answer.tensor_type
    if not tensor.HasField("shape"):
        return Value(type_name(tensor.elem_type), cause=cause)
    shape = tuple(
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else named.get(dim.dim_param) or unknown(cause)
        for dim in tensor.shape.dim
    )
    return Value(type_name(tensor.elem_type), shape)


def onnx_node(node: Node) -> OnnxNode:
    assert isinstance(node, OnnxNode)
    return node


def name_of(tensor: Tensor | None) -> str:
    """The name as the file has it, which may be bytes that are not UTF-8."""
    return tensor.key if isinstance(tensor, OnnxTensor) else ""
