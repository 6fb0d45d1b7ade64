"""What the HTML page shows of a site, without its name, so that equal sites compare equal."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property

from padtool._analysis.drift import Drift, drifts
from padtool._analysis.fill import NO_FILL, CopiedFill, Fill, fill_text
from padtool._analysis.pad_chain import Border, PadChain, longest_chain
from padtool._analysis.sites import Site, UnreadSite, WindowSite
from padtool._core.errors import PadtoolError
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
from padtool._core.names import Kind
from padtool._core.work import spend
from padtool._formats.model import Model
from padtool._graph.graph import Node
from padtool._report.strip import example_lengths


@dataclass(frozen=True)
class Example:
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
    examples: tuple[Example, ...] = ()
    """Two where the size is dynamic, and none where the windows cannot be placed."""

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
        sums = [
            {
                summed_pads([border.pads[at] for border in example.borders])
                for example in self.examples
            }
            for at in range(len(self.examples[0].size))
        ]
        return [found.pop() if len(found) == 1 else None for found in sums]

    def facts(self) -> dict[str, str]:
        """An empty text stands for what does not apply."""
        axes = self.window.axes if self.window else ()
        borders = self.examples[0].borders if self.has_borders else ()
        fills = " then ".join(fill_text(border.fill) for border in borders)
        front = pads_text(self._in_front()).replace("?,?", "run time") if borders else ""
        extra = [axis.output_padding for axis in axes]
        is_filled = self.pads is None or any(pair != (0, 0) for pair in self.pads)
        return {
            "Operator": self.op,
            "Input": size_text(self.size),
            "Pad in front": f"{front}, fill {fills}" if borders else "",
            "Kernel": size_text(self.window.kernel) if self.window else "",
            "Stride": size_text(self.window.strides) if self.window else "",
            "Dilation": size_text(self.window.dilations) if self.window else "",
            "Spelling": self.spelling,
            "Crop" if self.kind == "conv_transpose" else "Pads": pads_text(self.pads),
            "Fill": self._fill_fact() if is_filled else "",
            "ceil_mode": "1" if any(axis.ceil_mode for axis in axes) else "",
            "output_padding": size_text(extra) if any(extra) else "",
            "Output": size_text(self.output_size),
            "Slice behind": pads_text(self.crop) if any_pad(self.crop) else "",
        }

    def _fill_fact(self) -> str:
        if self.kind == "conv_transpose" or (not self.window and self.fill == NO_FILL):
            return ""
        return fill_text(self.fill)


class SiteViewer:
    """Makes the views of one model's sites. The model's file must still be open."""

    def __init__(self, model: Model) -> None:
        self.model = model
        first = [*(site.node for site in model.sites[:1]), *model.analysis.resizes]
        self.main_graph = first[0].graph.label if model.format == "tflite" and first else "main"
        windows = (site for site in model.sites if isinstance(site, WindowSite))
        self._chains: dict[Site, PadChain] = {
            site: longest_chain(model.analysis, site) for site in windows
        }
        spend(sum(50 * len(site.input_size or ()) for site in model.sites))
        self._examples: dict[Hashable, tuple[Example, ...]] = {}

    @cached_property
    def drifts(self) -> dict[Site, Drift]:
        return drifts(self.model.analysis)

    def site_at(self, node: Node | None) -> Site | None:
        return self.model.analysis.site_of.get(node) if node else None

    def names_drawn_with(self, node: Node) -> list[str]:
        """Its own, and those of the Pads in front."""
        site = self.site_at(node)
        pads = self._chains[site].pads if site and site in self._chains else []
        return [node.name, *sorted(pad.name for pad in pads)]

    def of(self, site: Site) -> SiteView:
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
        chain = self._chains.get(site)
        if not chain or (site.kind == "conv_transpose" and not _has_settled_crop(chain.site)):
            return view
        key = window, chain.size, chain.pattern
        if key not in self._examples:
            self._examples[key] = _examples(chain)
        return replace(
            view, size=known(chain.size), crop=chain.crop.pads, examples=self._examples[key]
        )


def _has_settled_crop(site: WindowSite) -> bool:
    """Not so if the output size is given at run time, or does not suit the input."""
    return None not in site.pads and site.pads == site.window.pads_at(site.input_size)


def _examples(chain: PadChain) -> tuple[Example, ...]:
    lengths = (example_lengths(axis, size) for axis, size in chain.site.window.over(chain.size))
    try:
        sizes = dict.fromkeys(zip(*lengths, strict=True))
        return tuple(Example(size, chain.borders(size)) for size in sizes)
    except PadtoolError:
        return ()
