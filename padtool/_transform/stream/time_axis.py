"""Finds the axis to stream along, and refuses a model that needs all of it at once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from padtool._analysis.analysis import Analysis
from padtool._analysis.axes.survey import Survey
from padtool._analysis.axes.tracks import InputAxis
from padtool._analysis.axes.walk import Walk
from padtool._analysis.given_shapes import check_operands_fit
from padtool._core.assumptions import LONG_INPUTS
from padtool._core.errors import PadtoolError
from padtool._core.geometry import Size
from padtool._core.parsing import Axes, shape_words
from padtool._core.sizes import Sizes
from padtool._core.words import listed
from padtool._graph.graph import Node, Tensor
from padtool._rewrite.building import with_length
from padtool._transform.stream.cutting import where_to_cut


class TimeAxis(NamedTuple):
    walk: Walk
    sizes: Sizes | int
    """The totals that the original takes, or its fixed length."""


class Unstreamable(PadtoolError):
    """A node that no chunk can run."""

    def __init__(self, node: Node, reason: str) -> None:
        super().__init__(f"cannot stream {node.op_name} '{node.name}'. {reason.rstrip('.')}")


def time_axis(unpinned: Analysis, pinned: Mapping[Tensor, Size], axes: Axes) -> TimeAxis:
    """`pinned` has the shapes that the user gives."""
    names = {each.tensor: (each.tensor.name, *each.aliases) for each in unpinned.graph.inputs}
    pinned = {t: _with_open_time(t, names[t], size, axes) for t, size in pinned.items()}
    given = Analysis(unpinned.graph, pinned, assumed=LONG_INPUTS) if pinned else unpinned
    check_operands_fit(given)
    survey = Survey(given, pins_hold=True)
    survey.check_ranks()
    chosen = _named(survey, axes) if axes else _only_one(survey)
    rates = {each: rate for axis in chosen for each, rate in survey.family(axis).items()}
    if slower := next((each for each, rate in rates.items() if rate != 1), None):
        raise PadtoolError(
            f"'{slower.tensor.name}' has time at another rate than the other inputs, and each must "
            "get equally long chunks. Resize it in front of the model"
        )
    if set(rates) != set(survey.family(chosen[0])) or survey.titles.keys().isdisjoint(rates):
        survey = Survey(given, pins_hold=True, shared=list(rates))
    first = next(iter(survey.family(chosen[0])))
    walk = survey.walk(first)
    for node, reason in walk.blocked_by.items():
        if reason.kind != "recurrent":
            raise PadtoolError(f"{Unstreamable(node, reason.text)}{where_to_cut(survey, walk)}")
    _check_other_lengths(survey, list(rates))
    if sizes := survey.given_length(first) or survey.sizes(first):
        return TimeAxis(walk, sizes)
    if doubt := survey.in_doubt(first):
        raise Unstreamable(doubt, "It takes only some lengths, and padtool cannot tell which.")
    raise PadtoolError("the model runs at no length that padtool can find")


def _with_open_time(tensor: Tensor, names: Sequence[str], size: Size, axes: Axes) -> Size:
    """A number that --shape gives for time does not count."""
    axis = next((axes[name] for name in (*names, "") if name in axes), None)
    if axis is None or not -len(size) <= axis < len(size):
        return size
    at = axis % len(size)
    return with_length(size, at, (tensor.declared_size or (None,) * len(size))[at])


def _all_axes(survey: Survey) -> list[InputAxis]:
    return [InputAxis(t, axis) for t, size in survey.inputs.items() for axis in range(len(size))]


def _named(survey: Survey, axes: Axes) -> list[InputAxis]:
    aliases = {each.tensor: (each.tensor.name, *each.aliases) for each in survey.given.graph.inputs}
    chosen = []
    for name, number in axes.items():
        if name and not any(name in aliases[tensor] for tensor in survey.inputs):
            names = listed([tensor.name for tensor in survey.inputs])
            raise PadtoolError(f"--axis names no input: {name!r}; the inputs are: {names}")
        found = [
            each
            for each in _all_axes(survey)
            if number in (each.axis, each.axis - len(survey.inputs[each.tensor]))
            if (not name or name in aliases[each.tensor]) and survey.given_length(each) != 1
        ]
        dynamic = [each for each in found if survey.given_length(each) is None]
        slid = [each for each in found if each in survey.titles]
        if not (found := dynamic or slid or found[:1]):
            raise PadtoolError(
                f"{name or 'no input'} has {'no ' * bool(name)}axis {number} longer than 1"
            )
        chosen += found
    is_twice = len({each.tensor for each in chosen}) < len(set(chosen))
    if is_twice or len({survey.given_length(each) for each in chosen}) > 1:
        raise PadtoolError("--axis must name one axis of each input, and all of one length")
    return chosen


def _only_one(survey: Survey) -> list[InputAxis]:
    dynamic = [each for each in _all_axes(survey) if survey.given_length(each) is None]
    slid = [each for each in dynamic if each in survey.titles]
    firsts = list(dict.fromkeys(next(iter(survey.family(each))) for each in slid or dynamic))
    if len(firsts) == 1:
        return firsts
    if not slid and (cut := where_to_cut(survey, None)):
        raise PadtoolError(f"no window slides along a dynamic axis of the inputs{cut}")
    if not (options := firsts or list(survey.titles)):
        raise PadtoolError("no input has a dynamic axis; name the axis of time with --axis")
    flags = [f"--axis {each.tensor.name}={each.axis}" for each in options]
    raise PadtoolError(f"say which axis is time, with {listed(flags, 'or')}")


def _check_other_lengths(survey: Survey, time: Sequence[InputAxis]) -> None:
    others = [a for a in _all_axes(survey) if survey.given_length(a) is None and a not in time]
    if not others:
        return
    shapes = dict(survey.given.pinned)
    for each in others:
        sizes = survey.sizes(each)
        size = shapes.get(each.tensor, survey.inputs[each.tensor])
        shapes[each.tensor] = with_length(size, each.axis, sizes.min if sizes else 1)
    example = " ".join(shape_words({tensor.name: size for tensor, size in shapes.items()}, "T"))
    raise PadtoolError(
        f"axis {others[0].axis} of '{others[0].tensor.name}' is dynamic too, and a state needs a "
        f"fixed shape. Give every length but that of time, as in {example}"
    )
