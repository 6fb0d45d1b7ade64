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
