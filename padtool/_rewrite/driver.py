"""Takes a model through the passes of a rewrite. Each is planned, written in memory and proved."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from fnmatch import translate
from functools import cache, partial

from padtool._analysis.input_shapes import check_can_be_fixed
from padtool._analysis.sites import PadSite
from padtool._core.errors import PadtoolError
from padtool._core.notes import NOT_READ, Note
from padtool._core.parsing import Shapes
from padtool._formats import read
from padtool._formats.model import Model
from padtool._graph.graph import Node
from padtool._io.files import Piece, Source, Spliced
from padtool._proof.regions import ChangedRegion, local_problem
from padtool._rewrite.held_sizes import size_notes
from padtool._rewrite.output import blaming_a_fault, read_back
from padtool._rewrite.plan import (
    NO_FORM,
    NO_WINDOW,
    NOT_SELECTED,
    Only,
    Plan,
    Replacement,
    windows_of,
)
from padtool._rewrite.records import Change

Planner = Callable[[Model, Only], Plan]
_Origins = dict[Hashable, Node]
"""For the key of each site's node, the node of the first model that it comes from."""
_PAD_STAYS = Note("pad_still_read", "Its Pad stays in the model, since something else reads it.")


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
        self._origins: Callable[[], _Origins] = cache(self._first_origins)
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
    def changed(self) -> list[Change]:
        return list(self.changed_at.values())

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

    def _first_origins(self) -> _Origins:
        return {node.key: node for node in self.original.analysis.graph.nodes}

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


def prove(plan: Plan, after: Model) -> None:
    """Raises unless the written model computes what the planned one does, and in the new way."""
    regions = [ChangedRegion(r.change.name, r.source, [*r.results]) for r in plan.replacements]
    problem = local_problem(plan.model, after, regions, plan.layout.merged)
    edits = (each.edit for each in plan.replacements if each.edit)
    gained = sum(e.spelling.window.axes[0].is_same - e.site.window.axes[0].is_same for e in edits)
    was, now = (sum(s.window.axes[0].is_same for s in windows_of(m)) for m in (plan.model, after))
    if not problem and gained < 0 and now > was + gained:
        problem = "the pads are still implicit"
    if problem:
        raise PadtoolError(
            f"the proof failed, so nothing was written: {problem}. "
            "The model is invalid there, or padtool is at fault; --only can leave the site out"
        )


def settled_plan(
    source: Source, shapes: Shapes, planner: Callable[[Model], Plan], model: Model
) -> Plan:
    """Plans again until nothing relies on the size behind a site that stays and is disputed."""
    unsettled: frozenset[Hashable] = frozenset()
    while True:
        plan = planner(model)
        disputed = {
            site.node
            for site in windows_of(model)
            if site.layer.review.output_size == "disputed until rewritten"
        }
        for each in plan.replacements if disputed else ():
            if not (each.edit and each.edit.spelling.window.axes[0].is_same):
                disputed.discard(each.subjects[0])
        if (found := {node.key for node in disputed}) <= unsettled:
            return plan
        unsettled |= found
        model = read(source, shapes, unsettled)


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
