"""Adds rows of zero weights to a convolution, so that SAME can do the work of its Pad."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from padtool._analysis.sites import WindowSite
from padtool._core.geometry import Axis, Mode, Pair, Pairs, Window, any_pad, size_text
from padtool._core.notes import Note, Refusal
from padtool._core.spelling import NO_PADS, AxisGeometry, Spelling
from padtool._formats.model import Edit, Model, StoredWeights, stored_weights
from padtool._graph.patch import Data, Stored
from padtool._rewrite.builder import Builder
from padtool._rewrite.folds import Folds
from padtool._rewrite.plan import Only, Plan, Replacement, check_provable, plan_each, windows_of
from padtool._rewrite.spellings import Alternatives, obstacle, respelled

_NO_GROWTH = Note("not_same", "SAME gives other pads even with a kernel of up to twice the length.")
_NOT_STORED = Note(
    "not_same",
    "Its kernel cannot grow: the weights are computed, can be replaced by a caller, or are packed.",
)
_FOR_NOTHING = Note(
    "pad_still_read", "A larger kernel would save nothing, since something else reads its Pad."
)


def plan_growth(
    model: Model,
    only: Only,
    takes_own_pads: bool,
    wanted: Callable[[Plan], list[Replacement]] | None = None,
) -> Plan:
    """Grows kernels to take in Pads, and with `takes_own_pads` to replace a pads attribute too."""
    grown = partial(_grown, model, Folds(model), takes_own_pads)
    plan = plan_each(model, windows_of(model), only, grown)
    if wanted:
        plan = Plan(model, wanted(plan), plan.kept)
    while in_vain := list(filter(plan.leaves_a_pad, plan.replacements)):
        kept = [(model.analysis.site_of[each.subjects[0]], _FOR_NOTHING) for each in in_vain]
        useful = [each for each in plan.replacements if not plan.leaves_a_pad(each)]
        plan = Plan(model, useful, [*plan.kept, *kept])
    return plan


def _grown(
    model: Model, folds: Folds, takes_own_pads: bool, site: WindowSite
) -> Replacement | None:
    """Grows a convolution's kernel, if it has padding that SAME could do."""
    if site.kind != "conv" or obstacle(site):
        return None
    possible = (fold for fold in folds.of(site) if isinstance(fold, Alternatives))
    choices = [fold for fold in possible if fold.absorbs and fold.absorbs.is_constant]
    if takes_own_pads and site.spelling == "explicit" and set(site.pads) != {NO_PADS}:
        choices.append(Alternatives.alone(model, site))
    refusal = _NO_GROWTH
    for fold in choices:
        for mode in model.abilities.same_modes:
            if found := _same_window(fold, mode):
                edit = fold.edit(Spelling(found[0]))
                if not (reason := model.dispute(edit)):
                    return _replacement(model, edit, found[1]) if any_pad(found[1]) else None
                refusal = reason
    if choices:
        raise Refusal(refusal)
    return None


def _same_window(fold: Alternatives, mode: Mode) -> tuple[Window, Pairs] | None:
    """Finds a SAME window, and its rows of zeros around the old kernel on each axis."""
    found = [each for needed in fold.geometry.axes if (each := _same_axis(needed, mode))]
    if len(found) < len(fold.geometry.axes):
        return None
    return Window(tuple(axis for axis, _ in found)), tuple(rows for _, rows in found)


def _same_axis(needed: AxisGeometry, mode: Mode) -> tuple[Axis, Pair] | None:
    old = needed.axis.with_pads(NO_PADS)
    for added in range(old.kernel + 1):
        axis = replace(old, kernel=old.kernel + added, mode=mode)
        spans = [(axis.span(size), placement) for size, placement in needed.placements]
        shifts = {span.begin - placement.begin for span, placement in spans}
        if len(shifts) == 1 and all(span.length == each.windows for span, each in spans):
            in_front, rest = divmod(shifts.pop(), axis.dilation)
            if not rest and 0 <= in_front <= added:
                return axis, (in_front, added - in_front)
    return None


def _replacement(model: Model, edit: Edit, rows: Pairs) -> Replacement:
    site, window = edit.site, edit.spelling.window
    if not (weights := stored_weights(model, site)) or not site.layer.op.weights:
        raise Refusal(_NOT_STORED)
    build = Builder.at(model, site)
    check_provable(build.size(site.data), window)
    found = respelled(model, edit, {site.layer.op.weights.at: _with_rows(build, weights, rows)})
    notes = _cost(site.window, window, weights), *found.change.notes
    return replace(found, change=replace(found.change, notes=notes))


def _with_rows(build: Builder, weights: StoredWeights, rows: Pairs) -> Data:
    shape, old_part = list(weights.content.shape), [slice(None)] * weights.content.ndim
    for axis, (in_front, behind) in zip(weights.kernel_axes, rows, strict=True):
        old_part[axis] = slice(in_front, in_front + shape[axis])
        shape[axis] += in_front + behind
    content = weights.zeros(shape)
    content[tuple(old_part)] = weights.content
    stored = Stored(content, weights.tensor)
    if weights.converter:
        return build.again(weights.converter, weights.tensor, stored, content.shape)
    return stored


def _cost(old: Window, new: Window, weights: StoredWeights) -> Note:
    factor = math.prod(new.kernel) / math.prod(old.kernel)
    return Note(
        "kernel_grown",
        f"Its kernel grows from {size_text(old.kernel)} to {size_text(new.kernel)}, which takes "
        f"{factor:.2g} times the multiplications and "
        f"{round(weights.content.nbytes * (factor - 1)):,} more bytes of weights. An infinite or "
        "NaN input spreads further, since it turns each zero weight's product into NaN.",
    )
