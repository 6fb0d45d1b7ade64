# forwards
# ruff: noqa
from padtool._rewrite.driver import *
