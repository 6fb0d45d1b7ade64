"""Faults that are planted in tiles must fail the proof, and `verify` must tell them."""

from functools import cache
from random import Random

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from support.judges import assert_same, interpreter, run_tflite
from support.micro_nets import feeds_for, random_micro_net
from support.stored import operator_names
from support.tiled import mobile_net, packed, unpacked, with_any_stage

import padtool
from padtool._formats import read
from padtool._io.files import Source
from padtool._proof.fingerprints import TileProof
from padtool._transform import boxes


@cache
def tiled(is_blind=False):
    return padtool.tile(mobile_net(is_blind), arena=60_000).model


class Planting:
    """Changes one operator of a file. Each fault tells whether it found a place."""

    def __init__(self, content, seed):
        self.table, self._random = unpacked(content), Random(seed)
        self._graph, self._names = self.table.subgraphs[0], operator_names(content)

    def _any(self, *names, suits=lambda _: True):
        pairs = zip(self._names, self._graph.operators, strict=True)
        found = [op for name, op in pairs if name in names and suits(op)]
        return self._random.choice(found) if found else None

    def _numbers(self, op, at):
        return self.table.buffers[self._graph.tensors[op.inputs[at]].buffer].data.view("<i4").copy()

    def _give(self, op, at, numbers):
        """Operators share their constants, so this one gets its own."""
        old = self._graph.tensors[op.inputs[at]]
        self.table.buffers.append(schema.BufferT(data=numbers.view(np.uint8)))
        fields = {"shape": old.shape, "type": old.type, "quantization": old.quantization}
        self._graph.tensors.append(
            schema.TensorT(name="planted", buffer=len(self.table.buffers) - 1, **fields)
        )
        op.inputs = [*op.inputs[:at], len(self._graph.tensors) - 1, *op.inputs[at + 1 :]]
        return True

    def shifted_row(self):
        op = self._any("SLICE", suits=lambda op: self._numbers(op, 1)[1] > 0)
        return op and self._give(op, 1, self._numbers(op, 1) - np.int32([0, 1, 0, 0]))

    def swapped_tiles(self):
        if op := self._any("CONCATENATION", suits=lambda op: op.builtinOptions.axis < 3):
            op.inputs = op.inputs[::-1].copy()
        return op

    def pad_on_the_other_side(self):
        op = self._any("PAD", suits=lambda op: len(set(self._numbers(op, 1)[2:4])) > 1)
        return op and self._give(op, 1, self._numbers(op, 1)[[0, 1, 3, 2, 4, 5, 6, 7]])

    def other_bias(self):
        op = self._any("CONV_2D")
        return self._give(op, 2, self._numbers(op, 2) + np.int32(1000))

    def other_activation(self):
        op = self._any("CONV_2D", "DEPTHWISE_CONV_2D")
        op.builtinOptions.fusedActivationFunction ^= 1
        return True

    def other_zero_point(self):
        quantisation = self._graph.tensors[self._any("CONV_2D").outputs[0]].quantization
        quantisation.zeroPoint = quantisation.zeroPoint - 1
        return True

    def stale_shape(self):
        tensor = self._graph.tensors[self._any("CONV_2D").outputs[0]]
        tensor.shape, tensor.shapeSignature = tensor.shape + np.int32([0, 1, 0, 0]), None
        return True


FAULTS = [name for name in vars(Planting) if not name.startswith("_")]


def problem(a, b):
    return TileProof(read(Source(a), {}), read(Source(b), {})).problem


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_fails_the_proof(fault):
    planted = 0
    for seed in range(6):
        planting = Planting(tiled(), seed)
        assert problem(mobile_net(), packed(planting.table)) is None
        if getattr(planting, fault)():
            assert problem(mobile_net(), packed(planting.table))
            planted += 1
    assert planted


@pytest.mark.parametrize("seed", range(25))
def test_whatever_litert_can_tell_apart_fails_the_proof(seed):
    content = random_micro_net(seed, sizes=range(12, 30))
    feeds = feeds_for(interpreter(content).get_input_details())
    expected = run_tflite(content, feeds)
    for new in with_any_stage(content, seed, count=1):
        for fault in FAULTS[:3]:
            planting = Planting(new, seed)
            if getattr(planting, fault)() and not problem(
                content, faulty := packed(planting.table)
            ):
                assert_same(run_tflite(faulty, feeds), expected)


def test_a_faulty_planner_writes_nothing(monkeypatch, tmp_path):
    def crop(self, block, box):
        rows = box[1] if box[1].start == block.box[1].start else boxes.shifted(box[1], -1)
        return true_crop(self, block, (box[0], rows, *box[2:]))

    true_crop = boxes.Boxes.crop
    monkeypatch.setattr(boxes.Boxes, "crop", crop)
    with pytest.raises(padtool.PadtoolError, match="the proof failed"):
        padtool.tile(mobile_net(), arena=60_000, output=tmp_path / "out.tflite")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("is_blind", [False, True])
def test_verify_says_equal_in_either_order(is_blind):
    assert padtool.verify(mobile_net(is_blind), tiled(is_blind), runtime=True).equal
    assert padtool.verify(tiled(is_blind), mobile_net(is_blind)).equal
    assert padtool.verify(mobile_net(is_blind), tiled(is_blind), geometry_only=True).equal


@pytest.mark.parametrize("to", ["explicit", "folded", "concat"])
def test_verify_says_equal_after_a_later_rewrite(to):
    new = padtool.rewrite(tiled(), to).model
    assert padtool.verify(mobile_net(), new).equal
    assert padtool.verify(tiled(), new).equal


def test_verify_finds_a_shifted_row_that_the_scores_hide():
    original, planting = mobile_net(is_blind=True), Planting(tiled(is_blind=True), 0)
    assert planting.shifted_row()
    faulty, feeds = packed(planting.table), feeds_for(interpreter(original).get_input_details())
    assert_same(run_tflite(faulty, feeds), run_tflite(original, feeds))
    for other in original, tiled(is_blind=True):
        verdict = padtool.verify(other, faulty)
        assert verdict.answer == "not_equal"
        assert "computed in another way" in verdict.differences[0].message


def test_verify_against_another_model():
    assert padtool.verify(random_micro_net(2), tiled()).answer == "not_equal"
    assert padtool.verify(tiled(), random_micro_net(2)).answer == "not_equal"
