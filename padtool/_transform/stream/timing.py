"""Where each tensor starts and ends in a stream, and which of its ends a reader passes."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from padtool._analysis.axes.measure import grid_of, period_of
from padtool._analysis.axes.moves import Move, Resample, Slide, Spread
from padtool._analysis.axes.samples import Numbers, at
from padtool._analysis.axes.tracks import Track
from padtool._core.errors import PadtoolError
from padtool._core.geometry import Pair
from padtool._core.limits import LARGEST_FIELD_TABLE, LONGEST_DELAY, LONGEST_MASK
from padtool._core.sizes import Sizes
from padtool._core.work import spend
from padtool._graph import operators as ops
from padtool._graph.graph import Node
from padtool._transform.stream.time_axis import TimeAxis
from padtool._transform.stream.totals import exact_totals, promised_remainders


class Ends(NamedTuple):
    start: bool
    end: bool


class Timing:
    """It holds for any chunk, and a total's remainder by the grid is all that it depends on."""

    def __init__(self, axis: TimeAxis, promise: int) -> None:
        """Every total is a multiple of `promise`."""
        walk, self._is_fixed = axis.walk, isinstance(axis.sizes, int)
        self.grid = math.lcm(grid_of(walk, next(iter(walk.inputs.values()))), period_of(walk))
        if self.grid > LARGEST_FIELD_TABLE:
            raise PadtoolError(f"the grid is more than {LARGEST_FIELD_TABLE:,}, padtool's limit")
        if isinstance(axis.sizes, int):
            self.sizes = Sizes(axis.sizes, self.grid, (axis.sizes % self.grid,))
            promised_remainders(self.sizes, self.grid, promise)
            self.multiple = 1 if axis.sizes % self.grid else self.grid
            self._totals = np.array([axis.sizes])
        else:
            self.grid = math.lcm(self.grid, axis.sizes.period)
            self.sizes, self.multiple = exact_totals(walk, axis.sizes, self.grid, promise)
            self._totals = promised_remainders(self.sizes, self.grid, self.multiple)
        self._tracks = list(walk.tracks.values())
        self.overruns = self._overruns(list(walk.outputs.values()))
        """For each track with a move, the ends of its source past which a needed cell reads."""
        passed = self.overruns.values()
        self.passed_ends = Ends(any(e.start for e in passed), any(e.end for e in passed))
        """The ends that any of them passes. Beyond the others, no tensor holds a NaN."""

    def begin(self, move: Slide | Spread) -> int:
        return (
            move.begin if isinstance(move.begin, int) else move.begin.formula(int(self._totals[0]))
        )

    def span(self, move: Move, cell: int) -> tuple[int, int]:
        """The first and the last cell that it reads."""
        if isinstance(move, Resample):
            return move.span(cell)
        if isinstance(move, Slide):
            first = cell * move.stride - self.begin(move)
            return first, first + move.extent - 1
        place = cell + self.begin(move)
        return min(
            -((move.extent - 1 - place) // move.stride), place // move.stride
        ), place // move.stride

    def taps_outside(self, pool: Track, data: Track, shift: int) -> Pair | None:
        """The most taps of one window in front of `data`, and behind it.

        None if a window can miss the data. A Pad between the two puts `shift` cells in front.
        """
        move = pool.move
        assert isinstance(move, Slide)
        begin, step = self.begin(move) + shift, move.dilation
        last_starts = (np.array(self._lengths(pool)) - 1) * move.stride - begin
        room = np.array(self._lengths(data)) - last_starts
        if begin >= move.extent or room.min() < 1:
            return None
        if step > 1 and begin > 0:
            # A short signal can lie between two taps.
            _check_delay(count := self.grid + math.ceil(move.extent / data.rate))
            spend(count // 5)
            totals = self.sizes.min + np.arange(count)
            totals = totals[np.isin(totals % self.grid, self._totals % self.grid)]
            first_taps = np.maximum.accumulate(np.arange(-begin, 0, move.stride) % step)
            windows = at(pool.length, totals).clip(1, len(first_taps))
            if (first_taps[windows - 1] >= at(data.length, totals)).any():
                return None
        return math.ceil(max(begin, 0) / step), math.ceil(max(move.extent - room.min(), 0) / step)

    def _overruns(self, outputs: list[Track]) -> dict[Track, Ends]:
        """Goes back from the outputs, since a crop can make an earlier pad harmless."""
        needed = {track: (0, self._lengths(track)) for track in outputs}
        found = {}
        for track in reversed(self._tracks):
            if track not in needed:
                continue
            first, stops = needed[track]
            if track.move or _is_linear_resize(track.node):
                first = self._cells_read(track, first)[0]
                stops = [self._cells_read(track, stop - 1)[1] + 1 for stop in stops]
                lengths = self._lengths(track.sources[0])
                if track.move:
                    found[track] = Ends(first < 0, any(map(int.__gt__, stops, lengths)))
                first, stops = max(first, 0), list(map(min, stops, lengths))
            if track.node and isinstance(track.node.op, ops.Recurrent):
                first = 0
            for source in track.sources:
                earlier, others = needed.get(source, (first, stops))
                needed[source] = min(first, earlier), list(map(max, stops, others))
        return found

    def _cells_read(self, track: Track, cell: int) -> tuple[int, int]:
        first, last = self.span(track.move, cell) if track.move else (cell, cell)
        # Runtimes also read a neighbour whose weight is 0, and that must not be NaN.
        spare = first == last and _is_linear_resize(track.node)
        return first - spare, last + spare

    def _lengths(self, track: Track) -> list[int]:
        spend(len(self._totals))
        length = track.length
        return (
            [length]
            if self._is_fixed and isinstance(length, int)
            else at(length, self._totals).tolist()
        )

    def known_stop(self, track: Track, chunk: int) -> int:
        """Up to this cell, a full first chunk tells that the tensor has not ended."""
        total = int(self._totals[0])
        steps = -((total - chunk) // self.grid)
        return self._lengths(track)[0] + int(steps * self.grid * track.rate)

    def least_totals(self, track: Track, cells: range) -> Numbers:
        """For each cell, the least total at which the tensor has it."""
        gain = int(self.grid * track.rate)
        _check_mask(track, cells)
        some = np.array(cells[:gain])
        spend(len(cells) // 20 + len(some) * len(self._totals) // 50)
        steps = (some - np.array(self._lengths(track))[:, None]) // gain + 1
        totals = (self._totals[:, None] + steps * self.grid).min(0)
        periods, places = np.divmod(np.arange(len(cells)), gain)
        return _checked(totals[places] + periods * self.grid)

    def least_fed(self, track: Track, cells: range) -> Numbers:
        """For each cell of a chunk, the input cells to be fed before the tensor starts there."""
        _check_mask(track, cells)
        spend(len(cells) // 10)
        count, step = track.rate.as_integer_ratio()
        return _checked(-(np.array(cells) * step // count))

    def tail(self, track: Track) -> tuple[int, ...]:
        spend(3 * self.grid)
        if not self._is_fixed:
            return tuple(at(track.length, np.arange(self.grid)).tolist())
        (length,), total = self._lengths(track), int(self._totals[0])
        return tuple(length + math.floor((rest - total) * track.rate) for rest in range(self.grid))


def _is_linear_resize(node: Node | None) -> bool:
    return node is not None and isinstance(node.op, ops.Resize) and node.op.mode == "linear"


def _checked(cells: Numbers) -> Numbers:
    _check_delay(np.abs(cells).max())
    return cells


def _check_mask(track: Track, cells: range) -> None:
    """It takes a number for each cell, and one long Pad makes a run start with that many."""
    _check_delay(len(cells) / track.rate / 2)
    if len(cells) > LONGEST_MASK:
        raise PadtoolError(
            f"one run would hold more than {LONGEST_MASK:,} cells of '{track.tensor.name}' along "
            "time, which is padtool's limit"
        )


def _check_delay(cells: Fraction | int) -> None:
    if cells > LONGEST_DELAY:
        raise PadtoolError(f"the delay is more than {LONGEST_DELAY:,} cells, padtool's limit")
