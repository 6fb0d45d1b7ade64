"""The public records of a rewrite: a site that changed, and one that did not."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import groupby

from padtool._core.notes import Note
from padtool._core.sizes import Sizes, with_least_period
from padtool._core.words import listed
from padtool._targets.records import Pads

_CODE = "fixed_size"


@dataclass(frozen=True)
class Change:
    """A rewritten site. Pads that are None depend on a size that is not fixed."""

    name: str
    from_: str
    to: str
    pads: Pads
    notes: tuple[Note, ...]


@dataclass(frozen=True)
class Kept:
    """A site that stays as it was, and why."""

    name: str
    code: str
    reason: str


@dataclass(frozen=True)
class HeldAxis:
    """An axis of an input, and the lengths of it at which a change is right."""

    input: str
    axis: int
    length: int
    """As the file fixes it."""
    sizes: Sizes | None
    """None if `length` is the only one that is sure to be right."""


@dataclass(frozen=True)
class FixedSize(Note):
    """The note on a change that a resized input can make wrong."""

    holds_for: tuple[HeldAxis, ...]

    @classmethod
    def of(cls, axes: Iterable[HeldAxis], subject: str = "This change") -> FixedSize:
        """Makes the note for conditions that must all hold."""
        merged: dict[tuple[str, int], HeldAxis] = {}
        for each in dict.fromkeys(axes):
            earlier = merged.setdefault((each.input, each.axis), each)
            merged[each.input, each.axis] = replace(each, sizes=_common(earlier.sizes, each.sizes))
        found = tuple(merged[key] for key in sorted(merged))
        alike = groupby(found, lambda each: (each.input, each.sizes))
        message = (
            f"{subject} is made for the file's input size. After resize_tensor_input, it is sure "
            f"to be right only if {listed([_condition(list(group)) for _, group in alike])}."
        )
        return cls(_CODE, message, found)


def _common(a: Sizes | None, b: Sizes | None) -> Sizes | None:
    if not a or not b:
        return None
    period = math.lcm(a.period, b.period)
    those_of_a, those_of_b = set(a.residues), set(b.residues)
    both = {n for n in range(period) if n % a.period in those_of_a and n % b.period in those_of_b}
    return periodic_sizes(period, both)


def periodic_sizes(period: int, residues: set[int]) -> Sizes | None:
    """Gives all lengths from 1 on that have one of these remainders, if there are any."""
    if not residues:
        return None
    return with_least_period(min(n or period for n in residues), period, residues)


def _condition(axes: list[HeldAxis]) -> str:
    """Words the condition on those axes of one input that have the same sizes."""
    numbers, sizes = listed([str(each.axis) for each in axes]), axes[0].sizes
    now = listed([str(each.length) for each in axes])
    subject = f"{'axes' if axes[1:] else 'axis'} {numbers} of '{axes[0].input}'"
    verb = "are" if axes[1:] else "is"
    if not sizes:
        return f"{subject} {verb} still {now}"
    if sizes.period == 2:
        rule = "odd" if sizes.residues[0] else "even"
    elif sizes.residues == (0,):
        rule = f"divisible by {sizes.period}"
    else:
        runs = groupby(enumerate(sizes.residues), lambda entry: entry[1] - entry[0])
        spans = ([n for _, n in run] for _, run in runs)
        words = [f"{span[0]} to {span[-1]}" if span[1:] else str(span[0]) for span in spans]
        rule = f"{listed(words, 'or')} modulo {sizes.period}"
    return f"{subject} (now {now}) {verb} {rule}"
