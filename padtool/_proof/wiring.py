"""Follows two models back from their outputs, for as long as they compute in the same way.

That gives pairs of tensors. A pair is the same if one operator computes both from pairs that are
the same, or if a trace has shown that two regions take the same cells from such pairs.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from functools import cache

from padtool._analysis.analysis import Analysis
from padtool._analysis.view import value_operands
from padtool._core.errors import Unknown
from padtool._graph import operators as ops
from padtool._graph.graph import Graph, ModelGraph, Node, Tensor
from padtool._proof.trace import is_in_order

Twins = tuple[Tensor, Tensor]
"""A tensor of each model."""
Label = Callable[[Node], Hashable]
"""Equal on two nodes only if they are one operator, their geometry and their subgraphs aside."""


class Wiring:
    """Takes single steps back through two models."""

    def __init__(
        self, analyses: Sequence[Analysis], labels: Sequence[Label], idle: Set[Node] = frozenset()
    ) -> None:
        """The `idle` nodes, of either model, count as giving their data as it is."""
        self._views, self._labels, self._idle = [each.view for each in analyses], labels, idle
        self.inputs: set[Twins] = set()
        """The inputs of graphs that get the same numbers."""
        self.traced: dict[Twins, list[Twins]] = {}
        """The results of equal regions, each with the source and the parameters."""
        self._origins: dict[Tensor, Tensor] = {}
        self._draws: dict[Node, Node] = {}
        self.effects = cache(_effects)

    def origin(self, side: int, tensor: Tensor) -> Tensor:
        """Looks past calls, and past nodes that give their data as it is."""
        view, passed = self._views[side], []
        while tensor not in self._origins:
            # An If stays closed: its branches are compared whichever one runs.
            for tensor in view.aliases(tensor) if view.opened else ():  # noqa: B020
                if tensor.producer and isinstance(tensor.producer.op, ops.If):
                    break
            node = tensor.producer
            if not node or not (isinstance(node.op, ops.Identity) or node in self._idle):
                break
            if not (node.data and node.keeps_encoding and is_in_order(node)):
                break
            passed.append(tensor)
            tensor = node.data
        found = self._origins.get(tensor, tensor)
        for each in passed:
            self._origins[each] = found
        return found

    def pair(self, a: Tensor, b: Tensor) -> Twins:
        return self.origin(0, a), self.origin(1, b)

    def pairs(self, a: Sequence[Tensor | None], b: Sequence[Tensor | None]) -> list[Twins] | None:
        """Pairs two lists, or gives None unless they leave out the same places."""
        if any(a[len(b) :]) or any(b[len(a) :]):
            return None
        found = []
        for one, other in zip(a, b, strict=False):
            if one and other:
                found.append(self.pair(one, other))
            elif one or other:
                return None
        return found

    def add_traced(self, results: Iterable[Twins], operands: Iterable[Twins]) -> None:
        pairs = [self.pair(*each) for each in operands]
        for result in (self.pair(*each) for each in results):
            # A region that does nothing gives its source, which must still be followed.
            if result != pairs[0]:
                self.traced.setdefault(result, [pair for pair in pairs if pair != result])

    def operands(self, a: Tensor, b: Tensor) -> list[Twins] | None:
        """Lists the pairs from which both are computed in one way, or else gives None."""
        if (found := self.traced.get((a, b))) is not None:
            return found
        one, other = a.producer, b.producer
        if one and other and one.outputs.index(a) == other.outputs.index(b):
            return self._of_nodes(one, other)
        return None

    def of_effects(self, a: Graph, b: Graph) -> list[Twins] | None:
        """Lists what two graphs store for later runs, or gives None if they do that otherwise."""
        first, second = self.effects(a), self.effects(b)
        return (
            _joined(list(map(self._of_nodes, first, second))) if len(first) == len(second) else None
        )

    def _of_nodes(self, a: Node, b: Node) -> list[Twins] | None:
        if _operator(a, self._labels[0]) != _operator(b, self._labels[1]):
            return None
        # Two draws of random numbers are not one draw that is used twice.
        draws = isinstance(a.op, ops.Opaque) and a.op.state == "draws"
        if draws and (self._draws.setdefault(a, b), self._draws.setdefault(b, a)) != (b, a):
            return None
        parts = [self.pairs(value_operands(a), value_operands(b))]
        for one, other in zip(_subgraphs(a), _subgraphs(b), strict=True):
            if len(one.inputs) != len(other.inputs):
                return None
            inputs = zip(one.inputs, other.inputs, strict=True)
            self.inputs.update((x, y) for x, y in inputs if x and y)
            parts += self.pairs(one.outputs, other.outputs), self.of_effects(one, other)
        return _joined(parts)


def _operator(node: Node, label: Label) -> Hashable:
    geometry = vars(node.op).values() if isinstance(node.op, ops.WindowOp | ops.Resize) else ()
    return label(node), len(node.outputs), len(node.subgraphs), is_in_order(node), *geometry


def _subgraphs(node: Node) -> Sequence[Graph]:
    is_turned = isinstance(node.op, ops.If) and node.op.then
    return node.subgraphs[::-1] if is_turned else node.subgraphs


def _effects(graph: Graph) -> list[Node]:
    """Lists the nodes without an output, such as one that assigns a variable."""
    return [node for node in graph.order if not node.outputs]


def _joined(parts: Sequence[list[Twins] | None]) -> list[Twins] | None:
    return None if None in parts else [pair for part in parts for pair in part or ()]


class Counterparts:
    """Finds the tensors of a model in its rewrite. They keep their keys, but functions split."""

    def __init__(self, old: ModelGraph, new: ModelGraph, merged: Mapping[Tensor, Tensor]) -> None:
        """`merged` has the old tensors that become another old one."""
        graphs = {place: graph for graph, place in _places(new)}
        self.graphs = {graph: graphs.get(place) for graph, place in _places(old)}
        self._merged = merged

    def of(self, tensor: Tensor) -> Tensor:
        if not (found := self.find(tensor)):
            raise Unknown(f"the tensor '{tensor.name}' is gone")
        return found

    def find(self, tensor: Tensor) -> Tensor | None:
        tensor = self._merged.get(tensor, tensor)
        graph = self.graphs.get(tensor.graph)
        return graph.tensors.get(tensor.key) if graph else None


def _places(model: ModelGraph) -> Iterator[tuple[Graph, Hashable]]:
    """Names each graph. An inner one goes by the outputs of the node that holds it."""
    pending = list(_independent_graphs(model).items())
    while pending:
        graph, place = pending.pop()
        yield graph, place
        for node in [node for node in graph.nodes if node.subgraphs]:
            for at, inner in enumerate(node.subgraphs):
                if not inner.is_shared:
                    pending.append((inner, (place, at, *(t and t.key for t in node.outputs))))


def _independent_graphs(model: ModelGraph) -> dict[Graph, Hashable]:
    shared = (graph for node in model.nodes for graph in node.subgraphs if graph.is_shared)
    return {g: g.key if g.is_shared else (g.key == (), g.label) for g in (*model.roots, *shared)}


class RewriteWiring(Wiring):
    """Shows that a rewrite computes all outside its traced regions as the original does."""

    def __init__(
        self,
        old: Analysis,
        new: Analysis,
        merged: Mapping[Tensor, Tensor] | None = None,
        idle: Set[Node] = frozenset(),
    ) -> None:
        super().__init__((old, new), (_settings, _settings), idle)
        self.counterparts = Counterparts(old.graph, new.graph, merged or {})
        self._old, self._new = old.graph, new.graph

    def differences(self) -> Iterator[Twins | None]:
        """Lists the pairs that are computed in other ways, and None for other outputs."""
        graphs = self.counterparts.graphs
        inputs = {t for pair in graphs.items() for graph in pair if graph for t in graph.inputs}
        pending: list[Twins] = []
        for graph in _independent_graphs(self._old):
            if (ends := self._ends(graph, graphs[graph])) is None:
                yield None
            pending += ends or ()
        # What nothing reads must still run as it did.
        for node in self._old.nodes:
            unread = node.output
            if unread and not unread.readers and not any(map(_is_used, node.outputs)):
                twin = self.counterparts.find(unread)
                pending += [self.pair(unread, twin)] if twin else []
        seen = set(pending)
        while pending:
            a, b = pending.pop()
            if not (a.producer or b.producer):
                is_alike = a.is_stored == b.is_stored and (a in inputs) == (b in inputs)
                if is_alike and self.counterparts.find(a) is b:
                    continue
            if (operands := self.operands(a, b)) is None:
                yield a, b
            for pair in operands or ():
                if pair not in seen:
                    seen.add(pair)
                    pending.append(pair)

    def _ends(self, old: Graph, new: Graph | None) -> list[Twins] | None:
        """Pairs all that a graph returns, also through a signature, and all that it stores."""
        if not new:
            return None
        returned = [{key: t for key, t in g.tensors.items() if t.is_output} for g in (old, new)]
        if returned[0].keys() != returned[1].keys():
            return None
        by_key = [self.pair(tensor, returned[1][key]) for key, tensor in returned[0].items()]
        return _joined([by_key, self.pairs(old.outputs, new.outputs), self.of_effects(old, new)])


def _is_used(tensor: Tensor | None) -> bool:
    return bool(tensor and (tensor.readers or tensor.is_output))


def _settings(node: Node) -> Hashable:
    # A rewrite may give a function a new name.
    return None if isinstance(node.op, ops.Call) else node.settings()
