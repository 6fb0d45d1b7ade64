"""The random operators of ONNX, on the draws of a run."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike
from onnx import helper

from padtool._formats.onnx.graph import OnnxNode
from padtool._graph.values import Array, cells_of
from padtool._run.executor import Arrays, by_position
from padtool._run.runs import Trace

_ALWAYS = (
    *("Bernoulli", "Multinomial"),
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
)


def is_random(node: OnnxNode, operands: Arrays) -> bool:
    if node.type.name == "Dropout":
        return bool(by_position(operands).get(2, False))
    return node.type.name in _ALWAYS


def run(node: OnnxNode, operands: Arrays, trace: Trace) -> Arrays:
    name, options, given = node.type.name, node.attributes, by_position(operands)
    # The seed is an integer in Dropout, and a float elsewhere.
    seed = hash(helper.get_attribute_value(options["seed"])) if "seed" in options else 0

    def typed(y: Array, default: DTypeLike) -> Arrays:
        code = options.integer("dtype")
        return [np.asarray(y).astype(helper.tensor_dtype_to_np_dtype(code) if code else default)]

    if name == "Multinomial":
        samples = options.integer("sample_size", 1)
        trace.budget.check_room(cells_of((len(given[0]), samples)))
        return typed(trace.draws.classes(given[0], samples, seed), np.int32)
    shape = given[0].shape if given else options.integers("shape")
    dtype = given[0].dtype if given else np.float32
    trace.budget.check_room(cells_of(shape))
    if name.startswith("RandomNormal"):
        y = trace.draws.normal(shape, seed) * options.number("scale", 1)
        return typed(y + options.number("mean", 0), dtype)
    drawn = trace.draws.uniform(shape, seed)
    if name == "Bernoulli":
        return typed(drawn < given[0], dtype)
    if name == "Dropout":
        ratio = float(given.get(1, 0.5))
        kept = np.asarray(drawn >= ratio)
        return [*typed(given[0] * kept / (1 - ratio), dtype), kept]
    low, high = options.number("low", 0), options.number("high", 1)
    return typed(low + drawn * (high - low), dtype)
