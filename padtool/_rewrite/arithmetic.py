# forwards
# ruff: noqa
from padtool._rewrite.builder import *
