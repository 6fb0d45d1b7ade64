"""Finds the tensors of a model in its rewrite."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping

from padtool._graph.graph import Graph, ModelGraph, Tensor
from padtool._proof.records import NotComparable


class Counterparts:
    """Tensors keep their keys, but nodes move and functions split."""

    def __init__(self, old: ModelGraph, new: ModelGraph, merged: Mapping[Tensor, Tensor]) -> None:
        self._places, self._merged = dict(_places(old)), merged
        self._graphs = {place: graph for graph, place in _places(new)}

    def of(self, tensor: Tensor) -> Tensor:
        if not (found := self.find(tensor)):
            raise NotComparable(f"the tensor '{tensor.name}' is gone")
        return found

    def find(self, tensor: Tensor) -> Tensor | None:
        tensor = self._merged.get(tensor, tensor)
        graph = self._graphs.get(self._places[tensor.graph])
        return graph.tensors.get(tensor.key) if graph else None


def _places(model: ModelGraph) -> Iterator[tuple[Graph, Hashable]]:
    """An inner graph goes by the outputs of the node that holds it, which keep their names."""
    pending = list(independent_graphs(model).items())
    while pending:
        graph, place = pending.pop()
        yield graph, place
        for node in graph.nodes:
            for at, inner in enumerate(node.subgraphs):
                if not inner.is_shared:
                    pending.append((inner, (place, at, *(t and t.key for t in node.outputs))))


def independent_graphs(model: ModelGraph) -> dict[Graph, Hashable]:
    shared = (graph for node in model.nodes for graph in node.subgraphs if graph.is_shared)
    return {g: g.key if g.is_shared else (g.key == (), g.label) for g in (*model.roots, *shared)}
