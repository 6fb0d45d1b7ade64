"""Decides which of the Pads and crops around a window operator can become its own padding."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from math import prod

from padtool._analysis.chains import AxisOrder, Border, Link, PadChain, find_chain
from padtool._analysis.fills import ZERO, CopiedFill, Fill, FixedFill
from padtool._analysis.signs import ValueRanges
from padtool._analysis.sites import PadSite, WindowSite
from padtool._core.errors import PadtoolError
from padtool._core.geometry import Pairs, Size, any_pad, summed_pads
from padtool._core.limits import LARGEST_WINDOW, LONGEST_PERIOD, MOST_NODES
from padtool._core.notes import NeedsShape, Note, Refusal
from padtool._core.spelling import AxisGeometry, Geometry, Spelling
from padtool._formats.model import Model
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.patch import Data, NewNode
from padtool._rewrite.spellings import CROPS_OUTPUT, TOO_LARGE, Alternatives, geometry_of

_MANY_REMAINDERS = NeedsShape(
    "dynamic_size",
    "The amounts of the Pad in front follow from the input's size, and the strides multiply to "
    f"more than {LONGEST_PERIOD}, the most sizes that padtool tries. Give the size with --shape.",
)
_OPEN_SHAPE = NeedsShape(
    "dynamic_size",
    "The reshape behind the Pad would need a new shape, and no constant one can stand for several "
    "dynamic lengths. Give the input size with --shape.",
)
_NEAREST_TRIED = 8


class Folds:
    """The possible folds of one model."""

    def __init__(self, model: Model, through_calls: bool = False) -> None:
        self._model, self._ranges = model, ValueRanges(model.analysis)
        self._copies: dict[tuple[Node, Tensor], NewNode] = {}
        self._chains: dict[WindowSite, PadChain] = {}
        self._through_calls, self._links = through_calls, 0

    def chain(self, site: WindowSite) -> PadChain:
        if site not in self._chains:
            chain = find_chain(self._model.analysis, site, through_calls=self._through_calls)
            self._chains[site], self._links = chain, self._links + len(chain.links)
        # Many windows can lie behind one long chain, and each is planned and proved with all of it.
        if self._links > MOST_NODES:
            raise PadtoolError(
                f"counted for each window that they lead to, more than {MOST_NODES:,} nodes lie "
                "between Pads and windows, which is padtool's limit"
            )
        return self._chains[site]

    def pads_in_front(self, site: WindowSite) -> list[PadSite]:
        """Lists the Pads of its chain, with the one at which that breaks off."""
        chain = self.chain(site)
        return [*chain.pads, chain.blocked.pad] if chain.blocked else chain.pads

    def of(self, site: WindowSite) -> Iterator[Alternatives | Note]:
        """Lists the folds of ever fewer Pads, down to the nearest alone, or why each fails."""
        chain = self.chain(site)
        if site.kind == "conv_transpose":
            if chain.links or chain.blocked:
                yield CROPS_OUTPUT
            # Without a pads attribute, a crop is how a transposed convolution spells its pads.
            has_crop = chain.crop.pads and not self._model.abilities.pads_attribute
            if has_crop and None not in site.input_size:
                yield self.absorbing(replace(chain, links=(), blocked=None))
            return
        if chain.blocked:
            yield chain.blocked.reason
        for link in _starts(chain):
            try:
                yield self.absorbing(chain.starting_at(link))
            except Refusal as refusal:
                yield refusal.note

    def with_crop(self, site: WindowSite) -> Iterator[Alternatives]:
        """Lists the folds that take in the Slices behind it too, longest first."""
        chain = self.chain(site)
        if not any_pad(chain.crop.pads):
            return
        for link in _starts(chain) if site.kind != "conv_transpose" else ():
            with suppress(Refusal):
                yield self.absorbing(chain.starting_at(link, with_crop=True))
        yield self.absorbing(replace(chain, links=(), blocked=None))

    def absorbing(self, chain: PadChain) -> Alternatives:
        """Raises `Refusal` if the window cannot do what this chain does."""
        site, written, borders = chain.site, _written(chain), chain.example_borders()
        unpadded = self.without_pads(chain)
        if chain.is_constant:
            geometry = geometry_of(replace(written, border=_summed(site, borders)), chain.size)
        else:
            geometry, borders = _geometry_by_remainder(chain)
        for fill in dict.fromkeys(border.fill for border in borders if any_pad(border.pads)):
            self._check_fill(chain, fill, geometry)
        return Alternatives(self._model, site, geometry, chain, unpadded)

    def without_pads(self, chain: PadChain) -> Data:
        """Builds what a window would get without its Pads, from copies of the nodes between.

        Windows that lie behind the same nodes share the copies.
        """
        data: Data = chain.source
        if not chain.passed:
            return data
        source = self._model.analysis.values[chain.source].size
        orders = [
            *(link.order for link in chain.links),
            tuple(range(len(chain.site.layer.input_shape))),
        ]
        for link, behind in zip(chain.links, orders[1:], strict=True):
            if link.pads:
                continue
            if (key := (link.node, chain.source)) not in self._copies:
                places = dict(zip(behind, orders[0], strict=False))
                axes = (places[at] for at in range(len(behind) - behind.count(None)))
                size = tuple(1 if at is None else source[at] if source else None for at in axes)
                self._copies[key] = _copy(link, behind, data, size)
            data = self._copies[key]
        return data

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
            problem += f"ignores its padding, and the input can be {below}."
        elif geometry.always_reads_input():
            return
        else:
            problem += "ignores its padding, and a window can lie wholly in it."
        raise Refusal(Note("other_fill", problem))


def _starts(chain: PadChain) -> list[Link]:
    """Picks the Pads to fold from: the first, the first of the last run of one fill, the nearest.

    Trying each would take time with the square of their number.
    """
    borders = chain.example_borders()
    odd = (fill != borders[-1].fill or min(map(min, pads)) < 0 for pads, fill in borders)
    run = max((at + 1 for at, is_odd in enumerate(odd) if is_odd), default=0)
    nearest = len(borders) - _NEAREST_TRIED
    return [link for at, link in enumerate(chain.padding) if at in (0, run) or at >= nearest]


def _copy(link: Link, behind: AxisOrder, data: Data, size: Size) -> NewNode:
    """Runs a node on unpadded data. A reshape whose shape counts the Pad's cells gets a new one."""
    node = link.node
    if not depends_on_size(node):
        return NewNode(node.op, (data, *node.inputs[1:]), size, node.output, node, place=node)
    shape = size
    if isinstance(node.op, ops.Reshape) and node.op.copies_zeros:
        unmoved = {at for at, before in zip(behind, link.order, strict=False) if at == before}
        shape = tuple(0 if n is None and at in unmoved else n for at, n in enumerate(size))
    return NewNode(ops.Reshape(constant_shape(shape)), (data,), size, node.output, place=node)


def depends_on_size(node: Node) -> bool:
    """Whether it is a reshape that does not name the axes which it adds or drops."""
    if isinstance(op := node.op, ops.Squeeze):
        return not (node.input(op.axes.at) if isinstance(op.axes, ops.Input) else op.axes)
    return isinstance(op, ops.Reshape | ops.Flatten)


def constant_shape(size: Size) -> tuple[int, ...]:
    if size.count(None) > 1:
        raise Refusal(_OPEN_SHAPE)
    return tuple(-1 if length is None else length for length in size)


def _written(chain: PadChain) -> Spelling:
    written = chain.site.layer.written
    return replace(written, crop=chain.crop.pads) if chain.crop.pads else written


def _geometry_by_remainder(chain: PadChain) -> tuple[Geometry, tuple[Border, ...]]:
    """Works out the geometry, and every border that occurs, of amounts that follow the size."""
    site, written = chain.site, _written(chain)
    samples = [axis.sample_lengths(length) for axis, length in site.window.over(chain.size)]
    if prod(map(len, samples)) > LONGEST_PERIOD:
        raise Refusal(_MANY_REMAINDERS)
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
            raise Refusal(
                Note(
                    "pad_mode",
                    f"The Pad in front copies cells of its input (mode {fill.mode}), and "
                    f"{site.op_name} pads with a constant only.",
                )
            )
        if min(map(min, pads)) < 0:
            problem = f"The Pad in front crops its input, which {site.op_name} cannot do."
            raise Refusal(Note("pad_crops", problem))
    total = tuple(map(summed_pads, zip(*(border.pads for border in padding), strict=True)))
    if any(max(pair) > LARGEST_WINDOW for pair in total):
        raise Refusal(TOO_LARGE)
    return total
