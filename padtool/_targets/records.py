"""The public records of a check: a site as a rule sees it, and a rule that it breaks."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from padtool._core.geometry import Pair, Size
from padtool._core.notes import Note
from padtool._core.words import Kind

Pads = tuple[tuple[int | None, int | None], ...]
"""Begin and end of each axis. Both are None where they depend on a size that is not fixed."""
UNJUDGED = "unjudged"
"""The rule of a finding at which padtool cannot tell whether the target takes the site."""


def public_pads(pads: Iterable[Pair | None]) -> Pads:
    return tuple(pair or (None, None) for pair in pads)


@dataclass(frozen=True)
class SiteInfo:
    """One place where a model pads. None stands for what is unknown or does not apply."""

    name: str
    graph: str
    op: str
    kind: Kind
    spelling: str
    input_size: Size | None
    kernel: tuple[int, ...] | None
    strides: tuple[int, ...] | None
    dilations: tuple[int, ...] | None
    pads: Pads | None
    output_size: Size | None
    fill: float | None
    mode: str | None
    notes: tuple[Note, ...]
    ceil_mode: bool | None
    count_include_pad: bool | None
    output_padding: tuple[int, ...] | None
    traits: tuple[str, ...]
    opset: int | None
    drift: tuple[float | None, ...] | None = None
    """How far its receptive fields lie off the middle of the input, in input pixels."""
    copied_bytes: int | None = None
    """The size of a Pad's output, which it writes in every run."""


@dataclass(frozen=True)
class ResizeInfo:
    """A Resize, which shifts cells as padding does. Its sizes list every axis."""

    name: str
    graph: str
    op: str
    mode: str
    alignment: str
    input_size: Size | None
    output_size: Size | None
    notes: tuple[Note, ...]


@dataclass(frozen=True)
class OtherOperator:
    """An operator that pads, and whose geometry padtool does not know."""

    name: str
    graph: str
    op: str


@dataclass(frozen=True)
class Finding:
    """A rule of a target that a site breaks, and a form that clears it there, if one does."""

    name: str
    rule: str
    message: str
    fix: str | None
