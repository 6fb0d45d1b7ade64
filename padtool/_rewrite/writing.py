# forwards
# ruff: noqa
from padtool._rewrite.output import *
