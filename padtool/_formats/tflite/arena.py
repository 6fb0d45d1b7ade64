"""Predicts the arena that TFLite Micro needs, with its reference kernels in a 64-bit build.

The head of the arena holds the tensors, where a greedy planner lets them share memory. The tail
holds what each operator and tensor keeps for good. Like the runtime, this believes stored shapes.
"""

from __future__ import annotations

import math
from bisect import insort
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from padtool._formats.model import Model
from padtool._formats.tflite.draft import ARENA_PLAN
from padtool._formats.tflite.file import DTYPES, TensorEntry, TensorSlot
from padtool._formats.tflite.graph import TfliteTensor
from padtool._graph.graph import Graph, Node, Tensor

TENSOR_BYTES = 24
"""What the tail holds for each tensor, stored or not."""
_ALIGNMENT, _NODE, _SCRATCH_HANDLE = 16, 64, 8
_INTERPRETER, _SUBGRAPH, _PORT, _QUANTISATION = 528, 16, 72, 32
_LISTED, _PLANNED, _REQUEST = 32, 40, 16
"""What the head holds while the planner runs: for each tensor, buffer and scratch buffer."""
_PERIODS = 24
_OPEN_TENSOR = 96
"""What it holds for each tensor of an operator that is being prepared, besides zero points."""
_ANYWHERE = -1
_Placed = tuple[int, int, int, int]
"""Where a buffer starts and stops, and its first and last step."""
_KEPT = {
    name: size
    for size, names in {
        0: "SLICE MAXIMUM MINIMUM EXPAND_DIMS TRANSPOSE BATCH_TO_SPACE_ND NEG SQRT SQUARE EXP LOG "
        "FLOOR SHAPE",
        4: "ARG_MAX ARG_MIN RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SPLIT SPLIT_V",
        8: "CAST PACK UNPACK",
        16: "LOGISTIC RELU6 TANH SPACE_TO_BATCH_ND CALL_ONCE ASSIGN_VARIABLE READ_VARIABLE",
        20: "L2_NORMALIZATION",
        32: "ABS DEQUANTIZE GREATER HARD_SWISH LESS PRELU QUANTIZE RELU RSQRT",
        36: "DEPTH_TO_SPACE DIV LEAKY_RELU MIRROR_PAD RESHAPE SPACE_TO_DEPTH SQUEEZE",
        40: "GATHER",
        52: "MUL MEAN SUM REDUCE_MAX REDUCE_MIN",
        64: "PAD PADV2",
        72: "ADD SUB AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D",
        84: "SOFTMAX",
        88: "CONCATENATION",
        108: "CONV_2D DEPTHWISE_CONV_2D",
        112: "FULLY_CONNECTED SQUARED_DIFFERENCE",
        116: "TRANSPOSE_CONV",
        120: "STRIDED_SLICE",
        148: "BATCH_MATMUL",
        256: "ELU",
    }.items()
    for name in names.split()
}
"""The bytes of each kernel's options and state, measured on chains of one operator."""
_KEPT_BY_OTHERS, _SOFTMAX_TABLES = 48, 2080
_REDUCTIONS = "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"


class Kernel(NamedTuple):
    """The memory that an operator needs besides its tensors."""

    kept: int
    scratch: tuple[int, ...] = ()


class Invocation(NamedTuple):
    """An operator, as the planner sees it."""

    reads: Sequence[Hashable]
    writes: Sequence[Hashable]
    kernel: Kernel = Kernel(0)


class Allocation(NamedTuple):
    """A buffer in the head, with the first and the last step in which it is alive."""

    size: int
    first: int
    last: int
    offset: int = _ANYWHERE


def aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def entry_of(tensor: Tensor | None) -> TensorEntry:
    assert isinstance(tensor, TfliteTensor)
    return tensor.entry


def bytes_of(tensor: Tensor | None, cells: int | None = None) -> int:
    """Gives the size of a tensor, or of so many cells of its type."""
    entry = entry_of(tensor)
    width = DTYPES[entry.type].itemsize if entry.type in DTYPES else 4
    return aligned(width * (max(math.prod(entry.shape), 0) if cells is None else cells))


def plain_kernel(name: str) -> Kernel:
    """Gives the needs of an operator whose tensors do not matter."""
    return Kernel(_NODE + _KEPT.get(name, _KEPT_BY_OTHERS))


def kernel_of(node: Node, cells: int | None = None) -> Kernel:
    """Gives the needs of a node, or of a copy whose output has so many cells."""
    name, (kept, _), weights = node.op_name, plain_kernel(node.op_name), node.input(1)
    if not node.output or not node.data:
        return Kernel(kept)
    shape, dtype = entry_of(node.output).shape, node.data.declared_type
    cells = math.prod(shape) if cells is None else cells
    scratch: tuple[int, ...] = ()
    has_scales = name == "FULLY_CONNECTED" and weights and len(entry_of(weights).scales) > 1
    if shape and (has_scales or name in ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")):
        # A multiplier and a shift for each channel.
        kept += 2 * aligned(4 * shape[-1])
    if name == "TRANSPOSE_CONV" and dtype != "float32":
        scratch = ((8 if dtype == "int16" else 4) * cells,)
    elif name in (*_REDUCTIONS, "MIRROR_PAD"):
        has_sums = name in ("MEAN", "SUM") and dtype != "float32"
        scratch = (4 * cells, _ALIGNMENT, _ALIGNMENT) if has_sums else (_ALIGNMENT, _ALIGNMENT)
    elif name == "ADD_N":
        scratch = (8 * len(node.inputs),)
    elif name == "SOFTMAX" and dtype == "int16":
        kept += _SOFTMAX_TABLES
    elif name == "BATCH_MATMUL" and weights:
        kept += bytes_of(weights)
    return Kernel(kept + _SCRATCH_HANDLE * len(scratch), tuple(map(aligned, scratch)))


def allocations(
    invocations: Sequence[Invocation],
    sizes: Mapping[Hashable, int],
    inputs: Iterable[Hashable],
    outputs: Iterable[Hashable],
) -> dict[Hashable, Allocation]:
    """Gives the tensors in `sizes` that are used, in its order, and then the scratch buffers.

    The inputs arrive in step 0, and the first operator runs in step 1.
    """
    first, scratch = dict.fromkeys(inputs, 0), dict[Hashable, Allocation]()
    last = dict(first)
    for step, (reads, writes, kernel) in enumerate(invocations, start=1):
        for key in writes:
            first[key] = last[key] = step
        for key in reads:
            last[key] = step
        for at, size in enumerate(kernel.scratch):
            scratch[step, at] = Allocation(size, step, step)
    last.update(dict.fromkeys(outputs, len(invocations)))
    used = ((key, size) for key, size in sizes.items() if key in last and size)
    return {key: Allocation(size, first.get(key, 0), last[key]) for key, size in used} | scratch


def head_size(buffers: Iterable[Allocation]) -> int:
    """Plans as the runtime does: the largest first, the later of equals, in the first gap."""
    order = sorted(buffers, key=lambda each: (each.offset >= 0, each.size))
    # Most buffers live briefly, and need only look at those of their own period of steps.
    steps = (max((each.last for each in order), default=0) + 1) // _PERIODS + 1
    periods = defaultdict[int, list[_Placed]](list)
    for size, first, last, offset in reversed(order):
        own = [periods[at] for at in range(first // steps, last // steps + 1)]
        if offset < 0:
            offset = 0
            others = own[0] if len(own) == 1 else sorted(set[_Placed]().union(*own))
            for start, stop, its_first, its_last in others:
                if its_first <= last and first <= its_last:
                    if start - offset >= size:
                        break
                    if stop > offset:
                        offset = stop
        for placed in own:
            insort(placed, (offset, offset + size, first, last))
    return max((stop for placed in periods.values() for _, stop, _, _ in placed), default=0)


def live_bytes(buffers: Iterable[Allocation], steps: int) -> list[int]:
    """Adds up what is alive while each operator runs."""
    changes = [0] * (steps + 2)
    for size, first, last, _ in buffers:
        changes[max(first, 0)] += size
        changes[last + 1] -= size
    return list(accumulate(changes))[1:-1]


class Arena:
    """The memory of one model."""

    def __init__(self, model: Model) -> None:
        graph = model.analysis.graph
        self._model, self._main = model, graph.roots[0]
        inner = (each for node in graph.nodes for each in node.subgraphs)
        self._graphs = sorted({*graph.roots, *inner}, key=lambda each: str(each.key).zfill(9))
        self._tensors = [tensor for each in self._graphs for tensor in each.tensors.values()]
        self.sizes: dict[Hashable, int] = {
            tensor: bytes_of(tensor)
            for tensor in self._tensors
            if not (tensor.is_stored or _is_variable(tensor))
        }
        steps = list(_steps(self._main, set()))
        self.nodes = [node for node, _ in steps]
        """The node of each invocation. One that calls a subgraph has one at each end of that."""
        self.invocations = [invocation for _, invocation in steps]
        self.buffers = self.allocations(self.invocations, {})

    def allocations(
        self, invocations: Sequence[Invocation], new_sizes: Mapping[Hashable, int]
    ) -> dict[Hashable, Allocation]:
        sizes = {**self.sizes, **new_sizes}
        return allocations(invocations, sizes, self._main.inputs, self._main.outputs)

    @cached_property
    def live(self) -> list[int]:
        return live_bytes(self.buffers.values(), len(self.invocations))

    @cached_property
    def tail(self) -> int:
        ports = [tensor for tensor in (*self._main.inputs, *self._main.outputs) if tensor]
        kept = _INTERPRETER + _SUBGRAPH * (len(self._graphs) - 1)
        kept += sum(_PORT + (_QUANTISATION if entry_of(each).scales else 0) for each in ports)
        kept += TENSOR_BYTES * len(self._tensors)
        kept += sum(map(bytes_of, filter(_is_variable, self._tensors)))
        kept += sum(dict(self._resource_variables()).values())
        return aligned(kept + sum(kernel_of(node).kept for node in self._all_nodes))

    @cached_property
    def head(self) -> int:
        # The runtime gives memory even to a tensor that nothing uses, before the first step.
        offsets = self._stored_offsets()
        unused = {key: Allocation(size, -1, -1) for key, size in self.sizes.items() if size}
        found = unused | self.buffers
        return head_size(b._replace(offset=offsets.get(key, _ANYWHERE)) for key, b in found.items())

    @cached_property
    def total(self) -> int:
        """The least size at which the model loads. Loading can need more than running does."""
        loading = max(
            self.planning_bytes(self.invocations, len(self.buffers)), self._preparing_bytes()
        )
        return self.tail + max(self.head, loading)

    def planning_bytes(
        self, invocations: Iterable[Invocation], buffers: int, added: int = 0
    ) -> int:
        """Gives what the planner borrows, if the model has `added` further tensors."""
        requests = sum(len(each.kernel.scratch) for each in invocations)
        listed = _LISTED * (len(self._tensors) + added + requests) + _REQUEST * requests
        return aligned(listed + _PLANNED * buffers + _SUBGRAPH * len(self._graphs))

    def _preparing_bytes(self) -> int:
        """Gives the most that an operator borrows to prepare, less what later ones will keep."""
        most = 0
        for node in self._all_nodes:
            entries = map(entry_of, filter(None, (*node.inputs, *node.outputs)))
            # A convolution opens most of its tensors twice.
            borrowed = 2 * sum(_OPEN_TENSOR + 4 * len(entry.scales) for entry in entries)
            later = kernel_of(node).kept - plain_kernel(node.op_name).kept
            most = max(most - later, borrowed)
        return aligned(most)

    @property
    def _all_nodes(self) -> Iterator[Node]:
        return (node for graph in self._graphs for node in graph.nodes)

    def _resource_variables(self) -> Iterator[tuple[Hashable, int]]:
        """Lists what names each variable that is assigned, with its size."""
        for node in self._all_nodes:
            handle = node.data and node.data.producer
            if node.op_name == "ASSIGN_VARIABLE" and handle and node.input(1):
                yield self._model.definition(handle), bytes_of(node.input(1))

    def _stored_offsets(self) -> dict[Hashable, int]:
        """Reads an offline plan: three numbers, and then each tensor's offset."""
        stored = self._model.metadata(ARENA_PLAN) or b""
        offsets = np.frombuffer(stored, "<i4", len(stored) // 4)[3:].tolist()
        return dict(zip(self._tensors, offsets, strict=False))


def _is_variable(tensor: Tensor) -> bool:
    return bool(entry_of(tensor).table.number(TensorSlot.IS_VARIABLE, "B"))


def _steps(graph: Graph, seen: set[Graph]) -> Iterator[tuple[Node, Invocation]]:
    """Lists the operators in the order of the file, with each subgraph where it is first called."""
    seen.add(graph)
    for node in graph.nodes:
        called = [each for each in node.subgraphs if each not in seen]
        ports = [tensor for each in called for tensor in each.inputs]
        yield node, Invocation(node.inputs, [*node.outputs, *ports], kernel_of(node))
        if called:
            for each in called:
                yield from _steps(each, seen)
            results = (tensor for each in called for tensor in each.outputs)
            yield node, Invocation([*node.inputs, *node.outputs, *results], ())
