# forwards
# ruff: noqa
"""Records of which a large graph has tens of thousands.

mypy keeps them frozen. `frozen=True` would do so at run time too, and triple the time to make one.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeVar, dataclass_transform

_Class = TypeVar("_Class")


@dataclass_transform(frozen_default=True, eq_default=False)
def record(cls: type[_Class]) -> type[_Class]:
    """Equal to itself alone."""
    return dataclass(eq=False, slots=True)(cls)


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def value_record(cls: type[_Class]) -> type[_Class]:
    """Equal to another with the same fields."""
    return dataclass(unsafe_hash=True, slots=True)(cls)
