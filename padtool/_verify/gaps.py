"""Measures how far the weights and the results of two models lie apart."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from padtool._core.geometry import size_text
from padtool._formats.runs import Port, SiteRun
from padtool._verify.feeds import layouts
from padtool._verify.tolerance import Gap, gap_between, result_gap
from padtool.ops._arguments import Array

_WEIGHT_ROUNDING = 1e-6
"""Of each weight by itself: what dequantising in another order can explain."""


@dataclass(frozen=True)
class WeightGaps:
    weights: Gap
    bias: Gap
    unscaled: Gap
    """What is left of the weights' gap once each channel may have a scale folded into it."""


@dataclass(frozen=True)
class OtherShapes:
    """Two arrays that no tolerance can match."""

    message: str


def stored_gap(x: Array, y: Array, rounding: float = _WEIGHT_ROUNDING) -> Gap:
    return replace(gap_between(x, y, 0, 0), is_rounding=np.allclose(x, y, rounding, 0, True))


def is_evidence(x: object) -> bool:
    """Two outputs that are empty or all NaN say nothing of each other."""
    return isinstance(x, np.ndarray) and x.dtype.kind not in "OSU" and bool(np.any(x == x))


def comparable(one: Port, x: Array, other: Port, y: Array) -> tuple[Array, Array]:
    """In real numbers. An ONNX integer output has no scale of its own, so takes the other's."""
    if x.dtype != y.dtype or (one.encoding.scale and other.encoding.scale):
        if x.dtype == y.dtype and one.encoding == other.encoding:
            return x, y
        return one.encoding.real(x), other.encoding.real(y)
    encoding = one.encoding if one.encoding.scale else other.encoding
    return encoding.real(x), encoding.real(y)


def in_layout_of(x: Array, y: Array) -> Array | None:
    """`y` with its channels where they suit `x` best, or None if its shape suits nowhere."""
    forms = [form for form in layouts(y) if form.squeeze().shape == x.squeeze().shape]
    return min(
        (f.reshape(x.shape) for f in forms), key=lambda f: result_gap(x, f).error, default=None
    )


def site_gap(a: SiteRun, b: SiteRun, slack: float) -> Gap | None:
    """Of a site's own output, where both were computed and can be held against each other."""
    if not is_evidence(a.output) or a.output is None or b.output is None:
        return None
    x, y = a.output.squeeze(), b.output.squeeze()
    # Integers are already rounded and clipped, or still lack their scale.
    if x.shape != y.shape or (x.dtype.kind in "iu") != (y.dtype.kind in "iu"):
        return None
    if a.encoding != b.encoding:
        x, y = a.encoding.real(x), b.encoding.real(y)
    return result_gap(x, y, slack)


def weight_gaps(a: SiteRun, b: SiteRun) -> WeightGaps | OtherShapes:
    assert a.weights is not None and b.weights is not None
    one, other = _without_growth(a.weights, b.weights) or (a.weights, b.weights)
    if one.squeeze().shape != other.squeeze().shape:
        sizes = size_text(one.shape), size_text(other.shape)
        return OtherShapes("weights of {} in A; {} in B".format(*sizes))
    m, n = (np.zeros(1) if run.bias is None else run.bias.astype(np.float64) for run in (a, b))
    if m.size != n.size and 1 not in (m.size, n.size):
        return OtherShapes(f"a bias of {m.size} in A; {n.size} in B")
    x, y = one.astype(np.float64), other.astype(np.float64).reshape(one.shape)
    weights = unscaled = stored_gap(x, y)
    if not weights.is_rounding:
        unscaled = min((_unscaled_gap(x, y, axis) for axis in (0, 1)), key=lambda gap: gap.share)
    m, n = np.broadcast_arrays(m.ravel(), n.ravel())
    bias = stored_gap(m, n)
    return WeightGaps(weights, bias, unscaled)


def has_grown(a: SiteRun, b: SiteRun) -> bool:
    """Whether their kernels differ in size only by outer rows of zeros."""
    if a.weights is None or b.weights is None:
        return False
    return _without_growth(a.weights, b.weights) is not None


def _without_growth(x: Array, y: Array) -> tuple[Array, Array] | None:
    if x.squeeze().shape == y.squeeze().shape:
        return None
    if not (x.any() and y.any()) or min(x.ndim, y.ndim) < 3:
        return None
    x, y = _trimmed(x), _trimmed(y)
    return (x, y) if x.squeeze().shape == y.squeeze().shape else None


def _trimmed(weights: Array) -> Array:
    kernel = (slice(rows.min(), rows.max() + 1) for rows in np.nonzero(weights)[2:])
    return weights[:, :, *kernel]


def _unscaled_gap(x: Array, y: Array, axis: int) -> Gap:
    x, y = (np.moveaxis(w, axis, 0).reshape(w.shape[axis], -1) for w in (x, y))
    factors = np.nan_to_num((x * y).sum(1) / (x * x).sum(1))
    return stored_gap(x * factors[:, np.newaxis], y, 10 * _WEIGHT_ROUNDING)
