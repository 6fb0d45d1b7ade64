"""Single TFLite operators with every option that the executor covers, to compare with LiteRT."""

import itertools
from typing import NamedTuple

import numpy as np
from tflite_builder import Model, options

import padtool
from support.judges import run_tflite

_RANDOM = np.random.default_rng(0)


class Quantised(NamedTuple):
    """The arguments of `Subgraph.constant`."""

    values: np.ndarray
    dtype: str
    scale: float | list[float]
    zero_point: int = 0
    axis: int = 0


class Case(NamedTuple):
    """The first operand that is not a list is the model's input, and the others are stored."""

    op: str
    operands: list
    table: str | None = None
    fields: dict | None = None
    result: tuple | None = None
    """The type and quantisation of the outputs. By default, those of the input."""
    outputs: int = 1

    def __str__(self):
        kinds = (str(x.dtype) for x in self.operands if hasattr(x, "dtype"))
        return " ".join([self.op, *kinds, *(f"{k}={n}" for k, n in (self.fields or {}).items())])

    def built(self):
        model, feeds, inputs, result = Model(), {}, [], self.result
        graph = model.subgraph()
        for at, operand in enumerate(self.operands):
            if operand is None or isinstance(operand, list | int):
                inputs.append(-1 if operand is None else graph.constant(f"c{at}", operand))
                continue
            values, *encoding = operand if isinstance(operand, tuple) else (operand, operand.dtype)
            if feeds or (self.op, at) == ("TRANSPOSE_CONV", 1):
                inputs.append(graph.constant(f"c{at}", values, *encoding))
            else:
                inputs.append(graph.input("x", values.shape, *encoding))
                feeds, result = {"x": values}, result or encoding
        # LiteRT checks the number of scales against the stored shape.
        shape = feeds["x"].shape if self.op == "QUANTIZE" else [None]
        outputs = [graph.tensor(f"y{at}", shape, *result) for at in range(self.outputs)]
        table = options(self.table, **(self.fields or {})) if self.table else None
        graph.operator(self.op, inputs, *outputs, options=table)
        graph.output(*outputs)
        if self.op == "BROADCAST_TO":
            model.table.operatorCodes[0].version = 2
        return model.pack(), feeds


def assert_agrees(case):
    content, feeds = case.built()
    expected = run_tflite(content, feeds)
    for got, wanted in zip(padtool.run(content, feeds).values(), expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind == "f":
            tolerance = 2e-5 * np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        else:
            # LiteRT's 16-bit functions interpolate in tables.
            tolerance = {"int8": 1, "uint8": 1, "int16": 16}.get(wanted.dtype.name, 0)
        np.testing.assert_allclose(got.astype(float), wanted.astype(float), 0, tolerance)


def f(*shape):
    return np.asarray(_RANDOM.standard_normal(shape), np.float32)


def q(x, dtype, scale=0.03, shift=5):
    """About the same real numbers."""
    if dtype == "float32":
        return x
    scale, zero = (
        (scale / 128, 0) if dtype == "int16" else (scale, shift + 128 * (dtype == "uint8"))
    )
    limits = np.iinfo(dtype)
    values = np.clip(np.rint(x / scale) + zero, limits.min, limits.max).astype(dtype)
    return Quantised(values, dtype, scale, zero)


def weights(*shape, axis=None):
    values = _RANDOM.integers(-127, 128, shape).astype("int8")
    scale = 0.004 if axis is None else _RANDOM.uniform(0.002, 0.006, shape[axis]).tolist()
    return Quantised(values, "int8", scale, 0, axis or 0)


def cases(ops, operands, table=None, result=None, outputs=1, **choices):
    """Every combination. A tuple lists an option's values. The table "*" is named like `op`."""
    lists = [each if isinstance(each, tuple) else (each,) for each in choices.values()]
    for op, values in itertools.product(ops.split(), itertools.product(*lists)):
        name = op.title().replace("_", "") if table == "*" else table
        yield Case(op, operands, name, dict(zip(choices, values, strict=True)), result, outputs)


X, Y = f(2, 4, 6, 4), f(6, 4)
N, M = (X * 9).astype("int32"), np.int32([3, -2, 5, -4])
BOTH, FUSED, BOOL = (False, True), (0, 1, 2, 3), ("bool",)
TYPES = "float32", "int8", "uint8", "int16"
COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"


def _plain():
    yield from cases("CEIL COS ELU FLOOR LOG NEG ROUND RSQRT SIGN SIN SQRT SQUARE ZEROS_LIKE", [X])
    yield from cases("ROUND", [np.float32([0.5, 1.5, -2.5])])
    yield from cases("ABS NEG SIGN", [N])
    for pair in ([X, Y], [N, M]):
        yield from cases("FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM SQUARED_DIFFERENCE", pair)
        yield from cases("ADD SUB MUL DIV", pair, "*", fusedActivationFunction=FUSED)
        yield from cases(COMPARISONS, pair, result=BOOL)
        yield from cases("POW", [pair[0], abs(pair[1])])
        yield from cases("ADD_N", [pair[0]] * 3)
        yield from cases("MEAN SUM REDUCE_PROD", [pair[0], [1]], "Reducer")
        yield from cases("CUMSUM", [pair[0], -2], "*", exclusive=BOTH, reverse=BOTH)
        yield from cases("SELECT SELECT_V2", [X > 0, pair[0], -pair[0]], result=(pair[0].dtype,))
    yield from cases("SELECT", [f(4) > 0, f(4, 4), f(4, 4)], result=("float32",))
    yield from cases("LOGICAL_AND LOGICAL_OR", [X > 0, Y > 0])
    yield from cases("LOGICAL_NOT", [X > 0])
    yield from cases("REDUCE_ALL REDUCE_ANY", [X > 0, [0, -1]], "Reducer", keepDims=BOTH)
    for dtype in ("int32", "int8", "bool", "float16", "int64"):
        yield from cases("CAST", [X * 9], result=(dtype,))
    yield from cases("CAST", [q(X, "int8")], result=("float32",))
    yield from cases("SHAPE", [X], "*", ("int64",), outType=4)
    yield from cases("DEQUANTIZE", [X.astype("float16")], result=("float32",))
    yield from cases("DEQUANTIZE", [weights(3, 4, axis=1)], result=("float32",))
    yield from cases("CONCATENATION", [q(X, "uint8"), q(X, "uint8", 0.02)], "*", axis=1)
    yield from cases("QUANTIZE", [Y], result=("int8", [0.01, 0.02, 0.04, 0.08], 0, 1))
    yield from cases("BROADCAST_TO", [Y, [2, 6, 4]])


def _in_type(dtype):
    x, y, small = q(X, dtype), q(Y, dtype, 0.02, -9), dtype != "int16"
    other, same = (None, y) if dtype == "float32" else (q(Y, dtype, 0.05, 3)[1:], q(Y, dtype))
    yield from cases("ADD SUB MUL", [x, y], "*", other, fusedActivationFunction=FUSED)
    yield from cases("RELU RELU6", [x], result=other)
    yield from cases("RELU_0_TO_1 RELU_N1_TO_1 HARD_SWISH ELU ABS EXP", [x], result=other)
    yield from cases("LEAKY_RELU", [x], "*", other, alpha=(0.0, 0.3, 2.0, -0.5))
    yield from cases("GELU", [x], "*", other, approximate=BOTH)
    yield from cases("MAXIMUM MINIMUM", [x, same])
    yield from cases("MAXIMUM MINIMUM SQUARED_DIFFERENCE", [x, y], result=other)
    yield from cases("PRELU", [x, y if small else q(Y, "int8")], result=other)
    yield from cases("DIV", [x, q(abs(Y) + 1, dtype)], "*", other, fusedActivationFunction=FUSED)
    yield from cases(COMPARISONS, [x, y], result=BOOL)
    yield from cases("ARG_MAX ARG_MIN", [x, [-2]], "*", ("int32",), outputType=2)
    for axes in ([1, 2], [-1, 3], []):
        yield from cases("MEAN SUM", [x, axes], "Reducer", other, keepDims=BOTH)
        yield from cases("REDUCE_MAX REDUCE_MIN", [x, axes], "Reducer", keepDims=BOTH)
    yield from cases("REDUCE_PROD", [x, [0]], "Reducer", other)
    low = np.iinfo(dtype).min if other else 0
    unit = other and ((dtype, 1 / 256, low) if small else (dtype, 1 / 32768, 0))
    signed = other and ((dtype, 1 / 128, low + 128) if small else unit)
    yield from cases("SOFTMAX", [x], "*", unit, beta=(1.0, 0.3))
    yield from cases("LOGISTIC", [x], result=unit)
    yield from cases("TANH", [x], result=signed)
    yield from cases("L2_NORMALIZATION", [x], "L2Norm", signed)
    yield from cases("LOG_SOFTMAX", [x], result=other and (dtype, 1 / 16, low + 255))
    for target in TYPES[1:] if small else ("int8", "int16"):
        yield from cases("QUANTIZE", [x], result=q(Y, target, 0.05)[1:])
    yield from cases("DEQUANTIZE", [x], result=("float32",))
    yield from cases("CONCATENATION", [x, x], "*", axis=(0, -1))
    yield from cases(
        "BATCH_MATMUL",
        [q(f(2, 4, 4), dtype), q(f(4, 4), dtype, 0.02, 0)],
        "BatchMatMul",
        other,
        adjX=BOTH,
        adjY=BOTH,
    )
    for size in ([7, 9], [3, 2], [1, 18]):
        for flags in ({}, {"alignCorners": True}, {"halfPixelCenters": True}):
            yield from cases("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", [x, size], "*", **flags)
    yield from cases(
        "RESIZE_NEAREST_NEIGHBOR", [x, [7, 9]], "*", alignCorners=True, halfPixelCenters=True
    )
    pads = [[0, 0], [1, 3], [2, 0], [0, 1]]
    yield from cases("PAD", [x, pads])
    yield from cases("PADV2", [x, pads, q(np.float32([0.7]), dtype)])
    yield from cases("MIRROR_PAD", [x, pads], "*", mode=(0, 1))
    yield from cases("SPACE_TO_BATCH_ND", [x, [2, 2], [[1, 1], [0, 2]]])
    yield from cases("SPACE_TO_BATCH_ND", [q(X[0], dtype), [2], [[1, 1]]])
    yield from cases("BATCH_TO_SPACE_ND", [q(X[0], dtype), [2], [[1, 2]]])
    yield from cases(
        "MAX_POOL_2D AVERAGE_POOL_2D L2_POOL_2D",
        [x],
        "Pool2D",
        **{"strideW": 2, "strideH": 1, "filterWidth": 3, "filterHeight": 2},
        padding=(0, 1),
        fusedActivationFunction=FUSED,
    )


def _moving():
    bounds = [X, [1, -9, 5], [2, 3, 0], [1, 2, -2]]
    yield from cases(
        "STRIDED_SLICE", bounds, "*", beginMask=(0, 5), endMask=(0, 6), shrinkAxisMask=(0, 1)
    )
    yield from cases("STRIDED_SLICE", bounds, "*", ellipsisMask=(0, 2), newAxisMask=(0, 1, 4))
    for start, end in itertools.product((-99, -1, 2, 99), (-99, -2, 99)):
        yield from cases("STRIDED_SLICE", [Y, [start], [end], [-1]], "*")
    yield from cases("GATHER", [X, [[1, 0]]], "*", axis=(0, -1))
    yield from cases("REVERSE_V2", [X, [1, 2]])
    yield from cases("TRANSPOSE", [X, [0, -1, 1, 2]])
    yield from cases("PACK", [X, -X], "*", valuesCount=2, axis=(0, -1))
    yield from cases("UNPACK", [X], "*", outputs=4, num=4, axis=(1, -1))
    yield from cases("SPLIT", [-1, X], "*", outputs=2, numSplits=2)


def _weighted():
    """Float data with integer weights make a hybrid operator."""
    steps = {"strideW": 2, "strideH": 1, "padding": 0, "fusedActivationFunction": (0, 2)}
    dilated = steps | {"dilationWFactor": 1, "dilationHFactor": (1, 2)}
    for dtype, is_per_channel in itertools.product(("float32", "int8", "int16"), BOTH):
        x, axis = q(X + np.float32([[[[0]]], [[[1]]]]), dtype), 0 if is_per_channel else None
        result = None if dtype == "float32" else q(Y, dtype, 0.05, 3)[1:]

        def bias(w, x=x, dtype=dtype):
            if dtype == "float32":
                return f(8)
            kind = "int32" if dtype == "int8" else "int64"
            return Quantised(
                (f(8) * 999).astype(kind), kind, (np.array(w.scale) * x.scale).tolist()
            )

        for w in (weights(8, 2, 3, 4, axis=axis), weights(8, 2, 3, 2, axis=0)):
            yield from cases("CONV_2D", [x, w, bias(w)], "Conv2D", result, **dilated)
        # A hybrid depthwise convolution of LiteRT reads a scale for each channel.
        w = weights(1, 2, 3, 8, axis=3 if is_per_channel or dtype == "float32" else None)
        yield from cases(
            "DEPTHWISE_CONV_2D",
            [x, w, bias(w)],
            "DepthwiseConv2D",
            result,
            depthMultiplier=2,
            **dilated,
        )
        w = weights(8, 2, 3, 4)._replace(scale=[0.004] * 8)
        yield from cases("CONV_2D", [x, w, bias(w)], "Conv2D", result, **steps)
        w = weights(8, 2, 3, 4, axis=axis)
        yield from cases("TRANSPOSE_CONV", [[2, 4, 12, 8], w, x, bias(w)], "*", result, **steps)
        w = weights(8, 4, axis=axis)
        for more in (None, bias(w)):
            yield from cases(
                "FULLY_CONNECTED",
                [x, w, more],
                "*",
                result,
                keepNumDims=BOTH,
                asymmetricQuantizeInputs=BOTH,
                fusedActivationFunction=(0, 2),
            )
    yield from cases(
        "BATCH_MATMUL",
        [f(2, 4, 4), weights(4, 4)],
        "BatchMatMul",
        adjX=BOTH,
        adjY=BOTH,
        asymmetricQuantizeInputs=BOTH,
    )


# LiteRT has no kernel of these operators for this type.
_LACKING = {
    "float32": "DEQUANTIZE",
    "int8": "L2_POOL_2D",
    "uint8": "ABS BATCH_MATMUL ELU EXP L2_POOL_2D REDUCE_PROD SQUARED_DIFFERENCE",
    "int16": """ARG_MAX ARG_MIN ELU HARD_SWISH L2_NORMALIZATION L2_POOL_2D LOG_SOFTMAX RELU_0_TO_1
        RELU_N1_TO_1 SQUARED_DIFFERENCE""",
}
CASES = [
    *_plain(),
    *(
        case
        for dtype in TYPES
        for case in _in_type(dtype)
        if case.op not in _LACKING[dtype].split()
    ),
    *_moving(),
    *_weighted(),
]
