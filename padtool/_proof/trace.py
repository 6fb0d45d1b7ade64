"""Follows the cells of a source tensor through the nodes behind it, at one size."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from padtool._analysis.analysis import Analysis
from padtool._analysis.constants import is_computed, output_values
from padtool._analysis.fills import (
    ZERO,
    Fill,
    FixedFill,
    RunTimeFill,
    fill_behind,
    is_dynamic,
    is_lowest_finite,
    keeps_order,
    treats_cells_alike,
    wrapped_fill,
)
from padtool._analysis.rules.facts import Cut, output_shapes
from padtool._analysis.rules.layout import permutation
from padtool._analysis.rules.pads import read_pad
from padtool._analysis.rules.slices import index_of
from padtool._analysis.sites import PadSite, WindowSite
from padtool._core.errors import Unknown
from padtool._core.lengths import Dim, Length, fixed, slope
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.values import FLOATS, INTEGERS, Array, Operands, Value, Values, lowest
from padtool._proof.cells import (
    NOTHING,
    Cells,
    CellStep,
    Combination,
    Line,
    Taps,
    TooSmall,
    TracedFill,
    joined,
)
from padtool._proof.reference import sampled_places
from padtool._proof.signs import LowerBounds

_T = TypeVar("_T")
_Tensors = Sequence[Tensor | None]
_VERY_LONG = 1 << 24
"""A bound beyond it is an exporter's way to say "to the end"."""
_BLOCK_MAKERS = ops.TileOp | ops.Expand | ops.Full
_CONVERTERS = ops.Quantize | ops.Cast
_FUNCTIONS = ops.Elementwise | ops.Clip
_MOVERS = ops.Slice | ops.Gather | ops.SpaceToBatch | ops.Permute | ops.Identity | ops.Reshaping
TRACED = ops.WindowOp | ops.Pad | ops.Concat | ops.Resize | _MOVERS | _CONVERTERS | _FUNCTIONS
"""The operators that cells are followed through."""


class Region(NamedTuple):
    """The nodes between two tensors."""

    source: Tensor
    sink: Tensor
    nodes: list[Node]
    """The nodes that handle its cells, in running order."""
    program: list[Node]
    """The same, with the nodes that compute amounts and bounds for them."""


class _Block(NamedTuple):
    """A tensor that holds one value."""

    shape: tuple[int, ...]
    fill: TracedFill


class Tracer:
    """Traces regions of one model. Its methods raise `Unknown` for what it cannot follow."""

    def __init__(
        self,
        analysis: Analysis,
        content: Callable[[Tensor], Array | None],
        label: Callable[[Node], Hashable] = lambda node: node.settings(),
    ) -> None:
        """`content` reads a constant, and `label` tells operators apart, whatever their pads."""
        self.analysis, self._values, self._origin = analysis, analysis.values, analysis.view.origin
        self._read, self.label, self._bounds = content, label, LowerBounds(analysis)
        self._arithmetic: dict[Hashable, object] = {}
        self._found: dict[Tensor | None, Cells | _Block] = {}
        self._lengths: dict[Tensor | None, Value] = {}

    def region(self, source: Tensor, sink: Tensor) -> Region:
        source, sink = self._origin(source), self._origin(sink)
        first, last = source.producer, sink.producer
        # Most regions are one window, which needs no search.
        if last and isinstance(last.op, ops.WindowOp) and last.data is source and is_in_order(last):
            nodes = [last]
            return Region(source, sink, nodes, nodes)

        def data_makers(tensors: _Tensors) -> Iterable[Node]:
            for tensor in map(self._origin, tensors):
                if tensor is source or (tensor and _is_stored(tensor)):
                    continue
                node = tensor.producer if tensor else None
                is_near = node and first and node.graph is first.graph
                if not node or (first and is_near and node.position <= first.position):
                    raise Unknown("its nodes do not lead from its input to its output")
                if not is_in_order(node):
                    raise Unknown(f"'{node.name}' would run before its input is there")
                yield node

        nodes = _in_running_order(data_makers([sink]), lambda n: data_makers(self._data(n)))
        if not any(map(self._length_makers, nodes)):
            return Region(source, sink, nodes, nodes)
        inside = set(nodes)

        def makers(node: Node) -> list[Node]:
            if node in inside:
                return [*data_makers(self._data(node)), *self._length_makers(node)]
            if not isinstance(node.op, ops.ShapeOf):
                return self._computing(node.inputs)
            measured = self.analysis.view.producer(node.data)
            return [measured] if measured in inside and measured else []

        return Region(source, sink, nodes, _in_running_order(nodes[-1:], makers))

    def _data(self, node: Node) -> _Tensors:
        """Lists the operands whose cells a node takes."""
        op = node.op
        if isinstance(op, ops.WindowOp):
            return (node.input(op.data),)
        if isinstance(op, ops.Concat):
            return node.inputs
        if isinstance(op, _BLOCK_MAKERS):
            return ()
        if not isinstance(op, TRACED):
            raise Unknown(f"{node.op_name} '{node.name}' cannot be followed")
        if not isinstance(op, ops.Elementwise):
            return (node.data,)
        given = ((t, self._values[t]) for t in node.inputs[op.operands] if t and not t.is_stored)
        computed = [(tensor, value.shape) for tensor, value in given if value.constant is None]
        # A computed operand with one number for each channel is a parameter, such as a scale.
        wide = [tensor for tensor, shape in computed if shape is None or set(shape[:-1]) - {1}]
        return wide if len(wide) == 1 else [tensor for tensor, _ in computed]

    def _length_makers(self, node: Node) -> list[Node]:
        if isinstance(node.op, ops.WindowOp):
            return []
        return self._computing(
            [t for at, t in enumerate(node.inputs) if at not in node.data_inputs]
        )

    def _computing(self, tensors: _Tensors) -> list[Node]:
        """Lists the nodes of shape arithmetic that give those of these tensors that can vary."""
        varying = (t for t in tensors if self._values[t].constant is None)
        nodes = filter(None, map(self.analysis.view.producer, varying))
        return [n for n in nodes if is_computed(n.op) or isinstance(n.op, ops.Pad)]

    def trace(self, region: Region, shape: Sequence[int]) -> Cells:
        """Gives the sink's cells for a source of this shape, or raises `TooSmall`."""
        self._source, self._shape = region.source, shape
        self._found, self._lengths = {region.source: Cells.of_source(tuple(shape))}, {}
        inside = None if region.program is region.nodes else set(region.nodes)
        for node in region.program:
            if inside is None or node in inside:
                self._found[node.output] = self._through(node)
            else:
                self._lengths.update(zip(node.outputs, self._computed(node), strict=False))
        return self._cells(region.sink, may_be_scaled=True)

    def _through(self, node: Node) -> Cells | _Block:
        op, site = node.op, self.analysis.site_of.get(node)
        if isinstance(site, WindowSite):
            return self._window(site)
        if isinstance(site, PadSite):
            return self._pad(site)
        if isinstance(op, _BLOCK_MAKERS):
            return self._block(node)
        if isinstance(op, ops.Concat):
            return self._concat(node, op)
        if isinstance(op, _CONVERTERS) or is_dynamic(node):
            return self._converted(node)
        if isinstance(op, _FUNCTIONS):
            return self._function(node)
        if isinstance(op, ops.Resize):
            return self._resized(node, op)
        if not node.keeps_encoding:
            raise Unknown(f"'{node.name}' would change what its bytes mean")
        return self._moved(node, self._cells(node.data))

    def _cells(self, tensor: Tensor | None, may_be_scaled: bool = False) -> Cells:
        cells = self._found.get(self._origin(tensor))
        if not isinstance(cells, Cells):
            raise Unknown("its nodes do not lead from its input to its output")
        if cells.factors is not None and not may_be_scaled:
            raise Unknown("its cells change again after they are multiplied")
        return cells

    def _operands(self, node: Node) -> list[Value]:
        """Gives what is known of a node's inputs at the size that is being traced."""
        found = []
        for tensor in map(self._origin, node.inputs):
            value = self._lengths.get(tensor) or self._values[tensor]
            if value.data is None and (traced := self._found.get(tensor)):
                value = Value(value.dtype, traced.shape)
            elif isinstance(node.op, ops.ShapeOf) and value.shape:
                value = Value(value.dtype, tuple(map(self._at_size, value.shape)))
            elif value.data is not None and value.constant is None:
                cells = list(map(self._at_size, value.data.flat))
                is_fixed = value.dtype and all(isinstance(cell, int) for cell in cells)
                dtype = value.dtype if is_fixed else object
                value = Value.holding(value.dtype, np.array(cells, dtype).reshape(value.data.shape))
            found.append(value)
        return found

    def _at_size(self, number: Dim) -> Dim:
        """Works out a length from outside the region, if it is linear in one of the source's."""
        for dim, length in zip(self._values[self._source].shape or (), self._shape, strict=False):
            is_tied = isinstance(number, Length) and isinstance(dim, Length)
            if is_tied and slope(dim):
                times, parts = (slope(number) / slope(dim)).as_integer_ratio()
                rest = number * parts - dim * times
                if isinstance(rest, int) and (length * times + rest) % parts == 0:
                    return (length * times + rest) // parts
        return number

    def _computed(self, node: Node) -> list[Value]:
        if isinstance(node.op, ops.Pad):
            return self._worked_out(node, self._read_pad)[1]
        return self._worked_out(node, output_values)

    def _worked_out(self, node: Node, rule: Callable[[Operands], _T]) -> _T:
        """Applies a rule, once for each operator and operands: layers repeat their arithmetic."""
        operands = self._operands(node)
        contents = [
            (x.dtype, x.shape, x.data if x.data is None else tuple(x.data.flat)) for x in operands
        ]
        key = rule, node.op, self._values[node.output].dtype, len(node.outputs), *contents
        if key not in self._arithmetic:
            self._arithmetic[key] = rule(Operands(node, operands))
        return self._arithmetic[key]  # type: ignore[return-value]

    def _read_pad(self, x: Operands) -> tuple[PadSite, list[Value]]:
        assert isinstance(x.node.op, ops.Pad)
        values = Values(self._values)
        values.update(zip(x.node.inputs, x.inputs, strict=True))
        return read_pad(x.node, x.node.op, values)

    def _output_shape(self, node: Node) -> tuple[int, ...]:
        return tuple(fixed(self._worked_out(node, output_shapes)[0]))

    def _content(self, tensor: Tensor | None) -> Array:
        content = self._values[tensor].constant
        if content is None and tensor:
            content = self._read(self._origin(tensor))
        if content is None:
            raise Unknown("an operand is no constant")
        return content

    def _moved(self, node: Node, cells: Cells) -> Cells:
        match op := node.op:
            case ops.Identity():
                return cells
            case ops.Reshape() | ops.Flatten() | ops.Squeeze() | ops.Unsqueeze():
                return cells.reshaped(self._output_shape(node))
            case ops.Permute():
                x = Operands(node, self._operands(node))
                order = permutation(op, x, len(cells.lines))
                return cells._replace(lines=tuple(cells.lines[axis] for axis in order))
            case ops.SpaceToBatch():
                return self._blocked(node, op, cells)
            case ops.Gather() if len(self._output_shape(node)) == len(cells.lines):
                at, places = op.axis % len(cells.lines), self._content(node.input(1))
                length = cells.lines[at].length
                if op.batch_axes or places.ndim != 1 or places.dtype.kind != "i":
                    raise Unknown(f"'{node.name}' does more than pick cells of one axis")
                if np.any((places < -length) | (places >= length)):
                    raise TooSmall("it takes cells past the end")
                return cells.with_line(at, cells.lines[at].taken(places % max(length, 1)))
            case ops.Slice():
                index = index_of(op, Operands(node, self._operands(node)))
                cuts = [cut for cut in index if isinstance(cut, Cut)]
                if len(cuts) == len(index) == len(cells.lines):
                    return cells._replace(lines=tuple(map(_cut, cells.lines, cuts)))
        raise Unknown(f"{node.op_name} '{node.name}' cannot be followed")

    def _blocked(self, node: Node, op: ops.SpaceToBatch, cells: Cells) -> Cells:
        x = Operands(node, self._operands(node))
        blocks, amounts = x.integers(ops.Input(1)), x.integers(ops.Input(2))
        is_sound = 2 * len(blocks) == len(amounts) and min(blocks, default=0) > 0
        if not is_sound or len(blocks) >= len(cells.lines):
            raise Unknown(f"the blocks of '{node.name}' do not suit its data")
        fill = NOTHING
        if not op.is_inverse:
            cells, fill = cells.with_fill(TracedFill(_zero_of(node.output)))
        for at, block in enumerate(blocks, start=1):
            line, (begin, end) = cells.lines[at], amounts[2 * at - 2 : 2 * at]
            if op.is_inverse:
                line = line.interleaved(block).cropped(begin, end)
            else:
                line = line.padded((begin, end), "constant", fill).split(block)
            cells = cells.with_line(at, line)
        return cells

    def _pad(self, site: PadSite) -> Cells:
        node, cells, pads = site.node, self._cells(site.node.data), site.pads
        if pads is None or None in pads:
            pads = self._worked_out(node, self._read_pad)[0].pads
        amounts = [pair for pair in pads or () if pair]
        if site.obstacle or not site.mode or len(amounts) != len(cells.lines):
            raise Unknown(f"the pads of '{node.name}' do not follow from the size of its input")
        if not node.keeps_encoding and node.data:
            cells = self._with_step(cells, node, node.data, node.output and node.output.encoding)
        fill, lines = NOTHING, list(cells.lines)
        if site.mode == "constant" and any(max(pair) > 0 for pair in amounts):
            tensor = node.input(2)
            value = wrapped_fill(tensor, self._values) if tensor else site.fill
            cells, fill = cells.with_fill(self._as_stored(value, tensor, node.output))
        spare = {"reflect": 1, "symmetric": 0}.get(site.mode)
        for at, pair in enumerate(amounts):
            if any(pair):
                kept = lines[at].length + min(pair[0], 0) + min(pair[1], 0)
                is_open = site.input_size and site.input_size[at] is None
                if is_open and spare is not None and max(pair) > kept - spare:
                    raise TooSmall("runtimes do not mirror an axis twice")
                lines[at] = lines[at].padded(pair, site.mode, fill)
        return cells._replace(lines=tuple(lines))

    def _as_stored(self, fill: Fill, given: Tensor | None, padded: Tensor | None) -> TracedFill:
        """Describes the fill that the tensor `given` puts into `padded`."""
        dtype = self._values[padded].dtype
        if isinstance(fill, RunTimeFill):
            while given and given.name != fill.name and given.producer:
                given = given.producer.data
            return TracedFill(fill, tensor=given)
        if isinstance(fill, FixedFill) and fill.value and dtype in FLOATS:
            with np.errstate(over="ignore"):
                fill = FixedFill(np.array(fill.value, dtype).item())
        return TracedFill(fill, is_lowest=fill == FixedFill(lowest(dtype)))

    def _block(self, node: Node) -> _Block:
        value = node.op.value if isinstance(node.op, ops.Full) else ops.Input(0)
        cell = node.input(value.at) if isinstance(value, ops.Input) else None
        if isinstance(value, tuple) and len(value) == 1:
            fill: Fill = FixedFill(value[0])
        elif cell and node.output and set(self._values[cell].dims) <= {1}:
            if cell.encoding != node.output.encoding:
                raise Unknown(f"'{node.name}' would change what its bytes mean")
            maker = cell.producer
            is_reshaped = maker and isinstance(maker.op, ops.Reshape)
            cell = maker.data if maker and maker.data and is_reshaped else cell
            fill = wrapped_fill(cell, self._values)
        else:
            raise Unknown(f"'{node.name}' repeats more than one value")
        return _Block(self._output_shape(node), self._as_stored(fill, cell, node.output))

    def _part(self, tensor: Tensor | None) -> Cells | _Block:
        tensor = self._origin(tensor)
        if tensor and tensor not in self._found and _is_stored(tensor):
            content = self._content(tensor)
            first = content.flat[:1] if content.size else np.zeros(1)
            if (
                content.dtype.kind not in "biuf"
                or content.tobytes() != first.tobytes() * content.size
            ):
                raise Unknown(f"'{tensor.name}' holds more than one value")
            fill = self._as_stored(FixedFill(first.item()), None, tensor)
            self._found[tensor] = _Block(content.shape, fill)
        part = self._found.get(tensor)
        return part if isinstance(part, _Block) else self._cells(tensor)

    def _concat(self, node: Node, op: ops.Concat) -> Cells | _Block:
        tensors = [tensor for tensor in (*node.inputs, node.output) if tensor]
        types = {self._values[tensor].dtype for tensor in tensors} - {""}
        is_plain = op.activation == "none" and op.operands == ops.EVERY
        if not is_plain or len({tensor.encoding for tensor in tensors}) > 1 or len(types) > 1:
            raise Unknown(f"'{node.name}' would change what its bytes mean")
        parts = list(map(self._part, node.inputs))
        shape = self._output_shape(node)
        axis = op.axis % len(shape)
        if len({(*part.shape[:axis], *part.shape[axis + 1 :]) for part in parts}) > 1:
            raise Unknown(f"'{node.name}' joins parts that do not fit")
        if not (data := [part for part in parts if isinstance(part, Cells)]):
            fills = [part.fill for part in parts if isinstance(part, _Block)]
            if not all(fill.is_like(fills[0]) and fill.tensor is fills[0].tensor for fill in fills):
                raise Unknown(f"'{node.name}' holds more than one value")
            return _Block(shape, fills[0])
        cells = max(data, key=lambda part: len(part.fills))
        for other in data:
            is_alike = not other.combination and other.fills == cells.fills[: len(other.fills)]
            if not is_alike or set(cells.differs_on(other)) - {axis}:
                raise Unknown(f"'{node.name}' joins parts of different kinds")
        lines = []
        for part in parts:
            if isinstance(part, Cells):
                lines.append(part.lines[axis])
            elif length := part.shape[axis]:
                cells, fill = cells.with_fill(part.fill)
                empty = Line.whole(cells.lines[axis].axis, 0)
                lines.append(empty.padded((length, 0), "constant", fill))
        return cells.with_line(axis, joined(lines))

    def _with_step(self, cells: Cells, node: Node, data: Tensor, *details: Hashable) -> Cells:
        is_padding = isinstance(node.op, ops.Pad)
        parameters = () if is_padding else tuple(None if t is data else t for t in node.inputs)
        what = None if is_padding else self.label(node), *details
        if len(data.readers) == 1 and data is self._origin(data) and not data.is_output:
            # A long chain would else keep the steps so far for each of its nodes.
            self._found.pop(data, None)
        step = CellStep(what, parameters, is_behind_taps=cells.combination is not None)
        return cells._replace(steps=(*cells.steps, step), passed=(*cells.passed, (node, data)))

    def _converted(self, node: Node) -> Cells:
        op, cells, values = node.op, self._cells(node.data), self._values
        assert node.data
        rank, channels = len(cells.lines), list[int | None]()
        if isinstance(op, ops.Quantize) and not treats_cells_alike(node, op, values, None, rank):
            for at, line in enumerate(cells.lines):
                if line.is_whole and treats_cells_alike(node, op, values, at, rank):
                    channels.append(line.axis)
            if not channels:
                raise Unknown(f"'{node.name}' has scales for cells that have moved")
        elif is_dynamic(node) and not self._has_range_of_source(cells):
            raise Unknown(f"'{node.name}' would quantise to another range")
        fills = tuple(self._converted_fill(fill, node) for fill in cells.fills)
        return self._with_step(cells._replace(fills=fills), node, node.data, *channels)

    def _has_range_of_source(self, cells: Cells) -> bool:
        """Whether it holds every cell of the source, and else only zeros."""
        if cells.combination or any(fill.value != ZERO for fill in cells.fills):
            return False
        for line in cells.lines:
            length = 1 if line.axis is None else self._shape[line.axis]
            if not line.is_like(Line.whole(line.axis, length)):
                reads = line.reads()
                if len(np.unique(reads[reads >= 0])) != length:
                    return False
        return True

    def _converted_fill(self, fill: TracedFill, node: Node) -> TracedFill:
        maker = self.analysis.view.producer(node.data) or node
        value, is_lowest = fill_behind(fill.value, maker, [node], self._values)
        is_rising = isinstance(node.op, ops.Cast) or (
            isinstance(node.op, ops.Quantize) and keeps_order(node, node.op, self._values)
        )
        return fill._replace(value=value, is_lowest=is_lowest or (fill.is_lowest and is_rising))

    def _function(self, node: Node) -> Cells:
        op, data = node.op, self._data(node)
        name = op.name if isinstance(op, ops.Elementwise) and op.activation == "none" else ""
        if name in ("max", "add") and len(data) == len(node.inputs) == 2:
            return self._combined(node, "max" if name == "max" else "sum")
        if len(data) != 1 or not data[0]:
            raise Unknown(f"'{node.name}' has no single operand that is data")
        cells = self._cells(data[0], may_be_scaled=name == "multiply")
        is_float = self._values[node.output].dtype in FLOATS and len(node.inputs) == 2
        if name == "multiply" and data[0] is node.data and is_float and _adds_up(cells, "sum"):
            table = self._content(node.input(1))
            lengths = zip(reversed(table.shape), reversed(cells.shape), strict=False)
            if table.ndim > len(cells.lines) or any(m not in (1, n) for m, n in lengths):
                raise Unknown(f"the factors of '{node.name}' do not suit its data")
            return cells._replace(factors=table if cells.factors is None else cells.factors * table)
        cells, last = self._cells(data[0]), cells.lines[-1:]
        others = [self._values[t].dims for t in node.inputs if t and t is not data[0]]
        is_by_channel = all(
            len(dims) <= len(cells.lines)
            and set(dims[:-1]) <= {1}
            and dims[-1:] in ((), (1,), cells.shape[-1:])
            for dims in others
        )
        if not is_by_channel or (isinstance(op, ops.Elementwise) and op.parameter_axis is not None):
            raise Unknown(f"'{node.name}' treats the cells of an axis differently")
        if cells.fills or not all(line.is_whole for line in last):
            raise Unknown(f"'{node.name}' changes the fill")
        return self._with_step(cells, node, data[0], *(line.axis for line in last))

    def _combined(self, node: Node, how: Taps) -> Cells:
        """Follows the maximum or the sum of two tensors that read other cells of one axis."""
        dtype, parts = self._values[node.output].dtype, list(map(self._cells, node.inputs))
        is_exact = node.keeps_encoding and (dtype in FLOATS or (dtype in INTEGERS and how == "max"))
        for part in parts:
            fills = (fill.value for fill in part.fills)
            is_neutral = all(_is_lowest(f, dtype) if how == "max" else f == ZERO for f in fills)
            is_divided = any(line.divisors is not None for line in part.lines)
            if not (is_exact and is_neutral and _adds_up(part, how)) or is_divided:
                raise Unknown(f"'{node.name}' combines cells in another way")
        a, b = (part.ignoring_fills(0) for part in parts)
        axes = a.differs_on(b)
        if len(axes) == 1 and a.shape == b.shape and a.lines[axes[0]].axis == b.lines[axes[0]].axis:
            reads = np.concatenate([part.lines[axes[0]].reads() for part in (a, b)], axis=2)
            a = a.with_line(axes[0], a.lines[axes[0]].reading(reads))
        elif axes or not any((line.reads() == NOTHING).all() for line in a.lines):
            raise Unknown(f"'{node.name}' combines cells in another way")
        return a._replace(combination=Combination(how))

    def _window(self, site: WindowSite) -> Cells:
        layer, given = site.layer, self._cells(site.data)
        op, lines, counts_pads = layer.op, list(given.lines), layer.written.counts_pads
        channels = len(lines) - 1 if op.channels_last else 1
        if layer.review.obstacle and not site.has_one_meaning:
            raise Unknown(layer.review.obstacle.message.rstrip("."))
        is_plain = len(lines) == len(layer.input_shape) and not given.combination
        if not is_plain or not lines[channels].is_whole:
            raise Unknown(f"'{site.name}' is not one plain window")
        for axis, at in zip(layer.window.axes, layer.axes, strict=True):
            lines[at] = lines[at].windowed(axis, counts_pads)
        if op.weights:
            count = self._values[site.output].with_rank(len(lines))[channels]
            lines[channels] = Line.whole(channels, count if isinstance(count, int) else 1)
        combination = self._combination(site)
        cells = Cells(tuple(lines), given.fills, given.steps, combination, None, given.passed)
        if len(site.node.outputs) > 1 and all(line.is_whole for line in given.lines):
            # A max pool's indices count the cells of its own input, and ties go to the first tap.
            indices = Combination("weighted", ("indices", self.label(site.node)))
            self._found[site.node.outputs[1]] = cells._replace(combination=indices)
        kept = len(cells.fills)
        while kept and self._ignores(site, cells, cells.fills[kept - 1]):
            kept -= 1
        return cells.ignoring_fills(kept) if kept < len(cells.fills) else cells

    def _combination(self, site: WindowSite) -> Combination:
        op, node, how = site.layer.op, site.node, taps_of(site)
        is_plain = how == "max" or (op.kind == "average_pool" and site.layer.dtype in FLOATS)
        if is_plain and op.activation == "none" and node.keeps_encoding and not op.zero_point:
            return Combination(how)
        parameters = list(node.inputs)
        parameters[op.data] = None
        # An output shape that is fixed is part of the padding.
        if isinstance(op.output_shape, ops.Input) and None not in site.output_size:
            parameters[op.output_shape.at] = None
        if op.weights:
            parameters.insert(0, parameters.pop(op.weights.at))
        return Combination(how, self.label(node), parameters, site)

    def _ignores(self, site: WindowSite, cells: Cells, fill: TracedFill) -> bool:
        """Whether a window gives the same with this fill as with its own padding."""
        if site.kind != "max_pool":
            return fill.value == site.layer.zero
        if fill.is_lowest or _is_lowest(fill.value, site.layer.dtype):
            return True
        always_reads_input = all(line.always_reads_input for line in cells.lines)
        return always_reads_input and self._bounds.hold(self._source, cells.passed, fill.value)

    def _resized(self, node: Node, op: ops.Resize) -> Cells:
        cells, shape = self._cells(node.data), self._output_shape(node)
        assert node.data
        if cells.combination or cells.differs_on(Cells.of_source(cells.shape)):
            raise Unknown(f"the cells of '{node.name}' have moved before")
        pairs = zip(cells.shape, shape, strict=True)
        places = [(sampled_places(op, m, n) + 0.0).tobytes() for m, n in pairs if m != n]
        unusual = None if op.alignment in ops.PLAIN_ALIGNMENTS else (op.alignment, op.rounding)
        return self._with_step(Cells.of_source(shape), node, node.data, unusual, *places)


def taps_of(site: WindowSite) -> Taps:
    if site.kind.startswith("conv"):
        return "weighted"
    return "max" if site.kind == "max_pool" else "sum"


class StoredBound(NamedTuple):
    """A place at which a Slice cuts a dynamic axis. A shorter axis does not show it."""

    axis: int
    cells: int
    """From the nearer end of a long axis."""
    step: int


def stored_bounds(node: Node, values: Values) -> Iterator[StoredBound]:
    """Lists where a Slice cuts its dynamic axes, as x[:16000] and x[-16000:] do at 16000."""
    size = values[node.data].size
    if not isinstance(node.op, ops.Slice) or size is None or None not in size:
        return
    long = Value(shape=tuple(_VERY_LONG if length is None else length for length in size))
    try:
        index = index_of(node.op, Operands(node, [long, *values.operands(node).inputs[1:]]))
    except Unknown:
        return
    for at, cut in enumerate(entry for entry in index if entry is not None):
        if size[at] is None and isinstance(cut, Cut):
            ends = cut.start, cut.start + cut.length * cut.step
            places = (min(end, _VERY_LONG - end) for end in ends if isinstance(end, int))
            yield StoredBound(at, max(places, default=0), abs(cut.step))


def is_in_order(node: Node) -> bool:
    """Whether it runs after the nodes that write its inputs. In TFLite it need not."""
    for tensor in node.inputs:
        maker = tensor.producer if tensor else None
        if maker and maker.graph is node.graph and maker.position >= node.position:
            return False
    return True


def _in_running_order(last: Iterable[Node], makers: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """Lists these nodes and all that they need, each after its makers."""
    order, seen, pending = [], set[Node](), [(node, False) for node in last]
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            pending.append((node, True))
            pending += [(maker, False) for maker in makers(node)]
    return order


def _is_stored(tensor: Tensor) -> bool:
    return isinstance(tensor.producer.op, ops.Constant) if tensor.producer else tensor.is_stored


def _zero_of(tensor: Tensor | None) -> FixedFill:
    return FixedFill(tensor.zero_point or 0 if tensor else 0)


def _is_lowest(fill: Fill, dtype: str) -> bool:
    return fill == FixedFill(lowest(dtype)) or is_lowest_finite(fill, dtype)


def _cut(line: Line, cut: Cut) -> Line:
    start, count = fixed([cut.start, cut.length])
    is_all = (start, count, cut.step) == (0, line.length, 1)
    return line if is_all else line.sliced(start, count, cut.step)


def _adds_up(cells: Cells, how: Taps) -> bool:
    """Whether each is one cell of the source, or the plain sum or maximum of some."""
    if cells.steps and cells.steps[-1].is_behind_taps:
        return False
    return cells.combination in (None, Combination(how))
