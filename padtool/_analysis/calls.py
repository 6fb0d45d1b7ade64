# forwards
# ruff: noqa
"""Follows a tensor into and out of the calls of functions."""

from __future__ import annotations

from collections.abc import Iterator

from padtool._graph.graph import ModelGraph, Node, Tensor
from padtool._graph.operators import Call


def is_inlined(node: Node) -> bool:
    """Whether it calls a graph that is there for this call alone."""
    return isinstance(node.op, Call) and bool(node.subgraphs) and not node.subgraphs[-1].is_shared


class Calls:
    def __init__(self, graph: ModelGraph) -> None:
        self._passed: dict[Tensor, Tensor] = {}
        """For a function's input its argument, and for a call's output the function's."""
        for node in filter(is_inlined, graph.nodes):
            body = node.subgraphs[-1]
            pairs = (*zip(body.inputs, node.inputs), *zip(node.outputs, body.outputs))  # noqa: B905
            self._passed.update((taker, giver) for taker, giver in pairs if taker and giver)

    def __bool__(self) -> bool:
        return bool(self._passed)

    def aliases(self, tensor: Tensor) -> Iterator[Tensor]:
        """The tensor itself, and then each from which a call passes it on."""
        found: Tensor | None = tensor
        while found:
            yield found
            found = self._passed.get(found)

    def origin(self, tensor: Tensor) -> Tensor:
        *_, first = self.aliases(tensor)
        return first
