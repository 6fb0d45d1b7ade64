"""Finds the form that clears each broken rule, by trying the forms on the model in memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import TYPE_CHECKING

from padtool._core.errors import PadtoolError
from padtool._core.names import FORMS
from padtool._core.parsing import Shapes
from padtool._formats.model import Model
from padtool._graph.graph import Node
from padtool._io.files import Source
from padtool._targets.records import Finding
from padtool._targets.resize_rules import broken_by_resize
from padtool._targets.rules import Rule, Target
from padtool._targets.site_info import Judgement, site_info

if TYPE_CHECKING:
    # A check that finds nothing need not load the planner.
    from padtool._rewrite.passes import Passes
    from padtool._rewrite.recipes import Recipe

StillBroken = Mapping[Node, set[str]]
"""For each site of a model, the names of the rules that it breaks after a rewrite."""


def judged(source: Source, shapes: Shapes, model: Model, target: Target) -> Judgement:
    """`model` is `source` as read under `shapes`. A finding names a fix only if that clears it."""
    broken = dict(_broken(model, target))
    after = cache(partial(_broken_after, source, shapes, model, target))

    def fix(node: Node, rule: Rule) -> str | None:
        if rule.fix and (left := after(rule.fix)) and rule.name not in left[node]:
            return rule.fix
        if rule.warning:
            return None
        # Another form is no cure if it trades this rule for a new one.
        tolerated = {each.name for each in target.rules if each.warning or each in broken[node]}
        tolerated.remove(rule.name)
        return next((f for f in FORMS if (left := after(f)) and left[node] <= tolerated), None)

    judgement = Judgement({}, {})
    for node, rules in broken.items():
        for rule in rules:
            listing = judgement.warnings_at if rule.warning else judgement.findings_at
            finding = Finding(node.name, rule.name, rule.sentence, fix(node, rule))
            listing.setdefault(node, []).append(finding)
    return judgement


def target_helps(source: Source, shapes: Shapes, model: Model, target: Target) -> bool:
    """Whether `rewrite --target` would change anything."""
    from padtool._rewrite.recipes import for_target

    return _tried(source, shapes, model, partial(for_target, target=target)) is not None


def left_by_target(source: Source, shapes: Shapes, model: Model, target: Target) -> StillBroken:
    """What `rewrite --target` would leave, without the warnings."""
    from padtool._rewrite.recipes import for_target

    passes = _tried(source, shapes, model, partial(for_target, target=target))
    left = {node: set[str]() for node in (*model.analysis.site_of, *model.analysis.resizes)}
    for node, rules in _broken(passes.model if passes else model, target):
        names = left.setdefault(passes.origin(node) if passes else node, set())
        names.update(rule.name for rule in rules if not rule.warning)
    return left


def _broken(model: Model, target: Target) -> Iterator[tuple[Node, list[Rule]]]:
    for site in model.sites:
        info = site_info(site)
        if rules := [rule for rule in target.rules if rule.broken_by(info)]:
            yield site.node, rules
    for node, op in model.analysis.resizes.items():
        if rules := broken_by_resize(target, op):
            yield node, rules


def _broken_after(
    source: Source, shapes: Shapes, model: Model, target: Target, form: str
) -> StillBroken | None:
    from padtool._rewrite.recipes import to_form

    if not (passes := _tried(source, shapes, model, partial(to_form, form=form))):
        return None
    left = {node: set[str]() for node in (*model.analysis.site_of, *model.analysis.resizes)}
    for node, rules in _broken(passes.model, target):
        left.setdefault(passes.origin(node), set()).update(rule.name for rule in rules)
    return left


def _tried(source: Source, shapes: Shapes, model: Model, recipe: Recipe) -> Passes | None:
    """None if it changes nothing, or the rewrite would be refused."""
    from padtool._rewrite.passes import Passes

    passes = Passes(source, shapes, model=model, proves=False)
    try:
        recipe(passes)
    except PadtoolError:
        return None
    return passes if passes.changed else None
