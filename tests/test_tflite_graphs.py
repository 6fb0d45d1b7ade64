"""TFLite sites in subgraphs, and sizes that must be followed through other operators."""

import struct

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from judges import assert_same, noise, run_tflite
from stored import implicit_operators
from tflite_builder import VALID, Model, options
from tflite_models import add_strided_conv, add_window

import padtool

SHAPE = [4, 6, 8, 4]
X = "x"


def followed_and_real_shape(op, operands, table, outputs=1):
    """What padtool expects of an operator's last output, seen at a PAD, and what LiteRT gives."""
    model = Model()
    graph = model.subgraph()
    x = graph.input("x", SHAPE)
    inputs = [
        x if operand is X else graph.constant(f"c{at}", operand, getattr(operand, "dtype", "int32"))
        for at, operand in enumerate(operands)
    ]
    results = [graph.tensor(f"out{at}", [None]) for at in range(outputs)]
    graph.operator(op, inputs, *results, options=table)
    graph.output(results[-1])
    real = run_tflite(model.pack(), {"x": noise(SHAPE)})[0].shape
    amounts = graph.constant("amounts", np.zeros((len(real), 2)))
    graph.operator("PAD", [results[-1], amounts], graph.tensor("padded", [9]))
    return padtool.inspect(model.pack()).sites[-1].input_size, real


SHAPE_CASES = [
    ("RELU", [X], None, 1),
    ("ADD", [np.ones((1, 4), "float32"), X], options("Add"), 1),
    ("RESHAPE", [X, [2, -1, 3]], None, 1),
    ("RESHAPE", [X], options("Reshape", newShape=[-1, 16]), 1),
    ("EXPAND_DIMS", [X, -1], None, 1),
    ("SQUEEZE", [np.ones((1, 3, 1), "float32")], options("Squeeze", squeezeDims=[-1]), 1),
    ("SQUEEZE", [np.ones((1, 3, 1), "float32")], options("Squeeze"), 1),
    ("TRANSPOSE", [X, [0, 3, 1, 2]], None, 1),
    ("CONCATENATION", [X, X], options("Concatenation", axis=-2), 1),
    ("PACK", [X, X], options("Pack", valuesCount=2, axis=1), 1),
    ("UNPACK", [X], options("Unpack", num=6, axis=1), 6),
    ("SPLIT", [2, X], options("Split", numSplits=2), 2),
    ("SPLIT_V", [X, [1, -1], 1], options("SplitV", numSplits=2), 2),
    ("SLICE", [X, [0, 1, 2, 0], [-1, -1, 3, 4]], None, 1),
    ("GATHER", [X, [[0, 1, 1]]], options("Gather", axis=1), 1),
    ("MEAN", [X, [1, -2]], options("Reducer", keepDims=True), 1),
    ("SUM", [X, 1], options("Reducer"), 1),
    ("FILL", [[2, 3], np.float32(1)], None, 1),
    ("TILE", [X, [1, 2, 3, 1]], None, 1),
    ("RESIZE_BILINEAR", [X, [5, 11]], options("ResizeBilinear"), 1),
    ("DEPTH_TO_SPACE", [X], options("DepthToSpace", blockSize=2), 1),
    ("SPACE_TO_DEPTH", [X], options("SpaceToDepth", blockSize=2), 1),
    ("SPACE_TO_BATCH_ND", [X, [2, 3], [[1, 1], [0, 1]]], None, 1),
    ("BATCH_TO_SPACE_ND", [X, [2, 2], [[1, 0], [2, 1]]], None, 1),
    ("FULLY_CONNECTED", [X, np.ones((3, 32), "float32")], options("FullyConnected"), 1),
    (
        "FULLY_CONNECTED",
        [X, np.ones((3, 4), "float32")],
        options("FullyConnected", keepNumDims=True),
        1,
    ),
    ("BATCH_MATMUL", [X, np.ones((5, 4), "float32")], options("BatchMatMul", adjY=True), 1),
    ("MIRROR_PAD", [X, [[0, 0], [1, 2], [3, 0], [0, 0]]], options("MirrorPad"), 1),
]


@pytest.mark.parametrize(("op", "operands", "table", "outputs"), SHAPE_CASES)
def test_shapes_are_followed_as_litert_does(op, operands, table, outputs):
    followed, real = followed_and_real_shape(op, operands, table, outputs)
    assert followed == real


@given(
    st.lists(
        st.tuples(st.integers(-9, 9), st.integers(-9, 9), st.sampled_from([1, 2, -1, -3])),
        min_size=4,
        max_size=4,
    ),
    st.integers(0, 15),
    st.integers(0, 15),
    st.sampled_from([{}, {"shrinkAxisMask": 2}, {"newAxisMask": 2}, {"ellipsisMask": 2}]),
    st.integers(3, 4),
)
def test_strided_slice(cuts, begin_mask, end_mask, special, count):
    if special:
        cuts[1] = 1, 2, 1
    table = options("StridedSlice", beginMask=begin_mask, endMask=end_mask, **special)
    operands = [X, *map(list, zip(*cuts[:count], strict=True))]
    followed, real = followed_and_real_shape("STRIDED_SLICE", operands, table)
    assume(0 not in real)
    assert followed == real


def test_a_stale_stored_shape_is_noted_and_not_believed():
    model = Model()
    graph = model.subgraph()
    z = graph.operator("RELU", [graph.input("x", [1, 8, 8, 2])], graph.tensor("z", [1, 7, 7, 2]))
    graph.output(add_strided_conv(graph, z))
    original, feeds = model.pack(), {"x": noise([1, 8, 8, 2])}
    assert "stale_shape" in [note.code for note in padtool.inspect(original).sites[0].notes]
    assert_same(run_tflite(padtool.rewrite(original).model, feeds), run_tflite(original, feeds))


def behind_a_custom_operator(height):
    model = Model()
    graph = model.subgraph()
    x = graph.input("x", [1, height, 8, 2])
    z = graph.operator("RELU", [x], graph.tensor("z", [1, 8, 8, 2]))
    custom = graph.operator("Acme", [z], graph.tensor("custom", [1, 5, 6, 2]), options=b"")
    graph.output(add_strided_conv(graph, custom))
    return model.pack()


def test_stored_shapes_count_behind_an_unknown_operator_while_its_input_is_as_stored():
    assert padtool.rewrite(behind_a_custom_operator(8)).changed[0].pads == ((1, 1), (0, 1))
    assert padtool.rewrite(behind_a_custom_operator(None)).kept
    pinned = padtool.rewrite(behind_a_custom_operator(None), shapes=[1, 9, 8, 2])
    assert "Acme" in pinned.kept[0].reason
    assert "--shape" not in pinned.kept[0].reason
    assert padtool.rewrite(pinned.model).model == pinned.model


def test_a_fixed_stored_shape_straight_after_a_dynamic_input_is_not_believed():
    model = Model()
    graph = model.subgraph()
    x = graph.input("x", [1, None, None, 2])
    z = graph.operator("Acme", [x], graph.tensor("z", [1, 8, 8, 2]), options=b"")
    graph.output(add_strided_conv(graph, z))
    for shapes in (None, [1, 9, 9, 2]):
        result = padtool.rewrite(model.pack(), shapes=shapes)
        assert not result.changed
        assert not padtool.rewrite(result.model).changed


def test_a_size_from_an_input_is_not_taken_from_the_file():
    model = Model()
    graph = model.subgraph()
    inputs = graph.input("x", [1, 4, 4, 2]), graph.input("size", [2], "int32")
    z = graph.operator("RESIZE_BILINEAR", inputs, graph.tensor("z", [1, 8, 8, 2]))
    graph.output(add_strided_conv(graph, z))
    assert padtool.rewrite(model.pack()).kept[0].code == "dynamic_size"


def looping(stride):
    """Two rounds of one convolution."""
    model = Model()
    main, condition, body = (model.subgraph(name) for name in ("main", "condition", "body"))
    image = [1, 10, 10, 2]
    results = main.tensor("rounds", [1], "int32"), main.tensor("y", image)
    inputs = main.constant("start", [0]), main.input("x", image)
    main.operator(
        "WHILE",
        inputs,
        *results,
        options=options("While", condSubgraphIndex=1, bodySubgraphIndex=2),
    )
    main.output(results[1])
    operands = condition.input("i", [1], "int32"), condition.constant("limit", [2])
    condition.input("v", image)
    condition.output(condition.operator("LESS", operands, condition.tensor("go", [1], "bool")))
    operands = body.input("i", [1], "int32"), body.constant("one", [1])
    body.output(
        body.operator("ADD", operands, body.tensor("j", [1], "int32"), options=options("Add")),
        add_window(body, "CONV_2D", body.input("v", image), image, (3, 3), (stride, stride)),
    )
    return model.pack()


def test_while_body_is_rewritten():
    original, feeds = looping(stride=1), {"x": noise([1, 10, 10, 2])}
    assert [site.graph for site in padtool.inspect(original).sites] == ["body"]
    content = padtool.rewrite(original).model
    assert not implicit_operators(content)
    assert_same(run_tflite(content, feeds), run_tflite(original, feeds))


def test_while_body_whose_size_changes_stays():
    assert "iterations" in padtool.rewrite(looping(stride=2)).kept[0].reason


@pytest.mark.parametrize("condition", [True, False])
def test_branches_take_their_size_from_the_caller(condition):
    model = Model()
    main = model.subgraph()
    inputs = main.input("c", [1], "bool"), main.input("x", [1, 8, 7, 2])
    table = options("If", thenSubgraphIndex=1, elseSubgraphIndex=2)
    z = main.operator("IF", inputs, main.tensor("z", [1, 4, 4, 2]), options=table)
    main.output(add_strided_conv(main, z))
    for name in ("then", "else"):
        branch = model.subgraph(name)
        branch.output(add_strided_conv(branch, branch.input("v", [1, 7, 8, 2]), name))
    original, feeds = model.pack(), {"x": noise([1, 8, 7, 2]), "c": np.array([condition])}
    content = padtool.rewrite(original).model
    assert not implicit_operators(content)
    assert_same(run_tflite(content, feeds), run_tflite(original, feeds))


def test_pads_of_every_kind():
    model = Model()
    graph = model.subgraph()
    encoding = "int8", 0.5, -7
    x, amounts = graph.input("x", [4, 5], *encoding), graph.constant("a", [[0, 1], [2, 3]], "int64")
    fill = graph.constant("fill", 9, *encoding)
    graph.operator("PAD", [x, amounts], graph.tensor("pad", [5, 10], *encoding))
    graph.operator("PADV2", [x, amounts, fill], graph.tensor("v2", [5, 10], *encoding))
    mirror = options("MirrorPad", mode=1)
    graph.operator(
        "MIRROR_PAD", [x, amounts], graph.tensor("m", [5, 10], *encoding), options=mirror
    )
    sites = padtool.inspect(model.pack()).sites
    assert [(s.mode, s.fill) for s in sites] == [
        ("constant", -7),
        ("constant", 9),
        ("symmetric", None),
    ]
    assert {(s.pads, s.output_size) for s in sites} == {(((0, 1), (2, 3)), (5, 10))}


def test_space_to_batch_gets_a_note():
    model = Model()
    graph = model.subgraph()
    blocks = graph.constant("blocks", [2, 2]), graph.constant("pads", [[2, 2], [2, 2]])
    x = graph.input("x", [1, 8, 8, 2])
    z = graph.operator("SPACE_TO_BATCH_ND", [x, *blocks], graph.tensor("z", [4, 6, 6, 2]))
    add_window(graph, "CONV_2D", z, [4, 4, 4, 2], (3, 3), (1, 1), padding=VALID)
    assert [note.code for note in padtool.inspect(model.pack()).sites[0].notes] == [
        "space_to_batch"
    ]


def test_mediapipe_transposed_convolution_is_listed_and_stays():
    model = Model()
    graph = model.subgraph()
    inputs = graph.input("x", [1, 4, 4, 2]), graph.constant("w", np.ones((2, 2, 2, 2)), "float32")
    y = graph.tensor("y", [1, 8, 8, 2])
    graph.operator("Convolution2DTransposeBias", inputs, y, options=struct.pack("<3i", 1, 2, 2))
    (site,) = padtool.inspect(model.pack()).sites
    assert (site.op, site.spelling) == ("CUSTOM:Convolution2DTransposeBias", "same_upper")
    assert [kept.code for kept in padtool.rewrite(model.pack()).kept] == ["custom_operator"]
