"""Lists what the sizes that an operator stores can mean, with the likeliest first.

An operator's rule tells which operand holds lengths, and that is enough for `_given_lengths`. The
other functions know what exporters work out from the old size, for one operator each.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

from padtool._analysis.sites import PadSite, WindowSite
from padtool._core.geometry import PadDim, size_text
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._transform.reshape.changes import LengthChanges
from padtool._transform.reshape.cuts import picked_cell, slices, splits
from padtool._transform.reshape.formulas import (
    AxisLength,
    Conflict,
    Formula,
    Reading,
    SizeOperand,
    term,
    value_of,
)
from padtool._transform.reshape.ties import is_from_input

_USUAL_UPSCALING = 4
"""An input that is enlarged by more may be brought to the size that the layers were made for."""
_LONGEST_MULTIPLE = 64
"""Of those to which a model pads its input."""
_MOST_BINS = 8
"""Of an adaptive pool, along one axis."""
_USUAL_KERNEL = {"max_pool": 3, "average_pool": 2}
"""A window up to this length may cover a small map by accident."""


def readings(node: Node, changes: LengthChanges) -> Sequence[Reading]:
    """Gives no reading for a node that stores no size, or whose sizes stay."""
    match op := node.op:
        case ops.Resize():
            return list(_resizes(node, op, changes))
        case ops.Slice():
            has_data = changes.changed_axes(node.data) or changes.old.is_data(node.data)
            return slices(node, op, changes) if has_data else ()
        case ops.SpaceToBatch():
            return [_blocks(node, op, changes)] if changes.changed_axes(node.data) else ()
        case ops.Reshape():
            return ()
    if isinstance(op, ops.Sized) and changes.old.is_data(node.data):
        return list(_given_lengths(node, changes))
    has_output_shape = isinstance(op, ops.WindowOp) and isinstance(op.output_shape, ops.Input)
    if not (has_output_shape or changes.changed_axes(node.data)):
        return ()
    match op:
        case ops.Pad():
            return _rounding_pads(node, changes)
        case ops.ListedWindow() if op.twin:
            return _custom_window(node, op.twin, changes)
        case ops.Split():
            return splits(node, op, changes)
        case ops.Gather():
            return picked_cell(node, op, changes)
        case ops.WindowOp() if isinstance(site := changes.old.analysis.site_of[node], WindowSite):
            if op.output_shape:
                return _transposed(site, changes)
            return (not op.weights and _pools(site, changes)) or _pads(site, changes)
    return ()


class _Sizes:
    """Makes readings of the operand that holds the lengths of some axes of the output."""

    def __init__(self, node: Node, changes: LengthChanges) -> None:
        old, given = changes.old, changes.old.analysis.given_lengths(node)
        self.routes = old.analysis.routes(node)
        assert node.data and given
        self._node, self._changes, self._given, self.data = node, changes, given, node.data
        self.before, self.after = old.dims(node.data), old.dims(node.output)
        cells = (values.operands(node).cells(given.operand) for values in (old.values, changes.new))
        rows = zip(given.axes, *cells, strict=False)
        self.stored = [axis for axis, was, now in rows if axis is not None and was == now]
        """The axes whose entries do not follow the input by themselves."""
        self.following: dict[int, Formula] = {}
        """The lengths that all readings have."""

    def reading(self, word: str, text: str, lengths: Mapping[int, Formula]) -> Reading:
        lengths = {**self.following, **lengths}
        name, operand, axes = self._given
        cells = {axes.index(axis): length for axis, length in lengths.items()}
        return Reading(word, text, [SizeOperand(name, operand, cells)], lengths=lengths)

    def fixed(self, axes: Sequence[int]) -> Reading:
        return self.reading(
            "fixed", f"{size_text([self.after[at] for at in axes])} at any size", {}
        )

    def like(self, axes: Sequence[int], changed: Sequence[int]) -> list[Reading]:
        """Lists the readings as the size of another tensor, which changes along `changed`."""
        found = [
            each
            for each in self._changes.like(self._node, {axis: self.after[axis] for axis in axes})
            if all(self._changes.is_changed(*each[axis]) for axis in changed)
        ]
        return [
            self.reading(
                f"like{at + 1}" if at else "like",
                f"the size of '{each[axes[0]].tensor.name}'",
                {axis: n for axis, n in each.items() if self._changes.is_changed(*n)},
            )
            for at, each in enumerate(found)
        ]


def _resizes(node: Node, op: ops.Resize, changes: LengthChanges) -> Iterator[Reading]:
    if not changes.old.analysis.given_lengths(node):
        yield from _scales(node, op, changes)
        return
    sizes, changed = _Sizes(node, changes), changes.changed_axes(node.data)
    data, before, after = sizes.data, sizes.before, sizes.after
    axes = [axis for axis in sizes.stored if before[axis] != after[axis]]
    kept = [axis for axis in sizes.stored if axis in changed and axis not in axes]
    is_first = is_from_input(data)
    if is_first and not axes:
        # A model that brings any input to one size does nothing at that size.
        axes, kept = [at for at in kept if at], [at for at in kept if not at]
    sizes.following = {axis: AxisLength(data, axis) for axis in kept}
    moved = [axis for axis in axes if axis in changed]
    like = sizes.like(axes, [at for at in moved if after[at] > before[at]]) if axes else []
    yield from like
    if not moved:
        # A tensor that it equals by accident cannot tell it from a fixed size.
        is_spread = all(before[axis] == 1 for axis in axes)
        if not (like and is_spread):
            yield sizes.reading("scale", "as many times its input as before", {})
        return
    is_whole = all(max(before[at], after[at]) % min(before[at], after[at]) == 0 for at in moved)
    if is_whole or not like:
        lengths = {at: _scaled(AxisLength(data, at), before[at], after[at], op) for at in moved}
        yield sizes.reading("scale", "as many times its input as before", lengths)
    is_upsampling = all(after[at] % before[at] == 0 < after[at] - before[at] for at in moved)
    is_usual = all(after[axis] <= _USUAL_UPSCALING * before[axis] for axis in moved)
    if not (is_upsampling and (is_usual or not is_first)) and (not like or before == after):
        yield sizes.fixed(axes)


def _scaled(length: AxisLength, before: int, after: int, op: ops.Resize) -> Formula:
    """States a length by its old ratio: that of the cells, or of the gaps between the corners."""
    ratio = Fraction(after, before)
    is_by_gaps = op.alignment == "align_corners" and 1 not in ratio.as_integer_ratio()
    if is_by_gaps and (after - 1) % (before - 1) == 0:
        gaps = term("multiply", term("subtract", length, 1), (after - 1) // (before - 1))
        return term("add", gaps, 1)
    return term("divide", term("multiply", length, ratio.numerator), ratio.denominator)


def _scales(node: Node, op: ops.Resize, changes: LengthChanges) -> Iterator[Reading]:
    """Refuses scales that an exporter has worked out from two sizes."""
    old, new = changes.old.values.operands(node), changes.new.operands(node)
    if isinstance(op.scales, ops.Input):
        scales = new[op.scales.at].constant
        if scales is None or list(old.numbers(op.scales)) != scales.ravel().tolist():
            return
    before, after = changes.old.dims(node.data), changes.old.dims(node.output)
    axes = [
        at for at, _ in enumerate(changes.old.analysis.routes(node)[0]) if before[at] != after[at]
    ]
    is_spread = all(before[axis] == 1 and after[axis] > _USUAL_UPSCALING for axis in axes)
    is_odd = any(16 * after[at] % before[at] and before[at] % after[at] for at in axes)
    for each in changes.like(node, {axis: after[axis] for axis in axes}) if axes else ():
        if (is_spread or is_odd) and any(changes.is_changed(*n) for n in each.values()):
            name = each[axes[0]].tensor.name
            yield Reading(
                "scale", "", doubt=f"Its scales may be worked out from the size of '{name}'."
            )
            return


def _given_lengths(node: Node, changes: LengthChanges) -> Iterator[Reading]:
    """Reads lengths that are those of its data, those of another tensor, or fixed."""
    if not changes.old.analysis.given_lengths(node):
        return
    sizes, spread = _Sizes(node, changes), []
    own = {route.axis: AxisLength(sizes.data, at) for at, route in enumerate(sizes.routes[0])}
    for axis in sizes.stored:
        before = changes.was(own[axis]) if axis in own else 1
        if sizes.after[axis] > 1 and before not in (0, sizes.after[axis]):
            spread.append(axis)
        elif before == sizes.after[axis] and axis in own and changes.is_changed(*own[axis]):
            sizes.following[axis] = own[axis]
    like = sizes.like(spread, ()) if spread else []
    yield from like
    # Channels have one length in many tensors, so only a change makes it doubtful.
    if not like or all(each.lengths != sizes.following for each in like):
        yield sizes.fixed(spread)


def _transposed(site: WindowSite, changes: LengthChanges) -> Sequence[Reading]:
    """Reads the output size that a transposed convolution stores."""
    layer, op, sizes = site.layer, site.layer.op, _Sizes(site.node, changes)
    if not isinstance(op.output_shape, ops.Input):
        moved = [axis for axis in changes.changed_axes(site.data) if axis in layer.axes]
        skips = sizes.like(layer.axes, moved) if len(sizes.stored) == len(layer.axes) else []
        by_pads = Reading("scale", "what its pads leave", op=_with_explicit_pads(site))
        return [by_pads, *(replace(each, is_fallback=True) for each in skips)]
    changed = [axis for axis in changes.changed_axes(site.data) if axis in sizes.stored]
    sizes.following = {0: AxisLength(site.data, 0)} if 0 in changed else {}
    lengths, is_usual = dict[int, Formula](), True
    for axis, at in layer.window.over(layer.axes):
        rest = sizes.after[at] - sizes.before[at] * axis.stride
        is_usual &= rest == (0 if op.padding.is_same else max(axis.extent - axis.stride, 0))
        if at in changed:
            lengths[at] = term(
                "add", term("multiply", AxisLength(site.data, at), axis.stride), rest
            )
    axes = [axis for axis in layer.axes if axis in sizes.stored]
    like = sizes.like(axes, list(lengths)) if axes else []
    scale = sizes.reading(
        "scale", "its stride times its input, and as much more as before", lengths
    )
    if is_usual:
        return [scale, *(replace(each, is_fallback=True) for each in like)]
    return [*like, scale]


def _custom_window(node: Node, twin: ops.WindowOp, changes: LengthChanges) -> Sequence[Reading]:
    """Follows a custom operator whose stored output size is that of a standard one."""
    site = changes.old.analysis.site_of[node]
    if not isinstance(site, WindowSite) or changes.is_changed(site.data, len(site.layer.axes) + 1):
        return ()
    for axis, at in site.window.over(site.layer.axes):
        gain = changes.length(site.data, at) - changes.old.dims(site.data)[at]
        # MediaPipe's transposed SAME is a cell shorter at some remainders.
        if axis.transposed and isinstance(gain, int) and gain % axis.stride:
            problem = "padtool knows its output size only at the old remainder by its stride."
            raise Conflict(node, problem, depends_on_size=True)
    return [Reading("scale", "", acts_like=twin)]


def _with_explicit_pads(site: WindowSite) -> ops.WindowOp:
    """Spells a transposed convolution with the pads that its output_shape stands for."""
    axes = [axis.resolved(n or 0) for axis, n in site.window.over(site.input_size)]
    extra = tuple(axis.output_padding for axis in axes)
    return replace(
        site.layer.op,
        spelling="explicit",
        implicit=False,
        padding=PadDim.from_pairs(axis.pads for axis in axes),
        output_shape=None,
        output_padding=extra if any(extra) else 0,
    )


def _pads(site: WindowSite, changes: LengthChanges) -> Sequence[Reading]:
    """Doubts a strided window's uneven pads, if its input gets another remainder by the stride.

    They are SAME's at the old size, or those of a causal layer that pads its end to whole strides.
    """
    node, dims = site.data.producer, changes.old.dims(site.data)
    while node and node.data and isinstance(node.op, ops.Slice | ops.Quantize | ops.Identity):
        node = node.data.producer if changes.old.dims(node.data) == dims else None
    front = changes.old.analysis.site_of.get(node) if node else None
    added = front.pads if isinstance(front, PadSite) else None
    periods = {}
    for axis, at in site.window.over(site.layer.axes):
        if site.implicit or axis.transposed:
            continue
        old, outer = dims[at], (added and added[at]) or (0, 0)
        begin, end = axis.pads[0] + outer[0], axis.pads[1] + outer[1]
        is_same = replace(axis, mode="same_upper").span(old - sum(outer)).pads == (begin, end)
        is_causal = (begin, end) == (axis.extent - axis.stride, 0)
        if begin != end and (is_same or is_causal):
            periods[at] = axis.stride
        elif not any(outer) and (period := _multiple_behind(old, end - begin)):
            # An optimiser has folded such a Pad into the window.
            periods[at] = period
    return _by_remainder(site.data, periods, changes)


def _multiple_behind(length: int, added: int) -> int | None:
    """Gives the power of 2 to whose next multiple these added cells bring a length, if any."""
    period = math.gcd(length + added, _LONGEST_MULTIPLE)
    return period if 0 < added < period > 2 else None


def _rounding_pads(node: Node, changes: LengthChanges) -> Sequence[Reading]:
    """Doubts a Pad that lengthens the end of an axis to a multiple of a power of 2."""
    site, periods = changes.old.analysis.site_of[node], {}
    if not (node.data and isinstance(site, PadSite) and site.pads):
        return ()
    now = changes.new.operands(node).cells(ops.Input(1))
    if now != changes.old.values.operands(node).cells(ops.Input(1)):
        return ()
    for at, (pads, length) in enumerate(zip(site.pads, changes.old.dims(node.data), strict=True)):
        if pads and pads[0] == 0 and (period := _multiple_behind(length, pads[1])):
            periods[at] = period
    return _by_remainder(node.data, periods, changes)


def _by_remainder(
    data: Tensor, periods: Mapping[int, int], changes: LengthChanges
) -> Sequence[Reading]:
    """Reads pads that are sure to hold only where each length has its old remainder by a period."""
    alike: dict[int, Formula] = {}
    for at, period in periods.items():
        length = AxisLength(data, at)
        rest = changes.was(length) % period
        whole = term("divide", term("subtract", length, rest), period)
        rounded = term("add", term("multiply", whole, period), rest)
        if changes.is_changed(*length) and value_of(rounded, changes.new) != changes.length(
            *length
        ):
            alike[at] = rounded
    if not alike:
        return ()
    fixed = Reading("fixed", "the same at any size")
    if any(isinstance(changes.length(data, at), int) for at in alike):
        doubt = (
            "Its uneven pads can be fixed, or worked out from the old size as SAME's are, and the "
            "two differ at this size."
        )
        return [replace(fixed, doubt=doubt)]
    return [Reading("remainder", "worked out from the old size", data_lengths=alike), fixed]


def _pools(site: WindowSite, changes: LengthChanges) -> Sequence[Reading]:
    """Tells a global pool, which converters give the size of its map, from a window."""
    layer, changed = site.layer, changes.changed_axes(site.data)
    spans = zip(layer.axes, layer.window.axes, site.input_size, layer.pads, strict=True)
    covered = {
        at: axis.kernel
        for at, axis, length, pads in spans
        if axis.kernel == length != 1 and pads == (0, 0)
    }
    window = Reading("window", f"a window of {size_text(layer.window.kernel)} at any size")
    if not (axes := [axis for axis in covered if axis in changed]):
        doubt = "Its window may be worked out from the old size, to give a fixed number of bins."
        return [replace(window, doubt=doubt)] if _may_be_adaptive(site, changes) else ()
    whole = Reading("global", "the whole of its input", whole_axes=axes)
    if max(covered.values()) <= _USUAL_KERNEL.get(site.kind, 0):
        others = (s.layer for s in changes.old.analysis.sites if isinstance(s, WindowSite))
        alike = (each for each in others if each.op is layer.op and each is not layer)
        if any(each.input_shape != layer.input_shape for each in alike):
            return [window]
        if site.kind == "max_pool":
            return [window, whole]
    return [whole] if _is_used_as_one_cell(site.output, axes, changes) else [whole, window]


def _may_be_adaptive(site: WindowSite, changes: LengthChanges) -> bool:
    """Whether a pool may stand for one that cuts any input into the same few bins.

    It then has others beside it, windows of its input's proportions, or a Resize behind it.
    """
    tiling = changes.old.tiling_pools.get(site.data, {})
    is_changed = not set(site.layer.axes).isdisjoint(changes.changed_axes(site.data))
    is_tiling = site.node in tiling.get(site.window.kernel, ())
    if not (is_changed and is_tiling) or max(n or 0 for n in site.output_size) > _MOST_BINS:
        return False
    if len(tiling) > 1:
        return True
    if site.kind != "average_pool" or min(site.window.kernel) <= _USUAL_KERNEL[site.kind]:
        return False
    is_stretched = len(set(site.window.kernel)) > len(set(site.output_size))
    node = site.node
    while node.output and not isinstance(node.op, ops.Resize):
        later = [each for each in node.output.readers if not isinstance(each.op, ops.ShapeOf)]
        if len(later) != 1:
            break
        (node,) = later
    return is_stretched or (isinstance(node.op, ops.Resize) and node.size_input is not None)


def _is_used_as_one_cell(tensor: Tensor, axes: Sequence[int], changes: LengthChanges) -> bool:
    """Whether a later node drops these axes of a pooled tensor, or spreads it over a map."""
    pending, seen = [tensor], {tensor}
    while pending:
        data = pending.pop()
        for reader in data.readers:
            op, dims = reader.op, changes.old.dims(reader.output)
            is_spread = any(dims[axis : axis + 1] != [1] for axis in axes)
            if isinstance(op, ops.Reshaping | ops.Product | ops.Resize) or (
                is_spread and isinstance(op, ops.Elementwise | ops.Expand | ops.TileOp)
            ):
                return True
            if reader.output and reader.output not in seen and not isinstance(op, ops.ShapeOf):
                seen.add(reader.output)
                pending.append(reader.output)
    return False


def _blocks(node: Node, op: ops.SpaceToBatch, changes: LengthChanges) -> Reading:
    """Pads up to the next multiple of the block, and crops as much more behind the convolution."""
    first: Node | None = node
    while first and not (isinstance(first.op, ops.SpaceToBatch) and not first.op.is_inverse):
        first = first.data.producer if first.data else None
    x, cells = changes.old.values.operands(node), dict[int, Formula]()
    if not first or not first.data:
        raise Conflict(node, "No SPACE_TO_BATCH_ND in front of it tells what its crops are for.")
    amounts, now = x.cells(ops.Input(2)), changes.new.operands(node).cells(ops.Input(2))
    is_stored = changes.old.declared[node.input(2)].constant is not None and amounts == now
    for at, block in enumerate(x.integers(ops.Input(1))):
        if is_stored and block > 1 and changes.is_changed(first.data, at + 1):
            length = AxisLength(first.data, at + 1)
            shifted = term("add", length, block - 1 - changes.was(length) % block)
            rest = term(
                "subtract", shifted, term("multiply", term("divide", shifted, block), block)
            )
            end = x.integers(ops.Input(2))[2 * at + 1]
            cells[2 * at + 1] = term("subtract", end + block - 1, rest)
    name = "crops" if op.is_inverse else "paddings"
    return Reading("blocks", "", [SizeOperand(name, ops.Input(2), cells)])
