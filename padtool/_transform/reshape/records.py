"""What `reshape` reports. It needs no numpy."""

from __future__ import annotations

from dataclasses import dataclass

READINGS = (
    *("fixed", "scale", "like", "global", "window"),
    *("margins", "half", "equal", "part", "shape"),
)
"""The words that --read takes. Where a node has several of one kind, a number follows."""
NamedSize = list[int | str | None]
"""A shape with a letter for each length that has one, and None for any other dynamic length."""


@dataclass(frozen=True)
class ReshapedPort:
    """An input or output of the model, with its shape before and after."""

    name: str
    before: NamedSize | None
    after: NamedSize | None


@dataclass(frozen=True)
class SizeChange:
    """A stored size that now follows the new input."""

    name: str
    op: str
    what: str
    """Which of the node's sizes: "shape", "sizes", "ends", "kernel", or an operand's name."""
    before: NamedSize
    after: NamedSize
    reading: str
    """The word by which --read chooses this meaning."""
