"""Rules on operators that move cells and are no sites, so a user's own rules never meet them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from padtool._targets.rules import Rule, Target

if TYPE_CHECKING:
    from padtool._graph.graph import Node
    from padtool._graph.operators import Resize


@dataclass(frozen=True)
class OperatorRule(Rule):
    """A rule on how a Resize samples, or on the node of a SPACE_TO_BATCH_ND."""

    broken_by: Callable[[object], bool] = lambda _: False
    resize: Callable[[Resize], bool] = lambda _: False
    space_to_batch: Callable[[Node], bool] = lambda _: False


def broken_by_resize(target: Target, op: Resize) -> list[Rule]:
    return [rule for rule in target.rules if isinstance(rule, OperatorRule) and rule.resize(op)]


def broken_by_space_to_batch(target: Target, node: Node) -> list[Rule]:
    return [r for r in target.rules if isinstance(r, OperatorRule) and r.space_to_batch(node)]
