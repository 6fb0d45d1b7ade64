"""What each operator that is no window, Pad or Resize does with an axis of its inputs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from padtool._analysis import shapes
from padtool._analysis.axes import tracks
from padtool._analysis.axes.moves import Move, Slide, gather_blocks, repeat
from padtool._analysis.axes.places import Place, reshaped
from padtool._analysis.axes.tracks import Reason, Track
from padtool._analysis.quantization import is_dynamic
from padtool._analysis.slices import Cut, SingleCell, index_of
from padtool._core import lengths
from padtool._core.lengths import Dim, Length, Shape
from padtool._graph import operators as ops
from padtool._graph.operands import Operands


class Passage(NamedTuple):
    """How the axis gets through one node."""

    place: Place | None
    """In the output. None if that does not have the axis."""
    move: Move | None = None
    reason: Reason | None = None
    data: Sequence[int] = (0,)
    """The inputs from which the axis may come."""
    beside: Sequence[tuple[int, int]] = ()
    """Other inputs that lie along the axis, each with its own axis that does."""
    length: Dim | None = None
    """Unless the output's shape or the move tells it."""
    rate: Fraction | None = None
    """For an operator that scales the axis and has no move."""
    further: Place | None = None
    """In the outputs behind the first, if they have the axis."""
    offsets: Sequence[Dim] = ()
    """By how many cells it shifts the other axes."""
    spares: Sequence[Dim] = ()
    """All this holds only on an axis so long that none of these is negative."""


def lost(reason: Reason) -> Passage:
    return Passage(None, reason=reason)


def passage(x: Operands, found: Mapping[int, Track], shape: Shape) -> Passage:
    """`found` has the inputs with the axis. Raises one of `RULE_FAILURES` for what is not known."""
    match op := x.node.op:
        case ops.Elementwise() | ops.Normalize() | ops.Quantize():
            return _in_place(op, x, found, len(shape))
        case ops.Concat():
            return _concat(op, x, found, len(shape))
        case ops.Stack():
            place = next(iter(found.values())).place
            new_axis, parts = range(len(shape))[op.axis], range(len(x.inputs))
            moved = place.on(place.axis + (place.axis >= new_axis))
            return _joined(x, found, {at: moved for at in found if found[at].place == place}, parts)
        case ops.Product():
            return _product(op, x, found, shape)
    data = op.data if isinstance(op, ops.Split) else 0
    if data not in found:
        return lost(tracks.AS_PARAMETER)
    return _of_data(op, x, found[data], shape)._replace(data=(data,))


def _of_data(op: ops.Operator, x: Operands, track: Track, shape: Shape) -> Passage:
    place, axis = track.place, track.place.axis
    match op:
        case ops.Identity() | ops.Clip() | ops.Cast():
            return Passage(place)
        case ops.Reduce():
            if axis in (reduced := shapes.reduced_axes(op, x)):
                return lost(tracks.WHOLE_AXIS)
            dropped = 0 if op.keeps_axes else sum(at < axis for at in set(reduced))
            return Passage(place.on(axis - dropped))
        case ops.Permute():
            return Passage(place.on(shapes.permutation(op, x, len(shape)).index(axis)))
        case ops.Reshape() | ops.Flatten() | ops.Squeeze() | ops.Unsqueeze():
            found = reshaped(place, track.length, x[0].dims, shape)
            return Passage(*found) if found else lost(tracks.REARRANGES)
        case ops.Slice():
            # An end that lies past a long axis may cut a short one.
            spares = [end - x[0].dims[axis] for end in x.cells(op.ends) if isinstance(end, Length)]
            return _slice(index_of(op, x), track, x[0].dims[axis])._replace(spares=spares)
        case ops.Split():
            (split,) = x.axes(op.axis, len(x[op.data].dims))
            if split == axis:
                return lost(tracks.FIXED_PLACES)
            place = place.on(axis - (op.drops_axis and split < axis))
            return Passage(place, further=place)
        case ops.Gather() if not op.batch_axes:
            if (taken := range(len(x[0].dims))[op.axis]) == axis:
                return lost(tracks.FIXED_PLACES)
            return Passage(place.on(axis if axis < taken else axis + len(x[1].dims) - 1))
        case ops.Expand() | ops.Tile():
            moved = axis + len(shape) - len(x[0].dims)
            if isinstance(op, ops.Tile) and shape[moved] != x[0].dims[axis]:
                return lost(tracks.REARRANGES)
            return Passage(place.on(moved), length=track.length)
        case ops.DepthToSpace():
            if axis == 0:
                return Passage(place)
            if axis == (3 if op.channels_last else 1) or not place.is_plain:
                return lost(tracks.REARRANGES)
            return Passage(place, gather_blocks(op.block) if op.is_inverse else repeat(op.block))
        case ops.SpaceToBatch():
            return _space_to_batch(op, x, place)
        case ops.Recurrent() if axis == op.time_axis:
            reason = tracks.RECURRENT if op.is_forward else tracks.BACKWARDS
            return Passage(place.on(op.output_axes[0]), reason=reason)
        case ops.Recurrent():
            return _along_batch(op, x, place) if axis == op.batch_axis else lost(tracks.WHOLE_AXIS)
    return lost(tracks.NOT_KNOWN)


def _along_batch(op: ops.Recurrent, x: Operands, place: Place) -> Passage:
    """Each cell of the axis is a sequence of its own, with its own first state and length."""
    beside = [(at, op.batch_axis) for at in op.states]
    if op.lengths:
        beside.append((op.lengths.at, 0))
    return Passage(
        place.on(op.output_axes[1]),
        reason=None if op.states else tracks.KEEPS_STATE,
        beside=[(at, axis) for at, axis in beside if x.node.input(at)],
        further=place,
    )


def _joined(
    x: Operands, found: Mapping[int, Track], places: Mapping[int, Place], parts: Sequence[int]
) -> Passage:
    """For inputs of one rank. `places` says where each that has the axis puts it."""
    first = min(places)
    if len(places) < len(found) or len(set(places.values())) > 1:
        return Passage(places[first], reason=tracks.ATTENTION, data=(first,))
    others = [at for at in parts if at not in found and x.node.inputs[at]]
    beside = [(at, found[first].place.axis) for at in others]
    return Passage(places[first], data=list(found), beside=beside)


def _in_place(
    op: ops.Elementwise | ops.Normalize | ops.Quantize,
    x: Operands,
    found: Mapping[int, Track],
    rank: int,
) -> Passage:
    """For an operator whose inputs are broadcast against each other."""
    if isinstance(op, ops.Elementwise) and len(x.inputs) == 1 and not is_dynamic(x.node):
        return Passage(found[0].place, further=found[0].place)
    starts = shapes.first_axes(x, rank)
    operands = range(len(x.inputs))[op.operands] if isinstance(op, ops.Elementwise) else [0]
    if found.keys().isdisjoint(operands):
        return lost(tracks.AS_PARAMETER)
    data = [at for at in found if at in starts]
    places = [found[at].place.on(found[at].place.axis + starts[at]) for at in data]
    place = places[0]
    if places.count(place) < len(places):
        return Passage(place, reason=tracks.ATTENTION, data=data[:1])
    if is_dynamic(x.node):
        return Passage(place, reason=tracks.ONE_RANGE)
    if isinstance(op, ops.Normalize) and place.axis in x.axes(op.axes, rank):
        return Passage(place, reason=tracks.WHOLE_AXIS, data=data)
    reason = tracks.BY_POSITION if has_scales_along(op, place.axis) else None
    beside = [each for each in lying_along(x, starts, place.axis) if each[0] not in found]
    return Passage(place, reason=reason, data=data, beside=beside, further=place)


def lying_along(x: Operands, starts: Mapping[int, int], axis: int) -> list[tuple[int, int]]:
    """The inputs that have this axis of the output, each with its own number for it."""
    return [(at, axis - n) for at, n in starts.items() if 0 <= axis - n < len(x[at].dims)]


def has_scales_along(op: ops.Operator, axis: int) -> bool:
    """Whether scales or zero points that are no inputs differ along the axis."""
    sides = filter(None, (op.source, op.target)) if isinstance(op, ops.Quantize) else ()
    return any(
        isinstance(numbers, tuple) and len(set(numbers)) > 1
        for side in sides
        if side.axis == axis
        for numbers in (side.scale, side.zero_point)
    )


def _concat(op: ops.Concat, x: Operands, found: Mapping[int, Track], rank: int) -> Passage:
    parts = [at for at in range(len(x.inputs))[op.operands] if x.node.inputs[at]]
    joined = _joined(x, found, {at: track.place for at, track in found.items()}, parts)
    assert joined.place
    axis = joined.place.axis
    if joined.reason or axis != range(rank)[op.axis] or len(parts) == 1:
        return joined
    # Blocks of a fixed length around the data pad it.
    blocks = {at: x[at].dims[axis] for at in parts if at not in found}
    if (
        len(found) > 1
        or not joined.place.is_plain
        or not all(map(lengths.is_bounded, blocks.values()))
    ):
        return lost(tracks.REARRANGES)
    begin = sum(length for at, length in blocks.items() if at < joined.data[0])
    return joined._replace(move=Slide(begin), beside=())


def _slice(index: Sequence[Cut | SingleCell | None], track: Track, dim: Dim) -> Passage:
    entries = [at for at, entry in enumerate(index) if entry is not None]
    at = entries[track.place.axis]
    cut = index[at]
    if not isinstance(cut, Cut):
        return lost(tracks.FIXED_PLACES)
    place = track.place.on(sum(not isinstance(entry, SingleCell) for entry in index[:at]))
    others = filter(None, (*index[:at], *index[at + 1 :]))
    offsets = [each.start if isinstance(each, Cut) else each.at for each in others]
    if (cut.start, cut.length, cut.step) == (0, dim, 1):
        return Passage(place, offsets=offsets)
    if cut.step < 0 or not place.is_plain:
        return lost(tracks.REARRANGES)
    is_fixed_part = isinstance(dim, Length) and lengths.is_bounded(cut.length)
    if is_fixed_part or not lengths.is_bounded(cut.start) or (cut.length == 1 and dim != 1):
        return lost(tracks.FIXED_PLACES)
    return Passage(place, Slide(-cut.start, cut.step, crops=True), offsets=offsets)


def _space_to_batch(op: ops.SpaceToBatch, x: Operands, place: Place) -> Passage:
    """The two stand around a convolution to dilate it."""
    blocks, begins = x.integers(ops.Input(1)), [begin for begin, _ in x[2].content().tolist()]
    if place.axis > len(blocks):
        return Passage(place, offsets=begins)
    if place.axis == 0 or place.inner:
        return lost(tracks.REARRANGES)
    at = place.axis - 1
    begin, plain = begins.pop(at), Place(place.axis)
    in_batch = Place(place.axis, None, blocks[at], math.prod(blocks[:at]))
    before, after = plain, in_batch if blocks[at] > 1 else plain
    if op.is_inverse:
        before, after, begin = after, before, -begin
    if place != before:
        return lost(tracks.REARRANGES)
    return Passage(after, Slide(begin, crops=op.is_inverse), offsets=begins)


def labels_of(op: ops.Product, at: int, rank: int) -> list[str]:
    """A letter for each axis of one input."""
    return [op.vectors[at]] if rank == 1 and op.vectors else _labels(op.subscripts[at], rank)


def _labels(subscripts: str, rank: int) -> list[str]:
    """They count from the end, as a bias does."""
    head, dots, tail = subscripts.partition("...")
    between = [f"...{n}" for n in range(rank - len(head) - len(tail), 0, -1)] if dots else []
    labels = [*head, *between, *tail]
    return labels[len(labels) - rank :]


def _product(op: ops.Product, x: Operands, found: Mapping[int, Track], shape: Shape) -> Passage:
    dims = {at: x[at].dims for at in range(len(op.subscripts)) if x.node.input(at)}
    if not found.keys() <= dims.keys():
        return lost(tracks.AS_PARAMETER)
    places, move = {at: track.place for at, track in found.items()}, None
    if op.flattens and 0 in found:
        matrix = shape[0], x[1].dims[-1]
        if not (rows := reshaped(places[0], found[0].length, dims[0], matrix)):
            return lost(tracks.WHOLE_AXIS)
        dims[0], (places[0], move) = matrix, rows
    labels = {at: labels_of(op, at, len(each)) for at, each in dims.items()}
    # A vector on the left of a MatMul leaves the result no rows, and one on the right no columns.
    vectors = [op.subscripts[at] for at, each in labels.items() if op.vectors and each == ["j"]]
    absent = {letter for each in vectors for letter in each if letter.isalpha()}
    kept = _labels("".join(each for each in op.result if each not in absent), len(shape))
    along = [labels[at][place.axis] for at, place in places.items()]
    if not (label := next((each for each in along if each in kept), None)):
        return lost(tracks.WHOLE_AXIS)
    first = list(places)[along.index(label)]
    place = places[first].on(kept.index(label))
    if len({(each, p.on(0)) for each, p in zip(along, places.values(), strict=True)}) > 1:
        return Passage(place, move, tracks.ATTENTION, (first,))
    if any(labels[at].count(label) > 1 for at in found):
        return lost(tracks.DIAGONAL)
    others = ((at, each) for at, each in labels.items() if at not in found)
    beside = [(at, axis) for at, each in others for axis, own in enumerate(each) if own == label]
    return Passage(place, move, None, list(found), beside)
