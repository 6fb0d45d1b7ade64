"""Finds the Pads in front of a window operator and the Slices behind it, and what they add."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, dropwhile, islice
from typing import NamedTuple
from weakref import WeakKeyDictionary

from padtool._analysis import constants, fills
from padtool._analysis.analysis import Analysis
from padtool._analysis.fills import Fill, RunTimeFill
from padtool._analysis.idioms import block_fill, padded_input
from padtool._analysis.rules.pads import read_pad
from padtool._analysis.sites import PadSite, WindowSite
from padtool._core import lengths
from padtool._core.errors import Unknown
from padtool._core.geometry import AxisSize, AxisSizes, Pairs, Remainders, any_pad, summed_pads
from padtool._core.limits import LARGEST_WINDOW
from padtool._core.notes import NeedsShape, Note, Refusal
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.values import FLOATS, Value, Values

AxisOrder = tuple[int | None, ...]
"""The axis of another tensor, if any, that each axis of a window's input or output is."""
RUN_TIME_AMOUNTS = NeedsShape(
    "dynamic_size",
    "The amounts of the Pad in front are not constant: a caller can replace them, or they are "
    "computed at run time. If they follow from an input's size, give that with --shape.",
)
_OTHER_AXES = Note(
    "other_axes",
    "The Pad in front pads the batch or the channels, and a window operator pads "
    "spatial axes only.",
)
_REQUANTISES = Note(
    "requantises",
    "The PAD in front has another type, scale or zero point on each side, or runs "
    "out of order, so the operator would read other numbers without it.",
)


class Border(NamedTuple):
    """What one Pad adds to the spatial axes, with its fill as the window operator gets it."""

    pads: Pairs
    fill: Fill


class Link(NamedTuple):
    """A node on the way to a window operator."""

    node: Node
    data: Tensor
    order: AxisOrder
    """Where the window's axes lie in `data`."""
    pads: bool
    """Whether it is a Pad, or a Concat with blocks of one value. Padding passes the others."""


class ChainBreak(NamedTuple):
    """The Pad at which a chain breaks off, and why."""

    pad: PadSite
    reason: Note


class Crop(NamedTuple):
    """The Slices behind a window operator that nothing else reads past."""

    pads: Pairs
    """What they take off each spatial axis together. Empty if there are none."""
    slices: list[Node]
    outputs: list[Tensor]
    """The operator's outputs as they are behind these."""


class Crossing(NamedTuple):
    """Says which operators may stand between a window and its Pads or its crop."""

    in_front: Callable[[Node, int | None, int, Values], Tensor | None]
    """Gives the data of one that may. It also takes the channel axis and rank of the output."""
    behind: bool
    """Whether the crop may lie behind operators that keep each cell's place or only turn axes."""


@dataclass
class _Searched:
    """What earlier searches in one model have found, so that each part is searched once."""

    dead_ends: set[Hashable] = field(default_factory=set)
    before_crops: set[Tensor | None] | None = None


_SEARCHED = WeakKeyDictionary[Analysis, _Searched]()


@dataclass(frozen=True, eq=False)
class PadChain:
    """A window operator together with the padding in front of it and the crop behind it."""

    analysis: Analysis
    site: WindowSite
    links: Sequence[Link]
    """First to last."""
    crop: Crop
    blocked: ChainBreak | None = None
    is_cut_short: bool = False
    """Whether it breaks off at a Pad, or at a Concat, that cannot be followed."""
    through_calls: bool = False

    @property
    def source(self) -> Tensor:
        first = self.links[0].data if self.links else self.site.data
        return self.analysis.view.origin(first) if self.through_calls and self.links else first

    @property
    def sink(self) -> Tensor:
        return self.crop.outputs[0]

    @cached_property
    def padding(self) -> list[Link]:
        return [link for link in self.links if link.pads]

    @cached_property
    def passed(self) -> list[Node]:
        return [link.node for link in self.links if not link.pads]

    @cached_property
    def pads(self) -> list[PadSite]:
        sites = (self.analysis.site_of.get(link.node) for link in self.padding)
        return [site for site in sites if isinstance(site, PadSite)]

    @cached_property
    def size(self) -> AxisSizes:
        """The spatial size of the source."""
        if not self.links:
            return self.site.layer.size
        order, axes = self.links[0].order, self.site.window.over(self.site.layer.axes)
        shape = self.analysis.values[self.source].with_rank(_rank(order))
        if len(shape) != _rank(order):
            raise Refusal(RUN_TIME_AMOUNTS)
        places = ((axis, order[at]) for axis, at in axes)
        return tuple(
            1 if at is None else lengths.axis_size(shape[at], a.stride) for a, at in places
        )

    @property
    def is_partial(self) -> bool:
        """Whether a Pad in front or a Slice behind could not be followed."""
        return self.is_cut_short or self.sink in _before_crops(self.analysis)

    @cached_property
    def is_constant(self) -> bool:
        """Whether its amounts and fills are the same at every size that it can get."""
        return len(self.pads) == len(self.padding) and all(pad.is_constant for pad in self.pads)

    def starting_at(self, link: Link, with_crop: bool = False) -> PadChain:
        """Shortens it to one of its links. Raises `Refusal` if the amounts then are not known."""
        crop = self.crop if with_crop else _no_crop(self.site)
        links = self.links[self.links.index(link) :]
        chain = replace(self, links=links, crop=crop, blocked=None, is_cut_short=False)
        chain.example_borders()
        return chain

    def borders(self, size: Sequence[int], repeating: bool = False) -> tuple[Border, ...]:
        """What each Pad adds, first to last, when the source has this spatial size.

        With `repeating`, they must also hold with whole strides added to each dynamic length.
        Raises `Refusal` if one of them cannot be part of a window's own padding.
        """
        # Amounts that are computed may be constant only because of what is known of the size.
        is_stored = not any(pad.is_computed for pad in self.pads)
        if self.is_constant and (is_stored or all(map(_is_possible, size, self.size))):
            return self._constant_borders
        values = self._source_of_size(size, repeating)
        return tuple(self._border(*each, values) for each in self._run_again(values))

    def behind(self, link: Link) -> list[Node]:
        """The nodes through which what this link adds passes on its way to the window."""
        return self.passed[self._passed_before[link.node] :]

    def fill_behind(self, fill: Fill, link: Link, nodes: Sequence[Node]) -> tuple[Fill, bool]:
        """What these nodes make of a link's fill, and whether it is as low as a cell can be."""
        return fills.fill_behind(fill, link.node, nodes, self.analysis.values)

    def example_borders(self) -> tuple[Border, ...]:
        if self.is_constant:
            return self._constant_borders
        return self.borders([n if isinstance(n, int) and n else LARGEST_WINDOW for n in self.size])

    @cached_property
    def _passed_before(self) -> dict[Node, int]:
        counts = accumulate((not link.pads for link in self.links), initial=0)
        return {link.node: count for link, count in zip(self.links, counts, strict=False)}

    @cached_property
    def _constant_borders(self) -> tuple[Border, ...]:
        pairs = zip(self.padding, self.pads, strict=True)
        return tuple(self._border(link, pad, self.analysis.values) for link, pad in pairs)

    def _source_of_size(self, size: Sequence[int], repeating: bool) -> Values:
        source, order = self.analysis.values[self.source], self.links[0].order
        shape = list(source.with_rank(_rank(order)))
        for at, (axis, length) in zip(
            self.site.layer.axes, self.site.window.over(size), strict=True
        ):
            if (place := order[at]) is not None:
                cause = lengths.cause_of([shape[place]]) if repeating else None
                shape[place] = lengths.unknown(cause) * axis.stride + length if cause else length
        if not repeating:
            # A dynamic batch and channel count become numbers too, different ones and neither 1.
            shape = [dim if isinstance(dim, int) else at + 2 for at, dim in enumerate(shape)]
        values = Values(self.analysis.values)
        values[self.source] = Value(source.dtype, tuple(shape))
        return values

    def _run_again(self, values: Values) -> Iterator[tuple[Link, PadSite | None]]:
        """Works the shape arithmetic out anew from the source, up to each link that pads."""
        padding, sites = {link.node: link for link in self.padding}, dict[Node, PadSite]()
        for node in self._arithmetic:
            if isinstance(node.op, ops.Pad):
                sites[node], results = read_pad(node, node.op, values)
            else:
                results = constants.output_values(values.operands(node))
            values[node.output] = results[0] if results else Value()
            if node in padding:
                yield padding[node], sites.get(node)

    @cached_property
    def _arithmetic(self) -> list[Node]:
        """The nodes in front of the window that depend on the source, in running order."""
        padded, linked = {link.data for link in self.links}, {link.node for link in self.links}

        def is_followed(node: Node) -> bool:
            if isinstance(node.op, ops.ShapeOf):
                return node.data in padded
            is_known = isinstance(node.op, ops.Pad) or constants.is_computed(node.op)
            return node in linked or (len(node.outputs) == 1 and is_known)

        nodes, seen, dependent = list[Node](), {self.source}, {self.source}
        # Each tensor comes up twice: before its operands, and after them.
        pending = [(self.site.data, False)]
        while pending:
            tensor, has_operands = pending.pop()
            if not (node := tensor.producer):
                continue
            if has_operands and not dependent.isdisjoint(node.inputs):
                dependent.add(tensor)
                nodes.append(node)
            elif tensor not in seen and is_followed(node):
                seen.add(tensor)
                pending += [(tensor, True), *((each, False) for each in node.inputs[::-1] if each)]
        if not linked <= set(nodes):
            raise Refusal(RUN_TIME_AMOUNTS)
        return nodes

    def _border(self, link: Link, pad: PadSite | None, values: Values) -> Border:
        layer = self.site.layer
        amounts, fill = _of_pad(pad, link, values) if pad else _of_concat(link, values)
        by_axis = [(0, 0) if axis is None else amounts[axis] for axis in link.order]
        if any_pad(pair for axis, pair in enumerate(by_axis) if axis not in layer.axes):
            raise Refusal(_OTHER_AXES if pad else RUN_TIME_AMOUNTS)
        if pad and not passes_bytes_on(link.node):
            raise Refusal(_REQUANTISES)
        fill, is_lowest = self.fill_behind(fill, link, self.behind(link))
        if self.site.kind == "max_pool" and (
            is_lowest or fills.is_lowest_finite(fill, layer.dtype)
        ):
            fill = layer.fill
        return Border(tuple(by_axis[layer.axes.start : layer.axes.stop]), fill)


def _passes_fills(node: Node, channel_axis: int | None, rank: int, values: Values) -> Tensor | None:
    """Gives the data of a node that a Pad can be folded through."""
    match op := node.op:
        case ops.Elementwise():
            return node.data if op.quantizes else None
        case ops.Quantize():
            passes = fills.treats_cells_alike(node, op, values, channel_axis, rank)
        case ops.Cast():
            passes = all(values[tensor].dtype in FLOATS for tensor in (node.data, node.output))
        case _ if isinstance(op, ops.Permute | ops.Reshaping):
            passes = passes_bytes_on(node)
        case _:
            passes = isinstance(op, ops.Identity)
    return node.data if passes and len(node.outputs) == 1 else None


def _maps_fills(node: Node, channel_axis: int | None, rank: int, values: Values) -> Tensor | None:
    """Gives that data too, or that of a function with at most one parameter for each channel."""
    if data := _passes_fills(node, channel_axis, rank, values):
        return data
    shape = values[node.output].shape
    if isinstance(node.op, ops.Elementwise | ops.Clip) and shape and len(shape) == rank:
        return only_data(node, channel_axis, values)
    return None


FOLDABLE = Crossing(_passes_fills, behind=False)
CELL_BY_CELL = Crossing(_maps_fills, behind=True)
"""Converters put reshapes, activations and quantisers between a window and its Pad or its Slice."""


def find_chain(
    analysis: Analysis, site: WindowSite, crossing: Crossing = FOLDABLE, through_calls: bool = False
) -> PadChain:
    """Finds the Pads in front of a window and the Slices behind it.

    It stops at a Pad whose amounts depend on more than the size of the padded tensor. With
    `through_calls`, the Pads may lie beyond a call or a decided If.
    """
    links = links_before(analysis, site, crossing, through_calls)
    crop = _crop_behind(analysis, site, crossing)
    return followed(PadChain(analysis, site, links, crop, through_calls=through_calls))


def followed(chain: PadChain) -> PadChain:
    """Shortens a chain to the first Pad from which on the amounts can be worked out."""
    if not chain.links:
        return chain
    analysis, first = chain.analysis, 0
    stop: tuple[object, Note] | None = None
    # A Pad with stored amounts fails whatever lies in front of it, so the nearest such ends it.
    for at, link in reversed(list(enumerate(chain.links))):
        pad = analysis.site_of.get(link.node)
        if isinstance(pad, PadSite) and not pad.is_computed:
            try:
                chain._border(link, pad, analysis.values)
            except Refusal as refusal:
                first, stop = at + 1, (pad, refusal.note)
                break
    for at in range(first, len(chain.links)):
        if (link := chain.links[at]).pads:
            shorter = _cut_short(chain, chain.links[at:], stop)
            try:
                shorter.example_borders()
            except Refusal as refusal:
                stop = analysis.site_of.get(link.node), refusal.note
            else:
                return shorter
    return _cut_short(chain, [], stop)


def _cut_short(
    chain: PadChain, links: Sequence[Link], stop: tuple[object, Note] | None
) -> PadChain:
    blocked = ChainBreak(stop[0], stop[1]) if stop and isinstance(stop[0], PadSite) else None
    return replace(chain, links=links, blocked=blocked, is_cut_short=bool(stop))


def _is_possible(length: int, size: AxisSize) -> bool:
    return length in size if isinstance(size, Remainders) else size in (None, length)


def _rank(order: AxisOrder) -> int:
    return len(order) - order.count(None)


def links_before(
    analysis: Analysis,
    site: WindowSite,
    crossing: Crossing,
    through_calls: bool = False,
    to_the_end: bool = False,
) -> list[Link]:
    """Lists the nodes in front of a window, back to the furthest Pad or else `to_the_end`."""
    rank, graph = len(site.layer.input_shape), site.node.graph
    channels = rank - 1 if site.layer.op.channels_last else 1
    tensor, order = site.data, AxisOrder(range(rank))
    links: dict[Tensor, Link] = {}
    states: list[Hashable] = []
    dead_ends = set() if to_the_end else _SEARCHED.setdefault(analysis, _Searched()).dead_ends
    while True:
        tensor = analysis.view.origin(tensor) if through_calls else tensor
        node, state = tensor.producer, (tensor, order, channels, crossing, through_calls or graph)
        if not node or node.output is not tensor or state in dead_ends or tensor in links:
            break
        if not (link := _link(analysis, node, order, channels, crossing)):
            dead_ends.add(state)
            break
        # A name that an inner graph defines again means another tensor there.
        if not through_calls and any(t and graph.find(t.key) is not t for t in node.inputs):
            break
        links[tensor] = link
        states.append(state)
        tensor, order = link.data, link.order
    if to_the_end:
        return list(reversed(links.values()))
    found = list(dropwhile(lambda link: not link.pads, reversed(links.values())))
    dead_ends.update(states[len(found) :])
    return found


def _link(
    analysis: Analysis, node: Node, order: AxisOrder, channels: int, crossing: Crossing
) -> Link | None:
    """Makes a link of a node, if it is one. `order` is that of its output."""
    op, values = node.op, analysis.values
    if isinstance(op, ops.Pad | ops.Concat):
        data = node.data if isinstance(op, ops.Pad) else padded_input(node, op, values)
        return Link(node, data, order, pads=True) if data and len(node.outputs) == 1 else None
    if not (data := crossing.in_front(node, order[channels], _rank(order), values)):
        return None
    if isinstance(op, ops.CellByCell):
        return Link(node, data, order, pads=False)
    places = _places_behind(analysis, node)
    if places is None or len(values[node.output].dims) != _rank(order):
        return None
    found = [places.index(axis) if axis is not None and axis in places else None for axis in order]
    # Axes of length 1 that the window never gets are listed after its own.
    return Link(node, data, (*found, *(a for a in range(len(places)) if a not in found)), False)


def _places_behind(analysis: Analysis, node: Node) -> list[int | None] | None:
    """Finds each axis of its data in the output, if a node only turns, adds and drops axes."""
    if isinstance(node.op, ops.Permute | ops.Reshaping) and analysis.values[node.output].shape:
        with suppress(Unknown):
            routes = analysis.routes(node)[0]
            if all(route.order == "kept" for route in routes):
                return [route.axis for route in routes]
    return None


def only_data(node: Node, channel_axis: int | None, values: Values) -> Tensor | None:
    """The operand of a function whose other operands hold at most one number for each channel."""
    rank = len(values[node.output].dims)

    def is_parameter(tensor: Tensor) -> bool:
        shape = values[tensor].shape
        if shape is None:
            return False
        return all(n == 1 or at == channel_axis for at, n in enumerate(shape, rank - len(shape)))

    which = node.op.operands if isinstance(node.op, ops.Elementwise) else slice(1)
    # Two are enough to tell, and a Sum may have thousands.
    data = list(islice((t for t in node.inputs[which] if t and not is_parameter(t)), 2))
    return data[0] if len(data) == 1 and len(values[data[0]].shape or ()) == rank else None


def _of_pad(pad: PadSite, link: Link, values: Values) -> Border:
    """What a Pad adds on all axes of its data."""
    if pad.obstacle:
        raise Refusal(pad.obstacle)
    pairs = tuple(pair for pair in pad.pads or () if pair)
    if not len(pairs) == len(pad.pads or ()) == _rank(link.order):
        raise Refusal(RUN_TIME_AMOUNTS)
    tensor = pad.node.input(2)
    is_open = tensor and isinstance(pad.fill, RunTimeFill)
    return Border(pairs, fills.wrapped_fill(tensor, values) if tensor and is_open else pad.fill)


def _of_concat(link: Link, values: Values) -> Border:
    node, inner, rank = link.node, values[link.data], _rank(link.order)
    assert isinstance(node.op, ops.Concat)
    axis = node.op.axis % max(rank, 1)
    blocks = [tensor for tensor in node.inputs if tensor is not link.data]
    kinds = {block_fill(block, values) for block in blocks}
    if len(kinds) != 1 or inner.shape is None or len(blocks) + 1 != len(node.inputs):
        raise Refusal(RUN_TIME_AMOUNTS)
    amounts = []
    for block in map(values.__getitem__, blocks):
        shape = list(block.shape or ())
        length = shape[axis] if len(shape) == len(inner.shape) == rank else None
        shape[axis : axis + 1] = inner.shape[axis : axis + 1]
        has_one_type = len({block.dtype, inner.dtype} - {""}) < 2
        if not isinstance(length, int) or tuple(shape) != inner.shape or not has_one_type:
            raise Refusal(RUN_TIME_AMOUNTS)
        amounts.append(length)
    place = node.inputs.index(link.data)
    pair = sum(amounts[:place]), sum(amounts[place:])
    return Border(tuple(pair if at == axis else (0, 0) for at in range(rank)), kinds.pop())


def _no_crop(site: WindowSite) -> Crop:
    return Crop((), [], [tensor for tensor in site.node.outputs if tensor])


def _crop_behind(analysis: Analysis, site: WindowSite, crossing: Crossing) -> Crop:
    """Finds what is cut from all outputs of a window alike."""
    _, slices, outputs = _no_crop(site)
    tensors, places, crops = outputs, AxisOrder(site.layer.axes), list[Pairs]()
    dead_ends = _SEARCHED.setdefault(analysis, _Searched()).dead_ends
    is_wide, passed = crossing.behind and len(outputs) == 1, list[Hashable]()
    # A damaged TFLite file may have a cycle.
    for _ in analysis.graph.nodes:
        nodes = [node for tensor in tensors if (node := _only_reader(tensor))]
        if len(nodes) < len(tensors) or (is_wide and (tensors[0], places) in dead_ends):
            break
        behind = [node.output for node in nodes if node.output]
        found = {_crop_of(analysis, *pair, places) for pair in zip(nodes, tensors, strict=True)}
        if len(found) == 1 and (crop := found.pop()):
            if not is_wide and not all(map(passes_bytes_on, nodes)):
                break
            crops.append(crop)
            slices, outputs, passed = slices + nodes, behind, []
        elif is_wide and (moved := _moved_places(analysis, nodes[0], tensors[0], places)):
            passed.append((tensors[0], places))
            places = moved
        else:
            break
        tensors = behind
    dead_ends.update(passed)
    return Crop(tuple(map(summed_pads, zip(*crops, strict=True))), slices, outputs)


def _only_reader(tensor: Tensor) -> Node | None:
    if len(tensor.readers) != 1 or tensor.is_output:
        return None
    node = tensor.readers[0]
    return node if node.output and node.graph is tensor.graph else None


def _crop_of(analysis: Analysis, node: Node, data: Tensor, places: AxisOrder) -> Pairs | None:
    """What a node takes off these axes of its data, if it is a Slice that does nothing else."""
    if not isinstance(node.op, ops.Slice) or node.data is not data or len(node.outputs) != 1:
        return None
    try:
        cuts, rank = (
            [r.cut for r in analysis.routes(node)[0] if r.pads],
            len(analysis.values[node.output].dims),
        )
    except Unknown:
        return None
    pairs = [pair for cut in cuts if cut and (pair := cut.crop)]
    if not len(pairs) == rank == len(analysis.values[data].dims):
        return None
    if any_pad(pair for at, pair in enumerate(pairs) if at not in places):
        return None
    return tuple((0, 0) if at is None else pairs[at] for at in places)


def _moved_places(
    analysis: Analysis, node: Node, data: Tensor, places: AxisOrder
) -> AxisOrder | None:
    """Finds these axes of its data in the output of a node that keeps them as they are."""
    op, shape = node.op, analysis.values[data].shape
    if isinstance(op, ops.CellByCell):
        which = op.operands if isinstance(op, ops.Elementwise) else slice(1)
        is_data = which == ops.EVERY or data in node.inputs[which]
        return places if is_data and shape and shape == analysis.values[node.output].shape else None
    moved = _places_behind(analysis, node) if node.data is data else None
    return None if moved is None else tuple(None if at is None else moved[at] for at in places)


def _before_crops(analysis: Analysis) -> set[Tensor | None]:
    """Finds the tensors of which an operator before the next window may drop some cells."""
    searched = _SEARCHED.setdefault(analysis, _Searched())
    if searched.before_crops is None:
        found = searched.before_crops = set()
        for node in reversed(list(analysis.graph.running_order())):
            site = analysis.site_of.get(node)
            pads = site.pads or () if isinstance(site, PadSite) else ()
            crops = any(pair and min(pair) < 0 for pair in pads)
            passes = isinstance(node.op, ops.CellByCell | ops.Rearrange | ops.Concat)
            picks = isinstance(node.op, ops.Slice | ops.Split | ops.Gather)
            if crops or picks or (passes and node.output in found):
                found.update(filter(None, node.inputs))
    return searched.before_crops


def passes_bytes_on(node: Node) -> bool:
    """Whether a node keeps what bytes mean, and runs between its producers and its readers."""
    producers = (tensor.producer for tensor in node.inputs if tensor and tensor.producer)
    first_reader = node.output.readers[:1] if node.output else []
    return (
        node.keeps_encoding
        and all(each.position < node.position for each in producers if each.graph is node.graph)
        and all(each.position > node.position for each in first_reader if each.graph is node.graph)
    )


def cropped_shape(site: WindowSite, crop: Pairs, values: Values) -> Tensor | None:
    """The tensor, if any, to which this crop is added to make the operator's output_shape."""
    shape = values.operands(site.node).tensor(site.layer.op.output_shape)
    adder = shape.producer if shape else None
    if not adder or not isinstance(adder.op, ops.Elementwise) or adder.op.name != "add":
        return None
    added = values[adder.input(1)].constant
    is_crop = added is not None and added.ravel().tolist() == [0, *map(sum, crop), 0]
    return adder.input(0) if is_crop and adder.op.activation == "none" else None
