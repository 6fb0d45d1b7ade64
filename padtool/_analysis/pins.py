# forwards
# ruff: noqa
from padtool._analysis.input_shapes import *
