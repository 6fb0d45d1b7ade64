"""Runs a model's graph on numpy arrays. Each format adds how its own operators compute."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import zip_longest
from typing import Any, ClassVar, NamedTuple

import numpy as np

from padtool import ops
from padtool._analysis.constants import output_values
from padtool._analysis.fills import FixedFill
from padtool._analysis.rules.pads import read_pad
from padtool._analysis.rules.windows import WindowReader
from padtool._analysis.sites import PadSite, WindowSite
from padtool._analysis.view import Origin, Origins, value_operands
from padtool._core.errors import PadtoolError, Unknown, Unsupported
from padtool._core.geometry import PadDim, Window
from padtool._core.lengths import Shape
from padtool._core.limits import MOST_CONSTANT_CELLS, MOST_REPEATS
from padtool._formats.model import Model
from padtool._graph import operators
from padtool._graph.graph import Graph, Node, Tensor, as_text
from padtool._graph.values import Array, Encoding, Operands, Value, Values, cells_of
from padtool._run.trace import (
    CELL_READ,
    FAILURES,
    OPERATOR_START,
    PYTHON_STEP,
    Cost,
    Port,
    SiteRun,
    Trace,
)

Arrays = Sequence[Array | None]
"""None stands for one that is left out, or could not be computed."""
Body = Callable[[Arrays], list[Array]]
"""Runs one round of a loop."""
_Scope = ChainMap[Tensor | None, Array | None]


class Given(dict[int, Array]):
    """The arrays that a node gets, by their positions. One that is left out has no entry."""

    @classmethod
    def of(cls, operands: Arrays) -> Given:
        return cls({at: x for at, x in enumerate(operands) if x is not None})

    def __missing__(self, at: int) -> Array:
        raise Unknown(f"it lacks input {at}")


def executor_for(model: Model) -> Executor:
    """Gives the executor of the main graph. Only that of the model's format is imported."""
    if model.format == "tflite":
        from padtool._run.tflite import TfliteExecutor

        return TfliteExecutor(model)
    from padtool._run.onnx import OnnxExecutor

    return OnnxExecutor(model)


def signature_executors(model: Model, usual: Executor) -> list[Executor]:
    """Gives an executor for each way to call the model. The first runs the main graph."""
    if model.format != "tflite":
        return [usual]
    from padtool._run.tflite import TfliteExecutor, signatures_of

    return [TfliteExecutor(model, signature) for signature in signatures_of(model)]


class _Foreseen(NamedTuple):
    """What the analysis knows of a node whose outputs have fixed sizes."""

    input_shapes: list[Shape | None]
    operands: Operands
    outputs: list[Value]
    cells: int
    """Those of the outputs."""


class Executor(ABC):
    """Runs one graph of a model. It computes an operator rightly, or says that it cannot."""

    inputs: list[Port]
    outputs: list[Port]
    harmless_obstacles: ClassVar[tuple[str, ...]]
    """The codes of what forbids a rewrite of a site, but not a run."""

    def __init__(self, model: Model, main: Graph, size: int) -> None:
        self.analysis, self.main = model.analysis.plain, main
        self.size = size
        """The bytes of the model's files."""
        self.signature: str | None = None
        """The name by which users call this graph, in a format that has such names."""
        self.steps = len(self.main.nodes)
        """How often a run ticks."""
        limits = Cost.allowed_for(size)
        self.most_input_cells = limits.most_cells
        self.most_multiply_adds = limits.most_multiply_adds
        """These are the limits of a run on made-up input."""
        self._windows = WindowReader()
        self._short: dict[Tensor, Array] = {}
        """Stored shapes, bounds and biases, which take longer to decode than to use."""
        self._known: dict[Node, _Foreseen | None] = {}

    @cached_property
    def origins(self) -> Origins:
        return Origins(self.analysis)

    @abstractmethod
    def encoding(self, tensor: Tensor) -> Encoding:
        """Tells how the integers of a tensor stand for real numbers, as far as the file says."""

    def version_faults(self, node: Node, dtype: str) -> list[str]:
        """Lists what a site uses, on data of this type, that its operator's version lacks."""
        return []

    @abstractmethod
    def for_runtime(self) -> bytes:
        """Gives the model with every probe within a runtime's reach."""

    @abstractmethod
    def _main_inputs(self, feeds: Mapping[str, Array], trace: Trace) -> Arrays: ...

    @abstractmethod
    def _load(self, tensor: Tensor, trace: Trace) -> Array | None:
        """Reads the content of a tensor that no node and no caller has given."""

    @abstractmethod
    def _parameters(self, node: Node, op: operators.WindowOp, given: Given) -> SiteRun:
        """Gives a window operator's weights and bias as real numbers, if they were computed."""

    @abstractmethod
    def _run_window(self, site: WindowSite, window: Window, given: Given, trace: Trace) -> Arrays:
        """Runs a site whose data and first output have their channels first."""

    @abstractmethod
    def _run_other(self, x: Operands, outputs: list[Value], given: Given, trace: Trace) -> Arrays:
        """Runs any other operator. `x` and `outputs` have the shapes of this run."""

    @abstractmethod
    def resized_part(self, node: Node, operands: Arrays, part: Sequence[slice]) -> Array:
        """Computes a part of a Resize's output, and reads no more of its data than that needs."""

    def mean_of_sums(self, node: Node, sums: Array, count: int) -> Array:
        """Rounds the sums of a quantised mean, in a format whose tensors carry their scale."""
        raise Unsupported

    def _run_loop(self, node: Node, operands: Arrays, body: Body, cost: Cost) -> Arrays:
        """Runs a Loop or a Scan, in a format that has them."""
        raise Unsupported

    def _title(self, node: Node) -> str:
        return node.op_name

    def probes(self) -> Mapping[Hashable, tuple[str, str]]:
        """Names the tensors that each site of the main graph reads and writes."""
        nodes = (node for node in self.main.nodes if node in self.analysis.site_of)
        return {n.key: (_probe(n.data), _probe(n.output)) for n in nodes if n.data and n.output}

    def run(self, feeds: Mapping[str, Array], trace: Trace) -> None:
        """Fills in the trace. What depends on an input that is not fed stays missing."""
        trace.start(self.size, feeds)
        graph = replace(self.main, outputs=[port.tensor for port in self.outputs])
        with np.errstate(all="ignore"):
            results = self._graph(graph, self._main_inputs(feeds, trace), ChainMap(), trace)
        pairs = zip(self.outputs, results, strict=True)
        trace.outputs = {port.name: value for port, value in pairs if value is not None}

    def constant(self, tensor: Tensor | None) -> Array | None:
        """Computes what a tensor holds in every run, or gives None."""
        if tensor is None or self.origins[tensor] is not Origin.CONSTANTS:
            return None
        trace, scope, origin = Trace(), _Scope(), self.analysis.view.origin
        trace.start(self.size, {})
        pending, waiting = [tensor := origin(tensor)], set[Tensor]()
        while pending:
            wanted, node = pending[-1], pending[-1].producer
            if wanted not in scope and (known := self.analysis.values[wanted].constant) is not None:
                scope[wanted] = known
            if wanted in scope or not node:
                scope[pending.pop()] = self._get(wanted, scope, trace, wanted.graph)
                continue
            sources = [each and origin(each) for each in value_operands(node)]
            if missing := [each for each in sources if each and each not in scope]:
                # What comes up again without its operands is computed from itself.
                if wanted in waiting:
                    return None
                waiting.add(wanted)
                pending += missing
                continue
            results: list[Array | None] = []
            with trace.running("", ""):
                types = (self.analysis.values[each].dtype for each in node.inputs[len(sources) :])
                samples = (np.zeros((), each) if each else None for each in types)
                operands = [*map(scope.get, sources), *samples]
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
        """Gives a window operator's weights and bias, as far as they are constants."""
        if isinstance(op := node.op, operators.WindowOp) and op.weights:
            operands = [None if t is node.data else self.constant(t) for t in node.inputs]
            with Trace().running("", ""):
                return self._parameters(node, op, Given.of(operands))
        return SiteRun()

    def _graph(self, graph: Graph, given: Arrays, outer: _Scope, trace: Trace) -> Arrays:
        own: dict[Tensor | None, Array | None] = dict.fromkeys(graph.inputs)
        own.update(zip(graph.inputs, given, strict=False))
        scope, reads = outer.new_child(own), dict[Tensor, int]()
        is_main = graph.key == self.main.key
        trace.entered.add(graph.key)
        _record(graph.inputs, own, trace)
        for node in graph.order:
            operands = [
                own[t] if t and t in own else self._get(t, scope, trace, node) for t in node.inputs
            ]
            try:
                results = self._step(node, operands, scope, trace)
            except FAILURES as error:
                results = ()
                trace.note_failure(*self._blamed(node), error)
            for at, tensor in enumerate(node.outputs):
                result = results[at] if at < len(results) else None
                if tensor and tensor.is_output:
                    result = _detached(result)
                is_probed = trace.forced and tensor and is_main
                own[tensor] = trace.settle(_probe(tensor), result) if is_probed else result
            _record(node.outputs, own, trace)
            for tensor in filter(None, node.inputs):
                reads[tensor] = count = reads.get(tensor, 0) + 1
                if count == len(tensor.readers) and not tensor.is_output:
                    own.pop(tensor, None)
            if is_main:
                trace.tick()
        return [self._get(t, scope, trace, graph) for t in graph.outputs]

    def _get(
        self, tensor: Tensor | None, scope: _Scope, trace: Trace, reader: Node | Graph
    ) -> Array | None:
        """Looks a tensor up or loads it. If that fails, the run stops at `reader`."""
        if tensor is None:
            return None
        if tensor in scope:
            return scope[tensor]
        if tensor in self._short:
            return self._short[tensor]
        try:
            content = self._load(tensor, trace)
        except FAILURES as error:
            trace.note_failure(*self._blamed(reader), error)
            return None
        if tensor.is_stored and content is not None and content.size <= MOST_CONSTANT_CELLS:
            self._short[tensor] = content
        return content

    def _blamed(self, at: Node | Graph) -> tuple[str, str]:
        """Gives the operator and the name that a stop reports."""
        return ("an output", at.label) if isinstance(at, Graph) else (self._title(at), at.name)

    def _step(self, node: Node, operands: Arrays, scope: _Scope, trace: Trace) -> Arrays:
        op = node.op
        self._start(trace.cost, cells_in([*operands]))
        if isinstance(op, operators.Call):
            return self._graph(node.subgraphs[-1], operands, ChainMap(), trace)
        if any(tensor and x is None for tensor, x in zip(node.inputs, operands, strict=True)):
            return []
        if (output := node.output) and output in node.inputs and output.is_stored:
            raise PadtoolError(f"it writes to its own constant '{output.name}'")
        if node.subgraphs:
            results = self._control_flow(node, operands, scope, trace)
        elif isinstance(op, operators.WindowOp | operators.ListedWindow):
            results = self._window(node, operands, trace)
        elif isinstance(op, operators.Pad):
            results = [self._pad(node, op, operands, trace)]
        else:
            results = self._other(node, operands, trace)
        trace.cost.cells += cells_in(results)
        # Shape arithmetic is exact, also where it is done in floats.
        is_exact = self.analysis.values[node.output].data is not None or not _may_round(node)
        if results and isinstance(results[0], np.ndarray) and not is_exact:
            return [trace.rounded(results[0]), *results[1:]]
        return results

    def _start(self, cost: Cost, cells_read: int) -> None:
        """Counts an operator, or a round of a loop. A large file pays for no endless loop."""
        cost.operators += 1
        if cost.operators > len(self.analysis.graph.nodes) + MOST_REPEATS:
            raise Unsupported(
                f"time for more than {MOST_REPEATS:,} steps of loops, padtool's limit"
            )
        cost.admit(multiply_adds=OPERATOR_START + CELL_READ * cells_read)

    def _foreseen(self, node: Node, operands: Arrays) -> _Foreseen | None:
        """Gives what the analysis knows, if the operands have the shapes that it expects."""
        if node not in self._known:
            values = self.analysis.values
            outputs = [values[tensor] for tensor in node.outputs if tensor]
            is_fixed = all(each.size is not None and None not in each.size for each in outputs)
            shapes = [values[tensor].shape if tensor else None for tensor in node.inputs]
            # A stream runs each node many times.
            self._known[node] = None
            if is_fixed:
                x = values.operands(node)
                self._known[node] = _Foreseen(shapes, x, outputs, _cells_of(outputs))
        found = self._known[node]
        is_alike = found and found.input_shapes == [getattr(x, "shape", None) for x in operands]
        return found if is_alike else None

    def _values(self, node: Node, operands: Arrays, is_typed: bool) -> Values:
        """Gives the analysis's values, with the shapes and short contents of this run."""
        values = Values(self.analysis.values)
        for tensor, x in zip(node.inputs, operands, strict=True):
            if isinstance(x, np.ndarray):
                values[tensor] = Value.holding(x.dtype.name if is_typed else "", x)
        return values

    def _other(self, node: Node, operands: Arrays, trace: Trace) -> Arrays:
        if foreseen := self._foreseen(node, operands):
            _, x, outputs, cells = foreseen
        else:
            x = self._values(node, operands, is_typed=True).operands(node)
            outputs = output_values(x)
            cells = _cells_of(outputs)
        trace.cost.admit(cells, _multiply_adds(node.op, operands, cells))
        return self._run_other(x, outputs, Given.of(operands), trace)

    def _pad(self, node: Node, op: operators.Pad, operands: Arrays, trace: Trace) -> Array:
        site = self.analysis.site_of.get(node)
        is_stored = all(tensor.is_stored for tensor in node.inputs[1:] if tensor)
        is_read = isinstance(site, PadSite) and site.is_constant and not site.obstacle
        if not (is_stored and is_read and self._foreseen(node, operands)):
            site, _ = read_pad(node, op, self._values(node, operands, is_typed=False))
        assert isinstance(site, PadSite)
        if site.obstacle:
            raise PadtoolError(site.obstacle.message)
        if site.pads is None or None in site.pads:
            raise Unknown("its amounts are not two whole numbers for each axis")
        x, widths = np.asarray(operands[0]), np.array(site.pads, np.int64).reshape(-1, 2)
        trace.cost.admit(cells_of(ops.pad_shape(x.shape, np.maximum(widths, 0))))
        if site.mode in ("reflect", "symmetric"):
            # numpy would go on mirroring, where onnxruntime and LiteRT fail.
            kept = x.shape + np.minimum(widths, 0).sum(1)
            if np.any(widths.max(1) > np.maximum(kept - (site.mode == "reflect"), 0)):
                raise ValueError("it mirrors more cells than its input has")
        if site.mode != "constant":
            return ops.pad(x, widths, str(site.mode))
        fill: object = site.fill.value if isinstance(site.fill, FixedFill) else 0
        if node.input(2):
            fill = np.asarray(operands[2]).reshape(())
        # A crop may take the whole axis here, as long as the sum leaves something.
        x = ops.pad(x, np.maximum(widths, 0), constant_values=fill)
        crops = zip(x.shape, np.minimum(widths, 0).tolist(), strict=True)
        return np.asarray(x[tuple(slice(-begin, n + end) for n, (begin, end) in crops)])

    def _window(self, node: Node, operands: Arrays, trace: Trace) -> Arrays:
        site, outputs = self.analysis.site_of.get(node), [self.analysis.values[node.output]]
        if not (site and self._foreseen(node, operands)):
            site, outputs = self._windows.read(node, self._values(node, operands, False), False)
        if site.obstacle and site.obstacle.code in ("unsupported_operator", "custom_operator"):
            raise Unsupported
        if site.obstacle and site.obstacle.code not in self.harmless_obstacles:
            raise PadtoolError(site.obstacle.message)
        if not isinstance(site, WindowSite):
            raise Unsupported
        op, given = site.layer.op, Given.of(operands)
        channel_axis = -1 if op.channels_last else 1
        x = np.asarray(given[op.data])
        given[op.data] = x = np.moveaxis(x, -1, 1) if op.channels_last else x
        window = site.window.resolved(x.shape[2:])
        channels = (outputs[0].size or x.shape)[channel_axis] or 1
        weights = np.size(given[op.weights.at]) if op.weights else 0
        trace.cost.admit(*_window_cost(window, x.shape, channels, weights))
        y, *more = self._run_window(site, window, given, trace)
        return [np.moveaxis(np.asarray(y), 1, -1) if op.channels_last else y, *more]

    def _control_flow(self, node: Node, operands: Arrays, scope: _Scope, trace: Trace) -> Arrays:
        def call(at: int, given: Arrays) -> list[Array]:
            graph = node.subgraphs[at]
            self._start(trace.cost, cells_read=0)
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
                        operands = call(1, operands)
                    return operands
                case operators.Loop() | operators.Scan():
                    return self._run_loop(node, operands, partial(call, 0), trace.cost)
        except _Missing:
            return []
        raise Unsupported


def window_keywords(window: Window) -> dict[str, Any]:
    """Gives the arguments with which an operator of `padtool.ops` has this resolved window."""
    first = window.axes[0]
    keywords: dict[str, Any] = {
        "padding": PadDim.from_pairs(axis.pads for axis in window.axes),
        "strides": window.strides,
        "dilations": window.dilations,
    }
    if first.transposed:
        keywords["output_padding"] = [axis.output_padding for axis in window.axes]
    if first.ceil_mode:
        keywords["ceil_mode"] = True
    return keywords


def cropped_to(
    x: Array, cells: Mapping[int, Array], part: Sequence[slice]
) -> tuple[Array, list[int]]:
    """Crops some axes to the span of these cells, and others to `part`. Gives where each starts."""
    cuts = list(part)
    for axis, read in cells.items():
        end = x.shape[axis] - 1
        first, last = np.clip([read.min(initial=end), read.max(initial=0)], 0, end)
        cuts[axis] = slice(first, last + 1)
    return x[tuple(cuts)], [cut.start or 0 for cut in cuts]


def cells_in(value: object) -> int:
    """Counts the cells of an array, or of a list of arrays. Anything else has none."""
    if isinstance(value, list):
        return sum(map(cells_in, value))
    return getattr(value, "size", 0)


def _cells_of(values: Sequence[Value]) -> int:
    return sum(cells_of(value.size or ()) for value in values)


def _window_cost(
    window: Window, shape: tuple[int, ...], output_channels: int, weights: int
) -> tuple[int, int]:
    """Gives the cells of a site's largest array, and its multiply-adds."""
    images, channels, *size = shape
    output_size = [span.length for span in window.spans(size)]
    padded = [n + sum(axis.pads) for n, axis in zip(size, window.axes, strict=True)]
    output, taps = cells_of((images, output_channels, *output_size)), cells_of(window.kernel)
    if window.axes[0].transposed:
        # It adds each tap's share to the output in turn.
        places = cells_of((images, *size))
        return output, places * (weights + CELL_READ * taps * output_channels) + taps * PYTHON_STEP
    places = cells_of((images, *output_size))
    largest = max(output, cells_of((images, channels, *padded)))
    return largest, places * (weights + CELL_READ * taps * channels)


def _multiply_adds(op: operators.Operator, operands: Arrays, cells: int) -> int:
    """Gives those of an operator that is no site, and has this many output cells."""
    if isinstance(op, operators.Product):
        # The sizes of m x k, k x n and their product multiply to the square of m k n.
        return math.isqrt(cells * math.prod(sorted(map(cells_in, operands))[-2:]))
    if isinstance(op, operators.Recurrent) and operands:
        steps = cells_of(getattr(operands[0], "shape", ())[:-1])
        return steps * (PYTHON_STEP + cells_in([*operands[1:3]]))
    return 0


def _detached(result: Array | None) -> Array | None:
    """Copies a slice, such as a stream's state, so that what it is cut from can be freed."""
    if isinstance(result, np.ndarray) and getattr(result.base, "size", 0) > result.size:
        return result.copy()
    return result


def _record(
    tensors: Sequence[Tensor | None], held: Mapping[Tensor | None, Array | None], trace: Trace
) -> None:
    for tensor in tensors if trace.records else ():
        if tensor and (x := held[tensor]) is not None:
            trace.record(tensor, x)


def _may_round(node: Node) -> bool:
    """Tells whether it computes new numbers from the data. Weights are rounded once and for all."""
    op = node.op
    if isinstance(op, operators.WindowOp):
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
