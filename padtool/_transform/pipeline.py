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
from padtool._proof.records import Progress, no_progress
from padtool._proof.whole_model import CropClaim, FitClaim, FitProof, StreamProof
from padtool._rewrite.output import blaming_a_fault, read_back
from padtool._run.drive import Runnable
from padtool._transform.fit_goals import Goal
from padtool._transform.fit_plan import FitPlanner
from padtool._transform.fit_records import FitMode, FittedAxis
from padtool._transform.reemit import refusal
from padtool._transform.stream_axis import time_axis
from padtool._transform.stream_plan import check_streamable, plan_stream

_Report = TypeVar("_Report")
_SHORT_EXAMPLE = 8


class Transformed(NamedTuple, Generic[_Report]):
    before: Model
    pieces: list[Piece]
    report: _Report
    notes: list[Note]


def fitted(source: Source, shapes: Shapes, mode: FitMode) -> Transformed[list[FittedAxis]]:
    model = read(source, {})
    if model.metadata(METADATA_KEY) is not None:
        raise PadtoolError(
            "this model is streamed, and cells added to a chunk would get into its states. To "
            "run a signal of any length, pad only its last chunk, as `padtool inspect` describes"
        )
    graph = model.analysis.graph
    given = pinned_inputs(graph.inputs, shapes, may_differ=True)
    # A TFLite file's other signatures may have inputs of the same names. They stay as they are.
    given = {t: size for t, size in given.items() if t.graph is graph.roots[0]} or given
    # A shape may be smaller than the file's, which the model itself must not see.
    pinned = {t: filled(t.declared_size or size, size) for t, size in given.items()}
    survey = Survey(Analysis(graph, pinned, assumed=LONG_INPUTS))
    with _wording_refusals("fit"):
        planner = FitPlanner(model, survey, given, mode)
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
        proof = FitProof(original, new, inner_names, mode)
        if problem := next(proof.problems(list(map(_claim, planner.goals))), None):
            check_runs(survey.graph)
            raise _failure(f"{problem}. The model is invalid there, or padtool is at fault")

    pieces = _proved(source, model, patch, "the fitted model", prove)
    return Transformed(model, pieces, list(planner.axes()), planner.notes() + model.effects(patch))


def streaming(
    source: Source,
    chunk: int,
    multiple: int,
    axes: Axes,
    shapes: Shapes,
    progress: Progress = no_progress,
) -> Transformed[Stream]:
    model = read(source, {}, assumed=LONG_INPUTS)
    if model.metadata(METADATA_KEY):
        raise PadtoolError("this model is streamed already; give its original")
    graph = model.analysis.graph

    def prove(original: Runnable, new: Runnable) -> None:
        assert new.model.stream
        proof = StreamProof(original, new, new.model.stream, progress)
        if mismatch := proof.mismatch():
            raise _failure(mismatch)
        found = proof.where_quickest().run()
        if found.problem:
            check_runs(axis.walk.graph)
            if math.inf in found.errors.values():
                _check_fills(axis.walk)
            raise _failure(found.problem.message)
        if found.obstacle:
            raise PadtoolError(
                f"the result cannot be proved, so nothing was written: {found.obstacle.message}"
            )

    with _wording_refusals("stream"):
        check_streamable(graph)
        axis = time_axis(model.analysis, pinned_inputs(graph.inputs, shapes), axes, multiple)
        patch, stream = plan_stream(model, axis, chunk)
        pieces = _proved(source, model, patch, "the streamed model", prove)
    notes = model.effects(patch)
    if others := {each.tensor.graph for each in graph.inputs} - {graph.roots[0]}:
        names = listed(sorted(f"'{each.label}'" for each in others))
        message = f"Only the first subgraph streams. The signatures of {names} are unchanged."
        notes.append(Note("other_signatures", message))
    return Transformed(model, pieces, stream, notes)


def _proved(
    source: Source,
    model: Model,
    patch: Patch,
    label: str,
    prove: Callable[[Runnable, Runnable], None],
) -> list[Piece]:
    """Writes the new file in pieces, and reads those back to be proved against the original."""
    pieces = model.write(patch)
    new = Runnable(
        label, Source(Spliced(source.data, pieces), source.path), read_back(source, pieces)
    )
    with blaming_a_fault(model), np.errstate(all="ignore"):
        prove(Runnable("the original", source, model, is_judged=False), new)
    return pieces


@contextmanager
def _wording_refusals(command: str) -> Iterator[None]:
    try:
        yield
    except Refusal as error:
        node, text = error.node, error.note.message
        if node:
            text = f"cannot {command} {node.op_name} '{node.name}'. {text.rstrip('.')}"
        raise PadtoolError(text) from None


def _failure(problem: str) -> PadtoolError:
    return PadtoolError(f"the proof failed, so nothing was written: {problem}")


def _claim(goal: Goal) -> FitClaim:
    return FitClaim(
        title=goal.title,
        rates={each: track.rate for each, track in goal.walk.inputs.items()},
        given=goal.given,
        padded_to=goal.targets,
        pads=goal.pads,
        crops={p: CropClaim(t.place.axis, t.rate, exact) for p, (t, exact) in goal.crops.items()},
        example=goal.example(_SHORT_EXAMPLE),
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
