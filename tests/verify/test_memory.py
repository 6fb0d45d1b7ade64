"""verify holds little more than one model's weights, however they are stored."""

import tracemalloc

import numpy as np
import onnx
import pytest
from support.judges import noise
from support.onnx_models import model, node
from support.onnx_text import parsed

import padtool
from padtool._verify import subject, weights


def saved(path, op, channels, layers, is_external, change=0.0):
    w = np.random.default_rng(0).standard_normal((channels, channels), np.float32) / channels**0.5
    w[-1, -1] += change
    names = ["x", *(f"t{at}" for at in range(layers - 1)), "y"]
    nodes = [node(op, [names[at], f"w{at}"], [names[at + 1]]) for at in range(layers)]
    stored = {f"w{at}": np.float32(w[..., None] if op == "Conv" else w) for at in range(layers)}
    built = model(nodes, [1, channels, 2] if op == "Conv" else [2, channels], stored)
    onnx.save(built, path, save_as_external_data=is_external, location=f"{path.name}.data")
    return path


@pytest.mark.parametrize("change", [0, 0.5])
@pytest.mark.parametrize(
    "form", [("Conv", 2048, 1, True), ("MatMul", 2048, 1, False), ("Conv", 512, 16, True)]
)
def test_the_peak_is_at_most_half_more_than_the_weights(tmp_path, monkeypatch, form, change):
    # A model of 16 MB stands for a large one, beside which these sizes are small.
    monkeypatch.setattr(weights, "_LEAST_PART", 1 << 20)
    monkeypatch.setattr(weights, "_BLOCK", 1 << 14)
    a, b = saved(tmp_path / "a.onnx", *form), saved(tmp_path / "b.onnx", *form, change)
    padtool.verify(a)
    tracemalloc.start()
    try:
        verdict, (_, peak) = padtool.verify(a, b), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert verdict.equal == (not change)
    assert peak <= 1.5 * (1 << 24)


@pytest.mark.parametrize(
    ("limit", "last", "answer"),
    [("_SPARE_RUN", "Relu(c)", "equal"), ("_RUN_OF_OPEN_SIZE", "Max(c, zero)", "undecided")],
)
def test_a_run_whose_size_follows_made_up_numbers_stops_early(monkeypatch, limit, last, answer):
    body = "end = ArgMax(gate) kept = Slice(x, i0, end, i2) c = Conv<pads=[1, 1]>(kept, k1) y = {}"
    a, b = (
        parsed(body.format(each), [1, 4, 64], stored={"zero": np.float32(0)}, gate=[64])
        for each in ("Relu(c)", last)
    )
    assert padtool.verify(a, b).outputs
    monkeypatch.setattr(subject, limit, 100)
    verdict = padtool.verify(a, b)
    assert (verdict.answer, verdict.outputs) == (answer, [])
    given = {"x": noise([1, 4, 64]), "gate": np.arange(64, dtype=np.float32)}
    verdict = padtool.verify(a, b, inputs=given)
    assert verdict.equal and verdict.outputs
