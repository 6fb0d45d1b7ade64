"""Finds the operator that cannot run at the input size which --shape gives."""

from __future__ import annotations

from collections.abc import Iterator

from padtool._analysis.analysis import Analysis
from padtool._analysis.axes.flat import entered
from padtool._analysis.axes.legal import advice_on_shapes
from padtool._analysis.misfits import is_misfit
from padtool._core.errors import PadtoolError
from padtool._core.geometry import size_text
from padtool._core.notes import InputTooSmall
from padtool._graph import operators as ops
from padtool._graph.graph import Graph, Node

_MOST_SIZES_SHOWN = 4
_IN_A_BRANCH = (
    "Runtimes check that when they load the model, even in a branch that does not run. "
    "Write ? for that dimension to leave it open"
)


def check_operands_fit(analysis: Analysis) -> None:
    """Raises if the inputs of an operator that always runs do not suit it or each other."""
    if not analysis.pinned:
        return
    for node in _always_run(analysis):
        x = analysis.values.operands(node)
        if node not in analysis.site_of and (is_misfit(x) or node.is_refused(x.inputs)):
            raise _error(analysis, node, "cannot take")


def check_can_be_fixed(analysis: Analysis) -> None:
    """Raises if a file with these input sizes written into it would not load or not run."""
    if not analysis.pinned:
        return
    check_operands_fit(analysis)
    always = dict.fromkeys(_always_run(analysis))
    for node in analysis.graph.running_order():
        if site := analysis.site_of.get(node):
            if node in always and isinstance(site.obstacle, InputTooSmall):
                raise _error(analysis, node, "has no output left from")
        elif node not in always and node.is_refused(analysis.values.operands(node).inputs):
            raise _error(analysis, node, "cannot take", _IN_A_BRANCH)


def _always_run(analysis: Analysis) -> Iterator[Node]:
    seen: set[Graph] = set()

    def nodes_of(graph: Graph) -> Iterator[Node]:
        seen.add(graph)
        for node in graph.order:
            if (inner := entered(analysis, node)) and inner not in seen:
                yield from nodes_of(inner)
            yield node

    for graph in dict.fromkeys(tensor.graph for tensor in analysis.pinned):
        yield from nodes_of(graph)


def _error(analysis: Analysis, node: Node, problem: str, advice: str = "") -> PadtoolError:
    given = ", ".join(map(size_text, analysis.pinned.values()))
    x = analysis.values.operands(node)
    is_unary = node in analysis.site_of or isinstance(node.op, ops.Rearrange | ops.SpaceToBatch)
    operands = [analysis.values[node.data]] if is_unary else x.given()
    sizes = list(dict.fromkeys(size_text(value.size) for value in operands if value.size))
    advice = advice or advice_on_shapes(analysis) or "Give another size"
    return PadtoolError(
        f"the model does not work at --shape {given}: {node.op_name} '{node.name}' {problem} "
        f"{' and '.join(sizes[:_MOST_SIZES_SHOWN]) or 'its input'}. {advice}"
    )
