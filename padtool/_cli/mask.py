"""The subcommand `mask`."""

from __future__ import annotations

from typing import Any

import click

from padtool._api import mask as api
from padtool._cli.options import (
    file_argument,
    html_option,
    json_option,
    output_option,
    shape_option,
)
from padtool._cli.output import lines, show
from padtool._report.next_steps import in_runtime_too


@click.command()
@file_argument("model")
@output_option(required=True)
@click.option(
    "--axis",
    multiple=True,
    metavar="[INPUT=]2",
    help="An axis that is padded. Repeat it for several.  [default: each dynamic axis but 0]",
)
@shape_option
@json_option
@html_option
def mask(as_json: bool, **flags: Any) -> None:
    """Make a padded batch give each item's unpadded result.

    The new model also takes each item's real lengths, and gives those of its outputs. It is proved
    against the original before it is written. With --shape every tensor has a fixed shape, as an
    NPU needs. A TFLite model needs --shape.

    \b
    Examples:
      padtool mask speech.onnx -o batched.onnx
      padtool mask speech.onnx --shape 1x160000 -o fixed.onnx
      padtool mask ocr.tflite --axis 2 --shape 1x48x640x3 -o fixed.tflite
    """
    result = api.mask(**flags, progress=True)
    verdict, cards = result._overview()
    closing = [f"{verdict.word}. Wrote {result.output}"]
    steps = in_runtime_too(result.path, result.output)
    show(result.to_dict() if as_json else lines(cards, closing, steps))
