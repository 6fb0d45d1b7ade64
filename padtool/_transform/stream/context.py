"""What the parts of the stream planner share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from padtool._analysis import shapes
from padtool._analysis.axes.tracks import Track
from padtool._analysis.axes.walk import Walk
from padtool._analysis.sites import WindowSite
from padtool._analysis.value_range import ValueRanges
from padtool._core.geometry import Axis, Size, Window
from padtool._formats.model import Model
from padtool._graph import operators as ops
from padtool._graph.graph import Node
from padtool._graph.patch import Data, NewNode, Stored
from padtool._rewrite.building import Builder
from padtool._rewrite.names import Names
from padtool._transform.stream.operands import Operands
from padtool._transform.stream.signals import Signal, Signals
from padtool._transform.stream.states import States
from padtool._transform.stream.timing import Timing


class Context:
    def __init__(self, model: Model, walk: Walk, timing: Timing, chunk: int) -> None:
        self.model, self.walk, self.timing, self.chunk = model, walk, timing, chunk
        self.analysis, self.values = walk.graph.analysis, walk.graph.analysis.values
        self.build = Builder(model, walk.graph.main.nodes[0], 0, values=self.values)
        self.names = Names(model.analysis.graph)
        self.states = States(self.names, chunk)
        self.signals = Signals(self.build, timing, self.states, chunk)
        self.operands = Operands(model, walk)
        self.signal_of: dict[Track, Signal] = {}
        self.ranges = ValueRanges(self.analysis)
        self.unfilled = set[Track]()
        """The outputs of Pads that leave it to the max pools behind them to fill their cells."""

    def again(
        self, node: Node, given: Mapping[int, Data | None], size: Size, cells: int = 0
    ) -> NewNode:
        """The same operator, with some inputs given. Others are made `cells` long if need be."""
        inputs = [
            given[at] if at in given else self.operands.of(node, node.input(at), cells)
            for at in range(max(len(node.inputs), max(given) + 1))
        ]
        return NewNode(node.op, tuple(inputs), size, node.output, node)

    def window(self, site: WindowSite, data: Data, window: Window) -> NewNode:
        new = self.build.window(site, data, window, None)
        inputs = (
            each
            if each is data or each is None
            else self.operands.of(site.node, site.node.input(at))
            for at, each in enumerate(new.inputs)
        )
        return replace(new, inputs=tuple(inputs))

    def axes_without_time_pads(self, site: WindowSite, time: int) -> list[Axis]:
        """The window's axes. The others have explicit pads, and ceil_mode only if they need it."""
        sizes = [None if at == time else site.layer.input_shape[at] for at in site.layer.axes]
        axes = site.window.over(sizes)
        rounds_up = any(length and axis.overhangs(length) for axis, length in axes)
        found = []
        for axis, length in axes:
            begin, end = axis.span(length).pads if length else (0, 0)
            # onnx would infer one more window from pads that none reads.
            found.append(axis.with_pads((begin, min(end, axis.reach(length or 0))), rounds_up))
        return found

    def resized(self, node: Node, op: ops.Resize, data: Data, size: Size) -> NewNode:
        given: dict[int, Data] = {0: data}
        x = self.values.operands(node)
        if isinstance(op.sizes, ops.Input) and x.cells(op.sizes):
            given[op.sizes.at] = Stored(np.array([size[at] for at in shapes.resized_axes(op, x)]))
        return self.again(node, given, size)
