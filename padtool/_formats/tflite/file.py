"""Parses a TFLite file, with every reference and index checked. Weights are read on request.

The slots and layouts are those of TFLite's schema.fbs.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import tflite

from padtool._core.errors import PadtoolError, Unsupported
from padtool._core.geometry import Size
from padtool._core.limits import MOST_NODES, check_rank, most_bytes_read
from padtool._formats.tflite.flatbuffer import (
    Damaged,
    Number,
    SharedByTables,
    Table,
    check_span,
    follow,
)
from padtool._graph.graph import as_text
from padtool._graph.values import FLOATS, INTEGERS, Array
from padtool._io.files import Buffer

OMITTED = -1
_TABLE_OF_DEFAULTS = b"\x04\x00\x04\x00\x04\x00\x00\x00", 4
_INDEX_LETTERS = {1: "i", 2: "H", 3: "B"}
OPERATOR_NAMES = {
    code: name for name, code in vars(tflite.BuiltinOperator).items() if not name.startswith("_")
}
LAST_DEPRECATED_CODE = 127
DTYPES: dict[int, np.dtype[np.generic]] = {
    getattr(tflite.TensorType, name.upper()): np.dtype(name).newbyteorder("<")
    for name in (*FLOATS, "int8", "int16", "int32", "int64", "uint8", "bool")
}
TYPE_NAMES = {code: dtype.name for code, dtype in DTYPES.items()}
SAME, VALID = 0, 1


class ModelSlot:
    LAYOUT = "IRRRRRRRRR"
    CODES, SUBGRAPHS, DESCRIPTION, BUFFERS, METADATA, SIGNATURES = 1, 2, 3, 4, 6, 7
    EXTERNAL_GROUPS, GROUP_NAME = 8, 0


class SubgraphSlot:
    LAYOUT = "RRRRRi"
    TENSORS, INPUTS, OUTPUTS, OPERATORS, NAME = range(5)


class OperatorSlot:
    LAYOUT = "IRRBRRbRRQQBRi"
    CODE, INPUTS, OUTPUTS, OPTIONS_TYPE, OPTIONS, CUSTOM_OPTIONS = range(6)
    LARGE_OPTIONS_OFFSET, LARGE_OPTIONS_SIZE, OPTIONS_2 = 9, 10, 12


class TensorSlot:
    LAYOUT = "RbIRRBRRBRI"
    SHAPE, TYPE, BUFFER, NAME, QUANTISATION, IS_VARIABLE, SPARSITY, SIGNATURE, HAS_RANK = range(9)
    EXTERNAL_BUFFER = 10


class QuantisationSlot:
    MIN, MAX, SCALE, ZERO_POINT = range(4)
    DETAILS, AXIS = 5, 6


class SparsitySlot:
    ORDER, BLOCK_MAP, LEVELS = range(3)
    IS_SPARSE, DENSE_SIZE, SEGMENTS_AND_INDICES = 0, 1, (3, 5)


class BufferSlot:
    LAYOUT = "RQQ"
    DATA, OFFSET, SIZE = range(3)


class CodeSlot:
    LAYOUT = "bRii"
    DEPRECATED, CUSTOM, VERSION, BUILTIN = range(4)


class MetadataSlot:
    LAYOUT = "RI"
    NAME, BUFFER = range(2)


class SignatureSlot:
    LAYOUT, PORT_LAYOUT = "RRRRI", "RI"
    INPUTS, OUTPUTS, KEY, SUBGRAPH = 0, 1, 2, 4
    PORT_NAME, PORT_TENSOR = range(2)


PADDING_SLOT = 0
"""It is the same in the options of every window operator."""
OPTION_LAYOUTS = {
    "Conv2DOptions": "biibiib",
    "DepthwiseConv2DOptions": "biiibii",
    "Conv3DOptions": "biiibiii",
    "Pool2DOptions": "biiiib",
    "TransposeConvOptions": "biibb",
}
GEOMETRY_SLOTS: dict[str, dict[str, tuple[int, ...]]] = {
    "Conv2DOptions": {"strides": (2, 1), "dilations": (5, 4)},
    "DepthwiseConv2DOptions": {"strides": (2, 1), "dilations": (6, 5)},
    "Conv3DOptions": {"strides": (1, 3, 2), "dilations": (5, 7, 6)},
    "Pool2DOptions": {"strides": (2, 1), "kernel": (4, 3)},
    "TransposeConvOptions": {"strides": (2, 1)},
}
"""Each of these has a slot for each axis, outermost first."""
ACTIVATION_SLOTS = {
    "Conv2DOptions": 3,
    "DepthwiseConv2DOptions": 4,
    "Conv3DOptions": 4,
    "Pool2DOptions": 5,
    "TransposeConvOptions": 3,
}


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
        """Gives a key that is equal on two tensors if the same bytes mean the same numbers."""
        return self.type, str(self.scales), self.zero_points

    @property
    def zero_point(self) -> int | None:
        """Gives the first zero point, if it holds quantised integers."""
        if self.scales and TYPE_NAMES.get(self.type) in INTEGERS:
            return self.zero_points[0] if self.zero_points else 0
        return None

    @property
    def declared(self) -> Size | None:
        """Gives `size`, or None where the file does not even give the rank."""
        has_rank = self.size or self.table.number(TensorSlot.HAS_RANK, "B")
        return self.size if has_rank else None

    @property
    def is_stored(self) -> bool:
        return bool(self.content or self.table.number(TensorSlot.EXTERNAL_BUFFER, "I"))

    @property
    def is_plain(self) -> bool:
        """Tells whether it is neither sparse nor a variable."""
        table = self.table
        return not (table.field(TensorSlot.SPARSITY) or table.number(TensorSlot.IS_VARIABLE, "B"))

    @property
    def dtype(self) -> np.dtype[np.generic]:
        if self.type not in DTYPES:
            raise Unsupported(f"the element type of '{self.name}'")
        return DTYPES[self.type]

    def cells(self) -> Array:
        """Reads its stored numbers, of any size."""
        raw = self.table.data[self.content.start : self.content.stop]
        cells = np.frombuffer(raw, self.dtype, len(raw) // self.dtype.itemsize)
        if sparsity := self.table.table(TensorSlot.SPARSITY):
            return _densified(cells, sparsity, self.shape)
        if cells.size < math.prod(self.shape):
            raise PadtoolError(f"the file holds too few bytes for '{self.name}'")
        return cells[: math.prod(self.shape)].reshape(self.shape)

    def plain_cells(self) -> Array | None:
        """Reads them only if the file itself holds each, in a type that numpy has."""
        if self.type not in DTYPES or not self.is_plain or min(self.shape, default=1) <= 0:
            return None
        is_whole = math.prod(self.shape) * self.dtype.itemsize <= len(self.content)
        return self.cells() if is_whole else None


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
        """Gives its options in their generated class. As in LiteRT, another type is absent."""
        accessor = getattr(tflite, name)()
        stored_type = self.table.number(OperatorSlot.OPTIONS_TYPE, "B")
        if self.options and stored_type == getattr(tflite.BuiltinOptions, name):
            accessor.Init(*self.options.detached())
        else:
            accessor.Init(*_TABLE_OF_DEFAULTS)
        return accessor

    def option_numbers(self, slot: int) -> tuple[int, ...]:
        """Reads a shape or a list of axes from its options."""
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


class SignatureDef(NamedTuple):
    """A way to call a subgraph, with the names that it gives to tensors."""

    key: str | None
    subgraph: int
    inputs: dict[int, list[str]]
    outputs: dict[int, list[str]]


class File:
    def __init__(self, data: Buffer) -> None:
        self.data = data
        reading = SharedByTables(most_bytes_read(len(data)))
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
        """The names that signatures give to the inputs of each subgraph that a user can call."""
        self.returned: dict[int, list[tuple[int, str]]] = {}
        """The tensors that signatures give back from each such subgraph, and by which names."""
        self.signatures = [self._signature(table) for table in root.tables(ModelSlot.SIGNATURES)]
        self.external_groups = [
            os.fsdecode(table.string(ModelSlot.GROUP_NAME))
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
        """Finds data that lies behind the flatbuffer. Offsets 0 and 1 mean none."""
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

    def _signature(self, table: Table) -> SignatureDef:
        subgraph = table.number(SignatureSlot.SUBGRAPH, "I")
        _check_indices([subgraph], self.subgraphs, "subgraph")
        signature = SignatureDef(as_text(table.string(SignatureSlot.KEY)), subgraph, {}, {})
        aliases = self.aliases.setdefault(subgraph, {})
        for tensor, name in _ports(table, SignatureSlot.INPUTS):
            signature.inputs.setdefault(tensor, []).append(name)
            aliases.setdefault(tensor, []).append(name)
        for tensor, name in _ports(table, SignatureSlot.OUTPUTS):
            signature.outputs.setdefault(tensor, []).append(name)
            self.returned.setdefault(subgraph, []).append((tensor, name))
        return signature


def _ports(signature: Table, slot: int) -> Iterator[tuple[int, str]]:
    for port in signature.tables(slot):
        name = as_text(port.string(SignatureSlot.PORT_NAME))
        yield port.number(SignatureSlot.PORT_TENSOR, "I"), name


@lru_cache(maxsize=256)
def _size(shape: tuple[int, ...], signature: tuple[int, ...]) -> Size:
    # LiteRT runs with `shape` wherever the signature does not say -1.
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


def _densified(cells: Array, sparsity: Table, shape: tuple[int, ...]) -> Array:
    """Unpacks a sparse tensor. Each level repeats the coordinates so far for its own entries."""
    order, blocked = sparsity.numbers(SparsitySlot.ORDER), sparsity.numbers(SparsitySlot.BLOCK_MAP)
    axes = range(len(shape) + len(blocked))
    if sorted(order) != list(axes) or not set(blocked) <= set(axes[: len(shape)]):
        raise PadtoolError("a sparse tensor does not list each of its axes once")
    coordinates: dict[int, Array] = {}
    lengths, count = {}, 1
    for axis, level in zip(order, sparsity.tables(SparsitySlot.LEVELS), strict=True):
        lengths[axis] = level.number(SparsitySlot.DENSE_SIZE, "i")
        if level.number(SparsitySlot.IS_SPARSE, "b"):
            segments, found = (_indices(level, at) for at in SparsitySlot.SEGMENTS_AND_INDICES)
            repeats: Array | int = np.diff(segments)
            _check_entries(int(np.sum(repeats)), shape)
        else:
            _check_entries(lengths[axis] * max(count, 1), shape)
            repeats, found = lengths[axis], np.tile(np.arange(lengths[axis]), count)
        coordinates = {at: known.repeat(repeats) for at, known in coordinates.items()}
        coordinates[axis], count = found, len(found)
    for inner, axis in enumerate(blocked, start=len(shape)):
        coordinates[axis] = coordinates[axis] * lengths[inner] + coordinates[inner]
    dense = np.zeros(shape, cells.dtype)
    dense[tuple(coordinates[axis] for axis in range(len(shape)))] = cells[:count]
    return dense


def _check_entries(count: int, shape: tuple[int, ...]) -> None:
    if count > math.prod(shape):
        raise PadtoolError("a sparse tensor has more entries than cells")


def _indices(level: Table, slot: int) -> Array:
    """Reads a union of three vector types, whose tag stands in the slot before it."""
    vector, letter = level.table(slot), _INDEX_LETTERS.get(level.number(slot - 1, "B"))
    return np.array(vector.numbers(0, letter) if vector and letter else (), np.int64)


def faults(file: File) -> Iterator[str]:
    """Yields what keeps LiteRT from loading a file that padtool can read."""
    for subgraph in file.subgraphs:
        for tensor in subgraph.tensors:
            if tensor.type < 0:
                yield f"the tensor '{tensor.name}' has no valid type"
            if len(tensor.zero_points) != len(tensor.scales):
                yield f"the tensor '{tensor.name}' does not have one zero point for each scale"


def out_of_order(subgraph: Subgraph) -> set[int]:
    """Finds the tensors whose content changes after they are first given, written or read.

    LiteRT runs the operators as they are listed, and accepts that. But the graph has one producer
    for each tensor, so it does not tell what such a tensor holds when an operator reads it.
    """
    used, found = set(subgraph.inputs), set[int]()
    for operator in subgraph.operators:
        used.update(operator.inputs)
        for at in operator.outputs:
            if at != OMITTED and (at in used or subgraph.tensors[at].content):
                found.add(at)
            used.add(at)
    return found
