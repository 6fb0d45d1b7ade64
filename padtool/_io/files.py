"""Reads only the bytes of a model that are asked for."""

from __future__ import annotations

import io
import os
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, groupby
from pathlib import Path
from typing import BinaryIO

from padtool._core.errors import PadtoolError
from padtool._io.ledger import note_input, note_references

Piece = bytes | range
"""Part of an output file: new bytes, or the positions of bytes to copy from the input."""
_BLOCK, _SHORT, _BLOCKS_IN_CHECKSUM = 1 << 20, 1 << 12, 16


class FileBytes:
    """A file that can be sliced like bytes.

    A memory map would keep megabytes resident around each byte that is touched, and would crash
    the process if the file shrank.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._size = file, os.fstat(file.fileno()).st_size

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice) -> bytes:
        start, stop, _ = span.indices(self._size)
        try:
            self._file.seek(start)
            content = self._file.read(max(stop - start, 0))
        except OSError as error:
            raise _unreadable(self._file.name, error) from None
        if len(content) < stop - start:
            raise PadtoolError(f"{self._file.name} shrank while it was being read")
        return content


class Spliced:
    """The file that these pieces would make, without making it."""

    def __init__(self, data: Buffer, pieces: Sequence[Piece]) -> None:
        self._data, self._pieces = data, pieces
        self._starts = [0, *accumulate(map(len, pieces))]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, span: slice) -> bytes:
        start, stop, _ = span.indices(len(self))
        parts = self._parts(start, stop)
        return b"".join(p if isinstance(p, bytes) else self._data[p.start : p.stop] for p in parts)

    def resolved(self, pieces: Iterable[Piece]) -> list[Piece]:
        """Turns pieces of this file into pieces of the one that it is made from."""
        found: list[Piece] = []
        for piece in pieces:
            found += [piece] if isinstance(piece, bytes) else self._parts(piece.start, piece.stop)
        return found

    def _parts(self, start: int, stop: int) -> list[Piece]:
        starts = self._starts
        return [
            self._pieces[at][max(start - starts[at], 0) : stop - starts[at]]
            for at in range(bisect_right(starts, start) - 1, bisect_left(starts, stop))
        ]


Buffer = bytes | FileBytes | Spliced


@dataclass(frozen=True)
class Source:
    """A model's bytes: an open file, or an object in memory."""

    data: Buffer
    path: Path | None = None

    def blocks(self, pieces: Iterable[Piece]) -> Iterator[bytes]:
        for piece in pieces:
            if isinstance(piece, bytes):
                yield piece
                continue
            for start in range(piece.start, piece.stop, _BLOCK):
                yield self.data[start : min(start + _BLOCK, piece.stop)]

    def joined(self, pieces: Iterable[Piece]) -> bytes:
        content = io.BytesIO()
        content.writelines(self.blocks(pieces))
        return content.getvalue()

    def with_short_ones_joined(self, pieces: Sequence[Piece]) -> list[Piece]:
        """Gives the same file in fewer pieces, which `Spliced` reads faster. Weights stay put."""
        if len(pieces) == 1:
            return list(pieces)
        found: list[Piece] = []
        for is_short, group in groupby(pieces, lambda piece: len(piece) < _SHORT):
            run = list(group)
            found += [self.joined(run)] if is_short else run
        return found

    def same_bytes(self, other: Source) -> bool:
        whole = [range(len(self.data))]
        pairs = zip(self.blocks(whole), other.blocks(whole), strict=True)
        return len(self.data) == len(other.data) and all(a == b for a, b in pairs)


@contextmanager
def open_source(path: Path) -> Iterator[Source]:
    note_input(path)
    if os.path.isdir(path):
        raise PadtoolError("this is a folder; name one model file in it")
    if os.path.exists(path) and not os.path.isfile(path):
        raise PadtoolError("this is not a regular file; save the model to one first")
    try:
        file = path.open("rb")
    except (FileNotFoundError, ValueError):
        raise PadtoolError("no such file; check the path") from None
    except OSError as error:
        raise _unreadable(path.name, error) from None
    with file:
        yield Source(FileBytes(file), path)


def _unreadable(name: str, error: OSError) -> PadtoolError:
    return PadtoolError(f"cannot read {name}: {error.strerror}")


def fingerprint(path: Path) -> Hashable:
    """Gives a value that changes with the file's content, or None if it cannot be read.

    A file's time is too coarse to tell two quick writes apart, so it stands only for what a
    checksum would take too long to read.
    """
    try:
        with path.open("rb") as file:
            status, checksum = os.fstat(file.fileno()), 0
            for _ in range(_BLOCKS_IN_CHECKSUM):
                checksum = zlib.crc32(file.read(_BLOCK), checksum)
            rest = (status.st_ino, status.st_mtime_ns) if file.read(1) else None
    except OSError:
        return None
    return status.st_size, checksum, rest


def check_data_files(model: Path, needed: Mapping[str, int]) -> None:
    """Raises unless each external data file lies beside the model and is long enough."""
    note_references(model, needed)
    for name, size in needed.items():
        if _leaves_folder(name):
            raise PadtoolError(f"external data {name!r} lies outside the model's folder")
        data = data_path(model, name)
        if not os.path.isfile(data):
            raise PadtoolError(f"external data {name!r} is missing; put it beside the model")
        if is_out_of_reach(model, name):
            raise PadtoolError(f"external data {name!r} is a link out of the model's folder")
        if (found := data.stat().st_size) < size:
            raise PadtoolError(
                f"external data {name!r} has {found} bytes and the model needs {size}; "
                "it is truncated or a Git LFS pointer, so fetch it again"
            )


def data_path(model: Path, name: str) -> Path:
    """Finds a data file. As in onnx, `sub/../w.bin` is `w.bin` even without such a folder."""
    return model.parent / os.path.normpath(name)


def beside(path: str, label: str) -> str:
    """Names a file next to a model, as model.label.onnx."""
    model = Path(path)
    return str(model.with_name(f"{model.stem}.{label}{model.suffix}"))


def is_beside(model: Path, name: str) -> bool:
    """Tells whether there is a file of this name that may serve as the model's external data."""
    if _leaves_folder(name) or not os.path.isfile(data_path(model, name)):
        return False
    return not is_out_of_reach(model, name)


def _leaves_folder(name: str) -> bool:
    path = Path(os.path.normpath(name))
    return "\0" in name or bool(path.anchor) or ".." in path.parts


def is_out_of_reach(model: Path, name: str) -> bool:
    """Tells whether a link leads from this name to a file that the model must not read."""
    folders = [real_path(model.parent), *_blob_folders(model)]
    # A runtime may follow a link before it takes a `..`, and so come to another file.
    for target in map(real_path, {data_path(model, name), model.parent / name}):
        linked_alike = model.is_symlink() and target.parent == real_path(model).parent
        if not linked_alike and not any(map(target.is_relative_to, folders)):
            return True
    return False


def _blob_folders(model: Path) -> list[Path]:
    """Gives the blobs of a model's repository in a Hugging Face cache, and the shared ones."""
    if model.is_symlink():
        for folder in real_path(model.parent).parents:
            if folder.name == "snapshots" and "--" in folder.parent.name:
                return [folder.parent / "blobs", folder.parent.parent / "blobs"]
    return []


def is_shared_blob(model: Path) -> bool:
    """Tells whether other repositories in a Hugging Face cache may link to the same file."""
    return any(map(real_path(model).is_relative_to, _blob_folders(model)[1:]))


def is_same_file(a: Path, b: Path) -> bool:
    return os.path.exists(a) and os.path.exists(b) and os.path.samefile(a, b)


def real_path(path: Path) -> Path:
    """Follows all links. Unlike `Path.resolve`, it does not raise on a loop of them."""
    return Path(os.path.realpath(path))


def read_data(model: Path, name: str, start: int, size: int) -> bytes:
    """Reads part of an external data file."""
    check_data_files(model, {name: start + size})
    with open_source(data_path(model, name)) as source:
        return source.data[start : start + size]
