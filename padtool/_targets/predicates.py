"""Questions that rules ask of a site. Each answers False where it does not apply.

One that reads an unknown value leaves the site unjudged, so a rule first asks whether it applies.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import cast

from padtool._core.geometry import Axis, Mode, Pair, Span, Window
from padtool._core.work import spend
from padtool._targets.doubts import cannot_tell, unwatched
from padtool._targets.records import SiteInfo

LONGEST_STRIDE = 1 << 12
"""Up to it, every remainder of a dynamic length is tried. An absurd one must not slow a check."""


def is_pool(site: SiteInfo) -> bool:
    return site.kind.endswith("_pool")


def is_transposed(site: SiteInfo) -> bool:
    return site.kind == "conv_transpose"


def is_same(site: SiteInfo) -> bool:
    return site.spelling in ("same_upper", "same_lower")


def has_auto_pad(site: SiteInfo) -> bool:
    return is_same(site) or site.spelling == "valid"


def is_dynamic(site: SiteInfo) -> bool:
    return None in (unwatched(site).input_size or (None,))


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
    """It has SAME where the file does, and so holds at every size."""
    if not (site.kernel and site.strides and site.dilations and site.pads):
        return None
    pads, nothing = dict(known_pads(unwatched(site))), (None,) * len(site.kernel)
    is_told = "output_shape" in site.traits or (is_transposed(site) and site.op.isupper())
    wanted = (is_told and unwatched(site).output_size) or nothing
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
    window, size = window_of(site), unwatched(site).input_size or ()
    if not window or len(size) != len(window.axes):
        return False
    axes = window.over(size)
    tried = [(axis, n) for axis, length in axes for n in _telling_sizes(axis, length)]
    spend(6 * len(tried))
    if any(holds(axis, length) for axis, length in tried):
        return True
    is_partial = any(length is None and axis.stride > LONGEST_STRIDE for axis, length in axes)
    return is_partial and cannot_tell(site, "stride")


def _telling_sizes(axis: Axis, length: int | None) -> list[int]:
    """Of a dynamic axis, the shortest that gives an output and a long one of each remainder."""
    if length is not None:
        return [length]
    spend(20)
    first = (axis.extent + 1) * axis.stride
    long = range(first, first + min(axis.stride, LONGEST_STRIDE))
    short = 1, max(axis.extent - sum(axis.pads), 1)
    return [*(n for n in short if axis.span(n).length > 0), *long]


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
    return is_pool(site) and on_some_axis(site, Axis.overhangs)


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
    return any(None in pair for pair in site.pads or [(None, None)])


def has_run_time_amounts(site: SiteInfo) -> bool:
    return "computed_amounts" in site.traits and _has_unknown_pads(site)


def has_run_time_axes(site: SiteInfo) -> bool:
    return "computed_axes" in site.traits and _has_unknown_pads(site)


def crops(site: SiteInfo) -> bool:
    if site.kind != "pad" or "never_crops" in site.traits:
        return False
    return any(min(pair) < 0 for _, pair in known_pads(site))


def pads_axes(site: SiteInfo, axes: slice) -> bool:
    """Whether a Pad touches one of these axes."""
    return site.kind == "pad" and any(any(pair) for pair in (site.pads or ())[axes])


def outreaches_input(site: SiteInfo, spare: int) -> bool:
    """Whether a Pad adds more to a side than the axis has after cropping, less `spare` cells.

    A dynamic axis is taken to be longer than an amount that does not grow with it.
    """
    for pair, length in zip(site.pads or (), unwatched(site).input_size or (), strict=False):
        if length is None and "short_amounts" in site.traits:
            continue
        begin, end = pair
        if length is not None and begin is not None and end is not None:
            kept = length + min(begin, 0) + min(end, 0)
            if max(begin, end) > max(kept - spare, 0):
                return True
    return False


def reflects_twice(site: SiteInfo) -> bool:
    return site.mode == "reflect" and outreaches_input(site, spare=1)
