"""onnxruntime: its CPU kernels, and the execution providers that hand nodes to other hardware."""

from __future__ import annotations

import math
from dataclasses import replace

from padtool._core.geometry import Axis, Span
from padtool._targets import common
from padtool._targets import predicates as ask
from padtool._targets.doubts import cannot_tell
from padtool._targets.operator_rules import OperatorRule
from padtool._targets.records import SiteInfo
from padtool._targets.rules import Rule

_RUN = "Run on 1.32.0"
_PULL = "https://github.com/microsoft/onnxruntime/pull/"
_FALLS_BACK = "A node that breaks a rule runs on the CPU instead."


def _source(path: str, commit: str) -> str:
    return f"microsoft/onnxruntime at {commit}, {path}"


def _same_as_read(site: SiteInfo, axis: Axis, size: int) -> Span:
    """It leaves out the dilation, keeps a negative total, and halves that towards zero."""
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


def _misreads_same(site: SiteInfo) -> bool:
    return (
        ask.is_same(site)
        and not ask.is_transposed(site)
        and ask.misread(site, lambda axis, size: _same_as_read(site, axis, size))
    )


def _clips_average(site: SiteInfo) -> bool:
    """Whether the end pad that it works out stops short of cells that the average counts."""

    def clips(axis: Axis, size: int) -> bool:
        counted = axis.reach(size) if site.count_include_pad else 0
        return _same_as_read(site, axis, size).end < counted

    return site.kind == "average_pool" and ask.is_same(site) and ask.on_some_axis(site, clips)


def _leaves_cells_over(site: SiteInfo) -> bool:
    if not ask.is_same(site) or ask.is_transposed(site):
        return False
    # The optimised kernels refuse outright. AveragePool leaves them in opset 19.
    is_float_max = site.kind == "max_pool" and site.fill == -math.inf
    is_float_max &= "indices" not in site.traits
    is_plain_average = site.op == "AveragePool" and not (site.ceil_mode and site.count_include_pad)
    is_optimised = (is_float_max or is_plain_average) and not ask.has_dilation(site)
    if is_optimised:
        return ask.on_some_axis(site, lambda axis, size: axis.same_total(size) < 0)
    return not ask.has_gaps(site) and _misreads_same(site)


CPU = common.target(
    "onnxruntime",
    "onnxruntime 1.32 on the CPU.",
    Rule(
        "dilated_same_conv",
        "A SAME convolution cannot be dilated.",
        lambda site: site.kind == "conv" and ask.is_same(site) and ask.has_dilation(site),
        "explicit",
        f"{_RUN}; https://github.com/microsoft/onnxruntime/issues/20582",
    ),
    Rule(
        "dilated_same_pool",
        "A dilated SAME pool is padded as if it were not dilated, with no error.",
        lambda site: (
            ask.is_pool(site)
            and ask.is_same(site)
            and ask.has_gaps(site)
            and (_misreads_same(site) or _clips_average(site))
        ),
        "explicit",
        _RUN,
    ),
    Rule(
        "same_negative_total",
        "Where a long stride makes SAME ask for less than no padding, the node can be refused or "
        "its windows shifted.",
        _leaves_cells_over,
        source=_RUN,
    ),
    common.pool_pads_reach_kernel(_RUN),
    common.valid_ceil_mode(_RUN),
    common.auto_pad_with_pads(_RUN),
    common.transpose_same_short(_RUN),
    common.transpose_adds_stride(_RUN),
    common.pad_reflects_twice(_RUN),
    run=True,
)

_COREML = "onnxruntime/core/providers/coreml/builders/impl/"
_COREML_TRANSPOSE = _source(f"{_COREML}convtranspose_op_builder.cc", "0cccdd7")
_COREML_PAD = _source(f"{_COREML}pad_op_builder.cc", "1650d6f")
_COREML_POOL = f"microsoft/onnxruntime, {_COREML}pool_op_builder.cc"
_OLD_COREML = "In the older NeuralNetwork format only,"

COREML = common.target(
    "coreml",
    f"onnxruntime's Core ML provider, writing an ML Program. {_FALLS_BACK}",
    Rule(
        "transpose_same",
        "ConvTranspose cannot be SAME.",
        lambda site: ask.is_transposed(site) and ask.is_same(site),
        "explicit",
        _COREML_TRANSPOSE,
    ),
    Rule(
        "transpose_unequal_pads",
        "All pads of a ConvTranspose must be one number, across axes too.",
        lambda site: (
            ask.is_transposed(site)
            and len({amount for _, pair in ask.known_pads(site) for amount in pair}) > 1
        ),
        "symmetric",
        _COREML_TRANSPOSE,
    ),
    common.output_shape_refused(_COREML_TRANSPOSE),
    Rule(
        "output_padding",
        "The output_padding of a ConvTranspose must be zero.",
        lambda site: any(site.output_padding or ()),
        source=_COREML_TRANSPOSE,
    ),
    common.pool_dilation(_COREML_POOL),
    Rule(
        "ceil_mode",
        "A pool with ceil_mode cannot be SAME, and needs equal begin and end pads.",
        lambda site: bool(site.ceil_mode) and (ask.is_same(site) or ask.is_asymmetric(site)),
        "symmetric",
        "apple/coremltools, the type inference of the pooling operations of MIL",
    ),
    common.pad_attributes(_COREML_PAD),
    common.pad_run_time_axes(_COREML_PAD),
    common.pad_run_time_amounts(_COREML_PAD),
    common.pad_run_time_fill(_COREML_PAD),
    common.pad_crops(_COREML_PAD),
    Rule(
        "pad_mode",
        "A Pad is constant, or reflects the last two axes only.",
        lambda site: (
            site.mode in ("edge", "wrap")
            or (site.mode == "reflect" and ask.pads_axes(site, slice(-2)))
        ),
        fix="concat",
        source=_COREML_PAD,
    ),
    common.pad_reflects_twice(_COREML_PAD),
    Rule(
        "neural_network_pad",
        f"{_OLD_COREML} a Pad must be constant, name its fill and keep to the last two axes.",
        lambda site: (
            site.kind == "pad"
            and (
                site.mode != "constant"
                or "fill_input" not in site.traits
                or ask.pads_axes(site, slice(-2))
            )
        ),
        "folded",
        _COREML_PAD,
        warning=True,
    ),
    Rule(
        "neural_network_ceil_mode",
        f"{_OLD_COREML} a pool cannot have ceil_mode.",
        lambda site: bool(site.ceil_mode),
        source=_COREML_POOL,
        warning=True,
    ),
)

_NNAPI = "onnxruntime/core/providers/nnapi/nnapi_builtin/builders/impl/"
_NNAPI_POOL = _source(f"{_NNAPI}pool_op_builder.cc", "13ad415")
_NNAPI_PAD = _source(f"{_NNAPI}pad_op_builder.cc", "13ad415")
_NNAPI_RESIZE = f"microsoft/onnxruntime, {_NNAPI}resize_op_builder.cc"
_NNAPI_TABLE = _source("tools/ci_build/github/android/nnapi_supported_ops.md", "045ee20")

NNAPI = common.target(
    "nnapi",
    f"onnxruntime's Android NNAPI provider. {_FALLS_BACK}",
    Rule(
        "count_include_pad",
        "AveragePool cannot have count_include_pad, even without pads.",
        lambda site: bool(site.count_include_pad),
        "split",
        _NNAPI_POOL,
    ),
    Rule(
        "ceil_mode",
        "A pool cannot have ceil_mode.",
        lambda site: bool(site.ceil_mode),
        "explicit",
        _NNAPI_POOL,
    ),
    common.pool_dilation(_NNAPI_POOL),
    Rule(
        "pad_mode",
        "Pad has constant mode only.",
        lambda site: site.mode not in (None, "constant"),
        fix="concat",
        source=_NNAPI_TABLE,
    ),
    common.pad_run_time_amounts(_NNAPI_TABLE),
    common.pad_run_time_fill(_NNAPI_TABLE),
    common.pad_crops(_NNAPI_TABLE),
    common.pad_attributes(_NNAPI_PAD),
    common.pad_axes(_NNAPI_PAD),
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
        resize=lambda op: (
            op.mode == "linear"
            and op.alignment not in ("half_pixel", "asymmetric", "align_corners")
        ),
        source=_NNAPI_RESIZE,
    ),
)

_QNN = "onnxruntime/core/providers/qnn/builder/opbuilder/"
_QNN_PAD = _source(f"{_QNN}pad_op_builder.cc", "03fde6c")
_QNN_PLUGIN = "onnxruntime/onnxruntime-qnn"


def _has_float16_fill(site: SiteInfo) -> bool:
    if site.mode != "constant" or {"float16", "unknown_type"}.isdisjoint(site.traits):
        return False
    return site.fill != 0 and ("float16" in site.traits or cannot_tell(site, "type"))


def _is_missized(axis: Axis, size: int) -> bool:
    return axis.with_pads(axis.pads).span(size).length != axis.span(size).length


QNN = common.target(
    "qnn",
    f"onnxruntime's Qualcomm QNN provider. {_FALLS_BACK}",
    common.pool_dilation(_source(f"{_QNN}pool_op_builder.cc", "0162e1b")),
    common.pad_run_time_amounts(_QNN_PAD),
    common.pad_run_time_fill(_QNN_PAD),
    common.pad_axes(_QNN_PAD),
    common.pad_wrap(_QNN_PAD),
    common.pad_reflects_twice(_QNN_PAD),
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
        lambda site: (
            ask.is_pool(site)
            and len(site.kernel or ()) == 1
            and ask.on_some_axis(site, _is_missized)
        ),
        "explicit",
        f"{_QNN_PLUGIN} at d052aad, {_QNN}pool_op_builder.cc",
    ),
    Rule(
        "pad_reflect_crops",
        "A reflect Pad cannot have negative amounts.",
        lambda site: site.mode == "reflect" and ask.crops(site),
        fix="concat",
        source=f"microsoft/onnxruntime, {_QNN}pad_op_builder.cc",
    ),
    common.transpose_dilation(f"microsoft/onnxruntime, {_QNN}conv_op_builder.cc"),
    Rule(
        "old_pad_crops",
        "Only older builds refuse negative amounts in every mode of a Pad.",
        lambda site: site.mode != "reflect" and ask.crops(site),
        "concat",
        _QNN_PAD,
        warning=True,
    ),
    replace(
        common.pad_attributes(f"{_PULL}26248"),
        name="old_pad_attributes",
        sentence="Only builds from before January 2026 refuse a Pad of an opset below 11.",
        warning=True,
    ),
    Rule(
        "old_valid_max_pool",
        "Only builds from before May 2025 refuse a VALID MaxPool.",
        lambda site: site.kind == "max_pool" and site.spelling == "valid",
        "explicit",
        f"{_PULL}24752",
        warning=True,
    ),
    Rule(
        "old_valid_conv",
        "Only builds from before July 2025 refuse a VALID Conv or ConvTranspose.",
        lambda site: site.kind.startswith("conv") and site.spelling == "valid",
        "explicit",
        f"{_PULL}25444",
        warning=True,
    ),
)

_WEBNN_PAD = _source("onnxruntime/core/providers/webnn/builders/impl/pad_op_builder.cc", "0ac450c")

WEBNN = common.target(
    "webnn",
    f"onnxruntime's WebNN provider. {_FALLS_BACK}",
    common.pad_wrap(_source("js/web/docs/webnn-operators.md", "035d40f")),
    common.pad_run_time_amounts(_WEBNN_PAD),
    common.pad_run_time_fill(_WEBNN_PAD),
    common.pad_run_time_axes(_WEBNN_PAD),
    Rule(
        "old_count_include_pad",
        "Only builds from before April 2025 refuse an AveragePool with count_include_pad.",
        lambda site: bool(site.count_include_pad),
        "split",
        f"{_PULL}24465",
        warning=True,
    ),
)
