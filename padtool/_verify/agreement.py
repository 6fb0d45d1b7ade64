"""Decides for each output whether there is evidence that two models agree on it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence, Set
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache, partial

import numpy as np

from padtool._analysis.origins import Origin
from padtool._graph import operators as ops
from padtool._graph.graph import Tensor
from padtool._graph.values import INDEX_TYPES, Array
from padtool._proof.tolerance import Dependence, Gap, holds_numbers, result_gap
from padtool._run.feeds import USUAL_DATA, Data
from padtool._run.runs import Trace
from padtool._verify.structure import Pair, Structure, varying_operands
from padtool._verify.subject import Subject
from padtool._verify.weights import tensor_gap

_PROBE_SLACK = 100
_CHANGES_LAYOUT = ops.Reshaping | ops.Permute | ops.Expand | ops.Tile | ops.Reduce | ops.Full
_IGNORES_CHANGES = ops.Normalize | ops.Slice | ops.Gather | ops.Split | ops.ShapeOf
"""What these ignore of their data, they ignore for all data: a Softmax ignores any offset."""


class Lack(Enum):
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
        return self not in (Lack.NO_RUN, Lack.DIFFERS)


@dataclass(frozen=True)
class Doubt:
    lack: Lack
    tensor: Tensor
    """Of A: where the evidence ends."""
    cause: Doubt | None = None
    """For a pair that differs: the changed constant or operator from which that comes."""


@dataclass
class _Runs:
    """What the runs have shown of one pair."""

    data: set[Data] = field(default_factory=set)
    """The kinds of data on which both computed it."""
    differs: bool = False
    layout: tuple[tuple[int, ...], np.dtype[np.generic]] | None = None
    """The shape and type that it first had."""
    has_other_shapes: bool = False
    dependence: Dependence = field(default_factory=Dependence)


class Agreement:
    def __init__(self, a: Subject, b: Subject, structure: Structure, outputs: Set[Pair]) -> None:
        self._subjects, self._structure, self._outputs = (a, b), structure, outputs
        self._runs = defaultdict[Pair, _Runs](_Runs)
        self._constant_gap = cache(partial(tensor_gap, (a.constants, b.constants)))
        self._computes_alike = cache(self._try_operators)
        unsettled = [pair for pair in structure.operands if pair not in structure.same]
        beside = (each for pair in unsettled for each in structure.operands[pair] or ())
        self._watched = {
            pair
            for pair in (*unsettled, *beside)
            if pair not in outputs and self._origin(pair) is not Origin.CONSTANTS
        }
        self.watched = {tensor for pair in self._watched for tensor in pair}
        """The tensors that a run must keep."""

    def _origin(self, pair: Pair) -> Origin:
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
        self, pair: Pair, data: Iterable[Data], sizes: Hashable, x: Array, gap: Gap | None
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

    def doubts(self, tolerance: float | None) -> dict[Pair, Doubt]:
        """For each pair without evidence. How far an output differs is for the verdict to weigh."""
        found: dict[Pair, Doubt] = {}
        for pair, operands in self._structure.operands.items():
            earlier = {each: found[each] for each in operands or () if each in found}
            if operands is not None and not earlier and pair not in self._structure.changed:
                continue
            hidden = (doubt for doubt in earlier.values() if doubt.lack.is_hidden)
            if doubt := next(hidden, None) or self._doubt(pair, earlier, tolerance):
                found[pair] = doubt
        return found

    def _doubt(
        self, pair: Pair, earlier: dict[Pair, Doubt], tolerance: float | None
    ) -> Doubt | None:
        """`earlier` has the doubts on its operands."""
        runs, tensor = self._runs.get(pair), pair[0]
        if self._origin(pair) is Origin.CONSTANTS and pair not in self._outputs:
            return self._of_constants(pair, tolerance)
        differs = runs and (runs.has_other_shapes or runs.differs)
        if differs and pair not in self._outputs:
            return Doubt(Lack.DIFFERS, tensor, self._cause(pair, earlier))
        if runs and not differs and (hidden := self._hidden_at(pair, earlier)):
            return hidden
        if not runs or not runs.data.issuperset(USUAL_DATA):
            return Doubt(Lack.NO_RUN, next((each.tensor for each in earlier.values()), tensor))
        if self._origin(pair) is Origin.DATA and not runs.dependence.is_shown:
            return Doubt(Lack.CONSTANT if runs.dependence.was_finite else Lack.NOT_FINITE, tensor)
        return None

    def _cause(self, pair: Pair, earlier: dict[Pair, Doubt]) -> Doubt | None:
        """The change from which a pair differs, unless it may be another way to the same end."""
        if isinstance(_operator(pair), _CHANGES_LAYOUT) and self._runs[pair].has_other_shapes:
            is_passed_on = earlier and all(self._origin(each) is Origin.DATA for each in earlier)
            if not is_passed_on:
                return None
        if pair in self._structure.changed:
            return None if earlier else Doubt(Lack.OTHER_OPERATOR, pair[0])
        causes = [doubt.cause for doubt in earlier.values()]
        return causes[0] if causes and all(causes) else None

    def _of_constants(self, pair: Pair, tolerance: float | None) -> Doubt:
        """Only a run of what reads them can tell whether their difference counts."""
        gap = self._constant_gap(*pair)
        if gap is None or gap.is_near(tolerance):
            return Doubt(Lack.NO_RUN, pair[0])
        return Doubt(Lack.DIFFERS, pair[0], Doubt(Lack.OTHER_WEIGHTS, pair[0]))

    def _hidden_at(self, pair: Pair, earlier: dict[Pair, Doubt]) -> Doubt | None:
        """For a pair that agrees: a change in its operator or one operand that no run shows."""
        if pair in self._structure.changed:
            is_alike = bool(earlier) or self._computes_alike(pair)
            return None if is_alike else Doubt(Lack.OTHER_OPERATOR, pair[0])
        if len(earlier) != 1:
            return None
        op, ((operand, doubt),) = _operator(pair), earlier.items()
        if self._origin(operand) is Origin.CONSTANTS:
            # Shapes, axes and bounds have several spellings.
            is_index = self._subjects[0].model.analysis.values[operand[0]].dtype in INDEX_TYPES
            return None if is_index and not isinstance(op, ops.Elementwise) else doubt.cause
        if doubt.cause and not isinstance(op, _IGNORES_CHANGES):
            return doubt.cause
        if doubt.lack is not Lack.DIFFERS or self._runs[operand].has_other_shapes:
            return None
        for other in self._structure.operands[pair] or ():
            # Such as a mask that never lets that operand through.
            varies = other not in self._runs or self._runs[other].dependence.is_shown
            if other != operand and self._origin(other) >= Origin.SETTINGS and not varies:
                return Doubt(Lack.CONSTANT, other[0])
        return None

    def _try_operators(self, pair: Pair) -> bool:
        """Whether its two operators agree on numbers of every size, if that can be tried."""
        runs = map(self._runs.get, self._structure.operands[pair] or ())
        layouts = [each and each.layout for each in runs]
        shapes = [
            each for each in layouts if each and (each[1].kind == "f" or each[1].itemsize < 3)
        ]
        if len(shapes) < len(layouts):
            return True
        rng = np.random.default_rng(0)
        for exponents in ((-4, 4), (-4, -2), (0, 2)):
            data = [_of_sizes(rng, *each, exponents) for each in shapes]
            x, y = (_result(s, t, data) for s, t in zip(self._subjects, pair, strict=True))
            if x is None or y is None:
                break
            if x.shape != y.shape or not result_gap(x, y, _PROBE_SLACK).is_rounding:
                return False
        return True


def _operator(pair: Pair) -> ops.Operator | None:
    return pair[0].producer.op if pair[0].producer else None


def _of_sizes(
    rng: np.random.Generator,
    shape: tuple[int, ...],
    dtype: np.dtype[np.generic],
    exponents: tuple[int, int],
) -> Array:
    """Of both signs, and between these powers of ten. Integers take all that they can hold."""
    if dtype.kind != "f":
        return np.asarray(rng.integers(0, 2 if dtype.kind == "b" else 1 << 16, shape)).astype(dtype)
    return np.asarray(rng.choice([-1, 1], shape) * 10 ** rng.uniform(*exponents, shape), dtype)


def _result(subject: Subject, tensor: Tensor, data: Sequence[Array]) -> Array | None:
    node = tensor.producer
    assert node
    given = dict(zip(varying_operands(subject, node), data, strict=True))
    results = dict(zip(node.outputs, subject.executor.run_node(node, given), strict=False))
    return results[tensor] if holds_numbers(results.get(tensor)) else None
