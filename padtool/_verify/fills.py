# forwards
# ruff: noqa
from padtool._verify.geometry import real_fill as of_pad, real_fills as of_chain

__all__ = ["of_chain", "of_pad"]
