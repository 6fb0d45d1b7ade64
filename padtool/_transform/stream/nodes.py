"""Streams one node of any kind, given the signals of its inputs."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from padtool._analysis.axes.moves import Resample, Slide, Spread
from padtool._analysis.axes.tracks import Track
from padtool._analysis.constants import as_index
from padtool._analysis.fill import FixedFill
from padtool._analysis.pads import amounts_of
from padtool._analysis.sites import PadSite, WindowSite
from padtool._analysis.slices import Cut, SingleCell, index_of
from padtool._core import lengths
from padtool._core.geometry import Size, any_pad
from padtool._graph import operators as ops
from padtool._graph.graph import Node
from padtool._graph.patch import Data, NewNode, Stored
from padtool._transform.stream import maxima, windows
from padtool._transform.stream.context import Context
from padtool._transform.stream.recurrent import RecurrentLayer
from padtool._transform.stream.signals import Signal
from padtool._transform.stream.time_axis import Unstreamable

_FINITE = (
    *("abs", "add", "batch_normalization", "elu", "hard_sigmoid", "hard_swish", "hard_tanh"),
    *("leaky_relu", "max", "min", "multiply", "negate", "relu", "relu6", "sigmoid", "subtract"),
    *("cos", "sin", "tanh"),
)
"""The elementwise operators that make no NaN or infinity of ordinary numbers."""


def streamed(at: Context, node: Node, track: Track) -> Signal:
    op, move, site = node.op, track.move, at.analysis.site_of.get(node)
    if node.graph is not at.walk.graph.main:
        raise Unstreamable(
            node, "It lies in a function or a branch. Inline that first, as onnx.inliner does."
        )
    if isinstance(op, ops.SpaceToBatch):
        raise Unstreamable(
            node, "Make a dilated convolution of it with `padtool rewrite --to folded`."
        )
    if isinstance(op, ops.Recurrent) and track.sources[0].place.axis == op.time_axis:
        return RecurrentLayer(at, node, op, track).signal()
    if isinstance(op, ops.Slice):
        return _slice(at, node, op, track)
    if isinstance(op, ops.Resize) and isinstance(move, Resample):
        return windows.resize(at, node, op, track, move)
    if isinstance(site, WindowSite) and isinstance(move, Slide | Spread):
        return windows.window(at, site, track, move)
    if isinstance(site, PadSite) and isinstance(op, ops.Pad) and isinstance(move, Slide):
        return _pad(at, site, op, track, move)
    if isinstance(op, ops.Concat) and isinstance(move, Slide):
        return _blocks(at, node, op, track, move)
    return _cell_by_cell(at, node, track)


def _cell_by_cell(at: Context, node: Node, track: Track) -> Signal:
    """Its inputs wait for the latest. A reshape may turn one cell into several, or the reverse."""
    sources, rate = (
        [at.signal_of[each] for each in track.sources],
        track.rate / track.sources[0].rate,
    )
    cells = at.signals.up_to(track, math.floor(min(each.cells.stop for each in sources) * rate))
    read = range(math.floor(cells.start / rate), math.ceil(cells.stop / rate))
    cells = range(int(read.start * rate), cells.stop)
    # A divisor that waits starts as 1, since one infinity would spoil a quantiser's calibration.
    is_division = isinstance(node.op, ops.Elementwise) and node.op.name == "divide"
    starts = {node.input(1): 1} if is_division and not track.tensor.scale else {}
    parts = {
        each.track.tensor: at.signals.cut(each, read, node, starts.get(each.track.tensor)).data
        for each in sources
    }
    given: dict[int, Data] = {place: parts[t] for place, t in enumerate(node.inputs) if t in parts}
    size, op = at.operands.size(track, len(cells)), node.op
    if isinstance(op, ops.Reshaping):
        result = reshaped(given[0], size, track)
    elif isinstance(op, ops.Resize):
        part = replace(sources[0], data=given[0], cells=read)
        # Even at a scale of 1, runtimes read the neighbours in time, with a weight of 0.
        data = part.data if op.mode == "nearest" else at.signals.without_nan(part)
        result = at.resized(node, op, data, size)
    else:
        result = at.again(node, given | _sized_inputs(at, node, track, size), size, len(cells))
    is_safe = (
        op.name in _FINITE
        if isinstance(op, ops.Elementwise)
        else not isinstance(op, ops.Normalize | ops.Reduce | ops.Pad)
    )
    is_safe = is_safe or (is_division and abs(at.operands.single_value(node.input(1)) or 0) >= 1)
    return Signal(track, result, cells, is_safe and all(each.is_finite for each in sources))


def _sized_inputs(at: Context, node: Node, track: Track, size: Size) -> dict[int, Data]:
    """Those that hold the output's shape, and in a model of a fixed size those that are as long."""
    op = node.op
    if isinstance(op, ops.Expand):
        return {1: Stored(np.array(size))}
    if isinstance(op, ops.Window) and isinstance(op.output_shape, ops.Input):
        return {op.output_shape.at: Stored(np.array(size))}
    found: dict[int, Data] = {}
    for place, axis in at.walk.beside.get(node, ()):
        tensor, length = node.inputs[place], size[track.place.axis] or 0
        if tensor not in at.walk.dependent and at.values[tensor].dims[axis] not in (1, length):
            data = at.operands.of(node, tensor, length)
            if data and at.build.size(data)[axis] != length:
                found[place] = at.build.gather(data, axis, np.zeros(length, int))
    return found


def reshaped(data: Data, size: Size, track: Track) -> NewNode:
    return NewNode(ops.Reshape(tuple(n or 0 for n in size)), (data,), size, track.tensor)


def _slice(at: Context, node: Node, op: ops.Slice, track: Track) -> Signal:
    source, move = at.signal_of[track.sources[0]], track.move
    cells, time, step = source.cells, source.track.place.axis, 1
    if isinstance(move, Slide):
        begin, step = at.timing.begin(move), move.stride
        cells = at.signals.up_to(track, (cells.stop + begin - 1) // step + 1)
        if step > 1 or cells.start - begin != source.cells.start:
            read = range(cells.start * step - begin, cells[-1] * step - begin + 1)
            source = at.signals.cut(source, read, node)
    entries = [entry for entry in index_of(op, at.values.operands(node)) if entry is not None]
    try:
        cuts = {axis: _as_slice(entry) for axis, entry in enumerate(entries) if axis != time}
    except LookupError:
        raise Unstreamable(
            node, "Its bounds on another axis are known only at run time. Make them constants."
        ) from None
    data = at.build.slice(source.data, cuts | {time: slice(0, None, step)})
    if (size := at.operands.size(track, len(cells))) != at.build.size(data):
        data = reshaped(data, size, track)
    return Signal(track, data, cells, source.is_finite)


def _as_slice(entry: Cut | SingleCell) -> slice:
    index = as_index(entry)
    assert index is not None
    return index if isinstance(index, slice) else slice(index, index + 1 or None)


def _pad(at: Context, site: PadSite, op: ops.Pad, track: Track, move: Slide) -> Signal:
    node, source, time = site.node, at.signal_of[track.sources[0]], track.place.axis
    is_read = any(at.timing.overruns[track])
    if is_read and site.mode != "constant":
        raise Unstreamable(
            node, f"It pads time with mode {site.mode}, and only a constant can be a state."
        )
    if site.mode == "constant" and not isinstance(site.fill, FixedFill):
        raise Unstreamable(node, "Its fill is no stored number.")
    fill = site.fill.value if isinstance(site.fill, FixedFill) else None
    amounts = amounts_of(op, at.values.operands(node)) or ()
    pairs = [(0, 0) if axis == time else lengths.fixed(pair) for axis, pair in enumerate(amounts)]
    others = tuple((begin, end) for begin, end in pairs)
    if maxima.is_hidden(at, track, fill or 0) and maxima.hides_pads(at, track, others):
        source = replace(source, data=maxima.with_edges(at, source.data, others))
    elif any_pad(others) or not node.keeps_encoding:
        is_usual = fill is None or fill == at.build.zero(track.tensor)
        # A fill has the quantisation of the output, which LiteRT lets differ from the input's.
        filler = None if is_usual else fill if node.keeps_encoding else node.input(2)
        data = at.build.pad(source.data, others, site.mode or "constant", filler, node)
        source = replace(source, data=data, is_finite=source.is_finite and not fill)
    return _shifted(at, node, source, track, move, fill or 0)


def _blocks(at: Context, node: Node, op: ops.Concat, track: Track, move: Slide) -> Signal:
    """A Concat that pads."""
    source = at.signal_of[track.sources[0]]
    blocks = [each for each in node.inputs[op.operands] if each is not source.track.tensor]
    fills = {at.operands.single_value(each) for each in blocks}
    is_plain = op.activation == "none" and op.operands == ops.EVERY
    is_plain &= all(each and each.encoding == track.tensor.encoding for each in node.inputs)
    if not is_plain or len(fills) > 1 or (fill := fills.pop()) is None:
        raise Unstreamable(node, "It appends cells to the signal that are not one constant.")
    return _shifted(at, node, source, track, move, fill)


def _shifted(
    at: Context, node: Node, source: Signal, track: Track, move: Slide, fill: float
) -> Signal:
    """Padding in front only renumbers the cells. The first run gets it from a state."""
    signals, ends, begin = at.signals, at.timing.overruns[track], at.timing.begin(move)
    if not math.isfinite(fill):
        readers = map(at.analysis.site_of.get, track.tensor.readers)
        is_pooled = all(site and site.kind == "max_pool" for site in readers)
        if fill != -math.inf or track.tensor.is_output or not is_pooled:
            raise Unstreamable(node, f"A state cannot start as {fill}.")
    cells = signals.up_to(track, signals.usable_stop(source, ends) + begin)
    read = range(cells.start - begin, cells.stop - begin)
    if maxima.is_hidden(at, track, fill):
        at.unfilled.add(track)
        padded = signals.cut(source, read, node)
    else:
        fill = max(fill, maxima.lowest_finite(at.build.dtype(source.data)))
        padded = signals.padded(source, read, fill, ends, node)
    return Signal(track, padded.data, cells, padded.is_finite)
