"""pad, im2col, max pool indices, and the gradient of each: <f(x), y> == <x, grad(y)>."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support.geometries import geometries
from support.judges import assert_same, noise, run_onnx
from support.onnx_models import model, node, port

from padtool import PadDim, PadtoolError, ops
from padtool.ops import _windows

LAYOUTS = st.sampled_from(["channels_first", "channels_last"])
COPYING = ["constant", "edge", "reflect", "symmetric", "wrap"]


def laid_out(x, layout):
    return np.moveaxis(x, 1, -1) if layout == "channels_last" else x


def assert_adjoint(x, forward, backward):
    y = noise(forward.shape, seed=5)
    gradient = backward(y)
    assert gradient.shape == x.shape
    assert np.sum(forward * y, dtype=float) == np.sum(x * gradient, dtype=float)


@given(geometries(), LAYOUTS)
def test_im2col_is_a_convolution_and_col2im_its_adjoint(geometry, layout):
    size, kernel, attributes, keywords = geometry
    x, w = noise((2, 3, *size)), noise((4, 3, *kernel), seed=1)
    nodes = [node("Conv", ["x", "w"], ["y"], **attributes)]
    (expected,) = run_onnx(model(nodes, x.shape, {"w": w}), {"x": x})
    x, keywords = laid_out(x, layout), keywords | {"layout": layout}
    columns = ops.im2col(x, kernel, **keywords)
    assert_same([w.reshape(4, -1) @ columns], [expected.reshape(2, 4, -1)])
    assert_adjoint(x, columns, lambda y: ops.col2im(y, x.shape, kernel, **keywords))


@given(geometries(pool=True), st.integers(0, 1), LAYOUTS)
def test_max_pool_indices_and_gradient(geometry, ceil_mode, layout):
    size, kernel, attributes, keywords = geometry
    x = noise((2, 2, *size))
    nodes = [
        node("MaxPool", ["x"], ["y", "i"], kernel_shape=kernel, ceil_mode=ceil_mode, **attributes)
    ]
    built = model(nodes, x.shape, opset=22, ir=10, outputs=[port("i", None, "int64")])
    keywords |= {"ceil_mode": ceil_mode, "return_indices": True}
    results = ops.max_pool(x, kernel, **keywords)
    assume(results[1].min() >= 0)
    assert_same(results, run_onnx(built, {"x": x}))
    x = laid_out(x, layout)
    y, indices = ops.max_pool(x, kernel, layout=layout, **keywords)
    assert_same([x.ravel()[indices], y], [laid_out(results[0], layout)] * 2)
    assert_adjoint(x, y, lambda dy: ops.max_pool_grad(dy, indices, x.shape))


def test_padding_never_wins_a_tie():
    _, indices = ops.max_pool(np.full((1, 1, 2), -128, np.int8), 2, padding=1, return_indices=True)
    assert indices.tolist() == [[[0, 0, 1]]]


def test_overlapping_windows_add_their_gradients():
    _, indices = ops.max_pool([[[1, 9, 2, 3]]], 2, return_indices=True)
    assert ops.max_pool_grad([[[1, 10, 100]]], indices, (1, 1, 4)).tolist() == [[[0, 11, 0, 100]]]


@pytest.mark.parametrize("cells", [1, 50, 700])
def test_working_in_slices_changes_nothing(monkeypatch, cells):
    x, w = noise((3, 2, 5, 6, 4)), noise((2, 2, 2, 3, 2), seed=1)
    nodes = [
        node("Conv", ["x", "w"], ["y"]),
        node("MaxPool", ["x"], ["m", "i"], kernel_shape=[2] * 3),
    ]
    built = model(nodes, x.shape, {"w": w}, outputs=[port("i", None, "int64")])
    monkeypatch.setattr(_windows, "CELLS_AT_ONCE", cells)
    results = ops.conv(x, w), ops.max_pool(x, 2, return_indices=True)[1]
    assert_same(results, run_onnx(built, {"x": x}))


@st.composite
def shapes_and_widths(draw, least=-2):
    shape = draw(st.lists(st.integers(1, 5), min_size=1, max_size=4))
    widths = [(draw(st.integers(least, 7)), draw(st.integers(least, 7))) for _ in shape]
    assume(all(n + min(b, 0) + min(e, 0) > 0 for n, (b, e) in zip(shape, widths, strict=True)))
    return shape, widths


@given(shapes_and_widths(), st.sampled_from(COPYING))
def test_pad_grad_is_the_adjoint_and_pad_shape_the_shape(case, mode):
    shape, widths = case
    x = noise(shape)
    y = ops.pad(x, widths, mode)
    assert ops.pad_shape(shape, widths) == y.shape
    assert_adjoint(x, y, lambda dy: ops.pad_grad(dy, shape, widths, mode))


@given(shapes_and_widths(), st.sampled_from(["constant", "edge", "wrap"]))
def test_crops_mixed_with_pads_match_onnxruntime(case, mode):
    shape, widths = case
    x, amounts = noise(shape), np.array(widths).T.ravel()
    built = model([node("Pad", ["x", "a"], ["y"], mode=mode)], shape, {"a": amounts})
    assert_same([ops.pad(x, widths, mode)], run_onnx(built, {"x": x}))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16", "complex64"])
@pytest.mark.parametrize("width", [2, (1,), (1, 4), ((3, 0),), ((1,), (2,)), [[0, 5], [2, 1]]])
@pytest.mark.parametrize(
    "options",
    [
        {"constant_values": ((1, 0), (0, 1))},
        {"mode": "reflect", "reflect_type": "odd"},
        {"mode": "symmetric"},
        {"mode": "maximum"},
        {"mode": "minimum"},
    ],
)
def test_pad_takes_numpys_forms(dtype, width, options):
    x = np.array([[0, 2, 1]], dtype)
    assert_same([ops.pad(x, width, **options)], [np.pad(x, width, **options)])


def test_a_pad_dim_or_a_dict_names_some_axes():
    assert ops.pad_shape((2, 3, 4, 5), PadDim(1, 2, 3, 4)) == (2, 3, 7, 12)
    assert ops.pad_shape((2, 3, 4), {0: 1, -1: (0, -2)}) == (4, 3, 2)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: ops.pad(np.ones(3), (-2, -1)), r"\(3,\) is too small"),
        (lambda: ops.pad(np.ones(3), (-3, 5)), "too small"),
        (lambda: ops.pad_shape((3,), (-4, 0)), "too small"),
        (lambda: ops.pad(np.ones((2, 2)), [(1, 1)] * 3), r"\(2, 2\)"),
        (lambda: ops.pad(np.ones(3), PadDim(1)), r"\(3,\)"),
        (lambda: ops.pad(np.ones(3), 1.5), "whole"),
        (lambda: ops.pad(np.ones(3), 1, "mirror"), "'mirror'"),
        (lambda: ops.pad(np.ones(0), 1, "edge"), "empty"),
        (lambda: ops.pad_grad(np.ones(4), (3,), 1), r"\(4,\).*\(5,\)"),
        (lambda: ops.pad_grad(np.ones(5), (3,), 1, "maximum"), "'maximum'"),
        (lambda: ops.col2im(np.ones((1, 2, 2)), (1, 1, 4), 2), r"\(1, 2, 3\)"),
        (lambda: ops.lp_pool(np.ones((1, 1, 2)), 2, p=np.inf), "finite"),
        (lambda: ops.quantized_average_pool([[[1]]], 1, scales=1), "input, output"),
        (lambda: ops.im2col(np.ones((1, 1, 2)), 3), "too small"),
        (lambda: ops.max_pool_grad([1], [7], (1, 1, 4)), r"\(1, 1, 4\)"),
    ],
)
def test_errors_give_the_shapes(call, words):
    with pytest.raises(PadtoolError, match=words):
        call()
