"""Lists what the bounds of a Slice, a Split or a Gather can mean on an axis that changes.

A bound that counts from the nearer end of its axis means what it says. One that counts from the
farther end, or lies in the middle, may have been worked out from the old length.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from padtool._analysis.rules.facts import Cut
from padtool._analysis.rules.slices import SingleCell, axes_of_entries, index_of
from padtool._graph import operators as ops
from padtool._graph.graph import Node
from padtool._graph.values import from_front
from padtool._transform.reshape.changes import LengthChanges
from padtool._transform.reshape.formulas import (
    AxisLength,
    Formula,
    Reading,
    SizeOperand,
    term,
    value_of,
)

_END = (1 << 31) - 1
"""A bound that lies past the end of any axis, in every integer type."""
_JOINED = "the parts that were joined"
_AS_WRITTEN = Reading("fixed", "its bounds as they are written")


class _Bounds(NamedTuple):
    """What a Slice kept of an axis at the old size."""

    entry: int
    """The place of the axis in the Slice's operands."""
    length: AxisLength
    old: int
    start: int
    stop: int
    written: tuple[int | None, int | None]
    """Its start and stop as in Python, with None for one that is open."""

    def is_plain(self, side: int) -> bool:
        """Whether this bound counts from the end of the axis that it is nearer to."""
        written = self.written[side]
        return (
            written is None or not written or 2 * abs(written) < self.old or abs(written) > self.old
        )

    @property
    def has_doubtful_margin(self) -> bool:
        """Whether a bound that is not plain leaves cells off. If not, it stands for the end."""
        margins = self.start, self.old - self.stop
        return any(margins[side] and not self.is_plain(side) for side in (0, 1))

    def from_nearer_end(self, side: int) -> Formula:
        place = self.stop if side else self.start
        if self.is_plain(side) and abs(self.written[side] or 0) > self.old:
            place = self.old if side else 0
        return place if 2 * place < self.old else term("subtract", self.length, self.old - place)

    def by_share(self, side: int) -> Formula:
        if self.is_plain(side) or 2 * (self.stop if side else self.start) != self.old:
            return self.from_nearer_end(side)
        return term("divide", self.length, 2)

    def as_long_as(self, other: AxisLength) -> tuple[Formula, Formula]:
        """Keeps as many cells as another axis has: at the same end, or else in the middle."""
        spare = term("subtract", self.length, other)
        start: Formula = self.start
        if self.start and self.stop == self.old:
            start = spare
        elif self.start and self.start == (self.old - self.stop + self.start) // 2:
            start = term("divide", spare, 2)
        return start, term("add", start, other)


def slices(node: Node, op: ops.Slice, changes: LengthChanges) -> Sequence[Reading]:
    x = changes.old.values.operands(node)
    index = [entry for entry in index_of(op, x) if entry is not None]
    found = list(_bounds(node, op, index, changes))
    if len(found) == 1 and (joints := _at_joints(node, found[0], changes)):
        return [_slice_reading("like", _JOINED, node, op, {found[0]: joints}, changes)]
    doubtful = [each for each in found if not (each.is_plain(0) and each.is_plain(1))]
    if not doubtful:
        return ()
    if any(isinstance(own := index[each.length.axis], Cut) and own.step < 0 for each in doubtful):
        doubt = "It goes backwards from a place that may be worked out from the old size."
        return [Reading("fixed", "", doubt=doubt)]

    def reading(word: str, text: str, bounds: Mapping[_Bounds, Sequence[Formula]]) -> Reading:
        return _slice_reading(word, text, node, op, bounds, changes)

    margins = {each: (each.from_nearer_end(0), each.from_nearer_end(1)) for each in doubtful}
    by_margins = reading("margins", "as far from the nearer end as before", margins)
    cut = [each for each in doubtful if each.has_doubtful_margin]
    kept = {each.length.axis: each.stop - each.start for each in doubtful}
    is_idle = changes.old.dims(node.output) == changes.old.dims(node.data)
    if not (cut or is_idle):
        return [by_margins]
    result, longer, shorter = list[Reading](), "", False
    is_crop = all(isinstance(c, Cut) and c.step == 1 for c in index)
    for other in changes.like(node, kept) if is_crop else ():
        name = other[doubtful[0].length.axis].tensor.name
        if not all(changes.is_changed(*length) for length in other.values()):
            continue
        if any(_is_longer(other[each.length.axis], each.length, changes) for each in doubtful):
            longer = name
        else:
            bounds = {each: each.as_long_as(other[each.length.axis]) for each in doubtful}
            shorter |= any(_is_longer(b.length, other[b.length.axis], changes) for b in doubtful)
            word = f"like{len(result) + 1}" if result else "like"
            result.append(reading(word, f"a crop to the size of '{name}'", bounds))
    if longer and is_idle and not shorter:
        # The model padded its input by an amount that was 0, and the exporter left that out.
        doubt = f"It may crop to the size of '{longer}', and would get fewer cells than that."
        return [replace(by_margins, doubt=doubt)]
    is_explained = bool(result) or all(_is_trim(each, node, changes) for each in cut)
    shares = {each: (each.by_share(0), each.by_share(1)) for each in doubtful}
    if shares != margins:
        return [*result, reading("half", "half of its input", shares), _AS_WRITTEN]
    return [*result, by_margins] if is_explained else [_AS_WRITTEN, by_margins]


def _bounds(
    node: Node, op: ops.Slice, index: Sequence[Cut | SingleCell], changes: LengthChanges
) -> Iterator[_Bounds]:
    """Lists the stored bounds on the axes that have changed."""
    assert node.data
    x, now = changes.old.values.operands(node), changes.new.operands(node)
    pairs, masks = (
        [list(zip(y.cells(op.starts), y.cells(op.ends), strict=True)) for y in (x, now)],
        op.masks,
    )
    for entry, axis in axes_of_entries(op, x).items():
        (start, end), cut = pairs[0][entry], index[axis]
        # An axis that keeps its length may be cropped to one that does not.
        is_moved = changes.is_changed(node.data, axis) or (
            isinstance(cut, Cut)
            and any(
                (each.axis, changes.was(each), len(changes.old.dims(each.tensor)))
                == (axis, cut.length, len(index))
                for each in changes.changed_lengths(node)
            )
        )
        if not is_moved or pairs[1][entry] != (start, end):
            continue
        if not (isinstance(start, int) and isinstance(end, int)):
            continue
        length = AxisLength(node.data, axis)
        old = changes.was(length)
        first: int | None = None if masks and masks.open_start >> entry & 1 else start
        last: int | None = None if masks and masks.open_end >> entry & 1 else end
        if isinstance(cut, SingleCell):
            place = (first or 0) % old
            yield _Bounds(entry, length, old, place, place + 1, (first, None))
            continue
        if op.ends_are_lengths:
            last = None if end == -1 else start + end
        yield _Bounds(entry, length, old, *slice(first, last).indices(old)[:2], (first, last))


def _is_longer(a: AxisLength, b: AxisLength, changes: LengthChanges) -> bool:
    lead = changes.length(*a) - changes.length(*b)
    return isinstance(lead, int) and lead > 0


def _is_trim(bounds: _Bounds, node: Node, changes: LengthChanges) -> bool:
    """Whether it cuts a little off, down to a multiple of an earlier length."""
    kept = bounds.stop - bounds.start
    earlier = map(changes.was, changes.changed_lengths(node))
    return any(bounds.old - kept < length and kept % length == 0 for length in earlier)


def _slice_reading(
    word: str,
    text: str,
    node: Node,
    op: ops.Slice,
    bounds: Mapping[_Bounds, Sequence[Formula]],
    changes: LengthChanges,
) -> Reading:
    starts, ends, lengths = {}, {}, {}
    for each, (start, stop) in bounds.items():
        has_rank = len(changes.old.dims(node.output)) == len(changes.old.dims(node.data))
        if has_rank and start == 0:
            lengths[each.length.axis] = stop
        if each.written[0] is not None:
            starts[each.entry] = start if op.ends_are_lengths else _plainest(start, each, changes)
        if each.written[1] is not None and not op.ends_are_lengths:
            ends[each.entry] = _plainest(stop, each, changes)
        elif each.written[1] is not None:
            is_rest = _plainest(stop, each, changes) == _END
            ends[each.entry] = -1 if is_rest else term("subtract", stop, start)
    operands = SizeOperand("starts", op.starts, starts), SizeOperand("ends", op.ends, ends)
    return Reading(word, text, operands, lengths=lengths if len(lengths) == len(bounds) else {})


def _plainest(bound: Formula, bounds: _Bounds, changes: LengthChanges) -> Formula:
    """Writes a bound on a dynamic axis as a number, if it stays as far from one end."""
    place, length = value_of(bound, changes.new), changes.length(*bounds.length)
    if isinstance(length, int):
        return bound
    if isinstance(place, int):
        return place
    return (distance or _END) if isinstance(distance := place - length, int) else bound


def splits(node: Node, op: ops.Split, changes: LengthChanges) -> Sequence[Reading]:
    assert node.data
    x = changes.old.values.operands(node)
    (axis,), parts = x.axes(op.axis, len(x[op.data].dims)), x.cells(op.lengths)
    is_stored = parts and parts == changes.new.operands(node).cells(op.lengths) and -1 not in parts
    if not is_stored or not changes.is_changed(node.data, axis):
        return ()
    length, old = AxisLength(node.data, axis), x.integers(op.lengths)

    def reading(word: str, text: str, cells: Mapping[int, Formula]) -> Reading:
        return Reading(word, text, [SizeOperand("lengths", op.lengths, cells)])

    for joined in _joined(node, length, changes):
        if list(map(changes.was, joined)) == old:
            return [reading("like", _JOINED, dict(enumerate(joined)))]
    found = []
    if len(set(old)) == 1:
        share = term("divide", length, len(old))
        found.append(reading("equal", "equal parts", dict.fromkeys(range(len(old)), share)))
    for at in sorted(range(len(old)), key=lambda at: -old[at])[:2]:
        # A short part beside a much longer one is a margin.
        if 4 * old[at] > max(old):
            rest = {at: term("subtract", length, sum(old) - old[at])}
            found.append(
                reading(f"part{at + 1}", f"fixed parts, and the rest in part {at + 1}", rest)
            )
    return found


def _joined(node: Node, length: AxisLength, changes: LengthChanges) -> Iterator[list[AxisLength]]:
    """Lists the parts of each earlier Concat that gives this length, at both sizes."""
    for whole in changes.earlier(node):
        if (maker := whole.producer) and isinstance(maker.op, ops.Concat):
            own = AxisLength(whole, maker.op.axis % len(changes.old.dims(whole)))
            is_same = changes.length(*own) == changes.length(*length)
            if is_same and changes.was(own) == changes.was(length):
                yield [AxisLength(t, own.axis) for t in maker.inputs[maker.op.operands] if t]


def _at_joints(node: Node, bounds: _Bounds, changes: LengthChanges) -> list[Formula] | None:
    """States bounds that lie where parts were joined, if one lies behind a part that changes."""
    if any(bound and bound < 0 for bound in bounds.written):
        return None
    for parts in _joined(node, bounds.length, changes):
        joints: dict[int, Formula] = {0: 0, bounds.old: bounds.length}
        place, has_changed, moving = 0, False, set[int]()
        for part in parts[:-1]:
            earlier, place = joints[place], place + changes.was(part)
            joints[place] = term("add", part, earlier)
            if has_changed := has_changed or changes.is_changed(*part):
                moving.add(place)
        if joints.keys() >= (ends := {bounds.start, bounds.stop}) and moving & ends:
            return [joints[bounds.start], joints[bounds.stop]]
    return None


def picked_cell(node: Node, op: ops.Gather, changes: LengthChanges) -> Sequence[Reading]:
    """Reads the stored indices of a Gather along an axis that changes."""
    assert node.data
    length = AxisLength(node.data, from_front(op.axis, len(changes.old.dims(node.data))))
    before, after = changes.old.values[node.input(1)], changes.new[node.input(1)]
    if not changes.is_changed(*length) or changes.old.is_data(node.input(1)):
        return ()
    if before.constant is None or before.constant.size != 1:
        return ()
    if after.constant is None or after.constant.item() != (index := before.constant.item()):
        return ()
    old = changes.was(length)
    if 2 * abs(index) < old:
        return ()

    def reading(word: str, text: str, cell: Formula) -> Reading:
        return Reading(word, text, [SizeOperand("indices", ops.Input(1), {0: cell})])

    if 2 * abs(index) - old in (0, 1) and old > 2:
        return [_AS_WRITTEN, reading("half", "the middle cell", term("divide", length, 2))]
    other = index - old if index >= 0 else index + old
    return [_AS_WRITTEN, reading("margins", "as far from the nearer end as before", other)]
