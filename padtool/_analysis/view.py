"""The graph as it runs, with the calls of functions and the decided Ifs opened, and idioms read.

Its nodes and tensors are the file's own, so sites, values and patches apply to them as they are.
Only the connections differ: ask the view for a node's inputs, and a tensor's producer and readers.
In `inputs_of` and `live` alone, the last node of an idiom gives way to its `StandIn`.
`Origins` tells from this what each tensor is computed from.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum, auto
from functools import cache, cached_property
from typing import TYPE_CHECKING, TypeVar

from padtool._analysis.idioms import Idioms, StandIn
from padtool._core.errors import Unknown
from padtool._graph import operators as ops
from padtool._graph.graph import Graph, Node, Tensor
from padtool._graph.values import FLOATS, Operands

if TYPE_CHECKING:
    from padtool._analysis.analysis import Analysis
    from padtool._analysis.sites import Site

_MaybeTensor = TypeVar("_MaybeTensor", bound=Tensor | None)


class View:
    def __init__(self, analysis: Analysis) -> None:
        self.analysis, self.main = analysis, analysis.graph.roots[0]
        self.opened: dict[Node, Graph] = {}
        """The nodes in whose place a graph stands. One that several callers share stays closed."""
        self._givers: dict[Tensor | None, Tensor] = {}
        self._origins: dict[Tensor | None, Tensor] = {}
        self._takers = defaultdict[Tensor, list[Tensor]](list)
        for root in analysis.graph.roots:
            self._open(root)

    def _open(self, graph: Graph) -> None:
        for node in [node for node in graph.order if node.subgraphs]:
            entered = self.entered(node)
            for inner in (each for each in node.subgraphs if not each.is_shared):
                if inner is entered:
                    self.opened[node] = inner
                    is_call = isinstance(node.op, ops.Call)
                    self._pass_on(inner.inputs, node.inputs if is_call else node.inputs[1:])
                self._open(inner)
                if inner is entered:
                    self._pass_on(node.outputs, inner.outputs)

    def _pass_on(self, takers: list[Tensor | None], givers: list[Tensor | None]) -> None:
        for taker, giver in zip(takers, givers, strict=False):
            # A damaged file may write one tensor twice.
            if taker and giver and taker not in self._givers and self.origin(giver) is not taker:
                self._givers[taker], self._origins[taker] = giver, self.origin(giver)
                self._takers[giver].append(taker)

    def entered(self, node: Node) -> Graph | None:
        """The subgraph that is sure to run when this node does."""
        if isinstance(node.op, ops.Call) and node.subgraphs:
            return node.subgraphs[-1]
        if isinstance(node.op, ops.If) and len(node.subgraphs) == 2:
            condition = self.analysis.values[node.input(0)].constant
            if condition is not None and condition.size == 1:
                return node.subgraphs[node.op.then if condition.item() else 1 - node.op.then]
        return None

    def nodes_of(self, graph: Graph) -> Iterator[Node]:
        """Lists a graph's nodes in running order, with those of an opened graph in its place."""
        for node in graph.order:
            if node in self.opened:
                yield from self.nodes_of(self.opened[node])
            else:
                yield node

    def always_run(self, graphs: Iterable[Graph], seen: set[Graph]) -> Iterator[Node]:
        """Lists the nodes that run whenever these graphs do, also in shared graphs not yet seen."""
        for graph in (each for each in graphs if each not in seen):
            seen.add(graph)
            for node in self.nodes_of(graph):
                if inner := self.entered(node):
                    yield from self.always_run([inner], seen)
                yield node

    def origin(self, tensor: _MaybeTensor) -> _MaybeTensor | Tensor:
        """The tensor that calls and branches pass on as this one, or else the same."""
        return self._origins.get(tensor, tensor)

    def aliases(self, tensor: Tensor) -> Iterator[Tensor]:
        """Lists the tensor, and then each from which it is passed on, back to its origin."""
        found: Tensor | None = tensor
        while found:
            yield found
            found = self._givers.get(found)

    def producer(self, tensor: Tensor | None) -> Node | None:
        origin = self.origin(tensor)
        return origin.producer if origin else None

    def inputs(self, node: Node) -> list[Tensor | None]:
        """Lists the origins of a node's inputs, and then of all that its subgraphs read or give."""
        inputs = node.inputs
        # A subgraph that callers share sees nothing but its own inputs.
        if node.subgraphs and not node.subgraphs[0].is_shared:
            inner = list(node.with_inner_nodes())
            inputs = [tensor for each in inner for tensor in each.inputs]
            inputs += (t for each in inner for graph in each.subgraphs for t in graph.outputs)
        return list(map(self.origin, inputs)) if self._origins else inputs

    def readers(self, tensor: Tensor) -> list[Node]:
        """Lists the nodes that read a tensor under any of its names, once for each use."""
        if not self.opened:
            return tensor.readers
        found = (node for name in self._names(tensor) for node in name.readers)
        return [n for n in found if n not in self.opened or isinstance(n.op, ops.If)]

    def is_output(self, tensor: Tensor) -> bool:
        """Whether the model, or a graph that stays closed, returns it under any of its names."""
        return any(t.is_output and t.graph not in self._inlined for t in self._names(tensor))

    def _names(self, tensor: Tensor) -> list[Tensor]:
        names = [self.origin(tensor)]
        for name in names:
            names.extend(self._takers.get(name, ()))
        return names

    @cached_property
    def _inlined(self) -> set[Graph]:
        return set(self.opened.values())

    @cached_property
    def inputs_of(self) -> dict[Node, list[Tensor | None]]:
        """The nodes of the main graph in running order, each with its `inputs`."""
        return {node: self.inputs(node) for node in map(self.meant, self.nodes_of(self.main))}

    def meant(self, node: Node) -> Node:
        """The stand-in for the idiom that ends in this node, or else the same node."""
        return self._stand_ins.get(node, node)

    @cached_property
    def _stand_ins(self) -> dict[Node, StandIn]:
        return Idioms(self).stand_ins()

    def site(self, node: Node) -> Site | None:
        return node.site if isinstance(node, StandIn) else self.analysis.site_of.get(node)

    @cached_property
    def outputs(self) -> list[tuple[Tensor, Tensor]]:
        """The outputs of the main graph, each with its origin."""
        return [(port, self.origin(port)) for port in self.main.outputs if port]

    @cached_property
    def live(self) -> list[Node]:
        """The nodes on which an output depends, in running order."""
        needed, live = set[Tensor | None](origin for _, origin in self.outputs), []
        for node, inputs in reversed(self.inputs_of.items()):
            if not needed.isdisjoint(filter(None, node.outputs)):
                needed.update(inputs)
                live.append(node)
        return live[::-1]

    @cached_property
    def live_readers(self) -> dict[Tensor | None, list[int]]:
        """The places in `live` of the nodes that read each tensor."""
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
        run = [node for node in self.inputs_of if node.outputs or not node.subgraphs]
        stores = any(map(_finder(lambda node: _state(node) == "stores"), run))

        def is_unsteady(node: Node) -> bool:
            if isinstance(node.op, ops.Recurrent):
                return not node.op.states
            return (stores and _state(node) == "loads") or self.draws(node)

        cause_in, found = _finder(is_unsteady), dict[Tensor | None, Node]()
        for node in self.live:
            given = (found[tensor] for tensor in self.inputs_of[node] if tensor in found)
            if (cause := next(given, None) or cause_in(node)) and not isinstance(
                node.op, ops.ShapeOf
            ):
                found |= dict.fromkeys(filter(None, node.outputs), cause)
        return found

    def draws(self, node: Node) -> bool:
        """Whether a node gives random numbers. A Dropout may, unless the file switches that off."""
        if not isinstance(node.op, ops.Elementwise) or not node.op.trains:
            return _state(node) == "draws"
        x = self.operands(node)
        try:
            return any(x.numbers(node.op.trains)) and list(x.numbers(ops.Input(1))) != [0]
        except Unknown:
            return True

    def outputs_in(self, tensors: Iterable[Tensor | None]) -> list[tuple[Tensor, Tensor]]:
        """The entries of `outputs` that one of these tensors gives."""
        places = sorted(at for tensor in tensors for at in self._output_places.get(tensor, ()))
        return [self.outputs[at] for at in places]

    @cached_property
    def _output_places(self) -> dict[Tensor | None, list[int]]:
        places = defaultdict[Tensor | None, list[int]](list)
        for at, (_, origin) in enumerate(self.outputs):
            places[origin].append(at)
        return places

    def behind(self, tensors: Iterable[Tensor]) -> list[Node]:
        """The live nodes that these tensors lead to, in running order."""
        pending, places = list[Tensor | None](tensors), set[int]()
        while pending:
            for place in set(self.live_readers.get(pending.pop(), ())) - places:
                places.add(place)
                pending += filter(None, self.live[place].outputs)
        return [self.live[place] for place in sorted(places)]

    def operands(self, node: Node) -> Operands:
        return self.analysis.values.operands(node)


def _finder(test: Callable[[Node], bool]) -> Callable[[Node], Node | None]:
    """Makes a search in a node and its subgraphs, which goes through a shared one only once."""

    @cache
    def in_graph(graph: Graph) -> Node | None:
        return next(filter(None, map(in_node, graph.nodes)), None)

    def in_node(node: Node) -> Node | None:
        return node if test(node) else next(filter(None, map(in_graph, node.subgraphs)), None)

    return in_node


def _state(node: Node) -> str:
    return node.op.state if isinstance(node.op, ops.Opaque) else "none"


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
