"""Keeps what a TFLite file carries beside its graph true when a header is put in front of it.

Buffers behind the flatbuffer, an appended zip and compiled bytecode are found by positions that
count from byte 0. The metadata for MediaPipe describes each input and output.
"""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Callable, Collection, Iterable, Iterator, Sized
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from padtool._core.errors import PadtoolError
from padtool._core.limits import most_bytes_read
from padtool._formats.tflite.file import File, Subgraph
from padtool._formats.tflite.flatbuffer import (
    Damaged,
    FlexItem,
    Header,
    Number,
    Offset,
    SharedByTables,
    Table,
    flex_root,
    follow,
    old,
    unpack,
)
from padtool._io.files import Buffer, Piece

_LEAST_ALIGNMENT, _MOST_ALIGNMENT = 64, 1 << 16
_END, _ZIP64_LOCATOR, _ENTRY = b"PK\x05\x06", b"PK\x06\x07", b"PK\x01\x02"
_END_SIZE, _LOCATOR_SIZE, _ENTRY_SIZE, _LONGEST_COMMENT = 22, 20, 46, 0xFFFF
DISPATCH_OP = "CUSTOM:DISPATCH_OP"
_OFFSET_KEY = b"bytecode_offset"
_MANIFEST, _ANY_MANIFEST = "LiteRtDispatchBytecodeManifestV1", "LiteRtDispatchBytecodeManifest"
_FIRST_LAYOUT = b"<npu_byte_code>"
"""How the metadata starts in which LiteRT's first compilers wrote the position as text."""
_LONGEST_FILLER = 1 << 16
"""The most zero bytes that alignment can put between two parts of a file."""
DESCRIPTIONS = "TFLITE_METADATA"
_IDENTIFIER, _ALIGNMENT = b"M001", 16
# From metadata_schema.fbs. Each field of these two tables is a reference.
_MODEL_LAYOUT, _SUBGRAPHS = "R" * 8, 3
_SUBGRAPH_LAYOUT, _INPUTS, _OUTPUTS = "R" * 10, 2, 3


class Shift:
    """Moves the old file behind a header. It refuses one whose positions it cannot all update."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._bytecodes, self._archive = _bytecodes(file), _appended_archive(file.data)
        self._compiled = [bytecode.span for bytecode in self._bytecodes]
        _check_no_positions(file, [*file.outside.values(), *self._compiled, self._archive.span])

    @property
    def alignment(self) -> int:
        """Gives the most that one kind of data shares: inside, behind, or compiled."""
        outside = set(self._file.outside.values())
        buffers = set(self._file.buffers)
        kinds = buffers - outside, buffers & outside, outside - buffers, self._compiled
        starts = ([span.start for span in spans if span] for spans in kinds)
        return max([_LEAST_ALIGNMENT, *(math.gcd(_MOST_ALIGNMENT, *s) for s in starts if s)])

    def pieces(self, distance: int, new_index: Callable[[int, int], int]) -> list[Piece]:
        """Gives the moved file. `new_index` takes a subgraph and an operator's old index."""
        positions = [*self._file.outside, *self._archive.positions]
        positions += [bytecode.offset for bytecode in self._bytecodes if bytecode.offset.value > 1]
        changes = {position: position.value + distance for position in positions}
        for subgraph, index in (each.operator for each in self._bytecodes if each.operator):
            changes[index] = new_index(subgraph, index.value)
        pieces: list[Piece] = []
        copied = 0
        for number, value in sorted(changes.items()):
            if number.at < copied or not number.can_hold(value):
                raise PadtoolError(
                    f"the position stored at byte {number.at} cannot be moved; rewrite the model "
                    "before compiling it or appending to it"
                )
            pieces += [range(copied, number.at), struct.pack(f"<{number.letter}", value)]
            copied = number.at + struct.calcsize(number.letter)
        return [*pieces, range(copied, len(self._file.data))]


class Archive(NamedTuple):
    span: range
    positions: list[Number]
    """Those that count from the start of the file."""


def _appended_archive(data: Buffer) -> Archive:
    """Finds the zip of labels or a vocabulary. Its span is empty if there is none."""
    tail = max(len(data) - _END_SIZE - _LONGEST_COMMENT, 0)
    end = tail + data[tail : len(data) - 18].rfind(_END)
    if end < tail or end + _END_SIZE + unpack(data, "H", end + 20)[0] > len(data):
        return Archive(range(0), [])
    if data[max(end - _LOCATOR_SIZE, 0) : end].startswith(_ZIP64_LOCATOR):
        raise PadtoolError("the appended archive is Zip64, which padtool cannot move; remove it")
    size, at = unpack(data, "I", end + 12, 2)
    # An archive that was simply concatenated counts from its own start, and needs no change.
    if at + size != end:
        return Archive(range(end - size - at, len(data)) if at + size < end else range(0), [])
    positions = [Number.read(data, end + 16, "I")]
    while at + _ENTRY_SIZE <= end and data[at : at + 4] == _ENTRY:
        positions.append(Number.read(data, at + 42, "I"))
        at += _ENTRY_SIZE + sum(unpack(data, "H", at + 28, 3))
    return Archive(range(min(position.value for position in positions), len(data)), positions)


class Bytecode(NamedTuple):
    """Where a model that LiteRT compiled ahead of time says that its bytecode lies.

    Each DISPATCH_OP gives a position, and a manifest in the metadata may repeat it. Both are
    flexbuffers, whose numbers LiteRT makes wide enough to change in place.
    """

    offset: Number
    size: int
    operator: tuple[int, Number] | None = None
    """In the manifest: the subgraph, and the operator's index in it."""

    @property
    def span(self) -> range:
        # Offsets 0 and 1 are placeholders.
        start = self.offset.value
        return range(start, start + self.size) if start > 1 else range(0)


def _bytecodes(file: File) -> list[Bytecode]:
    try:
        reading = SharedByTables(most_bytes_read(len(file.data)))
        return [*_of_operators(file, reading), *_of_manifests(file, reading)]
    except Damaged as error:
        raise PadtoolError(
            "a rewrite would move this model's compiled bytecode, and padtool cannot update "
            f"its position ({error}); rewrite the model before compiling it"
        ) from None


def _of_operators(file: File, reading: SharedByTables) -> Iterator[Bytecode]:
    for subgraph in file.subgraphs:
        for operator in subgraph.operators:
            if operator.code.name == DISPATCH_OP:
                for options in operator.custom_options:
                    yield bytecode_of(flex_root(file.data, options, reading))


def _of_manifests(file: File, reading: SharedByTables) -> Iterator[Bytecode]:
    for table, name in file.metadata:
        span = file.metadata_span(table)
        head = span[: len(_FIRST_LAYOUT)]
        if name == _MANIFEST:
            for entry in flex_root(file.data, span, reading)[b"entries"].items():
                operator = entry[b"subgraph_index"].number().value, entry[b"op_index"].number()
                yield bytecode_of(entry)._replace(operator=operator)
        elif name.startswith(_ANY_MANIFEST) or file.data[head.start : head.stop] == _FIRST_LAYOUT:
            raise Damaged(f"the metadata {name!r} has a layout that padtool does not know")


def bytecode_of(entry: FlexItem) -> Bytecode:
    return Bytecode(entry[_OFFSET_KEY].number(), entry[b"bytecode_size"].number().value)


def _check_no_positions(file: File, claimed: Iterable[range]) -> None:
    """Refuses a file in which a custom operator may hold a position.

    Only its kernel knows what its options mean. But data behind the flatbuffer that is not
    `claimed` can only be found by position, so a number that points there counts as one.
    """
    names = {
        span: operator.code.name.removeprefix("CUSTOM:")
        for subgraph in file.subgraphs
        for operator in subgraph.operators
        for span in operator.custom_options
        if operator.code.name != DISPATCH_OP
    }
    if not names:
        return
    SharedByTables(most_bytes_read(len(file.data))).count(sum(map(len, names)))
    edges = np.array([edge for gap in _unclaimed(file, claimed) for edge in gap], np.uint64)
    starts = {span.start for span in file.buffers if span}
    for span, name in names.items():
        if _names_a_position(file, span, starts) or _points_between(file, span, edges):
            raise PadtoolError(
                f"the custom operator {name!r} seems to hold a position in the file, and a "
                "rewrite would move what lies there; rewrite the model before that operator "
                "is compiled into it"
            )


def _unclaimed(file: File, claimed: Iterable[range]) -> Iterator[tuple[int, int]]:
    at, size = file.flatbuffer_end, len(file.data)
    spans = sorted((span.start, span.stop) for span in claimed if span and span.start < size)
    for start, stop in [*spans, (size, size)]:
        if start - at > _LONGEST_FILLER or any(file.data[at:start]):
            yield at, start
        at = min(max(at, stop), size)


def _names_a_position(file: File, options: range, buffer_starts: set[int]) -> bool:
    """Looks in a flexbuffer for DISPATCH_OP's key, or an offset at which a buffer starts."""
    try:
        fields = flex_root(file.data, options, SharedByTables(len(options))).fields()
        offsets = {
            item.number().value
            for key, item in fields.items()
            if b"offset" in key.lower() and item.is_number
        }
    except Damaged:
        return False
    return _OFFSET_KEY in fields or not offsets.isdisjoint(buffer_starts)


def _points_between(file: File, options: range, edges: NDArray[np.uint64]) -> bool:
    """Looks for a number inside one of the spans whose starts and stops `edges` lists."""
    return bool(edges.size) and any(
        np.any(np.searchsorted(edges, numbers, side="right") % 2)
        for numbers in _numbers(file.data[options.start : options.stop])
    )


def _numbers(options: bytes) -> Iterator[NDArray[np.uint64]]:
    """Yields all that the bytes can be read as: little-endian integers, and decimal text."""
    for width, firsts in (2, range(1)), (4, range(4)), (8, range(8)):
        for first in firsts:
            if (count := (len(options) - first) // width) > 0:
                yield np.frombuffer(options, f"<u{width}", count, first).astype(np.uint64)
    yield np.array(list(map(int, re.findall(rb"\d{1,19}", options))), np.uint64)


def with_new_ports(
    content: bytes, main: Subgraph, inputs: Collection[str], outputs: Collection[str]
) -> bytes:
    """Adds new inputs and outputs to the descriptions, since readers want one for each."""
    header = Header()

    def extended(described: list[Table], ports: Sized, names: Collection[str]) -> Offset | None:
        entries = list(map(old, described))
        # A list that did not fit before would only come to describe the wrong tensors.
        if len(described) == len(ports):
            entries += (header.table("R", {0: header.string(name)}) for name in names)
        return header.tables(entries) if entries else None

    try:
        root = Table(content, follow(content, 0), SharedByTables(64 * len(content)))
        if content[4:8] != _IDENTIFIER or not (subgraphs := root.tables(_SUBGRAPHS)):
            return content
        first = subgraphs[0]
        lists = {
            _INPUTS: extended(first.tables(_INPUTS), main.inputs, inputs),
            _OUTPUTS: extended(first.tables(_OUTPUTS), main.outputs, outputs),
        }
        tables = header.copy(first, _SUBGRAPH_LAYOUT, lists), *map(old, subgraphs[1:])
        new_root = header.copy(root, _MODEL_LAYOUT, {_SUBGRAPHS: header.tables(tables)})
    except (Damaged, struct.error):
        # No runtime reads it, so the model is sound. It stays as unreadable as it was.
        return content
    return header.finish(new_root, _ALIGNMENT, _IDENTIFIER) + content
