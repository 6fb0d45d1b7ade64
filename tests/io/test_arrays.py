"""Arrays in files and in scratch space, and amounts of memory."""

import io
import os
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from padtool import PadtoolError
from padtool._core.byte_counts import as_bytes, bytes_text
from padtool._io.arrays import read_arrays, write_npy, write_npz
from padtool._io.scratch import Scratch

ARRAYS = arrays.arrays(
    st.sampled_from(["float32", ">f4", "float16", "int8", "bool", "int64"]),
    arrays.array_shapes(min_dims=0, min_side=0),
)


def assert_equal(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(found, expected)


@settings(max_examples=60)
@given(ARRAYS, st.sampled_from([np.savez, np.savez_compressed]), st.booleans())
def test_what_numpy_writes_is_mapped(tmp_path, x, save, is_transposed):
    x = x.T if is_transposed else x
    save(tmp_path / "x.npz", **{"a/b:0": x})
    np.save(tmp_path / "x.npy", x)
    assert_equal(read_arrays(tmp_path / "x.npz", Scratch(tmp_path))["a/b:0"], x)
    assert_equal(*read_arrays(tmp_path / "x.npy", Scratch(tmp_path)).values(), x)


@settings(max_examples=60)
@given(ARRAYS)
def test_numpy_reads_what_is_written(x):
    one, several = io.BytesIO(), io.BytesIO()
    write_npy(one, x.T)
    write_npz(several, {"file": x, "a/b:0": x.T})
    assert_equal(np.load(io.BytesIO(one.getvalue())), x.T)
    with np.load(io.BytesIO(several.getvalue())) as found:
        assert_equal(found["file"], x)
        assert_equal(found["a/b:0"], x.T)


def test_a_large_file_is_read_and_written_in_little_memory(tmp_path):
    x = np.arange(1 << 22, dtype="float32").reshape(2048, 2048)
    np.savez(tmp_path / "x.npz", x=x)
    tracemalloc.start()
    with open(tmp_path / "y.npz", "wb") as file:
        write_npz(file, {"y": read_arrays(tmp_path / "x.npz", Scratch(tmp_path))["x"].T})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 8
    assert_equal(np.load(tmp_path / "y.npz")["y"], x.T)


@pytest.mark.parametrize("is_mapped", [False, True])
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_a_file_that_is_cut_short_or_holds_objects_is_refused(tmp_path, save, is_mapped):
    whole, objects = io.BytesIO(), io.BytesIO()
    save(whole, np.arange(100.0))
    save(objects, np.array([{}]))
    cut = (whole.getvalue()[:end] for end in range(0, len(whole.getvalue()), 37))
    for content in (*cut, objects.getvalue()):
        (tmp_path / "x").write_bytes(content)
        with pytest.raises(PadtoolError, match="damaged"):
            read_arrays(tmp_path / "x", Scratch(tmp_path) if is_mapped else None)


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="it looks at Linux's open files")
def test_a_scratch_file_is_private_has_no_name_and_goes_with_its_array(tmp_path):
    def open_files():
        links = (entry for entry in os.scandir("/proc/self/fd"))
        return [os.stat(link) for link in links if str(tmp_path) in os.readlink(link)]

    row = Scratch(tmp_path).array([4, 1 << 12], "float32")[1]
    (status,) = open_files()
    assert (status.st_mode & 0o777, status.st_nlink) == (0o600, 0)
    assert status.st_blocks * 512 >= 4 * row.nbytes and not row.any()
    del row
    assert not open_files()


@pytest.mark.parametrize(
    ("amounts", "count"),
    [
        (["512M", "512m", "512MiB", " 512 mib ", "512Mi", "0.5G", ".5GiB", 1 << 29], 1 << 29),
        (["2GB", "2 gb", "2000MB", "2000000000", "2000000000 B", 2e9, np.int64(2e9)], 2 * 10**9),
    ],
)
def test_amounts_as_people_type_them(amounts, count):
    assert [as_bytes(each, "--memory") for each in amounts] == [count] * len(amounts)


@pytest.mark.parametrize("amount", ["", "M", "1,5G", "-1M", "0", "2X", "50%", 0, True, np.nan, [1]])
def test_what_is_no_amount_is_refused(amount):
    with pytest.raises(PadtoolError, match="--memory takes a number of bytes"):
        as_bytes(amount, "--memory")


@given(st.integers(1, 1 << 50))
def test_an_amount_that_is_printed_can_be_typed_back_and_is_enough(count):
    assert count <= as_bytes(bytes_text(count), "") <= count * 1.1
