"""Turns a site of a parsed model into the `SiteInfo` that users see, and rules judge."""

from __future__ import annotations

from dataclasses import dataclass

from padtool._analysis.fill import NO_FILL, FixedFill
from padtool._analysis.sites import PadSite, Site, UnreadSite, WindowSite
from padtool._core.work import spend
from padtool._graph.graph import Node
from padtool._targets.records import Finding, SiteInfo, public_pads


def site_info(site: Site, drift: tuple[float | None, ...] | None = None) -> SiteInfo:
    window = site.window if isinstance(site, WindowSite) else None
    axes = window.axes if window else ()
    spend(30 + 10 * len(axes))
    fill, pads = (NO_FILL, None) if isinstance(site, UnreadSite) else (site.fill, site.pads)
    return SiteInfo(
        site.name,
        site.node.graph.label,
        site.op_name,
        site.kind,
        site.spelling,
        site.input_size,
        window.kernel if window else None,
        window.strides if window else None,
        window.dilations if window else None,
        None if pads is None else public_pads(pads),
        site.output_size,
        fill.value if isinstance(fill, FixedFill) else None,
        site.mode if isinstance(site, PadSite) else None,
        site.notes,
        axes[0].ceil_mode if axes and site.kind.endswith("_pool") else None,
        fill != NO_FILL if axes and site.kind == "average_pool" else None,
        tuple(axis.output_padding for axis in axes) if axes and axes[0].transposed else None,
        () if isinstance(site, UnreadSite) else site.traits,
        site.node.opset,
        drift,
        site.copied_bytes if isinstance(site, PadSite) else None,
    )


@dataclass(frozen=True)
class Judgement:
    """The rules that each site breaks. Names may repeat, so it goes by their nodes."""

    findings_at: dict[Node, list[Finding]]
    warnings_at: dict[Node, list[Finding]]

    @property
    def findings(self) -> list[Finding]:
        return [finding for found in self.findings_at.values() for finding in found]

    @property
    def warnings(self) -> list[Finding]:
        return [warning for found in self.warnings_at.values() for warning in found]
