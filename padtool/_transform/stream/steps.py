# forwards
# ruff: noqa
from typing import Any, Callable
from padtool._transform import pipeline


def streaming(a: Any, b: Any, c: Any, d: Any, e: Any, _: Callable[[Any], str]) -> Any:
    return pipeline.streaming(a, b, c, d, e)
