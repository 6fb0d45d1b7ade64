"""`--help` and `inspect` lead from a problem to a command, and each that is suggested works."""

import re
import shutil

import numpy as np
import onnx
import pytest
from support.judges import noise
from support.paths import ROOT

from padtool._cli import main


def suggested(cli, path):
    """Maps each command's name to its line. Those with a placeholder for a model are left out."""
    lines = re.findall(r"^(?:  |Next: )padtool (.*)", cli(f"inspect {path}").stdout, re.M)
    return {line.split()[0]: line for line in lines if not line.endswith("COPY")}


@pytest.mark.parametrize(
    ("name", "shape", "commands"),
    [
        ("stem_same.onnx", None, "reshape rewrite"),
        ("stem_dynamic.onnx", (1, 3, 33, 32), "field mask run rewrite"),
        ("unet.onnx", (1, 3, 16, 24), "field fit mask run"),
        ("vocoder.onnx", (1, 8, 9), "field mask run stream"),
        ("tagger.onnx", (1, 8, 9), "mask run"),
        ("denoiser.tflite", (1, 1, 20, 4), "field mask run stream rewrite"),
    ],
)
def test_each_suggested_command_works(cli, name, shape, commands):
    shutil.copy(ROOT / "models" / name, name)
    if shape:
        np.save("INPUT.npy", noise(shape))
    lines = suggested(cli, name)
    assert list(lines) == commands.split()
    for line in lines.values():
        cli(line)


def save(graph):
    onnx.save(
        onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}'), "m.onnx"
    )


def test_a_stream_gets_the_promise_and_the_shape_that_it_needs(cli):
    save("""g (float[n, 1, t] x) => (float[n, 1, u] y) <float[1, 1, 3] w = {1, 2, 3}> {
        y = Conv <auto_pad = "SAME_UPPER", strides = [2]> (x, w) }""")
    line = suggested(cli, "m.onnx")["stream"]
    assert line.endswith("--chunk 8 --multiple 2 --shape 1x1xN")
    cli(line)


def test_one_of_several_inputs_is_named(cli):
    save("""g (float[1, 1, 4] x, float[1, 1, 3] w) => (float[1, 1, 2] y) { y = Conv (x, w) }""")
    line = suggested(cli, "m.onnx")["reshape"]
    assert line.endswith("--shape x=1x1x8")
    cli(line)


def test_a_model_that_is_tied_to_its_size_gets_no_reshape(cli):
    save("""g (float[1, 1, 4] x) => (float[1, 1, 1] y)
        <float[1, 1, 3] w = {1, 2, 3}, float[2, 1] dense = {1, 2}> {
        a = Conv (x, w)
        y = MatMul (a, dense) }""")
    assert suggested(cli, "m.onnx") == {}


@pytest.mark.parametrize("command", ["mask", "stream"])
def test_a_changed_model_is_not_offered_the_changes_that_refuse_it(cli, command):
    shutil.copy(ROOT / "models/vocoder.onnx", "m.onnx")
    output = suggested(cli, "m.onnx")[command]
    cli(output)
    assert not {"fit", "reshape", "mask", "stream"} & set(suggested(cli, output.split()[3]))


def test_help_groups_every_command_by_the_problems_of_the_readme(cli):
    sections = dict(re.findall(r"^(\w.*):\n((?:  .*\n)+)", cli("--help").stdout, re.M))
    groups = {title: re.findall(r"^  (\w+)", rows, re.M) for title, rows in sections.items()}
    assert sorted(name for names in groups.values() for name in names) == sorted(main.commands)
    readme = (ROOT / "README.md").read_text()
    problems = re.findall(r"^\| \[(.*)\]\(.*\) \| `padtool (\w+)", readme, re.M)
    assert [problem for problem, _ in problems] == list(groups)[2:]
    assert all(command in groups[problem] for problem, command in problems)
