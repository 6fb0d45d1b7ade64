"""The samples of the further rewrites, with outputs recorded from the runtimes."""

import onnx
import pytest
from support.judges import assert_same, run_onnx, run_tflite
from support.shared_models import SHARED, entries, samples
from support.stored import operator_names, unused_parts

import padtool

CURES, INDEX = SHARED / "cures", entries("cures/index.json")
PADDING = {"Pad", "PAD", "PADV2", "MIRROR_PAD", "SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"}


def each(*musts):
    found = [case for case in INDEX if case["must"] in musts]
    return pytest.mark.parametrize("case", found, ids=lambda case: case["model"])


@each("change", "keep")
def test_the_rewrite_gives_the_recorded_outputs(case):
    path = CURES / case["model"]
    like = CURES / case["like"] if "like" in case else None
    options = {"to": case.get("to"), "like": like, **case.get("options", {})}
    result = padtool.rewrite(path, **options)
    run = run_tflite if path.suffix == ".tflite" else run_onnx
    recorded = list(samples(case, "cures"))
    assert recorded
    for inputs, outputs in recorded:
        assert_same(run(result.model, inputs), outputs, tolerance=1e-5)
    if run is run_onnx:
        onnx.checker.check_model(result.model, full_check=True)
    assert padtool.verify(like or path, result.model).equal
    assert unused_parts(result.model) <= unused_parts(path.read_bytes())
    assert padtool.rewrite(result.model, **options).model == result.model
    if case["must"] == "change":
        assert result.changed
        assert not result.kept
        left = set(operator_names(result.model))
        if case.get("to") == "constant":
            assert left == {"Pad"}
        elif not like:
            assert not left & PADDING


@each("refuse")
def test_a_port_with_other_weights_is_refused(case, tmp_path):
    with pytest.raises(padtool.PadtoolError, match="weight tensor differs"):
        padtool.rewrite(CURES / case["model"], like=CURES / case["like"], output=tmp_path / "out")
    assert not list(tmp_path.iterdir())


@each("list")
def test_resizes_are_listed(case):
    report = padtool.inspect(CURES / case["model"]).to_dict()
    spatial = slice(2, 4) if report["format"] == "onnx" else slice(1, 3)
    assert case["resizes"] == [
        {
            "name": found["name"],
            "alignment": found["alignment"],
            "input_size": found["input_size"][spatial],
            "output_size": found["output_size"][spatial],
        }
        for found in report["resizes"]
    ]


@each("equal", "differ")
def test_verify_compares_the_cells_that_a_resize_takes(case):
    pair = CURES / case["model"], CURES / case["other"]
    for a, b in (pair, pair[::-1]):
        names = [remark.name for remark in padtool.verify(a, b).differences]
        assert names[:1] == ([case["at"]] if "at" in case else [])
