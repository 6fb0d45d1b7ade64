"""Counts the memory and the multiply-adds of a model in which some stages are tiled."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from padtool._analysis.view import Origin, Origins
from padtool._core.notes import Refusal
from padtool._formats.model import Model
from padtool._formats.tflite import arena
from padtool._formats.tflite.arena import TENSOR_BYTES, Arena, Invocation, entry_of
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.patch import Data, NewNode, Stored, new_nodes
from padtool._rewrite.builder import Builder
from padtool._transform.tiles.stage import BORDERS, TileEmitter, TilePlan

_ADDED = {ops.Slice: "SLICE", ops.Pad: "PAD", ops.Concat: "CONCATENATION", ops.Reshape: "RESHAPE"}


class TiledStage(NamedTuple):
    """A stage as it would be written."""

    plan: TilePlan
    nodes: list[Node]
    """The operators that it replaces."""
    joined: Data
    invocations: list[Invocation]
    sizes: dict[Hashable, int]
    """Of its new tensors."""
    constants: set[Hashable]
    kept: int
    """What it adds to the tail of the arena."""
    multiply_adds: int
    """What it adds to the work."""

    @property
    def output(self) -> Tensor:
        assert self.nodes[-1].output
        return self.nodes[-1].output


def multiply_adds(node: Node, reads: int | None = None, writes: int | None = None) -> int:
    """Counts those of a convolution or a product, or of a copy with these numbers of cells."""
    op, weights = node.op, node.input(1)
    if not (weights and node.data and node.output and isinstance(op, ops.WindowOp | ops.Product)):
        return 0
    is_transposed = isinstance(op, ops.WindowOp) and op.kind == "conv_transpose"
    shape = entry_of(node.data if is_transposed else node.output).shape
    cells = (reads if is_transposed else writes) or math.prod(shape)
    taps = entry_of(weights).shape[-2 if node.op_name == "BATCH_MATMUL" else 0 :]
    return cells * math.prod(taps) // max(shape[-1], 1) if shape else 0


class ArenaCosts:
    def __init__(self, model: Model) -> None:
        self.model, self.arena = model, Arena(model)
        self.nodes = model.analysis.graph.roots[0].nodes
        self.multiply_adds = sum(map(multiply_adds, model.analysis.graph.nodes))
        self.emitters = {border: TileEmitter(Builder(model), border) for border in BORDERS}
        self.step_of = {node: step for step, node in enumerate(self.arena.nodes, start=1)}
        origins = Origins(model.analysis)
        self.on_data = {node for node in self.nodes if origins[node.output] is Origin.DATA}
        """The others compute weights or sizes, and stay in front of a stage."""

    def emit(self, plan: TilePlan) -> TiledStage | None:
        """Emits a stage, unless the file cannot take it."""
        nodes = [node for node in self.nodes[plan.first : plan.last + 1] if node in self.on_data]
        try:
            joined = self.emitters[plan.border].stage(nodes, plan)
        except Refusal:
            return None
        added = new_nodes(joined)
        invocations, sizes, constants = [], dict[Hashable, int](), set[Hashable]()
        work = -sum(map(multiply_adds, nodes))
        for new in added:
            cells, old = _cells(new), new.original
            key = nodes[-1].output if new is joined else new
            kernel = (
                arena.kernel_of(old, cells) if old else arena.plain_kernel(_ADDED[type(new.op)])
            )
            invocations.append(Invocation(new.inputs, [key], kernel))
            if new is not joined:
                sizes[new] = arena.bytes_of(new.like, cells)
            constants.update(_constants(new))
            if old:
                data = new.inputs[old.op.data if isinstance(old.op, ops.WindowOp) else 0]
                work += multiply_adds(old, _cells(data), cells)
        tensors = len(sizes) + len(constants)
        kept = sum(each.kernel.kept for each in invocations) + TENSOR_BYTES * tensors
        kept -= sum(arena.kernel_of(node).kept for node in nodes)
        return TiledStage(plan, nodes, joined, invocations, sizes, constants, kept, work)

    def head_within(self, stage: TiledStage) -> int:
        """Plans a stage by itself, on top of the tensors that only live through it."""
        start, end = self.step_of[stage.nodes[0]], self.step_of[stage.nodes[-1]]
        inner = {node.output for node in stage.nodes[:-1]}
        buffers = self.arena.buffers.items()
        alive = {k: b for k, b in buffers if b.first <= end and b.last >= start and k not in inner}
        inputs = [key for key, each in alive.items() if each.first < end]
        outputs = [key for key, each in alive.items() if each.last > end or each.first == end]
        sizes = {key: each.size for key, each in alive.items() if isinstance(key, Tensor)}
        found = arena.allocations(stage.invocations, sizes | stage.sizes, inputs, outputs)
        return arena.head_size(found.values())

    def total(self, stages: Sequence[TiledStage]) -> int:
        """Gives the arena of the model with these stages."""
        replaced: dict[Node, list[Invocation]] = {}
        for stage in stages:
            replaced |= {node: [] for node in stage.nodes} | {stage.nodes[-1]: stage.invocations}
        steps = zip(self.arena.nodes, self.arena.invocations, strict=True)
        invocations = [each for node, old in steps for each in replaced.get(node, [old])]
        sizes = {key: size for stage in stages for key, size in stage.sizes.items()}
        buffers = self.arena.allocations(invocations, sizes).values()
        constants = set[Hashable]().union(*(stage.constants for stage in stages))
        loading = self.arena.planning_bytes(invocations, len(buffers), len(sizes) + len(constants))
        shared = sum(len(stage.constants) for stage in stages) - len(constants)
        tail = self.arena.tail + sum(stage.kept for stage in stages) - TENSOR_BYTES * shared
        return tail + max(arena.head_size(buffers), loading)


def _cells(data: Data | None) -> int:
    assert data
    size = entry_of(data).shape if isinstance(data, Tensor) else data.size
    return math.prod(length or 1 for length in size)


def _constants(new: NewNode) -> list[Hashable]:
    """Lists the constants that the writer stores for a node. Equal operands share one."""
    found: list[Hashable] = [data for data in new.inputs if isinstance(data, Stored)]
    if isinstance(new.op, ops.Slice) and not new.is_as_before:
        starts = dict(zip(ops.written(new.op.axes), ops.written(new.op.starts), strict=True))
        found += [tuple(starts.get(axis, 0) for axis in range(len(new.size))), new.size]
    elif isinstance(new.op, ops.Pad) and not new.is_as_before:
        found.append(new.op.amounts)
    elif isinstance(new.op, ops.Reshape) or None in new.inputs[:1]:
        found.append(new)
    return found
