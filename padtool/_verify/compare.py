"""Gathers the evidence on two models: follows their structure, pairs their sites, and runs both."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import cache

from padtool._analysis.sites import PadSite, Site, WindowSite
from padtool._core.work import spend
from padtool._graph import operators
from padtool._graph.graph import Node
from padtool._graph.values import INDEX_TYPES
from padtool._proof.records import Remark
from padtool._proof.tolerance import Gap
from padtool._run.feeds import Inputs
from padtool._verify import movers, pairing, resizes, weights
from padtool._verify.criteria import Criteria
from padtool._verify.evidence import Difference, Evidence, Kind, Observation
from padtool._verify.experiments import Experiments
from padtool._verify.geometry import Geometry, really_pads
from padtool._verify.subject import Subject

_FOLDABLE = ("add", "batch_normalization", "divide", "multiply", "subtract")


class Comparison:
    def __init__(
        self, a: Subject, b: Subject, inputs: Inputs | None, criteria: Criteria, with_runtime: bool
    ) -> None:
        self._subjects, self._constants = (a, b), (a.constants, b.constants)
        self._is_one_format = a.model.format == b.model.format
        self._geometry = Geometry(a, b)
        self._depths = [pairing.depths(each.model.analysis) for each in (a, b)]
        self._resizes = set[resizes.Resize]()
        self._runs = Experiments(a, b, inputs, criteria, with_runtime)
        self._seen = Evidence(
            cache(self._stored_gaps),
            self._runs.doubts,
            cache(self._unmatched),
            lambda: not a.model.data_files and a.source.same_bytes(b.source),
            {node: at for at, node in enumerate(a.model.analysis.graph.running_order())},
        )

    def evidence(self) -> Evidence:
        seen, first, (a, b) = self._seen, self._runs.firsts[0], self._subjects
        self._compare(lambda site: not isinstance(site, PadSite))
        lone_pads = self._lone_pads()
        self._compare(lone_pads.__contains__)
        self._compare_resizes()
        seen.joined_pads = self._geometry.joined
        seen.is_quantised = any(trace.rounds for trace in first.traces)
        seen.has_other_precision = self._number_types(0) != self._number_types(1)
        seen.may_be_folded = not first.rounds_differently and (
            not self._is_one_format or foldable_steps(a) != foldable_steps(b)
        )
        self._runs.finish(seen, may_hide_fills=bool(lone_pads or seen.geometry))
        return seen

    def _lone_pads(self) -> set[Site]:
        """The Pads that no window took in, and the match of one that a fold left to others."""
        pads = [
            [s for s in each.model.sites if isinstance(s, PadSite) and really_pads(s)]
            for each in self._subjects
        ]
        lone = set[Site]().union(*pads) - self._geometry.absorbed
        # Exporters number their nodes afresh, so names count only where no new one has appeared.
        old, new = ({site.name for site in found} for found in pads)
        if self._is_one_format and (old <= new or new <= old):
            names = [{s.name for s in found if s in lone} for found in pads]
            in_one = names[0] ^ names[1]
            lone |= {s for found in pads for s in found if s.name in in_one}
        return lone

    def _compare(self, selects: Callable[[Site], bool]) -> None:
        a, b = (list(filter(selects, each.model.sites)) for each in self._subjects)
        runs = [trace.sites for trace in self._runs.first_traces]
        counterparts = pairing.pair(
            (a, b), self._depths, self._constants, runs, by_name=self._is_one_format
        )
        for site in a:
            self._seen.pairs.append((site, counterparts.get(site)))
            if site in counterparts:
                self._compare_pair(site, counterparts[site])
            else:
                self._see_unpaired(site.node, site, "A")
        taken = set(counterparts.values())
        for site in b:
            if site not in taken:
                self._seen.pairs.append((None, site))
                self._see_unpaired(site.node, site, "B")

    def _see_unpaired(self, node: Node, site: Site | None, label: str) -> None:
        # Converters turn windows into other operators, such as a pool into a mean.
        kind = Kind.UNFOLLOWED
        if isinstance(site, PadSite):
            kind = Kind.UNKNOWN_AMOUNTS if None in (site.pads or [None]) else Kind.DOUBTFUL
        # It is judged with the window that it feeds.
        if site not in self._geometry.unknown_pads:
            difference = Difference(kind, f"this {node.op_name} is only in {label}")
            self._seen.geometry.append(Observation(node, site, difference, is_paired=False))

    def _compare_pair(self, a: Site, b: Site) -> None:
        spend(250)
        difference, gaps = self._geometry.difference(a, b), weights.site_gaps(self._constants, a, b)
        if difference and isinstance(gaps, weights.WeightGaps) and gaps.has_grown:
            difference = Difference(Kind.UNFOLLOWED, f"{difference.message}, with rows of zeros")
        if difference:
            self._seen.geometry.append(Observation(a.node, a, difference))
        are_windows = isinstance(a, WindowSite) and isinstance(b, WindowSite)
        if gaps or (are_windows and a.kind == b.kind and a.kind.startswith("conv")):
            self._seen.weights[a] = gaps

    def _compare_resizes(self) -> None:
        analyses = (each.model.analysis for each in self._subjects)
        a, b = map(resizes.resizes, analyses, self._runs.first_traces)
        self._resizes.update(a, b)
        for one, other in resizes.paired(a, b):
            if one and other:
                self._seen.resizes += 1
                if message := resizes.difference(one, other):
                    difference = Difference(Kind.DOUBTFUL, message)
                    self._seen.geometry.append(Observation(one.node, None, difference))
            elif lone := one or other:
                self._see_unpaired(lone.node, None, "A" if one else "B")

    def _number_types(self, at: int) -> Hashable:
        subject, trace = self._subjects[at], self._runs.first_traces[at]
        types = {site.layer.dtype for site in subject.model.sites if isinstance(site, WindowSite)}
        return frozenset(types - {""}), "float16" in trace.float_types, trace.rounds

    def _stored_gaps(self) -> dict[str, Gap]:
        sites = (site for each in self._subjects for site in each.model.sites)
        return weights.namesake_gaps(self._constants, sites) if self._is_one_format else {}

    def _unmatched(self) -> list[Remark]:
        pairs = ((a, b) for a, b in self._seen.pairs if a and b and a.kind.startswith("conv"))
        paired = {site.node for pair in pairs for site in pair}
        return list(movers.unmatched(*self._subjects, self._geometry, paired, self._resizes))


def foldable_steps(subject: Subject) -> int:
    """How many operators scale or offset data, as an optimiser might fold into weights."""
    analysis = subject.model.analysis
    return sum(
        isinstance(node.op, operators.Elementwise)
        and node.op.name in _FOLDABLE
        and analysis.values[node.data].dtype not in INDEX_TYPES
        for node in analysis.graph.nodes
    )
