"""Solves the needs of all nodes for the lengths at which a model runs."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Set
from contextlib import suppress

import numpy as np

from padtool._analysis.reach import Numbers, at
from padtool._analysis.rules.facts import AtLeast, Equal, Need, is_misfit
from padtool._analysis.view import View
from padtool._core import lengths
from padtool._core.errors import PadtoolError, Unknown
from padtool._core.lengths import LONG, Dim, Length, Variable, common_period, slope
from padtool._core.limits import LARGEST_TABLE
from padtool._core.notes import InputTooSmall
from padtool._core.sizes import Sizes, with_least_period
from padtool._graph import operators as ops
from padtool._graph.graph import Node


def failing_node(graph: View) -> Node | None:
    """Finds the first node that cannot run, or gives no cells, because of a fixed length."""
    analysis = graph.analysis
    for node in graph.inputs_of:
        site = analysis.site_of.get(node)
        if isinstance(site.obstacle, InputTooSmall) if site else is_misfit(graph.operands(node)):
            return node
        with suppress(Unknown):
            if any(need.fails for need in analysis.needs(node)):
                return node
    return None


def check_runs(graph: View) -> None:
    """Blames the model for a failed proof, if one of its nodes runs at no size."""
    if node := failing_node(graph):
        raise PadtoolError(
            f"the model is invalid, so nothing was written: {node.op_name} '{node.name}' cannot "
            "run on the sizes that it gets. Correct it and export again"
        )


class Conditions:
    """The needs of a whole model, sorted by the input length that each is about."""

    def __init__(self, graph: View, variables: Set[Variable]) -> None:
        self._variables = variables
        self._found = defaultdict[Variable, set[Need]](set)
        self.in_doubt: dict[Variable, Node] = {}
        """The first node that needs something of each length which padtool cannot solve."""
        for node in graph.inputs_of if variables else ():
            try:
                if isinstance(node.op, ops.ListedWindow):
                    raise Unknown("its own kernel decides")
                for need in graph.analysis.needs(node):
                    self._add(node, need)
            except Unknown:
                inputs = graph.operands(node).inputs
                self._doubt(node, (dim for value in inputs for dim in value.shape or ()))

    def _add(self, node: Node, need: Need) -> None:
        found = [dim for dim in need.dims if isinstance(dim, Length)]
        if not found or _always_holds(need):
            return
        variable = found[0].variable
        is_solvable = variable in self._variables and abs(found[0].formula.step) < LONG
        if isinstance(need, Equal):
            is_solvable &= slope(need.a) == slope(need.b) and found[-1].variable is variable
        else:
            is_solvable &= found[0].formula.step >= 0
        if is_solvable:
            self._found[variable].add(need)
        else:
            self._doubt(node, found)

    def _doubt(self, node: Node, dims: Iterable[Dim]) -> None:
        for length in lengths.factors_of(*dims)[1]:
            is_input = length.variable in self._variables
            # A length that padtool lost track of may come from any input.
            if len(self.in_doubt) < len(self._variables):
                for variable in [length.variable] if is_input else self._variables:
                    self.in_doubt.setdefault(variable, node)

    def sizes(self, length: Length) -> Sizes | None:
        """Finds the values of an input's length that meet the solved needs, if any do."""
        found = self._found[length.variable]
        period = math.lcm(
            common_period(dim for each in found for dim in each.dims), length.formula.period
        )
        if period > LARGEST_TABLE:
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


def _always_holds(need: Need) -> bool:
    if isinstance(need, Equal):
        return need.a == need.b
    # A product of lengths is never empty.
    return need.bound <= 1 and len(lengths.factors_of(need.length)[1]) > 1


def _last_failure(need: AtLeast, residues: Numbers, period: int) -> int:
    """The greatest length with one of these remainders at which it does not hold."""
    assert isinstance(need.length, Length)
    formula = need.length.formula
    gain = formula.step * period // formula.period
    periods = (need.bound - 1 - at(need.length, residues)) // gain
    return int((residues + periods * period).max())
