"""Turns a patch of the graph into TFLite operators and tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from padtool._analysis.analysis import Analysis
from padtool._analysis.fill import FixedFill
from padtool._analysis.sites import WindowSite
from padtool._core.geometry import Pairs, Size, padded_size
from padtool._core.lengths import known
from padtool._formats.tflite.draft import Draft
from padtool._formats.tflite.file import TensorEntry
from padtool._formats.tflite.graph import (
    TfliteGraph,
    TfliteNode,
    TfliteTensor,
    index_of,
    tflite_node,
)
from padtool._formats.tflite.header import Offset
from padtool._formats.tflite.new_operators import NewOperators, reshape
from padtool._formats.tflite.operators import WINDOWS
from padtool._formats.tflite.schema import OPTION_LAYOUTS, PADDING_SLOT, SAME, VALID, OperatorSlot
from padtool._formats.tflite.versions import version_of
from padtool._graph.graph import Tensor
from padtool._graph.operators import Input
from padtool._graph.patch import Copy, Patch, Respelling


def apply(draft: Draft, analysis: Analysis, patch: Patch) -> None:
    is_resized = any(size != (t.declared_size or ()) for t, size in analysis.pinned.items())
    if is_resized or patch.restates_shapes:
        _store_shapes(draft, analysis)
    changed = (*patch.respelled, *patch.replaced, *patch.removed_nodes)
    graphs = sorted({tflite_node(node).graph for node in changed}, key=lambda graph: graph.key)
    writers = {graph: SubgraphWriter(draft, graph, analysis, patch) for graph in graphs}
    for node, change in patch.respelled.items():
        writers[tflite_node(node).graph].respell(tflite_node(node), change)
    for node, result in patch.replaced.items():
        old = tflite_node(node)
        NewOperators(draft, old.graph.key, patch.merged).replace(old, result, analysis)
    for writer in writers.values():
        writer.discard_unused()


def _store_shapes(draft: Draft, analysis: Analysis) -> None:
    """With an input pinned, every tensor gets the shape that follows from it."""
    graphs = {node.graph for node in analysis.graph.nodes} | {*analysis.graph.roots}
    for graph in sorted((g for g in graphs if isinstance(g, TfliteGraph)), key=lambda g: g.key):
        inputs = set(graph.inputs)
        for tensor in graph.tensors.values():
            size = analysis.true_size(tensor) if tensor.producer or tensor in inputs else None
            if size is not None and size != (tensor.declared_size or ()):
                draft.subgraph(graph.key).resize(index_of(tensor), size)


class SubgraphWriter:
    def __init__(self, draft: Draft, graph: TfliteGraph, analysis: Analysis, patch: Patch) -> None:
        self._header, self._subgraph = draft.header, draft.subgraph(graph.key)
        self._analysis, self._copies = analysis, dict[Copy, int]()
        self._amounts: dict[Pairs, int] = {}
        """New PADs with equal amounts share one tensor, as they do behind the converter."""
        self._free = {
            at
            for at, tensor in enumerate(graph.tensors.values())
            if tensor in patch.removed_tensors
        }
        for node in graph.nodes:
            if node in patch.removed_nodes:
                self._subgraph.operators[node.index] = []
            elif patch.merged and not patch.merged.keys().isdisjoint(node.inputs + node.outputs):
                self._merge_ports(tflite_node(node), patch.merged)

    def _merge_ports(self, node: TfliteNode, merged: Mapping[Tensor, Tensor]) -> None:
        inputs, outputs = (
            [index_of(tensor and merged.get(tensor, tensor)) for tensor in ports]
            for ports in (node.inputs, node.outputs)
        )
        self._subgraph.rewire(node.index, inputs, outputs)

    def discard_unused(self) -> None:
        for tensor in sorted(self._free):
            self._subgraph.discard(tensor)

    def respell(self, node: TfliteNode, change: Respelling) -> None:
        site, new = self._analysis.site_of[node], change.new
        assert isinstance(site, WindowSite) and node.operator.options
        inputs, outputs = list(node.operator.inputs), list(node.operator.outputs)
        before: list[Offset] = []
        after: list[Offset] = []
        # The tensor in front of a PAD now lives longer, and may overlap another in the arena.
        self._subgraph.spoils_arena_plan |= bool(change.data or change.output)
        if change.output:
            outputs[0] = index_of(change.output)
        if change.output and site.kind == "conv_transpose":
            inputs[0] = self._cropped_shape(node, change, change.output)
        if change.data:
            inputs[0] = self._index(change.data)
        if new.border:
            pads, data = ((0, 0), *new.border, (0, 0)), inputs[0]
            size = self._size(change.data or site.data, len(pads))
            inputs[0] = self._grown(node.input_entry(0), size, pads, f"{node.name}_pad")
            before = [self._pad(node, site, pads, data, inputs[0])]
        elif new.crop:
            pads = ((0, 0), *new.crop, (0, 0))
            size = self._size(site.output, len(pads))
            outputs[0] = self._grown(node.output_entry(), size, pads, f"{node.name}_uncropped")
            inputs[0], before = self._uncropped_shape(node, pads)
            after = [self._slice(node, site, pads, outputs[0])]
        layout = OPTION_LAYOUTS[WINDOWS[node.op_name].options]
        padding = {PADDING_SLOT: SAME if new.window.axes[0].is_same else VALID}
        changes = {
            OperatorSlot.INPUTS: self._header.integers(inputs),
            OperatorSlot.OUTPUTS: self._header.integers(outputs),
            OperatorSlot.OPTIONS: self._header.copy(node.operator.options, layout, padding),
        }
        respelled = self._header.copy(node.operator.table, OperatorSlot.LAYOUT, changes)
        self._subgraph.operators[node.index] = [*before, respelled, *after]

    def _size(self, data: Tensor | Copy, rank: int) -> Size:
        if isinstance(data, Tensor):
            return known(self._analysis.values[data].with_rank(rank))
        source = self._size(data.source, len(data.axes) - data.axes.count(None))
        return tuple(1 if at is None else source[at] for at in data.axes)

    def _index(self, data: Tensor | Copy) -> int:
        if isinstance(data, Tensor):
            return index_of(data)
        if data not in self._copies:
            self._copies[data] = self._copy(data, self._index(data.data))
        return self._copies[data]

    def _copy(self, copy: Copy, data: int) -> int:
        node, size = tflite_node(copy.node), self._size(copy, 0)
        stored = copy.source.entry.shape if isinstance(copy.source, TfliteTensor) else ()
        placeholder = [1 if at is None or at >= len(stored) else stored[at] for at in copy.axes]
        output = index_of(node.output)
        if output in self._free:
            self._free.remove(output)
            self._subgraph.resize(output, size, placeholder)
        else:
            name = f"{node.name}_unpadded"
            output = self._subgraph.activation(name, node.output_entry(), size, placeholder)
        if copy.shape is not None:
            again = reshape(self._header, self._subgraph, node.name, data, copy.shape, output)
            self._subgraph.operators[node.index].append(again)
            return output
        changes = {
            OperatorSlot.INPUTS: self._header.integers([data, *node.operator.inputs[1:]]),
            OperatorSlot.OUTPUTS: self._header.integers([output]),
        }
        again = self._header.copy(node.operator.table, OperatorSlot.LAYOUT, changes)
        self._subgraph.operators[node.index].append(again)
        return output

    def _grown(self, like: TensorEntry, size: Size, pads: Pairs, name: str) -> int:
        """A new tensor like this one, larger than `size` by `pads`."""
        stored = like.shape if len(like.shape) == len(pads) else (1,) * len(pads)
        placeholder = [length or 1 for length in padded_size(stored, pads)]
        return self._subgraph.activation(name, like, padded_size(size, pads), placeholder)

    def _pad(
        self, node: TfliteNode, site: WindowSite, pads: Pairs, source: int, padded: int
    ) -> Offset:
        subgraph, data, fill = self._subgraph, node.input_entry(0), site.layer.fill
        version = version_of("PAD", site.layer.dtype, len(pads))
        if pads not in self._amounts:
            self._amounts[pads] = subgraph.constant(f"{node.name}_pad/amounts", pads)
        inputs = [source, self._amounts[pads]]
        if site.kind != "max_pool" or not isinstance(fill, FixedFill):
            return subgraph.operator("PAD", version, "PadOptions", inputs, padded)
        inputs.append(subgraph.constant(f"{node.name}_pad/fill", fill.value, like=data))
        return subgraph.operator("PADV2", version, "PadV2Options", inputs, padded)

    def _output_shape(self, node: TfliteNode) -> Sequence[int | None]:
        return known(self._analysis.values.operands(node).cells(Input(0)))

    def _uncropped_shape(self, node: TfliteNode, pads: Pairs) -> tuple[int, list[Offset]]:
        """The new tensor, and the operator that computes it if the old one was computed too."""
        subgraph, name, shape = self._subgraph, f"{node.name}_uncropped/shape", node.input_entry(0)
        if shape.is_stored:
            return subgraph.constant(name, padded_size(tuple(self._output_shape(node)), pads)), []
        larger = subgraph.activation(name, shape, (len(pads),), ())
        extra = subgraph.constant(f"{node.name}_uncropped/extra", [sum(pair) for pair in pads])
        inputs = [node.operator.inputs[0], extra]
        return larger, [subgraph.operator("ADD", 1, "AddOptions", inputs, larger)]

    def _cropped_shape(self, node: TfliteNode, change: Respelling, output: Tensor) -> int:
        if change.output_shape:
            return index_of(change.output_shape)
        batch, *_, channels = self._output_shape(node)
        size = self._analysis.true_size(output)[1:-1]
        return self._subgraph.constant(f"{node.name}/shape", [batch, *size, channels])

    def _slice(self, node: TfliteNode, site: WindowSite, pads: Pairs, uncropped: int) -> Offset:
        subgraph, output = self._subgraph, index_of(site.output)
        # The transposed convolution overruled a stale stored shape; a SLICE refuses one.
        if not self._analysis.is_stored_truly(site.output):
            subgraph.resize(output, self._analysis.true_size(site.output))
        size = list(self._output_shape(node))
        if not node.input_entry(0).is_stored:
            size[0] = size[-1] = -1
        inputs = [
            uncropped,
            subgraph.constant(f"{node.name}_crop/begin", [begin for begin, _ in pads]),
            subgraph.constant(f"{node.name}_crop/size", size),
        ]
        version = version_of("SLICE", site.output.declared_type, len(pads))
        return subgraph.operator("SLICE", version, "SliceOptions", inputs, output)
