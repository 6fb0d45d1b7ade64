"""--to same, split and symmetric in ONNX, judged by onnxruntime and by brute force."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import numpy_helper
from support.brute_force import same_pads, window_starts
from support.judges import assert_same, noise, run_onnx
from support.onnx_models import check, conv, model, node, port, strided_conv, weights
from support.stored import all_nodes, attributes

import padtool

DYNAMIC = [1, 1, "h", "w"]


def rewritten(original, form, *sizes, **options):
    result = padtool.rewrite(original, form, **options)
    check(result.model)
    for size in sizes:
        feeds = {"x": noise((1, 1, *size))}
        assert_same(run_onnx(result.model, feeds), run_onnx(original, feeds), tolerance=1e-6)
    assert not padtool.rewrite(result.model, form).changed
    assert padtool.verify(original, result.model).equal
    return result


def layers(result):
    return [(each.op_type, attributes(each)) for each in all_nodes(result.model)]


@given(
    size=st.one_of(st.none(), st.integers(6, 12)),
    kernel=st.integers(2, 5),
    stride=st.integers(1, 3),
    pads=st.tuples(st.integers(0, 3), st.integers(0, 3)),
)
def test_pads_become_same_exactly_where_the_windows_agree(size, kernel, stride, pads):
    def starts(length, begin, end):
        return [at - begin for at in window_starts(length + begin + end, kernel, stride, 1)]

    matches = any(
        all(
            starts(n, *pads) == starts(n, *same_pads(n, kernel, stride, lower=lower))
            for n in ([size] if size else range(6, 30))
        )
        for lower in (False, True)
    )
    original = conv([1, 1, size or "n"], [kernel], strides=[stride], pads=pads)
    result = padtool.rewrite(original, "same")
    assert len(result.changed) == matches
    assert len(result.kept) == (not matches and any(pads))


@pytest.mark.parametrize("opset", [8, 10, 11, 19])
@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("form", ["same", "folded"])
def test_run_time_pads_go_back_to_same(opset, mode, form):
    nodes = [
        node("Conv", ["x", "w"], ["h"], strides=[3, 2], auto_pad=mode),
        node("MaxPool", ["h"], ["y"], kernel_shape=[3, 4], strides=[2, 2], auto_pad=mode),
    ]
    original = model(nodes, ["n", 1, "h", "w"], {"w": weights(2, 5)}, opset=opset)
    explicit = padtool.rewrite(original).model
    assert len(explicit.graph.node) > 10
    back = rewritten(explicit, form, (12, 13), (13, 14), (14, 16))
    assert layers(back) == [(each.op_type, attributes(each)) for each in original.graph.node]
    assert back.model.graph.initializer == original.graph.initializer


def test_run_time_pads_that_are_same_at_small_sizes_only_stay():
    nodes = [
        node("Shape", ["x"], ["shape"]),
        node("Div", ["shape", "divisors"], ["more"]),
        node("Add", ["more", "half"], ["ends"]),
        node("Concat", ["half", "ends"], ["p"], axis=0),
        node("Pad", ["x", "p"], ["t"]),
        node("Conv", ["t", "w"], ["y"]),
    ]
    stored = {"divisors": [9, 9, 1000], "half": [0, 0, 1], "w": weights(3)}
    result = rewritten(model(nodes, [1, 1, "n"], stored), "same", (8,), (1001,))
    assert [kept.code for kept in result.kept] == ["dynamic_size"]


def test_a_transposed_convolution_trades_output_padding_for_same():
    options = {"strides": [2], "pads": [1, 1], "output_padding": [1]}
    original = model(
        [node("ConvTranspose", ["x", "w"], ["y"], **options)], [1, 1, "n"], {"w": weights(3)}
    )
    assert layers(rewritten(original, "same", (4,), (5,))) == [
        ("ConvTranspose", {"strides": [2], "auto_pad": b"SAME_LOWER"})
    ]


def test_split_does_not_bring_back_a_dropped_window():
    options = {"kernel_shape": [2], "strides": [2], "pads": [1, 1], "ceil_mode": 1}
    original = model([node("MaxPool", ["x"], ["y"], **options)], [1, 1, 5], opset=22)
    assert layers(rewritten(original, "split", (5,))) == [
        ("Pad", {"mode": b"constant"}),
        ("MaxPool", {"kernel_shape": [2], "strides": [2]}),
    ]


def test_integers_are_split_by_a_concat_before_opset_11():
    nodes = [node("ConvInteger", ["x", "w"], ["y"], pads=[1, 1])]
    stored = {"w": np.ones((1, 1, 3), np.uint8)}
    original = model(nodes, [1, 1, 5], stored, dtype="uint8", out="int32", opset=10)
    result, feeds = padtool.rewrite(original, "split"), {"x": noise([1, 1, 5], "uint8")}
    assert not result.kept
    assert "Pad" not in {each.op_type for each in result.model.graph.node}
    assert_same(run_onnx(result.model, feeds), run_onnx(original, feeds))


@pytest.mark.parametrize(
    ("op", "size", "options", "expected", "beside"),
    [
        ("Conv", 8, {"strides": [2], "pads": [1, 0]}, {"pads": [1, 1]}, None),
        ("MaxPool", 8, {"strides": [2], "pads": [0, 1]}, {"ceil_mode": 1}, None),
        (
            "ConvTranspose",
            4,
            {"strides": [2], "pads": [1, 0]},
            {"pads": [1, 1], "output_padding": [1]},
            None,
        ),
        ("Conv", 8, {"pads": [1, 2]}, {"pads": [1, 1]}, "Pad"),
        ("AveragePool", 8, {"pads": [1, 2]}, {"pads": [2, 2]}, "Slice"),
        ("AveragePool", "n", {"pads": [2, 0]}, {"pads": [2, 2]}, "Slice"),
        ("ConvTranspose", "n", {"strides": [2], "pads": [1, 2]}, {"pads": [1, 1]}, "Slice"),
    ],
)
def test_symmetric_takes_the_cheapest_way(op, size, options, expected, beside):
    inputs = ["x", "w"] if "Conv" in op else ["x"]
    nodes = [node(op, inputs, ["y"], kernel_shape=[3], **options)]
    original = model(nodes, [1, 1, size], {"w": weights(3)})
    sizes = [(8,), (9,)] if size == "n" else [(size,)]
    result = rewritten(original, "symmetric", *sizes)
    found = dict(layers(result))
    assert found.keys() == {op, beside} - {None}
    assert found[op] == {k: v for k, v in options.items() if k != "pads"} | expected | {
        "kernel_shape": [3]
    }
    assert result.model.graph.initializer[0] == original.graph.initializer[0]


@pytest.mark.parametrize("opset", [9, 19])
def test_indices_are_cropped_with_the_values(opset):
    nodes = [node("MaxPool", ["x"], ["y", "i"], kernel_shape=[3, 3], pads=[0, 2, 1, 0])]
    original = model(nodes, [1, 1, 5, 6], outputs=[port("i", [None] * 4, "int64")], opset=opset)
    result = rewritten(original, "symmetric", (5, 6))
    assert [op for op, _ in layers(result)] == ["MaxPool", "Slice", "Slice"]


@pytest.mark.parametrize("form", ["split", "symmetric"])
def test_static_keeps_what_would_need_run_time_pads(form):
    assert rewritten(conv(DYNAMIC), form, (8, 9), (9, 10)).changed[0].to == "pad"
    assert padtool.rewrite(conv(DYNAMIC), form, static=True).kept[0].code == "dynamic_size"


def test_same_written_with_a_remainder_is_taken_back():
    nodes = [
        node("Shape", ["x"], ["n"], start=2),
        node("Neg", ["n"], ["minus"]),
        node("Mod", ["minus", "two"], ["odd"]),
        node("Concat", ["none", "odd", "none", "one"], ["p"], axis=0),
        node("Pad", ["x", "p"], ["t"]),
        node("Conv", ["t", "w"], ["y"], strides=[2]),
    ]
    stored = {"two": [2], "one": [1], "none": [0, 0], "w": weights(3)}
    assert layers(rewritten(model(nodes, [1, 1, "n"], stored), "same", (8,), (9,))) == [
        ("Conv", {"strides": [2], "auto_pad": b"SAME_UPPER"})
    ]


def test_old_run_time_pads_around_data_of_one_value():
    one = numpy_helper.from_array(np.ones(1, np.float32))
    nodes = [node("Shape", ["x"], ["s"]), node("ConstantOfShape", ["s"], ["ones"], value=one)]
    original = model([*nodes, strided_conv("ones")], DYNAMIC, {"w": weights(3, 3)}, opset=10)
    assert rewritten(original, "explicit", (8, 9)).changed
