"""Runs two models on the same input, and measures how far their outputs lie apart."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from padtool._core.geometry import size_text
from padtool._formats.runs import Port, Trace
from padtool._verify import feeds as _feeds
from padtool._verify import gaps
from padtool._verify.feeds import Variation
from padtool._verify.gaps import OtherShapes
from padtool._verify.records import Remark
from padtool._verify.rounding import Rounding
from padtool._verify.subject import Subject
from padtool._verify.tolerance import Gap, result_gap
from padtool.ops._arguments import Array

_OFFSET_SLACK = 30
"""Sums of numbers that lie far from zero lose digits."""
Shifts = Sequence[Mapping[Hashable, float]]
"""For each model, the `shifts` of its trace."""


@dataclass
class Trial:
    """The runs of two models on one input."""

    traces: Sequence[Trace]
    variation: Variation = field(default_factory=Variation)
    feeds: _feeds.Feeds = field(default_factory=dict)
    outputs: dict[str, Gap | OtherShapes] = field(default_factory=dict)
    mismatches: list[Remark] = field(default_factory=list)
    """What else keeps the two from being equal, whatever their precision."""
    other_types: list[Remark] = field(default_factory=list)
    rounds_differently: bool = False
    """Whether the two quantise with other operators, each of which rounds its own way."""
    problem: str = ""
    """Why no input could be made up."""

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
        self._subjects, self._inputs = (a, b), inputs
        guesses = [subject.is_guessed(inputs) for subject in (a, b)]
        self.is_guessed = all(guesses)
        self._order = (1, 0) if guesses == [True, False] else (0, 1)
        """The model that fixes its input runs first."""
        self._crosses_formats = a.model.format != b.model.format
        self._layout: int | None = None
        """Which layout of the input suited the second model in the first trial."""

    def trial(self, variation: Variation, shifts: Shifts = ({}, {})) -> Trial:
        """Without a common input each model still runs its constants, which gives the weights."""
        try:
            return self._trial(variation, shifts)
        except _feeds.InputMismatch as error:
            return Trial([s.run({}) for s in self._subjects], mismatches=[Remark("", str(error))])
        except _feeds.NoFeeds as error:
            return Trial([s.run({}) for s in self._subjects], problem=str(error))

    def _trial(self, variation: Variation, shifts: Shifts) -> Trial:
        lead, other = (self._subjects[at] for at in self._order)
        ports = [[port for port in s.executor.inputs if not port.optional] for s in (lead, other)]
        if (pairs := _feeds.paired(*ports)) is None:
            raise _feeds.InputMismatch("the two have different numbers of inputs")
        feeds, trace = lead.first_run(self._inputs, variation, shifts[self._order[0]])
        attempts: dict[int, Trial] = {}
        for layout, carried in enumerate(_feeds.carried_over(feeds, pairs, self._crosses_formats)):
            if self._layout not in (None, layout) and attempts:
                continue
            given = feeds, carried if self._crosses_formats else feeds | carried
            traces = trace, other.run(given[1], Trace(records=True, shifts=shifts[self._order[1]]))
            attempts[layout] = trial = Trial([traces[at] for at in self._order], variation, feeds)
            self._compare_outputs(trial, [given[at] for at in self._order])
            if trial.agrees:
                break
        best = min(attempts, key=lambda layout: attempts[layout].worst_share)
        self._layout = best if self._layout is None else self._layout
        return attempts[best]

    def _compare_outputs(self, trial: Trial, given: Sequence[_feeds.Feeds]) -> None:
        (a, b), traces = self._subjects, trial.traces
        rounds = [trace.rounds for trace in traces]
        operators = [{s.op_name for s in each.model.sites if s.kind != "pad"} for each in (a, b)]
        trial.rounds_differently = (
            any(rounds) if self._crosses_formats else all(rounds) and operators[0] != operators[1]
        )
        roundings = list(map(Rounding, (a, b), given, traces))
        pairs = _feeds.paired(a.executor.outputs, b.executor.outputs)
        if pairs is None:
            counts = len(a.executor.outputs), len(b.executor.outputs)
            trial.mismatches.append(Remark("", "outputs: {} in A; {} in B".format(*counts)))
        for ports in dict.fromkeys(pairs or ()):
            x, y = (trace.outputs.get(port.name) for trace, port in zip(traces, ports, strict=True))
            are_arrays = isinstance(x, np.ndarray) and isinstance(y, np.ndarray)
            if are_arrays and (gaps.is_evidence(x) or gaps.is_evidence(y)):
                trial.outputs[ports[0].name] = self._gap(trial, ports, roundings)

    def _gap(
        self, trial: Trial, ports: tuple[Port, Port], roundings: Sequence[Rounding]
    ) -> Gap | OtherShapes:
        one, other = ports
        stored = trial.traces[0].outputs[one.name], trial.traces[1].outputs[other.name]
        if stored[0].dtype != stored[1].dtype and not self._crosses_formats:
            types = f"this output is {stored[0].dtype} in A; {stored[1].dtype} in B"
            trial.other_types.append(Remark(one.name, types))
        x, real = gaps.comparable(one, stored[0], other, stored[1])
        y = gaps.in_layout_of(x, real) if self._crosses_formats else real
        if y is None or x.shape != y.shape:
            sizes = size_text(x.shape), size_text(real.shape)
            return OtherShapes("this output is {} in A; {} in B".format(*sizes))
        gap = result_gap(x, y, trial.slack)
        if gap.is_rounding or not trial.rounds_differently:
            return gap
        is_rounding = all(
            roundings[at].explains(ports[at], x, y, _unit(stored[at], x, ports[at], ports[1 - at]))
            for at in (0, 1)
            if trial.traces[at].rounds
        )
        return replace(gap, is_rounding=is_rounding)


def _unit(stored: Array, compared: Array, port: Port, other: Port) -> float:
    """What 1 in an output comes to after `gaps.comparable`."""
    if stored.dtype.kind not in "iu" or compared.dtype.kind in "iu":
        return 1
    return port.encoding.scale or other.encoding.scale or 1
