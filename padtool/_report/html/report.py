"""Collects what a command found in each model, and writes it as one HTML page."""

from __future__ import annotations

from collections.abc import Sequence

from padtool._analysis.axes.records import InputSizes
from padtool._core.parsing import Shapes
from padtool._core.work import spend
from padtool._formats.model import Model
from padtool._io.report_file import ReportFile
from padtool._report.html import commands, sections
from padtool._report.html.content import Section
from padtool._report.html.render import MOST_DRAWINGS, page
from padtool._report.next_steps import as_argument
from padtool._rewrite.advice import StillBroken
from padtool._rewrite.steps import RewriteOutcome
from padtool._targets.judging import Judgement
from padtool._targets.rules import Target
from padtool._verify.findings import VerifyOutcome

_STEPS_PER_DRAWING = 3000


class HtmlReport:
    """A page in the making. Each section must be added while its models' files are open."""

    def __init__(self, file: ReportFile, names: Sequence[str]) -> None:
        """`names` are the models and folders as they were typed, if there may be several."""
        self._file, self._names = file, list(map(as_argument, names))
        self._sections: list[Section] = []

    def add_inspection(
        self, path: str | None, model: Model, shapes: Shapes, sizes: Sequence[InputSizes]
    ) -> None:
        self._add(sections.inspection(path, model, sizes), commands.of_inspect(path, model, shapes))

    def add_check(
        self,
        path: str | None,
        model: Model,
        shapes: Shapes,
        target: Target,
        judgement: Judgement,
        left: StillBroken,
    ) -> None:
        self._add(
            sections.checking(path, model, target, judgement, left),
            commands.of_check(
                path, target, shapes, judgement.findings, sum(map(len, left.values()))
            ),
        )

    def add_rewrite(self, call: commands.RewriteCall, outcome: RewriteOutcome) -> None:
        section = sections.rewriting(call.path, outcome, call.target)
        self._add(section, commands.of_rewrite(call, outcome))

    def add_verification(
        self, call: commands.VerifyCall, outcome: VerifyOutcome, is_repairable: bool
    ) -> None:
        self._add(sections.verification(outcome), commands.of_verify(call, outcome, is_repairable))

    def _add(self, section: Section, its_commands: commands.Commands) -> None:
        # It is drawn later, when a rewrite has written its model and can no longer be refused.
        spend(_STEPS_PER_DRAWING * min(len(section.groups), MOST_DRAWINGS))
        section.commands = its_commands
        self._sections.append(section)

    def write(self, failures: Sequence[str]) -> None:
        """`failures` say why some models of several are missing. No section, no page."""
        if self._sections:
            self._file.write(page(self._sections, failures, self._names))
