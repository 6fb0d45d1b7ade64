"""Lists the runs of operators that can be a stage, and estimates each grid of tiles on them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from padtool._analysis.rules.facts import Move, Resample, Slide
from padtool._core.geometry import admits
from padtool._core.notes import Refusal
from padtool._formats.tflite import arena
from padtool._formats.tflite.arena import TENSOR_BYTES, entry_of
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._transform.reemit import refusal
from padtool._transform.tiles.costs import Costs, multiply_adds
from padtool._transform.tiles.stage import COLUMNS, ROWS

Floats = NDArray[np.float64]
MOST_OPERATORS = 32
"""In one stage."""
_COUNTS = np.array([1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 32])
_MOST_TILES = 256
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


class Candidates:
    def __init__(self, costs: Costs, most_work: float) -> None:
        """No stage adds more multiply-adds than `most_work`."""
        self._costs, self._most_work = costs, most_work
        self._boxes, self._buffers = costs.emitters["pad"], costs.arena.buffers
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
            list(self._links(node, ROWS))
        except Refusal:
            list(self._links(node, COLUMNS))

    def _links(self, node: Node, axis: int) -> Iterator[tuple[Tensor, int, Move | None]]:
        for at, place, _, move in self._boxes.links(node, axis):
            is_interpolated = isinstance(node.op, ops.Resize) and node.op.mode != "nearest"
            if (
                is_interpolated
                and isinstance(move, Resample)
                and move.rate.numerator.bit_count() > 1
            ):
                raise refusal(node, "At this ratio its rounding changes along the axis.")
            if tensor := node.inputs[at]:
                yield tensor, place, move

    def _can_be_sliced(self, tensor: Tensor | None) -> bool:
        entry = entry_of(tensor)
        is_plain = len(entry.scales) < 2 and len(entry.shape) < 6 and entry.is_plain
        return bool(tensor and tensor.declared_type in self._types and is_plain)

    def ending_at(self, last: int, above: float) -> Iterator[Estimate]:
        """Goes back from an operator for as long as the run in front of it is a stage.

        Only a run in which more bytes are alive than `above` is of interest.
        """
        costs, output = self._costs, self._costs.nodes[last].output
        if (
            not output
            or len(entry_of(output).shape) not in _JOINED_RANKS
            or output not in self._buffers
        ):
            return
        in_reach = costs.nodes[max(last - 4 * MOST_OPERATORS, 0) : last + 1]
        on_data = [node for node in in_reach if node in costs.on_data][-MOST_OPERATORS:]
        if all(costs.arena.live[costs.step_of[node] - 1] <= above for node in on_data):
            return
        shape = entry_of(output).shape
        counts = [_COUNTS[shape[axis] >= _COUNTS] for axis in (ROWS, COLUMNS)]
        halos = [{output: _Halo(axis, 0)} for axis in (ROWS, COLUMNS)]
        inside: set[Node] = set()
        tiles = np.outer(*counts)
        usable = (tiles > 1) & (tiles <= _MOST_TILES)
        working, work, kept, whole_peak = np.zeros(tiles.shape), np.zeros(tiles.shape), 0, 0

        def shares(tensor: Tensor | None) -> tuple[Floats, Floats]:
            """Gives the share of a tensor that the largest tile holds, and that all hold."""
            rows, columns = (_shares(tensor, own, n) for own, n in zip(halos, counts, strict=True))
            return np.outer(rows[0], columns[0]), np.outer(rows[1], columns[1])

        for first in range(last, -1, -1):
            if (node := costs.nodes[first]) not in costs.on_data and inside:
                continue
            if len(inside) == MOST_OPERATORS or not self._can_join(node, inside):
                return
            for side, own in enumerate(halos):
                if not self._follow(node, own):
                    usable &= (counts[0][:, None] if side == 0 else counts[1]) == 1
            inside.add(node)
            is_transposed = isinstance(node.op, ops.WindowOp) and node.op.kind == "conv_transpose"
            work += multiply_adds(node) * (
                shares(node.data if is_transposed else node.output)[1] - 1
            )
            usable &= work <= self._most_work
            if not usable.any():
                return
            step = costs.step_of[node]
            alive = [t for t in {*halos[0], *halos[1]} if self._is_alive(t, step)]
            held = sum(self._buffers[t].size * shares(t)[0] for t in alive)
            scratch = sum(arena.kernel_of(node).scratch) * shares(node.output)[0]
            working = np.maximum(working, held + scratch)
            kept += 0 if isinstance(node.op, ops.Pad) else arena.kernel_of(node).kept + TENSOR_BYTES
            whole_peak = max(whole_peak, costs.arena.live[step - 1])
            if whole_peak <= above:
                continue
            head = self._head(step, costs.step_of[costs.nodes[last]], output, working, tiles)
            all_kept = (
                (tiles - 1) * kept + tiles * (_SLICE + 2 * TENSOR_BYTES) + _JOIN * (1 + tiles // 4)
            )
            # Where the planner leaves gaps, a stage can also pay by changing their pattern.
            at = np.nonzero(usable & (head + all_kept < 1.25 * whole_peak))
            figures = np.stack([head[at], all_kept[at], work[at]], axis=1)
            for n in _not_dominated(figures):
                grid = int(counts[0][at[0][n]]), int(counts[1][at[1][n]])
                yield Estimate(first, last, grid, *figures[n].tolist())

    def _can_join(self, node: Node, inside: set[Node]) -> bool:
        try:
            self.check(node)
        except Refusal:
            return False
        assert node.output
        readers = node.output.readers
        is_inner = bool(readers) and inside.issuperset(readers) and not node.output.is_output
        return node in self._costs.on_data and (is_inner or not inside)

    def _follow(self, node: Node, halos: dict[Tensor, _Halo]) -> bool:
        """Takes the halo of a node's output back to its inputs, if the node can be cut there."""
        if not node.output or node.output not in halos or not self._can_be_sliced(node.output):
            return False
        axis, cells = halos[node.output]
        try:
            links = list(self._links(node, axis))
        except Refusal:
            return False
        for tensor, place, move in links:
            known = halos.get(tensor, _Halo(place, 0))
            if known.axis != place or not self._can_be_sliced(tensor):
                return False
            halos[tensor] = _Halo(place, max(known.cells, _overlap(move, cells)))
        return True

    def _is_alive(self, tensor: Tensor, step: int) -> bool:
        buffer = self._buffers.get(tensor)
        return buffer is not None and buffer.first <= step <= buffer.last

    def _head(self, start: int, end: int, output: Tensor, working: Floats, tiles: Floats) -> Floats:
        """Adds what is alive around the tiles: the inputs, and the tiles that are done."""
        before = [b for b in self._buffers.values() if b.first < start <= b.last]
        held, lasting = sum(b.size for b in before), sum(b.size for b in before if b.last > end)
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
