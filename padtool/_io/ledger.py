"""Keeps every command from harming what it reads, and from making that readable to more people.

Whatever opens a file, or meets a file's name in a model, enters it in the command's ledger.
`Staging`, through which all output goes, asks the ledger before it writes. A command needs only
`@guarded()`, and without that it cannot write at all.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from padtool._core.errors import PadtoolError

_GROUP_AND_OTHERS = stat.S_IRGRP | stat.S_IROTH


class Readers(NamedTuple):
    """Who may read a file that not everyone may."""

    owner: int
    group: int | None


@dataclass
class Ledger:
    """The files of one command. Paths are absolute, since a result outlives the current folder."""

    inputs: dict[Path, str] = field(default_factory=dict)
    """Each file that is read, with its name as it was given."""
    references: dict[Path, str] = field(default_factory=dict)
    """Each file that a model refers to, with that model's name. It need not exist."""
    private: set[Readers] = field(default_factory=set)
    """The readers of those among both that not everyone may read."""
    outputs: dict[Path, str] = field(default_factory=dict)
    replaceable: Path | None = None
    """The model of a command that can work in place."""
    in_place: bool = False

    def check(self) -> None:
        """Raises if any output would replace an input, a file that one refers to, or another."""
        for output, name in self.outputs.items():
            if reason := next(self._harms(output), None):
                raise PadtoolError(f"cannot write {name}: {reason}")

    def _harms(self, output: Path) -> Iterator[str]:
        place = _identity(output)
        for path, model in self.references.items():
            if _identity(path) == place:
                yield f"the weights go by that name, in {model}; name another file"
        for path, name in self.inputs.items():
            if _identity(path) != place:
                continue
            if path != self.replaceable:
                yield f"it would replace the input {name}; name another file"
            elif not self.in_place:
                yield f"it would replace the input {name}; name another file, or use --in-place"

    def claim(self, output: Path) -> None:
        """Enters an output before the work begins."""
        if "\0" in str(output):
            raise PadtoolError(f"cannot write {output}: a file name cannot hold a null byte")
        if _identity(output) in map(_identity, self.outputs):
            raise PadtoolError(f"cannot write {output} twice; give each output a name of its own")
        self.outputs[output.absolute()] = str(output)
        self.check()

    def allowed_mode(self, group: int) -> int:
        """Gives the permissions that an output which belongs to this group may have."""
        if not self.private:
            return 0o777
        return 0o770 if all(each.group == group for each in self.private) else 0o700

    def may_own(self, user: int) -> bool:
        return all(each.owner == user for each in self.private)

    def for_saving(self) -> Ledger:
        """Copies it for a result's `save`, which may replace the model as `in_place` may."""
        inputs, references = dict(self.inputs), dict(self.references)
        return Ledger(inputs, references, set(self.private), {}, self.replaceable, in_place=True)


_current: ContextVar[Ledger | None] = ContextVar("ledger", default=None)


@contextmanager
def guarded(ledger: Ledger | None = None) -> Iterator[Ledger]:
    """Marks one command, as a decorator or a block. One inside another shares its ledger."""
    ledger = ledger or _current.get() or Ledger()
    token = _current.set(ledger)
    try:
        yield ledger
    finally:
        _current.reset(token)


def current() -> Ledger:
    ledger = _current.get()
    if ledger is None:
        raise RuntimeError("a command that writes must be @guarded() from before it reads")
    return ledger


def note_input(path: str | os.PathLike[str]) -> None:
    if ledger := _current.get():
        _note(ledger, ledger.inputs, Path(path), os.fspath(path))


def note_references(model: Path | None, names: Iterable[str]) -> None:
    """Enters every place where a runtime may look for these files of a model."""
    if not (ledger := _current.get()):
        return
    folders = {model.parent, Path(os.path.realpath(model)).parent} if model else {Path()}
    for name in names:
        for path in {folder / way for folder in folders for way in (name, os.path.normpath(name))}:
            _note(ledger, ledger.references, path, str(model or "the model"))


def _note(ledger: Ledger, files: dict[Path, str], path: Path, name: str) -> None:
    path = path.absolute()
    if path in files or "\0" in str(path):
        return
    files[path] = name
    with suppress(OSError):
        status = path.stat()
        if stat.S_ISREG(status.st_mode) and ~status.st_mode & _GROUP_AND_OTHERS:
            is_shared = status.st_mode & stat.S_IRGRP and not _has_access_list(path)
            ledger.private.add(Readers(status.st_uid, status.st_gid if is_shared else None))


def _has_access_list(path: Path) -> bool:
    """Looks for an access list, with which the group's bits are a limit and not its rights."""
    with suppress(AttributeError, OSError):
        return "system.posix_acl_access" in os.listxattr(path)
    return False


def _identity(path: Path) -> Hashable:
    """Gives a key that all names of a file share, through any link, even before it exists."""
    try:
        status = path.stat()
    except OSError:
        return os.path.normcase(os.path.realpath(path))
    return status.st_dev, status.st_ino
