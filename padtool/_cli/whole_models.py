"""The subcommands for a whole model: their flags, and the text that each prints."""

from __future__ import annotations

import sys
from typing import Any

import click

from padtool._api import whole_models as api
from padtool._api.results import ArenaTooSmall
from padtool._cli.options import (
    check_destination,
    file_argument,
    file_option,
    html_option,
    in_place_option,
    json_option,
    output_option,
    shape_option,
)
from padtool._cli.output import FINDING, UNTOUCHED, lines, show
from padtool._core.parsing import Shapes, shape_texts
from padtool._report import axis_answers
from padtool._report.cards import Card
from padtool._report.next_steps import after_stream, in_runtime_too
from padtool._transform.fit_records import FIT_MODES


@click.command()
@file_argument("model")
@shape_option
@json_option
@html_option
def field(model: str, shapes: Shapes, as_json: bool, html: str | None) -> None:
    """Tell which sizes work, and how much overlap tiles need.

    Also gives the receptive field of each layer, and how far the model looks ahead.

    \b
    Examples:
      padtool field unet.onnx
      padtool field unet.onnx --shape 1x3x256x256 --json
    """
    report, steps = api.field_with_steps(model, shapes, html, wants_steps=not as_json)
    verdict, cards = report._overview()
    text = lines([Card(f"{report.path}: {verdict.word}."), *cards], steps=steps)
    show(report.to_dict() if as_json else text)


@click.command()
@file_argument("model")
@output_option()
@in_place_option
@click.option(
    "--mode",
    type=click.Choice(FIT_MODES, case_sensitive=False),
    default="constant",
    show_default=True,
    help="Pad with zeros, with a mirror image, or with the last cell.",
)
@click.option(
    "--multiple",
    type=int,
    metavar="N",
    help="Pad to multiples of N, where it is not known which sizes work.",
)
@shape_option
@json_option
@html_option
def fit(shapes: Shapes, in_place: bool, as_json: bool, **flags: Any) -> None:
    """Make a model take every input size.

    The new model pads the end of each axis to the next length that works, and crops its outputs
    to match the input. With --shape it takes only that size. A TFLite model needs --shape.

    \b
    Examples:
      padtool fit unet.onnx -o any_size.onnx
      padtool fit custom.onnx --multiple 32 -o any_size.onnx
      padtool fit unet.tflite --shape 1x250x250x3 --mode reflect -o unet_250.tflite
    """
    check_destination(flags["output"], in_place)
    result = api.fit(shapes=shapes, in_place=in_place, **flags)
    is_corrected = any(note.code == "stale_shapes" for note in result.notes)
    is_untouched = in_place and not (result.axes or shapes or is_corrected)
    outcome = UNTOUCHED if is_untouched else f"Wrote {result.output}"
    verdict, cards = result._overview()
    show(result.to_dict() if as_json else lines(cards, [f"{verdict.word}. {outcome}"]))


@click.command()
@file_argument("model")
@output_option(required=True)
@click.option(
    "--chunk",
    type=int,
    required=True,
    metavar="N",
    help="How many frames or samples one run takes.",
)
@click.option(
    "--axis",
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
@file_option(
    "--front",
    metavar="FRONT",
    help="If only a back part can stream, write the part in front of it to this file.",
)
@shape_option
@json_option
@html_option
def stream(as_json: bool, **flags: Any) -> None:
    """Make a model run chunk by chunk, with no clicks at the seams.

    The padding along time becomes state that each run hands to the next. The joined output equals
    the original's, which is proved before the file is written.

    \b
    Examples:
      padtool stream vocoder.onnx --chunk 8 -o streamed.onnx
      padtool stream denoiser.onnx --chunk 1 --axis 2 --shape 1x2xTx96 -o streamed.onnx
      padtool stream encoder.tflite --chunk 16 --multiple 4 -o streamed.tflite
      padtool stream voice.onnx --chunk 8 --shape input=1xT --front front.onnx -o streamed.onnx
    """
    result = api.stream(**flags, progress=True)
    how = axis_answers.how_to_drive(result, result.notes, result._front)
    written = f"{result.front} and {result.output}" if result.front else result.output
    closing = [f"Proved against the original. Wrote {written}"]
    steps = after_stream(result.path, result.output, is_cut=result.front is not None)
    show(result.to_dict() if as_json else lines([how], closing, steps))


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
def reshape(shapes: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Give a model another input size, or free an axis.

    The sizes that the file stores, as in a Resize or a Reshape, follow the new input. Weights that
    are tied to the old size are refused by name.

    \b
    Examples:
      padtool reshape segmenter.tflite --shape 1x288x448x3 -o wide.tflite
      padtool reshape segmenter.onnx --shape N,3,H,W -o any_size.onnx
    """
    check_destination(flags["output"], flags["in_place"])
    result = api.reshape(shapes=shape_texts(shapes), **flags, progress=True)
    verdict, cards = result._overview()
    show(result.to_dict() if as_json else lines(cards, [f"{verdict.word}. Wrote {result.output}"]))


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
    except ArenaTooSmall as error:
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


COMMANDS = field, fit, stream, mask, reshape, run, tile
