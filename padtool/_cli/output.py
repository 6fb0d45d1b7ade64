"""What the commands share in printing: exit codes, errors, lists of notes, suggested paths."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import TextIO

import click

from padtool._core.errors import PadtoolError
from padtool._core.words import counted
from padtool._report.json import Json
from padtool._report.next_steps import NextStep
from padtool._report.text import Terminal, printable

FINDING, BAD_INPUT = 1, 2


def replace_closed_streams() -> None:
    """Otherwise the next file to be opened would take a closed stream's number, and its text."""
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode, errors="backslashreplace"))  # noqa: SIM115


def _discard(stream: TextIO) -> None:
    """Python would fail again when it flushes the stream at exit, and change the exit code."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def complain(error: PadtoolError) -> None:
    try:
        click.echo(f"padtool: {printable(str(error))}", err=True)
    except OSError:
        _discard(sys.stderr)


def abandon_stdout_if_broken() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        _discard(sys.stdout)


def show(
    as_json: bool, record: Callable[[], dict[str, Json]], lines: Iterable[str], gap: bool = False
) -> None:
    """Prints the record or the lines. A `gap` sets the lines off from an earlier model's."""
    if gap and not as_json:
        lines = ["", *lines]
    try:
        click.echo(json.dumps(record()) if as_json else "\n".join(lines))
    except BrokenPipeError:
        # The reader has seen enough, and the exit code keeps its meaning.
        _discard(sys.stdout)
    except OSError as error:
        abandon_stdout_if_broken()
        raise PadtoolError(f"cannot print the report: {error.strerror}") from None


def numbered_notes(terminal: Terminal, notes: Iterable[tuple[int, str]]) -> Iterator[str]:
    """Each message once, after the numbers of the sites that it is about."""
    numbers: dict[str, list[int]] = {}
    for number, message in notes:
        numbers.setdefault(message, []).append(number)
    for message, found in numbers.items():
        runs = ([n for _, n in run] for _, run in groupby(enumerate(found), lambda e: e[1] - e[0]))
        listing = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else f"{run[0]}" for run in runs)
        yield from terminal.paragraph(f"#{listing}: {message}", indent=2)


def named_notes(
    terminal: Terminal, title: str, entries: Iterable[tuple[str, str]]
) -> Iterator[str]:
    """Each message once, above the names of the sites that it is about."""
    messages: dict[str, list[str]] = {}
    for name, message in entries:
        messages.setdefault(message, []).append(name)
    for message, names in messages.items():
        yield from terminal.paragraph(f"{title} {counted(len(names), 'site')}: {message}")
        for name in names:
            yield from terminal.paragraph(name, indent=4)
        yield ""


def next_step_lines(terminal: Terminal, steps: Iterable[NextStep]) -> Iterator[str]:
    for step in steps:
        yield from ("", *terminal.paragraph(f"{step.purpose}:"), f"  {step.line}")


def fix_text(form: str | None) -> str:
    return f"fix: {form}" if form else "no form fixes it"
