"""Masks the operators that leave each padded axis alone, and so need no fill.

It also follows what the padded cells hold. Where they are finite, a product with the mask clears
them, which is much quicker than a selection.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce

from padtool._analysis.rules import facts
from padtool._analysis.rules.facts import Route, Slide, Spread
from padtool._core import lengths
from padtool._core.lengths import Dim
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.patch import NewNode
from padtool._graph.values import FLOATS, INTEGERS
from padtool._transform.mask.batch import MIXES_ITEMS, Batch, Padded, unsupported
from padtool._transform.mask.item_lengths import Factors, Layout

_LOOK_BACK = facts.RECURRENT, facts.RUNNING_SUM
_HIGHEST_INT8 = 127
_SAME_FOR_ALL = None, facts.AS_PARAMETER, facts.KEEPS_STATE, facts.ONE_RANGE
Operands = dict[int, Padded]


def routed_inputs(batch: Batch, node: Node) -> Operands:
    """Gives the inputs whose axes the node's rule follows."""
    return {at: batch.input(node, at) for at in batch.view.analysis.routes(node)}


def followed(
    batch: Batch, node: Node, given: Operands, output: Tensor | None, done: Sequence[Route] = ()
) -> Layout:
    """Lays an output out as the operands are, or refuses if a padded axis does not get there.

    Operands that disagree are changed in `given`. The caller has seen to the routes in `done`.
    """
    dims, item_lengths = batch.values[output].dims, batch.lengths
    sources: dict[int, list[tuple[int, int]]] = {}
    for at, routes in batch.view.analysis.routes(node).items():
        for axis, route in enumerate(routes, start=-len(routes)):
            factors = given[at].layout[axis]
            if not (item_lengths.is_masked(*factors) or item_lengths.has_batch(*factors)):
                continue
            if any(route is each for each in done):
                continue
            if (place := _place(batch, node, route, factors, dims)) is None:
                raise unsupported(_why_not(batch, route, factors))
            if route.move or route.reason in _LOOK_BACK:
                given[at] = batch.without_gaps(given[at], axis)
            else:
                sources.setdefault(place, []).append((at, axis))
    layout = list(item_lengths.layout(dims))
    for place, found in sources.items():
        kinds = [given[at].layout[axis] for at, axis in found]
        layout[place] = factors = agreed(batch, kinds, dims[place])
        for at, axis in found:
            given[at] = batch.regrouped(given[at], axis, factors)
    return tuple(layout)


def agreed(batch: Batch, kinds: Sequence[Factors], dim: Dim) -> Factors:
    """Picks the layout for an axis that several operands share. The most finely split wins."""
    factors = max(kinds, key=len)
    if batch.lengths.is_masked(*factors) and not batch.lengths.is_masked(dim):
        raise unsupported("It joins a padded axis with one of a fixed length.")
    return factors


def _place(
    batch: Batch, node: Node, route: Route, factors: Factors, dims: Sequence[Dim]
) -> int | None:
    """Finds the axis in the output, unless real cells there could read others than their own."""
    if route.axis is None or route.is_lost or route.rate:
        return None
    has_batch, move = batch.lengths.has_batch(*factors), route.move
    if route.reason not in _SAME_FOR_ALL and (has_batch or route.reason not in _LOOK_BACK):
        return None
    if not move:
        return route.axis
    if has_batch or not isinstance(move, Slide | Spread) or not isinstance(move.begin, int):
        return None
    is_safe = not reads_past_end(move, lengths.product(factors), dims[route.axis])
    return route.axis if is_safe else None


def _why_not(batch: Batch, route: Route, factors: Factors) -> str:
    if not batch.lengths.is_masked(*factors):
        return MIXES_ITEMS
    reason = route.reason.text if route.reason else "It moves the cells of a padded axis."
    return f"{reason} If that axis is never padded, name only the others with --axis."


def reads_past_end(move: Slide | Spread, before: Dim, after: Dim) -> bool:
    """Whether a real cell of the output may depend on a cell past the end of the input."""
    if isinstance(move, Spread):
        spare = before * move.stride - move.begin - after
    else:
        spare = before + move.begin - (after - 1) * move.stride - move.extent
    return not lengths.is_at_least(spare, 0)


def as_it_is(batch: Batch, node: Node, given: Operands | None = None) -> Padded:
    """Emits a node that keeps all items and all padded axes apart."""
    given = {at: batch.unlifted(x) for at, x in (given or routed_inputs(batch, node)).items()}
    layout = followed(batch, node, given, node.output)
    is_finite = all(x.is_finite for x in given.values())
    result = Padded(batch.again(node, given, layout), layout, is_finite=is_finite)
    match op := node.op:
        case ops.Reduce() if op.other in ("l1", "l2", "sum_square"):
            return replace(result, least=0)
        case ops.Reduce() if op.combine in ("sum", "mean", "max", "min"):
            return replace(result, least=0 if given[0].least >= 0 else -math.inf)
        case ops.Reduce():
            return replace(result, is_finite=False)
        case ops.Normalize() if not (op.epsilon > 0 or op.kind == "softmax"):
            return replace(result, is_finite=False)
    return result


def cell_by_cell(batch: Batch, node: Node) -> Padded:
    op, given = node.op, routed_inputs(batch, node)
    if isinstance(op, ops.Identity):
        return given[0]
    if isinstance(op, ops.Clip) and (bounds := _bounds_of_items(batch, node)):
        return reduce(lambda x, each: _clamped(batch, node, x, *each), bounds, given[0])
    if isinstance(op, ops.Elementwise):
        # A run fails where it divides an integer by 0, and LiteRT's FLOOR_DIV also on floats.
        on_integers = batch.values[node.output].dtype in INTEGERS
        fails_on_zero = op.name == "floor_divide" or (
            on_integers and op.name in ("divide", "modulo")
        )
        if fails_on_zero and 1 in given and given[1].least <= 0:
            zero = batch.build.zero(given[1].data)
            given[1] = batch.filled(given[1], zero + 1 if zero < _HIGHEST_INT8 else zero - 1)
        if op.parameter_axis is not None:
            given[0] = batch.unlifted(given[0])
    layout = followed(batch, node, given, node.output)
    layout, is_lifted = side_by_side(batch, given, layout)
    if isinstance(op, ops.Cast):
        new = NewNode(op, (given[0].data,), batch.lengths.size(layout), node.output)
        if len(node.inputs) == 1:
            new = batch.again(node, given, layout)
    else:
        new = batch.again(node, given, layout)
    least, is_finite = _least(batch, node, given), _stays_finite(batch, node, given)
    return Padded(new, layout, is_lifted, is_finite, _stays_zero(batch, node, given), least)


def quantised(batch: Batch, node: Node) -> list[Padded]:
    """Masks a quantiser that finds the range of its data. That range always holds 0."""
    x = batch.input(node, 0)
    if batch.batch_axis(x.layout) is not None:
        raise unsupported(f"{facts.ONE_RANGE.text} Give a batch of 1 with --shape.")
    layouts = [x.layout, (), ()][: len(node.outputs)]
    parts = batch.outputs(batch.again(node, {0: batch.zeroed(x)}, x.layout), layouts)
    return list(map(Padded, parts, layouts))


def side_by_side(batch: Batch, given: Operands, layout: Layout) -> tuple[Layout, bool]:
    """Arranges lifted operands for broadcasting. Gives the result's layout, and if it is lifted."""
    is_lifted = any(x.is_lifted for x in given.values()) and batch.batch_axis(layout) is None
    if is_lifted:
        layout = (batch.lengths.batch,), *layout
    given.update({at: batch.beside(x, layout) for at, x in given.items()})
    return layout, is_lifted


def _bounds_of_items(batch: Batch, node: Node) -> list[tuple[str, Padded]]:
    """Lists the bounds of a Clip, if one of them differs from item to item."""
    names = {1: "max", 2: "min"}
    bounds = [(name, batch.input(node, at)) for at, name in names.items() if node.input(at)]
    return bounds if any(bound.is_lifted for _, bound in bounds) else []


def _clamped(batch: Batch, node: Node, x: Padded, name: str, bound: Padded) -> Padded:
    given = {0: x, 1: bound}
    layout, is_lifted = side_by_side(batch, given, x.layout[x.is_lifted :])
    result = batch.terms.of(given[0].data).apply(name, batch.terms.of(given[1].data))
    least = (max if name == "max" else min)(x.least, bound.least)
    return Padded(
        batch.terms.typed(result, node.output), layout, is_lifted, x.is_finite, least=least
    )


def _stays_zero(batch: Batch, node: Node, given: Mapping[int, Padded]) -> bool:
    op = node.op
    if (
        not isinstance(op, ops.Elementwise)
        or not op.keeps_zero
        or (node.output and node.output.scale)
    ):
        return False
    # Another operand could bring a padded axis of its own.
    return given[0].is_zero and not any(batch.masked_axes(x) for at, x in given.items() if at)


def _stays_finite(batch: Batch, node: Node, given: Mapping[int, Padded]) -> bool:
    op = node.op
    if batch.values[node.output].dtype not in (*FLOATS, "bfloat16"):
        return True
    if not all(x.is_finite for x in given.values()):
        return False
    if not isinstance(op, ops.Elementwise):
        # A narrower float may overflow.
        return not isinstance(op, ops.Cast) or batch.values[node.output].dtype != "float16"
    if op.divides:
        # Where a divisor that is not padded is 0, the real cells are not finite either.
        return given[1].least > 0 or not batch.masked_axes(given[1])
    if op.name in ("sqrt", "rsqrt", "log"):
        return given[0].least > 0 or (op.name == "sqrt" and given[0].least == 0)
    if op.name == "power":
        exponent = _exponent(batch, node)
        return exponent in (1, 2, 3, 4) or (0 < exponent < 1 and given[0].least >= 0)
    return op.stays_finite or op.is_exact


def _exponent(batch: Batch, node: Node) -> float:
    content = batch.values[node.input(1)].constant
    return float(content.item()) if content is not None and content.size == 1 else math.nan


def _least(batch: Batch, node: Node, given: Mapping[int, Padded]) -> float:
    """Bounds the cells from below, far enough to see that a norm's divisor is positive."""
    op, bounds = node.op, [x.least for x in given.values()]
    if any(tensor and tensor.scale for tensor in (*node.inputs, node.output)):
        return -math.inf
    if isinstance(op, ops.Clip):
        ends = [batch.input(node, at).least if node.input(at) else None for at in (1, 2)]
        low = bounds[0] if ends[0] is None else max(bounds[0], ends[0])
        return low if ends[1] is None else min(low, ends[1])
    if isinstance(op, ops.Cast):
        return 0 if bounds[0] >= 0 and batch.values[node.output].dtype != "int8" else -math.inf
    if not isinstance(op, ops.Elementwise) or op.activation == "other":
        return -math.inf
    is_square = op.name == "multiply" and len(set(batch.view.inputs(node))) == 1
    if op.name == "power":
        is_square = _exponent(batch, node) == 2
    if is_square or op.name.startswith("square") or op.sign is ops.Sign.NEVER_NEGATIVE:
        return 0
    match op.name:
        case "add":
            return sum(bounds)
        case "max":
            return max(bounds)
        case "sqrt" if bounds[0] >= 0:
            return math.sqrt(bounds[0])
        case "min" | "multiply" | "divide" | "floor" if min(bounds) >= 0:
            return 0
    return -math.inf


def of_lengths(batch: Batch, tensor: Tensor) -> Padded:
    """Builds a short tensor of lengths as it is for each item alone."""
    content = batch.values[tensor].content()
    cells: list[Dim] = content.ravel().tolist()
    layout: Layout = tuple((n,) for n in content.shape)
    numbers = list(map(batch.lengths.real, cells))
    items = next((each * 0 for each in numbers if each.size != (1,)), None)
    if items:
        columns = [(each + items if each.size == (1,) else each).along(-2) for each in numbers]
        table = batch.terms.joined(columns, 1).reshaped(items.size[0], *content.shape)
        layout = (batch.lengths.batch,), *layout
    else:
        table = batch.terms.joined(numbers).reshaped(*content.shape)
    is_count = all(lengths.is_at_least(lengths.at_any_length(cell), 0) for cell in cells)
    least = 0 if is_count else -math.inf
    return Padded(
        batch.terms.typed(table, tensor), layout, bool(items), is_finite=True, least=least
    )
