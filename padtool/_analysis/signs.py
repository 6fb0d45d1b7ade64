"""Finds tensors that hold nothing below zero. A max pool ignores zeros that pad those."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

from padtool._analysis.analysis import Analysis
from padtool._analysis.chains import PadChain
from padtool._analysis.fills import (
    ZERO,
    CopiedFill,
    Fill,
    FixedFill,
    is_at_most,
    keeps_order,
    parameter,
    zero_of,
)
from padtool._analysis.sites import PadSite, WindowSite
from padtool._core.limits import LARGEST_WINDOW
from padtool._core.spelling import Geometry, Spelling
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.values import FLOATS, lowest

_Bounds = Mapping[Tensor | None, Fill | None]
"""A stored number for each tensor, which none of its cells is below."""


class ValueRanges:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._values = analysis, analysis.values

    def is_never_below(self, chain: PadChain, fill: Fill) -> bool:
        """Whether no cell that the window gets is below this fill, those of the Pads aside."""
        bound = self._of(chain.source, self._bounds)
        for link in chain.links:
            if not link.pads:
                bound = self._behind(link.node, {link.data: bound})
                bound = self._of(link.node.output, {link.node.output: bound})
        return bound is not None and is_at_most(fill, bound)

    def least(self, tensor: Tensor) -> float | None:
        """A stored number that none of its cells is below, if one is known."""
        bound = self._of(tensor, self._bounds)
        return bound.value if isinstance(bound, FixedFill) else None

    @cached_property
    def _bounds(self) -> _Bounds:
        bounds: dict[Tensor | None, Fill | None] = {}
        for node in self._analysis.graph.running_order():
            outputs = node.outputs if isinstance(node.op, ops.Split) else [node.output]
            bounds |= dict.fromkeys(filter(None, outputs), self._behind(node, bounds))
        return bounds

    def _of(self, tensor: Tensor | None, bounds: _Bounds) -> Fill | None:
        if tensor and tensor.zero_point == lowest(self._values[tensor].dtype):
            return _zero(tensor)
        return bounds.get(tensor)

    def _behind(self, node: Node, bounds: _Bounds) -> Fill | None:
        if not node.output:
            return None
        if isinstance(node.op, ops.Quantize):
            return self._requantised(node, node.op, bounds)
        if self._never_negative(node, bounds):
            return _zero(node.output)
        source = self._source_of_cells(node, bounds)
        keeps_encoding = source and source.encoding == node.output.encoding
        return self._of(source, bounds) if keeps_encoding else None

    def _requantised(self, node: Node, op: ops.Quantize, bounds: _Bounds) -> Fill | None:
        floor = FixedFill(lowest(self._values[node.data].dtype))
        zero = zero_of(node, op.source, self._values)
        is_above = is_at_most(zero, self._of(node.data, bounds) or floor)
        if not is_above or not keeps_order(node, op, self._values):
            return None
        return zero_of(node, op.target, self._values)

    def _never_negative(self, node: Node, bounds: _Bounds) -> bool:
        """Whether an operator that computes with real numbers gives none below zero."""

        def holds_for(operands: slice) -> bool:
            return all(
                tensor and (bound := self._of(tensor, bounds)) and is_at_most(_zero(tensor), bound)
                for tensor in node.inputs[operands]
            )

        data = node.data
        is_real = bool(data and (self._values[data].dtype in FLOATS or data.zero_point is not None))
        match op := node.op:
            case ops.Elementwise() | ops.WindowOp() | ops.Concat() if op.activation == "relu":
                return True
            case ops.Elementwise() if is_real or not op.overflows:
                is_kept = op.sign is ops.Sign.KEPT and holds_for(op.operands)
                return is_kept or op.sign is ops.Sign.NEVER_NEGATIVE
            case ops.Concat():
                return op.operands == ops.EVERY and holds_for(op.operands)
            case ops.Normalize():
                return op.never_negative
            case ops.Clip():
                x = self._values.operands(node)
                has_low = x.tensor(op.low) or (isinstance(op.low, tuple) and op.low)
                limits = [parameter(node, limit, self._values) for limit in (op.low, op.high)]
                return bool(has_low) and all(is_at_most(ZERO, limit) for limit in limits)
            case ops.Cast():
                return is_real and self._values[node.output].dtype in FLOATS and holds_for(slice(1))
            case ops.Reduce():
                return op.combine in ("mean", "max") and is_real and holds_for(slice(1))
        return False

    def _source_of_cells(self, node: Node, bounds: _Bounds) -> Tensor | None:
        """The tensor, if any, whose cells it only moves, picks or averages."""
        op, site = node.op, self._analysis.site_of.get(node)
        if isinstance(site, PadSite):
            bound = self._of(node.data, bounds)
            is_above = bound and is_at_most(bound, site.fill)
            return node.data if is_above or isinstance(site.fill, CopiedFill) else None
        if isinstance(site, WindowSite) and site.kind == "max_pool" and not site.obstacle:
            pad = self._analysis.site_of.get(site.data.producer) if site.data.producer else None
            if isinstance(pad, PadSite) and _always_reads_past(site, pad):
                return pad.node.data if pad.node.keeps_encoding else None
            # A dilated window can miss every cell, and then gives the lowest float.
            return site.data if max(site.window.dilations) == 1 else None
        if isinstance(site, WindowSite):
            return (
                site.data if site.kind == "average_pool" and not site.layer.op.zero_point else None
            )
        if isinstance(op, ops.Resize):
            return node.data if op.stays_in_range else None
        return node.data if isinstance(op, ops.Rearrange) else None


def _zero(tensor: Tensor) -> Fill:
    return FixedFill(tensor.zero_point or 0)


def _always_reads_past(pool: WindowSite, pad: PadSite) -> bool:
    """Whether each window of a max pool holds a cell from in front of this Pad."""
    pads = [pair for pair in pad.pads or () if pair and min(pair) >= 0]
    spatial = slice(pool.layer.axes.start, pool.layer.axes.stop)
    if len(pads) != len(pool.layer.input_shape) or not pad.input_size:
        return False
    border = tuple(pads[spatial])
    if sum(map(sum, pads)) != sum(map(sum, border)) or pool.window.longest > LARGEST_WINDOW:
        return False
    spelling = Spelling(pool.window, border=border)
    return Geometry.of(spelling, pad.input_size[spatial]).always_reads_input()
