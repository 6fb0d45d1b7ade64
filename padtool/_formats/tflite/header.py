"""Builds a flatbuffer that will stand in front of the old file and point into it.

Offsets count back from the header's end, so what lies at position p of the old file has offset -p,
whatever size the header comes to. The builder of the flatbuffers package makes a call for each
number, and so took a quarter of a rewrite's time.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from padtool._core.errors import PadtoolError
from padtool._formats.tflite.table import REFERENCE, Table

Offset = int
Fields = Mapping[int, int | None]
"""Slot to its number or offset. None leaves the slot out."""
_DATA_ALIGNMENT = 16
_WORD = 4


class _Form(NamedTuple):
    """How all tables are stored that use the same slots."""

    packer: struct.Struct
    alignment: int
    vtable: Offset
    fields: list[tuple[int, int | None]]
    """The slots as they follow each other, each reference with its place in the table."""


def old(table: Table) -> Offset:
    return -table.position


def old_target(table: Table, slot: int) -> Offset | None:
    target = table.target(slot)
    return None if target is None else -target


class Header:
    def __init__(self) -> None:
        self._parts: list[bytes] = []
        """From the last to the first. Each is a whole number of words."""
        self._size = 0
        self._forms: dict[tuple[str, tuple[int, ...]], _Form] = {}

    def table(self, layout: str, fields: Fields) -> Offset:
        given = {slot: value for slot, value in fields.items() if value is not None}
        key = layout, tuple(given)
        form = self._forms.get(key) or self._forms.setdefault(key, self._form(*key))
        self._align(form.packer.size, form.alignment)
        start = self._size + form.packer.size
        numbers = [
            given[slot] if place is None else start - place - given[slot]
            for slot, place in form.fields
        ]
        return self._prepend(form.packer.pack(form.vtable - start, *numbers))

    def _form(self, layout: str, slots: tuple[int, ...]) -> _Form:
        letters = {slot: layout[slot].replace(REFERENCE, "I") for slot in slots}
        widths = {slot: struct.calcsize(letter) for slot, letter in letters.items()}
        alignment = max([_WORD, *widths.values()])
        # With the widest first, each field is aligned if the first is.
        order, size = sorted(slots, key=lambda slot: -widths[slot]), alignment
        places = [0] * (max(slots, default=-1) + 1)
        for slot in order:
            places[slot], size = size, size + widths[slot]
        body = "".join(letters[slot] for slot in order)
        packer = struct.Struct(f"<i{alignment - _WORD}x{body}{-size % _WORD}x")
        vtable = struct.pack(f"<{len(places) + 2}H", 2 * len(places) + 4, packer.size, *places)
        fields = [(slot, places[slot] if layout[slot] == REFERENCE else None) for slot in order]
        return _Form(packer, alignment, self._prepend(_in_words(vtable)), fields)

    def copy(self, table: Table, layout: str, changes: Fields) -> Offset:
        if not table.fits(layout):
            raise PadtoolError("the file uses fields of a newer TFLite schema; update padtool")
        fields = {
            slot: old_target(table, slot) if letter == REFERENCE else table.number(slot, letter)
            for slot, letter in enumerate(layout)
            if slot not in changes and table.field(slot)
        }
        return self.table(layout, {**fields, **changes})

    def tables(self, offsets: Iterable[Offset]) -> Offset:
        items = list(offsets)
        first = self._size + _WORD * len(items)
        distances = [first - _WORD * at - offset for at, offset in enumerate(items)]
        return self._prepend(struct.pack(f"<I{len(items)}I", len(items), *distances))

    def integers(self, values: Iterable[int]) -> Offset:
        items = tuple(values)
        return self._prepend(struct.pack(f"<I{len(items)}i", len(items), *items))

    def string(self, text: str) -> Offset:
        content = text.encode()
        return self._prepend(struct.pack("<I", len(content)) + _in_words(content + b"\0"))

    def data(self, content: bytes) -> Offset:
        body = _in_words(content)
        self._align(len(body), _DATA_ALIGNMENT)
        return self._prepend(struct.pack("<I", len(content)) + body)

    def finish(self, root: Offset, alignment: int, identifier: bytes = b"TFL3") -> bytes:
        """The header, in a length that is a multiple of `alignment`."""
        start = struct.Struct("<I4s")
        self._align(start.size, alignment)
        self._prepend(start.pack(self._size + start.size - root, identifier))
        return b"".join(reversed(self._parts))

    def _align(self, size: int, alignment: int) -> None:
        """The next part, of this size, will start at a multiple of `alignment`."""
        if gap := -(self._size + size) % alignment:
            self._prepend(bytes(gap))

    def _prepend(self, part: bytes) -> Offset:
        self._parts.append(part)
        self._size += len(part)
        return self._size


def _in_words(content: bytes) -> bytes:
    return content + bytes(-len(content) % _WORD)
