"""Finds the padding around a window operator past more operators than a fold may cross.

Converters put reshapes, activations and quantisers between a window and its Pad or its Slice.
`verify` needs the two together all the same.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from padtool._analysis import quantization, shapes
from padtool._analysis.analysis import Analysis
from padtool._analysis.fill import CopiedFill, Fill, FixedFill, UnknownFill
from padtool._analysis.pad_chain import AxisOrder, Link, PadChain, followed, link_of, links_before
from padtool._analysis.sites import PadSite, WindowSite
from padtool._analysis.slices import Crop, Cut, crop_behind, index_of
from padtool._core.geometry import Pairs, any_pad, summed_pads
from padtool._core.limits import LONGEST_CHAIN
from padtool._core.work import spend
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.operands import Values
from padtool._graph.values import FLOATS, RULE_FAILURES

_FUNCTIONS = ops.Elementwise | ops.Clip
_CELL_BY_CELL = _FUNCTIONS | ops.Quantize | ops.Cast | ops.Identity
_KEEP_ZERO = (
    *("abs", "dropout", "elu", "hard_swish", "hard_tanh", "leaky_relu", "multiply", "negate"),
    *("relu", "relu1", "relu6", "sqrt", "square", "tanh"),
)
"""Whatever their parameters are."""


@dataclass(frozen=True, eq=False)
class WideChain(PadChain):
    @property
    def is_partial(self) -> bool:
        return self.is_cut_short or _is_cropped_later(self.sink, self.analysis)

    def fill_behind(self, fill: Fill, link: Link, nodes: Sequence[Node]) -> tuple[Fill, bool]:
        values, maker, passed = self.analysis.values, link.node, list[Node]()
        for node in nodes:
            if isinstance(node.op, _FUNCTIONS) and not quantization.is_dynamic(node):
                fill, _ = quantization.fill_behind(fill, maker, passed, values)
                fill, maker, passed = _through(fill, node, values), node, []
            else:
                passed.append(node)
        return quantization.fill_behind(fill, maker, passed, values)


def wide_chain(analysis: Analysis, site: WindowSite) -> WideChain:
    links = links_before(analysis.values, site, None, wide_link)
    return followed(WideChain(analysis, site, links, _crop_behind(site, analysis.values)))


def wide_link(node: Node, order: AxisOrder, channels: int, values: Values) -> Link | None:
    if link := link_of(node, order, channels, values):
        return link
    output = values[node.output].shape
    if output is None or len(output) != len(order) - order.count(None):
        return None
    if isinstance(node.op, _FUNCTIONS) and (data := only_data(node, order[channels], values)):
        return Link(node, data, order, pads=False)
    return None


def only_data(node: Node, channel_axis: int | None, values: Values) -> Tensor | None:
    """The operand of a function whose other operands hold at most one number for each channel."""
    rank = len(values[node.output].dims)

    def is_parameter(tensor: Tensor) -> bool:
        shape = values[tensor].shape
        if shape is None:
            return False
        return all(n == 1 or at == channel_axis for at, n in enumerate(shape, rank - len(shape)))

    data = [tensor for tensor in _operands(node) if not is_parameter(tensor)]
    return data[0] if len(data) == 1 and len(values[data[0]].shape or ()) == rank else None


def _operands(node: Node) -> list[Tensor]:
    which = node.op.operands if isinstance(node.op, ops.Elementwise) else slice(1)
    spend(2 * len(node.inputs))
    return [tensor for tensor in node.inputs[which] if tensor]


def _is_operand(tensor: Tensor, reader: Node) -> bool:
    """Quick for a Sum, which may read thousands of windows."""
    takes_all = isinstance(reader.op, ops.Elementwise) and reader.op.operands == ops.EVERY
    return takes_all or tensor in _operands(reader)


def _through(fill: Fill, node: Node, values: Values) -> Fill:
    """What a function makes of a fill."""
    if isinstance(fill, CopiedFill):
        return fill
    if _keeps_zero(fill, node, values):
        return FixedFill(node.output.zero_point or 0 if node.output else 0)
    bounds = _bounds(node, values)
    if bounds and isinstance(fill, FixedFill) and values[node.output].dtype in FLOATS:
        return FixedFill(min(max(fill.value, bounds[0]), bounds[1]))
    return UnknownFill(fill, node.op_name)


def _keeps_zero(fill: Fill, node: Node, values: Values) -> bool:
    """Whether the fill is a real zero, and stays one."""
    if not isinstance(node.op, ops.Elementwise) or node.op.name not in _KEEP_ZERO:
        return False
    return {FixedFill(tensor.zero_point or 0) for tensor in _operands(node)} == {fill}


def _bounds(node: Node, values: Values) -> tuple[float, float] | None:
    """Of a function that does nothing but clip."""
    op, infinity = node.op, float("inf")
    if isinstance(op, ops.Elementwise):
        return {"relu": (0, infinity), "relu6": (0, 6)}.get(op.name)
    assert isinstance(op, ops.Clip)
    x = values.operands(node)
    try:
        return (*x.numbers(op.low), -infinity)[0], (*x.numbers(op.high), infinity)[0]
    except RULE_FAILURES:
        return None


def _crop_behind(site: WindowSite, values: Values) -> Crop:
    crop = crop_behind(site, values)
    if len(crop.outputs) > 1:
        return crop
    tensor, places = crop.outputs[0], AxisOrder(site.layer.axes)
    for _ in range(LONGEST_CHAIN):
        if len(tensor.readers) != 1 or tensor.is_output:
            break
        node = tensor.readers[0]
        if not node.output or node.graph is not tensor.graph:
            break
        try:
            if isinstance(node.op, ops.Slice) and node.data is tensor:
                pads = _spatial_crop(node, node.op, places, values)
                total = map(summed_pads, zip(crop.pads or [(0, 0)] * len(pads), pads, strict=True))
                crop = Crop(tuple(total), [*crop.slices, node], [node.output])
            else:
                places = _places_behind(node, tensor, places, values)
        except RULE_FAILURES:
            break
        tensor = node.output
    return crop


def _spatial_crop(node: Node, op: ops.Slice, places: AxisOrder, values: Values) -> Pairs:
    index = index_of(op, values.operands(node))
    pairs = [pair for cut in index if isinstance(cut, Cut) and (pair := cut.crop)]
    if len(pairs) < len(index) or any_pad(p for at, p in enumerate(pairs) if at not in places):
        raise LookupError("it does more than crop the spatial axes")
    return tuple((0, 0) if at is None else pairs[at] for at in places)


def _places_behind(node: Node, data: Tensor, places: AxisOrder, values: Values) -> AxisOrder:
    """Where these axes of its data lie in the output of a node that keeps them as they are."""
    op, before, after = node.op, values[data].dims, values[node.output].dims
    moved: Sequence[int | None] | None = None
    if isinstance(op, ops.Permute) and node.data is data:
        turn = list(shapes.permutation(op, values.operands(node), len(before)))
        moved = [turn.index(axis) for axis in range(len(before))]
    elif isinstance(op, ops.Reshaping) and node.data is data:
        moved = shapes.places_in(before, after)
    elif isinstance(op, _CELL_BY_CELL) and _is_operand(data, node) and before == after:
        moved = range(len(before))
    if moved is None:
        raise LookupError("it mixes the axes")
    return tuple(None if at is None else moved[at] for at in places)


def _is_cropped_later(tensor: Tensor, analysis: Analysis) -> bool:
    """Whether an operator before the next window may drop some of its cells."""
    pending, seen = list(tensor.readers), set[Node]()
    while pending and len(seen) < LONGEST_CHAIN:
        node = pending.pop()
        site = analysis.site_of.get(node)
        if isinstance(node.op, ops.Slice | ops.Split | ops.Gather):
            return True
        if isinstance(site, PadSite) and any(pair and min(pair) < 0 for pair in site.pads or ()):
            return True
        is_passed = isinstance(node.op, _CELL_BY_CELL | ops.Rearrange | ops.Concat)
        if is_passed and node.output and node not in seen:
            seen.add(node)
            pending += node.output.readers
    return False
