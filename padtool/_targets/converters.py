"""Tools that turn an ONNX model into another framework's."""

from __future__ import annotations

import math
from dataclasses import replace

from padtool._core.geometry import Axis, Span
from padtool._targets import predicates as ask
from padtool._targets import shared
from padtool._targets.predicates import Predicate
from padtool._targets.records import SiteInfo
from padtool._targets.rules import Lack, Rule

_TORCH_RUN = "Run on 1.5.15 with torch 2.13"
_TORCH_PAD = "onnx2torch/node_converters/pad.py"
_has_uneven_attribute = ask.is_explicit & ask.is_asymmetric


def _behind_own_pad(axis: Axis, size: int) -> Span:
    """Reads the pads as cells, so `ceil_mode` no longer drops a window that starts in them."""
    inner = axis.with_pads((0, 0), axis.ceil_mode)
    return Span(*axis.pads, inner.span(size + sum(axis.pads)).length)


ONNX2TORCH = shared.target(
    "onnx2torch",
    "onnx2torch 1.5.15.",
    Rule(
        "same",
        "SAME is refused.",
        ask.is_same,
        "explicit",
        f"{_TORCH_RUN}; onnx2torch/utils/padding.py",
    ),
    Rule(
        "average_asymmetric",
        "AveragePool needs equal begin and end pads.",
        ask.is_average & _has_uneven_attribute,
        "symmetric",
        f"{_TORCH_RUN}; onnx2torch/node_converters/average_pool.py",
    ),
    Rule(
        "pool_pads_over_half",
        "Where all pads of a pool are symmetric, each must be at most half its kernel.",
        ask.is_pool & ~ask.is_asymmetric & ask.on_some_axis(lambda a, _: sum(a.pads) > a.kernel),
        "split",
    ),
    Rule(
        "average_3d_small_input",
        "A 3-D AveragePool needs an input as large as its kernel, whatever its pads.",
        ask.is_average & ask.has_axes(3) & ask.on_some_axis(lambda axis, size: size < axis.kernel),
        "split",
    ),
    Rule(
        "ceil_mode_last_window",
        "A MaxPool with asymmetric pads and ceil_mode keeps a last window that ONNX drops.",
        ask.is_max_pool & _has_uneven_attribute & ask.misreads(_behind_own_pad),
        "split",
    ),
    shared.VALID_CEIL_MODE,
    replace(
        shared.TRANSPOSE_ASYMMETRIC, source=f"{_TORCH_RUN}; onnx2torch/node_converters/conv.py"
    ),
    shared.OUTPUT_SHAPE_IGNORED,
    Rule(
        "pad_value_attribute",
        "Before opset 11, a Pad fills with 0 whatever its value attribute says.",
        ask.is_pad & ~ask.trait("fill_input") & ~ask.one_of("fill", None, 0),
        "folded",
        f"{_TORCH_RUN}; {_TORCH_PAD}",
    ),
    Rule(
        "pad_border",
        "A reflect or edge Pad cannot touch the batch or the channels.",
        ask.mode("reflect", "edge") & ask.pads_axes(slice(2)),
        "concat",
        f"{_TORCH_RUN}; {_TORCH_PAD}",
    ),
    shared.PAD_REFLECTS_TWICE,
    replace(shared.PAD_AXES, source=f"1.5.15, {_TORCH_PAD}"),
    replace(shared.PAD_WRAP, source=f"1.5.15, {_TORCH_PAD}"),
    Rule(
        "pad_opset",
        "A Pad is converted up to opset 17 only.",
        ask.is_pad & Predicate(lambda site: (site.opset or 0) > 17),
        "folded",
        f"{_TORCH_RUN}; {_TORCH_PAD}",
    ),
    source=_TORCH_RUN,
    run=True,
)

_TF_RUN = "Run on 1.29.24"


def _tf_source(*operators: str) -> str:
    return f"{_TF_RUN}; {', '.join(f'onnx2tf/ops/{name}.py' for name in operators)}"


@Predicate
def _tf_mixes_up_pads(site: SiteInfo) -> bool:
    """Whether it errs by swapping the end pad of one axis with the begin pad of the next."""
    match site.pads:
        case [_]:
            return False
        case [(_, int(bottom)), (int(left), _)]:
            return bottom != left
    return True


@Predicate
def _tf_skips_divisor(site: SiteInfo) -> bool:
    """Whether it leaves out the Mul that corrects the divisor of an average.

    TensorFlow's SAME never counts pads, and a Pad always does.
    """
    window, is_behind_pad = ask.window_of(site), "behind_pad" in site.traits
    if not window or not (is_behind_pad or (ask.is_explicit & ask.is_padded)(site)):
        return False
    if len(size := [n for n in site.input_size or () if n is not None]) != len(window.axes):
        return False
    if is_behind_pad:
        # onnxsim folds the Pad in, and what it added is not known here.
        return all(length < 2 * axis.kernel for axis, length in window.over(size))
    covered, is_same = set(), True
    for axis, length in window.over(size):
        begin, _, count = axis.span(length)
        starts = (at * axis.stride - begin for at in (0, count // 2, count - 1))
        covered |= {min(start + axis.kernel, length) - max(start, 0) for start in starts}
        is_same &= axis.pads == replace(axis, mode="same_upper").span(length).pads
    return len(covered) == 1 and covered != {*window.kernel} and is_same == site.count_include_pad


@Predicate
def _tf_input_is_short(site: SiteInfo) -> bool:
    # onnxsim folds a Pad in front into the pool, and that may have added a kernel to each side.
    kernels = 3 if "behind_pad" in site.traits else 1
    is_short = ask.on_some_axis(lambda axis, size: size < kernels * axis.kernel)
    # It sizes the pool as it converts, which was measured at fixed sizes only.
    return is_short(site) and None not in (site.input_size or ())


def _drops_whole_window(axis: Axis, size: int) -> bool:
    return axis.ceil_mode and axis.span(size).length < axis.with_pads(axis.pads).span(size).length


ONNX2TF = shared.target(
    "onnx2tf",
    "onnx2tf 1.29.24 behind onnxsim, with its result run in LiteRT without TensorFlow operators.",
    Rule(
        "conv_same_lower",
        "No convolution, transposed or quantised, can be SAME_LOWER.",
        (ask.is_conv | ask.is_transposed) & ask.is_lower,
        "explicit",
        _tf_source("Conv", "ConvTranspose", "ConvInteger", "QLinearConv"),
    ),
    Rule(
        "pool_same_lower",
        "A SAME_LOWER pool gets the pads of its axes mixed up, always counts them in an average, "
        "and is refused if cells are left over.",
        (ask.is_pool & ask.is_lower)
        & (ask.has_negative_total | (ask.is_padded & (ask.ignores_pads | _tf_mixes_up_pads))),
        "explicit",
        _tf_source("MaxPool", "AveragePool"),
    ),
    Rule(
        "average_divisor",
        "A SAME_UPPER AveragePool never counts its pads.",
        ask.is_upper & ask.counts_pads & ask.is_padded,
        "explicit",
        _tf_source("AveragePool"),
    ),
    Rule(
        "average_1d_small_input",
        "A 1-D AveragePool needs an input as long as its kernel, whatever pads it.",
        ask.is_average & ask.has_axes(1) & _tf_input_is_short,
        source=_tf_source("AveragePool"),
    ),
    Rule(
        "average_uniform_windows",
        "An AveragePool whose windows all cover equally many cells can get the wrong divisor.",
        ask.is_average & _tf_skips_divisor,
        source=_tf_source("AveragePool"),
    ),
    Rule(
        "ceil_mode_last_window",
        "With ceil_mode, a pool keeps a last window that lies in its end pad, which ONNX drops.",
        ask.is_explicit & ask.on_some_axis(_drops_whole_window),
        "split",
        _tf_source("MaxPool", "AveragePool"),
    ),
    replace(shared.POOL_DILATION, source=_tf_source("MaxPool", "AveragePool")),
    Rule(
        "conv_dilation_with_stride",
        "A Conv cannot have both a dilation and a stride.",
        ask.is_conv & ask.has_dilation & Predicate(lambda site: max(site.strides or [1]) > 1),
    ),
    shared.TRANSPOSE_DILATION,
    Rule(
        "transpose_same",
        "A SAME_UPPER ConvTranspose gives the output of a VALID one.",
        ask.is_transposed & ask.is_upper & (ask.is_padded | ask.same_outgrows),
        "explicit",
        _tf_source("ConvTranspose"),
    ),
    Rule(
        "transpose_auto_pad_with_pads",
        "A ConvTranspose cannot have both auto_pad and pads, even if those are zero.",
        ask.is_transposed & ask.has_auto_pad & ask.trait("pads_attribute"),
        "explicit",
    ),
    replace(shared.OUTPUT_SHAPE_REFUSED, source=_tf_source("ConvTranspose")),
    Rule(
        "no_kernel_shape",
        "A transposed or quantised convolution needs the attribute kernel_shape, which ONNX lets "
        "it leave out.",
        ask.trait("no_kernel_shape"),
        source=_tf_source("ConvTranspose", "ConvInteger", "QLinearConv"),
    ),
    Rule(
        "pad_infinite_fill",
        "An infinite fill becomes a finite one, which matters only where no max pool follows.",
        ask.is_pad & ask.has_infinite_fill,
        "folded",
        warning=True,
    ),
    replace(shared.PAD_AXES, source=_tf_source("Pad")),
    replace(shared.PAD_WRAP, source=_tf_source("Pad")),
    shared.PAD_REFLECTS_TWICE,
    source=_TF_RUN,
    run=True,
    # With these it guesses the layout wrongly.
    lacks=(Lack.FACTORS, Lack.BATCH_CONCAT),
)


@Predicate
def _pnnx_misreads_same(site: SiteInfo) -> bool:
    """Whether it errs by padding as much as any size could need."""

    def reading(axis: Axis, size: int) -> Span:
        padded = axis.with_pads(axis.span(1).pads)
        return ask.rounded_up(padded, size) if site.ceil_mode else padded.span(size)

    return ask.misreads(reading)(site)


NCNN = shared.target(
    "ncnn",
    "ncnn 20261020 through pnnx, its recommended converter, on 2-D operators. pnnx also needs a "
    "Pad to name its mode, which padtool does not check.",
    Rule(
        "conv_same",
        "A SAME Conv must be SAME_UPPER and undilated.",
        ask.is_conv & ask.is_same & (ask.is_lower | ask.has_dilation),
        "explicit",
    ),
    Rule(
        "pool_same",
        "A SAME pool is padded as if its stride were 1, still obeys ceil_mode, and can crash pnnx "
        "if cells are left over.",
        ask.is_pool & ask.is_same & (ask.has_negative_total | _pnnx_misreads_same),
        "explicit",
    ),
    Rule(
        "average_divisor",
        "AveragePool always counts the pads of SAME, and with count_include_pad the overhang of "
        "ceil_mode.",
        (ask.counts_pads & ask.overhangs)
        | (~ask.counts_pads & ask.is_average & ask.is_same & ask.is_padded),
        "explicit",
    ),
    Rule(
        "pool_asymmetric",
        "The pads attribute of a pool needs equal begins and ends.",
        ask.is_pool & _has_uneven_attribute,
        "symmetric",
    ),
    Rule(
        "ceil_mode_last_window",
        "With ceil_mode, a pool keeps a last window that ONNX drops, even if it is VALID.",
        ask.has_ceil_mode & ~ask.is_same & ask.misreads(ask.rounded_up),
        "explicit",
    ),
    shared.POOL_PADS_REACH_KERNEL,
    shared.POOL_DILATION,
    shared.AUTO_PAD_WITH_PADS,
    shared.TRANSPOSE_AUTO_PAD,
    shared.TRANSPOSE_ADDS_STRIDE,
    shared.TRANSPOSE_ASYMMETRIC,
    shared.OUTPUT_SHAPE_IGNORED,
    Rule(
        "pad_infinite_fill",
        "The fill of a Pad must be finite.",
        ask.is_pad & Predicate(lambda site: not math.isfinite(site.fill or 0)),
        "folded",
    ),
    shared.PAD_AXES,
    shared.PAD_CROPS,
    shared.PAD_WRAP,
    shared.PAD_BATCH,
    shared.PAD_REFLECTS_TWICE,
    source="Run on pnnx and ncnn 20261020",
    run=True,
    lacks=(Lack.STEPS, Lack.GATHER),
)

_TVM = "tvm/relax/frontend/onnx/onnx_frontend.py"


@Predicate
def _tvm_misreads_same(site: SiteInfo) -> bool:
    def reading(axis: Axis, size: int) -> Span:
        if site.kind != "max_pool":
            pads = replace(axis, dilation=1).span(size).pads
            return axis.with_pads(pads, bool(site.ceil_mode)).span(size)
        if axis.mode == "same_lower" and size % axis.stride:
            return Span(0, 0, size // axis.stride)
        begin = (axis.same_total(size) + (axis.mode == "same_lower")) // 2
        return axis.span(size)._replace(begin=begin)

    return ask.misreads(reading)(site)


_tvm_wraps_uncropped = ask.mode("wrap") & Predicate(
    lambda site: any(begin * end < 0 for _, (begin, end) in ask.known_pads(site))
)

TVM = shared.target(
    "tvm",
    "The Relax ONNX importer of Apache TVM 0.27.",
    Rule(
        "same_dynamic",
        "A SAME convolution or pool needs a fixed input size.",
        ask.is_same & ~ask.is_transposed & ask.is_dynamic,
        "explicit",
    ),
    Rule(
        "pool_same",
        "SAME is misread on a dilated AveragePool or LpPool, and on a MaxPool that has cells left "
        "over or is SAME_LOWER on a size that its stride does not divide.",
        ask.is_pool & ask.is_same & _tvm_misreads_same,
        "explicit",
    ),
    shared.VALID_CEIL_MODE,
    Rule(
        "lp_pool_overhang",
        "An LpPool window that ceil_mode lets overhang gives too large a value.",
        ask.is_lp_pool & ask.overhangs,
        "split",
    ),
    replace(shared.TRANSPOSE_SAME_SHORT, broken_by=ask.same_outgrows),
    shared.TRANSPOSE_ADDS_STRIDE,
    shared.OUTPUT_SHAPE_IGNORED,
    shared.PAD_RUN_TIME_AMOUNTS,
    replace(shared.PAD_RUN_TIME_AXES, source=_TVM),
    shared.PAD_REFLECTS_TWICE,
    Rule(
        "pad_wrap_crops",
        "A wrap Pad that also crops takes its cells from the uncropped input.",
        _tvm_wraps_uncropped,
        "concat",
    ),
    source=f"Run on 0.27.0; {_TVM}",
    run=True,
)

_MLIR_RUN = "Converted with 20261001"
_MLIR = "llvm/torch-mlir at 00d4de1, lib/Conversion/TorchOnnxToTorch/DefaultDomainAtoF.cpp"

TORCH_MLIR = shared.target(
    "torch-mlir",
    "The ONNX importer of torch-mlir 20261001. Only the conversion was run, not its result.",
    replace(shared.TRANSPOSE_ASYMMETRIC, source=f"{_MLIR_RUN}; {_MLIR}"),
    Rule(
        "transpose_same_grows",
        "A SAME ConvTranspose cannot ask for more output than its windows cover.",
        ask.same_outgrows,
        no_cure=shared.TRANSPOSE_SAME_SHORT.no_cure,
    ),
    Rule(
        "output_shape_crops",
        "Without SAME, the output_shape of a ConvTranspose does not set its pads.",
        ~ask.is_same & ask.needs_output_shape,
        "explicit",
        f"{_MLIR_RUN}; {_MLIR}",
    ),
    Rule(
        "conv_integer",
        "ConvInteger takes no auto_pad, and needs equal begin and end pads.",
        ask.one_of("op", "ConvInteger") & (ask.has_auto_pad | ask.is_asymmetric),
        "symmetric",
        _MLIR,
    ),
    Rule(
        "lp_pool",
        "LpPool takes neither auto_pad nor a dilation.",
        ask.is_lp_pool & (ask.has_auto_pad | ask.has_dilation),
        "explicit",
    ),
    source=_MLIR_RUN,
    run=True,
)

CANDLE = shared.target(
    "candle",
    "The candle-onnx crate.",
    Rule(
        "auto_pad",
        "Conv and the pools take no auto_pad, not even VALID.",
        ask.has_auto_pad,
        "explicit",
    ),
    Rule("pool_pads", "A pool cannot pad.", ask.is_pool & ask.is_padded),
    Rule("ceil_mode_ignored", "A pool ignores ceil_mode.", ask.overhangs),
    shared.POOL_DILATION,
    Rule(
        "pad_mode",
        "A Pad must reflect, and have no inputs but its data and amounts.",
        ask.is_pad & (~ask.mode("reflect") | ask.trait("fill_input", "axes_input")),
        "folded",
    ),
    shared.PAD_ATTRIBUTES,
    source="huggingface/candle at 7415f26, candle-onnx/src/eval.rs",
)

_BURN = "tracel-ai/burn-onnx at {}, crates/onnx-ir/src/node/{}.rs"
_BURN_TRANSPOSE = _BURN.format("c602d1f", "conv_transpose2d")
_BURN_PAD = _BURN.format("2769539", "pad")
_has_many_axes = Predicate(lambda site: len(site.kernel or ()) > 2)

BURN = shared.target(
    "burn",
    "The burn-onnx importer, after its change of August 2026 to dynamic SAME.",
    Rule(
        "same_dynamic",
        "On a dynamic size, SAME must be SAME_UPPER, undilated and on at most two axes.",
        ask.is_same & ask.is_dynamic & (ask.is_lower | ask.has_dilation | _has_many_axes),
        "explicit",
    ),
    Rule(
        "asymmetric_3d",
        "A 3-D Conv needs equal begin and end pads.",
        ask.is_conv & ask.has_axes(3) & ask.is_asymmetric,
        "symmetric",
    ),
    replace(shared.TRANSPOSE_AUTO_PAD, source=_BURN_TRANSPOSE),
    replace(shared.TRANSPOSE_ASYMMETRIC, source=_BURN_TRANSPOSE),
    replace(shared.OUTPUT_SHAPE_REFUSED, source=_BURN_TRANSPOSE),
    replace(shared.PAD_CROPS, source=_BURN_PAD),
    replace(shared.PAD_WRAP, source=_BURN_PAD),
    Rule(
        "old_pad_computed",
        "Only 0.21 and older panic on a Pad whose amounts or axes are not stored.",
        ask.trait("computed_amounts", "computed_axes"),
        "folded",
        "https://github.com/tracel-ai/burn-onnx/pull/409",
        warning=True,
    ),
    Rule(
        "old_same_dynamic",
        "Only 0.21 and older refuse every SAME on a dynamic size.",
        ask.is_same & ask.is_dynamic,
        "explicit",
        "https://github.com/tracel-ai/burn-onnx/issues/468",
        warning=True,
    ),
    source=_BURN.format("c602d1f", "padding"),
)

_CAFFE_POOL = "BVLC/caffe at 0323844, src/caffe/layers/pooling_layer.cpp"

CAFFE = shared.target(
    "caffe",
    "What the layers of BVLC Caffe can express, whichever converter writes them.",
    Rule(
        "asymmetric",
        "A layer has one pad for each axis, which serves both ends at every size.",
        ask.is_asymmetric,
        "symmetric",
        f"{_CAFFE_POOL}; at 022587b, include/caffe/layers/conv_layer.hpp",
        no_cure="Pads that change with the size need a Pad, which Caffe lacks. Give --shape.",
    ),
    shared.POOL_PADS_REACH_KERNEL,
    shared.POOL_DILATION,
    Rule("average_divisor", "An average always counts its pads.", ask.ignores_pads & ask.is_padded),
    Rule(
        "output_padding",
        "A deconvolution has no output_padding, and cannot add cells through output_shape.",
        ask.is_transposed & ask.on_some_axis(lambda axis, size: ask.appended(axis, size) > 0),
        source="BVLC/caffe, src/caffe/layers/deconv_layer.cpp",
    ),
    Rule(
        "pad_operator",
        "There is no Pad layer.",
        ask.is_pad,
        "folded",
        "BVLC/caffe at 03766e9, docs/tutorial/layers.md",
    ),
    Rule(
        "old_pool_rounding",
        "Only versions without round_mode always round the size of a pool up.",
        ask.is_pool & ask.misreads(lambda axis, n: axis.with_pads(axis.span(n).pads, True).span(n)),
        warning=True,
    ),
    source=_CAFFE_POOL,
)
