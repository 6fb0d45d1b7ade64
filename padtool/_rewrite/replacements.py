"""Rewrites that put new nodes in the place of old ones, and the patch that they make."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from padtool._core.geometry import Size, Window
from padtool._core.notes import Note
from padtool._formats.model import Model
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.patch import Data, NewNode, Patch, new_nodes
from padtool._proof.cells import LONGEST_LINE
from padtool._rewrite.records import Change
from padtool._rewrite.removal import Removal

_NO_CELLS = Note("no_exact_form", "Its input or its output has no cells.")
_TOO_LONG = Note(
    "too_large",
    f"An axis has more than {LONGEST_LINE:,} cells, or its windows have that many taps together, "
    "which is the most that padtool proves.",
)


class Stays(Exception):
    """A site cannot be replaced, for the reason in `note`."""

    def __init__(self, note: Note) -> None:
        super().__init__(note.message)
        self.note = note


def check_provable(size: Size, window: Window | None = None) -> None:
    """The proof numbers each tap of each window along an axis."""
    if 0 in size:
        raise Stays(_NO_CELLS)
    taps = max(window.kernel) * max(window.strides) if window else 1
    if max((length or 1 for length in size), default=1) * taps > LONGEST_LINE:
        raise Stays(_TOO_LONG)


@dataclass(frozen=True, eq=False)
class Replacement:
    """Another way to compute the output of `node` from `source`."""

    node: Node
    source: Tensor
    result: Data
    """`source` itself if the node does nothing."""
    change: Change
    subjects: Sequence[Node]
    """The sites that it is about, first the one that the report names."""
    bypassed: Sequence[Node] = ()
    """Pads on the way from `source` that from now on pass their data on as it is."""
    resized: Sequence[Tensor] = ()
    """The tensors that are smaller without those Pads."""

    @property
    def sink(self) -> Tensor:
        assert self.node.output
        return self.node.output

    def check(self, model: Model) -> None:
        """Raises `Stays` if the file cannot take it."""
        if reason := model.refusal_to_replace(self.node, self.result):
            raise Stays(reason)


def patch_for(replacements: Sequence[Replacement]) -> tuple[Patch, list[Replacement]]:
    """Also gives the replacements that are still needed once the others are made."""
    removal, replaced = Removal(removes_calls=True), dict[Node, NewNode]()
    idle: list[Node] = []
    for each in replacements:
        idle += each.bypassed
        if not isinstance(each.result, NewNode):
            idle.append(each.node)
            continue
        added = new_nodes(each.result)
        replaced[each.node] = each.result
        removal.rebuilt.update(new.original for new in added if new.original)
        reads = (data for new in added for data in new.inputs)
        removal.rewire(each.node, [data for data in reads if isinstance(data, Tensor)])
    for node in idle:
        removal.rewire(node, [node.data])
    removal.finish()
    needed = [each for each in replacements if each.node not in removal.nodes]
    replaced = {node: new for node, new in replaced.items() if node not in removal.nodes}
    merged: dict[Tensor, Tensor] = {}
    for node in sorted(dict.fromkeys(idle), key=lambda node: node.position):
        if node in removal.nodes:
            continue
        if _merge(node, merged):
            removal.nodes.add(node)
        else:
            size = node.output.declared_size if node.output else None
            replaced[node] = NewNode(ops.Identity(), (node.data,), size or (), node.data)
    merged = {tensor: _final(tensor, merged) for tensor in merged}
    # A format keeps a tensor that is still written, and forgets only what it says of its shape.
    gone = removal.tensors.union(merged, *(each.resized for each in needed))
    return Patch({}, {}, removal.nodes, gone, replaced, merged), needed


def _merge(node: Node, merged: dict[Tensor, Tensor]) -> bool:
    """Makes one tensor of a node's data and output, if the names of the outputs allow that."""
    assert node.data
    assert node.output
    data, output = _final(node.data, merged), node.output
    if not output.is_output and _can_read(output.readers, data):
        merged[output] = data
        return True
    is_free = data.producer and not (data.is_output or data.producer.subgraphs)
    if is_free and data.graph is output.graph and _can_read(data.readers, output):
        merged[data] = output
        return True
    return False


def _final(tensor: Tensor, merged: dict[Tensor, Tensor]) -> Tensor:
    while tensor in merged:
        tensor = merged[tensor]
    return tensor


def _can_read(nodes: Sequence[Node], tensor: Tensor) -> bool:
    """A name that an inner graph defines again means another tensor there."""
    return all(node.graph.find(tensor.key) is tensor for node in nodes)
