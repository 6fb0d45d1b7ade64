"""What --target builds from other nodes, judged by onnxruntime, LiteRT and brute force."""

from collections import Counter
from itertools import product
from random import Random

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support.judges import assert_same, noise, run_onnx, run_tflite
from support.onnx_models import check, model, node
from support.onnx_text import parsed
from support.outcomes import reasons
from support.real_targets import cases, micro
from support.stored import operator_names

import padtool
from padtool import Rule, Target
from padtool._targets.catalogue import TARGETS

SEEDS = st.integers(0, 2**32)
NO_PADS = Rule("pads", "No.", lambda s: s.kind != "pad" and any(map(any, s.pads or ())))
NO_PAD = Rule("pad", "No.", lambda site: site.kind == "pad")
NO_STRIDE = Rule("stride", "No.", lambda site: max(site.strides or [1]) > 1)
NO_DILATION = Rule("dilation", "No.", lambda site: max(site.dilations or [1]) > 1)
OWN = [Target("mine", rules) for rules in ([NO_PADS, NO_PAD], [NO_STRIDE], [NO_DILATION, NO_PAD])]


def targets(format):
    return st.sampled_from([*OWN * 3, *(t for t in TARGETS.values() if format in t.formats)])


@pytest.mark.parametrize("op", cases.WINDOWS)
@given(SEEDS, st.sampled_from([9, 11, 19]), st.integers(1, 2), st.booleans(), targets("onnx"))
def test_an_onnx_window(op, seed, opset, rank, is_dynamic, target):
    case = cases.random_window(Random(seed), op, opset, rank)
    assume(case.expected() is not None and not (is_dynamic and case.output_shape))
    assume(opset > 9 or not (case.ceil_mode or (op == "MaxPool" and max(case.dilations) > 1)))
    result = padtool.rewrite(case.model(is_dynamic), target=target)
    assert {kept.name for kept in result.kept} == {"site"} if result.findings else not result.kept
    assume(result.changed and padtool.check(result.model, "onnxruntime"))
    assert cases.agrees(run_onnx(result.model, {"x": case.x})[0], case.expected())


@given(SEEDS, st.sampled_from([*micro.WINDOWS, *micro.PADS]), targets("tflite"))
def test_a_quantised_tflite_site_stays_bit_for_bit(seed, op, target):
    original = micro.random_case(Random(seed), op).model()
    assume(original)
    result = padtool.rewrite(original, target=target)
    assume(result.changed)
    feeds = micro.feeds_for(original)
    assert_same(run_tflite(result.model, feeds), run_tflite(original, feeds))


def average(size=(8, 8), **fields):
    numbers = {"kernel": (3, 3), "strides": (1, 1), "dilations": (1, 1), "opset": 19}
    return cases.WindowCase("AveragePool", size, **numbers | fields)


def test_a_mul_corrects_the_divisor():
    case = average(pads=((1, 1), (1, 1)))
    result = padtool.rewrite(case.model(), target="rknn")
    assert (operator_names(result.model), result.findings) == (["AveragePool", "Mul"], [])
    assert [note.code for note in result.changed[0].notes] == ["rounds_differently"]
    assert cases.agrees(run_onnx(result.model, {"x": case.x})[0], case.expected())
    assert padtool.verify(case.model(), result.model).equal


def test_divisors_that_change_with_the_size_need_a_shape():
    original = average(pads=((1, 1), (1, 1))).model(dynamic=True)
    (kept,) = padtool.rewrite(original, target="rknn").kept
    assert "--shape" in kept.reason
    assert not padtool.rewrite(original, target="rknn", shapes={"x": [1, 2, 8, 8]}).kept


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_a_dilated_max_pool_becomes_slices(is_dynamic):
    case = cases.WindowCase("MaxPool", (9, 8), (2, 3), (2, 1), (2, 2), pads=((1, 0), (2, 2)))
    result = padtool.rewrite(case.model(is_dynamic), target="opencv")
    counting = Counter({"Slice": 2, "Reshape": 1, "Concat": 1} if is_dynamic else {})
    assert Counter(operator_names(result.model)) - counting == {"Pad": 1, "Slice": 5, "Max": 3}
    assert cases.agrees(run_onnx(result.model, {"x": case.x})[0], case.expected())
    assert padtool.verify(case.model(is_dynamic), result.model).equal


@pytest.mark.parametrize("target", ["opencv", "qnn"])
def test_slices_fail_on_an_input_that_is_too_short_for_the_pool(target):
    case = cases.WindowCase("MaxPool", (9, 8), (3, 2), (1, 1), (3, 1), pads=((1, 0), (0, 0)))
    result = padtool.rewrite(original := case.model(True), target=target)
    assert [change.to for change in result.changed] == ["slices"]
    for model_, height in product([original, result.model], [1, 4]):
        with pytest.raises(Exception, match="ONNXRuntimeError"):
            run_onnx(model_, {"x": case.x[:, :, :height]})
    feeds = {"x": case.x[:, :, :6]}
    assert_same(run_onnx(result.model, feeds), run_onnx(original, feeds))


def qdq(op, **attributes):
    """One operator between quantisers, as onnxruntime's own tool writes it."""
    inputs = ["real", "w"] if op == "Conv" else ["real"]
    nodes = [
        node("DequantizeLinear", ["x", "scale", "zero"], ["real"]),
        node("DequantizeLinear", ["q", "scale", "no_offset"], ["w"]),
        node(op, inputs, ["result"], "site", **attributes),
        node("QuantizeLinear", ["result", "wide" if op == "Conv" else "scale", "zero"], ["y"]),
    ]
    stored = {"scale": np.float32(0.5), "wide": np.float32(64), "zero": np.uint8(100)}
    stored |= {"q": noise((2, 2, 3, 3), "int8") // 4, "no_offset": np.int8(0)}
    used = nodes if op == "Conv" else nodes[:1] + nodes[2:]
    return model(used, [1, 2, "h", "w"], stored, dtype="uint8")


@pytest.mark.parametrize(
    "options",
    [
        {"to": "explicit"},
        {"to": "split"},
        {"to": "split", "shapes": {"x": [1, 2, 8, 8]}},
        {"to": "symmetric", "shapes": {"x": [1, 2, 8, 8]}},
        {"target": OWN[0], "shapes": {"x": [1, 2, 8, 8]}},
        {"like": qdq("Conv", pads=[3, 0, 0, 1], strides=[2, 2])},
    ],
)
def test_a_qdq_convolution_stays_fused(options, tmp_path):
    original = qdq("Conv", auto_pad="SAME_UPPER", strides=[2, 2])
    result, feeds = padtool.rewrite(original, **options), {"x": noise((1, 2, 8, 8), "uint8")}
    assert result.changed
    check(result.model)
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    settings.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(result.model.SerializeToString(), settings)
    assert "QLinearConv" in operator_names(onnx.load(tmp_path / "optimised.onnx"))
    for optimised in (False, True):
        expected = run_onnx(options.get("like", original), feeds, optimised)
        assert_same(run_onnx(result.model, feeds, optimised), expected)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_a_quantised_dilated_pool_stays_bit_for_bit(op):
    counts = {"count_include_pad": 1} if op == "AveragePool" else {}
    original = qdq(op, kernel_shape=[2, 2], dilations=[2, 3], pads=[1] * 4, **counts)
    result = padtool.rewrite(original, target="qnn", shapes={"x": [1, 2, 8, 8]})
    feeds = {"x": noise((1, 2, 8, 8), "uint8")}
    assert not result.findings
    assert_same(run_onnx(result.model, feeds), run_onnx(original, feeds))


def test_no_mul_rounds_quantised_data():
    original = qdq("AveragePool", kernel_shape=[3, 3], pads=[1] * 4)
    result = padtool.rewrite(original, target="rknn", shapes={"x": [1, 2, 8, 8]})
    assert reasons(result) == [("site", "requantises")]


def test_no_mul_stands_in_front_of_a_later_quantiser():
    nodes = [
        node("AveragePool", ["x"], ["t"], "site", kernel_shape=[3], pads=[1, 1]),
        node("Relu", ["t"], ["u"]),
        node("QuantizeLinear", ["u", "scale"], ["y"]),
    ]
    original = model(nodes, [1, 1, 8], {"scale": np.float32(0.5)}, out="uint8")
    assert reasons(padtool.rewrite(original, target="rknn")) == [("site", "requantises")]


def test_a_window_with_nothing_to_average_stays():
    result = padtool.rewrite(average(pads=((0, 3), (0, 0))).model(), target="openvino")
    assert reasons(result) == [("site", "pads_not_counted")]


def test_a_dilated_pool_on_an_input_of_unknown_rank():
    case = cases.WindowCase("MaxPool", (9, 8), (2, 3), (2, 1), (2, 2))
    original = case.model()
    original.graph.input[0].type.tensor_type.ClearField("shape")
    result = padtool.rewrite(original, target="opencv")
    assert not result.findings
    assert cases.agrees(run_onnx(result.model, {"x": case.x})[0], case.expected())


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_same_max_pool_is_cured_only_where_onnxruntime_gave_nothing(dtype):
    window = {"kernel_shape": [1, 1], "strides": [4, 4], "auto_pad": "SAME_UPPER"}
    original = model([node("MaxPool", ["x"], ["y"], "pool", **window)], [1, 1, 8, 8], dtype=dtype)
    result, x = padtool.rewrite(original, target="onnxruntime"), noise((1, 1, 8, 8), dtype)
    if dtype == "int8":
        assert not np.array_equal(run_onnx(original, {"x": x})[0], x[..., ::4, ::4])
        assert reasons(result) == [("pool", "runtimes_disagree")]
    else:
        with pytest.raises(Exception, match="non-negative"):
            run_onnx(original, {"x": x})
        assert_same(run_onnx(result.model, {"x": x}), [x[..., ::4, ::4]])
        assert padtool.verify(original, result.model).equal


def test_a_pool_that_skips_cells_stays_in_xnnpack():
    original = micro.WindowCase("MAX_POOL_2D", (13, 11), (2, 2), (3, 4)).model()
    result = padtool.rewrite(original, target="xnnpack")
    assert micro.xnnpack(original) is None
    assert_same(micro.xnnpack(result.model), micro.litert(original))
    assert padtool.verify(original, result.model).equal


def test_a_cure_that_waits_for_the_cure_of_a_misinferred_size():
    same = 'auto_pad="SAME_UPPER", kernel_shape=[4, 3]'
    body = f"a = AveragePool<{same}, strides=[2, 1], ceil_mode=1>(x) y = AveragePool<{same}>(a)"
    original, feeds = parsed(body, [1, 2, 12, 20]), {"x": noise([1, 2, 12, 20])}
    result = padtool.rewrite(original, target="caffe")
    assert [change.to for change in result.changed] == ["mul", "mul"]
    assert not result.kept
    assert_same(run_onnx(result.model, feeds), run_onnx(original, feeds), tolerance=1e-6)
