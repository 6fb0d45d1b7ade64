"""Microcontrollers and their accelerators, which read TFLite."""

from __future__ import annotations

from padtool._core.geometry import Axis, Window
from padtool._targets import common, space_to_batch
from padtool._targets import predicates as ask
from padtool._targets.operator_rules import OperatorRule
from padtool._targets.records import SiteInfo
from padtool._targets.rules import Rule

_MICRO_RUN = "Run on the build of 23 October 2026"
_MICRO_PAD = f"{_MICRO_RUN}; tensorflow/lite/micro/kernels/pad_common.cc"
_MICRO_BLOCKS = f"{_MICRO_RUN}; tensorflow/lite/micro/kernels/space_to_batch_nd.cc"

TFLITE_MICRO = common.target(
    "tflite-micro",
    "TFLite Micro with its reference kernels.",
    Rule(
        "pad_computed_amounts",
        "The amounts of a PAD or PADV2 must be stored in the file.",
        lambda site: site.mode == "constant" and "computed_amounts" in site.traits,
        "folded",
        _MICRO_PAD,
    ),
    Rule(
        "pad_int64_amounts",
        "The amounts of a PAD or PADV2 must be int32.",
        lambda site: site.mode == "constant" and "int64_amounts" in site.traits,
        "folded",
        _MICRO_PAD,
    ),
    OperatorRule(
        "space_to_batch_fill",
        "SPACE_TO_BATCH_ND pads with whatever the arena held before, and not with 0 or the zero "
        "point, which gives wrong values.",
        space_to_batch=space_to_batch.padding_counts,
        fix="folded",
        source=f"{_MICRO_BLOCKS}; https://github.com/tensorflow/tflite-micro/issues/1646",
    ),
    OperatorRule(
        "space_to_batch_shape",
        "SPACE_TO_BATCH_ND keeps its stored shape, and gives wrong values at a dynamic batch.",
        space_to_batch=space_to_batch.has_stale_output,
        fix="folded",
        source=f"{_MICRO_BLOCKS}; https://github.com/tensorflow/tflite-micro/issues/3185",
    ),
    OperatorRule(
        "space_to_batch_type",
        "SPACE_TO_BATCH_ND takes float32 and int8 only.",
        space_to_batch=lambda node: (
            node.data is not None and node.data.declared_type not in ("float32", "int8")
        ),
        fix="folded",
        source=_MICRO_BLOCKS,
    ),
    Rule(
        "pad_costs_arena",
        "A PAD in front of a window costs only memory: the arena holds a padded copy of its input. "
        "So does a CONCATENATION that pads.",
        lambda site: "behind_pad" in site.traits or "behind_border" in site.traits,
        "folded",
        _MICRO_RUN,
        warning=True,
    ),
    reads="tflite",
    run=True,
)

_VELA_RUN = "Run on 5.2.0"
_VELA_REPORT = f"{_VELA_RUN}; vela --supported-ops-report"
_ON_CPU = "An operator that breaks a rule runs on the CPU, or stops the compiler."


def _is_strided_far(site: SiteInfo) -> bool:
    """Vela resets the stride of an axis that has one output."""
    return site.op in ("CONV_2D", "MAX_POOL_2D", "AVERAGE_POOL_2D") and ask.on_some_axis(
        site, lambda axis, size: axis.stride > 3 and axis.span(size).length > 1
    )


def _has_odd_output(axis: Axis, size: int) -> bool:
    forward = Window((Axis(axis.kernel, axis.stride, mode=axis.mode),))
    return axis.span(size).length != forward.transposed().spans([size])[0].length


_EVERY_ETHOS = (
    Rule(
        "average_kernel",
        "An AVERAGE_POOL_2D that pads can have a kernel of at most 8x8.",
        lambda site: (
            site.kind == "average_pool" and max(site.kernel or (0,)) > 8 and ask.is_padded(site)
        ),
        source=_VELA_REPORT,
    ),
    Rule(
        "transpose_output_size",
        "TRANSPOSE_CONV must give input x stride, and with VALID also what the kernel exceeds the "
        "stride by.",
        lambda site: (
            ask.is_transposed(site)
            and None not in (site.output_size or ())
            and ask.on_some_axis(site, _has_odd_output)
        ),
        "explicit",
        _VELA_REPORT,
    ),
    Rule(
        "pad_computed_amounts",
        "The amounts of a PAD, PADV2 or MIRROR_PAD must be stored in the file.",
        lambda site: "computed_amounts" in site.traits,
        "folded",
        _VELA_REPORT,
    ),
    Rule(
        "pad_int64_amounts",
        "A PAD with int64 amounts stops the compiler, unless that fuses it into a convolution.",
        lambda site: site.op == "PAD" and "int64_amounts" in site.traits,
        "folded",
        _VELA_RUN,
    ),
)

VELA = common.target(
    "vela",
    f"Arm's Vela 5.2 compiling for the Ethos-U55, its default, or the U65. {_ON_CPU}",
    Rule(
        "long_stride",
        "A CONV_2D or pool with a stride above 3 can neither pad nor be dilated.",
        lambda site: _is_strided_far(site) and (ask.is_padded(site) or ask.has_dilation(site)),
        "explicit",
        _VELA_REPORT,
    ),
    Rule(
        "long_stride_behind_pad",
        "A PAD in front of a CONV_2D with a stride above 3 is fused in, and stops the compiler.",
        lambda site: (
            site.kind == "conv"
            and "behind_pad" in site.traits
            and _is_strided_far(site)
            and max(site.kernel or (1,)) > 1
        ),
        fix="concat",
        source=_VELA_RUN,
    ),
    *_EVERY_ETHOS,
    reads="tflite",
    run=True,
)

VELA_U85 = common.target(
    "vela-u85",
    f"Arm's Vela 5.2 compiling for the Ethos-U85. {_ON_CPU}",
    *_EVERY_ETHOS,
    reads="tflite",
    run=True,
)

EDGETPU = common.target(
    "edgetpu",
    "The Coral Edge TPU, going by the table that Axis publishes for its cameras.",
    common.pad_batch(
        "https://developer.axis.com/computer-vision/on-device/system-on-chip/artpec-7/supported-ops/"
    ),
    OperatorRule(
        "resize_version",
        "A Resize cannot have half_pixel_centers, nor a nearest one align_corners: they need "
        "version 3 of the operator, which compilers 14 and 15 leave on the CPU.",
        resize=lambda op: (
            op.alignment != "asymmetric" and (op.mode, op.alignment) != ("linear", "align_corners")
        ),
        source="https://github.com/google-coral/edgetpu/issues/187, /206 and /420",
    ),
    Rule(
        "pad_before_add",
        "Going by one report only, a PAD that feeds an ADD leaves part of the model on the CPU.",
        lambda site: "before_add" in site.traits,
        fix="concat",
        source="https://github.com/google-coral/edgetpu/issues/690",
        warning=True,
    ),
    reads="tflite",
)
