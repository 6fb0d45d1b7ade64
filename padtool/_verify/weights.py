"""Compares the weights of two models, with little more than one tensor in memory at a time."""

from __future__ import annotations

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from padtool._analysis.sites import Site
from padtool._core.geometry import size_text
from padtool._graph.graph import Tensor
from padtool._graph.values import Array
from padtool._proof.tolerance import Gap, OtherShapes, gap_between, holds_numbers, scale_of
from padtool._run.executor import Executor

_ROUNDING = 1e-6
"""The share of a channel's largest weight that folding or dequantising otherwise explains."""
_NEGLIGIBLE_BIAS = 1e-7
_SAMPLE, _BLOCK = 256, 1 << 17
_LEAST_PART, _PARTS_OF_A_MODEL = 1 << 24, 8


class Summary(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]
    digest: bytes
    sample: Array
    """Its first cells."""


class LazyConstant:
    """A constant that is computed again whenever its cells are needed."""

    def __init__(self, load: Callable[[], Array | None], model_bytes: int) -> None:
        self._load, self._model_bytes = load, model_bytes

    @cached_property
    def summary(self) -> Summary | None:
        """Describes its content, or gives None if that cannot be computed."""
        if (x := self._load()) is None or not holds_numbers(x):
            return None
        digest = hashlib.sha256()
        for block in _blocks(_as_rows(x)):
            # Adding 0 makes one number of 0 and -0.
            digest.update((block.astype(_wide_type(x.dtype)) + 0).tobytes())
        return Summary(x.shape, x.dtype, digest.digest(), x.flat[:_SAMPLE])

    def gap(self, other: LazyConstant, is_rescaled: bool = False) -> Gap:
        """Compares two of one size. With `is_rescaled`, each channel may have a factor."""
        assert self.summary and other.summary
        if self.summary.digest == other.summary.digest:
            return Gap()
        found: list[list[Gap]] = [[], []]
        for x, y, scale in self._side_by_side(other):
            for axis in range(2 if is_rescaled and x.ndim > 1 else 1):
                if np.array_equal(x, y):
                    found[axis].append(Gap())
                elif is_rescaled:
                    found[axis].append(_gap(_rescaled(x, y, axis), y, 10 * _ROUNDING))
                else:
                    found[axis].append(_gap(x, y, _ROUNDING, scale))
        return min(map(_worst, filter(None, found)), key=lambda gap: gap.share)

    def _side_by_side(self, other: LazyConstant) -> Iterator[tuple[Array, Array, float]]:
        """Yields blocks of both, and the scale of this one.

        Where one tensor is most of its model, only a part of this one waits for the other.
        """
        start, most_bytes = 0, max(self._model_bytes // _PARTS_OF_A_MODEL, _LEAST_PART)
        while True:
            whole = self._content()
            shape, scale = whole.shape, scale_of(whole.flat[:: whole.size // _BLOCK + 1])
            rows, stop = (
                len(_as_rows(whole)),
                start + max(most_bytes // _as_rows(whole)[:1].nbytes, 1),
            )
            mine = _as_rows(whole)[start:stop].copy()
            del whole
            theirs = _as_rows(other._content().reshape(shape))[start:stop]
            for x, y in zip(_blocks(mine), _blocks(theirs), strict=True):
                yield x.copy(), y.copy(), scale
            if (start := stop) >= rows:
                return
            del mine, theirs, x, y

    def _content(self) -> Array:
        content = self._load()
        assert content is not None
        return content

    def trimmed(self) -> LazyConstant:
        """Drops the outer rows of a convolution's kernel that hold only zeros."""

        def load() -> Array:
            w = self._content()
            axes = range(2, w.ndim)
            used = (np.flatnonzero(w.any(tuple({*range(w.ndim)} - {axis}))) for axis in axes)
            return w[:, :, *(slice(at[0], at[-1] + 1) for at in used)] if w.any() else w

        return LazyConstant(load, self._model_bytes)


def _wide_type(dtype: np.dtype[np.generic]) -> np.dtype[np.generic]:
    """Gives a type that a copy in fewer bits shares."""
    return dtype if dtype.itemsize >= 4 else np.dtype(np.float32)


def _as_rows(x: Array) -> Array:
    """Gives it with its channels on the first axis."""
    if x.ndim > 1 and len(x) == 1 and x.size > _BLOCK:
        return _as_rows(x[0])
    return np.atleast_1d(x)


def _blocks(x: Array) -> Iterator[Array]:
    step = max(_BLOCK // max(x[:1].size, 1), 1)
    return (x[start : start + step] for start in range(0, len(x), step))


def _gap(x: Array, y: Array, rounding: float, scale: float | None = None) -> Gap:
    if x.dtype.kind in "biu" and y.dtype.kind in "biu":
        return gap_between(x, y, 0, 0, scale)
    if x.ndim == 1:
        return gap_between(x, y, rounding, 0, scale)
    # One channel may be far smaller than the rest, and count as much.
    sizes = np.abs(x.astype(np.result_type(_wide_type(x.dtype), np.float32)))
    axes = tuple(range(1, x.ndim))
    largest = sizes.max(axes, keepdims=True, initial=0, where=sizes <= scale_of(sizes))
    is_near = (np.abs(x - y) <= rounding * np.maximum(sizes, largest)) & np.isfinite(sizes)
    gap = gap_between(x, y, 0, 0, scale)
    is_rounding = bool(np.all(is_near | (x == y) | ((x != x) & (y != y))))
    return Gap(gap.error, gap.largest, gap.share, gap.mean_share, is_rounding)


def _rescaled(x: Array, y: Array, axis: int) -> Array:
    """Multiplies each channel of `x` by the factor that brings it closest to `y`."""
    x, others = x.astype(np.float64), tuple({*range(x.ndim)} - {axis})
    factors = (x * y).sum(others, keepdims=True) / (x * x).sum(others, keepdims=True)
    return np.asarray(x * np.nan_to_num(factors))


def _worst(gaps: list[Gap]) -> Gap:
    largest, share = max(gaps, key=lambda gap: gap.error), max(gap.share for gap in gaps)
    is_rounding = all(gap.is_rounding for gap in gaps)
    return Gap(largest.error, largest.largest, share, share, is_rounding)


@dataclass(frozen=True)
class WeightGaps:
    """How far the parameters of two convolutions lie apart."""

    weights: Gap
    bias: Gap
    unscaled: Gap
    """What is left of the weights' gap once each channel may have a scale folded into it."""
    has_grown: bool
    """Whether one kernel is the other with outer rows of zeros."""


class ModelConstants:
    """The weights and other constants of one model."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._of_tensors: dict[Tensor, LazyConstant] = {}
        self._of_sites: dict[Hashable, LazyConstant] = {}

    def of_tensor(self, tensor: Tensor) -> LazyConstant:
        weights = LazyConstant(lambda: self._executor.constant(tensor), self._executor.size)
        return self._of_tensors.setdefault(tensor, weights)

    def of_site(self, site: Site) -> LazyConstant:
        """Gives its weights in real numbers, and in one layout for every format."""
        node, executor = site.node, self._executor
        weights = LazyConstant(lambda: executor.parameters(node).weights, executor.size)
        # Many sites can share one tensor.
        others = (tensor for tensor in node.inputs if tensor is not node.data)
        return self._of_sites.setdefault((node.op_name, *others), weights)

    def bias(self, site: Site) -> Array:
        bias = self._executor.parameters(site.node).bias
        return np.zeros(1) if bias is None else bias.astype(np.float64).ravel()

    def by_name(self, skipped: Iterable[Site]) -> Mapping[str, Tensor]:
        """Lists the stored tensors that a graph reads, other than the operands of these sites."""
        graph = self._executor.analysis.graph
        operands = {tensor for site in skipped for tensor in site.node.inputs}
        defaults = {each.tensor for each in graph.inputs if each.has_default}
        tensors = [
            tensor
            for root in graph.roots
            for tensor in root.tensors.values()
            if (tensor.is_stored or tensor in defaults) and (tensor.readers or tensor.is_output)
        ]
        counts = Counter(tensor.name for tensor in tensors)
        return {t.name: t for t in tensors if counts[t.name] == 1 and t not in operands}


def site_gaps(
    constants: Sequence[ModelConstants], a: Site, b: Site
) -> WeightGaps | OtherShapes | None:
    """Compares two convolutions, or gives None if the weights of one cannot be computed."""
    one, other = constants[0].of_site(a), constants[1].of_site(b)
    if not (one.summary and other.summary):
        return None
    sizes = size_text(one.summary.shape), size_text(other.summary.shape)
    if has_grown := not _have_one_size(one, other):
        is_kernel = min(len(one.summary.shape), len(other.summary.shape)) > 2
        one, other = one.trimmed(), other.trimmed()
        if not is_kernel or not _have_one_size(one, other):
            return OtherShapes("weights of {} in A; {} in B".format(*sizes))
    m, n = constants[0].bias(a), constants[1].bias(b)
    if m.size != n.size and 1 not in (m.size, n.size):
        return OtherShapes(f"a bias of {m.size} in A; {n.size} in B")
    weights = one.gap(other)
    unscaled = weights if weights.is_rounding else one.gap(other, is_rescaled=True)
    m, n = np.broadcast_arrays(m, n)
    bias = gap_between(m, n, _ROUNDING, _NEGLIGIBLE_BIAS, scale_of(m) or scale_of(n))
    return WeightGaps(weights, bias, unscaled, has_grown)


def _have_one_size(a: LazyConstant, b: LazyConstant) -> bool:
    assert a.summary and b.summary
    return [n for n in a.summary.shape if n != 1] == [n for n in b.summary.shape if n != 1]


def tensor_gap(constants: Sequence[ModelConstants], a: Tensor, b: Tensor) -> Gap | None:
    """Compares two constants of one shape, or else gives None."""
    one, other = constants[0].of_tensor(a), constants[1].of_tensor(b)
    if not (one.summary and other.summary) or one.summary.shape != other.summary.shape:
        return None
    return one.gap(other)


def namesake_gaps(constants: Sequence[ModelConstants], skipped: Iterable[Site]) -> dict[str, Gap]:
    """Compares the weights that two models store under one name, and give to one operator.

    The outputs need not show a change in those, as in one row of a table.
    """
    sites = list(skipped)
    first, second = (each.by_name(sites) for each in constants)
    found = {}
    for name in [name for name in first if name in second]:
        a, b = first[name], second[name]
        # Exporters number their constants afresh.
        uses = ({reader.op_name for reader in tensor.readers} for tensor in (a, b))
        summary = constants[0].of_tensor(a).summary
        if not summary or (set.isdisjoint(*uses) and a.readers):
            continue
        is_index = summary.dtype.kind in "iu" and summary.dtype.itemsize > 1
        if (not is_index or math.prod(summary.shape) > 16) and (gap := tensor_gap(constants, a, b)):
            found[name] = gap
    return found
