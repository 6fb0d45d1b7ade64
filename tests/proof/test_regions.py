"""The local proof on pairs of models that are written by hand."""

import numpy as np
import pytest
from support.judges import noise, run_onnx
from support.onnx_models import model, node
from support.onnx_text import parsed

import padtool
from padtool._formats import read_model
from padtool._proof.regions import ChangedRegion, local_problem

SHAPE = [1, 4, 6, 6]
STORED = {
    "negative": np.float32(-1),
    "high": np.float32(50),
    "by_row": noise([6, 1]),
    "scales": np.float32([1, 2, 3, 4, 5, 6]) / 10,
    "rows": np.array([0, 0, 1, 0] * 2),
    "columns": np.array([0, 0, 0, 1] * 2),
    "lowest": np.float32(-np.inf),
    "far": np.array([-99]),
}
POOL = "MaxPool<kernel_shape=[3, 3]{}>"
PADDED_POOL, BARE_POOL = POOL.format(", pads=[1, 1, 1, 1]"), POOL.format("")
BACKWARDS = "Slice({}, minus, far, i2, minus)"
QUANTISED = "q = QuantizeLinear<axis=2>({}, scales) {} = DequantizeLinear<axis=2>(q, scales)"
DYNAMIC = "q, s, z = DynamicQuantizeLinear({}) {} = Cast<to=1>(q)"


def problem_and_truth(one, other, source="x"):
    built = [parsed(body, SHAPE, stored=STORED) for body in (one, other)]
    before, after = (read_model(each.SerializeToString(), None, {}) for each in built)
    tensors = before.analysis.graph.roots[0].tensors
    problem = local_problem(before, after, [ChangedRegion("y", tensors[source], [tensors["y"]])])
    x = noise(SHAPE) + np.float32([0, 0, 0, 0, 0, 40]).reshape(6, 1)
    a, b = (run_onnx(each, {"x": x})[0] for each in built)
    return problem, a.shape == b.shape and np.allclose(a, b)


@pytest.mark.parametrize(
    ("one", "other", "source"),
    [
        (f'p = Pad<mode="edge">(x, ones) y = {BARE_POOL}(p)', f"y = {PADDED_POOL}(x)", "x"),
        (
            f"r = Relu(x) p = Pad(r, rows) q = Pad(p, columns, lowest) y = {BARE_POOL}(q)",
            f"r = Relu(x) y = {PADDED_POOL}(r)",
            "r",
        ),
    ],
    ids=["a maximum takes an edge once", "two harmless fills"],
)
def test_other_spellings_are_proved(one, other, source):
    assert problem_and_truth(one, other, source) == (None, True)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("m = Mul(x, negative) y = Relu(m)", "r = Relu(x) y = Mul(r, negative)"),
        (
            "m = Mul(x, by_row) y = Transpose<perm=[0, 1, 3, 2]>(m)",
            "t = Transpose<perm=[0, 1, 3, 2]>(x) y = Mul(t, by_row)",
        ),
        (
            f"{QUANTISED.format('x', 'd')} y = {BACKWARDS.format('d')}",
            f"b = {BACKWARDS.format('x')} {QUANTISED.format('b', 'y')}",
        ),
        (
            f"{DYNAMIC.format('x', 'c')} y = Slice(c, i0, i3, i2)",
            f"c = Slice(x, i0, i3, i2) {DYNAMIC.format('c', 'y')}",
        ),
        (
            "p = Pad(x, rows, high) y = Pad(p, columns)",
            "p = Pad(x, columns) y = Pad(p, rows, high)",
        ),
        (
            "p = Pad(x, rows) q = Pad(p, columns, high) y = Conv(q, k)",
            "q = Pad(x, columns, high) y = Conv<pads=[1, 0, 1, 0]>(q, k)",
        ),
    ],
    ids=[
        *("a factor and a Relu", "factors and a Transpose", "scales and a flip"),
        *("a range and a crop", "the corners of two fills", "corners in front of a window"),
    ],
)
def test_operators_that_cannot_change_places(one, other):
    problem, are_equal = problem_and_truth(one, other)
    assert problem and not are_equal


@pytest.mark.parametrize(
    ("length", "kernel", "stride"), [(2**31 - 1, 3, 2), ("n", 1 << 14, 1), (10**6, 1 << 14, 3)]
)
def test_long_axes_and_windows_are_proved(length, kernel, stride):
    options = {"kernel_shape": [kernel], "strides": [stride], "auto_pad": "SAME_UPPER"}
    built = model([node("AveragePool", ["x"], ["y"], **options)], [1, 1, length])
    (change,) = padtool.rewrite(built).changed
    total = 2 if kernel == 3 else kernel - 1
    assert change.pads == ((total // 2, total - total // 2),)


def test_a_crop_whose_end_follows_from_an_earlier_tensor():
    body = (
        "u = ConvTranspose<strides=[3]>(x, k1) c = ConvTranspose<strides=[2]>(u, k1) "
        "n = Shape<start=2>(x) end = Mul(n, six) y = Slice(c, i0, end, i2)"
    )
    built = parsed(body, [1, 4, "t"], stored={"six": np.array([6])})
    result, feeds = padtool.rewrite(built, "folded"), {"x": noise([1, 4, 5])}
    assert "Slice" not in [each.op_type for each in result.model.graph.node]
    assert np.allclose(run_onnx(built, feeds), run_onnx(result.model, feeds))
