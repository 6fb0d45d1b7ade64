# forwards
# ruff: noqa
from padtool._analysis.rules.windows import begin_of

__all__ = ["begin_of"]
