"""The most that padtool reads, follows and proves. A small file can claim any amount."""

from __future__ import annotations

from collections.abc import Sized

from padtool._core.errors import PadtoolError

DEEPEST_NESTING = 64
MOST_AXES = 64
"""As in numpy."""
MOST_NODES = 1_000_000
"""With calls unfolded. A small file may have fewer: see `NodeCounter`."""
MOST_STREAMED_NODES = 1 << 16
"""Of a streamed model, which has some ten for each window."""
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
LARGEST_TILED_TENSOR = 1 << 26
"""In cells. The proof of tiles keeps 8 bytes for each."""
MOST_PLANNED_TENSORS = 5000
"""Of a model whose arena is planned. The runtime's own planner takes quadratic time."""
MOST_REPEATS = 1 << 18
"""How many more operators a run may start than the model has, since loops repeat them."""
MOST_RUNS = 8
"""All runs of one comparison may cost as much as this many of the costliest."""
LONGEST_WAIT = 600
"""In seconds, for onnxruntime or LiteRT. No other limit reads a clock."""
MULTIPLY_ADDS_PER_CELL = 1 << 9
"""The arithmetic that a run may do for each cell that it may compute."""
READS_PER_BYTE = 8
"""How often the bytes of a TFLite file are read on average, at most. Its tables can overlap."""
_FREE_READS = 1 << 18
# A node of its own takes more than 16 bytes, so only calls and loops bring a file to its limit.
_FREE_NODES, _BYTES_PER_NODE, _PORTS_PER_NODE = 20_000, 16, 8
_FREE_CELLS, _CELLS_PER_BYTE = 1 << 25, 1 << 9
_SMALL_FILE, _CELLS_OF_SMALL_FILE = 1_000_000, 1 << 27
"""`verify` keeps what the sites of two runs give, and both must fit in 2 GB."""


def most_bytes_read(file_bytes: int) -> int:
    """Limits what is read from the tables of a TFLite file."""
    return _FREE_READS + READS_PER_BYTE * file_bytes


def most_cells_in_a_run(given_bytes: int, has_users_input: bool = False) -> int:
    """Grows with the bytes of the model and its input, so that real models fit."""
    cells = _FREE_CELLS + _CELLS_PER_BYTE * given_bytes
    if has_users_input:
        return cells
    return min(cells, _CELLS_OF_SMALL_FILE + _CELLS_PER_BYTE * max(given_bytes - _SMALL_FILE, 0))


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
        self._most = min(_FREE_NODES + model_bytes // _BYTES_PER_NODE, MOST_NODES)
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
