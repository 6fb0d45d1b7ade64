"""`padtool mask` as users meet it, and the other commands on its result."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import tflite_field_cases
from support.masking import assert_fixed, assert_masks, check_case, check_mask, noise
from support.onnx_text import parsed
from support.paths import ROOT
from support.streaming import metadata

import padtool
from padtool._core import limits
from padtool._proof import run_proof
from padtool._transform.mask import steps
from padtool._transform.mask.batch import Batch

TAGGER = (ROOT / "models/tagger.onnx").read_bytes()
PORTS = {
    "inputs": [{"name": "frames", "axes": [2], "lengths": "frames_lengths"}],
    "outputs": [{"name": "scores", "axes": [2], "lengths": "scores_lengths"}],
}


@pytest.fixture
def folder(cli):
    for name in ("tagger.onnx", "unet.onnx", "denoiser.tflite"):
        shutil.copy(ROOT / "models" / name, name)


def tagger_batch(*lengths):
    return {"frames": [len(lengths), 8, 20]}, [{"frames": noise((1, 8, n))} for n in lengths]


def words(result):
    return " ".join(result.output.split())


def test_the_json_is_what_the_file_carries_and_inspect_shows(cli, folder):
    report = json.loads(cli("mask tagger.onnx -o out.onnx --json").output)
    head = {"schema": 1, "path": "tagger.onnx", "output": "out.onnx"} | PORTS
    assert list(report.items())[:5] == list(head.items())
    content = Path("out.onnx").read_bytes()
    shared = PORTS | {"sizes": report["sizes"]}
    assert metadata(content, "padtool.mask") == {"schema": 1, "path": None, "output": None} | shared
    assert json.loads(cli("inspect out.onnx --json").output)["mask"] == shared
    assert "Set frames_lengths, of the shape [batch, 1]" in words(cli("inspect out.onnx"))
    assert "mask" not in json.loads(cli("inspect tagger.onnx --json").output)
    assert_masks(TAGGER, content, [tagger_batch(20, 1, 7)])


@pytest.mark.parametrize(
    "line", ["unet.onnx -o out --shape 1x3x24x32", "denoiser.tflite -o out --shape 1x1x30x4"]
)
def test_the_advice_can_be_followed(cli, folder, line):
    advice = cli(f"mask {line}").output.splitlines()[-1].strip()
    assert advice.startswith("padtool verify") and advice.endswith("--runtime")
    assert cli(advice.removeprefix("padtool ")).output.endswith("Equal.\n")
    assert_fixed(Path("out").read_bytes())


def test_the_error_of_zero_padding_is_that_of_a_hand_calculation():
    # A mean over more cells, of which the new ones are 0.
    model = parsed("y = ReduceMean(x, i2)", ["n", 4, "t"])
    zeros = padtool.mask(model, shapes=[1, 4, 100]).zero_padding
    assert not zeros.exact and zeros.padded == (100,)
    assert zeros.error == pytest.approx(1 - zeros.lengths[0] / 100, rel=1e-4)


def test_the_report_says_whether_zero_padding_is_wrong(cli, folder):
    assert "% of its largest output" in words(cli("mask tagger.onnx -o out.onnx"))
    causal = "a = Conv <pads = [2, 0]> (x, k1, v4)  y = Conv <pads = [2, 0]> (a, k1, v4)"
    onnx.save(parsed(causal, ["n", 4, "t"]), "causal.onnx")
    text = words(cli("mask causal.onnx -o out.onnx"))
    assert "already exact" in text and "Only the outputs' lengths are new" in text


def test_zero_padding_that_harms_only_some_lengths_is_not_called_exact():
    body = "a = Conv (x, k1, v4)  y = Conv <pads = [0, 1], strides = [4]> (a, k1)"
    assert not padtool.mask(parsed(body, ["n", 4, "t"])).zero_padding.exact


@pytest.mark.parametrize("axis", [3, [3], "x=3", {"x": 3}, {"x": [-1]}])
def test_an_axis_that_is_not_named_stays_whole(axis):
    model = parsed("a = Conv <pads = [1, 1, 1, 1]> (x, k, v4)  y = Conv (a, k)", ["n", 4, "h", "w"])
    result = padtool.mask(model, axis)
    assert [port.axes for port in (*result.inputs, *result.outputs)] == [(3,), (3,)]
    items = [{"x": noise((1, 4, 5, n))} for n in (3, 9)]
    both = model.SerializeToString(), result.model.SerializeToString()
    assert_masks(*both, [({"x": [2, 4, 5, 11]}, items)])


def test_a_path_bytes_and_a_proto_give_one_model(tmp_path):
    by_path = padtool.mask(ROOT / "models/tagger.onnx")
    assert by_path.model == padtool.mask(TAGGER).model
    assert padtool.mask(onnx.load_from_string(TAGGER)).model == onnx.load_from_string(by_path.model)
    by_path.save(tmp_path / "saved.onnx")
    assert (tmp_path / "saved.onnx").read_bytes() == by_path.model
    assert "zero padding is wrong" in by_path._repr_html_()


def test_external_weights_go_along(cli):
    outside = {"save_as_external_data": True, "location": "w.bin", "size_threshold": 0}
    onnx.save(onnx.load_from_string(TAGGER), "model.onnx", **outside)
    Path("out").mkdir()
    cli("mask model.onnx -o out/new.onnx")
    cli("verify out/new.onnx model.onnx --runtime")
    assert_masks(TAGGER, onnx.load("out/new.onnx").SerializeToString(), [tagger_batch(3, 8)])


@pytest.mark.parametrize(
    "line",
    [
        "mask out.onnx -o new.onnx",
        "fit out.onnx -o new.onnx",
        "reshape out.onnx --shape frames=1x8x20 -o new.onnx",
        "stream out.onnx --chunk 2 -o new.onnx",
    ],
)
def test_a_change_that_would_make_the_lengths_untrue_is_refused(cli, folder, line):
    cli("mask tagger.onnx -o out.onnx")
    assert "masked" in cli(line, exit_code=2).stderr and not Path("new.onnx").exists()


def test_a_streamed_model_is_refused():
    with pytest.raises(padtool.PadtoolError, match="streamed"):
        padtool.mask(padtool.stream(ROOT / "models/vocoder.onnx", 4).model)


@pytest.mark.parametrize("form", ["split", "same"])
def test_a_rewrite_keeps_it_masked(form):
    rewritten = padtool.rewrite(padtool.mask(TAGGER).model, form)
    assert rewritten.changed
    assert_masks(TAGGER, rewritten.model, [tagger_batch(20, 1, 7)])
    assert padtool.verify(TAGGER, rewritten.model).equal


def test_a_fitted_model_can_be_masked_for_every_size():
    fitted = padtool.fit(ROOT / "models/unet.onnx").model
    items = [[{"image": noise((1, 3, *size))}] for size in ((5, 21), (17, 8), (19, 30))]
    result = padtool.mask(fitted, shapes=[1, 3, 19, 30])
    assert_masks(fitted, result.model, [({"image": [1, 3, 19, 30]}, item) for item in items])


@pytest.mark.parametrize("lost", range(4))
def test_a_mask_that_the_planner_forgets_writes_nothing(cli, folder, monkeypatch, lost):
    fill, calls = Batch.filled_outside, itertools.count()

    def forgetful(batch, x, *arguments):
        return x if next(calls) == lost else fill(batch, x, *arguments)

    monkeypatch.setattr(Batch, "filled_outside", forgetful)
    assert "the proof failed" in cli("mask tagger.onnx -o out.onnx", exit_code=2).stderr
    assert not Path("out.onnx").exists()


def test_a_fixed_batch_is_noted_and_reshape_frees_it():
    vocoder = (ROOT / "models/vocoder.onnx").read_bytes()
    assert [note.code for note in padtool.mask(vocoder).notes] == ["fixed_batch"]
    result = padtool.mask(padtool.reshape(vocoder, "N,8,T").model)
    assert not result.notes
    assert_masks(vocoder, result.model, [tagger_batch(20, 1, 7)])


def test_without_a_runtime_the_executor_proves_it_or_nothing_is_written(monkeypatch):
    for module in (run_proof, steps):
        monkeypatch.setattr(module, "has_runtime", lambda model: False)
    assert_masks(TAGGER, padtool.mask(TAGGER).model, [tagger_batch(20, 1, 7)])
    monkeypatch.setattr(limits, "_FREE_CELLS", 0)
    monkeypatch.setattr(limits, "_CELLS_PER_BYTE", 1)
    with pytest.raises(padtool.PadtoolError, match=r"cannot be proved.*padtool\[runtimes\]"):
        padtool.mask(TAGGER)


def test_a_border_that_is_too_large_to_run_is_refused_before_any_run():
    pool = 'MaxPool <kernel_shape = [16000, 16000], strides = [3, 3], auto_pad = "SAME_UPPER">'
    with pytest.raises(padtool.PadtoolError, match="a tensor of the masked model would have more"):
        padtool.mask(parsed(f"y = {pool} (x)", [1, 1, "h", "w"]))


def test_the_executor_proves_what_onnxruntime_refuses():
    model = parsed('y = Conv <auto_pad = "SAME_UPPER", dilations = [2]> (x, k1)', ["n", 4, "t"])
    assert not padtool.mask(model).zero_padding.error


def test_the_state_of_a_tflite_lstm_does_not_reach_the_next_item():
    assert check_case(tflite_field_cases.CASES["LSTM"], is_fixed=True) == "masked"


def test_run_takes_the_lengths():
    x = noise((1, 8, 9))
    feeds = {"frames": np.pad(x, [(0, 0), (0, 0), (0, 4)]), "frames_lengths": [[9]]}
    assert padtool.run(padtool.mask(TAGGER).model, feeds)["scores_lengths"].tolist() == [[5]]


@pytest.mark.parametrize("seed", range(20))
def test_random_networks(seed):
    assert check_mask(seed).startswith(("masked", "never"))
