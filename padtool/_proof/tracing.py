"""Follows the cells of a source tensor through the nodes behind it, at one size."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from padtool._analysis import constants, quantization, shapes
from padtool._analysis.fill import ZERO, Fill, FixedFill, RunTimeFill
from padtool._analysis.pads import read_pad
from padtool._analysis.sites import PadSite, WindowSite
from padtool._analysis.slices import Cut, index_of
from padtool._analysis.wide_chain import only_data
from padtool._core.lengths import fixed
from padtool._core.work import spend
from padtool._formats.model import Model
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.operands import Operands, Values
from padtool._graph.values import FLOATS, INTEGERS, RULE_FAILURES, Array, Value, lowest
from padtool._proof.lower_bounds import LowerBounds
from padtool._proof.old_cells import FILL, MAXIMUM, NOTHING, SUM, Cells, Combination, Line, TooSmall
from padtool._proof.records import NotComparable
from padtool._proof.reference import sampled_places


class _Block(NamedTuple):
    """A tensor that holds one value."""

    shape: tuple[int, ...]
    fill: Fill


class Names:
    """What the operators and parameters of a part go by. These suit a model and its rewrite."""

    def of_node(self, node: Node) -> Hashable:
        return node.settings()

    def of_tensor(self, tensor: Tensor) -> Hashable:
        return tensor.key

    def recipe(self, node: Node, *skipped: Tensor | None) -> Hashable:
        operands = (None if t is None or t in skipped else self.of_tensor(t) for t in node.inputs)
        return self.of_node(node), *operands


class Tracer:
    def __init__(self, model: Model, source: Tensor, shape: Sequence[int], names: Names) -> None:
        self._model, self._values, self._calls = model, model.analysis.values, model.analysis.calls
        self._source, self._names = source, names
        self._cells = {source: Cells.of_source(shape)}
        self._lengths: dict[Tensor, Value] = {}
        self._blocks: dict[Tensor, _Block | None] = {}
        self.window: WindowSite | None = None
        """The last window operator that it came through."""
        self.nodes: list[Node] = []

    def cells(self, tensor: Tensor | None) -> Cells:
        if not tensor:
            raise NotComparable("an operator has no single operand that is data")
        for alias in self._calls.aliases(tensor):
            if alias in self._cells:
                return self._cells[alias]
        node, first = alias.producer, self._source.producer
        is_before = node and first and node.graph is first.graph and node.position <= first.position
        if not node or node.output is not alias or is_before:
            raise NotComparable("its nodes do not lead from its input to its output")
        earlier = (each.producer for each in node.inputs if each and each.graph is node.graph)
        if any(each and each.position >= node.position for each in earlier):
            raise NotComparable(f"'{node.name}' would run before its input is there")
        spend(100)
        try:
            self._cells[alias] = self._through(node)
        except RULE_FAILURES:
            raise NotComparable(f"{node.op_name} '{node.name}' cannot be followed") from None
        self.nodes.append(node)
        return self._cells[alias]

    def _through(self, node: Node) -> Cells:
        site = self._model.analysis.site_of.get(node)
        if isinstance(site, WindowSite):
            return self._window(site)
        if isinstance(site, PadSite):
            return self._pad(site)
        match op := node.op:
            case ops.Concat():
                return self._concat(node, op)
            case ops.Elementwise() | ops.Clip():
                return self._elementwise(node)
            case ops.Quantize() | ops.Cast():
                return self._converted(node)
            case ops.Resize():
                return self._resized(node, op)
        if not node.keeps_encoding:
            raise NotComparable(f"'{node.name}' would change what its bytes mean")
        return self._moved(node, self.cells(node.data))

    def _operands(self, node: Node, data: Cells) -> Operands:
        first = Value(self._values[node.data].dtype, data.shape)
        return Operands(node, [first, *map(self._length, node.inputs[1:])])

    def _length(self, tensor: Tensor | None) -> Value:
        """For an operand that may be computed from the shape of the data."""
        value, node = self._values[tensor], tensor.producer if tensor else None
        if value.constant is not None or not (tensor and node and constants.is_computed(node.op)):
            return value
        if tensor not in self._lengths:
            if isinstance(node.op, ops.ShapeOf):
                x = self._operands(node, self.cells(node.data))
            else:
                x = Operands(node, [self._length(each) for each in node.inputs])
            self._lengths[tensor] = constants.output_values(x)[node.outputs.index(tensor)]
        return self._lengths[tensor]

    def _moved(self, node: Node, cells: Cells) -> Cells:
        op, x = node.op, self._operands(node, cells)
        if isinstance(op, ops.Identity):
            return cells
        if isinstance(op, ops.Reshaping):
            return cells.reshaped(fixed(shapes.output_shapes(x)[0]))
        if isinstance(op, ops.Permute):
            order = shapes.permutation(op, x, len(cells.lines))
            return replace(cells, lines=tuple(cells.lines[axis] for axis in order))
        if isinstance(op, ops.SpaceToBatch):
            return self._blocked(node, op, cells, x)
        if isinstance(op, ops.Gather):
            line = cells.lines[op.axis]
            places = np.arange(line.length)[self._content(node.input(1))]
            return cells.with_line(op.axis, line.taken(places))
        if not isinstance(op, ops.Slice):
            raise TypeError("it does more than move cells")
        for at, (line, cut) in enumerate(zip(cells.lines, index_of(op, x), strict=True)):
            if not isinstance(cut, Cut):
                raise TypeError("it adds or drops an axis")
            start, length = fixed([cut.start, cut.length])
            if (start, length, cut.step) != (0, line.length, 1):
                places = start + cut.step * np.arange(length)
                cells = cells.with_line(at, line.taken(np.arange(line.length)[places]))
        return cells

    def _blocked(self, node: Node, op: ops.SpaceToBatch, cells: Cells, x: Operands) -> Cells:
        amounts = x.integers(ops.Input(2))
        for at, block in enumerate(x.integers(ops.Input(1)), start=1):
            line, (begin, end) = cells.lines[at], amounts[2 * at - 2 : 2 * at]
            if op.is_inverse:
                line = line.interleaved(block).padded((-begin, -end), "constant")
            else:
                line = line.padded((begin, end), "constant").split(block)
            cells = cells.with_line(at, line)
        zero = FixedFill(node.output.zero_point or 0 if node.output else 0)
        return cells if op.is_inverse else cells.with_fill(zero)

    def _pad(self, site: PadSite) -> Cells:
        node, cells = site.node, self.cells(site.node.data)
        if isinstance(node.op, ops.Pad) and None in (site.pads or [None]):
            values = Values(self._values)
            values.update(zip(node.inputs, self._operands(node, cells).inputs, strict=True))
            site = replace(site, pads=read_pad(node, node.op, values)[0].pads)
        if site.obstacle or site.pads is None or site.mode is None:
            raise TypeError("it is not a plain Pad")
        for at, (line, pair) in enumerate(zip(cells.lines, site.pads, strict=True)):
            if pair is None:
                raise TypeError("its amounts are not constant")
            kept = line.length + sum(min(amount, 0) for amount in pair)
            spare = {"reflect": 1, "symmetric": 0}.get(site.mode)
            is_open = site.input_size and site.input_size[at] is None
            if is_open and spare is not None and max(pair) > kept - spare:
                raise TooSmall("runtimes do not mirror an axis twice")
            if any(pair):
                cells = cells.with_line(at, line.padded(pair, site.mode))
        if not node.keeps_encoding:
            cells = replace(cells, steps=(*cells.steps, node.output and node.output.encoding))
        if site.mode != "constant" or all(pair and max(pair) <= 0 for pair in site.pads):
            return cells
        tensor = node.input(2)
        fill = quantization.wrapped_fill(tensor, self._values) if tensor else site.fill
        return cells.with_fill(self._as_stored(fill, tensor, node.output))

    def _as_stored(self, fill: Fill, given: Tensor | None, tensor: Tensor | None) -> Fill:
        """For a fill that `given` puts into `tensor`."""
        if isinstance(fill, RunTimeFill):
            while given and given.name != fill.name and given.producer:
                given = given.producer.data
            return RunTimeFill(str(given and self._names.of_tensor(given)))
        if isinstance(fill, FixedFill) and (dtype := self._values[tensor].dtype) in FLOATS:
            with np.errstate(over="ignore"):
                return FixedFill(np.array(fill.value, dtype).item())
        return fill

    def _content(self, tensor: Tensor | None) -> Array:
        content = self._values[tensor].constant
        if content is None and tensor:
            content = self._model.content(tensor)
        if content is None:
            raise LookupError("it is no constant")
        return content

    def _block(self, tensor: Tensor | None) -> _Block | None:
        if tensor is None or tensor is self._source:
            return None
        if tensor not in self._blocks:
            self._blocks[tensor] = self._new_block(tensor)
        return self._blocks[tensor]

    def _new_block(self, tensor: Tensor) -> _Block | None:
        node = tensor.producer
        if tensor.is_stored or (node and isinstance(node.op, ops.Constant)):
            content = self._content(tensor)
            if content.tobytes() != content.flat[:1].tobytes() * content.size:
                raise NotComparable(f"'{tensor.name}' holds more than one value")
            return _Block(content.shape, FixedFill(content.flat[:1].item()))
        if node and node.data and isinstance(node.op, ops.Tile | ops.Expand):
            cell = self._values[node.data]
            if set(cell.dims) != {1} or not node.keeps_encoding:
                return None
            (shape,) = shapes.output_shapes(Operands(node, [cell, self._length(node.input(1))]))
            fill = quantization.fill_in(node.data, self._values)
            maker = node.data.producer
            if maker and maker.data and isinstance(maker.op, ops.Reshape):
                fill = quantization.wrapped_fill(maker.data, self._values)
            return _Block(tuple(fixed(shape)), self._as_stored(fill, node.data, tensor))
        if not node or not isinstance(node.op, ops.Concat):
            return None
        parts = [block for block in map(self._block, node.inputs) if block]
        if len(parts) < len(node.inputs):
            return None
        if len({repr(part.fill) for part in parts}) > 1:
            raise NotComparable(f"'{tensor.name}' holds more than one value")
        (shape,) = shapes.output_shapes(Operands(node, [Value("", part.shape) for part in parts]))
        return _Block(tuple(fixed(shape)), parts[0].fill)

    def _concat(self, node: Node, op: ops.Concat) -> Cells:
        kinds = {(t.encoding, self._values[t].dtype) for t in (*node.inputs, node.output) if t}
        if len({encoding for encoding, _ in kinds}) > 1 or len({t for _, t in kinds} - {""}) > 1:
            raise NotComparable(f"'{node.name}' would change what its bytes mean")
        parts = [self._block(tensor) or self.cells(tensor) for tensor in node.inputs]
        data = [part for part in parts if isinstance(part, Cells)]
        cells, axis = data[0], range(len(data[0].lines))[op.axis]
        if not constants.is_computed(op) or any(set(cells.differs_on(p)) - {axis} for p in data):
            raise NotComparable(f"'{node.name}' joins parts that do not fit")
        shapes.output_shapes(Operands(node, [Value("", part.shape) for part in parts]))
        # This pays for the memory of the new line, which is more than its time.
        spend(sum(part.shape[axis] for part in parts) // 5)
        reads = []
        for part in parts:
            cells = cells.with_fill(part.fill) if part.fill else cells
            if isinstance(part, _Block):
                reads.append(np.full((1, part.shape[axis], 1), FILL, np.int32))
            else:
                reads.append(_reads(part, axis))
        sources = {part.lines[axis].axis for part in data}
        if len(sources) > 1 or any(part.combination or part.factors.ndim for part in data):
            raise NotComparable(f"'{node.name}' joins parts of different kinds")
        joined = np.concatenate(reads, axis=1)
        divisors = np.ones(joined.shape[:2], np.int32)
        return cells.with_line(axis, Line(sources.pop(), joined, divisors))

    def _converted(self, node: Node) -> Cells:
        cells = self.cells(node.data)
        if cells.fill and node.data:
            maker = self._calls.origin(node.data).producer
            assert maker
            fill, is_lowest = quantization.fill_behind(cells.fill, maker, [node], self._values)
            stays_lowest = cells.is_fill_lowest and (
                not isinstance(node.op, ops.Quantize)
                or quantization.keeps_order(node, node.op, self._values)
            )
            cells = replace(cells, fill=fill, is_fill_lowest=is_lowest or stays_lowest)
        step = self._names.recipe(node, node.data), cells.combination
        return replace(cells, steps=(*cells.steps, step))

    def _elementwise(self, node: Node) -> Cells:
        op, (first, *others) = node.op, node.inputs
        name = op.name if isinstance(op, ops.Elementwise) and op.activation == "none" else ""
        is_constant = [not t or t.is_stored or self._values[t].constant is not None for t in others]
        has_rank = self._values[node.output].shape is not None
        has_parameter = any(is_constant) or (has_rank and only_data(node, None, self._values))
        if name in ("max", "add") and not has_parameter:
            return self._combined(node, MAXIMUM if name == "max" else SUM)
        if name == "multiply" and len(others) == 1 and self._averages(first):
            cells, table = self.cells(first), self._content(others[0])
            np.broadcast_to(table, cells.shape)
            return replace(cells, factors=cells.factors.astype(table.dtype) * table)
        last_axis = len(self._values[node.output].dims) - 1
        cells = self.cells(data := only_data(node, last_axis, self._values))
        if cells.fill or not cells.lines[-1].is_whole:
            raise TypeError("it changes the fill")
        parameters = (self._values[t].dims for t in node.inputs if t and t is not data)
        lies_elsewhere = isinstance(op, ops.Elementwise) and op.parameter_axis is not None
        if lies_elsewhere or any(set(dims[:-1]) - {1} for dims in parameters):
            raise TypeError("it treats the cells of another axis differently")
        step = self._names.recipe(node, data), cells.lines[-1].axis, cells.combination
        return replace(cells, steps=(*cells.steps, step))

    def _averages(self, tensor: Tensor | None) -> bool:
        return bool(tensor and not tensor.is_stored) and _is_sum(self.cells(tensor))

    def _combined(self, node: Node, combination: Combination) -> Cells:
        dtype = self._values[node.output].dtype
        is_exact = dtype in FLOATS or (dtype in INTEGERS and combination == MAXIMUM)
        a, b = map(self.cells, node.inputs)
        neutral = FixedFill(lowest(dtype)) if combination == MAXIMUM else ZERO
        for part in (a, b):
            fill = part.fill or neutral
            is_lowest = combination == MAXIMUM and quantization.is_lowest_finite(fill, dtype)
            is_plain = part.combination in (None, combination) and (fill == neutral or is_lowest)
            if not (is_exact and is_plain and node.keeps_encoding) or part.factors.ndim:
                raise NotComparable(f"'{node.name}' combines cells in another way")
        a, b = a.ignoring_fill(), b.ignoring_fill()
        axes = a.differs_on(b)
        if not axes and any((line.reads == NOTHING).all() for line in a.lines):
            return replace(a, combination=combination)
        (axis,) = axes
        reads = np.concatenate([_reads(a, axis), _reads(b, axis)], axis=2)
        cells = a.with_line(axis, a.lines[axis]._replace(reads=reads))
        return replace(cells, combination=combination)

    def _window(self, site: WindowSite) -> Cells:
        self.window, layer, cells = site, site.layer, self.cells(site.data)
        channel_axis = len(cells.lines) - 1 if layer.op.channels_last else 1
        is_plain = site.has_one_meaning and not cells.combination
        if not is_plain or not cells.lines[channel_axis].is_whole:
            raise TypeError("it is not one plain window")
        for axis, at in site.window.over(layer.axes):
            cells = cells.with_line(at, cells.lines[at].windowed(axis, layer.written.counts_pads))
        if self._ignores_fill(site, cells):
            cells = cells.ignoring_fill()
        if layer.op.weights:
            channels = self._values[site.output].with_rank(len(cells.lines))[channel_axis]
            line = Line.whole(channel_axis, channels if isinstance(channels, int) else 1)
            cells = cells.with_line(channel_axis, line)
        return replace(cells, combination=_combination(site, self._names))

    def _ignores_fill(self, site: WindowSite, cells: Cells) -> bool:
        fill, layer = cells.fill, site.layer
        if site.kind != "max_pool" or fill is None:
            return fill == layer.zero
        if fill == layer.fill or cells.is_fill_lowest:
            return True
        if quantization.is_lowest_finite(fill, layer.dtype):
            return True
        always_reads_input = all((line.reads > FILL).any(-1).all() for line in cells.lines)
        bounds = LowerBounds(self._model.analysis)
        return (
            always_reads_input
            and not cells.steps
            and bounds.is_tensor_never_below(self._source, fill)
        )

    def _resized(self, node: Node, op: ops.Resize) -> Cells:
        cells = self.cells(node.data)
        (shape,) = shapes.output_shapes(self._operands(node, cells))
        if cells.combination or cells.differs_on(Cells.of_source(cells.shape)):
            raise TypeError("its cells have moved before")
        pairs = zip(cells.shape, fixed(shape), strict=True)
        places = ((sampled_places(op, m, n) + 0.0).tobytes() for m, n in pairs if m != n)
        unusual = None if op.alignment in ops.PLAIN_ALIGNMENTS else (op.alignment, op.rounding)
        step = self._names.recipe(node, node.data), unusual, *places
        return replace(Cells.of_source(fixed(shape)), steps=(*cells.steps, step))


def _reads(cells: Cells, axis: int) -> Array:
    return cells.lines[axis].reads


def _is_sum(cells: Cells) -> bool:
    return cells.combination in (None, SUM)


def _combination(site: WindowSite, names: Names) -> Combination:
    op, node = site.layer.op, site.node
    if op.activation == "none" and node.keeps_encoding and not op.zero_point:
        if site.kind == "max_pool":
            return MAXIMUM
        if site.kind == "average_pool" and site.layer.dtype in FLOATS:
            return SUM
    # The weights are compared apart, since they may have grown.
    weights = node.input(op.weights.at) if op.weights else None
    shape = node.input(op.output_shape.at) if isinstance(op.output_shape, ops.Input) else None
    others = (t for t in node.inputs if t and t not in (site.data, weights, shape))
    return Combination((names.of_node(node), *map(names.of_tensor, others)), bool(op.weights))
