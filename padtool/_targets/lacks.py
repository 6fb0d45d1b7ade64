# forwards
# ruff: noqa
from padtool._targets.rules import *
from collections.abc import Sequence


def lacks_of(target: Target) -> Sequence[str]:
    return target.lacks
