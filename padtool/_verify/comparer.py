"""Compares two window operators, each with the padding around it, by running both.

A window and a constant border treat each axis by itself, so each axis runs as a problem of one
dimension. The data are integers held in float64, and results must be equal with no tolerance.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from padtool import ops
from padtool._analysis.analysis import Analysis
from padtool._analysis.fill import NO_FILL, CopiedFill, Fill, FixedFill
from padtool._analysis.pad_chain import PadChain
from padtool._core.errors import PadtoolError
from padtool._core.geometry import Axis, AxisSizes, Pair, Remainders, Size, Window, size_text
from padtool._core.lengths import known
from padtool._core.limits import LARGEST_WINDOW, LONGEST_PERIOD
from padtool._core.names import WindowKind
from padtool._core.sizes import ANY_SIZE, Sizes
from padtool._core.work import spend
from padtool._graph.values import Array
from padtool._proof import old_reference as reference
from padtool._proof.lower_bounds import LowerBounds
from padtool._proof.records import NotComparable

_SIDES = {
    1: [("begin", "end")],
    2: [("top", "bottom"), ("left", "right")],
    3: [("front", "back"), ("top", "bottom"), ("left", "right")],
}
# Below every 8-bit and 16-bit value, so that any finite fill shows in a max pool.
_FAR_BELOW = -(1 << 20)
_BELOW_THE_DATA = 2.0 * _FAR_BELOW
_FOREIGN_FILL = 1009.0
_FILL_NAMES = {_BELOW_THE_DATA: "0 or less", _FOREIGN_FILL: "another value"}

Levels = tuple[Mapping[Fill, float], Mapping[Fill, float]]
"""For each of two chains, the real numbers that some of its fills stand for."""
NO_LEVELS: Levels = {}, {}
Legal = tuple[Sizes | None, ...]
"""For each axis, the only lengths that count. Empty if all do."""


class _Subject(NamedTuple):
    """One of the two, on the axes that are compared."""

    chain: PadChain
    axes: tuple[int, ...]
    crop: tuple[Pair, ...]
    levels: frozenset[tuple[Fill, float]]
    """The fills that the run sees as another number than they are stored as."""

    @property
    def window(self) -> Window:
        return Window(tuple(self.chain.site.window.axes[at] for at in self.axes))

    @property
    def output_size(self) -> Size:
        size = self.chain.site.output_size
        pairs = zip(self.axes, self.crop, strict=True)
        return tuple(n and n - sum(crop) for n, crop in ((size[at], crop) for at, crop in pairs))

    @property
    def lost_cells(self) -> list[int]:
        """On each axis, how much input gives only outputs that are cropped away."""
        return [
            (sum(axis.pads) + sum(crop)) // axis.stride
            if axis.transposed
            else sum(crop) * axis.stride
            for axis, crop in self.window.over(self.crop)
        ]

    @property
    def identity(self) -> Hashable:
        return self.chain.site.layer, self.chain.pattern, self[1:]


@dataclass(frozen=True)
class _AxisRun:
    """One axis of a subject at one length, with every amount written out."""

    kind: WindowKind
    borders: tuple[tuple[Pair, str, float], ...]
    axis: reference.Placed
    counts_pads: bool
    crop: Pair

    @property
    def _layers(self) -> list[Pair]:
        return [self.axis.pads, self.crop, *(pads for pads, _, _ in self.borders)]

    @property
    def pads(self) -> Pair:
        return sum(pair[0] for pair in self._layers), sum(pair[1] for pair in self._layers)

    @property
    def room(self) -> int:
        """A length from which on more cells show nothing new."""
        amounts = sum(abs(amount) for pair in self._layers for amount in pair)
        if self.axis.transposed:
            return amounts // self.axis.stride + 3
        return amounts + self.axis.last_tap + 1 + (2 + sum(self.crop)) * self.axis.stride


class Comparer:
    """Finds how two chains differ. Pairs that are alike run only once."""

    def __init__(self, first: str, second: str) -> None:
        self._labels = first, second
        self._seen: dict[Hashable, str | None] = {}
        self._bounds: dict[Analysis, LowerBounds] = {}

    def difference(
        self,
        a: PadChain,
        b: PadChain,
        size: AxisSizes,
        with_crops: bool = True,
        levels: Levels = NO_LEVELS,
        legal: Legal = (),
    ) -> str | None:
        """A sentence on the first difference, or None. A dynamic length takes every remainder.

        `size` is that of the axes that `busy_axes` gives.
        """
        one, other = (
            self._subject(chain, len(size), with_crops, given)
            for chain, given in zip((a, b), levels, strict=True)
        )
        key = size, legal, one.identity, other.identity
        if key not in self._seen:
            self._seen[key] = next(self._differences(one, other, size, legal), None)
        return self._seen[key]

    def contrast(self, what: str, a: object, b: object) -> str:
        return f"{what} {a} in {self._labels[0]}; {b} in {self._labels[1]}"

    def _subject(
        self, chain: PadChain, count: int, with_crop: bool, levels: Mapping[Fill, float]
    ) -> _Subject:
        axes, crop = busy_axes(chain, count), chain.crop.pads if with_crop else ()
        harmless: list[Fill] = []
        if chain.site.kind == "max_pool" and chain.links:
            bounds = self._bounds.setdefault(chain.analysis, LowerBounds(chain.analysis))
            fills = {border.fill for border in chain.example_borders()} - {chain.site.fill}
            harmless = [fill for fill in fills if bounds.is_never_below(chain, fill)]
        levels = {**dict.fromkeys(harmless, _BELOW_THE_DATA), **levels}
        return _Subject(
            chain,
            axes,
            tuple(crop[at] if crop else (0, 0) for at in axes),
            frozenset(levels.items()),
        )

    def _differences(
        self, a: _Subject, b: _Subject, size: AxisSizes, legal: Legal
    ) -> Iterator[str]:
        first, second = a.window, b.window
        if a.chain.site.kind != b.chain.site.kind:
            yield self.contrast("operator", a.chain.site.op_name, b.chain.site.op_name)
        # A stride has no effect on an axis with one window, nor a dilation on one with one tap.
        lengths = (each.output_size for each in (a, b))
        axes = list(zip(first.axes, second.axes, *lengths, strict=True))
        for what, differs in (
            ("kernel", first.kernel != second.kernel),
            (
                "strides",
                any(
                    x.stride != y.stride and (x.transposed or (m, n) != (1, 1))
                    for x, y, m, n in axes
                ),
            ),
            ("dilations", any(x.dilation != y.dilation and x.kernel > 1 for x, y, _, _ in axes)),
        ):
            if differs:
                yield self.contrast(what, *(size_text(getattr(w, what)) for w in (first, second)))
        if max(first.extents + first.strides) > LARGEST_WINDOW:
            raise NotComparable(f"its window or stride spans more than {LARGEST_WINDOW} cells")
        if first.has_long_open_stride(size):
            raise NotComparable(
                f"its stride on a dynamic axis is over {LONGEST_PERIOD}; give --shape"
            )
        lost = [max(pair) for pair in zip(a.lost_cells, b.lost_cells, strict=True)]
        for probe in _probes(first.axes, size, lost, legal):
            spend(50 * len(probe))
            runs = zip(_axis_runs(a, probe), _axis_runs(b, probe), probe, strict=True)
            for at, (one, other, length) in enumerate(runs):
                if not _compute_alike(one, other, _shrunk(length, one, other)):
                    sides = _SIDES[len(probe)][at] if len(probe) in _SIDES else _SIDES[1][0]
                    where = f", at input size {size_text(probe)}" if None in known(size) else ""
                    yield self._describe(one, other, sides) + where

    def _describe(self, one: _AxisRun, other: _AxisRun, sides: tuple[str, str]) -> str:
        if one.pads != other.pads:
            texts = (f"{sides[0]} {b}, {sides[1]} {e}" for b, e in (one.pads, other.pads))
            return self.contrast("pads", *texts)
        if one.axis.ceil_mode != other.axis.ceil_mode:
            return self.contrast("ceil_mode", int(one.axis.ceil_mode), int(other.axis.ceil_mode))
        if one.axis.output_padding != other.axis.output_padding:
            return self.contrast(
                "output_padding", one.axis.output_padding, other.axis.output_padding
            )
        return self.contrast("fill", _fill_text(one), _fill_text(other))


def busy_axes(chain: PadChain, count: int) -> tuple[int, ...]:
    """Its axes without idle ones beyond `count`. TFLite gives a 1-D convolution two axes."""
    axes = chain.site.window.over(chain.size)
    idle = [at for at, (axis, length) in enumerate(axes) if axis.kernel == length == 1]
    return tuple(at for at in range(len(axes)) if at not in idle[: max(len(axes) - count, 0)])


def _probes(
    axes: Sequence[Axis], size: AxisSizes, lost: Sequence[int], legal: Legal
) -> Iterator[tuple[int, ...]]:
    """The size itself, or sizes that give each dynamic length every possible remainder."""
    choices = []
    for at, (axis, length) in enumerate(zip(axes, size, strict=True)):
        # One more than the stride, and a different length on each axis, to expose mixed-up axes.
        first = (axis.kernel - 1) * axis.dilation + 1 + axis.stride + at + lost[at]
        period = (
            axis.stride * length.modulus
            if isinstance(length, Remainders) and axis.stride % length.modulus
            else axis.stride
        )
        sizes = (legal[at] if legal else None) or ANY_SIZE
        first, period = max(first, sizes.min), math.lcm(period, sizes.period)
        spend(period)
        possible = (n for n in range(first, first + period + 1) if n in sizes)
        tried = [length] if isinstance(length, int) else possible
        choices.append([n for n in tried if not isinstance(length, Remainders) or n in length])
    for step in range(max(map(len, choices))):
        yield tuple(lengths[step % len(lengths)] for lengths in choices)


def _axis_runs(subject: _Subject, size: tuple[int, ...]) -> Iterator[_AxisRun]:
    site, by_axis = subject.chain.site, dict(zip(subject.axes, size, strict=True))
    borders = subject.chain.borders([by_axis.get(at, 1) for at in range(len(site.window.axes))])
    for (at, length), crop in zip(by_axis.items(), subject.crop, strict=True):
        layers = tuple(
            (
                pads[at],
                fill.mode if isinstance(fill, CopiedFill) else "constant",
                _level(fill, subject),
            )
            for pads, fill in borders
            if any(pads[at])
        )
        axis = reference.placed(site.window.axes[at], length + sum(sum(each[0]) for each in layers))
        yield _AxisRun(site.kind, layers, axis, site.fill != NO_FILL, crop)


def _level(fill: Fill, subject: _Subject) -> float:
    """A border's fill as the run sees it, where the operator's zero point is 0."""
    site, zero = subject.chain.site, subject.chain.site.layer.zero
    if site.kind == "max_pool" and fill == site.fill:
        return -np.inf
    if fill in (levels := dict(subject.levels)):
        return levels[fill]
    if fill == zero:
        return 0.0
    if isinstance(fill, FixedFill) and isinstance(zero, FixedFill):
        return fill.value - zero.value
    return _FOREIGN_FILL


def _shrunk(length: int, one: _AxisRun, other: _AxisRun) -> int:
    """With their amounts written out they act alike whole strides apart, so run a short length."""
    room = max(one.room, other.room)
    amounts = abs(one.axis.output_padding) + abs(other.axis.output_padding)
    if room + amounts > 8 * LARGEST_WINDOW:
        raise NotComparable(
            f"its pads are too large to run: the limit is {8 * LARGEST_WINDOW} cells"
        )
    if one.axis.transposed:
        return min(length, room)
    return min(length, room + (length - room) % one.axis.stride)


@lru_cache(maxsize=4096)
def _compute_alike(one: _AxisRun, other: _AxisRun, length: int) -> bool:
    # The two ramps make a max pool show the first and the last cell of every window.
    ramp = np.arange(length)
    signed = reference.noise(length, 99) * (-1) ** (ramp // 2)
    x = np.array([signed, _FAR_BELOW + ramp, _FAR_BELOW - ramp], np.float64)
    a = _run(one, x)
    b = a if other == one else _run(other, x)
    if a is None and b is None:
        raise NotComparable("it gives no output at this size")
    return a is not None and b is not None and np.array_equal(a, b, equal_nan=True)


def _run(run: _AxisRun, x: Array) -> Array | None:
    try:
        for pads, mode, fill in run.borders:
            x = ops.pad(x, {-1: pads}, mode, constant_values=fill)
    except PadtoolError:
        return None
    with np.errstate(invalid="ignore"):
        y = reference.run(run.kind, run.axis, run.counts_pads, x)
    return y[:, run.crop[0] : max(y.shape[1] - run.crop[1], 0)] if x.size and y.size else None


def _fill_text(run: _AxisRun) -> str:
    fills = [
        mode if mode != "constant" else _FILL_NAMES.get(fill, f"{fill:g}")
        for _, mode, fill in run.borders
    ]
    if any(run.axis.pads):
        own = "0" if run.counts_pads else "not counted"
        fills.append("ignored" if run.kind == "max_pool" else own)
    return " then ".join(fills) or "none"
