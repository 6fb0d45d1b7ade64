"""New Pads share equal constants, and each can still be removed alone."""

import onnx
import pytest
import tflite_builder
from support import judges
from support.onnx_text import parsed
from support.stored import operator_names, unpacked, unused_parts

import padtool

STRIDED = 'Conv <auto_pad = "SAME_UPPER", strides = [{0}, {0}]>'


def onnx_chain(*strides):
    names = ["x", *(f"t{at}" for at in range(1, len(strides))), "y"]
    layers = zip(names[1:], strides, names, strict=False)
    body = " ".join(f"[{to}] {to} = {STRIDED.format(n)} ({data}, k)" for to, n, data in layers)
    return parsed(body, [1, 4, "h", "w"]).SerializeToString()


def tflite_chain():
    model = tflite_builder.Model()
    graph, shape = model.subgraph(), [1, 5, 5, 2]
    x = graph.input("x", shape)
    w = graph.constant("w", judges.noise([2, 3, 3, 2]), "float32")
    bias = graph.constant("bias", judges.noise([2]), "float32")
    for name in ("t1", "y"):
        same = tflite_builder.options("Conv2D", padding=tflite_builder.SAME, strideH=1, strideW=1)
        x = graph.operator("CONV_2D", [x, w, bias], graph.tensor(name, shape), options=same)
    graph.output(x)
    return model.pack()


def test_more_run_time_pads_need_no_more_constants():
    one, three = (padtool.rewrite(onnx_chain(*[2] * count)).model for count in (1, 3))
    stored = [len(onnx.load_from_string(each).graph.initializer) for each in (one, three)]
    assert stored[0] == stored[1]


@pytest.mark.parametrize("only", ["t1", "t2", "y"])
def test_one_run_time_pad_goes_and_the_others_work(only):
    original = onnx_chain(2, 3, 2)
    result = padtool.rewrite(padtool.rewrite(original).model, "same", only=[only]).model
    assert operator_names(result).count("Pad") == 2
    assert not unused_parts(result)
    for length in range(11, 23):
        feeds = {"x": judges.noise([1, 4, length, length + 1])}
        judges.assert_same(*(judges.run_onnx(each, feeds) for each in (result, original)), 1e-6)


@pytest.mark.parametrize("only", ["t1", "y"])
def test_one_tflite_pad_goes_and_the_other_works(only):
    original = tflite_chain()
    explicit = padtool.rewrite(original).model
    first, _, second, _ = unpacked(explicit).subgraphs[0].operators
    assert first.inputs[1] == second.inputs[1]
    result = padtool.rewrite(explicit, "same", only=[only]).model
    assert operator_names(result).count("PAD") == 1
    feeds = {"x": judges.noise([1, 5, 5, 2])}
    judges.assert_same(*(judges.run_tflite(each, feeds) for each in (result, original)))
