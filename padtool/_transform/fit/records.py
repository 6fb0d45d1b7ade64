# forwards
# ruff: noqa
from padtool._transform.fit_records import *
