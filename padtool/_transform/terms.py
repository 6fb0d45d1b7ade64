"""Writes arithmetic on lengths, indices and weights as expressions, which become new nodes."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np

from padtool._core.errors import PadtoolError, Unknown
from padtool._core.geometry import Size
from padtool._core.lengths import Periodic
from padtool._core.limits import LARGEST_TABLE, LONGEST_AXIS, MOST_CONSTANT_CELLS
from padtool._formats.elementwise import BY_NAME
from padtool._graph import operators as ops
from padtool._graph.graph import Tensor
from padtool._graph.patch import Data, NewNode, Stored
from padtool._graph.values import FLOATS, Array, cells_of
from padtool._rewrite.builder import Builder, like_of

_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1, "floor_divide": 1}


@dataclass(frozen=True, eq=False)
class Term:
    """A tensor in an expression. Operands are broadcast, and numbers take the other's type."""

    terms: Terms
    data: Data
    size: Size
    dtype: str = ""
    """Empty for integers of the type in which the format holds lengths."""

    @property
    def number(self) -> int | None:
        """The one integer that it holds in every run, if it does."""
        data = self.data
        is_fixed = isinstance(data, Stored) and data.content.size == 1 and not self.dtype
        return int(data.content.item()) if is_fixed and isinstance(data, Stored) else None

    def apply(self, name: str, *others: Operand) -> Term:
        return self.terms.apply(name, self, *others)

    def __add__(self, other: Operand) -> Term:
        return self.apply("add", other)

    def __sub__(self, other: Operand) -> Term:
        return self.apply("subtract", other)

    def __rsub__(self, other: float) -> Term:
        return self.terms.apply("subtract", other, self)

    def __mul__(self, other: Operand) -> Term:
        return self.apply("multiply", other)

    def __truediv__(self, other: Operand) -> Term:
        return self.apply("divide", other)

    def __floordiv__(self, other: Operand) -> Term:
        """Divides integers that are not negative. Formats round towards zero."""
        return self.apply("divide", other)

    def __mod__(self, other: Operand) -> Term:
        return self - self // other * other

    def __lt__(self, other: Operand) -> Term:
        return self.apply("less", other)

    def __gt__(self, other: Operand) -> Term:
        return self.terms.apply("less", other, self)

    def __and__(self, other: Term) -> Term:
        return self.apply("and", other)

    def at_least(self, low: Operand) -> Term:
        return self.apply("max", low)

    def at_most(self, high: Operand) -> Term:
        return self.apply("min", high)

    def magnitude(self) -> Term:
        return self.at_least(0 - self)

    def chooses(self, if_true: Operand, if_false: Operand) -> Term:
        return self.apply("where", if_true, if_false)

    def cast(self, dtype: str = "") -> Term:
        if dtype == self.dtype:
            return self
        if isinstance(self.data, Stored) and self.data.content.size <= MOST_CONSTANT_CELLS:
            return self.terms.constant(self.data.content, dtype)
        return self.terms.node(ops.Cast(), [self], self.size, dtype)

    def reshaped(self, *size: int | None) -> Term:
        """Gives it a shape of which at most one length is open."""
        if size == self.size:
            return self
        shape = tuple(-1 if n is None else n for n in size)
        if isinstance(self.data, Stored) and self.data.like is None:
            return self.terms.constant(self.data.content.reshape(shape), self.dtype)
        return self.terms.node(ops.Reshape(shape), [self], size, self.dtype)

    def along(self, axis: int) -> Term:
        """Lays a vector along an axis, which is counted from the end."""
        return self.reshaped(self.size[0], *[1] * (-1 - axis))

    def picked(self, places: Term, axis: int = 0) -> Term:
        size = *self.size[:axis], *places.size, *self.size[axis + 1 :]
        return self.terms.node(ops.Gather(axis), [self, places], size, self.dtype)

    def reduced(self, op: ops.Reduce) -> Term:
        """Reduces the axes that are written in `op`, and keeps them."""
        axes = {axis % len(self.size) for axis in ops.written(op.axes)}
        size = tuple(1 if axis in axes else n for axis, n in enumerate(self.size))
        return self.terms.node(op, [self], size, self.dtype)


Operand = Term | float


class Terms:
    """Makes terms. Equal ones are built once, and short constant ones are worked out."""

    def __init__(self, build: Builder) -> None:
        self._build, self._stored_cells = build, 0
        self._length_type = build.model.abilities.length_type
        self._made: dict[Hashable, Term] = {}

    def reserve(self, cells: int) -> None:
        """Counts a stored mask or a table of indices. One limit holds for all together."""
        self._stored_cells += cells
        if self._stored_cells > LARGEST_TABLE:
            raise PadtoolError(f"the masks need more than {LARGEST_TABLE:,} cells, padtool's limit")

    def of(self, data: Data) -> Term:
        """Wraps data that has the type of one of the model's tensors."""
        dtype = self._build.dtype(data)
        return Term(self, data, self._build.size(data), "" if dtype == self._length_type else dtype)

    def typed(self, term: Term, like: Tensor | None) -> Data:
        """Gives a result the type and the quantisation of one of the original's tensors."""
        dtype = self._build.dtype(like) if like else ""
        if isinstance(data := term.data, Stored):
            return Stored(data.content.astype(dtype), like)
        if isinstance(data, NewNode) and data.like is None:
            if dtype == (term.dtype or self._length_type):
                return replace(data, like=like, dtype="", outputs=())
        elif like_of(data) and self._build.dtype(data) == dtype:
            return data
        return NewNode(ops.Cast(), (data,), term.size, like)

    def constant(self, content: Array | Sequence[float] | float, dtype: str = "") -> Term:
        if isinstance(content, int) and abs(content) > LONGEST_AXIS:
            raise Unknown("a length does not fit in 64 bits")
        array = np.array(content, dtype or np.int64, ndmin=int(not isinstance(content, np.ndarray)))
        if (key := (dtype, array.shape, array.tobytes())) not in self._made:
            self.reserve(array.size)
            term = Term(self, Stored(array), array.shape, dtype if dtype in FLOATS else "")
            if term.dtype != dtype:
                term = self.node(ops.Cast(), [term], term.size, dtype)
            self._made[key] = term
        return self._made[key]

    def node(self, op: ops.Operator, operands: Sequence[Term], size: Size, dtype: str) -> Term:
        inputs = tuple(each.data for each in operands)
        if (key := (repr(op), inputs, size, dtype)) not in self._made:
            stated = dtype or (self._length_type if isinstance(op, ops.Cast) else "")
            self._made[key] = Term(self, NewNode(op, inputs, size, None, dtype=stated), size, dtype)
        return self._made[key]

    def apply(self, name: str, *operands: Operand) -> Term:
        typed = [each for each in operands[name == "where" :] if isinstance(each, Term)]
        dtype = typed[0].dtype if typed else ""
        given = [
            each if isinstance(each, Term) else self.constant(each, dtype) for each in operands
        ]
        last = given[-1].data
        number = last.content.item() if isinstance(last, Stored) and last.size == (1,) else None
        if name in _NEUTRAL and number == _NEUTRAL[name] and given[0].size:
            return given[0]
        op, size = BY_NAME.get(name), _broadcast([each.size for each in given])
        assert op
        contents = [each.data.content for each in given if isinstance(each.data, Stored)]
        is_short = len(contents) == len(given) and cells_of(size) <= MOST_CONSTANT_CELLS
        if is_short and op.on_lengths and op.function and not dtype:
            return self.constant(np.trunc(op.function(*contents)))
        return self.node(op, given, size, "bool" if op.compares else dtype)

    def evaluated(self, formula: Periodic, n: Term) -> Term:
        """Works a formula out at a number that is not negative."""
        step, period, offsets = formula.step, formula.period, formula.offsets
        if n.number is not None or (period, step) == (1, 0):
            return self.constant(formula(n.number or 0))
        # Most are one rounded quotient, which needs no table.
        shift = max(offset * period - step * at for at, offset in enumerate(offsets))
        quotients = ((step * at + shift) // period for at in range(period))
        if (step > 0 or period == 1) and all(map(operator.eq, quotients, offsets)):
            return (n * step + shift % period) // period + shift // period
        table = self.constant(offsets).picked(n % period)
        return table + n // period * step if step else table

    def numbered(self, cells: range) -> Term:
        if len(cells) > LARGEST_TABLE:
            # This refuses it before it is built.
            self.reserve(len(cells))
        return self.constant(np.arange(cells.start, cells.stop))

    def count(self, stop: Term) -> Term:
        """Counts from 0 up to a length."""
        if (number := stop.number) is not None:
            return self.numbered(range(number))
        bounds = [self.constant(np.array(0)), stop.reshaped(), self.constant(np.array(1))]
        return self.node(ops.Range(), bounds, (None,), "")

    def joined(self, parts: Sequence[Term], axis: int = 0) -> Term:
        if len(parts) == 1:
            return parts[0]
        contents = [each.data.content for each in parts if isinstance(each.data, Stored)]
        if len(contents) == len(parts):
            return self.constant(np.concatenate(contents, axis))
        size = list(parts[0].size)
        size[axis] = sum(each.size[axis] or 0 for each in parts)
        return self.node(ops.Concat(axis), parts, tuple(size), parts[0].dtype)

    def reshaped(self, data: Data, cells: Sequence[Term]) -> Data:
        """Reshapes data to lengths, any of which may be dynamic."""
        size = tuple(each.number for each in cells)
        if size.count(None) > 1:
            shape = self.joined(cells).data
            return NewNode(ops.Reshape(ops.Input(1)), (data, shape), size, like_of(data))
        if size == self._build.size(data):
            return data
        return self._build.reshape(data, tuple(-1 if n is None else n for n in size), size)


def _broadcast(sizes: Sequence[Size]) -> Size:
    columns = zip_longest(*(size[::-1] for size in sizes), fillvalue=1)
    return tuple(next((n for n in column if n != 1), 1) for column in columns)[::-1]
