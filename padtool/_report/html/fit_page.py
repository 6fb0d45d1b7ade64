"""The page of `fit`: what is padded and cropped along each axis."""

from __future__ import annotations

from collections.abc import Sequence

from padtool._core.notes import Note
from padtool._report import fits
from padtool._report.html.answer import Card, answer_page
from padtool._report.html.content import Status
from padtool._report.html.svg import Drawing, Label, Picture
from padtool._report.next_steps import NextStep
from padtool._transform.fit.records import FittedAxis

_WIDTH, _LEFT = 320, 56
_FILLS = {"constant": "zeros", "reflect": "a mirror image", "edge": "copies of the last cell"}


def fit_page(
    ran: str,
    axes: Sequence[FittedAxis],
    mode: str,
    notes: Sequence[Note],
    steps: Sequence[NextStep],
) -> str:
    cards = [
        Card(f"Axis {axis.axis} of {axis.input}", fits.change(axis), drawings=_drawings(axis, mode))
        for axis in axes
    ]
    if notes:
        cards.append(Card("Notes", items=[note.message for note in notes]))
    return answer_page(ran, Status(fits.headline(axes), "good"), cards, steps)


def _drawings(axis: FittedAxis, mode: str) -> list[Drawing]:
    """The input, and each output that loses cells at the length of the example."""
    if not axis._example:
        return []
    length, padded, outputs = axis._example
    title = f"At a length of {length:,}" if axis.length else f"For example at {length:,}"
    drawings = []
    if length < padded:
        picture = _bar("input", length, padded, ("data", "pad"), f"+{padded - length:,}")
        fill = f"the zero point, {axis.fill:g}" if axis.fill else _FILLS[mode]
        text = f"The yellow cells hold {fill}, so the original model runs on {padded:,} cells."
        if axis.cropped and not outputs:
            text += " At this length no output is long enough to be cropped."
        drawings.append(Drawing(title, picture, text))
    for name, whole, kept in outputs:
        picture = _bar("output", kept, whole, ("under last", "data unread"), "cropped")
        text = f"The original model gives {whole:,} cells, and the first {kept:,} are kept."
        drawings.append(Drawing(f"{name}, for an input of {length:,}", picture, text))
    return drawings


def _bar(name: str, cells: int, whole: int, styles: tuple[str, str], end_text: str) -> Picture:
    picture, room = Picture(_WIDTH, 30), _WIDTH - _LEFT - 2
    # Both parts stay wide enough for their labels.
    end = min(max(round(room * (whole - cells) / whole), 72), room - 72)
    picture.labels.append(Label(_LEFT - 6, 15, name, "scale"))
    picture.box(styles[0], _LEFT, 2, room - end, 26)
    picture.box(styles[1], _LEFT + room - end, 2, end, 26)
    picture.labels.append(Label(_LEFT + (room - end) / 2, 15, f"{cells:,}", "fill"))
    picture.labels.append(Label(_LEFT + room - end / 2, 15, end_text, "fill"))
    return picture
