"""What `rewrite --target` writes for QNN, TFLite Micro and the Edge TPU."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from support.atrous import Axis, atrous
from support.judges import assert_same, noise, run_onnx
from support.onnx_models import model, node
from support.real_targets import micro
from support.stored import operator_names

import padtool


@pytest.mark.parametrize(
    "attributes",
    [
        {"kernel_shape": [2, 2], "dilations": [2, 2], "pads": [1, 1, 1, 1]},
        {"kernel_shape": [3], "strides": [2], "ceil_mode": 1},
        {"kernel_shape": [3], "auto_pad": "SAME_UPPER"},
    ],
)
def test_a_float16_pool_is_cured_for_qnn_without_a_pad(attributes):
    shape = [1, 1, *[8] * len(attributes["kernel_shape"])]
    source = model([node("MaxPool", ["x"], ["y"], **attributes)], shape, dtype="float16")
    result = padtool.rewrite(source, target="qnn")
    assert result.changed and not result.findings
    assert "Pad" not in {each.op_type for each in result.model.graph.node}
    feeds = {"x": noise(shape).astype("float16")}
    assert_same(run_onnx(result.model, feeds), run_onnx(source, feeds))


@pytest.mark.parametrize("axes", [1, 2])
@pytest.mark.parametrize("dtype", ["float32", "int8", "int16"])
def test_a_space_to_batch_is_folded_for_tflite_micro(dtype, axes):
    source = atrous([Axis(8, 3, 2, (2, 2))] * axes, dtype=dtype)
    assert {finding.fix for finding in padtool.check(source, "tflite-micro").findings} == {"folded"}
    result = padtool.rewrite(source, target="tflite-micro")
    assert not result.findings and "SPACE_TO_BATCH_ND" not in operator_names(result.model)
    assert_same(micro.litert(result.model), micro.litert(source))
    assert not padtool.rewrite(source, target="vela").changed


def resize_versions(content):
    file = schema.ModelT.InitFromPackedBuf(content)
    return [file.operatorCodes[op.opcodeIndex].version for op in file.subgraphs[0].operators]


@pytest.mark.parametrize("factor", range(2, 9))
def test_a_nearest_resize_loses_its_flag_and_its_version_for_the_edge_tpu(factor):
    source = micro.resize(factor, length=1021, halfPixelCenters=True)
    result = padtool.rewrite(source, target="edgetpu")
    (operator,) = schema.ModelT.InitFromPackedBuf(result.model).subgraphs[0].operators
    assert not result.findings and not operator.builtinOptions.halfPixelCenters
    assert resize_versions(result.model) == [2]
    assert np.array_equal(micro.litert(result.model), micro.litert(source))


def test_a_bilinear_resize_keeps_its_flag_and_fails():
    source = micro.resize(linear=True, halfPixelCenters=True)
    result = padtool.rewrite(source, target="edgetpu")
    assert result.model == source and [f.rule for f in result.findings] == ["resize_version"]
    assert padtool.check(micro.resize(linear=True, alignCorners=True), "edgetpu").ok


def test_an_output_shape_on_a_dynamic_input_is_kept_until_a_shape_is_given():
    attributes = {"auto_pad": "SAME_UPPER", "dilations": [2], "output_shape": [6]}
    nodes = [node("ConvTranspose", ["x", "w"], ["y"], **attributes)]
    source = model(nodes, [1, 1, "T"], {"w": noise((1, 1, 2))})
    (kept,) = padtool.rewrite(source, target="coreml").kept
    assert "--shape" in kept.reason
    assert not padtool.rewrite(source, target="coreml", shapes={"x": (1, 1, 6)}).findings
