"""TFLite operators on the reference executor, against LiteRT's reference kernels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.judges import assert_same, noise, run_tflite
from support.tflite_graphs import SHAPE, SHAPE_CASES, X, behind_a_custom_operator, looping
from support.tflite_models import window_model
from support.tflite_windows import TRANSPOSED, VARIANTS, windows
from tflite_builder import Model, options

import padtool


def assert_runs_as_litert(content, feeds):
    actual = list(padtool.run(content, feeds).values())
    assert_same(actual, run_tflite(content, feeds), tolerance=1e-5)


@given(windows([v for v in VARIANTS + TRANSPOSED if v[1] != "hybrid"]), st.integers(0, 3))
def test_windows(window, activation):
    op, dtype, size, kernel, strides, dilations = window
    out = [n * s for n, s in zip(size, strides, strict=True)] if "TRANSPOSE" in op else None
    model = window_model(op, size, kernel, strides, dilations, out=out, dtype=dtype)
    model.table.subgraphs[0].operators[0].builtinOptions.fusedActivationFunction = activation
    feeds = {"x": noise([1, *size, 2], dtype)}
    assert_runs_as_litert(model.pack(), feeds)
    assert_runs_as_litert(padtool.rewrite(model.pack()).model, feeds)


def one_operator(op, operands, table, outputs=1, before=(), after=()):
    model = Model()
    graph = model.subgraph()
    x = graph.input("x", SHAPE, *before)
    inputs = []
    for at, operand in enumerate(operands):
        values, *encoding = operand if isinstance(operand, tuple) else (operand,)
        encoding = encoding or [getattr(values, "dtype", "int32")]
        inputs.append(x if operand is X else graph.constant(f"c{at}", values, *encoding))
    results = [graph.tensor(f"y{at}", [None], *after) for at in range(outputs)]
    graph.operator(op, inputs, *results, options=table)
    graph.output(*results)
    return model.pack()


SLOPES = noise([4]) / 7
FLOAT_CASES = [
    *(
        (op, [X], None, 1)
        for op in ("ELU", "HARD_SWISH", "LOGISTIC", "LOG_SOFTMAX", "RELU6", "TANH")
    ),
    *((op, [X, SLOPES], None, 1) for op in ("MAXIMUM", "PRELU", "SQUARED_DIFFERENCE")),
    ("GELU", [X], options("Gelu"), 1),
    ("GELU", [X], options("Gelu", approximate=True), 1),
    ("L2_NORMALIZATION", [X], options("L2Norm"), 1),
    ("SOFTMAX", [X], options("Softmax", beta=0.5), 1),
    ("SUB", [X, SLOPES], options("Sub", fusedActivationFunction=1), 1),
]


@pytest.mark.parametrize("case", SHAPE_CASES + FLOAT_CASES, ids=lambda case: case[0])
def test_float_operators(case):
    assert_runs_as_litert(one_operator(*case), {"x": noise(SHAPE)})


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
@pytest.mark.parametrize("op", ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
@pytest.mark.parametrize("fields", [{}, {"alignCorners": True}, {"halfPixelCenters": True}])
def test_resize(dtype, op, fields):
    table = options(op.title().replace("_", ""), **fields)
    encoding = (dtype,) if dtype == "float32" else (dtype, 0.5, 3)
    size = [11, 15] if "alignCorners" in fields else [12, 4]
    content = one_operator(op, [X, size], table, before=encoding, after=encoding)
    assert_runs_as_litert(content, {"x": noise(SHAPE, dtype)})


@pytest.mark.parametrize(
    "op",
    [
        "ADD",
        "SUB",
        "MUL",
        "PRELU",
        "LEAKY_RELU",
        "RELU",
        "RELU6",
        "QUANTIZE",
        "HARD_SWISH",
        "MEAN",
        "FULLY_CONNECTED",
        "SOFTMAX",
        "LOGISTIC",
        "TANH",
    ],
)
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("seed", range(4))
def test_quantised_operators_are_bit_exact(op, dtype, seed):
    rng, lowest = np.random.default_rng(seed), np.iinfo(dtype).min
    before, other, after = (
        (dtype, rng.uniform(0.01, 0.2), lowest + int(rng.integers(256))) for _ in range(3)
    )
    operands, table = [X], None
    if op in ("ADD", "SUB", "MUL", "PRELU"):
        operands = [X, (noise(SHAPE[1:], dtype, seed=1), *other)]
        table = None if op == "PRELU" else options(op.title(), fusedActivationFunction=seed)
    elif op == "MEAN":
        operands, table = [X, [1, 2]], options("Reducer", keepDims=seed % 2)
    elif op == "FULLY_CONNECTED":
        weights = noise([9, 32], dtype, seed=1), dtype, 0.001, lowest + 128
        operands, table = [X, weights], options("FullyConnected")
    elif op == "LEAKY_RELU":
        table = options("LeakyRelu", alpha=0.3)
    elif op in ("SOFTMAX", "LOGISTIC"):
        after, table = (dtype, 1 / 256, lowest), options("Softmax", beta=1.0)
    elif op == "TANH":
        after = dtype, 1 / 128, lowest + 128
    content = one_operator(op, operands, table, before=before, after=after)
    assert_runs_as_litert(content, {"x": noise(SHAPE, dtype)})


def test_while():
    assert_runs_as_litert(looping(stride=1), {"x": noise([1, 10, 10, 2])})


def test_a_missing_operator_is_named():
    with pytest.raises(padtool.PadtoolError, match=r"custom.*lacks the operator CUSTOM:Acme"):
        padtool.run(behind_a_custom_operator(8), {"x": noise([1, 8, 8, 2])})
