# forwards
# ruff: noqa
from padtool._analysis.signs import *
