"""--to folded in TFLite, judged by LiteRT."""

import numpy as np
import pytest
from support.judges import assert_same, noise, run_tflite
from support.paths import ROOT
from support.stored import implicit_operators, tflite_operators, unpacked, unused_parts
from support.tflite_models import CHANNELS, ENCODINGS, add_window, window_model
from tflite_builder import VALID, Model

import padtool

STEM = (ROOT / "models/stem_same_int8.tflite").read_bytes()


def padded(op, pads, size=(8, 8), strides=(2, 2), encoding=("float32",), before=None):
    model = Model()
    graph = model.subgraph()
    x = graph.input("x", [1, *size, CHANNELS], *ENCODINGS[encoding[0]])
    if before:
        x = graph.operator(before, [x], graph.tensor("r", [1, *size, CHANNELS]))
    grown = [n and n + sum(pair) for n, pair in zip(size, pads, strict=True)]
    amounts = graph.constant("amounts", [(0, 0), *pads, (0, 0)])
    x = graph.operator("PAD", [x, amounts], graph.tensor("pad", [1, *grown, CHANNELS], *encoding))
    out = [1, *(n and (n - 3) // s + 1 for n, s in zip(grown, strides, strict=True)), CHANNELS]
    graph.output(add_window(graph, op, x, out, (3, 3), strides, dtype=encoding[0], padding=VALID))
    return model


@pytest.mark.parametrize(
    ("model", "code"),
    [
        (padded("CONV_2D", [(0, 1)] * 2), None),
        (padded("CONV_2D", [(0, 2)] * 2), None),
        (padded("CONV_2D", [(1, 0)] * 2), "not_same"),
        (padded("CONV_2D", [(1, 1)] * 2, (None, None), (1, 1)), None),
        (padded("CONV_2D", [(0, 1)] * 2, (None, None)), "dynamic_size"),
        (padded("CONV_2D", [(0, 1)] * 2, encoding=("int8", 0.5, 3)), "requantises"),
        (padded("MAX_POOL_2D", [(0, 1)] * 2), "other_fill"),
        (padded("MAX_POOL_2D", [(0, 1)] * 2, before="RELU"), None),
        (padded("AVERAGE_POOL_2D", [(0, 1)] * 2), "pads_not_counted"),
    ],
)
def test_what_folds(model, code):
    content = model.pack()
    result = padtool.rewrite(content, "folded")
    assert [kept.code for kept in result.kept] == ([code] if code else [])
    assert result.model == padtool.rewrite(content, "same").model
    if code:
        assert result.model == content
        return
    assert "PAD" not in dict(tflite_operators(result.model))
    assert not unused_parts(result.model)
    feeds = {"x": noise((1, 8, 8, CHANNELS))}
    assert_same(run_tflite(result.model, feeds), run_tflite(content, feeds))


def round_trip(content, form):
    explicit = padtool.rewrite(content).model
    assert not implicit_operators(explicit)
    return padtool.rewrite(explicit, form).model


@pytest.mark.parametrize(
    "content",
    [STEM, *(window_model("TRANSPOSE_CONV", [4, 4], out=[n, 8]).pack() for n in (7, 8))],
    ids=["stem", "odd", "even"],
)
def test_explicit_and_back_gives_the_same_operators(content):
    back = round_trip(content, "same")
    assert tflite_operators(back) == tflite_operators(content)
    old, new = (
        [(s.pads, s.output_size) for s in padtool.inspect(m).sites] for m in (content, back)
    )
    assert new == old
    assert not unused_parts(back)


def test_a_round_trip_leaves_not_even_an_empty_tensor():
    back = round_trip(STEM, "folded")
    assert len(unpacked(back).subgraphs[0].tensors) == len(unpacked(STEM).subgraphs[0].tensors)


@pytest.mark.parametrize("form", ["folded", "concat"])
def test_an_offline_arena_plan_is_reset_and_that_is_said(form):
    model = padded("CONV_2D", [(0, 1)] * 2)
    count = len(model.table.subgraphs[0].tensors)
    model.metadata("OfflineMemoryAllocation", np.int32([1, 1, count, *range(count)]).tobytes())
    result = padtool.rewrite(model.pack(), form)
    stored = unpacked(result.model)
    count = len(stored.subgraphs[0].tensors)
    plan = stored.buffers[stored.metadata[0].buffer].data.view(np.int32)
    assert plan.tolist() == [1, 1, count] + [-1] * count
    assert [note.code for note in result.changed[0].notes] == ["arena_plan_reset", "fixed_size"]


def test_symmetric_touches_the_uneven_sites_only():
    changed = padtool.rewrite(STEM, "symmetric").changed
    assert [change.name for change in changed] == ["conv", "depthwise_2", "pool"]
    assert padtool.rewrite(STEM, "split").model == padtool.rewrite(STEM).model
