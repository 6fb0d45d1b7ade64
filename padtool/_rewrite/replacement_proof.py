"""Proves replacements: the new nodes, read back, must take the same cells as the old ones."""

from __future__ import annotations

from padtool._formats.model import Model
from padtool._graph.graph import Node
from padtool._graph.patch import NewNode
from padtool._rewrite.numbering import numbered_outputs
from padtool._rewrite.plan import Plan
from padtool._verify.comparer import NotComparable
from padtool._verify.counterparts import Counterparts
from padtool._verify.parts import Part, PartComparer


def replacement_problem(before: Model, after: Model, plan: Plan) -> str | None:
    counterparts = Counterparts(before.analysis.graph, after.analysis.graph, plan.patch.merged)
    comparison = PartComparer(before, after)
    old_parts, new_parts = list[Part](), list[Part]()
    idle = set[Node]()
    for each in plan.replacements:
        part = Part(each.source, each.sink)
        try:
            if isinstance(each.result, NewNode):
                old_parts.append(part)
                new_parts.append(Part(*map(counterparts.of, part)))
                problem = comparison.problem(part, new_parts[-1])
            else:
                idle.add(each.node)
                problem = comparison.problem(part, None)
        except NotComparable as error:
            problem = str(error)
        if problem:
            return f"at {each.change.name}, {problem}"
    old = numbered_outputs(before.analysis.graph, old_parts, idle)
    new = numbered_outputs(after.analysis.graph, new_parts, set())
    if any(new.get(graph) != outputs for graph, outputs in old.items()):
        return "an operator outside the rewritten sites would read another tensor"
    return None
