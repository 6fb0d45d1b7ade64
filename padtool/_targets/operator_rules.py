# forwards
# ruff: noqa
from padtool._targets.judging import *
