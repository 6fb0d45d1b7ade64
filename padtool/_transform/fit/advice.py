"""Tells whether `fit` is worth suggesting, and with which flags it then works."""

from __future__ import annotations

from padtool._analysis.axes.survey import Survey
from padtool._core.errors import PadtoolError
from padtool._core.parsing import Shapes
from padtool._core.streams import METADATA_KEY
from padtool._formats.model import Model
from padtool._graph import operators as ops
from padtool._graph.patch import NewNode
from padtool._rewrite.building import with_length
from padtool._transform.fit.goals import goals

_EXAMPLE = 250


def shapes_for_fit(model: Model, survey: Survey) -> Shapes | None:
    """None if it would add nothing or fail. Empty if it needs no shape, and else an example."""
    if model.metadata(METADATA_KEY) is not None:
        return None
    try:
        found = [goal for goal in goals(survey, {}) if goal.pads or goal.crops]
    except PadtoolError:
        return None
    if not found:
        return None
    tensor = found[0].first.tensor
    pad = NewNode(ops.Pad("constant", ops.Input(1)), (tensor, tensor), (), tensor)
    if model.abilities.run_time_pads and not model.refusal_to_replace(survey.graph.live[0], pad):
        return {}
    if model.refusal_to_replace(
        survey.graph.live[0], NewNode(ops.Pad("constant", (0,)), (tensor,), (), tensor)
    ):
        return None
    sizes = dict(survey.inputs)
    for goal in found:
        for axis in goal.given:
            length = goal.share(axis, goal.example(_EXAMPLE))
            sizes[axis.tensor] = with_length(sizes[axis.tensor], axis.axis, length)
    return {tensor.name if len(sizes) > 1 else "": size for tensor, size in sizes.items()}
