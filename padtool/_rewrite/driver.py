"""Takes a model through the passes of a rewrite. Each is planned, written in memory and proved."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fnmatch import translate
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

from padtool._analysis.fills import StrayFill
from padtool._analysis.input_shapes import check_can_be_fixed
from padtool._analysis.sites import PadSite
from padtool._core.errors import PadtoolError
from padtool._core.limits import LARGEST_TABLE, LONGEST_PERIOD
from padtool._core.notes import NOT_READ, Note
from padtool._core.parsing import Shapes
from padtool._core.words import FORMS
from padtool._formats import read
from padtool._formats.model import Model
from padtool._graph.graph import Node
from padtool._io.files import Piece, Source, Spliced
from padtool._proof.regions import ChangedRegion, local_problem
from padtool._rewrite.advice import judged
from padtool._rewrite.dilations import plan_dilations
from padtool._rewrite.for_target import helpful_growths, plan_cures, plan_target
from padtool._rewrite.forms import plan_call_folds, plan_form
from padtool._rewrite.grow_kernels import plan_growth
from padtool._rewrite.held_sizes import size_notes
from padtool._rewrite.output import Content, blaming_a_fault, read_back, writing
from padtool._rewrite.pads import as_concat, as_constant, with_fitting_fill, without_empty_pad
from padtool._rewrite.plan import (
    NO_FORM,
    NO_WINDOW,
    NOT_SELECTED,
    Only,
    Plan,
    Replacement,
    plan_each,
    selects,
    settled_plan,
    windows_of,
)
from padtool._rewrite.records import Change, Kept
from padtool._targets.judging import Judgement
from padtool._targets.rules import Target

if TYPE_CHECKING:
    from padtool._formats import ModelLike

Recipe = Callable[["Passes"], None]
Planner = Callable[[Model, Only], Plan]
_Origins = dict[Hashable, Node]
"""For the key of each site's node, the node of the first model that it comes from."""
_ROUNDS_OF_CURES = 3
_PAD_STAYS = Note("pad_still_read", "Its Pad stays in the model, since something else reads it.")


def refusals(kept: Sequence[Kept]) -> list[Kept]:
    """Gives the records that make a strict rewrite write nothing."""
    return [site for site in kept if site.code != NOT_SELECTED.code]


@dataclass(frozen=True)
class RewriteRequest:
    """What a rewrite is to do, and where its result goes."""

    recipe: Recipe
    shapes: Shapes
    patterns: Sequence[str]
    """The patterns of --only."""
    target: Target | None
    output: str | None
    strict: bool
    dry_run: bool


class KeptAt(NamedTuple):
    """A record of `kept`, and the operator that it is about."""

    record: Kept
    origin: Node
    """In the model as it was."""
    added: Node | None = None
    """In the new model, if the record is about an operator that was added for the origin."""


@dataclass(frozen=True)
class RewriteOutcome:
    """What a rewrite did. Names may repeat, so each record goes by its node."""

    before: Model
    after: Model
    origin: Callable[[Node], Node]
    """Gives the node of `before` that a site or Resize of `after` comes from."""
    output: str | None
    """The path of the written file, if there is one."""
    changed_at: dict[Node, Change]
    kept_at: list[KeptAt]
    judgement: Judgement
    """What the target, if there is one, makes of the result."""
    content: Content

    @property
    def changed(self) -> list[Change]:
        return list(self.changed_at.values())

    @property
    def kept(self) -> list[Kept]:
        return [each.record for each in self.kept_at]


@contextmanager
def rewriting(model: ModelLike, request: RewriteRequest) -> Iterator[RewriteOutcome]:
    """Rewrites a model. Both can be read in the block, and the output appears if it succeeds."""
    output = None if request.dry_run else request.output
    with writing(model, output) as file:
        passes = Passes(file.source, request.shapes, request.patterns)
        request.recipe(passes)
        passes.write_shapes()
        pieces, before = passes.pieces, passes.original
        # From the new file, so that a check of that file cannot disagree.
        judgement = Judgement({}, {})
        if request.target:
            judgement = judged(passes.source, {}, passes.model, request.target)
        kept = _still_broken(passes, judgement) if request.target else _kept(passes)
        is_refused = request.strict and bool(refusals([each.record for each in kept]))
        if request.dry_run or (is_refused and output):
            output, content = None, file.withhold(pieces)
        else:
            content = file.put(pieces, before)
        yield RewriteOutcome(
            before,
            passes.model,
            passes.origin,
            output,
            passes.changed_at,
            kept,
            judgement,
            content,
        )


def _kept(passes: Passes) -> list[KeptAt]:
    reasons = passes.reasons().items()
    return [KeptAt(Kept(node.name, why.code, why.message), node) for node, why in reasons]


def _still_broken(passes: Passes, judgement: Judgement) -> list[KeptAt]:
    """Lists each site that still breaks a rule, with those rules and the reason."""
    reasons, kept = passes.reasons(), []
    for node, findings in judgement.findings_at.items():
        origin = passes.origin(node)
        why = reasons.get(origin, NO_FORM if passes.is_selected(origin) else NOT_SELECTED)
        rules = [] if why == NOT_SELECTED else [finding.message for finding in findings]
        # A Pad that was added for an operator goes by its own name.
        added = None if origin.op_name == node.op_name else node
        record = Kept((added or origin).name, why.code, " ".join([*rules, why.message]))
        kept.append(KeptAt(record, origin, added))
    return kept


def recipe_for(
    form: str | None,
    target: Target | None,
    like: ModelLike | None,
    static: bool,
    grow_kernels: bool,
) -> Recipe:
    if form is not None and target is not None:
        raise PadtoolError("give either a form (--to) or a target (--target), not both")
    if like is not None and (form is not None or target is not None):
        raise PadtoolError("--like takes no --to and no --target; rewrite its result afterwards")
    if form not in (None, *FORMS):
        raise PadtoolError(f"unknown form {form!r}: padtool rewrites to {', '.join(FORMS)}")
    if grow_kernels and not target and form not in ("folded", "same"):
        raise PadtoolError("--grow-kernels needs --to folded, --to same or a --target")
    if like is not None:
        from padtool._rewrite.repair import repair

        return partial(repair, original=like)
    if target:
        return partial(for_target, target=target, static=static, grow_kernels=grow_kernels)
    return partial(to_form, form=form or FORMS[0], static=static, grow_kernels=grow_kernels)


def to_form(passes: Passes, form: str, static: bool = False, grow_kernels: bool = False) -> None:
    if form in ("concat", "constant", "folded", "same"):
        _convert_fills(passes)
    if form in ("concat", "constant"):
        passes.run(partial(_plan_pads, as_concat if form == "concat" else as_constant))
        return
    windows = partial(plan_form, form=form, static=static)
    if form == "folded":
        passes.run(plan_dilations)
    passes.run(windows)
    if form == "folded":
        lost_a_pad = passes.run(partial(_plan_pads, without_empty_pad))
        if passes.run(plan_call_folds) or lost_a_pad:
            passes.run(windows)
    if grow_kernels:
        passes.run(partial(plan_growth, takes_own_pads=form == "same"))


def for_target(
    passes: Passes, target: Target, static: bool = False, grow_kernels: bool = False
) -> None:
    _convert_fills(passes)
    windows = partial(plan_target, target=target, static=static)
    passes.run(windows)
    if grow_kernels:
        helpful = partial(helpful_growths, target)
        passes.run(partial(plan_growth, takes_own_pads=True, wanted=helpful))
    cures = partial(plan_cures, target=target)
    for _ in range(_ROUNDS_OF_CURES):
        if not passes.run(cures):
            break
        # A cure may settle the size that a later site was waiting for.
        passes.run(windows)


def _convert_fills(passes: Passes) -> None:
    """Mends the Pads that their runtime refuses, which no other pass would change."""
    if any(isinstance(site.obstacle, StrayFill) for site in passes.model.sites):
        passes.run(partial(_plan_pads, with_fitting_fill))


def _plan_pads(
    replace: Callable[[Model, PadSite], Replacement | None], model: Model, only: Only
) -> Plan:
    pads = (site for site in model.sites if isinstance(site, PadSite))
    return plan_each(model, pads, only, partial(replace, model))


class Passes:
    """Names and nodes change from pass to pass, so all that it reports goes by the first model."""

    def __init__(
        self,
        source: Source,
        shapes: Shapes,
        patterns: Sequence[str] = (),
        model: Model | None = None,
        proves: bool = True,
    ) -> None:
        """Starts from `source`. Giving its `model` saves the first reading."""
        self._first_source = self.source = source
        self.original = self.model = model or read(source, shapes)
        self.pieces: list[Piece] = [range(len(source.data))]
        """The pieces of the first source that make the model as it is now."""
        self.shapes = self._unwritten_shapes = shapes
        self._proves = proves
        self._selected = _selected_nodes(self.original, patterns)
        nodes = self.original.analysis.graph.nodes
        self._origins: Callable[[], _Origins] = cache(lambda: {node.key: node for node in nodes})
        self._changes: dict[Node, Change] = {}
        self._reasons: dict[Planner, dict[Node, Note]] = {}

    def run(self, planner: Planner, is_exact: bool = True) -> bool:
        """Runs one pass, and tells whether it changed anything.

        A planner that runs again takes back its old reasons. A plan that is not exact is meant
        to change the outputs, and its caller must prove it.
        """
        only: Only = None
        if self._selected is not None:
            only = {key for key, node in self._origins().items() if node in self._selected}
        _check_remainders(self.model, only)
        plan = self._planned(lambda model: planner(model, only))
        self._record(planner, plan, is_exact)
        if plan.replacements or plan.patch.restates_shapes:
            self._carry_out(plan, self._proves and is_exact)
        return bool(plan.replacements)

    def write_shapes(self) -> None:
        """Fixes the given input shapes in the file, unless a pass has done so."""
        if self._unwritten_shapes:
            self._carry_out(self._planned(Plan), self._proves)

    def origin(self, node: Node) -> Node:
        """Finds the node of the first model that a site of the present one comes from."""
        return self._origins().get(node.key, node)

    def is_selected(self, origin: Node) -> bool:
        return self._selected is None or origin in self._selected

    @property
    def changed_at(self) -> dict[Node, Change]:
        return {node: self._changes[node] for node in self._in_order(list(self._changes))}

    def reasons(self) -> dict[Node, Note]:
        """Gives what all passes have said of each site that stays."""
        found: dict[Node, Note] = {}
        for reasons in self._reasons.values():
            for node, why in reasons.items():
                found[node] = _both(found[node], why) if node in found else why
        return {node: found[node] for node in self._in_order(list(found))}

    def _planned(self, planner: Callable[[Model], Plan]) -> Plan:
        check_can_be_fixed(self.model.analysis)
        return settled_plan(self.source, self._unwritten_shapes, planner, self.model)

    def _in_order(self, nodes: list[Node]) -> list[Node]:
        places = {node: at for at, node in enumerate(self.original.analysis.graph.nodes)}
        others = self.original.analysis.other_padding
        return sorted(nodes, key=lambda node: (node in others, places.get(node, len(places))))

    def _record(self, planner: Planner, plan: Plan, is_exact: bool) -> None:
        # A trial is not reported, and a plan that is not exact has no sizes at which it is.
        on_sizes = size_notes(plan) if self._proves and is_exact else {}
        effects = plan.model.effects(plan.patch)
        for each in plan.replacements:
            change, origin = each.change, self.origin(each.subjects[0])
            if notes := [*_notes_on_pads(plan, each), *effects, *on_sizes.get(each, ())]:
                change = replace(change, notes=tuple(dict.fromkeys((*change.notes, *notes))))
            if earlier := self._changes.get(origin):
                both = tuple(dict.fromkeys(earlier.notes + change.notes))
                change = replace(earlier, to=change.to, pads=change.pads, notes=both)
            is_renamed = origin is not each.subjects[0]
            self._changes[origin] = replace(change, name=origin.name) if is_renamed else change
        for reasons in filter(None, self._reasons.values()):
            for node in plan.layout.removed.union(*(each.subjects for each in plan.replacements)):
                reasons.pop(self.origin(node), None)
        kept = [(site.node, why) for site, why in plan.kept]
        kept += ((node, NOT_READ) for node in plan.unread)
        self._reasons[planner] = {self.origin(node): why for node, why in kept}

    def _carry_out(self, plan: Plan, proves: bool) -> None:
        first = self._first_source
        pieces = Spliced(first.data, self.pieces).resolved(plan.model.write(plan.patch))
        self.pieces = first.with_short_ones_joined(pieces)
        self.source = Source(Spliced(first.data, self.pieces), first.path)
        with blaming_a_fault(plan.model):
            self.model = read_back(first, self.pieces)
            if proves:
                prove(plan, self.model)
        self._origins = cache(partial(_traced, self._origins, plan, self.model))
        self._unwritten_shapes = {}


def _check_remainders(model: Model, only: Only) -> None:
    """Bounds the work on dynamic axes, which are traced at as many lengths as their strides."""
    sites = (site for site in windows_of(model) if selects(only, site.node))
    cells = sum(
        count * axis.stride**2
        for layer, count in Counter(site.layer for site in sites).items()
        for axis, length in layer.window.over(layer.size)
        if not isinstance(length, int) and axis.stride <= LONGEST_PERIOD
    )
    if cells > LARGEST_TABLE:
        raise PadtoolError(
            f"its strides on dynamic axes need traces of more than {LARGEST_TABLE:,} cells, which "
            "is padtool's limit. Give the input size with --shape, or fewer sites with --only"
        )


def prove(plan: Plan, after: Model) -> None:
    """Raises unless the written model computes what the planned one does, and in the new way."""
    regions = [ChangedRegion(r.change.name, r.source, r.sinks) for r in plan.replacements]
    problem = local_problem(plan.model, after, regions, plan.layout.merged)
    if not problem and _keeps_same(plan, after):
        problem = "the pads are still implicit"
    if problem:
        raise PadtoolError(
            f"the proof failed, so nothing was written: {problem}. "
            "The model is invalid there, or padtool is at fault; --only can leave the site out"
        )


def _keeps_same(plan: Plan, after: Model) -> bool:
    """Whether more operators are SAME than the plan leaves, which equal results cannot show."""
    windows = {site: site.window for site in windows_of(plan.model)}
    windows |= {r.edit.site: r.edit.spelling.window for r in plan.replacements if r.edit}
    planned = sum(window.axes[0].is_same for window in windows.values())
    is_whole = all(each.edit for each in plan.replacements) and len(windows) == len(
        windows_of(after)
    )
    return is_whole and sum(site.window.axes[0].is_same for site in windows_of(after)) > planned


def _traced(earlier: Callable[[], _Origins], plan: Plan, after: Model) -> _Origins:
    """Finds the origins after a pass. A Pad that it adds for a site comes from that site."""
    analysis, find = plan.model.analysis, plan.counterparts(after).find
    found: dict[Node, Node] = {}
    for node in (*analysis.site_of, *analysis.other_padding, *analysis.resizes):
        twin = find(node.output) if node.output else None
        if twin and twin.producer and node not in plan.layout.removed:
            found[twin.producer] = node
    for each, sites in plan.new_sites(after).items():
        found |= {site.node: each.subjects[0] for site in sites}
        if each.subjects[0] in analysis.resizes and (twin := find(each.sink)) and twin.producer:
            found[twin.producer] = each.subjects[0]
    return {now.key: earlier()[was.key] for now, was in found.items() if was.key in earlier()}


def _notes_on_pads(plan: Plan, replacement: Replacement) -> list[Note]:
    notes = [_PAD_STAYS] if replacement.edit and plan.leaves_a_pad(replacement) else []
    # A ruined scale stays when the Pad goes, and nothing then shows its cause.
    sites = map(plan.model.analysis.site_of.get, replacement.subjects)
    ruined = [note for site in sites if isinstance(site, PadSite) and (note := site.ruined_scale)]
    return notes + ruined[-1:]


def _both(first: Note, second: Note) -> Note:
    if second in (first, NO_FORM, NO_WINDOW, NOT_SELECTED):
        return first
    if first in (NO_FORM, NO_WINDOW):
        return second
    return replace(first, message=f"{first.message} {second.message}")


def _selected_nodes(model: Model, patterns: Sequence[str]) -> set[Node] | None:
    if not patterns:
        return None
    nodes = [*model.analysis.site_of, *model.analysis.resizes]
    names, selected = {node.name for node in nodes}, set[str]()
    for pattern in dict.fromkeys(patterns):
        # A name copied from a report must select its site even if it holds brackets.
        matches = names & {pattern}
        if not set(pattern).isdisjoint("*?["):
            matches.update(filter(re.compile(translate(pattern)).match, names))
        if not matches:
            raise PadtoolError(
                f"--only {pattern!r} matches no site; `padtool inspect` lists their names"
            )
        selected |= matches
    return {node for node in nodes if node.name in selected}
