"""Questions about the node of a SPACE_TO_BATCH_ND, with which TFLite spells a dilation."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from padtool._graph.graph import Node

_MOST_BETWEEN = 6


def padding_counts(node: Node) -> bool:
    """False if it only fills up its last block, and BATCH_TO_SPACE_ND crops that off again."""
    paddings, inverse = _amounts(node), _inverse(node)
    if paddings is None:
        return True
    is_cropped = inverse is not None and _amounts(inverse) == paddings
    return any(paddings) and not (is_cropped and not any(paddings[::2]))


def has_stale_output(node: Node) -> bool:
    """Whether the stored shape of its output is no real one, as with a dynamic batch."""
    before, after = (t.declared_size if t else None for t in (node.data, node.output))
    blocks = _amounts(node, at=1)
    if not before or not after or blocks is None:
        return True
    return (after[0] or 1) != (before[0] or 1) * math.prod(blocks)


def _amounts(node: Node, at: int = 2) -> list[int] | None:
    tensor = node.input(at)
    value = tensor.stored_value() if tensor and tensor.is_stored else None
    return None if value is None or value.constant is None else value.constant.ravel().tolist()


def _inverse(node: Node) -> Node | None:
    for _ in range(_MOST_BETWEEN):
        if not node.output or len(node.output.readers) != 1 or node.output.is_output:
            break
        node = node.output.readers[0]
        if node.op_name == "BATCH_TO_SPACE_ND":
            return node
    return None
