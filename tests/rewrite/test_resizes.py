"""A Resize is listed, repaired by --like, and respelled for a target where that is exact."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.judges import assert_same, noise, run_onnx
from support.onnx_models import resize
from support.twins import Twin

import padtool

ALIGNMENTS = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
ROUNDINGS = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
samplings = st.tuples(st.sampled_from(ALIGNMENTS), st.sampled_from(ROUNDINGS))
X = {"x": np.arange(35, dtype="float32").reshape(1, 1, 5, 7) ** 2}


@pytest.mark.parametrize("alignment", [*ALIGNMENTS, "half_pixel_symmetric"])
def test_inspect_gives_the_alignment_by_its_onnx_name(alignment):
    (found,) = padtool.inspect(resize("cubic", alignment, shape=[1, 1, 5, "w"])).resizes
    assert (found.name, found.graph, found.op) == ("up", "main", "Resize")
    assert (found.mode, found.alignment) == ("cubic", alignment)
    assert (found.input_size, found.output_size) == ((1, 1, 5, None), (1, 1, 10, None))


def test_the_text_and_the_page_list_it(cli):
    Path("m.onnx").write_bytes(resize("linear", "asymmetric").SerializeToString())
    text = cli("inspect m.onnx --html page.html").stdout
    assert "1 up Resize linear asymmetric 1x1x5x7 1x1x10x14" in " ".join(text.split())
    assert "linear with asymmetric" in Path("page.html").read_text()


@given(
    st.sampled_from(["nearest", "linear", "cubic"]), samplings, samplings, st.sampled_from([2, 1.5])
)
def test_like_repairs_it(mode, right, wrong, scale):
    original = resize(mode, *right, scale=scale)
    result = padtool.rewrite(resize(mode, *wrong, scale=scale), like=original)
    assert_same(run_onnx(result.model, X), run_onnx(original, X), tolerance=1e-6)


@pytest.mark.parametrize("is_linear", [False, True])
@pytest.mark.parametrize("alignment", ["asymmetric", "align_corners"])
def test_like_repairs_a_tflite_port(is_linear, alignment):
    rounding = "floor" if alignment == "asymmetric" else "round_prefer_ceil"
    mode, x = "linear" if is_linear else "nearest", noise((1, 4, 5, 7))
    original = resize(mode, alignment, rounding, 3, [1, 4, 5, 7])
    port = Twin("tflite", (5, 7)).resize(3, is_linear)
    result = padtool.rewrite(port.content(), like=original)
    assert_same([port.run(x, result.model)], run_onnx(original, {"x": x}), tolerance=1e-5)


def test_like_does_not_change_the_mode():
    with pytest.raises(padtool.PadtoolError, match="at up: it samples other cells"):
        padtool.rewrite(resize("nearest"), like=resize("linear"))


@given(
    st.sampled_from(["nearest", "linear"]),
    samplings,
    st.sampled_from([2, 3, 4, 7, 1.5, 2.1, 0.2]),
    st.sampled_from([[1, 1, 5, 7], [1, 1, "h", "w"]]),
)
def test_a_target_respells_it_only_where_that_is_exact(mode, sampling, scale, shape):
    original = resize(mode, *sampling, scale, shape)
    result = padtool.rewrite(original, target="nnapi")
    assert_same(run_onnx(result.model, X), run_onnx(original, X))
    assert [kept.name for kept in result.kept] == [finding.name for finding in result.findings]
    if sampling == ("half_pixel", "round_prefer_floor") and scale in (2, 3, 4):
        assert not result.findings


def test_a_rule_of_your_own_is_asked_of_sites_alone():
    target = padtool.Target("mine", [padtool.Rule("all", "No.", lambda site: True)])
    assert padtool.check(resize("nearest"), target).ok
