"""Finds the chain of Pads in front of a window operator, and what it adds at any input size."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import dropwhile
from typing import NamedTuple, TypeVar

from padtool._analysis import constants, quantization, shapes
from padtool._analysis.analysis import Analysis
from padtool._analysis.fill import NO_FILL, Fill, FixedFill, RunTimeFill
from padtool._analysis.pads import read_pad
from padtool._analysis.sites import PadSite, WindowSite
from padtool._analysis.slices import Crop, crop_behind, passes_bytes_on
from padtool._core import lengths
from padtool._core.errors import PadtoolError
from padtool._core.geometry import AxisSize, AxisSizes, Pairs, Remainders, any_pad
from padtool._core.lengths import Shape
from padtool._core.limits import LARGEST_WINDOW, LONGEST_CHAIN
from padtool._core.notes import NeedsShape, Note
from padtool._core.work import spend
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.operands import Values
from padtool._graph.values import FLOATS, RULE_FAILURES, Value

AxisOrder = tuple[int | None, ...]
"""For each axis of a window's input, the axis of another tensor that becomes it, if any."""
_Chain = TypeVar("_Chain", bound="PadChain")
_MOST_ARITHMETIC = 256
RUN_TIME_AMOUNTS = NeedsShape(
    "dynamic_size",
    "The amounts of the Pad in front are not constant: a caller can replace them, or they are "
    "computed at run time. If they follow from an input's size, give that with --shape.",
)
LONG_ARITHMETIC = NeedsShape(
    "dynamic_size",
    f"The amounts of the Pad in front are computed from more than {_MOST_ARITHMETIC} tensors, the "
    "most that padtool follows. If they follow from an input's size, give that with --shape.",
)
_TOO_FAR = Note(
    "too_large",
    f"A Pad lies more than {LONGEST_CHAIN} operators in front, the most that padtool folds it "
    "through.",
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


class NotPadding(PadtoolError):
    """A Pad that cannot be part of a window operator's own padding."""

    def __init__(self, note: Note = RUN_TIME_AMOUNTS) -> None:
        super().__init__(note.message)
        self.note = note


class Border(NamedTuple):
    """What one Pad adds to the spatial axes, with its fill as the window operator gets it."""

    pads: Pairs
    fill: Fill


class Link(NamedTuple):
    """A node on the way to a window operator."""

    node: Node
    data: Tensor
    order: AxisOrder
    """Of `data`."""
    pads: bool
    """True for a Pad, or a Concat with blocks of one value. Padding passes through the others."""


class Blocked(NamedTuple):
    """The Pad at which a chain breaks off, and why."""

    pad: PadSite
    reason: Note


@dataclass(frozen=True, eq=False)
class PadChain:
    """A window operator together with the padding in front of it and the crop behind it."""

    analysis: Analysis
    site: WindowSite
    links: Sequence[Link]
    """First to last."""
    crop: Crop
    blocked: Blocked | None = None
    is_cut_short: bool = False
    """Whether it breaks off at a Pad, or at a Concat, that cannot be followed."""

    @property
    def source(self) -> Tensor:
        return self.links[0].data if self.links else self.site.data

    @property
    def sink(self) -> Tensor:
        return self.crop.outputs[0]

    @cached_property
    def padding(self) -> list[Link]:
        return [link for link in self.links if link.pads]

    @property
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
            raise NotPadding
        places = ((axis, order[at]) for axis, at in axes)
        return tuple(
            1 if at is None else lengths.axis_size(shape[at], a.stride) for a, at in places
        )

    @property
    def is_partial(self) -> bool:
        """Whether a Pad in front or a Slice behind could not be followed."""
        is_sliced = any(isinstance(reader.op, ops.Slice) for reader in self.sink.readers)
        return is_sliced or self.is_cut_short

    @cached_property
    def is_constant(self) -> bool:
        """Whether its amounts and fills are the same at every size that it can get."""
        return len(self.pads) == len(self.padding) and all(pad.is_constant for pad in self.pads)

    def borders(self, size: Sequence[int], repeating: bool = False) -> tuple[Border, ...]:
        """What each Pad adds, first to last, when the source has this spatial size.

        With `repeating`, they must also hold with whole strides added to each dynamic length.
        """
        if self._is_stored or (self.is_constant and all(map(_is_possible, size, self.size))):
            return self._constant_borders
        return self._borders(*self._at_size(size, repeating))

    def behind(self, link: Link) -> list[Node]:
        """The nodes through which what this link adds passes on its way to the window."""
        return [each.node for each in self.links[self.links.index(link) :] if not each.pads]

    def fill_behind(self, fill: Fill, link: Link, nodes: Sequence[Node]) -> tuple[Fill, bool]:
        """What these nodes make of a link's fill, and whether it is as low as a cell can be."""
        return quantization.fill_behind(fill, link.node, nodes, self.analysis.values)

    def example_borders(self) -> tuple[Border, ...]:
        if self.is_constant:
            return self._constant_borders
        return self.borders([n if isinstance(n, int) and n else LARGEST_WINDOW for n in self.size])

    @property
    def _is_stored(self) -> bool:
        """Amounts that are computed may be constant only because of what is known of the size."""
        return self.is_constant and not any(pad.is_computed for pad in self.pads)

    @cached_property
    def pattern(self) -> Hashable:
        """Equal on two chains only if their borders are equal at every size."""
        if self._is_stored:
            return self._constant_borders
        values, nodes = self.analysis.values, self._arithmetic
        places = {self.source: -1} | {node.output: at for at, node in enumerate(nodes)}

        def operand(tensor: Tensor | None) -> Hashable:
            if tensor in places:
                return places[tensor]
            if (constant := values[tensor].constant) is None:
                return tensor
            return constant.dtype, constant.shape, constant.tobytes()

        recipe = tuple((node.op, *map(operand, node.inputs)) for node in nodes)
        return values[self.source].size, self.size, self.site.layer.axes, self.site.kind, recipe

    @cached_property
    def _constant_borders(self) -> tuple[Border, ...]:
        return self._borders(self.analysis.values, {pad.node: pad for pad in self.pads})

    @cached_property
    def _arithmetic(self) -> list[Node]:
        """In running order, the nodes in front of the window that depend on the source."""
        nodes: list[Node] = []
        depends: dict[Tensor | None, bool] = {self.source: True}
        padded, linked = {link.data for link in self.links}, {link.node for link in self.links}

        def is_followed(node: Node) -> bool:
            if isinstance(node.op, ops.ShapeOf):
                return node.data in padded
            is_known = isinstance(node.op, ops.Pad) or constants.is_computed(node.op)
            return node in linked or (len(node.outputs) == 1 and is_known)

        def visit(tensor: Tensor | None) -> bool:
            if tensor not in depends:
                depends[tensor] = False
                node = tensor.producer if tensor else None
                is_open = node and len(depends) < _MOST_ARITHMETIC and is_followed(node)
                is_too_far = node and not is_open and is_followed(node)
                if is_too_far and self.analysis.values[tensor].constant is None:
                    raise NotPadding(LONG_ARITHMETIC)
                if node and is_open and any([visit(operand) for operand in node.inputs]):  # noqa: C419
                    depends[tensor] = True
                    nodes.append(node)
            return depends[tensor]

        visit(self.site.data)
        if not linked <= set(nodes):
            raise NotPadding
        return nodes

    def _at_size(self, size: Sequence[int], repeating: bool) -> tuple[Values, dict[Node, PadSite]]:
        """Runs the shape arithmetic again, on a source of this size."""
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
        values, pads = Values(self.analysis.values), {}
        spend(30 * len(self._arithmetic))
        values[self.source] = Value(source.dtype, tuple(shape))
        for node in self._arithmetic:
            if isinstance(node.op, ops.Pad):
                pads[node], results = read_pad(node, node.op, values)
            else:
                results = constants.output_values(values.operands(node))
            values[node.output] = results[0] if results else Value()
        return values, pads

    def _borders(self, values: Values, pads: dict[Node, PadSite]) -> tuple[Border, ...]:
        spend(20 * len(self.links))
        layer, found = self.site.layer, []
        for link in self.padding:
            pad = pads.get(link.node)
            amounts, fill = _of_pad(pad, link, values) if pad else _of_concat(link, values)
            by_axis = [(0, 0) if axis is None else amounts[axis] for axis in link.order]
            if any_pad(pair for axis, pair in enumerate(by_axis) if axis not in layer.axes):
                raise NotPadding(_OTHER_AXES if pad else RUN_TIME_AMOUNTS)
            if pad and not passes_bytes_on(link.node):
                raise NotPadding(_REQUANTISES)
            fill, is_lowest = self.fill_behind(fill, link, self.behind(link))
            is_lowest = is_lowest or quantization.is_lowest_finite(fill, layer.dtype)
            if is_lowest and self.site.kind == "max_pool":
                fill = layer.fill
            found.append(Border(tuple(by_axis[layer.axes.start : layer.axes.stop]), fill))
        return tuple(found)


def longest_chain(analysis: Analysis, site: WindowSite) -> PadChain:
    """As far as its amounts follow from the size of its source alone."""
    links = links_before(analysis.values, site, None, link_of)
    chain = followed(PadChain(analysis, site, links, crop_behind(site, analysis.values)))
    is_at_limit = len(links) == LONGEST_CHAIN and not chain.blocked
    if is_at_limit and (pad := _pad_further_on(analysis, site, links[0])):
        return replace(chain, blocked=Blocked(pad, _TOO_FAR))
    return chain


def _pad_further_on(analysis: Analysis, site: WindowSite, link: Link | None) -> PadSite | None:
    """The Pad that a longer chain would reach next."""
    channels = len(site.layer.input_shape) - 1 if site.layer.op.channels_last else 1
    seen = set[Node]()
    while link and (node := link.data.producer) and node not in seen:
        if isinstance(pad := analysis.site_of.get(node), PadSite):
            return pad
        spend(10)
        seen.add(node)
        link = link_of(node, link.order, channels, analysis.values)
    return None


def followed(chain: _Chain) -> _Chain:
    """The chain from the first Pad on whose amounts can be worked out."""
    links, blocked, is_cut_short = chain.links, None, False
    while True:
        links = list(dropwhile(lambda link: not link.pads, links))
        chain = replace(chain, links=links, blocked=blocked, is_cut_short=is_cut_short)
        try:
            chain.example_borders()
        except NotPadding as error:
            pad = chain.analysis.site_of.get(links[0].node)
            blocked = Blocked(pad, error.note) if isinstance(pad, PadSite) else None
            links, is_cut_short = links[1:], True
        else:
            return chain


def chain_between(
    analysis: Analysis,
    site: WindowSite,
    source: Hashable,
    sink: Hashable,
    followed: set[Hashable] | None = None,
) -> PadChain:
    """From and to the tensors with these keys, or as near to them as it gets.

    It raises if the amounts cannot be worked out. `followed` collects the patterns whose can.
    """
    links = links_before(analysis.values, site, source, link_of)
    chain = PadChain(analysis, site, links, crop_behind(site, analysis.values, sink))
    if followed is None:
        chain.example_borders()
    elif chain.pattern not in followed:
        chain.example_borders()
        followed.add(chain.pattern)
    return chain


def _is_possible(length: int, size: AxisSize) -> bool:
    return length in size if isinstance(size, Remainders) else size in (None, length)


def _rank(order: AxisOrder) -> int:
    return len(order) - order.count(None)


def links_before(
    values: Values,
    site: WindowSite,
    source: Hashable,
    as_link: Callable[[Node, AxisOrder, int, Values], Link | None],
    across: Callable[[Tensor], Tensor] | None = None,
) -> list[Link]:
    """Back to the tensor with the key `source`, or to the first node that is no link.

    With `across`, it goes on from the tensor that this gives, which may lie in another graph.
    """
    links: list[Link] = []
    rank, graph = len(site.layer.input_shape), site.node.graph
    tensor, order = site.data, AxisOrder(range(rank))
    channels = rank - 1 if site.layer.op.channels_last else 1
    while tensor.key != source and len(links) < LONGEST_CHAIN:
        tensor = across(tensor) if across else tensor
        node = tensor.producer
        if not node or node.output is not tensor:
            break
        if not (link := as_link(node, order, channels, values)):
            break
        # A name that an inner graph defines again means another tensor there.
        if not across and any(each and graph.find(each.key) is not each for each in node.inputs):
            break
        links.append(link)
        tensor, order = link.data, link.order
    spend(10 + 7 * len(links))
    return links[::-1]


def link_of(node: Node, order: AxisOrder, channels: int, values: Values) -> Link | None:
    """For a Pad, or a node that a Pad can be folded through. `order` is that of its output."""
    op, data, rank = node.op, node.data, _rank(order)
    if isinstance(op, ops.Concat):
        data = _padded_input(node, op, values)
    if data and quantization.is_dynamic(node):
        return Link(node, data, order, pads=False)
    if not data or len(node.outputs) != 1:
        return None
    if isinstance(op, ops.Pad | ops.Concat):
        return Link(node, data, order, pads=True)
    try:
        if isinstance(op, ops.Permute) and passes_bytes_on(node):
            turn = shapes.permutation(op, values.operands(node), rank)
            order = tuple(None if axis is None else turn[axis] for axis in order)
        elif isinstance(op, ops.Unsqueeze) and passes_bytes_on(node):
            kept = sorted(set(range(rank)) - set(values.operands(node).axes(op.axes, rank)))
            order = tuple(kept.index(axis) if axis in kept else None for axis in order)
        elif isinstance(op, ops.Reshaping) and passes_bytes_on(node):
            order = _before_reshape(order, values[node.output].dims, values[data].dims)
        elif isinstance(op, ops.Quantize):
            if not quantization.treats_cells_alike(node, op, values, order[channels], rank):
                return None
        elif isinstance(op, ops.Cast):
            if not all(values[tensor].dtype in FLOATS for tensor in (data, node.output)):
                return None
        elif not isinstance(op, ops.Identity):
            return None
    except RULE_FAILURES:
        return None
    return Link(node, data, order, pads=False)


def _before_reshape(order: AxisOrder, after: Shape, before: Shape) -> AxisOrder:
    if len(after) != _rank(order) or (places := shapes.places_in(after, before)) is None:
        raise LookupError("it does more than add and drop axes of length 1")
    found = [None if axis is None else places[axis] for axis in order]
    # Axes of length 1 that the window never gets are listed after its own.
    return *found, *(axis for axis in range(len(before)) if axis not in found)


def _padded_input(node: Node, op: ops.Concat, values: Values) -> Tensor | None:
    """What a Concat pads, if its other inputs are blocks of one value."""
    if not constants.is_computed(op) or not 1 < len(node.inputs) <= LONGEST_CHAIN:
        return None
    if len({tensor.encoding if tensor else 0 for tensor in (*node.inputs, node.output)}) > 1:
        return None
    data = [tensor for tensor in node.inputs if _block_fill(tensor, values) == NO_FILL]
    # The data between two blocks may hold one value too.
    if not data and len(node.inputs) == 3:
        return node.inputs[1]
    return data[0] if len(data) == 1 else None


def _block_fill(block: Tensor | None, values: Values) -> Fill:
    maker = block.producer if block else None
    if not block or not maker or not isinstance(maker.op, ops.Tile | ops.Expand | ops.Full):
        return NO_FILL
    value = maker.op.value if isinstance(maker.op, ops.Full) else ops.Input(0)
    if not isinstance(value, ops.Input):
        return FixedFill(value[0]) if len(value) == 1 else NO_FILL
    cell = maker.input(value.at)
    shape = values[cell].shape
    if not cell or shape is None or not set(shape) <= {1} or cell.encoding != block.encoding:
        return NO_FILL
    return quantization.fill_in(cell, values)


def _of_pad(pad: PadSite, link: Link, values: Values) -> Border:
    """On all axes of its data."""
    if pad.obstacle:
        raise NotPadding(pad.obstacle)
    pairs = tuple(pair for pair in pad.pads or () if pair)
    if not len(pairs) == len(pad.pads or ()) == _rank(link.order):
        raise NotPadding
    tensor = pad.node.input(2)
    is_open = tensor and isinstance(pad.fill, RunTimeFill)
    return Border(
        pairs, quantization.wrapped_fill(tensor, values) if tensor and is_open else pad.fill
    )


def _of_concat(link: Link, values: Values) -> Border:
    node, inner, rank = link.node, values[link.data], _rank(link.order)
    assert isinstance(node.op, ops.Concat)
    axis = node.op.axis % max(rank, 1)
    blocks = [tensor for tensor in node.inputs if tensor is not link.data]
    fills = {_block_fill(block, values) for block in blocks}
    if len(fills) != 1 or inner.shape is None or len(blocks) + 1 != len(node.inputs):
        raise NotPadding
    amounts = []
    for block in map(values.__getitem__, blocks):
        shape = list(block.shape or ())
        length = shape[axis] if len(shape) == len(inner.shape) == rank else None
        shape[axis : axis + 1] = inner.shape[axis : axis + 1]
        has_one_type = len({block.dtype, inner.dtype} - {""}) < 2
        if not isinstance(length, int) or tuple(shape) != inner.shape or not has_one_type:
            raise NotPadding
        amounts.append(length)
    place = node.inputs.index(link.data)
    pair = sum(amounts[:place]), sum(amounts[place:])
    return Border(tuple(pair if at == axis else (0, 0) for at in range(rank)), fills.pop())
