"""The arguments and flags that several subcommands share."""

from __future__ import annotations

from functools import partial

import click
from click.shell_completion import CompletionItem

from padtool._core.errors import PadtoolError
from padtool._core.parsing import shape_options
from padtool._targets.catalogue import TARGETS


def _file_names(ctx: click.Context, param: click.Parameter, typed: str) -> list[CompletionItem]:
    return [CompletionItem(typed, type="file")]


file_argument = partial(click.argument, shell_complete=_file_names)
file_option = partial(click.option, shell_complete=_file_names)
shape_option = click.option(
    "--shape",
    "shapes",
    multiple=True,
    callback=lambda ctx, param, typed: shape_options(typed),
    metavar="[NAME=]1x3x224x224",
    help="Set the dynamic sizes of an input; a letter or ? leaves a dimension as it is. "
    "Repeat it for several inputs.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON and nothing else.")
html_option = file_option("--html", metavar="FILE", help="Also write a page that draws the result.")
output_option = partial(
    file_option, "-o", "--output", metavar="OUT", help="Write the result to this file."
)
in_place_option = click.option("--in-place", is_flag=True, help="Replace MODEL with the result.")


def target_names(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    return [name for name in TARGETS if name.startswith(typed)]


target_option = partial(click.option, "--target", metavar="NAME", shell_complete=target_names)


def check_destination(output: str | None, in_place: bool) -> None:
    """Refuses a command line with both or neither of -o and --in-place."""
    if (output is not None) == in_place:
        raise PadtoolError("say where the result goes, with either -o OUT or --in-place")
