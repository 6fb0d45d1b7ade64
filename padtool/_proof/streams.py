"""Compares a streamed model with its original, by driving it as its metadata says."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from padtool._analysis.origins import Origin
from padtool._analysis.sites import WindowSite
from padtool._core import work
from padtool._core.geometry import size_text
from padtool._core.limits import FEWEST_STREAM_RUNS, FREE_STREAM_STEPS, STREAM_RUNS
from padtool._core.streams import Stream
from padtool._formats.model import Model
from padtool._graph.values import FLOATS, cells_of
from padtool._proof.records import Remark
from padtool._proof.rounding import Rounding
from padtool._proof.tolerance import Dependence, result_gap
from padtool._run.choice import executor_for
from padtool._run.executor import Executor
from padtool._run.feeds import (
    MORE_DATA,
    MOST_INPUT_CELLS,
    USUAL_DATA,
    Data,
    Feeds,
    NoFeeds,
    altered,
    noise,
)
from padtool._run.runs import Port, Trace
from padtool.ops._arguments import Array

Runner = Callable[[Sequence[Feeds], Mapping[str, str]], list[Feeds]]
"""Runs a model on each of the feeds in turn. An input that they lack gets the output of the run
before which the mapping names for it."""
_MOST_OUTPUT_CELLS = 1 << 27
"""For a made-up signal. They are held twice: from one run, and in chunks."""
_STEPS_PER_OPERATOR = 150
_SHARE_OF_WORK = 0.5
"""Of the command's limit. Past it, no further total is started."""


class DoesNotRun(Exception):
    def __init__(self, remark: Remark, is_unsure: bool) -> None:
        """It `is_unsure` if the fault may be the executor's and not the model's."""
        self.remark, self.is_unsure = remark, is_unsure


@dataclass
class StreamFindings:
    totals: list[int] = field(default_factory=list)
    errors: dict[str, float | None] = field(default_factory=dict)
    """The largest of each output. None if its shape differs."""
    problem: Remark | None = None
    obstacle: Remark | None = None
    """Why the two could not be compared."""
    dependence: dict[str, Dependence] = field(default_factory=lambda: defaultdict(Dependence))
    """For each output."""


def most_runs(streamed: Model) -> int:
    """On the executor. It keeps the time in proportion to the graph."""
    nodes = max(len(streamed.analysis.graph.nodes), 1)
    affordable = _SHARE_OF_WORK * work.limit() / (_STEPS_PER_OPERATOR * nodes)
    return max(int(min(STREAM_RUNS + FREE_STREAM_STEPS // nodes, affordable)), FEWEST_STREAM_RUNS)


def chunk_within_budget(stream: Stream, streamed: Model) -> int | None:
    """A longer chunk, if the signals that are always tried would take too many runs."""
    totals = totals_for(stream, is_fixed=False)
    on_other_data = [_medium(totals, stream.chunk)] * len(USUAL_DATA[1:])
    runs = sum(map(stream.runs, [*totals[:2], *on_other_data]))
    if runs <= (most := most_runs(streamed)):
        return None
    # They take up to 12 runs however long the chunk is.
    return stream.chunk * math.ceil(runs / max(min(most - 12, STREAM_RUNS // 2), 1))


def _medium(totals: Sequence[int], chunk: int) -> int:
    """The shortest that takes more than one chunk."""
    return min((total for total in totals if total > chunk), default=max(totals))


def totals_for(stream: Stream, is_fixed: bool) -> list[int]:
    """One that fills every state, the shortest, and then one of each remainder by the grid."""
    sizes, grid = stream.sizes, stream.grid
    if is_fixed:
        return [sizes.min]

    def one_of_each(start: int) -> list[int]:
        work.spend(grid)
        lengths = range(start := max(start, sizes.min), start + grid)
        return [n for n in lengths if n in sizes and n % stream.multiple == 0]

    long = one_of_each(2 * stream.chunk + 1 + stream.history)
    # A total that ends with a chunk is a case of its own.
    whole = [n for n in one_of_each(stream.chunk) if n % stream.chunk == 0]
    found = *long[-1:], *one_of_each(1)[:1], *whole, *one_of_each(stream.chunk + 1)
    return list(dict.fromkeys(found))


def on_executor(executor: Executor, label: str) -> Runner:
    def run(feeds: Sequence[Feeds], carried: Mapping[str, str]) -> list[Feeds]:
        results: list[Feeds] = []
        for given in feeds:
            trace = Trace()
            states = {
                name: results[-1][source] for name, source in carried.items() if name not in given
            }
            executor.run(given | states, trace)
            if len(trace.outputs) < len({port.name for port in executor.outputs}):
                stop = trace.stop
                why = f"at {stop.name}, {stop.message}" if stop else "an output is missing"
                remark = Remark(stop.name if stop else "", f"{label} does not run: {why}")
                raise DoesNotRun(remark, is_unsure=not stop or stop.blame != "model")
            if results:
                # Only the last states are needed.
                results[-1] = {k: x for k, x in results[-1].items() if k not in carried.values()}
            results.append(trace.outputs)
        return results

    return run


class StreamComparison:
    def __init__(
        self, original: Executor, streamed: Executor, stream: Stream, share: float | None = None
    ) -> None:
        """`share` of an output's largest number is allowed as an error, if it is given."""
        self._share, self.chunk = share, stream.chunk
        self._stream, self._original, self._streamed = stream, original, streamed
        self._axes = {each.name: each.axis for each in stream.inputs}
        self._ports = {port.name: port for port in streamed.inputs}

    def mismatch(self) -> str | None:
        """Why the metadata does not suit the two models."""
        stream, states = self._stream, self._stream.states
        given = {port.name for port in self._original.inputs if not port.optional}
        own = {*given, *filter(None, [stream.valid]), *(state.input for state in states)}
        if own != {port.name for port in self._streamed.inputs if not port.optional}:
            return "the two have different inputs"
        outputs = {each.name for each in stream.outputs}
        if outputs != {port.name for port in self._original.outputs}:
            return "the two have different outputs"
        sizes = {name: port.size or () for name, port in self._ports.items() if name in own}
        has_shapes = all(
            None not in size and self._ports[name].dtype for name, size in sizes.items()
        )
        fits = (
            all(
                sizes.get(name, ())[axis : axis + 1] == (stream.chunk,)
                for name, axis in self._axes.items()
            )
            and all(sizes[state.input] == state.shape for state in states)
            and {state.output for state in states} | outputs
            <= {p.name for p in self._streamed.outputs}
        )
        return None if has_shapes and fits else "the metadata does not suit the streamed model"

    def totals(self, most_runs: int) -> list[int]:
        first = next(port for port in self._original.inputs if port.name in self._axes)
        is_fixed = bool(first.size and (first.size[self._axes[first.name] :] or [None])[0])
        found = []
        for total in totals_for(self._stream, is_fixed):
            if (most_runs := most_runs - self._stream.runs(total)) >= 0:
                found.append(total)
        return found

    def check_states(self) -> None:
        if sum(math.prod(state.shape) for state in self._stream.states) > MOST_INPUT_CELLS:
            raise NoFeeds(f"the states would have more than {MOST_INPUT_CELLS:,} cells")

    def signal(self, total: int, data: Data, seed: int = 0) -> Feeds:
        names = {each.name for each in self._stream.outputs}
        per_run = sum(cells_of(p.size or ()) for p in self._streamed.outputs if p.name in names)
        if per_run * self._stream.runs(total) > _MOST_OUTPUT_CELLS:
            raise NoFeeds(f"the outputs would have more than {_MOST_OUTPUT_CELLS:,} cells")
        rng, feeds = np.random.default_rng([total, seed]), {}
        for port in (port for port in self._original.inputs if not port.optional):
            shape = [length or 0 for length in self._ports[port.name].size or ()]
            if port.name in self._axes:
                shape[self._axes[port.name]] = total
            if math.prod(shape) > MOST_INPUT_CELLS:
                raise NoFeeds(f"an input would have more than {MOST_INPUT_CELLS:,} cells")
            work.spend(20 + math.prod(shape) // 50)
            feeds[port.name] = noise(port, tuple(shape), rng, data)
        return feeds

    def compare(
        self, signals: Sequence[Feeds], original: Runner, streamed: Runner, found: StreamFindings
    ) -> list[Feeds]:
        """Adds to `found`, and gives the original's outputs."""
        stream = self._stream
        chunks = [list(self._chunks(feeds)) for feeds in signals]
        carried = {state.input: state.output for state in stream.states}
        wholes = original(signals, {})
        results = iter(streamed([each for some in chunks for each in some], carried))
        for feeds, some, whole in zip(signals, chunks, wholes, strict=True):
            total, parts = self._total(feeds), [next(results) for _ in some]
            found.totals += [] if total in found.totals else [total]
            rounding = Rounding(self._outputs, feeds, whole, self._rounds_to_steps)
            for output in stream.outputs:
                cells = output.delay + np.arange(stream.output_length(output, total))
                joined = np.concatenate([part[output.name] for part in parts], output.axis)
                joined = joined.take(cells[cells < joined.shape[output.axis]], output.axis)
                if problem := self._problem(output.name, total, whole, joined, rounding, found):
                    found.problem = Remark(
                        output.name, f"at a length of {total}, '{output.name}' {problem}"
                    )
                    return wholes
        return wholes

    def unshown(self, found: StreamFindings) -> list[str]:
        """The outputs that are computed from the data, and that no run has shown to be."""
        origins = self._original.origins
        names = (p.name for p in self._original.outputs if origins[p.tensor] is Origin.DATA)
        return [name for name in names if not found.dependence[name].is_shown]

    def _problem(
        self,
        name: str,
        total: int,
        outputs: Feeds,
        joined: Array,
        rounding: Rounding,
        found: StreamFindings,
    ) -> str | None:
        whole = outputs[name]
        if whole.shape != joined.shape:
            found.errors[name] = None
            return (
                f"is {size_text(whole.shape)} in one run, and {size_text(joined.shape)} in chunks"
            )
        gap = result_gap(whole, joined)
        found.errors[name] = max(gap.error, found.errors.get(name) or 0)
        if not gap.is_within(self._share) and not rounding.explains(name, gap):
            return f"differs by up to {gap.error:.3g} when streamed"
        found.dependence[name].add(total, whole, gap.share)
        return None

    def _outputs(self, feeds: Feeds, trace: Trace) -> Feeds:
        self._original.run(feeds, trace)
        return trace.outputs

    @property
    def _rounds_to_steps(self) -> bool:
        """Floats that are summed in another order can quantise to the next step."""
        analysis = self._original.analysis
        sites = (site for site in analysis.sites if isinstance(site, WindowSite))
        return analysis.quantises and any(site.layer.dtype in FLOATS for site in sites)

    def _total(self, feeds: Feeds) -> int:
        name, axis = next(iter(self._axes.items()))
        return int(feeds[name].shape[axis])

    def _chunks(self, feeds: Feeds) -> Iterator[Feeds]:
        stream, total, ports = self._stream, self._total(feeds), self._ports
        runs = stream.runs(total)
        work.spend(runs * (10 + 5 * len(ports)))
        padded = {
            name: np.split(self._filled(ports[name], feeds[name], runs * stream.chunk), runs, axis)
            for name, axis in self._axes.items()
        }
        for run in range(runs):
            given = feeds | {name: parts[run] for name, parts in padded.items()}
            if stream.valid:
                real = min(max(total - run * stream.chunk, 0), stream.chunk)
                given[stream.valid] = np.full(1, real, ports[stream.valid].dtype)
            for state in () if run else stream.states:
                given[state.input] = np.full(state.shape, state.initial).astype(
                    ports[state.input].dtype
                )
            yield given

    def _filled(self, port: Port, x: Array, length: int) -> Array:
        """Cells past `valid` may hold anything, so they get what does most harm."""
        fill: float = port.encoding.zero_point
        if self._stream.valid:
            fill = 1 if x.dtype.kind == "b" else np.nan
            if x.dtype.kind in "iu":
                fill = np.iinfo(x.dtype).max
        amounts = [
            (0, length - n if at == self._axes[port.name] else 0) for at, n in enumerate(x.shape)
        ]
        return np.pad(x, amounts, constant_values=fill)


def compared(
    comparison: StreamComparison,
    most_runs: int,
    original: Runner,
    streamed: Runner,
    given: Feeds | None = None,
    in_turn: bool = True,
) -> StreamFindings:
    """With `in_turn` it runs one signal at a time, and the last only while work is left."""
    found = StreamFindings()
    try:
        comparison.check_states()
        if given:
            other = {name: altered(x) for name, x in given.items()}
            comparison.compare([given, other], original, streamed, found)
        elif totals := comparison.totals(most_runs):
            _on_noise(comparison, totals, original, streamed, in_turn, found)
        else:
            raise NoFeeds(f"the delay spans more than {most_runs:,} chunks, padtool's limit")
        if not found.problem and (names := comparison.unshown(found)):
            how = "the same" if found.dependence[names[0]].was_finite else "not finite"
            found.obstacle = Remark(
                names[0], f"'{names[0]}' was {how} on every signal, so its chunks show nothing"
            )
        return found
    except NoFeeds as error:
        return StreamFindings(obstacle=Remark("", str(error)))
    except DoesNotRun as error:
        if error.is_unsure:
            return StreamFindings(obstacle=error.remark)
        return StreamFindings(problem=error.remark)


def _on_noise(
    comparison: StreamComparison,
    totals: Sequence[int],
    original: Runner,
    streamed: Runner,
    in_turn: bool,
    found: StreamFindings,
) -> None:
    """Finds a kind of data that the outputs depend on, and runs every total on that."""
    longest, untried = totals[0], list(USUAL_DATA)
    for data in (*USUAL_DATA, *MORE_DATA):
        (whole,) = comparison.compare([comparison.signal(longest, data)], original, streamed, found)
        if found.problem:
            return
        untried = untried[1:]
        for name, x in original([comparison.signal(longest, data, seed=1)], {})[0].items():
            found.dependence[name].add(longest, x)
        has_nan = any(np.any(x != x) for x in whole.values())
        if not comparison.unshown(found) and not (has_nan and untried):
            break
    needed = [(total, data) for total in totals[1:2]]
    needed += [(_medium(totals, comparison.chunk), each) for each in untried]
    plan = [*needed, *((total, data) for total in totals[2:])]
    for at, some in enumerate([[each] for each in plan] if in_turn else [plan]):
        if found.problem or not some or (at >= len(needed) and not work.is_within(_SHARE_OF_WORK)):
            return
        comparison.compare([comparison.signal(*each) for each in some], original, streamed, found)


def prove(original: Model, streamed: Model, stream: Stream) -> StreamFindings:
    """Compares the two on the executor."""
    before, after = executor_for(original), executor_for(streamed)
    if port := next((p for p in before.inputs if p.dtype is None and not p.optional), None):
        why = f"padtool cannot run the element type of the input '{port.name}'"
        return StreamFindings(obstacle=Remark(port.name, why))
    comparison = StreamComparison(before, after, stream)
    if mismatch := comparison.mismatch():
        return StreamFindings(problem=Remark("", mismatch))

    def whole(feeds: Sequence[Feeds], carried: Mapping[str, str]) -> list[Feeds]:
        try:
            return on_executor(before, "the original")(feeds, carried)
        except DoesNotRun as error:
            # That says nothing against the streamed model.
            raise DoesNotRun(error.remark, is_unsure=True) from None

    runners = whole, on_executor(after, "the streamed model")
    with np.errstate(all="ignore"):
        return compared(comparison, most_runs(streamed), *runners)
