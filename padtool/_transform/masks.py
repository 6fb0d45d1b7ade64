"""Puts a fill beyond a tensor's real length, along any number of axes.

A mask is true for the real cells. It is broadcast against the data, so those of several axes are
joined with `&`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from dataclasses import replace

import numpy as np

from padtool._analysis.reach import Numbers
from padtool._analysis.sites import MIRROR_SPARES, WindowSite
from padtool._core.geometry import Axis, Window
from padtool._graph import operators as ops
from padtool._graph.patch import Data, NewNode
from padtool._graph.values import FLOATS
from padtool._rewrite.builder import Builder, like_of
from padtool._transform.reemit import refusal
from padtool._transform.terms import Term, Terms

_SHORT_MASK = 16
"""Up to this many cells, a mask's own numbers take no more room than the node that they save."""
_AWAY_FROM_ZERO = 1 + 2.0**-20
"""Moves a tie off the middle by more than floats err, and by less than any other quotient lies."""
_EXACT_TAPS = 1024
"""Up to this many cells in a window, that holds."""
CHANGING_DIVISOR = "Its divisor changes near the ends"
MAY_ROUND = "and a quantised model could then round differently. Let it count its padding."


class Masks:
    """Builds masks and applies them. Layers share them, so equal ones are built once."""

    def __init__(self, build: Builder) -> None:
        self._build, self.terms = build, Terms(build)
        self._made: dict[Hashable, NewNode] = {}

    def reached(self, counter: Term, least: Numbers, axis: int) -> Term:
        """Builds a mask of the cells whose entry in `least` the counter has reached.

        For a counter that holds the real length of the axis, `least` is 1, 2, 3 and so on. The
        axis is counted from the end.
        """
        # Counted from the first cell, most masks have the same numbers, which are stored once.
        first = int(least[0]) - 1 if len(least) > _SHORT_MASK else 0
        below = (least - 1 - first).reshape(-1, *[1] * (-1 - axis))
        return self.terms.constant(below) < counter - first

    def where(self, mask: Term, data: Data, otherwise: Data) -> NewNode:
        size, like = self._build.size(data), like_of(data)
        return NewNode(ops.Elementwise("where"), (mask.data, data, otherwise), size, like)

    def fill_outside(self, data: Data, mask: Term, fill: float, is_finite: bool) -> NewNode:
        """Puts the fill where the mask is false. Unless it `is_finite`, the data may hold NaN."""
        size, dtype, like = self._build.size(data), self._build.dtype(data), like_of(data)
        if is_finite and fill == 0 and dtype in FLOATS:
            # A product is much quicker than Where, but would let NaN through.
            new = NewNode(ops.Elementwise("multiply"), (data, mask.cast(dtype).data), size, like)
        else:
            new = self.where(mask, data, self._build.stored(np.full((1,) * len(size), fill), data))
        return self._made.setdefault((data, mask, fill), new)

    def repeat_edge(
        self, data: Data, axis: int, mask: Callable[[int], Term], taps: int, step: int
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

    def average(self, site: WindowSite, data: Data, mean: Callable[[Term], Term]) -> Data:
        """Emits a pool that must not count the cells beyond a real length.

        `mean` pools floats, and corrects the divisor. Of quantised data it gets the stored numbers,
        whose sums floats hold exactly. Ties are then rounded away from zero, as LiteRT does.
        """
        cells = self.terms.of(data)
        if site.layer.dtype in FLOATS:
            result = self.terms.typed(mean(cells), site.output)
        else:
            _check_exact_in_floats(site)
            rounded = (mean(cells.cast("float32")) * _AWAY_FROM_ZERO).apply("round")
            result = self.terms.typed(rounded, site.output)
        if site.layer.op.activation == "none":
            return result
        # A pool of single cells applies the fused activation, and nothing else.
        return self._build.window(site, result, Window((Axis(1),) * len(site.layer.axes)), None)

    def plain_pool(self, pool: NewNode, dtype: str) -> Term:
        """Makes a new pool work on plain floats, with no activation."""
        op = pool.op
        assert isinstance(op, ops.WindowOp)
        op = op if op.activation == "none" else replace(op, activation="none")
        return self.terms.of(replace(pool, op=op, like=None, dtype=dtype))


def _check_exact_in_floats(site: WindowSite) -> None:
    """Refuses a pool whose stored numbers floats cannot average as the runtime does."""
    is_on_bytes = site.layer.dtype in ("int8", "uint8") and site.data.scale
    if site.layer.dtype == "bfloat16":
        trouble = "which padtool does not compute in bfloat16. Let it count its padding."
    elif not (is_on_bytes and site.node.keeps_encoding and site.kind == "average_pool"):
        trouble = MAY_ROUND
    elif math.prod(site.window.kernel) > _EXACT_TAPS:
        trouble = (
            f"and with more than {_EXACT_TAPS:,} cells in a window it could round differently."
        )
    else:
        return
    raise refusal(site.node, f"{CHANGING_DIVISOR}, {trouble}")


def copied_places(places: Term, mode: ops.PadMode, first: Term | None, last: Term | None) -> Term:
    """Turns the places beyond the first and the last cell back as a mirror does, or stops them."""
    spare = MIRROR_SPARES.get(mode)
    if first:
        places = places.at_least(first if spare is None else first * 2 - (1 - spare) - places)
    if last:
        places = places.at_most(last if spare is None else last * 2 + (1 - spare) - places)
    return places
