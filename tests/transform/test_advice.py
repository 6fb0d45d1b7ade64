"""The changes to a whole model that `inspect` suggests, followed as they are printed."""

from pathlib import Path

import numpy as np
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


def test_a_voice_that_reads_tokens(cli, tmp_path, monkeypatch):
    """The frames are as many as the text says, so no window slides along an axis of an input."""
    monkeypatch.chdir(tmp_path)
    body = f"""e = Gather(table, tokens)  text = Transpose<perm=[0,2,1]>(e)  size = Abs(text)
        total = ReduceSum<keepdims=0>(size)  count = Cast<to=7>(total)
        frames = Range(zero, count, one)  times = Cast<to=1>(frames)
        mean = GlobalAveragePool(text)  z = Mul(mean, times)  n = Sin(z)  {TAIL}"""
    stored = {"table": noise((5, 4)), "zero": np.int64(0), "one": np.int64(1)}
    model = parsed(body, [1], stored=stored)
    model.graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info("tokens", 7, ["batch", "n"]))
    onnx.save(model, "m.onnx")
    (line,) = (each for each in cli("inspect m.onnx").stdout.splitlines() if "--front" in each)
    cli(line.partition("padtool ")[2])
    feeds, front = {"tokens": np.array([[1, 4, 2]])}, onnx.load("m.front.onnx")
    names = (port.name for port in front.graph.output)
    found = padtool.run("m.streamed.onnx", dict(zip(names, run_onnx(front, feeds), strict=True)))
    assert_same(list(found.values()), run_onnx(model, feeds), 1e-4)


def test_no_cut_is_suggested_where_nothing_would_stream(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parsed("c = Conv(x, k1)  y = Softmax<axis=2>(c)", [1, 4, "t"]), "m.onnx")
    assert "padtool stream" not in cli("inspect m.onnx").stdout


def test_tokens_are_the_axis_of_a_voice_and_its_style_is_not():
    """A window slides behind the lookup. The style meets a length that only a run gives."""
    body = f"""e = Gather(table, tokens)  text = Transpose<perm=[0,2,1]>(e)
        total = ReduceSum<keepdims=0>(lengths)  rows = Range(zero, total, one)
        times = Cast<to=1>(rows)  column = Unsqueeze(times, i1)  styles = Mul(column, x)
        gains = MatMul(styles, matrix)  gain = ReduceMean<keepdims=0>(gains)
        n = Mul(text, gain)  {TAIL}"""
    stored = {"table": noise((5, 4)), "zero": np.int64(0), "one": np.int64(1)}
    model = parsed(body, [1, 4], stored=stored)
    for name, size in ("tokens", ["batch", "n"]), ("lengths", ["batch"]):
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, 7, size))
    (axis,) = padtool.field(model).axes
    assert (axis.input, axis.axis, axis.halo) == ("tokens", 1, None)
