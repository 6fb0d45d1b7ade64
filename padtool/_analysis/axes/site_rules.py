"""What windows, Pads and Resizes do with an axis of their data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache

import numpy as np

from padtool._analysis import shapes
from padtool._analysis.axes import tracks
from padtool._analysis.axes.moves import Slide, Spread, resampled, sampled
from padtool._analysis.axes.places import Place, slope
from padtool._analysis.axes.rules import Passage, lost
from padtool._analysis.axes.tracks import Reason, Track
from padtool._analysis.pads import amounts_of
from padtool._analysis.sites import Layer, PadSite, WindowSite
from padtool._core import lengths
from padtool._core.geometry import Axis
from padtool._core.lengths import Dim, Length, Shape
from padtool._core.limits import LONGEST_PERIOD
from padtool._graph import operators as ops
from padtool._graph.operands import Operands
from padtool._graph.values import FLOATS, INTEGERS

_FOLLOWED_ALIGNMENTS = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"),
    *("tf_half_pixel_for_nn", "asymmetric"),
)
_ROUNDED_AWAY = Fraction(1, 1 << 25)
"""A relative error up to this is less than half a step of any float32."""


def through_window(site: WindowSite, x: Operands, track: Track, shape: Shape) -> Passage:
    layer, place = site.layer, track.place
    op, data = layer.op, (layer.op.data,)
    if place.axis not in layer.axes:
        is_kept = place.axis == 0 or not op.weights
        return Passage(place, data=data) if is_kept else lost(tracks.WHOLE_AXIS)
    axis = layer.window.axes[place.axis - layer.axes.start]
    if not place.is_plain:
        merged = _on_merged_axis(axis, place)
        return merged._replace(reason=merged.reason or _doubt(site), data=data)
    begin = begin_of(layer, place.axis, x[op.data].dims[place.axis], shape[place.axis])
    if begin is None:
        return lost(tracks.LONG_STRIDES if axis.wanted is None else tracks.NO_LENGTH)
    kind = Spread if axis.transposed else Slide
    move = kind(begin, axis.stride, axis.kernel, axis.dilation)
    return Passage(place, move, _doubt(site), data)


def _on_merged_axis(axis: Axis, place: Place) -> Passage:
    if axis.stride > 1 or axis.transposed:
        return lost(tracks.REARRANGES)
    if place.inner is None:
        begin, dilation = axis.span(1).begin * place.block, axis.dilation * place.block
        return Passage(place, Slide(begin, 1, axis.kernel, dilation))
    return Passage(place) if axis.span(1) == (0, 0, 1) else lost(tracks.REARRANGES)


def is_hybrid(site: WindowSite, x: Operands) -> bool:
    """Whether it has integer weights for float data, and so quantises each item of its batch."""
    layout = site.layer.op.weights
    if not layout or site.layer.dtype not in FLOATS:
        return False
    dtype, weights = x[layout.at].dtype, x.node.input(layout.at)
    # Integers of under a byte have no name here.
    return dtype in INTEGERS or bool(not dtype and weights and weights.is_stored)


def _doubt(site: WindowSite) -> Reason | None:
    review = site.layer.review
    if review.output_size != "agreed" and (note := review.obstacle or review.caveat):
        return Reason("unknown", note.message)
    if site.obstacle and site.obstacle.code != "newer_schema" and not site.has_one_meaning:
        return Reason("unknown", site.obstacle.message)
    return None


def forward_axis(axis: Axis) -> Axis:
    """The convolution whose pads a transposed one has if an input gives its output size."""
    return replace(axis, transposed=False, wanted=None, output_padding=0)


def begin_of(layer: Layer, at: int, before: Dim, after: Dim) -> Dim | None:
    axis = layer.window.axes[at - layer.axes.start]
    if pads := layer.pads[at - layer.axes.start]:
        return pads[0]
    if isinstance(layer.op.output_shape, ops.Input):
        axis, before = forward_axis(axis), after
    if axis.wanted is not None:
        return None
    return lengths.pointwise(_begin_rule(axis), before, stride=axis.stride)


@lru_cache(maxsize=256)
def _begin_rule(axis: Axis) -> Callable[[int], int]:
    """Equal axes share one function, so that `pointwise` remembers its results."""
    return lambda n: axis.span(n).begin


def through_pad(site: PadSite, op: ops.Pad, x: Operands, track: Track) -> Passage:
    if site.obstacle:
        return lost(Reason("unknown", site.obstacle.message))
    place, amounts = track.place, list(amounts_of(op, x) or ())
    begin, end = amounts.pop(place.axis)
    offsets = [other for other, _ in amounts]
    if (begin, end) == (0, 0):
        return Passage(place, offsets=offsets)
    if not place.is_plain:
        return lost(tracks.REARRANGES)
    if not (lengths.is_bounded(begin) and lengths.is_bounded(end)):
        return lost(tracks.NO_LENGTH if site.pads is None else tracks.FIXED_PLACES)
    (least_begin, most_begin), (least_end, most_end) = _range(begin), _range(end)
    mirrors = {
        "reflect": (most_begin + 1, most_end + 1),
        "symmetric": (most_begin, most_end),
        "edge": (1, 1),
    }.get(site.mode or "")
    pads = max(most_begin, most_end) > 0
    move = Slide(begin, crops=min(least_begin, least_end) < 0, mirrors=mirrors if pads else None)
    wraps = site.mode == "wrap" and pads
    return Passage(place, move, tracks.WRAPS if wraps else None, offsets=offsets)


def _range(dim: Dim) -> tuple[int, int]:
    numbers = [dim] if isinstance(dim, int) else dim.formula.offsets
    return min(numbers), max(numbers)


def through_resize(op: ops.Resize, x: Operands, track: Track, shape: Shape) -> Passage:
    place, axes = track.place, shapes.resized_axes(op, x)
    before, after = x[0].dims[place.axis], shape[place.axis]
    is_by_size = bool(x.cells(op.sizes))
    if place.axis not in axes:
        return Passage(place)
    scale = None if is_by_size else Fraction(x.numbers(op.scales)[axes.index(place.axis)])
    if op.alignment in ("tf_crop_and_resize", "other") or op.mode == "other":
        return lost(tracks.NOT_KNOWN)
    if before == after and scale in (None, 1) and op.alignment != "tf_half_pixel_for_nn":
        return Passage(place)
    if not place.is_plain:
        return lost(tracks.REARRANGES)
    if not (rate := scale or _ratio(after, before)):
        return lost(tracks.SAMPLES_BY_LENGTH)
    if reason := _to_sampling(op, rate, before, after) or _to_rounding(op, rate, x[0].dtype):
        return Passage(place, reason=reason, rate=rate.limit_denominator(LONGEST_PERIOD))
    misfit = after * rate.denominator - before * rate.numerator
    depends_on_length = is_by_size or op.alignment == "half_pixel_symmetric"
    move = resampled(op, rate)._replace(
        misfit=misfit if depends_on_length else 0, most=_cells_before_drift(op, rate, x[0].dtype)
    )
    # onnxruntime copies an input whose shape stays, as 3 cells do at a scale of 1.25.
    spares = [after - before - 1]
    if op.alignment == "pytorch_half_pixel":
        # An output of one cell then samples the first cell, and not the middle.
        spares.append(after - 2)
    return Passage(place, move, spares=spares)


def _ratio(after: Dim, before: Dim) -> Fraction | None:
    if isinstance(after, Length) and isinstance(before, Length):
        is_tied = after.variable is before.variable and slope(after) > 0 < slope(before)
        return slope(after) / slope(before) if is_tied else None
    return Fraction(after, before) if isinstance(after, int) and isinstance(before, int) else None


def _to_sampling(op: ops.Resize, rate: Fraction, before: Dim, after: Dim) -> Reason | None:
    if op.alignment not in _FOLLOWED_ALIGNMENTS:
        return tracks.ALIGN_CORNERS
    if op.antialias and op.mode != "nearest" and rate < 1:
        return Reason("length", "padtool does not follow the filter of a Resize with antialias.")
    # A ratio that does not repeat within the axis comes from this one length alone.
    is_own_ratio = rate.denominator == before != 1 or after == 1
    if is_own_ratio:
        return tracks.SAMPLES_BY_LENGTH
    return tracks.FINE_RATIO if max(rate.as_integer_ratio()) > LONGEST_PERIOD else None


def _cells_before_drift(op: ops.Resize, rate: Fraction, dtype: str) -> int | None:
    """For one form, LiteRT steps through the input in 16 binary places, which it rounds up."""
    if not op.multiplies or (op.mode, op.alignment, dtype) != ("nearest", "asymmetric", "uint8"):
        return None
    excess = 1 - ((1 << 16) / rate) % 1
    return int((1 << 16) / excess / rate.numerator)


def _to_rounding(op: ops.Resize, rate: Fraction, dtype: str) -> Reason | None:
    """Runtimes round the ratio, and the error grows from the start of the axis."""
    if op.mode != "nearest":
        is_exact = rate.numerator.bit_count() == 1
        return tracks.ROUNDS_UNEVENLY if dtype in INTEGERS and not is_exact else None
    held = Fraction(np.float32(1 / rate if op.multiplies else rate).item())
    pitch = held if op.multiplies else 1 / held
    if abs(pitch * rate - 1) <= _ROUNDED_AWAY:
        return None
    cells = range(1, rate.numerator + 1)
    tips_over = any(sampled(op, pitch, n) != sampled(op, 1 / rate, n) for n in cells)
    return tracks.PICKS_UNEVENLY if tips_over else None
