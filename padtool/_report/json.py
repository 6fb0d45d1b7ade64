"""Turns records into the values that `json.dumps` takes."""

from __future__ import annotations

import math
from dataclasses import fields, is_dataclass
from typing import TypeAlias, cast

Json: TypeAlias = "dict[str, Json] | list[Json] | str | int | float | bool | None"
_SCHEMA = 1


def json_report(record: object = None, /, **first: object) -> dict[str, Json]:
    """Makes the object that a command prints: the schema, these keys, and the record's fields."""
    return {"schema": _SCHEMA} | {key: _json(v) for key, v in (first | _public(record)).items()}


def _public(record: object) -> dict[str, object]:
    """Gives a record's public fields. The key of `from_` is `from`."""
    return {
        field.name.removesuffix("_"): getattr(record, field.name)
        for field in (fields(record) if is_dataclass(record) else ())
        if field.name[0] != "_"
        if getattr(record, field.name) is not None or not field.metadata.get("optional")
    }


def _json(value: object) -> Json:
    """Turns records into dicts, tuples into lists, and a float that JSON lacks into "-inf"."""
    if value is None or isinstance(value, int | str):
        return value
    if is_dataclass(value):
        value = _public(value)
    if isinstance(value, dict):
        return {key: _json(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return cast(Json, value)
