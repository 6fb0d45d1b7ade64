"""Reads the tensors that count the cells of an axis: a Range, and what is computed from one."""

from __future__ import annotations

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from padtool._analysis.rules.resize import exact_ratio
from padtool._core.errors import Unknown
from padtool._core.lengths import Dim, Length, Shape
from padtool._core.limits import LONGEST_AXIS
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.values import INDEX_TYPES, as_fraction

if TYPE_CHECKING:
    from padtool._analysis.uniform import LengthUses
    from padtool._analysis.view import View

_HOLD_POSITIONS = (*INDEX_TYPES, "float32", "float64")


class Positions(NamedTuple):
    """Cell j is the number start + j * step, or that cell along one axis of a table."""

    start: float
    step: float
    table: Tensor | None = None
    axis: int = 0


def positions_of(view: View, node: Node, axis: int, uses: LengthUses) -> Positions | None:
    """Reads a node that counts along an axis of its output. The length must only say how far.

    Raises `Unknown` if its rule cannot tell where the axes go.
    """
    x, inputs = view.operands(node), view.inputs_of[node]
    if isinstance(node.op, ops.Range):
        first, step = x[0].constant, x[2].constant
        if first is None or step is None or any(map(uses.is_computed, inputs[::2])):
            return None
        return Positions(first.item(), step.item())
    if uses.is_reached(table := inputs[0]):
        return None
    if isinstance(op := node.op, ops.Unfold) and op.kernel == 1:
        return Positions(op.start, op.stride, table, op.axis)
    if isinstance(op, ops.Slice) and not uses.is_computed(view.origin(x.tensor(op.starts))):
        for own, route in enumerate(view.analysis.routes(node)[0]):
            cut = route.cut if route.axis == axis else None
            if cut and isinstance(cut.start, int) and cut.start >= 0 and cut.step > 0:
                return Positions(cut.start, cut.step, table, own)
    return None


class Ramp(NamedTuple):
    """A tensor whose cells follow from the place start + j * step, for their index j on an axis."""

    axis: int
    """It is counted from the end, and so is negative."""
    start: Fraction
    step: Fraction
    part: Literal["place", "cell", "weight"] = "place"
    """Whether it holds the place, the cell that this lies in, or how far into that it lies."""
    is_clamped: bool = False
    """Whether a place below 0 is taken for 0."""
    ahead: int = 0
    """What is added to the cell."""
    last: Dim | None = None
    """The greatest cell that it gives."""
    taps: tuple[int, int] | None = None
    """A second axis, and what each step along that adds."""

    @property
    def is_line(self) -> bool:
        return self.part == "place" and not self.is_clamped

    @property
    def is_never_negative(self) -> bool:
        return self.start >= 0 or self.is_clamped


class Ramps:
    """Finds the ramps among the outputs of nodes that it is given in running order."""

    def __init__(self, view: View) -> None:
        self._view, self._values = view, view.analysis.values
        self.found: dict[Tensor | None, Ramp] = {}

    def add(self, node: Node) -> None:
        inputs = self._view.inputs(node)
        given = {at: self.found[t] for at, t in enumerate(inputs) if t in self.found}
        output = self._values[node.output]
        if not (given or isinstance(node.op, ops.Range)) or output.dtype not in _HOLD_POSITIONS:
            return
        try:
            ramp = self._computed(node, given)
        except Unknown:
            return
        if not ramp or ramp.step <= 0 or not _fits(ramp, output.shape or ()):
            return
        # An axis that is broadcast to another length repeats one cell.
        lengths = {self._values[inputs[at]].dims[each.axis] for at, each in given.items()}
        if lengths <= {output.dims[ramp.axis]}:
            self.found[node.output] = ramp

    def _computed(self, node: Node, given: Mapping[int, Ramp]) -> Ramp | None:
        op, x = node.op, self._view.operands(node)
        if isinstance(op, ops.Range):
            return Ramp(-1, self.number(node.input(0)), self.number(node.input(2)))
        if isinstance(op, ops.Elementwise):
            return self._arithmetic(node, given) if is_plain_arithmetic(node) else None
        if list(given) != [0]:
            return None
        ramp = given[0]
        if isinstance(op, ops.Cast):
            is_cut = self._values[node.output].dtype in INDEX_TYPES and x[0].dtype[0] == "f"
            return _floor(ramp) if is_cut else ramp
        if isinstance(op, ops.Clip):
            for low in x.numbers(op.low):
                ramp = _at_least(ramp, low)
            if isinstance(op.high, ops.Input):
                return self._at_most(ramp, high) if (high := x.tensor(op.high)) else ramp
            return ramp if ramp.part == "weight" and op.high[0] >= 1 else None
        if isinstance(op, ops.Identity | ops.Reshaping | ops.Permute | ops.Expand):
            taps = ramp.taps and (self._moved(node, ramp.taps[0]), ramp.taps[1])
            return ramp._replace(axis=self._moved(node, ramp.axis), taps=taps)
        return None

    def _moved(self, node: Node, axis: int) -> int:
        route = self._view.analysis.routes(node)[0][axis]
        if route.axis is None or route.order != "kept":
            raise Unknown("it merges the axis with another")
        return route.axis - len(self._values[node.output].dims)

    def _arithmetic(self, node: Node, given: Mapping[int, Ramp]) -> Ramp | None:
        assert isinstance(node.op, ops.Elementwise)
        name, (at, ramp) = node.op.name, next(iter(given.items()))
        if name == "floor":
            return _floor(ramp)
        if len(node.inputs) != 2:
            return None
        if len(given) == 2:
            is_rest = name == "subtract" and ramp.part == "place" and given[1] == _floor(ramp)
            return ramp._replace(part="weight") if is_rest else None
        other, is_whole = node.inputs[1 - at], self._values[node.output].dtype in INDEX_TYPES
        if name == "min":
            return self._at_most(ramp, other)
        if name == "add" and is_whole and set(self._values[other].dims) - {1}:
            return self._with_taps(ramp, other)
        number = self.number(other)
        if name == "max":
            return _at_least(ramp, number)
        if name == "add" and ramp.part == "cell" and ramp.last is None and number.denominator == 1:
            return ramp._replace(ahead=ramp.ahead + int(number))
        if not ramp.is_line:
            return None
        if name == "add" or (name == "subtract" and at == 0):
            return ramp._replace(start=ramp.start + (number if name == "add" else -number))
        if ramp.taps or not number or not (name == "multiply" or (name == "divide" and at == 0)):
            return None
        factor = number if name == "multiply" else 1 / number
        ramp = ramp._replace(start=ramp.start * factor, step=ramp.step * factor)
        return _floor(ramp) if is_whole and name == "divide" else ramp

    def _with_taps(self, ramp: Ramp, offsets: Tensor | None) -> Ramp | None:
        """Adds stored numbers that rise evenly along another axis."""
        content = self._values[offsets].constant
        if content is None and offsets:
            content = self._view.analysis.graph.content(offsets)
        if content is None or content.dtype.kind != "i" or content.size < 2:
            return None
        if ramp.taps or not ramp.is_line:
            return None
        axis, steps = int(np.argmax(content.shape)) - content.ndim, np.diff(content.ravel())
        if content.size != content.shape[axis] or axis == ramp.axis or np.ptp(steps):
            return None
        return ramp._replace(start=ramp.start + int(content.flat[0]), taps=(axis, int(steps[0])))

    def _at_most(self, ramp: Ramp, bound: Tensor | None) -> Ramp | None:
        if ramp.part == "weight":
            return ramp if self.number(bound) >= 1 else None
        cells = self._values[bound].content().ravel().tolist()
        is_length = len(cells) == 1 and isinstance(cells[0], Length)
        is_open = ramp.part == "cell" and ramp.last is None
        return ramp._replace(last=cells[0]) if is_length and is_open else None

    def number(self, tensor: Tensor | None) -> Fraction:
        """Reads a tensor of one fixed number, which may be the quotient of two lengths."""
        value, node = self._values[tensor], self._view.producer(tensor)
        if value.constant is not None and value.constant.dtype.kind in "if":
            if value.constant.size == 1 and math.isfinite(number := value.constant.item()):
                return Fraction(number)
        elif node and value.dtype == "float32" and is_plain_arithmetic(node, "divide"):
            cells = [cell for each in node.inputs for cell in self._values[each].content().flat]
            if len(cells) == 2:
                (a, m), (b, n) = map(as_fraction, cells)
                is_exact = (m * n).bit_count() == 1
                if a and b and is_exact and (ratio := exact_ratio(a * n, b * m)):
                    return Fraction(np.float32(ratio).item())
        raise Unknown("it is no fixed number")


def is_plain_arithmetic(node: Node, name: str = "") -> bool:
    """Whether a node is this elementwise operator, or any, with nothing fused into it."""
    op = node.op
    if not isinstance(op, ops.Elementwise) or not op.function or op.activation != "none":
        return False
    return name in ("", op.name) and all(t and t.zero_point is None for t in node.inputs)


def _fits(ramp: Ramp, shape: Shape) -> bool:
    """Whether it lies along a dynamic axis. Each product in a chain lengthens its fractions."""
    if len(shape) < -min(ramp.axis, ramp.taps[0] if ramp.taps else 0):
        return False
    numbers = *ramp.start.as_integer_ratio(), *ramp.step.as_integer_ratio()
    return isinstance(shape[ramp.axis], Length) and max(map(abs, numbers)) <= LONGEST_AXIS


def _floor(ramp: Ramp) -> Ramp:
    # A cast rounds towards zero.
    if ramp.part == "weight" or ramp.taps or not ramp.is_never_negative:
        raise Unknown("it is rounded in another way")
    return ramp._replace(part="cell")


def _at_least(ramp: Ramp, low: float | Fraction) -> Ramp:
    if low != 0 or ramp.taps or ramp.ahead < 0:
        raise Unknown("it is clamped elsewhere than at the start of the axis")
    return ramp if ramp.is_never_negative else ramp._replace(is_clamped=True)
