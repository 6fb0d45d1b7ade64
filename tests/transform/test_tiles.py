"""`tile`: its stages against LiteRT, its search, and what it refuses."""

from functools import cache

import pytest
from ai_edge_litert import schema_py_generated as schema
from support.micro_nets import MicroNet, random_micro_net
from support.paths import ROOT
from support.stored import operator_names
from support.tiled import assert_same_in_litert, mobile_net, unpacked, with_any_stage

import padtool
from padtool._formats import read
from padtool._io.files import Source
from padtool._proof.tiles import TileProof
from padtool._transform.tiles import search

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
    "options",
    [
        {"to": "explicit"},
        {"to": "folded", "grow_kernels": True},
        {"to": "concat"},
        {"target": "xnnpack"},
    ],
    ids=str,
)
def test_later_rewrites_keep_the_order(options):
    def weights_in_order(content):
        graph = unpacked(content).subgraphs[0]
        operators = zip(operator_names(content), graph.operators, strict=True)
        return [graph.tensors[op.inputs[2]].name for name, op in operators if "CONV" in name]

    tiled = tiled_mobile_net()
    new = padtool.rewrite(tiled.model, **options).model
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


def test_a_tensor_past_the_limit_is_refused():
    net = MicroNet(0)
    net.graph.output(net.conv(net.input(1 << 15, 1 << 15, 1), 2))
    with pytest.raises(padtool.PadtoolError, match="limit for tiles"):
        padtool.tile(net.model.pack())
