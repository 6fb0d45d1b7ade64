"""Tells which tensors beside the data depend on the length of an axis, or differ along it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from padtool._analysis import shapes
from padtool._analysis.axes.flat import FlatGraph
from padtool._analysis.axes.places import slope
from padtool._analysis.axes.rules import has_scales_along, lying_along
from padtool._analysis.fields import axis_map
from padtool._core import lengths
from padtool._core.assumptions import LONG
from padtool._core.lengths import Dim, Length, Variable
from padtool._core.limits import LONGEST_CHAIN
from padtool._core.work import spend
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.operands import Operands
from padtool._graph.values import RULE_FAILURES, RunTimeFloat

_CELL_BY_CELL = ops.Elementwise | ops.Identity | ops.Cast | ops.Clip | ops.Quantize | ops.Expand
_PICKS_CELLS = ops.Rearrange | ops.Gather | ops.Tile
_SIZED_BY_OPERANDS = ops.Reshape | ops.Slice | ops.Split | ops.Resize | ops.Expand | ops.Tile


class TooFar(Exception):
    """An operand is computed by more operators in a row than are followed."""


def data_inputs(node: Node) -> Sequence[int]:
    """The inputs whose values get into the output. The others give its size."""
    op, count = node.op, len(node.inputs)
    if isinstance(op, ops.Full) or (isinstance(op, ops.Window) and op.data):
        return range(1, count)
    if isinstance(op, ops.Split):
        return range(op.data, op.data + 1)
    if isinstance(op, ops.Pad):
        return range(0, count, 2)
    return range(1 if isinstance(op, _SIZED_BY_OPERANDS | ops.SpaceToBatch) else count)


class LengthUses:
    """For the tensors that do not depend on the cells of the axis.

    Such a tensor is harmless if a longer axis only makes it repeat the same values more often.
    """

    def __init__(self, graph: FlatGraph, length: Dim, inputs: Iterable[Tensor | None]) -> None:
        """`inputs` are the tensors at which the axis starts."""
        self._graph, self._values = graph, graph.analysis.values
        self._variable = length.variable if isinstance(length, Length) else None
        self._inputs = list(inputs)
        self._computed = set[Tensor | None]()
        """Those whose values follow from the length."""
        self._hidden = set[Tensor | None]()
        """Those of them whose content need not show it, such as min(length, 100)."""
        self._sized = set[Tensor | None]()
        """Those whose shape follows from the length."""
        self._is_uniform: dict[tuple[Tensor | None, int], bool] = {}
        self.least = 0
        """From this length on, each clamp and comparison goes as it does on a long axis."""

    def is_of_axis(self, dim: Dim) -> bool:
        """Whether it is known to change with the length of the axis."""
        return any(each.variable is self._variable for each in _factors(dim))

    def may_change(self, cell: object) -> bool:
        """A number that padtool lost track of, as height + width, may come from any length."""
        if isinstance(cell, RunTimeFloat):
            return cell.numerator is None or self.may_change(cell.numerator)
        if not isinstance(cell, Length):
            return False
        return any(each.variable not in self._other_variables for each in _factors(cell))

    @cached_property
    def _other_variables(self) -> set[Variable]:
        """Those of the other axes of the inputs."""
        inputs = (self._values[tensor] for tensor in (*self._graph.main.inputs, *self._inputs))
        dims = [dim for value in inputs for dim in value.shape or () if isinstance(dim, Length)]
        spend(len(dims))
        return {dim.variable for dim in dims if dim.variable is not self._variable}

    def follow(self, node: Node) -> None:
        is_shape = isinstance(node.op, ops.ShapeOf)
        if not self._variable or not (is_shape or self.reaches(node)):
            return
        is_computed, is_hidden = is_shape or self.reads_length(node), False
        if not is_shape:
            if self._values[node.output].data is not None:
                with suppress(*RULE_FAILURES):
                    is_hidden = self.assume(_leads(self._graph.operands(node))) > 1
            is_hidden = is_hidden or not self._hidden.isdisjoint(self._data(node))
            is_hidden = is_hidden or not (is_computed or self._only_repeats(node))
        for tensor in filter(None, node.outputs):
            value = self._values[tensor]
            if is_hidden:
                self._hidden.add(tensor)
            if value.shape is None or self._changing_axes(tensor):
                self._sized.add(tensor)
            if is_hidden or (
                is_computed and (value.data is None or any(map(self.may_change, value.data.flat)))
            ):
                self._computed.add(tensor)

    def assume(self, spares: Iterable[Dim]) -> int:
        """Raises `least` to the length from which no growing number is negative, and gives that."""
        found = 0
        for spare in spares:
            if isinstance(spare, Length) and spare.variable is self._variable:
                bounded = lengths.at_least(replace(spare, least=None), 0)
                if isinstance(bounded, Length) and found < (bounded.least or 0) < LONG:
                    found = bounded.least or 0
        self.least = max(self.least, found)
        return found

    def reaches(self, node: Node) -> bool:
        """Whether the length of the axis gives one of its inputs its values or its shape."""
        inputs = self._graph.inputs_of[node]
        return not (self._computed.isdisjoint(inputs) and self._sized.isdisjoint(inputs))

    def reads_length(self, node: Node) -> bool:
        """Whether the length of the axis gets into the values of its output."""
        if self._computed.isdisjoint(self._graph.inputs_of[node]):
            return False
        return not self._computed.isdisjoint(self._data(node))

    def _data(self, node: Node) -> Sequence[Tensor | None]:
        inputs = self._graph.inputs_of[node]
        if node.subgraphs:
            return inputs
        return [inputs[at] for at in data_inputs(node) if at < len(inputs)]

    def _changing_axes(self, tensor: Tensor | None) -> list[int]:
        dims = self._values[tensor].shape or ()
        return [axis for axis, dim in enumerate(dims) if self.may_change(dim)]

    def _only_repeats(self, node: Node) -> bool:
        """For a node whose data are harmless, whether its outputs are."""
        op, inputs = node.op, self._graph.inputs_of[node]
        if isinstance(op, _CELL_BY_CELL | ops.Full):
            return True
        with suppress(TooFar, *RULE_FAILURES):
            if isinstance(op, ops.Reduce):
                x = self._graph.operands(node)
                return set(shapes.reduced_axes(op, x)).isdisjoint(self._changing_axes(inputs[0]))
            if isinstance(op, ops.Slice | ops.Split) and not self._computed.isdisjoint(inputs):
                return self._is_one_value(self._data(node)[0])
            return isinstance(op, _PICKS_CELLS | ops.Concat) and all(
                self._values[tensor].shape is not None
                and all(self.is_uniform(tensor, axis) for axis in self._changing_axes(tensor))
                for tensor in filter(None, node.outputs)
            )
        return False

    def is_uniform(self, tensor: Tensor | None, axis: int, depth: int = 0) -> bool:
        """Whether it is sure to hold the same values at each place along one of its axes.

        Raises `TooFar` if the limit keeps it from telling.
        """
        value = self._values[tensor]
        if value.shape is None or axis >= len(value.shape):
            return False
        if value.shape[axis] == 1:
            return True
        if (tensor, axis) not in self._is_uniform:
            content, node, found = value.constant, tensor.producer if tensor else None, False
            if content is None and tensor:
                content = self._graph.analysis.graph.content(tensor)
            if content is not None:
                found = not content.size or bool(np.all(content == content.take([0], axis)))
            elif node and node in self._graph.inputs_of:
                with suppress(*RULE_FAILURES):
                    found = self._makes_uniform(node, axis, len(value.shape), depth + 1)
            self._is_uniform[tensor, axis] = found
        return self._is_uniform[tensor, axis]

    def _is_one_value(self, tensor: Tensor | None, depth: int = 0) -> bool:
        axes = range(len(self._values[tensor].dims))
        return all(self.is_uniform(tensor, axis, depth) for axis in axes)

    def _makes_uniform(self, node: Node, axis: int, rank: int, depth: int) -> bool:
        op, x, inputs = node.op, self._graph.operands(node), self._graph.inputs_of[node]
        if not isinstance(op, _CELL_BY_CELL | _PICKS_CELLS | ops.Concat | ops.Reduce | ops.Full):
            return False
        if depth > LONGEST_CHAIN:
            raise TooFar
        spend(5 + len(inputs))
        if isinstance(op, ops.Full):
            return True
        if isinstance(op, _CELL_BY_CELL | ops.Tile):
            along = lying_along(x, shapes.first_axes(x, rank), axis)
            return not has_scales_along(op, axis) and all(
                self.is_uniform(inputs[at], own, depth) for at, own in along
            )
        parts = [(t, each[axis]) for t, each in axis_map(self._graph.analysis, node)]
        if parts and all(source for _, source in parts):
            origin = self._graph.origin
            return all(s and self.is_uniform(origin(t), s.axis, depth) for t, s in parts)
        return isinstance(op, _PICKS_CELLS) and self._is_one_value(self._data(node)[0], depth)


def _leads(x: Operands) -> Iterator[Dim]:
    """For a clamp or a comparison of lengths, by how much one side wins on a long axis."""
    match op := x.node.op:
        case ops.Clip():
            bounds = [np.array(n) for each in (op.low, op.high) for n in x.numbers(each)]
        case ops.Elementwise(name="max" | "min" | "abs" | "equal"):
            bounds = [value.content() for value in x.inputs[1:]] or [np.array(0)]
        case _:
            return
    needed = int(isinstance(op, ops.Elementwise) and op.name == "equal")
    for a, b in (pair for each in bounds for pair in np.broadcast(x[0].content(), each)):
        lead = _difference(a, b)
        yield (lead if slope(lead) > 0 else -lead) - needed


def _factors(dim: Dim) -> Iterator[Length]:
    """The lengths that it is computed from, as far as it is a product."""
    if isinstance(dim, Length):
        yield from (each for factor in dim.variable.factors for each in _factors(factor))
        if not dim.variable.factors:
            yield dim


def _difference(a: Dim | float | RunTimeFloat, b: Dim | float | RunTimeFloat) -> Dim:
    """A positive multiple of a - b, or 0 if that is not known."""
    (above, m), (below, n) = _ratio(a), _ratio(b)
    return 0 if above is None or below is None else above * n - below * m


def _ratio(cell: Dim | float | RunTimeFloat) -> tuple[Dim | None, int]:
    if isinstance(cell, RunTimeFloat):
        return cell.numerator, cell.denominator
    if isinstance(cell, Length):
        return cell, 1
    return float(cell).as_integer_ratio() if math.isfinite(cell) else (None, 1)
