"""Tells at which other input sizes a change to a TFLite model of a fixed size is still right.

LiteRT's `resize_tensor_input` changes even a length that the file fixes. So the model is analysed
again with those lengths free, and each change is compared with its original at every remainder.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, lru_cache

from padtool._analysis.analysis import Analysis
from padtool._analysis.chains import PadChain
from padtool._analysis.rules.pads import amounts_of
from padtool._analysis.sites import PadSite, WindowSite
from padtool._core import lengths
from padtool._core.lengths import LONG, Dim, Length, Periodic, Variable
from padtool._core.notes import Cause, Refusal
from padtool._core.sizes import Sizes
from padtool._core.spelling import AxisGeometry, AxisSpelling
from padtool._formats.model import Edit, Model
from padtool._graph import operators as ops
from padtool._graph.graph import Tensor
from padtool._graph.patch import NewNode, Stored, new_nodes
from padtool._rewrite.folds import Folds
from padtool._rewrite.plan import Plan, Replacement
from padtool._rewrite.records import FixedSize, HeldAxis, periodic_sizes
from padtool._rewrite.spellings import Alternatives

_Held = Iterator[HeldAxis]


def size_notes(plan: Plan) -> dict[Replacement, list[FixedSize]]:
    """Gives a note to each change that is right at some sizes only."""
    if plan.model.format != "tflite" or not plan.replacements:
        return {}
    resized = _Resized(plan.model)
    found = {each: list(resized.needed_by(each)) for each in plan.replacements}
    return {each: [FixedSize.of(axes)] for each, axes in found.items() if axes}


class _Resized:
    """A model whose inputs may get any length, and the lengths that each change needs of them."""

    def __init__(self, model: Model) -> None:
        self._model, self._values = model, model.analysis.values
        self._axes: dict[Variable, HeldAxis] = {}
        self._batches: list[HeldAxis] = []
        self._shapes: dict[Tensor, tuple[Dim, ...]] = {}
        for tensor in (each.tensor for each in model.analysis.graph.inputs):
            shape = list(self._values[tensor].shape or ())
            for at, length in enumerate(shape):
                if not isinstance(length, int):
                    continue
                axis = HeldAxis(tensor.name, at, length, None)
                # A free batch would hide the lengths behind a Reshape that has a -1.
                if at == 0 and len(shape) > 1:
                    self._batches.append(axis)
                elif length > 1 or at < len(shape) - 1:
                    shape[at] = free = lengths.unknown(Cause.dynamic_input(tensor.name), LONG)
                    self._axes[free.variable] = axis
            self._shapes[tensor] = tuple(shape)

    @cached_property
    def _free(self) -> Model:
        free = copy(self._model)
        free.analysis = Analysis(free.analysis.graph, {}, shapes=self._shapes)
        return free

    @cached_property
    def _folds(self) -> Folds:
        return Folds(self._free)

    def needed_by(self, replacement: Replacement) -> _Held:
        edit, source = replacement.edit, replacement.source
        if edit and edit.site.kind == "conv_transpose":
            yield from self._of_transposed(edit)
            return
        added = new_nodes(*replacement.results.values())
        if stores_sizes := any(map(_stores_sizes, added)):
            yield from self._unchanged(source)
        elif blocks := [new for new in added if _joins_a_block(new)]:
            # A block has the lengths of the data on every axis but the one that it pads.
            padded = {new.op.axis for new in blocks if isinstance(new.op, ops.Concat)}
            yield from self._unchanged(source, but=padded.pop() if len(padded) == 1 else None)
        site = self._model.analysis.site_of.get(replacement.subjects[0])
        if isinstance(site, PadSite):
            yield from self._of_amounts(site)
        elif edit and not stores_sizes and (edit.absorbs or max(edit.site.window.strides) > 1):
            yield from self._of_window(edit)
        elif not edit and site and (join := replacement.sink.producer) not in (None, site.node):
            # A dilation takes the place of the paddings in front and the crops behind.
            operands = (node.input(2) for node in (*source.readers, join) if node)
            if any(tensor and tensor.producer for tensor in operands):
                yield from self._unchanged(source)

    def _of_transposed(self, edit: Edit) -> _Held:
        """Holds what a computed output_shape needs. A stored one keeps the pads at every size."""
        site = edit.site
        shape = self._values.operands(site.node).tensor(site.layer.op.output_shape)
        if not shape or shape.is_stored:
            return
        if not edit.is_local:
            yield from self._unchanged(site.output)
            return
        for axis, at in site.window.over(site.layer.axes):
            # A stride's last cell has the least padding, and each cell fewer adds one.
            unpadded = (n for n in range(axis.stride) if axis.extent - (n - 1) % axis.stride < 3)
            yield from self._with_remainders(site.output, at, axis.stride, frozenset(unpadded))

    def _of_amounts(self, pad: PadSite) -> _Held:
        """Holds the lengths from which the Pad computed the amounts that are now stored."""
        assert isinstance(pad.node.op, ops.Pad)
        if not pad.is_computed:
            return
        amounts = amounts_of(pad.node.op, self._free.analysis.values.operands(pad.node))
        if amounts is None:
            yield from self._unchanged(pad.node.data)
        for free, stored in zip(amounts or (), pad.pads or (), strict=False):
            for dim, amount in zip(free, stored or (), strict=False):
                if isinstance(dim, Length) and lengths.is_bounded(dim):
                    period = dim.formula.period
                    found = {n for n in range(period) if dim.formula(n) == amount}
                    yield from self._held(dim, periodic_sizes(period, found))
                else:
                    yield from self._fixed(dim)

    def _of_window(self, edit: Edit) -> _Held:
        site, chain, size, new = edit.site, edit.absorbs, edit.size, edit.spelling.by_axis
        source = chain.source if chain else site.data
        if not (old := self._free_geometry(site, chain)):
            yield from self._unchanged(source)
            return
        order = chain.links[0].order if chain and chain.links else range(site.layer.axes.stop)
        for geometry, spelling, length, at in zip(old, new, size, site.layer.axes, strict=True):
            if isinstance(length, int) and (place := order[at]) is not None:
                remainders = _agreeing(geometry, spelling, length)
                yield from self._with_remainders(source, place, geometry.axis.stride, remainders)

    def _free_geometry(self, site: WindowSite, chain: PadChain | None) -> Sequence[AxisGeometry]:
        """Gives the original's geometry at any size. A crop to a stored size leaves it none."""
        free = self._free.analysis.site_of[site.node]
        if not isinstance(free, WindowSite):
            return ()
        if not chain:
            return Alternatives.alone(self._free, free).geometry.axes
        twin = self._folds.chain(free)
        if not chain.crop.pads:
            twin = replace(twin, crop=chain.crop)
        twin = replace(twin, links=twin.links[len(twin.links) - len(chain.links) :])
        try:
            is_whole = twin.source is chain.source and twin.crop.pads == chain.crop.pads
            return self._folds.absorbing(twin).geometry.axes if is_whole else ()
        except Refusal:
            return ()

    def _with_remainders(
        self, tensor: Tensor, at: int, stride: int, remainders: frozenset[int]
    ) -> _Held:
        shape = self._free.analysis.values[tensor].shape
        if len(remainders) == stride:
            return
        if shape is None:
            yield from self._axes.values()
        elif isinstance(dim := shape[at], Length) and dim.variable in self._axes:
            sizes = _lengths_with(dim.formula, stride, remainders)
            yield from self._held(dim, sizes)
        else:
            yield from self._fixed(dim)

    def _held(self, dim: Length, sizes: Sizes | None) -> _Held:
        axis = self._axes.get(dim.variable)
        if not axis or not sizes or axis.length not in sizes:
            yield from self._fixed(dim)
        elif sizes.period > 1:
            yield HeldAxis(axis.input, axis.axis, axis.length, sizes)

    def _unchanged(self, tensor: Tensor | None, but: int | None = None) -> _Held:
        """Holds the fixed lengths of a tensor, for a change that stores them."""
        size = self._values[tensor].size or ()
        shape = self._free.analysis.values[tensor].with_rank(len(size))
        for at, (length, dim) in enumerate(zip(size, shape, strict=False)):
            if length is not None and at != but:
                yield from self._batches if at == 0 and len(size) > 1 else self._fixed(dim)

    def _fixed(self, dim: Dim) -> Iterable[HeldAxis]:
        """Holds the input axis that a length follows, or all if padtool cannot trace it."""
        if isinstance(dim, int):
            return ()
        return [self._axes[dim.variable]] if dim.variable in self._axes else self._axes.values()


def _stores_sizes(new: NewNode) -> bool:
    if isinstance(new.op, ops.WindowOp):
        return new.op.kind == "conv_transpose"
    if isinstance(new.op, ops.Elementwise):
        return not new.original and bool(new.like) and any(map(_is_table, new.inputs))
    return isinstance(new.op, ops.Slice | ops.Gather | ops.Reshape) and not new.is_as_before


def _is_table(data: object) -> bool:
    return isinstance(data, Stored) and data.content.size > 1


def _joins_a_block(new: NewNode) -> bool:
    """Whether it is a Concat of data and cells of one value."""
    return isinstance(new.op, ops.Concat) and not _is_block(new) and any(map(_is_block, new.inputs))


def _is_block(data: object) -> bool:
    if isinstance(data, NewNode) and isinstance(data.op, ops.Concat):
        return all(map(_is_block, data.inputs))
    return isinstance(data, Stored) or (
        isinstance(data, NewNode) and isinstance(data.op, ops.Expand)
    )


@lru_cache(maxsize=1024)
def _agreeing(old: AxisGeometry, new: AxisSpelling, length: int) -> frozenset[int]:
    """Finds the remainders by the stride at which both place their windows as at `length`."""
    stride = old.axis.stride
    gaps: dict[int, set[tuple[int, int]]] = {}
    for size, was in old.placements:
        now = new.placement(size, None)
        gaps.setdefault(size % stride, set()).add(
            (now.begin - was.begin, now.windows - was.windows)
        )
    # A remainder that is not among them never occurs.
    expected = gaps.get(length % stride)
    return frozenset(n for n in range(stride) if gaps.get(n, expected) == expected)


def _lengths_with(formula: Periodic, stride: int, remainders: frozenset[int]) -> Sizes | None:
    period = formula.period * stride
    return periodic_sizes(period, {n for n in range(period) if formula(n) % stride in remainders})
