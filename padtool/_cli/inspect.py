"""`padtool inspect`: a table of a model's sites, and the command to run next."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import click

from padtool import _api
from padtool._cli.batch import Batch
from padtool._cli.options import file_argument, html_option, json_option, shape_flags, shape_option
from padtool._cli.output import BAD_INPUT, numbered_notes, show
from padtool._cli.stream import how_to_drive
from padtool._core.geometry import pads_text, size_text
from padtool._core.names import FORMATS
from padtool._core.notes import NeedsShape, Note
from padtool._core.parsing import Shapes, shape_options
from padtool._core.words import counted
from padtool._report import drift
from padtool._report.fields import sizes_note
from padtool._report.next_steps import as_argument, path_beside
from padtool._report.text import Terminal, command
from padtool._results import RESIZE_COLUMNS, Report, resize_row
from padtool._targets.records import SiteInfo

if TYPE_CHECKING:
    from padtool._formats.model import Model
    from padtool._io.files import Source

_SITE_COLUMNS = "# name operator input kernel stride dil. spelling pads output"


class _Hints(NamedTuple):
    """What a rewrite would do to the model, from which the text suggests a next step."""

    rewritable: int
    staying: list[Note]
    foldable: bool


@click.command()
@file_argument("models", metavar="MODEL...", nargs=-1, required=True)
@shape_option
@json_option
@html_option
def inspect(
    models: tuple[str, ...], shapes: tuple[str, ...], as_json: bool, html: str | None
) -> None:
    """List every convolution, pool and Pad with its pads.

    A folder as MODEL means the models in it.

    \b
    Examples:
      padtool inspect model.onnx
      padtool inspect dynamic.onnx --shape 1x3x224x224 --json
    """
    fixed, batch = shape_options(shapes), Batch(models)

    with _api.html_report(html, failures=batch.failures, names=models) as page:

        def inspect_one(path: str) -> tuple[Report, _Hints]:
            with _api.reading(path, fixed) as (_, source, model):
                hints, report = _hints(source, fixed, model), _api.report_of(path, model)
                if page:
                    page.add_inspection(path, model, fixed, report.sizes)
            return report, hints

        for at, (report, hints) in enumerate(batch.results(inspect_one)):
            lines = _lines(Terminal.of_stdout(), report, hints, shape_flags(shapes))
            show(as_json, report.to_dict, lines, gap=at > 0)
    if batch.failures:
        sys.exit(BAD_INPUT)


def _hints(source: Source, shapes: Shapes, model: Model) -> _Hints:
    from padtool._rewrite.plan import plan_form, shows_a_fold
    from padtool._rewrite.settling import settled_plan

    _, plan = settled_plan(source, shapes, lambda each: plan_form(each, None, "explicit"), model)
    return _Hints(len(plan.edits), [reason for _, reason in plan.kept], shows_a_fold(model))


def _lines(
    terminal: Terminal, report: Report, hints: _Hints, flags: Sequence[str]
) -> Iterator[str]:
    yield from terminal.paragraph(f"{report.path} ({FORMATS[report.format]})")
    if report.stream:
        yield from ("", *how_to_drive(terminal, report.stream))
    if not report.sites:
        yield from _resizes(terminal, report)
        yield from _others(terminal, report)
        if not report.others:
            yield "The model has no convolution, pool or Pad."
        return
    yield ""
    numbered = list(enumerate(report.sites, start=1))
    yield from terminal.table(_SITE_COLUMNS.split(), (_site_row(*entry) for entry in numbered))
    notes = [(at, f"{note.message} [{note.code}]") for at, site in numbered for note in site.notes]
    main = report.sites[0].graph if report.format == "tflite" else "main"
    notes += [(at, f"In graph {site.graph}.") for at, site in numbered if site.graph != main]
    notes += [(at, f"It copies {n:,} bytes.") for at, s in numbered if (n := s.copied_bytes)]
    if notes:
        yield from ("", "Notes")
        yield from numbered_notes(terminal, notes)
    yield from _resizes(terminal, report)
    yield from _others(terminal, report)
    yield ""
    yield from terminal.paragraph(_summary(report, hints))
    if sentence := drift.summary([None if s.kind == "pad" else s.drift for s in report.sites]):
        yield from terminal.paragraph(sentence)
    if report.sizes:
        notes_on_sizes = " ".join(map(sizes_note, report.sizes))
        yield from terminal.paragraph(f"Only some sizes work. {notes_on_sizes} For more:")
        yield f"  {command('field', as_argument(str(report.path)), *flags)}"
    yield from _next_step(terminal, report, hints, flags)


def _resizes(terminal: Terminal, report: Report) -> Iterator[str]:
    """They are numbered on from the sites."""
    if numbered := list(enumerate(report.resizes, start=len(report.sites) + 1)):
        rows = ([str(at), *resize_row(resize)] for at, resize in numbered)
        yield from ("", "Resizes", *terminal.table(["#", *RESIZE_COLUMNS.split()], rows))
        notes = [(at, f"{n.message} [{n.code}]") for at, resize in numbered for n in resize.notes]
        yield from numbered_notes(terminal, notes)


def _others(terminal: Terminal, report: Report) -> Iterator[str]:
    if report.others:
        yield ""
        count = counted(len(report.others), "other operator")
        yield from terminal.paragraph(f"Not read: {count} with padding that padtool does not know.")
        for other in report.others:
            yield from terminal.paragraph(f"{other.name} ({other.op})", indent=4)


def _site_row(number: int, site: SiteInfo) -> list[str]:
    window = [site.kernel, site.strides, site.dilations]
    return [
        str(number),
        site.name,
        site.op,
        size_text(site.input_size),
        *("" if site.kind == "pad" else size_text(numbers) for numbers in window),
        site.spelling if site.mode in (None, "constant") else f"{site.mode}",
        pads_text(site.pads),
        size_text(site.output_size),
    ]


def _summary(report: Report, hints: _Hints) -> str:
    spellings = Counter(site.spelling for site in report.sites)
    pads = spellings.pop("pad", 0)
    text = counted(spellings.total(), "window operator")
    if spellings:
        text += f" ({', '.join(f'{count} {name}' for name, count in spellings.most_common())})"
    text += f" and {counted(pads, 'Pad')}."
    if copied := sum(site.copied_bytes or 0 for site in report.sites):
        text += f" Pads of a fixed size copy {copied:,} bytes in each run."
    if hints.rewritable or hints.staying:
        text += f" A rewrite makes {counted(hints.rewritable, 'site')} explicit"
        text += f" and leaves {len(hints.staying)}." if hints.staying else "."
    return text


def _next_step(
    terminal: Terminal, report: Report, hints: _Hints, flags: Sequence[str]
) -> Iterator[str]:
    assert report.path
    name = as_argument(report.path)
    if hints.rewritable:
        target = path_beside(report.path, "explicit")
        yield f"Next: {command('rewrite', name, '-o', target, *flags)}"
    elif hints.staying:
        yield f"Next, for the reasons: {command('rewrite', name, '--dry-run', *flags)}"
    else:
        which = "Every pad that padtool reads" if report.others else "Every pad"
        yield from terminal.paragraph(
            f"{which} is explicit already. Next, to check a converted copy:"
        )
        yield f"  {command('verify', name, 'COPY', *flags)}"
    if hints.foldable:
        yield "To fold Pads into the operators that read them:"
        words = name, "--to", "folded", "-o", path_beside(report.path, "folded"), *flags
        yield f"  {command('rewrite', *words)}"
    if any(isinstance(note, NeedsShape) for note in hints.staying):
        yield from terminal.paragraph(
            "Add --shape to resolve the sites that depend on a dynamic size."
        )
