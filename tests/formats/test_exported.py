"""An onnx_ir.Model and an ONNXProgram are taken wherever a ModelProto is."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from support.judges import assert_same, noise, run_onnx
from support.paths import ROOT

import padtool

STEM, UNET, VOCODER = (ROOT / "models" / f"{n}.onnx" for n in ("stem_same", "unet", "vocoder"))
FEEDS = {"image": noise((1, 3, 224, 224))}


class Program:
    """Stands in for PyTorch's ONNXProgram. The PyTorch recipe runs the real one."""

    def __init__(self, model):
        self.model = model

    @property
    def model_proto(self):
        return ir.to_proto(self.model)


@pytest.fixture(params=[ir.load, lambda path: Program(ir.load(path))], ids=["ir", "program"])
def load(request):
    return request.param


def first_weights(model):
    return next(node for node in model.graph if node.op_type == "Conv").inputs[1]


def test_the_functions_that_read_a_model(load):
    stem = load(STEM)
    assert padtool.inspect(stem).sites[0].pads == ((0, 1), (0, 1))
    assert len(padtool.check(stem, "onnx2torch").findings) == 6
    assert padtool.field(load(UNET)).axes[0].grid == 8
    assert_same(list(padtool.run(stem, FEEDS).values()), run_onnx(STEM, FEEDS), 1e-4)
    assert padtool.verify(stem, load(ROOT / "models/stem_pad_conv.onnx"))
    assert not padtool.verify(stem, load(UNET))


def test_the_functions_that_write_a_model_give_a_proto(load):
    rewritten = padtool.rewrite(load(STEM))
    assert len(rewritten.changed) == 6
    assert_same(run_onnx(rewritten.model, FEEDS), run_onnx(STEM, FEEDS))
    fitted = padtool.fit(load(UNET)).model
    assert run_onnx(fitted, {"image": noise((1, 3, 21, 30))})[0].shape == (1, 1, 21, 30)
    streamed = padtool.stream(load(VOCODER), 8).model
    assert "padtool.stream" in [entry.key for entry in streamed.metadata_props]
    assert isinstance(rewritten.model, onnx.ModelProto)


def test_the_original_of_a_port(load):
    port = padtool.rewrite(ir.load(STEM)).model
    next(a for a in port.graph.node[0].attribute if a.name == "pads").ints[:] = [1, 1, 1, 1]
    repaired = padtool.rewrite(port, like=load(STEM))
    assert [change.name for change in repaired.changed] == ["conv"]
    assert_same(run_onnx(repaired.model, FEEDS), run_onnx(STEM, FEEDS))


def test_the_given_model_stays_as_it_is():
    model = ir.load(STEM)
    weights = first_weights(model)
    weights.const_value = tensor = ir.Tensor(weights.const_value.numpy(), name="mine")
    before = str(model)
    assert padtool.rewrite(model, to="split").changed
    assert (str(model), weights.const_value, tensor.name) == (before, tensor, "mine")


@pytest.fixture
def external(tmp_path):
    """Has external tensors in the main graph, in a branch and in a Constant."""
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        net (float[1, 1, 4] x, bool flag) => (float[1, 1, 4] y) <float[1, 1, 2] w = {1, 2}> {
            c = Conv <auto_pad = "SAME_UPPER"> (x, w)
            k = Constant <value = float[1] k {3}> ()
            y = If (flag) <
                then_branch = yes () => (float[1, 1, 4] a) <float[1] b = {5}> { a = Add (c, b) },
                else_branch = no () => (float[1, 1, 4] m) { m = Mul (c, k) }>
        }""")
    nodes, path = model.graph.node, tmp_path / "given/net.onnx"
    branch = nodes[2].attribute[0].g
    for tensor in (model.graph.initializer[0], nodes[1].attribute[0].t, branch.initializer[0]):
        tensor.CopyFrom(
            onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name)
        )
    path.parent.mkdir()
    onnx.save(
        model,
        path,
        save_as_external_data=True,
        location="weights",
        size_threshold=0,
        convert_attribute=True,
    )
    return path


@pytest.mark.parametrize(("flag", "expected"), [(True, [8, 8, 8, 6]), (False, [9, 9, 9, 3])])
def test_external_weights_come_along(external, tmp_path, flag, expected):
    model = ir.load(external)
    view = first_weights(model).const_value.numpy()
    assert padtool.rewrite(model, output=tmp_path / "out.onnx").changed
    feeds = {"x": np.ones((1, 1, 4), "float32"), "flag": np.array(flag)}
    assert run_onnx(tmp_path / "out.onnx", feeds)[0].ravel().tolist() == expected
    assert isinstance(first_weights(model).const_value, ir.ExternalTensor)
    assert view.ravel().tolist() == [1, 2]


def test_missing_external_weights_are_named(external):
    model = ir.load(external)
    external.with_name("weights").unlink()
    with pytest.raises(padtool.PadtoolError, match="weights"):
        padtool.inspect(model)


def test_external_weights_outside_the_folder_are_refused(external, monkeypatch):
    """onnx_ir itself does not check a model that was loaded from the current folder."""
    monkeypatch.chdir(external.parent)
    (external.parent.parent / "other").write_bytes(bytes(8))
    model = ir.load(external.name)
    assert padtool.inspect(model).sites
    first_weights(model).const_value = ir.ExternalTensor(
        "../other", 0, 8, ir.DataType.FLOAT, shape=ir.Shape([1, 1, 2]), name="w"
    )
    with pytest.raises(padtool.PadtoolError, match="folder"):
        padtool.inspect(model)


def test_lazy_weights_are_computed():
    model = ir.load(STEM)
    real = first_weights(model).const_value
    first_weights(model).const_value = ir.LazyTensor(lambda: real, real.dtype, real.shape)
    assert_same(run_onnx(padtool.rewrite(model).model, FEEDS), run_onnx(STEM, FEEDS))


@pytest.mark.parametrize(("cells", "problem"), [(1, "no such checkpoint"), (2**29, "2 GB limit")])
def test_weights_that_fail_to_load_or_are_too_large_to_try(cells, problem):
    def fail():
        raise KeyError("no such checkpoint")

    model = ir.load(STEM)
    first_weights(model).const_value = ir.LazyTensor(fail, ir.DataType.FLOAT, ir.Shape([cells]))
    with pytest.raises(padtool.PadtoolError, match=problem):
        padtool.inspect(model)


def test_weights_without_a_value_are_named():
    model = ir.load(STEM)
    weights = first_weights(model)
    weights.const_value = None
    with pytest.raises(padtool.PadtoolError, match=f"'{weights.name}' has no value"):
        padtool.rewrite(model)
