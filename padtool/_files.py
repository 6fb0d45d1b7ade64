"""Reads only the bytes of a model that are asked for, and writes files whole or not at all."""

from __future__ import annotations

import filecmp
import io
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from padtool._errors import PadtoolError
from padtool._sites import Piece

_BLOCK = 1 << 20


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


Buffer = bytes | FileBytes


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

    def same_bytes(self, other: Source) -> bool:
        whole = [range(len(self.data))]
        pairs = zip(self.blocks(whole), other.blocks(whole), strict=True)
        return len(self.data) == len(other.data) and all(a == b for a, b in pairs)


@contextmanager
def open_source(path: Path) -> Iterator[Source]:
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


def check_data_files(model: Path, needed: Mapping[str, int]) -> None:
    """Each external data file must lie beside the model and be long enough."""
    for name, size in needed.items():
        if "\0" in name or Path(name).is_absolute() or ".." in Path(name).parts:
            raise PadtoolError(f"external data {name!r} lies outside the model's folder")
        data = model.parent / name
        if not os.path.isfile(data):
            raise PadtoolError(f"external data {name!r} is missing; put it beside the model")
        target = data.resolve()
        # In a Hugging Face cache, model and data are both links into one folder of blobs.
        linked_alike = model.is_symlink() and target.parent == model.resolve().parent
        if not target.is_relative_to(model.parent.resolve()) and not linked_alike:
            raise PadtoolError(f"external data {name!r} is a link out of the model's folder")
        if (found := data.stat().st_size) < size:
            raise PadtoolError(
                f"external data {name!r} has {found} bytes and the model needs {size}; "
                "it is truncated or a Git LFS pointer, so fetch it again"
            )


def read_data(model: Path, name: str, start: int, size: int) -> bytes:
    """A few bytes of an external data file."""
    check_data_files(model, {name: start + size})
    with open_source(model.parent / name) as source:
        return source.data[start : start + size]


class Staging:
    """Temporary files that all take their real names at the end, or are all removed."""

    def __init__(self, output: Path) -> None:
        self._output = output
        self._renames: list[tuple[Path, Path]] = []
        self._new_folders: list[Path] = []

    def write(self, blocks: Iterable[bytes]) -> Path:
        """Stages the output itself, and says where it waits."""
        # Write through a link, as an ordinary open() would.
        target = Path(os.path.realpath(self._output))
        if target.exists() and not target.is_file():
            what = "a folder" if target.is_dir() else "not a regular file"
            raise PadtoolError(f"cannot write {self._output}: it is {what}; name a file")
        if target.exists() and not os.access(target, os.W_OK):
            raise PadtoolError(f"cannot write {self._output}: it is read-only")
        if not target.parent.exists():
            raise PadtoolError(f"cannot write {self._output}: its folder does not exist")
        temporary = self._reserve(target)
        with temporary.open("xb") as file:
            file.writelines(blocks)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        return temporary

    def bring_data(self, model: Path, names: Iterable[str]) -> None:
        """Stages a copy of each external data file that the output's folder lacks."""
        for name in names:
            origin, copy = model.parent / name, self._output.parent / name
            if self._output.resolve() in (origin.resolve(), copy.resolve()):
                raise PadtoolError(f"cannot write {self._output}: the weights go by that name")
            if not os.path.lexists(copy):
                for folder in reversed(copy.parents):
                    if not folder.exists():
                        folder.mkdir()
                        self._new_folders.append(folder)
                shutil.copy(origin, self._reserve(copy))
            elif not (origin.samefile(copy) or filecmp.cmp(origin, copy, shallow=False)):
                raise PadtoolError(
                    f"cannot write {self._output}: its weights belong in {copy}, which holds "
                    "other data; choose another folder"
                )

    def _reserve(self, target: Path) -> Path:
        temporary = target.with_name(f".padtool-{secrets.token_hex(6)}.tmp")
        self._renames.append((temporary, target))
        return temporary

    def commit(self) -> None:
        # The model was staged first and appears last, when its data is in place.
        for temporary, target in reversed(self._renames):
            temporary.replace(target)
        self._renames, self._new_folders = [], []

    def discard(self) -> None:
        for temporary, _ in self._renames:
            with suppress(OSError):
                temporary.unlink()
        for folder in reversed(self._new_folders):
            with suppress(OSError):
                folder.rmdir()


@contextmanager
def staging(output: Path) -> Iterator[Staging]:
    stage = Staging(output)
    try:
        yield stage
        stage.commit()
    except OSError as error:
        raise PadtoolError(f"cannot write {output}: {error.strerror}") from None
    finally:
        stage.discard()
