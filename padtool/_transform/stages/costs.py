"""Estimates the memory and the time that a step takes, in the executor or in a runtime."""

from __future__ import annotations

import math
from collections.abc import Sequence

from padtool._analysis.sites import WindowSite
from padtool._analysis.view import View
from padtool._graph import operators as ops
from padtool._graph.graph import Node
from padtool._graph.values import cells_of
from padtool._transform.stages.steps import Slot
from padtool.ops._windows import CELLS_AT_ONCE

# Times are counted in multiply-adds of a convolution.
READ_BYTE, WRITE_BYTE = 8, 28
"""Moving a byte between a mapped file and a stage. What is written is also read again."""
NEW_BYTE = 16
"""Getting a byte of memory from the system."""
OPEN_MODEL, EMIT_NODE = 400_000_000, 16_000_000
_CELL = 12
"""Writing one cell of any result."""
_FLOAT, _WIDE = 4, 8
_BLOCK = 16


class RunCosts:
    def __init__(self, view: View, in_runtime: bool) -> None:
        self._view, self._in_runtime = view, in_runtime
        self._per_cell: dict[Node, float] = {}

    def work(self, node: Node, cells: int) -> float:
        """Gives the arithmetic for this many cells of a node's output."""
        if node not in self._per_cell:
            self._per_cell[node] = _CELL + self._multiply_adds(node)
        return cells * self._per_cell[node]

    def _multiply_adds(self, node: Node) -> float:
        x, site = self._view.operands(node), self._view.site(node)
        if isinstance(site, WindowSite):
            if not (layout := site.layer.op.weights):
                return math.prod(site.window.kernel)
            filters = x[layout.at].size or ()
            each = cells_of(filters) / ((filters[layout.output_axis] or 1) * layout.groups)
            return each / math.prod(site.window.strides) if site.kind == "conv_transpose" else each
        if isinstance(node.op, ops.Product):
            # The sizes of m x k, k x n and their product multiply to the square of m k n.
            factors = sorted(cells_of(value.size or ()) for value in x.given())[-2:]
            cells = cells_of(self._view.analysis.values[node.output].size or ())
            return math.sqrt(math.prod(factors) / cells)
        return 0

    def with_gaps(self, held: int) -> int:
        """Gives the memory in which so many bytes are held, since freed blocks fit few others."""
        return held * 7 // 4 if self._in_runtime else held * 5 // 4

    def workspace(
        self, node: Node, reads: Sequence[tuple[Slot, int]], output: Slot, cells: int
    ) -> int:
        """Gives the bytes that a node needs beside its operands and `cells` of its output."""
        most = max([cells, *(count for _, count in reads)])
        types = [output.dtype, *(slot.dtype for slot, _ in reads)]
        width = max(_FLOAT, *(dtype.itemsize for dtype in types))
        op, site = node.op, self._view.site(node)
        if _only_copies(op):
            return cells * output.dtype.itemsize
        requantises = not self._in_runtime and any(t.kind in "iu" and t.itemsize < 4 for t in types)
        if isinstance(site, WindowSite):
            count = self._window_workspace(site, reads[0][1] if reads else 0, cells)
            return count * (3 * _WIDE if requantises else width)
        if requantises:
            # The executor holds several steps of that in 64 bits.
            return most * 12 * _WIDE
        return most * width * (_in_a_runtime(op) if self._in_runtime else _in_the_executor(op))

    def _window_workspace(self, site: WindowSite, read: int, cells: int) -> int:
        """Counts the cells of a padded or reordered copy, and of the windows written out."""
        layer, window = site.layer, site.window
        overlap = math.prod(window.kernel) / math.prod(window.strides)
        if site.kind == "conv_transpose":
            return read + cells + (int(cells * overlap) if self._in_runtime else cells)
        # A long window has fewer places than its stride would give it.
        share = cells_of(site.output_size) / (cells_of(site.input_size) or 1)
        overlap = min(overlap, math.prod(window.kernel) * share)
        if not self._in_runtime:
            return read + cells + min(int(read * overlap), CELLS_AT_ONCE)
        if layer.dtype != "float32" or layer.op.channels_last:
            return max(read, cells) + (int(read * overlap) if layer.op.weights else 0)
        if len(layer.axes) != 2:
            return max(read, cells)
        # onnxruntime keeps channels in blocks. It reads the few of an image as they are.
        inputs, outputs = (
            layer.input_shape[1] or 1,
            self._view.analysis.true_size(site.output)[1] or 1,
        )
        blocked_read = 0 if inputs < _BLOCK // 2 and layer.op.weights else _in_blocks(read, inputs)
        blocked = _in_blocks(cells, outputs)
        return max(blocked_read + blocked - cells, blocked)


def _only_copies(op: ops.Operator) -> bool:
    if isinstance(op, ops.Opaque):
        return op.sizes == "scatter_nd"
    # A QLinearConcat has scales among its inputs.
    rescales = isinstance(op, ops.Concat) and op.operands != ops.EVERY
    return isinstance(op, ops.Copying | ops.Pad | ops.Full | ops.Cast | ops.Range) and not rescales


def _in_blocks(cells: int, channels: int) -> int:
    return cells // channels * -(-channels // _BLOCK) * _BLOCK


def _in_a_runtime(op: ops.Operator) -> int:
    """Counts the arrays of its data's size that a runtime holds while it runs an operator."""
    if isinstance(op, ops.CellByCell | ops.Product):
        return 1
    return 8 if isinstance(op, ops.Recurrent) else 3


def _in_the_executor(op: ops.Operator) -> int:
    """Counts the same for the executor. Each figure is the most that such an operator took."""
    if isinstance(op, ops.Elementwise) and (op.is_foldable or op.bounds) and op.function:
        return 1
    if isinstance(op, ops.Elementwise) and op.name == "other":
        # Erf and Gelu go through a Python float for each cell.
        return 18
    if isinstance(op, ops.Recurrent):
        return 12
    return 4 if isinstance(op, ops.CellByCell | ops.Product) else 9
