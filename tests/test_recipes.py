"""Follows docs/guide/recipes.md, and lets onnxruntime and LiteRT judge what each recipe leaves."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from support import manual
from support.judges import assert_same, interpreter, noise, run_onnx, run_tflite, session
from support.manual import shell
from support.paths import ROOT
from support.stored import implicit_operators, tflite_operators

_, *_PARTS = re.split(r"^##+ (.*)\n", (ROOT / "docs/guide/recipes.md").read_text(), flags=re.M)
RECIPES = dict(zip(_PARTS[::2], _PARTS[1::2], strict=True))

heavy = pytest.mark.skipif("HEAVY_RECIPES" not in os.environ, reason="runs under `make recipes`")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    manual.enter_project(tmp_path / "project", monkeypatch)
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setenv("KERAS_HOME", str(tmp_path / "keras"))


def follow(title, names=None):
    return manual.follow(RECIPES[title], names)


def assert_same_in_onnxruntime(before, after, shape):
    feeds = {session(before).get_inputs()[0].name: noise(shape)}
    expected = run_onnx(before, feeds)
    assert np.ptp(expected[0]) > 0
    assert_same(run_onnx(after, feeds), expected, tolerance=1e-6)


def test_every_recipe_has_a_test():
    assert re.findall(r'follow\("(.*)"', Path(__file__).read_text()) == list(RECIPES)


@heavy
def test_torch():
    follow("After torch.onnx.export")
    pads = [
        [node.op_type for node in onnx.load(name).graph.node].count("Pad")
        for name in ("net.onnx", "folded.onnx")
    ]
    assert pads == [2, 1]
    assert_same_in_onnxruntime("net.onnx", "folded.onnx", (1, 3, 64, 64))


@heavy
def test_tf2onnx():
    follow("After tf2onnx")
    assert implicit_operators(Path("net.onnx").read_bytes()) == ["Conv", "MaxPool"]
    assert not implicit_operators(Path("explicit.onnx").read_bytes())
    assert_same_in_onnxruntime("net.onnx", "explicit.onnx", (1, 96, 97, 3))


def test_onnxruntime():
    """On a model that needs the cure, in place of the page's."""
    atrous = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        atrous (float[1, 1, 6, 6] x) => (float[1, 1, 6, 6] y)
        <float[1, 1, 2, 2] w = {1, 2, 3, 4}>
        { y = Conv <auto_pad = "SAME_UPPER", dilations = [3, 3]> (x, w) }
    """)
    onnx.save(atrous, "models/stem_same.onnx")
    feeds = {"x": np.arange(36, dtype="float32").reshape(1, 1, 6, 6)}
    with pytest.raises(Exception, match="Dilation not supported"):
        run_onnx("models/stem_same.onnx", feeds)
    names = {}
    follow("Before an onnxruntime session", names)
    assert_same(names["session"].run(None, feeds), ReferenceEvaluator(atrous).run(None, feeds))


@heavy
def test_tflite_micro():
    from tflite_micro.python.tflite_micro.runtime import Interpreter

    printed = follow("Folding a PAD for TFLite Micro")
    arena_before, arena_after = map(int, re.findall(r"total (\d+) bytes", printed))
    assert arena_after < arena_before
    before, after = (Path(name).read_bytes() for name in ("net.tflite", "folded.tflite"))
    assert [name for name, _ in tflite_operators(after)] == ["CONV_2D", "MAX_POOL_2D"]

    x = noise((1, 96, 96, 1), "int8")
    feeds = {interpreter(before).get_input_details()[0]["name"]: x}
    assert_same(run_tflite(after, feeds), run_tflite(before, feeds))

    def run_micro(content, arena):
        # The total leaves out what the allocator needs while it plans.
        runtime = Interpreter.from_bytes(content, arena_size=arena + 1024)
        runtime.set_input(x, 0)
        runtime.invoke()
        return [runtime.get_output(0)]

    expected = run_micro(before, arena_before)
    assert np.ptp(expected[0].astype(int)) > 0
    assert_same(run_micro(after, arena_after), expected)
    with pytest.raises(RuntimeError, match="allocate"):
        run_micro(before, arena_after)


@heavy
def test_pre_commit(tmp_path, monkeypatch):
    """The hooks, and the padtool that they install, are those of the last commit."""
    monkeypatch.setenv("PRE_COMMIT_HOME", str(tmp_path / "pre-commit"))
    monkeypatch.delenv("PYTHONPATH")
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path / "padtool"], check=True)
    subprocess.run(["git", "init", "--quiet"], check=True)
    follow("A CI gate")

    with Path(".pre-commit-config.yaml").open("a") as config:
        config.write("      - id: padtool-inspect\n")
    shown = shell("git add . && pre-commit run padtool-inspect")
    assert shown.returncode == 0, shown.stdout
    for suffix, title in ("onnx", "(ONNX)"), ("tflite", "(TFLite)"):
        assert shown.stdout.count(title) == len(list(Path("models").glob(f"*.{suffix}")))
    Path("broken.TFLITE").write_text("no model")
    refused = shell("git add . && pre-commit run padtool-inspect")
    assert refused.returncode == 1
    assert "padtool: broken.TFLITE" in refused.stdout
