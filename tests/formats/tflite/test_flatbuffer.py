"""What the header builder writes, read by the flatbuffers package."""

import struct

from flatbuffers.table import Table
from hypothesis import given
from hypothesis import strategies as st

from padtool._formats.tflite import flatbuffer
from padtool._formats.tflite.flatbuffer import Header

NUMBERS = {
    "b": st.integers(-128, 127),
    "B": st.integers(0, 255),
    "i": st.integers(-(2**31), 2**31 - 1),
    "I": st.integers(0, 2**32 - 1),
    "Q": st.integers(0, 2**64 - 1),
}
VECTORS = st.text(max_size=6) | st.binary(max_size=20) | st.lists(NUMBERS["i"], max_size=4)
FIELDS = st.one_of(
    st.tuples(st.just(letter), st.none() | values)
    for letter, values in (NUMBERS | {"R": VECTORS}).items()
)


def written(header, fields):
    builders = {str: header.string, bytes: header.data, list: header.integers}
    values = [builders.get(type(value), lambda same: same)(value) for _, value in fields]
    return header.table("".join(letter for letter, _ in fields), dict(enumerate(values)))


def assert_holds(table, slot, letter, value):
    offset = table.Offset(4 + 2 * slot)
    if value is None:
        assert offset == 0
    elif letter != "R":
        assert (table.Pos + offset) % struct.calcsize(letter) == 0
        assert struct.unpack_from(f"<{letter}", table.Bytes, table.Pos + offset) == (value,)
    else:
        start, count = table.Vector(offset), table.VectorLen(offset)
        assert start % (16 if isinstance(value, bytes) else 4) == 0
        if isinstance(value, list):
            assert list(struct.unpack_from(f"<{count}i", table.Bytes, start)) == value
        elif isinstance(value, str):
            assert table.Bytes[start : start + count + 1] == value.encode() + b"\0"
        else:
            assert table.Bytes[start : start + count] == value


@given(st.lists(st.lists(FIELDS, max_size=6), max_size=4), st.sampled_from([64, 4096]))
def test_every_field_reads_back_and_is_aligned(tables, alignment):
    header = Header()
    # The second of two alike shares its list of fields with the first.
    tables = tables * 2
    listed = header.tables([written(header, fields) for fields in tables])
    content = header.finish(header.table("R", {0: listed}), alignment)
    assert (len(content) % alignment, content[4:8]) == (0, b"TFL3")
    root = Table(content, struct.unpack_from("<I", content)[0])
    assert root.VectorLen(root.Offset(4)) == len(tables)
    for at, fields in enumerate(tables):
        table = Table(content, root.Indirect(root.Vector(root.Offset(4)) + 4 * at))
        assert table.Pos % 4 == 0
        for slot, field in enumerate(fields):
            assert_holds(table, slot, *field)


def test_a_table_with_hundreds_of_slots_is_read_and_known_to_be_newer():
    header = Header()
    content = header.finish(header.table("i" * 400, {1: 7, 399: 8}), 64)
    table = flatbuffer.Table(content, flatbuffer.follow(content, 0), flatbuffer.SharedByTables())
    assert table.number(1, "i") == 7 and not table.fits("ii")
