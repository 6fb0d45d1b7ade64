# forwards
# ruff: noqa
from padtool._run.executor import *
