"""`padtool verify`: what was compared or validated, and what was found."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence

import click

from padtool._api.verdicts import verdict_of
from padtool._cli.options import (
    file_argument,
    file_option,
    html_option,
    json_option,
    shape_flags,
    shape_option,
)
from padtool._cli.output import FINDING, show
from padtool._core.geometry import size_text
from padtool._core.parsing import shape_options
from padtool._proof.records import Remark, error_text
from padtool._report.next_steps import as_argument, looser_purpose
from padtool._report.text import Terminal, command, progress_bar
from padtool._results.verdict import Verdict
from padtool._verify.criteria import Criteria


@click.command()
@file_argument("a")
@file_argument("b", required=False)
@shape_option
@file_option("--input", "inputs", metavar="FILE.npz", help="Run on these arrays, not on noise.")
@click.option("--runtime", is_flag=True, help="Also run in onnxruntime or LiteRT.")
@click.option(
    "--geometry-only",
    is_flag=True,
    help="Compare only padding, windows and Resizes, as for a float16 or quantised copy.",
)
@click.option(
    "--tolerance",
    type=float,
    metavar="T",
    help="Let weights and outputs differ by this share of their largest number, such as 0.01.",
)
@json_option
@html_option
def verify(
    a: str,
    b: str | None,
    shapes: tuple[str, ...],
    inputs: str | None,
    runtime: bool,
    geometry_only: bool,
    tolerance: float | None,
    as_json: bool,
    html: str | None,
) -> None:
    """Tell whether two models are the same, and where they differ.

    Compares padding, weights and outputs; the formats may differ. With A alone, looks for
    faults in its padding. Exits 1 on a difference or a fault, and if it cannot decide.

    \b
    Examples:
      padtool verify model.onnx simplified.onnx
      padtool verify model.tflite converted.onnx
      padtool verify model.onnx model_int8.onnx --geometry-only
    """
    criteria, fixed = Criteria(geometry_only, tolerance), shape_options(shapes)
    verdict = verdict_of(a, b, fixed, inputs, criteria, runtime, html, progress_bar)
    words = ["verify", *map(as_argument, filter(None, [a, b])), *shape_flags(shapes)]
    words += ["--input", as_argument(inputs)] if inputs else []
    lines = _lines(Terminal.of_stdout(), verdict, words, is_alone=b is None)
    show(as_json, verdict.to_dict, lines)
    if not verdict.equal:
        sys.exit(FINDING)


def _lines(
    terminal: Terminal, verdict: Verdict, words: Sequence[str], is_alone: bool
) -> Iterator[str]:
    checked = [Remark("", text) for text in verdict.checked]
    errors = [Remark(output.name, error_text(output)) for output in verdict.outputs]
    yield from _remarks(terminal, "Checked" if is_alone else "Compared", checked)
    yield from _remarks(terminal, "Largest error of each output", errors)
    left_out = "Not compared, and not needed" if verdict.equal else "Not compared"
    yield from _remarks(terminal, "Not checked" if is_alone else left_out, verdict.unchecked)
    yield from _remarks(terminal, "Findings" if is_alone else "Different", verdict.differences)
    if verdict.equal:
        text = "Valid" if is_alone else "Equal"
        text += ", as far as it could be checked." if is_alone and verdict.unchecked else "."
    elif verdict.answer == "undecided":
        text = "Undecided: nothing differs, but nothing shows that the two are equal."
    else:
        first = verdict.differences[0].name
        text = "Not valid" if is_alone else "Not equal"
        text += f", first at {first}" if first else "."
    yield from terminal.paragraph(text)
    for name, shape in verdict.shapes.items():
        yield from terminal.paragraph(
            f"This holds for {name or 'the input'} of {size_text(shape)}."
        )
    if verdict.suggestions:
        yield from terminal.paragraph(f"{looser_purpose(verdict.suggestions)}:")
        yield from (f"  {command(*words, *flags.split())}" for flags in verdict.suggestions)


def _remarks(terminal: Terminal, title: str, remarks: Sequence[Remark]) -> Iterator[str]:
    if remarks:
        yield title
        for remark in remarks:
            text = f"{remark.name}: {remark.message}" if remark.name else remark.message
            yield from terminal.paragraph(text, indent=2)
        yield ""
