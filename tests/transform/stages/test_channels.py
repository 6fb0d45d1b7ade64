"""Single operators in tiles of one cell, which also cut their channels."""

import numpy as np
import pytest
from support import operator_cases, tflite_cases
from support.staged_runs import check_operator_case

FLOATS = np.random.default_rng(0).normal(size=(2, 4, 6, 4)).astype("float32")
POOL = {"strideW": 2, "strideH": 1, "filterWidth": 3, "filterHeight": 2, "padding": 0}
# The mean of many of its windows lies half way between two steps.
BYTES = np.random.default_rng(0).integers(0, 256, (1, 8, 4, 4), "uint8")
ENCODING = np.float32(0.1), np.uint8(3)
CASES = [
    tflite_cases.Case("MAX_POOL_2D", [tflite_cases.q(FLOATS, "int8")], "Pool2D", POOL),
    tflite_cases.Case("MEAN", [tflite_cases.q(FLOATS, "int8"), [1]], "Reducer", {"keepDims": True}),
    operator_cases.Case(
        "com.microsoft.FusedConv",
        19,
        [FLOATS, FLOATS[0, :, :4, :1, None], FLOATS[0, 0, 0], FLOATS[::-1].copy()],
        {"activation": "Tanh"},
    ),
    operator_cases.Case(
        "com.microsoft.QLinearAveragePool",
        19,
        [BYTES, *ENCODING, *ENCODING],
        {"kernel_shape": [2, 3]},
    ),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.op)
def test_the_smallest_tiles_give_the_whole_result(case):
    check_operator_case(case)
