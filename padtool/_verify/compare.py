"""Gathers the evidence on two models: pairs their sites, compares each pair, and runs both."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import islice, product

from padtool._analysis.sites import PadSite, Site, WindowSite
from padtool._core.work import spend
from padtool._formats.budget import Unsupported
from padtool._formats.runs import SiteRun, place_of
from padtool._graph.graph import Node
from padtool._verify import branches, fills, gaps, growth, pairing, resizes
from padtool._verify.evidence import Difference, Evidence, Kind, Measured, Observation
from padtool._verify.feeds import Inputs, Variation
from padtool._verify.geometry import Geometry, really_pads
from padtool._verify.records import Remark
from padtool._verify.subject import Subject
from padtool._verify.tolerance import Gap
from padtool._verify.trials import Runner, Shifts, Trial

_FEW_SETTINGS = (
    f"; padtool tries at most {branches.MOST_SETTINGS} settings of the inputs, with "
    f"{branches.MOST_NUMBERS} numbers for each"
)
_FAR = 32.0
"""How many times the largest fill the data must lie from zero to stay beyond it for some layers."""
_LARGEST_FILL = 32
"""Beyond a larger one the data would lose too many digits."""


class Comparison:
    def __init__(self, a: Subject, b: Subject, inputs: Inputs | None) -> None:
        self._subjects, self._runner = (a, b), Runner(a, b, inputs)
        self._first = self._runner.trial(Variation())
        self._geometry = Geometry(a, b)
        self._depths = [pairing.depths(each.model.analysis) for each in (a, b)]
        self._reachable = [branches.reachable(each.model.analysis) for each in (a, b)]
        self._leaves_out_settings = False
        self._is_one_format = a.model.format == b.model.format
        self._seen = Evidence(
            cache(self._stored_gaps),
            lambda: not a.model.data_files and a.source.same_bytes(b.source),
            {node: at for at, node in enumerate(a.model.analysis.graph.running_order())},
            is_given=inputs is not None,
        )

    def evidence(self) -> Evidence:
        seen, first, (a, b) = self._seen, self._first, self._subjects
        self._compare(lambda site: not isinstance(site, PadSite))
        lone_pads = self._lone_pads()
        self._compare(lone_pads.__contains__)
        self._compare_resizes()
        seen.joined_pads = self._geometry.joined
        seen.is_guessed = self._runner.is_guessed
        seen.is_quantised = any(trace.rounds for trace in first.traces)
        seen.has_other_precision = self._number_types(0) != self._number_types(1)
        seen.may_be_folded = not first.rounds_differently and (
            not self._is_one_format or a.executor.foldable_steps != b.executor.foldable_steps
        )
        self._run_trials(may_hide_fills=bool(lone_pads or seen.geometry))
        self._note_graphs_left_out()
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
        runs = [trace.sites for trace in self._first.traces]
        counterparts = pairing.pair((a, b), self._depths, runs, by_name=self._is_one_format)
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
        kind = Kind.DOUBTFUL if isinstance(site, PadSite) else Kind.UNFOLLOWED
        # It is judged with the window that it feeds.
        if site not in self._geometry.unknown_pads:
            difference = Difference(kind, f"this {node.op_name} is only in {label}")
            self._seen.geometry.append(Observation(node, site, difference, is_paired=False))

    def _compare_pair(self, a: Site, b: Site) -> None:
        spend(250)
        one, other = _runs_of(self._first, a, b)
        difference = self._geometry.difference(a, b)
        if difference and gaps.has_grown(one, other):
            difference = Difference(Kind.UNFOLLOWED, f"{difference.message}, with rows of zeros")
            # No run enters a TFLite file's other signatures, so none can show that they agree.
            analyses = [each.model.analysis for each in self._subjects]
            is_run = a.node.graph in self._reachable[0]
            if not is_run and growth.read_same_cells(analyses, (a, b), (one, other)):
                difference = None
        if difference:
            self._seen.geometry.append(Observation(a.node, a, difference))
        if one.weights is not None and other.weights is not None:
            self._seen.weights[a] = gaps.weight_gaps(one, other)
        elif (
            isinstance(a, WindowSite)
            and isinstance(b, WindowSite)
            and a.kind == b.kind
            and a.kind.startswith("conv")
        ):
            self._seen.weights[a] = None

    def _compare_resizes(self) -> None:
        analyses = (each.model.analysis for each in self._subjects)
        a, b = map(resizes.resizes, analyses, self._first.traces)
        for one, other in resizes.paired(a, b):
            if one and other:
                self._seen.resizes += 1
                if message := resizes.difference(one, other):
                    difference = Difference(Kind.DOUBTFUL, message)
                    self._seen.geometry.append(Observation(one.node, None, difference))
            elif lone := one or other:
                self._see_unpaired(lone.node, None, "A" if one else "B")

    def _number_types(self, at: int) -> Hashable:
        subject = self._subjects[at]
        types = {site.layer.dtype for site in subject.model.sites if isinstance(site, WindowSite)}
        return frozenset(types - {""}), self._first.traces[at].rounds

    def _run_trials(self, may_hide_fills: bool) -> None:
        trials = self._seen.trials
        trials.append(self._measured(self._first))
        if self._first.problem or self._first.mismatches:
            return
        variations = [Variation(), *self._into_other_branches()]
        for variation in variations if self._runner.is_guessed and self._first.outputs else ():
            # Padding can be right at one size and wrong at the next.
            self._try(replace(variation, larger_by=variation.larger_by + 1))
        # A float model does not saturate where its quantised twin does.
        saturate_alike = len({trace.rounds for trace in self._first.traces}) == 1
        agree = self._first.outputs and all(each.trial.agrees for each in trials)
        if may_hide_fills and saturate_alike and agree:
            self._expose_fills(variations)

    def _try(self, variation: Variation, shifts: Shifts = ({}, {})) -> Measured:
        self._seen.trials.append(self._measured(self._runner.trial(variation, shifts)))
        return self._seen.trials[-1]

    def _into_other_branches(self) -> Iterator[Variation]:
        """Varies a made-up input, and gives each variation that is the first to enter a graph."""
        if self._seen.is_given:
            return
        feeds, wanted = self._first.feeds, self._graphs_not_entered()
        numbers = [n for each in self._subjects for n in branches.thresholds(each.model.analysis)]
        settings = islice(branches.settings(feeds, numbers), branches.MOST_SETTINGS)
        self._leaves_out_settings = branches.is_cut_short(feeds, numbers)
        variations = [Variation(settings=setting) for setting in settings]
        variations += [Variation(level=level) for level in (-_FAR, _FAR)]
        if self._runner.is_guessed:
            variations += [Variation(larger_by=cells) for cells in (1, -56, 192)]
        # A bool can also choose between two results that are both computed.
        has_bool = any(x.size == 1 and x.dtype.kind == "b" for x in feeds.values())
        for at, variation in enumerate(variations):
            is_due = has_bool and at == 0
            if not wanted and not is_due:
                return
            entered = self._try(variation).entered
            if is_due or wanted & entered:
                wanted -= entered
                yield variation

    def _graphs_not_entered(self) -> set[Hashable]:
        graphs: set[Hashable] = {(at, g.key) for at in (0, 1) for g in self._reachable[at]}
        return graphs.difference(*(each.entered for each in self._seen.trials))

    def _expose_fills(self, variations: list[Variation]) -> None:
        """A maximum hides a fill that lies among the data, so move the data to either side of it.

        That is done to the input, and behind each convolution on which the two agree.
        """
        sites = ((each, site) for each in self._subjects for site in each.model.sites)
        real = (fills.of_pad(each, site) for each, site in sites if isinstance(site, PadSite))
        sizes = [abs(fill.value) for fill in real if fill and abs(fill.value) <= _LARGEST_FILL]
        distance = _FAR * max([1, *sizes])
        measured = self._seen.trials[0].sites
        convolutions = [
            (a.node.key, b.node.key)
            for a, b in self._seen.pairs
            if a and b and a.kind.startswith("conv") and a in measured and measured[a].is_rounding
        ]
        for variation, level in product(variations, (-distance, distance)):
            shifts = [{keys[at]: level for keys in convolutions} for at in (0, 1)]
            self._try(replace(variation, level=variation.level or level), shifts)

    def _measured(self, trial: Trial) -> Measured:
        pairs = [(a, b) for a, b in self._seen.pairs if a and b and not trial.rounds_differently]
        spend(80 * len(pairs))
        found = {a: gaps.site_gap(*_runs_of(trial, a, b), trial.slack) for a, b in pairs}
        ran = {
            node
            for subject, trace in zip(self._subjects, trial.traces, strict=True)
            for node in subject.model.analysis.graph.nodes
            if node.output and place_of(node.output) in trace.shapes
        }
        return Measured(
            # The traces hold every site's output, which many trials could not afford.
            replace(trial, traces=()),
            {site: gap for site, gap in found.items() if gap},
            ran,
            {(at, key) for at, trace in enumerate(trial.traces) for key in trace.entered},
            (trial.traces[0].stop, trial.traces[1].stop),
            len(trial.outputs) == len({port.name for port in self._subjects[0].executor.outputs}),
        )

    def _note_graphs_left_out(self) -> None:
        seen, remarks = self._seen, list[Remark]()
        ran = set[Node]().union(*(each.ran for each in seen.trials))
        whole = set[Hashable]().union(*(each.entered for each in seen.trials if each.is_whole))
        limit = _FEW_SETTINGS if self._leaves_out_settings else ""
        for at, (subject, graphs) in enumerate(zip(self._subjects, self._reachable, strict=True)):
            seen.unreachable |= {
                n for n in subject.model.analysis.graph.nodes if n.graph not in graphs
            }
            remarks += [
                Remark(caller.name, f"no whole run went through {graph.label}{limit}")
                for graph, caller in graphs.items()
                if caller and caller in ran and whole and (at, graph.key) not in whole
            ]
        seen.not_run = list(dict.fromkeys(remarks))

    def _stored_gaps(self) -> dict[str, Gap]:
        """Of other weights, such as a classifier's, whose change the outputs need not show."""
        a, b = (each.executor.stored() if self._is_one_format else {} for each in self._subjects)
        found = {}
        for name in [name for name in a if name in b]:
            with suppress(Unsupported, TypeError, ValueError, LookupError):
                x, y = a[name](), b[name]()
                is_weight = x.dtype.kind == "f" or x.dtype.itemsize == 1 or x.size > 16
                if is_weight and x.shape == y.shape:
                    found[name] = gaps.stored_gap(x, y)
        return found


def _runs_of(trial: Trial, a: Site, b: Site) -> tuple[SiteRun, SiteRun]:
    first, second = trial.traces
    return first.sites.get(a.node.key, SiteRun()), second.sites.get(b.node.key, SiteRun())
