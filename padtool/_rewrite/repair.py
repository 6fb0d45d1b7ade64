"""Repairs a port: wherever `verify` finds other padding than the original's, it gets that."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from padtool._analysis.chains import CELL_BY_CELL, FOLDABLE, Crop, PadChain, find_chain
from padtool._analysis.fills import CopiedFill, Fill
from padtool._analysis.sites import PadSite, WindowSite
from padtool._core.errors import PadtoolError, Unknown
from padtool._core.geometry import Pairs, Size, Window, any_pad, summed_pads
from padtool._core.lengths import known
from padtool._core.notes import Note, Refusal
from padtool._core.spelling import NO_PADS, AxisGeometry, AxisSpelling, Geometry, Spelling
from padtool._formats.model import Edit, Model
from padtool._graph.graph import Node, Tensor
from padtool._graph.operators import PadMode
from padtool._graph.patch import Data
from padtool._graph.values import INTEGERS
from padtool._proof.records import Criteria, no_progress
from padtool._rewrite import cures, spellings
from padtool._rewrite.builder import Builder, Padder, like_of, on_all_axes
from padtool._rewrite.driver import Passes
from padtool._rewrite.folds import Folds
from padtool._rewrite.pads import by_concat, constant_amounts
from padtool._rewrite.plan import NOT_SELECTED, Only, Plan, Replacement, selects
from padtool._rewrite.records import Change
from padtool._rewrite.resizes import resampled, samplings
from padtool._rewrite.spellings import Alternatives, first_possible
from padtool._run.trace import Trace
from padtool._targets.records import public_pads
from padtool._verify.geometry import (
    ChainComparer,
    busy_axes,
    has_same_kernel,
    is_unfollowed,
    layouts,
    real_fill,
    real_fills,
)
from padtool._verify.pairing import SizedResize, paired_resizes, sized_resizes
from padtool._verify.steps import VerifyOutcome, verifying
from padtool._verify.subject import Subject

if TYPE_CHECKING:
    from padtool._formats import ModelLike

_ROUNDS_TRIED = 4
"""One repair can show the next: behind a wrong size, a port may not run far enough to compare."""
_Repair = Callable[[], Replacement]
_OPEN = Note("other_fill", "Its amounts or its fill in the original are not constant.")
_INDICES = Note("indices_used", "padtool does not repair a MaxPool that gives Indices.")
_NO_SPELLING = Note("no_exact_form", "This format cannot express the original's padding here.")
_Twins = Sequence[int | None]
"""For each spatial axis in the port, the one in the original. None for an idle one."""


def repair(passes: Passes, original: ModelLike) -> None:
    """Repairs the model of `passes`, and raises unless `verify` then finds the two equal."""
    passes.write_shapes()
    refusals: list[str] = []
    for left in reversed(range(_ROUNDS_TRIED + 1)):
        compared = original, passes.source, passes.shapes
        with verifying(*compared, None, Criteria(), False, no_progress) as outcome:
            found = outcome.findings
            if found.answer == "equal":
                return
            planner = partial(_plan, outcome, passes, refusals)
            if not left or not passes.run(planner, is_exact=False):
                break
        passes.run(lambda model, _: Plan(model, restates_shapes=True), is_exact=False)
    first = (found.differences or found.undecided)[0]
    problem = "no change of padding makes it equal to the original"
    if not found.differences:
        problem = "verify cannot show that it is equal to the original"
    elif not left and not refusals:
        problem = f"it still differs after {_ROUNDS_TRIED} rounds of repairs"
    raise PadtoolError(
        f"{problem}, so nothing was written. "
        f"With the original as A and the port as B{f', at {first.name}' if first.name else ''}: "
        f"{' '.join([f'{first.message}.', *refusals[:1]])} "
        "`padtool verify ORIGINAL MODEL` lists all that it finds"
    )


def _plan(
    outcome: VerifyOutcome, passes: Passes, refusals: list[str], model: Model, only: Only
) -> Plan:
    """Plans a round. A site that is not followed in one model may be right, so it comes last."""
    original, compared = outcome.subjects
    finder = _Finder(outcome, original, replace(compared, model=model))
    for repairs in (finder.sure(), finder.unsure()):
        replacements: list[Replacement] = []
        for node, make in repairs:
            try:
                replacement = make()
                if not selects(only, *replacement.subjects):
                    raise Refusal(NOT_SELECTED)
                replacements.append(replacement)
            except Refusal as error:
                refusals.append(f"{passes.origin(node).name} stays: {error.note.message}")
        if replacements:
            return Plan(model, replacements)
    return Plan(model)


class _Finder:
    """Finds what to repair. `port` is read without the shapes under which it was compared."""

    def __init__(self, outcome: VerifyOutcome, original: Subject, port: Subject) -> None:
        self._original, self._port, self._porter = original, port, _Porter(original, port)
        self._compared, self._comparer = outcome.models[1], ChainComparer()
        self._nodes = {node.key: node for node in port.model.analysis.graph.nodes}
        found, excused = outcome.findings, set(outcome.findings.unchecked)
        self._pairs = [
            (a, port.model.analysis.site_of[self._nodes[b.node.key]])
            for a, b in found.pairs
            if b and not excused.issuperset(found.about.get(a or b, ()))
        ]

    def sure(self) -> Iterator[tuple[Node, _Repair]]:
        yield from self._windows(unfollowed=False)
        for a, b in self._pairs:
            if isinstance(a, PadSite) and isinstance(b, PadSite):
                yield b.node, partial(self._porter.lone_pad, a, b)
        yield from self._resizes()

    def unsure(self) -> Iterator[tuple[Node, _Repair]]:
        yield from self._windows(unfollowed=True)
        for a, b in self._pairs:
            if a is None and isinstance(b, PadSite):
                yield b.node, partial(self._porter.lone_pad, None, b)

    def _windows(self, unfollowed: bool) -> Iterator[tuple[Node, _Repair]]:
        for a, b in self._pairs:
            if not (isinstance(a, WindowSite) and isinstance(b, WindowSite)):
                continue
            if not has_same_kernel(a, b):
                continue
            analyses = self._original.model.analysis, self._port.model.analysis
            wide, near = (
                tuple(map(find_chain, analyses, (a, b), (crossing,) * 2))
                for crossing in (CELL_BY_CELL, FOLDABLE)
            )
            if is_unfollowed(*wide) == unfollowed and self._differ(*wide) and self._differ(*near):
                yield b.node, partial(self._porter.window, *_parts_that_differ(*near))

    def _differ(self, right: PadChain, wrong: PadChain) -> bool:
        """Compares at the original's size, which the port has once earlier sites are repaired."""
        axes = busy_axes(right, min(len(right.size), len(wrong.size)))
        with suppress(Unknown, Refusal):
            size = tuple(right.size[at] for at in axes)
            return self._comparer.difference(right, wrong, size) is not None
        return True

    def _resizes(self) -> Iterator[tuple[Node, _Repair]]:
        models = self._original.model, self._compared
        for a, b in paired_resizes(*(sized_resizes(m.analysis, Trace()) for m in models)):
            if a and b and a.op.mode == b.op.mode and a.difference(b):
                node = self._nodes[b.node.key]
                yield node, partial(self._resize, a, replace(b, node=node, lengths=a.lengths))

    def _resize(self, right: SizedResize, wrong: SizedResize) -> Replacement:
        """Samples as the original is written, or else so as to take the same cells at this size."""
        copy = replace(wrong.op, alignment=right.op.alignment, rounding=right.op.rounding)
        for op in (copy, *samplings(wrong.op)):
            if not right.difference(replace(wrong, op=op)):
                with suppress(Refusal):
                    return resampled(self._port.model, wrong.node, op)
        return resampled(self._port.model, wrong.node, copy)


def _parts_that_differ(right: PadChain, wrong: PadChain) -> tuple[PadChain, PadChain]:
    """Leaves out the Slices behind two chains if they are equal."""
    if right.crop.pads != wrong.crop.pads or right.site.kind == "conv_transpose":
        return right, wrong
    right, wrong = (replace(c, crop=Crop((), [], [c.site.output])) for c in (right, wrong))
    return right, wrong


class _Porter:
    """Gives sites of the port the original's padding, or raises `Refusal`."""

    def __init__(self, original: Subject, port: Subject) -> None:
        self._original, self._port, self._folds = original, port, Folds(original.model)
        self._port_folds = Folds(port.model)

    def window(self, right: PadChain, wrong: PadChain) -> Replacement:
        """Repairs the port's site `wrong`, whose counterpart in the original is `right`."""
        if any(wrong.site.node.outputs[1:]):
            raise Refusal(_INDICES)
        if right.site.kind != "conv_transpose" and right.links:
            with suppress(Refusal):
                return self._by_pad_or_concat(partial(self._window, right, wrong, True))
        return self._by_pad_or_concat(partial(self._window, right, wrong, False))

    def lone_pad(self, right: PadSite | None, wrong: PadSite) -> Replacement:
        """Repairs a Pad, or removes one that has no counterpart."""
        return self._by_pad_or_concat(partial(self._lone_pad, right, wrong))

    def _by_pad_or_concat(self, build: Callable[[Padder], Replacement]) -> Replacement:
        """Builds with a Pad, or with Concat where the format lacks that mode of Pad."""
        with suppress(Refusal):
            return build(Builder.pad).checked(self._port.model)
        return build(by_concat).checked(self._port.model)

    def _window(self, right: PadChain, wrong: PadChain, folds: bool, padder: Padder) -> Replacement:
        """Builds the site anew. With `folds`, the original's Pads become its own padding."""
        model, site, twins = self._port.model, wrong.site, _twins(right, wrong)
        build = Builder.at(model, site)
        data, borders = self._port_folds.without_pads(wrong), list[Pairs]()
        build.assume(data, _repaired_size(build.size(data), site, right, twins))
        for border, mode, value in () if folds else self._borders(right, twins):
            pad = partial(self._padded, build, padder, on_all_axes(site, border), mode, value)
            # A fill other than zero need not be one of the quantised values.
            is_exact = mode != "constant" or value is None
            data = build.before_dequantize(site, data, pad) if is_exact else pad(data)
            borders.append(border)
        own = right if folds else replace(right, links=())
        geometry = _on_axes(self._folds.absorbing(own).geometry, site, twins)
        is_rewired = (wrong.links or wrong.crop.slices) and site.kind != "conv_transpose"
        absorbed = wrong if is_rewired else None
        options = Alternatives(model, self._as_original(site, geometry), geometry, absorbed)
        outcome = _spelling(options, was_same=site.window.axes[0].is_same)
        if isinstance(outcome, Replacement) and outcome.edit:
            result = build.padded_window(site, data, outcome.edit.spelling, padder)
            new = "pad" if borders else outcome.change.to
        elif site.kind == "average_pool" and not (folds or right.crop.pads):
            result, new = _with_divisors_of(right.site, build, site, data, padder), "mul"
        else:
            raise Refusal(outcome if isinstance(outcome, Note) else _NO_SPELLING)
        pads = [
            None if axis.begin is None else summed_pads([(axis.begin, axis.written_end), *others])
            for axis, *others in zip(geometry.axes, *borders, strict=True)
        ]
        old = "pad" if wrong.links else site.spelling
        change = Change(site.name, old, new, public_pads(pads), ())
        subjects = [site.node, *(pad.node for pad in wrong.pads)]
        return Replacement(wrong.source, {wrong.sink: result}, change, subjects)

    def _as_original(self, site: WindowSite, geometry: Geometry) -> WindowSite:
        """Gives a site the original's options, so that the format guards those in its runtimes."""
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
        """Lists what the original's Pads add, each with its mode and its fill for `_padded`."""
        if not right.is_constant and None in known(right.size):
            raise Refusal(_OPEN)
        values = {fill: real.value for fill, real in real_fills(self._original, right).items()}
        neutral: dict[Fill, float | None] = {right.site.layer.zero: None}
        if right.site.kind == "max_pool":
            neutral[right.site.fill] = -np.inf
        for pads, fill in right.example_borders():
            border = tuple(NO_PADS if at is None else pads[at] for at in twins)
            if isinstance(fill, CopiedFill):
                yield border, fill.mode, 0
            elif any_pad(border):
                if fill not in neutral and fill not in values:
                    raise Refusal(_OPEN)
                yield border, "constant", neutral[fill] if fill in neutral else values[fill]

    def _lone_pad(self, right: PadSite | None, wrong: PadSite, padder: Padder) -> Replacement:
        data, output, pads = wrong.node.data, wrong.node.output, constant_amounts(wrong)
        assert data and output
        if not right:
            change = Change(wrong.name, "pad", "removed", ((0, 0),) * len(pads), ())
            return Replacement(data, {output: data}, change, [wrong.node])
        fill = real_fill(self._original, right)
        if not right.mode or (right.mode == "constant" and not fill):
            raise Refusal(_OPEN)
        is_one_format = self._original.model.format == self._port.model.format
        pads = _in_layout(right, wrong, is_one_format)
        build = Builder(self._port.model, wrong.node, len(pads))
        result = self._padded(build, padder, pads, right.mode, fill.value if fill else 0, data)
        change = Change(wrong.name, "pad", "pad", public_pads(pads), ())
        return Replacement(data, {output: result}, change, [wrong.node])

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
        """Pads with a real number, stored as the port's data needs it. None stands for zero."""
        if value is None:
            return padder(build, data, pads, mode, build.real_zero(zero_point))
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
    """Gives the size that a site's data has once the faults in front of it are repaired."""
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


def _spelling(options: Alternatives, was_same: bool) -> Replacement | Note:
    """Picks a spelling. It keeps SAME, and gets it where the original's holds at any size."""
    follows_size = None in known(options.size) and options.geometry.axes[0].axis.is_same
    own, same = options.spelled(spellings.own), options.as_same()
    edits = [*same, *own] if was_same or follows_size else [*own, *same]
    edits += options.spelled(spellings.apart, spellings.even_with_crop)
    if options.site.kind == "conv_transpose":
        if longer := spellings.on_longer_input(options.geometry):
            edits.append(Edit(options.site, longer))
        if not options.model.abilities.pads_attribute:
            edits = [e for e in edits if not any(a.output_padding for a in e.spelling.window.axes)]
    return first_possible(options.model, edits) or _NO_SPELLING


def _with_divisors_of(
    right: WindowSite, build: Builder, site: WindowSite, data: Data, padder: Padder
) -> Data:
    """Corrects the divisor with a Mul, in a format that cannot leave such pads out of it."""
    if len(right.window.axes) != len(site.window.axes):
        raise Refusal(_NO_SPELLING)
    op = replace(site.layer.op, counts_pads=right.layer.op.counts_pads)
    wanted = replace(
        site, layer=replace(site.layer, op=op, window=right.window, size=right.layer.size)
    )
    if (border := cures.full_border(wanted)) is None:
        raise Refusal(_NO_SPELLING)
    bare = Window(tuple(axis.with_pads(NO_PADS) for axis in right.window.axes))
    return cures.corrected(build, wanted, data, Spelling(bare, False, border), padder)


def _in_layout(right: PadSite, wrong: PadSite, is_one_format: bool) -> Pairs:
    """Puts the original's amounts in the port's order of axes, by sizes and by what is padded."""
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
        raise Refusal(_NO_SPELLING)
    return pads
