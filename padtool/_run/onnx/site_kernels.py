"""Runs an ONNX window operator on `padtool.ops`, as the operator text defines it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import numpy as np
from onnx import helper

from padtool import ops
from padtool._analysis.sites import WindowSite
from padtool._core.errors import Unsupported
from padtool._core.geometry import PadDim
from padtool._formats.onnx.graph import OnnxNode, onnx_node
from padtool._graph import operators
from padtool._graph.values import Array, Encoding
from padtool._run.executor import Arrays, by_position
from padtool._run.onnx import coverage
from padtool._run.runs import SiteRun, Trace
from padtool.ops._arguments import keywords_of

_Given = Mapping[int, Array]
_NO_ZERO_POINT = np.zeros((), np.uint8)


def parameters(name: str, op: operators.Window, operands: Arrays) -> SiteRun:
    given = by_position(operands)
    if not op.weights or op.weights.at not in given:
        return SiteRun()
    w = given[op.weights.at]
    if name == "ConvInteger":
        return SiteRun(_centred(w, given.get(3)))
    if name != "QLinearConv":
        return SiteRun(w, given.get(2))
    if 1 not in given or 4 not in given:
        return SiteRun()
    x_scale, w_scale, bias = given[1], given[4], given.get(8)
    weights = _centred(w, given.get(5)) * _by_channel(w_scale, w)
    return SiteRun(weights, None if bias is None else bias * (x_scale * w_scale).ravel())


def _by_channel(numbers: Array, w: Array) -> Array:
    return numbers.reshape(-1, *[1] * (w.ndim - 1))


def _centred(w: Array, zero_point: Array | None) -> Array:
    return w.astype(np.float32) - (0 if zero_point is None else _by_channel(zero_point, w))


def run(site: WindowSite, x: Array, operands: Arrays, trace: Trace) -> Arrays:
    node, given, dtype = onnx_node(site.node), by_position(operands), x.dtype
    coverage.check(node, is_site=True)
    # Half precision is computed in float32 and rounded once, so that no sum overflows.
    if dtype.kind == "V" or dtype == np.float16:
        x = x.astype(np.float32)
    y, *more = _pool(site, x, given) if site.kind.endswith("pool") else [_conv(site, x, given)]
    y = trace.record_output(node.key, y, lambda: _encoding(node.op_name, given))
    if node.op_name == "FusedConv":
        y = _activated(node, y + given[3] if 3 in given else y)
    return [y.astype(dtype, copy=False) if y.dtype.kind == "f" else y, *more]


def _conv(site: WindowSite, x: Array, given: _Given) -> Array:
    window = keywords_of(site.window.resolved(x.shape[2:]))
    window["groups"] = onnx_node(site.node).attributes.integer("group", 1)
    if site.op_name == "ConvInteger":
        x_zero, w_zero = (given.get(at, _NO_ZERO_POINT) for at in (2, 3))
        sums = ops.conv_integer(x, given[1], x_zero_point=x_zero, w_zero_point=w_zero, **window)
        return sums.astype(np.int32)
    if site.op_name == "QLinearConv":
        return ops.quantized_conv(
            x,
            given[3],
            given.get(8),
            scales=(given[1], given[4], given[6]),
            zero_points=(given[2], given[5], given[7]),
            dtype=given[7].dtype,
            **window,
        )
    w = given[1].astype(x.dtype, copy=False)
    bias = given[2].astype(x.dtype, copy=False) if 2 in given else None
    return (ops.conv_transpose if site.kind == "conv_transpose" else ops.conv)(x, w, bias, **window)


def _pool(site: WindowSite, x: Array, given: _Given) -> list[Array]:
    node, kernel = onnx_node(site.node), site.window.kernel
    window = keywords_of(site.window.resolved(x.shape[2:]))
    if site.spelling == "valid":
        window.pop("ceil_mode", None)
    if site.kind == "lp_pool":
        p = node.attributes.get("p")
        return [ops.lp_pool(x, kernel, p=helper.get_attribute_value(p) if p else 2, **window)]
    if site.kind == "average_pool":
        average = partial(ops.average_pool)
        if site.layer.op.zero_point:
            zero_points = given.get(2, _NO_ZERO_POINT), given.get(4, _NO_ZERO_POINT)
            scales = given[1], given[3]
            # onnxruntime's own pool also counts what `ceil_mode` adds behind the end pad.
            if window.pop("ceil_mode", None):
                axes = site.window.resolved(x.shape[2:]).over(x.shape[2:])
                window["padding"] = PadDim.from_pairs(
                    (a.span(n).begin, a.reach(n)) for a, n in axes
                )
            average = partial(ops.quantized_average_pool, scales=scales, zero_points=zero_points)
        return [average(x, kernel, count_include_pad=site.layer.op.counts_pads, **window)]
    if not any(node.outputs[1:]):
        return [ops.max_pool(x, kernel, **window)]
    y, indices = ops.max_pool(x, kernel, return_indices=True, **window)
    if node.attributes.integer("storage_order"):
        image, channel, *cell = np.unravel_index(np.maximum(indices, 0), x.shape)
        indices = np.ravel_multi_index((image, channel, *cell[::-1]), x.shape[:2] + x.shape[:1:-1])
    return [y, indices]


def _encoding(name: str, given: _Given) -> Encoding:
    if "QLinear" not in name:
        return Encoding()
    at = 6 if name.endswith("Conv") else 3
    return Encoding(given[at].item(), given.get(at + 1, _NO_ZERO_POINT).item())


def _activated(node: OnnxNode, y: Array) -> Array:
    numbers = node.attributes.numbers("activation_params")
    match node.attributes.string("activation"):
        case "":
            return y
        case "Relu":
            y = np.maximum(y, 0)
        case "Clip":
            y = np.clip(y, numbers[0], numbers[1])
        case "LeakyRelu":
            y = np.where(y < 0, y * numbers[0], y)
        case "HardSigmoid":
            y = np.clip(y * numbers[0] + numbers[1], 0, 1)
        case "Sigmoid":
            y = 1 / (1 + np.exp(-y))
        case "Tanh":
            y = np.tanh(y)
        case other:
            raise Unsupported(f"the fused activation {other}")
    return y
