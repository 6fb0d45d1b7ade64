"""Repeats LiteRT's integer arithmetic bit for bit, where it depends on an item's length.

A cast gives the stored numbers of a quantised tensor, and takes them back.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from padtool._graph import operators as ops
from padtool._graph.graph import Node
from padtool._graph.patch import Data
from padtool._graph.values import Array
from padtool._transform.mask.batch import Batch, Padded, reduction, unsupported
from padtool._transform.mask.item_lengths import Layout
from padtool._transform.terms import Term

_BYTES = "int8", "uint8"
_INT32_BITS = 31
_WEIGHT_ONE = 1 << 10
"""The weights of an integer bilinear Resize have ten binary places."""
_ROUNDS = "Its integer arithmetic depends on the length, and padtool repeats it only"


def mean(batch: Batch, node: Node, x: Padded, axes: Sequence[int], layout: Layout) -> Data:
    """Averages data that has its zero point past the end.

    LiteRT multiplies the sum by a fixed-point number that it works out from the count. Here a table
    has that number for each count, in pieces so short that no product leaves 32 bits.
    """
    source, target, terms = node.data, node.output, batch.terms
    assert source and target
    dims = [dim for axis in axes for dim in x.layout[axis]]
    most = batch.lengths.padded(*dims).number or 0
    bits = _INT32_BITS - 1 - (255 * most).bit_length()
    if batch.build.dtype(x.data) not in _BYTES or x.is_lifted or bits < 2 or not target.scale:
        raise unsupported(f"{_ROUNDS} on up to a million cells of 8 bits.")
    multipliers, shifts = _fixed_point((source.scale or 1) / target.scale, np.arange(1, most + 1))
    count = math.prod(map(batch.lengths.real, dims), start=terms.constant(1))
    row = (count - 1).at_most(most - 1).at_least(0)
    cells = terms.of(x.data).cast() - (source.zero_point or 0)
    total = cells.reduced(reduction("sum", axes, len(x.layout)))

    def looked_up(table: Array) -> Term:
        return batch.for_items(terms.constant(table).picked(row), x.layout)

    total = total * looked_up(1 << np.maximum(shifts, 0))
    # This is (total * multiplier + 2^30) >> 31, from the lowest piece up.
    high = None
    for low in range(0, _INT32_BITS, bits):
        width = min(bits, _INT32_BITS - low)
        part = total * looked_up((multipliers >> low) % (1 << width))
        part = part + high if high else part
        if low + width == _INT32_BITS:
            part = part + (1 << (width - 1))
        high = part.apply("floor_divide", 1 << width)
    assert high
    result = _divided_away(high, looked_up(1 << np.maximum(-shifts, 0))) + (target.zero_point or 0)
    limits = np.iinfo(batch.values[target].dtype)
    data = batch.terms.typed(result.at_least(limits.min).at_most(limits.max), target)
    return terms.reshaped(data, [batch.lengths.padded(*factors) for factors in layout])


def _fixed_point(ratio: float, counts: Array) -> tuple[Array, Array]:
    """Gives ratio / count for each count, as a multiplier of 31 binary places and a shift."""
    fraction, exponent = math.frexp(ratio)
    multiplier = math.floor(fraction * (1 << _INT32_BITS) + 0.5)
    if multiplier == 1 << _INT32_BITS:
        multiplier, exponent = multiplier // 2, exponent + 1
    gained = np.minimum(np.frexp(counts)[1] - 1, _INT32_BITS + exponent).astype(np.int64)
    return (multiplier << gained) // counts, exponent - gained


def _divided_away(number: Term, divisor: Term | int) -> Term:
    """Divides, and rounds ties away from zero."""
    rounded = (number.magnitude() + divisor // 2) // divisor
    return (number < 0).chooses(0 - rounded, rounded)


def bilinear(batch: Batch, node: Node, op: ops.Resize, x: Padded) -> Padded:
    if batch.build.dtype(x.data) != "int8" or not op.multiplies:
        raise unsupported(f"{_ROUNDS} in TFLite, in int8.")
    before, after = (batch.values[tensor].dims for tensor in (node.data, node.output))
    x = replace(x, data=batch.terms.of(x.data).cast().data)
    for axis in (-2, -3):
        old, new = (batch.lengths.column(dims[axis]) for dims in (before, after))
        step = (old * _WEIGHT_ONE + new // 2) // new.at_least(1)
        if op.alignment == "align_corners":
            between = ((old - 1) * _WEIGHT_ONE + (new - 1) // 2) // (new - 1).at_least(1)
            step = (new > 1).chooses(between, step)
        places = batch.terms.count(batch.lengths.padded(after[axis])) * step
        if op.alignment == "half_pixel":
            places = places + step // 2 - _WEIGHT_ONE // 2
        low, high = places.at_least(0) // _WEIGHT_ONE, (places + (_WEIGHT_ONE - 1)) // _WEIGHT_ONE
        first, second = (
            batch.taken(x, axis, batch.within(each, before[axis]), ((after[axis],),))
            for each in (low, high)
        )
        weight = batch.laid(places - low * _WEIGHT_ONE, first.layout, axis)
        a, b = (batch.terms.of(each.data) for each in (first, second))
        x = replace(first, data=(a * (_WEIGHT_ONE - weight) + b * weight).data)
    result = _divided_away(batch.terms.of(x.data), _WEIGHT_ONE**2)
    return Padded(batch.terms.typed(result, node.output), x.layout, x.is_lifted, is_finite=True)
