"""`tile`: its stages against LiteRT, its search, and what it refuses."""

import math
from functools import cache, partial

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from support.judges import noise
from support.micro_nets import MicroNet, random_micro_net
from support.paths import ROOT
from support.stored import operator_names
from support.tiled import assert_same_in_litert, mobile_net, unpacked, with_any_stage, with_stage
from tflite_builder import VALID, options

import padtool
from padtool._formats import read
from padtool._io.files import Source
from padtool._proof.fingerprints import TileProof
from padtool._transform.tiles import search
from padtool._transform.tiles.candidates import Candidates
from padtool._transform.tiles.costs import ArenaCosts
from padtool._transform.tiles.stage import BORDERS, TilePlan

STEM = ROOT / "models" / "stem_same_int8.tflite"
TYPES = "int8", "int8", "float32", "int16"


@pytest.fixture(autouse=True)
def short_search(monkeypatch):
    monkeypatch.setattr(search, "_EFFORT", 1500)


@cache
def tiled_mobile_net():
    return padtool.tile(mobile_net())


def as_model(content):
    return read(Source(content), {})


@pytest.mark.parametrize("seed", range(40))
def test_any_stage_cut_anywhere_gives_the_same_bits_and_is_proved(seed):
    content = random_micro_net(seed, TYPES[seed % 4], sizes=range(12, 30))
    for new in with_any_stage(content, seed, count=3):
        assert len(operator_names(new)) > len(operator_names(content))
        assert_same_in_litert(content, new)
        assert TileProof(as_model(content), as_model(new)).problem is None


def shuffled(net, x):
    x = net.op("RESHAPE", [x, [1, 12, 10, 2, 4]], (12, 10, 2, 4), x)
    x = net.op("TRANSPOSE", [x, [0, 1, 2, 4, 3]], (12, 10, 4, 2), x)
    return net.op("RESHAPE", [x, [1, 12, 10, 8]], (12, 10, 8), x)


def half_weights(net, x):
    halves = net.graph.constant("halves", np.arange(8) / 8, "float16")
    bias = net.graph.operator("DEQUANTIZE", [halves], net.graph.tensor("bias", [8]))
    return net.add(x, bias)


def weights(net, *shape):
    return net.graph.constant("w", noise(shape), "float32")


def transposed(net, x, taps, stride):
    size = [(n - 1) * stride + taps for n in (12, 10)]
    fields = {"padding": VALID, "strideH": stride, "strideW": stride}
    operands = [[1, *size, 4], weights(net, 4, taps, taps, 8), x]
    return net.op("TRANSPOSE_CONV", operands, (*size, 4), x, "TransposeConv", **fields)


LAYERS = {
    "channel shuffle": shuffled,
    "float16 weights": half_weights,
    "transposed": partial(transposed, taps=3, stride=2),
    "transposed, with gaps": partial(transposed, taps=2, stride=3),
    "DEPTH_TO_SPACE": lambda net, x: net.op(
        "DEPTH_TO_SPACE", [x], (24, 20, 2), x, "DepthToSpace", blockSize=2
    ),
    "SPACE_TO_DEPTH": lambda net, x: net.op(
        "SPACE_TO_DEPTH", [x], (6, 5, 32), x, "SpaceToDepth", blockSize=2
    ),
    "SOFTMAX": lambda net, x: net.op("SOFTMAX", [x], (12, 10, 8), x, "Softmax", beta=1),
    "PRELU": lambda net, x: net.op("PRELU", [x, weights(net, 1, 1, 8)], (12, 10, 8)),
    "swish": lambda net, x: net.add(x, net.op("LOGISTIC", [x], (12, 10, 8)), "MUL"),
    "dense": lambda net, x: net.op(
        "FULLY_CONNECTED",
        [x, weights(net, 3, 8)],
        (12, 10, 3),
        x,
        "FullyConnected",
        keepNumDims=True,
    ),
    "mean of channels": lambda net, x: net.op(
        "MEAN", [x, [3]], (12, 10, 1), x, "Reducer", keepDims=True
    ),
    "crop": lambda net, x: net.op("SLICE", [x, [0, 2, 1, 0], [1, 9, 7, 4]], (9, 7, 4)),
    "every second cell": lambda net, x: net.op(
        "STRIDED_SLICE",
        [x, [0, 1, 0, 0], [1, 12, 10, 8], [1, 2, 2, 1]],
        (6, 5, 8),
        x,
        "StridedSlice",
    ),
    "rows joined": lambda net, x: net.op(
        "CONCATENATION", [x, net.conv(x, 8)], (24, 10, 8), x, "Concatenation", axis=1
    ),
    "rows for columns": lambda net, x: net.op("TRANSPOSE", [x, [0, 2, 1, 3]], (10, 12, 8)),
    "nearest by 3": lambda net, x: net.op(
        "RESIZE_NEAREST_NEIGHBOR",
        [x, [36, 30]],
        (36, 30, 8),
        x,
        "ResizeNearestNeighbor",
        halfPixelCenters=True,
    ),
    "bilinear by a half": lambda net, x: net.op(
        "RESIZE_BILINEAR", [x, [6, 5]], (6, 5, 8), x, "ResizeBilinear", halfPixelCenters=True
    ),
}


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("name", [*LAYERS, "ARG_MAX"])
def test_a_stage_goes_through(name, border):
    net = MicroNet(0, "float32")
    x = net.conv(net.input(12, 10, 2), 8, (3, 3))
    if name in LAYERS:
        y = net.conv(LAYERS[name](net, x), 2, (3, 3))
    else:
        y = net.tensor((12, 10), encoding=("int32",))
        axis, table = net.graph.constant("axis", 3), options("ArgMax", outputType=2)
        net.graph.operator("ARG_MAX", [x, axis], y, options=table)
    net.graph.output(y)
    costs, (rows, columns) = ArenaCosts(as_model(content := net.model.pack())), net.shapes[y][:2]
    last = len(costs.nodes) - 1
    assert 0 in {each.first for each in Candidates(costs, math.inf).ending_at(last, 0)}
    new = with_stage(
        costs, TilePlan(0, last, ((0, 1, 4, rows), (0, 3, columns - 1, columns)), border, 1)
    )
    assert_same_in_litert(content, new)
    assert TileProof(as_model(content), as_model(new)).problem is None


def test_a_residual_takes_no_rows_that_were_released():
    """SAME on the other branch gives one more row than the ADD needs of the shortcut."""
    net = MicroNet(0, "float32")
    x = net.input(12, 4, 2)
    net.graph.output(net.add(x, net.conv(net.conv(x, 2), None, (3, 3))))
    costs = ArenaCosts(as_model(content := net.model.pack()))
    plan = TilePlan(1, 2, ((0, 4, 8, 12), (0, 4)), "same, cropped late", release=1)
    assert_same_in_litert(content, with_stage(costs, plan))


@pytest.mark.parametrize("seed", range(100, 112))
def test_the_search_keeps_its_promises(seed):
    content = random_micro_net(seed, TYPES[seed % 4])
    result = padtool.tile(content)
    assert result.multiply_adds.after <= 1.1 * result.multiply_adds.before
    if result.stages:
        assert result.arena.after < result.arena.before
        assert_same_in_litert(content, result.model)
    else:
        assert result.model == content
        assert [note.code for note in result.notes] == ["no_gain"]


def test_the_report():
    result = tiled_mobile_net()
    old, new = operator_names(mobile_net()), operator_names(result.model)
    assert result.new_operators == sorted(set(new) - set(old))
    assert result.arena.after < result.arena.before / 2
    # 32x32x8x27 + 32x32x48x8 + 16x16x48x9 + 16x16x8x48 + 16x16x24x8 + 16x16x24x9 + 16x16x8x24
    assert result.multiply_adds.before == 976_896
    report = result.to_dict()
    assert report["arena"] == {"before": result.arena.before, "after": result.arena.after}
    for stage in report["stages"]:
        rows, columns = stage["tiles"]
        assert rows * columns > 1
        assert 0 <= stage["first"] <= stage["last"] < len(old)
    assert new.count("DEPTHWISE_CONV_2D") > old.count("DEPTHWISE_CONV_2D")


def test_no_concatenation_has_more_inputs_than_the_runtime_takes():
    net = MicroNet(0)
    net.graph.output(net.conv(net.conv(net.input(800, 4, 1), 96), 1))
    result = padtool.tile(net.model.pack())
    assert result.stages[0].tiles[0] > 10
    assert max(len(op.inputs) for op in unpacked(result.model).subgraphs[0].operators) <= 10


def test_a_roomier_arena_costs_less_work():
    smallest = tiled_mobile_net()
    room = (smallest.arena.before + smallest.arena.after) // 2
    roomy = padtool.tile(mobile_net(), arena=room)
    assert roomy.arena.after <= room
    assert roomy.multiply_adds.after < smallest.multiply_adds.after
    assert_same_in_litert(mobile_net(), roomy.model)
    assert padtool.tile(mobile_net(), arena="1M").model == mobile_net()


def test_an_arena_out_of_reach_raises(tmp_path):
    with pytest.raises(padtool.PadtoolError, match="smallest arena found is"):
        padtool.tile(STEM, arena=1000, output=tmp_path / "out.tflite")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "flags",
    [
        {"to": "explicit"},
        {"to": "folded", "grow_kernels": True},
        {"to": "concat"},
        {"target": "xnnpack"},
    ],
    ids=str,
)
def test_later_rewrites_keep_the_order(flags):
    def weights_in_order(content):
        graph = unpacked(content).subgraphs[0]
        operators = zip(operator_names(content), graph.operators, strict=True)
        return [graph.tensors[op.inputs[2]].name for name, op in operators if "CONV" in name]

    tiled = tiled_mobile_net()
    new = padtool.rewrite(tiled.model, **flags).model
    assert weights_in_order(new) == weights_in_order(tiled.model)
    assert padtool.inspect(new).arena.bytes < 0.6 * tiled.arena.before
    assert_same_in_litert(mobile_net(), new)


def test_a_stored_plan_is_dropped():
    net = MicroNet(0)
    net.graph.output(net.conv(net.conv(net.input(32, 32, 1), 64), 1))
    offsets = [-1] * len(net.graph.table.tensors)
    offsets[0] = 100_000
    plan = [1, 0, len(offsets), *offsets]
    net.model.metadata(
        "OfflineMemoryAllocation", b"".join(n.to_bytes(4, "little", signed=True) for n in plan)
    )
    result = padtool.tile(net.model.pack())
    assert result.arena.before > 101_024 > 65_536 > result.arena.after
    assert [note.code for note in result.notes] == ["arena_plan_reset"]


def test_a_layer_that_quantises_its_whole_input_stays_whole():
    net = MicroNet(0, "float32")
    net.graph.output(net.conv(net.conv(net.input(32, 32, 1), 64), 1))
    for operator in net.graph.table.operators:
        weights = net.graph.table.tensors[operator.inputs[1]]
        weights.type = schema.TensorType.INT8
        weights.quantization = schema.QuantizationParametersT(scale=[0.1], zeroPoint=[0])
    result = padtool.tile(net.model.pack())
    assert not result.stages
    assert [note.code for note in result.notes] == ["no_micro_kernel", "no_gain"]
    assert "It quantises to the range of its whole input" in result.notes[1].message


def test_an_axis_whose_rounding_depends_on_the_place_stays_whole():
    net = MicroNet(0, "float32")
    x = net.conv(net.input(8, 40, 1), 32)
    x = net.op("RESIZE_BILINEAR", [x, [16, 120]], (16, 120, 32), x, "ResizeBilinear")
    net.graph.output(net.conv(x, 1))
    result = padtool.tile(content := net.model.pack())
    assert [stage.tiles[1] for stage in result.stages if stage.first <= 1 <= stage.last] == [1]
    assert_same_in_litert(content, result.model)


def test_a_tensor_past_the_limit_is_refused():
    net = MicroNet(0)
    net.graph.output(net.conv(net.input(1 << 15, 1 << 15, 1), 2))
    with pytest.raises(padtool.PadtoolError, match="limit for tiles"):
        padtool.tile(net.model.pack())
