"""`padtool stream`: its flags, and how to drive the model that it writes."""

from __future__ import annotations

from collections.abc import Iterator

import click

from padtool._api import streams as api
from padtool._cli.options import file_argument, file_option, html_option, json_option, shape_option
from padtool._cli.output import next_step_lines, show
from padtool._core.parsing import shape_options
from padtool._core.streams import METADATA_KEY, Stream
from padtool._report import streams
from padtool._report.next_steps import after_stream
from padtool._report.text import Terminal
from padtool._results.streams import Streamed


@click.command()
@file_argument("model")
@file_option("-o", "--output", metavar="OUT", required=True, help="Write the result to this file.")
@click.option(
    "--chunk",
    type=int,
    required=True,
    metavar="N",
    help="How many frames or samples one run takes.",
)
@click.option(
    "--axis",
    "axes",
    multiple=True,
    metavar="[INPUT=]2",
    help="The axis of time. Needed unless padtool finds just one dynamic axis to stream.",
)
@click.option(
    "--multiple",
    type=int,
    metavar="N",
    help="Promise that every total length is a multiple of N. Some strided models need that.",
)
@shape_option
@json_option
@html_option
def stream(
    model: str,
    output: str,
    chunk: int,
    axes: tuple[str, ...],
    multiple: int | None,
    shapes: tuple[str, ...],
    as_json: bool,
    html: str | None,
) -> None:
    """Make a model run chunk by chunk, with no clicks at the seams.

    The padding along time becomes state that each run hands to the next. The joined output equals
    the original's, which is proved before the file is written.

    \b
    Examples:
      padtool stream vocoder.onnx --chunk 8 -o streamed.onnx
      padtool stream denoiser.onnx --chunk 1 --axis 2 --shape 1x2xTx96 -o streamed.onnx
      padtool stream encoder.tflite --chunk 16 --multiple 4 -o streamed.tflite
    """
    result = api.stream(
        model, chunk, axes, shape_options(shapes), output, multiple=multiple, html=html
    )
    show(as_json, result.to_dict, _lines(Terminal.of_stdout(), result))


def _lines(terminal: Terminal, result: Streamed[bytes]) -> Iterator[str]:
    yield from how_to_drive(terminal, result)
    for note in result.notes:
        yield from terminal.paragraph(f"{note.message} [{note.code}]")
    yield ""
    yield from terminal.paragraph(f"Proved against the original. Wrote {result.output}")
    yield from next_step_lines(terminal, after_stream(result.path, result.output))


def how_to_drive(terminal: Terminal, found: Stream) -> Iterator[str]:
    yield from terminal.paragraph(f"{streams.headline(found)}.")
    for sentence in streams.instructions(found):
        yield from terminal.paragraph(sentence, indent=2)
    yield from terminal.paragraph(streams.exactness(found))
    yield from terminal.paragraph(f"The file's metadata {METADATA_KEY} has all of this as JSON.")
