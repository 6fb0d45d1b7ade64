"""Writes the nodes that a patch adds as TFLite operators."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from padtool._analysis.analysis import Analysis
from padtool._core.geometry import pairs_from_onnx, per_axis
from padtool._formats.tflite.draft import Draft, SubgraphDraft
from padtool._formats.tflite.file import OMITTED, TensorEntry
from padtool._formats.tflite.graph import TfliteNode, TfliteTensor, index_of, tflite_node
from padtool._formats.tflite.header import Header, Offset
from padtool._formats.tflite.operators import WINDOWS
from padtool._formats.tflite.schema import (
    ACTIVATION_SLOTS,
    GEOMETRY_SLOTS,
    OPTION_LAYOUTS,
    PADDING_SLOT,
    SAME,
    VALID,
    OperatorSlot,
)
from padtool._formats.tflite.versions import version_of
from padtool._graph import operators as ops
from padtool._graph.graph import Tensor
from padtool._graph.patch import TO_THE_END, Data, NewNode, NewTensor, Stored, new_nodes

_ELEMENTWISE = {
    "add": ("ADD", "AddOptions"),
    "and": ("LOGICAL_AND", "LogicalAndOptions"),
    "divide": ("DIV", "DivOptions"),
    "less": ("LESS", "LessOptions"),
    "max": ("MAXIMUM", "MaximumMinimumOptions"),
    "min": ("MINIMUM", "MaximumMinimumOptions"),
    "multiply": ("MUL", "MulOptions"),
    "round": ("ROUND", "NONE"),
    "subtract": ("SUB", "SubOptions"),
    "where": ("SELECT_V2", "SelectV2Options"),
}
_INT32 = 2
"""As ShapeOptions names it."""
_FIRST_DILATED_DEPTHWISE = 2
_FIRST_HALF_PIXEL_RESIZE = 3


class NewOperators:
    """What replaces one operator, or what is added around all of a subgraph's."""

    def __init__(self, draft: Draft, subgraph: int, merged: Mapping[Tensor, Tensor]) -> None:
        self._draft, self._header, self._subgraph = draft, draft.header, draft.subgraph(subgraph)
        self._merged, self._indices = merged, dict[Data, int]()

    def replace(self, old: TfliteNode, result: NewNode, analysis: Analysis) -> None:
        assert old.output
        operators = self.add([replace(result, outputs=(old.output,))], old.name)
        # A SLICE refuses a stale stored shape that the old operator overruled.
        if not analysis.is_stored_truly(old.output):
            self._subgraph.resize(self.index(old.output), result.size)
        self._subgraph.operators[old.index] = operators

    def add(self, results: Sequence[NewNode], prefix: str) -> list[Offset]:
        operators = []
        for at, new in enumerate(new_nodes(*results)):
            if new in self._indices:
                continue
            name = f"{prefix}/{type(new.op).__name__.lower()}_{at}"
            inputs = [self.index(data, f"{name}/input") for data in new.inputs]
            outputs = [self.index(data) for data in new.outputs] or [
                self._subgraph.activation(name, _entry(new.like), new.size, (), new.dtype)
            ]
            self._indices[new] = outputs[0]
            operators.append(self._operator(new, name, inputs, outputs))
        self._subgraph.spoils_arena_plan = True
        return operators

    def index(self, data: Data | None, name: str = "") -> int:
        """`name` serves for a constant."""
        if isinstance(data, Tensor):
            return index_of(self._merged.get(data, data))
        if isinstance(data, Stored) and data not in self._indices:
            dtype = "" if data.like or data.holds_lengths else "float32"
            constant = self._subgraph.constant(name, data.content, _entry(data.like), dtype)
            self._indices[data] = constant
        if isinstance(data, NewTensor) and data not in self._indices:
            self._indices[data] = self._subgraph.activation(
                data.name, _entry(data.like), data.size, ()
            )
        return self._indices[data] if data else OMITTED

    def _operator(self, new: NewNode, name: str, inputs: list[int], outputs: list[int]) -> Offset:
        output = outputs[0]

        def builtin(code: str, options: str, layout: str = "", *numbers: int) -> Offset:
            source = new.inputs[0] if code == "DEQUANTIZE" else new
            like = source if isinstance(source, Tensor) else source and source.like
            version = version_of(code, like.declared_type if like else "", len(new.size))
            table = self._header.table(layout, dict(enumerate(numbers)))
            return self._subgraph.operator(code, version, options, inputs, output, table)

        match op := new.op:
            case _ if new.original and new.is_as_before:
                return self._again(tflite_node(new.original), inputs, outputs, {})
            case ops.Pad():
                pairs = pairs_from_onnx(ops.written(op.amounts))
                inputs.insert(1, self._subgraph.constant(f"{name}/amounts", pairs))
                if op.mode != "constant":
                    return builtin("MIRROR_PAD", "MirrorPadOptions", "b", op.mode == "symmetric")
                if len(inputs) > 2:
                    return builtin("PADV2", "PadV2Options")
                return builtin("PAD", "PadOptions")
            case ops.Window():
                return self._window(new, op, name, inputs, output)
            case ops.Resize():
                return self._resize(new, op, inputs, output)
            case ops.Reshape():
                shape = ops.written(op.shape)
                return reshape(self._header, self._subgraph, name, inputs[0], shape, output)
            case ops.Slice() if bounds := _as_plain_slice(op, new):
                inputs += map(self._subgraph.constant, (f"{name}/begin", f"{name}/size"), bounds)
                return builtin("SLICE", "SliceOptions")
            case ops.Slice():
                *vectors, open_begins, open_ends = _as_strided_slice(op, len(new.size))
                names = (f"{name}/{part}" for part in ("begin", "end", "strides"))
                inputs += map(self._subgraph.constant, names, vectors)
                return builtin("STRIDED_SLICE", "StridedSliceOptions", "ii", open_begins, open_ends)
            case ops.Cast():
                return builtin("CAST", "CastOptions")
            case ops.Quantize() if op.target:
                return builtin("QUANTIZE", "QuantizeOptions")
            case ops.Quantize():
                return builtin("DEQUANTIZE", "DequantizeOptions")
            case ops.Concat():
                return builtin("CONCATENATION", "ConcatenationOptions", "i", op.axis)
            case ops.Gather():
                return builtin("GATHER", "GatherOptions", "i", op.axis)
            case ops.Elementwise():
                return builtin(*_ELEMENTWISE[op.name])
            case ops.ShapeOf():
                return builtin("SHAPE", "ShapeOptions", "b", _INT32)
            case ops.Expand():
                return builtin("BROADCAST_TO", "BroadcastToOptions")
        assert isinstance(op, ops.Identity)
        # TFLite has no such operator, and this one works at every size.
        return builtin("CONCATENATION", "ConcatenationOptions")

    def _window(
        self, new: NewNode, op: ops.Window, name: str, inputs: list[int], output: int
    ) -> Offset:
        assert new.original
        assert op.kernel
        old = tflite_node(new.original)
        assert old.operator.options
        options = WINDOWS[old.op_name].options
        numbers = {PADDING_SLOT: SAME if op.padding.is_same else VALID}
        for what, slots in GEOMETRY_SLOTS[options].items():
            numbers.update(zip(slots, per_axis(getattr(op, what), len(slots), what), strict=True))
        assert isinstance(old.op, ops.Window)
        if op.activation != old.op.activation:
            numbers[ACTIVATION_SLOTS[options]] = 0
        table = self._header.copy(old.operator.options, OPTION_LAYOUTS[options], numbers)
        changes = {OperatorSlot.OPTIONS: table}
        is_dilated = max(per_axis(op.dilations, len(op.kernel), "dilations")) > 1
        if is_dilated and old.op_name == "DEPTHWISE_CONV_2D":
            version = max(old.operator.code.version, _FIRST_DILATED_DEPTHWISE)
            changes[OperatorSlot.CODE] = self._draft.code(old.op_name, version)
        if op.kind == "conv_transpose":
            inputs[0] = self._subgraph.constant(f"{name}/shape", new.size)
        return self._again(old, inputs, [output], changes)

    def _resize(self, new: NewNode, op: ops.Resize, inputs: list[int], output: int) -> Offset:
        corners, half_pixel = op.alignment == "align_corners", op.alignment == "half_pixel"
        if op.mode == "linear":
            code, options = "RESIZE_BILINEAR", "ResizeBilinearOptions"
            table = self._header.table("iibb", {2: corners, 3: half_pixel})
        else:
            code, options = "RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighborOptions"
            table = self._header.table("bb", {0: corners, 1: half_pixel})
        # The old version may be higher for a flag that is now gone.
        version = version_of(code, new.like.declared_type if new.like else "", len(new.size))
        if half_pixel or (corners and op.mode == "nearest"):
            version = max(version, _FIRST_HALF_PIXEL_RESIZE)
        return self._subgraph.operator(code, version, options, inputs, output, table)

    def _again(
        self, old: TfliteNode, inputs: Sequence[int], outputs: list[int], changes: dict[int, Offset]
    ) -> Offset:
        ports = {
            OperatorSlot.INPUTS: self._header.integers(inputs),
            OperatorSlot.OUTPUTS: self._header.integers(outputs),
        }
        return self._header.copy(old.operator.table, OperatorSlot.LAYOUT, ports | changes)


def reshape(
    header: Header, subgraph: SubgraphDraft, name: str, data: int, shape: Sequence[int], output: int
) -> Offset:
    """Some runtimes read the shape from the input, and some from the options."""
    inputs = [data, subgraph.constant(f"{name}/shape", shape)]
    table = header.table("R", {0: header.integers(shape)})
    return subgraph.operator("RESHAPE", 1, "ReshapeOptions", inputs, output, table)


def _entry(tensor: Tensor | None) -> TensorEntry | None:
    return tensor.entry if isinstance(tensor, TfliteTensor) else None


def _as_plain_slice(op: ops.Slice, new: NewNode) -> tuple[list[int], list[int]] | None:
    """The begin and size of a SLICE, which more delegates take than a STRIDED_SLICE."""
    begin, size = [0] * len(new.size), [-1 if length is None else length for length in new.size]
    for axis, start, end in zip(*map(ops.written, (op.axes, op.starts, op.ends)), strict=True):
        if op.steps or start < 0 or (new.size[axis] is None and end != TO_THE_END):
            return None
        begin[axis] = start
    return begin, size


def _as_strided_slice(op: ops.Slice, rank: int) -> tuple[list[int], list[int], list[int], int, int]:
    """Begin, end and strides, and the masks of the begins and the ends that are left open."""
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
