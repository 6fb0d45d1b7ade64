"""Does the work of a Pad with slices and Concat."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice

from padtool._analysis.fill import FixedFill
from padtool._analysis.sites import PadSite
from padtool._core.geometry import Pair, Pairs
from padtool._core.limits import LARGEST_WINDOW
from padtool._core.notes import Note
from padtool._formats.model import Model
from padtool._graph.operators import PadMode
from padtool._graph.patch import Data
from padtool._graph.values import Array
from padtool._rewrite.building import Builder, Filler
from padtool._rewrite.lone_pads import check_bytes_pass, constant_amounts, replacing
from padtool._rewrite.replacements import Replacement, Stays

_REPEATS, _MOST_GATHERED_PARTS = 8, 64
_TOO_MANY_PARTS = Note(
    "too_large", f"Rewriting it would need more than {_MOST_GATHERED_PARTS} Slices along an axis."
)
_TOO_LARGE = Note(
    "too_large",
    f"It copies more than {LARGEST_WINDOW} cells to a side, padtool's limit for Concat.",
)
_NOTHING_TO_COPY = Note("illegal", "Its input is empty, or it crops all of its input away.")


def as_concat(model: Model, pad: PadSite, for_target: bool = False) -> Replacement:
    pads, node = constant_amounts(pad, model), pad.node
    check_bytes_pass(pad)
    assert node.data
    assert pad.mode
    fill = pad.fill.value if isinstance(pad.fill, FixedFill) else node.input(2) or 0
    result = joined(Builder(model, node, len(pads), for_target), node.data, pads, pad.mode, fill)
    return replacing(pad, result, "concat")


def joined(build: Builder, data: Data, pads: Pairs, mode: PadMode, fill: Filler) -> Data:
    """`data` as a Pad would give it. Like a Pad, it fails on an axis that is too short."""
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
    """The shortest length of each axis that a Pad crops. `_sides` checks those that it copies."""
    if mode == "constant":
        return {axis: -sum(pair) for axis, pair in enumerate(pads)}
    return {axis: 1 - sum(pair) for axis, pair in enumerate(pads) if max(pair) <= 0 < -min(pair)}


def gathered_by_slices(build: Builder, data: Data, axis: int, cells: Array) -> Data:
    """As a Gather of these cells would give it."""
    cuts = list(islice(_cuts(cells.tolist(), len(cells)), _MOST_GATHERED_PARTS + 1))
    if len(cuts) > _MOST_GATHERED_PARTS:
        raise Stays(_TOO_MANY_PARTS)
    return build.concat([build.slice(data, {axis: cut}) for cut in cuts], axis)


def _sides(
    build: Builder, data: Data, axis: int, amounts: Pair, mode: PadMode, fill: Filler
) -> list[list[Data]]:
    (begin, end), length = amounts, build.size(data)[axis]
    if mode == "constant":
        return [[build.block(data, axis, amount, fill)] if amount else [] for amount in amounts]
    if max(amounts) > LARGEST_WINDOW:
        raise Stays(_TOO_LARGE)
    if length == 0:
        raise Stays(_NOTHING_TO_COPY)
    if length is None:
        return _dynamic_sides(build, data, axis, amounts, mode)
    places = range(-begin, 0), range(length, length + end)
    return [_copies(build, data, axis, [_copied(at, length, mode) for at in s]) for s in places]


def _dynamic_sides(
    build: Builder, data: Data, axis: int, amounts: Pair, mode: PadMode
) -> list[list[Data]]:
    """The longer side is made from a fixed number of cells, so a shorter input fails."""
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
    """The cell that stands at this place outside an axis."""
    if mode == "edge":
        return min(max(at, 0), length - 1)
    if mode == "wrap":
        return at % length
    # The axis and its mirror image take turns. With reflect they share their end cells.
    last = 2 * length - (2 if mode == "reflect" else 1)
    at %= max(last, 1) if mode == "reflect" else last + 1
    return min(at, last - at)


def _cuts(cells: Sequence[int], most_single: float) -> Iterator[slice]:
    """Few slices that take these cells in order."""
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
    """A dynamic axis may be shorter than the amount, and is then gone through several times."""
    part, least = build.slice(data, {axis: cut}), 1
    while least < amount:
        repeats = min(-(-amount // least), _REPEATS)
        part = build.slice(build.concat([part] * repeats, axis), {axis: cut})
        least *= repeats
    return build.first_cells(part, axis, amount)
