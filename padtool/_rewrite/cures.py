"""Builds a site from other operators, for a target that takes none of its spellings."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import product

import numpy as np

from padtool._analysis.sites import PadSite, Site, WindowSite
from padtool._core.geometry import Axis, AxisSize, Pairs, Window
from padtool._core.limits import LARGEST_TABLE
from padtool._core.notes import UNKNOWN_TYPE, Note, Refusal
from padtool._core.spelling import NO_PADS, AxisSpelling, Spelling
from padtool._formats.model import Edit, Model
from padtool._graph import operators as ops
from padtool._graph.operators import Quantize
from padtool._graph.patch import Data, NewNode
from padtool._graph.values import FLOATS, Array
from padtool._rewrite import pads, spellings
from padtool._rewrite.builder import Builder, Padder
from padtool._rewrite.plan import Replacement, check_provable
from padtool._rewrite.records import Change
from padtool._rewrite.spellings import Alternatives, beyond_limits, geometry_of, possible, source_of
from padtool._targets.records import public_pads

_STYLES = spellings.own, spellings.even_with_pad, spellings.apart
_PADDERS: tuple[Padder, ...] = Builder.pad, pads.by_concat
_PADS_BY_ZERO = Note(
    "runtimes_disagree",
    "SAME asked for fewer than 0 cells here, which onnxruntime refuses. It now pads by 0, as other "
    "runtimes read it.",
)
_Method = Callable[..., Data | None]
"""Builds a site anew from a builder and the site, or gives None where it does not apply."""
_ROUNDS_DIFFERENTLY = Note(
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


def cures_for(model: Model, site: Site) -> Iterator[Callable[[], Replacement | None]]:
    """Lists the cures, cheapest first. Each gives None where it does not apply, or refuses."""
    if isinstance(site, PadSite) and not site.obstacle:
        ways = pads.without_empty_pad, pads.restated, partial(pads.as_concat, for_target=True)
        yield from (partial(way, model, site) for way in ways)
    elif isinstance(site, WindowSite) and site.has_one_meaning and not beyond_limits(site):
        yield from (partial(_rebuilt, model, site, *method) for method in _methods(model, site))


def _methods(model: Model, site: WindowSite) -> Iterator[tuple[str, _Method, Spelling | None]]:
    """Lists the ways to build a window, each with its name in reports and any plain spelling."""
    # An output_shape on a dynamic input crops by another amount at each size.
    if any(site.node.outputs[1:]) or (site.kind == "conv_transpose" and None in site.pads):
        return

    def padded(found: Iterable[Spelling]) -> Iterator[tuple[Padder, Spelling]]:
        edits = possible(model, (Edit(site, each) for each in dict.fromkeys(found)))
        ways = product(_PADDERS, [each.edit.spelling for each in edits if each.edit])
        return ((padder, new) for padder, new in ways if new.border or padder is Builder.pad)

    alone, data = Alternatives.alone(model, site), site.data
    exact = [_without_idle_dilation(edit.spelling) for edit in alone.spelled(*_STYLES)]
    for padder, new in padded(exact):
        name = "concat" if padder is pads.by_concat else "pad" if new.border else "explicit"
        yield name, partial(Builder.padded_window, data=data, spelling=new, padder=padder), new
    if site.kind == "conv_transpose":
        longer = spellings.on_longer_input(alone.geometry)
        for padder, new in product(_PADDERS, [_without_idle_dilation(longer)] if longer else []):
            yield (
                "slice",
                partial(Builder.padded_window, data=data, spelling=new, padder=padder),
                None,
            )
        return
    if site.kind == "average_pool":
        inexact = map(_without_idle_dilation, _whatever_the_divisor(site, *_STYLES))
        for padder, new in padded(each for each in inexact if each not in exact):
            yield "mul", partial(corrected, data=data, new=new, padder=padder), new
    if (border := full_border(site)) is None:
        return
    methods: list[tuple[str, _Method]] = []
    if site.kind != "conv" and max(site.window.dilations) > 1:
        methods.append(("slices", _by_slices))
    if site.kind != "conv" and any(map(_skips_cells, site.window.axes)):
        methods.append(("gather", partial(_side_by_side, take=Builder.gather)))
        methods.append(("concat", partial(_side_by_side, take=pads.gathered_by_slices)))
    counts_all = not any(axis.leaves_cells_uncounted for axis in alone.geometry.axes)
    if max(site.window.strides) > 1 and counts_all:
        methods.append(("slice", _at_stride_one))
    for (name, method), padder in product(methods, _PADDERS):
        yield name, partial(method, border=border, padder=padder), None


def _without_idle_dilation(spelling: Spelling) -> Spelling:
    axes = (replace(a, dilation=1) if a.kernel == 1 else a for a in spelling.window.axes)
    return replace(spelling, window=Window(tuple(axes)))


def _rebuilt(
    model: Model, site: WindowSite, name: str, method: _Method, spelling: Spelling | None
) -> Replacement | None:
    build = Builder.at(model, site, for_target=True)
    check_provable(build.size(site.data), site.window)
    if not build.dtype(site.data):
        raise Refusal(UNKNOWN_TYPE)
    if not (result := method(build, site)):
        return None
    op = result.op if isinstance(result, NewNode) else None
    is_scaled = isinstance(op, ops.Elementwise) and op.name == "multiply"
    notes = [site.layer.review.caveat, _ROUNDS_DIFFERENTLY if is_scaled else None]
    notes.append(_PADS_BY_ZERO if site.obstacle else None)
    change = Change(
        site.name, site.spelling, name, public_pads(site.pads), tuple(filter(None, notes))
    )
    edit = Edit(site, spelling) if spelling and site.kind != "conv_transpose" else None
    return Replacement(source_of(site, result), {site.output: result}, change, [site.node], edit)


def _at_stride_one(build: Builder, site: WindowSite, border: Pairs, padder: Padder) -> Data:
    """Computes every window, and has a Slice keep those that the stride would have."""
    window = Window(tuple(replace(a.with_pads(NO_PADS), stride=1) for a in site.window.axes))
    new = Spelling(window, site.layer.written.counts_pads, border)
    steps = {at: slice(0, None, axis.stride) for axis, at in site.window.over(site.layer.axes)}
    return build.slice(build.padded_window(site, site.data, new, padder), steps)


def _whatever_the_divisor(site: WindowSite, *styles: spellings.Style) -> Iterator[Spelling]:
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
    found = _whatever_the_divisor(site, spellings.apart)
    new = next((each for each in found if not each.window.axes[0].ceil_mode), None)
    return tuple(each.border for each in new.by_axis) if new else None


def _by_slices(build: Builder, site: WindowSite, border: Pairs, padder: Padder) -> Data | None:
    """Takes the maximum or sum of one strided Slice for each tap, along each axis in turn."""
    is_max = site.kind == "max_pool"
    if site.kind == "lp_pool" or _is_quantised(site):
        return None
    if not is_max and not _may_round(build, site):
        return None
    # At a fixed size, `_side_by_side` takes fewer nodes.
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


def _skips_cells(axis: Axis) -> bool:
    """Whether there are cells between its taps, or between its windows."""
    return axis.dilation > 1 or axis.stride > axis.kernel


def _side_by_side(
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
            if _skips_cells(axis):
                data = take(build, data, at, _taps(axis, count or 0).ravel())
        return data

    counts = site.output_size
    data = build.with_border(site, site.data, border, padder)
    axes = (axis.with_pads(NO_PADS) for axis in site.window.axes)
    window = Window(
        tuple(replace(a, stride=a.kernel, dilation=1) if _skips_cells(a) else a for a in axes)
    )
    result = build.window(site, build.before_dequantize(site, data, gathered), window, None)
    return _rescaled(build, site, result, window.kernel) if site.kind == "average_pool" else result


def _is_quantised(site: WindowSite) -> bool:
    producer = site.data.producer
    return site.layer.dtype not in FLOATS or bool(producer and isinstance(producer.op, Quantize))


def _may_round(build: Builder, site: WindowSite) -> bool:
    """Whether the last bit may change, which a later quantiser could turn into a whole step."""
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
