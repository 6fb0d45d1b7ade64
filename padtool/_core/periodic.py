"""Integer functions that repeat with a period while they grow, such as (n + 1) // 2."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import count

from padtool._core.work import spend


@dataclass(frozen=True)
class Periodic:
    """For n = period * q + r, the value is step * q + offsets[r]. The period is the least one."""

    step: int
    offsets: tuple[int, ...]

    @classmethod
    def of(cls, function: Callable[[int], int], period: int) -> Periodic:
        """`function` must gain the same amount wherever `period` is added to its argument."""
        spend(10 + period)
        return cls.of_values([function(n) for n in range(period + 1)])

    @classmethod
    def of_values(cls, values: list[int]) -> Periodic:
        """From those for one period, and the first of the next."""
        offsets, step = values[:-1], values[-1] - values[0]
        if not step and len(set(offsets)) == 1:
            return cls(0, (offsets[0],))
        divisor = 2
        while divisor <= (common := math.gcd(len(offsets), step)):
            shorter, gain = len(offsets) // divisor, step // divisor
            pairs = zip(offsets, offsets[shorter:], strict=False)
            if common % divisor == 0 and all(later - first == gain for first, later in pairs):
                offsets, step = offsets[:shorter], gain
            else:
                divisor = next(n for n in count(divisor + 1) if n > common or common % n == 0)
        return cls(step, tuple(offsets))

    def __call__(self, n: int) -> int:
        periods, remainder = divmod(n, len(self.offsets))
        return self.step * periods + self.offsets[remainder]

    def values(self, period: int) -> list[int]:
        """As `of_values` takes them, for a multiple of its own period."""
        gains = [self.step * periods for periods in range(period // len(self.offsets))]
        return [gain + offset for gain in gains for offset in self.offsets] + [self(period)]

    @property
    def period(self) -> int:
        return len(self.offsets)

    @cached_property
    def modulus(self) -> int:
        """The greatest number by which all values have the same remainder."""
        return math.gcd(self.step, *(offset - self.offsets[0] for offset in self.offsets))

    @cached_property
    def _hash(self) -> int:
        return hash((self.step, self.offsets))

    def __hash__(self) -> int:
        return self._hash


IDENTITY = Periodic(1, (0,))
