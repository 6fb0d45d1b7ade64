"""Chooses the padded sizes and the items' lengths at which a masked model is tried.

They follow from the original and from the metadata, and owe nothing to the planner.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import count, cycle, islice
from typing import NamedTuple

import numpy as np

from padtool._analysis.analysis import Analysis
from padtool._analysis.survey import Survey, failing_node
from padtool._analysis.walk import InputAxis
from padtool._core.batches import Masking
from padtool._core.lengths import LONG_INPUTS, Length, Periodic
from padtool._core.sizes import ANY_SIZE, InputSizes, Sizes, nearest
from padtool._run.drive import Runnable
from padtool._run.feeds import Feeds, NoFeeds

_MOST_ITEMS, _LEAST_ITEMS, _CANDIDATES = 96, 12, 1024
_ROOM = {1: (12, 24), 2: (3, 12)}
"""By the number of axes: the periods and the cells by which a padded length exceeds the least."""
_LITTLE_ROOM = 2, 4
_LONGER = {1: 8, 2: 3}
"""By the number of axes: how many times longer the longest batch is."""
_STEPS = 1, 2, 4, 8, 16, 32, 64, 128, 256
"""Where padtool cannot tell which lengths work, it tries the multiples of these."""


@dataclass(eq=False)
class SharedAxis:
    """An axis that one or more inputs have. Its length counts the cells of the first."""

    rates: dict[tuple[str, int], Fraction]
    """The length of each input's axis, as a share of the first's."""
    title: str
    sizes: Sizes
    is_certain: bool
    """Whether the original is known to take all of `sizes`."""
    formulas: set[Periodic]
    """The lengths of the original's tensors, as functions of this one."""
    is_masked: bool

    @property
    def period(self) -> int:
        return math.lcm(self.sizes.period, *(each.period for each in self.formulas))

    def from_on(self, length: int) -> int:
        """Gives the next length that works, or else the longest."""
        return min(self.sizes.at_least(length), self.sizes.max or 2 * length + self.sizes.min)

    def lengths(self, padded: int, share: float, rng: np.random.Generator) -> list[int]:
        """Lists lengths up to the padded one, those first that are most likely to show a fault."""
        least = self.sizes.min
        if not self.is_masked or padded <= least:
            return [padded]
        drawn = rng.choice(padded - least, min(padded - least, _CANDIDATES), replace=False)
        others = [min(self.from_on(least + n), padded) for n in drawn.tolist()]
        found = [min(self.from_on(int(padded * share)), padded), least]
        # Each layer meets each remainder by its own stride, long before the input has them all.
        unseen = {n: self._remainders(n) for n in others}
        seen = self._remainders(found[0]) | self._remainders(least)
        while unseen[best := max(unseen, key=lambda n: len(unseen[n] - seen))] - seen:
            found.append(best)
            seen |= unseen[best]
        found += padded, nearest(self.sizes, padded)[0], min(self.from_on(least + 1), padded)
        found += {n % self.period: n for n in others}.values()
        return list(dict.fromkeys(found + others[:_LEAST_ITEMS]))

    def _remainders(self, length: int) -> set[tuple[Periodic, int]]:
        return {(formula, formula(length) % stride) for formula, stride in self._strides.items()}

    @cached_property
    def _strides(self) -> dict[Periodic, int]:
        """For each tensor's length, the factor up to the next coarser one."""
        periods = sorted({each.period for each in self.formulas})
        return {
            each: next((n // each.period for n in periods if n > each.period), 1)
            for each in self.formulas
        }


Lengths = Mapping[SharedAxis, int]


class BatchSample(NamedTuple):
    padded: Lengths
    items: list[Lengths]


class Sampler:
    """The dynamic axes of an original, and the batches that its masked model takes."""

    def __init__(self, original: Runnable, masking: Masking) -> None:
        self._original, self._graph = original, original.model.analysis.graph
        self._survey = Survey(Analysis(self._graph, {}, assumed=LONG_INPUTS))
        self._names = {port.tensor: name for name, port in original.inputs.items()}
        columns: dict[tuple[str | None, int], list[tuple[str, int]]] = {}
        for port in masking.inputs:
            for column, axis in enumerate(port.axes):
                columns.setdefault((port.lengths, column), []).append((port.name, axis))
        self.axes: list[SharedAxis] = []
        for sharing in columns.values():
            self._add(sharing, is_masked=True)
        for tensor, size in self._survey.inputs.items():
            for axis in (at for at, n in enumerate(size) if at and n is None):
                self._add([(self._names[tensor], axis)], is_masked=False)

    def _add(self, sharing: list[tuple[str, int]], is_masked: bool) -> None:
        survey, (name, at) = self._survey, sharing[0]
        tensor = self._original.inputs[name].tensor
        if any((name, at) in each.rates for each in self.axes):
            return
        assert tensor
        family = survey.family(first := InputAxis(tensor, at))
        rates = dict.fromkeys(sharing, Fraction(1))
        rates |= {(self._names[a.tensor], a.axis): n / family[first] for a, n in family.items()}
        values, fixed = survey.graph.analysis.values, survey.given_length(first)
        own = values[tensor].dims[at]
        dims = (n for node in survey.graph.live for n in values[node.output].shape or ())
        formulas = {
            n.formula
            for n in (own, *dims)
            if isinstance(n, Length) and isinstance(own, Length) and n.variable is own.variable
            # Those of a shorter input count the cells of the longest.
            if family[first] == 1
        }
        certain = Sizes(fixed, 1, (0,), fixed) if fixed else survey.sizes(first)
        sizes = certain or survey.possible_sizes(first) or ANY_SIZE
        title = survey.titles.get(first, "length")
        self.axes.append(SharedAxis(rates, title, sizes, bool(certain), formulas, is_masked))

    def known_sizes(self) -> list[InputSizes]:
        """Lists the lengths that the original takes, for each masked axis where that is known."""
        axes = (each for each in self.axes if each.is_masked and each.is_certain)
        return [InputSizes(*next(iter(each.rates)), each.title, each.sizes) for each in axes]

    def shape(self, name: str, lengths: Lengths, batch: int) -> tuple[int, ...]:
        """Gives the shape of an input. `batch` applies if the original leaves that open."""
        size = self._original.inputs[name].size or ()
        shape = [n or batch for n in size]
        for axis, length in lengths.items():
            for (own, at), rate in axis.rates.items():
                if own == name:
                    shape[at] = math.ceil(length * rate)
        return tuple(shape)

    def analysis_at(self, lengths: Lengths) -> Analysis:
        """Analyses the original on one item."""
        pinned = {t: self.shape(self._names[t], lengths, 1) for t in self._survey.inputs}
        return Analysis(self._graph, pinned, assumed=LONG_INPUTS)

    def takes(self, lengths: Lengths) -> bool:
        if all(axis.is_certain for axis in self.axes):
            return all(n in axis.sizes for axis, n in lengths.items())
        return not failing_node(self.analysis_at(lengths).view)

    def padded(self, fixed: Lengths, is_small: bool = False) -> Lengths:
        """Chooses a padded size that the original takes. It keeps the lengths in `fixed`."""
        periods, cells = _LITTLE_ROOM if is_small else _ROOM.get(len(self.axes), _LITTLE_ROOM)
        doubted = {axis: axis.sizes for axis in self.axes if not axis.is_certain}
        for step in _STEPS:
            for axis, sizes in doubted.items():
                axis.sizes = sizes.multiples(step) or sizes
            # No two axes have one length, so that it shows if they are swapped.
            found = {
                axis: axis.from_on(
                    axis.sizes.min + periods * axis.period + cells + at * axis.period
                )
                for at, axis in enumerate(self.axes)
            }
            later = {axis: axis.from_on(n + 1) for axis, n in found.items()}
            if self.takes(found) and self.takes(later):
                return found | dict(fixed)
        if len(fixed) < len(self.axes):
            raise NoFeeds("padtool finds no size at which the original runs; give --shape")
        for axis, sizes in doubted.items():
            axis.sizes = sizes
        return fixed

    def batches(self, padded: Lengths, fixed: Lengths, batch: int | None) -> Iterator[BatchSample]:
        """Yields batches, the most telling first. Their sizes vary unless they are fixed."""
        rng = np.random.default_rng(0)
        items = self._items(padded, rng)
        for at, size in enumerate(cycle([batch] if batch else [3, 2, 1, 4])):
            if not (some := list(islice(items, size))):
                return
            own = dict(padded)
            for axis in (a for a in self.axes if at and a.is_masked and a not in fixed):
                longest = max(item[axis] for item in some)
                own[axis] = axis.from_on(longest + int(rng.integers(2 * axis.period + 2)))
            yield BatchSample(own if self.takes(own) else padded, list(islice(cycle(some), size)))

    def long_batch(self, padded: Lengths, batch: int) -> Iterator[BatchSample]:
        """Yields a far longer one, since wide windows and tables may act only there."""
        factor = _LONGER.get(len(self.axes), 1)
        longer = {axis: axis.from_on(factor * n) for axis, n in padded.items()}
        item = {a: a.from_on(n * 3 // 4) if a.is_masked else n for a, n in longer.items()}
        if factor > 1 and self.takes(longer) and self.takes(item):
            yield BatchSample(longer, [item] * batch)

    def _items(self, padded: Lengths, rng: np.random.Generator) -> Iterator[Lengths]:
        orders = [
            a.lengths(padded[a], 0.43 + 0.17 * (at % 3), rng) for at, a in enumerate(self.axes)
        ]
        total = min(max(_LEAST_ITEMS, *map(len, orders)), _MOST_ITEMS)
        for number in range(total):
            # After the first two, an item is long on one axis where it is short on another.
            places = count(number, 1 if number > 1 else 0)
            item = {
                a: own[next(places) % len(own)] for a, own in zip(self.axes, orders, strict=True)
            }
            if self.takes(item):
                yield item


def item_lengths(masking: Masking, feeds: Feeds) -> Feeds:
    """Makes up lengths for a masked model that is run without its original, as noise cannot."""
    known, found = {(each.input, each.axis): each.sizes for each in masking.sizes}, {}
    for port in reversed(masking.inputs):
        x, made_up = feeds.get(port.name), feeds.get(port.lengths or "")
        if x is None or made_up is None or not port.lengths or max(port.axes) >= x.ndim:
            continue
        padded = [(x.shape[at], known.get((port.name, at))) for at in port.axes]
        # Other noise gets other lengths, which shows what follows from them alone.
        shares = np.random.default_rng(zlib.crc32(x.tobytes())).uniform(0.2, 0.9, len(x))
        rows = [
            [min(sizes.at_least(int(share * n)), n) if sizes else n for n, sizes in padded]
            for share in shares
        ]
        found[port.lengths] = np.array(rows, made_up.dtype)
    return found
