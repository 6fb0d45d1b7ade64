"""The lengths of one input axis at which a model runs."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Set
from dataclasses import dataclass, field, replace
from typing import Any

from padtool._core.geometry import integers
from padtool._core.words import listed

_MOST_RESIDUES_SHOWN = 8


@dataclass(frozen=True)
class Sizes:
    """The lengths from `min` to `max` whose remainder by `period` is in `residues`."""

    min: int
    period: int
    residues: tuple[int, ...]
    max: int | None = field(default=None, metadata={"optional": True})
    """The longest that works, if there is one. If not, JSON lacks the key."""

    def __contains__(self, length: int) -> bool:
        is_in_range = self.min <= length and (self.max is None or length <= self.max)
        return is_in_range and length % self.period in self.residues

    def at_least(self, length: int) -> int:
        """The least length that works and is not below this one, were there no `max`."""
        periods, remainder = divmod(max(length, self.min), self.period)
        residues = (*self.residues, self.residues[0] + self.period)
        return periods * self.period + residues[bisect_left(residues, remainder)]

    def with_remainders(self, period: int, residues: Set[int]) -> Sizes:
        """Keeps the lengths with these remainders, which must be some of its own. `max` stays."""
        found = with_least_period(self.min, period, residues)
        return replace(found, min=found.at_least(self.min), max=self.max)

    def multiples(self, step: int) -> Sizes | None:
        """Keeps the multiples of a number, if any has a remainder that works."""
        period, own = math.lcm(self.period, step), set(self.residues)
        residues = {n for n in range(0, period, step) if n % self.period in own}
        return self.with_remainders(period, residues) if residues else None

    def simple_first(self) -> str:
        """Words them. If they have several remainders, a rule that is easy to follow leads."""
        if len(self.residues) == 1:
            return str(self)
        first = 0 if 0 in self.residues else self.min % self.period
        residues = set(self.residues)
        step = next(
            n
            for n in range(1, self.period + 1)
            if self.period % n == 0 and residues.issuperset(range(first % n, self.period, n))
        )
        least = self.min + (first - self.min) % step
        if least not in self:
            return str(self)
        return f"use {Sizes(least, step, (first % step,), self.max)}. In full: {self}"

    def __str__(self) -> str:
        if self.max is not None:
            if self.period == 1:
                return f"from {self.min} to {self.max}"
            return f"{replace(self, max=None)}, up to {self.max}"
        if self.period == 1:
            return "any" if self.min == 1 else f"{self.min} or more"
        if self.residues == (0,):
            start = "" if self.min == self.period else f", from {self.min}"
            return f"multiples of {self.period}{start}"
        if len(self.residues) == 1:
            return ", ".join(str(self.min + n * self.period) for n in range(3)) + " and so on"
        shown = [str(residue) for residue in self.residues[:_MOST_RESIDUES_SHOWN]]
        if more := len(self.residues) - len(shown):
            shown.append(f"{more} other remainders")
        return (
            f"those from {self.min} that leave {listed(shown, 'or')} when divided by {self.period}"
        )


@dataclass(frozen=True)
class InputSizes:
    """An axis along which only some lengths work."""

    input: str
    axis: int
    name: str
    """A word such as "height"."""
    sizes: Sizes


ANY_SIZE = Sizes(1, 1, (0,))


def parsed_sizes(found: dict[str, Any]) -> Sizes:
    """Reads them from a model's metadata. Raises a `ValueError` if they make no sense."""
    least, period = integers([found["min"], found["period"]], "its sizes")
    residues = tuple(sorted(integers(found["residues"], "its residues")))
    most = None if found.get("max") is None else integers([found["max"]], "its sizes")[0]
    if least < 1 or not 0 <= residues[0] <= residues[-1] < period or (most or least) < least:
        raise ValueError("its sizes make no sense")
    return Sizes(least, period, residues, most)


def with_least_period(least: int, period: int, residues: Set[int]) -> Sizes:
    shortest = next(
        shift
        for shift in range(1, period + 1)
        if period % shift == 0 and all((n + shift) % period in residues for n in residues)
    )
    return Sizes(least, shortest, tuple(sorted(n for n in residues if n < shortest)))


def nearest(sizes: Sizes, length: int) -> list[int]:
    """Lists the lengths that work next below this one and next above, as far as there are any."""
    start = length - 1 if sizes.max is None else min(length - 1, sizes.max)
    below = range(start, max(start - sizes.period, sizes.min - 1), -1)
    above = sizes.at_least(length)
    return [n for n in below if n in sizes][:1] + ([above] if above in sizes else [])


def nearest_text(sizes: Sizes, length: int) -> str:
    found = [str(n) for n in nearest(sizes, length)]
    if len(found) == 1:
        return f"the nearest that works is {found[0]}"
    return f"the nearest that work are {listed(found)}"
