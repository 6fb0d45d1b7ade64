"""Words why a model cannot stream: every blocker, grouped by its cause, with what to do."""

from __future__ import annotations

from collections.abc import Mapping

from padtool._analysis.rules.facts import Reason
from padtool._analysis.walk import Walk
from padtool._core.errors import PadtoolError
from padtool._graph.graph import Node


class Blocked(PadtoolError):
    """Some nodes rule a stream out along the axis that was followed."""

    def __init__(self, blockers: Mapping[Node, Reason], walk: Walk) -> None:
        node, reason = next(iter(blockers.items()))
        super().__init__(f"cannot stream {node.op_name} '{node.name}'. {reason.text.rstrip('.')}")
        self.blockers, self.walk = blockers, walk
