"""`field` and `fit` on the command line, and what the other commands say of sizes."""

import json
import re
import shutil
from pathlib import Path

import pytest
from support.judges import noise, run_onnx
from support.nets import Geometry, Net
from support.paths import ROOT

import padtool


@pytest.fixture(autouse=True)
def models(cli):
    shutil.copy(ROOT / "models/unet.onnx", ".")
    for format in ("onnx", "tflite"):
        net = Net(format, [None, None])
        flow = net.conv(net.x, [Geometry(4, dilation=80)] * 2)
        for _ in range(3):
            flow = net.space_to_depth(flow)
        net.outputs.append(net.conv(flow, [Geometry(2)] * 2))
        Path(f"picky.{format}").write_bytes(net.content())


@pytest.mark.parametrize(
    "name", ["unet.onnx", "picky.tflite", "stem_same.onnx", "stem_same_int8.tflite"]
)
def test_the_next_steps_of_field_work(cli, name):
    text = cli(f"field {name} --html page.html").stdout
    assert text.index("Tiles need") < text.index("at each layer") < text.index("padtool fit")
    (fit,), (tiles,) = (
        re.findall(rf"^  (padtool{start}.*)", text, re.M) for start in (" fit", r"\.")
    )
    assert "fitted and proved" in cli(fit.removeprefix("padtool")).stdout
    assert len(eval(tiles, {"padtool": padtool})) > 1
    assert fit in Path("page.html").read_text()


def test_json_is_that_of_the_api(cli):
    assert json.loads(cli("field unet.onnx --json").stdout) == padtool.field("unet.onnx").to_dict()
    report = json.loads(cli("fit unet.onnx -o out.onnx --json").stdout)
    assert report["axes"][0]["sizes"] == {"min": 8, "period": 8, "residues": [0]}


@pytest.mark.parametrize(
    "command", ["inspect", "field", "rewrite -o out.onnx", "check --target opencv"]
)
def test_a_shape_that_cannot_work_gets_the_nearest_that_do(cli, command):
    message = cli(f"{command} unet.onnx --shape 1x3x250x256", 2).stderr
    assert "padtool fit" in message
    nearest = re.findall(r"--shape ([\dx]+)", message)[1:]
    assert nearest == ["1x3x248x256", "1x3x256x256"]
    assert run_onnx("unet.onnx", {"image": noise((1, 3, 248, 256))})
    cli(f"{command} unet.onnx --shape {nearest[0]}")


def test_inspect_notes_when_only_some_sizes_work(cli):
    text = " ".join(cli("inspect unet.onnx").stdout.split())
    assert "Heights of image that work: multiples of 8" in text
    assert "sizes work" not in cli("inspect stem_dynamic.onnx").stdout
    cli("fit unet.onnx --in-place")
    assert padtool.inspect("unet.onnx").sizes == []


@pytest.mark.parametrize("name", ["picky.onnx", "picky.tflite"])
def test_verify_picks_a_size_that_works(name):
    verdict = padtool.verify(name, name)
    assert (verdict.equal, verdict.unchecked, len(verdict.outputs)) == (True, [], 1)
    assert "256x256" in " ".join(verdict.checked)


def test_fit_leaves_a_file_alone_that_needs_nothing(cli):
    before = Path("stem_dynamic.onnx").stat()
    assert "untouched" in cli("fit stem_dynamic.onnx --in-place").stdout
    after = Path("stem_dynamic.onnx").stat()
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    cli("fit stem_dynamic.onnx", 2)
