"""The steps of `tile`: search, write, read back and prove. And what `inspect` says of an arena."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from padtool._analysis.survey import check_runs
from padtool._core.errors import PadtoolError
from padtool._core.notes import Note, Refusal
from padtool._formats import read
from padtool._formats.model import Model
from padtool._formats.tflite.arena import Arena
from padtool._graph.patch import Patch
from padtool._io.files import Piece, Source
from padtool._proof.fingerprints import TileProof, as_metadata, joined_in
from padtool._proof.records import Progress, no_progress
from padtool._rewrite.output import blaming_a_fault, read_back
from padtool._transform.pipeline import Transformed, failed_proof
from padtool._transform.tiles.candidates import Candidates
from padtool._transform.tiles.costs import ArenaCosts, TiledStage, multiply_adds
from padtool._transform.tiles.records import BeforeAndAfter, StageInfo, TileReads, TileReport
from padtool._transform.tiles.search import MOST_WORK, USUAL_WORK, Aim, ArenaPlan, TileSearch
from padtool._transform.tiles.stage import COLUMNS, ROWS
from padtool._transform.tiles.survey import arena_info, why_no_arena


class _TiledFile(NamedTuple):
    tiling: ArenaPlan
    patch: Patch
    pieces: list[Piece]
    model: Model
    arena: int


def tiled(
    source: Source, most: int | None, progress: Progress = no_progress
) -> Transformed[TileReport]:
    """Tiles a model. If it cannot get within `most` bytes, the result is the smallest it can be."""
    model = read(source, {})
    if reason := why_no_arena(model):
        raise PadtoolError(reason)
    check_runs(model.analysis.view)
    costs = ArenaCosts(model)
    written = _best(source, costs, most, progress)
    notes = model.effects(written.patch) if written.tiling.stages else []
    if written.tiling.stages:
        with blaming_a_fault(model):
            if problem := TileProof(model, written.model).problem:
                raise failed_proof(f"at '{problem.name}', {problem.message}")
    elif not most or most < written.arena:
        notes.append(_why_no_gain(costs))
    before, after = (arena_info(each) for each in (model, written.model))
    old, new = (each.analysis.graph.nodes for each in (model, written.model))
    report = TileReport(
        before,
        after,
        BeforeAndAfter(costs.multiply_adds, sum(map(multiply_adds, new))),
        list(_described(costs, written.tiling.stages)),
        sorted({node.op_name for node in new} - {node.op_name for node in old}),
    )
    return Transformed(model, written.pieces, report, [*after.notes, *notes])


def _best(source: Source, costs: ArenaCosts, most: int | None, progress: Progress) -> _TiledFile:
    model, search = costs.model, TileSearch(costs, progress)
    copy = _TiledFile(
        ArenaPlan((), 0, 0), Patch(), [range(len(source.data))], model, costs.arena.total
    )

    def searched(aim: Aim) -> _TiledFile:
        """The written file has the last word on its arena."""
        if not (tiling := search.best(aim)).stages:
            return copy
        replaced = {stage.output: stage.joined for stage in tiling.stages}
        metadata = as_metadata([*joined_in(model), *(tensor.name for tensor in replaced)])
        pieces = model.write(patch := Patch(replaced=replaced, metadata=metadata))
        new = read_back(source, pieces)
        written = _TiledFile(tiling, patch, pieces, new, Arena(new).total)
        return written if written.arena < copy.arena else copy

    if most and copy.arena <= most:
        return copy
    # What is tried up to the smallest arena must not depend on `most`, or advice to ask for that
    # arena might fail.
    smallest = searched(Aim(USUAL_WORK * costs.multiply_adds))
    if most and smallest.arena > most:
        wider = searched(Aim(MOST_WORK * costs.multiply_adds))
        smallest = min(smallest, wider, key=lambda each: each.arena)
    if not most or smallest.arena > most:
        return smallest
    quickest = searched(Aim(smallest.tiling.multiply_adds, most))
    return quickest if quickest.arena <= most else smallest


def _why_no_gain(costs: ArenaCosts) -> Note:
    live = costs.arena.live
    node, candidates = costs.arena.nodes[live.index(max(live))], Candidates(costs, 0)
    reason = (
        "Tiles around it would save less than their operators cost. A stage's input stays whole "
        "until its last tile, and its output is there twice while it is joined."
    )
    try:
        candidates.check_cut(node)
    except Refusal as refusal:
        reason = f"It cannot be cut. {refusal.note.message}"
    return Note("no_gain", f"The peak is at {node.op_name} '{node.name}'. {reason}")


def _described(costs: ArenaCosts, stages: Sequence[TiledStage]) -> Iterator[StageInfo]:
    gained = 0
    for stage in stages:
        plan, count = stage.plan, len(stage.invocations)
        gained += count - len(stage.nodes)
        end = costs.step_of[stage.nodes[-1]] + gained
        reads = tuple(_reads(costs, stage, side) for side in range(2))
        first = stage.nodes[0].index
        yield StageInfo(
            first, plan.last, plan.grid, stage.output.name, reads, range(end - count, end)
        )


def _reads(costs: ArenaCosts, stage: TiledStage, side: int) -> TileReads:
    """Follows each row or each column of tiles back to the stage's input."""
    emitter, inner = costs.emitters[stage.plan.border], {node.output for node in stage.nodes}
    whole, axis = emitter.whole(stage.output), (ROWS, COLUMNS)[side]
    cuts = stage.plan.cuts[side]
    strips = [(*whole[:axis], range(*pair), *whole[axis + 1 :]) for pair in pairwise(cuts)]
    needs = [emitter.reads_of(stage.nodes, {stage.output: box}) for box in strips]
    for tensor in reversed(needs[0]):
        for place, cells in enumerate(emitter.whole(tensor)):
            reads = tuple(need[tensor][place] for need in needs if tensor in need)
            if tensor not in inner and len(reads) == len(needs) and set(reads) != {cells}:
                return TileReads(len(cells), reads)
    return TileReads(1, (range(1),) * len(strips))
