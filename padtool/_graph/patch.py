"""A change to a graph, as a value that each format's writer applies to its file."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field

from padtool._core.geometry import Size
from padtool._graph import operators as ops
from padtool._graph.graph import ModelGraph, Node, Tensor
from padtool._graph.values import Array, ElementType

TO_THE_END = (1 << 63) - 1
"""The end of a new Slice that takes all cells. Its negative ends one that goes backwards."""


@dataclass(frozen=True, eq=False)
class Stored:
    """A new constant."""

    content: Array
    like: Tensor | None = None
    """The tensor whose quantisation it has. Without one, integers are lengths, whose type the
    format chooses."""

    @property
    def size(self) -> Size:
        return self.content.shape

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


@dataclass(eq=False, slots=True)
class NewNode:
    """A node to add, standing also for its first output. Its operands are written in `op`."""

    op: ops.Operator
    inputs: tuple[Data | None, ...]
    size: Size
    like: Tensor | None
    """The tensor whose type and quantisation its output has. None if it gives lengths."""
    original: Node | None = None
    """The node that it is made from, and whose options it has wherever `op` does not differ."""
    dtype: ElementType = ""
    """The type of an output that is like no tensor and holds no lengths, such as a mask."""
    outputs: tuple[Tensor | NewTensor | None, ...] = ()
    """The named tensors that it writes, if it is in a patch's `front` or `back`."""
    place: Node | None = None
    """The old node where it stands, and whose further outputs it has. Without one, it stands just
    in front of its first reader."""

    @property
    def word(self) -> str:
        """What it does, for its name."""
        return type(self.op).__name__.removesuffix("Op").lower()

    @property
    def is_as_before(self) -> bool:
        """Whether it is its original's operator, with no option changed."""
        return self.original is not None and self.op is self.original.op

    def changes_only_options_of(self, node: Node | None) -> bool:
        return node is not None and self.original is node and list(self.inputs) == node.inputs


@dataclass(frozen=True)
class FurtherOutput:
    """An output of a new node other than its first, such as a max pool's indices."""

    node: NewNode
    at: int

    @property
    def size(self) -> Size:
        return self.node.size

    @property
    def like(self) -> Tensor | None:
        return self.node.place.outputs[self.at] if self.node.place else None


Data = Tensor | Stored | NewTensor | NewNode | FurtherOutput
Ports = list[Data | None]


def new_nodes(*results: Data, known: Container[NewNode] = ()) -> list[NewNode]:
    """Lists the nodes that compute these results from `known` ones, each after its inputs."""
    found: dict[NewNode, None] = {}
    pending: list[tuple[Data | None, bool]] = [(result, False) for result in reversed(results)]
    while pending:
        data, has_its_inputs = pending.pop()
        new = data.node if isinstance(data, FurtherOutput) else data
        if not isinstance(new, NewNode) or new in found or new in known:
            continue
        if has_its_inputs:
            found[new] = None
        else:
            pending.append((new, True))
            pending += [(operand, False) for operand in reversed(new.inputs)]
    return list(found)


def old_tensors_read(nodes: Iterable[NewNode]) -> list[Tensor]:
    return [data for new in nodes for data in new.inputs if isinstance(data, Tensor)]


@dataclass(frozen=True)
class Part:
    """The tensors of the main graph between which a part of it lies."""

    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]


@dataclass(frozen=True, kw_only=True)
class Patch:
    """What is new in a model. Whatever that leaves unused goes."""

    replaced: Mapping[Tensor, Data] = field(default_factory=dict)
    """How old tensors are computed from now on. A node that is given its own data is bypassed."""
    front: Sequence[NewNode] = ()
    back: Sequence[NewNode] = ()
    """Nodes in front of the main graph's and behind them, in running order."""
    redirected: Mapping[Tensor, NewTensor] = field(default_factory=dict)
    """What the nodes between `front` and `back` read or write in place of a port."""
    inputs: Sequence[NewTensor] = ()
    outputs: Sequence[NewTensor] = ()
    sizes: Mapping[Tensor, Size] = field(default_factory=dict)
    """The shapes that old tensors have from now on."""
    shrunk: Set[Tensor] = frozenset()
    """Tensors behind a bypassed Pad, whose stored shapes no longer hold."""
    own_lengths: Mapping[tuple[Tensor, int], str] = field(default_factory=dict)
    """Axes of inputs and outputs that no tensor inside shares any more, with a name for each."""
    metadata: Mapping[str, str] = field(default_factory=dict)
    restates_shapes: bool = False
    """Whether each shape that the file stores becomes the one that follows from the inputs."""
    prunes: bool = False
    """Whether all nodes of the main graph go that no output needs, even those unused before."""
    part: Part | None = None
    """The main graph's ports from now on. It needs `prunes`, and `sizes` for each new port."""


class Layout:
    """Works out what a patch removes, where its new nodes stand, and which tensors they use."""

    def __init__(self, patch: Patch, model: ModelGraph) -> None:
        self.patch = patch
        self.front = new_nodes(*patch.front)
        self.back = _needed(new_nodes(*patch.back, known=set(self.front)), patch.outputs)
        self._outer = {*self.front, *self.back}
        unused = _Unused(patch, [*self.front, *self.back], model)
        self.replaced = {t: new for t, new in patch.replaced.items() if t not in unused.tensors}
        """The replacements that something still reads."""
        self.removed = unused.nodes | {t.producer for t in self.replaced if t.producer}
        """The old nodes that go, or that new ones replace."""
        self.removed_tensors, self.resized = unused.tensors, set(patch.shrunk)
        self.added: dict[Node, list[NewNode]] = {}
        """The new nodes that stand behind an old node, or in its place."""
        self.merged: dict[Tensor, Tensor] = {}
        """The two sides of each bypassed node: the tensor that goes, and the one that stays."""
        self._written: dict[Data | None, Tensor | NewTensor] = {}
        self._placed: set[NewNode] = set()
        for tensor in sorted(self.replaced, key=lambda tensor: _producer(tensor).position):
            self._place(tensor, self.replaced[tensor])
        self.merged = {tensor: self._final(tensor) for tensor in self.merged}
        self.removed_tensors.update(self.merged)
        self.renamed: dict[Data | None, Data] = dict(
            [*self.merged.items(), *patch.redirected.items()]
        )
        self._heirs: dict[Node, NewNode] = {}
        for nodes in (self.front, *self.added.values(), self.back):
            for new in nodes:
                self._inherit(new)

    def ports(self, node: Node | NewNode) -> tuple[Ports, Ports]:
        """Gives what a node reads and writes. A new node stands for a tensor that needs a name."""
        inputs: Ports = list(node.inputs)
        outputs: Ports = list(node.outputs)
        if isinstance(node, NewNode):
            further = enumerate(node.place.outputs[1:], start=1) if node.place else ()
            outputs = [node, *(outputs[1:] or (t and FurtherOutput(node, at) for at, t in further))]
            inputs = [self._written.get(data, data) for data in inputs]
            outputs = [self._written.get(data, data) for data in outputs]
        if self.renamed and node not in self._outer:
            inputs = [self.renamed.get(data, data) for data in inputs]
            outputs = [self.renamed.get(data, data) for data in outputs]
        return inputs, outputs

    def is_heir(self, new: NewNode) -> bool:
        """Whether it is the first node made from one that goes, and so can have its name."""
        return new.original is not None and self._heirs.get(new.original) is new

    def _place(self, tensor: Tensor, result: Data) -> None:
        node = _producer(tensor)
        if isinstance(result, Tensor):
            if self._merge(self._final(result), tensor):
                return
            result = NewNode(ops.Identity(), (result,), tensor.declared_size or (), result)
        self._written[result] = tensor
        if isinstance(result, NewNode) and result.changes_only_options_of(node):
            self.added.setdefault(node, []).append(result)
            return
        for new in new_nodes(result, known=self._placed):
            if new.place or new is result:
                nodes = new_nodes(new, known=self._placed)
                self.added.setdefault(new.place or node, []).extend(nodes)
                self._placed.update(nodes)

    def _merge(self, data: Tensor, output: Tensor) -> bool:
        """Makes one tensor of a node's data and output, if the names of the ports allow that."""
        if not output.is_output and _can_read(output.readers, data):
            self.merged[output] = data
            return True
        is_free = data.producer and not (data.is_output or data.producer.subgraphs)
        if is_free and data.graph is output.graph and _can_read(data.readers, output):
            self.merged[data] = output
            return True
        return False

    def _final(self, tensor: Tensor) -> Tensor:
        while tensor in self.merged:
            tensor = self.merged[tensor]
        return tensor

    def _inherit(self, new: NewNode) -> None:
        """Gives the free outputs of a node that goes to the first node that is made from it."""
        if new.outputs and new.outputs[0]:
            self._written[new] = new.outputs[0]
        old = new.original or new.place
        if old is None or old not in self.removed or old in self._heirs:
            return
        self._heirs[old] = new
        if not new.place:
            return
        if new not in self._written and old.output and old.output in self.removed_tensors:
            self._written[new] = old.output
            self.removed_tensors.remove(old.output)
            self.resized.add(old.output)
        for at, tensor in enumerate(old.outputs[1:], start=1):
            if tensor and tensor not in self.replaced:
                self._written[FurtherOutput(new, at)] = tensor
                self.removed_tensors.discard(tensor)


class _Unused:
    """Finds the old nodes and tensors that a patch leaves unused, by counting reads."""

    def __init__(self, patch: Patch, outer: Sequence[NewNode], model: ModelGraph) -> None:
        self.nodes, self.tensors = set[Node](), set[Tensor]()
        self._prunes, self._main = patch.prunes, model.roots[0]
        self._part = patch.part and (set(patch.part.inputs), set(patch.part.outputs))
        self._surplus = defaultdict[Tensor, int](int)
        """How many more reads a tensor has now. It is negative where it has lost some."""
        self._doubtful: list[Tensor] = []
        self._new_reads = defaultdict[Node, list[Tensor]](list)
        """What the nodes read that replace an old one."""
        self._copied: set[Node | None] = set()
        for tensor, result in patch.replaced.items():
            node = _producer(tensor)
            if isinstance(result, Tensor):
                self._new_reads[node].append(result)
            elif not (isinstance(result, NewNode) and result.changes_only_options_of(node)):
                added = new_nodes(result)
                self._new_reads[node] += old_tensors_read(added)
                self._copied.update(new.place for new in added if new.place is not node)
        self._count(old_tensors_read(outer), +1)
        for node, reads in self._new_reads.items():
            self._count(reads, +1)
            self._count(_reads(node), -1)
        written = {t for new in outer for t in new.outputs if isinstance(t, Tensor)}
        for tensor in written.difference(patch.redirected):
            self._remove(_producer(tensor))
        for node in model.roots[0].nodes if patch.prunes else ():
            self._remove_if_unread(node)
        while self._doubtful:
            tensor = self._doubtful.pop()
            if tensor.producer:
                self._remove_if_unread(tensor.producer)
            elif not self._is_read(tensor):
                self.tensors.add(tensor)
        ports = {port for graph in {t.graph for t in self.tensors} for port in graph.inputs}
        if patch.prunes:
            ports -= {each.tensor for each in model.inputs if each.has_default}
        if self._part:
            needed = {each.tensor for each in model.inputs if not each.has_default}
            self.tensors |= needed.intersection(self._main.inputs)
            ports = ports.difference(self._main.inputs) | self._part[0]
        self.tensors -= ports | written

    def _count(self, tensors: Sequence[Tensor], change: int) -> None:
        for tensor in tensors:
            self._surplus[tensor] += change
        if change < 0:
            self._doubtful += tensors

    def _is_read(self, tensor: Tensor) -> bool:
        is_output = tensor.is_output
        if self._part and tensor.graph is self._main:
            inputs, outputs = self._part
            if tensor in inputs:
                return False
            is_output = tensor in outputs
        return is_output or len(tensor.readers) + self._surplus[tensor] > 0

    def _remove_if_unread(self, node: Node) -> None:
        if node in self.nodes:
            return
        # The copy of a node takes over all its outputs but the first.
        outputs = node.outputs[:1] if node in self._copied else node.outputs
        if not any(map(self._is_read, filter(None, outputs))) and self._may_go(node):
            self._remove(node)

    def _remove(self, node: Node) -> None:
        if node not in self.nodes:
            self.nodes.add(node)
            self.tensors.update(filter(None, node.outputs))
            self._count(self._new_reads[node] if node in self._new_reads else _reads(node), -1)

    def _may_go(self, node: Node) -> bool:
        if self._prunes:
            # TFLite's CALL_ONCE gives the variables their first values.
            return bool(node.inputs or node.outputs or not node.subgraphs)
        return not any(
            isinstance(each.op, ops.Opaque) and (each.op.has_effects or not each.outputs)
            for each in node.with_inner_nodes()
        )


def _needed(nodes: Sequence[NewNode], new_ports: Sequence[NewTensor]) -> list[NewNode]:
    """Keeps the nodes on which an output of the model depends."""
    read, needed = set[Data | None](new_ports), []
    for new in reversed(nodes):
        written = [tensor for tensor in new.outputs if tensor]
        gives_output = any(isinstance(tensor, Tensor) and tensor.is_output for tensor in written)
        if gives_output or new in read or not read.isdisjoint(written):
            read.update(new.inputs)
            needed.append(new)
    return needed[::-1]


def _producer(tensor: Tensor) -> Node:
    assert tensor.producer
    return tensor.producer


def _reads(node: Node) -> list[Tensor]:
    """Lists a node's inputs, and what its subgraphs read of the graphs around them."""
    nodes = list(node.with_inner_nodes()) if node.subgraphs else [node]
    inner = {graph for each in nodes for graph in each.subgraphs}
    return [t for each in nodes for t in each.inputs if t and t.graph not in inner]


def _can_read(nodes: Sequence[Node], tensor: Tensor) -> bool:
    """Whether the nodes see this tensor, and no namesake that an inner graph defines."""
    return all(node.graph.find(tensor.key) is tensor for node in nodes)
