"""One ONNX window operator of any geometry, rewritten and run in onnxruntime."""

import itertools

import numpy as np
import onnx
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support.brute_force import same_pads
from support.judges import assert_same, noise, run_onnx, session
from support.onnx_models import check, conv, model, node, weights
from support.onnx_windows import MODES, OLD_VARIANTS, SETTINGS, VARIANTS, axes, build
from support.outcomes import outcome
from support.stored import attributes, implicit_operators

import padtool


@pytest.mark.parametrize("dynamic", [False, True])
@given(st.sampled_from(SETTINGS), axes(), MODES)
def test_rewrite_gives_what_onnxruntime_gave(dynamic, setting, geometry, mode):
    (variant, opset, ir), (size, kernel, strides, _) = setting, geometry
    if mode == "VALID":
        size = [n + k for n, k in zip(size, kernel, strict=True)]
    shape = ["n", 2, *(f"d{at}" if dynamic else n for at, n in enumerate(size))]
    original = build(variant, shape, kernel, opset, ir, auto_pad=mode, strides=strides)
    result = padtool.rewrite(original)
    is_unusual = any(s > k for s, k in zip(strides, kernel, strict=True))
    if result.kept:
        may_stay = {
            "runtimes_disagree": is_unusual
            or (mode == "VALID" and "ceil_mode" in variant[2])
            or (dynamic and variant[0] == "QLinearAveragePool" and max(strides) > 1),
            "pads_not_counted": dynamic and "Average" in variant[0] and not variant[2],
        }
        assert may_stay[result.kept[0].code]
        assert result.model == original
        return
    assert not implicit_operators(result.model.SerializeToString())
    assert result.model.opset_import == original.opset_import
    check(result.model)
    assert padtool.verify(original, result.model).equal
    if variant[0] == "AveragePool" and is_unusual:
        # Before opset 19, onnxruntime refuses a SAME average that leaves a cell over.
        original = build(variant, shape, kernel, 19, 9, auto_pad=mode, strides=strides)
    before, after = session(original), session(result.model)
    for step in range(3 if dynamic else 1):
        feeds = {"x": noise([2, 2, *(n + step for n in size)], variant[1], negative=step == 0)}
        assert_same(after.run(None, feeds), before.run(None, feeds), tolerance=1e-6)
    optimised = run_onnx(result.model, feeds, optimised=True)
    assert_same(optimised, before.run(None, feeds), tolerance=1e-6)


@pytest.mark.parametrize("dynamic", [False, True])
@given(st.sampled_from(VARIANTS[:3] + VARIANTS[4:5]), axes(most_dilation=3), st.booleans())
def test_dilated_same_follows_the_operator_text(dynamic, variant, geometry, lower):
    """onnxruntime refuses or miscomputes these, so it judges by pads that numpy adds."""
    size, kernel, strides, dilations = geometry
    assume(all(s <= k for s, k in zip(strides, kernel, strict=True)))
    window = {"strides": strides, "dilations": dilations}
    mode, free = "SAME_LOWER" if lower else "SAME_UPPER", [1, 2, *[None] * len(size)]
    original = build(
        variant, free if dynamic else [1, 2, *size], kernel, 19, 9, auto_pad=mode, **window
    )
    result = padtool.rewrite(original)
    assert not result.kept
    x = noise([1, 2, *size])
    pads = [same_pads(*axis, lower) for axis in zip(*geometry, strict=True)]
    fill = -np.inf if variant[0] == "MaxPool" else 0
    padded = np.pad(x, [(0, 0), (0, 0), *pads], constant_values=fill)
    expected = run_onnx(build(variant, free, kernel, 19, 9, **window), {"x": padded})
    assume(expected[0].min() > -1e30)
    assert_same(run_onnx(result.model, {"x": x}), expected, tolerance=1e-6)


@given(axes(most_dilation=2), st.sampled_from(["SAME_UPPER", "SAME_LOWER", None]), st.data())
def test_conv_transpose_with_output_padding_or_shape(geometry, mode, data):
    size, kernel, strides, dilations = geometry
    extras = [data.draw(st.integers(0, stride - 1)) for stride in strides]
    extra = {"output_padding": extras, "strides": strides, "dilations": dilations}
    if mode:
        extra["auto_pad"] = mode
    if not mode or data.draw(st.booleans()):
        full = [(n - 1) * s + (k - 1) * d + 1 for n, k, s, d in zip(*geometry, strict=True)]
        extra["output_shape"] = [max(n - data.draw(st.integers(0, 2)), 1) for n in full]
    original = build(OLD_VARIANTS[-1], [1, 2, *size], kernel, 19, 9, **extra)
    result, feeds = padtool.rewrite(original), {"x": noise([1, 2, *size])}
    assume(result.changed)
    try:
        expected = run_onnx(original, feeds)
    except Exception:
        assume(False)
    assert "output_shape" not in attributes(result.model.graph.node[0])
    assert_same(run_onnx(result.model, feeds), expected)
    assert padtool.inspect(original).sites[0].output_size == expected[0].shape[2:]


def test_channels_last_has_its_spatial_axes_in_the_middle():
    variant = ("QLinearAveragePool", "uint8", {"channels_last": 1})
    original = build(variant, [1, 6, 7, 2], [3, 3], 19, 9, auto_pad="SAME_UPPER", strides=[2, 2])
    result, feeds = padtool.rewrite(original), {"x": noise([1, 6, 7, 2], "uint8")}
    assert result.changed[0].pads == ((0, 1), (1, 1))
    assert_same(run_onnx(result.model, feeds), run_onnx(original, feeds))


def test_pad_in_front_of_a_channels_last_operator():
    variant = ("NhwcMaxPool", "uint8", {})
    original = build(
        variant, [1, "h", "w", 2], [3, 3], 19, 9, auto_pad="SAME_UPPER", strides=[2, 2]
    )
    result, feeds = padtool.rewrite(original), {"x": noise([1, 6, 7, 2], "uint8")}
    assert result.changed[0].to == "pad"
    assert_same(run_onnx(result.model, feeds), run_onnx(original, feeds))


def test_quantised_average_keeps_its_rounding_on_the_smallest_input():
    variant = ("QLinearAveragePool", "uint8", {})
    original = build(variant, [2, 2, "n"], [2], 19, 9, auto_pad="SAME_UPPER", strides=[2])
    result, feeds = padtool.rewrite(original), {"x": noise([2, 2, 2], "uint8")}
    assert outcome(result) == ([], [("site", "runtimes_disagree")])
    assert_same(run_onnx(result.model, feeds), run_onnx(original, feeds))


@pytest.mark.parametrize(
    ("kernel", "strides", "mode", "pads"),
    [
        (4, 1, "SAME_UPPER", [1, 1, 2, 2]),
        (4, 2, "SAME_UPPER", [1, 1, 2, 2]),
        (3, 2, "SAME_LOWER", [1, 1, 1, 1]),
        (2, 3, "SAME_UPPER", [0, 0, 1, 1]),
        (1, 2, "SAME_UPPER", [0, 0, 0, 0]),
    ],
)
def test_dynamic_sizes_get_constant_pads_where_those_hold(kernel, strides, mode, pads):
    original = conv([1, 1, "h", "w"], (kernel, kernel), auto_pad=mode, strides=[strides] * 2)
    (written,) = padtool.rewrite(original, static=True).model.graph.node
    assert attributes(written)["pads"] == pads


def pool(op="MaxPool", shape=(1, 1, 5), outputs=("y",), **given_attributes):
    return model([node(op, ["x"], outputs, "site", **given_attributes)], shape)


@pytest.mark.parametrize(
    ("original", "code", "words"),
    [
        (conv([1, 1, 8], (3,), auto_pad="SAME"), "illegal", "'SAME'"),
        (conv([1, 1, 8], (3,), strides=[0]), "illegal", "strides"),
        (conv([1, 1, 8], (3,), kernel_shape=[5]), "illegal", "kernel_shape"),
        (conv([1, 1, 8], (1,), strides=[4]), "runtimes_disagree", "shifts"),
        (conv([1, 1, 4], (3,), auto_pad="VALID", pads=[1, 1]), "runtimes_disagree", "both"),
        (
            pool(kernel_shape=[2], strides=[2], auto_pad="VALID", ceil_mode=1),
            "runtimes_disagree",
            "rounds",
        ),
        (
            pool(kernel_shape=[1], strides=[3], auto_pad="SAME_UPPER"),
            "runtimes_disagree",
            "refuses",
        ),
        (
            pool("AveragePool", [1, 1, "n"], kernel_shape=[3], strides=[2], auto_pad="SAME_UPPER"),
            "pads_not_counted",
            "--shape",
        ),
        (pool(kernel_shape=[1 << 30], auto_pad="SAME_UPPER"), "too_large", "16384"),
    ],
)
def test_a_site_with_no_exact_rewrite_stays(original, code, words):
    result = padtool.rewrite(original)
    assert [kept.code for kept in result.kept] == [code]
    assert words in result.kept[0].reason
    assert result.model == original


def test_ceil_mode_without_any_padding_attribute_is_undisputed():
    (site,) = padtool.inspect(pool(kernel_shape=[2], strides=[2], ceil_mode=1)).sites
    assert (site.output_size, site.notes) == ((3,), ())


@pytest.mark.parametrize(("pads", "codes"), [([0, 0], []), ([1, 1], ["runtimes_disagree"])])
def test_output_shape_beyond_the_windows(pads, codes):
    original = build(
        OLD_VARIANTS[-1], [1, 2, 3], [3], 19, 9, strides=[3], output_shape=[10], pads=pads
    )
    result = padtool.rewrite(original)
    assert ([kept.code for kept in result.kept], result.model) == (codes, original)
    assert padtool.inspect(original).sites[0].output_size == (10,)


def test_used_indices_forbid_a_pad_node():
    window = {"kernel_shape": [3], "strides": [2], "auto_pad": "SAME_UPPER"}
    original = pool(shape=[1, 1, "n"], outputs=["y", "where"], **window)
    assert padtool.rewrite(original).changed
    original.graph.output.add(name="where")
    assert [kept.code for kept in padtool.rewrite(original).kept] == ["indices_used"]


def test_dilated_same_pool_is_rewritten_with_a_warning():
    (change,) = padtool.rewrite(
        pool(kernel_shape=[2], dilations=[2], auto_pad="SAME_UPPER")
    ).changed
    assert change.pads == ((1, 1),)
    assert "onnxruntime" in change.notes[0].message


@pytest.mark.parametrize("other", [{"dilations": [2]}, {"storage_order": 1}])
def test_a_max_pool_whose_windows_onnxruntime_shifts_gets_no_pads_of_zero(other):
    window = {"kernel_shape": [1], "strides": [4], "auto_pad": "SAME_UPPER"}
    original, feeds = pool(shape=[1, 1, 8], **window, **other), {"x": noise([1, 1, 8])}
    result = padtool.rewrite(original, target="onnxruntime")
    assert_same(run_onnx(result.model, feeds), run_onnx(original, feeds))


def test_nothing_relies_on_the_size_of_a_dilated_pool_that_stays():
    nodes = [
        node(
            "MaxPool", ["x"], ["p"], "pool", kernel_shape=[2], dilations=[2], auto_pad="SAME_UPPER"
        ),
        node("Conv", ["p", "w"], ["y"], "conv", strides=[2], auto_pad="SAME_UPPER"),
    ]
    original, feeds = model(nodes, [1, 1, 7], {"w": weights(3)}), {"x": noise([1, 1, 7])}
    result = padtool.rewrite(original, only="conv")
    assert [change.name for change in result.changed] == ["conv"]
    assert_same(run_onnx(result.model, feeds), run_onnx(original, feeds))


@pytest.mark.parametrize(
    ("mode", "kernel", "strides", "new_nodes"),
    [
        ("SAME_UPPER", (3, 3), (2, 2), 7),
        ("SAME_LOWER", (2, 2), (2, 2), 7),
        ("SAME_UPPER", (7, 3), (2, 2), 8),
        ("SAME_LOWER", (4, 6), (2, 2), 8),
        ("SAME_UPPER", (3, 4), (2, 1), 8),
        ("SAME_LOWER", (1, 4), (1, 2), 8),
        ("SAME_UPPER", (3, 4), (2, 2), 11),
        ("SAME_LOWER", (3, 3), (2, 3), 11),
    ],
)
def test_run_time_pads_take_fewer_nodes_at_stride_two(mode, kernel, strides, new_nodes):
    original = conv([1, 1, "h", "w"], kernel, strides=strides, auto_pad=mode)
    rewritten = padtool.rewrite(original).model
    assert len(rewritten.graph.node) == 1 + new_nodes
    before, after = session(original), session(rewritten)
    for size in itertools.product(range(1, 7), repeat=2):
        feeds = {"x": noise((1, 1, *size))}
        assert_same(after.run(None, feeds), before.run(None, feeds), tolerance=1e-6)


def test_run_time_pads_at_any_stride_become_same_again():
    explicit = padtool.rewrite(conv([1, 1, "h", "w"], strides=[3, 3])).model
    assert len(explicit.graph.node) == 12
    (back,) = padtool.rewrite(explicit, "same").model.graph.node
    assert onnx.helper.get_node_attr_value(back, "auto_pad") == b"SAME_UPPER"
