"""Streams an average whose divisor changes near the ends, by pooling a mask as well."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from padtool._analysis.axes.tracks import Track
from padtool._analysis.sites import WindowSite
from padtool._core.geometry import Axis, Size, Window, any_pad
from padtool._graph import operators as ops
from padtool._graph.graph import Tensor
from padtool._graph.patch import Data, NewNode, Stored
from padtool._graph.values import FLOATS, Array
from padtool._transform.stream.context import Context
from padtool._transform.stream.time_axis import Unstreamable
from padtool._transform.stream.timing import Ends

_AWAY_FROM_ZERO = 1 + 2.0**-20
"""Moves a tie off the middle by more than floats err, and by less than any other quotient lies."""
_MOST_INTEGER_TAPS = 1024
_MOST_DIVISORS = 1 << 22


def _uncounted_ends(at: Context, site: WindowSite, track: Track) -> Ends:
    """The ends of time past which the average leaves cells out of its divisor."""
    op, ends = site.layer.op, at.timing.overruns[track]
    if not op.counts_pads:
        return ends
    axis = site.window.axes[track.place.axis - site.layer.axes.start]
    return Ends(
        False, ends.end and op.kind == "average_pool" and axis.rounds_up and axis.stride > 1
    )


def needs_divisor(at: Context, site: WindowSite, track: Track) -> bool:
    if any(_uncounted_ends(at, site, track)):
        return True
    # Without pads of its own, it would count the cells of a Pad along the other axes.
    others = (
        pads
        for pads, axis in zip(site.pads, site.layer.axes, strict=True)
        if axis != track.place.axis
    )
    return (
        not at.model.abilities.pads_attribute
        and not site.layer.op.counts_pads
        and any_pad(filter(None, others))
    )


class Average:
    def __init__(self, at: Context, site: WindowSite, track: Track, read: range) -> None:
        """`read` has the cells of its input that each run gets."""
        self._at, self._site, self._track, self._read = at, site, track, read
        self._place = track.place.axis - site.layer.axes.start
        self._axes = at.axes_without_time_pads(site, track.place.axis)
        self._dtype = site.layer.dtype if site.layer.dtype in FLOATS else "float32"

    def of(self, data: Data) -> Data:
        site = self._site
        if site.layer.dtype in FLOATS and not self._at.analysis.quantises:
            mean = replace(self._mean(data), like=site.output, dtype="")
            return self._activated(mean)
        if site.layer.dtype == "bfloat16":
            raise Unstreamable(
                site.node,
                "Its divisor changes near the ends, which padtool does not compute in bfloat16. "
                "Let it count its padding.",
            )
        is_exact = site.kind == "average_pool" and site.data.scale and site.node.keeps_encoding
        if is_exact and np.prod(site.window.kernel) > _MOST_INTEGER_TAPS:
            raise Unstreamable(
                site.node,
                f"Its window has more than {_MOST_INTEGER_TAPS:,} cells, padtool's limit for a "
                "quantised average whose divisor changes near the ends.",
            )
        if not is_exact or site.layer.dtype not in ("int8", "uint8"):
            raise Unstreamable(
                site.node,
                "Its divisor changes near the ends, and a quantised model could then round "
                "differently. Let it count its padding.",
            )
        return self._activated(self._on_integers(data, site.data))

    def _on_integers(self, data: Data, like: Tensor) -> NewNode:
        """LiteRT divides the sum of the stored numbers, and rounds ties away from zero."""
        scale, zero_point = like.scale or 1, like.zero_point or 0
        side, size = ops.Quantization((scale,), (zero_point,)), self._at.build.size(data)
        real = NewNode(ops.Quantize(side, None, False), (data,), size, None, dtype="float32")
        stored = self._with(
            "add", self._with("round", self._with("multiply", real, 1 / scale)), zero_point
        )
        if any(ends := _uncounted_ends(self._at, self._site, self._track)):
            stored = self._with("multiply", stored, self._mask(ends))
        mean = self._with("round", self._with("multiply", self._mean(stored), _AWAY_FROM_ZERO))
        result = self._with("multiply", self._with("add", mean, -zero_point), scale)
        return NewNode(ops.Quantize(None, side, False), (result,), result.size, self._site.output)

    def _with(self, name: str, data: NewNode, *operands: Data | Array | float) -> NewNode:
        given = (
            each if isinstance(each, Data) else Stored(np.array(each, self._dtype, ndmin=1))
            for each in operands
        )
        return NewNode(ops.Elementwise(name), (data, *given), data.size, None, dtype=self._dtype)

    def _mean(self, data: Data) -> NewNode:
        """The data has zeros beyond the ends."""
        at, axes, share = self._at, self._axes, None
        if not at.model.abilities.pads_attribute:
            pads = ((0, 0), *(axis.pads for axis in axes), (0, 0))
            if any_pad(pads):
                data = replace(
                    at.build.pad(data, pads, "constant", None), like=None, dtype=self._dtype
                )
                share = self._share_along_others()
            axes = [axis.with_pads((0, 0)) for axis in axes]
        mean = self._pooled(data, axes)
        if any(ends := _uncounted_ends(at, self._site, self._track)):
            lone = [Axis(1).with_pads((0, 0), axis.ceil_mode) for axis in axes]
            lone[self._place] = axes[self._place]
            counted = self._pooled(self._mask(ends), lone)
            if at.timing.taps_outside(self._track, self._track.sources[0], 0):
                # Only windows outside the output are empty. Their 0/0 would spoil a calibration.
                counted = self._with("max", counted, 0.5 / axes[self._place].kernel)
            mean = self._with("divide", mean, counted)
        return mean if share is None else self._with("divide", mean, share)

    def _pooled(self, data: Data, axes: list[Axis]) -> NewNode:
        """With no activation, and as many channels as the data has."""
        new, layer = self._at.window(self._site, data, Window(tuple(axes))), self._site.layer
        assert isinstance(new.op, ops.Window)
        given = self._at.build.size(data)
        size = tuple(new.size[at] if at in layer.axes else given[at] for at in range(len(given)))
        return replace(
            new, op=replace(new.op, activation="none"), size=size, like=None, dtype=self._dtype
        )

    def _mask(self, ends: Ends) -> NewNode:
        """Ones for the cells that count, in the rank of the data."""
        site, source, rank = self._site, self._track.sources[0], len(self._site.layer.input_shape)
        counted = site.window.axes[self._place].pads[1] if site.layer.op.counts_pads else 0
        inside = self._at.signals.inside(source, self._read, ends, rank, (0, counted))
        numbers = NewNode(ops.Cast(), (inside,), inside.size, None, dtype=self._dtype)
        size: Size = (1,) * (rank - len(inside.size)) + inside.size
        return NewNode(
            ops.Reshape(tuple(n or 1 for n in size)), (numbers,), size, None, dtype=self._dtype
        )

    def _share_along_others(self) -> Array:
        """For each output cell, the share of its window that is no padding."""
        layer, share = self._site.layer, np.ones((1,) * len(self._site.layer.input_shape))
        for place, (axis, at) in enumerate(zip(self._axes, layer.axes, strict=True)):
            if place != self._place and (length := layer.input_shape[at]):
                if share.size * (outputs := axis.span(length).length) > _MOST_DIVISORS:
                    raise Unstreamable(
                        self._site.node,
                        f"Its other axes need more than {_MOST_DIVISORS:,} divisors, "
                        "which is padtool's limit.",
                    )
                starts = np.arange(outputs) * axis.stride - axis.pads[0]
                cells = np.minimum(starts + axis.kernel, length) - np.maximum(starts, 0)
                share = share * (cells / axis.kernel).reshape(-1, *[1] * (share.ndim - 1 - at))
        return np.sqrt(share) if self._site.kind == "lp_pool" else share

    def _activated(self, mean: NewNode) -> NewNode:
        """A pool of single cells applies the fused activation, and nothing else."""
        if self._site.layer.op.activation == "none":
            return mean
        return self._at.window(self._site, mean, Window(tuple(Axis(1) for _ in self._axes)))
