"""Runs a TFLite window operator on `padtool.ops`."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from padtool import ops
from padtool._analysis.sites import WindowSite
from padtool._core.errors import Unsupported
from padtool._formats.tflite.arrays import (
    activated,
    dtype_of,
    encoding_of,
    is_hybrid,
    is_quantised,
    real,
    run_time_steps,
)
from padtool._formats.tflite.graph import TfliteNode, tflite_node
from padtool._formats.tflite.operators import WINDOWS
from padtool._graph.values import Array
from padtool._run.runs import SiteRun, Trace
from padtool._run.tflite import coverage
from padtool.ops._arguments import keywords_of
from padtool.ops._quantized import requantized


def _filter(node: TfliteNode, w: Array) -> Array:
    """In the order of axes that `padtool.ops` takes."""
    operator = WINDOWS[node.op_name]
    wanted = ("IO" if operator.kind == "conv_transpose" else "OI") + operator.axes
    return w.transpose([operator.filter_layout.replace("1", "I").index(axis) for axis in wanted])


def _bias_position(node: TfliteNode) -> int:
    return 3 if WINDOWS[node.op_name].kind == "conv_transpose" else 2


def parameters(node: TfliteNode, given: Mapping[int, Array]) -> SiteRun:
    if not WINDOWS[node.op_name].filter_layout:
        return SiteRun()
    w, bias = (
        real(node.input_entry(at), given[at]) if at in given else None
        for at in (1, _bias_position(node))
    )
    return SiteRun(None if w is None else _filter(node, w), bias)


def run(site: WindowSite, x: Array, given: Mapping[int, Array], trace: Trace) -> Array:
    node, kernel = tflite_node(site.node), site.window.kernel
    coverage.check(node)
    output, window = node.output_entry(), keywords_of(site.window.resolved(x.shape[2:]))
    if site.layer.op.weights:
        y = _conv(site, x, given)
    elif site.kind == "max_pool":
        y = ops.max_pool(x, kernel, **window)
    elif site.kind == "lp_pool":
        if x.dtype.kind != "f":
            raise Unsupported("L2_POOL_2D on integers")
        y = np.sqrt(ops.average_pool(x * x, kernel, **window))
    elif is_quantised(output):
        y = ops.quantized_average_pool(x, kernel, rounding="litert", **window)
    else:
        y = ops.average_pool(x, kernel, **window)
    y = trace.record_output(node.key, y, lambda: encoding_of(output))
    options = node.operator.accessor(WINDOWS[node.op_name].options)
    return activated(output, y, options.FusedActivationFunction())


def _conv(site: WindowSite, x: Array, given: Mapping[int, Array]) -> Array:
    node, window = tflite_node(site.node), keywords_of(site.window.resolved(x.shape[2:]))
    data, weights = node.input_entry(site.layer.op.data), node.input_entry(1)
    function = ops.conv_transpose if site.kind == "conv_transpose" else ops.conv
    w, bias = _filter(node, given[1]), given.get(_bias_position(node))
    if site.kind == "conv":
        window["groups"] = max(x.shape[1] // w.shape[1], 1)
    if is_hybrid(data, weights):
        is_plain = node.op_name == "CONV_2D" and window["groups"] == 1
        is_asymmetric = not is_plain or len(set(weights.scales)) > 1
        steps, scale = run_time_steps(x, tuple(range(1, x.ndim)), is_asymmetric)
        by_channel = -1, *[1] * (x.ndim - 2)
        y = function(steps, w.astype(steps.dtype), **window) * scale
        y *= np.reshape(weights.scales, by_channel)
        return (y if bias is None else y + bias.reshape(by_channel)).astype(np.float32)
    if not is_quantised(data):
        return function(x, _filter(node, real(weights, given[1])), bias, **window)
    centred = x.astype(np.int64) - encoding_of(data).zero_point
    sums = function(centred, w.astype(np.int64) - encoding_of(weights).zero_point, bias, **window)
    output = node.output_entry()
    scales = data.scales, weights.scales, output.scales
    zero_point = encoding_of(output).zero_point
    y = requantized(np.moveaxis(sums, 1, -1), scales, zero_point, "litert", dtype_of(output))
    return np.moveaxis(y, -1, 1)
