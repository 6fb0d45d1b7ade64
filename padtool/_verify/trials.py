"""Runs two models on the same input, and measures how far their outputs lie apart."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

import numpy as np

from padtool._core.geometry import size_text
from padtool._graph.graph import Tensor
from padtool._graph.values import Encoding
from padtool._proof.records import Remark
from padtool._proof.rounding import Rounding
from padtool._proof.tolerance import Gap, OtherShapes, holds_numbers, result_gap
from padtool._run import feeds as _feeds
from padtool._run.feeds import Variation
from padtool._run.runs import Port, SiteRun, Trace
from padtool._verify.subject import Subject
from padtool.ops._arguments import Array

_OFFSET_SLACK = 30
"""Sums of numbers that lie far from zero lose digits."""
_FAR_APART = 0.05
"""A mean share that rounding in floats does not reach, on data of the usual size."""
Shifts = Sequence[Mapping[Hashable, float]]
"""For each model, the `shifts` of its trace."""


@dataclass
class Trial:
    """The runs of two models on one input."""

    traces: Sequence[Trace]
    variation: Variation = field(default_factory=Variation)
    feeds: _feeds.Feeds = field(default_factory=dict)
    outputs: dict[str, Gap | OtherShapes] = field(default_factory=dict)
    results: dict[str, Array] = field(default_factory=dict)
    """Those outputs of A, in the numbers in which they were compared."""
    mismatches: list[Remark] = field(default_factory=list)
    """What else keeps the two from being equal, whatever their precision."""
    other_types: list[Remark] = field(default_factory=list)
    rounds_differently: bool = False
    """Whether the two quantise with other operators, each of which rounds its own way."""
    problem: str = ""
    """Why no input could be made up."""

    draws_differently: bool = False
    """Whether one draws random numbers more often. Shared numbers then hide a difference."""
    leaves_range: bool = False
    """Whether the data is too large for a quantised or float16 copy to follow its original."""

    @property
    def slack(self) -> float:
        return _OFFSET_SLACK if self.variation.level else 1

    @property
    def agrees(self) -> bool:
        return not self.mismatches and all(
            isinstance(gap, Gap) and gap.is_rounding for gap in self.outputs.values()
        )

    @property
    def worst_share(self) -> float:
        shares = (gap.share if isinstance(gap, Gap) else np.inf for gap in self.outputs.values())
        return max(shares, default=0)


class Runner:
    """Makes the trials of two models."""

    def __init__(self, a: Subject, b: Subject, inputs: _feeds.Inputs | None) -> None:
        self.subjects, self._inputs = (a, b), inputs
        self.is_given = inputs is not None
        self.outputs = _feeds.paired(a.executor.outputs, b.executor.outputs)
        self.watched: Set[Tensor] = frozenset()
        guesses = [subject.is_guessed(inputs) for subject in (a, b)]
        self.is_guessed = all(guesses)
        self._order = (1, 0) if guesses == [True, False] else (0, 1)
        """The model that fixes its input runs first."""
        self._crosses_formats = a.model.format != b.model.format
        self._layout: int | None = None
        """Which layout of the input suited the second model in the first trial."""

    def inputs(self, first: int = 0) -> list[tuple[Port, Port]] | None:
        ports = [[p for p in each.executor.inputs if not p.optional] for each in self.subjects]
        return _feeds.paired(ports[first], ports[1 - first])

    def trial(self, variation: Variation, shifts: Shifts = ({}, {})) -> Trial:
        try:
            return self._trial(variation, shifts)
        except _feeds.InputMismatch as error:
            return Trial([Trace(), Trace()], mismatches=[Remark("", str(error))])
        except _feeds.NoFeeds as error:
            return Trial([Trace(), Trace()], variation, problem=str(error))

    def _trial(self, variation: Variation, shifts: Shifts) -> Trial:
        lead, other = (self.subjects[at] for at in self._order)
        if (pairs := self.inputs(self._order[0])) is None:
            raise _feeds.InputMismatch("the two have different numbers of inputs")
        feeds, trace = lead.first_run(self._inputs, variation, shifts[self._order[0]], self.watched)
        attempts: dict[int, Trial] = {}
        for layout, carried in enumerate(_feeds.carried_over(feeds, pairs, self._crosses_formats)):
            if self._layout not in (None, layout) and attempts:
                continue
            given = feeds, carried if self._crosses_formats else feeds | carried
            second = Trace(records=True, watched=self.watched, shifts=shifts[self._order[1]])
            traces = trace, other.run(given[1], second)
            attempts[layout] = trial = Trial([traces[at] for at in self._order], variation, feeds)
            self._compare_outputs(trial, [given[at] for at in self._order])
            if trial.agrees:
                break
        best = min(attempts, key=lambda layout: attempts[layout].worst_share)
        self._layout = best if self._layout is None else self._layout
        return attempts[best]

    def _compare_outputs(self, trial: Trial, given: Sequence[_feeds.Feeds]) -> None:
        (a, b), traces = self.subjects, trial.traces
        rounds = [trace.rounds for trace in traces]
        operators = [{s.op_name for s in each.model.sites if s.kind != "pad"} for each in (a, b)]
        trial.rounds_differently = (
            any(rounds) if self._crosses_formats else all(rounds) and operators[0] != operators[1]
        )
        trial.draws_differently = traces[0].draws.count != traces[1].draws.count
        roundings = [
            Rounding(_outputs_of(subject, trace), feeds, trace.outputs, trial.rounds_differently)
            for subject, feeds, trace in zip((a, b), given, traces, strict=True)
        ]
        if self.outputs is None:
            counts = len(a.executor.outputs), len(b.executor.outputs)
            trial.mismatches.append(Remark("", "outputs: {} in A; {} in B".format(*counts)))
        for ports in dict.fromkeys(self.outputs or ()):
            found = (
                trace.outputs.get(port.name) for trace, port in zip(traces, ports, strict=True)
            )
            if all(map(holds_numbers, found)):
                trial.outputs[ports[0].name] = self._gap(trial, ports, roundings)
        if trial.variation.is_large and any(x.dtype.kind in "fV" for x in trial.feeds.values()):
            overflows = _has_other_floats(traces) and trial.worst_share == np.inf
            trial.leaves_range = any(rounds) or overflows

    def _gap(
        self, trial: Trial, ports: tuple[Port, Port], roundings: Sequence[Rounding]
    ) -> Gap | OtherShapes:
        one, other = ports
        stored = trial.traces[0].outputs[one.name], trial.traces[1].outputs[other.name]
        if stored[0].dtype != stored[1].dtype and not self._crosses_formats:
            types = f"this output is {stored[0].dtype} in A; {stored[1].dtype} in B"
            trial.other_types.append(Remark(one.name, types))
        encodings = _encodings(one, stored[0], other, stored[1])
        x, real = encodings[0].real(stored[0]), encodings[1].real(stored[1])
        trial.results[one.name] = x
        y = _in_layout_of(x, real) if self._crosses_formats else real
        if y is None or x.shape != y.shape:
            sizes = size_text(x.shape), size_text(real.shape)
            return OtherShapes("this output is {} in A; {} in B".format(*sizes))
        gap = result_gap(x, y, trial.slack)
        if gap.is_rounding:
            return gap
        explained = (
            roundings[at].explains(ports[at].name, gap, encodings[at].real)
            for at in (0, 1)
            if trial.traces[at].rounds or not trial.rounds_differently
        )
        if trial.rounds_differently:
            return replace(gap, is_rounding=all(explained))
        is_plain = not trial.variation.is_large and not self.subjects[0].in_runtime
        if is_plain and (gap.mean_share > _FAR_APART or _has_other_floats(trial.traces)):
            return gap
        return replace(gap, is_rounding=any(explained))


def _has_other_floats(traces: Sequence[Trace]) -> bool:
    narrow = [trace.float_types - {"float32", "float64"} for trace in traces]
    return narrow[0] != narrow[1]


def _outputs_of(subject: Subject, first: Trace) -> Callable[[_feeds.Feeds, Trace], _feeds.Feeds]:
    return lambda feeds, trace: subject.run(feeds, replace(trace, shifts=first.shifts)).outputs


def _encodings(one: Port, x: Array, other: Port, y: Array) -> tuple[Encoding, Encoding]:
    """In which two outputs can be compared. ONNX's integers have no scale, so take the other's."""
    if x.dtype == y.dtype and one.encoding == other.encoding:
        return Encoding(), Encoding()
    if x.dtype != y.dtype or (one.encoding.scale and other.encoding.scale):
        return one.encoding, other.encoding
    encoding = one.encoding if one.encoding.scale else other.encoding
    return encoding, encoding


def _in_layout_of(x: Array, y: Array) -> Array | None:
    """`y` with its channels where they suit `x` best, or None if its shape suits nowhere."""
    forms = (form for form in _feeds.layouts(y) if form.squeeze().shape == x.squeeze().shape)
    fitted = (form.reshape(x.shape) for form in forms)
    return min(fitted, key=lambda form: result_gap(x, form).error, default=None)


def site_gap(a: SiteRun | None, b: SiteRun | None, slack: float) -> Gap | None:
    """Of a site's own output, where both were computed and can be held against each other."""
    if not (a and b) or a.output is None or b.output is None or not np.any(a.output == a.output):
        return None
    x, y = a.output.squeeze(), b.output.squeeze()
    # Integers are already rounded and clipped, or still lack their scale.
    if x.shape != y.shape or (x.dtype.kind in "iu") != (y.dtype.kind in "iu"):
        return None
    if a.encoding != b.encoding:
        x, y = a.encoding.real(x), b.encoding.real(y)
    return result_gap(x, y, slack)
