"""Decides which of the Pads in front of a window operator can become its own padding."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from math import prod

from padtool._analysis.fill import ZERO, CopiedFill, Fill, FixedFill
from padtool._analysis.pad_chain import (
    RUN_TIME_AMOUNTS,
    Border,
    NotPadding,
    PadChain,
    chain_between,
    longest_chain,
)
from padtool._analysis.sites import PadSite, WindowSite
from padtool._analysis.unread import unread_amounts
from padtool._analysis.value_range import ValueRanges
from padtool._core.geometry import Pairs, any_pad, summed_pads
from padtool._core.limits import LARGEST_WINDOW, LONGEST_CHAIN, LONGEST_PERIOD
from padtool._core.notes import NeedsShape, Note
from padtool._core.spelling import AxisGeometry, Geometry, Spelling
from padtool._core.work import spend
from padtool._formats.model import Model
from padtool._graph import operators as ops
from padtool._graph.graph import Node
from padtool._rewrite.alternatives import CROPS_OUTPUT, TOO_LARGE, Alternatives, geometry_of
from padtool._rewrite.unpadding import unpadded_steps

_MANY_REMAINDERS = NeedsShape(
    "dynamic_size",
    "The amounts of the Pad in front follow from the input's size, and the strides multiply to "
    f"more than {LONGEST_PERIOD}, the most sizes that padtool tries. Give the size with --shape.",
)
_MANY_BLOCKS = Note(
    "too_large",
    f"The Concat in front has more than {LONGEST_CHAIN} inputs, the most that padtool folds.",
)


class Folds:
    """The possible folds of one model."""

    def __init__(self, model: Model) -> None:
        self._model, self._ranges = model, ValueRanges(model.analysis)
        self._ranges_without_limit = ValueRanges(model.analysis, trusts_long_pools=True)
        self._chains: dict[WindowSite, PadChain] = {}

    def chain(self, site: WindowSite) -> PadChain:
        if site not in self._chains:
            self._chains[site] = longest_chain(self._model.analysis, site)
        return self._chains[site]

    def pads_in_front(self, site: WindowSite) -> list[PadSite]:
        """With the one at which the chain breaks off."""
        chain = self.chain(site)
        return [*chain.pads, chain.blocked.pad] if chain.blocked else chain.pads

    def of(self, site: WindowSite) -> Iterator[Alternatives | Note]:
        """Longest first: each with fewer Pads than the one before, down to the nearest alone."""
        chain, analysis = self.chain(site), self._model.analysis
        if site.kind == "conv_transpose":
            if chain.links or chain.blocked:
                yield CROPS_OUTPUT
            yield from self._without_crop(site, chain)
            return
        if chain.blocked:
            pad, reason = chain.blocked
            limit = unread_amounts(pad.node, analysis.values, "the amounts of the Pad in front")
            yield limit if limit and reason == RUN_TIME_AMOUNTS else reason
        elif _joins_too_many_blocks(chain.source.producer):
            yield _MANY_BLOCKS
        for link in chain.padding:
            try:
                yield self.absorbing(chain_between(analysis, site, link.data.key, site.output.key))
            except NotPadding as error:
                yield error.note

    def with_crop(self, site: WindowSite) -> Iterator[Alternatives]:
        """Those that take in the Slices behind it too, longest first."""
        chain = self.chain(site)
        if not any_pad(chain.crop.pads):
            return
        for link in chain.padding if site.kind != "conv_transpose" else ():
            with suppress(NotPadding):
                shorter = chain_between(self._model.analysis, site, link.data.key, chain.sink.key)
                yield self.absorbing(shorter)
        yield self.absorbing(replace(chain, links=(), blocked=None))

    def _without_crop(self, site: WindowSite, chain: PadChain) -> Iterator[Alternatives]:
        """Without a pads attribute, a crop is how a transposed convolution spells its pads."""
        if (
            chain.crop.pads
            and not self._model.abilities.pads_attribute
            and None not in site.input_size
        ):
            geometry = geometry_of(
                replace(site.layer.written, crop=chain.crop.pads), site.layer.size
            )
            yield Alternatives(self._model, site, geometry, replace(chain, links=(), blocked=None))

    def absorbing(self, chain: PadChain) -> Alternatives:
        """Raises `NotPadding` if the window cannot do what this chain does."""
        site, written = chain.site, _written(chain)
        unpadded_steps(chain)
        if chain.is_constant:
            borders = chain.example_borders()
            geometry = geometry_of(replace(written, border=_summed(site, borders)), chain.size)
        else:
            geometry, borders = _geometry_by_remainder(chain)
        for border in borders:
            if any_pad(border.pads):
                self._check_fill(chain, border.fill, geometry)
        return Alternatives(self._model, site, geometry, chain)

    def _check_fill(self, chain: PadChain, fill: Fill, geometry: Geometry) -> None:
        site, zero = chain.site, chain.site.layer.zero
        shown = f"{fill.value:g}" if isinstance(fill, FixedFill) else "an unknown value"
        problem = f"The Pad fills with {shown} but {site.op_name} "
        if site.kind != "max_pool":
            if fill == zero:
                return
            number = f", {zero.value:g}" if isinstance(zero, FixedFill) else ""
            problem += "pads with 0." if zero == ZERO else f"pads with its zero point{number}."
        elif fill != site.layer.fill and not self._ranges.is_never_below(chain, fill):
            below = "negative" if fill == zero else "lower"
            if self._ranges_without_limit.is_never_below(chain, fill):
                problem += (
                    f"ignores its padding. padtool cannot tell whether the input can be {below}: "
                    f"an earlier max pool spans more than {LARGEST_WINDOW} cells, the most that "
                    "it follows."
                )
                raise NotPadding(Note("too_large", problem))
            problem += f"ignores its padding, and the input can be {below}."
        elif geometry.always_reads_input():
            return
        else:
            problem += "ignores its padding, and a window can lie wholly in it."
        raise NotPadding(Note("other_fill", problem))


def _joins_too_many_blocks(node: Node | None) -> bool:
    if not node or len(node.inputs) <= LONGEST_CHAIN or not isinstance(node.op, ops.Concat):
        return False
    spend(len(node.inputs) // 2)
    makers = (tensor.producer for tensor in node.inputs if tensor and tensor.producer)
    blocks = sum(isinstance(maker.op, ops.Tile | ops.Expand | ops.Full) for maker in makers)
    return blocks == len(node.inputs) - 1


def _written(chain: PadChain) -> Spelling:
    written = chain.site.layer.written
    return replace(written, crop=chain.crop.pads) if chain.crop.pads else written


def _geometry_by_remainder(chain: PadChain) -> tuple[Geometry, tuple[Border, ...]]:
    """For amounts that are computed from the size. Also gives every border that occurs."""
    site, written = chain.site, _written(chain)
    samples = [axis.sample_lengths(length) for axis, length in site.window.over(chain.size)]
    if prod(map(len, samples)) > LONGEST_PERIOD:
        raise NotPadding(_MANY_REMAINDERS)
    found = {size: chain.borders(size, repeating=True) for size in product(*samples)}
    spellings = [
        zip(size, replace(written, border=_summed(site, borders)).by_axis, strict=True)
        for size, borders in found.items()
    ]
    axes = (AxisGeometry.of(column, written.counts_pads) for column in zip(*spellings, strict=True))
    borders = dict.fromkeys(border for each in found.values() for border in each)
    return Geometry(tuple(axes), written.counts_pads), tuple(borders)


def _summed(site: WindowSite, borders: Iterable[Border]) -> Pairs:
    padding = [border for border in borders if any_pad(border.pads)]
    for pads, fill in padding:
        if isinstance(fill, CopiedFill):
            raise NotPadding(
                Note(
                    "pad_mode",
                    f"The Pad in front copies cells of its input (mode {fill.mode}), and "
                    f"{site.op_name} pads with a constant only.",
                )
            )
        if min(map(min, pads)) < 0:
            problem = f"The Pad in front crops its input, which {site.op_name} cannot do."
            raise NotPadding(Note("pad_crops", problem))
    total = tuple(map(summed_pads, zip(*(border.pads for border in padding), strict=True)))
    if any(max(pair) > LARGEST_WINDOW for pair in total):
        raise NotPadding(TOO_LARGE)
    return total
