"""Gives one site of a port the padding that its counterpart has in the original."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from padtool._analysis.fill import CopiedFill, Fill
from padtool._analysis.pad_chain import NotPadding, PadChain
from padtool._analysis.sites import PadSite, WindowSite
from padtool._core.geometry import Pairs, Size, Window, any_pad, summed_pads
from padtool._core.lengths import known
from padtool._core.notes import Note
from padtool._core.spelling import NO_PADS, AxisGeometry, AxisSpelling, Geometry, Spelling
from padtool._formats.model import Edit
from padtool._graph.graph import Tensor
from padtool._graph.operators import PadMode
from padtool._graph.patch import Data
from padtool._graph.values import INTEGERS
from padtool._rewrite import candidates, pools
from padtool._rewrite.alternatives import Alternatives, first_possible
from padtool._rewrite.bordering import (
    Padder,
    before_dequantize,
    by_concat,
    by_pad,
    on_all_axes,
    real_zero,
    spelled,
)
from padtool._rewrite.building import Builder, like_of
from padtool._rewrite.changes import change_of
from padtool._rewrite.folds import Folds
from padtool._rewrite.lone_pads import constant_amounts
from padtool._rewrite.records import Change
from padtool._rewrite.replacements import Replacement, Stays
from padtool._targets.records import public_pads
from padtool._verify import fills
from padtool._verify.comparer import busy_axes
from padtool._verify.geometry import layouts
from padtool._verify.subject import Subject

_OPEN = Note("other_fill", "Its amounts or its fill in the original are not constant.")
_INDICES = Note("indices_used", "padtool does not repair a MaxPool that gives Indices.")
_NO_SPELLING = Note("no_exact_form", "This format cannot express the original's padding here.")
_Twins = Sequence[int | None]
"""For each spatial axis in the port, the one in the original. None for an idle one."""


class Porter:
    """Its methods raise `Stays` where the port cannot get the original's padding."""

    def __init__(self, original: Subject, port: Subject) -> None:
        self._original, self._port, self._folds = original, port, Folds(original.model)

    def window(self, right: PadChain, wrong: PadChain) -> Replacement:
        """`right` is the site in the original, and `wrong` the one in the port."""
        if any(wrong.site.node.outputs[1:]):
            raise Stays(_INDICES)
        if right.site.kind != "conv_transpose" and right.links:
            with suppress(NotPadding, Stays):
                return self._by_pad_or_concat(partial(self._window, right, wrong, True))
        try:
            return self._by_pad_or_concat(partial(self._window, right, wrong, False))
        except NotPadding as error:
            raise Stays(error.note) from None

    def lone_pad(self, right: PadSite | None, wrong: PadSite) -> Replacement:
        """Without a counterpart it goes."""
        return self._by_pad_or_concat(partial(self._lone_pad, right, wrong))

    def _by_pad_or_concat(self, build: Callable[[Padder], Replacement]) -> Replacement:
        """Each format lacks some modes of Pad."""
        with suppress(Stays):
            (replacement := build(by_pad)).check(self._port.model)
            return replacement
        (replacement := build(by_concat)).check(self._port.model)
        return replacement

    def _window(self, right: PadChain, wrong: PadChain, folds: bool, padder: Padder) -> Replacement:
        """With `folds`, the original's Pads become part of the operator's own padding."""
        model, site, twins = self._port.model, wrong.site, _twins(right, wrong)
        build = Builder(model, site.node, len(site.layer.input_shape))
        data, borders = build.without_pads(wrong), list[Pairs]()
        build.assume(data, _repaired_size(build.size(data), site, right, twins))
        for border, mode, value in () if folds else self._borders(right, twins):
            pad = partial(self._padded, build, padder, on_all_axes(site, border), mode, value)
            # A fill other than zero need not be one of the quantised values.
            is_exact = mode != "constant" or value is None
            data = before_dequantize(build, site, data, pad) if is_exact else pad(data)
            borders.append(border)
        own = right if folds else replace(right, links=())
        geometry = _on_axes(self._folds.absorbing(own).geometry, site, twins)
        is_rewired = (wrong.links or wrong.crop.slices) and site.kind != "conv_transpose"
        absorbed = wrong if is_rewired else None
        options = Alternatives(model, self._as_original(site, geometry), geometry, absorbed)
        outcome = _spelling(options, was_same=site.window.axes[0].is_same)
        if isinstance(outcome, Edit):
            result = spelled(build, site, data, outcome.spelling, padder)
            new = "pad" if borders else change_of(model, outcome).to
        elif site.kind == "average_pool" and not (folds or right.crop.pads):
            result, new = _with_divisors_of(right.site, build, site, data, padder), "mul"
        else:
            raise Stays(outcome)
        pads = [
            None if axis.begin is None else summed_pads([(axis.begin, axis.written_end), *others])
            for axis, *others in zip(geometry.axes, *borders, strict=True)
        ]
        old = "pad" if wrong.links else site.spelling
        change = Change(site.name, old, new, public_pads(pads), ())
        assert wrong.sink.producer
        subjects = [site.node, *(pad.node for pad in wrong.pads)]
        return Replacement(wrong.sink.producer, wrong.source, result, change, subjects)

    def _as_original(self, site: WindowSite, geometry: Geometry) -> WindowSite:
        """A format guards what runtimes make of a site now, and here the original's is to hold."""
        layer, model = site.layer, self._port.model
        if geometry.counts_pads is not None and model.abilities.pads_attribute:
            layer = replace(layer, op=replace(layer.op, counts_pads=geometry.counts_pads))
        if self._original.model.format == model.format and site.kind != "conv_transpose":
            axes = (replace(each.axis, ceil_mode=each.axis.rounds_up) for each in geometry.axes)
            layer = replace(layer, window=Window(tuple(axes)))
        return replace(site, layer=layer)

    def _borders(
        self, right: PadChain, twins: _Twins
    ) -> Iterator[tuple[Pairs, PadMode, float | None]]:
        """Those of the Pads in front, each with its mode and its fill as `_padded` takes it."""
        if not right.is_constant and None in known(right.size):
            raise Stays(_OPEN)
        values = {fill: real.value for fill, real in fills.of_chain(self._original, right).items()}
        neutral: dict[Fill, float | None] = {right.site.layer.zero: None}
        if right.site.kind == "max_pool":
            neutral[right.site.fill] = -np.inf
        for pads, fill in right.example_borders():
            border = tuple(NO_PADS if at is None else pads[at] for at in twins)
            if isinstance(fill, CopiedFill):
                yield border, fill.mode, 0
            elif any_pad(border):
                if fill not in neutral and fill not in values:
                    raise Stays(_OPEN)
                yield border, "constant", neutral[fill] if fill in neutral else values[fill]

    def _lone_pad(self, right: PadSite | None, wrong: PadSite, padder: Padder) -> Replacement:
        data, pads = wrong.node.data, constant_amounts(wrong)
        assert data
        if not right:
            change = Change(wrong.name, "pad", "removed", ((0, 0),) * len(pads), ())
            return Replacement(wrong.node, data, data, change, [wrong.node])
        fill = fills.of_pad(self._original, right)
        if not right.mode or (right.mode == "constant" and not fill):
            raise Stays(_OPEN)
        is_one_format = self._original.model.format == self._port.model.format
        pads = _in_layout(right, wrong, is_one_format)
        build = Builder(self._port.model, wrong.node, len(pads))
        result = self._padded(build, padder, pads, right.mode, fill.value if fill else 0, data)
        change = Change(wrong.name, "pad", "pad", public_pads(pads), ())
        return Replacement(wrong.node, data, result, change, [wrong.node])

    def _padded(
        self,
        build: Builder,
        padder: Padder,
        pads: Pairs,
        mode: PadMode,
        value: float | None,
        data: Data,
        zero_point: Tensor | None = None,
    ) -> Data:
        """`value` is a real number, and is stored as the port's data needs it. None is zero."""
        if value is None:
            return padder(build, data, pads, mode, real_zero(build, zero_point))
        like, dtype = like_of(data), build.dtype(data)
        if like and dtype in INTEGERS:
            encoding, limits = self._port.executor.encoding(like), np.iinfo(dtype)
            stored = np.rint(value / (encoding.scale or 1)) + encoding.zero_point
            value = int(np.clip(np.nan_to_num(stored), limits.min, limits.max))
        is_default = mode != "constant" or value == build.zero(data)
        return padder(build, data, pads, mode, None if is_default else value)


def _twins(right: PadChain, wrong: PadChain) -> _Twins:
    count = min(len(right.size), len(wrong.size))
    places = dict(zip(busy_axes(wrong, count), busy_axes(right, count), strict=False))
    return [places.get(at) for at in range(len(wrong.size))]


def _repaired_size(size: Size, site: WindowSite, right: PadChain, twins: _Twins) -> Size:
    """An earlier fault may have changed a fixed length, which its repair changes back."""
    lengths, true = list(size), known(right.size)
    for at, twin in zip(site.layer.axes, twins, strict=True):
        if twin is not None and lengths[at] and true[twin]:
            lengths[at] = true[twin]
    return tuple(lengths)


def _on_axes(geometry: Geometry, site: WindowSite, twins: _Twins) -> Geometry:
    axes = (
        AxisGeometry.of([(1, AxisSpelling(axis.with_pads(NO_PADS)))], geometry.counts_pads)
        if twin is None
        else geometry.axes[twin]
        for axis, twin in site.window.over(twins)
    )
    return Geometry(tuple(axes), geometry.counts_pads)


def _spelling(options: Alternatives, was_same: bool) -> Edit | Note:
    """The port keeps SAME if it can, and gets it where the original's would hold at any size."""
    follows_size = None in known(options.size) and options.geometry.axes[0].axis.is_same
    own, same = options.spelled(candidates.own), options.as_same()
    edits = [*same, *own] if was_same or follows_size else [*own, *same]
    edits += options.spelled(candidates.apart, candidates.even_with_crop)
    if options.site.kind == "conv_transpose":
        if longer := candidates.on_longer_input(options.geometry):
            edits.append(Edit(options.site, longer))
        if not options.model.abilities.pads_attribute:
            edits = [e for e in edits if not any(a.output_padding for a in e.spelling.window.axes)]
    return first_possible(options.model, edits) or _NO_SPELLING


def _with_divisors_of(
    right: WindowSite, build: Builder, site: WindowSite, data: Data, padder: Padder
) -> Data:
    """For a format that cannot leave such pads out of the divisor: a Mul corrects it."""
    if len(right.window.axes) != len(site.window.axes):
        raise Stays(_NO_SPELLING)
    op = replace(site.layer.op, counts_pads=right.layer.op.counts_pads)
    wanted = replace(
        site, layer=replace(site.layer, op=op, window=right.window, size=right.layer.size)
    )
    if (border := pools.full_border(wanted)) is None:
        raise Stays(_NO_SPELLING)
    bare = Window(tuple(axis.with_pads(NO_PADS) for axis in right.window.axes))
    return pools.corrected(build, wanted, data, Spelling(bare, False, border), padder)


def _in_layout(right: PadSite, wrong: PadSite, is_one_format: bool) -> Pairs:
    """The original's amounts in the port's order of axes, going by sizes and by what is padded."""
    choices = list(
        zip(layouts(constant_amounts(right)), layouts(right.input_size or ()), strict=True)
    )

    def likeness(choice: tuple[Pairs, Size]) -> tuple[bool, int]:
        pairs = zip(choice[0], wrong.pads or (), strict=False)
        return choice[1] == wrong.input_size, sum(
            (a == NO_PADS) == (b == NO_PADS) for a, b in pairs
        )

    pads, size = max(choices if is_one_format else choices[::-1], key=likeness)
    if len(size) != len(wrong.input_size or ()):
        raise Stays(_NO_SPELLING)
    return pads
