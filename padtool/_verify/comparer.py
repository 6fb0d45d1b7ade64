# forwards
# ruff: noqa
from padtool._verify.geometry import ChainComparer, busy_axes as busy_axes


def Comparer(*_: str) -> ChainComparer:
    return ChainComparer()
