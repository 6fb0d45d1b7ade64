"""How a masked model is fed a padded batch, as its file notes it."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from typing import Any

from padtool._core.errors import PadtoolError
from padtool._core.geometry import integers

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


def mask_metadata(masking: Masking) -> dict[str, str]:
    """Writes the report that a file carries. It names no path, so it is the same anywhere."""
    report = {"schema": _SCHEMA, "path": None, "output": None, **asdict(masking)}
    return {MASK_KEY: json.dumps(report)}


def parsed_masking(text: bytes) -> Masking:
    try:
        found = json.loads(text)
        if found["schema"] != _SCHEMA:
            raise PadtoolError(
                f"the metadata {MASK_KEY} has the schema {found['schema']!r}, and this padtool "
                f"reads {_SCHEMA}; update padtool, or mask the original again"
            )
        masking = Masking(list(map(_port, found["inputs"])), list(map(_port, found["outputs"])))
        if not (masking.outputs and any(port.axes for port in masking.inputs)):
            raise ValueError("it lacks inputs or outputs")
    except PadtoolError:
        raise
    except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise PadtoolError(
            f"the metadata {MASK_KEY} is damaged ({error}); mask the original again"
        ) from None
    return masking


def _port(found: dict[str, Any]) -> MaskedPort:
    name, lengths, axes = str(found["name"]), found["lengths"], integers(found["axes"], "the axes")
    if min(axes, default=0) < 0 or len(set(axes)) < len(axes) or bool(axes) != bool(lengths):
        raise ValueError(f"the axes of {name!r} make no sense")
    return MaskedPort(name, axes, str(lengths) if axes else None)
