"""Turns a rebuild of the main graph into TFLite operators and tensors."""

from __future__ import annotations

from padtool._analysis.analysis import Analysis
from padtool._formats.tflite.draft import Draft
from padtool._formats.tflite.graph import TfliteTensor, index_of
from padtool._formats.tflite.new_operators import NewOperators
from padtool._graph.patch import Rebuild


def carry_out(draft: Draft, analysis: Analysis, rebuild: Rebuild) -> None:
    main, subgraph = analysis.graph.roots[0], draft.subgraph(0)
    added = NewOperators(draft, 0, {})
    for tensor, size in rebuild.sizes.items():
        if isinstance(tensor, TfliteTensor) and size != (tensor.declared_size or ()):
            draft.subgraph(tensor.graph.key).resize(tensor.key, size)
    for node in main.nodes:
        if node in rebuild.removed_nodes:
            subgraph.operators[node.index] = []
        elif not rebuild.stand_ins.keys().isdisjoint(node.inputs + node.outputs):
            inputs, outputs = (
                [added.index(tensor and rebuild.stand_ins.get(tensor, tensor)) for tensor in ports]
                for ports in (node.inputs, node.outputs)
            )
            subgraph.rewire(node.index, inputs, outputs)
    subgraph.new_inputs = {port.name: added.index(port) for port in rebuild.inputs}
    subgraph.new_outputs = {port.name: added.index(port) for port in rebuild.outputs}
    subgraph.in_front = added.add(rebuild.front, "padtool/front")
    subgraph.behind = added.add(rebuild.back, "padtool")
    for index in sorted(map(index_of, rebuild.removed_tensors)):
        subgraph.discard(index)
    draft.new_metadata = {key: text.encode() for key, text in rebuild.metadata.items()}
