"""`check` passes no site that it could not judge, and says what would decide it."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
from support.judges import noise, run_onnx
from support.onnx_models import conv, model, node, port, weights
from support.target_names import ONNX_TARGETS

import padtool
from padtool import Rule, Target


def free_kernel(op="Conv", **attributes):
    nodes = [node(op, ["x", "w"], ["y"], **attributes)]
    return model(nodes, [1, 1, 8, 8], inputs=[port("w", [1, 1, "A", "B"])])


def given_amounts(mode):
    nodes = [node("Pad", ["x", "amounts"], ["y"], mode=mode)]
    return model(nodes, [1, 1, 4], inputs=[port("amounts", [6], "int64")])


def sized_amount(mode, op, number):
    """It adds `op(length, number)` cells at the end."""
    nodes = [
        node("Shape", ["x"], ["length"], start=2),
        node(op, ["length", "number"], ["end"]),
        node("Concat", ["zeros", "end"], ["amounts"], axis=0),
        node("Pad", ["x", "amounts"], ["y"], mode=mode),
    ]
    return model(nodes, [1, 1, "T"], {"number": [number], "zeros": [0] * 5})


def rules(source, target, shapes=None):
    return [finding.rule for finding in padtool.check(source, target, shapes).findings]


def mine(broken_by):
    return Target("mine", [Rule("own", "Own.", broken_by)])


def test_an_unknown_kernel_does_not_pass_and_the_advice_decides_it(cli):
    source = free_kernel(auto_pad="SAME_UPPER", dilations=[2, 2])
    with pytest.raises(Exception, match="Dilation not supported"):
        run_onnx(source, {"x": noise((1, 1, 8, 8)), "w": weights(3, 3)})
    onnx.save(source, "m.onnx")
    text = " ".join(cli("check m.onnx --target onnxruntime", 1).stdout.split())
    assert "input 'w'" in text and "--shape" in text
    assert text.endswith("padtool cannot tell whether onnxruntime takes this padding.")
    report = json.loads(cli("check m.onnx --target onnxruntime --json", 1).stdout)
    assert (report["ok"], report["findings"][0]["rule"]) == (False, "unjudged")
    report = json.loads(cli("rewrite m.onnx --target onnxruntime --dry-run --json", 1).stdout)
    assert [kept["code"] for kept in report["kept"]] == ["unjudged"]

    assert (
        "dilated_same_conv" in cli("check m.onnx --target onnxruntime --shape w=1x1x3x3", 1).stdout
    )
    cli("rewrite m.onnx --target onnxruntime --shape w=1x1x3x3 -o out.onnx")
    (y,) = run_onnx(onnx.load("out.onnx"), {"x": noise((1, 1, 8, 8)), "w": weights(3, 3)})
    assert y.shape == (1, 1, 8, 8)


@pytest.mark.parametrize("target", ONNX_TARGETS)
@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Conv", {"auto_pad": "SAME_LOWER", "dilations": [2, 2], "strides": [2, 2]}),
        ("Conv", {"pads": [0, 0, 16, 16]}),
        ("ConvTranspose", {"auto_pad": "SAME_UPPER", "strides": [4, 4]}),
        ("ConvTranspose", {"pads": [0, 0, 1, 1], "dilations": [2, 2]}),
        ("ConvTranspose", {"strides": [2, 2], "output_shape": [15, 15]}),
    ],
)
def test_what_passes_with_an_unknown_kernel_passes_with_every_kernel(target, op, attributes):
    source = free_kernel(op, **attributes)
    decided = [rules(source, target, {"w": (1, 1, k, k)}) for k in (1, 2, 3)]
    assert not any("unjudged" in found for found in decided)
    assert rules(source, target) or all(set(found) <= {"illegal"} for found in decided)


@pytest.mark.parametrize("target", ["onnxruntime", "tensorrt", "coreml", "qnn", "openvino"])
def test_an_unknown_kernel_passes_where_no_rule_depends_on_it(target):
    assert not rules(free_kernel(pads=[1, 1, 1, 1]), target)


def test_amounts_that_a_caller_gives_are_not_said_to_need_a_shape():
    source = given_amounts("reflect")
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run_onnx(source, {"x": noise((1, 1, 4)), "amounts": np.array([0, 0, 0, 0, 0, 9])})
    (finding,) = padtool.check(source, "onnxruntime").findings
    assert finding.rule == "unjudged" and "--shape" not in finding.message
    assert not rules(given_amounts("constant"), "onnxruntime")
    assert rules(given_amounts("constant"), "burn") == ["unjudged"]


@pytest.mark.parametrize(
    ("source", "target", "at_four"),
    [
        (sized_amount("reflect", "Sub", 1), "onnxruntime", []),
        (sized_amount("constant", "Sub", 5), "burn", ["pad_crops"]),
        (sized_amount("constant", "Sub", 3), "burn", []),
    ],
)
def test_a_shape_decides_an_amount_that_follows_from_it(source, target, at_four):
    (finding,) = padtool.check(source, target).findings
    assert finding.rule == "unjudged" and "--shape" in finding.message
    assert rules(source, target, {"x": (1, 1, 4)}) == at_four


@pytest.mark.parametrize("target", ["onnxruntime", "burn", "rknn", "ncnn"])
def test_a_remainder_neither_crops_nor_outgrows_its_axis(target):
    assert not rules(sized_amount("reflect", "Mod", 8), target)


def test_a_fill_or_a_type_that_is_unknown_does_not_pass():
    nodes = [node("Pad", ["x", "amounts", "fill"], ["y"])]
    source = model(nodes, [1, 4], {"amounts": [0, 1, 0, 1]}, inputs=[port("fill", [])])
    assert rules(source, "ncnn") == ["unjudged"]
    assert not rules(source, "onnxruntime")

    nodes = [node("Odd", ["x"], ["o"], domain="own"), node("Pad", ["o", "amounts", "fill"], ["p"])]
    nodes.append(node("Odd", ["p"], ["y"], domain="own"))
    source = model(nodes, [1, 4], {"amounts": [0, 1, 0, 1], "fill": np.float16(1)})
    (finding,) = padtool.check(source, "qnn").findings
    assert "value_info" in finding.message
    source.graph.value_info.append(port("o", [1, 4], "float16"))
    assert rules(source, "qnn") == ["pad_float16_fill"]


def test_an_operator_that_pads_in_its_own_way_does_not_pass():
    nodes = [node("DeformConv", ["x", "w", "offsets"], ["y"], pads=[0, 0, 1, 1])]
    stored = {"w": weights(2, 2), "offsets": noise((1, 8, 4, 4))}
    result = padtool.rewrite(model(nodes, [1, 1, 4, 4], stored), target="tensorrt")
    assert [finding.rule for finding in result.findings] == ["unjudged"]
    assert [kept.code for kept in result.kept] == ["unsupported_operator"]


def test_a_long_stride_is_judged_at_the_remainders_that_matter():
    # SAME pads at most 199 in all. Only 200 remainders of the 1,000 pad at all.
    source = conv([1, 1, "T"], [200], strides=[1000])
    assert rules(source, "rknn") == ["large_pads"]
    assert not rules(conv([1, 1, "T"], [512], strides=[160], pads=[0, 0]), "rknn")
    absurd = conv([1, 1, "T"], [3], strides=[2**40], pads=[0, 0])
    assert not rules(absurd, "rknn")
    assert rules(conv([1, 1, "T"], [200], strides=[2**40]), "rknn") == ["large_pads"]


def test_a_short_input_counts_among_the_sizes_of_a_dynamic_axis():
    pool = node("AveragePool", ["x"], ["y"], kernel_shape=[3] * 3, pads=[1] * 6)
    assert rules(model([pool], [1, 1, "D", 8, 8]), "onnx2torch") == ["average_3d_small_input"]


@pytest.mark.parametrize(
    "broken_by",
    [
        lambda site: any(begin != end for begin, end in site.pads),
        lambda site: max(site.pads[0]) > 0,
        lambda site: site.pads[0] == (0, 1),
        lambda site: (0, 1) in site.pads,
        lambda site: site.input_size[0] == 8,
        lambda site: 8 in site.input_size[:1],
        lambda site: (site.output_size[0] or 0) > 3,
        lambda site: replace(site, name="other").input_size[0] == 8,
    ],
)
def test_an_own_rule_that_reads_an_unknown_number_does_not_pass(broken_by):
    source = conv([1, 1, "H", 9])
    (finding,) = padtool.check(source, mine(broken_by)).findings
    assert finding.rule == "unjudged" and "--shape" in finding.message
    assert rules(source, mine(broken_by), {"x": (1, 1, 8, 9)}) == ["own"]


@pytest.mark.parametrize(
    "broken_by",
    [
        lambda site: max(site.kernel) > 3,
        lambda site: len(site.input_size) != 2,
        lambda site: site.input_size[1] > 9 or max(site.pads[-1]) > 1,
        lambda site: site.ceil_mode or site.output_padding,
    ],
)
def test_an_own_rule_that_reads_only_what_is_known_passes(broken_by):
    assert not rules(conv([1, 1, "H", 9]), mine(broken_by))


def test_an_own_rule_need_not_be_ready_for_an_unknown_kernel_but_its_faults_show():
    assert rules(free_kernel(), mine(lambda site: max(site.kernel) > 3)) == ["unjudged"]
    with pytest.raises(TypeError):
        padtool.check(conv([1, 1, 8, 8]), mine(lambda site: site.kernel > 3))
