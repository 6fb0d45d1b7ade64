"""Words why a model cannot stream: every blocker, grouped by its cause, with what to do."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from padtool._analysis.rules import facts
from padtool._analysis.rules.facts import Reason
from padtool._analysis.view import View
from padtool._analysis.walk import Walk
from padtool._core.errors import PadtoolError
from padtool._core.words import listed
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor

_MOST_NAMED, _NAMED_OF_MANY = 8, 3
_LONGEST_GATE = 12
"""The operators that are looked at behind a mean, to tell what it is for."""
_MEANS = "Means over time rule a stream out"
_USE_CAUSAL_NORM = "Train the model with a BatchNorm, or with a norm over the channels alone"
_ATTENTION = (
    "Attention over all of time rules a stream out. Train the model with convolutions there"
)
_ADVICE = {
    facts.ATTENTION: _ATTENTION,
    facts.BACKWARDS: "Train the model with a forward layer in place of a bidirectional one",
    facts.RANDOM: "Make the noise an input of the model",
    facts.LAST_STATE: "Export the model with the layer's output at each step instead",
    facts.ALIGN_CORNERS: "Train the model with align_corners off",
    facts.WRAPS: "Train the model with zero padding",
    facts.NOT_KNOWN: "Export it as standard operators, or run it outside the model",
}


class Grievance(NamedTuple):
    """What some blockers have in common."""

    reason: str
    advice: str = ""
    layer: str = ""
    """What their user calls the layer that they belong to."""


class Blocked(PadtoolError):
    """Some nodes rule a stream out along the axis that was followed."""

    def __init__(self, blockers: Mapping[Node, Reason], walk: Walk) -> None:
        has_attention = facts.ATTENTION in blockers.values()
        self.walk = walk
        self.blockers = {
            node: _grievance(walk.graph, node, reason, has_attention)
            for node, reason in blockers.items()
        }
        super().__init__(blockers_text(self.blockers))


def blockers_text(blockers: Mapping[Node, Grievance]) -> str:
    """Names the nodes of each cause, those of the commonest first."""
    groups = defaultdict[Grievance, list[Node]](list)
    for node, grievance in blockers.items():
        groups[grievance].append(node)
    sentences: list[str] = []
    for (reason, advice, layer), nodes in sorted(groups.items(), key=lambda item: -len(item[1])):
        if len(nodes) > 1 and reason.startswith("It "):
            reason = f"Each of them {reason.removeprefix('It ')}"
        belonging = f"{'They are' if len(nodes) > 1 else 'It is'} {layer}" if layer else ""
        opening = "Nor can it stream" if sentences else "cannot stream"
        sentences += [f"{opening} {_names(nodes)}", reason, belonging, advice]
    return ". ".join(each.rstrip(".") for each in sentences if each)


def _names(nodes: list[Node]) -> str:
    by_type = defaultdict[str, list[str]](list)
    for node in nodes:
        by_type[node.op_name].append(f"'{node.name}'")
    texts = []
    for op_name, names in list(by_type.items())[:_MOST_NAMED]:
        if len(names) > _MOST_NAMED:
            names = [*names[:_NAMED_OF_MANY], f"{len(names) - _NAMED_OF_MANY:,} more"]
        texts.append(f"{op_name} {listed(names)}")
    if more := len(by_type) - len(texts):
        texts.append(f"{more:,} other kinds of operator")
    return ", or ".join(texts)


def _grievance(view: View, node: Node, reason: Reason, has_attention: bool) -> Grievance:
    op, is_whole = node.op, reason == facts.WHOLE_AXIS
    if view.draws(node):
        return Grievance(facts.RANDOM.text, _ADVICE[facts.RANDOM])
    is_softmax = isinstance(op, ops.Normalize) and op.never_negative
    if is_whole and has_attention and (is_softmax or isinstance(op, ops.Product)):
        return Grievance(facts.ATTENTION.text, _ATTENTION)
    if is_whole and isinstance(op, ops.Normalize) and (layer := _norm(view, node, op)):
        return Grievance(reason.text, f"{_MEANS}. {_USE_CAUSAL_NORM}", layer)
    if is_whole and isinstance(op, ops.Reduce | ops.WindowOp):
        layer, advice = _use_of_mean(view, node)
        is_mean = not isinstance(op, ops.Reduce) or op.combine in ("mean", "sum")
        verdict = _MEANS if is_mean else "Statistics over time rule a stream out"
        return Grievance(reason.text, f"{verdict}. {advice}", layer)
    return Grievance(reason.text, _ADVICE.get(reason, ""))


def _norm(view: View, node: Node, op: ops.Normalize) -> str:
    """Names a norm with parameters. PyTorch exports a GroupNorm as an InstanceNorm of groups."""
    if not isinstance(op.axes, slice) or not node.input(1):
        return ""
    if op.parameter_axis is None:
        return "a LayerNorm over time"
    source = view.producer(node.data)
    has_groups = op.axes.start == 1 or (source is not None and isinstance(source.op, ops.Reshape))
    return "a GroupNorm" if has_groups else "an InstanceNorm"


def _use_of_mean(view: View, mean: Node) -> tuple[str, str]:
    """Names the layer that a mean is part of, by the way in which it gets back to the signal."""
    pooled: set[Tensor | None] = {mean.output}
    pending, has_weights = [mean], False
    for node in pending:
        if len(pending) > _LONGEST_GATE:
            break
        has_weights |= node is not mean and isinstance(node.op, ops.WindowOp | ops.Product)
        is_join = isinstance(node.op, ops.Elementwise) and any(
            _is_longer(view, each, mean) for each in view.inputs(node) if each not in pooled
        )
        if is_join and has_weights:
            return "a squeeze-and-excite gate", "Train the model without it, or on a running mean"
        if is_join:
            return "a norm over time, such as InstanceNorm or AdaIN", _USE_CAUSAL_NORM
        pooled.update(node.outputs)
        readers = (each for t in node.outputs if t for each in view.readers(t))
        pending += (each for each in readers if not isinstance(each.op, ops.ShapeOf))
    return "", "Export the model up to the pooling, and pool the joined chunks yourself"


def _is_longer(view: View, tensor: Tensor | None, mean: Node) -> bool:
    """Whether a tensor is computed, and has a length that the mean has reduced."""
    values = view.analysis.values
    reduced = set(values[mean.data].shape or ()) - set(values[mean.output].shape or ())
    is_computed = tensor is not None and not tensor.is_stored
    return is_computed and not reduced.isdisjoint(values[tensor].shape or ())
