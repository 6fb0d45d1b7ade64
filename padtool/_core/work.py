"""Counts the work of one command, so that no file can keep padtool busy for long.

The count is in steps of about a microsecond. It reads no clock, so a file gets the same answer on
every machine. Code whose time can grow faster than the file calls `spend`.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from padtool._core.errors import PadtoolError

FACTOR_VARIABLE = "PADTOOL_WORK_FACTOR"
ADVICE = f"set {FACTOR_VARIABLE}=10 in the environment to allow ten times as much"
_STEPS_PER_BYTE, _LEAST_BYTES = 20, 1_000_000


class _UsedUp(BaseException):
    """No `Exception`, so that nothing on its way out takes it for a fault of one site."""


@dataclass(slots=True)
class Work:
    factor: float
    most: float = 0
    steps: int = 0


_current: ContextVar[Work | None] = ContextVar("work", default=None)


def spend(steps: int) -> None:
    if work := _current.get():
        work.steps += steps
        if work.steps > work.most:
            raise _UsedUp


def limit() -> float:
    work = _current.get()
    return work.most if work else math.inf


def is_within(share: float, steps: int = 0) -> bool:
    """Whether, with these further steps, the command has used at most this share of its limit."""
    work = _current.get()
    return not work or work.steps + steps <= share * work.most


def allow_for(size: int) -> None:
    """Raises the limit to that for a file of this many bytes."""
    if work := _current.get():
        work.most = max(work.most, work.factor * _STEPS_PER_BYTE * max(size, _LEAST_BYTES))


@contextmanager
def counting(size: int, factor: float | None = None) -> Iterator[Work]:
    """Limits the work inside the block. A block inside another shares its count."""
    work = _current.get() or Work(factor or _given_factor())
    token = _current.set(work)
    allow_for(size)
    try:
        yield work
    except _UsedUp:
        if token.old_value not in (None, token.MISSING):
            raise
        raise PadtoolError(
            f"this needs more than {work.most:,.0f} steps of work, padtool's limit for a file of "
            f"this size; {ADVICE}"
        ) from None
    except MemoryError:
        raise PadtoolError(
            "this needs more memory than there is; a smaller --shape needs less"
        ) from None
    finally:
        _current.reset(token)


def _given_factor() -> float:
    text = os.environ.get(FACTOR_VARIABLE) or "1"
    try:
        factor = float(text)
    except ValueError:
        factor = math.nan
    if not factor > 0:
        raise PadtoolError(f"{FACTOR_VARIABLE} must be a number above 0, not {text!r}")
    return factor
