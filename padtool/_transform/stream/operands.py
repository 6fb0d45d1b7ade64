"""The inputs of a node that do not pass in chunks, as the streamed model has them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from padtool._analysis.axes.tracks import Track
from padtool._analysis.axes.walk import Walk
from padtool._core import lengths
from padtool._core.geometry import Size
from padtool._core.lengths import Length
from padtool._core.limits import LONGEST_CHAIN
from padtool._core.work import spend
from padtool._formats.model import Model
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.patch import Data, NewNode, Stored
from padtool._graph.values import PLAIN_TYPES
from padtool._transform.stream.time_axis import Unstreamable

_KEEPS_VALUES = ops.Rearrange | ops.Expand | ops.Tile
_FROM_LENGTH = "Another of its inputs is computed from the length of the signal."


class Operands:
    def __init__(self, model: Model, walk: Walk) -> None:
        self._model, self._walk, self.values = model, walk, walk.graph.analysis.values
        self._from_shapes = set[Tensor | None]()
        """Computed from the shape of a tensor that now passes in chunks."""
        for node in walk.graph.main.order:
            read = {tensor for each in node.with_inner_nodes() for tensor in each.inputs}
            asks_shape = isinstance(node.op, ops.ShapeOf) and node.data in walk.dependent
            if asks_shape or not self._from_shapes.isdisjoint(read):
                self._from_shapes.update(t for t in node.outputs if t and t not in walk.dependent)
        self._made: dict[tuple[Tensor, int], Data] = {}

    def of(
        self, reader: Node, tensor: Tensor | None, cells: int = 0, depth: int = 0
    ) -> Data | None:
        """One that was as long as the signal is now as long as `cells`."""
        if tensor in self._walk.dependent:
            raise Unstreamable(
                reader, f"It reads '{tensor and tensor.name}', which has no time axis."
            )
        if tensor is None or tensor not in self._from_shapes:
            return tensor
        if (tensor, cells) not in self._made:
            self._made[tensor, cells] = self._rebuilt(reader, tensor, cells, depth)
        return self._made[tensor, cells]

    def _rebuilt(self, reader: Node, tensor: Tensor, cells: int, depth: int) -> Data:
        value, node = self.values[tensor], tensor.producer
        if value.data is not None:
            numbers = self._with_time(reader, value.data.ravel().tolist(), cells)
            content = np.array(numbers, PLAIN_TYPES[value.dtype]).reshape(value.data.shape)
            return Stored(content, tensor)
        is_plain = node and not node.subgraphs and len(node.outputs) == 1
        if depth >= LONGEST_CHAIN:
            raise Unstreamable(
                reader,
                f"An operand is computed from the length by more than {LONGEST_CHAIN} operators "
                "in a row, which is padtool's limit.",
            )
        spend(20)
        if not node or not is_plain or value.shape is None:
            raise Unstreamable(reader, _FROM_LENGTH)
        inputs = tuple(self.of(reader, each, cells, depth + 1) for each in node.inputs)
        size = tuple(map(int, self._with_time(reader, value.shape, cells)))
        return NewNode(node.op, inputs, size, tensor, node)

    def _with_time(self, reader: Node, numbers: Sequence[object], cells: int) -> list[float]:
        found = [cells if cells and isinstance(n, Length) else n for n in numbers]
        if len(fixed := [n for n in found if isinstance(n, int | float)]) < len(found):
            raise Unstreamable(reader, _FROM_LENGTH)
        return fixed

    def size(self, track: Track, cells: int) -> Size:
        """Of the track's tensor, with that many cells of time."""
        dims, axis = self.values[track.tensor].dims, track.place.axis
        # Other axes may be merged with it.
        merged = lengths.factored(dims[axis])[0] // lengths.factored(track.length)[0]
        size = *lengths.known(dims[:axis]), merged * cells, *lengths.known(dims[axis + 1 :])
        if None in size and track.node:
            raise Unstreamable(track.node, "Another axis of its output changes with the length.")
        return size

    def single_value(self, tensor: Tensor | None) -> float | None:
        """The number in each of its cells, if that is known and the same."""
        seen = set[Tensor]()
        while tensor and tensor not in seen:
            spend(10)
            seen.add(tensor)
            content, node = self.values[tensor].constant, tensor.producer
            content = self._model.content(tensor) if content is None else content
            if content is not None:
                found = np.unique(content)
                return found.item() if found.size == 1 else None
            if node and isinstance(node.op, ops.Full) and not isinstance(node.op.value, ops.Input):
                return next(iter(node.op.value), None)
            if node and isinstance(node.op, ops.Full):
                tensor = node.input(1)
            else:
                is_kept = node and isinstance(node.op, _KEEPS_VALUES) and node.keeps_encoding
                tensor = node.data if node and is_kept else None
        return None
