"""Builds new nodes in the graph's own operators, and keeps track of their sizes."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from padtool._analysis.pad_chain import PadChain
from padtool._analysis.quantization import is_dynamic
from padtool._analysis.sites import WindowSite
from padtool._core.geometry import PadDim, Pair, Pairs, Size, Window, padded_size
from padtool._core.lengths import is_at_least, known
from padtool._core.notes import UNKNOWN_TYPE, Note
from padtool._formats.model import Model
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.operands import Values
from padtool._graph.patch import TO_THE_END, Data, NewNode, Stored
from padtool._graph.values import PLAIN_TYPES, Array
from padtool._rewrite.replacements import Stays
from padtool._rewrite.unpadding import size_after, unpadded_steps

Filler = float | Tensor
"""A fill: a number as it is stored, or the tensor that holds it when the model runs."""
_MOST_STORED_CELLS = 1 << 16
_MOST_SINGLE_SLICES = 16


class Builder:
    """Its nodes stand where `beside` does. A tensor of unknown rank counts as having `rank`."""

    def __init__(
        self,
        model: Model,
        beside: Node,
        rank: int,
        for_target: bool = False,
        values: Values | None = None,
    ) -> None:
        self.model, self._rank = model, rank
        self._values = model.analysis.values if values is None else values
        self.takes_fixed_shapes = not model.is_misinferred(beside.data)
        """If not, a runtime may refuse a constant that has the true size."""
        self._made: dict[Hashable, Data] = {}
        self._assumed: dict[Data, Size] = {}
        # Few targets take a Slice that goes backwards.
        most = _MOST_SINGLE_SLICES if for_target else model.abilities.single_slices
        self.most_single_slices = most if model.slices_have_steps(beside) else math.inf

    def assume(self, data: Data, size: Size) -> None:
        """For data that will have another size once the patch is applied."""
        self._assumed[data] = size

    def size(self, data: Data) -> Size:
        if data in self._assumed:
            return self._assumed[data]
        if isinstance(data, Tensor):
            return known(self._values[data].with_rank(self._rank))
        return data.content.shape if isinstance(data, Stored) else data.size

    def dtype(self, data: Data) -> str:
        return (isinstance(data, NewNode) and data.dtype) or self._values[like_of(data)].dtype

    def zero(self, data: Data) -> float:
        """What stands for a real zero, in a format whose tensors carry their quantisation."""
        return ((like := like_of(data)) and like.zero_point) or 0

    def stored(self, content: Array | float, like: Data) -> Stored:
        """With the type and quantisation of `like`."""
        if (dtype := self.dtype(like)) not in (*PLAIN_TYPES, "bfloat16"):
            raise Stays(_unsupported(dtype) if dtype else UNKNOWN_TYPE)
        try:
            with np.errstate(over="ignore"):
                return Stored(np.asarray(content, dtype), like_of(like))
        except OverflowError:
            problem = f"A fill or zero point of {content} does not fit in {dtype}."
            raise Stays(Note("illegal", problem)) from None

    def slice(self, data: Data, cuts: Mapping[int, slice]) -> Data:
        """As Python slices these axes. It adds no node if they keep everything."""
        size, rows = list(self.size(data)), []
        for axis, cut in cuts.items():
            bounds, length = _bounds(cut, size[axis])
            if bounds not in ((0, TO_THE_END, 1), (0, size[axis], 1)):
                rows.append((*bounds, axis))
                size[axis] = length
        if not rows:
            return data
        starts, ends, steps, axes = zip(*rows, strict=True)
        op = ops.Slice(starts, ends, steps if set(steps) != {1} else (), axes)
        return self._made.setdefault(
            (data, *rows), NewNode(op, (data,), tuple(size), like_of(data))
        )

    def crop(self, data: Data, axes: Iterable[int], amounts: Iterable[Pair]) -> Data:
        pairs = zip(axes, amounts, strict=True)
        return self.slice(data, {axis: slice(begin, -end or None) for axis, (begin, end) in pairs})

    def first_cells(self, data: Data, axis: int, count: int) -> Data:
        """Exactly this many cells of a dynamic axis. The run fails if it has fewer."""
        size = with_length(self.size(data), axis, count)
        # A Slice gives whatever cells there are, so another node has to count them.
        head = self.slice(data, {axis: slice(count)})
        if self.model.format == "onnx":
            shape = tuple(count if at == axis else 0 for at in range(len(size)))
            return self.reshape(head, shape, size)
        # A SLICE of a fixed size does, except in XNNPACK. There a CONCATENATION must refuse a
        # copy that is one cell longer than the head if that is too short.
        cuts = {axis: count}
        fixed = [(at, length) for at, length in enumerate(self.size(data)) if length]
        if fixed and count > 1:
            other, length = fixed[-1]
            cuts[other] = length
            parts = [self.slice(head, {axis: cut}) for cut in (slice(count - 1), slice(-1, None))]
            head = self.concat([head, self.concat(parts, axis)], other)
        op = ops.Slice((0,) * len(cuts), tuple(cuts.values()), (), tuple(cuts))
        return NewNode(op, (head,), size, like_of(data))

    def failing_below(self, data: Data, least: Mapping[int, int]) -> Data:
        """`data` as it is. The run fails if one of these axes is shorter than its number."""
        size = self.size(data)
        dims = self._values[data].with_rank(len(size)) if isinstance(data, Tensor) else None
        for axis, count in least.items():
            if size[axis] is None and count > 0 and not (dims and is_at_least(dims[axis], count)):
                # Runtimes drop a node that nothing reads, so the counted cells are joined on.
                longer = self.concat([self.first_cells(data, axis, count), data], axis)
                data = self.slice(longer, {axis: slice(count, None)})
        return data

    def concat(self, parts: Sequence[Data], axis: int) -> Data:
        most = self.model.abilities.concat_inputs
        while len(parts) > most:
            parts = [self.concat(parts[at : at + most], axis) for at in range(0, len(parts), most)]
        if len(parts) == 1:
            return parts[0]
        lengths = [self.size(part)[axis] for part in parts]
        total = None if None in lengths else sum(filter(None, lengths))
        size = with_length(self.size(parts[0]), axis, total)
        new = NewNode(ops.Concat(axis), tuple(parts), size, like_of(parts[0]))
        return self._made.setdefault((axis, *parts), new)

    def block(self, beside: Data, axis: int, length: int, fill: Filler) -> Data:
        """Cells of one value, to be joined to `beside` along this axis."""
        size = self.size(beside)
        size = with_length(size if self.takes_fixed_shapes else (None,) * len(size), axis, length)
        if None not in size and not isinstance(fill, Tensor):
            return self._fixed_block(tuple(n or 0 for n in size), fill, beside)
        ones, like = (1,) * len(size), like_of(beside)
        if isinstance(fill, Tensor):
            cell: Data = NewNode(ops.Reshape(ones), (fill,), ones, like)
        else:
            cell = self.stored(np.full(ones, fill), beside)
        new = NewNode(ops.Expand(), (cell, self._shape(beside, size)), size, like)
        return self._made.setdefault((beside, axis, length), new)

    def _fixed_block(self, shape: tuple[int, ...], fill: float, like: Data) -> Data:
        """A large one is joined from smaller ones, so that the file stays small."""
        if (shape, fill) not in self._made:
            if math.prod(shape) <= _MOST_STORED_CELLS:
                self._made[shape, fill] = self.stored(np.full(shape, fill), like)
            else:
                axis = shape.index(max(shape))
                quarter, rest = divmod(shape[axis], 4)
                lengths = filter(None, [quarter] * 4 + [rest]) if quarter else [1] * rest
                shapes = ((*shape[:axis], n, *shape[axis + 1 :]) for n in lengths)
                parts = [self._fixed_block(each, fill, like) for each in shapes]
                self._made[shape, fill] = self.concat(parts, axis)
        return self._made[shape, fill]

    def _shape(self, data: Data, size: Size) -> Data:
        """`size`, with each length that is not fixed taken from `data`."""
        fixed = Stored(np.array([length or 0 for length in size]))
        if None not in size:
            return fixed
        vector, is_open = (len(size),), Stored(np.array([length is None for length in size], int))
        shape = self._made.setdefault(data, NewNode(ops.ShapeOf(), (data,), vector, None))
        lengths = NewNode(ops.Elementwise("multiply"), (shape, is_open), vector, None)
        return NewNode(ops.Elementwise("add"), (lengths, fixed), vector, None)

    def combined(self, name: str, parts: Sequence[Data]) -> Data:
        """An elementwise operator of any number of parts, of which the first has the full size."""
        if len(parts) == 1:
            return parts[0]
        half = (len(parts) + 1) // 2
        inputs = self.combined(name, parts[:half]), self.combined(name, parts[half:])
        return NewNode(ops.Elementwise(name), inputs, self.size(parts[0]), like_of(parts[0]))

    def gather(self, data: Data, axis: int, cells: Array) -> Data:
        size = with_length(self.size(data), axis, len(cells))
        return NewNode(ops.Gather(axis), (data, Stored(cells)), size, like_of(data))

    def pad(
        self,
        data: Data,
        pads: Pairs,
        mode: ops.PadMode,
        fill: Filler | None,
        original: Node | None = None,
    ) -> NewNode:
        """Without a fill, a constant Pad adds real zeros."""
        op = ops.Pad(mode, tuple(PadDim.from_pairs(pads).to_onnx()))
        inputs: tuple[Data, ...] = (data,)
        like = original.output if original else like_of(data)
        if fill is not None:
            # A TFLite Pad may change the scale, and its fill has that of the output.
            kind = like if like and like.zero_point is not None else data
            inputs += (fill if isinstance(fill, Tensor) else self.stored(fill, kind),)
        return NewNode(op, inputs, padded_size(self.size(data), pads), like, original)

    def window(
        self,
        site: WindowSite,
        data: Data,
        window: Window,
        counts_pads: bool | None,
        weights: Data | None = None,
    ) -> NewNode:
        """The site's operator with this geometry, and with other weights if they are given."""
        old, first = site.layer.op, window.axes[0]
        explicit = PadDim.from_pairs(axis.pads for axis in window.axes)
        op = replace(
            old,
            spelling=window.mode,
            padding=PadDim.same(window.mode == "same_lower") if first.is_same else explicit,
            kernel=window.kernel,
            strides=window.strides,
            dilations=window.dilations,
            ceil_mode=first.rounds_up,
            counts_pads=old.counts_pads if counts_pads is None else counts_pads,
            output_padding=tuple(axis.output_padding for axis in window.axes),
        )
        inputs: list[Data | None] = [*site.node.inputs]
        inputs[old.data] = data
        if isinstance(old.output_shape, ops.Input):
            inputs[old.output_shape.at] = None
        if old.weights and weights:
            inputs[old.weights.at] = weights
        size, channels = list(self.size(data)), -1 if old.channels_last else 1
        size[channels] = self.size(site.output)[channels]
        for axis, at in window.over(site.layer.axes):
            size[at] = axis.length_at(size[at])
        return NewNode(op, tuple(inputs), tuple(size), site.output, site.node)

    def again(self, node: Node, old_data: Tensor | None, data: Data, size: Size) -> NewNode:
        """The same operator on other data."""
        inputs = tuple(data if tensor is old_data else tensor for tensor in node.inputs)
        return NewNode(node.op, inputs, size, node.output, node)

    def reshape(self, data: Data, shape: tuple[int, ...], size: Size) -> NewNode:
        return NewNode(ops.Reshape(shape), (data,), size, like_of(data))

    def without_pads(self, chain: PadChain) -> Data:
        """What the chain's window would get if no Pad stood in front of it."""
        data: Data = chain.source
        size = self._values[chain.source].size
        for node, axes, shape in unpadded_steps(chain):
            if is_dynamic(node):
                raise Stays(Note("unsupported_operator", f"{node.op_name} stands in front of it."))
            if shape is None:
                data = self.again(node, node.data, data, size_after(size, axes))
            else:
                data = self.reshape(data, shape, size_after(size, axes))
        return data


def with_length(size: Size, axis: int, length: int | None) -> Size:
    return *size[:axis], length, *size[axis + 1 :]


def like_of(data: Data) -> Tensor | None:
    """The tensor whose type and quantisation it has."""
    return data if isinstance(data, Tensor) else data.like


def _unsupported(dtype: str) -> Note:
    return Note("unsupported_type", f"padtool cannot store a fill of the type {dtype}.")


def _bounds(cut: slice, length: int | None) -> tuple[tuple[int, int, int], int | None]:
    """Start, end and step, and the length that they leave."""
    start, stop, step = cut.start or 0, cut.stop, cut.step or 1
    if length is not None:
        kept = range(length)[cut]
        if len(kept) == 1:
            return (kept.start, kept.start + 1, 1), 1
        return (kept.start, -TO_THE_END if kept.stop < 0 else kept.stop, step), len(kept)
    if stop is None:
        return (start, TO_THE_END if step > 0 else -TO_THE_END, step), None
    return (start, stop, step), None
