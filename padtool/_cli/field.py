"""`padtool field`: the answer for each axis, the next command, and a table of the layers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import click

from padtool._api.axes import field_with_steps
from padtool._cli.options import file_argument, html_option, json_option, shape_option
from padtool._cli.output import next_step_lines, show
from padtool._core.parsing import shape_options
from padtool._report import fields
from padtool._report.next_steps import NextStep
from padtool._report.text import Terminal
from padtool._results.axes import FieldReport


@click.command()
@file_argument("model")
@shape_option
@json_option
@html_option
def field(model: str, shapes: tuple[str, ...], as_json: bool, html: str | None) -> None:
    """Tell which sizes work, and how much overlap tiles need.

    Also gives the receptive field of each layer, and how far the model looks ahead.

    \b
    Examples:
      padtool field unet.onnx
      padtool field unet.onnx --shape 1x3x256x256 --json
    """
    report, steps = field_with_steps(model, shape_options(shapes), html)
    show(as_json, report.to_dict, _lines(Terminal.of_stdout(), report, steps))


def _lines(terminal: Terminal, report: FieldReport, steps: Sequence[NextStep]) -> Iterator[str]:
    axes = report._details
    yield from terminal.paragraph(f"{report.path}: {fields.headline(axes)}.")
    for answer in fields.answers(axes):
        yield from ("", *terminal.paragraph(answer.heading))
        yield from terminal.paragraph(answer.text, indent=2, hanging=0)
        for blocker in answer.blockers:
            yield from terminal.paragraph(blocker, indent=4)
    yield from next_step_lines(terminal, steps)
    header, rows = fields.layer_table(axes)
    if rows:
        title = fields.table_title(axes, "The field at each layer, in input cells")
        yield from ("", title, *terminal.table(header, rows))
