"""OpenVINO, reading ONNX and running on the CPU."""

from __future__ import annotations

import math

from padtool._core.geometry import Axis, Span
from padtool._targets import common
from padtool._targets import predicates as ask
from padtool._targets.rules import Rule

_RUN = "Run on 2026.5.1"


def _always_rounded_up(axis: Axis, size: int) -> Span:
    return ask.rounded_up(axis.with_pads(axis.span(size).pads), size)


OPENVINO = common.target(
    "openvino",
    "OpenVINO 2026.5 on the CPU, reading ONNX.",
    Rule(
        "ceil_mode_last_window",
        "With ceil_mode, a MaxPool keeps a last window that ONNX drops, even beside auto_pad.",
        lambda site: (
            site.kind == "max_pool"
            and bool(site.ceil_mode)
            and ask.misread(site, _always_rounded_up)
        ),
        "explicit",
        _RUN,
    ),
    common.valid_ceil_mode(_RUN),
    Rule(
        "average_pads_reach_kernel",
        "An AveragePool that does not count its pads needs each to be smaller than its window.",
        lambda site: (
            site.count_include_pad is False
            and ask.on_some_axis(site, lambda axis, _: max(axis.pads) >= axis.extent)
        ),
        source=_RUN,
    ),
    Rule(
        "average_overhang",
        "With count_include_pad, a window that ceil_mode lets overhang can get the wrong divisor.",
        lambda site: bool(site.count_include_pad) and ask.overhangs(site),
        source=_RUN,
    ),
    common.transpose_same_short(_RUN),
    Rule(
        "transpose_output_shape",
        "With output_shape, a SAME_UPPER ConvTranspose crops its odd cell at the wrong end.",
        lambda site: (
            site.spelling == "same_upper"
            and "output_shape" in site.traits
            and ask.is_asymmetric(site)
        ),
        "explicit",
        _RUN,
    ),
    Rule(
        "pad_infinite_fill",
        "Before opset 11, the fill of a Pad must be finite.",
        lambda site: (
            site.kind == "pad" and "fill_input" not in site.traits and math.isinf(site.fill or 0)
        ),
        "concat",
        _RUN,
    ),
    common.pad_wrap(_RUN),
    common.pad_reflects_twice(_RUN),
    run=True,
)
