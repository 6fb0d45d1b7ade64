"""The page of `fit`: what is padded and cropped along each axis."""

from __future__ import annotations

from collections.abc import Sequence

from padtool._core.notes import Note
from padtool._report import fits
from padtool._report.html.answer import Card, answer_page
from padtool._report.html.content import Status
from padtool._report.html.svg import Drawing, Label, Picture
from padtool._report.next_steps import NextStep
from padtool._rewrite.fit.records import FittedAxis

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
    if not (lengths := _lengths(axis)):
        return []
    length, padded = lengths
    picture, room = Picture(_WIDTH, 72 if axis.cropped else 30), _WIDTH - _LEFT - 2
    # Both parts stay wide enough for their labels.
    added = min(max(round(room * (padded - length) / padded), 72), room - 72)
    rows = [("input", 2, "data", f"{length:,}", "pad", f"+{padded - length:,}")]
    if axis.cropped:
        rows.append(("output", 44, "under last", "kept", "data unread", "cropped"))
    for name, y, style, text, end_style, end_text in rows:
        picture.labels.append(Label(_LEFT - 6, y + 13, name, "scale"))
        picture.box(style, _LEFT, y, room - added, 26)
        picture.box(end_style, _LEFT + room - added, y, added, 26)
        picture.labels.append(Label(_LEFT + (room - added) / 2, y + 13, text, "fill"))
        picture.labels.append(Label(_LEFT + room - added / 2, y + 13, end_text, "fill"))
    title = f"At a length of {length:,}" if axis.length else f"For example at {length:,}"
    text = f"The yellow cells hold {_FILLS[mode]}, so the original model runs on {padded:,} cells."
    return [Drawing(title, picture, text)]


def _lengths(axis: FittedAxis) -> tuple[int, int] | None:
    """A length that is padded, and the length that it is padded to."""
    if axis.sizes and not axis.length:
        lengths = range(axis.sizes.at_least(100), axis.sizes.at_least(100) + axis.sizes.period)
        length = next((n for n in lengths if n not in axis.sizes), axis.sizes.min - 1)
        padded: int | None = axis.sizes.at_least(length)
    else:
        length, padded = axis.length or (axis.padded or 0) * 3 // 4, axis.padded
    return (length, padded) if padded and 0 < length < padded else None
