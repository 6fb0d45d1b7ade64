"""The changes to a whole model that `inspect` suggests, followed as they are printed."""

from pathlib import Path

import onnx
import pytest
from support.judges import assert_same, noise, run_onnx
from support.onnx_text import parsed

import padtool

TAIL = "a = Conv<pads=[1,1]>(n, k1)  b = Conv<pads=[1,1]>(a, k1)  y = Conv<pads=[1,1]>(b, k1)"


@pytest.mark.parametrize(
    "head",
    [
        "n = InstanceNormalization(x, v4, v4)",
        "c = Conv<strides=[2]>(x, k1)  n = Softmax<axis=2>(c)",
    ],
)
def test_a_model_whose_back_part_streams(head, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = parsed(f"{head}  {TAIL}", [1, 4, "t"])
    onnx.save(model, "m.onnx")
    (line,) = (each for each in cli("inspect m.onnx").stdout.splitlines() if "--front" in each)
    cli(line.partition("padtool ")[2])
    x = noise((1, 4, 37))
    (handed,) = run_onnx(Path("m.front.onnx").read_bytes(), {"x": x})
    found = padtool.run("m.streamed.onnx", {"n": handed})
    assert_same(list(found.values()), run_onnx(model, {"x": x}), 1e-4)


def test_no_cut_is_suggested_where_nothing_would_stream(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parsed("c = Conv(x, k1)  y = Softmax<axis=2>(c)", [1, 4, "t"]), "m.onnx")
    assert "padtool stream" not in cli("inspect m.onnx").stdout
