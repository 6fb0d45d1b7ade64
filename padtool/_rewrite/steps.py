"""The steps of a rewrite: plan, write, prove, and only then let the output appear."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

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
    """For a site or Resize of `after`, the node of `before` that it comes from."""
    output: str | None
    """None if nothing is written."""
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
    """Each site that still breaks a rule, with those rules and the reason."""
    reasons, kept = passes.reasons(), []
    for node, findings in judgement.findings_at.items():
        origin = passes.origin(node)
        no_form = beyond_limit(passes.model, node) or NO_FORM
        why = reasons.get(origin, no_form if passes.is_selected(origin) else NOT_SELECTED)
        rules = [] if why == NOT_SELECTED else [finding.message for finding in findings]
        # A Pad that was added for an operator goes by its own name.
        added = None if origin.op_name == node.op_name else node
        record = Kept((added or origin).name, why.code, " ".join([*rules, why.message]))
        kept.append(KeptAt(record, origin, added))
    return kept
