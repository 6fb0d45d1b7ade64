"""Finds the changes to a whole model that `inspect` can suggest, by planning each in memory."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from padtool._analysis.fields import grid_of, period_of
from padtool._analysis.input_shapes import pinned_inputs
from padtool._analysis.survey import Survey
from padtool._analysis.walk import InputAxis
from padtool._core.errors import PadtoolError
from padtool._core.lengths import LONG_INPUTS
from padtool._core.notes import Refusal
from padtool._core.parsing import Shapes
from padtool._formats import read
from padtool._formats.model import Model
from padtool._io.files import Source
from padtool._transform.fit_plan import shapes_for_fit
from padtool._transform.mask.plan import plan_mask
from padtool._transform.reemit import check_main_graph
from padtool._transform.reshape.steps import check_plan
from padtool._transform.stream_axis import TimeAxis, time_axis
from padtool._transform.stream_front import Cutter
from padtool._transform.stream_plan import plan_stream

_Found = TypeVar("_Found")
_MOST_NODES = 10_000
"""Beyond this, the plans would keep the user waiting for the report."""
_EXAMPLE_LENGTH, _LEAST_CHUNK = 256, 8


class StreamFlags(NamedTuple):
    chunk: int
    multiple: int | None
    shape: Shapes
    needs_front: bool = False
    """Whether only a back part streams."""


class Suitable(NamedTuple):
    """For each command, the flags with which it has a plan, or None. Most need only shapes."""

    fit: Shapes | None = None
    reshape: Shapes | None = None
    mask: Shapes | None = None
    stream: StreamFlags | None = None
    has_tiles: bool = False
    array_suffixes: tuple[str, str] | None = None
    """Those of the input and output of `run`, if the model takes inputs of any size."""


def suitable(source: Source, model: Model) -> Suitable:
    """Tries the planners, without their proofs."""
    if model.stream or model.masking or len(model.analysis.graph.nodes) > _MOST_NODES:
        return Suitable()
    model = read(source, {}, assumed=LONG_INPUTS)
    if not (survey := _tried(lambda: _surveyed(model))) or not survey.titles:
        return Suitable()
    dynamic = [axis for axis in survey.titles if survey.given_length(axis) is None]
    if not dynamic:
        return Suitable(reshape=_tried(lambda: _for_reshape(model, survey)))
    ports = survey.inputs, survey.graph.outputs
    first, second = (".npy" if len(each) == 1 else ".npz" for each in ports)
    return Suitable(
        fit=shapes_for_fit(model, survey),
        mask=_tried(lambda: _for_mask(model, survey)),
        stream=_tried(lambda: _for_stream(source, model, survey, dynamic)),
        has_tiles=all(axis.walk.outputs and not axis.walk.blocked_by for axis in survey.slid),
        array_suffixes=(first, second),
    )


def _tried(plan: Callable[[], _Found]) -> _Found | None:
    try:
        return plan()
    except (PadtoolError, Refusal):
        return None


def _surveyed(model: Model) -> Survey:
    survey = Survey(model.analysis)
    survey.check_ranks()
    return survey


def _shapes(survey: Survey, length: Callable[[InputAxis, int | None], int | None]) -> Shapes:
    """Gives the shapes of the inputs that change if each axis gets `length` of its old length."""
    found = {}
    for tensor, size in survey.inputs.items():
        new = tuple(length(InputAxis(tensor, at), old) for at, old in enumerate(size))
        if new != size:
            found[tensor.name if len(survey.inputs) > 1 else ""] = new
    return found


def _for_reshape(model: Model, survey: Survey) -> Shapes:
    slid = {each for axis in survey.titles for each in survey.family(axis)}
    shapes = _shapes(survey, lambda axis, old: 2 * old if old and axis in slid else old)
    check_plan(model, shapes)
    return shapes


def _for_mask(model: Model, survey: Survey) -> Shapes:
    shapes: Shapes = {}
    if model.format == "tflite":
        shapes = _shapes(survey, lambda axis, old: old or _example(survey, axis))
    plan_mask(model, (), shapes)
    return shapes


def _example(survey: Survey, axis: InputAxis) -> int:
    wanted = _EXAMPLE_LENGTH if axis.axis else 1
    return sizes.at_least(wanted) if (sizes := survey.sizes(axis)) else wanted


def _for_stream(
    source: Source, model: Model, survey: Survey, dynamic: list[InputAxis]
) -> StreamFlags | None:
    """Tries the whole model at any total, then at multiples of its grid, and then a back part."""
    time = survey.family(dynamic[0])
    if not all(axis in time for axis in dynamic):
        return None
    check_main_graph(model.analysis.graph)
    shapes = _shapes(survey, lambda axis, old: old if axis in time else old or 1)
    pinned, axis = pinned_inputs(model.analysis.graph.inputs, shapes), None

    def whole(axis: TimeAxis) -> StreamFlags:
        _, stream = plan_stream(model, axis, _chunk(axis))
        return StreamFlags(stream.chunk, axis.multiple if axis.multiple > 1 else None, shapes)

    try:
        return whole(axis := time_axis(model.analysis, pinned, {}, 1))
    except (PadtoolError, Refusal) as error:
        cutter = Cutter(source, model, pinned, error, axis.walk if axis else None)
    if not axis:
        walk = survey.walk(dynamic[0])
        grid = math.lcm(grid_of(walk, next(iter(walk.inputs.values()))), period_of(walk))
        if grid > 1 and (
            flags := _tried(lambda: whole(time_axis(model.analysis, pinned, {}, grid)))
        ):
            return flags
    cut = cutter.cut(_LEAST_CHUNK, 1, is_wanted=True)
    return StreamFlags(_chunk(cut.axis), None, shapes, needs_front=True)


def _chunk(axis: TimeAxis) -> int:
    return axis.grid * math.ceil(_LEAST_CHUNK / axis.grid)
