"""Holds the lengths of each tensor at the old size against those at the new one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import product
from typing import NamedTuple

from padtool._analysis.analysis import Analysis
from padtool._analysis.sites import WindowSite
from padtool._analysis.view import Origin, Origins
from padtool._core.errors import Unknown
from padtool._core.lengths import Dim
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.values import Values
from padtool._transform.reshape.formulas import AxisLength, Formula


class Factor(NamedTuple):
    """One of the axes that a reshape has merged into another."""

    old: int
    formula: Formula
    is_changed: bool = False


Factors = tuple[Factor, ...]
"""From the outermost to the innermost."""


class OldSize:
    """A model at the size that it was made for, with an example for each length that is dynamic."""

    def __init__(self, example: Analysis, declared: Analysis) -> None:
        self.analysis, self.values, self.declared = example, example.values, declared.values
        self._origins = Origins(example)

    def is_data(self, tensor: Tensor | None) -> bool:
        """Whether it is computed from the numbers in an input."""
        return self._origins[tensor] is Origin.DATA

    def is_constant(self, tensor: Tensor | None) -> bool:
        """Whether no input leads to it, not even by its shape."""
        return self.analysis.view.origin(tensor) not in self._reached

    @cached_property
    def _reached(self) -> set[Tensor | None]:
        view = self.analysis.view
        fed = (each.tensor for each in self.analysis.graph.inputs if not each.has_default)
        return {*(inputs := list(fed)), *(t for n in view.behind(inputs) for t in n.outputs)}

    @cached_property
    def tiling_pools(self) -> dict[Tensor, dict[tuple[int, ...], set[Node]]]:
        """The pools on each tensor whose windows lie side by side, by their kernel."""
        found: dict[Tensor, dict[tuple[int, ...], set[Node]]] = {}
        for site in self.analysis.sites:
            if isinstance(site, WindowSite) and not site.layer.op.weights:
                kernel = site.window.kernel
                if kernel == site.window.strides or set(site.output_size) == {1}:
                    found.setdefault(site.data, {}).setdefault(kernel, set()).add(site.node)
        return found

    def dims(self, tensor: Tensor | None) -> list[int]:
        """Gives a tensor's lengths, with 0 for one that only a run tells."""
        return [length or 0 for length in self.values[tensor].size or ()]


class LengthChanges:
    """Tells which lengths have changed, among the tensors that have been analysed so far."""

    def __init__(self, old: OldSize, new: Values, batch: Dim | None) -> None:
        """`batch` is the new length of a first axis that was 1."""
        self.old, self.new, self.batch = old, new, batch
        self.merged: dict[AxisLength, list[Factors]] = {}
        """The orders in which the cells of an axis can lie, if it holds several that may change."""
        self._reordered = set[AxisLength]()
        """The axes into which a changed merged one is joined or cut. They may keep their length."""
        self._merged_lengths = defaultdict[tuple[int, Dim], list[Factors]](list)
        self._shapes: dict[object, Tensor] = {}
        """The first tensor of data with each pair of an old and a new shape."""

    def add(self, tensor: Tensor) -> None:
        before, after = self.old.values[tensor].size, self.new[tensor].shape
        if before and after and len(before) == len(after) and self.old.is_data(tensor):
            self._shapes.setdefault((tensor.graph, before, after), tensor)

    def length(self, tensor: Tensor, axis: int) -> Dim:
        return self.new[tensor].dims[axis]

    def is_changed(self, tensor: Tensor, axis: int) -> bool:
        """Whether an axis has another length, or the same by other factors, as 4x6 and 6x4 do."""
        before = self.old.dims(tensor)[axis]
        orders = self.merged.get(AxisLength(tensor, axis), ())
        has_other_factors = any(factor.is_changed for order in orders for factor in order)
        if has_other_factors or (tensor, axis) in self._reordered:
            return True
        return before not in (0, self.length(tensor, axis))

    def changed_axes(self, tensor: Tensor | None) -> list[int]:
        rank = len(self.old.dims(tensor))
        if not tensor or len(self.new[tensor].shape or ()) != rank:
            return []
        return [axis for axis in range(rank) if self.is_changed(tensor, axis)]

    def orders(self, tensor: Tensor, axis: int) -> list[Factors]:
        """Lists the ways in which an axis can be made up of others."""
        own, before = AxisLength(tensor, axis), self.old.dims(tensor)[axis]
        is_changed = self.is_changed(tensor, axis)
        found = self.merged.get(own)
        if not found and is_changed:
            # A merged axis may have been joined to another, and cut off again.
            found = self._merged_lengths.get((before, self.length(tensor, axis)))
        declared = self.old.declared[tensor].size
        is_fixed = not is_changed and declared and declared[axis : axis + 1] == (before,)
        return found or [(Factor(before, before if is_fixed else own, is_changed),)]

    def merge(self, tensor: Tensor, factors: Mapping[int, Factors]) -> None:
        """Notes the factors of the axes that a reshape gives."""
        for axis, order in factors.items():
            self.merged[AxisLength(tensor, axis)] = [order]
            self._merged_lengths[self._pair(tensor, axis)].append(order)

    def pass_on_factors(self, node: Node) -> None:
        """Gives the merged axes of a node's inputs to the axes of its outputs that they become."""
        for source, target in self._paths(node) if self.merged else ():
            orders = self.merged.get(source, ())
            is_merged = orders or source in self._reordered
            if orders and self._pair(*target) == self._pair(*source):
                known = self.merged.setdefault(target, [])
                known += [order for order in orders if order not in known]
            elif is_merged and self.was(target) > 1 and self.is_changed(*source):
                self._reordered.add(target)

    def _paths(self, node: Node) -> Iterator[tuple[AxisLength, AxisLength]]:
        """Pairs the axes of a node's inputs with those of its outputs along which they lie."""
        with suppress(Unknown):
            for at, routes in self.old.analysis.routes(node).items():
                for (axis, route), output in product(enumerate(routes), filter(None, node.outputs)):
                    is_alike = output is node.output or isinstance(node.op, ops.Split)
                    place, source = route.axis if is_alike else route.further, node.inputs[at]
                    if source and place is not None and place < len(self.old.dims(output)):
                        yield AxisLength(source, axis), AxisLength(output, place)

    def _pair(self, tensor: Tensor, axis: int) -> tuple[int, Dim]:
        return self.old.dims(tensor)[axis], self.length(tensor, axis)

    def earlier(self, node: Node) -> Iterator[Tensor]:
        """Lists one tensor of each shape that a node can read."""
        return (t for t in self._shapes.values() if node.graph.find(t.key) is t)

    def like(self, node: Node, lengths: Mapping[int, int]) -> list[dict[int, AxisLength]]:
        """Finds the tensors in front of a node that had these lengths on these axes of its output.

        For a single axis, a tensor in another layout will do if there is no other.
        """
        rank = len(self.old.dims(node.output))
        found = [
            {axis: AxisLength(tensor, axis) for axis in lengths}
            for tensor in self.earlier(node)
            if len(dims := self.old.dims(tensor)) == rank
            and all(dims[axis] == length for axis, length in lengths.items())
        ]
        if not found and len(lengths) == 1:
            ((axis, length),) = lengths.items()
            found = [
                {axis: each} for each in self.changed_lengths(node) if self.was(each) == length
            ]
        distinct = {tuple(self.length(*n) for n in each.values()): each for each in found[::-1]}
        return list(distinct.values())

    def changed_lengths(self, node: Node) -> Iterator[AxisLength]:
        return (AxisLength(t, axis) for t in self.earlier(node) for axis in self.changed_axes(t))

    def was(self, length: AxisLength) -> int:
        return self.old.dims(length.tensor)[length.axis]
