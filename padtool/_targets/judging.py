"""Finds the rules that a model breaks, and the sites at which padtool cannot tell."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from padtool._analysis.analysis import Analysis
from padtool._analysis.pads import amounts_of
from padtool._analysis.sites import PadSite, Site, UnreadSite, WindowSite, traits
from padtool._analysis.unread import limit_on_any
from padtool._core.lengths import Dim, Length, Shape, cause_of, is_at_least, is_bounded
from padtool._core.notes import Cause, NeedsShape
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._targets.doubts import WatchedSite
from padtool._targets.operator_rules import broken_by_resize, broken_by_space_to_batch
from padtool._targets.predicates import LONGEST_STRIDE
from padtool._targets.records import UNJUDGED, SiteInfo
from padtool._targets.rules import Rule, Target
from padtool._targets.site_info import site_info

_MOST_BORDER_PARTS = 16
"""A wider Concat joins branches, and going through it for each reader would be slow."""


class Answers(NamedTuple):
    """What a target's rules say of one site."""

    broken: list[Rule]
    unanswered: list[Rule]
    """Those that it may break, warnings aside."""
    lacking: set[str]
    """What they would need to know."""

    @property
    def against(self) -> list[Rule]:
        """The rules that keep the site from passing."""
        return [rule for rule in self.broken if not rule.warning] + self.unanswered


def answers(target: Target, site: SiteInfo) -> Answers:
    found, watched = Answers([], [], set()), WatchedSite.of(site)
    doubts = watched.doubts
    for rule in target.rules:
        doubts.clear()
        try:
            is_broken = rule.broken_by(watched)
        except (TypeError, AttributeError):
            # A user's rule need not be ready for None.
            if not doubts:
                raise
            is_broken = False
        if is_broken:
            found.broken.append(rule)
        elif doubts and not rule.warning:
            found.unanswered.append(rule)
            found.lacking.update(doubts)
    return found


def for_rules(analysis: Analysis, site: Site) -> SiteInfo:
    """The site, with the traits that only rules see."""
    info = site_info(site)
    if not isinstance(site, PadSite):
        is_bordered = _is_border(site.node.data.producer if site.node.data else None)
        return replace(info, traits=(*info.traits, "behind_border")) if is_bordered else info
    amounts, shape = _amounts(analysis, site), analysis.values[site.node.data].shape or ()
    varies = any(isinstance(amount, Length) for amount in amounts)
    more = traits(
        float16=site.dtype == "float16",
        unknown_type=not site.dtype,
        never_crops=varies and all(is_at_least(amount, 0) for amount in amounts),
        short_amounts=varies and all(_is_short(amount, shape) for amount in amounts),
    )
    return replace(info, traits=info.traits + more)


def _is_border(node: Node | None) -> bool:
    """Whether it is a Concat that does a Pad's work, with constants or slices of its data."""
    if not node or not isinstance(node.op, ops.Concat) or len(node.inputs) > _MOST_BORDER_PARTS:
        return False
    parts = [tensor for tensor in node.inputs if tensor and not tensor.is_stored]
    made = [tensor.producer for tensor in parts if tensor.producer]
    sides = sum(
        isinstance(each.op, ops.Expand | ops.Full)
        or (isinstance(each.op, ops.Slice) and each.data in parts)
        for each in made
    )
    return len(parts) - sides == 1 < len(node.inputs)


def _is_short(amount: Dim, shape: Shape) -> bool:
    """Whether it is a remainder, or follows from the same input without being seen to grow.

    Exporters round a length up in floats, which padtool follows at some strides only.
    """
    if isinstance(amount, int) or is_bounded(amount):
        return True
    lengths = [dim for dim in shape if isinstance(dim, Length)]
    is_tied = any(dim.variable is amount.variable for dim in lengths)
    return amount.cause.is_dynamic_input and amount.cause == cause_of(lengths) and not is_tied


def _amounts(analysis: Analysis, pad: PadSite) -> list[Dim]:
    """Those of a Pad whose amounts are not all fixed."""
    if None not in (pad.pads or ()):
        return []
    assert isinstance(pad.node.op, ops.Pad)
    pairs = amounts_of(pad.node.op, analysis.values.operands(pad.node))
    return [amount for pair in pairs or () for amount in pair]


def broken_in(analysis: Analysis, target: Target) -> dict[Node, list[Rule]]:
    """Warnings too. A node that breaks no rule but may do so gets the rule `unjudged`."""
    found: dict[Node, list[Rule]] = {}
    for site in analysis.sites:
        said = answers(target, for_rules(analysis, site))
        found[site.node] = said.broken
        if said.unanswered and all(rule.warning for rule in said.broken):
            names = ", ".join(rule.name for rule in said.unanswered)
            remedies = " ".join(dict.fromkeys(_remedies(analysis, site, said.lacking)))
            said.broken.append(_unjudged(f"it obeys {names}. {remedies}"))
    for node, op in analysis.resizes.items():
        found[node] = broken_by_resize(target, op)
    for node, rules in broken_at_blocks(analysis, target):
        found.setdefault(node, []).extend(rules)
    for node in analysis.other_padding:
        remedy = "Try it on the target, or build it from other operators in the source model."
        found[node] = [_unjudged(f"{target.name} takes how {node.op_name} pads. {remedy}")]
    return {node: rules for node, rules in found.items() if rules}


def broken_at_blocks(analysis: Analysis, target: Target) -> Iterator[tuple[Node, list[Rule]]]:
    """For each SPACE_TO_BATCH_ND. Its rules count against the site that it dilates, if any."""
    for node in analysis.graph.nodes:
        if isinstance(node.op, ops.SpaceToBatch) and not node.op.is_inverse:
            sites = map(analysis.site_of.get, _two_behind(node))
            windows = (site for site in sites if isinstance(site, WindowSite))
            dilated = [site.node for site in windows if site.is_behind_space_to_batch]
            for each in dilated or [node]:
                yield each, broken_by_space_to_batch(target, node)


def _two_behind(node: Node) -> Iterator[Node]:
    for reader in node.output.readers if node.output else ():
        yield reader
        yield from reader.output.readers if reader.output else ()


def _unjudged(question: str) -> Rule:
    return Rule(UNJUDGED, f"padtool cannot tell whether {question}", lambda _: False)


def _remedies(analysis: Analysis, site: Site, lacking: set[str]) -> Iterator[str]:
    """Says what is unknown, and how to make it known."""
    node, op = site.node, site.node.op
    if site.obstacle and (isinstance(site, UnreadSite) or site.pads is None):
        if isinstance(site.obstacle, NeedsShape) and isinstance(op, ops.Window) and op.weights:
            yield _size_remedy(analysis, node.input(op.weights.at), "The size of its weights")
        else:
            yield site.obstacle.message
        return
    if "fill" in lacking:
        yield "Its fill is not one stored number. Make it one in the source model."
    if isinstance(site, PadSite) and not site.dtype and lacking & {"type", "copied_bytes"}:
        yield "The file does not give the element type of its input. Add it to value_info."
    if "stride" in lacking:
        yield f"At a stride above {LONGEST_STRIDE:,}, padtool does not try every size."
    if not lacking - {"fill", "type"}:
        return
    if isinstance(site, WindowSite):
        yield _remedy("Its size", site.size_cause)
        return
    assert isinstance(site, PadSite)
    if site.pads is None or None in site.pads:
        yield _amounts_remedy(analysis, site)
    if lacking - {"fill", "type", "pads"} and None in (site.input_size or (None,)):
        yield _size_remedy(analysis, node.data, "Its size")


def _amounts_remedy(analysis: Analysis, pad: PadSite) -> str:
    if limit := limit_on_any(pad.node.inputs[1:], analysis.values):
        return _remedy("What it adds", limit)
    if pad.pads is None and not {"computed_amounts", "computed_axes"} & {*pad.traits}:
        return _size_remedy(analysis, pad.node.data, "Its size")
    causes = [amount.cause for amount in _amounts(analysis, pad) if isinstance(amount, Length)]
    if causes and all(cause.is_dynamic_input for cause in causes):
        return _remedy("What it adds", causes[-1])
    return "Only a run gives its amounts or axes. Make them constant in the source model."


def _size_remedy(analysis: Analysis, tensor: Tensor | None, what: str) -> str:
    value = analysis.values[tensor]
    return _remedy(what, cause_of(value.shape or ()) or value.cause)


def _remedy(what: str, cause: Cause) -> str:
    if cause.is_dynamic_input:
        return f"{what} is not known: {cause}. Give the input size with --shape."
    return f"{what} is not known: {cause}. Make it constant in the source model."
