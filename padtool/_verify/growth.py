"""Tells without a run whether two convolutions differ only by rows of zero weights."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from padtool._analysis.analysis import Analysis
from padtool._analysis.pad_chain import longest_chain
from padtool._analysis.sites import Site, WindowSite
from padtool._core.geometry import any_pad
from padtool._formats.runs import SiteRun


def read_same_cells(
    analyses: Sequence[Analysis], sites: Sequence[Site], runs: Sequence[SiteRun]
) -> bool:
    """Whether their other weights meet the same cells. It does not compare those weights."""
    one, other = map(_without_zero_rows, analyses, sites, runs)
    return one is not None and one == other


def _without_zero_rows(analysis: Analysis, site: Site, run: SiteRun) -> Hashable:
    """The geometry of a convolution and its Pads, or None if that is not plain."""
    if not isinstance(site, WindowSite) or site.kind != "conv" or site.obstacle:
        return None
    chain, own = longest_chain(analysis, site), [pair for pair in site.pads if pair]
    if run.weights is None or not chain.is_constant or len(own) < len(site.pads):
        return None
    borders = [border for border in chain.example_borders() if any_pad(border.pads)]
    if any(fill != site.layer.zero or np.min(pads) < 0 for pads, fill in borders):
        return None
    totals = np.sum([own, *(border.pads for border in borders)], 0).tolist()
    axes = []
    columns = site.window.axes, totals, np.nonzero(run.weights)[2:], site.output_size
    for axis, (begin, end), rows, outputs in zip(*columns, strict=True):
        first, last = int(rows.min()), int(rows.max())
        begin -= first * axis.dilation
        end -= (axis.kernel - 1 - last) * axis.dilation
        # At a fixed size, no window may reach the last cells of the end pad.
        stop = ("pad", end) if outputs is None else ("outputs", outputs)
        axes.append((last - first, axis.stride, axis.dilation, begin, stop))
    return chain.size, chain.crop.pads, site.layer.op.activation, tuple(axes)
