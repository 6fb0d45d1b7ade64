"""Names for new tensors that users see."""

from __future__ import annotations

import itertools

from padtool._graph.graph import ModelGraph


class Names:
    def __init__(self, model: ModelGraph) -> None:
        graphs = {*model.roots, *(node.graph for node in model.nodes)}
        self._taken = {tensor.name for graph in graphs for tensor in graph.tensors.values()}
        self._taken.update(alias for each in model.inputs for alias in each.aliases)
        self._taken.update(model.output_aliases)

    def unused(self, wish: str) -> str:
        numbered = (f"{wish}_{number}" for number in itertools.count(2))
        name = next(each for each in itertools.chain([wish], numbered) if each not in self._taken)
        self._taken.add(name)
        return name
