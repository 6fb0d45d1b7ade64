"""Just enough of the protobuf wire format to step over weights and to splice in edits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from padtool._io.files import Buffer, Piece

if TYPE_CHECKING:
    from google.protobuf.descriptor import Descriptor

LARGEST_KEPT_PAYLOAD = 4096
_DEEPEST = 100
_READ_AHEAD, _LONGEST_HEADER = 16384, 20
_VARINT, _FIXED64, _DELIMITED, _GROUP, _GROUP_END, _FIXED32 = range(6)
_SHORT_TAGS = frozenset(number << 3 | _DELIMITED for number in range(1, 16))

# For each message that can hold a tensor, the fields that lead to one.
_WAYS_TO_TENSORS: dict[str, dict[int, str]] = {
    "model": {7: "graph", 20: "training", 25: "function"},
    "training": {1: "graph", 2: "graph"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": dict.fromkeys((4, 5, 6, 7, 9, 10, 11), "payload"),
}


class Malformed(ValueError):
    """The bytes are not a whole ONNX model."""


@dataclass
class MessagePatch:
    """Changes to one message. Whatever it does not name is copied byte for byte."""

    fields: dict[tuple[int, int], list[bytes | MessagePatch]] = field(default_factory=dict)
    """(field number, occurrence) to what replaces it: encoded fields, or itself patched.

    A field that is not repeated has one occurrence, however many records the file splits it into.
    """
    appended: bytearray = field(default_factory=bytearray)

    def __bool__(self) -> bool:
        return bool(self.fields or self.appended)

    def inside(self, number: int, occurrence: int = 0) -> MessagePatch:
        """Gives the patch of a nested message, made on first use."""
        inner = self.fields.setdefault((number, occurrence), [MessagePatch()])[-1]
        assert isinstance(inner, MessagePatch)
        return inner


def encode(number: int, payload: str | bytes) -> bytes:
    """Encodes a string or message field."""
    body = payload.encode() if isinstance(payload, str) else payload
    return _header(number, len(body)) + body


def tag(number: int) -> bytes:
    """Encodes what a string or message field starts with."""
    return _as_varint(number << 3 | _DELIMITED)


@lru_cache(maxsize=256)
def sized(name: str | bytes) -> bytes:
    """Encodes what follows the tag. New nodes use each name several times."""
    body = name.encode() if isinstance(name, str) else name
    return _as_varint(len(body)) + body


def without_weights(data: Buffer) -> bytes:
    """Gives the model with the content of every large tensor left out."""
    stripped = _strip(data, 0, len(data), "model", 0)
    return data[:] if stripped is None else stripped


def splice(data: Buffer, patch: MessagePatch, message: Descriptor) -> list[Piece]:
    """Applies a patch to the message that `data` holds."""
    return _splice(data, [range(len(data))], patch, message)


def message_fields(data: Buffer) -> set[int]:
    """Gives the numbers of the strings and messages at the top level."""
    return {number for number, kind, *_ in _records(data, 0, len(data)) if kind == _DELIMITED}


def bodies_by_number(data: Buffer, parts: Sequence[range]) -> dict[int, list[range]]:
    """Finds the strings and messages of a message that is made of these parts."""
    found: dict[int, list[range]] = {}
    for part in parts:
        for number, kind, _, body, end in _records(data, part.start, part.stop):
            if kind == _DELIMITED:
                found.setdefault(number, []).append(range(body, end))
    return found


def _splice(
    data: Buffer, parts: Sequence[range], patch: MessagePatch, message: Descriptor
) -> list[Piece]:
    """Patches a message in several parts, which protobuf reads as if they were joined."""
    replaced = _replaced_records(data, parts, patch, message)
    pieces: list[Piece] = []
    for part in parts:
        copied = part.start
        while replaced and replaced[-1].record.start in part:
            record, number, bodies, replacement = replaced.pop()
            pieces.append(range(copied, record.start))
            copied = record.stop
            for item in replacement:
                if isinstance(item, bytes):
                    pieces.append(item)
                    continue
                inner = _fields_of(message)[number].message
                if len(bodies) == 1 and len(body := bodies[0]) <= LARGEST_KEPT_PAYLOAD:
                    small = _spliced(data[body.start : body.stop], item, inner)
                    pieces.append(encode(number, small))
                else:
                    large = _splice(data, bodies, item, inner)
                    pieces += [_header(number, sum(map(len, large))), *large]
        pieces.append(range(copied, part.stop))
    return [piece for piece in (*pieces, bytes(patch.appended)) if piece]


class _Replaced(NamedTuple):
    record: range
    number: int
    bodies: list[range]
    """Those of all records that make up this occurrence of the field."""
    replacement: Sequence[bytes | MessagePatch]


def _replaced_records(
    data: Buffer, parts: Sequence[range], patch: MessagePatch, message: Descriptor
) -> list[_Replaced]:
    """Finds the records that the patch names. The last in the file comes first."""
    known = _fields_of(message)
    found: list[_Replaced] = []
    seen: dict[int, int] = {}
    merged: dict[int, _Replaced] = {}
    pending = len(patch.fields)
    records = (record for part in parts for record in _records(data, part.start, part.stop))
    for number, wire_type, begin, body, end in records if pending else ():
        # A record of the wrong wire type is an unknown field, whatever its number.
        if (kind := known.get(number)) is None or wire_type not in kind.wire_types:
            continue
        if kind.is_repeated:
            seen[number] = occurrence = seen.get(number, -1) + 1
            if (replacement := patch.fields.get((number, occurrence))) is not None:
                found.append(_Replaced(range(begin, end), number, [range(body, end)], replacement))
                if not (pending := pending - 1):
                    break
        elif (replacement := patch.fields.get((number, 0))) is not None:
            # The last record takes the place of all.
            bodies: list[range] = []
            if earlier := merged.get(number):
                found.append(earlier._replace(replacement=()))
                bodies = earlier.bodies
            bodies.append(range(body, end))
            merged[number] = _Replaced(range(begin, end), number, bodies, replacement)
    return sorted([*found, *merged.values()], key=lambda each: each.record.start, reverse=True)


class _FieldKind(NamedTuple):
    is_repeated: bool
    wire_types: tuple[int, ...]
    message: Descriptor


@cache
def _fields_of(message: Descriptor) -> dict[int, _FieldKind]:
    fields = {}
    for each in message.fields:
        # Unlike `label` and `is_repeated`, this is there in every release of protobuf.
        is_repeated = each.default_value == []
        own = {
            **dict.fromkeys((each.TYPE_STRING, each.TYPE_BYTES, each.TYPE_MESSAGE), _DELIMITED),
            each.TYPE_FLOAT: _FIXED32,
            each.TYPE_DOUBLE: _FIXED64,
        }.get(each.type, _VARINT)
        wire_types = (own, _DELIMITED) if is_repeated else (own,)
        fields[each.number] = _FieldKind(is_repeated, wire_types, each.message_type)
    return fields


def _spliced(content: bytes, patch: MessagePatch, message: Descriptor) -> bytes:
    pieces = splice(content, patch, message)
    return b"".join(p if isinstance(p, bytes) else content[p.start : p.stop] for p in pieces)


def _strip(data: Buffer, start: int, stop: int, message: str, depth: int) -> bytes | None:
    """Leaves the large tensors out of a message, or gives None if it has none."""
    if depth > _DEEPEST:
        raise Malformed(f"messages nest more than {_DEEPEST} deep")
    parts = []
    copied = start
    for number, wire_type, begin, body, end in _records(data, start, stop, LARGEST_KEPT_PAYLOAD):
        is_large = end - body > LARGEST_KEPT_PAYLOAD and wire_type == _DELIMITED
        if not is_large or not (inner := _WAYS_TO_TENSORS[message].get(number)):
            continue
        if inner == "payload":
            parts.append(data[copied:begin])
        elif (stripped := _strip(data, body, end, inner, depth + 1)) is not None:
            parts += data[copied:begin], _header(number, len(stripped)), stripped
        else:
            continue
        copied = end
    return b"".join([*parts, data[copied:stop]]) if parts else None


def _records(
    data: Buffer, at: int, stop: int, least: int = 0
) -> Iterator[tuple[int, int, int, int, int]]:
    """Yields each record's field number and wire type, and the places of its tag, body and end.

    It may leave out those whose body has fewer than `least` bytes.
    """
    groups: list[tuple[int, int, int]] = []
    block, base, refill = b"", at, at
    while at < stop:
        if at >= refill:
            block, base = data[at : min(at + _READ_AHEAD, stop)], at
            refill = at + _READ_AHEAD - _LONGEST_HEADER
        # Nearly all fields are short strings or messages, and a model has hundreds of thousands.
        if at + 2 < stop and (first := block[at - base]) in _SHORT_TAGS:
            low, high = block[at - base + 1], block[at - base + 2]
            body, length = (at + 2, low) if low < 0x80 else (at + 3, high << 7 | low & 0x7F)
            if (low < 0x80 or high < 0x80) and body + length <= stop:
                if length >= least and not groups:
                    yield first >> 3, _DELIMITED, at, body, body + length
                at = body + length
                continue
        key, body = _varint(block, base, at)
        number, wire_type = key >> 3, key & 7
        if wire_type == _DELIMITED:
            length, body = _varint(block, base, body)
            end = body + length
        elif wire_type == _VARINT:
            end = _varint(block, base, body)[1]
        elif wire_type in (_FIXED32, _FIXED64):
            end = body + (4 if wire_type == _FIXED32 else 8)
        elif wire_type == _GROUP or (
            wire_type == _GROUP_END and groups and groups[-1][0] == number
        ):
            end = body
        else:
            number = 0
        if not number:
            raise Malformed(f"byte {at} starts no field")
        if end > stop:
            raise Malformed(f"a field ends at byte {end}, past byte {stop}")
        if wire_type == _GROUP:
            if len(groups) == _DEEPEST:
                raise Malformed(f"groups nest more than {_DEEPEST} deep")
            groups.append((number, at, body))
        elif wire_type == _GROUP_END:
            _, at, body = groups.pop()
            wire_type = _GROUP
        if not groups:
            yield number, wire_type, at, body, end
        at = end
    if groups:
        raise Malformed(f"the group at byte {groups[0][1]} has no end")


def _varint(block: bytes, base: int, at: int) -> tuple[int, int]:
    """Reads the number at byte `at`, and its end, from a block that starts at byte `base`."""
    value = shift = 0
    for byte in block[at - base : at - base + 10]:
        at += 1
        if byte < 0x80:
            return value | byte << shift, at
        value |= (byte & 0x7F) << shift
        shift += 7
    raise Malformed(f"a number breaks off at byte {at}")


@lru_cache(maxsize=1024)
def _header(number: int, length: int) -> bytes:
    return tag(number) + _as_varint(length)


@lru_cache(maxsize=1024)
def _as_varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)
