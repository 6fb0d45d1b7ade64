"""Plans the Pads in front of a fitted model and the crops behind it, and reports on them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import chain
from math import ceil

import numpy as np

from padtool._analysis.analysis import Analysis
from padtool._analysis.fills import ZERO, Fill, FixedFill, parameter, zero_of
from padtool._analysis.input_shapes import reshape_advice
from padtool._analysis.sites import WindowSite
from padtool._analysis.survey import Survey
from padtool._analysis.view import View
from padtool._analysis.walk import InputAxis
from padtool._core.batches import MASK_KEY
from padtool._core.errors import PadtoolError
from padtool._core.geometry import Size
from padtool._core.lengths import Dim, Length, common_period, factors_of
from padtool._core.notes import Note
from padtool._core.parsing import Shapes
from padtool._core.sizes import Sizes
from padtool._core.streams import METADATA_KEY
from padtool._core.words import listed
from padtool._formats.model import Model
from padtool._graph import operators as ops
from padtool._graph.graph import Tensor
from padtool._graph.patch import Data, NewNode, NewTensor, Patch, Stored
from padtool._rewrite.builder import (
    Builder,
    Names,
    Number,
    by_remainder,
    computed,
    length_of,
    vector,
    with_length,
)
from padtool._transform.fit_goals import PADDED, Goal, KeptAxis, fit_goals, length_at
from padtool._transform.fit_records import FitExample, FitMode, FittedAxis

_EXAMPLE_IN_REPORT, _EXAMPLE_IN_ADVICE = 100, 250
_ZERO_POINT_OF_FACTOR = {0: 2, 1: 3, 3: 5}
"""By their places among the inputs of a MatMulInteger or a QLinearMatMul."""
_OLD_OPSET_WILL_DO = "With --shape, an older opset will do"


class FitPlanner:
    def __init__(
        self,
        model: Model,
        survey: Survey,
        shapes: Mapping[Tensor, Size],
        mode: FitMode,
        multiple: int = 1,
    ) -> None:
        self._model, self._survey, self._shapes, self._mode = model, survey, shapes, mode
        self.goals = fit_goals(survey, shapes, multiple)
        self._changing = [goal for goal in self.goals if goal.pads or goal.crops]
        self._stale = self._held_to_one_length()
        self._names, self._stand_ins = Names(model.analysis.graph), dict[Tensor, NewTensor]()
        self._sizes = dict(shapes)
        self._own_lengths: dict[tuple[Tensor, int], str] = {}
        self._extras = defaultdict[Tensor, dict[int, Number]](dict)
        """For each input, the cells that some of its axes gain."""
        self._padded_sizes = dict(shapes)
        self._stops = defaultdict[Tensor, dict[int, Number]](dict)
        """For each output, the most cells that it keeps along some axes."""
        self._fills: dict[Tensor, float] = {}

    def patch(self) -> Patch | None:
        """Plans the change, if the model needs any."""
        model, shapes = self._model, self._shapes
        is_resized = any(size != tensor.declared_size for tensor, size in shapes.items())
        if not (self._changing or self._stale or is_resized):
            return None
        for goal in self._changing:
            self._add(goal)
        inner = Analysis(model.analysis.graph, self._padded_sizes) if shapes else model.analysis
        if shapes:
            self._sizes = _without_stale_lengths(inner) | self._true_sizes(inner) | self._sizes
        elif not model.abilities.relies_on_stored_shapes:
            self._sizes = _without_stale_lengths(inner, self._survey.given) | self._sizes
        front = [self._padded(tensor, inner.true_size(tensor)) for tensor in self._extras]
        back = [self._cropped(tensor, inner.true_size(tensor)) for tensor in self._stops]
        nodes = self._survey.graph.main.nodes
        if (front or back) and (why := model.refusal(nodes[0], *front, *back)):
            is_open = not shapes and _takes_fixed_pad(model, self._changing[0].first.tensor)
            raise PadtoolError(f"{why.message} {_OLD_OPSET_WILL_DO}" if is_open else why.message)
        if any(len(crop.inputs) > 1 for crop in back) and not model.slices_have_steps(nodes[0]):
            raise PadtoolError(
                f"a crop that follows the input's size needs opset 10. {_OLD_OPSET_WILL_DO}"
            )
        return Patch(
            front=front,
            back=back,
            redirected=self._stand_ins,
            sizes=self._sizes,
            own_lengths=self._own_lengths,
        )

    def _true_sizes(self, inner: Analysis) -> dict[Tensor, Size]:
        """Gives the shapes to store: all if a runtime relies on them, else those of outputs."""
        is_all = self._model.abilities.relies_on_stored_shapes
        outputs = set(inner.graph.roots[0].outputs)
        tensors = (tensor for node in inner.graph.nodes for tensor in node.outputs if tensor)
        stored = (t for t in tensors if is_all or (t in outputs and inner.values[t].shape))
        return {tensor: inner.true_size(tensor) for tensor in stored}

    def _held_to_one_length(self) -> Tensor | None:
        """Finds a tensor whose stored shape fixes a length that changes with a fitted axis."""
        analysis, fitted = self._survey.graph.analysis, {a for g in self.goals for a in g.given}
        # LiteRT works out the shapes anew when it is given another size.
        if not fitted or self._model.abilities.relies_on_stored_shapes:
            return None
        others = {
            dim.variable
            for tensor in self._survey.inputs
            for axis, dim in enumerate(analysis.values[tensor].dims)
            if isinstance(dim, Length) and (tensor, axis) not in fitted
        }
        stale = ((tensor, factors_of(dim)[1]) for tensor, _, dim in stale_lengths(analysis))
        return next((t for t, dims in stale if any(n.variable not in others for n in dims)), None)

    def _add(self, goal: Goal) -> None:
        length = self._length(goal, goal.first)
        extra = _extra(goal, length)
        for port, output in goal.crops.items():
            self._own_lengths[port, output.track.place.axis] = ""
            self._stops[port][output.track.place.axis] = _stop(goal, output, length, extra)
        if not goal.pads:
            self._own_lengths |= dict.fromkeys(goal.given, "")
            return
        name = f"{goal.first.tensor.name}_{goal.title}"
        for each, given in goal.given.items():
            (tensor, axis), rate = each, goal.walk.inputs[each].rate
            fixed, size = goal.fixed_target(each), self._model.analysis.true_size(tensor)
            wanted = fixed or _scaled(computed("add", length, extra), rate)
            own = extra if each == goal.first else _missing(wanted, self._length(goal, each))
            self._extras[tensor][axis] = own
            self._own_lengths[each] = name if rate == 1 else ""
            for sizes, cells in ((self._sizes, given), (self._padded_sizes, fixed)):
                sizes[tensor] = with_length(sizes.get(tensor) or size, axis, cells)

    def _length(self, goal: Goal, axis: InputAxis) -> Number:
        if length := goal.given[axis]:
            return length
        if not self._model.abilities.run_time_pads:
            raise PadtoolError(
                f"a TFLite Pad has fixed amounts, so fit needs the {goal.title} of "
                f"'{axis.tensor.name}'. Give the size that the new model is to take with --shape"
            )
        return length_of(axis.tensor, len(self._survey.inputs[axis.tensor]), axis.axis)

    def _stand_in(self, port: Tensor, role: str, size: Size) -> NewTensor:
        self._stand_ins[port] = NewTensor(self._names.unused(f"{port.name}_{role}"), size, port)
        return self._stand_ins[port]

    def _padded(self, tensor: Tensor, padded: Size) -> NewNode:
        size, build = self._sizes[tensor], Builder(self._model)
        build.assume(tensor, size)
        extras = [self._extras[tensor].get(axis, 0) for axis in range(len(size))]
        fixed = [extra for extra in extras if isinstance(extra, int)]
        for length, extra in zip(size, extras, strict=True):
            if self._mode == "reflect" and length and isinstance(extra, int) and extra >= length:
                raise PadtoolError(
                    f"--mode reflect cannot add {extra} cells to the {length} of '{tensor.name}'; "
                    "use --mode edge or --mode constant"
                )
        fill = None
        if self._mode == "constant":
            self._fills[tensor] = zero = real_zero(self._survey.graph, tensor)
            fill = None if zero == build.zero(tensor) else zero
        if len(fixed) == len(size):
            pad = build.pad(tensor, tuple((0, extra) for extra in fixed), self._mode, fill)
            if self._mode == "edge" and build.refusal(pad):
                pad = _gathered(build, tensor, fixed) or pad
        else:
            operands = (tensor, vector([0] * len(size) + extras))
            inputs = operands if fill is None else (*operands, build.stored(fill, tensor))
            pad = NewNode(ops.Pad(self._mode, ops.Input(1)), inputs, padded, tensor)
            # A Reshape fails on an input that is longer than the original's fixed size.
            targets = enumerate(self._padded_sizes[tensor])
            shape = tuple(n if n and axis in self._extras[tensor] else 0 for axis, n in targets)
            pad = NewNode(ops.Reshape(shape), (pad,), padded, tensor) if any(shape) else pad
        return replace(pad, outputs=(self._stand_in(tensor, PADDED, padded),))

    def _cropped(self, tensor: Tensor, whole: Size) -> NewNode:
        whole = whole or self._survey.graph.analysis.true_size(tensor)
        stand_in, stops = self._stand_in(tensor, "uncropped", whole), self._stops[tensor]
        size = list(whole)
        for axis, stop in stops.items():
            size[axis] = min(n, stop) if (n := whole[axis]) and isinstance(stop, int) else None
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

    def axes(self) -> Iterator[FittedAxis]:
        """Describes the axes of a patch that has been planned."""
        for goal in self._changing:
            example = _example(goal)
            for axis, length in goal.given.items():
                is_own = goal.walk.inputs[axis].rate == 1
                sizes = None if goal.is_guessed else goal.sizes
                yield FittedAxis(
                    input=axis.tensor.name,
                    axis=axis.axis,
                    length=length,
                    padded=goal.fixed_target(axis),
                    sizes=sizes if is_own and isinstance(sizes, Sizes) else None,
                    cropped=[port.name for port in goal.crops],
                    padded_to=goal.targets if is_own and isinstance(goal.targets, Sizes) else None,
                    fill=self._fills.get(axis.tensor) if goal.pads else None,
                    _example=example if is_own and length == goal.given[goal.first] else None,
                )

    def notes(self) -> list[Note]:
        uncut = _uncut(self.goals)
        notes = [note for goal in self.goals for note in _notes(goal, self._mode, uncut)]
        if self._stale:
            text = f"The file stored one length for '{self._stale.name}', although that follows"
            text += " the input. All such stored lengths are corrected."
            notes.append(Note("stale_shapes", text))
        return list(dict.fromkeys([*notes, *self._note_on_fixed_size()]))

    def _note_on_fixed_size(self) -> Iterator[Note]:
        """Leads to the commands that give what the network itself computes at a smaller size."""
        padded = [goal for goal in self.goals if goal.pads and isinstance(goal.sizes, int)]
        given = {axis: length for goal in padded for axis, length in goal.given.items()}
        own = {axis.tensor: self._survey.inputs[axis.tensor] for axis in given}
        sizes = {
            tensor: tuple(given.get(InputAxis(tensor, at), n) for at, n in enumerate(size))
            for tensor, size in own.items()
        }
        if not sizes:
            return
        # Imported here, since reshape's steps use those of fit.
        from padtool._transform.reshape.steps import check_plan

        try:
            check_plan(self._model, {tensor.name: size for tensor, size in sizes.items()})
        except PadtoolError as error:
            advice = f"padtool reshape and padtool mask give those, but not here: {error}"
        else:
            advice = reshape_advice(self._model.analysis.graph.inputs, sizes, padded=own)
        yield Note(
            "fixed_size",
            "The added cells pass through every layer, so the numbers are not those that the "
            f"network gives at the smaller size. {advice}.",
        )


def shapes_for_fit(model: Model, survey: Survey) -> Shapes | None:
    """Tells whether to suggest `fit`, by giving the shapes that it needs, which may be none."""
    if model.metadata(METADATA_KEY) is not None or model.metadata(MASK_KEY) is not None:
        return None
    try:
        found = [goal for goal in fit_goals(survey, {}) if goal.pads or goal.crops]
    except PadtoolError:
        return None
    if not found or not _takes_fixed_pad(model, found[0].first.tensor):
        return None
    if model.abilities.run_time_pads and model.pads_have_inputs(survey.graph.main.nodes[0]):
        return {}
    sizes = dict(survey.inputs)
    for goal in found:
        example = goal.example(_EXAMPLE_IN_ADVICE)
        for axis in goal.given:
            sizes[axis.tensor] = with_length(sizes[axis.tensor], axis[1], goal.share(axis, example))
    return {tensor.name if len(sizes) > 1 else "": size for tensor, size in sizes.items()}


def _takes_fixed_pad(model: Model, tensor: Tensor) -> bool:
    return not Builder(model).refusal(NewNode(ops.Pad("constant", (0,)), (tensor,), (), tensor))


def stale_lengths(analysis: Analysis) -> Iterator[tuple[Tensor, int, Dim]]:
    """Lists each tensor and axis whose stored length need not hold, with the true length."""
    for node in analysis.graph.nodes:
        for tensor in filter(None, chain(node.outputs, *(g.inputs for g in node.subgraphs))):
            stored, true = tensor.declared_size or (), analysis.values[tensor].shape or ()
            pairs = zip(stored, true, strict=True) if len(stored) == len(true) else ()
            for axis, (length, dim) in enumerate(pairs):
                is_known = isinstance(dim, int) or dim.cause.is_dynamic_input
                if is_known and length not in (None, dim):
                    yield tensor, axis, dim


def _without_stale_lengths(*analyses: Analysis) -> dict[Tensor, Size]:
    """Opens those lengths. onnxruntime's optimiser would hold the model to them."""
    sizes: dict[Tensor, Size] = {}
    for tensor, axis, _ in chain.from_iterable(map(stale_lengths, analyses)):
        sizes[tensor] = with_length(sizes.get(tensor) or tensor.declared_size or (), axis, None)
    return sizes


def _extra(goal: Goal, length: Number) -> Number:
    """Computes the cells that are added to the first input."""
    sizes = goal.targets
    if isinstance(sizes, int):
        return _missing(sizes, length)
    unbounded = replace(sizes, min=0)
    table = [unbounded.at_least(n) - n for n in range(sizes.period)]
    if unbounded.at_least(1) >= sizes.min:
        return by_remainder(table, length)
    long_enough = computed("max", length, sizes.min)
    padded = computed("add", long_enough, by_remainder(table, long_enough))
    return computed("subtract", padded, length)


def _missing(wanted: Number, length: Number) -> Number:
    # A Pad would silently crop an input that is too long, if this could be negative.
    return computed("max", computed("subtract", wanted, length), 0)


def _scaled(length: Number, rate: Fraction) -> Number:
    cells = computed("multiply", length, rate.numerator)
    return computed("divide", computed("add", cells, rate.denominator - 1), rate.denominator)


def _stop(goal: Goal, output: KeptAxis, length: Number, extra: Number) -> Number:
    """Computes a crop's end. An output that is not exact stays whole if nothing is padded."""
    track, stop = output.track, _scaled(length, output.track.rate)
    period = common_period([track.length]) * track.rate.denominator
    lengths = range(period) if isinstance(track.length, Length) else [goal.padded(1)]
    surplus = max(length_at(track, n) - ceil(n * track.rate) for n in lengths)
    if output.is_exact or surplus <= 0:
        return stop
    return computed("add", stop, computed("multiply", _missing(1, extra), surplus))


def _gathered(build: Builder, tensor: Tensor, extras: Sequence[int]) -> NewNode | None:
    """Repeats the last cells, in a format whose Pad cannot."""
    data: Data = tensor
    for axis, (length, extra) in enumerate(zip(build.size(tensor), extras, strict=True)):
        if extra and length:
            data = build.gather(data, axis, np.minimum(np.arange(length + extra), length - 1))
    return data if isinstance(data, NewNode) else None


def real_zero(view: View, tensor: Tensor) -> float:
    """Finds what stands for 0 in an input: the zero point that it has, or that it is read with."""
    if tensor.zero_point is not None:
        return tensor.zero_point
    values, fills, copies = view.analysis.values, set[Fill](), {tensor}
    for node in view.behind([tensor]):
        op, site = node.op, view.analysis.site_of.get(node)
        if not (places := [at for at, each in enumerate(view.inputs_of[node]) if each in copies]):
            continue
        is_copied = isinstance(op, ops.Copying | ops.Resize) and 0 in places
        if isinstance(op, ops.Quantize) and op.source:
            fills.add(zero_of(node, op.source, values))
        elif isinstance(op, ops.Product) and values[tensor].dtype in ("int8", "uint8"):
            zero_points = filter(None, map(_ZERO_POINT_OF_FACTOR.get, places))
            fills.update(parameter(node, ops.Input(at), values) for at in zero_points)
        elif isinstance(site, WindowSite) and site.kind != "max_pool":
            fills.add(site.layer.zero)
        elif site or is_copied or isinstance(op, ops.Concat):
            copies.update(filter(None, node.outputs))
    fill = fills.pop() if fills else ZERO
    if fills or not isinstance(fill, FixedFill):
        raise PadtoolError(
            f"the input '{tensor.name}' has no single stored zero point to pad with; "
            "use --mode edge or --mode reflect"
        )
    return fill.value


def _example(goal: Goal) -> FitExample:
    length = goal.example(_EXAMPLE_IN_REPORT)
    padded = goal.padded(length)
    outputs = [
        (port.name, whole := length_at(output.track, padded), whole - surplus)
        for port, output in goal.crops.items()
        if (surplus := goal.surplus(output, length))
    ]
    return FitExample(length, padded, outputs)


def _uncut(goals: Sequence[Goal]) -> list[str]:
    """Names the outputs that may keep added cells, with the axes of one that is cropped in part."""
    titles = defaultdict[Tensor, list[str]](list)
    for goal in goals:
        walk = goal.walk
        behind = walk.graph.behind(each.tensor for each in walk.inputs)
        for port, _ in walk.graph.outputs_in({t for node in behind for t in node.outputs}):
            track = walk.outputs.get(port)
            changes = goal.pads or (track and goal.would_crop(KeptAxis.of(track, goal.sizes)))
            if changes and port not in goal.outputs:
                titles[port].append(goal.title)
    cropped = {port for goal in goals for port in goal.crops}
    return [
        f"{port.name} along its {listed(along)}" if port in cropped else port.name
        for port, along in titles.items()
    ]


def _notes(goal: Goal, mode: FitMode, uncut: Sequence[str]) -> Iterator[Note]:
    if goal.pads and (node := next(iter(goal.walk.blocked_by), None)):
        yield Note(
            "padding_reaches_all",
            f"Through {node.op_name} '{node.name}', the added cells can change all of the output, "
            "and not only its end.",
        )
    if uncut:
        yield Note(
            "not_cropped",
            "Not cropped, since they have no axis that is known to follow the input's in the same "
            f"order: {listed(uncut)}.",
        )
    if goal.given[goal.first] or not goal.pads:
        return
    sizes = goal.targets
    if most := sizes if isinstance(sizes, int) else sizes.max:
        is_old = isinstance(goal.sizes, int) or goal.sizes.max == most
        ending = ", as it did before" if is_old else ""
        yield Note("longest_input", f"A {goal.title} above {most} fails{ending}.")
    if mode == "reflect":
        # From half of a fixed size on, an input is always long enough.
        longest = sizes // 2 if isinstance(sizes, int) else sizes.min + sizes.period
        least = 1 + next((n for n in range(longest, 0, -1) if goal.padded(n) >= 2 * n), 0)
        yield Note(
            "shortest_input",
            f"A {goal.title} below {least} can be too short to reflect; --mode edge takes any.",
        )
