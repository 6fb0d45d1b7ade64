"""Proves a masked model, by running it on padded batches and its original on each item alone.

It is fed from its metadata, as a user feeds it, with harmful numbers past each item's lengths.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, count, islice, repeat
from typing import Self

import numpy as np

from padtool._analysis.analysis import Analysis
from padtool._core.batches import MaskedPort, Masking, ZeroPadding
from padtool._core.geometry import contradict, size_text
from padtool._core.limits import LARGEST_TENSOR
from padtool._graph.values import INDEX_TYPES, Array, cells_of
from padtool._proof.batch_samples import BatchSample, Lengths, Sampler, SharedAxis
from padtool._proof.comparison import Differs, RunFindings, least_shape, run_cost
from padtool._proof.run_proof import RunProof
from padtool._proof.tolerance import holds_numbers, result_gap
from padtool._run.drive import DoesNotRun, Runnable
from padtool._run.feeds import USUAL_DATA, Data, Feeds, NoFeeds, altered
from padtool._run.runtimes import Session
from padtool._run.trace import Port

_BUDGET = 1 << 36
"""In multiply-adds, what the runs may cost that the proof can do without."""
_LEAST_ITEMS = 4
_RUNS_PER_ITEM = 3
"""In the batch, alone, and padded with zeros."""
_ITEMS_OF_A_LONG_ONE = 64
"""With attention, the longest item costs as much as this many others."""
_LARGE = 1e4
"""It dwarfs real data, and float16 holds it."""


@dataclass
class MaskProof(RunProof):
    how = "in a padded batch"
    masking: Masking
    sampler: Sampler | None = None
    """It is made when it is needed, since the metadata may not suit the original."""

    def __post_init__(self) -> None:
        self._ports = [port for port in self.original.executor.inputs if not port.optional]
        self._fills, self._tells_lengths = count(), False
        self.compared: list[tuple[int, ...]] = []
        """The lengths of the items that have been compared."""
        self.zero_padding: ZeroPadding | None = None
        """What plain zeros do: the first item that they change, or else the first of all."""

    def mismatch(self) -> str | None:
        """Tells why the metadata does not suit the two models."""
        masking, old, new = self.masking, self.original, self.new
        names = {port.name for port in self._ports}
        lengths = {port.lengths: port for port in masking.inputs if port.lengths}
        if names | lengths.keys() != {n for n, port in new.inputs.items() if not port.optional}:
            return "the two have different inputs"
        if {p.name for p in masking.outputs} != {p.name for p in old.executor.outputs}:
            return "the two have different outputs"
        for port in self._ports:
            if port.size is None:
                return f"the original gives no shape for the input '{port.name}'"
            own = self._size(port.name)
            if port.dtype != new.inputs[port.name].dtype or len(own) != len(port.size):
                return f"the input '{port.name}' has another type or rank"
            if contradict(own[1:], port.size[1:]):
                return f"the input '{port.name}' has another size"
        outputs = {name for p in masking.outputs for name in (p.name, p.lengths) if name}
        suits = outputs <= {port.name for port in new.executor.outputs} and all(
            port.name in names
            and all(0 < axis < len(self._size(port.name)) for axis in port.axes)
            and (not port.lengths or self._size(port.lengths)[1:] == (len(port.axes),))
            for port in masking.inputs
        )
        return None if suits else "the metadata does not suit the masked model"

    def places(self, prefers_runtime: bool = False) -> list[Self]:
        """Gives the proof in each place where it can run. A costly one starts in the runtime."""
        with suppress(NoFeeds):
            prefers_runtime = prefers_runtime or _LEAST_ITEMS * self._plan[1] > _BUDGET // 2
        return super().places(prefers_runtime)

    def run(self, given: Feeds | None = None, tries_zeros: bool = False) -> RunFindings:
        """Runs the given inputs of either model, or else noise at many lengths."""
        runs = partial(self._on_given, given) if given else partial(self._on_noise, tries_zeros)
        return self._comparison.judge(runs)

    @property
    def _sampler(self) -> Sampler:
        self.sampler = self.sampler or Sampler(self.original, self.masking)
        return self.sampler

    def _size(self, name: str) -> tuple[int | None, ...]:
        """Gives the size of an input of the masked model, with what --shape has fixed."""
        tensor = self.new.inputs[name].tensor
        return self.new.model.analysis.values[tensor].size or ()

    @cached_property
    def _fixed(self) -> Lengths:
        firsts = ((axis, *next(iter(axis.rates))) for axis in self._sampler.axes)
        return {axis: n for axis, name, at in firsts if (n := self._size(name)[at])}

    @property
    def _batch(self) -> int | None:
        return self._size(self.masking.inputs[0].name)[0]

    @property
    def _original_batch(self) -> int | None:
        return (self.original.inputs[self.masking.inputs[0].name].size or (None,))[0]

    @cached_property
    def _plan(self) -> tuple[Lengths, int]:
        """The padded size, and what each item costs at it."""
        most = min(_BUDGET, self.original.executor.most_multiply_adds)
        for is_small in (False, True):
            padded = self._sampler.padded(self._fixed, is_small)
            analysis = self._sampler.analysis_at(padded)
            cost = _RUNS_PER_ITEM * run_cost(analysis, self.new.in_runtime)
            if cost <= most or len(self._fixed) == len(padded):
                break
        return padded, cost

    def _on_noise(self, tries_zeros: bool) -> None:
        padded, cost = self._plan
        most, samples = max(_BUDGET // cost, _LEAST_ITEMS), list[BatchSample]()
        for sample in self._sampler.batches(padded, self._fixed, self._batch):
            samples.append(sample)
            if sum(len(each.items) for each in samples) >= most:
                break
        needed = len(samples)
        if not self._fixed and most > _ITEMS_OF_A_LONG_ONE * (self._batch or 1):
            samples += self._sampler.long_batch(padded, self._batch or 1)
        if not any(item != each.padded for each in samples for item in each.items):
            raise NoFeeds("the original takes no input that is shorter than the padded size")
        if not self._fixed:
            self._check_size(max(samples, key=lambda s: len(s.items) * cells_of(s.padded.values())))
        with self._opened(sum(len(each.items) for each in samples)) as (original, masked, tick):
            data = self._telling_data(partial(self._try_alone, original, samples[0].items[0]))
            if self._comparison.unshown():
                # A short item may lie wholly in what the model crops away, and an output may
                # count cells from a length that the model takes as an input of its own.
                self._tells_lengths = True
                data = self._telling_data(partial(self._try_alone, original, padded))
            others = (each for each in USUAL_DATA if each != data)
            kinds = chain([data] * 2, others, repeat(data))
            for seed, (sample, kind) in enumerate(zip(samples, kinds, strict=False)):
                feeds = self._batch_noise(sample.padded, len(sample.items), kind, seed)
                feeds |= self._own_lengths(feeds, [self._masked(each)[0] for each in sample.items])
                results = masked(self._filled(feeds, sample.items))
                # Positions that the original counts from its data may outgrow their table.
                with suppress(DoesNotRun) if seed >= needed else nullcontext():
                    for row, item in enumerate(sample.items):
                        wanted = self._check(original, feeds, results, row, item, sample.padded)
                        if tries_zeros and item != sample.padded:
                            self._try_zeros(original, feeds, wanted, row, item, sample.padded)
                        tick()

    def _check_size(self, sample: BatchSample) -> None:
        """Keeps a run within the limit. The masked model may spell out a window's pads."""
        pinned = {
            tensor: self._shape(port.name, sample.padded, len(sample.items))
            for port in self._ports
            if (tensor := self.new.inputs[port.name].tensor)
        }
        analysis = Analysis(self.new.model.analysis.graph, pinned)
        most = self.new.executor.most_input_cells
        for tensor in filter(None, (node.output for node in analysis.graph.nodes)):
            if cells_of(least_shape(analysis, tensor)) > most:
                raise NoFeeds(
                    f"a tensor of {self.new.label} would have more than {most:,} cells, which is "
                    "padtool's limit for a model of this size"
                )

    def _on_given(self, given: Feeds) -> None:
        """Takes a batch with its lengths, or pads the original's input to make one."""
        sampler, first = self._sampler, self.masking.inputs[0]
        rows = len(given[first.name])
        padded = {a: given[n].shape[at] for a in sampler.axes for n, at in islice(a.rates, 1)}
        items: list[Lengths] = [padded] * rows
        if first.lengths in given:
            columns = [(a, given[p.lengths][:, at]) for a, p, at in self._columns() if p.lengths]
            items = [padded | {a: int(n[row]) for a, n in columns} for row in range(rows)]
        else:
            longer = {a: a.from_on(n + a.period + 1) for a, n in padded.items() if a.is_masked}
            padded = {**padded, **(longer if sampler.takes(padded | longer) else {}), **self._fixed}
        for axis, length in (entry for item in items for entry in item.items()):
            if length not in axis.sizes or length > padded[axis]:
                raise NoFeeds(
                    f"the given input has a {axis.title} of {length}, which the original does not "
                    f"take or which exceeds the padded {padded[axis]}"
                )
        batch = self._batch or rows
        with self._opened(2 * batch * -(-rows // batch)) as (original, masked, tick):
            for start in range(0, rows, batch):
                taken = np.arange(start, start + batch) % rows
                feeds = {name: self._grown(name, x, taken, padded) for name, x in given.items()}
                some = [items[row] for row in taken]
                for each in (feeds, {name: altered(x) for name, x in feeds.items()}):
                    results = masked(self._filled(each, some))
                    for row, item in enumerate(some):
                        self._check(original, each, results, row, item, padded)
                        tick()

    def _grown(self, name: str, x: Array, rows: Array, padded: Lengths) -> Array:
        """Takes some rows of a given input, and repeats its cells up to the padded size."""
        if name not in self.original.inputs or self.original.inputs[name].optional:
            return x
        shape = self._shape(name, padded, len(rows))
        x = x[rows % len(x)] if shape[:1] == (len(rows),) else x
        widths = [(0, max(n - own, 0)) for n, own in zip(shape, x.shape, strict=True)]
        return np.pad(x, widths, "wrap") if widths else x

    def _try_alone(self, original: Session, item: Lengths, data: Data) -> Feeds:
        """Runs the original twice on one kind of noise."""
        for turn in (1, 2):
            feeds = self._batch_noise(item, self._batch or 1, data, seed=-turn)
            feeds |= self._own_lengths(feeds, [-(-self._masked(item)[0] // turn)])
            feeds = self._alone(feeds, 0, item)
            self._comparison.note(feeds, outputs := self._numbers(original(feeds)))
        return outputs

    def _shape(self, name: str, padded: Lengths, batch: int) -> tuple[int, ...]:
        made_up = self._sampler.shape(name, padded, batch)
        if any(port.name == name for port in self.masking.inputs):
            made_up = batch, *made_up[1:]
        return tuple(n or own for n, own in zip(self._size(name), made_up, strict=True))

    def _batch_noise(self, padded: Lengths, batch: int, data: Data, seed: int) -> Feeds:
        shapes = {port.name: self._shape(port.name, padded, batch) for port in self._ports}
        if sum(map(cells_of, shapes.values())) > LARGEST_TENSOR // 4:
            raise NoFeeds(f"a batch has more than {LARGEST_TENSOR // 4:,} cells, padtool's limit")
        return self._noise(shapes, data, seed + 2)

    def _own_lengths(self, feeds: Feeds, lengths: Sequence[int]) -> Feeds:
        """Puts the items' lengths in the original's integer inputs, if 0 and 1 show too little."""
        padded = {port.name for port in self.masking.inputs}
        return {
            name: np.resize(lengths, x.shape).astype(x.dtype)
            for name, x in feeds.items()
            if self._tells_lengths and name not in padded and x.dtype.name in INDEX_TYPES
        }

    def _columns(self) -> Iterator[tuple[SharedAxis, MaskedPort, int]]:
        """Lists each column of the lengths that the masked model takes."""
        firsts = {port.lengths: port for port in reversed(self.masking.inputs)}
        for port in firsts.values():
            for column, at in enumerate(port.axes):
                axis = next(a for a in self._sampler.axes if (port.name, at) in a.rates)
                yield axis, port, column

    def _filled(self, feeds: Feeds, items: Sequence[Lengths]) -> Feeds:
        """Makes the masked model's inputs: the lengths, and harmful numbers past them."""
        filled = dict(feeds)
        for port in self.masking.inputs:
            x = filled[port.name] = feeds[port.name].copy()
            shapes = [self._sampler.shape(port.name, item, 1)[1:] for item in items]
            for row, shape in enumerate(shapes):
                if shape != x.shape[1:]:
                    x[row] = _harmful(x[row], next(self._fills))
                    x[row][_first(shape)] = feeds[port.name][row][_first(shape)]
        for port in reversed(self.masking.inputs):
            if port.lengths:
                shapes = [self._sampler.shape(port.name, item, 1) for item in items]
                dtype = self.new.inputs[port.lengths].dtype
                filled[port.lengths] = np.array(shapes, dtype)[:, port.axes].copy(order="C")
        return filled

    def _alone(self, feeds: Feeds, row: int, item: Lengths) -> Feeds:
        """Cuts an item out. If the original fixes a larger batch, the item fills all of that."""
        alone = {}
        for name, x in ((n, x) for n, x in feeds.items() if n in self.original.inputs):
            port = self.original.inputs[name]
            if port.size and not port.optional:
                shape = self._sampler.shape(name, item, self._original_batch or 1)
                if port.size[0] in (None, self._original_batch):
                    x = np.repeat(x[row : row + 1], shape[0], 0)
                x = np.array(x[_first(shape)], order="C")
            alone[name] = x
        return alone

    def _check(
        self,
        original: Session,
        feeds: Feeds,
        results: Feeds,
        row: int,
        item: Lengths,
        padded: Lengths,
    ) -> Feeds:
        """Compares one item of a batch, and gives what the original makes of it."""
        alone = self._alone(feeds, row, item)
        wanted, rows = self._numbers(original(alone)), len(feeds[self.masking.inputs[0].name])
        where = (
            f"for an item of {size_text(self._masked(item))} in {size_text(self._masked(padded))}"
        )
        found = {}
        for port in (port for port in self.masking.outputs if port.name in wanted):
            x, y = wanted[port.name], results[port.name]
            what = f"{where}, '{port.name}'"
            if x.ndim != y.ndim or x.dtype != y.dtype or max(port.axes, default=-1) >= x.ndim:
                raise Differs(port.name, f"{what} has another type or rank than in the original")
            if port.lengths:
                true, told = [x.shape[axis] for axis in port.axes], results[port.lengths]
                if told.shape != (rows, len(true)) or told[row].tolist() != true:
                    has = told[row].tolist() if told.shape[:1] == (rows,) else "another shape"
                    raise Differs(port.name, f"{where}, '{port.lengths}' has {has}, not {true}")
            y = self._row(port, x, y, row, rows)
            real = tuple(slice(n if at in port.axes else None) for at, n in enumerate(x.shape))
            if not self._is_zero_past(port, y, real):
                raise Differs(port.name, f"{what} is not 0 past its lengths")
            found[port.name] = np.asarray(y[real])
        self._comparison.compare(alone, wanted, found, where)
        self.compared.append(self._masked(item))
        return wanted

    def _row(self, port: MaskedPort, x: Array, y: Array, row: int, rows: int) -> Array:
        """Takes an item's part of an output. The batch lies where the original's is shorter."""
        copies = self._original_batch or 1
        for axis in (at for at in range(x.ndim) if at not in port.axes and rows > 1):
            if y.shape[axis] * copies == rows * x.shape[axis] and y.shape[axis] % rows == 0:
                return np.concatenate([np.split(y, rows, axis)[row]] * copies, axis)
        return y

    def _is_zero_past(self, port: MaskedPort, y: Array, real: tuple[slice, ...]) -> bool:
        output = next(each for each in self.new.executor.outputs if each.name == port.name)
        is_past = np.ones(y.shape, bool)
        is_past[real] = False
        zeros = {output.encoding.zero_point, _zero(self.new, output)}
        return any(np.all(y[is_past] == zero) for zero in zeros)

    def _try_zeros(
        self,
        original: Session,
        feeds: Feeds,
        wanted: Feeds,
        row: int,
        item: Lengths,
        padded: Lengths,
    ) -> None:
        """Runs the original on an item that is padded with zeros, until that has changed one."""
        if self.zero_padding and not self.zero_padding.exact:
            return
        zeros = self._alone(feeds, row, item)
        for port in self.masking.inputs:
            x, shape = zeros[port.name], feeds[port.name].shape
            widths = [(0, shape[at] - n if at else 0) for at, n in enumerate(x.shape)]
            zero = _zero(self.original, self.original.inputs[port.name])
            zeros[port.name] = np.pad(x, widths, constant_values=zero)
        outputs, share = original(zeros), 0.0
        for output in (each for each in self.original.executor.outputs if each.name in wanted):
            x, y = wanted[output.name], outputs[output.name]
            y = np.asarray(y[_first(x.shape)]) if y.ndim == x.ndim else y
            if y.shape != x.shape:
                share = np.inf
            elif not result_gap(x, y).is_rounding:
                real = output.encoding.real
                share = max(share, result_gap(real(x), real(y)).share)
        if share or not self.zero_padding:
            self.zero_padding = ZeroPadding(
                not share, share, self._masked(item), self._masked(padded)
            )

    def _masked(self, lengths: Lengths) -> tuple[int, ...]:
        return tuple(lengths[axis] for axis in self._sampler.axes if axis.is_masked)

    def _numbers(self, outputs: Feeds) -> Feeds:
        for port in self.original.executor.outputs:
            if not holds_numbers(outputs.get(port.name)):
                raise NoFeeds(f"the output '{port.name}' is not a tensor of numbers")
        return outputs


def _first(shape: Iterable[int]) -> tuple[slice, ...]:
    return tuple(map(slice, shape))


def _zero(model: Runnable, port: Port) -> int:
    return model.executor.encoding(port.tensor).zero_point if port.tensor else 0


def _harmful(x: Array, turn: int) -> Array:
    """Makes cells that show a missing mask. A maximum may skip NaN, so the kinds take turns."""
    is_high = np.random.default_rng(turn).random(x.shape) < 0.5
    if x.dtype.kind == "b":
        return is_high
    if x.dtype.kind in "iu":
        limits = np.iinfo(x.dtype.name)
        return np.array([limits.min, limits.max], x.dtype).take(is_high.astype(int))
    size = (_LARGE, np.nan, np.inf)[turn % 3]
    return np.where(is_high, size, -size).astype(x.dtype)
