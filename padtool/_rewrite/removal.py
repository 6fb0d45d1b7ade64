"""Finds the nodes and tensors that a rewrite leaves unused."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable, Iterator

from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor


class Removal:
    """Is told of each read that a rewrite adds or drops. What was unused before stays."""

    def __init__(self, removes_calls: bool) -> None:
        """Without `removes_calls`, nodes with subgraphs stay, so that all graphs pair up."""
        self._removes_calls = removes_calls
        self.nodes, self.tensors = set[Node](), set[Tensor]()
        self.rebuilt = set[Node]()
        """Window operators that are written again elsewhere, and so may go."""
        self._new_reads = Counter[Tensor | None]()
        """How many more nodes read a tensor now. It is negative where some no longer do."""
        self._dropped_reads: list[Tensor | None] = []
        self._reads_of: dict[Node, list[Tensor | None]] = {}

    def add_reads(self, tensors: Iterable[Tensor | None]) -> None:
        self._new_reads.update(tensors)

    def drop_reads(self, tensors: Iterable[Tensor | None]) -> None:
        self._dropped_reads += tensors

    def rewire(self, node: Node, reads: list[Tensor | None]) -> None:
        """What takes the node's place reads these tensors."""
        self._reads_of[node] = reads
        self.add_reads(reads)
        self.drop_reads(node.inputs)

    def finish(self, copied: Container[Node] = ()) -> None:
        """The copy of a `copied` node takes over all its outputs but the first."""
        while self._dropped_reads:
            if not (tensor := self._dropped_reads.pop()):
                continue
            self._new_reads[tensor] -= 1
            if self._is_read(tensor):
                continue
            if not (node := tensor.producer):
                self.tensors.add(tensor)
                continue
            outputs = list(filter(None, node.outputs[:1] if node in copied else node.outputs))
            if (
                node not in self.nodes
                and self._may_go(node)
                and not any(map(self._is_read, outputs))
            ):
                self.nodes.add(node)
                self.tensors.update(outputs)
                self.drop_reads(self._reads_of[node] if node in self._reads_of else _reads(node))
        for graph in {tensor.graph for tensor in self.tensors}:
            self.tensors.difference_update(graph.inputs)

    def _is_read(self, tensor: Tensor) -> bool:
        return tensor.is_output or len(tensor.readers) + self._new_reads[tensor] > 0

    def _may_go(self, node: Node) -> bool:
        """A window operator stays, so that the sites of the two models pair up."""
        if node in self.rebuilt:
            return True
        if node.subgraphs and not self._removes_calls:
            return False
        return not any(
            (isinstance(each.op, ops.Opaque) and (each.op.has_effects or not each.outputs))
            or isinstance(each.op, ops.Window | ops.ListedWindow)
            for each in node.with_inner_nodes()
        )


def _reads(node: Node) -> Iterator[Tensor]:
    """With what its subgraphs read of the graphs around them."""
    inner = {graph for each in node.with_inner_nodes() for graph in each.subgraphs}
    for each in node.with_inner_nodes():
        yield from (tensor for tensor in each.inputs if tensor and tensor.graph not in inner)
