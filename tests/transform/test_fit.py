"""`fit` against numpy.pad, the original and a crop."""

import sys

import numpy as np
import onnx
import pytest
from support.judges import assert_same, interpreter, noise, run_onnx, run_tflite, session
from support.measured_fields import check_fit
from support.nets import Geometry, Net
from support.onnx_text import parsed
from support.paths import ROOT
from support.tflite_models import add_window
from tflite_builder import Model, options

import padtool
from padtool._proof import fitted as fit_proof
from padtool._transform import fit_goals, fit_plan, pipeline

UNET = ROOT / "models/unet.onnx"
BLOCKS = "d = SpaceToDepth <blocksize = 2> (a)  c = Conv(d, w16)  y = Resize(c, , twice)"
OVERSHOOTS = "c = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (x, k)  y = Upsample(c, twice)"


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
        (parsed("y = Conv(x, k)", [1, 4, "h", "w"], opset=6), {}, r"opset 7.*raise it\.$"),
        (UNET, {"shapes": (1, 3, 8, 2**24 + 1)}, "more than 16,777,216 cells along an axis"),
        (parsed(OVERSHOOTS, [1, 4, "h", "w"], opset=9), {}, "opset 10.*--shape"),
    ],
)
def test_refusals(model, keywords, message, tmp_path):
    with pytest.raises(padtool.PadtoolError, match=message):
        padtool.fit(model, output=tmp_path / "out", **keywords)
    assert not list(tmp_path.iterdir())


def codes(result):
    return [note.code for note in result.notes]


SIGNAL = [1, 4, "n"]
END = 2**62
NUMBERS = {
    "by4": np.float32([1, 1, 4]),
    "end": np.array([END]),
    "front": np.array([-END]),
    "back2": np.array([-2]),
    "none": np.array([0, 0]),
    "zero": np.array(0),
    "one": np.array(1),
    "block": np.float32(np.arange(8).reshape(1, 4, 2)),
    "halves": np.array([1, 4, 2, -1]),
    "signal": np.array([1, 4, -1]),
    "wrap": np.array([0, 0, 1, 0, 0, 1]),
    "turn": np.array([0, 0, 2, 0, 0, -2]),
}
DOWN = "d = MaxPool <kernel_shape = [4], strides = [4]> (x)"
COARSE = "d = Conv <pads = [1, 1], strides = [4]> (x, k1)  y = Resize(d, , by4)"
BY_FOUR = f"{DOWN}  u = Resize(d, , by4)  a = Add(u, x)"


def signal_model(body, **keywords):
    return parsed(body, keywords.pop("shape", SIGNAL), stored=NUMBERS, **keywords)


@pytest.mark.parametrize("is_given", [False, True])
@pytest.mark.parametrize(
    ("body", "padded"),
    [
        (COARSE, lambda n: n),
        (f"{DOWN}  y = Resize(d, , by4)", lambda n: -(-n // 4) * 4),
    ],
    ids=["overshoots", "falls short"],
)
def test_the_output_matches_the_input_at_every_length(body, padded, is_given):
    model = signal_model(body)
    for n in (1, 3, 60, 61, 62, 63, 64, 65):
        x = noise((1, 4, n))
        (whole,) = run_onnx(model, {"x": end_padded(x, padded(n) - n)})
        fitted = padtool.fit(model, shapes=x.shape if is_given else None).model
        (found,) = run_onnx(fitted, {"x": x}, optimised=True)
        assert found.shape == x.shape
        assert_same([found], [whole[..., :n]], 1e-6)
    assert is_given or padtool.fit(fitted).model == fitted


def test_a_crop_alone_adds_no_pad_and_is_advised(cli):
    onnx.save(signal_model(COARSE), "coarse.onnx")
    assert "padtool fit coarse.onnx -o coarse.fit.onnx" in cli("field coarse.onnx").stdout
    text = cli("fit coarse.onnx -o coarse.fit.onnx").stdout
    assert "needs no padding, and y is cropped to match it" in text
    assert "Pad" not in [node.op_type for node in onnx.load("coarse.fit.onnx").graph.node]


def test_a_tflite_output_that_overshoots_is_cropped():
    net = Net("tflite", [None, None])
    coarse = net.conv(net.x, [Geometry(3, stride=4)] * 2, is_same=True)
    net.outputs.append(net.resize(coarse, [4, 4]))
    x = net.to_file(noise((1, net.x.channels, 9, 12)))
    (whole,) = net.runner()(x=x)
    fitted = padtool.fit(net.content(), shapes=x.shape).model
    assert_same(net.runner(fitted)(x=x), [whole[:, :9]])


def flip(source, result):
    return f"{result} = Slice({source}, minus, front, i2, minus)"


def roll(source, result, at):
    return f"""{result}_a = Slice({source}, {at}, end, i2)
        {result}_b = Slice({source}, i0, {at}, i2)
        {result} = Concat <axis = 2> ({result}_a, {result}_b)"""


SAME = "Conv <pads = [1, 1]>"
LENGTH = "n = Shape <start = 2> (a)"
ENDS = "first = Slice(a, i0, i1, i2)  last = Slice(a, minus, end, i2)"
MOVED = {
    "flip": flip("a", "y"),
    "flip and conv": f"{flip('a', 'f')}  y = {SAME} (f, k1)",
    "flip beside the data": f"{flip('a', 'f')}  y = Add(a, f)",
    "flip in other channels": f"{flip('a', 'f')}  y = Concat <axis = 1> (a, f)",
    "roll back": roll("a", "y", "i2"),
    "roll on": roll("a", "y", "back2"),
    "roll and conv": f"{roll('a', 'r', 'i2')}  y = {SAME} (r, k1)",
    "roll in other channels": f"{roll('a', 'r', 'i2')}  y = Concat <axis = 1> (a, r)",
    "roll by a Pad": 'y = Pad <mode = "wrap"> (a, turn)',
    "roll by a crop": f"{ENDS}  c = Concat <axis = 2> (last, a)  y = Slice(c, i0, minus, i2)",
    "block that starts with a constant": "c = Constant <value_float = 2.0> ()"
    f"  {ENDS}  b = Mul(c, last)  y = Concat <axis = 2> (b, a)",
    "twice": "y = Concat <axis = 2> (a, a)",
    "tile": "repeats = Concat <axis = 0> (i1, i1, i2)  y = Tile(a, repeats)",
    "block in front": "y = Concat <axis = 2> (block, a)",
    "mean behind": "m = GlobalAveragePool(a)  y = Concat <axis = 2> (a, m)",
    "halves interleaved": "h = Reshape(a, halves)  t = Transpose <perm = [0, 1, 3, 2]> (h)"
    "  y = Reshape(t, signal)",
    "gather": f"{LENGTH}  s = Squeeze(n)  r = Range(zero, s, one)  l = Sub(s, one)  at = Sub(l, r)"
    "  y = Gather <axis = 2> (a, at)",
    "second half": f"{LENGTH}  h = Div(n, i2)  y = Slice(a, h, end, i2)",
    "all pairs": "t = Transpose <perm = [0, 2, 1]> (a)  y = MatMul(t, a)",
}
IN_ORDER = {
    "two flips": f"{flip('a', 'f')}  c = {SAME} (f, k1)  {flip('c', 'y')}",
    "roll and back": f"{roll('a', 'r', 'i2')}  c = {SAME} (r, k1)  {roll('c', 'y', 'back2')}",
    "roll on a branch": f"{roll('a', 'r', 'i2')}  y = Sub(a, r)",
    "wrap Pad": 'p = Pad <mode = "wrap"> (a, wrap)  y = Conv(p, k1)',
    "wrap by Concat": f"{ENDS}  p = Concat <axis = 2> (last, a, first)  y = Conv(p, k1)",
    "wrap and crop": f'p = Pad <mode = "wrap"> (a, wrap)  c = {SAME} (p, k1)'
    "  y = Slice(c, i1, minus, i2)",
    "edge by Concat": f"{ENDS}  p = Concat <axis = 2> (first, a, last)  y = Conv(p, k1)",
    "first cell kept": f"{ENDS}  b = Slice(a, i1, end, i2)  c = Slice(a, i0, minus, i2)"
    "  e = Sub(b, c)  y = Concat <axis = 2> (first, e)",
    "block in front, used up": "p = Concat <axis = 2> (block, a)  y = Conv(p, k1)",
    "mean spread": "m = GlobalAveragePool(a)  s = Shape(a)  y = Expand(m, s)",
    "mean of a flip": f"{flip('a', 'f')}  m = GlobalAveragePool(f)  y = Mul(a, m)",
    "flip of the channels": "y = Slice(a, minus, front, i1, minus)",
    "lookup": "at = ArgMax <axis = 1, keepdims = 0> (a)  g = Gather(matrix, at)"
    "  y = Transpose <perm = [0, 2, 1]> (g)",
}


@pytest.mark.parametrize(
    ("name", "length"),
    # At a fixed length, the last two are a plain crop and a map whose rows are in order.
    [*((name, "n") for name in MOVED), *((name, 16) for name in list(MOVED)[:-2])],
)
def test_an_output_whose_cells_have_moved_is_left_whole(name, length):
    model, x = signal_model(f"{BY_FOUR}  {MOVED[name]}", shape=[1, 4, length]), noise((1, 4, 13))
    result = padtool.fit(model)
    whole = run_onnx(model, {"x": end_padded(x, 3)})
    assert_same(run_onnx(result.model, {"x": x}), whole, 1e-6)
    assert "not_cropped" in codes(result)
    assert result.axes[0].cropped == []


@pytest.mark.parametrize("name", IN_ORDER)
def test_an_output_whose_cells_end_up_in_order_is_cropped(name):
    model, x = signal_model(f"{BY_FOUR}  {IN_ORDER[name]}"), noise((1, 4, 13))
    result = padtool.fit(model)
    (whole,) = run_onnx(model, {"x": end_padded(x, 3)})
    assert_same(run_onnx(result.model, {"x": x}), [whole[..., :13]], 1e-6)
    assert "not_cropped" not in codes(result)


def test_an_input_that_is_flipped_before_the_first_window_is_padded():
    body = f"{flip('x', 'f')}  {DOWN.replace('(x)', '(f)')}  u = Resize(d, , by4)  y = Add(u, f)"
    model, x = signal_model(body), noise((1, 4, 13))
    whole = run_onnx(model, {"x": end_padded(x, 3)})
    assert_same(run_onnx(padtool.fit(model).model, {"x": x}), whole)


def test_a_model_without_windows_that_takes_only_some_sizes_is_fitted():
    body = "d = SpaceToDepth <blocksize = 2> (x)  r = Relu(d)  y = DepthToSpace <blocksize = 2> (r)"
    model, x = parsed(body, [1, 4, "h", "w"]), noise((1, 4, 5, 7))
    assert_same(run_onnx(padtool.fit(model).model, {"x": x}), [np.maximum(x, 0)])


def test_a_model_that_pads_its_own_start_is_not_cropped_at_its_end():
    body = f"""n = Shape <start = 2> (x)  more = Add(n, i3)  q = Div(more, i4)  whole = Mul(q, i4)
        by = Sub(whole, n)  amounts = Concat <axis = 0> (none, by, none, i0)  p = Pad(x, amounts)
        y = {SAME} (p, k1)"""
    model = signal_model(body)
    result = padtool.fit(model)
    assert (result.model, codes(result)) == (model, ["not_cropped"])


def test_a_fitted_model_is_not_padded_again():
    """The first fit makes multiples of the grid work, and only at those is no cell missing."""
    body = """d = MaxPool <kernel_shape = [3], strides = [2], pads = [1, 1]> (x)
        u = Resize(d, , longer)  p = Pad(x, last)  s = Add(u, p)
        y = MaxPool <kernel_shape = [5], strides = [3]> (s)"""
    stored = {"longer": np.float32([1, 1, 2]), "last": np.array([0, 0, 0, 0, 0, 1])}
    model = parsed(body, SIGNAL, stored=stored)
    once = padtool.fit(model).model
    again = padtool.fit(once).model
    for length in range(5, 12):
        x = noise((1, 4, length))
        wanted = run_onnx(model, {"x": end_padded(x, 1 - length % 2)})
        assert_same(run_onnx(again, {"x": x}), wanted, 0)


def test_same_padding_written_as_a_pad_is_cropped_as_before():
    same = 'd = Conv <auto_pad = "SAME_UPPER", strides = [2]> (x, k)  y = Resize(d, , twice)'
    model = parsed(same.replace("[2]", "[2, 2]"), [1, 4, "h", "w"])
    explicit = padtool.rewrite(model).model
    assert "Pad" in [node.op_type for node in explicit.graph.node]
    x = noise((1, 4, 7, 10))
    (whole,) = run_onnx(model, {"x": x})
    assert_same(run_onnx(padtool.fit(explicit).model, {"x": x}), [whole[..., :7, :]], 1e-6)


@pytest.mark.parametrize("op", ["STRIDED_SLICE", "REVERSE_V2"])
def test_a_tflite_output_is_cropped_only_along_the_axis_that_is_not_flipped(op):
    model = Model()
    graph = model.subgraph()
    x = graph.input("x", [1, 8, 8, 2], "float32")
    c = add_window(graph, "CONV_2D", x, [1, 8, 8, 2], (3, 3), (1, 1), name="c")
    bounds = {"begin": [0, 0, -1, 0], "end": [0, 0, 0, 0], "strides": [1, 1, -1, 1]}
    operands = [c, *(graph.constant(*item) for item in bounds.items())]
    y, table = (
        graph.tensor("y", [1, 8, 8, 2], "float32"),
        options("StridedSlice", beginMask=11, endMask=15),
    )
    if op == "REVERSE_V2":
        operands, table = [c, graph.constant("axes", [2])], None
    graph.output(graph.operator(op, operands, y, options=table))
    content, x = model.pack(), noise((1, 5, 6, 2))
    (whole,) = run_tflite(content, {"x": np.pad(x, [(0, 0), (0, 3), (0, 2), (0, 0)])})
    result = padtool.fit(content, shapes=x.shape)
    assert_same(run_tflite(result.model, {"x": x}), [whole[:, :5]])
    assert any("y along its width" in note.message for note in result.notes)


FEATURES = """d = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)  u = Resize(d, , twice)
    a = Add(u, x)  y = Conv <pads = [1, 1, 1, 1]> (a, k)"""


def test_a_fixed_axis_stays_beside_a_dynamic_one_unless_shape_changes_it():
    model = parsed(FEATURES, [1, 4, "time", 16])
    result = padtool.fit(model)
    assert [axis.axis for axis in result.axes] == [2]
    assert result.model.graph.input == model.graph.input
    with pytest.raises(Exception, match="invalid dimensions"):
        run_onnx(result.model, {"x": noise((1, 4, 5, 12))})
    x = noise((1, 4, 5, 12))
    (whole,) = run_onnx(model, {"x": end_padded(x, 1, 4)})
    fitted = padtool.fit(model, shapes=x.shape).model
    assert_same(run_onnx(fitted, {"x": x}), [whole[..., :5, :12]], 1e-6)


def test_a_fixed_input_stays_beside_a_dynamic_one():
    body = f"{FEATURES}  z = Conv(state, k)"
    model = parsed(body, [1, 4, "h", "w"], outputs="y z", state=[1, 4, 5, 5])
    result = padtool.fit(model)
    assert {axis.input for axis in result.axes} == {"x"}
    assert result.model.graph.input[1] == model.graph.input[1]


def test_a_streamed_model_is_refused_and_not_advised(cli):
    padtool.stream(ROOT / "models/vocoder.onnx", 8, output="streamed.onnx")
    assert "streamed" in cli("fit streamed.onnx -o out.onnx", 2).stderr
    assert "padtool fit" not in cli("field streamed.onnx").stdout


# onnxruntime folds a Shape whose input has a stored shape.
USES_SHAPE = "s = Shape(c)  r = Reshape(c, s)"
BRANCH = f"g () => (float[1, 4, 16] r) <float[1, 4, 16] c> {{ c = Relu(a)  {USES_SHAPE} }}"
STORED = {
    "value_info": f"c = Relu(a)  {USES_SHAPE}  y = Neg(r)",
    "subgraph": f"on = Constant <value = bool {{1}}> ()  y = If <then_branch = {BRANCH}, "
    f"else_branch = {BRANCH}> (on)",
    "function": "b = local.Keep(a)  y = local.Keep(b)",
}
KEEP = f'<domain: "local", opset_import: ["" : 19]> Keep (a) => (r) {{ c = Relu(a)  {USES_SHAPE} }}'


@pytest.mark.parametrize("front", [BY_FOUR, f"a = {SAME} (x, k1)"], ids=["padded", "any size"])
@pytest.mark.parametrize("place", STORED)
def test_no_stored_shape_holds_the_result_to_one_length(place, front):
    model = signal_model(f"{front}  {STORED[place]}", functions=KEEP)
    plain = signal_model(f"{front}  {STORED[place]}".replace("16]", "?]"), functions=KEEP)
    feeds = {n: noise((1, 4, n)) for n in (5, 16, 22)}
    expected = {
        n: run_onnx(plain, {"x": end_padded(x, -n % 4 if front == BY_FOUR else 0)})[0][..., :n]
        for n, x in feeds.items()
    }
    model.ir_version = 10
    stale = onnx.helper.make_tensor_value_info
    model.graph.output[0].CopyFrom(stale("y", onnx.TensorProto.FLOAT, [1, 4, 16]))
    if place != "subgraph":
        body = model.functions[0] if place == "function" else model.graph
        body.value_info.append(stale("c", onnx.TensorProto.FLOAT, [1, 4, 16]))
    result = padtool.fit(model)
    assert "stale_shapes" in codes(result)
    assert "dim_value: 16" not in str(result.model)
    onnx.checker.check_model(result.model, full_check=True)
    for n, x in feeds.items():
        for fitted in (result.model, padtool.fit(model, shapes=x.shape).model):
            assert_same(run_onnx(fitted, {"x": x}, optimised=True), [expected[n]], 1e-6)


@pytest.mark.parametrize("height", [8, None])
def test_every_shape_in_a_tflite_file_becomes_the_true_one(height):
    model = Model()
    graph, stale = model.subgraph(), [1, 3, 8, 2]
    x = graph.input("x", [1, height, 8, 2], "float32")
    blocks = graph.tensor("blocks", [1, 3, 4, 8], "float32")
    graph.operator("SPACE_TO_DEPTH", [x], blocks, options=options("SpaceToDepth", blockSize=2))
    cells = graph.tensor("cells", stale, "float32")
    graph.operator("DEPTH_TO_SPACE", [blocks], cells, options=options("DepthToSpace", blockSize=2))
    c = add_window(graph, "CONV_2D", cells, stale, (3, 3), (1, 1), name="c")
    y = graph.tensor("y", stale, "float32")
    graph.output(graph.operator("ADD", [c, c], y, options=options("Add")))
    content, x = model.pack(), noise((1, 7, 8, 2))
    (whole,) = run_tflite(content, {"x": np.pad(x, [(0, 0), (0, 1), (0, 0), (0, 0)])})
    fitted = padtool.fit(content, shapes=x.shape).model
    assert_same(run_tflite(fitted, {"x": x}), [whole[:, :7]])
    stored = interpreter(fitted).get_tensor_details()
    heights = {
        t["name"]: (t["shape"][1], t["shape_signature"][1]) for t in stored if len(t["shape"]) == 4
    }
    expected = {"x": 7, "blocks": 4, "cells": 8, "c": 8, "y": 7}
    assert {name: heights[name] for name in expected} == {k: (n, n) for k, n in expected.items()}


def test_an_output_that_is_left_whole_loses_the_name_of_the_input_length():
    model = signal_model(f"{BY_FOUR}  {flip('a', 'y')}")
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, SIGNAL))
    assert session(padtool.fit(model).model).get_outputs()[0].shape[2] != "n"


def quantised(front="", source="x", shape=(1, 4, "h", "w")):
    body = f"{front}  a = DequantizeLinear({source}, step, zero) {BLOCKS}"
    return parsed(body, shape, stored={"zero": np.uint8(100)}, dtype="uint8")


@pytest.mark.parametrize(
    "front",
    [
        "unused = Cast <to = 1> (x)  q = Identity(x)",
        "h = Slice(x, i0, i2, i1)  q = Concat <axis = 1> (h, h)",
        "order = Concat <axis = 0> (i3, i2, i1, i0)  q = Gather <axis = 1> (x, order)",
    ],
)
def test_the_zero_point_is_found_behind_operators_that_copy(front):
    model, x = quantised(front, "q"), noise((1, 4, 5, 7), "uint8")
    (whole,) = run_onnx(model, {"x": end_padded(x, 1, 1, constant_values=100)})
    result = padtool.fit(model)
    assert_same(run_onnx(result.model, {"x": x}), [whole[..., :5, :7]])
    assert result.axes[0].fill == 100


def test_the_zero_point_of_an_integer_product_is_found():
    body = f"""m = MatMulInteger(x, bytes, zero)  f = Cast <to = 1> (m)
        a = Transpose <perm = [0, 3, 1, 2]> (f) {BLOCKS}"""
    stored = {"zero": np.uint8(100), "bytes": noise((4, 4), "uint8")}
    model, x = (
        parsed(body, [1, "h", 6, 4], stored=stored, dtype="uint8"),
        noise((1, 5, 6, 4), "uint8"),
    )
    padded = np.pad(x, [(0, 0), (0, 1), (0, 0), (0, 0)], constant_values=100)
    (whole,) = run_onnx(model, {"x": padded})
    assert_same(run_onnx(padtool.fit(model).model, {"x": x}), [whole[:, :, :5]], 1e-6)


HEADS = {
    "custom": "m = GlobalAveragePool(y)  z = other.Thing(m)",
    "random": "r = RandomNormal <shape = [1, 4, 1, 1]> ()  m = GlobalAveragePool(y)  z = Add(m, r)",
    "never finite": "b = Abs(y)  n = Neg(b)  z = Log(n)",
}
LARGE = (1, 3, 30001, 30003)


@pytest.mark.parametrize("head", HEADS)
def test_a_model_that_no_whole_run_can_judge_is_still_fitted(head):
    model = parsed(f"{FEATURES}  {HEADS[head]}", [1, 4, "h", "w"], outputs="y z")
    assert len(padtool.fit(model).axes) == 2


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge"])
def test_sizes_that_are_too_large_to_run_are_fitted(mode):
    assert [axis.padded for axis in padtool.fit(UNET, mode, LARGE).axes] == [30008, 30008]
    fixed = parsed(FEATURES, [1, 4, 40000, 40000])
    # In this version, the new constants are nodes.
    fixed.ir_version = 3
    assert [axis.padded for axis in padtool.fit(fixed, mode).axes] == [40000, 40000]
    net = Net("tflite", [None, None])
    net.outputs.append(net.space_to_depth(net.conv(net.x, [Geometry(3)] * 2)))
    assert len(padtool.fit(net.content(), mode, (1, 30001, 30003, net.x.channels)).axes) == 2


def plant(monkeypatch, function, fault):
    """Under every name that it has, however a module has imported it."""
    for name, module in list(sys.modules.items()):
        for key, value in list(vars(module).items()) if name.startswith("padtool") else ():
            if value is function:
                monkeypatch.setattr(module, key, fault)


def swapped_ends(numbers, real=fit_plan.vector):
    return real(numbers[len(numbers) // 2 :] + numbers[: len(numbers) // 2])


@pytest.mark.parametrize("is_run_whole", [True, False])
@pytest.mark.parametrize(
    ("function", "fault"),
    [
        (fit_plan._extra, lambda goal, length: 3),
        (fit_plan._stop, lambda goal, output, length, extra: fit_plan.computed("add", length, 1)),
        (fit_plan._scaled, lambda length, rate: fit_plan.computed("subtract", length, 1)),
        (fit_plan.vector, swapped_ends),
        (fit_plan.real_zero, lambda graph, tensor: 1.0),
    ],
)
def test_the_proof_catches_a_planted_fault(function, fault, is_run_whole, monkeypatch):
    plant(monkeypatch, function, fault)
    if not is_run_whole:
        monkeypatch.setattr(fit_proof, "_FIT_COST", 0)
    with pytest.raises(padtool.PadtoolError, match="the proof failed"):
        padtool.fit(UNET)


@pytest.mark.parametrize(
    ("model", "shapes"),
    [
        (quantised(), None),
        (ROOT / "models/stem_same_int8.tflite", (1, 70, 90, 3)),
        (UNET, LARGE),
    ],
)
def test_the_proof_finds_the_real_zero_by_itself(model, shapes, monkeypatch):
    plant(monkeypatch, fit_plan.real_zero, lambda graph, tensor: 7)
    with pytest.raises(padtool.PadtoolError, match=r"the proof failed.*not padded at its end"):
        padtool.fit(model, shapes=shapes)


def test_the_proof_catches_a_stale_shape_that_is_left(monkeypatch):
    model = signal_model(f"{BY_FOUR}  y = Neg(a)")
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("a", 1, [1, 4, 16]))
    plant(monkeypatch, fit_plan.stale_lengths, lambda analysis: [])
    with pytest.raises(padtool.PadtoolError, match="stores a wrong shape for 'a'"):
        padtool.fit(model)


def test_the_whole_run_catches_a_changed_weight(monkeypatch):
    model = parsed(FEATURES, [1, 4, "h", "w"])
    (weights,) = (each.raw_data for each in model.graph.initializer if each.name == "k")

    def damaged(source, pieces, real=pipeline.read_back):
        return real(source, [source.joined(pieces).replace(weights, weights[4:] + weights[:4])])

    plant(monkeypatch, pipeline.read_back, damaged)
    with pytest.raises(padtool.PadtoolError, match="on signed data, 'y' differs"):
        padtool.fit(model)


def test_the_proof_works_out_the_length_of_a_second_input_by_itself(monkeypatch):
    body = "p = MaxPool <kernel_shape = [2], strides = [2]> (x)  y = Conv <strides = [2]> (p, k1)"
    model = parsed(f"{body}  s = Add(p, z)", SIGNAL, outputs="y s", z=[1, 4, "m"])
    shapes = {"x": (1, 4, 3), "z": (1, 4, 1)}
    assert [axis.padded for axis in padtool.fit(model, shapes=shapes).axes] == [6, 3]
    monkeypatch.setattr(fit_goals.Goal, "share", lambda goal, axis, length: length)
    with pytest.raises(padtool.PadtoolError, match="the proof failed"):
        padtool.fit(model, shapes=shapes)
