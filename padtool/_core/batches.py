"""How a masked model is fed a padded batch, as its file notes it."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from padtool._core.errors import PadtoolError
from padtool._core.geometry import integers
from padtool._core.sizes import InputSizes, parsed_sizes

MASK_KEY = "padtool.mask"
_SCHEMA = 1


@dataclass(frozen=True)
class MaskedPort:
    """An input or output of the original, and the tensor that holds its items' real lengths."""

    name: str
    axes: tuple[int, ...]
    """The padded axes, in the order of the columns of `lengths`."""
    lengths: str | None
    """The name of a tensor of the shape [batch, number of axes]. None if there are no axes."""


@dataclass(frozen=True)
class Masking:
    """All that it takes to feed a masked model, and to crop its results."""

    inputs: list[MaskedPort]
    """Those with a padded axis. If several share `lengths`, it counts the cells of the first."""
    outputs: list[MaskedPort]
    """All of the original's."""
    sizes: list[InputSizes] = field(default_factory=list)
    """The lengths that the original takes, along each masked axis where padtool can tell."""


@dataclass(frozen=True)
class ZeroPadding:
    """What the original gives on an item of noise that is simply padded with zeros."""

    exact: bool
    """Whether zeros changed none of the items that were tried."""
    error: float
    """The largest error of an output, as a share of that output's largest number."""
    lengths: tuple[int, ...]
    padded: tuple[int, ...]


def mask_metadata(masking: Masking) -> dict[str, str]:
    """Writes the report that a file carries. It names no path, so it is the same anywhere."""
    report: dict[str, Any] = {"schema": _SCHEMA, "path": None, "output": None, **asdict(masking)}
    for each in report["sizes"]:
        if each["sizes"]["max"] is None:
            del each["sizes"]["max"]
    return {MASK_KEY: json.dumps(report)}


def parsed_masking(text: bytes) -> Masking:
    try:
        found = json.loads(text)
        if found["schema"] != _SCHEMA:
            raise ValueError(f"this padtool reads the schema {_SCHEMA}, not {found['schema']!r}")
        inputs, outputs = (list(map(_port, found[key])) for key in ("inputs", "outputs"))
        if not (inputs and outputs and all(port.axes for port in inputs)):
            raise ValueError("it lacks inputs or outputs")
        return Masking(inputs, outputs, list(map(_sizes, found["sizes"])))
    except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise PadtoolError(
            f"the metadata {MASK_KEY} cannot be read ({error}); mask the original again"
        ) from None


def _sizes(found: dict[str, Any]) -> InputSizes:
    (axis,) = integers([found["axis"]], "an axis")
    return InputSizes(str(found["input"]), axis, str(found["name"]), parsed_sizes(found["sizes"]))


def _port(found: dict[str, Any]) -> MaskedPort:
    name, lengths, axes = str(found["name"]), found["lengths"], integers(found["axes"], "the axes")
    if min(axes, default=0) < 0 or len(set(axes)) < len(axes) or bool(axes) != bool(lengths):
        raise ValueError(f"the axes of {name!r} make no sense")
    return MaskedPort(name, axes, str(lengths) if axes else None)
