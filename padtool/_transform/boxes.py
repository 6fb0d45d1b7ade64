"""Computes a box of a node's output from the cells that it reads, in a model of fixed sizes.

`work` and `needed` go back from a box along the rules' moves, and `emit` builds the nodes.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from padtool._analysis.fills import NO_FILL, FixedFill
from padtool._analysis.idioms import StandIn
from padtool._analysis.rules import facts
from padtool._analysis.rules.facts import Move, Place, Resample, Slide, Spread
from padtool._analysis.sites import PadSite, Site, WindowSite
from padtool._core.errors import Unknown
from padtool._core.geometry import Axis, Pair, Pairs, any_pad
from padtool._core.notes import Note, Refusal
from padtool._core.spelling import NO_PADS
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.patch import Data, NewNode
from padtool._rewrite.builder import Builder
from padtool._transform.reemit import Reemitter, refusal, reshaped

Box = tuple[range, ...]
"""Cells of a tensor: one range for each of its axes."""
_NOT_FIXED = Note("dynamic_size", "The size of one of its tensors is not fixed.")
_SEVERAL_OUTPUTS = "It has several outputs."


class Block(NamedTuple):
    """Data that holds a box of a tensor."""

    data: Data
    box: Box


class OperandAxis(NamedTuple):
    """An axis of an operand from which an axis of the output comes."""

    at: int
    axis: int
    length: int
    move: Move | None


class Work(NamedTuple):
    """One run of a node on a part of its data."""

    operands: Mapping[int, Box]
    """What it gets of each input that is data, or that lies along an axis that is cut."""
    result: Box
    """What it gives. Outside the box that was asked for, the cells may be wrong."""
    pads: Pairs
    """What a window or a Pad adds on each axis, where it passes the true ends of its data."""
    is_same: bool = False
    """Whether a window pads by SAME instead."""


class Boxes:
    def __init__(self, build: Builder) -> None:
        self.build, self.reemit = build, Reemitter(build, ())
        self.view = build.model.analysis.view
        self._values = self.view.analysis.values
        self._links: dict[tuple[Node, int], list[OperandAxis]] = {}
        self._whole: dict[Tensor | None, Box] = {}
        self._data: dict[Node, dict[int, Box]] = {}

    def whole(self, tensor: Tensor | None) -> Box:
        if tensor not in self._whole:
            size = self._values[tensor].size
            if size is None or None in size:
                raise Refusal(_NOT_FIXED, self.view.producer(tensor))
            self._whole[tensor] = tuple(range(length or 0) for length in size)
        return self._whole[tensor]

    def inputs(self, node: Node) -> list[Tensor | None]:
        return self.view.inputs(node)

    def links(self, node: Node, axis: int) -> list[OperandAxis]:
        """Lists where an axis of the output comes from. Refuses if it cannot be cut."""
        if (node, axis) not in self._links:
            self._links[node, axis] = self._find_links(node, axis)
        return self._links[node, axis]

    def _find_links(self, node: Node, axis: int) -> list[OperandAxis]:
        try:
            routes = self.view.analysis.routes(node)
        except Unknown:
            raise refusal(node, facts.NOT_KNOWN.text) from None
        if any(t and (t.readers or t.is_output) for t in node.outputs[1:]):
            raise refusal(node, _SEVERAL_OUTPUTS)
        if self.view.unsteady.get(node.output) is node:
            raise refusal(node, "Its output differs from run to run.")
        found, cells, blocker = [], len(self.whole(node.output)[axis]), None
        for at, own in routes.items():
            for place, length in enumerate(map(len, self.whole(self.view.inputs(node)[at]))):
                route = own[place]
                target, move, reason = route.follow(Place(place), length)
                if not target or target.axis != axis:
                    blocker = blocker or (None if route.is_parameter else reason)
                    if route.is_lost and route.axis == axis and reason:
                        raise refusal(node, reason.text)
                elif reason and not route.is_parameter:
                    raise refusal(node, reason.text)
                elif not target.is_plain or not _can_emit(node, move, cells):
                    raise refusal(node, facts.REARRANGES.text)
                elif move or length == cells:
                    self._check_can_be_sliced(node, at)
                    found.append(OperandAxis(at, place, length, move))
                elif length != 1:
                    raise refusal(node, facts.BY_POSITION.text)
        if isinstance(node.op, ops.Quantize) and _has_scales_along(node.op, axis):
            raise refusal(node, facts.BY_POSITION.text)
        if isinstance(op := node.op, ops.WindowOp) and all(link.at != op.data for link in found):
            # An addend has the channels too, which the weights would not follow.
            found = []
        if not found and not isinstance(op, ops.Expand | ops.Full):
            raise refusal(node, (blocker or facts.REARRANGES).text)
        return found

    def _check_can_be_sliced(self, node: Node, at: int) -> None:
        """Refuses weights whose scales a Slice would not cut, or whose cells share a byte."""
        tensor = self.view.inputs(node)[at]
        if tensor and not isinstance(node.op, ops.Quantize):
            has_several_scales = tensor.scale is None and tensor.zero_point is not None
            if has_several_scales or (tensor.is_stored and not self._values[tensor].dtype):
                raise refusal(node, f"The quantised weights '{tensor.name}' cannot be cut.")

    def _data_of(self, node: Node) -> dict[int, Box]:
        """Gives all cells of each input that is known only when the model runs."""
        if node not in self._data:
            self._data[node] = {
                at: self.whole(tensor)
                for at, tensor in enumerate(self.view.inputs(node))
                if tensor and not tensor.is_stored and self._values[tensor].constant is None
            }
        return self._data[node]

    def work(self, node: Node, box: Box) -> Work:
        """Works out a run of a node that gives this box of its output."""
        if isinstance(op := node.op, ops.WindowOp) and op.kind == "average_pool" and op.zero_point:
            # onnxruntime rounds in another way if one window covers all of its data.
            box = tuple(map(_at_least_two, box, self.whole(node.output)))
        site, work = self.view.site(node), self.least_work(node, box)
        if isinstance(site, WindowSite) and any_pad(work.pads) and self.prefers_same(site):
            return self._as_same(site, work) or work
        return work

    def least_work(self, node: Node, box: Box) -> Work:
        """Works out the run that reads no more than it must, and pads by explicit amounts."""
        site, whole = self.view.site(node), self.whole(node.output)
        operands = {at: list(cells) for at, cells in self._data_of(node).items()}
        result, pads = list(box), _own_pads(site, len(box))
        for axis, cells in enumerate(box):
            for at, place, length, move in self.links(node, axis) if cells != whole[axis] else ():
                read = cells
                if isinstance(move, Slide) and isinstance(node.op, ops.Concat):
                    read = clipped(_under(move, cells), length)
                elif move:
                    read, result[axis], pads[axis] = _through(move, cells, length, whole[axis])
                if at not in operands:
                    operands[at] = list(self.whole(self.view.inputs(node)[at]))
                operands[at][place] = read
        skips = isinstance(node.op, ops.Concat) and box[node.op.axis] != whole[node.op.axis]
        boxes = {at: tuple(cells) for at, cells in operands.items() if all(cells) or not skips}
        is_transposed = site and site.kind == "conv_transpose"
        return Work(boxes, box if is_transposed else tuple(result), tuple(pads))

    def prefers_same(self, site: WindowSite) -> bool:
        """Whether a window pads by SAME where it can. No Pad does that work for every pool."""
        return site.kind.endswith("pool") and not self.build.model.abilities.pads_attribute

    def _as_same(self, site: WindowSite, work: Work) -> Work | None:
        """Widens what a window reads until SAME puts its windows on the right cells, if it can."""
        at = site.layer.op.data
        read, result = list(work.operands[at]), list(work.result)
        whole = self.whole(self.inputs(site.node)[at])
        for axis, place in site.window.as_same().over(site.layer.axes):
            for cells in _widened(read[place], len(whole[place]), axis.stride):
                if given := windows_on(axis, cells, work, at, place):
                    read[place], result[place] = cells, given
                    break
            else:
                return None
        return Work({**work.operands, at: tuple(read)}, tuple(result), work.pads, is_same=True)

    def needed(self, nodes: Sequence[Node], wanted: Mapping[Tensor, Box]) -> dict[Tensor, Box]:
        """Goes back through nodes in running order, to the box that is needed of each tensor."""
        boxes = dict(wanted)
        for node in reversed(nodes):
            if any(tensor in boxes for tensor in node.outputs[1:]):
                raise refusal(node, _SEVERAL_OUTPUTS)
            if node.output and node.output in boxes:
                inputs = self.inputs(node)
                for at, box in self.work(node, boxes[node.output]).operands.items():
                    if tensor := inputs[at]:
                        boxes[tensor] = hull(boxes[tensor], box) if tensor in boxes else box
        return boxes

    def crop(self, block: Block, box: Box) -> Data:
        pairs = enumerate(zip(block.box, box, strict=True))
        cuts = {at: slice(b.start - a.start, b.stop - a.start) for at, (a, b) in pairs if a != b}
        return self.build.slice(block.data, cuts)

    def emit(self, node: Node, box: Box, blocks: Mapping[Tensor, Block]) -> Block:
        """Emits a node for a box of its output, from blocks that hold what it reads."""
        return self.emit_work(node, self.work(node, box), blocks)

    def emit_work(self, node: Node, work: Work, blocks: Mapping[Tensor, Block]) -> Block:
        inputs, given = self.inputs(node), dict[int, Data]()
        for at, box in work.operands.items():
            tensor = inputs[at]
            if tensor and tensor in blocks:
                given[at] = self.crop(blocks[tensor], box)
            elif data := self._constant(node, tensor):
                given[at] = self.crop(Block(data, self.whole(tensor)), box)
        for at, tensor in enumerate(inputs):
            if at not in work.operands and (data := self._constant(node, tensor)):
                given[at] = data
        return Block(self._node(node, work, given), work.result)

    def _constant(self, reader: Node, tensor: Tensor | None) -> Data | None:
        """Gives an input that no block holds. Shape arithmetic would keep the old data alive."""
        is_worked_out = tensor and tensor.producer and self._values[tensor].constant is not None
        stored = self.reemit.stored(reader, tensor, {}) if tensor and is_worked_out else None
        return stored or self.reemit.operand(reader, tensor, {})

    def _node(self, node: Node, work: Work, given: dict[int, Data]) -> Data:
        op, site, size = node.op, self.view.site(node), tuple(map(len, work.result))
        assert node.output
        if isinstance(op, ops.Reshaping) or isinstance(node, StandIn):
            return self.reemit.of_size(node, node.output, given, size, {})
        if work.result == self.whole(node.output) and all(
            box == self.whole(node.inputs[at]) for at, box in work.operands.items()
        ):
            return self.reemit.with_inputs(node, given, size, {})
        if isinstance(site, WindowSite):
            return self._window(site, work, given)
        if isinstance(site, PadSite):
            return self._pad(site, work.pads, given)
        if isinstance(op, ops.Slice):
            return self._slice(node, op, work, given[0])
        if isinstance(op, ops.Concat) and len(work.result[op.axis]) < self._length(node, op.axis):
            return NewNode(
                op, tuple(map(given.get, sorted(work.operands))), size, node.output, node
            )
        return self.reemit.of_size(node, node.output, given, size, {})

    def _length(self, node: Node, axis: int) -> int:
        return len(self.whole(node.output)[axis])

    def _window(self, site: WindowSite, work: Work, given: Mapping[int, Data]) -> Data:
        at = site.layer.op.data

        def with_weights(new: Data | None) -> NewNode:
            """Gives the window the weights that are computed, also behind a crop."""
            assert isinstance(new, NewNode)
            if new.original is not site.node:
                return replace(new, inputs=(with_weights(new.inputs[0]),))
            inputs = (d and (d if n == at else given.get(n, d)) for n, d in enumerate(new.inputs))
            return replace(new, inputs=tuple(inputs))

        if site.kind != "conv_transpose":
            return with_weights(self._padded_window(site, work, given[at]))
        kept, read = {}, work.operands[at]
        for place in site.layer.axes:
            if len(work.result[place]) < self._length(site.node, place):
                ((_, _, _, move),) = self.links(site.node, place)
                assert isinstance(move, Spread)
                shift = _begin(move) - read[place].start * move.stride
                kept[place] = shifted(work.result[place], shift)
        return with_weights(self.reemit.transposed(site, given[at], kept))

    def _padded_window(self, site: WindowSite, work: Work, data: Data) -> NewNode:
        layer = site.layer
        if work.is_same:
            return self.reemit.window(site, data, site.window.as_same().axes)
        # With `ceil_mode` the last window ends past the pads, where an average counts no cells.
        pads = work.pads[layer.axes.start : layer.axes.stop]
        if layer.op.ceil_mode:
            pairs = zip(pads, layer.pads, strict=True)
            pads = tuple((begin, min(end, (own or NO_PADS)[1])) for (begin, end), own in pairs)
        axes = [axis.with_pads(pair, axis.rounds_up) for axis, pair in site.window.over(pads)]
        fill = layer.zero if layer.fill == NO_FILL else layer.fill
        number = fill.value if isinstance(fill, FixedFill) else 0
        return self.reemit.with_pads(site, data, axes, number)

    def _pad(self, site: PadSite, pads: Pairs, given: Mapping[int, Data]) -> Data:
        node, data = site.node, given[0]
        if not any_pad(pads) and node.keeps_encoding:
            return data
        fill: float | None = None
        if isinstance(site.fill, FixedFill):
            assert node.output
            is_usual = site.fill.value == self.build.zero(node.output)
            fill = None if is_usual else site.fill.value
        new = self.build.pad(data, pads, site.mode or "constant", fill, node)
        is_computed = site.mode == "constant" and not isinstance(site.fill, FixedFill)
        return replace(new, inputs=(data, given[2])) if is_computed else new

    def _slice(self, node: Node, op: ops.Slice, work: Work, data: Data) -> Data:
        """Emits a Slice, whose data is cropped already along the axes that are cut."""
        cuts = {}
        for axis, cells in enumerate(work.result):
            if len(cells) < self._length(node, axis):
                (link,) = self.links(node, axis)
                step = link.move.stride if isinstance(link.move, Slide) else 1
                cuts[link.axis] = slice(None, None, step)
        result, size = self.reemit.slice(node, op, data, cuts), tuple(map(len, work.result))
        assert node.output
        return result if self.build.size(result) == size else reshaped(result, size, node.output)


def hull(a: Box, b: Box) -> Box:
    pairs = zip(a, b, strict=True)
    return tuple([range(min(m.start, n.start), max(m.stop, n.stop)) for m, n in pairs])


def contains(outer: range, inner: range) -> bool:
    return outer.start <= inner.start and inner.stop <= outer.stop


def shifted(cells: range, by: int) -> range:
    return range(cells.start + by, cells.stop + by)


def clipped(cells: range, length: int) -> range:
    return range(max(cells.start, 0), min(cells.stop, length))


def cell_count(box: Iterable[range]) -> int:
    return math.prod(map(len, box))


def drifts(op: ops.Operator, move: Move | None) -> bool:
    """Whether a Resize's weights change along the axis, since floats do not hold its ratio."""
    if not (isinstance(op, ops.Resize) and isinstance(move, Resample)):
        return False
    return op.mode != "nearest" and move.rate.numerator.bit_count() > 1


def windows_on(axis: Axis, cells: range, least: Work, at: int, place: int) -> range | None:
    """Gives what a window yields on more cells than `least` reads, if that holds all of its own."""
    span, wanted = axis.span(len(cells)), least.result[place]
    first_window = least.operands[at][place].start - least.pads[place][0]
    earlier, rest = divmod(first_window - (cells.start - span.begin), axis.stride)
    given = shifted(range(span.length), wanted.start - earlier)
    return given if not rest and given.start >= 0 and contains(given, wanted) else None


def _widened(cells: range, length: int, stride: int) -> Iterator[range]:
    """Lists the ranges around some cells within an axis, from the shortest on."""
    for gain in range(2 * stride):
        for front in range(min(gain, cells.start) + 1):
            if cells.stop + gain - front <= length:
                yield range(cells.start - front, cells.stop + gain - front)


def _at_least_two(cells: range, whole: range) -> range:
    start = max(min(cells.start, whole.stop - 2), 0)
    return range(start, max(cells.stop, min(start + 2, whole.stop)))


def _own_pads(site: Site | None, rank: int) -> list[Pair]:
    """Gives what a node adds on each axis when it runs whole."""
    pads = [NO_PADS] * rank
    if isinstance(site, PadSite):
        if not site.pads or None in site.pads:
            raise refusal(site.node, "Its amounts are known only at run time.")
        return [pair or NO_PADS for pair in site.pads]
    if isinstance(site, WindowSite) and site.kind != "conv_transpose":
        for axis, place in site.window.over(site.layer.axes):
            length = site.layer.input_shape[place] or 0
            pads[place] = axis.begin(length), axis.reach(length)
    return pads


def _can_emit(node: Node, move: Move | None, cells: int) -> bool:
    if isinstance(move, Resample):
        return move.misfit == 0 and cells <= (move.most or cells)
    if move and isinstance(node.op, ops.Concat):
        return node.op.operands == ops.EVERY
    return not move or not isinstance(
        node.op, ops.Unfold | ops.Fold | ops.Prefix | ops.SpaceToBatch
    )


def _has_scales_along(op: ops.Quantize, axis: int) -> bool:
    """Whether scales that belong to a tensor, and so cannot be cut, lie along this axis."""
    sides = filter(None, (op.source, op.target))
    return any(each.axis == axis and isinstance(each.scale, tuple) for each in sides)


def _begin(move: Slide | Spread) -> int:
    assert isinstance(move.begin, int)
    return move.begin


def _under(move: Slide, cells: range) -> range:
    """Gives the cells under some windows, as if the axis had no ends."""
    first = cells.start * move.stride - _begin(move)
    return range(first, first + (len(cells) - 1) * move.stride + move.extent)


def _through(move: Move, cells: range, length: int, whole: range) -> tuple[range, range, Pair]:
    """Gives the cells to read of an axis of this length, those that they yield, and the pads."""
    if isinstance(move, Resample):
        return *_resampled(move, cells, length, whole), NO_PADS
    begin, stride = _begin(move), move.stride
    if isinstance(move, Spread):
        first = min(-((move.extent - 1 - cells.start - begin) // stride), length - 1)
        first = min(first, (cells.start + begin) // stride)
        read = clipped(range(first, (cells.stop - 1 + begin) // stride + 1), length)
        return read, range(read.start * stride, read.stop * stride), NO_PADS
    # Windows that lie wholly in the padding still need some data to be padded.
    front, back = move.mirrors or (1, 1)
    start, stop = cells.start, cells.stop
    if start * stride < begin:
        stop = max(stop, min(-((move.extent - front - begin) // stride) + 1, whole.stop))
    if _under(move, cells).stop > length:
        start = min(start, max((length - back + begin) // stride, 0))
    under = _under(move, range(start, stop))
    read = clipped(under, length)
    return read, range(start, stop), (read.start - under.start, under.stop - read.stop)


def _resampled(move: Resample, cells: range, length: int, whole: range) -> tuple[range, range]:
    """Gives whole periods of a Resize, at least two: one cell is a special case to runtimes."""
    gain, step = move.rate.as_integer_ratio()
    # A cell that lies on an input cell reads less far than its neighbours.
    low = min(move.span(cell)[0] for cell in cells[:gain])
    high = max(move.span(cell)[1] for cell in cells[-gain:])
    first = max(min(low // step, cells.start // gain, length // step - 2), 0)
    stop = max(high // step + 1, -(-cells.stop // gain), first + 2)
    if stop * step >= length:
        return range(first * step, length), range(first * gain, whole.stop)
    return range(first * step, stop * step), range(first * gain, stop * gain)
