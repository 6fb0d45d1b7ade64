"""Fills the HTML templates. Every value is escaped, and control characters become text."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import takewhile
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from padtool._core.words import counted
from padtool._io.staging import ReportFile
from padtool._report.cards import TONES, Card, Message, Overview, Status
from padtool._report.html.site_figure import comparison
from padtool._report.html.site_table import SiteTable
from padtool._report.next_steps import NO_CHANGE, NextStep
from padtool._report.text import printable

_MOST_ROWS = 2000
"""Of a table or a list, and of the different sites that are drawn, at some kilobytes each."""
_MOST_RESIZES, _NOTEBOOK_ROWS, _LONGEST_CELL = 40, 100, 300


class Section(NamedTuple):
    """The part of a page about one model, or about two that are shown side by side."""

    verdict: Status
    cards: Sequence[Card]
    title: str = ""
    table: SiteTable | None = None
    preview: Sequence[Message] = ()
    """What a page of several models shows of this one before it is opened."""
    target: str = ""
    steps: Sequence[NextStep] = ()


class Page:
    """The page of any command. Its file is claimed at once, and written when the work is done."""

    def __init__(self, file: str | os.PathLike[str], names: Sequence[str]) -> None:
        self.names = names
        """The models and folders as they were typed, if there may be several."""
        self._file, self._ran = ReportFile(file), ""
        self._sections: list[Section] = []

    def add(self, ran: str, section: Section, steps: Iterable[NextStep]) -> None:
        """Adds what the command line `ran` has found in one model."""
        shown = [step for step in steps if step.only != "terminal"]
        self._ran = ran
        self._sections.append(section._replace(steps=shown or [NO_CHANGE]))

    def write(self, failures: Sequence[str]) -> None:
        """Writes the page, unless no model was read. `failures` say why some are missing."""
        if not self._sections:
            return
        sections = sorted(self._sections, key=lambda section: TONES.index(section.verdict.tone))
        first, verdict = sections[0], _verdict(sections, failures)
        context: dict[str, object] = {"ran": self._ran, "verdict": verdict, "most_rows": _MOST_ROWS}
        if first.table is None:
            # What to do next must not be lost below a long table.
            above = list(takewhile(lambda card: not card.rows, first.cards))
            context |= {"above": above, "steps": first.steps, "below": first.cards[len(above) :]}
            text = _template("answer.html").render(context)
        else:
            context |= {"sections": sections, "failures": failures, "most_resizes": _MOST_RESIZES}
            tables = [section.table for section in sections if section.table]
            text = _template("sites.html").render(context | _joined(tables))
        self._file.write(text)


def _verdict(sections: Sequence[Section], failures: Sequence[str]) -> Status:
    """Sums up several models, of which the worst comes first."""
    first, models = sections[0], counted(len(sections), "model")
    if len(sections) == 1 and not failures:
        return first.verdict
    if first.target:
        passing = sum(section.verdict.tone != "bad" for section in sections)
        text = f"{first.target} takes the padding of {passing} of {models}"
    else:
        text = f"{models}, {counted(sum(s.table.size for s in sections if s.table), 'site')}"
    if failures:
        return Status(f"{text}; {len(failures)} could not be read", "bad")
    return Status(text, first.verdict.tone)


def _joined(tables: Sequence[SiteTable]) -> dict[str, object]:
    """Makes one table of all models' sites, and draws the most urgent of them."""
    rows = [(at, row) for at, table in enumerate(tables) for row in table.rows]
    urgent = sorted((row for _, row in rows), key=lambda row: row.urgency)
    drawn = list(dict.fromkeys(row.views for row in urgent if any(row.views)))[:_MOST_ROWS]
    drawing_of = {views: str(number) for number, views in enumerate(drawn)}
    drawing_of |= {row.views: "empty" for row in urgent if not any(row.views)}
    # What fails comes first, so that it is seen however long the table is.
    ordered = sorted(enumerate(rows), key=lambda entry: entry[1][1].status.tone != "bad")
    return {
        "total": sum(table.size for table in tables),
        "counts": Counter(row.status for row in urgent for _ in row.members),
        "rows": [(n, at, row, drawing_of.get(row.views, "none")) for n, (at, row) in ordered],
        "members": [[member.cells() for member in row.members] for _, (_, row) in ordered],
        "comparisons": map(comparison, drawn),
    }


def notebook(overview: Overview) -> str:
    """Shows each card as tables, each row with its name first."""
    tables = []
    for card in overview.cards[:_NOTEBOOK_ROWS]:
        rows = [card.header, *card.rows] if card.rows else []
        if rows and card.header[0] == "#":
            rows = [[*rest, number] for number, *rest in rows]
        items = [[label, text] if label else [text] for text, label, _ in card.messages]
        items += ([name] for name in card.names)
        tables.append((f"{card.heading} {card.text}".strip(), rows[:1], [*rows[1:], *items]))
    return _template("notebook.html").render(
        title=overview.verdict.word,
        tables=tables,
        more_tables=len(overview.cards) - len(tables),
        most_rows=_NOTEBOOK_ROWS,
        longest=_LONGEST_CELL,
    )


@cache
def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("padtool._report.html"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_as_text,
    )
    return environment.get_template(name)


def _as_text(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
