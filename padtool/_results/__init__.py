"""What the public functions return, each with its JSON form and its tables for a notebook."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from padtool._analysis.axes.records import InputSizes
from padtool._core.errors import PadtoolError
from padtool._core.geometry import pads_text, size_text
from padtool._core.names import FORMATS
from padtool._core.notes import NOT_READ
from padtool._core.streams import Stream
from padtool._core.words import counted
from padtool._report.drift import pixels_text
from padtool._report.json import Json, json_report
from padtool._report.notebook import Table, table, tables_html
from padtool._results.model_file import ModelFile, ModelType, WithModel
from padtool._rewrite.records import Change, Kept
from padtool._targets.records import Finding, OtherOperator, ResizeInfo, SiteInfo, verdict_text

RESIZE_COLUMNS = "name operator mode alignment input output"


@dataclass(frozen=True)
class Report:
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

    def to_dict(self) -> dict[str, Json]:
        return json_report(**vars(self))

    def _repr_html_(self) -> str:
        header = "name operator input kernel stride dilation spelling pads output drift notes"
        title = f"{self.path or 'Model'} ({FORMATS[self.format]})"
        sites = table(header, self.sites, _site_row)
        others = table(
            "name operator notes", self.others, lambda o: [o.name, o.op, NOT_READ.message]
        )
        resizes = table(RESIZE_COLUMNS, self.resizes, resize_row)
        return tables_html(f"{title}: {counted(len(self.sites), 'site')}", sites, resizes, others)


@dataclass(frozen=True)
class Checked:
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
        return json_report(
            path=self.path,
            target=self.target,
            ok=self.ok,
            findings=self.findings,
            warnings=self.warnings,
        )

    def _repr_html_(self) -> str:
        return tables_html(
            verdict_text(self.target, self.findings),
            _findings_table("fails", self.findings),
            _findings_table("warning", self.warnings),
        )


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

    def to_dict(self) -> dict[str, Json]:
        changed = [
            {key.removesuffix("_"): value for key, value in vars(change).items()}
            for change in self.changed
        ]
        return json_report(
            path=self.path,
            output=self.output,
            changed=changed,
            kept=self.kept,
            target=self.target,
            findings=self.findings,
            warnings=self.warnings,
        )

    def _repr_html_(self) -> str:
        return tables_html(
            f"{counted(len(self.changed), 'site')} rewritten, {len(self.kept)} kept",
            table("name from to pads", self.changed, _change_row),
            table("kept code reason", self.kept, lambda k: [k.name, k.code, k.reason]),
            _findings_table("unmet", self.findings),
        )


class SitesStay(PadtoolError):
    """`strict` met a site that stays. To the command line this is a finding, not bad input."""

    def __init__(self, message: str, result: Rewritten[object] | None = None) -> None:
        super().__init__(message)
        self.result = result


def _site_row(site: SiteInfo) -> list[str]:
    return [
        site.name,
        site.op,
        size_text(site.input_size),
        *(size_text(n) if n else "" for n in (site.kernel, site.strides, site.dilations)),
        site.spelling,
        pads_text(site.pads),
        size_text(site.output_size),
        ", ".join(map(pixels_text, site.drift or [None])),
        ", ".join(note.code for note in site.notes),
    ]


def resize_row(resize: ResizeInfo) -> list[str]:
    before, after = size_text(resize.input_size), size_text(resize.output_size)
    return [resize.name, resize.op, resize.mode, resize.alignment, before, after]


def _change_row(change: Change) -> list[str]:
    return [change.name, change.from_, change.to, pads_text(change.pads)]


def _findings_table(title: str, findings: Sequence[Finding]) -> Table:
    header = f"{title} rule message fix"
    return table(header, findings, lambda f: [f.name, f.rule, f.message, f.fix or ""])
