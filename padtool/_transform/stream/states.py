"""The states of a streamed model, and the counters that tell where its signal starts and ends."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from padtool._analysis.axes.samples import Numbers
from padtool._core.geometry import Size
from padtool._core.limits import LONGEST_DELAY
from padtool._core.work import spend
from padtool._graph import operators as ops
from padtool._graph.graph import Tensor
from padtool._graph.patch import Data, NewNode, NewTensor, Stored
from padtool._rewrite.arithmetic import Number, as_data, computed
from padtool._rewrite.names import Names

_MOST_COUNTED = 2 * LONGEST_DELAY
"""A counter stops here, far below the end of int32."""


class State(NamedTuple):
    input: NewTensor
    output: NewTensor
    initial: float


class States:
    def __init__(self, names: Names, chunk: int) -> None:
        self._names, self._chunk = names, chunk
        self.all: list[State] = []
        self.nodes: list[NewNode] = []
        """All new nodes of the model that write a named tensor, in running order."""
        self.valid: NewTensor | None = None
        self._thresholds: dict[tuple[bytes, Size], Stored] = {}

    def add(self, size: Size, like: Tensor | None, initial: float) -> State:
        before, after = (
            NewTensor(self._names.unused(f"{role}_{len(self.all)}"), size, like)
            for role in ("state", "next_state")
        )
        self.all.append(State(before, after, initial))
        return self.all[-1]

    def hand_on(self, state: State, result: Data) -> None:
        assert isinstance(result, NewNode)
        self.nodes.append(replace(result, outputs=(state.output,)))

    @cached_property
    def fed(self) -> NewTensor:
        """The input cells in front of this chunk."""
        state = self.add((1,), None, 0)
        self._count(state, self._chunk)
        return state.input

    @cached_property
    def left(self) -> Data:
        """The real input cells from the start of this chunk on, as far as they are known."""
        self.valid = NewTensor(self._names.unused("valid"), (1,), None)
        past_the_end = self.add((1,), None, 0)
        self._count(past_the_end, computed("subtract", self._chunk, self.valid))
        return as_data(computed("subtract", self.valid, past_the_end.input))

    def _count(self, state: State, cells: Number) -> None:
        held = computed("min", state.input, _MOST_COUNTED)
        self.hand_on(state, as_data(computed("add", held, cells)))

    def has_reached(self, counter: Data, least: Numbers, size: Size) -> NewNode:
        """A mask of this size: true for each cell whose `least` the counter has reached."""
        # Counted from the first cell, most masks have the same numbers, which are stored once.
        offset = int(least[0]) - 1
        relative = (least - least[0]).reshape([length or 1 for length in size])
        if (key := (relative.tobytes(), size)) not in self._thresholds:
            # This pays for its memory, which is more than its time.
            spend(relative.size // 2)
            self._thresholds[key] = Stored(relative)
        stored = self._thresholds[key]
        shifted = as_data(computed("subtract", counter, offset))
        return NewNode(ops.Elementwise("less"), (stored, shifted), size, None, dtype="bool")

    def is_before(self, cells: int) -> NewNode:
        """Whether this chunk starts no later than that many input cells in."""
        inputs = self.fed, Stored(np.array([cells + 1]))
        return NewNode(ops.Elementwise("less"), inputs, (1,), None, dtype="bool")
