"""The executor computes a TFLite operator as LiteRT does, or says that it cannot."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from support.judges import run_tflite
from support.tflite_cases import CASES, Case, M, N, X, Y, assert_agrees, f, q, weights
from tflite_builder import Model

import padtool


@pytest.mark.parametrize("op", sorted({case.op for case in CASES}))
def test_an_operator_agrees_with_litert(op):
    for case in (case for case in CASES if case.op == op):
        try:
            assert_agrees(case)
        except AssertionError as error:
            raise AssertionError(str(case)) from error


BOTH_FLAGS = {"alignCorners": True, "halfPixelCenters": True}
POOL = {"strideW": 1, "strideH": 1, "filterWidth": 2, "filterHeight": 2}


@pytest.mark.parametrize(
    "case",
    [
        Case("BATCH_TO_SPACE_ND", [X, [2, 2], [[0, 0], [0, 0]]]),
        Case("BATCH_TO_SPACE_ND", [X, [2, 1], [[-1, 0], [0, 0]]]),
        Case("CONCATENATION", [q(X, "int8"), q(X, "int8", 0.02)], "Concatenation"),
        Case("DIV", [N, 0 * M], "Div"),
        Case("FLOOR_DIV", [N, 0 * M]),
        Case("FLOOR_MOD", [N, 0 * M]),
        Case("FULLY_CONNECTED", [Y, f(3, 4), f(1)], "FullyConnected"),
        Case("GATHER", [X, [-1]], "Gather"),
        Case("L2_POOL_2D", [q(X, "int8")], "Pool2D", POOL),
        Case("MEAN", [X, [5]], "Reducer"),
        Case("RESHAPE", [X, [-2, 4]]),
        Case("RESIZE_BILINEAR", [X, [7, 9]], "ResizeBilinear", BOTH_FLAGS),
        Case("SELECT", [f(4) > 0, Y, Y], result=("float32",)),
        Case("SLICE", [Y, [4, 0], [3, 4]]),
        Case("SPACE_TO_BATCH_ND", [X, [3, 2], [[0, 0], [0, 0]]]),
        Case("SPLIT", [0, Y], "Split", {"numSplits": 4}, outputs=4),
        Case("SPLIT_V", [Y, [2, 3], 0], "SplitV", {"numSplits": 2}, outputs=2),
        Case("SQUEEZE", [Y], "Squeeze", {"squeezeDims": [0]}),
        Case("TILE", [Y, [2]]),
    ],
    ids=str,
)
def test_what_fails_in_litert_gives_no_numbers(case):
    with pytest.raises((RuntimeError, ValueError)):
        run_tflite(*case.built())
    with pytest.raises(padtool.PadtoolError):
        padtool.run(*case.built())


DENSE = [Y, weights(3, 4)]


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (Case("FULLY_CONNECTED", DENSE, "FullyConnected", {"weightsFormat": 1}), "shuffled"),
        (Case("FULLY_CONNECTED", DENSE, "FullyConnected", {"quantSpec": [1]}), "an option of"),
        (Case("FULLY_CONNECTED", [Y, q(Y, "uint8")], "FullyConnected"), "symmetric int8"),
        (Case("ADD", [X, X], "Add", {"fusedActivationFunction": 4}), "fused activation 4"),
        (Case("PRELU", [q(X, "int16"), q(Y, "int16")]), "16-bit slopes"),
        (Case("GATHER", [Y, [[0]] * 6], "Gather", {"axis": 1, "batchDims": 1}), "form of GATHER"),
        (Case("STRIDED_SLICE", [Y, [1], [2], [1]], "StridedSlice", {"offset": True}), "STRIDED"),
    ],
    ids=str,
)
def test_what_is_not_covered_is_named(case, words):
    with pytest.raises(padtool.PadtoolError, match=f"lacks .*{words}"):
        padtool.run(*case.built())


def test_blockwise_quantisation_is_named():
    content, feeds = Case("FULLY_CONNECTED", DENSE, "FullyConnected").built()
    model = Model()
    model.table = schema.ModelT.InitFromPackedBuf(np.frombuffer(content, np.uint8), 0)
    quantisation = model.table.subgraphs[0].tensors[1].quantization
    quantisation.detailsType = schema.QuantizationDetails.BlockwiseQuantization
    quantisation.details = schema.BlockwiseQuantizationT(blockSize=2)
    with pytest.raises(padtool.PadtoolError, match="blockwise or custom quantisation of 'c1'"):
        padtool.run(model.pack(), feeds)
