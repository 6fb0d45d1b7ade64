# forwards
# ruff: noqa
from padtool._formats.model import *
