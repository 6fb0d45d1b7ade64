# forwards
# ruff: noqa
from padtool._analysis.reach import Numbers, at
from padtool._core.lengths import common_period

__all__ = ["Numbers", "at", "common_period"]
