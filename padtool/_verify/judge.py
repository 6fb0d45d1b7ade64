"""Turns the evidence on two models into a verdict: differences, doubts, and what was compared."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property
from typing import Literal

from padtool._analysis.sites import Site
from padtool._core import work
from padtool._core.words import counted
from padtool._graph.graph import Node
from padtool._proof.records import OutputError, Remark
from padtool._proof.tolerance import Gap, OtherShapes
from padtool._run.feeds import input_text
from padtool._verify.agreement import Doubt, Lack
from padtool._verify.criteria import LOOSEST_SUGGESTION, Criteria
from padtool._verify.evidence import Evidence, Kind, Measured, Observation
from padtool._verify.findings import Findings
from padtool._verify.weights import WeightGaps

_CLOSE = 0.05
"""Of a tensor's scale. Other pads before a convolution move its output much further."""
_ROUNDED_TO_8_BITS = 0.01
_TOLERANCES = [digit * 10.0**power for power in range(-6, -1) for digit in (1, 2, 5)]
_GIVE_INPUT = "Give --input with arrays like those that the model is made for"


def judged(evidence: Evidence, criteria: Criteria) -> Findings:
    """With the criteria under which the two would be equal, if one is a copy of the other."""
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
        each.unscaled if evidence.is_quantised else each.weights
        for each in sites
        if isinstance(each, WeightGaps)
    ]
    gaps += [] if evidence.is_quantised else evidence.stored().values()
    if evidence.has_other_precision:
        return all(gap.is_near(LOOSEST_SUGGESTION) for gap in gaps)
    is_rounded = evidence.is_quantised or not all(gap.is_rounding for gap in gaps)
    return is_rounded and all(gap.is_near(_ROUNDED_TO_8_BITS) for gap in gaps)


class _Judge:
    def __init__(self, evidence: Evidence, criteria: Criteria) -> None:
        self._seen, self._criteria, self._tolerance = evidence, criteria, criteria.tolerance
        self._found, self._first = Findings(pairs=evidence.pairs), evidence.trials[0]
        # A copy with other ranges saturates on large data. That is no news if it differs anyway.
        is_copy = evidence.has_other_precision or (
            criteria.tolerance and not self._first.trial.agrees
        )
        skips = is_copy and criteria != Criteria()
        self._trials = [each for each in evidence.trials if not (skips and each.trial.leaves_range)]
        self._runs_agree = cache(self._agreement)
        self._at_nodes: list[tuple[Node, Remark]] = []
        self._counts = Counter[Literal["geometry", "resizes", "weights", "folded"]]()
        """Of those that differ."""

    def findings(self) -> Findings:
        found, seen = self._found, self._seen
        found.compared = sum(1 for a, b in seen.pairs if a and b) + seen.joined_pads
        # Where the structure is the same, a difference at a site comes from how it was paired.
        for observation in sorted(seen.geometry, key=lambda each: seen.place(each.node)):
            if not seen.is_same:
                self._judge_geometry(observation)
        if not self._criteria.geometry_only and not seen.is_same:
            for site, gaps in seen.weights.items():
                self._judge_weights(site, gaps)
        self._at_nodes.sort(key=lambda entry: seen.place(entry[0]))
        found.differences += [*seen.lone_signatures, *(remark for _, remark in self._at_nodes)]
        self._judge_outputs()
        self._sum_up()
        self._judge_stops()
        if found.differences:
            found.unchecked += found.undecided + seen.not_run
            found.undecided = []
        else:
            self._judge_evidence()
        return found

    @cached_property
    def _doubts(self) -> list[Remark]:
        """What neither the structure nor the runs speak for."""
        doubts = self._seen.doubts(_CLOSE if self._criteria.geometry_only else self._tolerance)
        return [
            *(Remark(name, self._why(each)) for name, each in doubts.items()),
            *self._seen.not_run,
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
                for each in seen.unmatched()[:1]
            ]
        if found.undecided and seen.has_same_bytes():
            found.checked.append("The bytes of the two files")
            found.undecided = []

    def _why(self, doubt: Doubt) -> str:
        name = f"'{doubt.tensor.name}'"
        if doubt.lack is Lack.NOT_FINITE:
            return f"the two may differ at {name}, which was not finite in any run. {_GIVE_INPUT}"
        if doubt.lack is Lack.CONSTANT:
            return f"the two may differ around {name}, which no input changed. {_GIVE_INPUT}"
        if doubt.lack is Lack.OTHER_WEIGHTS:
            return (
                f"the two have other numbers in {name}, and no run showed it. Give --input with "
                "arrays on which those numbers count"
            )
        if doubt.lack is Lack.OTHER_OPERATOR:
            return (
                f"the two compute {name} with other operators or options, and no run showed it. "
                "Give --input with arrays on which that counts"
            )
        if doubt.lack is Lack.DIFFERS:
            return f"the two store other numbers for later runs, from {name} on"
        return f"the two compute {name} in other ways, and no run compared it. {self._remedy()}"

    def _remedy(self) -> str:
        """For runs that did not get through."""
        runtime = self._seen.runtime
        if self._seen.lacks_data:
            return "Give both models as paths, so that their external data can be read"
        for each in self._trials:
            stop = each.stops[0] or each.stops[1]
            if each.trial.problem or (stop and stop.is_too_large):
                also = ", or --runtime" if runtime else ""
                return f"A run needs more room: give --input with arrays of this size{also}"
            if stop and work.ADVICE in stop.message:
                return f"The runs take too long: {work.ADVICE}"
            if stop and stop.blame == "executor":
                if runtime:
                    return f"--runtime decides it, if {runtime} has the operator at {stop.name}"
                return f"Compare the two in a runtime that gets past {stop.name}"
            if stop:
                return f"They stop at {stop.name}. {_GIVE_INPUT}"
        return "Compare the two in a runtime"

    def _judge_geometry(self, observation: Observation) -> None:
        node, site, (kind, message) = observation.node, observation.site, observation.difference
        found = self._found
        if (excuse := self._excuse(observation)) is not None:
            found.unchecked.append(found.note_at(node, site, message + excuse))
        elif kind is Kind.DISPUTED:
            advice = " Compare the two in the runtime that you use"
            found.undecided.append(found.note_at(node, site, message + advice))
        elif self._lacks_only_evidence(observation):
            found.undecided.append(found.note_at(node, site, f"{message}, and no run excuses that"))
            if self._criteria.geometry_only:
                found.undecided += [each for each in self._doubts if each not in found.undecided]
        else:
            remark = found.note_at(node, site, message)
            # After one difference in geometry, every later size may follow from it.
            if kind not in (Kind.INPUT_SIZE, Kind.OUTPUT_SIZE) or not self._counts["geometry"]:
                self._at_nodes.append((node, remark))
            if observation.is_paired:
                self._counts["geometry" if site else "resizes"] += 1
            return
        if site and observation.is_paired:
            found.compared -= 1

    def _excuse(self, observation: Observation) -> str | None:
        """Why it does not count, as the end of its message."""
        kind, node = observation.difference.kind, observation.node
        if kind in (Kind.CERTAIN, Kind.DISPUTED):
            return None
        if kind is Kind.NOT_COMPARABLE:
            return ""
        if node in self._seen.unreachable and not observation.is_paired:
            return ", where no run can reach it"
        # What comes behind a pool can saturate, and hide that the pool itself gives other numbers.
        if kind is Kind.DOUBTFUL and not self._own_output_agrees(observation):
            return None
        if self._is_confirmed(0 if kind is Kind.DOUBTFUL else self._close):
            return ", but the outputs agree"
        has_run = any(observation.site in each.sites for each in self._trials)
        if kind is Kind.UNKNOWN_AMOUNTS and has_run and self._own_output_agrees(observation):
            return ", but its output agrees"
        return None

    def _lacks_only_evidence(self, observation: Observation) -> bool:
        """Whether it may be another spelling, and no run speaks against that."""
        kind = observation.difference.kind
        if kind is Kind.CERTAIN or (kind is Kind.DOUBTFUL and observation.is_paired):
            return False
        return self._runs_agree(0 if kind is Kind.DOUBTFUL else self._close)

    def _own_output_agrees(self, observation: Observation) -> bool:
        share = self._close if observation.difference.kind is Kind.UNKNOWN_AMOUNTS else 0
        trials = (each for each in self._trials if not each.trial.variation.is_large)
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
        if any(each.difference.kind is Kind.OUTPUT_SIZE for each in self._seen.geometry):
            return False
        for each in self._trials:
            # An output can saturate and hide a change, so the convolutions must agree too. A pool
            # may rightly differ: converters move activations across it.
            inner = [gap for site, gap in self._inner(each, share) if site.kind.startswith("conv")]
            # Large data magnify rounding, and only at the outputs is it known how far.
            gaps = [*each.trial.outputs.values(), *(() if each.trial.variation.is_large else inner)]
            if each.trial.mismatches or not all(_is_near(each, gap, share) for gap in gaps):
                return False
        return True

    def _inner(self, measured: Measured, share: float) -> Iterator[tuple[Site, Gap]]:
        """The gaps of the sites whose weights agree."""
        for site, gap in measured.sites.items():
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
            is_excused = seen.is_same or (self._may_be_folded and not self._doubts)
            if not found.differences and not is_excused:
                # Two calibrations give other scales and zero points for much the same numbers.
                stored = seen.stored() if is_strict or not seen.is_quantised else {}
                found.differences += [
                    Remark(name, f"this stored tensor {gap}")
                    for name, gap in stored.items()
                    if not gap.is_within(self._tolerance)
                ]
            is_doubtful = not seen.is_same and not self._runs_agree(self._tolerance or 0)
            if not found.differences and is_doubtful:
                self._name_first_site_that_differs()
            found.outputs = [
                OutputError(first.signature + name, gap.error if isinstance(gap, Gap) else None)
                for first in self._trials
                if first.is_first
                for each in [first if first.is_given else shown.get(first.signature, first)]
                for name, gap in each.trial.outputs.items()
            ]
        found.about[None] = [r for each in reversed(shown.values()) for r in self._mismatches(each)]
        found.differences += found.about[None]

    def _mismatches(self, measured: Measured) -> list[Remark]:
        trial, found = measured.trial, list(measured.trial.mismatches)
        if self._criteria == Criteria():
            found += trial.other_types
        for name, gap in trial.outputs.items():
            if isinstance(gap, OtherShapes):
                found.append(Remark(name, gap.message + _where(measured)))
            elif not self._criteria.geometry_only and not self._is_allowed(measured, gap):
                found.append(Remark(name, f"this output {gap}{_where(measured)}"))
        return [replace(each, name=measured.signature + each.name) for each in found]

    def _is_allowed(self, measured: Measured, gap: Gap) -> bool:
        if measured.trial.variation.is_large:
            return _is_near(measured, gap, self._tolerance or 0)
        return gap.is_within(self._tolerance)

    def _name_first_site_that_differs(self) -> None:
        share = self._tolerance or 0
        for each in self._trials:
            if each.trial.variation.is_large and not self._mismatches(each):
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
                self._found.note_stop("A", first, each.is_guessed and is_shared, is_shared)
                if second != first:
                    self._found.note_stop("B", second, each.is_guessed and is_shared, is_shared)
                continue
            # Data that is moved far from zero may well lie outside what a model is made for.
            is_far = each.trial.variation.level or each.trial.variation.is_large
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
        if seen.resizes:
            resizes = counted(seen.resizes, "Resize")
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
        if seen.same_outputs:
            outputs = counted(seen.same_outputs, "output")
            found.checked.append(f"The operators and weights behind {outputs}: the same")
        for first in (each for each in self._trials if each.is_first):
            self._sum_up_runs(first, within)

    def _sum_up_runs(self, first: Measured, within: str) -> None:
        found, trial, name = self._found, first.trial, first.signature.removesuffix("/")
        if trial.outputs:
            inputs = input_text(trial.feeds, first.is_given)
            if more := sum(each.signature == first.signature for each in self._trials) - 1:
                inputs += f" and {counted(more, 'variation')} of it"
            outputs = counted(len(trial.outputs), "output") + (f" of {name}" if name else "")
            found.checked.append(f"{outputs} on {inputs}{within}")
        if trial.outputs and trial.rounds_differently and self._tolerance is None:
            found.skip(name, "errors in the outputs that other rounding of quantised data explains")
        if trial.problem:
            found.skip(name, f"the models were not run: {trial.problem}; give --input")


def _is_near(measured: Measured, gap: Gap | OtherShapes, share: float) -> bool:
    if not isinstance(gap, Gap):
        return False
    # On large data a small error in a weight flips single cells behind a Sigmoid or a Softmax.
    return gap.is_near(share) or (measured.trial.variation.is_large and gap.mean_share <= share)


def _where(measured: Measured) -> str:
    trial = measured.trial
    return "" if measured.is_first else f", {trial.variation.text(trial.feeds)}"


def _tally(what: str, different: int) -> str:
    return f"The {what}: {f'different at {different}' if different else 'equal'}"
