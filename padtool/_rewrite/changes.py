"""Describes each edit of a plan as the `Change` that users see."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import lru_cache

from padtool._core.geometry import AxisSizes, summed_pads
from padtool._core.limits import LONGEST_CHAIN
from padtool._core.notes import Note
from padtool._core.spelling import Spelling
from padtool._formats.model import Edit, Model
from padtool._graph.graph import Node
from padtool._graph.operators import Slice
from padtool._rewrite.foresee import mode_name
from padtool._rewrite.plan import Plan
from padtool._rewrite.records import Change
from padtool._targets.records import Pads, public_pads

_PAD_STAYS = Note("pad_still_read", "Its Pad stays in the model, since something else reads it.")
_SLICES_STAY = Note(
    "too_large",
    f"One rewrite folds at most {LONGEST_CHAIN} Slices behind it. Rewrite the result for the rest.",
)


def changes(model: Model, plan: Plan) -> Iterator[tuple[Node, Change]]:
    yield from ((each.subjects[0], each.change) for each in plan.replacements)
    alike: dict[Hashable, Change] = {}
    for edit in plan.edits:
        key = (edit.site.layer, edit.spelling) if edit.is_local else edit.site
        change = alike.get(key) or alike.setdefault(key, _change(model, plan, edit))
        node = edit.site.node
        yield node, Change(node.name, change.from_, change.to, change.pads, change.notes)


def _change(model: Model, plan: Plan, edit: Edit) -> Change:
    change, padding = change_of(model, edit), edit.absorbs.padding if edit.absorbs else []
    if any(link.node not in plan.patch.removed_nodes for link in padding):
        return replace(change, notes=(*change.notes, _PAD_STAYS))
    return change


def change_of(model: Model, edit: Edit) -> Change:
    site, spelling, absorbs = edit.site, edit.spelling, edit.absorbs
    old = site.spelling
    if absorbs:
        old = "pad" if absorbs.links else "slice"
    if spelling.adds_pad:
        new = "pad"
    elif spelling.crop:
        new = "slice"
    else:
        new = mode_name(edit, model.abilities)
    pads = public_pads(site.pads) if spelling.pads_at_run_time else _all_pads(spelling, edit.size)
    notes = [site.layer.review.caveat, *model.side_effects(edit)]
    if absorbs and len(absorbs.crop.slices) == LONGEST_CHAIN * len(absorbs.crop.outputs):
        is_sliced = any(isinstance(reader.op, Slice) for reader in absorbs.sink.readers)
        notes.append(_SLICES_STAY if is_sliced else None)
    return Change(site.name, old, new, pads, tuple(filter(None, notes)))


@lru_cache(maxsize=4096)
def _all_pads(spelling: Spelling, size: AxisSizes) -> Pads:
    """The operator's own with those of a new Pad, or with the crop of a transposed one."""
    beside = [crop if axis.transposed else border for axis, border, crop in spelling.by_axis]
    own = spelling.window.pads_at(spelling.bordered(size))
    return public_pads(summed_pads([a, b]) if a else None for a, b in zip(own, beside, strict=True))
