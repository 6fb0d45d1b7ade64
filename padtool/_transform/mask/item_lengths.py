"""Turns a symbolic length into the length of each item, or into that of the padded batch."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise

import numpy as np

from padtool._core import lengths
from padtool._core.errors import Unknown
from padtool._core.geometry import Size
from padtool._core.lengths import IDENTITY, Dim, Length, Periodic, Variable
from padtool._transform.terms import Term, Terms

Factors = tuple[Dim, ...]
"""The axes that are merged in one axis of a tensor, the outermost first. Each is padded at its own
end. So behind [N, H, W] -> [N, H*W], an item's cells have gaps between them."""
Layout = tuple[Factors, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Shortest(Variable):
    """The least of some lengths, as behind a Slice that asks for more than a short item has."""

    choices: tuple[Dim, ...] = ()


@dataclass(frozen=True, eq=False, slots=True)
class Scaled(Variable):
    """A length times a scale, rounded down in float32 as onnxruntime's Resize does."""

    length: Dim = 0
    scale: float = 1

    def of(self, length: int) -> int:
        return int(np.float32(length) * np.float32(self.scale))


class ItemLengths:
    """Its methods raise `Unknown` for a length that does not follow from those of the inputs."""

    def __init__(
        self,
        terms: Terms,
        batch: Dim,
        real: Mapping[Variable, Term],
        padded: Mapping[Variable, Term],
        examples: Sequence[Mapping[Variable, int]],
    ) -> None:
        """`real` has the masked variables, as vectors along the batch. `padded` has all.

        In each of the `examples` the original runs. They have the shortest lengths, and long ones
        with each remainder that works.
        """
        self._examples = examples
        self._terms, self.batch, self._real, self._padded = terms, batch, real, padded
        self._found: dict[tuple[Dim, bool], Term] = {}

    def is_masked(self, *dims: Dim) -> bool:
        """Whether one of these can differ from item to item."""
        return any(each in self._real for dim in dims for each in self._inputs_of(dim))

    def has_batch(self, *dims: Dim) -> bool:
        own = self.batch.variable if isinstance(self.batch, Length) else None
        return any(each is own for dim in dims for each in self._inputs_of(dim))

    def _inputs_of(self, dim: Dim) -> Iterable[Variable]:
        if isinstance(dim, int):
            return ()
        if dim.variable in self._padded:
            return (dim.variable,)
        return {each for part in _parts(dim.variable) for each in self._inputs_of(part)}

    def real(self, dim: Dim) -> Term:
        """What it is when the original runs on each item alone."""
        return self._value(dim, is_real=True)

    def column(self, dim: Dim) -> Term:
        """The same with a row for each item, unless one number serves all."""
        real = self.real(dim)
        return real if real.size == (1,) else real.along(-2)

    def padded(self, *factors: Dim) -> Term:
        """The cells that hold an axis of every item."""
        cells = (self._value(dim, is_real=False) for dim in factors)
        return reduce(operator.mul, cells, self._terms.constant(1))

    def size(self, layout: Layout) -> Size:
        return tuple(self.padded(*factors).number for factors in layout)

    def _value(self, dim: Dim, is_real: bool) -> Term:
        if isinstance(dim, int):
            return self._terms.constant(dim)
        if (key := (dim, is_real)) not in self._found:
            formula = dim.formula
            if not is_real and self.is_masked(dim):
                formula = _longest(formula)
            self._found[key] = self._terms.evaluated(formula, self._variable(dim.variable, is_real))
        return self._found[key]

    def _variable(self, variable: Variable, is_real: bool) -> Term:
        if is_real and isinstance(self.batch, Length) and variable is self.batch.variable:
            return self._terms.constant(1)
        if variable in self._padded:
            return (is_real and self._real.get(variable)) or self._padded[variable]
        parts = [self._value(part, is_real) for part in _parts(variable)]
        if isinstance(variable, Shortest):
            return reduce(Term.at_most, parts)
        if isinstance(variable, Scaled):
            if (number := parts[0].number) is not None:
                return self._terms.constant(variable.of(number))
            return (parts[0].cast("float32") * variable.scale).cast()
        return reduce(operator.mul if variable.factors else operator.add, parts) // variable.modulus

    def agree(self, a: Dim, b: Dim) -> bool:
        """Whether two lengths that grow alike are equal at each length that the original takes."""
        return a == b or all(value_at(a, each) == value_at(b, each) for each in self._examples)

    def greatest_ratio(self, a: Dim, b: Dim) -> float:
        """The most that a / b is at the lengths that the original takes, or else 1."""
        if lengths.slope(a) and not lengths.slope(b):
            raise Unknown("the ratio has no bound")
        pairs = ((value_at(a, each), value_at(b, each)) for each in self._examples)
        return max(1, *(above / below for above, below in pairs if below > 0))

    def factors(self, *dims: Dim) -> Factors:
        """Merges the neighbours between whose cells no item has a gap."""
        found: list[Dim] = []
        for dim in (each for each in dims if each != 1):
            if found and not self.has_batch(found[-1], dim) and not self.is_masked(dim):
                found[-1] *= dim
            else:
                found.append(dim)
        return tuple(found) or (1,)

    def layout(self, dims: Iterable[Dim]) -> Layout:
        """Lays out new axes, with the batch outermost and no gaps."""
        return tuple(map(self._new_axis, dims))

    def _new_axis(self, dim: Dim) -> Factors:
        if not self.has_batch(dim):
            return (dim,)
        whole, parts = lengths.factors_of(dim)
        others = [each for each in parts if each != self.batch]
        if len(others) + 1 != len(parts) or self.has_batch(*others):
            raise Unknown("it is no multiple of the batch")
        return self.factors(self.batch, lengths.product([whole, *others]))


def value_at(dim: Dim, variables: Mapping[Variable, int]) -> int:
    """Works a length out for these values of the inputs' variables."""
    if isinstance(dim, int):
        return dim
    if (variable := dim.variable) in variables:
        return dim.formula(variables[variable])
    parts = (value_at(part, variables) for part in _parts(variable))
    if isinstance(variable, Shortest):
        return dim.formula(min(parts))
    if isinstance(variable, Scaled):
        return dim.formula(variable.of(next(parts)))
    return dim.formula(math.prod(parts) if variable.factors else sum(parts) // variable.modulus)


def _parts(variable: Variable) -> list[Dim]:
    """Lists the lengths from which it is computed."""
    if isinstance(variable, Shortest):
        return list(variable.choices)
    if isinstance(variable, Scaled):
        return [variable.length]
    summands = [Length(each, IDENTITY, 1) * times for each, times in variable.terms]
    if not (parts := [*variable.factors, *summands, *variable.summands]):
        raise Unknown("only a run tells this length")
    return parts


def _longest(formula: Periodic) -> Periodic:
    """Gives a formula that is enough for every shorter input too."""
    if not formula.step:
        return Periodic(0, (max(formula.offsets),))
    if any(later < first for first, later in pairwise(formula.values(formula.period))):
        raise Unknown("a shorter input can make it longer")
    return formula
