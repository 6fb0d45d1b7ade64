"""--like: a repaired port gives what its original gives, each in its own runtime."""

from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from onnx import numpy_helper
from support.judges import assert_same, noise, run_onnx, run_tflite
from support.onnx_models import check, model, node, weights
from support.real_targets import cases, micro
from support.stored import operator_names
from support.tflite_models import window_model
from support.twins import Twin

import padtool

FORMATS = ["onnx", "tflite"]
ONES = [0, 0, 1, 1] * 2


def repaired(port, original, size=(1, 1, 8, 8), dtype="float32"):
    result, feeds = padtool.rewrite(port, like=original), {"x": noise(size, dtype)}
    check(result.model)
    assert_same(run_onnx(result.model, feeds), run_onnx(original, feeds), tolerance=1e-6)
    return result


@given(st.sampled_from(cases.WINDOWS), st.integers(0, 2**32), st.integers(1, 2), st.booleans())
def test_any_padding_of_one_onnx_operator(op, seed, rank, is_dynamic):
    right, other = (cases.random_window(Random(seed + n), op, 19, rank) for n in (0, 1))
    fields = "auto_pad", "pads", "ceil_mode", "count_include_pad"
    wrong = replace(right, output_shape=None, **{name: getattr(other, name) for name in fields})
    is_dynamic = is_dynamic and not right.output_shape
    for case in (right, wrong):
        assume(case.expected() is not None and padtool.check(case.model(is_dynamic), "onnxruntime"))
        (site,) = padtool.inspect(case.model(is_dynamic)).sites
        assume("runtimes_disagree" not in {note.code for note in site.notes})
    result = padtool.rewrite(wrong.model(is_dynamic), like=right.model(is_dynamic))
    assert cases.agrees(run_onnx(result.model, {"x": right.x})[0], right.expected())


@given(st.sampled_from(micro.WINDOWS[:4]), st.integers(0, 2**32))
def test_same_and_valid_in_a_quantised_tflite_port(op, seed):
    right = micro.random_case(Random(seed), op)
    wrong = replace(right, same=not right.same)
    assume(right.model() and wrong.model())
    result = padtool.rewrite(wrong.model(), like=right.model())
    assert_same(micro.litert(result.model), micro.litert(right.model()))


@pytest.mark.parametrize("of_port", FORMATS)
@pytest.mark.parametrize("of_original", FORMATS)
@pytest.mark.parametrize("size", [(16, 12), (None, None)])
@pytest.mark.parametrize("is_same_right", [False, True])
def test_same_against_even_pads(of_port, of_original, size, is_same_right):
    def network(format, is_same):
        twin = Twin(format, size)
        for _ in range(2):
            (twin if is_same else twin.pad((1, 1))).conv(stride=2, is_same=is_same).relu()
        return twin

    original, port = network(of_original, is_same_right), network(of_port, not is_same_right)
    result = padtool.rewrite(port.content(), like=original.content())
    assert len(result.changed) == 2
    for shape in [size] if size[0] else [(16, 12), (9, 14)]:
        x = noise((1, 4, *shape))
        assert_same([port.run(x, result.model)], [original.run(x)])


@pytest.mark.parametrize("format", FORMATS)
def test_faults_that_change_every_later_size(format):
    original, port = Twin("onnx", (20, 20)), Twin(format, (20, 20))
    for _ in range(6):
        original.conv().tanh()
        port.conv(is_same=False).tanh()
    result, x = padtool.rewrite(port.content(), like=original.content()), noise((1, 4, 20, 20))
    assert len(result.changed) == 6
    assert_same([port.run(x, result.model)], [original.run(x)], tolerance=1e-2)


def padded(mode, behind, amounts=ONES, fill=0):
    nodes = [node("Pad", ["x", "p", "f"], ["t"], "pad", mode=mode), behind]
    return model(nodes, [1, 1, 8, 8], {"p": amounts, "f": np.float32(fill), "w": weights(3, 3)})


CONV, SINE = node("Conv", ["t", "w"], ["y"]), node("Sin", ["t"], ["y"])
UP = node("ConvTranspose", ["t", "w"], ["y"], strides=[2, 2])
AVERAGE = node("AveragePool", ["t"], ["y"], kernel_shape=[3, 3], pads=[1] * 4)


@pytest.mark.parametrize("behind", [CONV, SINE, UP, AVERAGE], ids=lambda each: each.op_type)
@pytest.mark.parametrize(
    "right",
    [
        ("reflect",),
        ("edge",),
        ("wrap",),
        ("constant", ONES, 2),
        ("constant", [0, 0, 2, 0, 0, 0, 0, 2]),
    ],
)
def test_the_mode_the_amounts_and_the_fill_of_a_pad(behind, right):
    original, port = padded(right[0], behind, *right[1:]), padded("constant", behind)
    assert repaired(port, original).changed
    assert repaired(original, port).changed


def test_tflite_gets_a_mode_that_it_lacks_from_slices():
    original = Twin("onnx", (6, 7)).pad((1, 1)).conv(is_same=False)
    original._nodes[0].attribute.extend(node("", [], [], mode="edge").attribute)
    port, x = Twin("tflite", (6, 7)).conv(), noise((1, 4, 6, 7))
    result = padtool.rewrite(port.content(), like=original.content())
    assert "CONCATENATION" in operator_names(result.model)
    assert_same([port.run(x, result.model)], [original.run(x)])


def test_a_quantised_fill():
    def network(fill):
        case = micro.PadCase(
            "PADV2" if fill else "PAD", (1, 4, 5, 2), ((0, 0), (1, 2), (2, 0), (0, 0))
        )
        return case.model()

    feeds = {"x": noise((1, 4, 5, 2), "int8")}
    for right in (False, True):
        result = padtool.rewrite(network(not right), like=network(right))
        assert_same(run_tflite(result.model, feeds), run_tflite(network(right), feeds))


def test_a_port_that_is_right_stays_as_it_is():
    original = Twin("onnx", (8, 8)).conv(stride=2).content()
    port = Twin("tflite", (8, 8)).pad((0, 1)).conv(stride=2, is_same=False).content()
    result = padtool.rewrite(port, like=original)
    assert (result.changed, result.model) == ([], port)


def test_a_site_that_is_right_in_another_spelling_stays():
    original = Twin("onnx", (8, 8)).pad((1, 1)).conv(is_same=False).conv(stride=2)
    port = Twin("onnx", (8, 8)).pad((1, 1)).conv(is_same=False).pad((1, 0)).conv(3, 2, 1, False)
    joined = padtool.rewrite(port.content(), "concat", only="t0").model
    result, x = padtool.rewrite(joined, like=original.content()), noise((1, 4, 8, 8))
    assert len(result.changed) == 1
    assert_same([port.run(x, result.model)], [original.run(x)])


@pytest.mark.parametrize(
    ("port", "words"),
    [
        (Twin("onnx", (8, 8)).conv(stride=2, is_same=False).tanh(), "output"),
        (Twin("onnx", (8, 8)).conv(stride=1).relu(), "strides 2x2 in A; 1x1 in B"),
    ],
)
def test_another_difference_is_named_and_nothing_is_written(cli, port, words):
    Path("a.onnx").write_bytes(Twin("onnx", (8, 8)).conv(stride=2).relu().content())
    Path("b.onnx").write_bytes(port.content())
    assert words in cli("rewrite b.onnx --like a.onnx -o out.onnx", 2).stderr
    assert not Path("out.onnx").exists()
    cli("verify a.onnx b.onnx", 1)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--like stem_same.onnx --to same -o out", "takes no --to"),
        ("--like stem_same.onnx --target opencv -o out", "takes no --to"),
        ("--like stem_same.onnx --grow-kernels -o out", "--grow-kernels needs"),
        ("--like stem_same.onnx -o stem_same.onnx", "it would replace the input"),
        ("--like missing.onnx -o out", "missing.onnx: no such file"),
    ],
)
def test_bad_usage(cli, flags, words):
    assert words in cli(f"rewrite stem_pad_conv.onnx {flags}", 2).stderr


@pytest.mark.parametrize("of_original", FORMATS)
@pytest.mark.parametrize(("size", "shapes"), [((9, 12), None), ((None, None), [1, 4, 9, 12])])
def test_a_port_at_one_size_of_a_dynamic_original(of_original, size, shapes):
    original = Twin(of_original, (None, None)).conv(stride=2)
    port = Twin("onnx", size).pad((1, 1)).conv(stride=2, is_same=False)
    result = padtool.rewrite(port.content(), shapes=shapes, like=original.content())
    x = noise((1, 4, 9, 12))
    assert_same([port.run(x, result.model)], [original.run(x)])


@given(st.sampled_from(["AveragePool", "ConvTranspose"]), st.integers(0, 2**32))
def test_what_only_one_of_the_formats_can_spell(op, seed):
    case = cases.random_window(Random(seed), op, 17)
    assume(max(case.dilations) == 1 and case.expected() is not None)
    assume(not case.output_shape and padtool.check(as_onnx := case.model(), "onnxruntime"))
    assume("runtimes_disagree" not in {n.code for n in padtool.inspect(as_onnx).sites[0].notes})
    window = case.size, case.kernel, case.strides
    if op == "AveragePool":
        as_tflite = window_model("AVERAGE_POOL_2D", *window).pack()
    else:
        out = np.multiply(case.size, case.strides).tolist()
        as_tflite = window_model("TRANSPOSE_CONV", *window, out=out).pack()
        w = noise([2, *case.kernel, 2], seed=1).transpose(3, 0, 1, 2)
        as_onnx.graph.initializer[0].CopyFrom(numpy_helper.from_array(w, "w"))
        as_onnx.graph.initializer.append(numpy_helper.from_array(np.float32([3, -5]), "b"))
        as_onnx.graph.node[0].input.append("b")

    def in_litert(content):
        return np.moveaxis(run_tflite(content, {"x": np.moveaxis(case.x, 1, -1)})[0], -1, 1)

    def in_onnxruntime(proto):
        return run_onnx(proto, {"x": case.x})[0]

    result = padtool.rewrite(as_tflite, like=as_onnx)
    assert cases.agrees(in_litert(result.model), in_onnxruntime(as_onnx))
    result = padtool.rewrite(as_onnx, like=as_tflite)
    assert cases.agrees(in_onnxruntime(result.model), in_litert(as_tflite))
