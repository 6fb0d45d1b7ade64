"""Makes the inputs of a run: the user's arrays, seeded noise, or those of another model."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from padtool._core.errors import PadtoolError
from padtool._core.geometry import Size, admits, contradict, filled, size_text
from padtool._core.limits import LARGEST_TENSOR
from padtool._core.parsing import Shapes
from padtool._graph.values import cells_of
from padtool._io.arrays import UNNAMED, read_arrays
from padtool._run.trace import Port, beyond
from padtool.ops._arguments import Array, as_array
from padtool.ops._quantized import saturated

Feeds = dict[str, Array]
Inputs = Mapping[str, ArrayLike] | str | os.PathLike[str]
Allocate = Callable[[tuple[int, ...], DTypeLike], Array]
"""Makes an array of this shape and type, in memory or in a scratch file."""
# For the first axis, an even axis and an odd one. Some models need a multiple of their stride, a
# long signal, or time on the first axis.
_GUESSES = ((1, 64, 65), (1, 64, 64), (1, 224, 224), (1, 16384, 16384), (64, 64, 64))

_LESS_FOR_VOLUMES = 32
Data = Literal["signed", "positive", "pixel-sized", "large", "small", "negative", "fractional"]
"""A kind of noise."""
USUAL_DATA: tuple[Data, ...] = "signed", "positive", "pixel-sized"
"""Every comparison by runs tries these. A Log needs the second, and a Relu6 shows on the third."""
MORE_DATA: tuple[Data, ...] = "fractional", "small", "negative", "large"
"""These are tried while no run has shown that a result depends on the input."""
_RANGES: dict[Data, tuple[float, float]] = {
    "positive": (0.01, 1),
    "pixel-sized": (0.01, 255),
    "large": (-4000, 4000),
    "small": (-0.2, 0.2),
    "negative": (-100, -0.01),
    "fractional": (0.25, 0.75),
}
_INTEGER_RANGES: dict[Data, tuple[float, float]] = {
    "positive": (0.5, 1),
    "small": (0.45, 0.55),
    "negative": (0, 0.5),
    "fractional": (0, 0.1),
}
"""Parts of the range of a quantised type. The other kinds fill all of it."""


class NoFeeds(Exception):
    """No input could be made up."""


class InputMismatch(Exception):
    """One model's input does not suit the other."""


@dataclass(frozen=True)
class Variation:
    """How an input departs from the first one."""

    larger_by: int = 0
    """Cells that are added to each length that is made up."""
    batch: int = 1
    """The least length of a first axis that is made up."""
    settings: Mapping[str, float] = field(default_factory=dict)
    """The numbers for inputs that hold only one."""
    level: float = 0
    """Unless it is 0, the data lie beyond it, seen from zero."""
    data: Data = "signed"
    """The kind of noise, for an input that is made up."""
    is_altered: bool = False
    """Whether a given input is changed a little, to see if the outputs follow."""

    @property
    def is_large(self) -> bool:
        return self.data in ("pixel-sized", "large", "negative")

    def applied(self, feeds: Feeds) -> Feeds:
        return {name: self._varied(name, x) for name, x in feeds.items()}

    def _varied(self, name: str, x: Array) -> Array:
        if name in self.settings:
            return np.full(x.shape, self.settings[name]).astype(x.dtype)
        if self.is_altered:
            return altered(x)
        if not self.level or x.size == 1:
            return x
        if x.dtype.kind in "iu" and x.dtype.itemsize <= 2:
            limits = np.iinfo(x.dtype)
            near = x.view(f"u{x.dtype.itemsize}") // 16
            return np.asarray(
                limits.min + near.astype(int) if self.level < 0 else limits.max - near, x.dtype
            )
        return beyond(x, self.level) if x.dtype.kind == "f" else x

    def text(self, feeds: Feeds) -> str:
        parts = [f"with {name} = {feeds[name].item()}" for name in self.settings if name in feeds]
        if self.larger_by or self.batch > 1:
            parts.append(f"at {', '.join(size_text(x.shape) for x in feeds.values())}")
        if self.level:
            parts.append(f"on data {'below' if self.level < 0 else 'above'} {self.level:g}")
        elif self.data != "signed":
            parts.append(f"on {self.data} data")
        if self.is_altered:
            parts.append("on a slightly altered input")
        return " and ".join(parts)


def altered(x: Array) -> Array:
    """Makes other data of the same kind, within the range of the given data and zero."""
    moved = np.roll(x, 1, int(np.argmax(x.shape))) if x.ndim > 1 else x
    return np.asarray(moved * 0.9).astype(x.dtype) if x.dtype.kind in "fV" else moved


def given(inputs: Inputs, ports: Sequence[Port], shapes: Shapes) -> Feeds:
    """Checks the user's arrays, or those of an .npy or .npz file, against the model's inputs."""
    arrays = read_arrays(inputs) if isinstance(inputs, str | os.PathLike) else inputs
    sized = [replace(port, size=_given_shape(port, shapes) or port.size) for port in ports]
    return InputCheck(sized).feeds(arrays)


class WrongSize(PadtoolError):
    """An array has the axes of its input in their order, and another length than the file fixes."""

    def __init__(self, message: str, shapes: Shapes) -> None:
        super().__init__(message)
        self.shapes = shapes
        """Those of all given arrays, by the names of their inputs."""


class InputCheck:
    """Matches a user's arrays to a model's inputs, by name, size and type.

    Numbers are converted to the input's type if that holds them. Only floats may be rounded, and
    none to infinity. If it `is_strict`, integers and floats do not stand for each other, since
    pixels, samples and quantised data need a scale.
    """

    def __init__(
        self, ports: Sequence[Port], is_strict: bool = False, allocate: Allocate = np.empty
    ) -> None:
        self._is_strict, self._allocate = is_strict, allocate
        self._passed: object = None
        self.rounded: dict[str, str] = {}
        """The type that was given, for each input whose numbers have lost digits."""
        self._needed = [port for port in ports if not port.optional]
        self._by_name = {name: port for port in ports for name in (*port.aliases, port.name)}
        if len(self._needed) == 1:
            self._by_name.setdefault(UNNAMED, self._needed[0])

    def next_feeds(self, arrays: Mapping[str, Any]) -> Mapping[str, Array]:
        """Spares arrays that are like the last ones the check, which is slow beside a small run."""
        try:
            form = [(name, type(x), x.shape, x.dtype) for name, x in arrays.items()]
        except AttributeError:
            return self.feeds(arrays)
        if form == self._passed:
            return arrays
        feeds = self.feeds(arrays)
        if all(feeds.get(name) is x for name, x in arrays.items()):
            self._passed = form
        return feeds

    def feeds(self, arrays: Mapping[str, ArrayLike]) -> Feeds:
        if not isinstance(arrays, Mapping):
            raise PadtoolError(f"inputs must map names to arrays, not be a {type(arrays).__name__}")
        feeds = {}
        for name, values in arrays.items():
            if not (port := self._by_name.get(name)):
                raise self._unknown(name)
            feeds[port.name] = as_array(values, f"input {port.name!r}")
        for port in self._needed:
            if port.name not in feeds:
                raise PadtoolError(f"input {port.name!r} is not given; {self._listing()}")
        for name, x in feeds.items():
            port = self._by_name[name]
            if not fits(x.shape, port.size):
                raise _misfit(port, feeds)
            if port.dtype is not None and x.dtype != port.dtype:
                feeds[name] = self._converted(x, port, port.dtype)
        return feeds

    def _listing(self) -> str:
        inputs = ", ".join(f"{port.name}={size_text(port.size)}" for port in self._needed)
        return f"the inputs are: {inputs or 'none'}"

    def _unknown(self, name: str) -> PadtoolError:
        if name == UNNAMED and self._needed:
            return PadtoolError(
                f"several inputs need an .npz file with an array of each name; {self._listing()}"
            )
        return PadtoolError(f"{name!r} is not an input; {self._listing()}")

    def _converted(self, x: Array, port: Port, dtype: np.dtype[np.generic]) -> Array:
        takes_integers = dtype.kind in "biu"
        if self._is_strict and x.dtype.kind in "biuf" and (x.dtype.kind != "f") != takes_integers:
            how = f"scale them as in training, and convert them to {dtype}"
            if takes_integers:
                scale, zero_point = port.encoding.scale, port.encoding.zero_point
                how = f"give round(x / {scale:.9g}) + {zero_point}" if scale else "convert them"
            raise PadtoolError(f"input {port.name!r} takes {dtype}, not {x.dtype}; {how}")
        if x.dtype.kind in "biuf":
            cast = self._allocate(x.shape, dtype)
            with suppress(FloatingPointError), np.errstate(all="ignore", over="raise"):
                np.copyto(cast, x, casting="unsafe")
                if _are_equal(cast, x):
                    return cast
                if x.dtype.kind == "f" and not takes_integers:
                    self.rounded[port.name] = x.dtype.name
                    return cast
        raise PadtoolError(f"input {port.name!r} takes {dtype}, which cannot hold these {x.dtype}")


def _are_equal(a: Array, b: Array) -> bool:
    """Compares in blocks, since both may be larger than the memory."""
    blocks = np.nditer([a, b], ["external_loop", "buffered", "zerosize_ok"])
    return all(np.array_equal(pair[0], pair[1]) for pair in blocks)


def _misfit(port: Port, feeds: Feeds) -> PadtoolError:
    """Says what size an input has, and how to get there from another layout."""
    x, rank = feeds[port.name], len(port.size or ())
    message = f"input {port.name!r} is {size_text(port.size)}, not {size_text(x.shape)}"
    added = rank - x.ndim
    if added < 0:
        return PadtoolError(f"{message}; its rank is {rank}")
    batched = x[(None,) * added]
    start = f"x[{', '.join(['None'] * added)}]" if added else "x"
    ways = start, f"numpy.moveaxis({start}, -1, 1)", f"numpy.moveaxis({start}, 1, -1)"
    for way, form in zip(ways, layouts(batched), strict=False):
        if fits(form.shape, port.size):
            return PadtoolError(f"{message}; {way} has that layout")
    if added:
        return PadtoolError(f"{message}; its rank is {rank}")
    return WrongSize(message, {name: each.shape for name, each in feeds.items()})


def fits(shape: tuple[int, ...], size: Size | None) -> bool:
    return size is None or admits(size, shape)


def seeded(
    ports: Sequence[Port],
    shapes: Shapes,
    room: int,
    variation: Variation,
    long_batch: bool = False,
    rounded: Callable[[Shapes], Shapes] = lambda shapes: shapes,
) -> Iterator[Feeds]:
    """Yields noise, at one size after another if the model leaves sizes open.

    `rounded` gives the next shapes at which the model is known to work.
    """
    needed = [port for port in ports if not port.optional or port.name in shapes]
    # Noise is drawn in float64, and each model may get a copy of its own.
    most_cells = min(room, LARGEST_TENSOR // 4)
    tried: list[list[tuple[int, ...]]] = []
    for first, even, odd in (_GUESSES[-1], *_GUESSES) if long_batch else _GUESSES:
        lengths = max(first, variation.batch), even + variation.larger_by, odd + variation.larger_by
        guesses = rounded({port.name: _guessed(port, shapes, *lengths) for port in needed})
        sizes = [tuple(n or 0 for n in guesses[port.name]) for port in needed]
        if sum(map(cells_of, sizes)) > most_cells:
            if not tried:
                raise NoFeeds(f"the inputs have more than {most_cells:,} cells, padtool's limit")
        elif sizes not in tried:
            tried.append(sizes)
            yield dict(_noises(needed, sizes, variation.data))


def _noises(
    ports: Sequence[Port], sizes: Sequence[tuple[int, ...]], data: Data
) -> Iterator[tuple[str, Array]]:
    rng = np.random.default_rng(get_args(Data).index(data))
    for port, size in zip(ports, sizes, strict=True):
        # A single integer or bool may choose a branch, so it is the same for all kinds of data.
        is_setting = math.prod(size) == 1 and (port.dtype == np.bool_ or _is_index(port))
        yield port.name, np.ones(size, port.dtype) if is_setting else noise(port, size, rng, data)


def _given_shape(port: Port, shapes: Shapes) -> Size | None:
    names = [port.name, *port.aliases]
    if not port.optional:
        names.append("")
    return next((filled(shapes[name], port.size) for name in names if name in shapes), None)


def _guessed(port: Port, shapes: Shapes, first: int, even: int, odd: int) -> tuple[int, ...]:
    size = _given_shape(port, shapes) or port.size or ()
    if size[1:].count(None) > 2 and even > _LESS_FOR_VOLUMES:
        even, odd = even - _LESS_FOR_VOLUMES, odd - _LESS_FOR_VOLUMES
    return tuple(
        known if known is not None else first if at == 0 and len(size) > 1 else (even, odd)[at % 2]
        for at, known in enumerate(size)
    )


def is_guessed(ports: Sequence[Port], shapes: Shapes) -> bool:
    """Tells whether `seeded` makes up a size, or numbers that may be sizes or indices."""
    return any(
        _guessed(port, shapes, 1, 1, 1) != _guessed(port, shapes, 1, 2, 2)
        or (port.size is None and not shapes)
        or _is_index(port)
        for port in ports
        if not port.optional
    )


def _is_index(port: Port) -> bool:
    return port.dtype is not None and port.dtype.kind in "iu" and port.dtype.itemsize > 2


def noise(
    port: Port, shape: tuple[int, ...], rng: np.random.Generator, data: Data = "signed"
) -> Array:
    if port.dtype is None:
        raise NoFeeds(f"input {port.name!r} is not a tensor of numbers")
    if port.dtype.kind == "b" or _is_index(port):
        return np.asarray(rng.integers(0, 2, shape) if shape else 1).astype(port.dtype)
    if port.dtype.kind in "iu":
        limits = np.iinfo(port.dtype.name)
        low, high = (
            limits.min + round(part * (limits.max - limits.min))
            for part in _INTEGER_RANGES.get(data, (0, 1))
        )
        return np.asarray(rng.integers(low, high, shape, endpoint=True), port.dtype)
    if data == "signed":
        return np.asarray(rng.standard_normal(shape, np.float32)).astype(port.dtype)
    least, most = _RANGES[data]
    return np.asarray(least + (most - least) * rng.random(shape, np.float32)).astype(port.dtype)


def layouts(x: Array) -> list[Array]:
    """Gives an array as it is, with its channels moved from last to first, and the other way."""
    return [x, np.moveaxis(x, -1, 1), np.moveaxis(x, 1, -1)] if x.ndim > 2 else [x]


def paired(a: Sequence[Port], b: Sequence[Port]) -> list[tuple[Port, Port]] | None:
    """Pairs ports by name if the names agree, then by number of cells, then in order."""
    if len(a) != len(b):
        return None
    # A converter numbers its tensors afresh, and keeps the names in a signature.
    names = {port.name: port for port in b} | {name: port for port in b for name in port.aliases}
    matches = [
        next((names[n] for n in (*port.aliases, port.name) if n in names), None) for port in a
    ]
    if len({match.name for match in matches if match}) == len(b):
        return [(port, match) for port, match in zip(a, matches, strict=True) if match]
    ranked = (sorted(ports, key=_cells) for ports in (a, b))
    if sorted(map(_cells, a)) == sorted(map(_cells, b)):
        places = {port: at for at, port in enumerate(a)}
        return sorted(zip(*ranked, strict=True), key=lambda pair: places[pair[0]])
    return list(zip(a, b, strict=True))


def fit_each_other(a: Port, b: Port) -> bool:
    """Tells whether both inputs take the same arrays, at some size."""
    has_other_size = a.size is not None and b.size is not None and contradict(a.size, b.size)
    return a.dtype == b.dtype and not has_other_size


def _cells(port: Port) -> int:
    return math.prod(length or 1 for length in port.size or ())


def carried_over(
    feeds: Feeds, pairs: Sequence[tuple[Port, Port]], any_layout: bool
) -> Iterator[Feeds]:
    """Yields one model's inputs for the other; with `any_layout`, in each layout that fits."""
    choices = {other.name: _forms(feeds[one.name], one, other) for one, other in pairs}
    for at in range(max(map(len, choices.values()), default=1) if any_layout else 1):
        yield {name: forms[min(at, len(forms) - 1)] for name, forms in choices.items()}


def _forms(x: Array, one: Port, other: Port) -> list[Array]:
    if other.dtype is not None and x.dtype != other.dtype:
        x = one.encoding.real(x)
        if other.encoding.scale:
            x = saturated(
                np.rint(x / other.encoding.scale) + other.encoding.zero_point, other.dtype
            )
        x = x.astype(other.dtype)
    if fitting := [form for form in layouts(x) if fits(form.shape, other.size)]:
        return fitting
    if x.size != _cells(other):
        raise InputMismatch(
            f"input {one.name!r} of {size_text(x.shape)} does not fit "
            f"{other.name!r} of {size_text(other.size)}"
        )
    return [form.reshape([length or 1 for length in other.size or ()]) for form in layouts(x)]


def input_text(feeds: Feeds, is_given: bool) -> str:
    sizes = ", ".join(size_text(x.shape) for x in feeds.values())
    text = "the given input" if is_given else "seeded signed input"
    return f"{text} ({sizes})" if sizes else text
