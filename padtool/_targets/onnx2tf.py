"""onnx2tf, which turns an ONNX model into TFLite by way of TensorFlow."""

from __future__ import annotations

import math
from dataclasses import replace

from padtool._core.geometry import Axis
from padtool._targets import common
from padtool._targets import predicates as ask
from padtool._targets.lacks import Lack
from padtool._targets.records import SiteInfo
from padtool._targets.rules import Rule

_RUN = "Run on 1.29.24"


def _source(*operators: str) -> str:
    return f"{_RUN}; {', '.join(f'onnx2tf/ops/{name}.py' for name in operators)}"


def _misreads_same_lower(site: SiteInfo) -> bool:
    if ask.on_some_axis(site, lambda axis, size: axis.same_total(size) < 0):
        return True
    if not ask.is_padded(site):
        return False
    if site.count_include_pad is False:
        return True
    # It mixes up the axes. On two, the end of the first and the begin of the second trade places.
    match site.pads:
        case [_]:
            return False
        case [(_, int(bottom)), (int(left), _)]:
            return bottom != left
    return True


def _skips_divisor(site: SiteInfo) -> bool:
    """TensorFlow's SAME never counts pads and a Pad always does. It corrects that with a Mul."""
    if site.kind != "average_pool" or not (window := ask.window_of(site)):
        return False
    if "behind_pad" not in site.traits and not (
        site.spelling == "explicit" and ask.is_padded(site)
    ):
        return False
    if len(size := [n for n in site.input_size or () if n is not None]) != len(window.axes):
        return False
    if "behind_pad" in site.traits:
        # onnxsim folds the Pad in, and what it added is not known here.
        return all(length < 2 * axis.kernel for axis, length in window.over(size))
    covered, is_same = set(), True
    for axis, length in window.over(size):
        begin, _, count = axis.span(length)
        starts = (at * axis.stride - begin for at in (0, count // 2, count - 1))
        covered |= {min(start + axis.kernel, length) - max(start, 0) for start in starts}
        is_same &= axis.pads == replace(axis, mode="same_upper").span(length).pads
    return len(covered) == 1 and covered != {*window.kernel} and is_same == site.count_include_pad


def _is_shorter_than_kernel(site: SiteInfo) -> bool:
    # onnxsim folds a Pad in front into the pool, and that may have added a kernel to each side.
    kernels = 3 if "behind_pad" in site.traits else 1
    is_short = ask.on_some_axis(site, lambda axis, size: size < kernels * axis.kernel)
    # It sizes the pool as it converts, which was measured at fixed sizes only.
    return is_short and None not in (site.input_size or ())


def _drops_whole_window(axis: Axis, size: int) -> bool:
    return axis.ceil_mode and axis.span(size).length < axis.with_pads(axis.pads).span(size).length


ONNX2TF = common.target(
    "onnx2tf",
    "onnx2tf 1.29.24 behind onnxsim, with its result run in LiteRT without TensorFlow operators.",
    Rule(
        "conv_same_lower",
        "No convolution, transposed or quantised, can be SAME_LOWER.",
        lambda site: site.kind.startswith("conv") and site.spelling == "same_lower",
        "explicit",
        _source("Conv", "ConvTranspose", "ConvInteger", "QLinearConv"),
    ),
    Rule(
        "pool_same_lower",
        "A SAME_LOWER pool gets the pads of its axes mixed up, always counts them in an average, "
        "and is refused if cells are left over.",
        lambda site: (
            ask.is_pool(site) and site.spelling == "same_lower" and _misreads_same_lower(site)
        ),
        "explicit",
        _source("MaxPool", "AveragePool"),
    ),
    Rule(
        "average_divisor",
        "A SAME_UPPER AveragePool never counts its pads.",
        lambda site: (
            site.spelling == "same_upper" and bool(site.count_include_pad) and ask.is_padded(site)
        ),
        "explicit",
        _source("AveragePool"),
    ),
    Rule(
        "average_1d_small_input",
        "A 1-D AveragePool needs an input as long as its kernel, whatever pads it.",
        lambda site: (
            site.kind == "average_pool"
            and len(site.kernel or ()) == 1
            and _is_shorter_than_kernel(site)
        ),
        source=_source("AveragePool"),
    ),
    Rule(
        "average_uniform_windows",
        "An AveragePool whose windows all cover equally many cells can get the wrong divisor.",
        _skips_divisor,
        source=_source("AveragePool"),
    ),
    Rule(
        "ceil_mode_last_window",
        "With ceil_mode, a pool keeps a last window that lies in its end pad, which ONNX drops.",
        lambda site: site.spelling == "explicit" and ask.on_some_axis(site, _drops_whole_window),
        "split",
        _source("MaxPool", "AveragePool"),
    ),
    common.pool_dilation(_source("MaxPool", "AveragePool")),
    Rule(
        "conv_dilation_with_stride",
        "A Conv cannot have both a dilation and a stride.",
        lambda site: (
            site.kind == "conv" and ask.has_dilation(site) and max(site.strides or [1]) > 1
        ),
        source=_RUN,
    ),
    common.transpose_dilation(_RUN),
    Rule(
        "transpose_same",
        "A SAME_UPPER ConvTranspose gives the output of a VALID one.",
        lambda site: (
            ask.is_transposed(site)
            and site.spelling == "same_upper"
            and (ask.is_padded(site) or ask.same_outgrows(site))
        ),
        "explicit",
        _source("ConvTranspose"),
    ),
    Rule(
        "transpose_auto_pad_with_pads",
        "A ConvTranspose cannot have both auto_pad and pads, even if those are zero.",
        lambda site: (
            ask.is_transposed(site) and ask.has_auto_pad(site) and "pads_attribute" in site.traits
        ),
        "explicit",
        _RUN,
    ),
    common.output_shape_refused(_source("ConvTranspose")),
    Rule(
        "no_kernel_shape",
        "A transposed or quantised convolution needs the attribute kernel_shape, which ONNX lets "
        "it leave out.",
        lambda site: "no_kernel_shape" in site.traits,
        source=_source("ConvTranspose", "ConvInteger", "QLinearConv"),
    ),
    Rule(
        "pad_infinite_fill",
        "An infinite fill becomes a finite one, which matters only where no max pool follows.",
        lambda site: site.kind == "pad" and math.isinf(site.fill or 0),
        "folded",
        _RUN,
        warning=True,
    ),
    common.pad_axes(_source("Pad")),
    common.pad_wrap(_source("Pad")),
    common.pad_reflects_twice(_RUN),
    run=True,
    # With these it guesses the layout wrongly.
    lacks=(Lack.FACTORS, Lack.BATCH_CONCAT),
)
