"""The page of `fit` against its JSON, and against what the new model does in its runtime."""

import json
import re

import onnx
import pytest
from support.judges import noise, run_onnx
from support.onnx_text import parsed

HALVED = "d = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)  u = Resize(d, , twice)"
BODIES = {
    "valid": f"{HALVED}  a = Add(u, x)  y = Conv(a, k)",
    "same": f"{HALVED}  y = Add(u, x)",
    "overshoots": "d = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (x, k)  y = Resize(d, , twice)",
}


@pytest.mark.parametrize(
    ("name", "padded", "cropped"),
    [("valid", 14, []), ("same", 14, ["y"]), ("overshoots", 13, ["y"])],
)
def test_a_page_draws_the_pad_and_the_crop_that_happen(name, padded, cropped, cli, show):
    model = parsed(BODIES[name], [1, 4, "h", "w"])
    onnx.save(model, "m.onnx")
    report = json.loads(cli("fit m.onnx --shape 1x4x13x8 -o o.onnx --json --html page.html").stdout)
    (axis,) = report["axes"]
    assert (axis["length"], axis["padded"], axis["cropped"]) == (13, padded, cropped)
    (whole,) = run_onnx(model, {"x": noise((1, 4, padded, 8))})
    (kept,) = run_onnx("o.onnx", {"x": noise((1, 4, 13, 8))})
    assert (kept.shape != whole.shape) == bool(cropped)
    page = show()
    text, labels = page.inner_text("body"), page.locator("svg text").all_text_contents()
    assert ("cropped" in text, "cropped" in labels) == (bool(cropped), bool(cropped))
    assert ("+1" in labels) == (padded > 13)
    drawn = re.findall(r"gives (\d+) cells, and the first (\d+) are kept", text)
    assert drawn == [(str(whole.shape[2]), str(kept.shape[2])) for _ in cropped]


def test_an_example_draws_no_crop_that_only_short_inputs_get(cli, show):
    onnx.save(parsed(BODIES["valid"], [1, 4, "h", 8]), "m.onnx")
    report = json.loads(cli("fit m.onnx -o o.onnx --json --html page.html").stdout)
    assert report["axes"][0]["cropped"] == ["y"]
    assert run_onnx("o.onnx", {"x": noise((1, 4, 1, 8))})[0].shape[2] == 1
    page = show()
    assert "cropped" not in page.locator("svg text").all_text_contents()
    assert "no output is long enough to be cropped" in page.inner_text("body")


def test_a_page_names_the_fill_of_a_quantised_input(cli, show):
    line = "fit stem_same_int8.tflite --shape 1x70x90x3 -o o.tflite --json --html page.html"
    assert [axis["fill"] for axis in json.loads(cli(line).stdout)["axes"]] == [-20, -20]
    text = show().inner_text("body")
    assert text.count("hold the zero point, -20") == 2
    assert "zeros" not in text


def test_a_page_has_each_note(cli, show):
    body = f"{BODIES['same']}  z = GlobalAveragePool(y)"
    onnx.save(parsed(body, [1, 4, "h", "w"], outputs="y z"), "m.onnx")
    notes = json.loads(cli("fit m.onnx -o o.onnx --json --html page.html").stdout)["notes"]
    text = " ".join(show().inner_text("body").split())
    assert [note["code"] for note in notes if note["message"] in text] == [
        "padding_reaches_all",
        "not_cropped",
    ]
