# forwards
# ruff: noqa
from padtool._core.words import *
