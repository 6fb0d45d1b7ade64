"""Shows rules the sites of a model. Finds those that are broken, and where padtool cannot tell."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

from padtool._analysis.analysis import Analysis
from padtool._analysis.fills import NO_FILL, FixedFill
from padtool._analysis.rules.pads import amounts_of
from padtool._analysis.sites import PadSite, Site, UnreadSite, WindowSite, traits
from padtool._core.lengths import Dim, Length, Shape, cause_of, is_at_least, is_bounded
from padtool._core.notes import Cause, NeedsShape, Note
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._targets.doubts import WatchedSite
from padtool._targets.predicates import Predicate
from padtool._targets.records import UNJUDGED, Finding, ResizeInfo, SiteInfo, public_pads
from padtool._targets.rules import OperatorRule, Rule, Target

_SHIFTS = Note(
    "shifts",
    "Asymmetric sampling moves the image towards its first cell, unlike half_pixel, which PyTorch "
    "and TensorFlow 2 use for linear resizing.",
)
_ANTIALIAS = Note("antialias", "Where it shrinks an axis, each output cell averages more cells.")
_borders: WeakKeyDictionary[Analysis, set[Node]] = WeakKeyDictionary()
"""The Concats that pad. Going through a wide one for each of its readers would be quadratic."""


def site_info(site: Site, drift: tuple[float | None, ...] | None = None) -> SiteInfo:
    window = site.window if isinstance(site, WindowSite) else None
    axes = window.axes if window else ()
    fill, pads = (NO_FILL, None) if isinstance(site, UnreadSite) else (site.fill, site.pads)
    is_transposed = axes and axes[0].transposed
    return SiteInfo(
        name=site.name,
        graph=site.node.graph.label,
        op=site.op_name,
        kind=site.kind,
        spelling=site.spelling,
        input_size=site.input_size,
        kernel=window.kernel if window else None,
        strides=window.strides if window else None,
        dilations=window.dilations if window else None,
        pads=None if pads is None else public_pads(pads),
        output_size=site.output_size,
        fill=fill.value if isinstance(fill, FixedFill) else None,
        mode=site.mode if isinstance(site, PadSite) else None,
        notes=site.notes,
        ceil_mode=axes[0].ceil_mode if axes and site.kind.endswith("_pool") else None,
        count_include_pad=fill != NO_FILL if axes and site.kind == "average_pool" else None,
        output_padding=tuple(axis.output_padding for axis in axes) if is_transposed else None,
        traits=() if isinstance(site, UnreadSite) else site.traits,
        opset=site.node.opset,
        drift=drift,
        copied_bytes=site.copied_bytes if isinstance(site, PadSite) else None,
    )


def resize_info(analysis: Analysis, node: Node, op: ops.Resize) -> ResizeInfo:
    notes = []
    if op.mode == "nearest":
        by_scale = "down where it grows and up where it shrinks"
        how = f"with {op.rounding}" if op.rounding else by_scale
        notes.append(Note("rounding", f"To pick a cell, it rounds {how}."))
    elif op.alignment == "asymmetric":
        notes.append(_SHIFTS)
    if op.antialias:
        notes.append(_ANTIALIAS)
    sizes = analysis.values[node.data].size, analysis.values[node.output].size
    return ResizeInfo(
        node.name, node.graph.label, node.op_name, op.mode, op.alignment, *sizes, tuple(notes)
    )


@dataclass(frozen=True)
class Judgement:
    """The rules that each site breaks. Names may repeat, so it goes by their nodes."""

    findings_at: dict[Node, list[Finding]]
    warnings_at: dict[Node, list[Finding]]

    @property
    def findings(self) -> list[Finding]:
        return [finding for found in self.findings_at.values() for finding in found]

    @property
    def warnings(self) -> list[Finding]:
        return [warning for found in self.warnings_at.values() for warning in found]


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
            if isinstance(rule.broken_by, Predicate) or not doubts:
                raise
            is_broken = False
        if is_broken:
            found.broken.append(rule)
        elif doubts and not rule.warning:
            found.unanswered.append(rule)
            found.lacking.update(doubts)
    return found


def for_rules(analysis: Analysis, site: Site) -> SiteInfo:
    """Describes a site, with the traits that only rules see."""
    info = site_info(site)
    if not isinstance(site, PadSite):
        if analysis not in _borders:
            read = {each.node.data.producer for each in analysis.sites if each.node.data}
            _borders[analysis] = {node for node in read if node and _is_border(node)}
        is_bordered = site.node.data and site.node.data.producer in _borders[analysis]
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


def _is_border(node: Node) -> bool:
    """Whether it is a Concat that does a Pad's work, with constants or slices of its data."""
    if not isinstance(node.op, ops.Concat):
        return False
    parts = [tensor for tensor in node.inputs if tensor and not tensor.is_stored]
    made, joined = [tensor.producer for tensor in parts if tensor.producer], set(parts)
    sides = sum(
        isinstance(each.op, ops.Expand | ops.Full)
        or (isinstance(each.op, ops.Slice) and each.data in joined)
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
    """Lists the amounts of a Pad, unless they are all fixed."""
    if None not in (pad.pads or ()):
        return []
    assert isinstance(pad.node.op, ops.Pad)
    pairs = amounts_of(pad.node.op, analysis.values.operands(pad.node))
    return [amount for pair in pairs or () for amount in pair]


def broken_in(analysis: Analysis, target: Target) -> dict[Node, list[Rule]]:
    """Lists the rules and warnings of each node. One that only may break a rule gets `unjudged`."""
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


def broken_by_resize(target: Target, op: ops.Resize) -> list[Rule]:
    return [rule for rule in target.rules if isinstance(rule, OperatorRule) and rule.resize(op)]


def broken_at_blocks(analysis: Analysis, target: Target) -> Iterator[tuple[Node, list[Rule]]]:
    """Judges each SPACE_TO_BATCH_ND. Its rules count against the site that it dilates, if any."""
    rules = [rule for rule in target.rules if isinstance(rule, OperatorRule)]
    for node in analysis.graph.nodes:
        if isinstance(node.op, ops.SpaceToBatch) and not node.op.is_inverse:
            behind = (each for reader in _readers(node) for each in (reader, *_readers(reader)))
            windows = (s for s in map(analysis.site_of.get, behind) if isinstance(s, WindowSite))
            broken: list[Rule] = [rule for rule in rules if rule.space_to_batch(node)]
            for each in [s.node for s in windows if s.is_behind_space_to_batch] or [node]:
                yield each, broken


def _readers(node: Node) -> list[Node]:
    """Lists the nodes that take a node's output as their data."""
    readers = dict.fromkeys(node.output.readers) if node.output else ()
    return [reader for reader in readers if reader.data is node.output]


def _unjudged(question: str) -> Rule:
    return Rule(UNJUDGED, f"padtool cannot tell whether {question}", lambda _: False)


def _remedies(analysis: Analysis, site: Site, lacking: set[str]) -> Iterator[str]:
    """Says what is unknown, and how to make it known."""
    node, op = site.node, site.node.op
    if site.obstacle and (isinstance(site, UnreadSite) or site.pads is None):
        if isinstance(site.obstacle, NeedsShape) and isinstance(op, ops.WindowOp) and op.weights:
            yield _size_remedy(analysis, node.input(op.weights.at), "The size of its weights")
        else:
            yield site.obstacle.message
        return
    if "fill" in lacking:
        yield "Its fill is not one stored number. Make it one in the source model."
    if isinstance(site, PadSite) and not site.dtype and lacking & {"type", "copied_bytes"}:
        yield "The file does not give the element type of its input. Add it to value_info."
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
