"""Questions that rules ask of a site. Each answers False where it does not apply.

One that reads an unknown value leaves the site unjudged, so a rule first asks whether it applies.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import cast

from padtool._core.geometry import Axis, Mode, Pair, Span, Window
from padtool._targets.doubts import unwatched
from padtool._targets.records import SiteInfo

_AROUND_A_LANDMARK = range(-4, 5)


@dataclass(frozen=True)
class Predicate:
    """A question about a site. Join them with &, | and ~, which work as and, or and not do."""

    holds: Callable[[SiteInfo], object]

    def __call__(self, site: SiteInfo) -> bool:
        return bool(self.holds(site))

    def __and__(self, other: Predicate) -> Predicate:
        return Predicate(lambda site: self.holds(site) and other.holds(site))

    def __or__(self, other: Predicate) -> Predicate:
        return Predicate(lambda site: self.holds(site) or other.holds(site))

    def __invert__(self) -> Predicate:
        return Predicate(lambda site: not self.holds(site))


def one_of(attribute: str, *values: object) -> Predicate:
    """Asks whether an attribute of the site has one of these values."""
    return Predicate(lambda site: getattr(site, attribute) in values)


def mode(*modes: str) -> Predicate:
    return one_of("mode", *modes)


def trait(*traits: str) -> Predicate:
    """Asks whether the site has one of these traits."""
    return Predicate(lambda site: any(each in site.traits for each in traits))


def has_axes(count: int) -> Predicate:
    return Predicate(lambda site: len(site.kernel or ()) == count)


is_conv = one_of("kind", "conv")
is_transposed = one_of("kind", "conv_transpose")
is_max_pool = one_of("kind", "max_pool")
is_average = one_of("kind", "average_pool")
is_lp_pool = one_of("kind", "lp_pool")
is_pool = one_of("kind", "max_pool", "average_pool", "lp_pool")
is_pad = one_of("kind", "pad")

is_explicit = one_of("spelling", "explicit")
is_valid = one_of("spelling", "valid")
is_upper = one_of("spelling", "same_upper")
is_lower = one_of("spelling", "same_lower")
is_same = is_upper | is_lower
has_auto_pad = is_same | is_valid

has_ceil_mode = one_of("ceil_mode", True)
counts_pads = one_of("count_include_pad", True)
ignores_pads = one_of("count_include_pad", False)
has_output_padding = Predicate(lambda site: any(site.output_padding or ()))
has_dilation = Predicate(lambda site: max(site.dilations or (1,)) > 1)
is_dynamic = Predicate(lambda site: None in (unwatched(site).input_size or (None,)))


@Predicate
def has_gaps(site: SiteInfo) -> bool:
    """Whether the dilation matters, which it does not to a kernel of 1."""
    return any(min(pair) > 1 for pair in zip(site.kernel or (), site.dilations or (), strict=False))


def known_pads(site: SiteInfo) -> Iterator[tuple[int, Pair]]:
    """Yields each axis whose pads are known, and those pads."""
    for at, (begin, end) in enumerate(site.pads or ()):
        if begin is not None and end is not None:
            yield at, (begin, end)


def window_of(site: SiteInfo) -> Window | None:
    """Gives the site's window. It has SAME where the file does, and so holds at every size."""
    if not (site.kernel and site.strides and site.dilations and site.pads):
        return None
    pads, nothing = dict(known_pads(unwatched(site))), (None,) * len(site.kernel)
    is_told = "output_shape" in site.traits or (is_transposed(site) and site.op.isupper())
    wanted = (is_told and unwatched(site).output_size) or nothing
    axes = (
        Axis(
            kernel=taps,
            stride=site.strides[at],
            dilation=site.dilations[at],
            mode=cast(Mode, site.spelling),
            pads=pads.get(at, (0, 0)) if is_explicit(site) else (0, 0),
            ceil_mode=has_ceil_mode(site) and is_explicit(site),
            transposed=is_transposed(site),
            output_padding=site.output_padding[at] if site.output_padding else 0,
            wanted=wanted[at],
        )
        for at, taps in enumerate(site.kernel)
    )
    return Window(tuple(axes))


def on_some_axis(holds: Callable[[Axis, int], bool]) -> Predicate:
    """Asks whether it holds of an axis at its size, or at some size if that is dynamic."""

    def ask(site: SiteInfo) -> bool:
        window, size = window_of(site), unwatched(site).input_size or ()
        if not window or len(size) != len(window.axes):
            return False
        return any(
            holds(axis, tried)
            for axis, length in dict.fromkeys(window.over(size))
            for tried in (telling_sizes(axis) if length is None else [length])
        )

    return Predicate(ask)


def telling_sizes(axis: Axis) -> list[int]:
    """Lists the lengths that stand for all of a dynamic axis: the shortest, and some long ones.

    A long length matters by its remainder by the stride. Between two landmarks, remainders at which
    a window just fits with or without a pad, every size and pad changes steadily or not at all.
    So the remainders around the landmarks show all that can happen.
    """
    begin, end = axis.pads
    paddings = 0, begin, end, begin + end, 2 * begin
    landmarks = {width - pad for width in (0, axis.kernel, axis.extent) for pad in paddings}
    remainders = {(mark + by) % axis.stride for mark in landmarks for by in _AROUND_A_LANDMARK}
    short = [n for n in (1, max(axis.extent - begin - end, 1)) if axis.span(n).length > 0]
    return short + [(axis.extent + 1) * axis.stride + remainder for remainder in remainders]


def misreads(reading: Callable[[Axis, int], Span]) -> Predicate:
    """Asks whether a target that reads each axis this way takes other cells than it should."""

    def differs(axis: Axis, size: int) -> bool:
        theirs, right = reading(axis, size), axis.span(size)
        return (theirs.begin, theirs.length) != (right.begin, right.length)

    return on_some_axis(differs)


def rounded_up(axis: Axis, size: int) -> Span:
    """Reads an axis as with `ceil_mode`, but keeps a last window that starts in the end pad."""
    begin, end = axis.pads
    return Span(begin, end, axis.with_pads((begin, end + axis.stride - 1)).span(size).length)


def appended(axis: Axis, size: int) -> int:
    """Counts the cells that a transposed convolution adds by `output_padding` or `output_shape`."""
    return (axis if axis.wanted is None else axis.resolved(size)).output_padding


is_padded = on_some_axis(lambda axis, size: any(axis.span(size).pads))
is_asymmetric = on_some_axis(lambda axis, size: len(set(axis.span(size).pads)) > 1)
overhangs = is_pool & on_some_axis(Axis.overhangs)
"""Whether `ceil_mode` lets a window reach past the end pad."""
has_negative_total = on_some_axis(lambda axis, size: axis.same_total(size) < 0)
"""Whether SAME would ask for less than no padding."""
same_outgrows = is_transposed & is_same & has_negative_total
"""Whether a SAME transposed convolution must give more output than its windows cover."""


@Predicate
def needs_output_shape(site: SiteInfo) -> bool:
    """Whether a target that ignores `output_shape` may get something else."""
    if "output_shape" not in site.traits:
        return False
    if is_same(site):
        return misreads(lambda axis, size: replace(axis, wanted=None).span(size))(site)
    pads_differ = ~trait("pads_agree") if "pads_attribute" in site.traits else is_padded
    return (pads_differ | misreads(lambda axis, size: axis.with_pads(axis.pads).span(size)))(site)


has_unknown_pads = Predicate(lambda site: any(None in pair for pair in site.pads or [(None, None)]))
has_infinite_fill = one_of("fill", math.inf, -math.inf)
copies_cells = ~one_of("mode", None, "constant")


@Predicate
def crops(site: SiteInfo) -> bool:
    if site.kind != "pad" or "never_crops" in site.traits:
        return False
    return any(min(pair) < 0 for _, pair in known_pads(site))


def pads_axes(axes: slice) -> Predicate:
    """Asks whether a Pad touches one of these axes."""
    return is_pad & Predicate(lambda site: any(any(pair) for pair in (site.pads or ())[axes]))


def outreaches_input(spare: int) -> Predicate:
    """Asks whether a Pad adds more to a side than the axis has after cropping, less `spare` cells.

    A dynamic axis is taken to be longer than an amount that does not grow with it.
    """

    def ask(site: SiteInfo) -> bool:
        for pair, length in zip(site.pads or (), unwatched(site).input_size or (), strict=False):
            if length is None and "short_amounts" in site.traits:
                continue
            begin, end = pair
            if length is not None and begin is not None and end is not None:
                kept = length + min(begin, 0) + min(end, 0)
                if max(begin, end) > max(kept - spare, 0):
                    return True
        return False

    return Predicate(ask)
