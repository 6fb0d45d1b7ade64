"""What is known of tensors before the model runs, and of the operands of a node."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from padtool._core.errors import Unknown
from padtool._core.geometry import Size
from padtool._core.lengths import Dim, Length, Shape, cause_of, extremes, known, unknown
from padtool._core.limits import MOST_CONSTANT_CELLS
from padtool._core.notes import Cause
from padtool._graph.graph import Node, Tensor
from padtool._graph.operators import Axes, Constant, Input, Operand

Array = NDArray[Any]
ElementType = str
"""numpy's name for it, such as "float32". Empty where it is not known."""
FLOATS = ("float16", "float32", "float64")
INDEX_TYPES = ("int32", "int64")
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
PLAIN_TYPES = {name: np.dtype(name) for name in (*FLOATS, *INTEGERS, "bool")}
RUN_TIME_VALUE = Cause("a shape is computed from run-time values")
LONG_CONSTANT = Cause(
    f"a size or an amount comes from a constant of more than {MOST_CONSTANT_CELLS} cells, which is "
    "padtool's limit"
)
_NO_SHAPE = Cause("the model does not fix its shape")


@dataclass(frozen=True)
class RunTimeFloat:
    """A cell of a short float tensor that is computed from a dynamic length."""

    cause: Cause
    numerator: Dim | None = None
    """It is known only if floats hold the quotient exactly, or round it between two integers."""
    denominator: int = 1


def as_fraction(cell: object) -> tuple[Dim | None, int]:
    """Splits a cell into a numerator, if that is known, and a denominator."""
    if isinstance(cell, RunTimeFloat):
        return cell.numerator, cell.denominator
    if isinstance(cell, float) and math.isfinite(cell):
        return cell.as_integer_ratio()
    return cell if isinstance(cell, int | Length) else None, 1


class CellRange(NamedTuple):
    """What is known of the cells of a tensor that is computed from lengths, as positions are."""

    bounds: tuple[tuple[Dim, Dim], ...] = ()
    """The least and the greatest: of all cells, or for each place on the last axis, or none."""
    is_reached: bool = False
    """Whether some cells have these values."""


class Encoding(NamedTuple):
    """How stored numbers stand for real ones. Without a scale they are real already."""

    scale: float | None = None
    zero_point: int = 0

    def real(self, stored: Array) -> Array:
        if self.scale is None:
            return stored
        return (stored.astype(np.float32) - self.zero_point) * np.float32(self.scale)


@dataclass(eq=False, slots=True)
class Value:
    """The type, shape and short content of a tensor, as far as each is known."""

    dtype: ElementType = ""
    shape: Shape | None = None
    data: Array | None = None
    """The content, if short. It is an array of objects exactly if some cells are not fixed."""
    cause: Cause = _NO_SHAPE
    """Why `shape` is None. Or else `LONG_CONSTANT`, if that is why `data` is."""
    span: CellRange | None = None
    """Only a tensor that is computed from lengths and constants, and has no `data`, has one."""

    @classmethod
    def holding(cls, dtype: ElementType, data: ArrayLike) -> Value:
        array = np.asarray(data)
        return cls(dtype, array.shape, array if array.size <= MOST_CONSTANT_CELLS else None)

    @property
    def constant(self) -> Array | None:
        """The content, if all of it is fixed."""
        return None if self.data is None or self.data.dtype == object else self.data

    @property
    def size(self) -> Size | None:
        return None if self.shape is None else known(self.shape)

    @property
    def dims(self) -> Shape:
        if self.shape is None:
            raise Unknown("unknown rank")
        return self.shape

    @property
    def why_no_data(self) -> Cause:
        return LONG_CONSTANT if self.cause is LONG_CONSTANT else RUN_TIME_VALUE

    def with_rank(self, rank: int) -> Shape:
        return tuple(unknown(self.cause) for _ in range(rank)) if self.shape is None else self.shape

    def known_span(self) -> CellRange | None:
        """Gives its span, or that of its short content. None if only a run gives its cells."""
        if self.data is None:
            return self.span
        if self.dtype not in INTEGERS or not self.data.size:
            return CellRange()
        cells = self.data.ravel().tolist()
        if any(isinstance(n, Length) and not n.cause.is_dynamic_input for n in cells):
            return None
        return CellRange((extremes(cells),), is_reached=True)

    def content(self) -> Array:
        """Returns its cells, with a new variable for each cell of a shape that only a run gives."""
        if self.data is not None:
            return self.data
        if self.dtype not in INDEX_TYPES or len(self.dims) > 1 or not is_short(self.dims):
            raise Unknown("unknown content")
        shape = [length or 0 for length in known(self.dims)]
        cells = [unknown(self.why_no_data, least=None) for _ in range(math.prod(shape))]
        return np.array(cells, object).reshape(shape)


def is_short(shape: Sequence[Dim]) -> bool:
    """Whether a tensor of this shape is worth computing. An empty one may still have long axes."""
    lengths = [max(dim, 1) for dim in shape if not isinstance(dim, Length)]
    return len(lengths) == len(shape) and math.prod(lengths) <= MOST_CONSTANT_CELLS


def is_fixed(tensor: Tensor) -> bool:
    """Whether the file holds its content."""
    return isinstance(tensor.producer.op, Constant) if tensor.producer else tensor.is_stored


def from_front(axis: int, rank: int) -> int:
    """Counts an axis from the front, or raises `Unknown` if the tensor lacks it."""
    if not -rank <= axis < rank:
        raise Unknown(f"there is no axis {axis}")
    return axis % rank


def lowest(dtype: ElementType) -> float:
    """The number that no other of this type is below."""
    return int(np.iinfo(dtype).min) if dtype in INTEGERS else -math.inf


def digest_of(x: Array) -> Hashable:
    """Equal on two arrays only if they have the same type, shape and bits."""
    cells = np.ascontiguousarray(x).reshape(-1)
    content = repr(cells.tolist()).encode() if x.dtype.kind == "O" else cells.view(np.uint8).data
    return x.dtype.name, x.shape, hashlib.sha256(content).digest()


def cells_of(lengths: Iterable[int | None]) -> int:
    """Counts cells. An empty tensor may still have long axes, which numpy would step along."""
    return math.prod(length or 1 for length in lengths)


_UNDEFINED = Value(cause=Cause("no node produces its input"))
_UNWRITTEN = Value(cause=Cause("no earlier operator writes its input"))


class Values(dict[Tensor | None, Value]):
    """What is known of each tensor. One that is not set here is looked up in `outer`."""

    def __init__(self, outer: Values | None = None) -> None:
        self._outer = outer

    def __missing__(self, tensor: Tensor | None) -> Value:
        if self._outer is not None:
            return self._outer[tensor]
        if tensor is None or tensor.producer:
            return _UNWRITTEN
        value = self[tensor] = tensor.stored_value() or _UNDEFINED
        return value

    def operands(self, node: Node) -> Operands:
        return Operands(node, [self[tensor] for tensor in node.inputs])


class Operands:
    """A node with what is known of its inputs. Its methods raise `Unknown` for all else."""

    __slots__ = "inputs", "node"

    def __init__(self, node: Node, inputs: Sequence[Value]) -> None:
        self.node, self.inputs = node, inputs

    def __getitem__(self, at: int) -> Value:
        return self.inputs[at] if at < len(self.inputs) else _UNWRITTEN

    def given(self, which: slice = slice(None)) -> list[Value]:
        """The inputs that the file does not leave out."""
        return list(compress(self.inputs[which], self.node.inputs[which]))

    def tensor(self, operand: Operand | None) -> Tensor | None:
        return self.node.input(operand.at) if isinstance(operand, Input) else None

    def cells(self, operand: Operand) -> list[Dim]:
        """Lists the whole numbers in an operand, with a `Length` for each that is not fixed."""
        if not isinstance(operand, Input):
            return list(self.integers(operand))
        if not self.tensor(operand):
            return []
        cells: list[Dim] = self[operand.at].content().ravel().tolist()
        if not {int, Length}.issuperset(map(type, cells)):
            raise Unknown("it holds no whole numbers")
        return cells

    def numbers(self, operand: Operand) -> Sequence[float]:
        """Lists the numbers in an operand, which must be fixed. One that is left out has none."""
        if not isinstance(operand, Input):
            return operand
        if not self.tensor(operand):
            return ()
        if (constant := self[operand.at].constant) is None or constant.dtype.kind in "cSU":
            raise Unknown("it holds no fixed numbers")
        numbers: list[float] = constant.ravel().tolist()
        return numbers

    def integers(self, operand: Operand) -> list[int]:
        if not all(map(math.isfinite, numbers := self.numbers(operand))):
            raise Unknown("it holds no whole numbers")
        return [int(number) for number in numbers]

    def axes(self, axes: Axes, rank: int) -> list[int]:
        """Lists the axes that an operand names, counted from the front."""
        if isinstance(axes, slice):
            return list(range(rank)[axes])
        return [from_front(axis, rank) for axis in self.integers(axes)]

    def cause(self) -> Cause:
        """Why the shape of an output is not known."""
        for value in self.given():
            if cause := value.cause if value.shape is None else cause_of(value.shape):
                return cause
        return self.own_cause()

    def own_cause(self) -> Cause:
        node = self.node
        return Cause(f"padtool cannot tell the size that {node.op_name} '{node.name}' gives")
