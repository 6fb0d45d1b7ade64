"""Follows a page of the manual as its reader would, in the current folder.

- A `console` block is typed, and must print what it shows. A line of `...` stands for any lines,
  and `...` within a line for any text. A command may fail only if the page shows its message or
  follows it with `$ echo $?`.
- A block whose first line is a file's name, such as `# export.py`, is saved under that name.
- Any other `python` block is run, with the names that the earlier ones defined. A `text` block
  right behind it shows what it prints.
- `<!-- needs: torch, keras -->` skips the rest of its section unless those modules are installed.
"""

import contextlib
import importlib.util
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

from padtool._cli import main
from support.paths import ROOT

_PART = re.compile(
    r"^(?P<heading>#+ [^\n]*)"
    r"|^<!-- needs: (?P<needs>[^\n]*) -->"
    r"|^```(?P<language>\w*)\n(?P<code>.*?)^```\n(?:\s*```text\n(?P<shown>.*?)^```)?",
    re.M | re.S,
)
_COMMAND = re.compile(r"^\$ (.*)\n((?:[^$\n].*\n|\n)*)(?:\$ echo \$\?\n(\d+)\n)?", re.M)


def enter_project(folder, monkeypatch):
    """Moves to a user's folder and shell, in which `padtool` is this checkout."""
    shutil.copytree(ROOT / "models", folder / "models")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("COLUMNS", "80")


def shell(line):
    return subprocess.run(["bash", "-c", line], capture_output=True, text=True)


def follow(text, names=None):
    """Follows the blocks of a page or section in order, and returns all that they printed."""
    printed, is_skipped = [], False
    names = {} if names is None else names
    for part in _PART.finditer(text):
        if part["heading"]:
            is_skipped = False
        elif part["needs"]:
            is_skipped = not all(map(importlib.util.find_spec, part["needs"].split(", ")))
        elif is_skipped:
            continue
        elif part["language"] == "console":
            printed += [_type(*command) for command in _COMMAND.findall(part["code"])]
        elif file := re.match(r"# (\S*\.\w+)\n", part["code"]):
            Path(file[1]).write_text(part["code"])
        elif part["language"] == "python":
            printed.append(_run(part["code"], names, part["shown"]))
    return "".join(printed)


def _type(line, shown, exit_code):
    if line.startswith("padtool ") and not set(line) & set("|<>&;$*"):
        # In this process, which saves a second of imports.
        result = CliRunner().invoke(main, shlex.split(line)[1:], catch_exceptions=False)
        code, stdout, stderr = result.exit_code, result.stdout, result.stderr
    else:
        done = shell(line)
        code, stdout, stderr = done.returncode, done.stdout, done.stderr
    context = f"$ {line}\n{stdout}{stderr}(exit code {code})"
    if exit_code or not shown.strip(".\n"):
        assert code == int(exit_code or 0), context
    assert _matches(shown, stdout + stderr if code else stdout), context
    return stdout


def _run(code, names, shown):
    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        exec(code, names)
    assert shown is None or _matches(shown, stdout.getvalue()), f"{code}\n{stdout.getvalue()}"
    return stdout.getvalue()


def _matches(shown, printed):
    lines = [
        r"(?:.*\n)*" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + r"\n"
        for line in shown.splitlines()
    ]
    return re.fullmatch("".join(lines), printed) is not None
