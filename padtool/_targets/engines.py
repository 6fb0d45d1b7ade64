"""Inference engines that read ONNX, other than onnxruntime."""

from __future__ import annotations

from dataclasses import replace

from padtool._core.geometry import Axis, Span
from padtool._targets import predicates as ask
from padtool._targets import shared
from padtool._targets.predicates import Predicate
from padtool._targets.records import SiteInfo
from padtool._targets.rules import Lack, Rule

_TENSORRT = "onnx/onnx-tensorrt 10.6, "
_IMPORTERS = "onnx/onnx-tensorrt, onnxOpImporters.cpp"
_EARLY = "Only early releases of 10, and older ones,"


def _by_auto_pad_alone(axis: Axis, size: int) -> Span:
    return replace(axis, wanted=None, output_padding=0).span(size)


TENSORRT = shared.target(
    "tensorrt",
    "The ONNX parser of TensorRT 10.6.",
    replace(shared.POOL_DILATION, source=f"{_TENSORRT}onnxOpCheckers.cpp"),
    Rule(
        "same_with_pads",
        "A SAME node cannot also have pads, even if those are zero.",
        ask.is_same & ask.trait("pads_attribute"),
        "explicit",
        f"{_TENSORRT}importerUtils.cpp",
    ),
    Rule(
        "transpose_auto_pad_alone",
        "A ConvTranspose with auto_pad ignores output_shape and output_padding.",
        ask.is_transposed & ask.has_auto_pad & ask.misreads(_by_auto_pad_alone),
        "explicit",
    ),
    shared.once(
        shared.PAD_CROPS,
        f"{_EARLY} refuse a Pad with negative amounts.",
        f"{_IMPORTERS} and importerUtils.cpp",
    ),
    shared.once(
        shared.PAD_AXES,
        f"{_EARLY} refuse the axes input of a Pad. Some of them take one that is stored.",
        f"{_IMPORTERS} and docs/operators.md",
    ),
    shared.once(shared.PAD_WRAP, f"{_EARLY} lack the wrap mode of Pad.", _IMPORTERS),
    Rule(
        "old_pad_fill",
        "Only versions before 8.2 refuse a Pad that fills with anything but 0.",
        ask.is_pad & ~ask.one_of("fill", 0),
        "folded",
        "https://github.com/onnx/onnx-tensorrt/issues/321",
        warning=True,
    ),
    Rule(
        "old_pad_amounts",
        "Only old versions, such as 7.0, refuse a Pad whose amounts other nodes compute.",
        ask.trait("computed_amounts"),
        "folded",
        "https://github.com/NVIDIA/TensorRT/issues/439",
        warning=True,
    ),
    source=_IMPORTERS,
)

_is_1d = ask.has_axes(1) & ~ask.is_transposed
_is_not_4d = Predicate(lambda site: site.pads and len(site.pads) != 4)


def _opencv_same(axis: Axis, size: int) -> Span:
    plain = Axis(axis.kernel, axis.stride, mode="same_upper")
    if axis.transposed:
        length = replace(axis, kernel=1).uncropped(size)
        span = plain.span(length)._replace(length=length)
    else:
        span = plain.span(size)
    return span._replace(begin=0) if axis.stride > axis.kernel else span


def _with_begin_pad_twice(axis: Axis) -> Axis:
    return replace(axis, pads=(axis.pads[0], axis.pads[0]))


@Predicate
def _opencv_misjudges_last_window(site: SiteInfo) -> bool:
    """Whether it errs by holding the last window against the end pad, not the begin pad."""

    def reading(axis: Axis, size: int) -> Span:
        span = ask.rounded_up(_with_begin_pad_twice(axis) if _is_1d(site) else axis, size)
        is_dropped = span.end > 0 and (span.length - 1) * axis.stride >= size + span.end
        return span._replace(length=span.length - 1) if is_dropped else span

    return ask.misreads(reading)(site)


@Predicate
def _opencv_divides_wrongly(site: SiteInfo) -> bool:
    if site.count_include_pad is None or not ask.is_padded(site):
        return False
    counts_pads = "from_pytorch" in site.traits
    # With SAME it takes the end pads to be the begin pads.
    is_uneven = counts_pads and ask.is_same(site) and ask.is_asymmetric(site)
    return site.count_include_pad != counts_pads or is_uneven


@Predicate
def _opencv_skips_pads(site: SiteInfo) -> bool:
    steps = {*(site.kernel or ()), *(site.strides or ())}
    if not site.kind.startswith("conv") or steps != {1} or ask.has_dilation(site):
        return False
    has_begin = any(begin for _, (begin, _) in ask.known_pads(site))
    return ask.is_padded(site) and (ask.is_transposed(site) or not has_begin)


OPENCV = shared.target(
    "opencv",
    "The dnn module of OpenCV 4.14 on the CPU. OpenCV 5 has a new engine, not covered here.",
    Rule(
        "same_misread",
        "SAME is padded as an undilated SAME_UPPER, and not at the beginning if the stride exceeds "
        "the kernel, with no error.",
        ~ask.is_transposed & ask.is_same & ask.misreads(_opencv_same),
        "explicit",
    ),
    Rule(
        "same_pool_1d", "A 1-D pool cannot be SAME.", _is_1d & ask.is_pool & ask.is_same, "explicit"
    ),
    Rule(
        "end_pad_1d",
        "A 1-D Conv or pool uses its begin pad at both ends, with no error.",
        _is_1d & ask.is_explicit & ask.misreads(lambda a, n: _with_begin_pad_twice(a).span(n)),
        "symmetric",
    ),
    Rule(
        "dilation_ignored",
        "The dilation of a pool or ConvTranspose is ignored, with no error.",
        ~ask.is_conv & ask.has_gaps,
        no_cure=f"Pools are cured. {shared.TRANSPOSE_DILATION.no_cure}",
    ),
    Rule(
        "average_divisor",
        "AveragePool ignores count_include_pad, and counts pads only if PyTorch wrote the file.",
        _opencv_divides_wrongly,
        "split",
    ),
    Rule(
        "ceil_mode_last_window",
        "With ceil_mode, a pool misjudges whether to drop a last window near the end of its input.",
        ask.has_ceil_mode & ask.is_explicit & _opencv_misjudges_last_window,
        "explicit",
    ),
    Rule(
        "pointwise_pads",
        "With a kernel and stride of 1, a Conv padded only at the end or a padded ConvTranspose "
        "gives wrong values or crashes.",
        _opencv_skips_pads,
        "split",
    ),
    Rule(
        "transpose_same",
        "A SAME ConvTranspose gets the wrong size or offset, unless it is upper with stride 1.",
        ask.is_transposed & ask.is_same & ask.misreads(_opencv_same),
        "symmetric",
    ),
    Rule(
        "transpose_asymmetric",
        "The pads attribute of a ConvTranspose needs equal begins and ends.",
        ask.is_transposed & ~ask.is_same & ask.is_asymmetric,
        "symmetric",
    ),
    Rule(
        "output_shape",
        "The output_shape of a ConvTranspose never sets its pads, cancels its output_padding, and "
        "is refused beside SAME.",
        ask.trait("output_shape") & (ask.is_same | ask.has_output_padding | ask.needs_output_shape),
        "explicit",
    ),
    shared.TRANSPOSE_ADDS_STRIDE,
    shared.PAD_RUN_TIME_AMOUNTS,
    shared.PAD_AXES,
    shared.PAD_CROPS,
    shared.PAD_WRAP,
    Rule(
        "pad_border",
        "A reflect or edge Pad keeps to the height and width of a 4-D input, and adds at most "
        "their length to a side.",
        ask.mode("reflect", "edge")
        & (_is_not_4d | ask.pads_axes(slice(2)) | ask.outreaches_input(spare=0)),
        "concat",
    ),
    source="Run on 4.14.0",
    run=True,
)


def _always_rounded_up(axis: Axis, size: int) -> Span:
    return ask.rounded_up(axis.with_pads(axis.span(size).pads), size)


OPENVINO = shared.target(
    "openvino",
    "OpenVINO 2026.5 on the CPU, reading ONNX.",
    Rule(
        "ceil_mode_last_window",
        "With ceil_mode, a MaxPool keeps a last window that ONNX drops, even beside auto_pad.",
        ask.is_max_pool & ask.has_ceil_mode & ask.misreads(_always_rounded_up),
        "explicit",
    ),
    shared.VALID_CEIL_MODE,
    Rule(
        "average_pads_reach_kernel",
        "An AveragePool that does not count its pads needs each to be smaller than its window.",
        ask.ignores_pads & ask.on_some_axis(lambda axis, _: max(axis.pads) >= axis.extent),
    ),
    Rule(
        "average_overhang",
        "With count_include_pad, a window that ceil_mode lets overhang can get the wrong divisor.",
        ask.counts_pads & ask.overhangs,
    ),
    shared.TRANSPOSE_SAME_SHORT,
    Rule(
        "transpose_output_shape",
        "With output_shape, a SAME_UPPER ConvTranspose crops its odd cell at the wrong end.",
        ask.is_upper & ask.trait("output_shape") & ask.is_asymmetric,
        "explicit",
    ),
    Rule(
        "pad_infinite_fill",
        "Before opset 11, the fill of a Pad must be finite.",
        ask.is_pad & ~ask.trait("fill_input") & ask.has_infinite_fill,
        "concat",
    ),
    shared.PAD_WRAP,
    shared.PAD_REFLECTS_TWICE,
    source="Run on 2026.5.1",
    run=True,
)

_RKNN_TABLE = "rockchip-linux/rknn-toolkit2 at 9ad7934, doc/RKNNToolKit2_OP_Support-1.3.0.md"
_RKNN_ISSUE = "https://github.com/airockchip/rknn-toolkit2/issues/"


def _pads_over(most: int) -> Predicate:
    return ask.on_some_axis(lambda axis, size: max(axis.span(size).pads) > most)


RKNN = shared.target(
    "rknn",
    "Rockchip's RKNN-Toolkit2, going by the table of release 1.3, the last to list such limits "
    "as text. Later releases may take more, as 2.3 takes a reflect Pad. A node that breaks a rule "
    "can run on the CPU, or stop the model from loading.",
    Rule("pool_auto_pad", "A pool takes no auto_pad.", ask.is_pool & ask.has_auto_pad, "explicit"),
    shared.CEIL_MODE,
    Rule(
        "average_divisor",
        "An AveragePool needs count_include_pad.",
        ask.ignores_pads,
        source=f"{_RKNN_TABLE}; {_RKNN_ISSUE}217",
    ),
    shared.POOL_DILATION,
    Rule(
        "large_pads",
        "A pool can pad by at most 7 cells, and a convolution by 15.",
        (ask.is_pool & _pads_over(7)) | _pads_over(15),
        "split",
    ),
    Rule(
        "pad_mode",
        "A Pad is constant, or reflects without cropping and leaves the batch axis alone.",
        ask.copies_cells & (~ask.mode("reflect") | ask.pads_axes(slice(1)) | ask.crops),
        "concat",
        f"{_RKNN_TABLE}; for reflect, the messages of the compiler in rknn-toolkit2 2.3.2",
    ),
    Rule(
        "pad_on_cpu",
        "Going by two reports only, release 2.3 can leave even a constant Pad on the CPU.",
        ask.mode("constant"),
        "concat",
        f"{_RKNN_ISSUE}328",
        warning=True,
    ),
    source=_RKNN_TABLE,
    lacks=(Lack.STEPS,),
)
