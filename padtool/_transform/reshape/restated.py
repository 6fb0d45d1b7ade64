"""Follows shapes through a model as they would be if its stored sizes were restated."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from padtool._analysis.analysis import Analysis
from padtool._core.lengths import Assumptions, Dim, Shape, fixed, known
from padtool._graph import operators as ops
from padtool._graph.graph import ModelGraph, Node, Tensor
from padtool._graph.values import Value
from padtool._transform.reshape.formulas import Conflict, Plan, Reading, SizeOperand, value_of


class RestatedAnalysis(Analysis):
    """Analyses a model at other input shapes, with a copy in the place of each restated node."""

    def __init__(
        self, graph: ModelGraph, shapes: Mapping[Tensor, Shape], plan: Plan, assumed: Assumptions
    ) -> None:
        self.plan = plan
        self.copies: dict[Node, Node] = {}
        """Each has the new operator, and a tensor of its own for each input that changes."""
        super().__init__(graph, {}, shapes=shapes, assumed=assumed)

    def _outputs(self, node: Node) -> list[Value]:
        if (reading := self.plan.get(node)) and reading.changes_node:
            self.copies[node] = self._copy(node, reading)
        elif reading and reading.acts_like:
            node = copy(node)
            node.op = reading.acts_like
        return super()._outputs(self.copies.get(node, node))

    def _copy(self, node: Node, reading: Reading) -> Node:
        new = copy(node)
        new.inputs, new.op = list(node.inputs), reading.op or node.op
        for each in reading.operands:
            if each.cells:
                self._restate(new, each)
        for at, lengths in reading.stretched.items():
            old = self.values[node.inputs[at]]
            dims = {axis: value_of(length, self.values) for axis, length in lengths.items()}
            shape = tuple(dims.get(axis, dim) for axis, dim in enumerate(old.dims))
            self._give(new, at, Value(old.dtype, shape))
        if reading.whole_axes:
            new.op = self._pool_over(node, reading.whole_axes)
        return new

    def _restate(self, node: Node, sizes: SizeOperand) -> None:
        cells = self.values.operands(node).cells(sizes.operand)
        for at, formula in sizes.cells.items():
            cells[at] = value_of(formula, self.values)
        is_fixed = None not in known(cells)
        if isinstance(sizes.operand, ops.Input):
            old = self.values[node.inputs[sizes.operand.at]]
            content = np.array(cells, np.int64 if is_fixed else object).reshape(fixed(old.dims))
            self._give(node, sizes.operand.at, Value.holding(old.dtype, content))
        elif is_fixed or isinstance(node.op, ops.Reshape):
            changes: dict[str, Any] = {sizes.name: tuple(cells)}
            if not is_fixed:
                node.inputs[1:], changes = node.inputs[:1], {sizes.name: ops.Input(1)}
                self._give(node, 1, Value.holding("int32", np.array(cells, object)))
            elif isinstance(node.op, ops.Reshape) and node.op.written is not None:
                changes["written"] = tuple(cells)
            elif isinstance(node.op, ops.Slice):
                changes["steps"] = ()
            node.op = replace(node.op, **changes)
        else:
            problem = f"Its {sizes.name} are an attribute, and cannot be computed in a run."
            raise Conflict(node, f"{problem} Give numbers, or raise the opset.")

    def _give(self, node: Node, at: int, value: Value) -> None:
        node.inputs[at] = tensor = copy(node.inputs[at])
        self.values[tensor] = value

    def _pool_over(self, node: Node, axes: Iterable[int]) -> ops.Operator:
        """Gives a pool the length of these axes, or makes it a reduction if one is dynamic."""
        op, dims = node.op, self.values[node.data].dims
        assert isinstance(op, ops.WindowOp)
        assert op.kernel
        first = 1 if op.channels_last else 2
        kernel: list[Dim] = list(op.kernel)
        strides = list(op.strides if isinstance(op.strides, tuple) else [op.strides] * len(kernel))
        for axis in axes:
            kernel[axis - first] = dims[axis]
            # One window needs no stride, but SAME would add further ones.
            if op.padding.is_same and isinstance(length := dims[axis], int):
                strides[axis - first] = length
        if None not in (taps := known(kernel)):
            return replace(op, kernel=tuple(filter(None, taps)), strides=tuple(strides))
        spatial = list(enumerate(zip(kernel, strides, strict=True), start=first))
        reduced = tuple(axis for axis, (length, _) in spatial if length == dims[axis])
        slides = any(axis not in reduced and window != (1, 1) for axis, window in spatial)
        is_plain = op.kind in ("average_pool", "max_pool") and op.activation == "none"
        is_float = self.values[node.data].dtype.startswith("float")
        is_known = is_float or op.kind == "max_pool" or bool(node.data and node.data.scale)
        if slides or not is_plain or node.outputs[1:] or not is_known:
            problem = "Its kernel covers a whole axis, and no reduction gives the same numbers."
            raise Conflict(node, f"{problem} Give that axis a number.")
        return ops.Reduce(reduced, True, "max" if op.kind == "max_pool" else "mean")
