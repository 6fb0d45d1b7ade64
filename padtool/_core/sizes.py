"""The lengths of one input axis at which a model runs."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Set
from dataclasses import dataclass

from padtool._core.words import listed

_MOST_RESIDUES_SHOWN = 8


@dataclass(frozen=True)
class Sizes:
    """The lengths from `min` up whose remainder by `period` is in `residues`."""

    min: int
    period: int
    residues: tuple[int, ...]

    def __contains__(self, length: int) -> bool:
        return length >= self.min and length % self.period in self.residues

    def at_least(self, length: int) -> int:
        """The least length that works and is not below this one."""
        periods, remainder = divmod(max(length, self.min), self.period)
        residues = (*self.residues, self.residues[0] + self.period)
        return periods * self.period + residues[bisect_left(residues, remainder)]

    def __str__(self) -> str:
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


def with_least_period(least: int, period: int, residues: Set[int]) -> Sizes:
    shortest = next(
        shift
        for shift in range(1, period + 1)
        if period % shift == 0 and all((n + shift) % period in residues for n in residues)
    )
    return Sizes(least, shortest, tuple(sorted(n for n in residues if n < shortest)))


def nearest(sizes: Sizes, length: int) -> list[int]:
    """The length that works next below this one, if there is any, and the one next above."""
    below = range(length - 1, max(length - sizes.period, sizes.min) - 1, -1)
    return [*[n for n in below if n in sizes][:1], sizes.at_least(length)]


def nearest_text(sizes: Sizes, length: int) -> str:
    found = [str(n) for n in nearest(sizes, length)]
    if len(found) == 1:
        return f"the nearest that works is {found[0]}"
    return f"the nearest that work are {listed(found)}"
