"""Finds the operators that move cells in one model, and have no match in the other.

Sites and the sampling of Resizes are compared by their geometry. This is for the rest, such as
crops, joins and GridSample, in two models whose numbers need not agree.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Set
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from padtool._analysis.rules.facts import Cut
from padtool._analysis.rules.slices import index_of
from padtool._analysis.sites import PadSite
from padtool._analysis.view import Origin
from padtool._core.errors import Unknown
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.values import digest_of
from padtool._proof.records import Remark
from padtool._verify.geometry import GeometryComparer, layouts
from padtool._verify.pairing import SizedResize
from padtool._verify.subject import Subject

_MOVERS = ops.Copying | ops.Resize | ops.SpaceToBatch | ops.ListedWindow | ops.Opaque
_KEEP_THEIR_ORDER = ops.Identity | ops.Reshaping | ops.Expand


class _Place(NamedTuple):
    """Where a tensor lies in its model, in terms that a copy in another precision shares."""

    convolutions: int = 0
    """The most on a way to it."""
    movers: int = 0
    history: int = 0
    """A hash of those movers."""


def unmatched(
    a: Subject, b: Subject, geometry: GeometryComparer, paired: Set[Node], resizes: Set[SizedResize]
) -> Iterator[Remark]:
    """Names each such operator. `paired` has the convolutions that have a counterpart."""
    is_one_format = a.model.format == b.model.format
    names = [{node.op_name for node in each.model.analysis.graph.nodes} for each in (a, b)]
    first, second = (
        _Movers(each, geometry, paired, resizes, is_one_format, other).found
        for each, other in zip((a, b), names[::-1], strict=True)
    )
    for label, own, others in (("A", first, second), ("B", second, first)):
        for node in (node for key, node in own.items() if key not in others):
            yield Remark(node.name, f"this {node.op_name} of {label} has no match in the other")


class _Movers:
    def __init__(
        self,
        subject: Subject,
        geometry: GeometryComparer,
        paired: Set[Node],
        resizes: Set[SizedResize],
        is_one_format: bool,
        other_operators: Set[str],
    ) -> None:
        self._subject, self._analysis = subject, subject.model.analysis
        self._geometry, self._origins = geometry, subject.executor.origins
        self._is_one_format, self._other_operators = is_one_format, other_operators
        self._lengths = {resize.node: resize.lengths for resize in resizes}
        self._places: dict[Tensor | None, _Place] = {}
        self._recipes: dict[Tensor, int] = {}
        """A hash of how each result of shape arithmetic is computed."""
        self.found: dict[Hashable, Node] = {}
        for node in self._analysis.graph.running_order():
            if self._origins[node.output] is Origin.DATA:
                self._add(node, node in paired)
            elif self._origins[node.output] is not Origin.CONSTANTS:
                recipe = subject.model.definition(node).options, *map(self._operand, node.inputs)
                self._recipes |= {t: hash((recipe, at)) for at, t in enumerate(node.outputs) if t}

    def _add(self, node: Node, is_convolution: bool) -> None:
        inner = [tensor for graph in node.subgraphs for tensor in graph.outputs]
        # A quantiser adds scales, which hold one number.
        values = self._analysis.values
        data = (t for t in (*node.inputs, *inner) if t is node.data or values[t].size != ())
        place = max(map(self._place, data), default=_Place())
        place = place._replace(convolutions=place.convolutions + is_convolution)
        moves = self._moves_cells(node)
        if moves:
            self.found.setdefault(key := self._description(node), node)
        for at, tensor in enumerate(node.outputs):
            if tensor and moves:
                self._places[tensor] = _Place(place[0], place.movers + 1, hash((key, at)))
            elif tensor:
                self._places[tensor] = place

    def _place(self, tensor: Tensor | None) -> _Place:
        return self._places.get(self._analysis.view.origin(tensor), _Place())

    def _moves_cells(self, node: Node) -> bool:
        op, site = node.op, self._analysis.site_of.get(node)
        if node in self._geometry.traced:
            return False
        if node in self._geometry.not_compared:
            return True
        if isinstance(site, PadSite):
            return None in (site.pads or [None])
        if isinstance(op, ops.Gather):
            return self._origins[node.data] is Origin.DATA
        if isinstance(op, ops.Resize):
            return node in self._lengths
        if isinstance(op, ops.Permute) and not self._is_one_format:
            with suppress(Unknown):
                order = tuple(self._analysis.values.operands(node).integers(op.order))
                return order not in layouts(tuple(range(len(order))))
        if isinstance(op, ops.Opaque) and node.op_name not in self._other_operators:
            # A quantiser puts its own operator in the place of one that multiplies by weights.
            stored = (t for t in node.inputs if self._origins[t] is Origin.CONSTANTS)
            has_integers = any(self._analysis.values[t].dtype.endswith("int8") for t in stored)
            return op.padding != "none" or not has_integers
        moves = isinstance(op, _MOVERS) and not isinstance(op, _KEEP_THEIR_ORDER)
        return moves and self._cuts(node) != ()

    def _description(self, node: Node) -> Hashable:
        op, place = node.op, self._place(node.data)
        if (cuts := self._cuts(node)) is not None:
            return cuts, place
        if isinstance(op, ops.Concat):
            parts = (self._operand(t, is_block=True) for t in node.inputs[op.operands])
            rank = len(self._analysis.values[node.output].shape or ())
            return op.axis % rank if self._is_one_format and rank else None, *parts
        if isinstance(op, ops.Resize):
            return self._resampling(node, op), place
        if self._is_one_format:
            geometry = vars(op).values() if isinstance(op, ops.WindowOp) else ()
            operands = [node.data] if isinstance(op, ops.WindowOp) else node.inputs
            options = self._subject.model.definition(node).options
            return options, *geometry, *map(self._operand, operands)
        # Nothing says that an operator of the other format moves cells alike.
        return node

    def _cuts(self, node: Node) -> tuple[Hashable, ...] | None:
        """Lists what a Slice keeps of each axis that it cuts, if that is the same at every size."""
        if not isinstance(node.op, ops.Slice):
            return None
        try:
            index = index_of(node.op, self._analysis.values.operands(node))
        except Unknown:
            return None
        found: list[Hashable] = []
        for at, cut in enumerate(index):
            kept = (cut.crop or cut[:3]) if isinstance(cut, Cut) else cut
            if not all(isinstance(n, int) for n in kept or ()):
                return None
            if kept != (0, 0):
                found.append((at if self._is_one_format else None, kept))
        return tuple(found)

    def _resampling(self, node: Node, op: ops.Resize) -> Hashable:
        """Describes all of a Resize but its alignment, which is compared by itself."""
        factors = [after / before for before, after in self._lengths.get(node) or () if before]
        with suppress(Unknown):
            # The lengths do not tell a scale that is no whole number.
            scales = self._analysis.values.operands(node).numbers(op.scales)
            factors = [scale for scale in scales if scale != 1] or factors
        found = tuple(np.array(factors, np.float32).tolist())
        if op.stays_in_range:
            return found
        return found, self._subject.model.definition(node).options, self._operand(node.input(1))

    def _operand(self, tensor: Tensor | None, is_block: bool = False) -> Hashable:
        """Describes an operand. A block in a Concat counts by its value only if it has just one."""
        if tensor is None or self._origins[tensor] is Origin.DATA:
            return tensor and self._place(tensor)
        if (x := self._subject.executor.constant(tensor)) is None:
            known = self._analysis.values[tensor].constant
            if (x := known) is None:
                return self._recipes.get(self._analysis.view.origin(tensor), 0)
        if is_block:
            is_uniform = x.size and x.dtype.kind == "f" and np.all(x == x.flat[0])
            return x.size, f"{x.flat[0] + 0:.1g}" if is_uniform else None
        # A float16 copy has rounded it.
        return digest_of(x.astype(np.float16).round(3) + 0 if x.dtype.kind == "f" else x)
