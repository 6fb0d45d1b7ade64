"""The proof of a change to a whole model: the written file is run against its original.

It knows nothing of the planners. Each kind of change adds only how its model is driven, and at
which sizes. Where the two run, on which data, and what counts as shown is decided here.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, partial
from typing import ClassVar, NamedTuple, Self

import numpy as np

from padtool._core.limits import LARGEST_TENSOR
from padtool._graph.values import cells_of
from padtool._proof.comparison import Comparison, RunFindings
from padtool._proof.records import Progress, no_progress
from padtool._run.drive import Runnable
from padtool._run.feeds import MORE_DATA, USUAL_DATA, Data, Feeds, NoFeeds, noise
from padtool._run.runtimes import Session, has_runtime


class OpenPair(NamedTuple):
    """The two models, ready to run, and the step of a progress bar."""

    original: Session
    new: Session
    tick: Callable[[], None]


@dataclass
class RunProof:
    """Compares a new model with its original, in the place where both are set to run."""

    how: ClassVar[str]
    """It ends a message about the new model, as "when streamed"."""
    original: Runnable
    new: Runnable
    _: KW_ONLY
    progress: Progress = no_progress
    tolerance: float | None = None
    """The share of an output's largest number that is allowed as an error."""

    def placed(self, in_runtime: bool) -> Self:
        """Starts the same proof afresh, in the real runtime or on the executor."""
        original, new = (replace(each, in_runtime=in_runtime) for each in (self.original, self.new))
        return replace(self, original=original, new=new)

    def places(self, prefers_runtime: bool = False) -> list[Self]:
        """Gives the proof in each place where it can run, the preferred one first."""
        if not has_runtime(self.original.model):
            return [self.placed(in_runtime=False)]
        return [self.placed(prefers_runtime), self.placed(not prefers_runtime)]

    def _judged(self, make_runs: Callable[[Self], None], is_costly: bool = False) -> RunFindings:
        """Runs on the executor, and in the runtime if that falls short or would take long."""
        places = self.places()
        for proof in places[-1:] if is_costly else places:
            found = proof._comparison.judge(partial(make_runs, proof))
            # Without errors to report, one of the two did not run there.
            if found.errors or not found.obstacle:
                break
        return found

    @cached_property
    def _comparison(self) -> Comparison:
        return Comparison(self.original, self.how, self.tolerance)

    @contextmanager
    def _opened(self, steps: int) -> Iterator[OpenPair]:
        with (
            self.progress(f"Running {self.new.label}", steps) as tick,
            self.original.open_for_proof() as original,
            self.new.open_for_proof() as new,
        ):
            yield OpenPair(original, new, tick)

    def _noise(
        self, shapes: Mapping[str, tuple[int, ...]], data: Data, seed: int | Sequence[int]
    ) -> Feeds:
        """Makes up the inputs of the original that `shapes` names."""
        if sum(map(cells_of, shapes.values())) > LARGEST_TENSOR:
            raise NoFeeds(f"the inputs have more than {LARGEST_TENSOR:,} cells, padtool's limit")
        rng, ports = np.random.default_rng(seed), self.original.inputs
        return {name: noise(ports[name], shape, rng, data) for name, shape in shapes.items()}

    def _telling_data(self, try_on: Callable[[Data], Feeds]) -> Data:
        """Finds a kind of noise on which the outputs are numbers that follow the input.

        `try_on` gives the comparison two runs of one size, and returns the original's outputs.
        """
        found = None
        for data in (*USUAL_DATA, *MORE_DATA):
            outputs = try_on(data)
            if not self._comparison.unshown():
                found = found or data
                if not any(np.any(x != x) for x in outputs.values()):
                    return data
            if found and data in MORE_DATA:
                break
        return found or USUAL_DATA[0]
