# forwards
# ruff: noqa
from padtool._proof.records import *
