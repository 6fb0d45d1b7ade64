"""The operators and attributes that the executor is known to compute. It refuses all others.

`onnx.reference` accepts attributes and then ignores them, so nothing runs on trust. An attribute
joins this list with a case in tests/support/operator_cases.py, or if onnxruntime lacks it, with one
among the onnx package's node cases.
"""

from __future__ import annotations

from onnx import helper
from onnx.defs import onnx_opset_version

from padtool._core.errors import Unsupported
from padtool._formats.onnx.graph import OnnxNode
from padtool._graph.graph import as_text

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


def check(node: OnnxNode, is_site: bool = False) -> None:
    """A site runs with attributes of any opset: `verify` reports those that its file lacks."""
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
        if (text := as_text(value) if isinstance(value, bytes) else str(value)) not in values.split(
            "|"
        ):
            raise Unsupported(f"{name} with {key} = {text[:40]}")
