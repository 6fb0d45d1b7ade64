"""The page of `field`: the field layer by layer, a tile with its halo, and the sizes that work."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from padtool._analysis.axes.records import AxisDetails, LayerField
from padtool._core.geometry import Pair
from padtool._core.sizes import Sizes
from padtool._report import fields
from padtool._report.html.answer import Card, Drawing, answer_page
from padtool._report.html.content import Status
from padtool._report.html.svg import Label, Picture
from padtool._report.next_steps import NextStep

_WIDTH, _MOST_BARS, _COLUMNS, _ROWS = 320, 80, 8, 4


def field_page(ran: str, axes: Sequence[AxisDetails], steps: Sequence[NextStep]) -> str:
    is_blocked = any(axis.figures.blocked_by for axis in axes)
    drawings = [list(_drawings(axis)) for axis in axes[: fields.MOST_AXES_SHOWN]]
    cards = [
        Card(answer.heading, answer.text, answer.blockers, drawn or [])
        for answer, drawn in zip_longest(fields.answers(axes), drawings)
    ]
    header, rows = fields.layer_table(axes)
    if rows:
        text = "How many input cells one cell of each layer's output depends on."
        cards.append(Card("The field at each layer", text, header=header, rows=rows))
    verdict = Status(fields.headline(axes), "warn" if is_blocked else "good")
    return answer_page(ran, verdict, cards, steps)


def _drawings(axis: AxisDetails) -> Iterator[Drawing]:
    figures = axis.figures
    if figures.layers:
        text = "Each bar is a layer, and spans the input cells that one of its cells depends on."
        yield Drawing("The field grows layer by layer", _growth(figures.layers), text)
    if figures.halo and figures.context and figures.grid:
        yield Drawing(
            "A tile with its halo",
            _tile(figures.halo, figures.grid),
            "A tile reads its block and the halo around it. Only the block's output is kept.",
        )
    if figures.sizes:
        text = "The model runs at the green lengths, and the pattern goes on."
        yield Drawing(f"{axis.title.title()}s that work", _lengths(figures.sizes), text)


def _growth(layers: Sequence[LayerField]) -> Picture:
    few = -(-len(layers) // _MOST_BARS)
    widths = [
        max(each.field for each in layers[at : at + few]) for at in range(0, len(layers), few)
    ]
    pitch, widest = min(110 / len(widths), 14), max(*widths, 1)
    picture = Picture(_WIDTH, round(pitch * len(widths)) + 40)
    for row, cells in enumerate(widths):
        width = round(max((_WIDTH - 4) * cells / widest, 1), 1)
        picture.box(
            "bar side0",
            (_WIDTH - width) / 2,
            round(20 + row * pitch, 1),
            width,
            round(pitch * 0.8, 1),
        )
    picture.labels.append(Label(_WIDTH / 2, 8, f"first layer: {layers[0].field}", "fill"))
    last = f"last layer: {layers[-1].field}"
    picture.labels.append(Label(_WIDTH / 2, picture.height - 9, last, "fill"))
    return picture


def _tile(halo: Pair, grid: int) -> Picture:
    picture, x = Picture(_WIDTH, 84), 2.0
    before, after = (round(80 * cells / max(*halo, 1), 1) for cells in halo)
    parts = (
        (before, "pad", f"halo {halo[0]}"),
        (
            _WIDTH - 4 - before - after,
            "data",
            "block" if grid == 1 else f"block: a multiple of {grid}",
        ),
        (after, "pad", f"halo {halo[1]}"),
    )
    for width, style, text in parts:
        if width:
            picture.box(style, x, 4, width, 32)
            # A narrow halo has no room for its label, which then stands below it.
            middle = min(max(x + width / 2, 28), _WIDTH - 28)
            picture.labels.append(Label(middle, 20 if width > 50 else 46, text, "fill"))
        x += width
    picture.box("under last", 2 + before, 56, parts[1][0], 24)
    picture.labels.append(Label(2 + before + parts[1][0] / 2, 68, "output that is kept", "fill"))
    return picture


def _lengths(sizes: Sizes) -> Picture:
    picture, pitch = Picture(_WIDTH, 28 * _ROWS), _WIDTH / _COLUMNS
    first = max(sizes.min - _COLUMNS + 1, 1)
    for at in range(_COLUMNS * _ROWS):
        x, y = at % _COLUMNS * pitch + 1, at // _COLUMNS * 28 + 1
        works = first + at in sizes
        picture.box("under last" if works else "data unread", x, y, pitch - 4, 24)
        picture.labels.append(
            Label(x + pitch / 2 - 2, y + 12, str(first + at), "fill" if works else "")
        )
    return picture
