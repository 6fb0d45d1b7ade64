"""A model under verification, and its runs on the reference executor."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from padtool._analysis.sites import WindowSite
from padtool._analysis.survey import Survey, working_shapes
from padtool._core.limits import MOST_REPEATS, MOST_RUNS
from padtool._core.parsing import Shapes
from padtool._formats.model import Model
from padtool._graph.graph import Tensor
from padtool._graph.operators import Elementwise
from padtool._graph.values import INDEX_TYPES, RUN_TIME_VALUE
from padtool._io.files import Source
from padtool._proof.batch_samples import item_lengths
from padtool._proof.records import Progress
from padtool._run.executor import Executor, executor_for, signature_executors
from padtool._run.feeds import Feeds, Inputs, NoFeeds, Variation, given, is_guessed, seeded
from padtool._run.runtimes import RuntimeFailed, run_in_runtime
from padtool._run.trace import Draws, Sharing, Trace
from padtool._verify.weights import ModelConstants

_SPARE_RUN = 1 << 35
"""The multiply-adds of a run on made-up input that only confirms a proof."""
_RUN_OF_OPEN_SIZE = 1 << 38
"""Those of a run whose sizes follow made-up numbers, as speech does a speed near 0."""
OUT_OF_RUNS = (
    f"the runs have cost {MOST_RUNS} times as much as one may, padtool's limit for a model and a "
    "given input of this size"
)


@dataclass
class Subject:
    """A model, with its name in messages and the input shapes that it was read under."""

    label: str
    source: Source
    model: Model
    shapes: Shapes
    progress: Progress
    is_fed: bool
    """Whether the user gives the input."""
    sharing: Sharing = "none"
    """Which of its random numbers are the same, so that another model can get them too."""
    needs_long_batch: bool = False
    """Whether made-up input must not have the usual length of 1 on its first axis."""
    counterpart: Subject | None = None
    """The model that it is compared with, which must run at the same size."""
    signature: Executor | None = None
    """The way in which it is called, if that is not the usual one."""
    in_runtime: bool = False
    """Whether the outputs of its runs come from the real runtime, where that gives any."""
    is_proved: bool = False
    """Whether its structure already equals the other's, so that a run is not worth much."""
    costs: list[float] = field(default_factory=list)
    """What each run has cost, as a share of the limit. All its signatures add to one list."""

    @cached_property
    def executor(self) -> Executor:
        return self.signature or executor_for(self.model)

    @cached_property
    def constants(self) -> ModelConstants:
        return ModelConstants(self.executor)

    def signatures(self) -> list[Subject]:
        """Lists itself once for each way to call it. Only the first gets the user's input."""
        first, *others = signature_executors(self.model, self.executor)
        found, pinned = [replace(self, signature=first)], self.model.analysis.pinned
        for each in others:
            ports = ((port.name, port.tensor) for port in each.inputs)
            shapes = {name: pinned[tensor] for name, tensor in ports if tensor and tensor in pinned}
            found.append(replace(self, signature=each, shapes=shapes, is_fed=False))
        return found

    def run(self, feeds: Feeds, trace: Trace | None = None) -> Trace:
        """Fills in the trace, or a new one that records."""
        trace = trace or Trace(records=True)
        with self.progress(f"Running {self.label}", self.executor.steps) as trace.tick:
            trace.is_made_up, trace.draws = not self.is_fed, Draws(self.sharing)
            trace.has_users_input = self.is_fed
            if not self.is_fed and (self.is_proved or self._has_sizes_from_data):
                most = _SPARE_RUN if self.is_proved else _RUN_OF_OPEN_SIZE
                trace.most_multiply_adds = min(self.executor.most_multiply_adds, most)
            self.executor.run(feeds, trace)
        cost = trace.cost
        repeats = cost.operators - len(self.model.analysis.graph.nodes)
        self.costs.append(max(cost.multiply_adds / cost.most_multiply_adds, repeats / MOST_REPEATS))
        if self.in_runtime and feeds:
            with suppress(RuntimeFailed):
                if outputs := run_in_runtime(self.source, self.model, [feeds]).outputs[0]:
                    trace.outputs, trace.stop = outputs, None
        return trace

    @cached_property
    def _has_sizes_from_data(self) -> bool:
        windows = (site for site in self.model.sites if isinstance(site, WindowSite))
        return any(None in s.input_size and s.size_cause == RUN_TIME_VALUE for s in windows)

    @cached_property
    def survey(self) -> Survey | None:
        """Follows its dynamic input axes, if it has any."""
        analysis = self.model.analysis
        sizes = (analysis.values[each.tensor].size for each in analysis.graph.inputs)
        return Survey(analysis) if any(None in (size or ()) for size in sizes) else None

    def _rounded(self, guesses: Shapes) -> Shapes:
        if self.executor.main is not self.model.analysis.graph.roots[0] or not self.survey:
            return guesses
        other = self.counterpart.survey if self.counterpart else None
        return {**guesses, **working_shapes(self.survey, guesses, other)}

    def is_guessed(self, inputs: Inputs | None) -> bool:
        return inputs is None and is_guessed(self.executor.inputs, self.shapes)

    def first_run(
        self,
        inputs: Inputs | None,
        variation: Variation,
        shifts: Mapping[Hashable, float],
        watched: Set[Tensor] = frozenset(),
    ) -> tuple[Feeds, Trace]:
        """Runs it on the user's inputs, or on noise of the first size that suits the model."""
        ports, first = self.executor.inputs, None
        room = self.executor.most_input_cells
        candidates = (
            seeded(ports, self.shapes, room, variation, self.needs_long_batch, self._rounded)
            if inputs is None
            else [given(inputs, ports, self.shapes)]
        )
        for feeds in map(variation.applied, candidates):
            if inputs is None and (masking := self.model.masking):
                feeds |= item_lengths(masking, feeds)
            trace = self.run(feeds, Trace(records=True, shifts=shifts, watched=watched))
            if not trace.stop or trace.stop.blame == "executor":
                return feeds, trace
            first = first or (feeds, trace)
        assert first
        return first


def check_runs_left(*subjects: Subject) -> None:
    """Raises `NoFeeds` once their runs are past the limit. Whoever asks for a runtime may wait."""
    if sum(sum(each.costs) for each in subjects) >= MOST_RUNS and not subjects[0].in_runtime:
        raise NoFeeds(OUT_OF_RUNS)


def foldable_steps(subject: Subject) -> int:
    """Counts the operators that scale or offset data, as an optimiser might fold into weights."""
    analysis = subject.model.analysis
    return sum(
        isinstance(node.op, Elementwise)
        and node.op.is_foldable
        and analysis.values[node.data].dtype not in INDEX_TYPES
        for node in analysis.graph.nodes
    )
