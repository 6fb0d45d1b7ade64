# forwards
# ruff: noqa
from padtool._analysis.fields import *
