"""Times the tensors of a streamed model, and builds the states and masks that delay and pad them.

Two counters among the states tell where the signal starts and ends.
"""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import NamedTuple

import numpy as np

from padtool._analysis.reach import Numbers, at
from padtool._analysis.rules.facts import Move, Resample, Slide, Spread
from padtool._analysis.walk import Track, Walk
from padtool._core.errors import PadtoolError
from padtool._core.geometry import Pair, Size
from padtool._core.lengths import Periodic
from padtool._core.limits import LARGEST_TABLE, LARGEST_TENSOR
from padtool._formats.model import Model
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.patch import Data, NewNode, NewTensor, Stored
from padtool._graph.values import FLOATS
from padtool._rewrite.builder import Builder, Names, like_of, with_length
from padtool._transform.masks import Masks, copied_places
from padtool._transform.reemit import Reemitter, refusal
from padtool._transform.stream_axis import MOST_COUNTED, TimeAxis
from padtool._transform.terms import Term

_OVERFLOWING = 1e4
"""A fill this large, such as a max pool's, can become infinite in the next layers."""
_CHEAP = ops.CellByCell | ops.Reshaping | ops.Permute | ops.Slice | ops.Pad


class Ends(NamedTuple):
    start: bool
    end: bool


class Timing:
    """Tells where each tensor starts and ends, and which of its ends a reader passes.

    This holds for any chunk, and a total's remainder by the grid is all that it depends on.
    """

    def __init__(self, axis: TimeAxis) -> None:
        self._grid, self._totals, self._least = axis.grid, axis.totals, axis.sizes.min
        self._first = int(axis.totals[0])
        self.overruns: dict[Track, Ends] = {}
        """For each track with a move, the ends of its source past which a needed cell reads."""
        self.first_needed: dict[Node | None, int] = {}
        """For each node, the first of its cells on which an output depends."""
        # It goes back from the outputs, since a crop can make an earlier pad harmless.
        needed = {track: (0, self._lengths(track)) for track in axis.walk.outputs.values()}
        for track in (track for track in reversed(axis.walk.tracks.values()) if track in needed):
            first, stops = needed.pop(track)
            self.first_needed[track.node] = min(first, self.first_needed.get(track.node, first))
            first, stops = self._needed_of_sources(track, first, stops)
            for place, source in enumerate(track.sources):
                if place and track.node and isinstance(track.node.op, ops.Prefix):
                    first, stops = 0, self._lengths(source)
                earlier, others = needed.get(source, (first, stops))
                needed[source] = min(first, earlier), np.maximum(stops, others)
        self.spent = _cells_spent(axis.walk)
        passed = self.overruns.values()
        self.passed_ends = Ends(any(e.start for e in passed), any(e.end for e in passed))
        """The ends that any of them passes. Beyond the others, no tensor holds a NaN."""

    def _needed_of_sources(self, track: Track, first: int, stops: Numbers) -> tuple[int, Numbers]:
        op = track.node.op if track.node else None
        is_linear = isinstance(op, ops.Resize) and op.mode == "linear"
        if not (track.move or is_linear):
            return (0 if isinstance(op, ops.Recurrent | ops.RunningSum) else first), stops
        firsts, lasts = self._spans(track.move or Slide(0), np.append(first, stops - 1))
        # Runtimes also read a neighbour whose weight is 0, and that must not be NaN.
        spare = (firsts == lasts) & is_linear
        first, stops = int((firsts - spare)[0]), (lasts + spare)[1:] + 1
        lengths = self._lengths(track.sources[0])
        if track.move:
            self.overruns[track] = ends = Ends(first < 0, bool(np.any(stops > lengths)))
            if any(ends) and isinstance(track.move, Slide) and track.move.mirrors:
                # In a short signal, any cell can be one that it copies.
                return 0, lengths
        return max(first, 0), np.minimum(stops, lengths)

    def _lengths(self, track: Track) -> Numbers:
        return at(track.length, self._totals)

    def begin(self, move: Slide | Spread) -> int:
        return move.begin if isinstance(move.begin, int) else move.begin.formula(self._first)

    def read(self, move: Move, cells: range) -> range:
        """Gives the cells that these read, from the first to the last."""
        firsts, lasts = self._spans(move, np.array([cells[0], cells[-1]]))
        return range(firsts[0], lasts[1] + 1)

    def _spans(self, move: Move, cells: Numbers) -> tuple[Numbers, Numbers]:
        """Gives the first and the last cell that each reads."""
        if isinstance(move, Resample):
            spans = np.array(list(map(move.span, cells.tolist())))
            return spans[:, 0], spans[:, 1]
        if isinstance(move, Slide):
            firsts = cells * move.stride - self.begin(move)
            return firsts, firsts + move.extent - 1
        places = cells + self.begin(move)
        lasts = places // move.stride
        return np.minimum(-((move.extent - 1 - places) // move.stride), lasts), lasts

    def taps_outside(self, pool: Track, data: Track, shift: int = 0) -> Pair | None:
        """Counts the most taps of one window in front of `data`, and behind it.

        It gives None if a window can miss the data. A Pad between the two puts `shift` cells in
        front.
        """
        move = pool.move
        assert isinstance(move, Slide)
        begin, step = self.begin(move) + shift, move.dilation
        last_starts = (self._lengths(pool) - 1) * move.stride - begin
        room = int((self._lengths(data) - last_starts).min())
        if begin >= move.extent or room < 1:
            return None
        if step > 1 and begin > 0:
            # A short signal can lie between two taps.
            count = self._grid + math.ceil(move.extent / data.rate)
            _check_table(data, max(count, move.extent))
            totals = self._least + np.arange(count)
            totals = totals[np.isin(totals % self._grid, self._totals % self._grid)]
            first_taps = np.maximum.accumulate(np.arange(-begin, 0, move.stride) % step)
            windows = at(pool.length, totals).clip(1, len(first_taps))
            if (first_taps[windows - 1] >= at(data.length, totals)).any():
                return None
        return math.ceil(max(begin, 0) / step), math.ceil(max(move.extent - room, 0) / step)

    def length(self, track: Track, total: int) -> int:
        """Gives a track's length at the least total from this one on that is like the first."""
        steps = -((self._first - total) // self._grid)
        return int(self._lengths(track)[0]) + int(steps * self._grid * track.rate)

    def longest_end_pad(self, pad: Track) -> int:
        assert isinstance(pad.move, Slide)
        added = self._lengths(pad) - self._lengths(pad.sources[0])
        return max(int(added.max()) - self.begin(pad.move), 0)

    def next_lengths(self, track: Track) -> list[int]:
        """Gives, for each remainder by the grid, a track's length at the next total from it on."""
        periods, rests = np.divmod(np.arange(self._grid) - self._first, self._grid)
        lengths, gain = self._lengths(track), int(self._grid * track.rate)
        places = np.searchsorted(self._totals - self._first, rests)
        return list(map(int, np.append(lengths, lengths[0] + gain)[places] + periods * gain))

    def least_totals(self, track: Track, cells: range) -> Numbers:
        """Gives, for each cell, the least total at which the tensor has it."""
        lengths, gain = self._lengths(track), int(self._grid * track.rate)
        periods, rests = np.divmod(np.arange(cells.start, cells.stop) - lengths[0], gain)
        # No length shrinks as the total grows, so they are sorted.
        places = np.searchsorted(lengths - lengths[0], rests, side="right")
        totals = np.append(self._totals, self._first + self._grid)
        return np.asarray(totals[places] + periods * self._grid)

    def least_fed(self, track: Track, cells: range) -> Numbers:
        """Gives, for each cell of a chunk, the input cells fed before the tensor starts there."""
        gain, step = track.rate.as_integer_ratio()
        return np.asarray(-(np.arange(cells.start, cells.stop) * step // gain))

    def tail(self, track: Track) -> tuple[int, ...]:
        remainders = np.arange(self._grid)
        if not isinstance(track.length, int):
            return tuple(at(track.length, remainders).tolist())
        gained = (math.floor((rest - self._first) * track.rate) for rest in remainders.tolist())
        return tuple(track.length + cells for cells in gained)


def _cells_spent(walk: Walk) -> dict[Track, float]:
    """Counts, for each track, the fewest cells that the next layer on any way uses up."""
    spent = defaultdict[Track, float](lambda: math.inf)
    for track in reversed(walk.tracks.values()):
        move, is_layer = track.move, track.node and isinstance(track.node.op, ops.Combining)
        own = move.extent - 1 if isinstance(move, Slide) else 0
        for source in track.sources:
            spent[source] = min(spent[source], own + (0 if is_layer else spent[track]))
    return spent


def _check_table(track: Track, cells: int) -> None:
    if cells > LARGEST_TABLE:
        raise PadtoolError(
            f"one run would hold more than {LARGEST_TABLE:,} cells of '{track.tensor.name}' along "
            "time, which is padtool's limit"
        )


class Int8Grid(NamedTuple):
    """The floats that a DequantizeLinear makes of int8 numbers."""

    node: Node
    scale: float
    zero_point: int


@dataclass(frozen=True)
class Signal:
    """What each run of the streamed model has of one tensor."""

    track: Track
    data: Data
    cells: range
    """The cells of the original's tensor that the first run has. Each later run has those one
    chunk further on. They are at least a chunk long, and start behind 0 only with a `lead`."""
    is_finite: bool = False
    """Whether the cells outside the original's tensor hold no NaN and no infinity."""
    lead: float | Data | None = None
    """What each cell in front of the first run's holds: a Pad's fill, or the one cell that the
    layers behind the Pad make of it."""
    grid: Int8Grid | None = None
    """The grid on which all its values lie, if its states are to hold the integers."""


class State(NamedTuple):
    input: NewTensor
    output: NewTensor
    initial: float


class Signals:
    """The streamed model so far: the signal of each track, and the states."""

    def __init__(self, model: Model, axis: TimeAxis, chunk: int) -> None:
        self.walk, self.view = axis.walk, axis.walk.graph
        self.timing, self.chunk = Timing(axis), chunk
        self.build = Builder(model, values=self.view.analysis.values)
        self.reemit, self.masks = Reemitter(self.build, [axis.walk]), Masks(self.build)
        self.terms, self.names = self.masks.terms, Names(model.analysis.graph)
        self.of: dict[Track, Signal] = {}
        self.states: list[State] = []
        self.nodes: list[NewNode] = []
        """The new nodes that write a named tensor, in running order."""
        self.valid: NewTensor | None = None
        self.history = 0
        """The input cells that the longest state stands for."""
        self._waits: dict[Node | None, int] = {}
        """The first runs in which a node's outputs are wrong, since it copies a later cell."""
        self._histories: dict[tuple[Data, float | Data], Signal] = {}
        """The longest so far for some data, by what it starts as."""
        self._masks: dict[Hashable, Term] = {}
        self._counters: dict[int, Term] = {}

    def chunk_of(self, track: Track) -> int:
        return self.chunk * track.rate.numerator // track.rate.denominator

    def size(self, track: Track, cells: int) -> Size:
        return self.reemit.size(track.tensor, {self.walk: cells})

    def up_to(self, track: Track, stop: int, has_lead: bool = False, wait: int = 0) -> range:
        """Gives a chunk that ends here. Without a lead, one that would start behind 0 is longer.

        The cells from 0 on can be right only after `wait` runs, or when their sources are. A cheap
        operator gives them all again in that run, which spares a delay. A layer gives them later.
        """
        chunk, node = self.chunk_of(track), track.node
        if wait := max([wait, *(self._waits.get(each.node, 0) for each in track.sources)]):
            if node and isinstance(node.op, _CHEAP):
                self._waits[node] = wait
            else:
                stop = min(stop, (1 - wait) * chunk + self.timing.first_needed[node])
                has_lead, wait = False, 0
        if -stop > LARGEST_TENSOR * track.rate:
            raise PadtoolError(f"the delay is more than {LARGEST_TENSOR:,} cells, padtool's limit")
        start = stop - chunk
        return range(start if has_lead and not wait else min(start, -wait * chunk), stop)

    def one_chunk(self, signal: Signal) -> range:
        """Gives the latest cells of a signal that are one chunk long, right, and skip none."""
        chunk, wait = self.chunk_of(signal.track), self._waits.get(signal.track.node, 0)
        stop = min(signal.cells.stop, (1 - wait) * chunk)
        return range(stop - chunk, stop)

    def lead_cell(self, signal: Signal) -> Data:
        if isinstance(lead := signal.lead, Data):
            return lead
        assert lead is not None
        size = with_length(self.build.size(signal.data), signal.track.place.axis, 1)
        return self.build.filled(size, lead, signal.data)

    def usable_stop(self, signal: Signal, ends: Ends) -> int:
        """Stops where a full first chunk still tells that the tensor has not ended, for a mask."""
        stop = signal.cells.stop
        return min(stop, self.timing.length(signal.track, self.chunk)) if ends.end else stop

    def add_state(self, size: Size, like: Tensor | None, initial: float) -> State:
        before, after = (
            NewTensor(self.names.unused(f"{role}_{len(self.states)}"), size, like)
            for role in ("state", "next_state")
        )
        self.states.append(State(before, after, initial))
        return self.states[-1]

    def hand_on(self, state: State, result: Data) -> None:
        assert isinstance(result, NewNode)
        self.nodes.append(replace(result, outputs=(state.output,)))

    @property
    def fed(self) -> Term:
        """The counter of the input cells in front of this chunk."""
        return self.counter(self.chunk)

    def counter(self, step: int) -> Term:
        """Gives a state that starts at 0, and grows by this much in each run."""
        if step not in self._counters:
            self._counters[step] = self._new_counter(step)
        return self._counters[step]

    @cached_property
    def has_masks(self) -> bool:
        """Whether the opset has masks. A causal model can do without."""
        return not self.build.refusal(NewNode(ops.Elementwise("less"), (), (1,), None))

    def in_first_runs(self, count: int) -> Term:
        return self.fed < (count - 1) * self.chunk + 1

    @cached_property
    def _left(self) -> Term:
        """The real input cells from the start of this chunk on, as far as they are known."""
        self.valid = NewTensor(self.names.unused("valid"), (1,), None)
        valid = self.terms.of(self.valid)
        return valid - self._new_counter(self.chunk - valid)

    def _new_counter(self, step: Term | int) -> Term:
        state = self.add_state((1,), None, 0)
        counter = self.terms.of(state.input)
        self.hand_on(state, (counter.at_most(MOST_COUNTED) + step).data)
        return counter

    def cut(self, signal: Signal, cells: range, reader: Node, start: float | None = None) -> Signal:
        """Gives these cells. Earlier ones come from a state that starts as the lead or `start`."""
        if cells == signal.cells:
            return signal
        if not signal.track.place.is_plain:
            raise refusal(reader, "Its input needs a delay, but has time merged with another axis.")
        if cells.start < signal.cells.start:
            initial = self.build.zero(signal.data) if start is None else start
            signal = self._with_history(signal, cells.start, initial)
        part = slice(cells.start - signal.cells.start, cells.stop - signal.cells.start)
        data = self.build.slice(signal.data, {signal.track.place.axis: part})
        return replace(signal, data=data, cells=cells)

    def _with_history(self, signal: Signal, start: int, fill: float) -> Signal:
        initial = fill if signal.lead is None else signal.lead
        key, axis = (signal.data, initial), signal.track.place.axis
        longest = self._histories.get(key, signal)
        # A crop counts the cells of the same data from elsewhere.
        data, known = longest.data, signal.cells.stop - len(longest.cells)
        if (missing := known - start) > 0:
            size, chunk = self.build.size(data), self.chunk_of(signal.track)
            state, earlier = self._earlier(signal, with_length(size, axis, missing), initial)
            data = self.build.concat([earlier, data], axis)
            kept = self.build.slice(data, {axis: slice(chunk, chunk + missing)})
            self.hand_on(state, self.quantised(kept, signal.grid) if signal.grid else kept)
            self.history = max(self.history, math.ceil(missing / signal.track.rate))
        cells = range(min(start, known), signal.cells.stop)
        self._histories[key] = replace(signal, data=data, cells=cells)
        return self._histories[key]

    def _earlier(self, signal: Signal, size: Size, initial: float | Data) -> tuple[State, Data]:
        """Adds a state, and gives the cells that it stands for."""
        like, zero = like_of(signal.data), self.build.zero(signal.data)
        number = zero if isinstance(initial, Data) else initial
        if grid := signal.grid:
            stored = round(number / grid.scale) + grid.zero_point
            state = self.add_state(size, grid.node.data, stored)
            cells: Data = self.reemit.with_inputs(grid.node, {0: state.input}, size, {})
        else:
            state = self.add_state(size, like, number)
            cells = state.input
        if not isinstance(initial, Data):
            return state, cells
        # A state starts as one number, so the first run puts the lead in its place.
        is_first = self.in_first_runs(1)
        if self.build.dtype(signal.data) not in FLOATS:
            return state, replace(self.masks.where(is_first, initial, cells), size=size)
        # Adding it to the state's zeros is much quicker than Where.
        once = self.masks.fill_outside(initial, is_first, 0, is_finite=False)
        return state, NewNode(ops.Elementwise("add"), (cells, once), size, like)

    def quantised(self, data: Data, grid: Int8Grid) -> NewNode:
        side = ops.Quantization(ops.Input(1), ops.Input(2))
        scale, zero = (self.reemit.operand(grid.node, grid.node.input(at), {}) for at in (1, 2))
        # Without a zero point, it would give uint8.
        zero = zero or Stored(
            np.zeros_like(self.view.operands(grid.node)[1].content(), np.int8), grid.node.data
        )
        op = ops.Quantize(None, side, is_exact=True)
        return NewNode(op, (data, scale, zero), self.build.size(data), grid.node.data)

    def padded(self, signal: Signal, cells: range, fill: float, ends: Ends, reader: Node) -> Signal:
        """Gives these cells, with the fill beyond the given ends of the tensor."""
        if any(ends):
            signal = self.without_lead(signal, reader)
        if (stop := self.usable_stop(signal, ends)) < signal.cells.stop:
            known = range(min(stop - self.chunk_of(signal.track), signal.cells.start), stop)
            signal = self.cut(signal, known, reader)
        found = self.cut(self._masked(signal, fill, ends), cells, reader, fill)
        return found if abs(fill) < _OVERFLOWING else replace(found, is_finite=False)

    def without_lead(self, signal: Signal, reader: Node) -> Signal:
        cells = range(min(signal.cells.start, 0), signal.cells.stop)
        return replace(self.cut(signal, cells, reader), lead=None)

    def mirrored(self, signal: Signal, cells: range, mode: ops.PadMode, pad: Track) -> Signal:
        """Gives these cells, with copies beyond the ends as a Pad of this mode makes them."""
        assert pad.node
        ends, track = self.timing.overruns[pad], signal.track
        # The last cell of a mirror copies one that lies up to twice its length back.
        back = self.timing.longest_end_pad(pad) * (1 if mode == "edge" else 2) if ends.end else 0
        read = range(cells.start - back, cells.stop)
        places, part = self.terms.numbered(range(back, len(read))), self.cut(signal, read, pad.node)
        first = last = None
        if ends.start:
            gain, step = track.rate.as_integer_ratio()
            # From there on the start is out of sight, and the product must not overflow.
            held = self.fed.at_most(max(-(read.start // gain), 0) * step)
            first = -read.start - held // step * gain
        if ends.end:
            last = self._cells_left(track, read.start) - (read.start + 1)
        # Cells that the Pad does not have, and those that must wait, take any other.
        places = copied_places(places, mode, first, last).at_least(0).at_most(len(read) - 1)
        data = self.build.gather(part.data, track.place.axis, places.data)
        return Signal(track, data, cells, part.is_finite)

    def _cells_left(self, track: Track, least: int) -> Term:
        """Builds a track's length, less its cells in earlier runs. It stops below `least`.

        While the signal goes on, that is the least length that it can still have.
        """
        lengths = self.timing.next_lengths(track)
        grid, gain = len(lengths), int(len(lengths) * track.rate)
        # Formats divide towards zero, so whole grids are added.
        added = max((lengths[0] - least) // gain + 1, 0)
        formula = Periodic.of_values([n - added * gain for n in (*lengths, lengths[0] + gain)])
        return self.terms.evaluated(formula, (self._left + added * grid).at_least(0))

    def without_nan(self, signal: Signal) -> Signal:
        """Gives the same cells, with ordinary numbers beyond the tensor's ends."""
        if signal.is_finite or self.build.dtype(signal.data) not in FLOATS:
            return signal
        return self._masked(signal, 0, self.timing.passed_ends)

    def _masked(self, signal: Signal, fill: float, ends: Ends) -> Signal:
        # A signal that starts at its first cell needs no mask there: its state starts as the fill.
        starts_early = signal.cells.start < 0
        if not any(ends := Ends(ends.start and starts_early, ends.end)):
            return signal
        mask = self.inside(signal.track, signal.cells, ends, len(self.build.size(signal.data)))
        data = self.masks.fill_outside(signal.data, mask, fill, signal.is_finite)
        covers_all = ends.end and (ends.start or not starts_early)
        return replace(signal, data=data, is_finite=signal.is_finite or covers_all)

    def with_edges(self, data: Data, track: Track, cells: range, taps: Pair, step: int = 1) -> Data:
        """Repeats the nearest tap inside in that many taps beyond each end, `step` apart."""
        inside, rank = partial(self.inside, track, cells), len(self.build.size(data))
        before, behind = (partial(inside, Ends(not end, end), rank) for end in (False, True))
        data = self.masks.repeat_edge(data, track.place.axis, before, taps[0], -step)
        return self.masks.repeat_edge(data, track.place.axis, behind, taps[1], step)

    def inside(self, track: Track, cells: range, ends: Ends, rank: int, margin: int = 0) -> Term:
        """Builds a mask that is false beyond these ends, or beyond a margin around them."""
        axis = track.place.axis - rank
        key = track.rate, track.length, cells, ends, axis, margin
        if key not in self._masks:
            _check_table(track, len(cells))
            parts = []
            if ends.start:
                least = self.timing.least_fed(track, moved(cells, margin))
                parts.append(self.masks.reached(self.fed, least, axis))
            if ends.end:
                # After a full chunk, the total is at least the next length that the model takes.
                least = np.minimum(
                    self.timing.least_totals(track, moved(cells, -margin)), self.chunk
                )
                parts.append(self.masks.reached(self._left, least, axis))
            self._masks[key] = reduce(operator.and_, parts)
        return self._masks[key]


def moved(cells: range, by: int) -> range:
    return range(cells.start + by, cells.stop + by)
