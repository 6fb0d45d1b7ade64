"""rewrite --target."""

import json
from pathlib import Path

import pytest
from support.judges import assert_same, noise, run_onnx
from support.onnx_models import conv, model, node, port, weights
from support.stored import attributes

import padtool
from padtool import Rule, Target

NO_SAME = Rule("no_same", "SAME is refused.", lambda site: "same" in site.spelling, "explicit")
NO_PAD = Rule("no_pad", "There is no Pad.", lambda site: site.kind == "pad", "folded")
EVEN = Rule(
    "even",
    "Pads must be even.",
    lambda site: site.kind != "pad" and any(begin != end for begin, end in site.pads),
)


def for_rules(original, *rules):
    target = Target("mine", rules)
    result = padtool.rewrite(original, target=target)
    feeds = {"x": noise((1, 1, 8, 8))}
    assert_same(run_onnx(result.model, feeds), run_onnx(original, feeds))
    assert padtool.check(result.model, target).findings == result.findings
    return result


@pytest.mark.parametrize(
    ("rules", "operators"),
    [
        ([NO_PAD], ["Conv"]),
        ([NO_SAME], ["Conv"]),
        ([NO_SAME, EVEN], ["Pad", "Conv"]),
        ([NO_SAME, EVEN, NO_PAD], ["Conv", "Slice"]),
    ],
)
def test_the_cheapest_form_that_satisfies_every_rule(rules, operators):
    result = for_rules(conv([1, 1, 8, 8]), *rules)
    assert [each.op_type for each in result.model.graph.node] == operators
    assert (len(result.changed), result.kept) == (NO_SAME in rules, [])


def test_a_pad_that_would_stay_anyway_is_not_folded():
    nodes = [node("Pad", ["x", "p"], ["t"], "pad"), node("Conv", ["t", "w"], ["y"])]
    stored = {"p": [0, 0, 1, 1] * 2, "w": weights(3, 3)}
    assert len(for_rules(model(nodes, [1, 1, 8, 8], stored), NO_PAD).model.graph.node) == 1
    result = for_rules(model(nodes, [1, 1, 8, 8], stored, outputs=[port("t", None)]), NO_PAD)
    assert [(change.name, change.to) for change in result.changed] == [("pad", "concat")]
    assert result.model.graph.node[-1] == nodes[-1]


def test_ceil_mode_becomes_an_end_pad():
    pool = node("MaxPool", ["x"], ["y"], kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)
    result = padtool.rewrite(model([pool], [1, 1, 8, 9]), target="nnapi")
    assert attributes(result.model.graph.node[0]) == {
        "kernel_shape": [3, 3],
        "strides": [2, 2],
        "pads": [0, 0, 1, 0],
    }


def test_a_warning_fails_nothing_and_changes_nothing():
    slow = Rule("slow", "SAME is slow.", NO_SAME.broken_by, "explicit", warning=True)
    checked = padtool.check(conv([1, 1, 8, 8]), Target("mine", [slow]))
    assert (checked.ok, checked.findings, checked.warnings[0].rule) == (True, [], "slow")
    assert not for_rules(conv([1, 1, 8, 8]), slow).changed


def test_an_unmet_target_exits_1_and_lists_the_sites(cli):
    nodes = [
        node("Conv", ["x", "w"], ["t"], "conv", auto_pad="SAME_LOWER"),
        node("ConvTranspose", ["t", "w"], ["y"], "up", dilations=[2, 2]),
    ]
    Path("m.onnx").write_bytes(model(nodes, [1, 1, 8, 8], {"w": weights(2, 2)}).SerializeToString())
    report = json.loads(cli("rewrite m.onnx --target onnx2tf -o out --json", 1).stdout)
    assert [kept["name"] for kept in report["kept"]] == ["up"]
    assert len(report["changed"]) == 1 and Path("out").exists()
    cli("rewrite m.onnx --target onnx2tf -o strict --strict", 1)
    assert not Path("strict").exists()


def test_a_rule_that_only_the_written_model_breaks_is_listed_too(tmp_path):
    odd = Rule("odd", "No.", lambda site: "/" in site.name and "computed_amounts" in site.traits)
    options = {"target": Target("mine", [NO_SAME, odd]), "output": tmp_path / "out"}
    with pytest.raises(padtool.PadtoolError, match="strict"):
        padtool.rewrite(conv([1, 1, "h", "w"]), strict=True, **options)
    assert not list(tmp_path.iterdir())
    result = padtool.rewrite(conv([1, 1, "h", "w"]), **options)
    assert (
        [kept.name for kept in result.kept] == [finding.name for finding in result.findings] != []
    )


def test_inspect_and_rewrite_point_to_a_fold(cli):
    advice = cli("inspect stem_pad_conv.onnx").stdout.splitlines()[-1]
    assert "2 sites rewritten" in cli(advice.removeprefix("  padtool ")).stdout
    cli("rewrite stem_same_int8.tflite -o padded.tflite")
    assert "warnings" in cli("rewrite padded.tflite --target tflite-micro --dry-run").stdout
