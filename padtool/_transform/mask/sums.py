"""Masks the operators that read a whole axis: reductions, norms, products and recurrent layers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from padtool._analysis.rules import facts
from padtool._analysis.rules.elementwise import reduced_axes
from padtool._analysis.rules.products import as_matrix
from padtool._core import lengths
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.patch import Data
from padtool._graph.values import FLOATS
from padtool._rewrite.builder import like_of
from padtool._transform.mask import integers
from padtool._transform.mask.batch import (
    MIXES_ITEMS,
    Batch,
    Padded,
    extreme,
    reduction,
    unsupported,
    with_axes,
)
from padtool._transform.mask.cells import as_it_is, followed, routed_inputs
from padtool._transform.mask.item_lengths import Layout
from padtool._transform.mask.moves import reshaped, reversed_along
from padtool._transform.terms import Term

_NEGLIGIBLE = 24
"""An exponential this far below another is less than a billionth of it."""
_ZERO_POINTS = {4: {0: 2, 1: 3}, 8: {0: 2, 3: 5}}
"""For ONNX's integer products, by their most inputs: where each factor has its zero point."""
_ROUNDS = "Its integer arithmetic depends on the length, and padtool cannot repeat it bit for bit."


def _padded_among(batch: Batch, x: Padded, axes: Sequence[int]) -> list[int]:
    if any(batch.lengths.has_batch(*x.layout[axis]) for axis in axes):
        raise unsupported(MIXES_ITEMS)
    return [axis for axis in batch.masked_axes(x) if axis in axes]


def _share(batch: Batch, layout: Layout, axes: Sequence[int], result: Layout, dtype: str) -> Term:
    """Gives the factor from a mean over all cells, with zeros past the end, to an item's mean."""
    dims = [dim for axis in axes for dim in layout[axis] if batch.lengths.is_masked(dim)]
    real = math.prod(map(batch.lengths.real, dims), start=batch.terms.constant(1))
    share = batch.lengths.padded(*dims).cast("float32") / real.at_least(1).cast("float32")
    return batch.for_items(share.cast(dtype), result)


def reduced(batch: Batch, node: Node, op: ops.Reduce) -> Padded:
    x, rank = batch.input(node, 0), len(batch.values[node.data].dims)
    axes = [axis - rank for axis in reduced_axes(op, batch.view.operands(node))]
    padded, dtype = _padded_among(batch, x, axes), batch.build.dtype(x.data)
    if not padded and not x.is_lifted:
        return as_it_is(batch, node)
    is_quantised = bool(node.data and node.data.scale)
    if padded and op.combine == "mean" and dtype not in FLOATS and not is_quantised:
        raise unsupported(_ROUNDS)
    x = _with_neutral_cells(batch, x, op, padded) if padded else x
    layout = x.layout
    for axis in sorted(axes):
        layout = with_axes(layout, axis, *[(1,)] * op.keeps_axes)
    if is_quantised and op.combine == "mean":
        return Padded(integers.mean(batch, node, x, axes, layout), layout, is_finite=True)
    if not x.is_lifted:
        data: Data = batch.again(node, {0: x}, layout)
    elif op.combine != "other" and op.combine != "product" and not is_quantised:
        term = batch.terms.of(x.data).reduced(reduction(op.combine, axes, len(x.layout)))
        cells = [batch.lengths.padded(*factors) for factors in layout]
        data = batch.terms.reshaped(batch.terms.typed(term, node.output), cells)
    else:
        raise unsupported("Its input differs from item to item, and has no axis for the batch.")
    if op.combine == "mean" and padded:
        mean = batch.terms.of(data) * _share(batch, x.layout, padded, layout, dtype)
        data = batch.terms.typed(mean if layout else mean.reshaped(), node.output)
    is_plain = op.combine in ("sum", "mean", "max", "min") or op.other in ("l1", "l2", "sum_square")
    least = 0 if is_plain and (x.least >= 0 or op.other) else -math.inf
    return Padded(data, layout, x.is_lifted, is_plain and x.is_finite, least=least)


def _with_neutral_cells(batch: Batch, x: Padded, op: ops.Reduce, axes: Sequence[int]) -> Padded:
    dtype = batch.build.dtype(x.data)
    match op.other or op.combine:
        case "sum" | "mean" | "l1" | "l2" | "lp" | "sum_square" | "log_sum" | "any":
            return batch.zeroed(x)
        case "product" | "all" if not batch.build.zero(x.data) and dtype not in ("int8", "int16"):
            return batch.filled(x, 1)
        case "max" | "min":
            return batch.beyond_all(x, is_low=op.combine == "max")
        case "arg_max" | "arg_min":
            # A padded cell must not even tie, since the last of equal cells may win.
            return batch.filled(batch.without_gaps(x, *axes), extreme(dtype, op.other == "arg_max"))
        case "log_sum_exp" if dtype in FLOATS:
            return _negligible(batch, x, axes)
    raise unsupported(_ROUNDS)


def _negligible(batch: Batch, x: Padded, axes: Sequence[int], beta: float = 1) -> Padded:
    """Lowers the padded cells so far that their exponentials add nothing.

    The amount follows from the data, since a quantiser would round all else to 0 beside -inf.
    """
    if batch.view.analysis.quantises:
        x = batch.with_items(x)
        return batch.filled_outside(x, batch.inside(x.layout, axes), -math.inf)
    x = batch.with_items(batch.finite(x))
    scores, rank = batch.terms.of(x.data), len(x.layout)
    own = [axis for axis in range(-rank, 0) if axis != batch.batch_axis(x.layout)]
    low, high = (scores.reduced(reduction(name, own, rank)) for name in ("min", "max"))
    bias = batch.inside(x.layout, axes).chooses(0, (low - high) * 2 - _NEGLIGIBLE / beta)
    return Padded(batch.terms.typed(scores + bias, like_of(x.data)), x.layout, x.is_lifted, True)


def normalised(batch: Batch, node: Node, op: ops.Normalize) -> Padded:
    x, rank = batch.input(node, 0), len(batch.values[node.data].dims)
    axes = [axis - rank for axis in batch.view.operands(node).axes(op.axes, rank)]
    if not (padded := _padded_among(batch, x, axes)):
        return as_it_is(batch, node)
    if op.reverses:
        return reversed_along(batch, x, axes)
    if op.kind in ("standard", "rms") and not any(map(batch.view.is_read, node.outputs[1:])):
        return _standardised(batch, node, op, x, axes)
    dtype = batch.build.dtype(x.data)
    if op.kind == "softmax" and dtype in FLOATS and op.beta > 0:
        x = _negligible(batch, x, padded, op.beta)
    elif op.kind == "hardmax":
        x = batch.beyond_all(x, is_low=True)
    elif op.kind == "sums":
        x = batch.zeroed(batch.without_gaps(x, *padded))
    else:
        is_rounded = op.kind == "softmax" and dtype not in FLOATS
        raise unsupported(_ROUNDS if is_rounded else "padtool has no masked form of it.")
    x = batch.unlifted(x)
    # The logarithm of a padded cell's share can be -inf, and an empty row gives 0 / 0.
    is_finite = op.never_negative and x.is_finite
    return Padded(batch.again(node, {0: x}, x.layout), x.layout, is_finite=is_finite)


def _standardised(
    batch: Batch, node: Node, op: ops.Normalize, x: Padded, axes: Sequence[int]
) -> Padded:
    """Spells a norm out, with statistics of the real cells alone."""
    x, terms = batch.unlifted(batch.zeroed(x)), batch.terms
    layout, rank = x.layout, len(x.layout)
    if op.groups:
        (channels,) = lengths.fixed(layout[1])
        x = batch.reshaped(x, (layout[0], (op.groups,), (channels // op.groups,), *layout[2:]))
    dtype = "float64" if batch.build.dtype(x.data) == "float64" else "float32"
    share = _share(batch, x.layout, axes, x.layout, dtype)
    mean = reduction("mean", axes, len(x.layout))
    cells = terms.of(x.data).cast(dtype)
    if op.kind == "standard":
        inside = batch.inside(x.layout, batch.masked_axes(x)).cast(dtype)
        cells = (cells - cells.reduced(mean) * share) * inside
    variance = (cells * cells).reduced(mean) * share
    # MeanVarianceNormalization has no epsilon, and adds a little to the deviation instead.
    deviation = (variance + op.epsilon).apply("sqrt") + (0 if op.epsilon else 1e-9)

    def parameter(at: int) -> Term:
        data = batch.parameter(node, at)
        if op.parameter_axis is None:
            return terms.of(data).cast(dtype)
        # onnxruntime's quantiser never ends on a Reshape of a tensor that is a bias elsewhere.
        content = batch.build.model.content(data) if isinstance(data, Tensor) else None
        found = terms.of(data).cast(dtype) if content is None else terms.constant(content, dtype)
        if len(found.size) != 1 or (found.size[0] or 0) % (op.groups or 1):
            raise unsupported("Its scale and its bias must have a number for each channel.")
        if op.groups:
            return found.reshaped(op.groups, (found.size[0] or 0) // op.groups, *[1] * (rank - 2))
        return found.along(op.parameter_axis - rank)

    cells = cells * ((parameter(1) if node.input(1) else terms.constant(1, dtype)) / deviation)
    cells = cells + parameter(2) if node.input(2) else cells
    result = Padded(batch.terms.typed(cells, node.output), x.layout, is_finite=True)
    return batch.reshaped(result, layout) if op.groups else result


def multiplied(batch: Batch, node: Node, op: ops.Product) -> Padded:
    """Masks a product. Where it sums along a padded axis, one factor is 0 and the others finite."""
    given, routes = routed_inputs(batch, node), batch.view.analysis.routes(node)
    if op.flattens:
        return _dense(batch, node, given[0])
    summed = {
        at: [axis for axis in range(-len(own), 0) if own[axis].axis is None]
        for at, own in routes.items()
    }
    summed = {at: _padded_among(batch, given[at], axes) for at, axes in summed.items()}
    if not (summed := {at: axes for at, axes in summed.items() if axes}):
        return as_it_is(batch, node)
    if len({tuple(given[at].layout[axis] for axis in axes) for at, axes in summed.items()}) > 1:
        given |= {at: batch.without_gaps(given[at], *axes) for at, axes in summed.items()}
    is_shared = len(summed) == 2 and all(len(axes) == 1 for axes in summed.values())
    if not is_shared and op.vectors:
        raise unsupported("It sums over a padded axis and one of a fixed length.")
    # The values of attention are smaller than its weights, and so quicker to clear.
    cleared = min(summed, key=lambda at: (not given[at].is_zero, len(batch.masked_axes(given[at]))))
    for at in summed:
        zero_at = _ZERO_POINTS.get(len(op.subscripts), {}).get(at) if op.vectors else None
        if at != cleared and is_shared:
            given[at] = batch.finite(given[at])
        elif zero_at and node.input(zero_at):
            given[at] = batch.filled(given[at], batch.parameter(node, zero_at))
        else:
            given[at] = batch.zeroed(given[at])
    given = {at: batch.unlifted(x) for at, x in given.items()}
    done = [routes[at][axis] for at, axes in summed.items() for axis in axes]
    layout = followed(batch, node, given, node.output, done)
    is_finite = all(x.is_finite for x in given.values())
    return Padded(batch.again(node, given, layout), layout, is_finite=is_finite)


def _dense(batch: Batch, node: Node, x: Padded) -> Padded:
    """Masks a layer that first makes a matrix of its data."""
    x = batch.unlifted(reshaped(batch, x, as_matrix(batch.view.operands(node))))
    layout = x.layout[0], batch.values[node.output].dims[-1:]
    return Padded(batch.again(node, {0: x}, layout), layout, is_finite=x.is_finite)


def recurrent(batch: Batch, node: Node, op: ops.Recurrent) -> list[Padded]:
    """Masks a recurrent layer by giving it the length of each sequence, where that matters."""
    x, rank = batch.unlifted(batch.input(node, 0)), len(batch.values[node.data].dims)
    time, rows = op.time_axis - rank, op.batch_axis - rank
    if _padded_among(batch, x, [at for at in range(-rank, 0) if at not in (time, rows)]):
        raise unsupported(facts.WHOLE_AXIS.text)
    is_padded = bool(_padded_among(batch, x, [time]))
    x = batch.without_gaps(x, time)
    if not op.states:
        # Its state outlives the run, and must not keep a NaN.
        x = batch.finite(x)
    given: dict[int, Padded | Data] = {0: x}
    for at in (at for at in op.states if node.input(at)):
        given[at] = batch.regrouped(batch.input(node, at), rows, x.layout[rows])
    reads_state = any(
        batch.view.is_read(t) or (t and batch.view.is_output(t)) for t in node.outputs[1:]
    )
    if op.lengths and node.input(op.lengths.at):
        own = batch.input(node, op.lengths.at)
        if own.is_lifted:
            own = batch.beside(own, (x.layout[rows],))
        given[op.lengths.at] = own
    elif is_padded and (reads_state or not op.is_forward):
        if not op.lengths or batch.lengths.has_batch(*x.layout[rows]) != (batch.lengths.batch != 1):
            raise unsupported("It cannot be told how long each of its sequences is.")
        real = batch.for_items(batch.lengths.real(x.layout[time][0]), (x.layout[rows],))
        if real.size == (1,):
            real = batch.terms.count(batch.lengths.padded(*x.layout[rows])) * 0 + real
        given[op.lengths.at] = real.cast("int32").data
    layouts = []
    for at, tensor in enumerate(node.outputs):
        layout = batch.lengths.layout(batch.values[tensor].dims) if tensor else ()
        if tensor:
            layout = with_axes(layout, op.batch_axis if at else op.output_axes[1], x.layout[rows])
        layouts.append(layout)
    new = batch.again(node, given, layouts[0])
    pairs = zip(batch.outputs(new, layouts), layouts, strict=True)
    return [Padded(data, layout, is_finite=x.is_finite) for data, layout in pairs]
