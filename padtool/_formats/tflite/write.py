"""Turns edits into TFLite operators."""

from __future__ import annotations

from collections.abc import Sequence

from tflite import TensorType

from padtool._formats.tflite.draft import Draft, SubgraphDraft
from padtool._formats.tflite.file import OMITTED
from padtool._formats.tflite.graph import Graph, Node
from padtool._formats.tflite.header import Offset
from padtool._formats.tflite.schema import OPTION_LAYOUTS, PADDING_SLOT, VALID, OperatorSlot
from padtool._formats.tflite.windows import OPERATORS
from padtool._formats.values import known
from padtool._geometry import Pairs, padded_size
from padtool._sites import Edit, Way

# LiteRT runs an operator whose version is too low, but older runtimes and delegates rely on it.
_PAD_VERSIONS = {TensorType.INT8: 2, TensorType.INT16: 3}
_SLICE_VERSIONS = {TensorType.INT8: 2, TensorType.INT16: 4}
_PAD_VERSION_IN_5D, _SLICE_VERSION_IN_5D = 4, 5


def make_explicit(draft: Draft, node: Node, edit: Edit) -> None:
    subgraph = draft.subgraph(node.graph.index)
    inputs, outputs = list(node.inputs), list(node.outputs)
    pads = ((0, 0), *edit.pads, (0, 0))
    before: list[Offset] = []
    after: list[Offset] = []
    if edit.way is Way.PAD:
        inputs[0] = _grown(subgraph, node.graph, inputs[0], pads, f"{node.name}_pad")
        before = [_pad(subgraph, node, pads, inputs[0])]
    elif edit.way is Way.SLICE:
        outputs[0] = _grown(subgraph, node.graph, outputs[0], pads, f"{node.name}_uncropped")
        inputs[0], before = _larger_output_shape(subgraph, node, pads)
        after = [_slice(subgraph, node, pads, outputs[0])]
    assert node.operator.options
    layout = OPTION_LAYOUTS[OPERATORS[node.op].options]
    changes = {
        OperatorSlot.INPUTS: draft.header.integers(inputs),
        OperatorSlot.OUTPUTS: draft.header.integers(outputs),
        OperatorSlot.OPTIONS: draft.header.copy(
            node.operator.options, layout, {PADDING_SLOT: VALID}
        ),
    }
    valid = draft.header.copy(node.operator.table, OperatorSlot.LAYOUT, changes)
    subgraph.operators[node.index] = [*before, valid, *after]


def _grown(subgraph: SubgraphDraft, graph: Graph, index: int, pads: Pairs, name: str) -> int:
    """A new tensor like this one, larger by `pads`."""
    tensor = graph.stored.tensors[index]
    size = padded_size(known(graph.value(index).with_rank(len(pads))), pads)
    stored = tensor.shape if len(tensor.shape) == len(pads) else (1,) * len(pads)
    placeholder = [length or 1 for length in padded_size(stored, pads)]
    return subgraph.activation(name, tensor, size, placeholder)


def _pad(subgraph: SubgraphDraft, node: Node, pads: Pairs, padded: int) -> Offset:
    assert node.site
    data = node.input_tensor(0)
    version = _PAD_VERSION_IN_5D if len(pads) > 4 else _PAD_VERSIONS.get(data.type, 1)
    inputs = [node.inputs[0], subgraph.constant(f"{node.name}_pad/amounts", pads)]
    if node.site.kind != "max_pool":
        return subgraph.operator("PAD", version, "PadOptions", inputs, padded)
    fill = subgraph.constant(f"{node.name}_pad/fill", node.site.fill, like=data)
    return subgraph.operator("PADV2", version, "PadV2Options", [*inputs, fill], padded)


def _larger_output_shape(
    subgraph: SubgraphDraft, node: Node, pads: Pairs
) -> tuple[int, list[Offset]]:
    """The new tensor, and the operator that computes it if the old one was computed too."""
    name, shape = f"{node.name}_uncropped/shape", node.input_tensor(0)
    if shape.is_stored:
        return subgraph.constant(name, padded_size(tuple(node.input(0).integers()), pads)), []
    larger = subgraph.activation(name, shape, (len(pads),), ())
    extra = subgraph.constant(f"{node.name}_uncropped/extra", [sum(pair) for pair in pads])
    return larger, [subgraph.operator("ADD", 1, "AddOptions", [node.inputs[0], extra], larger)]


def _slice(subgraph: SubgraphDraft, node: Node, pads: Pairs, uncropped: int) -> Offset:
    output = node.output_tensor()
    # The transposed convolution overruled a stale stored shape; a SLICE refuses one.
    if not node.graph.is_stored_truly(node.outputs[0]):
        subgraph.resize(node.outputs[0], node.graph.true_size(node.outputs[0]))
    size = node.input(0).cells()
    if not node.input_tensor(0).is_stored:
        size[0] = size[-1] = -1
    inputs = [
        uncropped,
        subgraph.constant(f"{node.name}_crop/begin", [begin for begin, _ in pads]),
        subgraph.constant(f"{node.name}_crop/size", size),
    ]
    version = _SLICE_VERSION_IN_5D if len(pads) > 4 else _SLICE_VERSIONS.get(output.type, 1)
    return subgraph.operator("SLICE", version, "SliceOptions", inputs, node.outputs[0])


def store_shapes(draft: Draft, graphs: Sequence[Graph]) -> None:
    """With an input pinned, every tensor gets the shape that follows from it."""
    for graph in graphs:
        for index in sorted(graph.values.keys() - graph.constants.keys() - {OMITTED}):
            if (size := graph.true_size(index)) != graph.stored.tensors[index].size:
                draft.subgraph(graph.index).resize(index, size)
