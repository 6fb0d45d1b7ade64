"""The terms and the results of a comparison. The command line imports it, so it needs no numpy."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from numbers import Real
from typing import Literal

from padtool._core.errors import PadtoolError

Answer = Literal["equal", "not_equal", "undecided"]
Progress = Callable[[str, int], AbstractContextManager[Callable[[], None]]]
"""Given a title and a number of steps, gives the function to call after each."""
LOOSEST_SUGGESTION = 0.1
"""The largest tolerance that padtool suggests."""


def no_progress(_title: str, _steps: int) -> AbstractContextManager[Callable[[], None]]:
    return nullcontext(lambda: None)


@dataclass(frozen=True)
class Criteria:
    geometry_only: bool = False
    tolerance: float | None = None
    """A share of a tensor's scale. None allows what rounding explains."""

    def __post_init__(self) -> None:
        tolerance = self.tolerance
        if tolerance is None:
            return
        if not isinstance(tolerance, Real) or not 0 <= float(tolerance) < math.inf:
            raise PadtoolError(f"--tolerance takes a number from 0 up, such as 0.01: {tolerance!r}")
        if self.geometry_only:
            raise PadtoolError("--geometry-only compares no numbers, so it takes no --tolerance")

    @property
    def flags(self) -> list[str]:
        """The flags that the command line takes for them."""
        if self.tolerance is not None:
            return ["--tolerance", f"{self.tolerance:g}"]
        return ["--geometry-only"] if self.geometry_only else []


@dataclass(frozen=True)
class Remark:
    """A sentence about the site or tensor of this name, or with no name about the whole model."""

    name: str
    message: str


@dataclass(frozen=True)
class OutputError:
    """How far two results for one output lie apart. It is a measurement, not an exception."""

    name: str
    max_abs_error: float | None
    """The largest error of a cell, or None if the shapes differ."""


def error_text(output: OutputError) -> str:
    return "another shape" if output.max_abs_error is None else f"{output.max_abs_error:.3g}"
