"""Cures the sites that a target still refuses, by writing candidates and judging the result.

A target's rules look at many details of a site, which are known for sure only in a written file.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from padtool._analysis.sites import PadSite, Site, WindowSite
from padtool._core.notes import Note
from padtool._formats import read_model
from padtool._formats.model import Model
from padtool._graph import operators as ops
from padtool._graph.patch import NewNode, Stored, new_nodes
from padtool._io.files import Source, Spliced
from padtool._proof.counterparts import Counterparts
from padtool._rewrite import cures
from padtool._rewrite.alternatives import beyond_limits
from padtool._rewrite.dilations import plan_dilations
from padtool._rewrite.lineage import new_sites
from padtool._rewrite.plan import NO_FORM, Plan, plan_of
from padtool._rewrite.replacements import Replacement, Stays
from padtool._rewrite.resampling import exact_samplings, resampled
from padtool._rewrite.selection import Only, selects
from padtool._targets.judging import answers, for_rules
from padtool._targets.lacks import Lack, lacks_of
from padtool._targets.operator_rules import broken_by_resize
from padtool._targets.rules import Target


def plan_cures(model: Model, only: Only, source: Source, target: Target) -> Plan:
    """`model` is `source`, read. In each round every site that is left tries its next cure."""
    refusals: dict[Site, Note] = {}
    waiting = {
        site: _candidates(model, site, target, refusals)
        for site in model.sites
        if selects(only, site.node) and _fails(model, site, target)
    }
    chosen: list[Replacement] = []
    while tried := {site: each for site, left in waiting.items() if (each := next(left, None))}:
        waiting = {site: waiting[site] for site in tried}
        patch = plan_of(list(tried.values())).patch
        after = read_model(Spliced(source.data, model.write(patch)), source.path, {})
        counterparts = Counterparts(model.analysis.graph, after.analysis.graph, patch.merged)
        for site, replacement in tried.items():
            added = new_sites(replacement, counterparts, after)
            if not any(each.obstacle or _fails(after, each, target) for each in added):
                chosen.append(replacement)
                del waiting[site]
                refusals.pop(site, None)
    dilated = plan_dilations(model, only, target)
    chosen += [*dilated.replacements, *_resampled(model, only, target)]
    return plan_of(chosen, [*refusals.items(), *dilated.kept])


def _fails(model: Model, site: Site, target: Target) -> bool:
    return bool(answers(target, for_rules(model.analysis, site)).against)


def _resampled(model: Model, only: Only, target: Target) -> Iterator[Replacement]:
    for node, op in model.analysis.resizes.items():
        if selects(only, node) and broken_by_resize(target, op):
            exact = exact_samplings(model, node, op)
            if new := next((each for each in exact if not broken_by_resize(target, each)), None):
                with suppress(Stays):
                    yield resampled(model, node, new)


def _candidates(
    model: Model, site: Site, target: Target, refusals: dict[Site, Note]
) -> Iterator[Replacement]:
    """Notes the first reason for which the file could not take one, unless a limit is another."""
    found: Iterator[cures.Cure] = iter(())
    if isinstance(site, PadSite) and not site.obstacle:
        found = cures.for_pad(model, site)
    elif isinstance(site, WindowSite) and site.has_one_meaning and not beyond_limits(site):
        found = cures.for_window(model, site)
    for cure in found:
        try:
            if replacement := cure():
                replacement.check(model)
                _check_operators(replacement, target)
                yield replacement
        except Stays as error:
            if site not in refusals or error.note.code == "too_large":
                refusals[site] = error.note


def _check_operators(replacement: Replacement, target: Target) -> None:
    for lack in map(_special_need, new_nodes(replacement.result)):
        if lack and lack in lacks_of(target):
            problem = f"A rewrite would need {lack.value}, which {target.name} does not take."
            raise Stays(replace(NO_FORM, message=problem))


def _special_need(new: NewNode) -> Lack | None:
    match new.op, new.inputs[-1]:
        case ops.Slice(steps=steps), _ if steps:
            return Lack.STEPS
        case ops.Gather(), _:
            return Lack.GATHER
        case ops.Elementwise(), Stored(content=factors) if new.like and factors.size > 1:
            return Lack.FACTORS
        case ops.Concat(axis=0), _ if new.size[1:2] == (1,):
            return Lack.BATCH_CONCAT
    return None
