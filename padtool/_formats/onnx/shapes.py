"""Output shapes of the nodes that are not sites, one node at a time.

`onnx.shape_inference` does most of them. The rules here cover what it lacks, loses or gets wrong.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from functools import cache

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, TypeProto, helper, numpy_helper

from padtool._formats.onnx.constants import evaluate, split_parts
from padtool._formats.onnx.scope import Node
from padtool._formats.values import (
    RULE_FAILURES,
    Dim,
    Unknown,
    Value,
    as_lengths,
    broadcast,
    cause_of,
    concatenated,
    first_cause,
    reshaped,
    text,
    times,
    with_unknowns,
)


class Inference:
    """Remembers what `onnx` answered, since most models repeat themselves."""

    def __init__(self) -> None:
        self._answers: dict[Hashable, Sequence[TypeProto]] = {}

    def outputs(self, node: Node) -> list[Value]:
        """As many values as are known; the caller treats further outputs as unknown."""
        if node.unbound:
            return []
        if node.op == "Slice" and (disputed := _disputed_slice(node)):
            return [disputed]
        try:
            shaped = _RULES[node.op](node) if node.op in _RULES else None
        except RULE_FAILURES:
            shaped = None
        if value := evaluate(node, shaped) or shaped:
            return [value]
        values = [] if node.op in _ONLY_BY_RULE else self._ask_onnx(node)
        return split_parts(node, values) if node.op == "Split" and values else values

    def _ask_onnx(self, node: Node) -> list[Value]:
        schema = schema_of(node)
        inputs = node.given_inputs()
        if schema is None or not all(value.dtype for value in inputs):
            return []
        dims = (dim for value in inputs for dim in value.shape or () if isinstance(dim, Unknown))
        names = {dim: f"n{at}" for at, dim in enumerate(dict.fromkeys(dims))}
        shapes = [
            None
            if value.shape is None
            else tuple(names[d] if isinstance(d, Unknown) else d for d in value.shape)
            for value in inputs
        ]
        constants = (value.constant for value in inputs)
        key = (
            (node.op, schema.since_version, node.attribute_key()),
            tuple(map(bool, node.inputs)),
            tuple(map(bool, node.outputs)),
            tuple((value.dtype, shape) for value, shape in zip(inputs, shapes, strict=True)),
            tuple(None if constant is None else constant.tobytes() for constant in constants),
        )
        if key not in self._answers:
            self._answers[key] = _infer(node, schema, shapes)
        unknowns = {name: dim for dim, name in names.items()}
        cause = unknown_cause(node)
        return [_as_value(answer, unknowns, cause) for answer in self._answers[key]]


def unknown_cause(node: Node) -> str:
    own = f"padtool cannot tell the size that {text(node.proto.op_type)} '{node.name}' gives"
    return first_cause(node.given_inputs(), own) if schema_of(node) or node.op in _RULES else own


def schema_of(node: Node) -> onnx.defs.OpSchema | None:
    return _schema(node.proto.op_type, node.scope.opsets.get(node.domain, 0), node.domain)


def standard_schema(op: str, opset: int) -> onnx.defs.OpSchema | None:
    return _schema(op, opset, "")


def is_alike_in(ops: Sequence[str], opsets: Sequence[int]) -> bool:
    """Whether these standard operators have one version in all these opsets."""
    versions = (
        {getattr(standard_schema(op, opset), "since_version", 0) for opset in opsets} for op in ops
    )
    return all(len(found) == 1 for found in versions)


@cache
def _schema(op_type: str, version: int, domain: str) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(text(op_type), version, text(domain))
    except (onnx.defs.SchemaError, TypeError):
        return None


def _infer(
    node: Node, schema: onnx.defs.OpSchema, shapes: Sequence[Sequence[int | str] | None]
) -> list[TypeProto]:
    try:
        proto = node.standalone()
        given = list(zip(filter(None, proto.input), node.given_inputs(), shapes, strict=True))
        answers = onnx.shape_inference.infer_node_outputs(
            schema,
            proto,
            {name: helper.make_tensor_type_proto(v.dtype, shape) for name, v, shape in given},
            {n: numpy_helper.from_array(v.constant) for n, v, _ in given if v.constant is not None},
        )
    except (
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
        RuntimeError,
        *RULE_FAILURES,
    ):
        return []
    return [answers.get(name, TypeProto()) for name in proto.output]


def _as_value(answer: TypeProto, unknowns: dict[str, Unknown], cause: str) -> Value:
    tensor = answer.tensor_type
    if not tensor.HasField("shape"):
        return Value(tensor.elem_type, cause=cause)
    return Value(
        tensor.elem_type,
        tuple(
            dim.dim_value
            if dim.HasField("dim_value") and dim.dim_value >= 0
            else unknowns.get(dim.dim_param) or Unknown(cause)
            for dim in tensor.shape.dim
        ),
    )


def _disputed_slice(node: Node) -> Value | None:
    """Backwards to the largest integer is the whole axis in onnxruntime, and nothing in `onnx`."""
    ends, steps = node.input(2).constant, node.input(4).constant
    if ends is None or steps is None or ends.shape != steps.shape or ends.dtype.kind != "i":
        return None
    if steps.dtype.kind != "i" or not np.any((steps < 0) & (ends >= (1 << 31) - 1)):
        return None
    source, cause = node.input(0), f"runtimes differ on the size that Slice '{node.name}' gives"
    return Value(
        source.dtype, source.shape and with_unknowns([None] * len(source.shape), cause), cause=cause
    )


def _like_input(node: Node) -> Value:
    source = node.input(0)
    return Value(source.dtype, source.shape, cause=source.cause)


def _retyped(dtype: Callable[[Node], int]) -> Callable[[Node], Value]:
    return lambda node: Value(dtype(node), node.input(0).shape, cause=node.input(0).cause)


def _broadcast(*operands: int) -> Callable[[Node], Value]:
    def rule(node: Node) -> Value:
        if node.integer("broadcast"):
            return _like_input(node)
        shape = broadcast(*(node.input(at).dims for at in operands))
        return Value(node.input(0).dtype, shape)

    return rule


def _reshape(node: Node) -> Value:
    source = node.input(0)
    target = node.input(1).cells() if node.input_name(1) else list(node.integers("shape") or ())
    as_lengths([cell for cell in target if cell != -1])
    if not node.integer("allowzero"):
        kept = source.with_rank(len(target))
        target = [kept[at] if cell == 0 else cell for at, cell in enumerate(target)]
    return Value(source.dtype, reshaped(source, target))


def _concat(node: Node) -> Value:
    parts = node.given_inputs()
    rank = next(len(part.shape) for part in (*parts, Value(shape=())) if part.shape is not None)
    shape = concatenated([part.with_rank(rank) for part in parts], node.integer("axis", 1))
    return Value(max(part.dtype for part in parts), shape)


def _tile(node: Node) -> Value:
    pairs = zip(node.input(0).dims, as_lengths(node.input(1).cells()), strict=True)
    return Value(node.input(0).dtype, tuple(times(a, b) for a, b in pairs))


def _expand(node: Node) -> Value:
    return Value(
        node.input(0).dtype, broadcast(node.input(0).dims, as_lengths(node.input(1).cells()))
    )


def _constant_of_shape(node: Node) -> Value:
    fill = node.get("value", AttributeProto.TENSOR)
    return Value(fill.data_type if fill else TensorProto.FLOAT, as_lengths(node.input(0).cells()))


def _resize(node: Node) -> Value:
    source = node.input(0)
    shape = list(source.dims)
    axes = node.integers("axes") or range(len(shape))
    undecided = f"runtimes differ on the size that {node.op} '{node.name}' gives"
    lengths: Sequence[Dim]
    if node.input_name(3) and node.input(3).shape != (0,):
        lengths = as_lengths(node.input(3).cells())
        if node.string("keep_aspect_ratio_policy", "stretch") != "stretch":
            lengths = [Unknown(undecided) for _ in lengths]
    else:
        at = 2 if node.op == "Resize" and node.scope.opset > 10 else 1
        scales = node.get("scales", AttributeProto.FLOATS) or node.input(at).cells()
        crops = node.string("coordinate_transformation_mode") == "tf_crop_and_resize"
        lengths = [
            Unknown(undecided) if crops else _scaled(shape[axis], scale, undecided)
            for axis, scale in zip(axes, scales, strict=True)
        ]
    for axis, length in zip(axes, lengths, strict=True):
        shape[axis] = length
    return Value(source.dtype, as_lengths(shape))


def _scaled(length: Dim, scale: float | Unknown, undecided: str) -> Dim:
    if scale == 1:
        return length
    if isinstance(length, Unknown) or isinstance(scale, Unknown):
        return Unknown(cause_of([x for x in (scale, length) if isinstance(x, Unknown)]))
    # onnxruntime multiplies in float32 and onnx in float64: 10 x 0.7 is 7 in one, 6 in the other.
    exact = math.floor(length * scale)
    with np.errstate(all="raise"):
        return exact if exact == int(np.float32(length) * np.float32(scale)) else Unknown(undecided)


def _stft(node: Node) -> Value:
    """PyTorch leaves out the signal's last axis, which onnxruntime accepts and `onnx` does not."""
    batch, length, *_ = node.input(0).dims
    (step,) = node.input(1).integers()
    (frame,) = node.input(3).integers() if node.input_name(3) else node.input(2).dims
    if isinstance(frame, Unknown):
        raise LookupError("unknown frame length")
    frames = (length - frame) // step + 1 if isinstance(length, int) else Unknown(length.cause)
    bins = frame // 2 + 1 if node.integer("onesided", 1) else frame
    return Value(node.input(0).dtype, as_lengths((batch, frames, bins, 2)))


def _quantised_concat(node: Node) -> Value:
    shapes = [node.input(at).dims for at in range(2, len(node.inputs), 3)]
    return Value(node.input(1).dtype, concatenated(shapes, node.integer("axis")))


def _quantised_global_pool(node: Node) -> Value:
    batch, *rest = node.input(0).dims
    ones = [1] * (len(rest) - 1)
    shape = (*ones, rest[-1]) if node.integer("channels_last") else (rest[0], *ones)
    return Value(node.input(0).dtype, (batch, *shape))


def _quantised_type(node: Node) -> int:
    return node.input(2).dtype if node.input_name(2) else TensorProto.UINT8


_SAME_SHAPE = """
    Relu LeakyRelu PRelu Clip Sigmoid HardSigmoid HardSwish Tanh BatchNormalization
    InstanceNormalization GroupNormalization MeanVarianceNormalization LayerNormalization
    ImageScaler Affine ScaledTanh ParametricSoftplus ThresholdedRelu
"""
_SAME_SHAPE_IN_ONNXRUNTIME = """
    QLinearSigmoid QLinearLeakyRelu QLinearSoftmax Gelu FastGelu QuickGelu BiasGelu
"""
_RULES: dict[str, Callable[[Node], Value]] = {
    **dict.fromkeys(_SAME_SHAPE.split(), _like_input),
    **{f"com.microsoft.{op}": _like_input for op in _SAME_SHAPE_IN_ONNXRUNTIME.split()},
    **dict.fromkeys(("Add", "Sub", "Mul", "Div"), _broadcast(0, 1)),
    "Reshape": _reshape,
    "Concat": _concat,
    "Tile": _tile,
    "Expand": _expand,
    "ConstantOfShape": _constant_of_shape,
    "Resize": _resize,
    "Upsample": _resize,
    "STFT": _stft,
    "com.microsoft.QLinearAdd": _broadcast(0, 3),
    "com.microsoft.QLinearMul": _broadcast(0, 3),
    "com.microsoft.QLinearConcat": _quantised_concat,
    "com.microsoft.QLinearGlobalAveragePool": _quantised_global_pool,
    "com.microsoft.QuantizeLinear": _retyped(_quantised_type),
    "com.microsoft.DequantizeLinear": _retyped(lambda node: node.input(1).dtype),
}
_ONLY_BY_RULE = ("Resize", "Upsample")
