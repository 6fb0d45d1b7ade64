"""The numbers that random operators draw in a run. They are seeded, so a run can be repeated."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from padtool._graph.values import Array

Sharing = Literal["none", "operators", "cells"]


@dataclass
class Draws:
    """Two models get the same numbers only if these do not depend on what the two may differ in.

    Shared by "operators", every operator starts afresh, so their order does not matter. Shared by
    "cells", every cell gets one number, so the layout does not matter either.
    """

    shared_by: Sharing = "none"
    count: int = 0
    """Of the operators that have drawn."""

    def uniform(self, shape: Sequence[int], seed: int = 0) -> Array:
        """From 0 up to 1."""
        return np.broadcast_to(self._generator(seed).random(self._drawn(shape)), shape)

    def normal(self, shape: Sequence[int], seed: int = 0) -> Array:
        return np.broadcast_to(self._generator(seed).standard_normal(self._drawn(shape)), shape)

    def classes(self, logits: Array, samples: int, seed: int = 0) -> Array:
        """For each row, `samples` indices, each as likely as the softmax of the row says."""
        totals = np.exp(logits - logits.max(-1, keepdims=True)).cumsum(-1)
        drawn = self.uniform((len(logits), samples), seed) * totals[:, -1:]
        return np.array([np.searchsorted(*row) for row in zip(totals, drawn, strict=True)])

    def _generator(self, seed: int) -> np.random.Generator:
        self.count += 1
        if self.shared_by == "cells":
            # Converters do not carry seeds over.
            seed = 0
        # The 1 keeps these apart from the made-up inputs, which have seed 0.
        return np.random.default_rng([1, self.count if self.shared_by == "none" else 0, abs(seed)])

    def _drawn(self, shape: Sequence[int]) -> Sequence[int]:
        return () if self.shared_by == "cells" else shape
