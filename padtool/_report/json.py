"""Turns records into the values that `json.dumps` takes."""

from __future__ import annotations

import math
from dataclasses import is_dataclass
from typing import TypeAlias, cast

Json: TypeAlias = "dict[str, Json] | list[Json] | str | int | float | bool | None"
_SCHEMA = 1


def json_report(**fields: object) -> dict[str, Json]:
    """The object that a command prints: the version of the schema, then these fields."""
    return {"schema": _SCHEMA} | {key: _json(value) for key, value in fields.items()}


def _json(value: object) -> Json:
    """Records as dicts, tuples as lists, and the floats that JSON lacks as strings, like "-inf"."""
    if value is None or isinstance(value, int | str):
        return value
    if is_dataclass(value):
        value = {key: item for key, item in vars(value).items() if not key.startswith("_")}
    if isinstance(value, dict):
        return {key: _json(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return cast(Json, value)
