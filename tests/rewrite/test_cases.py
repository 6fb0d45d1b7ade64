"""Small models with one trap each, and outputs recorded from the runtimes."""

import onnx
import pytest
from support.judges import assert_same, run_onnx, run_tflite
from support.shared_models import SHARED, entries, samples
from support.stored import is_in_form

import padtool

CASES = entries("cases/index.json")
# For each case that must stay, the documented code that says what its "why" says.
REASONS = {
    "explicit_dynamic_avgpool_3x3": "pads_not_counted",
    "folded_fill_of_one_half": "other_fill",
    "folded_reflect": "pad_mode",
    "folded_zero_maxpool": "other_fill",
    "folded_channel_axis": "other_axes",
    "folded_overridable_amounts": "dynamic_size",
    "folded_avgpool_own_pads": "pads_not_counted",
    "folded_transpose": "crops_output",
    "split_avgpool_ignoring_pads": "pads_not_counted",
    "same_even_sizes_only": "dynamic_size",
    "same_dilated": "runtimes_disagree",
    "explicit_average_pool": "pads_not_counted",
    "explicit_dynamic_stride_2": "dynamic_size",
    "folded_symmetric_stride_2": "not_same",
    "folded_nonzero_fill": "other_fill",
    "folded_zero_fill_max_pool": "other_fill",
}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["model"])
def test_case(case):
    path = SHARED / "cases" / case["model"]
    result = padtool.rewrite(path, case["to"])
    if case["must"] == "change":
        assert result.changed
        assert not result.kept
        assert is_in_form(result.model, case["to"])
    elif "two_consumers" in path.name:
        assert [note.code for change in result.changed for note in change.notes] == [
            "pad_still_read"
        ]
    else:
        assert [kept.code for kept in result.kept] == [REASONS[path.stem]]
    run = run_tflite if path.suffix == ".tflite" else run_onnx
    if run is run_onnx:
        onnx.checker.check_model(result.model)
    recorded = list(samples(case))
    assert recorded
    for inputs, outputs in recorded:
        assert_same(run(result.model, inputs), outputs, tolerance=1e-6)
    assert padtool.verify(path, result.model).equal
    assert padtool.rewrite(result.model, case["to"]).model == result.model
