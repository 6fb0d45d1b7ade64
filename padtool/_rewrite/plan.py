"""A plan for a whole model: for each site that is not as it should be, new nodes or a reason."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import TypeVar

from padtool._analysis.sites import Site, WindowSite
from padtool._core.geometry import Size, Window
from padtool._core.limits import LARGEST_TABLE
from padtool._core.notes import Note, Refusal
from padtool._core.parsing import Shapes
from padtool._formats import read
from padtool._formats.model import Edit, Model
from padtool._graph.graph import Node, Tensor
from padtool._graph.patch import Data, Layout, Patch, new_nodes, old_tensors_read
from padtool._io.files import Source
from padtool._proof.wiring import Counterparts
from padtool._rewrite.records import Change

_Site = TypeVar("_Site", bound=Site)
Only = Set[Hashable] | None
"""The keys of the nodes that --only selects. None selects all."""
NOT_SELECTED = Note("not_selected", "No --only pattern matches its name.")
NO_FORM = Note(
    "no_exact_form", "The target refuses every way to write this site that keeps its output."
)
NO_WINDOW = Note(
    "no_window",
    "No convolution or pool reads it, directly or through operators that a fold can pass.",
)
_NO_CELLS = Note("no_exact_form", "Its input or its output has no cells.")
_TOO_LONG = Note(
    "too_large",
    f"An axis has more than {LARGEST_TABLE:,} cells, or its windows have that many taps together, "
    "which is the most that padtool proves.",
)


@dataclass(eq=False, slots=True)
class Replacement:
    """Another way to compute the outputs of a node from `source`."""

    source: Tensor
    results: Mapping[Tensor, Data]
    """The sink comes first. A node whose result is its own data is bypassed."""
    change: Change
    subjects: Sequence[Node]
    """The sites that it is about, first the one that the report names."""
    edit: Edit | None = None
    """The spelling that it gives a window operator, if that is all it does to the geometry."""
    left_in_front: Note | None = None
    """Why a Pad further in front stays."""
    shrunk: Sequence[Tensor] = ()
    """The tensors that are smaller without the bypassed Pads."""

    @property
    def sink(self) -> Tensor:
        return next(iter(self.results))

    @property
    def sinks(self) -> list[Tensor]:
        """The sink, and a max pool's indices."""
        return [self.sink, *filter(None, self.subjects[0].outputs[1:])]

    def checked(self, model: Model) -> Replacement:
        """Raises `Refusal` unless the file can take it."""
        assert self.sink.producer
        if reason := model.refusal(self.sink.producer, *self.results.values()):
            raise Refusal(reason)
        return self


class Plan:
    def __init__(
        self,
        model: Model,
        replacements: Sequence[Replacement] = (),
        kept: Iterable[tuple[Site, Note]] = (),
        restates_shapes: bool = False,
    ) -> None:
        """Leaves out each site that only computed an operand for another, and so goes."""
        replaced = {old: new for each in replacements for old, new in each.results.items()}
        shrunk = {tensor for each in replacements for tensor in each.shrunk}
        self.model = model
        self.patch = Patch(replaced=replaced, shrunk=shrunk, restates_shapes=restates_shapes)
        self.layout = layout = Layout(self.patch, model.analysis.graph)
        self.replacements = [each for each in replacements if each.sink in layout.replaced]
        self.kept = [(site, why) for site, why in kept if site.node not in layout.removed]
        self.unread: list[Node] = []
        """Operators that are no sites, and whose padding may not be in the form."""

    def leaves_a_pad(self, replacement: Replacement) -> bool:
        """Whether a Pad that it takes in stays, since something else reads it."""
        return not self.layout.removed.issuperset(replacement.subjects[1:])

    def new_sites(self, after: Model) -> dict[Replacement, list[Site]]:
        """Finds the sites among the nodes that each replacement has added to the written model."""
        find = self.counterparts(after).find
        found: dict[Replacement, list[Site]] = {}
        for each in self.replacements:
            added = new_nodes(*each.results.values())
            seen = {None, *map(find, old_tensors_read(added))}
            pending, found[each] = [find(each.sink)] if added else [], []
            while pending:
                if (tensor := pending.pop()) not in seen and tensor and tensor.producer:
                    seen.add(tensor)
                    pending += tensor.producer.inputs
                    found[each] += filter(None, [after.analysis.site_of.get(tensor.producer)])
        return found

    def counterparts(self, after: Model) -> Counterparts:
        return Counterparts(self.model.analysis.graph, after.analysis.graph, self.layout.merged)


def plan_each(
    model: Model, sites: Iterable[_Site], only: Only, replace: Callable[[_Site], Replacement | None]
) -> Plan:
    """Plans site by site. `replace` gives None for one that is as it should be, or refuses."""
    replacements: list[Replacement] = []
    kept: list[tuple[Site, Note]] = []
    for site in sites:
        try:
            found = replace(site)
            if found and selects(only, *found.checked(model).subjects):
                replacements.append(found)
            elif found:
                kept.append((site, NOT_SELECTED))
        except Refusal as refusal:
            kept.append((site, refusal.note if selects(only, site.node) else NOT_SELECTED))
    return Plan(model, replacements, kept)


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


def selects(only: Only, *nodes: Node) -> bool:
    return only is None or any(node.key in only for node in nodes)


def windows_of(model: Model) -> list[WindowSite]:
    return [site for site in model.sites if isinstance(site, WindowSite)]


def check_provable(size: Size, window: Window | None = None) -> None:
    """Refuses what is too long for the proof, which numbers each tap of each window on an axis."""
    if 0 in size:
        raise Refusal(_NO_CELLS)
    taps = max(window.kernel) * max(window.strides) if window else 1
    if max((length or 1 for length in size), default=1) * taps > LARGEST_TABLE:
        raise Refusal(_TOO_LONG)
