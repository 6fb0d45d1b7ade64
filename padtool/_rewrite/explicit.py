"""Spells out pads that the file leaves to the runtime."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

from padtool._analysis.sites import WindowSite
from padtool._core.geometry import Pairs, Window, any_pad
from padtool._core.notes import Note
from padtool._core.spelling import NO_PADS, Spelling
from padtool._formats.model import Edit, Model
from padtool._rewrite.alternatives import NOT_COUNTED


def explicit(model: Model, site: WindowSite, static: bool) -> Edit | Note:
    pads = tuple(pair for pair in site.pads if pair)
    if len(pads) < len(site.pads):
        return at_run_time(model, site, static)
    first_refusal = ""
    if model.abilities.pads_attribute or not any_pad(pads):
        edit = Edit(site, _with_pads(site.layer.written, pads))
        if not (refusal := model.refusal(edit)):
            return edit
        first_refusal = f"{refusal.message} "
    bare = _with_pads(site.layer.written, (NO_PADS,) * len(pads))
    if site.kind == "conv_transpose":
        edit = Edit(site, replace(bare, crop=pads))
    else:
        edit = Edit(site, replace(bare, border=pads))
    if refusal := _refusal(model, edit):
        return _with_way_out(site, replace(refusal, message=first_refusal + refusal.message))
    return edit


@lru_cache(maxsize=4096)
def _with_pads(written: Spelling, pads: Pairs) -> Spelling:
    axes = (axis.with_pads(pair, axis.rounds_up) for axis, pair in written.window.over(pads))
    return Spelling(Window(tuple(axes)), written.counts_pads)


@lru_cache(maxsize=4096)
def _padded_at_run_time(written: Spelling) -> Spelling:
    bare = _with_pads(written, (NO_PADS,) * len(written.window.axes))
    return replace(bare, pads_at_run_time=True)


def _refusal(model: Model, edit: Edit) -> Note | None:
    return model.refusal(edit) if edit.site.layer.op.counts_pads else NOT_COUNTED


def _with_way_out(site: WindowSite, reason: Note) -> Note:
    """A site of dynamic size may need no padding at some sizes."""
    if any(axis.least_same_total(length) > 0 for axis, length in site.window.over(site.layer.size)):
        return reason
    problem = f"{reason.message} At some sizes it needs no padding, and can be rewritten."
    return site.size_cause.with_remedy(problem, reason.code)


def at_run_time(model: Model, site: WindowSite, static: bool) -> Edit | Note:
    """For a site whose pads change with a size that is not fixed."""
    cause = site.size_cause
    if site.kind == "conv_transpose":
        return cause.with_remedy(f"Its pads follow from its sizes, and {cause}.")
    problem = f"No constant pads hold at every size, and {cause}."
    edit = Edit(site, _padded_at_run_time(site.layer.written))
    refusal = _refusal(model, edit)
    if refusal and not model.abilities.pads_attribute:
        return _with_way_out(site, refusal)
    if not model.abilities.run_time_pads:
        return cause.with_remedy(problem)
    if refusal:
        return cause.with_remedy(f"{problem} {refusal.message}", refusal.code)
    if static:
        reason = cause.with_remedy(problem)
        return replace(reason, message=f"{reason.message} Or drop --static to pad at run time.")
    return edit
