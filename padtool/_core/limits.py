"""The most that padtool reads, follows and proves. A small file can claim any amount."""

from __future__ import annotations

from collections.abc import Sized

from padtool._core.errors import PadtoolError

DEEPEST_NESTING = 64
MOST_AXES = 64
"""As in numpy."""
MOST_NODES = 1_000_000
MOST_CONSTANT_CELLS = 256
"""Shapes and pad amounts are short; longer tensors are never read or computed."""
LONGEST_AXIS = (1 << 63) - 1
LARGEST_WINDOW = 1 << 14
"""The longest window, stride or pad that is rewritten or compared."""
LONGEST_PERIOD = 1 << 10
"""On an axis of unknown length, the most remainders that are told apart, and the longest stride."""
LARGEST_TABLE = 1 << 24
"""In cells, of anything that padtool works out along an axis: a trace, fields, a chunk, a mask."""
LARGEST_TENSOR = 1 << 28
"""In cells, of a tensor in a run."""
LONGEST_STREAM_PROOF = 1 << 44
"""In multiply-adds, of all chunks that the proof of a stream runs. An operator counts as 2^18."""
_FREE_NODES, _NODES_PER_BYTE, _PORTS_PER_NODE = 5_000, 4, 8


def check_rank(shape: Sized) -> None:
    if len(shape) > MOST_AXES:
        raise PadtoolError(f"a tensor has {len(shape):,} axes, and padtool's limit is {MOST_AXES}")


def check_nesting(depth: int) -> None:
    if depth > DEEPEST_NESTING:
        raise PadtoolError(
            f"a function or subgraph calls itself, or they nest more than {DEEPEST_NESTING} deep"
        )


class NodeCounter:
    """Counts the nodes that a pass comes to. Calls and loops bring it to the same ones again."""

    def __init__(self, model_bytes: int) -> None:
        self._most = min(_FREE_NODES + _NODES_PER_BYTE * model_bytes, MOST_NODES)
        self._nodes = self._ports = 0

    def add(self, nodes: int, ports: int) -> None:
        """Counts nodes and their inputs and outputs, of which one node can have any number."""
        self._nodes += nodes
        self._ports += ports
        if max(self._nodes, self._ports // _PORTS_PER_NODE) > self._most:
            many = f"{self._most:,} nodes"
            if self._nodes <= self._most:
                many = f"{_PORTS_PER_NODE * self._most:,} inputs and outputs of nodes"
            raise PadtoolError(
                f"with its calls and loops unfolded, the model has more than {many}, which is "
                "padtool's limit for a file of this size"
            )
