"""ONNX models on the reference executor, against onnxruntime and the onnx package's node cases."""

import importlib
import warnings

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from onnx.backend.test.case import node as node_cases
from support.judges import assert_same, noise, run_onnx
from support.onnx_graphs import DETOURS, IMAGE, W, ints, with_function
from support.onnx_models import conv, graph, model, node, port, strided_conv
from support.onnx_windows import MODES, SETTINGS, axes, build

import padtool


def official_cases():
    """Importing a module of cases registers them; collecting all 200 operators' takes long."""
    names = "averagepool conv convinteger convtranspose lppool maxpool pad qlinearconv"
    with warnings.catch_warnings(action="ignore"):
        for name in names.split():
            importlib.import_module(f"{node_cases.__name__}.{name}")
    return list(node_cases._NodeTestCases)


@pytest.mark.parametrize("case", official_cases(), ids=lambda case: case.name)
def test_node_cases_of_the_onnx_package(case):
    ((inputs, outputs),) = case.data_sets
    feeds = dict(zip((info.name for info in case.model.graph.input), inputs, strict=True))
    if case.name.endswith("dilations_large_count_include_pad_is_1_ceil_mode_is_True"):
        # It counts taps that are neither input nor padding, against the specification.
        outputs = run_onnx(case.model, feeds)
    for got, wanted in zip(padtool.run(case.model, feeds).values(), outputs, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(got, wanted, rtol=case.rtol, atol=1e-5)


def assert_runs_as_onnxruntime(built, feeds):
    assert_same(list(padtool.run(built, feeds).values()), run_onnx(built, feeds), tolerance=1e-5)


@given(st.sampled_from(SETTINGS), axes(), MODES)
def test_windows(setting, geometry, mode):
    (variant, opset, ir), (size, kernel, strides, _) = setting, geometry
    assume(all(s <= k for s, k in zip(strides, kernel, strict=True)))
    assume(mode != "VALID" or "ceil_mode" not in variant[2])
    size = [n + k for n, k in zip(size, kernel, strict=True)]
    built = build(variant, [1, 2, *size], kernel, opset, ir, auto_pad=mode, strides=strides)
    feeds = {"x": noise([1, 2, *size], variant[1])}
    if variant[0] == "QLinearAveragePool":
        # It has no operator text, and onnxruntime's kernels round halves either way.
        steps = padtool.run(built, feeds)["y"].astype(int) - run_onnx(built, feeds)[0]
        assert np.abs(steps).max() <= 1
    else:
        assert_runs_as_onnxruntime(built, feeds)


def test_dilated_same_pool_follows_the_text_where_onnxruntime_does_not():
    nodes = [node("MaxPool", ["x"], ["y"], kernel_shape=[2], dilations=[2], auto_pad="SAME_UPPER")]
    y = padtool.run(model(nodes, [1, 1, 5]), {"x": [[[1, 2, 3, 4, 5]]]})["y"]
    assert y.ravel().tolist() == [2, 3, 4, 5, 4]


EMPTY, FOUR = np.float32([]), noise([4], seed=2)
TF_NEAREST = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}


@pytest.mark.parametrize(
    ("op", "opset", "operands", "attributes"),
    [
        ("Softmax", 11, [], {}),
        ("LogSoftmax", 9, [], {"axis": 2}),
        ("BatchNormalization", 7, [FOUR, FOUR, FOUR, FOUR**2], {}),
        ("BatchNormalization", 11, [FOUR, FOUR, FOUR, FOUR**2], {"momentum": 0.9}),
        ("Upsample", 7, [], {"scales": [1.0, 1.0, 1.5, 3.0]}),
        ("Upsample", 9, [np.float32([1, 1, 2, 2])], {"mode": "linear"}),
        ("Resize", 10, [np.float32([1, 1, 2, 0.4])], {}),
        ("Unsqueeze", 11, [], {"axes": [2, 0]}),
        ("Resize", 11, [EMPTY, EMPTY, ints(2, 4, 9, 11)], TF_NEAREST),
        ("QuantizeLinear", 13, [np.float32(0.3), np.uint8(7)], {}),
        ("LRN", 13, [], {"size": 3, "alpha": 0.5}),
        ("GlobalMaxPool", 13, [], {}),
        ("Gelu", 20, [], {}),
    ],
)
def test_operators_in_the_opsets_that_exporters_use(op, opset, operands, attributes):
    stored = {f"c{at}": operand for at, operand in enumerate(operands)}
    out = "uint8" if op == "QuantizeLinear" else None
    nodes = [node(op, ["x", *stored], ["y"], **attributes)]
    built = model(nodes, [2, 4, 5, 6], stored, opset=opset, out=out)
    assert_runs_as_onnxruntime(built, {"x": noise([2, 4, 5, 6])})


@pytest.mark.parametrize("name", DETOURS)
def test_shape_arithmetic(name):
    nodes, stored = DETOURS[name]
    built = model([*nodes, strided_conv("z")], ["n", 1, "h", "w"], W | stored)
    assert_runs_as_onnxruntime(built, {"x": noise([1, 1, 6, 7])})


def test_functions():
    assert_runs_as_onnxruntime(
        with_function([{}, {}], [1, 1, 14, 14]), {"x": noise([1, 1, 14, 14])}
    )


@pytest.mark.parametrize("condition", [True, False])
def test_if_inside_a_loop(condition):
    branches = {
        "then_branch": graph([strided_conv("v", "a")], [], [port("a", IMAGE)]),
        "else_branch": graph([node("Neg", ["v"], ["b"])], [], [port("b", IMAGE)]),
    }
    body = graph(
        [node("If", ["c"], ["next"], **branches), node("ReduceSum", ["v"], ["sum"], keepdims=0)],
        [port("i", [], "int64"), port("go", [], "bool"), port("v", IMAGE)],
        [port("go", [], "bool"), port("next", IMAGE), port("sum", [])],
    )
    nodes = [node("Loop", ["count", "", "x"], ["y", "sums"], body=body)]
    ports = {"inputs": [port("c", [], "bool")], "outputs": [port("sums", None)]}
    built = model(nodes, IMAGE, W | {"count": np.int64(3)}, **ports)
    assert_runs_as_onnxruntime(built, {"x": noise([1, 1, 9, 12]), "c": np.array(condition)})


def test_scan():
    body = graph([strided_conv("frame", "out")], [port("frame", None)], [port("out", None)])
    layout = {"scan_input_axes": [1], "scan_input_directions": [1], "scan_output_axes": [2]}
    nodes = [node("Scan", ["x"], ["y"], body=body, num_scan_inputs=1, **layout)]
    assert_runs_as_onnxruntime(model(nodes, [1, 3, 1, 6, 7], W), {"x": noise([1, 3, 1, 6, 7])})


@pytest.mark.parametrize(
    ("built", "feeds", "words"),
    [
        (model([node("Odd", ["x"], ["y"], domain="acme")], [1]), {"x": [1]}, "operator acme.Odd"),
        (conv([1, 1, 8, 8], auto_pad="SAME"), {"x": noise([1, 1, 8, 8])}, "at conv.*'SAME'"),
        (conv([1, 1, 8, 8]), {"x": noise([1, 8, 8, 1])}, "1x1x8x8, not 1x8x8x1"),
        (conv([1, 1, 8, 8]), {"image": 1}, "'image' is not an input"),
        (conv([1, 1, 1, 1], pads=[1 << 20] * 4), {"x": [[[[1]]]]}, "more than 268,435,456 cells"),
        (model([node("Tile", ["x", "n"], ["y"])], [1], {"n": [1 << 40]}), {"x": [1]}, "cells"),
        (conv([1, 1, 8, 8]), {}, "'x' is not given"),
        (model([node("Abs", ["x"], ["y"])], [1], dtype="int8"), {"x": [0.5]}, "takes int8"),
    ],
)
def test_errors_name_the_cause(built, feeds, words):
    with pytest.raises(padtool.PadtoolError, match=words):
        padtool.run(built, feeds)


def test_a_loop_counts_in_a_vector_if_its_body_declares_one():
    ports = [port("i", [1], "int64"), port("go", [1], "bool")]
    nodes = [node("Identity", ["go"], ["on"]), node("Identity", ["i"], ["round"])]
    body = graph(nodes, ports, [port("on", None, "bool"), port("round", None, "int64")])
    built = model([node("Loop", ["x", ""], ["y"], body=body)], [], dtype="int64")
    built.graph.output[0].type.tensor_type.ClearField("shape")
    assert_runs_as_onnxruntime(built, {"x": np.array(3)})


@pytest.mark.parametrize("amounts", [(3, 0), (-1, 2)])
def test_a_mirror_longer_than_its_input_fails_as_in_onnxruntime(amounts):
    nodes = [node("Pad", ["x", "pads"], ["y"], mode="reflect")]
    built, feeds = model(nodes, ["n"], {"pads": ints(*amounts)}), {"x": noise([3])}
    with pytest.raises(Exception, match="Pad reflect"):
        run_onnx(built, feeds)
    with pytest.raises(padtool.PadtoolError, match=r"too few cells to mirror|mirrors more cells"):
        padtool.run(built, feeds)
