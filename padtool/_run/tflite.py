"""Runs a TFLite model: sites on `padtool.ops`, and the other operators in numpy."""

from __future__ import annotations

import inspect
import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache
from typing import Any, cast

import numpy as np
from tflite import BuiltinOptions

from padtool import ops
from padtool._analysis.constants import moved
from padtool._analysis.rules.products import is_hybrid
from padtool._analysis.sites import WindowSite
from padtool._core.errors import PadtoolError, Unknown, Unsupported
from padtool._core.geometry import Window
from padtool._formats.model import Model
from padtool._formats.tflite.file import (
    DTYPES,
    OMITTED,
    OPTION_LAYOUTS,
    OperatorSlot,
    QuantisationSlot,
    SignatureDef,
    TensorSlot,
)
from padtool._formats.tflite.graph import TfliteGraph, TfliteNode, TfliteTensor, tflite_node
from padtool._formats.tflite.model import TfliteModel
from padtool._formats.tflite.operators import WINDOWS, WITH_ACTIVATION
from padtool._graph import operators
from padtool._graph.graph import Node, Tensor
from padtool._graph.values import Array, Encoding, Operands, Value, cells_of
from padtool._run.executor import Arrays, Executor, Given, cropped_to, window_keywords
from padtool._run.tflite_integer import (
    INTEGER_KERNELS,
    activated,
    encoding_of,
    hybrid_scales,
    is_quantised,
    mean_of_sums,
    real,
    run_time_steps,
    stored,
)
from padtool._run.trace import PYTHON_STEP, Port, SiteRun, Trace
from padtool.ops._quantized import requantized, shift_right

_Kernel = Callable[..., Array]
"""Takes the node, and then its operands."""
# How many fields each table has, as far as they are honoured. Some, such as a count of outputs or
# a type, only repeat what the tensors say.
_FIELDS = {
    1: "ArgMax ArgMin DepthToSpace Div Gelu L2Norm LeakyRelu Mul Reducer Reshape Shape Softmax "
    "SpaceToDepth Split SplitV Squeeze",
    2: "Add Cast Concatenation Cumsum Gather Pack ResizeNearestNeighbor Sub Unpack",
    3: "BatchMatMul",
    4: "ResizeBilinear",
    5: "FullyConnected",
    6: "StridedSlice",
}
_COUNTS = {
    **{getattr(BuiltinOptions, name): len(layout) for name, layout in OPTION_LAYOUTS.items()},
    **{
        getattr(BuiltinOptions, f"{name}Options"): count
        for count, names in _FIELDS.items()
        for name in names.split()
    },
}
_CONTAINER_SLOT, _NAME_SLOT = 0, 1
_RANDOM = "MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"
_MOVED = (
    operators.Rearrange
    | operators.Stack
    | operators.Gather
    | operators.TileOp
    | operators.Expand
    | operators.Full
)
_DIVISIONS = "DIV", "FLOOR_DIV", "FLOOR_MOD"
_PRODUCTS = {"BATCH_MATMUL": "BatchMatMulOptions", "FULLY_CONNECTED": "FullyConnectedOptions"}
_RESIZE_BITS = 10
_ALL = (slice(None),) * 4


def signatures_of(model: Model) -> list[SignatureDef]:
    """Lists the ways to call a model, with one for each subgraph that nothing else leads to."""
    found = cast(TfliteModel, model).file.signatures
    named = {each.subgraph for each in found}
    roots = (graph.key for graph in model.analysis.graph.roots if isinstance(graph, TfliteGraph))
    unnamed = [SignatureDef(None, at, {}, {}) for at in roots if at not in named]
    return sorted(found + unnamed, key=lambda each: each.subgraph)


class TfliteExecutor(Executor):
    """Runs the subgraph of a signature, or else the first. Its probes are tensor numbers."""

    harmless_obstacles = ("newer_schema",)

    def __init__(self, model: Model, signature: SignatureDef | None = None) -> None:
        file, roots = cast(TfliteModel, model).file, model.analysis.graph.roots
        signature = signature or SignatureDef(None, 0, file.aliases[0], {})
        main = next(graph for graph in roots if graph.key == signature.subgraph)
        super().__init__(model, main, len(file.data))
        self.signature = signature.key
        self._file, self._stored = file, file.subgraphs[signature.subgraph]
        self._names = Counter(tensor.name for tensor in self._stored.tensors)
        # A signature may return a tensor that is no output of its subgraph.
        extra = [
            at for at in signature.outputs if at in main.tensors and at not in self._stored.outputs
        ]
        self.inputs, self.outputs = (
            [self._port(at, aliases) for at in ports if at != OMITTED]
            for ports, aliases in (
                (self._stored.inputs, signature.inputs),
                ((*self._stored.outputs, *extra), signature.outputs),
            )
        )
        self._variables: dict[Hashable, Array] = {}

    def _port(self, at: int, aliases: Mapping[int, list[str]]) -> Port:
        entry = self._stored.tensors[at]
        name = entry.name if self._names[entry.name] == 1 else f"{entry.name}#{at}"
        tensor, dtype = self.main.tensors[at], DTYPES.get(entry.type)
        return Port(
            name, tensor, entry.declared, dtype, encoding_of(entry), (*aliases.get(at, ()),)
        )

    def probes(self) -> Mapping[Hashable, tuple[str, str]]:
        sites = (site for site in self.analysis.sites if site.output_size)
        # Each of LiteRT's hybrid kernels quantises in its own way.
        compared = {site.node.key for site in sites if not self._is_hybrid(site.node)}
        return {key: pair for key, pair in super().probes().items() if key in compared}

    def _is_hybrid(self, node: Node) -> bool:
        return is_hybrid(self.analysis.values.operands(node))

    def encoding(self, tensor: Tensor) -> Encoding:
        assert isinstance(tensor, TfliteTensor)
        return encoding_of(tensor.entry)

    def for_runtime(self) -> bytes:
        return self._file.data[:]

    def _main_inputs(self, feeds: Mapping[str, Array], trace: Trace) -> Arrays:
        self._variables = {}
        given = {port.tensor: feeds.get(port.name) for port in self.inputs}
        return list(map(given.get, self.main.inputs))

    def _load(self, tensor: Tensor, trace: Trace) -> Array:
        assert isinstance(tensor, TfliteTensor)
        entry = tensor.entry
        if not entry.is_plain:
            trace.cost.admit(cells_of(entry.shape))
            trace.cost.cells += cells_of(entry.shape)
        if entry.table.number(TensorSlot.IS_VARIABLE, "B"):
            return stored(entry, np.zeros(entry.shape))
        if entry.is_stored and not entry.content:
            raise Unsupported("external buffers")
        if not entry.content and 0 not in entry.shape:
            raise PadtoolError(f"no earlier operator writes '{entry.name}'")
        return entry.cells()

    def _parameters(self, node: Node, op: operators.WindowOp, given: Given) -> SiteRun:
        node = tflite_node(node)
        if node.op_name not in WINDOWS:
            return SiteRun()
        w, bias = (
            real(node.input_entry(at), given[at]) if at in given else None
            for at in (1, _bias_position(node))
        )
        return SiteRun(None if w is None else _filter(node, w), bias)

    def _run_window(self, site: WindowSite, window: Window, given: Given, trace: Trace) -> Arrays:
        node, x = tflite_node(site.node), given[site.layer.op.data]
        _check_covered(node)
        output, kernel, keywords = node.output_entry(), window.kernel, window_keywords(window)
        if site.layer.op.weights:
            y = _conv(site, given, keywords, self._is_hybrid(node))
        elif site.kind == "max_pool":
            y = ops.max_pool(x, kernel, **keywords)
        elif site.kind == "lp_pool":
            if x.dtype.kind != "f":
                raise Unsupported("L2_POOL_2D on integers")
            y = np.sqrt(ops.average_pool(x * x, kernel, **keywords))
        elif is_quantised(output):
            y = ops.quantized_average_pool(x, kernel, rounding="litert", **keywords)
        else:
            y = ops.average_pool(x, kernel, **keywords)
        y = trace.record_output(node.key, y, lambda: encoding_of(output))
        options = node.operator.accessor(WINDOWS[node.op_name].options)
        return [activated(output, y, options.FusedActivationFunction())]

    def _run_other(self, x: Operands, outputs: list[Value], given: Given, trace: Trace) -> Arrays:
        node = tflite_node(x.node)
        name, op = node.op_name, node.op
        if name in ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"):
            return self._use_variable(node, given)
        if name in _RANDOM:
            return [_drawn(node, given, trace).astype(node.output_entry().dtype)]
        is_elementwise = isinstance(op, operators.Elementwise) and op.function
        if not (name in _MOVING or name in _COMPUTING or is_elementwise or isinstance(op, _MOVED)):
            raise Unsupported
        _check_covered(node)
        if not (shapes := [value.shape for value in outputs if value.shape is not None]):
            raise ValueError("its operands do not fit each other")
        _check_operands(node, given)
        size = [length or 0 for length in outputs[0].size or ()]
        if isinstance(op, operators.Resize):
            # It goes one axis at a time, and the first may grow before the second shrinks.
            trace.cost.admit(cells_of((*size[:2], *given[0].shape[2:])))
        if name == "GELU":
            # It calls Python for each cell.
            trace.cost.admit(multiply_adds=PYTHON_STEP // 16 * cells_of(size))
        if name in _MOVING:
            return [np.reshape(_call(_MOVING[name], node, given), size)]
        if not isinstance(op, _MOVED) or name in _COMPUTING:
            return [np.reshape(_computed(node, given, self._is_hybrid(node)), size)]
        if (results := moved(x, shapes, given.__getitem__)) is None:
            raise Unsupported(f"this form of {name}")
        return results

    def resized_part(self, node: Node, operands: Arrays, part: Sequence[slice]) -> Array:
        return _MOVING[node.op_name](tflite_node(node), *operands, part=part)

    def mean_of_sums(self, node: Node, sums: Array, count: int) -> Array:
        return mean_of_sums(tflite_node(node), sums, count)

    def _use_variable(self, node: TfliteNode, given: Given) -> Arrays:
        if node.op_name == "VAR_HANDLE":
            options = node.operator.options
            names = [options.string(slot) for slot in (_CONTAINER_SLOT, _NAME_SLOT) if options]
            return [np.array(repr(names))]
        if node.op_name == "ASSIGN_VARIABLE":
            self._variables[given[0].item()] = given[1]
            return []
        if given[0].item() not in self._variables:
            raise Unknown("nothing has written its variable")
        return [self._variables[given[0].item()]]


def _check_covered(node: TfliteNode) -> None:
    """Refuses options that the executor is not known to honour."""
    operator = node.operator
    count = _COUNTS.get(operator.table.number(OperatorSlot.OPTIONS_TYPE, "B"), 0)
    if operator.options and not operator.options.fits("b" * count):
        raise Unsupported(f"an option of {node.op_name} from a newer TFLite schema")
    if node.op_name == "FULLY_CONNECTED" and _product_options(node).WeightsFormat():
        raise Unsupported("FULLY_CONNECTED with shuffled weights")
    for tensor in (*node.inputs, *node.outputs):
        if isinstance(tensor, TfliteTensor):
            quantisation = tensor.entry.table.table(TensorSlot.QUANTISATION)
            if quantisation and quantisation.field(QuantisationSlot.DETAILS):
                raise Unsupported(f"the blockwise or custom quantisation of '{tensor.name}'")


def _check_operands(node: TfliteNode, given: Given) -> None:
    """Refuses what LiteRT refuses, where numpy would go on or fail obscurely."""
    name, op = node.op_name, node.op
    if any(x.dtype.kind == "U" for x in given.values()):
        raise Unknown("it takes no handle of a variable")
    if name in _WITH_INDICES or isinstance(op, operators.Reduce | operators.Gather):
        for at in range(1, len(node.inputs)):
            if given[at].dtype.kind not in "iu" or is_quantised(node.input_entry(at)):
                raise Unknown(f"input {at} must hold plain integers")
    if isinstance(op, operators.Gather) and np.any(given[1] < 0):
        raise IndexError("an index is below 0")
    if name == "FULLY_CONNECTED" and 2 in given and given[2].size != given[1].shape[0]:
        raise ValueError("it needs a bias for each output")
    is_whole_division = name in _DIVISIONS and given[1].dtype.kind != "f"
    if is_whole_division and not real(node.input_entry(1), given[1]).all():
        raise ZeroDivisionError("it divides an integer by zero")


def _call(kernel: Callable[..., Any], node: TfliteNode, given: Given) -> Any:
    if not _takes(kernel, len(given)):
        raise Unknown(f"it cannot take {len(given)} inputs")
    return kernel(node, *(given[at] for at in range(len(given))))


@cache
def _takes(kernel: _Kernel, count: int) -> bool:
    _, *parameters = inspect.signature(kernel).parameters.values()
    parameters = [each for each in parameters if each.kind != each.KEYWORD_ONLY]
    if parameters[-1].kind == inspect.Parameter.VAR_POSITIONAL:
        return True
    return sum(each.default is each.empty for each in parameters) <= count <= len(parameters)


def _computed(node: TfliteNode, given: Given, is_hybrid: bool) -> Array:
    """Runs an operator as LiteRT's integer or hybrid kernel does, or else on real numbers."""
    name, output, y = node.op_name, node.output_entry(), None
    kernel = _COMPUTING.get(name, _elementwise)
    if name in INTEGER_KERNELS and is_quantised(node.input_entry(0)) and is_quantised(output):
        y = _call(INTEGER_KERNELS[name], node, given)
    elif is_hybrid:
        y = _call(_hybrid_product, node, given)
    elif output.dtype.kind == "b" and given[0].dtype == np.int16:
        # LiteRT compares 16-bit numbers as they are stored, whatever their scales.
        y = _call(kernel, node, given)
    if y is None:
        reals = Given((at, real(node.input_entry(at), x)) for at, x in given.items())
        y = stored(output, _call(kernel, node, reals))
    options = node.operator.options if name in WITH_ACTIVATION else None
    return activated(output, y, options.number(0, "b") if options else 0)


def _elementwise(node: TfliteNode, *operands: Array) -> Array:
    assert isinstance(node.op, operators.Elementwise) and node.op.function
    # numpy would write its result into an operand too many.
    if len(operands) > getattr(node.op.function, "nin", len(operands)):
        raise Unknown(f"it cannot take {len(operands)} inputs")
    try:
        return node.op.function(*operands)
    # This is how numpy refuses a type or a number of operands.
    except TypeError as error:
        raise Unknown from error


def _drawn(node: TfliteNode, given: Given, trace: Trace) -> Array:
    draws = trace.draws
    if node.op_name == "MULTINOMIAL":
        trace.cost.admit(cells_of((*given[0].shape[:1], samples := int(given[1].item()))))
        return draws.classes(given[0], samples)
    shape = given[0].ravel().astype(np.int64).tolist()
    trace.cost.admit(cells_of(shape))
    return draws.uniform(shape) if node.op_name == "RANDOM_UNIFORM" else draws.normal(shape)


def _filter(node: TfliteNode, w: Array) -> Array:
    """Puts weights in the order of axes that `padtool.ops` takes."""
    operator = WINDOWS[node.op_name]
    wanted = ("IO" if operator.kind == "conv_transpose" else "OI") + operator.axes
    return w.transpose([operator.filter_layout.replace("1", "I").index(axis) for axis in wanted])


def _bias_position(node: TfliteNode) -> int:
    return 3 if WINDOWS[node.op_name].kind == "conv_transpose" else 2


def _conv(site: WindowSite, given: Given, window: dict[str, Any], is_hybrid: bool) -> Array:
    node, x = tflite_node(site.node), given[site.layer.op.data]
    data, weights = node.input_entry(site.layer.op.data), node.input_entry(1)
    function = ops.conv_transpose if site.kind == "conv_transpose" else ops.conv
    w, bias = _filter(node, given[1]), given.get(_bias_position(node))
    if site.kind == "conv":
        window["groups"] = max(x.shape[1] // w.shape[1], 1)
    if is_hybrid:
        scales = hybrid_scales(weights)
        is_plain = node.op_name == "CONV_2D" and window["groups"] == 1
        is_asymmetric = not is_plain or len(set(scales)) > 1
        steps, scale = run_time_steps(x, tuple(range(1, x.ndim)), is_asymmetric)
        by_channel = -1, *[1] * (x.ndim - 2)
        y = function(steps, w.astype(steps.dtype), **window) * scale
        y *= np.reshape(scales, by_channel)
        return (y if bias is None else y + bias.reshape(by_channel)).astype(np.float32)
    if not is_quantised(data):
        return function(x, _filter(node, real(weights, given[1])), bias, **window)
    if bias is not None and bias.dtype.kind == "f":
        raise Unknown("quantised data need a bias of integers")
    centred = x.astype(np.int64) - encoding_of(data).zero_point
    sums = function(centred, w.astype(np.int64) - encoding_of(weights).zero_point, bias, **window)
    output = node.output_entry()
    all_scales = data.scales, weights.scales, output.scales
    zero_point = encoding_of(output).zero_point
    y = requantized(np.moveaxis(sums, 1, -1), all_scales, zero_point, "litert", output.dtype)
    return np.moveaxis(y, -1, 1)


def _hybrid_product(node: TfliteNode, x: Array, w: Array, bias: Array | None = None) -> Array:
    """Multiplies float data, quantised row by row, by int8 weights."""
    scales, options = hybrid_scales(node.input_entry(1)), _product_options(node)
    if node.op_name == "FULLY_CONNECTED":
        x, w = x.reshape(-1, w.shape[1]), w.T
    elif len(scales) > 1:
        raise Unsupported("BATCH_MATMUL of float data with a scale for each channel")
    else:
        x, w = _adjoints(node, x, w)
    steps, scale = run_time_steps(x, (-1,), options.AsymmetricQuantizeInputs())
    y = (steps @ w) * scale * scales
    return np.asarray(y if bias is None else y + bias, np.float32)


def _fully_connected(node: TfliteNode, x: Array, w: Array, bias: Array | None = None) -> Array:
    y = x.reshape(-1, w.shape[1]) @ w.T
    return y if bias is None else y + bias


def _adjoints(node: TfliteNode, a: Array, b: Array) -> tuple[Array, Array]:
    options = _product_options(node)
    return a.swapaxes(-1, -2) if options.AdjX() else a, b.swapaxes(-1, -2) if options.AdjY() else b


def _product_options(node: TfliteNode) -> Any:
    return node.operator.accessor(_PRODUCTS[node.op_name])


def _nearest(node: TfliteNode, x: Array, size: Array, *, part: Sequence[slice] = _ALL) -> Array:
    options, cells = node.operator.accessor("ResizeNearestNeighborOptions"), {}
    for axis, length in enumerate(size.ravel().tolist(), start=1):
        places = _centres(x.shape[axis], length, options, range(length)[part[axis]])
        cells[axis] = (places + np.float32(options.AlignCorners() / 2)).astype(int)
    y, starts = cropped_to(x, cells, part)
    for axis, read in cells.items():
        y = np.take(y, read - starts[axis], axis, mode="clip")
    return y


def _bilinear(node: TfliteNode, x: Array, size: Array, *, part: Sequence[slice] = _ALL) -> Array:
    """Interpolates signed integers in fixed point, and all else in float32."""
    options, is_signed = node.operator.accessor("ResizeBilinearOptions"), x.dtype.kind == "i"
    if options.AlignCorners() and options.HalfPixelCenters():
        raise ValueError("it sets both align_corners and half_pixel_centers")
    centres, whole = (_fixed_centres, 1 << _RESIZE_BITS) if is_signed else (_centres, 1)
    cells, shares = {}, {}
    for axis, length in enumerate(size.ravel().tolist(), start=1):
        places = centres(x.shape[axis], length, options, range(length)[part[axis]])
        half = whole // 2 if is_signed else 0.5
        places = np.maximum(places - half * options.HalfPixelCenters(), 0)
        below, shares[axis] = np.divmod(places, whole)
        cells[axis] = np.add.outer([0, 1], below.astype(int))
    y, starts = cropped_to(x, cells, part)
    y = y.astype(np.int64 if is_signed else np.float32)
    for axis, pair in cells.items():
        low, high = (np.take(y, read - starts[axis], axis, mode="clip") for read in pair)
        y = low * whole + (high - low) * shares[axis].reshape(-1, *[1] * (3 - axis))
    if is_signed:
        y = shift_right(y, 2 * _RESIZE_BITS)
    return (y + 0.5 if x.dtype.kind == "u" else y).astype(x.dtype)


def _steps(before: int, after: int, options: Any) -> tuple[int, int]:
    corners = int(options.AlignCorners() and after > 1)
    return before - corners, after - corners


def _centres(before: int, after: int, options: Any, wanted: range) -> Array:
    """Tells where each wanted output cell lies along the input."""
    span, steps = map(np.float32, _steps(before, after, options))
    cells = np.arange(wanted.start, wanted.stop).astype(np.float32)
    return np.asarray((cells + np.float32(options.HalfPixelCenters() / 2)) * (span / steps))


def _fixed_centres(before: int, after: int, options: Any, wanted: range) -> Array:
    span, steps = _steps(before, after, options)
    step = ((span << _RESIZE_BITS) + steps // 2) // steps
    cells = np.arange(wanted.start, wanted.stop)
    return np.asarray(cells * step + step // 2 * options.HalfPixelCenters())


def _concatenation(node: TfliteNode, *parts: Array) -> Array:
    output, options = node.output_entry(), node.operator.accessor("ConcatenationOptions")
    alike = list(parts)
    for at, x in enumerate(parts):
        if (entry := node.input_entry(at)).encoding != output.encoding:
            # LiteRT refuses to rescale int8, and copies int16 as it is.
            if x.dtype != output.dtype or (is_quantised(entry) and x.dtype != np.uint8):
                raise Unsupported(
                    "CONCATENATION of different types, or of signed integers at different scales"
                )
            alike[at] = stored(output, real(entry, x))
    y = np.concatenate(alike, options.Axis())
    return activated(output, y, options.FusedActivationFunction())


def _space_to_batch(node: TfliteNode, x: Array, blocks: Array, pads: Array) -> Array:
    blocks, fill = blocks.ravel(), stored(node.output_entry(), np.zeros(()))
    x = ops.pad(x, [(0, 0), *pads.reshape(-1, 2), (0, 0)], constant_values=fill)
    split = [
        n for size, block in zip(x.shape[1:-1], blocks, strict=True) for n in (size // block, block)
    ]
    inner = range(2, 2 * len(blocks) + 1, 2)
    return np.moveaxis(x.reshape(len(x), *split, -1), inner, range(len(blocks)))


def _batch_to_space(node: TfliteNode, x: Array, blocks: Array, crops: Array) -> Array:
    if np.any(crops < 0):
        raise ValueError("a crop is below 0")
    blocks, crops = blocks.ravel(), crops.reshape(-1, 2)
    inner = range(2, 2 * len(blocks) + 1, 2)
    y = np.moveaxis(x.reshape(*blocks, -1, *x.shape[1:]), range(len(blocks)), inner)
    y = y.reshape(-1, *(x.shape[1:-1] * blocks), x.shape[-1])
    return ops.pad(y, [(0, 0), *-crops, (0, 0)])


def _cumsum(node: TfliteNode, x: Array, axis: Array) -> Array:
    options = node.operator.accessor("CumsumOptions")
    rows = np.moveaxis(x, axis.item(), 0)[:: -1 if options.Reverse() else 1]
    if options.Exclusive():
        rows = np.concatenate([np.zeros_like(rows[:1]), rows[:-1]])
    return np.moveaxis(rows.cumsum(0)[:: -1 if options.Reverse() else 1], 0, axis.item())


def _select(node: TfliteNode, condition: Array, a: Array, b: Array) -> Array:
    # Unlike in SELECT_V2, a vector of conditions lies along the first axis.
    if a.shape != b.shape or condition.shape not in (a.shape, a.shape[:1], ()):
        raise ValueError("its operands do not fit each other")
    return np.where(condition.T, a.T, b.T).T


def _log_softmax(x: Array) -> Array:
    if x.dtype.kind != "f":
        raise Unknown("its data must be floats, or quantised")
    below = x - x.max(-1, keepdims=True)
    return np.asarray(below - np.log(np.exp(below).sum(-1, keepdims=True)))


def _gelu(node: TfliteNode, x: Array) -> Array:
    if node.operator.accessor("GeluOptions").Approximate():
        gate = np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))
    else:
        gate = np.vectorize(math.erf, [float])(x / math.sqrt(2))
    return np.asarray(x / 2 * (1 + gate))


def _reduction(function: _Kernel) -> _Kernel:
    def kernel(node: TfliteNode, x: Array, axes: Array) -> Array:
        return np.asarray(function(x, tuple({at % x.ndim for at in axes.flat})))

    return kernel


# These work on the stored numbers.
_MOVING: dict[str, _Kernel] = {
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "CAST": lambda node, x: x.astype(node.output_entry().dtype),
    "CONCATENATION": _concatenation,
    "DENSIFY": lambda _, x: x,
    "RESIZE_BILINEAR": _bilinear,
    "RESIZE_NEAREST_NEIGHBOR": _nearest,
    "REVERSE_V2": lambda _, x, axes: np.flip(x, tuple(axes.flat)),
    "SELECT": _select,
    "SELECT_V2": _elementwise,
    "SHAPE": lambda node, x: np.array(x.shape, node.output_entry().dtype),
    "SPACE_TO_BATCH_ND": _space_to_batch,
}
# These work on real numbers, as the elementwise operators do.
_COMPUTING: dict[str, _Kernel] = {
    "ARG_MAX": lambda _, x, axis: x.argmax(axis.item()),
    "ARG_MIN": lambda _, x, axis: x.argmin(axis.item()),
    "BATCH_MATMUL": lambda node, a, b: np.matmul(*_adjoints(node, a, b)),
    "CUMSUM": _cumsum,
    "DEQUANTIZE": lambda _, x: x,
    "FULLY_CONNECTED": _fully_connected,
    "GELU": _gelu,
    "L2_NORMALIZATION": lambda _, x: (
        x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-6)
    ),
    "LOG_SOFTMAX": lambda _, x: _log_softmax(x),
    "QUANTIZE": lambda _, x: x,
    "LEAKY_RELU": lambda node, x: np.where(
        x < 0, x * node.operator.accessor("LeakyReluOptions").Alpha(), x
    ),
    "MEAN": _reduction(np.mean),
    "REDUCE_ALL": _reduction(np.all),
    "REDUCE_ANY": _reduction(np.any),
    "REDUCE_MAX": _reduction(np.max),
    "REDUCE_MIN": _reduction(np.min),
    "REDUCE_PROD": _reduction(np.prod),
    "SOFTMAX": lambda node, x: np.exp(
        _log_softmax(x * node.operator.accessor("SoftmaxOptions").Beta())
    ),
    "SUM": _reduction(np.sum),
}
# After their data, these take only axes, sizes or amounts.
_WITH_INDICES = (
    *("BATCH_TO_SPACE_ND", "CUMSUM", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"),
    *("REVERSE_V2", "SPACE_TO_BATCH_ND"),
)
