"""The subcommand `reshape`."""

from __future__ import annotations

import click

from padtool._api import reshape as api
from padtool._cli.options import (
    check_destination,
    file_argument,
    html_option,
    in_place_option,
    json_option,
    output_option,
)
from padtool._cli.output import lines, show
from padtool._core.parsing import shape_texts


@click.command()
@file_argument("model")
@click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="[NAME=]1x3x288x448",
    help="The new size of an input. A letter makes a dimension dynamic, as in 1,3,H,W. "
    "Repeat it for several inputs.",
)
@output_option()
@in_place_option
@click.option(
    "--read",
    multiple=True,
    metavar="[NODE=]WORD",
    help="Say what a stored size means, where an error has offered several readings.",
)
@json_option
@html_option
def reshape(
    model: str,
    shapes: tuple[str, ...],
    output: str | None,
    in_place: bool,
    read: tuple[str, ...],
    as_json: bool,
    html: str | None,
) -> None:
    """Give a model another input size, or free an axis.

    The sizes that the file stores, as in a Resize or a Reshape, follow the new input. Weights that
    are tied to the old size are refused by name.

    \b
    Examples:
      padtool reshape segmenter.tflite --shape 1x288x448x3 -o wide.tflite
      padtool reshape segmenter.onnx --shape N,3,H,W -o any_size.onnx
    """
    check_destination(output, in_place)
    result = api.reshape(
        model, shape_texts(shapes), output, read=read, in_place=in_place, html=html, progress=True
    )
    verdict, cards = result._overview()
    show(result.to_dict() if as_json else lines(cards, [f"{verdict.word}. Wrote {result.output}"]))
