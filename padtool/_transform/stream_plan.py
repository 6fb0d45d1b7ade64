"""Plans the streamed model: each node on chunks, with the states and masks that it needs."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from padtool._analysis.rules.facts import RUNNING_SUM, Resample, Slide, Spread
from padtool._analysis.sites import PadSite, WindowSite
from padtool._analysis.view import View
from padtool._analysis.walk import Track, leading_to
from padtool._core.errors import PadtoolError
from padtool._core.geometry import Size
from padtool._core.limits import LARGEST_TABLE, MOST_STREAMED_NODES
from padtool._core.streams import Stream, StreamInput, StreamOutput, StreamState, stream_metadata
from padtool._formats.model import Model
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.patch import Data, NewNode, NewTensor, Patch, new_nodes
from padtool._graph.values import INTEGERS
from padtool._transform.reemit import refusal, reshaped
from padtool._transform.stream_axis import TimeAxis, most_positions
from padtool._transform.stream_state import Ends, Signal, Signals, State
from padtool._transform.stream_windows import WindowStreamer

_KEEPS_VALUES = ops.Rearrange | ops.Expand | ops.TileOp


def plan_stream(model: Model, axis: TimeAxis, chunk: int) -> tuple[Patch, Stream]:
    walk, main = axis.walk, axis.walk.graph.main
    _check_own_states(walk.graph)
    if rest := chunk % axis.grid:
        nearest = filter(None, (chunk - rest, chunk - rest + axis.grid))
        raise PadtoolError(
            f"a chunk of {chunk} is off this model's grid of {axis.grid}; give a multiple of "
            f"{axis.grid}, such as {' or '.join(map(str, nearest))}"
        )
    for port, _ in walk.graph.outputs:
        if port not in walk.outputs or not port.producer:
            raise PadtoolError(
                f"the output '{port.name}' is not computed along time, so it has no chunks. "
                "Remove it from the model's outputs"
            )
    names = Counter(tensor.name for tensor in main.tensors.values())
    for port in filter(None, (*main.inputs, *main.outputs)):
        if names[port.name] > 1:
            raise PadtoolError(
                f"several tensors are called '{port.name}', and a stream is driven by the "
                "names of its inputs and outputs. Export the model with its names"
            )
    return _StreamPlanner(Signals(model, axis, chunk)).plan(axis)


def _check_own_states(view: View) -> None:
    """Refuses a state that would change with each chunk, and in the original with each signal."""
    # A call with no inputs and no outputs only gives the variables their first values.
    writers = (n for n in view.main.nodes if not n.outputs and (n.inputs or not n.subgraphs))
    for node in (inner for each in (*view.live, *writers) for inner in each.with_inner_nodes()):
        if not node.outputs or (isinstance(node.op, ops.Recurrent) and not node.op.states):
            raise refusal(node, "It keeps its state inside the interpreter, out of reach.")


class _StreamPlanner:
    def __init__(self, signals: Signals) -> None:
        self._signals, self._windows = signals, WindowStreamer(signals)
        self._walk, self._view, self._build = signals.walk, signals.view, signals.build
        self._values = signals.view.analysis.values
        self._sizes: dict[Tensor, Size] = {}
        """Those of the old tensors that now hold a chunk."""

    def plan(self, axis: TimeAxis) -> tuple[Patch, Stream]:
        signals, analysis = self._signals, self._view.analysis
        needed = leading_to(self._walk.outputs.values())
        for count, track in enumerate(self._walk.tracks.values(), 1):
            if track not in signals.of and (track in needed or not track.node):
                self._add(track)
            # Counting at powers of two keeps this linear.
            if count.bit_count() == 1 or count == len(self._walk.tracks):
                self._check_size()
        outputs = [self._output(port, track) for port, track in self._walk.outputs.items()]
        stream = Stream(
            chunk=signals.chunk,
            grid=axis.grid,
            multiple=axis.multiple,
            sizes=axis.sizes,
            history=signals.history,
            inputs=[StreamInput(each.tensor.name, each.axis) for each in self._walk.inputs],
            valid=signals.valid.name if signals.valid else None,
            outputs=outputs,
            states=list(map(self._described, signals.states)),
        )
        given = {each.tensor for each in analysis.graph.inputs if not each.has_default}
        sizes = {
            tensor: analysis.true_size(tensor)
            for tensor in self._view.main.tensors.values()
            if (tensor.producer or tensor in given) and self._values[tensor].shape
        }
        if why := self._build.refusal(*signals.nodes):
            raise PadtoolError(why.message)
        patch = Patch(
            back=signals.nodes,
            inputs=[*filter(None, [signals.valid]), *(state.input for state in signals.states)],
            outputs=[state.output for state in signals.states],
            sizes=sizes | self._sizes,
            metadata=stream_metadata(stream),
            prunes=True,
        )
        return patch, stream

    def _check_size(self) -> None:
        if len(new_nodes(*self._signals.nodes)) > MOST_STREAMED_NODES:
            raise PadtoolError(
                f"the streamed model would have more than {MOST_STREAMED_NODES:,} nodes, which is "
                "padtool's limit"
            )

    def _add(self, track: Track) -> None:
        signals, node, tensor = self._signals, track.node, track.tensor
        if signals.chunk_of(track) > LARGEST_TABLE:
            raise PadtoolError(
                f"'{tensor.name}' would have more than {LARGEST_TABLE:,} cells in a chunk, "
                "which is padtool's limit; give a smaller --chunk"
            )
        if node is None:
            signals.of[track] = self._in_own_tensor(Signal(track, tensor, range(signals.chunk)))
            return
        if track.length == 0:
            raise refusal(node, "It leaves no cell along time.")
        if not track.sources and track.holds == "data":
            raise refusal(node, f"padtool cannot follow time into '{tensor.name}'.")
        signals.of[track] = signal = self._streamed(node, track)
        if not isinstance(data := signal.data, NewNode):
            return
        if isinstance(node.op, ops.Split) or any(map(self._walk.tracks.get, node.outputs[1:])):
            parts = self._parts(node, data, len(signal.cells))
            leads = self._parts(node, signal.lead, 1) if isinstance(signal.lead, NewNode) else {}
            for each, part in parts.items():
                signals.of[each] = replace(signal, track=each, data=part, lead=leads.get(each))
            return
        # Slices, masks and Concats may be shared, and so cannot be changed to write a name.
        is_own = (data.original is node or isinstance(data.op, ops.Reshape)) and not data.outputs
        is_own = is_own and all(data is not signals.of[each].data for each in track.sources)
        needs_cut = tensor.is_output and signal.cells != signals.one_chunk(signal)
        if is_own and tensor.graph is self._view.main and not needs_cut:
            data = replace(data, outputs=(tensor,))
            signals.of[track] = self._in_own_tensor(signal)
        signals.nodes.append(data)

    def _in_own_tensor(self, signal: Signal) -> Signal:
        tensor = signal.track.tensor
        self._sizes[tensor] = self._signals.size(signal.track, len(signal.cells))
        self._build.assume(tensor, self._sizes[tensor])
        return replace(signal, data=tensor)

    def _parts(self, node: Node, new: NewNode, cells: int) -> dict[Track, NewTensor]:
        """Lets one new node write several outputs, as a Split does."""
        signals, tracks = self._signals, list(map(self._walk.tracks.get, node.outputs))
        parts = {}
        for track in filter(None, tracks):
            if self._values[tensor := track.tensor].shape is None:
                raise refusal(node, f"The size of its part '{tensor.name}' is unknown.")
            name = signals.names.unused(f"{tensor.name}_chunk")
            parts[track] = NewTensor(name, signals.size(track, cells), tensor)
        signals.nodes.append(replace(new, outputs=tuple(parts[t] if t else None for t in tracks)))
        return parts

    def _output(self, port: Tensor, track: Track) -> StreamOutput:
        signals, signal = self._signals, self._signals.of[track]
        chunk, cells = signals.chunk_of(track), signals.one_chunk(signal)
        if signal.data is not port:
            assert port.producer
            data = signals.cut(signal, cells, port.producer).data
            self._sizes[port] = signals.size(track, chunk)
            # Writing a Slice or a mask once more costs what a copy would.
            if not isinstance(data, NewNode) or data.original:
                data = reshaped(data, self._sizes[port], port)
            signals.nodes.append(replace(data, like=port, outputs=(port,)))
        tail = signals.timing.tail(track)
        return StreamOutput(port.name, track.place.axis, chunk, -cells.start, tail)

    def _described(self, state: State) -> StreamState:
        like = state.input.like
        dtype = self._values[like].dtype if like else self._build.model.abilities.length_type
        if like and not dtype:
            raise PadtoolError(
                f"the element type of '{like.name}' is not known, and its state needs one. "
                "Export the model with the types of its inputs"
            )
        initial = int(state.initial) if dtype in (*INTEGERS, "bool") else float(state.initial)
        shape = tuple(length or 0 for length in state.input.size)
        return StreamState(state.input.name, state.output.name, shape, dtype, initial)

    def _streamed(self, node: Node, track: Track) -> Signal:
        if not track.sources:
            return self._from_length(node, track)
        match node.op, self._view.site(node), track.move:
            case ops.SpaceToBatch(), _, _:
                advice = "Make a dilated convolution of it with `padtool rewrite --to folded`."
                raise refusal(node, advice)
            case ops.Recurrent() as op, _, _ if track.sources[0].place.axis == op.time_axis:
                return self._recurrent(node, op, track)
            case ops.RunningSum() as op, _, _ if self._sums_time(node, track):
                return self._running_sum(node, op, track)
            case ops.Stft() | ops.Unfold() | ops.Fold(), _, Slide() | Spread() as move:
                return self._windows.frames(node, track, move)
            case ops.Prefix() as op, _, Slide():
                return self._windows.prefixed(node, op, track)
            case ops.Slice() as op, _, _:
                return self._slice(node, op, track)
            case ops.Resize() as op, _, Resample() as move:
                return self._windows.resize(node, op, track, move)
            case _, WindowSite() as site, Slide() | Spread() as move:
                return self._windows.window(site, track, move)
            case ops.Pad() as op, PadSite() as site, Slide() as move:
                return self._windows.pad(site, op, track, move)
            case ops.Concat() as op, _, Slide() as move:
                return self._padding_concat(node, op, track, move)
        return self._cell_by_cell(node, track)

    def _cell_by_cell(self, node: Node, track: Track) -> Signal:
        """Lets the inputs wait for the latest. A reshape may split or merge cells."""
        signals, op, rate = self._signals, node.op, track.rate / track.sources[0].rate
        sources = [signals.of[each] for each in track.sources]
        has_lead = rate == 1 and track.place.is_plain and all(s.lead is not None for s in sources)
        stop = math.floor(min(each.cells.stop for each in sources) * rate)
        cells = signals.up_to(track, stop, has_lead)
        read = range(math.floor(cells.start / rate), math.ceil(cells.stop / rate))
        cells = range(int(read.start * rate), cells.stop)
        divides = isinstance(op, ops.Elementwise) and op.divides
        divisor = self._view.origin(node.input(1)) if divides else None
        parts = {}
        for source in sources:
            # A divisor that waits starts as 1, since one infinity would spoil a calibration.
            start = 1 if source.track.tensor is divisor and not track.tensor.scale else None
            part = signals.cut(source, read, node, start)
            # Even at a scale of 1, runtimes read the neighbours in time, with a weight of 0.
            if isinstance(op, ops.Resize) and op.mode != "nearest":
                part = signals.without_nan(part)
            parts[source.track.tensor] = part.data
        result = signals.reemit.node(node, track.tensor, parts, {self._walk: len(cells)})
        if isinstance(op, ops.Elementwise):
            is_safe = op.stays_finite or abs(self._single_value(divisor) or 0) >= 1
        else:
            is_safe = not isinstance(op, ops.Normalize | ops.Reduce | ops.Pad)
        signal = Signal(track, result, cells, is_safe and all(each.is_finite for each in sources))
        if cells.start <= 0:
            return signal
        leads = {each.track.tensor: signals.lead_cell(each) for each in sources}
        return replace(signal, lead=signals.reemit.node(node, track.tensor, leads, {self._walk: 1}))

    def _slice(self, node: Node, op: ops.Slice, track: Track) -> Signal:
        signals, source = self._signals, self._signals.of[track.sources[0]]
        move = track.move if isinstance(track.move, Slide) else Slide(0)
        begin, step = signals.timing.begin(move), move.stride
        has_lead = source.lead is not None and track.place.is_plain
        cells = signals.up_to(track, (source.cells.stop + begin - 1) // step + 1, has_lead)
        cells = cells if track.move else source.cells
        source = signals.cut(source, signals.timing.read(move, cells), node)

        def sliced(data: Data, step: int, count: int) -> Data:
            cuts = {source.track.place.axis: slice(0, None, step)}
            data = signals.reemit.slice(node, op, data, cuts)
            return signals.reemit.sized(data, track.tensor, {self._walk: count})

        lead = source.lead if cells.start > 0 else None
        lead = sliced(lead, 1, 1) if isinstance(lead, Data) else lead
        return Signal(track, sliced(source.data, step, len(cells)), cells, source.is_finite, lead)

    def _padding_concat(self, node: Node, op: ops.Concat, track: Track, move: Slide) -> Signal:
        source, inputs = self._signals.of[track.sources[0]], self._view.inputs(node)
        fills = {self._single_value(each) for each in inputs if each is not source.track.tensor}
        is_plain = op.activation == "none" and op.operands == ops.EVERY
        is_plain &= all(each and each.encoding == track.tensor.encoding for each in inputs)
        if not is_plain or len(fills) > 1 or (fill := fills.pop()) is None:
            raise refusal(node, "It appends cells to the signal that are not one constant.")
        return self._windows.shifted(node, source, track, move, fill)

    def _recurrent(self, node: Node, op: ops.Recurrent, track: Track) -> Signal:
        """Streams a forward RNN, GRU or LSTM, whose last state becomes the next run's first."""
        signals, build, time = self._signals, self._build, op.time_axis
        if op.lengths and (tensor := node.input(op.lengths.at)):
            lengths = self._values[tensor].data
            if lengths is None or set(lengths.flat) != {track.length}:
                raise refusal(node, "Its sequence_lens can be other than the whole length.")
        size = tuple(n for at, n in enumerate(signals.size(track, 1)) if at != track.place.axis)

        def run(data: Data, before: Sequence[Data], after: Sequence[NewTensor]) -> NewNode:
            given: dict[int, Data | None] = {0: data, **dict(zip(op.states, before, strict=True))}
            if op.lengths:
                given[op.lengths.at] = None
            output = signals.size(track, build.size(data)[time] or 0)
            new = signals.reemit.with_inputs(node, given, output, {})
            signals.nodes.append(replace(new, outputs=(None, *after)))
            return signals.nodes[-1]

        def first_state(place: int, start: float | None) -> Data:
            own = signals.reemit.operand(node, node.input(place), {}) if start is None else None
            return own or build.stored(np.full([n or 0 for n in size], start), track.tensor)

        source, chunk = signals.of[track.sources[0]], signals.chunk_of(track)
        cells = signals.one_chunk(source)
        data = signals.cut(source, cells, node).data
        numbers = (self._single_value(t) if t else 0 for t in map(node.input, op.states))
        starts = [n if n is not None and math.isfinite(n) else None for n in numbers]
        states = [signals.add_state(size, track.tensor, start or 0) for start in starts]
        now: Sequence[Data] = [state.input for state in states]
        # The first real cell can fall inside a chunk. The layer starts anew there.
        parts, (chunks, lead) = [], divmod(-cells.start, chunk)
        if lead:
            names = (signals.names.unused(f"{node.name}_state") for _ in states)
            between = [NewTensor(name, size, track.tensor) for name in names]
            parts.append(run(build.slice(data, {time: slice(lead)}), now, between))
            now = between
        if cells.start or None in starts:
            is_first = signals.in_first_runs(chunks + 1)
            pairs = zip(map(first_state, op.states, starts), now, strict=True)
            now = [signals.masks.where(is_first, *pair) for pair in pairs]
        rest = build.slice(data, {time: slice(lead, None)})
        parts.append(run(rest, now, [state.output for state in states]))
        return Signal(track, build.concat(parts, track.place.axis), cells)

    def _sums_time(self, node: Node, track: Track) -> bool:
        return self._view.analysis.routes(node)[0][track.place.axis].reason is RUNNING_SUM

    def _running_sum(self, node: Node, op: ops.RunningSum, track: Track) -> Signal:
        """Puts the sum so far in front of each chunk, so the cells add up in the same order."""
        signals, build, time = self._signals, self._build, track.place.axis
        if track.tensor.scale or not track.place.is_plain:
            raise refusal(node, "Its sums are quantised, or run over time and another axis.")
        source, chunk = signals.of[track.sources[0]], signals.chunk_of(track)
        cells = signals.one_chunk(source)
        data = signals.padded(
            signals.cut(source, cells, node), cells, 0, Ends(True, False), node
        ).data
        state = signals.add_state(signals.size(track, 1), track.tensor, 0)
        # Only the sum for one more cell includes the last of the chunk.
        joined = build.concat([state.input, data, *[state.input] * op.is_exclusive], time)
        sums = signals.reemit.with_inputs(node, {0: joined}, build.size(joined), {})
        signals.hand_on(state, build.slice(sums, {time: slice(-1, None)}))
        return Signal(track, build.slice(sums, {time: slice(1, chunk + 1)}), cells)

    def _from_length(self, node: Node, track: Track) -> Signal:
        """Streams positions, or a tensor that is the same all along time."""
        signals, build, chunk = self._signals, self._build, self._signals.chunk_of(track)
        reemit, terms, extent = signals.reemit, signals.terms, {self._walk: chunk}
        if not track.positions:
            data = reemit.operand(node, track.tensor, extent)
            assert data
            is_finite = math.isfinite(self._single_value(track.tensor) or math.nan)
            return Signal(track, data, range(chunk), is_finite)
        start, step, table, axis = track.positions
        places = terms.numbered(range(chunk)) + signals.counter(chunk)
        places = places.at_most(most_positions(track, self._values) - 1)
        if rows := reemit.operand(node, table, {}):
            data = build.gather(rows, axis, (places * int(step) + int(start)).data)
            if isinstance(node.op, ops.Slice):
                data = reemit.slice(node, node.op, data, {axis: slice(None)})
        else:
            numbers = terms.of(terms.typed(places, track.tensor))
            data = terms.typed(numbers * step + start, track.tensor)
        return Signal(track, reemit.sized(data, track.tensor, extent), range(chunk), not table)

    def _single_value(self, tensor: Tensor | None) -> float | None:
        """Finds the number in each cell of a tensor, if that is known and the same."""
        seen = set[Tensor]()
        while (tensor := self._view.origin(tensor)) and tensor not in seen:
            seen.add(tensor)
            content, node = self._values[tensor].constant, tensor.producer
            content = self._build.model.content(tensor) if content is None else content
            if content is not None:
                found = np.unique(content)
                return found.item() if found.size == 1 else None
            if node and isinstance(node.op, ops.Full):
                if not isinstance(node.op.value, ops.Input):
                    return next(iter(node.op.value), None)
                tensor = node.input(node.op.value.at)
            elif node and isinstance(node.op, _KEEPS_VALUES) and node.keeps_encoding:
                tensor = node.data
            else:
                break
        return None
