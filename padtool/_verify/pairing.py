"""Pairs the sites and Resizes of two models, whose names, order and layout may all have changed."""

from __future__ import annotations

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from padtool._analysis.analysis import Analysis
from padtool._analysis.sites import Site, UnreadSite, WindowSite
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.values import Array
from padtool._proof.reference import sampled_places
from padtool._run.trace import SiteRun, Trace, place_of
from padtool._verify.weights import ModelConstants, Summary

_T = TypeVar("_T")
_MOST_LOOKALIKES, _LEAST_COSINE = 2048, 0.95


@dataclass(frozen=True, eq=False)
class _Candidate:
    """A site, with the features by which its counterpart is recognised."""

    site: Site
    depth: int
    weights: Hashable
    result: Hashable
    """Sums over its output in the run, to a few digits."""
    sample: Array | None
    """The first of its weights."""
    outline: Hashable
    """Kind, window and number of weights, without axes of length 1."""

    @property
    def pads(self) -> Hashable:
        return None if isinstance(self.site, UnreadSite) else self.site.pads


def _candidate(site: Site, depth: int, weights: Summary | None, run: SiteRun | None) -> _Candidate:
    axes = site.window.axes if isinstance(site, WindowSite) else ()
    window = tuple((axis.kernel, axis.stride) for axis in axes if axis.kernel > 1)
    outline = site.kind, window, math.prod(weights.shape) if weights else 0
    digest, sample = (
        (weights.digest, weights.sample.astype(np.float64)) if weights else (None, None)
    )
    return _Candidate(site, depth, digest, _sums(run.output if run else None), sample, outline)


def _sums(y: Array | None) -> Hashable:
    if y is None:
        return None
    return y.squeeze().shape, *(f"{part.astype(float).sum():.3e}" for part in (y, y.flat[::7]))


# From the surest sign of identity to the weakest. None matches nothing.
_Key = Callable[[_Candidate], Hashable]
_SURE_KEYS: list[_Key] = [
    lambda c: (c.weights, c.outline, c.result) if c.result else None,
    lambda c: (c.weights, c.outline, c.depth, c.pads, c.site.output_size),
    lambda c: (c.weights, c.depth) if c.weights else None,
    lambda c: c.weights,
]
_WEAK_KEYS: list[_Key] = [
    lambda c: (c.outline, c.depth, c.pads),
    lambda c: (c.outline, c.depth),
    lambda c: (c.outline, c.site.output_size),
    lambda c: (c.site.kind, c.depth),
    lambda c: c.outline,
]


def depths(analysis: Analysis) -> dict[Site, int]:
    """Counts for each site the most convolutions on a way to it."""
    of_tensor: dict[Tensor | None, int] = {}
    of_site = {}
    for node in analysis.graph.running_order():
        depth = max((of_tensor.get(tensor, 0) for tensor in node.inputs if tensor), default=0)
        if site := analysis.site_of.get(node):
            of_site[site] = depth
            depth += 1 if site.kind.startswith("conv") else 0
        of_tensor |= dict.fromkeys(node.outputs, depth)
    return of_site


def pair(
    sites: tuple[Sequence[Site], Sequence[Site]],
    depths: Sequence[Mapping[Site, int]],
    constants: Sequence[ModelConstants],
    runs: Sequence[Mapping[Hashable, SiteRun]],
    by_name: bool,
) -> dict[Site, Site]:
    """Maps each site of A that has a counterpart in B to that."""
    a, b = (
        [_candidate(s, depth[s], stored.of_site(s).summary, run.get(s.node.key)) for s in listed]
        for listed, depth, stored, run in zip(sites, depths, constants, runs, strict=True)
    )
    looks = {candidate.site: (candidate.weights, candidate.outline) for candidate in a + b}
    # Exporters number their nodes afresh, so equal names count only if they pair as well.
    choices = [_by_name(*sites) if by_name else {}, _by_structure(a, b)]
    return max(
        choices,
        key=lambda pairs: (sum(looks[x] == looks[y] for x, y in pairs.items()), bool(pairs)),
    )


def _by_name(a: Sequence[Site], b: Sequence[Site]) -> dict[Site, Site]:
    first, second = map(_named, (a, b))
    if not (first.keys() <= second.keys() or second.keys() <= first.keys()):
        return {}
    return {site: second[name] for name, site in first.items() if name in second}


def _named(sites: Sequence[Site]) -> dict[Hashable, Site]:
    """Numbers namesakes, since a name repeats with each call of its function."""
    seen = Counter[Hashable]()
    found: dict[Hashable, Site] = {}
    for site in sites:
        name = site.node.graph.label, site.name
        seen[name] += 1
        found[name, seen[name]] = site
    return found


def _by_structure(a: list[_Candidate], b: list[_Candidate]) -> dict[Site, Site]:
    sure, weak = ([partial(_by_key, key) for key in keys] for keys in (_SURE_KEYS, _WEAK_KEYS))
    pairs, a, b = _in_turn([*sure, _by_like_weights, *weak], a, b)
    if len(a) == len(b):
        pairs.update(zip(a, b, strict=True))
    return {one.site: other.site for one, other in pairs.items()}


def _in_turn(
    steps: Sequence[Callable[[list[_T], list[_T]], Iterator[tuple[_T, _T]]]],
    a: list[_T],
    b: list[_T],
) -> tuple[dict[_T, _T], list[_T], list[_T]]:
    """Lets each step pair what those before it have left, and also gives what is left at last."""
    pairs: dict[_T, _T] = {}
    for step in steps:
        pairs.update(step(a, b))
        taken = set(pairs.values())
        a, b = [each for each in a if each not in pairs], [each for each in b if each not in taken]
    return pairs, a, b


def _by_key(key: Callable[[_T], Hashable], a: list[_T], b: list[_T]) -> Iterator[tuple[_T, _T]]:
    waiting = defaultdict[Hashable, deque[_T]](deque)
    for other in b:
        waiting[key(other)].append(other)
    for one in a:
        if key(one) is not None and waiting[key(one)]:
            yield one, waiting[key(one)].popleft()


def _by_like_weights(
    a: list[_Candidate], b: list[_Candidate]
) -> Iterator[tuple[_Candidate, _Candidate]]:
    """Pairs the weights that clearly point the same way, as in a copy in another precision."""
    groups = defaultdict[Hashable, list[dict[_Candidate, Array]]](lambda: [{}, {}])
    for side, candidates in enumerate((a, b)):
        for each in candidates:
            if each.sample is not None and 0 < (norm := np.linalg.norm(each.sample)) < np.inf:
                groups[each.outline][side][each] = each.sample / norm
    for first, second in groups.values():
        if first and second and max(len(first), len(second)) <= _MOST_LOOKALIKES:
            cosines = np.array([*first.values()]) @ np.array([*second.values()]).T
            is_like = cosines > _LEAST_COSINE
            is_clear = is_like & (is_like.sum(0) == 1) & (is_like.sum(1, keepdims=True) == 1)
            ones, others = [*first], [*second]
            yield from ((ones[m], others[n]) for m, n in np.argwhere(is_clear))


@dataclass(frozen=True)
class SizedResize:
    node: Node
    op: ops.Resize
    lengths: tuple[tuple[int, int], ...] | None
    """Before and after, for each axis whose length it changes. None if they are not known."""

    @property
    def sampling(self) -> str:
        op = self.op
        rounding = f" and {op.rounding}" if op.mode == "nearest" and op.rounding else ""
        return f"{op.mode} with {op.alignment}{rounding}{', antialiased' if op.antialias else ''}"

    def difference(self, other: SizedResize) -> str | None:
        if self.sampling == other.sampling or self._samples_like(other):
            return None
        return f"it samples other cells: {self.sampling} in A; {other.sampling} in B"

    def _samples_like(self, other: SizedResize) -> bool:
        a, b = self.op, other.op
        if (a.mode, a.antialias, self.lengths) != (b.mode, b.antialias, other.lengths):
            return False
        if self.lengths is None or {a.alignment, b.alignment}.difference(ops.PLAIN_ALIGNMENTS):
            return False
        places = ((sampled_places(a, *axis), sampled_places(b, *axis)) for axis in self.lengths)
        return all(np.array_equal(*each) for each in places)


def sized_resizes(analysis: Analysis, trace: Trace) -> list[SizedResize]:
    """Lists those that change a length, at the sizes of this run or else those in the file."""

    def size(tensor: Tensor | None) -> list[int]:
        found = trace.shapes.get(place_of(tensor), analysis.values[tensor].size) if tensor else None
        return [] if not found or None in found else [length or 0 for length in found]

    found = []
    for node in analysis.graph.running_order():
        if isinstance(node.op, ops.Resize):
            before, after = size(node.data), size(node.output)
            lengths = tuple((m, n) for m, n in zip(before, after, strict=False) if m != n)
            found.append(SizedResize(node, node.op, lengths if before and after else None))
    return [resize for resize in found if resize.lengths != ()]


def paired_resizes(
    a: list[SizedResize], b: list[SizedResize]
) -> list[tuple[SizedResize | None, SizedResize | None]]:
    """Pairs them by name, then by sizes, then in order. None stands where one model has fewer."""
    keys: list[Callable[[SizedResize], Hashable]] = [
        lambda resize: (resize.node.name, resize.lengths),
        lambda resize: resize.lengths or (),
        lambda _: (),
    ]
    pairs, a, b = _in_turn([partial(_by_key, key) for key in keys], a, b)
    return [*pairs.items(), *((one, None) for one in a), *((None, other) for other in b)]
