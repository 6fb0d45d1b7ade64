# forwards
# ruff: noqa
from padtool._run.trace import Cost

Budget = Cost.allowed_for
PYTHON_STEP = 1 << 18
