"""Each kind of operator in a masked ONNX model, against onnxruntime on each item alone."""

import numpy as np
import onnx
import pytest
from support import judges
from support.mask_cases import assert_exact, masked, planned
from support.masking import assert_masks, noise
from support.onnx_text import parsed

import padtool

SIGNAL, IMAGE = ["N", 4, "T"], ["N", 4, "H", "W"]
STORED = {
    "zero": np.array(0),
    "one": np.array(1),
    "two": np.array(2),
    "last": np.array(-1),
    "far": np.array([1 << 62]),
    "back": np.array([-(1 << 62)]),
    "m3": np.array([-3]),
    "f1": np.float32(1),
    "low": np.float32(-np.inf),
    "table": judges.noise((41, 4)) / 9,
    "both": judges.noise((2, 16, 4)) / 20,
    "flat": np.array([0, 0, -1]),
    "rows": np.array([-1, 4]),
    "pair": np.float32([0.5, 2]),
    "odd": np.float32([1, 1, 0.7, 10 / 3]),
    "taps": np.array([[0, 1, 2]]),
}
LENGTH = "s = Shape(a) n = Gather(s, two) f = Cast<to=1>(n) "
ONE_AXIS = {
    "dilated": "y = Conv<pads=[1, 5], dilations=[3]>(a, k1)",
    "same upper": 'y = Conv<auto_pad="SAME_UPPER", strides=[2]>(a, k1)',
    "same lower pool": 'y = MaxPool<auto_pad="SAME_LOWER", kernel_shape=[4], strides=[3]>(a)',
    "same average": 'y = AveragePool<auto_pad="SAME_UPPER", kernel_shape=[3], strides=[2]>(a)',
    "ceil max": "y = MaxPool<kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1>(a)",
    "ceil average": "y = AveragePool<kernel_shape=[3], strides=[3], pads=[1, 1], ceil_mode=1, "
    "count_include_pad=1>(a)",
    "dilated average": "y = AveragePool<kernel_shape=[3], dilations=[2], pads=[2, 2]>(a)",
    "lp pool": "y = LpPool<kernel_shape=[3], pads=[1, 1]>(a)",
    "transposed": "y = ConvTranspose<strides=[2], pads=[1, 0], output_padding=[1]>(a, k1)",
    "pad to a multiple": "s = Shape<start=2>(a) m = Neg(s) r = Mod(m, i4) "
    'p = Concat<axis=0>(i0, i0, i0, i0, i0, r) y = Pad<mode="edge">(a, p)',
    "pad in front to a multiple": "s = Shape<start=2>(a) m = Neg(s) r = Mod(m, i4) "
    "p = Concat<axis=0>(i0, i0, r, i0, i0, i0) y = Pad(a, p, f1)",
    "crop the end": "y = Slice(a, i1, minus, i2)",
    "last three": "y = Slice(a, m3, far, i2)",
    "every second": "y = Slice(a, i1, far, i2, i2)",
    "flip": "y = Slice(a, minus, back, i2, minus)",
    "last cell": "y = Gather<axis=2>(a, last)",
    "middle cell": LENGTH + "h = Div(n, two) y = Gather<axis=2>(a, h)",
    "second half": "s = Shape<start=2>(a) h = Div(s, i2) y = Slice(a, h, far, i2)",
    "roll": "p = Slice(a, minus, far, i2) q = Slice(a, i0, minus, i2) y = Concat<axis=2>(p, q)",
    "twice in a row": "b = Relu(a) c = Concat<axis=2>(a, b) y = Conv<pads=[1, 1]>(c, k1)",
    "tile": "r = Concat<axis=0>(i1, i1, i2) c = Tile(a, r) y = Conv<pads=[1, 1]>(c, k1)",
    "flatten": "y = Flatten(a)",
    "side of a square": "f = Cast<to=1>(i4) r = Sqrt(f) p = Pow(r, f1) n = Cast<to=7>(p) "
    "s = Concat<axis=0>(i0, n, n, minus) y = Reshape(a, s)",
    "rows and back": "t = Transpose<perm=[0, 2, 1]>(a) s = Shape(t) r = Reshape(t, rows) "
    "g = Gemm(r, matrix) b = Reshape(g, s) y = ReduceMean(b, i1)",
    "cut across": "t = Transpose<perm=[0, 2, 1]>(a) s = Shape(t) y = Reshape(a, s)",
    "unfold": LENGTH + "e = Sub(n, two) r = Range(zero, e, two) u = Unsqueeze(r, i1) "
    "i = Add(u, taps) y = Gather<axis=2>(a, i)",
    **{
        name: f"y = Reduce{name}(a, i2)"
        for name in ("Mean", "Sum", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp")
    },
    "arg max": "i = ArgMax<axis=2, select_last_index=1>(a) y = Cast<to=1>(i)",
    "softmax": "y = Softmax<axis=2>(a)",
    "log softmax": "y = LogSoftmax<axis=2>(a)",
    "hardmax": "y = Hardmax<axis=2>(a)",
    "instance norm": "y = InstanceNormalization<epsilon=0.1>(a, v4, v4)",
    "group norm": "y = GroupNormalization<num_groups=2>(a, pair, pair)",
    "layer norm": "y = LayerNormalization<axis=1>(a, column)",
    "lp norm": "y = LpNormalization<axis=2>(a)",
    "running sums": "b = CumSum(a, two) y = CumSum<reverse=1>(b, two)",
    "covariance": "t = Transpose<perm=[0, 2, 1]>(a) y = MatMul(a, t)",
    "attention": 'q = Einsum<equation="nci,ncj->nij">(a, a) p = Softmax(q) '
    'y = Einsum<equation="nij,ncj->nci">(p, a)',
    "causal attention": LENGTH + "r = Range(zero, n, one) u = Unsqueeze(r, i1) m = Less(u, r) "
    "t = Transpose<perm=[0, 2, 1]>(a) q = MatMul(t, a) w = Where(m, low, q) p = Softmax(w) "
    "y = MatMul(p, t)",
    "lstm": 't = Transpose<perm=[2, 0, 1]>(a) y = LSTM<direction="bidirectional", hidden_size=4>'
    "(t, both, both)",
    "last state": "t = Transpose<perm=[2, 0, 1]>(a) o, y = GRU<hidden_size=4>(t, cell3, cell3)",
    "backwards": 't = Transpose<perm=[2, 0, 1]>(a) y = RNN<direction="reverse", hidden_size=4>'
    "(t, cell, cell)",
    "divided by the length": LENGTH + "r = Sqrt(f) y = Div(a, r)",
    "unbiased variance": LENGTH + "d = Sub(f, f1) q = ReduceSumSquare(a, i2) y = Div(q, d)",
    "clamped length": LENGTH + "m = Min(s, i4) g = Cast<to=1>(m) h = ReduceSum(g) y = Mul(a, h)",
    "ramp to one": LENGTH + "r = Range(zero, n, one) c = Cast<to=1>(r) p = Div(c, f) y = Add(a, p)",
    "positions from the end": LENGTH + "r = Range(n, zero, last) g = Gather(table, r) "
    "t = Transpose(g) y = Add(a, t)",
    "centred table": "s = Shape<start=2>(a) b = Neg(s) c = Slice(table, b, far) t = Transpose(c) "
    "y = Add(a, t)",
    "pooled ones": "s = Shape<start=2>(a) z = Concat<axis=0>(i1, i4, s) e = Expand(f1, z) "
    "c = Conv<pads=[1, 1]>(e, k1) y = Div(a, c)",
    "logarithm": "b = Abs(a) c = Conv<pads=[1, 1]>(b, k1) l = Log(c) y = Conv<pads=[1, 1]>(l, k1)",
}
TWO_AXES = {
    "same": 'y = Conv<auto_pad="SAME_UPPER", strides=[2, 3]>(a, k)',
    "average": "y = AveragePool<kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 1]>(a)",
    "gate": "m = GlobalAveragePool(a) g = Sigmoid(m) y = Mul(a, g)",
    "mean resized back": "m = GlobalMaxPool(a) s = Shape(a) y = Resize(m, , , s)",
    "odd scales": 'r = Resize<mode="linear">(a, , odd) y = Conv<pads=[1, 1, 1, 1]>(r, k)',
    "flattened": "y = Reshape(a, flat)",
    "two scales joined": "p = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(a) "
    "f = Reshape(a, flat) g = Reshape(p, flat) y = Concat<axis=2>(f, g)",
    "attention over all cells": "f = Reshape(a, flat) t = Transpose<perm=[0, 2, 1]>(f) "
    "q = MatMul(t, f) p = Softmax(q) v = MatMul(p, t) u = Transpose<perm=[0, 2, 1]>(v) "
    "s = Shape(a) y = Reshape(u, s)",
    "convolution over all cells": "f = Reshape(a, flat) y = Conv<pads=[1, 1]>(f, k1)",
    "dense block": "c = Conv<pads=[1, 1, 1, 1]>(a, k) d = Concat<axis=1>(a, c) "
    "y = AveragePool<kernel_shape=[3, 3], pads=[1, 1, 1, 1], count_include_pad=1>(d)",
}
ALIGNMENTS = [
    "half_pixel",
    "pytorch_half_pixel",
    "half_pixel_symmetric",
    "asymmetric",
    "align_corners",
]
SAMPLERS = [
    *(f'mode="nearest", nearest_mode="{n}"' for n in ("floor", "ceil", "round_prefer_floor")),
    'mode="linear"',
    'mode="cubic", cubic_coeff_a=-0.5',
    'mode="cubic", exclude_outside=1',
]
UP_TO_FOUR = """s = Shape<start=2>(a) d = Sub(i4, s) e = Max(d, i0)
    p = Concat<axis=0>(i0, i0, i0, i0, i0, e) y = Pad(a, p)"""
FROM_THE_FOURTH = """s = Shape<start=2>(a) e = Min(s, i4) b = Sub(e, i1) y = Slice(a, b, e, i2)"""
TO_SKIP = "s = Shape(a) p = Conv<strides=[2, 3], pads=[1, 1, 1, 1]>(a, k) y = Resize<{}>(p, , , s)"
IMAGES = [(11, 14), (3, 4), (10, 13), (4, 12), (7, 5), (8, 9)]


def behind_a_bias(body, shape, **keywords):
    """The bias makes each padded cell differ from 0, also once the input is cleared."""
    stored = STORED | {"bias": np.float32([3, -2, 1, -4]).reshape(4, *[1] * (len(shape) - 2)) / 4}
    return parsed(f"a = Add(x, bias) {body}", shape, stored=stored, **keywords)


@pytest.mark.parametrize("name", ONE_AXIS)
def test_one_axis(name):
    assert_exact(behind_a_bias(ONE_AXIS[name], SIGNAL), [(n,) for n in (13, *range(3, 13), 4)])


@pytest.mark.parametrize("name", TWO_AXES)
def test_two_axes(name):
    assert_exact(behind_a_bias(TWO_AXES[name], IMAGE), IMAGES)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
@pytest.mark.parametrize("amounts", [(2, 1, 1, 2), (0, 2, 2, 0), (-1, 1, 1, -1)], ids=str)
def test_a_pad_works_at_each_items_own_end(mode, amounts):
    pads = np.array([0, 0, *amounts[:2], 0, 0, *amounts[2:]])
    stored = {"pads": pads, "fill": np.float32(7)}
    body = f'b = Pad<mode="{mode}">(x, pads, fill) y = Conv<pads=[1, 1, 1, 1]>(b, k)'
    assert_exact(parsed(body, IMAGE, stored=stored), IMAGES)


@pytest.mark.parametrize("alignment", ALIGNMENTS)
@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("to", ["twice", "half", "sesqui", "skip"])
def test_resize(alignment, sampler, to):
    options = f'coordinate_transformation_mode="{alignment}", {sampler}'
    body = TO_SKIP.format(options) if to == "skip" else f"y = Resize<{options}>(a, , {to})"
    assert_exact(behind_a_bias(body, IMAGE), IMAGES, ways=["dynamic"])


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("excludes", [0, 1])
def test_a_resize_with_antialias(mode, excludes):
    options = f'mode="{mode}", antialias=1, exclude_outside={excludes}'
    assert_exact(behind_a_bias(f"y = Resize<{options}>(a, , half)", IMAGE), IMAGES)


def test_a_unet_resizes_to_its_skip_with_the_files_own_operator():
    options = 'coordinate_transformation_mode="asymmetric", nearest_mode="floor"'
    model = behind_a_bias(TO_SKIP.replace("[2, 3]", "[2, 2]").format(options), IMAGE)
    assert_exact(model, IMAGES)
    assert "Resize" in planned(model, [1, 4, 11, 14])


@pytest.mark.parametrize(
    "body",
    [
        "y = Slice(a, m3, far, i2)",
        "b = Slice(a, i0, i4, i2) y = ReduceMean(b, i2)",
        "b = Slice(a, m3, far, i2) c = Slice(x, m3, far, i2) d = Add(b, c) y = Softmax(d)",
    ],
)
def test_a_short_item_may_have_fewer_cells_than_a_slice_asks_for(body):
    assert_exact(behind_a_bias(body, SIGNAL), [(n,) for n in (9, 1, 2, 3, 4, 5)])


def test_a_model_may_give_its_own_lengths_beside_the_data():
    body = "a = Conv<pads=[1, 1], strides=[2]>(x, k1) y = Shape<start=2>(a)"
    model = parsed(body, SIGNAL, outputs="a y")
    model.graph.output[1].type.tensor_type.elem_type = onnx.TensorProto.INT64
    feeds = {"x": judges.noise((2, 4, 9)), "x_lengths": np.array([[9], [4]])}
    for shape in None, [2, 4, 9]:
        _, own, added = judges.run_onnx(masked(model, shape), feeds)
        assert own.ravel().tolist() == added.ravel().tolist() == [5, 2]


def test_a_pool_that_overhangs_on_one_axis_and_drops_a_window_on_the_other():
    body = "p = AveragePool<kernel_shape=[1, 3], strides=[3, 2], ceil_mode=1>(a) "
    body += "y = Conv<pads=[1, 1, 1, 1]>(p, k)"
    assert_exact(behind_a_bias(body, IMAGE), IMAGES)


@pytest.mark.parametrize("shapes", [None, {"x": [3, 4, 9], "bias": [3, 1, 9]}])
def test_an_attention_mask_that_is_an_input_shares_the_lengths(shapes):
    body = "t = Transpose<perm=[0, 2, 1]>(x) q = MatMul(t, x) s = Add(q, bias) p = Softmax(s) "
    model = parsed(body + "y = MatMul(p, t)", SIGNAL, bias=["N", 1, "T"]).SerializeToString()
    items = [{"x": noise((1, 4, n)), "bias": noise((1, 1, n))} for n in (9, 1, 4)]
    new = padtool.mask(model, shapes=shapes).model
    assert [port.name for port in judges.session(new).get_inputs()] == ["x", "bias", "x_lengths"]
    assert_masks(model, new, [({"x": [3, 4, 9], "bias": [3, 1, 9]}, items)])


def test_cells_looked_up_in_a_table():
    body = LENGTH + "r = Range(zero, n, one) u = Unsqueeze(r, i1) g = GatherElements(table, u) "
    body += "t = Transpose(g) b = Add(a, t) y = Conv<pads=[1, 1]>(b, k1)"
    assert_exact(behind_a_bias(body, SIGNAL), [(9,), (1,), (5,)])


def test_three_axes():
    body = (
        "c = Conv<pads=[1, 1, 1, 1, 1, 1], strides=[2, 1, 2]>(x, cube) "
        "n = InstanceNormalization(c, v4, v4) y = MaxPool<kernel_shape=[2, 2, 2], ceil_mode=1, "
        "strides=[2, 2, 2]>(n)"
    )
    model = parsed(body, ["N", 4, "D", "H", "W"], stored={"cube": judges.noise((4, 4, 3, 3, 3))})
    assert_exact(model, [(7, 6, 9), (3, 2, 4), (6, 5, 3), (4, 6, 8)])


def test_strides_past_the_longest_period():
    body = "p = MaxPool<kernel_shape=[40], strides=[40], ceil_mode=1>(a) "
    body += "y = Conv<strides=[48], pads=[1, 1]>(p, k1)"
    assert_exact(behind_a_bias(body, SIGNAL), [(4000,), (40,), (1920,), (1921,), (3841,)])


@pytest.mark.parametrize("opset", [9, 11, 13, 18])
def test_old_opsets(opset):
    body = "c = Conv<pads=[1, 1]>(x, k1) p = MaxPool<kernel_shape=[3], pads=[1, 1]>(c) "
    body += "y = InstanceNormalization(p, v4, v4)"
    assert_exact(parsed(body, SIGNAL, opset=opset), [(9,), (2,), (5,)])


def test_functions_and_decided_branches_are_opened():
    function = '<domain: "local", opset_import: ["" : 19]> f (a, w) => (b) '
    function += "{ b = Conv<pads=[1, 1]>(a, w) }"
    body = """c = local.f(x, k1) s = Shape<start=1, end=2>(c) e = Equal(s, i4)
        y = If(e) <then_branch = t () => (float[N, 4, T] u) { u = Conv<pads=[1, 1]>(c, k1) },
                   else_branch = e () => (float[N, 4, T] v) { v = Neg(c) }>"""
    assert_exact(parsed(body, SIGNAL, function), [(9,), (1,), (5,)])


@pytest.mark.parametrize(
    ("body", "blamed", "reason"),
    [
        ("y = ReduceMean(a, i0)", "ReduceMean", "across the batch"),
        ("y = Softmax<axis=0>(a)", "Softmax", "across the batch"),
        ("y = Concat<axis=0>(a, a)", "Concat", "across the batch"),
        ("y = other.Mystery(a)", "Mystery", "does not know which cells"),
        ("u = Unsqueeze(a, minus) y = DFT<axis=2>(u)", "DFT", "whole axis"),
        ("y = RandomNormalLike(a)", "RandomNormalLike", "random"),
        (FROM_THE_FOURTH, "Slice", "on an item of length"),
        (UP_TO_FOUR, "Pad", "on an item of length 1"),
        ("t = Transpose<perm=[0, 2, 1]>(a) y = Reshape(t, rows)", "Reshape", "merged"),
    ],
)
def test_what_cannot_be_exact_is_refused_by_name(body, blamed, reason):
    with pytest.raises(padtool.PadtoolError, match=f"cannot mask {blamed} 'y'.*{reason}"):
        padtool.mask(behind_a_bias(body, SIGNAL))


def test_names_and_weights_are_kept():
    model = behind_a_bias("c = Conv<pads=[1, 1]>(a, k1) y = Conv<pads=[1, 1]>(c, k1)", SIGNAL)
    graph = onnx.load_from_string(masked(model)).graph
    assert {"a", "c", "y"} <= {name for node in graph.node for name in node.output}
    assert all(weights in graph.initializer for weights in model.graph.initializer)
    assert sum(list(each.dims) == [4, 4, 3] for each in graph.initializer) == 1
