"""Lists the other ways to write a site's padding that give the same output."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import product

from padtool._core.geometry import Axis, Mode, Pair
from padtool._core.spelling import NO_PADS, AxisGeometry, AxisSpelling, Geometry, Spelling

Style = Callable[[AxisGeometry, Axis, Pair], Iterator[AxisSpelling]]
"""Proposes spellings for one axis, cheapest first. Only those with the same windows are kept.

It takes the geometry that is needed, that axis without padding, and the pads that it must get.
"""


@lru_cache(maxsize=4096)
def spellings(geometry: Geometry, style: Style, is_pool: bool) -> tuple[Spelling, ...]:
    """Every exact spelling in this style, those that keep `ceil_mode` and the divisor first."""
    rounds_up, counts = geometry.axes[0].axis.rounds_up, geometry.counts_pads
    found: dict[Spelling, None] = {}
    for counts_pads, ceil_mode, trimmed in product(
        [None] if counts is None else [counts, not counts],
        [rounds_up, not rounds_up] if is_pool else [False],
        [False, True],
    ):
        chosen = []
        for needed in geometry.axes:
            bare = needed.axis.with_pads(NO_PADS, ceil_mode)
            proposed = (
                each for pads in _pads(needed, trimmed) for each in style(needed, bare, pads)
            )
            chosen += [each for each in proposed if needed.is_met_by(each, counts_pads)][:1]
        if len(chosen) == len(geometry.axes):
            found[Spelling.of(chosen, counts_pads)] = None
    return tuple(found)


@lru_cache(maxsize=4096)
def same_spellings(geometry: Geometry, modes: Sequence[Mode]) -> tuple[Spelling, ...]:
    counts = geometry.counts_pads
    found = []
    for counts_pads, mode in product([None] if counts is None else [counts, not counts], modes):
        chosen = [_as_same(needed, mode, counts_pads) for needed in geometry.axes]
        if all(chosen):
            found.append(Spelling.of(list(filter(None, chosen)), counts_pads))
    return tuple(found)


def _as_same(needed: AxisGeometry, mode: Mode, counts_pads: bool | None) -> AxisSpelling | None:
    bare = replace(needed.axis.with_pads(NO_PADS), mode=mode)
    axes = [replace(bare, output_padding=0), bare]
    if needed.axis.wanted is not None:
        axes += [replace(bare, wanted=placement.windows) for _, placement in needed.placements]
    return next(
        (AxisSpelling(a) for a in axes if needed.is_met_by(AxisSpelling(a), counts_pads)), None
    )


def is_same_at_some_size(geometry: Geometry, modes: Sequence[Mode]) -> bool:
    return any(
        all(
            any(
                _as_same(replace(needed, placements=frozenset([entry])), mode, geometry.counts_pads)
                for entry in needed.placements
            )
            for needed in geometry.axes
        )
        for mode in modes
    )


def on_longer_input(geometry: Geometry) -> Spelling | None:
    """Zeros behind its input make a transposed convolution's output long enough to crop."""
    by_axis = []
    for needed in geometry.axes:
        axis = replace(needed.axis.with_pads(NO_PADS), output_padding=0)
        ends = {axis.covered(n) - each.begin - each.windows for n, each in needed.placements}
        if needed.begin is None or len(ends) > 1:
            return None
        zeros = max(-((end := ends.pop()) // axis.stride), 0)
        by_axis.append(AxisSpelling(axis, (0, zeros), (needed.begin, end + zeros * axis.stride)))
    return Spelling.of(by_axis, None)


def _pads(needed: AxisGeometry, trimmed: bool) -> list[Pair]:
    """The end pad is free to change where no window reads it. Trimmed, it is the least."""
    if needed.begin is None or needed.begin < 0:
        return []
    if needed.axis.transposed:
        return [(needed.begin, needed.written_end)]
    ends = [needed.written_end, needed.reach(), needed.reach(counted_only=True)]
    return [(needed.begin, end) for end in (sorted(ends) if trimmed else ends)]


def own(needed: AxisGeometry, bare: Axis, pads: Pair) -> Iterator[AxisSpelling]:
    """The operator does all its padding itself."""
    yield AxisSpelling(replace(bare, pads=pads))


def own_without_output_padding(
    needed: AxisGeometry, bare: Axis, pads: Pair
) -> Iterator[AxisSpelling]:
    """A transposed convolution crops less at the end instead."""
    if (end := pads[1] - bare.output_padding) >= 0:
        yield AxisSpelling(replace(bare, pads=(pads[0], end), output_padding=0))


def even(needed: AxisGeometry, bare: Axis, pads: Pair) -> Iterator[AxisSpelling]:
    """Equal pads at no cost: the difference goes unread, or into ceil_mode or output_padding."""
    begin, end = pads
    extra = bare.output_padding + begin - end if bare.transposed else 0
    # ONNX also allows less than the dilation, which onnxruntime refuses.
    if 0 <= extra < bare.stride or extra == bare.output_padding:
        yield AxisSpelling(replace(bare, pads=(begin, begin), output_padding=extra))


def even_with_pad(needed: AxisGeometry, bare: Axis, pads: Pair) -> Iterator[AxisSpelling]:
    """Equal pads, and a Pad for the uneven remainder."""
    yield from even(needed, bare, pads)
    if not bare.transposed:
        shared = min(pads)
        yield AxisSpelling(
            replace(bare, pads=(shared, shared)), (pads[0] - shared, pads[1] - shared)
        )


def even_with_crop(needed: AxisGeometry, bare: Axis, pads: Pair) -> Iterator[AxisSpelling]:
    """Equal pads that give too many outputs, and a crop."""
    yield from even(needed, bare, pads)
    begin, end = pads
    if bare.transposed:
        shared = min(pads)
        yield AxisSpelling(
            replace(bare, pads=(shared, shared)), crop=(begin - shared, end - shared)
        )
        return
    # More padding in front moves the windows unless it is whole strides.
    steps = max(-((begin - end) // bare.stride), 0)
    axis = replace(bare, pads=(begin + steps * bare.stride,) * 2)
    size, placement = next(iter(needed.placements))
    if (surplus := axis.span(size).length - steps - placement.windows) >= 0:
        yield AxisSpelling(axis, crop=(steps, surplus))


def apart(needed: AxisGeometry, bare: Axis, pads: Pair) -> Iterator[AxisSpelling]:
    """The operator has no pads: a Pad does it, or a crop behind a transposed convolution."""
    yield AxisSpelling(bare, crop=pads) if bare.transposed else AxisSpelling(bare, border=pads)


def apart_without_output_padding(
    needed: AxisGeometry, bare: Axis, pads: Pair
) -> Iterator[AxisSpelling]:
    for each in own_without_output_padding(needed, bare, pads):
        yield from apart(needed, replace(each.axis, pads=NO_PADS), each.axis.pads)
