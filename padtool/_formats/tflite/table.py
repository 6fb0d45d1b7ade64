"""Flatbuffer tables by slot number, with the bounds checks that generated accessors lack."""

from __future__ import annotations

import struct
from typing import Any

from padtool._files import Buffer

REFERENCE = "R"
"""In a layout, a slot that points at another object. Other letters are `struct`'s."""
_WIDEST_NUMBER = 8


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


class Table:
    def __init__(self, data: Buffer, position: int) -> None:
        self.data, self.position = data, position
        vtable = position - unpack(data, "i", position)[0]
        vtable_size, size = unpack(data, "H", vtable, 2)
        if vtable_size < 4 or vtable_size % 2:
            raise Damaged(f"the table at byte {position} has no usable list of fields")
        self._offsets = unpack(data, "H", vtable + 4, vtable_size // 2 - 2)
        check_span(data, position, max((size, *self._offsets)))

    def field(self, slot: int) -> int | None:
        """Where a slot's value stands, or None if the table leaves it out."""
        offset = self._offsets[slot] if slot < len(self._offsets) else 0
        return self.position + offset if offset else None

    def fits(self, layout: str) -> bool:
        """Whether every slot in use is one whose type is known."""
        return not any(self._offsets[len(layout) :])

    def detached(self) -> tuple[bytes, int]:
        """A buffer and a position from which a generated accessor can read the table's numbers."""
        count = len(self._offsets) + 2
        vtable = struct.pack(f"<{count}Hi", 2 * count, 0, *self._offsets, 2 * count)
        stop = self.position + max(self._offsets, default=0) + _WIDEST_NUMBER
        return vtable + self.data[self.position + 4 : stop], 2 * count

    def number(self, slot: int, letter: str, default: int = 0) -> int:
        at = self.field(slot)
        return default if at is None else unpack(self.data, letter, at)[0]

    def target(self, slot: int) -> int | None:
        at = self.field(slot)
        return None if at is None else check_span(self.data, follow(self.data, at), 4).start

    def table(self, slot: int) -> Table | None:
        at = self.target(slot)
        return None if at is None else Table(self.data, at)

    def span(self, slot: int, item_size: int = 1) -> range:
        """The bytes of a vector's items."""
        at = self.target(slot)
        if at is None:
            return range(0)
        return check_span(self.data, at + 4, unpack(self.data, "I", at)[0] * item_size)

    def numbers(self, slot: int, letter: str = "i") -> tuple[Any, ...]:
        size = struct.calcsize(letter)
        span = self.span(slot, size)
        return unpack(self.data, letter, span.start, len(span) // size)

    def string(self, slot: int) -> bytes:
        span = self.span(slot)
        check_span(self.data, span.stop, 1)
        return self.data[span.start : span.stop]

    def tables(self, slot: int) -> list[Table]:
        return [Table(self.data, follow(self.data, at)) for at in self.span(slot, 4)[::4]]
