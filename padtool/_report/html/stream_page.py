"""The page of `stream`: the chunks and the delay on a time line, and each state."""

from __future__ import annotations

import math
from collections.abc import Sequence

from padtool._core.notes import Note
from padtool._core.streams import Stream, StreamOutput, StreamState
from padtool._core.words import counted
from padtool._report import streams
from padtool._report.html.answer import Card, answer_page
from padtool._report.html.content import Status
from padtool._report.html.svg import Drawing, Label, Picture
from padtool._report.next_steps import NextStep

_WIDTH, _LEFT, _MOST_RUNS, _MOST_STATES, _MOST_OUTPUTS = 320, 50, 24, 40, 6
_EXAMPLE_CHUNKS, _LONGEST_TAIL = 2.5, 1024


def stream_page(ran: str, stream: Stream, notes: Sequence[Note], steps: Sequence[NextStep]) -> str:
    total = streams.total_from(stream, math.ceil(_EXAMPLE_CHUNKS * stream.chunk))
    lines = [
        Drawing(
            f"The chunks of {output.name}",
            _time_line(stream, output, total),
            _explanation(stream, output, total),
        )
        for output in stream.outputs[:_MOST_OUTPUTS]
    ]
    steps_in_words = [*streams.instructions(stream), *(note.message for note in notes)]
    cards = [
        Card("How to run it", streams.exactness(stream), steps_in_words, lines),
        Card(
            "The outputs",
            "All numbers count the output's own cells. Its tail is what it has beyond the cells "
            f"for whole steps of the grid, {counted(stream.grid, 'input cell')}: one number for "
            "each remainder of the total, from 0 up.",
            header=["output", "axis", "chunk", "delay", "tail"],
            rows=list(map(_output_row, stream.outputs)),
        ),
    ]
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


def _output_row(output: StreamOutput) -> list[str]:
    numbers = output.axis, output.chunk, output.delay
    return [output.name, *map(str, numbers), streams.tail_text(output, _LONGEST_TAIL)]


def _explanation(stream: Stream, output: StreamOutput, total: int) -> str:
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
        x, width = round(_LEFT + start * pitch, 1), round((stop - start) * pitch, 1)
        if stop > start:
            picture.box(style, x, y, width, 24)
        # The label stands in the band's first whole run, clear of the lines between runs.
        left, right = math.ceil(start), min(math.ceil(start) + 1, stop)
        if text and (right - left) * pitch > 8 * len(text):
            middle = round(_LEFT + (left + right) / 2 * pitch, 1)
            picture.labels.append(Label(middle, y + 12, text, "fill"))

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
            picture.labels.append(Label(x + 7, 9, str(run + 1), ""))
        if run and stream.states:
            reach = round(min(pitch / 3, 14), 1)
            picture.draw("arrow", f"M{x - reach:g} 62h{2 * reach:g}m-4 -4l4 4l-4 4")
    names = {9: "run", 34: "input", 90: "output"} | ({62: "states"} if stream.states else {})
    picture.labels += [Label(_LEFT - 5, y, text, "scale") for y, text in names.items()]
    captions = {
        119: f"{stream.chunk:,} cells in, {output.chunk:,} out; drop the first {output.delay:,}",
        135: f"keep {kept:,} for a signal of {total:,}",
    }
    picture.labels += [Label(_WIDTH / 2, y, text, "fill") for y, text in captions.items()]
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
