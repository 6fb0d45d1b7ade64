"""--grow-kernels, judged by LiteRT and onnxruntime."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support.judges import assert_same, interpreter, noise, run_onnx, run_tflite
from support.onnx_models import check, conv, model, node, port
from support.outcomes import reasons
from support.stored import attributes, operator_names, unused_parts
from support.tflite_models import ENCODINGS, add_window
from tflite_builder import VALID, Model

import padtool


def padded(
    size=(8, 8), kernel=3, stride=2, pads=(1, 1), op="CONV_2D", dtype="int8", dilation=1, shown=0
):
    """As PyTorch's converters write a convolution."""
    built, encoding = Model(), ENCODINGS.get(dtype, ("float32",))
    graph, wide = built.subgraph(), [n and n + sum(pads) for n in size]
    amounts = graph.constant("p", [(0, 0), pads, pads, (0, 0)])
    inputs = graph.input("x", [1, *size, 2], *encoding), amounts
    x = graph.operator("PAD", inputs, graph.tensor("pad", [1, *wide, 2], *encoding))
    out = [n and (n - (kernel - 1) * dilation - 1) // stride + 1 for n in wide]
    window = [1, *out, 2], (kernel,) * 2, (stride,) * 2, (dilation,) * 2
    graph.output(add_window(graph, op, x, *window, dtype=dtype, padding=VALID), *[x] * shown)
    return built.pack()


@given(
    st.tuples(st.integers(7, 12), st.integers(7, 12)),
    st.integers(1, 5),
    st.integers(1, 3),
    st.integers(0, 4),
    st.sampled_from(["CONV_2D", "DEPTHWISE_CONV_2D"]),
    st.sampled_from([*ENCODINGS, "hybrid"]),
    st.sampled_from([1, 1, 2]),
    st.booleans(),
)
def test_the_values_stay(size, kernel, stride, begin, op, dtype, dilation, is_dynamic):
    total = (kernel - 1) * dilation
    assume(0 <= begin <= total > 0)
    shape = (None, None) if is_dynamic else size
    original = padded(shape, kernel, stride, (begin, total - begin), op, dtype, dilation)
    result = padtool.rewrite(original, "folded", grow_kernels=True)
    feeds = {"x": noise((1, *size, 2), dtype.replace("hybrid", "float32"))}
    assert_same(run_tflite(result.model, feeds), run_tflite(original, feeds))
    assert not unused_parts(result.model)
    assert padtool.verify(original, result.model).equal
    if dilation == 1 and (stride == 1 or not is_dynamic) and abs(2 * begin - total) <= 1 < kernel:
        assert operator_names(result.model) == [op]


def test_the_report_gives_the_cost_and_inspect_the_bytes(cli):
    Path("m.tflite").write_bytes(padded())
    assert "It copies 200 bytes." in cli("inspect m.tflite").stdout
    assert json.loads(cli("inspect m.tflite --json").stdout)["sites"][0]["copied_bytes"] == 200
    text = " ".join(cli("rewrite m.tflite --to folded --grow-kernels -o out").stdout.split())
    assert "from 3x3 to 4x4, which takes 1.8 times the multiplications and 28 more bytes" in text
    assert "infinite or NaN input spreads further" in text


def test_nan_does_spread_further():
    original, x = padded(dtype="float32"), noise((1, 8, 8, 2))
    x[0, 2, 2] = np.nan
    grown = padtool.rewrite(original, "folded", grow_kernels=True).model
    before, after = (np.isnan(run_tflite(each, {"x": x})[0]).sum() for each in (original, grown))
    assert 0 < before < after


@pytest.mark.parametrize("options", [{"to": "folded"}, {"to": "same"}, {"target": "tflite-micro"}])
def test_it_is_never_the_default(options):
    assert padtool.rewrite(padded(), **options).model == padded()
    result = padtool.rewrite(padded(), **options, grow_kernels=True)
    assert (operator_names(result.model), result.kept) == (["CONV_2D"], [])


def test_a_target_that_takes_the_pad_gets_no_larger_kernel():
    assert padtool.rewrite(padded(), target="xnnpack", grow_kernels=True).model == padded()


@pytest.mark.parametrize("form", [None, "explicit", "split", "concat"])
def test_other_forms_refuse_the_flag(form):
    with pytest.raises(padtool.PadtoolError, match="--grow-kernels needs"):
        padtool.rewrite(padded(), form, grow_kernels=True)


def test_no_kernel_grows_for_a_pad_that_stays():
    result = padtool.rewrite(padded(shown=1), "folded", grow_kernels=True)
    assert result.model == padded(shown=1)
    assert "would save nothing" in result.kept[0].reason


def test_onnx_pads_become_same():
    original = conv([1, 1, "h", "w"], pads=[2, 2, 0, 0], strides=[1, 1])
    result, feeds = padtool.rewrite(original, "same", grow_kernels=True), {"x": noise((1, 1, 6, 7))}
    assert attributes(result.model.graph.node[0])["auto_pad"].startswith(b"SAME")
    assert_same(run_onnx(result.model, feeds), run_onnx(original, feeds))
    original.graph.input.append(port("w", [1, 1, 3, 3]))
    result = padtool.rewrite(original, "same", grow_kernels=True)
    assert reasons(result) == [("conv", "not_same")]
    assert "can be replaced by a caller" in result.kept[0].reason


def test_each_channel_of_dequantised_weights_grows_by_its_own_zero_point():
    nodes = [
        node("DequantizeLinear", ["q", "scales", "zeros"], ["w"], axis=0),
        node("Conv", ["x", "w"], ["y"], pads=[2, 0]),
    ]
    stored = {"scales": np.float32([1, 0.5]), "zeros": np.uint8([9, 200])}
    original = model(nodes, [1, 2, 8], stored | {"q": noise((2, 2, 3), "uint8")})
    result, feeds = padtool.rewrite(original, "same", grow_kernels=True), {"x": noise((1, 2, 8))}
    assert result.changed
    check(result.model)
    assert_same(run_onnx(result.model, feeds), run_onnx(original, feeds))


def test_verify_still_tells_a_kernel_that_grew_on_the_wrong_side():
    original = conv([1, 1, 8, 8], pads=[1] * 4, strides=[1, 1])
    w = np.pad(noise((1, 1, 3, 3), seed=1), [(0, 0), (0, 0), (0, 1), (0, 1)])
    for mode, is_equal in (("SAME_UPPER", True), ("SAME_LOWER", False)):
        grown = model([node("Conv", ["x", "w"], ["y"], auto_pad=mode)], [1, 1, 8, 8], {"w": w})
        assert padtool.verify(original, grown).equal == is_equal


def with_second_signature(size, pads, op, dtype, stride=2):
    built, encoding = Model(), ENCODINGS[dtype]
    main, graph = built.subgraph(), built.subgraph("second")
    x = main.input("a", [1, 4])
    main.output(y := main.operator("RELU", [x], main.tensor("b", [1, 4])))
    built.signature("first", {"a": x}, {"b": y})
    wide = size + sum(pads)
    x = graph.input("x", [1, size, size, 2], *encoding)
    inputs = x, graph.constant("p", [(0, 0), pads, pads, (0, 0)])
    padded = graph.operator("PAD", inputs, graph.tensor("pad", [1, wide, wide, 2], *encoding))
    window = [1, *[(wide - 3) // stride + 1] * 2, 2], (3, 3), (stride, stride)
    graph.output(y := add_window(graph, op, padded, *window, dtype=dtype, padding=VALID))
    built.signature("second", {"x": x}, {"y": y}, 1)
    return built.pack()


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
@pytest.mark.parametrize("op", ["CONV_2D", "DEPTHWISE_CONV_2D"])
@pytest.mark.parametrize(
    ("size", "stride", "pads"), [(8, 2, (1, 1)), (9, 2, (2, 0)), (8, 1, (2, 0))]
)
def test_verify_agrees_with_litert_on_a_second_signature(size, stride, pads, op, dtype):
    def run(content):
        runner = interpreter(content).get_signature_runner("second")
        return runner(x=noise((1, size, size, 2), dtype))["y"]

    original = with_second_signature(size, pads, op, dtype, stride)
    result = padtool.rewrite(original, "folded", grow_kernels=True)
    assert result.changed and np.array_equal(run(original), run(result.model))
    for other_pads in [(0, 2), (1, 1), (2, 0)]:
        other = with_second_signature(size, other_pads, op, dtype, stride)
        is_equal = np.array_equal(run(other), run(result.model))
        assert padtool.verify(other, result.model).equal == is_equal
        assert padtool.verify(result.model, other).equal == is_equal
