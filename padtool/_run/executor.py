"""Runs a model's graph on numpy arrays. Each format adds how its own operators compute."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import ChainMap, Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import zip_longest
from typing import ClassVar, NamedTuple

import numpy as np

from padtool import ops
from padtool._analysis.analysis import Analysis
from padtool._analysis.constants import output_values
from padtool._analysis.fill import FixedFill
from padtool._analysis.origins import Origin, Origins, value_operands
from padtool._analysis.pads import read_pad
from padtool._analysis.sites import PadSite, WindowSite
from padtool._analysis.windows import WindowReader
from padtool._core import work
from padtool._core.errors import PadtoolError, Unsupported
from padtool._core.lengths import Shape, known
from padtool._core.limits import MOST_CONSTANT_CELLS
from padtool._graph import operators
from padtool._graph.graph import Graph, Node, Tensor, as_text
from padtool._graph.operands import Operands, Values
from padtool._graph.values import Array, Encoding, Value, cells_of
from padtool._run.runs import Port, SiteRun, Trace

Arrays = Sequence[Array | None]
"""None stands for one that is left out, or could not be computed."""
_Scope = ChainMap[Tensor | None, Array | None]


class _Foreseen(NamedTuple):
    """What the analysis knows of a node whose outputs have fixed sizes."""

    input_shapes: list[Shape | None]
    operands: Operands
    outputs: list[Value]


class Executor(ABC):
    inputs: list[Port]
    outputs: list[Port]
    harmless_obstacles: ClassVar[tuple[str, ...]]
    """The codes of what forbids a rewrite of a site, but not a run."""

    def __init__(self, analysis: Analysis, main: Graph, size: int) -> None:
        self.analysis, self.main = analysis, main
        self.size = size
        """The bytes of the model's files."""
        self.signature: str | None = None
        """The name by which users call this graph, in a format that has such names."""
        self.steps = len(self.main.nodes)
        """How often a run ticks."""
        self._windows = WindowReader()
        self._short: dict[Tensor, Array] = {}
        """Stored shapes, bounds and biases, which take longer to decode than to use."""
        self._known: dict[Node, _Foreseen | None] = {}

    @cached_property
    def origins(self) -> Origins:
        return Origins(self.analysis)

    @abstractmethod
    def encoding(self, tensor: Tensor) -> Encoding:
        """How the integers of a tensor stand for real numbers, as far as the file says."""

    def version_faults(self, node: Node, dtype: str) -> list[str]:
        """What a site with data of this type uses that the file's version of its operator lacks."""
        return []

    @abstractmethod
    def for_runtime(self) -> bytes:
        """The model with every probe within a runtime's reach."""

    @abstractmethod
    def _main_inputs(self, feeds: Mapping[str, Array], trace: Trace) -> Arrays: ...

    @abstractmethod
    def _load(self, tensor: Tensor, trace: Trace) -> Array | None:
        """The content of a tensor that no node and no caller has given."""

    @abstractmethod
    def _parameters(self, node: Node, op: operators.Window, operands: Arrays) -> SiteRun:
        """A window operator's weights and bias as real numbers, if they were computed."""

    @abstractmethod
    def _run_window(self, site: WindowSite, x: Array, operands: Arrays, trace: Trace) -> Arrays:
        """Takes the data, and gives the first output, with its channels first."""

    @abstractmethod
    def _run_other(
        self, x: Operands, outputs: list[Value], operands: Arrays, trace: Trace
    ) -> Arrays:
        """`x` and `outputs` have the shapes of this run."""

    def _title(self, node: Node) -> str:
        return node.op_name

    def probes(self) -> Mapping[Hashable, tuple[str, str]]:
        """For each site of the main graph, the tensors that it reads and writes."""
        nodes = (node for node in self.main.nodes if node in self.analysis.site_of)
        return {n.key: (_probe(n.data), _probe(n.output)) for n in nodes if n.data and n.output}

    def run(self, feeds: Mapping[str, Array], trace: Trace) -> None:
        """Fills in the trace. What depends on an input that is not fed stays missing."""
        trace.start(self.size, feeds)
        graph = replace(self.main, outputs=[port.tensor for port in self.outputs])
        results = self._graph(graph, self._main_inputs(feeds, trace), ChainMap(), trace)
        pairs = zip(self.outputs, results, strict=True)
        trace.outputs = {port.name: value for port, value in pairs if value is not None}

    def run_part(
        self,
        nodes: Sequence[Node],
        given: Mapping[Tensor, Array],
        wanted: Sequence[Tensor],
        trace: Trace,
    ) -> Arrays:
        """Runs only these nodes of the main graph, in this order."""
        trace.start(self.size, {tensor.name: x for tensor, x in given.items()})
        part = replace(self.main, order=list(nodes), inputs=list(given), outputs=list(wanted))
        return self._graph(part, list(given.values()), ChainMap(), trace)

    def constant(self, tensor: Tensor | None) -> Array | None:
        """What a tensor holds in every run. None if that varies, or cannot be computed."""
        if tensor is None or self.origins[tensor] is not Origin.CONSTANTS:
            return None
        trace, scope, origin = Trace(), _Scope(), self.analysis.calls.origin
        trace.start(self.size, {})
        pending = [tensor := origin(tensor)]
        while pending:
            wanted, node = pending[-1], pending[-1].producer
            if wanted not in scope and (known := self.analysis.values[wanted].constant) is not None:
                scope[wanted] = known
            if wanted in scope or not node:
                scope[pending.pop()] = self._get(wanted, scope, trace, ("", ""))
                continue
            sources = [each and origin(each) for each in value_operands(node)]
            if missing := [each for each in sources if each and each not in scope]:
                pending += missing
                continue
            results: list[Array | None] = []
            with trace.running("", ""):
                types = (self.analysis.values[each].dtype for each in node.inputs[len(sources) :])
                operands = [*map(scope.get, sources), *(np.zeros((), each) for each in types)]
                results += self._step(node, operands, scope, trace)
            scope.update(zip_longest(node.outputs, results[: len(node.outputs)]))
            scope[None] = None
        content = scope[tensor]
        return content if isinstance(content, np.ndarray) and not trace.draws.count else None

    def run_node(self, node: Node, given: Mapping[Tensor, Array]) -> Arrays:
        """Runs one node on these operands, and on its constants. It gives nothing if it cannot."""
        operands = [given[t] if t and t in given else self.constant(t) for t in node.inputs]
        trace = Trace()
        trace.start(self.size, {tensor.name: x for tensor, x in given.items()})
        with trace.running("", ""):
            return self._step(node, operands, _Scope(), trace)
        return []

    def parameters(self, node: Node) -> SiteRun:
        """A window operator's weights and bias, as far as they are constants."""
        if isinstance(op := node.op, operators.Window) and op.weights:
            operands = [None if t is node.data else self.constant(t) for t in node.inputs]
            with Trace().running("", ""):
                return self._parameters(node, op, operands)
        return SiteRun()

    def _graph(self, graph: Graph, given: Arrays, outer: _Scope, trace: Trace) -> Arrays:
        scope = outer.new_child(dict.fromkeys(graph.inputs))
        scope.update(zip(graph.inputs, given, strict=False))
        reads = Counter[Tensor | None]()
        trace.entered.add(graph.key)
        _record(graph.inputs, scope, trace)
        work.spend(10 * len(graph.order))
        for node in graph.order:
            reader, results = (self._title(node), node.name), list[Array | None]()
            operands = [self._get(tensor, scope, trace, reader) for tensor in node.inputs]
            with trace.running(*reader):
                results += self._step(node, operands, scope, trace)
            for at, tensor in enumerate(node.outputs):
                result = results[at] if at < len(results) else None
                if tensor and tensor.is_output:
                    result = _detached(result)
                is_probed = tensor and graph.key == self.main.key and trace.forced
                scope[tensor] = trace.settle(_probe(tensor), result) if is_probed else result
            _record(node.outputs, scope, trace)
            for tensor in filter(None, node.inputs):
                reads[tensor] += 1
                if reads[tensor] == len(tensor.readers) and not tensor.is_output:
                    scope.maps[0].pop(tensor, None)
            if graph.key == self.main.key:
                trace.tick()
        return [self._get(t, scope, trace, ("an output", graph.label)) for t in graph.outputs]

    def _get(
        self, tensor: Tensor | None, scope: _Scope, trace: Trace, reader: tuple[str, str]
    ) -> Array | None:
        """`reader` is the operator and the name to blame if it cannot be loaded."""
        if tensor is None or tensor in scope:
            return scope[tensor] if tensor else None
        if tensor in self._short:
            return self._short[tensor]
        with trace.running(*reader):
            content = self._load(tensor, trace)
            if tensor.is_stored and content is not None and content.size <= MOST_CONSTANT_CELLS:
                self._short[tensor] = content
            return content
        return None

    def _step(self, node: Node, operands: Arrays, scope: _Scope, trace: Trace) -> Arrays:
        op = node.op
        trace.budget.step(operands)
        if isinstance(op, operators.Call):
            return self._graph(node.subgraphs[-1], operands, ChainMap(), trace)
        if any(tensor and x is None for tensor, x in zip(node.inputs, operands, strict=True)):
            return []
        if node.subgraphs:
            results = self._control_flow(node, operands, scope, trace)
        elif isinstance(op, operators.Window | operators.ListedWindow):
            results = self._window(node, operands, trace)
        elif isinstance(op, operators.Pad):
            results = [self._pad(node, op, operands, trace)]
        else:
            results = self._other(node, operands, trace)
        trace.budget.hold(results)
        # Shape arithmetic is exact, also where it is done in floats.
        is_exact = not _may_round(node) or self.analysis.values[node.output].data is not None
        if results and isinstance(results[0], np.ndarray) and not is_exact:
            return [trace.rounded(results[0]), *results[1:]]
        return results

    def _foreseen(self, node: Node, operands: Arrays) -> _Foreseen | None:
        """None unless the operands have the shapes that the analysis expects."""
        if node not in self._known:
            values = self.analysis.values
            outputs = [values[tensor] for tensor in node.outputs if tensor]
            is_fixed = all(each.size is not None and None not in each.size for each in outputs)
            shapes = [values[tensor].shape if tensor else None for tensor in node.inputs]
            # A stream runs each node many times.
            self._known[node] = (
                _Foreseen(shapes, values.operands(node), outputs) if is_fixed else None
            )
        found = self._known[node]
        is_alike = found and found.input_shapes == [getattr(x, "shape", None) for x in operands]
        return found if is_alike else None

    def _values(self, node: Node, operands: Arrays, is_typed: bool) -> Values:
        """With the shapes and short contents of this run."""
        values = Values(self.analysis.values)
        for tensor, x in zip(node.inputs, operands, strict=True):
            if isinstance(x, np.ndarray):
                values[tensor] = Value.holding(x.dtype.name if is_typed else "", x)
        return values

    def _other(self, node: Node, operands: Arrays, trace: Trace) -> Arrays:
        if foreseen := self._foreseen(node, operands):
            _, x, outputs = foreseen
        else:
            x = self._values(node, operands, is_typed=True).operands(node)
            outputs = output_values(x)
        trace.budget.check_room(sum(cells_of(value.size or ()) for value in outputs))
        return self._run_other(x, outputs, operands, trace)

    def _pad(self, node: Node, op: operators.Pad, operands: Arrays, trace: Trace) -> Array:
        site = self.analysis.site_of.get(node)
        is_stored = all(tensor.is_stored for tensor in node.inputs[1:] if tensor)
        is_read = isinstance(site, PadSite) and site.is_constant and not site.obstacle
        if not (is_stored and is_read and self._foreseen(node, operands)):
            site, _ = read_pad(node, op, self._values(node, operands, is_typed=False))
        assert isinstance(site, PadSite)
        if site.obstacle:
            raise PadtoolError(site.obstacle.message)
        x, widths = np.asarray(operands[0]), np.array(site.pads, np.int64).reshape(-1, 2)
        trace.budget.check_room(cells_of(ops.pad_shape(x.shape, np.maximum(widths, 0))))
        if site.mode in ("reflect", "symmetric"):
            # numpy would go on mirroring, where onnxruntime and LiteRT fail.
            kept = x.shape + np.minimum(widths, 0).sum(1)
            if np.any(widths.max(1) > np.maximum(kept - (site.mode == "reflect"), 0)):
                raise ValueError("it mirrors more cells than its input has")
        if site.mode != "constant":
            return ops.pad(x, widths, str(site.mode))
        given = operands[2] if node.input(2) else None
        fill = site.fill.value if isinstance(site.fill, FixedFill) else 0
        # A crop may take the whole axis here, as long as the sum leaves something.
        x = ops.pad(
            x, np.maximum(widths, 0), constant_values=fill if given is None else given.reshape(())
        )
        crops = zip(x.shape, np.minimum(widths, 0).tolist(), strict=True)
        return np.asarray(x[tuple(slice(-begin, n + end) for n, (begin, end) in crops)])

    def _window(self, node: Node, operands: Arrays, trace: Trace) -> Arrays:
        site, outputs = self.analysis.site_of[node], [self.analysis.values[node.output]]
        if not self._foreseen(node, operands):
            site, outputs = self._windows.read(node, self._values(node, operands, False), False)
        if site.obstacle and site.obstacle.code in ("unsupported_operator", "custom_operator"):
            raise Unsupported
        if site.obstacle and site.obstacle.code not in self.harmless_obstacles:
            raise PadtoolError(site.obstacle.message)
        assert isinstance(site, WindowSite)
        op, channel_axis = site.layer.op, -1 if site.layer.op.channels_last else 1
        x = np.moveaxis(np.asarray(operands[op.data]), channel_axis, 1)
        weights = np.size(np.asarray(operands[op.weights.at])) if op.weights else 0
        channels = x.shape[1], known(outputs[0].dims)[channel_axis] or 1
        trace.budget.admit_window(site, len(x), *channels, weights)
        y, *more = self._run_window(site, x, operands, trace)
        return [np.moveaxis(np.asarray(y), 1, channel_axis), *more]

    def _control_flow(self, node: Node, operands: Arrays, scope: _Scope, trace: Trace) -> Arrays:
        def call(at: int, given: Arrays) -> list[Array]:
            graph = node.subgraphs[at]
            results = self._graph(graph, given, scope if graph.outer else ChainMap(), trace)
            found = [result for result in results if result is not None]
            if len(found) < len(results):
                raise _Missing
            return found

        try:
            match op := node.op:
                case operators.If():
                    is_true = np.asarray(operands[0]).item()
                    return call(op.then if is_true else 1 - op.then, operands[1:])
                case operators.While():
                    while call(0, operands)[0].item():
                        trace.budget.iterate()
                        operands = call(1, operands)
                    return operands
                case operators.Loop() | operators.Scan():
                    return self._run_loop(node, operands, partial(call, 0), trace)
        except _Missing:
            return []
        raise Unsupported

    def _run_loop(
        self, node: Node, operands: Arrays, body: Callable[[Arrays], list[Array]], trace: Trace
    ) -> Arrays:
        """For a format that has Loop or Scan."""
        raise Unsupported


def by_position(operands: Arrays) -> dict[int, Array]:
    """Those that are there."""
    return {at: x for at, x in enumerate(operands) if x is not None}


def _detached(result: Array | None) -> Array | None:
    """A slice, such as a stream's state, would keep all that it is cut from in memory."""
    if isinstance(result, np.ndarray) and getattr(result.base, "size", 0) > result.size:
        return result.copy()
    return result


def _record(tensors: Sequence[Tensor | None], scope: _Scope, trace: Trace) -> None:
    for tensor in tensors if trace.records else ():
        if tensor and (x := scope[tensor]) is not None:
            trace.record(tensor, x)


def _may_round(node: Node) -> bool:
    """Whether it computes new numbers from the data. Weights are rounded once and for all."""
    op = node.op
    if isinstance(op, operators.Window):
        return op.kind != "max_pool"
    if isinstance(op, operators.Quantize):
        return node.data is not None and not node.data.is_stored
    if isinstance(op, operators.Resize):
        return op.mode != "nearest"
    return isinstance(
        op, operators.Elementwise | operators.Normalize | operators.Reduce | operators.Inferred
    )


class _Missing(Exception):
    """A subgraph could not compute an output. The trace already says why."""


def _probe(tensor: Tensor | None) -> str:
    key = tensor.key if tensor else ""
    return as_text(key) if isinstance(key, bytes) else str(key)
