"""Turns edits into a patch: rewires each window past its Pads, and removes what is then unused."""

from __future__ import annotations

from collections.abc import Sequence

from padtool._analysis.pad_chain import PadChain
from padtool._analysis.slices import cropped_shape
from padtool._formats.model import Edit, Model
from padtool._graph.graph import Node, Tensor
from padtool._graph.patch import Copy, Patch, Respelling
from padtool._rewrite.removal import Removal
from padtool._rewrite.unpadding import unpadded_steps


def patch_of(model: Model, edits: Sequence[Edit]) -> Patch:
    builder = _Builder(model)
    respelled = {edit.site.node: builder.respelling(edit) for edit in edits}
    removal = builder.removal
    removal.finish(copied=builder.copies.keys())
    copies = {node: list(found.values()) for node, found in builder.copies.items()}
    return Patch(respelled, copies, removal.nodes, removal.tensors)


class _Builder:
    def __init__(self, model: Model) -> None:
        self._model, self._values = model, model.analysis.values
        self.copies: dict[Node, dict[Tensor, Copy]] = {}
        self.removal = Removal(removes_calls=False)

    def respelling(self, edit: Edit) -> Respelling:
        site, chain, removal = edit.site, edit.absorbs, self.removal
        if edit.is_local:
            return Respelling(site.layer.written, edit.spelling)
        change = Respelling(site.layer.written, edit.spelling, edit.keeps_operator)
        shape = self._values.operands(site.node).tensor(site.layer.op.output_shape)
        if chain and chain.crop.pads:
            smaller = cropped_shape(site, chain.crop.pads, self._values)
            removal.add_reads([smaller])
            removal.drop_reads([shape])
            for node in chain.crop.slices:
                removal.nodes.add(node)
                removal.tensors.update(filter(None, node.inputs[:1]))
                removal.drop_reads(node.inputs[1:])
            change = change._replace(output=chain.sink, output_shape=smaller)
        if edit.spelling.crop and shape and shape.is_stored:
            removal.drop_reads([shape])
        if chain and chain.links:
            removal.drop_reads([site.data])
            change = change._replace(data=self._without_pads(chain))
        if dequantize := self._model.dequantize_behind_pad(edit):
            removal.drop_reads([site.data])
            removal.add_reads(dequantize.inputs)
            change = change._replace(dequantize=dequantize)
        return change

    def _without_pads(self, chain: PadChain) -> Tensor | Copy:
        """Each operator between the Pads and the window gets a copy that reads past the Pads."""
        source = chain.source
        data: Tensor | Copy = source
        self.removal.add_reads([source])
        for node, axes, shape in unpadded_steps(chain):
            copy = Copy(node, data, source, axes, shape)
            data = self.copies.setdefault(node, {}).setdefault(source, copy)
            if shape is None:
                self.removal.add_reads(node.inputs[1:])
        return data
