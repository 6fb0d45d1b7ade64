"""A model that its runtime loads never fails the proof, and one that is invalid is called so."""

import random

import numpy as np
import onnx
import pytest
from support.damage import damaged, fixed_models
from support.judges import assert_same, interpreter, noise, run_onnx, run_tflite, session
from support.onnx_models import graph, model, node, port, strided_conv, weights
from support.random_chains import FORMS, OnnxChain
from support.stored import all_nodes, implicit_operators, is_tflite
from support.tflite_models import add_strided_conv, add_window
from tflite_builder import VALID, Model

import padtool
from padtool._formats import read_model
from padtool._rewrite import driver

SHAPE = [1, 1, 8, 8]


@pytest.mark.parametrize("form", FORMS)
def test_an_if_may_be_listed_before_the_pad_that_it_reads(form):
    def branch(name):
        conv = node("Conv", ["padded", "w"], [name], name, strides=[2, 2])
        return graph([conv], [], [port(name, None)])

    nodes = [
        node("If", ["flag"], ["z"], then_branch=branch("then"), else_branch=branch("else")),
        strided_conv("z"),
        node("Pad", ["x", "amounts"], ["padded"]),
    ]
    stored = {"w": weights(3, 3), "amounts": [0, 0, 0, 0, 0, 0, 1, 1]}
    built = model(nodes, SHAPE, stored, inputs=[port("flag", [], "bool")])
    result = padtool.rewrite(built, form)
    # Its amounts are stored already.
    assert (bool(result.changed), result.kept) == (form != "constant", [])
    if form in ("folded", "same", "concat"):
        assert "Pad" not in {each.op_type for each in all_nodes(result.model)}
    for flag in (False, True):
        feeds = {"x": noise(SHAPE), "flag": np.array(flag)}
        assert_same(run_onnx(result.model, feeds), run_onnx(built, feeds))


@pytest.mark.parametrize("seed", range(30))
def test_the_order_of_onnx_nodes_decides_nothing(seed):
    rng = random.Random(seed)
    content, form = OnnxChain(rng).model(), rng.choice(FORMS)
    shuffled = onnx.load_from_string(content)
    nodes = rng.sample(list(shuffled.graph.node), len(shuffled.graph.node))
    shuffled.graph.ClearField("node")
    shuffled.graph.node.extend(nodes)
    results = (padtool.rewrite(each, form).changed for each in (content, shuffled))
    first, second = (sorted((c.name, c.to, str(c.pads)) for c in changed) for changed in results)
    assert first == second


def with_a_reused_tensor(has_pad):
    """A second operator overwrites the input of 'reader' behind it. 'other' is an ordinary site."""
    built = Model()
    main = built.subgraph()
    x = main.input("x", [1, 8, 8, 2])
    reused = main.operator("RELU", [x], main.tensor("reused", [1, 8, 8, 2]))
    if has_pad:
        amounts = main.constant("amounts", [[0, 0], [0, 1], [0, 1], [0, 0]])
        padded = main.operator("PAD", [reused, amounts], main.tensor("padded", [1, 9, 9, 2]))
        main.operator("NEG", [x], reused)
        window = [1, 4, 4, 2], (3, 3), (2, 2)
        y = add_window(main, "CONV_2D", padded, *window, padding=VALID, name="reader")
    else:
        y = add_strided_conv(main, reused, "reader")
        main.operator("NEG", [x], reused)
    main.output(y, reused, add_strided_conv(main, x, "other"))
    return built.pack()


@pytest.mark.parametrize("has_pad", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_a_tflite_tensor_that_is_written_twice_changes_no_output(form, has_pad):
    content, feeds = with_a_reused_tensor(has_pad), {"x": noise([1, 8, 8, 2])}
    result = padtool.rewrite(content, form)
    assert "reader" not in [change.name for change in result.changed]
    assert_same(run_tflite(result.model, feeds), run_tflite(content, feeds))


def test_only_the_site_at_such_a_tensor_is_kept():
    result = padtool.rewrite(with_a_reused_tensor(has_pad=False))
    assert [(kept.name, kept.code) for kept in result.kept] == [("reader", "out_of_order")]
    assert implicit_operators(result.model) == ["CONV_2D"]


def test_an_invalid_model_that_fails_the_proof_is_told_its_fault(monkeypatch):
    monkeypatch.setattr(driver, "local_problem", lambda *_: "it would read other cells")
    nodes = [
        node("Identity", ["x", "scale", "zero"], ["a"], "odd"),
        node("ConvInteger", ["a", "w", "zero"], ["y"], pads=[0, 0, 1, 0]),
    ]
    stored = {"scale": np.float32(1), "zero": np.uint8(3), "w": weights(2, 2).astype(np.uint8)}
    with pytest.raises(padtool.PadtoolError, match=r"model is invalid.*Identity 'odd'.* inputs, 3"):
        padtool.rewrite(model(nodes, SHAPE, stored, out="int32"), "split")


def loads(content):
    try:
        interpreter(content) if is_tflite(content) else session(content)
    except Exception:
        return False
    return True


def test_a_model_is_called_invalid_only_if_its_runtime_refuses_it():
    assert all(map(loads, fixed_models()))
    count = 0
    for seed in range(400):
        method, _, content = damaged(seed)
        try:
            faults = list(read_model(content, None, {}).faults())
        except padtool.PadtoolError:
            continue
        # A runtime can crash on the other kinds of damage.
        if faults and "structure" in method:
            count += 1
            assert not loads(content), (seed, faults)
    assert count > 20
