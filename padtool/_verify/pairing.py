"""Pairs the sites of two models, whose names, order and layout may all have changed."""

from __future__ import annotations

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from padtool._analysis.analysis import Analysis
from padtool._analysis.sites import Site, UnreadSite, WindowSite
from padtool._graph.graph import Tensor
from padtool._graph.values import Array
from padtool._run.runs import SiteRun
from padtool._verify.weights import Constants, Summary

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
_Step = Callable[[list[_Candidate], list[_Candidate]], Iterator[tuple[Site, Site]]]
_SURE_KEYS: list[_Key] = [
    lambda c: (c.weights, c.outline, c.result) if c.result else None,
    lambda c: (c.weights, c.outline, c.depth, c.pads, c.site.output_size),
    lambda c: (c.weights, c.depth) if c.weights else c.weights,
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
    """For each site, the most convolutions on a way to it."""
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
    constants: Sequence[Constants],
    runs: Sequence[Mapping[Hashable, SiteRun]],
    by_name: bool,
) -> dict[Site, Site]:
    """Each site of A that has a counterpart in B."""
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
    """A name repeats with each call of its function, so namesakes are numbered."""
    seen = Counter[Hashable]()
    found: dict[Hashable, Site] = {}
    for site in sites:
        name = site.node.graph.label, site.name
        seen[name] += 1
        found[name, seen[name]] = site
    return found


def _by_structure(a: list[_Candidate], b: list[_Candidate]) -> dict[Site, Site]:
    pairs: dict[Site, Site] = {}
    sure, weak = ([partial(_by_key, key) for key in keys] for keys in (_SURE_KEYS, _WEAK_KEYS))
    steps: list[_Step] = [*sure, _by_like_weights, *weak]
    for step in steps:
        pairs.update(step(a, b))
        taken = set(pairs.values())
        a, b = [c for c in a if c.site not in pairs], [c for c in b if c.site not in taken]
    if len(a) == len(b):
        pairs.update((one.site, other.site) for one, other in zip(a, b, strict=True))
    return pairs


def _by_key(key: _Key, a: list[_Candidate], b: list[_Candidate]) -> Iterator[tuple[Site, Site]]:
    waiting: defaultdict[Hashable, deque[Site]] = defaultdict(deque)
    for other in b:
        waiting[key(other)].append(other.site)
    for one in a:
        if key(one) is not None and waiting[key(one)]:
            yield one.site, waiting[key(one)].popleft()


def _by_like_weights(a: list[_Candidate], b: list[_Candidate]) -> Iterator[tuple[Site, Site]]:
    """For a copy in another precision: the weights that clearly point the same way."""
    groups: defaultdict[Hashable, list[dict[Site, Array]]] = defaultdict(lambda: [{}, {}])
    for side, candidates in enumerate((a, b)):
        for each in candidates:
            if each.sample is not None and 0 < (norm := np.linalg.norm(each.sample)) < np.inf:
                groups[each.outline][side][each.site] = each.sample / norm
    for first, second in groups.values():
        if first and second and max(len(first), len(second)) <= _MOST_LOOKALIKES:
            cosines = np.array([*first.values()]) @ np.array([*second.values()]).T
            is_like = cosines > _LEAST_COSINE
            is_clear = is_like & (is_like.sum(0) == 1) & (is_like.sum(1, keepdims=True) == 1)
            ones, others = [*first], [*second]
            yield from ((ones[m], others[n]) for m, n in np.argwhere(is_clear))
