"""Translates TFLite operators into the graph's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from tflite import TensorType

from padtool._core.errors import PadtoolError
from padtool._core.geometry import Mode, PadDim
from padtool._core.notes import Note, illegal
from padtool._core.words import WindowKind
from padtool._formats import elementwise
from padtool._formats.tflite.file import (
    Operator,
    OperatorSlot,
    QuantisationSlot,
    TensorEntry,
    TensorSlot,
)
from padtool._formats.tflite.flatbuffer import unpack
from padtool._graph import operators as ops
from padtool._graph.operators import Input


class WindowOperator(NamedTuple):
    kind: WindowKind
    options: str
    axes: str = "HW"
    filter_layout: str = ""
    """The filter's axes, with O for the output channels."""


WINDOWS = {
    "CONV_2D": WindowOperator("conv", "Conv2DOptions", "HW", "OHWI"),
    "DEPTHWISE_CONV_2D": WindowOperator("conv", "DepthwiseConv2DOptions", "HW", "1HWO"),
    "CONV_3D": WindowOperator("conv", "Conv3DOptions", "DHW", "DHWIO"),
    "TRANSPOSE_CONV": WindowOperator("conv_transpose", "TransposeConvOptions", "HW", "OHWI"),
    "CONV_3D_TRANSPOSE": WindowOperator("conv_transpose", "Conv3DOptions", "DHW", "DHWOI"),
    "MAX_POOL_2D": WindowOperator("max_pool", "Pool2DOptions"),
    "AVERAGE_POOL_2D": WindowOperator("average_pool", "Pool2DOptions"),
    "L2_POOL_2D": WindowOperator("lp_pool", "Pool2DOptions"),
}
WITH_ACTIVATION = ("ADD", "SUB", "MUL", "DIV", "FULLY_CONNECTED", "L2_NORMALIZATION")
"""The first of their options is a fused activation."""
_MEDIAPIPE: dict[str, WindowKind] = {
    "CUSTOM:Convolution2DTransposeBias": "conv_transpose",
    "CUSTOM:MaxPoolingWithArgmax2D": "max_pool",
}
_CUSTOM = Note(
    "custom_operator",
    "This is a custom operator of MediaPipe: its own kernel decides how it pads, so padtool "
    "cannot prove a rewrite. Export the model with built-in operators.",
)
_OTHER_PADDING = (
    *("STABLEHLO_CONVOLUTION", "STABLEHLO_PAD", "STABLEHLO_REDUCE_WINDOW"),
    *("CUSTOM:MaxUnpooling2D", "CUSTOM:MaxPoolWithArgmax"),
    *("CUSTOM:AveragePool3D", "CUSTOM:MaxPool3D"),
)
_FLEX_PADDING = tuple(
    f"CUSTOM:Flex{start}"
    for start in (
        *("AvgPool", "Conv2D", "Conv3D", "DepthwiseConv2d", "Dilation2D", "ExtractImagePatches"),
        *("ExtractVolumePatches", "MaxPool", "MirrorPad", "Pad"),
    )
)
"""How the names of TensorFlow's own operators start, if they pad."""
_RANDOM = ("RANDOM", "MULTINOMIAL", "TRUNCATEDNORMAL")
"""Words in the names of operators that draw numbers: built-in, custom or TensorFlow's."""
_ACTIVATIONS: dict[int, ops.Activation] = {0: "none", 1: "relu", 3: "relu"}
ROUNDINGS: dict[ops.Alignment, ops.Rounding] = {
    "asymmetric": "floor",
    "half_pixel": "round_prefer_ceil",
    "align_corners": "round_prefer_ceil",
}
"""The alignments that a Resize can have, and how the nearest neighbour is then picked."""
_REDUCTIONS: dict[str, Literal["sum", "product", "max", "min", "mean", "other"]] = {
    "SUM": "sum",
    "REDUCE_PROD": "product",
    "REDUCE_MAX": "max",
    "REDUCE_MIN": "min",
    "MEAN": "mean",
}
_OTHER_REDUCTIONS: dict[str, ops.OtherReduction] = {"REDUCE_ALL": "all", "REDUCE_ANY": "any"}
_RECURRENT = {
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTMOptions",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "SequenceRNNOptions",
}
_WITHOUT_OPTIONS: dict[str, ops.Operator] = {
    "PAD": ops.Pad("constant", Input(1), is_matrix=True),
    "PADV2": ops.Pad("constant", Input(1), is_matrix=True),
    "CAST": ops.Cast(),
    "SELECT": ops.Elementwise("other", operands=slice(1, 3), parameter_axis=0),
    "LOG_SOFTMAX": ops.Normalize((-1,), kind="softmax"),
    "L2_NORMALIZATION": ops.Normalize((-1,), kind="sums"),
    "LOCAL_RESPONSE_NORMALIZATION": ops.Normalize((-1,), kind="sums"),
    "REVERSE_V2": ops.Normalize(Input(1), reverses=True),
    "ARG_MAX": ops.Reduce(Input(1), False, "other", other="arg_max"),
    "ARG_MIN": ops.Reduce(Input(1), False, "other", other="arg_min"),
    "TRANSPOSE": ops.Permute(Input(1)),
    "EXPAND_DIMS": ops.Unsqueeze(Input(1)),
    "SLICE": ops.Slice(Input(1), Input(2), ends_are_lengths=True),
    "SPLIT": ops.Split(Input(0), data=1),
    "SPLIT_V": ops.Split(Input(2), Input(1)),
    "TILE": ops.TileOp(),
    "BROADCAST_TO": ops.Expand(),
    "FILL": ops.Full(Input(1)),
    "RANGE": ops.Range(),
    "GATHER_ND": ops.GatherND(),
    "RFFT2D": ops.RealFourier2D(),
    "ONE_HOT": ops.Opaque(sizes="any"),
    "SHAPE": ops.ShapeOf(),
    "SPACE_TO_BATCH_ND": ops.SpaceToBatch(),
    "BATCH_TO_SPACE_ND": ops.SpaceToBatch(is_inverse=True),
    "IF": ops.If(then=0),
    "WHILE": ops.While(),
    "CALL_ONCE": ops.Call(),
    "STABLEHLO_COMPOSITE": ops.Call(),
    "READ_VARIABLE": ops.Opaque(state="loads"),
    "ASSIGN_VARIABLE": ops.Opaque(state="stores"),
}


def decode(operator: Operator, tensors: Sequence[TensorEntry]) -> ops.Operator:
    """Translates one operator. `tensors` are those of its subgraph."""
    name = operator.code.name
    if name in WINDOWS:
        return _window(operator, WINDOWS[name])
    if name in _MEDIAPIPE:
        return _mediapipe(operator, _MEDIAPIPE[name])
    if name in elementwise.TFLITE:
        code = (
            operator.options.number(0, "b") if operator.options and name in WITH_ACTIVATION else 0
        )
        op = elementwise.TFLITE[name]
        return replace(op, activation=_activation(code)) if code else op
    if name in _REDUCTIONS or name in _OTHER_REDUCTIONS:
        keeps_axes = operator.accessor("ReducerOptions").KeepDims()
        combine, other = _REDUCTIONS.get(name, "other"), _OTHER_REDUCTIONS.get(name)
        return ops.Reduce(Input(1), keeps_axes, combine, may_reduce_nothing=True, other=other)
    return _WITHOUT_OPTIONS.get(name) or _other(operator, tensors)


def _activation(code: int) -> ops.Activation:
    return _ACTIVATIONS.get(code, "other")


def _window(operator: Operator, kind: WindowOperator) -> ops.WindowOp | ops.ListedWindow:
    options, layout = operator.accessor(kind.options), kind.filter_layout
    try:
        padding = PadDim.from_tflite(options.Padding())
    except PadtoolError as error:
        return ops.ListedWindow(kind.kind, "invalid", True, illegal(error), channels_last=True)
    is_transposed = kind.kind == "conv_transpose"
    return ops.WindowOp(
        kind.kind,
        "same_upper" if padding.is_same else "valid",
        padding.is_same,
        padding,
        channels_last=True,
        kernel=None if layout else (options.FilterHeight(), options.FilterWidth()),
        strides=tuple(getattr(options, f"Stride{axis}")() for axis in kind.axes),
        dilations=tuple(
            getattr(options, f"Dilation{axis}Factor", lambda: 1)() for axis in kind.axes
        ),
        counts_pads=kind.kind not in ("average_pool", "lp_pool"),
        output_shape=Input(0) if is_transposed else None,
        data=2 if is_transposed else 0,
        weights=ops.Weights(1, layout.index(kind.axes), layout.index("O")) if layout else None,
        activation=_activation(options.FusedActivationFunction()),
    )


def _mediapipe(operator: Operator, kind: WindowKind) -> ops.ListedWindow:
    """Reads a C struct of int32: padding, stride w and h, and a pool's filter w and h."""
    span = operator.table.span(OperatorSlot.CUSTOM_OPTIONS)
    numbers = unpack(operator.table.data, "i", span.start, min(len(span) // 4, 5))
    code, stride_w, stride_h, width, height = (*numbers, 0, 0, 0, 0, 0)[:5]
    if code not in (1, 2):
        return ops.ListedWindow(kind, "invalid", True, _CUSTOM, channels_last=True)
    mode: Mode = "same_upper" if code == 1 else "valid"
    is_pool, padding = kind == "max_pool", PadDim.same() if code == 1 else PadDim.valid()
    twin = ops.WindowOp(
        *(kind, mode, padding.is_same, padding),
        channels_last=True,
        kernel=(height, width) if is_pool else None,
        strides=(stride_h, stride_w),
        weights=None if is_pool else ops.Weights(1, 1, 0),
    )
    return ops.ListedWindow(kind, mode, padding.is_same, _CUSTOM, True, twin)


def _other(operator: Operator, tensors: Sequence[TensorEntry]) -> ops.Operator:
    inputs, outputs = (
        [tensors[at] for at in ports if at >= 0] for ports in (operator.inputs, operator.outputs)
    )
    match name := operator.code.name:
        case "MIRROR_PAD":
            modes: dict[int, ops.PadMode] = {0: "reflect", 1: "symmetric"}
            mode = modes.get(operator.accessor("MirrorPadOptions").Mode())
            return ops.Pad(mode, Input(1), is_matrix=True)
        case "QUANTIZE" | "DEQUANTIZE" if inputs and outputs:
            source, target = _quantization(inputs[0]), _quantization(outputs[0])
            return ops.Quantize(source, target, is_exact=False) if source or target else ops.Cast()
        case "RESHAPE":
            written = operator.option_numbers(0)
            has_shape = len(inputs) > 1 and inputs[1].type == TensorType.INT32
            return ops.Reshape(Input(1) if has_shape else (), () if written == (0,) else written)
        case "SOFTMAX":
            beta = operator.options.number(0, "f") if operator.options else 0
            return ops.Normalize((-1,), never_negative=True, kind="softmax", beta=beta)
        case "SQUEEZE":
            return ops.Squeeze(operator.option_numbers(0))
        case "STRIDED_SLICE" if not (options := operator.accessor("StridedSliceOptions")).Offset():
            words = "Begin", "End", "Ellipsis", "NewAxis", "ShrinkAxis"
            masks = ops.SliceMasks(*(getattr(options, f"{word}Mask")() for word in words))
            return ops.Slice(Input(1), Input(2), Input(3), masks=masks)
        case "CONCATENATION":
            options = operator.accessor("ConcatenationOptions")
            return ops.Concat(
                options.Axis(), activation=_activation(options.FusedActivationFunction())
            )
        case "FULLY_CONNECTED":
            keeps_axes = operator.accessor("FullyConnectedOptions").KeepNumDims()
            return ops.Product(
                ("...j", "kj", "k"), "...k", flattens=not keeps_axes, broadcasts=False
            )
        case "BATCH_MATMUL":
            options = operator.accessor("BatchMatMulOptions")
            a, b = "...ji" if options.AdjX() else "...ij", "...kj" if options.AdjY() else "...jk"
            return ops.Product((a, b), "...ik", broadcasts=False)
        case _ if name in _RECURRENT:
            axes = (0, 1) if operator.accessor(_RECURRENT[name]).TimeMajor() else (1, 0)
            return ops.Recurrent(True, *axes, output_axes=axes)
        case "CUMSUM":
            options = operator.accessor("CumsumOptions")
            if options.Reverse():
                return ops.Normalize(Input(1), kind="sums")
            return ops.RunningSum(Input(1), is_exclusive=options.Exclusive())
        case "PACK":
            return ops.Stack(operator.accessor("PackOptions").Axis())
        case "UNPACK":
            return ops.Split((operator.accessor("UnpackOptions").Axis(),), drops_axis=True)
        case "GATHER":
            options = operator.accessor("GatherOptions")
            return ops.Gather(options.Axis(), options.BatchDims())
        case "RESIZE_BILINEAR" | "RESIZE_NEAREST_NEIGHBOR":
            return _resize(operator, is_linear=name == "RESIZE_BILINEAR")
        case "DEPTH_TO_SPACE":
            return ops.DepthToSpace(operator.accessor("DepthToSpaceOptions").BlockSize(), True)
        case "SPACE_TO_DEPTH":
            return ops.DepthToSpace(
                operator.accessor("SpaceToDepthOptions").BlockSize(), True, True
            )
    pads = name in _OTHER_PADDING or name.startswith(_FLEX_PADDING)
    draws = any(word in name.upper() for word in _RANDOM)
    return ops.Opaque(
        has_effects=name.startswith("CUSTOM"),
        padding="explicit" if pads else "none",
        state="draws" if draws else "none",
        sizes="any" if name.startswith("RANDOM_") else "unknown",
    )


def _quantization(tensor: TensorEntry) -> ops.Quantization | None:
    table = tensor.table.table(TensorSlot.QUANTISATION)
    if tensor.zero_point is None or not table:
        return None
    axis = table.number(QuantisationSlot.AXIS, "i") if len(tensor.scales) > 1 else None
    return ops.Quantization(tensor.scales, tensor.zero_points, axis)


def _resize(operator: Operator, is_linear: bool) -> ops.Resize:
    options = operator.accessor(
        "ResizeBilinearOptions" if is_linear else "ResizeNearestNeighborOptions"
    )
    alignments: dict[tuple[bool, bool], ops.Alignment] = {
        (False, False): "asymmetric",
        (False, True): "half_pixel",
        (True, False): "align_corners",
    }
    alignment = alignments.get((options.AlignCorners(), options.HalfPixelCenters()), "other")
    rounding = ROUNDINGS.get(alignment, "round_prefer_ceil")
    mode: ops.ResizeMode = "linear" if is_linear else "nearest"
    return ops.Resize(mode, alignment, rounding, Input(1), axes=(1, 2), rank=4, multiplies=True)
