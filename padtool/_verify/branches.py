"""Tells which subgraphs a run can enter, and which inputs may lead it into them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import combinations, islice, product

import numpy as np

from padtool._analysis.analysis import Analysis
from padtool._graph import operators
from padtool._graph.graph import Graph, Node
from padtool.ops._arguments import Array

_COMPARISONS = "equal", "not_equal", "less", "less_equal", "greater", "greater_equal"
MOST_SETTINGS, MOST_NUMBERS = 32, 12


def reachable(analysis: Analysis, called: Iterable[Graph]) -> dict[Graph, Node | None]:
    """From those that are called: each that no constant rules out, with a node that runs it."""
    found: dict[Graph, Node | None] = dict.fromkeys(called)
    pending = list(found)
    while pending:
        for node in pending.pop().nodes:
            for graph in _taken(node, analysis):
                if graph not in found:
                    found[graph] = node
                    pending.append(graph)
    return found


def _taken(node: Node, analysis: Analysis) -> list[Graph]:
    if isinstance(node.op, operators.If) and len(node.subgraphs) == 2:
        condition = analysis.values[node.input(0)].constant
        if condition is not None and condition.size == 1:
            return [node.subgraphs[node.op.then if condition.item() else 1 - node.op.then]]
    return list(node.subgraphs)


def thresholds(analysis: Analysis) -> list[float]:
    """The numbers that the model compares something with."""
    return [
        constant.item()
        for node in analysis.graph.nodes
        if isinstance(node.op, operators.Elementwise) and node.op.name in _COMPARISONS
        for tensor in node.inputs
        if (constant := analysis.values[tensor].constant) is not None
        if constant.size == 1 and math.isfinite(constant.item())
    ]


def _near(thresholds: list[float]) -> list[float]:
    return [*dict.fromkeys([*(n + step for n in thresholds for step in (0, 1, -1)), 0, 2])]


def is_cut_short(feeds: Mapping[str, Array], thresholds: list[float]) -> bool:
    """Whether the limits leave some settings untried."""
    takes_number = any(x.size == 1 and x.dtype.kind != "b" for x in feeds.values())
    if takes_number and len(_near(thresholds)) > MOST_NUMBERS:
        return True
    return any(islice(settings(feeds, thresholds), MOST_SETTINGS, None))


def settings(feeds: Mapping[str, Array], thresholds: list[float]) -> Iterator[dict[str, float]]:
    """Other values for the inputs that hold one number: every bool turned, then few at a time."""
    numbers = _near(thresholds)
    choices = {
        name: [float(not x.item())] if x.dtype.kind == "b" else numbers[:MOST_NUMBERS]
        for name, x in feeds.items()
        if x.size == 1
    }
    turned = {name: choices[name][0] for name in choices if feeds[name].dtype == np.bool_}
    if turned:
        yield turned
    for count in range(1, len(choices) + 1):
        for names in combinations(choices, count):
            for values in product(*(choices[name] for name in names)):
                if (setting := dict(zip(names, values, strict=True))) != turned:
                    yield setting
