"""Turns the nodes in which an exporter spells an operator out into the operator that they mean.

An idiom is one function. It gets a node that may be the idiom's last, and gives a `StandIn` for it.
The view lists that in the node's place, so the other nodes drop out unless something else reads
them. A stand-in counts only if its rule gives the shape that the file's nodes give.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import permutations
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from padtool._analysis.constants import is_computed
from padtool._analysis.fills import NO_FILL, Fill, FixedFill, fill_in
from padtool._analysis.positions import Ramp, Ramps, is_plain_arithmetic
from padtool._analysis.rules import facts_of
from padtool._analysis.rules.facts import Cut, Facts, no_needs
from padtool._analysis.rules.layout import permutation
from padtool._analysis.rules.pads import read_pad
from padtool._analysis.sites import PadSite
from padtool._core import lengths
from padtool._core.errors import Unknown
from padtool._core.geometry import AxisSizes, Window
from padtool._core.lengths import Dim, Length, Shape
from padtool._core.limits import LONGEST_PERIOD
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Review, Tensor
from padtool._graph.values import FLOATS, INDEX_TYPES, PLAIN_TYPES, Value, Values, from_front

if TYPE_CHECKING:
    from padtool._analysis.view import View

_MOST_STEPS = 4
"""The nodes through which an exporter repeats a cell."""
_Tensors = Sequence[Tensor | None]


class StandIn(Node):
    """The operator that an idiom means. It is in no file, and no tensor knows of it."""

    __slots__ = "_data_count", "gathers", "last", "site"

    def __init__(self, last: Node, op: ops.Operator, data: _Tensors, sizes: _Tensors = ()) -> None:
        """`sizes` become further inputs, so that a length which is clamped there is still seen."""
        super().__init__(last.graph, last.index, [], [])
        self.last, self.op, self.position = last, op, last.position
        self.inputs, self.outputs, self._data_count = [*data, *sizes], last.outputs, len(data)
        self.site: PadSite | None = None
        self.gathers: Sequence[Node] = ()
        """Other nodes of the idiom, whose indices it has shown to lie within their axis."""

    @property
    def data_inputs(self) -> range:
        return range(self._data_count)

    @property
    def name(self) -> str:
        return self.last.name

    @property
    def op_name(self) -> str:
        return self.last.op_name

    def settings(self) -> Hashable:
        return self.op

    def output_type(self, inputs: Sequence[Value]) -> str:
        return "" if isinstance(self.op, ops.Cast) else inputs[0].dtype

    def infer(self, inputs: Sequence[Value]) -> list[Value]:
        return []

    def is_refused(self, inputs: Sequence[Value]) -> bool:
        return False

    def review(self, window: Window, size: AxisSizes) -> Review:
        return Review()

    def check_pad(self, inputs: Sequence[Value]) -> None:
        return None


class Idioms:
    """The search for idioms in the main graph, and what their functions ask of it."""

    def __init__(self, view: View) -> None:
        self.view, self.values, self.ramps = view, view.analysis.values, Ramps(view)

    def stand_ins(self) -> dict[Node, StandIn]:
        found = {}
        for node in self.view.nodes_of(self.view.main):
            if len(node.outputs) != 1 or not node.output or not node.inputs:
                continue
            if self.ramps.found or isinstance(node.op, ops.Range):
                self.ramps.add(node)
            for function in _IDIOMS.get(type(node.op), ()):
                with suppress(Unknown):
                    if (new := function(node, self)) and self._adopt(new):
                        found[node] = new
                        break
        return found

    def _adopt(self, new: StandIn) -> bool:
        if isinstance(new.op, ops.Pad):
            alone = StandIn(new.last, new.op, new.inputs[:1])
            new.site, _ = read_pad(alone, new.op, self.values)
        facts = new.site.facts if new.site else facts_of(self.values.operands(new))
        if not facts or facts.shapes[0] != self.values[new.output].shape:
            return False
        self.view.analysis.adopt(new, facts)
        for node in new.gathers:
            own = facts_of(self.values.operands(node))
            self.view.analysis.adopt(node, Facts(own.shapes, no_needs, own.axes))
        return True

    def dims(self, tensor: Tensor | None) -> Shape:
        return self.values[tensor].dims

    def operands(self, tensor: Tensor | None, name: str) -> _Tensors:
        """The two operands from which this elementwise operator computes a tensor, or none."""
        node = self.view.producer(tensor)
        is_it = node and len(node.inputs) == 2 and is_plain_arithmetic(node, name)
        return self.view.inputs(node) if node and is_it else ()


_Idiom = TypeVar("_Idiom", bound=Callable[[Node, Idioms], StandIn | None])
_IDIOMS: dict[type, list[Callable[[Node, Idioms], StandIn | None]]] = {}


def idiom(*last_operators: type) -> Callable[[_Idiom], _Idiom]:
    """Registers an idiom by the operators in which it can end. It may raise `Unknown` for "no"."""

    def register(function: _Idiom) -> _Idiom:
        for operator in last_operators:
            _IDIOMS.setdefault(operator, []).append(function)
        return function

    return register


@idiom(ops.Cast)
def _cast_like(node: Node, graph: Idioms) -> StandIn | None:
    """Reads a cast to the type of a computed tensor as one that does not read that tensor."""
    model = graph.view.origin(node.input(1))
    if not model or model.is_stored or graph.values[node.output].dtype not in PLAIN_TYPES:
        return None
    return StandIn(node, ops.Cast(), node.inputs[:1])


@idiom(ops.Concat)
def _repeated_ends(node: Node, graph: Idioms) -> StandIn | None:
    """Reads copies of a tensor's first cell in front of it, or of its last behind, as a Pad."""
    axis, parts = _joined_axis(node, graph), graph.view.inputs(node)
    lengths_of = [graph.dims(part)[axis] for part in parts]
    place = next((at for at, n in enumerate(lengths_of) if isinstance(n, Length)), 0)
    data, before, behind = parts[place], lengths_of[:place], lengths_of[place + 1 :]
    amounts, sizes = [0] * 2 * len(graph.dims(data)), list[Tensor | None]()
    amounts[axis :: len(amounts) // 2] = sum(lengths.fixed(before)), sum(lengths.fixed(behind))
    for at, part in enumerate(parts):
        if at != place:
            *_, taker = nodes = list(_repeaters(graph, part, axis, graph.dims(data)))
            cut, cells = _cut_of(graph, taker, axis), (-1, lengths_of[place] - 1)
            is_end = cut.length == 1 and (cut.start == 0 if at < place else cut.start in cells)
            if not is_end or graph.view.origin(taker.data) is not data:
                return None
            sizes += (tensor for each in nodes for tensor in each.inputs[1:])
    return StandIn(node, ops.Pad("edge", tuple(amounts), fill=()), [data], sizes)


@idiom(ops.Concat)
def _own_first_cells(node: Node, graph: Idioms) -> StandIn | None:
    """Reads Concat(x[:n], body), with which a pre-emphasis passes its first cell on unchanged."""
    axis, taker = _joined_axis(node, graph), graph.view.producer(node.data)
    if len(node.inputs) != 2 or not taker or not isinstance(taker.op, ops.Slice):
        return None
    cut, body, whole = _cut_of(graph, taker, axis), node.inputs[1], taker.data
    if cut.start != 0 or cut.step != 1 or not isinstance(cut.length, int) or not cut.length:
        return None
    if _without(graph.dims(whole), axis) != _without(graph.dims(body), axis):
        return None
    if not lengths.is_bounded(graph.dims(whole)[axis] - graph.dims(body)[axis]):
        return None
    return StandIn(node, ops.Prefix(axis, cut.length), [body, whole], taker.inputs[1:])


def _joined_axis(node: Node, graph: Idioms) -> int:
    """The axis along which a Concat joins, if that is dynamic and no byte changes its meaning."""
    assert isinstance(node.op, ops.Concat)
    dims = graph.dims(node.output)
    axis = from_front(node.op.axis, len(dims))
    if lengths.is_bounded(dims[axis]) or not _only_joins(node, node.op):
        raise Unknown("it pads no dynamic axis")
    if any(len(graph.dims(part)) != len(dims) for part in node.inputs):
        raise Unknown("its parts differ in rank")
    return axis


def _only_joins(node: Node, op: ops.Concat) -> bool:
    encodings = {tensor.encoding if tensor else 0 for tensor in (*node.inputs, node.output)}
    return is_computed(op) and len(node.inputs) > 1 and len(encodings) == 1


def _repeaters(graph: Idioms, block: Tensor | None, axis: int, dims: Shape) -> Iterator[Node]:
    """Goes back from a block through the nodes that repeat it along an axis, and one further."""
    for _ in range(_MOST_STEPS + 1):
        shape, node = graph.dims(block), graph.view.producer(block)
        others = _without(shape, axis) if len(shape) == len(dims) else shape
        if not node or not node.keeps_encoding or others != _without(dims, axis):
            raise Unknown("it changes another axis")
        yield node
        block = node.data
        if isinstance(node.op, ops.Expand | ops.TileOp):
            if len(graph.dims(block)) != len(shape):
                raise Unknown("it repeats along another axis")
        elif not isinstance(node.op, ops.Identity | ops.Reshaping):
            return


def _cut_of(graph: Idioms, node: Node, axis: int) -> Cut:
    """What a Slice or a Gather takes of one axis, if it leaves the others as they are."""
    if not isinstance(node.op, ops.Slice | ops.Gather) or not node.keeps_encoding:
        raise Unknown("it takes no cells")
    routes = dict(enumerate(graph.view.analysis.routes(node)[0]))
    route = routes.pop(axis, None)
    if not route or not route.cut or any(each.move or each.is_lost for each in routes.values()):
        raise Unknown("it cuts another axis")
    return route.cut


def _without(dims: Shape, axis: int) -> Shape:
    return dims[:axis] + dims[axis + 1 :]


@idiom(ops.Gather)
def _unfold(node: Node, graph: Idioms) -> StandIn | None:
    """Reads a Gather of frames that a Range counts, as PyTorch writes `unfold` or an embedding."""
    ((axis, ramp),) = _picks(node, graph).items()
    taps, dilation = ramp.taps or (ramp.axis, 1)
    indices = graph.dims(node.input(1))
    kernel = math.prod(lengths.fixed(_without(indices, ramp.axis % len(indices))))
    if not ramp.is_line or ramp.start < 0 or dilation < 1:
        return None
    if kernel != (indices[taps] if ramp.taps else 1):
        return None
    op = ops.Unfold(axis, kernel, int(ramp.step), dilation, int(ramp.start), taps < ramp.axis)
    return StandIn(node, op, node.inputs[:1], node.inputs[1:])


@idiom(ops.Gather, ops.GatherND)
def _nearest_resize(node: Node, graph: Idioms) -> StandIn | None:
    """Reads a Gather of the cells in which evenly spaced places lie."""
    picks, dims = _picks(node, graph), graph.dims(node.data)
    shifts = {ramp.start / ramp.step for ramp in picks.values()}
    if not all(_is_cell(ramp, dims[axis]) for axis, ramp in picks.items()):
        return None
    if shifts == {0}:
        op = _resize("nearest", "asymmetric", "floor", picks, len(dims))
    elif shifts == {Fraction(1, 2)}:
        op = _resize("nearest", "half_pixel", "round_prefer_ceil", picks, len(dims))
    else:
        return None
    is_float = graph.values[node.data].dtype in FLOATS
    return StandIn(node, op, node.inputs[:1], node.inputs[1:]) if is_float else None


@idiom(ops.Elementwise)
def _linear_resize(node: Node, graph: Idioms) -> StandIn | None:
    """Reads a blend of the two cells around each of some evenly spaced places."""
    for *ends, weight in _blends(node, graph) if graph.ramps.found else ():
        if not (ramp := graph.ramps.found.get(weight)) or ramp.part != "weight":
            continue
        low, high = (_gathered(each, graph) for each in ends)
        dims, axis = graph.dims(low.data), low.axis
        cell = ramp._replace(axis=low.ramp.axis, part="cell")
        if low[:2] != high[:2] or ramp.axis != axis - len(dims):
            return None
        if low.ramp._replace(last=None) != cell or not _is_cell(low.ramp, dims[axis]):
            return None
        if high.ramp._replace(axis=cell.axis) != cell._replace(ahead=1, last=dims[axis] - 1):
            return None
        alignments: dict[Fraction, ops.Alignment] = {
            Fraction(0): "asymmetric",
            (ramp.step - 1) / 2: "half_pixel",
        }
        if alignment := alignments.get(ramp.start):
            op = _resize("linear", alignment, "floor", {axis: ramp}, len(dims))
            new = StandIn(node, op, [low.data], [low.node.input(1), high.node.input(1), weight])
            new.gathers = low.node, high.node
            return new
    return None


def _blends(node: Node, graph: Idioms) -> Iterator[_Tensors]:
    """Lists each a, b and w with which a node computes a + (b - a) * w, or a * (1 - w) + b * w."""
    for first, second in permutations(graph.operands(node.output, "add"), 2):
        for factor, weight in permutations(graph.operands(second, "multiply"), 2):
            if (pair := graph.operands(factor, "subtract")) and pair[1] is first:
                yield first, pair[0], weight
            for other, rest in permutations(graph.operands(first, "multiply"), 2):
                pair = graph.operands(rest, "subtract")
                if pair and pair[1] is weight and graph.ramps.number(pair[0]) == 1:
                    yield other, factor, weight


class _Gathered(NamedTuple):
    data: Tensor | None
    axis: int
    ramp: Ramp
    node: Node


def _gathered(tensor: Tensor | None, graph: Idioms) -> _Gathered:
    """Reads a Gather along one axis. A GatherND needs that turned to the front, and back again."""
    gathered, behind = _unturned(tensor, graph)
    if not (node := graph.view.producer(gathered)) or len(picks := _picks(node, graph)) != 1:
        raise Unknown("it is not gathered along one axis")
    ((axis, ramp),), data = picks.items(), graph.view.origin(node.data)
    order = list(range(len(behind)))
    data, in_front = (data, order) if behind == order else _unturned(data, graph)
    if len(in_front) != len(behind) or [in_front[at] for at in behind] != order:
        raise Unknown("its axes end up in another order")
    if len(graph.dims(data)) != len(order):
        raise Unknown("its indices have further axes")
    return _Gathered(data, in_front[axis], ramp, node)


def _unturned(tensor: Tensor | None, graph: Idioms) -> tuple[Tensor | None, list[int]]:
    """Gives the data and the order of the Permute that makes a tensor, or else the tensor."""
    node, rank = graph.view.producer(tensor), len(graph.dims(tensor))
    if node and isinstance(node.op, ops.Permute):
        return graph.view.origin(node.data), permutation(node.op, graph.view.operands(node), rank)
    return tensor, list(range(rank))


def _picks(node: Node, graph: Idioms) -> dict[int, Ramp]:
    """Gives the ramp of indices for each axis from which a Gather or a GatherND picks."""
    op, indices, ramps = node.op, graph.view.origin(node.input(1)), graph.ramps.found
    if not ramps or not isinstance(op, ops.Gather | ops.GatherND) or op.batch_axes:
        raise Unknown("it is no Gather by a ramp")
    if graph.values[indices].dtype not in INDEX_TYPES or not node.keeps_encoding:
        raise Unknown("it does not only pick cells")
    if isinstance(op, ops.Gather) and indices in ramps:
        return {from_front(op.axis, len(graph.dims(node.data))): ramps[indices]}
    maker, rank = graph.view.producer(indices), len(graph.dims(indices))
    is_joined = maker and isinstance(maker.op, ops.Concat) and maker.op.axis in (-1, rank - 1)
    columns = graph.view.inputs(maker) if maker and is_joined else [indices]
    picks = {at: ramps[t] for at, t in enumerate(columns) if t in ramps and graph.dims(t)[-1] == 1}
    is_grid = [ramp.axis for ramp in picks.values()] == list(range(-rank, -1))
    if isinstance(op, ops.Gather) or not is_grid or len(picks) != len(columns):
        raise Unknown("its indices are no grid of ramps")
    if len(picks) > len(graph.dims(node.data)):
        raise Unknown("it has more indices than axes")
    return picks


def _is_cell(ramp: Ramp, length: Dim) -> bool:
    """Whether it holds the cells in which its places lie, on an axis of this length."""
    return ramp.part == "cell" and not ramp.ahead and ramp.last in (None, length - 1)


def _resize(
    mode: ops.ResizeMode,
    alignment: ops.Alignment,
    rounding: ops.Rounding,
    picks: dict[int, Ramp],
    rank: int,
) -> ops.Resize:
    """Makes the Resize that steps as these ramps do. A step may be 1 / scale rounded to a float."""
    scales, is_rounded = [1.0] * rank, False
    for axis, ramp in picks.items():
        if not 1 / LONGEST_PERIOD <= ramp.step <= LONGEST_PERIOD:
            raise Unknown("its scale is past the limit")
        pitch = ramp.step.limit_denominator(LONGEST_PERIOD)
        scales[axis], is_rounded = float(1 / pitch), is_rounded or pitch != ramp.step
        if scales[axis] != 1 / pitch or ramp.step not in (pitch, np.float32(pitch).item()):
            raise Unknown("no scale that floats hold gives its step")
    return ops.Resize(mode, alignment, rounding, (), tuple(scales), multiplies=is_rounded)


def padded_input(node: Node, op: ops.Concat, values: Values) -> Tensor | None:
    """Finds what a Concat pads, if its other inputs are blocks of one value.

    It gets no stand-in: its rule says all about the axis, and a rewrite needs the file's node.
    """
    if not _only_joins(node, op):
        return None
    data = [tensor for tensor in node.inputs if block_fill(tensor, values) == NO_FILL]
    # The data between two blocks may hold one value too.
    if not data and len(node.inputs) == 3:
        return node.inputs[1]
    return data[0] if len(data) == 1 else None


def block_fill(block: Tensor | None, values: Values) -> Fill:
    """The one value of a block that a node makes by repeating it."""
    maker = block.producer if block else None
    if not block or not maker or not isinstance(maker.op, ops.TileOp | ops.Expand | ops.Full):
        return NO_FILL
    value = maker.op.value if isinstance(maker.op, ops.Full) else ops.Input(0)
    if not isinstance(value, ops.Input):
        return FixedFill(value[0]) if len(value) == 1 else NO_FILL
    cell = maker.input(value.at)
    shape = values[cell].shape
    if not cell or shape is None or not set(shape) <= {1} or cell.encoding != block.encoding:
        return NO_FILL
    return fill_in(cell, values)
