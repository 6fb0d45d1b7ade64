"""Tells which tensors beside the data depend on the length of an axis, or differ along it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from padtool._analysis.axes.flat import FlatGraph
from padtool._core import lengths
from padtool._core.lengths import Dim, Length
from padtool._core.limits import LONGEST_CHAIN
from padtool._core.work import spend
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.values import RunTimeFloat

_CELL_BY_CELL = ops.Elementwise | ops.Identity | ops.Cast | ops.Clip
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
    if isinstance(op, ops.Recurrent):
        return [at for at in range(count) if ops.Input(at) != op.lengths]
    if isinstance(op, ops.Pad):
        return range(0, count, 2)
    return range(1 if isinstance(op, _SIZED_BY_OPERANDS | ops.SpaceToBatch) else count)


class LengthUses:
    """For the tensors that do not depend on the cells of the axis."""

    def __init__(self, graph: FlatGraph, length: Dim) -> None:
        self._graph, self._values = graph, graph.analysis.values
        self._variable = length.variable if isinstance(length, Length) else None
        self._computed = set[Tensor | None]()
        """Those whose values follow from the length."""
        self._is_uniform: dict[tuple[Tensor | None, int], bool] = {}

    def is_of_axis(self, cell: object) -> bool:
        """Whether it is a number that changes with the length of the axis."""
        if isinstance(cell, RunTimeFloat):
            return cell.numerator is None or self.is_of_axis(cell.numerator)
        if not isinstance(cell, Length):
            return False
        return any(each.variable is self._variable for each in lengths.factors_of(cell)[1])

    def follow(self, node: Node) -> None:
        if not self._variable or not (isinstance(node.op, ops.ShapeOf) or self.reads_length(node)):
            return
        for tensor in filter(None, node.outputs):
            content = self._values[tensor].data
            if content is None or any(map(self.is_of_axis, content.flat)):
                self._computed.add(tensor)

    def reads_length(self, node: Node) -> bool:
        """Whether the length of the axis gets into the values of its output."""
        inputs = self._graph.inputs_of[node]
        if self._computed.isdisjoint(inputs):
            return False
        return any(inputs[at] in self._computed for at in data_inputs(node))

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
            content, node = value.constant, tensor.producer if tensor else None
            if content is not None:
                found = not content.size or bool(np.all(content == content.take([0], axis)))
            else:
                is_followed = node in self._graph.inputs_of
                from_end = axis - len(value.shape)
                found = bool(node and is_followed and self._makes_uniform(node, from_end, depth))
            self._is_uniform[tensor, axis] = found
        return self._is_uniform[tensor, axis]

    def _makes_uniform(self, node: Node, from_end: int, depth: int) -> bool:
        if not isinstance(node.op, _CELL_BY_CELL | ops.Expand | ops.Tile | ops.Full):
            return False
        if depth >= LONGEST_CHAIN:
            raise TooFar
        spend(5)
        given = filter(None, (self._graph.inputs_of[node][at] for at in data_inputs(node)))
        shapes = ((tensor, self._values[tensor].shape) for tensor in given)
        return all(
            shape is not None
            and (len(shape) < -from_end or self.is_uniform(t, len(shape) + from_end, depth + 1))
            for t, shape in shapes
        )
