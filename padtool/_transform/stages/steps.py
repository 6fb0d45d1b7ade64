"""Lists the steps by which a model of fixed sizes computes its tensors from its inputs.

Weights, and short tensors that the sizes alone decide, are no steps: each stage has its own copy.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from padtool._analysis.rules.elementwise import reduced_axes
from padtool._analysis.rules.facts import Resample, is_misfit
from padtool._analysis.sites import WindowSite
from padtool._core.errors import Unknown
from padtool._core.notes import Refusal
from padtool._formats.elementwise import BY_NAME
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.patch import NewNode
from padtool._graph.values import FLOATS, PLAIN_TYPES
from padtool._rewrite.builder import Builder
from padtool._run.drive import Runnable
from padtool._run.statistics import REDUCTIONS, Norm
from padtool._transform.boxes import Block, Box, Boxes, drifts, shifted
from padtool._transform.reemit import reshaped

Shape = tuple[int, ...]
_TYPES = {**PLAIN_TYPES, **{name: np.dtype(name) for name in ("complex64", "complex128")}}
_MOST_BYTES_OF_CELL, _BYTES_OF_FLOAT_CELL = 512, 64
"""The memory for a cell, with all that a norm, a reduction or a Resize adds."""
_LONGEST_PERIOD = 16
"""A Resize that repeats only after more output cells than this would make tiles coarse."""


@dataclass(frozen=True, eq=False)
class Slot:
    """An array that steps hand on: a tensor of the model, or a statistic of one."""

    tensor: Tensor
    """The tensor itself, or the one whose type the statistic has."""
    shape: Shape
    dtype: np.dtype[np.generic]

    @cached_property
    def box(self) -> Box:
        return tuple(map(range, self.shape))

    @cached_property
    def cells(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.cells * self.dtype.itemsize


Reads = Sequence[tuple[Slot, Box]]


@dataclass(eq=False)
class StageStep:
    node: Node
    inputs: Sequence[Slot]
    outputs: Sequence[Slot]

    @property
    def output(self) -> Slot:
        return self.outputs[0]


@dataclass(eq=False)
class TiledStep(StageStep):
    """A node that a stage's model computes for any box of its output."""

    boxes: Boxes

    @cached_property
    def free_axes(self) -> Sequence[int]:
        """The axes of its output that can be cut."""
        return [axis for axis, n in enumerate(self.output.shape) if n > 1 and self._can_cut(axis)]

    def _can_cut(self, axis: int) -> bool:
        try:
            self.boxes.links(self.node, axis)
        except Refusal:
            return False
        return True

    def _widened(self, box: Box) -> Box:
        pairs = enumerate(zip(box, self.output.box, strict=True))
        return tuple([own if axis in self.free_axes else whole for axis, (own, whole) in pairs])

    @cached_property
    def _operands(self) -> Mapping[int, Slot]:
        slots = {slot.tensor: slot for slot in self.inputs}
        tensors = enumerate(self.boxes.inputs(self.node))
        return {at: slots[tensor] for at, tensor in tensors if tensor and tensor in slots}

    def work(self, box: Box) -> tuple[Reads, Box]:
        """Gives the cells that it reads for a box, and the cells that it then computes."""
        work, slots = self.boxes.work(self.node, self._widened(box)), self._operands
        return [(slots[at], read) for at, read in work.operands.items() if at in slots], work.result

    def emit(self, box: Box, blocks: Mapping[Slot, Block]) -> Block:
        given = {slot.tensor: blocks[slot] for slot in self.inputs if slot in blocks}
        return self.boxes.emit(self.node, self._widened(box), given)


class Scaling(TiledStep):
    """A norm whose statistics are known: its data times a scale, plus a shift."""

    def _can_cut(self, axis: int) -> bool:
        return True

    def work(self, box: Box) -> tuple[Reads, Box]:
        def broadcast_from(slot: Slot) -> Box:
            return tuple([c if n > 1 else range(1) for n, c in zip(slot.shape, box, strict=True)])

        return [(slot, broadcast_from(slot)) for slot in self.inputs], box

    def emit(self, box: Box, blocks: Mapping[Slot, Block]) -> Block:
        data, scale, shift = (self.boxes.crop(blocks[s], read) for s, read in self.work(box)[0])
        size, like = tuple(map(len, box)), self.output.tensor
        scaled = NewNode(BY_NAME["multiply"], (data, scale), size, like)
        return Block(NewNode(BY_NAME["add"], (scaled, shift), size, like), box)


class SplitPart(TiledStep):
    """One output of a Split, which is a box of its data."""

    @cached_property
    def _axis_and_start(self) -> tuple[int, int]:
        op, whole = self.node.op, self.boxes.whole
        assert isinstance(op, ops.Split)
        (axis,) = self.boxes.view.operands(self.node).axes(op.axis, len(self.inputs[0].shape))
        before = self.node.outputs[: self.node.outputs.index(self.output.tensor)]
        return axis, len(before) if op.drops_axis else sum(len(whole(t)[axis]) for t in before)

    def _can_cut(self, axis: int) -> bool:
        return True

    def work(self, box: Box) -> tuple[Reads, Box]:
        (axis, start), read = self._axis_and_start, list(box)
        if len(box) < len(self.inputs[0].shape):
            read.insert(axis, range(1))
        read[axis] = shifted(read[axis], start)
        return [(self.inputs[0], tuple(read))], box

    def emit(self, box: Box, blocks: Mapping[Slot, Block]) -> Block:
        ((slot, read),), _ = self.work(box)
        data = self.boxes.crop(blocks[slot], read)
        if len(box) < len(read):
            data = reshaped(data, tuple(map(len, box)), self.output.tensor)
        return Block(data, box)


@dataclass(eq=False)
class Reduction(StageStep):
    """A mean, sum or extreme that is gathered over all tiles of its data."""

    kind: str
    axes: Shape


@dataclass(eq=False)
class NormStatistics(StageStep):
    """Gathers the scale and the shift with which a norm becomes a `Scaling`."""

    norm: Norm
    parameters: Sequence[tuple[Tensor, Shape]]
    """The norm's own scale and bias, if it has them, each with the shape that fits the data."""


class Resampling(StageStep):
    """A Resize that no tile repeats, of which the executor computes one box after another."""


@dataclass(eq=False)
class WholePart(StageStep):
    """Nodes of the main graph that run once, as the file has them."""

    nodes: Sequence[Node]
    reads: Sequence[Tensor]
    writes: Sequence[Tensor]
    """Its ports. One that is a constant, or whose size only a run gives, has no slot."""


class Steps:
    def __init__(self, whole: Runnable, fed: Collection[Tensor], memory: int) -> None:
        model, self._whole, self._memory = whole.model, whole, memory
        self._analysis, self._fed = model.analysis, fed
        self.view, self._values = model.analysis.view, model.analysis.values
        self.boxes = Boxes(Builder(model))
        self._slots: dict[Tensor, Slot] = {}
        self._data = self._find_data()
        inner = {each: node for node in self.view.main.order for each in node.with_inner_nodes()}
        self._homes = {self.view.meant(each): node for each, node in inner.items()}
        """The node of the main graph that each node is, or lies in."""
        self.unsized = self._find_unsized()
        """The nodes of the main graph that give a result of unknown size, or follow one."""
        self.results = self.slots([origin for _, origin in self.view.outputs])
        self.order = self._find_steps()

    def slots(self, tensors: Sequence[Tensor | None]) -> list[Slot]:
        """Gives the slots of those that have one, each once."""
        origins = dict.fromkeys(map(self.view.origin, tensors))
        return [self._slot(t) for t in origins if t and t in self._data and self._is_sized(t)]

    def _slot(self, tensor: Tensor) -> Slot:
        if tensor not in self._slots:
            value = self._values[tensor]
            shape = tuple(length or 0 for length in value.size or ())
            self._slots[tensor] = Slot(tensor, shape, _TYPES[value.dtype])
        return self._slots[tensor]

    def _is_sized(self, tensor: Tensor) -> bool:
        value = self._values[tensor]
        return value.size is not None and None not in value.size and value.dtype in _TYPES

    def _find_data(self) -> set[Tensor | None]:
        """Finds the tensors that are neither weights nor short and known."""
        varying = set[Tensor | None]([*self._fed, *self.view.unsteady])
        for node, inputs in self.view.inputs_of.items():
            grows = isinstance(node.op, ops.Full | ops.Expand | ops.TileOp | ops.Range)
            if grows or node.subgraphs or not varying.isdisjoint(inputs):
                varying.update(filter(None, node.outputs))
        return {tensor for tensor in varying if self._values[tensor].constant is None}

    def _used(self, node: Node) -> list[Tensor]:
        """Lists the data among its outputs that something reads."""
        data = (tensor for tensor in node.outputs if tensor and tensor in self._data)
        return [t for t in data if self.view.live_readers.get(t) or self.view.outputs_in([t])]

    def _find_unsized(self) -> list[Node]:
        live = (node for node in self.view.live if not all(map(self._is_sized, self._used(node))))
        homes, found, written = {self._homes[node] for node in live}, [], set[Tensor | None]()
        for node in self.view.main.order if homes else ():
            if node in homes or not written.isdisjoint(_outer_reads(node)):
                found.append(node)
                written.update(filter(None, node.outputs))
        return found

    def _find_steps(self) -> list[StageStep]:
        """Goes back from the outputs, so that only what they need gets a step."""
        steps: list[StageStep] = [self._part(self.unsized)] if self.unsized else []
        needed = {*self.results, *(slot for step in steps for slot in step.inputs)}
        closed = {self._homes[node] for node in self.view.live if self._runs_as_written(node)}
        done = set(self.unsized)
        for node in reversed(self.view.live):
            if (home := self._homes[node]) in done or needed.isdisjoint(self.slots(node.outputs)):
                continue
            if home in closed:
                done.add(home)
            for step in [self._part([home])] if home in closed else self._steps_of(node):
                if not needed.isdisjoint(step.outputs):
                    steps.append(step)
                    needed.update(step.inputs)
        return steps[::-1]

    def _runs_as_written(self, node: Node) -> bool:
        used = self._used(node)
        is_split = isinstance(node.op, ops.Split) and node.data in self._data
        has_several = used != [node.output] and not is_split
        needs_all = len(node.outputs) > 1 and not (is_split or _may_drop_outputs(node.op))
        is_unsteady = self.view.unsteady.get(node.output) is node
        is_whole = is_unsteady or bool(node.subgraphs) or self._blends_channels(node)
        return bool(used) and (has_several or needs_all or is_whole)

    def _blends_channels(self, node: Node) -> bool:
        """Whether onnxruntime resizes integers as a volume, which rounds by the other channels."""
        op, value = node.op, self._values[node.data]
        if not isinstance(op, ops.Resize) or op.mode == "nearest" or value.dtype in FLOATS:
            return False
        return self._whole.in_runtime and len(value.shape or ()) == 3

    def _part(self, nodes: Sequence[Node]) -> WholePart:
        own = set(nodes)

        def is_given(tensor: Tensor) -> bool:
            if not (maker := tensor.producer):
                return tensor in self._fed
            return maker not in own and not isinstance(maker.op, ops.Constant)

        reads = list(dict.fromkeys(t for node in nodes for t in _outer_reads(node) if is_given(t)))
        written = (tensor for node in nodes for tensor in node.outputs if tensor)
        writes = [t for t in written if t.is_output or not own.issuperset(t.readers)]
        inputs = self.slots(reads)
        outputs = [slot for slot in self.slots(writes) if slot not in inputs]
        return WholePart(nodes[0], inputs, outputs, nodes, reads, writes)

    def _steps_of(self, node: Node) -> Sequence[StageStep]:
        """Gives the steps of a node, the last one first."""
        inputs, outputs = self.slots(self.view.inputs_of[node]), self.slots(node.outputs)
        if isinstance(node.op, ops.Split):
            return [SplitPart(node, inputs, [slot], self.boxes) for slot in outputs]
        data, output = self.slots(node.inputs[:1]), outputs[0]
        if data and max(data[0].cells, output.cells) * _MOST_BYTES_OF_CELL > self._memory:
            with suppress(Unknown):
                if steps := self._over_all_tiles(node, data[0], output):
                    return steps
        return [TiledStep(node, inputs, [output], self.boxes)]

    def _over_all_tiles(self, node: Node, data: Slot, output: Slot) -> Sequence[StageStep]:
        """Gives the steps of a node that no tile computes alone, if padtool has any for it."""
        x = self.view.operands(node)
        match op := node.op:
            case ops.Reduce() if _can_be_gathered(node, op, data, output):
                axes = tuple(sorted(set(reduced_axes(op, x))))
                is_exact = op.combine != "mean" and data.dtype.kind != "f"
                is_exact |= op.combine in ("max", "min")
                if self._gathers(data, axes, is_exact=is_exact):
                    return [Reduction(node, [data], [output], op.other or op.combine, axes)]
            case ops.WindowOp() if isinstance(site := self.view.site(node), WindowSite):
                axes = tuple(site.layer.axes)
                if _is_global_average(site, data, output) and self._gathers(data, axes):
                    return [Reduction(node, [data], [output], "mean", axes)]
            case ops.Normalize():
                axes = tuple(x.axes(op.axes, len(data.shape)))
                return self._norm(node, axes[1:] if op.groups else axes, op.groups, data, output)
            case ops.Reshape():
                return self._group_norm(node, output)
            case ops.Resize() if self._is_uneven(node, op) and self._resamples(op, data, output):
                return [Resampling(node, [data], [output])]
        return []

    def _gathers(self, data: Slot, axes: Shape, groups: int = 0, is_exact: bool = False) -> bool:
        """Whether statistics along these axes are gathered. If not, tiles keep the axes whole."""
        cells = math.prod(data.shape[axis] for axis in axes)
        at_once = cells * (data.shape[1] // groups if groups else 1)
        return cells**2 > data.cells and (is_exact or not self._keeps_rounding(at_once))

    def _resamples(self, op: ops.Resize, data: Slot, output: Slot) -> bool:
        """Whether the executor stands in for the runtime. If not, tiles keep the axes whole."""
        is_fixed_point = op.multiplies and data.dtype.kind == "i"
        if not self._whole.in_runtime or op.mode == "nearest" or is_fixed_point:
            return True
        plane = math.prod(
            max(m, n) for m, n in zip(data.shape, output.shape, strict=True) if m != n
        )
        return data.dtype.kind == "f" and not self._keeps_rounding(plane)

    def _keeps_rounding(self, cells: int) -> bool:
        """Whether a node runs as it is, on this many cells: other last digits may round apart."""
        return self._whole.has_quantised_data and cells * _BYTES_OF_FLOAT_CELL <= self._memory

    def _group_norm(self, last: Node, output: Slot) -> Sequence[StageStep]:
        """Reads an InstanceNorm between two Reshapes, as which PyTorch exports a GroupNorm."""
        norm = self.view.producer(last.data)
        if not norm or not isinstance(norm.op, ops.Normalize) or norm.op.axes != slice(2, None):
            return []
        first = self.view.producer(norm.data)
        if not first or not isinstance(first.op, ops.Reshape) or norm.op.parameter_axis != 1:
            return []
        data, shape = self.slots(first.inputs[:1]), output.shape
        batch, groups, *_ = map(len, self.boxes.whole(norm.data))
        if not data or data[0].shape != shape or not shape[2:] or shape[0] != batch:
            return []
        axes = tuple(range(2, len(shape)))
        return [] if shape[1] % groups else self._norm(norm, axes, groups, data[0], output)

    def _norm(
        self, node: Node, axes: Shape, groups: int, data: Slot, output: Slot
    ) -> list[StageStep]:
        op, rank = node.op, len(data.shape)
        assert isinstance(op, ops.Normalize)
        if op.kind not in ("standard", "rms") or not op.epsilon or data.dtype != output.dtype:
            return []
        if is_misfit(self.view.operands(node)):
            return []
        if axes != tuple(range(rank - len(axes), rank)) or not self._gathers(data, axes, groups):
            return []
        shape, parameters = tuple(1 if at in axes else n for at, n in enumerate(data.shape)), []
        for tensor in filter(None, self.view.inputs_of[node][1:3]):
            own = self.boxes.whole(tensor)
            first = rank - len(own) if op.parameter_axis is None else op.parameter_axis
            fitting = *[1] * first, *map(len, own), *[1] * (rank - first - len(own))
            parameters.append((tensor, fitting))
            if not groups:
                shape = np.broadcast_shapes(shape, fitting)
        scale, shift = (Slot(output.tensor, shape, output.dtype) for _ in range(2))
        inputs = [data, *self.slots([tensor for tensor, _ in parameters])]
        norm = Norm(axes, groups, op.epsilon, centres=op.kind == "standard")
        return [
            Scaling(node, [data, scale, shift], [output], self.boxes),
            NormStatistics(node, inputs, [scale, shift], norm, parameters),
        ]

    def _is_uneven(self, node: Node, op: ops.Resize) -> bool:
        """Whether a Resize samples a tile at other places than it samples the whole."""
        for route in self._analysis.routes(node)[0]:
            move = route.move
            if route.reason or drifts(op, move):
                return True
            if isinstance(move, Resample) and (
                move.rate.numerator > _LONGEST_PERIOD or move.misfit != 0
            ):
                return True
        return False


def _outer_reads(node: Node) -> list[Tensor]:
    """Lists what a node, or any node inside it, reads of the node's own graph."""
    inner = list(node.with_inner_nodes())
    read = [tensor for each in inner for tensor in each.inputs]
    read += (tensor for each in inner for graph in each.subgraphs for tensor in graph.outputs)
    return [tensor for tensor in read if tensor and tensor.graph is node.graph]


def _may_drop_outputs(op: ops.Operator) -> bool:
    """Whether it does the same without its further outputs. A BatchNormalization does not."""
    if isinstance(op, ops.Normalize):
        return op.kind in ("standard", "rms")
    is_dropout = isinstance(op, ops.Elementwise) and bool(op.trains)
    return is_dropout or isinstance(op, ops.WindowOp | ops.Recurrent)


def _can_be_gathered(node: Node, op: ops.Reduce, data: Slot, output: Slot) -> bool:
    """Whether runtimes give what the gathered numbers do. Each rounds integers in its own way."""
    if (op.other or op.combine) not in REDUCTIONS or data.dtype != output.dtype:
        return False
    if op.combine in ("max", "min"):
        return node.keeps_encoding
    if op.combine == "mean":
        return _can_be_averaged(data)
    return data.dtype.name in FLOATS or (op.combine == "sum" and data.tensor.zero_point is None)


def _can_be_averaged(data: Slot) -> bool:
    return data.dtype.name in FLOATS or bool(data.tensor.scale and data.dtype.itemsize <= 2)


def _is_global_average(site: WindowSite, data: Slot, output: Slot) -> bool:
    """Whether a pool has one window over all of its input, which is how converters write a mean."""
    layer = site.layer
    is_plain = site.kind == "average_pool" and layer.op.activation == "none"
    is_whole = tuple(site.window.kernel) == tuple(site.input_size) and set(layer.pads) == {(0, 0)}
    return is_plain and is_whole and data.dtype == output.dtype and _can_be_averaged(data)
