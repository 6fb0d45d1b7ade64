"""Tells whether rounding explains how far two results lie apart.

Some models magnify rounding: a quantised one, or any on data far larger than it is made for. So the
model runs again with each result moved at random, as rounding might. What that does is the bound.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from padtool._proof.tolerance import Gap, holds_numbers, result_gap
from padtool._run.feeds import Feeds
from padtool._run.runs import Trace, jittered
from padtool.ops._arguments import Array

_RUNS = 3
_MARGIN = 2
"""The runs are a sample, and a small output can fare better in all of them."""


class Rounding:
    """Of one run of one model. With `steps`, quantised results move too, by one step."""

    def __init__(
        self, run: Callable[[Feeds, Trace], Feeds], feeds: Feeds, outputs: Feeds, steps: bool
    ) -> None:
        self._run, self._feeds, self._outputs, self._steps = run, feeds, outputs, steps
        self._moved: list[Feeds] = []

    def _runs(self) -> Iterator[Feeds]:
        for seed in range(_RUNS):
            if seed == len(self._moved):
                rng = np.random.default_rng(seed)
                feeds = {name: jittered(x, rng) for name, x in self._feeds.items()}
                self._moved.append(self._run(feeds, Trace(jitter=rng, jitters_steps=self._steps)))
            yield self._moved[seed]

    def explains(self, name: str, gap: Gap, real: Callable[[Array], Array] = np.asarray) -> bool:
        """`real` gives this output in the numbers in which the gap was measured."""
        plain, share, mean_share = self._outputs[name], 0.0, 0.0
        for outputs in self._runs():
            moved = outputs.get(name)
            if moved is not None and holds_numbers(moved) and moved.shape == plain.shape:
                spread = result_gap(real(plain), real(moved))
                share, mean_share = max(share, spread.share), max(mean_share, spread.mean_share)
            if gap.share <= _MARGIN * share and gap.mean_share <= _MARGIN * mean_share:
                return True
        return False
