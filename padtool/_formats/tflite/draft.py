"""The new state of a model: old tables by reference, with new ones appended or swapped in."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import tflite

from padtool._core.errors import PadtoolError
from padtool._core.geometry import Size
from padtool._formats.tflite.attachments import DESCRIPTIONS, Shift, with_new_ports
from padtool._formats.tflite.file import (
    DTYPES,
    LAST_DEPRECATED_CODE,
    BufferSlot,
    CodeSlot,
    File,
    MetadataSlot,
    ModelSlot,
    OperatorSlot,
    SignatureSlot,
    Subgraph,
    SubgraphSlot,
    TensorEntry,
    TensorSlot,
)
from padtool._formats.tflite.flatbuffer import Fields, Header, Offset, Table, old, old_target
from padtool._io.files import Piece

ARENA_PLAN = "OfflineMemoryAllocation"
_PLAN_AT_RUN_TIME = -1
_RUNTIME_VERSION, _VERSION_LENGTH = "min_runtime_version", 16
# For each operator that the writer may add: its options, and the first runtime for its versions 1,
# 2, ... A new row comes from LiteRT's tflite/converter/tools/versioning/runtime_version.cc.
_OPERATORS = {
    "ADD": ("AddOptions", "1.5.0 1.14.0 2.4.0 2.6.0 2.13.0"),
    "BROADCAST_TO": ("BroadcastToOptions", "2.5.0 2.5.0 2.5.0"),
    "CAST": ("CastOptions", "1.5.0 2.7.0 2.8.0 2.9.0 2.12.0 2.15.0 2.17.0 2.21.0"),
    "CONCATENATION": ("ConcatenationOptions", "1.5.0 1.14.0 2.3.0 2.14.0 2.21.0"),
    "DEPTHWISE_CONV_2D": ("DepthwiseConv2DOptions", "1.5.0 1.12.0 1.14.0 2.2.0 2.3.0 2.3.0 2.11.0"),
    "DEQUANTIZE": ("DequantizeOptions", "1.13.1 1.14.0 1.15.0 2.2.0 2.7.0 2.18.0 2.21.0 2.22.0"),
    "DIV": ("DivOptions", "1.6.0 2.3.0"),
    "FLOOR": ("NONE", "1.9.0"),
    "FLOOR_DIV": ("FloorDivOptions", "1.14.0 1.14.0 2.13.0"),
    "GATHER": ("GatherOptions", "1.6.0 1.14.0 1.15.0 2.4.0 2.5.0 2.13.0 2.15.0"),
    "LESS": ("LessOptions", "1.14.0 1.14.0 2.13.0"),
    "LOGICAL_AND": ("LogicalAndOptions", "1.11.0"),
    "MAXIMUM": ("MaximumMinimumOptions", "1.14.0 1.14.0 2.3.0 2.3.0"),
    "MEAN": ("ReducerOptions", "1.6.0 1.14.0 2.4.0"),
    "MINIMUM": ("MaximumMinimumOptions", "1.14.0 1.14.0 2.3.0 2.3.0"),
    "MIRROR_PAD": ("MirrorPadOptions", "1.13.1 2.3.0 2.12.0"),
    "MUL": ("MulOptions", "1.5.0 1.14.0 1.15.0 2.3.0 2.6.0 2.11.0 2.13.0"),
    "PAD": ("PadOptions", "1.5.0 1.14.0 2.4.0 2.6.0 2.20.0"),
    "PADV2": ("PadV2Options", "1.9.0 1.14.0 2.4.0 2.6.0 2.20.0"),
    "QUANTIZE": ("QuantizeOptions", "1.14.0 1.15.0 2.7.0 2.21.0 2.21.0 2.21.0"),
    "REDUCE_MAX": ("ReducerOptions", "1.11.0 1.14.0 2.5.0"),
    "REDUCE_MIN": ("ReducerOptions", "1.11.0 1.14.0 2.5.0"),
    "RESHAPE": ("ReshapeOptions", "1.5.0"),
    "RESIZE_BILINEAR": ("ResizeBilinearOptions", "1.7.0 1.14.0 2.2.0 2.5.0"),
    "RESIZE_NEAREST_NEIGHBOR": ("ResizeNearestNeighborOptions", "1.13.1 1.14.0 2.3.0 2.4.0"),
    "ROUND": ("NONE", "1.14.0"),
    "SELECT_V2": ("SelectV2Options", "2.2.0 2.12.0"),
    "SHAPE": ("ShapeOptions", "1.10.0"),
    "SLICE": ("SliceOptions", "1.14.0 1.14.0 1.14.0 2.4.0 2.5.0 2.14.0 2.21.0"),
    "SQRT": ("NONE", "1.10.0"),
    "STRIDED_SLICE": ("StridedSliceOptions", "1.6.0 1.14.0 2.1.0 2.2.0 2.5.0 2.6.0 2.14.0 2.14.0"),
    "SUB": ("SubOptions", "1.6.0 1.14.0 2.3.0 2.4.0 2.4.0"),
    "SUM": ("ReducerOptions", "1.10.0 1.15.0"),
    "TRANSPOSE": ("TransposeOptions", "1.6.0 1.14.0 1.15.0 2.3.0 2.4.0 2.12.0"),
}
# The version of an operator by the type of its data. LiteRT runs an operator whose version is too
# low, but older runtimes and delegates rely on it.
_BY_TYPE = {
    "BROADCAST_TO": {"float32": 2, "uint8": 2, "int32": 2, "int64": 2, "int8": 3, "int16": 3},
    "SLICE": {"int8": 2, "int16": 4},
    "STRIDED_SLICE": {"int8": 2},
    "DEQUANTIZE": {"int8": 2, "int16": 3},
    "GATHER": {"int8": 2, "int16": 4},
    "MAXIMUM": {"int8": 2, "int16": 4},
    "TRANSPOSE": {"int8": 2, "bool": 3, "int16": 5},
    **{name: {"int8": 2, "int16": 4} for name in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")},
    **{name: {"int8": 2, "int16": 3} for name in ("CONCATENATION", "MIRROR_PAD", "PAD", "PADV2")},
}
_IN_FIVE_AXES = {"PAD": 4, "PADV2": 4, "SLICE": 5, "STRIDED_SLICE": 4, "TRANSPOSE": 4}


def version_of(name: str, dtype: str, rank: int) -> int:
    if rank > 4 and name in _IN_FIVE_AXES:
        return _IN_FIVE_AXES[name]
    return _BY_TYPE.get(name, {}).get(dtype, 1)


def _release(text: bytes) -> tuple[int, ...]:
    return tuple(map(int, re.findall(rb"\d+", text)))


def has_arena_plan(file: File) -> bool:
    return any(name == ARENA_PLAN for _, name in file.metadata)


class Draft:
    """Appending leaves every old index valid, and so signatures and metadata too."""

    def __init__(self, file: File) -> None:
        self.file, self.header = file, Header()
        self._buffers = [old(table) for table in file.buffer_tables]
        self._codes = [old(code.table) for code in file.codes]
        self._code_indices = {(code.name, code.version): at for at, code in enumerate(file.codes)}
        self._contents: dict[bytes, Offset] = {}
        """Equal constants are stored once."""
        self._runtimes_needed: set[tuple[int, ...]] = set()
        self.subgraphs: dict[int, SubgraphDraft] = {}
        self.new_metadata: dict[str, bytes] = {}
        self.spoils_arena_plan = False
        if not self._buffers:
            self.buffer(b"")

    def subgraph(self, index: int) -> SubgraphDraft:
        if index not in self.subgraphs:
            self.subgraphs[index] = SubgraphDraft(self, self.file.subgraphs[index])
        return self.subgraphs[index]

    def buffer(self, content: bytes) -> int:
        if content and content not in self._contents:
            self._contents[content] = self.header.data(content)
        fields = {BufferSlot.DATA: self._contents.get(content)}
        self._buffers.append(self.header.table(BufferSlot.LAYOUT, fields))
        return len(self._buffers) - 1

    def code(self, name: str, version: int) -> int:
        """Gives the code of an operator that is added or gets another version."""
        # A version past the table's can only come from the file, whose metadata covers it already.
        releases = _OPERATORS[name][1].split()
        self._runtimes_needed.add(_release(releases[: max(version, 1)][-1].encode()))
        if (name, version) not in self._code_indices:
            builtin = getattr(tflite.BuiltinOperator, name)
            fields = {
                CodeSlot.DEPRECATED: min(builtin, LAST_DEPRECATED_CODE),
                CodeSlot.VERSION: version,
                CodeSlot.BUILTIN: builtin,
            }
            self._code_indices[name, version] = len(self._codes)
            self._codes.append(self.header.table(CodeSlot.LAYOUT, fields))
        return self._code_indices[name, version]

    def pieces(self) -> list[Piece]:
        file, header = self.file, self.header
        subgraphs = [
            self.subgraphs[at].finish() if at in self.subgraphs else old(subgraph.table)
            for at, subgraph in enumerate(file.subgraphs)
        ]
        updates = {
            ARENA_PLAN: self._arena_plan,
            _RUNTIME_VERSION: self._runtime_version,
            DESCRIPTIONS: self._descriptions,
        }
        kept = [entry for entry in file.metadata if entry[1] not in self.new_metadata]
        is_cut = any(draft.ports for draft in self.subgraphs.values())
        if is_cut:
            # It describes the old ports, by their places.
            kept = [entry for entry in kept if entry[1] != DESCRIPTIONS]
        metadata = [updates.get(name, old)(table) for table, name in kept]
        metadata += (self._metadata(*entry) for entry in self.new_metadata.items())
        changes = {
            ModelSlot.CODES: header.tables(self._codes),
            ModelSlot.SUBGRAPHS: header.tables(subgraphs),
            ModelSlot.BUFFERS: header.tables(self._buffers),
        }
        if metadata or is_cut:
            changes[ModelSlot.METADATA] = header.tables(metadata)
        signatures = file.root.tables(ModelSlot.SIGNATURES)
        if signatures and (is_cut or any(draft.new_inputs for draft in self.subgraphs.values())):
            changes[ModelSlot.SIGNATURES] = header.tables(map(self._signature, signatures))
        shift = Shift(file)
        front = header.finish(header.copy(file.root, ModelSlot.LAYOUT, changes), shift.alignment)
        return [front, *shift.pieces(len(front), self._new_index)]

    def _metadata(self, name: str, content: bytes) -> Offset:
        fields = {
            MetadataSlot.NAME: self.header.string(name),
            MetadataSlot.BUFFER: self.buffer(content),
        }
        return self.header.table(MetadataSlot.LAYOUT, fields)

    def _signature(self, signature: Table) -> Offset:
        """Gives a signature the new inputs and outputs of its subgraph."""
        if not (draft := self.subgraphs.get(signature.number(SignatureSlot.SUBGRAPH, "I"))):
            return old(signature)
        header, changes = self.header, {}
        added = {SignatureSlot.INPUTS: draft.new_inputs, SignatureSlot.OUTPUTS: draft.new_outputs}
        for side, (slot, ports) in enumerate(added.items()):
            tables = [old(port) for port in signature.tables(slot)]
            if draft.ports:
                tensors = self.file.subgraphs[0].tensors
                tables, ports = [], {tensors[at].name: at for at in draft.ports[side]}
                # The old ports keep the names that the signature has for them.
                for entry in signature.tables(slot):
                    at = entry.number(SignatureSlot.PORT_TENSOR, "I")
                    if at in draft.ports[side] and ports.pop(tensors[at].name, None) is not None:
                        tables.append(old(entry))
            for name, at in ports.items():
                port = {SignatureSlot.PORT_NAME: header.string(name), SignatureSlot.PORT_TENSOR: at}
                tables.append(header.table(SignatureSlot.PORT_LAYOUT, port))
            changes[slot] = header.tables(tables)
        return header.copy(signature, SignatureSlot.LAYOUT, changes)

    def _new_index(self, subgraph: int, operator: int) -> int:
        draft = self.subgraphs.get(subgraph)
        return draft.new_indices.get(operator, operator) if draft else operator

    def _runtime_version(self, entry: Table) -> Offset:
        span = self.file.metadata_span(entry)[:_VERSION_LENGTH]
        stored = self.file.data[span.start : span.stop]
        if (newest := max(self._runtimes_needed, default=())) <= _release(stored):
            return old(entry)
        text = ".".join(map(str, newest))
        return self._with_content(entry, text.encode().ljust(_VERSION_LENGTH, b"\0"))

    def _descriptions(self, entry: Table) -> Offset:
        if not (main := self.subgraphs.get(0)) or not (main.new_inputs or main.new_outputs):
            return old(entry)
        span, ports = self.file.metadata_span(entry), (main.new_inputs, main.new_outputs)
        stored = self.file.data[span.start : span.stop]
        content = with_new_ports(stored, self.file.subgraphs[0], *ports)
        return self._with_content(entry, content)

    def _with_content(self, entry: Table, content: bytes) -> Offset:
        changes = {MetadataSlot.BUFFER: self.buffer(content)}
        return self.header.copy(entry, MetadataSlot.LAYOUT, changes)

    def _arena_plan(self, entry: Table) -> Offset:
        """Updates the plan: three numbers, the last a count, and then each tensor's offset."""
        span = self.file.metadata_span(entry)
        counts = [len(subgraph.tensors) for subgraph in self.file.subgraphs]
        if len(span) < 4 * (3 + sum(counts)):
            return old(entry)
        plan = np.frombuffer(self.file.data[span.start : span.stop], "<i4", 3 + sum(counts))
        lead, *parts = (part.tolist() for part in np.split(plan, np.cumsum([3, *counts[:-1]])))
        if self.spoils_arena_plan:
            parts = [[_PLAN_AT_RUN_TIME] * count for count in counts]
        for at, draft in self.subgraphs.items():
            count = len(draft.tensors)
            parts[at] = (parts[at] + [_PLAN_AT_RUN_TIME] * count)[:count]
        offsets = [offset for part in parts for offset in part]
        numbers = np.array([*lead[:2], len(offsets), *offsets], "<i4")
        if np.array_equal(numbers, plan) or lead[2] != sum(counts):
            return old(entry)
        return self._with_content(entry, numbers.tobytes())


def _type_code(like: TensorEntry | None, dtype: str) -> int:
    return like.type if like else int(getattr(tflite.TensorType, (dtype or "int32").upper()))


class SubgraphDraft:
    def __init__(self, model: Draft, stored: Subgraph) -> None:
        self._model, self._header, self._stored = model, model.header, stored
        self._names = {tensor.name for tensor in stored.tensors}
        self.tensors = [old(tensor.table) for tensor in stored.tensors]
        self.operators = [[old(operator.table)] for operator in stored.operators]
        """What runs in the place of each old operator."""
        self.in_front: list[Offset] = []
        self.behind: list[Offset] = []
        """New operators around all old ones."""
        self.new_inputs: dict[str, int] = {}
        self.new_outputs: dict[str, int] = {}
        """By the names that signatures get for them."""
        self.ports: tuple[list[int], list[int]] | None = None
        """The inputs and outputs in place of the old ones, if only a part stays."""
        self._stubs: set[int] = set()

    def activation(
        self,
        name: str,
        like: TensorEntry | None,
        size: Size,
        placeholder: Sequence[int],
        dtype: str = "",
    ) -> int:
        """Adds a tensor with the type and quantisation of `like`, or else `dtype` or int32."""
        code = _type_code(like, dtype)
        return self._add(name, code, like, self._shape_fields(size, placeholder), b"")

    def constant(
        self, name: str, values: object, like: TensorEntry | None = None, dtype: str = ""
    ) -> int:
        """Adds a stored tensor, whose type is chosen as that of an activation."""
        code = _type_code(like, dtype)
        array = np.array(values, DTYPES[code])
        return self._add(name, code, like, self._shape_fields(array.shape, ()), array.tobytes())

    def _add(
        self, wish: str, code: int, like: TensorEntry | None, shape: Fields, content: bytes
    ) -> int:
        name, number = wish, len(self.tensors)
        while name in self._names:
            name, number = f"{wish}_{number}", number + 1
        self._names.add(name)
        fields = {
            TensorSlot.TYPE: code,
            TensorSlot.BUFFER: self._model.buffer(content),
            TensorSlot.NAME: self._header.string(name),
            TensorSlot.QUANTISATION: old_target(like.table, TensorSlot.QUANTISATION)
            if like
            else None,
        }
        self.tensors.append(self._header.table(TensorSlot.LAYOUT, {**fields, **shape}))
        return len(self.tensors) - 1

    def discard(self, index: int) -> None:
        """Empties a tensor, since TFLite Micro gives memory even to one that nothing uses."""
        tensor = self._stored.tensors[index]
        fields = {TensorSlot.TYPE: tensor.type, TensorSlot.NAME: self._header.string(tensor.name)}
        self.tensors[index] = self._header.table(
            TensorSlot.LAYOUT, {**fields, **self._shape_fields((0,), ())}
        )
        self._stubs.add(index)

    def resize(self, index: int, size: Size, placeholder: Sequence[int] = ()) -> None:
        tensor = self._stored.tensors[index]
        shape = self._shape_fields(size, placeholder or tensor.shape)
        self.tensors[index] = self._header.copy(tensor.table, TensorSlot.LAYOUT, shape)
        self._model.spoils_arena_plan = True

    def _shape_fields(self, size: Size, placeholder: Sequence[int]) -> Fields:
        guesses = placeholder if len(placeholder) == len(size) else [1] * len(size)
        shape = [guess if n is None else n for n, guess in zip(size, guesses, strict=True)]
        if max(shape, default=0) >= 1 << 31:
            raise PadtoolError(f"a tensor of shape {shape} would be too large for TFLite")
        signature = (-1 if length is None else length for length in size)
        return {
            TensorSlot.SHAPE: self._header.integers(shape),
            TensorSlot.SIGNATURE: self._header.integers(signature) if None in size else None,
            TensorSlot.HAS_RANK: 1,
        }

    def operator(
        self, name: str, version: int, inputs: Sequence[int], output: int, options: Offset
    ) -> Offset:
        """Adds a built-in operator that has a row in `_OPERATORS`."""
        options_type = getattr(tflite.BuiltinOptions, _OPERATORS[name][0])
        fields = {
            OperatorSlot.CODE: self._model.code(name, version),
            OperatorSlot.INPUTS: self._header.integers(inputs),
            OperatorSlot.OUTPUTS: self._header.integers([output]),
            OperatorSlot.OPTIONS_TYPE: options_type,
            OperatorSlot.OPTIONS: options if options_type else None,
        }
        return self._header.table(OperatorSlot.LAYOUT, fields)

    @cached_property
    def new_indices(self) -> dict[int, int]:
        """Tells where each old operator, or what replaces it, stands in the new subgraph."""
        indices, count = {}, len(self.in_front)
        for at, place in enumerate(self.operators):
            itself = old(self._stored.operators[at].table)
            indices[at] = count + (place.index(itself) if itself in place else 0)
            count += len(place)
        return indices

    def finish(self) -> Offset:
        # No index lies behind the last tensors, so those need no stand-in.
        while len(self.tensors) - 1 in self._stubs:
            self.tensors.pop()
        places = self.in_front, *self.operators, self.behind
        operators = (operator for place in places for operator in place)
        changes = {
            SubgraphSlot.TENSORS: self._header.tables(self.tensors),
            SubgraphSlot.OPERATORS: self._header.tables(operators),
        }
        if self.new_inputs or self.new_outputs or self.ports:
            before, after = self.ports or (self._stored.inputs, self._stored.outputs)
            inputs = *before, *self.new_inputs.values()
            outputs = *after, *self.new_outputs.values()
            changes[SubgraphSlot.INPUTS] = self._header.integers(inputs)
            changes[SubgraphSlot.OUTPUTS] = self._header.integers(outputs)
        return self._header.copy(self._stored.table, SubgraphSlot.LAYOUT, changes)
