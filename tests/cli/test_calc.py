"""What `calc` prints."""

import json
import re
import subprocess
import sys

import pytest


def test_calc_draws_the_axis(cli):
    assert (
        "  cells  [0][o][#][x][#][x][#][x][0][o]\n"
        "  first   ^-----^-----^\n"
        "  last                ^-----^-----^\n"
    ) in cli("calc --size 6 --kernel 3 --stride 2 --dilation 2 --padding 2").stdout


def test_calc_shortens_a_long_axis(cli):
    cells = re.search("cells (.*)", cli("calc --size 224 --kernel 3 --stride 2").stdout)[1]
    assert cells.count("#") + int(re.search(r"\.\.(\d+)\.\.", cells)[1]) == 224
    assert cells.strip().startswith("[#]") and cells.endswith("[#][0]")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (
            "--size 9x9 --kernel 5 --padding 1,2,3,4",
            ["pads=[1, 3, 2, 4]", "F.pad(x, (3, 4, 1, 2))", "ZeroPadding2D(((1, 2), (3, 4)))"],
        ),
        ("--size 8 --kernel 3 --stride 2", ["ZeroPadding1D((0, 1))", 'auto_pad="SAME_UPPER"']),
        ("--size 8x8x8 --kernel 1x3x5", ["padding=(0, 1, 2)", "3D(((0, 0), (1, 1), (2, 2)))"]),
        ("--size ? --kernel 3 --stride 2", ["no constant pads", "pads (0,1)", "pads (1,1)"]),
    ],
)
def test_calc_spells_the_padding_for_each_framework(cli, flags, expected):
    text = cli(f"calc {flags}").stdout
    assert [part for part in expected if part not in text] == []


@pytest.mark.parametrize("width", [40, 80])
@pytest.mark.parametrize(
    "flags",
    [
        "--size 4000x? --kernel 31 --dilation 12 --stride 5",
        "--size 9999999999999999999 --kernel 999999999999 --stride 77777777",
        "--size 1x1x1x1 --kernel 1 --padding 900",
    ],
)
def test_calc_fits_the_terminal(cli, flags, width):
    drawing = cli(f"calc {flags}", COLUMNS=str(width)).stdout.split("\n\n", 1)[1]
    assert drawing.isascii()
    assert max(map(len, drawing.splitlines())) <= width


def test_calc_imports_nothing_heavy():
    code = (
        "import sys; from padtool._cli import main; "
        "main('calc --size 8 --kernel 3'.split(), standalone_mode=False); "
        "print({'numpy', 'onnx', 'jinja2'} & set(sys.modules))"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "ZeroPadding1D" in printed and printed.endswith("set()\n")


@pytest.mark.parametrize(
    ("flags", "pads", "output_size"),
    [
        ("--size 224 --kernel 3 --stride 2", [[0, 1]], [112]),
        ("--size 224x225 --kernel 3 --stride 2 --padding SAME_LOWER", [[1, 0], [1, 1]], [112, 113]),
        ("--size 4 --kernel 3,3 --dilation 2 --padding same", [[2, 2], [2, 2]], [4, 4]),
        ("--size 4x4 --kernel 3 --dilation 2 --padding 1", [[1, 1], [1, 1]], [2, 2]),
        ("--size 8x8 --kernel 3 --padding '(0,1)(2,3)'", [[0, 1], [2, 3]], [7, 11]),
        ("--size 8 --kernel 3 --padding valid", [[0, 0]], [6]),
        ("--size ?x? --kernel 4x3 --stride 2", [[1, 2], [None, None]], [None, None]),
    ],
)
def test_calc(cli, flags, pads, output_size):
    answer = json.loads(cli(f"calc {flags} --json").stdout)
    assert (answer["pads"], answer["output_size"]) == (pads, output_size)


@pytest.mark.parametrize(
    ("flags", "codes"),
    [
        ("--size 5 --kernel 3 --dilation 2", ["dilated_same"]),
        ("--size 8 --kernel 1 --stride 4", ["runtimes_disagree"]),
        ("--size 8 --kernel 1 --stride 2", []),
        ("--size 5 --kernel 3 --dilation 2 --padding 2", []),
    ],
)
def test_calc_says_where_auto_pad_gives_other_pads_in_onnxruntime(cli, flags, codes):
    notes = json.loads(cli(f"calc {flags} --json").stdout)["notes"]
    assert [note["code"] for note in notes] == codes
