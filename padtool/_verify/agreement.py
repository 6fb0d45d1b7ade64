"""Decides for each output whether there is evidence that two models agree on it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Set
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from padtool._analysis.origins import Origin
from padtool._formats.runs import Trace
from padtool._graph import operators as ops
from padtool._graph.graph import Tensor
from padtool._graph.values import INDEX_TYPES, Array
from padtool._verify.feeds import USUAL_DATA, Data
from padtool._verify.structure import Pair, Structure
from padtool._verify.subject import Subject
from padtool._verify.tolerance import Dependence, Gap, holds_numbers, result_gap
from padtool._verify.weights import tensor_gap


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

    @property
    def is_hidden(self) -> bool:
        """Whether a difference there would have left no trace in what comes behind."""
        return self not in (Lack.NO_RUN, Lack.DIFFERS)


class Doubt(NamedTuple):
    lack: Lack
    tensor: Tensor
    """Of A: where the evidence ends."""


@dataclass
class _Runs:
    """What the runs have shown of one pair."""

    data: set[Data] = field(default_factory=set)
    """The kinds of data on which both computed it."""
    differs: bool = False
    """Never set for an output, whose errors the verdict weighs by itself."""
    has_other_shapes: bool = False
    dependence: Dependence = field(default_factory=Dependence)


class Agreement:
    def __init__(self, a: Subject, b: Subject, structure: Structure, outputs: Set[Pair]) -> None:
        self._subjects, self._structure, self._outputs = (a, b), structure, outputs
        self._runs = defaultdict[Pair, _Runs](_Runs)
        self._constant_gaps: dict[Pair, Gap | None] = {}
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
                is_alike = (x.shape, x.dtype, pair[0].encoding) == (
                    y.shape,
                    y.dtype,
                    pair[1].encoding,
                )
                self.add(pair, data, sizes, x, result_gap(x, y, slack) if is_alike else None)

    def add(
        self, pair: Pair, data: Iterable[Data], sizes: Hashable, x: Array, gap: Gap | None
    ) -> None:
        """Takes what A computed on a kind of data. There is no `gap` between other shapes."""
        runs = self._runs[pair]
        runs.data.update(data)
        if gap is None:
            runs.has_other_shapes = True
            return
        runs.differs |= not gap.is_rounding and pair not in self._outputs
        runs.dependence.add(sizes, x, gap.share)

    def doubts(self, tolerance: float | None) -> dict[Pair, Doubt]:
        """For each pair without evidence."""
        found: dict[Pair, Doubt] = {}
        for pair, operands in self._structure.operands.items():
            earlier = {each: found[each] for each in operands or () if each in found}
            if operands is not None and not earlier:
                continue
            hidden = (doubt for doubt in earlier.values() if doubt.lack.is_hidden)
            doubt = next(hidden, None) or self._of_runs(pair)
            if doubt and doubt.lack is Lack.NO_RUN and earlier:
                doubt = Doubt(Lack.NO_RUN, next(iter(earlier.values())).tensor)
            if doubt := doubt or self._of_operands(pair, earlier, tolerance):
                found[pair] = doubt
        return found

    def _of_runs(self, pair: Pair) -> Doubt | None:
        runs = self._runs.get(pair)
        if runs and (runs.has_other_shapes or runs.differs):
            return Doubt(Lack.DIFFERS, pair[0])
        if not runs or not runs.data.issuperset(USUAL_DATA):
            return Doubt(Lack.NO_RUN, pair[0])
        if self._origin(pair) is not Origin.DATA or runs.dependence.is_shown:
            return None
        return Doubt(Lack.CONSTANT if runs.dependence.was_finite else Lack.NOT_FINITE, pair[0])

    def _of_operands(
        self, pair: Pair, doubtful: dict[Pair, Doubt], tolerance: float | None
    ) -> Doubt | None:
        """For a pair that agrees although one operand does not. Its operator may hide that."""
        if len(doubtful) != 1:
            return None
        (operand,) = doubtful
        if self._origin(operand) is Origin.CONSTANTS:
            return (
                Doubt(Lack.OTHER_WEIGHTS, operand[0])
                if self._differ(pair, operand, tolerance)
                else None
            )
        if not (runs := self._runs.get(operand)) or not runs.differs:
            return None
        for other in self._structure.operands[pair] or ():
            # Such as a mask that never lets that operand through.
            varies = other not in self._runs or self._runs[other].dependence.is_shown
            if other != operand and self._origin(other) >= Origin.SETTINGS and not varies:
                return Doubt(Lack.CONSTANT, other[0])
        return None

    def _differ(self, pair: Pair, constants: Pair, tolerance: float | None) -> bool:
        """Shapes, axes and bounds have several spellings, so only numbers to compute with count."""
        node, dtype = pair[0].producer, self._subjects[0].model.analysis.values[constants[0]].dtype
        if dtype in INDEX_TYPES and not (
            node and isinstance(node.op, ops.Elementwise | ops.Window)
        ):
            return False
        if constants not in self._constant_gaps:
            first, second = (each.constants for each in self._subjects)
            self._constant_gaps[constants] = tensor_gap((first, second), *constants)
        gap = self._constant_gaps[constants]
        return gap is not None and not gap.is_near(tolerance)
