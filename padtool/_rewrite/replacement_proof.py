"""Proves replacements: the new nodes, read back, must take the same cells as the old ones."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from padtool._analysis.calls import Calls
from padtool._analysis.sites import PadSite, WindowSite
from padtool._core import lengths
from padtool._core.geometry import AxisSize, Remainders
from padtool._formats.model import Model
from padtool._formats.weights import StoredWeights, stored_weights
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.patch import NewNode
from padtool._rewrite.numbering import Counterparts, numbered_outputs
from padtool._rewrite.plan import Plan
from padtool._rewrite.replacements import Replacement
from padtool._verify.cells import Cells, TooSmall, difference
from padtool._verify.comparer import NotComparable
from padtool._verify.tracing import Tracer

_Part = tuple[Tensor, Tensor]
"""From the source to the sink."""


def replacement_problem(before: Model, after: Model, plan: Plan) -> str | None:
    counterparts = Counterparts(before.analysis.graph, after.analysis.graph, plan.patch.merged)
    comparison = _Comparison(before, after)
    old_parts, new_parts = list[_Part](), list[_Part]()
    idle = set[Node]()
    for each in plan.replacements:
        try:
            if isinstance(each.result, NewNode):
                old_parts.append((each.source, each.sink))
                new_parts.append((counterparts.of(each.source), counterparts.of(each.sink)))
                problem = comparison.problem(each, new_parts[-1])
            else:
                idle.add(each.node)
                problem = comparison.problem(each, None)
        except NotComparable as error:
            problem = str(error)
        if problem:
            return f"at {each.change.name}, {problem}"
    old = numbered_outputs(before.analysis.graph, old_parts, idle)
    new = numbered_outputs(after.analysis.graph, new_parts, set())
    if any(new.get(graph) != outputs for graph, outputs in old.items()):
        return "an operator outside the rewritten sites would read another tensor"
    return None


class _Comparison:
    def __init__(self, before: Model, after: Model) -> None:
        self._before, self._after = before, after
        self._old_calls, self._new_calls = (Calls(m.analysis.graph) for m in (before, after))

    def problem(self, replacement: Replacement, part: _Part | None) -> str | None:
        """Without a new part, the old one must do nothing."""
        count = 0
        for shape in self._shapes(replacement, part[0] if part else None):
            old = Tracer(self._before, self._old_calls, replacement.source, shape)
            try:
                expected = old.cells(replacement.sink)
            except TooSmall:
                continue
            if part:
                new = Tracer(self._after, self._new_calls, part[0], shape)
                found = new.cells(part[1])
                if old.window and new.window:
                    found = self._in_old_taps(found, expected, old.window, new.window)
                self._check_stored_shapes(new.nodes)
            else:
                found = Cells.of_source(shape)
            if problem := difference(expected, found):
                return problem
            count += 1
        return None if count else "it gives no output at this size"

    def _check_stored_shapes(self, nodes: Sequence[Node]) -> None:
        for node in nodes if self._after.abilities.relies_on_stored_shapes else ():
            if node.output and not self._after.analysis.is_stored_truly(node.output):
                raise NotComparable(f"the shape stored for '{node.output.name}' is wrong")

    def _shapes(self, old: Replacement, new_source: Tensor | None) -> Iterator[list[int]]:
        """The source's shape, or shapes that give each dynamic length every possible remainder."""
        nodes = list(self._old_nodes(old))
        period, reach = self._period_and_reach(nodes)
        dims = self._before.analysis.values[old.source].with_rank(self._rank(nodes))
        written = self._after.analysis.values[new_source].with_rank(len(dims))
        choices = []
        for at, (dim, twin) in enumerate(zip(dims, written, strict=True)):
            # Each axis gets other lengths, to expose mixed-up axes.
            tried = [1, 2, 3, *range(reach + at, reach + at + period + 1)]
            size = twin if isinstance(twin, int) else lengths.axis_size(dim, period)
            choices.append([size] if isinstance(size, int) else _possible(tried, size))
        for step in range(max(map(len, choices))):
            yield [each[min(step, len(each) - 1)] for each in choices]

    def _old_nodes(self, old: Replacement) -> Iterator[Node]:
        """From the sink back. They lie in one line, and each has one operand that is data."""
        tensor: Tensor | None = old.sink
        while tensor and old.source not in self._old_calls.aliases(tensor):
            if not (node := self._old_calls.origin(tensor).producer):
                return
            yield node
            computed = (t for t in node.inputs if t and not t.is_stored)
            tensor = next(computed, None) if isinstance(node.op, ops.Elementwise) else node.data

    def _rank(self, nodes: Sequence[Node]) -> int:
        site = self._before.analysis.site_of.get(nodes[-1])
        if isinstance(site, WindowSite):
            return len(site.layer.input_shape)
        return len(site.pads or ()) if isinstance(site, PadSite) else 0

    def _period_and_reach(self, nodes: Sequence[Node]) -> tuple[int, int]:
        """From a length of `reach` on, what the nodes do repeats with `period`."""
        period, reach, analysis = 1, 4, self._before.analysis
        for node in nodes:
            site = analysis.site_of.get(node)
            if isinstance(site, WindowSite):
                period *= math.lcm(*site.window.strides)
                reach += 2 * site.window.longest
            elif isinstance(site, PadSite):
                reach += max(sum(map(abs, pair or ())) for pair in site.pads or [()])
            elif isinstance(node.op, ops.SpaceToBatch) and not node.op.is_inverse:
                blocks = analysis.values.operands(node).integers(ops.Input(1))
                period *= math.lcm(*blocks)
                reach *= max(blocks)
        return period, reach

    def _in_old_taps(
        self, cells: Cells, expected: Cells, old: WindowSite, new: WindowSite
    ) -> Cells:
        """Leaves out the taps of a grown kernel, once they are shown to hold only zeros."""
        if not (layout := old.layer.op.weights):
            return cells
        was, now = (site.node.input(layout.at) for site in (old, new))
        if was and now and was.key == now.key:
            return cells
        small, large = stored_weights(self._before, old), stored_weights(self._after, new)
        if not small or not large or _meaning(small) != _meaning(large):
            raise NotComparable("its weights changed")
        starts = _start_in(large, small, cells, expected, new.layer.axes)
        index = [slice(None)] * small.content.ndim
        for axis, at, start in zip(small.kernel_axes, new.layer.axes, starts, strict=True):
            index[axis], line = slice(start, start + small.content.shape[axis]), cells.lines[at]
            cells = cells.with_line(at, line._replace(reads=line.reads[..., index[axis]]))
        rebuilt = large.zeros(large.content.shape)
        if rebuilt[tuple(index)].shape == small.content.shape:
            rebuilt[tuple(index)] = small.content
            if rebuilt.tobytes() == large.content.tobytes():
                return cells
        raise NotComparable("its weights changed by more than rows of zeros")


def _start_in(
    large: StoredWeights, small: StoredWeights, found: Cells, expected: Cells, axes: range
) -> Iterator[int]:
    """On each axis, the first of the new taps that read what the old ones do."""
    for axis, at in zip(small.kernel_axes, axes, strict=True):
        taps, old, new = small.content.shape[axis], expected.lines[at], found.lines[at]
        starts = range(large.content.shape[axis] - taps + 1)
        yield next(
            (n for n in starts if np.array_equal(new.reads[..., n : n + taps], old.reads)), 0
        )


def _meaning(weights: StoredWeights) -> Hashable:
    """All that says which numbers the stored ones stand for."""
    node = weights.converter
    recipe = (node.settings(), *(t and t.key for t in node.inputs[1:])) if node else None
    return weights.content.dtype, weights.tensor.encoding, recipe


def _possible(tried: Sequence[int], size: AxisSize) -> list[int]:
    return [length for length in tried if not isinstance(size, Remainders) or length in size]
