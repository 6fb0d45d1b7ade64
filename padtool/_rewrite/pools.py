"""Other ways to compute a pool: with a Mul that corrects its divisor, or skipping no cell."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from padtool._analysis.sites import WindowSite
from padtool._core.geometry import Axis, AxisSize, Pairs, Window
from padtool._core.limits import LARGEST_TABLE
from padtool._core.notes import Note, Refusal
from padtool._core.spelling import NO_PADS, AxisSpelling, Spelling
from padtool._graph.operators import Quantize
from padtool._graph.patch import Data
from padtool._graph.values import FLOATS, Array
from padtool._rewrite import spellings
from padtool._rewrite.builder import Builder, Padder
from padtool._rewrite.spellings import geometry_of

ROUNDS_DIFFERENTLY = Note(
    "rounds_differently",
    "The average now multiplies by a stored factor, which can change the last bits of a float.",
)
_MANY_SLICES = 64
_QUANTISED = Note(
    "requantises",
    "A Mul could correct its divisor, but would round quantised or 16-bit data differently.",
)
_NOTHING_TO_AVERAGE = Note(
    "pads_not_counted", "A window lies wholly in padding that is not counted, so it has no average."
)
_FUSED = Note(
    "no_exact_form", "A Mul could correct its divisor, but would come after its fused activation."
)
_DISPUTED_SIZE = Note(
    "runtimes_disagree",
    "A Mul could correct its divisor, but onnx infers a wrong size for an earlier operator, and "
    "runtimes would refuse the factors.",
)
_TOO_MANY_FACTORS = Note(
    "too_large", f"A Mul that corrects its divisor would need over {LARGEST_TABLE:,} factors."
)


def whatever_the_divisor(site: WindowSite, *styles: spellings.Style) -> Iterator[Spelling]:
    """Lists the spellings with the site's windows. An average's may divide by other numbers."""
    written = site.layer.written
    geometry = geometry_of(replace(written, counts_pads=None), site.layer.size)
    counts = written.counts_pads
    for style in styles:
        for spelling in spellings.spellings(geometry, style, site.kind.endswith("_pool")):
            for counts_pads in [None] if counts is None else [counts, not counts]:
                yield replace(spelling, counts_pads=counts_pads)


def corrected(build: Builder, site: WindowSite, data: Data, new: Spelling, padder: Padder) -> Data:
    """Builds an average in a spelling with other divisors, and a Mul that corrects them."""
    divisors = _divisors(site, new)
    return _rescaled(build, site, build.padded_window(site, data, new, padder), divisors)


def full_border(site: WindowSite) -> Pairs | None:
    """Finds the border with which every window lies inside the data, without ceil_mode."""
    found = whatever_the_divisor(site, spellings.apart)
    new = next((each for each in found if not each.window.axes[0].ceil_mode), None)
    return tuple(each.border for each in new.by_axis) if new else None


def by_slices(build: Builder, site: WindowSite, border: Pairs, padder: Padder) -> Data | None:
    """Takes the maximum or sum of one strided Slice for each tap, along each axis in turn."""
    is_max = site.kind == "max_pool"
    if site.kind == "lp_pool" or _is_quantised(site):
        return None
    if not is_max and not _may_round(build, site):
        return None
    # At a fixed size, `side_by_side` takes fewer nodes.
    if sum(site.window.kernel) > _MANY_SLICES and None not in site.input_size:
        return None
    axes = site.window.over([*zip(site.layer.axes, border, strict=True)])
    data = build.failing_below(site.data, {at: a.extent - sum(pair) for a, (at, pair) in axes})
    data = build.with_border(site, data, border, padder)
    for axis, at in site.window.over(site.layer.axes):
        starts = range(0, axis.extent, axis.dilation)
        cuts = (slice(start, start + 1 - axis.extent or None, axis.stride) for start in starts)
        parts = [build.slice(data, {at: cut}) for cut in cuts]
        data = build.combined("max" if is_max else "add", parts)
    return data if is_max else _rescaled(build, site, data, [1] * len(border))


def skips_cells(axis: Axis) -> bool:
    """Whether there are cells between its taps, or between its windows."""
    return axis.dilation > 1 or axis.stride > axis.kernel


def side_by_side(
    build: Builder,
    site: WindowSite,
    border: Pairs,
    padder: Padder,
    take: Callable[[Builder, Data, int, Array], Data],
) -> Data | None:
    """Puts the cells of each window side by side, for a pool whose stride is its kernel."""
    if None in site.input_size:
        return None

    def gathered(data: Data, _: object) -> Data:
        for axis, (at, count) in site.window.over([*zip(site.layer.axes, counts, strict=True)]):
            if skips_cells(axis):
                data = take(build, data, at, _taps(axis, count or 0).ravel())
        return data

    counts = site.output_size
    data = build.with_border(site, site.data, border, padder)
    axes = (axis.with_pads(NO_PADS) for axis in site.window.axes)
    window = Window(
        tuple(replace(a, stride=a.kernel, dilation=1) if skips_cells(a) else a for a in axes)
    )
    result = build.window(site, build.before_dequantize(site, data, gathered), window, None)
    return _rescaled(build, site, result, window.kernel) if site.kind == "average_pool" else result


def _is_quantised(site: WindowSite) -> bool:
    producer = site.data.producer
    return site.layer.dtype not in FLOATS or bool(producer and isinstance(producer.op, Quantize))


def _may_round(build: Builder, site: WindowSite) -> bool:
    """Any later quantiser could turn a change in the last bit into a whole step."""
    is_exact = _is_quantised(site) or build.model.analysis.quantises
    return site.layer.dtype in ("float32", "float64") and not is_exact


def _taps(axis: Axis, count: int) -> Array:
    """Gives the cells that each window reads, counted from the start of the first."""
    return np.add.outer(np.arange(count) * axis.stride, np.arange(axis.kernel) * axis.dilation)


def _rescaled(
    build: Builder, site: WindowSite, data: Data, divisors: Sequence[Array | int]
) -> Data:
    """Corrects data that was divided by these numbers on each axis, and not by the site's own."""
    wanted = _divisors(site, site.layer.written)
    if not all(np.all(counts) for counts in (*divisors, *wanted)):
        raise Refusal(_NOTHING_TO_AVERAGE)
    ratios = [np.atleast_1d(have / want) for have, want in zip(divisors, wanted, strict=True)]
    ratios = [ratio[:1] if np.ptp(ratio) == 0 else ratio for ratio in ratios]
    if math.prod(map(len, ratios)) > LARGEST_TABLE:
        raise Refusal(_TOO_MANY_FACTORS)
    factors = reduce(np.multiply.outer, ratios)
    if (factors == 1).all():
        return data
    if not _may_round(build, site):
        raise Refusal(_QUANTISED)
    if site.layer.op.activation != "none":
        raise Refusal(_FUSED)
    if factors.size > 1 and not build.takes_fixed_shapes:
        raise Refusal(_DISPUTED_SIZE)
    first = site.layer.axes.start
    shape = (*[1] * first, *factors.shape, *[1] * (2 - first))
    return build.combined("multiply", [data, build.stored(factors.reshape(shape), site.output)])


def _divisors(site: WindowSite, spelling: Spelling) -> list[Array]:
    by_axis = partial(_axis_divisors, site, bool(spelling.counts_pads))
    return list(map(by_axis, spelling.by_axis, site.layer.size))


def _axis_divisors(
    site: WindowSite, counts_pads: bool, spelling: AxisSpelling, size: AxisSize
) -> Array:
    axis = spelling.axis
    if not isinstance(size, int):
        placements = (spelling.placement(n, counts_pads) for n in axis.sample_lengths(size))
        if any(placement.uncounted != NO_PADS for placement in placements):
            cause = site.size_cause
            raise Refusal(cause.with_remedy(f"Its divisors change with the size, and {cause}."))
        return np.array([axis.kernel])
    placement = spelling.placement(size, counts_pads)
    cells, (first, last) = _taps(axis, placement.windows), placement.uncounted
    counts: Array = ((cells >= first) & (cells <= cells.max() - last)).sum(1)
    return counts
