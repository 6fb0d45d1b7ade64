"""What a masked model costs: few masks, no NaN, fused integer operators, ranges for a quantiser."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization
from support import judges
from support.mask_cases import masked, planned
from support.masking import assert_masks, batch_of, in_batches, noise
from support.onnx_text import parsed

SHAPE, SIGNAL = [1, 4, 32], [1, 4, "T"]
SAME = "Conv<pads=[1, 1]>"
STORED = {"w": judges.noise((4, 4, 3)) / 9, "point": judges.noise((4, 4, 1)) / 9}
ITEMS = [{"x": noise((1, 4, n))} for n in (32, 9, 20, 31)]
NETS = {
    "convolutions": f"a = {SAME}(x, w, v4) r = Relu(a) b = {SAME}(r, w, v4) y = {SAME}(b, w)",
    "max pool": f"a = {SAME}(x, w, v4) p = MaxPool<kernel_shape=[3], pads=[1, 1]>(a) "
    f"y = {SAME}(p, w)",
    "attention": f"a = {SAME}(x, w, v4) t = Transpose<perm=[0, 2, 1]>(a) q = MatMul(t, a) "
    "s = Mul(q, step) p = Softmax(s) y = MatMul(p, t)",
    "statistics": f"a = {SAME}(x, w, v4) n = InstanceNormalization(a, v4, v4) y = ReduceMax(n, i2)",
}


@pytest.mark.parametrize(
    ("body", "masks"),
    [
        ("a = Conv(x, w) b = Conv<strides=[2]>(a, w) y = Conv<pads=[2, 0]>(b, w)", 1),
        ("a = Conv<pads=[2, 2]>(x, w) b = Slice(a, i0, end, i2) y = Relu(b)", 1),
        (f"a = {SAME}(x, w) b = Conv(a, point) c = Tanh(b) y = Conv(c, point)", 2),
        (f"a = {SAME}(x, w) b = {SAME}(a, w) c = {SAME}(a, w) y = Add(b, c)", 3),
        (f"a = Relu(x) b = {SAME}(a, w) p = MaxPool<kernel_shape=[2]>(b) y = Neg(p)", 2),
    ],
    ids=["unpadded", "causal", "pointwise", "two readers", "activation"],
)
def test_only_what_is_read_past_its_end_is_masked_and_once(body, masks):
    """The count includes the output, which must hold zeros."""
    content = masked(parsed(body, SIGNAL, stored=STORED | {"end": [-2]}), SHAPE)
    graph = onnx.shape_inference.infer_shapes(onnx.load_from_string(content)).graph
    shapes = {t.name: t.type.tensor_type.shape.dim for t in (*graph.value_info, *graph.output)}
    on_data = [n for n in graph.node if len(shapes[n.output[0]]) == 3]
    assert sum(node.op_type in ("Mul", "Where") for node in on_data) == masks


def test_only_the_ports_need_a_selection_where_all_stays_finite():
    body = f"""a = {SAME}(x, w) m = ReduceMean(a, i1) d = Sub(a, m) q = Mul(d, d)
        v = ReduceMean(q, i1) e = Add(v, step) s = Sqrt(e) n = Div(d, s) g = Erf(n)
        y = {SAME}(g, w)"""
    assert planned(parsed(body, SIGNAL, stored=STORED), SHAPE)["Where"] == 2


@pytest.mark.parametrize(
    "trouble",
    ["b = Log(a)", "b = Reciprocal(a)", "b = Div(a, a)", "c = Sub(a, tiny) b = Sqrt(c)"],
)
def test_what_a_padded_zero_turns_into_reaches_no_real_cell(trouble):
    body = f"p = Abs(x) a = Conv(p, k1) {trouble} y = {SAME}(b, w)"
    model = parsed(body, SIGNAL, stored=STORED | {"tiny": np.float32(1e-4)})
    batches = [({"x": SHAPE}, items) for items in in_batches(ITEMS, 1)]
    assert_masks(model.SerializeToString(), masked(model, SHAPE), batches)


def test_an_output_is_zero_past_the_end_of_an_item_that_is_all_nan():
    model = parsed("m = ReduceMin(x, i2) r = Sqrt(m) y = Add(x, r)", SIGNAL)
    new = masked(model, SHAPE)
    y, _ = judges.run_onnx(new, batch_of(new, [{"x": -np.ones((1, 4, 5), "f")}], {"x": SHAPE}))
    assert np.isnan(y[..., :5]).all()
    assert not y[..., 5:].any()


def quantised(content, feeds, folder, **options):
    class Reader(quantization.CalibrationDataReader):
        left = iter(feeds)

        def get_next(self):
            return next(self.left, None)

    (folder / "float.onnx").write_bytes(content)
    quantization.quantize_static(folder / "float.onnx", folder / "int.onnx", Reader(), **options)
    return (folder / "int.onnx").read_bytes()


def optimised_operators(content, folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "optimised.onnx")
    onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    return Counter(node.op_type for node in onnx.load(folder / "optimised.onnx").graph.node)


@pytest.mark.parametrize("name", ["convolutions", "max pool"])
@pytest.mark.parametrize("kind", ["QInt8", "QUInt8"])
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_quantised_model_stays_fused_and_keeps_its_bits(name, kind, form, tmp_path):
    content = parsed(NETS[name], SIGNAL, stored=STORED).SerializeToString()
    options = {"activation_type": quantization.QuantType[kind]}
    content = quantised(
        content, ITEMS, tmp_path, quant_format=quantization.QuantFormat[form], **options
    )
    new = masked(content, SHAPE)
    assert_masks(content, new, [({"x": SHAPE}, [item]) for item in ITEMS], tolerance=0)
    before, after = (optimised_operators(each, tmp_path) for each in (content, new))
    assert after["QLinearConv"] >= before["QLinearConv"] > 0


@pytest.mark.parametrize("name", NETS)
def test_a_masked_model_can_be_quantised(name, tmp_path):
    """A fill of -inf, or of the lowest float, would round every real cell to 0."""
    new = masked(parsed(NETS[name], SIGNAL, stored=STORED), SHAPE)
    feeds = [batch_of(new, [item], {"x": SHAPE}) for item in ITEMS]
    feeds = [{name: np.where(abs(x) < 1e3, x, 0) for name, x in each.items()} for each in feeds]
    small = quantised(new, feeds, tmp_path)
    for each in feeds:
        exact, rounded = (judges.run_onnx(model, each)[0] for model in (new, small))
        assert np.abs(rounded - exact).max() < 0.1 * np.abs(exact).max()
