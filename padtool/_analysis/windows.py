"""Works out the site and the output of a convolution or pool, from the size of its input."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

from padtool._analysis.fill import NO_FILL, ZERO, Fill, FixedFill
from padtool._analysis.quantization import fill_in
from padtool._analysis.sites import Layer, Site, UnreadSite, WindowSite
from padtool._core import lengths
from padtool._core.errors import PadtoolError
from padtool._core.geometry import Axis, AxisSizes, Size, Window, admits, size_text
from padtool._core.lengths import Dim, Shape, cause_of, known, with_unknowns
from padtool._core.notes import Cause, NeedsShape, Note, illegal
from padtool._core.templates import Result, Variables, template_of
from padtool._core.work import spend
from padtool._graph import operators
from padtool._graph.graph import Node, Review, Tensor
from padtool._graph.operands import Operands, Values
from padtool._graph.values import RULE_FAILURES, Value, lowest

_FIXED = Cause("its size is fixed")
_UNKNOWN_KERNEL: Note = NeedsShape(
    "unknown_geometry", "The size of its weights is not fixed. Give that size with --shape."
)


class _Seen(NamedTuple):
    layer: Layer
    output_shape: Result
    outputs: list[Value]

    def again(
        self, x: Operands, data: Tensor, output: Tensor, variables: Variables
    ) -> tuple[Site, list[Value]]:
        """For another node of the same case."""
        layer = self.layer
        if not variables:
            return WindowSite(x.node, layer, data, output, _FIXED), self.outputs
        cause = cause_of(x[layer.op.data].dims[layer.axes.start : layer.axes.stop])
        site = WindowSite(x.node, layer, data, output, cause or _FIXED)
        shape = self.output_shape.lengths(variables)
        return site, [Value(each.dtype, shape) for each in self.outputs]


class WindowReader:
    """Models repeat their layers, so it works each out once."""

    def __init__(self) -> None:
        self._layers: dict[Hashable, Layer | None] = {}
        self._seen: dict[Hashable, _Seen] = {}

    def read(self, node: Node, values: Values, is_unsettled: bool) -> tuple[Site, list[Value]]:
        """Nothing may rely on the output size of a site that `is_unsettled`."""
        op, x = node.op, values.operands(node)
        if isinstance(op, operators.ListedWindow):
            return self._listed(op, x, values)
        assert isinstance(op, operators.Window)
        data, output = node.input(op.data), node.output
        case, variables = None, Variables()
        if data and output and not is_unsettled:
            case, variables = _case(op, x, data)
            if seen := self._seen.get(case):
                return seen.again(x, data, output, variables)
        spend(30 + 15 * len(x[op.data].shape or ()))
        try:
            if site := self._site(op, x, values):
                shape = _output_shape(site, x, is_unsettled)
                outputs = _outputs(x, site.layer, shape)
                if case and (result := Result.of(shape, variables)):
                    self._seen[case] = _Seen(site.layer, result, outputs)
                return site, outputs
            implicit, obstacle = op.implicit, _UNKNOWN_KERNEL
        except PadtoolError as error:
            implicit, obstacle = True, illegal(error)
        size = _spatial(x[op.data].size, op.channels_last)
        return UnreadSite(node, op.kind, op.spelling, implicit, obstacle, size), [_lost(node)]

    def _listed(
        self, op: operators.ListedWindow, x: Operands, values: Values
    ) -> tuple[Site, list[Value]]:
        """It gets the geometry of its twin, if that gives the output size which the file stores."""
        outputs = x.node.infer(x.inputs) if op.twin else [_lost(x.node)]
        size, stored = (_spatial(v.size, op.channels_last) for v in (x[0], (*outputs, Value())[0]))
        try:
            twin = self._site(op.twin, x, values) if op.twin else None
        except PadtoolError:
            twin = None
        if twin and twin.output_size == stored:
            layer = replace(twin.layer, fill=NO_FILL, review=Review(op.reason))
            return replace(twin, layer=layer), outputs
        return UnreadSite(
            x.node, op.kind, op.spelling, op.implicit, op.reason, size, stored
        ), outputs

    def _site(self, op: operators.Window, x: Operands, values: Values) -> WindowSite | None:
        """None if its kernel is not fixed."""
        node, source = x.node, x[op.data]
        data, output = node.input(op.data), node.output
        if not data or not output or (op.weights and not node.input(op.weights.at)):
            raise PadtoolError("the node lacks its input, its weights or its output")
        if zero_point := x.tensor(op.zero_point):
            zero = fill_in(zero_point, values)
        else:
            zero = ZERO if data.zero_point is None else FixedFill(data.zero_point)
        wanted = _wanted_shape(op, x)
        facts = (
            source.dtype or _data_type(op, x),
            zero,
            _sizes(op, source.shape),
            x[op.weights.at].size if op.weights else None,
            _sizes(op, wanted),
        )
        if (op, facts) not in self._layers:
            spend(50)
            self._layers[op, facts] = _layer(node, op, *facts)
        if not (layer := self._layers[op, facts]):
            return None
        shape = wanted or source.with_rank(len(layer.input_shape))
        cause = cause_of(shape[layer.axes.start : layer.axes.stop])
        return WindowSite(node, layer, data, output, cause or _FIXED)


def _case(op: operators.Window, x: Operands, data: Tensor) -> tuple[Hashable, Variables]:
    """All that the layer and its output depend on, if that is no more than types and shapes."""
    source, node = x.inputs[op.data], x.node
    weights = x[op.weights.at].shape if op.weights else ()
    if op.zero_point or isinstance(op.output_shape, operators.Input):
        return None, ()
    if source.shape is None or weights is None or not source.dtype:
        return None, ()
    shapes, variables = template_of(source.shape + weights)
    types = source.dtype, data.zero_point, node.output_type(x.inputs), len(node.outputs)
    return (op, types, len(weights), shapes), variables


def _lost(node: Node) -> Value:
    return Value(cause=Cause(f"the size after '{node.name}' cannot be worked out"))


def _spatial(size: Size | None, channels_last: bool | None) -> Size | None:
    if not size or channels_last is None:
        return None
    return size[1:-1] if channels_last else size[2:]


def _data_type(op: operators.Window, x: Operands) -> str:
    """Its zero point, float weights or a pool's output have the same type."""
    twin = op.zero_point or op.weights
    found = x[twin.at].dtype if twin else ""
    return found or (x.node.output.declared_type if x.node.output and not op.weights else "")


def _wanted_shape(op: operators.Window, x: Operands) -> Shape | None:
    """The whole output shape, if an input gives it."""
    if not isinstance(op.output_shape, operators.Input):
        return None
    rank = 2 + (len(op.strides) if isinstance(op.strides, tuple) else 0)
    try:
        shape = tuple(x.cells(op.output_shape))
    except RULE_FAILURES:
        shape = with_unknowns([None] * rank, Cause("its output_shape is computed at run time"))
    if len(shape) != rank or x[op.output_shape.at].dtype not in ("int32", ""):
        raise PadtoolError(f"the output_shape of {x.node.op_name} must be {rank} int32 numbers")
    return shape


def _sizes(op: operators.Window, shape: Shape | None) -> AxisSizes | None:
    """The shape with, for each dynamic length, the remainders that it can have by its stride."""
    if shape is None or None not in (size := known(shape)):
        return None if shape is None else size
    strides = op.strides if isinstance(op.strides, tuple) else ()
    if len(strides) + 2 != len(shape):
        return size
    strides = (1, *strides, 1) if op.channels_last else (1, 1, *strides)
    return tuple(map(lengths.axis_size, shape, strides))


def _kernel(op: operators.Window, weights: Size | None) -> tuple[int, ...] | None:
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
    op: operators.Window,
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
    """With its output size as an input, it has the pads of a convolution on that size."""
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


def _outputs(x: Operands, layer: Layer, shape: Shape) -> list[Value]:
    result = Value(x.node.output_type(x.inputs) or layer.dtype, shape)
    return [result, Value("int64", shape)] if len(x.node.outputs) > 1 else [result]


def _output_shape(site: WindowSite, x: Operands, is_unsettled: bool) -> Shape:
    layer, op = site.layer, site.layer.op
    if wanted := _wanted_shape(op, x):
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
        return lengths.at_least(length + (axis.span(1).length - 1), 1)
    stride = 1 if axis.transposed else axis.stride
    return lengths.at_least(lengths.strided(axis.output_length, length, stride=stride), 1)
