"""What a comparison of two models goes by."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real

from padtool._core.errors import PadtoolError

LOOSEST_SUGGESTION = 0.1
"""The largest tolerance that padtool suggests."""


@dataclass(frozen=True)
class Criteria:
    geometry_only: bool = False
    tolerance: float | None = None
    """As a share of a tensor's scale. None allows what rounding explains."""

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
        """As the command line takes them."""
        if self.tolerance is not None:
            return ["--tolerance", f"{self.tolerance:g}"]
        return ["--geometry-only"] if self.geometry_only else []
