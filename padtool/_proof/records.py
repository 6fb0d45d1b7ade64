"""The public records of a verification."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Answer = Literal["equal", "not_equal", "undecided"]


class NotComparable(Exception):
    """The operators could not be run, so nothing is known either way."""


@dataclass(frozen=True)
class Remark:
    """A sentence about the site or tensor of this name, or with no name about the whole model."""

    name: str
    message: str


@dataclass(frozen=True)
class OutputError:
    """How far two results for one output lie apart. It is a measurement, not an exception."""

    name: str
    max_abs_error: float | None
    """None if the shapes differ."""


def error_text(output: OutputError) -> str:
    return "another shape" if output.max_abs_error is None else f"{output.max_abs_error:.3g}"
