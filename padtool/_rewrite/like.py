# forwards
# ruff: noqa
from padtool._rewrite.repair import *
