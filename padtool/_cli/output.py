"""Prints reports and errors, also to a stream that is closed or full."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import TextIO

import click

from padtool._core.errors import PadtoolError
from padtool._report.cards import Card
from padtool._report.json import Json
from padtool._report.next_steps import NextStep
from padtool._report.text import Terminal, printable

FINDING, BAD_INPUT = 1, 2
UNTOUCHED = "The file is untouched."


def _discard(stream: TextIO) -> None:
    """Silences a stream. Python would fail to flush it at exit, and change the exit code."""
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


def show(report: dict[str, Json] | Iterable[str]) -> None:
    """Prints a report as JSON, or lines of text."""
    text = json.dumps(report) if isinstance(report, dict) else "\n".join(report)
    try:
        click.echo(text)
    except BrokenPipeError:
        # The reader has seen enough, and the exit code keeps its meaning.
        _discard(sys.stdout)
    except OSError as error:
        abandon_stdout_if_broken()
        raise PadtoolError(f"cannot print the report: {error.strerror}") from None


def lines(
    cards: Iterable[Card], closing: Iterable[str] = (), steps: Iterable[NextStep] = ()
) -> Iterator[str]:
    """Lays out the cards, and then the closing sentences with what to do next."""
    terminal = Terminal.of_stdout()
    end = [*terminal.card(Card.saying(closing)), *_step_lines(terminal, steps)]
    for at, block in enumerate(filter(None, [*(list(terminal.card(c)) for c in cards), end])):
        yield from ["", *block] if at else block


def _step_lines(terminal: Terminal, steps: Iterable[NextStep]) -> Iterator[str]:
    shown = (step for step in steps if step.only != "page")
    for purpose, (first, *others) in groupby(shown, lambda step: step.purpose):
        if first.brief:
            yield f"{first.brief} {first.line}"
        else:
            yield from terminal.paragraph(f"{purpose}:" if first.line else purpose)
            yield from (f"  {step.line}" for step in (first, *others) if step.line)
