"""Writes files whole or not at all."""

from __future__ import annotations

import filecmp
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from padtool._core.errors import PadtoolError
from padtool._core.words import ONNX_TEXT_FORMATS
from padtool._io.files import (
    check_data_files,
    data_path,
    is_out_of_reach,
    is_shared_blob,
    open_source,
    real_path,
)
from padtool._io.ledger import current, note_references

_MODEL_SUFFIXES = (".onnx", ".tflite", ".lite", *ONNX_TEXT_FORMATS)
Writer = Callable[[BinaryIO], None]


def output_path(name: object, what: str) -> Path:
    if not isinstance(name, str | os.PathLike) or not os.fspath(name):
        raise PadtoolError(f"{what} must be a file name, not {name!r}")
    if os.fspath(name).endswith(("/", os.sep)):
        raise PadtoolError(f"cannot write {name}: it is a folder; name a file")
    return Path(name)


class Staging:
    """Temporary files that all take their real names at the end, or are all removed."""

    def __init__(self, output: Path) -> None:
        self._output, self._ledger = output, current()
        self._renames: list[tuple[Path, Path]] = []
        self._new_folders: list[Path] = []
        self._copies: set[Path] = set()

    def write(self, blocks: Iterable[bytes]) -> Path:
        """Stages the output itself, and says where it waits."""
        return self.fill(lambda file: file.writelines(blocks))

    def fill(self, writer: Writer) -> Path:
        """Does the same for a writer that needs a file."""
        if self._output.absolute() not in self._ledger.outputs:
            self._ledger.claim(self._output)
        self._ledger.check()
        # Write through a link, as an ordinary open() would.
        target = real_path(self._output)
        if target.exists() and not target.is_file():
            what = "a folder" if target.is_dir() else "not a regular file"
            raise self._refusal(f"it is {what}; name a file")
        if target.exists() and not os.access(target, os.W_OK):
            raise self._refusal("it is read-only")
        if is_shared_blob(self._output):
            raise self._refusal("the Hugging Face cache shares it among models; name another file")
        if not target.parent.exists():
            raise self._refusal("its folder does not exist")
        return self._stage(target, writer)

    def bring_data(self, model: Path | None, needed: Mapping[str, int]) -> None:
        """Stages a copy of each external data file that the output's folder lacks."""
        note_references(self._output, needed)
        self._ledger.check()
        if model is None:
            self._check_data_is_there(needed)
            return
        brought = set()
        for name in needed:
            origin, copy = data_path(model, name), data_path(self._output, name)
            if is_out_of_reach(self._output, name):
                raise self._refusal(
                    f"its weights belong in {copy}, and a link leads from there out of the "
                    "folder; choose another folder"
                )
            self._make_folders(name)
            if copy in brought:
                continue
            brought.add(copy)
            if not os.path.lexists(copy):
                self._copy(origin, copy)
            elif not (origin.samefile(copy) or filecmp.cmp(origin, copy, shallow=False)):
                raise self._taken(copy)

    def _taken(self, copy: Path) -> PadtoolError:
        return self._refusal(
            f"its weights belong in {copy}, which holds other data; choose another folder"
        )

    def _check_data_is_there(self, needed: Mapping[str, int]) -> None:
        """Checks the data beside the output, since a model in memory has none to copy."""
        try:
            check_data_files(self._output, needed)
        except PadtoolError as error:
            raise self._refusal(
                f"{error}, or give padtool the model's path, so that it can copy the data"
            ) from None

    def _refusal(self, reason: str) -> PadtoolError:
        return PadtoolError(f"cannot write {self._output}: {reason}")

    def _make_folders(self, name: str) -> None:
        """Makes all that the name passes through: a runtime opens `sub/../w.bin` as written."""
        for step in reversed(Path(name).parents):
            folder = data_path(self._output, str(step))
            if not folder.exists():
                if is_out_of_reach(self._output, str(step)):
                    raise self._refusal(f"a link leads from {folder} out of the folder")
                self._new_folders.append(folder)
                folder.mkdir(exist_ok=True)

    def _copy(self, origin: Path, copy: Path) -> None:
        with open_source(origin) as source:
            self._copies.add(copy)
            blocks = source.blocks([range(len(source.data))])
            self._stage(copy, lambda file: file.writelines(blocks))

    def _stage(self, target: Path, writer: Writer) -> Path:
        temporary = target.with_name(f".padtool-{os.urandom(6).hex()}.tmp")
        self._renames.append((temporary, target))
        usual = target.stat() if target.exists() else _status_of_a_new_file(temporary)
        # The disk takes longer than all the rest, so wait only where a power cut could cost an
        # old file.
        _write_new_file(temporary, writer, waits_for_disk=self._output.exists())
        self._share(temporary, usual)
        return temporary

    def _share(self, path: Path, usual: os.stat_result) -> None:
        """Gives a file the usual owners and permissions, as far as those of the inputs allow."""
        if hasattr(os, "chown"):
            owner = usual.st_uid if self._ledger.may_own(usual.st_uid) else -1
            # Anyone may choose among their own groups, and only root may give a file away.
            with suppress(OSError):
                os.chown(path, -1, usual.st_gid)
                os.chown(path, owner, -1)
        # Some file systems have no permissions.
        with suppress(OSError):
            path.chmod(usual.st_mode & self._ledger.allowed_mode(path.stat().st_gid))

    def commit(self) -> None:
        self._ledger.check()
        # The model was staged first and appears last, when its data is in place.
        for temporary, target in reversed(self._renames):
            if target in self._copies:
                self._add_data(temporary, target)
            else:
                temporary.replace(target)
        self._renames, self._new_folders = [], []

    def _add_data(self, temporary: Path, target: Path) -> None:
        """Names the data by a link, which cannot replace what another process has put there."""
        try:
            os.link(temporary, target)
        except OSError:
            if not os.path.lexists(target):
                # The file system has no hard links.
                temporary.replace(target)
                return
            if not filecmp.cmp(temporary, target, shallow=False):
                raise self._taken(target) from None
        temporary.unlink()

    def discard(self) -> None:
        for temporary, _ in self._renames:
            with suppress(OSError):
                temporary.unlink()
        for folder in reversed(self._new_folders):
            with suppress(OSError):
                folder.rmdir()
        self._renames, self._new_folders = [], []


def _write_new_file(path: Path, writer: Writer, waits_for_disk: bool) -> None:
    """Writes a file that is private from the start, since whoever opens one keeps that access.

    Where the system can, the file has no name until it is whole, so that a kill leaves nothing.
    """

    def fill(file: BinaryIO, writer: Writer) -> None:
        writer(file)
        file.flush()
        if waits_for_disk:
            os.fsync(file.fileno())

    def fill_named(writer: Writer) -> None:
        with open(path, "xb", opener=partial(os.open, mode=0o600)) as file:
            fill(file, writer)

    try:
        number = os.open(path.parent, os.O_TMPFILE | os.O_RDWR, 0o600)
    except (AttributeError, OSError):
        fill_named(writer)
        return
    with open(number, "r+b") as unnamed:
        fill(unnamed, writer)
        try:
            # Python follows this link only if it gets a `src_dir_fd`, which is otherwise unused.
            os.link(f"/proc/self/fd/{number}", path, src_dir_fd=number)
        except OSError:
            unnamed.seek(0)
            fill_named(partial(shutil.copyfileobj, unnamed))


def _status_of_a_new_file(path: Path) -> os.stat_result:
    """Finds out the permissions and the group that the umask and the folder give."""
    path.touch(exist_ok=False)
    status = path.stat()
    path.unlink()
    return status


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


def check_writable(output: Path) -> None:
    """Raises now what staging this output would raise after the work."""
    with staging(output) as trial:
        trial.write([])
        trial.discard()


def folder_without_links(model: Path, needed: Mapping[str, int], spare: Path) -> Path:
    """Gives a folder where onnxruntime accepts the external data: the model's, or `spare`."""
    folder = real_path(model.parent)
    if all(
        real_path(model.parent / name) == data_path(folder / model.name, name) for name in needed
    ):
        return folder
    spare.mkdir()
    with staging(spare / model.name) as stage:
        stage.bring_data(model, needed)
    return spare


class ReportFile:
    """The file that --html names: checked before the work begins, and written after it."""

    def __init__(self, name: str | os.PathLike[str]) -> None:
        self._path = output_path(name, "--html")
        current().claim(self._path)
        # `inspect --html *.onnx` would otherwise cost the first model.
        if real_path(self._path).suffix.lower() in _MODEL_SUFFIXES:
            raise PadtoolError(f"{name} is a model's name; give --html a name such as page.html")
        # A page that cannot be written must stop a rewrite before that writes its model.
        check_writable(self._path)

    def write(self, text: str) -> None:
        with staging(self._path) as stage:
            stage.write([text.encode()])
