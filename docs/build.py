"""Writes the generated part of each reference page: python -m docs.build [--check]"""

from __future__ import annotations

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from padtool._cli import main
from padtool._core.words import FORMATS
from padtool._targets.catalogue import TARGETS
from padtool._targets.rules import Lack, Rule, Target

MARK = "<!-- The rest is written by `python -m docs.build`. -->\n"
_LACKS = {
    Lack.STEPS: "a Slice with steps",
    Lack.GATHER: "a Gather",
    Lack.FACTORS: "a Mul by a factor for each place",
    Lack.BATCH_CONCAT: "a Concat along the batch of a single channel",
}


def table(headings: list[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def command_line() -> Iterator[str]:
    """Lists the optional flags that commands share once, and then each command with its own."""
    context = click.Context(main)
    commands = [main.commands[name] for name in main.list_commands(context)]
    items = {
        option: "- `{}`: {}".format(*option.get_help_record(context)).replace("  ", " ")
        for command in commands
        for option in command.params
        if isinstance(option, click.Option)
    }
    uses = Counter(item for option, item in items.items() if not option.required)
    yield "## Shared flags"
    yield "\n".join(item for item in uses if uses[item] > 1)
    for command in commands:
        words, own = ["padtool", command.name, *command.collect_usage_pieces(context)[1:]], []
        for option in filter(items.__contains__, command.params):
            flag = option.opts[0]
            words.append(f"{flag} {option.metavar}" if option.required else f"[{flag}]")
            if uses[items[option]] < 2:
                own.append(items[option])
        yield f"## {command.name}"
        yield "    " + " ".join(words)
        yield command.get_short_help_str(limit=100)
        if own:
            yield "\n".join(own)


def rules() -> Iterator[str]:
    """Lists the targets, a matrix for each format, and each rule once."""
    yield "## Targets"
    yield table(["target", "evidence", "about"], map(_target_row, TARGETS.values()))
    for format, title in FORMATS.items():
        yield f"## {title} matrix"
        yield _matrix([target for target in TARGETS.values() if format in target.formats])
    yield "## Rules"
    for name, holders in _holders(TARGETS.values()).items():
        yield f"### {name}"
        yield from _rule_text(holders)


def _target_row(target: Target) -> list[str]:
    lacks = " or ".join(_LACKS[lack] for lack in target.lacks)
    about = f"{target.about} A rewrite for it never adds {lacks}." if lacks else target.about
    return [f"`{target.name}`", "run" if target.run else "read", about]


def _holders(targets: Iterable[Target]) -> dict[str, dict[str, Rule]]:
    """Maps each rule's name, in order, to the targets that have it."""
    found = defaultdict(dict)
    for target in targets:
        for rule in target.rules:
            found[rule.name][target.name] = rule
    return dict(sorted(found.items()))


def _matrix(targets: list[Target]) -> str:
    names = [target.name for target in targets]
    rows = (
        [f"[{rule}](#{rule})", *(_mark(holders.get(name)) for name in names)]
        for rule, holders in _holders(targets).items()
    )
    return table(["rule", *names], rows)


def _mark(rule: Rule | None) -> str:
    if rule is None:
        return ""
    return "○" if rule.warning else "●"


def _rule_text(holders: dict[str, Rule]) -> Iterator[str]:
    """Gives each wording of a rule, with the targets that use it and their sources."""
    wordings = defaultdict(lambda: defaultdict(list))
    for target, rule in holders.items():
        wordings[f"{rule.sentence} {_cure(rule)}".strip()][rule.source].append(f"`{target}`")
    for wording, sources in wordings.items():
        yield wording
        yield "\n".join(f"- {', '.join(names)}: {source}" for source, names in sources.items())


def _cure(rule: Rule) -> str:
    if rule.fix:
        return f"Cure: `{rule.fix}`. {rule.no_cure}"
    return rule.no_cure or ("" if rule.warning else "Cure: `--target`.")


if __name__ == "__main__":
    for name, paragraphs in ("cli.md", command_line()), ("rules.md", rules()):
        page = Path(__file__).parent / "reference" / name
        old = page.read_text()
        new = old.partition(MARK)[0] + MARK + "".join(f"\n{each}\n" for each in paragraphs)
        if "--check" not in sys.argv:
            page.write_text(new)
        elif new != old:
            sys.exit(f"{page} is out of date: run `python -m docs.build`")
