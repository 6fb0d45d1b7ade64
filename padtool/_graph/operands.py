"""A node together with what is known of its inputs."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import Any

from padtool._core.lengths import Dim, cause_of
from padtool._core.notes import Cause
from padtool._graph.graph import Node, Tensor
from padtool._graph.operators import Axes, Input, Operand
from padtool._graph.values import Value

_UNDEFINED = Value(cause=Cause("no node produces its input"))
_UNWRITTEN = Value(cause=Cause("no earlier operator writes its input"))


class Values(dict[Tensor | None, Value]):
    """What is known of each tensor. One that is not set here is looked up in `outer`."""

    def __init__(self, outer: Values | None = None) -> None:
        self._outer = outer

    def __missing__(self, tensor: Tensor | None) -> Value:
        if self._outer is not None:
            return self._outer[tensor]
        if tensor is None or tensor.producer:
            return _UNWRITTEN
        value = self[tensor] = tensor.stored_value() or _UNDEFINED
        return value

    def operands(self, node: Node) -> Operands:
        return Operands(node, [self[tensor] for tensor in node.inputs])


class Operands:
    """Its methods raise one of `RULE_FAILURES` for what is not known."""

    __slots__ = "inputs", "node", "worked_out"

    def __init__(self, node: Node, inputs: Sequence[Value]) -> None:
        self.node, self.inputs = node, inputs
        self.worked_out: Any = None
        """What the rule for its operator keeps, if that takes long."""

    def __getitem__(self, at: int) -> Value:
        return self.inputs[at] if at < len(self.inputs) else _UNWRITTEN

    def given(self, which: slice = slice(None)) -> list[Value]:
        """The inputs that the file does not leave out."""
        return list(compress(self.inputs[which], self.node.inputs[which]))

    def tensor(self, operand: Operand | None) -> Tensor | None:
        return self.node.input(operand.at) if isinstance(operand, Input) else None

    def cells(self, operand: Operand) -> list[Dim]:
        """Its content as a flat list, with a `Length` for each cell that is not fixed."""
        if not isinstance(operand, Input):
            return [int(number) for number in operand]
        return list(self[operand.at].content().ravel().tolist()) if self.tensor(operand) else []

    def numbers(self, operand: Operand) -> Sequence[float]:
        """Its content, which must be fixed. One that is left out has none."""
        if not isinstance(operand, Input):
            return operand
        if not self.tensor(operand):
            return ()
        if (constant := self[operand.at].constant) is None:
            raise LookupError("not constant")
        numbers: list[float] = constant.ravel().tolist()
        return numbers

    def integers(self, operand: Operand) -> list[int]:
        return [int(number) for number in self.numbers(operand)]

    def axes(self, axes: Axes, rank: int) -> list[int]:
        """Counted from the front."""
        if isinstance(axes, slice):
            return list(range(rank)[axes])
        return [range(rank)[axis] for axis in self.integers(axes)]

    def cause(self) -> Cause:
        """Why the shape of an output is not known."""
        for value in self.given():
            if cause := value.cause if value.shape is None else cause_of(value.shape):
                return cause
        return self.own_cause()

    def own_cause(self) -> Cause:
        node = self.node
        return Cause(f"padtool cannot tell the size that {node.op_name} '{node.name}' gives")
