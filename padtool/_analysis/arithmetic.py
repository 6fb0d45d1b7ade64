"""Works out equal shape arithmetic once. Exporters repeat it in front of each window."""

from __future__ import annotations

from collections.abc import Hashable

from padtool._analysis.constants import is_computed, output_values
from padtool._analysis.contents import Content, NumberedValues
from padtool._core.templates import Variables, template_of
from padtool._graph import operators as ops
from padtool._graph.graph import Node
from padtool._graph.values import Value

_Computation = tuple[Hashable, list[Variables]]
"""What a node does to which contents, and the variables of those that have some."""


class ShapeArithmetic:
    def __init__(self, values: NumberedValues) -> None:
        self._values = values
        self._for_any_variables: dict[Hashable, Content] = {}
        self._for_these_variables: dict[Hashable, list[Value] | Content] = {}

    def outputs(self, node: Node) -> list[Value] | Content:
        """For a node that is neither a site nor control flow. A `Content` is its only output."""
        if not (computation := self._computation(node)):
            return output_values(self._values.operands(node))
        what, lists = computation
        variables = _serving_all(lists)
        found = self._for_any_variables.get((what, len(variables)))
        if found and found.cells and not found.cells.new_variables:
            return Content(found.number, variables, found.like, found.cells)
        # Equal nodes share their new variables, so that their results are known to be equal.
        key = what, *lists
        if not (seen := self._for_these_variables.get(key)):
            seen = (
                _with_variables(found, variables)
                if found
                else self._worked_out(node, what, variables)
            )
            if isinstance(seen, Content) or all(value.data is not None for value in seen):
                self._for_these_variables[key] = seen
        return seen

    def _worked_out(
        self, node: Node, what: Hashable, variables: Variables
    ) -> list[Value] | Content:
        values = output_values(self._values.operands(node))
        is_single = len(node.outputs) == len(values) == 1
        found = variables and is_single and self._values.for_any_variables(values[0], variables)
        if not found:
            return values
        self._for_any_variables[what, len(variables)] = found
        return _with_variables(found, variables)

    def _computation(self, node: Node) -> _Computation | None:
        """None if the operator is not computed, or an operand is not known."""
        if isinstance(node.op, ops.ShapeOf):
            source = self._values[node.data]
            if source.shape is None:
                return None
            template, variables = template_of(source.shape)
            return (node.op, node.output_type([source]), template), [variables]
        if not is_computed(node.op):
            return None
        numbers, lists, inputs = [], [], []
        for tensor in node.inputs:
            content = self._values.content(tensor)
            if not content or not tensor or tensor.zero_point is not None:
                return None
            numbers.append(content.number)
            inputs.append(content.like)
            if content.variables:
                lists.append(content.variables)
        return (node.op, node.output_type(inputs), len(node.outputs), *numbers), lists


def _with_variables(content: Content, variables: Variables) -> Content:
    assert content.cells
    return content._replace(variables=content.cells.with_new(variables))


def _serving_all(lists: list[Variables]) -> Variables:
    """The list of which each of these is a start, or else an empty one."""
    longest: Variables = ()
    for each in lists:
        shorter, longest = (each, longest) if len(each) < len(longest) else (longest, each)
        if longest[: len(shorter)] != shorter:
            return ()
    return longest
