"""`reshape` on frozen exports and on published models. `make sweeps` tries all the exports."""

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from support import frozen_exports
from support.judges import assert_same, noise, run_onnx, run_tflite
from support.shared_models import SHARED
from tflite_builder import Model

import padtool

EXPORTS = {entry["model"].partition("/")[2]: entry for entry in frozen_exports.EXPORTS}


@pytest.mark.parametrize(
    ("name", "kind", "answer"),
    [
        ("unet_interp_size.script.onnx", "odd", "exact"),
        ("unet_interp_size.script.onnx", "all letters", "exact"),
        ("esrgan_x2_unshuffle.script.onnx", "turned", "exact"),
        ("yolo_flat.dynamo.onnx", "from square", "exact"),
        ("gtcrn.script.onnx", "larger", "exact"),
        ("gtcrn.script.onnx", "all letters", "exact"),
        ("wavenet.script.onnx", "letters", "exact"),
        ("mimi_dec.dynamo.onnx", "smaller", "exact"),
        ("logmel.dynamo.onnx", "batch", "exact"),
        ("whisper_stem_pos.script.onnx", "unsimplified", "exact"),
        ("whisper_stem_pos.script.onnx", "larger", "refused"),
        ("demucs.script.onnx", "odd", "refused"),
        ("encodec_enc_causal.script.onnx", "odd", "refused"),
    ],
)
def test_a_frozen_export(name, kind, answer):
    found, reason = frozen_exports.outcome(EXPORTS[name], kind)
    assert found == answer, reason


def by_hand(path, old, new):
    """Writes a new size into a copy whose only stored sizes are these, scaled."""
    model = onnx.load(path)
    del model.graph.value_info[:]
    for port in model.graph.input[0], *model.graph.output:
        port.type.tensor_type.ClearField("shape")
    for tensor in model.graph.initializer:
        cells = onnx.numpy_helper.to_array(tensor)
        if (
            cells.dtype == np.int64
            and cells.shape == (4,)
            and cells[2] * old[3] == cells[3] * old[2]
        ):
            scaled = cells * [1, 1, *new[2:]] // [1, 1, *old[2:]]
            tensor.CopyFrom(onnx.numpy_helper.from_array(scaled, tensor.name))
    return model


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("masks/stored_resize.onnx", (1, 1, 16, 16), (1, 1, 23, 40)),
        ("corpus/onnx/blazepalm_tflite2onnx_same_maxpool.onnx", (1, 3, 128, 128), (1, 3, 96, 160)),
    ],
)
def test_a_published_onnx_model(name, old, new):
    wanted = by_hand(SHARED / name, old, new)
    x = {wanted.graph.input[0].name: noise(new) / 9}
    for shape in new, (*new[:2], "H", "W"):
        found = run_onnx(padtool.reshape(SHARED / name, shape).model, x)
        assert_same(found, run_onnx(wanted, x), 1e-5)


def test_a_published_segmenter_follows_its_input():
    path, size = SHARED / "corpus/tflite/deeplabv3_float_dilated.tflite", (1, 65, 100, 3)
    wanted = Model()
    wanted.table = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    graph = wanted.table.subgraphs[0]
    graph.tensors[graph.inputs[0]].shape = size
    for operator in graph.operators:
        options = operator.builtinOptions
        if isinstance(options, schema.Pool2DOptionsT):
            options.filterHeight, options.filterWidth = 9, 13
        elif isinstance(options, schema.ResizeBilinearOptionsT):
            lengths = size[1:3] if operator.outputs[0] in graph.outputs else (9, 13)
            graph.tensors[operator.inputs[1]].buffer = wanted.buffer(np.int32(lengths).tobytes())
    x = {graph.tensors[graph.inputs[0]].name.decode(): noise(size) / 9}
    expected = run_tflite(wanted.pack(), x)
    for shape in size, "1,H,W,3":
        assert_same(run_tflite(padtool.reshape(path, shape).model, x), expected, 1e-4)


@pytest.mark.parametrize(
    ("name", "shape", "tensor"),
    [
        ("onnx/cntk_mnist.onnx", "1x1x56x56", "Parameter193"),
        ("tflite/ssd_mobilenet_v1_uint8_metadata.tflite", "1x320x320x3", "anchors"),
        ("tflite/tflm_micro_speech.tflite", "1x3920", "final_fc_weights"),
    ],
)
def test_a_published_model_with_tied_weights(name, shape, tensor):
    with pytest.raises(padtool.PadtoolError, match=f"It reads '{tensor}.* tied to the old size"):
        padtool.reshape(SHARED / "corpus" / name, shape)
