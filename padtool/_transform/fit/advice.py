# forwards
# ruff: noqa
from padtool._transform.fit_plan import *
