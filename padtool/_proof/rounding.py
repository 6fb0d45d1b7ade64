# forwards
# ruff: noqa
from padtool._proof.tolerance import *
