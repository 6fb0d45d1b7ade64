"""The arguments and flags that several commands share, with their shell completion."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

import click
from click.shell_completion import CompletionItem

from padtool._targets.catalogue import TARGETS


def _file_names(ctx: click.Context, param: click.Parameter, typed: str) -> list[CompletionItem]:
    return [CompletionItem(typed, type="file")]


file_argument = partial(click.argument, shell_complete=_file_names)
file_option = partial(click.option, shell_complete=_file_names)
shape_option = click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="[NAME=]1x3x224x224",
    help="Set the dynamic sizes of an input; a letter or ? leaves a dimension as it is. "
    "Repeat it for several inputs.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON and nothing else.")
html_option = file_option("--html", metavar="FILE", help="Also write a page that draws the result.")


def target_names(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    return [name for name in TARGETS if name.startswith(typed)]


target_option = partial(click.option, "--target", metavar="NAME", shell_complete=target_names)


def shape_flags(shapes: Iterable[str]) -> list[str]:
    """The --shape flags as they were given, to repeat in a suggested command."""
    return [word for shape in shapes for word in ("--shape", shape)]
