"""Finds the tensor from which the rest of a model can stream, if its front part cannot."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction

from padtool._analysis.analysis import Analysis
from padtool._analysis.axes.flat import FlatGraph
from padtool._analysis.axes.survey import Survey
from padtool._analysis.axes.tracks import InputAxis
from padtool._analysis.axes.walk import Walk
from padtool._analysis.sites import WindowSite
from padtool._core import lengths
from padtool._core.assumptions import LONG, LONG_INPUTS
from padtool._core.geometry import Size
from padtool._core.notes import Cause
from padtool._graph.graph import Tensor


def where_to_cut(survey: Survey, walk: Walk | None) -> str:
    """A sentence to add to a refusal, or nothing. Without a walk, any dynamic input may be time."""
    dynamic = {tensor for tensor, size in survey.inputs.items() if None in size}
    sources = {each.tensor for each in walk.inputs} if walk else dynamic
    found = (_as_input(survey, walk, tensor) for tensor in _bottlenecks(survey.graph, sources))
    cuts = [cut for cut in found if cut and not cut[0].tensor.is_output]
    # What lies behind a cut that works holds no obstacle either.
    first = bisect_left(cuts, True, key=lambda cut: _rest_streams(survey, *cut))
    if first == len(cuts):
        return ""
    tensor, axis = cuts[first][0]
    return (
        f". The rest can stream from the tensor '{tensor.name}', with time on its axis {axis}: "
        "cut the model there, and run the front part on the whole input"
    )


def _bottlenecks(graph: FlatGraph, sources: set[Tensor]) -> Iterator[Tensor]:
    """The tensors through which alone the sources reach the outputs."""
    readers = Counter(t for node in graph.live for t in graph.inputs_of[node])
    readers.update(origin for _, origin in graph.outputs)
    alive = {tensor for tensor in sources if readers[tensor]}
    for node in graph.live:
        if alive.isdisjoint(inputs := graph.inputs_of[node]):
            continue
        readers.subtract(inputs)
        alive -= {tensor for tensor in inputs if not readers[tensor]}
        alive |= {tensor for tensor in node.outputs if tensor and readers[tensor]}
        if len(alive) == 1 and (tensor := node.output) in alive and tensor.graph is graph.main:
            yield tensor


def _as_input(survey: Survey, walk: Walk | None, tensor: Tensor) -> tuple[InputAxis, Size] | None:
    """With its axis of time and its size, if those are known."""
    analysis = survey.graph.analysis
    if walk and (track := walk.tracks.get(tensor)) and track.place.is_plain:
        return InputAxis(tensor, track.place.axis), analysis.true_size(tensor)
    for site in map(analysis.site_of.get, tensor.readers):
        if isinstance(site, WindowSite) and site.data is tensor:
            size = site.layer.input_shape
            axes = [at for at in site.layer.axes if size[at] is None]
            return (InputAxis(tensor, axes[0]), size) if axes else None
    return None


def _rest_streams(survey: Survey, cut: InputAxis, size: Size) -> bool:
    shape = lengths.with_unknowns(size, Cause.dynamic_input(cut.tensor.name), LONG)
    given = survey.given
    analysis = Analysis(given.graph, given.pinned, shapes={cut.tensor: shape}, assumed=LONG_INPUTS)
    graph = FlatGraph(analysis)
    walk = Walk(graph, {cut: Fraction(1)}).to_the_end()
    is_free = all(reason.kind == "recurrent" for reason in walk.blocked_by.values())
    return is_free and len(walk.outputs) == len(dict(graph.outputs))
