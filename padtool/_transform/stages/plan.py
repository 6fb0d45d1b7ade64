"""Cuts a model into stages, and chooses the tiles of each.

A stage computes one tensor from tensors that wait in scratch files. Stages are found from the
outputs backwards. Each takes in the steps in front of it for as long as that lowers its overhead:
the overlap of its tiles, and the copying to and from the files.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from padtool._core.byte_counts import bytes_text
from padtool._core.errors import PadtoolError
from padtool._core.tiling import MOST_TILES
from padtool._graph import operators as ops
from padtool._graph.graph import Node
from padtool._run.statistics import BYTES_PER_CELL
from padtool._transform.boxes import Box, cell_count, hull
from padtool._transform.stages.costs import (
    EMIT_NODE,
    NEW_BYTE,
    OPEN_MODEL,
    READ_BYTE,
    WRITE_BYTE,
    RunCosts,
)
from padtool._transform.stages.steps import (
    Resampling,
    Scaling,
    Shape,
    Slot,
    StageStep,
    Steps,
    TiledStep,
    WholePart,
)

_MOST_STEPS = 128
"""In one stage. It keeps the time for planning in proportion to the model."""
_FEW_CELLS, _MOST_TINY_TILES = 1 << 14, 1 << 11
"""A stage is not cut into very many tiles of very few cells, which would take hours."""
_SAMPLES = 5
"""Of the tiles along an axis, whose memory and work are worked out."""
_CACHED_CELLS = 1 << 17
"""numpy is quickest on blocks that stay in the processor's cache."""
_RESAMPLING_BYTES = 64
"""For each cell that a Resize reads or writes: its taps, their weights and the partial sums."""


@dataclass(frozen=True)
class PlannedStage:
    steps: Sequence[StageStep]
    """In running order. Only tiled steps share a stage."""
    inputs: Sequence[Slot]
    shape: Shape
    tile: Shape
    peak: int
    extra_work: float = 0

    @property
    def last(self) -> StageStep:
        return self.steps[-1]

    @property
    def tile_count(self) -> int:
        return math.prod(_tile_counts(self.shape, self.tile))

    def tiles(self) -> Iterator[Box]:
        return itertools.product(*map(_cuts, self.shape, self.tile))

    def needs(self, box: Box) -> dict[Slot, Box]:
        """Goes back from a box of its result, to the box that is needed of each slot."""
        needs = {self.last.output: box}
        for step in reversed(self.steps):
            if isinstance(step, TiledStep) and step.output in needs:
                for slot, cells in step.work(needs[step.output])[0]:
                    needs[slot] = hull(needs.get(slot, cells), cells)
        return needs


class Schedule(NamedTuple):
    stages: list[PlannedStage]
    views: dict[Slot, Slot]
    """The results of Reshapes that are read straight from the array of their data."""


class _Choice(NamedTuple):
    overhead: float
    """As a share of the work that its steps take in one whole run."""
    steps: Sequence[TiledStep]
    """The last one first."""
    axes: Sequence[int]
    tile: Shape


class StagePlanner:
    def __init__(self, steps: Steps, costs: RunCosts, memory: int) -> None:
        self._steps, self._costs, self._memory = steps, costs, memory
        self._places = {slot: at for at, step in enumerate(steps.order) for slot in step.outputs}
        """Where in the order the step stands that computes each slot."""
        self._readers = defaultdict[Slot, set[StageStep]](set)
        for step in steps.order:
            for slot in step.inputs:
                self._readers[slot].add(step)
        self._kept = set(steps.results)
        """The slots that wait in scratch files."""
        for step in steps.order:
            if not isinstance(step, TiledStep):
                self._kept.update(step.inputs, step.outputs)
        self._cheap = self._find_cheap()

    def _find_cheap(self) -> set[Slot]:
        """Finds what follows cell by cell from one kept array. Each stage may compute that anew."""
        sources: dict[Slot, Slot] = {}
        for step in self._steps.order:
            is_by_cell = isinstance(step, TiledStep) and isinstance(step.node.op, ops.CellByCell)
            if isinstance(step, Scaling) or is_by_cell:
                large = (slot for slot in step.inputs if slot.cells == step.output.cells)
                found = {sources.get(slot, slot) for slot in large}
                if len(found) == 1 and found <= self._kept and step.output not in self._kept:
                    (sources[step.output],) = found
        return set(sources)

    def plan(self) -> Schedule:
        stages, views = [], {}
        for step in reversed(self._steps.order):
            if isinstance(step, TiledStep) and step.output not in self._kept:
                continue
            if _is_view(step):
                views[step.output] = step.inputs[0]
                self._kept.update(step.inputs)
                continue
            stages.append(self._tiled(step) if isinstance(step, TiledStep) else self._alone(step))
            self._kept.update(stages[-1].inputs)
        largest = max(stages, key=lambda stage: stage.peak, default=None)
        if largest and largest.peak > self._memory:
            raise _too_small(largest, self._memory)
        return Schedule(stages[::-1], views)

    def whole_peak(self, nodes: Sequence[Node]) -> int:
        """Gives the memory for one plain run of some live nodes, whose ports stay throughout."""
        steps, view, own = self._steps, self._steps.view, set(nodes)
        made = {slot for node in nodes for slot in steps.slots(node.outputs)}
        alive, ports, peak = set[Slot](), set[Slot](), 0
        for node in reversed(nodes):
            inputs, outputs = steps.slots(view.inputs_of[node]), steps.slots(node.outputs)
            for slot in outputs:
                readers = (view.live[at] for at in view.live_readers.get(slot.tensor, ()))
                if slot in steps.results or not own.issuperset(readers):
                    ports.add(slot)
            ports.update(set(inputs) - made)
            alive.update(made.intersection(inputs), outputs)
            reads = [(slot, slot.cells) for slot in inputs]
            spare = sum(self._costs.workspace(node, reads, slot, slot.cells) for slot in outputs)
            peak = max(peak, spare + sum(slot.nbytes for slot in alive))
            alive.difference_update(outputs)
        return self._costs.with_gaps(peak) + sum(slot.nbytes for slot in ports)

    def _alone(self, step: StageStep) -> PlannedStage:
        """Plans the stage of a step that is no part of a tile's model."""
        if isinstance(step, WholePart):
            inner = {each.key for node in step.nodes for each in node.with_inner_nodes()}
            peak = self.whole_peak([node for node in self._steps.view.live if node.key in inner])
            shape = step.outputs[0].shape if step.outputs else ()
            return PlannedStage([step], step.inputs, shape, shape, peak)
        data, resamples = step.inputs[0], isinstance(step, Resampling)
        shape = step.output.shape if resamples else data.shape
        for tile in _smaller_tiles(shape, shape, range(len(shape)), keeps_rows=not resamples):
            if resamples:
                peak = _RESAMPLING_BYTES * math.prod(map(_resampled_cells, tile, data.shape, shape))
            else:
                # There are fewer statistics than cells for each of them.
                peak = BYTES_PER_CELL * (math.prod(tile) + 4 * math.isqrt(data.cells))
            if math.prod(tile) <= _CACHED_CELLS and peak <= self._memory:
                break
        return PlannedStage([step], step.inputs, shape, tile, peak)

    def _tiled(self, last: TiledStep) -> PlannedStage:
        """Gives the best stage that fits, or else the smallest."""
        shape = last.output.shape
        best = sorted(self._choices(last), key=lambda choice: choice.overhead)[:1]
        for _, steps, axes, first in [*best, _Choice(0, [last], last.free_axes, shape)]:
            # The choice rests on one tile in the middle, and another may need more.
            for tile in _smaller_tiles(shape, first, axes):
                if stage := self._checked(steps, tile, self._memory):
                    return stage
        stage = self._checked([last], tile, math.inf)
        assert stage
        return stage

    def _choices(self, last: TiledStep) -> Iterator[_Choice]:
        shape = last.output.shape
        for axes in self._axes_to_cut(last):
            # Strips overlap more than squares do, but are of fewer kinds and quicker to copy.
            for keeps_rows in (False, True)[: max(len(axes), 1)]:
                best = math.inf
                for tile in _smaller_tiles(shape, shape, axes, keeps_rows):
                    growth = _Growth.in_the_middle(self._costs, last, tile)
                    if found := self._grow(growth, self._memory):
                        overhead, count = found
                        yield _Choice(overhead, growth.steps[:count], axes, tile)
                        if overhead > (2 * best if growth.is_cramped else 1.2 * best):
                            break
                        best = min(best, overhead)

    def _axes_to_cut(self, last: TiledStep) -> Iterator[Sequence[int]]:
        """Lists ever more axes, first those along which the most steps can be cut."""
        shape, depths = last.output.shape, {}
        for axis in last.free_axes:
            tile = tuple(-(-n // 3) if at == axis else n for at, n in enumerate(shape))
            self._grow(growth := _Growth.in_the_middle(self._costs, last, tile), math.inf)
            depths[axis] = growth.cut_steps
        for least in sorted(set(depths.values()), reverse=True) or [0]:
            yield [axis for axis, depth in depths.items() if depth >= least]

    def _grow(self, growth: _Growth, memory: float) -> tuple[float, int] | None:
        """Adds steps to a stage. Gives its least overhead, and how many steps it had then."""
        best, pending, seen = None, [-self._places[growth.last.output]], set[Slot]()
        while pending and len(growth.steps) < _MOST_STEPS:
            step = self._steps.order[-heapq.heappop(pending)]
            if not isinstance(step, TiledStep) or not growth.add(step, memory):
                continue
            new = {s for s in growth.inputs if s in self._places and s not in self._kept}
            overhead = growth.overhead(sum(slot.nbytes for slot in new))
            if best is None or overhead <= best[0]:
                best = overhead, len(growth.steps)
            for slot in new.intersection(step.inputs, growth.needs) - seen:
                if slot in self._cheap or self._readers[slot].issubset(growth.steps):
                    seen.add(slot)
                    heapq.heappush(pending, -self._places[slot])
        return best

    def _checked(
        self, steps: Sequence[TiledStep], tile: Shape, memory: float
    ) -> PlannedStage | None:
        """Goes through the tiles of a stage. Gives nothing if one of them does not fit."""
        shape, peak, work = steps[0].output.shape, 0, 0.0
        for sample in itertools.product(*map(_sampled, map(_cuts, shape, tile))):
            growth = _Growth(self._costs, steps[0], tuple(cells for cells, _ in sample))
            if not all(growth.add(step, memory) for step in steps if step.output in growth.needs):
                return None
            peak = max(peak, growth.peak)
            work += growth.work * math.prod(count for _, count in sample)
        made = {step.output for step in steps}
        inputs = dict.fromkeys(slot for step in steps for slot in step.inputs if slot not in made)
        whole = sum(self._costs.work(step.node, step.output.cells) for step in steps)
        return PlannedStage(steps[::-1], list(inputs), shape, tile, peak, max(work - whole, 0))


class _Growth:
    """One tile of a stage, while the stage grows backwards from its last step."""

    def __init__(self, costs: RunCosts, last: TiledStep, box: Box, counts: Shape = ()) -> None:
        """Given how many tiles each axis has, it leaves out steps that they would repeat."""
        self._costs, self.last = costs, last
        self._tiles = last.output.cells / (cell_count(box) or 1) if counts else 0
        # Tiles differ in their borders, and each kind has a model of its own.
        self._kinds = math.prod(min(count, 3) for count in counts)
        self.needs = {last.output: box}
        self.steps: list[TiledStep] = []
        self.inputs: Mapping[Slot, int] = {}
        """What its steps read and none computes, with the bytes of each."""
        self.is_cramped = False
        """Whether it has left out a step for lack of memory."""
        self.cut_steps = self.peak = 0
        self.work = self._whole_work = 0.0
        self._result = cell_count(box) * last.output.dtype.itemsize
        self._held: list[int] = []
        """For each step, the bytes that the stage's model holds while it runs."""
        self._last_readers: dict[Slot, int] = {}

    @classmethod
    def in_the_middle(cls, costs: RunCosts, last: TiledStep, tile: Shape) -> _Growth:
        shape = last.output.shape
        starts = (
            (n - 1) // side // 2 * side if n else 0 for n, side in zip(shape, tile, strict=True)
        )
        box = tuple(range(start, start + side) for start, side in zip(starts, tile, strict=True))
        return cls(costs, last, box, _tile_counts(shape, tile))

    def add(self, step: TiledStep, memory: float) -> bool:
        """Takes in a step, unless that needs too much memory or repeats too much work."""
        reads, result = step.work(self.needs[step.output])
        cells, costs = cell_count(result), self._costs
        work, whole_work = (costs.work(step.node, n) for n in (cells, step.output.cells))
        if self.steps and self._tiles * work > 2 * whole_work + OPEN_MODEL / 8:
            return False
        needs: dict[Slot, Box] = {}
        for slot, box in reads:
            needs[slot] = hull(needs.get(slot, self.needs.get(slot, box)), box)
        inputs = {**dict.fromkeys(step.inputs, 0), **self.inputs}
        inputs |= {slot: cell_count(box) * slot.dtype.itemsize for slot, box in needs.items()}
        inputs.pop(step.output, None)
        counts = [(slot, cell_count(box)) for slot, box in reads]
        own, since = cells * step.output.dtype.itemsize, self._last_readers.get(step.output, 0)
        held = [*self._held, costs.workspace(step.node, counts, step.output, cells)]
        held[since:] = [each + own for each in held[since:]]
        if (peak := costs.with_gaps(max(held)) + sum(inputs.values()) + self._result) > memory:
            self.is_cramped = True
            return False
        for slot in step.inputs:
            self._last_readers.setdefault(slot, len(self.steps))
        self.needs |= needs
        self.steps.append(step)
        self.inputs, self._held, self.peak = inputs, held, peak
        self.work, self._whole_work = self.work + work, self._whole_work + whole_work
        self.cut_steps += cells < step.output.cells
        return True

    def overhead(self, written: int) -> float:
        """Gives the time beyond that of a whole run, as a share of it. `written` are new files."""
        each = self.work + READ_BYTE * sum(self.inputs.values()) + EMIT_NODE * len(self.steps)
        opening = self._kinds * (OPEN_MODEL + NEW_BYTE * self.peak)
        return (self._tiles * each + opening + WRITE_BYTE * written) / (self._whole_work or 1) - 1


def _is_view(step: StageStep) -> bool:
    moves_nothing = isinstance(step.node.op, ops.Reshaping | ops.Identity)
    return (
        type(step) is TiledStep
        and moves_nothing
        and step.node.data is not None
        and len(step.inputs) == 1
    )


def _too_small(stage: PlannedStage, memory: int) -> PadtoolError:
    node, least = stage.last.node, bytes_text(stage.peak)
    how = "runs on its whole data" if stage.tile_count == 1 else "needs more for its smallest tile"
    return PadtoolError(
        f"{bytes_text(memory)} of memory is too little: {node.op_name} '{node.name}' {how}. "
        f"The least that would do is --memory {least.replace(' ', '')}"
    )


def _resampled_cells(side: int, before: int, after: int) -> int:
    """Bounds the cells along one axis that a Resize reads or writes for a tile."""
    if before == after:
        return side
    # A cubic filter reaches two cells to each side, which antialiasing stretches.
    return max(side, min(-(-(side + 4) * before // after) + 4, before))


def _tile_counts(shape: Shape, tile: Sequence[int]) -> Shape:
    return tuple(-(-n // side) if n else 1 for n, side in zip(shape, tile, strict=True))


def _cuts(length: int, side: int) -> list[range]:
    if length > side * MOST_TILES:
        raise PadtoolError(
            f"an axis of {length:,} cells would need more than {MOST_TILES:,} tiles, which is "
            "padtool's limit"
        )
    return [range(at, min(at + side, length)) for at in range(0, length, side or 1)] or [range(0)]


def _sampled(cuts: Sequence[range]) -> list[tuple[range, int]]:
    """Picks the cuts at both ends and some between, each with the number that it stands for."""
    count = len(cuts)
    picked = sorted({0, *range(1, count, count // _SAMPLES + 1), count - 1})
    return [(cuts[at], behind - at) for at, behind in itertools.pairwise([*picked, count])]


def _smaller_tiles(
    shape: Shape, first: Shape, axes: Sequence[int], keeps_rows: bool = False
) -> Iterator[Shape]:
    """Lists ever smaller tiles. It shortens the longest side, or with `keeps_rows` the first."""
    tile = list(first)
    yield first
    while long := [axis for axis in axes if tile[axis] > 1]:
        axis = long[0] if keeps_rows else max(long, key=tile.__getitem__)
        length, side = shape[axis], tile[axis]
        count = -(-length // side)
        while tile[axis] >= side:
            count = max(count + 1, count * 6 // 5)
            even = -(-length // count)
            # On multiples of a power of 2, tiles lie alike on the grid of most strides.
            grid = 1 << max(even.bit_length() - 4, 0)
            tile[axis] = -(-even // grid) * grid
        if math.prod(tile) < _FEW_CELLS and math.prod(_tile_counts(shape, tile)) > _MOST_TINY_TILES:
            return
        yield tuple(tile)
