"""The values that a format's executor exchanges with `run` and `verify`. Knows no format."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from padtool._core.errors import PadtoolError, Unsupported
from padtool._core.geometry import Size
from padtool._graph.graph import Tensor
from padtool._graph.values import Array, Encoding
from padtool._run.budget import Budget, TooLarge
from padtool._run.draws import Draws

_REAL = Encoding()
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


@dataclass
class Trace:
    """One run. It goes on past a stop, with whatever does not depend on it."""

    records: bool = False
    """Whether to keep every site's output, every shape, and the tensors in `watched`."""
    watched: Set[Tensor] = frozenset()
    values: dict[Tensor, Array] = field(default_factory=dict)
    """What each of them first held."""
    float_types: set[str] = field(default_factory=set)
    """Of the computed tensors, if it records."""
    tick: Callable[[], None] = lambda: None
    """Called after each operator of the main graph."""
    forced: Mapping[str, Array] = field(default_factory=dict)
    """Tensors as a runtime computed them. They replace the executor's, so errors do not add up."""
    outputs: dict[str, Array] = field(default_factory=dict)
    sites: dict[Hashable, SiteRun] = field(default_factory=dict)
    own: dict[str, Array] = field(default_factory=dict)
    """The executor's result for each forced tensor."""
    stop: Stop | None = None
    budget: Budget = field(default_factory=Budget)
    has_users_input: bool = False
    is_made_up: bool = False
    """Whether the size of the input is only the model's word, and so earns no budget."""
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
        self.budget = Budget(model_bytes + given, self.has_users_input)

    @contextmanager
    def running(self, op: str, name: str) -> Iterator[None]:
        try:
            with np.errstate(all="ignore"):
                yield
        # Operators of the onnx package raise all manner of things on operands that do not fit.
        except Exception as error:
            self.stop = self.stop or _stop(op, name, error)

    def record(self, tensor: Tensor, x: Array) -> None:
        self.shapes.setdefault(place_of(tensor), getattr(x, "shape", ()))
        if tensor in self.watched:
            self.values.setdefault(tensor, x)
        if isinstance(x, np.ndarray) and x.dtype.kind in "fV" and tensor.producer:
            self.float_types.add(x.dtype.name)

    def record_output(self, key: Hashable, y: Array, encoding: Callable[[], Encoding]) -> Array:
        """Returns what the run goes on with."""
        if self.records and key not in self.sites:
            self.sites[key] = SiteRun(output=y, encoding=encoding())
        return beyond(y, self.shifts[key]) if key in self.shifts and y.dtype.kind == "f" else y

    def rounded(self, y: Array) -> Array:
        """What the run goes on with, for the result of an operator that has to round."""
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
        """The value that later operators get for a tensor of the main graph."""
        if name not in self.forced:
            return value
        if value is not None:
            self.own[name] = value
        return self.forced[name]


def place_of(tensor: Tensor) -> Hashable:
    """The same for this tensor whenever its file is read."""
    return tensor.graph.key, tensor.key


def jittered(x: Array, rng: np.random.Generator) -> Array:
    """Floats with a few units of error in their last place."""
    if x.dtype.kind != "f" and x.dtype.name != "bfloat16":
        return x
    unit = np.finfo(x.dtype).eps if x.dtype.kind == "f" else 2**-7
    return np.asarray(x + x * (unit * rng.integers(-4, 5, x.shape, np.int8))).astype(x.dtype)


def beyond(x: Array, level: float) -> Array:
    """With every cell on the far side of `level`, seen from zero."""
    return np.asarray(np.copysign(x, level) + level).astype(x.dtype)


def _stop(op: str, name: str, error: Exception) -> Stop:
    if isinstance(error, Unsupported):
        lacking = str(error) or f"the operator {op}"
        return Stop(
            name, f"the reference executor lacks {lacking}", "executor", isinstance(error, TooLarge)
        )
    if isinstance(error, MemoryError):
        return Stop(name, f"{op} needs more memory than there is", "executor")
    detail = " ".join(str(error.__cause__ or error).split())[:300] or type(error).__name__
    is_misfit = op.upper() in _SIMPLE and isinstance(error.__cause__ or error, ValueError)
    blame: Literal["model", "either"] = (
        "model" if is_misfit or isinstance(error, PadtoolError) else "either"
    )
    return Stop(name, f"{op} cannot run: {detail.rstrip('.')}", blame)
