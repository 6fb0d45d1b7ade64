# forwards
# ruff: noqa
from padtool._analysis.rules.windows import *
