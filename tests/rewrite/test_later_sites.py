"""Every site is proved, however alike they are: a fault in the last of three alone is caught."""

import numpy as np
import onnx
import pytest
import tflite_builder
from onnx import numpy_helper
from support.onnx_models import model, node, weights
from support.tflite_models import add_window

import padtool
from padtool._formats.onnx.model import OnnxModel
from padtool._formats.tflite import write
from padtool._formats.tflite.draft import SubgraphDraft
from padtool._rewrite.builder import Builder


def assert_caught(original):
    with pytest.raises(padtool.PadtoolError, match=r"the proof failed.* at y,"):
        padtool.rewrite(original)


def onnx_branches():
    same = {"auto_pad": "SAME_UPPER", "strides": [2, 2]}
    nodes = [node("Conv", ["x", "w"], [name], name, **same) for name in ("a", "b", "y")]
    stored = {"w": weights(3, 3), "other_w": -weights(3, 3), "one": np.float32(1)}
    stored |= {"threes": np.array([3, 3]), "swapped": np.array([3, 2])}
    return model([node("Relu", ["x"], ["other"]), *nodes], [1, 1, "h", "w"], stored)


def reads(name, at, tensor):
    def change(nodes, graph):
        del nodes[name].input[at : at + 1]
        nodes[name].input.insert(at, tensor)

    return change


def adds_instead(nodes, graph):
    nodes["y_new/elementwise_4"].op_type = "Add"


def reflects(nodes, graph):
    nodes["y_new/pad_6"].attribute[0].s = b"reflect"


def other_constant(nodes, graph):
    graph.initializer.append(numpy_helper.from_array(np.array([1, 3]), "wrong"))
    nodes["y_new/concat_5"].input[3] = "wrong"


ONNX_FAULTS = {
    "another divisor": reads("y_new/elementwise_2", 1, "threes"),
    "swapped axes": reads("y_new/gather_1", 1, "swapped"),
    "the size of another tensor": reads("y_new/shapeof_0", 0, "b"),
    "another tensor padded": reads("y_new/pad_6", 0, "other"),
    "a fill": reads("y_new/pad_6", 2, "one"),
    "other weights": reads("y", 1, "other_w"),
    "no Pad": reads("y", 0, "x"),
    "another operator": adds_instead,
    "another mode": reflects,
    "another constant": other_constant,
}


@pytest.mark.parametrize("name", ONNX_FAULTS)
def test_a_fault_in_the_last_run_time_pad(monkeypatch, name):
    original = onnx_branches()
    written = padtool.rewrite(original).model
    monkeypatch.setattr(OnnxModel, "write", lambda *_: [written.SerializeToString()])
    assert isinstance(padtool.rewrite(original).model, onnx.ModelProto)
    ONNX_FAULTS[name]({each.name: each for each in written.graph.node}, written.graph)
    assert_caught(original)


def tflite_branches():
    file = tflite_builder.Model()
    graph = file.subgraph()
    x = graph.input("x", [1, 8, 8, 2], "int8", 0.5, -7)
    for name in ("a", "b", "y"):
        geometry = [1, 4, 4, 2], (3, 3), (2, 2)
        graph.output(add_window(graph, "CONV_2D", x, *geometry, dtype="int8", name=name))
    return file.pack()


def other_amounts(real, self, site, data, border, padder):
    border = tuple(pair[::-1] for pair in border) if site.name == "y" else border
    return real(self, site, data, border, padder)


def stale_shape(real, self, name, like, size, *rest):
    return real(self, name, like, like.size if name == "y/pad_0" else size, *rest)


def no_quantisation(real, self, name, code, like, shape, content):
    return real(self, name, code, None if name == "y/pad_0" else like, shape, content)


def pad_behind_its_reader(real, draft, analysis, patch):
    real(draft, analysis, patch)
    draft.subgraph(0).operators[-1].reverse()


@pytest.mark.parametrize(
    ("owner", "name", "fault"),
    [
        (Builder, "with_border", other_amounts),
        (SubgraphDraft, "activation", stale_shape),
        (SubgraphDraft, "_add", no_quantisation),
        (write, "apply", pad_behind_its_reader),
    ],
)
def test_a_fault_in_the_last_tflite_pad(monkeypatch, owner, name, fault):
    original, real = tflite_branches(), getattr(owner, name)
    assert len(padtool.rewrite(original).changed) == 3
    monkeypatch.setattr(owner, name, lambda *arguments: fault(real, *arguments))
    assert_caught(original)
