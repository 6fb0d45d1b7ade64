"""What the HTML page lists: a section for each model, in which equal sites share a row."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from padtool._analysis.drift import Drift
from padtool._graph.graph import Node
from padtool._report.html.commands import Commands
from padtool._report.html.resize_figure import Sampling, sampling_of
from padtool._report.html.site_view import SiteView, SiteViewer

Tone = Literal["bad", "warn", "info", "good", "plain"]
TONES: tuple[Tone, ...] = ("bad", "warn", "info", "good", "plain")
"""From what most needs a look to what least does."""


class Status(NamedTuple):
    """A verdict on a site or a model, and its colour."""

    word: str
    tone: Tone


class Message(NamedTuple):
    """A sentence under a site or in a listing."""

    text: str
    label: str = ""
    """A code, a rule or a name."""
    tone: Tone = "plain"


class Member(NamedTuple):
    """One of the equal sites that share a row."""

    number: int
    name: str
    other_names: tuple[str, ...]
    """Of its graph, its counterpart and the Pads that are drawn with it."""
    drifts: tuple[Drift | None, ...]
    """In each model."""


class Columns(NamedTuple):
    """What a row says of its operator besides that which its views show."""

    operator: str
    spellings: tuple[str, ...] = ()
    """If they are given, they stand in the place of those of the views."""


@dataclass
class Group:
    """A row of the page: the sites that look the same, and have one status and equal messages."""

    views: tuple[SiteView | None, ...]
    """All are None for an operator that is no site, such as a Resize."""
    columns: Columns
    status: Status
    messages: tuple[Message, ...]
    members: list[Member] = field(default_factory=list)


@dataclass
class Section:
    """The part of the page about one model, or about two that are shown side by side."""

    command: str
    title: str
    labels: tuple[str, ...]
    """A heading for each model."""
    viewers: Sequence[SiteViewer] = field(repr=False)
    """Dropped once the section is complete, so that a folder's models do not all stay in memory."""
    verdict: Status = field(default=Status("", "plain"))
    listings: dict[str, list[Message]] = field(default_factory=dict)
    groups: dict[Hashable, Group] = field(default_factory=dict)
    size: int = 0
    commands: Commands = field(default=Commands())
    target: str = ""
    summary: Sequence[Message] = ()
    """What a page of several models shows of this one before it is opened."""
    resizes: dict[tuple[str, Sampling], list[str]] = field(default_factory=dict)
    """The names of the Resizes to draw, by the label of their model and how they sample."""
    _numbers: dict[Node, int] = field(default_factory=dict)
    """A site that has two rows counts once."""

    def add(
        self,
        nodes: Sequence[Node | None],
        status: Status,
        notes: Sequence[Message],
        name: str | None = None,
        spellings: tuple[str, ...] = (),
    ) -> None:
        """Adds an operator, given as it is in each model. None stands where a model lacks it."""
        pairs = list(zip(self.viewers, nodes, strict=True))
        seen = [(viewer, viewer.site_at(node)) for viewer, node in pairs]
        views = tuple(viewer.of(site) if site else None for viewer, site in seen)
        first_viewer, first = next((viewer, node) for viewer, node in pairs if node)
        name = first.name if name is None else name
        names = (n for viewer, node in pairs if node for n in viewer.names_drawn_with(node))
        others = [other for other in dict.fromkeys(names) if other != name]
        if first.graph.label != first_viewer.main_graph:
            others.append(f"in {first.graph.label}")
        number = self._numbers.setdefault(first, len(self._numbers) + 1)
        self.size = len(self._numbers)
        member = Member(
            number,
            name,
            tuple(others),
            tuple(viewer.drifts.get(site) if site else None for viewer, site in seen),
        )
        key = views, Columns(first.op_name, spellings), status, tuple(notes)
        self.groups.setdefault(key, Group(*key)).members.append(member)

    def add_resize(self, side: int, node: Node) -> None:
        sampling = sampling_of(self.viewers[side].model.analysis, node)
        self.resizes.setdefault((self.labels[side], sampling), []).append(node.name)

    def counts(self) -> Counter[Status]:
        counts: Counter[Status] = Counter()
        for group in self.groups.values():
            counts[group.status] += len(group.members)
        return counts

    def concluded(self, verdict: str, tone: Tone) -> Section:
        self.verdict, self.viewers, self._numbers = Status(verdict, tone), (), {}
        return self
