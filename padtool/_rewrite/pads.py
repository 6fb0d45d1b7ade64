"""Rewrites a Pad by itself: stores its operands, removes it, or builds it from other nodes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from padtool._analysis.fills import FixedFill, StrayFill, as_stored_in, meant_fill, wrapped_fill
from padtool._analysis.sites import PadSite
from padtool._core.geometry import Pair, Pairs
from padtool._core.limits import LARGEST_WINDOW
from padtool._core.notes import NeedsShape, Note, Refusal
from padtool._formats.model import Model
from padtool._graph.graph import Tensor
from padtool._graph.operators import Pad, PadMode
from padtool._graph.patch import Data
from padtool._graph.values import Array
from padtool._rewrite.builder import Builder, Filler
from padtool._rewrite.plan import Replacement, check_provable
from padtool._rewrite.records import Change
from padtool._targets.records import public_pads

_REPEATS = 8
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
_TOO_LARGE = Note(
    "too_large",
    f"It copies more than {LARGEST_WINDOW} cells to a side, padtool's limit for Concat.",
)
_NOTHING_TO_COPY = Note("illegal", "Its input is empty, or it crops all of its input away.")


def constant_amounts(pad: PadSite) -> Pairs:
    if pad.obstacle:
        raise Refusal(pad.obstacle)
    pads = tuple(pair for pair in pad.pads or () if pair)
    if not pads or len(pads) < len(pad.pads or ()) or not (pad.node.data and pad.node.output):
        raise Refusal(_RUN_TIME_AMOUNTS)
    lengths = zip(pad.input_size or (), pads, strict=True)
    check_provable(tuple(n and n + abs(begin) + abs(end) for n, (begin, end) in lengths))
    check_provable(tuple(abs(begin) + abs(end) + 1 for begin, end in pads))
    check_provable(pad.output_size or ())
    return pads


def _check_bytes_pass(pad: PadSite) -> None:
    if not pad.node.keeps_encoding:
        raise Refusal(_REQUANTISES)


def _replacing(pad: PadSite, result: Data, form: str, *notes: Note) -> Replacement:
    assert pad.node.data and pad.node.output
    form = "removed" if result is pad.node.data else form
    change = Change(pad.name, pad.spelling, form, public_pads(pad.pads or ()), notes)
    return Replacement(pad.node.data, {pad.node.output: result}, change, [pad.node])


def without_empty_pad(model: Model, pad: PadSite) -> Replacement | None:
    if not pad.pads_nothing or not pad.node.data:
        return None
    constant_amounts(pad)
    _check_bytes_pass(pad)
    return _replacing(pad, pad.node.data, "removed")


def as_constant(model: Model, pad: PadSite) -> Replacement | None:
    """Stores a Pad's operands, unless they are stored already."""
    node = pad.node
    computed = [t for t in node.inputs[1:] if t and not model.is_stored_constant(t)]
    if not computed:
        return None
    replacement = restated(model, pad)
    if computed == [node.input(2)] and isinstance(_fill(model, pad), Tensor):
        raise Refusal(_RUN_TIME_FILL)
    return replacement


def with_fitting_fill(model: Model, pad: PadSite) -> Replacement | None:
    """Converts a fill that LiteRT refuses, since it has another type or scale than the output."""
    node = pad.node
    if not isinstance(pad.obstacle, StrayFill) or not (node.data and node.output):
        return None
    if (real := meant_fill(node, model.analysis.values)) is None:
        return None
    pads, fill = constant_amounts(replace(pad, obstacle=None)), as_stored_in(node.output, real)
    result = Builder(model, node, len(pads)).pad(node.data, pads, "constant", fill, node)
    now = (fill - (node.output.zero_point or 0)) * (node.output.scale or 1)
    note = Note(
        "fill_converted",
        f"LiteRT refused its fill of {real:.6g}, which had another type or scale than the data. "
        f"It is now stored as {fill:g}, which stands for {now:.6g}.",
    )
    return _replacing(pad, result, "constant", note)


def restated(model: Model, pad: PadSite) -> Replacement:
    """Writes the Pad with stored amounts for every axis, in the format's usual type."""
    pads, node = constant_amounts(pad), pad.node
    assert node.data
    assert pad.mode
    result = Builder(model, node, len(pads)).pad(node.data, pads, pad.mode, _fill(model, pad), node)
    return _replacing(pad, result, "constant")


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


def as_concat(model: Model, pad: PadSite, for_target: bool = False) -> Replacement:
    pads, node = constant_amounts(pad), pad.node
    _check_bytes_pass(pad)
    assert node.data
    assert pad.mode
    fill = pad.fill.value if isinstance(pad.fill, FixedFill) else node.input(2) or 0
    result = by_concat(Builder(model, node, len(pads), for_target), node.data, pads, pad.mode, fill)
    return _replacing(pad, result, "concat")


def by_concat(build: Builder, data: Data, pads: Pairs, mode: PadMode, fill: Filler | None) -> Data:
    """Does a Pad's work with slices and Concat. Like a Pad, it fails on too short an axis."""
    fill = build.zero(data) if fill is None else fill
    data = build.failing_below(data, _least_to_crop(pads, mode))
    crops = {
        axis: slice(max(-begin, 0), min(end, 0) or None) for axis, (begin, end) in enumerate(pads)
    }
    # The other modes copy from what a crop leaves. A constant may itself be cropped away.
    if mode != "constant":
        data = build.slice(data, crops)
    # Going from the last axis, most blocks are smaller and their cells lie together.
    for axis in reversed(range(len(pads))):
        amounts = max(pads[axis][0], 0), max(pads[axis][1], 0)
        if any(amounts):
            before, after = _sides(build, data, axis, amounts, mode, fill)
            if len(before) + len(after) >= build.model.abilities.concat_inputs:
                # Joining the sides first copies the data only once.
                before, after = ([build.concat(s, axis)] if s else [] for s in (before, after))
            data = build.concat([*before, data, *after], axis)
    return build.slice(data, crops) if mode == "constant" else data


def _least_to_crop(pads: Pairs, mode: PadMode) -> dict[int, int]:
    """Gives the least length of each axis that a Pad crops. `_sides` checks those it copies."""
    if mode == "constant":
        return {axis: -sum(pair) for axis, pair in enumerate(pads)}
    return {axis: 1 - sum(pair) for axis, pair in enumerate(pads) if max(pair) <= 0 < -min(pair)}


def gathered_by_slices(build: Builder, data: Data, axis: int, cells: Array) -> Data:
    """Does the work of a Gather of these cells."""
    cuts = list(_cuts(cells.tolist(), len(cells)))
    if len(cuts) > LARGEST_WINDOW:
        raise Refusal(_TOO_LARGE)
    return build.concat([build.slice(data, {axis: cut}) for cut in cuts], axis)


def _sides(
    build: Builder, data: Data, axis: int, amounts: Pair, mode: PadMode, fill: Filler
) -> list[list[Data]]:
    (begin, end), length = amounts, build.size(data)[axis]
    if mode == "constant":
        return [[build.block(data, axis, amount, fill)] if amount else [] for amount in amounts]
    if max(amounts) > LARGEST_WINDOW:
        raise Refusal(_TOO_LARGE)
    if length == 0:
        raise Refusal(_NOTHING_TO_COPY)
    if length is None:
        return _dynamic_sides(build, data, axis, amounts, mode)
    places = range(-begin, 0), range(length, length + end)
    return [_copies(build, data, axis, [_copied(at, length, mode) for at in s]) for s in places]


def _dynamic_sides(
    build: Builder, data: Data, axis: int, amounts: Pair, mode: PadMode
) -> list[list[Data]]:
    """Copies both sides. The longer comes from a fixed number of cells, so a short input fails."""
    begin, end = amounts
    if mode == "wrap":
        cuts = (slice(-begin, None), begin), (slice(end), end)
        return [[_wrapped(build, data, axis, *each)] if each[1] else [] for each in cuts]
    # Counted from the end, the cells behind it are the mirror image of those in front.
    before = [_copied(at, 2 * begin + 1, mode) for at in range(-begin, 0)]
    after = [~_copied(~at, 2 * end + 1, mode) for at in range(end)]
    head = tail = data
    if begin >= end:
        head = build.first_cells(data, axis, max(before) + 1)
    else:
        tail = build.slice(data, {axis: slice(min(after), None)})
        tail = build.first_cells(tail, axis, -min(after))
    return [_copies(build, head, axis, before), _copies(build, tail, axis, after)]


def _copies(build: Builder, data: Data, axis: int, cells: Sequence[int]) -> list[Data]:
    return [build.slice(data, {axis: cut}) for cut in _cuts(cells, build.most_single_slices)]


def _copied(at: int, length: int, mode: PadMode) -> int:
    """Gives the cell that stands at this place outside an axis."""
    if mode == "edge":
        return min(max(at, 0), length - 1)
    if mode == "wrap":
        return at % length
    # The axis and its mirror image take turns. With reflect they share their end cells.
    last = 2 * length - (2 if mode == "reflect" else 1)
    at %= max(last, 1) if mode == "reflect" else last + 1
    return min(at, last - at)


def _cuts(cells: Sequence[int], most_single: float) -> Iterator[slice]:
    """Gives few slices that take these cells in order."""
    steps = (1, -1) if len(cells) > most_single else (1,)
    runs: list[list[int]] = []
    for cell in cells:
        run = runs[-1] if runs else []
        if run and cell - run[-1] in (steps if len(run) == 1 else (run[1] - run[0],)):
            run.append(cell)
        else:
            runs.append([cell])
    for first, *rest in runs:
        step, last = (rest[0] - first, rest[-1]) if rest else (1, first)
        stop = last + step
        yield slice(first, stop if (stop < 0) == (last < 0) else None, step)


def _wrapped(build: Builder, data: Data, axis: int, cut: slice, amount: int) -> Data:
    """Takes the cells that wrap around, going through a short dynamic axis several times."""
    part, least = build.slice(data, {axis: cut}), 1
    while least < amount:
        repeats = min(-(-amount // least), _REPEATS)
        part = build.slice(build.concat([part] * repeats, axis), {axis: cut})
        least *= repeats
    return build.first_cells(part, axis, amount)
