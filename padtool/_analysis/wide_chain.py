# forwards
# ruff: noqa
from typing import Any

from padtool._analysis.chains import CELL_BY_CELL as wide_link
from padtool._analysis.chains import PadChain, find_chain, only_data

__all__ = ["wide_link", "only_data"]


def wide_chain(analysis: Any, site: Any) -> PadChain:
    return find_chain(analysis, site, wide_link)
