"""Checks that the data of a max pool is never below the fill of a Pad in front of it.

The proof and `verify` rest on this, so it takes another route than the planner's value ranges. It
argues backwards from the pool, and tries each elementwise operator on sample numbers instead of
believing what the table says of its sign.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from padtool._analysis.analysis import Analysis
from padtool._analysis.fills import ChannelFill, CopiedFill, Fill, FixedFill, RunTimeFill, parameter
from padtool._analysis.sites import PadSite, WindowSite
from padtool._core.limits import LARGEST_WINDOW
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.values import FLOATS, INTEGERS
from padtool._proof import reference

_SAMPLES = (0, 1e-6, 0.3, 1, 2, 2.9, 4, 5.5, 7, 100, 1e4, 1e30)


class _Claim(NamedTuple):
    """That no cell of a tensor is below a stored number."""

    tensor: Tensor | None
    bound: Fill


_Grounds = list[_Claim] | None
"""The claims on which another rests, or None if it cannot be shown."""


class LowerBounds:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._values = analysis, analysis.values
        self._judged: dict[_Claim, bool] = {}

    def hold(self, source: Tensor, passed: Sequence[tuple[Node, Tensor]], fill: Fill) -> bool:
        """Whether no cell of the source is below the fill, once it has passed these nodes.

        Each comes with its data. The cells that Pads add between them do not count.
        """
        for node, data in reversed(passed):
            if not (grounds := self._grounds(_Claim(node.output, fill))):
                return grounds is not None
            on_the_way = [each for each in grounds if each.tensor is data]
            others = [each for each in grounds if each.tensor is not data]
            if not on_the_way or not all(map(self._holds, others)):
                return False
            fill = on_the_way[0].bound
        return self._holds(_Claim(source, fill))

    def _holds(self, goal: _Claim) -> bool:
        pending: list[tuple[_Claim, _Grounds]] = [(goal, None)]
        while pending:
            claim, grounds = pending.pop()
            if grounds is not None:
                self._judged[claim] = all(self._judged[each] for each in grounds)
            elif claim not in self._judged:
                # It counts as false until its grounds are judged, so a cycle shows nothing.
                self._judged[claim] = False
                if (grounds := self._grounds(claim)) is not None:
                    pending += [(claim, grounds), *((each, None) for each in grounds)]
        return self._judged[goal]

    def _grounds(self, claim: _Claim) -> _Grounds:
        tensor, bound = self._analysis.view.origin(claim.tensor), claim.bound
        dtype = self._values[tensor].dtype
        if dtype in INTEGERS and _is_not_above(bound, FixedFill(np.iinfo(dtype).min)):
            return []
        node = tensor.producer if tensor else None
        if not node or (tensor is not node.output and not isinstance(node.op, ops.Split)):
            return None
        if isinstance(node.op, ops.Quantize):
            return self._through_quantize(node, node.op, bound)
        is_about_sign = _is_not_above(bound, _real_zero(tensor).bound)
        if is_about_sign and (found := self._computed(node)) is not None:
            return found
        source = self._source_of_cells(node, bound)
        if source and tensor and source.encoding == tensor.encoding:
            return [_Claim(source, bound)]
        return None

    def _through_quantize(self, node: Node, op: ops.Quantize, bound: Fill) -> _Grounds:
        for side in filter(None, (op.source, op.target)):
            scale = parameter(node, side.scale, self._values)
            numbers = scale.values if isinstance(scale, ChannelFill) else (0,)
            numbers = (scale.value,) if isinstance(scale, FixedFill) else numbers
            if not all(0 < number < math.inf for number in numbers):
                return None
        before, after = (
            parameter(node, side.zero_point, self._values) if side else FixedFill(0)
            for side in (op.source, op.target)
        )
        return [_Claim(node.data, before)] if _is_not_above(bound, after) else None

    def _computed(self, node: Node) -> _Grounds:
        """What it takes for an operator on real numbers to give none below zero."""
        op, data = node.op, node.data
        dtype = self._values[data].dtype if data and data.zero_point is None else "float64"
        if isinstance(op, ops.Elementwise | ops.WindowOp | ops.Concat) and op.activation == "relu":
            return []
        if isinstance(op, ops.Elementwise) and op.function:
            operands = node.inputs[op.operands]
            if _gives_no_negative(op, min(len(operands), 3), dtype, is_signed=True):
                return []
            is_kept = _gives_no_negative(op, min(len(operands), 3), dtype, is_signed=False)
            return list(map(_real_zero, operands)) if is_kept else None
        if isinstance(op, ops.Clip):
            is_given = isinstance(op.low, tuple) or node.input(op.low.at)
            limits = [parameter(node, limit, self._values) for limit in (op.low, op.high)]
            return [] if is_given and all(_is_not_above(FixedFill(0), n) for n in limits) else None
        if isinstance(op, ops.Concat) and op.operands == ops.EVERY:
            return list(map(_real_zero, node.inputs))
        is_mean = isinstance(op, ops.Reduce) and op.combine in ("mean", "max")
        is_cast = isinstance(op, ops.Cast) and self._values[node.output].dtype in FLOATS
        if (is_mean or is_cast) and dtype in FLOATS:
            return [_real_zero(data)]
        return [] if isinstance(op, ops.Normalize) and op.never_negative else None

    def _source_of_cells(self, node: Node, bound: Fill) -> Tensor | None:
        """The tensor whose cells it moves, picks or averages, if it adds none below the bound."""
        op, site = node.op, self._analysis.site_of.get(node)
        if isinstance(site, PadSite):
            is_safe = isinstance(site.fill, CopiedFill) or _is_not_above(bound, site.fill)
        elif isinstance(site, WindowSite) and site.kind == "max_pool":
            pad = self._analysis.site_of.get(site.data.producer) if site.data.producer else None
            if isinstance(pad, PadSite) and pad.node.keeps_encoding and _meets_data(site, pad):
                return pad.node.data
            is_safe = all(axis.dilation == 1 for axis in site.window.axes)
        elif isinstance(site, WindowSite):
            is_safe = site.kind == "average_pool" and not site.layer.op.zero_point
        elif isinstance(op, ops.Resize):
            is_safe = op.stays_in_range
        else:
            is_safe = isinstance(op, ops.Rearrange)
        return node.data if is_safe else None


def _is_not_above(fill: Fill, other: Fill) -> bool:
    match fill, other:
        case FixedFill(low), FixedFill(high):
            return high - low >= 0 or low == high
    return fill == other and isinstance(fill, ChannelFill | RunTimeFill)


def _real_zero(tensor: Tensor | None) -> _Claim:
    return _Claim(tensor, FixedFill(tensor.zero_point or 0 if tensor else 0))


@cache
def _gives_no_negative(op: ops.Elementwise, count: int, dtype: str, is_signed: bool) -> bool:
    samples = np.array([*_SAMPLES, *(-sample for sample in _SAMPLES)])
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        samples = np.array([limits.min, limits.min // 2, 0, 1, 2, limits.max], dtype)
    grid = np.meshgrid(*[samples if is_signed else samples[samples >= 0]] * count)
    try:
        with np.errstate(all="ignore"):
            return op.function is not None and bool(np.all(op.function(*grid) >= 0))
    except (TypeError, ValueError):
        # numpy refuses this type, or this number of operands.
        return False


def _meets_data(pool: WindowSite, pad: PadSite) -> bool:
    """Whether every window of a pool has a tap on a cell from in front of this Pad."""
    pads, sizes = pad.pads or (), pad.input_size or ()
    others = [pair for at, pair in enumerate(pads) if at not in pool.layer.axes]
    if others != [(0, 0)] * 2 or len(pads) != len(sizes) or pool.window.longest > LARGEST_WINDOW:
        return False
    for axis, at in pool.window.over(pool.layer.axes):
        pair, size = pads[at], sizes[at]
        for length in range(1, axis.stride + 1) if size is None else [size]:
            if not pair or min(pair) < 0 or (length < axis.dilation and axis.kernel > 1):
                return False
            found = reference.placed(axis, length + sum(pair))
            starts, first = reference.starts(found, length + sum(pair)), found.pads[0] + pair[0]
            if starts and (reference.taps(axis)[-1] < first or starts[-1] >= first + length):
                return False
    return True
