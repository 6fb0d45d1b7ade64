"""All padding arithmetic. Imports no array library and no model format."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, SupportsIndex, TypeVar

from padtool._core.errors import PadtoolError
from padtool._core.limits import LONGEST_PERIOD

Pair = tuple[int, int]
Pairs = tuple[Pair, ...]
Size = tuple[int | None, ...]
"""One length for each axis; None where it is known only at run time."""
Mode = Literal["explicit", "valid", "same_upper", "same_lower"]
_T = TypeVar("_T")

_ONNX_MODES: dict[str, Mode] = {
    "": "explicit",
    "NOTSET": "explicit",
    "VALID": "valid",
    "SAME_UPPER": "same_upper",
    "SAME_LOWER": "same_lower",
}
_TFLITE_MODES: dict[int | str, Mode] = {
    0: "same_upper",
    "SAME": "same_upper",
    1: "valid",
    "VALID": "valid",
}


class NoOutputLeft(PadtoolError):
    """An input is too small for its window, or for what is cropped off it."""


def integers(values: Iterable[SupportsIndex], what: str) -> tuple[int, ...]:
    try:
        return tuple(operator.index(value) for value in values)
    except TypeError:
        raise PadtoolError(f"{what} must be whole numbers, not {values!r}") from None


def per_axis(value: int | Iterable[int], axes: int, what: str, least: int = 1) -> tuple[int, ...]:
    """One number for each axis, from a sequence or from a single number that serves them all."""
    numbers = integers(value if isinstance(value, Iterable) else [value] * axes, what)
    if len(numbers) != axes:
        raise PadtoolError(f"{what} {list(numbers)} must have one number for each of {axes} axes")
    if any(number < least for number in numbers):
        raise PadtoolError(f"{what} {list(numbers)} must be at least {least} on every axis")
    return numbers


def pairs_from_onnx(pads: Sequence[_T]) -> tuple[tuple[_T, _T], ...]:
    """Pairs the amounts up, of which ONNX lists all begins and then all ends."""
    if len(pads) % 2:
        raise PadtoolError(f"pads {list(pads)} must list a begin and an end for each axis")
    return tuple(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True))


def any_pad(pairs: Iterable[Pair]) -> bool:
    return any(begin or end for begin, end in pairs)


@dataclass(frozen=True, init=False, repr=False)
class PadDim:
    """Padding of the spatial axes: explicit amounts, SAME or VALID. Immutable.

    ``PadDim(n)`` pads every side of two axes by n, ``PadDim(h, w)`` top and bottom by h and left
    and right by w, and ``PadDim(top, bottom, left, right)`` each side by its own amount.
    """

    _mode: Mode
    _pairs: Pairs

    def __init__(self, *amounts: int) -> None:
        match integers(amounts, "pads"):
            case (each,):
                pairs = ((each, each), (each, each))
            case (rows, columns):
                pairs = ((rows, rows), (columns, columns))
            case (top, bottom, left, right):
                pairs = ((top, bottom), (left, right))
            case _:
                raise PadtoolError(
                    f"PadDim takes 1, 2 or 4 numbers, not {len(amounts)}; "
                    "PadDim.from_pairs takes any number of axes"
                )
        object.__setattr__(self, "_mode", "explicit")
        object.__setattr__(self, "_pairs", pairs)

    @classmethod
    def _make(cls, mode: Mode, pairs: Pairs = ()) -> PadDim:
        padding = cls.__new__(cls)
        object.__setattr__(padding, "_mode", mode)
        object.__setattr__(padding, "_pairs", pairs)
        return padding

    @classmethod
    def from_pairs(cls, pairs: Iterable[Iterable[int]]) -> PadDim:
        """Explicit pads from one (begin, end) pair for each axis, outermost first."""
        try:
            found = tuple((operator.index(begin), operator.index(end)) for begin, end in pairs)
        except (TypeError, ValueError):
            found = ()
        if not found:
            raise PadtoolError(f"pads must be (begin, end) pairs of whole numbers, not {pairs!r}")
        return cls._make("explicit", found)

    @classmethod
    def same(cls, lower: bool = False) -> PadDim:
        """SAME padding. The odd cell goes at the end, or at the beginning if `lower`."""
        return cls._make("same_lower" if lower else "same_upper")

    @classmethod
    def valid(cls) -> PadDim:
        """No padding, for any number of axes."""
        return cls._make("valid")

    @classmethod
    def from_onnx(
        cls, auto_pad: str | bytes = "NOTSET", pads: Sequence[int] | None = None
    ) -> PadDim:
        """Reads the `auto_pad` and `pads` attributes of an ONNX node."""
        mode = onnx_mode(auto_pad)
        amounts = () if pads is None else integers(pads, "pads")
        if mode == "explicit":
            return cls.from_pairs(pairs_from_onnx(amounts)) if amounts else cls.valid()
        if any(amounts):
            raise PadtoolError(f"auto_pad {auto_pad!r} and pads {list(amounts)} exclude each other")
        return cls._make(mode)

    @classmethod
    def from_tflite(cls, padding: int | str) -> PadDim:
        """Reads TFLite's padding type: 0 or "SAME", 1 or "VALID"."""
        try:
            return cls._make(_TFLITE_MODES[padding])
        except (KeyError, TypeError):
            raise PadtoolError(
                f"unknown padding type {padding!r}: TFLite defines SAME (0) and VALID (1)"
            ) from None

    def resolve(
        self,
        size: int | Sequence[int],
        kernel: int | Sequence[int],
        strides: int | Sequence[int] = 1,
        dilations: int | Sequence[int] = 1,
    ) -> PadDim:
        """The explicit pads of a convolution or pool on an input of this spatial size."""
        lengths = integers(size if isinstance(size, Iterable) else [size], "size")
        per_axis(lengths, len(lengths), "size")
        window = Window.of(per_axis(kernel, len(lengths), "kernel"), self, strides, dilations)
        return PadDim.from_pairs(span.pads for span in window.spans(lengths))

    @property
    def is_same(self) -> bool:
        return self._mode in ("same_upper", "same_lower")

    @property
    def pairs(self) -> Pairs:
        """(begin, end) for each axis, outermost first. VALID counts as two axes here."""
        if self.is_same:
            raise PadtoolError("SAME has no amounts until .resolve(size, kernel) gives it a size")
        return self._pairs or ((0, 0), (0, 0))

    @property
    def shape(self) -> list[int]:
        """Begin and end of each axis in turn: [top, bottom, left, right] for two axes."""
        return [amount for pair in self.pairs for amount in pair]

    @property
    def _rows(self) -> Pair:
        return self.pairs[-2] if len(self.pairs) > 1 else (0, 0)

    @property
    def t(self) -> int:
        """Top: the begin pad of the last axis but one."""
        return self._rows[0]

    @property
    def b(self) -> int:
        """Bottom: the end pad of the last axis but one."""
        return self._rows[1]

    @property
    def l(self) -> int:  # noqa: E743
        """Left: the begin pad of the last axis."""
        return self.pairs[-1][0]

    @property
    def r(self) -> int:
        """Right: the end pad of the last axis."""
        return self.pairs[-1][1]

    @property
    def h(self) -> int:
        """Rows added: top + bottom."""
        return self.t + self.b

    @property
    def w(self) -> int:
        """Columns added: left + right."""
        return self.l + self.r

    def numpy_pad_shape(self) -> list[Pair]:
        """The spatial part of `pad_width` for `numpy.pad`."""
        return list(self.pairs)

    def to_onnx(self) -> list[int]:
        """The ONNX `pads` attribute: all begins, then all ends."""
        return [begin for begin, _ in self.pairs] + [end for _, end in self.pairs]

    def to_torch(self) -> tuple[int, ...]:
        """The argument of `torch.nn.functional.pad`, which starts from the last axis."""
        return tuple(amount for pair in reversed(self.pairs) for amount in pair)

    def __repr__(self) -> str:
        return {
            "explicit": f"PadDim.from_pairs({list(self._pairs)})",
            "valid": "PadDim.valid()",
            "same_upper": "PadDim.same()",
            "same_lower": "PadDim.same(lower=True)",
        }[self._mode]


def onnx_mode(auto_pad: str | bytes) -> Mode:
    name = auto_pad.decode(errors="backslashreplace") if isinstance(auto_pad, bytes) else auto_pad
    if not isinstance(name, str) or name not in _ONNX_MODES:
        raise PadtoolError(
            f"unknown padding type {name!r}: ONNX defines NOTSET, VALID, SAME_UPPER and SAME_LOWER"
        )
    return _ONNX_MODES[name]


@dataclass(frozen=True)
class Remainders:
    """A dynamic length that has only some remainders, as behind a Resize by 2."""

    modulus: int
    possible: frozenset[int]

    def __contains__(self, length: int) -> bool:
        return length % self.modulus in self.possible

    def __add__(self, cells: int) -> Remainders:
        moved = ((remainder + cells) % self.modulus for remainder in self.possible)
        return Remainders(self.modulus, frozenset(moved))


AxisSize = int | Remainders | None
"""A fixed length, a dynamic one with some remainders only, or None for any length."""
AxisSizes = tuple[AxisSize, ...]


class Span(NamedTuple):
    """One axis at one size. The pads of a transposed convolution crop its output."""

    begin: int
    end: int
    length: int

    @property
    def pads(self) -> Pair:
        return self.begin, self.end


@dataclass(frozen=True)
class Axis:
    """How a window moves along one axis, and how that axis is padded."""

    kernel: int
    stride: int = 1
    dilation: int = 1
    mode: Mode = "valid"
    pads: Pair = (0, 0)
    ceil_mode: bool = False
    transposed: bool = False
    output_padding: int = 0
    wanted: int | None = None
    """The output length that a transposed convolution is told to give. Overrides `pads`."""

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def is_same(self) -> bool:
        return self.mode in ("same_upper", "same_lower")

    @property
    def rounds_up(self) -> bool:
        """SAME ignores `ceil_mode`, which beside explicit pads could add an output."""
        return self.ceil_mode and not self.is_same

    def covered(self, count: int) -> int:
        """The cells from the start of the first of `count` windows to the end of the last."""
        return (count - 1) * self.stride + self.extent

    def uncropped(self, size: int) -> int:
        """The output length of a transposed convolution before its pads crop it."""
        return self.covered(size) + self.output_padding

    def same_total(self, size: int) -> int:
        """What SAME or a wanted length asks for in all. Negative if cells are left over."""
        if self.transposed:
            wanted = size * self.stride if self.wanted is None else self.wanted
            return self.uncropped(size) - wanted
        return self.extent - 1 - (size - 1) % self.stride

    def sample_lengths(self, size: AxisSize) -> Sequence[int]:
        """Lists one length of each remainder by the stride, with which windows repeat."""
        if isinstance(size, int):
            return (size,)
        lengths = range(1, self.stride + 1)
        return lengths if size is None else [length for length in lengths if length in size]

    def least_same_total(self, size: AxisSize) -> int:
        """Gives `same_total` at the possible length that makes it smallest."""
        return self.same_total(self.sample_lengths(size)[-1])

    def _split(self, total: int) -> Pair:
        total = max(total, 0)
        small = total // 2
        return (small, total - small) if self.mode == "same_upper" else (total - small, small)

    def output_length(self, size: int) -> int:
        return self.span(size).length

    def begin(self, size: int) -> int:
        """The begin pad at this size."""
        if self.is_same or self.wanted is not None:
            return self._split(self.same_total(size))[0]
        return self.pads[0]

    def span(self, size: int) -> Span:
        """Pads and output length. A length below 1 means that the window does not fit."""
        if self.is_same or self.wanted is not None:
            total = self.same_total(size)
            length = self.uncropped(size) - total if self.transposed else -(-size // self.stride)
            return Span(*self._split(total), length)
        begin, end = self.pads
        if self.transposed:
            return Span(begin, end, self.uncropped(size) - begin - end)
        room = size + begin + end - self.extent
        if not self.ceil_mode:
            return Span(begin, end, room // self.stride + 1)
        last = -(-room // self.stride)
        starts_in_end_pad = last * self.stride >= size + begin
        return Span(begin, end, last if starts_in_end_pad else last + 1)

    def reach(self, size: int) -> int:
        """How far the last window ends past the input: beyond the end pad with `ceil_mode`."""
        span = self.span(size)
        return max(self.covered(span.length) - size - span.begin, 0)

    def overhangs(self, size: int) -> bool:
        """Whether `ceil_mode` lets the last window end past the end pad."""
        return not self.transposed and self.reach(size) > self.span(size).end

    def with_pads(self, pads: Pair, ceil_mode: bool = False) -> Axis:
        """The same window with these pads, whatever it had."""
        return replace(self, mode="explicit", pads=pads, ceil_mode=ceil_mode, wanted=None)

    def drops_a_window(self, size: int) -> bool:
        """Whether rounding up gives a last window that starts in the end pad, and is left out."""
        if not self.rounds_up:
            return False
        return self.covered(self.span(size).length) < size + sum(self.pads)

    def resolved(self, size: int) -> Axis:
        """The axis with explicit pads that acts like this one at this size."""
        span = self.span(size)
        axis = self.with_pads(span.pads, self.rounds_up)
        if not self.transposed:
            return axis
        missing = span.length - axis.span(size).length
        return replace(axis, output_padding=self.output_padding + missing)

    def tap_cells(self, tap: int, begin: int, count: int, size: int) -> tuple[slice, slice]:
        """Which of `count` windows have this tap inside an axis of `size`, and on which cells."""
        offset = tap * self.dilation - begin
        first = max(-(offset // self.stride), 0)
        stop = max(min(-((offset - size) // self.stride), count), first)
        cells = slice(offset + first * self.stride, offset + stop * self.stride, self.stride)
        return slice(first, stop), cells

    def pads_at(self, size: AxisSize) -> Pair | None:
        """The pads at this size, or for a dynamic one those that hold at every size, if any."""
        if isinstance(size, int):
            return self.span(size).pads
        if self.wanted is not None:
            return None
        if not self.is_same:
            return self.pads
        # The first length needs the most and the last the least; surplus end cells are never read.
        lengths = self.sample_lengths(size)
        most, least = self.span(lengths[0]), self.span(lengths[-1])
        return most.pads if most.begin == least.begin else None

    def length_at(self, size: AxisSize) -> int | None:
        return self.span(size).length if isinstance(size, int) else self.wanted


@dataclass(frozen=True)
class Window:
    """The geometry of a convolution, transposed convolution or pool."""

    axes: tuple[Axis, ...]

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """Windows key every cache, and one serves many sites."""
        return hash(self.axes)

    @classmethod
    def of(
        cls,
        kernel: Sequence[int],
        padding: PadDim,
        strides: int | Sequence[int] = 1,
        dilations: int | Sequence[int] = 1,
        *,
        ceil_mode: bool = False,
        transposed: bool = False,
        output_padding: int | Sequence[int] = 0,
        wanted: Sequence[int] | None = None,
    ) -> Window:
        """Checks the numbers, and names the first that is illegal."""
        count = len(kernel)
        if not count:
            raise PadtoolError("a window needs at least one spatial axis")
        pairs = padding._pairs or ((0, 0),) * count
        if len(pairs) != count:
            raise PadtoolError(f"pads {list(pairs)} must have one pair for each of {count} axes")
        if any(min(pair) < 0 for pair in pairs):
            raise PadtoolError(f"pads {list(pairs)} must not be negative")
        columns = zip(
            per_axis(kernel, count, "kernel"),
            per_axis(strides, count, "strides"),
            per_axis(dilations, count, "dilations"),
            pairs,
            per_axis(output_padding, count, "output_padding", least=0),
            (None,) * count if wanted is None else per_axis(wanted, count, "output_shape"),
            strict=True,
        )
        return cls(
            tuple(
                Axis(taps, stride, dilation, padding._mode, pair, ceil_mode, transposed, extra, out)
                for taps, stride, dilation, pair, extra, out in columns
            )
        )

    @property
    def mode(self) -> Mode:
        return self.axes[0].mode

    @property
    def kernel(self) -> tuple[int, ...]:
        return tuple(axis.kernel for axis in self.axes)

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(axis.stride for axis in self.axes)

    @property
    def dilations(self) -> tuple[int, ...]:
        return tuple(axis.dilation for axis in self.axes)

    @property
    def extents(self) -> tuple[int, ...]:
        return tuple(axis.extent for axis in self.axes)

    @cached_property
    def longest(self) -> int:
        """The largest extent, stride or amount on any axis."""
        return max(max(a.extent, a.stride, *a.pads, a.output_padding) for a in self.axes)

    def has_long_open_stride(self, size: AxisSizes) -> bool:
        """Whether a dynamic axis has more remainders than padtool tries."""
        return self.longest > LONGEST_PERIOD and any(
            axis.stride > LONGEST_PERIOD and not isinstance(length, int)
            for axis, length in self.over(size)
        )

    def as_same(self) -> Window:
        return Window(tuple(replace(axis, mode="same_upper") for axis in self.axes))

    def transposed(self, wanted: Sequence[int] | None = None) -> Window:
        """The transposed convolution with this window, told to give the `wanted` size.

        Without one it gives a whole stride for each cell, even if its kernel is shorter.
        """
        if wanted is None:
            axes = (replace(a, output_padding=max(a.stride - a.extent, 0)) for a in self.axes)
        else:
            lengths = per_axis(wanted, len(self.axes), "output_shape")
            axes = (replace(axis, wanted=length) for axis, length in self.over(lengths))
        return Window(tuple(replace(axis, transposed=True) for axis in axes))

    def over(self, size: Sequence[_T]) -> list[tuple[Axis, _T]]:
        return list(zip(self.axes, size, strict=True))

    def resolved(self, size: Sequence[int]) -> Window:
        return Window(tuple(a.resolved(n) for a, n in zip(self.axes, size, strict=True)))

    def spans(self, size: Sequence[int]) -> list[Span]:
        return [axis.span(length) for axis, length in zip(self.axes, size, strict=True)]

    def pads_at(self, size: AxisSizes) -> tuple[Pair | None, ...]:
        return tuple(axis.pads_at(length) for axis, length in self.over(size))

    def output_size(self, size: AxisSizes) -> Size:
        """Refuses a size that leaves no output."""
        lengths = tuple(axis.length_at(length) for axis, length in self.over(size))
        if any(length is not None and length < 1 for length in lengths):
            raise NoOutputLeft(
                f"an input of {size_text(size)} is too small for a window that spans "
                f"{size_text(self.extents)} with these pads: no output is left"
            )
        return lengths


def padded_size(size: Size, pads: Sequence[Pair | None]) -> Size:
    """The size after a Pad operator."""
    return tuple(
        None if length is None or pair is None else length + sum(pair)
        for length, pair in zip(size, pads, strict=True)
    )


def summed_pads(layers: Sequence[Pair]) -> Pair:
    return sum(begin for begin, _ in layers), sum(end for _, end in layers)


def admits(declared: Size, actual: Size) -> bool:
    """Whether the rank and every fixed length of `declared` are sure to hold in `actual`."""
    pairs = zip(declared, actual, strict=False)
    return len(declared) == len(actual) and all(length in (None, real) for length, real in pairs)


def contradict(a: Size, b: Size) -> bool:
    """Whether the ranks differ, or a length that both know."""
    pairs = zip(a, b, strict=False)
    return len(a) != len(b) or any(None not in (x, y) and x != y for x, y in pairs)


def filled(size: Size, other: Size | None) -> Size:
    """Takes each open length from `other`, if that has the same rank."""
    if other is None or len(other) != len(size):
        return size
    return tuple(b if a is None else a for a, b in zip(size, other, strict=True))


def size_text(size: Iterable[AxisSize] | None) -> str:
    """Writes a size as 224x224, with ? for an unknown length."""
    if size is None:
        return "?"
    return "x".join(str(length) if isinstance(length, int) else "?" for length in size) or "scalar"


def _pair_text(pair: tuple[int | None, int | None] | None) -> str:
    return "(?,?)" if pair is None or None in pair else f"({pair[0]},{pair[1]})"


def pads_text(pads: Iterable[tuple[int | None, int | None] | None] | None) -> str:
    """Writes the begin and end of each axis, as in (0,1)(0,1)."""
    return "?" if pads is None else "".join(map(_pair_text, pads))
