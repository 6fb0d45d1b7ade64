# forwards
# ruff: noqa
from padtool._analysis.rules.pads import *
