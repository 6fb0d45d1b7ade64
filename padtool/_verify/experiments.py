"""Runs two models on the same inputs, for each signature, and measures how far they lie apart."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from itertools import combinations, islice, product

import numpy as np

from padtool._analysis.analysis import Analysis
from padtool._analysis.sites import PadSite, Site
from padtool._core.geometry import size_text
from padtool._graph import operators as ops
from padtool._graph.graph import Graph, Node, Tensor
from padtool._graph.values import Array, Encoding
from padtool._io.files import data_path, open_source
from padtool._proof.records import LOOSEST_SUGGESTION, Criteria, Remark
from padtool._proof.tolerance import Gap, OtherShapes, Rounding, holds_numbers, result_gap
from padtool._proof.trace import StoredBound, stored_bounds
from padtool._proof.wiring import Twins
from padtool._run import feeds as _feeds
from padtool._run.feeds import MORE_DATA, USUAL_DATA, Feeds, Inputs, Variation
from padtool._run.runtimes import runtime_name
from padtool._run.trace import Port, SiteRun, Stop, Trace, place_of
from padtool._verify.geometry import real_fill
from padtool._verify.structure import Agreement, Doubt, Structure
from padtool._verify.subject import OUT_OF_RUNS, Subject, check_runs_left

_OFFSET_SLACK = 30
"""Sums of numbers that lie far from zero lose digits."""
_FAR_APART = 0.05
"""A mean share that rounding in floats does not reach, on data of the usual size."""
Shifts = Sequence[Mapping[Hashable, float]]
"""The `shifts` of each model's trace."""
_MORE_SIZES = 2, -1, 3, -2, 4, 8, 16, 32
"""Other pads may show at only one remainder by a stride, also behind earlier strides."""
_SETTINGS_TRIED, _NUMBERS_TRIED = 32, 12
_FAR = 32.0
"""How many times the largest fill the data must lie from zero to stay beyond it for some layers."""
_LARGEST_FILL = 32
"""Beyond a larger one the data would lose too many digits."""


@dataclass
class Trial:
    """The runs of two models on one input."""

    signature: Signature
    variation: Variation
    traces: Sequence[Trace] = field(default_factory=lambda: (Trace(), Trace()))
    """They are dropped once they are measured, since they hold every site's output."""
    feeds: Feeds = field(default_factory=dict)
    outputs: dict[str, Gap | OtherShapes] = field(default_factory=dict)
    results: dict[str, Array] = field(default_factory=dict)
    """The outputs of A, in the numbers in which they were compared."""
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
    sites: dict[Site, Gap] = field(default_factory=dict)
    """The gaps of paired sites' own outputs, by the site of A."""
    callers: set[Node] = field(default_factory=set)
    """The nodes with subgraphs that ran, of both models."""
    entered: set[Hashable] = field(default_factory=set)
    """The keys of graphs, each with the number of its model."""
    stops: tuple[Stop | None, Stop | None] = None, None

    @property
    def is_first(self) -> bool:
        return self is self.signature.trials[0]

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


class Signature:
    """One way to call both models, with the trials that were made of it."""

    def __init__(
        self, a: Subject, b: Subject, inputs: Inputs | None, is_usual: bool, structure: Structure
    ) -> None:
        self.subjects, self._inputs = (a, b), inputs
        self.prefix = "" if is_usual else f"{a.executor.signature or a.executor.main.label}/"
        """What stands in front of its outputs' names."""
        self.trials: list[Trial] = []
        self.watched: Set[Tensor] = frozenset()
        guesses = [subject.is_guessed(inputs) for subject in (a, b)]
        self.is_given, self.is_guessed = inputs is not None, all(guesses)
        self._order = (1, 0) if guesses == [True, False] else (0, 1)
        """The model that fixes its input runs first."""
        self._crosses_formats = a.model.format != b.model.format
        self._layout: int | None = None
        """Which layout of the input suited the second model in the first trial."""
        for one, other in self._input_ports() or ():
            if one.tensor and other.tensor and _feeds.fit_each_other(one, other):
                structure.inputs.add((one.tensor, other.tensor))
        self._ports = _feeds.paired(a.executor.outputs, b.executor.outputs)
        self.outputs: dict[str, Twins] = {
            one.name: structure.follow(structure.pair(one.tensor, other.tensor))
            for one, other in self._ports or ()
            if one.tensor and other.tensor
        }
        self.effects = structure.add_effects(a.executor.main, b.executor.main)
        self.is_same = (
            self._ports is not None
            and self.effects is not None
            and structure.same.issuperset([*self.outputs.values(), *self.effects])
        )
        a.is_proved = b.is_proved = self.is_same
        self.reachable = [_reachable(each.model.analysis, each.executor.main) for each in (a, b)]

    @property
    def guesses_batch(self) -> bool:
        """Whether both leave the same first axes open, and the user has given no size."""
        if self.is_given or any(each.shapes for each in self.subjects):
            return False
        is_open = {tuple(map(_has_open_batch, pair)) for pair in self._input_ports() or ()}
        return is_open - {(False, False)} == {(True, True)}

    def _input_ports(self, first: int = 0) -> list[tuple[Port, Port]] | None:
        ports = [[p for p in each.executor.inputs if not p.optional] for each in self.subjects]
        return _feeds.paired(ports[first], ports[1 - first])

    def trial(self, variation: Variation, shifts: Shifts = ({}, {})) -> Trial:
        try:
            return self._trial(variation, shifts)
        except _feeds.InputMismatch as error:
            return Trial(self, Variation(), mismatches=[Remark("", str(error))])
        except _feeds.NoFeeds as error:
            return Trial(self, variation, problem=str(error))

    def _trial(self, variation: Variation, shifts: Shifts) -> Trial:
        check_runs_left(*self.subjects)
        lead, other = (self.subjects[at] for at in self._order)
        if (pairs := self._input_ports(self._order[0])) is None:
            raise _feeds.InputMismatch("the two have different numbers of inputs")
        feeds, trace = lead.first_run(self._inputs, variation, shifts[self._order[0]], self.watched)
        attempts: dict[int, Trial] = {}
        for layout, carried in enumerate(_feeds.carried_over(feeds, pairs, self._crosses_formats)):
            if self._layout not in (None, layout) and attempts:
                continue
            given = feeds, carried if self._crosses_formats else feeds | carried
            second = Trace(records=True, watched=self.watched, shifts=shifts[self._order[1]])
            traces = trace, other.run(given[1], second)
            attempts[layout] = trial = Trial(
                self, variation, [traces[at] for at in self._order], feeds
            )
            self._compare_outputs(trial, [given[at] for at in self._order])
            if trial.agrees:
                break
        best = min(attempts, key=lambda layout: attempts[layout].worst_share)
        self._layout = best if self._layout is None else self._layout
        return attempts[best]

    def _compare_outputs(self, trial: Trial, given: Sequence[Feeds]) -> None:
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
        if self._ports is None:
            counts = len(a.executor.outputs), len(b.executor.outputs)
            trial.mismatches.append(Remark("", "outputs: {} in A; {} in B".format(*counts)))
        for ports in dict.fromkeys(self._ports or ()):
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


def _has_open_batch(port: Port) -> bool:
    return port.size is not None and len(port.size) > 1 and port.size[0] is None


def _has_other_floats(traces: Sequence[Trace]) -> bool:
    narrow = [trace.float_types - {"float32", "float64"} for trace in traces]
    return narrow[0] != narrow[1]


def _outputs_of(subject: Subject, first: Trace) -> Callable[[Feeds, Trace], Feeds]:
    return lambda feeds, trace: subject.run(feeds, replace(trace, shifts=first.shifts)).outputs


def _encodings(one: Port, x: Array, other: Port, y: Array) -> tuple[Encoding, Encoding]:
    """Chooses the numbers in which to compare two outputs. ONNX's integers borrow a scale."""
    if x.dtype == y.dtype and one.encoding == other.encoding:
        return Encoding(), Encoding()
    if x.dtype != y.dtype or (one.encoding.scale and other.encoding.scale):
        return one.encoding, other.encoding
    encoding = one.encoding if one.encoding.scale else other.encoding
    return encoding, encoding


def _in_layout_of(x: Array, y: Array) -> Array | None:
    """Puts the channels of `y` where they suit `x` best, or gives None if they suit nowhere."""
    forms = (form for form in _feeds.layouts(y) if form.squeeze().shape == x.squeeze().shape)
    fitted = (form.reshape(x.shape) for form in forms)
    return min(fitted, key=lambda form: result_gap(x, form).error, default=None)


def _site_gap(a: SiteRun | None, b: SiteRun | None, slack: float) -> Gap | None:
    """Compares the own outputs of two sites, if both were computed and are of one kind."""
    if not (a and b) or a.output is None or b.output is None or not np.any(a.output == a.output):
        return None
    x, y = a.output.squeeze(), b.output.squeeze()
    # Integers are already rounded and clipped, or still lack their scale.
    if x.shape != y.shape or (x.dtype.kind in "iu") != (y.dtype.kind in "iu"):
        return None
    if a.encoding != b.encoding:
        x, y = a.encoding.real(x), b.encoding.real(y)
    return result_gap(x, y, slack)


class Experiments:
    """Chooses the trials, and keeps what they show."""

    def __init__(
        self, a: Subject, b: Subject, inputs: Inputs | None, criteria: Criteria, with_runtime: bool
    ) -> None:
        """Makes the first trial of each signature."""
        self._subjects, self._tolerance = (a, b), criteria.tolerance
        self._structure = structure = Structure(a, b)
        pairs, self.lone_signatures = _paired_signatures(a, b)
        self._signatures = [
            Signature(one, other, None if at else inputs, not at, structure)
            for at, (one, other) in enumerate(pairs)
        ]
        outputs = [pair for each in self._signatures for pair in each.outputs.values()]
        self.same_outputs = sum(pair in structure.same for pair in outputs)
        """How many the two compute with the same operators from the same weights."""
        self._agreement = Agreement(a, b, structure, set(outputs))
        for each in self._signatures:
            each.watched = self._agreement.watched
        self._firsts = [each.trial(Variation()) for each in self._signatures]
        self.first_traces = [_merged(trial.traces[at] for trial in self._firsts) for at in (0, 1)]
        usual, is_stopped = self._signatures[0], any(t.stop for t in self._firsts[0].traces)
        # A runtime rounds quantised numbers in its own way, and so cannot speak across formats.
        would_help = is_stopped and not usual.is_same and a.model.format == b.model.format
        self.runtime = runtime_name(a.model) if would_help and not with_runtime else None
        """The one that --runtime would add, if that could decide anything."""
        if would_help and with_runtime:
            for subject in usual.subjects:
                subject.in_runtime = True
            self._firsts[0] = usual.trial(Variation())
        self.is_quantised = any(trace.rounds for trace in self._firsts[0].traces)
        self.trials: list[Trial] = []
        self.not_run: list[Remark] = []
        """What may differ and no trial ran, such as a subgraph that some input may reach."""
        self._leaves_out_settings = False
        self._longest: dict[tuple[int, Node, StoredBound], int] = {
            (at, node, bound): 0
            for at, analysis in enumerate(each.model.analysis for each in (a, b))
            for node in analysis.graph.nodes
            for bound in stored_bounds(node, analysis.values)
        }
        """For each bound of a Slice in each model, the longest axis that a run has brought."""

    @property
    def is_same(self) -> bool:
        """Whether the structure speaks for all, so that nothing rests on a run."""
        return all(each.is_same for each in self._signatures) and not self.not_run

    def can_reach(self, node: Node) -> bool:
        """Whether no constant condition keeps it from running."""
        return any(node.graph in graphs for each in self._signatures for graphs in each.reachable)

    def doubts(self, tolerance: float | None) -> dict[str, Doubt]:
        """Lists by name the outputs and stored results that lack evidence."""
        found = self._agreement.doubts(tolerance)
        named = (
            (each.prefix + name, pair)
            for each in self._signatures
            for name, pair in [*each.outputs.items(), *((p[0].name, p) for p in each.effects or ())]
        )
        return {name: found[pair] for name, pair in named if pair in found}

    def finish(
        self,
        pairs: Sequence[tuple[Site, Site]],
        has_lone_pads: bool,
        pads_differ: bool,
        traced: Set[Node],
    ) -> None:
        """Makes the other trials, once the sites are paired. `traced` nodes count as padding."""
        self._pairs, may_hide_fills = pairs, has_lone_pads or pads_differ
        for signature, first in zip(self._signatures, self._firsts, strict=True):
            # A float model does not saturate where its quantised twin does.
            saturate_alike = len({trace.rounds for trace in first.traces}) == 1
            self._add(first)
            if not (signature.is_same or first.problem or first.mismatches):
                self._vary(signature, first, may_hide_fills and saturate_alike)
                if pads_differ and signature.is_guessed and first.outputs:
                    self._try_in_turn(signature, (Variation(larger_by=n) for n in _MORE_SIZES))
        left_out = *self._graphs_left_out(), *self.not_run, *self._other_things_left_out()
        self.not_run = list(dict.fromkeys([*left_out, *self._bounds_left_out(traced)]))

    def _vary(self, signature: Signature, first: Trial, may_hide_fills: bool) -> None:
        variations = [Variation(), *self._into_other_branches(signature, first)]
        if signature.is_given:
            self._try_in_turn(signature, [Variation(is_altered=True)])
        else:
            other_data = product(variations, USUAL_DATA[1:])
            self._try_in_turn(signature, (replace(each, data=data) for each, data in other_data))
        # Padding can be right at one size and wrong at the next. Lengths that are rounded down to
        # other multiples part only just below such a multiple.
        steps = (1, -2) if any(map(_measures_lengths, self._subjects)) else (1,)
        sized = variations if signature.is_guessed and first.outputs else []
        for variation, step in product(sized, steps):
            other = self._try(signature, replace(variation, larger_by=variation.larger_by + step))
            stop = other.stops[0] or other.stops[1]
            if stop and stop.blame == "executor" and len(first.outputs) == len(signature.outputs):
                message = f"at a second size, {stop.message}. Give --shape"
                self.not_run.append(Remark(stop.name, message))
        if first.outputs and not signature.is_given:
            self._try_in_turn(signature, [Variation(data="large")])
        agree = first.outputs and all(each.agrees for each in signature.trials)
        if may_hide_fills and agree and not signature.subjects[0].in_runtime:
            self._expose_fills(signature, variations)
        if not signature.is_given:
            self._try_in_turn(signature, self._while_hidden(signature, first))
        if first.outputs and signature.guesses_batch:
            # Exporters freeze a batch of 1 into shapes, and one item hides what mixes the items.
            self._try_in_turn(signature, [Variation(batch=2)])

    def _while_hidden(self, signature: Signature, first: Trial) -> Iterator[Variation]:
        """Yields further inputs while a difference might lie where no run has shown it."""
        more = [Variation(data=data) for data in MORE_DATA if data != "large"]
        for variation in [*more, *self._settings(first)]:
            doubts = self._agreement.doubts(self._tolerance)
            if not any(
                doubts[p].missing.is_hidden for p in signature.outputs.values() if p in doubts
            ):
                return
            yield variation

    def _try_in_turn(self, signature: Signature, variations: Iterable[Variation]) -> None:
        """Tries them until the outputs lie so far apart that more trials could change nothing."""
        share = max(self._tolerance or 0, LOOSEST_SUGGESTION)
        for variation in variations:
            trials = (each for each in signature.trials if not each.variation.is_large)
            gaps = (gap for trial in trials for gap in trial.outputs.values())
            if not all(isinstance(gap, Gap) and gap.is_near(share) for gap in gaps):
                return
            self._try(signature, variation)

    def _try(self, signature: Signature, variation: Variation, shifts: Shifts = ({}, {})) -> Trial:
        return self._add(signature.trial(variation, shifts))

    def _settings(self, first: Trial) -> list[Variation]:
        """Gives other values to the inputs that hold one number."""
        thresholds = [n for each in self._subjects for n in _thresholds(each.model.analysis)]
        numbers = [*dict.fromkeys([*(n + step for n in thresholds for step in (0, 1, -1)), 0, 2])]
        found = list(islice(_settings(first.feeds, numbers[:_NUMBERS_TRIED]), _SETTINGS_TRIED + 1))
        takes_number = any(x.size == 1 and x.dtype.kind != "b" for x in first.feeds.values())
        if len(found) > _SETTINGS_TRIED or (takes_number and len(numbers) > _NUMBERS_TRIED):
            self._leaves_out_settings = True
        return [Variation(settings=setting) for setting in found[:_SETTINGS_TRIED]]

    def _into_other_branches(self, signature: Signature, first: Trial) -> Iterator[Variation]:
        """Varies a made-up input, and gives each variation that is the first to enter a graph."""
        if signature.is_given:
            return
        wanted: set[Hashable] = {(at, g.key) for at in (0, 1) for g in signature.reachable[at]}
        wanted.difference_update(*(each.entered for each in signature.trials))
        variations = [*self._settings(first), Variation(level=-_FAR), Variation(level=_FAR)]
        if signature.is_guessed:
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

    def _expose_fills(self, signature: Signature, variations: list[Variation]) -> None:
        """Moves the data to either side of the fills, since a maximum hides one among the data.

        That is done to the input, and behind each convolution on which the two agree.
        """
        sites = ((each, site) for each in self._subjects for site in each.model.sites)
        real = (real_fill(each, site) for each, site in sites if isinstance(site, PadSite))
        sizes = [abs(fill.value) for fill in real if fill and abs(fill.value) <= _LARGEST_FILL]
        distance = _FAR * max([1, *sizes])
        measured = signature.trials[0].sites
        convolutions = [
            (a.node.key, b.node.key)
            for a, b in self._pairs
            if a.kind.startswith("conv") and a in measured and measured[a].is_rounding
        ]
        for variation, level in product(variations, (-distance, distance)):
            shifts = [{keys[at]: level for keys in convolutions} for at in (0, 1)]
            self._try(signature, replace(variation, level=variation.level or level), shifts)

    def _add(self, trial: Trial) -> Trial:
        signature, (first, second) = trial.signature, trial.traces
        if not trial.draws_differently:
            data = USUAL_DATA if signature.is_given else [trial.variation.data]
            sizes = tuple(x.shape for x in trial.feeds.values())
            self._agreement.add_inner(data, sizes, trial.slack, first, second)
            for name, gap in trial.outputs.items():
                if (pair := signature.outputs.get(name)) and isinstance(gap, Gap):
                    # The verdict may pass over such a difference, so the run must not count either.
                    is_void = trial.leaves_range and not gap.is_rounding
                    shown = replace(gap, share=math.inf) if is_void else gap
                    self._agreement.add(pair, data, sizes, trial.results[name], shown)
        for a, b in () if trial.rounds_differently else self._pairs:
            runs = first.sites.get(a.node.key), second.sites.get(b.node.key)
            if found := _site_gap(*runs, trial.slack):
                trial.sites[a] = found
        for at, trace in enumerate(trial.traces):
            trial.entered.update((at, key) for key in trace.entered)
            callers = (node for node in signature.reachable[at].values() if node)
            trial.callers.update(
                n for n in callers if n.output and place_of(n.output) in trace.shapes
            )
        for (at, node, bound), longest in self._longest.items():
            shape = trial.traces[at].shapes.get(place_of(node.data), ()) if node.data else ()
            self._longest[at, node, bound] = max((longest, *shape[bound.axis : bound.axis + 1]))
        trial.stops, trial.traces, trial.results = (first.stop, second.stop), (), {}
        signature.trials.append(trial)
        self.trials.append(trial)
        return trial

    def _graphs_left_out(self) -> Iterator[Remark]:
        """Names those that may differ, and that no run went through although their caller ran."""
        same, limit = {tensor for pair in self._structure.same for tensor in pair}, ""
        if self._leaves_out_settings:
            limit = f"; padtool tries at most {_SETTINGS_TRIED} settings of the inputs, with "
            limit += f"{_NUMBERS_TRIED} numbers for each"
        for at, subject in enumerate(self._signatures[0].subjects):
            graphs = {g: n for each in self._signatures for g, n in each.reachable[at].items()}
            for graph, caller in graphs.items():
                outputs = (self._structure.origin(at, tensor) for tensor in graph.outputs if tensor)
                if not caller or caller.output in same or same.issuperset(outputs):
                    continue
                runs = [each for each in self.trials if caller in each.callers]
                has_run = runs or (subject.in_runtime and isinstance(caller.op, ops.If))
                if has_run and not any((at, graph.key) in each.entered for each in runs):
                    yield Remark(
                        caller.name,
                        f"no run went through {graph.label}, where the two may differ{limit}. "
                        "Give --input with arrays that lead there",
                    )

    def _bounds_left_out(self, traced: Set[Node]) -> Iterator[Remark]:
        """Names the Slices of one model that cut an axis only if it is longer than in any run."""
        if all(each.is_same for each in self._signatures):
            return
        bounds = {(at, bound.cells) for at, _, bound in self._longest}
        for (at, node, bound), longest in self._longest.items():
            is_matched = node in traced or (1 - at, bound.cells) in bounds
            if 0 < longest <= bound.cells and not is_matched:
                yield Remark(
                    node.name,
                    f"only {self._subjects[at].label} cuts an axis at {bound.cells} cells, and no "
                    f"run brought it more than {longest}. Give --shape with a larger input",
                )

    def _other_things_left_out(self) -> Iterator[Remark]:
        if any(each.problem == OUT_OF_RUNS and not each.is_first for each in self.trials):
            yield Remark("", f"not every input was tried: {OUT_OF_RUNS}. Give --input")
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
    """Pairs them by name and the rest in order, with a remark on each that one model lacks."""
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


def _merged(traces: Iterable[Trace]) -> Trace:
    """Gathers what the runs of all signatures have recorded."""
    merged = Trace()
    for trace in traces:
        merged.sites = trace.sites | merged.sites
        merged.shapes = trace.shapes | merged.shapes
        merged.float_types |= trace.float_types
        merged.rounds |= trace.rounds
    return merged


def _reachable(analysis: Analysis, main: Graph) -> dict[Graph, Node | None]:
    """Maps each graph that no constant rules out to a node that runs it."""
    found: dict[Graph, Node | None] = {main: None}
    pending = [main]
    while pending:
        for node in [node for node in pending.pop().nodes if node.subgraphs]:
            taken = analysis.view.entered(node) if isinstance(node.op, ops.If) else None
            for graph in [taken] if taken else node.subgraphs:
                if graph not in found:
                    found[graph] = node
                    pending.append(graph)
    return found


def _measures_lengths(subject: Subject) -> bool:
    return any(isinstance(node.op, ops.ShapeOf) for node in subject.model.analysis.graph.nodes)


def _thresholds(analysis: Analysis) -> list[float]:
    """Lists the numbers that the model compares something with."""
    return [
        constant.item()
        for node in analysis.graph.nodes
        if isinstance(node.op, ops.Elementwise) and node.op.compares
        for tensor in node.inputs
        if (constant := analysis.values[tensor].constant) is not None
        if constant.size == 1 and math.isfinite(constant.item())
    ]


def _settings(feeds: Feeds, numbers: Sequence[float]) -> Iterator[dict[str, float]]:
    """Yields values for the inputs that hold one number: every bool turned, then few at a time."""
    choices = {
        name: [float(not x.item())] if x.dtype.kind == "b" else numbers
        for name, x in feeds.items()
        if x.size == 1
    }
    turned = {name: choices[name][0] for name in choices if feeds[name].dtype == np.bool_}
    if turned:
        yield turned
    for count in range(1, len(choices) + 1):
        for names in combinations(choices, count):
            for values in product(*(choices[name] for name in names)):
                if (setting := dict(zip(names, values, strict=True))) != turned:
                    yield setting
