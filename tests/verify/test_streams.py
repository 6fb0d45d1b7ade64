"""A stream is held to the same evidence as any other model."""

import numpy as np
import pytest
from onnx import numpy_helper
from support.judges import noise
from support.onnx_text import parsed

import padtool
from padtool._transform.stream_state import Signals


def net(front, level=1e6):
    body = f"{front} c = Conv<pads=[1, 1]>(r, k1) y = Add(c, x)"
    return parsed(body, [1, 4, "t"], stored={"level": np.float32(level)})


THRESHOLD = "s = Sub(x, level) r = Relu(s)"


def with_other(streamed, name, new_name):
    tensor = next(each for each in streamed.graph.initializer if each.name == name)
    tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor) * 2, new_name))
    for node in streamed.graph.node:
        node.input[:] = [new_name if each == name else each for each in node.input]
    return streamed


@pytest.mark.parametrize(("name", "new_name"), [("k1", "k1"), ("k1", "w"), ("level", "level")])
def test_other_weights_behind_a_threshold(name, new_name):
    original = net(THRESHOLD)
    streamed = padtool.stream(original, 4).model
    assert padtool.verify(original, streamed).equal
    assert padtool.verify(original, with_other(streamed, name, new_name)).answer == "not_equal"


@pytest.mark.parametrize(("front", "level"), [("r = Log(x)", 0), (THRESHOLD, 20)])
def test_another_activation_that_signed_noise_does_not_reach(front, level):
    original = net(f"{front.replace('r =', 'q =')} r = Neg(q)", level)
    streamed = padtool.stream(original, 4).model
    next(node for node in streamed.graph.node if node.op_type == "Neg").op_type = "Abs"
    assert padtool.verify(original, streamed).answer == "not_equal"


@pytest.mark.parametrize("front", ["r = Log(x)", THRESHOLD])
def test_the_proof_finds_a_planted_fault_behind_a_log_or_a_threshold(front, monkeypatch):
    def with_wrong_start(self, size, like, initial, real=Signals.add_state):
        return real(self, size, like, 1.0)

    monkeypatch.setattr(Signals, "add_state", with_wrong_start)
    body = f"{front} y = Conv<pads=[2, 0]>(r, k1)"
    with pytest.raises(padtool.PadtoolError, match="the proof failed"):
        padtool.stream(parsed(body, [1, 4, "t"], stored={"level": np.float32(20)}), 4)


@pytest.mark.parametrize(("last", "words"), [("Relu", "the same"), ("Log", "not finite")])
def test_an_output_that_shows_nothing_proves_nothing(last, words):
    def thresholded(level):
        body = f"s = Sub(x, level) r = {last}(s) y = Conv<pads=[1, 1]>(r, k1)"
        return parsed(body, [1, 4, "t"], stored={"level": np.float32(level)})

    with pytest.raises(padtool.PadtoolError, match=f"cannot be proved.*'y' was {words}"):
        padtool.stream(thresholded(1e6), 4)
    streamed = padtool.stream(thresholded(1), 4).model
    level = next(each for each in streamed.graph.initializer if each.name == "level")
    level.CopyFrom(numpy_helper.from_array(np.float32(1e6), "level"))
    assert padtool.verify(thresholded(1e6), streamed).answer == "undecided"
    signal = {"x": 2e6 + 1e4 * noise([1, 4, 21])}
    assert padtool.verify(thresholded(1e6), streamed, inputs=signal).equal


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"output": "next_state_1"', '"output": "next_state_0"'),
        ('"name": "y", "axis": 2', '"name": "y", "axis": 7'),
        ('"name": "x"', '"name": "valid"'),
    ],
)
def test_metadata_that_does_not_suit_the_model_is_a_difference(old, new):
    original = net("r = Relu(x)")
    streamed = padtool.stream(original, 4).model
    assert old in streamed.metadata_props[0].value
    streamed.metadata_props[0].value = streamed.metadata_props[0].value.replace(old, new)
    assert padtool.verify(original, streamed).answer == "not_equal"
