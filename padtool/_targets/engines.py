"""Inference engines and frameworks whose rules come from reading their source."""

from __future__ import annotations

from dataclasses import replace

from padtool._core.geometry import Axis, Span
from padtool._targets import common
from padtool._targets import predicates as ask
from padtool._targets.rules import Rule

_TENSORRT = "onnx/onnx-tensorrt 10.6, "
_IMPORTERS = "onnx/onnx-tensorrt, onnxOpImporters.cpp"


def _by_auto_pad_alone(axis: Axis, size: int) -> Span:
    return replace(axis, wanted=None, output_padding=0).span(size)


TENSORRT = common.target(
    "tensorrt",
    "The ONNX parser of TensorRT 10.6.",
    common.pool_dilation(f"{_TENSORRT}onnxOpCheckers.cpp"),
    Rule(
        "same_with_pads",
        "A SAME node cannot also have pads, even if those are zero.",
        lambda site: ask.is_same(site) and "pads_attribute" in site.traits,
        "explicit",
        f"{_TENSORRT}importerUtils.cpp",
    ),
    Rule(
        "transpose_auto_pad_alone",
        "A ConvTranspose with auto_pad ignores output_shape and output_padding.",
        lambda site: (
            ask.is_transposed(site)
            and ask.has_auto_pad(site)
            and ask.misread(site, _by_auto_pad_alone)
        ),
        "explicit",
        _IMPORTERS,
    ),
    Rule(
        "old_pad_crops",
        "Only early releases of 10, and older ones, refuse a Pad with negative amounts.",
        ask.crops,
        "concat",
        f"{_IMPORTERS} and importerUtils.cpp",
        warning=True,
    ),
    Rule(
        "old_pad_axes",
        "Only early releases of 10, and older ones, refuse the axes input of a Pad. Some of them "
        "take one that is stored.",
        lambda site: "axes_input" in site.traits,
        "folded",
        f"{_IMPORTERS} and docs/operators.md",
        warning=True,
    ),
    Rule(
        "old_pad_wrap",
        "Only early releases of 10, and older ones, lack the wrap mode of Pad.",
        lambda site: site.mode == "wrap",
        "concat",
        _IMPORTERS,
        warning=True,
    ),
    Rule(
        "old_pad_fill",
        "Only versions before 8.2 refuse a Pad that fills with anything but 0.",
        lambda site: site.kind == "pad" and site.fill != 0,
        "folded",
        "https://github.com/onnx/onnx-tensorrt/issues/321",
        warning=True,
    ),
    Rule(
        "old_pad_amounts",
        "Only old versions, such as 7.0, refuse a Pad whose amounts other nodes compute.",
        lambda site: "computed_amounts" in site.traits,
        "folded",
        "https://github.com/NVIDIA/TensorRT/issues/439",
        warning=True,
    ),
)

_CANDLE = "huggingface/candle at 7415f26, candle-onnx/src/eval.rs"

CANDLE = common.target(
    "candle",
    "The candle-onnx crate.",
    Rule(
        "auto_pad",
        "Conv and the pools take no auto_pad, not even VALID.",
        ask.has_auto_pad,
        "explicit",
        _CANDLE,
    ),
    Rule(
        "pool_pads",
        "A pool cannot pad.",
        lambda site: ask.is_pool(site) and ask.is_padded(site),
        source=_CANDLE,
    ),
    Rule(
        "ceil_mode_ignored",
        "A pool ignores ceil_mode.",
        ask.overhangs,
        source=_CANDLE,
    ),
    common.pool_dilation(_CANDLE),
    Rule(
        "pad_mode",
        "A Pad must reflect, and have no inputs but its data and amounts.",
        lambda site: (
            site.kind == "pad"
            and (site.mode != "reflect" or bool({"fill_input", "axes_input"} & {*site.traits}))
        ),
        "folded",
        _CANDLE,
    ),
    common.pad_attributes(_CANDLE),
)

_BURN = "tracel-ai/burn-onnx at {}, crates/onnx-ir/src/node/{}.rs"
_BURN_TRANSPOSE = _BURN.format("c602d1f", "conv_transpose2d")
_BURN_PADDING = _BURN.format("c602d1f", "padding")
_BURN_PAD = _BURN.format("2769539", "pad")

BURN = common.target(
    "burn",
    "The burn-onnx importer, after its change of August 2026 to dynamic SAME.",
    Rule(
        "same_dynamic",
        "On a dynamic size, SAME must be SAME_UPPER, undilated and on at most two axes.",
        lambda site: (
            ask.is_same(site)
            and ask.is_dynamic(site)
            and (
                site.spelling == "same_lower"
                or ask.has_dilation(site)
                or len(site.kernel or ()) > 2
            )
        ),
        "explicit",
        _BURN_PADDING,
    ),
    Rule(
        "asymmetric_3d",
        "A 3-D Conv needs equal begin and end pads.",
        lambda site: (
            site.kind == "conv" and len(site.kernel or ()) == 3 and ask.is_asymmetric(site)
        ),
        "symmetric",
        _BURN_PADDING,
    ),
    common.transpose_auto_pad(_BURN_TRANSPOSE),
    common.transpose_asymmetric(_BURN_TRANSPOSE),
    common.output_shape_refused(_BURN_TRANSPOSE),
    common.pad_crops(_BURN_PAD),
    common.pad_wrap(_BURN_PAD),
    Rule(
        "old_pad_computed",
        "Only 0.21 and older panic on a Pad whose amounts or axes are not stored.",
        lambda site: "computed_amounts" in site.traits or "computed_axes" in site.traits,
        "folded",
        "https://github.com/tracel-ai/burn-onnx/pull/409",
        warning=True,
    ),
    Rule(
        "old_same_dynamic",
        "Only 0.21 and older refuse every SAME on a dynamic size.",
        lambda site: ask.is_same(site) and ask.is_dynamic(site),
        "explicit",
        "https://github.com/tracel-ai/burn-onnx/issues/468",
        warning=True,
    ),
)

_CAFFE_POOL = "BVLC/caffe at 0323844, src/caffe/layers/pooling_layer.cpp"

CAFFE = common.target(
    "caffe",
    "What the layers of BVLC Caffe can express, whichever converter writes them.",
    Rule(
        "asymmetric",
        "A layer has one pad for each axis, which serves both ends at every size.",
        ask.is_asymmetric,
        "symmetric",
        f"{_CAFFE_POOL}; at 022587b, include/caffe/layers/conv_layer.hpp",
    ),
    common.pool_pads_reach_kernel(_CAFFE_POOL),
    common.pool_dilation(_CAFFE_POOL),
    Rule(
        "average_divisor",
        "An average always counts its pads.",
        lambda site: site.count_include_pad is False and ask.is_padded(site),
        source=_CAFFE_POOL,
    ),
    Rule(
        "output_padding",
        "A deconvolution has no output_padding, and cannot add cells through output_shape.",
        lambda site: (
            ask.is_transposed(site) and ask.on_some_axis(site, lambda *at: ask.appended(*at) > 0)
        ),
        source="BVLC/caffe, src/caffe/layers/deconv_layer.cpp",
    ),
    Rule(
        "pad_operator",
        "There is no Pad layer.",
        lambda site: site.kind == "pad",
        "folded",
        "BVLC/caffe at 03766e9, docs/tutorial/layers.md",
    ),
    Rule(
        "old_pool_rounding",
        "Only versions without round_mode always round the size of a pool up.",
        lambda site: (
            ask.is_pool(site)
            and ask.misread(site, lambda a, n: a.with_pads(a.span(n).pads, True).span(n))
        ),
        source=_CAFFE_POOL,
        warning=True,
    ),
)
