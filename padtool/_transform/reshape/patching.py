"""Turns a plan into a patch: restated nodes, folded shape arithmetic and true stored shapes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from padtool._core.geometry import Size
from padtool._core.lengths import WITH_DEFAULTS, Shape
from padtool._core.notes import Refusal
from padtool._formats.elementwise import BY_NAME
from padtool._formats.model import Model
from padtool._graph import operators as ops
from padtool._graph.graph import Graph, Node, Tensor
from padtool._graph.patch import Data, NewNode, Patch, Stored
from padtool._graph.values import INDEX_TYPES, PLAIN_TYPES
from padtool._rewrite.builder import Builder, Number, as_data, computed, length_of, picked, vector
from padtool._transform.reemit import refusal
from padtool._transform.reshape.formulas import (
    AxisLength,
    Formula,
    Plan,
    SizeOperand,
    value_of,
)
from padtool._transform.reshape.restated import RestatedAnalysis


class Patcher:
    def __init__(
        self, model: Model, plan: Plan, shapes: Mapping[Tensor, Shape], folds: bool
    ) -> None:
        """Applies a plan at these input shapes. If it `folds`, what follows from them is stored."""
        graph = model.analysis.graph
        self.analysis = RestatedAnalysis(graph, shapes, plan, WITH_DEFAULTS)
        self._model, self._plan, self._values = model, plan, self.analysis.values
        self._numbers: dict[tuple[Graph, Formula], Number] = {}
        self._folded = self._known_from_shapes() if folds else set[Tensor | None]()

    def patch(self, letters: Mapping[tuple[Tensor, int], str]) -> Patch:
        """Gives the patch, in which these axes of inputs and outputs get names."""
        replaced: dict[Tensor, Data] = {}
        for root in self.analysis.graph.roots:
            self._replace_in(root, replaced)
        return Patch(replaced=replaced, sizes=self._sizes(), own_lengths=letters)

    def _known_from_shapes(self) -> set[Tensor | None]:
        """Finds the constants that nodes compute from shapes, or as lengths."""
        from_shapes, found = set[Tensor | None](), set[Tensor | None]()
        for node in self.analysis.graph.running_order():
            reads = self.analysis.view.inputs(node)
            if isinstance(node.op, ops.ShapeOf) or not from_shapes.isdisjoint(reads):
                from_shapes.update(filter(None, node.outputs))
            for tensor in filter(None, node.outputs):
                value = self._values[tensor]
                is_wanted = tensor in from_shapes or value.dtype in INDEX_TYPES
                is_known = value.constant is not None and value.dtype in PLAIN_TYPES
                if is_wanted and is_known and not isinstance(node.op, ops.Constant):
                    found.add(tensor)
                elif isinstance(node.op, ops.Combining):
                    from_shapes.discard(tensor)
        return found

    def _replace_in(self, graph: Graph, replaced: dict[Tensor, Data]) -> None:
        for node in graph.order:
            outputs = list(filter(None, node.outputs))
            if outputs and self._folded.issuperset(outputs):
                ports = (t for t in outputs if t.is_output and self._values[t].shape)
                replaced |= {t: self._copy_of(self._constant(t), t) for t in ports}
            elif inlined := self._inlined(node):
                replaced |= inlined
            elif node.subgraphs:
                for inner in (each for each in node.subgraphs if not each.is_shared):
                    self._replace_in(inner, replaced)
            elif node in self.analysis.copies or not self._folded.isdisjoint(node.inputs):
                if node.output:
                    replaced[node.output] = self._restated(node, {})
                elif node in self.analysis.copies:
                    raise refusal(node, "It leaves out its first output, so it cannot be restated.")

    def _inlined(self, node: Node) -> dict[Tensor, Data]:
        """Puts the branch that a shape has decided in the place of an If, if it is plain."""
        branch = self.analysis.view.opened.get(node)
        if not branch or not isinstance(node.op, ops.If) or node.input(0) not in self._folded:
            return {}
        made: dict[Tensor | None, Data] = {}
        for tensor in branch.tensors.values():
            if (content := self._model.content(tensor)) is not None:
                made[tensor] = Stored(content, tensor)
            elif tensor in self._folded:
                made[tensor] = self._constant(tensor)
            elif not tensor.producer:
                return {}
        for inner in (each for each in branch.order if not made.keys() >= set(each.outputs)):
            if inner.subgraphs or len(inner.outputs) != 1:
                return {}
            made[inner.output] = replace(self._restated(inner, made), place=None)
        pairs = zip(node.outputs, branch.outputs, strict=False)
        return {old: self._copy_of(made.get(new, new), old) for old, new in pairs if old and new}

    def _copy_of(self, data: Data, tensor: Tensor) -> NewNode:
        return NewNode(ops.Identity(), (data,), self.analysis.true_size(tensor), tensor)

    def _constant(self, tensor: Tensor, like: Tensor | None = None) -> Stored:
        value = self._values[tensor]
        return Stored(np.asarray(value.constant, PLAIN_TYPES[value.dtype]), like or tensor)

    def _restated(self, node: Node, made: Mapping[Tensor | None, Data]) -> NewNode:
        """Emits a node with its reading, and with constants for its folded inputs."""
        assert node.output
        copy, reading = self.analysis.copies.get(node, node), self._plan.get(node)
        inputs: list[Data | None] = [
            made.get(t) or (self._constant(t) if t and t in self._folded else t)
            for t in node.inputs
        ]
        op, size = copy.op, self.analysis.true_size(node.output)
        if reading:
            for each in (each for each in reading.operands if each.cells):
                if isinstance(each.operand, ops.Input):
                    inputs[each.operand.at] = self._operand(node, copy, each)
                elif isinstance(op, ops.Reshape) and op.shape == ops.Input(1):
                    op, inputs = node.op, [inputs[0], self._operand(node, copy, each)]
            if reading.data_lengths and node.data:
                inputs[0] = self._guard(node, node.data, node.data, reading.data_lengths)
            for at, lengths in reading.stretched.items():
                inputs[at] = self._stretched(node, at, lengths)
        if isinstance(op, ops.Reshape) and op.written is not None:
            op, inputs = _with_shape_in_options(op, inputs, node)
        is_mean = isinstance(op, ops.Reduce) and op.combine == "mean"
        if is_mean and isinstance(node.op, ops.WindowOp) and node.output.scale:
            return self._integer_average(node, copy.op)
        is_other_kind = type(op) is not type(node.op)
        new = NewNode(op, tuple(inputs), size, node.output, None if is_other_kind else node)
        new.place = node
        for rival in reading.rivals if reading else ():
            new = self._guard(node, new, node.output, rival.lengths)
        if note := self._model.refusal(node, new):
            raise Refusal(note, node)
        return new

    def _integer_average(self, pool: Node, mean: ops.Operator) -> NewNode:
        """Averages as a pool does, with ties away from zero. MEAN rounds otherwise."""
        assert isinstance(mean, ops.Reduce) and pool.data and pool.output
        before, after = map(self.analysis.true_size, (pool.data, pool.output))

        def apply(name: str, a: Data, b: Number) -> NewNode:
            return NewNode(BY_NAME[name], (a, as_data(b)), after, None)

        count: Number = 1
        for axis in ops.written(mean.axes):
            count = computed("multiply", self._number(pool, AxisLength(pool.data, axis)), count)
        cells = NewNode(ops.Cast(), (pool.data,), before, None)
        total = NewNode(replace(mean, combine="sum"), (cells,), after, None)
        sign = apply("max", apply("min", total, 1), -1)
        raised = apply("add", apply("multiply", total, sign), computed("divide", count, 2))
        rounded = apply("multiply", apply("divide", raised, count), sign)
        new = NewNode(ops.Cast(), (rounded,), after, pool.output)
        new.place = pool
        return new

    def _operand(self, node: Node, copy: Node, sizes: SizeOperand) -> Data:
        at = sizes.operand.at if isinstance(sizes.operand, ops.Input) else 1
        old, new = node.input(at), copy.inputs[at]
        assert new
        value = self._values[new]
        if value.constant is not None:
            return self._constant(new, old)
        if value.dtype != self._model.abilities.length_type:
            raise refusal(node, f"Its {sizes.name} are {value.dtype}. Give numbers, not letters.")
        numbers: list[Number] = []
        for place, cell in enumerate(value.content().ravel().tolist()):
            if isinstance(cell, int) or place in sizes.cells:
                numbers.append(self._number(node, sizes.cells.get(place, cell)))
            else:
                assert old
                numbers.append(picked(old, [place]))
        joined, size = vector(numbers) if numbers[1:] else as_data(numbers[0]), value.size or ()
        if len(size) == 1:
            return joined
        return NewNode(ops.Reshape(tuple(n or 0 for n in size)), (joined,), size, None)

    def _number(self, node: Node, formula: Formula) -> Number:
        """Works a formula out, or builds the nodes that do so in a run."""
        if isinstance(number := value_of(formula, self._values), int):
            return number
        assert not isinstance(formula, int)
        if (key := (node.graph, formula)) not in self._numbers:
            if not isinstance(formula, AxisLength):
                a, b = self._number(node, formula.a), self._number(node, formula.b)
                self._numbers[key] = computed(formula.name, a, b)
            elif node.graph.find(formula.tensor.key) is formula.tensor:
                rank = len(self._values[formula.tensor].dims)
                self._numbers[key] = length_of(formula.tensor, rank, formula.axis)
            else:
                raise refusal(node, "Its size follows a tensor that it cannot read. Give numbers.")
        return self._numbers[key]

    def _stretched(self, node: Node, at: int, lengths: Mapping[int, Formula]) -> Data:
        """Gives an input other lengths on axes along which it holds the same values."""
        tensor = node.inputs[at]
        assert tensor
        build = Builder(self._model, node, values=self._values)
        old, maker = self._values[tensor], tensor.producer
        numbers = {axis: self._number(node, length) for axis, length in lengths.items()}
        size = self._values[self.analysis.copies[node].inputs[at]].size or ()
        if (
            maker
            and isinstance(maker.op, ops.Full | ops.Expand)
            and None not in (old.size or [None])
        ):
            shape = [numbers.get(axis, length or 0) for axis, length in enumerate(size)]
            is_own = maker.graph is node.graph and maker not in self.analysis.copies
            if is_own and (isinstance(maker.op, ops.Full) or self._has_one_cell(maker, lengths)):
                inputs: list[Data | None] = [*maker.inputs]
                inputs[maker.size_input or 0] = _vector(shape)
                return NewNode(maker.op, tuple(inputs), size, tensor, maker)
        data: Data = tensor
        if (content := self._model.content(tensor)) is not None:
            for axis, number in numbers.items():
                content = content.take([0] * (number if isinstance(number, int) else 1), axis)
            data = Stored(content, tensor)
        for axis, number in numbers.items():
            if not isinstance(number, int):
                zeros = NewNode(ops.Expand(), (as_data(0), number), (None,), None)
                data = build.gather(data, axis, zeros)
            elif content is None:
                data = build.gather(data, axis, np.zeros(number, int))
        return data

    def _has_one_cell(self, expand: Node, axes: Mapping[int, Formula]) -> bool:
        dims, rank = self._values[expand.data].dims, len(self._values[expand.output].dims)
        return all(((1,) * (rank - len(dims)) + dims)[axis] == 1 for axis in axes)

    def _guard(
        self, node: Node, data: Data, like: Tensor, lengths: Mapping[int, Formula]
    ) -> NewNode:
        """Reshapes data to these lengths, which fails in a run where it has others."""
        size = self.analysis.true_size(like)
        shape = [
            self._number(node, lengths[axis])
            if axis in lengths
            else length or length_of(data, len(size), axis)
            for axis, length in enumerate(size)
        ]
        return NewNode(ops.Reshape(ops.Input(1)), (data, vector(shape)), size, like)

    def _sizes(self) -> dict[Tensor, Size]:
        """Gives the stored shapes that change. One that could not be checked before stays."""
        graph, before, sizes = self.analysis.graph, self._model.analysis.values, {}
        graphs = dict.fromkeys([*graph.roots, *(node.graph for node in graph.nodes)])
        for each in graphs:
            inputs = set(each.inputs)
            for tensor in (t for t in each.tensors.values() if t.producer or t in inputs):
                stored, size = tensor.declared_size, self._values[tensor].size
                if size is None and before[tensor].size is not None and stored:
                    size = (None,) * len(stored)
                is_unchecked = (
                    size == before[tensor].size and None in (size or ()) and each.is_shared
                )
                is_stated = stored is not None or tensor in inputs or tensor.is_output
                if size is not None and size != stored and is_stated and not is_unchecked:
                    sizes[tensor] = size
        return sizes


def _vector(numbers: list[Number]) -> Data:
    fixed = [number for number in numbers if isinstance(number, int)]
    return as_data(fixed) if len(fixed) == len(numbers) else vector(numbers)


def _with_shape_in_options(
    op: ops.Reshape, inputs: list[Data | None], node: Node
) -> tuple[ops.Operator, list[Data | None]]:
    """Has a Reshape written anew, in a format where its options repeat its shape."""
    if isinstance(shape := inputs[-1], Stored) and inputs[1:] and op.shape == ops.Input(1):
        return ops.Reshape(tuple(shape.content.ravel().tolist())), inputs[:1]
    if op is not node.op and isinstance(op.shape, tuple):
        return ops.Reshape(op.shape), inputs[:1]
    return op, inputs
