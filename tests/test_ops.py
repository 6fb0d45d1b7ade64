"""The reference executor, against hand calculations and onnxruntime."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from judges import assert_same, noise, run_onnx
from onnx_models import model, node

from padtool import PadDim, PadtoolError, conv2d, ops

X, W = np.arange(16).reshape(1, 4, 4), np.arange(9).reshape(1, 1, 3, 3)


@pytest.mark.parametrize(
    ("padding", "dilations", "expected"),
    [
        ("same", 1, "73 121 154 103; 171 258 294 186; 279 402 438 270; 139 187 202 113"),
        (1, 2, "266 206; 98 66"),
        (PadDim.same(), 2, "146 170 126 146; 242 266 206 226; 86 98 66 74; 134 146 98 106"),
    ],
)
def test_conv2d_by_hand(padding, dilations, expected):
    rows = [[int(cell) for cell in row.split()] for row in expected.split(";")]
    assert conv2d(X, W, padding=padding, dilations=dilations).tolist() == [rows]


def test_integers_do_not_wrap():
    x, w = np.full((1, 2, 2), 200, np.uint8), np.full((1, 1, 2, 2), 100, np.uint8)
    assert conv2d(x, w).item() == 80_000


@st.composite
def geometries(draw, pool=False):
    count = draw(st.integers(1, 3))

    def each(low, high):
        return draw(st.lists(st.integers(low, high), min_size=count, max_size=count))

    kernel, strides, dilations = each(1, 3), each(1, 3), each(1, 2)
    pads = [draw(st.integers(0, taps - 1 if pool else 3)) for taps in kernel * 2]
    size = [(k - 1) * d + n for k, d, n in zip(kernel, dilations, each(1, 5), strict=True)]
    attributes = {"strides": strides, "dilations": dilations, "pads": pads}
    keywords = {"strides": strides, "dilations": dilations, "padding": PadDim.from_onnx(pads=pads)}
    return size, kernel, attributes, keywords


@given(geometries(), st.integers(1, 2), st.booleans())
def test_conv_matches_onnxruntime(geometry, groups, last):
    size, kernel, attributes, keywords = geometry
    x, w, b = noise((2, 4, *size)), noise((6, 4 // groups, *kernel), seed=1), noise(6, seed=2)
    nodes = [node("Conv", ["x", "w", "b"], ["y"], group=groups, **attributes)]
    expected = run_onnx(model(nodes, x.shape, {"w": w, "b": b}), {"x": x})
    if last:
        y = ops.conv(np.moveaxis(x, 1, -1), w, b, groups=groups, layout="channels_last", **keywords)
        y = np.moveaxis(y, -1, 1)
    else:
        y = ops.conv(x, w, b, groups=groups, **keywords)
    assert_same([y], expected)


@given(geometries(pool=True), st.integers(1, 2), st.integers(0, 2))
def test_conv_transpose_matches_onnxruntime(geometry, groups, extra):
    size, kernel, attributes, keywords = geometry
    extras = [extra % stride for stride in attributes["strides"]]
    x, w = noise((2, 4, *size)), noise((4, 3, *kernel), seed=1)
    nodes = [
        node("ConvTranspose", ["x", "w"], ["y"], group=groups, output_padding=extras, **attributes)
    ]
    y = ops.conv_transpose(x, w, groups=groups, output_padding=extras, **keywords)
    assert_same([y], run_onnx(model(nodes, x.shape, {"w": w}), {"x": x}))


POOLS = [
    ("MaxPool", ops.max_pool, {}),
    ("AveragePool", ops.average_pool, {"count_include_pad": 0}),
    ("AveragePool", ops.average_pool, {"count_include_pad": 1}),
    ("LpPool", ops.lp_pool, {"p": 3}),
]


@given(geometries(pool=True), st.sampled_from(POOLS), st.integers(0, 1))
def test_pools_match_onnxruntime(geometry, pool, ceil_mode):
    (size, kernel, attributes, keywords), (op, function, extra) = geometry, pool
    x = noise((1, 2, *size))
    nodes = [
        node(op, ["x"], ["y"], kernel_shape=kernel, ceil_mode=ceil_mode, **attributes, **extra)
    ]
    y = function(x, kernel, ceil_mode=bool(ceil_mode), **keywords, **extra)
    assume(np.isfinite(y).all())
    assert_same([y], run_onnx(model(nodes, x.shape, opset=22, ir=10), {"x": x}), tolerance=1e-6)


@pytest.mark.parametrize(
    ("arguments", "keywords", "words"),
    [
        ((X[0], W), {}, r"\(4, 4\)"),
        ((X, np.ones((1, 2, 3, 3))), {}, "channel"),
        ((X, np.ones((1, 1, 5, 5))), {}, "too small"),
        ((X, W, [1, 2]), {}, "bias"),
        ((X, W), {"padding": "full"}, "'full'"),
        ((X, W), {"strides": 0}, "strides"),
        ((X, W), {"layout": "NHWC"}, "'NHWC'"),
    ],
)
def test_errors_name_the_cause(arguments, keywords, words):
    with pytest.raises(PadtoolError, match=words):
        conv2d(*arguments, **keywords)
