"""Tells what each tensor is computed from: constants, sizes, settings or data."""

from __future__ import annotations

from enum import IntEnum, auto

from padtool._analysis.analysis import Analysis
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.values import FLOATS


class Origin(IntEnum):
    """What a tensor is computed from. Each may include those before it."""

    CONSTANTS = auto()
    SIZES = auto()
    """Or anything else that other numbers in the inputs do not change."""
    SETTINGS = auto()
    """Inputs that hold one integer or one bool."""
    DATA = auto()


class Origins:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._found: dict[Tensor, Origin] = {}
        self._defaults = {each.tensor for each in analysis.graph.inputs if each.has_default}
        self._inputs = {t for n in analysis.graph.nodes for g in n.subgraphs for t in g.inputs}
        self._inputs.update(tensor for graph in analysis.graph.roots for tensor in graph.inputs)
        for node in analysis.graph.running_order():
            self._found |= dict.fromkeys(filter(None, node.outputs), self._of_results(node))

    def __getitem__(self, tensor: Tensor | None) -> Origin:
        if tensor is None:
            return Origin.CONSTANTS
        tensor = self._analysis.view.origin(tensor)
        value = self._analysis.values[tensor]
        if tensor.is_stored or tensor in self._defaults or value.constant is not None:
            return Origin.CONSTANTS
        if tensor not in self._inputs:
            return self._found.get(tensor, Origin.SIZES)
        is_one_number = value.size is not None and set(value.size) <= {1}
        return Origin.SETTINGS if is_one_number and value.dtype not in FLOATS else Origin.DATA

    def _of_results(self, node: Node) -> Origin:
        inner = [tensor for graph in node.subgraphs for tensor in graph.outputs]
        origin = max(map(self.__getitem__, [*value_operands(node), *inner, None]))
        if isinstance(node.op, ops.ShapeOf):
            return min(origin, Origin.SIZES)
        has_state = isinstance(node.op, ops.Opaque) and node.op.state != "none"
        return max(origin, Origin.SIZES) if node.subgraphs or has_state else origin


def value_operands(node: Node) -> list[Tensor | None]:
    """Its inputs, without one that only gives a type."""
    return node.inputs[:1] if isinstance(node.op, ops.Cast) else node.inputs
