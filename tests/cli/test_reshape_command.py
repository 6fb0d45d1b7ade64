"""`padtool reshape` as a command, and the advice that leads to it."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.judges import assert_same, noise, run_onnx
from support.onnx_text import parsed

import padtool

DOWN = "d = Conv<pads=[1,1,1,1], strides=[2,2]>(x, k) "
SKIP = DOWN + "u = Resize(d, , , size) y = Add(u, x)"


def net(height, width, text=SKIP):
    size = (1, 4, height, width)
    return onnx.shape_inference.infer_shapes(parsed(text, size, stored={"size": np.array(size)}))


@pytest.fixture(autouse=True)
def fixed(cli):
    onnx.save(net(16, 24), "net.onnx")


def assert_is_net(path, height, width, text=SKIP):
    x = {"x": noise((1, 4, height, width))}
    assert_same(run_onnx(path, x), run_onnx(net(height, width, text), x), 1e-5)


def test_the_report_lists_each_size_that_changed(cli):
    text = cli("reshape net.onnx --shape 1x4x10x30 -o out.onnx").stdout
    assert re.search(r"u +Resize +sizes +1,4,16,24 +1,4,10,30", text)
    assert_is_net("out.onnx", 10, 30)
    report = json.loads(cli("reshape net.onnx --shape x=1,4,H,30 --in-place --json").stdout)
    ports = {"before": [1, 4, 16, 24], "after": [1, 4, "H", 30]}
    change = {"name": "u", "op": "Resize", "what": "sizes", "before": [1, 4, 16, 24]}
    assert report == {
        "schema": 1,
        "path": "net.onnx",
        "output": "net.onnx",
        "inputs": [{"name": "x", **ports}],
        "outputs": [{"name": "y", **ports}],
        "changed": [{**change, "after": [1, 4, None, 30], "reading": "like"}],
        "sizes": [],
        "notes": [],
    }
    assert onnx.load("net.onnx").graph.input[0].type.tensor_type.shape.dim[2].dim_param == "H"
    assert_is_net("net.onnx", 7, 30)


def test_the_result_saves_and_shows_itself():
    result = padtool.reshape("net.onnx", {"x": [1, 4, None, "W"]})
    result.save("out.onnx")
    assert Path("out.onnx").read_bytes() == result.model
    assert "Resize" in result._repr_html_()
    assert_is_net("out.onnx", 5, 9)


def test_the_old_size_changes_nothing():
    assert padtool.reshape("net.onnx", "1x4x16x24").model == Path("net.onnx").read_bytes()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-o out.onnx", "say which size"),
        ("--shape 1x4x8x8", "either -o OUT or --in-place"),
        ("--shape 1x4x8 -o out.onnx", "give all 4 dimensions"),
        ("--shape 1x4x0x8 -o out.onnx", "lengths from 1"),
        ("--shape z=1x4x8x8 -o out.onnx", "names no input"),
        ("--shape 1x5x8x8 -o out.onnx", "'k' take 4 channels"),
        ("--shape 1x4x8x8 --read sideways -o out.onnx", "unknown reading"),
        ("--shape 1x4x8x8 --read v=like -o out.onnx", "names no node"),
        ("--shape 1x4x8x8 --read u=half -o out.onnx", "no reading 'half'"),
    ],
)
def test_bad_input_gets_one_error_and_no_file(cli, flags, message):
    (line,) = cli(f"reshape net.onnx {flags}", exit_code=2).stderr.splitlines()
    assert message in line
    assert not Path("out.onnx").exists()


def test_a_masked_or_streamed_model_is_refused():
    freed = padtool.reshape("net.onnx", "1,4,H,24").model
    for made in padtool.mask(freed), padtool.stream(freed, 4, multiple=2):
        with pytest.raises(padtool.PadtoolError, match="reshape its original"):
            padtool.reshape(made.model, {"x": "1x4x8x24"})


def test_the_page_shows_the_command_and_the_changes(cli):
    cli("reshape net.onnx --shape 1,4,H,30 -o out.onnx --html page.html")
    page = Path("page.html").read_text()
    assert "padtool reshape net.onnx --shape 1,4,H,30 -o out.onnx" in page
    assert "1,4,?,30" in page


def test_fit_does_not_lead_to_a_refusal():
    text = DOWN + "y = Add(d, table)"
    model = parsed(text, (1, 4, 16, 24), stored={"table": noise((8, 12))})
    (note,) = (each for each in padtool.fit(model).notes if each.code == "fixed_size")
    assert "'table'" in note.message
    assert "`" not in note.message


def test_the_advice_on_two_readings_works(cli):
    text = DOWN + "y = Resize(d, , , size)"
    onnx.save(net(16, 24, text), "last.onnx")
    line = "reshape last.onnx -o out.onnx --shape 1x4x9x13"
    error = cli(line, exit_code=2).stderr
    cli(f"reshape last.onnx -o out.onnx {re.search('--shape [0-9x]+', error)[0]}")
    assert_is_net("out.onnx", 10, 14, text)
    like, scale = re.findall(r"--read \S+", error)
    cli(f"{line} {like}")
    assert_is_net("out.onnx", 9, 13, text)
    cli(f"{line} {scale}")
    assert run_onnx("out.onnx", {"x": noise((1, 4, 9, 13))})[0].shape == (1, 4, 10, 14)


@pytest.mark.parametrize(
    ("line", "exit_code", "padded"),
    [
        ("fit net.onnx -o fit.onnx", 0, (16, 24)),
        ("fit net.onnx -o fit.onnx --shape 1x4x10x14", 0, (16, 24)),
        ("inspect net.onnx --shape 1x4x10x14", 2, (10, 14)),
        ("mask net.onnx -o out.onnx --shape 1x4x10x14", 2, (10, 14)),
    ],
)
def test_advice_on_a_fixed_size_leads_to_reshape_and_mask(cli, line, exit_code, padded):
    text = " ".join(cli(line, exit_code).output.split())
    resize, free, mask = re.findall(r"`padtool ([^`]*)`", text.replace("MODEL", "net.onnx"))
    cli(resize)
    assert_is_net("OUT", 10, 14)
    cli(free)
    cli(mask)
    x = noise((1, 4, *padded))
    found = run_onnx("OUT", {"x": x, "x_lengths": np.array([[7, 9]])})[0]
    assert_same([found[..., :7, :9]], run_onnx(net(7, 9), {"x": x[..., :7, :9]}), 1e-5)
