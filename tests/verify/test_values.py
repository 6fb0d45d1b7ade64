"""verify on weights, outputs and other formats, and what it says that it could not compare."""

import numpy as np
import pytest
from support.judges import noise, run_onnx
from support.onnx_models import conv, graph, model, node, port, strided_conv, weights
from support.tflite_models import add_window, window_model
from tflite_builder import Model

import padtool

SHAPE = [1, 2, 8, 8]
W = weights(3, 3, channels=2)


def chain(*between, w=W, **stored):
    """Two convolutions, first and last, with these (op, inputs, attributes) between them."""
    nodes = [node("Conv", ["x", "v"], ["t0"], "first", pads=[1] * 4)]
    for at, (op, inputs, attributes) in enumerate(between):
        nodes.append(node(op, [f"t{at}", *inputs], [f"t{at + 1}"], **attributes))
    nodes.append(strided_conv(f"t{len(between)}", name="last"))
    return model(nodes, SHAPE, {"v": w, "w": W} | stored)


def first_difference(a, b, **keywords):
    difference = padtool.verify(a, b, **keywords).differences[0]
    return f"{difference.name}: {difference.message}"


@pytest.mark.parametrize("other", [W * 1.01, W + (np.arange(36) == 7).reshape(W.shape) * 1e-3])
def test_other_weights_name_their_site(other):
    assert first_difference(chain(), chain(w=np.float32(other))).startswith("first: its weight")


def test_a_folded_scale_is_equal_only_if_the_outputs_agree():
    scale = np.float32([2, 0.3]).reshape(2, 1, 1)
    a = chain(("Mul", ["scale"], {}), scale=scale)
    verdict = padtool.verify(a, chain(w=W * scale[..., np.newaxis]))
    assert verdict.equal
    assert "folded into 1" in verdict.checked[1]
    assert first_difference(a, chain(w=W * scale[::-1, np.newaxis])).startswith("first: ")


def test_another_operator_shows_at_the_next_site():
    a, b = chain(("Relu", [], {})), chain(("Tanh", [], {}))
    assert first_difference(a, b).startswith("last: its output differs")
    feeds = {"x": noise(SHAPE)}
    gap = np.abs(run_onnx(a, feeds)[0] - run_onnx(b, feeds)[0]).max()
    (output,) = padtool.verify(a, b, inputs=feeds).outputs
    assert (output.name, output.max_abs_error) == ("y", pytest.approx(gap))


def test_weights_are_compared_behind_an_operator_that_cannot_run():
    odd = ("Odd", ["table"], {"domain": "acme"})
    a = chain(odd, table=np.float32([1, 2]))
    verdict = padtool.verify(a, padtool.rewrite(a).model)
    assert (verdict.equal, verdict.outputs) == (True, [])
    assert "lacks the operator acme.Odd" in verdict.unchecked[0].message
    assert first_difference(a, chain(odd, table=np.float32([1, 3]))).startswith("table: ")
    b = chain(odd, table=np.float32([1, 2]))
    b.graph.initializer[1].raw_data = (W * 2).tobytes()
    assert first_difference(a, b).startswith("last: its weight")


def test_nothing_compared_is_not_equal():
    a, b = (model([node(op, ["x"], ["y"], domain="acme")], SHAPE) for op in ("Odd", "Even"))
    assert not padtool.verify(a, b).equal
    assert padtool.verify(a, a).equal


def pooled(activation, separate):
    pool = {"kernel_shape": [3, 3], "pads": [int(not separate)] * 4}
    nodes = [
        node(activation, ["x"], ["r"]),
        node("MaxPool", ["p" if separate else "r"], ["y"], **pool),
    ]
    if separate:
        nodes.insert(1, node("Pad", ["r", "amounts"], ["p"]))
    return model(nodes, SHAPE, {"amounts": np.array([0, 0, 1, 1] * 2)})


@pytest.mark.parametrize(("activation", "equal"), [("Relu", True), ("Tanh", False)])
def test_zeros_before_a_max_pool_count_unless_the_input_cannot_be_negative(activation, equal):
    positive = {"x": np.abs(noise(SHAPE)) + 1}
    verdict = padtool.verify(pooled(activation, True), pooled(activation, False), inputs=positive)
    assert (verdict.equal, verdict.outputs[0].max_abs_error) == (equal, 0)


def through_transpose(amounts):
    nodes = [
        node("Pad", ["x", "amounts"], ["p"]),
        node("Transpose", ["p"], ["t"], perm=[0, 3, 1, 2]),
        node("QuantizeLinear", ["t", "scale", "zero"], ["q"]),
        node("DequantizeLinear", ["q", "scale", "zero"], ["d"]),
        node("Conv", ["d", "w"], ["y"], "conv", pads=[0, 1, 1, 1] if not any(amounts) else [0] * 4),
    ]
    stored = {"w": W, "amounts": np.array(amounts), "scale": np.float32(0.1), "zero": np.int8(-7)}
    return model(nodes, [1, "h", "w", 2], stored)


def test_a_pad_is_followed_through_transpose_and_quantisation():
    folded = through_transpose([0] * 8)
    verdict = padtool.verify(through_transpose([0, 0, 1, 0, 0, 1, 1, 0]), folded)
    assert (verdict.equal, verdict.unchecked) == (True, [])
    turned = first_difference(through_transpose([0, 1, 0, 0, 0, 1, 1, 0]), folded)
    assert turned.startswith("conv: pads top 1, bottom 1 in A; top 0, bottom 1 in B")


def converted(shape, kernel=(3, 3), **attributes):
    """The ONNX twin of `window_model`'s convolution."""
    w = np.moveaxis(noise([2, *kernel, 2], seed=1), 3, 1).squeeze()
    nodes = [node("Conv", ["x", "w", "b"], ["y"], strides=[2] * (w.ndim - 2), **attributes)]
    return model(nodes, shape, {"w": w, "b": np.float32([3, -5])})


@pytest.mark.parametrize("size", [[8, 6], [2, 2], [None, None]])
def test_another_format_and_layout(size):
    a = padtool.rewrite(window_model("CONV_2D", size).pack()).model
    verdict = padtool.verify(a, converted([1, 2, *size], auto_pad="SAME_UPPER"))
    assert (verdict.equal, verdict.unchecked, len(verdict.outputs)) == (True, [], 1)
    assert "0 in B" in first_difference(a, converted([1, 2, *size], auto_pad="SAME_LOWER"))


def test_one_axis_against_two():
    a = window_model("CONV_2D", [1, 8], kernel=(1, 3)).pack()
    assert padtool.verify(a, converted([1, 2, 8], (1, 3), pads=[0, 1])).equal
    assert "begin 0, end 1 in A" in first_difference(a, converted([1, 2, 8], (1, 3), pads=[1, 0]))


@pytest.mark.parametrize(("pads", "names"), [([0, 0, 1, 1], []), ([1, 1, 0, 0], ["narrow"])])
def test_branches_are_paired_by_structure_whatever_their_order(pads, names):
    a = Model()
    graph = a.subgraph()
    x = graph.input("x", [1, 8, 8, 2])
    for name, kernel in (("narrow", 3), ("wide", 4)):
        graph.output(
            add_window(graph, "MAX_POOL_2D", x, [1, 4, 4, 2], [kernel] * 2, [2, 2], name=name)
        )
    nodes = [
        node("MaxPool", ["x"], ["z"], kernel_shape=[4, 4], strides=[2, 2], pads=[1] * 4),
        node("MaxPool", ["x"], ["y"], kernel_shape=[3, 3], strides=[2, 2], pads=pads),
    ]
    b = model(nodes, SHAPE)
    b.graph.output.add(name="z")
    assert sorted({d.name for d in padtool.verify(a.pack(), b).differences}) == names


def test_a_crop_that_cannot_be_followed_is_no_difference_if_the_outputs_agree():
    def upsampling(start=None, is_shared=True):
        if start is None:
            nodes = [node("ConvTranspose", ["x", "w"], ["y"], "up", strides=[2], pads=[0, 1])]
        else:
            nodes = [node("ConvTranspose", ["x", "w"], ["z"], "up", strides=[2])]
            if is_shared:
                nodes.append(node("Shape", ["z"], ["second_reader"]))
            nodes.append(node("Slice", ["z", "start", "end", "axis"], ["y"]))
        limits = {"start": [start or 0], "end": [(start or 0) + 8], "axis": [2]}
        return model(nodes, [1, 1, 4], {"w": weights(3)} | limits)

    assert padtool.verify(upsampling(), upsampling(0)).equal
    assert first_difference(upsampling(), upsampling(1)).startswith("up: ")
    assert padtool.verify(upsampling(), upsampling(0, is_shared=False)).unchecked == []


def test_input_from_a_file(cli):
    np.savez("x.npz", image=noise([1, 3, 9, 10]))
    assert "the given input (1x3x9x10)" in cli("verify stem_dynamic.onnx --input x.npz").stdout
    line = "verify stem_same.onnx stem_pad_conv.onnx --input"
    assert "1x3x224x224, not 1x3x9x10" in cli(f"{line} x.npz", 2).stderr
    assert "not an .npz file" in cli(f"{line} stem_same.onnx", 2).stderr
    assert "No such file" in cli(f"{line} missing.npz", 2).stderr


def test_a_huge_input_is_not_made_up():
    huge = conv([1, 1, 1 << 20, 1 << 20])
    verdict = padtool.verify(huge, padtool.rewrite(huge).model)
    assert verdict.equal
    assert "give --input" in verdict.unchecked[0].message


def saturated(bias, shift, activation="Relu"):
    """Its output is 1 whatever comes before."""
    nodes = [
        node("Conv", ["x", "w", "bias"], ["a"], "first", auto_pad="SAME_UPPER", strides=[2, 2]),
        node(activation, ["a"], ["b"]),
        strided_conv("b", "c", "last"),
        node("Add", ["c", "shift"], ["d"]),
        node("Sigmoid", ["d"], ["y"]),
    ]
    stored = {"w": W, "bias": np.float32([bias, 0]), "shift": np.float32(shift)}
    return model(nodes, [1, 2, "h", "w"], stored)


@pytest.mark.parametrize(
    ("b", "start"),
    [
        (saturated(-1, 1e6), "first: its bias"),
        (saturated(1, 2e6), "shift: "),
        (saturated(1, 1e6, "Tanh"), "last: its output"),
    ],
)
def test_a_saturated_output_hides_nothing_even_after_a_rewrite(b, start):
    result = padtool.rewrite(b)
    assert result.changed
    assert first_difference(saturated(1, 1e6), result.model).startswith(start)


def test_a_model_whose_sizes_do_not_fit_is_neither_valid_nor_equal():
    def residual(length):
        return chain(("Add", ["other"], {"name": "add"}), other=np.ones((length, 8), np.float32))

    assert first_difference(residual(7), None).startswith("add: ")
    assert first_difference(residual(8), residual(7)).startswith("add: B does not run")


def test_a_slice_in_both_excuses_no_pads_that_hold_at_one_size():
    def sliced(**padding):
        nodes = [
            node("Conv", ["x", "w"], ["z"], "conv", strides=[2], **padding),
            node("Slice", ["z", "zero", "one", "one"], ["y"]),
        ]
        return model(nodes, [1, 1, "n"], {"w": weights(3), "zero": [0], "one": [1]})

    assert first_difference(sliced(auto_pad="SAME_UPPER"), sliced(pads=[0, 1])).startswith("conv")


def test_weights_in_a_branch_that_is_not_taken():
    def branching(w):
        then = graph([node("Identity", ["x"], ["a"])], [], [port("a", None)])
        other = graph([strided_conv("x", "b", "idle")], [], [port("b", None)], {"w": w})
        nodes = [node("If", ["c"], ["y"], then_branch=then, else_branch=other)]
        return model(nodes, SHAPE, {"c": True})

    assert first_difference(branching(W), branching(-W)).startswith("idle: its weight")


def test_inputs_that_do_not_suit_both_are_a_difference():
    assert "does not fit" in first_difference(conv([1, 1, 8, 8]), conv([2, 1, 8, 8]))


def test_an_input_must_suit_the_given_shape():
    with pytest.raises(padtool.PadtoolError, match="1x1x8x8, not 1x1x9x9"):
        padtool.verify(conv([1, 1, "h", "w"]), shapes="1x1x8x8", inputs={"x": noise([1, 1, 9, 9])})


def test_names_that_an_exporter_numbered_afresh_do_not_mislead():
    def branches(order):
        nodes = [
            node("Conv", ["x", w], [f"{w}_out"], f"Conv_{at}", auto_pad="SAME_UPPER")
            for at, w in enumerate(order)
        ]
        stored = {"p": W, "q": weights(5, 5, channels=2)}
        return model([*nodes, node("Sub", ["p_out", "q_out"], ["y"])], SHAPE, stored)

    assert padtool.verify(branches("pq"), branches("qp")).equal


def test_one_lone_pad_against_two():
    def padded(*steps):
        names = ["x", *(f"t{at}" for at in range(len(steps) - 1)), "y"]
        nodes = [node("Pad", [names[at], f"a{at}"], [names[at + 1]]) for at in range(len(steps))]
        return model(nodes, [4], {f"a{at}": amounts for at, amounts in enumerate(steps)})

    assert padtool.verify(padded([1, 2]), padded([1, 0], [0, 2])).equal
    assert not padtool.verify(padded([1, 2]), padded([1, 0], [2, 0])).equal


@pytest.mark.parametrize(
    ("activation", "factor", "equal"), [(0, 1, True), (1, 1, False), (0, 1.1, False)]
)
def test_quantised_outputs_of_two_formats_differ_only_by_rounding(activation, factor, equal):
    a = window_model("CONV_2D", [8, 8], dtype="int8")
    a.table.subgraphs[0].operators[0].builtinOptions.fusedActivationFunction = activation
    stored = {"w": np.moveaxis(noise([2, 3, 3, 2], "int8", seed=1), 3, 1), "b": np.int32([3, -5])}
    stored |= {name: np.float32(n) for name, n in (("sx", 0.5), ("sw", 0.25), ("sy", 64))}
    stored |= {"z": np.int8(-7), "zw": np.int8(0), "factor": np.float32(factor)}
    inputs = ["x", "sx", "z", "w", "sw", "zw", "sy", "z", "b"]
    nodes = [
        node("QLinearConv", inputs, ["q"], auto_pad="SAME_UPPER", strides=[2, 2]),
        node("DequantizeLinear", ["q", "sy", "z"], ["d"]),
        node("Mul", ["d", "factor"], ["y"]),
    ]
    b = model(nodes, SHAPE, stored, dtype="int8", out="float32")
    assert padtool.verify(a.pack(), b).equal == equal


def test_a_saturated_output_excuses_no_pool_that_gives_other_numbers():
    def pooled(pads):
        nodes = [
            node("AveragePool", ["x"], ["a"], "pool", kernel_shape=[2, 2], pads=pads),
            node("Pad", ["a", "crop"], ["b"]),
            node("Greater", ["b", "far"], ["y"]),
        ]
        return model(nodes, SHAPE, {"crop": [0] * 7 + [-1], "far": np.float32(1e6)}, out="bool")

    assert first_difference(pooled([1, 0, 0, 0]), pooled([0, 0, 1, 0])).startswith("pool: pads")


def test_two_kinds_of_same_that_onnxruntime_tells_apart():
    def pooled(mode):
        nodes = [node("AveragePool", ["x"], ["y"], kernel_shape=[1], strides=[3], auto_pad=mode)]
        return model(nodes, [1, 2, 9])

    a, b, feeds = pooled("SAME_UPPER"), pooled("SAME_LOWER"), {"x": noise([1, 2, 9])}
    assert not np.array_equal(run_onnx(a, feeds), run_onnx(b, feeds))
    assert "runtimes disagree" in first_difference(a, b)
    assert padtool.verify(a, a).equal


def test_a_global_pool_excuses_no_layer_of_another_size():
    def pooled(amount):
        nodes = [
            node("Pad", ["x", "amounts"], ["a"], "pad", mode="edge"),
            node("Sigmoid", ["a"], ["b"]),
            node("Softmax", ["b"], ["c"], axis=1),
            node("MaxPool", ["c"], ["d"], kernel_shape=[2, 2]),
            node("GlobalMaxPool", ["d"], ["y"]),
        ]
        return model(nodes, SHAPE, {"amounts": [0] * 7 + [amount]})

    assert first_difference(pooled(1), pooled(2)).startswith("pad: pads")
