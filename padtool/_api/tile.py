"""Cuts a TFLite model into tiles inside its file, for a smaller arena."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from padtool._api.commands import PathLike, model_file, reporting
from padtool._api.results import ModelFile, WithModel
from padtool._core.byte_counts import as_bytes
from padtool._core.errors import PadtoolError
from padtool._core.notes import Note
from padtool._report import arena_answers
from padtool._report.cards import Overview
from padtool._report.next_steps import NextStep, command
from padtool._report.text import progress_bar
from padtool._transform.tiles.records import BeforeAndAfter, StageInfo

if TYPE_CHECKING:
    from padtool._formats import ModelLike


@dataclass(frozen=True)
class Tiled(WithModel[bytes]):
    """The result of `tile`: the new model, its arena and its stages."""

    path: str | None
    output: str | None
    arena: BeforeAndAfter
    multiply_adds: BeforeAndAfter
    stages: list[StageInfo]
    new_operators: list[str]
    """Those that firmware must now register."""
    notes: list[Note]
    _words: Overview = field(repr=False, compare=False)
    _steps: list[NextStep] = field(repr=False, compare=False)
    _file: ModelFile = field(repr=False)

    def _overview(self) -> Overview:
        return self._words


class ArenaTooSmall(PadtoolError):
    """No tiling fits. To the command line this is a finding, not bad input."""

    def __init__(self, message: str, result: Tiled | None = None) -> None:
        super().__init__(message)
        self.result = result
        """The model with the smallest arena that was found. It was not written."""


def tile(
    model: ModelLike,
    arena: int | str | None = None,
    output: PathLike | None = None,
    *,
    in_place: bool = False,
    html: PathLike | None = None,
    progress: bool = False,
) -> Tiled:
    """Cuts the large layers of a TFLite model into tiles, so that it needs a smaller arena.

    The new model runs in stock TFLite Micro, and gives the same bits. It has the smallest arena
    within 10% more multiply-adds. With `arena`, in bytes or as "256K", it has the least work that
    fits, or else `ArenaTooSmall` is raised. No file is written without `output` or `in_place`.
    `progress` shows a bar if stderr is a terminal.
    """
    from padtool._formats import naming, path_of
    from padtool._rewrite.output import destination, writing
    from padtool._transform.tiles.steps import tiled

    path, most = path_of(model), None if arena is None else as_bytes(arena, "--arena")
    with reporting(html) as page:
        with naming(path), writing(model, wanted := destination(path, output, in_place)) as file:
            bar = partial(progress_bar, is_wanted=progress)
            before, pieces, report, notes = tiled(file.source, most, bar)
            fits = most is None or report.after.bytes <= most
            content = file.put(pieces, before) if fits else file.withhold(pieces)
        where = {"in_place": True} if in_place else {"output": wanted}
        words = arena_answers.tiled(report, notes, most)
        steps = list(arena_answers.after_tile(path, where, report, fits))
        if page:
            from padtool._report.html.arena_page import tile_section

            ran = command("tile", path, **(where if wanted else {"output": "OUT"}), arena=most)
            page.add(ran, tile_section(report, words), steps)
        new = model_file(model, content, before)
    sizes = BeforeAndAfter(report.before.bytes, report.after.bytes)
    result = Tiled(path, wanted if fits else None, sizes, *report[2:], notes, words, steps, new)
    if not fits:
        problem = f"no tiling fits in {most} bytes; the smallest arena found is {sizes.after}"
        raise ArenaTooSmall(f"{path}: {problem}" if path else problem, result)
    return result
