"""Tells whether two models compute their outputs from the same operators and tensors."""

from __future__ import annotations

from collections.abc import Hashable, Sequence, Set

from padtool._analysis.pad_chain import PadChain
from padtool._analysis.quantization import is_dynamic
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor


def is_wired_alike(chains: Sequence[tuple[PadChain, PadChain]]) -> bool:
    """Each pair is one site in the two models, and counts as one operator."""
    passed = {_place(link.node.output) for pair in chains for each in pair for link in each.links}
    (old, old_missing), (new, new_missing) = (
        _numbered_outputs(side, passed) for side in zip(*chains, strict=True)
    )
    return old == new and new_missing <= old_missing


def parameters(node: Node) -> list[Tensor | None]:
    """Its inputs other than the data, and other than an output shape, which is padding."""
    op = node.op
    if not isinstance(op, ops.Window):
        return node.inputs[1:]
    shape = op.output_shape.at if isinstance(op.output_shape, ops.Input) else None
    return [tensor for at, tensor in enumerate(node.inputs) if at not in (op.data, shape)]


def _place(tensor: Tensor | None) -> Hashable:
    """Without the last part of its graph's label, since a function may get a new name."""
    return (tensor.graph.label.rpartition("/")[0], tensor.key) if tensor else None


def _numbered_outputs(
    chains: Sequence[PadChain], passed: Set[Hashable]
) -> tuple[list[Hashable], set[Hashable]]:
    """A number for each output, by how it is computed; and what is read but never written.

    `passed` has the places of the tensors between the Pads and the windows, in both models.
    """
    model = chains[0].analysis.graph
    by_node = {chain.site.node: (at, chain) for at, chain in enumerate(chains)}
    graphs = dict.fromkeys([*model.roots, *(graph for n in model.nodes for graph in n.subgraphs)])
    given = {tensor for graph in graphs for tensor in graph.inputs}
    numbers: dict[Tensor, int] = {}
    missing: set[Hashable] = set()

    def number(tensor: Tensor | None) -> int:
        if tensor is None or tensor in numbers:
            return numbers[tensor] if tensor else 0
        if not tensor.is_stored and tensor not in given:
            missing.add(tensor.key)
        return hash((tensor.key, tensor.is_stored))

    for node in model.running_order():
        recipe: Hashable
        outputs: Sequence[Tensor | None] = node.outputs
        if node in by_node:
            at, chain = by_node[node]
            recipe = at, number(chain.source), *map(number, parameters(node))
            outputs = chain.crop.outputs
            numbers |= dict.fromkeys(filter(None, node.outputs), 0)
        else:
            # A rewrite may give a function a new name.
            settings = None if isinstance(node.op, ops.Call) else node.settings()
            recipe = settings, *map(number, node.inputs)
            if is_dynamic(node) and _place(data := node.output) in passed:
                # The chain shows that its Pads add zeros, which change neither result.
                while data and data.producer and _place(data) in passed:
                    data = data.producer.data
                results = filter(None, node.outputs[1:])
                numbers |= {tensor: hash((number(data), tensor.key)) for tensor in results}
        for tensor in filter(None, outputs):
            if node in by_node or tensor not in numbers:
                numbers[tensor] = hash((recipe, tensor.key))
    found: list[Hashable] = []
    for graph in graphs:
        found.append(tuple(map(number, graph.outputs)))
        found.append(
            frozenset(number(tensor) for tensor in graph.tensors.values() if tensor.is_output)
        )
    return found, missing
