"""The page of `stream`: the chunks and the delay on a time line, and each state."""

from __future__ import annotations

import math
from collections.abc import Sequence

from padtool._core.notes import Note
from padtool._core.streams import Stream, StreamOutput, StreamState
from padtool._report import streams
from padtool._report.html.answer import Card, answer_page
from padtool._report.html.content import Status
from padtool._report.html.svg import Drawing, Label, Picture
from padtool._report.next_steps import NextStep

_WIDTH, _LEFT, _FED, _MOST_RUNS, _MOST_STATES, _MOST_OUTPUTS = 320, 50, 2.5, 24, 40, 6


def stream_page(ran: str, stream: Stream, notes: Sequence[Note], steps: Sequence[NextStep]) -> str:
    lines = [
        Drawing(
            f"The chunks of {output.name}",
            _time_line(stream, output),
            "Each column is one run, here for a signal of two and a half chunks. Yellow is the "
            "delay: the first output cells, which you drop. Dashed cells only fill up a chunk."
            + (" At each arrow, one run hands all states to the next." if stream.states else ""),
        )
        for output in stream.outputs[:_MOST_OUTPUTS]
    ]
    steps_in_words = [*streams.instructions(stream), *(note.message for note in notes)]
    cards = [Card("How to run it", streams.exactness(stream), steps_in_words, lines)]
    if stream.states:
        text = "Each bar is one state of the table below, with how many numbers it holds."
        cards.append(
            Card(
                "The states",
                "The states are what the model remembers of earlier chunks. Fill each input with "
                "its start value, and then with the matching output of the run before.",
                drawings=[Drawing("Their sizes", _sizes(stream.states[:_MOST_STATES]), text)],
                header=streams.STATE_COLUMNS.split(),
                rows=[streams.state_row(*entry) for entry in enumerate(stream.states, start=1)],
            )
        )
    run = NextStep("Run the new model chunk by chunk, as described above.")
    return answer_page(ran, Status(streams.headline(stream), "good"), cards, [run, *steps])


def _time_line(stream: Stream, output: StreamOutput) -> Picture:
    delay = output.delay / output.chunk
    runs = math.ceil(_FED + delay)
    picture, pitch = Picture(_WIDTH, 128), (_WIDTH - _LEFT - 2) / runs

    def band(style: str, y: int, start: float, stop: float, text: str = "") -> None:
        x, width = round(_LEFT + start * pitch, 1), round((stop - start) * pitch, 1)
        if stop > start:
            picture.box(style, x, y, width, 24)
        # The label stands in the band's first whole run, clear of the lines between runs.
        left, right = math.ceil(start), min(math.ceil(start) + 1, stop)
        if text and (right - left) * pitch > 8 * len(text):
            middle = round(_LEFT + (left + right) / 2 * pitch, 1)
            picture.labels.append(Label(middle, y + 12, text, "fill"))

    band("data", 22, 0, _FED, "signal")
    band("data unread", 22, _FED, runs)
    band("pad", 78, 0, delay, "drop")
    band("under last", 78, delay, delay + _FED, "keep")
    band("data unread", 78, delay + _FED, runs)
    for run in range(0, runs, math.ceil(runs / _MOST_RUNS)):
        x = round(_LEFT + run * pitch, 1)
        picture.draw("zero", f"M{x:g} 16V50M{x:g} 74V106")
        if runs <= _MOST_RUNS // 2 or not run:
            picture.labels.append(Label(x + 7, 9, str(run + 1), ""))
        if run and stream.states:
            reach = round(min(pitch / 3, 14), 1)
            picture.draw("arrow", f"M{x - reach:g} 62h{2 * reach:g}m-4 -4l4 4l-4 4")
    names = {9: "run", 34: "input", 90: "output"} | ({62: "states"} if stream.states else {})
    picture.labels += [Label(_LEFT - 5, y, text, "scale") for y, text in names.items()]
    caption = f"{stream.chunk:,} cells in, {output.chunk:,} out; drop the first {output.delay:,}"
    picture.labels.append(Label(_WIDTH / 2, 119, caption, "fill"))
    return picture


def _sizes(states: Sequence[StreamState]) -> Picture:
    cells = [math.prod(state.shape) for state in states]
    picture = Picture(_WIDTH, 13 * len(states) + 2)
    for row, count in enumerate(cells):
        width = round(max(220 * count / max(cells), 1), 1)
        picture.labels.append(Label(28, 13 * row + 7, f"#{row + 1}", "scale"))
        picture.box("bar side0", 34, 13 * row + 2, width, 10)
        picture.labels.append(Label(38 + width, 13 * row + 7, f"{count:,}", "name first"))
    return picture
