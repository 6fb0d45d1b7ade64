"""The passes that make up each kind of rewrite."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from padtool._analysis.quantized_fills import StrayFill
from padtool._analysis.sites import PadSite
from padtool._core.errors import PadtoolError
from padtool._core.names import FORMS
from padtool._formats.model import Edit, Model
from padtool._rewrite.call_folds import plan_call_folds
from padtool._rewrite.concat import as_concat
from padtool._rewrite.dilations import plan_dilations
from padtool._rewrite.foresee import foreseen
from padtool._rewrite.growing import plan_growth
from padtool._rewrite.lone_pads import as_constant, with_fitting_fill, without_empty_pad
from padtool._rewrite.passes import Passes
from padtool._rewrite.plan import Plan, plan_form, plan_replacements
from padtool._rewrite.replacements import Replacement
from padtool._rewrite.selection import Only
from padtool._rewrite.target import plan_target
from padtool._rewrite.trials import plan_cures
from padtool._targets.rules import Target
from padtool._targets.site_info import site_info

if TYPE_CHECKING:
    from padtool._formats.opening import ModelLike

Recipe = Callable[[Passes], None]


def recipe_for(
    form: str | None,
    target: Target | None,
    like: ModelLike | None,
    static: bool,
    grow_kernels: bool,
) -> Recipe:
    if form is not None and target is not None:
        raise PadtoolError("give either a form (--to) or a target (--target), not both")
    if like is not None and (form is not None or target is not None):
        raise PadtoolError("--like takes no --to and no --target; rewrite its result afterwards")
    if form not in (None, *FORMS):
        raise PadtoolError(f"unknown form {form!r}: padtool rewrites to {', '.join(FORMS)}")
    if grow_kernels and not target and form not in ("folded", "same"):
        raise PadtoolError("--grow-kernels needs --to folded, --to same or a --target")
    if like is not None:
        from padtool._rewrite.like import repair

        return partial(repair, original=like)
    if target:
        return partial(for_target, target=target, static=static, grow_kernels=grow_kernels)
    return partial(to_form, form=form or FORMS[0], static=static, grow_kernels=grow_kernels)


def to_form(passes: Passes, form: str, static: bool = False, grow_kernels: bool = False) -> None:
    if form in ("concat", "constant", "folded", "same"):
        _convert_fills(passes)
    if form in ("concat", "constant"):
        passes.run(partial(_plan_pads, as_concat if form == "concat" else as_constant))
        return
    windows = partial(plan_form, form=form, static=static)
    if form == "folded":
        passes.run(plan_dilations)
    passes.run(windows)
    if form == "folded":
        lost_a_pad = passes.run(partial(_plan_pads, without_empty_pad))
        if passes.run(plan_call_folds) or lost_a_pad:
            passes.run(windows)
    if grow_kernels:
        passes.run(partial(plan_growth, takes_own_pads=form == "same"))


def for_target(
    passes: Passes, target: Target, static: bool = False, grow_kernels: bool = False
) -> None:
    _convert_fills(passes)
    windows = partial(plan_target, target=target, static=static)
    passes.run(windows)
    if grow_kernels:
        passes.run(partial(_plan_growth_for, target))
    if passes.run(partial(plan_cures, source=passes.source, target=target)):
        # A cure may settle the size that a later site was waiting for.
        passes.run(windows)


def _convert_fills(passes: Passes) -> None:
    """No other pass changes a Pad that its runtime refuses."""
    if any(isinstance(site.obstacle, StrayFill) for site in passes.model.sites):
        passes.run(partial(_plan_pads, with_fitting_fill))


def _plan_growth_for(target: Target, model: Model, only: Only) -> Plan:
    """The flag asks for it, so here a warning against a Pad counts too."""

    def is_wanted(edit: Edit) -> bool:
        old = [edit.site, *(edit.absorbs.pads if edit.absorbs else ())]
        before, after = (
            {rule.name for site in sites for rule in target.rules if rule.broken_by(site)}
            for sites in (map(site_info, old), foreseen(model, edit))
        )
        return after < before and after <= {rule.name for rule in target.rules if rule.warning}

    return plan_growth(model, only, takes_own_pads=True, is_wanted=is_wanted)


def _plan_pads(
    replace: Callable[[Model, PadSite], Replacement | None], model: Model, only: Only
) -> Plan:
    pads = (site for site in model.sites if isinstance(site, PadSite))
    return plan_replacements(model, pads, only, partial(replace, model))
