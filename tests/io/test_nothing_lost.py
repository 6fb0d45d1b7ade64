"""A command that is killed, out of room, locked out or overtaken, as a real process."""

import ctypes
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from support.onnx_models import conv, model, node, weights
from support.paths import ROOT
from support.stored import implicit_operators

import padtool
from padtool._io.staging import Staging

REWRITES = {
    "over an old file": ("m.tflite -o out/old", "out/old"),
    "in place": ("m.onnx --in-place", "m.onnx"),
    "with its data": ("m.onnx -o out/old", "out/old"),
}
DATA = "weights/w.bin"
OTHER_WRITERS = {
    "fit": "fit m.tflite --shape 1x9x9x3 -o out/old",
    "fit in place": "fit even.onnx --in-place",
    "stream": "stream even.onnx --chunk 2 -o out/old --html out/page",
    "inspect page": "inspect m.tflite --html out/old",
    "check page": "check m.tflite --target xnnpack --html out/old",
    "verify page": "verify m.tflite --html out/old",
    "field page": "field m.tflite --html out/old",
    "rewrite and page": "rewrite m.tflite -o out/old --html out/page",
}
PR_CAPBSET_DROP, CAP_DAC_OVERRIDE = 24, 1


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "work"
    (folder / "weights").mkdir(parents=True)
    (folder / "out").mkdir()
    (folder / "out/old").write_bytes(b"the old output")
    shutil.copy(ROOT / "models/stem_same_int8.tflite", folder / "m.tflite")
    onnx.save(conv([1, 32, 8, 8]), folder / "m.onnx", save_as_external_data=True, location=DATA)
    down_and_up = [
        node("Conv", ["x", "w"], ["a"], strides=[2]),
        node("ConvTranspose", ["a", "w"], ["b"], strides=[2]),
        node("Add", ["x", "b"], ["y"]),
    ]
    onnx.save(model(down_and_up, [1, 1, "t"], {"w": weights(2)}), folder / "even.onnx")
    return folder


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
    }


def interrupted(folder, number, line):
    """The exit codes of the runs that the signal stopped."""
    command = [ROOT / "tests/support/interrupt.py", number.name, folder, *line.split()]
    run = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True)
    *stopped, last = map(int, run.stdout.split())
    assert set(stopped) == {-number if number == signal.SIGKILL else 128 + number}
    assert (last, run.stderr) == (0, "")
    return stopped


def run_in(folder, line, prepare=None):
    command = [sys.executable, "-B", "-m", "padtool", *line.split()]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, preexec_fn=prepare)


def assert_cannot_write(folder, line, prepare, why):
    before, run = contents(folder), run_in(folder, line, prepare)
    (message,) = run.stderr.splitlines()
    assert run.returncode == 2
    # These two print what they found before they draw it.
    assert not run.stdout or line.startswith(("inspect", "check"))
    assert "cannot write" in message and why in message
    assert contents(folder) == before


def with_room(room):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))


@pytest.mark.parametrize(
    ("number", "case"),
    [
        *((signal.SIGKILL, case) for case in REWRITES),
        (signal.SIGINT, "in place"),
        (signal.SIGINT, "with its data"),
        (signal.SIGTERM, "with its data"),
    ],
)
def test_a_signal_at_any_step_leaves_the_old_file_or_the_new(folder, number, case):
    line, output = REWRITES[case]
    stopped = interrupted(folder, number, f"rewrite {line}")
    old, new = contents(folder), contents(Path(f"{folder}-{len(stopped)}"))
    assert not implicit_operators(new[output])
    if case == "with its data":
        assert new[f"out/{DATA}"] == old[DATA]
    outcomes = set()
    for step in range(len(stopped)):
        left = contents(Path(f"{folder}-{step}"))
        if number == signal.SIGKILL:
            left = {name: left[name] for name in left if not Path(name).match(".padtool-*.tmp")}
        # The data may already be there, whole, when the model is not yet.
        early = {name: new[name] for name in new.keys() - old.keys() if name in left}
        assert left in (old | early, new), step
        outcomes.add(left[output])
    assert outcomes == {old[output], new[output]}


@pytest.mark.parametrize(
    ("case", "room"), [*((case, 100) for case in REWRITES), ("with its data", 20_000)]
)
def test_a_full_disk_changes_nothing(folder, case, room):
    assert_cannot_write(folder, f"rewrite {REWRITES[case][0]}", with_room(room), "too large")


@pytest.mark.parametrize("case", OTHER_WRITERS)
def test_every_command_that_is_killed_leaves_each_file_old_or_new(folder, case):
    stopped = interrupted(folder, signal.SIGKILL, OTHER_WRITERS[case])
    old, new = contents(folder), contents(Path(f"{folder}-{len(stopped)}"))
    assert old != new
    for step in range(len(stopped)):
        left = contents(Path(f"{folder}-{step}"))
        for name in left.keys() | old.keys():
            if not Path(name).match(".padtool-*.tmp"):
                assert left.get(name) in (old.get(name), new[name]), (step, name)


@pytest.mark.parametrize("case", OTHER_WRITERS)
def test_a_full_disk_stops_every_command(folder, case):
    assert_cannot_write(folder, OTHER_WRITERS[case], with_room(100), "too large")


def obey_permissions():
    """Root writes anywhere, unless the process gives up that right."""
    if os.geteuid() == 0 and ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, CAP_DAC_OVERRIDE, 0, 0, 0):
        raise PermissionError


@pytest.mark.parametrize("case", ["fit", "stream", "field page", "rewrite"])
def test_a_read_only_folder_is_named(folder, case):
    line = OTHER_WRITERS.get(case, "rewrite m.tflite -o out/new")
    (folder / "out").chmod(0o555)
    try:
        assert_cannot_write(folder, line, obey_permissions, "Permission denied")
    except subprocess.SubprocessError:
        pytest.skip("root cannot give up its right to write here")
    finally:
        (folder / "out").chmod(0o755)


def overtaken_by(line, folder, monkeypatch):
    """Another process runs when this one has staged its files. Gives what that one left."""
    commit, left = Staging.commit, {}

    def late_commit(stage):
        assert run_in(folder, line).returncode == 0
        found = contents(folder)
        left.update({name: found[name] for name in found if ".padtool-" not in name})
        commit(stage)

    monkeypatch.setattr(Staging, "commit", late_commit)
    return left


def test_of_two_processes_with_one_output_the_later_wins_whole(folder, monkeypatch):
    theirs = overtaken_by("rewrite m.onnx --to same -o out/old", folder, monkeypatch)
    padtool.rewrite(folder / "m.onnx", output=folder / "out/old")
    assert theirs["out/old"] == (folder / "m.onnx").read_bytes()
    assert contents(folder) == theirs | {"out/old": padtool.rewrite(folder / "m.onnx").model}


def test_weights_that_another_process_has_just_written_are_not_replaced(folder, monkeypatch):
    (folder / "other/weights").mkdir(parents=True)
    other = folder / "other/m.onnx"
    onnx.save(conv([1, 40, 8, 8]), other, save_as_external_data=True, location=DATA)
    theirs = overtaken_by("rewrite other/m.onnx -o out/old", folder, monkeypatch)
    with pytest.raises(padtool.PadtoolError, match="holds other data"):
        padtool.rewrite(folder / "m.onnx", output=folder / "out/old")
    assert contents(folder) == theirs


def test_weights_are_brought_along_where_there_are_no_hard_links(folder, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    padtool.rewrite(folder / "m.onnx", output=folder / "out/old")
    assert (folder / "out" / DATA).read_bytes() == (folder / DATA).read_bytes()
