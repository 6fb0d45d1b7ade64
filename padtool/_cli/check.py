"""`padtool check`: the rules of a target that a model breaks, and whether a rewrite helps."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence

import click

from padtool import _api
from padtool._cli.batch import Batch
from padtool._cli.options import (
    file_argument,
    html_option,
    json_option,
    shape_flags,
    shape_option,
    target_option,
)
from padtool._cli.output import BAD_INPUT, FINDING, fix_text, named_notes, show
from padtool._core.parsing import shape_options
from padtool._core.words import counted
from padtool._report.next_steps import as_argument, path_beside
from padtool._report.text import Terminal, command
from padtool._results import Checked
from padtool._targets.catalogue import find_target
from padtool._targets.records import UNJUDGED, Finding, verdict_text
from padtool._targets.rules import Target


@click.command()
@file_argument("models", metavar="MODEL...", nargs=-1, required=True)
@target_option(required=True, help="The runtime or converter; `padtool targets` lists them.")
@shape_option
@json_option
@html_option
def check(
    models: tuple[str, ...], target: str, shapes: tuple[str, ...], as_json: bool, html: str | None
) -> None:
    """Tell whether a target takes a model's padding.

    Exits 1 if a site breaks a rule, or cannot be judged; a warning does not count.
    In a folder, models of a format that the target does not read are skipped.

    \b
    Examples:
      padtool check model.onnx --target tensorrt
      padtool check exports/ --target onnxruntime --json
    """
    found, fixed, is_ok = find_target(target), shape_options(shapes), True
    batch = Batch(models, found.formats)

    with _api.html_report(html, failures=batch.failures, names=models) as page:

        def check_one(path: str) -> tuple[Checked, bool]:
            with _api.checking(path, found, fixed, page) as (checked, rewrite_helps):
                return checked, not checked.ok and rewrite_helps()

        for at, (checked, is_fixable) in enumerate(batch.results(check_one)):
            lines = _lines(Terminal.of_stdout(), checked, is_fixable, shape_flags(shapes))
            show(as_json, checked.to_dict, lines, gap=at > 0)
            is_ok &= checked.ok
    if batch.failures or not is_ok:
        sys.exit(BAD_INPUT if batch.failures else FINDING)


def _text(finding: Finding, target: Target) -> str:
    has_own_advice = all(finding.message != rule.sentence for rule in target.rules)
    if has_own_advice and not finding.fix:
        return f"{finding.message} [{finding.rule}]"
    return f"{finding.message} [{finding.rule}; {fix_text(finding.fix)}]"


def _lines(
    terminal: Terminal, checked: Checked, is_fixable: bool, flags: Sequence[str]
) -> Iterator[str]:
    assert checked.path
    failures = [finding for finding in checked.findings if finding.rule != UNJUDGED]
    unjudged = [finding for finding in checked.findings if finding.rule == UNJUDGED]
    lists = {"Fails at": failures, "Cannot judge": unjudged, "Warning for": checked.warnings}
    target = find_target(checked.target)
    for title, findings in lists.items():
        yield from named_notes(terminal, title, ((f.name, _text(f, target)) for f in findings))
    warnings = f", with {counted(len(checked.warnings), 'warning')}" if checked.warnings else ""
    verdict = verdict_text(checked.target, checked.findings)
    yield from terminal.paragraph(f"{checked.path}: {verdict}{warnings}.")
    if not checked.ok:
        words = ["rewrite", as_argument(checked.path), "--target", checked.target, *flags]
        if is_fixable:
            yield f"Next: {command(*words, '-o', path_beside(checked.path, checked.target))}"
        elif failures:
            yield f"No rewrite helps. For the reasons: {command(*words, '--dry-run')}"
