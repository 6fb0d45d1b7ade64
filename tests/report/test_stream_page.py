"""The page of `stream` agrees with its JSON, and with what the original gives in onnxruntime."""

import json
import re

import onnx
import pytest
from support.judges import noise, run_onnx
from support.onnx_text import parsed

CENTRED = "Conv <pads = [1, 1]>"
STORED = {"end": [1 << 40], "long": [0, 0, 9, 0, 0, 0]}
MODELS = {
    "crop": (f"a = Slice(x, i3, end, i2)  b = {CENTRED} (a, k1)  y = {CENTRED} (b, k1)", ""),
    "stride": ("y = Conv <pads = [1, 1], strides = [4]> (x, k1)", ""),
    "longer output": ("y = ConvTranspose <strides = [2]> (x, k1)", ""),
    "flush without valid": ("y = Pad(x, long)", ""),
    "promise": ('y = Conv <auto_pad = "SAME_UPPER", strides = [4]> (x, k1)', " --multiple 4"),
}


def width(figure, style):
    return figure.locator(f"path.{style}").first.evaluate("path => path.getBBox().width")


@pytest.mark.parametrize("name", MODELS)
def test_the_time_line_keeps_the_cells_that_the_original_gives(cli, show, name):
    body, flags = MODELS[name]
    onnx.save(model := parsed(body, [1, 4, "n"], stored=STORED), "m.onnx")
    line = f"stream m.onnx -o out.onnx --chunk 4{flags}"
    report = json.loads(cli(f"{line} --json --html page.html").stdout)
    (output,), page = report["outputs"], show(width=390)
    assert page.inner_text(".command") == f"padtool {line}"

    figure = page.locator("figure").first
    labels = " ".join(figure.locator("text").all_text_contents())
    kept, total = map(int, re.search(r"keep (\d+) for a signal of (\d+)", labels).groups())
    assert total % report["multiple"] == 0
    assert kept == run_onnx(model, {"x": noise((1, 4, total))})[0].shape[2]
    # Both bands are drawn in runs.
    share = (kept / output["chunk"]) / (total / report["chunk"])
    assert width(figure, "under") / width(figure, "data") == pytest.approx(share, rel=0.01)

    row = page.locator("section", has_text="The outputs").locator("tbody td").all_inner_texts()
    assert row == [str(output[key]) for key in ("name", "axis", "chunk", "delay", "tail")]
    assert "flush: go on running" in page.inner_text("main")
    assert not page.locator("html").evaluate("root => root.scrollWidth > root.clientWidth")
