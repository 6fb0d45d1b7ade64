"""Masks the operators that only move cells: reshapes, slices, joins, Pads and gathers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from padtool._analysis.constants import is_computed
from padtool._analysis.fills import FixedFill
from padtool._analysis.rules.facts import ONE, Cut, Growth
from padtool._analysis.rules.layout import permutation
from padtool._analysis.rules.pads import amounts_of
from padtool._analysis.rules.slices import SingleCell, index_of
from padtool._analysis.sites import PadSite
from padtool._core import lengths
from padtool._core.lengths import Dim, Shape
from padtool._graph import operators as ops
from padtool._graph.graph import Node
from padtool._graph.patch import Data, NewNode
from padtool._graph.values import from_front
from padtool._rewrite.builder import like_of, with_length
from padtool._transform.mask.batch import MIXES_ITEMS, Batch, Padded, unsupported, with_axes
from padtool._transform.mask.cells import agreed, side_by_side
from padtool._transform.mask.item_lengths import Factors, ItemLengths, Layout
from padtool._transform.masks import copied_places
from padtool._transform.terms import Term


def permuted(batch: Batch, node: Node, op: ops.Permute) -> Padded:
    x = batch.input(node, 0)
    order = permutation(op, batch.view.operands(node), len(x.layout) - x.is_lifted)
    return batch.permuted(x, [0, *(at + 1 for at in order)] if x.is_lifted else order)


def reshaped(batch: Batch, x: Padded, dims: Shape) -> Padded:
    """Reshapes each item. Its cells move only where the new axes cut across the old ones."""
    lead, old = x.layout[: x.is_lifted], x.layout[x.is_lifted :]
    if (layout := _regrouped(batch.lengths, old, dims)) is not None:
        return batch.reshaped(x, lead + layout)
    front = back = 0
    while front < min(len(old), len(dims)) and lengths.product(old[front]) == dims[front]:
        front += 1
    while front + back < min(len(old), len(dims)):
        if lengths.product(old[-1 - back]) != dims[-1 - back]:
            break
        back += 1
    head, tail, torn = lead + old[:front], old[len(old) - back :], dims[front : len(dims) - back]
    merged = batch.lengths.factors(*(n for each in old[front : len(old) - back] for n in each))
    if batch.lengths.is_masked(*merged) != batch.lengths.is_masked(*torn):
        raise unsupported("Its shape is stored for one length. `padtool reshape` can free it.")
    x = batch.reshaped(x, (*head, merged, *tail))
    x = batch.regrouped(x, -1 - back, batch.lengths.factors(*torn))
    head = x.layout[: len(x.layout) - 1 - back]
    return batch.reshaped(x, (*head, *((dim,) for dim in torn), *tail))


def _regrouped(item_lengths: ItemLengths, old: Layout, dims: Shape) -> Layout | None:
    """Deals the factors of a tensor out to new axes, from the last, unless that tears one apart."""
    left, layout = [dim for factors in old for dim in factors if dim != 1], list[Factors]()
    for dim in reversed(dims):
        wanted, own = Growth.of(dim), list[Dim]()
        while wanted != ONE and left:
            factor = left.pop()
            if not (growth := Growth.of(factor)).factor:
                return None
            if not wanted.over(growth).is_count:
                # A fixed number of cells can be split off the inner end of a factor.
                block = wanted.whole
                if not block or item_lengths.has_batch(factor):
                    return None
                if isinstance(factor, int) and factor % block:
                    return None
                left.append(factor // block)
                factor, growth = block, wanted
            own.insert(0, factor)
            wanted = wanted.over(growth)
        factors = item_lengths.factors(*own)
        # Lengths that grow alike can still differ, as n and n + 1 do.
        if wanted != ONE or not item_lengths.agree(lengths.product(factors), dim):
            return None
        layout.insert(0, (dim,) if len(factors) == 1 else factors)
    return tuple(layout) if set(left) <= {1} else None


def sliced(batch: Batch, node: Node, op: ops.Slice) -> Padded:
    entries = [entry for entry in index_of(op, batch.view.operands(node)) if entry]
    x, dims = batch.input(node, 0), batch.values[node.data].dims
    cuts = {}
    for axis, entry in enumerate(entries, start=-len(entries)):
        if isinstance(entry, SingleCell):
            is_from_end = isinstance(entry.at, int) and entry.at < 0
            cuts[axis] = Cut(entry.at + dims[axis] if is_from_end else entry.at, 1)
        elif entry[:3] != (0, dims[axis], 1):
            # The output also tells where a short item has fewer cells than it asks for.
            place = batch.view.analysis.routes(node)[0][axis].axis or 0
            cuts[axis] = entry._replace(length=batch.values[node.output].dims[place])
    x = cut(batch, x, cuts)
    return x if op.masks is None else reshaped(batch, x, batch.values[node.output].dims)


def cut(batch: Batch, x: Padded, cuts: Mapping[int, Cut]) -> Padded:
    """Cuts axes. A cut that starts at the same cell in all items stays a Slice."""
    item_lengths, fixed = batch.lengths, {}
    for axis, (start, length, step, _) in cuts.items():
        if item_lengths.has_batch(*x.layout[axis]):
            raise unsupported(MIXES_ITEMS)
        x = batch.without_gaps(x, axis)
        (dim,), count = x.layout[axis], item_lengths.padded(length)
        if not isinstance(start, int) or (step < 0 and count.number is None):
            index = batch.terms.count(count) * step + item_lengths.column(start).at_least(0)
            last = item_lengths.padded(dim) - 1
            x = batch.taken(x, axis, index.at_most(last).at_least(0), ((length,),))
        elif count.number is not None:
            stop = start + count.number * step
            fixed[axis] = slice(start, stop if stop >= 0 else None, step), length
        elif step == 1 and isinstance(end := dim - length - start, int):
            fixed[axis] = slice(start, -end or None), length
        else:
            layout, number = with_axes(x.layout, axis, (length,)), batch.terms.constant
            bounds = number(start), count * step + start, number(axis % len(layout)), number(step)
            op = ops.Slice(ops.Input(1), ops.Input(2), ops.Input(4), ops.Input(3))
            inputs = x.data, *(each.data for each in bounds)
            x = x.moved(NewNode(op, inputs, item_lengths.size(layout), like_of(x.data)), layout)
    if not fixed:
        return x
    layout = x.layout
    for axis, (_, length) in fixed.items():
        layout = with_axes(layout, axis, (length,))
    data = batch.build.slice(x.data, {at % len(layout): part for at, (part, _) in fixed.items()})
    batch.build.assume(data, item_lengths.size(layout))
    return x.moved(data, layout)


def split(batch: Batch, node: Node, op: ops.Split) -> list[Padded]:
    x, dims = batch.input(node, op.data), batch.values[node.data].dims
    axis = batch.view.operands(node).axes(op.axis, len(dims))[0] - len(dims)
    shapes = [batch.values[tensor].dims for tensor in node.outputs]
    if isinstance(dims[axis], int) and not x.is_lifted:
        at = axis % len(dims)
        layouts = [with_axes(x.layout, at, *[] if op.drops_axis else [(s[at],)]) for s in shapes]
        parts = batch.outputs(batch.again(node, {op.data: x}, layouts[0]), layouts)
        return [replace(x, data=part, layout=own) for part, own in zip(parts, layouts, strict=True)]
    start: Dim = 0
    found = []
    for shape in shapes:
        length = 1 if op.drops_axis else shape[axis]
        found.append(reshaped(batch, cut(batch, x, {axis: Cut(start, length)}), shape))
        start += length
    return found


def reversed_along(batch: Batch, x: Padded, axes: Sequence[int]) -> Padded:
    dims = {axis: lengths.product(x.layout[axis]) for axis in axes}
    return cut(batch, x, {axis: Cut(dim - 1, dim, -1) for axis, dim in dims.items() if dim != 1})


def joined(batch: Batch, node: Node, op: ops.Concat | ops.Stack) -> Padded:
    """Joins tensors. Along a padded axis, each item's parts then move up to each other."""
    dims, item_lengths = batch.values[node.output].dims, batch.lengths
    axis = from_front(op.axis, len(dims)) - len(dims)
    places = range(len(node.inputs))[op.operands if isinstance(op, ops.Concat) else ops.EVERY]
    parts = {at: batch.input(node, at) for at in places if node.input(at)}
    if isinstance(op, ops.Stack):
        shape = *dims[:axis], 1, *dims[len(dims) + axis + 1 :]
        parts = {at: reshaped(batch, x, shape) for at, x in parts.items()}
    if item_lengths.has_batch(dims[axis]):
        raise unsupported(MIXES_ITEMS)
    parts = {at: batch.without_gaps(x, axis) for at, x in parts.items()}
    for other in (at for at in range(-len(dims), 0) if at != axis):
        factors = agreed(batch, [x.layout[other] for x in parts.values()], dims[other])
        parts = {at: batch.regrouped(x, other, factors) for at, x in parts.items()}
    if any(x.is_lifted for x in parts.values()):
        parts = {at: batch.with_items(x) for at, x in parts.items()}
        if not all(x.is_lifted for x in parts.values()):
            raise unsupported(MIXES_ITEMS)
    first, own = next(iter(parts.values())), [x.layout[axis][0] for x in parts.values()]
    layout = with_axes(first.layout, axis, (dims[axis],))
    if first.is_lifted or isinstance(op, ops.Stack):
        data = batch.build.concat([x.data for x in parts.values()], axis % len(layout))
    else:
        data = batch.again(node, parts, layout)
    is_finite, least = (
        all(x.is_finite for x in parts.values()),
        min(x.least for x in parts.values()),
    )
    result = Padded(data, layout, first.is_lifted, is_finite, least=least)
    if isinstance(op, ops.Concat) and not item_lengths.is_masked(*own) and batch.has_items(result):
        batch.early_zeros[data] = partial(_joined_zeros, batch, node, op, parts, result)
    is_even = not item_lengths.is_masked(own[-1]) or not lengths.is_bounded(own[-1])
    if is_even and not item_lengths.is_masked(*own[:-1]):
        return result
    total = sum(map(item_lengths.padded, own), batch.terms.constant(0))
    if isinstance(data, NewNode):
        data.size = with_length(data.size, axis % len(layout), total.number)
    count = index = batch.terms.count(item_lengths.padded(dims[axis]))
    end = batch.terms.constant(0)
    for dim in own[:-1]:
        end = item_lengths.column(dim) + end
        index = index + (count < end).chooses(
            0, item_lengths.padded(dim) - item_lengths.column(dim)
        )
    return batch.taken(result, axis, index.at_most(total - 1), ((dims[axis],),), total)


def _joined_zeros(
    batch: Batch, node: Node, op: ops.Concat, parts: Mapping[int, Padded], result: Padded
) -> Padded | None:
    """Clears only the newest part of a dense block, whose other parts are cleared already."""
    is_plain = is_computed(op) and not batch.view.analysis.quantises and not result.is_lifted
    if not is_plain or sum(not batch.is_cleared(x) for x in parts.values()) > 1:
        return None
    if len({tensor.encoding for tensor in (*node.inputs, node.output) if tensor}) > 1:
        return None
    cleared = {at: batch.zeroed(x) for at, x in parts.items()}
    return Padded(batch.again(node, cleared, result.layout), result.layout)


def padded(batch: Batch, site: PadSite, op: ops.Pad) -> Padded:
    node, x = site.node, batch.input(site.node, 0)
    amounts = amounts_of(op, batch.view.operands(node))
    if site.obstacle or not amounts or not site.mode:
        raise unsupported(site.obstacle.message if site.obstacle else "Its amounts are not known.")
    fill: float | Data = 0
    if site.mode == "constant":
        fill = site.fill.value if isinstance(site.fill, FixedFill) else batch.parameter(node, 2)
    if not node.keeps_encoding:
        raise unsupported("Its output has another scale or zero point than its input.")
    return with_borders(
        batch, x, dict(enumerate(amounts, start=-len(amounts))), site.mode, fill, node
    )


def with_borders(
    batch: Batch,
    x: Padded,
    amounts: Mapping[int, tuple[Dim, Dim]],
    mode: ops.PadMode,
    fill: float | Data,
    pad: Node | None = None,
) -> Padded:
    """Pads each item at its own ends. Where that moves all items alike, it takes one Pad."""
    item_lengths, fixed = batch.lengths, dict[int, tuple[int, int]]()
    amounts = {axis: pair for axis, pair in amounts.items() if pair != (0, 0)}
    if any(item_lengths.has_batch(*x.layout[axis]) for axis in amounts):
        raise unsupported(MIXES_ITEMS)
    x, needs_fill = batch.without_gaps(x, *amounts), False
    after = {axis: x.layout[axis][0] + (begin + end) for axis, (begin, end) in amounts.items()}
    for axis, (begin, end) in amounts.items():
        (dim,) = x.layout[axis]
        room = end if isinstance(end, int) else None
        if isinstance(begin, int) and room is None:
            room = (item_lengths.padded(after[axis]) - item_lengths.padded(dim) - begin).number
        has_own_end = item_lengths.is_masked(dim, end) and not lengths.is_at_least(-end, 0)
        reads_end = has_own_end or (mode == "wrap" and item_lengths.is_masked(dim))
        is_plain = mode == "constant" or (pad is not None and not reads_end)
        if isinstance(begin, int) and room is not None and is_plain and not isinstance(fill, Data):
            fixed[axis], needs_fill = (begin, room), needs_fill or has_own_end
        else:
            x = _gathered_border(batch, x, axis, (begin, end), mode, fill)
    if not fixed:
        return x
    assert not isinstance(fill, Data)
    x = batch.filled(x, fill) if needs_fill else x
    axes = range(-len(x.layout), 0)
    layout = tuple((after[axis],) if axis in fixed else x.layout[axis] for axis in axes)
    pads = tuple(fixed.get(axis, (0, 0)) for axis in axes)
    is_usual = mode != "constant" or fill == batch.build.zero(x.data)
    data = batch.build.pad(x.data, pads, mode, None if is_usual else fill)
    data.size, is_finite = item_lengths.size(layout), x.is_finite and math.isfinite(fill)
    is_zero = needs_fill and is_usual and min(map(min, pads)) >= 0
    least = min(x.least, fill) if mode == "constant" else x.least
    return Padded(data, layout, x.is_lifted, is_finite, is_zero, least)


def _gathered_border(
    batch: Batch, x: Padded, axis: int, pads: tuple[Dim, Dim], mode: ops.PadMode, fill: float | Data
) -> Padded:
    column, (dim,), (begin, end) = batch.lengths.column, x.layout[axis], pads
    after = dim + (begin + end)
    index = place = batch.terms.count(batch.lengths.padded(after)) - column(begin)
    if mode != "constant":
        # A Pad crops first, and copies from what is left.
        first, stop = (0 - column(begin)).at_least(0), column(end).at_most(0) + column(dim)
        if mode == "wrap":
            period = (stop - first).at_least(1)
            index = ((index - first) % period + period) % period + first
        else:
            index = copied_places(index, mode, first, stop - 1)
    x = batch.taken(x, axis, batch.within(index, dim), ((after,),))
    if mode != "constant":
        return x
    mask = (place > -1) & (place < column(dim))
    x = batch.with_items(x) if len(mask.size) > 1 else x
    found = batch.filled_outside(x, batch.laid(mask, x.layout, axis), fill)
    return replace(found, is_finite=found.is_finite or (x.is_finite and isinstance(fill, Data)))


def gathered(batch: Batch, node: Node, op: ops.Gather | ops.GatherND) -> Padded:
    """Gathers by any indices. Those that count from the end do so from each item's own."""
    x, indices, rank = batch.input(node, 0), batch.input(node, 1), len(batch.values[node.data].dims)
    axis = from_front(op.axis, rank) - rank if isinstance(op, ops.Gather) else -rank
    if op.batch_axes:
        raise unsupported("padtool does not follow a padded axis through its batch_dims.")
    if isinstance(op, ops.GatherND):
        return _gathered_nd(batch, node, x, indices)
    return _gathered_along(batch, x, axis, indices)


def looked_up(batch: Batch, node: Node) -> Padded:
    """Masks a GatherElements from a table without padding, as BERT's token types are read."""
    table, indices = batch.input(node, 0), batch.input(node, 1)
    if batch.masked_axes(table):
        raise unsupported("padtool does not follow a padded axis of its data.")
    rows = batch.batch_axis(table.layout)
    is_alike = rows == batch.batch_axis(indices.layout)
    if not is_alike or indices.is_lifted or (rows and table.layout[rows] != indices.layout[rows]):
        raise unsupported(MIXES_ITEMS)
    indices = batch.without_gaps(indices, *batch.masked_axes(indices))
    # The padded cells of a single item may hold any number. 0 is a place in every table.
    indices = batch.zeroed(indices) if batch.has_items(indices) else indices
    data = batch.again(node, {0: table, 1: indices}, indices.layout)
    return Padded(data, indices.layout, is_finite=table.is_finite)


def _gathered_nd(batch: Batch, node: Node, x: Padded, indices: Padded) -> Padded:
    """Gathers from the first axes as from one, into which they are merged."""
    dims, (count,) = batch.values[node.data].dims, lengths.fixed(indices.layout[-1])
    if batch.lengths.has_batch(*dims[1:count]):
        raise unsupported(MIXES_ITEMS)
    x = batch.without_gaps(x, *range(-len(dims), count - len(dims)))
    flat = None
    alone = [1 if dim == batch.lengths.batch else dim for dim in dims[:count]]
    for at, dim in enumerate(alone):
        column = batch.taken(indices, -1, batch.terms.constant([at]).reshaped(), ())
        own = _from_start(batch, column, dim)
        if flat:
            pair = {0: flat, 1: own}
            layout, is_lifted = side_by_side(batch, pair, own.layout[own.is_lifted :])
            outer, inner = (batch.terms.of(each.data).cast() for each in pair.values())
            data = batch.terms.typed(outer * batch.lengths.padded(dim) + inner, like_of(own.data))
            own = Padded(data, layout, is_lifted, least=0)
        flat = own
    assert flat
    cells = batch.lengths.padded(*alone)
    kept = x.layout[x.is_lifted + count :]
    merged = batch.reshaped(x, (*x.layout[: x.is_lifted], dims[:count], *kept))
    return _picked(batch, merged, -1 - len(kept), flat, cells)


def _gathered_along(batch: Batch, x: Padded, axis: int, indices: Padded) -> Padded:
    if not batch.lengths.has_batch(*x.layout[axis]):
        x = batch.without_gaps(x, axis)
    own = [dim for dim in x.layout[axis] if dim != batch.lengths.batch] or [1]
    if len(own) > 1:
        raise unsupported(MIXES_ITEMS)
    (dim,) = own
    has_own_end = indices.least < 0 and batch.lengths.is_masked(dim)
    if has_own_end or batch.masked_axes(indices) or batch.lengths.has_batch(*x.layout[axis]):
        indices = _from_start(batch, indices, dim)
    return _picked(batch, x, axis, indices, batch.lengths.padded(dim))


def _from_start(batch: Batch, indices: Padded, dim: Dim) -> Padded:
    """Makes indices count from the start of their axis. Those in padded cells may be anything."""
    if indices.least < 0 and batch.lengths.is_masked(dim):
        indices = batch.with_items(indices)
    index = batch.terms.of(indices.data).cast()
    if indices.least < 0:
        length = batch.for_items(batch.lengths.real(dim), indices.layout)
        index = (index < 0).chooses(index + length, index).at_least(0)
    index = index.at_most(batch.lengths.padded(dim) - 1)
    # Numbers are vectors, and so give a scalar an axis.
    index = index.reshaped() if not indices.layout else index
    return replace(indices, data=batch.terms.typed(index, like_of(indices.data)), least=0)


def _picked(batch: Batch, x: Padded, axis: int, indices: Padded, cells: Term) -> Padded:
    """Gathers along an axis on which each item has that many `cells`."""
    index, rows = batch.terms.of(indices.data), batch.batch_axis(indices.layout)
    if batch.lengths.has_batch(*x.layout[axis]):
        if x.layout[axis][0] != batch.lengths.batch or rows is None or indices.is_lifted:
            raise unsupported(MIXES_ITEMS)
        # Each item reads its own part, as in mask[arange(batch), places].
        starts = (batch.items_along(indices.layout[rows]) * cells).along(rows)
        data = batch.build.gather(x.data, axis % len(x.layout), (index.cast() + starts).data)
        return x.moved(data, with_axes(x.layout, axis, *indices.layout))
    if indices.is_lifted:
        return batch.taken(x, axis, index.cast(), indices.layout[1:], cells)
    found = batch.taken(x, axis, index, indices.layout, cells)
    if x.is_lifted and batch.batch_axis(indices.layout) is not None:
        raise unsupported(MIXES_ITEMS)
    return found


def repeated(batch: Batch, node: Node) -> Padded:
    """Masks an Expand or a Tile."""
    x, dims, item_lengths = batch.input(node, 0), batch.values[node.output].dims, batch.lengths
    is_tiled, rank = isinstance(node.op, ops.TileOp), len(x.layout) - x.is_lifted
    counts = batch.view.operands(node).cells(ops.Input(1)) if is_tiled else []
    layout = list(item_lengths.layout(dims))
    for axis in range(-rank, 0):
        if x.layout[axis] != (1,):
            layout[axis] = item_lengths.factors(counts[axis] if is_tiled else 1, *x.layout[axis])
            agreed(batch, [x.layout[axis]], dims[axis])
    given = {0: x}
    new, is_lifted = side_by_side(batch, given, tuple(layout))
    x, cells = given[0], [item_lengths.padded(*factors) for factors in new]
    if is_tiled:
        x = batch.reshaped(x, ((1,),) * (len(new) - len(x.layout)) + x.layout)
        pairs = zip(cells, x.layout, strict=True)
        cells = [total // item_lengths.padded(*own).at_least(1) for total, own in pairs]
    shape = batch.terms.joined(cells).data if cells else batch.parameter(node, 1)
    data = batch.again(node, {0: x, 1: shape}, new)
    is_uniform = x.is_uniform or set(x.layout) <= {(1,)}
    return Padded(data, new, is_lifted, x.is_finite, least=x.least, is_uniform=is_uniform)


def full(batch: Batch, node: Node, op: ops.Full) -> Padded:
    layout = batch.lengths.layout(batch.values[node.output].dims)
    cells = [batch.lengths.padded(*factors) for factors in layout]
    data = batch.again(node, {0: batch.terms.joined(cells).data} if cells else {}, layout)
    numbers = op.value if isinstance(op.value, tuple) else ()
    is_finite = bool(numbers) and math.isfinite(numbers[0])
    least = numbers[0] if is_finite else -math.inf
    return Padded(data, layout, is_finite=is_finite, least=least, is_uniform=True)


def counted(batch: Batch, node: Node) -> Padded:
    """Masks a Range, which counts on past the end."""
    (dim,), given = batch.values[node.output].dims, {at: batch.input(node, at) for at in (0, 2)}
    if batch.lengths.has_batch(dim) and dim != batch.lengths.batch:
        raise unsupported("It counts the items of the batch. Give a batch of 1 with --shape.")
    layout, is_lifted = side_by_side(batch, given, ((dim,),))
    start, step = (batch.terms.of(x.data) for x in given.values())
    numbers = batch.terms.count(batch.lengths.padded(dim))
    # Alone, each item is the first of its batch.
    numbers = (numbers * 0 if batch.lengths.has_batch(dim) else numbers).cast(start.dtype)
    for name, at, neutral in (("multiply", 2, 1), ("add", 0, 0)):
        if batch.values[node.input(at)].constant != neutral:
            numbers = numbers.apply(name, step if at else start)
    least = given[0].least if given[2].least >= 0 else -math.inf
    return Padded(batch.terms.typed(numbers, node.output), layout, is_lifted, True, least=least)
