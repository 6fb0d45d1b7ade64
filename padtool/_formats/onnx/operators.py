"""Translates ONNX operators into the graph's."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Literal, TypeVar, get_args

import numpy as np
import onnx
from onnx import AttributeProto

from padtool._core.errors import PadtoolError
from padtool._core.geometry import PadDim, onnx_mode
from padtool._core.limits import MOST_AXES
from padtool._core.notes import Note, illegal
from padtool._core.words import WindowKind
from padtool._formats import elementwise
from padtool._formats.onnx.tensors import stored_value
from padtool._graph import operators as ops
from padtool._graph.graph import as_text
from padtool._graph.operators import Input, Operand
from padtool._graph.values import Value

_Word = TypeVar("_Word", bound=str)
# Each window operator's kind, and the positions of its weights and of its data's zero point.
_WINDOWS: dict[str, tuple[WindowKind, int | None, int | None]] = {
    "Conv": ("conv", 1, None),
    "ConvInteger": ("conv", 1, 2),
    "QLinearConv": ("conv", 3, 2),
    "ConvTranspose": ("conv_transpose", 1, None),
    "MaxPool": ("max_pool", None, None),
    "AveragePool": ("average_pool", None, None),
    "LpPool": ("lp_pool", None, None),
    "com.microsoft.FusedConv": ("conv", 1, None),
    "com.microsoft.QLinearConv": ("conv", 3, 2),
    "com.microsoft.QLinearAveragePool": ("average_pool", None, 2),
    "com.microsoft.NhwcMaxPool": ("max_pool", None, None),
}
_ONLY_LISTED: dict[str, WindowKind] = {
    "com.microsoft.NhwcConv": "conv",
    "com.microsoft.NhwcFusedConv": "conv",
    "com.microsoft.MaxpoolWithMask": "max_pool",
    "com.microsoft.ConvTransposeWithDynamicPads": "conv_transpose",
    "com.microsoft.nchwc.Conv": "conv",
    "com.microsoft.nchwc.MaxPool": "max_pool",
    "com.microsoft.nchwc.AveragePool": "average_pool",
}
_OTHER_PADS = ("CenterCropPad", "CausalConvWithState", "com.microsoft.CausalConvWithState")
"""They pad without an attribute that says so."""
_RANDOM = ("RandomNormal", "RandomUniform", "Bernoulli", "Multinomial")
_OPTIMISED = Note(
    "unsupported_operator",
    "padtool only lists this operator. Rewrite the model before onnxruntime optimises it.",
)
_UNBOUND = Note(
    "unknown_geometry",
    "Its attributes come from a caller, and nothing calls this function. Remove it.",
)
_REDUCTIONS: dict[str, Literal["sum", "product", "max", "min", "mean", "other"]] = {
    "ReduceSum": "sum",
    "ReduceProd": "product",
    "ReduceMax": "max",
    "ReduceMin": "min",
    "ReduceMean": "mean",
}
_OTHER_REDUCTIONS: dict[str, ops.OtherReduction] = {
    "ReduceL1": "l1",
    "ReduceL2": "l2",
    "ReduceSumSquare": "sum_square",
    "ReduceLogSum": "log_sum",
    "ReduceLogSumExp": "log_sum_exp",
}
_LITERALS = {
    "value_int": (AttributeProto.INT, "int64"),
    "value_ints": (AttributeProto.INTS, "int64"),
    "value_float": (AttributeProto.FLOAT, "float32"),
    "value_floats": (AttributeProto.FLOATS, "float32"),
}


class Attributes(dict[str, AttributeProto]):
    """A node's attributes by name, with references to those of a function's caller resolved."""

    def __init__(
        self, written: Iterable[AttributeProto], caller: Mapping[str, AttributeProto] | None = None
    ) -> None:
        self.is_unbound = False
        """Whether it refers to a caller's attributes, and has no caller."""
        for each in written:
            if not each.ref_attr_name:
                self[each.name] = each
            elif caller is None:
                self.is_unbound = True
            elif each.ref_attr_name in caller:
                self[each.name] = caller[each.ref_attr_name]

    def typed(self, name: str, kind: int) -> AttributeProto | None:
        attribute = self.get(name)
        if attribute is not None and attribute.type != kind:
            raise PadtoolError(f"attribute {name} has the wrong type")
        return attribute

    def integer(self, name: str, default: int = 0) -> int:
        attribute = self.typed(name, AttributeProto.INT)
        return default if attribute is None else attribute.i

    def number(self, name: str, default: float) -> float:
        attribute = self.typed(name, AttributeProto.FLOAT)
        return default if attribute is None else attribute.f

    def string(self, name: str, default: str = "") -> str:
        attribute = self.typed(name, AttributeProto.STRING)
        return default if attribute is None else as_text(attribute.s)

    def integers(self, name: str) -> tuple[int, ...]:
        attribute = self.typed(name, AttributeProto.INTS)
        return () if attribute is None else tuple(attribute.ints)

    def numbers(self, name: str) -> tuple[float, ...]:
        attribute = self.typed(name, AttributeProto.FLOATS)
        return () if attribute is None else tuple(attribute.floats)


@cache
def schema(op_type: str, version: int, domain: str = "") -> onnx.defs.OpSchema | None:
    # onnx takes a version of 32 bits.
    if abs(version) >= 1 << 31:
        return None
    try:
        return onnx.defs.get_schema(as_text(op_type), version, as_text(domain))
    except onnx.defs.SchemaError:
        return None


def decode(name: str, given: Attributes, opset: int, outputs: int) -> ops.Operator:
    """Translates a node with this many outputs. `name` starts with any domain but the default."""
    if name in _WINDOWS or name in _ONLY_LISTED:
        return _window(name, given, opset)
    if name == "Pad":
        return _pad(given)
    if "auto_pad" in given and given["auto_pad"].s.startswith(b"SAME"):
        return ops.Opaque(padding="implicit")
    pads = given.get("pads")
    has_pads = pads is not None and (pads.type != AttributeProto.INTS or any(pads.ints))
    if has_pads or name in _OTHER_PADS or name.endswith(".Pad"):
        return _fold(given, "explicit") if name == "Col2Im" else ops.Opaque(padding="explicit")
    if name.startswith(_RANDOM):
        return ops.Opaque(state="draws", sizes="any")
    try:
        if given.is_unbound:
            return ops.Opaque()
        if name in elementwise.ONNX:
            return _elementwise(name, given, opset, outputs)
        return _other(name, given, opset)
    except PadtoolError:
        return ops.Opaque()


def constant(given: Attributes, model_path: Path | None) -> ops.Operator:
    for name, attribute in given.items():
        if name == "value":
            return ops.Constant(stored_value(attribute.t, model_path))
        if name in _LITERALS and attribute.type == _LITERALS[name][0]:
            numbers = np.array(onnx.helper.get_attribute_value(attribute), _LITERALS[name][1])
            return ops.Constant(Value.holding(numbers.dtype.name, numbers))
    return ops.Opaque()


def control_flow(name: str, given: Attributes, opset: int) -> ops.Operator:
    """Translates a node that has subgraphs."""
    graphs = [key for key, attribute in given.items() if attribute.type == AttributeProto.GRAPH]
    if name == "If" and set(graphs) == {"else_branch", "then_branch"}:
        return ops.If(graphs.index("then_branch"))
    if name == "Loop" and len(graphs) == 1:
        return ops.Loop()
    if name != "Scan" or opset < 9 or len(graphs) != 1:
        return ops.Opaque()
    try:
        count = min(given.integer("num_scan_inputs"), MOST_AXES**2)
        axes = given.integers("scan_input_axes") or (0,) * count
    except PadtoolError:
        return ops.Opaque()
    return ops.Scan(axes, "scan_output_axes" not in given)


def _window(name: str, given: Attributes, opset: int) -> ops.WindowOp | ops.ListedWindow:
    kind, weights, zero_point = _WINDOWS.get(name) or (_ONLY_LISTED[name], None, None)
    spelling, is_last = "invalid", False if "." not in name else None
    try:
        mode = spelling = onnx_mode(given.string("auto_pad"))
        if name in _ONLY_LISTED or given.is_unbound:
            reason = _OPTIMISED if name in _ONLY_LISTED else _UNBOUND
            return ops.ListedWindow(kind, mode, mode != "explicit", reason, is_last)
        if weights is None and not given.integers("kernel_shape"):
            raise PadtoolError("a pool needs kernel_shape")
        defined = schema(name, opset)
        for key in ("dilations", "ceil_mode", "output_shape", "output_padding"):
            if key in given and defined and key not in defined.attributes:
                raise PadtoolError(f"{name} has no attribute {key} in opset {opset}")
        pads, is_transposed = given.integers("pads"), kind == "conv_transpose"
        groups = max(given.integer("group", 1), 1) if is_transposed else 1
        is_clamped = name.endswith("FusedConv") and given.string("activation") == "Relu"
        layout = None
        if weights:
            # The zero point of quantised weights stands two inputs behind them.
            weights_zero = weights + 2 if zero_point else None
            layout = ops.Weights(weights, 2, int(is_transposed), groups, weights_zero)
        return ops.WindowOp(
            kind,
            mode,
            mode != "explicit",
            PadDim.from_onnx(given.string("auto_pad"), pads if mode == "explicit" else None),
            name.endswith("NhwcMaxPool") or bool(given.integer("channels_last")),
            given.integers("kernel_shape") or None,
            given.integers("strides") or 1,
            given.integers("dilations") or 1,
            ceil_mode=bool(given.integer("ceil_mode")),
            counts_pads=kind != "average_pool" or bool(given.integer("count_include_pad")),
            output_padding=given.integers("output_padding") or 0,
            output_shape=(given.integers("output_shape") or None) if is_transposed else None,
            weights=layout,
            zero_point=Input(zero_point) if zero_point else None,
            activation="relu" if is_clamped else "other" if "activation" in given else "none",
            addend=Input(3) if name.endswith("FusedConv") else None,
        )
    except PadtoolError as error:
        return ops.ListedWindow(kind, spelling, True, illegal(error), is_last)


def pad_mode(given: Attributes) -> ops.PadMode:
    written = given.string("mode", "constant")
    modes: tuple[ops.PadMode, ...] = ("constant", "reflect", "edge", "wrap")
    if written not in modes:
        raise PadtoolError(f"unknown Pad mode {written!r}")
    given.number("value", 0), given.integers("pads"), given.integers("paddings")
    return modes[modes.index(written)]


def _pad(given: Attributes) -> ops.Pad:
    try:
        mode = pad_mode(given)
    except PadtoolError:
        return ops.Pad(None, Input(1))
    fill = (given.number("value", 0),) if "value" in given else Input(2)
    amounts = given.integers("pads") or given.integers("paddings") or Input(1)
    return ops.Pad(mode, amounts, fill=fill, axes=Input(3))


def _elementwise(name: str, given: Attributes, opset: int, outputs: int) -> ops.Operator:
    op = elementwise.ONNX[name]
    # Before opset 7, a node is in training mode unless it says otherwise.
    trains = opset < 7 and not given.integer("is_test")
    if name == "BatchNormalization":
        # From opset 7 to 13, only the statistics among its outputs show that it trains.
        if trains or given.integer("training_mode") or (7 <= opset < 14 and outputs > 1):
            return ops.Normalize(slice(None), parameter_axis=1)
    elif name == "Dropout" and trains:
        return replace(op, trains=(1,))
    elif name == "PRelu" and opset < 7:
        return replace(op, parameter_axis=1)
    elif given.integer("broadcast") and (axis := given.integer("axis", -1)) >= 0:
        # Before opset 7 the second operand could be broadcast from any axis.
        return replace(
            op, function=None, sign=ops.Sign.UNKNOWN, operands=slice(1), parameter_axis=axis
        )
    return replace(op, function=None) if given.integer("fmod") else op


def _other(name: str, given: Attributes, opset: int) -> ops.Operator:
    def operand(key: str, at: int) -> Operand:
        """Finds what is an attribute in older opsets, and an input in newer ones."""
        return given.integers(key) if key in given else Input(at)

    if name in _REDUCTIONS or name in _OTHER_REDUCTIONS:
        keeps, is_idle = given.integer("keepdims", 1), given.integer("noop_with_empty_axes")
        combine, other = _REDUCTIONS.get(name, "other"), _OTHER_REDUCTIONS.get(name)
        return ops.Reduce(operand("axes", 1), bool(keeps), combine, bool(is_idle), other)
    match name.replace("com.microsoft.", "") if name.endswith("uantizeLinear") else name:
        case "Identity":
            return ops.Identity()
        case "Cast" | "CastLike":
            return ops.Cast()
        case "Clip":
            low, high = (
                (given.number(key, 0),) if key in given else Input(at)
                for at, key in ((1, "min"), (2, "max"))
            )
            return ops.Clip(low, high)
        case "QuantizeLinear" | "DequantizeLinear" as direction:
            axis = None if given.integer("block_size") else given.integer("axis", 1)
            side = ops.Quantization(Input(1), Input(2), axis)
            source, target = (None, side) if direction == "QuantizeLinear" else (side, None)
            return ops.Quantize(source, target, is_exact=True)
        case "Softmax" | "LogSoftmax" | "Hardmax":
            axis = given.integer("axis", -1 if opset >= 13 else 1)
            return ops.Normalize(
                (axis,) if opset >= 13 else slice(axis, None),
                never_negative=name == "Softmax",
                kind="hardmax" if name == "Hardmax" else "softmax",
            )
        case "LayerNormalization" | "RMSNormalization":
            return ops.Normalize(
                slice(given.integer("axis", -1), None),
                kind="rms" if name == "RMSNormalization" else "standard",
                epsilon=given.number("epsilon", 1e-5),
            )
        case "InstanceNormalization" | "GroupNormalization":
            return ops.Normalize(
                slice(1 if name == "GroupNormalization" else 2, None),
                parameter_axis=1,
                kind="standard",
                epsilon=given.number("epsilon", 1e-5),
                groups=given.integer("num_groups"),
            )
        case "LpNormalization":
            return ops.Normalize((given.integer("axis", -1),), kind="sums")
        case "CumSum":
            if given.integer("reverse"):
                return ops.Normalize(Input(1), kind="sums")
            return ops.RunningSum(Input(1), is_exclusive=bool(given.integer("exclusive")))
        case "STFT":
            return ops.Stft(is_onesided=bool(given.integer("onesided", 1)))
        case "DFT":
            return ops.Fourier(
                axis=Input(2) if opset >= 20 else (given.integer("axis", 1),),
                is_inverse=bool(given.integer("inverse")),
                is_onesided=bool(given.integer("onesided")),
            )
        case "Col2Im":
            return _fold(given, "none")
        case "ArgMax" | "ArgMin":
            keeps_axis = bool(given.integer("keepdims", 1))
            index: ops.OtherReduction = "arg_max" if name == "ArgMax" else "arg_min"
            return ops.Reduce((given.integer("axis"),), keeps_axis, "other", other=index)
        # A scale or a zero point may be one for each row on the left, or column on the right.
        case "MatMul" | "MatMulInteger":
            return ops.Product(("...ij", "...jk") * 2, "...ik", vectors="jjik")
        case "QLinearMatMul":
            subscripts = ("...ij",) * 3 + ("...jk",) * 3 + ("...ik",) * 2
            return ops.Product(subscripts, "...ik", vectors="jiijkkii")
        case "Gemm":
            a, b = "ji" if given.integer("transA") else "ij", given.integer("transB")
            return ops.Product((a, "kj" if b else "jk", "ik"), "ik")
        case "Einsum":
            return _einsum(given.string("equation").replace(" ", ""))
        case "RNN" | "GRU" | "LSTM":
            is_forward = given.string("direction", "forward") == "forward"
            axes = (1, 0, (1, 0)) if given.integer("layout") else (0, 1, (0, 2))
            return ops.Recurrent(is_forward, *axes, (5, 6) if name == "LSTM" else (5,), Input(4))
        case "LRN" | "ImageScaler":
            return ops.Normalize((1,))
        case "MeanVarianceNormalization":
            if named := given.integers("axes"):
                return ops.Normalize(named, kind="standard")
            return ops.Normalize(slice(None))
        case "com.microsoft.QLinearSoftmax":
            return ops.Normalize(slice(None))
        case "GlobalAveragePool" | "GlobalMaxPool":
            return ops.Reduce(slice(2, None), True, "max" if "Max" in name else "mean")
        case "GlobalLpPool":
            return ops.Reduce(slice(2, None), True, "other", other="lp")
        case "com.microsoft.QLinearGlobalAveragePool":
            spatial = slice(1, -1) if given.integer("channels_last") else slice(2, None)
            return ops.Reduce(spatial, True, "other")
        case "Transpose":
            return ops.Permute(given.integers("perm"))
        case "Reshape":
            return ops.Reshape(operand("shape", 1), copies_zeros=not given.integer("allowzero"))
        case "Flatten":
            return ops.Flatten(given.integer("axis", 1))
        case "Squeeze":
            return ops.Squeeze(operand("axes", 1))
        case "Unsqueeze":
            return ops.Unsqueeze(operand("axes", 1))
        case "Slice":
            return ops.Slice(operand("starts", 1), operand("ends", 2), Input(4), operand("axes", 3))
        case "Concat":
            return ops.Concat(given.integer("axis", 1))
        case "com.microsoft.QLinearConcat":
            return ops.Concat(given.integer("axis"), slice(2, None, 3))
        case "Split":
            axis_given = (given.integer("axis"),)
            return ops.Split(axis_given, operand("split", 1), "num_outputs" not in given)
        case "Gather":
            return ops.Gather(given.integer("axis"))
        case "GatherND":
            return ops.GatherND(batch_axes=given.integer("batch_dims"))
        case "ScatterND":
            return ops.Opaque(sizes="scatter_nd")
        case "Trilu" | "EyeLike" | "OneHot" | "NonZero" | "GridSample":
            return ops.Opaque(sizes="any")
        case "Tile":
            return ops.TileOp()
        case "Expand":
            return ops.Expand()
        case "ConstantOfShape":
            written = given.typed("value", AttributeProto.TENSOR)
            cell = np.zeros(1) if written is None else stored_value(written.t, None).constant
            return ops.Full(
                () if cell is None or cell.dtype.kind == "c" else tuple(cell.ravel().tolist())
            )
        case "Range":
            return ops.Range()
        case "Shape":
            end = given.integer("end") if "end" in given else None
            return ops.ShapeOf(slice(given.integer("start"), end))
        case "Size":
            return ops.ShapeOf(is_multiplied=True)
        case "Resize" | "Upsample":
            return _resize(given, is_old=name == "Upsample" or opset < 11)
        case "DepthToSpace" | "SpaceToDepth":
            return ops.DepthToSpace(given.integer("blocksize"), False, name == "SpaceToDepth")
    return ops.Opaque()


def _fold(given: Attributes, padding: Literal["none", "explicit"]) -> ops.Opaque:
    with suppress(PadtoolError):
        strides, dilations, pads = map(given.integers, ("strides", "dilations", "pads"))
        if not given.is_unbound:
            return ops.Fold(padding=padding, strides=strides, dilations=dilations, pads=pads)
    return ops.Opaque(padding=padding)


def _einsum(equation: str) -> ops.Product:
    """Reads an equation. Without an arrow, the result has the letters that occur once."""
    inputs, arrow, result = equation.partition("->")
    once = sorted(
        letter for letter in set(inputs) if letter.isalpha() and inputs.count(letter) == 1
    )
    implied = "".join(["..." * ("..." in inputs), *once])
    return ops.Product(tuple(inputs.split(",")), result if arrow else implied)


def _resize(given: Attributes, is_old: bool) -> ops.Resize:
    written = given.string("mode", "nearest").replace("bilinear", "linear")
    mode = _one_of(written, get_args(ops.ResizeMode))
    if is_old:
        return ops.Resize(mode, "asymmetric", None, (), given.numbers("scales") or Input(1))
    alignment = given.string("coordinate_transformation_mode", "half_pixel")
    return ops.Resize(
        mode,
        _one_of(alignment, get_args(ops.Alignment)),
        _one_of(given.string("nearest_mode", "round_prefer_floor"), get_args(ops.Rounding)),
        Input(3),
        Input(2),
        given.integers("axes"),
        given.string("keep_aspect_ratio_policy", "stretch") != "stretch",
        antialias=bool(given.integer("antialias")),
        cubic_coefficient=given.number("cubic_coeff_a", -0.75),
        excludes_outside=bool(given.integer("exclude_outside")),
    )


def _one_of(word: str, words: tuple[_Word, ...]) -> _Word:
    """Picks one of the words, the last of which stands for any other."""
    return next((each for each in words if each == word), words[-1])
