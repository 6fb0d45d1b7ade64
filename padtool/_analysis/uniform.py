"""Tells which tensors beside the data depend on the length of an axis, or differ along it."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from padtool._analysis.rules.facts import BY_POSITION, AtLeast
from padtool._analysis.view import View
from padtool._core import lengths
from padtool._core.errors import Unknown
from padtool._core.lengths import LONG, Dim, Length, Variable, slope
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.values import INDEX_TYPES, Operands, RunTimeFloat, as_fraction

_TensorAxis = tuple[Tensor | None, int]


class LengthUses:
    """Follows the length of an axis into the tensors that do not depend on its cells.

    Such a tensor is harmless if a longer axis only makes it repeat the same values more often.
    """

    def __init__(self, graph: View, length: Dim, inputs: Iterable[Tensor | None]) -> None:
        """Starts from the `inputs` that have the axis."""
        self._graph, self._values = graph, graph.analysis.values
        self._variable = length.variable if isinstance(length, Length) else None
        self._inputs = list(inputs)
        self._computed = set[Tensor | None]()
        """Those whose values follow from the length."""
        self._hidden = set[Tensor | None]()
        """Those of them whose content need not show it, such as min(length, 100)."""
        self._sized = set[Tensor | None]()
        """Those whose shape follows from the length."""
        self._is_uniform: dict[_TensorAxis, bool] = {}
        self.least = 0
        """The length from which each clamp and comparison goes as it does on a long axis."""

    def is_of_axis(self, dim: Dim) -> bool:
        """Whether it is known to change with the length of the axis."""
        return any(each.variable is self._variable for each in _factors(dim))

    def may_change(self, cell: object) -> bool:
        """Whether a cell may change with the axis, as a lost one such as height + width may."""
        if isinstance(cell, RunTimeFloat):
            return cell.numerator is None or self.may_change(cell.numerator)
        if not isinstance(cell, Length):
            return False
        return any(each.variable not in self._other_variables for each in _factors(cell))

    @cached_property
    def _other_variables(self) -> set[Variable]:
        """The lengths of the inputs' other axes."""
        inputs = (self._values[tensor] for tensor in (*self._graph.main.inputs, *self._inputs))
        dims = [dim for value in inputs for dim in value.shape or () if isinstance(dim, Length)]
        return {dim.variable for dim in dims if dim.variable is not self._variable}

    def follow(self, node: Node) -> None:
        is_shape = isinstance(node.op, ops.ShapeOf)
        if not self._variable or not (is_shape or self.reaches(node)):
            return
        is_computed, is_hidden = is_shape or self.reads_length(node), False
        if not is_shape:
            with suppress(Unknown):
                is_hidden = self.assume(self._spares(node)) > 1
            is_hidden = is_hidden or not self._hidden.isdisjoint(self.data(node))
            is_hidden = is_hidden or not (is_computed or self._only_repeats(node))
        for tensor in filter(None, node.outputs):
            value = self._values[tensor]
            if is_hidden:
                self._hidden.add(tensor)
            if value.shape is None or self.changing_axes(tensor):
                self._sized.add(tensor)
            if is_hidden or (
                is_computed and (value.data is None or any(map(self.may_change, value.data.flat)))
            ):
                self._computed.add(tensor)

    def _spares(self, node: Node) -> Iterator[Dim]:
        """Lists numbers that must not be negative, for a node to give what it does on long axes."""
        yield from leads_in(self._graph, [node])
        # A fixed part of a short axis has fewer cells.
        if isinstance(node.op, ops.Slice) and not self.changing_axes(node.output):
            yield from (
                need.length - need.bound
                for need in self._graph.analysis.needs(node)
                if isinstance(need, AtLeast)
            )

    def assume(self, spares: Iterable[Dim]) -> int:
        """Raises `least` to the length from which no growing number is negative, and gives that."""
        found = max((turn_of(spare, self._variable) for spare in spares), default=0)
        self.least = max(self.least, found)
        return found

    def reaches(self, node: Node) -> bool:
        """Whether the length of the axis gives one of its inputs its values or its shape."""
        inputs = self._graph.inputs_of[node]
        return not (self._computed.isdisjoint(inputs) and self._sized.isdisjoint(inputs))

    def reads_length(self, node: Node, but: Container[Tensor | None] = ()) -> bool:
        """Whether the length of the axis gets into the values of its output, `but` through some."""
        if self._computed.isdisjoint(self._graph.inputs_of[node]):
            return False
        return any(each in self._computed and each not in but for each in self.data(node))

    def is_computed(self, tensor: Tensor | None) -> bool:
        return tensor in self._computed

    def is_reached(self, tensor: Tensor | None) -> bool:
        """Whether the length of the axis gives a tensor its values or its shape."""
        return tensor in self._computed or tensor in self._sized

    def data(self, node: Node) -> Sequence[Tensor | None]:
        """The inputs whose values get into a node's output."""
        inputs = self._graph.inputs_of[node]
        return inputs if node.subgraphs else [inputs[at] for at in node.data_inputs]

    def changing_axes(self, tensor: Tensor | None) -> list[int]:
        dims = self._values[tensor].shape or ()
        return [axis for axis, dim in enumerate(dims) if self.may_change(dim)]

    def _only_repeats(self, node: Node) -> bool:
        """Whether the outputs of a node are harmless if its data are."""
        op, inputs = node.op, self._graph.inputs_of[node]
        if isinstance(op, ops.CellByCell | ops.Expand | ops.Full):
            return True
        with suppress(Unknown):
            if isinstance(op, ops.Reduce):
                routes = self._graph.analysis.routes(node)[0]
                return not any(routes[axis].is_lost for axis in self.changing_axes(inputs[0]))
            if isinstance(op, ops.Slice | ops.Split) and not self._computed.isdisjoint(inputs):
                return all(self.is_uniform(*each) for each in self._all_axes_of_data(node))
        return isinstance(op, ops.Copying) and all(
            self._values[tensor].shape is not None
            and all(self.is_uniform(tensor, axis) for axis in self.changing_axes(tensor))
            for tensor in filter(None, node.outputs)
        )

    def is_uniform(self, tensor: Tensor | None, axis: int) -> bool:
        """Whether a tensor is sure to hold the same values at each place along one of its axes."""
        found = self._is_uniform
        # Each axis comes up twice: first alone, and then with those on which it depends.
        pending: list[tuple[_TensorAxis, list[_TensorAxis] | None]] = [((tensor, axis), None)]
        while pending:
            key, sources = pending.pop()
            if sources is not None:
                found[key] = all(found[each] for each in sources)
            elif key not in found:
                found[key] = False
                with suppress(Unknown):
                    sources = self._uniform_if(*key)
                    pending += [(key, sources), *((each, None) for each in sources)]
        return found[tensor, axis]

    def _uniform_if(self, tensor: Tensor | None, axis: int) -> list[_TensorAxis]:
        """Lists the axes that make this one uniform if they all are, or raises `Unknown`."""
        value, analysis = self._values[tensor], self._graph.analysis
        if not tensor or axis >= len(value.dims):
            raise Unknown("it lacks the axis")
        if value.dims[axis] == 1:
            return []
        content = analysis.graph.content(tensor) if value.constant is None else value.constant
        if content is not None:
            if content.size and not np.all(content == content.take([0], axis)):
                raise Unknown("its cells differ")
            return []
        node = tensor.producer and self._graph.meant(tensor.producer)
        if not node or node not in self._graph.inputs_of:
            raise Unknown("a caller gives it")
        if isinstance(op := node.op, ops.Full):
            return []
        if not isinstance(op, ops.CellByCell | ops.Copying | ops.Reduce):
            raise Unknown("its operator may treat cells by their place")
        along = [
            ((self._graph.inputs_of[node][at], own), route)
            for at, routes in analysis.routes(node).items()
            for own, route in enumerate(routes)
            if route.axis == axis
        ]
        is_even = all(r.reason is not BY_POSITION and (r.cut or not r.move) for _, r in along)
        if is_even and (along or isinstance(op, ops.Expand)):
            return [source for source, _ in along]
        if isinstance(op, ops.Rearrange | ops.Gather):
            return self._all_axes_of_data(node)
        raise Unknown("it joins several tensors along the axis, or scales its cells unequally")

    def _all_axes_of_data(self, node: Node) -> list[_TensorAxis]:
        data = self._graph.origin(node.data)
        return [(data, axis) for axis in range(len(self._values[data].dims))]


def turn_of(spare: Dim, variable: Variable | None) -> int:
    """The value of the variable from which a number that grows with it is not negative, or 0."""
    if not isinstance(spare, Length) or spare.variable is not variable:
        return 0
    bounded = lengths.at_least(replace(spare, least=None), 0)
    least = bounded.least if isinstance(bounded, Length) else None
    return least if least and 0 < least < LONG else 0


def leads_in(graph: View, nodes: Iterable[Node]) -> Iterator[Dim]:
    """Lists numbers that must not be negative, for these nodes to do as on a long axis."""
    for node in nodes:
        output = graph.analysis.values[node.output]
        if isinstance(node.op, ops.Slice) or output.data is not None or output.shape == (0,):
            with suppress(Unknown):
                yield from _leads(graph.operands(node))


def _leads(x: Operands) -> Iterator[Dim]:
    """Lists by how much one side of a clamp or of a comparison of lengths wins on a long axis."""
    match op := x.node.op:
        case ops.Clip():
            bounds, needed = [np.array(n) for b in (op.low, op.high) for n in x.numbers(b)], 0
        case ops.Elementwise() if op.clamps or (op.compares and op.on_lengths):
            bounds = [value.content() for value in x.inputs[1:]] or [np.array(0)]
            needed = int(op.compares)
        case ops.Elementwise() if op.name in ("modulo", "floor_divide") and op.on_lengths:
            # A fixed number is its own remainder only by a greater length.
            for a, b in np.broadcast(x[0].content().astype(object), x[1].content().astype(object)):
                if isinstance(a, int) and isinstance(b, Length):
                    yield b - abs(a) - 1
            return
        case ops.Reduce() if op.combine in ("min", "max") and x[0].constant is None:
            extreme = lengths.extremes(x.cells(ops.Input(0)))[op.combine == "max"]
            bounds, needed = [np.array(extreme)], 0
        case ops.Range():
            bounds, needed = [x[1].content()], 0
        case ops.Cast() | ops.Elementwise() if _truncates(x):
            bounds, needed = [np.array(0)], 0
        case ops.Slice():
            for end in (n for n in x.cells(op.ends) if isinstance(n, Length)):
                tied = (
                    n for n in x[0].dims if isinstance(n, Length) and n.variable is end.variable
                )
                yield from (n - end if slope(n) > slope(end) else end - n for n in tied)
            return
        case _:
            return
    for each in bounds:
        for pair in np.broadcast(x[0].content().astype(object), each.astype(object)):
            (a, m), (b, n) = map(as_fraction, pair)
            # This is a positive multiple of the difference.
            lead = 0 if a is None or b is None else a * n - b * m
            yield (lead if slope(lead) > 0 else -lead) - needed


def _truncates(x: Operands) -> bool:
    """Whether it rounds towards zero, and so upwards if a short axis makes a number negative."""
    if x.node.output_type(x.inputs) not in INDEX_TYPES:
        return False
    if isinstance(x.node.op, ops.Elementwise):
        return x.node.op.name == "divide"
    return any(as_fraction(cell)[1] > 1 for cell in x[0].content().ravel().tolist())


def _factors(dim: Dim) -> Iterator[Length]:
    """The lengths that it is computed from, as far as it is a product."""
    if isinstance(dim, Length):
        yield from (each for factor in dim.variable.factors for each in _factors(factor))
        if not dim.variable.factors:
            yield dim
