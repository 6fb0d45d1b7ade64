"""--to concat, judged by numpy, onnxruntime and LiteRT."""

from functools import partial

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType
from hypothesis import assume, given
from hypothesis import strategies as st
from support.judges import assert_same, noise, run_onnx, run_tflite
from support.onnx_models import check, model, node, port
from support.outcomes import reasons
from support.real_targets import micro
from support.stored import operator_names
from support.tflite_models import ENCODINGS, window_model
from tflite_builder import Model, options

import padtool


@st.composite
def geometries(draw, least=0, most=6):
    """Each axis with its length, its amounts and whether the file fixes the length."""
    amounts = st.integers(least, most) | st.just(0)
    axis = st.tuples(st.integers(1, 5), st.tuples(amounts, amounts), st.booleans())
    size, pads, is_fixed = zip(*draw(st.lists(axis, min_size=1, max_size=5)), strict=True)
    return size, pads, [n if fixed else None for n, fixed in zip(size, is_fixed, strict=True)]


def cropped(x, pads):
    ends = [max(n + min(end, 0), 0) for n, (_, end) in zip(x.shape, pads, strict=True)]
    return x[tuple(slice(max(-b, 0), end) for (b, _), end in zip(pads, ends, strict=True))]


def onnx_pad(shape, pads, mode="constant", fill=0, dtype="float32", opset=19):
    flat = np.array(pads).T.ravel()
    if opset < 11:
        pad = node("Pad", ["x"], ["y"], "pad", mode=mode, pads=flat.tolist(), value=float(fill))
        return model([pad], shape, dtype=dtype, opset=opset)
    pad = node("Pad", ["x", "p", "fill"], ["y"], "pad", mode=mode)
    return model([pad], shape, {"p": flat, "fill": np.array(fill, dtype)}, dtype=dtype, opset=opset)


@given(
    geometries(least=-2),
    st.sampled_from(["constant", "reflect", "edge", "wrap"]),
    st.sampled_from(
        [(7, "float32"), (10, "float16"), (11, "float32"), (13, "int8"), (19, "int64")]
    ),
)
def test_an_onnx_pad(geometry, mode, kind):
    (size, pads, shape), (opset, dtype) = geometry, kind
    x = noise(size, dtype)
    kept = cropped(x, pads)
    assume(kept.size)
    # Runtimes do not mirror twice, so at a dynamic size such a Pad means nothing.
    axes = zip(shape, kept.shape, pads, strict=True)
    assume(mode != "reflect" or all(fixed or max(pair) < n for fixed, n, pair in axes))
    original = onnx_pad(shape, pads, mode, 3, dtype, 19 if mode == "wrap" else opset)
    result = padtool.rewrite(original, "concat")
    assert not result.kept
    assert "Pad" not in operator_names(result.model)
    check(result.model)
    fill = {"constant_values": 3} if mode == "constant" else {}
    assert_same(run_onnx(result.model, {"x": x}), [np.pad(kept, np.maximum(pads, 0), mode, **fill)])


@given(
    geometries(most=4),
    st.sampled_from(["PAD", "PADV2", "reflect", "symmetric"]),
    st.sampled_from(list(ENCODINGS)),
)
def test_a_tflite_pad(geometry, op, dtype):
    size, pads, shape = geometry
    spare = {"reflect": 1, "symmetric": 0}.get(op)
    if spare is not None:
        pads = [tuple(min(a, n - spare) for a in pair) for n, pair in zip(size, pads, strict=True)]
    built, encoding = Model(), ENCODINGS[dtype]
    graph = built.subgraph()
    inputs = [graph.input("x", shape, *encoding), graph.constant("amounts", pads)]
    inputs += [graph.constant("fill", [5], *encoding)] if op == "PADV2" else []
    y = graph.tensor("y", [n and n + sum(p) for n, p in zip(shape, pads, strict=True)], *encoding)
    mirror = None if spare is None else options("MirrorPad", mode=1 - spare)
    graph.output(graph.operator("MIRROR_PAD" if mirror else op, inputs, y, options=mirror))
    result, feeds = padtool.rewrite(built.pack(), "concat"), {"x": noise(size, dtype)}
    assert not result.kept
    assert not {"PAD", "PADV2", "MIRROR_PAD"} & set(operator_names(result.model))
    assert_same(run_tflite(result.model, feeds), run_tflite(built.pack(), feeds))


@pytest.mark.parametrize(
    ("mode", "amount", "nodes"), [("constant", 9, 2), ("reflect", 9, 6), ("edge", 9, 6)]
)
def test_it_takes_few_nodes(mode, amount, nodes):
    original = onnx_pad([1, 3, 32, 32], [(0, 0)] * 2 + [(amount, amount)] * 2, mode)
    assert len(padtool.rewrite(original, "concat").model.graph.node) == nodes


def test_a_large_constant_border_keeps_the_file_small():
    original = onnx_pad([1, 64, 512, 512], [(0, 0), (0, 64), (0, 0), (0, 0)])
    assert padtool.rewrite(original, "concat").model.ByteSize() < 300_000


def test_a_fill_that_is_given_at_run_time():
    pad = node("Pad", ["x", "p", "fill"], ["y"])
    original = model([pad], [2, "n"], {"p": [1, 0, 0, 2]}, inputs=[port("fill", [])])
    result, feeds = padtool.rewrite(original, "concat"), {"x": noise((2, 3))}
    feeds["fill"] = np.array(7, "float32")
    assert "Pad" not in operator_names(result.model)
    assert_same(run_onnx(result.model, feeds), run_onnx(original, feeds))


def test_amounts_that_are_given_at_run_time_stay():
    pad = node("Pad", ["x", "p"], ["y"], "pad")
    result = padtool.rewrite(model([pad], [2, 3], inputs=[port("p", [4], "int64")]), "concat")
    assert reasons(result) == [("pad", "dynamic_size")]


def test_only_selects_pads():
    nodes = [node("Pad", [a, "p"], [b], b, mode="edge") for a, b in ("xt", "ty")]
    result = padtool.rewrite(model(nodes, [2, 3], {"p": [1] * 4}), "concat", only="y")
    assert ([change.name for change in result.changed], reasons(result)) == (
        ["y"],
        [("t", "not_selected")],
    )


def test_the_advice_on_padv2_keeps_xnnpack_whole():
    original = window_model("MAX_POOL_2D", [8, 8]).pack()
    explicit = padtool.rewrite(original)
    note, _ = explicit.changed[0].notes
    assert (note.code, "--to concat" in note.message) == ("adds_padv2", True)
    assert micro.xnnpack(explicit.model) is None
    joined = padtool.rewrite(explicit.model, "concat").model
    assert_same(micro.xnnpack(joined), micro.litert(original))


def test_a_border_behind_a_size_that_onnx_infers_wrongly():
    window = {"kernel_shape": [2], "strides": [3], "ceil_mode": 1, "pads": [0, 1]}
    nodes = [node("MaxPool", ["x"], ["t"], **window), node("Pad", ["t", "p"], ["y"])]
    original, feeds = model(nodes, [1, 1, 6], {"p": [0, 1, 0] * 2}), {"x": noise((1, 1, 6))}
    assert_same(
        run_onnx(padtool.rewrite(original, "concat").model, feeds), run_onnx(original, feeds)
    )


@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_verify_follows_the_slices_without_a_run(mode):
    def joined(pads):
        return padtool.rewrite(onnx_pad([1, "n"], pads, mode), "concat").model

    original = onnx_pad([1, "n"], [(0, 0), (2, 1)], mode)
    verdict = padtool.verify(original, joined([(0, 0), (2, 1)]), geometry_only=True)
    assert (verdict.equal, verdict.unchecked, verdict.compared) == (True, [], 1)
    assert not padtool.verify(original, joined([(0, 0), (1, 2)]), geometry_only=True)


def test_verify_makes_up_no_length_that_is_too_short_to_mirror():
    original = onnx_pad(["n", "m"], [(1, 1), (1, 1)], "reflect")
    joined = padtool.rewrite(original, "concat").model
    assert padtool.verify(original, joined) and padtool.verify(joined, original)


def outputs_by_length(run, content, lengths):
    """None where the runtime fails."""
    found = []
    for length in lengths:
        try:
            found.append(run(content, {"x": noise((2, length))})[0].tolist())
        except Exception:
            found.append(None)
    return found


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
@pytest.mark.parametrize("pair", [(3, 3), (1, 4), (3, 0), (0, 1), (-2, -1), (-2, 1), (2, -3)])
def test_an_onnx_input_that_is_too_short_still_fails(mode, pair):
    original = onnx_pad([2, "n"], [(0, 0), pair], mode)
    # onnxruntime lets some Pads that crop an empty input pass.
    lengths = range(min(pair) < 0, 8)
    expected = outputs_by_length(run_onnx, original, lengths)
    result = padtool.rewrite(original, "concat")
    assert "Pad" not in operator_names(result.model)
    assert outputs_by_length(run_onnx, result.model, lengths) == expected
    assert expected[-1]


@pytest.mark.parametrize("goal", [{"to": "concat"}, {"target": "xnnpack"}])
@pytest.mark.parametrize("symmetric", [0, 1])
@pytest.mark.parametrize("pair", [(3, 3), (1, 4), (2, 0), (0, 10)])
def test_a_tflite_input_that_is_too_short_still_fails(goal, symmetric, pair):
    built = Model()
    graph = built.subgraph()
    inputs = [graph.input("x", [2, None]), graph.constant("amounts", [(0, 0), pair])]
    y, mirror = graph.tensor("y", [2, None]), options("MirrorPad", mode=symmetric)
    graph.output(graph.operator("MIRROR_PAD", inputs, y, options=mirror))
    expected = outputs_by_length(run_tflite, built.pack(), range(1, 13))
    result = padtool.rewrite(built.pack(), **goal)
    assert "MIRROR_PAD" not in operator_names(result.model)
    assert outputs_by_length(run_tflite, result.model, range(1, 13)) == expected
    with_xnnpack = partial(run_tflite, resolver=OpResolverType.AUTO)
    assert outputs_by_length(with_xnnpack, result.model, range(1, 13)) == expected
    assert (expected[0], bool(expected[-1])) == (None, True)


def test_a_fixed_axis_that_is_too_short_to_mirror_is_not_valid_until_it_is_rewritten():
    original, x = onnx_pad([2, 3], [(0, 0), (3, 3)], "reflect"), noise((2, 3))
    assert outputs_by_length(run_onnx, original, [3]) == [None]
    assert "--to concat" in padtool.verify(original).differences[0].message
    joined = padtool.rewrite(original, "concat").model
    assert_same(run_onnx(joined, {"x": x}), [np.pad(x, [(0, 0), (3, 3)], "reflect")])
