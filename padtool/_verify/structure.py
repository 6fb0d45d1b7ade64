"""Decides for each output whether there is evidence that two models agree on it.

`Structure` finds the pairs of tensors that are the same without a run. `Agreement` tells for which
of the others the runs speak.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache, partial
from itertools import chain, islice, product
from typing import NamedTuple

import numpy as np

from padtool._analysis.sites import PadSite
from padtool._analysis.view import Origin, value_operands
from padtool._core.errors import Unknown
from padtool._graph import operators as ops
from padtool._graph.graph import Graph, Node, Tensor
from padtool._graph.values import INDEX_TYPES, PLAIN_TYPES, Array
from padtool._proof.regions import RegionComparer
from padtool._proof.tolerance import Dependence, Gap, holds_numbers, result_gap
from padtool._proof.trace import TRACED, is_in_order
from padtool._proof.wiring import Twins, Wiring
from padtool._run.feeds import USUAL_DATA, Data
from padtool._run.trace import Trace
from padtool._verify.subject import Subject
from padtool._verify.weights import tensor_gap

_PARTNERS_TRIED, _TENSORS_TRIED, _SOURCES_TRIED = 4, 64, 4
_PROBE_SLACK, _PROBE_CELLS, _ANY_LENGTH = 100, 1 << 14, 16
_Layout = tuple[tuple[int, ...], np.dtype[np.generic]]
_MOVES_CELLS = (
    ops.WindowOp | ops.Pad | ops.Slice | ops.Concat | ops.Gather | ops.SpaceToBatch | ops.Resize
)
_CHANGES_LAYOUT = ops.Reshaping | ops.Permute | ops.Expand | ops.TileOp | ops.Reduce | ops.Full
_IGNORES_CHANGES = ops.Normalize | ops.Slice | ops.Gather | ops.Split | ops.ShapeOf
"""What these ignore of their data, they ignore for all data: a Softmax ignores any offset."""


class Structure(Wiring):
    """Pairs the tensors of two models that a user gives, and searches for regions to trace."""

    def __init__(self, a: Subject, b: Subject) -> None:
        self._subjects, self._is_one_format = (a, b), a.model.format == b.model.format
        pads = (s for each in (a, b) for s in each.model.sites if isinstance(s, PadSite))
        idle = {pad.node for pad in pads if pad.pads_nothing and not pad.obstacle}
        labels = [partial(self._label, each) for each in (a, b)]
        super().__init__([a.model.analysis, b.model.analysis], labels, idle)
        # A kernel may have grown in either, and either may take the more sizes.
        self._comparers = [
            (RegionComparer(a.model, b.model, labels), 1),
            (RegionComparer(b.model, a.model, labels[::-1]), -1),
        ]
        self._partners = Counter[Tensor]()
        self.followed: dict[Twins, list[Twins] | None] = {}
        """Each pair's operands, which come before it. None if the two compute it otherwise."""
        self.same: set[Twins] = set()
        self.changed: set[Twins] = set()
        """The pairs that two different operators compute, from operands that still pair up."""
        self.changed_windows: set[Twins] = set()
        """The changed pairs whose padding is spelled in other ways too."""

    def add_effects(self, a: Graph, b: Graph) -> list[Twins] | None:
        """Follows what two graphs store for later runs, or gives None if they do that otherwise."""
        if not self._is_one_format:
            return None if self.effects(a) or self.effects(b) else []
        pairs = self.of_effects(a, b)
        for pair in pairs or ():
            self.follow(pair)
        return pairs

    def follow(self, root: Twins) -> Twins:
        """Pairs all from which a pair is computed, and returns that pair."""
        pending, opened, retried = [root], dict[Twins, list[Twins] | None](), set[Twins]()
        while pending:
            pair = pending[-1]
            if pair in self.followed:
                pending.pop()
                continue
            if pair not in opened:
                operands = self._any_operands(*pair)
            elif pair not in retried and (operands := self._with_pads(pair, opened[pair])):
                retried.add(pair)
            else:
                self.followed[pair] = operands = opened.pop(pair)
                is_alike = operands is not None and pair not in self.changed
                if is_alike and self.same.issuperset(operands or ()):
                    self.same.add(pair)
                continue
            # Only a damaged file leads back to a pair on the way.
            is_cycle = any(each == pair or each in opened for each in operands or ())
            opened[pair] = None if is_cycle else operands
            pending += opened[pair] or ()
        return root

    def _with_pads(self, pair: Twins, operands: list[Twins] | None) -> list[Twins] | None:
        """Traces two equal windows together with their Pads, where those differ by themselves."""
        a, b = (tensor.producer for tensor in pair)
        if not (operands and a and b and a.data and b.data and isinstance(a.op, ops.WindowOp)):
            return None
        data = self.pair(a.data, b.data)
        if pair in self.traced or pair in self.changed or data not in operands:
            return None
        is_padded = isinstance(_operator(data), ops.Pad | ops.Concat) or not self.followed[data]
        if data in self.same or not is_padded:
            return None
        sources = (each for each in self._likely_sources(*pair) if self.pair(*each) != data)
        return self._trace(list(islice(sources, _SOURCES_TRIED)), pair)

    def _label(self, subject: Subject, node: Node) -> Hashable:
        if not is_in_order(node):
            return node
        detail: Hashable = None
        if isinstance(node.op, ops.Cast):
            detail = subject.model.analysis.values[node.output].dtype or node
        elif isinstance(node.op, ops.Opaque):
            # It may read a variable, so it counts what was stored before it.
            detail = bisect_left(self.effects(node.graph), node.position, key=lambda n: n.position)
        return subject.model.definition(node), detail

    def _any_operands(self, a: Tensor, b: Tensor) -> list[Twins] | None:
        if not self._is_one_format or a.encoding != b.encoding:
            return None
        if (a, b) in self.inputs or self._hold_the_same(a, b):
            return []
        # Operands in another order would lead to every pair there is.
        self._partners[a] += 1
        if self._partners[a] > _PARTNERS_TRIED and not self._are_constants(a, b):
            return None
        if (found := self.operands(a, b)) is not None:
            return found
        if self._are_constants(a, b):
            return [] if self._come_to_the_same(a, b) else None
        sources = list(islice(self._likely_sources(a, b), _SOURCES_TRIED))
        if found := self._trace(sources, (a, b)):
            return found
        found = self._of_changed_nodes(a, b)
        if not found and sources and self._have_other_options(a, b):
            found = [self.pair(*sources[0])]
            self.changed_windows.add((a, b))
        if found:
            self.changed.add((a, b))
        return found

    def _of_changed_nodes(self, a: Tensor, b: Tensor) -> list[Twins] | None:
        """Pairs the data of two activations, or of one operator with other options."""
        one, other = a.producer, b.producer
        if not (one and other) or one.outputs.index(a) != other.outputs.index(b):
            return None
        are_functions = all(isinstance(n.op, ops.Elementwise | ops.Clip) for n in (one, other))
        if not (are_functions or one.op_name == other.op_name) or one.subgraphs or other.subgraphs:
            return None
        first, second = map(_varying_operands, self._subjects, (one, other))
        sizes = (
            [subject.model.analysis.values[tensor].size for tensor in tensors]
            for subject, tensors in zip(self._subjects, (first, second), strict=True)
        )
        return self.pairs(first, second) if next(sizes) == next(sizes) and first else None

    def _have_other_options(self, a: Tensor, b: Tensor) -> bool:
        """Whether one kind of window gives both, with options that are no matter of padding."""
        nodes = (a.producer, b.producer)
        one, other = (
            n.data.producer if n and n.data and isinstance(n.op, ops.Slice) else n for n in nodes
        )
        if not (
            one and other and isinstance(one.op, ops.WindowOp) and one.op_name == other.op_name
        ):
            return False
        first, second = (subject.model for subject in self._subjects)
        return first.definition(one).options != second.definition(other).options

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
        """Compares constants that are computed in other ways, or in one model only."""
        if not (a.producer or b.producer):
            return False
        x, y = (
            s.constants.of_tensor(t).summary for s, t in zip(self._subjects, (a, b), strict=True)
        )
        return bool(x and y and (x.shape, x.dtype, x.digest) == (y.shape, y.dtype, y.digest))

    def _trace(self, sources: Sequence[Twins], sinks: Twins) -> list[Twins] | None:
        """Pairs the operands of the first regions from these sources that take the same cells."""
        for source, (comparer, step) in product(sources, self._comparers):
            with suppress(Unknown):
                match = comparer.match(_turned(source, step), _turned(sinks, step))
                results, operands = ([_turned(p, step) for p in pairs] for pairs in match[:2])
                self.add_traced(results, operands)
                return self.traced.get(sinks)
        return None

    def _likely_sources(self, a: Tensor, b: Tensor) -> Iterator[Twins]:
        """Yields first those with one key, which a rewrite keeps, and then those of one size."""
        lines = [list(_line(each, t)) for each, t in zip(self._subjects, (a, b), strict=True)]
        first, second = lines
        with_key = {(tensor.key, size): n for n, (tensor, size, _) in enumerate(second)}
        keys = ((m, with_key.get((tensor.key, size))) for m, (tensor, size, _) in enumerate(first))
        namesakes = sorted(((m, n) for m, n in keys if n is not None), key=sum)
        # Callers take only the first few, so the nearest are found without a list of all pairs.
        others = (
            (m, total - m)
            for total in range(len(first) + len(second) - 1)
            for m in range(max(total + 1 - len(second), 0), min(total + 1, len(first)))
            if (m, total - m) not in namesakes
        )
        for m, n in chain(namesakes, others):
            (one, size, moves), (other, other_size, also_moves) = first[m], second[n]
            if (moves or also_moves) and size == other_size:
                yield one, other


def _turned(pair: Twins, step: int) -> Twins:
    return pair if step == 1 else (pair[1], pair[0])


def _varying_operands(subject: Subject, node: Node) -> list[Tensor]:
    origins = subject.executor.origins
    return [t for t in value_operands(node) if t and origins[t] is not Origin.CONSTANTS]


def _line(subject: Subject, tensor: Tensor) -> Iterator[tuple[Tensor, Hashable, bool]]:
    """Yields it and the tensors that it comes from, with their sizes and whether cells move since.

    The line ends in front of a second window operator.
    """
    moves, windows, analysis = False, 0, subject.model.analysis
    for _ in range(_TENSORS_TRIED):
        yield tensor, analysis.values[tensor].size, moves
        if not (node := tensor.producer) or not isinstance(node.op, TRACED):
            return
        windows += isinstance(node.op, ops.WindowOp)
        moves = moves or isinstance(node.op, _MOVES_CELLS)
        data = max((node.data, *node.inputs), key=subject.executor.origins.__getitem__)
        if windows > 1 or not data:
            return
        tensor = analysis.view.origin(data)


class Missing(Enum):
    """Why nothing shows that a pair of tensors agrees."""

    NO_RUN = auto()
    """Not every kind of data has reached it."""
    DIFFERS = auto()
    NOT_FINITE = auto()
    CONSTANT = auto()
    """No input has changed it."""
    OTHER_WEIGHTS = auto()
    """A constant differs, and no run has shown that."""
    OTHER_OPERATOR = auto()
    """Likewise an operator, which gives other numbers for data that no run has brought to it."""

    @property
    def is_hidden(self) -> bool:
        """Whether a difference there would have left no trace in what comes behind."""
        return self not in (Missing.NO_RUN, Missing.DIFFERS)


@dataclass(frozen=True)
class Doubt:
    missing: Missing
    tensor: Tensor
    """The tensor of A at which the evidence ends."""
    cause: Doubt | None = None
    """The changed constant or operator behind a pair that differs or never ran."""


@dataclass
class _Runs:
    """What the runs have shown of one pair."""

    data: set[Data] = field(default_factory=set)
    """The kinds of data on which both computed it."""
    differs: bool = False
    layout: _Layout | None = None
    """The shape and type that it first had."""
    has_other_shapes: bool = False
    dependence: Dependence = field(default_factory=Dependence)


class _Probe(NamedTuple):
    """A kind of data on which two operators are tried."""

    signs: tuple[int, ...]
    exponents: tuple[int, int]
    """The powers of ten between which floats lie."""
    has_ties: bool = False
    """Whether floats are rounded to halves, so that some equal each other or a threshold."""


# The maximum or the sum of a window is rarely on the other side of 0 unless all its cells are.
_PROBES = (
    *(_Probe((-1, 1), exponents) for exponents in ((-4, 4), (-4, -2), (0, 2), (4, 9))),
    *(_Probe((sign,), (-4, 4)) for sign in (-1, 1)),
    _Probe((-1, 1), (-1, 0), has_ties=True),
)


class Agreement:
    def __init__(self, a: Subject, b: Subject, structure: Structure, outputs: Set[Twins]) -> None:
        self._subjects, self._structure, self._outputs = (a, b), structure, outputs
        self._runs = defaultdict[Twins, _Runs](_Runs)
        self._constant_gap = cache(partial(tensor_gap, (a.constants, b.constants)))
        self._computes_alike = cache(self._try_operators)
        unsettled = [pair for pair in structure.followed if pair not in structure.same]
        beside = (each for pair in unsettled for each in structure.followed[pair] or ())
        self._watched = {
            pair
            for pair in (*unsettled, *beside)
            if pair not in outputs and self._origin(pair) is not Origin.CONSTANTS
        }
        self.watched = {tensor for pair in self._watched for tensor in pair}
        """The tensors that a run must keep."""

    def _origin(self, pair: Twins) -> Origin:
        return max(s.executor.origins[t] for s, t in zip(self._subjects, pair, strict=True))

    def add_inner(
        self, data: Iterable[Data], sizes: Hashable, slack: float, *traces: Trace
    ) -> None:
        """Takes the watched tensors of a run of each model."""
        for pair in self._watched:
            x, y = (trace.values.get(t) for trace, t in zip(traces, pair, strict=True))
            if x is not None and y is not None and holds_numbers(x) and holds_numbers(y):
                kinds = {(z.shape, z.dtype, t.encoding) for z, t in zip((x, y), pair, strict=True)}
                gap = result_gap(x, y, slack) if len(kinds) == 1 else None
                self.add(pair, data, sizes, x, gap)

    def add(
        self, pair: Twins, data: Iterable[Data], sizes: Hashable, x: Array, gap: Gap | None
    ) -> None:
        """Takes what A computed on a kind of data. There is no `gap` between other shapes."""
        runs = self._runs[pair]
        runs.data.update(data)
        if gap is None:
            runs.has_other_shapes = True
            return
        runs.differs |= not gap.is_rounding
        runs.layout = runs.layout or (x.shape, x.dtype)
        runs.dependence.add(sizes, x, gap.share)

    def doubts(self, tolerance: float | None) -> dict[Twins, Doubt]:
        """Lists the pairs without evidence. How far an output differs is for the verdict to say."""
        found: dict[Twins, Doubt] = {}
        for pair, operands in self._structure.followed.items():
            earlier = {each: found[each] for each in operands or () if each in found}
            if operands is not None and not earlier and pair not in self._structure.changed:
                continue
            hidden = (doubt for doubt in earlier.values() if doubt.missing.is_hidden)
            if doubt := next(hidden, None) or self._doubt(pair, earlier, tolerance):
                found[pair] = doubt
        return found

    def _doubt(
        self, pair: Twins, earlier: dict[Twins, Doubt], tolerance: float | None
    ) -> Doubt | None:
        """Judges one pair. `earlier` has the doubts on its operands."""
        runs, tensor = self._runs.get(pair), pair[0]
        if self._origin(pair) is Origin.CONSTANTS and pair not in self._outputs:
            return self._of_constants(pair, tolerance)
        differs = runs and (runs.has_other_shapes or runs.differs)
        if differs and pair not in self._outputs:
            return Doubt(Missing.DIFFERS, tensor, self._cause(pair, earlier))
        if runs and not differs and (hidden := self._hidden_at(pair, earlier)):
            return hidden
        if not runs or not runs.data.issuperset(USUAL_DATA):
            # What agrees further on must not excuse a change that no run has watched.
            cause = None if runs else self._hidden_at(pair, earlier)
            return Doubt(
                Missing.NO_RUN, next((each.tensor for each in earlier.values()), tensor), cause
            )
        if self._origin(pair) is Origin.DATA and not runs.dependence.is_shown:
            return Doubt(
                Missing.CONSTANT if runs.dependence.was_finite else Missing.NOT_FINITE, tensor
            )
        return None

    def _cause(self, pair: Twins, earlier: dict[Twins, Doubt]) -> Doubt | None:
        """Finds the change behind a difference, unless it may be another way to the same end."""
        if isinstance(_operator(pair), _CHANGES_LAYOUT) and self._runs[pair].has_other_shapes:
            is_passed_on = earlier and all(self._origin(each) is Origin.DATA for each in earlier)
            if not is_passed_on:
                return None
        if pair in self._structure.changed:
            return None if earlier else Doubt(Missing.OTHER_OPERATOR, pair[0])
        causes = [doubt.cause for doubt in earlier.values()]
        return causes[0] if causes and all(causes) else None

    def _of_constants(self, pair: Twins, tolerance: float | None) -> Doubt:
        """Doubts two constants: only a run of what reads them tells if their difference counts."""
        gap = self._constant_gap(*pair)
        if gap is None or gap.is_near(tolerance):
            return Doubt(Missing.NO_RUN, pair[0])
        return Doubt(Missing.DIFFERS, pair[0], Doubt(Missing.OTHER_WEIGHTS, pair[0]))

    def _hidden_at(self, pair: Twins, earlier: dict[Twins, Doubt]) -> Doubt | None:
        """Finds a change that no run shows, in the operator or an operand of a pair."""
        if pair in self._structure.changed:
            is_alike = bool(earlier) or self._computes_alike(pair)
            return None if is_alike else Doubt(Missing.OTHER_OPERATOR, pair[0])
        op, values = _operator(pair), self._subjects[0].model.analysis.values
        are_constants = all(self._origin(each) is Origin.CONSTANTS for each in earlier)
        are_indices = not isinstance(op, ops.Elementwise) and all(
            values[each[0]].dtype in INDEX_TYPES for each in earlier
        )
        causes = [doubt.cause for doubt in earlier.values() if doubt.cause]
        is_dynamic = None in (values[pair[0]].size or (None,))
        if are_constants and are_indices and causes and type(op) is ops.Opaque and is_dynamic:
            # Such a number may count only on a longer axis, as the diagonal of a Trilu does.
            return causes[0]
        if earlier and are_constants and (are_indices or (causes and len(earlier) > 1)):
            # Shapes, axes and bounds have several spellings, and one constant can make up for
            # another. Then they agree on any data.
            is_alike = pair in self._structure.traced or self._computes_alike(pair)
            return None if is_alike else Doubt(Missing.OTHER_OPERATOR, pair[0])
        if len(earlier) != 1:
            return None
        ((operand, doubt),) = earlier.items()
        if self._origin(operand) is Origin.CONSTANTS:
            return doubt.cause
        if doubt.cause and not isinstance(op, _IGNORES_CHANGES):
            return doubt.cause
        if doubt.missing is not Missing.DIFFERS or self._runs[operand].has_other_shapes:
            return None
        for other in self._structure.followed[pair] or ():
            # Such as a mask that never lets that operand through.
            varies = other not in self._runs or self._runs[other].dependence.is_shown
            if other != operand and self._origin(other) >= Origin.SETTINGS and not varies:
                return Doubt(Missing.CONSTANT, other[0])
        return None

    def _try_operators(self, pair: Twins) -> bool:
        """Whether its two operators agree on numbers of every size, if that can be tried."""
        if pair in self._structure.changed_windows:
            return False
        operands = self._structure.followed[pair] or ()
        found = [self._layout(p) for p in operands if self._origin(p) is not Origin.CONSTANTS]
        layouts = [each for each in found if each and (each[1].kind == "f" or each[1].itemsize < 3)]
        if not layouts or len(layouts) < len(found):
            return True
        # A threshold shows only on numbers close to it, which a small tensor rarely holds.
        op, cells = _operator(pair), max(math.prod(shape) for shape, _ in layouts)
        is_by_cell = isinstance(op, ops.Clip) or (
            isinstance(op, ops.Elementwise) and op.parameter_axis is None
        )
        is_stacked = is_by_cell and len({shape for shape, _ in layouts}) == 1
        batches = [(), (_PROBE_CELLS // max(cells, 1) + 1,)] if is_stacked else [()]
        rng = np.random.default_rng(0)
        for batch, kind in product(batches, _PROBES):
            data = [_of_sizes(rng, batch + shape, dtype, kind) for shape, dtype in layouts]
            x, y = (_result(s, t, data) for s, t in zip(self._subjects, pair, strict=True))
            if x is None or y is None:
                break
            if x.shape != y.shape or not result_gap(x, y, _PROBE_SLACK).is_rounding:
                return False
        return True

    def _layout(self, pair: Twins) -> _Layout | None:
        """Gives the shape and type of a pair in its first run, or else as the file has them."""
        if pair in self._runs:
            return self._runs[pair].layout
        value = self._subjects[0].model.analysis.values[pair[0]]
        if value.size is None or value.dtype not in PLAIN_TYPES:
            return None
        shape = tuple(_ANY_LENGTH if length is None else length for length in value.size)
        return (shape, PLAIN_TYPES[value.dtype]) if math.prod(shape) <= 64 * _PROBE_CELLS else None


def _operator(pair: Twins) -> ops.Operator | None:
    return pair[0].producer.op if pair[0].producer else None


def _of_sizes(
    rng: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype[np.generic], kind: _Probe
) -> Array:
    """Draws numbers of one kind. Integers take all that they can hold, or its lowest or highest."""
    if dtype.kind == "f":
        sizes = np.minimum(10 ** rng.uniform(*kind.exponents, shape), np.finfo(dtype.name).max)
        numbers = rng.choice(kind.signs, shape) * sizes
        return np.asarray(np.round(2 * numbers) / 2 + 0 if kind.has_ties else numbers, dtype)
    if dtype.kind == "b":
        return np.asarray(rng.integers(0, 2, shape), dtype)
    limits = np.iinfo(dtype.name)
    quarter = (limits.max - limits.min) // 4
    low = limits.min if -1 in kind.signs else limits.max - quarter
    high = limits.max if 1 in kind.signs else limits.min + quarter
    return np.asarray(rng.integers(low, high, shape, endpoint=True), dtype)


def _result(subject: Subject, tensor: Tensor, data: Sequence[Array]) -> Array | None:
    node = tensor.producer
    if not node or len(operands := _varying_operands(subject, node)) != len(data):
        return None
    given = dict(zip(operands, data, strict=True))
    results = dict(zip(node.outputs, subject.executor.run_node(node, given), strict=False))
    return results[tensor] if holds_numbers(results.get(tensor)) else None
