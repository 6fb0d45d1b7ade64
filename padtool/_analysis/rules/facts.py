"""The terms in which a rule states what its operator does."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from typing import Any, Literal, NamedTuple, TypeVar

from padtool._core import lengths
from padtool._core.errors import Unknown
from padtool._core.geometry import Pair
from padtool._core.lengths import Dim, Length, Misfit, Shape, slope
from padtool._core.limits import LARGEST_TABLE, LONGEST_PERIOD
from padtool._graph.operators import Operand
from padtool._graph.values import Operands


@dataclass(frozen=True)
class Equal:
    a: Dim
    b: Dim

    @property
    def dims(self) -> Shape:
        return self.a, self.b

    @property
    def fails(self) -> bool:
        """Whether the two differ in every run, as 4 and 6 or 4n and 6n do."""
        if self.a == self.b:
            return False
        (m, ours), (n, theirs) = lengths.factors_of(self.a), lengths.factors_of(self.b)
        is_never_empty = all(lengths.is_at_least(each, 1) for each in ours)
        return m != n and Counter(ours) == Counter(theirs) and is_never_empty


@dataclass(frozen=True)
class AtLeast:
    length: Dim
    bound: int

    @property
    def dims(self) -> Shape:
        return (self.length,)

    @property
    def fails(self) -> bool:
        return isinstance(self.length, int) and self.length < self.bound


Need = Equal | AtLeast
"""A condition on lengths, under which an operator runs and gives some cells."""


def all_equal(dims: Iterable[Dim]) -> Iterator[Equal]:
    distinct = list(dict.fromkeys(dims))
    return (Equal(distinct[0], other) for other in distinct[1:])


def not_empty(dims: Iterable[Dim]) -> Iterator[AtLeast]:
    """Asks for a cell on each axis. A length that only repeats is padding, which may be empty."""
    return (AtLeast(dim, 1) for dim in dims if isinstance(dim, int) or dim.formula.step)


def not_negative(dims: Iterable[Dim]) -> Iterator[AtLeast]:
    """Asks that sizes which are computed from the length of an input are 0 or more."""
    followed = (dim for dim in dims if isinstance(dim, Length) and dim.cause.is_dynamic_input)
    return (AtLeast(n, 0) for n in followed if not lengths.is_at_least(lengths.at_any_length(n), 0))


class Slide(NamedTuple):
    """Output cell j reads the input cells j * stride - begin + tap * dilation."""

    begin: Dim
    stride: int = 1
    kernel: int = 1
    dilation: int = 1
    crops: bool = False
    """Whether it leaves out cells that it could compute without padding."""
    mirrors: Pair | None = None
    """How far a Pad that copies cells looks into the axis from each end."""

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def rate(self) -> Fraction:
        return Fraction(1, self.stride)


class Spread(NamedTuple):
    """Input cell i adds to the output cells i * stride - begin + tap * dilation."""

    begin: Dim
    stride: int
    kernel: int
    dilation: int = 1

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def rate(self) -> Fraction:
        return Fraction(self.stride)


class Resample(NamedTuple):
    """A Resize that gives `rate` cells for each."""

    rate: Fraction
    span: Callable[[int], Pair]
    """Gives the first and the last cell that an output cell reads."""
    misfit: Dim = 0
    """It samples so only at the lengths where this is 0."""
    most: int | None = None
    """The cells at the start of its output in which it samples so, if not all."""


Move = Slide | Spread | Resample


class Cut(NamedTuple):
    """What a Slice keeps of one axis."""

    start: Dim
    length: Dim
    step: int = 1
    end: Dim = 0
    """The cells that it leaves off at the end, if its step is 1."""

    @property
    def crop(self) -> Pair | None:
        """What it takes off each end, if that is all it does and is the same at every size."""
        start, end = self.start, self.end
        if self.step == 1 and isinstance(start, int) and isinstance(end, int):
            return (start, end) if min(start, end) >= 0 else None
        return None


class Growth(NamedTuple):
    """How a product of lengths grows: a factor times some variables. Offsets are left out."""

    factor: Fraction
    variables: frozenset[tuple[Hashable, int]] = frozenset()
    """Each with its power."""

    @classmethod
    def of(cls, *dims: Dim) -> Growth:
        whole, found = lengths.factors_of(*dims)
        powers = Counter(each.variable if each.formula.step else each for each in found)
        factor = Fraction(whole * math.prod(slope(each) or 1 for each in found))
        return cls(factor, frozenset(powers.items()))

    def times(self, other: Growth, power: int = 1) -> Growth:
        powers = Counter(dict(self.variables))
        for variable, count in other.variables:
            powers[variable] += power * count
        kept = frozenset(item for item in powers.items() if item[1])
        return Growth(self.factor * other.factor**power, kept)

    def over(self, other: Growth) -> Growth:
        return self.times(other, -1)

    @property
    def whole(self) -> int | None:
        """Its value, if that is a fixed whole number."""
        return None if self.variables or self.factor.denominator > 1 else self.factor.numerator

    @property
    def is_count(self) -> bool:
        """Whether it can be a number of cells."""
        return bool(self.whole or (self.variables and all(n > 0 for _, n in self.variables)))


ONE = Growth(Fraction(1))


class Place(NamedTuple):
    """The axis of a tensor along which the cells of an input's axis lie."""

    axis: int
    inner: Growth | None = None
    """Its stride inside a merged axis. After [N, H, W] -> [N, H*W], H has the stride W."""
    block: int = 1
    """Behind SPACE_TO_BATCH_ND, the number of cells from one that is left here to the next."""
    blocks_in_front: int = 1
    """The product of the blocks of the earlier axes, which says where in the batch the rest is."""

    def on(self, axis: int) -> Place:
        return self if axis == self.axis else self._replace(axis=axis)

    @property
    def is_plain(self) -> bool:
        return self.inner is None and self.block == 1


class Reason(NamedTuple):
    """Why an operator keeps tiles from being exact."""

    kind: Literal["whole", "recurrent", "length", "run", "unknown"]
    """It reads the whole axis, depends on the cells in front or their number, on the length or on
    which run it is, or is not known."""
    text: str


WHOLE_AXIS = Reason("whole", "It computes each cell from the whole axis.")
ATTENTION = Reason("whole", "It relates each cell of the axis to every other, as attention does.")
RECURRENT = Reason("recurrent", "It is a recurrent layer: each cell depends on all before it.")
RUNNING_SUM = Reason("recurrent", "It is a running sum: each cell depends on all before it.")
POSITIONS = Reason("recurrent", "Another of its inputs counts cells from the start of this axis.")
BACKWARDS = Reason("whole", "It is a recurrent layer that starts at the end of the axis.")
LAST_STATE = Reason("whole", "Its last state is read, and that depends on the whole axis.")
KEEPS_STATE = Reason("run", "It keeps its state from one run to the next.")
RANDOM = Reason("run", "It draws random numbers, anew in each run.")
ONE_RANGE = Reason("whole", "It quantises to the range of its whole input, anew in each run.")
AS_PARAMETER = Reason("whole", "It takes the data as weights, indices or other parameters.")
REARRANGES = Reason("length", "It rearranges the cells of this axis in a way that no tile repeats.")
FIXED_PLACES = Reason("length", "It picks cells by their distance from an end of the axis.")
DIAGONAL = Reason("length", "It takes a diagonal, so where a cell lies says which cell it reads.")
WRAPS = Reason("length", "It pads each end of the axis with cells from the other.")
BY_POSITION = Reason("length", "Another of its inputs differs from cell to cell along this axis.")
BY_LENGTH = Reason("length", "Another of its inputs is computed from the length of this axis.")
UNEQUAL_RATES = Reason("length", "It joins branches that scale this axis by different factors.")
SAMPLES_BY_LENGTH = Reason("length", "Which cells it samples depends on the length of the axis.")
ALIGN_CORNERS = Reason(
    "length", "With align_corners, which cells it samples depends on the length of the axis."
)
ROUNDS_UNEVENLY = Reason(
    "length", "On integers, its rounding changes along the axis at this ratio."
)
PICKS_UNEVENLY = Reason(
    "length", "Floats do not hold its ratio, so which cell it picks changes along the axis."
)
ACROSS_PHASES = Reason(
    "length",
    "It works along the batch, into which SPACE_TO_BATCH_ND has moved cells of this axis.",
)
OTHER_AXIS = Reason("length", "What it does along another axis depends on the length of this one.")
SHIFTED_BY_OTHER = Reason("length", "It shifts this axis by an amount that another length gives.")
FURTHER_OUTPUT = Reason("unknown", "padtool does not know where its further outputs have the axis.")
NOT_KNOWN = Reason("unknown", "padtool does not know which cells this operator reads.")
NO_LENGTH = Reason("unknown", "padtool cannot tell how long its output is at each input length.")
ONE_LENGTH = Reason("length", "The length of its output does not follow that of its input.")
LONG_STRIDES = Reason(
    "unknown",
    f"The strides up to here multiply to more than {LONGEST_PERIOD:,}, the most that padtool "
    "follows on a dynamic axis.",
)
LONG_PERIOD = Reason(
    "unknown",
    "With it, the lengths in the model repeat only after more than "
    f"{LARGEST_TABLE:,} input cells, which is padtool's limit.",
)
FINE_RATIO = Reason(
    "length",
    f"Its ratio is no fraction of numbers up to {LONGEST_PERIOD:,}, the most that padtool follows.",
)
INDICES = Reason("length", "Its Indices output counts cells from the start of the whole tensor.")


class Step(NamedTuple):
    """Where an operator puts an axis that lies at one place in its operand."""

    place: Place | None
    """Its place in the output, if it can be followed there."""
    move: Move | None = None
    reason: Reason | None = None


Order = Literal["kept", "reversed", "combined", "moved"]


class Route(NamedTuple):
    """Where one axis of one operand goes."""

    axis: int | None
    """The axis of the output along which its cells lie, if any."""
    move: Move | None = None
    """Which cells each output cell reads. Without one, each reads the cell in its own place."""
    reason: Reason | None = None
    """Why tiles along this axis are not exact."""
    is_lost: bool = False
    """Whether no move describes what becomes of its cells."""
    order: Order = "kept"
    """What becomes of the order of its cells. "combined" computes each from the whole axis."""
    pads: tuple[Dim, Dim] | None = None
    """The cells that it gains at each end, or loses if negative, where nothing else happens."""
    cut: Cut | None = None
    """What a Slice or a Gather takes of it."""
    shift: Dim = 0
    """How far a Pad or a Slice displaces it."""
    rate: Fraction | None = None
    """The scale of a Resize whose `move`, if it has one, holds only nearly or at this length."""
    repeats: bool = False
    """Whether it keeps its own length although it is broadcast against another."""
    further: int | None = None
    """Its axis in the outputs behind the first, if they have it."""
    spares: Sequence[Dim] = ()
    """All this holds only on an axis so long that none of these is negative."""
    via: Callable[[Place, Dim], Step] | None = None
    """Follows an axis of some length, for an operator that merges axes or can take merged ones."""

    @property
    def is_parameter(self) -> bool:
        return self.reason is AS_PARAMETER

    def follow(self, place: Place, length: Dim) -> Step:
        """Follows an input's axis that lies at this place, perhaps merged with others."""
        if self.via:
            return self.via(place, length)
        if self.axis is None or self.is_lost:
            return Step(None, reason=self.reason)
        if (self.move or self.rate) and not place.is_plain:
            return Step(None, reason=REARRANGES)
        return Step(place.on(self.axis), None if self.rate else self.move, self.reason)


@cache
def in_place(rank: int) -> tuple[Route, ...]:
    """Routes the axes of an operand whose cells all stay where they are, in every output."""
    return tuple(Route(axis, further=axis) for axis in range(rank))


def lost(reason: Reason, axis: int | None = None) -> Route:
    return Route(axis, None, reason, True, "combined" if reason is WHOLE_AXIS else "moved")


def parameter(axis: int | None) -> Route:
    """Routes an axis of an operand that is no data, such as a scale for each channel."""
    return Route(axis, reason=AS_PARAMETER)


AxisMap = Mapping[int, Sequence[Route]]
"""A route for each axis of each input. One that is left out gives a size, weights or indices."""


class GivenLengths(NamedTuple):
    """An operand that holds lengths of the output. An exporter may have fixed it for one size."""

    name: str
    """That of the operator's field, or else the format's."""
    operand: Operand
    axes: Sequence[int | None]
    """For each of its cells, the axis whose length that is, if it is one."""


class Facts:
    """What a rule tells of one node. Most nodes are asked only for shapes, so the rest is lazy.

    `needs` and `axes` raise `Unknown` if an operand is not known well enough.
    """

    __slots__ = "_axes", "_routes", "given", "needs", "shapes"

    def __init__(
        self,
        shapes: Sequence[Shape],
        needs: Callable[[], Iterable[Need]],
        axes: Callable[[], AxisMap],
        given: GivenLengths | None = None,
    ) -> None:
        self.given, self.shapes = given, shapes
        """Those of its first outputs. The format tells the rest."""
        self.needs, self._axes = needs, axes
        self._routes: AxisMap | None = None

    def axes(self) -> AxisMap:
        if self._routes is None:
            self._routes = self._axes()
        return self._routes


def no_needs() -> Iterable[Need]:
    return ()


def no_axes() -> AxisMap:
    return {}


def as_shape(dims: Iterable[Dim]) -> Shape:
    """Takes these numbers for lengths, so no run in which one is negative gets further."""
    shape = list(dims)
    for axis, dim in enumerate(shape):
        if not isinstance(dim, int):
            shape[axis] = lengths.at_least(dim, 0)
        elif dim < 0:
            raise Misfit("a length is negative")
    return tuple(shape)


def as_length(cell: Dim) -> Dim:
    """Forgets a dynamic number that may be negative, and would then stand for another length."""
    if isinstance(cell, Length) and not lengths.is_at_least(cell, 0):
        return lengths.unknown(cell.cause)
    return cell


_Rule = TypeVar("_Rule", bound=Callable[[Any, Operands], Facts])
_RULES: dict[type, Callable[[Any, Operands], Facts]] = {}


def rule(*operators: type) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(operators, function))
        return function

    return register


def facts_of(x: Operands) -> Facts:
    """Applies the rule for a node's operator. Raises `Unknown` if it cannot tell the shapes."""
    op = x.node.op
    if type(op) not in _RULES:
        raise Unknown("the operator has no rule")
    return _RULES[type(op)](op, x)


def output_shapes(x: Operands) -> Sequence[Shape]:
    return facts_of(x).shapes


def is_misfit(x: Operands) -> bool:
    """Whether the known lengths rule out every run of a node. An empty output does not."""
    try:
        return any(need.fails and need != AtLeast(0, 1) for need in facts_of(x).needs())
    except Unknown as error:
        return isinstance(error, Misfit)
