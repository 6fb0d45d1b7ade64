"""What is known of a tensor before the model runs."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from padtool._core.errors import Unknown
from padtool._core.geometry import Size
from padtool._core.lengths import Dim, Length, Shape, known, unknown
from padtool._core.limits import MOST_CONSTANT_CELLS
from padtool._core.notes import Cause
from padtool._core.records import record

Array = NDArray[Any]
ElementType = str
"""numpy's name for it, such as "float32". Empty where it is not known."""
FLOATS = ("float16", "float32", "float64")
INDEX_TYPES = ("int32", "int64")
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
PLAIN_TYPES = {name: np.dtype(name) for name in (*FLOATS, *INTEGERS, "bool")}
RULE_FAILURES = (Unknown, ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What a rule raises on operands that are unknown or make no sense. Its result is then unknown."""
RUN_TIME_VALUE = Cause("a shape is computed from run-time values")
_NO_SHAPE = Cause("the model does not fix its shape")


@dataclass(frozen=True)
class RunTimeFloat:
    """A cell of a short float tensor that is computed from a dynamic length."""

    cause: Cause
    numerator: Dim | None = None
    """None unless floats hold the quotient exactly."""
    denominator: int = 1


class Encoding(NamedTuple):
    """How stored numbers stand for real ones. Without a scale they are real already."""

    scale: float | None = None
    zero_point: int = 0

    def real(self, stored: Array) -> Array:
        if self.scale is None:
            return stored
        return (stored.astype(np.float32) - self.zero_point) * np.float32(self.scale)


@record
class Value:
    """The type, shape and short content of a tensor, as far as each is known."""

    dtype: ElementType = ""
    shape: Shape | None = None
    data: Array | None = None
    """The content, if short. It is an array of objects exactly if some cells are not fixed."""
    cause: Cause = _NO_SHAPE
    """Why `shape` is None."""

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
            raise LookupError("unknown rank")
        return self.shape

    def with_rank(self, rank: int) -> Shape:
        return tuple(unknown(self.cause) for _ in range(rank)) if self.shape is None else self.shape

    def content(self) -> Array:
        """With a new variable for each cell of a shape that only a run gives."""
        if self.data is not None:
            return self.data
        if self.dtype not in INDEX_TYPES or len(self.dims) > 1 or not is_short(self.dims):
            raise LookupError("unknown content")
        shape = [length or 0 for length in known(self.dims)]
        cells = [unknown(RUN_TIME_VALUE, least=None) for _ in range(math.prod(shape))]
        return np.array(cells, object).reshape(shape)


def is_short(shape: Sequence[Dim]) -> bool:
    """Whether a tensor of this shape is worth computing. An empty one may still have long axes."""
    lengths = [max(dim, 1) for dim in shape if not isinstance(dim, Length)]
    return len(lengths) == len(shape) and math.prod(lengths) <= MOST_CONSTANT_CELLS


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
