"""The subcommand `tile`."""

from __future__ import annotations

import sys
from typing import Any

import click

from padtool._api import tile as api
from padtool._cli.options import (
    check_destination,
    file_argument,
    html_option,
    in_place_option,
    json_option,
    output_option,
)
from padtool._cli.output import FINDING, lines, show


@click.command()
@file_argument("model")
@output_option()
@in_place_option
@click.option(
    "--arena",
    metavar="BYTES",
    help="Find the least work that fits in this arena, such as 80000 or 256K.",
)
@json_option
@html_option
def tile(as_json: bool, **flags: Any) -> None:
    """Shrink a TFLite Micro arena, with tiles inside the file.

    The large layers run tile by tile, and the outputs keep their bits. By default it finds the
    smallest arena within 10% more multiply-adds. Exits 1 if nothing fits in --arena.

    \b
    Examples:
      padtool tile model.tflite -o tiled.tflite
      padtool tile model.tflite -o tiled.tflite --arena 256K --html arena.html
    """
    check_destination(flags["output"], flags["in_place"])
    try:
        result = api.tile(**flags, progress=True)
    except api.ArenaTooSmall as error:
        assert error.result
        result = error.result
    if not result.output or (flags["in_place"] and not result.stages):
        outcome = "Nothing was written."
    else:
        outcome = f"Wrote {result.output}" + ("" if result.stages else ", a copy")
    verdict, cards = result._overview()
    closing = [f"{verdict.word}. {outcome}"]
    show(result.to_dict() if as_json else lines(cards, closing, result._steps))
    if not result.output:
        sys.exit(FINDING)
