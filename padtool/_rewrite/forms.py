"""The forms of a window operator: which sites are not yet in each, and what it prefers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from padtool._analysis.sites import UnreadSite, WindowSite, is_behind_pad
from padtool._core.geometry import pads_text, size_text
from padtool._core.lengths import known
from padtool._core.notes import NeedsShape, Note
from padtool._core.spelling import NO_PADS
from padtool._formats.model import Edit, Model
from padtool._rewrite import candidates
from padtool._rewrite.alternatives import (
    CROPS_OUTPUT,
    NOT_COUNTED,
    Alternatives,
    first_possible,
    obstacle,
)
from padtool._rewrite.explicit import at_run_time, explicit
from padtool._rewrite.folds import Folds

Outcome = Edit | Note | None
"""An edit, the reason why there is none, or None for a site that is in the form already."""
_NO_EVEN_FORM = NeedsShape(
    "dynamic_size",
    "Equal pads would give extra outputs, whose number changes with the size, and this operator "
    "cannot use a Pad instead. Give the input size with --shape.",
)


class Forms:
    """Puts the sites of one model into a form. With `static`, it computes no pads at run time."""

    def __init__(self, model: Model, static: bool) -> None:
        self.model, self.static, self.folds = model, static, Folds(model)

    def meaning(self, form: str) -> str:
        """Without a pads attribute, some forms come to the same."""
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

    def _is_left_unread(self, form: str, site: UnreadSite) -> bool:
        """Whether its spelling alone shows that it is in the form."""
        if form == "folded":
            return not is_behind_pad(site.node)
        if form == "explicit":
            return not site.implicit
        return site.spelling == "valid" or (form == "same" and site.spelling.startswith("same"))

    def _explicit(self, site: WindowSite) -> Outcome:
        return (
            (obstacle(site) or explicit(self.model, site, self.static)) if site.implicit else None
        )

    def _split(self, site: WindowSite) -> Outcome:
        if site.spelling == "valid" or (_is_unpadded(site) and not site.implicit):
            return site.obstacle if site.implicit else None
        if reason := obstacle(site):
            return reason
        if site.kind == "conv_transpose":
            return explicit(self.model, site, self.static) if _is_unpadded(site) else CROPS_OUTPUT
        if None in site.pads:
            return at_run_time(self.model, site, self.static)
        # With ceil_mode a pool still pads a little itself, which only an average must keep doing.
        edits = Alternatives.alone(self.model, site).spelled(candidates.apart)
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
            return at_run_time(self.model, site, self.static)
        styles = candidates.even, candidates.even_with_pad, candidates.even_with_crop
        edits = Alternatives.alone(self.model, site).spelled(*styles)
        return first_possible(self.model, edits) or _NO_EVEN_FORM

    def _folded(self, site: WindowSite) -> Outcome:
        if reason := obstacle(site):
            chain = self.folds.chain(site)
            return reason if chain.links or chain.blocked else None
        outcome = self._absorbed(site, Alternatives.folded, why_not_folded)
        edits = (first_possible(self.model, fold.folded()) for fold in self.folds.with_crop(site))
        cropping = next((edit for edit in edits if isinstance(edit, Edit)), None)
        if not isinstance(outcome, Edit):
            return replace(cropping, left_in_front=outcome) if cropping else outcome
        if cropping and _count_pads(cropping) >= _count_pads(outcome):
            return replace(cropping, left_in_front=outcome.left_in_front)
        return outcome

    def _same(self, site: WindowSite) -> Outcome:
        is_done = site.spelling.startswith("same") or site.spelling == "valid"
        if reason := obstacle(site):
            return None if is_done or _is_unpadded(site) else reason
        absorbed = None
        if site.kind != "conv_transpose":
            absorbed = self._absorbed(site, Alternatives.as_same, _why_not_same)
        if isinstance(absorbed, Edit):
            return replace(absorbed, left_in_front=None)
        if is_done:
            return absorbed if site.spelling == "valid" else None
        alone = Alternatives.alone(self.model, site)
        outcome = first_possible(self.model, alone.as_same())
        if isinstance(outcome, Edit):
            return outcome
        return absorbed if _is_unpadded(site) else outcome or _why_not_same(alone)

    def _absorbed(
        self,
        site: WindowSite,
        edits: Callable[[Alternatives], Iterator[Edit]],
        why_none: Callable[[Alternatives], Note],
    ) -> Outcome:
        """The edit that takes in the most Pads, or the reason why the nearest must stay."""
        reason: Note | None = None
        for fold in self.folds.of(site):
            if isinstance(fold, Note):
                reason = fold
                continue
            outcome = first_possible(self.model, edits(fold))
            if isinstance(outcome, Edit):
                return replace(outcome, left_in_front=reason)
            reason = outcome or why_none(fold)
        return reason


def _count_pads(edit: Edit) -> int:
    return len(edit.absorbs.padding) if edit.absorbs else 0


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


def why_not_folded(fold: Alternatives) -> Note:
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
    if None in known(size) and candidates.is_same_at_some_size(geometry, modes):
        return cause.with_remedy(f"Its pads are those of SAME at some sizes only, and {cause}.")
    pads = tuple(None if a.begin is None else (a.begin, a.written_end) for a in geometry.axes)
    same = site.window.as_same().pads_at(size)
    if pads == same:
        return Note("not_same", "SAME has these pads, but another output size or divisor.")
    return Note(
        "not_same",
        f"It pads {pads_text(pads)}, but on {size_text(size)} SAME pads {pads_text(same)}.",
    )
