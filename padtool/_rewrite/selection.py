"""Tells which sites --only selects."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence, Set
from fnmatch import translate

from padtool._analysis.sites import Site, WindowSite
from padtool._core.errors import PadtoolError
from padtool._core.notes import Note
from padtool._formats.model import Edit, Model
from padtool._graph.graph import Node
from padtool._rewrite.folds import Folds

Only = Set[Hashable] | None
"""The keys of the selected nodes. None selects all."""


def selected_nodes(model: Model, patterns: Sequence[str]) -> set[Node] | None:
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


def selects(only: Only, *nodes: Node) -> bool:
    return only is None or any(node.key in only for node in nodes)


class Selection:
    """Naming a Pad selects the operators that it leads to."""

    def __init__(self, folds: Folds, only: Only) -> None:
        self._folds, self._only = folds, only

    def names(self, site: Site) -> bool:
        return selects(self._only, site.node)

    def includes(self, site: Site, outcome: Edit | Note) -> bool:
        if self.names(site):
            return True
        if isinstance(outcome, Edit) and not outcome.absorbs:
            return False
        return isinstance(site, WindowSite) and any(
            map(self.names, self._folds.pads_in_front(site))
        )
