"""Folds of empty Pads, through reshapes, quantisers and calls, and of a Slice behind."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from onnx import helper
from support.judges import assert_same, noise, run_onnx, run_tflite
from support.onnx_models import check, model, node, port, weights
from support.outcomes import reasons
from support.stored import operator_names, unused_parts
from support.tflite_models import ENCODINGS, add_window
from support.twins import Twin
from tflite_builder import VALID, Model

import padtool

W = {"w": weights(3, 3)}
ONES = [0, 0, 1, 1] * 2


def folded(original, size=(1, 1, 7, 8), **options):
    result, feeds = padtool.rewrite(original, "folded", **options), {"x": noise(size)}
    check(result.model)
    assert_same(run_onnx(result.model, feeds), run_onnx(original, feeds))
    assert padtool.verify(original, result.model).equal
    return result


@pytest.mark.parametrize("format", ["onnx", "tflite"])
def test_pads_of_nothing_go_wherever_they_stand(format):
    twin = Twin(format, (None, None)).pad((0, 0)).relu().pad((0, 0)).pad((0, 0)).tanh().pad((0, 0))
    result, x = padtool.rewrite(twin.content(), "folded"), noise((1, 4, 5, 6))
    assert (len(result.changed), result.kept) == (4, [])
    assert not {"Pad", "PAD"} & set(operator_names(result.model))
    assert not unused_parts(result.model)
    assert_same([twin.run(x, result.model)], [twin.run(x)])


def test_an_empty_pad_from_the_input_to_the_output_becomes_an_identity():
    result = folded(model([node("Pad", ["x", "p"], ["y"])], [1, 1, 7, 8], {"p": [0] * 8}))
    assert operator_names(result.model) == ["Identity"]


@pytest.mark.parametrize("length", [9, "n"])
@pytest.mark.parametrize("op", ["Reshape", "Unsqueeze"])
def test_through_an_onnx_reshape_that_adds_an_axis(length, op):
    nodes = [
        node("Pad", ["x", "p"], ["t"]),
        node(op, ["t", "s"], ["u"]),
        node("Conv", ["u", "w"], ["v"]),
        node("Squeeze", ["v", "two"], ["y"]),
    ]
    shape = [1, 1, 1, 11 if length == 9 else -1] if op == "Reshape" else [2]
    stored = {"p": [0, 0, 2, 0, 0, 0], "s": shape, "two": [2], "w": weights(1, 3)}
    result = folded(model(nodes, [1, 1, length], stored), (1, 1, 9))
    assert "Pad" not in operator_names(result.model)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("op", ["RESHAPE", "EXPAND_DIMS"])
@pytest.mark.parametrize("length", [9, None])
def test_a_tflite_conv1d(dtype, op, length):
    built, encoding, padded = Model(), ENCODINGS[dtype], length and length + 2
    graph = built.subgraph()
    inputs = (
        graph.input("x", [1, length, 2], *encoding),
        graph.constant("p", [[0, 0], [1, 1], [0, 0]]),
    )
    x = graph.operator("PAD", inputs, graph.tensor("padded", [1, padded, 2], *encoding))
    operand = graph.constant("s", [1, 1, padded or -1, 2] if op == "RESHAPE" else -3)
    x = graph.operator(op, [x, operand], graph.tensor("image", [1, 1, padded, 2], *encoding))
    window = [1, 1, length, 2], (1, 3), (1, 1)
    graph.output(add_window(graph, "CONV_2D", x, *window, dtype=dtype, padding=VALID))
    result, feeds = padtool.rewrite(built.pack(), "folded"), {"x": noise((1, 9, 2), dtype)}
    assert operator_names(result.model) == [op, "CONV_2D"]
    assert_same(run_tflite(result.model, feeds), run_tflite(built.pack(), feeds))


@pytest.mark.parametrize("is_negative", [False, True])
def test_through_dynamic_quantisation(is_negative):
    nodes = [
        node("Pad", ["x", "p"], ["t"]),
        node("DynamicQuantizeLinear", ["t"], ["q", "scale", "zero"]),
        node("ConvInteger", ["q", "w", "zero"], ["sums"]),
        node("Cast", ["sums"], ["real"], to=1),
        node("Mul", ["real", "scale"], ["y"]),
    ]
    original = model(nodes, [1, 1, "h", "w"], {"p": ONES, "w": noise((1, 1, 3, 3), "uint8")})
    result, feeds = folded(original), {"x": noise((1, 1, 5, 6), negative=is_negative)}
    assert "Pad" not in operator_names(result.model)
    assert_same(run_onnx(result.model, feeds), run_onnx(original, feeds))


@given(*[st.integers(0, 4)] * 4, st.integers(1, 3), st.integers(1, 2), st.sampled_from([12, "n"]))
def test_a_slice_behind_a_convolution(begin, end, first, last, stride, dilation, length):
    assume(first or last)
    window = {"pads": [begin, end], "strides": [stride], "dilations": [dilation]}
    nodes = [node("Conv", ["x", "w"], ["t"], **window), node("Slice", ["t", *"abc"], ["y"])]
    stored = {"w": weights(3), "a": [first], "b": [-last or 2**31], "c": [2]}
    assume((12 + begin + end - 2 * dilation - 1) // stride + 1 > first + last)
    result = folded(model(nodes, [1, 1, length], stored), (1, 1, 12))
    if first * stride <= begin and last * stride <= end:
        assert operator_names(result.model) == ["Conv"]


def with_functions(nodes, bodies, stored, **options):
    opsets = [helper.make_opsetid("", 19), helper.make_opsetid("local", 1)]
    functions = [
        helper.make_function("local", name, inputs, ["out"], body, opsets)
        for name, (inputs, body) in bodies.items()
    ]
    return model(nodes, [1, 1, "h", "w"], stored, functions=functions, **options)


def call(name, inputs, output):
    return node(name, inputs, [output], domain="local")


BODIES = {
    "padding": (["in", "amounts"], [node("Pad", ["in", "amounts"], ["out"], "pad")]),
    "layer": (["in", "kernel"], [node("Conv", ["in", "kernel"], ["out"], "conv")]),
    "pooling": (["in"], [node("MaxPool", ["in"], ["out"], "pool", kernel_shape=[3, 3])]),
}
PADS = {"here": node("Pad", ["x", "p"], ["t"], "pad"), "called": call("padding", ["x", "p"], "t")}
CONVS = {"here": node("Conv", ["t", "w"], ["y"], "conv"), "called": call("layer", ["t", "w"], "y")}


def used(nodes):
    return {n.op_type: BODIES[n.op_type] for n in nodes if n.domain}


@pytest.mark.parametrize(("pad", "conv"), [("here", "called"), ("called", "here"), ("called",) * 2])
def test_through_a_call(pad, conv):
    nodes = [PADS[pad], CONVS[conv]]
    result = folded(with_functions(nodes, used(nodes), W | {"p": ONES}))
    assert ([change.name for change in result.changed], result.kept) == (["conv"], [])
    assert "Pad" not in operator_names(result.model)


def test_calls_of_one_function_get_their_own_pads():
    nodes = [
        call("padding", ["x", "p"], "t"),
        call("layer", ["t", "w"], "u"),
        call("padding", ["u", "q"], "v"),
        call("layer", ["v", "w"], "s"),
        call("layer", ["s", "w"], "y"),
    ]
    result = folded(with_functions(nodes, used(nodes), W | {"p": ONES, "q": [0, 0, 2, 0] * 2}))
    assert (len(result.changed), result.kept) == (2, [])
    assert "Pad" not in operator_names(result.model)


def test_a_padded_tensor_that_is_read_twice_stays_in_front_of_a_call():
    nodes = [PADS["here"], CONVS["called"]]
    outputs = [port("t", [None] * 4)]
    result = folded(with_functions(nodes, used(nodes), W | {"p": ONES}, outputs=outputs))
    assert ("conv", "pad_still_read") in reasons(result)


@pytest.mark.parametrize("first", ["Relu", "Neg"])
def test_zeros_in_front_of_a_called_max_pool(first):
    nodes = [
        node(first, ["x"], ["r"]),
        call("padding", ["r", "p"], "t"),
        call("pooling", ["t"], "y"),
    ]
    result = folded(with_functions(nodes, used(nodes), {"p": np.array(ONES)}))
    assert bool(result.changed) == (first == "Relu")
