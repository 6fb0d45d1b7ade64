"""Tensors that hold a padded batch: where each item's cells lie, and how to fill or move them.

Axes are counted from the end here, so that they stay the same when a tensor is lifted.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Literal

import numpy as np

from padtool._analysis.view import View
from padtool._core import lengths
from padtool._core.lengths import Dim
from padtool._core.notes import Note, Refusal
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.patch import Data, NewNode, NewTensor
from padtool._graph.values import FLOATS, INTEGERS
from padtool._rewrite.builder import Builder, Names, like_of
from padtool._transform.mask.item_lengths import Factors, ItemLengths, Layout
from padtool._transform.masks import Masks
from padtool._transform.reemit import on_inputs
from padtool._transform.terms import Term

MIXES_ITEMS = "It works across the batch, so it can be masked only for a batch of 1."
_FEW_CELLS = 8
_NO_ROOM = "One of its inputs differs from item to item, and has no axis for the batch."


@dataclass(frozen=True, eq=False)
class Padded:
    """What one of the original's tensors is for all items."""

    data: Data
    layout: Layout
    is_lifted: bool = False
    """Whether it has the batch as one more axis in front. The original's tensor has no batch, and
    yet differs from item to item, as a length does."""
    is_finite: bool = False
    """Whether the padded cells are sure to hold no NaN and no infinity."""
    is_zero: bool = False
    """Whether they all hold a real zero."""
    least: float = -math.inf
    """No cell is below this, real or padded."""
    is_uniform: bool = False
    """Whether all its cells are equal, so that any layout describes it."""

    def moved(self, data: Data, layout: Layout) -> Padded:
        """The same cells, or some of them, in other places."""
        return replace(self, data=data, layout=layout, is_zero=False)


def unsupported(reason: str) -> Refusal:
    """Refuses the node that is being masked."""
    return Refusal(Note("unsupported_operator", reason))


def with_axes(layout: Layout, axis: int, *new: Factors) -> Layout:
    at = axis % len(layout)
    return *layout[:at], *new, *layout[at + 1 :]


class Batch:
    """The tensors of the masked model so far, and the tools that all operators share."""

    def __init__(
        self,
        view: View,
        build: Builder,
        masks: Masks,
        item_lengths: ItemLengths,
        names: Names,
    ) -> None:
        self.view, self.values, self.build = view, view.analysis.values, build
        self.masks, self.terms, self.lengths = masks, masks.terms, item_lengths
        self.tensors: dict[Tensor | None, Padded] = {}
        self.names, self.nodes = names, list[NewNode]()
        """The new nodes in running order. Those that only they read need not be listed."""
        self.selections = 0
        """How many zero fills had to select, since a product would have let NaN through."""
        self.early_zeros: dict[Data, Callable[[], Padded | None]] = {}
        """Ways to get some data with zeros past the end by clearing less in front of it."""
        self._made: dict[Hashable, Padded] = {}
        self._transposes: dict[Hashable, Data] = {}

    def input(self, node: Node, at: int) -> Padded:
        if not (found := self.tensors.get(self.view.origin(node.input(at)))):
            raise unsupported("It lacks an input, or one that gives a size is computed from data.")
        return found

    def masked_axes(self, x: Padded) -> list[int]:
        return [at for at in range(-len(x.layout), 0) if self.lengths.is_masked(*x.layout[at])]

    def batch_axis(self, layout: Layout) -> int | None:
        found = [at for at in range(-len(layout), 0) if self.lengths.has_batch(*layout[at])]
        if len(found) > 1:
            raise unsupported(MIXES_ITEMS)
        return found[0] if found else None

    def reshaped(self, x: Padded, layout: Layout) -> Padded:
        cells = [self.lengths.padded(*factors) for factors in layout]
        return replace(x, data=self.terms.reshaped(x.data, cells), layout=layout)

    def permuted(self, x: Padded, order: Sequence[int]) -> Padded:
        """Puts the axes in this order, which counts them from the front."""
        layout = tuple(x.layout[at] for at in order)
        return replace(x, data=self._transposed(x.data, order), layout=layout)

    def _transposed(self, data: Data, order: Sequence[int]) -> Data:
        if list(order) == sorted(order):
            return data
        size = tuple(self.build.size(data)[at] for at in order)
        new = NewNode(ops.Permute(tuple(order)), (data,), size, like_of(data))
        return self._transposes.setdefault((data, *order), new)

    def repeated(self, x: Padded, axis: int, factors: Factors) -> Padded:
        """Repeats an axis of one cell."""
        zeros = self.terms.count(self.lengths.padded(*factors)) * 0
        data = self.build.gather(x.data, axis % len(x.layout), zeros.data)
        return x.moved(data, with_axes(x.layout, axis, factors))

    def has_items(self, x: Padded) -> bool:
        """Whether each item has its own cells in it."""
        return self.lengths.batch == 1 or self.batch_axis(x.layout) is not None

    def with_items(self, x: Padded) -> Padded:
        """Lifts a tensor that has no batch, so that it can differ from item to item."""
        if self.has_items(x):
            return x
        if (key := ("lifted", x)) not in self._made:
            one = replace(self.reshaped(x, ((1,), *x.layout)), is_lifted=True)
            self._made[key] = self.repeated(one, 0, (self.lengths.batch,))
        return self._made[key]

    def unlifted(self, x: Padded) -> Padded:
        """Puts the items of a lifted tensor on its own first axis, for an operator of one rank."""
        if not x.is_lifted:
            return x
        if x.layout[1:2] != ((1,),):
            raise unsupported(_NO_ROOM)
        return replace(self.reshaped(x, with_axes(x.layout, 1)), is_lifted=False)

    def beside(self, x: Padded, layout: Layout) -> Padded:
        """Arranges a lifted tensor so that it is broadcast against one of this layout."""
        if not x.is_lifted:
            return x
        axis, own = self.batch_axis(layout), x.layout[1:]
        assert axis is not None
        if -axis <= len(own) and own[axis] != (1,):
            raise unsupported(_NO_ROOM)
        if layout[axis] != x.layout[0]:
            data = self.build.gather(x.data, 0, self.items_along(layout[axis]).data)
            x = replace(x, data=data, layout=(layout[axis], *own))
        if -axis > len(own):
            gap = [(1,)] * (-axis - 1 - len(own))
            return replace(self.reshaped(x, (layout[axis], *gap, *own)), is_lifted=False)
        at, order = axis % len(x.layout), list(range(len(x.layout)))
        order[0], order[at] = at, 0
        x = self.permuted(x, order)
        return replace(self.reshaped(x, x.layout[1:]), is_lifted=False)

    def places(self, factors: Factors) -> list[Term]:
        """Gives, for each factor of an axis, where in it each cell of the axis lies."""
        count, found = self.terms.count(self.lengths.padded(*factors)), []
        for at, dim in enumerate(factors):
            place = count // self.lengths.padded(*factors[at + 1 :])
            found.append(place % self.lengths.padded(dim) if at else place)
        return found

    def items_along(self, factors: Factors) -> Term:
        """Gives the item that each cell of the batch's axis belongs to."""
        return self.places(factors)[factors.index(self.lengths.batch)]

    def for_items(self, numbers: Term, layout: Layout) -> Term:
        """Lays a number for each item along the batch of a tensor."""
        if numbers.size == (1,):
            return numbers
        axis = self.batch_axis(layout)
        assert axis is not None
        is_merged = len(layout[axis]) > 1
        return (numbers.picked(self.items_along(layout[axis])) if is_merged else numbers).along(
            axis
        )

    def laid(self, table: Term, layout: Layout, axis: int) -> Term:
        """Lays a vector along one axis of a tensor, or else a table with a row for each item."""
        if len(table.size) == 1:
            return table.along(axis)
        rows = self.batch_axis(layout)
        assert rows is not None
        if len(layout[rows]) > 1:
            table = table.picked(self.items_along(layout[rows]))
        if rows > axis:
            table = self.terms.node(ops.Permute((1, 0)), [table], table.size[::-1], table.dtype)
        first, second = sorted([rows, axis])
        shape = [1] * -first
        # A 0 keeps the length of the first axis, which may be dynamic too.
        shape[first], shape[second] = table.size[0] or 0, table.size[1] or -1
        size = tuple(n if n > 0 else None for n in shape)
        return self.terms.node(ops.Reshape(tuple(shape)), [table], size, table.dtype)

    def inside(self, layout: Layout, axes: Iterable[int]) -> Term:
        """Builds a mask that is true for the cells that are real along these axes."""
        masks = [
            place.along(axis) < self.for_items(self.lengths.real(dim), layout)
            for axis in axes
            for dim, place in zip(layout[axis], self.places(layout[axis]), strict=True)
            if self.lengths.is_masked(dim)
        ]
        return reduce(operator.and_, masks)

    def filled(self, x: Padded, fill: float | Data) -> Padded:
        """Puts a stored number, or the cells of a tensor, in all padded cells."""
        is_zero = not isinstance(fill, Data) and fill == self.build.zero(x.data)
        if not self.masked_axes(x) or (is_zero and x.is_zero):
            return x
        if (key := (x.data, x.layout, fill)) not in self._made:
            early = self.early_zeros.get(x.data) if is_zero else None
            if not (found := early() if early else None):
                x = self.with_items(x)
                found = self.filled_outside(x, self.inside(x.layout, self.masked_axes(x)), fill)
            is_finite = isinstance(fill, Data) or math.isfinite(fill)
            self._made[key] = replace(found, is_finite=is_finite, is_zero=is_zero)
        return self._made[key]

    def filled_outside(self, x: Padded, mask: Term, fill: float | Data) -> Padded:
        if isinstance(fill, Data):
            return Padded(self.masks.where(mask, x.data, fill), x.layout, x.is_lifted)
        self.selections += fill == 0 and self.build.dtype(x.data) in FLOATS and not x.is_finite
        data = self.masks.fill_outside(x.data, mask, fill, x.is_finite)
        is_finite = x.is_finite and math.isfinite(fill)
        return Padded(data, x.layout, x.is_lifted, is_finite, least=min(x.least, fill))

    def zeroed(self, x: Padded) -> Padded:
        return self.filled(x, self.build.zero(x.data))

    def is_cleared(self, x: Padded) -> bool:
        """Whether `zeroed` needs no further node."""
        return x.is_zero or (x.data, x.layout, self.build.zero(x.data)) in self._made

    def finite(self, x: Padded) -> Padded:
        return x if x.is_finite else self.zeroed(x)

    def beyond_all(self, x: Padded, is_low: bool) -> Padded:
        """Fills the padded cells with a number that wins no maximum, or no minimum.

        A float is taken from the data: a quantiser would round all else to 0 beside the lowest.
        """
        if not self.masked_axes(x):
            return x
        if self.build.dtype(x.data) not in FLOATS or self.view.analysis.quantises:
            return self.filled(x, extreme(self.build.dtype(x.data), is_low))
        x = self.finite(x)
        op = reduction("min" if is_low else "max", self.masked_axes(x), len(x.layout))
        return self.filled(x, self.terms.of(x.data).reduced(op).data)

    def taken(
        self, x: Padded, axis: int, index: Term, new: Layout, cells: Term | None = None
    ) -> Padded:
        """Gathers along an axis without gaps, which gives way to the `new` axes.

        `index` has those, and in front of them the batch if it differs from item to item.
        `cells` is the length of the axis, if its layout does not tell that.
        """
        if self.lengths.has_batch(*x.layout[axis]):
            raise unsupported(MIXES_ITEMS)
        rank, at = len(x.layout), axis % len(x.layout)
        layout = with_axes(x.layout, axis, *new)
        if len(index.size) == len(new) == 1 and at == rank - 1 > 0 and _is_long(index):
            # Runtimes gather whole rows several times as fast as single cells.
            data = self.build.gather(self._transposed(x.data, [at, *range(at)]), 0, index.data)
            return x.moved(self._transposed(data, [*range(1, rank), 0]), layout)
        if len(index.size) == len(new):
            return x.moved(self.build.gather(x.data, at, index.data), layout)
        if (batch := self.batch_axis(x.layout)) is None:
            data = self.build.gather(x.data, at, index.data)
            found = x.moved(data, with_axes(x.layout, axis, (self.lengths.batch,), *new))
            order = [at, *(n for n in range(len(found.layout)) if n != at)]
            return replace(self.permuted(found, order), is_lifted=True)
        # With the batch and the axis merged into one, a plain Gather serves all items.
        first, rows = batch % rank, x.layout[batch]
        others = [n for n in range(rank) if n not in (first, at)]
        rest = tuple(x.layout[n] for n in others)
        count, cells = self.lengths.padded(*rows), cells or self.lengths.padded(*x.layout[at])
        shape = [count * cells, *(self.lengths.padded(*each) for each in rest)]
        flat = self.terms.reshaped(self._transposed(x.data, [first, at, *others]), shape)
        if len(rows) > 1:
            index = index.picked(self.items_along(rows))
        starts = (self.terms.count(count) * cells).along(-len(index.size))
        data = self.build.gather(flat, 0, (index + starts).data)
        sources = [first, *[at] * len(new), *others]
        order = sorted(range(len(sources)), key=sources.__getitem__)
        return self.permuted(x.moved(data, (rows, *new, *rest)), order)

    def within(self, index: Term, dim: Dim) -> Term:
        """Clamps indices to the real cells of an axis."""
        return index.at_most(self.lengths.column(dim) - 1).at_least(0)

    def regrouped(self, x: Padded, axis: int, new: Factors) -> Padded:
        """Moves each item's cells on an axis, in their order, into the places of other factors."""
        old, column = x.layout[axis], self.lengths.column
        if old == new:
            return x
        if len(old) == len(new) == 1 or x.is_uniform:
            return replace(x, layout=with_axes(x.layout, axis, new))
        if self.lengths.has_batch(*old, *new):
            raise unsupported(
                "It rearranges an axis in which the batch is merged with a length. If its shape "
                "is stored for one length, `padtool reshape` can free it."
            )
        if (key := (x, axis, new)) not in self._made:
            count = self.terms.constant(0)
            for dim, place in zip(new, self.places(new), strict=True):
                count = place if count.number == 0 else count * column(dim) + place
            index = self.terms.constant(0)
            for at in range(len(old) - 1, 0, -1):
                length = column(old[at]).at_least(1)
                index = count % length * self.lengths.padded(*old[at + 1 :]) + index
                count = count // length
            index = self.within(count, old[0]) * self.lengths.padded(*old[1:]) + index
            self._made[key] = self.taken(x, axis, index, (new,))
        return self._made[key]

    def without_gaps(self, x: Padded, *axes: int) -> Padded:
        """Moves each item's cells to the start of these axes."""
        for axis in axes:
            x = self.regrouped(x, axis, (lengths.product(x.layout[axis]),))
        return x

    def again(self, node: Node, given: Mapping[int, Padded | Data], layout: Layout) -> NewNode:
        """Emits a node with some inputs given. The others must be the same for all items."""
        inputs = {
            at: self._fused(node, at, x) if isinstance(x, Padded) else x for at, x in given.items()
        }
        return on_inputs(node, inputs, self.lengths.size(layout), partial(self.parameter, node))

    def outputs(self, new: NewNode, layouts: Sequence[Layout]) -> list[NewTensor]:
        """Lets a new node write a tensor for each output of its original."""
        assert new.original
        tensors = [
            NewTensor(
                self.names.unused(f"{t.name if t else 'unused'}_padded"),
                self.lengths.size(own),
                t or new.like,
            )
            for t, own in zip(new.original.outputs, layouts, strict=True)
        ]
        pairs = zip(new.original.outputs, tensors, strict=True)
        new.outputs = tuple(tensor if old else None for old, tensor in pairs)
        self.nodes.append(new)
        return tensors

    def parameter(self, node: Node, at: int) -> Data:
        x = self.input(node, at)
        if self.masked_axes(x) or self.batch_axis(x.layout) is not None:
            raise unsupported("It takes weights or other parameters that differ from item to item.")
        return x.data

    def _fused(self, node: Node, at: int, x: Padded) -> Data:
        """Quantises masked data again, since runtimes fuse a node only with a DequantizeLinear."""
        source = self.view.producer(node.input(at))
        if not source or x.data is self.input(node, at).data or not node.input(at):
            return x.data
        op = source.op
        if not isinstance(op, ops.Quantize) or op.target or not op.is_exact or not op.source:
            return x.data
        parameters = self.values.operands(source).given(slice(1, None))
        if len(parameters) != 2 or any(each.shape not in ((), (1,)) for each in parameters):
            return x.data
        if (key := (source, x.data)) not in self._made:
            size, grid = self.build.size(x.data), [self.parameter(source, n) for n in (1, 2)]
            inverse = ops.Quantize(None, op.source, is_exact=True)
            integers = NewNode(inverse, (x.data, *grid), size, source.data)
            real = NewNode(op, (integers, *grid), size, source.output, source)
            self._made[key] = replace(x, data=real)
        return self._made[key].data


def _is_long(vector: Term) -> bool:
    return (vector.size[0] or math.inf) > _FEW_CELLS


def reduction(
    combine: Literal["sum", "mean", "max", "min"], axes: Iterable[int], rank: int
) -> ops.Reduce:
    return ops.Reduce(tuple(axis % rank for axis in axes), True, combine)


def extreme(dtype: str, is_low: bool) -> float:
    """Gives the lowest or the highest number of a type."""
    if dtype == "bool":
        return not is_low
    if dtype in INTEGERS:
        return int(np.iinfo(dtype).min if is_low else np.iinfo(dtype).max)
    return -math.inf if is_low else math.inf
