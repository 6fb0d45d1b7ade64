"""Works out to which length `fit` pads each axis and which outputs it crops, or refuses."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from padtool._analysis.analysis import Analysis
from padtool._analysis.axes.samples import at, common_period
from padtool._analysis.axes.survey import Survey
from padtool._analysis.axes.tracks import FINE_RATIO, InputAxis, Track
from padtool._analysis.axes.walk import Walk
from padtool._core.assumptions import LONG_INPUTS
from padtool._core.errors import PadtoolError
from padtool._core.geometry import Size, filled, size_text
from padtool._core.lengths import Length
from padtool._core.sizes import ANY_SIZE, Sizes, with_least_period
from padtool._core.work import spend
from padtool._graph import operators as ops
from padtool._graph.graph import ModelGraph, Tensor
from padtool._transform.fit.order import outputs_in_order

_MOST_SAMPLES = 1024


class Output(NamedTuple):
    """One that keeps the axis."""

    track: Track
    is_exact: bool
    """Whether it has exactly length * scale cells at multiples of the grid."""

    @classmethod
    def of(cls, track: Track, sizes: Sizes | int) -> Output:
        if isinstance(sizes, int) or not isinstance(track.length, Length):
            return cls(track, False)
        # All lengths repeat with the grid, so 0 stands for its multiples.
        return cls(track, 0 in sizes.residues and track.length.formula(0) == 0)

    def whole(self, padded: int) -> int:
        """Its length in the original."""
        length = self.track.length
        return length if isinstance(length, int) else length.formula(padded)


@dataclass(frozen=True, eq=False)
class Goal:
    """For one axis, which several inputs may share."""

    title: str
    walk: Walk
    sizes: Sizes | int
    """The lengths that work for the first of the walk's inputs, or its fixed length."""
    targets: Sizes | int
    """Those of them to which it is padded."""
    given: Mapping[InputAxis, int | None]
    """The length of each input in the new model."""
    outputs: Mapping[Tensor, Output]
    """Those at whose end the added cells come out."""

    @property
    def first(self) -> InputAxis:
        return next(iter(self.given))

    def padded(self, length: int) -> int:
        return self.targets if isinstance(self.targets, int) else self.targets.at_least(length)

    def share(self, axis: InputAxis, length: int) -> int:
        """The length of one input, where the first has this one."""
        own = self.walk.inputs[axis].length
        return (
            own
            if isinstance(own, int) and length == self.sizes
            else scaled(length, self.rate(axis))
        )

    def rate(self, axis: InputAxis) -> Fraction:
        return self.walk.inputs[axis].rate

    def bounds(self) -> Iterator[tuple[InputAxis, int, int]]:
        """Each input whose length is fixed, with that length and the one that it is padded to."""
        longest = self.sizes if isinstance(self.sizes, int) else self.given[self.first]
        for axis, length in self.given.items():
            if length and longest:
                yield axis, length, self.share(axis, self.padded(longest))

    @cached_property
    def pads(self) -> bool:
        bounds = list(self.bounds())
        if len(bounds) == len(self.given):
            return any(length < padded for _, length, padded in bounds)
        first = self.given[self.first]
        return self.targets != ANY_SIZE and not (first and self.padded(first) == first)

    @cached_property
    def crops(self) -> dict[Tensor, Output]:
        """The outputs that lose cells at some length."""
        return {port: each for port, each in self.outputs.items() if self.length_that_crops(each)}

    def surplus(self, output: Output, length: int) -> int:
        """The cells that the crop takes off, for an input of this length."""
        padded = self.padded(length)
        if padded == length and not output.is_exact:
            return 0
        return max(output.whole(padded) - scaled(length, output.track.rate), 0)

    def length_that_crops(self, output: Output, near: int = 1) -> int | None:
        return next((n for n in self.lengths(near) if self.surplus(output, n)), None)

    def lengths(self, near: int) -> Iterator[int]:
        """That of --shape, or else one of each kind that the new model takes."""
        if length := self.given[self.first]:
            yield length
        elif isinstance(self.targets, int):
            yield from (max(self.targets * 3 // 4, 1), 1)
        else:
            least = max(near, self.targets.min)
            for length in chain(range(least, least + _period(self.walk, self.targets)), [1]):
                spend(5)
                yield length

    def example(self, near: int) -> int:
        """A length at which the new model pads and crops, or else does one of the two."""

        def changes(length: int) -> tuple[bool, bool]:
            is_cropped = any(self.surplus(each, length) for each in self.crops.values())
            return self.padded(length) > length, is_cropped

        lengths = list(islice(self.lengths(near), _MOST_SAMPLES))
        long_ones = [n for n in lengths if n > 1 and any(changes(n))]
        return max(long_ones or lengths, key=changes)


def scaled(length: int, rate: Fraction) -> int:
    return -(-length * rate.numerator // rate.denominator)


def survey_for(model: ModelGraph, shapes: Mapping[Tensor, Size]) -> Survey:
    """A shape may be smaller than the file's, which the model itself must not see."""
    pinned = {t: filled(t.declared_size or size, size) for t, size in shapes.items()}
    return Survey(Analysis(model, pinned, assumed=LONG_INPUTS))


def goals(survey: Survey, shapes: Mapping[Tensor, Size]) -> list[Goal]:
    """For the axes that are to take any length, whether or not they need a Pad or a crop."""
    survey.check_ranks()
    titles = {next(iter(survey.family(each))): title for each, title in survey.titles.items()}
    titles |= dict.fromkeys(_restricted_without_a_window(survey, titles), "length")
    resized = [
        InputAxis(tensor, axis)
        for tensor, size in shapes.items()
        for axis, (length, fixed) in enumerate(zip(size, tensor.declared_size or (), strict=False))
        if fixed and length != fixed
    ]
    # Beside a dynamic axis, a fixed one is fixed on purpose: it holds features, or a state.
    if not all(map(survey.is_fixed, titles)):
        titles = {
            first: title
            for first, title in titles.items()
            if not survey.is_fixed(first) or not survey.family(first).keys().isdisjoint(resized)
        }
    found = [_goal(survey, first, title, shapes) for first, title in titles.items()]
    for tensor, axis in resized:
        if not any((tensor, axis) in goal.given for goal in found):
            raise PadtoolError(
                f"--shape {size_text(shapes[tensor])} changes axis {axis} of '{tensor.name}', "
                f"along which no window slides; leave it at {survey.inputs[tensor][axis]}"
            )
    return found


def _restricted_without_a_window(survey: Survey, slid: Container[InputAxis]) -> Iterator[InputAxis]:
    """Dynamic axes other than the batch that only some remainders suit, as for a pixel shuffle."""
    for tensor, size in survey.inputs.items():
        for axis in range(1 if len(size) > 1 else 0, len(size)):
            first = next(iter(survey.family(InputAxis(tensor, axis))))
            if first not in slid and (sizes := survey.sizes(first)) and sizes.period > 1:
                yield first


def _goal(survey: Survey, first: InputAxis, title: str, shapes: Mapping[Tensor, Size]) -> Goal:
    family = survey.family(first)
    is_slid = not family.keys().isdisjoint(survey.titles)
    walk = survey.walk(first) if is_slid else Walk(survey.graph, family).to_the_end()
    sizes = survey.given_length(first) if survey.is_fixed(first) else survey.sizes(first)
    for node, reason in walk.blocked_by.items():
        if reason.kind == "unknown" or (reason == FINE_RATIO and sizes is None):
            raise PadtoolError(
                f"cannot tell which sizes work, because of {node.op_name} '{node.name}'. "
                f"{reason.text.rstrip('.')}"
            )
    if sizes is None:
        doubt = survey.in_doubt(first)
        raise PadtoolError(
            f"cannot tell which {title}s work: those that {doubt.op_name} '{doubt.name}' takes "
            "follow no repeating pattern that padtool can find. Fix a size that works with "
            "`padtool rewrite --shape` first"
            if doubt
            else f"the model runs at no {title} that padtool can find"
        )
    given = {
        each: shapes[each.tensor][each.axis] if each.tensor in shapes else None
        for each in walk.inputs
    }
    outputs = {
        port: Output.of(walk.outputs[port], sizes)
        for port in outputs_in_order(walk, _samples(walk, sizes))
        if port.producer
    }
    # A model that crops by the input's length, as a fitted one does, has chosen its lengths.
    exact = [t for t, is_so in outputs.values() if is_so and not _is_cut_to_length(walk, t)]
    targets = sizes if isinstance(sizes, int) else _long_enough(sizes, exact)
    goal = Goal(title, walk, sizes, targets, given, outputs)
    for axis, length, most in goal.bounds():
        if length > most:
            raise PadtoolError(
                f"--shape gives '{axis.tensor.name}' a {title} of {length}, and the model takes at "
                f"most {most}. fit only pads; `padtool field` tells how to cut it into tiles"
            )
    return goal


def _is_cut_to_length(walk: Walk, track: Track) -> bool:
    if not track.node or not isinstance(track.node.op, ops.Slice):
        return False
    return any(map(walk.uses.is_of_axis, walk.graph.operands(track.node).cells(track.node.op.ends)))


def _period(walk: Walk, sizes: Sizes) -> int:
    """After this many cells, all lengths in the model and all crops repeat."""
    lengths = common_period(track.length for track in walk.tracks.values())
    return math.lcm(sizes.period, lengths, *(t.rate.denominator for t in walk.outputs.values()))


def _samples(walk: Walk, sizes: Sizes | int) -> list[int]:
    """Lengths that work, from a multiple of the period on."""
    if isinstance(sizes, int):
        return [sizes]
    period = _period(walk, sizes)
    start = period * (sizes.min // period + 1)
    legal = (n + r for n in range(start, start + period, sizes.period) for r in sizes.residues)
    return list(islice(legal, _MOST_SAMPLES))


def _long_enough(sizes: Sizes, exact: Sequence[Track]) -> Sizes:
    """Without the lengths at which an output falls short, as behind a pool and an upsampling."""
    period = math.lcm(sizes.period, common_period(track.length for track in exact))
    lengths = np.arange(period)
    lengths = legal = lengths[np.isin(lengths % sizes.period, sizes.residues)]
    for track in exact:
        above, below = track.rate.as_integer_ratio()
        # A model that only rounds down, as a pool at its end does, lacks no whole cell.
        if np.any(at(track.length, legal) < legal * above // below):
            lengths = lengths[at(track.length, lengths) * below >= lengths * above]
    if len(lengths) == len(legal):
        return sizes
    found = with_least_period(sizes.min, period, set(lengths.tolist()))
    return replace(found, min=found.at_least(found.min))
