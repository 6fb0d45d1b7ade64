"""`padtool tile`, and the advice that leads to it and away from it."""

import json
import re
import shutil
from pathlib import Path

import pytest
from support.micro_nets import MicroNet
from support.paths import ROOT
from support.tiled import assert_same_in_litert, mobile_net

import padtool

STEM = "stem_same_int8.tflite"


def advised(text, word):
    """Gives the one command with this word that a report suggests."""
    (line,) = [line for line in re.findall(r"padtool ([a-z]+ .*)", text) if word in line]
    return line


def arena(path):
    return padtool.inspect(path).arena.bytes


def test_json_and_page(cli):
    report = json.loads(cli(f"tile {STEM} -o out.tflite --json --html page.html").stdout)
    keys = "schema path output arena multiply_adds stages new_operators notes"
    assert list(report) == keys.split()
    assert report["arena"] == {"before": arena(STEM), "after": arena("out.tflite")}
    page = Path("page.html").read_text()
    for text in "Before: ", "After: ", "Stage 1: operators", 'class="overlap"', "AddSlice()":
        assert text in page
    assert cli(f"verify {STEM} out.tflite").stdout.endswith("Equal.\n")


def test_the_text_says_what_firmware_needs(cli):
    text = " ".join(cli(f"tile {STEM} --in-place").stdout.split())
    for words in "register CONCATENATION and SLICE", "scratch buffers", "32-bit", f"Wrote {STEM}":
        assert words in text
    assert arena(STEM) < arena(ROOT / "models" / STEM)


def test_the_smallest_arena_that_it_names_can_be_had(cli):
    text = cli(f"tile {STEM} -o out.tflite --arena 1K", exit_code=1).stdout
    report = json.loads(cli(f"tile {STEM} -o out.tflite --arena 1K --json", exit_code=1).stdout)
    assert report["output"] is None
    assert not Path("out.tflite").exists()
    cli(advised(text, "--arena"))
    assert arena("out.tflite") <= report["arena"]["after"] < arena(STEM)


@pytest.mark.parametrize("word", ["tile ", "--grow-kernels"])
def test_inspect_leads_to_a_smaller_arena(cli, word):
    Path("net.tflite").write_bytes(mobile_net())
    text = cli("inspect net.tflite").stdout
    # The PAD has 32x32x48 cells in front of it, and 34x34x48 behind.
    assert "The peak is 104,640 bytes of tensors, at operator 2, PAD" in " ".join(text.split())
    cli(line := advised(text, word))
    output = Path(line.split()[-1])
    assert arena(output) < 0.9 * arena("net.tflite")
    assert word == "tile " or f"to {arena(output):,} bytes" in text
    assert_same_in_litert(mobile_net(), output.read_bytes())


def test_a_model_that_gains_nothing_is_copied_and_not_advised(cli):
    net = MicroNet(0)
    net.graph.output(net.conv(net.input(16, 16, 4), 4, (3, 3)))
    Path("net.tflite").write_bytes(net.model.pack())
    assert "padtool tile" not in cli("inspect net.tflite").stdout
    assert "Tiles gain nothing" in cli("tile net.tflite -o out.tflite --html page.html").stdout
    assert Path("out.tflite").read_bytes() == net.model.pack()


def test_other_models_are_told_their_command(cli):
    assert "--memory" in advised(cli("tile stem_same.onnx -o out", exit_code=2).stderr, "run")
    shutil.copy(ROOT / "models" / "denoiser.tflite", ".")
    line = advised(cli("tile denoiser.tflite -o out", exit_code=2).stderr, "reshape")
    cli(line)
    cli("tile fixed.tflite -o out.tflite")


@pytest.mark.parametrize(
    "flags", ["", "-o out --arena 0", "-o out --arena much", f"-o {STEM}", f"-o out --html {STEM}"]
)
def test_bad_usage_harms_nothing(cli, flags):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert len(cli(f"tile {STEM} {flags}", exit_code=2).stderr.splitlines()) == 1
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
