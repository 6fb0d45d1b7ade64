"""Proves a streamed model, which is driven by its metadata as a user drives it, and its cut."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate

import numpy as np

from padtool._analysis.analysis import Analysis
from padtool._core.lengths import WITH_DEFAULTS
from padtool._core.limits import LARGEST_TENSOR, MOST_RUNS
from padtool._core.streams import Stream
from padtool._formats.model import Model
from padtool._graph import operators as ops
from padtool._graph.graph import Tensor
from padtool._graph.values import cells_of, digest_of
from padtool._proof.comparison import RunFindings, run_cost
from padtool._proof.run_proof import OpenPair, RunProof
from padtool._run.drive import DoesNotRun
from padtool._run.feeds import USUAL_DATA, Data, Feeds, NoFeeds, altered
from padtool._run.runtimes import has_runtime
from padtool._run.streaming import ChunkLoop, suits, ticking, total_of

_STREAM_COST = 1 << 37
"""In multiply-adds, what the totals may cost that the proof can do without."""
_LEAST_RUNS, _OPERATOR_RUNS, _RUNTIME_RUNS = 16, 150_000, 10_000
"""A stream's sample: the chunks and further operators on the executor, and chunks in a runtime."""


@dataclass
class StreamProof(RunProof):
    how = "when streamed"
    stream: Stream

    def __post_init__(self) -> None:
        self._axes = {each.name: each.axis for each in self.stream.inputs}
        self._cost = run_cost(self.new.model.analysis, self.new.in_runtime)
        self.compared: list[int] = []
        """The totals that have been compared."""

    def mismatch(self) -> str | None:
        """Tells why the metadata does not suit the two models."""
        stream, inputs = self.stream, self.new.inputs
        given = {name for name, port in self.original.inputs.items() if not port.optional}
        own = {*given, *filter(None, [stream.valid]), *(state.input for state in stream.states)}
        if own != {name for name, port in inputs.items() if not port.optional}:
            return "the two have different inputs"
        outputs = {each.name for each in stream.outputs}
        if outputs != {port.name for port in self.original.executor.outputs}:
            return "the two have different outputs"
        is_fixed = all(None not in (inputs[name].size or ()) for name in given)
        if is_fixed and self._axes.keys() <= given and suits(stream, self.new.executor):
            return None
        return "the metadata does not suit the streamed model"

    def where_quickest(self) -> StreamProof:
        """Moves a delay of many chunks to the real runtime, if that is there and runs the model."""
        if self._needed_runs > self._sample_runs and has_runtime(self.original.model):
            with suppress(DoesNotRun, NoFeeds):
                proof = self.placed(in_runtime=True)
                proof._check_limits()
                proof.original.run([self._signal(min(self._totals), USUAL_DATA[0])])
                return proof
        return self

    def run(self, given: Feeds | None = None) -> RunFindings:
        """Streams the given signal, or else noise at several totals."""
        return self._comparison.judge(partial(self._on_given, given) if given else self._on_noise)

    def _on_given(self, given: Feeds) -> None:
        self._check_limits(is_given=True)
        with self._opened(2 * self.stream.runs(total_of(self.stream, given))) as pair:
            self._compare(pair, given)
            self._compare(pair, {name: altered(x) for name, x in given.items()})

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
        by_operators = _OPERATOR_RUNS // (len(self.new.model.analysis.graph.nodes) + 1)
        on_executor = _LEAST_RUNS + min(by_operators, _STREAM_COST // self._cost)
        return min(_RUNTIME_RUNS if self.new.in_runtime else on_executor, self._most_runs)

    @property
    def _most_runs(self) -> int:
        return MOST_RUNS * self.original.executor.most_multiply_adds // self._cost

    def _check_limits(self, is_given: bool = False) -> None:
        stream, executor = self.stream, self.new.executor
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
        shapes = {}
        for port in (port for port in self.original.executor.inputs if not port.optional):
            size, time = self.new.inputs[port.name].size or (), self._axes.get(port.name)
            shapes[port.name] = tuple(total if at == time else n or 0 for at, n in enumerate(size))
        return self._noise(shapes, data, [total, seed])

    def _on_noise(self) -> None:
        """Finds a kind of data that the outputs depend on, and runs every total on that."""
        self._check_limits()
        runs = list(accumulate(map(self.stream.runs, self._totals)))
        longest, *totals = self._totals[: max(bisect_right(runs, self._sample_runs), 2)]
        tried = set[Data]()

        def try_on(data: Data) -> Feeds:
            tried.add(data)
            whole = self._compare(pair, self._signal(longest, data))
            other = self._signal(longest, data, seed=1)
            self._comparison.note(other, pair.original(other))
            return whole

        expected = longest, *totals, *[self._medium] * len(USUAL_DATA[1:])
        with self._opened(sum(map(self.stream.runs, expected))) as pair:
            data = self._telling_data(try_on)
            for total in totals:
                self._compare(pair, self._signal(total, data))
            for other in (each for each in USUAL_DATA if each not in tried):
                self._compare(pair, self._signal(self._medium, other))

    def _compare(self, pair: OpenPair, signal: Feeds) -> Feeds:
        """Adds to the findings, and gives the original's outputs."""
        total, whole = total_of(self.stream, signal), pair.original(signal)
        counted = ticking(pair.new, pair.tick)
        joined = ChunkLoop(self.stream, self.new.executor, counted, with_junk=True).joined(signal)
        self.compared += [] if total in self.compared else [total]
        self._comparison.compare(signal, whole, joined, f"at a length of {total}")
        return whole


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
    values = Analysis(original.analysis.graph, pinned, assumed=WITH_DEFAULTS).values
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
