"""The steps of a rewrite: plan, write, prove, and only then let the output appear."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from padtool._analysis.sites import Site
from padtool._core.notes import Note
from padtool._core.parsing import Shapes
from padtool._formats.model import Model
from padtool._graph.graph import Node
from padtool._rewrite.advice import judged
from padtool._rewrite.passes import Passes
from padtool._rewrite.plan import NO_FORM, NOT_SELECTED
from padtool._rewrite.recipes import Recipe
from padtool._rewrite.records import Change, Kept
from padtool._rewrite.resampling import beyond_limit
from padtool._rewrite.writing import Content, writing
from padtool._targets.rules import Target
from padtool._targets.site_info import Judgement

if TYPE_CHECKING:
    from padtool._formats.opening import ModelLike


def refusals(kept: Sequence[Kept]) -> list[Kept]:
    """What makes a strict rewrite write nothing."""
    return [site for site in kept if site.code != NOT_SELECTED.code]


@dataclass(frozen=True)
class Request:
    """What a rewrite is to do, and where its result goes."""

    recipe: Recipe
    shapes: Shapes
    patterns: Sequence[str]
    """Of --only."""
    target: Target | None
    output: str | None
    strict: bool
    dry_run: bool


@dataclass(frozen=True)
class RewriteOutcome:
    """What a rewrite did, with the model as it was and as it is now."""

    before: Model
    after: Model
    successors: Callable[[], Iterable[tuple[Site, Site | None]]]
    """Pairs each site with what has become of it."""
    output: str | None
    """None if nothing is written."""
    changed: list[Change]
    kept: list[Kept]
    judgement: Judgement
    """What the target, if there is one, makes of the result."""
    content: Content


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
        kept = _kept(passes, judgement) if request.target else _as_kept(passes.reasons().items())
        is_refused = request.strict and bool(refusals(kept))
        if request.dry_run or (is_refused and output):
            output, content = None, file.withhold(pieces)
        else:
            content = file.put(pieces, before)
        yield RewriteOutcome(
            before,
            passes.model,
            passes.successors,
            output,
            passes.changed,
            kept,
            judgement,
            content,
        )


def _as_kept(reasons: Iterable[tuple[Node, Note]]) -> list[Kept]:
    return [Kept(node.name, why.code, why.message) for node, why in reasons]


def _kept(passes: Passes, judgement: Judgement) -> list[Kept]:
    """Each site that still breaks a rule, with those rules and the reason."""
    reasons, kept = passes.reasons(), []
    for node, findings in judgement.findings_at.items():
        origin = passes.origin(node)
        no_form = beyond_limit(passes.model, node) or NO_FORM
        why = reasons.get(origin, no_form if passes.is_selected(origin) else NOT_SELECTED)
        rules = [] if why == NOT_SELECTED else [finding.message for finding in findings]
        # A Pad that was added for an operator goes by its own name.
        name = origin.name if origin.op_name == node.op_name else node.name
        kept.append(Kept(name, why.code, " ".join([*rules, why.message])))
    return kept
