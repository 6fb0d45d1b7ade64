"""Compares the windows, pads and fills of two paired sites, whatever their formats and types."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from itertools import product, takewhile
from typing import NamedTuple, TypeVar

from padtool._analysis.analysis import Analysis
from padtool._analysis.chains import (
    CELL_BY_CELL,
    RUN_TIME_AMOUNTS,
    Crop,
    PadChain,
    find_chain,
    followed,
    links_before,
)
from padtool._analysis.fills import (
    NO_FILL,
    CopiedFill,
    Fill,
    FixedFill,
    RunTimeFill,
    StrayFill,
    meant_fill,
    parameter,
    wrapped_fill,
)
from padtool._analysis.sites import PadSite, Site, UnreadSite, WindowSite
from padtool._analysis.walk import InputAxis
from padtool._core.errors import Unknown
from padtool._core.geometry import (
    Axis,
    AxisSizes,
    Pair,
    Remainders,
    contradict,
    pads_text,
    size_text,
    summed_pads,
)
from padtool._core.lengths import known
from padtool._core.limits import LARGEST_WINDOW, LONGEST_PERIOD
from padtool._core.notes import NeedsShape, Refusal
from padtool._core.sizes import ANY_SIZE, Sizes
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._proof import reference
from padtool._proof.cells import FIRST_FILL, NOTHING, Line, TooSmall, written_difference
from padtool._proof.regions import RegionComparer
from padtool._proof.signs import LowerBounds
from padtool._proof.trace import taps_of
from padtool._proof.wiring import Counterparts
from padtool._verify.subject import Subject

_T = TypeVar("_T")
_Levels = Mapping[Fill, float]
"""The real numbers that some fills of a chain stand for."""
_HALF_PRECISION = 2**-8
"""The relative error of bfloat16, the coarser of the 16-bit floats."""
_HALF_RANGE = 1e4
"""Where converters to float16 clip larger numbers."""


class Certainty(Enum):
    """How sure it is that the geometry differs."""

    CERTAIN = auto()
    DOUBTFUL = auto()
    """It may have no effect, or be made up for elsewhere. Only exact runs can tell."""
    UNFOLLOWED = auto()
    """One model spells it in a way that is not followed. Runs that are close tell enough."""
    INPUT_SIZE = auto()
    """Likewise, and an earlier difference may explain it."""
    OUTPUT_SIZE = auto()
    """Another input size, which nothing around the window makes up for. No run excuses it."""
    UNKNOWN_AMOUNTS = auto()
    """Only a run gives the pads, so without one nothing is known."""
    NOT_COMPARABLE = auto()
    DISPUTED = auto()
    """The format's text makes the two equal, and some runtime does not."""


class Difference(NamedTuple):
    certainty: Certainty
    message: str


@dataclass(frozen=True)
class RealFill:
    value: float
    dtype: str
    steps: frozenset[float]
    """The scales to which it has been rounded."""

    @property
    def is_clipped_lowest(self) -> bool:
        """Whether it is what a converter to float16 makes of minus infinity."""
        return self.dtype == "float16" and self.value <= -_HALF_RANGE

    def matches(self, other: RealFill) -> bool:
        """Whether the two are one number, as far as their types can tell."""
        a, b = self.value, other.value
        if a == b or (math.isnan(a) and math.isnan(b)):
            return True
        if self.dtype == other.dtype and self.steps == other.steps:
            return False
        if min(a, b) >= _HALF_RANGE or max(a, b) <= -_HALF_RANGE:
            return True
        rounding = sum(self.steps ^ other.steps) / 2 + _HALF_PRECISION * min(abs(a), abs(b))
        return abs(a - b) <= rounding


def real_fill(subject: Subject, pad: PadSite) -> RealFill | None:
    """Reads a Pad's fill as a real number, if it is one constant."""
    fill, tensor, values = pad.fill, pad.node.input(2), subject.model.analysis.values
    if isinstance(pad.obstacle, StrayFill):
        # It is not stored as its data is.
        meant = meant_fill(pad.node, values)
        return None if meant is None else RealFill(meant, "", frozenset())
    if tensor and isinstance(fill, RunTimeFill):
        fill = wrapped_fill(tensor, values)
    if not isinstance(fill, FixedFill) or not pad.node.data:
        return None
    return _real(subject, fill, pad.node.data, _fill_makers([pad]))


def real_fills(subject: Subject, chain: PadChain) -> dict[Fill, RealFill]:
    """Reads each constant fill of the Pads as the real number that the window gets."""
    nodes = [*chain.passed, *_fill_makers(chain.pads)]
    fills = (border.fill for border in chain.example_borders())
    return {
        fill: _real(subject, fill, chain.site.data, nodes)
        for fill in fills
        if isinstance(fill, FixedFill) and fill != chain.site.fill
    }


def _fill_makers(pads: Sequence[PadSite]) -> list[Node]:
    tensors = (pad.node.input(2) for pad in pads)
    return [tensor.producer for tensor in tensors if tensor and tensor.producer]


def _real(subject: Subject, fill: FixedFill, tensor: Tensor, passed: Sequence[Node]) -> RealFill:
    values, encoding = subject.model.analysis.values, subject.executor.encoding(tensor)
    scales = [
        parameter(node, side.scale, values)
        for node in passed
        if isinstance(node.op, ops.Quantize)
        for side in filter(None, (node.op.source, node.op.target))
    ]
    steps = {abs(scale.value) for scale in scales if isinstance(scale, FixedFill)}
    dtype, value = values[tensor].dtype, fill.value
    if encoding.scale and "int" in dtype:
        value = (value - encoding.zero_point) * encoding.scale
        steps.add(encoding.scale)
    # A float16 copy in TFLite stores its constants so, and computes in float32.
    if any(values[node.data].dtype == "float16" for node in passed):
        dtype = "float16"
    return RealFill(value, dtype, frozenset(steps))


class _Border(NamedTuple):
    """What one Pad adds to one axis."""

    pads: Pair
    mode: str
    level: float | None
    """The fill, where the window's zero point is 0. None if it is not known."""
    is_below_data: bool


class _AxisPadding(NamedTuple):
    """One axis of a chain at one length, with every amount written out."""

    site: WindowSite
    borders: list[_Border]
    window: Axis
    crop: Pair

    @property
    def amounts(self) -> list[Pair]:
        return [self.window.pads, self.crop, *(border.pads for border in self.borders)]

    @property
    def room(self) -> int:
        """A length from which on more cells show nothing new."""
        axis, cells = self.window, sum(abs(amount) for pair in self.amounts for amount in pair)
        if axis.transposed:
            return cells // axis.stride + 3
        return cells + reference.taps(axis)[-1] + 1 + (2 + sum(self.crop)) * axis.stride

    def traced(self, length: int, numbers: dict[str, int]) -> Line | None:
        """Gives its output, if it has any. `numbers` tells the fills of both chains apart."""
        neutral = -math.inf if self.site.kind == "max_pool" else 0
        line = Line.whole(0, length)
        try:
            for pads, mode, level, is_below_data in self.borders:
                fill = numbers.setdefault(repr(level and float(level)), FIRST_FILL - len(numbers))
                line = line.padded(
                    pads, mode, NOTHING if is_below_data or level == neutral else fill
                )
            line = line.windowed(self.window, self.site.layer.written.counts_pads)
            return line.cropped(*self.crop)
        except TooSmall:
            return None

    def as_it_counts(self, length: int) -> _AxisPadding:
        """Keeps a fill below the data as harmless only if every window holds data too."""
        if any(border.is_below_data for border in self.borders):
            line = self.traced(length, {})
            if line and not line.always_reads_input:
                return self._replace(
                    borders=[b._replace(is_below_data=False) for b in self.borders]
                )
        return self

    @property
    def fill_text(self) -> str:
        fills = list(map(_border_text, self.borders))
        if any(self.window.pads):
            own = "not counted" if self.site.fill == NO_FILL else "0"
            fills.append("ignored" if self.site.kind == "max_pool" else own)
        return " then ".join(fills) or "none"


def _border_text(border: _Border) -> str:
    if border.mode != "constant":
        return border.mode
    if border.is_below_data:
        return "0 or less"
    return "another value" if border.level is None else f"{border.level:g}"


class ChainComparer:
    """Finds how two windows differ, each with the padding around it, by tracing each axis."""

    def __init__(self) -> None:
        self._bounds: dict[Analysis, LowerBounds] = {}

    def difference(
        self,
        a: PadChain,
        b: PadChain,
        size: AxisSizes,
        with_crops: bool = True,
        levels: Sequence[_Levels] = ({}, {}),
        legal: Sequence[Sizes | None] = (),
    ) -> str | None:
        """Words the first difference. It raises `Unknown` if the two cannot be compared.

        `size` is that of the `busy_axes`. A dynamic length takes every remainder that is `legal`.
        """
        chains, crops = (a, b), [_crops(c, len(size), with_crops) for c in (a, b)]
        if problem := _window_difference(chains, crops):
            return problem
        axes = [a.site.window.axes[at] for at in crops[0]]
        if any(max(axis.extent, axis.stride) > LARGEST_WINDOW for axis in axes):
            raise Unknown(f"its window or stride spans more than {LARGEST_WINDOW} cells")
        lost = [list(_lost_cells(*each)) for each in zip(chains, crops, strict=True)]
        for probe in _probes(axes, size, list(map(max, *lost)), legal):
            pairs = zip(chains, crops, levels, strict=True)
            first, second = (list(self._axes(*each, probe)) for each in pairs)
            for at, length in enumerate(probe):
                if found := _axis_difference(first[at], second[at], length, at, len(size)):
                    where = f", at input size {size_text(probe)}" if None in known(size) else ""
                    return _contrast(*found) + where
            # What is written alike is alike at every size.
            is_alike = a.site.layer.written == b.site.layer.written and crops[0] == crops[1]
            has_same_pads = [x.borders for x in first] == [y.borders for y in second]
            if is_alike and has_same_pads and a.is_constant and b.is_constant:
                break
        return None

    def _axes(
        self, chain: PadChain, crops: Mapping[int, Pair], levels: _Levels, size: Sequence[int]
    ) -> Iterator[_AxisPadding]:
        site, lengths = chain.site, dict(zip(crops, size, strict=True))
        try:
            borders = chain.borders([lengths.get(at, 1) for at in range(len(site.window.axes))])
        except Refusal as refusal:
            raise Unknown(refusal.note.message) from None
        for at, length in lengths.items():
            found = [self._border(chain, p[at], fill, levels) for p, fill in borders if any(p[at])]
            padded = length + sum(sum(border.pads) for border in found)
            yield _AxisPadding(
                site, found, reference.placed(site.window.axes[at], padded), crops[at]
            )

    def _border(self, chain: PadChain, pads: Pair, fill: Fill, levels: _Levels) -> _Border:
        site, zero = chain.site, chain.site.layer.zero
        if isinstance(fill, CopiedFill):
            return _Border(pads, fill.mode, None, is_below_data=False)
        if site.kind == "max_pool" and fill == site.fill:
            return _Border(pads, "constant", -math.inf, is_below_data=False)
        level, is_below_data = levels.get(fill, 0.0 if fill == zero else None), False
        if level is None and isinstance(fill, FixedFill) and isinstance(zero, FixedFill):
            level = fill.value - zero.value
        if site.kind == "max_pool" and fill not in levels:
            bounds = self._bounds.setdefault(chain.analysis, LowerBounds(chain.analysis))
            passed = [(link.node, link.data) for link in chain.links if not link.pads]
            is_below_data = bounds.hold(chain.source, passed, fill)
        return _Border(pads, "constant", level, is_below_data)


def busy_axes(chain: PadChain, count: int) -> tuple[int, ...]:
    """Lists its axes without idle ones beyond `count`. TFLite gives a 1-D convolution two axes."""
    axes = chain.site.window.over(chain.size)
    idle = [at for at, (axis, length) in enumerate(axes) if axis.kernel == length == 1]
    return tuple(at for at in range(len(axes)) if at not in idle[: max(len(axes) - count, 0)])


def _crops(chain: PadChain, count: int, with_crop: bool = True) -> dict[int, Pair]:
    """Maps each busy axis to what is cut off behind it."""
    crop = chain.crop.pads if with_crop else ()
    return {at: crop[at] if crop else (0, 0) for at in busy_axes(chain, count)}


def _contrast(what: str, a: object, b: object) -> str:
    return f"{what} {a} in A; {b} in B"


def _window_difference(
    chains: Sequence[PadChain], crops: Sequence[Mapping[int, Pair]]
) -> str | None:
    a, b = (chain.site for chain in chains)
    if a.kind != b.kind:
        return _contrast("operator", a.op_name, b.op_name)
    if len(crops[0]) != len(crops[1]):
        return _contrast("kernel", size_text(a.window.kernel), size_text(b.window.kernel))
    first, second = (
        [(site.window.axes[at], site.output_size[at] == sum(crop) + 1) for at, crop in cuts.items()]
        for site, cuts in zip((a, b), crops, strict=True)
    )
    # A stride has no effect on an axis with one window, nor a dilation on one with one tap.
    for what, field in (("kernel", "kernel"), ("strides", "stride"), ("dilations", "dilation")):
        for (x, is_single), (y, is_also_single) in zip(first, second, strict=True):
            has_one_window = is_single and is_also_single and not x.transposed
            is_idle = {"stride": has_one_window, "dilation": x.kernel == 1}.get(field)
            if getattr(x, field) != getattr(y, field) and not is_idle:
                numbers = ([getattr(axis, field) for axis, _ in side] for side in (first, second))
                return _contrast(what, *map(size_text, numbers))
    return None


def _lost_cells(chain: PadChain, crops: Mapping[int, Pair]) -> Iterator[int]:
    """Tells for each axis how much input gives only outputs that are cropped away."""
    for at, crop in crops.items():
        axis = chain.site.window.axes[at]
        yield sum(axis.pads + crop) // axis.stride if axis.transposed else sum(crop) * axis.stride


def _probes(
    axes: Sequence[Axis], size: AxisSizes, lost: Sequence[int], legal: Sequence[Sizes | None]
) -> Iterator[tuple[int, ...]]:
    """Yields the size itself, or sizes that give each dynamic length every possible remainder."""
    choices: list[Sequence[int]] = []
    for at, (axis, length) in enumerate(zip(axes, size, strict=True)):
        if isinstance(length, int):
            choices.append([length])
            continue
        if axis.stride > LONGEST_PERIOD:
            raise Unknown(f"its stride on a dynamic axis is over {LONGEST_PERIOD}; give --shape")
        sizes = (legal[at] if legal else None) or ANY_SIZE
        remainders = length or Remainders(1, frozenset([0]))
        # One more than the stride, and a different length on each axis, to expose mixed-up axes.
        first = max(reference.taps(axis)[-1] + 1 + axis.stride + at + lost[at], sizes.min)
        tried = range(first, first + math.lcm(axis.stride, remainders.modulus, sizes.period) + 1)
        is_free = length is None and sizes is ANY_SIZE
        choices.append(tried if is_free else [n for n in tried if n in sizes and n in remainders])
    if not all(choices):
        raise Unknown("the two take no common size")
    for step in range(max(map(len, choices))):
        yield tuple(lengths[step % len(lengths)] for lengths in choices)


def _axis_difference(
    a: _AxisPadding, b: _AxisPadding, length: int, at: int, count: int
) -> tuple[str, object, object] | None:
    room, axis = max(a.room, b.room), a.window
    if room + axis.output_padding + b.window.output_padding > 8 * LARGEST_WINDOW:
        raise Unknown(f"its pads are too large to run: the limit is {8 * LARGEST_WINDOW} cells")
    # With their amounts written out they act alike whole strides apart, so a short length will do.
    length = min(length, room if axis.transposed else room + (length - room) % axis.stride)
    a, b, numbers = a.as_it_counts(length), b.as_it_counts(length), dict[str, int]()
    one, other = a.traced(length, numbers), b.traced(length, numbers)
    if not (one or other):
        raise Unknown("it gives no output at this size")
    if one and other and one.is_like(other, taps_of(a.site)):
        return None
    written = (summed_pads(a.amounts), summed_pads(b.amounts)), (a.window, b.window)
    return written_difference(*written, at, count) or ("fill", a.fill_text, b.fill_text)


def common_size(a: AxisSizes, b: AxisSizes) -> AxisSizes | None:
    """Gives the most that either knows of each length, or None if they contradict each other."""
    if contradict(known(a), known(b)):
        return None
    return tuple(n if m is None or isinstance(n, int) else m for m, n in zip(a, b, strict=True))


class GeometryComparer:
    """Compares sites of two models in their windows, pads and fills."""

    def __init__(self, a: Subject, b: Subject) -> None:
        self._subjects, self._comparer = (a, b), ChainComparer()
        self._is_one_format = a.model.format == b.model.format
        joined = [*_joined_pads(a, b), *_joined_pads(b, a)] if self._is_one_format else []
        self._settled = {t for pad, nodes in joined for t in (pad.node.output, nodes[-1].output)}
        """The outputs of Pads that one model spells with slices and Concat, in both models."""
        self.absorbed: set[Site] = {pad for pad, _ in joined}
        """The Pads that were compared so, or as part of a window operator."""
        self.joined = len(joined)
        self._joining = {node for _, nodes in joined for node in nodes}
        self.traced: set[Node] = set(self._joining)
        """The slices and Concats that were compared as padding, or as a crop."""
        self.not_compared: set[Node] = set()
        self.unknown_pads: set[Site] = set()
        """The Pads in front of a window operator whose amounts only a run gives."""

    def difference(self, a: Site, b: Site) -> Difference | None:
        try:
            if isinstance(a, PadSite) or isinstance(b, PadSite):
                assert isinstance(a, PadSite) and isinstance(b, PadSite)
                # Part of a lone Pad may have moved elsewhere.
                problem = self._pad_difference(a, b)
                return Difference(Certainty.DOUBTFUL, problem) if problem else None
            if isinstance(a, UnreadSite):
                return _of_unread(a, "B" if isinstance(b, WindowSite) else None)
            if isinstance(b, UnreadSite):
                return _of_unread(b, "A")
            return self._windows_difference(a, b) or _dispute(a, b, self._is_one_format)
        except (Unknown, Refusal) as error:
            self.not_compared |= {a.node, b.node}
            return Difference(Certainty.NOT_COMPARABLE, str(error))

    def _windows_difference(self, a: WindowSite, b: WindowSite) -> Difference | None:
        """Finds two windows equal if they are so with any part of what stands in front of them.

        The Pads that this leaves out are compared by themselves.
        """
        analyses = [subject.model.analysis for subject in self._subjects]
        one, other = wide = [
            self._behind_settled(find_chain(*each, CELL_BY_CELL))
            for each in zip(analyses, (a, b), strict=True)
        ]
        near = [
            self._behind_settled(replace(c, links=find_chain(c.analysis, c.site).links))
            for c in wide
        ]
        attempts = [near] if [c.links for c in near] == [c.links for c in wide] else [near, wide]
        if has_open_fill := any(map(_pads_of_open_fill, wide)):
            attempts.append([replace(chain, links=[]) for chain in wide])
        found = []
        for chains in attempts:
            if not (difference := self._chain_difference(*chains)):
                self._absorb(chains)
                self.traced.update(link.node for chain in chains for link in chain.padding)
                return None
            found.append(difference)
        self._absorb(wide)
        blocked = {"A": one.blocked, "B": other.blocked}
        unknown = {
            k: each.pad for k, each in blocked.items() if each and each.reason == RUN_TIME_AMOUNTS
        }
        if len(unknown) == 1 and has_same_kernel(a, b):
            ((label, pad),) = unknown.items()
            self.unknown_pads.add(pad)
            message = f"the amounts of its Pad in {label} are known only at run time"
            return Difference(Certainty.UNKNOWN_AMOUNTS, message)
        certainty, message = found[-2 if has_open_fill else -1]
        if certainty is Certainty.CERTAIN:
            certainty = _certainty(one, other, has_open_fill, self._settled)
        return Difference(certainty, message)

    def _behind_settled(self, chain: PadChain) -> PadChain:
        """Drops the Pads, or their other spelling, that are known to be equal."""
        if not self._joining.isdisjoint(chain.crop.slices):
            chain = replace(chain, crop=Crop((), [], [chain.site.output]))
        links = list(
            takewhile(lambda link: link.node.output not in self._settled, chain.links[::-1])
        )
        if len(links) == len(chain.links):
            return chain
        return followed(replace(chain, links=links[::-1]))

    def _absorb(self, chains: Sequence[PadChain]) -> None:
        for chain in chains:
            self.absorbed.update(set(chain.pads) - _pads_of_open_fill(chain))

    def _chain_difference(self, one: PadChain, other: PadChain) -> Difference | None:
        chains, count = (one, other), min(len(one.size), len(other.size))
        crops = [_crops(chain, count) for chain in chains]
        sizes = [tuple(c.size[at] for at in axes) for c, axes in zip(chains, crops, strict=True)]
        if (size := common_size(*sizes)) is None:
            is_lasting = self._is_one_format and _give_other_sizes(one, other)
            certainty = Certainty.OUTPUT_SIZE if is_lasting else Certainty.INPUT_SIZE
            return Difference(certainty, _contrast("input size", *map(size_text, sizes)))
        legal = self._legal_lengths(chains, count)
        compare = partial(self._comparer.difference, one, other, size, legal=legal)
        with_crops = list(crops[0].values()) != list(crops[1].values())
        levels: Sequence[_Levels] = {}, {}
        found = compare(with_crops)
        if found and any(levels := self._common_fills(one, other)):
            found = compare(with_crops, levels)
        if not found:
            self.traced.update(one.crop.slices, other.crop.slices)
        # One of them may spell its crop in a way that is not followed.
        is_lopsided = one.is_partial != other.is_partial and one.site.kind != "conv_transpose"
        if not found or (is_lopsided and with_crops and not compare(False, levels)):
            return None
        return Difference(Certainty.CERTAIN, found)

    def _legal_lengths(self, chains: Sequence[PadChain], count: int) -> Sequence[Sizes | None]:
        """Gives the lengths that one model takes, where the other pads its input to such a size."""
        for chain, other in zip(chains, self._subjects[::-1], strict=True):
            if chain.is_constant or chain.source.producer or not other.survey:
                continue
            inputs = [tensor for tensor in other.survey.inputs if tensor.name == chain.source.name]
            if inputs and self._is_one_format:
                order, axes, sizes = (
                    chain.links[0].order,
                    chain.site.layer.axes,
                    other.survey.slid_sizes,
                )
                places = (order[axes[at]] for at in busy_axes(chain, count))
                return [
                    None if at is None else sizes.get(InputAxis(inputs[0], at)) for at in places
                ]
        return ()

    def _common_fills(self, one: PadChain, other: PadChain) -> Sequence[_Levels]:
        """Finds the fills that are the same real number in both, however each stores it."""
        first, second = map(real_fills, self._subjects, (one, other))
        levels: tuple[dict[Fill, float], dict[Fill, float]] = {}, {}
        for (fill, real), (twin, other_real) in product(first.items(), second.items()):
            if real.matches(other_real) and twin not in levels[1]:
                level = min(real.value, other_real.value, key=abs)
                levels[1][twin] = levels[0].setdefault(fill, level)
        if one.site.kind == "max_pool":
            for at, (own, twin_chain) in enumerate(((first, other), (second, one))):
                if twin_chain.site.layer.dtype != "float16":
                    for fill in (fill for fill, real in own.items() if real.is_clipped_lowest):
                        levels[at].setdefault(fill, -math.inf)
        return levels

    def _pad_difference(self, a: PadSite, b: PadSite) -> str | None:
        if a.mode != b.mode:
            return _contrast("mode", a.mode, b.mode)
        if a.pads is None or b.pads is None or None in a.pads + b.pads:
            raise Unknown("its amounts are not constant")
        is_one_layout = self._is_one_format and a.input_size == b.input_size
        if a.pads not in ([b.pads] if is_one_layout else layouts(b.pads)):
            return _contrast("pads", pads_text(a.pads), pads_text(b.pads))
        if a.fill == b.fill and not isinstance(a.fill, FixedFill):
            return None
        one, other = map(real_fill, self._subjects, (a, b))
        if not one or not other:
            raise Unknown("its fill is not a constant in both")
        if one.matches(other):
            return None
        return _contrast("fill", f"{one.value:g}", f"{other.value:g}")


def _joined_pads(subject: Subject, other: Subject) -> Iterator[tuple[PadSite, list[Node]]]:
    """Finds the Pads whose output the other model gives by slices and Concat, with those nodes."""
    model = subject.model
    pads = {site.node: site for site in model.sites if isinstance(site, PadSite)}
    find = Counterparts(model.analysis.graph, other.model.analysis.graph, {}).find
    comparer, sources = RegionComparer(model, other.model), dict[Tensor | None, Tensor | None]()
    for node in filter(pads.__contains__, model.analysis.graph.running_order()):
        data = sources.get(node.data, node.data)
        source, sink = data and find(data), node.output and find(node.output)
        if not sink and pads[node].pads_nothing:
            sources[node.output] = data
        is_joined = sink and sink.producer and isinstance(sink.producer.op, ops.Concat | ops.Slice)
        if is_joined and data and source and node.output and sink:
            with suppress(Unknown):
                match = comparer.match((data, source), (node.output, sink))
                if all(a.key == b.key for a, b in match.operands):
                    yield pads[node], match.nodes


def _pads_of_open_fill(chain: PadChain) -> set[Site]:
    """Lists those whose fill is not known as the window gets it. All such fills look alike."""
    known_fills = chain.site.fill, chain.site.layer.zero
    return {
        chain.analysis.site_of[link.node]
        for link, (_, fill) in zip(chain.padding, chain.example_borders(), strict=True)
        if not isinstance(fill, FixedFill | CopiedFill) and fill not in known_fills
        if link.node in chain.analysis.site_of
    }


def has_same_kernel(a: WindowSite, b: WindowSite) -> bool:
    """Whether padding is all that two windows can differ in."""
    first, second = (
        [
            (axis.kernel, axis.stride, axis.dilation if axis.kernel > 1 else 1)
            for axis, length in site.window.over(site.input_size)
            if axis.kernel > 1 or (axis.stride > 1 and length != 1)
        ]
        for site in (a, b)
    )
    return a.kind == b.kind and first == second


def _give_other_sizes(one: PadChain, other: PadChain) -> bool:
    counts = set()
    for chain in (one, other):
        size = [length for length in chain.site.output_size if length is not None]
        is_cropped = chain.is_partial or chain.crop.slices or chain.site.is_behind_space_to_batch
        if is_cropped or len(size) < len(chain.site.output_size):
            return False
        counts.add(math.prod(size))
    return len(counts) > 1


def _dispute(a: WindowSite, b: WindowSite, is_one_format: bool) -> Difference | None:
    """Finds two spellings that the format's text makes equal, and some runtime does not."""
    if is_one_format and a.layer.written == b.layer.written:
        return None
    for label, site in (("A", a), ("B", b)):
        if (note := site.obstacle) and note.code == "runtimes_disagree":
            # There onnxruntime gives other numbers. Elsewhere it refuses, or runtimes vary.
            shifts = site.window.axes[0].is_same and site.kind not in ("max_pool", "conv_transpose")
            certainty = Certainty.NOT_COMPARABLE if site.has_one_meaning else Certainty.DISPUTED
            if shifts and not isinstance(note, NeedsShape):
                certainty = Certainty.CERTAIN
            message = f"runtimes disagree on its spelling in {label}. {note.message}"
            return Difference(certainty, message)
    return None


def _certainty(
    one: PadChain, other: PadChain, has_open_fill: bool, settled: Set[Tensor | None]
) -> Certainty:
    """Tells how sure a difference between two chains is."""
    if _changes_own_output(one) != _changes_own_output(other):
        return Certainty.UNFOLLOWED
    if _is_rearranged(one, settled) != _is_rearranged(other, settled):
        return Certainty.DOUBTFUL
    # What both leave unfollowed may be alike, and then makes up for nothing at other sizes.
    is_fixed = None not in known(one.size) or None not in known(other.size)
    is_doubtful = has_open_fill or (one.is_partial and is_fixed)
    return Certainty.DOUBTFUL if is_doubtful else Certainty.CERTAIN


def is_unfollowed(one: PadChain, other: PadChain) -> bool:
    """Whether just one of them may spell part of its padding with operators outside its chain."""
    first, second = ((*_changes_own_output(c), _is_rearranged(c)) for c in (one, other))
    return first != second


def _changes_own_output(chain: PadChain) -> tuple[bool, ...]:
    """Tells which spellings it has under which the window may rightly give other numbers."""
    return chain.site.is_behind_space_to_batch, chain.is_partial, _is_rescaled(chain)


def _is_rearranged(chain: PadChain, settled: Set[Tensor | None] = frozenset()) -> bool:
    """Whether its data is padded beyond a call, or cut, joined or gathered on a spatial axis."""
    values, site = chain.analysis.values, chain.site
    near = links_before(chain.analysis, site, CELL_BY_CELL, to_the_end=True)
    links = links_before(chain.analysis, site, CELL_BY_CELL, through_calls=True, to_the_end=True)
    if not settled.isdisjoint([site.data, *(link.data for link in links)]):
        return False
    if any(link.pads for link in links[: len(links) - len(near)]):
        return True
    if any(isinstance(link.node.op, ops.Concat) for link in links):
        return True
    node = (links[0].data if links else site.data).producer
    if not node or not isinstance(node.op, ops.Concat | ops.Slice | ops.Gather):
        return False
    before, after = values[node.data].shape or (), values[node.output].shape or ()
    order = links[0].order if links else range(len(site.layer.input_shape))
    places = [at for at in map(order.__getitem__, site.layer.axes) if at is not None]
    if isinstance(node.op, ops.Concat | ops.Gather):
        return node.op.axis % max(len(after), 1) in places
    return any(before[at : at + 1] != after[at : at + 1] for at in places)


def _is_rescaled(chain: PadChain) -> bool:
    """Whether it is an average with a Mul behind it, by which converters correct the divisor."""
    if chain.site.kind != "average_pool" or None in known(chain.size):
        return False
    readers = chain.sink.readers
    if len(readers) == 1 and isinstance(readers[0].op, ops.Rearrange) and readers[0].output:
        readers = readers[0].output.readers
    return any(isinstance(r.op, ops.Elementwise) and r.op.name == "multiply" for r in readers)


def _of_unread(site: UnreadSite, readable: str | None) -> Difference:
    """Judges a site without a geometry. `readable` labels the model, if any, where it has one."""
    if site.obstacle.code != "illegal" or not readable:
        raise Unknown(site.obstacle.message)
    message = f"it has a geometry only in {readable}. {site.obstacle.message}"
    return Difference(Certainty.CERTAIN, message)


def layouts(pads: tuple[_T, ...]) -> list[tuple[_T, ...]]:
    """Lists them as they are, and with the channels moved to the front or to the end."""
    return [pads, (*pads[:1], *pads[-1:], *pads[1:-1]), (*pads[:1], *pads[2:], *pads[1:2])]
