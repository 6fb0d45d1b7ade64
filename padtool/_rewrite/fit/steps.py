"""The steps of `fit`: find what each axis needs, plan, write, and prove."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from padtool._analysis.axes.conditions import check_runs
from padtool._analysis.pins import pinned_inputs
from padtool._analysis.sites import Site
from padtool._core.errors import PadtoolError
from padtool._core.notes import Note
from padtool._core.parsing import Shapes
from padtool._core.words import listed
from padtool._formats.model import Model
from padtool._formats.opening import read
from padtool._io.files import Piece, Source
from padtool._rewrite.fit.goals import Goal, goals, survey_for
from padtool._rewrite.fit.plan import Planner
from padtool._rewrite.fit.proof import FitProof
from padtool._rewrite.fit.records import FitMode, FittedAxis
from padtool._rewrite.replacements import Stays
from padtool._rewrite.writing import blaming_a_fault, read_back


class FitOutcome(NamedTuple):
    before: Model
    pieces: list[Piece]
    axes: list[FittedAxis]
    notes: list[Note]


def fitted(source: Source, shapes: Shapes, mode: FitMode) -> FitOutcome:
    model = read(source, {})
    given = pinned_inputs(model.analysis.graph.inputs, shapes, may_differ=True)
    # A TFLite file's other signatures may have inputs of the same names. They stay as they are.
    main = model.analysis.graph.roots[0]
    given = {tensor: size for tensor, size in given.items() if tensor.graph is main} or given
    survey = survey_for(model.analysis.graph, given)
    found = goals(survey, given)
    if not found and all(size == tensor.declared_size for tensor, size in given.items()):
        return FitOutcome(model, [range(len(source.data))], [], [])
    try:
        rebuild = Planner(model, found, given, mode).rebuild()
    except Stays as error:
        raise PadtoolError(error.note.message) from None
    pieces = model.rebuild(rebuild)
    after = read_back(source, pieces)
    if given and (site := _first_misinferred(after)) and not _first_misinferred(model):
        raise PadtoolError(
            f"at this --shape, onnx infers a wrong size behind {site.op_name} '{site.name}', and "
            "onnxruntime may refuse the file. Leave out --shape to get a model for every size"
        )
    with blaming_a_fault(model):
        if problem := FitProof(model, after, found, rebuild, mode).problem():
            check_runs(survey.graph)
            raise PadtoolError(
                f"the proof failed, so nothing was written: {problem}. "
                "The model is invalid there, or padtool is at fault"
            )
    notes = dict.fromkeys(note for goal in found for note in _notes(goal, mode))
    return FitOutcome(model, pieces, list(_axes(found)), list(notes))


def _first_misinferred(model: Model) -> Site | None:
    return next((site for site in model.sites if model.is_misinferred(site.node.output)), None)


def _axes(found: Sequence[Goal]) -> Iterator[FittedAxis]:
    for goal in found:
        cropped = [port.name for port in goal.walk.outputs if port.producer]
        longest = goal.sizes if isinstance(goal.sizes, int) else goal.given[goal.first]
        for axis, length in goal.given.items():
            padded = goal.share(axis, goal.padded(longest)) if longest else None
            is_own = goal.rate(axis) == 1
            sizes = goal.sizes if is_own and not isinstance(goal.sizes, int) else None
            yield FittedAxis(axis.tensor.name, axis.axis, length, padded, sizes, cropped)


def _notes(goal: Goal, mode: FitMode) -> Iterator[Note]:
    walk, is_open = goal.walk, not goal.given[goal.first]
    if node := next(iter(walk.blocked_by), None):
        yield Note(
            "padding_reaches_all",
            f"Through {node.op_name} '{node.name}', the added cells can change all of the output, "
            "and not only its end.",
        )
    outputs = walk.graph.outputs
    if uncut := [p.name for p, t in outputs if t in walk.dependent and p not in walk.outputs]:
        yield Note(
            "not_cropped",
            f"Not cropped, since no axis of theirs follows the input's: {listed(uncut)}.",
        )
    if is_open and isinstance(goal.sizes, int):
        yield Note("longest_input", f"A {goal.title} above {goal.sizes} fails, as it did before.")
    if is_open and mode == "reflect":
        longest = goal.sizes if isinstance(goal.sizes, int) else goal.sizes.min + goal.sizes.period
        least = 1 + next((n for n in range(longest, 0, -1) if goal.padded(n) >= 2 * n), 0)
        yield Note(
            "shortest_input",
            f"A {goal.title} below {least} can be too short to reflect; --mode edge takes any.",
        )
