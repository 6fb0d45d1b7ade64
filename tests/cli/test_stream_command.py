"""`stream` on the command line, and what `inspect` and `verify` make of its result."""

import json
import re
import shutil
from pathlib import Path

import onnx
import pytest
from support.onnx_text import parsed
from support.paths import ROOT
from support.streaming import metadata


@pytest.fixture(autouse=True)
def models(cli):
    for name in ("vocoder.onnx", "denoiser.tflite"):
        shutil.copy(ROOT / "models" / name, ".")


@pytest.mark.parametrize("name", ["vocoder.onnx", "denoiser.tflite"])
def test_the_next_step_streams_the_file_in_its_runtime(cli, name):
    text = cli(f"stream {name} --chunk 4 -o out{Path(name).suffix} --html page.html").stdout
    (verify,) = re.findall(r"^  padtool (.*)", text, re.M)
    assert verify in Path("page.html").read_text()
    verdict = json.loads(cli(f"{verify} --json --html verdict.html").stdout)
    assert (verdict["equal"], verdict["unchecked"], len(verdict["checked"])) == (True, [], 3)
    assert "chunks of 4" in cli(f"inspect out{Path(name).suffix}").stdout


def test_the_file_carries_the_report(cli):
    report = json.loads(cli("stream vocoder.onnx --chunk 4 -o out.onnx --json").stdout)
    carried = metadata(Path("out.onnx").read_bytes())
    assert carried | {"path": "vocoder.onnx", "output": "out.onnx", "notes": []} == report
    assert json.loads(cli("inspect out.onnx --json").stdout)["stream"]["states"] == report["states"]


@pytest.mark.parametrize("flag", ["", "--runtime"])
def test_verify_finds_a_stream_that_is_wrong_only_at_its_end(cli, flag):
    cli("stream vocoder.onnx --chunk 4 -o out.onnx")
    model = onnx.load("out.onnx")
    last_mask = [node for node in model.graph.node if node.op_type == "And"][-1]
    last_mask.input[1] = last_mask.input[0]
    onnx.save(model, "out.onnx")
    for pair in ("vocoder.onnx out.onnx", "out.onnx vocoder.onnx"):
        assert "differs by up to" in " ".join(cli(f"verify {pair} {flag}", 1).stdout.split())


def test_damaged_metadata_is_an_error(cli):
    cli("stream vocoder.onnx --chunk 4 -o out.onnx")
    model = onnx.load("out.onnx")
    model.metadata_props[0].value = model.metadata_props[0].value.replace('"grid": 1', '"grid": 0')
    onnx.save(model, "out.onnx")
    assert "padtool.stream is damaged" in cli("verify vocoder.onnx out.onnx", 2).stderr


def test_the_advice_on_other_dynamic_lengths_works(cli):
    onnx.save(parsed("y = Conv <pads = [1, 1, 1, 1]> (x, k)", ["b", 4, "t", "f"]), "open.onnx")
    line = "stream open.onnx --chunk 2 -o out.onnx"
    axis = re.search(r"--axis \S+", cli(line, 2).stderr)[0]
    shape = re.search(r"--shape \S+", cli(f"{line} {axis}", 2).stderr)[0]
    assert shape == "--shape x=1x4xTx1"
    cli(f"{line} {axis} {shape}")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--chunk 0 -o out.onnx", "from 1 to"),
        ("--chunk 4 -o vocoder.onnx", "name another file"),
        ("--chunk 4 -o out.onnx --axis time", "whole number"),
        ("--chunk 4 -o out.onnx --axis mel=2", "the inputs are: frames"),
        ("--chunk 4 -o out.onnx --axis 7", "axis 7"),
        ("--chunk 4 -o out.onnx --axis 1", "cannot stream Conv 'pre'"),
    ],
)
def test_bad_usage(cli, flags, message):
    assert message in cli(f"stream vocoder.onnx {flags}", 2).stderr
    assert not Path("out.onnx").exists()
