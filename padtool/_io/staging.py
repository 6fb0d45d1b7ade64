"""Writes files whole or not at all."""

from __future__ import annotations

import filecmp
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from padtool._core.errors import PadtoolError
from padtool._io.files import (
    check_data_files,
    data_path,
    is_out_of_reach,
    is_shared_blob,
    open_source,
    real_path,
)


class Staging:
    """Temporary files that all take their real names at the end, or are all removed."""

    def __init__(self, output: Path) -> None:
        self._output = output
        self._renames: list[tuple[Path, Path]] = []
        self._new_folders: list[Path] = []
        self._copies: set[Path] = set()

    def write(self, blocks: Iterable[bytes]) -> Path:
        """Stages the output itself, and says where it waits."""
        if "\0" in str(self._output):
            raise self._refusal("a file name cannot hold a null byte")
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
        return self._stage(target, blocks)

    def bring_data(self, model: Path | None, needed: Mapping[str, int]) -> None:
        """Stages a copy of each external data file that the output's folder lacks."""
        if model is None:
            self._check_data_is_there(needed)
            return
        brought = set()
        for name in needed:
            origin, copy = data_path(model, name), data_path(self._output, name)
            if real_path(self._output) in (real_path(origin), real_path(copy)):
                raise self._refusal("the weights go by that name")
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
        """A model in memory has no folder to copy from."""
        try:
            check_data_files(self._output, needed)
        except PadtoolError as error:
            raise self._refusal(
                f"{error}, or give padtool the model's path, so that it can copy the data"
            ) from None
        if any(real_path(data_path(self._output, n)) == real_path(self._output) for n in needed):
            raise self._refusal("the weights go by that name")

    def _refusal(self, reason: str) -> PadtoolError:
        return PadtoolError(f"cannot write {self._output}: {reason}")

    def _make_folders(self, name: str) -> None:
        """All that the name passes through, since a runtime opens `sub/../w.bin` as written."""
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
            self._stage(copy, source.blocks([range(len(source.data))]))

    def _stage(self, target: Path, blocks: Iterable[bytes]) -> Path:
        temporary = target.with_name(f".padtool-{os.urandom(6).hex()}.tmp")
        self._renames.append((temporary, target))
        with temporary.open("xb") as file:
            # Before any content, since the file that it replaces may be private.
            if target.exists():
                temporary.chmod(target.stat().st_mode)
            file.writelines(blocks)
            # The disk takes longer than all the rest, so wait only where a power cut could
            # cost an old file.
            if self._output.exists():
                file.flush()
                os.fsync(file.fileno())
        return temporary

    def commit(self) -> None:
        # The model was staged first and appears last, when its data is in place.
        for temporary, target in reversed(self._renames):
            if target in self._copies:
                self._add_data(temporary, target)
            else:
                temporary.replace(target)
        self._renames, self._new_folders = [], []

    def _add_data(self, temporary: Path, target: Path) -> None:
        """Another process may have put its weights there since. A link never replaces a file."""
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


def folder_without_links(model: Path, needed: Mapping[str, int], spare: Path) -> Path:
    """Where onnxruntime accepts the external data: beside the model, or copied into `spare`."""
    folder = real_path(model.parent)
    if all(
        real_path(model.parent / name) == data_path(folder / model.name, name) for name in needed
    ):
        return folder
    spare.mkdir()
    with staging(spare / model.name) as stage:
        stage.bring_data(model, needed)
    return spare
