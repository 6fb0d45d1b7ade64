"""The local proof: two regions take the same cells at every size, and the rest is wired alike.

It uses none of the planner's padding arithmetic, Pad chains or value ranges.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import product, zip_longest
from typing import NamedTuple

import numpy as np

from padtool._analysis.analysis import Analysis
from padtool._analysis.fills import FixedFill, StrayFill, is_dynamic, meant_fill
from padtool._analysis.sites import PadSite, WindowSite
from padtool._core import lengths
from padtool._core.errors import Unknown
from padtool._core.geometry import Remainders, size_text
from padtool._core.lengths import Dim
from padtool._core.limits import LONGEST_PERIOD
from padtool._formats.model import Model, StoredWeights, stored_weights
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.values import Array
from padtool._proof import reference
from padtool._proof.cells import (
    FIRST_FILL,
    SHORT_LINE,
    Cells,
    Combination,
    Line,
    TooSmall,
    check_table,
    written_difference,
)
from padtool._proof.trace import Region, Tracer, stored_bounds
from padtool._proof.wiring import Label, RewriteWiring, Twins

_FAR = 5000
_OTHER_CHANGE = "something other than the padding changed"
_ANY_SIZE = ops.Permute | ops.Identity | ops.Quantize | ops.Cast | ops.Unsqueeze
"""They do the same whatever the lengths are."""


class ChangedRegion(NamedTuple):
    """Tensors of the original, which keep their keys in the rewrite."""

    name: str
    source: Tensor
    sinks: Sequence[Tensor]
    """The output, and then a max pool's indices."""


def local_problem(
    before: Model,
    after: Model,
    regions: Sequence[ChangedRegion],
    merged: Mapping[Tensor, Tensor] | None = None,
) -> str | None:
    """Says why `after` is not shown to compute what `before` does, or gives None if it is.

    `merged` has the tensors that become another one, where a node that does nothing is gone.
    """
    if problem := _wrong_output_size(before.analysis):
        return problem
    wiring = RewriteWiring(before.analysis, after.analysis, merged)
    comparer, twin = RegionComparer(before, after), wiring.counterparts.of
    assumed: list[tuple[str, _Assumption]] = []
    for name, source, sinks in regions:
        try:
            # A max pool that is not cropped gives its indices itself.
            producer = sinks[0].producer if len(sinks) == 1 else None
            for sink in filter(None, producer.outputs if producer else sinks):
                if sink is sinks[0] or sink.readers or sink.is_output:
                    match = comparer.match((source, twin(source)), (sink, twin(sink)))
                    wiring.add_traced(match.results, match.operands)
                    assumed += [(name, each) for each in match.assumed]
        except Unknown as error:
            return f"at {name}, {error}"
    for pair in wiring.differences():
        for name, _, sinks in regions:
            operands = wiring.traced.get(wiring.pair(sinks[0], twin(sinks[0])), [])
            if pair in operands[1:]:
                return f"at {name}, {_OTHER_CHANGE}"
        return "an operator outside the rewritten sites would read another tensor"
    return _wrong_remainder(before.analysis, assumed)


class _Assumption(NamedTuple):
    """That a dynamic axis has only some remainders, so that no others were traced."""

    tensor: Tensor
    axis: int
    remainders: Remainders


def _wrong_output_size(analysis: Analysis) -> str | None:
    """Checks the sizes that windows give, on which the regions behind them rely."""
    layers = {site.layer: site for site in reversed(analysis.sites) if isinstance(site, WindowSite)}
    for layer, site in layers.items():
        is_told = isinstance(layer.op.output_shape, ops.Input)
        axes = zip(layer.window.axes, layer.size, layer.output_size, strict=True)
        for axis, size, output in () if is_told else axes:
            if isinstance(size, int) and output not in (None, reference.output_length(axis, size)):
                return f"at {site.name}, an input of {size} does not give {output} cells"
    return None


def _wrong_remainder(analysis: Analysis, assumed: Sequence[tuple[str, _Assumption]]) -> str | None:
    # At a fixed size no remainder takes part, so a few such sizes are an independent sample.
    for length in range(LONGEST_PERIOD, LONGEST_PERIOD + 4) if assumed else ():
        sizes = {each.tensor: analysis.values[each.tensor].size for each in analysis.graph.inputs}
        pinned = {t: tuple(n or length for n in s) for t, s in sizes.items() if s is not None}
        fixed = Analysis(analysis.graph, pinned)
        if problem := _wrong_output_size(fixed):
            return problem
        for name, (tensor, axis, remainders) in assumed:
            for found in (fixed.values[tensor].size or ())[axis : axis + 1]:
                if found is not None and found not in remainders:
                    return f"at {name}, the input can have a length of {found}"
    return None


class RegionMatch(NamedTuple):
    """Two regions whose results are equal if their operands are."""

    results: list[Twins]
    """The sinks, and then the scale and zero point of each quantiser that works them out."""
    operands: list[Twins]
    """The sources, and then the parameters."""
    nodes: list[Node]
    """The nodes of the second region."""
    assumed: list[_Assumption]


class RegionComparer:
    def __init__(self, old: Model, new: Model, labels: Sequence[Label] = ()) -> None:
        """`labels` are for two models of which neither need be a rewrite of the other."""
        self._models, self._is_rewrite = (old, new), not labels
        self._old = Tracer(old.analysis, old.content, *labels[:1])
        self._new = Tracer(new.analysis, new.content, *labels[1:])

    def match(self, sources: Twins, sinks: Twins) -> RegionMatch:
        """Raises `Unknown`, with the reason, unless the two take the same cells at every size."""
        old, new = self._old.region(sources[0], sinks[0]), self._new.region(sources[1], sinks[1])
        match = RegionMatch([sinks], [sources], new.nodes, [])
        if len(old.nodes) == 1 and self._mends_fill(old, new):
            return match
        self._check_new_nodes(old, new)
        shapes, is_plain = self._shapes(old, new, match.assumed)
        has_output, operands = False, dict[Twins, None]()
        for shape in shapes:
            try:
                expected = self._old.trace(old, shape)
            except TooSmall:
                continue
            try:
                expected, found = self._without_new_taps(expected, self._new.trace(new, shape))
                _check_cells(expected, found)
            except Unknown as error:
                where = f", at input size {size_text(shape)}" if len(shapes) > 1 else ""
                raise Unknown(f"{error}{where}") from None
            has_output = True
            operands.update(dict.fromkeys(_parameters(expected, found)))
            if is_plain and _ignore_other_lengths(expected, found, shape, shapes):
                break
        if not has_output:
            raise Unknown("it gives no output at this size")
        match.operands.extend(operands)
        if len(old.nodes) > 1:
            quantisers = (filter(is_dynamic, region.nodes) for region in (old, new))
            for one, other in zip(*quantisers, strict=False):
                outputs = zip(one.outputs[1:], other.outputs[1:], strict=False)
                match.results.extend((a, b) for a, b in outputs if a and b)
        return match

    def _mends_fill(self, old: Region, new: Region) -> bool:
        """Checks the cure of a Pad that does not run: the same cells, with the nearest fill."""
        was = self._old.analysis.site_of.get(old.nodes[0])
        if not (self._is_rewrite and isinstance(was, PadSite)):
            return False
        if not isinstance(was.obstacle, StrayFill):
            return False
        now = self._new.analysis.site_of.get(new.nodes[0]) if len(new.nodes) == 1 else None
        if not isinstance(now, PadSite) or now.obstacle or not isinstance(now.fill, FixedFill):
            raise Unknown("it would be no legal Pad")
        if now.pads != was.pads:
            raise Unknown("it would pad other cells")
        meant, room = meant_fill(was.node, self._old.analysis.values), 0.0
        if meant is not None and new.sink.scale:
            limits, room = np.iinfo(now.dtype), 0.5
            level = meant / new.sink.scale + (new.sink.zero_point or 0)
            meant = min(max(level, limits.min), limits.max)
        if meant is None or not math.isclose(
            now.fill.value, meant, rel_tol=1e-6, abs_tol=room + 1e-6
        ):
            raise Unknown("it would have another fill")
        return True

    def _check_new_nodes(self, old: Region, new: Region) -> None:
        analysis = self._new.analysis
        for node in new.nodes:
            site = analysis.site_of.get(node)
            if isinstance(site, WindowSite) and site.obstacle:
                sites = map(self._old.analysis.site_of.get, old.nodes)
                if not any(each and each.obstacle for each in sites):
                    raise Unknown(site.obstacle.message.rstrip("."))
            if not (node.output and self._models[1].abilities.relies_on_stored_shapes):
                continue
            # A window overrules a stale shape of its output, so that one may stay.
            may_be_stale = isinstance(site, WindowSite) and node.output is new.sink
            if may_be_stale and new.sink.declared_size == old.sink.declared_size:
                continue
            if not analysis.is_stored_truly(node.output):
                raise Unknown(f"the shape stored for '{node.output.name}' is wrong")

    def _shapes(
        self, old: Region, new: Region, assumed: list[_Assumption]
    ) -> tuple[list[Sequence[int]], bool]:
        """Lists the source's shapes to trace, which give each dynamic length every remainder.

        Also tells whether both regions do the same at all lengths that lie whole periods apart.
        """
        shape = self._old.analysis.values[old.source].shape
        if shape is not None and shape == self._new.analysis.values[new.source].shape:
            short = [n for n in shape if isinstance(n, int) and n <= SHORT_LINE]
            if len(short) == len(shape):
                return [short], False
        dims = _source_shape(self._old.analysis, old, 0)
        twins = _source_shape(self._new.analysis, new, len(dims))
        if len(dims) != len(twins):
            raise Unknown("its input has another rank")
        rhythms = _rhythm(self._old.analysis, old), _rhythm(self._new.analysis, new)
        period = math.lcm(*(each.period for each in rhythms))
        reach, is_plain = max(each.reach for each in rhythms), all(r.is_plain for r in rhythms)
        # Each axis has one stride, so a run of as many lengths as the longest shows all remainders.
        count = period if period <= LONGEST_PERIOD else max(each.longest for each in rhythms)
        choices = []
        for at, (dim, twin) in enumerate(zip(dims, twins, strict=True)):
            # A length counts as fixed only if the written file fixes it too.
            if isinstance(twin, int):
                if isinstance(dim, int) and dim != twin:
                    raise Unknown("the input size changed")
                is_long = is_plain and twin > SHORT_LINE
                choices.append([min(twin, reach + (twin - reach) % period) if is_long else twin])
                continue
            if count > LONGEST_PERIOD:
                raise Unknown(f"its stride on a dynamic axis is over {LONGEST_PERIOD}")
            # Each axis gets other lengths, to expose mixed-up axes.
            tried = [*range(reach + at, reach + at + count + 1), 1, 2, 3]
            if not (is_plain or self._is_rewrite):
                # A Slice up to a fixed end does nothing to a short axis.
                far = _FAR + reach + at + period * max(each.cut_reach for each in rhythms)
                tried += far, far + 1
            if isinstance(size := lengths.axis_size(dim, period), Remainders):
                assumed.append(_Assumption(old.source, at, size))
                tried = [length for length in tried if length in size]
            choices.append(tried)
        steps = range(max(map(len, choices), default=1))
        return [[each[min(step, len(each) - 1)] for each in choices] for step in steps], is_plain

    def _without_new_taps(self, expected: Cells, found: Cells) -> tuple[Cells, Cells]:
        """Leaves out the taps of a grown kernel, once they are shown to hold only zeros."""
        old, new = expected.combination, found.combination
        if not (old and new and old.site and new.site and old.how == new.how == "weighted"):
            return expected, found
        was = self._old.analysis.values[old.parameters[0]]
        now = self._new.analysis.values[new.parameters[0]]
        if was.shape == now.shape or was.size == now.size:
            return expected, found
        small, large = map(stored_weights, self._models, (old.site, new.site))
        if not (small and large and small.content.ndim == large.content.ndim == len(found.lines)):
            raise Unknown("its weights changed")
        choices, places = [], list(zip(small.kernel_axes, new.site.layer.axes, strict=True))
        for axis, at in places:
            line, taps = found.lines[at], small.content.shape[axis]
            cuts = (slice(first, first + taps) for first in range(len(line.taps) - taps + 1))
            trimmed = ((cut, replace(line, taps=line.taps[cut])) for cut in cuts)
            choices.append([each for each in trimmed if each[1].is_like(expected.lines[at])])
        for choice in product(*choices):
            index = [slice(None)] * small.content.ndim
            for (axis, at), (cut, line) in zip(places, choice, strict=True):
                index[axis], found = cut, found.with_line(at, line)
            rebuilt = large.zeros(large.content.shape)
            if rebuilt[tuple(index)].shape == small.content.shape:
                rebuilt[tuple(index)] = small.content
                if rebuilt.tobytes() == large.content.tobytes():
                    return (
                        expected._replace(combination=_by_meaning(old, small, self._old)),
                        found._replace(combination=_by_meaning(new, large, self._new)),
                    )
        raise Unknown("its weights changed by more than rows of zeros")


def _by_meaning(combination: Combination, weights: StoredWeights, tracer: Tracer) -> Combination:
    """Puts all that says which numbers the stored weights stand for in their place."""
    node = weights.converter
    meaning = weights.content.dtype, weights.tensor.encoding, node and tracer.label(node)
    parameters = [*(node.inputs[1:] if node else ()), *combination.parameters[1:]]
    return combination._replace(what=(combination.what, meaning), parameters=parameters)


class _Rhythm(NamedTuple):
    """How a region repeats: with `period`, from a length of `reach` on."""

    period: int
    reach: int
    longest: int
    """The longest period of one dynamic axis."""
    is_plain: bool
    """Whether it has only windows and constant Pads, and no operand that holds a length."""
    cut_reach: int
    """The length from which on the stored bounds of all its Slices take effect, strides aside."""


def _rhythm(analysis: Analysis, region: Region) -> _Rhythm:
    period, reach, longest, is_plain = 1, 4, 1, True
    for node in region.nodes:
        site = analysis.site_of.get(node)
        if isinstance(site, WindowSite):
            strides = site.window.strides
            period *= math.lcm(*strides)
            sizes = zip(strides, site.input_size, strict=True)
            longest *= max((stride for stride, size in sizes if size is None), default=1)
            reach += 2 * site.window.longest
            is_plain = is_plain and site.layer.op.output_shape is None
        elif isinstance(site, PadSite):
            reach += max(sum(map(abs, pair or ())) for pair in site.pads or [()])
            is_plain = is_plain and site.pads is not None and None not in site.pads
        elif not isinstance(node.op, _ANY_SIZE):
            is_plain = False
            if isinstance(node.op, ops.SpaceToBatch) and not node.op.is_inverse:
                blocks = [max(n, 1) for n in analysis.values.operands(node).integers(ops.Input(1))]
                period, longest = period * math.lcm(*blocks), longest * max(blocks, default=1)
                reach *= max(blocks, default=1)
    bounds = [each for node in region.nodes for each in stored_bounds(node, analysis.values)]
    steps = math.prod({each.step for each in bounds})
    cut_reach = steps * max((each.cells for each in bounds), default=0)
    return _Rhythm(period, reach, longest, is_plain, cut_reach)


def _source_shape(analysis: Analysis, region: Region, rank: int) -> list[Dim]:
    """Gives what is known of the source's shape, also from the first site that reads it."""
    value, added = analysis.values[region.source], 0
    for node in region.nodes:
        site = analysis.site_of.get(node)
        if isinstance(site, PadSite) and site.pads:
            return list(value.with_rank(len(site.pads) - added))
        if isinstance(site, WindowSite):
            dims = list(value.with_rank(len(site.layer.input_shape) - added))
            is_told = isinstance(site.layer.op.output_shape, ops.Input)
            if is_told and node is region.nodes[0] and len(dims) == len(site.layer.input_shape):
                # A stored output shape suits one input size.
                told = *(analysis.values[site.output].size or (None,))[:1], *site.input_size, None
                dims = [dim if n is None else n for dim, n in zip(dims, told, strict=True)]
            return dims
        if isinstance(node.op, ops.Unsqueeze):
            added += len(analysis.values.operands(node).integers(node.op.axes))
    return list(value.with_rank(rank))


def _ignore_other_lengths(
    a: Cells, b: Cells, shape: Sequence[int], shapes: Iterable[Sequence[int]]
) -> bool:
    """Whether every axis whose length varies has come through untouched, as a batch does."""
    varying = {at for other in shapes for at, n in enumerate(other) if n != shape[at]}
    lines = (Line.whole(at, shape[at]) for at in varying)
    return all(line.axis is not None and line in a.lines and line in b.lines for line in lines)


def _check_cells(a: Cells, b: Cells) -> None:
    """Raises `Unknown` unless the two are equal wherever their parameters are."""
    if len(a.lines) != len(b.lines):
        raise Unknown(f"the output's shape would be {b.shape}, not {a.shape}")
    how, has_other_divisors = a.combination.how if a.combination else "weighted", False
    for at, (one, other) in enumerate(zip(a.lines, b.lines, strict=True)):
        if one is other:
            continue
        if not one.reads_like(other, how):
            raise Unknown(_other_cells(a, b, at))
        has_other_divisors = has_other_divisors or not one.divides_like(other)
    if a.steps or b.steps:
        first, second = ([(step.what, step.is_behind_taps) for step in c.steps] for c in (a, b))
        if first != second:
            raise Unknown(_OTHER_CHANGE)
    if _operator(a) != _operator(b):
        raise Unknown(_OTHER_CHANGE)
    if a.fills and not all(a.fills[at].is_like(b.fills[at]) for at in _fills_read(a, b)):
        raise Unknown("it would have another fill")
    if has_other_divisors or a.factors is not None or b.factors is not None:
        _check_divisors(a, b)


def _other_cells(a: Cells, b: Cells, at: int) -> str:
    one, other = a.lines[at], b.lines[at]
    has_same_data = one.ignoring(FIRST_FILL).reads_like(other.ignoring(FIRST_FILL), "sum")
    if has_same_data and one.fills != other.fills and one.pads == other.pads:
        return "it would have another fill"
    problem = f"it would read other cells along axis {at}"
    if a.shape != b.shape:
        problem = f"the output's shape would be {b.shape}, not {a.shape}"
    spatial = [place for place, line in enumerate(a.lines) if line.window]
    written = (one.pads, other.pads), (one.window, other.window)
    if one.window and (found := written_difference(*written, spatial.index(at), len(spatial))):
        return "{}: {} {} in the original; {} in the rewrite".format(problem, *found)
    return problem


def _operator(cells: Cells) -> tuple[object, ...] | None:
    """Tells how its taps are combined. The maximum or the sum of a single cell is that cell."""
    combination = cells.combination
    if combination and not combination.what and all(line.has_one_tap for line in cells.lines):
        return None
    return combination and combination[:2]


def _fills_read(a: Cells, b: Cells) -> list[int]:
    pairs = zip(a.lines, b.lines, strict=True)
    return sorted({FIRST_FILL - fill for one, other in pairs for fill in one.fills & other.fills})


def _check_divisors(a: Cells, b: Cells) -> None:
    pairs = zip(a.lines, b.lines, strict=True)
    ratios = [other.divisor() / np.maximum(one.divisor(), 1) for one, other in pairs]
    varying = [ratio[:1] if np.ptp(ratio) == 0 else ratio for ratio in ratios]
    check_table(math.prod(map(len, varying)))
    old, new = (np.ones(()) if each.factors is None else each.factors for each in (a, b))
    needed: Array = reduce(np.multiply.outer, varying, np.ones(())) * old
    # Nothing can be closer than the nearest float of the table's type.
    if not np.allclose(needed, new, rtol=float(np.finfo(new.dtype).eps), atol=0):
        raise Unknown("it would divide by other numbers")


def _parameters(a: Cells, b: Cells) -> Iterator[Twins]:
    """Pairs the tensors that two equal traces take from outside their regions."""
    lists = [
        (one.parameters, other.parameters) for one, other in zip(a.steps, b.steps, strict=True)
    ]
    if a.combination and b.combination:
        lists.append((a.combination.parameters, b.combination.parameters))
    for at in _fills_read(a, b) if a.fills else ():
        if not isinstance(a.fills[at].value, FixedFill):
            lists.append(([a.fills[at].tensor], [b.fills[at].tensor]))
    for first, second in lists:
        for one, other in zip_longest(first, second):
            if one and other:
                yield one, other
            elif one or other:
                raise Unknown(_OTHER_CHANGE)
