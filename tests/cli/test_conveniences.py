"""Entry points, help, shell completion and NO_COLOR."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import click
import pytest
from support.paths import ROOT
from support.target_names import ONNX_TARGETS, TFLITE_TARGETS

from padtool._cli import main

MODULE = [sys.executable, "-m", "padtool"]
SHELLS = ["bash", "zsh", "fish"]
COLOUR = re.compile(r"\x1b\[(?:\d+;)*(?:[349]\d|10\d)(?:;\d+)*m")


@pytest.fixture(autouse=True)
def terminal_session(cli, monkeypatch):
    """In the folder of `cli`, with this checkout as the `padtool` on PATH."""
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("HOME", os.getcwd())
    monkeypatch.setenv("TERM", "xterm-256color")
    for name in ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)


def outcome(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize("start", [["padtool"], MODULE], ids=["script", "module"])
def test_both_ways_to_start_know_their_name_and_version(start):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert outcome(*start, "--version") == (0, f"padtool, version {version}\n", "")
    exit_code, _, complaint = outcome(*start, "inspect")
    assert exit_code == 2
    assert complaint.startswith("Usage: padtool inspect ")


@pytest.mark.parametrize("name", main.commands)
def test_help_has_examples_that_parse(cli, name):
    examples = re.findall(r"^ +padtool (.*)", cli(f"{name} --help").stdout, re.M)
    assert examples
    for example in examples:
        first, *words = shlex.split(example)
        assert first == name
        given = main.commands[name].make_context(name, words).params
        if target := given.get("target") or given.get("name"):
            assert target in [*ONNX_TARGETS, *TFLITE_TARGETS]


def offered(cli, shell, line):
    """(kind, word) of what padtool answers when the shell's script asks about `line`."""
    words = line.split(" ")
    answer = cli(
        "",
        _MAIN_COMPLETE=f"{shell}_complete",
        COMP_WORDS=f"padtool {line}",
        COMP_CWORD=words[-1] if shell == "fish" else str(len(words)),
    ).stdout.splitlines()
    if shell == "zsh":
        return list(zip(answer[::3], answer[1::3], strict=True))
    return [tuple(row.partition("\t")[0].split(",")) for row in answer if row]


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("c", ["calc", "check"]),
        ("rewrite m.onnx --st", ["--static", "--strict"]),
        ("rewrite m.onnx --to s", ["same", "split", "symmetric"]),
        ("rewrite m.onnx --target vel", ["vela", "vela-u85"]),
        ("check m.onnx --target tens", ["tensorrt"]),
        ("targets core", ["coreml"]),
    ],
)
def test_words_are_completed(cli, shell, line, words):
    assert offered(cli, shell, line) == [("plain", word) for word in words]


@pytest.mark.parametrize("shell", SHELLS)
def test_file_names_are_left_to_the_shell(cli, shell):
    lines = ["inspect", "inspect a", "check", "rewrite", "rewrite a -o", "verify", "verify a"]
    lines += ["verify a --input", "inspect a --html"]
    answers = {line: offered(cli, shell, f"{line} ste") for line in lines}
    assert answers == {line: [("file", "ste")] for line in lines}


def on_terminal(command, typed=None):
    """All that a command writes to a pseudo-terminal. `typed` is entered at its prompt."""
    pty = pytest.importorskip("pty")
    screen, tty = pty.openpty()
    written = b""
    with subprocess.Popen(command, stdin=tty, stdout=tty, stderr=tty, start_new_session=True):
        os.close(tty)
        # Linux reports the other end's closing as an error.
        with contextlib.suppress(OSError):
            while chunk := os.read(screen, 4096):
                written += chunk
                if typed and b"ready>" in written:
                    os.write(screen, typed.encode())
                    typed = None
        os.close(screen)
    return written.decode()


@pytest.mark.parametrize("shell", SHELLS)
def test_a_real_shell_completes_a_whole_command(shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    page = (ROOT / "docs/reference/cli.md").read_text()
    setup = re.search(rf"^(.*{shell}_source.*?) +#", page, re.M)[1]
    if shell == "fish":
        asked = ["rewr", "rewrite stem_p", "rewrite m --to fol", "check m --target tens"]
        script = setup + "".join(f"; complete -C 'padtool {line}'" for line in asked)
        answers = outcome("fish", "--no-config", "-c", script)[1].splitlines()
        words = [answer.partition("\t")[0] for answer in answers]
        assert words == ["rewrite", "stem_pad_conv.onnx", "folded", "tensorrt"]
        return
    first = "autoload -U compinit; compinit -u" if shell == "zsh" else ""
    Path(f".{shell}rc").write_text(f"{first}\n{setup}\nPS1='ready>'\n")
    Path("output.onnx").touch()
    on_terminal([shell, "-i"], "padtool rewr\t stem_p\t --to fol\t -o outp\t; exit\n")
    assert Path("output.onnx").stat().st_size


@pytest.mark.parametrize(
    "line", ["inspect .", "check . --target caffe", "verify stem_same.onnx stem_pad_conv.onnx"]
)
def test_no_color_leaves_the_progress_bar_and_takes_its_colour(line, monkeypatch):
    command = [*MODULE, *line.split()]
    assert COLOUR.search(on_terminal(command))
    monkeypatch.setenv("NO_COLOR", "1")
    plain = on_terminal(command)
    assert "\N{BOX DRAWINGS HEAVY HORIZONTAL}" in plain
    assert not COLOUR.search(plain)


@pytest.mark.parametrize(
    "line", ["rewrite stem_same.onnx --dry-run", "calc --size 8 --kernel 3", "targets vela"]
)
def test_a_report_is_the_same_plain_text_on_a_terminal_and_under_no_color(line, monkeypatch):
    """Only the progress bar has colour, so NO_COLOR must have nothing to take from a report."""
    command = [*MODULE, *line.split()]
    shown = on_terminal(command)
    assert len(shown.splitlines()) > 3
    assert "Traceback" not in shown
    assert "\x1b" not in shown
    monkeypatch.setenv("NO_COLOR", "1")
    assert on_terminal(command) == shown


def test_a_pipe_gets_no_escapes():
    exit_code, report, progress = outcome(*MODULE, "inspect", ".")
    assert (exit_code, progress) == (0, "")
    assert "same_upper" in report
    assert click.unstyle(report) == report
