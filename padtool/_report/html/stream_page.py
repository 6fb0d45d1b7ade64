"""The page of `stream`: the chunks and the delay on a time line, and each state."""

from __future__ import annotations

import math
from collections.abc import Sequence

from padtool._core.notes import Note
from padtool._core.streams import Stream, StreamOutput, StreamState
from padtool._report import streams
from padtool._report.html.answer import Card, Drawing, answer_page
from padtool._report.html.content import Status
from padtool._report.html.svg import Label, Picture
from padtool._report.next_steps import NextStep

_WIDTH, _LEFT, _FED, _MOST_RUNS, _MOST_STATES, _MOST_OUTPUTS = 320, 46, 2.5, 24, 40, 6


def stream_page(ran: str, stream: Stream, notes: Sequence[Note], steps: Sequence[NextStep]) -> str:
    lines = [
        Drawing(
            f"The chunks of {output.name}",
            _time_line(stream, output),
            "Each column is one run, here for a signal of two and a half chunks. Grey is the "
            "signal and green its output. Yellow is the delay, which you drop. Dashed cells only "
            "fill up a chunk.",
        )
        for output in stream.outputs[:_MOST_OUTPUTS]
    ]
    steps_in_words = [*streams.instructions(stream), *(note.message for note in notes)]
    cards = [Card("How to run it", streams.exactness(stream), steps_in_words, lines)]
    if stream.states:
        text = "Each bar is a state, as long as the numbers that one run hands to the next."
        cards.append(
            Card(
                "The states",
                "Fill each with its start value, and feed each run's output to the next run.",
                drawings=[Drawing("Their sizes", _sizes(stream.states[:_MOST_STATES]), text)],
                header=streams.STATE_COLUMNS.split(),
                rows=[streams.state_row(*entry) for entry in enumerate(stream.states, start=1)],
            )
        )
    return answer_page(ran, Status(streams.headline(stream), "good"), cards, steps)


def _time_line(stream: Stream, output: StreamOutput) -> Picture:
    delay = output.delay / output.chunk
    runs = math.ceil(_FED + delay)
    picture, pitch = Picture(_WIDTH, 112), (_WIDTH - _LEFT - 2) / runs

    def band(style: str, y: int, start: float, stop: float) -> None:
        if stop > start:
            picture.box(
                style, round(_LEFT + start * pitch, 1), y, round((stop - start) * pitch, 1), 24
            )

    band("data", 22, 0, _FED)
    band("data unread", 22, _FED, runs)
    band("pad", 62, 0, delay)
    band("under last", 62, delay, delay + _FED)
    band("data unread", 62, delay + _FED, runs)
    for run in range(0, runs, math.ceil(runs / _MOST_RUNS)):
        picture.draw("zero", f"M{_LEFT + run * pitch:.1f} 16V90")
        if runs <= _MOST_RUNS // 2 or not run:
            picture.labels.append(Label(round(_LEFT + run * pitch + 7, 1), 9, str(run + 1), ""))
    for y, text in ((9, "run"), (34, "input"), (74, "output")):
        picture.labels.append(Label(_LEFT - 5, y, text, "scale"))
    caption = f"{stream.chunk:,} cells in and {output.chunk:,} out; delay {output.delay:,}"
    picture.labels.append(Label((_WIDTH + _LEFT) / 2, 103, caption, "fill"))
    return picture


def _sizes(states: Sequence[StreamState]) -> Picture:
    cells = [math.prod(state.shape) for state in states]
    picture = Picture(_WIDTH, 13 * len(states) + 2)
    for row, count in enumerate(cells):
        width = round(max(220 * count / max(cells), 1), 1)
        picture.labels.append(Label(24, 13 * row + 7, f"#{row + 1}", "scale"))
        picture.box("bar side0", 30, 13 * row + 2, width, 10)
        picture.labels.append(Label(34 + width, 13 * row + 7, f"{count:,}", "name first"))
    return picture
