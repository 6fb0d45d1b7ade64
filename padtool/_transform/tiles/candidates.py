"""Lists the runs of operators that can be a stage, and estimates each grid of tiles on them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from padtool._analysis.rules.facts import Move, Resample, Slide
from padtool._core.geometry import admits
from padtool._core.notes import Refusal
from padtool._formats.tflite import arena
from padtool._formats.tflite.arena import TENSOR_BYTES, Allocation, entry_of
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._transform.reemit import refusal
from padtool._transform.tiles.costs import ArenaCosts, multiply_adds
from padtool._transform.tiles.stage import COLUMNS, ROWS

Floats = NDArray[np.float64]
MOST_OPERATORS = 48
"""In one stage."""
_COUNTS = np.array([1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 32])
_MOST_TILES = 256
_WITH_GAPS = 1.25
"""The planner's gaps can make the head this many times what is alive. A stage may close them."""
_SLICED_TYPES = "float32", "int8", "int16", "int32"
_JOINED_RANKS = 3, 4
_SLICE, _JOIN = arena.plain_kernel("SLICE").kept, arena.plain_kernel("CONCATENATION").kept


class Estimate(NamedTuple):
    """A stage with a grid of tiles. The costs leave out the copies that borders need."""

    first: int
    last: int
    grid: tuple[int, int]
    head: float
    kept: float
    multiply_adds: float


class _Halo(NamedTuple):
    """Where a tensor is cut for one axis of the stage's output, and how far its tiles overlap."""

    axis: int
    cells: float


class _Grids:
    """What each grid of tiles costs on a run of operators, which grows from its end."""

    def __init__(self, output: Tensor) -> None:
        shape = entry_of(output).shape
        self._counts = [_COUNTS[shape[axis] >= _COUNTS] for axis in (ROWS, COLUMNS)]
        self.halos = [{output: _Halo(axis, 0)} for axis in (ROWS, COLUMNS)]
        self.tiles = np.outer(*self._counts).astype(float)
        self.usable = (self.tiles > 1) & (self.tiles <= _MOST_TILES)
        self.working, self.work = np.zeros_like(self.tiles), np.zeros_like(self.tiles)
        """The most bytes that one tile has alive, and the multiply-adds that all tiles add."""
        self._kept = 0
        """What one copy of the operators keeps."""

    def keep_whole(self, side: int) -> None:
        """Leaves only the grids that have a single row, or a single column."""
        self.usable &= np.expand_dims(self._counts[side] == 1, 1 - side)

    def _shares(self, tensor: Tensor | None) -> tuple[Floats, Floats]:
        """Gives the share of a tensor that the largest tile holds, and that all hold together."""
        rows, columns = map(partial(_shares, tensor), self.halos, self._counts)
        return np.outer(rows[0], columns[0]), np.outer(rows[1], columns[1])

    def add(self, node: Node, alive: Mapping[Tensor, int]) -> None:
        """Puts a node in front, during which tensors of these sizes are alive in tiles."""
        is_transposed = isinstance(node.op, ops.WindowOp) and node.op.kind == "conv_transpose"
        repeated = self._shares(node.data if is_transposed else node.output)[1] - 1
        self.work += multiply_adds(node) * repeated
        kernel = arena.kernel_of(node)
        held = sum(size * self._shares(tensor)[0] for tensor, size in alive.items())
        scratch = sum(kernel.scratch) * self._shares(node.output)[0]
        self.working = np.maximum(self.working, held + scratch)
        # Most tiles need no Pad.
        self._kept += 0 if isinstance(node.op, ops.Pad) else kernel.kept + TENSOR_BYTES

    def worthwhile(self, head: Floats, peak: int) -> Iterator[tuple[tuple[int, int], list[float]]]:
        """Lists the grids that no other beats, each with its head, kept bytes and work."""
        slices, joins = self.tiles * (_SLICE + 2 * TENSOR_BYTES), _JOIN * (1 + self.tiles // 4)
        kept = (self.tiles - 1) * self._kept + slices + joins
        rows, columns = at = np.nonzero(self.usable & (head + kept < _WITH_GAPS * peak))
        figures = np.stack([head[at], kept[at], self.work[at]], axis=1)
        for n in _not_dominated(figures):
            grid = int(self._counts[0][rows[n]]), int(self._counts[1][columns[n]])
            yield grid, figures[n].tolist()


class Candidates:
    def __init__(self, costs: ArenaCosts, most_work: float) -> None:
        """No stage adds more multiply-adds than `most_work`."""
        self._costs, self._most_work = costs, most_work
        self._boxes, self._buffers = costs.emitters["pad"], costs.arena.buffers
        self._outliving: dict[int, list[Allocation]] = {}
        sites = costs.model.sites
        has_bytes = any(
            s.node.data.declared_type == "uint8" for s in sites if s.node.data and s.kind == "conv"
        )
        self._types = (*_SLICED_TYPES, "uint8") if has_bytes else _SLICED_TYPES
        """TFLite Micro slices no uint8, but then it runs no convolution on that either."""

    def check(self, node: Node) -> None:
        """Refuses a node that can be in no stage."""
        analysis, output = self._costs.model.analysis, node.output
        if not output or len(node.outputs) > 1 or node.subgraphs:
            raise refusal(node, "It does not have exactly one output.")
        if note := self._costs.model.refusal(node):
            raise Refusal(note, node)
        for tensor in filter(None, (output, *node.inputs)):
            stored, size = entry_of(tensor).size, analysis.values[tensor].size
            if size is None or not admits(stored, size) or not admits(size, stored) or 0 in size:
                raise refusal(node, f"The file's shape for '{tensor.name}' may not hold.")
            if None in size and (None in size[1:] or isinstance(node.op, ops.Reshaping)):
                raise refusal(node, f"The size of '{tensor.name}' is not fixed.")
        if not entry_of(output).shape:
            raise refusal(node, "Its output has no axes.")

    def check_cut(self, node: Node) -> None:
        """Refuses a node whose output can be cut neither into rows nor into columns."""
        self.check(node)
        if len(entry_of(node.output).shape) not in _JOINED_RANKS:
            raise refusal(node, "Its output has no rows and columns.")
        if not all(map(self._can_be_sliced, (node.data, node.output))):
            raise refusal(node, "TFLite Micro cannot slice and join tensors of its type.")
        try:
            self._boxes.links(node, ROWS)
        except Refusal:
            self._boxes.links(node, COLUMNS)

    def _can_be_sliced(self, tensor: Tensor | None) -> bool:
        entry = entry_of(tensor)
        is_plain = len(entry.scales) < 2 and len(entry.shape) < 6 and entry.is_plain
        return bool(tensor and tensor.declared_type in self._types and is_plain)

    def ending_at(self, last: int, above: float) -> Iterator[Estimate]:
        """Goes back from an operator for as long as the run in front of it is a stage.

        Only a run in which more bytes are alive than `above` is of interest.
        """
        costs, live = self._costs, self._costs.arena.live
        output, end = costs.nodes[last].output, costs.step_of[costs.nodes[last]]
        if output not in self._buffers or len(entry_of(output).shape) not in _JOINED_RANKS:
            return
        earlier = (costs.nodes[at] for at in range(last, -1, -1))
        nodes = list(islice(filter(costs.on_data.__contains__, earlier), MOST_OPERATORS))
        if costs.nodes[last] not in nodes or all(
            live[costs.step_of[n] - 1] <= above for n in nodes
        ):
            return
        assert output
        grids, inside, peak = _Grids(output), set[Node](), 0
        for node in nodes:
            if not self._can_join(node, inside):
                return
            inside.add(node)
            for side, halos in enumerate(grids.halos):
                if not self._follow(node, halos):
                    grids.keep_whole(side)
            step = costs.step_of[node]
            tensors = (t for t in grids.halos[0] | grids.halos[1] if self._is_alive(t, step))
            grids.add(node, {tensor: self._buffers[tensor].size for tensor in tensors})
            grids.usable &= grids.work <= self._most_work
            if not grids.usable.any():
                return
            if (peak := max(peak, live[step - 1])) > above:
                head = self._head(step, end, output, grids.working, grids.tiles)
                for grid, figures in grids.worthwhile(head, peak):
                    yield Estimate(node.index, last, grid, *figures)

    def _can_join(self, node: Node, inside: set[Node]) -> bool:
        try:
            self.check(node)
        except Refusal:
            return False
        assert node.output
        readers = node.output.readers
        is_inner = bool(readers) and inside.issuperset(readers) and not node.output.is_output
        return is_inner or not inside

    def _follow(self, node: Node, halos: dict[Tensor, _Halo]) -> bool:
        """Takes the halo of a node's output back to its inputs, if the node can be cut there."""
        if not node.output or node.output not in halos or not self._can_be_sliced(node.output):
            return False
        axis, cells = halos[node.output]
        try:
            links = self._boxes.links(node, axis)
        except Refusal:
            return False
        for at, place, _, move in links:
            tensor = node.inputs[at]
            assert tensor
            known = halos.get(tensor, _Halo(place, 0))
            if known.axis != place or not self._can_be_sliced(tensor):
                return False
            halos[tensor] = _Halo(place, max(known.cells, _overlap(move, cells)))
        return True

    def _is_alive(self, tensor: Tensor, step: int) -> bool:
        buffer = self._buffers.get(tensor)
        return buffer is not None and buffer.first <= step <= buffer.last

    def _behind(self, step: int) -> list[Allocation]:
        """Lists the buffers that live on from a step to the next."""
        if step not in self._outliving:
            self._outliving[step] = [b for b in self._buffers.values() if b.first <= step < b.last]
        return self._outliving[step]

    def _head(self, start: int, end: int, output: Tensor, working: Floats, tiles: Floats) -> Floats:
        """Adds what is alive around the tiles: the inputs, and the tiles that are done."""
        held = sum(each.size for each in self._behind(start - 1))
        lasting = sum(each.size for each in self._behind(end) if each.first < start)
        joined = self._buffers[output].size
        # The last tile no longer needs the inputs, and half of them can go half way through.
        done, half = joined * (tiles - 2) / tiles, (held - lasting) / 2
        released = np.maximum(np.maximum(done / 2, done - half) + working, half + joined / 2)
        tiled = held + np.minimum(done + working, released)
        return np.asarray(np.maximum(tiled, lasting + 2 * joined))


def _shares(
    tensor: Tensor | None, halos: dict[Tensor, _Halo], counts: NDArray[np.int64]
) -> tuple[Floats, Floats]:
    if not tensor or tensor not in halos:
        return np.ones(len(counts)), counts.astype(float)
    axis, halo = halos[tensor]
    length = entry_of(tensor).shape[axis]
    summed = np.minimum(1 + (counts - 1) * halo / length, counts)
    return np.minimum(np.ceil(summed * length / counts) / length, 1), summed


def _overlap(move: Move | None, behind: float) -> float:
    """Gives the cells that neighbouring tiles share in front of a move."""
    if move is None or isinstance(move, Resample):
        return behind / float(move.rate) + 1 if move else behind
    if isinstance(move, Slide):
        return max(behind * move.stride + move.extent - move.stride, 0)
    return max(behind + move.extent - move.stride, 0) / move.stride


def _not_dominated(figures: Floats) -> list[int]:
    """Lists the rows that no other beats or equals in every column. Of equals, the last stays."""
    is_as_good = (figures[:, None] <= figures).all(axis=2)
    is_later = np.tri(len(figures), k=-1, dtype=bool)
    is_beaten = (is_as_good & (~is_as_good.T | is_later)).any(axis=0)
    return list(map(int, np.flatnonzero(~is_beaten)))
