"""Receptive fields: which pixels of the model's input each cell of a tensor depends on."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import partial
from typing import NamedTuple

from padtool._analysis import shapes
from padtool._analysis.analysis import Analysis
from padtool._analysis.axes.moves import sampled
from padtool._analysis.sites import PadSite, WindowSite
from padtool._analysis.slices import Cut, SingleCell, index_of
from padtool._core import lengths
from padtool._core.geometry import Axis, AxisSize, Pair
from padtool._core.lengths import Dim, Shape
from padtool._core.limits import LONGEST_PERIOD
from padtool._core.periodic import IDENTITY, Periodic
from padtool._core.work import spend
from padtool._graph import operators as ops
from padtool._graph.graph import Graph, Node, Tensor
from padtool._graph.operands import Operands
from padtool._graph.values import RULE_FAILURES

_LARGEST_PITCH = 1 << 40
"""Beyond this, a float would lose the half pixels."""
_Cells = Callable[[int], int]


class Field(NamedTuple):
    """The receptive fields along one axis of a tensor, as if the input had no ends."""

    origin: int
    """One bit, which stands for the axis of an input on which they lie."""
    first: Periodic = IDENTITY
    last: Periodic = IDENTITY
    """The first and the last pixel that each cell depends on."""
    surplus: Fraction = Fraction(0)
    """The tensor's length times the pitch, less the input's length."""

    @property
    def pitch(self) -> Fraction:
        """Input pixels from one cell to the next."""
        return Fraction(self.first.step, self.first.period)

    def drift(self, crop: Pair) -> float:
        """Behind an upsampling the fields differ from cell to cell, so it is the mean."""
        pitch = self.first.step / self.first.period
        centres = (
            (2 * sum(edge.offsets) - edge.step * (edge.period - 1)) / (4 * edge.period)
            for edge in (self.first, self.last)
        )
        middle = (float(self.surplus) + 1 + pitch * (crop[0] - crop[1] - 1)) / 2
        return round(sum(centres) + middle, 6) + 0.0

    def moved(
        self, first: _Cells, last: _Cells, pitch: Fraction | int, surplus: Fraction | int
    ) -> Field | None:
        """Behind an operator whose cell n reads from `first(n)` to `last(n)`.

        `pitch` and `surplus` are the operator's own, in cells of its input.
        """
        period = math.lcm(self.first.period, self.last.period)
        period = period // math.gcd(period, pitch.numerator) * pitch.denominator
        if period > LONGEST_PERIOD or not 0 < self.first.step * pitch.numerator < _LARGEST_PITCH:
            return None
        return Field(
            self.origin,
            Periodic.of(lambda n: self.first(first(n)), period),
            Periodic.of(lambda n: self.last(last(n)), period),
            self.surplus + self.pitch * surplus if surplus else self.surplus,
        )


class AxisSource(NamedTuple):
    """The axis of an input that becomes an axis of the output, cell for cell."""

    axis: int
    pads: Pair = (0, 0)
    """Cells added at each end, or with negative amounts cut off."""


class _State(NamedTuple):
    fields: Sequence[Field | None] = ()
    origins: int = 0
    """The bits of all input axes that it depends on, with or without a field."""
    mixed: int = 0
    """Those on which it depends in a way that no field describes."""


class Fields:
    """The fields of every tensor of a model."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._states = analysis, dict[Tensor | None, _State]()
        self.spatial = 0
        """The bits of the input axes along which some window slides."""
        count = 0
        for tensor, _, has_default in analysis.graph.inputs:
            if not has_default or tensor in analysis.pinned:
                rank = len(analysis.values[tensor].shape or ())
                fields = [Field(1 << count + at) for at in range(rank)]
                self._states[tensor] = _State(fields, sum(field.origin for field in fields))
                count += rank
        for graph in dict.fromkeys(entry.tensor.graph for entry in analysis.graph.inputs):
            self._follow(graph)

    def of(self, tensor: Tensor | None) -> Sequence[Field | None]:
        return self._state(tensor).fields

    def _state(self, tensor: Tensor | None) -> _State:
        return self._states.get(tensor) or _State()

    def _follow(self, graph: Graph) -> None:
        for node in graph.order:
            if node.subgraphs:
                self._control_flow(node)
                continue
            is_split = isinstance(node.op, ops.Split)
            state = self._behind(node)
            self._states |= dict.fromkeys(
                filter(None, node.outputs if is_split else [node.output]), state
            )
            # The further output of an elementwise operator, such as a scale, is only a parameter.
            if len(node.outputs) > 1 and not is_split and not isinstance(node.op, ops.Elementwise):
                lost = _State((), state.origins, state.origins)
                self._states |= dict.fromkeys(filter(None, node.outputs[1:]), lost)

    def _control_flow(self, node: Node) -> None:
        """A function is followed in and out. Other subgraphs only see the tensors around them."""
        callee = node.subgraphs[-1]
        if isinstance(node.op, ops.Call) and not callee.is_shared:
            self._bind(callee.inputs, node.inputs)
            self._follow(callee)
            self._bind(node.outputs, callee.outputs)
            return
        origins = self._origins(node.inputs)
        for graph in [graph for graph in node.subgraphs if not graph.is_shared]:
            # The state of a loop can come to depend on anything.
            self._states |= dict.fromkeys(filter(None, graph.inputs), _State((), -1, -1))
            self._follow(graph)
            origins |= self._origins(graph.outputs)
        self._states |= dict.fromkeys(filter(None, node.outputs), _State((), origins, origins))

    def _bind(self, targets: Sequence[Tensor | None], sources: Sequence[Tensor | None]) -> None:
        pairs = zip(targets, sources, strict=False)
        self._states |= {target: self._state(source) for target, source in pairs if target}

    def _origins(self, tensors: Sequence[Tensor | None]) -> int:
        origins = 0
        for tensor in tensors:
            origins |= self._state(tensor).origins
        return origins

    def _behind(self, node: Node) -> _State:
        origins = 0 if isinstance(node.op, ops.ShapeOf) else self._origins(node.inputs)
        if not origins:
            return _State()
        spend(50 + 10 * len(node.inputs))
        columns: dict[int, list[Field | None]] = {}
        mixed, unfollowed = 0, {*node.inputs}
        for tensor, fields in self._followed_inputs(node):
            state = self._state(tensor)
            kept = sum({field.origin for field in fields if field})
            mixed |= state.mixed | (state.origins & ~kept)
            unfollowed.discard(tensor)
            for at, field in enumerate(fields):
                if field:
                    columns.setdefault(at, []).append(field)
        mixed |= self._origins(list(unfollowed))
        rank = len(self._analysis.values[node.output].shape or ())
        joined = [_joined(columns.get(at, ())) for at in range(rank)]
        for at, column in columns.items():
            if at >= rank or not joined[at]:
                mixed |= sum({field.origin for field in column if field})
        # One input axis that lies along two axes, as in x + x.T, has no field on either.
        found = [field.origin for field in joined if field]
        mixed |= sum({origin for origin in found if found.count(origin) > 1})
        return _State([f if f and not f.origin & mixed else None for f in joined], origins, mixed)

    def _followed_inputs(self, node: Node) -> Iterator[tuple[Tensor, Sequence[Field | None]]]:
        """Some inputs, each with the fields that it gives on the axes of the output."""
        site, data = self._analysis.site_of.get(node), node.data
        fields = self.of(data)
        if isinstance(site, WindowSite) and len(fields) == len(site.layer.input_shape):
            self.spatial |= sum({field.origin for at in site.layer.axes if (field := fields[at])})
            yield site.data, _through_site(site, fields)
        elif isinstance(node.op, ops.Resize) and data and fields:
            x, resized = self._analysis.values.operands(node), self._analysis.values[node.output]
            try:
                yield data, _through_resize(node.op, x, resized.dims, fields)
            except RULE_FAILURES:
                return
        for tensor, sources in axis_map(self._analysis, node):
            if fields := self.of(tensor):
                yield (
                    tensor,
                    [source and _padded(fields[source.axis], source.pads) for source in sources],
                )


def axis_map(analysis: Analysis, node: Node) -> list[tuple[Tensor, Sequence[AxisSource | None]]]:
    """The inputs whose cells keep their places on some axes, each with a source for every axis."""
    x, shape = analysis.values.operands(node), analysis.values[node.output].shape
    op, site = node.op, analysis.site_of.get(node)
    if shape is None or isinstance(site, WindowSite):
        return []
    try:
        if isinstance(op, ops.Elementwise | ops.Concat):
            joined = range(len(shape))[op.axis] if isinstance(op, ops.Concat) else None
            operands = zip(node.inputs[op.operands], x.inputs[op.operands], strict=True)
            return [(t, _broadcast(v.dims, shape, joined)) for t, v in operands if t and v.shape]
        sources = _of_pad(site) if isinstance(site, PadSite) else _of_data(op, x, shape)
    except RULE_FAILURES:
        return []
    rank = len(analysis.values[node.data].shape or ())
    fits = len(sources) == len(shape) and all(s.axis < rank for s in sources if s)
    return [(node.data, sources)] if node.data and fits else []


def _of_pad(site: PadSite) -> list[AxisSource | None]:
    pads = () if site.obstacle or site.pads is None else site.pads
    return [AxisSource(at, pair) if pair else None for at, pair in enumerate(pads)]


def _of_data(op: ops.Operator, x: Operands, shape: Shape) -> Sequence[AxisSource | None]:
    rank = len(shape)
    match op:
        case ops.Identity() | ops.Clip() | ops.Cast() | ops.Quantize() | ops.Expand():
            return _broadcast(x[0].dims, shape)
        case ops.Normalize() | ops.Split() if not isinstance(op, ops.Split) or not op.drops_axis:
            lost = x.axes(op.axis if isinstance(op, ops.Split) else op.axes, rank)
            return [None if at in lost else AxisSource(at) for at in range(rank)]
        case ops.Reduce():
            lost, axes = list(shapes.reduced_axes(op, x)), range(len(x[0].dims))
            kept = [at for at in axes if op.keeps_axes or at not in lost]
            return [None if at in lost else AxisSource(at) for at in kept]
        case ops.Permute():
            return [AxisSource(at) for at in shapes.permutation(op, x, rank)]
        case ops.Reshape() | ops.Flatten() | ops.Squeeze() | ops.Unsqueeze():
            return _reshaped(x[0].dims, shape)
        case ops.Slice():
            return list(_sliced(index_of(op, x)))
    return []


def _broadcast(dims: Shape, shape: Shape, joined: int | None = None) -> list[AxisSource | None]:
    """A cell that is repeated along an axis has no place on it."""
    added = len(shape) - len(dims)
    return [
        AxisSource(at - added)
        if at >= added and at != joined and (dims[at - added] != 1 or length == 1)
        else None
        for at, length in enumerate(shape)
    ]


def _reshaped(before: Shape, after: Shape) -> list[AxisSource | None]:
    """Only a reshape that adds or drops axes of length 1 leaves each cell in its place."""
    old, new = ([at for at, n in enumerate(shape) if n != 1] for shape in (before, after))
    if [before[at] for at in old] != [after[at] for at in new]:
        return []
    sources = dict(zip(new, map(AxisSource, old), strict=True))
    return [sources.get(at) for at in range(len(after))]


def _sliced(index: Sequence[Cut | SingleCell | None]) -> Iterator[AxisSource | None]:
    axis = 0
    for entry in index:
        if not isinstance(entry, SingleCell):
            crop = entry.crop if entry else None
            yield AxisSource(axis, (-crop[0], -crop[1])) if crop else None
        axis += entry is not None


def _padded(field: Field | None, pads: Pair) -> Field | None:
    if not field or pads == (0, 0):
        return field
    return field.moved(lambda n: n - pads[0], lambda n: n - pads[0], 1, sum(pads))


def _joined(column: Sequence[Field | None]) -> Field | None:
    """Where paths join, a cell sees all that either path sees."""
    fields = list(dict.fromkeys(filter(None, column)))
    if len(fields) < 2:
        return fields[0] if fields else None
    period = math.lcm(*(edge.period for field in fields for edge in (field.first, field.last)))
    if len({(f.origin, f.pitch, f.surplus) for f in fields}) > 1 or period > LONGEST_PERIOD:
        return None
    return fields[0]._replace(
        first=Periodic.of(lambda n: min(field.first(n) for field in fields), period),
        last=Periodic.of(lambda n: max(field.last(n) for field in fields), period),
    )


def _through_site(site: WindowSite, fields: Sequence[Field | None]) -> list[Field | None]:
    layer = site.layer
    found: list[Field | None] = [None] * len(fields)
    for at, axis, size, pads in zip(
        layer.axes, layer.window.axes, layer.size, layer.pads, strict=True
    ):
        is_sized_at_run_time = isinstance(layer.op.output_shape, ops.Input) and axis.wanted is None
        if (field := fields[at]) and pads and not site.obstacle and not is_sized_at_run_time:
            found[at] = _through_window(field, axis, size, pads[0])
    return found


def _through_window(field: Field, axis: Axis, size: AxisSize, begin: int) -> Field | None:
    stride, extent = axis.stride, axis.extent
    samples = axis.sample_lengths(size)
    if axis.transposed:
        surplus = Fraction(axis.span(samples[0]).length, stride) - samples[0]
        return field.moved(
            lambda n: -((extent - 1 - begin - n) // stride),
            lambda n: (n + begin) // stride,
            Fraction(1, stride),
            surplus,
        )
    # On a dynamic axis the cells left over must be the same at every length.
    spend(3 * min(len(samples), LONGEST_PERIOD))
    gains = {axis.output_length(n) * stride - n for n in samples[: LONGEST_PERIOD + 1]}
    if len(gains) > 1:
        return None
    return field.moved(
        lambda n: n * stride - begin, lambda n: n * stride - begin + extent - 1, stride, gains.pop()
    )


def _through_resize(
    op: ops.Resize, x: Operands, shape: Shape, fields: Sequence[Field | None]
) -> list[Field | None]:
    is_plain = op.alignment in ops.PLAIN_ALIGNMENTS and op.mode != "other"
    if not is_plain or op.antialias or op.keeps_aspect_ratio:
        return []
    numbers = () if x.cells(op.sizes) else x.numbers(op.scales)
    scales = dict(zip(shapes.resized_axes(op, x), map(Fraction, numbers), strict=False))
    axes = zip(fields, x[0].dims, shape, strict=True)
    return [
        field and _resized(op, field, before, after, scales.get(at))
        for at, (field, before, after) in enumerate(axes)
    ]


def _resized(
    op: ops.Resize, field: Field, before: Dim, after: Dim, scale: Fraction | None
) -> Field | None:
    if before == after and scale in (None, 1):
        return field
    if before == 1 or after == 1:
        return None
    if op.alignment == "align_corners":
        scale = _ratio(after - 1, before - 1)
    scale = scale.limit_denominator(LONGEST_PERIOD) if scale else _ratio(after, before)
    if not scale or not isinstance(
        gain := after * scale.denominator - before * scale.numerator, int
    ):
        return None
    pitch = 1 / scale
    cells, surplus = partial(sampled, op, pitch), Fraction(gain, scale.numerator)
    return field.moved(lambda n: cells(n)[0], lambda n: cells(n)[1], pitch, surplus)


def _ratio(a: Dim, b: Dim) -> Fraction | None:
    """None if it changes with the size."""
    (above, rest), (below, other) = lengths.factored(a), lengths.factored(b)
    return Fraction(above, below) if rest == other and above > 0 and below > 0 else None
