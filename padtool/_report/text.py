"""Lays out text for a terminal or a pipe. Whatever comes from a model stays plain text."""

from __future__ import annotations

import os
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import compress

from rich.cells import cell_len, set_cell_size

from padtool._report.cards import Card

_GAP = 2


def printable(text: str) -> str:
    """Writes control characters and direction marks as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


@contextmanager
def progress_bar(title: str, steps: int, is_wanted: bool) -> Iterator[Callable[[], None]]:
    """Shows a bar on a terminal until the work is done. Gives what to call after each step."""
    if not (is_wanted and sys.stderr.isatty()):
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import Progress

    # Reports for a terminal are printed above the bar; those for a pipe must still go there.
    to_terminal = sys.stdout.isatty()
    console = Console(stderr=True, soft_wrap=True)
    with Progress(console=console, transient=True, redirect_stdout=to_terminal) as bar:
        yield partial(bar.advance, bar.add_task(title, total=steps if steps > 1 else None))


@dataclass(frozen=True)
class Terminal:
    """Wraps paragraphs and lays out tables for the width of a terminal or a pipe."""

    width: int
    bounded: bool
    """In a pipe a row may run on, so that each stays one line with its name whole."""

    @classmethod
    def of_stdout(cls) -> Terminal:
        width = max(shutil.get_terminal_size().columns, 40)
        return cls(width, sys.stdout.isatty() or "COLUMNS" in os.environ)

    def paragraph(self, text: str, indent: int = 0, hanging: int = 2) -> list[str]:
        return textwrap.wrap(
            printable(text),
            min(self.width, 100),
            initial_indent=" " * indent,
            subsequent_indent=" " * (indent + hanging),
            break_long_words=self.bounded,
            break_on_hyphens=False,
        )

    def card(self, card: Card) -> Iterator[str]:
        yield from self.paragraph(card.heading)
        yield from self.paragraph(card.text, indent=2, hanging=0)
        if card.rows:
            yield from self._table(card.header, card.rows)
        for text, label, _ in card.messages:
            yield from self.paragraph(
                f"{label}: {text}" if label else text, 2 if card.heading else 0
            )
        for name in card.names:
            yield from self.paragraph(name, indent=4)

    def _table(self, header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
        """Lays out a table whose columns are a number, a name, a kind of thing and its details."""
        cells = [
            row if "".join(row).isprintable() else list(map(printable, row))
            for row in (header, *rows)
        ]
        for gap in (_GAP, 1):
            lines = aligned(cells, gap)
            if self._fits(lines):
                return lines
        if not self.bounded:
            return aligned([[number, *rest, name] for number, name, *rest in cells], 1)
        return list(self._two_lines_a_row(cells))

    def _fits(self, lines: Iterable[str]) -> bool:
        return all(
            (len(line) if line.isascii() else cell_len(line)) <= self.width for line in lines
        )

    def _two_lines_a_row(self, cells: Sequence[Sequence[str]]) -> Iterator[str]:
        titles = aligned([[number, kind, name] for number, name, kind, *_ in cells], 1)
        details = [[" " * len(cells[-1][0]), *row[3:]] for row in cells]
        lines = aligned(details, _GAP)
        for title, line in zip(
            titles, lines if self._fits(lines) else aligned(details, 1), strict=True
        ):
            yield title if self._fits([title]) else set_cell_size(title, self.width - 3) + "..."
            yield line


def aligned(rows: Sequence[Sequence[str]], gap: int = _GAP) -> list[str]:
    """Lines up columns. A cell may run on into empty cells to its right, as in a spreadsheet."""
    start = 0
    ends = [-gap] * len(rows)
    lines = [""] * len(rows)
    for column in zip(*rows, strict=True):
        start = max(start, max(compress(ends, column), default=0) + gap)
        measure = len if "".join(column).isascii() else cell_len
        lines = [
            line + " " * (start - max(end, 0)) + cell if cell else line
            for line, end, cell in zip(lines, ends, column, strict=True)
        ]
        ends = [
            start + measure(cell) if cell else end for end, cell in zip(ends, column, strict=True)
        ]
    return lines
