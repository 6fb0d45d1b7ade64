"""Tensors, nodes and graphs: a read-only view of a model file.

Each format subclasses `Tensor` and `Node`, to read names, shapes and contents from the file when
they are asked for, and to say what only it knows. Weights stay on disk.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from padtool._core.geometry import AxisSizes, Size, Window
from padtool._core.notes import Note
from padtool._graph import operators

if TYPE_CHECKING:
    from padtool._graph.values import Array, ElementType, Value


class Tensor(ABC):
    __slots__ = "graph", "is_output", "key", "producer", "readers"

    def __init__(self, graph: Graph, key: Hashable) -> None:
        self.graph = graph
        self.key = key
        """What the file calls it by. A rewrite keeps it."""
        self.producer: Node | None = None
        self.readers: list[Node] = []
        """Once for each time that a node reads it, in its own graph or one inside."""
        self.is_output = False

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def declared_type(self) -> ElementType: ...

    @property
    @abstractmethod
    def declared_size(self) -> Size | None:
        """What the file says of its shape, which can be stale."""

    @property
    @abstractmethod
    def is_stored(self) -> bool:
        """Whether the file holds its content, and no caller can replace it."""

    @abstractmethod
    def stored_value(self) -> Value | None:
        """Reads what the file holds of a tensor that neither a node nor a caller gives."""

    @property
    def zero_point(self) -> int | None:
        """Its zero point, in a format whose tensors carry their own quantisation."""
        return None

    @property
    def scale(self) -> float | None:
        """Its scale in such a format, if it has one for all cells."""
        return None

    @property
    def encoding(self) -> Hashable:
        """A key that two tensors share if the same bytes mean the same numbers."""
        return None


class Review(NamedTuple):
    """What a format and its runtimes make of a window at one size."""

    obstacle: Note | None = None
    """What forbids any rewrite."""
    caveat: Note | None = None
    """What a user must hear if the site is rewritten."""
    notes: tuple[Note, ...] = ()
    traits: tuple[str, ...] = ()
    """Details of how the file writes it, which some targets mind."""
    hides_pads: bool = False
    """Whether it leaves its pads to the runtime although it is not SAME."""
    output_size: Literal["agreed", "disputed", "disputed until rewritten"] = "agreed"


class Node(ABC):
    __slots__ = "graph", "index", "inputs", "op", "outputs", "position", "subgraphs"
    op: operators.Operator

    def __init__(
        self, graph: Graph, index: int, inputs: list[Tensor | None], outputs: list[Tensor | None]
    ) -> None:
        self.graph, self.index = graph, index
        self.position = index
        """Its place in the order in which its graph runs."""
        self.inputs, self.outputs = inputs, outputs
        """Its tensors, with None for one that the file leaves out."""
        self.subgraphs: Sequence[Graph] = ()
        for tensor in inputs:
            if tensor:
                tensor.readers.append(self)
        for tensor in outputs:
            if tensor:
                tensor.producer = self

    @property
    def key(self) -> Hashable:
        """Identifies this node whenever its file is read."""
        return self.graph.key, self.index

    def input(self, at: int) -> Tensor | None:
        return self.inputs[at] if at < len(self.inputs) else None

    @property
    def data(self) -> Tensor | None:
        """The input that holds the cells which it works on."""
        op = self.op
        return self.input(op.data if isinstance(op, operators.WindowOp | operators.Split) else 0)

    @property
    def data_inputs(self) -> range:
        """The inputs whose values get into the output. The others only give its size."""
        match op := self.op:
            case operators.Full() | operators.WindowOp(output_shape=operators.Input()):
                return range(1, len(self.inputs))
            case operators.Split():
                return range(len(self.inputs))[op.data : op.data + 1]
            case operators.Pad():
                return range(0, len(self.inputs), 2)
        return range(len(self.inputs))[: 1 if isinstance(op, operators.Sized) else None]

    @property
    def size_input(self) -> int | None:
        """The input that holds the shape of the output, or for a Resize its new lengths."""
        match self.op:
            case operators.Expand():
                return 1
            case operators.Full():
                return 0
            case (
                operators.Reshape(shape=operators.Input(at))
                | operators.Resize(sizes=operators.Input(at))
                | operators.WindowOp(output_shape=operators.Input(at))
            ) if self.input(at):
                return at
        return None

    @property
    def output(self) -> Tensor | None:
        return self.outputs[0] if self.outputs else None

    def with_inner_nodes(self) -> Iterator[Node]:
        """Lists itself, and each node of its subgraphs and of theirs, once."""
        pending, seen = [self], set[Graph]()
        while pending:
            yield (node := pending.pop())
            pending += (each for g in node.subgraphs if g not in seen for each in g.nodes)
            seen.update(node.subgraphs)

    @property
    def keeps_encoding(self) -> bool:
        """Whether bytes that it copies from its data mean the same in its output."""
        data, output = self.data, self.output
        return data is not None and output is not None and data.encoding == output.encoding

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def op_name(self) -> str:
        """The format's name for its operator."""

    @property
    def opset(self) -> int | None:
        """The version of its operator set, in a format that has those."""
        return None

    @abstractmethod
    def settings(self) -> Hashable:
        """Its operator and all its options, without the geometry of a window or of a Resize."""

    @abstractmethod
    def output_type(self, inputs: Sequence[Value]) -> ElementType:
        """The type of its first output."""

    @abstractmethod
    def infer(self, inputs: Sequence[Value]) -> list[Value]:
        """What the format can tell of the outputs, where padtool's own rules cannot."""

    @abstractmethod
    def is_refused(self, inputs: Sequence[Value]) -> bool:
        """Whether the format's runtime would not load it, because of the sizes of these inputs."""

    @abstractmethod
    def review(self, window: Window, size: AxisSizes) -> Review:
        """Reviews a window operator. The answer is the same for all nodes that share its `op`."""

    @abstractmethod
    def check_pad(self, inputs: Sequence[Value]) -> str | None:
        """Names a rule of the format that a Pad breaks. Raises if its amounts mean nothing."""


@dataclass(eq=False)
class Graph:
    """The main graph, a subgraph, or one call of a function."""

    key: Hashable
    label: str
    outer: Graph | None = None
    """The graph whose tensors this one can read."""
    is_shared: bool = False
    """Whether all its callers run the same nodes, so that only what holds for all of them holds."""
    inputs: list[Tensor | None] = field(default_factory=list)
    outputs: list[Tensor | None] = field(default_factory=list)
    tensors: dict[Hashable, Tensor] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    """Its nodes in the order of the file."""
    order: list[Node] = field(default_factory=list)
    """Its nodes in running order."""

    def find(self, key: Hashable) -> Tensor | None:
        """The tensor that a node of this graph means by this key."""
        return self.tensors.get(key) or (self.outer.find(key) if self.outer else None)


class ModelInput(NamedTuple):
    tensor: Tensor
    aliases: Sequence[str] = ()
    has_default: bool = False
    """Whether it is a stored tensor that a caller may replace."""


@dataclass(frozen=True)
class ModelGraph:
    """All graphs of one file."""

    roots: Sequence[Graph]
    """The main graph, and then each other that a user can call or that no node calls."""
    nodes: Sequence[Node]
    """Those of all graphs, in the order of the file."""
    inputs: Sequence[ModelInput]
    size: int
    """The bytes of the file, for the limits that grow with it."""
    output_aliases: Sequence[str] = ()
    """The names that signatures give to outputs."""
    content: Callable[[Tensor], Array | None] = lambda _: None
    """Reads a stored tensor of any size. None for any other, and where the format cannot."""

    def running_order(self) -> Iterator[Node]:
        """Yields each node once, after the nodes of its subgraphs."""
        seen: set[Graph] = set()

        def nodes_of(graphs: Sequence[Graph]) -> Iterator[Node]:
            for graph in graphs:
                if graph not in seen:
                    seen.add(graph)
                    for node in graph.order:
                        yield from nodes_of(node.subgraphs) if node.subgraphs else ()
                        yield node

        return nodes_of(self.roots)


def as_text(name: str | bytes | None) -> str:
    """A name for reports. Files may hold bytes that are not UTF-8."""
    return name.decode(errors="backslashreplace") if isinstance(name, bytes) else name or ""
