"""The steps of `stream`: find the axis, plan, write, and prove by streaming the result."""

from __future__ import annotations

import gc
import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from padtool._analysis.analysis import Analysis
from padtool._analysis.axes.conditions import check_runs
from padtool._analysis.axes.flat import FlatGraph
from padtool._analysis.axes.moves import Slide
from padtool._analysis.fill import FixedFill
from padtool._analysis.pins import pinned_inputs
from padtool._analysis.sites import PadSite
from padtool._core.assumptions import LONG_INPUTS
from padtool._core.errors import PadtoolError
from padtool._core.limits import LARGEST_CHUNK
from padtool._core.notes import Note
from padtool._core.parsing import Axes, Shapes
from padtool._core.streams import METADATA_KEY, Stream
from padtool._core.words import listed
from padtool._formats.model import Model
from padtool._formats.opening import read
from padtool._graph.operators import Recurrent
from padtool._io.files import Piece, Source
from padtool._proof import streams
from padtool._rewrite.replacements import Stays
from padtool._rewrite.writing import blaming_a_fault, read_back
from padtool._transform.stream.context import Context
from padtool._transform.stream.plan import LongChunk, Planner, is_set_up
from padtool._transform.stream.time_axis import TimeAxis, Unstreamable, time_axis
from padtool._transform.stream.timing import Timing


class StreamOutcome(NamedTuple):
    before: Model
    pieces: list[Piece]
    stream: Stream
    notes: list[Note]


def streaming(
    source: Source,
    chunk: int,
    multiple: int,
    axes: Axes,
    shapes: Shapes,
    as_metadata: Callable[[Stream], str],
) -> StreamOutcome:
    model = read(source, {}, assumed=LONG_INPUTS)
    if model.metadata(METADATA_KEY):
        raise PadtoolError("this model is streamed already; give its original")
    _check_graph(model.analysis)
    axis = time_axis(model.analysis, pinned_inputs(model.analysis.graph.inputs, shapes), axes)
    _check_own_states(axis.walk.graph)
    timing = Timing(axis, multiple)
    if rest := chunk % timing.grid:
        nearest = filter(None, (chunk - rest, chunk - rest + timing.grid))
        raise PadtoolError(
            f"a chunk of {chunk} is off this model's grid of {timing.grid}; give a multiple of "
            f"{timing.grid}, such as {' or '.join(map(str, nearest))}"
        )
    pieces, stream = _written(model, axis, timing, chunk, as_metadata)
    proved, proved_stream, notes = read_back(source, pieces), stream, _notes(model)
    if longer := streams.chunk_within_budget(stream, proved):
        # A graph is full of cycles, so only a collection makes room for the next one.
        del proved
        gc.collect()
        try:
            other_pieces, proved_stream = _written(model, axis, timing, longer, as_metadata)
        except LongChunk:
            raise PadtoolError(
                "the result cannot be proved, so nothing was written: to span the delay, the proof "
                f"would need chunks of more than {LARGEST_CHUNK:,} cells, which is padtool's limit"
            ) from None
        proved = read_back(source, other_pieces)
        notes.append(
            Note(
                "proved_at_longer_chunk",
                f"The delay spans too many chunks to run them all here, so the proof streamed the "
                f"same model built for a chunk of {longer}. `verify --runtime` streams this file.",
            )
        )
    with blaming_a_fault(model):
        found = streams.prove(model, proved, proved_stream)
        if found.problem:
            check_runs(axis.walk.graph)
            if math.inf in found.errors.values():
                _check_fills(axis)
            raise PadtoolError(f"the proof failed, so nothing was written: {found.problem.message}")
        if found.obstacle:
            raise PadtoolError(
                f"the result cannot be proved, so nothing was written: {found.obstacle.message}"
            )
    return StreamOutcome(model, pieces, stream, notes)


def _check_graph(analysis: Analysis) -> None:
    """Refuses the invalid graphs that the planner could not follow."""
    main = analysis.graph.roots[0]
    if not any(main.outputs):
        raise PadtoolError("the model has no output; export it again")
    written = set(main.inputs)
    for tensor in (tensor for node in main.nodes for tensor in node.outputs if tensor):
        if tensor in written:
            raise PadtoolError(
                f"'{tensor.name}' gets a value twice, so its chunks have no one meaning. "
                "Export the model with a tensor for each result"
            )
        written.add(tensor)
    for tensor in main.tensors.values():
        if tensor.is_output and tensor not in main.outputs:
            raise PadtoolError(
                f"a signature returns '{tensor.name}', which is no output of its subgraph and so "
                "would get no chunks. Convert the model with that tensor as an output"
            )
    if caller := next((node for node in analysis.graph.nodes if main in node.subgraphs), None):
        raise Unstreamable(caller, "It calls the subgraph that is to take chunks and states.")


def _check_own_states(graph: FlatGraph) -> None:
    """One would change with each chunk, where the original changes it once for each signal."""
    writers = (node for node in graph.main.nodes if not node.outputs and not is_set_up(node))
    for node in (inner for each in (*graph.live, *writers) for inner in each.with_inner_nodes()):
        if not node.outputs or (isinstance(node.op, Recurrent) and not node.op.states):
            raise Unstreamable(node, "It keeps its state inside the interpreter, out of reach.")


def _notes(model: Model) -> list[Note]:
    notes, graph = model.rebuild_effects(), model.analysis.graph
    if others := {each.tensor.graph for each in graph.inputs} - {graph.roots[0]}:
        names = listed(sorted(f"'{each.label}'" for each in others))
        message = f"Only the first subgraph streams. The signatures of {names} are unchanged."
        notes.append(Note("other_signatures", message))
    return notes


def _check_fills(axis: TimeAxis) -> None:
    """A stream pads with the lowest finite number for -inf, which a maximum usually hides."""
    for track in axis.walk.tracks.values():
        site = axis.walk.graph.analysis.site_of.get(track.node) if track.node else None
        if track.move and isinstance(site, PadSite) and site.fill == FixedFill(-math.inf):
            raise Unstreamable(
                site.node,
                "Its fill of -inf reaches an output, and a stream pads with finite numbers only. "
                "Give it a finite fill",
            )
        is_dilated = isinstance(track.move, Slide) and track.move.dilation > 1
        if is_dilated and site and site.kind == "max_pool":
            raise Unstreamable(
                site.node, "A short signal can lie between its taps, and then has no maximum."
            )


def _written(
    model: Model, axis: TimeAxis, timing: Timing, chunk: int, as_metadata: Callable[[Stream], str]
) -> tuple[list[Piece], Stream]:
    main = model.analysis.graph.roots[0]
    if not main.nodes:
        raise PadtoolError("the model has no operator")
    try:
        rebuild, stream = Planner(Context(model, axis.walk, timing, chunk)).plan()
    except Stays as error:
        raise PadtoolError(error.note.message) from None
    if why := model.refusal_to_replace(main.nodes[0], *rebuild.back):
        raise PadtoolError(why.message)
    return model.rebuild(replace(rebuild, metadata={METADATA_KEY: as_metadata(stream)})), stream
