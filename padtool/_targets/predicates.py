"""Questions that rules ask of a site. Each answers False where it does not apply or cannot tell."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import cast

from padtool._core.geometry import Axis, Mode, Pair, Span, Window, padded_size
from padtool._core.work import spend
from padtool._targets.records import SiteInfo

# An absurd stride in a file must not make a check slow.
_MOST_RESIDUES = 64


def is_pool(site: SiteInfo) -> bool:
    return site.kind.endswith("_pool")


def is_transposed(site: SiteInfo) -> bool:
    return site.kind == "conv_transpose"


def is_same(site: SiteInfo) -> bool:
    return site.spelling in ("same_upper", "same_lower")


def has_auto_pad(site: SiteInfo) -> bool:
    return is_same(site) or site.spelling == "valid"


def is_dynamic(site: SiteInfo) -> bool:
    return site.input_size is None or None in site.input_size


def has_dilation(site: SiteInfo) -> bool:
    return max(site.dilations or (1,)) > 1


def has_gaps(site: SiteInfo) -> bool:
    """Whether the dilation matters, which it does not to a kernel of 1."""
    return any(min(pair) > 1 for pair in zip(site.kernel or (), site.dilations or (), strict=False))


def known_pads(site: SiteInfo) -> Iterator[tuple[int, Pair]]:
    """Each axis whose pads are known, and those pads."""
    for at, (begin, end) in enumerate(site.pads or ()):
        if begin is not None and end is not None:
            yield at, (begin, end)


def window_of(site: SiteInfo) -> Window | None:
    if not (site.kernel and site.strides and site.dilations and site.pads):
        return None
    pads, nothing = dict(known_pads(site)), (None,) * len(site.kernel)
    is_told = "output_shape" in site.traits or (is_transposed(site) and site.op.isupper())
    wanted = site.output_size if is_told and site.output_size else nothing
    return Window(
        tuple(
            Axis(
                taps,
                site.strides[at],
                site.dilations[at],
                cast(Mode, site.spelling),
                pads.get(at, (0, 0)) if site.spelling == "explicit" else (0, 0),
                bool(site.ceil_mode) and site.spelling == "explicit",
                is_transposed(site),
                site.output_padding[at] if site.output_padding else 0,
                wanted[at],
            )
            for at, taps in enumerate(site.kernel)
        )
    )


def on_some_axis(site: SiteInfo, holds: Callable[[Axis, int], bool]) -> bool:
    """Whether it holds of an axis at its size, or at some size if that is dynamic."""
    window = window_of(site)
    if not window or len(site.input_size or ()) != len(window.axes):
        return False
    axes = window.over(site.input_size or ())
    spend(sum(3 * len(_telling_sizes(axis)) if n is None else 6 for axis, n in axes))
    return any(
        holds(axis, size)
        for axis, length in axes
        for size in (_telling_sizes(axis) if length is None else [length])
    )


def _telling_sizes(axis: Axis) -> range:
    """Sizes that the window fits, on both sides of a multiple of the stride."""
    middle, reach = (axis.extent + 1) * axis.stride, min(axis.stride, _MOST_RESIDUES)
    return range(middle - reach, middle + reach)


def misread(site: SiteInfo, reading: Callable[[Axis, int], Span]) -> bool:
    """Whether a target that reads each axis this way takes other cells than the format says."""

    def differs(axis: Axis, size: int) -> bool:
        theirs, right = reading(axis, size), axis.span(size)
        return (theirs.begin, theirs.length) != (right.begin, right.length)

    return on_some_axis(site, differs)


def rounded_up(axis: Axis, size: int) -> Span:
    """As with `ceil_mode`, but keeping a last window that starts in the end pad."""
    begin, end = axis.pads
    return Span(begin, end, axis.with_pads((begin, end + axis.stride - 1)).span(size).length)


def is_padded(site: SiteInfo) -> bool:
    """Whether a window operator pads at all."""
    return on_some_axis(site, lambda axis, size: any(axis.span(size).pads))


def is_asymmetric(site: SiteInfo) -> bool:
    return on_some_axis(site, lambda axis, size: len(set(axis.span(size).pads)) > 1)


def overhangs(site: SiteInfo) -> bool:
    """Whether `ceil_mode` lets a window reach past the end pad."""
    return on_some_axis(site, Axis.overhangs)


def valid_rounds_up(site: SiteInfo) -> bool:
    """Whether `ceil_mode` would add a window to a VALID pool, which ONNX says it must not."""
    return (
        site.spelling == "valid"
        and bool(site.ceil_mode)
        and misread(site, lambda axis, size: axis.with_pads((0, 0), True).span(size))
    )


def same_outgrows(site: SiteInfo) -> bool:
    """Whether a SAME transposed convolution must give more output than its windows cover."""
    return (
        is_transposed(site)
        and is_same(site)
        and on_some_axis(site, lambda axis, size: axis.same_total(size) < 0)
    )


def appended(axis: Axis, size: int) -> int:
    """The cells that a transposed convolution adds through `output_padding` or `output_shape`."""
    return (axis if axis.wanted is None else axis.resolved(size)).output_padding


def adds_a_stride(site: SiteInfo) -> bool:
    return is_transposed(site) and on_some_axis(site, lambda a, n: appended(a, n) >= a.stride)


def needs_output_shape(site: SiteInfo) -> bool:
    """Whether a target that ignores `output_shape` may get something else."""
    if "output_shape" not in site.traits:
        return False
    if is_same(site):
        return misread(site, lambda axis, size: replace(axis, wanted=None).span(size))
    if "pads_attribute" in site.traits and "pads_agree" not in site.traits:
        return True
    return misread(site, lambda axis, size: axis.with_pads(axis.pads).span(size)) or (
        "pads_attribute" not in site.traits and is_padded(site)
    )


def _has_unknown_pads(site: SiteInfo) -> bool:
    return site.pads is None or any(None in pair for pair in site.pads)


def has_run_time_amounts(site: SiteInfo) -> bool:
    return "computed_amounts" in site.traits and _has_unknown_pads(site)


def has_run_time_axes(site: SiteInfo) -> bool:
    return "computed_axes" in site.traits and _has_unknown_pads(site)


def crops(site: SiteInfo) -> bool:
    return site.kind == "pad" and any(min(pair) < 0 for _, pair in known_pads(site))


def pads_axes(site: SiteInfo, axes: slice) -> bool:
    """Whether a Pad is known to touch one of these axes."""
    chosen = range(len(site.pads or ()))[axes]
    return site.kind == "pad" and any(at in chosen and any(pair) for at, pair in known_pads(site))


def outreaches_input(site: SiteInfo, spare: int) -> bool:
    """Whether a Pad adds more to a side than the axis has after cropping, less `spare` cells."""
    size = site.input_size or ()
    for at, (begin, end) in known_pads(site):
        (kept,) = padded_size(size[at : at + 1] or (None,), [(min(begin, 0), min(end, 0))])
        if kept is not None and max(begin, end) > max(kept - spare, 0):
            return True
    return False


def reflects_twice(site: SiteInfo) -> bool:
    return site.mode == "reflect" and outreaches_input(site, spare=1)
