"""A graph is many small objects that all stay alive, so looking for garbage often is wasted."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

NEW_OBJECTS_PER_COLLECTION = 2_000_000


@contextmanager
def collecting_rarely() -> Iterator[None]:
    usual, *older = gc.get_threshold()
    # With threads, only the block that raised the threshold lowers it.
    if not 0 < usual < NEW_OBJECTS_PER_COLLECTION:
        yield
        return
    gc.set_threshold(NEW_OBJECTS_PER_COLLECTION, *older)
    try:
        yield
    finally:
        gc.set_threshold(usual, *older)
