"""Streams the operators that read other cells than their own: windows, frames, Pads and Resizes.

Their earlier cells come from a state. A float max pool is padded without the lowest float wherever
that is exact: a quantiser takes each range from the values, and one -3.4e38 rounds all others to 0.
"""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import count

import numpy as np

from padtool._analysis.fills import NO_FILL, Fill, FixedFill, RunTimeFill, wrapped_fill, zero_of
from padtool._analysis.idioms import StandIn
from padtool._analysis.rules.facts import Resample, Slide, Spread
from padtool._analysis.rules.pads import amounts_of
from padtool._analysis.rules.resize import place_of
from padtool._analysis.signs import ValueRanges
from padtool._analysis.sites import PadSite, WindowSite
from padtool._analysis.walk import Track
from padtool._core import lengths
from padtool._core.geometry import Axis, Pair, Pairs, any_pad
from padtool._core.limits import LARGEST_TABLE
from padtool._graph import operators as ops
from padtool._graph.graph import Node
from padtool._graph.patch import Data, NewNode, Stored
from padtool._graph.values import FLOATS, Array, lowest
from padtool._rewrite.builder import like_of, on_all_axes
from padtool._rewrite.pads import by_concat
from padtool._transform.masks import CHANGING_DIVISOR, MAY_ROUND
from padtool._transform.reemit import explicit_axes, refusal
from padtool._transform.stream_state import Ends, Int8Grid, Signal, Signals, moved
from padtool._transform.terms import Term

_REPEATED_SHARE = 1 / 8
"""Computing up to this much of a chunk twice costs less than a lead does."""
_LOWEST_BFLOAT16 = -(2.0**128) * (1 - 2.0**-8)


class WindowStreamer:
    def __init__(self, signals: Signals) -> None:
        self._signals, self._timing, self._build = signals, signals.timing, signals.build
        self._view, self._values = signals.view, signals.view.analysis.values
        self._ranges = ValueRanges(signals.view.analysis)
        self._unfilled: dict[Track, int] = {}
        """Pads that leave their cells for max pools to fill, each with the cells in front."""

    def window(self, site: WindowSite, track: Track, move: Slide | Spread) -> Signal:
        signals, reemit, time = self._signals, self._signals.reemit, track.place.axis
        source, fill, dequantize = self._source(site, track)
        ends, begin = self._timing.overruns[track], self._timing.begin(move)
        pads_alone = site.layer.op.counts_pads or self._build.model.abilities.pads_attribute
        has_lead = source.lead is not None and not any(ends) and pads_alone
        cells, read = self._computable(track, move, source, has_lead)
        if fill == -math.inf:
            padded, fill = self._padded_for_maximum(site.node, track, source, read)
        else:
            padded = signals.padded(source, read, fill, ends, site.node)

        def as_floats(data: Data) -> Data:
            if not dequantize or (source.grid and data is source.data):
                return data
            integers = signals.quantised(data, source.grid) if source.grid else data
            return reemit.with_inputs(dequantize, {0: integers}, self._build.size(data), {})

        data, lead = as_floats(padded.data), None
        if isinstance(move, Spread):
            kept = moved(cells, begin - read.start * move.stride)
            result = reemit.transposed(site, data, {time: kept})
        elif (average := _Average(signals, site, track, read)).needs_divisor():
            return Signal(track, average.of(data), cells)
        else:
            result = reemit.unpadded(site, data, [time], fill)
        if cells.start > 0:
            lead = reemit.on_equal_cells(site, as_floats(signals.lead_cell(source)), time, fill)
        return Signal(track, result, cells, padded.is_finite, lead)

    def _computable(
        self, track: Track, move: Slide | Spread, source: Signal, has_lead: bool = False
    ) -> tuple[range, range]:
        """Gives the latest cells that a window can compute, and those that they read."""
        signals, begin = self._signals, self._timing.begin(move)
        stop = signals.usable_stop(source, self._timing.overruns[track])
        if isinstance(move, Spread):
            cells = signals.up_to(track, stop * move.stride - begin)
        else:
            cells = signals.up_to(track, (stop + begin - move.extent) // move.stride + 1, has_lead)
        return cells, self._timing.read(move, cells)

    def frames(self, node: Node, track: Track, move: Slide | Spread) -> Signal:
        """Streams an STFT, an unfold or a fold."""
        signals, source = self._signals, self._signals.of[track.sources[0]]
        cells, read = self._computable(track, move, source)
        part = signals.padded(source, read, 0, self._timing.overruns[track], node)
        reemit, extent = signals.reemit, {signals.walk: len(cells)}
        match node.op:
            case ops.Unfold() as op:
                signals.terms.reserve(len(cells) * op.kernel)
                starts, taps = np.arange(len(cells)) * op.stride, np.arange(op.kernel) * op.dilation
                places = np.add.outer(starts, taps)
                data = self._build.gather(part.data, op.axis, places.T if op.taps_first else places)
                data = reemit.sized(data, track.tensor, extent)
            case ops.Fold() as op:
                kept = moved(cells, self._timing.begin(move) - read.start * move.stride)
                length = max((len(read) - 1) * move.stride + move.extent, kept.stop)
                size, time = signals.size(track, length), track.place.axis
                new = reemit.with_inputs(
                    node, {0: part.data, 1: Stored(np.array(size[2:]))}, size, {}
                )
                if op.pads:
                    pads = list(op.pads)
                    pads[time - 2 :: len(pads) // 2] = 0, 0
                    new = replace(new, op=replace(op, pads=tuple(pads)))
                data = self._build.slice(new, {time: slice(kept.start, kept.stop)})
            case _:
                data = reemit.node(node, track.tensor, {source.track.tensor: part.data}, extent)
        return Signal(track, data, cells, part.is_finite)

    def prefixed(self, node: Node, op: ops.Prefix, track: Track) -> Signal:
        """Streams a signal that has the first cells of another in front."""
        signals, (body, whole) = self._signals, map(self._signals.of.__getitem__, track.sources)
        cells = signals.up_to(track, min(body.cells.stop + op.cells, whole.cells.stop))
        parts = signals.cut(body, moved(cells, -op.cells), node), signals.cut(whole, cells, node)
        rank = len(self._build.size(body.data))
        is_body = signals.inside(track, cells, Ends(True, False), rank, margin=-op.cells)
        data = signals.masks.where(is_body, parts[0].data, parts[1].data)
        return Signal(track, data, cells, body.is_finite and whole.is_finite)

    def _source(self, site: WindowSite, track: Track) -> tuple[Signal, float, Node | None]:
        """Gives the signal and its fill, and a DequantizeLinear that is to stay next to the window.

        Runtimes fuse the two only then. So the signal is that of the integers, except in int8:
        onnxruntime on x86 fuses that only where QuantizeLinear feeds DequantizeLinear directly.
        """
        source, layer = track.sources[0], site.layer
        fill: Fill = layer.zero if layer.fill == NO_FILL else layer.fill
        dequantize, dtype = self._build.model.fused_dequantize(site), layer.dtype
        if dequantize and isinstance(dequantize.op, ops.Quantize) and source.node is dequantize:
            floats, source = self._signals.of[source], source.sources[0]
            dtype = self._values[source.tensor].dtype
            zero = zero_of(dequantize, dequantize.op.source, self._values)
            fill = FixedFill(lowest(dtype)) if site.kind == "max_pool" else zero
            scale = self._values[dequantize.input(1)].constant
            is_int8 = (dtype, layer.dtype) == ("int8", "float32")
            if is_int8 and isinstance(zero, FixedFill) and scale is not None:
                grid = Int8Grid(dequantize, scale.item(), int(zero.value))
                real = (lowest(dtype) - zero.value) * grid.scale if site.kind == "max_pool" else 0
                return replace(floats, is_finite=True, grid=grid), real, dequantize
        if dtype == "bool":
            raise refusal(site.node, "Its input is of type bool, which no window takes.")
        if not isinstance(fill, FixedFill):
            raise refusal(site.node, "Its zero point is no single stored number.")
        return self._signals.of[source], fill.value, dequantize

    def _padded_for_maximum(
        self, node: Node, pool: Track, source: Signal, read: range
    ) -> tuple[Signal, float]:
        """Gives the cells that a max pool reads, and the fill for its other axes."""
        signals, data, ends = self._signals, source.track, self._timing.overruns[pool]
        passed, shift = ends, self._unfilled.get(data, 0)
        if data in self._unfilled:
            passed, data = Ends(*map(max, ends, self._timing.overruns[data])), data.sources[0]
        taps = self._timing.taps_outside(pool, data, shift)
        if taps and data is source.track and (least := self._ranges.least(data.tensor)) is not None:
            return signals.padded(source, read, least, ends, node), least
        # A window that holds no cell gives the fill itself.
        if not taps or not self._signals.has_masks:
            fill = _lowest_finite(self._build.dtype(source.data))
            return signals.padded(source, read, fill, ends, node), -math.inf
        # A cell that a window holds twice does not change its maximum.
        assert isinstance(pool.move, Slide)
        part, step = signals.cut(source, read, node), pool.move.dilation
        needed = taps[0] if passed.start else 0, taps[1] if passed.end else 0
        filled = signals.with_edges(part.data, data, moved(read, -shift), needed, step)
        return replace(part, data=filled), -math.inf

    def pad(self, site: PadSite, op: ops.Pad, track: Track, move: Slide) -> Signal:
        node, source, time = site.node, self._signals.of[track.sources[0]], track.place.axis
        source = self._signals.without_lead(source, node)
        given = node.input(2) if isinstance(site.fill, RunTimeFill) else None
        found = wrapped_fill(given, self._values) if given else site.fill
        if site.mode == "constant" and not isinstance(found, FixedFill):
            raise refusal(node, "Its fill is no stored number.")
        fill = found.value if isinstance(found, FixedFill) else None
        amounts = enumerate(amounts_of(op, self._values.operands(node)) or ())
        pairs = [(0, 0) if axis == time else lengths.fixed(pair) for axis, pair in amounts]
        others = tuple((begin, end) for begin, end in pairs)
        pools = self._hiding_pools(track, move, fill or 0)
        if pools and all(
            _hides(pool, at, pair) for pool in pools for at, pair in enumerate(others)
        ):
            source = replace(source, data=by_concat(self._build, source.data, others, "edge", None))
        elif any_pad(others) or not node.keeps_encoding:
            is_usual = fill is None or fill == self._build.zero(track.tensor)
            # A fill has the quantisation of the output, which LiteRT lets differ from the input's.
            filler = None if is_usual else fill if node.keeps_encoding else node.input(2)
            data = self._build.pad(source.data, others, site.mode or "constant", filler, node)
            source = replace(source, data=data, is_finite=source.is_finite and not fill)
        if site.mode and move.mirrors and any(self._timing.overruns[track]):
            return self._mirrored(source, site.mode, track, move)
        return self.shifted(node, source, track, move, fill or 0)

    def _mirrored(self, source: Signal, mode: ops.PadMode, track: Track, move: Slide) -> Signal:
        """Pads time with copies. Those in front wait for the last cell that they copy."""
        signals, ends, begin = self._signals, self._timing.overruns[track], self._timing.begin(move)
        assert move.mirrors
        assert track.node
        stop = signals.usable_stop(source, ends)
        has_lead = ends.start and mode == "edge" and self._needs_lead(track, stop, begin)
        missing = max(move.mirrors[0] - stop, 0) if ends.start else 0
        wait = -(-missing // signals.chunk_of(track))
        cells = signals.up_to(track, stop + begin, has_lead, wait)
        padded = signals.mirrored(source, moved(cells, -begin), mode, track)
        lead = signals.cut(source, range(1), track.node).data if cells.start > 0 else None
        return replace(padded, track=track, cells=cells, lead=lead)

    def _needs_lead(self, pad: Track, stop: int, begin: int) -> bool:
        """Tells whether layers would compute many of a Pad's cells again in each run."""
        chunk = self._signals.chunk_of(pad)
        repeated = stop + begin - chunk - self._timing.spent[pad]
        return repeated > chunk * _REPEATED_SHARE and stop <= chunk and self._signals.has_masks

    def shifted(self, node: Node, source: Signal, track: Track, move: Slide, fill: float) -> Signal:
        """Pads time, which only renumbers the cells. The first run gets the fill from a state."""
        signals, ends, begin = self._signals, self._timing.overruns[track], self._timing.begin(move)
        if not math.isfinite(fill) and not (fill == -math.inf and self._max_pools_behind(track)):
            raise refusal(node, f"A state cannot start as {fill}.")
        stop = signals.usable_stop(source, ends)
        if self._hiding_pools(track, move, fill):
            cells, self._unfilled[track] = signals.up_to(track, stop + begin), begin
            padded = signals.cut(source, moved(cells, -begin), node)
            return Signal(track, padded.data, cells, padded.is_finite)
        cells = signals.up_to(track, stop + begin, self._needs_lead(track, stop, begin))
        fill = max(fill, _lowest_finite(self._build.dtype(source.data)))
        padded = signals.padded(source, moved(cells, -begin), fill, ends, node)
        lead = fill if cells.start > 0 else None
        return Signal(track, padded.data, cells, padded.is_finite, lead)

    def _max_pools_behind(self, pad: Track) -> list[WindowSite]:
        """Lists the readers of a Pad, if max pools are all that see its cells."""
        sites = list(map(self._view.analysis.site_of.get, self._view.readers(pad.tensor)))
        pools = [site for site in sites if isinstance(site, WindowSite) and site.kind == "max_pool"]
        return pools if len(pools) == len(sites) and not self._view.is_output(pad.tensor) else []

    def _hiding_pools(self, pad: Track, move: Slide, fill: float) -> list[WindowSite]:
        """Lists those max pools, if no maximum shows the Pad's fill along time."""
        if fill > _lowest_finite(self._values[pad.tensor].dtype) or move.crops:
            return []
        sites = self._max_pools_behind(pad)
        for pool in (self._signals.walk.tracks.get(site.output) for site in sites):
            if not (pool and isinstance(pool.move, Slide)):
                return []
            if not self._timing.taps_outside(pool, pad.sources[0], self._timing.begin(move)):
                return []
        return sites if self._signals.has_masks else []

    def resize(self, node: Node, op: ops.Resize, track: Track, move: Resample) -> Signal:
        signals, ends = self._signals, self._timing.overruns[track]
        source, (gain, step) = signals.of[track.sources[0]], move.rate.as_integer_ratio()
        usable = signals.usable_stop(source, ends) // step * step
        stop = next(n for n in count(usable // step * gain, -1) if move.span(n - 1)[1] < usable)
        cells = signals.up_to(track, stop)
        first = min(move.span(cells.start)[0], math.floor(cells.start / move.rate)) // step * step
        # An output of one cell is a special case in some alignments.
        read = range(min(first, usable - step * (2 if gain == 1 else 1)), usable)
        part = signals.cut(source, read, node)
        # A Resize repeats the first and the last cell, and reads at most one cell beyond either.
        data = signals.with_edges(part.data, part.track, read, (int(ends.start), int(ends.end)))
        if isinstance(node, StandIn):
            data = self._sampled(op, move, data, track.place.axis, cells, read.start)
            return Signal(track, data, cells, part.is_finite)
        extent = {signals.walk: len(read) // step * gain}
        result = signals.reemit.node(node, track.tensor, {part.track.tensor: data}, extent)
        kept = moved(cells, -read.start // step * gain)
        data = self._build.slice(result, {track.place.axis: slice(kept.start, kept.stop)})
        return Signal(track, data, cells, part.is_finite)

    def _sampled(
        self, op: ops.Resize, move: Resample, data: Data, axis: int, cells: range, first: int
    ) -> Data:
        """Resizes by Gathers, as the file does. Runtimes take a Resize along only some axes."""
        self._signals.terms.reserve(3 * len(cells))
        spans = np.array(list(map(move.span, cells))) - first
        low, high = (self._build.gather(data, axis, column) for column in spans.T.copy())
        if op.mode == "nearest":
            return low
        size, like = self._build.size(low), like_of(low)
        shares = np.array([float(place_of(op, 1 / move.rate, cell) % 1) for cell in cells])
        weights = self._build.stored(shares.reshape(-1, *[1] * (len(size) - 1 - axis)), low)
        rise = NewNode(ops.Elementwise("subtract"), (high, low), size, like)
        share = NewNode(ops.Elementwise("multiply"), (rise, weights), size, like)
        return NewNode(ops.Elementwise("add"), (low, share), size, like)


def _lowest_finite(dtype: str) -> float:
    """Gives what stands for -inf, which JSON lacks. Integers need no such number."""
    if dtype == "bfloat16":
        return _LOWEST_BFLOAT16
    return float(np.finfo(dtype).min) if dtype in FLOATS else -math.inf


def _hides(pool: WindowSite, place: int, pads: Pair) -> bool:
    """Tells whether a pool also takes a real cell wherever it reads these pads of a fixed axis."""
    if not any(pads):
        return True
    axis = dict(zip(pool.layer.axes, pool.window.axes, strict=True)).get(place)
    length = pool.layer.input_shape[place]
    if not axis or not length or axis.dilation > 1 or min(pads) < 0:
        return False
    span = axis.span(length)
    last_start = (span.length - 1) * axis.stride - span.begin
    return span.begin + pads[0] < axis.kernel and last_start < length - pads[1]


class _Average:
    """Streams an average whose divisor changes near the ends, by pooling a mask as well."""

    def __init__(self, signals: Signals, site: WindowSite, track: Track, read: range) -> None:
        """`read` has the cells of its input that each run gets."""
        self._signals, self._site, self._track, self._read = signals, site, track, read
        self._build, self._place = signals.build, track.place.axis - site.layer.axes.start
        self._axes = explicit_axes(site, [track.place.axis])
        self._dtype = site.layer.dtype if site.layer.dtype in FLOATS else "float32"
        self._pads: Pairs = ()
        """Those along the other axes, in a format in which they need a Pad."""
        if not self._build.model.abilities.pads_attribute:
            self._pads = on_all_axes(site, [axis.pads for axis in self._axes])
            self._axes = [axis.with_pads((0, 0)) for axis in self._axes]
        self._uncounted = signals.timing.overruns[track]
        """The ends of time past which it leaves cells out of its divisor."""
        if site.layer.op.counts_pads:
            axis = site.window.axes[self._place]
            overhangs = site.kind == "average_pool" and axis.rounds_up and axis.stride > 1
            self._uncounted = Ends(False, self._uncounted.end and overhangs)

    def needs_divisor(self) -> bool:
        # It would count the cells of a Pad along the other axes.
        return any(self._uncounted) or (any_pad(self._pads) and not self._site.layer.op.counts_pads)

    def of(self, data: Data) -> Data:
        if self._site.layer.dtype in FLOATS and self._signals.view.analysis.quantises:
            raise refusal(self._site.node, f"{CHANGING_DIVISOR}, {MAY_ROUND}")
        return self._signals.masks.average(self._site, data, self._mean)

    def _mean(self, cells: Term) -> Term:
        terms, in_time = self._signals.terms, self._axes[self._place]
        if any(self._uncounted) and self._site.data.zero_point:
            # Beyond the ends lies the zero point, which must add nothing to the sum.
            cells = cells * self._counted()
        if any_pad(self._pads):
            padded = self._build.pad(cells.data, self._pads, "constant", None)
            cells = terms.of(replace(padded, like=None, dtype=self._dtype))
        mean = self._pooled(cells, self._axes)
        if any(self._uncounted):
            lone = [Axis(1).with_pads((0, 0), axis.ceil_mode) for axis in self._axes]
            lone[self._place] = in_time
            counted = self._pooled(self._counted(), lone)
            if self._signals.timing.taps_outside(self._track, self._track.sources[0]):
                # Only windows outside the output are empty. Their 0/0 would spoil a calibration.
                counted = counted.at_least(0.5 / in_time.kernel)
            mean = mean / counted
        return mean / terms.constant(self._shares(), self._dtype) if any_pad(self._pads) else mean

    def _pooled(self, cells: Term, axes: list[Axis]) -> Term:
        """Pools with as many channels as the cells have."""
        new = self._signals.reemit.window(self._site, cells.data, axes)
        spatial = self._site.layer.axes
        new.size = tuple(new.size[at] if at in spatial else n for at, n in enumerate(cells.size))
        return self._signals.masks.plain_pool(new, self._dtype)

    def _counted(self) -> Term:
        """Builds ones for the cells that count, in the rank of the data."""
        site, source, rank = self._site, self._track.sources[0], len(self._site.layer.input_shape)
        margin = site.window.axes[self._place].pads[1] if site.layer.op.counts_pads else 0
        mask = self._signals.inside(source, self._read, self._uncounted, rank, margin)
        return mask.cast(self._dtype).reshaped(*[1] * (rank - len(mask.size)), *mask.size)

    def _shares(self) -> Array:
        """Gives, for each output cell, the share of its window that is no Pad's."""
        layer, shares = self._site.layer, np.ones((1,) * len(self._pads))
        for axis, at in zip(self._axes, layer.axes, strict=True):
            if at != self._track.place.axis and (length := layer.input_shape[at]):
                outputs = axis.with_pads(self._pads[at]).span(length).length
                if shares.size * outputs > LARGEST_TABLE:
                    reason = f"Its other axes need more than {LARGEST_TABLE:,} divisors"
                    raise refusal(self._site.node, f"{reason}, which is padtool's limit.")
                starts = np.arange(outputs) * axis.stride - self._pads[at][0]
                cells = np.minimum(starts + axis.kernel, length) - np.maximum(starts, 0)
                shares = shares * (cells / axis.kernel).reshape(-1, *[1] * (shares.ndim - 1 - at))
        return np.sqrt(shares) if self._site.kind == "lp_pool" else shares
