"""Finds the total lengths at which a stream is exact, and refuses if the user may feed others."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from padtool._analysis.analysis import Analysis
from padtool._analysis.axes.moves import Move, Resample
from padtool._analysis.axes.samples import Numbers, at
from padtool._analysis.axes.tracks import SAMPLES_BY_LENGTH, Track
from padtool._analysis.axes.walk import Walk
from padtool._core.errors import PadtoolError
from padtool._core.lengths import Dim, Length, known
from padtool._core.parsing import LARGEST_LENGTH
from padtool._core.sizes import Sizes
from padtool._core.work import spend
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._transform.stream.time_axis import Unstreamable

_BEGIN_VARIES = (
    "Its begin pad depends on the total length, which a stream does not know at its start."
)
_SHRINKS = "A longer signal can give it a shorter output, so no chunk tells where that ends."


class _Obstacle(NamedTuple):
    node: Node
    reason: str


def promised_remainders(sizes: Sizes, grid: int, promise: int) -> Numbers:
    """By the grid, of the totals that the model takes and that are multiples of `promise`."""
    found = np.arange(0, grid, math.gcd(promise, grid))
    if not len(found := found[np.isin(found % sizes.period, sizes.residues)]):
        raise PadtoolError(
            f"the model takes no length that is a multiple of {promise}, only {sizes}; "
            "give another --multiple, or none"
        )
    return found


def exact_totals(walk: Walk, sizes: Sizes, grid: int, promise: int) -> tuple[Sizes, int]:
    """The totals of a dynamic length, and the least number of which they must be multiples."""
    obstacles = _by_multiple(walk, promised_remainders(sizes, grid, 1), grid)
    shortest_promised = _next_total(sizes, grid, promise, 1)
    obstacle = obstacles[math.gcd(promise, grid)]
    working = [n for n, found in obstacles.items() if not found]
    if obstacle and not working:
        raise Unstreamable(*obstacle)
    multiple = needed = min(working, key=lambda n: (promise % n > 0, n))
    if short := _too_short(walk, sizes, grid, multiple):
        node, needed = short
        if shortest_promised < needed and not obstacle:
            reason = (
                f"At some totals below {needed}, it computes something else than at longer ones."
            )
            obstacle = _Obstacle(node, reason)
        sizes = replace(sizes, min=needed)
    if obstacle:
        raise Unstreamable(
            obstacle.node,
            f"{obstacle.reason} If every total is a multiple of {needed}, promise that with "
            f"--multiple {needed}",
        )
    return sizes, multiple


def _next_total(sizes: Sizes, grid: int, multiple: int, start: int) -> int:
    promised_remainders(sizes, grid, multiple)
    total = -(-max(start, sizes.min) // multiple) * multiple
    while total not in sizes:
        spend(1 + len(sizes.residues) // 50)
        total += multiple
    return total


def _by_multiple(walk: Walk, remainders: Numbers, grid: int) -> dict[int, _Obstacle | None]:
    """For each divisor of the grid, the first node that does not treat its multiples alike."""
    divisors = (n for n in range(1, grid + 1) if grid % n == 0)
    totals = {n: some for n in divisors if len(some := remainders[remainders % n == 0])}
    found: dict[int, _Obstacle | None] = dict.fromkeys(totals)
    seen = set[tuple[Move, Dim]]()
    for track in walk.tracks.values():
        move, node = track.move, track.node
        # Models repeat their layers.
        if not move or not node or (move, track.length) in seen:
            continue
        seen.add((move, track.length))
        for n in [n for n in found if not found[n]]:
            if isinstance(move, Resample):
                if move.misfit != 0 and at(move.misfit, totals[n]).any():
                    found[n] = _Obstacle(node, SAMPLES_BY_LENGTH.text)
            elif isinstance(move.begin, Length) and np.ptp(at(move.begin, totals[n])):
                found[n] = _Obstacle(node, _BEGIN_VARIES)
            elif np.diff(at(track.length, np.append(totals[n], totals[n][0] + grid))).min() < 0:
                found[n] = _Obstacle(node, _SHRINKS)
    return found


def _too_short(walk: Walk, sizes: Sizes, grid: int, multiple: int) -> tuple[Node, int] | None:
    """A node that treats short signals in another way, and the first total that is long enough.

    The axis was followed for a very long signal, on which no Min, Max or Slice clamps a length.
    """

    def total_from(start: int) -> int:
        return _next_total(sizes, grid, multiple, start)

    def is_long(start: int) -> bool:
        return not _exception(walk, total_from(start))

    # Many clamps change nothing that counts, so the totals at both ends of their range are tried.
    below = range((walk.least - 1) // multiple * multiple, sizes.min, -multiple)
    for short in (*islice((n for n in below if n in sizes), 1), total_from(1)):
        if node := _exception(walk, short):
            break
    else:
        return None
    while short < LARGEST_LENGTH:
        if is_long(2 * short):
            return node, total_from(bisect_left(range(2 * short), True, short, key=is_long))
        short *= 2
    raise Unstreamable(node, "What it computes depends on the total length.")


def _exception(walk: Walk, total: int) -> Node | None:
    """The first node whose operands or size at this total do not follow those of long signals."""
    graph, long = walk.graph, walk.graph.analysis

    def at_total(cells: Iterable[object]) -> list[object]:
        variable = walk.length.variable if isinstance(walk.length, Length) else None
        return [
            n.formula(total) if isinstance(n, Length) and n.variable is variable else n
            for n in cells
        ]

    def differ(expected: Iterable[object], found: Iterable[object]) -> bool:
        a, b = at_total(expected), list(found)
        numbers = (pair for pair in zip(a, b, strict=False) if all(map(np.isscalar, pair)))
        return len(a) != len(b) or any(m != n and m == m for m, n in numbers)

    def has_other_size(tensor: Tensor | None) -> bool:
        a, b = long.values[tensor].shape, short.values[tensor].shape
        return a is not None and b is not None and differ(a, b)

    def has_other_content(tensor: Tensor | None) -> bool:
        a, b = long.values[tensor].data, short.values[tensor].data
        is_computed = tensor is not None and tensor.producer is not None
        return is_computed and a is not None and b is not None and differ(a.flat, b.flat)

    shapes = {t: v.shape for t in graph.main.inputs if t and (v := long.values[t]).data is None}
    fixed = {t: shape for t, shape in shapes.items() if shape is not None}
    for tensor, axis in walk.inputs:
        fixed[tensor] = (*fixed[tensor][:axis], total, *fixed[tensor][axis + 1 :])
    short = Analysis(long.graph, {}, shapes=fixed, assumed=long.assumed)
    for node in graph.live:
        # Shape arithmetic may take another way to the same number, so only its results count.
        if long.values[node.output].data is not None:
            continue
        spend(10 + 5 * len(node.inputs))
        if any(map(has_other_size, node.outputs)) or any(map(has_other_content, node.inputs)):
            return node
        if (track := walk.tracks.get(node.output)) and _is_special_resize(track, short):
            return node
    return None


def _is_special_resize(track: Track, analysis: Analysis) -> bool:
    """Whether it is a Resize whose length here is one at which it samples by another rule."""
    move, op = track.move, track.node and track.node.op
    if not isinstance(move, Resample) or not isinstance(op, ops.Resize):
        return False
    before, after = (analysis.values[each.tensor].shape for each in (track.sources[0], track))
    if before is None or after is None:
        return False
    if move.rate < 1:
        is_single = op.alignment == "pytorch_half_pixel" and after[track.place.axis] == 1
        return is_single and move.span(0)[1] > 0
    # onnxruntime copies an input that keeps its shape. From 1.5 on, only a single cell does.
    return 1 < move.rate < 1.5 and known(before) == known(after)
