"""Gathers sums, extremes and the statistics of a norm over an array, one block at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from padtool._graph.values import Array

Index = tuple[slice, ...]
BYTES_PER_CELL = 24
"""The memory for each cell of a block: a copy in float64, and what is computed from that."""


class _Gathering(NamedTuple):
    merge: np.ufunc
    before: Callable[[Array], Array] = np.asarray
    after: Callable[[Array], Array] = np.asarray


REDUCTIONS = {
    "sum": _Gathering(np.add),
    "mean": _Gathering(np.add),
    "product": _Gathering(np.multiply),
    "max": _Gathering(np.maximum),
    "min": _Gathering(np.minimum),
    "l1": _Gathering(np.add, np.abs),
    "l2": _Gathering(np.add, np.square, np.sqrt),
    "sum_square": _Gathering(np.add, np.square),
    "log_sum": _Gathering(np.add, after=np.log),
    "log_sum_exp": _Gathering(np.logaddexp),
}


def reduced(x: Array, kind: str, axes: tuple[int, ...], blocks: Iterable[Index]) -> Array:
    """Reduces these axes, which keep a length of 1. Floats are gathered in float64."""
    merge, before, after = REDUCTIONS[kind]
    is_float, is_narrow = x.dtype.kind == "f", x.dtype.itemsize < 4
    dtype = np.dtype(np.float64 if is_float else np.int64 if is_narrow else x.dtype)
    # An extreme has no neutral number, and starts from any cell.
    total = _first_cells(x, axes).astype(dtype)
    if merge.identity is not None:
        total[...] = merge.identity
    with np.errstate(all="ignore"):
        for index in blocks:
            kept, block = _kept(index, axes), before(x[index].astype(dtype))
            total[kept] = merge(total[kept], merge.reduce(block, axes, dtype, keepdims=True))
        return total / _count(x, axes) if kind == "mean" else after(total)


class Norm(NamedTuple):
    """Divides by the standard deviation along the last axes, or unless it `centres` by the RMS."""

    axes: tuple[int, ...]
    groups: int
    """If not 0, the channels fall into this many groups, each with one statistic."""
    epsilon: float
    centres: bool

    def fold(
        self, x: Array, blocks: Iterable[Index], given: Sequence[Array], scale: Array, shift: Array
    ) -> None:
        """Fills in the `scale` and `shift` that normalise x. `given` are its own gain and bias."""
        with np.errstate(all="ignore"):
            mean, variance = _moments(x, self.axes, blocks)
            if self.groups:
                mean, variance = _by_groups(mean, variance, self.groups)
                given = [each.repeat(x.shape[1] // each.shape[1], 1) for each in given]
            if not self.centres:
                mean, variance = np.zeros_like(mean), variance + mean**2
            factor, gain = 1 / np.sqrt(variance + self.epsilon), given[0] if given else 1
            np.multiply(factor, gain, out=scale)
            np.multiply(-mean * factor, gain, out=shift)
            shift += given[1] if given[1:] else 0


def _moments(x: Array, axes: tuple[int, ...], blocks: Iterable[Index]) -> tuple[Array, Array]:
    """Gives means and variances. Sums are taken around the first cell, so no digits cancel."""
    first = _first_cells(x, axes).astype(np.float64)
    sums, squares = np.zeros_like(first), np.zeros_like(first)
    for index in blocks:
        kept, block = _kept(index, axes), x[index].astype(np.float64)
        block -= first[kept]
        rows = block.reshape(*first[kept].shape, -1)
        # einsum is quicker than sum, and starts no threads as a dot product may.
        sums[kept] += np.einsum("...i->...", rows)
        squares[kept] += np.einsum("...i,...i->...", rows, rows)
    offset = sums / _count(x, axes)
    return first + offset, np.maximum(squares / _count(x, axes) - offset**2, 0)


def _by_groups(mean: Array, variance: Array, groups: int) -> tuple[Array, Array]:
    """Gives each channel the moments of its group, from those of the channels."""
    means, variances = (each.reshape(len(mean), groups, -1) for each in (mean, variance))
    pooled = means.mean(2), variances.mean(2) + means.var(2)
    group_mean, group_variance = (p.repeat(means.shape[2], 1).reshape(mean.shape) for p in pooled)
    return group_mean, group_variance


def _kept(index: Index, axes: Sequence[int]) -> Index:
    return tuple([slice(None) if axis in axes else cut for axis, cut in enumerate(index)])


def _first_cells(x: Array, axes: Sequence[int]) -> Array:
    return x[tuple(slice(1 if axis in axes else None) for axis in range(x.ndim))]


def _count(x: Array, axes: Sequence[int]) -> int:
    return math.prod(x.shape[axis] for axis in axes)
