# forwards
# ruff: noqa
from padtool._formats import *
