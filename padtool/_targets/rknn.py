"""Rockchip's RKNN-Toolkit2, which compiles ONNX for the NPUs of the RK35 and RV11 chips."""

from __future__ import annotations

from padtool._targets import common
from padtool._targets import predicates as ask
from padtool._targets.lacks import Lack
from padtool._targets.records import SiteInfo
from padtool._targets.rules import Rule

_TABLE = "rockchip-linux/rknn-toolkit2 at 9ad7934, doc/RKNNToolKit2_OP_Support-1.3.0.md"
_ISSUE = "https://github.com/airockchip/rknn-toolkit2/issues/"


def _pads_over(site: SiteInfo, most: int) -> bool:
    return ask.on_some_axis(site, lambda axis, size: max(axis.span(size).pads) > most)


RKNN = common.target(
    "rknn",
    "Rockchip's RKNN-Toolkit2, going by the table of release 1.3, the last to list such limits "
    "as text. Later releases may take more, as 2.3 takes a reflect Pad. A node that breaks a rule "
    "can run on the CPU, or stop the model from loading.",
    Rule(
        "pool_auto_pad",
        "A pool takes no auto_pad.",
        lambda site: ask.is_pool(site) and ask.has_auto_pad(site),
        "explicit",
        _TABLE,
    ),
    Rule(
        "ceil_mode",
        "A pool cannot have ceil_mode.",
        lambda site: bool(site.ceil_mode),
        source=_TABLE,
    ),
    Rule(
        "average_divisor",
        "An AveragePool needs count_include_pad.",
        lambda site: site.count_include_pad is False,
        source=f"{_TABLE}; {_ISSUE}217",
    ),
    common.pool_dilation(_TABLE),
    Rule(
        "large_pads",
        "A pool can pad by at most 7 cells, and a convolution by 15.",
        lambda site: _pads_over(site, 7 if ask.is_pool(site) else 15),
        "split",
        _TABLE,
    ),
    Rule(
        "pad_mode",
        "A Pad is constant, or reflects without cropping and leaves the batch axis alone.",
        lambda site: (
            site.mode not in (None, "constant")
            and (site.mode != "reflect" or ask.pads_axes(site, slice(1)) or ask.crops(site))
        ),
        "concat",
        f"{_TABLE}; for reflect, the messages of the compiler in rknn-toolkit2 2.3.2",
    ),
    Rule(
        "pad_on_cpu",
        "Going by two reports only, release 2.3 can leave even a constant Pad on the CPU.",
        lambda site: site.mode == "constant",
        "concat",
        f"{_ISSUE}328",
        warning=True,
    ),
    lacks=(Lack.STEPS,),
)
