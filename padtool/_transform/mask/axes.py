"""Chooses the axes to mask, and gives each axis of the inputs a symbolic length."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice

from padtool._analysis.analysis import Analysis
from padtool._analysis.input_shapes import check_operands_fit, pinned_inputs
from padtool._analysis.survey import Survey, scaled_up
from padtool._analysis.view import View
from padtool._analysis.walk import InputAxis
from padtool._core import lengths
from padtool._core.errors import PadtoolError
from padtool._core.geometry import Size
from padtool._core.lengths import LONG, LONG_INPUTS, Dim, Length, Shape, Variable
from padtool._core.limits import LONGEST_PERIOD
from padtool._core.notes import Cause
from padtool._core.parsing import Shapes, shape_words
from padtool._core.sizes import ANY_SIZE, Sizes, nearest_text
from padtool._core.words import listed
from padtool._formats.model import Model
from padtool._graph.graph import ModelGraph, Tensor
from padtool._rewrite.builder import with_length

NamedAxes = Sequence[tuple[str, int]]
"""Each axis with the name of its input, or with "" for all inputs."""
_EXAMPLES = _EXAMPLE_SIZE = 64
_LONG_EXAMPLE = 8 * LONGEST_PERIOD


@dataclass(frozen=True, eq=False)
class FreeAxis:
    """An axis whose length is a variable, with the axes of other inputs that it meets."""

    rates: Mapping[InputAxis, Fraction]
    """The longest comes first."""
    sizes: Sizes
    length: Length
    """That of the first. It has only the remainder that all lengths which work have."""
    padded: int | None
    """What --shape makes it."""
    is_masked: bool

    @property
    def first(self) -> InputAxis:
        return next(iter(self.rates))

    @property
    def usual(self) -> int:
        """A length that works, and is not short."""
        longest = min(self.sizes.max or _LONG_EXAMPLE, _LONG_EXAMPLE)
        return self.padded or self.sizes.at_least(longest - self.sizes.period + 1)

    def variable_at(self, length: int) -> int:
        return length // self.length.formula.step

    def lengths_from(self, start: int) -> Iterator[int]:
        while True:
            yield (start := self.sizes.at_least(start))
            start += 1


class MaskedAxes:
    """The model as it is for one item of any length, and what the user fixes of the batch."""

    def __init__(self, model: Model, named: NamedAxes, shapes: Shapes) -> None:
        graph = self._graph = model.analysis.graph
        pinned = pinned_inputs(graph.inputs, shapes)
        self.inputs = _input_sizes(graph, pinned)
        """The sizes that the masked model takes."""
        chosen = self._named(named) if named else list(filter(_is_maskable, self._axes()))
        # It sees the sizes of the file, since an axis that meets a masked one is masked too.
        unranked = {t: (None,) * len(s) for t, s in self.inputs.items() if t.declared_size is None}
        given = Analysis(graph, unranked, assumed=LONG_INPUTS) if unranked else model.analysis
        survey = Survey(given, pins_hold=True)
        batch = {each: Fraction(1) for a in self._batch_axes(chosen) for each in survey.family(a)}
        if not (chosen := [axis for axis in chosen if axis not in batch]):
            raise PadtoolError(
                "no input has a dynamic axis besides the batch, so there is nothing to mask. "
                "`padtool reshape` frees an axis, with a letter in its --shape"
            )
        self.free: list[FreeAxis] = []
        self.batch = self._free_batch(batch)
        """A variable, or 1 for a model that takes one item."""
        for axis in (*chosen, *(each for each in self._axes() if self._given(each) is None)):
            if axis not in batch and not any(axis in each.rates for each in self.free):
                self.free.append(self._free_axis(survey, axis, axis in chosen))
        if pinned:
            check_operands_fit(Analysis(graph, pinned, assumed=LONG_INPUTS))
        for free in self.free:
            self._fix(free)
        if model.abilities.relies_on_stored_shapes:
            self._check_all_fixed()

    def _axes(self) -> list[InputAxis]:
        return [InputAxis(t, at) for t, size in self.inputs.items() for at in range(len(size))]

    def _given(self, axis: InputAxis) -> int | None:
        return self.inputs[axis.tensor][axis.axis]

    def _named(self, named: NamedAxes) -> list[InputAxis]:
        names = {each.tensor: ("", each.tensor.name, *each.aliases) for each in self._graph.inputs}
        chosen: list[InputAxis] = []
        for name, number in named:
            if not (tensors := [tensor for tensor in self.inputs if name in names[tensor]]):
                inputs = listed([tensor.name for tensor in self.inputs])
                raise PadtoolError(f"--axis names no input: {name!r}; the inputs are: {inputs}")
            ranks = {tensor: len(self.inputs[tensor]) for tensor in tensors}
            found = [InputAxis(t, number % n) for t, n in ranks.items() if -n <= number < n]
            if not found:
                raise PadtoolError(f"{f'{name} has no' if name else 'no input has'} axis {number}")
            if not any(each.axis for each in found):
                raise PadtoolError("axis 0 is the batch, and cannot be masked")
            if not any(map(_is_maskable, found)):
                raise PadtoolError(
                    f"the file fixes axis {number} of '{found[0].tensor.name}', so every item has "
                    "that length. `padtool reshape` frees it, with a letter in its --shape"
                )
            chosen += filter(_is_maskable, found)
        return sorted(set(chosen), key=self._axes().index)

    def _batch_axes(self, chosen: Sequence[InputAxis]) -> list[InputAxis]:
        """Lists the first axes that hold the batch. Another input may be the same for all items."""
        firsts = [InputAxis(tensor, 0) for tensor, size in self.inputs.items() if size]
        own = [each for each in firsts if any(each.tensor is axis.tensor for axis in chosen)]
        own = [each for each in own if _is_open(each) or self._given(each) != 1]
        return own and [each for each in firsts if each in own or _is_open(each)]

    def _free_batch(self, axes: Mapping[InputAxis, Fraction]) -> Dim:
        counts = {self._given(axis) for axis in axes} - {None}
        if len(counts) > 1:
            raise PadtoolError("axis 0 is the batch, and --shape must give all inputs the same")
        padded = next(iter(counts), None)
        if not axes or padded == 1:
            for tensor, axis in axes:
                self.inputs[tensor] = with_length(self.inputs[tensor], axis, 1)
            return 1
        length = lengths.unknown(Cause.dynamic_input(next(iter(axes)).tensor.name), LONG)
        self.free.append(FreeAxis(axes, ANY_SIZE, length, padded, is_masked=False))
        return length

    def _free_axis(self, survey: Survey, axis: InputAxis, is_masked: bool) -> FreeAxis:
        rates = {each: rate for each, rate in survey.family(axis).items() if _is_open(each)}
        first = next(iter(rates))
        sizes = survey.sizes(first) or survey.possible_sizes(first) or ANY_SIZE
        step = math.gcd(sizes.period, *(each - sizes.residues[0] for each in sizes.residues))
        variable = lengths.unknown(Cause.dynamic_input(first.tensor.name), LONG)
        length = variable * step + sizes.residues[0] % step
        assert isinstance(length, Length)
        given = (int(n / rate) for each, rate in rates.items() if (n := self._given(each)))
        return FreeAxis(rates, sizes, length, next(given, None), is_masked)

    def _fix(self, free: FreeAxis) -> None:
        """Gives all inputs that share an axis the length that --shape gives one of them."""
        if (padded := free.padded) is None:
            return
        first = f"axis {free.first.axis} of '{free.first.tensor.name}'"
        if padded not in free.sizes:
            raise PadtoolError(
                f"the model does not take {padded} cells on {first}; "
                f"{nearest_text(free.sizes, padded)}"
            )
        for (tensor, axis), rate in free.rates.items():
            size, length = self.inputs[tensor], math.ceil(padded * rate)
            if size[axis] not in (None, length):
                raise PadtoolError(
                    f"axis {axis} of '{tensor.name}' meets {first}, so --shape must give it "
                    f"{length} cells"
                )
            self.inputs[tensor] = with_length(size, axis, length)

    def _check_all_fixed(self) -> None:
        if not any(None in size for size in self.inputs.values()):
            return
        example = dict(self.inputs)
        for free in self.free:
            length = free.padded or free.sizes.at_least(_EXAMPLE_SIZE if free.is_masked else 1)
            for (tensor, axis), rate in free.rates.items():
                example[tensor] = with_length(example[tensor], axis, math.ceil(length * rate))
        flags = shape_words({tensor.name: size for tensor, size in example.items()})
        raise PadtoolError(
            "a masked TFLite model has a fixed shape. Give the batch and the padded size, as in "
            f"{' '.join(flags)}"
        )

    def view_at(self, fixed: Mapping[FreeAxis, int], inner: Mapping[Tensor, Shape]) -> View:
        """Analyses the model with some axes fixed, and with these shapes for some tensors."""
        dims = {
            axis: scaled_up(fixed.get(free, free.length), rate)
            for free in self.free
            for axis, rate in free.rates.items()
        }
        shapes = {
            tensor: tuple(dims.get(InputAxis(tensor, at), n or 0) for at, n in enumerate(size))
            for tensor, size in self.inputs.items()
        }
        return Analysis(self._graph, {}, shapes={**shapes, **inner}, assumed=LONG_INPUTS).view

    def examples(self) -> list[dict[Variable, int]]:
        """Lists values of the variables at which the model runs: the least, and long ones."""
        columns = []
        for at, free in enumerate(self.free):
            short = islice(free.lengths_from(1), _EXAMPLES)
            long = islice(free.lengths_from(_LONG_EXAMPLE + 97 * at), _EXAMPLES)
            columns.append(list(map(free.variable_at, [*short, *long])))
        variables = [free.length.variable for free in self.free]
        return [dict(zip(variables, row, strict=True)) for row in zip(*columns, strict=True)]


def _input_sizes(graph: ModelGraph, pinned: Mapping[Tensor, Size]) -> dict[Tensor, Size]:
    sizes = {}
    for tensor, _, has_default in graph.inputs:
        if tensor.graph is graph.roots[0] and not has_default:
            if (size := pinned.get(tensor, tensor.declared_size)) is None:
                raise PadtoolError(
                    f"the file gives no shape for the input '{tensor.name}'; give one with --shape"
                )
            sizes[tensor] = size
    return sizes


def _is_open(axis: InputAxis) -> bool:
    declared = axis.tensor.declared_size
    return declared is None or declared[axis.axis] is None


def _is_maskable(axis: InputAxis) -> bool:
    return axis.axis > 0 and _is_open(axis)
