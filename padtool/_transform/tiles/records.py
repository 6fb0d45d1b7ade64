"""What `tile` and `inspect` report of an arena. It needs no numpy, for the command line."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from padtool._core.notes import Note


@dataclass(frozen=True)
class BeforeAndAfter:
    """A figure of the original, and of the new model."""

    before: int
    after: int


@dataclass(frozen=True)
class Peak:
    """The operator during which the most bytes of tensors are alive."""

    index: int
    name: str
    operator: str
    bytes: int


@dataclass(frozen=True)
class ArenaInfo:
    """The arena that TFLite Micro needs, with its reference kernels in a 64-bit build."""

    bytes: int
    persistent: int
    """The part that operators keep for good. Tensors share the rest."""
    peak: Peak
    notes: tuple[Note, ...]
    _live: tuple[int, ...] = field(repr=False)
    """The bytes of the tensors that are alive during each operator."""


class TileReads(NamedTuple):
    """The cells that the tiles read, along one axis of a stage's input."""

    length: int
    cells: tuple[range, ...]


@dataclass(frozen=True)
class StageInfo:
    """Operators that now run tile by tile, by their numbers in the original."""

    first: int
    last: int
    tiles: tuple[int, int]
    """Rows and columns."""
    joined: str
    """The output of the last operator, which is joined from the tiles."""
    _reads: tuple[TileReads, ...] = field(repr=False)
    _steps: range = field(repr=False)
    """Its operators in the new model."""


class TileReport(NamedTuple):
    before: ArenaInfo
    after: ArenaInfo
    multiply_adds: BeforeAndAfter
    stages: list[StageInfo]
    new_operators: list[str]
