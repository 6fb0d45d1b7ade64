"""Streams convolutions, pools and Resizes: their earlier cells come from a state."""

from __future__ import annotations

import math
from dataclasses import replace

from padtool._analysis.axes.moves import Resample, Slide, Spread
from padtool._analysis.axes.site_rules import begin_of
from padtool._analysis.axes.tracks import Track
from padtool._analysis.fill import NO_FILL, Fill, FixedFill
from padtool._analysis.quantization import zero_of
from padtool._analysis.sites import WindowSite
from padtool._core import lengths
from padtool._core.geometry import Pairs, Window, any_pad
from padtool._graph import operators as ops
from padtool._graph.graph import Node
from padtool._graph.patch import Data, NewNode
from padtool._graph.values import lowest
from padtool._transform.stream import maxima
from padtool._transform.stream.averages import Average, needs_divisor
from padtool._transform.stream.context import Context
from padtool._transform.stream.signals import Signal
from padtool._transform.stream.time_axis import Unstreamable


def window(at: Context, site: WindowSite, track: Track, move: Slide | Spread) -> Signal:
    signals, ends = at.signals, at.timing.overruns[track]
    source, fill, dequantize = _source(at, site, track)
    stop, begin = signals.usable_stop(source, ends), at.timing.begin(move)
    if isinstance(move, Spread):
        cells = signals.up_to(track, stop * move.stride - begin)
    else:
        cells = signals.up_to(track, (stop + begin - move.extent) // move.stride + 1)
    read = range(at.timing.span(move, cells[0])[0], at.timing.span(move, cells[-1])[1] + 1)
    if fill == -math.inf:
        padded, fill = maxima.padded(at, site.node, track, source, read)
    else:
        padded = signals.padded(source, read, fill, ends, site.node)
    data = padded.data
    if dequantize:
        data = at.again(dequantize, {0: data}, at.build.size(data))
    if isinstance(move, Spread):
        first = cells.start + begin - read.start * move.stride
        result = _transposed(at, site, data, track.place.axis, range(first, first + len(cells)))
    elif needs_divisor(at, site, track):
        return Signal(track, Average(at, site, track, read).of(data), cells)
    else:
        result = _unpadded(at, site, data, track.place.axis, fill)
    return Signal(track, result, cells, padded.is_finite)


def _source(at: Context, site: WindowSite, track: Track) -> tuple[Signal, float, Node | None]:
    """The signal and its fill. In a QDQ model they are integers, so that runtimes still fuse."""
    source, layer = track.sources[0], site.layer
    fill: Fill = layer.zero if layer.fill == NO_FILL else layer.fill
    dequantize, dtype = at.model.fused_dequantize(site), layer.dtype
    if dequantize and isinstance(dequantize.op, ops.Quantize) and source.node is dequantize:
        source = source.sources[0]
        dtype, zero = (
            at.values[source.tensor].dtype,
            zero_of(dequantize, dequantize.op.source, at.values),
        )
        fill = FixedFill(lowest(dtype)) if site.kind == "max_pool" else zero
    if dtype == "bool":
        raise Unstreamable(site.node, "Its input is of type bool, which no window takes.")
    if not isinstance(fill, FixedFill):
        raise Unstreamable(site.node, "Its zero point is no single stored number.")
    return at.signal_of[source], fill.value, dequantize


def _unpadded(at: Context, site: WindowSite, data: Data, time: int, fill: float) -> NewNode:
    """The operator with no pads along time, and its own along the other axes."""
    axes = at.axes_without_time_pads(site, time)
    if not at.model.abilities.pads_attribute:
        pads: Pairs = ((0, 0), *(axis.pads for axis in axes), (0, 0))
        if fill == -math.inf:
            data = maxima.with_edges(at, data, pads)
        elif any_pad(pads):
            is_usual = fill == at.build.zero(data)
            data = at.build.pad(data, pads, "constant", None if is_usual else fill)
        axes = [axis.with_pads((0, 0)) for axis in axes]
    return at.window(site, data, Window(tuple(axes)))


def _transposed(at: Context, site: WindowSite, data: Data, time: int, kept: range) -> Data:
    """`kept` counts the cells of the output with no pads."""
    layer, size = site.layer, at.build.size(data)
    before, after = at.values[site.data].dims, at.values[site.output].dims
    axes, cuts = [], {}
    for axis, place in layer.window.over(layer.axes):
        wanted = kept
        if place != time:
            begin = begin_of(layer, place, before[place], after[place]) or 0
            wanted = range(*lengths.fixed([begin, begin + after[place]]))
        spare = axis.covered(size[place] or 0) - wanted.stop
        plain = replace(axis.with_pads((0, 0)), output_padding=max(-spare, 0))
        if at.model.abilities.pads_attribute:
            axes.append(plain.with_pads((wanted.start, max(spare, 0))))
        else:
            axes.append(plain)
            cuts[place] = slice(wanted.start, wanted.stop)
    return at.build.slice(at.window(site, data, Window(tuple(axes))), cuts)


def resize(at: Context, node: Node, op: ops.Resize, track: Track, move: Resample) -> Signal:
    signals, ends, source = at.signals, at.timing.overruns[track], at.signal_of[track.sources[0]]
    count, step = move.rate.as_integer_ratio()
    if op.mode == "cubic":
        raise Unstreamable(node, "padtool streams a nearest or linear Resize, and no cubic one.")
    usable = signals.usable_stop(source, ends) // step * step
    stop = next(
        n for n in range(usable // step * count, -(1 << 62), -1) if move.span(n - 1)[1] < usable
    )
    cells = signals.up_to(track, stop)
    first = min(move.span(cells.start)[0], math.floor(cells.start / move.rate)) // step * step
    # An output of one cell is a special case in some alignments.
    read = range(min(first, usable - step * (2 if count == 1 else 1)), usable)
    part = signals.cut(source, read, node)
    # A Resize repeats the first and the last cell, and reads at most one cell beyond either.
    data = signals.with_edges(part.data, part.track, read, (int(ends.start), int(ends.end)))
    result = at.resized(node, op, data, at.operands.size(track, len(read) // step * count))
    offset = cells.start - read.start // step * count
    result_cells = at.build.slice(result, {track.place.axis: slice(offset, offset + len(cells))})
    return Signal(track, result_cells, cells, part.is_finite)
