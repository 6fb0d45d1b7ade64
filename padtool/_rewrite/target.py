"""The fewest edits after which no site breaks a target's rules."""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from dataclasses import replace

from padtool._analysis.sites import PadSite, Site, UnreadSite, WindowSite
from padtool._core.names import WINDOW_FORMS
from padtool._core.notes import Note
from padtool._formats.model import Edit, Model
from padtool._graph.graph import Node
from padtool._rewrite import candidates
from padtool._rewrite.alternatives import Alternatives, can_spell, obstacle
from padtool._rewrite.explicit import explicit
from padtool._rewrite.foresee import foreseen
from padtool._rewrite.forms import Forms
from padtool._rewrite.plan import NO_FORM, NOT_SELECTED, Plan, plan_windows
from padtool._rewrite.selection import Only, Selection
from padtool._targets.checking import check_format
from padtool._targets.judging import answers, for_rules
from padtool._targets.rules import Rule, Target

_FREE_STYLES = candidates.own, candidates.even, candidates.own_without_output_padding
_STYLES_WITH_A_NODE = (
    candidates.even_with_pad,
    candidates.apart,
    candidates.even_with_crop,
    candidates.apart_without_output_padding,
)
_STAYS_UNJUDGED = Note("unjudged", "No rewrite makes it a site that is sure to pass.")


def plan_target(model: Model, only: Only, target: Target, static: bool = False) -> Plan:
    check_format(target, model.format)
    forms = Forms(model, static)
    selection = Selection(forms.folds, only)
    said = ((site, answers(target, for_rules(model.analysis, site))) for site in model.sites)
    faults = {site: found for site, found in said if found.against}
    unwanted = {site.node for site in faults if isinstance(site, PadSite)}
    while True:
        chooser = _Chooser(forms, target, faults.keys(), unwanted)
        plan = plan_windows(model, selection, chooser.choose)
        # Folding a Pad that something else still reads would be a change for nothing.
        absorbed = {pad.node for edit in plan.edits if edit.absorbs for pad in edit.absorbs.pads}
        if not (surviving := (unwanted & absorbed) - plan.patch.removed_nodes):
            break
        unwanted -= surviving
    edited, passed_over = {edit.site for edit in plan.edits}, {site for site, _ in plan.kept}
    kept = []
    for site, found in faults.items():
        if site in edited or site.node in plan.patch.removed_nodes:
            continue
        if site in passed_over or not selection.names(site):
            kept.append((site, NOT_SELECTED))
            continue
        if found.against == found.unanswered:
            kept.append((site, _STAYS_UNJUDGED))
        else:
            kept.append((site, chooser.refusals.get(site) or _why_not(forms, site, found.against)))
    return replace(plan, kept=kept, unread=list(model.analysis.other_padding))


def _why_not(forms: Forms, site: Site, rules: Sequence[Rule]) -> Note:
    if not isinstance(site, WindowSite):
        return site.obstacle or NO_FORM
    outcomes = (forms.outcome(rule.fix, site) for rule in rules if rule.fix in WINDOW_FORMS)
    if why := obstacle(site) or next((why for why in outcomes if isinstance(why, Note)), None):
        return why
    if None in site.pads:
        return site.size_cause.with_remedy(f"Its pads change with the size, and {site.size_cause}.")
    return NO_FORM


class _Chooser:
    """Picks the cheapest edit that cures a faulty site, or that takes in an unwanted Pad."""

    def __init__(
        self, forms: Forms, target: Target, faulty: Set[Site], unwanted: Set[Node]
    ) -> None:
        self._forms, self._model, self._target = forms, forms.model, target
        self._faulty, self._unwanted = faulty, unwanted
        self.refusals: dict[Site, Note] = {}
        """For a Pad, why an operator behind it could not take it in."""

    def choose(self, site: WindowSite | UnreadSite) -> Edit | None:
        is_faulty = site in self._faulty
        if isinstance(site, UnreadSite) or not (is_faulty or self._unwanted) or obstacle(site):
            return None
        if self._unwanted:
            for edit in self._absorbing(site):
                # A Pad goes only together with those between it and the operator.
                links = edit.absorbs.links if edit.absorbs else ()
                if links and links[0].node in self._unwanted and self._satisfies(edit):
                    return edit
            self._note_refusal(site)
        return next(filter(self._satisfies, self._candidates(site)), None) if is_faulty else None

    def _note_refusal(self, site: WindowSite) -> None:
        pads = [pad for pad in self._forms.folds.pads_in_front(site) if pad.node in self._unwanted]
        if pads and isinstance(why := self._forms.outcome("folded", site), Note):
            self.refusals |= dict.fromkeys(pads, why)

    def _candidates(self, site: WindowSite) -> Iterator[Edit]:
        """Cheapest first: other attributes, then one more node, then a fold, then many nodes."""
        alone = Alternatives.alone(self._model, site)
        outcome = explicit(self._model, site, self._forms.static) if site.implicit else None
        spelled_out = outcome if isinstance(outcome, Edit) else None
        if spelled_out and not spelled_out.spelling.pads_at_run_time:
            yield spelled_out
        yield from alone.spelled(*_FREE_STYLES)
        yield from alone.as_same()
        yield from alone.spelled(*_STYLES_WITH_A_NODE)
        yield from self._absorbing(site)
        if spelled_out and spelled_out.spelling.pads_at_run_time:
            yield spelled_out
            if spelled_out.spelling.counts_pads:
                yield Edit(site, replace(spelled_out.spelling, counts_pads=False))

    def _absorbing(self, site: WindowSite) -> Iterator[Edit]:
        for fold in self._forms.folds.of(site):
            if isinstance(fold, Alternatives):
                yield from fold.folded()
                yield from fold.spelled(*_FREE_STYLES, *_STYLES_WITH_A_NODE)

    def _satisfies(self, edit: Edit) -> bool:
        model = self._model
        if not can_spell(model, edit) or model.refusal(edit):
            return False
        return not any(answers(self._target, site).against for site in foreseen(model, edit))
