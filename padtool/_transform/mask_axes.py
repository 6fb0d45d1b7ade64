"""Chooses the axes to mask, and gives each axis of the inputs a symbolic length."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice

from padtool._analysis.analysis import Analysis
from padtool._analysis.input_shapes import check_operands_fit, pinned_inputs
from padtool._analysis.survey import Survey, failing_node, scaled_up
from padtool._analysis.uniform import leads_in, turn_of
from padtool._analysis.view import View
from padtool._analysis.walk import InputAxis
from padtool._core import lengths
from padtool._core.errors import PadtoolError
from padtool._core.geometry import Size
from padtool._core.lengths import LONG, LONG_INPUTS, Dim, Length, Variable
from padtool._core.limits import LONGEST_PERIOD
from padtool._core.notes import Cause
from padtool._core.parsing import Shapes, shape_words
from padtool._core.sizes import ANY_SIZE, Sizes, nearest, nearest_text
from padtool._core.words import listed
from padtool._formats.model import Model
from padtool._graph.graph import Node, Tensor
from padtool._rewrite.builder import with_length
from padtool._transform.mask_lengths import value_at
from padtool._transform.reemit import refusal

NamedAxes = Sequence[tuple[str, int]]
"""Each axis with the name of its input, or with "" for all inputs."""
_EXAMPLES = 64
_MOST_TURNS = 4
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
        self.inputs: dict[Tensor, Size] = {}
        """The sizes that the masked model takes."""
        for tensor, _, has_default in graph.inputs:
            if tensor.graph is graph.roots[0] and not has_default:
                if (size := pinned.get(tensor, tensor.declared_size)) is None:
                    raise PadtoolError(
                        f"the file gives no shape for the input '{tensor.name}'; give one with --shape"
                    )
                self.inputs[tensor] = size
        chosen = self._named(named) if named else list(filter(_is_maskable, self._axes()))
        batch = self._batch_axes(chosen)
        free = {*chosen, *batch}
        opened = {
            t: tuple(None if InputAxis(t, at) in free else n for at, n in enumerate(size))
            for t, size in self.inputs.items()
        }
        # An axis that meets a masked one is masked too, although --shape fixes it.
        survey = Survey(Analysis(graph, _declared(opened), assumed=LONG_INPUTS), pins_hold=True)
        batch = list(dict.fromkeys(each for axis in batch for each in survey.family(axis)))
        if not (chosen := [axis for axis in chosen if axis not in batch]):
            raise PadtoolError(
                "no input has a dynamic axis besides the batch, so there is nothing to mask. "
                "`padtool reshape` frees an axis, with a letter in its --shape"
            )
        self.free: list[FreeAxis] = []
        self.batch = self._free_batch(batch)
        for axis in (*chosen, *self._axes()):
            if axis not in batch and not any(axis in each.rates for each in self.free):
                if axis in chosen or self._given(axis) is None:
                    self.free.append(self._free_axis(survey, axis, axis in chosen))
        if pinned:
            check_operands_fit(Analysis(graph, pinned, assumed=LONG_INPUTS))
        self._check_padded_sizes(model)
        self.view = self._at({})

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

    def _free_batch(self, axes: Sequence[InputAxis]) -> Dim:
        counts = {self._given(axis) for axis in axes} - {None}
        if len(counts) > 1:
            raise PadtoolError("axis 0 is the batch, and --shape must give all inputs the same")
        padded = next(iter(counts), None)
        if not axes or padded == 1:
            self._single = axes
            return 1
        self._single = ()
        length = lengths.unknown(Cause.dynamic_input(axes[0].tensor.name), LONG)
        self.free.append(
            FreeAxis(dict.fromkeys(axes, Fraction(1)), ANY_SIZE, length, padded, False)
        )
        return length

    def _free_axis(self, survey: Survey, axis: InputAxis, is_masked: bool) -> FreeAxis:
        rates = {each: rate for each, rate in survey.family(axis).items() if _is_open(each)}
        first = next(iter(rates))
        sizes = survey.sizes(first) or survey.possible_sizes(first) or ANY_SIZE
        step = math.gcd(sizes.period, *(each - sizes.residues[0] for each in sizes.residues))
        variable = lengths.unknown(Cause.dynamic_input(first.tensor.name), LONG)
        length = variable * step + sizes.residues[0] % step
        assert isinstance(length, Length)
        return FreeAxis(rates, sizes, length, self._given(first), is_masked)

    def _check_padded_sizes(self, model: Model) -> None:
        for free in self.free:
            (tensor, axis), padded = free.first, free.padded
            if padded is not None and padded not in free.sizes:
                raise PadtoolError(
                    f"the model does not take {padded} cells on axis {axis} of '{tensor.name}'; "
                    f"{nearest_text(free.sizes, padded)}"
                )
            for each, rate in free.rates.items():
                if padded is not None:
                    size = self.inputs[each.tensor]
                    if (length := scaled_up(padded, rate)) != (self._given(each) or length):
                        raise PadtoolError(
                            f"axis {each.axis} of '{each.tensor.name}' meets axis {axis} of "
                            f"'{tensor.name}', so --shape must give it {length} cells"
                        )
                    self.inputs[each.tensor] = with_length(
                        size, each.axis, math.ceil(padded * rate)
                    )
        for tensor, axis in self._single:
            self.inputs[tensor] = with_length(self.inputs[tensor], axis, 1)
        if model.abilities.relies_on_stored_shapes and any(None in s for s in self.inputs.values()):
            example: dict[str, Size] = {
                t.name: tuple(n or (64 if at else 1) for at, n in enumerate(s))
                for t, s in self.inputs.items()
            }
            for free in self.free:
                for (tensor, axis), rate in free.rates.items() if free.is_masked else ():
                    length = math.ceil((free.padded or free.sizes.at_least(64)) * rate)
                    example[tensor.name] = with_length(example[tensor.name], axis, length)
            raise PadtoolError(
                "a masked TFLite model has a fixed shape. Give the batch and the padded size, as "
                f"in {' '.join(shape_words(example))}"
            )

    def _at(self, fixed: Mapping[FreeAxis, int]) -> View:
        """Analyses the model with some axes at these lengths, and the others symbolic."""
        dims = {
            axis: scaled_up(fixed.get(free, free.length), rate)
            for free in self.free
            for axis, rate in free.rates.items()
        }
        shapes = {
            tensor: tuple(dims.get(InputAxis(tensor, at), n or 0) for at, n in enumerate(size))
            for tensor, size in self.inputs.items()
        }
        return Analysis(self._graph, {}, shapes=shapes, assumed=LONG_INPUTS).view

    def examples(self) -> list[dict[Variable, int]]:
        """Lists values of the variables at which the model runs: the least, and long ones."""
        columns = []
        for at, free in enumerate(self.free):
            short = islice(free.lengths_from(1), _EXAMPLES)
            long = islice(free.lengths_from(_LONG_EXAMPLE + 97 * at), _EXAMPLES)
            columns.append(list(map(free.variable_at, [*short, *long])))
        variables = [free.length.variable for free in self.free]
        return [dict(zip(variables, row, strict=True)) for row in zip(*columns, strict=True)]

    def check_short_items(self, nodes: Sequence[Node]) -> None:
        """Refuses a node that does otherwise on a short item, such as a Pad up to a least length.

        The symbolic lengths are those of long inputs.
        """
        leads = set(leads_in(self.view, self.view.inputs_of))
        usual = {
            free: free.padded
            or free.sizes.at_least(
                min(free.sizes.max or _LONG_EXAMPLE, _LONG_EXAMPLE) - free.sizes.period + 1
            )
            for free in self.free
        }
        usual |= {free: 1 for free in self.free if free.length == self.batch}
        for free in (each for each in self.free if each.is_masked):
            turns = {free.length.formula(turn_of(lead, free.length.variable)) for lead in leads}
            below = (
                n for turn in sorted(turns)[-_MOST_TURNS:] for n in nearest(free.sizes, turn)[:1]
            )
            for length in sorted({free.sizes.min, *below}):
                if length <= (free.padded or length):
                    self._compare(nodes, {**usual, free: length}, length)

    def _compare(self, nodes: Sequence[Node], fixed: Mapping[FreeAxis, int], length: int) -> None:
        short, values = self._at(fixed), self.view.analysis.values
        if failing_node(short):
            return
        variables = {free.length.variable: free.variable_at(n) for free, n in fixed.items()}
        reason = f"It does otherwise on an item of {length} cells than on a long one."
        for node, branch in self.view.opened.items():
            if short.opened.get(node, branch) is not branch:
                raise refusal(node, reason)
        for node in nodes:
            for tensor in filter(None, node.outputs):
                size, dims = short.analysis.values[tensor].size, values[tensor].shape
                if size is not None and dims is not None and None not in size:
                    if size != tuple(value_at(dim, variables) for dim in dims):
                        raise refusal(node, reason)


def _is_open(axis: InputAxis) -> bool:
    declared = axis.tensor.declared_size
    return declared is None or declared[axis.axis] is None


def _is_maskable(axis: InputAxis) -> bool:
    return axis.axis > 0 and _is_open(axis)


def _declared(sizes: Mapping[Tensor, Size]) -> dict[Tensor, Size]:
    """Opens each axis that the file leaves dynamic."""
    return {
        tensor: tuple(None if _is_open(InputAxis(tensor, at)) else n for at, n in enumerate(size))
        for tensor, size in sizes.items()
    }
