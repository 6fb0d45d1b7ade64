"""The arguments and flags that several commands share, with their shell completion."""

from __future__ import annotations

import os
from collections.abc import Collection
from functools import partial
from pathlib import Path

import click
from click.shell_completion import CompletionItem

from padtool._core.errors import PadtoolError
from padtool._targets.catalogue import TARGETS

_SUFFIXES = {
    "onnx": [".onnx", ".onnxtxt", ".onnxtext", ".onnxjson"],
    "tflite": [".tflite", ".lite"],
}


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
output_option = partial(
    file_option, "-o", "--output", metavar="OUT", help="Write the result to this file."
)
in_place_option = click.option("--in-place", is_flag=True, help="Replace MODEL with the result.")


def target_names(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    return [name for name in TARGETS if name.startswith(typed)]


target_option = partial(click.option, "--target", metavar="NAME", shell_complete=target_names)


def model_files(name: str, formats: Collection[str]) -> list[str]:
    """Lists the files that MODEL stands for: itself, or those of these formats in a folder."""
    if not os.path.isdir(name):
        return [name]
    suffixes = [suffix for format in formats for suffix in _SUFFIXES[format]]
    found = [
        str(path)
        for path in sorted(Path(name).rglob("*"))
        if path.suffix.lower() in suffixes
        and not os.path.isdir(path)
        and not any(part.startswith(".") for part in path.relative_to(name).parts)
    ]
    if not found:
        kinds = " or ".join(_SUFFIXES[format][0] for format in formats)
        raise PadtoolError(f"{name}: this folder holds no {kinds} file")
    return found
