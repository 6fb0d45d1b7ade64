"""verify on what one plain run does not show: other branches, hidden fills and random numbers."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.judges import noise, run_onnx
from support.onnx_models import graph, model, node, port, weights
from support.verdicts import try_seed

import padtool

SHAPE = [1, 1, 8, 8]


def test_rewrites_are_equal_and_planted_changes_are_not():
    tally = Counter()
    settings(max_examples=25)(given(st.integers(0, 2**32))(lambda seed: try_seed(seed, tally)))()
    assert tally["rewrites that are Equal"]
    assert tally["planted changes, pad: not_equal"] and tally["planted changes, weight: not_equal"]


def branching(test, last="Identity", pads=(1, 1, 1, 1), inputs=(), **stored):
    """Only the else branch takes the arguments. `test` computes the condition c."""
    then = graph([node("Relu", ["x"], ["a"])], [], [port("a", None)])
    nodes = [node("Conv", ["x", "w"], ["z"], "idle", pads=pads), node(last, ["z"], ["b"])]
    other = graph(nodes, [], [port("b", None)])
    nodes = [*test, node("If", ["c"], ["y"], "if", then_branch=then, else_branch=other)]
    return model(nodes, SHAPE, {"w": weights(3, 3), **stored}, inputs=inputs)


CONDITIONS = {
    "a bool": {"test": [], "inputs": [port("c", [], "bool")]},
    "a sample rate": {
        "test": [node("Equal", ["rate", "low"], ["is_low"]), node("Not", ["is_low"], ["c"])],
        "inputs": [port("rate", [], "int64")],
        "low": np.int64(8000),
    },
    "the data": {
        "test": [
            node("ReduceMax", ["x"], ["m"], keepdims=0),
            node("Greater", ["m", "zero"], ["c"]),
        ],
        "zero": np.float32(0),
    },
}


@pytest.mark.parametrize("condition", CONDITIONS.values(), ids=CONDITIONS)
def test_the_other_branch_runs_too(condition):
    same = padtool.verify(branching(**condition), branching(**condition))
    assert (same.equal, same.unchecked) == (True, [])
    assert not padtool.verify(branching(**condition), branching(**condition, last="Neg"))


def test_a_branch_that_did_not_run_is_named_and_judged_by_its_geometry():
    a, feeds = branching(**CONDITIONS["a bool"]), {"x": noise(SHAPE), "c": True}
    assert padtool.verify(a, a, inputs=feeds).equal
    verdict = padtool.verify(a, branching(**CONDITIONS["a bool"], last="Neg"), inputs=feeds)
    assert (verdict.answer, [remark.name for remark in verdict.unchecked]) == ("undecided", ["if"])
    shifted = branching(**CONDITIONS["a bool"], pads=(0, 0, 2, 2))
    assert padtool.verify(a, shifted, inputs=feeds).differences[0].name == "idle"


@pytest.mark.parametrize("reduction", ["ReduceMax", "ReduceMin"])
def test_a_fill_that_noise_hides_behind_a_convolution(reduction):
    def reduced(source):
        nodes = [
            node("Conv", ["x", "w"], ["a"]),
            node("Pad", ["a", "amounts"], ["b"]),
            node(reduction, [source], ["y"]),
        ]
        return model(nodes, SHAPE, {"w": np.abs(weights(3, 3)), "amounts": [0, 0, 1, 1] * 2})

    a, b = reduced("a"), reduced("b")
    a.graph.node.remove(a.graph.node[1])
    centred = {"x": noise(SHAPE)}
    assert np.array_equal(run_onnx(a, centred), run_onnx(b, centred))
    assert not padtool.verify(a, b)


RANDOM = {
    "RandomNormalLike": node("RandomNormalLike", ["x"], ["r"]),
    "RandomUniformLike": node("RandomUniformLike", ["x"], ["r"], seed=3.0),
    "RandomNormal": node("RandomNormal", [], ["r"], shape=SHAPE),
    "RandomUniform": node("RandomUniform", [], ["r"], shape=SHAPE),
    "Bernoulli": node("Bernoulli", ["half"], ["r"]),
    "Dropout": node("Dropout", ["x", "half", "training"], ["r"]),
}


@pytest.mark.parametrize("draw", RANDOM.values(), ids=RANDOM)
def test_two_models_get_the_same_random_numbers(draw):
    def noisy(**padding):
        nodes = [draw, node("Add", ["x", "r"], ["z"]), node("Conv", ["z", "w"], ["y"], **padding)]
        return model(nodes, SHAPE, {"w": weights(3, 3), "half": np.float32(0.5), "training": True})

    verdict = padtool.verify(noisy(auto_pad="SAME_UPPER"), noisy(pads=[1] * 4))
    assert (verdict.equal, verdict.unchecked, verdict.outputs[0].max_abs_error) == (True, [], 0)
    assert not padtool.verify(noisy(auto_pad="SAME_UPPER"), noisy(pads=[0, 0, 2, 2]))
