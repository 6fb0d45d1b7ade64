"""Flatbuffer tables by slot number, with the bounds checks that generated accessors lack."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from padtool._io.files import Buffer

REFERENCE = "R"
"""In a layout, a slot that points at another object. Other letters are `struct`'s."""
_WIDEST_NUMBER = 8
_BYTES_AT_HAND = 128
"""How much of a table is read at once: all of it, and often its small vectors."""
_BLOCK = 2048
_NO_BYTES = range(0)
_SLOTS = 24
"""More than any table of the schema has."""
_NUMBERS = {letter: struct.Struct(f"<{letter}") for letter in "bBhHiIqQfd?"}
_UNSIGNED, _SIGNED = _NUMBERS["I"].unpack_from, _NUMBERS["i"].unpack_from
_LONGEST_VTABLE = 512
"""In bytes, two for each field."""
_TABLE_COST = 16
"""Twice the least that a table and the reference to it take."""


class Damaged(Exception):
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
class Reading:
    """What the tables of one file share."""

    bytes_left: float = math.inf
    """References may overlap, so a small file can hold any number of tables and vectors."""
    vtables: dict[int, tuple[tuple[int, ...], int]] = field(default_factory=dict)
    """By position: the offset of each of `_SLOTS` or more, and the size of the table."""
    end: int = 0
    """Behind the last table or vector that was met."""
    block: bytes = b""
    block_start: int = 0
    """What was last read of the file. The next table is mostly in it."""

    def count(self, size: int) -> None:
        self.bytes_left -= size
        if self.bytes_left < 0:
            raise Damaged(
                "it refers to the same tables and vectors over and over, past padtool's limit of "
                "8 reads for each byte"
            )

    def read(self, data: Buffer, start: int, size: int) -> bytes:
        """Fewer bytes where the file ends."""
        at = start - self.block_start
        if not 0 <= at <= len(self.block) - size:
            if size > _BLOCK // 2:
                return data[start : start + size]
            # Builders write backwards, so the next table may lie on either side.
            self.block_start = max(start - _BLOCK // 2, 0)
            self.block = data[self.block_start : self.block_start + _BLOCK]
            at = start - self.block_start
        return self.block[at : at + size]


@lru_cache(maxsize=256)
def _vector(letter: str, count: int) -> struct.Struct:
    return struct.Struct(f"<{count}{letter}")


class Table:
    """A large graph has 100,000 of them, so each method takes what is at hand without a call."""

    __slots__ = "_at_hand", "_offsets", "_reading", "data", "position"

    def __init__(self, data: Buffer, position: int, reading: Reading) -> None:
        self.data, self.position, self._reading = data, position, reading
        self._at_hand = at_hand = reading.read(data, position, _BYTES_AT_HAND)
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
        if vtable_size > _LONGEST_VTABLE:
            raise Damaged(
                f"a list of fields has more than {_LONGEST_VTABLE} bytes, padtool's limit"
            )
        if vtable_size < 4 or vtable_size % 2:
            raise Damaged(f"the table at byte {self.position} has no usable list of fields")
        offsets = unpack(self.data, "H", at + 4, vtable_size // 2 - 2)
        self._reading.count(vtable_size)
        found = offsets + (0,) * (_SLOTS - len(offsets)), max((size, *offsets))
        return self._reading.vtables.setdefault(at, found)

    def _number_at(self, offset: int, letter: str) -> int:
        try:
            found = _NUMBERS[letter].unpack_from(self._at_hand, offset)
        except struct.error:
            found = unpack(self.data, letter, self.position + offset)
        number: int = found[0]
        return number

    def _items(self, offset: int, item_size: int) -> tuple[int, int]:
        """Where the items of this field's vector start and stop, from the table's start."""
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
            return self._reading.read(self.data, self.position + start, stop - start)
        return self._at_hand[start:stop]

    def field(self, slot: int) -> int | None:
        """Where a slot's value stands, or None if the table leaves it out."""
        offset = self._offsets[slot]
        return self.position + offset if offset else None

    def bytes_at(self, position: int, size: int) -> bytes:
        """From anywhere in its file."""
        return self._reading.read(self.data, position, size)

    def fits(self, layout: str) -> bool:
        """Whether every slot in use is one whose type is known."""
        return not any(self._offsets[len(layout) :])

    def detached(self) -> tuple[bytes, int]:
        """A buffer and a position from which a generated accessor can read the table's numbers."""
        count = len(self._offsets) + 2
        vtable = struct.pack(f"<{count}Hi", 2 * count, 0, *self._offsets, 2 * count)
        stop = max(self._offsets) + _WIDEST_NUMBER
        return vtable + self._reading.read(self.data, self.position + 4, stop - 4), 2 * count

    def number(self, slot: int, letter: str, default: int = 0) -> int:
        offset = self._offsets[slot]
        return self._number_at(offset, letter) if offset else default

    def all_numbers(self, layout: str, default: int) -> tuple[int, ...]:
        """For a layout without references."""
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
        """The bytes of a vector's items."""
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
