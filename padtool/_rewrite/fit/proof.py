"""Proves a fit: the new file, read back, must be the original between a Pad and a crop.

The planner works with formulas for all lengths. This follows the file at single lengths instead.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest

import numpy as np

from padtool._analysis.analysis import Analysis
from padtool._analysis.axes.conditions import failing_node
from padtool._analysis.axes.flat import FlatGraph
from padtool._analysis.axes.survey import Survey
from padtool._analysis.axes.tracks import InputAxis
from padtool._analysis.fill import CopiedFill, FixedFill
from padtool._analysis.sites import PadSite
from padtool._analysis.slices import Cut, index_of
from padtool._core.assumptions import LONG_INPUTS
from padtool._core.geometry import Size, size_text
from padtool._core.sizes import Sizes
from padtool._formats.model import Model
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.patch import Rebuild
from padtool._graph.values import RULE_FAILURES
from padtool._rewrite.building import with_length
from padtool._rewrite.fit.goals import Goal, scaled
from padtool._rewrite.fit.plan import real_zero
from padtool._rewrite.fit.records import FitMode
from padtool._rewrite.numbering import numbered_outputs

_Lengths = Mapping[InputAxis, int]


class FitProof:
    def __init__(
        self, before: Model, after: Model, goals: Sequence[Goal], rebuild: Rebuild, mode: FitMode
    ) -> None:
        self._before, self._after, self._goals, self._mode = before, after, goals, mode
        self._old, self._new = before.analysis.graph, after.analysis.graph
        by_name = {tensor.name: tensor for tensor in self._new.roots[0].tensors.values()}
        self._inner = {port: by_name[new.name] for port, new in rebuild.stand_ins.items()}
        """What the original's nodes now have in place of each of its ports."""

    def problem(self) -> str | None:
        if numbered_outputs(self._old, [], set()) != numbered_outputs(self._new, [], self._added()):
            return "an operator of the original would read another tensor"
        samples = zip_longest(*(self._samples(goal) for goal in self._goals))
        problems = (
            self._problem_at(dict(zip(range(len(each)), each, strict=True))) for each in samples
        )
        try:
            return next(filter(None, problems), None) or self._problem_at_long_lengths()
        except RULE_FAILURES:
            return "the sizes in the result cannot be worked out"

    def _outer(self, port: Tensor) -> Tensor:
        return self._new.roots[0].tensors[port.key]

    def _added(self) -> set[Node]:
        old, inner = self._old.roots[0].tensors, set(self._inner.values())
        crops = {self._outer(port).producer for port in self._inner if port.producer}
        moved = {each.producer for port, each in self._inner.items() if port.producer}
        return {
            node
            for node in self._new.roots[0].nodes
            if node in crops
            or (node not in moved and node.output and node.output.key not in old)
            or (node not in moved and node.output in inner)
        }

    def _samples(self, goal: Goal) -> list[int]:
        """The shortest, and those on both sides of a length that works."""
        if length := goal.given[goal.first]:
            return [length]
        legal = goal.padded(1)
        later = goal.padded(2 * legal + 1)
        found = {1, legal - 1, legal, *([] if isinstance(goal.sizes, int) else [later, later + 1])}
        least = (n for n in sorted(found) if n > 0)
        return [n for n in least if self._mode != "reflect" or self._can_mirror(goal, n)]

    def _can_mirror(self, goal: Goal, length: int) -> bool:
        padded = goal.padded(length)
        return all(
            goal.share(each, padded) < 2 * scaled(length, goal.rate(each)) for each in goal.given
        )

    def _problem_at(self, sample: Mapping[int, int | None]) -> str | None:
        chosen = [sample[at] or self._samples(goal)[-1] for at, goal in enumerate(self._goals)]
        lengths = {
            axis: given or goal.share(axis, length)
            for goal, length in zip(self._goals, chosen, strict=True)
            for axis, given in goal.given.items()
        }
        sizes = {
            self._outer(a.tensor): self._after.analysis.true_size(self._outer(a.tensor))
            for a in lengths
        }
        for axis, length in lengths.items():
            port = self._outer(axis.tensor)
            sizes[port] = with_length(sizes[port], axis.axis, length)
        analysis = Analysis(self._new, sizes, assumed=LONG_INPUTS)
        where = f"at {', '.join(map(size_text, sizes.values()))}"
        if node := failing_node(FlatGraph(analysis)):
            return f"{where}, {node.op_name} '{node.name}' cannot run"
        problems = (
            problem
            for goal, length in zip(self._goals, chosen, strict=True)
            for problem in self._problems_of(analysis, goal, length)
        )
        return next((f"{where}, {problem}" for problem in problems), None)

    def _problems_of(self, analysis: Analysis, goal: Goal, length: int) -> Iterator[str]:
        padded = goal.padded(length)
        for axis in goal.given:
            inner = self._inner[axis.tensor]
            if analysis.true_size(inner)[axis.axis] != goal.share(axis, padded):
                yield f"'{axis.tensor.name}' is padded to another {goal.title}"
            if not self._only_pads(analysis, axis.tensor):
                yield f"'{axis.tensor.name}' is not padded at its end with {self._mode} cells"
        for port, track in goal.walk.outputs.items():
            if not port.producer:
                continue
            crop, at = self._outer(port).producer, track.place.axis
            assert crop and isinstance(crop.op, ops.Slice)
            whole = analysis.true_size(self._inner[port])[at] or 0
            kept = whole if padded == length else min(whole, scaled(length, track.rate))
            index = index_of(crop.op, analysis.values.operands(crop))
            cuts = [
                cut for cut in index if isinstance(cut, Cut) and (cut.start, cut.step) == (0, 1)
            ]
            if len(cuts) < len(index) or cuts[at].length != kept:
                yield f"'{port.name}' is not cropped to {kept} cells"

    def _only_pads(self, analysis: Analysis, port: Tensor) -> bool:
        tensor = self._inner[port]
        while (node := tensor.producer) and node.data:
            before, after = analysis.true_size(node.data), analysis.true_size(tensor)
            if not self._is_padding(analysis, node, port, before, after):
                return False
            tensor = node.data
        return tensor is self._outer(port)

    def _is_padding(
        self, analysis: Analysis, node: Node, port: Tensor, before: Size, after: Size
    ) -> bool:
        if isinstance(site := analysis.site_of.get(node), PadSite):
            if self._mode == "constant":
                is_filled = site.fill == FixedFill(real_zero(self._before.analysis, port))
            else:
                is_filled = site.fill == CopiedFill(self._mode)
            pads = site.pads or [None]
            return is_filled and all(pair and pair[0] == 0 <= pair[1] for pair in pads)
        if isinstance(node.op, ops.Gather) and (indices := node.input(1)):
            old, new = before[node.op.axis] or 0, after[node.op.axis] or 0
            edge = np.pad(np.arange(old), (0, new - old), "edge")
            cells = self._after.content(indices)
            return self._mode == "edge" and cells is not None and np.array_equal(cells, edge)
        return isinstance(node.op, ops.Reshape) and before == after

    def _problem_at_long_lengths(self) -> str | None:
        open_goals = [g for g in self._goals if isinstance(g.sizes, Sizes) and not g.given[g.first]]
        if any(isinstance(goal.sizes, int) for goal in self._goals) or not open_goals:
            return None
        survey = Survey(self._after.analysis)
        for goal in open_goals:
            sizes = survey.sizes(InputAxis(self._outer(goal.first.tensor), goal.first.axis))
            if sizes and sizes.period > 1:
                return f"the {goal.title}s that work would still be {sizes}"
        return None
