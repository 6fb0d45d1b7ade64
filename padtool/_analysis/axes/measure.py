# forwards
# ruff: noqa
from padtool._analysis.fields import grid_of, period_of
from padtool._analysis.walk import leading_to

__all__ = ["grid_of", "period_of", "leading_to"]
