"""Gathers the evidence on two models, and turns it into a verdict: differences and doubts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Literal, NamedTuple

from padtool._analysis.sites import PadSite, Site, WindowSite
from padtool._core.words import counted
from padtool._graph.graph import Node
from padtool._proof.records import LOOSEST_SUGGESTION, Answer, Criteria, OutputError, Remark
from padtool._proof.tolerance import Gap, OtherShapes
from padtool._run.feeds import Inputs, input_text
from padtool._run.trace import Stop
from padtool._verify import movers, pairing, weights
from padtool._verify.experiments import Experiments, Trial
from padtool._verify.geometry import Certainty, Difference, GeometryComparer
from padtool._verify.structure import Doubt, Missing
from padtool._verify.subject import Subject, foldable_steps
from padtool._verify.weights import WeightGaps

_CLOSE = 0.05
"""A share of a tensor's scale. Other pads before a convolution move its output much further."""
_ROUNDED_TO_8_BITS = 0.01
_TOLERANCES = [digit * 10.0**power for power in range(-6, -1) for digit in (1, 2, 5)]
_GIVE_INPUT = "Give --input with arrays like those that the model is made for"
_WHAT_IS_MISSING = {
    Missing.NOT_FINITE: "the two may differ at '{}', which was not finite in any run. "
    + _GIVE_INPUT,
    Missing.CONSTANT: "the two may differ around '{}', which no input changed. " + _GIVE_INPUT,
    Missing.OTHER_WEIGHTS: "the two have other numbers in '{}', and no run showed it. Give --input "
    "with arrays on which those numbers count",
    Missing.OTHER_OPERATOR: "the two compute '{}' with other operators or options, and no run "
    "showed it. Give --input with arrays on which that counts",
    Missing.DIFFERS: "the two store other numbers for later runs, from '{}' on",
    Missing.NO_RUN: "the two compute '{}' in other ways, and no run compared it. ",
}


@dataclass
class Findings:
    """Collects the remarks of the checks as they run."""

    differences: list[Remark] = field(default_factory=list)
    undecided: list[Remark] = field(default_factory=list)
    """What keeps two models without a difference from being equal, and what would decide it."""
    unchecked: list[Remark] = field(default_factory=list)
    """What else was left out."""
    checked: list[str] = field(default_factory=list)
    outputs: list[OutputError] = field(default_factory=list)
    compared: int = 0
    pairs: list[tuple[Site | None, Site | None]] = field(default_factory=list)
    """The sites of A and B as they were paired. None stands where one lacks the site."""
    about: dict[Site | None, list[Remark]] = field(default_factory=dict)
    """What was seen at each site, or at none: names may repeat. Not all enters the verdict."""
    differing_resizes: list[tuple[Node, Node]] = field(default_factory=list)
    """The pairs that sample other cells."""
    suggestions: list[Criteria] = field(default_factory=list)
    """Under each of them a model and its copy in another precision are equal."""

    @property
    def answer(self) -> Answer:
        if self.differences:
            return "not_equal"
        return "undecided" if self.undecided else "equal"

    def differ(self, name: str, message: str) -> None:
        self.differences.append(Remark(name, message))

    def skip(self, name: str, message: str) -> None:
        self.unchecked.append(Remark(name, message))

    def note_at(self, node: Node, site: Site | None, message: str) -> Remark:
        """Gives the remark, for the caller to list as a difference or as unchecked."""
        remark = Remark(node.name, message)
        if site:
            self.about.setdefault(site, []).append(remark)
        return remark

    def note_stop(
        self, label: str, stop: Stop | None, is_guessed: bool, is_shared: bool = False
    ) -> None:
        """Reports a run that stopped. A fault that both models share is no difference."""
        if not stop:
            return
        message = f"{label} does not run as a whole: {stop.message}"
        if is_guessed and stop.blame != "executor":
            self.skip(stop.name, f"{message}. Its input was made up; give --shape or --input")
        elif stop.blame != "model" or is_shared:
            self.skip(stop.name, message)
        elif all(known.name != stop.name for known in self.differences):
            self.differ(stop.name, message)


class _Observation(NamedTuple):
    """A difference in geometry, at a node of A, or of B if A lacks it."""

    node: Node
    site: Site | None
    certainty: Certainty
    message: str
    is_paired: bool = True


class Evidence:
    """What is seen of two models, before any of it is judged."""

    def __init__(
        self, a: Subject, b: Subject, inputs: Inputs | None, criteria: Criteria, with_runtime: bool
    ) -> None:
        self.subjects, self._constants = (a, b), (a.constants, b.constants)
        self._is_one_format = a.model.format == b.model.format
        self._order = {n: at for at, n in enumerate(a.model.analysis.graph.running_order())}
        self._depths = [pairing.depths(each.model.analysis) for each in (a, b)]
        self.comparer = GeometryComparer(a, b)
        self.runs = Experiments(a, b, inputs, criteria, with_runtime)
        self.pairs: list[tuple[Site | None, Site | None]] = []
        self.geometry: list[_Observation] = []
        self.weights: dict[Site, WeightGaps | OtherShapes | None] = {}
        """The gaps of each convolution's weights, or None where they could not be computed."""
        self._compare(lambda site: not isinstance(site, PadSite))
        lone_pads = self._lone_pads()
        self._compare(lone_pads.__contains__)
        analyses = (each.model.analysis for each in (a, b))
        sized = map(pairing.sized_resizes, analyses, self.runs.first_traces)
        self.resizes = pairing.paired_resizes(*sized)
        for one, other in self.resizes:
            if one and other and (message := one.difference(other)):
                self.geometry.append(_Observation(one.node, None, Certainty.DOUBTFUL, message))
            elif not (one and other) and (lone := one or other):
                self._see_unpaired(lone.node, None, "A" if one else "B")
        self.has_other_precision = self._number_types(0) != self._number_types(1)
        paired = [(one, other) for one, other in self.pairs if one and other]
        self.runs.finish(paired, bool(lone_pads), bool(self.geometry), self.comparer.traced)
        self.may_be_folded = not self.runs.trials[0].rounds_differently and (
            not self._is_one_format or foldable_steps(a) != foldable_steps(b)
        )

    def place(self, node: Node) -> int:
        """Tells when a node of A runs. Those of B come last."""
        return self._order.get(node, len(self._order))

    def _lone_pads(self) -> set[Site]:
        """Finds the Pads that no window took in, and the match of one that a fold left."""
        pads = [
            [s for s in each.model.sites if isinstance(s, PadSite) and not s.pads_nothing]
            for each in self.subjects
        ]
        lone = set[Site]().union(*pads) - self.comparer.absorbed
        # Exporters number their nodes afresh, so names count only where no new one has appeared.
        old, new = ({site.name for site in found} for found in pads)
        if self._is_one_format and (old <= new or new <= old):
            names = [{s.name for s in found if s in lone} for found in pads]
            in_one = names[0] ^ names[1]
            lone |= {s for found in pads for s in found if s.name in in_one}
        return lone

    def _compare(self, selects: Callable[[Site], bool]) -> None:
        a, b = (list(filter(selects, each.model.sites)) for each in self.subjects)
        runs = [trace.sites for trace in self.runs.first_traces]
        counterparts = pairing.pair(
            (a, b), self._depths, self._constants, runs, by_name=self._is_one_format
        )
        for site in a:
            self.pairs.append((site, counterparts.get(site)))
            if site in counterparts:
                self._compare_pair(site, counterparts[site])
            else:
                self._see_unpaired(site.node, site, "A")
        taken = set(counterparts.values())
        for site in b:
            if site not in taken:
                self.pairs.append((None, site))
                self._see_unpaired(site.node, site, "B")

    def _see_unpaired(self, node: Node, site: Site | None, label: str) -> None:
        # Converters turn windows into other operators, such as a pool into a mean.
        certainty = Certainty.UNFOLLOWED
        if isinstance(site, PadSite):
            is_open = None in (site.pads or [None])
            certainty = Certainty.UNKNOWN_AMOUNTS if is_open else Certainty.DOUBTFUL
        # It is judged with the window that it feeds.
        if site not in self.comparer.unknown_pads:
            message = f"this {node.op_name} is only in {label}"
            self.geometry.append(_Observation(node, site, certainty, message, is_paired=False))

    def _compare_pair(self, a: Site, b: Site) -> None:
        difference, gaps = self.comparer.difference(a, b), weights.site_gaps(self._constants, a, b)
        if difference and isinstance(gaps, WeightGaps) and gaps.has_grown:
            message = f"{difference.message}, with rows of zeros"
            difference = Difference(Certainty.UNFOLLOWED, message)
        if difference:
            self.geometry.append(_Observation(a.node, a, *difference))
        are_windows = isinstance(a, WindowSite) and isinstance(b, WindowSite)
        if gaps or (are_windows and a.kind == b.kind and a.kind.startswith("conv")):
            self.weights[a] = gaps

    def _number_types(self, at: int) -> Hashable:
        subject, trace = self.subjects[at], self.runs.first_traces[at]
        types = {site.layer.dtype for site in subject.model.sites if isinstance(site, WindowSite)}
        return frozenset(types - {""}), "float16" in trace.float_types, trace.rounds

    @cached_property
    def stored(self) -> dict[str, Gap]:
        """The gaps of the other tensors that both files hold under one name."""
        sites = (site for each in self.subjects for site in each.model.sites)
        return weights.namesake_gaps(self._constants, sites) if self._is_one_format else {}

    @cached_property
    def unmatched(self) -> list[Remark]:
        """The operators that move cells and that the other model lacks."""
        pairs = ((a, b) for a, b in self.pairs if a and b and a.kind.startswith("conv"))
        paired = {site.node for pair in pairs for site in pair}
        resizes = {each for pair in self.resizes for each in pair if each}
        return list(movers.unmatched(*self.subjects, self.comparer, paired, resizes))


def judged(evidence: Evidence, criteria: Criteria) -> Findings:
    """Gives the verdict, with the criteria under which a copy would equal its original."""
    found = _Judge(evidence, criteria).findings()
    if found.differences and not criteria.geometry_only:
        found.suggestions = list(_looser(evidence))
    return found


def _looser(evidence: Evidence) -> Iterator[Criteria]:
    def passes(criteria: Criteria) -> bool:
        return _Judge(evidence, criteria).findings().answer == "equal"

    if not _may_be_copy(evidence) or not passes(geometry := Criteria(geometry_only=True)):
        return
    shares = (float(f"{share:g}") for share in (*_TOLERANCES, LOOSEST_SUGGESTION))
    tightest = next(filter(passes, (Criteria(tolerance=share) for share in shares)), None)
    # On noise, the outputs of a quantised copy can lie further off than any tolerance.
    if tightest or (evidence.has_other_precision and evidence.weights):
        yield geometry
    if tightest:
        yield tightest


def _may_be_copy(evidence: Evidence) -> bool:
    """Whether the weights of one are those of the other, rounded."""
    sites = [each for each in evidence.weights.values() if each is not None]
    if any(isinstance(each, OtherShapes) for each in sites):
        return False
    # A ConvInteger holds its weights without their scale.
    gaps = [
        each.unscaled if evidence.runs.is_quantised else each.weights
        for each in sites
        if isinstance(each, WeightGaps)
    ]
    gaps += [] if evidence.runs.is_quantised else evidence.stored.values()
    if evidence.has_other_precision:
        return all(gap.is_near(LOOSEST_SUGGESTION) for gap in gaps)
    is_rounded = evidence.runs.is_quantised or not all(gap.is_rounding for gap in gaps)
    return is_rounded and all(gap.is_near(_ROUNDED_TO_8_BITS) for gap in gaps)


class _Judge:
    def __init__(self, evidence: Evidence, criteria: Criteria) -> None:
        self._seen, self._criteria, self._tolerance = evidence, criteria, criteria.tolerance
        self._found, self._first = Findings(pairs=evidence.pairs), evidence.runs.trials[0]
        # A copy with other ranges saturates on large data. That is no news if it differs anyway.
        is_copy = evidence.has_other_precision or (criteria.tolerance and not self._first.agrees)
        skips = is_copy and criteria != Criteria()
        self._trials = [each for each in evidence.runs.trials if not (skips and each.leaves_range)]
        self._runs_agree, self._has_listed_doubts = cache(self._agreement), False
        self._at_nodes: list[tuple[Node, Remark]] = []
        self._counts = Counter[Literal["geometry", "resizes", "weights", "folded"]]()
        """How many of each differ."""

    def findings(self) -> Findings:
        found, seen = self._found, self._seen
        found.compared = sum(1 for a, b in seen.pairs if a and b) + seen.comparer.joined
        # Where the structure is the same, a difference at a site comes from how it was paired.
        if not seen.runs.is_same:
            for observation in sorted(seen.geometry, key=lambda each: seen.place(each.node)):
                self._judge_geometry(observation)
            for site, gaps in () if self._criteria.geometry_only else seen.weights.items():
                self._judge_weights(site, gaps)
        self._at_nodes.sort(key=lambda entry: seen.place(entry[0]))
        found.differences += [*seen.runs.lone_signatures, *(remark for _, remark in self._at_nodes)]
        self._judge_outputs()
        self._sum_up()
        self._judge_stops()
        if found.differences:
            found.unchecked += found.undecided + seen.runs.not_run
            found.undecided = []
        else:
            self._judge_evidence()
        return found

    @cached_property
    def _doubts(self) -> list[Remark]:
        """What neither the structure nor the runs speak for."""
        doubts = self._seen.runs.doubts(_CLOSE if self._criteria.geometry_only else self._tolerance)
        return [
            *(Remark(name, self._why(each)) for name, each in doubts.items()),
            *self._seen.runs.not_run,
        ]

    def _is_confirmed(self, share: float) -> bool:
        return self._runs_agree(share) and not self._doubts

    def _judge_evidence(self) -> None:
        found, seen = self._found, self._seen
        if not self._criteria.geometry_only:
            found.undecided += self._doubts
        elif not self._is_confirmed(0):
            advice = "and padtool cannot trace what it moves. Compare two models of one precision"
            found.undecided += [
                replace(each, message=f"{each.message}, {advice}, without --geometry-only")
                for each in seen.unmatched[:1]
            ]
        a, b = seen.subjects
        if found.undecided and not a.model.data_files and a.source.same_bytes(b.source):
            found.checked.append("The bytes of the two files")
            found.undecided = []

    def _why(self, doubt: Doubt) -> str:
        remedy = self._remedy() if doubt.missing is Missing.NO_RUN else ""
        return _WHAT_IS_MISSING[doubt.missing].format(doubt.tensor.name) + remedy

    def _remedy(self) -> str:
        """Says what would help runs that did not get through."""
        runtime = self._seen.runs.runtime
        if any(each.model.data_files and not each.source.path for each in self._seen.subjects):
            return "Give both models as paths, so that their external data can be read"
        for each in self._trials:
            stop = each.stops[0] or each.stops[1]
            if each.problem or (stop and stop.is_too_large):
                also = ", or --runtime" if runtime else ""
                return f"A run needs more room: give --input with arrays of this size{also}"
            if stop and stop.blame == "executor":
                if runtime:
                    return f"--runtime decides it, if {runtime} has the operator at {stop.name}"
                return f"Compare the two in a runtime that gets past {stop.name}"
            if stop:
                return f"They stop at {stop.name}. {_GIVE_INPUT}"
        return "Compare the two in a runtime"

    def _judge_geometry(self, observation: _Observation) -> None:
        (node, site, certainty, message, _), found = observation, self._found
        if (excuse := self._excuse(observation)) is not None:
            found.unchecked.append(found.note_at(node, site, message + excuse))
        elif certainty is Certainty.DISPUTED:
            advice = " Compare the two in the runtime that you use"
            found.undecided.append(found.note_at(node, site, message + advice))
        elif self._lacks_only_evidence(observation):
            found.undecided.append(found.note_at(node, site, f"{message}, and no run excuses that"))
            if self._criteria.geometry_only and not self._has_listed_doubts:
                found.undecided += self._doubts
                self._has_listed_doubts = True
        else:
            remark = found.note_at(node, site, message)
            # After one difference in geometry, every later size may follow from it.
            may_follow = certainty in (Certainty.INPUT_SIZE, Certainty.OUTPUT_SIZE)
            if not (may_follow and self._counts["geometry"]):
                self._at_nodes.append((node, remark))
            if observation.is_paired:
                self._counts["geometry" if site else "resizes"] += 1
            return
        if site and observation.is_paired:
            found.compared -= 1

    def _excuse(self, observation: _Observation) -> str | None:
        """Says why it does not count, as the end of its message."""
        certainty, node = observation.certainty, observation.node
        if certainty in (Certainty.CERTAIN, Certainty.DISPUTED):
            return None
        if certainty is Certainty.NOT_COMPARABLE:
            return ""
        if not observation.is_paired and not self._seen.runs.can_reach(node):
            return ", where no run can reach it"
        # What comes behind a pool can saturate, and hide that the pool itself gives other numbers.
        if certainty is Certainty.DOUBTFUL and not self._own_output_agrees(observation):
            return None
        if self._is_confirmed(0 if certainty is Certainty.DOUBTFUL else self._close):
            return ", but the outputs agree"
        has_run = any(observation.site in each.sites for each in self._trials)
        is_shown = has_run and certainty is Certainty.UNKNOWN_AMOUNTS
        return (
            ", but its output agrees" if is_shown and self._own_output_agrees(observation) else None
        )

    def _lacks_only_evidence(self, observation: _Observation) -> bool:
        """Whether it may be another spelling, and no run speaks against that."""
        if observation.certainty is Certainty.DOUBTFUL:
            return not observation.is_paired and self._runs_agree(0)
        return observation.certainty is not Certainty.CERTAIN and self._runs_agree(self._close)

    def _own_output_agrees(self, observation: _Observation) -> bool:
        share = self._close if observation.certainty is Certainty.UNKNOWN_AMOUNTS else 0
        trials = (each for each in self._trials if not each.variation.is_large)
        gaps = (each.sites.get(observation.site) for each in trials if observation.site)
        return all(gap.is_near(share) for gap in gaps if gap)

    @property
    def _close(self) -> float:
        if self._criteria.geometry_only:
            return _CLOSE if self._seen.has_other_precision else 0
        return min(self._tolerance or 0, _CLOSE)

    def _agreement(self, share: float) -> bool:
        """Whether no run differs by more than rounding, or than this share."""
        # A global pool can hide that the layers before it work on other cells.
        if any(each.certainty is Certainty.OUTPUT_SIZE for each in self._seen.geometry):
            return False
        for each in self._trials:
            # An output can saturate and hide a change, so the convolutions must agree too. A pool
            # may rightly differ: converters move activations across it.
            inner = [gap for site, gap in self._inner(each, share) if site.kind.startswith("conv")]
            # Large data magnify rounding, and only at the outputs is it known how far.
            gaps = [*each.outputs.values(), *(() if each.variation.is_large else inner)]
            if each.mismatches or not all(_is_near(each, gap, share) for gap in gaps):
                return False
        return True

    def _inner(self, trial: Trial, share: float) -> Iterator[tuple[Site, Gap]]:
        """Yields the gaps of the sites whose weights agree."""
        for site, gap in trial.sites.items():
            gaps = self._seen.weights.get(site)
            if gaps is None or (
                isinstance(gaps, WeightGaps)
                and gaps.weights.is_near(share)
                and gaps.bias.is_near(share)
            ):
                yield site, gap

    def _judge_weights(self, site: Site, gaps: WeightGaps | OtherShapes | None) -> None:
        if gaps is None:
            remark = self._found.note_at(site.node, site, "its weights are not constants in both")
            self._found.unchecked.append(remark)
            return
        if isinstance(gaps, OtherShapes):
            message, is_foldable = gaps.message, False
        elif not gaps.weights.is_within(self._tolerance):
            message = f"its weight tensor {gaps.weights}"
            is_foldable = gaps.unscaled.is_near(self._tolerance)
        elif not gaps.bias.is_within(self._tolerance):
            message, is_foldable = f"its bias {gaps.bias}", True
        else:
            return
        if is_foldable and self._may_be_folded:
            self._counts["folded"] += 1
        else:
            self._counts["weights"] += 1
            self._at_nodes.append((site.node, self._found.note_at(site.node, site, message)))

    @property
    def _may_be_folded(self) -> bool:
        return self._seen.may_be_folded and self._runs_agree(self._tolerance or 0)

    def _judge_outputs(self) -> None:
        found, seen, is_strict = self._found, self._seen, self._tolerance is None
        shown = {each.signature: each for each in reversed(self._trials) if self._mismatches(each)}
        if not self._criteria.geometry_only:
            is_excused = seen.runs.is_same or (self._may_be_folded and not self._doubts)
            if not found.differences and not is_excused:
                # Two calibrations give other scales and zero points for much the same numbers.
                stored = seen.stored if is_strict or not seen.runs.is_quantised else {}
                found.differences += [
                    Remark(name, f"this stored tensor {gap}")
                    for name, gap in stored.items()
                    if not gap.is_within(self._tolerance)
                ]
            is_doubtful = not seen.runs.is_same and not self._runs_agree(self._tolerance or 0)
            if not found.differences and is_doubtful:
                self._name_first_site_that_differs()
            for first in (each for each in self._trials if each.is_first):
                signature = first.signature
                trial = first if signature.is_given else shown.get(signature, first)
                for name, gap in trial.outputs.items():
                    error = gap.error if isinstance(gap, Gap) else None
                    found.outputs.append(OutputError(signature.prefix + name, error))
        found.about[None] = [r for each in reversed(shown.values()) for r in self._mismatches(each)]
        found.differences += found.about[None]

    def _mismatches(self, trial: Trial) -> list[Remark]:
        found = list(trial.mismatches)
        if self._criteria == Criteria():
            found += trial.other_types
        for name, gap in trial.outputs.items():
            if isinstance(gap, OtherShapes):
                found.append(Remark(name, gap.message + _where(trial)))
            elif not self._criteria.geometry_only and not self._is_allowed(trial, gap):
                found.append(Remark(name, f"this output {gap}{_where(trial)}"))
        return [replace(each, name=trial.signature.prefix + each.name) for each in found]

    def _is_allowed(self, trial: Trial, gap: Gap) -> bool:
        if trial.variation.is_large:
            return _is_near(trial, gap, self._tolerance or 0)
        return gap.is_within(self._tolerance)

    def _name_first_site_that_differs(self) -> None:
        share = self._tolerance or 0
        for each in self._trials:
            if each.variation.is_large and not self._mismatches(each):
                continue
            for site, gap in self._inner(each, share):
                if not _is_near(each, gap, share):
                    message = f"its output {gap}{_where(each)}"
                    message += "; the cause lies in an operator before it"
                    self._found.differences.append(self._found.note_at(site.node, site, message))
                    return

    def _judge_stops(self) -> None:
        for each in self._trials:
            first, second = each.stops
            if each.is_first:
                is_shared = bool(first and second)
                is_guessed = each.signature.is_guessed and is_shared
                self._found.note_stop("A", first, is_guessed, is_shared)
                if second != first:
                    self._found.note_stop("B", second, is_guessed, is_shared)
                continue
            # Data that is moved far from zero may well lie outside what a model is made for.
            is_far = each.variation.level or each.variation.is_large
            label, stop = ("A", first) if first else ("B", second)
            is_fault = stop and stop.blame == "model" and not (first and second) and not is_far
            if stop and is_fault and not self._found.differences:
                stop = replace(stop, message=stop.message + _where(each))
                self._found.note_stop(label, stop, is_guessed=False)

    def _sum_up(self) -> None:
        found, seen, counts = self._found, self._seen, self._counts
        if found.compared:
            sites = counted(found.compared, "site")
            found.checked.append(_tally(f"geometry of {sites}", counts["geometry"]))
        if paired := [(a, b) for a, b in seen.resizes if a and b]:
            found.differing_resizes = [(a.node, b.node) for a, b in paired if a.difference(b)]
            resizes = counted(len(paired), "Resize")
            found.checked.append(_tally(f"sampling of {resizes}", counts["resizes"]))
        if self._criteria.geometry_only:
            if not found.checked and not any(seen.pairs) and not seen.geometry:
                found.checked.append("Neither model has a site or a Resize")
            elif seen.geometry and self._close and self._is_confirmed(self._close):
                found.checked.append(
                    f"The outputs, to {_CLOSE:.0%}, for padding that could not be traced"
                )
            return
        within = "" if self._tolerance is None else f", to a tolerance of {self._tolerance:g}"
        if weighed := sum(gaps is not None for gaps in seen.weights.values()):
            text = _tally(f"weights of {counted(weighed, 'site')}{within}", counts["weights"])
            if counts["folded"]:
                text += f", but for a scale or offset folded into {counts['folded']}"
            found.checked.append(text)
        if seen.runs.same_outputs:
            outputs = counted(seen.runs.same_outputs, "output")
            found.checked.append(f"The operators and weights behind {outputs}: the same")
        for first in (each for each in self._trials if each.is_first):
            self._sum_up_runs(first, within)

    def _sum_up_runs(self, trial: Trial, within: str) -> None:
        found, name = self._found, trial.signature.prefix.removesuffix("/")
        if trial.outputs:
            inputs = input_text(trial.feeds, trial.signature.is_given)
            made = (each for each in self._trials if not each.problem)
            if more := sum(each.signature is trial.signature for each in made) - 1:
                inputs += f" and {counted(more, 'variation')} of it"
            outputs = counted(len(trial.outputs), "output") + (f" of {name}" if name else "")
            found.checked.append(f"{outputs} on {inputs}{within}")
        if trial.outputs and trial.rounds_differently and self._tolerance is None:
            found.skip(name, "errors in the outputs that other rounding of quantised data explains")
        if trial.problem:
            found.skip(name, f"the models were not run: {trial.problem}; give --input")


def _is_near(trial: Trial, gap: Gap | OtherShapes, share: float) -> bool:
    if not isinstance(gap, Gap):
        return False
    # On large data a small error in a weight flips single cells behind a Sigmoid or a Softmax.
    return gap.is_near(share) or (trial.variation.is_large and gap.mean_share <= share)


def _where(trial: Trial) -> str:
    return "" if trial.is_first else f", {trial.variation.text(trial.feeds)}"


def _tally(what: str, different: int) -> str:
    return f"The {what}: {f'different at {different}' if different else 'equal'}"
