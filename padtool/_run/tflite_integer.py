"""Computes on TFLite's quantised tensors, with the rounding of LiteRT's reference kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from padtool._core.errors import Unsupported
from padtool._formats.tflite.file import DTYPES, QuantisationSlot, TensorEntry, TensorSlot
from padtool._formats.tflite.graph import TfliteNode
from padtool._graph.values import Array, Encoding
from padtool.ops import _quantized as fixed_point
from padtool.ops._quantized import rescale, round_half_away, saturated, shift_right

_RELU_BOUNDS = {
    "RELU": (0, np.inf),
    "RELU6": (0, 6),
    "RELU_0_TO_1": (0, 1),
    "RELU_N1_TO_1": (-1, 1),
}
_BOUNDS = {1: (0, None), 2: (-1, 1), 3: (0, 6)}
"""Those of the fused activations RELU, RELU_N1_TO_1 and RELU6."""


def is_quantised(tensor: TensorEntry) -> bool:
    return bool(tensor.scales and tensor.scales[0]) and tensor.dtype.kind in "iu"


def encoding_of(tensor: TensorEntry) -> Encoding:
    if tensor.type not in DTYPES or not is_quantised(tensor):
        return Encoding()
    return Encoding(tensor.scales[0], (*tensor.zero_points, 0)[0])


def _quantisation(tensor: TensorEntry, rank: int) -> tuple[Array, Array]:
    """Gives its scales and zero points, shaped so that they broadcast against it."""
    shape, table = [1] * rank, tensor.table.table(TensorSlot.QUANTISATION)
    if table and len(tensor.scales) > 1:
        shape[min(table.number(QuantisationSlot.AXIS, "i"), rank - 1)] = -1
    return np.reshape(tensor.scales, shape), np.reshape(tensor.zero_points or [0], shape)


def real(tensor: TensorEntry, x: Array) -> Array:
    if x.dtype == np.float16:
        return x.astype(np.float32)
    if not is_quantised(tensor):
        return x
    scales, zero_points = _quantisation(tensor, x.ndim)
    return np.asarray((x - zero_points) * scales, np.float32)


def stored(tensor: TensorEntry, x: Array) -> Array:
    """Puts real numbers into a tensor's type and quantisation."""
    if not is_quantised(tensor):
        return np.asarray(x, tensor.dtype)
    scales, zero_points = _quantisation(tensor, np.ndim(x))
    steps = round_half_away(np.asarray(x, np.float32) / scales.astype(np.float32))
    return saturated(np.nan_to_num(steps) + zero_points, tensor.dtype)


def activated(tensor: TensorEntry, y: Array, activation: int) -> Array:
    """Applies a fused activation to numbers already in the tensor's type."""
    if not activation:
        return y
    if activation not in _BOUNDS:
        raise Unsupported(f"the fused activation {activation}")
    low, high = (n if n is None else stored(tensor, np.array(n)) for n in _BOUNDS[activation])
    return np.asarray(np.clip(y, low, high))


def hybrid_scales(weights: TensorEntry) -> Sequence[float]:
    """Gives the scales of a hybrid layer's weights, if the executor has a kernel for those."""
    if weights.dtype != np.int8 or not is_quantised(weights) or any(weights.zero_points):
        raise Unsupported("float data with integer weights other than symmetric int8")
    return weights.scales


def run_time_steps(x: Array, axes: tuple[int, ...], is_asymmetric: bool) -> tuple[Array, Array]:
    """Quantises to 8 bits by the range along these axes, as a hybrid operator does.

    Gives the steps from the zero point, and their scale.
    """
    low, high = x.min(axes, keepdims=True, initial=0), x.max(axes, keepdims=True, initial=0)
    if not is_asymmetric:
        largest = np.maximum(high, -low)
        return round_half_away(x * (127 / np.where(largest, largest, 1))), largest / 127
    scale = np.where(high > low, (high.astype(np.float64) - low) / 255, 1)
    zero_point = round_half_away(-128 - low / scale)
    scale = scale.astype(np.float32)
    steps = round_half_away(x * (1 / scale) + zero_point.astype(np.float32))
    return steps.clip(-128, 127) - zero_point, scale


def _centred(node: TfliteNode, at: int, x: Array) -> Array:
    return x.astype(np.int64) - encoding_of(node.input_entry(at)).zero_point


def _scales(node: TfliteNode, count: int) -> list[np.float32]:
    """Gives those of the first inputs and of the output. LiteRT works some ratios in float32."""
    tensors = (*map(node.input_entry, range(count)), node.output_entry())
    return [np.float32(tensor.scales[0]) for tensor in tensors]


def _result(node: TfliteNode, steps: Array) -> Array:
    output = node.output_entry()
    return saturated(steps + encoding_of(output).zero_point, output.dtype)


def _add(node: TfliteNode, a: Array, b: Array) -> Array:
    of_a, of_b, of_y = map(float, _scales(node, 2))
    headroom, common = 20 if a.itemsize == 1 else 15, 2 * max(of_a, of_b)
    a = rescale(_centred(node, 0, a) << headroom, of_a / common)
    b = rescale(_centred(node, 1, b) << headroom, of_b / common)
    return _result(
        node, rescale(a + b if node.op_name == "ADD" else a - b, common / (of_y * 2**headroom))
    )


def _mul(node: TfliteNode, a: Array, b: Array) -> Array:
    of_a, of_b, of_y = _scales(node, 2)
    return _result(node, rescale(_centred(node, 0, a) * _centred(node, 1, b), of_a * of_b / of_y))


def _quantize(node: TfliteNode, x: Array) -> Array:
    before, after = map(float, _scales(node, 1))
    return _result(node, rescale(_centred(node, 0, x), before / after))


def _relu(node: TfliteNode, x: Array) -> Any:
    before, after = _scales(node, 1)
    y = _result(node, rescale(_centred(node, 0, x), before / after))
    return np.clip(y, *stored(node.output_entry(), np.array(_RELU_BOUNDS[node.op_name])))


def _leaky(node: TfliteNode, x: Array, slope: Array | None = None) -> Array:
    x = _centred(node, 0, x)
    if slope is None:
        before, after = _scales(node, 1)
        alpha = np.float32(node.operator.accessor("LeakyReluOptions").Alpha())
        below = rescale(x, before * alpha / after)
    elif slope.itemsize > 1:
        raise Unsupported("PRELU with 16-bit slopes")
    else:
        before, of_slope, after = _scales(node, 2)
        below = rescale(x * _centred(node, 1, slope), before * of_slope / after)
    return _result(node, np.where(x < 0, below, rescale(x, before / after)))


def _mean(node: TfliteNode, x: Array, axes: Array) -> Array:
    sums = np.asarray(x.sum(tuple({at % x.ndim for at in axes.flat}), np.int64))
    return mean_of_sums(node, sums, x.size // sums.size)


def mean_of_sums(node: TfliteNode, sums: Array, count: int) -> Array:
    """Finishes a MEAN or an average pool, from sums of `count` stored numbers each."""
    if node.op_name != "MEAN":
        return np.asarray(np.sign(sums) * ((abs(sums) + count // 2) // count))
    before, after = map(float, _scales(node, 1))
    sums = np.asarray(sums - count * encoding_of(node.input_entry(0)).zero_point)
    fraction, exponent = fixed_point.multiplier(before / after)
    shift = min(count.bit_length() - 1, 32, 31 + int(exponent))
    steps = fixed_point.times_multiplier(sums, (fraction << shift) // count, exponent - shift)
    return _result(node, steps)


def _fully_connected(node: TfliteNode, x: Array, w: Array, bias: Array | None = None) -> Array:
    rows = _centred(node, 0, x).reshape(-1, w.shape[1]).astype(np.float64)
    sums = (rows @ _centred(node, 1, w).T).astype(np.int64) + (0 if bias is None else bias)
    # Unlike its convolutions, LiteRT rescales this one in floating point.
    ratio = np.array(node.input_entry(1).scales) * node.input_entry(0).scales[0]
    steps = round_half_away(sums * (ratio / node.output_entry().scales[0]))
    return _result(node, steps)


def _hard_swish(node: TfliteNode, x: Array) -> Array:
    """Multiplies the input, at 128 times its resolution, by a gate from 0 to 1, in 16 bits."""
    before, after = _scales(node, 1)
    fine, x = before / np.float32(128), _centred(node, 0, x) << 7
    to_gate, gate_exponent = map(int, fixed_point.short_multiplier(fine / np.float32(3 / 32768)))
    to_output, exponent = map(int, fixed_point.short_multiplier(fine / after))
    gate = np.clip(x << max(gate_exponent - 1, 0), -32768, 32767)
    gate = fixed_point.times_fraction(gate, to_gate << 16) << (gate_exponent > 0)
    gate = shift_right(np.clip(gate, -32768, 32767), max(-gate_exponent, 0))
    product = ((gate + 32768) >> 1) * fixed_point.times_fraction(x, to_output << 16)
    return _result(node, shift_right(np.sign(product) * (abs(product) >> 15), -exponent))


def _softmax(node: TfliteNode, x: Array) -> Array | None:
    if x.itemsize > 1 or node.output_entry().dtype.itemsize > 1:
        return None
    scale = node.operator.accessor("SoftmaxOptions").Beta() * node.input_entry(0).scales[0]
    return _result(node, fixed_point.softmax(x, scale))


# A kernel gives None for a case that it leaves to real numbers.
INTEGER_KERNELS: dict[str, Callable[..., Array | None]] = {
    **dict.fromkeys(_RELU_BOUNDS, _relu),
    "ADD": _add,
    "FULLY_CONNECTED": _fully_connected,
    "HARD_SWISH": _hard_swish,
    "LEAKY_RELU": _leaky,
    # LiteRT compares the stored numbers, whatever their scales.
    "MAXIMUM": lambda _, a, b: np.maximum(a, b),
    "MEAN": _mean,
    "MINIMUM": lambda _, a, b: np.minimum(a, b),
    "MUL": _mul,
    "PRELU": _leaky,
    "QUANTIZE": _quantize,
    "SOFTMAX": _softmax,
    "SUB": _add,
}
