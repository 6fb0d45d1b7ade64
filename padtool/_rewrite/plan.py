"""A plan for the whole model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from padtool._analysis.sites import Layer, PadSite, Site, UnreadSite, WindowSite
from padtool._core.notes import Note
from padtool._core.spelling import Spelling
from padtool._formats.model import Edit, Model
from padtool._graph.graph import Node
from padtool._graph.patch import Patch
from padtool._rewrite.folds import Folds
from padtool._rewrite.forms import Forms, Outcome
from padtool._rewrite.patching import patch_of
from padtool._rewrite.replacements import Replacement, Stays, patch_for
from padtool._rewrite.selection import Only, Selection, selects

_Site = TypeVar("_Site", bound=Site)
_SITES_TRIED_FOR_A_HINT = 200
NOT_SELECTED = Note("not_selected", "No --only pattern matches its name.")
NO_FORM = Note(
    "no_exact_form", "The target refuses every way to write this site that keeps its output."
)
NO_WINDOW = Note(
    "no_window",
    "No convolution or pool reads it, directly or through operators that a fold can pass.",
)


@dataclass(frozen=True)
class Plan:
    """A change or a reason for each site that is not yet as it should be.

    It has edits or replacements, never both.
    """

    edits: list[Edit]
    kept: list[tuple[Site, Note]]
    patch: Patch
    unread: list[Node] = field(default_factory=list)
    """Operators that are no sites, and whose padding may not be in the form."""
    replacements: list[Replacement] = field(default_factory=list)

    @property
    def changes_anything(self) -> bool:
        return bool(self.edits or self.replacements)


def plan_windows(
    model: Model, selection: Selection, decide: Callable[[WindowSite | UnreadSite], Outcome]
) -> Plan:
    edits: list[Edit] = []
    kept: list[tuple[Site, Note]] = []
    for site in model.sites:
        if isinstance(site, PadSite) or not (outcome := decide(site)):
            continue
        if not selection.includes(site, outcome):
            kept.append((site, NOT_SELECTED))
        elif isinstance(outcome, Edit):
            edits.append(outcome)
        else:
            kept.append((site, outcome))
    return Plan(edits, kept, patch_of(model, edits))


def plan_form(model: Model, only: Only, form: str, static: bool = False) -> Plan:
    forms = Forms(model, static)
    selection, looks_in_front = Selection(forms.folds, only), form in ("same", "folded")
    by_layer: dict[Layer, Spelling] = {}

    def decide(site: WindowSite | UnreadSite) -> Outcome:
        if isinstance(site, WindowSite) and site.layer in by_layer:
            return Edit(site, by_layer[site.layer])
        outcome = forms.outcome(form, site)
        if isinstance(outcome, Edit) and outcome.is_local and not looks_in_front:
            by_layer[outcome.site.layer] = outcome.spelling
        return outcome

    plan = plan_windows(model, selection, decide)
    if forms.meaning(form) == "folded":
        _explain_pads(model, forms.folds, plan, selection)
    elif only is None:
        others = model.analysis.other_padding.items()
        plan.unread.extend(n for n, op in others if form != "explicit" or op.padding == "implicit")
    return plan


def plan_replacements(
    model: Model, sites: Iterable[_Site], only: Only, replace: Callable[[_Site], Replacement | None]
) -> Plan:
    """`replace` gives None for a site that is as it should be, and may raise `Stays`."""
    replacements: list[Replacement] = []
    kept: list[tuple[Site, Note]] = []
    for site in sites:
        outcome: Replacement | Note | None
        try:
            if outcome := replace(site):
                outcome.check(model)
        except Stays as error:
            outcome = error.note
        subjects = outcome.subjects if isinstance(outcome, Replacement) else [site.node]
        if outcome and not selects(only, *subjects):
            kept.append((site, NOT_SELECTED))
        elif isinstance(outcome, Replacement):
            replacements.append(outcome)
        elif outcome:
            kept.append((site, outcome))
    return plan_of(replacements, kept)


def plan_of(replacements: Sequence[Replacement], kept: Iterable[tuple[Site, Note]] = ()) -> Plan:
    """Leaves out each site that only computed an operand for another, and so goes."""
    patch, needed = patch_for(replacements)
    staying = [(site, why) for site, why in kept if site.node not in patch.removed_nodes]
    return Plan([], staying, patch, replacements=needed)


def shows_a_fold(model: Model) -> bool:
    """Whether a Pad near the front folds. For a hint, which is not worth a whole plan."""
    first, forms = model.sites[:_SITES_TRIED_FOR_A_HINT], Forms(model, static=False)
    outcomes = (forms.outcome("folded", site) for site in first if isinstance(site, WindowSite))
    has_pads = any(isinstance(site, PadSite) for site in first)
    return has_pads and any(isinstance(outcome, Edit) for outcome in outcomes)


def _explain_pads(model: Model, folds: Folds, plan: Plan, selection: Selection) -> None:
    """Each Pad that remains gets a reason, unless a window operator behind it has given one."""
    explained = set(plan.patch.removed_nodes)
    reasons: dict[Site, Note] = {}
    for site, _ in plan.kept:
        if isinstance(site, WindowSite):
            explained.update(pad.node for pad in folds.pads_in_front(site))
    for edit in plan.edits:
        absorbed = edit.absorbs.pads if edit.absorbs else []
        explained.update(pad.node for pad in absorbed)
        if edit.left_in_front:
            left = [pad for pad in folds.pads_in_front(edit.site) if pad not in absorbed]
            reasons |= dict.fromkeys(left, edit.left_in_front)
    for site in model.sites:
        if isinstance(site, PadSite) and (site in reasons or site.node not in explained):
            reason = site.obstacle or reasons.get(site, NO_WINDOW)
            plan.kept.append((site, reason if selection.names(site) else NOT_SELECTED))
    places = {site: at for at, site in enumerate(model.sites)}
    plan.kept.sort(key=lambda entry: places[entry[0]])
