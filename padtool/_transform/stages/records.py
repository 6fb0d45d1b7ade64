"""What a run in stages reports. It needs no numpy."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from padtool._core.notes import Note

StageKind = Literal["tiles", "whole", "gather", "resample"]
"""A stage runs tile by tile or in one piece, gathers statistics, or samples for a Resize."""


@dataclass(frozen=True)
class Stage:
    """Some nodes that run together, and the tiles in which they do."""

    kind: StageKind
    first: str
    last: str
    """The names of its first and its last node."""
    operators: int
    shape: tuple[int, ...]
    """Of the tensor that is cut into tiles: its result, or what it gathers from."""
    tile: tuple[int, ...]
    tiles: int
    peak_bytes: int


@dataclass(frozen=True)
class StagePlan:
    """How a model runs within a budget of `memory` bytes."""

    memory: int
    stages: tuple[Stage, ...]
    extra_work: float
    """The arithmetic that overlapping tiles repeat, as a share of one whole run's."""
    scratch_bytes: int
    peak_bytes: int
    """The most memory that any stage is expected to need."""
    notes: tuple[Note, ...] = ()
