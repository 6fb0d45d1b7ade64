"""Plans the Pad in front of each input and the crop behind each output."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from padtool._analysis.analysis import Analysis
from padtool._analysis.axes.tracks import InputAxis, Track
from padtool._analysis.fill import ZERO, Fill, FixedFill
from padtool._analysis.quantization import zero_of
from padtool._analysis.sites import WindowSite
from padtool._core.errors import PadtoolError
from padtool._core.geometry import Size
from padtool._core.lengths import Length
from padtool._core.work import spend
from padtool._formats.model import Model
from padtool._graph import operators as ops
from padtool._graph.graph import Tensor
from padtool._graph.patch import Data, NewNode, NewTensor, Rebuild, Stored
from padtool._rewrite.arithmetic import Number, by_remainder, computed, length_of, vector
from padtool._rewrite.building import Builder, with_length
from padtool._rewrite.fit.goals import Goal, scaled
from padtool._rewrite.fit.records import FitMode
from padtool._rewrite.names import Names


class _End(NamedTuple):
    """What happens to the end of one axis of an input."""

    extra: Number
    fixed: int | None
    """The length that it must come to, if the original takes no other."""


class Planner:
    def __init__(
        self, model: Model, goals: Sequence[Goal], shapes: Mapping[Tensor, Size], mode: FitMode
    ) -> None:
        self._model, self._mode, self._shapes = model, mode, shapes
        self._names, self._stand_ins = Names(model.analysis.graph), dict[Tensor, NewTensor]()
        self._sizes = dict(shapes)
        self._own_lengths: dict[tuple[Tensor, int], str] = {}
        self._ends = defaultdict[Tensor, dict[int, _End]](dict)
        self._stops = defaultdict[Tensor, dict[int, Number]](dict)
        """For each output, the most cells that it keeps along some axes."""
        inner = dict(shapes)
        for goal in goals:
            for axis, length in self._add(goal):
                size = inner.get(axis.tensor) or model.analysis.true_size(axis.tensor)
                inner[axis.tensor] = with_length(size, axis.axis, length)
        self._inner = Analysis(model.analysis.graph, inner) if shapes else model.analysis
        """Of the original, on padded input."""

    def rebuild(self) -> Rebuild:
        model, main = self._model, self._model.analysis.graph.roots[0]
        if self._shapes:
            self._sizes = self._restated() | self._sizes
        front = [self._padded(tensor, ends) for tensor, ends in self._ends.items()]
        back = [
            self._cropped(tensor, stops) for tensor, stops in self._stops.items() if tensor.producer
        ]
        if front and (why := model.refusal_to_replace(main.nodes[0], *front, *back)):
            is_open = not self._shapes and why.code == "old_opset"
            raise PadtoolError(why.message + " With --shape, an older opset will do" * is_open)
        return Rebuild(
            front, back, self._stand_ins, sizes=self._sizes, own_lengths=self._own_lengths
        )

    def _restated(self) -> dict[Tensor, Size]:
        """Some runtimes rely on the shape of each tensor, and the others show those of outputs."""
        is_all = self._model.abilities.relies_on_stored_shapes
        outputs = set(self._inner.graph.roots[0].outputs)
        return {
            tensor: self._inner.true_size(tensor)
            for node in self._inner.graph.nodes
            for tensor in node.outputs
            if tensor and (is_all or (tensor in outputs and self._inner.values[tensor].shape))
        }

    def _add(self, goal: Goal) -> Iterator[tuple[InputAxis, int | None]]:
        """Notes what the axis needs. Gives the length that each input then has, if it is fixed."""
        lengths = {axis: self._length(goal, axis) for axis in goal.given}
        length = lengths[goal.first]
        extra = _extra(goal, length)
        padded = goal.sizes if isinstance(goal.sizes, int) else computed("add", length, extra)
        name = f"{goal.first.tensor.name}_{goal.title}"
        for axis, own in lengths.items():
            rate = goal.rate(axis)
            wanted = goal.share(axis, padded) if isinstance(padded, int) else _scaled(padded, rate)
            fixed = wanted if isinstance(wanted, int) else None
            own_extra = extra if axis == goal.first else _missing(wanted, own)
            self._ends[axis.tensor][axis.axis] = _End(own_extra, fixed)
            self._own_lengths[axis] = name if rate == 1 else ""
            size = self._sizes.get(axis.tensor) or self._model.analysis.true_size(axis.tensor)
            self._sizes[axis.tensor] = with_length(size, axis.axis, goal.given[axis])
            yield axis, fixed
        for port, track in goal.walk.outputs.items():
            self._own_lengths[port, track.place.axis] = ""
            self._stops[port][track.place.axis] = _stop(goal, track, length, extra)

    def _length(self, goal: Goal, axis: InputAxis) -> Number:
        if length := goal.given[axis]:
            return length
        rank = len(goal.walk.graph.analysis.values[axis.tensor].dims)
        if not self._model.abilities.run_time_pads:
            raise PadtoolError(
                f"a TFLite Pad has fixed amounts, so fit needs the {goal.title} of "
                f"'{axis.tensor.name}'. Give the size that the new model is to take with --shape"
            )
        return length_of(axis.tensor, rank, axis.axis)

    def _builder(self, rank: int) -> Builder:
        return Builder(self._model, self._inner.graph.roots[0].nodes[0], rank)

    def _stand_in(self, port: Tensor, role: str) -> NewTensor:
        name = self._names.unused(f"{port.name}_{role}")
        self._stand_ins[port] = NewTensor(name, self._inner.true_size(port), port)
        return self._stand_ins[port]

    def _padded(self, tensor: Tensor, ends: Mapping[int, _End]) -> NewNode:
        size, stand_in = self._sizes[tensor], self._stand_in(tensor, "padded")
        build, rank = self._builder(len(size)), len(size)
        build.assume(tensor, size)
        extras = [ends[at].extra if at in ends else 0 for at in range(rank)]
        fixed = [extra for extra in extras if isinstance(extra, int)]
        self._check_mirror(tensor, extras)
        fill = real_zero(self._model.analysis, tensor) if self._mode == "constant" else None
        if fill == (tensor.zero_point or 0):
            fill = None
        if len(fixed) < rank:
            operands = (tensor, vector([0] * rank + extras))
            inputs = operands if fill is None else (*operands, build.stored(fill, tensor))
            pad = NewNode(ops.Pad(self._mode, ops.Input(1)), inputs, stand_in.size, tensor)
            return replace(_held_to_size(pad, ends), outputs=(stand_in,))
        pad = build.pad(tensor, tuple((0, extra) for extra in fixed), self._mode, fill)
        if self._mode == "edge" and self._model.refusal_to_replace(
            self._inner.graph.roots[0].nodes[0], pad
        ):
            pad = _gathered(build, tensor, fixed) or pad
        return replace(pad, outputs=(stand_in,))

    def _check_mirror(self, tensor: Tensor, extras: Sequence[Number]) -> None:
        for length, extra in zip(self._sizes[tensor], extras, strict=True):
            if self._mode == "reflect" and length and isinstance(extra, int) and extra >= length:
                raise PadtoolError(
                    f"--mode reflect cannot add {extra} cells to the {length} of '{tensor.name}'; "
                    "use --mode edge or --mode constant"
                )

    def _cropped(self, tensor: Tensor, stops: Mapping[int, Number]) -> NewNode:
        stand_in = self._stand_in(tensor, "uncropped")
        size = list(stand_in.size)
        for axis, stop in stops.items():
            length = size[axis]
            size[axis] = min(length, stop) if length and isinstance(stop, int) else None
        self._sizes[tensor] = tuple(size)
        axes, starts = tuple(stops), (0,) * len(stops)
        fixed = [size[axis] or stop for axis, stop in stops.items() if isinstance(stop, int)]
        if len(fixed) == len(stops):
            op = ops.Slice(starts, tuple(fixed), (), axes)
            inputs: tuple[Data, ...] = (stand_in,)
        else:
            op = ops.Slice(ops.Input(1), ops.Input(2), (), ops.Input(3))
            bounds = Stored(np.array(starts)), vector(list(stops.values())), Stored(np.array(axes))
            inputs = stand_in, *bounds
        return NewNode(op, inputs, tuple(size), tensor, outputs=(tensor,))


def _extra(goal: Goal, length: Number) -> Number:
    """The cells that are added to the first input."""
    sizes = goal.sizes
    if isinstance(sizes, int):
        return _missing(sizes, length)
    unbounded = replace(sizes, min=0)
    table = [unbounded.at_least(n) - n for n in range(sizes.period)]
    if unbounded.at_least(1) >= sizes.min:
        return by_remainder(table, length)
    long_enough = computed("max", length, sizes.min)
    return computed(
        "subtract", computed("add", long_enough, by_remainder(table, long_enough)), length
    )


def _missing(wanted: Number, length: Number) -> Number:
    """A Pad would silently crop an input that is too long, if this could be negative."""
    return computed("max", computed("subtract", wanted, length), 0)


def _scaled(length: Number, rate: Fraction) -> Number:
    cells = computed("multiply", length, rate.numerator)
    return computed("divide", computed("add", cells, rate.denominator - 1), rate.denominator)


def _stop(goal: Goal, track: Track, length: Number, extra: Number) -> Number:
    """At a length that works, an output may be longer than that length times the scale."""
    stop, output = _scaled(length, track.rate), track.length
    if isinstance(output, Length):
        lengths = range(output.formula.period * track.rate.denominator)
        surplus = max(output.formula(n) - scaled(n, track.rate) for n in lengths)
    else:
        surplus = output - scaled(goal.padded(1), track.rate)
    if surplus <= 0:
        return stop
    is_unpadded = computed("max", computed("subtract", 1, extra), 0)
    return computed("add", stop, computed("multiply", is_unpadded, surplus))


def _held_to_size(pad: NewNode, ends: Mapping[int, _End]) -> NewNode:
    """With a Reshape behind it that fails on an input longer than the original's fixed size."""
    shape = tuple((ends[at].fixed or 0) if at in ends else 0 for at in range(len(pad.size)))
    return NewNode(ops.Reshape(shape), (pad,), pad.size, pad.like) if any(shape) else pad


def _gathered(build: Builder, tensor: Tensor, extras: Sequence[int]) -> NewNode | None:
    """Repeats the last cells, in a format whose Pad cannot."""
    data: Data = tensor
    for axis, (length, extra) in enumerate(zip(build.size(tensor), extras, strict=True)):
        if extra and length:
            data = build.gather(data, axis, np.minimum(np.arange(length + extra), length - 1))
    return data if isinstance(data, NewNode) else None


def real_zero(analysis: Analysis, tensor: Tensor) -> float:
    """What stands for 0 in an input: the zero point that it has, or that it is first read with."""
    fill: Fill = ZERO if tensor.zero_point is None else FixedFill(tensor.zero_point)
    data: Tensor | None = tensor if tensor.zero_point is None else None
    seen = set[Tensor]()
    while data and data not in seen:
        spend(5)
        seen.add(data)
        readers = [each for each in data.readers if not isinstance(each.op, ops.ShapeOf)]
        if not readers:
            break
        node, site = readers[0], analysis.site_of.get(readers[0])
        if isinstance(node.op, ops.Quantize):
            fill = zero_of(node, node.op.source, analysis.values)
        elif isinstance(site, WindowSite):
            fill = site.layer.zero
        is_pool = isinstance(site, WindowSite) and site.kind == "max_pool"
        data = node.output if is_pool or isinstance(node.op, ops.Rearrange | ops.Pad) else None
    if not isinstance(fill, FixedFill):
        raise PadtoolError(
            f"the input '{tensor.name}' has no single stored zero point to pad with; "
            "use --mode edge or --mode reflect"
        )
    return fill.value
