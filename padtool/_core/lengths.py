"""Exact arithmetic on lengths that are known only at run time.

A length is a periodic function of one variable, usually the length of an input. Sums, whole factors
and strides keep that form. A result that does not becomes a new variable, and keeps only what is
sure of its remainder.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property, lru_cache, reduce
from itertools import count
from typing import NamedTuple, TypeGuard

from padtool._core.errors import Unknown
from padtool._core.geometry import AxisSize, Remainders, Size
from padtool._core.limits import LONGEST_AXIS, LONGEST_PERIOD, MOST_AXES
from padtool._core.notes import Cause

_LIKELY_STRIDES = math.lcm(*range(1, 33), LONGEST_PERIOD)
_COMPUTED = Cause("a length is computed at run time")
_remembered = lru_cache(maxsize=512)
"""A deep model has few different formulas, and each use walks a whole period."""


class Misfit(Unknown):
    """An operator cannot run on these lengths, so its output has no shape."""


class Assumptions(NamedTuple):
    """What an analysis takes for granted of a model's inputs."""

    least_length: int = 1
    """The least that a dynamic axis has."""
    defaults_hold: bool = False
    """Whether no caller replaces a stored tensor that is an input too."""


LONG = 1 << 40
NOTHING = Assumptions()
WITH_DEFAULTS = Assumptions(defaults_hold=True)
LONG_INPUTS = Assumptions(LONG, defaults_hold=True)
"""Axes are followed on inputs so long that no length is 1, and no Slice is cut short."""


@dataclass(frozen=True)
class Periodic:
    """An integer function that repeats while it grows, such as (n + 1) // 2.

    At n = period * q + r, its value is step * q + offsets[r]. The period is the least one.
    """

    step: int
    offsets: tuple[int, ...]

    @classmethod
    def of(cls, function: Callable[[int], int], period: int) -> Periodic:
        """Samples a function that gains the same wherever `period` is added to its argument."""
        return cls.of_values([function(n) for n in range(period + 1)])

    @classmethod
    def of_values(cls, values: list[int]) -> Periodic:
        """Takes the values of one period, and the first of the next."""
        offsets, step = values[:-1], values[-1] - values[0]
        if not step and len(set(offsets)) == 1:
            return cls(0, (offsets[0],))
        divisor = 2
        while divisor <= (common := math.gcd(len(offsets), step)):
            shorter, gain = len(offsets) // divisor, step // divisor
            pairs = zip(offsets, offsets[shorter:], strict=False)
            if common % divisor == 0 and all(later - first == gain for first, later in pairs):
                offsets, step = offsets[:shorter], gain
            else:
                divisor = next(n for n in count(divisor + 1) if n > common or common % n == 0)
        # Equal numbers share one object, since a long period has few different ones.
        return cls(step, tuple(map(dict[int, int]().setdefault, offsets, offsets)))

    def __call__(self, n: int) -> int:
        periods, remainder = divmod(n, len(self.offsets))
        return self.step * periods + self.offsets[remainder]

    def values(self, period: int) -> list[int]:
        """Lists its values as `of_values` takes them, for a multiple of its own period."""
        gains = [self.step * periods for periods in range(period // len(self.offsets))]
        return [gain + offset for gain in gains for offset in self.offsets] + [self(period)]

    @property
    def period(self) -> int:
        return len(self.offsets)

    @cached_property
    def modulus(self) -> int:
        """The greatest number by which all values have the same remainder."""
        return math.gcd(self.step, *(offset - self.offsets[0] for offset in self.offsets))

    @cached_property
    def _hash(self) -> int:
        return hash((self.step, self.offsets))

    def __hash__(self) -> int:
        return self._hash


IDENTITY = Periodic(1, (0,))


@dataclass(frozen=True, eq=False, slots=True)
class Variable:
    """A whole number that only a run fixes. The same object is the same number."""

    cause: Cause
    factors: tuple[Length, ...] = ()
    """The lengths whose product it is, as behind a Flatten."""
    terms: frozenset[tuple[Variable, int]] = frozenset()
    """The products whose sum it is, each with its count, as where flattened maps are joined."""
    summands: tuple[Dim, ...] = ()
    """The lengths of any other sum, which is `modulus` times this number, plus less than that."""
    modulus: int = 1
    results: dict[Hashable, Length] = field(default_factory=dict, repr=False)
    """The products and sums in which it comes first, so that equal ones are one variable."""


@dataclass(unsafe_hash=True, slots=True)
class Length:
    """A dynamic length, or a number computed from one. Equal lengths are equal in every run."""

    variable: Variable
    formula: Periodic
    least: int | None = field(compare=False)
    """No run gets this far with a smaller value of the variable. None if it may be any integer."""
    may_be_empty: bool = False
    """Whether it is 0 where the formula is negative, as behind a Slice of a short input."""

    @property
    def cause(self) -> Cause:
        return self.variable.cause

    def __add__(self, other: Dim) -> Dim:
        if other == 0:
            return self
        if (exact := pointwise(operator.add, self, other)) is not None:
            return exact
        if (joined := _sum_of_products(self, other)) is not None:
            return joined
        (m, r), (n, s) = _congruence(self), _congruence(other)
        return _new_variable(math.gcd(m, n), r + s, self, other, is_sum=True)

    def __mul__(self, other: Dim) -> Dim:
        if other in (0, 1):
            return self if other == 1 else 0
        if isinstance(other, int) and (exact := pointwise(operator.mul, self, other)) is not None:
            return exact
        return _product(self, other)

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, divisor: Dim) -> Dim:
        if isinstance(divisor, Length):
            (above, ours), (below, theirs) = factors_of(self), factors_of(divisor)
            if not Counter(theirs) - Counter(ours):
                return product([above, *(Counter(ours) - Counter(theirs)).elements()]) // below
        if isinstance(divisor, Length) or divisor < 1:
            return _new_variable(1, 0, self, divisor)
        return self if divisor == 1 else strided(operator.floordiv, self, divisor, stride=divisor)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _new_variable(1, 0, other, self)

    __radd__, __rmul__ = __add__, __mul__


Dim = int | Length
Shape = tuple[Dim, ...]


def unknown(cause: Cause, least: int | None = 0) -> Length:
    """A number that is tied to no other."""
    return Length(Variable(cause), IDENTITY, least)


def with_unknowns(size: Iterable[int | None], cause: Cause, least: int = 0) -> Shape:
    return tuple([unknown(cause, least) if n is None or n < 0 else n for n in size])


def known(shape: Iterable[Dim | AxisSize]) -> Size:
    """The fixed lengths, with None for each other."""
    return tuple([dim if isinstance(dim, int) else None for dim in shape])


def fixed(dims: Sequence[Dim]) -> list[int]:
    """Returns the lengths as numbers, or raises `Unknown` if one is dynamic."""
    numbers = [dim for dim in dims if isinstance(dim, int)]
    if len(numbers) < len(dims):
        raise Unknown("a length is not fixed")
    return numbers


def cause_of(dims: Iterable[object]) -> Cause | None:
    """Why these are not all fixed. The last is asked first, since the first is often a batch."""
    causes = [dim.cause for dim in dims if isinstance(dim, Length)]
    return causes[-1] if causes else None


def pointwise(function: Callable[..., int], *dims: Dim, stride: int = 1) -> Dim | None:
    """Applies a function exactly, or gives None if the lengths are not tied or the period is long.

    `function` must gain the same amount wherever its arguments all gain whole strides.
    """
    dims = tuple(map(_never_clamped, dims))
    lengths = [dim for dim in dims if isinstance(dim, Length)]
    if not lengths:
        return function(*dims)
    variable = lengths[0].variable
    if any(dim.variable is not variable for dim in lengths):
        return None
    operands = tuple([dim if isinstance(dim, int) else dim.formula for dim in dims])
    if (formula := _formula_of(function, operands, stride)) is None:
        return None
    if formula.step == 0 and formula.period == 1:
        return formula.offsets[0]
    bounds = [dim.least for dim in lengths if dim.least is not None]
    return Length(variable, formula, max(bounds, default=None))


@_remembered
def _formula_of(
    function: Callable[..., int], operands: tuple[int | Periodic, ...], stride: int
) -> Periodic | None:
    formulas = [each for each in operands if isinstance(each, Periodic)]
    period = math.lcm(*(each.period for each in formulas))
    steps = (each.step * period // each.period for each in formulas)
    period *= stride // math.gcd(stride, *steps)
    if period > LONGEST_PERIOD:
        return None
    columns = (
        [each] * (period + 1) if isinstance(each, int) else each.values(period) for each in operands
    )
    formula = Periodic.of_values(list(map(function, *columns)))
    return None if max(abs(formula.step), abs(formula.offsets[0])) > LONGEST_AXIS else formula


def strided(function: Callable[..., int], length: Length, *others: int, stride: int) -> Dim:
    """Applies a function as `pointwise` does, but to a new variable past the longest period."""
    exact = pointwise(function, length, *others, stride=stride)
    if exact is None:
        restarted = _new_variable(*_congruence(length), length, is_sum=True)
        exact = pointwise(function, restarted, *others, stride=stride)
    return _new_variable(1, 0, length) if exact is None else exact


def is_at_least(dim: Dim, bound: int) -> bool:
    """Whether the length reaches the bound in every run."""
    if isinstance(dim, int):
        return dim >= bound
    formula, first = dim.formula, dim.least
    if dim.may_be_empty and bound <= 0:
        return True
    if formula.step < 0 or (formula.step > 0 and first is None):
        return False
    return _least_from(formula, first or 0) >= bound


@_remembered
def _least_from(formula: Periodic, first: int) -> int:
    return min(map(formula, range(first, first + formula.period)))


def at_least(dim: Dim, bound: int) -> Dim:
    """The same length, for an operator that cannot run where it is below `bound`."""
    if isinstance(dim, int) or dim.formula.step <= 0 or (dim.may_be_empty and bound <= 0):
        return dim
    formula = dim.formula
    if dim.least is not None and formula(dim.least) >= bound:
        return dim
    first = _first_reaching(formula, bound)
    return Length(dim.variable, formula, first if dim.least is None else max(first, dim.least))


@_remembered
def _first_reaching(formula: Periodic, bound: int) -> int:
    return min(
        remainder - formula.period * ((offset - bound) // formula.step)
        for remainder, offset in enumerate(formula.offsets)
    )


def or_empty(dim: Dim) -> Dim:
    """The greater of this and 0: the length of a slice, which a short input leaves empty."""
    if isinstance(dim, int) or dim.formula.step <= 0:
        return maximum(dim, 0)
    return dim if is_at_least(dim, 0) else replace(dim, may_be_empty=True)


def maximum(a: Dim, b: Dim) -> Dim:
    return _extreme(max, a, b, a - b)


def minimum(a: Dim, b: Dim) -> Dim:
    return _extreme(min, a, b, b - a)


def extremes(dims: Sequence[Dim]) -> tuple[Dim, Dim]:
    """Gives the least and the greatest."""
    numbers = [dim for dim in dims if isinstance(dim, int)]
    if len(numbers) == len(dims):
        return min(numbers), max(numbers)
    return reduce(minimum, dims), reduce(maximum, dims)


def _extreme(function: Callable[[int, int], int], a: Dim, b: Dim, lead_of_a: Dim) -> Dim:
    if is_at_least(lead_of_a, 0):
        return a
    if is_at_least(-lead_of_a, 0):
        return b
    exact = pointwise(function, a, b) if is_bounded(lead_of_a) else None
    return either(a, b) if exact is None else exact


def truncated(a: Dim, b: Dim) -> Dim:
    """Divides towards zero."""
    if b == 0:
        raise Unknown("a division by zero")
    if isinstance(a, int) and isinstance(b, int):
        return _truncated_number(a, b)
    if b == 1 or (is_at_least(a, 0) and is_at_least(b, 0)):
        return a // b
    exact = pointwise(_truncated_number, a, b) if is_bounded(a) and isinstance(b, int) else None
    return unknown(cause_of([a, b]) or _COMPUTED, least=None) if exact is None else exact


def _truncated_number(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def floored(a: Dim, b: Dim) -> Dim:
    """Divides towards minus infinity."""
    if b == 0:
        raise Unknown("a division by zero")
    if isinstance(a, int) and is_at_least(b, abs(a) + 1):
        return 0 if a >= 0 else -1
    return a // b


def are_equal(a: Dim, b: Dim) -> bool:
    """Compares two lengths, or raises `Unknown` if they are equal in only some runs."""
    difference = a - b
    if difference == 0 or is_at_least(difference, 1) or is_at_least(-difference, 1):
        return difference == 0
    raise Unknown("they may be equal")


def slope(dim: Dim) -> Fraction:
    """The cells that a length gains for each that its variable does."""
    return Fraction(0) if isinstance(dim, int) else Fraction(dim.formula.step, dim.formula.period)


def product(dims: Iterable[Dim]) -> Dim:
    return reduce(operator.mul, dims, 1)


def common_period(dims: Iterable[Dim]) -> int:
    return math.lcm(*{dim.formula.period for dim in dims if not isinstance(dim, int)})


def is_bounded(dim: Dim) -> bool:
    """Whether it only repeats, as a remainder does."""
    return isinstance(dim, int) or dim.formula.step == 0


def is_long(dim: Dim) -> TypeGuard[Length]:
    """Whether it is a formula in the length of an input that is taken to be long."""
    return isinstance(dim, Length) and (dim.least or 0) >= LONG


def at_any_length(dim: Dim) -> Dim:
    """The same length, without taking an input to be long."""
    return replace(dim, least=1) if is_long(dim) else dim


def either(a: Dim, b: Dim, cause: Cause | None = None) -> Dim:
    """What holds of a number that may be either. `cause` serves if both are fixed."""
    if a == b:
        return b if isinstance(a, int) or isinstance(b, int) else _less_bound(a, b)
    (m, r), (n, s) = _congruence(a), _congruence(b)
    return _new_variable(math.gcd(m, n, r - s), r, a, b, cause=cause)


def _less_bound(a: Length, b: Length) -> Length:
    return a if a.least is None or (b.least is not None and a.least <= b.least) else b


def common(dims: Iterable[Dim]) -> Dim:
    """Picks the most telling of some lengths that are equal in any run that works."""
    return max(dims, key=lambda dim: (isinstance(dim, int), is_long(dim), _congruence(dim)[0]))


def broadcast(a: Dim, b: Dim) -> Dim:
    """The length that two give when either may be 1, and is then repeated."""
    if a == b or 1 in (a, b):
        return b if a == 1 else a
    if isinstance(a, int) and isinstance(b, int):
        raise Misfit("the shapes do not broadcast")
    if never_one := [dim for dim in (a, b) if not can_be_one(dim)]:
        return common(never_one)
    return maximum(a, b) if is_at_least(a, 0) and is_at_least(b, 0) else either(a, b)


def can_be_one(dim: Dim) -> bool:
    modulus, remainder = _congruence(dim)
    return modulus > 0 and (1 - remainder) % modulus == 0 and not is_at_least(dim, 2)


def axis_size(dim: Dim, stride: int) -> AxisSize:
    """All that a window of this stride needs to know of a length."""
    if isinstance(dim, int):
        return dim
    if not 1 < stride <= LONGEST_PERIOD:
        return None
    return _remainders(dim.formula, stride)


@_remembered
def _remainders(formula: Periodic, stride: int) -> Remainders | None:
    modulus = math.gcd(formula.step, stride)
    found = frozenset(offset % modulus for offset in formula.offsets)
    return None if len(found) == modulus else Remainders(modulus, found)


def factored(dim: Dim) -> tuple[int, Length | None]:
    """Splits a length into a whole factor and a length that has none."""
    if isinstance(dim, int):
        return dim, None
    formula = dim.formula
    factor = math.gcd(formula.step, *formula.offsets)
    rest = Periodic(formula.step // factor, tuple(offset // factor for offset in formula.offsets))
    return factor, replace(dim, formula=rest)


def factors_of(*dims: Dim) -> tuple[int, list[Length]]:
    """Their product, as a whole factor and the lengths that are no products themselves."""
    whole, found = 1, list[Length]()
    for factor, rest in map(factored, dims):
        whole *= factor
        if rest:
            found += (rest.formula == IDENTITY and rest.variable.factors) or [rest]
    return whole, found


def _product(a: Length, b: Dim) -> Dim:
    whole, found = factors_of(a, b)
    is_followed = len(found) <= MOST_AXES and all(is_at_least(each, 1) for each in found)
    if isinstance(b, int) or not is_followed or whole > LONGEST_AXIS:
        (m, r), (n, s) = _congruence(a), _congruence(b)
        return _new_variable(math.gcd(m * n, m * s, n * r), r * s, a, b)
    factors = tuple(sorted(found, key=hash))
    results = factors[0].variable.results
    if factors not in results:
        results[factors] = Length(Variable(b.cause, factors), IDENTITY, least=1)
    return results[factors] * whole


def _sum_of_products(a: Dim, b: Dim) -> Dim | None:
    """Adds multiples of products, or of such sums. Gives None for any other lengths."""
    counts = Counter[Variable]()
    for whole, rest in map(factored, (a, b)):
        if not rest or rest.formula != IDENTITY or not is_compound(rest):
            return None
        for variable, times in rest.variable.terms or [(rest.variable, 1)]:
            counts[variable] += whole * times
    if len(counts) > MOST_AXES or max(counts.values()) > LONGEST_AXIS:
        return None
    whole, first = math.gcd(*counts.values()), min(counts, key=id)
    terms = frozenset((variable, times // whole) for variable, times in counts.items())
    if terms not in first.results:
        cause = cause_of([a, b]) or _COMPUTED
        first.results[terms] = Length(Variable(cause, terms=terms), IDENTITY, least=1)
    return first.results[terms] * whole


def is_compound(dim: Dim) -> bool:
    """Whether its variable is a product of lengths, or a sum of products."""
    return isinstance(dim, Length) and bool(dim.variable.factors or dim.variable.terms)


def _congruence(dim: Dim) -> tuple[int, int]:
    """A modulus, and the remainder by it that every value has. The modulus of a number is 0."""
    if isinstance(dim, int):
        return 0, dim
    first, modulus = dim.formula.offsets[0], dim.formula.modulus
    return (math.gcd(modulus, first), 0) if dim.may_be_empty else (modulus, first)


def _never_clamped(dim: Dim) -> Dim:
    """Renames a length that may be empty, since its formula does not hold at every size."""
    if isinstance(dim, Length) and dim.may_be_empty:
        return _new_variable(*_congruence(dim), dim)
    return dim


def _new_variable(
    modulus: int, remainder: int, *operands: Dim, cause: Cause | None = None, is_sum: bool = False
) -> Dim:
    """A result that is known only by its remainder. It is negative only if an operand can be."""
    modulus = math.gcd(modulus, _LIKELY_STRIDES)
    least = 0 if all(is_at_least(dim, 0) for dim in operands) else None
    cause = cause_of(operands) or cause or _COMPUTED
    variable = Variable(cause, summands=operands if is_sum else (), modulus=modulus)
    return Length(variable, Periodic(modulus, (remainder % modulus,)), least)
