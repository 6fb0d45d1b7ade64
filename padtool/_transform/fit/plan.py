"""Plans the Pad in front of each input and the crop behind each output."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import chain
from typing import NamedTuple

import numpy as np

from padtool._analysis.analysis import Analysis
from padtool._analysis.axes.flat import FlatGraph
from padtool._analysis.axes.samples import common_period
from padtool._analysis.axes.survey import Survey
from padtool._analysis.axes.tracks import InputAxis
from padtool._analysis.fill import ZERO, Fill, FixedFill
from padtool._analysis.quantization import parameter, zero_of
from padtool._analysis.sites import WindowSite
from padtool._core.errors import PadtoolError
from padtool._core.geometry import Size
from padtool._core.lengths import Dim, Length
from padtool._formats.model import Model
from padtool._graph import operators as ops
from padtool._graph.graph import Tensor
from padtool._graph.patch import Data, NewNode, NewTensor, Rebuild, Stored
from padtool._rewrite.arithmetic import Number, by_remainder, computed, length_of, vector
from padtool._rewrite.building import Builder, with_length
from padtool._rewrite.names import Names
from padtool._transform.fit.goals import Goal, Output, scaled
from padtool._transform.fit.records import FitMode

_COPIES = ops.Rearrange | ops.Gather | ops.Resize | ops.Expand | ops.Tile
_ZERO_POINT_OF_FACTOR = {0: 2, 1: 3, 3: 5}
"""By their places among the inputs of a MatMulInteger or a QLinearMatMul."""


class _End(NamedTuple):
    """What happens to the end of one axis of an input."""

    extra: Number
    fixed: int | None
    """The length that it must come to, if the original takes no other."""


class Planner:
    def __init__(
        self,
        model: Model,
        survey: Survey,
        goals: Sequence[Goal],
        shapes: Mapping[Tensor, Size],
        mode: FitMode,
    ) -> None:
        self._survey = survey
        self.fills: dict[Tensor, float] = {}
        """What each input is padded with, in the mode "constant"."""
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
            self._sizes = _without_stale_lengths(self._inner) | self._restated() | self._sizes
        elif not model.abilities.relies_on_stored_shapes:
            self._sizes = _without_stale_lengths(self._inner, self._survey.given) | self._sizes
        front = [self._padded(tensor, ends) for tensor, ends in self._ends.items()]
        back = [self._cropped(tensor, stops) for tensor, stops in self._stops.items()]
        if (front or back) and (why := model.refusal_to_replace(main.nodes[0], *front, *back)):
            is_open = not self._shapes and why.code == "old_opset"
            advice = " With --shape, an older opset will do" if is_open else ""
            raise PadtoolError(why.message + advice)
        if any(len(crop.inputs) > 1 for crop in back) and not model.slices_have_steps(
            main.nodes[0]
        ):
            raise PadtoolError(
                "a crop that follows the input's size needs opset 10. With --shape, an older opset "
                "will do"
            )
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
        length = self._length(goal, goal.first)
        extra = _extra(goal, length)
        for port, output in goal.crops.items():
            self._own_lengths[port, output.track.place.axis] = ""
            self._stops[port][output.track.place.axis] = _stop(goal, output, length, extra)
        if not goal.pads:
            self._own_lengths |= dict.fromkeys(goal.given, "")
            return
        padded = goal.sizes if isinstance(goal.sizes, int) else computed("add", length, extra)
        name = f"{goal.first.tensor.name}_{goal.title}"
        for axis in goal.given:
            rate = goal.rate(axis)
            wanted = goal.share(axis, padded) if isinstance(padded, int) else _scaled(padded, rate)
            fixed = wanted if isinstance(wanted, int) else None
            own_extra = extra if axis == goal.first else _missing(wanted, self._length(goal, axis))
            self._ends[axis.tensor][axis.axis] = _End(own_extra, fixed)
            self._own_lengths[axis] = name if rate == 1 else ""
            size = self._sizes.get(axis.tensor) or self._model.analysis.true_size(axis.tensor)
            self._sizes[axis.tensor] = with_length(size, axis.axis, goal.given[axis])
            yield axis, fixed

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
        if self._mode == "constant":
            self.fills[tensor] = real_zero(self._survey.graph, tensor)
        fill = self.fills.get(tensor)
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


def stale_lengths(analysis: Analysis) -> Iterator[tuple[Tensor, int, Dim]]:
    """Each tensor and axis for which the file stores a length that need not hold, and the true."""
    for node in analysis.graph.nodes:
        for tensor in filter(None, chain(node.outputs, *(g.inputs for g in node.subgraphs))):
            stored, true = tensor.declared_size or (), analysis.values[tensor].shape or ()
            pairs = zip(stored, true, strict=True) if len(stored) == len(true) else ()
            for axis, (length, dim) in enumerate(pairs):
                is_known = isinstance(dim, int) or dim.cause.is_dynamic_input
                if is_known and length not in (None, dim):
                    yield tensor, axis, dim


def _without_stale_lengths(*analyses: Analysis) -> dict[Tensor, Size]:
    """onnxruntime's optimiser builds on stored shapes, and the model then takes that size alone."""
    sizes: dict[Tensor, Size] = {}
    for tensor, axis, _ in chain.from_iterable(map(stale_lengths, analyses)):
        sizes[tensor] = with_length(sizes.get(tensor) or tensor.declared_size or (), axis, None)
    return sizes


def _extra(goal: Goal, length: Number) -> Number:
    """The cells that are added to the first input."""
    sizes = goal.targets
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


def _stop(goal: Goal, output: Output, length: Number, extra: Number) -> Number:
    """An output that is not exact keeps all its cells at a length that needs no padding."""
    rate, whole = output.track.rate, output.track.length
    stop = _scaled(length, rate)
    is_dynamic = isinstance(whole, Length)
    lengths = range(common_period([whole]) * rate.denominator) if is_dynamic else [goal.padded(1)]
    surplus = max(output.whole(n) - scaled(n, rate) for n in lengths)
    if output.is_exact or surplus <= 0:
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


def real_zero(graph: FlatGraph, tensor: Tensor) -> float:
    """What stands for 0 in an input: the zero point that it has, or that it is read with."""
    if tensor.zero_point is not None:
        return tensor.zero_point
    values, fills, copies = graph.analysis.values, set[Fill](), {tensor}
    for node in graph.behind([tensor]):
        site = graph.analysis.site_of.get(node)
        places = [at for at, each in enumerate(graph.inputs_of[node]) if each in copies]
        if not places:
            continue
        if isinstance(node.op, ops.Quantize) and node.op.source:
            fills.add(zero_of(node, node.op.source, values))
        elif isinstance(node.op, ops.Product) and values[tensor].dtype in ("int8", "uint8"):
            zero_points = (
                _ZERO_POINT_OF_FACTOR[at] for at in places if at in _ZERO_POINT_OF_FACTOR
            )
            fills.update(parameter(node, ops.Input(at), values) for at in zero_points)
        elif isinstance(site, WindowSite) and site.kind != "max_pool":
            fills.add(site.layer.zero)
        elif (
            site
            or isinstance(node.op, ops.Concat)
            or (0 in places and isinstance(node.op, _COPIES))
        ):
            copies.update(filter(None, node.outputs))
    fill = fills.pop() if fills else ZERO
    if fills or not isinstance(fill, FixedFill):
        raise PadtoolError(
            f"the input '{tensor.name}' has no single stored zero point to pad with; "
            "use --mode edge or --mode reflect"
        )
    return fill.value
