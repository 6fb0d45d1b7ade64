# forwards
# ruff: noqa
from padtool._analysis.sizes import *
