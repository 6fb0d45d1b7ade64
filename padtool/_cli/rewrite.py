"""`padtool rewrite`: its flags, and a table of the sites that changed and those that stay."""

from __future__ import annotations

import sys
from collections.abc import Iterator

import click

from padtool import _api
from padtool._cli.options import (
    file_argument,
    file_option,
    html_option,
    json_option,
    shape_option,
    target_option,
)
from padtool._cli.output import FINDING, named_notes, numbered_notes, show
from padtool._core.errors import PadtoolError
from padtool._core.geometry import pads_text
from padtool._core.names import FORMS
from padtool._core.parsing import shape_options
from padtool._core.words import counted
from padtool._formats.opening import is_converted
from padtool._report.text import Terminal
from padtool._results import Rewritten, SitesStay
from padtool._rewrite.records import FixedSize
from padtool._targets.records import verdict_text


@click.command()
@file_argument("model")
@file_option("-o", "--output", metavar="OUT", help="Write the result to this file.")
@click.option("--in-place", is_flag=True, help="Replace MODEL with the result.")
@click.option("--dry-run", is_flag=True, help="Plan and prove, but write nothing.")
@click.option(
    "--to",
    type=click.Choice(FORMS, case_sensitive=False),
    help="The form to write.  [default: explicit]",
)
@target_option(help="Instead of --to: make the fewest changes that this target needs.")
@file_option(
    "--like",
    metavar="ORIGINAL",
    help="Instead of --to: repair a port, so that it pads as ORIGINAL does.",
)
@click.option(
    "--grow-kernels",
    is_flag=True,
    help="With folded, same or a target: add zero weights where SAME can then replace a Pad.",
)
@shape_option
@click.option(
    "--only", multiple=True, metavar="GLOB", help="Rewrite only sites whose name matches."
)
@click.option("--static", is_flag=True, help="Add no nodes that compute pads at run time.")
@click.option("--strict", is_flag=True, help="Write nothing and exit 1 if a site cannot change.")
@json_option
@html_option
def rewrite(
    model: str,
    output: str | None,
    in_place: bool,
    dry_run: bool,
    to: str | None,
    target: str | None,
    like: str | None,
    grow_kernels: bool,
    shapes: tuple[str, ...],
    only: tuple[str, ...],
    static: bool,
    strict: bool,
    as_json: bool,
    html: str | None,
) -> None:
    """Rewrite the padding, and prove the result before writing it.

    A site (a convolution, pool or Pad) that cannot be rewritten is listed with the reason. With
    --shape, the new model takes only that shape. Exits 1 if it still breaks a rule of --target.

    \b
    Forms:
      explicit   no SAME is left: pads in ONNX, PAD + VALID in TFLite
      same       SAME wherever that has the same geometry
      folded     no Pad in front of an operator that can pad by itself
      split      operators do not pad; a Pad in front of them does
      symmetric  equal begin and end pads on every operator
      constant   each Pad has stored amounts, axes and fill
      concat     no Pad is left: slices and Concat do its work

    \b
    Examples:
      padtool rewrite model.onnx -o explicit.onnx
      padtool rewrite model.tflite --to folded --in-place
      padtool rewrite model.onnx --target opencv -o opencv.onnx
      padtool rewrite port.onnx --like original.tflite -o repaired.onnx
    """
    has_output = output is not None
    if (has_output and in_place) or not (has_output or in_place or dry_run):
        raise PadtoolError("say where the result goes, with one of -o OUT, --in-place or --dry-run")
    refused = False
    result: Rewritten[object]
    try:
        result = _api.rewrite(
            model,
            to,
            shape_options(shapes),
            target=target,
            only=only,
            static=static,
            strict=strict,
            output=output,
            in_place=in_place,
            dry_run=dry_run,
            html=html,
            grow_kernels=grow_kernels,
            like=like,
        )
    except SitesStay as error:
        assert error.result
        result, refused = error.result, True
    if result.output is None:
        outcome = f"Nothing written ({'--strict' if refused else '--dry-run'})."
    elif result.changed or shapes or is_converted(model, result.output):
        outcome = f"Wrote {result.output}"
    elif in_place:
        outcome = "The file is untouched."
    else:
        outcome = f"Wrote an exact copy to {result.output}"
    show(as_json, result.to_dict, _lines(Terminal.of_stdout(), result, outcome))
    if refused or result.findings:
        sys.exit(FINDING)


def _lines(terminal: Terminal, result: Rewritten[object], outcome: str) -> Iterator[str]:
    if result.changed:
        changes = list(enumerate(result.changed, start=1))
        texts = {
            p: pads_text(p).replace("?,?", "run time") for p in {c.pads for c in result.changed}
        }
        rows = ([str(at), c.name, c.from_, c.to, texts[c.pads]] for at, c in changes)
        yield from terminal.table(["#", "name", "from", "to", "pads"], rows)
        if notes := [(at, note.message) for at, change in changes for note in change.notes]:
            yield from ("", "Notes")
            yield from numbered_notes(terminal, notes)
        yield ""
    yield from named_notes(
        terminal, "Kept", ((k.name, f"{k.reason} [{k.code}]") for k in result.kept)
    )
    proved = " and proved" if result.changed else ""
    counts = f"{counted(len(result.changed), 'site')} rewritten{proved}, {len(result.kept)} kept."
    yield from terminal.paragraph(f"{counts} {outcome}")
    on_sizes = {n for c in result.changed for n in c.notes if isinstance(n, FixedSize)}
    if len(on_sizes) > 1:
        axes = (axis for note in on_sizes for axis in note.holds_for)
        yield from terminal.paragraph(FixedSize.of(axes, "The new model").message)
    if result.target:
        verdict = verdict_text(result.target, result.findings, "still does not take")
        yield from terminal.paragraph(f"{verdict}.")
    if result.warnings:
        count = counted(len(result.warnings), "warning")
        yield from terminal.paragraph(f"--target does not act on warnings; `check` lists {count}.")
