"""What a verification finds: differences, what it could not check, and what it did."""

from __future__ import annotations

from dataclasses import dataclass, field

from padtool._analysis.sites import Site
from padtool._core.parsing import Shapes
from padtool._formats.model import Model
from padtool._graph.graph import Node
from padtool._proof.records import Answer, OutputError, Remark
from padtool._run.runs import Stop
from padtool._verify.criteria import Criteria
from padtool._verify.subject import Subject


@dataclass
class Findings:
    """Collects the remarks of the checks as they run."""

    differences: list[Remark] = field(default_factory=list)
    undecided: list[Remark] = field(default_factory=list)
    """What keeps two models without a difference from being equal, and what would decide it."""
    unchecked: list[Remark] = field(default_factory=list)
    """What else was left out."""
    checked: list[str] = field(default_factory=list)
    outputs: list[OutputError] = field(default_factory=list)
    compared: int = 0
    pairs: list[tuple[Site | None, Site | None]] = field(default_factory=list)
    """The sites of A and B as they were paired. None stands where one lacks the site."""
    about: dict[Site | None, list[Remark]] = field(default_factory=dict)
    """What was seen at each site, or at none: names may repeat. Not all enters the verdict."""
    suggestions: list[Criteria] = field(default_factory=list)
    """Under each of them a model and its copy in another precision are equal."""

    @property
    def answer(self) -> Answer:
        if self.differences:
            return "not_equal"
        return "undecided" if self.undecided else "equal"

    def differ(self, name: str, message: str) -> None:
        self.differences.append(Remark(name, message))

    def skip(self, name: str, message: str) -> None:
        self.unchecked.append(Remark(name, message))

    def note_at(self, node: Node, site: Site | None, message: str) -> Remark:
        """Gives the remark, for the caller to list as a difference or as unchecked."""
        remark = Remark(node.name, message)
        if site:
            self.about.setdefault(site, []).append(remark)
        return remark

    def note_stop(
        self, label: str, stop: Stop | None, is_guessed: bool, is_shared: bool = False
    ) -> None:
        """A fault that both models share is no difference between them."""
        if not stop:
            return
        message = f"{label} does not run as a whole: {stop.message}"
        if is_guessed and stop.blame != "executor":
            self.skip(stop.name, f"{message}. Its input was made up; give --shape or --input")
        elif stop.blame != "model" or is_shared:
            self.skip(stop.name, message)
        elif all(known.name != stop.name for known in self.differences):
            self.differ(stop.name, message)


@dataclass(frozen=True)
class VerifyOutcome:
    """The findings of a verification, with the one or two models that they are about."""

    findings: Findings
    paths: list[str | None]
    subjects: list[Subject]
    shapes: Shapes
    """The input shapes for which alone the findings hold."""

    @property
    def models(self) -> list[Model]:
        return [subject.model for subject in self.subjects]
