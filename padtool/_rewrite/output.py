"""Puts a new model where it was asked for, whole or not at all."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from padtool._core.errors import PadtoolError
from padtool._formats import opened, path_of, read_model, text_for
from padtool._formats.model import Model
from padtool._io.files import Piece, Source, Spliced, fingerprint
from padtool._io.ledger import current, note_input
from padtool._io.staging import Staging, output_path, staging

if TYPE_CHECKING:
    from padtool._formats import ModelLike

Content = bytes | Callable[[], bytes]
"""A new model, or what reads it from the disk."""


def destination(
    path: str | None, output: str | os.PathLike[str] | None, in_place: bool | None
) -> str | None:
    """Claims the file for the new model. `in_place` is None for a command without that flag."""
    ledger = current()
    if path:
        note_input(path)
        ledger.check()
    if path and in_place is not None:
        ledger.replaceable, ledger.in_place = Path(path).absolute(), in_place
    if in_place:
        if output is not None or path is None:
            raise PadtoolError("in_place needs a model given as a path, and no output")
        output = path
    if output is None:
        return None
    ledger.claim(output_path(output, "the output"))
    return os.fspath(output)


class Output:
    """An open model, and the file that is to get what becomes of it."""

    def __init__(
        self, source: Source, path: str | None, stage: Staging | None, is_input: bool
    ) -> None:
        self.source, self.path, self._stage, self._is_input = source, path, stage, is_input
        self._fingerprint = source.path and fingerprint(source.path)

    def put(self, pieces: Sequence[Piece], before: Model) -> Content:
        """Stages these pieces of `source`. Without a file, the new model is kept in memory."""
        source = self.source
        if not (self._stage and self.path):
            content: Content = source.joined(pieces)
        elif self._is_input and pieces == [range(len(source.data))]:
            content = self.withhold(pieces)
        else:
            # Text is known to read back as the model that was proved.
            text = text_for(Path(self.path), source, pieces)
            staged = self._stage.write([text] if text else source.blocks(pieces))
            self._stage.bring_data(source.path, before.data_files)
            written = _OnDisk(Path(self.path).absolute(), fingerprint(staged), None)
            content = partial(_read_first_intact, [written, *self._in_input(pieces)])
        if source.path and fingerprint(source.path) != self._fingerprint:
            raise PadtoolError("it changed while it was being read, so nothing was written")
        return content

    def withhold(self, pieces: Sequence[Piece]) -> Content:
        """Writes nothing. The new model costs no memory until someone asks for it."""
        if not self.source.path:
            return self.source.joined(pieces)
        return partial(_read_first_intact, self._in_input(pieces))

    def _in_input(self, pieces: Sequence[Piece]) -> list[_OnDisk]:
        path = self.source.path
        return [_OnDisk(path.absolute(), self._fingerprint, pieces)] if path else []


@contextmanager
def writing(model: ModelLike, output: str | None) -> Iterator[Output]:
    """Opens a model. What is put inside the block appears if that ends without error."""
    with ExitStack() as stack:
        # Entered first and so left last: the input is closed before the output replaces it.
        stage = stack.enter_context(staging(Path(output))) if output else None
        yield Output(stack.enter_context(opened(model)), output, stage, output == path_of(model))


def read_back(source: Source, pieces: Sequence[Piece]) -> Model:
    """Reads the new model, before any of it is on the disk."""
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
    """Names the fault of an invalid model, which says more than the failed proof does."""
    try:
        yield
    except PadtoolError:
        if fault := next(model.faults(), None):
            raise PadtoolError(
                f"the model is invalid, so nothing was written: {fault}. "
                "Correct it and export again"
            ) from None
        raise


class _OnDisk(NamedTuple):
    """A file that gives the new model, for as long as it keeps this fingerprint."""

    path: Path
    fingerprint: Hashable
    pieces: Sequence[Piece] | None
    """The parts of it that make the new model, unless it is that model."""


def _read_first_intact(files: Sequence[_OnDisk]) -> bytes:
    for file in files:
        with suppress(PadtoolError), opened(file.path) as source:
            content = source.joined(file.pieces) if file.pieces else source.data[:]
            # After the reading, so that a change in the meantime shows too.
            if fingerprint(file.path) == file.fingerprint:
                return content
    raise changed_since(files[0].path)


def changed_since(path: Path) -> PadtoolError:
    return PadtoolError(f"{path} has changed or is gone since the proof; make the model again")
