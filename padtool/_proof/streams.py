# forwards
# ruff: noqa
from typing import Any, Callable

Runner = Callable[[Any, Any], list[dict[str, Any]]]


class DoesNotRun(Exception):
    def __init__(self, remark: Any, is_unsure: bool) -> None:
        self.remark, self.is_unsure = remark, is_unsure
