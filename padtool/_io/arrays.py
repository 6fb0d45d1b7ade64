"""Reads and writes .npy and .npz files, also ones that are larger than the memory."""

from __future__ import annotations

import os
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from typing import IO

import numpy as np
from numpy.lib import format as npy

from padtool._core.errors import PadtoolError
from padtool._io.ledger import note_input
from padtool._io.scratch import Scratch
from padtool.ops._arguments import Array

UNNAMED = "arr_0"
"""What numpy.savez calls an array without a name. That of an .npy file is called so too."""
_BLOCK = 1 << 18
# What zipfile, zlib and numpy's parser of headers raise.
_DAMAGE = (
    *(EOFError, MemoryError, OverflowError, RuntimeError, SyntaxError, TypeError, ValueError),
    *(tokenize.TokenError, zipfile.BadZipFile, zlib.error),
)


def read_arrays(path: str | os.PathLike[str], scratch: Scratch | None = None) -> dict[str, Array]:
    """Reads a file of either kind. With `scratch`, the arrays are mapped and take no memory."""
    note_input(path)
    try:
        found = np.load(path, mmap_mode="r" if scratch else None)
        if isinstance(found, np.ndarray):
            return {UNNAMED: found}
        with found:
            if not scratch:
                return dict(found)
            members = found.zip.namelist()
            return {m.removesuffix(".npy"): _unpacked(found.zip, m, scratch) for m in members}
    except OSError as error:
        raise PadtoolError(f"cannot read {path}: {error.strerror or error}") from None
    except PadtoolError:
        raise
    except _DAMAGE:
        raise PadtoolError(
            f"{path} is damaged, or not an .npz file or .npy file of numbers; "
            "numpy.save writes one array, and numpy.savez several"
        ) from None


def _unpacked(archive: zipfile.ZipFile, name: str, scratch: Scratch) -> Array:
    """Copies a member to a scratch file, since it may be compressed, and is seldom aligned."""
    with archive.open(name) as member:
        is_short = npy.read_magic(member) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
        shape, is_transposed, dtype = read_header(member)
        size = dtype.itemsize * int(np.prod(shape, dtype=object))
        if dtype.hasobject or size > archive.getinfo(name).file_size:
            raise ValueError
        scratch.require(size)
        content = scratch.array([size], np.uint8)
        for start in range(0, size, _BLOCK):
            block = content[start : start + _BLOCK]
            if member.readinto(block) < len(block):  # type: ignore[attr-defined]
                raise EOFError
    return content.view(dtype).reshape(shape, order="F" if is_transposed else "C")


def write_npz(file: IO[bytes], arrays: Mapping[str, Array]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for name, x in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                write_npy(member, x)


def write_npy(file: IO[bytes], x: Array) -> None:
    """Writes in small blocks, where numpy would hold two copies of 16 MiB each."""
    # The format has no bfloat16 or float8, and float32 holds their numbers.
    dtype = np.dtype("float32") if x.dtype.isbuiltin == 2 else x.dtype
    header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": x.shape}
    npy.write_array_header_1_0(file, header)
    cells = _BLOCK // max(dtype.itemsize, 1)
    for block in np.nditer(
        x, ["external_loop", "buffered", "zerosize_ok"], order="C", buffersize=cells
    ):
        file.write(np.asarray(block, dtype).tobytes())
