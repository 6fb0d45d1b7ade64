# forwards
# ruff: noqa
from padtool._rewrite.steps import *
