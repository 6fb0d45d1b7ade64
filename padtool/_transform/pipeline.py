"""The steps of `fit` and `stream`: choose the axes, plan, write, read back and prove."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from padtool._analysis.analysis import Analysis
from padtool._analysis.fills import FixedFill
from padtool._analysis.input_shapes import pinned_inputs
from padtool._analysis.rules.facts import Slide
from padtool._analysis.sites import PadSite, Site
from padtool._analysis.survey import Survey, check_runs
from padtool._analysis.walk import Walk
from padtool._core.batches import MASK_KEY
from padtool._core.errors import PadtoolError
from padtool._core.geometry import filled
from padtool._core.lengths import LONG_INPUTS
from padtool._core.notes import Note, Refusal
from padtool._core.parsing import Axes, Shapes
from padtool._core.streams import METADATA_KEY, Stream
from padtool._core.words import listed
from padtool._formats import read
from padtool._formats.model import Model
from padtool._graph.patch import Patch
from padtool._io.files import Piece, Source, Spliced
from padtool._proof.fitted import CropClaim, FitClaim, FitProof
from padtool._proof.records import Progress, no_progress
from padtool._proof.streams import StreamProof, cut_problems
from padtool._rewrite.output import blaming_a_fault, read_back
from padtool._run.drive import Runnable
from padtool._transform.fit_goals import Goal
from padtool._transform.fit_plan import FitPlanner
from padtool._transform.fit_records import FitMode, FittedAxis
from padtool._transform.reemit import check_main_graph, refusal
from padtool._transform.stream_axis import TimeAxis, time_axis
from padtool._transform.stream_blockers import Blocked
from padtool._transform.stream_front import Cutter
from padtool._transform.stream_plan import plan_stream

_Report = TypeVar("_Report")
_SHORT_EXAMPLE = 8
_NO_FRONT = Note("no_front", "The whole model streams, so no front part was written.")


class Transformed(NamedTuple, Generic[_Report]):
    before: Model
    pieces: list[Piece]
    report: _Report
    notes: list[Note]


def fitted(
    source: Source, shapes: Shapes, mode: FitMode, multiple: int = 1
) -> Transformed[list[FittedAxis]]:
    model = read(source, {})
    if model.metadata(METADATA_KEY) is not None:
        raise PadtoolError(
            "this model is streamed, and cells added to a chunk would get into its states. To "
            "run a signal of any length, pad only its last chunk, as `padtool inspect` describes"
        )
    check_not_masked(model, "fit")
    graph = model.analysis.graph
    given = pinned_inputs(graph.inputs, shapes, may_differ=True)
    # A TFLite file's other signatures may have inputs of the same names. They stay as they are.
    given = {t: size for t, size in given.items() if t.graph is graph.roots[0]} or given
    # A shape may be smaller than the file's, which the model itself must not see.
    pinned = {t: filled(t.declared_size or size, size) for t, size in given.items()}
    survey = Survey(Analysis(graph, pinned, assumed=LONG_INPUTS))
    with wording_refusals("fit"):
        planner = FitPlanner(model, survey, given, mode, multiple)
        if not (patch := planner.patch()):
            return Transformed(model, [range(len(source.data))], [], planner.notes())
    inner_names = {port: new.name for port, new in patch.redirected.items()}

    def prove(original: Runnable, new: Runnable) -> None:
        if given and (site := _first_misinferred(new.model)) and not _first_misinferred(model):
            raise PadtoolError(
                f"at this --shape, onnx infers a wrong size behind {site.op_name} '{site.name}', "
                "and onnxruntime may refuse the file. Leave out --shape to get a model for every "
                "size"
            )
        claims = [_claim(goal, multiple > 1) for goal in planner.goals]
        if problem := next(FitProof(original, new, inner_names, mode).problems(claims), None):
            check_runs(survey.graph)
            if multiple > 1:
                raise PadtoolError(
                    f"no run shows that multiples of {multiple} work, so nothing was written: "
                    f"{problem}. If that is due to the size, give another --multiple"
                )
            raise failed_proof(f"{problem}. The model is invalid there, or padtool is at fault")

    pieces = proved(source, model, patch, "the fitted model", prove)
    return Transformed(model, pieces, list(planner.axes()), planner.notes() + model.effects(patch))


class StreamRequest(NamedTuple):
    chunk: int
    multiple: int
    axes: Axes
    shapes: Shapes
    may_cut: bool = False


def streaming(
    source: Source, request: StreamRequest, progress: Progress = no_progress
) -> tuple[Transformed[Stream], Transformed[list[str]] | None]:
    """Streams a model, or else its back part. The front part comes with the names of the cut."""
    model = read(source, {}, assumed=LONG_INPUTS)
    if model.metadata(METADATA_KEY):
        raise PadtoolError("this model is streamed already; give its original")
    check_not_masked(model, "stream")
    graph, chunk, axis = model.analysis.graph, request.chunk, None
    with wording_refusals("stream"):
        check_main_graph(graph)
        pinned = pinned_inputs(graph.inputs, request.shapes)
        try:
            axis = time_axis(model.analysis, pinned, request.axes, request.multiple)
            plan = plan_stream(model, axis, chunk)
        except (PadtoolError, Refusal) as error:
            # No cut makes up for a wrong --chunk or --axis.
            is_misuse = chunk % axis.grid if axis else request.axes
            if is_misuse and not isinstance(error, Blocked | Refusal):
                raise
            cutter = Cutter(source, model, pinned, error, axis.walk if axis else None)
        else:
            whole = _streamed(source, model, axis, plan, progress)
            whole.notes.extend([_NO_FRONT] if request.may_cut else [])
            return whole, None
        cut = cutter.cut(chunk, request.multiple, is_wanted=request.may_cut)
        plan = plan_stream(cut.back, cut.axis, chunk)
    with blaming_a_fault(model):
        if problem := next(cut_problems(model, read_back(source, cut.front), cut.back), None):
            raise failed_proof(problem)
    inner = Source(data := Spliced(source.data, cut.pieces), source.path)
    _, pieces, stream, notes = _streamed(inner, cut.back, cut.axis, plan, progress)
    back = Transformed(model, data.resolved(pieces), stream, notes)
    return back, Transformed(model, cut.front, cut.names, [])


def _streamed(
    source: Source, model: Model, axis: TimeAxis, plan: tuple[Patch, Stream], progress: Progress
) -> Transformed[Stream]:
    patch, stream = plan

    def prove(original: Runnable, new: Runnable) -> None:
        try:
            written = new.model.stream
        except PadtoolError:
            written = None
        if not written:
            check_runs(axis.walk.graph)
            raise failed_proof("the numbers that would drive it make no sense")
        proof = StreamProof(original, new, written, progress=progress)
        if mismatch := proof.mismatch():
            raise failed_proof(mismatch)
        found = proof.where_quickest().run()
        if found.problem:
            check_runs(axis.walk.graph)
            if math.inf in found.errors.values():
                _check_fills(axis.walk)
            raise failed_proof(found.problem.message)
        if found.obstacle:
            raise unproved(found.obstacle.message)

    with wording_refusals("stream"):
        pieces = proved(source, model, patch, "the streamed model", prove)
    return Transformed(model, pieces, stream, notes_on(model, patch, "streams"))


def notes_on(model: Model, patch: Patch, change: str) -> list[Note]:
    """Lists what a user must hear of a patch to the main graph. `change` is a verb for it."""
    graph, notes = model.analysis.graph, model.effects(patch)
    if others := {each.tensor.graph for each in graph.inputs} - {graph.roots[0]}:
        names = listed(sorted(f"'{each.label}'" for each in others))
        message = f"Only the first subgraph {change}. The signatures of {names} are unchanged."
        notes.append(Note("other_signatures", message))
    return notes


def proved(
    source: Source,
    model: Model,
    patch: Patch,
    label: str,
    prove: Callable[[Runnable, Runnable], None],
) -> list[Piece]:
    """Writes the new file in pieces, and reads those back to be proved against the original."""
    pieces = model.write(patch)
    new = as_runnable(label, source, pieces)
    with blaming_a_fault(model), np.errstate(all="ignore"):
        prove(Runnable("the original", source, model, is_judged=False), new)
    return pieces


def as_runnable(label: str, source: Source, pieces: list[Piece]) -> Runnable:
    """Reads a new model back from the pieces that were written."""
    written = Source(Spliced(source.data, pieces), source.path)
    return Runnable(label, written, read_back(source, pieces))


@contextmanager
def wording_refusals(command: str) -> Iterator[None]:
    try:
        yield
    except Refusal as error:
        node, text = error.node, error.note.message
        if node:
            text = f"cannot {command} {node.op_name} '{node.name}'. {text.rstrip('.')}"
        raise PadtoolError(text) from None


def check_not_masked(model: Model, command: str) -> None:
    """Refuses a masked model, whose lengths and metadata would no longer be true."""
    if model.metadata(MASK_KEY) is not None:
        then = "" if command == "stream" else ", and mask the result"
        raise PadtoolError(f"this model is masked; {command} its original{then}")


def unproved(obstacle: str) -> PadtoolError:
    return PadtoolError(f"the result cannot be proved, so nothing was written: {obstacle}")


def failed_proof(problem: str) -> PadtoolError:
    return PadtoolError(f"the proof failed, so nothing was written: {problem}")


def _claim(goal: Goal, is_promised: bool) -> FitClaim:
    return FitClaim(
        title=goal.title,
        rates={each: track.rate for each, track in goal.walk.inputs.items()},
        given=goal.given,
        padded_to=goal.targets,
        pads=goal.pads,
        crops={p: CropClaim(t.place.axis, t.rate, exact) for p, (t, exact) in goal.crops.items()},
        example=goal.example(_SHORT_EXAMPLE),
        is_promised=is_promised,
    )


def _first_misinferred(model: Model) -> Site | None:
    return next((site for site in model.sites if model.is_misinferred(site.node.output)), None)


def _check_fills(walk: Walk) -> None:
    """Names the cause of an infinite error. A stream pads with the lowest finite number."""
    for track in walk.tracks.values():
        site = walk.graph.analysis.site_of.get(track.node) if track.node else None
        if track.move and isinstance(site, PadSite) and site.fill == FixedFill(-math.inf):
            raise refusal(
                site.node,
                "Its fill of -inf reaches an output, and a stream pads with finite numbers only. "
                "Give it a finite fill",
            )
        is_dilated = isinstance(track.move, Slide) and track.move.dilation > 1
        if is_dilated and site and site.kind == "max_pool":
            reason = "A short signal can lie between its taps, and then has no maximum."
            raise refusal(site.node, reason)
