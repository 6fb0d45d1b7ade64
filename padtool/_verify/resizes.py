"""Finds the Resizes of two models that sample other cells."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from padtool._analysis.analysis import Analysis
from padtool._graph import operators
from padtool._graph.graph import Node, Tensor
from padtool._proof.reference import sampled_places
from padtool._run.runs import Trace, place_of


@dataclass(frozen=True)
class Resize:
    node: Node
    op: operators.Resize
    lengths: tuple[tuple[int, int], ...] | None
    """Before and after, for each axis whose length it changes. None if they are not known."""

    @property
    def sampling(self) -> str:
        rounding = (
            f" and {self.op.rounding}" if self.op.mode == "nearest" and self.op.rounding else ""
        )
        return f"{self.op.mode} with {self.op.alignment}{rounding}" + (
            ", antialiased" if self.op.antialias else ""
        )


def resizes(analysis: Analysis, trace: Trace) -> list[Resize]:
    """With the sizes of this run, or else those that the file fixes."""

    def size(tensor: Tensor | None) -> list[int]:
        found = trace.shapes.get(place_of(tensor), analysis.values[tensor].size) if tensor else None
        return [] if not found or None in found else [length or 0 for length in found]

    found = []
    for node in analysis.graph.running_order():
        if isinstance(node.op, operators.Resize):
            before, after = size(node.data), size(node.output)
            lengths = tuple((m, n) for m, n in zip(before, after, strict=False) if m != n)
            found.append(Resize(node, node.op, lengths if before and after else None))
    return [resize for resize in found if resize.lengths != ()]


def paired(a: list[Resize], b: list[Resize]) -> Iterator[tuple[Resize | None, Resize | None]]:
    """By name, then by sizes, then in order."""
    for key in (_by_name, _by_lengths, lambda _: None):
        waiting: defaultdict[Hashable, deque[Resize]] = defaultdict(deque)
        for other in b:
            waiting[key(other)].append(other)
        left = []
        for one in a:
            if waiting[key(one)]:
                yield one, waiting[key(one)].popleft()
            else:
                left.append(one)
        a, b = left, [other for queue in waiting.values() for other in queue]
    yield from ((one, None) for one in a)
    yield from ((None, other) for other in b)


def _by_name(resize: Resize) -> Hashable:
    return resize.node.name, resize.lengths


def _by_lengths(resize: Resize) -> Hashable:
    return resize.lengths


def difference(a: Resize, b: Resize) -> str | None:
    if a.sampling == b.sampling or _sample_alike(a, b):
        return None
    return f"it samples other cells: {a.sampling} in A; {b.sampling} in B"


def _sample_alike(a: Resize, b: Resize) -> bool:
    if a.op.mode != b.op.mode or a.lengths is None or a.lengths != b.lengths:
        return False
    if a.op.antialias != b.op.antialias:
        return False
    if {a.op.alignment, b.op.alignment}.difference(operators.PLAIN_ALIGNMENTS):
        return False
    return all(
        np.array_equal(sampled_places(a.op, *axis), sampled_places(b.op, *axis))
        for axis in a.lengths
    )
