"""The commands that pages suggest, followed for many models and targets."""

import re
from pathlib import Path

import onnx
import pytest
from onnx import numpy_helper
from support.onnx_models import conv, resize
from support.pages import chain, next_lines, single

import padtool
from padtool._targets.catalogue import TARGETS

MODELS = {
    "dynamic": conv([1, 1, None, None], strides=[2, 2]),
    "dilated": conv([1, 1, 8, 8], dilations=[2, 2], auto_pad="SAME_LOWER"),
    "pool": single(
        "AveragePool", [1, 1, 6, 6], kernel_shape=[3, 3], strides=[2, 2], pads=[0, 0, 1, 2]
    ),
    "wrap": single("Pad", [1, 1, 6, 6], {"amounts": [0, 0, 1, 2, 0, 0, 2, 1]}, mode="wrap"),
    "resize": resize("nearest", "half_pixel"),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_check_page_foretells_what_its_rewrite_leaves(cli, name):
    onnx.save(MODELS[name], "my model.onnx")
    followed = 0
    for target in (each.name for each in TARGETS.values() if "onnx" in each.formats):
        if checked := padtool.check("my model.onnx", target, html="page.html"):
            assert next_lines() == []
            continue
        left = len(padtool.rewrite("my model.onnx", target=target).findings)
        text = Path("page.html").read_text()
        assert ("To fix every finding" in text) == (not left)
        assert ("No rewrite helps. To see why" in text) == (left >= len(checked.findings))
        for line in next_lines():
            cli(line, exit_code=bool(left))
            followed += 1
    assert followed


def test_a_model_in_memory_gets_its_fix_as_python(cli):
    proto = chain(["a"])
    assert not padtool.check(proto, "onnx2torch", html="page.html")
    (line,) = next_lines()
    assert padtool.check(eval(line, {"padtool": padtool, "model": proto}).model, "onnx2torch")


def test_after_a_refusal_the_next_command_writes(cli):
    cli("rewrite stem_dynamic.onnx -o out.onnx --static --strict --html page.html", exit_code=1)
    (line,) = next_lines()
    cli(line)
    assert Path("out.onnx").exists()


def test_a_repair_is_compared_with_its_original(cli):
    onnx.save(resize("linear"), "a.onnx")
    onnx.save(resize("linear", "asymmetric"), "b.onnx")
    cli("rewrite b.onnx --like a.onnx -o c.onnx --html page.html")
    assert next_lines() == ["verify a.onnx c.onnx"]
    cli(*next_lines())


@pytest.mark.parametrize(("factor", "is_rounding"), [(1.001, True), (-3, False)])
def test_other_weights_get_no_repair_of_the_padding(cli, factor, is_rounding):
    proto = chain(["a"])
    onnx.save(proto, "a.onnx")
    stored = proto.graph.initializer[0]
    stored.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(stored) * factor, stored.name))
    onnx.save(proto, "b.onnx")
    cli("verify a.onnx b.onnx --html page.html", exit_code=1)
    assert bool(next_lines()) == is_rounding
    for line in next_lines():
        assert line.startswith("verify")
        cli(line)


@pytest.mark.parametrize(
    ("line", "exit_code"),
    [
        ("inspect stem_same.onnx", 0),
        ("inspect stem_pad_conv.onnx", 0),
        ("inspect stem_dynamic.onnx --shape 1x3x32x32", 0),
        ("check stem_same.onnx --target onnx2torch", 1),
        ("check stem_dynamic.onnx --target caffe", 1),
    ],
)
def test_the_page_has_each_command_that_the_terminal_suggests(cli, line, exit_code):
    text = cli(f"{line} --html page.html", exit_code).stdout
    suggested = set(re.findall("padtool (rewrite .*)", text))
    assert suggested and suggested <= set(next_lines())


def test_a_check_page_gives_a_users_reason_why_no_rewrite_helps(cli):
    rule = padtool.Rule("any", "No site.", lambda _: True, no_cure="It has no such layer.")
    padtool.check(chain(["a"]), padtool.Target("own", [rule]), html="page.html")
    assert "No site. No rewrite helps. It has no such layer." in Path("page.html").read_text()
