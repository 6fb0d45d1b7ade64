# forwards
# ruff: noqa
from padtool._core.lengths import *
