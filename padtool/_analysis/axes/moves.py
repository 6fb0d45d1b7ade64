# forwards
# ruff: noqa
from padtool._analysis.rules.facts import Move, Resample, Slide, Spread
from padtool._analysis.rules.resize import sampled

__all__ = ["Move", "Resample", "Slide", "Spread", "sampled"]
