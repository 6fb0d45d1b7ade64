"""Emits a node again on data of another length, along any number of axes.

The new nodes stand in the main graph, also those made from the nodes of a function or a branch.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from padtool._analysis.constants import as_index
from padtool._analysis.idioms import StandIn
from padtool._analysis.rules.resize import resized_axes
from padtool._analysis.rules.slices import index_of
from padtool._analysis.rules.windows import begin_of
from padtool._analysis.sites import WindowSite
from padtool._analysis.walk import Walk
from padtool._core import lengths
from padtool._core.errors import PadtoolError, Unknown
from padtool._core.geometry import Axis, Size, Window, any_pad
from padtool._core.notes import Note, Refusal
from padtool._graph import operators as ops
from padtool._graph.graph import Graph, ModelGraph, Node, Tensor
from padtool._graph.patch import Data, NewNode, Stored
from padtool._graph.values import PLAIN_TYPES
from padtool._rewrite.builder import Builder, on_all_axes
from padtool._rewrite.pads import by_concat

Extent = Mapping[Walk, int]
"""The cells that a tensor is to have along each of the followed axes."""
_FROM_LENGTH = "Another of its inputs is computed from the length of the signal."


def refusal(node: Node, reason: str) -> Refusal:
    return Refusal(Note("unsupported_operator", reason), node)


def check_written_once(main: Graph) -> None:
    """Refuses a graph in which the order of the nodes decides what a tensor holds."""
    writes = Counter([*set(main.inputs), *(t for node in main.nodes for t in node.outputs)])
    if twice := next((tensor for tensor, count in writes.items() if tensor and count > 1), None):
        raise PadtoolError(
            f"'{twice.name}' gets a value twice, so it has no one meaning. "
            "Export the model with a tensor for each result"
        )


def check_main_graph(graph: ModelGraph) -> None:
    """Refuses the graphs whose nodes cannot be emitted again behind new inputs."""
    main = graph.roots[0]
    if not any(main.outputs):
        raise PadtoolError("the model has no output; export it again")
    check_written_once(main)
    outputs = set(main.outputs)
    if inner := next((t for t in main.tensors.values() if t.is_output and t not in outputs), None):
        raise PadtoolError(
            f"a signature returns '{inner.name}', which is no output of its subgraph and so "
            "would be lost. Convert the model with that tensor as an output"
        )
    if caller := next((node for node in graph.nodes if main in node.subgraphs), None):
        raise refusal(caller, "It calls the subgraph that is to get new inputs.")


class Reemitter:
    def __init__(self, build: Builder, walks: Sequence[Walk]) -> None:
        """Each walk follows one axis through the same analysis. With none, it is the model's."""
        self._build, self._view = build, walks[0].graph if walks else build.model.analysis.view
        self._values = self._view.analysis.values
        self._dependent = set[Tensor | None]().union(*(walk.dependent for walk in walks))
        self._made: dict[tuple[Tensor, tuple[tuple[Walk, int], ...]], Data] = {}
        self._stale = set[Tensor | None]()
        """Tensors whose old node cannot stay, since it sees the data or follows from its shape."""
        for node in self._view.main.order:
            read = {tensor for each in node.with_inner_nodes() for tensor in each.inputs}
            if self._stale & read or not self._dependent.isdisjoint(self._view.inputs(node)):
                self._stale.update(filter(None, node.outputs))

    def size(self, tensor: Tensor, cells: Extent) -> Size:
        """Gives the size of a tensor at this extent."""
        dims = self._values[tensor].dims
        factors: dict[int, int] = {}
        for walk, count in cells.items():
            track = walk.tracks[tensor]
            # Other axes may be merged with it.
            merged = factors.get(track.place.axis) or lengths.factored(dims[track.place.axis])[0]
            factors[track.place.axis] = merged // lengths.factored(track.length)[0] * count
        size = tuple(factors.get(axis, n) for axis, n in enumerate(lengths.known(dims)))
        if None in size and tensor.producer:
            raise refusal(tensor.producer, "Another axis of its output changes with the length.")
        return size

    def node(
        self, node: Node, output: Tensor, parts: Mapping[Tensor, Data], cells: Extent
    ) -> NewNode:
        """Emits a node on parts of its inputs, such that this one of its outputs has `cells`."""
        size, x = self.size(output, cells), self._values.operands(node)
        inputs = self._view.inputs(node)
        given: dict[int, Data] = {at: parts[t] for at, t in enumerate(inputs) if t and t in parts}
        # In a model of a fixed size, a constant can be as long as the axis, and the same all along.
        for walk in cells:
            length = size[walk.tracks[output].place.axis] or 0
            for at, axis in walk.beside.get(node, ()):
                if inputs[at] in self._dependent or x[at].dims[axis] in (1, length):
                    continue
                data = given.get(at) or self.operand(node, inputs[at], {**cells, walk: length})
                if data and self._build.size(data)[axis] != length:
                    given[at] = self._build.gather(data, axis, np.zeros(length, int))
        return self.of_size(node, output, given, size, cells)

    def of_size(
        self, node: Node, output: Tensor, given: dict[int, Data], size: Size, cells: Extent
    ) -> NewNode:
        """Emits a node whose output has this size, and tells it so if it takes its size."""
        op, x = node.op, self._values.operands(node)
        if isinstance(op, ops.Reshaping):
            return reshaped(given[0], size, output)
        if isinstance(node, StandIn):
            if not isinstance(op, ops.Cast):
                raise refusal(node, "It picks cells along another axis whose length is not fixed.")
            return NewNode(op, (given[0],), size, output)
        if (at := node.size_input) is not None and x[at].size != (0,):
            axes = resized_axes(op, x) if isinstance(op, ops.Resize) else range(len(size))
            given[at] = Stored(np.array([size[axis] for axis in axes]))
        return self.with_inputs(node, given, size, cells)

    def with_inputs(
        self, node: Node, given: Mapping[int, Data | None], size: Size, cells: Extent
    ) -> NewNode:
        """Emits the same operator with some inputs given, and the others as `operand` has them."""
        return on_inputs(node, given, size, lambda at: self.operand(node, node.input(at), cells))

    def operand(self, reader: Node, tensor: Tensor | None, cells: Extent) -> Data | None:
        """Gives an input that is no data. If it was as long as an axis, it now has `cells`."""
        extent = tuple(cells.items())

        def at_hand(wanted: Tensor) -> Data | None:
            if (origin := self._view.origin(wanted)) in self._dependent:
                raise refusal(reader, f"It reads '{origin.name}', which has no time axis.")
            outer = (each for each in self._view.aliases(wanted) if each.graph is self._view.main)
            kept = next((each for each in outer if each not in self._stale), None)
            return kept or self._made.get((origin, extent))

        pending = [tensor] if tensor else []
        while pending:
            origin = self._view.origin(wanted := pending.pop())
            if at_hand(wanted):
                continue
            if stored := self.stored(reader, origin, cells):
                self._made[origin, extent] = stored
                continue
            node, shape = origin.producer, self._values[origin].shape
            if not node or node.subgraphs or len(node.outputs) > 1 or shape is None:
                raise refusal(reader, _FROM_LENGTH)
            if missing := [each for each in node.inputs if each and not at_hand(each)]:
                pending += wanted, *missing
                continue
            inputs = tuple(each and at_hand(each) for each in node.inputs)
            size = tuple(map(int, _at_extent(reader, shape, cells)))
            self._made[origin, extent] = NewNode(node.op, inputs, size, origin, node)
        return tensor and at_hand(tensor)

    def stored(self, reader: Node, tensor: Tensor, cells: Extent) -> Stored | None:
        """Gives the content of a tensor as a constant, if that is known."""
        value, content = self._values[tensor], self._build.model.content(tensor)
        if content is None and value.data is not None and value.dtype in PLAIN_TYPES:
            numbers = _at_extent(reader, value.data.ravel().tolist(), cells)
            content = np.array(numbers, PLAIN_TYPES[value.dtype]).reshape(value.data.shape)
        return None if content is None else Stored(content, tensor)

    def slice(self, node: Node, op: ops.Slice, data: Data, cuts: Mapping[int, slice]) -> Data:
        """Emits a Slice with these cuts on some axes, and its own on others. It drops no axis."""
        entries = [entry for entry in index_of(op, self._values.operands(node)) if entry]
        try:
            own = {axis: as_index(entry) for axis, entry in enumerate(entries) if axis not in cuts}
        except Unknown:
            reason = "Its bounds on another axis are known only at run time. Make them constants."
            raise refusal(node, reason) from None
        cells = {at: slice(n, n + 1 or None) for at, n in own.items() if isinstance(n, int)}
        ranges = {at: cut for at, cut in own.items() if isinstance(cut, slice)}
        return self._build.slice(data, {**cells, **ranges, **cuts})

    def window(self, site: WindowSite, data: Data, axes: Iterable[Axis]) -> NewNode:
        """Emits a window operator with this geometry."""
        window = Window(tuple(axes))
        data = up_to_last_window(self._build, data, window.over(site.layer.axes))
        new = self._build.window(site, data, window, None)
        inputs = (
            self.operand(site.node, t, {}) if isinstance(t, Tensor) and t is not data else t
            for t in new.inputs
        )
        return replace(new, inputs=tuple(inputs))

    def unpadded(self, site: WindowSite, data: Data, along: Container[int], fill: float) -> NewNode:
        """Emits a window with no pads `along` some axes, and with its own along the others."""
        return self.with_pads(site, data, explicit_axes(site, along), fill)

    def with_pads(self, site: WindowSite, data: Data, axes: list[Axis], fill: float) -> NewNode:
        """Emits a window with the explicit pads of these axes, as its own or as a Pad in front."""
        if not self._build.model.abilities.pads_attribute:
            pads = on_all_axes(site, [axis.pads for axis in axes])
            if fill == -math.inf:
                # Repeating the first and the last cells changes no maximum.
                data = by_concat(self._build, data, pads, "edge", None)
            elif any_pad(pads):
                is_usual = fill == self._build.zero(data)
                data = self._build.pad(data, pads, "constant", None if is_usual else fill)
            axes = [axis.with_pads((0, 0)) for axis in axes]
        return self.window(site, data, axes)

    def on_equal_cells(self, site: WindowSite, cell: Data, along: int, fill: float) -> NewNode:
        """Emits a window for one cell of its output, where its input repeats one cell."""
        axes, at = explicit_axes(site, [along]), along - site.layer.axes.start
        axes[at] = replace(axes[at], stride=1, dilation=1)
        taps = self._build.gather(cell, along, np.zeros(axes[at].kernel, int))
        return self.with_pads(site, taps, axes, fill)

    def transposed(self, site: WindowSite, data: Data, kept: Mapping[int, range]) -> Data:
        """Emits a transposed convolution. `kept` counts cells of its output with no pads."""
        layer, size = site.layer, self._build.size(data)
        before, after = self._values[site.data].dims, self._values[site.output].dims
        axes, cuts = [], {}
        for axis, place in layer.window.over(layer.axes):
            if (wanted := kept.get(place)) is None:
                begin = begin_of(layer, place, before[place], after[place]) or 0
                wanted = range(*lengths.fixed([begin, begin + after[place]]))
            spare = axis.covered(size[place] or 0) - wanted.stop
            plain = replace(axis.with_pads((0, 0)), output_padding=max(-spare, 0))
            if self._build.model.abilities.pads_attribute:
                axes.append(plain.with_pads((wanted.start, max(spare, 0))))
            else:
                axes.append(plain)
                cuts[place] = slice(wanted.start, wanted.stop)
        return self._build.slice(self.window(site, data, axes), cuts)

    def sized(self, data: Data, tensor: Tensor, cells: Extent) -> Data:
        """Gives data the axes that a tensor has at this extent, if it lacks them."""
        size = self.size(tensor, cells)
        return data if size == self._build.size(data) else reshaped(data, size, tensor)


def on_inputs(
    node: Node, given: Mapping[int, Data | None], size: Size, other: Callable[[int], Data | None]
) -> NewNode:
    """Emits the same operator with some inputs given. `other` gives each of the rest."""
    places = range(max(len(node.inputs), max(given, default=0) + 1))
    inputs = (given[at] if at in given else node.input(at) and other(at) for at in places)
    return NewNode(node.op, tuple(inputs), size, node.output, node)


def reshaped(data: Data, size: Size, like: Tensor) -> NewNode:
    return NewNode(ops.Reshape(tuple(n or 0 for n in size)), (data,), size, like)


def up_to_last_window(build: Builder, data: Data, axes: Iterable[tuple[Axis, int]]) -> Data:
    """Crops the cells that no window reads, where onnx would count one more window on them."""
    cuts, size = {}, build.size(data)
    for axis, at in axes:
        if (length := size[at]) and not axis.is_same and axis.drops_a_window(length):
            cuts[at] = slice(0, axis.covered(axis.span(length).length) - axis.begin(length))
    return build.slice(data, cuts)


def explicit_axes(site: WindowSite, unpadded: Container[int]) -> list[Axis]:
    """Gives a window's axes with explicit pads, or with none. They round up only if one must."""
    sizes = [None if at in unpadded else site.layer.input_shape[at] for at in site.layer.axes]
    return spelled_out(site.window.over(sizes))


def spelled_out(axes: Sequence[tuple[Axis, int | None]]) -> list[Axis]:
    """Gives each axis the explicit pads that it has at its length, or none without a length."""
    rounds_up = any(length and axis.overhangs(length) for axis, length in axes)
    found = []
    for axis, length in axes:
        begin, end = axis.span(length).pads if length else (0, 0)
        # onnx would infer one more window from pads that none reads.
        found.append(axis.with_pads((begin, min(end, axis.reach(length or 0))), rounds_up))
    return found


def _at_extent(reader: Node, numbers: Iterable[object], cells: Extent) -> list[float]:
    """Puts the new length of an axis in the place of each number that follows that axis."""
    found = []
    for n in numbers:
        if isinstance(n, lengths.Length):
            n = next((count for walk, count in cells.items() if walk.uses.is_of_axis(n)), None)
        if not isinstance(n, int | float):
            raise refusal(reader, _FROM_LENGTH)
        found.append(n)
    return found
