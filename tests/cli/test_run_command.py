"""`padtool run`, as a user meets it."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.judges import assert_same, noise, run_onnx, run_tflite
from support.onnx_text import parsed
from support.paths import ROOT

import padtool
from padtool._run import runtimes

IMAGE = noise([1, 3, 64, 72])
UNET = "run unet.onnx --input x.npy -o y.npy"


@pytest.fixture(autouse=True)
def files(cli):
    for name in "unet.onnx", "vocoder.onnx", "denoiser.tflite":
        shutil.copy(ROOT / "models" / name, name)
    body = "y = Add(x, other) z = Conv <pads = [1, 1]> (y, k1)"
    onnx.save(parsed(body, [1, 4, "t"], outputs="y z", other=[1, 4, "t"]), "two.onnx")
    np.save("x.npy", IMAGE)
    Path("scratch").mkdir()


def refusal(cli, line):
    """The one line of an error, after which no file is new."""
    before = set(Path().rglob("*"))
    (message,) = cli(line, exit_code=2).stderr.splitlines()
    assert set(Path().rglob("*")) == before
    return message


@pytest.mark.parametrize("flags", ["", "--runtime", "--provider cpu"])
def test_one_tensor(cli, flags):
    printed = cli(f"{UNET} {flags}").stdout
    assert ("in onnxruntime" if flags else "on the reference executor") in printed
    assert "Wrote mask (1x1x64x72 float32) to y.npy" in printed
    assert_same([np.load("y.npy")], run_onnx("unet.onnx", {"image": IMAGE}), 1e-4)


@pytest.mark.parametrize("flags", ["", "--runtime"])
def test_integers_are_equal_bit_for_bit(cli, flags):
    np.save("x.npy", x := noise([1, 96, 96, 3], "int8"))
    cli(f"run stem_same_int8.tflite --input x.npy -o y.npy {flags}")
    content = Path("stem_same_int8.tflite").read_bytes()
    assert_same([np.load("y.npy")], run_tflite(content, {"image": x}))


def test_several_tensors_and_the_report(cli):
    feeds = {"x": noise([1, 4, 9]), "other": noise([1, 4, 9], seed=1)}
    np.savez_compressed("x.npz", **feeds)
    report = json.loads(cli("run two.onnx --input x.npz -o y.npz --json").stdout)
    with np.load("y.npz") as found:
        assert_same([found["y"], found["z"]], run_onnx("two.onnx", feeds), 1e-4)
    assert report["outputs"][1] == {"name": "z", "shape": [1, 4, 9], "dtype": "float32"}
    assert (report["schema"], report["path"], report["output"]) == (1, "two.onnx", "y.npz")
    assert "y and z; name an .npz file" in refusal(cli, "run two.onnx --input x.npz -o y.npy")
    assert "need an .npz file" in refusal(cli, "run two.onnx --input x.npy -o y.npz")


@pytest.mark.parametrize("flags", ["", "--runtime"])
def test_a_budget_and_its_report(cli, flags):
    np.savez("x.npz", IMAGE.astype("float64"))
    line = f"run unet.onnx --input x.npz -o y.npy --memory 0.25M --scratch scratch {flags}"
    assert re.search(r"of 256 KiB. Extra work: \d+ %. Scratch", " ".join(cli(line).stdout.split()))
    assert_same([np.load("y.npy")], run_onnx("unet.onnx", {"image": IMAGE}), 1e-4)
    report = json.loads(cli(f"{line} --json").stdout)
    assert report["peak_bytes"] <= report["memory"] == 1 << 18
    assert sum(stage["tiles"] for stage in report["stages"]) > 1
    assert report["scratch_bytes"] >= 3 * IMAGE.nbytes and not os.listdir("scratch")


def test_the_function_takes_files_and_writes_one():
    (found,) = padtool.run("unet.onnx", Path("x.npy"), output="y.npy").values()
    assert_same([found, np.load("y.npy")], run_onnx("unet.onnx", {"image": IMAGE}) * 2, 1e-4)
    with pytest.raises(padtool.PadtoolError, match="would replace the input"):
        padtool.run("unet.onnx", {"image": np.load("x.npy", mmap_mode="r")}, output="x.npy")


def test_verify_takes_an_npy_file(cli):
    assert "the given input (1x3x64x72)" in cli("verify unet.onnx unet.onnx --input x.npy").stdout


def test_a_streamed_model_gets_the_whole_signal(cli):
    printed = cli("stream vocoder.onnx --chunk 8 -o streamed.onnx").stdout
    np.save("x.npy", x := noise([1, 8, 20]))
    streamer = eval(*re.findall(r"padtool\.Streamer.*", printed))
    assert streamer.push({"frames": x})["audio"].shape == (1, 1, 2 * 128 - 76)
    line = "run streamed.onnx --input x.npy -o y.npy"
    (enough,) = re.findall(r"--memory \S+B", refusal(cli, f"{line} --memory 1K"))
    assert "in 4 chunks" in cli(f"{line} {enough}").stdout
    assert_same([np.load("y.npy")], run_onnx("vocoder.onnx", {"frames": x}), 1e-4)


@pytest.mark.parametrize("flags", ["", "--runtime", "--memory 1M"])
def test_a_size_that_fails_gets_the_nearest_ones_and_a_command_that_works(cli, flags):
    np.save("x.npy", IMAGE[..., :61])
    message = refusal(cli, f"{UNET} {flags}")
    assert "The nearest size that works is 1x3x64x56 or 1x3x64x64" in message
    cli(message.partition(": padtool ")[2])
    cli(f"run unet.fit.onnx --input x.npy -o y.npy {flags}")
    padded = np.pad(IMAGE[..., :61], [(0, 0)] * 3 + [(0, 3)])
    assert_same([np.load("y.npy")], [run_onnx("unet.onnx", {"image": padded})[0][..., :61]], 1e-4)


@pytest.mark.parametrize(
    ("size", "commands"),
    [((64, 72), ["reshape"]), ((30, 21), ["fit"]), ((61, 70), ["reshape", "fit"])],
)
def test_a_model_of_a_fixed_size_gets_commands_that_work(cli, size, commands):
    model = onnx.load("unet.onnx")
    for port in *model.graph.input, *model.graph.output:
        for dim in port.type.tensor_type.shape.dim[2:]:
            dim.dim_value = 32
    onnx.save(model, "fixed.onnx")
    np.save("x.npy", x := IMAGE[..., : size[0], : size[1]])
    message = refusal(cli, "run fixed.onnx --input x.npy -o y.npy")
    lines = [line.strip("& ") for line in message.split(" padtool ")[1:]]
    assert "is 1x3x32x32, not" in message and [line.split()[0] for line in lines] == commands
    for line in lines:
        cli(line)
    cli(f"run fixed.{'.'.join(commands)}.onnx --input x.npy -o y.npy --memory 1M")
    padded = np.pad(x, [(0, 0), (0, 0), *((0, max(32 - n, -n % 8)) for n in size)])
    (expected,) = run_onnx("unet.onnx", {"image": padded})
    assert_same([np.load("y.npy")], [expected[..., : size[0], : size[1]]], 1e-4)


@pytest.mark.parametrize("x", [IMAGE[:, :2], IMAGE[..., :0]])
def test_no_command_is_advised_that_would_not_help(cli, x):
    np.save("x.npy", x)
    assert "padtool" not in refusal(cli, UNET).removeprefix("padtool")


@pytest.mark.parametrize("x", [IMAGE[0], np.moveaxis(IMAGE, 1, -1), np.moveaxis(IMAGE[0], 0, -1)])
def test_another_layout_gets_the_expression_that_mends_it(cli, x):
    np.save("x.npy", x)
    (way,) = re.findall(
        r"'image' is 1x3x\?x\?, not [\dx]+; (.*) has that layout", refusal(cli, UNET)
    )
    np.testing.assert_array_equal(eval(way, {"x": x, "numpy": np}), IMAGE)


@pytest.mark.parametrize(
    ("model", "arrays", "words"),
    [
        ("unet.onnx", {"image": IMAGE.astype("uint8")}, "takes float32, not uint8"),
        ("unet.onnx", {"image": IMAGE.astype(complex)}, "takes float32, which cannot hold"),
        (
            "unet.onnx",
            {"picture": IMAGE},
            "'picture' is not an input; the inputs are: image=1x3x?x?",
        ),
        ("unet.onnx", {"image": IMAGE[None]}, "is 1x3x?x?, not 1x1x3x64x72"),
        (
            "stem_same_int8.tflite",
            {"image": np.zeros((1, 96, 96, 3))},
            "int8, not float64; give round",
        ),
        (
            "stem_same_int8.tflite",
            {"image": np.full((1, 96, 96, 3), 200)},
            "int8, which cannot hold",
        ),
    ],
)
def test_a_wrong_type_or_name_gets_one_line(cli, model, arrays, words):
    np.savez("x.npz", **arrays)
    assert words in refusal(cli, f"run {model} --input x.npz -o y.npy")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--memory lots", "such as 512M"),
        ("--memory 1M --scratch absent", "scratch files in absent: it is not a folder"),
        ("--provider Abacus", "no provider 'Abacus', only"),
        ("-o y.png", "name an .npy file or an .npz file"),
        ("-o absent/y.npy", "its folder does not exist"),
        ("--input absent.npy", "cannot read absent.npy"),
        ("--input unet.onnx", "not an .npz file or .npy file"),
    ],
)
def test_a_wrong_flag_gets_one_line(cli, flags, words):
    assert words in refusal(cli, f"{UNET} {flags}")


def test_a_missing_runtime_gets_the_install_command(cli, monkeypatch):
    monkeypatch.setitem(runtimes._MODULES, "onnx", "absent_runtime")
    assert "pip install absent_runtime" in refusal(cli, f"{UNET} --runtime")


def test_what_the_executor_lacks_leads_to_the_runtime(cli):
    model = parsed("y = com.microsoft.QuickGelu(x)", list(IMAGE.shape))
    model.opset_import.add(domain="com.microsoft", version=1)
    onnx.save(model, "unet.onnx")
    assert "with --runtime" in refusal(cli, UNET)
    cli(f"{UNET} --runtime")


@pytest.mark.parametrize("flags", ["", "--memory 1M"])
def test_the_free_space_is_checked_before_the_start(cli, monkeypatch, flags):
    usage = shutil.disk_usage(".")._replace(free=4096)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    monkeypatch.setattr("padtool._run.drive.Runnable.open", None)
    assert re.search(r"needs \d+ KiB.*, and 4 KiB is free", refusal(cli, f"{UNET} {flags}"))


@pytest.mark.parametrize(
    ("flags", "words"), [("", "cannot write y.npy"), ("--memory 99K", "scratch")]
)
def test_a_disk_that_fills_up_leaves_the_old_output(flags, words):
    Path("y.npy").write_text("old")
    before = set(Path().rglob("*"))
    done = subprocess.run(
        [sys.executable, "-B", "-m", "padtool", *f"{UNET} --scratch scratch {flags}".split()],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
        capture_output=True,
        text=True,
    )
    (message,) = done.stderr.splitlines()
    assert done.returncode == 2 and words in message
    assert set(Path().rglob("*")) == before and Path("y.npy").read_text() == "old"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_at_any_step_leaves_no_scratch_file_and_no_half_output(tmp_path, number):
    folder = tmp_path / "work"
    (folder / "scratch").mkdir(parents=True)
    padtool.stream("vocoder.onnx", 8, output=folder / "streamed.onnx")
    np.savez(folder / "x.npz", noise([1, 8, 20]))
    (folder / "y.npy").write_text("old")
    line = "run streamed.onnx --input x.npz -o y.npy --memory 1M --scratch scratch"
    script = ROOT / "tests" / "support" / "interrupt.py"
    codes = subprocess.check_output([sys.executable, script, number.name, folder, *line.split()])
    assert len(codes.split()) > 10 and codes.split()[-1] == b"0"
    whole = (tmp_path / "work-whole" / "y.npy").read_bytes()
    assert len(whole) > 4 * 320
    for copy in tmp_path.glob("work-*"):
        assert not os.listdir(copy / "scratch")
        assert (copy / "y.npy").read_bytes() in (b"old", whole)
        # A kill can fall between the naming of a whole file and its renaming.
        hidden = {path.read_bytes() for path in copy.glob(".*")}
        assert hidden <= ({b"", whole} if number == signal.SIGKILL else set())


def test_an_input_that_is_rounded_is_named(cli):
    np.save("x.npy", IMAGE.astype("float64"))
    assert "rounded" not in cli(UNET).stdout
    np.save("x.npy", IMAGE.astype("float64") / 3)
    assert "float32, rounded from float64)" in " ".join(cli(UNET).stdout.split())
    assert json.loads(cli(f"{UNET} --json").stdout)["inputs"][0]["rounded_from"] == "float64"


@pytest.mark.parametrize("number", [1e39, (1 << 24) + 1])
def test_a_number_that_the_type_does_not_hold_is_refused(number):
    inputs = {"image": np.full(IMAGE.shape, number)}
    with pytest.raises(padtool.PadtoolError, match="takes float32, which cannot hold"):
        padtool.run("unet.onnx", inputs)
    with pytest.raises(padtool.PadtoolError, match="takes float32, which cannot hold"):
        padtool.verify("unet.onnx", "unet.onnx", inputs=inputs)


@pytest.mark.parametrize("flags", ["", "--runtime", "--memory 1M"])
def test_a_sequence_is_no_input(cli, flags):
    text = "g (seq(float[2]) x) => (float[n] y) { y = ConcatFromSequence <axis = 0> (x) }"
    header = '<ir_version: 8, opset_import: ["": 18]>'
    onnx.save(onnx.parser.parse_model(header + text), "sequence.onnx")
    assert "'x' is a sequence" in refusal(cli, f"run sequence.onnx --input x.npy -o y.npy {flags}")
