"""The memory that a run in stages really takes, and the advice that leads to it."""

import json
import re
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.judges import assert_same, run_onnx
from support.onnx_text import parsed
from support.paths import ROOT
from support.staged_runs import in_stages, least_budget

import padtool

MIB = 1 << 20
CASES = {
    "unet.onnx": ("image", [1, 3, 768, 1024]),
    "segmenter.onnx": ("volume", [1, 1, 64, 96, 96]),
    "vocoder.onnx": ("frames", [1, 8, 60_000]),
}
_IN_A_RUNTIME = """
import json, sys, numpy, padtool
from benchmarks.large_images import measured
model, name, shape = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
x, found = numpy.ones(shape, "float32"), []
padtool.run(model, {name: x[..., :16]}, memory="1M", runtime=True)
for memory in ("8M", None):
    with measured() as figures:
        y = padtool.run(model, {name: x}, memory=memory, runtime=True)
    found.append(figures["mib"])
print(found)
"""


def peak_of(model, feeds, memory):
    tracemalloc.start()
    try:
        padtool.run(model, feeds, memory=memory)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", CASES)
def test_the_executor_keeps_within_the_budget(name):
    (port, shape), model = CASES[name], ROOT / "models" / name
    feeds = {port: np.ones(shape, "float32")}
    padtool.run(model, {port: feeds[port][..., :8]}, memory="8M")
    assert peak_of(model, feeds, "8M") < 8 * MIB < peak_of(model, feeds, None) / 3


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("name", CASES)
def test_onnxruntime_keeps_within_the_budget(name):
    port, shape = CASES[name]
    command = [sys.executable, "-c", _IN_A_RUNTIME, f"models/{name}", port, str(shape)]
    staged, whole = json.loads(subprocess.check_output(command, cwd=ROOT))
    assert staged < 8 < whole / 3


def test_a_refusal_names_the_operator_and_the_least_budget():
    model = parsed("a = Conv(x, k)  [ranks] y, i = TopK(a, i3)", [1, 4, 200, 200])
    feeds = {"x": np.random.default_rng(0).random((1, 4, 200, 200), "float32")}
    with pytest.raises(padtool.PadtoolError, match=r"TopK 'ranks' runs on its whole data"):
        padtool.run(model, feeds, memory="256K", runtime=True)
    least = least_budget(model, feeds)
    outputs, report = in_stages(model, feeds, least)
    assert_same(outputs, run_onnx(model, feeds), tolerance=1e-4)
    with pytest.raises(padtool.PadtoolError, match=re.escape(least)):
        padtool.run(model, feeds, memory=report.to_dict()["peak_bytes"] - 1, runtime=True)


def test_a_budget_that_would_take_millions_of_tiles_is_refused():
    feeds = {"image": np.zeros((1, 3, 2048, 2048), "float32")}
    with pytest.raises(padtool.PadtoolError, match=r"smallest tile.*--memory \S+[KM]iB"):
        padtool.run(ROOT / "models/unet.onnx", feeds, memory=512)


def test_a_deep_model_repeats_little_work_and_reuses_its_scratch_space():
    layers = "".join(f"t{n + 1} = Conv <pads = [1, 1, 1, 1]> (t{n}, k32) " for n in range(24))
    stored = {"k32": np.full((32, 32, 3, 3), 1 / 288, "float32")}
    model = parsed(f"t0 = Relu(x) {layers} y = Add(t24, x)", [1, 32, 128, 192], stored=stored)
    x = np.ones((1, 32, 128, 192), "float32")
    report = in_stages(model, {"x": x}, "8M")[1].to_dict()
    assert len(report["stages"]) > 1 and 0 < report["extra_work"] < 0.3
    assert x.nbytes < report["scratch_bytes"] <= 3 * x.nbytes


def test_a_model_that_fits_runs_whole():
    feeds = {"image": np.ones((1, 3, 64, 64), "float32")}
    report = in_stages(ROOT / "models/unet.onnx", feeds, "16M")[1].to_dict()
    assert [stage["kind"] for stage in report["stages"]] == ["whole"]
    assert report["extra_work"] == report["scratch_bytes"] == 0


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        ("a = Conv(x, k)  y = InstanceNormalization(a, v4, v4)", "y"),
        ("a = Conv(x, k)  y = Conv <dilations = [50, 50], pads = [50, 50, 50, 50]> (a, k)", "y a"),
    ],
)
def test_field_leads_to_a_run_that_works(cli, body, outputs):
    model = parsed(body, [1, 4, "height", "width"], outputs=outputs)
    onnx.save(model, "m.onnx")
    np.save("x.npy", x := np.random.default_rng(0).random((1, 4, 120, 130), "float32"))
    (line,) = re.findall(r"^  padtool (run .*--memory.*)", cli("field m.onnx").stdout, re.M)
    cli(line)
    written = [np.load("y.npy")] if Path("y.npy").exists() else list(np.load("y.npz").values())
    assert_same(written, run_onnx(model, {"x": x}), tolerance=1e-4)


def test_field_suggests_no_stages_for_a_small_halo(cli):
    shutil.copy(ROOT / "models/unet.onnx", ".")
    assert "padtool run" not in cli("field unet.onnx").stdout
