# forwards
# ruff: noqa
from padtool._transform.pipeline import *
