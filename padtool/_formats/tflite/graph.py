"""The tensors, nodes and subgraphs of a TFLite file."""

from __future__ import annotations

import graphlib
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from tflite import TensorType

from padtool._analysis.rules.facts import is_misfit
from padtool._core.errors import PadtoolError, Unknown
from padtool._core.geometry import AxisSizes, Size, Window, admits
from padtool._core.lengths import known, with_unknowns
from padtool._core.limits import check_rank
from padtool._core.notes import Cause, Note
from padtool._formats.tflite import operators
from padtool._formats.tflite.file import (
    DTYPES,
    GEOMETRY_SLOTS,
    OMITTED,
    OPTION_LAYOUTS,
    PADDING_SLOT,
    TYPE_NAMES,
    File,
    ModelSlot,
    Operator,
    OperatorSlot,
    SubgraphSlot,
    TensorEntry,
    TensorSlot,
    out_of_order,
)
from padtool._formats.tflite.flatbuffer import Damaged
from padtool._graph import operators as ops
from padtool._graph.graph import Graph, ModelGraph, ModelInput, Node, Review, Tensor
from padtool._graph.values import INDEX_TYPES, Operands, Value, is_short

NEWER_SCHEMA = Note(
    "newer_schema",
    "The file has fields of a newer TFLite schema that a rewrite would lose. Update padtool.",
)
_CALLEE_SLOTS = {"IF": (0, 1), "WHILE": (0, 1), "CALL_ONCE": (0,), "STABLEHLO_COMPOSITE": (1,)}
_SAME_SHAPE = ("DYNAMIC_UPDATE_SLICE", "DENSIFY", "REVERSE_SEQUENCE")
_SIZED_BY_DATA = ("UNIQUE", "WHERE", "STRIDED_SLICE")
"""A STRIDED_SLICE has no rule only if its ends count from its starts."""


@dataclass(eq=False, kw_only=True)
class TfliteGraph(Graph):
    key: int
    file: File

    @cached_property
    def out_of_order(self) -> set[Tensor | None]:
        return {self.tensors[at] for at in out_of_order(self.file.subgraphs[self.key])}


class TfliteTensor(Tensor):
    __slots__ = ("entry",)
    graph: TfliteGraph
    key: int

    def __init__(self, graph: TfliteGraph, key: int, entry: TensorEntry) -> None:
        super().__init__(graph, key)
        self.entry = entry

    @property
    def name(self) -> str:
        return self.entry.name

    @property
    def declared_type(self) -> str:
        return TYPE_NAMES.get(self.entry.type, "")

    @property
    def declared_size(self) -> Size | None:
        return self.entry.declared

    @property
    def is_stored(self) -> bool:
        return self.entry.is_stored

    @property
    def zero_point(self) -> int | None:
        return self.entry.zero_point

    @property
    def scale(self) -> float | None:
        return self.entry.scales[0] if len(self.entry.scales) == 1 else None

    @property
    def encoding(self) -> Hashable:
        return self.entry.encoding

    def stored_value(self) -> Value:
        entry, table = self.entry, self.entry.table
        if entry.size != entry.shape:
            cause = Cause(f"the size of '{entry.name}' is dynamic")
            return Value(self.declared_type, with_unknowns(entry.size, cause))
        unread, size = _unread(entry.type, entry.shape)
        is_plain = not table.number(TensorSlot.IS_VARIABLE, "B") and not table.field(
            TensorSlot.SPARSITY
        )
        if size is None or not is_plain or len(entry.content) < size:
            return unread
        raw = table.bytes_at(entry.content.start, size)
        return Value(unread.dtype, entry.shape, np.ndarray(entry.shape, DTYPES[entry.type], raw))


@lru_cache(maxsize=256)
def _unread(type_code: int, shape: tuple[int, ...]) -> tuple[Value, int | None]:
    """Describes a stored tensor, and counts the bytes of its content if that is worth reading."""
    dtype = DTYPES.get(type_code)
    check_rank(shape)
    size = math.prod(shape) * dtype.itemsize if dtype is not None and is_short(shape) else None
    return Value(TYPE_NAMES.get(type_code, ""), shape), size


class TfliteNode(Node):
    __slots__ = "operator", "window_options"
    graph: TfliteGraph
    operator: Operator
    window_options: tuple[int, ...]
    """The numbers in a window operator's options. Other operators have none."""

    @property
    def name(self) -> str:
        """The name of its output, since operators have none."""
        return (self.output and self.output.name) or f"{self.graph.label}/operator {self.index}"

    @property
    def op_name(self) -> str:
        return self.operator.code.name

    def input_entry(self, at: int) -> TensorEntry:
        if not isinstance(tensor := self.input(at), TfliteTensor):
            raise PadtoolError(f"{self.op_name} lacks input {at}")
        return tensor.entry

    def output_entry(self) -> TensorEntry:
        if not isinstance(self.output, TfliteTensor):
            raise PadtoolError(f"{self.op_name} has no output")
        return self.output.entry

    def settings(self) -> Hashable:
        data, output = self.data, self.output
        options = without_geometry(self.op_name, self.window_options)
        return self.op_name, *options, data and data.encoding, output and output.encoding

    @property
    def uses_newer_schema(self) -> bool:
        """Whether a table that a rewrite copies slot by slot has a slot of unknown type."""
        file, options = self.graph.file, self.operator.options
        window = operators.WINDOWS.get(self.op_name)
        return not (
            file.root.fits(ModelSlot.LAYOUT)
            and file.subgraphs[self.graph.key].table.fits(SubgraphSlot.LAYOUT)
            and self.operator.table.fits(OperatorSlot.LAYOUT)
            and (not window or (options and options.fits(OPTION_LAYOUTS[window.options])))
        )

    def output_type(self, inputs: Sequence[Value]) -> str:
        return self.output.declared_type if self.output else ""

    def infer(self, inputs: Sequence[Value]) -> list[Value]:
        x, name = Operands(self, inputs), self.op_name
        if not isinstance(self.op, ops.Inferred | ops.ListedWindow) or name in _SIZED_BY_DATA:
            return []
        try:
            if isinstance(self.op, ops.Recurrent):
                # The recurrent weights have one column for each output channel.
                channels = x[2 if name.endswith("RNN") else 6].dims[-1:]
                return [Value(shape=x[0].dims[:-1] + channels)]
            return [Value(shape=x[0].dims)] if name in _SAME_SHAPE else _as_stored(x)
        except Unknown:
            return []

    def is_refused(self, inputs: Sequence[Value]) -> bool:
        # LiteRT checks the sizes of every operator, in branches too, before it runs any.
        return is_misfit(Operands(self, inputs))

    def review(self, window: Window, size: AxisSizes) -> Review:
        is_same = window.axes[0].is_same and self.op_name in operators.WINDOWS
        return Review(NEWER_SCHEMA if is_same and self.uses_newer_schema else None)

    def check_pad(self, inputs: Sequence[Value]) -> None:
        name, amounts = self.op_name, Operands(self, inputs)[1].data
        if not self.output:
            raise PadtoolError(f"{name} has no output")
        mode = self.operator.accessor("MirrorPadOptions").Mode() if name == "MIRROR_PAD" else 0
        if mode not in (0, 1):
            raise PadtoolError(f"unknown MIRROR_PAD mode {mode}")
        if self.input_entry(1).type not in (TensorType.INT32, TensorType.INT64):
            raise PadtoolError(f"the amounts of a {name} must be int32 or int64")
        if amounts is None:
            return
        rank = amounts.size // 2 if inputs[0].shape is None else len(inputs[0].shape)
        if amounts.shape != (rank, 2):
            raise PadtoolError(f"the amounts of a {name} must be one pair for each axis")
        if any(isinstance(cell, int) and cell < 0 for cell in amounts.ravel().tolist()):
            raise PadtoolError(f"the amounts of a {name} must not be negative")


def _as_stored(x: Operands) -> list[Value]:
    """Believes the stored output shapes, but only if the file is right about the inputs."""
    inputs = [
        (tensor, value) for tensor, value in zip(x.node.inputs, x.inputs, strict=True) if tensor
    ]
    stored = [tensor.declared_size or () for tensor, _ in inputs]
    for (tensor, value), size in zip(inputs, stored, strict=True):
        may_hold_a_size = tensor.declared_type in INDEX_TYPES and len(size) < 2
        if may_hold_a_size and not tensor.is_stored:
            return []
        if size and not admits(size, known(value.with_rank(len(size)))):
            return []
    sizes = [tensor.declared_size if tensor else None for tensor in x.node.outputs]
    if any(None in size[1:] for size in stored):
        # An output with no open length then shows only that the file's signatures stop here.
        sizes = [size if size and None in size[1:] else None for size in sizes]
    cause = x.cause()
    return [Value(shape=None if s is None else with_unknowns(s, cause), cause=cause) for s in sizes]


def _window_options(operator: Operator) -> tuple[int, ...]:
    window = operators.WINDOWS.get(operator.code.name)
    if not window or not operator.options:
        return ()
    return operator.options.all_numbers(OPTION_LAYOUTS[window.options], default=-999)


@lru_cache(maxsize=256)
def without_geometry(op_name: str, options: tuple[int, ...]) -> tuple[int, ...]:
    window = operators.WINDOWS.get(op_name)
    slots = GEOMETRY_SLOTS[window.options].values() if window else ()
    geometry = {PADDING_SLOT}.union(*slots)
    return tuple(number for slot, number in enumerate(options) if slot not in geometry)


def read_graph(file: File) -> ModelGraph:
    graphs = [
        TfliteGraph(
            key=at,
            label=entry.name or (f"subgraph {at}" if at else "main"),
            is_shared=True,
            file=file,
        )
        for at, entry in enumerate(file.subgraphs)
    ]
    windows: dict[Hashable, ops.Operator] = {}
    for graph in graphs:
        _read(graph, graphs, windows)
    callees = {
        graph: [inner for node in graph.nodes for inner in node.subgraphs] for graph in graphs
    }
    try:
        graphlib.TopologicalSorter[Graph](dict(callees.items())).prepare()
    except graphlib.CycleError:
        raise PadtoolError("a subgraph calls itself") from None
    called = {inner for found in callees.values() for inner in found}
    inputs = [
        ModelInput(tensor, aliases.get(tensor.key, ()))
        for at, aliases in file.aliases.items()
        for tensor in graphs[at].inputs
        if isinstance(tensor, TfliteTensor)
    ]
    roots = [graph for graph in graphs if graph.key in file.aliases or graph not in called]
    nodes = [node for graph in graphs for node in graph.nodes]
    output_aliases = [name for ports in file.returned.values() for _, name in ports]
    return ModelGraph(roots, nodes, inputs, len(file.data), output_aliases)


def _read(
    graph: TfliteGraph, graphs: Sequence[Graph], windows: dict[Hashable, ops.Operator]
) -> None:
    stored = graph.file.subgraphs[graph.key]
    graph.tensors = {at: TfliteTensor(graph, at, entry) for at, entry in enumerate(stored.tensors)}
    find = graph.tensors.get
    graph.inputs, graph.outputs = list(map(find, stored.inputs)), list(map(find, stored.outputs))
    graph.nodes = graph.order = []
    for at, operator in enumerate(stored.operators):
        node = TfliteNode(
            graph, at, list(map(find, operator.inputs)), list(map(find, operator.outputs))
        )
        node.operator, options = operator, operator.options
        callees = [
            options.number(slot, "i") for slot in _CALLEE_SLOTS.get(node.op_name, ()) if options
        ]
        if not all(0 <= callee < len(graphs) for callee in callees):
            raise Damaged(f"{node.op_name} '{node.name}' calls a subgraph that the file lacks")
        node.subgraphs = [graphs[callee] for callee in callees]
        node.window_options = numbers = _window_options(operator)
        if numbers:
            options_type = operator.table.number(OperatorSlot.OPTIONS_TYPE, "B")
            key = (
                operator.code.name,
                operator.code.version,
                options_type,
                numbers,
                node.uses_newer_schema,
            )
            node.op = windows.get(key) or windows.setdefault(key, operators.decode(operator, ()))
        else:
            node.op = operators.decode(operator, stored.tensors)
        graph.nodes.append(node)
    # A signature may return a tensor that is no output of its subgraph.
    returned = (find(at) for at, _ in graph.file.returned.get(graph.key, ()))
    for tensor in filter(None, (*graph.outputs, *returned)):
        tensor.is_output = True


def tflite_node(node: Node) -> TfliteNode:
    assert isinstance(node, TfliteNode)
    return node


def index_of(tensor: Tensor | None) -> int:
    return tensor.key if isinstance(tensor, TfliteTensor) else OMITTED
