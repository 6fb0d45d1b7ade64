"""A quick slice of `random_chains`, and graphs on which it once found a fault."""

from collections import Counter

import numpy as np
import onnx
from hypothesis import given
from hypothesis import strategies as st
from support.judges import noise, run_onnx
from support.onnx_models import model, node, port, weights
from support.random_chains import try_goals, try_seed


def test_any_sequence_of_forms_and_targets_computes_the_same():
    tally = Counter()
    given(st.integers(0, 2**32))(lambda seed: try_seed(seed, tally))()
    for change in ("pad to explicit", "pad to same_upper", "explicit to pad", "explicit to slice"):
        assert tally[change]


def tally_of(original, goals, *shapes):
    """Stores the shapes that `onnx` infers, right or wrong, and then tries the goals."""
    original, tally = onnx.shape_inference.infer_shapes(original).SerializeToString(), Counter()
    feeds = [{"x": np.rint(3 * noise(shape))} for shape in shapes]
    try_goals(original, goals, [(each, run_onnx(original, each)) for each in feeds], tally)
    return tally


def test_stored_shapes_behind_a_disputed_site_and_a_transposed_convolution():
    disputed = {"auto_pad": "VALID", "ceil_mode": 1, "strides": [2, 2, 1]}
    up = {"auto_pad": "SAME_LOWER", "kernel_shape": [3, 3, 3]}
    nodes = [
        node("MaxPool", ["x"], ["a"], kernel_shape=[3, 4, 3], **disputed),
        node("LpPool", ["a"], ["b"], kernel_shape=[3, 5, 3], pads=[2, 2, 1, 1, 0, 0]),
        node("ConvTranspose", ["b", "w"], ["y"], output_padding=[0, 1, 1], strides=[3, 2, 2], **up),
        node("ConvTranspose", ["b", "w"], ["z"], **up),
    ]
    stored, more = {"w": np.rint(3 * weights(3, 3, 3))}, [port("z", [None] * 5)]
    original = model(nodes, [1, 1, "d", "h", 10], stored, opset=11, outputs=more)
    goals = [{"to": "split"}, {"target": "ncnn"}, {"target": "onnx2tf"}]
    assert tally_of(original, goals, (1, 1, 11, 9, 10))["same_lower to explicit"]


def test_a_fold_behind_a_pool_whose_size_onnx_infers_wrongly():
    pool = {"kernel_shape": [3, 3], "pads": [2, 0, 2, 1], "strides": [3, 1], "ceil_mode": 1}
    nodes = [
        node("AveragePool", ["x"], ["a"], **pool),
        node("QuantizeLinear", ["a", "scale", "zero"], ["b"]),
        node("Pad", ["b", "p"], ["c"]),
        node("DequantizeLinear", ["c", "scale", "zero"], ["d"]),
        node("Conv", ["d", "w"], ["y"], kernel_shape=[3, 1], strides=[3, 1]),
    ]
    stored = {"scale": np.float32(0.5), "zero": np.uint8(0), "p": [0, 0, 0, 0, 0, 0, 1, 0]}
    original = model(nodes, [1, 1, 9, 8], stored | {"w": np.rint(3 * weights(3, 1))}, opset=18)
    goals = [{"target": "webnn"}, {"to": "split"}, {"target": "caffe"}, {"to": "explicit"}]
    assert tally_of(original, goals, (1, 1, 9, 8))["rewrites"] == 4


def test_amounts_at_run_time_behind_a_pool_that_rounds_up():
    pool = {"kernel_shape": [5, 3], "pads": [2, 1, 2, 1], "strides": [2, 2], "ceil_mode": 1}
    nodes = [
        node("LpPool", ["x"], ["a"], **pool),
        node("Conv", ["a", "w"], ["y"], auto_pad="SAME_LOWER", kernel_shape=[1, 3], strides=[3, 3]),
    ]
    original = model(nodes, [1, 1, "h", "w"], {"w": weights(1, 3)}, opset=18)
    goals = [{"to": "folded"}, {"to": "split"}]
    goals += ({"target": name, "grow_kernels": True} for name in ("opencv", "candle"))
    assert tally_of(original, goals, (1, 1, 15, 9), (1, 1, 16, 11))["same_lower to pad"]
