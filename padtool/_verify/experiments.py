"""Chooses the inputs on which two models run, for each of their signatures."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from itertools import islice, product

from padtool._analysis.sites import PadSite
from padtool._core.work import spend
from padtool._graph import operators
from padtool._graph.graph import Graph, Tensor
from padtool._io.files import data_path, open_source
from padtool._proof.records import Remark
from padtool._proof.tolerance import Gap
from padtool._run.feeds import MORE_DATA, USUAL_DATA, Inputs, Variation, fit_each_other
from padtool._run.runs import Trace, place_of
from padtool._verify import branches, fills, runtime
from padtool._verify.agreement import Agreement, Doubt
from padtool._verify.criteria import LOOSEST_SUGGESTION, Criteria
from padtool._verify.evidence import Evidence, Measured
from padtool._verify.structure import Pair, Structure, origin_of
from padtool._verify.subject import Subject
from padtool._verify.trials import Runner, Shifts, Trial, site_gap

_FEW_SETTINGS = (
    f"; padtool tries at most {branches.MOST_SETTINGS} settings of the inputs, with "
    f"{branches.MOST_NUMBERS} numbers for each"
)
_FAR = 32.0
"""How many times the largest fill the data must lie from zero to stay beyond it for some layers."""
_LARGEST_FILL = 32
"""Beyond a larger one the data would lose too many digits."""


class _Signature:
    """One way to call both models."""

    def __init__(self, runner: Runner, prefix: str, structure: Structure) -> None:
        self.runner, self.prefix = runner, prefix
        a, b = (each.executor for each in runner.subjects)
        suited = (pair for pair in runner.inputs() or () if fit_each_other(*pair))
        structure.add_inputs((one.tensor, other.tensor) for one, other in suited)
        self.outputs: dict[str, Pair] = {
            one.name: structure.add_output(one.tensor, other.tensor)
            for one, other in runner.outputs or ()
            if one.tensor and other.tensor
        }
        self.effects = structure.add_effects(a.main, b.main)
        self.is_same = (
            runner.outputs is not None
            and self.effects is not None
            and structure.same.issuperset([*self.outputs.values(), *self.effects])
        )
        self.reachable = [
            branches.reachable(subject.model.analysis, [subject.executor.main])
            for subject in runner.subjects
        ]
        self.trials: list[Measured] = []


class Experiments:
    def __init__(
        self, a: Subject, b: Subject, inputs: Inputs | None, criteria: Criteria, with_runtime: bool
    ) -> None:
        """Makes the first trial of each signature."""
        self._subjects, self._criteria = (a, b), criteria
        self._unfinished: list[Remark] = []
        self._structure = structure = Structure(a, b)
        pairs, self._lone_signatures = _paired_signatures(a, b)
        self._signatures = [
            _Signature(Runner(*pair, None if at else inputs), _prefix(pair[0], at), structure)
            for at, pair in enumerate(pairs)
        ]
        outputs = {pair for each in self._signatures for pair in each.outputs.values()}
        self._agreement = Agreement(a, b, structure, outputs)
        for each in self._signatures:
            each.runner.watched = self._agreement.watched
        self.firsts = [each.runner.trial(Variation()) for each in self._signatures]
        self.first_traces = [_merged(trial.traces[at] for trial in self.firsts) for at in (0, 1)]
        self._with_runtime, self._leaves_out_settings = with_runtime, False
        # A runtime rounds quantised numbers in its own way, and so cannot speak across formats.
        first, is_one_format = self._signatures[0], a.model.format == b.model.format
        is_stopped = any(trace.stop for trace in self.firsts[0].traces) and not first.is_same
        self._runtime_would_help = is_one_format and is_stopped
        if with_runtime and self._runtime_would_help:
            for subject in first.runner.subjects:
                subject.in_runtime = runtime.outputs_from(subject)
            self.firsts[0] = first.runner.trial(Variation())

    def doubts(self, tolerance: float | None) -> dict[str, Doubt]:
        """By the names of the outputs, and of what is stored for later runs."""
        found = self._agreement.doubts(tolerance)
        named = (
            (each.prefix + name, pair)
            for each in self._signatures
            for name, pair in [*each.outputs.items(), *((p[0].name, p) for p in each.effects or ())]
        )
        return {name: found[pair] for name, pair in named if pair in found}

    def finish(self, seen: Evidence, may_hide_fills: bool) -> None:
        """Makes the other trials, once the sites are paired."""
        self._seen = seen
        for signature, first in zip(self._signatures, self.firsts, strict=True):
            self._add(signature, first)
            if not (signature.is_same or first.problem or first.mismatches):
                self._vary(signature, first, may_hide_fills)
        seen.lone_signatures = self._lone_signatures
        outputs = [pair for each in self._signatures for pair in each.outputs.values()]
        seen.same_outputs = sum(pair in self._structure.same for pair in outputs)
        seen.not_run = list(
            dict.fromkeys([*self._graphs_left_out(), *self._other_things_left_out()])
        )
        seen.is_same = all(each.is_same for each in self._signatures) and not seen.not_run
        seen.lacks_data = any(
            each.model.data_files and not each.source.path for each in self._subjects
        )
        if self._runtime_would_help and not self._with_runtime:
            seen.runtime = runtime.name_of(self._subjects[0])

    def _vary(self, signature: _Signature, first: Trial, may_hide_fills: bool) -> None:
        runner = signature.runner
        variations = [Variation(), *self._into_other_branches(signature, first)]
        if runner.is_given:
            self._try_in_turn(signature, [Variation(is_altered=True)])
        else:
            other_data = product(variations, USUAL_DATA[1:])
            self._try_in_turn(signature, (replace(each, data=data) for each, data in other_data))
        for variation in variations if runner.is_guessed and first.outputs else ():
            # Padding can be right at one size and wrong at the next.
            larger = self._try(signature, replace(variation, larger_by=variation.larger_by + 1))
            stop = larger.stops[0] or larger.stops[1]
            if stop and stop.blame == "executor" and signature.trials[0].is_whole:
                self._unfinished.append(
                    Remark(stop.name, f"at a second size, {stop.message}. Give --shape")
                )
        if first.outputs and not runner.is_given:
            self._try_in_turn(signature, [Variation(data="large")])
        # A float model does not saturate where its quantised twin does.
        saturate_alike = len({trace.rounds for trace in first.traces}) == 1
        agree = first.outputs and all(each.trial.agrees for each in signature.trials)
        if may_hide_fills and saturate_alike and agree and not runner.subjects[0].in_runtime:
            self._expose_fills(signature, variations)
        if not runner.is_given:
            self._try_in_turn(signature, self._while_hidden(signature, first))

    def _while_hidden(self, signature: _Signature, first: Trial) -> Iterator[Variation]:
        """Further inputs, for as long as a difference might lie where no run has shown it."""
        more = [Variation(data=data) for data in MORE_DATA if data != "large"]
        for variation in [*more, *self._settings(first)]:
            doubts = self._agreement.doubts(self._criteria.tolerance)
            spend(2 * len(self._structure.operands))
            if not any(doubts[p].lack.is_hidden for p in signature.outputs.values() if p in doubts):
                return
            yield variation

    def _try_in_turn(self, signature: _Signature, variations: Iterable[Variation]) -> None:
        """Until the outputs lie so far apart that more trials could change nothing."""
        share = max(self._criteria.tolerance or 0, LOOSEST_SUGGESTION)
        for variation in variations:
            trials = (each.trial for each in signature.trials if not each.trial.variation.is_large)
            gaps = (gap for trial in trials for gap in trial.outputs.values())
            if not all(isinstance(gap, Gap) and gap.is_near(share) for gap in gaps):
                return
            self._try(signature, variation)

    def _try(
        self, signature: _Signature, variation: Variation, shifts: Shifts = ({}, {})
    ) -> Measured:
        return self._add(signature, signature.runner.trial(variation, shifts))

    def _settings(self, first: Trial) -> list[Variation]:
        numbers = [n for each in self._subjects for n in branches.thresholds(each.model.analysis)]
        self._leaves_out_settings |= branches.is_cut_short(first.feeds, numbers)
        settings = islice(branches.settings(first.feeds, numbers), branches.MOST_SETTINGS)
        return [Variation(settings=setting) for setting in settings]

    def _into_other_branches(self, signature: _Signature, first: Trial) -> Iterator[Variation]:
        """Varies a made-up input, and gives each variation that is the first to enter a graph."""
        if signature.runner.is_given:
            return
        wanted: set[Hashable] = {(at, g.key) for at in (0, 1) for g in signature.reachable[at]}
        wanted.difference_update(*(each.entered for each in signature.trials))
        variations = [*self._settings(first), Variation(level=-_FAR), Variation(level=_FAR)]
        if signature.runner.is_guessed:
            variations += [Variation(larger_by=cells) for cells in (1, -56, 192)]
        # A bool can also choose between two results that are both computed.
        has_bool = any(x.size == 1 and x.dtype.kind == "b" for x in first.feeds.values())
        for at, variation in enumerate(variations):
            is_due = has_bool and at == 0
            if not wanted and not is_due:
                return
            entered = self._try(signature, variation).entered
            if is_due or wanted & entered:
                wanted -= entered
                yield variation

    def _expose_fills(self, signature: _Signature, variations: list[Variation]) -> None:
        """A maximum hides a fill that lies among the data, so move the data to either side of it.

        That is done to the input, and behind each convolution on which the two agree.
        """
        sites = ((each, site) for each in self._subjects for site in each.model.sites)
        real = (fills.of_pad(each, site) for each, site in sites if isinstance(site, PadSite))
        sizes = [abs(fill.value) for fill in real if fill and abs(fill.value) <= _LARGEST_FILL]
        distance = _FAR * max([1, *sizes])
        measured = signature.trials[0].sites
        convolutions = [
            (a.node.key, b.node.key)
            for a, b in self._seen.pairs
            if a and b and a.kind.startswith("conv") and a in measured and measured[a].is_rounding
        ]
        for variation, level in product(variations, (-distance, distance)):
            shifts = [{keys[at]: level for keys in convolutions} for at in (0, 1)]
            self._try(signature, replace(variation, level=variation.level or level), shifts)

    def _add(self, signature: _Signature, trial: Trial) -> Measured:
        runner, (first, second) = signature.runner, trial.traces
        if not trial.draws_differently:
            data = USUAL_DATA if runner.is_given else [trial.variation.data]
            sizes = tuple(x.shape for x in trial.feeds.values())
            self._agreement.add_inner(data, sizes, trial.slack, first, second)
            for name, gap in trial.outputs.items():
                if (pair := signature.outputs.get(name)) and isinstance(gap, Gap):
                    # The verdict may pass over such a difference, so the run must not count either.
                    shown = (
                        replace(gap, share=math.inf)
                        if trial.leaves_range and not gap.is_rounding
                        else gap
                    )
                    self._agreement.add(pair, data, sizes, trial.results[name], shown)
        pairs = [(a, b) for a, b in self._seen.pairs if a and b and not trial.rounds_differently]
        spend(80 * len(pairs))
        found = {
            a: site_gap(first.sites.get(a.node.key), second.sites.get(b.node.key), trial.slack)
            for a, b in pairs
        }
        ran = {
            node
            for subject, trace in zip(self._subjects, trial.traces, strict=True)
            for node in subject.model.analysis.graph.nodes
            if node.output and place_of(node.output) in trace.shapes
        }
        measured = Measured(
            # The traces hold every site's output, which many trials could not afford.
            replace(trial, traces=(), results={}),
            {site: gap for site, gap in found.items() if gap},
            ran,
            {(at, key) for at, trace in enumerate(trial.traces) for key in trace.entered},
            (first.stop, second.stop),
            len(trial.outputs) == len({port.name for port in runner.subjects[0].executor.outputs}),
            signature.prefix,
            is_first=not signature.trials,
            is_given=runner.is_given,
            is_guessed=runner.is_guessed,
        )
        signature.trials.append(measured)
        self._seen.trials.append(measured)
        return measured

    def _graphs_left_out(self) -> Iterator[Remark]:
        """Those that may differ, and that no run went through although their caller ran."""
        seen, same = self._seen, {tensor for pair in self._structure.same for tensor in pair}
        limit = _FEW_SETTINGS if self._leaves_out_settings else ""
        for at, subject in enumerate(self._subjects):
            analysis = subject.model.analysis
            graphs = {g: n for each in self._signatures for g, n in each.reachable[at].items()}
            seen.unreachable |= {node for node in analysis.graph.nodes if node.graph not in graphs}
            is_unwatched = bool(self._signatures[0].runner.subjects[at].in_runtime)
            for graph, caller in graphs.items():
                if not caller or caller.output in same or self._is_same(at, graph, same):
                    continue
                runs = [each for each in seen.trials if caller in each.ran]
                has_run = runs or (is_unwatched and isinstance(caller.op, operators.If))
                if has_run and not any((at, graph.key) in each.entered for each in runs):
                    yield Remark(
                        caller.name,
                        f"no run went through {graph.label}, where the two may differ{limit}. "
                        "Give --input with arrays that lead there",
                    )

    def _is_same(self, at: int, graph: Graph, same: set[Tensor]) -> bool:
        outputs = (origin_of(self._subjects[at], tensor) for tensor in graph.outputs if tensor)
        return same.issuperset(outputs)

    def _other_things_left_out(self) -> Iterator[Remark]:
        yield from self._unfinished
        if any(each.effects is None for each in self._signatures):
            yield Remark(
                "",
                "the two keep their state between runs in other ways. Compare them in a runtime, "
                "over several runs",
            )
        a, b = self._subjects
        # The size that a file of weights needs is known, and that of a compiled graph is not.
        for name in [name for name, size in a.model.data_files.items() if not size]:
            if not _have_same_file(a, b, name):
                yield Remark(
                    name, "the two have other bytes in this file, which padtool cannot read"
                )


def _have_same_file(a: Subject, b: Subject, name: str) -> bool:
    if name not in b.model.data_files or not (a.source.path and b.source.path):
        return False
    with (
        open_source(data_path(a.source.path, name)) as one,
        open_source(data_path(b.source.path, name)) as other,
    ):
        return one.same_bytes(other)


def _paired_signatures(
    a: Subject, b: Subject
) -> tuple[list[tuple[Subject, Subject]], list[Remark]]:
    """By name, and the rest in order. With a remark on each that only one model has."""
    first, second = a.signatures(), b.signatures()
    named = {each.executor.signature: each for each in second if each.executor.signature}
    twins = {at: named.pop(each.executor.signature or "", None) for at, each in enumerate(first)}
    taken = set(map(id, twins.values()))
    spare = [each for each in second if id(each) not in taken]
    # A subgraph that has no signature comes last, since it need not be meant for users.
    spare.sort(key=lambda each: each is not second[0] and not each.executor.signature)
    for at in sorted(twins, key=lambda at: at > 0 and not first[at].executor.signature):
        twins[at] = twins[at] or (spare.pop(0) if spare else None)
    lone = [*(first[at] for at, twin in twins.items() if not twin), *spare]
    remarks = [
        Remark(name, f"this signature is only in {each.label}")
        for each in lone
        if (name := each.executor.signature)
    ]
    pairs = [(first[at], twin) for at, twin in twins.items() if twin]
    for one, other in pairs:
        one.is_fed = other.is_fed = a.is_fed and one is pairs[0][0]
    return pairs, remarks


def _prefix(subject: Subject, at: int) -> str:
    return f"{subject.executor.signature or subject.executor.main.label}/" if at else ""


def _merged(traces: Iterable[Trace]) -> Trace:
    """What the runs of all signatures have recorded."""
    merged = Trace()
    for trace in traces:
        merged.sites = trace.sites | merged.sites
        merged.shapes = trace.shapes | merged.shapes
        merged.float_types |= trace.float_types
        merged.rounds |= trace.rounds
    return merged
