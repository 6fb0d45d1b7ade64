"""Folds Pads that reach their window operator through the call of a function."""

from __future__ import annotations

from functools import partial
from itertools import dropwhile

from padtool._analysis.pad_chain import (
    RUN_TIME_AMOUNTS,
    Link,
    NotPadding,
    PadChain,
    link_of,
    links_before,
)
from padtool._analysis.quantization import is_dynamic
from padtool._analysis.sites import WindowSite
from padtool._analysis.slices import Crop
from padtool._core.notes import Note
from padtool._formats.model import Edit, Model
from padtool._graph.graph import Tensor
from padtool._graph.operators import Reshaping
from padtool._rewrite.alternatives import CROPS_OUTPUT, first_possible, obstacle
from padtool._rewrite.building import Builder
from padtool._rewrite.changes import change_of
from padtool._rewrite.folds import Folds
from padtool._rewrite.forms import why_not_folded
from padtool._rewrite.plan import Plan, plan_of, plan_replacements
from padtool._rewrite.replacements import Replacement, Stays, check_provable
from padtool._rewrite.selection import Only

_SHARED = Note(
    "pad_still_read",
    "Its Pad lies beyond the call of a function, and something else reads the padded tensor too. "
    "Inline the functions first, with onnx.inliner.",
)
_IN_THE_WAY = Note(
    "unsupported_operator",
    "Its Pad lies beyond the call of a function, and a reshape or a quantiser stands between the "
    "two. Inline the functions first, with onnx.inliner.",
)


def plan_call_folds(model: Model, only: Only) -> Plan:
    if not model.analysis.calls:
        return plan_of([])
    windows = (site for site in model.sites if isinstance(site, WindowSite))
    plan = plan_replacements(model, windows, only, partial(_folded, model, Folds(model)))
    for site, why in list(plan.kept):
        assert isinstance(site, WindowSite)
        pads = (model.analysis.site_of.get(link.node) for link in _links(model, site))
        plan.kept.extend((pad, why) for pad in pads if pad)
    return plan


def _links(model: Model, site: WindowSite) -> list[Link]:
    return links_before(model.analysis.values, site, None, link_of, model.analysis.calls.origin)


def _folded(model: Model, folds: Folds, site: WindowSite) -> Replacement | None:
    """It takes in as many Pads as it can."""
    links, refusal = _links(model, site), None
    while links := list(dropwhile(lambda link: link.node not in model.analysis.site_of, links)):
        if all(link.node.graph is site.node.graph for link in links):
            break
        first = links[0]._replace(data=model.analysis.calls.origin(links[0].data))
        chain = PadChain(model.analysis, site, [first, *links[1:]], Crop((), [], [site.output]))
        try:
            return _absorbing(model, folds, chain)
        except (Stays, NotPadding) as error:
            links, refusal = links[1:], error.note
    if refusal:
        raise Stays(refusal)
    return None


def _absorbing(model: Model, folds: Folds, chain: PadChain) -> Replacement:
    """No new tensor can cross a call, so the Pads pass their data on and all else stays."""
    site = chain.site
    if reason := CROPS_OUTPUT if site.kind == "conv_transpose" else obstacle(site):
        raise Stays(reason)
    if not chain.is_constant:
        raise Stays(RUN_TIME_AMOUNTS)
    if any(isinstance(node.op, Reshaping) or is_dynamic(node) for node in chain.passed):
        raise Stays(_IN_THE_WAY)
    fold = folds.absorbing(chain)
    has_own_fill = all(border.fill == site.fill for border in chain.example_borders())
    if site.kind == "max_pool" and chain.passed and not has_own_fill:
        raise Stays(_IN_THE_WAY)
    read = (*(link.data for link in chain.links[1:]), site.data)
    padded = [alias for tensor in read for alias in model.analysis.calls.aliases(tensor)]
    if not all(map(_is_used_once, padded)):
        raise Stays(_SHARED)
    edit = first_possible(model, fold.folded()) or why_not_folded(fold)
    if not isinstance(edit, Edit):
        raise Stays(edit)
    build = Builder(model, site.node, len(site.layer.input_shape))
    check_provable(build.size(site.data), site.window)
    result = build.window(site, site.data, edit.spelling.window, edit.spelling.counts_pads)
    pads = [pad.node for pad in chain.pads]
    change = change_of(model, edit)
    return Replacement(site.node, chain.source, result, change, [site.node, *pads], pads, padded)


def _is_used_once(tensor: Tensor) -> bool:
    return len(tensor.readers) + tensor.graph.outputs.count(tensor) == 1
