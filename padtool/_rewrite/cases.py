"""Tells which sites of a rewrite are so alike that the proof of one holds for the others."""

from __future__ import annotations

from collections.abc import Hashable

from padtool._analysis.analysis import Analysis
from padtool._analysis.sites import PadSite, WindowSite
from padtool._analysis.slices import passes_bytes_on
from padtool._core.limits import LONGEST_CHAIN
from padtool._core.templates import template_of
from padtool._formats.model import Edit, Model
from padtool._graph.graph import Node, Tensor


def case_of(was: WindowSite, now: WindowSite, edit: Edit | None, after: Model) -> Hashable:
    """All that the proof of a site reads, apart from names. None if it must be proved by itself.

    It is for a rewrite that takes no operator away.
    """
    layers = was.layer, now.layer, edit.spelling.window.mode if edit else None
    old, new = _keys(was.node), _keys(now.node)
    if old == new:
        return layers
    pad = after.analysis.site_of.get(now.data.producer) if now.data.producer else None
    if not isinstance(pad, PadSite) or not (source := pad.node.data):
        return None
    new[now.layer.op.data] = source.key
    # Whether another fill is harmless depends on the operators in front.
    if old != new or pad.fill != now.fill or pad.node.graph is not now.node.graph:
        return None
    if not passes_bytes_on(pad.node) or was.node.settings() != now.node.settings():
        return None
    if after.abilities.relies_on_stored_shapes and not after.analysis.is_stored_truly(now.data):
        return None
    data, recipe = after.analysis.values[source], _recipe(now.data, source, after.analysis)
    if data.shape is None or recipe is None or pad.obstacle or now.uses_indices:
        return None
    return layers, data.dtype, template_of(data.shape)[0], pad.pads, recipe


def _keys(node: Node) -> list[Hashable]:
    return [tensor and tensor.key for tensor in (*node.inputs, None, *node.outputs)]


def _recipe(result: Tensor, source: Tensor, analysis: Analysis) -> Hashable:
    """How a few nodes of one graph compute the result from the source and from constants."""
    tensors, steps = [result], list[Hashable]()
    places: dict[Tensor | None, int | None] = {None: None, source: -1, result: 0}
    for tensor in tensors:
        if not (node := tensor.producer):
            if not (content := analysis.values.content(tensor)) or content.variables:
                return None
            steps.append((content.number, tensor.encoding))
            continue
        if node.graph is not result.graph or node.outputs != [tensor]:
            return None
        for operand in node.inputs:
            if operand and operand not in places:
                places[operand] = len(tensors)
                tensors.append(operand)
        if len(tensors) > LONGEST_CHAIN:
            return None
        steps.append((node.op, node.settings(), *map(places.get, node.inputs)))
    return tuple(steps)
