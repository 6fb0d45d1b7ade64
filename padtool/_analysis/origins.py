# forwards
# ruff: noqa
from padtool._analysis.view import *
