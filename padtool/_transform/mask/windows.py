"""Masks convolutions, pools and folds: each gets its own fill past the end of each item."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

from padtool._analysis.fills import NO_FILL, FixedFill
from padtool._analysis.rules import facts
from padtool._analysis.rules.facts import Slide, Spread
from padtool._analysis.rules.frames import fold_frames
from padtool._analysis.signs import ValueRanges
from padtool._analysis.sites import WindowSite
from padtool._core.geometry import Axis, Pair, Window
from padtool._graph import operators as ops
from padtool._graph.graph import Node
from padtool._graph.patch import Data, NewNode
from padtool._transform.mask.batch import Batch, Padded, extreme, unsupported, with_axes
from padtool._transform.mask.cells import followed, reads_past_end, routed_inputs
from padtool._transform.mask.item_lengths import Layout
from padtool._transform.mask.moves import cut, with_borders
from padtool._transform.masks import CHANGING_DIVISOR, MAY_ROUND
from padtool._transform.reemit import spelled_out, up_to_last_window
from padtool._transform.terms import Term


class MaskedWindow:
    """One window operator. Its spatial axes are counted from the end."""

    def __init__(self, batch: Batch, site: WindowSite, ranges: ValueRanges) -> None:
        self._batch, self._site, self._ranges, self._op = batch, site, ranges, site.layer.op
        self._before, self._after = (batch.values[t].dims for t in (site.data, site.output))
        rank = len(self._before)
        self._routes = batch.view.analysis.routes(site.node)[self._op.data]
        self._axes = {at - rank: axis for axis, at in site.window.over(site.layer.axes)}
        self._moves: dict[int, Slide | Spread] = {}
        for at in self._axes:
            move, reason = self._routes[at].move, self._routes[at].reason
            if not isinstance(move, Slide | Spread) or reason not in (None, facts.ONE_RANGE):
                raise unsupported((reason or facts.NO_LENGTH).text)
            self._moves[at] = move
        self._is_shifted = batch.lengths.is_masked(*(move.begin for move in self._moves.values()))
        """Whether the begin pad differs from item to item, as that of a strided SAME does."""
        self._written = self._as_onnx_infers()
        self._overrun = [
            at
            for at, move in self._moves.items()
            if batch.lengths.is_masked(self._before[at])
            if reads_past_end(move, self._before[at], self._after[at] - self._unread(at))
        ]

    def result(self) -> Padded:
        batch, site, at_data = self._batch, self._site, self._op.data
        given = routed_inputs(batch, site.node)
        slid = [at for at, move in self._moves.items() if not self._stays(at, move)]
        if any(
            batch.lengths.is_masked(self._before[at]) != batch.lengths.is_masked(self._after[at])
            for at in slid
        ):
            raise unsupported("Its output size is stored. `padtool reshape` can make it follow.")
        x = batch.without_gaps(given[at_data], *slid)
        is_hybrid = any(route.reason is facts.ONE_RANGE for route in self._routes)
        if self._overrun or self._is_shifted or is_hybrid:
            x = batch.with_items(x)
        given[at_data] = x = batch.unlifted(x)
        layout = followed(
            batch, site.node, given, site.output, [self._routes[a] for a in self._axes]
        )
        layout = tuple(
            x.layout[at] if at in self._axes and at not in slid else layout[at]
            for at in range(-len(layout), 0)
        )
        if batch.lengths.has_batch(*x.layout[0]):
            layout = with_axes(layout, 0, x.layout[0])
        # It quantises each item to the range of all its cells.
        x = batch.zeroed(x) if is_hybrid else x
        if self._needs_divisor():
            return self._average(x, layout)
        x, op = self._prepared(x)
        given[at_data] = x
        if site.kind == "conv_transpose" and self._is_shifted:
            return self._cropped(given, layout)
        is_finite = all(each.is_finite for each in given.values())
        return Padded(self._emitted(given, layout, op), layout, is_finite=is_finite)

    def _as_onnx_infers(self) -> dict[int, Axis]:
        """Spells the axes so that onnx infers the true size at a fixed shape."""
        sizes = {at: self._batch.lengths.padded(self._before[at]).number for at in self._axes}
        pairs = {at: (self._axes[at], n) for at, n in sizes.items() if n}
        if self._is_shifted or len(pairs) < len(sizes):
            return self._axes
        if any(axis.is_same and axis.output_padding for axis, _ in pairs.values()):
            return {at: axis.resolved(n) for at, (axis, n) in pairs.items()}
        if not any(a.drops_a_window(n) or (a.is_same and a.ceil_mode) for a, n in pairs.values()):
            return self._axes
        return dict(zip(pairs, spelled_out(list(pairs.values())), strict=True))

    def _unread(self, at: int) -> int:
        """Counts the last cells of the output that every reader crops, as in a causal layer."""
        view, crops = self._batch.view, []
        for reader in view.readers(self._site.output):
            if isinstance(reader.op, ops.ShapeOf):
                continue
            if not isinstance(reader.op, ops.Slice):
                return 0
            pads = view.analysis.routes(reader)[0][at].pads
            crops.append(-pads[1] if pads and isinstance(pads[1], int) else 0)
        return 0 if view.is_output(self._site.output) else min(crops, default=0)

    def _stays(self, at: int, move: Slide | Spread) -> bool:
        return move[:3] == (0, 1, 1) and self._before[at] == self._after[at]

    def _emitted(self, given: Mapping[int, Padded], layout: Layout, op: ops.WindowOp) -> NewNode:
        inputs: dict[int, Padded | Data] = {**given}
        if isinstance(op.output_shape, ops.Input):
            cells = [self._batch.lengths.padded(*factors) for factors in layout]
            inputs[op.output_shape.at] = self._batch.terms.joined(cells).data
        if not self._is_shifted:
            x, axes = (
                given[op.data],
                zip(self._written.values(), self._site.layer.axes, strict=True),
            )
            inputs[op.data] = replace(x, data=up_to_last_window(self._batch.build, x.data, axes))
        return replace(self._batch.again(self._site.node, inputs, layout), op=op)

    def _prepared(self, x: Padded, zero: float | None = None) -> tuple[Padded, ops.WindowOp]:
        """Gives the data with its fill, and the operator for that data."""
        batch, site = self._batch, self._site
        op = self._with_axes(self._written) if self._written != self._axes else self._op
        if not (self._overrun or self._is_shifted):
            return x, op
        is_maximum = site.kind == "max_pool"
        # A window that holds no real cell gives the fill itself.
        holds_a_cell = all(a.dilation == 1 and max(a.pads) < a.kernel for a in self._axes.values())
        fill = self._fill() if zero is None else zero
        if self._is_shifted and site.kind != "conv_transpose":
            # With the extent less one cell around it, an axis has as many windows as under SAME.
            amounts = {
                at: (move.begin, move.extent - 1 - move.begin) for at, move in self._moves.items()
            }
            x = with_borders(
                batch, x, amounts, "edge" if is_maximum and holds_a_cell else "constant", fill
            )
            return x, self._unpadded()
        if not is_maximum or not holds_a_cell:
            return batch.filled(x, fill), op
        least = self._ranges.least(site.data)
        return (batch.beyond_all(x, is_low=True) if least is None else batch.filled(x, least)), op

    def _fill(self) -> float | Data:
        layer = self._site.layer
        if self._site.kind == "max_pool":
            return extreme(layer.dtype, is_low=True)
        if isinstance(fill := layer.zero if layer.fill == NO_FILL else layer.fill, FixedFill):
            return fill.value
        assert self._op.zero_point
        return self._batch.parameter(self._site.node, self._op.zero_point.at)

    def _unpadded(self) -> ops.WindowOp:
        axes = self._axes.items()
        return self._with_axes(
            {at: replace(a.with_pads((0, 0)), output_padding=0) for at, a in axes}
        )

    def _with_axes(self, axes: Mapping[int, Axis]) -> ops.WindowOp:
        window = Window(tuple(axes.values()))
        op = self._batch.build.window(self._site, self._site.data, window, None).op
        assert isinstance(op, ops.WindowOp)
        return op

    def _cropped(self, given: Mapping[int, Padded], layout: Layout) -> Padded:
        """Runs a transposed convolution with no pads, and crops each item by its own."""
        whole = layout
        for at, move in self._moves.items():
            if move.extent < move.stride:
                raise unsupported("Its pads differ from item to item, and its kernel leaves gaps.")
            whole = with_axes(whole, at, ((self._before[at] - 1) * move.stride + move.extent,))
        new = self._emitted(given, whole, self._unpadded())
        cuts = {at: facts.Cut(move.begin, self._after[at]) for at, move in self._moves.items()}
        return cut(self._batch, Padded(new, whole, is_finite=True), cuts)

    def _needs_divisor(self) -> bool:
        if not self._op.counts_pads:
            return bool(self._overrun or self._is_shifted)
        is_average = self._site.kind == "average_pool"
        return is_average and any(self._axes[at].rounds_up for at in self._overrun)

    def _average(self, x: Padded, layout: Layout) -> Padded:
        """Pools with zeros past the end, and corrects the divisor of the windows that hold any."""
        batch, site = self._batch, self._site
        if batch.view.analysis.quantises and batch.build.model.fused_dequantize(site):
            raise unsupported(f"{CHANGING_DIVISOR}, {MAY_ROUND}")
        x, op = self._prepared(x, zero=0)

        def mean(cells: Term) -> Term:
            pool, dtype = self._emitted({0: replace(x, data=cells.data)}, layout, op), cells.dtype
            axes = self._axes if self._is_shifted else self._overrun
            shares = (batch.laid(self._share(at, dtype), layout, at) for at in axes)
            factor = reduce(operator.mul, shares)
            pooled = batch.masks.plain_pool(pool, dtype)
            return pooled * (factor.apply("sqrt") if site.kind == "lp_pool" else factor)

        return Padded(batch.masks.average(site, x.data, mean), layout, is_finite=x.is_finite)

    def _share(self, at: int, dtype: str) -> Term:
        """Divides the cells that each window counts in the padded batch by those in the item."""
        item_lengths, axis = self._batch.lengths, self._axes[at]
        starts = self._batch.terms.count(item_lengths.padded(self._after[at])) * axis.stride
        starts = starts - item_lengths.column(self._moves[at].begin)

        def taps_before(place: Term | int) -> Term:
            distance = (0 - starts + place).at_least(0)
            return ((distance + (axis.dilation - 1)) // axis.dilation).at_most(axis.kernel)

        def counted(length: Term, pads: Pair) -> Term:
            begin, end = pads if self._op.counts_pads else (0, 0)
            return (taps_before(length + end) - taps_before(-begin)).at_least(1).cast(dtype)

        whole = self._batch.terms.constant(axis.kernel, dtype)
        if not self._is_shifted:
            whole = counted(item_lengths.padded(self._before[at]), self._written[at].pads)
        return whole / counted(item_lengths.column(self._before[at]), axis.pads)


def spectrum(batch: Batch, node: Node) -> Padded:
    """Masks an STFT, whose frames all lie within the signal."""
    given = {0: batch.unlifted(batch.input(node, 0))}
    layout, x = followed(batch, node, given, node.output), given[0]
    # PyTorch leaves out the last axis of a real signal, and onnx then infers no shape.
    x = batch.reshaped(x, (*x.layout, (1,))[:3])
    return Padded(batch.again(node, {0: x}, layout), layout, is_finite=x.is_finite)


def folded(batch: Batch, node: Node, op: ops.Fold) -> Padded:
    """Masks a Fold, to which frames of zeros add nothing."""
    x, dims = batch.input(node, 0), batch.values[node.output].dims
    _, counts = fold_frames(op, batch.view.operands(node))
    is_stored = batch.lengths.is_masked(*x.layout[-1]) != batch.lengths.is_masked(*counts)
    if is_stored or batch.lengths.is_masked(*x.layout[-2]):
        raise unsupported("Its image size is stored, or its frames are padded inside.")
    x = batch.regrouped(x, -1, batch.lengths.factors(*counts))
    x = batch.unlifted(batch.zeroed(x))
    layout = x.layout[0], *batch.lengths.layout(dims[1:])
    size = batch.terms.joined([batch.lengths.padded(dim) for dim in dims[2:]])
    return Padded(batch.again(node, {0: x, 1: size.data}, layout), layout, is_finite=x.is_finite)
