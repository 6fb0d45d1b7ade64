"""Rewrites of a Pad by itself: storing its operands, and removing one that adds nothing."""

from __future__ import annotations

from dataclasses import replace

from padtool._analysis.fill import FixedFill
from padtool._analysis.quantization import wrapped_fill
from padtool._analysis.quantized_fills import StrayFill, as_stored_in, meant_fill
from padtool._analysis.sites import PadSite
from padtool._analysis.unread import unread_amounts
from padtool._core.geometry import Pairs
from padtool._core.notes import NeedsShape, Note
from padtool._formats.model import Model
from padtool._graph.graph import Tensor
from padtool._graph.operators import Pad
from padtool._graph.patch import Data
from padtool._rewrite.building import Builder, Filler
from padtool._rewrite.records import Change
from padtool._rewrite.replacements import Replacement, Stays, check_provable
from padtool._targets.records import public_pads

_RUN_TIME_AMOUNTS = NeedsShape(
    "dynamic_size",
    "Its amounts or axes are not constant: a caller can replace them, or they are computed at run "
    "time. If they follow from an input's size, give that with --shape.",
)
_RUN_TIME_FILL = Note(
    "other_fill",
    "Its fill is not constant: a caller can replace it, or it is computed at run time.",
)
_REQUANTISES = Note(
    "requantises",
    "It has another type, scale or zero point on each side, so it is more than a copy.",
)


def constant_amounts(pad: PadSite, model: Model | None = None) -> Pairs:
    """With the model, a refusal names the limit that hides them, if one does."""
    if pad.obstacle:
        raise Stays(pad.obstacle)
    pads = tuple(pair for pair in pad.pads or () if pair)
    if not pads or len(pads) < len(pad.pads or ()) or not (pad.node.data and pad.node.output):
        limit = unread_amounts(pad.node, model.analysis.values, "its amounts") if model else None
        raise Stays(limit or _RUN_TIME_AMOUNTS)
    lengths = zip(pad.input_size or (), pads, strict=True)
    check_provable(tuple(n and n + abs(begin) + abs(end) for n, (begin, end) in lengths))
    check_provable(tuple(abs(begin) + abs(end) + 1 for begin, end in pads))
    check_provable(pad.output_size or ())
    return pads


def check_bytes_pass(pad: PadSite) -> None:
    if not pad.node.keeps_encoding:
        raise Stays(_REQUANTISES)


def replacing(pad: PadSite, result: Data, form: str) -> Replacement:
    assert pad.node.data
    form = "removed" if result is pad.node.data else form
    change = Change(pad.name, pad.spelling, form, public_pads(pad.pads or ()), ())
    return Replacement(pad.node, pad.node.data, result, change, [pad.node])


def without_empty_pad(model: Model, pad: PadSite) -> Replacement | None:
    if not pad.pads_nothing or not pad.node.data:
        return None
    constant_amounts(pad, model)
    check_bytes_pass(pad)
    return replacing(pad, pad.node.data, "removed")


def as_constant(model: Model, pad: PadSite) -> Replacement | None:
    """None if its operands are stored already."""
    node = pad.node
    computed = [t for t in node.inputs[1:] if t and not model.is_stored_constant(t)]
    if not computed:
        return None
    replacement = restated(model, pad)
    if computed == [node.input(2)] and isinstance(_fill(model, pad), Tensor):
        raise Stays(_RUN_TIME_FILL)
    return replacement


def with_fitting_fill(model: Model, pad: PadSite) -> Replacement | None:
    """For a Pad that LiteRT refuses, since its fill has another type or scale than its output."""
    node = pad.node
    if not isinstance(pad.obstacle, StrayFill) or not (node.data and node.output):
        return None
    if (real := meant_fill(node, model.analysis.values)) is None:
        return None
    pads, fill = (
        constant_amounts(replace(pad, obstacle=None), model),
        as_stored_in(node.output, real),
    )
    result = Builder(model, node, len(pads)).pad(node.data, pads, "constant", fill, node)
    now = (fill - (node.output.zero_point or 0)) * (node.output.scale or 1)
    note = Note(
        "fill_converted",
        f"LiteRT refused its fill of {real:.6g}, which had another type or scale than the data. "
        f"It is now stored as {fill:g}, which stands for {now:.6g}.",
    )
    replacement = replacing(pad, result, "constant")
    return replace(replacement, change=replace(replacement.change, notes=(note,)))


def restated(model: Model, pad: PadSite) -> Replacement:
    """The Pad with stored amounts for every axis, in the format's usual type."""
    pads, node = constant_amounts(pad, model), pad.node
    assert node.data
    assert pad.mode
    result = Builder(model, node, len(pads)).pad(node.data, pads, pad.mode, _fill(model, pad), node)
    return replacing(pad, result, "constant")


def _fill(model: Model, pad: PadSite) -> Filler | None:
    if pad.mode != "constant":
        return None
    if not (tensor := pad.node.input(2)):
        is_written = isinstance(pad.node.op, Pad) and isinstance(pad.node.op.fill, tuple)
        return pad.fill.value if is_written and isinstance(pad.fill, FixedFill) else None
    fill = wrapped_fill(tensor, model.analysis.values)
    if isinstance(fill, FixedFill) and not model.is_stored_constant(tensor):
        return fill.value
    return tensor
