"""Puts a fill beyond a tensor's real length, along any number of axes.

A mask lies along one axis, and is true for the real cells. Masks are broadcast against the data.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import reduce

import numpy as np

from padtool._analysis.reach import Numbers
from padtool._core.errors import PadtoolError
from padtool._core.limits import LARGEST_TABLE
from padtool._graph import operators as ops
from padtool._graph.patch import Data, NewNode, Stored
from padtool._graph.values import FLOATS
from padtool._rewrite.builder import Builder, as_data, computed, like_of


class Masks:
    """Builds masks and applies them. Layers share them, so equal ones are built once."""

    def __init__(self, build: Builder) -> None:
        self._build = build
        self._thresholds: dict[Hashable, Stored] = {}
        self._stored_cells = 0
        self._made: dict[Hashable, NewNode] = {}

    def reached(self, counter: Data, least: Numbers, axis: int, rank: int) -> NewNode:
        """Builds a mask of the cells whose entry in `least` the counter has reached.

        For a counter that holds the real length of the axis, `least` is 1, 2, 3 and so on.
        """
        size = len(least), *(1,) * (rank - 1 - axis)
        # Counted from the first cell, most masks have the same numbers, which are stored once.
        relative = (least - least[0]).reshape(size)
        stored = self._thresholds.setdefault((relative.tobytes(), size), new := Stored(relative))
        self.reserve(len(least) if stored is new else 0)
        shifted = as_data(computed("subtract", counter, int(least[0]) - 1))
        return NewNode(ops.Elementwise("less"), (stored, shifted), size, None, dtype="bool")

    def reserve(self, cells: int) -> None:
        """Counts a stored mask or a table of indices. One limit holds for all together."""
        self._stored_cells += cells
        if self._stored_cells > LARGEST_TABLE:
            raise PadtoolError(f"the masks need more than {LARGEST_TABLE:,} cells, padtool's limit")

    def all_of(self, *masks: NewNode) -> NewNode:
        """Joins masks, which may lie along different axes."""

        def both(a: NewNode, b: NewNode) -> NewNode:
            size = np.broadcast_shapes(*([n or 1 for n in each.size] for each in (a, b)))
            return NewNode(ops.Elementwise("and"), (a, b), size, None, dtype="bool")

        return reduce(both, masks)

    def as_numbers(self, mask: NewNode, dtype: str) -> NewNode:
        new = NewNode(ops.Cast(), (mask,), mask.size, None, dtype=dtype)
        return self._made.setdefault((mask, dtype), new)

    def where(self, mask: Data, data: Data, otherwise: Data) -> NewNode:
        inputs = mask, data, otherwise
        return NewNode(ops.Elementwise("where"), inputs, self._build.size(data), like_of(data))

    def fill_outside(self, data: Data, mask: NewNode, fill: float, is_finite: bool) -> NewNode:
        """Puts the fill where the mask is false. Unless it `is_finite`, the data may hold NaN."""
        size, dtype = self._build.size(data), self._build.dtype(data)
        # A product is much quicker than Where, but would let NaN through.
        if is_finite and fill == 0 and dtype in FLOATS:
            factors = data, self.as_numbers(mask, dtype)
            new = NewNode(ops.Elementwise("multiply"), factors, size, like_of(data))
        else:
            new = self.where(mask, data, self._build.stored(np.full((1,) * len(size), fill), data))
        return self._made.setdefault((data, mask, fill), new)

    def repeat_edge(
        self, data: Data, axis: int, mask: Callable[[int], Data], taps: int, step: int
    ) -> Data:
        """Repeats the nearest real cell in that many taps beyond one end of an axis.

        The taps lie `step` apart, which is negative for those in front. `mask(n)` is false from
        n cells beyond that end on.
        """
        count = self._build.size(data)[axis] or 0
        # Each round reaches twice as far, since it copies what the earlier ones have filled.
        shifts = (abs(step) << power for power in range(taps.bit_length()))
        for shift in (shift for shift in shifts if shift < count):
            earlier = slice(0, shift), slice(0, count - shift)
            later = slice(shift, count), slice(count - shift, count)
            parts = [self._build.slice(data, {axis: p}) for p in (earlier if step > 0 else later)]
            data = self.where(mask(shift - abs(step)), data, self._build.concat(parts, axis))
        return data
