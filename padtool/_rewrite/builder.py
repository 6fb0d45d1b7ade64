"""Builds new nodes in the graph's own operators, and keeps track of their sizes."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TypeVar

import numpy as np

from padtool._analysis.fills import FixedFill, fill_in
from padtool._analysis.sites import Layer, WindowSite
from padtool._core.geometry import PadDim, Pair, Pairs, Size, Window, any_pad, padded_size
from padtool._core.lengths import is_at_least, known
from padtool._core.notes import UNKNOWN_TYPE, Note, Refusal
from padtool._core.spelling import NO_PADS, Spelling
from padtool._formats.elementwise import BY_NAME
from padtool._formats.model import Model
from padtool._graph import operators as ops
from padtool._graph.graph import ModelGraph, Node, Tensor
from padtool._graph.patch import TO_THE_END, Data, NewNode, Stored
from padtool._graph.values import FLOATS, PLAIN_TYPES, Array, Values, lowest

Filler = float | Tensor
"""A fill: a number as it is stored, or the tensor that holds it when the model runs."""
Padder = Callable[["Builder", Data, Pairs, ops.PadMode, Filler | None], Data]
"""Pads every axis. Without a fill, a constant border holds real zeros."""
Number = int | Data
"""A length. As data it is a vector, of one cell or of one for each of several axes."""
_Pads = TypeVar("_Pads", bound=Pair | None)
_MOST_STORED_CELLS = 1 << 16
_MOST_SINGLE_SLICES = 16
_ON_NUMBERS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.floordiv,
    "max": max,
    "min": min,
}
_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1}


class Builder:
    """Builds nodes that will stand where `beside` does, or else in the main graph.

    A tensor of unknown rank counts as having `rank`. With `for_target`, it writes each node in the
    way that most targets take.
    """

    def __init__(
        self,
        model: Model,
        beside: Node | None = None,
        rank: int = 0,
        for_target: bool = False,
        values: Values | None = None,
    ) -> None:
        self.model, self._rank, self._for_target = model, rank, for_target
        self._beside = beside or model.analysis.graph.roots[0].nodes[0]
        self._values = model.analysis.values if values is None else values
        self._made: dict[Hashable, Data] = {}
        self._assumed: dict[Data, Size] = {}

    @classmethod
    def at(cls, model: Model, site: WindowSite, for_target: bool = False) -> Builder:
        return cls(model, site.node, len(site.layer.input_shape), for_target)

    def refusal(self, *results: Data) -> Note | None:
        """Tells why the file cannot take these nodes here."""
        return self.model.refusal(self._beside, *results)

    @property
    def takes_fixed_shapes(self) -> bool:
        """Whether runtimes are sure to take a constant that has the true size."""
        return not self.model.is_misinferred(self._beside.data)

    @property
    def most_single_slices(self) -> float:
        """The cells that are mirrored one by one. Few targets take a Slice that goes backwards."""
        if not self.model.slices_have_steps(self._beside):
            return math.inf
        return _MOST_SINGLE_SLICES if self._for_target else self.model.abilities.single_slices

    def assume(self, data: Data, size: Size) -> None:
        """Notes that some data will have another size once the patch is applied."""
        self._assumed[data] = size

    def size(self, data: Data) -> Size:
        if data in self._assumed:
            return self._assumed[data]
        if isinstance(data, Tensor):
            return known(self._values[data].with_rank(self._rank))
        return data.size

    def dtype(self, data: Data) -> str:
        return (isinstance(data, NewNode) and data.dtype) or self._values[like_of(data)].dtype

    def zero(self, data: Data) -> float:
        """Gives what stands for a real zero, in a format whose tensors carry their quantisation."""
        return ((like := like_of(data)) and like.zero_point) or 0

    def stored(self, content: Array | float, like: Data) -> Stored:
        """Makes a constant with the type and quantisation of `like`."""
        if (dtype := self.dtype(like)) not in (*PLAIN_TYPES, "bfloat16"):
            problem = f"padtool cannot store a fill of the type {dtype}."
            raise Refusal(Note("unsupported_type", problem) if dtype else UNKNOWN_TYPE)
        try:
            with np.errstate(over="ignore"):
                return Stored(np.asarray(content, dtype), like_of(like))
        except OverflowError:
            problem = f"A fill or zero point of {content} does not fit in {dtype}."
            raise Refusal(Note("illegal", problem)) from None

    def slice(self, data: Data, cuts: Mapping[int, slice]) -> Data:
        """Slices these axes as Python does. It adds no node if they keep everything."""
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
        """Takes exactly this many cells of a dynamic axis. The run fails if it has fewer."""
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
        """Passes `data` on, and makes the run fail if an axis is shorter than its number."""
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
        """Makes cells of one value, to be joined to `beside` along this axis."""
        size = self.size(beside)
        size = with_length(size if self.takes_fixed_shapes else (None,) * len(size), axis, length)
        if None not in size and not isinstance(fill, Tensor):
            return self.filled(size, fill, beside)
        cell = self._one_cell(fill, beside, len(size))
        new = NewNode(ops.Expand(), (cell, self._shape(beside, size)), size, like_of(beside))
        return self._made.setdefault((beside, axis, length), new)

    def _one_cell(self, fill: Filler, like: Data, rank: int) -> Data:
        ones = (1,) * rank
        if not isinstance(fill, Tensor):
            return self.stored(np.full(ones, fill), like)
        if self._values[fill].shape == ones:
            return fill
        return NewNode(ops.Reshape(ones), (fill,), ones, like_of(like))

    def filled(self, size: Size, fill: float, like: Data) -> Data:
        """Stores a block. A large one is joined from smaller ones, so the file stays small."""
        shape, kind = tuple(n or 0 for n in size), like_of(like)
        if (key := (shape, fill, self.dtype(like), kind and kind.encoding)) not in self._made:
            if math.prod(shape) <= _MOST_STORED_CELLS:
                self._made[key] = self.stored(np.full(shape, fill), like)
            else:
                axis = shape.index(max(shape))
                quarter, rest = divmod(shape[axis], 4)
                lengths = filter(None, [quarter] * 4 + [rest]) if quarter else [1] * rest
                parts = [self.filled(with_length(shape, axis, n), fill, like) for n in lengths]
                self._made[key] = self.concat(parts, axis)
        return self._made[key]

    def _shape(self, data: Data, size: Size) -> Data:
        """Gives `size` as data, with each length that is not fixed taken from `data`."""
        fixed = Stored(np.array([length or 0 for length in size]))
        if None not in size:
            return fixed
        is_open = Stored(np.array([length is None for length in size], int))
        shape = self._made.setdefault(data, shape_of(data, len(size)))
        return as_data(computed("add", computed("multiply", shape, is_open), fixed))

    def combined(self, name: str, parts: Sequence[Data]) -> Data:
        """Applies an elementwise operator to all parts, of which the first has the full size."""
        if len(parts) == 1:
            return parts[0]
        half = (len(parts) + 1) // 2
        inputs = self.combined(name, parts[:half]), self.combined(name, parts[half:])
        return NewNode(BY_NAME[name], inputs, self.size(parts[0]), like_of(parts[0]))

    def gather(self, data: Data, axis: int, cells: Array | Data) -> Data:
        places, old = cells if isinstance(cells, Data) else Stored(cells), self.size(data)
        size = *old[:axis], *self.size(places), *old[axis + 1 :]
        return NewNode(ops.Gather(axis), (data, places), size, like_of(data))

    def reshape(self, data: Data, shape: tuple[int, ...], size: Size) -> NewNode:
        return NewNode(ops.Reshape(shape), (data,), size, like_of(data))

    def again(self, node: Node, old_data: Tensor | None, data: Data, size: Size) -> NewNode:
        """Runs the same operator on other data."""
        inputs = tuple(data if tensor is old_data else tensor for tensor in node.inputs)
        return NewNode(node.op, inputs, size, node.output, node)

    def pad(
        self,
        data: Data,
        pads: Pairs,
        mode: ops.PadMode,
        fill: Filler | None,
        original: Node | None = None,
    ) -> NewNode:
        """Pads every axis. Without a fill, a constant Pad adds real zeros."""
        op = ops.Pad(mode, tuple(PadDim.from_pairs(pads).to_onnx()))
        inputs: tuple[Data, ...] = (data,)
        like = original.output if original else like_of(data)
        if original and isinstance(fill, Tensor):
            inputs += (fill,)
        elif fill is not None:
            # A TFLite Pad may change the scale, and its fill has that of the output.
            kind = like if like and like.zero_point is not None else data
            inputs += (self._one_cell(fill, kind, rank=0),)
        return NewNode(op, inputs, padded_size(self.size(data), pads), like, original)

    def window(
        self,
        site: WindowSite,
        data: Data,
        window: Window,
        counts_pads: bool | None = None,
        operands: Mapping[int, Data] | None = None,
        shows_zeros: bool = False,
    ) -> NewNode:
        """Builds the site's operator with this geometry, and with any other `operands`.

        With `shows_zeros`, it has a pads attribute even if it does not pad.
        """
        op = _window_operator(site.layer, window, counts_pads, shows_zeros, self._for_target)
        inputs: list[Data | None] = [*site.node.inputs]
        if isinstance(op.output_shape, ops.Input):
            # The writer stores the node's size in its place.
            inputs[op.output_shape.at] = None
        for at, operand in {op.data: data, **(operands or {})}.items():
            inputs[at] = operand
        size, channels = list(self.size(data)), -1 if op.channels_last else 1
        if op.weights:
            size[channels] = self.size(site.output)[channels]
        for axis, at in window.over(site.layer.axes):
            size[at] = axis.length_at(size[at])
        return NewNode(op, tuple(inputs), tuple(size), site.output, site.node)

    def padded_window(
        self,
        site: WindowSite,
        data: Data,
        spelling: Spelling,
        padder: Padder | None = None,
        operands: Mapping[int, Data] | None = None,
    ) -> Data:
        """Builds the site's operator in a spelling: with its Pad in front and its crop behind."""
        if spelling.adds_pad:
            data = self.with_border(site, data, spelling.border or None, padder)
        shows_zeros = spelling.shows_pads(site.layer.written) and not self._for_target
        new = self.window(site, data, spelling.window, spelling.counts_pads, operands, shows_zeros)
        new.place = site.node
        return self.crop(new, site.layer.axes, spelling.crop) if spelling.crop else new

    def with_border(
        self, site: WindowSite, data: Data, border: Pairs | None, padder: Padder | None
    ) -> Data:
        """Adds cells that add nothing to the site's sum, or are too low to be its maximum.

        Without a `border`, the amounts are SAME's for whatever size arrives.
        """

        def pad(data: Data, zero_point: Tensor | None) -> Data:
            dtype = self.dtype(data)
            fill = self._lowest(dtype) if site.kind == "max_pool" else self.real_zero(zero_point)
            takes_pad = dtype in FLOATS or self.model.pads_have_inputs(self._beside)
            if border and (padder or takes_pad):
                pads = on_all_axes(site, border)
                return (padder or Builder.pad)(self, data, pads, "constant", fill)
            return self._computed_border(site, data, border, fill)

        is_empty = border is not None and not any_pad(border)
        return data if is_empty else self.before_dequantize(site, data, pad)

    def _lowest(self, dtype: str) -> float:
        """Gives a max pool's fill. More targets take the lowest finite float, which acts alike."""
        if self._for_target and dtype in ("float32", "float64"):
            return float(np.finfo(dtype).min)
        return lowest(dtype)

    def real_zero(self, zero_point: Tensor | None) -> Filler | None:
        zero = fill_in(zero_point, self._values) if zero_point else None
        return zero.value if isinstance(zero, FixedFill) else zero_point

    def before_dequantize(
        self, site: WindowSite, data: Data, move: Callable[[Data, Tensor | None], Data]
    ) -> Data:
        """Moves the cells of a site's data as integers, where a DequantizeLinear gives that data.

        Runtimes fuse the two only if nothing stands between them. `move` also gets the zero point.
        """
        node, integers = self.model.fused_dequantize(site), None
        if node and isinstance(data, NewNode) and data.original is node:
            integers = data.inputs[0]
        elif node and data is node.output:
            integers = node.data
        if not (node and integers):
            zero_point = site.layer.op.zero_point
            return move(data, site.node.input(zero_point.at) if zero_point else None)
        moved = move(integers, node.input(2))
        return self.again(node, node.data, moved, self.size(moved))

    def _computed_border(
        self, site: WindowSite, data: Data, border: Pairs | None, fill: Filler | None
    ) -> Data:
        """Pads by amounts that nodes give: those of `border`, or else SAME's."""
        axes, rank = site.layer.axes, self._rank
        shape, like = shape_of(data, rank), like_of(data)
        size = padded_size(self.size(data), on_all_axes(site, border or (None,) * len(axes)))
        if border:
            begin, end = map(as_data, zip(*border, strict=True))
        else:
            begin, end = _same_amounts(site.window, picked(shape, axes))
        if self.model.pads_have_inputs(self._beside):
            lead = [as_data([0] * axes.start)]
            tail = lead * (rank - axes.stop)
            amounts = vector([*lead, begin, *tail, *lead, end, *tail])
            filling = () if fill is None else (self._one_cell(fill, data, rank=0),)
            return NewNode(ops.Pad("constant", ops.Input(1)), (data, amounts, *filling), size, like)
        # Such a Pad has fixed amounts and floats, so tile the fill and join it on.
        cell = self._one_cell(fill or 0, data, rank)
        for place, (axis, at) in enumerate(site.window.over(axes)):
            if any(border[place]) if border else axis.extent > 1:
                # A block has the data's shape on every axis but its own: one Gather from this list.
                lengths, blocks = vector([shape, begin, end]), []
                for own in (rank + place, rank + len(axes) + place):
                    repeats = picked(lengths, [own if n == at else n for n in range(rank)])
                    blocks.append(NewNode(ops.Expand(), (cell, repeats), (None,) * rank, like))
                data = NewNode(ops.Concat(at), (blocks[0], data, blocks[1]), size, like)
                shape = shape_of(data, rank)
        return data


@lru_cache(maxsize=1024)
def _window_operator(
    layer: Layer, window: Window, counts_pads: bool | None, shows_zeros: bool, states_all: bool
) -> ops.WindowOp:
    """Gives the layer's operator this window. Equal options stay, unless it `states_all`.

    Sites of one layer get one object, so that a writer need encode it only once.
    """
    old, first, pads = layer.op, window.axes[0], [axis.pads for axis in window.axes]
    padding = PadDim.from_pairs(pads) if shows_zeros or any_pad(pads) else PadDim.valid()
    op = replace(
        old,
        spelling=window.mode,
        implicit=first.is_same,
        padding=PadDim.same(lower=window.mode == "same_lower") if first.is_same else padding,
        ceil_mode=first.rounds_up,
        counts_pads=old.counts_pads if counts_pads is None else counts_pads,
        output_shape=old.output_shape if isinstance(old.output_shape, ops.Input) else None,
    )
    extra, before = (tuple(a.output_padding for a in each.axes) for each in (window, layer.window))
    if states_all or extra != before:
        op = replace(op, output_padding=extra if any(extra) else 0)
    steps, before_steps = ((w.kernel, w.strides, w.dilations) for w in (window, layer.window))
    if states_all or steps != before_steps:
        dilations = window.dilations if max(window.dilations) > 1 else 1
        op = replace(op, kernel=window.kernel, strides=window.strides, dilations=dilations)
    return op


def _same_amounts(window: Window, size: Data) -> tuple[Data, Data]:
    """Builds `Axis.span` as nodes. They do without Mod and integer Max, which old opsets lack."""

    def of(name: str, a: Data, b: Data | Iterable[int]) -> Data:
        return as_data(computed(name, a, as_data(b)))

    strides, count = as_data(window.strides), len(window.axes)
    totals = [axis.extent - axis.stride for axis in window.axes]
    parities = {total % 2 for axis, total in window.over(totals) if axis.stride == 2}
    if len(parities) == 1 and all(a.stride <= min(2, a.extent) for a in window.axes):
        # The usual case takes fewer nodes: an odd length adds one cell to one of the halves.
        least = [[total // 2 for total in totals], [(total + 1) // 2 for total in totals]]
        remainder = of("subtract", size, of("multiply", of("divide", size, strides), strides))
        halves, grows = list(map(as_data, least)), 0 if parities == {1} else 1
        halves[grows] = of("add", remainder, least[grows]) if any(least[grows]) else remainder
        small, large = halves
    else:
        steps = of("divide", of("subtract", size, [1] * count), strides)
        total = of("subtract", of("add", of("multiply", steps, strides), window.extents), size)
        if any(axis.least_same_total(None) < 0 for axis in window.axes):
            magnitude = NewNode(BY_NAME["abs"], (total,), (count,), None)
            total = of("divide", of("add", total, magnitude), [2] * count)
        small = of("divide", total, [2] * count)
        large = of("subtract", total, small)
    return (small, large) if window.mode == "same_upper" else (large, small)


def computed(name: str, a: Number, b: Number) -> Number:
    """Works out arithmetic on fixed lengths, and builds a node for others.

    Formats divide towards zero, so what is divided must not be negative.
    """
    if isinstance(a, int) and isinstance(b, int):
        return _ON_NUMBERS[name](a, b)
    if isinstance(b, int) and b == _NEUTRAL.get(name):
        return a
    inputs = as_data(a), as_data(b)
    sizes = (data.size for data in inputs if not isinstance(data, Tensor))
    size = next((each for each in sizes if each != (1,)), (1,))
    return NewNode(BY_NAME[name], inputs, size, None)


def as_data(numbers: Number | Iterable[int]) -> Data:
    if isinstance(numbers, int):
        return Stored(np.array([numbers]))
    return numbers if isinstance(numbers, Data) else Stored(np.array(numbers))


def shape_of(data: Data, rank: int) -> NewNode:
    return NewNode(ops.ShapeOf(), (data,), (rank,), None)


def picked(lengths: Data, places: Sequence[int]) -> NewNode:
    return NewNode(ops.Gather(0), (lengths, as_data(places)), (len(places),), None)


def length_of(data: Data, rank: int, axis: int) -> Data:
    return picked(shape_of(data, rank), [axis])


def by_remainder(table: Sequence[int], number: Number) -> Number:
    """Looks up the number's remainder by the length of the table."""
    if isinstance(number, int) or len(set(table)) == 1:
        return table[number % len(table) if isinstance(number, int) else 0]
    whole = computed("multiply", computed("divide", number, len(table)), len(table))
    remainder = as_data(computed("subtract", number, whole))
    return NewNode(ops.Gather(0), (as_data(table), remainder), (1,), None)


def vector(numbers: Sequence[Number]) -> Data:
    parts = tuple(map(as_data, numbers))
    count = sum(1 if isinstance(part, Tensor) else part.size[0] or 0 for part in parts)
    return NewNode(ops.Concat(0), parts, (count,), None)


def with_length(size: Size, axis: int, length: int | None) -> Size:
    return *size[:axis], length, *size[axis + 1 :]


def like_of(data: Data) -> Tensor | None:
    """Gives the tensor whose type and quantisation it has."""
    return data if isinstance(data, Tensor) else data.like


def on_all_axes(site: WindowSite, spatial: Sequence[_Pads]) -> tuple[_Pads | Pair, ...]:
    first = site.layer.axes.start
    return *[NO_PADS] * first, *spatial, *[NO_PADS] * (2 - first)


def _bounds(cut: slice, length: int | None) -> tuple[tuple[int, int, int], int | None]:
    """Gives start, end and step, and the length that they leave."""
    start, stop, step = cut.start or 0, cut.stop, cut.step or 1
    if length is not None:
        kept = range(length)[cut]
        if len(kept) == 1:
            return (kept.start, kept.start + 1, 1), 1
        return (kept.start, -TO_THE_END if kept.stop < 0 else kept.stop, step), len(kept)
    if stop is None:
        return (start, TO_THE_END if step > 0 else -TO_THE_END, step), None
    return (start, stop, step), None


class Names:
    """Gives names to new tensors that users see."""

    def __init__(self, model: ModelGraph) -> None:
        graphs = {*model.roots, *(node.graph for node in model.nodes)}
        self._taken = {tensor.name for graph in graphs for tensor in graph.tensors.values()}
        self._taken.update(alias for each in model.inputs for alias in each.aliases)
        self._taken.update(model.output_aliases)

    def unused(self, wish: str) -> str:
        numbered = (f"{wish}_{number}" for number in itertools.count(2))
        name = next(each for each in itertools.chain([wish], numbered) if each not in self._taken)
        self._taken.add(name)
        return name
