"""A page that answers one question, as those of `field` and `stream` do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from padtool._report.html.content import Status
from padtool._report.html.render import template
from padtool._report.html.svg import Drawing
from padtool._report.next_steps import NextStep

MOST_ROWS = 2000


class Card(NamedTuple):
    heading: str
    text: str = ""
    items: Sequence[str] = ()
    drawings: Sequence[Drawing] = ()
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()


def answer_page(ran: str, verdict: Status, cards: Sequence[Card], steps: Sequence[NextStep]) -> str:
    """`ran` is the command that gives this page."""
    return template("answer.html").render(
        ran=ran, verdict=verdict, cards=cards, steps=steps, most_rows=MOST_ROWS
    )
