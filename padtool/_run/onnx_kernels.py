"""Computes the ONNX operators that `onnx.reference` lacks, or gets too wrong to correct.

They are the recurrent layers, those that resample, the random ones, and onnxruntime's quantised
ones. Where the operator text is silent, they do what onnxruntime does.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from padtool._core.errors import Unknown, Unsupported
from padtool._formats.onnx.graph import OnnxNode
from padtool._formats.onnx.operators import Attributes
from padtool._formats.onnx.tensors import NUMPY_TYPES
from padtool._graph.graph import as_text
from padtool._graph.values import Array, cells_of
from padtool._run.executor import Arrays, Given, cropped_to
from padtool._run.trace import Cost, Trace
from padtool.ops._quantized import saturated

_Activation = Callable[[Array], Array]
# Each with the defaults of the parameters that it takes: alpha, or alpha and beta.
_ACTIVATIONS: dict[str, tuple[Callable[..., Array], tuple[float | None, ...]]] = {
    "affine": (lambda alpha, beta, x: alpha * x + beta, (None, None)),
    "elu": (lambda alpha, x: np.where(x < 0, alpha * np.expm1(x), x), (1.0,)),
    "hardsigmoid": (lambda alpha, beta, x: np.clip(alpha * x + beta, 0, 1), (0.2, 0.5)),
    "leakyrelu": (lambda alpha, x: np.where(x < 0, alpha * x, x), (0.01,)),
    "relu": (lambda x: np.maximum(x, 0), ()),
    "scaledtanh": (lambda alpha, beta, x: alpha * np.tanh(beta * x), (None, None)),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), ()),
    "softplus": (lambda x: np.logaddexp(x, 0), ()),
    "softsign": (lambda x: x / (1 + np.abs(x)), ()),
    "tanh": (np.tanh, ()),
    "thresholdedrelu": (lambda alpha, x: np.where(x > alpha, x, 0), (None,)),
}
_HALF = np.float32(0.5)
_TIE = 1e-6
"""onnxruntime takes a position this near to the middle of two cells for the middle."""
_RANDOM = (
    *("Bernoulli", "Multinomial"),
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
)
OUTPUT_SCALES = {
    "QuantizeLinear": 1,
    "QGemm": 7,
    "QLinearAdd": 6,
    "QLinearAveragePool": 3,
    "QLinearConcat": 0,
    "QLinearConv": 6,
    "QLinearGlobalAveragePool": 3,
    "QLinearLeakyRelu": 3,
    "QLinearMatMul": 6,
    "QLinearMul": 6,
    "QLinearReduceMean": 3,
    "QLinearSigmoid": 3,
    "QLinearSoftmax": 3,
    "QLinearWhere": 7,
}
"""Which input is the scale of the output. Its zero point comes next."""


def check_numbers(given: Given) -> None:
    """Refuses text and sequences, for an operator whose schema is not checked."""
    if any(not isinstance(x, np.ndarray) or x.dtype.kind in "OSU" for x in given.values()):
        raise Unknown("its operands must be tensors of numbers")


def _activated(name: str, x: Array, *parameters: float) -> Array:
    function, defaults = _ACTIVATIONS[name]
    return function(*(parameters[at] for at in range(len(defaults))), x)


def fused_activation(node: OnnxNode, y: Array) -> Array:
    """Applies the activation of onnxruntime's FusedConv."""
    numbers = node.attributes.numbers("activation_params")
    match name := node.attributes.string("activation"):
        case "":
            return y
        case "Clip":
            return np.clip(y, numbers[0], numbers[1])
        case "HardSigmoid" | "LeakyRelu" | "Relu" | "Sigmoid" | "Tanh":
            return _activated(name.lower(), y, *numbers)
    raise Unsupported(f"the fused activation {name}")


class _Direction(NamedTuple):
    """One direction of a layer."""

    node: OnnxNode
    r: Array
    """The recurrent weights, with a column for each unit of each gate."""
    r_bias: Array
    peepholes: Array | None
    activations: Sequence[_Activation]
    clip: float | None

    def gate(self, which: int, x: Array) -> Array:
        return self.activations[which](x if self.clip is None else x.clip(-self.clip, self.clip))


def _rnn(cell: _Direction, x: Array, h: Array) -> list[Array]:
    return [cell.gate(0, x + h @ cell.r + cell.r_bias)]


def _gru(cell: _Direction, x: Array, h: Array) -> list[Array]:
    size = h.shape[1]
    gates, new = slice(2 * size), slice(2 * size, None)
    both = cell.gate(0, x[:, gates] + h @ cell.r[:, gates] + cell.r_bias[gates])
    update, reset = both[:, :size], both[:, size:]
    if cell.node.attributes.integer("linear_before_reset"):
        past = reset * (h @ cell.r[:, new] + cell.r_bias[new])
    else:
        past = (reset * h) @ cell.r[:, new] + cell.r_bias[new]
    return [(1 - update) * cell.gate(1, x[:, new] + past) + update * h]


def _lstm(cell: _Direction, x: Array, h: Array, c: Array) -> list[Array]:
    i, o, f, new = (x + h @ cell.r + cell.r_bias).reshape(len(h), 4, -1).swapaxes(0, 1)
    if cell.peepholes is not None:
        i, f = i + cell.peepholes[0] * c, f + cell.peepholes[2] * c
    i = cell.gate(0, i)
    f = 1 - i if cell.node.attributes.integer("input_forget") else cell.gate(0, f)
    c = f * c + i * cell.gate(1, new)
    if cell.peepholes is not None:
        o = o + cell.peepholes[1] * c
    return [cell.gate(0, o) * cell.activations[2](c), c]


# A step, the number of gates, and the default activations.
_KINDS: dict[str, tuple[Callable[..., list[Array]], int, list[str]]] = {
    "RNN": (_rnn, 1, ["tanh"]),
    "GRU": (_gru, 3, ["sigmoid", "tanh"]),
    "LSTM": (_lstm, 4, ["sigmoid", "tanh", "tanh"]),
}


def _activations(node: OnnxNode, defaults: list[str]) -> Iterator[_Activation]:
    """Yields them in order. Each takes the next alpha and beta, if it has such parameters."""
    options = node.attributes
    names = options["activations"].strings if "activations" in options else ()
    numbers = [iter(options.numbers(f"activation_{name}")) for name in ("alpha", "beta")]
    for name in map(as_text, names or defaults):
        if name.lower() not in _ACTIVATIONS:
            raise Unsupported(f"the activation {name} of {node.op_name}")
        function, fallbacks = _ACTIVATIONS[name.lower()]
        parameters = [next(*pair) for pair in zip(numbers, fallbacks, strict=False)]
        if None in parameters:
            raise Unsupported(f"the activation {name} of {node.op_name} without its parameters")
        yield partial(function, *parameters)


def recurrent(node: OnnxNode, given: Given) -> list[Array]:
    """Runs an RNN, GRU or LSTM."""
    step, gates, defaults = _KINDS[node.op_name]
    options, x, w, r = node.attributes, given[0], given[1], given[2]
    bias, lengths, *first, peepholes = map(given.get, range(3, 8))
    if is_batch_first := options.integer("layout"):
        x, first = x.swapaxes(0, 1), [s if s is None else s.swapaxes(0, 1) for s in first]
    direction = options.string("direction", "forward")
    backwards = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    (time, batch, width), ways = x.shape, len(backwards)
    size = options.integer("hidden_size", r.shape[-1])

    def shaped(name: str, operand: Array | None, *shape: int) -> Array:
        if operand is not None and operand.shape != shape:
            raise ValueError(f"{name} has the shape {operand.shape}, not {shape}")
        return np.zeros(shape, x.dtype) if operand is None else operand

    w, r = shaped("W", w, ways, gates * size, width), shaped("R", r, ways, gates * size, size)
    bias = shaped("B", bias, ways, 2 * gates * size).reshape(ways, 2, -1)
    first = first[: 2 if node.op_name == "LSTM" else 1]
    last = [shaped("an initial state", each, ways, batch, size).copy() for each in first]
    lengths = np.full(batch, time) if lengths is None else shaped("sequence_lens", lengths, batch)
    if np.any((lengths < 0) | (lengths > time)):
        raise ValueError(f"sequence_lens must lie between 0 and {time}")
    activations, count = list(_activations(node, defaults * ways)), len(defaults)
    # An RNN's default names two activations, whatever its direction.
    if len(activations) not in (count * ways, 2 if node.op_name == "RNN" else count * ways):
        raise ValueError(f"it needs {count * ways} activations")
    clip = options.number("clip", 0) if "clip" in options else None
    y, shortest = np.zeros((time, ways, batch, size), x.dtype), lengths.min(initial=time)
    for way, is_backward in enumerate(backwards):
        holes = None if peepholes is None else shaped("P", peepholes, ways, 3 * size)[way]
        cell = _Direction(
            *(node, r[way].T, bias[way, 1], None if holes is None else holes.reshape(3, size)),
            *(activations[way * count :], clip),
        )
        inputs, states = x @ w[way].T + bias[way, 0], [each[way] for each in last]
        for t in reversed(range(time)) if is_backward else range(time):
            # A sequence that has ended keeps its states, and gives zeros.
            rows = slice(None) if t < shortest else t < lengths
            for state, value in zip(states, step(cell, inputs[t], *states), strict=True):
                state[rows] = value[rows]
            y[t, way, rows] = states[0][rows]
    for state in last:
        state[:, lengths == 0] = 0
    if is_batch_first:
        return [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in last)]
    return [y, *last]


def resize(node: OnnxNode, given: Given, part: Sequence[slice] = ()) -> list[Array]:
    """Runs a Resize or an Upsample, for a `part` of its output or else for all of it.

    Sizes and positions are worked out in float32, as in onnxruntime. In float64, a position that
    lies on a tie would pick another cell.
    """
    options, x, is_old = node.attributes, given[0], _is_old_resize(node)
    axes, scales, sizes = _resize_target(node, given)
    part = part or [slice(None)] * x.ndim
    alignment = options.string(
        "coordinate_transformation_mode", "asymmetric" if is_old else "half_pixel"
    )
    is_cropped, mode = alignment == "tf_crop_and_resize", options.string("mode", "nearest")
    if mode == "nearest" and options.integer("antialias"):
        raise ValueError("antialias needs the mode linear or cubic")
    regions = np.array([[0, 1]] * len(axes), np.float32)
    if is_cropped:
        regions = np.asarray(given[1], np.float32).reshape(2, len(axes)).T
    elif sizes == [x.shape[axis] for axis in axes]:
        return [x[tuple(part)]]
    cells, weights, outside = {}, {}, []
    # Axes that shrink come first, so that no step is larger than the input or the output.
    for scale, axis, size, region in sorted(
        zip(scales, axes, sizes, map(tuple, regions), strict=True)
    ):
        length = x.shape[axis]
        is_kept = scale == 1 or (size == length and options.integer("antialias"))
        if is_kept and region == (0, 1):
            continue
        places = _places(alignment, length, size, scale, region, range(size)[part[axis]])
        if is_cropped:
            outside.append((*[slice(None)] * axis, (places < 0) | (places > length - 1)))
        if mode == "nearest":
            # Before opset 11 an axis that shrinks takes the next cell.
            old = "ceil" if scale < 1 else "floor"
            rounding = old if is_old else options.string("nearest_mode", "round_prefer_floor")
            cells[axis] = _rounded(places, rounding)
        elif x.dtype.kind in "OSU":
            raise ValueError("it cannot interpolate text")
        else:
            cells[axis], weights[axis] = _taps(options, places, length, float(scale))
    y, starts = cropped_to(x, cells, part)
    for axis, read in cells.items():
        if axis in weights:
            y = _weighted(y, axis, read - starts[axis], weights[axis])
        else:
            y = y.take(read - starts[axis], axis, mode="clip")
    if y.dtype.kind == "f" and x.dtype.kind in "iu":
        limits = np.iinfo(x.dtype)
        y = np.clip(np.rint(y) if options.integer("antialias") else y, limits.min, limits.max)
    y = y.astype(x.dtype, copy=not cells)
    for index in outside:
        y[index] = options.number("extrapolation_value", 0)
    return [y]


def resized_cells(node: OnnxNode, given: Given) -> int:
    axes, _, sizes = _resize_target(node, given)
    return cells_of(
        (dict(enumerate(given[0].shape)) | dict(zip(axes, sizes, strict=True))).values()
    )


def _is_old_resize(node: OnnxNode) -> bool:
    return node.op_name == "Upsample" or node.opset < 11


def _resize_target(node: OnnxNode, given: Given) -> tuple[list[int], Array, list[int]]:
    """Gives the axes that a Resize lists, with the scale and the new length of each."""
    options, x = node.attributes, given[0]
    scales, sizes = (given[at] if at in given and given[at].size else None for at in (2, 3))
    if _is_old_resize(node):
        written = np.array(options.numbers("scales"), np.float32)
        scales = written if written.size else given[1]
    axes = [range(x.ndim)[at] for at in options.integers("axes")] or list(range(x.ndim))
    lengths = np.take(x.shape, axes).astype(np.float32)
    either = sizes if scales is None else scales
    if (
        either is None
        or either.shape != lengths.shape
        or (scales is not None and sizes is not None)
    ):
        raise ValueError("it needs either a scale or a size for each axis")
    if not np.all(np.isfinite(either) & (either >= 0 if scales is None else either > 0)):
        raise ValueError("its scales and sizes must be above 0")
    if scales is not None:
        return axes, scales, [int(size) for size in scales * lengths]
    scales = np.where(either == lengths, 1, either.astype(np.float32) / lengths)
    policy = options.string("keep_aspect_ratio_policy", "stretch")
    if policy == "stretch":
        return axes, scales, either.tolist()
    scales[:] = scales.min() if policy == "not_larger" else scales.max()
    return axes, scales, [int(size) for size in scales * lengths + _HALF]


def _places(
    alignment: str,
    length: int,
    size: int,
    scale: np.float32,
    region: tuple[np.float32, ...],
    wanted: range,
) -> Array:
    """Tells where each wanted cell of the output lies along the input."""
    cells = np.arange(wanted.start, wanted.stop).astype(np.float32)
    span, steps = length - 1, max(size - 1, 1)
    match alignment:
        case "asymmetric":
            return cells / scale
        case "align_corners":
            return cells * span / steps
        case "pytorch_half_pixel" if size == 1:
            return cells
        case "half_pixel" | "pytorch_half_pixel":
            return (cells + _HALF) / scale - _HALF
        case "half_pixel_symmetric":
            offset = length * _HALF * (1 - size / (scale * length))
            return (offset + (cells.astype(np.float64) + 0.5) / scale - 0.5).astype(np.float32)
        case "tf_half_pixel_for_nn":
            return (cells + _HALF) / scale
        case "tf_crop_and_resize" if size == 1:
            return cells + _HALF * (region[0] + region[1]) * span
        case "tf_crop_and_resize":
            return region[0] * span + cells * (region[1] - region[0]) * span / steps
    raise Unsupported(f"Resize with coordinate_transformation_mode = {alignment}")


def _rounded(places: Array, rounding: str) -> Array:
    below = np.floor(places)
    rest = places - below
    goes_up = {"floor": rest >= 1, "ceil": rest > 0, "round_prefer_floor": rest > 0.5 + _TIE}
    return np.asarray(below + goes_up.get(rounding, rest >= 0.5 - _TIE), np.intp)


def _taps(options: Attributes, places: Array, length: int, scale: float = 1) -> tuple[Array, Array]:
    """Gives the cells that each output reads and their weights, with a row for each tap."""
    is_cubic = options.string("mode").endswith("cubic")
    narrowing = min(scale, 1) if options.integer("antialias") else 1
    reach = int(np.ceil((2 if is_cubic else 1) / narrowing)) if places.size else 1
    cells = np.floor(places).astype(np.intp) + np.arange(1 - reach, 1 + reach)[:, np.newaxis]
    d = np.abs(cells - places) * narrowing
    if is_cubic:
        a = options.number("cubic_coeff_a", -0.75)
        far = a * (((d - 5) * d + 8) * d - 4) * (d < 2)
        weights = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, far)
    else:
        weights = np.maximum(1 - d, 0)
    if options.integer("exclude_outside"):
        weights *= (cells >= 0) & (cells < length)
    return cells, weights / weights.sum(0)


def _weighted(x: Array, axis: int, cells: Array, weights: Array) -> Array:
    dtype = x.dtype if x.dtype.kind == "f" else np.float64
    weights = weights.astype(dtype).reshape(*weights.shape, *[1] * (x.ndim - 1 - axis))
    y = np.zeros((), dtype)
    # With antialias there can be as many taps as cells, so they go in four groups at most.
    for taps in np.array_split(np.arange(len(cells)), min(len(cells), 4)):
        y = y + (x.take(cells[taps], axis, mode="clip") * weights[taps]).sum(axis)
    return y


def grid_sample(node: OnnxNode, given: Given) -> list[Array]:
    check_numbers(given)
    (x, grid), options = given.values(), node.attributes
    if x.ndim > 5:
        raise Unsupported("GridSample on more than three spatial axes")
    if grid.ndim != x.ndim or (len(grid), grid.shape[-1]) != (len(x), x.ndim - 2):
        raise ValueError("its grid does not fit its data")
    corners, border = options.integer("align_corners"), options.string("padding_mode", "zeros")
    images, axes = np.arange(len(x))[:, np.newaxis], []
    # The grid lists the last axis first.
    for length, at in zip(x.shape[2:], grid.reshape(-1, x.ndim - 2).T[::-1], strict=True):
        places = (at + 1) / 2 * (length - 1) if corners else ((at + 1) * length - 1) / 2
        if options.string("mode") == "nearest":
            cells, weights = np.rint([places]).astype(np.intp), np.ones((1, len(places)))
        else:
            cells, weights = _taps(options, places, length)
        if border == "zeros":
            weights *= (cells >= 0) & (cells < length)
        elif border == "reflection":
            period = max(2 * (length - corners), 1)
            cells = np.minimum(cells % period, period - (1 - corners) - cells % period)
        taps = (
            each.reshape(len(each), len(x), -1) for each in (cells.clip(0, length - 1), weights)
        )
        axes.append(list(zip(*taps, strict=True)))
    y = np.zeros((), x.dtype)
    for corner in itertools.product(*axes):
        index, factors = zip(*corner, strict=True)
        y = y + np.moveaxis(x, 1, -1)[images, *index] * np.prod(factors, 0)[..., np.newaxis]
    return [y.swapaxes(1, 2).reshape(*x.shape[:2], *grid.shape[1:-1])]


def is_random(node: OnnxNode, given: Given) -> bool:
    if node.type.name == "Dropout":
        return bool(given.get(2, False))
    return node.type.name in _RANDOM


def random(node: OnnxNode, given: Given, trace: Trace) -> Arrays:
    check_numbers(given)
    name, options, draws = node.type.name, node.attributes, trace.draws
    # The seed is an integer in Dropout, and a float elsewhere.
    seed = hash(options["seed"].i or options["seed"].f) if "seed" in options else 0

    def typed(y: Array, default: DTypeLike) -> Arrays:
        if (code := options.integer("dtype")) and code not in NUMPY_TYPES:
            raise Unsupported(f"the element type {code}")
        return [np.asarray(y).astype(NUMPY_TYPES.get(code, default))]

    if name == "Multinomial":
        samples = options.integer("sample_size", 1)
        trace.cost.admit(cells_of((*given[0].shape[:1], samples)))
        return typed(draws.classes(given[0], samples, seed), np.int32)
    shape = given[0].shape if given else options.integers("shape")
    dtype = given[0].dtype if given else np.float32
    trace.cost.admit(cells_of(shape))
    if name.startswith("RandomNormal"):
        y = draws.normal(shape, seed) * options.number("scale", 1)
        return typed(y + options.number("mean", 0), dtype)
    drawn = draws.uniform(shape, seed)
    if name == "Bernoulli":
        return typed(drawn < given[0], dtype)
    if name == "Dropout":
        ratio = given[1].item() if 1 in given else 0.5
        kept = np.asarray(drawn >= ratio)
        return [*typed(given[0] * kept / (1 - ratio), dtype), kept]
    low, high = options.number("low", 0), options.number("high", 1)
    return typed(low + drawn * (high - low), dtype)


def quantized(node: OnnxNode, given: Given, cost: Cost) -> Array:
    """Runs one of onnxruntime's own quantised operators, on real numbers."""
    _admit(node, given, cost)
    halves = {at: x.astype(np.float32) for at, x in given.items() if x.dtype == np.float16}
    y = QUANTIZED[node.type.name](node, Given(given | halves))
    at = OUTPUT_SCALES.get(node.op_name)
    if at is None or at not in given:
        return np.asarray(y, next((x.dtype for x in given.values() if x.dtype.kind == "f"), None))
    zero_point = given.get(at + 1, np.zeros((), given[0].dtype))
    return saturated(np.rint(y / given[at]) + zero_point, zero_point.dtype)


def _admit(node: OnnxNode, given: Given, cost: Cost) -> None:
    """Checks the cost of those whose output has a shape that the analysis does not know."""
    if node.op_name == "QLinearWhere":
        cost.admit(cells_of(np.broadcast_shapes(*(x.shape for x in given.values()))))
    elif "MatMul" in node.op_name or node.op_name == "QGemm":
        a, b = given[0], given[3 if node.op_name == "QGemm" else 1]
        inner = max(a.shape[0 if node.attributes.integer("transA") else -1], 1)
        cells = (a.size // inner) * (b.size // inner)
        cost.admit(cells, cells * inner)


def _real(given: Given, at: int) -> Array:
    """Dequantises an operand, which is followed by its scale and its zero point."""
    return np.asarray((given[at].astype(np.float32) - given.get(at + 2, 0)) * given[at + 1])


def _softmax(node: OnnxNode, given: Given) -> Array:
    x = _real(given, 0)
    first = node.attributes.integer("axis", -1) % x.ndim
    axes = (first,) if node.attributes.integer("opset") >= 13 else tuple(range(first, x.ndim))
    powers = np.exp(x - x.max(axes, keepdims=True))
    return np.asarray(powers / powers.sum(axes, keepdims=True))


def _global_average(node: OnnxNode, given: Given) -> Array:
    x, first = _real(given, 0), 1 if node.attributes.integer("channels_last") else 2
    return np.asarray(x.mean(tuple(range(first, first + x.ndim - 2)), keepdims=True))


def _concat(node: OnnxNode, given: Given) -> Array:
    parts = [_real(given, at) for at in range(2, len(node.inputs), 3)]
    return np.concatenate(parts, node.attributes.integer("axis"))


def _gemm(node: OnnxNode, given: Given) -> Array:
    a = given[0].T if node.attributes.integer("transA") else given[0]
    b = given[3].T if node.attributes.integer("transB") else given[3]
    sums = _integer_product(a, given.get(2, 0), b, given.get(5, 0)) + given.get(6, 0)
    return np.asarray(sums * (node.attributes.number("alpha", 1) * given[1] * given[4]))


def _matmul_to_float(node: OnnxNode, given: Given) -> Array:
    sums = _integer_product(given[0], given.get(4, 0), given[1], given.get(5, 0))
    return np.asarray(sums * (given[2] * given[3]) + given.get(6, 0))


def _dynamic_matmul(node: OnnxNode, given: Given) -> Array:
    x = given[0].astype(np.float32)
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.float32((high - low) / 255 or 1)
    zero_point = np.rint(-low / scale)
    a = np.clip(np.rint(x / scale) + zero_point, 0, 255)
    sums = _integer_product(a, zero_point, given[1], given.get(3, 0))
    return np.asarray(sums * (scale * given[2]) + given.get(4, 0))


def _integer_product(a: Array, a_zero: Array | int, b: Array, b_zero: Array | int) -> Array:
    return np.asarray((a.astype(np.float64) - a_zero) @ (b.astype(np.float64) - b_zero))


_BY_NAME: dict[str, Callable[[OnnxNode, Given], Array]] = {
    "DynamicQuantizeMatMul": _dynamic_matmul,
    "MatMulIntegerToFloat": _matmul_to_float,
    "QGemm": _gemm,
    "QLinearAdd": lambda _, given: _real(given, 0) + _real(given, 3),
    "QLinearConcat": _concat,
    "QLinearGlobalAveragePool": _global_average,
    "QLinearLeakyRelu": lambda node, given: _activated(
        "leakyrelu", _real(given, 0), node.attributes.number("alpha", 0.01)
    ),
    "QLinearMul": lambda _, given: _real(given, 0) * _real(given, 3),
    "QLinearSigmoid": lambda _, given: _activated("sigmoid", _real(given, 0)),
    "QLinearSoftmax": _softmax,
    "QLinearWhere": lambda _, given: np.where(given[0], _real(given, 1), _real(given, 4)),
}
QUANTIZED = {f"com.microsoft.{name}": kernel for name, kernel in _BY_NAME.items()}
