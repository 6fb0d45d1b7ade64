"""`stream` on real exports, against one run in onnxruntime."""

import numpy as np
import pytest
from support.shared_models import SHARED, entries
from support.streaming import assert_streams, multiplications

import padtool
from padtool._proof.comparison import RunFindings
from padtool._proof.streams import StreamProof

EXPORTS = [each for each in entries("exports/index.json") if each.get("streams")]
IDIOMS = SHARED / "exports/idioms"


def noise(shapes, timed, axis, total):
    rng = np.random.default_rng(total)
    sizes = {
        name: [total if name in timed and at == axis else n for at, n in enumerate(shape)]
        for name, shape in shapes.items()
    }
    return {name: rng.normal(size=size).astype("float32") for name, size in sizes.items()}


@pytest.mark.parametrize("export", EXPORTS, ids=lambda export: export["model"])
def test_each_export_streams_from_the_first_cell_to_the_last(export, monkeypatch):
    # onnxruntime judges here, so the slower proof is left out.
    monkeypatch.setattr(StreamProof, "run", lambda self: RunFindings())
    model, chunk = (SHARED / "exports" / export["model"]).read_bytes(), export["chunk"]
    (axis,), timed = export["axes"], export["timed"]
    result = padtool.stream(model, chunk, dict.fromkeys(timed, axis))
    wanted = 1, chunk, chunk + 1, 3 * chunk - 1, export["inputs"][timed[0]][axis] + 1
    totals = set(map(result.sizes.at_least, wanted))
    assert_streams(model, result.model, (noise(export["inputs"], timed, axis, n) for n in totals))


@pytest.mark.parametrize(
    ("name", "chunk", "multiple", "shape"),
    [
        ("ceil_5", 5, 1, [1, 2, 0]),
        ("min10_crop", 3, 10, [1, 2, 0]),
        ("ones_conv", 2, 1, [1, 2, 0]),
        ("preemph", 1, 1, [1, 2, 0]),
        ("unfold.dynamo", 2, 1, [1, 3, 0, 5]),
    ],
)
def test_the_smallest_examples(name, chunk, multiple, shape):
    model = (IDIOMS / f"{name}.onnx").read_bytes()
    result = padtool.stream(model, chunk, 2, [n or None for n in shape], multiple=multiple)
    totals = (n for n in range(1, 24) if n in result.sizes)
    assert_streams(model, result.model, (noise({"x": shape}, "x", 2, n) for n in totals))


def test_one_pad_in_front_costs_what_a_pad_at_each_layer_does():
    model = (IDIOMS / "nam_padded.onnx").read_bytes()
    padded, layered = padtool.stream(model, 512), padtool.stream(IDIOMS / "nam_layers.onnx", 512)
    assert multiplications(padded.model) < 1.1 * multiplications(layered.model)
    assert_streams(model, padded.model, [noise({"x": [1, 2, 0]}, "x", 2, 5000)])
