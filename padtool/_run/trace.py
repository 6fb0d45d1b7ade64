"""Records one run of the executor: what it is told, what it finds, and what it may cost."""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from padtool._core.errors import PadtoolError, Unknown, Unsupported
from padtool._core.geometry import Size
from padtool._core.limits import LARGEST_TENSOR, MULTIPLY_ADDS_PER_CELL, most_cells_in_a_run
from padtool._graph.graph import Tensor
from padtool._graph.values import Array, Encoding

Sharing = Literal["none", "operators", "cells"]
_REAL = Encoding()
CELL_READ, PYTHON_STEP, OPERATOR_START = 1 << 5, 1 << 14, 1 << 19
"""Each takes about as long as this many multiply-adds of a matrix product."""
# numpy raises the last three on operands that do not fit each other.
FAILURES = Unsupported, Unknown, MemoryError, struct.error, ArithmeticError, IndexError, ValueError
# These fail only on operands whose shapes do not fit each other.
_SIMPLE = (
    *("ADD", "CONCAT", "CONCATENATION", "DIV", "FULLY_CONNECTED", "GEMM", "MATMUL", "MUL"),
    *("RESHAPE", "SUB", "SUM"),
)


@dataclass(frozen=True)
class Port:
    """An input or output of a model."""

    name: str
    tensor: Tensor | None
    size: Size | None
    dtype: np.dtype[np.generic] | None
    encoding: Encoding = _REAL
    aliases: tuple[str, ...] = ()
    optional: bool = False


@dataclass(frozen=True)
class SiteRun:
    """What a window operator held in a run, in one layout for every format."""

    weights: Array | None = None
    """Real numbers, as `padtool.ops` takes them."""
    bias: Array | None = None
    output: Array | None = None
    """Channels first. Floats are taken before any fused activation."""
    encoding: Encoding = _REAL


@dataclass(frozen=True)
class Stop:
    """Why part of a model did not run."""

    name: str
    message: str
    blame: Literal["model", "executor", "either"]
    is_too_large: bool = False
    """Whether it is the size of the run that the executor refuses."""


class _TooCostly(Unsupported):
    """A run is past the limit that grows with the model and with the user's input."""


@dataclass
class Cost:
    """Counts the cells that one run computes and its arithmetic, up to their limits."""

    most_cells: int
    most_multiply_adds: int
    cells: int = 0
    multiply_adds: int = 0
    operators: int = 0
    """How many have started. A round of a loop counts as one more."""

    @classmethod
    def allowed_for(cls, given_bytes: int = 0, has_users_input: bool = False) -> Cost:
        cells = most_cells_in_a_run(given_bytes, has_users_input)
        return cls(cells, cells * MULTIPLY_ADDS_PER_CELL)

    def admit(self, cells: int = 0, multiply_adds: int = 0) -> None:
        """Raises unless the run can afford a tensor of this size and this much arithmetic."""
        if cells > LARGEST_TENSOR:
            raise Unsupported(f"room for a tensor of more than {LARGEST_TENSOR:,} cells")
        if self.cells + cells > self.most_cells:
            lack = f"room for more than {self.most_cells:,} cells"
        elif self.multiply_adds + multiply_adds > self.most_multiply_adds:
            lack = f"time for more than {self.most_multiply_adds:,} multiply-adds"
        else:
            self.multiply_adds += multiply_adds
            return
        raise _TooCostly(f"{lack}, padtool's limit for a model and a given input of this size")


@dataclass
class Draws:
    """Gives random operators seeded numbers, which a second model can get too.

    Shared by "operators", every operator starts afresh, so their order does not matter. Shared by
    "cells", every cell gets one number, so the layout does not matter either.
    """

    shared_by: Sharing = "none"
    count: int = 0
    """How many operators have drawn."""

    def uniform(self, shape: Sequence[int], seed: int = 0) -> Array:
        return np.broadcast_to(self._generator(seed).random(self._drawn(shape)), shape)

    def normal(self, shape: Sequence[int], seed: int = 0) -> Array:
        return np.broadcast_to(self._generator(seed).standard_normal(self._drawn(shape)), shape)

    def classes(self, logits: Array, samples: int, seed: int = 0) -> Array:
        """Draws indices for each row, each as likely as the softmax of the row says."""
        if logits.ndim != 2 or logits.dtype.kind not in "fV":
            raise ValueError("it needs a matrix of floats")
        totals = np.exp(logits - logits.max(-1, keepdims=True)).cumsum(-1)
        drawn = self.uniform((len(logits), samples), seed) * totals[:, -1:]
        return np.array([np.searchsorted(*row) for row in zip(totals, drawn, strict=True)])

    def _generator(self, seed: int) -> np.random.Generator:
        self.count += 1
        if self.shared_by == "cells":
            # Converters do not carry seeds over.
            seed = 0
        # The 1 keeps these apart from the made-up inputs, which have seed 0.
        return np.random.default_rng([1, self.count if self.shared_by == "none" else 0, abs(seed)])

    def _drawn(self, shape: Sequence[int]) -> Sequence[int]:
        return () if self.shared_by == "cells" else shape


@dataclass
class Trace:
    """One run. It goes on past a stop, with whatever does not depend on it."""

    records: bool = False
    """Whether to keep every site's output, every shape, and the tensors in `watched`."""
    watched: Set[Tensor] = frozenset()
    values: dict[Tensor, Array] = field(default_factory=dict)
    """What each of them first held."""
    float_types: set[str] = field(default_factory=set)
    """The float types of the computed tensors, if it records."""
    tick: Callable[[], None] = lambda: None
    """Called after each operator of the main graph."""
    forced: Mapping[str, Array] = field(default_factory=dict)
    """Tensors as a runtime computed them. They replace the executor's, so errors do not add up."""
    outputs: dict[str, Array] = field(default_factory=dict)
    sites: dict[Hashable, SiteRun] = field(default_factory=dict)
    own: dict[str, Array] = field(default_factory=dict)
    """The executor's result for each forced tensor."""
    stop: Stop | None = None
    cost: Cost = field(default_factory=Cost.allowed_for)
    most_multiply_adds: int | None = None
    """A lower limit than the usual one, for a run that is not worth more."""
    has_users_input: bool = False
    is_made_up: bool = False
    """Whether the size of the input is only the model's word, and so raises no limit."""
    draws: Draws = field(default_factory=Draws)
    entered: set[Hashable] = field(default_factory=set)
    """The keys of the graphs that the run took."""
    shapes: dict[Hashable, tuple[int, ...]] = field(default_factory=dict)
    """If it records, the shape that each computed tensor first had, by `place_of`."""
    shifts: Mapping[Hashable, float] = field(default_factory=dict)
    """Sites whose float output is moved beyond this number, away from zero, to expose fills."""
    jitter: np.random.Generator | None = None
    """If given, it moves each result in its last digits, as other rounding would."""
    jitters_steps: bool = False
    """Whether it also moves quantised results by a step."""
    rounds: bool = False
    """Whether an operator rounded its result to a quantised type."""

    def start(self, model_bytes: int, feeds: Mapping[str, Array]) -> None:
        given = 0 if self.is_made_up else sum(x.nbytes for x in feeds.values())
        self.cost = Cost.allowed_for(model_bytes + given, self.has_users_input)
        if self.most_multiply_adds is not None:
            self.cost.most_multiply_adds = self.most_multiply_adds

    @contextmanager
    def running(self, op: str, name: str) -> Iterator[None]:
        """Turns a failure of this operator into the run's stop, if that is the first."""
        try:
            with np.errstate(all="ignore"):
                yield
        except FAILURES as error:
            self.note_failure(op, name, error)

    def note_failure(self, op: str, name: str, error: Exception) -> None:
        self.stop = self.stop or _stop(op, name, error)

    def record(self, tensor: Tensor, x: Array) -> None:
        self.shapes.setdefault(place_of(tensor), getattr(x, "shape", ()))
        if tensor in self.watched:
            self.values.setdefault(tensor, x)
        if isinstance(x, np.ndarray) and x.dtype.kind in "fV" and tensor.producer:
            self.float_types.add(x.dtype.type.__name__)

    def record_output(self, key: Hashable, y: Array, encoding: Callable[[], Encoding]) -> Array:
        """Keeps the output of a site, and gives what the run goes on with."""
        if self.records and key not in self.sites:
            self.sites[key] = SiteRun(output=y, encoding=encoding())
        return beyond(y, self.shifts[key]) if key in self.shifts and y.dtype.kind == "f" else y

    def rounded(self, y: Array) -> Array:
        """Gives what the run goes on with, for the result of an operator that has to round."""
        if y.dtype.kind not in "iu" or y.dtype.itemsize > 2:
            return y if self.jitter is None else jittered(y, self.jitter)
        self.rounds = True
        if self.jitter is None or not self.jitters_steps:
            return y
        limits = np.iinfo(y.dtype)
        steps = self.jitter.choice([-1, 0, 0, 1], y.shape)
        # A cell at the end of the range mostly lies far beyond it, and stays however it is rounded.
        return np.where((y == limits.min) | (y == limits.max), y, y + steps).astype(y.dtype)

    def settle(self, name: str, value: Array | None) -> Array | None:
        """Gives the value that later operators get for a tensor of the main graph."""
        if name not in self.forced:
            return value
        if value is not None:
            self.own[name] = value
        return self.forced[name]


def place_of(tensor: Tensor) -> Hashable:
    """Gives a key that is the same for this tensor whenever its file is read."""
    return tensor.graph.key, tensor.key


def jittered(x: Array, rng: np.random.Generator) -> Array:
    """Gives floats a few units of error in their last place."""
    if x.dtype.kind != "f" and x.dtype.name != "bfloat16":
        return x
    unit = np.finfo(x.dtype).eps if x.dtype.kind == "f" else 2**-7
    return np.asarray(x + x * (unit * rng.integers(-4, 5, x.shape, np.int8))).astype(x.dtype)


def beyond(x: Array, level: float) -> Array:
    """Moves every cell to the far side of `level`, seen from zero."""
    return np.asarray(np.copysign(x, level) + level).astype(x.dtype)


def _stop(op: str, name: str, error: Exception) -> Stop:
    if isinstance(error, Unsupported):
        message = f"the reference executor lacks {str(error) or f'the operator {op}'}"
        return Stop(name, message, "executor", is_too_large=isinstance(error, _TooCostly))
    if isinstance(error, MemoryError):
        return Stop(name, f"{op} needs more memory than there is", "executor")
    cause = error.__cause__ or error
    detail = " ".join(str(cause).split())[:300].rstrip(".") or type(cause).__name__
    is_misfit = op.upper() in _SIMPLE and isinstance(cause, ValueError)
    is_invalid = is_misfit or isinstance(error, PadtoolError)
    return Stop(name, f"{op} cannot run: {detail}", "model" if is_invalid else "either")
