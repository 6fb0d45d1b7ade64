"""Streams a forward RNN, GRU or LSTM, whose last state becomes the next run's first."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from padtool._analysis.axes.tracks import Track
from padtool._core.geometry import Size
from padtool._graph import operators as ops
from padtool._graph.graph import Node
from padtool._graph.patch import Data, NewNode, NewTensor
from padtool._transform.stream.context import Context
from padtool._transform.stream.signals import Signal
from padtool._transform.stream.time_axis import Unstreamable


class RecurrentLayer:
    def __init__(self, at: Context, node: Node, op: ops.Recurrent, track: Track) -> None:
        self._at, self._node, self._op, self._track = at, node, op, track
        if op.lengths and node.input(op.lengths.at):
            given = at.values[node.input(op.lengths.at)].data
            if given is None or set(given.flat) != {track.length}:
                raise Unstreamable(node, "Its sequence_lens can be other than the whole length.")
        size = at.operands.size(track, 1)
        self._state_size: Size = tuple(n for axis, n in enumerate(size) if axis != track.place.axis)

    def signal(self) -> Signal:
        at, op, axis = self._at, self._op, self._op.time_axis
        source, chunk = at.signal_of[self._track.sources[0]], at.signals.chunk_of(self._track)
        cells = at.signals.up_to(self._track, min(source.cells.stop, chunk))
        data = at.signals.cut(source, cells, self._node).data
        starts = [self._start(place) for place in op.states]
        states = [
            at.states.add(self._state_size, self._node.output, start or 0) for start in starts
        ]
        now: Sequence[Data] = [state.input for state in states]
        # The first real cell can fall inside a chunk. The layer starts anew there.
        chunks, lead = divmod(-cells.start, chunk)
        parts = []
        if lead:
            between = [self._between() for _ in states]
            parts.append(self._run(at.build.slice(data, {axis: slice(lead)}), now, between))
            now = between
        if cells.start or None in starts:
            is_first = at.states.is_before(chunks * at.chunk)
            firsts = map(self._first_state, op.states, starts)
            now = [at.signals.chosen(is_first, *pair) for pair in zip(firsts, now, strict=True)]
        rest = at.build.slice(data, {axis: slice(lead, None)})
        parts.append(self._run(rest, now, [state.output for state in states]))
        return Signal(self._track, at.build.concat(parts, self._track.place.axis), cells)

    def _start(self, place: int) -> float | None:
        """The one number that fills a first state, if there is such."""
        tensor = self._node.input(place)
        number = self._at.operands.single_value(tensor) if tensor else 0
        return number if number is not None and math.isfinite(number) else None

    def _first_state(self, place: int, start: float | None) -> Data:
        given = (
            None if start is not None else self._at.operands.of(self._node, self._node.input(place))
        )
        shape = [length or 0 for length in self._state_size]
        return given or self._at.build.stored(np.full(shape, start), self._track.tensor)

    def _between(self) -> NewTensor:
        name = self._at.names.unused(f"{self._node.name}_state")
        return NewTensor(name, self._state_size, self._node.output)

    def _run(self, data: Data, before: Sequence[Data], after: Sequence[NewTensor]) -> NewNode:
        at, op = self._at, self._op
        given: dict[int, Data | None] = {0: data, **dict(zip(op.states, before, strict=True))}
        if op.lengths:
            given[op.lengths.at] = None
        size = at.operands.size(self._track, at.build.size(data)[op.time_axis] or 0)
        new = replace(at.again(self._node, given, size), outputs=(None, *after))
        at.states.nodes.append(new)
        return new
