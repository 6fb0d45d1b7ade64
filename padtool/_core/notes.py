"""Remarks on a site, and reasons for leaving it alone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from padtool._core.geometry import NoOutputLeft, Pair


class Named(Protocol):
    """A node, as a message names it."""

    @property
    def name(self) -> str: ...

    @property
    def op_name(self) -> str: ...


@dataclass(frozen=True)
class Note:
    """A remark on a site: a stable code, and a sentence for people."""

    code: str
    message: str


class Refusal(Exception):
    """What was asked cannot be done at a node, for the reason in `note`."""

    def __init__(self, note: Note, node: Named | None = None) -> None:
        """`node` can be left out where the caller knows which one it has asked about."""
        super().__init__(note.message)
        self.note, self.node = note, node


class NeedsShape(Note):
    """A reason that may go away if the user gives the input size with --shape."""


class OnlyRefused(Note):
    """A dispute in which a runtime refuses the site on float32 data, and gives no other values."""


class InputTooSmall(Note):
    """The reason for a site that has no output at its input size."""


@dataclass(frozen=True)
class Cause:
    """Why a length or a rank is not known before the model runs."""

    text: str
    is_dynamic_input: bool = False

    @classmethod
    def dynamic_input(cls, name: str) -> Cause:
        return cls(f"the size of input '{name}' is dynamic", is_dynamic_input=True)

    def __str__(self) -> str:
        return self.text

    def with_remedy(self, problem: str, code: str = "dynamic_size") -> Note:
        """A reason that states the problem, and then how to fix the size."""
        if self.is_dynamic_input:
            return NeedsShape(code, f"{problem} Give the input size with --shape.")
        remedy = "Make that size constant, or the pads explicit, in the source model."
        return Note(code, f"{problem} {remedy}")


NOT_READ = Note(
    "unsupported_operator",
    "This operator pads in a way that padtool does not know, so it neither checks nor changes it.",
)
UNKNOWN_TYPE = Note(
    "unknown_type",
    "The fill must have the input's element type, which the file does not give; "
    "add it to value_info.",
)


def illegal(problem: object) -> Note:
    if isinstance(problem, NoOutputLeft):
        return InputTooSmall("illegal", f"It fails at this size: {problem}.")
    return Note(
        "illegal", f"The file breaks its format's rules: {problem}. Correct it and export again."
    )


def geometry_notes(pads: Sequence[Pair | None], size_cause: Cause) -> Iterator[Note]:
    if any(pair and pair[0] != pair[1] for pair in pads):
        yield Note("asymmetric", "Begin and end pads differ, which some frameworks cannot express.")
    if None in pads:
        yield Note("dynamic_size", f"The pads depend on a size that is not fixed: {size_cause}.")
