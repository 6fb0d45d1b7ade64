"""What a patch keeps, removes and shares, whichever rewrite it comes from."""

from itertools import pairwise

import numpy as np
import onnx
import pytest
from onnx import helper
from support.judges import assert_same, noise, run_onnx
from support.onnx_models import conv, graph, model, node, port, weights

import padtool
from padtool._rewrite import folds

SHAPE = [1, 1, 8, 8]
BORDER = [0, 0, 1, 1, 0, 0, 1, 1]


def operators(proto):
    return [each.op_type for each in proto.graph.node]


def assert_runs_alike(original, rewritten, shape=SHAPE):
    onnx.checker.check_model(rewritten)
    feeds = {"x": noise(shape)}
    assert_same(run_onnx(rewritten, feeds), run_onnx(original, feeds), tolerance=1e-6)


@pytest.mark.parametrize("form", ["explicit", "split"])
def test_an_operator_keeps_the_bytes_that_do_not_change(form):
    original = conv(SHAPE, dilations=[1, 1], group=1)
    unknown_field = b"\xba\x3e\x03abc"
    original.graph.node[0].doc_string = "kept"
    original.graph.node[0].MergeFromString(unknown_field)
    new = padtool.rewrite(original, form).model.graph.node[-1]
    assert (new.name, new.doc_string) == ("conv", "kept")
    assert new.SerializeToString().endswith(unknown_field)
    assert [a.name for a in new.attribute if a.name != "pads"] == ["dilations", "group", "strides"]


def test_windows_behind_one_transpose_share_it_after_a_fold():
    nodes = [
        node("Pad", ["x", "p"], ["padded"]),
        node("Transpose", ["padded"], ["turned"], "turn", perm=[0, 1, 3, 2]),
        node("Conv", ["turned", "w"], ["a"]),
        node("Conv", ["turned", "w"], ["b"]),
        node("Add", ["a", "b"], ["y"]),
    ]
    original = model(nodes, SHAPE, {"p": BORDER, "w": weights(3, 3)})
    folded = padtool.rewrite(original, "folded").model
    assert operators(folded) == ["Transpose", "Conv", "Conv", "Add"]
    assert (folded.graph.node[0].name, folded.graph.node[0].output) == ("turn", ["turned"])
    assert_runs_alike(original, folded)


def test_a_max_pool_gets_explicit_pads_although_its_indices_are_used():
    pool = node("MaxPool", ["x"], ["y", "places"], kernel_shape=[3, 3], auto_pad="SAME_UPPER")
    original = model([pool], SHAPE, outputs=[port("places", SHAPE, "int64")])
    result = padtool.rewrite(original)
    assert result.changed
    assert_runs_alike(original, result.model)


def test_a_window_that_only_gave_a_pad_its_amounts_goes():
    nodes = [
        node("MaxPool", ["x"], ["pooled"], kernel_shape=[8, 8]),
        node("Shape", ["pooled"], ["ones"]),
        node("Concat", ["ones", "ones"], ["amounts"], axis=0),
        node("Pad", ["x", "amounts"], ["y"]),
    ]
    original = model(nodes, SHAPE)
    stored = padtool.rewrite(original, "constant").model
    assert operators(stored) == ["Pad"]
    assert_runs_alike(original, stored)


def test_a_fold_passes_more_operators_than_python_can_recurse():
    names = [f"t{at}" for at in range(1500)]
    nodes = [node("Identity", [a], [b]) for a, b in pairwise(names)]
    nodes = [node("Pad", ["x", "p"], names[:1]), *nodes, node("Conv", [names[-1], "w"], ["y"])]
    original = model(nodes, SHAPE, {"p": BORDER, "w": weights(3, 3)})
    assert "Pad" not in operators(padtool.rewrite(original, "folded").model)


def test_all_pads_behind_one_that_mirrors_fold():
    names = [f"t{at}" for at in range(41)]
    nodes = [node("Pad", ["x", "p"], names[:1], mode="reflect")]
    nodes += (node("Pad", [a, "p"], [b]) for a, b in pairwise(names))
    nodes.append(node("Conv", [names[-1], "w"], ["y"]))
    original = model(nodes, SHAPE, {"p": BORDER, "w": weights(3, 3)})
    folded = padtool.rewrite(original, "folded").model
    assert operators(folded) == ["Pad", "Conv"]
    assert_runs_alike(original, folded)


def test_a_pad_folds_out_of_a_branch_that_is_sure_to_run():
    def branch(name):
        pad = node("Pad", ["x", "p"], [name])
        return graph([pad], [], [port(name, [1, 1, 10, 10])])

    nodes = [
        node("If", ["yes"], ["padded"], then_branch=branch("a"), else_branch=branch("b")),
        node("Conv", ["padded", "w"], ["y"]),
    ]
    original = model(nodes, SHAPE, {"p": BORDER, "w": weights(3, 3), "yes": np.array(True)})
    result = padtool.rewrite(original, "folded")
    assert [change.pads for change in result.changed] == [((1, 1), (1, 1))]
    onnx.checker.check_model(result.model, full_check=True)
    assert_runs_alike(original, result.model)


def test_a_kernel_grows_behind_a_dynamic_quantiser():
    nodes = [
        node("Pad", ["x", "p"], ["padded"]),
        node("DynamicQuantizeLinear", ["padded"], ["q", "scale", "zero"]),
        node("ConvInteger", ["q", "w", "zero"], ["y"], strides=[2, 2]),
    ]
    stored = {"p": [0, 0, 2, 2, 0, 0, 0, 0], "w": np.arange(9, dtype=np.uint8).reshape(1, 1, 3, 3)}
    original = model(nodes, SHAPE, stored, out="int32")
    result = padtool.rewrite(original, "same", grow_kernels=True)
    assert [note.code for change in result.changed for note in change.notes] == ["kernel_grown"]
    assert_runs_alike(original, result.model)


def test_a_long_dilated_pool_becomes_slices_at_any_size():
    pool = node("MaxPool", ["x"], ["y"], kernel_shape=[70], dilations=[2])
    original = model([pool], [1, 1, "n"])
    rule = padtool.Rule("dilated", "No dilation.", lambda site: site.dilations == (2,))
    result = padtool.rewrite(original, target=padtool.Target("mine", [rule]))
    assert [change.to for change in result.changed] == ["slices"]
    assert_runs_alike(original, result.model, [1, 1, 150])


def test_many_long_strides_on_dynamic_axes_are_refused_by_their_limit():
    pool = {"kernel_shape": [1024] * 2, "strides": [1024] * 2, "auto_pad": "SAME_UPPER"}
    nodes = [node("MaxPool", ["x"], [name], name, **pool) for name in "abcdefghy"]
    original = model(nodes, [1, 1, "h", "w"])
    with pytest.raises(padtool.PadtoolError, match=r"16,777,216 cells.*--shape"):
        padtool.rewrite(original)
    assert len(padtool.rewrite(original, shapes={"x": [1, 1, 2048, 2048]}).changed) == 9


def test_a_chain_counts_for_each_window_behind_it(monkeypatch):
    monkeypatch.setattr(folds, "MOST_NODES", 5)
    nodes = [node("Pad", ["x", "p"], ["t"]), node("Identity", ["t"], ["u"])]
    nodes += (node("Conv", ["u", "w"], [name]) for name in "aby")
    with pytest.raises(padtool.PadtoolError, match="more than 5 nodes lie between"):
        padtool.rewrite(model(nodes, SHAPE, {"p": BORDER, "w": weights(3, 3)}), "folded")


def test_before_opset_7_attributes_change_and_no_node_is_added():
    original = conv(SHAPE)
    original.opset_import[0].CopyFrom(helper.make_opsetid("", 6))
    assert padtool.rewrite(original, "explicit").changed
    assert [kept.code for kept in padtool.rewrite(original, "split").kept] == ["old_opset"]
