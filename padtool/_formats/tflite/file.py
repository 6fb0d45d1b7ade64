"""The structure of a TFLite file, with every reference and index checked. Weights stay unread."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Sized
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import tflite

from padtool._core.errors import PadtoolError
from padtool._core.geometry import Size
from padtool._core.limits import MOST_NODES, check_rank
from padtool._formats.tflite.schema import (
    OPERATOR_NAMES,
    TYPE_NAMES,
    BufferSlot,
    CodeSlot,
    ExternalGroupSlot,
    MetadataSlot,
    ModelSlot,
    OperatorSlot,
    QuantisationSlot,
    SignatureSlot,
    SubgraphSlot,
    TensorSlot,
)
from padtool._formats.tflite.table import Damaged, Number, Reading, Table, check_span, follow
from padtool._graph.graph import as_text
from padtool._graph.values import INTEGERS
from padtool._io.files import Buffer

OMITTED = -1
_FREE_READS, _READS_PER_BYTE = 1 << 18, 8
_TABLE_OF_DEFAULTS = b"\x04\x00\x04\x00\x04\x00\x00\x00", 4


class TensorEntry(NamedTuple):
    table: Table
    name: str
    type: int
    shape: tuple[int, ...]
    """As stored: with a placeholder for each dynamic length."""
    size: Size
    """With None for each dynamic length."""
    content: range
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]

    @property
    def encoding(self) -> tuple[object, ...]:
        """Equal on two tensors if the same bytes mean the same numbers."""
        return self.type, str(self.scales), self.zero_points

    @property
    def zero_point(self) -> int | None:
        """None unless it holds quantised integers."""
        if self.scales and TYPE_NAMES.get(self.type) in INTEGERS:
            return self.zero_points[0] if self.zero_points else 0
        return None

    @property
    def declared(self) -> Size | None:
        """`size`, or None where the file does not even give the rank."""
        has_rank = self.size or self.table.number(TensorSlot.HAS_RANK, "B")
        return self.size if has_rank else None

    @property
    def is_stored(self) -> bool:
        return bool(self.content or self.table.number(TensorSlot.EXTERNAL_BUFFER, "I"))


@dataclass(frozen=True)
class Code:
    table: Table
    name: str
    version: int


class Operator(NamedTuple):
    table: Table
    code: Code
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options: Table | None
    custom_options: tuple[range, ...]
    """In the flatbuffer, behind it, or in neither place."""

    def accessor(self, name: str) -> Any:
        """Its options in their generated class. As in LiteRT, another type counts as absent."""
        accessor = getattr(tflite, name)()
        stored_type = self.table.number(OperatorSlot.OPTIONS_TYPE, "B")
        if self.options and stored_type == getattr(tflite.BuiltinOptions, name):
            accessor.Init(*self.options.detached())
        else:
            accessor.Init(*_TABLE_OF_DEFAULTS)
        return accessor

    def option_numbers(self, slot: int) -> tuple[int, ...]:
        """A shape, or a list of axes."""
        if not self.options:
            return ()
        check_rank(self.options.span(slot, 4)[::4])
        return self.options.numbers(slot)


@dataclass(frozen=True)
class Subgraph:
    table: Table
    name: str
    tensors: list[TensorEntry]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    operators: list[Operator]


class File:
    def __init__(self, data: Buffer) -> None:
        self.data = data
        reading = Reading(_FREE_READS + _READS_PER_BYTE * len(data))
        self.root = root = Table(data, follow(data, 0), reading)
        root.string(ModelSlot.DESCRIPTION)
        self.outside: dict[Number, range] = {}
        """The data behind the flatbuffer, by the field that counts its position from byte 0."""
        self.buffer_tables = root.tables(ModelSlot.BUFFERS)
        self.buffers = [
            table.span(BufferSlot.DATA) or self._outside(table, BufferSlot.OFFSET, BufferSlot.SIZE)
            for table in self.buffer_tables
        ]
        self.codes = [_code(table) for table in root.tables(ModelSlot.CODES)]
        self._operator_count = 0
        self.subgraphs = [self._subgraph(table) for table in root.tables(ModelSlot.SUBGRAPHS)]
        if not self.subgraphs:
            raise Damaged("it has no subgraph")
        self.metadata = [
            (table, as_text(table.string(MetadataSlot.NAME)))
            for table in root.tables(ModelSlot.METADATA)
        ]
        self.numbers_its_operators = any(
            name == "model_control_dependencies" for _, name in self.metadata
        )
        self.aliases: dict[int, dict[int, list[str]]] = {0: {}}
        """For each subgraph that a user can call, the names that signatures give its inputs."""
        self.returned: dict[int, list[tuple[int, str]]] = {}
        """For each such subgraph, the tensors that signatures give back, and by which names."""
        for signature in root.tables(ModelSlot.SIGNATURES):
            self._signature(signature)
        self.external_groups = [
            os.fsdecode(table.string(ExternalGroupSlot.NAME))
            for table in root.tables(ModelSlot.EXTERNAL_GROUPS)
        ]
        """Each is a file that holds weights, unless the application supplies them by this name."""
        self.flatbuffer_end = reading.end
        """A little too early if the flatbuffer ends in something that padtool does not read."""
        # A run reads some tables again for each visit, and has limits of its own.
        reading.bytes_left = math.inf

    def metadata_span(self, entry: Table) -> range:
        index = entry.number(MetadataSlot.BUFFER, "I")
        return self.buffers[index] if index < len(self.buffers) else range(0)

    def _outside(self, table: Table, offset_slot: int, size_slot: int) -> range:
        """Data that lies behind the flatbuffer. Offsets 0 and 1 mean none."""
        at = table.field(offset_slot)
        if at is None or (offset := table.number(offset_slot, "Q")) <= 1:
            return range(0)
        span = check_span(self.data, offset, table.number(size_slot, "Q"))
        self.outside[Number(at, "Q", offset)] = span
        return span

    def _subgraph(self, table: Table) -> Subgraph:
        self._operator_count += len(table.span(SubgraphSlot.OPERATORS, 4)) // 4
        if self._operator_count > MOST_NODES:
            raise PadtoolError(f"the model has more than {MOST_NODES:,} nodes, padtool's limit")
        tensors = [self._tensor(entry) for entry in table.tables(SubgraphSlot.TENSORS)]
        operators = [self._operator(entry) for entry in table.tables(SubgraphSlot.OPERATORS)]
        inputs, outputs = table.numbers(SubgraphSlot.INPUTS), table.numbers(SubgraphSlot.OUTPUTS)
        used = set(inputs).union(outputs, *(o.inputs + o.outputs for o in operators))
        _check_indices(used - {OMITTED}, tensors, "tensor")
        name = as_text(table.string(SubgraphSlot.NAME))
        return Subgraph(table, name, tensors, inputs, outputs, operators)

    def _tensor(self, table: Table) -> TensorEntry:
        shape = table.numbers(TensorSlot.SHAPE)
        size = _size(shape, table.numbers(TensorSlot.SIGNATURE))
        buffer = table.number(TensorSlot.BUFFER, "I")
        if buffer and buffer >= len(self.buffers):
            raise _missing(buffer, self.buffers, "buffer")
        table.table(TensorSlot.SPARSITY)
        scales: tuple[float, ...] = ()
        zero_points: tuple[int, ...] = ()
        if quantisation := table.table(TensorSlot.QUANTISATION):
            quantisation.span(QuantisationSlot.MIN, 4)
            quantisation.span(QuantisationSlot.MAX, 4)
            scales = quantisation.numbers(QuantisationSlot.SCALE, "f")
            zero_points = quantisation.numbers(QuantisationSlot.ZERO_POINT, "q")
        return TensorEntry(
            table,
            as_text(table.string(TensorSlot.NAME)),
            table.number(TensorSlot.TYPE, "b"),
            shape,
            size,
            self.buffers[buffer] if buffer else range(0),
            scales,
            zero_points if scales else (),
        )

    def _operator(self, table: Table) -> Operator:
        code = table.number(OperatorSlot.CODE, "I")
        if code >= len(self.codes):
            raise _missing(code, self.codes, "operator code")
        custom_options = (
            table.span(OperatorSlot.CUSTOM_OPTIONS),
            self._outside(
                table, OperatorSlot.LARGE_OPTIONS_OFFSET, OperatorSlot.LARGE_OPTIONS_SIZE
            ),
        )
        return Operator(
            table,
            self.codes[code],
            table.numbers(OperatorSlot.INPUTS),
            table.numbers(OperatorSlot.OUTPUTS),
            table.table(OperatorSlot.OPTIONS) or table.table(OperatorSlot.OPTIONS_2),
            tuple(filter(None, custom_options)),
        )

    def _signature(self, table: Table) -> None:
        subgraph = table.number(SignatureSlot.SUBGRAPH, "I")
        _check_indices([subgraph], self.subgraphs, "subgraph")
        table.string(SignatureSlot.KEY)
        for port in table.tables(SignatureSlot.OUTPUTS):
            name = as_text(port.string(SignatureSlot.PORT_NAME))
            tensor = port.number(SignatureSlot.PORT_TENSOR, "I")
            self.returned.setdefault(subgraph, []).append((tensor, name))
        names = self.aliases.setdefault(subgraph, {})
        for port in table.tables(SignatureSlot.INPUTS):
            tensor = port.number(SignatureSlot.PORT_TENSOR, "I")
            names.setdefault(tensor, []).append(as_text(port.string(SignatureSlot.PORT_NAME)))


@lru_cache(maxsize=256)
def _size(shape: tuple[int, ...], signature: tuple[int, ...]) -> Size:
    """LiteRT runs with `shape` wherever the signature does not say -1."""
    check_rank(shape)
    pairs = zip(shape, signature if len(signature) == len(shape) else shape, strict=True)
    return tuple(None if min(pair) < 0 else pair[0] for pair in pairs)


def _code(table: Table) -> Code:
    # Old files set only the deprecated field, which saturates in new ones.
    code = max(table.number(CodeSlot.DEPRECATED, "b"), table.number(CodeSlot.BUILTIN, "i"))
    name = OPERATOR_NAMES.get(code, f"BUILTIN_{code}")
    custom = as_text(table.string(CodeSlot.CUSTOM))
    version = table.number(CodeSlot.VERSION, "i", default=1)
    return Code(table, f"CUSTOM:{custom}" if name == "CUSTOM" else name, version)


def _check_indices(indices: Iterable[int], items: Sized, what: str) -> None:
    for index in indices:
        if not 0 <= index < len(items):
            raise _missing(index, items, what)


def _missing(index: int, items: Sized, what: str) -> Damaged:
    return Damaged(f"it refers to {what} {index}, and has {len(items)}")
