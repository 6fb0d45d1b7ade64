"""`padtool targets`: the built-in targets, or the rules of one."""

from __future__ import annotations

from collections.abc import Iterator

import click

from padtool._cli.options import json_option, target_names
from padtool._cli.output import fix_text, show
from padtool._core.names import FORMATS
from padtool._report.json import json_report
from padtool._report.text import Terminal, aligned
from padtool._targets.catalogue import TARGETS, find_target
from padtool._targets.rules import Target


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
    terminal = Terminal.of_stdout()
    if name is None:
        records = [_record(target) for target in TARGETS.values()]
        show(as_json, lambda: json_report(targets=records), _overview(terminal))
    else:
        target = find_target(name)
        show(as_json, lambda: json_report(**_record(target)), _rules(terminal, target))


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


def _overview(terminal: Terminal) -> Iterator[str]:
    rows = [("target", "reads", "rules", "warnings", "evidence")]
    for target in TARGETS.values():
        warnings = sum(rule.warning for rule in target.rules)
        formats = ", ".join(FORMATS[name] for name in target.formats)
        counts = str(len(target.rules) - warnings), str(warnings)
        rows.append((target.name, formats, *counts, "run" if target.run else "read"))
    yield from aligned(rows)
    yield ""
    yield from terminal.paragraph(
        "padtool checks padding alone. `padtool targets NAME` shows the rules."
    )


def _rules(terminal: Terminal, target: Target) -> Iterator[str]:
    yield from terminal.paragraph(f"{target.name}: {target.about}")
    yield "It was run to try these rules." if target.run else "It was only read, not run."
    yield "`padtool check` tries every form on your model, and names one that helps."
    for rule in target.rules:
        yield ""
        # Without a usual form, one may still help a given model, and `check` finds it.
        remarks = ["warning"] if rule.warning else []
        remarks += [fix_text(rule.fix)] if rule.fix else []
        yield f"{rule.name} ({'; '.join(remarks)})" if remarks else rule.name
        yield from terminal.paragraph(rule.sentence, indent=2)
        if why := rule.no_cure:
            yield from terminal.paragraph(f"Where no rewrite helps: {why}", indent=2)
        yield from terminal.paragraph(f"Source: {rule.source}", indent=2)
