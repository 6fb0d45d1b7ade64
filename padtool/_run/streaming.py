"""Runs a streamed model chunk by chunk, driven by its metadata alone.

`padtool.Streamer`, `padtool run` and the stream's proof all use this one loop.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from padtool._core.errors import PadtoolError
from padtool._core.geometry import Size
from padtool._core.limits import LONGEST_AXIS
from padtool._core.sizes import nearest_text
from padtool._core.streams import METADATA_KEY, Stream, StreamOutput
from padtool._core.words import counted, listed
from padtool._graph.values import Array
from padtool._run.drive import Runnable
from padtool._run.executor import Executor
from padtool._run.feeds import Allocate, Feeds
from padtool._run.runtimes import Session
from padtool._run.trace import Port


def suits(stream: Stream, executor: Executor) -> bool:
    """Tells whether a model has the inputs and outputs that its metadata describes."""
    inputs = {port.name: port for port in executor.inputs}
    results = {port.name: port for port in executor.outputs}
    sizes = {name: port.size or () for name, port in inputs.items()}
    fed = {*filter(None, [stream.valid]), *(state.input for state in stream.states)}
    timed, outputs = {each.name for each in stream.inputs}, {each.name for each in stream.outputs}
    carried = {state.output for state in stream.states} - outputs
    return (
        fed | timed <= inputs.keys()
        and not fed & timed
        and all(None not in sizes[name] for name in fed | timed)
        and all(inputs[name].dtype for name in fed)
        and all(sizes[i.name][i.axis : i.axis + 1] == (stream.chunk,) for i in stream.inputs)
        and all(sizes[state.input] == state.shape for state in stream.states)
        and len(carried) == len(stream.states)
        and carried | outputs <= results.keys()
        and all(len(_size(results[o.name], executor)) > o.axis for o in stream.outputs)
    )


def checked_stream(runnable: Runnable) -> Stream | None:
    """Tells how to drive a user's model, if `stream` has made it."""
    stream = runnable.model.stream
    if stream and not suits(stream, runnable.executor):
        raise PadtoolError(
            f"the metadata {METADATA_KEY} does not suit the model; stream the original again"
        )
    return stream


def signal_ports(stream: Stream, executor: Executor) -> list[Port]:
    """Gives the inputs as the original has them: with time of any length, and without states."""
    hidden = {stream.valid, *(state.input for state in stream.states)}
    ports = {port.name: port for port in executor.inputs if port.name not in hidden}
    for each in stream.inputs:
        size = ports[each.name].size or ()
        size = (*size[: each.axis], None, *size[each.axis + 1 :])
        ports[each.name] = replace(ports[each.name], size=size)
    return list(ports.values())


def check_totals(stream: Stream, totals: Mapping[str, int]) -> None:
    """Raises unless the stream is exact for a signal whose inputs have these lengths."""
    total, exact = max(totals.values()), stream.exact_totals
    if min(totals.values()) < total:
        lengths = listed([f"{name!r} has {count}" for name, count in totals.items()])
        raise PadtoolError(f"the inputs must be equally long in time, and {lengths} cells")
    if total not in exact:
        raise PadtoolError(
            f"the stream is not exact for a total of {counted(total, 'cell')}; "
            f"{nearest_text(exact, total)}. Totals that work: {exact}"
        )


def _size(port: Port, executor: Executor) -> Size:
    """Gives the size of an output, which a file need not declare."""
    found = executor.analysis.values[port.tensor].size
    return found if found and None not in found else port.size or found or ()


def _with_cells(size: Size, axis: int, count: int) -> tuple[int, ...]:
    return tuple(count if at == axis else length or 0 for at, length in enumerate(size))


def _cells(x: Array, axis: int, start: int, stop: int | None) -> Array:
    return x[(slice(None),) * axis + (slice(start, stop),)]


class _Input:
    """The cells of one input that wait for a whole chunk."""

    def __init__(self, port: Port, axis: int) -> None:
        self.port, self.name, self.axis = port, port.name, axis
        self.reset()

    def reset(self) -> None:
        self.total = 0
        self._waiting: Array | None = None

    def add(self, piece: Array) -> None:
        """Copies the piece, since a microphone fills the same buffer again."""
        self.total += piece.shape[self.axis]
        if self._waiting is None:
            self._waiting = piece.copy()
        else:
            self._waiting = np.concatenate([self._waiting, piece], self.axis)

    def take(self, count: int) -> Array:
        x = self._waiting
        assert x is not None
        if x.shape[self.axis] == count:
            self._waiting = None
            return x
        self._waiting = _cells(x, self.axis, count, None)
        return _cells(x, self.axis, 0, count)

    def fill_up(self, count: int, with_junk: bool) -> None:
        """Adds cells behind the end of the signal."""
        shape = _with_cells(self.port.size or (), self.axis, count)
        dtype = np.dtype(self.port.dtype)
        fill = _most_harmful(dtype) if with_junk else self.port.encoding.zero_point
        self.add(np.full(shape, fill, dtype))


class _Output:
    """The cells of one output that have been computed, and not yet handed out."""

    def __init__(self, stream: Stream, output: StreamOutput, nothing: Array) -> None:
        self.name, self.axis = output.name, output.axis
        self.nothing, self._delay = nothing, output.delay
        self._grid, self._least = stream.grid, stream.sizes.min
        self._step = stream.grid * output.chunk // stream.chunk
        self._lengths = stream.least_output_lengths(output)
        self.reset()

    def reset(self) -> None:
        self.parts: list[Array] = []
        self._next = -self._delay
        """The place in the original's output of the first cell in `parts`."""

    def final(self, total: int) -> int:
        """Counts the cells that the output has, however many follow the first `total` inputs."""
        steps, remainder = divmod(max(total, self._least), self._grid)
        return steps * self._step + self._lengths[remainder]

    def take(self, end: int) -> Array:
        """Hands out the cells up to this place, as far as they are there."""
        parts, first = self.parts, self._next
        if not parts:
            return self.nothing
        x = parts[0] if len(parts) == 1 else np.concatenate(parts, self.axis)
        count = x.shape[self.axis]
        if first >= 0 and first + count <= end:
            self.parts, self._next = [], first + count
            return x
        stop = min(max(end, 0) - first, count)
        self.parts, self._next = [_cells(x, self.axis, stop, None)], first + stop
        return _cells(x, self.axis, max(-first, 0), stop)


class ChunkLoop:
    """Turns pieces of a signal into runs of a streamed model, and those into final output cells.

    The metadata must suit the model, and the pieces its inputs. A proof fills the cells past
    `valid` `with_junk`, which shows a missing mask.
    """

    def __init__(
        self, stream: Stream, executor: Executor, session: Session, with_junk: bool = False
    ) -> None:
        self.stream, self._session = stream, session
        self._with_junk = with_junk and stream.valid is not None
        ports = {port.name: port for port in executor.inputs}
        results = {port.name: port for port in executor.outputs}
        self._inputs = [_Input(ports[each.name], each.axis) for each in stream.inputs]
        self._timed = {each.name for each in stream.inputs}
        self._longest = stream.sizes.max or LONGEST_AXIS
        self._outputs = []
        for each in stream.outputs:
            port = results[each.name]
            shape = _with_cells(_size(port, executor), each.axis, 0)
            self._outputs.append(_Output(stream, each, np.zeros(shape, port.dtype)))
        self._carried = [(state.input, state.output) for state in stream.states]
        self._first_feeds = {
            state.input: np.full(state.shape, state.initial).astype(ports[state.input].dtype)
            for state in stream.states
        }
        if stream.valid:
            self._first_feeds[stream.valid] = np.full(1, stream.chunk, ports[stream.valid].dtype)
        self.reset()

    def reset(self) -> None:
        """Forgets the signal so far."""
        self._feeds, self._cells_run = dict(self._first_feeds), 0
        self.held: Feeds = {}
        """The inputs without time."""
        for each in self._inputs:
            each.reset()
        for output in self._outputs:
            output.reset()

    @property
    def totals(self) -> dict[str, int]:
        """The cells of each input that have been pushed."""
        return {each.name: each.total for each in self._inputs}

    def push(self, pieces: Mapping[str, Array]) -> Feeds:
        """Runs every chunk that is complete. An input without time holds until another comes."""
        total = LONGEST_AXIS
        for each in self._inputs:
            each.add(pieces[each.name])
            total = min(total, each.total)
        if total > self._longest:
            check_totals(self.stream, self.totals)
        if len(pieces) > len(self._timed):
            self.held = {name: x.copy() for name, x in pieces.items() if name not in self._timed}
            self._feeds |= self.held
        while self._cells_run + self.stream.chunk <= total:
            self._run_chunk()
        return {each.name: each.take(each.final(total)) for each in self._outputs}

    def finish(self) -> Feeds:
        """Runs the last cells and flushes the outputs. All inputs must have had the same total."""
        stream, total = self.stream, self._inputs[0].total
        end = stream.runs(total) * stream.chunk
        for each in self._inputs:
            each.fill_up(end - total, self._with_junk)
        while self._cells_run < end:
            if stream.valid:
                real = max(total - self._cells_run, 0)
                self._feeds[stream.valid] = np.full_like(self._feeds[stream.valid], real)
            self._run_chunk()
        pairs = zip(self._outputs, stream.outputs, strict=True)
        rest = {each.name: each.take(stream.output_length(o, total)) for each, o in pairs}
        self.reset()
        return rest

    def _run_chunk(self) -> None:
        feeds, chunk = self._feeds, self.stream.chunk
        for each in self._inputs:
            feeds[each.name] = each.take(chunk)
        results = self._session(feeds)
        for name, origin in self._carried:
            feeds[name] = results[origin]
        for output in self._outputs:
            output.parts.append(results[output.name])
        self._cells_run += chunk

    def joined(self, signal: Feeds, allocate: Allocate = np.empty) -> Feeds:
        """Streams a whole signal into whole outputs. Beside those it holds one chunk at a time."""
        stream, total = self.stream, total_of(self.stream, signal)
        outputs, filled = {}, dict.fromkeys((each.name for each in self._outputs), 0)
        for each, output in zip(self._outputs, stream.outputs, strict=True):
            length = max(stream.output_length(output, total), 0)
            shape = _with_cells(each.nothing.shape, each.axis, length)
            outputs[each.name] = allocate(shape, each.nothing.dtype)
        for pieces in self._pieces(signal, total):
            for each in self._outputs:
                piece, start = pieces[each.name], filled[each.name]
                filled[each.name] += piece.shape[each.axis]
                _cells(outputs[each.name], each.axis, start, filled[each.name])[...] = piece
        return {o.name: _cells(outputs[o.name], o.axis, 0, filled[o.name]) for o in self._outputs}

    def _pieces(self, signal: Feeds, total: int) -> Iterator[Feeds]:
        chunk = self.stream.chunk
        for start in range(0, max(total, 1), chunk):
            cut = {
                i.name: _cells(signal[i.name], i.axis, start, start + chunk) for i in self._inputs
            }
            yield self.push(cut if start else signal | cut)
        yield self.finish()


def ticking(session: Session, tick: Callable[[], None]) -> Session:
    """Makes a session call `tick` after each run."""

    def run(feeds: Mapping[str, Array]) -> Feeds:
        outputs = session(feeds)
        tick()
        return outputs

    return run


def total_of(stream: Stream, signal: Feeds) -> int:
    first = stream.inputs[0]
    return int(signal[first.name].shape[first.axis])


def _most_harmful(dtype: np.dtype[np.generic]) -> float:
    if dtype.kind in "iu":
        return int(np.iinfo(dtype.name).max)
    return 1 if dtype.kind == "b" else np.nan
