"""The steps of `fit`: find what each axis needs, plan, write, and prove."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from padtool._analysis.axes.conditions import check_runs
from padtool._analysis.axes.survey import Survey
from padtool._analysis.pins import pinned_inputs
from padtool._analysis.sites import Site
from padtool._core import lengths
from padtool._core.errors import PadtoolError
from padtool._core.lengths import Length
from padtool._core.notes import Note
from padtool._core.parsing import Shapes
from padtool._core.sizes import Sizes
from padtool._core.streams import METADATA_KEY
from padtool._core.words import listed
from padtool._formats.model import Model
from padtool._formats.opening import read
from padtool._graph.graph import Tensor
from padtool._io.files import Piece, Source
from padtool._rewrite.replacements import Stays
from padtool._rewrite.writing import blaming_a_fault, read_back
from padtool._transform.fit.goals import Goal, Output, goals, survey_for
from padtool._transform.fit.plan import Planner, stale_lengths
from padtool._transform.fit.proof import FitProof
from padtool._transform.fit.records import Example, FitMode, FittedAxis

_EXAMPLE = 100


class FitOutcome(NamedTuple):
    before: Model
    pieces: list[Piece]
    axes: list[FittedAxis]
    notes: list[Note]


def fitted(source: Source, shapes: Shapes, mode: FitMode) -> FitOutcome:
    model = read(source, {})
    if model.metadata(METADATA_KEY) is not None:
        raise PadtoolError(
            "this model is streamed, and cells added to a chunk would get into its states. To "
            "run a signal of any length, pad only its last chunk, as `padtool inspect` describes"
        )
    given = pinned_inputs(model.analysis.graph.inputs, shapes, may_differ=True)
    # A TFLite file's other signatures may have inputs of the same names. They stay as they are.
    main = model.analysis.graph.roots[0]
    given = {tensor: size for tensor, size in given.items() if tensor.graph is main} or given
    survey = survey_for(model.analysis.graph, given)
    every = goals(survey, given)
    found = [goal for goal in every if goal.pads or goal.crops]
    uncut = _uncut(every)
    notes = list(dict.fromkeys(note for goal in every for note in _notes(goal, mode, uncut)))
    # LiteRT works out the shapes anew when it is given another size.
    stale = [] if model.abilities.relies_on_stored_shapes else _held_to_one_length(survey, every)
    if not (found or stale) and all(size == tensor.declared_size for tensor, size in given.items()):
        return FitOutcome(model, [range(len(source.data))], [], notes)
    try:
        planner = Planner(model, survey, found, given, mode)
        rebuild = planner.rebuild()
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
        if problem := FitProof(model, after, every, rebuild, mode).problem():
            check_runs(survey.graph)
            raise PadtoolError(
                f"the proof failed, so nothing was written: {problem}. "
                "The model is invalid there, or padtool is at fault"
            )
    if stale:
        text = f"The file stored one length for '{stale[0].name}', although that follows the input"
        notes.append(Note("stale_shapes", f"{text}. All such stored lengths are corrected."))
    return FitOutcome(
        model, pieces, list(_axes(found, planner.fills)), notes + model.rebuild_effects()
    )


def _held_to_one_length(survey: Survey, every: Sequence[Goal]) -> list[Tensor]:
    """The tensors whose stored shape fixes a length that changes with one of these axes."""
    analysis, fitted_axes = survey.graph.analysis, {axis for goal in every for axis in goal.given}
    others = {
        dim.variable
        for tensor in survey.inputs
        for axis, dim in enumerate(analysis.values[tensor].dims)
        if isinstance(dim, Length) and (tensor, axis) not in fitted_axes
    }
    return [
        tensor
        for tensor, _, dim in stale_lengths(analysis)
        if every and any(each.variable not in others for each in lengths.factors_of(dim)[1])
    ]


def _first_misinferred(model: Model) -> Site | None:
    return next((site for site in model.sites if model.is_misinferred(site.node.output)), None)


def _axes(found: Sequence[Goal], fills: Mapping[Tensor, float]) -> Iterator[FittedAxis]:
    for goal in found:
        longest = goal.sizes if isinstance(goal.sizes, int) else goal.given[goal.first]
        for axis, length in goal.given.items():
            is_own = goal.rate(axis) == 1
            yield FittedAxis(
                axis.tensor.name,
                axis.axis,
                length,
                goal.share(axis, goal.padded(longest)) if longest else None,
                goal.sizes if is_own and isinstance(goal.sizes, Sizes) else None,
                [port.name for port in goal.crops],
                goal.targets if is_own and isinstance(goal.targets, Sizes) else None,
                fills.get(axis.tensor) if goal.pads else None,
                _example(goal) if is_own and length == goal.given[goal.first] else None,
            )


def _example(goal: Goal) -> Example:
    length = goal.example(_EXAMPLE)
    padded = goal.padded(length)
    outputs = [
        (port.name, output.whole(padded), output.whole(padded) - surplus)
        for port, output in goal.crops.items()
        if (surplus := goal.surplus(output, length))
    ]
    return Example(length, padded, outputs)


def _uncut(every: Sequence[Goal]) -> list[str]:
    """The outputs that may keep added cells. One that is cropped in part gets its axes named."""
    titles = defaultdict[Tensor, list[str]](list)
    for goal in every:
        walk = goal.walk
        behind = set(walk.graph.behind(each.tensor for each in walk.inputs))
        for port, origin in walk.graph.outputs:
            if port in goal.outputs or not origin or origin.producer not in behind:
                continue
            track = walk.outputs.get(port)
            if goal.pads or (track and goal.length_that_crops(Output.of(track, goal.sizes))):
                titles[port].append(goal.title)
    cropped = {port for goal in every for port in goal.crops}
    return [
        f"{port.name} along its {listed(along)}" if port in cropped else port.name
        for port, along in titles.items()
    ]


def _notes(goal: Goal, mode: FitMode, uncut: Sequence[str]) -> Iterator[Note]:
    walk, is_open = goal.walk, not goal.given[goal.first]
    if goal.pads and (node := next(iter(walk.blocked_by), None)):
        yield Note(
            "padding_reaches_all",
            f"Through {node.op_name} '{node.name}', the added cells can change all of the output, "
            "and not only its end.",
        )
    if uncut:
        yield Note(
            "not_cropped",
            "Not cropped, since they have no axis that is known to follow the input's in the same "
            f"order: {listed(uncut)}.",
        )
    if is_open and goal.pads and isinstance(goal.sizes, int):
        yield Note("longest_input", f"A {goal.title} above {goal.sizes} fails, as it did before.")
    if is_open and goal.pads and mode == "reflect":
        sizes = goal.targets
        longest = sizes if isinstance(sizes, int) else sizes.min + sizes.period
        least = 1 + next((n for n in range(longest, 0, -1) if goal.padded(n) >= 2 * n), 0)
        yield Note(
            "shortest_input",
            f"A {goal.title} below {least} can be too short to reflect; --mode edge takes any.",
        )
