"""Output types, and the shapes of operators that padtool has no rule for, from `onnx` itself."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import onnx
from onnx import AttributeProto, NodeProto, TypeProto, helper, numpy_helper

from padtool._core.errors import PadtoolError, Unknown
from padtool._core.lengths import Dim, Length, unknown
from padtool._core.notes import Cause
from padtool._formats.onnx.operators import Attributes
from padtool._formats.onnx.tensors import TYPE_CODES, type_name
from padtool._graph import operators
from padtool._graph.graph import Node, as_text
from padtool._graph.values import Operands, Value

ALIGNMENT_ATTRIBUTES = "coordinate_transformation_mode", "nearest_mode"
WINDOW_ATTRIBUTES = (
    *("auto_pad", "pads", "output_shape"),
    *("ceil_mode", "count_include_pad", "output_padding"),
    *("kernel_shape", "strides", "dilations"),
)
_Shapes = Sequence[tuple[int | str | None, ...] | None]


@dataclass(eq=False)
class NodeType:
    """An operator with its attributes. Most models repeat themselves, so nodes share these."""

    name: str
    """With its domain in front, unless that is the default one."""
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
        if isinstance(self.op, operators.Window):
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
        if self.name == "STFT" and (spectrum := self._stft(x)):
            return [spectrum]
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

    def _stft(self, x: Operands) -> Value | None:
        """Sizes an STFT. PyTorch leaves out the signal's last axis, which `onnx` does not take."""
        try:
            signal, steps = x[0].dims, x.integers(operators.Input(1))
            widths = x.integers(operators.Input(3)) or x[2].dims
            is_halved = self.attributes.integer("onesided", 1)
        except (PadtoolError, Unknown):
            return None
        if len(signal) < 2 or len(steps) != 1 or len(widths) != 1 or steps[0] < 1:
            return None
        (batch, length), frame = signal[:2], widths[0]
        frames, bins = (length - frame) // steps[0] + 1, frame // 2 + 1 if is_halved else frame
        is_valid = all(isinstance(dim, Length) or dim >= 0 for dim in (frames, bins))
        return Value(x[0].dtype, (batch, frames, bins, 2)) if is_valid else None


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
