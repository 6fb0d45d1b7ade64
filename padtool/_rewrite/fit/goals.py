"""Works out to which length `fit` pads each axis, and refuses what it cannot know."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

from padtool._analysis.analysis import Analysis
from padtool._analysis.axes.survey import Survey
from padtool._analysis.axes.tracks import FINE_RATIO, InputAxis
from padtool._analysis.axes.walk import Walk
from padtool._core.assumptions import LONG_INPUTS
from padtool._core.errors import PadtoolError
from padtool._core.geometry import Size, filled, size_text
from padtool._core.sizes import ANY_SIZE, Sizes
from padtool._graph.graph import ModelGraph, Tensor


class Goal(NamedTuple):
    """For one axis, which several inputs may share."""

    title: str
    walk: Walk
    sizes: Sizes | int
    """The lengths that work for the first of the walk's inputs, or its fixed length."""
    given: Mapping[InputAxis, int | None]
    """The length of each input in the new model."""

    @property
    def first(self) -> InputAxis:
        return next(iter(self.given))

    def padded(self, length: int) -> int:
        return self.sizes if isinstance(self.sizes, int) else self.sizes.at_least(length)

    def share(self, axis: InputAxis, length: int) -> int:
        """The length of one input, where the first has this one."""
        own = self.walk.inputs[axis].length
        return (
            own
            if isinstance(own, int) and length == self.sizes
            else scaled(length, self.rate(axis))
        )

    def rate(self, axis: InputAxis) -> Fraction:
        return self.walk.inputs[axis].rate


def scaled(length: int, rate: Fraction) -> int:
    return math.ceil(length * rate)


def survey_for(model: ModelGraph, shapes: Mapping[Tensor, Size]) -> Survey:
    """A shape may be smaller than the file's, which the model itself must not see."""
    pinned = {t: filled(t.declared_size or size, size) for t, size in shapes.items()}
    return Survey(Analysis(model, pinned, assumed=LONG_INPUTS))


def goals(survey: Survey, shapes: Mapping[Tensor, Size]) -> list[Goal]:
    """For the axes that need any padding."""
    survey.check_ranks()
    titles = {next(iter(survey.family(each))): title for each, title in survey.titles.items()}
    found = [_goal(survey, first, title, shapes) for first, title in titles.items()]
    padded = {axis for goal in found for axis in goal.given}
    for tensor, size in shapes.items():
        for at, (length, fixed) in enumerate(zip(size, tensor.declared_size or (), strict=False)):
            if fixed and length != fixed and InputAxis(tensor, at) not in padded:
                raise PadtoolError(
                    f"--shape {size_text(size)} changes axis {at} of '{tensor.name}', along which "
                    f"no window slides; leave it at {fixed}"
                )
    return [goal for goal in found if _pads(goal)]


def _goal(survey: Survey, first: InputAxis, title: str, shapes: Mapping[Tensor, Size]) -> Goal:
    walk = survey.walk(first)
    sizes = survey.given_length(first) if survey.is_fixed(first) else survey.sizes(first)
    for node, reason in walk.blocked_by.items():
        if reason.kind == "unknown" or (reason == FINE_RATIO and sizes is None):
            raise PadtoolError(
                f"cannot tell which sizes work, because of {node.op_name} '{node.name}'. "
                f"{reason.text.rstrip('.')}"
            )
    if sizes is None:
        doubt = survey.in_doubt(first)
        raise PadtoolError(
            f"cannot tell which {title}s work: those that {doubt.op_name} '{doubt.name}' takes "
            "follow no repeating pattern that padtool can find. Fix a size that works with "
            "`padtool rewrite --shape` first"
            if doubt
            else f"the model runs at no {title} that padtool can find"
        )
    given = {
        each: shapes[each.tensor][each.axis] if each.tensor in shapes else None
        for each in walk.inputs
    }
    goal = Goal(title, walk, sizes, given)
    for axis, length, most in _bounds(goal):
        if length > most:
            raise PadtoolError(
                f"--shape gives '{axis.tensor.name}' a {title} of {length}, and the model takes at "
                f"most {most}. fit only pads; `padtool field` tells how to cut it into tiles"
            )
    return goal


def _bounds(goal: Goal) -> Iterator[tuple[InputAxis, int, int]]:
    """Each input whose length is fixed, with that length and the one that it is padded to."""
    longest = goal.sizes if isinstance(goal.sizes, int) else goal.given[goal.first]
    for axis, length in goal.given.items():
        if length and longest:
            yield axis, length, goal.share(axis, goal.padded(longest))


def _pads(goal: Goal) -> bool:
    bounds = list(_bounds(goal))
    if len(bounds) == len(goal.given):
        return any(length < padded for _, length, padded in bounds)
    first = goal.given[goal.first]
    return goal.sizes != ANY_SIZE and not (first and goal.padded(first) == first)
