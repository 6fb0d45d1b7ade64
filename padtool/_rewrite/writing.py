"""Puts a new model where it was asked for, whole or not at all."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from padtool._core.errors import PadtoolError
from padtool._formats import read_model
from padtool._formats.model import Model
from padtool._formats.opening import opened, path_of, text_for
from padtool._io.files import Piece, Source, Spliced, is_same_file
from padtool._io.staging import Staging, staging

if TYPE_CHECKING:
    from padtool._formats.opening import ModelLike

Content = bytes | Callable[[], bytes]
"""A new model, or what reads it from the disk."""


def destination(
    path: str | None,
    output: str | os.PathLike[str] | None,
    in_place: bool | None,
    original: str | None = None,
) -> str | None:
    """`in_place` is None for a command without that flag. `original` is that of --like."""
    if in_place:
        if output is not None or path is None:
            raise PadtoolError("in_place needs a model given as a path, and no output")
        return path
    if output is None:
        return None
    if not isinstance(output, str | os.PathLike) or not os.fspath(output):
        raise PadtoolError(f"the output must be a file name, not {output!r}")
    if os.fspath(output).endswith(("/", os.sep)):
        raise PadtoolError(f"cannot write {output}: it is a folder; name a file")
    if path and is_same_file(Path(path), Path(output)):
        advice = "name another file" if in_place is None else "use --in-place to replace it"
        raise PadtoolError(f"the output is the input; {advice}")
    if original and is_same_file(Path(original), Path(output)):
        raise PadtoolError("the output is the original that --like names; name another file")
    return os.fspath(output)


class Output:
    """An open model, and the file that is to get what becomes of it."""

    def __init__(
        self, source: Source, path: str | None, stage: Staging | None, is_input: bool
    ) -> None:
        self.source, self.path, self._stage, self._is_input = source, path, stage, is_input

    def put(self, pieces: Sequence[Piece], before: Model) -> Content:
        """The pieces are of `source`. Without a file, the new model is kept in memory."""
        source = self.source
        if not (self._stage and self.path):
            return source.joined(pieces)
        if not (self._is_input and pieces == [range(len(source.data))]):
            # Text is known to read back as the model that was proved.
            text = text_for(Path(self.path), source, pieces)
            self._stage.write([text] if text else source.blocks(pieces))
            self._stage.bring_data(source.path, before.data_files)
        return partial(_read_output, Path(self.path).absolute())

    def withhold(self, pieces: Sequence[Piece]) -> Content:
        """Writes nothing. The new model costs no memory until someone asks for it."""
        if not (path := self.source.path):
            return self.source.joined(pieces)
        return partial(_join_from_input, path.absolute(), pieces, _stamp(path))


@contextmanager
def writing(model: ModelLike, output: str | None) -> Iterator[Output]:
    """What is put inside the block appears if that ends without error."""
    with ExitStack() as stack:
        # Entered first and so left last: the input is closed before the output replaces it.
        stage = stack.enter_context(staging(Path(output))) if output else None
        yield Output(stack.enter_context(opened(model)), output, stage, output == path_of(model))


def read_back(source: Source, pieces: Sequence[Piece]) -> Model:
    """The new model, before any of it is on the disk."""
    try:
        return read_model(
            Spliced(source.data, source.with_short_ones_joined(pieces)), source.path, {}
        )
    except PadtoolError as error:
        raise PadtoolError(
            f"the proof failed, so nothing was written: the result cannot be read back ({error})"
        ) from None


@contextmanager
def blaming_a_fault(model: Model) -> Iterator[None]:
    """The proof can fail on an invalid model, whose fault says more than the failure does."""
    try:
        yield
    except PadtoolError:
        if fault := next(model.faults(), None):
            raise PadtoolError(
                f"the model is invalid, so nothing was written: {fault}. "
                "Correct it and export again"
            ) from None
        raise


def _read_output(path: Path) -> bytes:
    with opened(path) as source:
        return source.data[:]


def _join_from_input(path: Path, pieces: Sequence[Piece], stamp: Hashable) -> bytes:
    with opened(path) as source:
        if _stamp(path) != stamp:
            raise PadtoolError(f"{path} has changed since the dry run; rewrite it again")
        return source.joined(pieces)


def _stamp(path: Path) -> Hashable:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
