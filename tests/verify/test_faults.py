"""The pairs in ../shared/faults on which a verdict can easily go wrong."""

import pytest
from support.shared_models import SHARED, entries

import padtool

entries("cases/index.json")
FAULTS = SHARED / "faults"


@pytest.mark.parametrize(
    ("a", "b", "equal"),
    [
        ("random.onnx", "random.onnx", True),
        ("causal_dynamic.onnx", "port_pad.tflite", True),
        ("causal_dynamic.onnx", "port_pad_faulty.tflite", False),
        ("causal.onnx", "port_crop.tflite", True),
        ("causal.onnx", "port_crop_faulty.tflite", False),
        ("causal_sliced.onnx", "port_crop.tflite", True),
        ("amounts_computed.onnx", "amounts_stored.onnx", True),
        ("else_a.onnx", "else_b.onnx", False),
        ("pad_relu_a.onnx", "pad_relu_b.onnx", True),
        ("global_max_a.onnx", "global_max_b.onnx", False),
    ],
)
def test_a_pair_in_either_order(a, b, equal):
    assert bool(padtool.verify(FAULTS / a, FAULTS / b)) is equal
    assert bool(padtool.verify(FAULTS / b, FAULTS / a)) is equal


@pytest.mark.parametrize("name", ["random.onnx", "twice_called.onnx"])
def test_a_model_equals_its_rewrite(name):
    result = padtool.rewrite(FAULTS / name)
    assert result.changed and padtool.verify(FAULTS / name, result.model)
