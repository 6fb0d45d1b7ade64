"""The reference executor, against hand calculations and onnxruntime."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support.geometries import geometries
from support.judges import assert_same, noise, run_onnx
from support.onnx_models import model, node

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


@given(geometries(), st.integers(1, 2), st.booleans(), st.sampled_from([1, 200, 1 << 17]))
def test_depthwise_matches_onnxruntime(geometry, multiplier, unit_strides, cached_cells):
    size, kernel, attributes, keywords = geometry
    if unit_strides:
        attributes["strides"] = keywords["strides"] = [1] * len(size)
    x, w = noise((2, 3, *size[:-1], size[-1] + 8)), noise((3 * multiplier, 1, *kernel), seed=1)
    nodes = [node("Conv", ["x", "w"], ["y"], group=3, **attributes)]
    with mock.patch("padtool.ops._windows._CELLS_IN_CACHE", cached_cells):
        y = ops.conv(x, w, groups=3, **keywords)
    assert_same([y], run_onnx(model(nodes, x.shape, {"w": w}), {"x": x}))


def test_an_infinite_cell_reaches_only_its_own_windows():
    x = np.zeros((1, 5, 9))
    x[0, 2, 0] = np.inf
    expected = np.zeros((1, 5, 9))
    expected[0, 1:4, :2] = np.inf
    assert_same([conv2d(x, np.ones((1, 1, 3, 3)), padding="same")], [expected])


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("images", [0, 2])
def test_pointwise_is_a_product_over_channels(groups, images):
    x, w = noise((images, 5, 3, 4)), noise((6, 4 // groups, 1, 1), seed=1)
    by_group = x.reshape(images, 5, 3, groups, 4 // groups), w.reshape(groups, -1, 4 // groups)
    expected = np.einsum("nhwgi,goi->nhwgo", *by_group).reshape(images, 5, 3, 6)
    assert_same([conv2d(x, w, padding="same", groups=groups, layout="channels_last")], [expected])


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


IMAGES = X[np.newaxis]
ABSURD = {
    "conv pads": lambda n: ops.conv(IMAGES, W, padding=n),
    "conv dilations": lambda n: ops.conv(IMAGES, W, padding="same", dilations=n),
    "transposed strides": lambda n: ops.conv_transpose(IMAGES, W, strides=n),
    "output_padding": lambda n: ops.conv_transpose(IMAGES, W, output_padding=n),
    "max_pool": lambda n: ops.max_pool(IMAGES, n, padding="same"),
    "average_pool": lambda n: ops.average_pool(IMAGES, 2, padding=n),
    "lp_pool": lambda n: ops.lp_pool(IMAGES, 2, padding=n),
    "im2col": lambda n: ops.im2col(IMAGES, 2, padding=n),
    "col2im": lambda n: ops.col2im(np.ones((1, 1, 1)), (1, 1, n, n), 1, strides=n),
    "pad": lambda n: ops.pad(X, n),
    "pad_grad": lambda n: ops.pad_grad(np.ones((1, 1)), (n, n), (0, 1 - n)),
    "max_pool_grad": lambda n: ops.max_pool_grad([1], [0], (n, n)),
}


@pytest.mark.parametrize("name", ABSURD)
@pytest.mark.parametrize("amount", [10**6, 2**63 - 1, 2**64 - 1, 10**30])
def test_absurd_amounts_are_refused(name, amount):
    with pytest.raises(PadtoolError, match=r"too large|does not suit"):
        ABSURD[name](amount)


def test_a_stride_past_the_input_leaves_one_window():
    assert conv2d(X, W, strides=10**30).item() == (X[0, :3, :3] * W).sum()
