"""Collects what a command found in each model, and writes it as one HTML page."""

from __future__ import annotations

from collections.abc import Sequence

from padtool._core.work import spend
from padtool._formats.model import Model
from padtool._io.report_file import ReportFile
from padtool._report.html import sections
from padtool._report.html.content import Section
from padtool._report.html.render import MOST_DRAWINGS, page
from padtool._rewrite.steps import RewriteOutcome
from padtool._targets.rules import Target
from padtool._targets.site_info import Judgement
from padtool._verify.findings import VerifyOutcome

_STEPS_PER_DRAWING = 3000


class HtmlReport:
    """A page in the making. Each section must be added while its models' files are open."""

    def __init__(self, file: ReportFile) -> None:
        self._file = file
        self._sections: list[Section] = []

    def add_inspection(self, path: str | None, model: Model) -> None:
        self._file.protect(path, model.data_files)
        self._add(sections.inspection(path, model))

    def add_check(
        self, path: str | None, model: Model, target: Target, judgement: Judgement
    ) -> None:
        self._file.protect(path, model.data_files)
        self._add(sections.checking(path, model, target, judgement))

    def add_rewrite(self, path: str | None, outcome: RewriteOutcome, target: Target | None) -> None:
        for file in (path, outcome.output):
            self._file.protect(file, outcome.before.data_files)
        self._add(sections.rewriting(path, outcome, target))

    def add_verification(self, outcome: VerifyOutcome) -> None:
        for path, model in zip(outcome.paths, outcome.models, strict=True):
            self._file.protect(path, model.data_files)
        self._add(sections.verification(outcome))

    def _add(self, section: Section) -> None:
        # It is drawn later, when a rewrite has written its model and can no longer be refused.
        spend(_STEPS_PER_DRAWING * min(len(section.groups), MOST_DRAWINGS))
        self._sections.append(section)

    def write(self, failures: Sequence[str]) -> None:
        """`failures` say why some models of several are missing. No section, no page."""
        if self._sections:
            self._file.write(page(self._sections, failures))
