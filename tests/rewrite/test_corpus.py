"""Real public models, rewritten, and run before and after."""

import onnx
import pytest
from support.corpus_runs import Runtime, sizes_to_try
from support.judges import assert_same
from support.shared_models import SHARED, entries
from support.stored import implicit_operators, unused_parts

import padtool

CORPUS = SHARED / "corpus"
MANIFEST = entries("corpus/manifest.json")
each_model = pytest.mark.parametrize("entry", MANIFEST, ids=lambda entry: entry["file"])


@each_model
def test_rewrite_computes_the_same(entry, tmp_path):
    path = CORPUS / entry["file"]
    output = tmp_path / path.name
    result = padtool.rewrite(path, output=output)
    assert {kept.code for kept in result.kept} <= {"custom_operator", "illegal"}
    assert implicit_operators(output.read_bytes()) == (["Conv"] if "invalid" in path.name else [])
    assert padtool.verify(path, output).equal
    assert padtool.rewrite(output).model == output.read_bytes()
    if not result.changed:
        assert output.read_bytes() == path.read_bytes()
    elif entry["runs"]:
        if path.suffix == ".onnx":
            onnx.checker.check_model(output)
        before, after = Runtime(path), Runtime(output)
        for shapes in sizes_to_try(entry):
            assert_same(after(shapes), before(shapes), tolerance=1e-6)


@each_model
@pytest.mark.parametrize("form", ["same", "folded", "split", "symmetric", "constant", "concat"])
def test_every_other_form_computes_the_same(entry, form, tmp_path):
    path = CORPUS / entry["file"]
    output = tmp_path / path.name
    result = padtool.rewrite(path, form, output=output)
    assert all(kept.code and kept.reason for kept in result.kept)
    assert padtool.rewrite(output, form).model == output.read_bytes()
    if not result.changed:
        assert output.read_bytes() == path.read_bytes()
    elif entry["runs"]:
        assert unused_parts(output.read_bytes()) <= unused_parts(path.read_bytes())
        if path.suffix == ".onnx":
            onnx.checker.check_model(output)
        before, after = Runtime(path), Runtime(output)
        for shapes in sizes_to_try(entry):
            assert_same(after(shapes), before(shapes), tolerance=1e-6)


def test_dilated_bodypix_runs_and_matches_its_fixed_twin(tmp_path):
    dynamic = CORPUS / "onnx/bodypix_dyn_stride8_dilated.onnx"
    twin = padtool.inspect(CORPUS / "onnx/bodypix_240x320_stride8_explicit.onnx")
    shapes = {"input": [1, 240, 320, 3]}
    padtool.rewrite(dynamic, output=tmp_path / "dynamic.onnx")
    padtool.rewrite(dynamic, shapes=shapes, output=tmp_path / "fixed.onnx")

    def geometry(report):
        return sorted((site.input_size, site.kernel, site.pads) for site in report.sites)

    assert geometry(padtool.inspect(tmp_path / "fixed.onnx")) == geometry(twin)
    run = Runtime(tmp_path / "dynamic.onnx")
    assert_same(run(shapes), Runtime(tmp_path / "fixed.onnx")(shapes), tolerance=1e-6)
    assert run({"input": [1, 97, 66, 3]})[0].shape[1:3] == (13, 9)
