"""Follows types, shapes and short constants from a model's inputs through every node.

The shapes that a file stores are never believed: a stale one would give wrong pads.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from dataclasses import replace
from functools import cached_property

from padtool._analysis.constants import evaluate
from padtool._analysis.fills import is_dynamic
from padtool._analysis.rules.facts import AxisMap, Facts, GivenLengths, Need
from padtool._analysis.rules.pads import read_pad
from padtool._analysis.rules.slices import opaque_needs
from padtool._analysis.rules.windows import WindowReader
from padtool._analysis.sites import Site, WindowSite
from padtool._analysis.view import View
from padtool._core import lengths
from padtool._core.errors import Unknown
from padtool._core.geometry import Size, admits
from padtool._core.lengths import NOTHING, Assumptions, Dim, Length, Shape, Variable, with_unknowns
from padtool._core.limits import LONGEST_AXIS, NodeCounter, check_nesting, check_rank
from padtool._core.notes import Cause
from padtool._graph import operators as ops
from padtool._graph.graph import Graph, ModelGraph, Node, Tensor
from padtool._graph.values import LONG_CONSTANT, Operands, Value, Values, is_fixed

_WINDOWS = ops.WindowOp, ops.ListedWindow


class Analysis:
    """The value of each tensor and the site of each node that pads, for one model."""

    def __init__(
        self,
        graph: ModelGraph,
        pinned: Mapping[Tensor, Size],
        unsettled: Set[Hashable] = frozenset(),
        shapes: Mapping[Tensor, Shape] | None = None,
        assumed: Assumptions = NOTHING,
    ) -> None:
        """Analyses a model. `pinned` fixes inputs, and `shapes` sets those of any tensors.

        Nothing relies on the output size of an `unsettled` node.
        """
        self.graph, self.values = graph, Values()
        self.pinned, self._shapes, self.assumed = pinned, shapes or {}, assumed
        self.site_of: dict[Node, Site] = {}
        self._unsettled, self._windows = unsettled, WindowReader()
        self._facts: dict[Node, Facts | None] = {}
        self._routes: dict[Node, AxisMap] = {}
        """Callers ask once for each input, and checking them takes as long as the node is wide."""
        self._results: dict[Hashable, tuple[list[Value], Facts | None]] = {}
        self._depth, self._counter = 0, NodeCounter(graph.size)
        self._shared_inputs: dict[Graph, list[Value]] = {}
        self._defaults = {entry.tensor for entry in graph.inputs if entry.has_default}
        given = {entry.tensor for entry in graph.inputs} | {*graph.roots[0].inputs}
        for root in graph.roots:
            inputs = [self._declared(tensor, tensor in given) for tensor in root.inputs]
            self._call(root, inputs, f"{root.label} has two callers")
        self.sites = [self.site_of[node] for node in graph.nodes if node in self.site_of]

    @cached_property
    def other_padding(self) -> dict[Node, ops.Opaque]:
        """The operators that pad and are no sites, since padtool does not know their geometry."""
        nodes = ((node, node.op) for node in self.graph.nodes)
        return {n: op for n, op in nodes if isinstance(op, ops.Opaque) and op.padding != "none"}

    @property
    def plain(self) -> Analysis:
        """The analysis that holds for any input."""
        return Analysis(self.graph, {}) if self.pinned or self.assumed != NOTHING else self

    @cached_property
    def view(self) -> View:
        return View(self)

    @cached_property
    def quantises(self) -> bool:
        """Whether any node rounds floats to integers."""
        return any(
            is_dynamic(node) or (isinstance(node.op, ops.Quantize) and bool(node.op.target))
            for node in self.graph.nodes
        )

    @cached_property
    def resizes(self) -> dict[Node, ops.Resize]:
        nodes = ((node, node.op) for node in self.graph.nodes)
        return {node: op for node, op in nodes if isinstance(op, ops.Resize)}

    def needs(self, node: Node) -> Iterable[Need]:
        """Lists what a node needs of its lengths in order to run, or raises `Unknown`."""
        if type(node.op) is ops.Opaque and self.values[node.output].shape is not None:
            return opaque_needs(node.op, self.values.operands(node))
        return self._facts_of(node).needs()

    def given_lengths(self, node: Node) -> GivenLengths | None:
        """Tells which operand holds lengths of a node's output, or raises `Unknown`."""
        return self._facts_of(node).given

    def adopt(self, node: Node, facts: Facts) -> None:
        """Takes the facts of a node that stands in for an idiom."""
        self._facts[node] = facts

    def routes(self, node: Node) -> AxisMap:
        """Tells where each axis of each input of a node goes, or raises `Unknown`."""
        if node in self._routes:
            return self._routes[node]
        facts = self._facts_of(node)
        routes, shape = facts.axes(), self.values[node.output].shape
        # A damaged file may lack an input, or write a tensor again after a node has read it.
        if facts.shapes and shape is not None and len(shape) != len(facts.shapes[0]):
            raise Unknown("its output has another rank")
        for at, own in routes.items():
            if len(self.values[node.input(at)].dims) != len(own):
                raise Unknown("an input has another rank")
        self._routes[node] = routes
        return routes

    def _facts_of(self, node: Node) -> Facts:
        if isinstance(site := self.site_of.get(node), WindowSite):
            return self._windows.facts(site, self.values)
        if not (facts := self._facts.get(node)):
            raise Unknown("no rule tells the shape of its output")
        return facts

    def true_size(self, tensor: Tensor) -> Size:
        """The fixed lengths of a tensor, with the rank that the file gives if no other is known."""
        return lengths.known(self.values[tensor].with_rank(len(tensor.declared_size or ())))

    def is_stored_truly(self, tensor: Tensor) -> bool:
        """Whether the rank and each fixed length that the file gives are sure to hold."""
        return admits(tensor.declared_size or (), self.true_size(tensor))

    def _declared(self, tensor: Tensor | None, is_given: bool) -> Value:
        if tensor is None:
            return Value()
        if self.assumed.defaults_hold and tensor in self._defaults and tensor not in self.pinned:
            return tensor.stored_value() or Value()
        size = self.pinned.get(tensor, tensor.declared_size)
        cause = (
            Cause.dynamic_input(tensor.name) if is_given else Cause("nothing calls its function")
        )
        shape = None if size is None else with_unknowns(size, cause, self.assumed.least_length)
        return Value(shape=shape, cause=cause)

    def _call(self, graph: Graph, given: Sequence[Value], disagreement: str = "") -> list[Value]:
        """The outputs of a graph. `disagreement` is the cause where its callers' sizes differ."""
        self._counter.add(1, len(graph.inputs) + len(graph.outputs))
        missing = Value(cause=Cause(f"the size of an input of {graph.label} is not fixed"))
        inputs = [*given, *[missing] * len(graph.inputs)][: len(graph.inputs)]
        if not graph.is_shared:
            self._run(graph, inputs)
            return [self.values[tensor] for tensor in graph.outputs]
        earlier = self._shared_inputs.get(graph)
        if earlier is not None:
            inputs = [_either(*pair, disagreement) for pair in zip(earlier, inputs, strict=True)]
        if earlier is None or not _same_sizes(earlier, inputs):
            # The next caller may pass other values, and lengths with other remainders.
            is_entry = earlier is None and not self._depth
            self._shared_inputs[graph] = inputs = inputs if is_entry else list(map(_untied, inputs))
            self._run(graph, inputs)
        return [_untied(self.values[tensor]) for tensor in graph.outputs]

    def _run(self, graph: Graph, inputs: Sequence[Value]) -> None:
        self._depth += 1
        check_nesting(self._depth)
        self._counter.add(
            len(graph.nodes), sum(len(n.inputs) + len(n.outputs) for n in graph.nodes)
        )
        for tensor, value in zip(graph.inputs, inputs, strict=True):
            if tensor:
                self._define(tensor, value)
        for node in graph.order:
            values = self._outputs(node)
            if (missing := len(node.outputs) - len(values)) > 0:
                values = values + [Value(cause=self.values.operands(node).cause())] * missing
            for tensor, value in zip(node.outputs, values, strict=False):
                if tensor:
                    self._define(tensor, value)
        self._depth -= 1

    def _define(self, tensor: Tensor, value: Value) -> None:
        if self._shapes and tensor in self._shapes:
            value = Value(value.dtype, self._shapes[tensor])
        # Each operator of a chain can double a rank, or square a length.
        check_rank(shape := value.shape or ())
        for dim in shape:
            if isinstance(dim, int) and dim > LONGEST_AXIS:
                value = Value(value.dtype, cause=Cause("a length does not fit in 64 bits"))
        self.values[tensor] = value if value.dtype else replace(value, dtype=tensor.declared_type)

    def _outputs(self, node: Node) -> list[Value]:
        op = node.op
        if isinstance(op, ops.Constant):
            return [op.value]
        if node.subgraphs:
            return self._control_flow(node, [self.values[tensor] for tensor in node.inputs])
        if isinstance(op, _WINDOWS):
            is_unsettled = bool(self._unsettled) and node.key in self._unsettled
            self.site_of[node], values = self._windows.read(node, self.values, is_unsettled)
            self._take_type_of_pool(self.site_of[node])
        elif isinstance(op, ops.Pad):
            site, values = read_pad(node, op, self.values)
            self.site_of[node], self._facts[node] = site, site.facts
        else:
            values, self._facts[node] = self._evaluate(self.values.operands(node))
        return values

    def _take_type_of_pool(self, site: Site) -> None:
        """Gives data of an unknown type the one that the file declares for its pool's output."""
        if isinstance(site, WindowSite) and not site.layer.op.weights:
            value = self.values[site.data]
            if site.layer.dtype and not value.dtype:
                self.values[site.data] = replace(value, dtype=site.layer.dtype)

    def _evaluate(self, x: Operands) -> tuple[list[Value], Facts | None]:
        """Gives nodes that do the same to equal operands one result, since layers repeat.

        For shape arithmetic that also makes its new variables the same.
        """
        node = x.node
        operands: list[Hashable] = []
        for tensor, value in zip(node.inputs, x.inputs, strict=True):
            if tensor and (value.shape is None or value.span or tensor.zero_point is not None):
                return evaluate(x)
            operands.append(tensor and _key(value, tensor))
        if not operands:
            return evaluate(x)
        key = node.op, node.output_type(x.inputs), len(node.outputs), *operands
        if not (found := self._results.get(key)):
            values, facts = found = evaluate(x)
            if all(value.data is not None for value in x.given()):
                is_shared = all(value.data is not None for value in values)
            else:
                # Other data of the same shape may give other contents, and other new lengths.
                given = {n.variable for v in x.given() for n in v.dims if isinstance(n, Length)}
                is_by_rule = facts is not None and len(facts.shapes) == len(values)
                is_shared = is_by_rule and all(_has_only(value, given) for value in values)
            if values and is_shared:
                self._results[key] = found
        return found

    def _control_flow(self, node: Node, given: list[Value]) -> list[Value]:
        shared = f"the callers of the subgraph in '{node.name}' give it different sizes"
        match op := node.op:
            case ops.If():
                results = [self._call(branch, given[1:], shared) for branch in node.subgraphs]
                condition = given[0].constant if given else None
                if condition is not None and condition.size == 1:
                    return results[op.then if condition.item() else 1 - op.then]
                cause = f"the branches of {node.op_name} '{node.name}' give different sizes"
                return [_either(a, b, cause) for a, b in zip(*results, strict=False)]
            case ops.Loop():
                state, slices = self._iterate(node, [Value("int64"), Value("bool")], given[2:], [])
                return state + _stacked(node, slices)
            case ops.Scan():
                first = max(len(given) - len(op.axes), 0)
                frames = list(map(_without_axis, given[first:], op.axes))
                state, slices = self._iterate(node, [], given[:first], frames)
                return state + _stacked(node, slices) if op.stacks_in_front else state
            case ops.While():
                state, _ = self._iterate(node, [], given, [])
                self._call(node.subgraphs[0], state, shared)
                return state
        for graph in node.subgraphs[:-1]:
            self._call(graph, [], shared)
        if isinstance(op, ops.Call):
            return self._call(node.subgraphs[-1], given, shared)
        self._call(node.subgraphs[-1], [], shared)
        return []

    def _iterate(
        self, node: Node, counters: list[Value], state: list[Value], frames: list[Value]
    ) -> tuple[list[Value], list[Value]]:
        """Follows the body until the shapes of its state hold in every iteration.

        Gives that state, and the body's other outputs.
        """
        cause = f"a size changes between the iterations of '{node.name}'"
        while True:
            # Two lengths that start out equal need not stay so.
            state = list(map(_untied, state))
            results = self._call(node.subgraphs[-1], [*counters, *state, *frames], cause)
            results = results[1:] if counters else results
            results += [Value()] * (len(state) - len(results))
            widened = [_either(a, b, cause) for a, b in zip(state, results, strict=False)]
            if _same_sizes(state, widened):
                return widened, results[len(state) :]
            state = widened


def _key(value: Value, tensor: Tensor) -> Hashable:
    """A key that two operands share only if all that is known of them is the same."""
    if value.data is None:
        return value.dtype, is_fixed(tensor), value.cause is LONG_CONSTANT, _exactly(value.dims)
    if (constant := value.constant) is not None:
        return constant.dtype, constant.shape, constant.tobytes()
    cells = value.data.ravel().tolist()
    # Two floats that only a run gives can look alike and still differ.
    if not {int, Length}.issuperset(map(type, cells)):
        return value
    return value.dtype, value.shape, _exactly(cells)


def _exactly(dims: Sequence[Dim]) -> Hashable:
    return tuple([n if isinstance(n, int) else (n, n.least) for n in dims])


def _has_only(value: Value, variables: Set[Variable]) -> bool:
    """Whether its shape is known, and it holds no dynamic number but of these variables."""
    cells = value.data.ravel().tolist() if value.data is not None and value.constant is None else ()
    return value.shape is not None and all(
        isinstance(n, int) or (isinstance(n, Length) and n.variable in variables)
        for n in (*value.shape, *cells)
    )


def _untied(value: Value) -> Value:
    """The same size, with dynamic lengths that are tied to no others, and with no content."""
    if value.shape is None:
        return value
    shape = tuple(lengths.unknown(n.cause) if isinstance(n, Length) else n for n in value.shape)
    return Value(value.dtype, shape)


def _either(a: Value, b: Value, cause: str) -> Value:
    """What holds of a tensor that may be either."""
    dtype = a.dtype or b.dtype
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return Value(dtype, cause=Cause(cause))
    pairs = zip(a.shape, b.shape, strict=True)
    return Value(dtype, tuple(lengths.either(m, n, Cause(cause)) for m, n in pairs))


def _same_sizes(a: Sequence[Value], b: Sequence[Value]) -> bool:
    return [value.size for value in a] == [value.size for value in b]


def _without_axis(value: Value, axis: int) -> Value:
    if value.shape is None or not -len(value.shape) <= axis < len(value.shape):
        return Value(value.dtype, cause=value.cause)
    shape = list(value.shape)
    del shape[axis]
    return Value(value.dtype, tuple(shape))


def _stacked(node: Node, slices: list[Value]) -> list[Value]:
    """The outputs that gather one slice from each iteration."""
    count = Cause(f"the number of iterations of '{node.name}' is not fixed")
    return [
        value if value.shape is None else Value(value.dtype, (lengths.unknown(count), *value.shape))
        for value in map(_untied, slices)
    ]
