"""Measures how far two results lie apart, and whether their agreement is evidence."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from padtool._graph.values import Array
from padtool._run.feeds import Feeds
from padtool._run.trace import Trace, jittered

_TOLERANCES = {2: 1e-2, 4: 1e-4, 8: 1e-4}
"""By the bytes of a float: what another order of summation can explain."""
_NEGLIGIBLE = 1e-7
_SAMPLE, _HUGE = 4096, 1000
_CLEARLY = 10
"""How many times the tolerance a result must move for its input to count as the cause."""
_RUNS_KEPT = 4
_JITTERED_RUNS, _MARGIN = 3, 2
"""The runs are a sample, and a small output can fare better in all of them."""


@dataclass(frozen=True)
class Gap:
    """How far two arrays of one shape lie apart."""

    error: float = 0
    """The largest. Infinite if a NaN or an infinity stands on one side only."""
    largest: float = 0
    """The size against which that error is measured."""
    share: float = 0
    """The worst cell's error, as a share of the array's scale, or of that cell if it is larger."""
    mean_share: float = 0
    """The mean of the shares of all cells."""
    is_rounding: bool = True
    """Whether computing the same thing in another way explains it."""

    def is_within(self, share: float | None) -> bool:
        return self.is_rounding if share is None else self.share <= share

    def is_near(self, share: float | None) -> bool:
        return self.is_rounding or self.share <= (share or 0)

    def __str__(self) -> str:
        return f"differs by up to {self.error:.3g}, where it reaches {self.largest:.3g}"


@dataclass(frozen=True)
class OtherShapes:
    """Two arrays that no tolerance can match."""

    message: str


def result_gap(x: Array, y: Array, slack: float = 1) -> Gap:
    """Compares two results. Integers must be equal, and `slack` widens the tolerance of floats."""
    share = slack * _tolerance(x, y)
    return gap_between(x, y, share, slack * _NEGLIGIBLE if share else 0)


def gap_between(x: Array, y: Array, share: float, floor: float, scale: float | None = None) -> Gap:
    """Measures a gap in which rounding explains up to `share`, or `floor`. `scale` is that of x."""
    x, y = _numbers(x), _numbers(y)
    unlike = (x != y) & ((x == x) | (y == y))
    if not unlike.any():
        return Gap()
    a, b = x[unlike].astype(np.float64), y[unlike].astype(np.float64)
    with np.errstate(all="ignore"):
        errors = np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
        if x.dtype.kind in "iu" and y.dtype.kind in "iu":
            # Floats cannot tell the largest integers apart.
            errors = np.maximum(errors, 1)
        own = np.nan_to_num(np.abs(a), posinf=0)
        sizes = np.maximum(own, scale_of(x, own) if scale is None else scale)
        shares = errors / sizes
        mean_share = shares.sum() / x.size
    worst, is_rounding = errors.argmax(), np.all(errors <= np.maximum(share * sizes, floor))
    error, size, worst_share = errors[worst].item(), sizes[worst].item(), shares.max().item()
    return Gap(error, size, worst_share, float(mean_share), bool(is_rounding))


def scale_of(x: Array, differing: Array | None = None) -> float:
    """Finds its largest number, leaving out those that dwarf the rest, such as a mask of -1e9.

    Numbers up to 1 always count, so that small probabilities are not held to their own digits.
    """
    sizes = np.abs(_numbers(x).astype(np.result_type(_numbers(x), np.float32), copy=False))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    if not sizes.size:
        return 0
    # A mask may fill nearly all cells, so each value counts once, and those that differ count too.
    parts = [sizes] if differing is None else [sizes, differing[differing > 0]]
    sample = np.unique(np.concatenate([part[:: part.size // _SAMPLE + 1] for part in parts]))
    limit = max(_HUGE * float(sample[sample.size // 10]), 1)
    return float(sizes.max(initial=0, where=sizes <= np.float64(limit)))


def holds_numbers(x: object) -> bool:
    """Tells arrays of numbers from the strings and sequences that an output may also be."""
    return isinstance(x, np.ndarray) and x.dtype.kind not in "OSU"


def _numbers(x: Array) -> Array:
    if x.dtype.kind == "c":
        return np.stack([x.real, x.imag], -1)
    # numpy does not know bfloat16 and the smaller types as numbers.
    return x.astype(np.float32) if x.dtype.kind == "V" else x


def _tolerance(*arrays: Array) -> float:
    sizes = [x.dtype.itemsize for x in arrays if x.dtype.kind not in "biu"]
    return _TOLERANCES.get(min(min(sizes), 8), 1e-1) if sizes else 0


class Dependence:
    """Tells whether runs have shown a result to depend on the input.

    Two models also agree where both give NaN, or where no input passes a threshold. That says
    nothing of them, so their results must be finite, and move further than they lie apart.
    """

    def __init__(self) -> None:
        self.is_shown = False
        self.was_finite = False
        """Whether any run gave it a finite cell."""
        self._earlier = deque[tuple[Hashable, Array, float]](maxlen=_RUNS_KEPT)

    def add(self, sizes: Hashable, x: Array, error: float = 0) -> None:
        """Takes a run on inputs of these `sizes`. `error` is the share by which the models part."""
        if self.is_shown or not np.isfinite(_numbers(x)).any():
            return
        self.was_finite = True
        self.is_shown = any(
            other_sizes == sizes and _has_moved(other, x, max(error, other_error))
            for other_sizes, other, other_error in self._earlier
        )
        self._earlier.append((sizes, x, error))
        if self.is_shown:
            self._earlier.clear()


def _has_moved(x: Array, y: Array, error: float) -> bool:
    if x.shape != y.shape:
        return True
    slack = _CLEARLY if _tolerance(x) < 0.1 else 1
    is_finite = np.isfinite(x) & np.isfinite(y)
    gap = result_gap(x[is_finite], y[is_finite], slack)
    return not gap.is_rounding and gap.share > 2 * error


class Rounding:
    """Tells whether rounding explains how far a model's outputs lie from others.

    Some models magnify rounding: a quantised one, or any on data far larger than it is made for. So
    the model runs again with each result moved at random, as rounding might. What that does is the
    bound. With `steps`, quantised results move too, by one step.
    """

    def __init__(
        self, run: Callable[[Feeds, Trace], Feeds], feeds: Feeds, outputs: Feeds, steps: bool
    ) -> None:
        self._run, self._feeds, self._outputs, self._steps = run, feeds, outputs, steps
        self._moved: list[Feeds] = []

    def _runs(self) -> Iterator[Feeds]:
        for seed in range(_JITTERED_RUNS):
            if seed == len(self._moved):
                rng = np.random.default_rng(seed)
                feeds = {name: jittered(x, rng) for name, x in self._feeds.items()}
                self._moved.append(self._run(feeds, Trace(jitter=rng, jitters_steps=self._steps)))
            yield self._moved[seed]

    def explains(self, name: str, gap: Gap, real: Callable[[Array], Array] = np.asarray) -> bool:
        """Judges the gap of one output, which `real` gives in the numbers that were measured."""
        plain, share, mean_share = self._outputs[name], 0.0, 0.0
        for outputs in self._runs():
            moved = outputs.get(name)
            if moved is not None and holds_numbers(moved) and moved.shape == plain.shape:
                spread = result_gap(real(plain), real(moved))
                share, mean_share = max(share, spread.share), max(mean_share, spread.mean_share)
            if gap.share <= _MARGIN * share and gap.mean_share <= _MARGIN * mean_share:
                return True
        return False
