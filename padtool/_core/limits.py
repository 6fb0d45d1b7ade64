"""The most that padtool reads, follows and proves. A small file can claim any amount."""

from __future__ import annotations

from collections.abc import Sized

from padtool._core.errors import PadtoolError
from padtool._core.work import spend

DEEPEST_NESTING = 64
MOST_AXES = 64
"""As in numpy."""
MOST_NODES = 1_000_000
MOST_CONSTANT_CELLS = 256
"""Shapes and pad amounts are short; longer tensors are never read or computed."""
LONGEST_AXIS = (1 << 63) - 1
LARGEST_WINDOW = 1 << 14
"""The longest window, stride or pad that the proof runs, and so the longest that is rewritten."""
LONGEST_PERIOD = 1 << 10
"""On an axis of unknown length, the most remainders that are told apart, and the longest stride."""
LONGEST_CHAIN = 32
"""Of the operators between a Pad and its reader, or of the Slices behind a window operator."""
WIDEST_FIELD = 1 << 40
"""In input cells. Beyond it, the floats in which fields are worked out would lose cells."""
LARGEST_FIELD_TABLE = 1 << 22
"""The cells of one tensor whose fields differ, times the remainders that an input can have."""
LARGEST_TABLE = 1 << 24
"""In cells, of anything that padtool works out along an axis: a trace, fields, a chunk, a mask."""
LARGEST_TENSOR = 1 << 28
"""In cells, of a tensor in a run."""
LONGEST_STREAM_PROOF = 1 << 44
"""In multiply-adds, of all chunks that the proof of a stream runs. An operator counts as 2^18."""
MOST_TILES = 1_000_000
LARGEST_CHUNK = 1 << 22
"""In cells along time, of any tensor of a streamed model."""
LONGEST_MASK = 1 << 24
"""In cells along time: a chunk, with the padding and the earlier cells that go with it."""
LONGEST_DELAY = 1 << 29
MOST_RUNTIME_RUNS = 10_000
STREAM_RUNS, FREE_STREAM_STEPS = 16, 150_000
"""The proof of a stream runs this many chunks, and more until it has run this many operators."""
FEWEST_STREAM_RUNS = 8
"""For a graph so large that more would use up the work of the command."""
_FREE_NODES, _NODES_PER_BYTE, _PORTS_PER_NODE = 5_000, 4, 8
_STEPS_PER_NODE, _STEPS_PER_PORT = 15, 2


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
        """`ports` counts inputs and outputs, of which one node can have any number."""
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
        spend(_STEPS_PER_NODE * nodes + _STEPS_PER_PORT * ports)
