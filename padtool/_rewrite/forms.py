"""The forms of a window operator: which sites are not yet in each, and what it prefers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache

from padtool._analysis.chains import RUN_TIME_AMOUNTS, PadChain
from padtool._analysis.sites import Layer, PadSite, Site, UnreadSite, WindowSite, is_behind_pad
from padtool._core.geometry import Pairs, Window, any_pad, pads_text, size_text
from padtool._core.lengths import known
from padtool._core.notes import NeedsShape, Note, Refusal
from padtool._core.spelling import NO_PADS, Spelling
from padtool._formats.model import Edit, Model
from padtool._graph import operators as ops
from padtool._graph.patch import NewNode
from padtool._rewrite import spellings
from padtool._rewrite.folds import Folds
from padtool._rewrite.plan import (
    NO_WINDOW,
    NOT_SELECTED,
    Only,
    Plan,
    Replacement,
    plan_each,
    selects,
    windows_of,
)
from padtool._rewrite.records import Change
from padtool._rewrite.spellings import (
    CROPS_OUTPUT,
    NOT_COUNTED,
    Alternatives,
    first_possible,
    obstacle,
    respelled,
)

Outcome = Replacement | Note | None
"""New nodes, the reason why there are none, or None for a site that is in the form already."""
_NO_EVEN_FORM = NeedsShape(
    "dynamic_size",
    "Equal pads would give extra outputs, whose number changes with the size, and this operator "
    "cannot use a Pad instead. Give the input size with --shape.",
)
_SHARED = Note(
    "pad_still_read",
    "Its Pad lies beyond the call of a function, and something else reads the padded tensor too. "
    "Move the Pad next to the operator in the source model.",
)
_IN_THE_WAY = Note(
    "unsupported_operator",
    "Its Pad lies beyond the call of a function, and a reshape or a quantiser stands between the "
    "two. Move the Pad next to the operator in the source model.",
)


def plan_form(model: Model, only: Only, form: str, static: bool = False) -> Plan:
    forms, looks_in_front = Forms(model, static), form in ("same", "folded")
    replacements: list[Replacement] = []
    kept: list[tuple[Site, Note]] = []
    by_layer: dict[Layer, Replacement] = {}
    """A change of options alone holds for all sites of a layer."""
    for site in model.sites:
        outcome: Outcome = None
        if isinstance(site, WindowSite) and site.layer in by_layer:
            outcome = _at_other_site(by_layer[site.layer], site)
        elif not isinstance(site, PadSite):
            outcome = forms.outcome(form, site)
        if not outcome:
            continue
        if not forms.is_selected(only, site, outcome):
            kept.append((site, NOT_SELECTED))
        elif isinstance(outcome, Note):
            kept.append((site, outcome))
        else:
            replacements.append(outcome)
            if outcome.edit and outcome.edit.is_local and not looks_in_front:
                by_layer.setdefault(outcome.edit.site.layer, outcome)
    plan = Plan(model, replacements, kept)
    if forms.meaning(form) == "folded":
        _explain_pads(plan, forms.folds, only)
    elif only is None:
        others = model.analysis.other_padding.items()
        plan.unread.extend(n for n, op in others if form != "explicit" or op.padding == "implicit")
    return plan


def _at_other_site(done: Replacement, site: WindowSite) -> Replacement:
    new, node, change = done.results[done.sink], site.node, done.change
    assert isinstance(new, NewNode) and done.edit
    result = NewNode(new.op, tuple(node.inputs), new.size, site.output, node, place=node)
    change = Change(site.name, change.from_, change.to, change.pads, change.notes)
    edit = Edit(site, done.edit.spelling)
    return Replacement(site.data, {site.output: result}, change, [node], edit)


def _explain_pads(plan: Plan, folds: Folds, only: Only) -> None:
    """Gives each Pad that remains a reason, unless a window operator behind it has given one."""
    explained, sites = set(plan.layout.removed), plan.model.sites
    reasons: dict[Site, Note] = {}
    for site, _ in plan.kept:
        if isinstance(site, WindowSite):
            explained.update(pad.node for pad in folds.pads_in_front(site))
    for each in plan.replacements:
        explained |= (absorbed := set(each.subjects))
        if each.edit and each.left_in_front:
            left = (pad for pad in folds.pads_in_front(each.edit.site) if pad.node not in absorbed)
            reasons |= dict.fromkeys(left, each.left_in_front)
    for site in sites:
        if isinstance(site, PadSite) and (site in reasons or site.node not in explained):
            reason = site.obstacle or reasons.get(site, NO_WINDOW)
            plan.kept.append((site, reason if selects(only, site.node) else NOT_SELECTED))
    places = {site: at for at, site in enumerate(sites)}
    plan.kept.sort(key=lambda entry: places[entry[0]])


class Forms:
    """Puts the sites of one model into a form. With `static`, it computes no pads at run time."""

    def __init__(self, model: Model, static: bool) -> None:
        self.model, self.static, self.folds = model, static, Folds(model)

    def meaning(self, form: str) -> str:
        """Names the form that this one comes to in the model's format."""
        if self.model.abilities.pads_attribute:
            return form
        return {"same": "folded", "split": "explicit"}.get(form, form)

    def outcome(self, form: str, site: WindowSite | UnreadSite) -> Outcome:
        form = self.meaning(form)
        if isinstance(site, UnreadSite):
            return None if self._is_left_unread(form, site) else site.obstacle
        return {
            "explicit": self._explicit,
            "same": self._same,
            "folded": self._folded,
            "split": self._split,
            "symmetric": self._symmetric,
        }[form](site)

    def is_selected(self, only: Only, site: Site, outcome: Replacement | Note) -> bool:
        """Whether --only names the site, or a Pad in front of it that the outcome is about."""
        if selects(only, site.node):
            return True
        if isinstance(outcome, Replacement) and not (outcome.edit and outcome.edit.absorbs):
            return False
        pads = self.folds.pads_in_front(site) if isinstance(site, WindowSite) else ()
        return selects(only, *(pad.node for pad in pads))

    def _is_left_unread(self, form: str, site: UnreadSite) -> bool:
        """Whether its spelling alone shows that it is in the form."""
        if form == "folded":
            return not is_behind_pad(site.node)
        if form == "explicit":
            return not site.implicit
        return site.spelling == "valid" or (form == "same" and site.spelling.startswith("same"))

    def _explicit(self, site: WindowSite) -> Outcome:
        return (obstacle(site) or self.spelled_out(site)) if site.implicit else None

    def spelled_out(self, site: WindowSite) -> Replacement | Note:
        """Writes out the pads that the file leaves to the runtime."""
        pads, written = tuple(pair for pair in site.pads if pair), site.layer.written
        if len(pads) < len(site.pads):
            return self._at_run_time(site)
        first_reason = ""
        if self.model.abilities.pads_attribute or not any_pad(pads):
            try:
                return respelled(self.model, Edit(site, _with_pads(written, pads)))
            except Refusal as refusal:
                first_reason = f"{refusal.note.message} "
        bare = _with_pads(written, (NO_PADS,) * len(pads))
        is_crop = site.kind == "conv_transpose"
        apart = replace(bare, crop=pads) if is_crop else replace(bare, border=pads)
        found = self._apart(site, apart)
        if isinstance(found, Note):
            return _with_way_out(site, replace(found, message=first_reason + found.message))
        return found

    def _at_run_time(self, site: WindowSite) -> Replacement | Note:
        """Computes the pads of a site at which they change with a size that is not fixed."""
        cause, abilities = site.size_cause, self.model.abilities
        if site.kind == "conv_transpose":
            return cause.with_remedy(f"Its pads follow from its sizes, and {cause}.")
        problem = f"No constant pads hold at every size, and {cause}."
        bare = _with_pads(site.layer.written, (NO_PADS,) * len(site.pads))
        found = self._apart(site, replace(bare, pads_at_run_time=True))
        if isinstance(found, Note) and not abilities.pads_attribute:
            return _with_way_out(site, found)
        if not abilities.run_time_pads:
            return cause.with_remedy(problem)
        if isinstance(found, Note):
            return cause.with_remedy(f"{problem} {found.message}", found.code)
        if self.static:
            reason = cause.with_remedy(problem)
            return replace(reason, message=f"{reason.message} Or drop --static to pad at run time.")
        return found

    def _apart(self, site: WindowSite, spelling: Spelling) -> Replacement | Note:
        try:
            counts_pads = site.layer.op.counts_pads
            return respelled(self.model, Edit(site, spelling)) if counts_pads else NOT_COUNTED
        except Refusal as refusal:
            return refusal.note

    def _split(self, site: WindowSite) -> Outcome:
        if site.spelling == "valid" or (_is_unpadded(site) and not site.implicit):
            return site.obstacle if site.implicit else None
        if reason := obstacle(site):
            return reason
        if site.kind == "conv_transpose":
            return self.spelled_out(site) if _is_unpadded(site) else CROPS_OUTPUT
        if None in site.pads:
            return self._at_run_time(site)
        # With ceil_mode a pool still pads a little itself, which only an average must keep doing.
        edits = Alternatives.alone(self.model, site).spelled(spellings.apart)
        by_rounding = sorted(edits, key=lambda edit: edit.spelling.window.axes[0].ceil_mode)
        return first_possible(self.model, by_rounding) or NOT_COUNTED

    def _symmetric(self, site: WindowSite) -> Outcome:
        if _is_even(site):
            return None
        if not self.model.abilities.pads_attribute:
            return self._explicit(site)
        if reason := obstacle(site):
            return reason
        if None in site.pads:
            return self._at_run_time(site)
        styles = spellings.even, spellings.even_with_pad, spellings.even_with_crop
        edits = Alternatives.alone(self.model, site).spelled(*styles)
        return first_possible(self.model, edits) or _NO_EVEN_FORM

    def _folded(self, site: WindowSite) -> Outcome:
        if reason := obstacle(site):
            chain = self.folds.chain(site)
            return reason if chain.links or chain.blocked else None
        outcome = self._absorbed(site, Alternatives.folded, _why_not_folded)
        edits = (first_possible(self.model, fold.folded()) for fold in self.folds.with_crop(site))
        cropping = next((edit for edit in edits if isinstance(edit, Replacement)), None)
        if not isinstance(outcome, Replacement):
            return replace(cropping, left_in_front=outcome) if cropping else outcome
        if cropping and len(cropping.subjects) >= len(outcome.subjects):
            return replace(cropping, left_in_front=outcome.left_in_front)
        return outcome

    def _same(self, site: WindowSite) -> Outcome:
        is_done = site.spelling.startswith("same") or site.spelling == "valid"
        if reason := obstacle(site):
            return None if is_done or _is_unpadded(site) else reason
        absorbed = None
        if site.kind != "conv_transpose":
            absorbed = self._absorbed(site, Alternatives.as_same, _why_not_same)
        if isinstance(absorbed, Replacement):
            return replace(absorbed, left_in_front=None)
        if is_done:
            return absorbed if site.spelling == "valid" else None
        alone = Alternatives.alone(self.model, site)
        outcome = first_possible(self.model, alone.as_same())
        if isinstance(outcome, Replacement):
            return outcome
        return absorbed if _is_unpadded(site) else outcome or _why_not_same(alone)

    def _absorbed(
        self,
        site: WindowSite,
        edits: Callable[[Alternatives], Iterator[Edit]],
        why_none: Callable[[Alternatives], Note],
    ) -> Outcome:
        """Builds the edit that takes in the most Pads, or tells why the nearest must stay."""
        reason: Note | None = None
        for fold in self.folds.of(site):
            if isinstance(fold, Note):
                reason = fold
                continue
            outcome = first_possible(self.model, edits(fold))
            if isinstance(outcome, Replacement):
                return replace(outcome, left_in_front=reason)
            reason = outcome or why_none(fold)
        return reason


@lru_cache(maxsize=4096)
def _with_pads(written: Spelling, pads: Pairs) -> Spelling:
    axes = (axis.with_pads(pair, axis.rounds_up) for axis, pair in written.window.over(pads))
    return Spelling(Window(tuple(axes)), written.counts_pads)


def _with_way_out(site: WindowSite, reason: Note) -> Note:
    """Adds the remedy for a site of dynamic size that needs no padding at some sizes."""
    if any(axis.least_same_total(length) > 0 for axis, length in site.window.over(site.layer.size)):
        return reason
    problem = f"{reason.message} At some sizes it needs no padding, and can be rewritten."
    return site.size_cause.with_remedy(problem, reason.code)


def _is_even(site: WindowSite) -> bool:
    if site.kind == "conv_transpose" or obstacle(site):
        return all(pair and pair[0] == pair[1] for pair in site.pads)
    return all(
        axis.span(length).begin == axis.span(length).end
        for axis, size in site.window.over(site.layer.size)
        for length in axis.sample_lengths(size)
    )


def _is_unpadded(site: WindowSite) -> bool:
    return set(site.pads) == {NO_PADS}


def _why_not_folded(fold: Alternatives) -> Note:
    site, cause = fold.site, fold.site.size_cause
    if not site.layer.op.counts_pads:
        own = "the Pad's cells count in its divisor and its own padding does not"
        return Note("pads_not_counted", f"{site.op_name} cannot take over the Pad: {own}.")
    if not fold.model.abilities.pads_attribute:
        return _why_not_same(fold)
    if None in known(fold.size):
        return cause.with_remedy(f"No constant pads hold at every size, and {cause}.")
    return Note(
        "ceil_mode", "With ceil_mode, the pool would drop a window that starts in the Pad's cells."
    )


def _why_not_same(options: Alternatives) -> Note:
    site, geometry, size = options.site, options.geometry, options.size
    modes, cause = options.model.abilities.same_modes, site.size_cause
    if None in known(size) and spellings.is_same_at_some_size(geometry, modes):
        return cause.with_remedy(f"Its pads are those of SAME at some sizes only, and {cause}.")
    pads = tuple(None if a.begin is None else (a.begin, a.written_end) for a in geometry.axes)
    same = site.window.as_same().pads_at(size)
    if pads == same:
        return Note("not_same", "SAME has these pads, but another output size or divisor.")
    return Note(
        "not_same",
        f"It pads {pads_text(pads)}, but on {size_text(size)} SAME pads {pads_text(same)}.",
    )


def plan_call_folds(model: Model, only: Only) -> Plan:
    """Folds the Pads that reach their window operator through a call or a decided If."""
    folds = Folds(model, through_calls=True)

    def folded(site: WindowSite) -> Replacement | None:
        if not any(_is_beyond_a_call(pad, site) for pad in folds.pads_in_front(site)):
            return None
        reason = obstacle(site)
        for fold in () if reason else folds.of(site):
            if isinstance(fold, Note):
                reason = fold
            elif fold.absorbs and any(_is_beyond_a_call(pad, site) for pad in fold.absorbs.pads):
                if isinstance(outcome := _bypassing(fold, fold.absorbs), Replacement):
                    return outcome
                reason = outcome
        raise Refusal(reason or RUN_TIME_AMOUNTS)

    plan = plan_each(model, windows_of(model) if model.analysis.view.opened else [], only, folded)
    windows = [(site, why) for site, why in plan.kept if isinstance(site, WindowSite)]
    plan.kept += [(pad, why) for site, why in windows for pad in folds.pads_in_front(site)]
    return plan


def _is_beyond_a_call(pad: PadSite, site: WindowSite) -> bool:
    output = pad.node.output
    return output is not None and site.node.graph.find(output.key) is not output


def _bypassing(fold: Alternatives, chain: PadChain) -> Replacement | Note:
    """Folds Pads by letting them pass their data on, since no new tensor can cross a call."""
    model, site = fold.model, fold.site
    if not chain.is_constant:
        return RUN_TIME_AMOUNTS
    fills = {border.fill for border in chain.example_borders()}
    is_harmless = site.kind != "max_pool" or fills == {site.fill}
    for op in (node.op for node in chain.passed):
        quantizes = isinstance(op, ops.Elementwise) and op.quantizes
        if quantizes or isinstance(op, ops.Reshaping) or not is_harmless:
            return _IN_THE_WAY
    read = (*(link.data for link in chain.links[1:]), site.data)
    padded = [alias for tensor in read for alias in model.analysis.view.aliases(tensor)]
    if any(len(each.readers) + each.graph.outputs.count(each) != 1 for each in padded):
        return _SHARED
    found = first_possible(model, replace(fold, unpadded=None).folded()) or _why_not_folded(fold)
    if isinstance(found, Note):
        return found
    bypassed = {link.node.output: link.data for link in chain.padding if link.node.output}
    return replace(found, results={**found.results, **bypassed}, shrunk=padded)
