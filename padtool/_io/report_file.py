# forwards
# ruff: noqa
from padtool._io.staging import *
