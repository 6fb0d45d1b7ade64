"""--to constant: a Pad's operands are stored, and what only computed them goes."""

import numpy as np
import pytest
from onnx import TensorProto
from support.judges import assert_same, noise, run_onnx, run_tflite
from support.onnx_models import check, graph, model, node, port
from support.outcomes import reasons
from support.real_targets import micro
from support.stored import operator_names, unused_parts

import padtool

PAD = node("Pad", ["x", "p"], ["y"], "pad")


def stored(original, size=(1, 1, 7, 8), **options):
    result, feeds = padtool.rewrite(original, "constant", **options), {"x": noise(size)}
    check(result.model)
    assert_same(run_onnx(result.model, feeds), run_onnx(original, feeds))
    assert not unused_parts(result.model.SerializeToString())
    return result


def test_a_dead_if_goes():
    def branch(name):
        return graph([node("Identity", [name], [f"{name}_"])], [], [port(f"{name}_", [8], "int64")])

    nodes = [
        node("Shape", ["x"], ["shape"]),
        node("Size", ["shape"], ["rank"]),
        node("Equal", ["rank", "four"], ["is_image"]),
        node("If", ["is_image"], ["p"], then_branch=branch("a"), else_branch=branch("b")),
        PAD,
    ]
    constants = {"four": np.int64(4), "a": [0, 0, 1, 2] * 2, "b": [0] * 8}
    result = stored(model(nodes, [1, 1, "h", "w"], constants))
    assert operator_names(result.model) == ["Pad"]


def same_arithmetic(*outputs):
    """As timm pads to a multiple of the stride, in floats."""
    nodes = [
        node("Shape", ["x"], ["shape"]),
        node("Cast", ["shape"], ["real"], to=TensorProto.FLOAT),
        node("Div", ["real", "strides"], ["share"]),
        node("Ceil", ["share"], ["count"]),
        node("Mul", ["count", "strides"], ["whole"]),
        node("Sub", ["whole", "real"], ["rest"]),
        node("Cast", ["rest"], ["ends"], to=TensorProto.INT64),
        node("Concat", ["begins", "ends"], ["p"], axis=0),
        PAD,
    ]
    constants = {"strides": np.float32([1, 1, 2, 2]), "begins": [0] * 4}
    return model(nodes, [1, 1, "h", "w"], constants, outputs=outputs)


def test_float_arithmetic_goes_once_the_size_is_given():
    assert reasons(stored(same_arithmetic())) == [("pad", "dynamic_size")]
    result = stored(same_arithmetic(), shapes={"x": [1, 1, 7, 8]})
    assert (operator_names(result.model), result.kept) == (["Pad"], [])
    assert result.changed[0].pads == ((0, 0), (0, 0), (0, 1), (0, 0))


def test_what_something_else_reads_stays():
    result = stored(same_arithmetic(port("real", [4])), shapes={"x": [1, 1, 7, 8]})
    assert operator_names(result.model) == ["Shape", "Cast", "Pad"]


def test_computed_axes_and_fill_are_stored():
    nodes = [
        node("Neg", ["minus_axes"], ["axes"]),
        node("Cast", ["two"], ["fill"], to=TensorProto.FLOAT),
        node("Pad", ["x", "p", "fill", "axes"], ["y"]),
    ]
    constants = {"minus_axes": [-3, -2], "two": np.int64(2), "p": [1, 0, 2, 3]}
    assert operator_names(stored(model(nodes, [1, 1, 7, 8], constants)).model) == ["Pad"]


def test_amounts_that_a_caller_can_replace_stay():
    original = model([PAD], [1, 1, 7, 8], {"p": [0, 0, 1, 1] * 2}, inputs=[port("p", [8], "int64")])
    assert reasons(padtool.rewrite(original, "constant")) == [("pad", "dynamic_size")]


@pytest.mark.parametrize("op", micro.PADS)
def test_computed_tflite_amounts(op):
    original = micro.PadCase(op, (1, 4, 5, 2), ((0, 0), (1, 2), (2, 0), (0, 0)), computed=True)
    result, feeds = padtool.rewrite(original.model(), "constant"), {"x": noise(original.size, "i1")}
    assert operator_names(result.model) == [op]
    assert_same(run_tflite(result.model, feeds), run_tflite(original.model(), feeds))
