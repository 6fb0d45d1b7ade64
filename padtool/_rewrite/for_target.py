"""Changes the sites that break a target's rules, by writing candidates and judging the result.

The rules look at many details of a site, which are known for sure only in a written file.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from padtool._analysis.sites import PadSite, Site, WindowSite
from padtool._core.notes import Note, Refusal
from padtool._core.words import WINDOW_FORMS
from padtool._formats import read_model
from padtool._formats.model import Edit, Model
from padtool._graph import operators as ops
from padtool._graph.graph import Node
from padtool._graph.patch import NewNode, Stored, new_nodes
from padtool._io.files import Spliced
from padtool._rewrite import spellings
from padtool._rewrite.cures import cures_for
from padtool._rewrite.dilations import plan_dilations
from padtool._rewrite.forms import Forms
from padtool._rewrite.plan import (
    NO_FORM,
    NOT_SELECTED,
    Only,
    Plan,
    Replacement,
    selects,
    windows_of,
)
from padtool._rewrite.resizes import exact_samplings, resampled
from padtool._rewrite.spellings import Alternatives, obstacle, possible
from padtool._targets.catalogue import check_format
from padtool._targets.judging import Answers, answers, broken_by_resize, for_rules
from padtool._targets.rules import Lack, Rule, Target

_FREE_STYLES = spellings.own, spellings.even, spellings.own_without_output_padding
_STYLES_WITH_A_NODE = (
    spellings.even_with_pad,
    spellings.apart,
    spellings.even_with_crop,
    spellings.apart_without_output_padding,
)
_STAYS_UNJUDGED = Note("unjudged", "No rewrite makes it a site that is sure to pass.")
_Site = TypeVar("_Site", bound=Site)


def plan_target(model: Model, only: Only, target: Target, static: bool = False) -> Plan:
    """Gives each faulty window the cheapest spelling that passes, and folds the faulty Pads."""
    check_format(target, model.format)
    forms, reasons = Forms(model, static), dict[Site, Note]()
    said = {site: _answers(model, site, target) for site in model.sites}
    faults = {site: found for site, found in said.items() if found.against}
    unwanted = {site.node for site in faults if isinstance(site, PadSite)}

    def candidates(site: WindowSite) -> Iterator[Replacement]:
        edits = _edits(forms, site, site in faults, unwanted, reasons)
        found = (each for each in possible(model, _each_once(edits)) if not _lacking(each, target))
        return (each for each in found if forms.is_selected(only, site, each))

    while True:
        sites = (site for site in windows_of(model) if unwanted or site in faults)
        waiting = {site: candidates(site) for site in sites if not obstacle(site)}
        plan = Plan(model, _first_passing(model, target, waiting))
        # Folding a Pad that something else still reads would be a change for nothing.
        absorbed = {pad for each in plan.replacements for pad in each.subjects[1:]}
        if not (surviving := (unwanted & absorbed) - plan.layout.removed):
            break
        unwanted -= surviving
    for site, found in faults.items():
        if site.node in plan.layout.removed:
            continue
        if not selects(only, site.node):
            plan.kept.append((site, NOT_SELECTED))
        elif found.against == found.unanswered:
            plan.kept.append((site, _STAYS_UNJUDGED))
        else:
            plan.kept.append((site, reasons.get(site) or _why_not(forms, site, found.against)))
    plan.unread += model.analysis.other_padding
    return plan


def _edits(
    forms: Forms, site: WindowSite, is_faulty: bool, unwanted: Set[Node], reasons: dict[Site, Note]
) -> Iterator[Edit]:
    """Lists the edits to try, and notes why the site cannot take in an unwanted Pad.

    Those that take one in come first. Then come other attributes, one more node, any fold, and
    many nodes.
    """

    def absorbing(of_unwanted: bool) -> Iterator[Edit]:
        for fold in forms.folds.of(site):
            if not isinstance(fold, Alternatives) or not fold.absorbs:
                continue
            # A Pad goes only together with those between it and the operator.
            links = fold.absorbs.links
            if (bool(links) and links[0].node in unwanted) == of_unwanted:
                yield from fold.folded()
                yield from fold.spelled(*_FREE_STYLES, *_STYLES_WITH_A_NODE)

    if unwanted:
        yield from absorbing(of_unwanted=True)
        left = [pad for pad in forms.folds.pads_in_front(site) if pad.node in unwanted]
        if left and isinstance(why := forms.outcome("folded", site), Note):
            reasons |= dict.fromkeys(left, why)
    if not is_faulty:
        return
    alone = Alternatives.alone(forms.model, site)
    outcome = forms.spelled_out(site) if site.implicit else None
    spelled_out = outcome.edit if isinstance(outcome, Replacement) else None
    if spelled_out and not spelled_out.spelling.pads_at_run_time:
        yield spelled_out
    yield from alone.spelled(*_FREE_STYLES)
    yield from alone.as_same()
    yield from alone.spelled(*_STYLES_WITH_A_NODE)
    yield from absorbing(of_unwanted=False)
    if spelled_out and spelled_out.spelling.pads_at_run_time:
        yield spelled_out
        if spelled_out.spelling.counts_pads:
            yield Edit(site, replace(spelled_out.spelling, counts_pads=False))


def _each_once(edits: Iterable[Edit]) -> Iterator[Edit]:
    seen = set[Edit]()
    for edit in edits:
        if edit not in seen:
            seen.add(edit)
            yield edit


def _why_not(forms: Forms, site: Site, rules: Sequence[Rule]) -> Note:
    if not isinstance(site, WindowSite):
        return site.obstacle or NO_FORM
    outcomes = (forms.outcome(rule.fix, site) for rule in rules if rule.fix in WINDOW_FORMS)
    if why := obstacle(site) or next((why for why in outcomes if isinstance(why, Note)), None):
        return why
    if None in site.pads:
        return site.size_cause.with_remedy(f"Its pads change with the size, and {site.size_cause}.")
    return NO_FORM


def _first_passing(
    model: Model, target: Target, waiting: Mapping[_Site, Iterator[Replacement]]
) -> list[Replacement]:
    """Gives each site's first candidate that passes. In each round, all that are left try one."""
    chosen: dict[_Site, Replacement] = {}
    left = list(waiting)
    while tried := {site: each for site in left if (each := next(waiting[site], None))}:
        after, new_sites = _written(Plan(model, list(tried.values())))
        for site, candidate in tried.items():
            added = new_sites.get(candidate, ())
            if not any(each.obstacle or _answers(after, each, target).against for each in added):
                chosen[site] = candidate
        left = [site for site in tried if site not in chosen]
    return [chosen[site] for site in waiting if site in chosen]


def _written(plan: Plan) -> tuple[Model, dict[Replacement, list[Site]]]:
    model = plan.model
    after = read_model(Spliced(model.data, model.write(plan.patch)), model.path, {})
    return after, plan.new_sites(after)


def _answers(model: Model, site: Site, target: Target) -> Answers:
    return answers(target, for_rules(model.analysis, site))


def helpful_growths(target: Target, plan: Plan) -> list[Replacement]:
    """Keeps the grown kernels that clear a rule. The flag asks for them, so warnings count too."""

    def broken(model: Model, sites: Iterable[Site | None]) -> set[str]:
        said = (_answers(model, site, target) for site in sites if site)
        return {rule.name for found in said for rule in found.broken}

    (after, new_sites), helpful = _written(plan), []
    warnings = {rule.name for rule in target.rules if rule.warning}
    for each in plan.replacements:
        was = broken(plan.model, map(plan.model.analysis.site_of.get, each.subjects))
        if (now := broken(after, new_sites[each])) < was and now <= warnings:
            helpful.append(each)
    return helpful


def plan_cures(model: Model, only: Only, target: Target) -> Plan:
    """Builds the sites from other operators that the target takes in none of their spellings."""
    reasons: dict[Site, Note] = {}
    waiting = {
        site: _cures(model, site, target, reasons)
        for site in model.sites
        if selects(only, site.node) and _answers(model, site, target).against
    }
    dilated = plan_dilations(model, only, target)
    chosen = _first_passing(model, target, waiting) + dilated.replacements
    for node, op in model.analysis.resizes.items():
        if selects(only, node) and broken_by_resize(target, op):
            exact = exact_samplings(model, node, op)
            if new := next((each for each in exact if not broken_by_resize(target, each)), None):
                with suppress(Refusal):
                    chosen.append(resampled(model, node, new))
    return Plan(model, chosen, [*reasons.items(), *dilated.kept])


def _cures(
    model: Model, site: Site, target: Target, reasons: dict[Site, Note]
) -> Iterator[Replacement]:
    """Builds the possible cures. Notes the first refusal, unless a limit is another."""
    for cure in cures_for(model, site):
        try:
            if replacement := cure():
                if reason := _lacking(replacement.checked(model), target):
                    raise Refusal(reason)
                yield replacement
        except Refusal as refusal:
            if site not in reasons or refusal.note.code == "too_large":
                reasons[site] = refusal.note


def _lacking(replacement: Replacement, target: Target) -> Note | None:
    for lack in map(_special_need, new_nodes(*replacement.results.values())):
        if lack and lack in target.lacks:
            problem = f"A rewrite would need {lack.value}, which {target.name} does not take."
            return replace(NO_FORM, message=problem)
    return None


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
