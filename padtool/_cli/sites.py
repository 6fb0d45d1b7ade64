"""The subcommands for single sites: their flags, and the text that each prints."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from padtool._api import sites as api
from padtool._api.opening import reporting
from padtool._api.results import Checked, CommandResult, Report, Rewritten, SitesStay
from padtool._cli.options import (
    file_argument,
    file_option,
    html_option,
    in_place_option,
    json_option,
    output_option,
    shape_option,
    target_names,
    target_option,
)
from padtool._cli.output import BAD_INPUT, FINDING, UNTOUCHED, complain, lines, show
from padtool._core.errors import PadtoolError
from padtool._core.geometry import size_text
from padtool._core.parsing import Shapes
from padtool._core.words import FORMATS, FORMS, counted
from padtool._formats import is_converted
from padtool._report import site_answers
from padtool._report.cards import Card
from padtool._report.json import json_report
from padtool._report.next_steps import NextStep
from padtool._report.text import aligned, progress_bar
from padtool._targets.catalogue import TARGETS, find_target
from padtool._targets.rules import Target

if TYPE_CHECKING:
    from padtool._report.html.page import Page

Result = TypeVar("Result", bound=CommandResult)
_SUFFIXES = {
    "onnx": [".onnx", ".onnxtxt", ".onnxtext", ".onnxjson"],
    "tflite": [".tflite", ".lite"],
}


def _models_in(folder: Path, formats: Collection[str]) -> list[str]:
    suffixes = [suffix for format in formats for suffix in _SUFFIXES[format]]
    return [
        str(path)
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in suffixes
        and not os.path.isdir(path)
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]


def _for_each_model(
    names: Sequence[str],
    formats: Collection[str],
    html: str | None,
    work: Callable[[str, Page | None], tuple[Result, list[NextStep]]],
    text: Callable[[Result, list[NextStep]], Iterator[str]] | None,
) -> None:
    """Reports on several models and folders, and carries on past those that are broken."""
    paths: list[str] = []
    for name in names:
        paths += (os.path.isdir(name) and _models_in(Path(name), formats)) or [name]
    passed: list[bool] = []
    failures: list[str] = []
    bar = progress_bar("Reading", len(paths), is_wanted=len(paths) > 1)
    with reporting(html, names, failures) as page, bar as advance:
        for path in paths:
            try:
                if os.path.isdir(path):
                    kinds = " or ".join(_SUFFIXES[format][0] for format in formats)
                    raise PadtoolError(f"{path}: this folder holds no {kinds} file")
                result, steps = work(path, page)
            except PadtoolError as error:
                complain(error)
                failures.append(str(error))
            else:
                gap = [""] if passed else []
                show([*gap, *text(result, steps)] if text else result.to_dict())
                passed.append(bool(result))
            advance()
    if failures or not all(passed):
        sys.exit(BAD_INPUT if failures else FINDING)


@click.command()
@file_argument("models", metavar="MODEL...", nargs=-1, required=True)
@shape_option
@json_option
@html_option
def inspect(models: Sequence[str], shapes: Shapes, as_json: bool, html: str | None) -> None:
    """List every convolution, pool and Pad with its pads.

    A folder as MODEL means the models in it.

    \b
    Examples:
      padtool inspect model.onnx
      padtool inspect dynamic.onnx --shape 1x3x224x224 --json
    """
    work = partial(api.inspect_with_steps, shapes=shapes, wants_steps=not as_json)
    _for_each_model(models, FORMATS, html, work, None if as_json else _inspect_text)


def _inspect_text(report: Report, steps: list[NextStep]) -> Iterator[str]:
    sites = site_answers.site_cards(report.sites, report.format, with_drift=False)
    title, cards = report._overview(sites)
    closing = list(site_answers.site_totals(report.sites)) if report.sites else []
    if not (report.sites or report.others):
        closing.append("The model has no convolution, pool or Pad.")
    return lines([Card(title.word), *cards], closing, steps)


@click.command()
@file_argument("models", metavar="MODEL...", nargs=-1, required=True)
@target_option(required=True, help="The runtime or converter; `padtool targets` lists them.")
@shape_option
@json_option
@html_option
def check(
    models: Sequence[str], target: str, shapes: Shapes, as_json: bool, html: str | None
) -> None:
    """Tell whether a target takes a model's padding.

    Exits 1 if a site breaks a rule, or cannot be judged; a warning does not count.
    In a folder, models of a format that the target does not read are skipped.

    \b
    Examples:
      padtool check model.onnx --target tensorrt
      padtool check exports/ --target onnxruntime --json
    """
    found = find_target(target)
    work = partial(api.check_with_steps, target=found, shapes=shapes, wants_steps=not as_json)
    _for_each_model(models, found.formats, html, work, None if as_json else _check_text)


def _check_text(checked: Checked, steps: list[NextStep]) -> Iterator[str]:
    verdict, cards = checked._overview()
    return lines(cards, [f"{checked.path}: {verdict.word}."], steps)


@click.command()
@file_argument("model")
@output_option()
@in_place_option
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
def rewrite(model: str, shapes: Shapes, as_json: bool, **flags: Any) -> None:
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
    has_output, in_place, is_refused = flags["output"] is not None, flags["in_place"], False
    if (has_output and in_place) or not (has_output or in_place or flags["dry_run"]):
        raise PadtoolError("say where the result goes, with one of -o OUT, --in-place or --dry-run")
    result: Rewritten[object]
    try:
        result = api.rewrite(model, shapes=shapes, **flags)
    except SitesStay as error:
        assert error.result
        result, is_refused = error.result, True
    if result.output is None:
        outcome = f"Nothing written ({'--strict' if is_refused else '--dry-run'})."
    elif result.changed or shapes or is_converted(model, result.output):
        outcome = f"Wrote {result.output}"
    else:
        outcome = UNTOUCHED if in_place else f"Wrote an exact copy to {result.output}"
    show(result.to_dict() if as_json else _rewrite_text(result, outcome))
    if is_refused or result.findings:
        sys.exit(FINDING)


def _rewrite_text(result: Rewritten[object], outcome: str) -> Iterator[str]:
    closing = [f"{site_answers.rewrite_counts(result.changed, result.kept)}. {outcome}"]
    closing += site_answers.size_condition(result.changed)
    if result.target:
        verdict = site_answers.target_text(result.target, result.findings, "still does not take")
        closing.append(f"{verdict}.")
    if result.warnings:
        count = counted(len(result.warnings), "warning")
        closing.append(f"--target does not act on warnings; `check` lists {count}.")
    return lines(site_answers.rewrite_cards(result.changed, result.kept), closing)


@click.command()
@file_argument("a")
@file_argument("b", required=False)
@shape_option
@file_option(
    "--input", "inputs", metavar="FILE", help="Run on this .npy or .npz file, not on noise."
)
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
def verify(as_json: bool, **flags: Any) -> None:
    """Tell whether two models are the same, and where they differ.

    Compares padding, weights and outputs; the formats may differ. With A alone, looks for
    faults in its padding. Exits 1 on a difference or a fault, and if it cannot decide.

    \b
    Examples:
      padtool verify model.onnx simplified.onnx
      padtool verify model.tflite converted.onnx
      padtool verify model.onnx model_int8.onnx --geometry-only
    """
    verdict = api.verify(**flags, progress=True)
    (headline, _), cards = verdict._overview()
    # A full stop behind a name would read as part of it.
    closing = [headline if verdict.differences and verdict.differences[0].name else f"{headline}."]
    for name, shape in verdict.shapes.items():
        closing.append(f"This holds for {name or 'the input'} of {size_text(shape)}.")
    # What matters most comes last, where a terminal leaves it in sight.
    show(verdict.to_dict() if as_json else lines(reversed(cards), closing, verdict._steps))
    if not verdict.equal:
        sys.exit(FINDING)


@click.command()
@click.argument("name", required=False, shell_complete=target_names)
@json_option
def targets(name: str | None, as_json: bool) -> None:
    """List the targets, or the rules of one.

    \b
    Examples:
      padtool targets
      padtool targets coreml
    """
    if name is None:
        show(json_report(targets=list(map(_record, TARGETS.values()))) if as_json else _listing())
    else:
        target = find_target(name)
        show(json_report(**_record(target)) if as_json else lines(_rule_cards(target)))


def _record(target: Target) -> dict[str, object]:
    rules = [
        {
            "rule": r.name,
            "message": r.sentence,
            "fix": r.fix,
            "warning": r.warning,
            "source": r.source,
        }
        for r in target.rules
    ]
    about = {"name": target.name, "about": target.about, "formats": target.formats}
    return {**about, "run": target.run, "rules": rules}


def _listing() -> Iterator[str]:
    rows = [("target", "reads", "rules", "warnings", "evidence")]
    for target in TARGETS.values():
        warnings = sum(rule.warning for rule in target.rules)
        formats = ", ".join(FORMATS[name] for name in target.formats)
        counts = str(len(target.rules) - warnings), str(warnings)
        rows.append((target.name, formats, *counts, "run" if target.run else "read"))
    yield from (*aligned(rows), "")
    yield from lines([], ["padtool checks padding alone. `padtool targets NAME` shows the rules."])


def _rule_cards(target: Target) -> Iterator[Card]:
    evidence = "It was run to try these rules." if target.run else "It was only read, not run."
    advice = "`padtool check` tries every form on your model, and names one that helps."
    yield Card.saying([f"{target.name}: {target.about}", evidence, advice])
    for rule in target.rules:
        # Without a usual form, one may still help a given model, and `check` finds it.
        remarks = ["warning"] if rule.warning else []
        remarks += [f"fix: {rule.fix}"] if rule.fix else []
        no_cure = [f"Where no rewrite helps: {rule.no_cure}"] if rule.no_cure else []
        heading = f"{rule.name} ({'; '.join(remarks)})" if remarks else rule.name
        yield Card.saying([rule.sentence, *no_cure, f"Source: {rule.source}"], heading)


COMMANDS = inspect, rewrite, verify, check, targets
