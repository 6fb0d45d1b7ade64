"""Plans the streamed model: each node on chunks, with the states and masks that it needs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from padtool._analysis.axes.measure import leading_to
from padtool._analysis.axes.tracks import Track
from padtool._core.errors import PadtoolError
from padtool._core.geometry import Size
from padtool._core.limits import LARGEST_CHUNK
from padtool._core.streams import Stream, StreamInput, StreamOutput, StreamState
from padtool._core.work import spend
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.patch import Data, NewNode, NewTensor, Rebuild, new_nodes
from padtool._graph.values import INTEGERS
from padtool._transform.stream.context import Context
from padtool._transform.stream.nodes import reshaped, streamed
from padtool._transform.stream.signals import Signal
from padtool._transform.stream.states import State
from padtool._transform.stream.time_axis import Unstreamable


class LongChunk(PadtoolError):
    """A tensor would pass the limit on a chunk."""


class Planner:
    def __init__(self, at: Context) -> None:
        self._at, self._walk, self._main = at, at.walk, at.walk.graph.main
        self._sizes: dict[Tensor, Size] = {}
        self._splits: dict[Node, Signal] = {}
        self._parts: dict[Tensor, NewTensor] = {}

    def plan(self) -> tuple[Rebuild, Stream]:
        at, walk = self._at, self._walk
        for port, _ in walk.graph.outputs:
            if port not in walk.outputs or not port.producer:
                raise PadtoolError(
                    f"the output '{port.name}' is not computed along time, so it has no chunks. "
                    "Remove it from the model's outputs"
                )
        names = Counter(tensor.name for tensor in self._main.tensors.values())
        for port in filter(None, (*self._main.inputs, *self._main.outputs)):
            if names[port.name] > 1:
                raise PadtoolError(
                    f"several tensors are called '{port.name}', and a stream is driven by the "
                    "names of its inputs and outputs. Export the model with its names"
                )
        needed = leading_to(walk.outputs.values())
        for track in (track for track in walk.tracks.values() if track in needed or not track.node):
            at.signal_of[track] = self._signal(track)
        outputs = [self._output(port, track) for port, track in walk.outputs.items()]
        states = at.states.all
        stream = Stream(
            *(at.chunk, at.timing.grid, at.timing.multiple, at.timing.sizes, at.signals.history),
            [StreamInput(each.tensor.name, each.axis) for each in walk.inputs],
            at.states.valid.name if at.states.valid else None,
            outputs,
            list(map(self._record, states)),
        )
        return self._rebuild(states), stream

    def _signal(self, track: Track) -> Signal:
        at, node = self._at, track.node
        if at.signals.chunk_of(track) > LARGEST_CHUNK:
            raise LongChunk(
                f"'{track.tensor.name}' would have more than {LARGEST_CHUNK:,} cells in a chunk, "
                "which is padtool's limit; give a smaller --chunk"
            )
        if node is None:
            return self._named(Signal(track, track.tensor, range(at.chunk)))
        if track.length == 0:
            raise Unstreamable(node, "It leaves no cell along time.")
        spend(40 * len(at.values[track.tensor].dims))
        if not track.sources:
            raise Unstreamable(node, f"padtool cannot follow time into '{track.tensor.name}'.")
        if isinstance(node.op, ops.Split) or any(t in self._walk.tracks for t in node.outputs[1:]):
            return self._one_of_several(node, track)
        signal = streamed(at, node, track)
        data = signal.data
        if not isinstance(data, NewNode):
            return signal
        # Slices, masks and Concats may be shared, and so cannot be changed to write a name.
        is_own = (data.original is node or isinstance(data.op, ops.Reshape)) and not data.outputs
        is_own = is_own and all(data is not at.signal_of[each].data for each in track.sources)
        if not is_own or (
            track.tensor.is_output and len(signal.cells) > at.signals.chunk_of(track)
        ):
            at.states.nodes.append(data)
            return signal
        at.states.nodes.append(replace(data, outputs=(track.tensor,)))
        return self._named(signal)

    def _named(self, signal: Signal) -> Signal:
        tensor = signal.track.tensor
        self._sizes[tensor] = self._at.operands.size(signal.track, len(signal.cells))
        self._at.build.assume(tensor, self._sizes[tensor])
        return replace(signal, data=tensor)

    def _one_of_several(self, node: Node, track: Track) -> Signal:
        """For a node with time in several outputs, such as a Split. One new node writes all."""
        at = self._at
        if node not in self._splits:
            self._splits[node] = first = streamed(at, node, track)
            assert isinstance(first.data, NewNode)
            timed = (each for each in node.outputs if each and each in self._walk.tracks)
            self._parts |= {each: self._part(each, first) for each in timed}
            parts = tuple(each and self._parts.get(each) for each in node.outputs)
            at.states.nodes.append(replace(first.data, outputs=parts))
        return replace(self._splits[node], track=track, data=self._parts[track.tensor])

    def _part(self, tensor: Tensor, first: Signal) -> NewTensor:
        if self._at.values[tensor].shape is None:
            assert tensor.producer
            raise Unstreamable(tensor.producer, f"The size of its part '{tensor.name}' is unknown.")
        size = self._at.operands.size(self._walk.tracks[tensor], len(first.cells))
        return NewTensor(self._at.names.unused(f"{tensor.name}_chunk"), size, tensor)

    def _output(self, port: Tensor, track: Track) -> StreamOutput:
        at, signal = self._at, self._at.signal_of[track]
        chunk = at.signals.chunk_of(track)
        cells = at.signals.up_to(track, min(signal.cells.stop, chunk))
        if signal.data is not port:
            assert port.producer
            data = at.signals.cut(signal, cells, port.producer).data
            self._sizes[port] = size = at.operands.size(track, chunk)
            # Writing a Slice or a mask once more costs what a copy would.
            is_cheap = isinstance(data, NewNode) and not data.original
            last = data if is_cheap and isinstance(data, NewNode) else reshaped(data, size, track)
            at.states.nodes.append(replace(last, like=port, outputs=(port,)))
        return StreamOutput(port.name, track.place.axis, chunk, -cells.start, at.timing.tail(track))

    def _record(self, state: State) -> StreamState:
        like = state.input.like
        dtype = self._at.values[like].dtype if like else self._at.model.abilities.length_type
        if like and not dtype:
            raise PadtoolError(
                f"the element type of '{like.name}' is not known, and its state needs one. "
                "Export the model with the types of its inputs"
            )
        initial = int(state.initial) if dtype in (*INTEGERS, "bool") else float(state.initial)
        shape = tuple(length or 0 for length in state.input.size)
        return StreamState(state.input.name, state.output.name, shape, dtype, initial)

    def _rebuild(self, states: Sequence[State]) -> Rebuild:
        at, main = self._at, self._main
        nodes, read = _used(at.states.nodes, [*self._walk.outputs, *(s.output for s in states)])
        written = {tensor for node in nodes for tensor in node.outputs}
        kept = set[Node]()
        for node in reversed(main.order):
            is_read = any(t in read and t not in written for t in filter(None, node.outputs))
            if is_read or is_set_up(node):
                kept.add(node)
                read.update(tensor for each in node.with_inner_nodes() for tensor in each.inputs)
        given = {each.tensor for each in at.analysis.graph.inputs if not each.has_default}
        stays = read | written | given | {tensor for node in kept for tensor in node.outputs}
        sizes = {
            tensor: at.analysis.true_size(tensor)
            for tensor in main.tensors.values()
            if tensor in stays and (tensor.producer or tensor in given) and at.values[tensor].shape
        }
        return Rebuild(
            back=nodes,
            removed_nodes=set(main.nodes) - kept,
            removed_tensors={
                t for t in main.tensors.values() if t not in stays and (t.producer or t.readers)
            },
            inputs=[*filter(None, [at.states.valid]), *(state.input for state in states)],
            outputs=[state.output for state in states],
            sizes=sizes | {tensor: size for tensor, size in self._sizes.items() if tensor in stays},
        )


def is_set_up(node: Node) -> bool:
    """Whether it is TFLite's CALL_ONCE, which gives the variables their values."""
    return bool(node.subgraphs) and not node.inputs and not node.outputs


def _used(
    nodes: Sequence[NewNode], outputs: Sequence[Data]
) -> tuple[list[NewNode], set[Data | None]]:
    """The nodes on which the outputs depend, in order, and all that those read."""
    read, used = set[Data | None](outputs), []
    for node in reversed(new_nodes(*nodes)):
        if node in read or not read.isdisjoint(filter(None, node.outputs)):
            read.update(node.inputs)
            used.append(node)
    return used[::-1], read
