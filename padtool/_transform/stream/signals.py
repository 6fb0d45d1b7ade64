"""A tensor as it passes in chunks: how to delay it, and how to put a fill outside its ends."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from padtool._analysis.axes.tracks import Track
from padtool._core.geometry import Pair, Size
from padtool._graph import operators as ops
from padtool._graph.graph import Node
from padtool._graph.patch import Data, NewNode
from padtool._graph.values import FLOATS
from padtool._rewrite.building import Builder, like_of, with_length
from padtool._transform.stream.states import States
from padtool._transform.stream.time_axis import Unstreamable
from padtool._transform.stream.timing import Ends, Timing

_OVERFLOWING = 1e4
"""A fill this large, such as a max pool's, can become infinite in the next layers."""


@dataclass(frozen=True)
class Signal:
    """What each run of the streamed model has of one tensor."""

    track: Track
    data: Data
    cells: range
    """The cells of the original's tensor that the first run has. Each later run has those one
    chunk further on. They start at 0 or before, and are at least a chunk long."""
    is_finite: bool = False
    """Whether the cells outside the original's tensor hold no NaN and no infinity."""


class Signals:
    def __init__(self, build: Builder, timing: Timing, states: States, chunk: int) -> None:
        self.build, self.timing, self.states, self._chunk = build, timing, states, chunk
        self._histories: dict[tuple[Data, float], Signal] = {}
        """The longest so far for some data, by what it starts as."""
        self.history = 0
        """The input cells that the longest state stands for."""
        self._made: dict[Hashable, NewNode] = {}

    def chunk_of(self, track: Track) -> int:
        return self._chunk * track.rate.numerator // track.rate.denominator

    def up_to(self, track: Track, stop: int) -> range:
        """A chunk that ends here. One that would start behind cell 0 is longer."""
        return range(min(stop - self.chunk_of(track), 0), stop)

    def usable_stop(self, signal: Signal, ends: Ends) -> int:
        """A cell can be masked only once it is known whether the tensor ends before it."""
        stop = signal.cells.stop
        return min(stop, self.timing.known_stop(signal.track, self._chunk)) if ends.end else stop

    def cut(
        self, signal: Signal, cells: range, reader: Node, initial: float | None = None
    ) -> Signal:
        """Earlier cells come from a state, which starts as `initial`."""
        if cells == signal.cells:
            return signal
        if not signal.track.place.is_plain:
            raise Unstreamable(
                reader, "Its input needs a delay, but has time merged with another axis."
            )
        if cells.start < signal.cells.start:
            first_value = self.build.zero(signal.data) if initial is None else initial
            signal = self._with_history(signal, cells.start, first_value)
        part = slice(cells.start - signal.cells.start, cells.stop - signal.cells.start)
        data = self.build.slice(signal.data, {signal.track.place.axis: part})
        return replace(signal, data=data, cells=cells)

    def _with_history(self, signal: Signal, start: int, initial: float) -> Signal:
        key, axis = (signal.data, initial), signal.track.place.axis
        longest = self._histories.get(key)
        # A crop counts the cells of the same data from elsewhere.
        data = longest.data if longest else signal.data
        known = signal.cells.stop - (len(longest.cells) if longest else len(signal.cells))
        if start < known:
            size = with_length(self.build.size(data), axis, known - start)
            state, chunk = (
                self.states.add(size, like_of(data), initial),
                self.chunk_of(signal.track),
            )
            data = self.build.concat([state.input, data], axis)
            kept = self.build.slice(data, {axis: slice(chunk, chunk + known - start)})
            self.states.hand_on(state, kept)
            self.history = max(self.history, math.ceil((known - start) / signal.track.rate))
        found = replace(signal, data=data, cells=range(min(start, known), signal.cells.stop))
        self._histories[key] = found
        return found

    def padded(self, signal: Signal, cells: range, fill: float, ends: Ends, reader: Node) -> Signal:
        """These cells, with the fill beyond the given ends of the tensor."""
        if (stop := self.usable_stop(signal, ends)) < signal.cells.stop:
            known = range(min(stop - self.chunk_of(signal.track), signal.cells.start), stop)
            signal = self.cut(signal, known, reader)
        # A signal that starts at its first cell needs no mask there: its state starts as the fill.
        masked = Ends(ends.start and signal.cells.start < 0, ends.end)
        if any(masked):
            signal = self._masked(signal, fill, masked)
        found = self.cut(signal, cells, reader, fill)
        return found if abs(fill) < _OVERFLOWING else replace(found, is_finite=False)

    def with_edges(self, data: Data, track: Track, cells: range, taps: Pair, step: int = 1) -> Data:
        """That many taps beyond each end repeat the nearest tap inside. They are `step` apart."""
        axis, count, rank = track.place.axis, len(cells), len(self.build.size(data))
        for end, needed in zip((Ends(True, False), Ends(False, True)), taps, strict=True):
            # Each round reaches twice as far, since it copies what the earlier ones have filled.
            shifts = (step << power for power in range(needed.bit_length()))
            for shift in (shift for shift in shifts if shift < count):
                later = slice(shift, count), slice(count - shift, count)
                earlier = slice(0, shift), slice(0, count - shift)
                parts = [self.build.slice(data, {axis: p}) for p in (earlier if end.end else later)]
                mask = self.inside(track, cells, end, rank, (shift - step, shift - step))
                data = self.chosen(mask, data, self.build.concat(parts, axis))
        return data

    def without_nan(self, signal: Signal) -> Data:
        """Its cells, and ordinary numbers beyond the tensor's ends."""
        passed = self.timing.passed_ends
        ends = Ends(passed.start and signal.cells.start < 0, passed.end)
        if signal.is_finite or not any(ends) or self.build.dtype(signal.data) not in FLOATS:
            return signal.data
        return self._masked(signal, 0, ends).data

    def _masked(self, signal: Signal, fill: float, ends: Ends) -> Signal:
        data, size, like = signal.data, self.build.size(signal.data), like_of(signal.data)
        key = data, signal.cells, signal.track, fill, ends
        if key not in self._made:
            mask = self.inside(signal.track, signal.cells, ends, len(size))
            # A product is much quicker than Where, but would let NaN through.
            if signal.is_finite and fill == 0 and self.build.dtype(data) in FLOATS:
                factors = self.as_numbers(mask, data)
                self._made[key] = NewNode(ops.Elementwise("multiply"), (data, factors), size, like)
            else:
                filler = self.build.stored(np.full((1,) * len(size), fill), data)
                self._made[key] = self.chosen(mask, data, filler)
        covers_all = ends.end and (ends.start or signal.cells.start == 0)
        return replace(signal, data=self._made[key], is_finite=signal.is_finite or covers_all)

    def chosen(self, mask: Data, data: Data, otherwise: Data) -> NewNode:
        inputs = mask, data, otherwise
        return NewNode(ops.Elementwise("where"), inputs, self.build.size(data), like_of(data))

    def as_numbers(self, mask: NewNode, like: Data) -> NewNode:
        dtype = self.build.dtype(like)
        new = NewNode(ops.Cast(), (mask,), mask.size, None, dtype=dtype)
        return self._made.setdefault((mask, dtype), new)

    def inside(
        self, track: Track, cells: range, ends: Ends, rank: int, margins: tuple[int, int] = (0, 0)
    ) -> NewNode:
        """A mask that is false beyond these ends, or beyond margins around them."""
        size: Size = len(cells), *(1,) * (rank - 1 - track.place.axis)
        key = track.rate, track.length, cells, ends, size, margins
        if key in self._made:
            return self._made[key]
        parts, states = [], self.states
        if ends.start:
            least = self.timing.least_fed(track, _moved(cells, margins[0]))
            parts.append(states.has_reached(states.fed, least, size))
        if ends.end:
            least = self.timing.least_totals(track, _moved(cells, -margins[1]))
            # After a full chunk, the total is at least the next length that the model takes.
            parts.append(states.has_reached(states.left, np.minimum(least, self._chunk), size))
        both = NewNode(ops.Elementwise("and"), tuple(parts), size, None, dtype="bool")
        return self._made.setdefault(key, both if parts[1:] else parts[0])


def _moved(cells: range, by: int) -> range:
    return range(cells.start + by, cells.stop + by)
