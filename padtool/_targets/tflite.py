"""Targets that read TFLite: LiteRT's default delegate, microcontrollers and their accelerators."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from padtool._core.geometry import Axis, Window
from padtool._targets import predicates as ask
from padtool._targets import shared
from padtool._targets.doubts import unwatched
from padtool._targets.predicates import Predicate
from padtool._targets.records import SiteInfo
from padtool._targets.rules import Lack, OperatorRule, Rule

if TYPE_CHECKING:
    from padtool._graph.graph import Node

_ROUNDS = "A Mul corrects the divisor of floats, but would round a quantised average differently."
_is_plain_pad = ask.one_of("op", "PAD")
_skips_cells = ask.on_some_axis(lambda axis, _: axis.stride > axis.kernel)


@Predicate
def _has_tall_kernel(site: SiteInfo) -> bool:
    if not (window := ask.window_of(site)):
        return False
    rows = window.axes[0]
    # If any height of a dynamic axis is bad, then so is the tallest that the kernel exceeds by 2.
    height = (unwatched(site).input_size or (None,))[0] or rows.kernel - 2
    return 1 < rows.stride < height / 2 and height + 1 < rows.kernel < 2 * height - 1


XNNPACK = shared.target(
    "xnnpack",
    "LiteRT 2.4 with XNNPACK, its default delegate. A site that breaks a rule splits the "
    "delegate: it runs in a slower kernel between two delegated parts.",
    Rule(
        "pad_operator",
        "The delegate takes PAD, but neither PADV2 nor MIRROR_PAD.",
        ask.is_pad & ~_is_plain_pad,
        "concat",
    ),
    Rule(
        "pad_amounts",
        "The amounts of a PAD must be int32, and stored in the file.",
        _is_plain_pad & ask.trait("computed_amounts", "int64_amounts"),
        "constant",
    ),
    Rule(
        "pool_stride",
        "The stride of a pool cannot exceed its kernel.",
        ask.is_pool & _skips_cells,
        no_cure="At a fixed size, up to 16,384 windows on an axis are cured with a Slice each. "
        "More would need a Slice with steps, which the delegate refuses too.",
    ),
    Rule(
        "average_tall_kernel",
        "A strided SAME average whose kernel is taller than its input can give wrong values.",
        ask.is_average & ask.is_same & _has_tall_kernel,
        no_cure=_ROUNDS,
    ),
    Rule(
        "transpose_same_stride",
        "The stride of a SAME TRANSPOSE_CONV cannot exceed its kernel.",
        ask.is_transposed & ask.is_same & _skips_cells,
        "explicit",
    ),
    source="Run on LiteRT 2.4.1",
    reads="tflite",
    run=True,
    lacks=(Lack.STEPS, Lack.GATHER),
)


def _padding_counts(node: Node) -> bool:
    """Whether a SPACE_TO_BATCH_ND does more than fill up a last block that is cropped off again."""
    paddings, inverse = _stored_numbers(node, 2), _batch_to_space_behind(node)
    if paddings is None:
        return True
    is_cropped = inverse is not None and _stored_numbers(inverse, 2) == paddings
    return any(paddings) and not (is_cropped and not any(paddings[::2]))


def _has_stale_output(node: Node) -> bool:
    """Whether the stored shape of its output is no real one, as with a dynamic batch."""
    before, after = (t.declared_size if t else None for t in (node.data, node.output))
    blocks = _stored_numbers(node, 1)
    if not before or not after or blocks is None:
        return True
    return (after[0] or 1) != (before[0] or 1) * math.prod(blocks)


def _has_other_type(node: Node) -> bool:
    return node.data is not None and node.data.declared_type not in ("float32", "int8")


def _stored_numbers(node: Node, at: int) -> list[int] | None:
    tensor = node.input(at)
    value = tensor.stored_value() if tensor and tensor.is_stored else None
    return None if value is None or value.constant is None else value.constant.ravel().tolist()


def _batch_to_space_behind(start: Node) -> Node | None:
    """Follows the only path on, as long as it is the first computed input of each operator."""
    tensor = start.output
    while tensor and len(tensor.readers) == 1 and not tensor.is_output:
        (node,) = tensor.readers
        computed = (each for each in node.inputs if each and not each.is_stored)
        if node.op_name == start.op_name or next(computed, None) is not tensor:
            break
        if node.op_name == "BATCH_TO_SPACE_ND":
            return node
        tensor = node.output
    return None


_MICRO_RUN = "Run on the build of 23 October 2026"
_MICRO_BLOCKS = f"{_MICRO_RUN}; tensorflow/lite/micro/kernels/space_to_batch_nd.cc"
_BLOCKS = "Only a convolution can take over the dilation, and not if its weights alone are int8."

TFLITE_MICRO = shared.target(
    "tflite-micro",
    "TFLite Micro with its reference kernels.",
    Rule(
        "pad_computed_amounts",
        "The amounts of a PAD or PADV2 must be stored in the file.",
        ask.mode("constant") & ask.trait("computed_amounts"),
        "folded",
    ),
    Rule(
        "pad_int64_amounts",
        "The amounts of a PAD or PADV2 must be int32.",
        ask.mode("constant") & ask.trait("int64_amounts"),
        "folded",
    ),
    OperatorRule(
        "space_to_batch_fill",
        "SPACE_TO_BATCH_ND pads with whatever the arena held before, and not with 0 or the zero "
        "point, which gives wrong values.",
        space_to_batch=_padding_counts,
        fix="folded",
        source=f"{_MICRO_BLOCKS}; https://github.com/tensorflow/tflite-micro/issues/1646",
        no_cure=_BLOCKS,
    ),
    OperatorRule(
        "space_to_batch_shape",
        "SPACE_TO_BATCH_ND keeps its stored shape, and gives wrong values at a dynamic batch.",
        space_to_batch=_has_stale_output,
        fix="folded",
        source=f"{_MICRO_BLOCKS}; https://github.com/tensorflow/tflite-micro/issues/3185",
        no_cure=_BLOCKS,
    ),
    OperatorRule(
        "space_to_batch_type",
        "SPACE_TO_BATCH_ND takes float32 and int8 only.",
        space_to_batch=_has_other_type,
        fix="folded",
        source=_MICRO_BLOCKS,
        no_cure=_BLOCKS,
    ),
    Rule(
        "pad_costs_arena",
        "A PAD in front of a window costs only memory: the arena holds a padded copy of its input. "
        "So does a CONCATENATION that pads.",
        ask.trait("behind_pad", "behind_border"),
        "folded",
        _MICRO_RUN,
        warning=True,
    ),
    source=f"{_MICRO_RUN}; tensorflow/lite/micro/kernels/pad_common.cc",
    reads="tflite",
    run=True,
)

_VELA_RUN = "Run on 5.2.0"
_VELA_REPORT = f"{_VELA_RUN}; vela --supported-ops-report"
_ON_CPU = "An operator that breaks a rule runs on the CPU, or stops the compiler."
# Vela resets the stride of an axis that has one output.
_is_strided_far = ask.one_of("op", "CONV_2D", "MAX_POOL_2D", "AVERAGE_POOL_2D") & ask.on_some_axis(
    lambda axis, size: axis.stride > 3 and axis.span(size).length > 1
)
_has_fixed_output = Predicate(lambda site: None not in (site.output_size or ()))


def _kernel_over(most: int) -> Predicate:
    return Predicate(lambda site: max(site.kernel or (0,)) > most)


def _has_odd_output(axis: Axis, size: int) -> bool:
    forward = Window((Axis(axis.kernel, axis.stride, mode=axis.mode),))
    return axis.span(size).length != forward.transposed().spans([size])[0].length


_EVERY_ETHOS = (
    Rule(
        "average_kernel",
        "An AVERAGE_POOL_2D that pads can have a kernel of at most 8x8.",
        ask.is_average & _kernel_over(8) & ask.is_padded,
        no_cure=_ROUNDS,
    ),
    Rule(
        "transpose_output_size",
        "TRANSPOSE_CONV must give input x stride, and with VALID also what the kernel exceeds the "
        "stride by.",
        ask.is_transposed & _has_fixed_output & ask.on_some_axis(_has_odd_output),
        "explicit",
    ),
    Rule(
        "pad_computed_amounts",
        "The amounts of a PAD, PADV2 or MIRROR_PAD must be stored in the file.",
        ask.trait("computed_amounts"),
        "folded",
    ),
    Rule(
        "pad_int64_amounts",
        "A PAD with int64 amounts stops the compiler, unless that fuses it into a convolution.",
        _is_plain_pad & ask.trait("int64_amounts"),
        "folded",
        _VELA_RUN,
    ),
)

VELA = shared.target(
    "vela",
    f"Arm's Vela 5.2 compiling for the Ethos-U55, its default, or the U65. {_ON_CPU}",
    Rule(
        "long_stride",
        "A CONV_2D or pool with a stride above 3 can neither pad nor be dilated.",
        _is_strided_far & (ask.is_padded | ask.has_dilation),
        "explicit",
        no_cure="Cured but for an average, which a Mul would round differently.",
    ),
    Rule(
        "long_stride_behind_pad",
        "A PAD in front of a CONV_2D with a stride above 3 is fused in, and stops the compiler.",
        ask.is_conv & ask.trait("behind_pad") & _is_strided_far & _kernel_over(1),
        "concat",
        _VELA_RUN,
    ),
    *_EVERY_ETHOS,
    source=_VELA_REPORT,
    reads="tflite",
    run=True,
)

VELA_U85 = shared.target(
    "vela-u85",
    f"Arm's Vela 5.2 compiling for the Ethos-U85. {_ON_CPU}",
    *_EVERY_ETHOS,
    source=_VELA_REPORT,
    reads="tflite",
    run=True,
)

EDGETPU = shared.target(
    "edgetpu",
    "The Coral Edge TPU, going by the table that Axis publishes for its cameras.",
    shared.PAD_BATCH,
    OperatorRule(
        "resize_version",
        "A Resize cannot have half_pixel_centers, nor a nearest one align_corners: they need "
        "version 3 of the operator, which compilers 14 and 15 leave on the CPU.",
        resize=lambda op: (
            op.alignment != "asymmetric" and (op.mode, op.alignment) != ("linear", "align_corners")
        ),
        source="https://github.com/google-coral/edgetpu/issues/187, /206 and /420",
        no_cure="A nearest Resize with half_pixel_centers is cured at whole factors up to 8. Any "
        "other would take other cells without its flag.",
    ),
    Rule(
        "pad_before_add",
        "Going by one report only, a PAD that feeds an ADD leaves part of the model on the CPU.",
        ask.trait("before_add"),
        "concat",
        "https://github.com/google-coral/edgetpu/issues/690",
        warning=True,
    ),
    source="https://developer.axis.com/computer-vision/on-device/system-on-chip/artpec-7/supported-ops/",
    reads="tflite",
)
