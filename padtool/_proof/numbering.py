"""Numbers the outputs of a model by how they are computed, to show that two models agree."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence, Set

from padtool._analysis.calls import is_inlined
from padtool._analysis.constants import is_computed
from padtool._graph import operators as ops
from padtool._graph.graph import Graph, ModelGraph, Node, Tensor
from padtool._proof.wiring import _independent_graphs as independent_graphs


def numbered_outputs(
    model: ModelGraph, parts: Sequence[tuple[Tensor, Tensor]], idle: Set[Node]
) -> dict[Hashable, Hashable]:
    """For each graph that stands by itself. Each part, from source to sink, is one operator."""
    numbering = _Numbering({sink: (at, source) for at, (source, sink) in enumerate(parts)}, idle)
    return {place: numbering.run(graph) for graph, place in independent_graphs(model).items()}


class _Numbering:
    def __init__(self, parts: Mapping[Tensor, tuple[int, Tensor]], idle: Set[Node]) -> None:
        self._parts, self._idle = parts, idle
        self._numbers: dict[Tensor | None, int] = {None: 0}
        self._inputs = set[Tensor | None]()

    def _number(self, tensor: Tensor | None) -> int:
        if tensor is None or tensor in self._numbers:
            return self._numbers[tensor]
        return hash((tensor.key, tensor.is_stored, tensor in self._inputs))

    def run(self, graph: Graph) -> Hashable:
        effects = []
        self._inputs.update(graph.inputs)
        for node in graph.order:
            results = self._results(node)
            if not node.outputs:
                effects.append(tuple(results))
            self._numbers.update((t, n) for t, n in zip(node.outputs, results, strict=False) if t)
            if node.output and (part := self._parts.get(node.output)):
                self._numbers[node.output] = hash((part[0], self._number(part[1])))
        returned = frozenset(
            (t.key, self._number(t)) for t in graph.tensors.values() if t.is_output
        )
        return *map(self._number, graph.outputs), returned, *effects

    def _results(self, node: Node) -> list[int]:
        op, inputs = node.op, list(map(self._number, node.inputs))
        if node in self._idle or _passes_on(node):
            return inputs[:1]
        if is_inlined(node):
            body = node.subgraphs[-1]
            self._numbers.update((t, n) for t, n in zip(body.inputs, inputs, strict=False) if t)
            self.run(body)
            return list(map(self._number, body.outputs))
        geometry = vars(op).values() if isinstance(op, ops.Window | ops.Resize) else ()
        inner = (graph.key if graph.is_shared else self.run(graph) for graph in node.subgraphs)
        recipe = hash((node.settings(), *geometry, *inner, *inputs))
        return [hash((recipe, at)) for at in range(max(len(node.outputs), 1))]


def _passes_on(node: Node) -> bool:
    is_copy = isinstance(node.op, ops.Identity | ops.Concat) and is_computed(node.op)
    return is_copy and len(node.inputs) == 1 and node.keeps_encoding
