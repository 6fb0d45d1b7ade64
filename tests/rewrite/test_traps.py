"""Unusual models on which a fold, a form or a target could go wrong."""

import numpy as np
import onnx
import pytest
from support.judges import assert_same, interpreter, noise, run_onnx, run_tflite
from support.onnx_models import check, graph, model, node, port, weights
from support.outcomes import outcome
from support.stored import all_nodes, attributes, tflite_operators
from support.tflite_models import add_window
from tflite_builder import VALID, Model, options

import padtool

SHAPE = [1, 2, 6, 7]
STORED = {"w": weights(3, 3, channels=2), "p": [0, 0, 1, 1, 0, 0, 1, 1]}
W, P = {"w": STORED["w"]}, {"p": STORED["p"]}
PAD, CONV = node("Pad", ["x", "p"], ["t"], "pad"), node("Conv", ["t", "w"], ["y"], "conv")
CONDITION = port("c", [], "bool")
ONES = (1, 1), (1, 1)
FOLD = "pad", "explicit", ONES
TFLITE_FOLD = "pad", "same_upper", ONES


def pool(source, target="y", **attributes):
    return node("MaxPool", [source], [target], f"pool_{target}", kernel_shape=[3, 3], **attributes)


def rewritten(original, feed=None, **goal):
    """The result, once it is seen to be valid and to compute the same."""
    feed = feed or {"x": noise(SHAPE)}
    check(original)
    expected = run_onnx(original, feed)
    result = padtool.rewrite(original, **goal or {"to": "folded"})
    check(result.model)
    assert_same(run_onnx(result.model, feed), expected)
    return result


def operators(result):
    return [each.op_type for each in all_nodes(result.model)]


def tflite_pad(g, x, name, encoding=("float32",), fill=None):
    inputs = [x, g.constant(f"{name}_amounts", [(0, 0), (1, 1), (1, 1), (0, 0)])]
    inputs += [] if fill is None else [g.constant(f"{name}_fill", fill, *encoding)]
    padded = g.tensor(name, [1, 10, 10, 2], *encoding)
    return g.operator("PAD" if fill is None else "PADV2", inputs, padded)


def tflite_window(g, op, x, name="y"):
    return add_window(g, op, x, [1, 8, 8, 2], (3, 3), (1, 1), padding=VALID, name=name)


def test_output_padding_stays_below_the_stride():
    up = node("ConvTranspose", ["x", "w"], ["y"], dilations=[2, 2], pads=[1, 1, 0, 0])
    result = rewritten(model([up], SHAPE, W), to="symmetric")
    assert outcome(result) == ([("explicit", "slice", ((1, 0), (1, 0)))], [])
    assert operators(result) == ["ConvTranspose", "Slice"]


@pytest.mark.parametrize("shapes", [None, {"x": SHAPE}])
def test_stored_shapes_are_not_corrected_behind_a_site_that_stays(shapes):
    same = {"auto_pad": "SAME_UPPER", "strides": [2, 2]}
    nodes = [node("ConvTranspose", ["x", "w"], ["y"], "up", output_padding=[1, 1], **same)]
    outputs, changed = [], []
    if not shapes:
        # Without shapes, it takes a rewritten site to set the correction off.
        nodes.append(pool("x", "z", ceil_mode=1, **same))
        outputs.append(port("z", [None] * 4))
        changed.append(("same_upper", "pad", ((0, 1), (1, 1))))
    original = onnx.shape_inference.infer_shapes(model(nodes, SHAPE, W, outputs=outputs))
    result = rewritten(original, to="split", shapes=shapes)
    assert outcome(result) == (changed, [("up", "crops_output")])


def test_a_subgraph_may_describe_an_outer_tensor():
    branch = graph([node("Conv", ["u", "w"], ["o"])], [], [port("o", [None] * 4)])
    branch.value_info.append(port("u", [1, 2, 9, 8]))
    nodes = [
        PAD,
        node("Transpose", ["t"], ["u"], perm=[0, 1, 3, 2]),
        node("If", ["c"], ["y"], then_branch=branch, else_branch=branch),
    ]
    original = model(nodes, SHAPE, STORED, inputs=[CONDITION])
    result = rewritten(original, {"x": noise(SHAPE), "c": np.array(True)})
    assert outcome(result) == ([FOLD, FOLD], [])


def test_a_tensor_that_only_a_signature_returns_is_kept():
    built = Model()
    g = built.subgraph()
    x = g.input("x", [1, 8, 8, 2])
    padded = tflite_pad(g, x, "t")
    g.output(y := tflite_window(g, "CONV_2D", padded))
    built.signature("serve", {"x": x}, {"y": y, "t": padded})
    result = padtool.rewrite(built.pack(), "folded")
    old, new = (
        interpreter(content).get_signature_runner()(x=noise((1, 8, 8, 2)))
        for content in (built.pack(), result.model)
    )
    assert_same([new["t"], new["y"]], [old["t"], old["y"]])
    assert outcome(result) == ([TFLITE_FOLD], [])
    assert [note.code for note in result.changed[0].notes] == ["pad_still_read"]


def test_a_fill_passes_each_quantize_in_turn():
    built = Model()
    g, first, last = built.subgraph(), ("int8", 1.0, 0), ("int8", 0.05, 0)
    x = tflite_pad(g, g.input("x", [1, 8, 8, 2], *first), "t", first, -10)
    for name, encoding in ("coarse", ("int8", 25.0, 0)), ("fine", last):
        x = g.operator("QUANTIZE", [x], g.tensor(name, [1, 10, 10, 2], *encoding))
    window = options("Pool2D", padding=VALID, strideH=1, strideW=1, filterHeight=3, filterWidth=3)
    g.output(g.operator("MAX_POOL_2D", [x], g.tensor("y", [1, 8, 8, 2], *last), options=window))
    content, feeds = built.pack(), {"x": np.full((1, 8, 8, 2), -100, "i1")}
    result = padtool.rewrite(content, "folded")
    assert_same(run_tflite(result.model, feeds), run_tflite(content, feeds))
    # -10 would end as -128, the lowest value, but the coarse step rounds it to 0 first.
    assert outcome(result) == ([], [("y", "other_fill")])


@pytest.mark.parametrize("axis", [0, 3], ids=["batch", "width"])
def test_a_fill_that_follows_from_a_dynamic_length_is_not_constant(axis):
    nodes = [
        node("Shape", ["x"], ["n"], start=axis, end=axis + 1),
        node("Mod", ["n", "two"], ["odd"]),
        node("Cast", ["odd"], ["fill"], to=onnx.TensorProto.FLOAT),
        node("Pad", ["x", "p", "fill"], ["t"]),
    ]
    shape = ["n" if at == axis else length for at, length in enumerate(SHAPE)]
    result = rewritten(model([*nodes, CONV], shape, STORED | {"two": [2]}))
    assert outcome(result) == ([], [("conv", "other_fill")])


def test_the_abs_of_an_integer_can_be_negative():
    nodes = [
        node("Abs", ["x"], ["a"]),
        node("Pad", ["a", "p"], ["t"]),
        node("DequantizeLinear", ["t", "s"], ["d"]),
    ]
    original = model([*nodes, pool("d")], SHAPE, P | {"s": np.float32(1)}, dtype="i1", out="f")
    result = rewritten(original, {"x": np.full(SHAPE, -128, "i1")})
    assert outcome(result) == ([], [("pool_y", "other_fill")])


def test_the_lowest_half_is_not_the_lowest_float():
    nodes = [node("Pad", ["x", "p", "low"], ["t"]), node("Cast", ["t"], ["f"], to=1), pool("f")]
    original = model(nodes, SHAPE, P | {"low": np.float16(-65504)}, dtype="f2", out="f")
    result = rewritten(original, {"x": np.full(SHAPE, -np.inf, "f2")})
    assert outcome(result) == ([], [("pool_y", "other_fill")])


def test_output_shape_is_needed_on_the_second_axis_only():
    up = node("ConvTranspose", ["x", "w"], ["y"], "up", output_shape=[6, 9])
    # The windows cover 8x9 cells, and SAME would crop that to 6x7.
    assert outcome(rewritten(model([up], SHAPE, W), to="same")) == ([], [("up", "not_same")])


def test_a_target_and_the_fill_of_an_old_pad():
    original = model([pool("x", pads=[2, 2, 2, 2])], SHAPE, opset=10)
    result = rewritten(original, target="onnx2torch")
    # The pads are over half the kernel, and onnx2torch would fill a Pad of opset 10 with 0.
    assert outcome(result) == ([("explicit", "concat", ((2, 2), (2, 2)))], [])
    original.opset_import[0].version = 11
    result = rewritten(original, target="onnx2torch")
    assert outcome(result) == ([("explicit", "pad", ((2, 2), (2, 2)))], [])
    assert not result.findings


def own_target(*predicates):
    rules = [padtool.Rule(f"rule_{at}", "No.", each) for at, each in enumerate(predicates)]
    return padtool.Target("mine", rules)


def has_pads(site):
    return site.kind != "pad" and any(map(any, site.pads))


def test_a_new_pad_takes_even_a_zero_point_of_zero_as_an_input():
    conv = node("ConvInteger", ["x", "w", "z"], ["y"], "conv", pads=[1, 1, 1, 1])
    stored = {"w": W["w"].astype("u1"), "z": np.uint8(0)}
    target = own_target(has_pads, lambda site: "fill_input" in site.traits)
    original = model([conv], SHAPE, stored, dtype="u1", out="i4")
    result = rewritten(original, {"x": noise(SHAPE, "u1")}, target=target)
    assert outcome(result) == ([("explicit", "concat", ONES)], [])
    result = rewritten(original, {"x": noise(SHAPE, "u1")}, target=own_target(has_pads))
    assert outcome(result) == ([("explicit", "pad", ONES)], [])
    assert len(result.model.graph.node[0].input) == 3


def test_a_target_can_have_a_pads_attribute_of_zeros_removed():
    conv = node("Conv", ["x", "w"], ["y"], pads=[0, 0, 0, 0])
    target = own_target(lambda site: "pads_attribute" in site.traits)
    result = rewritten(model([conv], SHAPE, W), target=target)
    assert not result.findings
    assert outcome(result) == ([("explicit", "explicit", ((0, 0), (0, 0)))], [])
    assert attributes(result.model.graph.node[0]) == {}


def test_a_new_pad_has_the_layout_of_its_operator():
    nhwc = node(
        "NhwcMaxPool",
        ["x"],
        ["y"],
        "pool",
        domain="com.microsoft",
        kernel_shape=[3, 3],
        pads=[1] * 4,
    )
    target = own_target(has_pads, lambda site: site.kind == "pad" and any(site.pads[1]))
    original = model([nhwc], [1, 6, 7, 2], dtype="u1")
    result = rewritten(original, {"x": noise([1, 6, 7, 2], "u1")}, target=target)
    assert outcome(result) == ([("explicit", "concat", ONES)], [])
    spares_last_axis = own_target(has_pads, lambda site: site.kind == "pad" and any(site.pads[3]))
    result = rewritten(original, {"x": noise([1, 6, 7, 2], "u1")}, target=spares_last_axis)
    assert outcome(result) == ([("explicit", "pad", ONES)], [])


def two_pools(first):
    nodes = [node("Relu", ["x"], ["r"]), *first, node("Pad", ["h", "p"], ["u"]), pool("u")]
    return model(nodes, SHAPE, P | {"low": np.float32(-np.inf)})


def test_a_second_fold_changes_nothing():
    once = rewritten(two_pools([node("Pad", ["r", "p", "low"], ["t"]), pool("t", "h")]))
    assert outcome(once) == ([FOLD, FOLD], [])
    assert outcome(padtool.rewrite(once.model, "folded")) == ([], [])


def test_a_second_fold_changes_nothing_in_tflite():
    built = Model()
    g = built.subgraph()
    x = g.operator("RELU", [g.input("x", [1, 8, 8, 2])], g.tensor("r", [1, 8, 8, 2]))
    x = tflite_window(g, "MAX_POOL_2D", tflite_pad(g, x, "t", fill=-np.inf), "h")
    g.output(tflite_window(g, "MAX_POOL_2D", tflite_pad(g, x, "u")))
    once = padtool.rewrite(built.pack(), "folded")
    assert outcome(once) == ([TFLITE_FOLD, TFLITE_FOLD], [])
    assert [op for op, _ in tflite_operators(once.model)] == ["RELU", "MAX_POOL_2D", "MAX_POOL_2D"]
    assert outcome(padtool.rewrite(once.model, "folded")) == ([], [])


def test_verify_takes_a_split_in_front_of_zeros_and_a_max_pool():
    original = two_pools([pool("r", "h", pads=[1, 1, 1, 1])])
    result = rewritten(original, to="split")
    assert outcome(result) == ([("explicit", "pad", ONES)], [])
    assert padtool.verify(original, result.model).differences == []


def test_relu_and_zeros_before_an_integer_max_pool():
    nodes = [node("Relu", ["x"], ["r"]), node("Pad", ["r", "p"], ["t"])]
    nodes += [node("QuantizeLinear", ["t", "s", "z"], ["q"]), pool("q")]
    stored = P | {"s": np.float32(0.5), "z": np.int8(0)}
    assert outcome(rewritten(model(nodes, SHAPE, stored, out="i1"))) == ([FOLD], [])


def test_minus_infinity_through_scales_for_each_channel():
    nodes = [
        node("Pad", ["x", "p", "low"], ["t"]),
        node("QuantizeLinear", ["t", "s", "z"], ["q"]),
        node("DequantizeLinear", ["q", "s", "z"], ["d"]),
    ]
    stored = P | {"low": np.float32(-np.inf), "s": np.float32([1, 2]), "z": np.int8([0, 0])}
    assert outcome(rewritten(model([*nodes, pool("d")], SHAPE, stored))) == ([FOLD], [])


def test_a_dilated_conv_transpose_goes_back_to_same():
    up = node("ConvTranspose", ["x", "w"], ["y"], auto_pad="SAME_UPPER", dilations=[2, 2])
    explicit = rewritten(model([up], SHAPE, W), to="explicit")
    crop = (2, 2), (2, 2)
    assert outcome(explicit) == ([("same_upper", "explicit", crop)], [])
    assert outcome(rewritten(explicit.model, to="same")) == ([("explicit", "same_upper", crop)], [])


def test_a_slice_that_is_no_crop_of_same_is_not_blamed_on_runtimes():
    built = Model()
    g = built.subgraph()
    x = g.input("x", [1, 4, 4, 2])
    x = add_window(g, "TRANSPOSE_CONV", x, [1, 9, 9, 2], (3, 3), (2, 2), padding=VALID)
    bounds = g.constant("begin", [0, 3, 3, 0]), g.constant("size", [1, 2, 2, 2])
    g.output(g.operator("SLICE", [x, *bounds], g.tensor("cut", [1, 2, 2, 2])))
    assert outcome(padtool.rewrite(built.pack(), "folded")) == ([], [("y", "not_same")])


def test_the_annotation_of_a_removed_tensor_goes_too():
    original = model([PAD, CONV], SHAPE, STORED)
    original.graph.quantization_annotation.add(tensor_name="t")
    result = rewritten(original)
    assert outcome(result) == ([FOLD], [])
    assert not result.model.graph.quantization_annotation


def test_a_target_does_not_lose_an_output_shape():
    up = node("ConvTranspose", ["x", "w"], ["y"], auto_pad="SAME_UPPER", output_shape=[7, 8])
    result = rewritten(model([up], SHAPE, W), target="opencv")
    assert not result.findings
    # From 8x9 to 7x8. OpenCV takes no uneven pads here, so a Slice crops.
    assert outcome(result) == ([("same_upper", "slice", ((0, 1), (0, 1)))], [])


def test_verify_takes_a_fold_whose_pad_is_still_read():
    nodes = [PAD, CONV, node("QuickGelu", ["t"], ["z"], domain="com.microsoft")]
    original = model(nodes, SHAPE, STORED, outputs=[port("z", [None] * 4)])
    result = rewritten(original)
    assert outcome(result) == ([FOLD], [])
    assert operators(result) == ["Pad", "Conv", "QuickGelu"]
    assert padtool.verify(original, result.model).differences == []


def test_a_length_that_onnx_got_wrong_twice_is_left_open():
    up = {"auto_pad": "SAME_LOWER", "strides": [2], "output_padding": [1]}
    mean = {"kernel_shape": [3], "strides": [3], "pads": [0, 1], "count_include_pad": 1}
    nodes = [
        node("ConvTranspose", ["x", "w"], ["t"], **up),
        node("Pad", ["t", "p"], ["u"]),
        node("AveragePool", ["u"], ["y"], "mean", ceil_mode=1, **mean),
    ]
    original = model(nodes, [1, 1, 17], {"w": weights(3), "p": [0] * 5 + [1]}, opset=11)
    shaped = onnx.shape_inference.infer_shapes(original)
    result = rewritten(shaped, {"x": noise([1, 1, 17])}, target="nnapi")
    assert [change.name for change in result.changed] == ["mean"]
    assert not result.kept
    assert "count_include_pad" not in attributes(result.model.graph.node[-1])
