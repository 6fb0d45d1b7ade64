"""The steps of a rewrite: the passes of each kind, and then the output."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from padtool._analysis.fills import StrayFill
from padtool._analysis.sites import PadSite
from padtool._core.errors import PadtoolError
from padtool._core.parsing import Shapes
from padtool._core.words import FORMS
from padtool._formats.model import Model
from padtool._graph.graph import Node
from padtool._rewrite.advice import judged
from padtool._rewrite.dilations import plan_dilations
from padtool._rewrite.driver import Passes
from padtool._rewrite.for_target import helpful_growths, plan_cures, plan_target
from padtool._rewrite.forms import plan_call_folds, plan_form
from padtool._rewrite.grow_kernels import plan_growth
from padtool._rewrite.output import Content, writing
from padtool._rewrite.pads import as_concat, as_constant, with_fitting_fill, without_empty_pad
from padtool._rewrite.plan import NO_FORM, NOT_SELECTED, Only, Plan, Replacement, plan_each
from padtool._rewrite.records import Change, Kept
from padtool._targets.judging import Judgement
from padtool._targets.rules import Target

if TYPE_CHECKING:
    from padtool._formats import ModelLike

Recipe = Callable[[Passes], None]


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
        passes.run(
            partial(plan_growth, takes_own_pads=True, wanted=partial(helpful_growths, target))
        )
    if passes.run(partial(plan_cures, target=target)):
        # A cure may settle the size that a later site was waiting for.
        passes.run(windows)


def _convert_fills(passes: Passes) -> None:
    """No other pass changes a Pad that its runtime refuses."""
    if any(isinstance(site.obstacle, StrayFill) for site in passes.model.sites):
        passes.run(partial(_plan_pads, with_fitting_fill))


def _plan_pads(
    replace: Callable[[Model, PadSite], Replacement | None], model: Model, only: Only
) -> Plan:
    pads = (site for site in model.sites if isinstance(site, PadSite))
    return plan_each(model, pads, only, partial(replace, model))


def refusals(kept: Sequence[Kept]) -> list[Kept]:
    """Gives the records that make a strict rewrite write nothing."""
    return [site for site in kept if site.code != NOT_SELECTED.code]


@dataclass(frozen=True)
class Request:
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
def rewriting(model: ModelLike, request: Request) -> Iterator[RewriteOutcome]:
    """Both models can be read inside the block. The output appears if that ends without error."""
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
