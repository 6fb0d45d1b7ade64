"""Rules on how a Resize samples. A Resize is no site, so a user's own rules never meet one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from padtool._targets.rules import Rule, Target

if TYPE_CHECKING:
    from padtool._graph.operators import Resize


@dataclass(frozen=True)
class _ResizeRule(Rule):
    refuses: Callable[[Resize], bool] = lambda _: False


def resize_rule(name: str, sentence: str, refuses: Callable[[Resize], bool], source: str) -> Rule:
    return _ResizeRule(name, sentence, lambda _: False, source=source, refuses=refuses)


def broken_by_resize(target: Target, op: Resize) -> list[Rule]:
    return [rule for rule in target.rules if isinstance(rule, _ResizeRule) and rule.refuses(op)]
