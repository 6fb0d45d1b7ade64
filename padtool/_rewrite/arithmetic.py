"""Arithmetic on lengths, done at once where they are fixed and else by new nodes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

import numpy as np

from padtool._graph import operators as ops
from padtool._graph.patch import Data, NewNode, Stored

Number = int | Data
"""As data it is a vector of one cell."""
_ON_NUMBERS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.floordiv,
    "max": max,
    "min": min,
}
_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1}


def computed(name: str, a: Number, b: Number) -> Number:
    """Formats divide towards zero, so what is divided must not be negative."""
    if isinstance(a, int) and isinstance(b, int):
        return _ON_NUMBERS[name](a, b)
    if isinstance(b, int) and b == _NEUTRAL.get(name):
        return a
    return NewNode(ops.Elementwise(name), (as_data(a), as_data(b)), (1,), None)


def as_data(number: Number) -> Data:
    return Stored(np.array([number])) if isinstance(number, int) else number


def length_of(data: Data, rank: int, axis: int) -> Data:
    shape = NewNode(ops.ShapeOf(), (data,), (rank,), None)
    return NewNode(ops.Gather(0), (shape, as_data(axis)), (1,), None)


def by_remainder(table: Sequence[int], number: Number) -> Number:
    """The entry for the number's remainder by the length of the table."""
    if isinstance(number, int) or len(set(table)) == 1:
        return table[number % len(table) if isinstance(number, int) else 0]
    whole = computed("multiply", computed("divide", number, len(table)), len(table))
    remainder = as_data(computed("subtract", number, whole))
    return NewNode(ops.Gather(0), (Stored(np.array(table)), remainder), (1,), None)


def vector(numbers: Sequence[Number]) -> Data:
    return NewNode(ops.Concat(0), tuple(map(as_data, numbers)), (len(numbers),), None)
