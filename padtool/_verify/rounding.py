"""Bounds how far two runs of a quantised model can part if each operator rounds its own way.

Other rounding moves a result by at most one step of its scale. So the model runs again with its
quantised results moved by a step at random, and what that does to an output is the bound.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from padtool._formats.runs import Port, Trace
from padtool._verify.feeds import Feeds
from padtool._verify.subject import Subject
from padtool._verify.tolerance import result_gap
from padtool.ops._arguments import Array

_RUNS = 3
_MARGIN = 2
"""The runs are a sample, and a small output can fare better in all of them."""


class _Spread(NamedTuple):
    largest: float
    root_mean_square: float

    @classmethod
    def between(cls, x: Array, y: Array) -> _Spread:
        gaps = np.nan_to_num(x.astype(np.float64) - y)
        return cls(result_gap(x, y).error, float(np.sqrt(np.mean(gaps**2))))


class Rounding:
    """Of one run of one model."""

    def __init__(self, subject: Subject, feeds: Feeds, trace: Trace) -> None:
        self._subject, self._feeds, self._trace = subject, feeds, trace

    @cached_property
    def _moved(self) -> Sequence[Trace]:
        generators = (np.random.default_rng(seed) for seed in range(_RUNS))
        return [self._subject.run(self._feeds, Trace(jitter=each)) for each in generators]

    def explains(self, port: Port, x: Array, y: Array, unit: float) -> bool:
        """Whether two results for this output lie within the bound.

        `unit` is what 1 in the output as it is stored comes to in `x` and `y`.
        """
        plain = self._trace.outputs[port.name]
        moved = (trace.outputs.get(port.name) for trace in self._moved)
        spreads = [
            _Spread.between(plain, z) for z in moved if z is not None and z.shape == plain.shape
        ]
        found = _Spread.between(x, y)
        return bool(spreads) and all(
            gap <= _MARGIN * unit * max(sample)
            for gap, *sample in zip(found, *spreads, strict=True)
        )
