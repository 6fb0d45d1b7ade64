"""The proof of `mask`, on models that are masked by hand, rightly and with planted faults."""

import json

import numpy as np
import onnx
import pytest
from support.onnx_models import port
from support.onnx_text import parsed

import padtool
from padtool._proof import batches, run_proof

ORIGINAL = """a = Conv <pads = [1, 1]> (x, k1, v4)
    b = MaxPool <kernel_shape = [3], pads = [1, 1]> (a)
    y = Conv <pads = [1, 1], strides = [2]> (b, k1, v4)"""
MASKED = """shape = Shape(x)  padded = Gather(shape, two)  places = Range(none, padded, one)
    ends = Unsqueeze(x_lengths, i2)  is_real = Less(places, ends)
    x0 = Where(is_real, x, zero)  a = Conv <pads = [1, 1]> (x0, k1, v4)
    a0 = Where(is_real, a, lowest)  b = MaxPool <kernel_shape = [3], pads = [1, 1]> (a0)
    b0 = Where(is_real, b, zero)  c = Conv <pads = [1, 1], strides = [2]> (b0, k1, v4)
    more = Add(x_lengths, one)  y_lengths = Div(more, two)
    y_shape = Shape(c)  y_padded = Gather(y_shape, two)  y_places = Range(none, y_padded, one)
    y_ends = Unsqueeze(y_lengths, i2)  y_is_real = Less(y_places, y_ends)
    y = Where(y_is_real, c, zero)"""
STORED = {
    **{"none": np.int64(0), "one": np.int64(1), "two": np.int64(2)},
    **{"zero": np.float32(0), "lowest": np.float32(-3e38)},
}
REPORT = {
    "schema": 1,
    "inputs": [{"name": "x", "axes": [2], "lengths": "x_lengths"}],
    "outputs": [{"name": "y", "axes": [2], "lengths": "y_lengths"}],
    "sizes": [],
}
FAULTS = {
    "the input is not masked": ("(x0, k1", "(x, k1"),
    "a product lets NaN through": (
        "x0 = Where(is_real, x, zero)",
        "m = Cast <to = 1> (is_real)  x0 = Mul(x, m)",
    ),
    "the maximum sees zeros": ("a, lowest", "a, zero"),
    "only odd lengths read the unmasked cell": ("(b0, k1", "(b, k1"),
    "the length is rounded down": ("Div(more, two)", "Div(x_lengths, two)"),
    "the output is not 0 past its length": ("Where(y_is_real, c, zero)", "Identity(c)"),
    "all items get the longest length": (
        "ends = Unsqueeze(x_lengths, i2)",
        "longest = ReduceMax(x_lengths)  ends = Unsqueeze(longest, i2)",
    ),
    "the shortest item counts as longer": (
        "ends = Unsqueeze(x_lengths, i2)",
        "enough = Max(x_lengths, two)  ends = Unsqueeze(enough, i2)",
    ),
}


def original(shape=("n", 4, "t"), body=ORIGINAL):
    return parsed(body, shape, stored=STORED)


def masked(body=MASKED, shape=("n", 4, "t"), report=REPORT):
    model = parsed(body, shape, stored=STORED)
    model.graph.input.append(port("x_lengths", [shape[0], 1], "int64"))
    model.graph.output.append(port("y_lengths", [shape[0], 1], "int64"))
    onnx.helper.set_model_props(model, {"padtool.mask": json.dumps(report)})
    return model


@pytest.mark.parametrize("shape", [("n", 4, "t"), (3, 4, 20), (1, 4, 21)])
def test_a_right_mask_is_equal_in_either_order(shape):
    for pair in (original(), masked(shape=shape)), (masked(shape=shape), original()):
        verdict = padtool.verify(*pair)
        assert verdict.equal and verdict.outputs[0].max_abs_error < 1e-3
        assert "on each item alone" in verdict.checked[-1]


@pytest.mark.parametrize("shape", [("n", 4, "t"), (4, 4, 20)])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found(fault, shape):
    old, new = FAULTS[fault]
    assert old in MASKED
    verdict = padtool.verify(original(), masked(MASKED.replace(old, new, 1), shape))
    assert verdict.answer == "not_equal" and verdict.differences[0].name == "y"


@pytest.mark.parametrize("fault", FAULTS)
def test_the_few_items_of_a_costly_model_find_it_too(fault, monkeypatch):
    monkeypatch.setattr(batches, "_BUDGET", 0)
    monkeypatch.setattr(run_proof, "has_runtime", lambda model: False)
    model = masked(MASKED.replace(*FAULTS[fault], 1), (2, 4, 20))
    assert padtool.verify(original(), model).answer == "not_equal"


def test_a_fault_that_only_long_items_meet_is_found():
    faulty = masked(MASKED.replace("Less(places, ends)", "Less(places, cut)"))
    faulty.graph.node.insert(4, onnx.helper.make_node("Min", ["ends", "most"], ["cut"]))
    faulty.graph.initializer.append(onnx.numpy_helper.from_array(np.int64(100), "most"))
    (difference,) = padtool.verify(original(), faulty).differences
    assert "differs by up to" in difference.message


def test_the_runtime_runs_both_as_well():
    verdict = padtool.verify(original(), masked(), runtime=True)
    assert verdict.equal
    assert [("in onnxruntime" in each) for each in verdict.checked[1:]] == [False, True]


def test_an_original_that_fixes_a_larger_batch_gets_each_item_in_all_rows():
    shape = 3, 4, "t"
    assert padtool.verify(original(shape), masked(shape=shape)).equal
    faulty = masked(MASKED.replace(*FAULTS["all items get the longest length"], 1), shape)
    assert padtool.verify(original(shape), faulty).answer == "not_equal"


def test_outputs_that_never_follow_the_input_decide_nothing():
    def dead(body):
        return body.replace("y = ", "z = ") + "  y = Mul(z, zero)"

    assert padtool.verify(original(body=dead(ORIGINAL)), masked(dead(MASKED))).answer == "undecided"


@pytest.mark.parametrize("shape", [("n", 4, "t"), (3, 4, 20)])
def test_the_given_input_may_be_that_of_either_model(shape):
    x = -np.random.default_rng(0).random((3, 4, 20), np.float32) * 9
    faulty = masked(MASKED.replace("a, lowest", "a, zero"), shape)
    for inputs in {"x": x[:2, :, :7]}, {"x": x, "x_lengths": [[20], [3], [8]]}:
        assert padtool.verify(original(), masked(shape=shape), inputs=inputs).equal
        assert padtool.verify(original(), faulty, inputs=inputs).answer == "not_equal"
    too_long = {"x": x, "x_lengths": [[21], [3], [8]]}
    assert padtool.verify(original(), masked(shape=shape), inputs=too_long).answer == "undecided"


def test_a_shape_sets_the_padded_size():
    verdict = padtool.verify(original(), masked(), shapes=[2, 4, 5])
    assert verdict.equal and verdict.checked[-1].endswith("at a length of 1, 2, 3, 4 and 5")


def test_other_weights_and_other_ports_are_differences():
    other = original(body=ORIGINAL.replace("(x, k1, v4)", "(x, k1)"))
    assert padtool.verify(other, masked()).answer == "not_equal"
    (difference,) = padtool.verify(original(("n", 4, "t", 1)), masked()).differences
    assert "another type or rank" in difference.message


def test_two_masked_models_get_lengths_that_show_a_missing_mask():
    sizes = {"input": "x", "axis": 2, "name": "length"}
    report = REPORT | {"sizes": [sizes | {"sizes": {"min": 1, "period": 1, "residues": [0]}}]}
    right, faulty = (
        masked(report=report),
        masked(MASKED.replace("(x0, k1", "(x, k1"), report=report),
    )
    assert padtool.verify(right).equal and padtool.verify(right, right).equal
    longer = masked(MASKED.replace("Add(x_lengths, one)", "Sub(x_lengths, minus)"), report=report)
    assert padtool.verify(right, longer).equal
    assert padtool.verify(right, faulty).answer == "not_equal"


@pytest.mark.parametrize(
    "damage",
    [
        {"schema": 2},
        {"inputs": []},
        {"inputs": [{"name": "x", "axes": [2, 2], "lengths": "x_lengths"}]},
        {"outputs": [{"name": "y", "axes": [2], "lengths": None}]},
        {"outputs": 3},
        {"sizes": [{"input": "x", "axis": 2, "name": "", "sizes": {"min": 0}}]},
    ],
)
def test_damaged_metadata_is_one_error(damage):
    model = masked(report=REPORT | damage)
    for command in (padtool.inspect, lambda each: padtool.verify(original(), each)):
        with pytest.raises(padtool.PadtoolError, match="mask the original again"):
            command(model)


@pytest.mark.parametrize(
    "change",
    [
        {"inputs": [{"name": "x", "axes": [7], "lengths": "x_lengths"}]},
        {"inputs": [{"name": "x", "axes": [1, 2], "lengths": "x_lengths"}]},
        {"inputs": [{"name": "z", "axes": [2], "lengths": "x_lengths"}]},
        {"outputs": [{"name": "y", "axes": [7], "lengths": "y_lengths"}]},
        {"outputs": [{"name": "y", "axes": [2], "lengths": "lost"}]},
        {"outputs": [{"name": "y", "axes": [], "lengths": None}]},
    ],
)
def test_metadata_that_does_not_suit_the_file_is_a_difference(change):
    assert padtool.verify(original(), masked(report=REPORT | change)).answer == "not_equal"
