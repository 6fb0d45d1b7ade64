# forwards
# ruff: noqa
from padtool._graph.values import *
