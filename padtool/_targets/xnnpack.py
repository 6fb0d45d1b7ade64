"""XNNPACK, the delegate that LiteRT applies by default."""

from __future__ import annotations

from padtool._core.geometry import Axis
from padtool._targets import common
from padtool._targets import predicates as ask
from padtool._targets.doubts import unwatched
from padtool._targets.lacks import Lack
from padtool._targets.records import SiteInfo
from padtool._targets.rules import Rule

_RUN = "Run on LiteRT 2.4.1"


def _skips_cells(axis: Axis, _size: int) -> bool:
    return axis.stride > axis.kernel


def _misreads_average(site: SiteInfo) -> bool:
    if site.kind != "average_pool" or not ask.is_same(site) or not (window := ask.window_of(site)):
        return False
    rows = window.axes[0]
    # If any height of a dynamic axis is bad, then so is the tallest that the kernel exceeds by 2.
    height = (unwatched(site).input_size or (None,))[0] or rows.kernel - 2
    return 1 < rows.stride < height / 2 and height + 1 < rows.kernel < 2 * height - 1


XNNPACK = common.target(
    "xnnpack",
    "LiteRT 2.4 with XNNPACK, its default delegate. A site that breaks a rule splits the "
    "delegate: it runs in a slower kernel between two delegated parts.",
    Rule(
        "pad_operator",
        "The delegate takes PAD, but neither PADV2 nor MIRROR_PAD.",
        lambda site: site.kind == "pad" and site.op != "PAD",
        "concat",
        _RUN,
    ),
    Rule(
        "pad_amounts",
        "The amounts of a PAD must be int32, and stored in the file.",
        lambda site: (
            site.op == "PAD" and not {"computed_amounts", "int64_amounts"}.isdisjoint(site.traits)
        ),
        fix="constant",
        source=_RUN,
    ),
    Rule(
        "pool_stride",
        "The stride of a pool cannot exceed its kernel.",
        lambda site: ask.is_pool(site) and ask.on_some_axis(site, _skips_cells),
        source=_RUN,
    ),
    Rule(
        "average_tall_kernel",
        "A strided SAME average whose kernel is taller than its input can give wrong values.",
        _misreads_average,
        source=_RUN,
    ),
    Rule(
        "transpose_same_stride",
        "The stride of a SAME TRANSPOSE_CONV cannot exceed its kernel.",
        lambda site: (
            ask.is_transposed(site) and ask.is_same(site) and ask.on_some_axis(site, _skips_cells)
        ),
        "explicit",
        _RUN,
    ),
    reads="tflite",
    run=True,
    lacks=(Lack.STEPS, Lack.GATHER),
)
