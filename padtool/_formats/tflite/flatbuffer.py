"""Reads and builds flatbuffers by slot number, and finds the numbers in a flexbuffer.

Reading has the bounds checks that generated accessors lack. A layout has one letter for each slot
of a table: a `struct` letter for a scalar, and R for a reference.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from flatbuffers.flexbuffers import Type

from padtool._core.errors import PadtoolError
from padtool._core.limits import READS_PER_BYTE
from padtool._io.files import Buffer

Offset = int
Fields = Mapping[int, int | None]
"""Slot to its number or offset. None leaves the slot out."""
_DATA_ALIGNMENT = 16
_WORD = 4
_LETTERS = {1: "B", 2: "H", 4: "I", 8: "Q"}
_LONGEST_KEY = 256
_ITEM_COST = 2
"""The least that an item and its type take."""
_REFERENCE = "R"
_WIDEST_NUMBER = 8
_BYTES_AT_HAND = 128
"""How much of a table is read at once: all of it, and often its small vectors."""
_NO_BYTES = range(0)
_SLOTS = 24
"""More than any table of the schema has."""
_NUMBERS = {letter: struct.Struct(f"<{letter}") for letter in "bBhHiIqQfd?"}
_UNSIGNED, _SIGNED = _NUMBERS["I"].unpack_from, _NUMBERS["i"].unpack_from
_TABLE_COST = 16
"""Twice the least that a table and the reference to it take."""


class Damaged(ValueError):
    """The bytes are not a whole TFLite model."""


def unpack(data: Buffer, letter: str, at: int, count: int = 1) -> tuple[Any, ...]:
    span = check_span(data, at, count * struct.calcsize(letter))
    return struct.unpack(f"<{count}{letter}", data[at : span.stop])


def check_span(data: Buffer, start: int, size: int) -> range:
    if start < 0 or start + size > len(data):
        raise Damaged(f"it refers to byte {start + size}, and the file has {len(data)}")
    return range(start, start + size)


def follow(data: Buffer, at: int) -> int:
    distance: int = unpack(data, "I", at)[0]
    return at + distance


class Number(NamedTuple):
    """A whole number, and where the file stores it."""

    at: int
    letter: str
    value: int

    @classmethod
    def read(cls, data: Buffer, at: int, letter: str) -> Number:
        return cls(at, letter, unpack(data, letter, at)[0])

    def can_hold(self, value: int) -> bool:
        bits = 8 * struct.calcsize(self.letter)
        return value.bit_length() <= (bits if self.letter.isupper() else bits - 1)


@dataclass
class SharedByTables:
    """What the tables of one file share."""

    bytes_left: float = math.inf
    """References may overlap, so a small file can hold any number of tables and vectors."""
    vtables: dict[int, tuple[tuple[int, ...], int]] = field(default_factory=dict)
    """By position: the offset of each slot, and the size of the table."""
    end: int = 0
    """Behind the last table or vector that was met."""

    def count(self, size: int) -> None:
        self.bytes_left -= size
        if self.bytes_left < 0:
            raise Damaged(
                "it refers to the same tables and vectors over and over, past padtool's limit of "
                f"{READS_PER_BYTE} reads for each byte"
            )


@lru_cache(maxsize=256)
def _vector(letter: str, count: int) -> struct.Struct:
    return struct.Struct(f"<{count}{letter}")


class Table:
    """Reads one table. A large graph has 100,000, so it keeps its first bytes at hand."""

    __slots__ = "_at_hand", "_offsets", "_reading", "data", "position"

    def __init__(self, data: Buffer, position: int, reading: SharedByTables) -> None:
        self.data, self.position, self._reading = data, position, reading
        self._at_hand = at_hand = data[position : position + _BYTES_AT_HAND]
        if len(at_hand) < 4:
            check_span(data, position, 4)
        vtable = position - _SIGNED(at_hand)[0]
        self._offsets, size = reading.vtables.get(vtable) or self._read_vtable(vtable)
        if size > len(at_hand):
            check_span(data, position, size)
        if position + size > reading.end:
            reading.end = position + size

    def _read_vtable(self, at: int) -> tuple[tuple[int, ...], int]:
        vtable_size, size = unpack(self.data, "H", at, 2)
        if vtable_size < 4 or vtable_size % 2:
            raise Damaged(f"the table at byte {self.position} has no usable list of fields")
        offsets = unpack(self.data, "H", at + 4, vtable_size // 2 - 2)
        self._reading.count(vtable_size)
        # Of later slots it matters only whether any is used.
        slots = *(offsets + (0,) * _SLOTS)[:_SLOTS], max(offsets[_SLOTS:], default=0)
        found = slots, max((size, *offsets))
        return self._reading.vtables.setdefault(at, found)

    def _number_at(self, offset: int, letter: str) -> int:
        try:
            found = _NUMBERS[letter].unpack_from(self._at_hand, offset)
        except struct.error:
            found = unpack(self.data, letter, self.position + offset)
        number: int = found[0]
        return number

    def _items(self, offset: int, item_size: int) -> tuple[int, int]:
        """Tells where the items of this field's vector start and stop, from the table's start."""
        try:
            at = offset + _UNSIGNED(self._at_hand, offset)[0]
            count = _UNSIGNED(self._at_hand, at)[0]
        except struct.error:
            at = offset + self._number_at(offset, "I")
            count = self._number_at(at, "I")
        stop = at + 4 + count * item_size
        if self.position + stop > self._reading.end:
            self._reading.end = check_span(self.data, self.position, stop).stop
        return at + 4, stop

    def _bytes(self, start: int, stop: int) -> bytes:
        self._reading.count(stop - start)
        if stop > len(self._at_hand):
            return self.data[self.position + start : self.position + stop]
        return self._at_hand[start:stop]

    def field(self, slot: int) -> int | None:
        """Tells where a slot's value stands, or None if the table leaves it out."""
        offset = self._offsets[slot]
        return self.position + offset if offset else None

    def bytes_at(self, position: int, size: int) -> bytes:
        """Reads from anywhere in its file."""
        return self.data[position : position + size]

    def fits(self, layout: str) -> bool:
        """Tells whether every slot in use is one whose type is known."""
        return not any(self._offsets[len(layout) :])

    def detached(self) -> tuple[bytes, int]:
        """Gives a buffer and a position at which a generated accessor can read its numbers."""
        count = len(self._offsets) + 2
        vtable = struct.pack(f"<{count}Hi", 2 * count, 0, *self._offsets, 2 * count)
        stop = max(self._offsets) + _WIDEST_NUMBER
        return vtable + self.bytes_at(self.position + 4, stop - 4), 2 * count

    def number(self, slot: int, letter: str, default: int = 0) -> int:
        offset = self._offsets[slot]
        return self._number_at(offset, letter) if offset else default

    def all_numbers(self, layout: str, default: int) -> tuple[int, ...]:
        """Reads every slot of a layout that has no references."""
        fields = zip(self._offsets, layout, strict=False)
        return tuple([self._number_at(at, letter) if at else default for at, letter in fields])

    def target(self, slot: int) -> int | None:
        if not (offset := self._offsets[slot]):
            return None
        return check_span(self.data, self.position + offset + self._number_at(offset, "I"), 4).start

    def table(self, slot: int) -> Table | None:
        if not (offset := self._offsets[slot]):
            return None
        return Table(
            self.data, self.position + offset + self._number_at(offset, "I"), self._reading
        )

    def span(self, slot: int, item_size: int = 1) -> range:
        """Finds the bytes of a vector's items."""
        if not (offset := self._offsets[slot]):
            return _NO_BYTES
        start, stop = self._items(offset, item_size)
        return range(self.position + start, self.position + stop)

    def numbers(self, slot: int, letter: str = "i") -> tuple[Any, ...]:
        if not (offset := self._offsets[slot]):
            return ()
        size = _NUMBERS[letter].size
        start, stop = self._items(offset, size)
        return _vector(letter, (stop - start) // size).unpack(self._bytes(start, stop))

    def string(self, slot: int) -> bytes:
        if not (offset := self._offsets[slot]):
            return b""
        start, stop = self._items(offset, 1)
        if stop >= len(self._at_hand):
            check_span(self.data, self.position + stop, 1)
        return self._bytes(start, stop)

    def tables(self, slot: int) -> list[Table]:
        places = self.span(slot, 4)[::4]
        self._reading.count(len(places) * _TABLE_COST)
        entries = zip(places, self.numbers(slot, "I"), strict=True)
        return [Table(self.data, at + distance, self._reading) for at, distance in entries]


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
    """Builds a flatbuffer that will stand in front of the old file and point into it.

    Offsets count back from the header's end, so what lies at position p of the old file has offset
    -p, whatever size the header comes to. The builder of the flatbuffers package makes a call for
    each number, and so took a quarter of a rewrite's time.
    """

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
        letters = {slot: layout[slot].replace(_REFERENCE, "I") for slot in slots}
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
        fields = [(slot, places[slot] if layout[slot] == _REFERENCE else None) for slot in order]
        return _Form(packer, alignment, self._prepend(_in_words(vtable)), fields)

    def copy(self, table: Table, layout: str, changes: Fields) -> Offset:
        if not table.fits(layout):
            raise PadtoolError("the file uses fields of a newer TFLite schema; update padtool")
        fields = {
            slot: old_target(table, slot) if letter == _REFERENCE else table.number(slot, letter)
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
        """Gives the header, in a length that is a multiple of `alignment`."""
        start = struct.Struct("<I4s")
        self._align(start.size, alignment)
        self._prepend(start.pack(self._size + start.size - root, identifier))
        return b"".join(reversed(self._parts))

    def _align(self, size: int, alignment: int) -> None:
        """Makes the next part, of this size, start at a multiple of `alignment`."""
        if gap := -(self._size + size) % alignment:
            self._prepend(bytes(gap))

    def _prepend(self, part: bytes) -> Offset:
        self._parts.append(part)
        self._size += len(part)
        return self._size


def _in_words(content: bytes) -> bytes:
    return content + bytes(-len(content) % _WORD)


@dataclass(frozen=True)
class FlexItem:
    """A value in a flexbuffer, with its place, which the library's reader does not tell."""

    data: Buffer
    reading: SharedByTables
    at: int
    width: int
    packed_type: int
    """The type, and in the two lowest bits the width of what the item points at."""

    def number(self) -> Number:
        if not self.is_number:
            raise Damaged(f"byte {self.at} holds no whole number")
        letter = _LETTERS[self.width]
        return Number.read(self.data, self.at, letter.lower() if self._type == Type.INT else letter)

    def items(self) -> list[FlexItem]:
        """Lists the items of a vector, or the values of a map."""
        if self._type not in (Type.MAP, Type.VECTOR):
            raise Damaged(f"byte {self.at} leads to no map or vector")
        start, width = self._follow(self.at, self.width), self._inner_width
        count = _unsigned(self.data, start - width, width)
        self.reading.count(count * _ITEM_COST)
        types = unpack(self.data, "B", start + count * width, count)
        return [
            FlexItem(self.data, self.reading, start + index * width, width, packed_type)
            for index, packed_type in enumerate(types)
        ]

    def fields(self) -> dict[bytes, FlexItem]:
        if self._type != Type.MAP:
            raise Damaged(f"byte {self.at} leads to no map")
        start, width = self._follow(self.at, self.width), self._inner_width
        keys = self._follow(start - 3 * width, width)
        key_width = _unsigned(self.data, start - 2 * width, width)
        fields = {}
        for index, item in enumerate(self.items()):
            key = self._follow(keys + index * key_width, key_width)
            fields[self.data[key : key + _LONGEST_KEY].partition(b"\0")[0]] = item
        return fields

    def __getitem__(self, key: bytes) -> FlexItem:
        if (item := self.fields().get(key)) is None:
            raise Damaged(f"{key.decode()} is missing")
        return item

    @property
    def is_number(self) -> bool:
        return self._type in (Type.INT, Type.UINT)

    @property
    def _type(self) -> int:
        return self.packed_type >> 2

    @property
    def _inner_width(self) -> int:
        return 1 << (self.packed_type & 3)

    def _follow(self, at: int, width: int) -> int:
        return at - _unsigned(self.data, at, width)


def flex_root(data: Buffer, span: range, reading: SharedByTables) -> FlexItem:
    packed_type, width = unpack(data, "B", span.stop - 2, 2)
    if width not in _LETTERS or len(span) < width + 2:
        raise Damaged(f"there is no flexbuffer at byte {span.start}")
    return FlexItem(data, reading, span.stop - 2 - width, width, packed_type)


def _unsigned(data: Buffer, at: int, width: int) -> int:
    if width not in _LETTERS:
        raise Damaged(f"the number at byte {at} has a width of {width}")
    return Number.read(data, at, _LETTERS[width]).value
