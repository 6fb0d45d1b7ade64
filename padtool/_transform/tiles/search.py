"""Chooses the stages and their tiles.

A shortest path through the operators picks stages by their estimates, for many limits on the head
and many prices of work. The stages that it picks are emitted, which corrects their costs for the
next round. The runtime's planner leaves gaps that no estimate foresees, so whole plans are judged
by a copy of it, and the best is then varied step by step. Effort is counted, and not timed, so the
result is the same on every machine.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from padtool._formats.tflite.arena import entry_of
from padtool._proof.records import Progress, no_progress
from padtool._transform.tiles.candidates import Candidates, Estimate
from padtool._transform.tiles.costs import ArenaCosts, TiledStage
from padtool._transform.tiles.stage import BORDERS, COLUMNS, ROWS, TilePlan, even_cuts

USUAL_WORK, MOST_WORK = 0.1, 1
"""The share of the multiply-adds that tiles may add: by default, and to reach a given arena."""
_EFFORT = 40_000
"""One search emits about this many operators. Planning one counts as a tenth."""
_EXPLORING = 0.6
"""The most of that which the shortest paths get."""
_LIMITS, _PLANS_PER_ROUND, _MOST_ROUNDS, _BRIEF_ROUNDS = 24, 4, 60, 4
_IDLE_ROUNDS, _IDLE_TILINGS = 6, 40
"""Each phase ends when so many in a row have brought nothing."""
_NEAR_THE_PEAK, _WIDEST_PEAK = 0.7, 100
"""A brief look takes the operators above this share of the peak, unless they are too many."""
_STEPS = 20
_PRICES = np.array([1e-4, 0.03, 0.1, 0.3, 1, 3, 10, 100])
"""What twice the work is worth, in arenas."""


class ArenaPlan(NamedTuple):
    stages: tuple[TiledStage, ...]
    arena: int
    multiply_adds: int
    """Those that the stages add."""


class Aim(NamedTuple):
    """The smallest arena within some added work, or with an `arena` the least work that fits."""

    most_work: float
    arena: int | None = None

    def rank(self, arena: float, work: float) -> tuple[float, float]:
        """Orders tilings from the best on."""
        if work > self.most_work or arena > (self.arena or math.inf):
            return math.inf, math.inf
        return (max(work, 0), arena) if self.arena else (arena, work)


class _Edge(NamedTuple):
    """A way to run some operators: whole, as an estimated stage, or as an emitted one."""

    first: int
    last: int
    head: float
    kept: float
    multiply_adds: float
    stage: Estimate | TiledStage | None = None


class TileSearch:
    def __init__(self, costs: ArenaCosts, progress: Progress = no_progress) -> None:
        self._costs, self._progress = costs, progress
        self._emitted: dict[TilePlan, TiledStage | None] = {}
        self._tilings = dict[tuple[TilePlan, ...], ArenaPlan](
            {(): ArenaPlan((), costs.arena.total, 0)}
        )
        self._ranges: set[tuple[int, int]] = set()
        """The first and the last operator of each run that can be a stage."""
        self._replaced: list[Estimate] = []
        """The estimates that emitted stages have replaced."""
        self._spent = 0.0
        self._tick: Callable[[], None] = lambda: None

    def gets_below(self, aim: Aim, arena: float) -> bool:
        """Looks briefly, and only around the peak, for any tiling with a smaller arena."""
        near = _NEAR_THE_PEAK * max(self._costs.arena.live)
        if sum(live > near for live in self._costs.arena.live) > _WIDEST_PEAK:
            return False
        rounds = self._explore(aim, self._edges(aim, near), 1)
        return any(self._best_seen(aim).arena < arena for _ in islice(rounds, _BRIEF_ROUNDS))

    def best(self, aim: Aim) -> ArenaPlan:
        """Searches, and gives the best tiling that this or an earlier search has seen."""
        with self._progress("Searching for tiles", _STEPS) as self._tick:
            self._spent, self._replaced, edges = 0, [], self._edges(aim, 0)
            for _ in islice(self._explore(aim, edges, _PLANS_PER_ROUND), _MOST_ROUNDS):
                pass
            self._improve(aim)
            # A small model leaves effort for the grids that the estimates have ruled out.
            self._refine(edges)
            for _ in islice(self._explore(aim, edges, _PLANS_PER_ROUND), _MOST_ROUNDS):
                self._refine(edges)
            self._improve(aim)
        return self._best_seen(aim)

    def _best_seen(self, aim: Aim) -> ArenaPlan:
        return min(self._tilings.values(), key=lambda each: aim.rank(*each[1:]))

    def _spend(self, effort: float) -> None:
        before, self._spent = self._spent, self._spent + effort
        for _ in range(int(before * _STEPS / _EFFORT), int(self._spent * _STEPS / _EFFORT)):
            self._tick()

    def _stage(self, plan: TilePlan) -> TiledStage | None:
        if plan not in self._emitted:
            self._emitted[plan] = stage = self._costs.emit(plan) if max(plan.grid) > 1 else None
            self._spend(len(stage.invocations) if stage else 1)
        return self._emitted[plan]

    def _tiling(self, stages: Sequence[TiledStage]) -> ArenaPlan:
        if (key := tuple(stage.plan for stage in stages)) not in self._tilings:
            work = sum(stage.multiply_adds for stage in stages)
            self._tilings[key] = ArenaPlan(tuple(stages), self._costs.total(stages), work)
            self._spend((len(self._costs.nodes) + sum(len(s.invocations) for s in stages)) / 10)
        return self._tilings[key]

    def _plan(
        self, first: int, last: int, grid: tuple[int, int], like: TilePlan | None = None
    ) -> TilePlan:
        shape = entry_of(self._costs.nodes[last].output).shape
        rows, columns = (
            even_cuts(shape[at], min(n, shape[at]))
            for at, n in zip((ROWS, COLUMNS), grid, strict=True)
        )
        return TilePlan(first, last, (rows, columns), *(like[3:] if like else BORDERS[:1]))

    def _edges(self, aim: Aim, above: float) -> list[list[_Edge]]:
        """Lists the edges that end at each operator. In a stage, more than `above` is alive."""
        costs = self._costs
        candidates, whole = Candidates(costs, aim.most_work), [0] * len(costs.nodes)
        for node, live in zip(costs.arena.nodes, costs.arena.live, strict=True):
            if node.graph is costs.nodes[0].graph:
                whole[node.index] = live
        edges = [[_Edge(at, at, live, 0, 0)] for at, live in enumerate(whole)]
        for last, into in enumerate(edges):
            into += (_Edge(*e[:2], *e[3:], e) for e in candidates.ending_at(last, above))
            self._ranges.update((edge.first, last) for edge in into if edge.stage)
        return edges

    def _refine(self, edges: Sequence[list[_Edge]]) -> None:
        while self._replaced:
            estimate = self._replaced.pop()
            edges[estimate.last].extend(_finer(estimate, edges[estimate.last]))

    def _explore(self, aim: Aim, edges: Sequence[list[_Edge]], plans: int) -> Iterator[None]:
        """Tries some of the most hopeful plans in each round."""
        costs, random, idle = self._costs, np.random.default_rng(0), 0
        while idle < _IDLE_ROUNDS and self._spent < _EXPLORING * _EFFORT:
            best, spent = self._best_seen(aim), self._spent
            room = (aim.arena or best.arena) - costs.arena.tail
            prices = _PRICES * best.arena / max(costs.multiply_adds, 1)
            ranked = sorted(
                (self._rank(aim, path), at, path)
                for at, path in enumerate(_shortest_paths(edges, room, prices, random))
            )
            hopeful = [path for rank, _, path in ranked if rank < aim.rank(*best[1:])]
            fresh = (path for path in hopeful if not self._is_known(path))
            for path in islice(fresh, plans):
                self._try(aim, path, edges)
            idle = idle + 1 if self._spent == spent else 0
            yield

    def _rank(self, aim: Aim, path: Sequence[_Edge]) -> tuple[float, float]:
        size = self._costs.arena.tail + max(e.head for e in path) + sum(e.kept for e in path)
        return aim.rank(size, sum(edge.multiply_adds for edge in path))

    def _is_known(self, path: Sequence[_Edge]) -> bool:
        stages = (edge.stage for edge in path if edge.stage)
        return tuple(isinstance(s, TiledStage) and s.plan for s in stages) in self._tilings

    def _try(self, aim: Aim, path: Sequence[_Edge], edges: Sequence[list[_Edge]]) -> None:
        """Puts emitted stages in the place of a path's estimates, and plans the best of them."""
        path = list(path)
        for at, edge in enumerate(path):
            if not isinstance(edge.stage, Estimate):
                continue
            plan = self._plan(edge.first, edge.last, edge.stage.grid)
            into = edges[edge.last]
            if any(each is edge for each in into):
                into[:] = [each for each in into if each is not edge]
                into += self._forms(plan)
                self._replaced.append(edge.stage)
            forms = [
                e for e in into if isinstance(e.stage, TiledStage) and e.stage.plan[:3] == plan[:3]
            ]
            if not forms:
                return
            path[at] = min(forms, key=lambda e: self._rank(aim, [*path[:at], e, *path[at + 1 :]]))
        self._tiling([edge.stage for edge in path if isinstance(edge.stage, TiledStage)])

    def _forms(self, plan: TilePlan) -> list[_Edge]:
        """Emits a stage with each kind of border, and the leanest again with its input released."""

        def edges(plans: Iterable[TilePlan]) -> Iterator[_Edge]:
            for stage in filter(None, map(self._stage, plans)):
                head = self._costs.head_within(stage)
                yield _Edge(plan.first, plan.last, head, stage.kept, stage.multiply_adds, stage)

        found = list(edges(plan._replace(border=border) for border in BORDERS))
        leanest = min(found, key=lambda edge: edge.head + edge.kept).stage if found else None
        if isinstance(leanest, TiledStage) and plan.grid[0] > 1:
            found += edges([leanest.plan._replace(release=(plan.grid[0] + 1) // 2)])
        return found

    def _improve(self, aim: Aim) -> None:
        """Varies the best tiling that has not been varied yet, again and again."""
        varied, idle = set[tuple[TilePlan, ...]](), 0
        while idle < _IDLE_TILINGS and self._spent < _EFFORT:
            best = self._best_seen(aim)
            fresh = (key for key in self._tilings if key not in varied)
            key = min(fresh, key=lambda key: aim.rank(*self._tilings[key][1:]), default=None)
            if key is None:
                return
            varied.add(key)
            self._vary(aim, self._tilings[key])
            idle = idle + 1 if self._best_seen(aim) is best else 0

    def _vary(self, aim: Aim, tiling: ArenaPlan) -> None:
        """Goes through the stages, and keeps the first change of each that gains anything."""
        for at in reversed(range(len(tiling.stages))):
            for plan in self._variants(tiling.stages, at):
                if self._spent > _EFFORT:
                    return
                changed = filter(None, [plan and self._stage(plan)])
                other = self._tiling([*tiling.stages[:at], *changed, *tiling.stages[at + 1 :]])
                if aim.rank(*other[1:]) < aim.rank(*tiling[1:]):
                    tiling = other
                    break

    def _variants(self, stages: Sequence[TiledStage], at: int) -> Iterator[TilePlan | None]:
        """Lists the plans that differ from a stage's in one thing. None leaves it out."""
        plan = stages[at].plan
        (rows, columns), free = plan.grid, stages[at - 1].plan.last + 1 if at else 0
        end = stages[at + 1].plan.first if at + 1 < len(stages) else len(self._costs.nodes)
        yield None
        yield from (plan._replace(border=border) for border in BORDERS)
        yield from (
            plan._replace(release=row)
            for row in range(rows)
            if abs(row - plan.release) == 1 or row in (0, rows // 2)
        )
        for side, cuts in enumerate(plan.cuts):
            for moved in _moved(cuts):
                yield plan._replace(cuts=(plan.cuts[0], moved) if side else (moved, plan.cuts[1]))
        grids = [
            (columns, rows),
            (rows - 1, columns),
            (rows, columns - 1),
            (rows + 1, columns),
            (rows, columns + 1),
        ]
        for grid in grids:
            if min(grid) > 0:
                yield self._plan(plan.first, plan.last, grid, plan)
        for first, last in sorted(self._ranges):
            distance = abs(first - plan.first) + abs(last - plan.last)
            if free <= first and last < end and 0 < distance <= 2:
                yield self._plan(first, last, plan.grid, plan)


def _finer(estimate: Estimate, known: Sequence[_Edge]) -> list[_Edge]:
    """Gives the next grids, which an estimate that was too hopeful may have pushed out."""
    first, last, (rows, columns), head, kept, work = estimate
    stages = (edge.stage for edge in known if edge.first == first and edge.stage)
    grids = {each.grid if isinstance(each, Estimate) else each.plan.grid for each in stages}
    found = []
    for grid in sorted({(rows + 1, columns), (rows, columns + 1)} - grids):
        more_tiles = (math.prod(grid) - 1) / (rows * columns - 1)
        more_seams = (rows + columns - 1) / (rows + columns - 2)
        figures = head, kept * more_tiles, work * more_seams
        found.append(_Edge(first, last, *figures, Estimate(first, last, grid, *figures)))
    return found


def _moved(cuts: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """Lists the cuts with one of them moved by a cell."""
    for at in range(1, len(cuts) - 1):
        for cut in (cuts[at] - 1, cuts[at] + 1):
            if cuts[at - 1] < cut < cuts[at + 1]:
                yield *cuts[:at], cut, *cuts[at + 1 :]


def _shortest_paths(
    edges: Sequence[Sequence[_Edge]], room: int, prices: np.ndarray, random: np.random.Generator
) -> list[tuple[_Edge, ...]]:
    """Finds the cheapest way through the operators, for each limit on the head and each price."""
    tables = [np.array([edge[:5] for edge in into]) for into in edges]
    least = [0.0]
    for table in tables:
        least.append(np.maximum(np.take(least, table[:, 0].astype(int)), table[:, 2]).min())
    if least[-1] > room:
        return []
    steps = (np.arange(_LIMITS) + random.random()) / _LIMITS
    limits = least[-1] + (room - least[-1]) * steps**1.5
    cost, taken = np.zeros((len(edges) + 1, _LIMITS, len(prices))), []
    for last, table in enumerate(tables):
        first, _, head, kept, work = table.T
        # A little noise brings up other plans of much the same cost, which may leave fewer gaps.
        own = (kept[:, None] + work[:, None] * prices) * random.uniform(1, 1.1, (len(table), 1))
        through = cost[first.astype(int)] + own[:, None]
        through[head[:, None] > limits] = np.inf
        taken.append(through.argmin(axis=0).ravel().tolist())
        cost[last + 1] = through.min(axis=0)
    paths = {}
    for case in range(cost[0].size):
        path, last = [], len(edges) - 1
        while last >= 0:
            path.append(edges[last][taken[last][case]])
            last = path[-1].first - 1
        paths[tuple(map(id, path))] = tuple(reversed(path))
    return list(paths.values())
