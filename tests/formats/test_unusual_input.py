"""Valid input of kinds that the other tests lack, through every command."""

import numpy as np
import pytest
from support import judges
from support.damage import commands
from support.onnx_models import conv, model, node, weights
from support.streaming import streamed
from support.tflite_models import window_model
from tflite_builder import SAME, VALID, Model, options

import padtool

WRITERS = "explicit", "same", "folded", "split", "symmetric", "constant", "concat", "grow", "target"
X = judges.noise([1, 8, 8, 2])


def with_shared_buffers():
    """Three subgraphs, whose PADs share one buffer of amounts and whose filters share another."""
    built, buffers = Model(), {}

    def shared(body, name, values, dtype):
        at = body.constant(f"{body.table.name}_{name}", values, dtype)
        body.table.tensors[at].buffer = buffers.setdefault(name, body.table.tensors[at].buffer)
        return at

    for number, (name, stride) in enumerate([("main", 1), ("second", 2), ("third", 3)]):
        body = built.subgraph(name)
        x = body.input("x", X.shape)
        amounts = shared(body, "amounts", [[0, 0], [1, 1], [1, 1], [0, 0]], "int32")
        y = body.operator("PAD", [x, amounts], body.tensor("padded", [1, 10, 10, 2]))
        w = shared(body, "w", judges.noise([2, 3, 3, 2], seed=1), "float32")
        b, length = shared(body, "b", [1, 2], "float32"), -(-8 // stride)
        for target, padding, step in (("a", VALID, stride), ("y", SAME, 1)):
            settings = options("Conv2D", padding=padding, strideH=step, strideW=step)
            result = body.tensor(target, [1, length, length, 2])
            y = body.operator("CONV_2D", [y, w, b], result, options=settings)
        body.output(y)
        built.signature(name, {"x": x}, {"y": y}, number)
    return built.pack()


def by_signature(content, names=("main", "second", "third")):
    runtime = judges.interpreter(content)
    return [runtime.get_signature_runner(name)(x=X)["y"] for name in names]


def test_subgraphs_that_share_buffers_compute_the_same_after_every_rewrite(tmp_path):
    content = with_shared_buffers()
    calls = commands(content, content, tmp_path / "page.html", 0)
    results = {name: call() for name, call in calls.items() if name not in ("fit", "stream")}
    assert len(results["inspect"].sites) == 9
    assert [axis.field for axis in results["field"].axes] == [5, 5]
    assert not results["verify"].differences and not results["compare"].differences
    assert all(results[name].changed for name in ("explicit", "folded", "concat"))
    for name in WRITERS:
        judges.assert_same(by_signature(results[name].model), by_signature(content))
    for name in ("explicit", "folded", "concat"):
        assert not padtool.verify(content, results[name].model).differences


def test_fit_and_stream_leave_the_other_subgraphs_and_their_buffers_alone():
    content, others = with_shared_buffers(), ("second", "third")
    fitted = padtool.fit(content, shapes={"x": (1, 7, 6, 2)}).model
    in_chunks = padtool.stream(content, 2, axis=1).model
    for new in (fitted, in_chunks):
        judges.assert_same(by_signature(new, others), by_signature(content, others))
    judges.assert_same([streamed(in_chunks, {"x": X})["y"]], by_signature(content, ["main"]))
    padded = np.pad(X[:, :7, :6], [(0, 0), (0, 1), (0, 2), (0, 0)])
    (whole,) = judges.run_tflite(content, {"x": padded})
    judges.assert_same(judges.run_tflite(fitted, {"x": X[:, :7, :6]}), [whole[:, :7, :6]])


def test_fit_takes_a_transposed_convolution_with_a_fixed_output_shape():
    nodes = [node("ConvTranspose", ["x", "w"], ["y"], strides=[2], output_shape=[16])]
    built, x = model(nodes, [1, 1, 8], {"w": weights(3)}), judges.noise([1, 1, 5])
    (whole,) = judges.run_onnx(built, {"x": np.pad(x, [(0, 0), (0, 0), (0, 3)])})
    judges.assert_same(judges.run_onnx(padtool.fit(built).model, {"x": x}), [whole[..., :10]])


def spoilt(shape, number):
    x = judges.noise(shape)
    x.flat[[0, x.size // 2, -1]] = number
    return x


def pool(op):
    nodes = [node(op, ["x"], ["y"], kernel_shape=[3, 3], auto_pad="SAME_UPPER")]
    return model(nodes, [1, 2, 8, 8]).SerializeToString()


MODELS = {
    "Conv": lambda: conv([1, 2, 8, 8]).SerializeToString(),
    "AveragePool": lambda: pool("AveragePool"),
    "MaxPool": lambda: pool("MaxPool"),
    "CONV_2D": lambda: window_model("CONV_2D", (8, 8)).pack(),
}


@pytest.mark.parametrize("number", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", MODELS)
def test_a_rewrite_verifies_on_input_that_is_not_finite(name, number, tmp_path):
    content = MODELS[name]()
    inputs = {"x": spoilt(X.shape if name == "CONV_2D" else [1, 2, 8, 8], number)}
    rewritten = padtool.rewrite(content, "explicit" if name == "AveragePool" else "split")
    verdict = padtool.verify(content, rewritten.model, inputs=inputs, html=tmp_path / "page.html")
    assert rewritten.changed and not verdict.differences
    assert [each.name for each in verdict.outputs] == ["y"]


@pytest.mark.parametrize("number", [np.nan, np.inf, -np.inf])
def test_input_that_is_not_finite_hides_no_difference(number):
    inputs, content = {"x": spoilt([1, 2, 8, 8], number)}, conv([1, 2, 8, 8])
    assert padtool.verify(content, conv([1, 2, 8, 8], pads=[1, 1, 0, 0]), inputs=inputs).differences
    judges.assert_same([padtool.run(content, inputs)["y"]], judges.run_onnx(content, inputs))


@pytest.mark.parametrize("number", [np.nan, np.inf, -np.inf])
def test_a_streamed_convolution_passes_on_what_is_not_finite(number):
    content, inputs = conv([1, 2, 8, 8]).SerializeToString(), {"x": spoilt([1, 2, 8, 8], number)}
    in_chunks = padtool.stream(content, 2, axis=2).model
    judges.assert_same([streamed(in_chunks, inputs)["y"]], judges.run_onnx(content, inputs))
    assert not padtool.verify(content, in_chunks, inputs=inputs).differences
