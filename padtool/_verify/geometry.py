"""Compares the geometry of two paired sites."""

from __future__ import annotations

import math
from collections.abc import Sequence, Set
from dataclasses import replace
from functools import partial
from itertools import product, takewhile
from typing import TypeVar

from padtool._analysis.axes.tracks import InputAxis
from padtool._analysis.fill import CopiedFill, Fill, FixedFill
from padtool._analysis.pad_chain import (
    LONG_ARITHMETIC,
    RUN_TIME_AMOUNTS,
    PadChain,
    followed,
    links_before,
    longest_chain,
)
from padtool._analysis.sites import PadSite, Site, UnreadSite, WindowSite
from padtool._analysis.slices import Crop
from padtool._analysis.wide_chain import wide_chain, wide_link
from padtool._core.errors import PadtoolError
from padtool._core.geometry import AxisSize, AxisSizes, contradict, pads_text, size_text
from padtool._core.lengths import known
from padtool._core.notes import NeedsShape
from padtool._core.parsing import Shapes
from padtool._formats.model import Model
from padtool._graph import operators
from padtool._graph.graph import Node, Tensor
from padtool._proof.records import NotComparable
from padtool._verify import fills
from padtool._verify.comparer import NO_LEVELS, Comparer, Legal, Levels, busy_axes
from padtool._verify.evidence import Difference, Kind
from padtool._verify.joined_pads import joined_pads
from padtool._verify.subject import Subject

_T = TypeVar("_T")


def fixed_in_one(a: Model, b: Model) -> Shapes:
    """Input shapes that one model fixes and the other leaves open. Only there do both run."""
    first, second = (
        {
            each.tensor.name: each.tensor.declared_size
            for each in model.analysis.graph.inputs
            if not each.has_default
        }
        for model in (a, b)
    )
    shapes: dict[str, tuple[int, ...]] = {}
    for name in [name for name in first if name and name in second]:
        one, other = first[name], second[name]
        if one != other and (size := _common_size(one or other or (), other or one or ())):
            fixed = tuple(length for length in known(size) if length)
            if fixed == size:
                shapes[name] = fixed
    return shapes


def _common_size(a: AxisSizes, b: AxisSizes) -> AxisSizes | None:
    """The most that either knows of each length, or None if they contradict each other."""
    if contradict(known(a), known(b)):
        return None
    return tuple(map(_better_known, a, b))


def _better_known(a: AxisSize, b: AxisSize) -> AxisSize:
    return b if a is None or isinstance(b, int) else a


def really_pads(site: PadSite) -> bool:
    return site.pads is None or any(pair != (0, 0) for pair in site.pads)


class Geometry:
    """Compares sites of two models in their windows, pads and fills."""

    def __init__(self, a: Subject, b: Subject) -> None:
        self._subjects, self._comparer = (a, b), Comparer("A", "B")
        self._is_one_format = a.model.format == b.model.format
        joined = [*joined_pads(a.model, b.model), *joined_pads(b.model, a.model)]
        self._settled = {t for pad, nodes in joined for t in (pad.node.output, nodes[-1].output)}
        """The outputs of Pads that one model spells with slices and Concat, in both models."""
        self.absorbed: set[Site] = {pad for pad, _ in joined}
        """The Pads that were compared so, or as part of a window operator."""
        self.joined = len(joined)
        self._joining = {node for _, nodes in joined for node in nodes}
        self.traced: set[Node] = set(self._joining)
        """The slices and Concats that were compared as padding, or as a crop."""
        self.not_compared: set[Node] = set()
        self.unknown_pads: set[Site] = set()
        """The Pads in front of a window operator whose amounts only a run gives."""

    def difference(self, a: Site, b: Site) -> Difference | None:
        try:
            if isinstance(a, PadSite) or isinstance(b, PadSite):
                assert isinstance(a, PadSite)
                assert isinstance(b, PadSite)
                # Part of a lone Pad may have moved elsewhere.
                problem = self._pad_difference(a, b)
                return Difference(Kind.DOUBTFUL, problem) if problem else None
            if isinstance(a, UnreadSite):
                return _of_unread(a, "B" if isinstance(b, WindowSite) else None)
            if isinstance(b, UnreadSite):
                return _of_unread(b, "A")
            return self._window_difference(a, b) or _dispute(a, b, self._is_one_format)
        except (NotComparable, PadtoolError) as error:
            self.not_compared |= {a.node, b.node}
            return Difference(Kind.NOT_COMPARABLE, str(error))

    def _window_difference(self, a: WindowSite, b: WindowSite) -> Difference | None:
        """Two windows are equal if they are so with any part of what stands in front of them.

        The Pads that this leaves out are compared by themselves.
        """
        one, other = wide = tuple(
            self._behind_settled(wide_chain(subject.model.analysis, site))
            for subject, site in zip(self._subjects, (a, b), strict=True)
        )
        near = tuple(
            self._behind_settled(replace(c, links=longest_chain(c.analysis, c.site).links))
            for c in wide
        )
        attempts = (
            [near]
            if all(n.links == w.links for n, w in zip(near, wide, strict=True))
            else [near, wide]
        )
        if has_open_fill := any(map(_pads_of_open_fill, wide)):
            attempts.append(tuple(replace(chain, links=[]) for chain in wide))
        found = []
        for chains in attempts:
            found.append(self._chain_difference(*chains))
            if not found[-1]:
                self._absorb(chains)
                self.traced.update(link.node for chain in chains for link in chain.padding)
                return None
        self._absorb(wide)
        difference = found[-2 if has_open_fill else -1]
        assert difference
        unknown = [
            c.blocked.pad
            for c in wide
            if c.blocked and c.blocked.reason in (RUN_TIME_AMOUNTS, LONG_ARITHMETIC)
        ]
        if len(unknown) == 1 and _has_one_kernel(a, b):
            self.unknown_pads.update(unknown)
            label = "A" if one.blocked and one.blocked.pad in unknown else "B"
            return Difference(
                Kind.UNKNOWN_AMOUNTS,
                f"the amounts of its Pad in {label} are known only at run time",
            )
        if difference.kind is Kind.CERTAIN:
            return Difference(
                _certainty(one, other, has_open_fill, self._settled), difference.message
            )
        return difference

    def _behind_settled(self, chain: PadChain) -> PadChain:
        """Without the Pads, or their other spelling, that are known to be equal."""
        if not self._joining.isdisjoint(chain.crop.slices):
            chain = replace(chain, crop=Crop((), [], [chain.site.output]))
        links = list(
            takewhile(lambda link: link.node.output not in self._settled, chain.links[::-1])
        )
        if len(links) == len(chain.links):
            return chain
        return followed(replace(chain, links=links[::-1]))

    def _absorb(self, chains: Sequence[PadChain]) -> None:
        for chain in chains:
            self.absorbed.update(set(chain.pads) - _pads_of_open_fill(chain))

    def _chain_difference(self, one: PadChain, other: PadChain) -> Difference | None:
        count = min(len(one.size), len(other.size))
        axes = [(chain, busy_axes(chain, count)) for chain in (one, other)]
        sizes = [tuple(chain.size[at] for at in found) for chain, found in axes]
        if (size := _common_size(*sizes)) is None:
            problem = self._comparer.contrast("input size", *map(size_text, sizes))
            is_lasting = self._is_one_format and _give_other_sizes(one, other)
            return Difference(Kind.OUTPUT_SIZE if is_lasting else Kind.INPUT_SIZE, problem)
        crops = {
            tuple(chain.crop.pads[at] if chain.crop.pads else (0, 0) for at in found)
            for chain, found in axes
        }
        compare = partial(self._comparer.difference, one, other, size)
        if legal := self._legal_lengths(axes):
            compare = partial(compare, legal=legal)
        with_crops, levels = len(crops) > 1, NO_LEVELS
        found = compare(with_crops)
        if found and any(levels := self._common_fills(one, other)):
            found = compare(with_crops, levels)
        if not found:
            self.traced.update(one.crop.slices, other.crop.slices)
        # One of them may spell its crop in a way that is not followed.
        is_lopsided = one.is_partial != other.is_partial and one.site.kind != "conv_transpose"
        if not found or (is_lopsided and with_crops and not compare(False, levels)):
            return None
        return Difference(Kind.CERTAIN, found)

    def _legal_lengths(self, axes: Sequence[tuple[PadChain, Sequence[int]]]) -> Legal:
        """Where one model pads its input to a size that works, the lengths that the other takes."""
        for (chain, places), other in zip(axes, self._subjects[::-1], strict=True):
            if chain.is_constant or chain.source.producer or not other.survey:
                continue
            inputs = [tensor for tensor in other.survey.inputs if tensor.name == chain.source.name]
            if inputs and self._is_one_format:
                order = (chain.links[0].order[chain.site.layer.axes[at]] for at in places)
                sizes = other.survey.slid_sizes
                return tuple(
                    None if at is None else sizes.get(InputAxis(inputs[0], at)) for at in order
                )
        return ()

    def _common_fills(self, one: PadChain, other: PadChain) -> Levels:
        """The fills that are the same real number in both, however each stores it."""
        first, second = map(fills.of_chain, self._subjects, (one, other))
        levels: tuple[dict[Fill, float], dict[Fill, float]] = {}, {}
        for (fill, real), (twin, other_real) in product(first.items(), second.items()):
            if real.matches(other_real) and twin not in levels[1]:
                level = min(real.value, other_real.value, key=abs)
                levels[1][twin] = levels[0].setdefault(fill, level)
        if one.site.kind == "max_pool":
            for at, (own, twin_chain) in enumerate(((first, other), (second, one))):
                if twin_chain.site.layer.dtype != "float16":
                    lowest = [fill for fill, real in own.items() if real.is_clipped_lowest]
                    levels[at].update(
                        (fill, -math.inf) for fill in lowest if fill not in levels[at]
                    )
        return levels

    def _pad_difference(self, a: PadSite, b: PadSite) -> str | None:
        if a.mode != b.mode:
            return self._comparer.contrast("mode", a.mode, b.mode)
        if a.pads is None or b.pads is None or None in a.pads + b.pads:
            raise NotComparable("its amounts are not constant")
        is_one_layout = self._is_one_format and a.input_size == b.input_size
        if a.pads not in ([b.pads] if is_one_layout else layouts(b.pads)):
            return self._comparer.contrast("pads", pads_text(a.pads), pads_text(b.pads))
        if a.fill == b.fill and not isinstance(a.fill, FixedFill):
            return None
        one, other = map(fills.of_pad, self._subjects, (a, b))
        if not one or not other:
            raise NotComparable("its fill is not a constant in both")
        if one.matches(other):
            return None
        return self._comparer.contrast("fill", f"{one.value:g}", f"{other.value:g}")


def _pads_of_open_fill(chain: PadChain) -> set[Site]:
    """Those whose fill is not known as the window gets it. All such fills look alike."""
    known_fills = chain.site.fill, chain.site.layer.zero
    return {
        chain.analysis.site_of[link.node]
        for link, (_, fill) in zip(chain.padding, chain.example_borders(), strict=True)
        if not isinstance(fill, FixedFill | CopiedFill) and fill not in known_fills
        if link.node in chain.analysis.site_of
    }


def _has_one_kernel(a: WindowSite, b: WindowSite) -> bool:
    """Whether pads are all that the two windows can differ in."""
    first, second = (
        [(axis.kernel, axis.stride, axis.dilation) for axis in site.window.axes if axis.kernel > 1]
        for site in (a, b)
    )
    return a.kind == b.kind and first == second


def _give_other_sizes(one: PadChain, other: PadChain) -> bool:
    counts = set()
    for chain in (one, other):
        size = [length for length in chain.site.output_size if length is not None]
        is_cropped = chain.is_partial or chain.crop.slices or chain.site.is_behind_space_to_batch
        if is_cropped or len(size) < len(chain.site.output_size):
            return False
        counts.add(math.prod(size))
    return len(counts) > 1


def _dispute(a: WindowSite, b: WindowSite, is_one_format: bool) -> Difference | None:
    """Two spellings that the format's text makes equal, and some runtime does not."""
    if is_one_format and a.layer.written == b.layer.written:
        return None
    for label, site in (("A", a), ("B", b)):
        if (note := site.obstacle) and note.code == "runtimes_disagree":
            # There onnxruntime gives other numbers. Elsewhere it refuses, or runtimes vary.
            shifts = site.window.axes[0].is_same and site.kind not in ("max_pool", "conv_transpose")
            is_certain = shifts and not isinstance(note, NeedsShape)
            message = f"runtimes disagree on its spelling in {label}. {note.message}"
            if is_certain:
                return Difference(Kind.CERTAIN, message)
            return Difference(
                Kind.NOT_COMPARABLE if site.has_one_meaning else Kind.DISPUTED, message
            )
    return None


def _certainty(
    one: PadChain, other: PadChain, has_open_fill: bool, settled: Set[Tensor | None]
) -> Kind:
    """Of a difference between two chains."""
    if _changes_own_output(one) != _changes_own_output(other):
        return Kind.UNFOLLOWED
    if _is_rearranged(one, settled) != _is_rearranged(other, settled):
        return Kind.DOUBTFUL
    # What both leave unfollowed may be alike, and then makes up for nothing at other sizes.
    is_fixed = None not in known(one.size) or None not in known(other.size)
    return Kind.DOUBTFUL if has_open_fill or (one.is_partial and is_fixed) else Kind.CERTAIN


def is_unfollowed(one: PadChain, other: PadChain) -> bool:
    """Whether just one of them may spell part of its padding with operators outside its chain."""
    first, second = ((*_changes_own_output(c), _is_rearranged(c)) for c in (one, other))
    return first != second


def _changes_own_output(chain: PadChain) -> tuple[bool, ...]:
    """Which spellings it has under which the operator itself may rightly give other numbers."""
    return chain.site.is_behind_space_to_batch, chain.is_partial, _is_rescaled(chain)


def _is_rearranged(chain: PadChain, settled: Set[Tensor | None] = frozenset()) -> bool:
    """Whether its data is padded beyond a call, or cut, joined or gathered along a spatial axis."""
    values, site, calls = chain.analysis.values, chain.site, chain.analysis.calls
    near = links_before(values, site, None, wide_link)
    links = links_before(values, site, None, wide_link, calls.origin) if calls else near
    if not settled.isdisjoint([site.data, *(link.data for link in links)]):
        return False
    if any(link.pads for link in links[: len(links) - len(near)]):
        return True
    if any(isinstance(link.node.op, operators.Concat) for link in links):
        return True
    node = (links[0].data if links else site.data).producer
    if not node or not isinstance(node.op, operators.Concat | operators.Slice | operators.Gather):
        return False
    before, after = values[node.data].shape or (), values[node.output].shape or ()
    order = links[0].order if links else range(len(site.layer.input_shape))
    places = [at for at in map(order.__getitem__, site.layer.axes) if at is not None]
    if isinstance(node.op, operators.Concat | operators.Gather):
        return node.op.axis % max(len(after), 1) in places
    return any(before[at : at + 1] != after[at : at + 1] for at in places)


def _is_rescaled(chain: PadChain) -> bool:
    """Whether it is an average with a Mul behind it, by which converters correct the divisor."""
    if chain.site.kind != "average_pool" or None in known(chain.size):
        return False
    readers = chain.sink.readers
    if len(readers) == 1 and isinstance(readers[0].op, operators.Rearrange) and readers[0].output:
        readers = readers[0].output.readers
    ops = (reader.op for reader in readers)
    return any(isinstance(op, operators.Elementwise) and op.name == "multiply" for op in ops)


def _of_unread(site: UnreadSite, readable: str | None) -> Difference:
    """`readable` labels the model, if any, in which the site has a geometry."""
    if site.obstacle.code != "illegal" or not readable:
        raise NotComparable(site.obstacle.message)
    return Difference(
        Kind.CERTAIN, f"it has a geometry only in {readable}. {site.obstacle.message}"
    )


def layouts(pads: tuple[_T, ...]) -> list[tuple[_T, ...]]:
    """As they are, and with the channels moved to the front or to the end."""
    return [pads, (*pads[:1], *pads[-1:], *pads[1:-1]), (*pads[:1], *pads[2:], *pads[1:2])]
