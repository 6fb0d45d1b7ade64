"""What each node needs of the dynamic lengths that reach it, in order to run."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from padtool._analysis import shapes
from padtool._analysis.axes.flat import FlatGraph
from padtool._analysis.axes.places import slope
from padtool._analysis.axes.rules import labels_of
from padtool._analysis.axes.site_rules import forward_axis
from padtool._analysis.misfits import is_misfit
from padtool._analysis.pads import amounts_of
from padtool._analysis.sites import PadSite, Site, WindowSite
from padtool._analysis.slices import Cut, SingleCell, index_of
from padtool._core import lengths
from padtool._core.errors import PadtoolError
from padtool._core.lengths import Dim, Length, Shape, Variable
from padtool._core.notes import InputTooSmall
from padtool._graph import operators as ops
from padtool._graph.graph import Node
from padtool._graph.operands import Operands, Values
from padtool._graph.values import RULE_FAILURES


class Equal(NamedTuple):
    a: Dim
    b: Dim


class AtLeast(NamedTuple):
    length: Dim
    bound: int


Condition = Equal | AtLeast


def failing_node(graph: FlatGraph) -> Node | None:
    """The first that cannot run because of a fixed length. All operators must be known."""
    analysis = graph.analysis
    for node in graph.inputs_of:
        x, site = analysis.values.operands(node), analysis.site_of.get(node)
        if site and isinstance(site.obstacle, InputTooSmall):
            return node
        if not site and is_misfit(x):
            return node
        with suppress(*RULE_FAILURES):
            if any(map(_fails, conditions(x, site, analysis.values))):
                return node
    return None


def check_runs(graph: FlatGraph) -> None:
    """For a proof that has failed: the fault is the model's if a node runs at no size."""
    if node := failing_node(graph):
        raise PadtoolError(
            f"the model is invalid, so nothing was written: {node.op_name} '{node.name}' cannot "
            "run on the sizes that it gets. Correct it and export again"
        )


def _fails(condition: Condition) -> bool:
    a, b = condition
    if not isinstance(a, int) or not isinstance(b, int):
        return False
    return a != b if isinstance(condition, Equal) else a < b


def conditions(x: Operands, site: Site | None, values: Values) -> Iterator[Condition]:
    """Raises one of `RULE_FAILURES` if a shape is not known."""
    if isinstance(op := x.node.op, ops.Recurrent):
        # It takes any length, and may leave out its first output.
        return
    shape = values[x.node.output].dims
    match op:
        case ops.Window() if isinstance(site, WindowSite):
            yield from _of_window(site, x[op.data].dims, shape)
        case ops.Pad() if isinstance(site, PadSite):
            yield from _not_empty(shape)
            spare = {"reflect": 1, "symmetric": 0}.get(site.mode or "")
            for dim, pair in zip(x[0].dims, amounts_of(op, x) or (), strict=False):
                if spare is not None:
                    # It crops first, and mirrors what is left.
                    left = dim + sum(lengths.minimum(pad, 0) for pad in pair)
                    yield from (AtLeast(left - pad, spare) for pad in pair)
        case ops.Elementwise() if len(x.inputs) > 1:
            operands = [value.dims[::-1] for value in x.given(op.operands)]
            for at in range(len(shape)):
                yield from _all_equal(d[at] for d in operands if at < len(d) and d[at] != 1)
            yield from _of_parameters(x, shape, op.operands)
        case ops.Normalize() | ops.Quantize():
            yield from _of_parameters(x, shape, slice(1))
        case ops.Concat() | ops.Stack():
            is_concat = isinstance(op, ops.Concat)
            parts = x.given(op.operands) if isinstance(op, ops.Concat) else x.given()
            for at, column in enumerate(zip(*(part.dims for part in parts), strict=True)):
                if not is_concat or at != range(len(shape))[op.axis]:
                    yield from _all_equal(column)
        case ops.Product():
            yield from _of_product(op, x, shape)
        case ops.Reshape():
            yield from _same_cells(x[0].dims, shape)
        case ops.Squeeze():
            yield from (Equal(x[0].dims[at], 1) for at in x.axes(op.axes, len(x[0].dims)))
        case ops.DepthToSpace() | ops.SpaceToBatch():
            yield from _of_blocks(op, x, shape)
        case ops.Split() if not op.drops_axis:
            (axis,) = x.axes(op.axis, len(shape))
            cut = [values[tensor].dims[axis] for tensor in x.node.outputs if tensor]
            yield Equal(sum(cut), x[op.data].dims[axis])
            yield from _not_empty(cut)
        case ops.Slice():
            yield from _of_slice(op, x)
        case ops.Resize():
            yield from _not_empty(shape)
        case ops.Expand():
            pairs = zip(x[0].dims[::-1], x.cells(ops.Input(1))[::-1], strict=False)
            yield from (Equal(*pair) for pair in pairs if 1 not in pair)


def _all_equal(dims: Iterable[Dim]) -> Iterator[Equal]:
    distinct = list(dict.fromkeys(dims))
    return (Equal(distinct[0], other) for other in distinct[1:])


def _of_parameters(x: Operands, shape: Shape, data: slice) -> Iterator[Equal]:
    """A scale for each cell of an axis leaves that only one length."""
    for at, start in () if data == ops.EVERY else shapes.first_axes(x, len(shape)).items():
        if at not in range(len(x.inputs))[data]:
            pairs = zip(shape[start:], x[at].dims, strict=False)
            yield from (Equal(a, b) for a, b in pairs if isinstance(a, Length) and b != 1)


def _not_empty(dims: Iterable[Dim]) -> Iterator[AtLeast]:
    """A length that only repeats is that of a block of padding, which may be empty."""
    return (AtLeast(dim, 1) for dim in dims if isinstance(dim, int) or dim.formula.step)


def _of_window(site: WindowSite, before: Shape, after: Shape) -> Iterator[Condition]:
    layer = site.layer
    for axis, at in layer.window.over(layer.axes):
        if isinstance(layer.op.output_shape, ops.Input):
            forward = forward_axis(axis)
            yield AtLeast(after[at], 1)
            fitting = lengths.pointwise(forward.output_length, after[at], stride=axis.stride)
            yield Equal(before[at], after[at] if fitting is None else fitting)
        elif axis.wanted is not None:
            # With a fixed output, no remainder tells which dynamic lengths work.
            if isinstance(before[at], Length):
                yield Equal(before[at], axis.wanted)
        elif axis.transposed:
            yield AtLeast(after[at], 1)
        elif not axis.is_same and axis.extent > sum(axis.pads) + 1:
            yield AtLeast(before[at], axis.extent - sum(axis.pads))


def _of_product(op: ops.Product, x: Operands, shape: Shape) -> Iterator[Condition]:
    by_label = defaultdict[str, list[Dim]](list)
    for at in range(len(op.subscripts)):
        if x.node.input(at) and (dims := x[at].dims):
            if op.flattens and at == 0:
                yield from _same_cells(dims, (shape[0], x[1].dims[-1]))
                continue
            for label, dim in zip(labels_of(op, at, len(dims)), dims, strict=True):
                by_label[label].append(dim)
    for found in by_label.values():
        yield from _all_equal(dim for dim in found if dim != 1)


def _same_cells(before: Shape, after: Shape) -> Iterator[Equal]:
    """A reshape keeps the number of cells. Each dynamic length must then keep its own."""
    (above, old), (below, new) = lengths.factors_of(*before), lengths.factors_of(*after)
    by_variable = defaultdict[Variable, tuple[list[Length], list[Length]]](lambda: ([], []))
    for side, found in enumerate((old, new)):
        for length in found:
            by_variable[length.variable][side].append(length)
    pairs = [(a, b) for a, b in by_variable.values() if sorted(a, key=hash) != sorted(b, key=hash)]
    is_paired = all(len(a) == len(b) == 1 and slope(a[0]) * slope(b[0]) > 0 for a, b in pairs)
    ratios = [slope(a[0]) / slope(b[0]) for a, b in pairs] if is_paired else []
    if not is_paired or above * math.prod(ratios) != below:
        yield Equal(shapes.product(before), shapes.product(after))
        return
    for ((a,), (b,)), ratio in zip(pairs, ratios, strict=True):
        yield Equal(a * ratio.denominator, b * ratio.numerator)


def _of_blocks(
    op: ops.DepthToSpace | ops.SpaceToBatch, x: Operands, shape: Shape
) -> Iterator[Condition]:
    yield from _not_empty(shape)
    if isinstance(op, ops.DepthToSpace) and op.is_inverse:
        axes = (1, 2) if op.channels_last else (2, 3)
        yield from (Equal(x[0].dims[at], shape[at] * op.block) for at in axes)
    elif isinstance(op, ops.SpaceToBatch) and not op.is_inverse:
        amounts = zip(x.integers(ops.Input(1)), x[2].content().tolist(), strict=True)
        for at, (block, pads) in enumerate(amounts, start=1):
            yield Equal(x[0].dims[at] + sum(pads), shape[at] * block)


def _of_slice(op: ops.Slice, x: Operands) -> Iterator[Condition]:
    entries = (entry for entry in index_of(op, x) if entry is not None)
    for dim, entry in zip(x[0].dims, entries, strict=True):
        if isinstance(entry, SingleCell) and isinstance(entry.at, int):
            yield AtLeast(dim, max(entry.at + 1, -entry.at))
        elif isinstance(entry, Cut) and isinstance(entry.length, Length):
            yield from _not_empty([entry.length])
        elif isinstance(entry, Cut) and isinstance(dim, int):
            yield AtLeast(entry.length, 1)
        elif isinstance(entry, Cut) and isinstance(entry.length, int):
            yield AtLeast(dim, entry.length + (entry.start if isinstance(entry.start, int) else 0))
