"""The changes that a rewrite makes to a graph, as a value that a format applies to its file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from padtool._core.geometry import Size
from padtool._core.spelling import Spelling
from padtool._core.work import spend
from padtool._graph.graph import Node, Tensor
from padtool._graph.operators import Operator
from padtool._graph.values import Array, ElementType

TO_THE_END = (1 << 63) - 1
"""As the end of a new Slice. Its negative is the end of one that goes backwards."""


@dataclass(frozen=True, eq=False)
class Stored:
    """A new constant."""

    content: Array
    like: Tensor | None = None
    """The tensor whose quantisation it has. Without one, integers are lengths, whose type the
    format chooses."""

    @property
    def holds_lengths(self) -> bool:
        return self.like is None and self.content.dtype.kind != "f"


@dataclass(frozen=True, eq=False)
class NewTensor:
    """A new tensor with a name of its own, which no other has."""

    name: str
    size: Size
    like: Tensor | None
    """The tensor whose type and quantisation it has. None if it holds lengths."""


@dataclass(frozen=True, eq=False)
class NewNode:
    """A node to add, standing also for its one output. Its operands are written in `op`."""

    op: Operator
    inputs: tuple[Data | None, ...]
    size: Size
    like: Tensor | None
    """The tensor whose type and quantisation its output has. None if it gives lengths."""
    original: Node | None = None
    """The node that it is made from, and whose options it has wherever `op` does not differ."""
    dtype: ElementType = ""
    """Of an output that is like no tensor and holds no lengths, such as a mask."""
    outputs: tuple[Tensor | NewTensor | None, ...] = ()
    """In a `Rebuild`, the named tensors that it writes."""

    def __post_init__(self) -> None:
        # Planning and writing it cost far more than making this record.
        spend(40)

    @property
    def is_as_before(self) -> bool:
        """Whether it is its original's operator, with no option changed."""
        return self.original is not None and self.op is self.original.op


Data = Tensor | Stored | NewTensor | NewNode


def new_nodes(*results: Data) -> list[NewNode]:
    """All that it takes to compute these, each after its inputs."""
    found: dict[NewNode, None] = {}

    def visit(data: Data | None) -> None:
        if isinstance(data, NewNode) and data not in found:
            for operand in data.inputs:
                visit(operand)
            found[data] = None

    for result in results:
        visit(result)
    return list(found)


@dataclass(frozen=True, eq=False)
class Copy:
    """A node between a Pad and a window, run once more on the data from in front of that Pad."""

    node: Node
    data: Tensor | Copy
    source: Tensor
    """The tensor in front of the Pad."""
    axes: tuple[int | None, ...]
    """For each axis of its output, the axis of `source` that it is. None for an added one."""
    shape: tuple[int, ...] | None = None
    """If given, the copy is a Reshape to this shape: the old one counted the Pad's cells."""


class Respelling(NamedTuple):
    """A window operator with other padding. `new` also gives the Pad or Slice to add around it."""

    old: Spelling
    new: Spelling
    keeps_options: bool = False
    """Whether the operator itself stays as written."""
    data: Tensor | Copy | None = None
    """What it reads from now on, in place of the output of a Pad."""
    output: Tensor | None = None
    """What it writes from now on, in place of the Slices behind it."""
    output_shape: Tensor | None = None
    """A tensor that already holds the shape of that output."""
    dequantize: Node | None = None
    """The node that gives its data, if the new Pad goes in front of a copy of that node."""

    @property
    def is_local(self) -> bool:
        """Whether it changes the operator's own options and nothing else."""
        new = self.new
        return not (self.data or self.output or new.border or new.crop or new.pads_at_run_time)


@dataclass(frozen=True)
class Patch:
    respelled: Mapping[Node, Respelling] = field(default_factory=dict)
    copies: Mapping[Node, Sequence[Copy]] = field(default_factory=dict)
    """Each is added behind the node that it copies."""
    removed_nodes: Set[Node] = frozenset()
    removed_tensors: Set[Tensor] = frozenset()
    """Those that nothing reads any more. The first copy of a removed node may take its output."""
    replaced: Mapping[Node, NewNode] = field(default_factory=dict)
    """The new nodes take the place of the old one, and the last of them writes its output."""
    merged: Mapping[Tensor, Tensor] = field(default_factory=dict)
    """Whatever reads or writes the first tensor uses the second from now on."""
    restates_shapes: bool = False
    """Whether each shape that the file stores becomes the one that follows from the inputs."""


@dataclass(frozen=True)
class Rebuild:
    """New nodes in front of the main graph's and behind them, with new inputs and outputs."""

    front: Sequence[NewNode] = ()
    back: Sequence[NewNode] = ()
    """Both in running order. Their unnamed inputs are added in front of each."""
    stand_ins: Mapping[Tensor, NewTensor] = field(default_factory=dict)
    """What the old nodes read or write from now on, in place of an input or an output."""
    removed_nodes: Set[Node] = frozenset()
    removed_tensors: Set[Tensor] = frozenset()
    inputs: Sequence[NewTensor] = ()
    outputs: Sequence[NewTensor] = ()
    sizes: Mapping[Tensor, Size] = field(default_factory=dict)
    """The shapes that old tensors have from now on."""
    own_lengths: Mapping[tuple[Tensor, int], str] = field(default_factory=dict)
    """Axes of inputs and outputs that no tensor inside shares any more, with a name for each."""
    metadata: Mapping[str, str] = field(default_factory=dict)
