"""What the public functions return, each with its JSON form and its tables for a notebook."""

from __future__ import annotations

import itertools
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Generic, TypeVar, cast

from padtool._core.batches import MaskedPort, Masking, ZeroPadding
from padtool._core.errors import PadtoolError
from padtool._core.geometry import per_axis
from padtool._core.notes import Note
from padtool._core.sizes import InputSizes
from padtool._core.streams import Front, Stream
from padtool._core.tiling import MOST_TILES, AxisDetails, AxisField, AxisTile, Tile, too_many_tiles
from padtool._core.words import FORMATS, counted
from padtool._io.files import Source, fingerprint
from padtool._io.ledger import Ledger, guarded
from padtool._io.staging import output_path, staging
from padtool._proof.records import Answer, OutputError, Remark
from padtool._report import arena_answers, axis_answers, site_answers
from padtool._report.cards import Card, Overview, Status
from padtool._report.json import Json, json_report
from padtool._report.next_steps import NextStep
from padtool._rewrite.records import Change, Kept
from padtool._targets.records import Finding, OtherOperator, ResizeInfo, SiteInfo
from padtool._transform.fit_records import FittedAxis
from padtool._transform.reshape.records import ReshapedPort, SizeChange
from padtool._transform.tiles.records import ArenaInfo, BeforeAndAfter, StageInfo

ModelType = TypeVar("ModelType", covariant=True)
_OPTIONAL = {"optional": True}
"""Marks a field that JSON leaves out where it is None."""


class CommandResult(ABC):
    """What every result can do."""

    def to_dict(self) -> dict[str, Json]:
        """Gives the object that --json prints."""
        return json_report(self)

    @abstractmethod
    def _overview(self) -> Overview: ...

    def _repr_html_(self) -> str:
        from padtool._report.html.page import notebook

        return notebook(self._overview())


@dataclass(frozen=True)
class ModelFile:
    content: bytes | Callable[[], bytes]
    """The new model, or what reads it from the disk."""
    as_proto: bool
    beside: Path | None
    """The file beside which the external data lies."""
    data_files: Mapping[str, int]
    fingerprints: Mapping[Path, Hashable]
    """Of the external data that was proved."""
    ledger: Ledger
    """What the command read, which `save` must not harm either."""

    def read(self) -> bytes:
        return self.content if isinstance(self.content, bytes) else self.content()


class WithModel(CommandResult, Generic[ModelType]):
    """A result that holds a new model."""

    _file: ModelFile

    @cached_property
    def model(self) -> ModelType:
        """Bytes if a path or bytes were given, else a ModelProto."""
        if not self._file.as_proto:
            return cast(ModelType, self._file.read())
        from onnx import ModelProto

        return cast(ModelType, ModelProto.FromString(self._file.read()))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the new model whole or not at all, with its external data beside it."""
        from padtool._formats import text_for
        from padtool._rewrite.output import changed_since

        file, output = self._file, output_path(path, "the output")
        content = file.read()
        with guarded(file.ledger.for_saving()), staging(output) as stage:
            for data, proved in file.fingerprints.items():
                if fingerprint(data) != proved:
                    raise changed_since(data)
            stage.write([text_for(output, Source(content), [content]) or content])
            stage.bring_data(file.beside, file.data_files)


@dataclass(frozen=True)
class Report(CommandResult):
    """The result of `inspect`: every site of a model."""

    path: str | None
    format: str
    sites: list[SiteInfo]
    others: list[OtherOperator] = field(default_factory=list)
    resizes: list[ResizeInfo] = field(default_factory=list)
    sizes: list[InputSizes] = field(default_factory=list)
    """The input axes along which only some lengths work."""
    stream: Stream | None = None
    """How to drive the model, if `stream` has made it."""
    mask: Masking | None = field(default=None, metadata=_OPTIONAL)
    """How to feed the model a padded batch, if `mask` has made it."""
    arena: ArenaInfo | None = field(default=None, metadata=_OPTIONAL)
    """What TFLite Micro needs, for a TFLite model of a fixed size."""

    def _overview(self, sites: Iterable[Card] | None = None) -> Overview:
        """Words the report. A terminal and a page each have their own table of `sites`."""
        if sites is None:
            sites = site_answers.site_cards(self.sites, self.format, with_drift=True)
        how = [axis_answers.how_to_drive(self.stream)] if self.stream else []
        how += [axis_answers.how_to_feed(self.mask)] if self.mask else []
        resizes = enumerate(self.resizes, start=len(self.sites) + 1)
        cards = [*how, *sites, *site_answers.model_cards(resizes, self.others, self.sizes)]
        cards += [arena_answers.arena_card(self.arena)] if self.arena else []
        return Overview(Status(f"{self.path or 'Model'} ({FORMATS[self.format]})"), cards)


@dataclass(frozen=True)
class Checked(CommandResult):
    """The result of `check`: the rules of a target that a model breaks."""

    path: str | None
    target: str
    findings: list[Finding]
    warnings: list[Finding]

    @property
    def ok(self) -> bool:
        return not self.findings

    def __bool__(self) -> bool:
        return self.ok

    def to_dict(self) -> dict[str, Json]:
        return json_report(self, path=self.path, target=self.target, ok=self.ok)

    def _overview(self) -> Overview:
        return site_answers.checked(self.target, self.findings, self.warnings)


@dataclass(frozen=True)
class Rewritten(WithModel[ModelType]):
    """The result of `rewrite`: the new model, and what changed in it."""

    path: str | None
    output: str | None
    changed: list[Change]
    kept: list[Kept]
    target: str | None
    findings: list[Finding]
    """The target's rules that the result still breaks."""
    warnings: list[Finding]
    _file: ModelFile = field(repr=False)

    def _overview(self) -> Overview:
        cards = [*site_answers.rewrite_cards(self.changed, self.kept)]
        cards += site_answers.checked(self.target or "", self.findings, []).cards
        return Overview(Status(site_answers.rewrite_counts(self.changed, self.kept)), cards)


class SitesStay(PadtoolError):
    """`strict` met a site that stays. To the command line this is a finding, not bad input."""

    def __init__(self, message: str, result: Rewritten[object] | None = None) -> None:
        super().__init__(message)
        self.result = result


@dataclass(frozen=True)
class Verdict(CommandResult):
    """The result of `verify`: what differs, what could not be compared, and what was."""

    differences: list[Remark]
    unchecked: list[Remark]
    checked: list[str]
    outputs: list[OutputError]
    compared: int
    """The number of sites."""
    shapes: dict[str, tuple[int | None, ...]]
    """The input shapes for which alone the verdict holds."""
    suggestions: list[str]
    """For a copy in another precision, flags with each of which the two are equal."""
    answer: Answer
    """It is "undecided" if nothing differs and nothing shows that the two are equal."""
    _words: Overview = field(repr=False, compare=False)
    _steps: list[NextStep] = field(repr=False, compare=False)

    @property
    def equal(self) -> bool:
        return self.answer == "equal"

    def __bool__(self) -> bool:
        return self.equal

    def to_dict(self) -> dict[str, Json]:
        return json_report(self, equal=self.equal)

    def _overview(self) -> Overview:
        return self._words


@dataclass(frozen=True)
class FieldReport(CommandResult):
    """The result of `field`: what a model sees along each input axis that a window slides along."""

    path: str | None
    axes: list[AxisField]
    _details: list[AxisDetails] = field(repr=False, compare=False)
    _ports: tuple[int, int] = field(repr=False)
    """The numbers of inputs and of outputs."""

    def tiles(self, size: int | Sequence[int], tile: int | Sequence[int]) -> list[Tile]:
        """Lists the fewest tiles whose outputs, stitched, equal the output for the whole input.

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

    def _tile(self, cuts: Sequence[AxisTile]) -> Tile:
        before, after = self._details[0].ranks
        read, keep, write = ([slice(None)] * rank for rank in (before, after, after))
        for axis, cut in zip(self.axes, cuts, strict=True):
            at = axis.outputs[0].axis
            read[axis.axis], keep[at], write[at] = cut
        return Tile(tuple(read), tuple(keep), tuple(write))

    def _overview(self) -> Overview:
        return axis_answers.fields(self._details)


def _cuts(axis: AxisDetails, size: int, tile: int) -> list[AxisTile]:
    name = f"axis {axis.figures.axis} of '{axis.figures.input}'"
    if blocker := next(iter(axis.figures.blocked_by), None):
        raise PadtoolError(
            f"tiles of the whole model cannot be exact along {name}. {blocker.name}: "
            f'{blocker.reason} Run it in stages, with padtool.run(model, inputs, memory="1G")'
        )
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
    multiple: int | None = field(metadata=_OPTIONAL)
    axes: list[FittedAxis]
    notes: list[Note]
    _file: ModelFile = field(repr=False)

    def _overview(self) -> Overview:
        return axis_answers.fitted(self.axes, self.notes, has_multiple=self.multiple is not None)


@dataclass(frozen=True)
class Streamed(Stream, WithModel[ModelType]):
    """The result of `stream`: the new model, and how to drive it."""

    path: str | None
    output: str | None
    notes: list[Note]
    front: str | None = field(metadata=_OPTIONAL)
    """The file with the part in front of the new model, if one was written."""
    cut: list[str] | None = field(metadata=_OPTIONAL)
    """The outputs of that part which the new model takes, under the same names."""
    _file: ModelFile = field(repr=False)

    def to_dict(self) -> dict[str, Json]:
        return json_report(self, path=self.path, output=self.output)

    @property
    def _front(self) -> Front | None:
        return Front(self.front, self.cut) if self.front and self.cut else None

    def _overview(self) -> Overview:
        return axis_answers.streamed(self, self.notes, self._front)


@dataclass(frozen=True)
class Masked(WithModel[ModelType]):
    """The result of `mask`: the new model, and how to feed it."""

    path: str | None
    output: str | None
    inputs: list[MaskedPort]
    outputs: list[MaskedPort]
    sizes: list[InputSizes]
    """The lengths that the original takes, along each masked axis where padtool can tell."""
    zero_padding: ZeroPadding
    notes: list[Note]
    _items: int = field(repr=False)
    _file: ModelFile = field(repr=False)

    def _overview(self) -> Overview:
        how = axis_answers.how_to_feed(Masking(self.inputs, self.outputs, self.sizes), self.notes)
        verdict = Status(f"Proved against the original on {counted(self._items, 'item')}", "good")
        return Overview(verdict, [axis_answers.zero_padding_card(self.zero_padding), how])


@dataclass(frozen=True)
class Reshaped(WithModel[ModelType]):
    """The result of `reshape`: the new model, and each stored size that changed."""

    path: str | None
    output: str | None
    inputs: list[ReshapedPort]
    outputs: list[ReshapedPort]
    changed: list[SizeChange]
    sizes: list[InputSizes]
    """The dynamic axes of the new model along which only some lengths work."""
    notes: list[Note]
    _file: ModelFile = field(repr=False)

    def _overview(self) -> Overview:
        return axis_answers.reshaped(
            [*self.inputs, *self.outputs], self.changed, self.sizes, self.notes
        )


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
