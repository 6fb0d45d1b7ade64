# forwards
# ruff: noqa
from padtool._analysis.fills import *
