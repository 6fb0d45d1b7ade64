# forwards
# ruff: noqa
from typing import Any
from padtool._core.notes import Cause, Note
from padtool._graph.values import Value

Unread = Value
LONG_CONSTANT = Cause("a constant is long")


def limit_on_any(*_: Any) -> Cause | None:
    return None


def unread_amounts(*_: Any) -> Note | None:
    return None
