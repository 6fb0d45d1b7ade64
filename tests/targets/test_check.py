"""The commands check and targets. The rules themselves are in test_rules.py."""

import json
from pathlib import Path

import onnx
import pytest
from support.onnx_models import model, node, weights
from support.real_targets import micro
from support.target_names import ONNX_TARGETS, TFLITE_TARGETS

import padtool
from padtool import Rule, Target


def test_check_rewrite_check(cli):
    report = json.loads(cli("check stem_same.onnx --target onnx2torch --json", 1).stdout)
    assert (report["ok"], report["target"], len(report["findings"])) == (False, "onnx2torch", 6)
    assert report["findings"][0].keys() == {"name", "rule", "message", "fix"}
    advice = cli("check stem_same.onnx --target ONNX2Torch", 1).stdout.splitlines()[-1]
    cli(advice.removeprefix("Next: padtool "))
    cli("check stem_same.onnx2torch.onnx --target onnx2torch")


def test_a_folder_is_checked_past_a_broken_file(cli):
    Path("broken.onnx").write_text("no model")
    result = cli("check . --target tensorrt --json", 2)
    assert len(result.stdout.splitlines()) == 3
    assert "broken.onnx" in result.stderr


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("check stem_same.onnx --target tensort", "did you mean tensorrt?"),
        ("targets tflm", "did you mean tflite-micro?"),
        ("check stem_same.onnx --target vela", "vela does not read ONNX"),
        ("rewrite stem_same_int8.tflite --target opencv -o out", "opencv does not read TFLite"),
        ("rewrite stem_same.onnx --target opencv --to same -o out", "not both"),
    ],
)
def test_bad_targets(cli, line, words):
    assert words in cli(line, 2).stderr
    assert not Path("out").exists()


def test_targets_lists_names_and_rules(cli):
    names = {target["name"] for target in json.loads(cli("targets --json").stdout)["targets"]}
    wanted = """onnxruntime tensorrt coreml nnapi qnn webnn opencv onnx2torch onnx2tf candle burn
        ncnn caffe tflite-micro vela"""
    assert names >= set(wanted.split())
    assert all(name in cli("targets").stdout for name in names)
    for rule in json.loads(cli("targets nnapi --json").stdout)["rules"]:
        assert rule["source"] and rule["message"] in " ".join(cli("targets nnapi").stdout.split())


def test_the_sweeps_know_every_target(cli):
    listed = json.loads(cli("targets --json").stdout)["targets"]
    for format, names in ("onnx", ONNX_TARGETS), ("tflite", TFLITE_TARGETS):
        assert {target["name"] for target in listed if format in target["formats"]} == set(names)


def test_a_malformed_target_is_refused():
    with pytest.raises(padtool.PadtoolError, match="unknown fix"):
        Rule("a", "A.", bool, "unfolded")
    with pytest.raises(padtool.PadtoolError, match="Rule"):
        Target("mine", [bool])


@pytest.mark.parametrize(("mode", "fix"), [("constant", "folded"), ("reflect", "concat")])
def test_a_fix_is_given_only_where_it_works(mode, fix):
    nodes = [node("Pad", ["x", "amounts"], ["p"], mode=mode), node("Conv", ["p", "w"], ["y"])]
    built = model(nodes, [1, 1, 8, 8], {"w": weights(3, 3), "amounts": [0, 0, 1, 1] * 2})
    checked = padtool.check(built, "caffe")
    assert ([f.fix for f in checked.findings], bool(checked)) == ([fix], False)
    assert padtool.check(padtool.rewrite(built, fix).model, "caffe")
    assert bool(padtool.check(padtool.rewrite(built, "folded").model, "caffe")) == (fix == "folded")


@pytest.mark.parametrize(
    ("target", "mode", "first", "form"),
    [
        ("coreml", "reflect", [0, 0, 1, 1], "concat"),
        ("tensorrt", "constant", [0, 0, -1, 1], "concat"),
        ("tensorrt", "constant", None, "constant"),
    ],
)
def test_a_warning_names_the_form_that_clears_it(cli, target, mode, first, form):
    nodes, stored = [node("Pad", ["x", "all"], ["y"], mode=mode)], {"half": [0, 0, 1, 1]}
    if first:
        stored = {"all": first + stored["half"]}
    else:
        nodes.insert(0, node("Concat", ["half", "half"], ["all"], axis=0))
    onnx.save(model(nodes, [1, 1, 8, 8], stored), "m.onnx")
    assert f"fix: {form}]" in " ".join(cli(f"check m.onnx --target {target}").stdout.split())
    cli(f"rewrite m.onnx --to {form} -o out.onnx")
    assert not json.loads(cli(f"check out.onnx --target {target} --json").stdout)["warnings"]
    assert "no form" not in cli(f"targets {target}").stdout


def test_a_warning_names_the_flag_that_a_fold_needs(cli):
    # SAME would pad this even length by (0,1).
    Path("m.tflite").write_bytes(micro.pad_then_conv(stride=2, length=12))
    text = " ".join(cli("check m.tflite --target tflite-micro").stdout.split())
    assert "no form" not in text
    cli(f"{text.split('`')[1]} m.tflite -o out.tflite")
    assert "Warning" not in cli("check out.tflite --target tflite-micro").stdout
