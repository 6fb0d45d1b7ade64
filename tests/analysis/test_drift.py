"""Drift, against the impulse responses that onnxruntime and LiteRT give."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import tflite_builder
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper
from support.judges import run_onnx, run_tflite
from support.onnx_models import conv, graph, model, node, port
from support.twins import Twin
from tflite_builder import SAME, VALID, options

import padtool

PERIOD = 6
"""Behind a transposed convolution of stride 2 or 3, the fields repeat after this many cells."""


def measured(responses):
    """`responses[pixel, cell]` is what a cell gives for an impulse on that pixel alone."""
    pixels, cells = responses.shape
    near = np.arange(PERIOD + 1) + cells // 2 - PERIOD // 2
    fields = [np.flatnonzero(responses[:, cell]) for cell in near]
    assert all(field[0] > 0 and field[-1] < pixels - 1 for field in fields), "an edge clips it"
    centres = np.array([(field[0] + field[-1]) / 2 for field in fields])
    pitch = (centres[-1] - centres[0]) / PERIOD
    middle = np.mean(centres[:-1] + pitch * ((cells - 1) / 2 - near[:-1]))
    return pytest.approx(middle - (pixels - 1) / 2, abs=1e-5)


def measured_on_both_axes(run, height, width):
    """`run` takes and gives images as (count, height, width)."""
    rows = run(np.eye(height, dtype="float32")[:, :, None].repeat(width, 2))
    columns = run(np.eye(width, dtype="float32")[:, None, :].repeat(height, 1))
    return measured(rows.sum(2)), measured(columns.sum(1))


def ones(*shape):
    return np.ones(shape, "float32")


def drift_of(content, **keywords):
    return {site.name: site.drift for site in padtool.inspect(content, **keywords).sites}


@st.composite
def layers(draw, ops):
    op, kernel, stride = (
        draw(st.sampled_from(ops)),
        draw(st.integers(2, 4)),
        draw(st.integers(1, 3)),
    )
    if op in ("Pad", "Slice"):
        return op, {"amounts": draw(st.tuples(st.integers(1, 4), st.integers(1, 4)))}
    attributes = {"kernel_shape": [max(kernel, stride)], "strides": [stride]}
    if op != "ConvTranspose" and draw(st.booleans()):
        return op, attributes | {"auto_pad": draw(st.sampled_from(["SAME_UPPER", "SAME_LOWER"]))}
    attributes["pads"] = draw(st.lists(st.integers(0, kernel - 1), min_size=2, max_size=2))
    if op == "ConvTranspose":
        return op, attributes | {"output_padding": [draw(st.integers(0, stride - 1))]}
    if op == "Conv":
        return op, attributes | {"dilations": [draw(st.integers(1, 2))]}
    return op, attributes | {"ceil_mode": draw(st.integers(0, 1))}


@given(
    st.lists(layers(["Conv", "MaxPool", "AveragePool", "Pad", "Slice"]), max_size=2),
    layers(["Conv", "MaxPool", "ConvTranspose"]),
    st.integers(400, 426),
)
def test_a_chain_drifts_as_its_impulse_response(front, last, size):
    nodes, stored, names = [], {}, ["x", *(f"t{at}" for at in range(len(front))), "y"]
    for at, (op, attributes) in enumerate([*front, last]):
        begin, end = attributes.get("amounts", (0, 0))
        weights = [ones(1, 1, *attributes["kernel_shape"])] if "Conv" in op else []
        operands = {
            "Pad": [[0, 0, -begin if end == 4 else begin, 0, 0, end]],
            "Slice": [[begin], [-end], [2]],
        }.get(op, weights)
        own = {f"{names[at]}_{place}": operand for place, operand in enumerate(operands)}
        stored |= own
        attributes = {} if "amounts" in attributes else attributes
        nodes.append(node(op, [names[at], *own], [names[at + 1]], **attributes))
    proto = model(nodes, [None, 1, size], stored)
    (responses,) = run_onnx(proto, {"x": np.eye(size, dtype="float32")[:, None]})
    assert drift_of(proto)["y"] == (measured(responses[:, 0]),)


def strided(source, target, **attributes):
    attributes = attributes or {"auto_pad": "SAME_UPPER"}
    return node("Conv", [source, "w"], [target], strides=[2, 2], **attributes)


def pointwise(source, target, weights="one", **attributes):
    return node("Conv", [source, weights], [target], **attributes)


STORED = {
    "w": ones(1, 1, 3, 3),
    "one": ones(1, 1, 1, 1),
    "two": ones(1, 2, 1, 1),
    "scale": np.float32(1),
    "unit": ones(1),
    "first": [1],
    "backwards": [-1],
    "far": [-999],
    "third": [2],
    "column": [0] * 7 + [1],
}
PATHS = {
    "residual": [
        pointwise("a", "b", strides=[2, 2]),
        strided("a", "c"),
        node("Add", ["b", "c"], ["z"]),
    ],
    "fields that overlap in part": [
        strided("a", "b", pads=[2, 0, 0, 2]),
        strided("a", "c", pads=[1, 1, 1, 1]),
        node("Max", ["b", "c"], ["z"]),
    ],
    "channel concat": [
        node("Conv", ["a", "w"], ["b"], pads=[2, 2, 0, 0]),
        node("Concat", ["a", "b"], ["c"], axis=-3),
        pointwise("c", "z", "two"),
    ],
    "height and width swapped twice": [
        node("Transpose", ["a"], ["b"], perm=[0, 1, 3, 2]),
        strided("b", "c", pads=[1, 0, 1, 2]),
        node("Transpose", ["c"], ["z"], perm=[0, 1, 3, 2]),
    ],
    "quantised": [
        node("QuantizeLinear", ["a", "scale"], ["b"]),
        node("DequantizeLinear", ["b", "scale"], ["c"]),
        node("Mul", ["one", "c"], ["z"]),
    ],
    "a mean over the channels": [
        node("ReduceMean", ["a", "first"], ["b"]),
        node("Add", ["a", "b"], ["z"]),
    ],
    "a product over the channels": [
        node("Transpose", ["a"], ["b"], perm=[0, 2, 3, 1]),
        node("MatMul", ["b", "one"], ["c"]),
        node("Transpose", ["c"], ["z"], perm=[0, 3, 1, 2]),
    ],
    "a Gather of channels": [
        node("Concat", ["a", "a"], ["b"], axis=1),
        node("Gather", ["b", "first"], ["z"], axis=1),
    ],
    "DepthToSpace": [
        node("Concat", ["a"] * 4, ["b"], axis=1),
        node("DepthToSpace", ["b"], ["z"], blocksize=2),
    ],
    "SpaceToDepth": [
        node("Pad", ["a", "column"], ["b"]),
        node("SpaceToDepth", ["b"], ["c"], blocksize=2),
        node("ReduceMax", ["c", "first"], ["z"]),
    ],
    "a Slice with a step": [node("Slice", ["a", "first", "backwards", "third", "third"], ["z"])],
    "an axis dropped and added": [
        node("Squeeze", ["a", "first"], ["b"]),
        node("Unsqueeze", ["b", "first"], ["z"]),
    ],
}


def around(path):
    return model([strided("x", "a"), *path, strided("z", "y")], [None, 1, 128, 141], STORED)


@pytest.mark.parametrize("name", PATHS)
def test_drift_is_followed_through(name):
    proto = around(PATHS[name])
    expected = measured_on_both_axes(
        lambda x: run_onnx(proto, {"x": x[:, None]})[0][:, 0], 128, 141
    )
    assert drift_of(proto)["y"] == expected


@pytest.mark.parametrize("padding", [SAME, VALID])
def test_tflite_drifts_as_its_impulse_response(padding):
    built = tflite_builder.Model()
    g = built.subgraph()

    def step(op, name, *inputs, **keywords):
        return g.operator(op, inputs, g.tensor(name, [None] * 4), **keywords)

    def convolve(name, x, kernel, stride, channels=1, padding=SAME):
        w = g.constant(f"{name}_w", ones(1, kernel, kernel, channels), "float32")
        table = options("Conv2D", padding=padding, strideH=stride, strideW=stride)
        return step("CONV_2D", name, x, w, g.constant(f"{name}_b", [0], "float32"), options=table)

    x = step("TRANSPOSE", "nhwc", g.input("x", [None, 1, 128, 141]), g.constant("p", [0, 2, 3, 1]))
    x = step("PAD", "pad", x, g.constant("amounts", [[0, 0], [0, 3], [2, 0], [0, 0]]))
    x = step("RELU", "relu", convolve("a", x, 3, 2, padding=padding))
    total = step("ADD", "add", convolve("b", x, 4, 2), convolve("c", x, 1, 2))
    joined = step("CONCATENATION", "join", total, total, options=options("Concatenation", axis=3))
    g.output(convolve("y", joined, 3, 2, channels=2))
    content = built.pack()
    expected = measured_on_both_axes(
        lambda x: run_tflite(content, {"x": x[:, None]})[0][..., 0], 128, 141
    )
    found = drift_of(content)
    assert found["y"] == expected
    assert found["pad"] == (None, 1.5, -1, None)


@pytest.mark.parametrize(
    ("path", "known"),
    [
        ([node("MatMul", ["a", "mix"], ["z"])], (1.5, None)),
        ([node("Softmax", ["a"], ["b"]), node("Add", ["a", "b"], ["z"])], (1.5, None)),
        ([node("InstanceNormalization", ["a", "unit", "unit"], ["z"])], None),
        ([node("GroupNormalization", ["a", "unit", "unit"], ["z"], num_groups=1)], None),
        ([node("LayerNormalization", ["a", "unit"], ["z"], axis=2)], None),
        ([node("GlobalAveragePool", ["a"], ["b"]), node("Mul", ["a", "b"], ["z"])], None),
        (
            [
                node("AveragePool", ["a"], ["b"], kernel_shape=[64, 71]),
                node("Sigmoid", ["b"], ["c"]),
                node("Mul", ["c", "a"], ["z"]),
            ],
            None,
        ),
        ([node("ReduceMean", ["a", "third"], ["b"]), node("Mul", ["a", "b"], ["z"])], (None, 0)),
        ([node("Concat", ["a", "a"], ["z"], axis=3)], (1.5, None)),
        ([node("Slice", ["a", "backwards", "far", "third", "backwards"], ["z"])], (None, 0)),
    ],
)
def test_what_is_not_followed_is_unknown(path, known):
    proto = around(path)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(ones(71, 71), "mix"))
    proto.opset_import[0].version = 21
    onnx.checker.check_model(proto, full_check=True)
    found = drift_of(proto)
    assert (found["a"], found["y"]) == ((0.5, 0), known)


def test_a_gate_over_the_whole_image_hides_the_drift_in_tflite():
    twin = Twin("tflite", (16, 16)).conv(stride=2, name="a").gate().conv(name="y")
    assert drift_of(twin.content()) == {"a": (0.5, 0.5), "y": None}


def test_a_gate_from_another_input_leaves_the_drift():
    proto = around([node("Mul", ["a", "speaker"], ["z"])])
    proto.graph.input.append(port("speaker", [1, 1, 1, 1]))
    assert drift_of(proto)["y"] == (1.5, 0)


@given(
    st.sampled_from([2, 3, 1.5, 0.5]),
    st.sampled_from(["half_pixel", "pytorch_half_pixel", "asymmetric"]),
    st.sampled_from(["linear", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
    st.booleans(),
    st.sampled_from([120, 124, 132]),
)
def test_a_resize_drifts_as_its_impulse_response(scale, alignment, mode, by_size, size):
    form = {"mode": mode} if mode == "linear" else {"nearest_mode": mode}
    operands = ["", "", "sizes"] if by_size else ["", "scales"]
    nodes = [
        node("Conv", ["x", "w"], ["a"], strides=[2], auto_pad="SAME_UPPER"),
        node("Resize", ["a", *operands], ["b"], coordinate_transformation_mode=alignment, **form),
        node("Conv", ["b", "w"], ["y"], pads=[2, 0]),
    ]
    stored = {"w": ones(1, 1, 3), "scales": np.float32([1, 1, scale])}
    stored["sizes"] = [size, 1, int(size / 2 * scale)]
    proto = model(nodes, [size, 1, size], stored)
    (responses,) = run_onnx(proto, {"x": np.eye(size, dtype="float32")[:, None]})
    # A weight that is zero in exact arithmetic can be a rounding error in onnxruntime.
    assert drift_of(proto)["y"] == (measured(responses[:, 0] > 1e-4),)


@pytest.mark.parametrize("format", ["onnx", "tflite"])
@pytest.mark.parametrize("is_linear", [False, True])
def test_a_skip_connection_around_a_resize(format, is_linear):
    twin = Twin(format, (64, 72), batch=None, channels=1)
    skip = twin.conv().tensor
    twin.conv(stride=2).conv().resize(2, is_linear).add(skip).conv(name="y")
    expected = measured_on_both_axes(lambda x: twin.run(x[:, None])[:, 0], 64, 72)
    assert drift_of(twin.content())["y"] == expected


@pytest.mark.parametrize("length", [30, None])
@pytest.mark.parametrize(
    "behind",
    [
        [node("Slice", ["a", "start", "stop", "axis"], ["y"])],
        [node("Relu", ["a"], ["b"]), node("Slice", ["b", "start", "stop", "axis"], ["y"])],
        [node("Pad", ["a", "negative"], ["y"])],
        [
            node("Shape", ["x"], ["length"], start=2),
            node("Slice", ["a", "start", "length", "axis"], ["y"]),
        ],
    ],
    ids=["Slice", "Relu and Slice", "Pad", "Slice to the input's length"],
)
def test_equal_models_drift_alike(length, behind):
    stored = {
        "w": ones(1, 1, 3),
        "start": [0],
        "stop": [-2],
        "axis": [2],
        "negative": [0] * 5 + [-2],
    }
    causal = model([node("Conv", ["x", "w"], ["y"], "conv", pads=[2, 0])], [1, 1, length], stored)
    cropped = model(
        [node("Conv", ["x", "w"], ["a"], "conv", pads=[2, 2]), *behind], [1, 1, length], stored
    )
    feeds = {"x": np.arange(30, dtype="float32").reshape(1, 1, 30)}
    assert np.array_equal(run_onnx(causal, feeds), run_onnx(cropped, feeds))
    assert drift_of(cropped)["conv"] == drift_of(causal)["conv"] == (-1,)


def test_a_crop_does_not_count_if_something_reads_the_whole():
    nodes = [
        node("Conv", ["x", "w"], ["y"], "conv", pads=[2, 2]),
        node("Slice", ["y", "start", "stop", "axis"], ["cut"]),
    ]
    stored = {"w": ones(1, 1, 3), "start": [0], "stop": [-2], "axis": [2]}
    assert drift_of(model(nodes, [1, 1, 30], stored, outputs=[port("cut", None)])) == {"conv": (0,)}


def test_functions_and_branches_see_the_drift_around_them():
    branch = graph([strided("z", "inner")], [], [port("inner", None)])
    other = graph([node("Relu", ["z"], ["same"])], [], [port("same", None)])
    nodes = [
        strided("x", "a"),
        node("Block", ["a", "w"], ["z"], domain="local"),
        node("If", ["flag"], ["b"], then_branch=branch, else_branch=other),
        pointwise("b", "y"),
    ]
    body, opsets = [strided("p", "q")], [helper.make_opsetid("", 19)]
    block = helper.make_function("local", "Block", ["p", "w"], ["q"], body, opsets)
    proto = model(
        nodes, [1, 1, 32, 32], STORED, inputs=[port("flag", [], "bool")], functions=[block]
    )
    # Each stride 2 adds half a cell of its input: 0.5, then 1, then 2 pixels.
    assert drift_of(proto) == {"a": (0.5, 0.5), "q": (1.5, 1.5), "inner": (3.5, 3.5), "y": None}


def test_a_dynamic_size_matters_only_with_a_stride():
    proto = conv([1, 1, None, None], (4, 3), strides=[1, 2])
    assert drift_of(proto) == {"conv": (0.5, None)}
    assert drift_of(proto, shapes=[1, 1, 9, 8]) == {"conv": (0.5, 0.5)}


def test_an_end_pad_that_nothing_reads_changes_nothing():
    with_it, without = (conv([1, 1, 8, 8], pads=[1, 1, end, end]) for end in (1, 0))
    assert drift_of(with_it) == drift_of(without) == {"conv": (-0.5, -0.5)}


def test_thousands_of_strides_stay_finite():
    nodes = [strided(f"t{at}" if at else "x", f"t{at + 1}") for at in range(1100)]
    proto = model([*nodes, pointwise("t1100", "y")], [1, 1, 2, 2], STORED)
    found = drift_of(proto)
    assert (found["t30"], found["y"]) == ((0.5, 0.5), None)


def test_inspect_reports_drift(cli):
    sites = json.loads(cli("inspect stem_same.onnx --json").stdout)["sites"]
    assert [site["drift"] for site in sites] == [[n, n] for n in (0.5, 0.5, 0.5, 1.5, 1.5, 3.5)]
    assert "+3.5 in height and +3.5 in width, at #6." in cli("inspect stem_same.onnx").stdout
    Path("odd.onnx").write_bytes(conv([1, 1, 9, 9]).SerializeToString())
    assert "drift" not in cli("inspect odd.onnx").stdout


def test_a_state_that_is_joined_to_the_signal_leaves_no_drift():
    nodes = [
        node("Softmax", ["x"], ["mixed"]),
        node("Concat", ["state", "mixed"], ["a"], axis=2),
        node("Conv", ["a", "w"], ["y"]),
    ]
    proto = model(nodes, [1, 1, 8], {"w": ones(1, 1, 3)}, inputs=[port("state", [1, 1, 2])])
    assert drift_of(proto) == {"y": None}
