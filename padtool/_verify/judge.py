"""Turns the evidence on two models into differences, and into what could not be compared."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Literal

from padtool._analysis.sites import Site
from padtool._core.words import counted
from padtool._graph.graph import Node
from padtool._verify.criteria import Criteria
from padtool._verify.evidence import Evidence, Kind, Measured, Observation
from padtool._verify.feeds import input_text
from padtool._verify.findings import Findings
from padtool._verify.gaps import OtherShapes, WeightGaps
from padtool._verify.records import OutputError, Remark
from padtool._verify.tolerance import Gap

_CLOSE = 0.05
"""Of a tensor's largest number. Other pads before a convolution move its output much further."""
_TOLERANCES = [*(digit * 10.0**power for power in range(-6, -1) for digit in (1, 2, 5)), 0.1]


def judged(evidence: Evidence, criteria: Criteria) -> Findings:
    """With the criteria under which the two would be equal, if they differ in precision alone."""
    found = _Judge(evidence, criteria).findings()
    if found.differences and not criteria.geometry_only:
        found.suggestions = list(_looser(evidence))
    return found


def _looser(evidence: Evidence) -> Iterator[Criteria]:
    def passes(criteria: Criteria) -> bool:
        return not _Judge(evidence, criteria).findings().differences

    if not passes(geometry := Criteria(geometry_only=True)):
        return
    tolerances = (Criteria(tolerance=float(f"{share:g}")) for share in _TOLERANCES)
    tightest = next(filter(passes, tolerances), None)
    if tightest or evidence.has_other_precision:
        yield geometry
    if tightest:
        yield tightest


class _Judge:
    def __init__(self, evidence: Evidence, criteria: Criteria) -> None:
        self._seen, self._criteria, self._tolerance = evidence, criteria, criteria.tolerance
        self._found, self._first = Findings(pairs=evidence.pairs), evidence.trials[0]
        self._runs_agree = cache(self._agreement)
        self._at_nodes: list[tuple[Node, Remark]] = []
        self._counts = Counter[Literal["geometry", "resizes", "weights", "folded"]]()
        """Of those that differ."""

    def findings(self) -> Findings:
        found, seen = self._found, self._seen
        found.compared = sum(1 for a, b in seen.pairs if a and b) + seen.joined_pads
        for observation in sorted(seen.geometry, key=lambda each: seen.place(each.node)):
            self._judge_geometry(observation)
        if not self._criteria.geometry_only:
            for site, gaps in seen.weights.items():
                self._judge_weights(site, gaps)
        self._at_nodes.sort(key=lambda entry: seen.place(entry[0]))
        found.differences += [remark for _, remark in self._at_nodes]
        self._judge_outputs()
        self._sum_up()
        self._judge_stops()
        if not found.checked and not found.differences:
            if seen.has_same_bytes():
                found.checked.append("The bytes of the two files")
            else:
                found.differ("", "the files differ, and nothing in them can be compared")
        return found

    def _judge_geometry(self, observation: Observation) -> None:
        node, site, (kind, message) = observation.node, observation.site, observation.difference
        if (excuse := self._excuse(observation)) is not None:
            self._found.unchecked.append(self._found.note_at(node, site, message + excuse))
            if site and observation.is_paired:
                self._found.compared -= 1
            return
        remark = self._found.note_at(node, site, message)
        # After one difference in geometry, every later size may follow from it.
        if kind not in (Kind.INPUT_SIZE, Kind.OUTPUT_SIZE) or not self._counts["geometry"]:
            self._at_nodes.append((node, remark))
        if observation.is_paired:
            self._counts["geometry" if site else "resizes"] += 1

    def _excuse(self, observation: Observation) -> str | None:
        """Why it does not count, as the end of its message."""
        kind, node, trials = observation.difference.kind, observation.node, self._seen.trials
        if kind is Kind.CERTAIN:
            return None
        if kind is Kind.NOT_COMPARABLE:
            return ""
        if node in self._seen.unreachable and not observation.is_paired:
            return ", where no run can reach it"
        share = 0 if kind is Kind.DOUBTFUL else self._close
        own = [each.sites[site] for each in trials if (site := observation.site) in each.sites]
        # What comes behind a pool can saturate, and hide that the pool itself gives other numbers.
        if kind is Kind.DOUBTFUL and not all(gap.is_rounding for gap in own):
            return None
        if self._runs_agree(share) and any(each.is_whole and node in each.ran for each in trials):
            return ", but the outputs agree"
        if kind is not Kind.UNKNOWN_AMOUNTS:
            return None
        if not any(node in each.ran for each in trials):
            return ", and it did not run"
        return ", but its output agrees" if own and all(_is_near(g, share) for g in own) else None

    @property
    def _close(self) -> float:
        return _CLOSE if self._criteria.geometry_only else min(self._tolerance or 0, _CLOSE)

    def _agreement(self, share: float) -> bool:
        """Whether all runs agree up to rounding, or up to this share."""
        # A global pool can hide that the layers before it work on other cells.
        if any(each.difference.kind is Kind.OUTPUT_SIZE for each in self._seen.geometry):
            return False
        for each in self._seen.trials:
            # An output can saturate and hide a change, so the convolutions must agree too. A pool
            # may rightly differ: converters move activations across it.
            inner = [gap for site, gap in self._inner(each, share) if site.kind.startswith("conv")]
            gaps = [*each.trial.outputs.values(), *inner]
            if each.trial.mismatches or not all(_is_near(gap, share) for gap in gaps):
                return False
        return any(each.is_whole for each in self._seen.trials)

    def _inner(self, measured: Measured, share: float) -> Iterator[tuple[Site, Gap]]:
        """The gaps of the sites whose weights agree."""
        for site, gap in measured.sites.items():
            gaps = self._seen.weights.get(site)
            own = [gaps.weights, gaps.bias] if isinstance(gaps, WeightGaps) else [gaps]
            if all(each is None or _is_near(each, share) for each in own):
                yield site, gap

    def _judge_weights(self, site: Site, gaps: WeightGaps | OtherShapes | None) -> None:
        if gaps is None:
            remark = self._found.note_at(site.node, site, "its weights could not be computed")
            self._found.unchecked.append(remark)
            return
        if isinstance(gaps, OtherShapes):
            message, is_foldable = gaps.message, False
        elif not gaps.weights.is_within(self._tolerance):
            message = f"its weight tensor {gaps.weights}"
            is_foldable = _is_near(gaps.unscaled, self._tolerance or 0)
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
        shown = next((each for each in seen.trials if self._mismatches(each)), self._first)
        if not self._criteria.geometry_only:
            if not found.differences and not self._may_be_folded:
                # Two calibrations give other scales and zero points for much the same numbers.
                stored = seen.stored() if is_strict or not seen.is_quantised else {}
                found.differences += [
                    Remark(name, f"this stored tensor {gap}")
                    for name, gap in stored.items()
                    if not gap.is_within(self._tolerance)
                ]
            if not found.differences and not self._runs_agree(self._tolerance or 0):
                self._name_first_site_that_differs()
            found.outputs = [
                OutputError(name, gap.error if isinstance(gap, Gap) else None)
                for name, gap in (self._first if seen.is_given else shown).trial.outputs.items()
            ]
        found.about[None] = self._mismatches(shown)
        found.differences += found.about[None]

    def _mismatches(self, measured: Measured) -> list[Remark]:
        trial, found = measured.trial, list(measured.trial.mismatches)
        if self._criteria == Criteria():
            found += trial.other_types
        for name, gap in trial.outputs.items():
            if isinstance(gap, OtherShapes):
                found.append(Remark(name, gap.message + self._where(measured)))
            elif not self._criteria.geometry_only and not gap.is_within(self._tolerance):
                found.append(Remark(name, f"this output {gap}{self._where(measured)}"))
        return found

    def _where(self, measured: Measured) -> str:
        trial = measured.trial
        return "" if measured is self._first else f", {trial.variation.text(trial.feeds)}"

    def _name_first_site_that_differs(self) -> None:
        share = self._tolerance or 0
        for each in self._seen.trials:
            for site, gap in self._inner(each, share):
                if not _is_near(gap, share):
                    message = f"its output {gap}{self._where(each)}"
                    message += "; the cause lies in an operator before it"
                    self._found.differences.append(self._found.note_at(site.node, site, message))
                    return

    def _judge_stops(self) -> None:
        found, seen = self._found, self._seen
        first, second = self._first.stops
        is_shared = bool(first and second)
        found.note_stop("A", first, seen.is_guessed and is_shared, is_shared)
        if second != first:
            found.note_stop("B", second, seen.is_guessed and is_shared, is_shared)
        # Data that is moved far from zero may well lie outside what a model is made for.
        for each in (each for each in seen.trials[1:] if not each.trial.variation.level):
            stops = {label: stop for label, stop in zip("AB", each.stops, strict=True) if stop}
            at_fault = [label for label, stop in stops.items() if stop.blame == "model"]
            if len(stops) == len(at_fault) == 1 and not found.differences:
                stop = stops[at_fault[0]]
                stop = replace(stop, message=stop.message + self._where(each))
                found.note_stop(at_fault[0], stop, is_guessed=False)

    def _sum_up(self) -> None:
        found, seen, counts, trial = self._found, self._seen, self._counts, self._first.trial
        if found.compared:
            sites = counted(found.compared, "site")
            found.checked.append(_tally(f"geometry of {sites}", counts["geometry"]))
        if seen.resizes:
            resizes = counted(seen.resizes, "Resize")
            found.checked.append(_tally(f"sampling of {resizes}", counts["resizes"]))
        if self._criteria.geometry_only:
            if not found.checked and not any(seen.pairs) and not seen.geometry:
                found.checked.append("Neither model has a site or a Resize")
            elif seen.geometry and self._runs_agree(_CLOSE) and not found.differences:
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
        if trial.outputs:
            inputs = input_text(trial.feeds, seen.is_given)
            if len(seen.trials) > 1:
                inputs += f" and {counted(len(seen.trials) - 1, 'variation')} of it"
            found.checked.append(f"{counted(len(trial.outputs), 'output')} on {inputs}{within}")
        if trial.outputs and trial.rounds_differently and self._tolerance is None:
            found.skip("", "errors in the outputs that other rounding of quantised data explains")
        if trial.problem:
            found.skip("", f"the models were not run: {trial.problem}")
        found.unchecked += seen.not_run


def _is_near(gap: Gap | OtherShapes, share: float) -> bool:
    return isinstance(gap, Gap) and (gap.is_rounding or gap.share <= share)


def _tally(what: str, different: int) -> str:
    return f"The {what}: {f'different at {different}' if different else 'equal'}"
