"""The page of `field`: the field layer by layer, a tile with its halo, and the sizes that work."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from padtool._analysis.axes.records import AxisDetails, LayerField
from padtool._core.geometry import Pair
from padtool._core.sizes import Sizes
from padtool._report import fields
from padtool._report.html.answer import Card, answer_page
from padtool._report.html.content import Status
from padtool._report.html.svg import Drawing, Label, Picture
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
        title = fields.table_title(axes, "The field at each layer")
        cards.append(Card(title, text, header=header, rows=rows))
    verdict = Status(fields.headline(axes), "warn" if is_blocked else "good")
    if is_blocked:
        text = "Run the model on the whole input, or replace the operators named above."
        steps = [NextStep(f"{text} Tiles of it differ from the whole run at any overlap."), *steps]
    return answer_page(ran, verdict, cards, steps or [NextStep("No change is needed.")])


def _drawings(axis: AxisDetails) -> Iterator[Drawing]:
    figures = axis.figures
    if figures.layers:
        text = (
            "The field of a layer is how many input cells (pixels or samples) one of its cells "
            "depends on. Each bar shows that for one layer, or for a few in a deep model."
        )
        yield Drawing("The field grows layer by layer", _growth(figures.layers), text)
    if figures.halo and figures.context and figures.grid:
        yield Drawing(
            "A tile with its halo",
            _tile(figures.halo, figures.grid),
            "Cut a large input into blocks, and run each with the halo, an overlap with its "
            "neighbours. Keep only the block's own output, and the result has no seams.",
        )
    if figures.sizes:
        text = "The model runs at the green lengths and at none between them. The pattern goes on."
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
    stop = 1
    for row in range(_ROWS):
        # Each row skips ahead to a length that works, however far apart those lie.
        start = max(sizes.at_least(stop) - _COLUMNS + 1, stop)
        stop = start + _COLUMNS
        for column, length in enumerate(range(start, stop)):
            x, y, works = column * pitch + 1, row * 28 + 1, length in sizes
            picture.box("under last" if works else "data unread", x, y, pitch - 4, 24)
            style = "fill" if works else ""
            picture.labels.append(Label(x + pitch / 2 - 2, y + 12, str(length), style))
    return picture
