"""`fit` against numpy.pad, the original and a crop."""

import numpy as np
import onnx
import pytest
from support.judges import assert_same, interpreter, noise, run_onnx, run_tflite
from support.measured_fields import check_fit
from support.nets import Geometry, Net
from support.onnx_text import parsed
from support.paths import ROOT

import padtool
from padtool._rewrite.fit import plan

UNET = ROOT / "models/unet.onnx"
BLOCKS = "d = SpaceToDepth <blocksize = 2> (a)  c = Conv(d, w16)  y = Resize(c, , twice)"


def end_padded(x, *amounts, **keywords):
    return np.pad(x, [(0, 0), (0, 0), *((0, n) for n in amounts)], **keywords)


@pytest.mark.parametrize("seed", range(1, 41))
def test_random_networks(seed):
    assert check_fit(seed) == "fitted"


def test_names_batch_and_metadata_stay():
    model = onnx.load(UNET)
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.helper.set_model_props(model, {"author": "someone"})
    model = onnx.shape_inference.infer_shapes(model)
    fitted = padtool.fit(model).model
    onnx.checker.check_model(fitted, full_check=True)
    assert (fitted.graph.input, fitted.graph.output) == (model.graph.input, model.graph.output)
    assert fitted.metadata_props == model.metadata_props
    inner = {d.dim_param for i in fitted.graph.value_info for d in i.type.tensor_type.shape.dim}
    assert "batch" in inner
    assert "height" not in inner
    x = noise((3, 3, 13, 18))
    (whole,) = run_onnx(model, {"image": end_padded(x, 3, 6)})
    assert_same(run_onnx(fitted, {"image": x}, optimised=True), [whole[..., :13, :18]], 1e-5)


def test_a_model_that_takes_every_size_is_copied():
    path = ROOT / "models/stem_dynamic.onnx"
    result = padtool.fit(path)
    assert (result.model, result.axes) == (path.read_bytes(), [])


def test_a_fixed_model_takes_smaller_inputs_and_fails_on_larger_ones():
    path = ROOT / "models/stem_same.onnx"
    fitted, x = padtool.fit(path, "edge").model, noise((1, 3, 100, 224))
    (whole,) = run_onnx(str(path), {"image": end_padded(x, 124, 0, mode="edge")})
    assert_same(run_onnx(fitted, {"image": x}), [whole[:, :, :13]])
    with pytest.raises(Exception, match="Reshape"):
        run_onnx(fitted, {"image": noise((1, 3, 232, 224))})


def test_an_int8_model_is_padded_with_its_zero_point_and_keeps_its_signature():
    content = (ROOT / "models/stem_same_int8.tflite").read_bytes()
    fitted, x = padtool.fit(content, shapes=(1, 70, 90, 3)).model, noise((1, 70, 90, 3), "int8")
    padded = np.pad(x, [(0, 0), (0, 26), (0, 6), (0, 0)], constant_values=-20)
    (whole,) = run_tflite(content, {"image": padded})
    found = interpreter(fitted).get_signature_runner()(image=x)
    assert_same([found["features"]], [whole[:, :9, :12]])


def test_an_onnx_input_is_padded_with_the_zero_point_that_it_is_read_with():
    stored = {"zero": np.uint8(100)}
    model = parsed(
        f"a = DequantizeLinear(x, step, zero) {BLOCKS}",
        [1, 4, "h", "w"],
        stored=stored,
        dtype="uint8",
    )
    x = noise((1, 4, 5, 7), "uint8")
    (whole,) = run_onnx(model, {"x": end_padded(x, 1, 1, constant_values=100)})
    assert_same(run_onnx(padtool.fit(model).model, {"x": x}), [whole[..., :5, :7]])


@pytest.mark.parametrize("opset", [11, 19])
@pytest.mark.parametrize("is_given", [False, True])
def test_several_inputs_and_outputs(opset, is_given):
    body = """p = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (x)  s = Add(p, z)
        a = Add(s, bias)  d = SpaceToDepth <blocksize = 2> (a)  c = Conv(d, w16)  y = Conv(c, k)
        mean = GlobalAveragePool(y)  masked = Mul(x, mask)"""
    sizes = {"z": [1, 4, "h2", "w2"], "mask": [1, 1, "h", "w"], "bias": [1, 4, 1, 1]}
    model = parsed(body, [1, 4, "h", "w"], opset=opset, outputs="y mean masked", **sizes)
    shapes = {"x": (1, 4, 6, 13), "z": (1, 4, 3, 7), "mask": (1, 1, 6, 13), "bias": (1, 4, 1, 1)}
    feeds = {name: noise(shape, seed=len(name)) for name, shape in shapes.items()}
    amounts = {"x": (6, 3), "mask": (6, 3), "z": (3, 1), "bias": (0, 0)}
    y, mean, masked = run_onnx(model, {n: end_padded(x, *amounts[n]) for n, x in feeds.items()})
    result = padtool.fit(model, shapes=shapes if is_given else None)
    assert_same(run_onnx(result.model, feeds), [y, mean, masked[..., :6, :13]], 1e-6)
    assert [note.code for note in result.notes] == ["padding_reaches_all", "not_cropped"]


def lite_net():
    net = Net("tflite", [None, None])
    net.outputs.append(net.space_to_depth(net.conv(net.x, [Geometry(3)] * 2)))
    return net.content()


@pytest.mark.parametrize(
    ("model", "keywords", "message"),
    [
        (lite_net(), {}, "Give the size .* with --shape"),
        (UNET, {"mode": "wrap"}, "constant, reflect or edge"),
        (UNET, {"mode": "reflect", "shapes": (1, 3, 3, 8)}, "cannot add 5 cells to the 3"),
        (UNET, {"shapes": (1, 4, 9, 9)}, "changes axis 1"),
        (ROOT / "models/stem_same.onnx", {"shapes": (1, 3, 225, 9)}, "at most 224"),
        (parsed("a = Conv(x, k)  [odd] y = other.Thing(a)", [1, 4, "h", "w"]), {}, "Thing 'odd'"),
        (parsed("y = Conv(x, k)", [1, 4, "h", "w"], opset=10), {}, "opset 11.*--shape"),
    ],
)
def test_refusals(model, keywords, message, tmp_path):
    with pytest.raises(padtool.PadtoolError, match=message):
        padtool.fit(model, output=tmp_path / "out", **keywords)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("_extra", lambda goal, length: 3),
        ("_stop", lambda goal, track, length, extra: plan.computed("add", length, 1)),
        (
            "vector",
            lambda numbers, real=plan.vector: real(
                numbers[len(numbers) // 2 :] + numbers[: len(numbers) // 2]
            ),
        ),
        ("real_zero", lambda analysis, tensor: 1.0),
    ],
)
def test_the_proof_catches_a_planted_fault(name, fault, monkeypatch):
    monkeypatch.setattr(plan, name, fault)
    with pytest.raises(padtool.PadtoolError, match="the proof failed"):
        padtool.fit(UNET)
