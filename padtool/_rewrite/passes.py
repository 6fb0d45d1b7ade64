"""Takes a model through the passes of a rewrite. Each is planned, written in memory and proved."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cache, partial

from padtool._analysis.given_shapes import check_can_be_fixed
from padtool._analysis.sites import PadSite
from padtool._core.notes import NOT_READ, Note
from padtool._core.parsing import Shapes
from padtool._core.work import spend
from padtool._formats import read_model
from padtool._formats.model import Model
from padtool._formats.opening import read
from padtool._graph.graph import Node
from padtool._io.files import Piece, Source, Spliced
from padtool._rewrite.changes import changes
from padtool._rewrite.held_sizes import size_notes
from padtool._rewrite.lineage import predecessors
from padtool._rewrite.plan import NO_FORM, NO_WINDOW, NOT_SELECTED, Plan, plan_of
from padtool._rewrite.proof import prove
from padtool._rewrite.records import Change
from padtool._rewrite.selection import Only, selected_nodes
from padtool._rewrite.settling import settled_plan
from padtool._rewrite.writing import blaming_a_fault

Planner = Callable[[Model, Only], Plan]
_Origins = dict[Hashable, Node]
"""For the key of each site's node, the node of the first model that it comes from."""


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
        """`model` saves the first reading."""
        self._first_source = self.source = source
        self.original = self.model = model or read(source, shapes)
        self.pieces: list[Piece] = [range(len(source.data))]
        """Of the first source, which make the model as it is now."""
        self.shapes = self._unwritten_shapes = shapes
        self._proves = proves
        self._selected = selected_nodes(self.original, patterns)
        self._origins: Callable[[], _Origins] = cache(self._first_origins)
        self._changes: dict[Node, Change] = {}
        self._reasons: dict[Planner, dict[Node, Note]] = {}

    def run(self, planner: Planner, is_exact: bool = True) -> bool:
        """Whether it changed anything. A planner that runs again takes back its old reasons.

        A plan that is not exact is meant to change the outputs, and its caller must prove it.
        """
        only: Only = None
        if self._selected is not None:
            only = {key for key, node in self._origins().items() if node in self._selected}
        before, plan = self._planned(lambda model: planner(model, only))
        self._record(planner, before, plan, is_exact)
        if plan.changes_anything or plan.patch.restates_shapes:
            self._carry_out(before, plan, self._proves and is_exact)
        return plan.changes_anything

    def write_shapes(self) -> None:
        """Unless a pass has done so, fixes the given input shapes in the file."""
        if self._unwritten_shapes:
            self._carry_out(*self._planned(lambda _: plan_of([])), self._proves)

    def origin(self, node: Node) -> Node:
        """For a node of the model as it is now."""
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
        """For each site that stays, what all passes have said of it."""
        found: dict[Node, Note] = {}
        for reasons in self._reasons.values():
            for node, why in reasons.items():
                found[node] = _both(found[node], why) if node in found else why
        return {node: found[node] for node in self._in_order(list(found))}

    def _planned(self, planner: Callable[[Model], Plan]) -> tuple[Model, Plan]:
        check_can_be_fixed(self.model.analysis)
        return settled_plan(self.source, self._unwritten_shapes, planner, self.model)

    def _in_order(self, nodes: list[Node]) -> list[Node]:
        places = {node: at for at, node in enumerate(self.original.analysis.graph.nodes)}
        others = self.original.analysis.other_padding
        return sorted(nodes, key=lambda node: (node in others, places.get(node, len(places))))

    def _first_origins(self) -> _Origins:
        return {node.key: node for node in self.original.analysis.graph.nodes}

    def _record(self, planner: Planner, before: Model, plan: Plan, is_exact: bool) -> None:
        settled = [node for node in plan.patch.removed_nodes if node in before.analysis.site_of]
        # A trial is not reported, and a plan that is not exact has no sizes at which it is.
        on_sizes = size_notes(before, plan) if self._proves and is_exact else {}
        ruined = _ruined_scales(before, plan)
        pinned = before.analysis.pinned.items()
        is_rebuilt = plan.replacements or any(t.declared_size != size for t, size in pinned)
        effects = before.rebuild_effects() if is_rebuilt else []
        for node, change in changes(before, plan):
            origin = self.origin(node)
            if notes := tuple(filter(None, [ruined.get(node), *effects, on_sizes.get(node)])):
                change = replace(change, notes=tuple(dict.fromkeys(change.notes + notes)))
            if earlier := self._changes.get(origin):
                notes = tuple(dict.fromkeys(earlier.notes + change.notes))
                change = replace(earlier, to=change.to, pads=change.pads, notes=notes)
            self._changes[origin] = change if node is origin else replace(change, name=origin.name)
        settled += (node for each in plan.replacements for node in each.subjects)
        for reasons in self._reasons.values():
            for node in settled:
                reasons.pop(self.origin(node), None)
        kept = [(site.node, why) for site, why in plan.kept]
        kept += ((node, NOT_READ) for node in plan.unread)
        self._reasons[planner] = {self.origin(node): why for node, why in kept}

    def _carry_out(self, before: Model, plan: Plan, proves: bool) -> None:
        spend(sum(200 if edit.absorbs or edit.spelling.adds_pad else 20 for edit in plan.edits))
        first = self._first_source
        pieces = Spliced(first.data, self.pieces).resolved(before.write(plan.patch))
        self.pieces = first.with_short_ones_joined(pieces)
        self.source = Source(Spliced(first.data, self.pieces), first.path)
        if proves:
            with blaming_a_fault(before):
                self.model = prove(before, self.source.data, first.path, plan)
        else:
            self.model = read_model(self.source.data, first.path, {})
        self._origins = cache(partial(_traced, self._origins, before, plan, self.model))
        self._unwritten_shapes = {}


def _traced(earlier: Callable[[], _Origins], before: Model, plan: Plan, after: Model) -> _Origins:
    found = ((now, was.key) for now, was in predecessors(before, plan, after).items())
    return {now.key: earlier()[key] for now, key in found if key in earlier()}


def _ruined_scales(model: Model, plan: Plan) -> dict[Node, Note]:
    """Such a scale stays when the Pad goes, and nothing then shows its cause."""
    pads = [(e.site.node, pad) for e in plan.edits if e.absorbs for pad in e.absorbs.pads]
    for each in plan.replacements:
        sites = map(model.analysis.site_of.get, each.subjects)
        pads += ((each.subjects[0], site) for site in sites if isinstance(site, PadSite))
    return {node: note for node, pad in pads if (note := pad.ruined_scale)}


def _both(first: Note, second: Note) -> Note:
    if second in (first, NO_FORM, NO_WINDOW, NOT_SELECTED):
        return first
    if first in (NO_FORM, NO_WINDOW):
        return second
    return replace(first, message=f"{first.message} {second.message}")
