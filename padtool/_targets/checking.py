# forwards
# ruff: noqa
from padtool._targets.catalogue import *
