"""Builds the pages of `field`, `fit` and `stream`, which add drawings to their cards."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from padtool._core.geometry import Pair
from padtool._core.notes import Note
from padtool._core.sizes import Sizes
from padtool._core.streams import Front, Stream, StreamOutput, StreamState
from padtool._core.tiling import AxisDetails, LayerField
from padtool._core.words import counted
from padtool._report import axis_answers
from padtool._report.cards import Card
from padtool._report.html.page import Section
from padtool._report.html.svg import Drawing, Picture
from padtool._transform.fit_records import FittedAxis

_WIDTH, _LEFT, _COLUMNS, _ROWS = 320, 56, 8, 4
_MOST_BARS, _MOST_RUNS, _MOST_STATES, _MOST_OUTPUTS = 80, 24, 40, 6
_EXAMPLE_CHUNKS = 2.5
_FILLS = {"constant": "zeros", "reflect": "a mirror image", "edge": "copies of the last cell"}


def field_section(axes: Sequence[AxisDetails]) -> Section:
    """Draws the field layer by layer, a tile with its halo, and the sizes that work."""
    verdict, cards = axis_answers.fields(axes)
    for at, axis in enumerate(axes[: axis_answers.MOST_AXES_SHOWN]):
        cards[at] = cards[at]._replace(drawings=list(_field_drawings(axis)))
    text = "How many input cells one cell of each layer's output depends on."
    return Section(verdict, [card._replace(text=text) if card.rows else card for card in cards])


def _field_drawings(axis: AxisDetails) -> Iterator[Drawing]:
    figures = axis.figures
    if figures.layers:
        text = (
            "The field of a layer is how many input cells (pixels or samples) one of its cells "
            "depends on. Each bar shows that for one layer, or for a few in a deep model."
        )
        yield Drawing("The field grows layer by layer", _growth(figures.layers), text)
    if figures.halo and figures.context and figures.grid:
        text = (
            "Cut a large input into blocks, and run each with the halo, an overlap with its "
            "neighbours. Keep only the block's own output, and the result has no seams."
        )
        yield Drawing("A tile with its halo", _tile(figures.halo, figures.grid), text)
    if figures.sizes:
        text = "The model runs at the green lengths and at none between them. The pattern goes on."
        yield Drawing(f"{axis.title.title()}s that work", _lengths(figures.sizes), text)
    if figures.tile_sizes and figures.tile_sizes != figures.sizes:
        text = "Tiles are exact at the green lengths. At the others, pad the input first."
        yield Drawing(f"{axis.title.title()}s for exact tiles", _lengths(figures.tile_sizes), text)


def _growth(layers: Sequence[LayerField]) -> Picture:
    few = -(-len(layers) // _MOST_BARS)
    fields = [layer.field for layer in layers]
    widths = [max(fields[at : at + few]) for at in range(0, len(fields), few)]
    pitch, widest = min(110 / len(widths), 14), max(*widths, 1)
    picture = Picture(_WIDTH, round(pitch * len(widths)) + 40)
    for row, cells in enumerate(widths):
        width = max((_WIDTH - 4) * cells / widest, 1)
        picture.box("bar side0", (_WIDTH - width) / 2, 20 + row * pitch, width, pitch * 0.8)
    picture.write(_WIDTH / 2, 8, f"first layer: {fields[0]}")
    picture.write(_WIDTH / 2, picture.height - 9, f"last layer: {fields[-1]}")
    return picture


def _tile(halo: Pair, grid: int) -> Picture:
    picture, x = Picture(_WIDTH, 84), 2.0
    before, after = (80 * cells / max(*halo, 1) for cells in halo)
    inner = _WIDTH - 4 - before - after
    block = inner, "data", "block" if grid == 1 else f"block: a multiple of {grid}"
    parts = (before, "pad", f"halo {halo[0]}"), block, (after, "pad", f"halo {halo[1]}")
    for width, style, text in parts:
        if width:
            picture.box(style, x, 4, width, 32)
            # A narrow halo has no room for its label, which then stands below it.
            middle = min(max(x + width / 2, 28), _WIDTH - 28)
            picture.write(middle, 20 if width > 50 else 46, text)
        x += width
    picture.box("under last", 2 + before, 56, inner, 24, "output that is kept")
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
            picture.write(x + pitch / 2 - 2, y + 12, str(length), "fill" if works else "")
    return picture


def fit_section(
    axes: Sequence[FittedAxis], mode: str, notes: Sequence[Note], has_multiple: bool
) -> Section:
    """Draws what is padded and cropped along each axis."""
    cards = [
        Card(
            f"Axis {axis.axis} of {axis.input}",
            axis_answers.fit_text(axis, has_multiple),
            drawings=list(_fit_drawings(axis, mode)),
        )
        for axis in axes
    ]
    if notes:
        cards.append(Card.saying((note.message for note in notes), heading="Notes"))
    return Section(axis_answers.fitted(axes, notes, has_multiple).verdict, cards)


def _fit_drawings(axis: FittedAxis, mode: str) -> Iterator[Drawing]:
    """Draws the input, and each output that loses cells at the length of the example."""
    if not axis._example:
        return
    length, padded, outputs = axis._example
    title = f"At a length of {length:,}" if axis.length else f"For example at {length:,}"
    if length < padded:
        picture = _bar("input", length, padded, ("data", "pad"), f"+{padded - length:,}")
        fill = f"the zero point, {axis.fill:g}" if axis.fill else _FILLS[mode]
        text = f"The yellow cells hold {fill}, so the original model runs on {padded:,} cells."
        if axis.cropped and not outputs:
            text += " At this length no output is long enough to be cropped."
        yield Drawing(title, picture, text)
    for name, whole, kept in outputs:
        picture = _bar("output", kept, whole, ("under last", "data unread"), "cropped")
        text = f"The original model gives {whole:,} cells, and the first {kept:,} are kept."
        yield Drawing(f"{name}, for an input of {length:,}", picture, text)


def _bar(name: str, cells: int, whole: int, styles: tuple[str, str], end_text: str) -> Picture:
    picture, room = Picture(_WIDTH, 30), _WIDTH - _LEFT - 2
    # Both parts stay wide enough for their labels.
    end = min(max(round(room * (whole - cells) / whole), 72), room - 72)
    picture.write(_LEFT - 6, 15, name, "scale")
    picture.box(styles[0], _LEFT, 2, room - end, 26, f"{cells:,}")
    picture.box(styles[1], _LEFT + room - end, 2, end, 26, end_text)
    return picture


def stream_section(stream: Stream, notes: Sequence[Note], front: Front | None) -> Section:
    """Draws the chunks and the delay on a time line, and the size of each state."""
    verdict, cards = axis_answers.streamed(stream, notes, front)
    total = axis_answers.total_from(stream, math.ceil(_EXAMPLE_CHUNKS * stream.chunk))
    lines = [
        Drawing(f"The chunks of {o.name}", _time_line(stream, o, total), _runs(stream, o, total))
        for o in stream.outputs[:_MOST_OUTPUTS]
    ]
    cards[0] = cards[0]._replace(drawings=lines)
    if stream.states:
        text = "Each bar is one state of the table below, with how many numbers it holds."
        sizes = Drawing("Their sizes", _sizes(stream.states[:_MOST_STATES]), text)
        cards[-1] = cards[-1]._replace(drawings=[sizes])
    return Section(verdict, cards)


def _runs(stream: Stream, output: StreamOutput, total: int) -> str:
    kept = counted(stream.output_length(output, total), "cell")
    sentences = [
        f"Each column is one run. A signal of {counted(total, 'cell')} takes "
        f"{counted(stream.runs(total), 'run')}, and gives {kept} to keep."
    ]
    if flushes := stream.runs(total) - math.ceil(total / stream.chunk):
        last = "run is" if flushes == 1 else f"{flushes:,} runs are"
        sentences.append(f"The last {last} the flush: no signal goes in, and late cells come out.")
    if output.delay:
        sentences.append("Yellow is the delay: the first output cells, which you drop.")
    sentences.append("Dashed cells only fill up a chunk.")
    if stream.states:
        sentences.append("At each arrow, one run hands all states to the next.")
    return " ".join(sentences)


def _time_line(stream: Stream, output: StreamOutput, total: int) -> Picture:
    kept, runs, fed = stream.output_length(output, total), stream.runs(total), total / stream.chunk
    delay, end = output.delay / output.chunk, (output.delay + kept) / output.chunk
    picture, pitch = Picture(_WIDTH, 144), (_WIDTH - _LEFT - 2) / runs

    def band(style: str, y: int, start: float, stop: float, text: str = "") -> None:
        if stop > start:
            picture.box(style, _LEFT + start * pitch, y, (stop - start) * pitch, 24)
        # The label stands in the band's first whole run, clear of the lines between runs.
        left, right = math.ceil(start), min(math.ceil(start) + 1, stop)
        if text and (right - left) * pitch > 8 * len(text):
            picture.write(_LEFT + (left + right) / 2 * pitch, y + 12, text)

    band("data", 22, 0, fed, "signal")
    band("data unread", 22, fed, math.ceil(fed))
    band("data unread", 22, math.ceil(fed), runs, "flush")
    band("pad", 78, 0, delay, "drop")
    band("under last", 78, delay, end, "keep")
    band("data unread", 78, end, runs)
    for run in range(0, runs, math.ceil(runs / _MOST_RUNS)):
        x = round(_LEFT + run * pitch, 1)
        picture.draw("zero", f"M{x:g} 16V50M{x:g} 74V106")
        if runs <= _MOST_RUNS // 2 or not run:
            picture.write(x + 7, 9, str(run + 1), "")
        if run and stream.states:
            reach = round(min(pitch / 3, 14), 1)
            picture.draw("arrow", f"M{x - reach:g} 62h{2 * reach:g}m-4 -4l4 4l-4 4")
    names = {9: "run", 34: "input", 90: "output"} | ({62: "states"} if stream.states else {})
    for y, text in names.items():
        picture.write(_LEFT - 5, y, text, "scale")
    chunks = f"{stream.chunk:,} cells in, {output.chunk:,} out"
    picture.write(_WIDTH / 2, 119, f"{chunks}; drop the first {output.delay:,}")
    picture.write(_WIDTH / 2, 135, f"keep {kept:,} for a signal of {total:,}")
    return picture


def _sizes(states: Sequence[StreamState]) -> Picture:
    cells = [math.prod(state.shape) for state in states]
    picture = Picture(_WIDTH, 13 * len(states) + 2)
    for row, count in enumerate(cells):
        width = max(220 * count / max(cells), 1)
        picture.write(28, 13 * row + 7, f"#{row + 1}", "scale")
        picture.box("bar side0", 34, 13 * row + 2, width, 10)
        picture.write(38 + width, 13 * row + 7, f"{count:,}", "name first")
    return picture
