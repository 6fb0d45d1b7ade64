"""Builds a window operator anew, with the Pad in front and the crop behind that a spelling has."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from padtool._analysis.fill import FixedFill
from padtool._analysis.quantization import fill_in
from padtool._analysis.sites import WindowSite
from padtool._core.geometry import Pairs, any_pad
from padtool._core.spelling import NO_PADS, Spelling
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.patch import Data, NewNode
from padtool._graph.values import lowest
from padtool._rewrite.building import Builder, Filler
from padtool._rewrite.concat import joined

Padder = Callable[[Builder, Data, Pairs, ops.PadMode, Filler | None], Data]
"""Pads every axis. Without a fill, a constant border holds real zeros."""
by_pad: Padder = Builder.pad


def by_concat(
    build: Builder, data: Data, pads: Pairs, mode: ops.PadMode, fill: Filler | None
) -> Data:
    return joined(build, data, pads, mode, build.zero(data) if fill is None else fill)


def spelled(build: Builder, site: WindowSite, data: Data, new: Spelling, padder: Padder) -> Data:
    data = with_neutral_border(build, site, data, new.border, padder)
    result = build.window(site, data, new.window, new.counts_pads)
    return build.crop(result, site.layer.axes, new.crop) if new.crop else result


def with_neutral_border(
    build: Builder, site: WindowSite, data: Data, border: Pairs, padder: Padder
) -> Data:
    """Its cells add nothing to the site's sum, or are too low to be its maximum."""

    def pad(data: Data, zero_point: Tensor | None) -> Data:
        is_max = site.kind == "max_pool"
        fill = _below_all(build.dtype(data)) if is_max else real_zero(build, zero_point)
        return padder(build, data, on_all_axes(site, border), "constant", fill)

    return before_dequantize(build, site, data, pad) if any_pad(border) else data


def real_zero(build: Builder, zero_point: Tensor | None) -> Filler | None:
    zero = fill_in(zero_point, build.model.analysis.values) if zero_point else None
    return zero.value if isinstance(zero, FixedFill) else zero_point


def _below_all(dtype: str) -> float:
    """Runtimes start a maximum from the lowest finite float, which more targets take as a fill."""
    return np.finfo(dtype).min.item() if dtype in ("float32", "float64") else lowest(dtype)


def before_dequantize(
    build: Builder, site: WindowSite, data: Data, move: Callable[[Data, Tensor | None], Data]
) -> Data:
    """Runtimes fuse an operator with its DequantizeLinear only if nothing stands between them.

    So the cells are moved as integers where possible. `move` also gets their zero point.
    """
    node = build.model.fused_dequantize(site)
    if not node or not (integers := _input_of(node, data)):
        zero_point = site.layer.op.zero_point
        return move(data, site.node.input(zero_point.at) if zero_point else None)
    moved = move(integers, node.input(2))
    return build.again(node, node.data, moved, build.size(moved))


def _input_of(node: Node, data: Data) -> Data | None:
    if isinstance(data, NewNode):
        return data.inputs[0] if data.original is node else None
    return node.data if data is node.output else None


def on_all_axes(site: WindowSite, spatial: Pairs) -> Pairs:
    first = site.layer.axes.start
    return *[NO_PADS] * first, *spatial, *[NO_PADS] * (2 - first)
