"""Changes that made-up input rarely shows, and spellings that are equal only with their window."""

import numpy as np
import pytest
from support.judges import noise, run_onnx, run_tflite
from support.onnx_text import parsed
from support.shared_models import SHARED, entries
from support.tflite_models import CHANNELS, window_model

import padtool

STORED = {"low": np.float32(-100), "zero": np.float32(0), "wide": np.array([0, 0, 0, 0, 0, 3])}


@pytest.mark.parametrize(("amounts", "equal"), [("wide", False), ("narrow", True)])
def test_a_fill_below_the_data_counts_where_a_window_holds_nothing_else(amounts, equal):
    body = "r = Relu(x) p = Pad(r, {}, {}) y = MaxPool<kernel_shape=[2]>(p)"
    stored = STORED | {"narrow": np.array([0, 0, 0, 0, 0, 1])}
    a, b = (
        parsed(body.format(amounts, fill), [1, 1, 6], stored=stored) for fill in ("zero", "low")
    )
    feeds = {"x": noise([1, 1, 6])}
    assert np.array_equal(run_onnx(a, feeds), run_onnx(b, feeds)) == equal
    assert padtool.verify(a, b, geometry_only=True).equal == equal


def test_a_threshold_that_a_small_tensor_misses():
    a, b = (parsed(f"y = ThresholdedRelu<alpha={n}>(x)", [1, 3]) for n in ("12.0", "12.2"))
    feeds = {"x": np.float32([[0, 12.1, 20]])}
    assert not np.array_equal(run_onnx(a, feeds), run_onnx(b, feeds))
    assert padtool.verify(a, b).answer == "undecided"
    assert padtool.verify(a, b, inputs=feeds).answer == "not_equal"


def test_an_activation_in_a_pool_whose_padding_is_spelled_otherwise():
    plain, fused = (window_model("MAX_POOL_2D", [8, 8], kernel=(7, 7)) for _ in "AB")
    fused.table.subgraphs[0].operators[0].builtinOptions.fusedActivationFunction = 1
    assert padtool.verify(plain.pack(), padtool.rewrite(plain.pack()).model).equal
    assert not padtool.verify(plain.pack(), padtool.rewrite(fused.pack()).model).equal


def test_an_activation_that_only_a_window_of_negative_cells_shows():
    models = [window_model("MAX_POOL_2D", [12, 12], kernel=(11, 11)) for _ in "AB"]
    models[1].table.subgraphs[0].operators[0].builtinOptions.fusedActivationFunction = 1
    plain, fused = (each.pack() for each in models)
    feeds = {"x": noise([1, 12, 12, CHANNELS], negative=True)}
    assert not np.array_equal(run_tflite(plain, feeds), run_tflite(fused, feeds))
    assert not padtool.verify(plain, fused).equal


def test_two_harmless_fills_are_equal_without_a_run():
    body = "o = other.Odd(x) r = Relu(o) p = Pad(r, ones, {}) y = MaxPool<kernel_shape=[3, 3]>(p)"
    a, b = (parsed(body.format(fill), [1, 1, 6, 6], stored=STORED) for fill in ("zero", "low"))
    assert padtool.verify(a, b).equal


def test_a_fill_of_another_type_is_read_as_the_number_that_it_means():
    entries("cases/index.json")
    path = SHARED / "defaults/float_fill.tflite"
    verdict = padtool.verify(path, padtool.rewrite(path, "constant").model)
    (difference,) = verdict.differences
    assert "LiteRT refuses" in difference.message
    assert verdict.checked[0] == "The geometry of 1 site: equal"


@pytest.mark.parametrize(("bounds", "answer"), [("i0, minus", "undecided"), ("i1, i4", "equal")])
def test_other_bounds_on_data_that_is_level_along_the_axis(bounds, answer):
    body = (
        "m = ReduceMax(x, i2) s = Sub(x, far) r = Relu(s) level = Add(r, m) "
        "y = Slice(level, {}, i2)"
    )
    stored = {"far": np.float32(1e6), "end": np.array([99])}
    a, b = (parsed(body.format(each), [1, 2, 4], stored=stored) for each in ("i1, end", bounds))
    feeds = {"x": np.arange(8, dtype=np.float32).reshape(1, 2, 4) * 1e6}
    assert np.array_equal(run_onnx(a, feeds), run_onnx(b, feeds)) == (answer == "equal")
    assert padtool.verify(a, b).answer == answer


def _differ_in_runtime(a, b, x):
    return not np.array_equal(run_onnx(a, {"x": x})[0], run_onnx(b, {"x": x})[0])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("y = Reshape(x, free)", "y = Reshape(x, frozen)"),
        ("y = ReduceMean(x, i2)", "y = ReduceMean(x, with_batch)"),
        ("y = Identity(x)", "y = Slice(x, i0, i1)"),
    ],
)
def test_a_difference_that_a_batch_of_one_hides(first, second):
    stored = {"free": [-1, 2, 8], "frozen": [1, 2, -1], "with_batch": [0, 2]}
    a, b = (parsed(body, ["N", 2, 8], stored=stored) for body in (first, second))
    assert _differ_in_runtime(a, b, noise([2, 2, 8]))
    (difference,) = padtool.verify(a, b).differences
    assert difference.message.endswith("at 2x2x8")
    assert padtool.verify(a, b, shapes={"x": (1, 2, 8)}).equal


def test_a_batch_that_one_model_fixes_stays_at_its_length():
    a = parsed("y = Add(x, x)", ["N", 2, "T"])
    b = parsed("y = Mul(x, two)", [1, 2, "T"], stored={"two": np.float32(2)})
    assert padtool.verify(a, b).equal
    assert padtool.verify(b, a).equal


def _cut(start, end, stride=1):
    body = f"r = MaxPool<kernel_shape=[1], strides=[{stride}]>(x) y = Slice(r, start, end, i2)"
    return parsed(body, [1, 1, "T"], stored={"start": [start], "end": [end]})


@pytest.mark.parametrize("stride", [1, 4])
@pytest.mark.parametrize(
    ("first", "second"),
    [((0, 16000), (0, 48000)), ((0, 3000), (0, 1 << 62)), ((-300, 1 << 62), (-400, 1 << 62))],
)
def test_a_slice_that_cuts_only_a_longer_axis(first, second, stride):
    a, b, shape = _cut(*first, stride), _cut(*second, stride), (1, 1, 70000)
    assert _differ_in_runtime(a, b, noise(shape))
    verdict = padtool.verify(a, b)
    assert verdict.answer == "undecided"
    assert "Give --shape" in verdict.unchecked[0].message
    assert padtool.verify(a, b, shapes={"x": shape}).answer == "not_equal"


@pytest.mark.parametrize("multiples", [(2, 4), (16, 32)])
def test_a_crop_to_another_multiple(multiples):
    body = "s = Shape<start=2>(x) d = Div(s, {0}) end = Mul(d, {0}) y = Slice(x, i0, end, i2)"
    a, b = (parsed(body.format(f"n{n}"), [1, 1, "T"], stored={f"n{n}": [n]}) for n in multiples)
    assert _differ_in_runtime(a, b, noise([1, 1, 62]))
    assert padtool.verify(a, b).answer == "not_equal"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Greater(x, zero)", "GreaterOrEqual(x, zero)"),
        ("ArgMax<axis=1>(x)", "ArgMax<axis=1, select_last_index=1>(x)"),
    ],
)
def test_operators_that_differ_only_on_ties(first, second):
    body = "t = {} y = Cast<to=1>(t)"
    a, b = (parsed(body.format(node), [64, 16], stored=STORED) for node in (first, second))
    assert _differ_in_runtime(a, b, np.zeros((64, 16), np.float32))
    assert padtool.verify(a, b).answer == "undecided"


def test_other_ways_to_say_to_the_end():
    assert padtool.verify(_cut(1, (1 << 31) - 1), _cut(1, 10**9)).equal


def test_a_diagonal_beyond_the_size_of_the_runs():
    a, b = (parsed("y = Trilu<upper=0>(x, n)", [1, "T", "T"], stored={"n": n}) for n in (128, 256))
    x = noise([1, 300, 300])
    assert _differ_in_runtime(a, b, x)
    assert padtool.verify(a, b).answer == "undecided"
    assert padtool.verify(a, b, inputs={"x": x}).answer == "not_equal"


@pytest.mark.parametrize(
    ("first", "second"),
    [("Clip(x, a, b)", "Clip(x, c, d)"), ("Relu(x)", "Clip(x, zero, largest_sample)")],
)
def test_limits_beyond_the_data_of_the_runs(first, second):
    limits = {"a": -5000, "b": 5000, "c": -6000, "d": 6000, "zero": 0, "largest_sample": 32767}
    stored = {name: np.float32(limit) for name, limit in limits.items()}
    a, b = (parsed(f"y = {node}", [1, 8], stored=stored) for node in (first, second))
    x = noise([1, 8]) * 1e5
    assert _differ_in_runtime(a, b, x)
    assert padtool.verify(a, b).answer == "undecided"
    assert padtool.verify(a, b, inputs={"x": x}).answer == "not_equal"


@pytest.mark.parametrize("stride", [3, 4, 5])
def test_pads_that_show_at_one_remainder_alone(stride):
    pool = f"AveragePool<kernel_shape=[2], strides=[{stride}], count_include_pad=1, pads=[0, {{}}]>"
    for cut in range(1, stride + 1):
        stored = {"end": [-cut], "axis": 2}
        a, b = (
            parsed(body, [1, 1, "T"], stored=stored)
            for body in (
                f"c = Slice(x, i0, end, i2) r = CumSum(c, axis) y = {pool.format(0)}(r)",
                f"s = CumSum(x, axis) r = Slice(s, i0, end, i2) y = {pool.format(1)}(r)",
            )
        )
        inputs = (noise([1, 1, n]) for n in range(20, 20 + stride))
        assert sum(_differ_in_runtime(a, b, x) for x in inputs) == 1
        assert padtool.verify(a, b).answer == "not_equal"
