"""What the other commands need to know of the input sizes that work."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

from padtool._analysis.analysis import Analysis
from padtool._analysis.axes.conditions import Equal, conditions
from padtool._analysis.axes.records import InputSizes
from padtool._analysis.axes.survey import Survey
from padtool._analysis.axes.tracks import InputAxis
from padtool._analysis.sites import PadSite, WindowSite
from padtool._core.geometry import Size
from padtool._core.lengths import Length
from padtool._core.parsing import Shapes
from padtool._core.sizes import Sizes
from padtool._graph.graph import Node, Tensor
from padtool._graph.operators import Input
from padtool._graph.values import RULE_FAILURES


def restricted_axes(analysis: Analysis) -> list[InputSizes]:
    """Those along which some lengths do not work, however long they are."""
    sizes = (each.tensor.declared_size for each in analysis.graph.inputs if not each.has_default)
    if not any(size is None or None in size for size in sizes):
        return []
    if not analysis.pinned and not any(_may_restrict(analysis, n) for n in analysis.graph.nodes):
        return []
    survey = Survey(analysis)
    return [
        InputSizes(axis.tensor.name, axis.axis, survey.titles[axis], sizes)
        for axis, sizes in survey.slid_sizes.items()
        if sizes.period > 1
    ]


def _may_restrict(analysis: Analysis, node: Node) -> bool:
    """A quick test that spares most models a second analysis."""
    site = analysis.site_of.get(node)
    if isinstance(site, WindowSite) and not isinstance(site.layer.op.output_shape, Input):
        return False
    try:
        found = conditions(analysis.values.operands(node), site, analysis.values)
        return any(
            (each.a != each.b and Length in map(type, each))
            if isinstance(each, Equal)
            else isinstance(site, PadSite) and None in (site.pads or [None])
            for each in found
        )
    except RULE_FAILURES:
        return False


def _rounded(
    survey: Survey, shapes: Mapping[Tensor, Size], choose: Callable[[InputAxis, Sizes, int], int]
) -> dict[Tensor, Size]:
    """The shapes with the length that `choose` gives for each axis whose sizes are known."""
    found = {tensor: list(size) for tensor, size in shapes.items()}
    for axis in survey.titles:
        family = survey.family(axis)
        longest = next(iter(family))
        length = shapes[longest.tensor][longest.axis] if longest.tensor in shapes else None
        if length and (sizes := survey.sizes(longest)):
            length = choose(axis, sizes, length)
            for each, rate in family.items():
                if each.tensor in found:
                    found[each.tensor][each.axis] = math.ceil(length * rate)
    return {tensor: tuple(size) for tensor, size in found.items()}


def working_shapes(survey: Survey, guesses: Shapes, other: Survey | None) -> Shapes:
    """The next at which this model works, and if possible another with the same axes too."""
    others = dict(zip(survey.titles, map(other.sizes, other.titles), strict=False)) if other else {}

    def choose(axis: InputAxis, sizes: Sizes, length: int) -> int:
        if survey.given_length(axis):
            return length
        also = others.get(axis) or sizes
        first = sizes.at_least(max(length, also.min))
        lengths = range(first, first + math.lcm(sizes.period, also.period))
        return next((n for n in lengths if n in sizes and n in also), sizes.at_least(length))

    shapes = {tensor: guesses[tensor.name] for tensor in survey.inputs if tensor.name in guesses}
    return {tensor.name: size for tensor, size in _rounded(survey, shapes, choose).items()}
