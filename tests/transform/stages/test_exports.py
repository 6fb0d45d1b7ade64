"""The real vision exports within 16 MB, against onnxruntime."""

import numpy as np
import onnx
import pytest
from support.judges import assert_same, run_onnx
from support.shared_models import SHARED, entries
from support.staged_runs import in_stages

VISION = {e["model"]: e for e in entries("exports/index.json") if e["model"].startswith("vision/")}
_SIZES = {
    (64, 96): (256, 384),
    (128, 192): (256, 384),
    (16, 24): (64, 96),
    (16, 24, 32): (48, 64, 96),
}


@pytest.mark.parametrize("name", VISION)
def test_each_equals_one_whole_run(name):
    random, path = np.random.default_rng(0), SHARED / "exports" / name
    feeds = {
        port: random.random((*shape[:2], *_SIZES[tuple(shape[2:])]), "float32")
        for port, shape in VISION[name]["inputs"].items()
    }
    outputs, _ = in_stages(path, feeds, 16_000_000)
    assert_same(outputs, run_onnx(onnx.load(path), feeds), tolerance=1e-4)
