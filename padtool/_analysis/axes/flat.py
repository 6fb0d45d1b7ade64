"""The nodes that run in every run of a model, with its functions written out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from padtool._analysis.analysis import Analysis
from padtool._core.work import spend
from padtool._graph import operators as ops
from padtool._graph.graph import Graph, Node, Tensor
from padtool._graph.operands import Operands
from padtool._graph.values import RULE_FAILURES


def entered(analysis: Analysis, node: Node) -> Graph | None:
    """The subgraph that is sure to run when this node does."""
    if isinstance(node.op, ops.Call) and node.subgraphs:
        return node.subgraphs[-1]
    if isinstance(node.op, ops.If) and len(node.subgraphs) == 2:
        condition = analysis.values[node.input(0)].constant
        if condition is not None and condition.size == 1:
            return node.subgraphs[node.op.then if condition.item() else 1 - node.op.then]
    return None


def draws(x: Operands) -> bool:
    """Whether the node gives random numbers. A Dropout may, unless the file switches that off."""
    op = x.node.op
    if isinstance(op, ops.Opaque):
        return op.state == "draws"
    if not isinstance(op, ops.Elementwise) or not op.trains:
        return False
    try:
        return any(x.numbers(op.trains)) and list(x.numbers(ops.Input(1))) != [0]
    except RULE_FAILURES:
        return True


class FlatGraph:
    """The main graph. An If whose condition is fixed counts as a call of its branch."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis, self.main = analysis, analysis.graph.roots[0]
        self._operands: dict[Node, Operands] = {}
        self._origins: dict[Tensor | None, Tensor | None] = {}
        self.inputs_of = {node: self._inputs(node) for node in self._nodes(self.main)}
        """In running order. For a node with subgraphs, also what those read around them."""
        self.outputs = [(port, self.origin(port)) for port in self.main.outputs if port]
        """Each with the tensor that gives it."""
        needed, live = {origin for _, origin in self.outputs}, []
        for node, inputs in reversed(self.inputs_of.items()):
            if not needed.isdisjoint(filter(None, node.outputs)):
                needed.update(inputs)
                live.append(node)
        self.live = live[::-1]
        """The nodes on which an output depends."""

    @cached_property
    def live_readers(self) -> dict[Tensor | None, list[int]]:
        """For each tensor, the places in `live` of the nodes that read it."""
        readers = defaultdict[Tensor | None, list[int]](list)
        for place, node in enumerate(self.live):
            for tensor in self.inputs_of[node]:
                readers[tensor].append(place)
        return readers

    def is_read(self, tensor: Tensor | None) -> bool:
        """Whether a live node reads its values."""
        readers = map(self.live.__getitem__, self.live_readers.get(tensor, ()))
        return bool(tensor) and any(not isinstance(node.op, ops.ShapeOf) for node in readers)

    @cached_property
    def unsteady(self) -> dict[Tensor | None, Node]:
        """The tensors that differ between two runs on one input, each with the node to blame."""
        # A call without outputs only gives the variables their first values.
        run = (node for node in self.inputs_of if node.outputs or not node.subgraphs)
        pairs = [(n, each) for n in run for each in (n.with_inner_nodes() if n.subgraphs else [n])]
        stores = any(_state(each) == "stores" for _, each in pairs)
        causes = {
            node: each
            for node, each in pairs
            if draws(self.operands(each))
            or (stores and _state(each) == "loads")
            or (isinstance(each.op, ops.Recurrent) and not each.op.states)
        }
        found: dict[Tensor | None, Node] = {}
        for node in self.live if causes else ():
            given = (found[tensor] for tensor in self.inputs_of[node] if tensor in found)
            if (cause := next(given, causes.get(node))) and not isinstance(node.op, ops.ShapeOf):
                found |= dict.fromkeys(filter(None, node.outputs), cause)
        return found

    def outputs_in(self, tensors: Iterable[Tensor | None]) -> list[tuple[Tensor, Tensor | None]]:
        """The entries of `outputs` that one of these tensors gives."""
        places = sorted(at for tensor in tensors for at in self._output_places.get(tensor, ()))
        spend(len(places))
        return [self.outputs[at] for at in places]

    @cached_property
    def _output_places(self) -> dict[Tensor | None, list[int]]:
        places = defaultdict[Tensor | None, list[int]](list)
        for at, (_, origin) in enumerate(self.outputs):
            places[origin].append(at)
        return places

    @cached_property
    def site_places(self) -> dict[Tensor | None, int]:
        """For the output of each site, the site's place in the analysis."""
        return {site.node.output: at for at, site in enumerate(self.analysis.sites)}

    def behind(self, tensors: Iterable[Tensor]) -> list[Node]:
        """The live nodes that these tensors lead to, in running order."""
        pending, places = list[Tensor | None](tensors), set[int]()
        while pending:
            readers = self.live_readers.get(pending.pop(), ())
            spend(5 * len(readers))
            for place in set(readers) - places:
                places.add(place)
                pending += filter(None, self.live[place].outputs)
        spend(sum(len(self.inputs_of[self.live[place]]) for place in places) // 4)
        return [self.live[place] for place in sorted(places)]

    def operands(self, node: Node) -> Operands:
        """Each axis asks for them, so they are kept."""
        if node not in self._operands:
            self._operands[node] = self.analysis.values.operands(node)
        return self._operands[node]

    def origin(self, tensor: Tensor | None) -> Tensor | None:
        """The tensor that a call passes on as this one, or else the same."""
        return self._origins.get(tensor, tensor)

    def _nodes(self, graph: Graph) -> Iterator[Node]:
        for node in graph.order:
            inner = entered(self.analysis, node) if node.subgraphs else None
            if inner is None or inner.is_shared:
                yield node
                continue
            self._pass_on(inner.inputs, node.inputs)
            yield from self._nodes(inner)
            self._pass_on(node.outputs, inner.outputs)

    def _pass_on(self, takers: list[Tensor | None], givers: list[Tensor | None]) -> None:
        pairs = zip(takers, givers, strict=False)
        self._origins |= {taker: self.origin(giver) for taker, giver in pairs if taker}

    def _inputs(self, node: Node) -> list[Tensor | None]:
        inputs = node.inputs
        if node.subgraphs:
            inner = list(node.with_inner_nodes())
            inputs = [tensor for each in inner for tensor in each.inputs]
            inputs += (t for each in inner for graph in each.subgraphs for t in graph.outputs)
        return list(map(self.origin, inputs)) if self._origins else inputs


def _state(node: Node) -> str:
    return node.op.state if isinstance(node.op, ops.Opaque) else "none"
