"""Solves the conditions of all nodes for the lengths at which a model runs."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Set

import numpy as np

from padtool._analysis.axes.conditions import AtLeast, Condition, Equal, conditions
from padtool._analysis.axes.flat import FlatGraph
from padtool._analysis.axes.places import slope
from padtool._analysis.axes.samples import Numbers, at, common_period
from padtool._core import lengths
from padtool._core.lengths import Dim, Length, Variable
from padtool._core.limits import LARGEST_FIELD_TABLE, WIDEST_FIELD
from padtool._core.sizes import Sizes, with_least_period
from padtool._core.work import spend
from padtool._graph import operators as ops
from padtool._graph.graph import Node
from padtool._graph.values import RULE_FAILURES


class Conditions:
    """Those of a whole model, sorted by the input length that each is about."""

    def __init__(self, graph: FlatGraph, variables: Set[Variable]) -> None:
        self._variables = variables
        self._found = defaultdict[Variable, set[Condition]](set)
        self._in_doubt: dict[Variable, Node] = {}
        """For each, a node that needs something of it which padtool cannot solve."""
        values, site_of = graph.analysis.values, graph.analysis.site_of
        for node in graph.inputs_of if variables else ():
            spend(15 + 2 * len(node.inputs))
            x = graph.operands(node)
            if isinstance(node.op, ops.Opaque | ops.ControlFlow | ops.ListedWindow):
                self._doubt(node, (dim for value in x.inputs for dim in value.shape or ()))
                continue
            try:
                for condition in conditions(x, site_of.get(node), values):
                    self._add(node, condition)
            except RULE_FAILURES:
                self._doubt(node, (dim for value in x.inputs for dim in value.shape or ()))

    def _add(self, node: Node, condition: Condition) -> None:
        if isinstance(condition, Equal) and condition.a == condition.b:
            return
        found = [dim for dim in condition if isinstance(dim, Length)]
        if not found or _is_product_of_lengths(condition):
            return
        variable = found[0].variable
        is_solvable = variable in self._variables and abs(found[0].formula.step) < WIDEST_FIELD
        if isinstance(condition, Equal):
            grows_alike = slope(condition.a) == slope(condition.b)
            is_solvable = is_solvable and grows_alike and found[-1].variable is variable
        elif found[0].formula.step < 0:
            is_solvable = False
        if is_solvable:
            self._found[variable].add(condition)
        else:
            self._doubt(node, found)

    def _doubt(self, node: Node, dims: Iterable[Dim]) -> None:
        for length in lengths.factors_of(*dims)[1]:
            is_input = length.variable in self._variables
            # A length that padtool lost track of may come from any input.
            if len(self._in_doubt) < len(self._variables):
                for variable in [length.variable] if is_input else self._variables:
                    self._in_doubt.setdefault(variable, node)

    def in_doubt(self, length: Length) -> Node | None:
        return self._in_doubt.get(length.variable)

    def sizes(self, length: Length) -> Sizes | None:
        """Of an input whose length is this. None if that is not known, or if none works."""
        found = self._found[length.variable]
        period = math.lcm(
            common_period(dim for each in found for dim in each), length.formula.period
        )
        if length.variable in self._in_doubt or period > LARGEST_FIELD_TABLE:
            return None
        residues = np.arange(period)
        for each in found:
            if isinstance(each, Equal):
                residues = residues[at(each.a, residues) == at(each.b, residues)]
            elif lengths.is_bounded(each.length):
                residues = residues[at(each.length, residues) >= each.bound]
        if not len(residues):
            return None
        bounds = [e for e in found if isinstance(e, AtLeast) and not lengths.is_bounded(e.length)]
        last_failure = max(
            _last_failure(e, residues, period) for e in (*bounds, AtLeast(length, 1))
        )
        least = last_failure + 1 + int(((residues - last_failure - 1) % period).min())
        own_period = int(period * slope(length))
        own = set((at(length, residues) % own_period).tolist())
        return with_least_period(length.formula(least), own_period, own)


def _is_product_of_lengths(condition: Condition) -> bool:
    """Such a product is never empty."""
    if not isinstance(condition, AtLeast) or condition.bound > 1:
        return False
    return len(lengths.factors_of(condition.length)[1]) > 1


def _last_failure(condition: AtLeast, residues: Numbers, period: int) -> int:
    """The greatest length with one of these remainders at which it does not hold."""
    assert isinstance(condition.length, Length)
    formula = condition.length.formula
    gain = formula.step * period // formula.period
    periods = (condition.bound - 1 - at(condition.length, residues)) // gain
    return int((residues + periods * period).max())
