"""onnxruntime: its CPU kernels, and the execution providers that hand nodes to other hardware."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

from padtool._core.geometry import Axis, Span
from padtool._targets import predicates as ask
from padtool._targets import shared
from padtool._targets.doubts import cannot_tell
from padtool._targets.predicates import Predicate
from padtool._targets.records import SiteInfo
from padtool._targets.rules import OperatorRule, Rule

_RUN = "Run on 1.32.0"
_PULL = "https://github.com/microsoft/onnxruntime/pull/"
_FALLS_BACK = "A node that breaks a rule runs on the CPU instead."


def _source(path: str, commit: str) -> str:
    return f"microsoft/onnxruntime at {commit}, {path}"


def _same_as_read(site: SiteInfo, axis: Axis, size: int) -> Span:
    """Reads SAME without the dilation, keeps a negative total, and halves that towards zero."""
    total = replace(axis, dilation=1).same_total(size)
    if site.kind == "conv" and total < 0:
        total += 1
    begin = int((total + (axis.mode == "same_lower")) / 2)
    if site.kind == "conv":
        return axis.span(size)._replace(begin=begin)
    span = axis.with_pads((begin, total - begin), bool(site.ceil_mode)).span(size)
    # Its division rounds towards zero too, so a window that almost fits counts.
    almost_fits = 0 < axis.extent - size - total < axis.stride
    return span._replace(length=1) if almost_fits else span


_misreads_same = Predicate(lambda site: ask.misreads(partial(_same_as_read, site))(site))


@Predicate
def _clips_average(site: SiteInfo) -> bool:
    """Whether the end pad that it works out stops short of cells that the average counts."""

    def clips(axis: Axis, size: int) -> bool:
        counted = axis.reach(size) if site.count_include_pad else 0
        return _same_as_read(site, axis, size).end < counted

    return ask.is_average(site) and ask.on_some_axis(clips)(site)


@Predicate
def _leaves_cells_over(site: SiteInfo) -> bool:
    # The optimised kernels refuse outright. AveragePool leaves them in opset 19.
    is_float_max = site.kind == "max_pool" and site.fill == -math.inf
    is_float_max &= "indices" not in site.traits
    is_plain_average = site.op == "AveragePool" and not (site.ceil_mode and site.count_include_pad)
    if (is_float_max or is_plain_average) and not ask.has_dilation(site):
        return ask.has_negative_total(site)
    return not ask.has_gaps(site) and _misreads_same(site)


CPU = shared.target(
    "onnxruntime",
    "onnxruntime 1.32 on the CPU.",
    Rule(
        "dilated_same_conv",
        "A SAME convolution cannot be dilated.",
        ask.is_conv & ask.is_same & ask.has_dilation,
        "explicit",
        f"{_RUN}; https://github.com/microsoft/onnxruntime/issues/20582",
    ),
    Rule(
        "dilated_same_pool",
        "A dilated SAME pool is padded as if it were not dilated, with no error.",
        ask.is_pool & ask.is_same & ask.has_gaps & (_misreads_same | _clips_average),
        "explicit",
        no_cure="Where SAME also asks for less than no padding, runtimes disagree.",
    ),
    Rule(
        "same_negative_total",
        "Where a long stride makes SAME ask for less than no padding, the node can be refused or "
        "its windows shifted.",
        ask.is_same & ~ask.is_transposed & _leaves_cells_over,
        no_cure="A float MaxPool is cured, since onnxruntime only refuses it. Elsewhere it shifts "
        "the windows and other runtimes do not. If no padding is meant, remove auto_pad.",
    ),
    shared.POOL_PADS_REACH_KERNEL,
    shared.VALID_CEIL_MODE,
    shared.AUTO_PAD_WITH_PADS,
    shared.TRANSPOSE_SAME_SHORT,
    shared.TRANSPOSE_ADDS_STRIDE,
    shared.PAD_REFLECTS_TWICE,
    source=_RUN,
    run=True,
)

_COREML = "onnxruntime/core/providers/coreml/builders/impl/"
_COREML_TRANSPOSE = _source(f"{_COREML}convtranspose_op_builder.cc", "0cccdd7")
_COREML_POOL = f"microsoft/onnxruntime, {_COREML}pool_op_builder.cc"
_OLD_COREML = "In the older NeuralNetwork format only,"
_pads_outer_axes = ask.pads_axes(slice(-2))
_has_unequal_pads = Predicate(
    lambda site: len({amount for _, pair in ask.known_pads(site) for amount in pair}) > 1
)

COREML = shared.target(
    "coreml",
    f"onnxruntime's Core ML provider, writing an ML Program. {_FALLS_BACK}",
    Rule(
        "transpose_same",
        "ConvTranspose cannot be SAME.",
        ask.is_transposed & ask.is_same,
        "explicit",
        _COREML_TRANSPOSE,
    ),
    Rule(
        "transpose_unequal_pads",
        "All pads of a ConvTranspose must be one number, across axes too.",
        ask.is_transposed & _has_unequal_pads,
        "symmetric",
        _COREML_TRANSPOSE,
    ),
    replace(shared.OUTPUT_SHAPE_REFUSED, source=_COREML_TRANSPOSE),
    Rule(
        "output_padding",
        "The output_padding of a ConvTranspose must be zero.",
        ask.has_output_padding,
        source=_COREML_TRANSPOSE,
    ),
    replace(shared.POOL_DILATION, source=_COREML_POOL),
    Rule(
        "ceil_mode",
        "A pool with ceil_mode cannot be SAME, and needs equal begin and end pads.",
        ask.has_ceil_mode & (ask.is_same | ask.is_asymmetric),
        "symmetric",
        "apple/coremltools, the type inference of the pooling operations of MIL",
    ),
    shared.PAD_ATTRIBUTES,
    shared.PAD_RUN_TIME_AXES,
    shared.PAD_RUN_TIME_AMOUNTS,
    shared.PAD_RUN_TIME_FILL,
    shared.PAD_CROPS,
    Rule(
        "pad_mode",
        "A Pad is constant, or reflects the last two axes only.",
        ask.mode("edge", "wrap") | (ask.mode("reflect") & _pads_outer_axes),
        "concat",
    ),
    shared.PAD_REFLECTS_TWICE,
    Rule(
        "neural_network_pad",
        f"{_OLD_COREML} a Pad must be constant, name its fill and keep to the last two axes.",
        ask.is_pad & (~ask.mode("constant") | ~ask.trait("fill_input") | _pads_outer_axes),
        "folded",
        warning=True,
    ),
    Rule(
        "neural_network_ceil_mode",
        f"{_OLD_COREML} a pool cannot have ceil_mode.",
        ask.has_ceil_mode,
        source=_COREML_POOL,
        warning=True,
    ),
    source=_source(f"{_COREML}pad_op_builder.cc", "1650d6f"),
)

_NNAPI = "onnxruntime/core/providers/nnapi/nnapi_builtin/builders/impl/"
_NNAPI_POOL = _source(f"{_NNAPI}pool_op_builder.cc", "13ad415")
_NNAPI_PAD = _source(f"{_NNAPI}pad_op_builder.cc", "13ad415")
_NNAPI_RESIZE = f"microsoft/onnxruntime, {_NNAPI}resize_op_builder.cc"
_NNAPI_ALIGNMENTS = "half_pixel", "asymmetric", "align_corners"

NNAPI = shared.target(
    "nnapi",
    f"onnxruntime's Android NNAPI provider. {_FALLS_BACK}",
    Rule(
        "count_include_pad",
        "AveragePool cannot have count_include_pad, even without pads.",
        ask.counts_pads,
        "split",
        _NNAPI_POOL,
    ),
    replace(shared.CEIL_MODE, fix="explicit", source=_NNAPI_POOL),
    replace(shared.POOL_DILATION, source=_NNAPI_POOL),
    Rule("pad_mode", "Pad has constant mode only.", ask.copies_cells, "concat"),
    shared.PAD_RUN_TIME_AMOUNTS,
    shared.PAD_RUN_TIME_FILL,
    shared.PAD_CROPS,
    replace(shared.PAD_ATTRIBUTES, source=_NNAPI_PAD),
    replace(shared.PAD_AXES, source=_NNAPI_PAD),
    OperatorRule(
        "resize_nearest",
        "A nearest Resize must be asymmetric, and round with floor.",
        resize=lambda op: (
            op.mode == "nearest"
            and (op.alignment != "asymmetric" or op.rounding not in ("floor", None))
        ),
        source=_NNAPI_RESIZE,
    ),
    OperatorRule(
        "resize_linear",
        "A linear Resize must be half_pixel, asymmetric or align_corners.",
        resize=lambda op: op.mode == "linear" and op.alignment not in _NNAPI_ALIGNMENTS,
        source=_NNAPI_RESIZE,
    ),
    source=_source("tools/ci_build/github/android/nnapi_supported_ops.md", "045ee20"),
)

_QNN = "onnxruntime/core/providers/qnn/builder/opbuilder/"
_QNN_PLUGIN = "onnxruntime/onnxruntime-qnn"


@Predicate
def _has_float16_fill(site: SiteInfo) -> bool:
    if site.mode != "constant" or {"float16", "unknown_type"}.isdisjoint(site.traits):
        return False
    return site.fill != 0 and ("float16" in site.traits or cannot_tell(site, "type"))


def _is_missized(axis: Axis, size: int) -> bool:
    return axis.with_pads(axis.pads).span(size).length != axis.span(size).length


QNN = shared.target(
    "qnn",
    f"onnxruntime's Qualcomm QNN provider. {_FALLS_BACK}",
    replace(shared.POOL_DILATION, source=_source(f"{_QNN}pool_op_builder.cc", "0162e1b")),
    shared.PAD_RUN_TIME_AMOUNTS,
    shared.PAD_RUN_TIME_FILL,
    shared.PAD_AXES,
    shared.PAD_WRAP,
    shared.PAD_REFLECTS_TWICE,
    Rule(
        "pad_float16_fill",
        "A float16 Pad can fill with 0 only.",
        _has_float16_fill,
        "concat",
        f"https://github.com/{_QNN_PLUGIN}/pull/52. That separate package lifts it in pull/546",
    ),
    Rule(
        "pool_1d_size",
        "A 1-D pool is sized by its pads attribute alone, without ceil_mode and SAME.",
        ask.is_pool & ask.has_axes(1) & ask.on_some_axis(_is_missized),
        "explicit",
        f"{_QNN_PLUGIN} at d052aad, {_QNN}pool_op_builder.cc",
    ),
    Rule(
        "pad_reflect_crops",
        "A reflect Pad cannot have negative amounts.",
        ask.mode("reflect") & ask.crops,
        "concat",
        f"microsoft/onnxruntime, {_QNN}pad_op_builder.cc",
    ),
    replace(shared.TRANSPOSE_DILATION, source=f"microsoft/onnxruntime, {_QNN}conv_op_builder.cc"),
    Rule(
        "old_pad_crops",
        "Only older builds refuse negative amounts in every mode of a Pad.",
        ~ask.mode("reflect") & ask.crops,
        "concat",
        warning=True,
    ),
    shared.once(
        shared.PAD_ATTRIBUTES,
        "Only builds from before January 2026 refuse a Pad of an opset below 11.",
        f"{_PULL}26248",
    ),
    Rule(
        "old_valid_max_pool",
        "Only builds from before May 2025 refuse a VALID MaxPool.",
        ask.is_max_pool & ask.is_valid,
        "explicit",
        f"{_PULL}24752",
        warning=True,
    ),
    Rule(
        "old_valid_conv",
        "Only builds from before July 2025 refuse a VALID Conv or ConvTranspose.",
        (ask.is_conv | ask.is_transposed) & ask.is_valid,
        "explicit",
        f"{_PULL}25444",
        warning=True,
    ),
    source=_source(f"{_QNN}pad_op_builder.cc", "03fde6c"),
)

WEBNN = shared.target(
    "webnn",
    f"onnxruntime's WebNN provider. {_FALLS_BACK}",
    replace(shared.PAD_WRAP, source=_source("js/web/docs/webnn-operators.md", "035d40f")),
    shared.PAD_RUN_TIME_AMOUNTS,
    shared.PAD_RUN_TIME_FILL,
    shared.PAD_RUN_TIME_AXES,
    Rule(
        "old_count_include_pad",
        "Only builds from before April 2025 refuse an AveragePool with count_include_pad.",
        ask.counts_pads,
        "split",
        f"{_PULL}24465",
        warning=True,
    ),
    source=_source("onnxruntime/core/providers/webnn/builders/impl/pad_op_builder.cc", "0ac450c"),
)
