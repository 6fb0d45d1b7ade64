"""The commands that a report suggests, for the terminal and for a page."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from padtool._analysis.axes.records import AxisDetails
from padtool._core.parsing import Shapes, shape_words
from padtool._report.text import command, printable

_TILE, _IMAGE = 512, 2048


class NextStep(NamedTuple):
    purpose: str
    line: str = ""
    """A command, or a line of Python. Empty if the advice is in words alone."""


IN_MEMORY = NextStep("Give padtool this model as a file, and the page suggests the next commands.")


def as_argument(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path


def path_beside(path: str, label: str) -> str:
    model = Path(path)
    return as_argument(str(model.with_name(f"{model.stem}.{label}{model.suffix}")))


def looser_purpose(suggestions: Iterable[str]) -> str:
    """Why to run `verify` again with one of the flags that it suggests."""
    if any(flags.startswith("--tolerance") for flags in suggestions):
        return "They differ in precision alone. To allow for that"
    return "Their weights are close, and their outputs are not. To compare padding alone"


def after_field(
    path: str, axes: Sequence[AxisDetails], shapes: Shapes, fit: Shapes | None, is_tiled: bool
) -> Iterator[NextStep]:
    """`fit` has the shapes with which that command works, if it does and adds anything."""
    if fit is not None:
        words = "fit", as_argument(path), "-o", path_beside(path, "fit"), *shape_words(fit)
        is_fixed = any(axis.is_fixed for axis in axes)
        every = "To make it take smaller sizes" if is_fixed else "To make it take every size"
        yield NextStep(
            "To make it take another size, such as this" if fit else every, command(*words)
        )
    examples = [example for axis in axes if (example := _example(axis))]
    if is_tiled and axes and len(examples) == len(axes):
        size, tile = zip(*examples, strict=True)
        given = f", {dict(shapes)!r}" if shapes else ""
        line = f"padtool.field({path!r}{given}).tiles(size={size}, tile={tile})"
        yield NextStep("To cut a large input into exact tiles, in Python", printable(line))


def _example(axis: AxisDetails) -> tuple[int, int] | None:
    """A size and a tile that work."""
    if not (tiling := axis.tiling):
        return None
    least = tiling.least_tile(tiling.sizes.at_least(_IMAGE))
    tile = tiling.fixed or max(_TILE, 2 * least)
    size = tiling.sizes.at_least(max(_IMAGE, 4 * tile))
    return (size, tile) if tile >= tiling.least_tile(size) else None


def after_stream(path: str | None, output: str | None) -> list[NextStep]:
    if not (path and output):
        return []
    line = command("verify", as_argument(path), as_argument(output), "--runtime")
    return [NextStep("To compare the two in the real runtime as well", line)]


def after_fit(output: str | None) -> list[NextStep]:
    if not output:
        return [NextStep("To write the new model, call save(path) on the result in Python.")]
    return [NextStep("To see the pads that were added", command("inspect", as_argument(output)))]
