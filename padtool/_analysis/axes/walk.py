# forwards
# ruff: noqa
from padtool._analysis.walk import *
