"""Works out lengths for all remainders of an input's length at once."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from padtool._core.lengths import Dim
from padtool._core.work import spend

Numbers = NDArray[np.int64]


def at(dim: Dim, samples: Numbers) -> Numbers:
    """Its formula at these values of its variable, even where the model would not run."""
    spend(4 + samples.size // 50 + (0 if isinstance(dim, int) else dim.formula.period // 20))
    if isinstance(dim, int):
        return np.full(samples.shape, dim)
    periods, remainders = np.divmod(samples, dim.formula.period)
    return np.asarray(periods * dim.formula.step + np.array(dim.formula.offsets)[remainders])


def common_period(dims: Iterable[Dim]) -> int:
    return math.lcm(*{dim.formula.period for dim in dims if not isinstance(dim, int)})
