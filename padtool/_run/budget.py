"""What one run of a model may cost. A small file can ask for any amount, so look first."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from padtool._analysis.sites import WindowSite
from padtool._core import work as command
from padtool._core.errors import Unsupported
from padtool._core.geometry import padded_size
from padtool._graph.values import cells_of

MOST_ITERATIONS = 10_000
"""Of all loops in one run together."""
MOST_CELLS = 1 << 28
"""Of one tensor."""
_FREE_CELLS, _CELLS_PER_BYTE = 1 << 25, 1 << 9
_SMALL_FILE, _CELLS_OF_SMALL_FILE = 1_000_000, 1 << 27
"""`verify` keeps what the sites of two runs give, and both must fit in 2 GB."""
_FREE_WORK, _WORK_PER_BYTE = 1 << 33, 1 << 16
# Work counts multiply-adds of a matrix product. These take about as long as that many.
PYTHON_STEP = 1 << 18
_WINDOW_CELL = 32
# What one step of the command's work pays for.
_WORK_PER_STEP, _PRODUCTS_PER_STEP, _CELLS_PER_STEP = 1 << 11, 1 << 14, 1 << 7
_WINDOW_CELLS_PER_STEP = 1 << 8
_SHARE_FOR_RUNS = 0.7
"""Runs leave the rest, so that `verify` can still compare the geometry."""


class TooLarge(Unsupported):
    """A run is past the limit that grows with the model and with the user's input."""


@dataclass
class Budget:
    """Grows with the bytes of the model and of the user's input, so real models stay within it."""

    given_bytes: int = 0
    has_users_input: bool = False
    cells: int = 0
    work: int = 0
    iterations: int = 0

    @property
    def most_cells(self) -> int:
        by_bytes = _FREE_CELLS + _CELLS_PER_BYTE * self.given_bytes
        if self.has_users_input:
            return by_bytes
        beyond_small = max(self.given_bytes - _SMALL_FILE, 0)
        return min(by_bytes, _CELLS_OF_SMALL_FILE + _CELLS_PER_BYTE * beyond_small)

    def check_room(self, cells: int) -> None:
        if cells > MOST_CELLS:
            raise Unsupported(f"room for a tensor of more than {MOST_CELLS:,} cells")
        if self.cells + cells > self.most_cells:
            raise TooLarge(_beyond(f"room for more than {self.most_cells:,} cells"))

    def hold(self, results: Iterable[object]) -> None:
        for result in results:
            self.cells += (cells := cells_in(result))
            # Quantised and half-precision results are computed in wider types, and then rounded.
            is_narrow = getattr(result, "itemsize", 4) < 4
            count_work(cells * (4 if is_narrow else 1) // _CELLS_PER_STEP)

    def spend(self, work: int, per_step: int = _WORK_PER_STEP) -> None:
        most = _FREE_WORK + _WORK_PER_BYTE * self.given_bytes
        if self.work + work > most:
            raise TooLarge(_beyond(f"time for more than {most:,} multiply-adds"))
        count_work(work // per_step)
        self.work += work

    def step(self, operands: Iterable[object]) -> None:
        """Any operator takes some time to start, and to read its operands."""
        self.spend(PYTHON_STEP + sum(map(cells_in, operands)))

    def iterate(self) -> None:
        self.iterations += 1
        if self.iterations > MOST_ITERATIONS:
            raise Unsupported(f"the means to run more than {MOST_ITERATIONS:,} loop iterations")

    def admit_window(
        self, site: WindowSite, images: int, channels: int, outputs: int, weights: int
    ) -> None:
        """For a site that was read at the size of a run. `outputs` is its output channels."""
        self.check_room(cells_of((images, channels, *padded_size(site.input_size, site.pads))))
        self.check_room(cells_of((images, outputs, *site.output_size)))
        count_work(50 * len(site.output_size))
        taps, places = cells_of(site.window.kernel), site.output_size
        if site.kind == "conv_transpose":
            self.spend(taps * PYTHON_STEP // 4)
            channels, places = outputs, site.input_size
        cells = taps * cells_of((images, channels, *places))
        self.spend(cells * _WINDOW_CELL, _WINDOW_CELL * _WINDOW_CELLS_PER_STEP)
        self.spend(weights * cells_of((images, *places)), _PRODUCTS_PER_STEP)

    def admit_product(self, cells: int, operands: Iterable[object]) -> None:
        """The sizes of m x k, k x n and their product multiply to the square of m k n."""
        sizes = sorted(map(cells_in, operands))[-2:]
        self.spend(math.isqrt(cells * math.prod(sizes)), _PRODUCTS_PER_STEP)


def cells_in(value: object) -> int:
    """Of an array, a sequence of arrays, or anything else that an operator gives."""
    if isinstance(value, list):
        return sum(map(cells_in, value)) + len(value)
    return getattr(value, "size", 0)


def count_work(steps: int) -> None:
    """Counts toward the limit of the whole command, which may make many runs."""
    if not command.is_within(_SHARE_FOR_RUNS, steps):
        raise Unsupported(
            f"time for more than {_SHARE_FOR_RUNS * command.limit():,.0f} steps of work, padtool's "
            f"limit for the runs of one command on a file of this size; {command.ADVICE}"
        )
    command.spend(steps)


def _beyond(what: str) -> str:
    return f"{what}, padtool's limit for a model and a given input of this size"
