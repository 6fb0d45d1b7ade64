# forwards
# ruff: noqa
from padtool._analysis.survey import *
