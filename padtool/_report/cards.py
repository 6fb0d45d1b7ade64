"""What a report says, apart from how it looks. A terminal, a notebook and a page each show it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

if TYPE_CHECKING:
    from padtool._report.html.svg import Drawing

Tone = Literal["bad", "warn", "info", "good", "plain"]
TONES: tuple[Tone, ...] = get_args(Tone)
"""From what most needs a look to what least does."""


class Status(NamedTuple):
    """A verdict on a site or a model, and its colour."""

    word: str
    tone: Tone = "plain"


class Message(NamedTuple):
    """A sentence, with the code, rule or name that it is about."""

    text: str
    label: str = ""
    tone: Tone = "plain"


class Card(NamedTuple):
    """One part of a report. Whatever is empty is left out."""

    heading: str = ""
    text: str = ""
    messages: Sequence[Message] = ()
    names: Sequence[str] = ()
    """Of the operators that the heading or the text speaks of."""
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    drawings: Sequence[Drawing] = ()

    @classmethod
    def saying(cls, sentences: Iterable[str], heading: str = "") -> Card:
        return cls(heading, messages=[Message(sentence) for sentence in sentences])


class Overview(NamedTuple):
    """A result in one line without a full stop, and in detail."""

    verdict: Status
    cards: list[Card]
