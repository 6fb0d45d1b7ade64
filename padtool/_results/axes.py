"""What `field` and `fit` return."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from padtool._analysis.axes.records import AxisDetails, AxisField, Tile
from padtool._core.errors import PadtoolError
from padtool._core.geometry import per_axis
from padtool._core.limits import MOST_TILES
from padtool._core.notes import Note
from padtool._core.tiling import Cut, too_many_tiles
from padtool._core.words import counted
from padtool._report import fields, fits
from padtool._report.json import Json, json_report
from padtool._report.notebook import table, tables_html
from padtool._results.model_file import ModelFile, ModelType, WithModel
from padtool._transform.fit.records import FittedAxis


@dataclass(frozen=True)
class FieldReport:
    """The result of `field`: what a model sees along each input axis that a window slides along."""

    path: str | None
    axes: list[AxisField]
    _details: list[AxisDetails] = dataclasses.field(repr=False, compare=False)
    _ports: tuple[int, int] = dataclasses.field(repr=False)
    """The numbers of inputs and of outputs."""

    def tiles(self, size: int | Sequence[int], tile: int | Sequence[int]) -> list[Tile]:
        """The fewest tiles whose outputs, stitched, equal the output for the whole input.

        `size` and `tile` have one number for each of `axes`. No tile reads more than `tile` cells.
        """
        if self._ports != (1, 1):
            inputs, outputs = map(counted, self._ports, ("input", "output"))
            raise PadtoolError(
                f"tiles is for a model with one input and one output, not {inputs} and {outputs}"
            )
        if not self._details:
            raise PadtoolError("no window slides along an input axis, so there is nothing to tile")
        count = len(self._details)
        numbers = per_axis(size, count, "size"), per_axis(tile, count, "tile")
        cuts = list(map(_cuts, self._details, *numbers))
        if math.prod(map(len, cuts)) > MOST_TILES:
            raise too_many_tiles()
        return [self._tile(each) for each in itertools.product(*cuts)]

    def _tile(self, cuts: Sequence[Cut]) -> Tile:
        before, after = self._details[0].ranks
        read, keep, write = ([slice(None)] * rank for rank in (before, after, after))
        for axis, cut in zip(self.axes, cuts, strict=True):
            at = axis.outputs[0].axis
            read[axis.axis], keep[at], write[at] = cut
        return Tile(tuple(read), tuple(keep), tuple(write))

    def to_dict(self) -> dict[str, Json]:
        return json_report(path=self.path, axes=self.axes)

    def _repr_html_(self) -> str:
        answers = table("axis answer", fields.answers(self._details), lambda a: [a.heading, a.text])
        return tables_html(f"{self.path or 'Model'}: {fields.headline(self._details)}", answers)


def _cuts(axis: AxisDetails, size: int, tile: int) -> list[Cut]:
    name = f"axis {axis.figures.axis} of '{axis.figures.input}'"
    if blocker := next(iter(axis.figures.blocked_by), None):
        raise PadtoolError(f"tiles cannot be exact along {name}. {blocker.name}: {blocker.reason}")
    if not axis.figures.outputs:
        raise PadtoolError(f"the output does not keep {name}, so there is nothing to stitch")
    if not axis.tiling:
        raise PadtoolError(f"padtool cannot tell which tile lengths work along {name}")
    return axis.tiling.cuts(size, tile, name)


@dataclass(frozen=True)
class Fitted(WithModel[ModelType]):
    """The result of `fit`: the new model, and the axes that it pads."""

    path: str | None
    output: str | None
    mode: str
    axes: list[FittedAxis]
    notes: list[Note]
    _file: ModelFile = dataclasses.field(repr=False)

    def to_dict(self) -> dict[str, Json]:
        return json_report(
            path=self.path, output=self.output, mode=self.mode, axes=self.axes, notes=self.notes
        )

    def _repr_html_(self) -> str:
        return tables_html(
            fits.headline(self.axes),
            table("change", self.axes, lambda axis: [fits.change(axis)]),
            table("note", self.notes, lambda note: [note.message]),
        )
