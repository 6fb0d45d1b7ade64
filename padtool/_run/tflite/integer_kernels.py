"""Operators on quantised data, with the rounding of LiteRT's reference kernels.

A kernel gives None for a case that it does not cover, which then goes through real numbers.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from padtool._core.errors import Unsupported
from padtool._formats.tflite.arrays import dtype_of, encoding_of, stored
from padtool._formats.tflite.graph import TfliteNode
from padtool._graph.values import Array
from padtool.ops import _fixed_point
from padtool.ops._fixed_point import rescale

_RELU_BOUNDS = {
    "RELU": (0, np.inf),
    "RELU6": (0, 6),
    "RELU_0_TO_1": (0, 1),
    "RELU_N1_TO_1": (-1, 1),
}


def _centred(node: TfliteNode, at: int, x: Array) -> Array:
    return x.astype(np.int64) - encoding_of(node.input_entry(at)).zero_point


def _scales(node: TfliteNode, count: int) -> list[np.float32]:
    """Of the first inputs, then of the output. LiteRT works some ratios out in float32."""
    tensors = (*map(node.input_entry, range(count)), node.output_entry())
    return [np.float32(tensor.scales[0]) for tensor in tensors]


def _result(node: TfliteNode, steps: Array) -> Array:
    output = node.output_entry()
    return _fixed_point.saturated(steps + encoding_of(output).zero_point, dtype_of(output))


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
        below = rescale(
            x, before * np.float32(node.operator.accessor("LeakyReluOptions").Alpha()) / after
        )
    elif slope.itemsize > 1:
        raise Unsupported("PRELU with 16-bit slopes")
    else:
        before, of_slope, after = _scales(node, 2)
        below = rescale(x * _centred(node, 1, slope), before * of_slope / after)
    return _result(node, np.where(x < 0, below, rescale(x, before / after)))


def _mean(node: TfliteNode, x: Array, axes: Array) -> Array:
    before, after = map(float, _scales(node, 1))
    sums = np.asarray(_centred(node, 0, x).sum(tuple({at % x.ndim for at in axes.flat})))
    count = x.size // sums.size
    fraction, exponent = _fixed_point.multiplier(before / after)
    shift = min(count.bit_length() - 1, 32, 31 + int(exponent))
    steps = _fixed_point.times_multiplier(sums, (fraction << shift) // count, exponent - shift)
    return _result(node, steps)


def _fully_connected(node: TfliteNode, x: Array, w: Array, bias: Array | None = None) -> Array:
    rows = _centred(node, 0, x).reshape(-1, w.shape[1]).astype(np.float64)
    sums = (rows @ _centred(node, 1, w).T).astype(np.int64) + (0 if bias is None else bias)
    # Unlike its convolutions, LiteRT rescales this one in floating point.
    ratio = np.array(node.input_entry(1).scales) * node.input_entry(0).scales[0]
    steps = _fixed_point.round_half_away(sums * (ratio / node.output_entry().scales[0]))
    return _result(node, steps)


def _hard_swish(node: TfliteNode, x: Array) -> Array:
    """In 16 bits: the input at 128 times its resolution, times a gate from 0 to 1."""
    before, after = _scales(node, 1)
    fine, x = before / np.float32(128), _centred(node, 0, x) << 7
    to_gate, gate_exponent = map(int, _fixed_point.short_multiplier(fine / np.float32(3 / 32768)))
    to_output, exponent = map(int, _fixed_point.short_multiplier(fine / after))
    gate = np.clip(x << max(gate_exponent - 1, 0), -32768, 32767)
    gate = _fixed_point.times_fraction(gate, to_gate << 16) << (gate_exponent > 0)
    gate = _fixed_point.shift_right(np.clip(gate, -32768, 32767), max(-gate_exponent, 0))
    product = ((gate + 32768) >> 1) * _fixed_point.times_fraction(x, to_output << 16)
    return _result(
        node, _fixed_point.shift_right(np.sign(product) * (abs(product) >> 15), -exponent)
    )


def _softmax(node: TfliteNode, x: Array) -> Array | None:
    if x.itemsize > 1 or dtype_of(node.output_entry()).itemsize > 1:
        return None
    scale = node.operator.accessor("SoftmaxOptions").Beta() * node.input_entry(0).scales[0]
    return _result(node, _fixed_point.softmax(x, scale))


KERNELS: dict[str, Callable[..., Array | None]] = {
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
