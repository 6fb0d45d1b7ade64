"""The rule for a convolution or pool: its site, its output and what it does to each axis."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import partial

from padtool._analysis.fills import NO_FILL, ZERO, Fill, FixedFill, fill_in
from padtool._analysis.rules import facts
from padtool._analysis.rules.facts import (
    AtLeast,
    AxisMap,
    Equal,
    Facts,
    GivenLengths,
    Need,
    Place,
    Reason,
    Route,
    Slide,
    Spread,
    Step,
    lost,
    parameter,
)
from padtool._analysis.rules.products import is_hybrid
from padtool._analysis.sites import Layer, Site, UnreadSite, WindowSite
from padtool._core import lengths
from padtool._core.errors import PadtoolError, Unknown
from padtool._core.geometry import Axis, AxisSizes, Size, Window, admits, size_text
from padtool._core.lengths import Dim, Length, Shape, cause_of, known, with_unknowns
from padtool._core.notes import Cause, NeedsShape, Note, illegal
from padtool._graph import operators
from padtool._graph.graph import Node, Review
from padtool._graph.values import Operands, Value, Values, lowest

_FIXED = Cause("its size is fixed")
_UNKNOWN_KERNEL: Note = NeedsShape(
    "unknown_geometry", "The size of its weights is not fixed. Give that size with --shape."
)


class WindowReader:
    """Gives sites that differ only in their tensors one `Layer`, by which planners group them."""

    def __init__(self) -> None:
        self._layers: dict[Hashable, Layer | None] = {}
        self._routes: dict[Hashable, list[Route]] = {}

    def read(self, node: Node, values: Values, is_unsettled: bool) -> tuple[Site, list[Value]]:
        """Works out a site and its outputs. If it `is_unsettled`, their size is left open."""
        op, x = node.op, values.operands(node)
        if isinstance(op, operators.ListedWindow):
            return self._listed(op, x, values)
        assert isinstance(op, operators.WindowOp)
        try:
            if site := self._site(op, x, values):
                shape = _output_shape(site, x, is_unsettled)
                result = Value(node.output_type(x.inputs) or site.layer.dtype, shape)
                return site, [result, Value("int64", shape)] if node.outputs[1:] else [result]
            implicit, obstacle = op.implicit, _UNKNOWN_KERNEL
        except PadtoolError as error:
            implicit, obstacle = True, illegal(error)
        size = _spatial(x[op.data].size, op.channels_last)
        return UnreadSite(node, op.kind, op.spelling, implicit, obstacle, size), [_lost(node)]

    def facts(self, site: WindowSite, values: Values) -> Facts:
        x, shape = values.operands(site.node), values[site.output].dims
        layer, before = site.layer, x[site.layer.op.data].dims
        if not len(before) == len(shape) == len(layer.input_shape):
            raise Unknown("another node writes its input or its output again")

        def axes() -> AxisMap:
            # A hybrid layer quantises each item of its batch.
            hybrid = facts.ONE_RANGE if is_hybrid(x) else None
            indices = facts.INDICES if site.node.outputs[1:] and site.uses_indices else None
            reason = indices or _doubt(site) or hybrid
            # Only pads that change with the length differ among the sites of one layer.
            key = layer, indices, reason, (before, shape) if None in layer.pads else None
            if key not in self._routes:
                self._routes[key] = _routes(layer, indices, reason, before, shape)
            if (addend := layer.op.addend) and x.tensor(addend):
                return {0: self._routes[key], addend.at: list(map(parameter, range(len(shape))))}
            return {layer.op.data: self._routes[key]}

        given = None
        if wanted := layer.op.output_shape:
            is_whole = isinstance(wanted, operators.Input)
            given = GivenLengths(
                "output_shape", wanted, range(len(shape)) if is_whole else layer.axes
            )
        return Facts([shape], partial(_needs, layer, before, shape), axes, given)

    def _listed(
        self, op: operators.ListedWindow, x: Operands, values: Values
    ) -> tuple[Site, list[Value]]:
        """Gives it the geometry of its twin, if that has the output size which the file stores."""
        outputs = x.node.infer(x.inputs) if op.twin else [_lost(x.node)]
        size, stored = (_spatial(v.size, op.channels_last) for v in (x[0], (*outputs, Value())[0]))
        try:
            twin = self._site(op.twin, x, values) if op.twin else None
        except PadtoolError:
            twin = None
        if twin and twin.output_size == stored:
            twin.layer = replace(twin.layer, fill=NO_FILL, review=Review(op.reason))
            return twin, outputs
        return UnreadSite(
            x.node, op.kind, op.spelling, op.implicit, op.reason, size, stored
        ), outputs

    def _site(self, op: operators.WindowOp, x: Operands, values: Values) -> WindowSite | None:
        """Works out the site, if its kernel is fixed."""
        node, source = x.node, x[op.data]
        data, output = node.input(op.data), node.output
        if not data or not output or (op.weights and not node.input(op.weights.at)):
            raise PadtoolError("the node lacks its input, its weights or its output")
        if zero_point := x.tensor(op.zero_point):
            zero = fill_in(zero_point, values)
        else:
            zero = ZERO if data.zero_point is None else FixedFill(data.zero_point)
        wanted = _wanted_shape(op, x) if op.output_shape else None
        case = (
            source.dtype or _data_type(op, x),
            zero,
            _sizes(op, source.shape),
            x[op.weights.at].size if op.weights else None,
            _sizes(op, wanted),
        )
        if not (layer := self._layers.get((op, case))):
            layer = self._layers[op, case] = _layer(node, op, *case)
        if not layer:
            return None
        cause = None
        if wanted or None in layer.input_shape:
            shape = wanted or source.with_rank(len(layer.input_shape))
            cause = cause_of(shape[layer.axes.start : layer.axes.stop])
        return WindowSite(node, layer, data, output, cause or _FIXED)


def _lost(node: Node) -> Value:
    return Value(cause=Cause(f"the size after '{node.name}' cannot be worked out"))


def _spatial(size: Size | None, channels_last: bool | None) -> Size | None:
    if not size or channels_last is None:
        return None
    return size[1:-1] if channels_last else size[2:]


def _data_type(op: operators.WindowOp, x: Operands) -> str:
    """Finds the type of its data in its zero point, its float weights or a pool's output."""
    twin = op.zero_point or op.weights
    found = x[twin.at].dtype if twin else ""
    return found or (x.node.output.declared_type if x.node.output and not op.weights else "")


def _wanted_shape(op: operators.WindowOp, x: Operands) -> Shape | None:
    """The whole output shape, if an input gives it."""
    if not isinstance(op.output_shape, operators.Input):
        return None
    rank = 2 + (len(op.strides) if isinstance(op.strides, tuple) else 0)
    try:
        shape = tuple(x.cells(op.output_shape))
    except Unknown:
        shape = with_unknowns([None] * rank, Cause("its output_shape is computed at run time"))
    if len(shape) != rank or x[op.output_shape.at].dtype not in ("int32", ""):
        raise PadtoolError(f"the output_shape of {x.node.op_name} must be {rank} int32 numbers")
    return shape


def _sizes(op: operators.WindowOp, shape: Shape | None) -> AxisSizes | None:
    """The shape with, for each dynamic length, the remainders that it can have by its stride."""
    if shape is None or None not in (size := known(shape)):
        return None if shape is None else size
    strides = op.strides if isinstance(op.strides, tuple) else ()
    if len(strides) + 2 != len(shape):
        return size
    strides = (1, *strides, 1) if op.channels_last else (1, 1, *strides)
    return tuple(map(lengths.axis_size, shape, strides))


def _kernel(op: operators.WindowOp, weights: Size | None) -> tuple[int, ...] | None:
    if not op.weights or weights is None:
        return op.kernel
    spans = weights[op.weights.first_kernel_axis :][: max(len(weights) - 2, 0)]
    taps = tuple(length for length in spans if length is not None)
    if len(taps) < len(spans):
        return op.kernel
    if op.kernel and op.kernel != taps:
        raise PadtoolError(
            f"kernel_shape {list(op.kernel)} contradicts weights of {size_text(taps)}"
        )
    return taps


def _layer(
    node: Node,
    op: operators.WindowOp,
    dtype: str,
    zero: Fill,
    shape: AxisSizes | None,
    weights: Size | None,
    wanted: AxisSizes | None,
) -> Layer | None:
    if (kernel := _kernel(op, weights)) is None:
        return None
    written = op.output_shape if isinstance(op.output_shape, tuple) else None
    if written and len(written) == len(kernel) + 2:
        # Older exporters list batch and channels too.
        written = written[2:]
    window = Window.of(
        kernel,
        op.padding,
        op.strides,
        op.dilations,
        ceil_mode=op.ceil_mode,
        transposed=op.kind == "conv_transpose" and wanted is None,
        output_padding=op.output_padding,
        wanted=written,
    )
    shape = (None,) * (len(kernel) + 2) if shape is None else shape
    if len(shape) != len(kernel) + 2:
        raise PadtoolError(
            f"a kernel of {size_text(kernel)} does not suit an input of {size_text(shape)}"
        )
    first = 1 if op.channels_last else 2
    spatial = slice(first, first + len(kernel))
    size = shape[spatial]
    fill = zero if op.counts_pads and op.kind != "conv_transpose" else NO_FILL
    layer = Layer(
        op,
        window,
        known(shape),
        range(len(shape))[spatial],
        size,
        window.pads_at(size),
        window.output_size(size) if wanted is None else known(wanted[spatial]),
        dtype,
        FixedFill(lowest(dtype)) if op.kind == "max_pool" else fill,
        zero,
        node.review(window, size),
    )
    return layer if wanted is None else _transposed(layer, wanted[spatial])


def _transposed(layer: Layer, output: AxisSizes) -> Layer:
    """Gives a layer whose output size is an input the pads of a convolution on that size."""
    forward = layer.window
    fixed = [length for length in output if isinstance(length, int)]
    if len(fixed) < len(output):
        pads = tuple(pair if pair == (0, 0) else None for pair in forward.pads_at(output))
        return replace(layer, window=forward.transposed(), pads=pads)
    window, fitting, size = forward.transposed(fixed), forward.output_size(output), layer.size
    layer = replace(layer, window=window, pads=window.pads_at(fitting))
    if admits(known(size), fitting):
        return replace(layer, size=fitting)
    misfit = Note(
        "runtimes_disagree",
        f"Its output_shape suits an input of {size_text(fitting)}, not {size_text(size)}, and "
        "LiteRT's kernels then differ from each other. Correct the output_shape.",
    )
    return replace(layer, review=layer.review._replace(obstacle=misfit))


def _output_shape(site: WindowSite, x: Operands, is_unsettled: bool) -> Shape:
    layer, op = site.layer, site.layer.op
    if op.output_shape and (wanted := _wanted_shape(op, x)):
        return tuple(lengths.at_least(dim, 1) for dim in wanted)
    shape = x[op.data].with_rank(len(layer.input_shape))
    if is_unsettled or layer.review.output_size == "disputed":
        cause = Cause(f"runtimes disagree on the size that '{site.name}' gives")
        size = with_unknowns([None] * len(layer.axes), cause)
    else:
        axes = zip(layer.window.axes, shape[layer.axes.start :], layer.output_size, strict=False)
        size = tuple([fixed or _output_length(axis, dim) for axis, dim, fixed in axes])
    channels = shape[-1 if op.channels_last else 1]
    if op.weights:
        filters = x[op.weights.at].shape or ()
        channels = (
            filters[op.weights.output_axis] * op.weights.groups
            if len(filters) == len(shape)
            else lengths.unknown(x[op.weights.at].cause)
        )
    return (shape[0], *size, channels) if op.channels_last else (shape[0], channels, *size)


def _output_length(axis: Axis, dim: Dim) -> Dim:
    length = lengths.at_least(dim, 1)
    assert not isinstance(length, int)
    if axis.stride == 1:
        gain = axis.output_length(1) - 1
        return lengths.at_least(length + gain, 1) if gain else length
    if not (axis.transposed or axis.rounds_up):
        gain = axis.stride - (1 if axis.is_same else axis.extent - sum(axis.pads))
        return lengths.at_least((length + gain) // axis.stride, 1)
    stride = 1 if axis.transposed else axis.stride
    return lengths.at_least(lengths.strided(axis.output_length, length, stride=stride), 1)


def _needs(layer: Layer, before: Shape, after: Shape) -> Iterator[Need]:
    for axis, at in layer.window.over(layer.axes):
        if isinstance(layer.op.output_shape, operators.Input):
            forward = _forward(axis)
            yield AtLeast(after[at], 1)
            fitting = lengths.pointwise(forward.output_length, after[at], stride=axis.stride)
            yield Equal(before[at], after[at] if fitting is None else fitting)
        elif axis.wanted is not None:
            # With a fixed output, no remainder tells which dynamic lengths work.
            if isinstance(before[at], Length):
                yield Equal(before[at], axis.wanted)
        elif axis.transposed:
            yield AtLeast(after[at], 1)
        elif not axis.is_same and axis.extent > sum(axis.pads) + 1:
            yield AtLeast(before[at], axis.extent - sum(axis.pads))


def _routes(
    layer: Layer, indices: Reason | None, reason: Reason | None, shape: Shape, after: Shape
) -> list[Route]:
    """Routes the axes of the data. `indices` blocks them all, and `reason` the spatial ones."""
    op, routes = layer.op, [Route(0, reason=indices)]
    for at, before in enumerate(shape[1:], start=1):
        if at not in layer.axes:
            routes.append(lost(facts.WHOLE_AXIS) if op.weights else Route(at, reason=indices))
            continue
        axis = layer.window.axes[at - layer.axes.start]
        if (begin := begin_of(layer, at, before, after[at])) is None:
            unsized = facts.LONG_STRIDES if axis.wanted is None else facts.NO_LENGTH
            routes.append(lost(indices or unsized)._replace(order="kept"))
            continue
        move = (Spread if axis.transposed else Slide)(
            begin, axis.stride, axis.kernel, axis.dilation
        )
        routes.append(Route(at, move, reason, via=partial(_step, axis, move, reason)))
    return routes


def _step(axis: Axis, move: Slide | Spread, reason: Reason | None, place: Place, _: Dim) -> Step:
    """Follows an axis through a window, also if it is merged or partly lies in the batch."""
    if place.is_plain:
        return Step(place, move, reason)
    if axis.stride == 1 and not axis.transposed:
        if place.inner is None:
            begin, dilation = axis.span(1).begin * place.block, axis.dilation * place.block
            return Step(place, Slide(begin, 1, axis.kernel, dilation), reason)
        if axis.span(1) == (0, 0, 1):
            return Step(place, None, reason)
    return Step(None, reason=facts.REARRANGES)


def _doubt(site: WindowSite) -> Reason | None:
    review = site.layer.review
    if review.output_size != "agreed" and (note := review.obstacle or review.caveat):
        return Reason("unknown", note.message)
    if site.obstacle and site.obstacle.code != "newer_schema" and not site.has_one_meaning:
        return Reason("unknown", site.obstacle.message)
    return None


def _forward(axis: Axis) -> Axis:
    """The convolution whose pads a transposed one has if an input gives its output size."""
    return replace(axis, transposed=False, wanted=None, output_padding=0)


def begin_of(layer: Layer, at: int, before: Dim, after: Dim) -> Dim | None:
    """The begin pad on one axis, as a function of its length before and after, if known."""
    axis = layer.window.axes[at - layer.axes.start]
    if pads := layer.pads[at - layer.axes.start]:
        return pads[0]
    if isinstance(layer.op.output_shape, operators.Input):
        axis, before = _forward(axis), after
    if axis.wanted is not None:
        return None
    return lengths.pointwise(axis.begin, before, stride=axis.stride)
