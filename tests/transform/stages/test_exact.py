"""Runs in stages against one whole run in onnxruntime or LiteRT."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, quantize_static
from support.judges import assert_same, run_onnx
from support.onnx_text import parsed
from support.paths import ROOT
from support.staged_runs import FIELD_CASES, check_field_case, check_random, in_stages, least_budget

import padtool
from padtool._core.byte_counts import as_bytes
from padtool._run import statistics

SHAPE = [2, 4, 40, 56]
MEMORY = 1 << 16
STORED = {
    "grouped": np.array([0, 2, -1]),
    "v2": np.float32([0.5, 2]),
    "plane": np.random.default_rng(0).normal(size=SHAPE[2:]).astype("float32"),
    "tokens": np.array([2, 4, -1]),
    "odd": np.array([2, 4, 57, 31]),
    "thrice": np.float32([1, 1, 3, 3]),
    "zero": np.float32(0),
}
GATHERED = {
    "InstanceNorm": "y = InstanceNormalization <epsilon = 0.01> (a, v4, v4)",
    "GroupNorm": "y = GroupNormalization <num_groups = 2> (a, v4, v4)",
    "GroupNorm of PyTorch": """r = Reshape(a, grouped)  n = InstanceNormalization(r, v2, v2)
        s = Shape(a)  y = Reshape(n, s)""",
    "LayerNorm": "y = LayerNormalization <axis = 2> (a, plane, plane)",
    "LayerNorm with no bias": "y = LayerNormalization <axis = 2> (a, plane)",
    "AdaIN": """m = ReduceMean <keepdims = 0> (a, spatial)  g = Gather(m, i0)  s = Squeeze(g)
        y = InstanceNormalization(a, s, s)""",
    "pool to a class": "m = GlobalAveragePool(a)  f = Flatten(m)  y = MatMul(f, matrix)",
    "all axes": "m = ReduceMax <keepdims = 0> (a)  y = Div(a, m)",
    **{
        kind: f"p = Exp(a)  m = Reduce{kind}(p, spatial)  y = Mul(a, m)"
        for kind in ("Mean", "Sum", "Min", "Max", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")
    },
}
RESAMPLED = {
    name: f'y = Resize <{options}> (a, "", {size})'
    for name, options, size in (
        ("corners", 'mode = "linear", coordinate_transformation_mode = "align_corners"', '"", odd'),
        ("cubic", 'mode = "cubic", exclude_outside = 1', '"", odd'),
        ("antialias", 'mode = "linear", antialias = 1', '"", odd'),
        ("nearest", 'mode = "nearest"', '"", odd'),
        ("thirds", 'mode = "linear"', "thrice"),
    )
}
OTHERS = {
    "attention": """q = Reshape(a, tokens)  t = Transpose <perm = [0, 2, 1]> (q)  s = MatMul(t, q)
        p = Softmax(s)  y = MatMul(p, t)""",
    "wrap": 'p = Pad <mode = "wrap"> (a, ones)  y = Conv(p, k)',
    "split": "p, q = Split <axis = 3, num_outputs = 2> (a)  y = Mul(p, q)",
    "two results": "v, i = TopK(a, i3)  c = Cast <to = 1> (i)  y = Add(v, c)",
    "a count of cells": "n = Size(a)  c = Cast <to = 1> (n)  r = Sqrt(c)  y = Div(a, r)",
    "a computed fill": "m = ReduceMin <keepdims = 0> (a)  p = Pad(a, ones, m)  y = Conv(p, k)",
    "computed weights": """m = ReduceMean(a)  w = Mul(k, m)  b = Conv(a, w)
        y = ConvTranspose <strides = [2, 2]> (b, w)""",
    "an empty part": "e = Slice(a, i0, i0, i3)  c = Concat <axis = 3> (a, e)  y = Conv(c, k)",
    "a branch on the data": """m = ReduceMean <keepdims = 0> (a)  c = Greater(m, zero)
        y = If (c) <then_branch = g () => (float[2,4,40,56] p) { p = Relu(a) },
                    else_branch = h () => (float[2,4,40,56] q) { q = Neg(a) }>""",
}


def image(shape=SHAPE, seed=0):
    """Its mean differs from tile to tile."""
    noise = np.random.default_rng(seed).normal(size=shape)
    return (noise + np.linspace(-2, 3, shape[-1])).astype("float32")


def model_of(body, **keywords):
    text = f"a = Conv <pads = [1, 1, 1, 1]> (x, k)  {body}"
    return parsed(text, SHAPE, opset=21, stored=STORED, **keywords)


def checked(model, feeds, memory=MEMORY, runtime=True):
    """Gives the report's stages."""
    outputs, report = in_stages(model, feeds, memory, runtime)
    assert_same(outputs, run_onnx(model, feeds), tolerance=1e-4)
    return report.to_dict()["stages"]


def kinds(stages):
    return {stage["kind"] for stage in stages}


@pytest.mark.parametrize("seed", range(32))
def test_random_networks(seed):
    if not (report := check_random(seed)):
        pytest.skip("the network does not run at its size")
    assert sum(stage["tiles"] for stage in report.to_dict()["stages"]) > 1


@pytest.mark.parametrize(
    "name",
    [
        *list(FIELD_CASES)[::12],
        "onnx: BatchNormalization-9 in training",
        "onnx: Resize of bytes by 3",
        "tflite: BATCH_MATMUL, hybrid",
        "tflite: CONV_2D of each cell, hybrid",
        "tflite: SPACE_TO_BATCH_ND, hybrid",
    ],
)
def test_operators_at_the_least_budget(name):
    check_field_case(name)


@pytest.mark.parametrize("name", GATHERED)
def test_statistics_are_gathered(name):
    assert kinds(checked(model_of(GATHERED[name]), {"x": image()})) >= {"gather", "tiles"}


def test_statistics_of_one_tile_would_be_noticed(monkeypatch):
    moments = statistics._moments
    monkeypatch.setattr(statistics, "_moments", lambda x, axes, b: moments(x, axes, list(b)[1:]))
    with pytest.raises(AssertionError):
        checked(model_of(GATHERED["InstanceNorm"]), {"x": image()})


def test_a_large_mean_costs_the_variance_no_digits():
    x = image() + np.float32(300)
    model = parsed("y = InstanceNormalization(x, v4, v4)", SHAPE)
    gain, wide = (
        onnx.numpy_helper.to_array(model.graph.initializer[0])[:, None, None],
        x.astype(float),
    )
    mean, variance = wide.mean((2, 3), keepdims=True), wide.var((2, 3), keepdims=True)
    expected = (wide - mean) / np.sqrt(variance + 1e-5) * gain + gain
    assert_same(in_stages(model, {"x": x}, MEMORY)[0], [expected.astype("float32")], 1e-4)


@pytest.mark.parametrize("name", RESAMPLED)
def test_a_resize_that_no_tile_repeats(name):
    assert "resample" in kinds(checked(model_of(RESAMPLED[name]), {"x": image()}))


@pytest.mark.parametrize("runtime", [True, False])
@pytest.mark.parametrize("name", OTHERS)
def test_operators_that_need_a_whole_axis(name, runtime):
    model, feeds = model_of(OTHERS[name]), {"x": image()}
    checked(model, feeds, max(as_bytes(least_budget(model, feeds, runtime), ""), MEMORY), runtime)


def test_several_inputs_and_outputs_of_any_stride():
    body = """r = Reshape(z, tokens)  y = Mul(a, z)  p = MaxPool <kernel_shape = [3, 3]> (y)
        again = Identity(x)  size = Shape(x)  s = Cast <to = 1> (size)"""
    feeds = {"x": np.asfortranarray(image()), "z": image(seed=1)[..., ::-1]}
    checked(model_of(body, outputs="y p r again s", z=SHAPE), feeds)


def test_what_follows_a_size_from_the_data_runs_whole():
    body = "m = ReduceMax(a, i1)  g = Greater(m, zero)  n = NonZero(g)  y = Cast <to = 1> (n)"
    model, feeds = model_of(body), {"x": image()}
    outputs, report = in_stages(model, feeds, MEMORY)
    assert_same(outputs, run_onnx(model, feeds))
    assert [note["code"] for note in report.to_dict()["notes"]] == ["unknown_size"]


def test_random_numbers_are_drawn_once():
    model = model_of("n = RandomNormalLike(a)  p = Conv(n, k)  y = Relu(p)", outputs="y n")
    (y, drawn), _ = in_stages(model, {"x": image()}, 16 * MEMORY)
    again = parsed("p = Conv(x, k)  y = Relu(p)", SHAPE)
    assert_same([y], run_onnx(again, {"x": np.array(drawn)}), tolerance=1e-4)


def test_a_stored_input_holds_unless_it_is_given():
    model = model_of('y = Resize(a, "", twice)', twice=[4])
    checked(model, {"x": image()})
    checked(
        model_of("y = Mul(a, plane)", plane=SHAPE[2:]), {"x": image(), "plane": image(SHAPE[2:])}
    )


def test_external_data_behind_a_link(tmp_path):
    model, feeds = model_of("y = Conv(a, k)"), {"x": image()}
    expected = run_onnx(model, feeds)
    for folder in ("blobs", "snapshot"):
        (tmp_path / folder).mkdir()
    onnx.save(
        model, tmp_path / "blobs/m.onnx", save_as_external_data=True, location="w", size_threshold=0
    )
    for name in ("m.onnx", "w"):
        (tmp_path / "snapshot" / name).symlink_to(tmp_path / "blobs" / name)
    assert_same(in_stages(tmp_path / "snapshot/m.onnx", feeds, MEMORY)[0], expected, 1e-4)


@pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator])
def test_a_quantised_u_net_gives_the_same_bits(form, tmp_path):
    feeds = {"image": image([1, 3, 96, 128])}

    class Once(CalibrationDataReader):
        given = iter([feeds])

        def get_next(self):
            return next(self.given, None)

    quantize_static(ROOT / "models/unet.onnx", tmp_path / "q.onnx", Once(), form)
    outputs, report = in_stages(tmp_path / "q.onnx", feeds, 4 * MEMORY)
    assert_same(outputs, run_onnx(onnx.load(tmp_path / "q.onnx"), feeds))
    assert "tiles" in kinds(report.to_dict()["stages"])


def test_a_long_signal():
    model, feeds = onnx.load(ROOT / "models/vocoder.onnx"), {"frames": image([1, 8, 20_000])}
    assert sum(stage["tiles"] for stage in checked(model, feeds, "1M")) > 20
    assert padtool.run(model, feeds, memory="1M")["audio"].shape == (1, 1, 320_000)


@pytest.mark.parametrize(
    "norm",
    [
        "InstanceNormalization(a, v2, v2)",
        "InstanceNormalization(a, plane, plane)",
        "GroupNormalization <num_groups = 4> (a, v2, v2)",
        "LayerNormalization <axis = 2> (a, v4)",
    ],
)
def test_parameters_that_do_not_fit_a_norm_are_refused(norm):
    with pytest.raises(padtool.PadtoolError, match="Normalization 'y'"):
        in_stages(model_of(f"y = {norm}"), {"x": image()}, MEMORY)
