"""Turns a patch of the graph into TFLite operators and tensors."""

from __future__ import annotations

from collections.abc import Sequence

from padtool._analysis.analysis import Analysis
from padtool._core.geometry import Size, pairs_from_onnx, per_axis
from padtool._formats.elementwise import TFLITE_NAME
from padtool._formats.tflite.draft import Draft, version_of
from padtool._formats.tflite.file import (
    ACTIVATION_SLOTS,
    GEOMETRY_SLOTS,
    OMITTED,
    OPTION_LAYOUTS,
    PADDING_SLOT,
    SAME,
    VALID,
    OperatorSlot,
    TensorEntry,
)
from padtool._formats.tflite.flatbuffer import Fields, Offset
from padtool._formats.tflite.graph import TfliteGraph, TfliteTensor, index_of, tflite_node
from padtool._formats.tflite.operators import WINDOWS
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.patch import (
    TO_THE_END,
    Data,
    Layout,
    NewNode,
    NewTensor,
    Stored,
    old_tensors_read,
)

_INT32 = 2
"""As ShapeOptions names it."""
_REDUCTIONS = {"sum": "SUM", "mean": "MEAN", "max": "REDUCE_MAX", "min": "REDUCE_MIN"}
_FIRST_DILATED_DEPTHWISE = 2
_FIRST_HALF_PIXEL_RESIZE = 3


def apply(draft: Draft, analysis: Analysis, layout: Layout) -> None:
    patch = layout.patch
    for tensor, size in _new_sizes(analysis, layout).items():
        draft.subgraph(tensor.graph.key).resize(tensor.key, size)
    changed = {tflite_node(node).graph for node in (*layout.removed, *layout.added)}
    main = analysis.graph.roots[0]
    if isinstance(main, TfliteGraph) and (layout.front or layout.back):
        changed.add(main)
    if part := patch.part:
        draft.subgraph(0).ports = [*map(index_of, part.inputs)], [*map(index_of, part.outputs)]
    for graph in sorted(changed, key=lambda graph: graph.key):
        SubgraphWriter(draft, graph, analysis, layout).write()
    draft.new_metadata = {key: text.encode() for key, text in patch.metadata.items()}
    draft.spoils_arena_plan |= spoils_arena_plan(analysis, layout)


def spoils_arena_plan(analysis: Analysis, layout: Layout) -> bool:
    """Whether an old tensor gets another size, or lives longer and so may overlap another."""

    def only_wraps(node: Node) -> bool:
        added = layout.added.get(node, ())
        is_kept = any(new.original is node and isinstance(new.op, ops.WindowOp) for new in added)
        return is_kept and set(old_tensors_read(added)) <= set(node.inputs)

    is_moved = layout.front or layout.back or not all(map(only_wraps, layout.removed))
    return bool(is_moved or _new_sizes(analysis, layout))


def _new_sizes(analysis: Analysis, layout: Layout) -> dict[TfliteTensor, Size]:
    """Gives the stored shapes that change. An input pinned to another size can change all."""
    sizes = dict(layout.patch.sizes)
    is_resized = any(size != (t.declared_size or ()) for t, size in analysis.pinned.items())
    if is_resized or layout.patch.restates_shapes:
        graphs = dict.fromkeys([*analysis.graph.roots, *(n.graph for n in analysis.graph.nodes)])
        for graph in graphs:
            inputs = set(graph.inputs)
            computed = (t for t in graph.tensors.values() if t.producer or t in inputs)
            sizes |= {tensor: analysis.true_size(tensor) for tensor in computed}
    return {
        tensor: size
        for tensor, size in sizes.items()
        if isinstance(tensor, TfliteTensor) and size != (tensor.declared_size or ())
    }


class SubgraphWriter:
    def __init__(
        self, draft: Draft, graph: TfliteGraph, analysis: Analysis, layout: Layout
    ) -> None:
        self._draft, self._header, self._subgraph = draft, draft.header, draft.subgraph(graph.key)
        self._graph, self._analysis, self._layout = graph, analysis, layout
        self._indices: dict[Data, int] = {}
        self._placeholders: dict[Data, tuple[int, ...]] = {}
        self._amounts: dict[tuple[object, ...], int] = {}
        """New PADs and SLICEs share equal operands, as they do behind the converter."""

    def write(self) -> None:
        layout, subgraph = self._layout, self._subgraph
        if is_main := self._graph is self._analysis.graph.roots[0]:
            subgraph.new_inputs = {port.name: self._index(port) for port in layout.patch.inputs}
            subgraph.new_outputs = {port.name: self._index(port) for port in layout.patch.outputs}
            subgraph.in_front = self._operators(layout.front, "padtool/front")
        for node in self._graph.nodes:
            if node in layout.removed:
                subgraph.operators[node.index] = []
            elif layout.renamed and (ports := layout.ports(node)) != (node.inputs, node.outputs):
                inputs, outputs = (list(map(self._index, each)) for each in ports)
                subgraph.operators[node.index] = [self._again(node, inputs, outputs)]
            if node in layout.added:
                subgraph.operators[node.index] += self._operators(layout.added[node], node.name)
        if is_main:
            subgraph.behind = self._operators(layout.back, "padtool")
        for index, tensor in enumerate(self._graph.tensors.values()):
            if tensor in layout.removed_tensors:
                subgraph.discard(index)

    def _operators(self, nodes: Sequence[NewNode], prefix: str) -> list[Offset]:
        operators = []
        for at, new in enumerate(nodes):
            name = f"{prefix}/{new.word}_{at}"
            reads, writes = self._layout.ports(new)
            inputs = [self._index(data, f"{name}/input") for data in reads]
            self._store_shape(new, writes[0], name)
            outputs = list(map(self._index, writes))
            if new.original and new.is_as_before:
                operators.append(self._again(new.original, inputs, outputs))
            else:
                operators.append(self._operator(new, name, inputs, outputs[0]))
        return operators

    def _store_shape(self, new: NewNode, output: Data | None, name: str) -> None:
        """Adds the tensor that a new node writes, or corrects the shape of the old one."""
        if output is new:
            like, placeholder = _entry(new.like), self._placeholder(new)
            self._indices[new] = self._subgraph.activation(
                name, like, new.size, placeholder, new.dtype
            )
        elif not isinstance(output, Tensor) or new.outputs:
            return
        elif output in self._layout.resized:
            self._subgraph.resize(index_of(output), new.size, self._placeholder(new))
        elif not self._analysis.is_stored_truly(output):
            # A window overrules a stale stored shape, which a SLICE refuses.
            is_own = isinstance(new.op, ops.WindowOp) and new.original is output.producer
            if not is_own:
                self._subgraph.resize(index_of(output), new.size)

    def _placeholder(self, new: NewNode) -> Sequence[int]:
        """Gives the lengths to store for dynamic axes, in keeping with those of the node's data."""
        op, data = new.op, new.inputs[0]
        if isinstance(data, TfliteTensor):
            stored, size = data.entry.shape, self._analysis.true_size(data)
        elif isinstance(data, NewNode):
            stored, size = self._placeholders.get(data, ()), data.size
        else:
            return ()
        if None not in new.size or len(stored) != len(size):
            return ()
        if isinstance(op, ops.Pad) and not new.is_as_before and len(size) == len(new.size):
            pads = pairs_from_onnx(ops.written(op.amounts))
            lengths = [length + sum(pair) for length, pair in zip(stored, pads, strict=True)]
        elif new.place and not isinstance(op, ops.WindowOp):
            # It stood between a Pad and its window, and so at most moves whole axes.
            axes: Sequence[int] = range(len(size))
            if isinstance(op, ops.Permute):
                axes = self._analysis.values.operands(new.place).axes(op.order, len(size))
            dynamic = (stored[at] for at in axes if size[at] is None)
            lengths = [next(dynamic, 1) if length is None else length for length in new.size]
        else:
            return ()
        self._placeholders[new] = tuple(max(length, 1) for length in lengths)
        return self._placeholders[new]

    def _index(self, data: Data | None, name: str = "") -> int:
        """Gives the index of a tensor, which it adds if need be. `name` serves for a constant."""
        if isinstance(data, Tensor):
            return index_of(data)
        if isinstance(data, Stored) and data not in self._indices:
            dtype = "" if data.like or data.holds_lengths else "float32"
            like = _entry(data.like)
            self._indices[data] = self._subgraph.constant(name, data.content, like, dtype)
        if isinstance(data, NewTensor) and data not in self._indices:
            like = _entry(data.like)
            self._indices[data] = self._subgraph.activation(data.name, like, data.size, ())
        return self._indices[data] if data else OMITTED

    def _shared(self, name: str, numbers: Sequence[object]) -> int:
        if (key := tuple(numbers)) not in self._amounts:
            self._amounts[key] = self._subgraph.constant(name, numbers)
        return self._amounts[key]

    def _operator(self, new: NewNode, name: str, inputs: list[int], output: int) -> Offset:
        constant = self._subgraph.constant

        def builtin(code: str, layout: str = "", *options: int | None, least: int = 1) -> Offset:
            source = new.inputs[0] if code == "DEQUANTIZE" else new
            like = source if isinstance(source, Tensor) else source and source.like
            version = max(
                version_of(code, like.declared_type if like else "", len(new.size)), least
            )
            table = self._header.table(layout, dict(enumerate(options)))
            return self._subgraph.operator(code, version, inputs, output, table)

        match op := new.op:
            case ops.WindowOp():
                if op.kind == "conv_transpose" and not new.inputs[0]:
                    inputs[0] = constant(f"{name}/shape", new.size)
                return self._window(new, op, inputs, output)
            case ops.Pad():
                pads = pairs_from_onnx(ops.written(op.amounts))
                inputs.insert(1, self._shared(f"{name}/amounts", pads))
                if op.mode != "constant":
                    return builtin("MIRROR_PAD", "b", op.mode == "symmetric")
                return builtin("PADV2" if len(inputs) > 2 else "PAD")
            case ops.Resize():
                flags = op.alignment == "align_corners", op.alignment == "half_pixel"
                is_newer = flags[1] or (flags[0] and op.mode == "nearest")
                least = _FIRST_HALF_PIXEL_RESIZE if is_newer else 1
                if op.mode == "linear":
                    return builtin("RESIZE_BILINEAR", "iibb", None, None, *flags, least=least)
                return builtin("RESIZE_NEAREST_NEIGHBOR", "bb", *flags, least=least)
            case ops.Reshape(shape=ops.Input()):
                return builtin("RESHAPE")
            case ops.Reshape():
                # Some runtimes read the shape from the input, and some from the options.
                inputs.append(constant(f"{name}/shape", ops.written(op.shape)))
                return builtin("RESHAPE", "R", self._header.integers(ops.written(op.shape)))
            case ops.Slice() if bounds := _as_plain_slice(op, new.size):
                inputs += map(self._shared, (f"{name}/begin", f"{name}/size"), bounds)
                return builtin("SLICE")
            case ops.Slice():
                *vectors, open_begins, open_ends = _as_strided_slice(op, len(new.size))
                inputs += map(
                    constant, (f"{name}/begin", f"{name}/end", f"{name}/strides"), vectors
                )
                return builtin("STRIDED_SLICE", "ii", open_begins, open_ends)
            case ops.Permute():
                inputs.append(constant(f"{name}/order", ops.written(op.order)))
                return builtin("TRANSPOSE")
            case ops.Reduce():
                inputs.append(constant(f"{name}/axes", ops.written(op.axes)))
                return builtin(_REDUCTIONS[op.combine], "b", op.keeps_axes)
            case ops.Cast():
                return builtin("CAST")
            case ops.Quantize():
                return builtin("QUANTIZE" if op.target else "DEQUANTIZE")
            case ops.Concat():
                return builtin("CONCATENATION", "i", op.axis)
            case ops.Gather():
                return builtin("GATHER", "i", op.axis)
            case ops.Elementwise():
                return builtin(TFLITE_NAME[op.name])
            case ops.ShapeOf():
                return builtin("SHAPE", "b", _INT32)
            case ops.Expand():
                return builtin("BROADCAST_TO")
        assert isinstance(op, ops.Identity)
        # TFLite has no such operator, and this one works at every size.
        return builtin("CONCATENATION")

    def _window(self, new: NewNode, op: ops.WindowOp, inputs: list[int], output: int) -> Offset:
        assert new.original
        old = tflite_node(new.original)
        assert old.operator.options
        assert isinstance(old.op, ops.WindowOp)
        options = WINDOWS[old.op_name].options
        numbers = {PADDING_SLOT: SAME if op.padding.is_same else VALID}
        for what, slots in GEOMETRY_SLOTS[options].items():
            if (lengths := getattr(op, what)) != getattr(old.op, what):
                numbers.update(zip(slots, per_axis(lengths, len(slots), what), strict=True))
        if op.activation != old.op.activation:
            numbers[ACTIVATION_SLOTS[options]] = 0
        table = self._header.copy(old.operator.options, OPTION_LAYOUTS[options], numbers)
        changes = {OperatorSlot.OPTIONS: table}
        if old.op_name == "DEPTHWISE_CONV_2D" and op.dilations not in (1, (1, 1), old.op.dilations):
            version = max(old.operator.code.version, _FIRST_DILATED_DEPTHWISE)
            changes[OperatorSlot.CODE] = self._draft.code(old.op_name, version)
        return self._again(old, inputs, [output], changes)

    def _again(
        self, old: Node, inputs: list[int], outputs: list[int], changes: Fields | None = None
    ) -> Offset:
        fields = {
            OperatorSlot.INPUTS: self._header.integers(inputs),
            OperatorSlot.OUTPUTS: self._header.integers(outputs),
            **(changes or {}),
        }
        return self._header.copy(tflite_node(old).operator.table, OperatorSlot.LAYOUT, fields)


def _entry(tensor: Tensor | None) -> TensorEntry | None:
    return tensor.entry if isinstance(tensor, TfliteTensor) else None


def _as_plain_slice(op: ops.Slice, kept: Size) -> tuple[list[int], list[int]] | None:
    """Gives the begin and size of a SLICE, which more delegates take than a STRIDED_SLICE."""
    begin = [0] * len(kept)
    for axis, start, end in zip(*map(ops.written, (op.axes, op.starts, op.ends)), strict=True):
        if op.steps or start < 0 or (kept[axis] is None and end != TO_THE_END):
            return None
        begin[axis] = start
    return begin, [-1 if length is None else length for length in kept]


def _as_strided_slice(op: ops.Slice, rank: int) -> tuple[list[int], list[int], list[int], int, int]:
    """Gives begin, end and strides, and the masks of the begins and ends that are left open."""
    begin, end, strides = [0] * rank, [0] * rank, [1] * rank
    open_begins = open_ends = (1 << rank) - 1
    axes = ops.written(op.axes)
    steps = ops.written(op.steps) or [1] * len(axes)
    bounds = zip(axes, ops.written(op.starts), ops.written(op.ends), steps, strict=True)
    for axis, start, stop, step in bounds:
        begin[axis], strides[axis] = start, step
        open_begins &= ~(1 << axis)
        if abs(stop) != TO_THE_END:
            end[axis] = stop
            open_ends &= ~(1 << axis)
    return begin, end, strides, open_begins, open_ends
