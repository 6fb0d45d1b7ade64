"""The page's table of sites, in which sites that look the same share a row."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from padtool._analysis.chains import Border, find_chain
from padtool._analysis.drift import Drift, drifts
from padtool._analysis.fills import NO_FILL, CopiedFill, Fill, fill_text
from padtool._analysis.sites import Site, UnreadSite, WindowSite
from padtool._core.geometry import (
    Pair,
    Pairs,
    Size,
    Window,
    any_pad,
    pads_text,
    size_text,
    summed_pads,
)
from padtool._core.lengths import known
from padtool._core.notes import Refusal
from padtool._core.words import Kind
from padtool._formats.model import Model
from padtool._graph.graph import Node
from padtool._report.cards import TONES, Message, Status
from padtool._report.html import svg
from padtool._report.html.resize_figure import Sampling, sampling_of
from padtool._report.site_answers import farthest, pixels_text
from padtool._report.strip import example_lengths
from padtool._report.text import printable

_ARROW = " \N{RIGHTWARDS ARROW} "


class DrawnSize(NamedTuple):
    """A size to draw, and the Pads in front at that size."""

    size: tuple[int, ...]
    borders: tuple[Border, ...]


@dataclass(frozen=True)
class SiteView:
    """A site as it is drawn, together with the Pads in front of it and the crop behind it."""

    op: str
    kind: Kind
    spelling: str
    fill: Fill
    window: Window | None
    size: Size | None
    """In front of any Pad that is drawn with it."""
    pads: tuple[Pair | None, ...] | None
    output_size: Size | None
    crop: Pairs = ()
    examples: tuple[DrawnSize, ...] = ()
    """Two where the size is dynamic, and none where the windows cannot be placed."""
    pad_names: Sequence[str] = field(default=(), compare=False)

    @property
    def has_borders(self) -> bool:
        return any(example.borders for example in self.examples)

    @property
    def whole_spelling(self) -> str:
        own = self.fill.mode if isinstance(self.fill, CopiedFill) else self.spelling
        text = f"Pad + {own}" if self.has_borders else own
        return f"{text} + Slice" if any_pad(self.crop) else text

    @property
    def whole_pads(self) -> tuple[Pair | None, ...] | None:
        """Its own pads together with those around it."""
        in_front = self._in_front() if self.has_borders else []
        around = self.crop if self.kind == "conv_transpose" else in_front
        if not self.pads or not around:
            return self.pads
        both = zip(self.pads, around, strict=True)
        return tuple(summed_pads([own, more]) if own and more else None for own, more in both)

    def _in_front(self) -> list[Pair | None]:
        axes = range(len(self.examples[0].size))
        sums = [
            {summed_pads([b.pads[at] for b in e.borders]) for e in self.examples} for at in axes
        ]
        return [found.pop() if len(found) == 1 else None for found in sums]

    def facts(self) -> dict[str, str]:
        """Lists what stands beside the drawing. An empty text does not apply."""
        axes = self.window.axes if self.window else ()
        borders = self.examples[0].borders if self.has_borders else ()
        fills = " then ".join(fill_text(border.fill) for border in borders)
        front = pads_text(self._in_front()).replace("?,?", "run time") if borders else ""
        extra = [axis.output_padding for axis in axes]
        is_padded = self.pads is None or any(pair != (0, 0) for pair in self.pads)
        has_fill = self.kind != "conv_transpose" and (self.window or self.fill != NO_FILL)
        return {
            "Operator": self.op,
            "Input": size_text(self.size),
            "Pad in front": f"{front}, fill {fills}" if borders else "",
            "Kernel": size_text(self.window.kernel) if self.window else "",
            "Stride": size_text(self.window.strides) if self.window else "",
            "Dilation": size_text(self.window.dilations) if self.window else "",
            "Spelling": self.spelling,
            "Crop" if self.kind == "conv_transpose" else "Pads": pads_text(self.pads),
            "Fill": fill_text(self.fill) if is_padded and has_fill else "",
            "ceil_mode": "1" if any(axis.ceil_mode for axis in axes) else "",
            "output_padding": size_text(extra) if any(extra) else "",
            "Output": size_text(self.output_size),
            "Slice behind": pads_text(self.crop) if any_pad(self.crop) else "",
        }

    @property
    def window_text(self) -> str:
        if not self.window:
            return ""
        text = size_text(self.window.kernel)
        for letter, numbers in (("s", self.window.strides), ("d", self.window.dilations)):
            if max(numbers) > 1:
                text += f" {letter}{size_text(numbers if len(set(numbers)) > 1 else numbers[:1])}"
        return text


def view_of(model: Model, site: Site) -> SiteView:
    fill, pads = (NO_FILL, None) if isinstance(site, UnreadSite) else (site.fill, site.pads)
    window = site.window if isinstance(site, WindowSite) else None
    view = SiteView(
        site.op_name,
        site.kind,
        site.spelling,
        fill,
        window,
        site.input_size,
        pads,
        site.output_size,
    )
    if not isinstance(site, WindowSite):
        return view
    # A transposed convolution's output size may be given at run time, or not suit its input.
    is_settled = None not in site.pads and site.pads == site.window.pads_at(site.input_size)
    if site.kind == "conv_transpose" and not is_settled:
        return view
    chain = find_chain(model.analysis, site)
    lengths = (example_lengths(axis, size) for axis, size in site.window.over(chain.size))
    try:
        sizes = dict.fromkeys(zip(*lengths, strict=True))
        examples = tuple(DrawnSize(size, chain.borders(size)) for size in sizes)
    except Refusal:
        examples = ()
    names = sorted(pad.name for pad in chain.pads)
    return replace(
        view, size=known(chain.size), crop=chain.crop.pads, examples=examples, pad_names=names
    )


class Entry(NamedTuple):
    """What the table is to say of one operator."""

    nodes: Sequence[Node | None]
    """The operator in each model. None stands where a model lacks it."""
    status: Status
    messages: Sequence[Message]
    name: str | None = None
    spellings: tuple[str, ...] = ()
    """If they are given, they stand in the place of those of the views."""


class Member(NamedTuple):
    """One of the equal sites that share a row."""

    number: int
    name: str
    other_names: Sequence[str]
    """Of its graph, its counterpart and the Pads that are drawn with it."""
    drifts: Sequence[Drift | None]
    """In each model."""

    def cells(self) -> list[object]:
        texts = (f"({', '.join(map(pixels_text, each))})" if each else "?" for each in self.drifts)
        others = printable(", ".join(self.other_names))
        return [self.number, printable(self.name), others, _ARROW.join(dict.fromkeys(texts))]


@dataclass(frozen=True)
class SiteRow:
    """The sites that look the same, and have one status and equal messages."""

    views: tuple[SiteView | None, ...]
    """All are None for an operator that is no site, such as a Resize."""
    operator: str
    spellings: tuple[str, ...]
    status: Status
    messages: tuple[Message, ...]
    members: list[Member] = field(default_factory=list, compare=False)

    @property
    def urgency(self) -> int:
        return TONES.index(self.status.tone)

    def columns(self) -> dict[str, object]:
        """Gives the texts of each column: two where the models differ. `farthest` sorts drift."""
        views = [view for view in self.views if view]
        sides = zip(self.views, *(member.drifts for member in self.members), strict=True)
        pixels = [list(map(farthest, found)) for view, *found in sides if view]
        texts: dict[str, Iterable[str]] = {
            "operator": [self.operator, *(view.op for view in views)],
            "input": (size_text(view.size) for view in views),
            "window": (view.window_text for view in views if view.window),
            "spelling": (view.whole_spelling for view in views),
            "pads": (pads_text(view.whole_pads) for view in views),
            "drift": map(_range_text, pixels),
        }
        largest = max((abs(p) for side in pixels for p in side if p is not None), default=-1)
        columns = {name: list(dict.fromkeys(found)) for name, found in texts.items()}
        return {**columns, "spelling": self.spellings or columns["spelling"], "farthest": largest}


def _range_text(found: Sequence[float | None]) -> str:
    numbers = sorted(pixels for pixels in found if pixels is not None)
    text = " to ".join(dict.fromkeys(map(pixels_text, numbers[:1] + numbers[-1:])))
    if None not in found:
        return text
    return f"{text}, ?" if text else "?"


class SiteTable(NamedTuple):
    """All that a page draws of one model, or of two side by side. It does not keep them alive."""

    labels: Sequence[str]
    size: int
    """The number of sites. One that has two rows counts once."""
    rows: Sequence[SiteRow]
    resizes: Sequence[tuple[tuple[str, Sampling], list[str]]]
    """The names of the Resizes, by the label of their model and how they sample."""
    chart: svg.Picture | None
    """Of the drift at each window operator."""
    drifts_differ: bool


def site_table(
    models: Mapping[str, Model], entries: Iterable[Entry], resizes: Iterable[tuple[str, Node]]
) -> SiteTable:
    """Groups the entries into rows. Each model, and each Resize to draw, goes by a label."""
    sides = [(model, drifts(model.analysis)) for model in models.values()]
    rows: dict[SiteRow, SiteRow] = {}
    numbers: dict[Node, int] = {}
    of_windows: dict[int, list[float | None]] = {}
    for nodes, status, messages, given_name, spellings in entries:
        views, found, names = [], [], []
        for (model, drift), node in zip(sides, nodes, strict=True):
            site = model.analysis.site_of.get(node) if node else None
            views.append(view := view_of(model, site) if site else None)
            found.append(drift.get(site) if site else None)
            names += [node.name, *(view.pad_names if view else ())] if node else []
        model, first = next((model, n) for (model, _), n in zip(sides, nodes, strict=True) if n)
        name = first.name if given_name is None else given_name
        others = [other for other in dict.fromkeys(names) if other != name]
        if first.graph.label != _main_graph(model):
            others.append(f"in {first.graph.label}")
        number = numbers.setdefault(first, len(numbers) + 1)
        row = SiteRow(tuple(views), first.op_name, spellings, status, tuple(messages))
        rows.setdefault(row, row).members.append(Member(number, name, others, found))
        if any(view and view.kind != "pad" for view in views):
            of_windows[number] = list(map(farthest, found))
    alike: dict[tuple[str, Sampling], list[str]] = {}
    for label, node in resizes:
        alike.setdefault((label, sampling_of(models[label].analysis, node)), []).append(node.name)
    series = list(dict.fromkeys(zip(*of_windows.values(), strict=True)))
    chart, differ = svg.chart(series), len(series) > 1
    return SiteTable(list(models), len(numbers), list(rows), list(alike.items()), chart, differ)


def _main_graph(model: Model) -> str:
    if model.format != "tflite":
        return "main"
    first = model.sites[0].node if model.sites else next(iter(model.analysis.resizes), None)
    return first.graph.label if first else "main"
