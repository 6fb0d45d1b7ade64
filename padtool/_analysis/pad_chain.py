# forwards
# ruff: noqa
from dataclasses import replace
from itertools import dropwhile
from typing import Any

from padtool._analysis import chains
from padtool._analysis.chains import RUN_TIME_AMOUNTS, AxisOrder, Border, Link, PadChain, followed
from padtool._analysis.chains import find_chain as longest_chain
from padtool._core.notes import Refusal as NotPadding

LONG_ARITHMETIC = replace(RUN_TIME_AMOUNTS, message="")
link_of = chains.FOLDABLE
__all__ = ["RUN_TIME_AMOUNTS", "AxisOrder", "Border", "Link", "PadChain", "followed"]
__all__ += ["longest_chain", "NotPadding"]


def links_before(values: Any, site: Any, _: Any, crossing: Any, across: Any = None) -> list[Link]:
    return chains.links_before(values.analysis, site, crossing, bool(across))


def chain_between(analysis: Any, site: Any, source: Any, sink: Any, _: Any = None) -> PadChain:
    links = chains.links_before(analysis, site, link_of, up_to=source)
    chain = PadChain(analysis, site, links, chains.crop_behind(analysis, site, link_of, sink))
    chain.example_borders()
    return chain
