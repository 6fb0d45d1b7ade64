"""`padtool fit`: its flags, and what was added along each axis."""

from __future__ import annotations

from collections.abc import Iterator

import click

from padtool._api import axes
from padtool._cli.options import file_argument, file_option, html_option, json_option, shape_option
from padtool._cli.output import show
from padtool._core.errors import PadtoolError
from padtool._core.parsing import shape_options
from padtool._report import fits
from padtool._report.text import Terminal
from padtool._results.axes import Fitted
from padtool._transform.fit.records import FIT_MODES


@click.command()
@file_argument("model")
@file_option("-o", "--output", metavar="OUT", help="Write the result to this file.")
@click.option("--in-place", is_flag=True, help="Replace MODEL with the result.")
@click.option(
    "--mode",
    type=click.Choice(FIT_MODES, case_sensitive=False),
    default="constant",
    show_default=True,
    help="Pad with zeros, with a mirror image, or with the last cell.",
)
@shape_option
@json_option
@html_option
def fit(
    model: str,
    output: str | None,
    in_place: bool,
    mode: str,
    shapes: tuple[str, ...],
    as_json: bool,
    html: str | None,
) -> None:
    """Make a model take every input size.

    The new model pads the end of each axis to the next length that works, and crops its outputs
    to match the input. With --shape it takes only that size. A TFLite model needs --shape.

    \b
    Examples:
      padtool fit unet.onnx -o any_size.onnx
      padtool fit unet.tflite --shape 1x250x250x3 --mode reflect -o unet_250.tflite
    """
    if (output is not None) == in_place:
        raise PadtoolError("say where the result goes, with either -o OUT or --in-place")
    result = axes.fit(model, mode, shape_options(shapes), output, in_place=in_place, html=html)
    is_corrected = any(note.code == "stale_shapes" for note in result.notes)
    is_untouched = in_place and not (result.axes or shapes or is_corrected)
    outcome = "The file is untouched." if is_untouched else f"Wrote {result.output}"
    show(as_json, result.to_dict, _lines(Terminal.of_stdout(), result, outcome))


def _lines(terminal: Terminal, result: Fitted[bytes], outcome: str) -> Iterator[str]:
    for axis in result.axes:
        yield from terminal.paragraph(fits.change(axis))
    for note in result.notes:
        yield from terminal.paragraph(f"{note.message} [{note.code}]")
    yield from [""] if result.axes or result.notes else []
    yield from terminal.paragraph(f"{fits.headline(result.axes)}. {outcome}")
