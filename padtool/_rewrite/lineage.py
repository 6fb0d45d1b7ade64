"""Tells which site of a model each site of its rewrite comes from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator

from padtool._analysis.sites import Site
from padtool._formats.model import Model
from padtool._graph.graph import Node, Tensor
from padtool._graph.operators import Quantize
from padtool._graph.patch import new_nodes
from padtool._proof.counterparts import Counterparts
from padtool._rewrite.plan import Plan
from padtool._rewrite.replacements import Replacement


def predecessors(before: Model, plan: Plan, after: Model) -> dict[Node, Node]:
    """A Pad that the rewrite adds for a window operator comes from that operator."""
    old, new = (_padding_without_site(model) for model in (before, after))
    found = dict(zip(new, old, strict=True)) if len(old) == len(new) else {}
    if not plan.replacements:
        return found | {site.node: node for site, node in _behind_edits(before, after)}
    counterparts = Counterparts(before.analysis.graph, after.analysis.graph, plan.patch.merged)
    gone = plan.patch.removed_nodes | plan.patch.replaced.keys()
    for site in before.sites:
        if site.node.output and site.node not in gone:
            twin = counterparts.find(site.node.output)
            if twin and twin.producer and twin.producer in after.analysis.site_of:
                found[twin.producer] = site.node
    for each in plan.replacements:
        found |= {site.node: each.subjects[0] for site in new_sites(each, counterparts, after)}
    return found


def _padding_without_site(model: Model) -> list[Node]:
    """No rewrite moves these."""
    analysis = model.analysis
    return [*analysis.other_padding, *analysis.resizes]


def new_sites(replacement: Replacement, counterparts: Counterparts, after: Model) -> list[Site]:
    """The sites among the nodes that a replacement has added."""
    added = new_nodes(replacement.result)
    read = (data for new in added for data in new.inputs if isinstance(data, Tensor))
    seen = {None, *map(counterparts.find, read)}
    pending, sites = [counterparts.find(replacement.sink)] if added else [], []
    while pending:
        if (tensor := pending.pop()) in seen or not tensor or not tensor.producer:
            continue
        seen.add(tensor)
        pending += tensor.producer.inputs
        if site := after.analysis.site_of.get(tensor.producer):
            sites.append(site)
    return sites


def _behind_edits(before: Model, after: Model) -> Iterator[tuple[Site, Node]]:
    """Window operators keep their order, and a Pad that stays keeps its output."""
    pads: defaultdict[Hashable, list[Site]] = defaultdict(list)
    for site in reversed(before.sites):
        if site.kind == "pad":
            pads[_place(site)].append(site)
    added: dict[Node | None, Site] = {}
    windows = (site for site in before.sites if site.kind != "pad")
    for site in after.sites:
        if site.kind != "pad":
            yield site, (window := next(windows).node)
            if added and (pad := added.get(_in_front(site.node))):
                yield pad, window
        elif namesakes := pads[_place(site)]:
            yield site, namesakes.pop().node
        else:
            added[site.node] = site


def _in_front(node: Node) -> Node | None:
    """A new Pad may stand on the integers, in front of a DequantizeLinear."""
    producer = node.data.producer if node.data else None
    return _in_front(producer) if producer and isinstance(producer.op, Quantize) else producer


def _place(pad: Site) -> Hashable:
    """Without the last part of its graph's label, since a function may get a new name."""
    output = pad.node.output
    return pad.node.graph.label.rpartition("/")[0], output.key if output else None
