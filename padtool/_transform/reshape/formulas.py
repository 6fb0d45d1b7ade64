"""States a stored size as arithmetic on the lengths of earlier tensors."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from padtool._core.lengths import Dim
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.values import Values

Arithmetic = Literal["add", "subtract", "multiply", "divide"]
_FUNCTIONS: dict[Arithmetic, Callable[[Dim, Dim], Dim]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.floordiv,
}


class AxisLength(NamedTuple):
    tensor: Tensor
    axis: int


class FormulaTerm(NamedTuple):
    """A division rounds down, and what it divides is never negative."""

    name: Arithmetic
    a: Formula
    b: Formula


Formula = int | AxisLength | FormulaTerm


def term(name: Arithmetic, a: Formula, b: Formula) -> Formula:
    """Builds a term, and leaves out a step that does nothing."""
    if isinstance(a, int) and isinstance(b, int):
        return int(_FUNCTIONS[name](a, b))  # type: ignore[arg-type]
    if b == (0 if name in ("add", "subtract") else 1):
        return a
    return b if name == "multiply" and a == 1 else FormulaTerm(name, a, b)


def value_of(formula: Formula, values: Values) -> Dim:
    if isinstance(formula, FormulaTerm):
        return _FUNCTIONS[formula.name](value_of(formula.a, values), value_of(formula.b, values))
    return formula if isinstance(formula, int) else values[formula.tensor].dims[formula.axis]


@dataclass(frozen=True)
class SizeOperand:
    """New cells for an operand that holds sizes. The other cells stay as they are."""

    name: str
    """The operator's field, which for an operand that is written in the node holds its numbers."""
    operand: ops.Operand
    cells: Mapping[int, Formula]


@dataclass(frozen=True)
class Reading:
    """One meaning that a node's stored sizes can have, as the changes that keep it."""

    word: str
    """By which --read chooses it."""
    text: str
    """What the size then is, to follow "It can be"."""
    operands: Sequence[SizeOperand] = ()
    op: ops.Operator | None = None
    """The operator in a spelling that stores no size."""
    acts_like: ops.Operator | None = None
    """A standard operator that has the output sizes of a custom one, which stays in the file."""
    whole_axes: Sequence[int] = ()
    """The axes that a pool covers from end to end."""
    stretched: Mapping[int, Mapping[int, Formula]] = field(default_factory=dict)
    """New lengths for axes of inputs that hold the same values all along them."""
    lengths: Mapping[int, Formula] = field(default_factory=dict)
    """Those that it gives to axes of the output, if they alone tell it from other readings."""
    rivals: Sequence[Reading] = ()
    """Others that may be meant. A run must fail if their `lengths` are not the output's."""
    data_lengths: Mapping[int, Formula] = field(default_factory=dict)
    """Lengths of its data at which no other reading differs. A run must fail at any others."""
    is_fallback: bool = False
    """Whether it counts only where the model runs at fewer sizes without it."""
    doubt: str = ""
    """Why it holds only if the user says so. padtool cannot follow the other meaning."""

    @property
    def changes_node(self) -> bool:
        has_cells = any(each.cells for each in self.operands)
        has_guard = self.rivals or self.data_lengths
        return bool(has_cells or has_guard or self.op or self.whole_axes or self.stretched)


Plan = Mapping[Node, Reading]


class Conflict(Exception):
    """A node cannot have the new size, under the readings that were chosen in front of it."""

    def __init__(
        self, node: Node, problem: str, depends_on_size: bool = False, words: Sequence[str] = ()
    ) -> None:
        """With `depends_on_size`, a size nearby may work. `words` are for --read."""
        super().__init__(problem)
        self.node, self.problem = node, problem
        self.depends_on_size, self.words = depends_on_size, words
