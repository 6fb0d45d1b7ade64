"""Runs a TFLite model on the reference executor."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from padtool._analysis.analysis import Analysis
from padtool._analysis.sites import WindowSite
from padtool._core.errors import PadtoolError, Unsupported
from padtool._formats.tflite.arrays import dtype_of, encoding_of, load, stored
from padtool._formats.tflite.file import OMITTED, File
from padtool._formats.tflite.graph import (
    TfliteGraph,
    TfliteNode,
    TfliteTensor,
    tflite_node,
)
from padtool._formats.tflite.schema import DTYPES, ModelSlot, SignatureSlot, TensorSlot
from padtool._formats.tflite.table import Table
from padtool._graph import operators
from padtool._graph.graph import Node, Tensor, as_text
from padtool._graph.operands import Operands
from padtool._graph.values import Array, Encoding, Value, cells_of
from padtool._run.executor import Arrays, Executor, by_position
from padtool._run.runs import Port, SiteRun, Trace
from padtool._run.tflite import kernels, site_kernels

_CONTAINER_SLOT, _NAME_SLOT = 0, 1
_RANDOM = "MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"


class Signature(NamedTuple):
    """A way to call a subgraph, with the names that it gives to tensors."""

    key: str | None
    subgraph: int
    inputs: Mapping[int, list[str]]
    outputs: Mapping[int, list[str]]


def signatures_of(file: File, analysis: Analysis) -> list[Signature]:
    """With one for each subgraph that no operator calls. Those of the first subgraph come first."""

    def names(table: Table, slot: int, subgraph: int) -> dict[int, list[str]]:
        found: dict[int, list[str]] = {}
        for port in table.tables(slot):
            at = port.number(SignatureSlot.PORT_TENSOR, "I")
            if at < len(file.subgraphs[subgraph].tensors):
                found.setdefault(at, []).append(as_text(port.string(SignatureSlot.PORT_NAME)))
        return found

    found = []
    for table in file.root.tables(ModelSlot.SIGNATURES):
        key, at = (
            as_text(table.string(SignatureSlot.KEY)),
            table.number(SignatureSlot.SUBGRAPH, "I"),
        )
        ports = (names(table, slot, at) for slot in (SignatureSlot.INPUTS, SignatureSlot.OUTPUTS))
        found.append(Signature(key, at, *ports))
    named = {each.subgraph for each in found}
    roots = (graph.key for graph in analysis.graph.roots if isinstance(graph, TfliteGraph))
    found += [Signature(None, at, {}, {}) for at in roots if at not in named]
    return sorted(found, key=lambda each: each.subgraph)


class TfliteExecutor(Executor):
    """Probes are tensor numbers, since names need not be unique."""

    harmless_obstacles = ("newer_schema",)

    def __init__(self, file: File, analysis: Analysis, signature: Signature | None = None) -> None:
        """Without a signature it runs the first subgraph."""
        signature = signature or Signature(None, 0, file.aliases[0], {})
        main = next(graph for graph in analysis.graph.roots if graph.key == signature.subgraph)
        super().__init__(analysis, main, len(file.data))
        self.signature = signature.key
        self._file, self._stored = file, file.subgraphs[signature.subgraph]
        self._names = Counter(tensor.name for tensor in self._stored.tensors)
        # A signature may return a tensor that is no output of its subgraph.
        extra = [at for at in signature.outputs if at not in self._stored.outputs]
        self.inputs, self.outputs = (
            [self._port(at, aliases) for at in ports if at != OMITTED]
            for ports, aliases in (
                (self._stored.inputs, signature.inputs),
                ((*self._stored.outputs, *extra), signature.outputs),
            )
        )
        self._variables: dict[Hashable, Array] = {}

    def _port(self, at: int, aliases: Mapping[int, list[str]]) -> Port:
        entry = self._stored.tensors[at]
        name = entry.name if self._names[entry.name] == 1 else f"{entry.name}#{at}"
        tensor, dtype = self.main.tensors[at], DTYPES.get(entry.type)
        return Port(
            name, tensor, entry.declared, dtype, encoding_of(entry), (*aliases.get(at, ()),)
        )

    def probes(self) -> Mapping[Hashable, tuple[str, str]]:
        sites = (site for site in self.analysis.sites if site.output_size)
        compared = {site.node.key for site in sites if not _is_hybrid(tflite_node(site.node))}
        return {key: pair for key, pair in super().probes().items() if key in compared}

    def encoding(self, tensor: Tensor) -> Encoding:
        assert isinstance(tensor, TfliteTensor)
        return encoding_of(tensor.entry)

    def for_runtime(self) -> bytes:
        return self._file.data[:]

    def _main_inputs(self, feeds: Mapping[str, Array], trace: Trace) -> Arrays:
        self._variables = {}
        given = {port.tensor: feeds.get(port.name) for port in self.inputs}
        return list(map(given.get, self.main.inputs))

    def _load(self, tensor: Tensor, trace: Trace) -> Array:
        assert isinstance(tensor, TfliteTensor)
        entry = tensor.entry
        is_variable = entry.table.number(TensorSlot.IS_VARIABLE, "B")
        if is_variable or entry.table.field(TensorSlot.SPARSITY):
            trace.budget.check_room(cells_of(entry.shape))
            trace.budget.cells += cells_of(entry.shape)
        if is_variable:
            return stored(entry, np.zeros(entry.shape))
        if entry.is_stored and not entry.content:
            raise Unsupported("external buffers")
        if not entry.content and 0 not in entry.shape:
            raise PadtoolError(f"no earlier operator writes '{entry.name}'")
        trace.budget.spend(len(entry.content))
        return load(self._file, entry)

    def _parameters(self, node: Node, op: operators.Window, operands: Arrays) -> SiteRun:
        return site_kernels.parameters(tflite_node(node), by_position(operands))

    def _run_window(self, site: WindowSite, x: Array, operands: Arrays, trace: Trace) -> Arrays:
        return [site_kernels.run(site, x, by_position(operands), trace)]

    def _run_other(
        self, x: Operands, outputs: list[Value], operands: Arrays, trace: Trace
    ) -> Arrays:
        node, given = tflite_node(x.node), by_position(operands)
        if node.op_name == "VAR_HANDLE":
            options = node.operator.options
            names = [options.string(slot) for slot in (_CONTAINER_SLOT, _NAME_SLOT) if options]
            return [np.array(repr(names))]
        if node.op_name == "READ_VARIABLE":
            return [self._variables[given[0].item()]]
        if node.op_name == "ASSIGN_VARIABLE":
            self._variables[given[0].item()] = given[1]
            return []
        if node.op_name in _RANDOM:
            return [_drawn(node, given, trace).astype(dtype_of(node.output_entry()))]
        shapes = [value.shape for value in outputs if value.shape is not None]
        return kernels.run(x, shapes, given, trace.budget)


def _drawn(node: TfliteNode, given: Mapping[int, Array], trace: Trace) -> Array:
    if node.op_name == "MULTINOMIAL":
        trace.budget.check_room(cells_of((len(given[0]), given[1].item())))
        return trace.draws.classes(given[0], given[1].item())
    trace.budget.check_room(cells_of(shape := given[0].tolist()))
    is_uniform = node.op_name == "RANDOM_UNIFORM"
    return trace.draws.uniform(shape) if is_uniform else trace.draws.normal(shape)


def _is_hybrid(node: TfliteNode) -> bool:
    """With integer weights a float input is quantised, which each kernel does in its own way."""
    if not isinstance(node.op, operators.Window) or not node.input(1):
        return False
    return bool(node.input_entry(1).scales) and not node.output_entry().scales
