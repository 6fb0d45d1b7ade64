"""Pads the input of a float max pool without the lowest float, wherever that is exact.

A quantiser takes each tensor's range from its values, and one -3.4e38 rounds all others to 0.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from padtool._analysis.axes.moves import Slide
from padtool._analysis.axes.tracks import Track
from padtool._analysis.sites import WindowSite
from padtool._core.geometry import Pairs
from padtool._graph import operators as ops
from padtool._graph.graph import Node
from padtool._graph.patch import Data, NewNode
from padtool._graph.values import FLOATS
from padtool._transform.stream.context import Context
from padtool._transform.stream.signals import Signal

_LOWEST_BFLOAT16 = -(2.0**128) * (1 - 2.0**-8)


def lowest_finite(dtype: str) -> float:
    """JSON has no -inf, and a max pool takes this number alike. Integers need none."""
    if dtype == "bfloat16":
        return _LOWEST_BFLOAT16
    return float(np.finfo(dtype).min) if dtype in FLOATS else -math.inf


def padded(
    at: Context, node: Node, pool: Track, source: Signal, read: range
) -> tuple[Signal, float]:
    """The cells that the pool reads, and the fill for its other axes."""
    data, ends, shift = source.track, at.timing.overruns[pool], 0
    passes_start, passes_end = ends
    if data in at.unfilled:
        passes_start, passes_end = map(max, ends, at.timing.overruns[data])
        data, shift = data.sources[0], _begin(at, data)
    taps = at.timing.taps_outside(pool, data, shift)
    if taps and data is source.track and (least := at.ranges.least(data.tensor)) is not None:
        return at.signals.padded(source, read, least, ends, node), least
    # A window that holds no cell gives the fill itself.
    if not taps or not _has_masks(at, node):
        fill = lowest_finite(at.build.dtype(source.data))
        return at.signals.padded(source, read, fill, ends, node), -math.inf
    # A cell that a window holds twice does not change its maximum.
    assert isinstance(pool.move, Slide)
    part, cells = at.signals.cut(source, read, node), range(read.start - shift, read.stop - shift)
    needed = taps[0] if passes_start else 0, taps[1] if passes_end else 0
    filled = at.signals.with_edges(part.data, data, cells, needed, pool.move.dilation)
    return replace(part, data=filled), -math.inf


def is_hidden(at: Context, pad: Track, fill: float) -> bool:
    """Whether no maximum shows a Pad's fill along time, and only max pools read the Pad."""
    if fill > lowest_finite(at.values[pad.tensor].dtype) or pad.tensor.is_output:
        return False
    if not isinstance(pad.move, Slide) or pad.move.crops:
        return False
    for node in pad.tensor.readers:
        site, pool = at.analysis.site_of.get(node), at.walk.tracks.get(node.output)
        if not (site and site.kind == "max_pool" and pool and isinstance(pool.move, Slide)):
            return False
        taps = at.timing.taps_outside(pool, pad.sources[0], _begin(at, pad))
        if not taps or not _has_masks(at, node):
            return False
    return True


def hides_pads(at: Context, pad: Track, pads: Pairs) -> bool:
    """Whether those pools also take a real cell wherever they read its pads on the other axes."""
    for node in pad.tensor.readers:
        site = at.analysis.site_of[node]
        assert isinstance(site, WindowSite)
        axes = dict(zip(site.layer.axes, site.window.axes, strict=True))
        for place, (begin, end) in ((n, pair) for n, pair in enumerate(pads) if any(pair)):
            axis, length = axes.get(place), site.layer.input_shape[place]
            if not axis or not length or axis.dilation > 1 or min(begin, end) < 0:
                return False
            span = axis.span(length)
            last_start = (span.length - 1) * axis.stride - span.begin
            if span.begin + begin >= axis.kernel or last_start >= length - end:
                return False
    return True


def _has_masks(at: Context, node: Node) -> bool:
    """Old opsets have none, and a causal model can do without."""
    return not at.model.refusal_to_replace(node, NewNode(ops.Elementwise("less"), (), (1,), None))


def _begin(at: Context, pad: Track) -> int:
    assert isinstance(pad.move, Slide)
    return at.timing.begin(pad.move)


def with_edges(at: Context, data: Data, pads: Pairs) -> Data:
    """Pads the axes other than time with their first and last cells."""
    for axis, (begin, end) in enumerate(pads):
        first, last = (at.build.slice(data, {axis: cut}) for cut in (slice(1), slice(-1, None)))
        data = at.build.concat([*[first] * begin, data, *[last] * end], axis)
    return data
