"""Proves a change to a whole model, by running the written file against its original.

It knows nothing of the planners. A streamed model is driven by its metadata, as a user drives it.
A fitted one is held to a `FitClaim`, from which the fills and the lengths are worked out anew.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, partial
from itertools import accumulate, zip_longest
from typing import Literal, NamedTuple

import numpy as np

from padtool._analysis.analysis import Analysis
from padtool._analysis.fills import FixedFill
from padtool._analysis.survey import Survey, failing_node
from padtool._analysis.walk import InputAxis
from padtool._core.errors import PadtoolError, Unknown
from padtool._core.geometry import contradict, size_text
from padtool._core.lengths import LONG_INPUTS, Assumptions
from padtool._core.limits import LARGEST_TABLE, LARGEST_TENSOR, MOST_RUNS
from padtool._core.sizes import Sizes
from padtool._core.streams import Stream
from padtool._formats.model import Model
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.values import FLOATS, Array, cells_of, digest_of
from padtool._proof.cells import FIRST_FILL, Line
from padtool._proof.comparison import Comparison, RunFindings, least_shape, run_cost
from padtool._proof.records import Progress
from padtool._proof.tolerance import holds_numbers, result_gap
from padtool._proof.trace import Tracer
from padtool._proof.wiring import RewriteWiring
from padtool._run.drive import DoesNotRun, Runnable
from padtool._run.feeds import MORE_DATA, USUAL_DATA, Data, Feeds, NoFeeds, altered, noise
from padtool._run.runtimes import has_runtime
from padtool._run.streaming import ChunkLoop, suits, ticking, total_of
from padtool._run.trace import Trace
from padtool.ops import pad

_FIT_COST, _STREAM_COST = 1 << 30, 1 << 37
"""What the runs may cost that a proof can do without: a fit's whole run, and further totals."""
_LEAST_RUNS, _OPERATOR_RUNS, _RUNTIME_RUNS = 16, 150_000, 10_000
"""A stream's sample: the chunks and further operators on the executor, and chunks in a runtime."""
_SHORT = 8
"""A length that shows more than a single cell does, and costs little."""
_ZERO_POINTS = {
    **dict.fromkeys(("DequantizeLinear", "ConvInteger", "QLinearConv", "QLinearAveragePool"), (2,)),
    "MatMulInteger": (2, 3),
    "QLinearMatMul": (2, None, None, 5),
}
"""For each input of an ONNX operator, the input that holds its zero point."""
_Changes = dict[Tensor, dict[int, int]]
"""For each port, the cells that some of its axes gain or lose at their end."""


@dataclass
class StreamProof:
    """Compares a streamed model with its original, in the place where both are set to run."""

    original: Runnable
    streamed: Runnable
    stream: Stream
    progress: Progress
    tolerance: float | None = None
    """The share of an output's largest number that is allowed as an error."""

    def __post_init__(self) -> None:
        self._axes = {each.name: each.axis for each in self.stream.inputs}
        self._cost = run_cost(self.streamed.model.analysis, self.streamed.in_runtime)
        self._comparison = Comparison(self.original, "when streamed", self.tolerance)
        self.compared: list[int] = []
        """The totals that have been compared."""

    def mismatch(self) -> str | None:
        """Tells why the metadata does not suit the two models."""
        stream, inputs = self.stream, self.streamed.inputs
        given = {name for name, port in self.original.inputs.items() if not port.optional}
        own = {*given, *filter(None, [stream.valid]), *(state.input for state in stream.states)}
        if own != {name for name, port in inputs.items() if not port.optional}:
            return "the two have different inputs"
        outputs = {each.name for each in stream.outputs}
        if outputs != {port.name for port in self.original.executor.outputs}:
            return "the two have different outputs"
        is_fixed = all(None not in (inputs[name].size or ()) for name in given)
        if is_fixed and self._axes.keys() <= given and suits(stream, self.streamed.executor):
            return None
        return "the metadata does not suit the streamed model"

    def in_runtime(self) -> StreamProof:
        original, streamed = (replace(m, in_runtime=True) for m in (self.original, self.streamed))
        return replace(self, original=original, streamed=streamed)

    def where_quickest(self) -> StreamProof:
        """Moves a delay of many chunks to the real runtime, if that is there and runs the model."""
        if self._needed_runs > self._sample_runs and has_runtime(self.original.model):
            with suppress(DoesNotRun, NoFeeds):
                proof = self.in_runtime()
                proof._check_limits()
                proof.original.run([self._signal(min(self._totals), USUAL_DATA[0])])
                return proof
        return self

    def run(self, given: Feeds | None = None) -> RunFindings:
        """Streams the given signal, or else noise at several totals."""
        return self._comparison.judge(partial(self._on_given, given) if given else self._on_noise)

    def _on_given(self, given: Feeds) -> None:
        self._check_limits(is_given=True)
        with self._bar([total_of(self.stream, given)] * 2) as tick:
            self._compare([given, {name: altered(x) for name, x in given.items()}], tick)

    @cached_property
    def _totals(self) -> list[int]:
        """One that fills every state, the shortest, and one of each remainder by the grid."""
        stream, sizes, first = self.stream, self.stream.sizes, self.stream.inputs[0]
        if any((self.original.inputs[first.name].size or ())[first.axis : first.axis + 1]):
            return [sizes.min]

        def one_of_each(start: int) -> list[int]:
            grids, rest = divmod(max(start, sizes.min), stream.grid)
            rests = rest + np.arange(stream.grid)
            works = np.isin(rests % sizes.period, sizes.residues) & (rests % stream.multiple == 0)
            return [grids * stream.grid + n for n in rests[works].tolist()]

        long = one_of_each(2 * stream.chunk + 1 + stream.history)
        # A total that ends with a chunk is a case of its own.
        whole = [n for n in one_of_each(stream.chunk) if n % stream.chunk == 0]
        # A sample may end early, and neighbours have the same remainders in all late layers.
        others = one_of_each(stream.chunk + 1)
        others[1:] = np.random.default_rng(0).permutation(others[1:]).tolist()
        found = long[-1], one_of_each(1)[0], *whole, *others[:_RUNTIME_RUNS]
        if sizes.max is not None and max(found) > sizes.max:
            last = [n for n in one_of_each(sizes.max - stream.grid + 1) if n in sizes]
            found = *last[-1:], *(n for n in found if n in sizes)
        return list(dict.fromkeys(found)) or [sizes.min]

    @property
    def _medium(self) -> int:
        """The shortest of them that takes more than one chunk."""
        return min((n for n in self._totals if n > self.stream.chunk), default=max(self._totals))

    @property
    def _needed_runs(self) -> int:
        """The chunks of the signals that are always tried."""
        on_other_data = [self._medium] * len(USUAL_DATA[1:])
        return sum(map(self.stream.runs, [*self._totals[:2], *on_other_data]))

    @property
    def _sample_runs(self) -> int:
        """The chunks up to which further totals are tried."""
        by_operators = _OPERATOR_RUNS // (len(self.streamed.model.analysis.graph.nodes) + 1)
        on_executor = _LEAST_RUNS + min(by_operators, _STREAM_COST // self._cost)
        return min(_RUNTIME_RUNS if self.streamed.in_runtime else on_executor, self._most_runs)

    @property
    def _most_runs(self) -> int:
        return MOST_RUNS * self.original.executor.most_multiply_adds // self._cost

    def _check_limits(self, is_given: bool = False) -> None:
        stream, executor = self.stream, self.streamed.executor
        cells = {p.name: cells_of(p.size or ()) for p in (*executor.inputs, *executor.outputs)}
        runs = stream.runs(0 if is_given else max(self._totals))
        # A signal is held whole and in chunks, and so are the outputs of both models.
        in_chunks = sum(cells[name] for name in (*self._axes, *(o.name for o in stream.outputs)))
        if sum(cells.values()) + 2 * runs * in_chunks > LARGEST_TENSOR:
            raise NoFeeds(
                f"a signal, its outputs and the states would have more than {LARGEST_TENSOR:,} "
                "cells, which is padtool's limit"
            )
        # The executor has this limit too, and a runtime has none.
        if self._cost > executor.most_multiply_adds:
            raise NoFeeds(
                f"a chunk would take as long as {executor.most_multiply_adds:,} multiply-adds or "
                "more, which is padtool's limit for a model of this size"
            )
        if (needed := runs if is_given else self._needed_runs) > (most := self._most_runs):
            raise NoFeeds(
                f"to span the delay, it would have to run {needed:,} chunks, and padtool's limit "
                f"for a model of this size is {most:,}; stream it with a larger --chunk"
            )

    def _signal(self, total: int, data: Data, seed: int = 0) -> Feeds:
        rng, feeds = np.random.default_rng([total, seed]), {}
        for port in (port for port in self.original.executor.inputs if not port.optional):
            size = enumerate(self.streamed.inputs[port.name].size or ())
            shape = tuple(total if at == self._axes.get(port.name) else n or 0 for at, n in size)
            if port.dtype is None:
                raise NoFeeds(
                    f"padtool has no noise of the element type of the input '{port.name}'"
                )
            feeds[port.name] = noise(port, shape, rng, data)
        return feeds

    def _bar(self, totals: Sequence[int]) -> AbstractContextManager[Callable[[], None]]:
        return self.progress(f"Running {self.streamed.label}", sum(map(self.stream.runs, totals)))

    def _on_noise(self) -> None:
        """Finds a kind of data that the outputs depend on, and runs every total on that."""
        self._check_limits()
        runs = list(accumulate(map(self.stream.runs, self._totals)))
        longest, *totals = self._totals[: max(bisect_right(runs, self._sample_runs), 2)]
        untried = list(USUAL_DATA)
        with self._bar([longest, *totals, *[self._medium] * len(untried[1:])]) as tick:
            for data in (*USUAL_DATA, *MORE_DATA):
                (whole,), untried = self._compare([self._signal(longest, data)], tick), untried[1:]
                other = self._signal(longest, data, seed=1)
                self._comparison.note(other, *self.original.run([other]))
                has_nan = any(np.any(x != x) for x in whole.values())
                if not self._comparison.unshown() and not (has_nan and untried):
                    break
            plan = [*((n, data) for n in totals), *((self._medium, each) for each in untried)]
            # A runtime starts a process for each call, so it gets all signals at once.
            for some in [plan] if self.streamed.in_runtime and plan else [[each] for each in plan]:
                self._compare([self._signal(*each) for each in some], tick)

    def _compare(self, signals: Sequence[Feeds], tick: Callable[[], None]) -> list[Feeds]:
        """Adds to the findings, and gives the original's outputs."""
        totals = [total_of(self.stream, signal) for signal in signals]
        wholes = self.original.run(signals)
        with self.streamed.open_for_proof() as session:
            executor, counted = self.streamed.executor, ticking(session, tick)
            loop = ChunkLoop(self.stream, executor, counted, with_junk=True)
            results = list(map(loop.joined, signals))
        self.compared = list(dict.fromkeys(self.compared + totals))
        for signal, total, whole, joined in zip(signals, totals, wholes, results, strict=True):
            self._comparison.compare(signal, whole, joined, f"at a length of {total}")
        return wholes


def cut_problems(original: Model, front: Model, back: Model) -> Iterator[str]:
    """Shows that two parts, the second fed by the first, compute what the original does.

    Each must have the original's own nodes and weights, wired as before. It runs nothing, since
    only the user knows what a front part takes, such as the numbers of phonemes.
    """
    whole, first, second = (each.analysis.graph.roots[0] for each in (original, front, back))
    handed, results = ({t.key for t in each.outputs if t} for each in (first, second))
    if _fed(front).keys() != _fed(original).keys() or not _fed(back).keys() <= handed:
        yield "the parts lack an input"
    if not {t.key for t in whole.outputs if t} <= handed | results:
        yield "the parts lack an output"
    if node := next(filter(back.analysis.view.draws, back.analysis.graph.nodes), None):
        yield f"{node.op_name} '{node.name}' would draw anew in the back part"
    # What follows from the fixed lengths in the front part, the back part stores.
    pinned = {whole.tensors[k]: t.declared_size for k, t in _fed(front).items() if t.declared_size}
    values = Analysis(
        original.analysis.graph, pinned, assumed=Assumptions(defaults_hold=True)
    ).values
    for part, graph in ((front, first), (back, second)):
        pending, seen = list(filter(None, graph.outputs)), set(_fed(part).values())
        while pending:
            if (tensor := pending.pop()) in seen or tensor.graph is not graph:
                continue
            seen.add(tensor)
            old, own = whole.tensors.get(tensor.key), part.analysis.values[tensor].constant
            number = values[old].constant
            if old and _making(part, tensor) == _making(original, old):
                nodes = tensor.producer.with_inner_nodes() if tensor.producer else ()
                pending += (each for node in nodes for each in node.inputs if each)
            elif own is None or number is None or digest_of(own) != digest_of(number):
                yield f"'{tensor.name}' would be computed in another way"


def _fed(model: Model) -> dict[Hashable, Tensor]:
    """Gives the inputs of the main graph that a caller must feed, by their keys."""
    graph = model.analysis.graph
    tensors = (each.tensor for each in graph.inputs if not each.has_default)
    return {tensor.key: tensor for tensor in tensors if tensor.graph is graph.roots[0]}


def _making(model: Model, tensor: Tensor) -> object:
    """Describes how a tensor comes about, with the keys that the file has for its operands."""
    if not tensor.producer:
        return model.digest(tensor)
    return [
        (
            model.definition(node),
            vars(node.op) if isinstance(node.op, ops.WindowOp | ops.Resize) else None,
            [[each and each.key for each in ports] for ports in (node.inputs, node.outputs)],
        )
        for node in tensor.producer.with_inner_nodes()
    ]


class CropClaim(NamedTuple):
    axis: int
    scale: Fraction
    is_exact: bool
    """Whether it applies also at a length that needs no padding."""


@dataclass(frozen=True)
class FitClaim:
    """What a fitted model is to do along one axis. Its tensors are ports of the original."""

    title: str
    rates: Mapping[InputAxis, Fraction]
    """The length of each input that has the axis, as a share of the first's."""
    given: Mapping[InputAxis, int | None]
    """The lengths that the new model fixes."""
    padded_to: Sizes | int
    pads: bool
    crops: Mapping[Tensor, CropClaim]
    example: int
    """A length at which it pads and crops, if there is one."""
    is_promised: bool = False
    """Whether the user has chosen `padded_to`, so that runs must show those lengths to work."""

    @property
    def first(self) -> InputAxis:
        return next(iter(self.rates))

    def padded(self, length: int) -> int:
        sizes = self.padded_to
        return sizes if isinstance(sizes, int) else sizes.at_least(length)

    def share(self, each: InputAxis, length: int) -> int:
        """Gives the length of one input, where the first has this one."""
        if length == self.padded_to and (size := each.tensor.declared_size):
            return size[each.axis] or length
        return math.ceil(length * self.rates[each])

    def lengths(self, reflects: bool) -> list[int]:
        """Lists the example, the shortest length, and those around lengths that work."""
        if length := self.given[self.first]:
            return [length]
        if not (self.pads or self.crops):
            most = isinstance(self.padded_to, Sizes) and self.padded_to.max
            return [min(n, most or n) for n in (_SHORT, _SHORT + 1)]
        legal = self.padded(1)
        found = [self.example, 1, max(legal - 1, 1), legal]
        if isinstance(self.padded_to, Sizes):
            found += (later := self.padded(max(2 * legal + 1, _SHORT))), later + 1
            found += [legal + 1] if self.is_promised else []
            found = [n for n in found if self.padded(n) in self.padded_to]
        return [n for n in dict.fromkeys(found) if not reflects or self._can_mirror(n)]

    def _can_mirror(self, n: int) -> bool:
        return all(self.share(a, self.padded(n)) < 2 * self.share(a, n) for a in self.rates)


class FitProof:
    """Traces the new Pads and crops at several sizes, and runs the whole model at the first."""

    def __init__(
        self,
        original: Runnable,
        fitted: Runnable,
        inner_names: Mapping[Tensor, str],
        mode: Literal["constant", "reflect", "edge"],
    ) -> None:
        """`inner_names` tells what the original's nodes now have in the place of some ports."""
        self._original, self._fitted, self._mode = original, fitted, mode
        old, new = (each.model.analysis.graph.roots[0] for each in (original, fitted))
        self._outer = {t: new.tensors[t.key] for t in (*old.inputs, *old.outputs) if t}
        by_name = {tensor.name: tensor for tensor in new.tensors.values()}
        self._inner = self._outer | {port: by_name[name] for port, name in inner_names.items()}
        self._added = set[Node]()
        self._samples: list[tuple[Analysis, _Changes]] = []

    def problems(self, claims: Sequence[FitClaim]) -> Iterator[str]:
        choices = [claim.lengths(reflects=self._mode == "reflect") for claim in claims]
        for number, row in enumerate(zip_longest(*choices)):
            lengths = [n or own[0] for n, own in zip(row, choices, strict=True)]
            yield from self._at(list(zip(claims, lengths, strict=True)), runs_whole=number == 0)
        if any(claim.is_promised for claim in claims):
            yield from self._run_every_sample()
        old, new = self._original.model.analysis, self._fitted.model.analysis
        for _ in RewriteWiring(old, new, idle=self._added).differences():
            yield "an operator of the original would read another tensor"
        # The samples leave out most remainders of a long period.
        dynamic = [claim for claim in claims if not claim.given[claim.first]]
        if dynamic and all(isinstance(claim.padded_to, Sizes) for claim in claims):
            survey = Survey(new)
            for claim in dynamic:
                first = InputAxis(self._outer[claim.first.tensor], claim.first.axis)
                if sizes := survey.periodic_sizes(first):
                    yield f"the {claim.title}s that work would still be {sizes}"

    def _at(self, lengths: Sequence[tuple[FitClaim, int]], runs_whole: bool) -> Iterator[str]:
        """Checks the model at one length of each axis."""
        new, sizes = self._fitted.model.analysis, dict[Tensor, list[int | None]]()
        changes: _Changes = defaultdict(dict)
        for claim, length in lengths:
            for each, given in claim.given.items():
                port, axis = self._outer[each.tensor], each.axis
                own = given or claim.share(each, length)
                sizes.setdefault(port, list(new.true_size(port)))[axis] = own
                padded = claim.share(each, claim.padded(length)) if claim.pads else own
                changes[each.tensor][axis] = padded - own
        pinned = {port: tuple(size) for port, size in sizes.items()}
        analysis = Analysis(new.graph, pinned, assumed=LONG_INPUTS)
        where = ", ".join(map(size_text, pinned.values()))
        yield from (f"at {where}, {problem}" for problem in _size_problems(analysis))
        for claim, length in lengths:
            for port, (axis, scale, is_exact) in claim.crops.items():
                if (
                    whole := dict(enumerate(analysis.true_size(self._inner[port]))).get(axis)
                ) is None:
                    yield f"at {where}, the size of '{port.name}' cannot be worked out"
                    return
                is_cut = is_exact or claim.padded(length) > length
                changes[port][axis] = min(math.ceil(length * scale) - whole, 0) if is_cut else 0
        yield from (f"at {where}, {problem}" for problem in self._trace(analysis, changes))
        if any(claim.is_promised for claim, _ in lengths):
            self._samples.append((analysis, changes))
        if runs_whole and run_cost(analysis) <= _FIT_COST:
            yield from (f"at {where}, {problem}" for problem in self._run(analysis, changes))

    def _trace(self, analysis: Analysis, changes: _Changes) -> Iterator[str]:
        """Follows the cells through the new nodes in front of each input and behind each output."""
        tracer = Tracer(analysis, self._fitted.model.content)
        for port, amounts in changes.items():
            source, sink = self._outer[port], self._inner[port]
            wanted = f"padded at its end with {self._mode} cells"
            if port.producer:
                source, sink, wanted = sink, source, "cropped to its first cells"
            shape = least_shape(analysis, source)
            if any(by > 0 and shape[axis] + by > LARGEST_TABLE for axis, by in amounts.items()):
                raise PadtoolError(
                    f"'{port.name}' would be padded to more than {LARGEST_TABLE:,} cells along an "
                    "axis, which is padtool's limit"
                )
            try:
                region = tracer.region(source, sink)
                cells = tracer.trace(region, shape)
                lines = [
                    Line.whole(axis, n).padded((0, amounts.get(axis, 0)), self._mode, FIRST_FILL)
                    for axis, n in enumerate(shape)
                ]
            except Unknown as error:
                yield f"'{port.name}' is not known to be {wanted}: {error}"
                continue
            self._added.update(region.nodes)
            is_right = len(lines) == len(cells.lines) and all(map(Line.is_like, lines, cells.lines))
            if any(line.fills for line in lines):
                is_right &= [f.value for f in cells.fills] == [FixedFill(_zero(analysis, sink))]
            if not is_right or cells.steps or source.encoding != sink.encoding:
                yield f"'{port.name}' is not {wanted}"

    def _run(self, analysis: Analysis, changes: _Changes) -> Iterator[str]:
        """Runs both on noise. It can only refute: they may agree on NaN, or not run at all."""
        for data in USUAL_DATA:
            try:
                feeds, padded = self._feeds(analysis, changes, data)
            except NoFeeds:
                return
            before, after = Trace(), Trace()
            self._original.executor.run(padded, before)
            self._fitted.executor.run(feeds, after)
            for name, y in self._cropped(before.outputs | feeds, changes):
                if (own := after.outputs.get(name)) is not None:
                    yield from _differences(name, y, own, data)
                elif after.stop and after.stop.blame != "executor":
                    yield after.stop.message
            if not before.outputs:
                return

    def _run_every_sample(self) -> Iterator[str]:
        """Runs both at each size, in the real runtime if need be. Raises if either does not run."""
        data, pair = USUAL_DATA[0], (self._original, self._fitted)
        feeds, padded = zip(*(self._feeds(*each, data) for each in self._samples), strict=True)
        try:
            before, after = pair[0].run(padded), pair[1].run(feeds)
        except DoesNotRun as error:
            if not (error.is_unsure and has_runtime(self._original.model)):
                raise
            original, fitted = (replace(each, in_runtime=True) for each in pair)
            before, after = original.run(padded), fitted.run(feeds)
        for (_, changes), given, old, new in zip(self._samples, feeds, before, after, strict=True):
            for name, y in self._cropped(old | given, changes):
                yield from _differences(name, y, new[name], data)

    def _feeds(self, analysis: Analysis, changes: _Changes, data: Data) -> tuple[Feeds, Feeds]:
        """Makes noise for the fitted model, and pads it for the original."""
        feeds, padded, rng = {}, {}, np.random.default_rng(0)
        for port in self._original.executor.inputs:
            if (tensor := port.tensor) and (tensor in changes or not port.optional):
                x = feeds[port.name] = noise(
                    port, least_shape(analysis, self._outer[tensor]), rng, data
                )
                widths = [(0, changes.get(tensor, {}).get(axis, 0)) for axis in range(x.ndim)]
                zero = _zero(analysis, self._inner[tensor])
                padded[port.name] = pad(x, widths, self._mode, constant_values=zero)
        return feeds, padded

    def _cropped(self, results: Feeds, changes: _Changes) -> Iterator[tuple[str, Array]]:
        """Crops the original's outputs. An input that is also an output stays as it is given."""
        for port in self._original.executor.outputs:
            if (tensor := port.tensor) and holds_numbers(results.get(port.name)):
                cuts, y = changes.get(tensor, {}) if tensor.producer else {}, results[port.name]
                yield port.name, y[tuple(slice(cuts.get(axis) or None) for axis in range(y.ndim))]


def _differences(name: str, wanted: Array, found: Array, data: Data) -> Iterator[str]:
    if found.shape != wanted.shape:
        yield f"'{name}' is {size_text(found.shape)}, not {size_text(wanted.shape)}"
    elif not (gap := result_gap(wanted, found)).is_rounding:
        yield f"on {data} data, '{name}' {gap}"


def _size_problems(analysis: Analysis) -> Iterator[str]:
    """Checks all sizes with the code of `field`, which covers a model that is not run whole."""
    if node := failing_node(analysis.view):
        yield f"{node.op_name} '{node.name}' cannot run"
    for tensor in (each for node in analysis.view.inputs_of for each in node.outputs if each):
        stored, true = tensor.declared_size or (), analysis.values[tensor].size or ()
        if len(stored) == len(true) and contradict(stored, true):
            yield f"the file stores a wrong shape for '{tensor.name}'"


def _zero(analysis: Analysis, data: Tensor) -> float:
    """Reads what stands for 0 off the file anew, so that a fault in the planner's answer shows."""
    if data.zero_point is not None or analysis.values[data].dtype in FLOATS:
        return data.zero_point or 0
    view, copies = analysis.view, {data}
    for node in view.behind([data]):
        operands = view.inputs_of[node]
        for tensor, at in zip(operands, _ZERO_POINTS.get(node.op_name, ()), strict=False):
            if tensor in copies and at and (zero_point := node.input(at)):
                stored = analysis.values[zero_point].constant
                return math.nan if stored is None else float(stored.flat[0])
        if isinstance(node.op, ops.Copying | ops.Resize | ops.Pad) or node.op_name == "MaxPool":
            moved = operands if isinstance(node.op, ops.Concat) else operands[:1]
            if not copies.isdisjoint(moved):
                copies.update(filter(None, node.outputs))
    return 0
