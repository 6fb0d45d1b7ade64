"""Says how far `onnx.reference` is trusted: what is covered, and what must be corrected.

The reference accepts attributes and then ignores them, so nothing runs on trust. An attribute joins
the list with a case in tests/support/operator_cases.py, or if onnxruntime lacks it, with one among
the onnx package's node cases.

A correction gives the outputs, or None to let the reference compute them. Before that it may put
the operands into a form that the reference gets right, or refuse those that a runtime refuses.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from onnx import TensorProto, helper
from onnx.defs import OpSchema, onnx_opset_version

from padtool import ops
from padtool._core.errors import Unknown, Unsupported
from padtool._formats.onnx.faults import schema_type
from padtool._formats.onnx.graph import OnnxNode
from padtool._graph.graph import as_text
from padtool._graph.values import Array
from padtool._run import onnx_kernels
from padtool._run.executor import Given

Outputs = list[Array] | None
_ENDLESS = (1 << 31) - 1, (1 << 63) - 1
_NEWEST_OPSET = 29
"""A later version of an operator may give the same attributes another meaning."""
_WINDOW = "auto_pad dilations kernel_shape pads strides"
_RECURRENT = (
    "activation_alpha activation_beta activations clip direction=forward|reverse|bidirectional "
    "hidden_size layout=0|1"
)
_WITHOUT_ATTRIBUTES = """
    Abs Acos Acosh Asin Asinh Atan Atanh BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Ceil Cos Cosh
    Det DynamicQuantizeLinear Erf Exp Expand Expm1 Floor GlobalAveragePool GlobalMaxPool
    GreaterOrEqual HardSwish Identity IsNaN LessOrEqual Log Log1p MatMul MatMulInteger Max Mean Min
    Mish Neg NonZero Not OptionalGetElement OptionalHasElement PRelu Pow QLinearMatMul Range
    Reciprocal Relu Round SequenceAt SequenceConstruct SequenceErase SequenceInsert SequenceLength
    Sigmoid Sign Sin Sinh Size Softplus Softsign Sqrt StringConcat Sum Tan Tanh Tile Where
    ai.onnx.ml.ArrayFeatureExtractor com.microsoft.DynamicQuantizeMatMul
    com.microsoft.MatMulIntegerToFloat com.microsoft.QLinearAdd com.microsoft.QLinearMul
    com.microsoft.QLinearSigmoid com.microsoft.QLinearWhere
"""
# Operators, and their attributes. "name=a|b" allows only these values.
_TABLE = {
    _WITHOUT_ATTRIBUTES: "",
    "Add And Div Equal Greater Less Mul Or Sub Xor": "broadcast",
    "AffineGrid": "align_corners=0|1",
    "ArgMax ArgMin": "axis keepdims select_last_index",
    "Attention": """is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode
        right_window_size scale softcap softmax_precision""",
    "AveragePool": f"{_WINDOW} ceil_mode count_include_pad",
    "BatchNormalization": "epsilon is_test momentum spatial training_mode",
    "Bernoulli": "dtype seed",
    "BitCast": "to",
    "BitShift": "direction",
    "BlackmanWindow HannWindow": "output_datatype periodic=0|1",
    "Cast": "round_mode saturate to",
    "CastLike": "saturate",
    "CausalConvWithState": "activation dilation",
    "Celu Elu LeakyRelu SwiGLU Swish ThresholdedRelu": "alpha",
    "CenterCropPad Squeeze Unsqueeze": "axes",
    "Clip": "max min",
    "Col2Im": "dilations pads strides",
    """Compress Concat Flatten Gather GatherElements Hardmax LogCumSumExp LogSoftmax OneHot Softmax
        com.microsoft.QLinearConcat""": "axis",
    "ConcatFromSequence": "axis new_axis=0|1",
    "Constant": "value_float value_floats value_int value_ints value_string value_strings",
    "ConstantOfShape": "value",
    "Conv ConvInteger QLinearConv": f"{_WINDOW} group",
    "ConvTranspose": f"{_WINDOW} group output_padding output_shape",
    "CumProd CumSum": "exclusive reverse",
    "DFT": "axis inverse onesided",
    "DeformConv": "dilations group kernel_shape offset_group pads strides",
    "DepthToSpace SpaceToDepth": "blocksize mode=DCR|CRD",
    "DequantizeLinear": "axis block_size output_dtype",
    "DequantizePacked": "format output_dtype shape",
    "Dropout": "ratio seed",
    "Einsum": "equation",
    "EyeLike": "dtype k",
    "GRU": f"{_RECURRENT} linear_before_reset",
    "GatherND": "batch_dims",
    "GeGLU Gelu": "approximate=none|tanh",
    "Gemm": "alpha beta broadcast transA transB",
    "GlobalLpPool": "p",
    "GridSample": """align_corners=0|1 mode=nearest|linear|bilinear|cubic|bicubic
        padding_mode=zeros|border|reflection""",
    "GroupNormalization": "epsilon num_groups stash_type",
    "GroupedMatMul": "transB",
    "HammingWindow": "alpha beta output_datatype periodic=0|1",
    "HardSigmoid": "alpha beta",
    "InstanceNormalization": "epsilon",
    "IsInf": "detect_negative detect_positive",
    "LRN": "alpha beta bias size",
    "LSTM": f"{_RECURRENT} input_forget",
    "LayerNormalization RMSNormalization": "axis epsilon",
    "LinearAttention": "kv_num_heads q_num_heads scale update_rule v_num_heads",
    "LpNormalization": "axis p=1|2",
    "LpPool": f"{_WINDOW} ceil_mode p",
    "MaxPool": f"{_WINDOW} ceil_mode storage_order",
    "MaxUnpool": "kernel_shape pads strides",
    "MeanVarianceNormalization": "axes epsilon",
    "MelWeightMatrix": "output_datatype",
    "Mod": "fmod=0|1",
    "Multinomial": "dtype sample_size seed",
    "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss": "ignore_index reduction=none|sum|mean",
    "NonMaxSuppression": "center_point_box=0|1",
    "Pack": "axis bits group_size output_type radix",
    "QuantizeLinear": "axis block_size output_dtype saturate",
    "RNN": _RECURRENT,
    "RandomNormal": "dtype mean scale seed shape",
    "RandomNormalLike": "dtype mean scale seed",
    "RandomUniform": "dtype high low seed shape",
    "RandomUniformLike": "dtype high low seed",
    """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
        ReduceSum ReduceSumSquare""": "axes keepdims=0|1 noop_with_empty_axes",
    "RegexFullMatch": "pattern",
    "Reshape": "allowzero=0|1",
    "Resize": """antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside
        extrapolation_value keep_aspect_ratio_policy=stretch|not_larger|not_smaller
        mode=nearest|linear|cubic nearest_mode=floor|ceil|round_prefer_floor|round_prefer_ceil""",
    "ReverseSequence": "batch_axis=0|1 time_axis=0|1",
    "RoiAlign": """coordinate_transformation_mode=half_pixel|output_half_pixel mode=avg|max
        output_height output_width sampling_ratio spatial_scale""",
    "RotaryEmbedding": "interleaved num_heads rotary_embedding_dim",
    "STFT": "onesided",
    "ScatterElements": "axis reduction=none|add|mul|max|min|mean",
    "ScatterND": "reduction=none|add|mul|max|min|mean",
    "Selu": "alpha gamma",
    "SequenceEmpty": "dtype",
    "Shape": "end start",
    "Shrink": "bias lambd",
    "Slice": "axes ends starts",
    "Split": "axis num_outputs split",
    "SplitToSequence": "axis keepdims",
    "StringNormalizer": "case_change_action is_case_sensitive stopwords",
    "StringSplit": "delimiter maxsplit",
    "TensorScatter": "axis mode",
    "TfIdfVectorizer": """max_gram_length max_skip_count min_gram_length mode ngram_counts
        ngram_indexes pool_int64s""",
    # Without `sorted` any order is right.
    "TopK": "axis k largest sorted",
    "Transpose": "perm",
    "Trilu": "upper",
    "Unique": "axis sorted",
    "Unpack": "axis bits group_size radix",
    "Upsample": "mode=nearest|linear|bilinear scales",
    "ai.onnx.ml.Binarizer": "threshold",
    "ai.onnx.ml.Scaler": "offset scale",
    "com.microsoft.FusedConv": f"{_WINDOW} activation activation_params group",
    "com.microsoft.NhwcMaxPool": f"{_WINDOW} ceil_mode",
    "com.microsoft.QGemm": "alpha transA transB",
    "com.microsoft.QLinearAveragePool": """auto_pad ceil_mode channels_last count_include_pad
        kernel_shape pads strides""",
    "com.microsoft.QLinearConv": f"{_WINDOW} channels_last group",
    "com.microsoft.QLinearGlobalAveragePool": "channels_last",
    "com.microsoft.QLinearLeakyRelu": "alpha",
    "com.microsoft.QLinearSoftmax": "axis opset",
}
COVERED = {
    op: {name: values for name, _, values in (each.partition("=") for each in attributes.split())}
    for ops, attributes in _TABLE.items()
    for op in ops.split()
}


def check_covered(node: OnnxNode, is_site: bool = False) -> None:
    """Refuses an operator, attribute or value that the executor is not known to compute.

    A site runs with attributes of any opset: `verify` reports those that its file lacks.
    """
    name, schema = node.type.name, node.type.schema
    if name not in COVERED:
        raise Unsupported
    if not is_site and not name.startswith("com.microsoft."):
        if not schema or schema.since_version > _NEWEST_OPSET or node.opset > onnx_opset_version():
            raise Unsupported(f"the operator {name} in opset {node.opset}")
        if len(node.inputs) > schema.max_input or len(node.outputs) > schema.max_output:
            raise Unsupported(f"{name} with so many inputs or outputs in opset {node.opset}")
    defined = schema.attributes if schema else {}
    for key, attribute in node.attributes.items():
        # Internal attributes, and an old hint for memory, have no meaning.
        if as_text(key).startswith("__") or key == "consumed_inputs":
            continue
        if schema and key not in defined and not is_site and name != "Constant":
            raise Unsupported(f"the attribute {as_text(key)} of {name} in opset {node.opset}")
        if (values := COVERED[name].get(key)) == "":
            continue
        value = helper.get_attribute_value(attribute)
        if key in defined and value == helper.get_attribute_value(defined[key].default_value):
            continue
        if values is None:
            raise Unsupported(f"the attribute {as_text(key)} of {name}")
        text = as_text(value) if isinstance(value, bytes) else str(value)
        if text not in values.split("|"):
            raise Unsupported(f"{name} with {key} = {text[:40]}")


def output_types(node: OnnxNode, given: Given) -> list[np.dtype[np.generic] | None]:
    """Checks the operands against the schema, and gives the types that they fix for the outputs."""
    if not (schema := node.type.schema):
        onnx_kernels.check_numbers(given)
        return []
    types: dict[str, np.dtype[np.generic]] = {}
    for at in range(max(len(node.inputs), schema.min_input)):
        formal = schema.inputs[min(at, len(schema.inputs) - 1)]
        if at not in given and formal.option == OpSchema.FormalParameterOption.Optional:
            continue
        if not isinstance(x := given[at], np.ndarray):
            if all(each.startswith("tensor(") for each in formal.types):
                raise Unknown(f"it takes no sequence for {formal.name}")
            continue
        is_text = x.dtype.kind in "OSU"
        written = schema_type("object" if is_text else x.dtype.name)
        # The reference runs some types that an older opset lacks. padtool's own code need not.
        if node.type.name in CORRECTIONS and written not in formal.types:
            raise Unknown(f"it takes no {x.dtype} for {formal.name}")
        if not is_text and types.setdefault(formal.type_str, x.dtype) != x.dtype:
            raise Unknown(f"it mixes {types[formal.type_str]} with {x.dtype}")
    formals = (schema.outputs[min(at, len(schema.outputs) - 1)] for at in range(len(node.outputs)))
    return [types.get(formal.type_str) for formal in formals]


def _require(condition: object, text: str) -> None:
    """Fails where a runtime does, and where numpy would broadcast, clamp or wrap around."""
    if not condition:
        raise ValueError(text)


def _batch_normalization(node: OnnxNode, given: Given) -> Outputs:
    # Before opset 14 the reference mixes in the batch's own statistics.
    (x, *parameters), options = given.values(), node.attributes
    shape = (x.shape[1:2] or (1,)) if options.integer("spatial", 1) else x.shape[1:]
    _require(all(each.shape == shape for each in parameters), f"its parameters must be {shape}")
    if options.integer("training_mode"):
        return None
    if any(node.outputs[1:]) or (node.opset < 7 and not options.integer("is_test")):
        raise Unsupported("the training mode of BatchNormalization as it was before opset 14")
    scale, bias, mean, variance = (
        numbers.reshape(*shape, *[1] * (x.ndim - 1 - len(shape))) for numbers in parameters
    )
    return [(x - mean) * (scale / np.sqrt(variance + options.number("epsilon", 1e-5))) + bias]


def _instance_normalization(node: OnnxNode, given: Given) -> None:
    x, scale, bias = given.values()
    _require(x.ndim > 2, "its data need a spatial axis")
    _require(scale.shape == bias.shape == x.shape[1:2], "it needs parameters for each channel")


def _layer_normalization(node: OnnxNode, given: Given) -> None:
    x, *parameters = given.values()
    _require(-x.ndim <= node.attributes.integer("axis", -1) < x.ndim, "it has no such axis")
    fits = np.broadcast_shapes(x.shape, *(each.shape for each in parameters)) == x.shape
    _require(fits, "its parameters are larger than its data")


def _softmax(node: OnnxNode, given: Given) -> Outputs:
    # Before opset 13 these work on all axes from `axis` on together.
    if node.opset >= 13 or not given[0].size:
        return None
    x = given[0]
    rows = x.reshape(*x.shape[: range(x.ndim)[node.attributes.integer("axis", 1)]], -1)
    if node.op_name == "Hardmax":
        return [(np.arange(rows.shape[-1]) == rows.argmax(-1, keepdims=True)).reshape(x.shape)]
    below = rows - rows.max(-1, keepdims=True)
    total = np.exp(below).sum(-1, keepdims=True)
    y = np.exp(below) / total if node.op_name == "Softmax" else below - np.log(total)
    return [y.reshape(x.shape)]


def _stft(node: OnnxNode, given: Given) -> Outputs:
    # The reference refuses the signal without a last axis that PyTorch exports.
    signal, step, window = given[0], given[1], given.get(2)
    if signal.ndim == 3:
        signal = signal[..., 0] if signal.shape[2] == 1 else signal[..., 0] + 1j * signal[..., 1]
    frame = given[3].item() if 3 in given else given[2].size
    _require(step.item() > 0, "its step must be above 0")
    _require(window is None or window.shape == (frame,), "its window must be as long as a frame")
    frames = np.lib.stride_tricks.sliding_window_view(signal, frame, 1)[:, :: step.item()]
    spectrum = np.fft.fft(frames if window is None else frames * window)
    if node.attributes.integer("onesided", 1):
        spectrum = spectrum[..., : frame // 2 + 1]
    return [np.stack([spectrum.real, spectrum.imag], -1)]


def _lrn(node: OnnxNode, given: Given) -> Outputs:
    x = given[0]
    alpha, beta, bias = (
        node.attributes.number(name, default)
        for name, default in (("alpha", 1e-4), ("beta", 0.75), ("bias", 1))
    )
    squares = np.square(x, dtype=np.float64).reshape(*x.shape[:2], -1)
    size = node.attributes.integer("size")
    mean = ops.average_pool(
        squares, size, padding="same", count_include_pad=True, layout="channels_last"
    ).reshape(x.shape)
    return [x / (bias + alpha * mean) ** beta]


def _squeezing(node: OnnxNode, given: Given) -> Outputs:
    # The reference takes the axes one after the other, and squeezes nothing if they are empty.
    listed = given[1].ravel().tolist() if 1 in given else node.attributes.integers("axes")
    if node.op_name == "Squeeze":
        return [given[0].squeeze(tuple(listed) or None)]
    return [np.expand_dims(given[0], tuple(listed))]


def _slice(node: OnnxNode, given: Given) -> Outputs:
    x = given[0]
    starts, ends, axes, steps = (
        given[at].ravel().tolist() if at in given else node.attributes.integers(name)
        for at, name in enumerate(("starts", "ends", "axes", "steps"), start=1)
    )
    axes = [range(x.ndim)[axis] for axis in axes or range(len(starts))]
    _require(len(set(axes)) == len(axes), "it names an axis twice")
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps or [1] * len(axes), strict=True):
        # Going backwards, a start in front of the axis means its first cell, unlike in Python.
        # onnxruntime reads the largest integer as "to the end" in either direction.
        index[axis] = slice(max(start, -x.shape[axis]), None if end in _ENDLESS else end, step)
    return [x[tuple(index)]]


def _split(node: OnnxNode, given: Given) -> None:
    length, count = given[0].shape[node.attributes.integer("axis")], len(node.outputs)
    parts = given[1].ravel().tolist() if 1 in given else node.attributes.integers("split")
    if node.op_name == "SplitToSequence" and (not parts or not given[1].ndim):
        return
    if parts:
        _require(sum(parts) == length and min(parts) >= 0, f"its parts must add up to {length}")
    elif "num_outputs" in node.attributes:
        _require(-(-length // count) * (count - 1) < length, f"{length} cells are too few")
    else:
        _require(length % count == 0, f"{length} cells give no {count} equal parts")
    if node.op_name == "Split":
        wanted = len(parts) or node.attributes.integer("num_outputs", count)
        _require(wanted == count, f"it needs {wanted} outputs")
        if not parts:
            given.pop(1, None)


def _reshape(node: OnnxNode, given: Given) -> None:
    _require(given[1].ndim == 1 and np.all(given[1] >= -1), "its shape is no list of lengths")


def _flatten(node: OnnxNode, given: Given) -> Outputs:
    x, axis = given[0], node.attributes.integer("axis", 1)
    _require(abs(axis) <= x.ndim, "it has no such axis")
    return [x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))]


def _tile(node: OnnxNode, given: Given) -> None:
    _require(given[1].shape == (given[0].ndim,), "it needs a count for each axis")


def _trilu(node: OnnxNode, given: Given) -> None:
    _require(given[0].ndim >= 2, "it needs matrices")


def _gemm(node: OnnxNode, given: Given) -> None:
    _require(node.opset >= 29 or given[0].ndim == given[1].ndim == 2, "it needs matrices")


def _clip(node: OnnxNode, given: Given) -> None:
    for at in given.keys() & {1, 2}:
        _require(given[at].size == 1, "each bound must be one number")
        given[at] = given[at].reshape(())


def _division(node: OnnxNode, given: Given) -> None:
    if given[1].dtype.kind in "iu" and given[0].size and not given[1].all():
        raise ZeroDivisionError("it divides an integer by zero")


def _prelu(node: OnnxNode, given: Given) -> Outputs:
    # The reference guesses the slope's axis. Before opset 7 that is the channels.
    x, slope = given.values()
    if node.opset < 7 and slope.ndim == 1:
        slope = slope.reshape(-1, *[1] * (x.ndim - 2))
    return [np.where(x > 0, x, x * slope)]


def _cumulative(node: OnnxNode, given: Given) -> None:
    given[1] = given[1].reshape(())


def _one_hot(node: OnnxNode, given: Given) -> None:
    given[0], given[1] = given[0].astype(np.int64), given[1].astype(np.int64).reshape(())


def _cast(node: OnnxNode, given: Given) -> None:
    is_text = any(each.dtype.kind in "OSU" for each in given.values())
    if is_text or node.attributes.integer("to") == TensorProto.STRING:
        raise Unsupported(f"{node.op_name} to or from text")


def _dropout(node: OnnxNode, given: Given) -> None:
    masks = [mask for mask in node.outputs[1:] if mask and (mask.readers or mask.is_output)]
    if masks and node.opset < 12:
        raise Unsupported("the mask of Dropout before opset 12")


def _quantize(node: OnnxNode, given: Given) -> None:
    # The reference goes through int32, so a huge value such as a mask's would wrap around.
    x, scale = given[0], given[1]
    if 2 in given and "float" in given[2].dtype.name:
        return
    if block := node.attributes.integer("block_size"):
        axis = node.attributes.integer("axis", 1)
        scale = scale.take(np.arange(x.shape[axis]) // block, axis)
    elif scale.size > 1:
        axis = range(x.ndim)[node.attributes.integer("axis", 1)]
        _require(scale.shape == (x.shape[axis],), "it needs a scale for each channel")
        scale = scale.reshape(-1, *[1] * (x.ndim - 1 - axis))
    # onnxruntime divides half precision in float32.
    dtype = np.promote_types(x.dtype, np.float32)
    bound = np.abs(scale, dtype=dtype) * (1 << 24)
    given[0] = np.asarray(np.clip(x.astype(dtype, copy=False), -bound, bound)).reshape(x.shape)


def _integer_product(node: OnnxNode, given: Given) -> None:
    # A vector of scales or zero points of the left matrix has one for each row.
    for at in given.keys() & ({2} if node.op_name == "MatMulInteger" else {1, 2, 6, 7}):
        if given[at].ndim == 1 and given[at].size > 1:
            given[at] = given[at][:, np.newaxis]


def _sequence_insert(node: OnnxNode, given: Given) -> Outputs:
    # The reference takes the position behind the last tensor for the first.
    sequence = list(given[0])
    at = given[2].item() if 2 in given else len(sequence)
    _require(abs(at) <= len(sequence), "the sequence has no such position")
    return [[*sequence[:at], given[1], *sequence[at:]]]  # type: ignore[list-item]


def _reverse_sequence(node: OnnxNode, given: Given) -> None:
    (x, lengths), options = given.values(), node.attributes
    time, batch = x.shape[options.integer("time_axis")], x.shape[options.integer("batch_axis", 1)]
    fits = lengths.shape == (batch,) and np.all((lengths >= 0) & (lengths <= time))
    _require(fits, f"it needs {batch} lengths from 0 to {time}")


def _scatter(node: OnnxNode, given: Given) -> None:
    x, indices, updates = given.values()
    shape = indices.shape
    if node.op_name == "ScatterND":
        shape = shape[:-1] + x.shape[shape[-1] :]
    _require(updates.shape == shape, f"its updates must be {shape}")


def _deform_conv(node: OnnxNode, given: Given) -> None:
    if given[0].ndim != 4 or 1 in given[0].shape[2:]:
        raise Unsupported("DeformConv on other than two spatial axes of several cells")


def _attention(node: OnnxNode, given: Given) -> None:
    options = node.attributes
    is_raw = any(node.outputs[3:]) and not options.integer("qk_matmul_output_mode")
    if is_raw and options.number("softcap", 0):
        raise Unsupported("the scores of Attention in front of its softcap")


def _dft(node: OnnxNode, given: Given) -> None:
    x, options = given[0], node.attributes
    _require(x.shape[-1] in (1, 2), "its last axis must hold a real or a complex number")
    if options.integer("inverse") and options.integer("onesided") and 1 in given:
        usual = options.integer("axis", -2 if node.opset >= 20 else 1)
        axis = given[2].item() if 2 in given else usual
        if x.shape[axis] != given[1].item() // 2 + 1:
            raise Unsupported("an inverse DFT whose length has another number of bins")


def _scaler(node: OnnxNode, given: Given) -> None:
    given[0] = given[0].astype(np.float32)


CORRECTIONS: dict[str, Callable[[OnnxNode, Given], Outputs]] = {
    **dict.fromkeys(("Cast", "CastLike"), _cast),
    **dict.fromkeys(("CumProd", "CumSum"), _cumulative),
    **dict.fromkeys(("Div", "Mod"), _division),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), onnx_kernels.recurrent),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _layer_normalization),
    **dict.fromkeys(("MatMulInteger", "QLinearMatMul"), _integer_product),
    **dict.fromkeys(("Resize", "Upsample"), onnx_kernels.resize),
    **dict.fromkeys(("ScatterElements", "ScatterND"), _scatter),
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), _softmax),
    **dict.fromkeys(("Split", "SplitToSequence"), _split),
    **dict.fromkeys(("Squeeze", "Unsqueeze"), _squeezing),
    "Attention": _attention,
    "BatchNormalization": _batch_normalization,
    "Clip": _clip,
    "DFT": _dft,
    "DeformConv": _deform_conv,
    "Dropout": _dropout,
    "Flatten": _flatten,
    "Gemm": _gemm,
    "GlobalMaxPool": lambda _, x: [x[0].max(tuple(range(2, x[0].ndim)), keepdims=True)],
    "GridSample": onnx_kernels.grid_sample,
    "InstanceNormalization": _instance_normalization,
    "LRN": _lrn,
    "OneHot": _one_hot,
    "PRelu": _prelu,
    "QuantizeLinear": _quantize,
    "Reshape": _reshape,
    "ReverseSequence": _reverse_sequence,
    "STFT": _stft,
    "SequenceInsert": _sequence_insert,
    "Slice": _slice,
    "Tile": _tile,
    "Trilu": _trilu,
    "ai.onnx.ml.Scaler": _scaler,
}
