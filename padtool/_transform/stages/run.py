"""Runs a model stage by stage, and keeps what later stages need in mapped files."""

from __future__ import annotations

import ctypes
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from padtool._core.errors import PadtoolError
from padtool._core.lengths import Assumptions
from padtool._core.notes import Note
from padtool._formats import read
from padtool._graph import operators as ops
from padtool._graph.graph import Tensor
from padtool._graph.patch import NewNode, NewTensor, Part, Patch, Stored, new_nodes
from padtool._graph.values import Array
from padtool._io.files import Source, Spliced
from padtool._io.scratch import Scratch
from padtool._proof.records import Progress, no_progress
from padtool._rewrite.builder import Names
from padtool._rewrite.output import read_back
from padtool._run import statistics
from padtool._run.drive import Runnable
from padtool._run.feeds import Feeds
from padtool._run.runtimes import Session, with_data_in_reach
from padtool._run.statistics import Index
from padtool._transform.boxes import Block, Box
from padtool._transform.pipeline import wording_refusals
from padtool._transform.reemit import check_written_once, refusal
from padtool._transform.stages.costs import RunCosts
from padtool._transform.stages.plan import PlannedStage, StagePlanner
from padtool._transform.stages.records import Stage, StageKind, StagePlan
from padtool._transform.stages.steps import (
    NormStatistics,
    Reduction,
    Resampling,
    Slot,
    Steps,
    TiledStep,
    WholePart,
)
from padtool._transform.stages.storage import Storage

_Tick = Callable[[], None]


def run_in_stages(
    whole: Runnable, feeds: Feeds, memory: int, scratch: Scratch, progress: Progress = no_progress
) -> tuple[Feeds, StagePlan]:
    """Gives the outputs of one whole run, and the plan by which it has kept within `memory`."""
    whole = _with_defaults(whole, feeds)
    fed = _by_tensor(whole, feeds)
    with wording_refusals("run"):
        steps = Steps(whole, fed, memory)
        costs = RunCosts(steps.view, whole.in_runtime)
        planner = StagePlanner(steps, costs, memory)
        if (peak := planner.whole_peak(steps.view.live)) <= memory:
            report = StagePlan(memory, _in_one_piece(steps, peak), 0, 0, peak, _notes(steps))
            with progress("Running", 1 if whole.in_runtime else whole.executor.steps) as tick:
                return whole.open(tick=tick, is_frugal=True)(feeds), report
        check_written_once(steps.view.main)
        _check_has_no_variables(steps)
        # Planning takes long for outputs that no disk holds.
        scratch.require(sum(slot.nbytes for slot in steps.results if slot.tensor not in fed))
        schedule = planner.plan()
        storage, stages = Storage(schedule, steps, fed, scratch), schedule.stages
        tiles = sum(stage.tile_count for stage in stages)
        # External data is copied once, and not for each stage's model.
        placed = with_data_in_reach(whole.source, whole.model) if whole.in_runtime else None
        with placed or nullcontext(whole.source) as source, progress("Running", tiles) as tick:
            runner = _StageRunner(replace(whole, source=source), steps, storage)
            for stage in stages:
                runner.run(stage, tick)
    work = sum(costs.work(step.node, step.output.cells) for step in steps.order if step.outputs)
    report = StagePlan(
        memory,
        tuple(map(_reported, stages)),
        sum(stage.extra_work for stage in stages) / (work or 1),
        storage.nbytes,
        max((stage.peak for stage in stages), default=0),
        _notes(steps),
    )
    ports = whole.executor.outputs
    return {port.name: runner.array(port.tensor) for port in ports if port.tensor}, report


def peak_of_one_run(whole: Runnable, feeds: Feeds) -> int:
    """Estimates the memory of a plain run, for a model that is read at the sizes of `feeds`."""
    steps = Steps(whole, _by_tensor(whole, feeds), sys.maxsize)
    planner = StagePlanner(steps, RunCosts(steps.view, whole.in_runtime), sys.maxsize)
    return planner.whole_peak(steps.view.live)


def _by_tensor(whole: Runnable, feeds: Feeds) -> dict[Tensor, Array]:
    return {port.tensor: feeds[n] for n, port in whole.inputs.items() if port.tensor and n in feeds}


def _with_defaults(whole: Runnable, feeds: Feeds) -> Runnable:
    """Reads the model again if it has stored inputs, whose values may decide its sizes."""
    if not any(port.optional for port in whole.inputs.values()):
        return whole
    shapes = {name: x.shape for name, x in feeds.items()}
    return replace(whole, model=read(whole.source, shapes, assumed=Assumptions(defaults_hold=True)))


def _check_has_no_variables(steps: Steps) -> None:
    for node in steps.view.main.order:
        if isinstance(node.op, ops.Opaque) and node.op.state != "none" and not node.outputs:
            raise refusal(node, "Stages share no variables. Leave out --memory")


def _notes(steps: Steps) -> tuple[Note, ...]:
    if not steps.unsized:
        return ()
    node = steps.unsized[0]
    message = (
        f"Only a run tells how large the result of {node.op_name} '{node.name}' is. It runs whole "
        "with all that follows it, and tensors of unknown size are not counted."
    )
    return (Note("unknown_size", message),)


def _in_one_piece(steps: Steps, peak: int) -> tuple[Stage, ...]:
    nodes, shape = steps.view.live, steps.results[0].shape if steps.results else ()
    if not nodes:
        return ()
    return (Stage("whole", nodes[0].name, nodes[-1].name, len(nodes), shape, shape, 1, peak),)


def _reported(stage: PlannedStage) -> Stage:
    last, count = stage.last, stage.tile_count
    kind: StageKind = "tiles" if count > 1 else "whole"
    if isinstance(last, Reduction | NormStatistics):
        kind = "gather"
    elif isinstance(last, Resampling):
        kind = "resample"
    nodes = last.nodes if isinstance(last, WholePart) else [step.node for step in stage.steps]
    names = nodes[0].name, nodes[-1].name
    return Stage(kind, *names, len(set(nodes)), stage.shape, stage.tile, count, stage.peak)


class _StageRunner:
    def __init__(self, whole: Runnable, steps: Steps, storage: Storage) -> None:
        self._whole, self._steps, self._storage = whole, steps, storage
        self._values = whole.model.analysis.values
        self._names = Names(whole.model.analysis.graph)
        self._port_names: dict[Hashable, str] = {}
        self._unsized: dict[Tensor, Array] = {}

    def array(self, tensor: Tensor) -> Array:
        """Gives all of a tensor that is computed already, or is a constant."""
        origin = self._steps.view.origin(tensor)
        if slots := self._steps.slots([origin]):
            return self._storage[slots[0]]
        known = self._unsized.get(origin, self._values[origin].constant)
        if known is None and (known := self._whole.executor.constant(origin)) is None:
            known = self._whole.model.content(origin)
        if known is None:
            raise PadtoolError(f"cannot compute the constant '{tensor.name}'; leave out --memory")
        return known

    def run(self, stage: PlannedStage, tick: _Tick) -> None:
        storage, blocks = self._storage, _blocks(stage, tick)
        match step := stage.last:
            case Reduction():
                storage[step.output][...] = self._gathered(step, blocks).reshape(step.output.shape)
            case NormStatistics():
                given = [self.array(tensor).reshape(shape) for tensor, shape in step.parameters]
                scale, shift = (storage[slot] for slot in step.outputs)
                step.norm.fold(storage[step.inputs[0]], blocks, given, scale, shift)
            case Resampling():
                operands = [self.array(tensor) if tensor else None for tensor in step.node.inputs]
                for index in blocks:
                    part = self._whole.executor.resized_part(step.node, operands, index)
                    storage[step.output][index] = part
            case WholePart():
                self._run_part(step)
                tick()
            case _:
                self._run_tiles(stage, tick)

    def _gathered(self, step: Reduction, blocks: Iterator[Index]) -> Array:
        data = self._storage[step.inputs[0]]
        if step.kind != "mean" or data.dtype.kind == "f":
            return statistics.reduced(data, step.kind, step.axes, blocks)
        sums = statistics.reduced(data, "sum", step.axes, blocks)
        return self._whole.executor.mean_of_sums(step.node, sums, data.size // sums.size)

    def _run_part(self, step: WholePart) -> None:
        reads, writes = ({t.key: t for t in ports} for ports in (step.reads, step.writes))
        sizes = {tensor: self._values[tensor].size or () for tensor in (*step.reads, *step.writes)}
        sizes = {t: size for t, size in sizes.items() if not t.is_output or t in step.reads}
        part = self._written(Patch(part=Part(step.reads, step.writes), sizes=sizes, prunes=True))
        feeds = {
            name: np.asarray(self.array(reads[port.tensor.key]), order="C")
            for name, port in part.inputs.items()
            if port.tensor and port.tensor.key in reads
        }
        results = self._open(part)(feeds)
        for port in part.executor.outputs:
            assert port.tensor
            origin = self._steps.view.origin(writes[port.tensor.key])
            if not (slots := self._steps.slots([origin])):
                self._unsized[origin] = results[port.name]
            elif slots[0] in step.outputs:
                self._storage[slots[0]][...] = results[port.name]

    def _run_tiles(self, stage: PlannedStage, tick: _Tick) -> None:
        """Runs the tiles kind by kind, so that only one model is open at a time."""
        kinds = defaultdict[Hashable, list[Box]](list)
        for box in stage.tiles():
            kinds[_fingerprint(self._tile_model(stage, box))].append(box)
        for boxes in kinds.values():
            self._run_alike(stage, boxes, tick)

    def _run_alike(self, stage: PlannedStage, boxes: Sequence[Box], tick: _Tick) -> None:
        patch, storage = self._tile_model(stage, boxes[0]), self._storage
        session, feeds = self._open(self._written(patch)), Feeds()
        for box in boxes:
            needs = stage.needs(box)
            for port, slot in zip(
                patch.inputs, filter(needs.__contains__, stage.inputs), strict=True
            ):
                cells = storage[slot][_index(needs[slot])]
                if port.name not in feeds:
                    feeds[port.name] = np.empty(cells.shape, slot.dtype)
                feeds[port.name][...] = cells
            storage[stage.last.output][_index(box)] = session(feeds)[patch.outputs[0].name]
            tick()

    def _tile_model(self, stage: PlannedStage, box: Box) -> Patch:
        """Gives the patch that turns the model into one for this tile."""
        needs, output = stage.needs(box), stage.last.output
        reads = {slot: needs[slot] for slot in stage.inputs if slot in needs}
        inputs = [self._port(at, slot, cells) for at, (slot, cells) in enumerate(reads.items())]
        blocks = {slot: Block(port, reads[slot]) for slot, port in zip(reads, inputs, strict=True)}
        for step in stage.steps:
            if isinstance(step, TiledStep) and step.output in needs:
                blocks[step.output] = step.emit(needs[step.output], blocks)
        result, port = self._steps.boxes.crop(blocks[output], box), self._port("out", output, box)
        if not isinstance(result, NewNode):
            result = NewNode(ops.Identity(), (result,), port.size, output.tensor)
        back, nothing = [replace(result, outputs=(port,))], Part([], [])
        return Patch(back=back, inputs=inputs, outputs=[port], part=nothing, prunes=True)

    def _port(self, key: Hashable, slot: Slot, box: Box) -> NewTensor:
        if key not in self._port_names:
            self._port_names[key] = self._names.unused(f"tile_{key}")
        return NewTensor(self._port_names[key], tuple(map(len, box)), slot.tensor)

    def _written(self, patch: Patch) -> Runnable:
        whole = self._whole
        pieces = whole.model.write(patch)
        source = Source(Spliced(whole.source.data, pieces), whole.source.path)
        return replace(whole, source=source, model=read_back(whole.source, pieces))

    def _open(self, part: Runnable) -> Session:
        _return_freed_memory()
        return part.open(is_optimised=not self._whole.has_quantised_data, is_frugal=True)


def _return_freed_memory() -> None:
    """Keeps what one model has freed from adding to what the next takes. glibc would hold it."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _index(box: Box) -> Index:
    return tuple([slice(cells.start, cells.stop) for cells in box])


def _blocks(stage: PlannedStage, tick: _Tick) -> Iterator[Index]:
    for box in stage.tiles():
        yield _index(box)
        tick()


def _fingerprint(patch: Patch) -> Hashable:
    """Gives a key that the patches of two tiles share only if they write the same model."""
    nodes = new_nodes(*patch.back)
    keys: dict[object, Hashable] = {new: at for at, new in enumerate(nodes)}
    keys |= {port: (port.name, port.size, port.like) for port in patch.inputs}

    def key(data: object) -> Hashable:
        if isinstance(data, Stored):
            return data.like, data.content.shape, data.content.tobytes()
        return keys.get(data, data)

    return tuple(
        (new.original, new.is_as_before or repr(new.op), new.size, *map(key, new.inputs))
        for new in nodes
    )
