"""Finds the stored tensors that were made for the old size.

One that holds the same values all along an axis can be stretched. Any other is refused.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from padtool._analysis.uniform import LengthUses
from padtool._core.errors import Unknown
from padtool._core.geometry import size_text
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.values import FLOATS, INDEX_TYPES
from padtool._transform.reshape.changes import Factors, LengthChanges
from padtool._transform.reshape.formulas import AxisLength, Conflict, Formula, Reading

_TELLING_LENGTH = 16
"""A number that equals a shorter length does so by accident too often."""


class Ties:
    def __init__(self, changes: LengthChanges, inputs: Iterable[Tensor]) -> None:
        self._changes, self._old, self._inputs = changes, changes.old, list(inputs)
        self._uniform = LengthUses(self._old.analysis.view, 0, ())
        self._following = set[Tensor | None]()
        """The tensors beside the data that are computed from a length which has changed."""
        self._counts: dict[Tensor | None, set[float]] = {}
        """For the result of a sum or a mean, the numbers that would scale it by its count."""

    def readings(self, node: Node) -> Sequence[Reading]:
        """Raises for a tied tensor, and gives a reading if one can be stretched or is in doubt."""
        given = (t for t in node.inputs if t and not self._old.is_data(t))
        if not all(map(self.is_stale, given)):
            self._following.update(node.outputs)
        doubt = self._scaling(node)
        changed = [t for t in node.inputs if t and self._changes.changed_axes(t)]
        if changed:
            self._check_tables(node, changed)
        if doubt:
            return [Reading("fixed", "", doubt=doubt)]
        stretched = self._stretched(node) if changed else {}
        return [Reading("uniform", "", stretched=stretched)] if stretched else ()

    def check_control_flow(self, node: Node) -> None:
        """Raises for a loop over a changed tensor, whose count and body may hold the old size."""
        is_plain = isinstance(node.op, ops.If | ops.Call) and not node.subgraphs[0].is_shared
        if not is_plain and any(
            map(self._changes.changed_axes, self._old.analysis.view.inputs(node))
        ):
            raise Conflict(node, "padtool does not follow stored sizes through its subgraphs.")

    def check_rows(self, node: Node, merged: Mapping[int, Factors]) -> None:
        """Raises if a dense layer flattens a changed axis into the rows that its weights take."""
        assert node.data
        last = len(self._old.dims(node.data)) - 1
        is_own = self._old.dims(node.data)[last] == self._old.dims(node.input(1))[-1]
        in_rows = any(factor.is_changed for factor in merged.get(1, ()))
        if in_rows or (is_own and self._changes.is_changed(node.data, last)):
            raise self._tied(node, node.input(1))

    def _tied(self, node: Node, tensor: Tensor | None) -> Conflict:
        if not tensor:
            return Conflict(node, "It has no weights.")
        size = size_text(self._old.values[tensor].size)
        # Weights may be stored in another type or shape.
        while (maker := tensor.producer) and maker.data and not self._old.is_data(tensor):
            if not isinstance(maker.op, ops.Cast | ops.Quantize | ops.Rearrange):
                break
            tensor = maker.data
        return Conflict(
            node,
            f"It reads '{tensor.name}' ({size}), which is tied to the old size. Export the model "
            "at the new size, or pad a smaller input to the old one, as padtool fit does.",
        )

    def is_stale(self, tensor: Tensor | None) -> bool:
        """Whether it is no data, and has stayed as it was."""
        if not tensor or self._old.is_data(tensor) or self._changes.changed_axes(tensor):
            return False
        before, after = self._old.values[tensor].constant, self._changes.new[tensor].data
        if before is None:
            return tensor not in self._following
        return after is not None and before.tolist() == after.tolist()

    def _check_tables(self, node: Node, changed: Sequence[Tensor]) -> None:
        """Checks the operators whose weights or indices are not laid out along their data."""
        op, old, data = node.op, self._old, node.data
        axes = self._changes.changed_axes(data)
        tables = [t for t in node.inputs if self.is_stale(t) and math.prod(old.dims(t)) > 1]
        match op:
            case ops.WindowOp() if op.weights:
                channels = len(old.dims(data)) - 1 if op.channels_last else 1
                if channels in axes and (weights := node.input(op.weights.at)):
                    own = ", ".join(f"{t.name}={size_text(t.declared_size)}" for t in self._inputs)
                    raise Conflict(
                        node,
                        f"Its weights '{weights.name}' take {old.dims(data)[channels]} channels, "
                        f"and would get another number. The file has {own}: keep the channels, "
                        "and the order of the axes.",
                    )
            case ops.Recurrent():
                if not {op.time_axis, op.batch_axis}.issuperset(axes):
                    raise self._tied(node, node.input(1))
                if op.batch_axis in axes and not op.states:
                    raise Conflict(node, "The file stores its states for the old batch.")
                if op.lengths and op.time_axis in axes and self.is_stale(node.input(op.lengths.at)):
                    raise self._tied(node, node.input(op.lengths.at))
            case ops.Gather() if axes and op.axis % len(old.dims(data)) in axes:
                if node.input(1) in tables:
                    raise self._tied(node, node.input(1))
            case ops.GatherND():
                picked = op.batch_axes + sum(old.dims(node.input(1))[-1:])
                if any(axis < picked for axis in axes) and self.is_stale(node.input(1)):
                    raise self._tied(node, node.input(1))
            case ops.Fourier():
                with suppress(Unknown):
                    routes = old.analysis.routes(node)[0]
                    if any(routes[at].is_lost for at in axes) and self.is_stale(node.input(1)):
                        raise self._tied(node, node.input(1))
            case ops.Opaque(sizes="scatter_nd"):
                # A corner block may be at one place at any size, if its lengths say so.
                is_stored = self.is_stale(node.input(1)) and old.is_constant(node.input(1))
                if axes and is_stored and 0 not in old.dims(node.input(1)):
                    raise self._tied(node, node.input(1))
            case ops.Quantize():
                for side in filter(None, (op.source, op.target)):
                    if isinstance(side.scale, tuple) and side.scale[1:] and side.axis in axes:
                        raise Conflict(node, "It has a scale for each cell of the old size.")
            case ops.Stft():
                pass
            case ops.Opaque() | ops.ListedWindow():
                self._check_unknown(node, changed, tables)

    def _check_unknown(
        self, node: Node, changed: Sequence[Tensor], tables: Sequence[Tensor | None]
    ) -> None:
        """Lets an operator without a rule pass if nothing that it stores can be a size."""
        lengths = {
            self._old.dims(t)[axis] for t in changed for axis in self._changes.changed_axes(t)
        }
        for tensor in filter(self.is_stale, node.inputs):
            value = self._old.values[tensor]
            numbers = value.constant.ravel().tolist() if value.constant is not None else ()
            holds_length = value.dtype in INDEX_TYPES and not lengths.isdisjoint(numbers)
            is_known = isinstance(node.op, ops.Opaque)
            if is_known and (tensor in tables or (holds_length and max(numbers) > 1)):
                raise self._tied(node, tensor)
        outputs = node.infer(self._changes.new.operands(node).inputs)
        is_window = isinstance(node.op, ops.ListedWindow)
        if is_window or not outputs or any(value.shape is None for value in outputs):
            raise Conflict(node, "padtool does not know what this operator does at another size.")

    def _stretched(self, node: Node) -> dict[int, dict[int, Formula]]:
        """Pairs the axes of the inputs that had one length, and restates those that stayed."""
        op, old, changes = node.op, self._old, self._changes
        groups = defaultdict[object, list[tuple[int, AxisLength]]](list)
        with suppress(Unknown):
            for at, routes in old.analysis.routes(node).items():
                for axis, route in enumerate(routes):
                    tensor, is_summed = node.inputs[at], isinstance(op, ops.Product)
                    if tensor and not route.move and (route.axis is not None or is_summed):
                        length = AxisLength(tensor, axis)
                        groups[route.axis, changes.was(length)].append((at, length))
        stretched = defaultdict[int, dict[int, Formula]](dict)
        broadcasts = not isinstance(op, ops.Concat | ops.Stack | ops.Recurrent)
        for group in groups.values():
            leader = next((each for _, each in group if changes.is_changed(*each)), None)
            for at, each in group if leader else ():
                if not leader or (broadcasts and changes.was(each) == 1):
                    continue
                if old.is_data(each.tensor) or changes.is_changed(*each):
                    self._check_alike(node, leader, each)
                elif _can_stretch(node, at) and self._uniform.is_uniform(*each):
                    stretched[at][each.axis] = 1 if broadcasts else leader
                else:
                    raise self._tied(node, each.tensor)
        return dict(stretched)

    def _check_alike(self, node: Node, a: AxisLength, b: AxisLength) -> None:
        """Raises if two lengths differ that were equal, even where one could be broadcast."""
        first, second = self._changes.length(*a), self._changes.length(*b)
        if first != second and (isinstance(first, int) or isinstance(second, int)):
            sizes = (size_text(self._changes.new[each.tensor].size) for each in (a, b))
            problem = f"Its inputs would be {' and '.join(sizes)}, which do not fit each other."
            raise Conflict(node, problem, depends_on_size=True)

    def _scaling(self, node: Node) -> str:
        """Words the doubt about a factor that equals a count of cells at the old size."""
        op, old = node.op, self._old
        if isinstance(op, ops.Reduce | ops.Product):
            self._counts[node.output] = self._summed(node)
        if not isinstance(op, ops.CellByCell | ops.Reshaping):
            return ""
        data = [tensor for tensor in node.inputs if old.is_data(tensor)]
        if len(data) == 1 and data[0] in self._counts:
            self._counts[node.output] = self._counts[data[0]]
        if not (isinstance(op, ops.Elementwise) and op.name in ("multiply", "divide") and data):
            return ""
        counts = set(self._counts.get(data[0], ()))
        if not is_from_input(data[0]) or not any(self._is_image(t) for t in self._inputs):
            lengths = (
                old.dims(t)[axis] for t in self._inputs for axis in self._changes.changed_axes(t)
            )
            counts.update(length for length in lengths if length >= _TELLING_LENGTH)
        for tensor in filter(self.is_stale, node.inputs):
            value = old.values[tensor]
            if tensor and value.dtype in FLOATS and value.constant is not None:
                number = abs(value.constant.item()) if value.constant.size == 1 else 1
                if number != 1 and any(_is_scale(number, count) for count in counts):
                    return (
                        f"Its factor '{tensor.name}', {number:g}, may count cells of the old size."
                    )
        return ""

    def _is_image(self, tensor: Tensor) -> bool:
        """Whether it may hold bytes, which a model scales by 128 or 256 at any size."""
        return not {128, 255, 256}.isdisjoint(self._old.dims(tensor))

    def _summed(self, node: Node) -> set[float]:
        axes, dims = self._changes.changed_axes(node.data), self._old.dims(node.data)
        with suppress(Unknown):
            routes = self._old.analysis.routes(node)[0] if axes else ()
            summed = [axis for axis, route in enumerate(routes) if route.is_lost]
            count = math.prod(dims[axis] for axis in summed)
            if count > 2 and not set(summed).isdisjoint(axes):
                return {
                    count,
                    count - 1,
                    count / (count - 1),
                    math.sqrt(count),
                    math.prod(dims[1:]),
                }
        return set()


def _is_scale(number: float, count: float) -> bool:
    return any(math.isclose(number, each, rel_tol=1e-6) for each in (count, count and 1 / count))


def _can_stretch(node: Node, at: int) -> bool:
    """Whether an input is an operand or a first state. Weights are tied even if all are equal."""
    match op := node.op:
        case ops.Elementwise() if op.parameter_axis is None:
            return True
        case ops.Elementwise() | ops.Concat():
            return at in range(len(node.inputs))[op.operands]
        case ops.Recurrent():
            return at in op.states or ops.Input(at) == op.lengths
    return isinstance(op, ops.Stack)


def is_from_input(tensor: Tensor | None) -> bool:
    """Whether no layer has worked on it yet."""
    while tensor and (node := tensor.producer):
        if not isinstance(node.op, ops.CellByCell | ops.Permute | ops.Reshaping):
            return False
        tensor = node.data
    return True
