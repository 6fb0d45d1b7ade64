"""Describes a plan's edits to the user."""

from __future__ import annotations

from padtool._geometry import Pair, padded_size, summed_pads
from padtool._plan.foresee import mode_name
from padtool._plan.whole import Plan
from padtool._results import Change, public_pads
from padtool._sites import Edit, Model, Note

_PAD_STAYS = Note("pad_still_read", "Its Pad stays in the model, since something else reads it.")


def changes(model: Model, plan: Plan) -> list[Change]:
    return [_change(model, plan, edit) for edit in plan.edits]


def _change(model: Model, plan: Plan, edit: Edit) -> Change:
    site, spelling, absorbs = edit.site, edit.spelling, edit.absorbs
    old = site.spelling if not absorbs else "pad" if absorbs.links else "slice"
    new = "pad" if spelling.adds_pad else "slice" if spelling.crop else None
    notes = [site.caveat, *model.side_effects(edit)]
    if absorbs and not absorbs.absorbed <= plan.removed:
        notes.append(_PAD_STAYS)
    return Change(
        site.name,
        old,
        new or mode_name(edit, model.abilities),
        public_pads(_all_pads(edit)),
        tuple(filter(None, notes)),
    )


def _all_pads(edit: Edit) -> tuple[Pair | None, ...]:
    """The operator's own with those of a new Pad, or with the crop of a transposed one."""
    site, spelling = edit.site, edit.spelling
    size = edit.absorbs.size if edit.absorbs else site.input_size
    assert size and site.pads
    if spelling.pads_at_run_time:
        return site.pads
    beside = [p.crop if p.axis.transposed else p.border for p in spelling.parts]
    own = spelling.window.pads_at(padded_size(size, [part.border for part in spelling.parts]))
    return tuple(a and summed_pads([a, b]) for a, b in zip(own, beside, strict=True))
