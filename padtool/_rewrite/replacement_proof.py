"""Proves replacements: the new nodes, read back, must take the same cells as the old ones."""

from __future__ import annotations

import math

import numpy as np

from padtool._analysis.fill import FixedFill
from padtool._analysis.quantized_fills import StrayFill, meant_fill
from padtool._analysis.sites import PadSite
from padtool._formats.model import Model
from padtool._graph.graph import Node
from padtool._graph.patch import NewNode
from padtool._proof.counterparts import Counterparts
from padtool._proof.numbering import numbered_outputs
from padtool._proof.parts import Part, PartComparer
from padtool._proof.records import NotComparable
from padtool._rewrite.plan import Plan


def replacement_problem(before: Model, after: Model, plan: Plan) -> str | None:
    counterparts = Counterparts(before.analysis.graph, after.analysis.graph, plan.layout.merged)
    comparison = PartComparer(before, after)
    old_parts, new_parts = list[Part](), list[Part]()
    idle = set[Node]()
    for each in plan.replacements:
        part = Part(each.source, each.sink)
        try:
            if isinstance(each.results[each.sink], NewNode):
                old_parts.append(part)
                new_parts.append(Part(*map(counterparts.of, part)))
                site = before.analysis.site_of.get(each.subjects[0])
                if isinstance(site, PadSite) and isinstance(site.obstacle, StrayFill):
                    problem = _problem_with_fill(before, site, after, new_parts[-1])
                else:
                    problem = comparison.problem(part, new_parts[-1])
            else:
                idle.add(each.subjects[0])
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


def _problem_with_fill(before: Model, old: PadSite, after: Model, part: Part) -> str | None:
    """The old Pad does not run. The new one must add the same cells, with the nearest fill."""
    new = after.analysis.site_of.get(part.sink.producer) if part.sink.producer else None
    if not isinstance(new, PadSite) or new.obstacle or not isinstance(new.fill, FixedFill):
        return "it would be no legal Pad"
    if new.node.data is not part.source or new.pads != old.pads:
        return "it would pad other cells"
    meant, room = meant_fill(old.node, before.analysis.values), 0.0
    assert meant is not None
    if part.sink.scale:
        limits, room = np.iinfo(new.dtype), 0.5
        level = meant / part.sink.scale + (part.sink.zero_point or 0)
        meant = min(max(level, limits.min), limits.max)
    is_nearest = math.isclose(new.fill.value, meant, rel_tol=1e-6, abs_tol=room + 1e-6)
    return None if is_nearest else "it would have another fill"
