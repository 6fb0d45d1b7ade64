"""Reads only the bytes of a model that are asked for, and writes files whole or not at all."""

from __future__ import annotations

import filecmp
import io
import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from padtool._errors import PadtoolError
from padtool._sites import Piece

if TYPE_CHECKING:
    from concurrent.futures import Future

_BLOCK, _SYNC_EVERY = 1 << 20, 16 << 20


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
        parts = []
        for at in range(bisect_right(self._starts, start) - 1, bisect_left(self._starts, stop)):
            part = self._pieces[at][max(start - self._starts[at], 0) : stop - self._starts[at]]
            parts.append(part if isinstance(part, bytes) else self._data[part.start : part.stop])
        return b"".join(parts)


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
        if _is_out_of_reach(data, model):
            raise PadtoolError(f"external data {name!r} is a link out of the model's folder")
        if (found := data.stat().st_size) < size:
            raise PadtoolError(
                f"external data {name!r} has {found} bytes and the model needs {size}; "
                "it is truncated or a Git LFS pointer, so fetch it again"
            )


def _is_out_of_reach(data: Path, model: Path) -> bool:
    target = _real(data)
    # In a Hugging Face cache, model and data are both links into one folder of blobs.
    linked_alike = model.is_symlink() and target.parent == _real(model).parent
    return not (linked_alike or target.is_relative_to(_real(model.parent)))


def _real(path: Path) -> Path:
    """Unlike `Path.resolve`, this does not raise on a loop of links."""
    return Path(os.path.realpath(path))


def read_data(model: Path, name: str, start: int, size: int) -> bytes:
    """A few bytes of an external data file."""
    check_data_files(model, {name: start + size})
    with open_source(model.parent / name) as source:
        return source.data[start : start + size]


class Staging:
    """Temporary files that all take their real names at the end, or are all removed."""

    def __init__(self, output: Path) -> None:
        from concurrent.futures import ThreadPoolExecutor

        self._output = output
        self._renames: list[tuple[Path, Path]] = []
        self._new_folders: list[Path] = []
        self._open_file = ExitStack()
        # The disk takes longer than the copy and the proof together, so it works beside them.
        self._syncer = ThreadPoolExecutor(1)
        self._syncs: list[Future[None]] = []

    def write(self, blocks: Iterable[bytes]) -> Path:
        """Stages the output itself, and says where it waits."""
        if "\0" in str(self._output):
            raise self._refusal("a file name cannot hold a null byte")
        # Write through a link, as an ordinary open() would.
        target = _real(self._output)
        if target.exists() and not target.is_file():
            what = "a folder" if target.is_dir() else "not a regular file"
            raise self._refusal(f"it is {what}; name a file")
        if target.exists() and not os.access(target, os.W_OK):
            raise self._refusal("it is read-only")
        if not target.parent.exists():
            raise self._refusal("its folder does not exist")
        return self._stage(target, blocks)

    def bring_data(self, model: Path, names: Iterable[str]) -> None:
        """Stages a copy of each external data file that the output's folder lacks."""
        for name in names:
            origin, copy = model.parent / name, self._output.parent / name
            if _real(self._output) in (_real(origin), _real(copy)):
                raise self._refusal("the weights go by that name")
            if _is_out_of_reach(copy, self._output):
                raise self._refusal(
                    f"its weights belong in {copy}, and a link leads from there out of the "
                    "folder; choose another folder"
                )
            if not os.path.lexists(copy):
                self._copy(origin, copy)
            elif not (origin.samefile(copy) or filecmp.cmp(origin, copy, shallow=False)):
                raise self._refusal(
                    f"its weights belong in {copy}, which holds other data; choose another folder"
                )

    def _refusal(self, reason: str) -> PadtoolError:
        return PadtoolError(f"cannot write {self._output}: {reason}")

    def _copy(self, origin: Path, copy: Path) -> None:
        for folder in reversed(copy.parents):
            if not folder.exists():
                self._new_folders.append(folder)
                folder.mkdir()
        with open_source(origin) as source:
            self._stage(copy, source.blocks([range(len(source.data))]))

    def _stage(self, target: Path, blocks: Iterable[bytes]) -> Path:
        temporary = target.with_name(f".padtool-{os.urandom(6).hex()}.tmp")
        self._renames.append((temporary, target))
        # A model may have more data files than a process may hold open.
        self._finish_file()
        file = self._open_file.enter_context(temporary.open("xb"))
        # Before any content, since the file that it replaces may be private.
        if target.exists():
            temporary.chmod(target.stat().st_mode)
        unsynced = 0
        for block in blocks:
            unsynced += file.write(block)
            if unsynced >= _SYNC_EVERY:
                self._sync(file)
                unsynced = 0
        self._sync(file)
        return temporary

    def _sync(self, file: BinaryIO) -> None:
        file.flush()
        self._syncs.append(self._syncer.submit(os.fsync, file.fileno()))

    def _finish_file(self) -> None:
        while self._syncs:
            self._syncs.pop().result()
        self._open_file.close()

    def commit(self) -> None:
        self._finish_file()
        # The model was staged first and appears last, when its data is in place.
        for temporary, target in reversed(self._renames):
            temporary.replace(target)
        self._renames, self._new_folders = [], []

    def discard(self) -> None:
        self._syncer.shutdown(cancel_futures=True)
        with suppress(OSError):
            self._open_file.close()
        for temporary, _ in self._renames:
            with suppress(OSError):
                temporary.unlink()
        for folder in reversed(self._new_folders):
            with suppress(OSError):
                folder.rmdir()
        self._renames, self._new_folders, self._syncs = [], [], []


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
