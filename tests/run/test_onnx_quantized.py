"""onnxruntime's own quantised operators, against onnxruntime."""

import numpy as np
import pytest
from support.judges import noise, run_onnx
from support.onnx_models import model, node

import padtool

X, OTHER, OUT = ["x", "sx", "zx"], ["b", "sb", "zb"], ["sy", "zy"]
MATRIX, IMAGE = (6, 6), (1, 2, 6, 6)
OPERATORS = {
    "QLinearAdd": ([*X, *OTHER, *OUT], {}, IMAGE),
    "QLinearMul": ([*X, *OTHER, *OUT], {}, IMAGE),
    "QLinearConcat": ([*OUT, *X, *OTHER], {"axis": 1}, IMAGE),
    "QLinearGlobalAveragePool": ([*X, "fine", "zy"], {}, IMAGE),
    "QLinearAveragePool": ([*X, *OUT], {"kernel_shape": [3, 3], "pads": [1, 0, 1, 2]}, IMAGE),
    "QLinearLeakyRelu": ([*X, *OUT], {"alpha": 0.25}, IMAGE),
    "QLinearSigmoid": ([*X, "fine", "zy"], {}, IMAGE),
    "QLinearSoftmax": ([*X, "fine", "lowest"], {"axis": 1, "opset": 13}, IMAGE),
    "QLinearWhere": (["mask", *X, *OTHER, *OUT], {}, IMAGE),
    "QGemm": ([*X, *OTHER, "bias", *OUT], {"transB": 1, "alpha": 0.5}, MATRIX),
}


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("op", OPERATORS)
def test_an_operator_is_within_one_step(op, dtype):
    inputs, attributes, shape = OPERATORS[op]
    low = np.iinfo(dtype).min
    zeros = {"zx": 120, "zb": 131, "zy": 100, "lowest": 0}
    stored = {name: np.array(low + n, dtype) for name, n in zeros.items()}
    scales = {"sx": 0.03, "sb": 0.02, "sy": 0.07, "fine": 1 / 256}
    stored |= {name: np.float32(scale) for name, scale in scales.items()}
    stored |= {"b": noise(shape, dtype, seed=1), "mask": noise(shape, seed=2) > 0}
    stored |= {"bias": np.arange(6, dtype="int32") * 300}
    nodes = [node(op, inputs, ["y"], domain="com.microsoft", **attributes)]
    built, feeds = model(nodes, shape, stored, dtype=dtype), {"x": noise(shape, dtype)}
    (expected,), actual = run_onnx(built, feeds), padtool.run(built, feeds)["y"]
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert np.abs(actual.astype(int) - expected).max() <= 1 < np.ptp(expected.astype(int))
