"""The subcommand `run`."""

from __future__ import annotations

from typing import Any

import click

from padtool._cli.options import file_argument, file_option, json_option, output_option
from padtool._cli.output import lines, show


@click.command()
@file_argument("model")
@file_option(
    "--input",
    "inputs",
    required=True,
    metavar="FILE",
    help="The input as an .npy file, or several by name in an .npz file.",
)
@output_option(
    required=True, help="Write the output to this .npy file, or several to an .npz file."
)
@click.option(
    "--memory",
    metavar="SIZE",
    help="Keep the tensors within this, such as 512M, by running in stages.",
)
@click.option("--runtime", is_flag=True, help="Compute in onnxruntime or LiteRT, which is faster.")
@click.option(
    "--provider",
    "providers",
    multiple=True,
    metavar="NAME",
    help="Use this provider of onnxruntime, such as CUDA. Repeat it for more, best first.",
)
@file_option(
    "--scratch",
    metavar="DIR",
    help="Where tensors wait between stages. By default, the system's temporary folder.",
)
@json_option
def run(as_json: bool, **flags: Any) -> None:
    """Run a model on an input of any size, with no seams.

    With --memory the model runs in stages, each tile by tile, and the result equals one whole run.
    A model that `padtool stream` made gets the whole signal chunk by chunk.

    \b
    Examples:
      padtool run model.onnx --input x.npy -o y.npy
      padtool run unet.onnx --input volume.npy -o labels.npy --memory 2G --runtime
      padtool run streamed.tflite --input signals.npz -o outputs.npz
    """
    from padtool._api.running import run_with_report

    _, report = run_with_report(**flags, progress=True, is_strict=True)
    show(report.to_dict() if as_json else lines(report.cards(), [report.closing()]))
