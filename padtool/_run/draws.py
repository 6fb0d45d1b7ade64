# forwards
# ruff: noqa
from padtool._run.trace import *
