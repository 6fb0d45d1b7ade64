"""verify on one model, and against a runtime."""

import importlib.util

import onnx
import pytest
from support.onnx_models import conv, model, node, port, strided_conv, weights
from support.tflite_models import window_model

import padtool
from padtool._run import runtimes

SHAPE = [1, 1, 8, 8]


def stale_onnx():
    built = conv(SHAPE)
    built.graph.output[0].CopyFrom(port("y", [1, 1, 3, 4]))
    return built


def between_convolutions(**attributes):
    nodes = [
        strided_conv("x", "a", "first"),
        node(
            "MaxPool",
            ["a"],
            ["b"],
            "pool",
            kernel_shape=[2, 2],
            auto_pad="SAME_UPPER",
            **attributes,
        ),
        strided_conv("b", name="last"),
    ]
    return model(nodes, SHAPE, {"w": weights(3, 3)})


@pytest.mark.parametrize(
    ("built", "name", "words"),
    [
        (conv(SHAPE, auto_pad="SAME"), "conv", "'SAME'"),
        (conv(SHAPE, (1, 1), strides=[4, 4]), "conv", "shifts the windows"),
        (conv(SHAPE, group=2), "conv", "channel"),
        (stale_onnx(), "conv", "output as 3x4, but it is 4x4"),
        (window_model("CONV_2D", [8, 8], out=[4, 5]).pack(), "y", "output as 4x5, but it is 4x4"),
        (between_convolutions(dilations=[2, 2]), "pool", "dilation"),
    ],
)
def test_a_finding_names_its_site(built, name, words):
    (finding,) = padtool.verify(built).differences
    assert finding.name == name
    assert words in finding.message


@pytest.mark.parametrize("name", ["stem_dynamic.onnx", "stem_same_int8.tflite"])
def test_the_examples_are_valid_and_the_runtimes_agree(cli, name):
    text = cli(f"verify {name} --runtime").stdout
    assert "6 sites of the model against" in text
    assert text.endswith("Valid.\n")


def test_the_runtime_finds_the_first_site_where_it_departs():
    verdict = padtool.verify(between_convolutions(dilations=[2, 2]), runtime=True)
    departures = [d.name for d in verdict.differences if "departs" in d.message]
    assert departures == ["pool"]
    assert padtool.verify(between_convolutions(), runtime=True).equal


def test_a_site_that_the_runtime_refuses_is_named():
    finding = padtool.verify(conv(SHAPE, dilations=[2, 2]), runtime=True).differences[-1]
    assert (finding.name, finding.message[:24]) == ("conv", "onnxruntime does not run")


def test_external_data_reaches_both_executor_and_runtime(tmp_path):
    onnx.save(conv(SHAPE), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    verdict = padtool.verify(tmp_path / "m.onnx", runtime=True)
    assert (verdict.equal, verdict.unchecked, len(verdict.outputs)) == (True, [], 1)


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("import os; os.kill(os.getpid(), 11)", "crashed with signal 11"),
        ("while True: pass", "no answer"),
    ],
)
def test_a_runtime_that_crashes_or_hangs_is_a_finding(tmp_path, monkeypatch, script, words):
    (tmp_path / "worker.py").write_text(script)
    monkeypatch.setattr(runtimes, "_WORKER", tmp_path / "worker.py")
    monkeypatch.setattr(runtimes, "LONGEST_WAIT", 0.2 if "while" in script else 60)
    assert words in padtool.verify(conv(SHAPE), runtime=True).differences[0].message


def test_without_the_extra_it_says_how_to_install_it(cli, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert "pip install" in cli("verify stem_same.onnx --runtime", 2).stderr


@pytest.mark.parametrize(
    ("inputs", "mode", "first_opset"),
    [(["amounts"], "wrap", 19), (["amounts", "", "axes"], "constant", 18)],
)
def test_a_pad_needs_the_opset_of_what_it_uses(inputs, mode, first_opset):
    def padded(opset):
        nodes = [node("Pad", ["x", *inputs], ["y"], mode=mode)]
        return model(nodes, [4, 4], {"amounts": [0, 1, 0, 1], "axes": [0, 1]}, opset=opset)

    (finding,) = padtool.verify(padded(first_opset - 1)).differences
    assert f"needs opset {first_opset}" in finding.message
    assert padtool.verify(padded(first_opset))
