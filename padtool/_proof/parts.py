"""Tells whether a part of one model takes the same cells as a part of another."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from padtool._analysis.sites import PadSite, WindowSite
from padtool._core import lengths
from padtool._core.geometry import AxisSize, Remainders
from padtool._core.limits import LONGEST_PERIOD
from padtool._formats.model import Model
from padtool._formats.weights import StoredWeights, stored_weights
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._proof.old_cells import Cells, TooSmall, difference
from padtool._proof.records import NotComparable
from padtool._proof.tracing import Names, Tracer

_LONG = 5000


class Part(NamedTuple):
    """The nodes between two tensors."""

    source: Tensor
    sink: Tensor


class PartComparer:
    def __init__(
        self, before: Model, after: Model, names: tuple[Names, Names] | None = None
    ) -> None:
        """`names` are for two models of which neither need be a rewrite of the other."""
        self._before, self._after = before, after
        self.new_nodes: list[Node] = []
        """Those of the last new part that was traced, in running order."""
        self._is_rewrite = names is None
        self._old_names, self._new_names = names or (Names(), Names())

    def problem(self, old_part: Part, part: Part | None) -> str | None:
        """Without a new part, the old one must do nothing. May raise `NotComparable`."""
        count = 0
        for shape in self._shapes(old_part, part):
            old = Tracer(self._before, old_part.source, shape, self._old_names)
            try:
                expected = old.cells(old_part.sink)
            except TooSmall:
                continue
            if part:
                new = Tracer(self._after, part.source, shape, self._new_names)
                found = new.cells(part.sink)
                if old.window and new.window:
                    found = self._in_old_taps(found, expected, old.window, new.window)
                self._check_stored_shapes(new.nodes)
                self.new_nodes = new.nodes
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

    def _shapes(self, old: Part, new: Part | None) -> Iterator[list[int]]:
        """The source's shape, or shapes that give each dynamic length every possible remainder."""
        nodes = list(_nodes(self._before, old))
        period, reach = _period_and_reach(self._before, nodes)
        if new and not self._is_rewrite:
            other_period, other_reach = _period_and_reach(self._after, _nodes(self._after, new))
            period, reach = math.lcm(period, other_period), max(reach, other_reach)
        dims = self._before.analysis.values[old.source].with_rank(self._rank(nodes))
        written = self._after.analysis.values[new.source if new else None].with_rank(len(dims))
        if len(written) != len(dims):
            raise NotComparable("its input has another rank")
        choices = []
        for at, (dim, twin) in enumerate(zip(dims, written, strict=True)):
            size = twin if isinstance(twin, int) else lengths.axis_size(dim, period)
            if isinstance(size, int):
                choices.append([size])
                continue
            if not self._is_rewrite and period > LONGEST_PERIOD:
                raise NotComparable(f"its stride on a dynamic axis is over {LONGEST_PERIOD}")
            # Each axis gets other lengths, to expose mixed-up axes.
            tried = [1, 2, 3, *range(reach + at, reach + at + period + 1)]
            if not self._is_rewrite:
                # A Slice up to a fixed end does nothing to a short axis.
                tried += range(_LONG + reach + at, _LONG + reach + at + 2)
            choices.append(_possible(tried, size))
        for step in range(max(map(len, choices))):
            yield [each[min(step, len(each) - 1)] for each in choices]

    def _rank(self, nodes: Sequence[Node]) -> int:
        sites = map(self._before.analysis.site_of.get, reversed(nodes))
        site = next(filter(None, sites), None)
        if isinstance(site, WindowSite):
            return len(site.layer.input_shape)
        return len(site.pads or ()) if isinstance(site, PadSite) else 0

    def _in_old_taps(
        self, cells: Cells, expected: Cells, old: WindowSite, new: WindowSite
    ) -> Cells:
        """Leaves out the taps of a grown kernel, once they are shown to hold only zeros."""
        if not (layout := old.layer.op.weights):
            return cells
        was, now = (site.node.input(layout.at) for site in (old, new))
        if not (was and now):
            raise NotComparable("it has no weights")
        has_one_size = (
            self._before.analysis.values[was].size == self._after.analysis.values[now].size
        )
        if has_one_size:
            if self._old_names.of_tensor(was) != self._new_names.of_tensor(now):
                raise NotComparable("its weights changed")
            return cells
        small, large = stored_weights(self._before, old), stored_weights(self._after, new)
        if not small or not large:
            raise NotComparable("its weights changed")
        if _meaning(small, self._old_names) != _meaning(large, self._new_names):
            raise NotComparable("its weights changed")
        choices = _starts_in(large, small, cells, expected, new.layer.axes)
        for starts in product(*choices):
            index, trimmed = [slice(None)] * small.content.ndim, cells
            for axis, at, start in zip(small.kernel_axes, new.layer.axes, starts, strict=True):
                index[axis], line = slice(start, start + small.content.shape[axis]), cells.lines[at]
                trimmed = trimmed.with_line(at, line._replace(reads=line.reads[..., index[axis]]))
            rebuilt = large.zeros(large.content.shape)
            if rebuilt[tuple(index)].shape == small.content.shape:
                rebuilt[tuple(index)] = small.content
                if rebuilt.tobytes() == large.content.tobytes():
                    return trimmed
        raise NotComparable("its weights changed by more than rows of zeros")


def _nodes(model: Model, part: Part) -> Iterator[Node]:
    """From the sink back. They lie in one line, and each has one operand that is data."""
    calls = model.analysis.calls
    tensor: Tensor | None = part.sink
    for _ in model.analysis.graph.nodes:
        if not tensor or part.source in calls.aliases(tensor):
            return
        if not (node := calls.origin(tensor).producer):
            return
        yield node
        computed = (t for t in node.inputs if t and not t.is_stored)
        tensor = next(computed, None) if isinstance(node.op, ops.Elementwise) else node.data


def _period_and_reach(model: Model, nodes: Iterable[Node]) -> tuple[int, int]:
    """From a length of `reach` on, what the nodes do repeats with `period`."""
    period, reach, analysis = 1, 4, model.analysis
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


def _starts_in(
    large: StoredWeights, small: StoredWeights, found: Cells, expected: Cells, axes: range
) -> Iterator[list[int]]:
    """On each axis, the new taps from which on they read what the old ones do."""
    for axis, at in zip(small.kernel_axes, axes, strict=True):
        taps, old, new = small.content.shape[axis], expected.lines[at], found.lines[at]
        starts = range(large.content.shape[axis] - taps + 1)
        yield [n for n in starts if np.array_equal(new.reads[..., n : n + taps], old.reads)]


def _meaning(weights: StoredWeights, names: Names) -> Hashable:
    """All that says which numbers the stored ones stand for."""
    node = weights.converter
    recipe = names.recipe(node, node.data) if node else None
    return weights.content.dtype, weights.tensor.encoding, recipe


def _possible(tried: Sequence[int], size: AxisSize) -> list[int]:
    return [length for length in tried if not isinstance(size, Remainders) or length in size]
