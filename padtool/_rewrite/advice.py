"""Finds the form that clears each broken rule, by trying the forms on the model in memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, partial
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple

from padtool._analysis.sites import PadSite, WindowSite
from padtool._core.errors import PadtoolError
from padtool._core.notes import Note
from padtool._core.parsing import Shapes
from padtool._core.words import FORMS
from padtool._formats.model import Model
from padtool._graph.graph import Node
from padtool._io.files import Source
from padtool._targets.judging import Judgement, broken_in
from padtool._targets.records import UNJUDGED, Finding
from padtool._targets.rules import Rule, Target

if TYPE_CHECKING:
    # A check that finds nothing need not load the planner.
    from padtool._rewrite.driver import Passes, Recipe

StillBroken = Mapping[Node, set[str]]
"""For each site of a model, the names of the rules that it breaks after a rewrite."""
_SITES_TRIED_FOR_A_FOLD = 200
_ONLY_ADD_PADS = "explicit", "split", "symmetric"


class Forecast(NamedTuple):
    """What rewrites would make of a model."""

    rewritable: int
    """The sites that `--to explicit` would change."""
    staying: list[Note]
    """Why it would leave each of the others."""
    foldable: bool
    """Whether a Pad near the front folds. That is only a hint, and not worth a whole plan."""


def forecast(source: Source, shapes: Shapes, model: Model) -> Forecast:
    from padtool._rewrite.forms import Forms, plan_form
    from padtool._rewrite.plan import Replacement, settled_plan

    plan = settled_plan(source, shapes, partial(plan_form, only=None, form="explicit"), model)
    first, forms = model.sites[:_SITES_TRIED_FOR_A_FOLD], Forms(model, static=False)
    outcomes = (forms.outcome("folded", site) for site in first if isinstance(site, WindowSite))
    has_pads = any(isinstance(site, PadSite) for site in first)
    foldable = False
    with suppress(PadtoolError):
        foldable = has_pads and any(isinstance(outcome, Replacement) for outcome in outcomes)
    return Forecast(len(plan.replacements), [reason for _, reason in plan.kept], foldable)


def judged(source: Source, shapes: Shapes, model: Model, target: Target) -> Judgement:
    """Judges `model`, which is `source` read under `shapes`. Each fix has been tried out."""
    broken = broken_in(model.analysis, target)
    warnings = {rule.name for rule in target.rules if rule.warning}

    def tolerated(node: Node) -> set[str]:
        """Names the rules that a site fails already. If it does, it may be unjudged too."""
        failed = {rule.name for rule in broken.get(node, ())} - warnings
        return failed | {UNJUDGED} if failed else failed

    @cache
    def after(form: str, grows: bool = False) -> tuple[StillBroken, set[Node]] | None:
        """Gives what each site breaks in a form, and the sites that fail in a new way."""
        from padtool._rewrite.driver import to_form

        recipe = partial(to_form, form=form, grow_kernels=grows)
        if not (passes := tried(source, shapes, model, recipe)):
            return None
        left = _by_origin(passes, broken_in(passes.model.analysis, target))
        return left, {node for node, names in left.items() if names - warnings - tolerated(node)}

    def fix(node: Node, rule: Rule) -> str | None:
        """Picks a form that harms no site, or else one that does not harm this site."""
        # Each trial reads the whole model again, so those that leave every Pad alone are spared.
        is_pad = isinstance(model.analysis.site_of.get(node), PadSite)
        others = (form for form in FORMS if not (is_pad and form in _ONLY_ADD_PADS))
        forms = dict.fromkeys(filter(None, (rule.fix, *others)))
        in_part = []
        for form in forms:
            if (left := after(form)) and rule.name not in left[0][node]:
                if not left[1]:
                    return form
                in_part.append((node in left[1], form))
        # Only a rule's own form may be a first step, after which another rule fails.
        first_step = None if rule.warning else rule.fix
        ranked = sorted(in_part, key=itemgetter(0))
        return next((form for harms, form in ranked if not harms or form == first_step), None)

    def finding(node: Node, rule: Rule) -> Finding:
        message, form = rule.sentence, fix(node, rule)
        # `fix` has no room for a flag.
        grown = after("folded", grows=True) if rule.fix == "folded" and not form else None
        if grown and rule.name not in grown[0][node] and node not in grown[1]:
            message += " `rewrite --to folded --grow-kernels` clears it."
        return Finding(node.name, rule.name, message, form)

    judgement = Judgement({}, {})
    for node, rules in broken.items():
        for rule in rules:
            listing = judgement.warnings_at if rule.warning else judgement.findings_at
            listing.setdefault(node, []).append(finding(node, rule))
    return judgement


def left_by_target(source: Source, shapes: Shapes, model: Model, target: Target) -> StillBroken:
    """Gives what `rewrite --target` would leave, without the warnings."""
    from padtool._rewrite.driver import for_target

    passes = tried(source, shapes, model, partial(for_target, target=target))
    broken = broken_in((passes.model if passes else model).analysis, target)
    failing = {node: [r for r in rules if not r.warning] for node, rules in broken.items()}
    return _by_origin(passes, failing)


def _by_origin(passes: Passes | None, broken: Mapping[Node, list[Rule]]) -> StillBroken:
    left = defaultdict[Node, set[str]](set)
    for node, rules in broken.items():
        left[passes.origin(node) if passes else node].update(rule.name for rule in rules)
    return left


def tried(source: Source, shapes: Shapes, model: Model, recipe: Recipe) -> Passes | None:
    """Runs a recipe without its proof. Gives None if it changes nothing or is refused."""
    from padtool._rewrite.driver import Passes

    passes = Passes(source, shapes, model=model, proves=False)
    try:
        recipe(passes)
    except PadtoolError:
        return None
    return passes if passes.changed_at else None
