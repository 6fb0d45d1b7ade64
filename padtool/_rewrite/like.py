"""Repairs a port: wherever `verify` finds other padding than the original's, it gets that."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from padtool._analysis.pad_chain import PadChain, longest_chain
from padtool._analysis.sites import PadSite, WindowSite
from padtool._analysis.slices import Crop
from padtool._analysis.wide_chain import wide_chain
from padtool._core.errors import PadtoolError
from padtool._formats.model import Model
from padtool._graph.graph import Node
from padtool._graph.patch import Patch
from padtool._proof.records import NotComparable
from padtool._rewrite.passes import Passes
from padtool._rewrite.plan import NOT_SELECTED, Plan, plan_of
from padtool._rewrite.porting import Porter
from padtool._rewrite.replacements import Replacement, Stays
from padtool._rewrite.resampling import resampled, samplings
from padtool._rewrite.selection import Only, selects
from padtool._run.runs import Trace
from padtool._verify import resizes
from padtool._verify.comparer import Comparer, busy_axes
from padtool._verify.criteria import Criteria
from padtool._verify.findings import VerifyOutcome
from padtool._verify.geometry import is_unfollowed
from padtool._verify.steps import verifying
from padtool._verify.subject import Subject, no_progress

if TYPE_CHECKING:
    from padtool._formats.opening import ModelLike

_MOST_ROUNDS = 4
"""One repair can show the next: behind a wrong size, a port may not run far enough to compare."""
_Repair = Callable[[], Replacement]


def repair(passes: Passes, original: ModelLike) -> None:
    """Raises unless `verify` then finds the two equal."""
    passes.write_shapes()
    refusals: list[str] = []
    for left in reversed(range(_MOST_ROUNDS + 1)):
        compared = original, passes.source, passes.shapes
        with verifying(*compared, None, Criteria(), False, no_progress) as outcome:
            found = outcome.findings
            if found.answer == "equal":
                return
            planner = partial(_plan, outcome, passes, refusals)
            if not left or not passes.run(planner, is_exact=False):
                break
        passes.run(_restate_shapes, is_exact=False)
    first = (found.differences or found.undecided)[0]
    problem = "no change of padding makes it equal to the original"
    if not found.differences:
        problem = "verify cannot show that it is equal to the original"
    elif not left and not refusals:
        problem = f"it still differs after {_MOST_ROUNDS} rounds of repairs, padtool's limit"
    raise PadtoolError(
        f"{problem}, so nothing was written. "
        f"With the original as A and the port as B{f', at {first.name}' if first.name else ''}: "
        f"{' '.join([f'{first.message}.', *refusals[:1]])} "
        "`padtool verify ORIGINAL MODEL` lists all that it finds"
    )


def _restate_shapes(*_: object) -> Plan:
    return Plan([], [], Patch(restates_shapes=True))


def _plan(
    outcome: VerifyOutcome, passes: Passes, refusals: list[str], model: Model, only: Only
) -> Plan:
    """A site whose spelling is not followed in one of the two comes last: it may be right."""
    original, compared = outcome.subjects
    finder = _Finder(outcome, original, replace(compared, model=model))
    for repairs in (finder.sure(), finder.unsure()):
        replacements: list[Replacement] = []
        for node, make in repairs:
            try:
                replacement = make()
                if not selects(only, *replacement.subjects):
                    raise Stays(NOT_SELECTED)
                replacements.append(replacement)
            except Stays as error:
                refusals.append(f"{passes.origin(node).name} stays: {error.note.message}")
        if replacements:
            return plan_of(replacements)
    return plan_of([])


class _Finder:
    """Finds what to repair. `port` is read without the shapes under which it was compared."""

    def __init__(self, outcome: VerifyOutcome, original: Subject, port: Subject) -> None:
        self._original, self._port, self._porter = original, port, Porter(original, port)
        self._compared, self._comparer = outcome.models[1], Comparer("A", "B")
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
            if not (isinstance(a, WindowSite) and isinstance(b, WindowSite) and _is_alike(a, b)):
                continue
            analyses = self._original.model.analysis, self._port.model.analysis
            wide, near = (
                tuple(map(each, analyses, (a, b))) for each in (wide_chain, longest_chain)
            )
            if is_unfollowed(*wide) == unfollowed and self._differ(*wide) and self._differ(*near):
                yield b.node, partial(self._porter.window, *_parts_that_differ(*near))

    def _differ(self, right: PadChain, wrong: PadChain) -> bool:
        """At the original's size, which the port has too once the sites before are repaired."""
        axes = busy_axes(right, min(len(right.size), len(wrong.size)))
        with suppress(NotComparable, PadtoolError):
            size = tuple(right.size[at] for at in axes)
            return self._comparer.difference(right, wrong, size) is not None
        return True

    def _resizes(self) -> Iterator[tuple[Node, _Repair]]:
        models = self._original.model, self._compared
        for a, b in resizes.paired(*(resizes.resizes(m.analysis, Trace()) for m in models)):
            if a and b and a.op.mode == b.op.mode and resizes.difference(a, b):
                node = self._nodes[b.node.key]
                yield node, partial(self._resize, a, replace(b, node=node, lengths=a.lengths))

    def _resize(self, right: resizes.Resize, wrong: resizes.Resize) -> Replacement:
        """As the original writes it, or else in a way that takes the same cells at these sizes."""
        copy = replace(wrong.op, alignment=right.op.alignment, rounding=right.op.rounding)
        for op in (copy, *samplings(wrong.op)):
            if not resizes.difference(right, replace(wrong, op=op)):
                with suppress(Stays):
                    return resampled(self._port.model, wrong.node, op)
        return resampled(self._port.model, wrong.node, copy)


def _is_alike(a: WindowSite, b: WindowSite) -> bool:
    """Whether padding is all that they can differ in."""
    first, second = (
        [
            (axis.kernel, axis.stride, axis.dilation if axis.kernel > 1 else 1)
            for axis, length in site.window.over(site.input_size)
            if axis.kernel > 1 or (axis.stride > 1 and length != 1)
        ]
        for site in (a, b)
    )
    return a.kind == b.kind and first == second


def _parts_that_differ(right: PadChain, wrong: PadChain) -> tuple[PadChain, PadChain]:
    """Equal Slices behind them stay as they are."""
    if right.crop.pads != wrong.crop.pads or right.site.kind == "conv_transpose":
        return right, wrong
    right, wrong = (replace(c, crop=Crop((), [], [c.site.output])) for c in (right, wrong))
    return right, wrong
