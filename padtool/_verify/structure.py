"""Follows two models back from their outputs, for as long as they compute in the same way.

That gives pairs of tensors. A pair is the same if the same operator computes it from pairs that
are the same, or if tracing shows that its two spellings of padding read the same cells. Only runs
can speak for the other pairs.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice, product

import numpy as np

from padtool._analysis.origins import Origin, value_operands
from padtool._analysis.sites import PadSite
from padtool._core import work
from padtool._core.errors import PadtoolError
from padtool._core.limits import LONGEST_CHAIN
from padtool._graph import operators as ops
from padtool._graph.graph import Graph, Node, Tensor
from padtool._graph.values import RULE_FAILURES
from padtool._proof.parts import Part, PartComparer
from padtool._proof.records import NotComparable
from padtool._proof.tracing import Names
from padtool._verify.subject import Subject

Pair = tuple[Tensor, Tensor]
_MOST_PARTNERS, _MOST_SOURCES = 4, 4
_SHARE_OF_WORK = 0.35
"""Past it nothing more is traced, so that the runs can still speak."""
_MOVES_CELLS = ops.Window | ops.Pad | ops.Slice | ops.Concat | ops.Gather | ops.SpaceToBatch
_TRACED = (_MOVES_CELLS | ops.Reshaping | ops.Permute | ops.Identity) | (
    ops.Elementwise | ops.Clip | ops.Cast | ops.Quantize | ops.Resize
)


class Structure:
    def __init__(self, a: Subject, b: Subject) -> None:
        self._subjects = a, b
        self._is_one_format = a.model.format == b.model.format
        self.operands: dict[Pair, list[Pair] | None] = {}
        """For each pair, after those it is computed from. None if the two compute it otherwise."""
        self.same: set[Pair] = set()
        self.changed: set[Pair] = set()
        """Those that two different operators compute, from operands that pair up all the same."""
        self._inputs: set[Pair] = set()
        self._partners = Counter[Tensor]()
        self._twins: dict[Node, Node] = {}
        self._effects = cache(_effects)

    def add_inputs(self, pairs: Iterable[tuple[Tensor | None, Tensor | None]]) -> None:
        """Those that get the same numbers."""
        self._inputs.update((a, b) for a, b in pairs if a and b)

    def add_output(self, a: Tensor, b: Tensor) -> Pair:
        self._follow(pair := self._pair(a, b))
        return pair

    def add_effects(self, a: Graph, b: Graph) -> list[Pair] | None:
        """What two graphs store for later runs. None if they do that in other ways."""
        pairs = self._of_effects(a, b)
        for pair in pairs or ():
            self._follow(pair)
        return pairs

    def _follow(self, root: Pair) -> None:
        pending, opened = [root], dict[Pair, list[Pair] | None]()
        while pending:
            pair = pending[-1]
            if pair in self.operands:
                pending.pop()
            elif pair in opened:
                self.operands[pair] = operands = opened.pop(pair)
                is_alike = operands is not None and pair not in self.changed
                if is_alike and self.same.issuperset(operands or ()):
                    self.same.add(pair)
            else:
                work.spend(30)
                opened[pair] = operands = self._operands(*pair)
                # Only a damaged file leads back to a pair on the way.
                if not opened.keys().isdisjoint(operands or ()):
                    opened[pair] = operands = None
                pending += operands or ()

    def _pair(self, a: Tensor, b: Tensor) -> Pair:
        return origin_of(self._subjects[0], a), origin_of(self._subjects[1], b)

    def _pairs(self, a: Sequence[Tensor | None], b: Sequence[Tensor | None]) -> list[Pair] | None:
        """None unless they leave out the same places."""
        first, second = ({at: t for at, t in enumerate(each) if t} for each in (a, b))
        if first.keys() != second.keys():
            return None
        return [self._pair(tensor, second[at]) for at, tensor in first.items()]

    def _operands(self, a: Tensor, b: Tensor) -> list[Pair] | None:
        if not self._is_one_format or a.encoding != b.encoding:
            return None
        if (a, b) in self._inputs or self._hold_the_same(a, b):
            return []
        # Operands in another order would lead to every pair there is.
        self._partners[a] += 1
        if self._partners[a] > _MOST_PARTNERS and not self._are_constants(a, b):
            return None
        one, other = a.producer, b.producer
        is_one_result = one and other and one.outputs.index(a) == other.outputs.index(b)
        if one and other and is_one_result and (found := self._of_nodes(one, other)) is not None:
            return found
        if self._are_constants(a, b):
            return [] if self._come_to_the_same(a, b) else None
        if (found := self._traced(a, b)) is None and one and other and is_one_result:
            found = self._of_changed_nodes(one, other)
            self.changed.update([(a, b)] if found else [])
        return found

    def _of_changed_nodes(self, a: Node, b: Node) -> list[Pair] | None:
        """The data of two activations, or of one operator with other options."""
        are_functions = all(isinstance(node.op, ops.Elementwise | ops.Clip) for node in (a, b))
        if not (are_functions or a.op_name == b.op_name) or a.subgraphs or b.subgraphs:
            return None
        first, second = map(varying_operands, self._subjects, (a, b))
        sizes = (
            [subject.model.analysis.values[tensor].size for tensor in tensors]
            for subject, tensors in zip(self._subjects, (first, second), strict=True)
        )
        return self._pairs(first, second) if next(sizes) == next(sizes) and first else None

    def _are_constants(self, a: Tensor, b: Tensor) -> bool:
        first, second = (each.executor.origins for each in self._subjects)
        return first[a] is second[b] is Origin.CONSTANTS

    def _hold_the_same(self, a: Tensor, b: Tensor) -> bool:
        models = [each.model for each in self._subjects]
        if not (a.producer or b.producer):
            if self._are_constants(a, b):
                return (digest := models[0].digest(a)) is not None and digest == models[1].digest(b)
            # The state of a TFLite recurrent operator.
            is_state = not (
                a.is_stored or b.is_stored or a in a.graph.inputs or b in b.graph.inputs
            )
            return is_state and a.declared_size == b.declared_size is not None
        x, y = (m.analysis.values[t].constant for m, t in zip(models, (a, b), strict=True))
        return x is not None and y is not None and x.dtype == y.dtype and np.array_equal(x, y)

    def _come_to_the_same(self, a: Tensor, b: Tensor) -> bool:
        """For constants that are computed in other ways, or in one model only."""
        if not (a.producer or b.producer):
            return False
        x, y = (
            s.constants.of_tensor(t).summary for s, t in zip(self._subjects, (a, b), strict=True)
        )
        return bool(x and y and (x.shape, x.dtype, x.digest) == (y.shape, y.dtype, y.digest))

    def _of_nodes(self, a: Node, b: Node) -> list[Pair] | None:
        """None unless they are the same operator."""
        if self._operator(0, a) != self._operator(1, b) or not (
            _is_in_order(a) and _is_in_order(b)
        ):
            return None
        # Two draws of random numbers are not one draw that is used twice.
        draws = isinstance(a.op, ops.Opaque) and a.op.state == "draws"
        if draws and (self._twins.setdefault(a, b), self._twins.setdefault(b, a)) != (b, a):
            return None
        parts = [self._pairs(value_operands(a), value_operands(b))]
        for one, other in zip(_subgraphs(a), _subgraphs(b), strict=True):
            if len(one.inputs) != len(other.inputs):
                return None
            self.add_inputs(zip(one.inputs, other.inputs, strict=True))
            parts += self._pairs(one.outputs, other.outputs), self._of_effects(one, other)
        return _joined(parts)

    def _of_effects(self, a: Graph, b: Graph) -> list[Pair] | None:
        first, second = self._effects(a), self._effects(b)
        if len(first) != len(second) or (first and not self._is_one_format):
            return None
        work.spend(10 * len(first))
        return _joined(list(map(self._of_nodes, first, second)))

    def _operator(self, at: int, node: Node) -> Hashable:
        model, op = self._subjects[at].model, node.op
        extra: Hashable = None
        if isinstance(op, ops.Window | ops.Resize):
            extra = tuple(vars(op).values())
        elif isinstance(op, ops.Cast):
            extra = model.analysis.values[node.output].dtype or node
        elif isinstance(op, ops.Opaque):
            # It may read a variable, so it counts what was stored before it.
            effects = self._effects(node.graph)
            extra = bisect_left(effects, node.position, key=lambda each: each.position)
        return model.definition(node), len(node.outputs), len(node.subgraphs), extra

    def _traced(self, a: Tensor, b: Tensor) -> list[Pair] | None:
        """The source and the parameters of two parts that take the same cells."""
        for sources in islice(self._likely_sources(a, b), _MOST_SOURCES):
            parts = Part(sources[0], a), Part(sources[1], b)
            for old, new in ((0, 1), (1, 0)):
                if not work.is_within(_SHARE_OF_WORK):
                    return None
                names = [_Parameters(each) for each in self._subjects]
                models = self._subjects[old].model, self._subjects[new].model
                comparer = PartComparer(*models, (names[old], names[new]))
                with suppress(NotComparable, PadtoolError, RecursionError, *RULE_FAILURES):
                    if comparer.problem(parts[old], parts[new]):
                        break
                    if (parameters := self._pairs(*(list(n.met) for n in names))) is not None:
                        return [self._pair(*sources), *parameters]
        return None

    def _likely_sources(self, a: Tensor, b: Tensor) -> Iterator[Pair]:
        """First those with one key, which a rewrite keeps. Then those of one size."""
        lines = [list(_line(each, t)) for each, t in zip(self._subjects, (a, b), strict=True)]
        values = [each.model.analysis.values for each in self._subjects]
        work.spend(len(lines[0]) * len(lines[1]))
        found = [
            (one.key != other.key, m + n, m, n)
            for (m, (one, moves)), (n, (other, also_moves)) in product(*map(enumerate, lines))
            if (moves or also_moves) and values[0][one].size == values[1][other].size
        ]
        return ((lines[0][m][0], lines[1][n][0]) for *_, m, n in sorted(found))


class _Parameters(Names):
    """Numbers a part's parameters as they are met, so that they can be paired afterwards."""

    def __init__(self, subject: Subject) -> None:
        self._model, self.met = subject.model, dict[Tensor, int]()

    def of_node(self, node: Node) -> Hashable:
        encodings = [tensor and tensor.encoding for tensor in (node.data, node.output)]
        return self._model.definition(node), *encodings

    def of_tensor(self, tensor: Tensor) -> Hashable:
        return self.met.setdefault(tensor, len(self.met))


def varying_operands(subject: Subject, node: Node) -> list[Tensor]:
    origins = subject.executor.origins
    return [t for t in value_operands(node) if t and origins[t] is not Origin.CONSTANTS]


def origin_of(subject: Subject, tensor: Tensor) -> Tensor:
    """Past calls of functions, and past nodes that give their data as it is."""
    analysis = subject.model.analysis
    while (node := (tensor := analysis.calls.origin(tensor)).producer) and node.data:
        site = analysis.site_of.get(node)
        is_idle = isinstance(site, PadSite) and site.pads_nothing and not site.obstacle
        if not (is_idle or isinstance(node.op, ops.Identity)) or not node.keeps_encoding:
            break
        if tensor is not node.output or not _is_in_order(node):
            break
        work.spend(2)
        tensor = node.data
    return tensor


def _line(subject: Subject, tensor: Tensor) -> Iterator[tuple[Tensor, bool]]:
    """It and the tensors that it comes from, each with whether cells move on the way from there.

    The line ends in front of a second window operator.
    """
    moves, windows, origins = False, 0, subject.executor.origins
    for _ in range(2 * LONGEST_CHAIN):
        yield tensor, moves
        if not (node := tensor.producer) or not isinstance(node.op, _TRACED):
            return
        windows += isinstance(node.op, ops.Window)
        moves = moves or isinstance(node.op, _MOVES_CELLS | ops.Resize)
        data = max((node.data, *node.inputs), key=origins.__getitem__)
        if windows > 1 or not data:
            return
        tensor = subject.model.analysis.calls.origin(data)


def _is_in_order(node: Node) -> bool:
    """In TFLite an operator can run before the one that writes its input."""
    earlier = (each.producer for each in node.inputs if each and each.graph is node.graph)
    return all(each.position < node.position for each in earlier if each)


def _subgraphs(node: Node) -> Sequence[Graph]:
    is_turned = isinstance(node.op, ops.If) and node.op.then
    return node.subgraphs[::-1] if is_turned else node.subgraphs


def _effects(graph: Graph) -> list[Node]:
    """Nodes without an output, such as one that assigns a variable."""
    return [node for node in graph.order if not node.outputs]


def _joined(parts: Sequence[list[Pair] | None]) -> list[Pair] | None:
    return None if None in parts else [pair for part in parts for pair in part or ()]
